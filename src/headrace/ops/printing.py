"""The Print op of TensorFlow 1, which passes a tensor on."""

import itertools
import sys
from typing import Any

from headrace.ops.declare import X, op, same_shape


def _shown(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return f"{value:.9g}" if isinstance(value, float) else str(int(value) if isinstance(value, bool) else value)


def _first_values(x: X, budget: list[int]) -> str:
    """Rows in brackets, for as long as the budget of values lasts."""
    if x.ndim > 1:
        return "".join(f"[{_first_values(row, budget)}]" for row in itertools.takewhile(lambda _: budget[0], x))
    shown = x.ravel()[: budget[0]].tolist()
    budget[0] -= len(shown)
    return " ".join(map(_shown, shown)) + "..." * (len(shown) < x.size)


def _summary(x: X, limit: int) -> str:
    text = _first_values(x, [x.size if limit < 0 else limit])
    return f"[{text}{'...' * (x.ndim > 1 and 0 <= limit < x.size)}]"


@op(
    "Print",
    "input: T, data: *U -> output: T",
    same_shape,
    lambda node, dy: (dy,),
    host=True,
    stateful=True,
    partial=True,
)
def _print(x: X, data: list[X], *, message: str = "", first_n: int = -1, summarize: int = 3, _runs: Any = None) -> X:
    """`_runs` counts the runs of this use of the op."""
    if first_n < 0 or (first_n if _runs is None else next(_runs) < first_n):
        print(message + "".join(_summary(value, summarize) for value in data), file=sys.stderr, flush=True)
    return x
