"""Ops on the parts of ragged tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, dimensions, need_rank, op, shape_of, size_along, unbroadcast, where

MOST_ELEMENTS = 2**31 - 1


def splits_of(lengths: X) -> X:
    """Where rows of these lengths start, and where the last ends."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def offsets_in(splits: X) -> X:
    """Each value's position within its row."""
    return np.arange(splits[-1]) - splits[:-1].repeat(splits[1:] - splits[:-1])


def _range_shape(*bounds: X, Tsplits: DType) -> Any:
    if any(x.shape is not None and len(x.shape) > 1 for x in bounds):
        raise Fault("starts, limits and deltas must be scalars or vectors")
    sizes = {x.shape[0] for x in bounds if x.shape} - {None}
    if len(sizes) > 1:
        raise Fault(f"starts, limits and deltas must have one length, not {sorted(sizes)}")
    rows = sizes.pop() if sizes else 1 if all(shapes.as_shape(x.shape) == () for x in bounds) else None
    return (None if rows is None else rows + 1,), (None,)


@op(
    "RaggedRange",
    "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
    _range_shape,
    T=INDICES | {dtypes.bfloat16, dtypes.float32, dtypes.float64},
    Tsplits=INDICES,
    host=True,
    partial=True,
    widen=True,
)
def _ragged_range(starts: X, limits: X, deltas: X, *, Tsplits: DType = dtypes.int64) -> Any:
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    if not deltas.all():
        raise Fault("a delta is 0")
    spans = limits.astype(np.int64) - starts if starts.dtype.kind == "i" else limits - starts
    lengths = np.maximum(-(-spans // deltas) if starts.dtype.kind == "i" else np.ceil(spans / deltas), 0)
    if not lengths.sum(dtype=np.float64) <= MOST_ELEMENTS:
        raise Fault("the ranges have too many elements")
    lengths = lengths.astype(np.int64)
    splits = splits_of(lengths)
    return splits, np.repeat(starts, lengths) + offsets_in(splits).astype(starts.dtype) * np.repeat(deltas, lengths)


def check_splits(nested: Sequence[X], count: int) -> None:
    """Each vector of splits must cut exactly the rows of the next, and the last one `count` values."""
    for splits, below in zip(nested, [*(splits.size - 1 for splits in nested[1:]), count]):
        if splits.ndim != 1 or not len(splits) or splits[0] or splits[-1] != below or (splits[1:] < splits[:-1]).any():
            raise Fault(f"row splits must be a vector that rises from 0 to {below}")


def _coordinates(nested: Sequence[X]) -> list[X]:
    """For the first axis and each ragged one, where along it each flat value is."""
    columns = [np.arange(len(nested[0]) - 1)]
    for splits in nested:
        columns = [*(np.repeat(column, np.diff(splits)) for column in columns), offsets_in(splits)]
    return columns


def _bounds(nested: Sequence[X], values: X) -> list[int]:
    return [len(nested[0]) - 1, *(int(np.diff(splits).max(initial=0)) for splits in nested), *values.shape[1:]]


def _as_splits(partitions: Sequence[X], kinds: Sequence[str]) -> list[X]:
    nested, count = [], None
    for partition, kind in zip(partitions, kinds):
        if kind == "FIRST_DIM_SIZE" and count is None and partition.size == 1:
            count = partition.item()
        elif kind == "VALUE_ROWIDS" and count is not None and 0 <= count <= MOST_ELEMENTS and partition.ndim == 1:
            if (partition[1:] < partition[:-1]).any():
                raise Fault("value_rowids must not decrease")
            nested.append(np.searchsorted(partition, np.arange(count + 1)))
            count = len(partition)
        elif kind == "ROW_SPLITS" and partition.ndim == 1 and len(partition):
            nested.append(partition)
            count = int(partition[-1])
        else:
            raise Fault(f"a partition of shape {partition.shape} cannot be used as {kind} here")
    return nested


def _to_tensor_shape(shape: Any, values: X, default: X, partitions: list[X], *, row_partition_types: Any) -> Any:
    need_rank(values, 1, "values", or_more=True)
    depth = sum(kind != "FIRST_DIM_SIZE" for kind in row_partition_types)
    if len(partitions) != len(row_partition_types) or not depth:
        raise Fault("there must be at least one row partition, and one type for each")
    if values.shape is None:
        return None
    own = (*[None] * (depth + 1), *values.shape[1:])
    if type(shape) is not list:
        return own if shape == -1 else (None,) * len(own)
    if len(shape) != len(own):
        raise Fault(f"shape has {len(shape)} sizes, but the ragged tensor has rank {len(own)}")
    return dimensions([found if asked == -1 else asked for asked, found in zip(shape, own)])


def _numbered(values: X) -> X:
    return raw.Reshape(raw.Range(0, raw.Size(values), 1), shape_of(values))


def _to_tensor_gradient(node: Any, dy: X) -> Any:
    shape, values, default, *partitions = node.inputs
    kinds = node.attrs["row_partition_types"]
    sources = raw.RaggedTensorToTensor(shape, _numbered(values), -1, partitions, row_partition_types=kinds)
    found = raw.Reshape(raw.UnsortedSegmentSum(dy, sources, raw.Size(values)), shape_of(values))
    return None, found, lambda: unbroadcast(where(sources < 0, dy), default), *[None] * len(partitions)


@op(
    "RaggedTensorToTensor",
    "shape: Tshape!, values: T, default_value: T, row_partition_tensors: num_row_partition_tensors*Tindex -> result: T",
    _to_tensor_shape,
    _to_tensor_gradient,
    Tshape=INDICES,
    Tindex=INDICES,
    host=True,
    partial=True,
)
def _to_tensor(shape: Any, values: X, default: X, partitions: list[X], *, row_partition_types: Any) -> X:
    nested = _as_splits(partitions, row_partition_types)
    check_splits(nested, len(values))
    if len(nested) == values.ndim == 1 and not default.ndim:
        lengths = nested[0][1:] - nested[0][:-1]
        longest = lengths.max(initial=0)
        rows, width = shape if type(shape) is list else (-1, -1)
        if rows in (-1, len(lengths)) and (width == -1 or width >= longest):  # the usual padded batch
            dense = np.full((len(lengths), max(width, longest)), default, values.dtype)
            dense[np.arange(dense.shape[1]) < lengths[:, None]] = values
            return dense
    sizes, depth = _bounds(nested, values), len(nested) + 1
    if type(shape) is list:
        sizes = [found if asked == -1 else asked for asked, found in zip(shape, sizes)]
    if default.ndim > values.ndim - 1 or any(a not in (1, b) for a, b in zip(default.shape[::-1], sizes[::-1])):
        raise Fault(f"default_value has shape {default.shape}, which does not broadcast to {tuple(sizes[depth:])}")
    dense = np.full(dimensions(sizes) or (), default, values.dtype)
    if len(nested) == 1 and type(shape) is not list:  # the values fill the start of each row, in order
        dense[np.arange(sizes[1], dtype=np.int32) < np.diff(nested[0]).astype(np.int32)[:, None]] = values
        return dense
    columns = _coordinates(nested)
    kept = np.all([column < size for column, size in zip(columns, sizes)], 0) if type(shape) is list else slice(None)
    inner = [slice(min(pair)) for pair in zip(sizes[depth:], values.shape[1:])]
    dense[(*(column[kept] for column in columns), *inner)] = values[(kept, *inner)]
    return dense


def _to_sparse_shape(nested: list[X], values: X) -> Any:
    need_rank(values, 1, "rt_dense_values", or_more=True)
    rank = None if values.shape is None else len(nested) + len(values.shape)
    count = shapes.product(values.shape)
    return (count, rank), (count,), (rank,)


@op(
    "RaggedTensorToSparse",
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    _to_sparse_shape,
    lambda node, _, dy, __: (*[None] * (len(node.inputs) - 1), raw.Reshape(dy, shape_of(node.inputs[-1]))),
    Tsplits=INDICES,
    host=True,
    partial=True,
)
def _to_sparse(nested: list[X], values: X) -> Any:
    check_splits(nested, len(values))
    columns = _coordinates(nested)
    if values.ndim > 1:
        rows, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
        columns = [*(column[rows] for column in columns), *inner]
    return np.column_stack(columns), values.reshape(-1), np.array(_bounds(nested, values))


def _gather_shape(nested: list[X], values: X, indices: X, *, OUTPUT_RAGGED_RANK: int) -> Any:
    need_rank(values, 1, "params_dense_values", or_more=True)
    if indices.shape is not None and len(nested) + len(indices.shape) - 1 != OUTPUT_RAGGED_RANK:
        raise Fault(f"OUTPUT_RAGGED_RANK must be {len(nested) + len(indices.shape) - 1}, not {OUTPUT_RAGGED_RANK}")
    count = indices.shape[0] if indices.shape else None
    sizes = [None if count is None else count + 1, *[None] * OUTPUT_RAGGED_RANK][:OUTPUT_RAGGED_RANK]
    return [*((size,) for size in sizes), values.shape and (None, *values.shape[1:])]


def _gather_gradient(node: Any, *gradients: X) -> Any:
    *nested, values, indices = node.inputs
    count, rank = size_along(values, 0), node.attrs["OUTPUT_RAGGED_RANK"]
    sources = raw.RaggedGather(nested, raw.Range(0, count, 1), indices, OUTPUT_RAGGED_RANK=rank)[-1]
    return *[None] * len(nested), raw.UnsortedSegmentSum(gradients[-1], sources, count), None


@op(
    "RaggedGather",
    "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, indices: Tindices"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    _gather_shape,
    _gather_gradient,
    Tsplits=INDICES,
    Tindices=INDICES,
    host=True,
    partial=True,
)
def _gather(nested: list[X], values: X, indices: X, *, OUTPUT_RAGGED_RANK: int) -> Any:
    check_splits(nested, len(values))
    rows, count = indices.reshape(-1), len(nested[0]) - 1
    if ((rows < 0) | (rows >= count)).any():
        raise Fault(f"the index {rows[(rows < 0) | (rows >= count)][0]} is outside the {count} rows")
    found = [np.arange(math.prod(indices.shape[:axis]) + 1) * indices.shape[axis] for axis in range(1, indices.ndim)]
    for splits in nested:
        starts = splits[rows]
        lengths = splits[rows + 1] - starts
        found.append(splits_of(lengths))
        rows = np.repeat(starts, lengths) + offsets_in(found[-1])
    return [*found[indices.ndim == 0 :], values[rows]]
