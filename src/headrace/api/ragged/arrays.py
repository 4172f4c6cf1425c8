"""Making and rearranging ragged tensors."""

import builtins
from typing import Any, NamedTuple

from headrace.api import arithmetic, creation, indexing, shaping
from headrace.api.parts import cast, count_to, extent, join, positive_axis, require, static_int, take
from headrace.api.ragged.conversions import select_rows
from headrace.api.ragged.partition import RowPartition, by_lengths, by_splits, uniform
from headrace.api.ragged.slicing import add_outer_axis
from headrace.api.ragged.tensor import (
    RaggedTensor,
    as_ragged_or_dense,
    assemble,
    deepen,
    flat_values_of,
    map_flat_values,
    merge_dims,
    nrows_of,
    partitions_of,
    splits_dtype,
)
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops.sparse import filled_gradients

_ALL = slice(None)


def range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:
    """A row of numbers from each start up to its limit; with one argument, from 0 up to that."""
    bounds = [
        convert_to_tensor(x, dtype) for x in ((0, starts, deltas) if limits is None else (starts, limits, deltas))
    ]
    widest = max((x.dtype for x in bounds), key=lambda found: (found.is_floating, found.size))
    splits, values = raw.RaggedRange(*(cast(x, widest) for x in bounds), Tsplits=row_splits_dtype, name=name)
    return assemble(values, [by_splits(splits)])


def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Any:
    """The row of each value."""
    return RowPartition.from_row_splits(splits, False, out_type).value_rowids()


def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Any:
    """Where each row starts, and where the last ends."""
    return RowPartition.from_value_rowids(segment_ids, num_segments, False, out_type).row_splits()


def rank(input: RaggedTensor, name: str | None = None) -> Any:
    return input.ragged_rank + creation.rank(input.flat_values)


def size(input: RaggedTensor, out_type: Any = None, name: str | None = None) -> Any:
    return creation.size(input.flat_values, out_type, name)


def assert_type(tensor: RaggedTensor, tf_type: Any, message: str | None = None, name: str | None = None) -> None:
    if tensor.dtype != tf_type:
        raise TypeError(
            f"{message or ''} The tensor is {tensor.dtype.name}, not {dtypes.as_dtype(tf_type).name}".strip()
        )


def bitcast(input: RaggedTensor, type: Any, name: str | None = None) -> RaggedTensor:
    if input.dtype.size < dtypes.as_dtype(type).size and input.flat_values.ndim == 1:
        raise ValueError("A bitcast to a wider dtype needs a dense last axis")
    return input.with_flat_values(arithmetic.bitcast(input.flat_values, type, name))


def one_hot(
    indices: RaggedTensor,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> RaggedTensor:
    if axis is not None and axis >= 0:
        if axis <= indices.ragged_rank:
            raise ValueError(f"axis ({axis}) must come after the {indices.ragged_rank} ragged axes")
        axis -= indices.ragged_rank
    return indices.with_flat_values(indexing.one_hot(indices.flat_values, depth, on_value, off_value, axis, dtype))


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Any:
    if not isinstance(input, RaggedTensor):
        return shaping.expand_dims(input, axis, name)
    axis = positive_axis(axis, None if input.shape.rank is None else input.shape.rank + 1)
    if axis == 0:
        return add_outer_axis(input, input.row_splits.dtype)
    if axis == 1:
        return assemble(input, [uniform(1, input.nrows(), input.row_splits.dtype)])
    return input.with_values(expand_dims(input.values, axis - 1))


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Any:
    if axis is None:
        raise ValueError("Squeezing a ragged tensor needs an axis")
    axes = {positive_axis(each, input.shape.rank) for each in (axis if isinstance(axis, list | tuple) else [axis])}
    for each in sorted(axes, reverse=True):
        partitions = partitions_of(input)
        if each > len(partitions) or not partitions:
            input = assemble(raw.Squeeze(flat_values_of(input), axis=[each - len(partitions)]), partitions)
            continue
        sizes = partitions[each - 1].row_lengths() if each else input.nrows()
        require(raw.Equal(sizes, 1), f"axis {each} cannot be squeezed: its size is", sizes)
        del partitions[max(each - 1, 0)]
        input = assemble(input.flat_values, partitions)
    return input


def reverse(tensor: RaggedTensor, axis: Any, name: str | None = None) -> Any:
    axes = constant_value(convert_to_tensor(axis, dtype_hint=dtypes.int32))
    if axes is None or axes.ndim != 1:
        raise TypeError("Reversing a ragged tensor needs a known list of axes")
    turned = {positive_axis(each, tensor.shape.rank) for each in axes}
    return tensor[tuple(slice(None, None, -1) if n in turned else _ALL for n in builtins.range(len(tensor.shape)))]


def _alike(values: Any) -> tuple[list[Any], int | None]:
    """Dense or ragged tensors of one dtype, and their rank."""
    values = list(values) if isinstance(values, list | tuple) else [values]
    if not values:
        raise ValueError("At least one tensor is needed")
    hint = next((x.dtype for x in values if isinstance(x, RaggedTensor)), None)
    parts = [as_ragged_or_dense(x, dtype_hint=hint) for x in values]
    ranks = {x.shape.rank for x in parts} - {None}
    if len(ranks) > 1:
        raise ValueError(f"The tensors must have one rank, not {sorted(ranks)}")
    return parts, ranks.pop() if ranks else None


def _equally_deep(parts: list[Any], at_least: int) -> list[Any]:
    depth = max(at_least, *(len(partitions_of(x)) for x in parts))
    dtype = splits_dtype(*parts)
    return [deepen(x, depth, dtype) for x in parts]


def _join_rows(parts: list[Any]) -> Any:
    if not isinstance(parts[0], RaggedTensor):
        return join(parts)
    rows = by_lengths(join([x.row_lengths() for x in parts]))
    return assemble(_join_rows([x.values for x in parts]), [rows])


def _stack(parts: list[Any], axis: int) -> Any:
    """Stacks tensors of one ragged rank, which is at least `axis`, along a new uniform axis."""
    if axis == 0:
        dtype = splits_dtype(*parts)
        return assemble(_join_rows(parts), [by_lengths(raw.Pack([nrows_of(x, dtype) for x in parts]))])
    if axis > 1:
        for x in parts[1:]:
            equal = raw.Equal(x.row_splits, parts[0].row_splits, incompatible_shape_error=False)
            require(equal, "the tensors must have the same rows in the axes before the one that is joined")
        return parts[0].with_values(_stack([x.values for x in parts], axis - 1))
    count = nrows_of(parts[0])
    for x in parts[1:]:
        require(raw.Equal(nrows_of(x), count), "the tensors must have one number of rows:", count, nrows_of(x))
    order = raw.Reshape(count_to(count)[:, None] + count_to(cast(len(parts), count.dtype)) * count, [-1])
    return assemble(select_rows(_join_rows(parts), order), [by_splits(count_to(count + 1) * len(parts))])


def stack(values: Any, axis: int = 0, name: str | None = None) -> Any:
    """Joins tensors along a new axis. They may differ in size along the axes after it."""
    parts, rank = _alike(values)
    axis = positive_axis(axis, None if rank is None else rank + 1)
    if rank == 0:
        return shaping.stack(parts)
    if rank == 1 and axis == 0:
        return assemble(join(parts), [by_lengths(raw.Pack([extent(x, 0, dtypes.int32) for x in parts]))])
    depth = max(len(partitions_of(x)) for x in parts)
    if rank is not None and axis >= max(rank - 1, depth + 1):
        return map_flat_values(shaping.stack, _equally_deep(parts, 0), axis - depth)
    return _stack(_equally_deep(parts, max(axis, rank - 1 if rank and not depth else 0)), axis)


def concat(values: Any, axis: Any, name: str | None = None) -> Any:
    parts, rank = _alike(values)
    axis = positive_axis(axis, rank)
    if len(parts) == 1:
        return parts[0]
    parts = _equally_deep(parts, 0)
    depth = len(partitions_of(parts[0]))
    if axis > depth:
        return map_flat_values(join, parts, axis - depth)
    return merge_dims(_stack(parts, axis), axis, axis + 1) if axis else _join_rows(parts)


def _tile_inside(x: Any, multiples: Any) -> Any:
    """Tiles the axes after the first."""
    if not isinstance(x, RaggedTensor):
        return raw.Tile(x, join([[1], multiples]))
    times, lengths = cast(multiples[0], x.row_splits.dtype), x.row_lengths()
    length = x.uniform_row_length
    rows = by_lengths(lengths * times) if length is None else uniform(length * times, x.nrows(), times.dtype)
    ids = rows.value_rowids()
    positions = take(x.row_starts(), ids) + rows.offsets_in_rows() % take(lengths, ids)
    return assemble(select_rows(_tile_inside(x.values, multiples[1:]), positions), [rows])


def tile(input: RaggedTensor, multiples: Any, name: str | None = None) -> Any:
    multiples = convert_to_tensor(multiples)
    multiples.shape.assert_is_compatible_with([input.shape.rank])
    require(multiples >= 0, "multiples must not be negative:", multiples)
    return select_rows(_tile_inside(input, multiples[1:]), raw.Tile(count_to(input.nrows()), multiples[:1]))


def split(value: RaggedTensor, num_or_size_splits: Any, axis: Any = 0, num: Any = None, name: Any = None) -> list[Any]:
    axis, partitions = positive_axis(axis, value.shape.rank), partitions_of(value)
    if axis > len(partitions):
        pieces = shaping.split(value.flat_values, num_or_size_splits, axis - len(partitions), num)
        return [value.with_flat_values(piece) for piece in pieces]
    total = partitions[axis - 1].uniform_row_length() if axis else value.nrows()
    if total is None:
        raise ValueError(f"Axis {axis} is ragged, so it cannot be split")
    pieces = shaping.split(count_to(total), num_or_size_splits, 0, num)
    ends = raw.Cumsum(raw.Pack([extent(piece) for piece in pieces]), 0)
    return [value[(*[_ALL] * axis, slice(ends[n] - extent(piece), ends[n]))] for n, piece in enumerate(pieces)]


def stack_dynamic_partitions(data: Any, partitions: Any, num_partitions: Any, name: str | None = None) -> Any:
    """A row for each partition, with the slices of `data` that `partitions` assigns to it."""
    data, ids = as_ragged_or_dense(data), as_ragged_or_dense(partitions, dtype_hint=dtypes.int32)
    if ids.shape.rank is None:
        raise ValueError("partitions must have a known rank")
    if ids.shape.rank == 0:
        data, ids = add_outer_axis(data, splits_dtype(data)), ids[None]
    data, ids = (merge_dims(x, 0, ids.shape.rank - 1) for x in (data, ids))
    ids = cast(ids, splits_dtype(data))
    require(raw.Equal(nrows_of(data, ids.dtype), nrows_of(ids, ids.dtype)), "data and partitions differ in shape")
    order, count = indexing.argsort(ids, stable=True), cast(num_partitions, ids.dtype)
    require((ids >= 0) & (ids < count), "partitions must be at least 0 and less than", count)
    return assemble(select_rows(data, order), [RowPartition.from_value_rowids(take(ids, order), count, False)])


def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: str | None = None) -> list[Any]:
    return list(stack_dynamic_partitions(data, partitions, static_int(num_partitions)))


class RaggedFillEmptyRows(NamedTuple):
    output_value_rowids: Any
    output_values: Any
    empty_row_indicator: Any
    reverse_index_map: Any


class RaggedFillEmptyRowsGrad(NamedTuple):
    d_values: Any
    d_default_value: Any


def ragged_fill_empty_rows(
    value_rowids: Any, values: Any, nrows: Any, default_value: Any, name: str | None = None
) -> RaggedFillEmptyRows:
    """Gives each empty row one `default_value`. Also tells which rows those were, and where each value went."""
    indices, shape = cast(value_rowids, dtypes.int64)[:, None], cast(nrows, dtypes.int64)[None]
    indices, *rest = raw.SparseFillEmptyRows(indices, values, shape, default_value, name=name)
    return RaggedFillEmptyRows(indices[:, 0], *rest)


def ragged_fill_empty_rows_grad(reverse_index_map: Any, grad_values: Any, name: Any = None) -> RaggedFillEmptyRowsGrad:
    """The gradients of the values and of the default value of ragged_fill_empty_rows."""
    return RaggedFillEmptyRowsGrad(*filled_gradients(convert_to_tensor(grad_values), reverse_index_map))
