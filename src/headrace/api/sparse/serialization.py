"""Sparse tensors as strings."""

from typing import Any

from headrace.api.sparse.tensor import SparseTensor, as_sparse
from headrace.core import dtypes
from headrace.core.registry import raw


def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Any:
    """The indices, values and shape as three serialized tensors."""
    x = as_sparse(sp_input)
    return raw.SerializeSparse(x.indices, x.values, x.dense_shape, out_type=out_type, name=name)


def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Any:
    """Three serialized tensors for each row."""
    x = as_sparse(sp_input)
    return raw.SerializeManySparse(x.indices, x.values, x.dense_shape, out_type=out_type, name=name)


def deserialize_many_sparse(serialized_sparse: Any, dtype: Any, rank: int | None = None, name: Any = None) -> Any:
    """One sparse tensor with a row for each three strings."""
    indices, values, shape = raw.DeserializeManySparse(serialized_sparse, dtype=dtype, name=name)
    indices.set_shape([None, rank])
    shape.set_shape([rank])
    return SparseTensor(indices, values, shape)
