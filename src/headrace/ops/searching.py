"""Finding and ranking elements."""

import functools
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable
from headrace.compiler.sizes import hint
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, NUMBERS, REALS, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import normalize_axis
from headrace.ops import ranking
from headrace.ops.declare import X, integer, need_rank, need_shape, op, shape_of

_FEW_TO_SEARCH = 1 << 11


@op(
    "Where",
    "condition: T -> index: int64",
    lambda x: (None, None if x.shape is None else len(x.shape)),
    T=NUMBERS | {dtypes.bool},
    host=True,
    partial=True,
)
def _where(condition: X) -> X:
    if not condition.ndim:
        return np.argwhere(condition)
    if condition.ndim == 1 or condition.size < _FEW_TO_SEARCH:
        return np.array(condition.nonzero()).T
    places = np.flatnonzero(condition)  # which is far quicker than a search along several axes
    found = np.empty((len(places), condition.ndim), np.int64)
    for axis in range(condition.ndim - 1, 0, -1):
        outer = places // max(condition.shape[axis], 1)
        found[:, axis], places = places - outer * condition.shape[axis], outer
    found[:, 0] = places
    return found


def _unique_shape(counted: bool, x: X, axis: Any = (), *, out_idx: DType) -> Any:
    if axis is None:
        return [None, (None,), (None,)][: 2 + counted]
    if not axis:
        need_rank(x, 1, "x")
    along = normalize_axis(integer(axis, "axis"), len(x.shape)) if axis and axis != [None] else 0
    sizes = (None,) * len(x.shape) if axis == [None] else x.shape
    return [a.replaced(sizes, along, None), (sizes[along],), (None,)][: 2 + counted]


def _unique(counted: bool, x: X, axis: Any = (), *, out_idx: DType = dtypes.int32) -> Any:
    """Values keep the order of their first appearance."""
    along = integer(axis, "axis") if axis else 0
    firsts, places = ranking.distinct(x.ravel())
    if x.ndim > 1:
        slices = np.moveaxis(places.reshape(x.shape), along, 0)
        firsts, places = ranking.distinct(np.unique(slices, return_inverse=True, axis=0)[1].ravel())
    return np.take(x, firsts, along), places, *([np.bincount(places)] if counted else [])


for _name, _counted in {"Unique": False, "UniqueWithCounts": True}.items():
    _outputs = "y: T, idx: out_idx" + ", count: out_idx" * _counted
    _rule, _body = functools.partial(_unique_shape, _counted), functools.partial(_unique, _counted)
    _options: dict[str, Any] = {"out_idx": INDICES, "host": True, "widen": True}
    op(_name, f"x: T -> {_outputs}", _rule, **_options)(_body)
    op(f"{_name}V2", f"x: T, axis: Taxis! -> {_outputs}", _rule, Taxis=INDICES, **_options)(_body)


def _difference_shape(x: X, y: X, *, out_idx: DType) -> Any:
    need_rank(x, 1, "x")
    need_rank(y, 1, "y")
    return (None,), (None,)


@op(
    "ListDiff",
    "x: T, y: T -> out: T, idx: out_idx",
    _difference_shape,
    out_idx=INDICES,
    host=True,
    widen=True,
    partial=True,
)
def _difference(x: X, y: X, *, out_idx: DType = dtypes.int32) -> Any:
    kept = np.flatnonzero(~np.isin(x, y))
    return x[kept], kept


def _bound_shape(rows: X, values: X, *, out_type: DType) -> shapes.Shape:
    need_rank(rows, 2, "sorted_inputs")
    return need_shape(values, (rows.shape[0], None), "values")


def _bound(after_equals: bool, rows: X, values: X, *, out_type: DType = dtypes.int32) -> X:
    """A binary search for all values at once, which settles one bit of the answer at each step."""
    count, length = rows.shape
    flat, starts = a.reshape(rows, (rows.size,)), a.expand(a.iota(count) * length, 1)
    found = a.full(values.shape, 0, a.INT64)
    for bit in reversed(range(int(length).bit_length())):
        trial = found + (1 << bit)
        entry = a.take(flat, starts + trial - 1)
        found = a.select((trial <= length) & (~(values < entry) if after_equals else entry < values), trial, found)
    return found


for _name, _after_equals in {"LowerBound": False, "UpperBound": True}.items():
    op(
        _name,
        "sorted_inputs: T, values: T -> output: out_type",
        _bound_shape,
        T=REALS | {dtypes.string},
        out_type=INDICES,
        exact=True,
        widen=True,
    )(functools.partial(_bound, _after_equals))


def _bucket_shape(x: X, *, boundaries: Any) -> shapes.Shape:
    if list(boundaries) != sorted(boundaries):
        raise Fault("boundaries must be sorted")
    return x.shape


@op(
    "Bucketize",
    "input: T -> output: int32",
    _bucket_shape,
    T=INDICES | {dtypes.float32, dtypes.float64},
    exact=True,
    partial=True,
)
def _bucketize(x: X, *, boundaries: Any) -> X:
    dtype = x.dtype if x.dtype.kind == "f" else a.FLOAT32
    edges = a.constant(np.array([boundaries], np.float32), dtype)
    if len(boundaries) <= 32:  # comparing with each is quicker than a search
        return a.reduce(
            a.cast(~(a.expand(a.cast(x, dtype), x.ndim) < a.pick(edges, 0, 0)), a.INT32), "add", [x.ndim], cells=True
        )
    return a.reshape(_bound(True, edges, a.reshape(a.cast(x, dtype), (1, x.size))), x.shape)


def _nth_shape(x: X, n: Any, *, reverse: bool) -> shapes.Shape:
    need_rank(x, 1, "input", or_more=True)
    n = integer(n, "n")
    if x.shape is not None and n is not None and (n < 0 or (x.shape[-1] is not None and n >= x.shape[-1])):
        raise Fault(f"n is {n}, which is no position along the last axis of shape {x.shape}")
    return x.shape and x.shape[:-1]


def _nth_gradient(node: Any, dy: X) -> Any:
    chosen = raw.Cast(raw.Equal(node.inputs[0], node.outputs[0][..., None]), DstT=dy.dtype)
    return (chosen * (dy / raw.Sum(chosen, -1))[..., None],)


@op(
    "NthElement",
    "input: T, n: int32! -> values: T",
    _nth_shape,
    _nth_gradient,
    T=REALS,
    host=True,
    widen=True,
    partial=True,
)
def _nth(x: X, n: Any, *, reverse: bool = False) -> X:
    place = x.shape[-1] - 1 - integer(n, "n") if reverse else integer(n, "n")
    return np.partition(x, place)[..., place]


_FEW_RESULTS, _FEW_VISITS = 16, 1 << 20
_LARGEST_INT, _INFINITY_BITS = 2**31 - 1, 0xFF << 23


def _top_k_shape(x: X, k: Any, **_: Any) -> Any:
    need_rank(x, 1, "input", or_more=True)
    k = integer(k, "k")
    if x.shape is None:
        return None, None
    if k is not None and (k < 0 or (x.shape[-1] is not None and k > x.shape[-1])):
        raise Fault(f"k is {k}, but the last axis of shape {x.shape} has {x.shape[-1]} elements")
    return [(*x.shape[:-1], k)] * 2


def _top_k_gradient(node: Any, dy: X, _: X) -> Any:
    shape = shape_of(node.inputs[0])
    indices = raw.Cast(node.outputs[1], DstT=dtypes.int32)
    starts = raw.Reshape(raw.Range(0, raw.Prod(shape[:-1], 0), 1) * shape[-1], raw.ConcatV2([shape[:-1], [1]], 0))
    return (raw.Reshape(raw.UnsortedSegmentSum(dy, starts + indices, raw.Prod(shape, 0)), shape),)


def _few_highest(x: X, k: Any, *, sorted: bool = True, index_type: DType = dtypes.int32) -> Any:
    """One pass for each result, over keys that hold a value's rank above its position."""
    k, axis, length = integer(k, "k"), x.ndim - 1, x.shape[-1]
    if x.dtype.itemsize > 4 or x.dtype == a.UINT32 or not 0 < k <= _FEW_RESULTS or hint(x.size) * (k - 1) > _FEW_VISITS:
        raise NotCompilable("sorting is quicker")
    ranks = a.cast(x, a.INT32)
    if x.dtype.kind == "f":
        bits = a.bitcast(a.select(a.equal(x, 0), 0, x), a.INT32)
        ranks = a.select(a.equal(x, x), bits ^ ((bits >> 31) & _LARGEST_INT), _LARGEST_INT)
    keys = (a.cast(ranks, a.INT64) << 32) | (_LARGEST_INT - a.iota(length))
    found = [a.reduce(keys, "maximum", [axis], keepdims=True)]
    while len(found) < k:
        found.append(a.reduce(a.select(keys < found[-1], keys, a.PASSED), "maximum", [axis], keepdims=True))
    indices = _LARGEST_INT - (a.concat(found, axis) & _LARGEST_INT)
    starts = a.reshape(a.iota(x.size // length) * length, (*x.shape[:-1], 1))
    return a.take(a.reshape(x, (x.size,)), starts + indices), indices


@op(
    "TopKV2",
    "input: T, k: Tk! -> values: T, indices: index_type",
    _top_k_shape,
    _top_k_gradient,
    T=REALS,
    Tk=INDICES | {dtypes.int16},
    index_type=INDICES | {dtypes.int16},
    unrolled=_few_highest,
    exact=True,
    host=True,
    widen=True,
    partial=True,
)
def _top_k(x: X, k: Any, *, sorted: bool = True, index_type: DType = dtypes.int32) -> Any:
    shape = (*x.shape[:-1], integer(k, "k"))
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    indices = ranking.highest(rows, shape[-1])
    return rows.take(indices + np.arange(len(rows))[:, None] * x.shape[-1]).reshape(shape), indices.reshape(shape)


def _in_top_k_shape(predictions: X, targets: X, k: X) -> shapes.Shape:
    need_rank(predictions, 2, "predictions")
    need_rank(k, 0, "k")
    return need_shape(targets, predictions.shape[:1], "targets")


@op("InTopKV2", "predictions: float32, targets: T, k: T -> precision: bool", _in_top_k_shape, T=INDICES, exact=True)
def _in_top_k(predictions: X, targets: X, k: X) -> X:
    count, classes = predictions.shape
    score = a.take(a.reshape(predictions, (predictions.size,)), a.iota(count) * classes + a.cast(targets, a.INT64))
    better = a.reduce(a.cast(predictions > a.expand(score, 1), a.INT32), "add", [1])
    finite = a.reduce(a.bitcast(predictions, a.INT32) & _LARGEST_INT, "maximum", [1]) < _INFINITY_BITS
    return (a.cast(better, k.dtype) < k) & (targets >= 0) & (targets < classes) & finite
