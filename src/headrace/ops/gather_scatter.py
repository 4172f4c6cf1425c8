"""Reading and writing at indices."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.primitives import identity_of
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, NUMBERS, REALS
from headrace.core.errors import Fault
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.shapes import Shape, normalize_axis
from headrace.ops.declare import (
    X,
    conj,
    dimensions,
    integer,
    known,
    need_rank,
    need_shape,
    op,
    shape_of,
    where,
    zeros_like,
)
from headrace.ops.dispatch import Traced


def _gather_axes(rank: int, indices_rank: int, axis: Any, batch_dims: int) -> tuple[int, int]:
    if rank == 0:
        raise Fault("params must have rank 1 or more, but is a scalar")
    axis = normalize_axis(int(integer(axis, "axis")), rank)
    batch = batch_dims + indices_rank if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(axis, indices_rank):
        raise Fault(f"batch_dims {batch_dims} must not exceed axis {axis} or the rank of indices, {indices_rank}")
    return axis, batch


def gather_shape(params: X, indices: X, axis: Any = 0, *, batch_dims: int = 0) -> Shape:
    if params.shape is None or indices.shape is None:
        return None
    if integer(axis, "axis") is None:
        kept = -batch_dims if batch_dims < 0 else len(indices.shape) - batch_dims
        return (None,) * (len(params.shape) - 1 + kept)
    axis, batch = _gather_axes(len(params.shape), len(indices.shape), axis, batch_dims)
    if not shapes.compatible(params.shape[:batch], indices.shape[:batch]):
        raise Fault(f"params {params.shape} and indices {indices.shape} differ in their {batch} batch dimensions")
    return a.replaced(params.shape, axis, *indices.shape[batch:])


def rows_gradient(dy: X, indices: X, dense_shape: X) -> IndexedSlices:
    values = raw.Reshape(dy, raw.ConcatV2([[raw.Size(indices)], dense_shape[1:]], 0))
    return IndexedSlices(values, raw.Reshape(indices, [-1]), dense_shape)


def _gather_gradient(node: Any, dy: X) -> Any:
    params, indices, axis = node.inputs
    axis, batch, shape = known(axis), node.attrs["batch_dims"], shape_of(params)
    if isinstance(axis, int) and axis == batch == 0:
        return (rows_gradient(dy, indices, shape),)
    batch = batch if batch >= 0 else batch + raw.Rank(indices)
    axis = raw.Cast(axis, DstT=dtypes.int32) % raw.Size(shape)
    batches, between, extent, after = (
        raw.Prod(part, 0) for part in (shape[:batch], shape[batch:axis], shape[axis : axis + 1], shape[axis + 1 :])
    )
    rows = raw.Reshape(raw.Cast(indices, DstT=dtypes.int32), [batches, raw.Prod(shape_of(indices)[batch:], 0)])
    rows += raw.Range(0, batches, 1)[:, None] * extent
    values = raw.Transpose(raw.Reshape(dy, [batches, between, raw.Shape(rows)[1], after]), [0, 2, 1, 3])
    summed = raw.Reshape(raw.UnsortedSegmentSum(values, rows, batches * extent), [batches, extent, between, after])
    return (raw.Reshape(raw.Transpose(summed, [0, 2, 1, 3]), shape),)


def gather_work(params: X, indices: X, axis: Any = 0, *, batch_dims: int = 0) -> int:
    """NumPy copies long rows as fast as a kernel would."""
    return 16 * indices.size


@op(
    "GatherV2",
    "params: Tparams, indices: Tindices, axis: Taxis! -> output: Tparams",
    gather_shape,
    _gather_gradient,
    Tindices=INDICES | {dtypes.int16},
    Taxis=INDICES,
    exact=True,
    partial=True,
    work=gather_work,
)
def gather(params: X, indices: X, axis: Any = 0, *, batch_dims: int = 0) -> X:
    shape = gather_shape(params, indices, axis, batch_dims=batch_dims) or ()
    axis, batch = _gather_axes(params.ndim, indices.ndim, axis, batch_dims)
    extent = params.shape[axis]
    a.require_in_range(indices, extent)
    if not batch:
        return a.take(params, indices, axis)
    outer = math.prod(params.shape[:axis])
    starts = a.reshape(a.iota(outer) * extent, params.shape[:axis] + (1,) * (indices.ndim - batch))
    spread = a.reshape(a.cast(indices, a.INT64), indices.shape[:batch] + (1,) * (axis - batch) + indices.shape[batch:])
    return a.reshape(a.take(a.reshape(params, (outer * extent, *params.shape[axis + 1 :])), starts + spread), shape)


def gather_nd_shape(params: X, indices: X, *, bad_indices_policy: str = "") -> Shape:
    if bad_indices_policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise Fault(f"bad_indices_policy must be 'DEFAULT', 'ERROR' or 'IGNORE', not {bad_indices_policy!r}")
    need_rank(indices, 1, "indices", or_more=True)
    depth = indices.shape[-1]
    if depth is not None and depth > len(params.shape):
        raise Fault(f"indices {indices.shape} have {depth} coordinates, but the tensor has shape {params.shape}")
    return None if depth is None else indices.shape[:-1] + params.shape[int(depth) :]


def _as_rows(x: X, indices: X, policy: str) -> tuple[X, X]:
    """`x` with its indexed axes merged, and the checked row for each tuple of `indices`; -1 for one that is ignored."""
    depth = int(indices.shape[-1])
    merged = a.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    if depth and indices.ndim == 2 and not a.compiling():
        with contextlib.suppress(ValueError):  # an index is out of range
            return merged, np.ravel_multi_index(tuple(indices.T), x.shape[:depth])
    rows = a.full(indices.shape[:-1], 0, a.INT64)
    for axis in range(depth):
        coordinate = a.cast(a.pick(indices, indices.ndim - 1, axis), a.INT64)
        moved = rows * x.shape[axis] + coordinate
        if policy == "IGNORE":
            moved = a.select((rows >= 0) & (coordinate >= 0) & (coordinate < x.shape[axis]), moved, -1)
        else:
            a.require_in_range(coordinate, x.shape[axis], f"along axis {axis}, index")
        rows = moved
    return merged, rows


def _blank(x: X) -> Any:
    return b"" if x.dtype == object else 0


def _policy(node: Any) -> dict[str, str]:
    return {"bad_indices_policy": node.attrs["bad_indices_policy"]}


def _gather_nd_gradient(node: Any, dy: X) -> Any:
    params, indices = node.inputs
    if indices._dims is not None and indices._dims[1:] == (1,) and node.attrs["bad_indices_policy"] != "IGNORE":
        return (rows_gradient(dy, indices, shape_of(params)),)
    return (raw.ScatterNd(indices, dy, shape_of(params, indices.dtype), **_policy(node)),)


@op(
    "GatherNd",
    "params: Tparams, indices: Tindices -> output: Tparams",
    gather_nd_shape,
    _gather_nd_gradient,
    Tindices=INDICES | {dtypes.int16},
    exact=True,
)
def _gather_nd(params: X, indices: X, *, bad_indices_policy: str = "") -> X:
    table, rows = _as_rows(params, indices, bad_indices_policy)
    found = a.take(table, rows)
    if bad_indices_policy != "IGNORE":
        return found
    blank = a.constant(_blank(found), found.dtype)
    return a.select(a.reshape(rows >= 0, rows.shape + (1,) * (table.ndim - 1)), found, blank)


def scatter_rows(x: X, rows: X, updates: X, combiner: str | None, in_place: bool = False) -> X:
    """Scatters with rows of any shape. "subtract" adds the negation."""
    if combiner == "subtract":
        combiner, updates = "add", -updates
    updates = a.reshape(a.broadcast(updates, rows.shape + x.shape[1:]), (rows.size, *x.shape[1:]))
    return a.scatter(x, a.reshape(rows, (rows.size,)), updates, combiner, in_place=in_place)


def scatter_nd(
    combiner: str | None, x: X, indices: X, updates: X, in_place: bool = False, *, bad_indices_policy: str = ""
) -> X:
    return a.reshape(scatter_rows(*_as_rows(x, indices, bad_indices_policy), updates, combiner, in_place), x.shape)


def scatter_nd_shape(x: X, indices: X, updates: X, **policy: str) -> Shape:
    if x.shape is not None and indices.shape is not None:
        need_shape(
            updates, gather_nd_shape(x, indices, **policy), f"with indices {indices.shape} into {x.shape}, updates"
        )
    return x.shape


def _scatter_gradient(combiner: str | None, node: Any, dy: X) -> Any:
    (x, indices, updates), policy = node.inputs, _policy(node)
    if combiner is None:
        return (
            lambda: raw.TensorScatterUpdate(dy, indices, zeros_like(updates), **policy),
            None,
            lambda: raw.GatherNd(dy, indices, **policy),
        )
    if combiner in ("add", "subtract"):
        return dy, None, lambda: raw.GatherNd(dy if combiner == "add" else -dy, indices, **policy)
    kept = raw.Cast(raw.Equal(x, node.outputs[0]), DstT=x.dtype)
    won = raw.Cast(raw.Equal(updates, raw.GatherNd(node.outputs[0], indices, **policy)), DstT=x.dtype)
    share = dy / raw.TensorScatterAdd(kept, indices, won, **policy)
    return share * kept, None, raw.GatherNd(share, indices, **policy) * won


SCATTERS = {
    "Update": (None, dtypes.ANY),
    "Add": ("add", NUMBERS),
    "Sub": ("subtract", NUMBERS),
    "Max": ("maximum", REALS),
    "Min": ("minimum", REALS),
}
for _name, (_combiner, _types) in SCATTERS.items():
    _signature = "tensor: T, indices: Tindices, updates: T -> output: T"
    _backward: Any = functools.partial(_scatter_gradient, _combiner)
    op(
        f"TensorScatter{_name}",
        _signature,
        scatter_nd_shape,
        _backward,
        T=_types,
        Tindices=INDICES,
        exact=True,
        partial=True,
    )(functools.partial(scatter_nd, _combiner))


def _scatter_nd_shape(indices: X, updates: X, shape: Any, **policy: str) -> Shape:
    return scatter_nd_shape(Traced(None if shape is None else dimensions(shape)), indices, updates, **policy)


@op(
    "ScatterNd",
    "indices: Tindices, updates: T, shape: Tindices! -> output: T",
    _scatter_nd_shape,
    lambda node, dy: (None, raw.GatherNd(dy, node.inputs[0], **_policy(node))),
    T=NUMBERS | {dtypes.bool, dtypes.string},
    Tindices=INDICES,
    partial=True,
    exact=True,
)
def _scatter_nd(indices: X, updates: X, shape: list[Any], *, bad_indices_policy: str = "") -> X:
    combiner = "or" if updates.dtype == a.BOOL else "add"
    zeros = a.full(shape, _blank(updates), updates.dtype)
    return scatter_nd(combiner, zeros, indices, updates, bad_indices_policy=bad_indices_policy)


def segment_shape(data: X, ids: X, count: Any) -> Shape:
    if data.shape is None or ids.shape is None:
        return None
    if not shapes.compatible(data.shape[: len(ids.shape)], ids.shape):
        raise Fault(f"the shape of data, {data.shape}, must start with that of segment_ids, {ids.shape}")
    return dimensions([integer(count, "num_segments"), *data.shape[len(ids.shape) :]], "the result's shape")


def _segment(combiner: str, data: X, ids: X, count: Any, *, T: dtypes.DType) -> X:
    """Negative ids are dropped. A segment with no data holds the combiner's finite identity."""
    count = integer(count, "num_segments")
    a.require_in_range(a.maximum(ids, 0), max(count, 1), "segment id")
    start = (
        {"maximum": T.min, "minimum": T.max}[combiner]
        if combiner in ("maximum", "minimum")
        else identity_of(combiner, data.dtype)
    )
    return scatter_rows(a.full((count, *data.shape[ids.ndim :]), start, data.dtype), ids, data, combiner)


def _of_segments(x: X, ids: X) -> X:
    """Each element's row of `x`, or zeros for the elements that were dropped."""
    rows = raw.GatherV2(x, raw.Maximum(ids, 0), 0)
    padding = raw.Fill([raw.Rank(rows) - raw.Rank(ids)], 1)
    return where(raw.Reshape(ids >= 0, raw.ConcatV2([shape_of(ids), padding], 0)), rows)


def segment_extreme_gradient(node: Any, dy: X) -> Any:
    (data, ids), count = node.inputs[:2], shape_of(dy)[0]
    won = raw.Cast(raw.Equal(data, _of_segments(node.outputs[0], ids)), DstT=data.dtype)
    return (won * _of_segments(raw.DivNoNan(dy, raw.UnsortedSegmentSum(won, ids, count)), ids),)


def segment_product_gradient(node: Any, dy: X) -> Any:
    """The product of the other factors: that of the segment's nonzero ones, unless another is zero."""
    (data, ids), count = node.inputs[:2], shape_of(dy)[0]
    zero = raw.Equal(data, 0)
    zeros, factors = raw.Cast(zero, DstT=dtypes.int32), where(zero, 1, data)
    others = _of_segments(dy * conj(raw.UnsortedSegmentProd(factors, ids, count)), ids) / conj(factors)
    return (where(raw.Equal(_of_segments(raw.UnsortedSegmentSum(zeros, ids, count), ids), zeros), others),)


for _name, _combiner, _types, _backward in [
    ("Prod", "multiply", NUMBERS, segment_product_gradient),
    ("Sum", "add", NUMBERS, lambda node, dy: (_of_segments(dy, node.inputs[1]),)),
    ("Max", "maximum", REALS, segment_extreme_gradient),
    ("Min", "minimum", REALS, segment_extreme_gradient),
]:
    _signature = "data: T, segment_ids: Tindices, num_segments: Tnumsegments! -> output: T"
    _options = {
        "T": _types,
        "Tindices": INDICES | {dtypes.int16},
        "Tnumsegments": INDICES,
        "exact": True,
        "partial": True,
    }
    op(f"UnsortedSegment{_name}", _signature, lambda *args, T: segment_shape(*args), _backward, **_options)(
        functools.partial(_segment, _combiner)
    )


def _one_hot_shape(indices: X, depth: Any, on: X, off: X, *, axis: int) -> Shape:
    need_rank(on, 0, "on_value")
    need_rank(off, 0, "off_value")
    if indices.shape is None:
        return None
    axis = normalize_axis(axis, len(indices.shape) + 1)
    return dimensions([*indices.shape[:axis], integer(depth, "depth"), *indices.shape[axis:]], "the result's shape")


@op(
    "OneHot",
    "indices: TI, depth: int32!, on_value: T, off_value: T -> output: T",
    _one_hot_shape,
    TI=INDICES | {dtypes.uint8, dtypes.int8},
    exact=True,
    partial=True,
)
def _one_hot(indices: X, depth: Any, on: X, off: X, *, axis: int = -1) -> X:
    shape = _one_hot_shape(indices, depth, on, off, axis=axis) or ()
    axis %= len(shape)
    dtype = a.INT64 if indices.dtype == a.INT64 else a.INT32
    return a.select(a.equal(a.expand(a.cast(indices, dtype), axis), a.positions(shape, axis, dtype)), on, off)
