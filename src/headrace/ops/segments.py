"""Grouping elements by an integer: sorted segments, counts, partitions and stitches."""

import functools
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.primitives import COMBINERS, accumulator_type
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, NUMBERS, REALS, DType
from headrace.core.errors import Fault
from headrace.core.registry import OPS, raw
from headrace.core.shapes import Shape
from headrace.ops import text_loops
from headrace.ops.declare import X, dimensions, filled, integer, need_rank, need_shape, no_work, op, shape_of
from headrace.ops.gather_scatter import scatter_rows, segment_extreme_gradient, segment_product_gradient
from headrace.ops.kernels import run_kernel
from headrace.runtime import eager

_SHORT_SEGMENT = 256  # rows, which can be summed in their own precision
_WIDE = 16  # elements in a row
_NAMES = {"add": "Sum", "mean": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}
_COUNTABLE = INDICES | {dtypes.float32, dtypes.float64}


def _sorted_shape(data: X, ids: X) -> Shape:
    need_rank(data, 1, "data", or_more=True)
    need_shape(ids, data.shape[:1], "segment_ids")
    return (None, *data.shape[1:])


def _scattered(name: str, data: X, ids: X, count: int) -> X:
    """What the kernel of an unsorted segment op gives."""
    attrs = {"T": dtypes.FROM_NUMPY[data.dtype], "Tindices": dtypes.int64, "Tnumsegments": dtypes.int64}
    inputs = [data, ids.astype(np.int64), np.array(count, np.int64)]
    return run_kernel(OPS[f"UnsortedSegment{name}"], inputs, attrs)


def _wide_segments(combiner: str, data: X, ids: X, count: int) -> X:
    """Combines whole rows in a kernel, or gives None. Long sums of floats are made from those of short pieces."""
    lengths = np.diff(np.searchsorted(ids, np.arange(count + 1)))
    if combiner in ("add", "mean") and data.dtype.kind == "f" and lengths.max() > _SHORT_SEGMENT:
        begins = np.append(True, ids[1:] != ids[:-1])
        begins[::_SHORT_SEGMENT] = True
        pieces = _scattered("Sum", data, begins.cumsum() - 1, begins.sum())
        out = _scattered("Sum", pieces.astype(np.float64), ids[begins], count)
    else:
        out = _scattered(_NAMES[combiner], data, ids, count)
    if combiner in ("maximum", "minimum"):
        edge = np.finfo(out.dtype).max * (1 if combiner == "minimum" else -1) if out.dtype.kind == "f" else None
        out[lengths == 0] = 0
        if edge is not None and (out == edge).any():  # the kernel starts from there, so it hides infinities
            return None
    elif combiner == "mean":
        out /= np.maximum(lengths, 1).astype(out.dtype).reshape(-1, *[1] * (data.ndim - 1))
    return out


def _sorted_segments(combiner: str, data: X, ids: X) -> X:
    """A segment with no rows holds zero, or one for a product."""
    if not ids.size:
        return data
    if ids[0] < 0 or (ids[1:] < ids[:-1]).any():
        raise Fault("segment_ids must be sorted, and not negative", "use an unsorted_segment function")
    shape = dimensions([int(ids[-1]) + 1, *data.shape[1:]]) or ()
    is_wide = data.size >= max(_WIDE * len(data), eager.LARGE) and data.dtype.kind in (
        "f" if combiner == "mean" else "fiu"
    )
    if is_wide and (out := _wide_segments(combiner, data, ids, shape[0])) is not None:
        return out
    if combiner in ("add", "mean") and data.dtype.kind == "f":
        sums, loops = np.zeros(shape), text_loops.selection
        loop = loops.sum_float_runs if data.dtype == np.float32 else loops.sum_double_runs
        loop(data.ravel(), np.ascontiguousarray(ids, np.int64), data.size // ids.size, combiner == "mean", sums)
        return sums
    starts = np.append(True, ids[1:] != ids[:-1]).nonzero()[0]
    out = np.full(shape, combiner == "multiply", data.dtype)
    if combiner != "mean":
        out[ids[starts]] = COMBINERS[combiner].reduceat(data, starts, dtype=accumulator_type(combiner, data.dtype))
        return out
    totals = np.add.reduceat(
        data, starts, dtype=accumulator_type("add", data.dtype) if data.dtype.kind in "fc" else None
    )
    counts = np.diff(starts, append=ids.size).reshape(-1, *[1] * (data.ndim - 1)).astype(totals.dtype)
    out[ids[starts]] = totals / counts if data.dtype.kind in "fc" else (totals - np.fmod(totals, counts)) // counts
    return out


def _mean_gradient(node: Any, dy: X) -> Any:
    data, ids = node.inputs
    return (raw.GatherV2(raw.DivNoNan(dy, raw.SegmentSum(raw.OnesLike(data), ids)), ids, 0),)


for _name, _combiner, _types, _gradient in [
    ("Sum", "add", NUMBERS, lambda node, dy: (raw.GatherV2(dy, node.inputs[1], 0),)),
    ("Mean", "mean", NUMBERS, _mean_gradient),
    ("Prod", "multiply", NUMBERS, segment_product_gradient),
    ("Max", "maximum", REALS, segment_extreme_gradient),
    ("Min", "minimum", REALS, segment_extreme_gradient),
]:
    _options: dict[str, Any] = {"T": _types, "Tindices": INDICES, "host": True, "widen": True}
    op(f"Segment{_name}", "data: T, segment_ids: Tindices -> output: T", _sorted_shape, _gradient, **_options)(
        functools.partial(_sorted_segments, _combiner)
    )


def _bins_shape(values: X, size: Any, weights: X) -> Shape:
    if weights.shape is not None and shapes.product(weights.shape) not in (0, None):
        need_shape(weights, values.shape, "weights")
    return dimensions([integer(size, "size")], "size")


def _row_bins_shape(values: X, size: Any, weights: X, *, binary_output: bool) -> Shape:
    if values.shape is not None and len(values.shape) > 2:
        raise Fault(f"input must have rank 2 or less, but has shape {values.shape}")
    bins = _bins_shape(values, size, weights) or ()
    return None if values.shape is None else dimensions([*values.shape[:-1], *bins])


def _counts(bins: X, size: Any, weights: X) -> X:
    """Adds each weight, or one if there are none, to its bin. Bins from `size` on are dropped."""
    wide = accumulator_type("add", weights.dtype)
    if not (a.compiling() or weights.size) and bins.size and bins.view(np.uint64).max() < size:
        return np.bincount(bins.ravel(), minlength=size).astype(wide)
    amounts = a.cast(weights, wide) if weights.size else a.constant(1, wide)
    return scatter_rows(a.full((size,), 0, wide), bins, amounts, "add")


def _not_negative(values: X) -> X:
    a.require(values >= 0, values, lambda value: Fault(f"the values to count must not be negative, but one is {value}"))
    return a.cast(values, a.INT64)


@op("Bincount", "arr: int32, size: int32!, weights: T -> bins: T", _bins_shape, T=_COUNTABLE, exact=True, partial=True)
def _bincount(values: X, size: Any, weights: X) -> X:
    return _counts(_not_negative(values), integer(size, "size"), weights)


@op(
    "DenseBincount",
    "input: Tidx, size: Tidx!, weights: T -> output: T",
    _row_bins_shape,
    T=_COUNTABLE,
    Tidx=INDICES,
    work=no_work,
    exact=True,
    partial=True,
)
def _row_bincount(values: X, size: Any, weights: X, *, binary_output: bool = False) -> X:
    size, bins, rows = integer(size, "size"), _not_negative(values), 1
    if values.ndim == 2:
        rows = values.shape[0]
        bins = a.select(bins < size, bins + a.expand(a.iota(rows) * size, 1), -1)
    counts = _counts(bins, rows * size, a.full((0,), 0, a.INT64) if binary_output else weights)
    return a.reshape(counts > 0 if binary_output else counts, (*values.shape[:-1], size))


def _histogram_shape(values: X, limits: X, count: Any, *, dtype: DType) -> Shape:
    need_shape(limits, (2,), "value_range")
    count = integer(count, "nbins")
    if count is not None and count < 1:
        raise Fault(f"nbins must be positive, but is {count}")
    return (count,)


@op(
    "HistogramFixedWidth",
    "values: T, value_range: T, nbins: int32! -> out: dtype",
    _histogram_shape,
    T=_COUNTABLE,
    dtype=INDICES,
    exact=True,
    partial=True,
)
def _histogram(values: X, limits: X, count: Any, *, dtype: DType = dtypes.int32) -> X:
    count, values = integer(count, "nbins"), a.cast(values, a.FLOAT64)
    low, high = (a.cast(a.pick(limits, 0, end), a.FLOAT64) for end in range(2))
    zero, bins = a.constant(0, a.INT64), a.constant(count, a.FLOAT64)
    a.require(low < high, zero, lambda _: Fault("value_range must go from a lower to a higher value"))
    a.require(a.equal(values, values), zero, lambda _: Fault("values must not hold NaN"))
    places = a.minimum(a.maximum((values - low) / ((high - low) / bins), 0), bins - 1)
    return _counts(a.cast(places, a.INT64), count, a.full((0,), 0, dtype.numpy))


def _tail(data: X, ids: X) -> Shape:
    """The shape of the part of `data` that one id stands for."""
    if data.shape is None or ids.shape is None:
        return None
    need_shape(ids, data.shape[: len(ids.shape)], f"with data of shape {data.shape}, the tensor of indices")
    return data.shape[len(ids.shape) :]


def _partition_shape(data: X, ids: X, *, num_partitions: int) -> list[Shape]:
    if num_partitions < 1:
        raise Fault(f"num_partitions must be positive, but is {num_partitions}")
    return [(None, *(_tail(data, ids) or ()))] * num_partitions


def _partition_gradient(node: Any, *gradients: X) -> Any:
    data, ids = node.inputs
    places = raw.Reshape(raw.Range(0, raw.Size(ids), 1), shape_of(ids))
    sources = raw.DynamicPartition(places, ids, num_partitions=len(gradients))
    return (raw.Reshape(raw.DynamicStitch(sources, filled(gradients, node.outputs)), shape_of(data)),)


@op(
    "DynamicPartition",
    "data: T, partitions: int32 -> outputs: num_partitions*T",
    _partition_shape,
    _partition_gradient,
    host=True,
)
def _partition(data: X, ids: X, *, num_partitions: int) -> list[X]:
    a.require_in_range(ids, num_partitions, "partition")
    rows, ids = data.reshape(ids.size, *data.shape[ids.ndim :]), ids.ravel()
    order = np.argsort(ids.astype(np.min_scalar_type(num_partitions)), kind="stable")
    return np.split(rows.take(order, 0), np.cumsum(np.bincount(ids, minlength=num_partitions))[:-1])


def _stitch_shape(indices: list[X], parts: list[X]) -> Shape:
    if len(indices) != len(parts):
        raise Fault(f"there are {len(indices)} tensors of indices for {len(parts)} of data")
    tail = functools.reduce(shapes.merge, map(_tail, parts, indices))
    return None if tail is None else (None, *tail)


def _stitch_gradient(node: Any, dy: X) -> Any:
    """Where an index repeats, only the row that was kept has a gradient."""
    indices, parts = node.inputs[: len(node.inputs) // 2], node.inputs[len(node.inputs) // 2 :]
    flat, sizes = raw.ConcatV2([raw.Reshape(x, [-1]) for x in indices], 0), [raw.Size(x) for x in indices]
    total = raw.Size(flat)
    kept = raw.UnsortedSegmentMax(raw.Range(0, total, 1), flat, shape_of(dy)[0])
    pieces = raw.SplitV(raw.UnsortedSegmentSum(dy, kept, total), sizes, 0, num_split=len(parts))
    return [None] * len(parts) + [raw.Reshape(piece, shape_of(part)) for piece, part in zip(pieces, parts)]


def _stitch(indices: list[X], parts: list[X]) -> X:
    tail, count = parts[0].shape[indices[0].ndim :], max(int(x.max(initial=-1)) for x in indices) + 1
    out = np.full(dimensions([count, *tail]) or (), b"" if parts[0].dtype == object else 0, parts[0].dtype)
    for places, part in zip(indices, parts):
        a.require_in_range(places, count)
        out[places.ravel()] = part.reshape(places.size, *tail)
    return out


for _name in ("DynamicStitch", "ParallelDynamicStitch"):
    op(_name, "indices: N*int32, data: N*T -> merged: T", _stitch_shape, _stitch_gradient, host=True, partial=True)(
        _stitch
    )
