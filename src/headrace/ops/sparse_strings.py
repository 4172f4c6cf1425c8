"""Ops that turn sparse tensors into strings and back."""

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.formats.arrays import parse_array, parse_pieces, serialize_array, serialize_pieces
from headrace.ops.declare import X, need_rank, need_shape, op
from headrace.ops.lists import Boxes
from headrace.ops.ragged import MOST_ELEMENTS
from headrace.ops.sparse import check_inside, entries_by_row, entries_shape, stack_entries, unstack_entries
from headrace.ops.strings import collect

_PARTS = "sparse_indices: int64, sparse_values: T, sparse_shape: int64"
_OPTIONS: dict[str, Any] = {"host": True, "partial": True, "out_type": frozenset({dtypes.string, dtypes.variant})}


def _packed(rows: Any, shape: tuple[int, ...], dtype: DType) -> X:
    parts = [part for row in rows for part in row]
    if dtype is dtypes.variant:
        return Boxes(shape, [[part] for part in parts])
    return np.fromiter(map(serialize_array, parts), object, len(parts)).reshape(shape)


def _one_shape(*parts: X, **_: Any) -> Any:
    entries_shape(*parts)
    return (3,)


@op("SerializeSparse", f"{_PARTS} -> serialized_sparse: out_type", _one_shape, **_OPTIONS)
def _serialize(*parts: X, out_type: DType = dtypes.string) -> X:
    return _packed([parts], (3,), out_type)


def _many_shape(*parts: X, **_: Any) -> Any:
    if entries_shape(*parts)[1] in (0, 1):
        raise Fault("the sparse tensor must have rank 2 or more")
    return None, 3


@op("SerializeManySparse", f"{_PARTS} -> serialized_sparse: out_type", _many_shape, **_OPTIONS)
def _serialize_many(indices: X, values: X, shape: X, *, out_type: DType = dtypes.string) -> X:
    check_inside(indices, shape)
    if not 0 <= shape[0] <= MOST_ELEMENTS:
        raise Fault(f"cannot serialize {shape[0]} rows")
    if out_type is dtypes.variant:
        return _packed(unstack_entries(indices, values, shape), (int(shape[0]), 3), out_type)
    (inner, values, bounds), rows = entries_by_row(indices, values, shape), np.empty((shape[0], 3), object)
    columns = serialize_pieces(inner, bounds), serialize_pieces(values, bounds), [serialize_array(shape[1:])]
    for at, texts in enumerate(columns):
        rows[:, at] = collect(texts, [len(texts)])
    return rows


def _deserialize_shape(serialized: X, *, dtype: DType) -> Any:
    need_shape(serialized, (None, 3), "serialized_sparse")
    return (None, None), (None,), (None,)


@op(
    "DeserializeManySparse",
    "serialized_sparse: string -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
    _deserialize_shape,
    host=True,
    partial=True,
)
def _deserialize_many(serialized: X, *, dtype: DType) -> Any:
    return _deserialize(serialized, dtype=dtype)


def _any_rank_shape(serialized: X, *, dtype: DType) -> Any:
    need_shape(serialized, serialized.shape and (*serialized.shape[:-1], 3), "serialized_sparse")
    need_rank(serialized, 1, "serialized_sparse", or_more=True)
    return (None, None), (None,), (None,)


def _stacked_numbers(rows: X, dtype: DType) -> list[X] | None:
    """What `stack_entries` would give, without parsing each string. None unless all is as it is usually written."""
    columns: list[Any] = [parse_pieces(column) for column in rows.T.tolist()]
    if None in columns:
        return None
    (indices, counts), (values, value_counts), (sizes, ranks) = columns
    forms = [(x.dtype, x.shape[1:]) for x in (indices, values, sizes)]
    if forms != [(np.int64, (ranks[0],)), (dtype.numpy, ()), (np.int64, ())]:
        return None
    if counts != value_counts or len(set(ranks)) > 1:
        return None
    shape = np.append(len(rows), sizes.reshape(len(rows), ranks[0]).max(0))
    return [np.column_stack([np.arange(len(rows)).repeat(counts), indices]), values.copy(), shape]


def _in_batch(batch: tuple[int, ...], indices: X, values: X, shape: X) -> Any:
    if len(batch) > 1:
        indices = np.column_stack([*np.unravel_index(indices[:, 0], batch), indices[:, 1:]])
    return indices, values, [*batch, *shape[1:]]


@op(
    "DeserializeSparse",
    "serialized_sparse: Tserialized -> sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
    _any_rank_shape,
    Tserialized=_OPTIONS["out_type"],
    host=True,
    partial=True,
)
def _deserialize(serialized: X, *, dtype: DType) -> Any:
    if type(serialized) is Boxes and all(serialized.items):
        parts = [item[-1] for item in serialized.items]
    elif isinstance(serialized, np.ndarray):
        if serialized.ndim > 1 and (stacked := _stacked_numbers(serialized.reshape(-1, 3), dtype)):
            return _in_batch(serialized.shape[:-1], *stacked)
        parts = list(map(parse_array, serialized.flat))
    else:
        raise Fault("the variant does not hold sparse tensors")
    rows, batch = [parts[start : start + 3] for start in range(0, len(parts), 3)], serialized.shape[:-1]
    forms = {(a.shape, b.shape, c.shape, a.dtype, b.dtype, c.dtype): (a, b, c) for a, b, c in rows}.values()
    if len({entries_shape(*row)[1] for row in forms}) != 1:
        raise Fault("there must be at least one sparse tensor, and all must have one rank")
    if any([part.dtype for part in row] != [np.int64, dtype.numpy, np.int64] for row in forms):
        raise Fault(f"a serialized tensor is not a sparse tensor of {dtype.name}")
    return _in_batch(batch, *stack_entries(rows)) if batch else rows[0]
