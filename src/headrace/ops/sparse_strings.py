"""Ops that turn sparse tensors into strings and back."""

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.formats.arrays import parse_array, serialize_array
from headrace.ops.declare import X, need_shape, op
from headrace.ops.ragged import MOST_ELEMENTS
from headrace.ops.sparse import check_inside, entries_shape, stack_entries, unstack_entries

_PARTS = "sparse_indices: int64, sparse_values: T, sparse_shape: int64"
_OPTIONS: dict[str, Any] = {"host": True, "partial": True, "out_type": frozenset({dtypes.string})}


def _one_shape(*parts: X, **_: Any) -> Any:
    entries_shape(*parts)
    return (3,)


@op("SerializeSparse", f"{_PARTS} -> serialized_sparse: out_type", _one_shape, **_OPTIONS)
def _serialize(*parts: X, out_type: DType = dtypes.string) -> X:
    return np.fromiter(map(serialize_array, parts), object, 3)


def _many_shape(*parts: X, **_: Any) -> Any:
    if entries_shape(*parts)[1] in (0, 1):
        raise Fault("the sparse tensor must have rank 2 or more")
    return None, 3


@op("SerializeManySparse", f"{_PARTS} -> serialized_sparse: out_type", _many_shape, **_OPTIONS)
def _serialize_many(indices: X, values: X, shape: X, *, out_type: DType = dtypes.string) -> X:
    check_inside(indices, shape)
    if not 0 <= shape[0] <= MOST_ELEMENTS:
        raise Fault(f"cannot serialize {shape[0]} rows")
    return np.array([_serialize(*row) for row in unstack_entries(indices, values, shape)], object).reshape(-1, 3)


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
    rows = [[parse_array(text) for text in row] for row in serialized]
    if len({entries_shape(*row)[1] for row in rows}) != 1:
        raise Fault("there must be at least one sparse tensor, and all must have one rank")
    if any([part.dtype for part in row] != [np.int64, dtype.numpy, np.int64] for row in rows):
        raise Fault(f"a serialized tensor is not a sparse tensor of {dtype.name}")
    return stack_entries(rows)
