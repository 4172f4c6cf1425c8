"""Products of two sparse matrices, under the names of TensorFlow's CSR module. A matrix here is a SparseTensor."""

from typing import Any

from headrace.api.parts import extent, join, require, take
from headrace.api.ragged.partition import RowPartition
from headrace.api.sparse.arithmetic import group
from headrace.api.sparse.layout import reorder
from headrace.api.sparse.tensor import SparseTensor
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw


def sparse_tensor_to_csr_sparse_matrix(indices: Any, values: Any, dense_shape: Any, name: Any = None) -> SparseTensor:
    """A matrix, or a batch of them, with its entries in row order."""
    return reorder(SparseTensor(indices, values, dense_shape))


def csr_sparse_matrix_to_sparse_tensor(sparse_matrix: SparseTensor, type: Any, name: Any = None) -> SparseTensor:
    """The matrix's `indices`, `values` and `dense_shape`."""
    return sparse_matrix.with_values(convert_to_tensor(sparse_matrix.values, type))


def sparse_matrix_sparse_mat_mul(a: SparseTensor, b: SparseTensor, type: Any, *, name: Any = None) -> SparseTensor:
    """Pairs each entry of `a` with the entries in the matching row of `b`, and sums the products by place."""
    rows_shape = b.dense_shape[:-1]
    fits = raw.Equal(join([a.dense_shape[:-2], a.dense_shape[-1:]]), rows_shape, incompatible_shape_error=False)
    require(fits, "cannot multiply sparse matrices of shapes", a.dense_shape, b.dense_shape)
    strides = raw.Cumprod(rows_shape, 0, exclusive=True, reverse=True)
    rows = RowPartition.from_value_rowids(raw.Sum(b.indices[:, :-1] * strides, 1), raw.Prod(rows_shape, 0), False)
    pairs, right = rows._select(raw.Sum(join([a.indices[:, :-2], a.indices[:, -1:]], 1) * strides, 1))
    left = pairs.value_rowids()
    indices, ids = group(join([take(a.indices[:, :-1], left), take(b.indices[:, -1:], right)], 1))
    products = take(convert_to_tensor(a.values, type), left) * take(b.values, right)
    shape = join([a.dense_shape[:-1], b.dense_shape[-1:]])
    return SparseTensor(indices, raw.UnsortedSegmentSum(products, ids, extent(indices)), shape)
