"""Selecting, placing and ordering elements."""

from typing import Any, NamedTuple

from headrace.api import creation, shaping
from headrace.api.operators import same_type
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value


class Unique(NamedTuple):
    y: Any
    idx: Any


class TopKV2(NamedTuple):
    values: Any
    indices: Any


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Any:
    """The block of `size` from `begin`. A size of -1 reaches to the end."""
    return raw.Slice(input_, *same_type(creation.as_shape_tensor(begin), size), name=name)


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


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Any:
    """The slices of `params` at the coordinates along the last axis of `indices`."""
    _refuse_policy(bad_indices_policy)
    indices = convert_to_tensor(indices)
    if batch_dims:
        outer = creation.shape(indices, indices.dtype)[:-1]
        places = [
            shaping.broadcast_to(
                shaping.reshape(creation.range(outer[axis]), [-1] + [1] * (indices.ndim - axis - 2)), outer
            )
            for axis in range(batch_dims)
        ]
        indices = shaping.concat([shaping.stack(places, -1), indices], -1)
    return raw.GatherNd(params, indices, name=name)


def _refuse_policy(policy: str) -> None:
    if policy not in ("", "DEFAULT", "ERROR"):
        raise NotImplementedError(f"bad_indices_policy={policy!r} is not implemented")


def scatter_nd(indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None) -> Any:
    """Zeros of `shape`, with `updates` added at `indices`."""
    _refuse_policy(bad_indices_policy)
    return raw.ScatterNd(indices, updates, shape, name=name)


def _tensor_scatter(kind: str) -> Any:
    def scatter(tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None) -> Any:
        """A copy of `tensor`, with `updates` combined into it at `indices`."""
        _refuse_policy(bad_indices_policy)
        return getattr(raw, f"TensorScatter{kind}")(convert_to_tensor(tensor), indices, updates, name=name)

    scatter.__name__ = scatter.__qualname__ = f"tensor_scatter_nd_{kind.lower()}"
    return scatter


tensor_scatter_nd_update, tensor_scatter_nd_add, tensor_scatter_nd_sub = map(_tensor_scatter, ("Update", "Add", "Sub"))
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


def argsort(
    values: Any, axis: int = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Any:
    """The indices that would sort an axis. Equal elements keep their order."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be 'ASCENDING' or 'DESCENDING', not {direction!r}")
    x = convert_to_tensor(values)
    if direction == "ASCENDING":
        x = ~x if x.dtype.is_integer else -x
    order = _swapping_last(x, axis)
    x = raw.Transpose(x, order)
    return raw.Transpose(top_k(x, creation.shape(x)[-1]).indices, order, name=name)


def _swapping_last(x: Any, axis: int) -> list[int]:
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return order


def sort(values: Any, axis: int = -1, direction: str = "ASCENDING", name: str | None = None) -> Any:
    """The values, sorted along an axis."""
    x = convert_to_tensor(values)
    order = _swapping_last(x, axis)
    x = raw.Transpose(x, order)
    return raw.Transpose(raw.GatherV2(x, argsort(x, -1, direction), -1, batch_dims=x.ndim - 1), order, name=name)


def invert_permutation(x: Any, name: str | None = None) -> Any:
    """The permutation that undoes `x`."""
    return raw.InvertPermutation(x, name=name)
