"""Assertions, printing, and calls back into Python."""

import functools
import math
import sys
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable, Value
from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, need_rank, no_shape, op, same_shape, scalar_shape

_MOST_REMEMBERED = 1 << 12  # items of a tensor whose layout is kept


def _float_texts(values: X) -> list[str]:
    """With few digits where those give the same number again."""
    few, many = ("%.15g", "%.17g") if values.dtype == np.float64 else ("%.6g", "%.9g")
    numbers = values.tolist()
    texts = (f"{few} " * len(numbers) % tuple(numbers)).split()
    again = np.array(list(map(float, texts))).astype(values.dtype).tolist()
    return [text if number == same else many % number for text, number, same in zip(texts, numbers, again)]


def _texts(values: X, quoted: bool) -> list[str]:
    if values.dtype.hasobject:
        texts = [text.decode(errors="backslashreplace") for text in values.tolist()]
        return [f'"{text}"' for text in texts] if quoted else texts
    if values.dtype.kind == "c":
        return [f"({z.real:g},{z.imag:g})" for z in values.tolist()]
    values = values[values.dtype.names[0]] if values.dtype.names else values  # quantized
    return list(map("{:d}".format, values.tolist())) if values.dtype.kind in "biu" else _float_texts(values)


def _layout(shape: tuple[int, ...], edge: int) -> tuple[str, X]:
    """A template with a field for each item that is shown, and their places in the flat tensor."""
    template, places = "%s", np.zeros((), np.int64)
    for axis in reversed(range(len(shape))):
        size, inner = shape[axis], len(shape) - axis - 1
        is_cut = 0 <= 2 * edge < size
        rows = [*[template] * edge, "...", *[template] * edge] if is_cut else [template] * size
        template = "[" + ("\n" * inner + " " * (axis + 1) if inner else " ").join(rows) + "]"
        shown = np.r_[:edge, size - edge : size] if is_cut else np.arange(size)
        places = np.add.outer(shown * math.prod(shape[axis + 1 :]), places)
    return template, places.ravel()


_remembered_layout = functools.lru_cache(64)(_layout)


def summarise(x: X, edge: int, *, quoted: bool = False) -> str:
    """A tensor as tf.print shows it, with `edge` entries at each end of an axis, or all if that is negative."""
    if not isinstance(x, np.ndarray):
        return f"<{type(x).__name__}>"
    is_short = x.size <= _MOST_REMEMBERED or (edge >= 0 and (2 * edge) ** x.ndim <= _MOST_REMEMBERED)
    template, places = (_remembered_layout if is_short else _layout)(x.shape, edge)
    return template % tuple(_texts(x.take(places), quoted or x.ndim > 0))


def _failure(data: list[X], summarize: int) -> Fault:
    return Fault(
        "assertion failed: "
        + " ".join(f"[{summarise(x, summarize)}]" if not x.ndim else summarise(x.ravel(), summarize) for x in data)
    )


def _traced_assert(region: Any, condition: X, data: list[X], *, summarize: int) -> list[X]:
    """An assertion is native where its message is known beforehand."""
    holds = region.use(condition)
    if not a.uniform_value(holds):
        shown = [x.known if type(x) is Value else x.value if not hasattr(x, "slot") else None for x in data]
        if holds.shape or any(x is None for x in shown):
            raise NotCompilable("its message shows run-time values")
        of_sizes = {n: x.known for n, x in enumerate(data) if type(x) is Value and x.known.dtype == object}

        def explain(_: int, *sizes: int) -> Fault:
            numbers = iter(sizes)
            settled = {n: np.fromiter(numbers, np.int64, x.size).reshape(x.shape) for n, x in of_sizes.items()}
            return _failure([settled.get(n, x) for n, x in enumerate(shown)], summarize)

        a.require(holds, a.constant(0, a.INT64), explain, *[size for x in of_sizes.values() for size in x.flat])
    return []


@op(
    "Assert",
    "condition: bool, data: *T -> ",
    lambda condition, data, **_: need_rank(condition, 0, "condition"),
    host=True,
    stateful=True,
    effects=True,
    traced=_traced_assert,
)
def _assert(condition: X, data: list[X], *, summarize: int = 3) -> None:
    if not condition:
        raise _failure(data, summarize)


def _check_gradient(node: Any, dy: X) -> Any:
    return (raw.CheckNumerics(dy, message=f"in the gradient of: {node.attrs['message']}"),)


@op(
    "CheckNumerics",
    "tensor: T -> output: T",
    same_shape,
    _check_gradient,
    T=dtypes.FLOATS,
    stateful=True,
    effects=True,
    exact=True,
    partial=True,
)
def _check_numerics(x: X, *, message: str) -> X:
    wide = a.cast(x, a.FLOAT32) if a.is_half(x.dtype) else x
    a.require(
        abs(wide) < np.inf,
        a.not_equal(wide, wide),
        lambda nan: Fault(f"{message} : Tensor had {'NaN' if nan else 'Inf'} values"),
    )
    return x


@op("StringFormat", "inputs: *T -> output: string", scalar_shape, host=True, partial=True)
def _format(inputs: list[X], *, template: str = "%s", placeholder: str = "%s", summarize: int = 3) -> X:
    first, *rest = template.split(placeholder)
    if len(rest) != len(inputs):
        raise Fault(f"the template has {len(rest)} placeholders for {len(inputs)} tensors")
    return (first + "".join(summarise(x, summarize, quoted=True) + text for x, text in zip(inputs, rest))).encode()


@op(
    "PrintV2",
    "input: string -> ",
    lambda text, **_: need_rank(text, 0, "input"),
    host=True,
    stateful=True,
    effects=True,
)
def _print(text: X, *, output_stream: str = "stderr", end: str = "\n") -> None:
    line = text[()].decode(errors="backslashreplace") + end
    if output_stream.startswith("file://"):
        with open(output_stream.removeprefix("file://"), "a", encoding="utf-8") as file:
            file.write(line)
    else:
        print(line, end="", file=sys.stdout if output_stream == "stdout" else sys.stderr, flush=True)


@op(
    "PyFunc",
    "input: *Tin -> output: *Tout",
    lambda _, *, token, Tout: [no_shape()] * len(Tout),
    host=True,
    reenters=True,
    stateful=True,
    effects=True,
    partial=True,
)
def _call_python(inputs: list[X], *, token: Any, Tout: Any) -> list[X]:
    """`token` is the function itself: from the input arrays to a list of arrays of the types `Tout`."""
    return token(inputs)
