"""Operators that hold a matrix, or the few numbers that describe one."""

from typing import Any

import numpy as np

from headrace.api import arithmetic, creation, linalg, solvers
from headrace.api.linear_operators.base import Hint, check, rows_of
from headrace.api.linear_operators.structured import Layout, Structured, held, parts
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops import matrices
from headrace.ops.diagonals import adjoint_diagonals
from headrace.ops.matrices import as_type, extent, with_common_batch


class LinearOperatorFullMatrix(Structured):
    """A dense matrix."""

    _parts = parts(matrix=2)
    matrix = property(lambda self: self._matrix)

    def __init__(
        self,
        matrix: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorFullMatrix",
    ) -> None:
        self._matrix = held(matrix, "matrix", 2)
        if self._matrix.dtype not in dtypes.INEXACT:
            raise TypeError(f"matrix must hold floats or complex numbers, not {self._matrix.dtype.name}")
        self._start(self._matrix.dtype, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name)

    def _layout(self) -> Layout:
        return [(self._matrix, 2)], extent(self._matrix, -2), extent(self._matrix, -1)

    def _to_dense(self) -> Any:
        return convert_to_tensor(self._matrix)


class WithEigenvalues(Structured):
    """An operator whose `_eigvals` are at hand, whether or not it is self-adjoint."""

    def _eigvals(self) -> Any:
        return self._diag_part()

    def _determinant(self) -> Any:
        return as_type(raw.Prod(self._eigvals(), -1), self.dtype)

    def _log_abs_determinant(self) -> Any:
        return raw.Sum(raw.Log(abs(self._eigvals())), -1)

    def _assert_non_singular(self) -> Any:
        return check(abs(self._eigvals()) > 0, "The operator is singular")


class LinearOperatorLowerTriangular(WithEigenvalues):
    """The lower triangle of a square matrix."""

    _parts = parts(tril=2)
    tril = property(lambda self: self._tril)

    def __init__(
        self,
        tril: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        self._tril = held(tril, "tril", 2)
        self._start(
            self._tril.dtype, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name, is_square=True
        )

    def _layout(self) -> Layout:
        return [(self._tril, 2)], extent(self._tril, -2), extent(self._tril, -1)

    def _to_dense(self) -> Any:
        return matrices.lower_part(self._tril)

    def _diag_part(self) -> Any:
        return linalg.diag_part(self._tril)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return solvers.triangular_solve(self._tril, rhs, adjoint=adjoint)


class Normal(WithEigenvalues):
    """An operator that is diagonal in an orthonormal basis, so that its eigenvalues tell everything."""

    def _singular_values(self) -> Any:
        return abs(self._eigvals())

    def _assert_positive_definite(self) -> Any:
        return check(arithmetic.real(self._eigvals()) > 0, "The operator is not positive definite")

    def _assert_self_adjoint(self) -> Any:
        return check(raw.Equal(arithmetic.imag(self._eigvals()), 0), "The operator differs from its adjoint")


class _Diagonal(Normal):
    def _scales(self) -> Any:
        """The diagonal, or one element of it if all are equal."""
        raise NotImplementedError

    def _with_scales(self, scales: Any, **hints: Any) -> Any:
        return LinearOperatorDiag(scales, **hints)

    def _diag_part(self) -> Any:
        return self._scales() * creation.ones([rows_of(self)], self.dtype)

    def _column(self, adjoint: bool) -> Any:
        return (arithmetic.conj(self._scales()) if adjoint else self._scales())[..., None]

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return self._column(adjoint) * x

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return rhs / self._column(adjoint)

    def _to_dense(self) -> Any:
        return linalg.diag(self._diag_part())

    def _linop_adjoint(self) -> Any:
        return self._with_scales(arithmetic.conj(self._scales()), **self._hints())

    def _linop_inverse(self) -> Any:
        return self._with_scales(1 / self._scales(), **self._hints())

    def _linop_cholesky(self) -> Any:
        return self._with_scales(raw.Sqrt(self._scales()), **self._hints())

    def _times(self, right: Any) -> Any:
        if isinstance(right, LinearOperatorLowerTriangular):
            return LinearOperatorLowerTriangular(self._multiply(right.to_dense(), False), **self._product_hints(right))
        if isinstance(right, _Diagonal) and not isinstance(right, LinearOperatorIdentity):
            fuller = right if isinstance(right, LinearOperatorDiag) else self
            return fuller._with_scales(self._scales() * right._scales(), **self._product_hints(right, True))
        return None

    def _after(self, left: Any) -> Any:
        if not isinstance(left, LinearOperatorLowerTriangular):
            return None
        return LinearOperatorLowerTriangular(
            left.to_dense() * self._scales()[..., None, :], **self._product_hints(left)
        )


class LinearOperatorDiag(_Diagonal):
    """A diagonal matrix."""

    _parts = parts(diag=1)
    diag = property(lambda self: self._diag)

    def __init__(
        self,
        diag: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorDiag",
    ) -> None:
        self._diag = held(diag, "diag", 1)
        real = not self._diag.dtype.is_complex or None
        self._start(
            self._diag.dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_self_adjoint=real,
            is_square=True,
        )

    def _layout(self) -> Layout:
        return [(self._diag, 1)], extent(self._diag, -1), extent(self._diag, -1)

    def _scales(self) -> Any:
        return convert_to_tensor(self._diag)

    _diag_part = _scales


def _sizes(value: Any, name: str, rank: int) -> Any:
    """A size or a shape: as Python numbers where it is known, else as a tensor."""
    x = creation.as_shape_tensor(value) if rank and isinstance(value, list | tuple) else convert_to_tensor(value)
    if not x.dtype.is_integer:
        raise TypeError(f"{name} must be of an integer type, not {x.dtype.name}")
    known = constant_value(x)
    if x.ndim not in (None, rank) or (known is not None and (known < 0).any()):
        raise ValueError(f"{name} must have rank {rank} and must not be negative, but is {value}")
    return as_type(x, dtypes.int32) if known is None else known.tolist()


class _OfGivenSize(Structured):
    def add_to_tensor(self, mat: Any, name: str = "add_to_tensor") -> Any:  # TensorFlow's name for this argument
        """The dense sum with a matrix."""
        return super().add_to_tensor(mat, name)


class LinearOperatorScaledIdentity(_OfGivenSize, _Diagonal):
    """A multiple of the identity matrix."""

    _parts = parts(num_rows=None, multiplier=0)
    multiplier = property(lambda self: self._multiplier)

    def __init__(
        self,
        num_rows: Any,
        multiplier: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:
        self._num_rows, self._multiplier = _sizes(num_rows, "num_rows", 0), held(multiplier, "multiplier", 0)
        real = not self._multiplier.dtype.is_complex or None
        self._start(
            self._multiplier.dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_self_adjoint=real,
            is_square=True,
        )

    def _layout(self) -> Layout:
        return [(self._multiplier, 0)], self._num_rows, self._num_rows

    def _scales(self) -> Any:
        return convert_to_tensor(self._multiplier)[..., None]

    def _with_scales(self, scales: Any, **hints: Any) -> Any:
        return LinearOperatorScaledIdentity(self._num_rows, scales[..., 0], **hints)


class _Constant(_OfGivenSize):
    """An operator that is given by its shape alone."""

    def _set_shape(self, num_rows: Any, num_columns: Any, batch_shape: Any) -> None:
        self._num_rows = _sizes(num_rows, "num_rows", 0)
        self._num_columns = self._num_rows if num_columns is None else _sizes(num_columns, "num_columns", 0)
        self._batch_shape = _sizes([] if batch_shape is None else batch_shape, "batch_shape", 1)

    def _sliced_arguments(self, batch: Any, key: tuple[Any, ...]) -> dict[str, Any]:
        return self._arguments() | {"batch_shape": creation.shape(creation.zeros(batch, dtypes.bool)[key])}

    def _layout(self) -> Layout:
        return [(creation.zeros(self._batch_shape, dtypes.bool), 0)], self._num_rows, self._num_columns


class LinearOperatorIdentity(_Constant, _Diagonal):
    """The identity matrix."""

    _parts = parts(num_rows=None, batch_shape=None)

    def __init__(
        self,
        num_rows: Any,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = True,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = True,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorIdentity",
    ) -> None:
        self._set_shape(num_rows, None, batch_shape)
        self._start(
            dtype or dtypes.float32,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_self_adjoint=True,
            is_positive_definite=True,
        )

    def _scales(self) -> Any:
        return creation.ones(self._batch_shape, self.dtype)[..., None]

    def _with_scales(self, scales: Any, **hints: Any) -> Any:
        return self

    def _times(self, right: Any) -> Any:
        return right if self.batch_shape.rank == 0 or self.shape[:-2] == right.shape[:-2] else None

    def _after(self, left: Any) -> Any:
        return self._times(left)


class LinearOperatorZeros(_Constant):
    """A matrix of zeros."""

    _parts = parts(num_rows=None, num_columns=None, batch_shape=None)

    def __init__(
        self,
        num_rows: Any,
        num_columns: Any = None,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = False,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = False,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorZeros",
    ) -> None:
        self._set_shape(num_rows, num_columns, batch_shape)
        self._start(
            dtype or dtypes.float32,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_non_singular=False,
            is_self_adjoint=is_square or None,
            is_positive_definite=False,
        )

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        shape = matrices.with_tail(x, 2, rows_of(self, adjoint), extent(x, -1))
        return self._over_batch(creation.zeros(shape, self.dtype), 2)

    def _to_dense(self) -> Any:
        return creation.zeros(self.shape_tensor(), self.dtype)

    def _determinant(self) -> Any:
        return creation.zeros(self._batch_shape, self.dtype)

    def _times(self, right: Any) -> Any:
        return self if self.shape.is_fully_defined() and self.is_square and self.shape == right.shape else None

    def _after(self, left: Any) -> Any:
        return self._times(left)


class LinearOperatorHouseholder(Normal):
    """The reflection in the plane that is orthogonal to a vector."""

    _parts = parts(reflection_axis=1)
    reflection_axis = property(lambda self: self._reflection_axis)

    def __init__(
        self,
        reflection_axis: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorHouseholder",
    ) -> None:
        self._reflection_axis = held(reflection_axis, "reflection_axis", 1)
        self._start(
            self._reflection_axis.dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_self_adjoint=True,
            is_positive_definite=False,
        )

    def _layout(self) -> Layout:
        size = extent(self._reflection_axis, -1)
        return [(self._reflection_axis, 1)], size, size

    def _unit(self) -> Any:
        return linalg.normalize(self._reflection_axis, axis=-1)[0]

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        unit = self._unit()[..., None]
        return x - 2 * unit * linalg.matmul(unit, x, adjoint_a=True)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return self._multiply(rhs, adjoint)

    def _linop_inverse(self) -> Any:
        return self

    def _diag_part(self) -> Any:
        unit = self._unit()
        return 1 - 2 * unit * arithmetic.conj(unit)

    def _eigvals(self) -> Any:
        return self._over_batch(matrices.pad_tail(creation.ones([rows_of(self) - 1], self.dtype), [1, 0], value=-1), 1)


class LinearOperatorPermutation(Structured):
    """The matrix that takes row `perm[i]` of its argument to row `i`."""

    _parts = parts(perm=1)
    perm = property(lambda self: self._perm)

    def __init__(
        self,
        perm: Any,
        dtype: Any = dtypes.float32,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorPermutation",
    ) -> None:
        self._perm = held(perm, "perm", 1)
        if not self._perm.dtype.is_integer:
            raise TypeError(f"perm must be of an integer type, not {self._perm.dtype.name}")
        known = constant_value(self._perm)
        if known is not None and (np.sort(known) != np.arange(known.shape[-1])).any():
            raise ValueError(f"perm must hold each index once, but is {known}")
        self._start(dtype, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name, is_square=True)

    def _layout(self) -> Layout:
        return [(self._perm, 1)], extent(self._perm, -1), extent(self._perm, -1)

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        order = as_type(self._perm, dtypes.int32)
        return matrices.permute_rows(x, matrices.inverse_order(order) if adjoint else order)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return self._multiply(rhs, not adjoint)

    def _diag_part(self) -> Any:
        return as_type(raw.Equal(as_type(self._perm, dtypes.int32), creation.range(rows_of(self))), self.dtype)

    def _log_abs_determinant(self) -> Any:
        return creation.zeros(self.batch_shape_tensor(), self.dtype)


class LinearOperatorTridiag(Structured):
    """A tridiagonal matrix, in any of the formats of `tf.linalg.tridiagonal_solve`."""

    _parts = property(lambda self: {"diagonals": 1 if self._diagonals_format == "sequence" else 2})
    diagonals = property(lambda self: self._diagonals)
    diagonals_format = property(lambda self: self._diagonals_format)

    def __init__(
        self,
        diagonals: Any,
        diagonals_format: str = "compact",
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorTridiag",
    ) -> None:
        self._diagonals_format = diagonals_format
        if diagonals_format == "sequence":
            self._diagonals = [held(diagonal, "each diagonal", 1) for diagonal in diagonals]
        else:
            self._diagonals = held(diagonals, "diagonals", 2)
        self._start(
            self._compact().dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_square=True,
        )

    def _compact(self, adjoint: bool = False) -> Any:
        compact = solvers.compact_diagonals(self._part("diagonals"), self._diagonals_format)
        return raw.ConcatV2(adjoint_diagonals(*raw.Split(-2, compact, num_split=3)), -2) if adjoint else compact

    def _layout(self) -> Layout:
        compact = self._compact()
        return [(compact, 2)], extent(compact, -1), extent(compact, -1)

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return solvers.tridiagonal_matmul(*with_common_batch((self._compact(adjoint), 2), (x, 2)))

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return solvers.tridiagonal_solve(*with_common_batch((self._compact(adjoint), 2), (rhs, 2)))

    def _diag_part(self) -> Any:
        return self._compact()[..., 1, :]
