"""Constants, identities, shapes as tensors, and tensors made from a shape."""

import functools
import math
import time
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, NUMBERS, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import (
    X,
    dimensions,
    integer,
    need_rank,
    need_shape,
    no_work,
    op,
    rank_of,
    same_shape,
    scalar_shape,
)
from headrace.ops.dispatch import Traced
from headrace.runtime import variants

_FREE: dict[str, Any] = {"exact": True, "partial": True, "work": no_work}


@op(
    "Const",
    " -> output: dtype",
    lambda *, value, dtype: value.shape,
    traced=lambda region, *, value, dtype: [region.constant(value)],
    **_FREE,
)
def _constant(*, value: Any, dtype: DType) -> X:
    return value


@op("Placeholder", " -> output: dtype", lambda *, dtype, shape: shape, host=True, stateful=True)
def _placeholder(*, dtype: DType, shape: shapes.Shape = None) -> X:
    raise Fault("a placeholder has no value")


def like(x: X, **_: Any) -> Any:
    """The rule for an output that is the input itself, or has its form."""
    return x if type(x) is Traced else x.shape


def _pass_through(node: Any, *gradients: X) -> Any:
    return gradients


_pass_through.takes_slices = True  # type: ignore[attr-defined]
for _name, _gradient in {
    "Identity": _pass_through,
    "StopGradient": None,
    "Snapshot": _pass_through,
    "GuaranteeConst": _pass_through,
}.items():
    op(_name, "input: T -> output: T", like, _gradient, traced=lambda region, x: [x], **_FREE)(lambda x: x)


def _refuse_gradient(node: Any, dy: X) -> Any:
    raise LookupError(f"The gradient is disabled here: {node.attrs['message']}")


@op("PreventGradient", "input: T -> output: T", like, _refuse_gradient, **_FREE)
def _prevent_gradient(x: X, *, message: str = "") -> X:
    return x


op("NoOp", " -> ", lambda: None, **_FREE)(lambda: None)
op("Timestamp", " -> ts: float64", scalar_shape, host=True, stateful=True)(lambda: time.time())


def _identity_n_gradient(node: Any, *gradients: X) -> Any:
    return (node.attrs["_gradient"] or _pass_through)(node, *gradients)


@op(
    "IdentityN",
    "input: *T -> output: *T",
    lambda xs, **_: [like(x) for x in xs],
    _identity_n_gradient,
    traced=lambda region, xs, **_: xs,
    **_FREE,
)
def _identity_n(inputs: list[X], *, _gradient: Any = None) -> list[X]:
    """With `_gradient`, it is how a graph holds a tf.custom_gradient."""
    return inputs


@op(
    "EnsureShape",
    "input: T -> output: T",
    lambda x, *, shape: need_shape(x, shape, "the tensor"),
    _pass_through,
    **_FREE,
)
def _ensure_shape(x: X, *, shape: shapes.Shape) -> X:
    return x


@op(
    "Shape",
    "input: T -> output: out_type",
    lambda x, **_: (None if x.shape is None else len(x.shape),),
    out_type=INDICES,
    **_FREE,
)
def _shape(x: X, *, out_type: DType = dtypes.int32) -> X:
    return a.constant(x.shape, out_type.numpy)


@op(
    "ShapeN",
    "input: N*T -> output: N*out_type",
    lambda xs, **_: [(None if x.shape is None else len(x.shape),) for x in xs],
    out_type=INDICES,
    **_FREE,
)
def _shapes(xs: list[X], *, out_type: DType = dtypes.int32) -> list[X]:
    return [_shape(x, out_type=out_type) for x in xs]


@op("Size", "input: T -> output: out_type", scalar_shape, out_type=INDICES, **_FREE)
def _size(x: X, *, out_type: DType = dtypes.int32) -> X:
    return a.constant(math.prod(x.shape), out_type.numpy)


@op("Rank", "input: T -> output: int32", scalar_shape, **_FREE)
def _rank(x: X) -> X:
    return a.constant(len(x.shape), a.INT32)


@op(
    "BroadcastArgs",
    "s0: T!, s1: T! -> r0: T",
    lambda s0, s1: (None if s0 is None or s1 is None else len(_broadcast(s0, s1)),),
    T=INDICES,
    exact=True,
    partial=True,
)
def _broadcast_args(s0: list[Any], s1: list[Any]) -> X:
    return a.constant(_broadcast(s0, s1), a.INT64)


def _broadcast(s0: list[Any], s1: list[Any]) -> Any:
    return shapes.broadcast(dimensions(s0), dimensions(s1))


@op(
    "BroadcastGradientArgs",
    "s0: T!, s1: T! -> r0: T, r1: T",
    lambda s0, s1: [(None,)] * 2,
    T=INDICES,
    exact=True,
    partial=True,
)
def _broadcast_gradient_args(s0: list[Any], s1: list[Any]) -> Any:
    rank = len(_broadcast(s0, s1))
    padded = [[1] * (rank - len(shape)) + shape for shape in (s0, s1)]
    return [a.constant([axis for axis in range(rank) if s0 != s1 and shape[axis] == 1], a.INT64) for shape in padded]


def _fill_shape(dims: Any, value: X) -> shapes.Shape:
    need_rank(value, 0, "value")
    return dimensions(dims if type(dims) is list else [dims], "dims")


def _fill_gradient(node: Any, dy: X) -> Any:
    return None, raw.Sum(dy, raw.Range(0, rank_of(dy), 1))


@op(
    "Fill",
    "dims: index_type!, value: T -> output: T",
    _fill_shape,
    _fill_gradient,
    index_type=INDICES,
    exact=True,
    work=no_work,
)
def _fill(dims: Any, value: X) -> X:
    return a.broadcast(value, dims if type(dims) is list else [dims])


op("ZerosLike", "x: T -> y: T", like, **_FREE)(lambda x: variants.zeros_like(x))
op("OnesLike", "x: T -> y: T", same_shape, T=NUMBERS | {dtypes.bool}, **_FREE)(lambda x: a.full(x.shape, 1, x.dtype))


def _range_length(start: Any, limit: Any, delta: Any, dtype: DType) -> Any:
    """Floats are divided in their own precision, in which 0.1 goes ten times from 0.1 to 1.1."""
    start, limit, delta = map(functools.partial(integer, name="each of start, limit and delta"), (start, limit, delta))
    if start is None or limit is None or delta is None:
        return None
    if delta == 0 or (start > limit if delta > 0 else start < limit):
        raise Fault(f"steps of {delta} never lead from {start} to {limit}")
    if isinstance(delta, float):
        rounded = dtype.numpy.type
        with np.errstate(all="ignore"):
            length = abs(float((rounded(limit) - rounded(start)) / rounded(delta)))
    else:
        length = (abs(limit - start) + abs(delta) - 1) // abs(delta)
    if not length < 2**56:
        raise Fault(f"the range from {start} to {limit} in steps of {delta} is too long")
    return math.ceil(length) if isinstance(length, float) else length


@op(
    "Range",
    "start: Tidx!, limit: Tidx!, delta: Tidx! -> output: Tidx",
    lambda start, limit, delta, *, Tidx: (_range_length(start, limit, delta, Tidx),),
    Tidx=INDICES | dtypes.FLOATS | {dtypes.int8, dtypes.int16, dtypes.uint16, dtypes.uint32},
    exact=True,
    partial=True,
    work=no_work,
)
def _range(start: Any, limit: Any, delta: Any, *, Tidx: DType) -> X:
    dtype = np.dtype(np.float32) if Tidx in dtypes.HALVES else Tidx.numpy
    steps = a.cast(a.iota(_range_length(start, limit, delta, Tidx)), dtype)
    return steps * a.constant(integer(delta, "delta"), dtype) + a.constant(integer(start, "start"), dtype)
