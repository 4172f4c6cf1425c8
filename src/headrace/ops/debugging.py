"""Assertions, printing, and calls back into Python."""

import sys
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable, Value
from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, need_rank, no_shape, op, same_shape, scalar_shape


def _element(value: Any, quoted: bool) -> str:
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
        return f'"{text}"' if quoted else text
    if isinstance(value, np.bool_):
        return str(int(value))
    if isinstance(value, np.complexfloating):
        return f"({value.real:g},{value.imag:g})"
    if isinstance(value, np.integer):
        return str(value)
    short = f"{float(value):.{15 if value.dtype == np.float64 else 6}g}"
    return (
        short
        if value.dtype.type(short) == value or value != value
        else f"{float(value):.{17 if value.dtype == np.float64 else 9}g}"
    )


def summarise(x: X, edge: int, depth: int = 0, *, quoted: bool = False) -> str:
    """A tensor as tf.print shows it, with `edge` entries at each end of an axis, or all if that is negative."""
    if not isinstance(x, np.ndarray) or not x.ndim:
        return _element(x[()] if isinstance(x, np.ndarray) else x, quoted or depth > 0)
    shown = [*x[:edge], ..., *x[len(x) - edge :]] if 0 <= 2 * edge < len(x) else x
    separator = " " if x.ndim == 1 else "\n" * (x.ndim - 1) + " " * (depth + 1)
    return f"[{separator.join('...' if item is ... else summarise(item, edge, depth + 1) for item in shown)}]"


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
        a.require(holds, a.constant(0, a.INT64), lambda _: _failure(shown, summarize))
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
