"""Sums over chosen rows by segment, and counts by row of ragged and sparse tensors."""

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDICES, REALS
from headrace.core.errors import Fault
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.ops.declare import X, dimensions, integer, need_rank, need_shape, op, rank_of, shape_of, size_along
from headrace.ops.ragged import MOST_ELEMENTS, check_splits
from headrace.ops.sparse import check_inside, entries_shape


def _weighted_sums(data: X, rows: X, splits: X, power: float) -> X:
    """The sum of each run of `rows` of the data, divided by a power of its length."""
    import scipy.sparse

    lengths = np.diff(splits)
    weights = (np.maximum(lengths, 1) ** -float(power)).astype(data.dtype).repeat(lengths)
    chooser = scipy.sparse.csr_array((weights, rows, splits), shape=(len(lengths), len(data)))
    return (chooser @ data.reshape(len(data), math.prod(data.shape[1:]))).reshape(len(lengths), *data.shape[1:])


def _segments_shape(data: X, indices: X, ids: X, count: Any = None, **_: Any) -> Any:
    need_rank(data, 1, "data", or_more=True)
    need_shape(ids, need_shape(indices, (None,), "indices"), "segment_ids")
    return data.shape and dimensions([integer(count, "num_segments"), *data.shape[1:]])


def term_gradients(dy: X, ids: X, power: float) -> X:
    """The gradient of each term of sums that were divided by a power of their number of terms."""
    rows = raw.GatherV2(dy, ids, 0)
    if not power:
        return rows
    sizes = raw.GatherV2(raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, size_along(dy, 0)), ids, 0)
    column = raw.ConcatV2([[-1], raw.Fill([rank_of(dy) - 1], 1)], 0)
    return rows * raw.Reshape(raw.Cast(sizes, DstT=dy.dtype) ** -power, column)


def _declare_segment_op(kind: str, power: float) -> None:
    """Each sum is divided by this power of the number of its terms."""

    def body(data: X, indices: X, ids: X, count: Any = None, *, sparse_gradient: bool = False) -> X:
        count = int(ids.max(initial=-1)) + 1 if count is None else integer(count, "num_segments")
        if (ids[1:] < ids[:-1]).any() or count > MOST_ELEMENTS:
            raise Fault("segment_ids must not decrease, and must fit int32")
        check_inside(ids[:, None], [count])
        check_inside(indices[:, None], data.shape[:1])
        return _weighted_sums(data, indices, np.searchsorted(ids, np.arange(count + 1)), power)

    def gradient(node: Any, dy: X) -> Any:
        data, indices, ids, *rest = node.inputs
        rows = term_gradients(dy, ids, power)
        if node.attrs["sparse_gradient"]:
            found = IndexedSlices(rows, indices, shape_of(data))
        else:
            found = raw.UnsortedSegmentSum(rows, indices, size_along(data, 0))
        return found, None, None, *[None] * len(rest)

    inputs = "data: T, indices: Tidx, segment_ids: Tsegmentids"
    options = {"T": FLOATS if power else REALS, "Tidx": INDICES, "Tsegmentids": INDICES}
    options |= dict.fromkeys(("host", "partial", "widen"), True)  # type: ignore[arg-type]
    op(f"SparseSegment{kind}", f"{inputs} -> output: T", _segments_shape, gradient, **options)(body)
    signature = f"{inputs}, num_segments: Tnumsegments! -> output: T"
    op(f"SparseSegment{kind}WithNumSegments", signature, _segments_shape, gradient, Tnumsegments=INDICES, **options)(
        body
    )


for _kind, _power in (("Sum", 0.0), ("Mean", 1.0), ("SqrtN", 0.5)):
    _declare_segment_op(_kind, _power)


def _counts(rows: X, count: int, values: X, size: Any, weights: X, binary: bool) -> X:
    size = integer(size, "size")
    if (values < 0).any() or weights.size not in (0, values.size):
        raise Fault("the values must not be negative, and the weights must be empty or one for each value")
    counts, kept = np.zeros(dimensions([count, size]) or (), weights.dtype), values < size
    np.add.at(counts, (rows[kept], values[kept]), weights.reshape(-1)[kept] if weights.size and not binary else 1)
    return counts > 0 if binary else counts


COUNTING: dict[str, Any] = {"T": INDICES | {dtypes.float32, dtypes.float64}, "Tidx": INDICES}


def _ragged_counts_shape(splits: X, values: X, size: Any, weights: X, **_: Any) -> Any:
    need_rank(splits, 1, "splits")
    need_rank(values, 1, "values")
    return dimensions([splits.shape and splits.shape[0] and splits.shape[0] - 1, integer(size, "size")])


@op(
    "RaggedBincount",
    "splits: int64, values: Tidx, size: Tidx!, weights: T -> output: T",
    _ragged_counts_shape,
    host=True,
    partial=True,
    **COUNTING,
)
def _ragged_bincount(splits: X, values: X, size: Any, weights: X, *, binary_output: bool = False) -> X:
    check_splits([splits], len(values))
    count = len(splits) - 1
    return _counts(np.repeat(np.arange(count), np.diff(splits)), count, values, size, weights, binary_output)


def _sparse_counts_shape(indices: X, values: X, shape: X, size: Any, weights: X, **_: Any) -> Any:
    rank = entries_shape(indices, values, shape)[1]
    if rank not in (1, 2, None):
        raise Fault(f"the sparse tensor must have rank 1 or 2, not {rank}")
    return rank and dimensions([*[None] * (rank - 1), integer(size, "size")])


@op(
    "SparseBincount",
    "indices: int64, values: Tidx, dense_shape: int64, size: Tidx!, weights: T -> output: T",
    _sparse_counts_shape,
    host=True,
    partial=True,
    **COUNTING,
)
def _sparse_bincount(indices: X, values: X, shape: X, size: Any, weights: X, *, binary_output: bool = False) -> X:
    if len(shape) == 1:
        return _counts(indices[:, 0] * 0, 1, values, size, weights, binary_output)[0]
    check_inside(indices[:, :1], shape[:1])
    return _counts(indices[:, 0], int(shape[0]), values, size, weights, binary_output)
