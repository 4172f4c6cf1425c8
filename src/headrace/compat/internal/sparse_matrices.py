"""The private class for sparse matrices and batches of them, whose products graph libraries use."""

from typing import Any

from headrace.api.parts import extent, join, require
from headrace.api.sparse import layout, products
from headrace.api.sparse.tensor import SparseTensor
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops.declare import conj, shape_of


class CSRSparseMatrix:
    """A SparseTensor of rank 2 or 3, or a dense tensor's entries that are at `indices` or are not zero."""

    def __init__(self, value: Any, indices: Any = None, name: str | None = None) -> None:
        if not isinstance(value, SparseTensor):
            value = convert_to_tensor(value)
            indices = raw.Where(value) if indices is None else indices
            value = SparseTensor(indices, raw.GatherNd(value, indices), shape_of(value, dtypes.int64))
        elif indices is not None:
            raise ValueError("indices are for a dense value, not a SparseTensor")
        if value.shape.rank not in (2, 3):
            raise ValueError(f"A sparse matrix has rank 2 or 3, not shape {value.shape}")
        self._entries, self.shape, self.dtype = layout.reorder(value), value.shape, value.dtype

    def to_sparse_tensor(self) -> SparseTensor:
        return self._entries

    def to_dense(self) -> Any:
        return raw.ScatterNd(self._entries.indices, self._entries.values, self._entries.dense_shape)

    def conj(self) -> "CSRSparseMatrix":
        return CSRSparseMatrix(self._entries.with_values(conj(self._entries.values)))

    def transpose(self) -> "CSRSparseMatrix":
        return CSRSparseMatrix(layout.transpose(self._entries, _swapping(self)))

    def hermitian_transpose(self) -> "CSRSparseMatrix":
        return self.transpose().conj()


def _swapping(x: Any) -> list[int]:
    return [1, 0] if len(x.shape) == 2 else [0, 2, 1]


def _arranged(x: Any, transpose: bool, adjoint: bool = False) -> Any:
    if transpose and adjoint:
        raise ValueError("An operand cannot be both transposed and adjoint")
    if isinstance(x, CSRSparseMatrix):
        return x.hermitian_transpose() if adjoint else x.transpose() if transpose else x
    x = convert_to_tensor(x)
    return raw.Transpose(conj(x) if adjoint else x, _swapping(x)) if transpose or adjoint else x


def _times_dense(a: SparseTensor, b: Any) -> Any:
    """Each entry scales a row of `b`, which is added to a row of the result."""
    inner = join([a.dense_shape[:-2], a.dense_shape[-1:]])
    fits = raw.Equal(inner, shape_of(b, dtypes.int64)[:-1], incompatible_shape_error=False)
    require(fits, "cannot multiply matrices of shapes", a.dense_shape, shape_of(b))
    rows = raw.GatherNd(b, join([a.indices[:, :-2], a.indices[:, -1:]], 1)) * a.values[:, None]
    return raw.ScatterNd(a.indices[:, :-1], rows, join([a.dense_shape[:-1], extent(b, -1)[None]]))


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Any:
    """A product that is sparse if both operands are."""
    a, b = _arranged(a, transpose_a, adjoint_a), _arranged(b, transpose_b, adjoint_b)
    if isinstance(a, CSRSparseMatrix) and isinstance(b, CSRSparseMatrix):
        return CSRSparseMatrix(products.sparse_matrix_sparse_mat_mul(a._entries, b._entries, a.dtype))
    if isinstance(a, CSRSparseMatrix):
        return _times_dense(a._entries, b)
    if isinstance(b, CSRSparseMatrix):
        return _arranged(matmul(b, a, True, True), True)
    return raw.BatchMatMulV2(a, b, name=name)
