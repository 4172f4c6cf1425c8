"""Selecting, placing and ordering elements."""

from typing import Any, NamedTuple

import numpy as np

from headrace.api import creation, shaping
from headrace.api.operators import same_type
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor


class Unique(NamedTuple):
    y: Any
    idx: Any


class UniqueWithCounts(NamedTuple):
    y: Any
    idx: Any
    count: Any


class ApproxTopK(NamedTuple):
    values: Any
    indices: Any


class TopKV2(NamedTuple):
    values: Any
    indices: Any


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Any:
    """The block of `size` from `begin`. A size of -1 reaches to the end."""
    return raw.Slice(input_, begin if is_tensor(size) else creation.as_shape_tensor(begin), size, name=name)


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Any:
    """Python's slicing, spelled out."""
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    return raw.StridedSlice(input_, begin, end, raw.OnesLike(begin) if strides is None else strides, name=name, **masks)


def dynamic_slice(input: Any, start_indices: Any, size_indices: Any, name: str | None = None) -> Any:
    """A slice whose start is moved so that it fits."""
    starts = convert_to_tensor(start_indices)
    return raw.XlaDynamicSlice(input, starts, convert_to_tensor(size_indices, dtype_hint=starts.dtype), name=name)


def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Any:
    """`input` with `update` written from `indices` on."""
    return raw.XlaDynamicUpdateSlice(input, update, indices, name=name)


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """The slices of `params` at `indices` along an axis."""
    axis = batch_dims if axis is None else axis
    if hasattr(params, "sparse_read") and batch_dims == 0 and constant_value(axis) == 0:
        return params.sparse_read(indices, name=name)
    return raw.GatherV2(params, indices, axis, batch_dims=batch_dims, name=name)


def with_batch_coordinates(indices: Any, batch_dims: int) -> Any:
    """Each tuple of coordinates, preceded by its own position along the first `batch_dims` axes."""
    outer = creation.shape(indices, indices.dtype)[:-1]
    places = [
        shaping.broadcast_to(
            shaping.reshape(creation.range(outer[axis]), [-1] + [1] * (indices.ndim - axis - 2)), outer
        )
        for axis in range(batch_dims)
    ]
    return shaping.concat([*[place[..., None] for place in places], indices], -1)


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Any:
    """The slices of `params` at the coordinates along the last axis of `indices`."""
    indices = convert_to_tensor(indices)
    if batch_dims:
        params = convert_to_tensor(params)
        batch = params.shape[:batch_dims]
        indices = shaping.ensure_shape(indices, batch + indices.shape[batch_dims:])
        indices = with_batch_coordinates(indices, batch_dims)
    return raw.GatherNd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


def scatter_nd(indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None) -> Any:
    """Zeros of `shape`, with `updates` added at `indices`."""
    return raw.ScatterNd(indices, updates, shape, bad_indices_policy=bad_indices_policy, name=name)


def _tensor_scatter(kind: str) -> Any:
    def scatter(tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None) -> Any:
        """A copy of `tensor`, with `updates` combined into it at `indices`."""
        return getattr(raw, f"TensorScatter{kind}")(
            convert_to_tensor(tensor), indices, updates, bad_indices_policy=bad_indices_policy, name=name
        )

    scatter.__name__ = scatter.__qualname__ = f"tensor_scatter_nd_{kind.lower()}"
    return scatter


def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Any:
    """A copy of `tensor`, with `updates` in place of the slices at `indices`."""
    return raw.TensorScatterUpdate(convert_to_tensor(tensor), indices, updates, name=name)


tensor_scatter_nd_add, tensor_scatter_nd_sub = map(_tensor_scatter, ("Add", "Sub"))
tensor_scatter_nd_max, tensor_scatter_nd_min = map(_tensor_scatter, ("Max", "Min"))


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where the condition holds and `y` elsewhere; without them, the coordinates where it holds."""
    if (x is None) != (y is None):
        raise ValueError("x and y must both be given, or neither")
    return raw.Where(condition, name=name) if x is None else raw.SelectV2(condition, x, y, name=name)


def boolean_mask(tensor: Any, mask: Any, axis: int | None = None, name: str = "boolean_mask") -> Any:
    """The entries where `mask` holds. The mask's axes, from `axis` on, become one."""
    x, mask, axis = convert_to_tensor(tensor), convert_to_tensor(mask), axis or 0
    if not mask.ndim:
        raise ValueError(f"The mask must have a known rank of 1 or more, but has shape {mask.shape}")
    x.shape[axis : axis + mask.ndim].assert_is_compatible_with(mask.shape)
    shape = creation.shape(x)
    merged = shaping.concat([shape[:axis], [raw.Prod(shape[axis : axis + mask.ndim], 0)], shape[axis + mask.ndim :]], 0)
    return raw.GatherV2(
        raw.Reshape(x, merged), raw.Squeeze(raw.Where(raw.Reshape(mask, [-1])), axis=[1]), axis, name=name
    )


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """`on_value` at each index along a new axis of size `depth`, and `off_value` elsewhere."""
    given = [convert_to_tensor(value, dtype_hint=dtype).dtype for value in (on_value, off_value) if value is not None]
    dtype = dtypes.as_dtype(dtype or (given[0] if given else dtypes.float32))
    if any(found is not dtype for found in given):
        raise TypeError(
            f"on_value and off_value must be {dtype.name}, not {' and '.join(found.name for found in given)}"
        )
    on, off = (
        dtype.numpy.type(default) if value is None else value for value, default in ((on_value, 1), (off_value, 0))
    )
    if getattr(indices, "dtype", None) in (np.int16, np.uint16, np.uint32, np.uint64) and not is_tensor(indices):
        indices = indices.astype(np.int64)
    return raw.OneHot(
        indices,
        depth,
        convert_to_tensor(on, dtype),
        convert_to_tensor(off, dtype),
        axis=-1 if axis is None else axis,
        name=name,
    )


def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None) -> Any:
    """Marks the first `lengths[...]` of `maxlen` positions."""
    lengths = convert_to_tensor(lengths)
    limit = raw.Maximum(raw.Max(raw.Reshape(lengths, [-1]), 0), 0) if maxlen is None else convert_to_tensor(maxlen)
    if limit.ndim:
        raise ValueError(f"maxlen must be a scalar, but has shape {limit.shape}")
    return raw.Cast(
        creation.range(limit) < raw.Cast(raw.ExpandDims(lengths, -1), DstT=limit.dtype), DstT=dtype, name=name
    )


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    """The distinct values in order of appearance, and each element's position among them."""
    return Unique(*raw.Unique(x, out_idx=out_idx, name=name))


def top_k(
    input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: str | None = None
) -> TopKV2:
    """The `k` largest entries along the last axis, and their indices."""
    return TopKV2(*raw.TopKV2(input, k, sorted=sorted, index_type=index_type, name=name))


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Any:
    """Whether each target is among its row's `k` largest predictions."""
    return raw.InTopKV2(predictions, targets, k, name=name)


def _swapped_with_last(x: Any, axis: Any) -> Any:
    axis = constant_value(axis)
    if axis is None or x.ndim == 0 or (x.ndim is not None and not -x.ndim <= axis < x.ndim):
        raise ValueError(f"axis must be a constant that names an axis of shape {x.shape}, but is {axis}")
    if axis == -1 or axis + 1 == x.ndim:
        return x
    rank = creation.rank(x)
    axes, axis = creation.range(rank), int(axis) % rank
    return raw.Transpose(x, where(raw.Equal(axes, axis), rank - 1, where(raw.Equal(axes, rank - 1), axis, axes)))


def _ordered(values: Any, axis: Any, direction: str) -> list[Any]:
    """The sorted values and their indices, with `axis` last. NaN ranks highest, and equal values keep their order."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be 'ASCENDING' or 'DESCENDING', not {direction!r}")
    x = _swapped_with_last(convert_to_tensor(values), axis)
    length = creation.shape(x)[-1]
    if direction == "DESCENDING":
        return raw.TopKV2(x, length)
    ranked, places = raw.TopKV2(raw.ReverseV2(x, [-1]), length)
    return [raw.ReverseV2(ranked, [-1]), length - 1 - raw.ReverseV2(places, [-1])]


def argsort(
    values: Any, axis: int = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Any:
    """The indices that would sort an axis. Equal elements keep their order."""
    return _swapped_with_last(_ordered(values, axis, direction)[1], axis)


def sort(values: Any, axis: int = -1, direction: str = "ASCENDING", name: str | None = None) -> Any:
    """The values, sorted along an axis."""
    return _swapped_with_last(_ordered(values, axis, direction)[0], axis)


def approx_top_k(
    input: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` largest or smallest entries along an axis, and their indices. They are exact, which meets any recall."""
    if not 0 < recall_target <= 1:
        raise ValueError(f"recall_target must be above 0 and at most 1, not {recall_target}")
    x = _swapped_with_last(convert_to_tensor(input), reduction_dimension)
    values, indices = top_k(x if is_max_k else -x, k, name=name)
    return ApproxTopK(*[_swapped_with_last(y, reduction_dimension) for y in (values if is_max_k else -values, indices)])


def _approximately(public: str, is_max_k: bool) -> Any:
    def best(
        operand: Any,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
        name: str | None = None,
    ) -> ApproxTopK:
        """The `k` most extreme entries along an axis, and their indices, as from tf.approx_top_k."""
        return approx_top_k(operand, k, reduction_dimension, recall_target, is_max_k, name=name)

    best.__name__ = best.__qualname__ = public
    return best


approx_max_k, approx_min_k = _approximately("approx_max_k", True), _approximately("approx_min_k", False)


def searchsorted(
    sorted_sequence: Any, values: Any, side: str = "left", out_type: Any = dtypes.int32, name: str | None = None
) -> Any:
    """Where each value would go in its sorted row: before its equals, or after them with `side="right"`."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    rows, values = same_type(sorted_sequence, values)
    matrices = [raw.Reshape(x, [raw.Prod(creation.shape(x)[:-1], 0), creation.shape(x)[-1]]) for x in (rows, values)]
    found = (raw.LowerBound if side == "left" else raw.UpperBound)(*matrices, out_type=out_type)
    return raw.Reshape(found, creation.shape(values), name=name)


def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> UniqueWithCounts:
    """What tf.unique gives, and how often each distinct value occurs."""
    return UniqueWithCounts(*raw.UniqueWithCounts(x, out_idx=out_idx, name=name))


def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Any:
    """The coordinates, one row for each axis, of flat positions in a tensor of shape `dims`."""
    return raw.UnravelIndex(indices, dims, name=name)


def invert_permutation(x: Any, name: str | None = None) -> Any:
    """The permutation that undoes `x`."""
    return raw.InvertPermutation(x, name=name)
