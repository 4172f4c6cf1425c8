"""Ops that the Python API no longer makes, but which saved graphs hold and tf.raw_ops offers."""

from typing import Any

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.dtypes import INDICES
from headrace.core.errors import Fault
from headrace.core.registry import OPS, raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, conj, dimensions, integer, need_rank, op, same_shape, shape_of
from headrace.ops.gather_scatter import gather, gather_shape, rows_gradient

_CONCAT, _TRANSPOSE = OPS["ConcatV2"], OPS["Transpose"]


def _concat_gradient(node: Any, dy: X) -> Any:
    axis, *parts = node.inputs
    return None, *raw.SplitV(dy, [shape_of(part)[axis] for part in parts], axis, num_split=len(parts))


@op(
    "Concat",
    "concat_dim: int32!, values: N*T -> output: T",
    lambda axis, parts: _CONCAT.shape(parts, axis),
    _concat_gradient,
    exact=True,
    partial=True,
)
def _concat(axis: Any, parts: list[X]) -> X:
    return _CONCAT.body(parts, axis)


@op(
    "Gather",
    "params: Tparams, indices: Tindices -> output: Tparams",
    lambda params, indices, **_: gather_shape(params, indices),
    lambda node, dy: (rows_gradient(dy, node.inputs[1], shape_of(node.inputs[0])),),
    Tindices=INDICES,
    exact=True,
)
def _gather(params: X, indices: X, *, validate_indices: bool = True) -> X:
    return gather(params, indices)


def _conjugate_gradient(node: Any, dy: X) -> Any:
    return (
        raw.Transpose(
            conj(dy), raw.InvertPermutation(node.inputs[1] % raw.Size(node.inputs[1], out_type=node.inputs[1].dtype))
        ),
    )


@op(
    "ConjugateTranspose",
    "x: T, perm: Tperm! -> y: T",
    _TRANSPOSE.shape,
    _conjugate_gradient,
    Tperm=INDICES,
    exact=True,
    partial=True,
)
def _conjugate_transpose(x: X, order: list[int]) -> X:
    return _TRANSPOSE.body(a.conj(x), order)


def _spaced_shape(start: X, stop: X, count: Any) -> Shape:
    need_rank(start, 0, "start")
    need_rank(stop, 0, "stop")
    if integer(count, "num") == 0:
        raise Fault("num must be positive")
    return dimensions([integer(count, "num")], "num")


@op(
    "LinSpace",
    "start: T, stop: T, num: Tidx! -> output: T",
    _spaced_shape,
    T=dtypes.FLOATS,
    Tidx=INDICES,
    widen=True,
    partial=True,
)
def _spaced(start: X, stop: X, count: Any) -> X:
    places = a.iota(integer(count, "num"))
    steps = a.constant(max(integer(count, "num") - 1, 1), a.INT64)
    return a.select(
        a.equal(places, steps), stop, start + (stop - start) / a.cast(steps, start.dtype) * a.cast(places, start.dtype)
    )


op("DeepCopy", "x: T -> y: T", same_shape, lambda node, dy: (dy,), exact=True, partial=True)(lambda x: x)
