"""Ops that turn sparse tensors into strings and back."""

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.formats.arrays import parse_array, serialize_array
from headrace.ops.declare import X, need_rank, need_shape, op
from headrace.ops.lists import Boxes
from headrace.ops.ragged import MOST_ELEMENTS
from headrace.ops.sparse import check_inside, entries_shape, stack_entries, unstack_entries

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
    return _packed(unstack_entries(indices, values, shape), (int(shape[0]), 3), out_type)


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
        parts = list(map(parse_array, serialized.flat))
    else:
        raise Fault("the variant does not hold sparse tensors")
    rows, batch = [parts[start : start + 3] for start in range(0, len(parts), 3)], serialized.shape[:-1]
    forms = {(a.shape, b.shape, c.shape, a.dtype, b.dtype, c.dtype): (a, b, c) for a, b, c in rows}.values()
    if len({entries_shape(*row)[1] for row in forms}) != 1:
        raise Fault("there must be at least one sparse tensor, and all must have one rank")
    if any([part.dtype for part in row] != [np.int64, dtype.numpy, np.int64] for row in forms):
        raise Fault(f"a serialized tensor is not a sparse tensor of {dtype.name}")
    if not batch:
        return rows[0]
    indices, values, shape = stack_entries(rows)
    return np.column_stack([*np.unravel_index(indices[:, 0], batch), indices[:, 1:]]), values, [*batch, *shape[1:]]
