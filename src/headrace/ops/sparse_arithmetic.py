"""Sums, slices and the softmax of sparse tensors."""

import math
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.dtypes import FLOATS, NUMBERS, REALS
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, axes_of, dimensions, need_rank, need_shape, op, shape_of
from headrace.ops.sparse import check_inside, entries_shape, places_in, runs

_HOST: dict[str, Any] = {"host": True, "partial": True}


def _sum_shape(*inputs: X) -> Any:
    ranks = {entries_shape(*inputs[start : start + 3])[1] for start in (0, 3)} - {None}
    need_rank(inputs[6], 0, "thresh")
    if len(ranks) > 1:
        raise Fault(f"the sparse tensors differ in rank: {sorted(ranks)}")
    rank = ranks.pop() if ranks else None
    return (None, rank), (None,), (rank,)


def _sum_gradient(node: Any, _: X, dy: X, __: X) -> Any:
    for_a, for_b = raw.SparseAddGrad(dy, node.inputs[0], node.inputs[3], node.outputs[0])
    return None, for_a, None, None, for_b, None, None


@op(
    "SparseAdd",
    "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64, thresh: Treal"
    " -> sum_indices: int64, sum_values: T, sum_shape: int64",
    _sum_shape,
    _sum_gradient,
    T=NUMBERS,
    Treal=REALS,
    **_HOST,
)
def _add(a_at: X, a: X, shape: X, b_at: X, b: X, b_shape: X, threshold: X) -> Any:
    if shape.tolist() != b_shape.tolist():
        raise Fault(f"the shapes {shape.tolist()} and {b_shape.tolist()} differ")
    indices, values = np.concatenate([a_at, b_at]), np.concatenate([a, b])
    order, starts = runs(indices)
    sums = np.add.reduceat(values[order], starts)
    if threshold:
        kept = (np.diff(starts, append=len(order)) == 1) | ~(abs(sums) < threshold)
        starts, sums = starts[kept], sums[kept]
    return indices.take(order[starts], 0), sums, shape


def _kept_axes(rank: int, axes: Any) -> list[int]:
    reduced = axes_of(axes, rank, repeats=True)
    return [axis for axis in range(rank) if axis not in reduced]


def _reduced_shape(indices: X, values: X, shape: Any, axes: Any, *, keep_dims: bool) -> shapes.Shape:
    if shape is None or axes is None or None in np.ravel(axes).tolist():
        return None
    if type(shape) is not list or any(type(size) is list for size in shape):
        raise Fault(f"input_shape must be a vector, but is {shape}")
    entries_shape(indices, values, np.empty(len(shape)))
    kept = _kept_axes(len(shape), axes)
    return dimensions([size if axis in kept else 1 for axis, size in enumerate(shape) if keep_dims or axis in kept])


def _reduced_gradient(node: Any, dy: X) -> Any:
    indices, _, shape, axes = node.inputs
    rank = raw.Size(shape)
    kept = raw.All(raw.NotEqual(raw.Range(0, rank, 1)[:, None], raw.Reshape(axes, [-1]) % raw.Maximum(rank, 1)), 1)
    dy = raw.Reshape(dy, raw.SelectV2(kept, shape, 1))
    return None, raw.GatherNd(dy, indices * raw.Cast(kept, DstT=dtypes.int64))


@op(
    "SparseReduceSum",
    "input_indices: int64, input_values: T, input_shape: int64!, reduction_axes: int32! -> output: T",
    _reduced_shape,
    _reduced_gradient,
    T=NUMBERS,
    widen=True,
    **_HOST,
)
def _reduce_sum(indices: X, values: X, shape: Any, axes: Any, *, keep_dims: bool = False) -> X:
    check_inside(indices, shape)
    kept = _kept_axes(len(shape), axes)
    sizes = [shape[axis] for axis in kept]
    places, count = places_in(indices[:, kept], sizes), math.prod(sizes)
    if values.dtype.kind == "f":
        sums = np.bincount(places, values, count)
    else:
        np.add.at(sums := np.zeros(count, values.dtype), places, values)
    return sums.reshape([size if axis in kept else 1 for axis, size in enumerate(shape)] if keep_dims else sizes)


def _softmax_shape(indices: X, values: X, shape: X) -> shapes.Shape:
    count, rank = entries_shape(indices, values, shape)
    if rank in (0, 1):
        raise Fault(f"the sparse tensor must have rank 2 or more, not {rank}")
    return (count,)


def _softmax_gradient(node: Any, dy: X) -> Any:
    indices, y = node.inputs[0], node.outputs[0]
    rows = raw.UniqueV2(indices[:, :-1], [0])[1]
    return None, y * (dy - raw.GatherV2(raw.UnsortedSegmentSum(y * dy, rows, shape_of(y)[0]), rows, 0))


@op(
    "SparseSoftmax",
    "sp_indices: int64, sp_values: T, sp_shape: int64 -> output: T",
    _softmax_shape,
    _softmax_gradient,
    T=FLOATS,
    widen=True,
    **_HOST,
)
def _softmax(indices: X, values: X, shape: X) -> X:
    order, starts = runs(indices[:, :-1])
    ordered, lengths, result = values[order], np.diff(starts, append=len(order)), np.empty_like(values)
    powers = np.exp(ordered - np.maximum.reduceat(ordered, starts).repeat(lengths))
    result[order] = powers / np.add.reduceat(powers, starts).repeat(lengths)
    return result


def _slice_shape(indices: X, values: X, shape: X, start: X, size: X) -> Any:
    rank = entries_shape(indices, values, shape)[1]
    need_shape(start, (rank,), "start")
    need_shape(size, (rank,), "size")
    return (None, rank), (None,), (rank,)


@op(
    "SparseSlice",
    "indices: int64, values: T, shape: int64, start: int64, size: int64"
    " -> output_indices: int64, output_values: T, output_shape: int64",
    _slice_shape,
    lambda node, _, dy, __: (None, raw.SparseSliceGrad(dy, node.inputs[0], node.inputs[3], node.outputs[0])),
    **_HOST,
)
def _slice(indices: X, values: X, shape: X, start: X, size: X) -> Any:
    if min([*start.tolist(), *size.tolist()], default=0) < 0:
        raise Fault(f"start {start.tolist()} and size {size.tolist()} must not be negative")
    sizes, inside = np.minimum(size, shape - start).clip(0), np.ones(len(values), bool)
    for column, first, count in zip(indices.T, start.tolist(), sizes.tolist()):
        inside &= (column - first).view(np.uint64) < count
    kept = inside.nonzero()[0]
    return indices.take(kept, 0) - start, values[kept], sizes
