"""tf.sets, feature crosses and edit distances: functions of whole rows."""

from typing import Any

from headrace.api import creation
from headrace.api.parts import cast, extent
from headrace.api.ragged.partition import RowPartition
from headrace.api.ragged.tensor import RaggedTensor, assemble
from headrace.api.sparse.arithmetic import is_sparse
from headrace.api.sparse.tensor import SparseTensor, as_sparse
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

_DEFAULT_HASH_KEY = 0xDECAFCAFFE


def _parts(x: Any) -> list[Any]:
    """The indices, values and shape of a sparse, ragged or dense tensor. Every dense element is an entry."""
    if isinstance(x, RaggedTensor):
        x = x.to_sparse()
    if is_sparse(x):
        x = as_sparse(x)
        return [x.indices, x.values, x.dense_shape]
    x = convert_to_tensor(x)
    shape = raw.Shape(x, out_type=dtypes.int64)
    return [raw.Where(raw.Fill(shape, True)), raw.Reshape(x, [-1]), shape]


def set_operation(a: Any, b: Any, kind: str, validate_indices: bool) -> SparseTensor:
    left, right = _parts(a), _parts(b)
    if left[1].dtype is not right[1].dtype or not (left[1].dtype.is_integer or left[1].dtype is dtypes.string):
        raise TypeError(
            f"Sets hold integers or strings of one dtype, not {left[1].dtype.name} and {right[1].dtype.name}"
        )
    parts = raw.SparseToSparseSetOperation(*left, *right, set_operation=kind, validate_indices=validate_indices)
    return SparseTensor(*parts)


def union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """Along the last axis, the values in either, in order."""
    return set_operation(a, b, "union", validate_indices)


def intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """Along the last axis, the values in both, in order."""
    return set_operation(a, b, "intersection", validate_indices)


def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    """Along the last axis, the values in `a` but not in `b`, or the other way round."""
    return set_operation(a, b, "a-b" if aminusb else "b-a", validate_indices)


def size(a: Any, validate_indices: bool = True) -> Any:
    """The number of distinct values along the last axis."""
    distinct = union(as_sparse(a), a, validate_indices)
    ones = creation.ones([extent(distinct.values)], dtypes.int32)
    return raw.ScatterNd(distinct.indices[:, :-1], ones, distinct.dense_shape[:-1])


def _columns(inputs: Any, sparse_first: bool) -> list[Any]:
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"inputs must be a list, not {type(inputs).__name__}")
    ordered = sorted(inputs, key=lambda x: not is_sparse(x)) if sparse_first else inputs
    if not ordered:
        raise ValueError("inputs must not be empty")
    indices, values, shapes = zip(*map(_parts, ordered))
    return [indices, [x if x.dtype is dtypes.string else cast(x, dtypes.int64) for x in values], shapes, []]


def _hashed(columns: list[Any], num_buckets: int, hash_key: int | None) -> SparseTensor:
    key = (hash_key or _DEFAULT_HASH_KEY) + 2**63
    options = {"num_buckets": num_buckets, "hash_key": key % 2**64 - 2**63, "internal_type": dtypes.int64}
    return SparseTensor(*raw.SparseCross(*columns, hashed_output=True, out_type=dtypes.int64, **options))


def cross(inputs: Any, name: str | None = None, separator: Any = None) -> SparseTensor:
    """For each row, every choice of one value from each matrix, joined as a string. Sparse inputs come first."""
    return SparseTensor(*raw.SparseCrossV2(*_columns(inputs, True), "_X_" if separator is None else separator))


def cross_hashed(inputs: Any, num_buckets: int = 0, hash_key: Any = None, name: str | None = None) -> SparseTensor:
    """For each row, the hash of every choice of one value from each matrix."""
    return _hashed(_columns(inputs, True), num_buckets, hash_key)


def _as_ragged(x: SparseTensor) -> RaggedTensor:
    return assemble(x.values, [RowPartition.from_value_rowids(x.indices[:, 0], x.dense_shape[0], False)])


def ragged_cross(inputs: Any, name: str | None = None) -> RaggedTensor:
    """For each row, every choice of one value from each matrix, joined as a string."""
    return _as_ragged(SparseTensor(*raw.SparseCrossV2(*_columns(inputs, False), "_X_")))


def ragged_cross_hashed(inputs: Any, num_buckets: int = 0, hash_key: Any = None, name: Any = None) -> RaggedTensor:
    """For each row, the hash of every choice of one value from each matrix."""
    return _as_ragged(_hashed(_columns(inputs, False), num_buckets or 0, hash_key))


def edit_distance(hypothesis: Any, truth: Any, normalize: bool = True, name: str = "edit_distance") -> Any:
    """The Levenshtein distance between the sequences along the last axis, by default over the truth's length."""
    return raw.EditDistance(*_parts(as_sparse(hypothesis)), *_parts(as_sparse(truth)), normalize=normalize, name=name)
