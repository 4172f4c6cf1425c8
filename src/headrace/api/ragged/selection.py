"""Choosing elements of ragged tensors."""

from typing import Any

from headrace.api import indexing
from headrace.api.parts import cast, count_to, extent, places_of, positive_axis, require, take
from headrace.api.ragged.broadcasting import broadcast_flat
from headrace.api.ragged.conversions import coordinates, masked_rows, select_rows
from headrace.api.ragged.partition import restored, uniform
from headrace.api.ragged.tensor import (
    RaggedTensor,
    as_ragged_or_dense,
    assemble,
    deepen,
    flat_values_of,
    nrows_of,
    partitions_of,
    splits_dtype,
)
from headrace.core import dtypes
from headrace.core.registry import raw


def _rank(x: Any, name: str) -> int:
    if x.shape.rank is None:
        raise ValueError(f"{name} must have a known rank")
    return x.shape.rank


def _same_outer_rows(a: Any, b: Any, what: str) -> None:
    equal = raw.Equal(a.row_splits, b.row_splits, incompatible_shape_error=False)
    require(equal, f"{what} differ in shape: their row splits are", a.row_splits, b.row_splits)


def _within(rows: Any, which: Any, offsets: Any) -> Any:
    """The positions among the values of these offsets into these rows."""
    offsets, lengths = cast(offsets, rows.dtype), take(rows.row_lengths(), which)
    require((offsets >= 0) & (offsets < lengths), "the indices", offsets, "are outside rows of length", lengths)
    return take(rows.row_splits(), which) + offsets


def _gather_rows(params: Any, indices: Any) -> Any:
    if isinstance(indices, RaggedTensor):
        return assemble(_gather_rows(params, indices.flat_values), partitions_of(indices))
    if not isinstance(params, RaggedTensor):
        return indexing.gather(params, indices)
    depth = params.ragged_rank + _rank(indices, "indices") - 1
    *nested, values = raw.RaggedGather(params.nested_row_splits, params.flat_values, indices, OUTPUT_RAGGED_RANK=depth)
    lengths = [*indices.shape[1:], *[None] * depth]
    return assemble(values, [restored(splits, length) for splits, length in zip(nested, lengths)])


def _gather(params: Any, indices: Any, axis: int, batch_dims: int) -> Any:
    if axis == 0:
        return _gather_rows(params, indices)
    if not isinstance(params, RaggedTensor) and not isinstance(indices, RaggedTensor):
        return indexing.gather(params, indices, axis=axis, batch_dims=batch_dims)
    dtype = splits_dtype(params, indices)
    params = deepen(params, 1, dtype)
    count = params.nrows()
    if batch_dims > 1:
        indices = deepen(indices, 1, dtype)
        _same_outer_rows(params, indices, "the batch axes of params and indices")
        return params.with_values(_gather(params.values, indices.values, axis - 1, batch_dims - 1))
    if batch_dims:
        require(raw.Equal(nrows_of(indices, dtype), count), "params and indices differ in their number of rows")
    if axis > 1:
        inner = select_rows(indices, params.value_rowids()) if batch_dims else indices
        return params.with_values(_gather(params.values, inner, axis - 1, batch_dims))
    if not batch_dims:
        whole = assemble(indices, [uniform(nrows_of(indices), 1, dtype)]) if isinstance(indices, RaggedTensor) else None
        indices = select_rows(indices[None] if whole is None else whole, count_to(count) * 0)
    whole = deepen(indices, _rank(indices, "indices") - 1, dtype)
    which = coordinates(whole)[0] if isinstance(whole, RaggedTensor) else count_to(count)
    positions = _within(params._row_partition, which, flat_values_of(whole))
    if isinstance(indices, RaggedTensor):
        return _gather_rows(params.values, assemble(positions, partitions_of(whole)))
    return _gather_rows(params.values, raw.Reshape(positions, raw.Shape(indices)))


def gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0, name: Any = None
) -> Any:
    params = params if hasattr(params, "sparse_read") else as_ragged_or_dense(params)
    indices = as_ragged_or_dense(indices, dtype_hint=dtypes.int32)
    if batch_dims != indices.shape.rank:
        batch_dims = positive_axis(batch_dims, indices.shape.rank, "batch_dims")
    axis = positive_axis(batch_dims if axis is None else axis, params.shape.rank)
    if axis < batch_dims:
        raise ValueError(f"axis ({axis}) must not be less than batch_dims ({batch_dims})")
    return _gather(as_ragged_or_dense(params) if axis else params, indices, axis, batch_dims)


def gather_nd(params: Any, indices: Any, batch_dims: int = 0, name: Any = None, bad_indices_policy: str = "") -> Any:
    if batch_dims or bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise ValueError("gather_nd on ragged tensors takes neither batch_dims nor bad_indices_policy")
    params, indices = as_ragged_or_dense(params), as_ragged_or_dense(indices)
    rank, dtype = _rank(indices, "indices"), splits_dtype(params, indices)
    if rank == 0 or indices.shape[-1] is None:
        raise ValueError("The last axis of indices must be dense, and its size known")
    if rank == 1:
        return gather_nd(params, indices[None])[0]
    if rank > 2:
        indices = deepen(indices, 1, dtype)
        return assemble(gather_nd(params, indices.values), [indices._row_partition])
    width = indices.shape[-1]
    indices = indices.to_tensor() if isinstance(indices, RaggedTensor) else indices
    if width == 0:
        return select_rows(params[None], count_to(extent(indices)) * 0)
    if width > _rank(params, "params"):
        raise ValueError(f"The indices have {width} coordinates, but params has rank {params.shape.rank}")
    which = indices[:, 0]
    for axis in range(1, width):
        params = deepen(params, 1, dtype)
        params, which = params.values, _within(params._row_partition, which, indices[:, axis])
    return select_rows(params, which)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("x and y must both be given, or neither")
    condition = as_ragged_or_dense(condition)
    if x is None:
        whole = deepen(condition, _rank(condition, "condition") - 1)
        return cast(take(raw.Pack(coordinates(whole), axis=1), places_of(whole.flat_values)), dtypes.int64)
    hint = getattr(x, "dtype", getattr(y, "dtype", None))
    partitions, flat = broadcast_flat([condition, *(as_ragged_or_dense(each, dtype_hint=hint) for each in (x, y))])
    return assemble(raw.SelectV2(*flat, name=name), partitions)


def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """The elements where `mask` holds. Unlike tf.boolean_mask, this keeps the mask's axes."""
    data, mask = as_ragged_or_dense(data), as_ragged_or_dense(mask, dtypes.bool)
    rank, dtype = _rank(mask, "mask"), splits_dtype(data, mask)
    if rank == 0:
        raise ValueError("mask must not be a scalar")
    if rank == 1:
        require(raw.Equal(nrows_of(data, dtype), nrows_of(mask, dtype)), "the mask and the data differ in shape")
        return select_rows(data, places_of(mask))
    data, mask = deepen(data, 1, dtype), deepen(mask, 1, dtype)
    _same_outer_rows(data, mask, "the mask and the data")
    return masked_rows(data, mask.values) if rank == 2 else data.with_values(boolean_mask(data.values, mask.values))
