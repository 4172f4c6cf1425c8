"""The interface of linear operators, with defaults that work on the dense matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import arithmetic, creation, debugging, decompositions, linalg, reductions, solvers
from headrace.api.module import Module
from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import Dimension, TensorShape
from headrace.ops.matrices import as_type, identity_matrix, larger, with_common_batch

Hint = bool | None
HINTS = ("is_non_singular", "is_self_adjoint", "is_positive_definite", "is_square")


def settle(name: str, given: Hint, implied: Hint) -> Hint:
    """A hint, given what the operator's structure says about it."""
    if None not in (given, implied) and bool(given) != bool(implied):
        raise ValueError(f"{name}={given} contradicts the operator's structure or its other hints")
    return given if implied is None else implied


def rows_of(operator: Any, adjoint: bool = False) -> Any:
    """The number of rows, as a Python number where it is known."""
    axis = -1 if adjoint else -2
    return operator.shape_tensor()[axis] if operator.shape[axis] is None else operator.shape[axis]


def columns_of(operator: Any, adjoint: bool = False) -> Any:
    return rows_of(operator, not adjoint)


def check(holds: Any, problem: str) -> Any:
    return debugging.Assert(reductions.reduce_all(holds), [problem])


class LinearOperator(Module):
    """A matrix, or a batch of them, known by what it does. A subclass needs only `_shape` and `_matmul`.

    The `is_...` hints are promises, which choose algorithms and are not checked against the values.
    """

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
        parameters: Any = None,
    ) -> None:
        super().__init__()
        self._name, self._dtype = name or type(self).__name__, dtype and dtypes.as_dtype(dtype)
        self._is_self_adjoint, self._is_positive_definite = is_self_adjoint, is_positive_definite
        self._is_non_singular = settle("is_non_singular", is_non_singular, is_positive_definite or None)
        self._is_square = settle("is_square", is_square, self._is_non_singular or is_self_adjoint or None)
        vars(self).update(_self_graph_parents=list(graph_parents or ()), _self_parameters=dict(parameters or {}))

    dtype = property(lambda self: self._dtype)
    graph_parents = property(lambda self: self._self_graph_parents)
    parameters = property(lambda self: dict(self._self_parameters), doc="The constructor's arguments.")
    is_non_singular = property(lambda self: self._is_non_singular)
    is_self_adjoint = property(lambda self: self._is_self_adjoint)
    is_positive_definite = property(lambda self: self._is_positive_definite)

    @property
    def is_square(self) -> Hint:
        rows, columns = self.shape[-2], self.shape[-1]
        return settle("is_square", self._is_square, None if None in (rows, columns) else rows == columns)

    # Shapes

    def _shape(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _shape")

    def _shape_tensor(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _shape_tensor, since its shape is {self.shape}")

    shape = property(lambda self: TensorShape(self._shape()))
    batch_shape = property(lambda self: self.shape[:-2])
    tensor_rank = property(lambda self: self.shape.rank)
    domain_dimension = property(lambda self: Dimension(self.shape[-1]))
    range_dimension = property(lambda self: Dimension(self.shape[-2]))

    def shape_tensor(self, name: str = "shape_tensor") -> Any:
        """The batch shape, the rows and the columns, also where tracing does not know them."""
        return creation.as_shape_tensor(self.shape.as_list()) if self.shape.is_fully_defined() else self._shape_tensor()

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Any:
        """The batch shape as a tensor."""
        return self.shape_tensor()[:-2]

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Any:
        """The rank of the dense form, as a tensor."""
        return creation.size(self.shape_tensor())

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Any:
        """The number of columns, as a tensor."""
        return convert_to_tensor(columns_of(self))

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Any:
        """The number of rows, as a tensor."""
        return convert_to_tensor(rows_of(self))

    # Products and systems

    def _operand(self, value: Any, axis: int, size: Any) -> Any:
        x = convert_to_tensor(value, dtype_hint=self.dtype)
        if self.dtype is not None and x.dtype != self.dtype:
            raise TypeError(f"The operator is {self.dtype.name}, but its argument is {x.dtype.name}")
        if shapes.differ(x.shape.with_rank_at_least(-axis)[axis], size):
            raise ValueError(f"An argument of shape {x.shape} does not fit an operator of shape {self.shape}")
        return x

    def _apply(self, method: Callable[..., Any], value: Any, axis: int, by_rows: bool, **flags: bool) -> Any:
        """Calls `method` on an argument whose `axis` runs over this operator's rows, or else over its columns."""
        return method(self._operand(value, axis, self.shape[-2 if by_rows else -1]), **flags)

    def _need_square(self, action: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"{action} needs a square operator, but this one has shape {self.shape}")

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _matmul")

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """The product with a matrix, or with another operator, which gives an operator."""
        if not isinstance(x, LinearOperator):
            axis = -1 if adjoint_arg else -2
            return self._apply(self._matmul, x, axis, adjoint, adjoint=adjoint, adjoint_arg=adjoint_arg)
        left, right = self.H if adjoint else self, x.H if adjoint_arg else x
        if shapes.differ(left.shape[-1], right.shape[-2]):
            raise ValueError(f"Operators of shapes {left.shape} and {right.shape} cannot be multiplied")
        return left._times(right) or right._after(left) or _derived().composed(left, right)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def _matvec(self, x: Any, adjoint: bool = False) -> Any:
        return self._matmul(x[..., None], adjoint=adjoint)[..., 0]

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        """The product with a vector."""
        return self._apply(self._matvec, x, -1, adjoint, adjoint=adjoint)

    def _has_cholesky(self) -> bool:
        return bool(self.is_self_adjoint and self.is_positive_definite)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        rhs = linalg.adjoint(rhs) if adjoint_arg else rhs
        if self._has_cholesky():
            return solvers.cholesky_solve(decompositions.cholesky(self.to_dense()), rhs)
        return raw.MatrixSolve(*with_common_batch((self.to_dense(), 2), (rhs, 2)), adjoint=adjoint)

    def _need_inverse(self, action: str) -> None:
        self._need_square(action)
        if self.is_non_singular is False:
            raise NotImplementedError(f"{action} needs an operator that is not singular")

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """The x for which `self @ x == rhs`; an operator if `rhs` is one."""
        self._need_inverse("solve")
        if isinstance(rhs, LinearOperator):
            return self.inverse().matmul(rhs, adjoint, adjoint_arg)
        axis = -1 if adjoint_arg else -2
        return self._apply(self._solve, rhs, axis, not adjoint, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def _solvevec(self, rhs: Any, adjoint: bool = False) -> Any:
        return self._solve(rhs[..., None], adjoint=adjoint)[..., 0]

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        """The vector x for which `self.matvec(x) == rhs`."""
        self._need_inverse("solvevec")
        return self._apply(self._solvevec, rhs, -1, not adjoint, adjoint=adjoint)

    # Related operators

    def _hints(self) -> dict[str, Hint]:
        return {name: getattr(self, name) for name in HINTS}

    def _times(self, right: Any) -> Any:
        """`self @ right` as an operator with structure, if there is one."""

    def _after(self, left: Any) -> Any:
        """`left @ self` as an operator with structure, if there is one."""

    def _linop_adjoint(self) -> Any:
        return _derived().LinearOperatorAdjoint(self)

    def adjoint(self, name: str = "adjoint") -> Any:
        """The conjugate transpose."""
        return self if self.is_self_adjoint else self._linop_adjoint()

    H = property(adjoint)

    def _linop_inverse(self) -> Any:
        return _derived().LinearOperatorInversion(self)

    def inverse(self, name: str = "inverse") -> Any:
        """The inverse, as an operator."""
        if self.is_square is False or self.is_non_singular is False:
            raise ValueError("Only a square operator that is not singular has an inverse")
        return self._linop_inverse()

    def _linop_cholesky(self) -> Any:
        from headrace.api.linear_operators.simple import LinearOperatorLowerTriangular

        return LinearOperatorLowerTriangular(decompositions.cholesky(self.to_dense()), True, False)

    def cholesky(self, name: str = "cholesky") -> Any:
        """The lower triangular operator L with `L @ L.H == self`."""
        if not self._has_cholesky():
            raise ValueError("A Cholesky factor needs is_self_adjoint=True and is_positive_definite=True")
        return self._linop_cholesky()

    # Tensors

    def _to_dense(self) -> Any:
        return self.matmul(identity_matrix(columns_of(self), self.dtype))

    def to_dense(self, name: str = "to_dense") -> Any:
        """The matrix as a tensor."""
        dense = self._to_dense()
        dense.set_shape(self.shape)
        return dense

    def _diag_part(self) -> Any:
        return linalg.diag_part(self.to_dense())

    def diag_part(self, name: str = "diag_part") -> Any:
        """The main diagonal."""
        return self._diag_part()

    def _trace(self) -> Any:
        return raw.Sum(self.diag_part(), -1)

    def trace(self, name: str = "trace") -> Any:
        """The sum of the main diagonal."""
        return self._trace()

    def _add_to_tensor(self, x: Any) -> Any:
        return self.to_dense() + x

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Any:
        """The dense sum with a matrix."""
        return self._add_to_tensor(self._operand(x, -1, None))

    def _determinant(self) -> Any:
        return decompositions.det(self.to_dense())

    def determinant(self, name: str = "det") -> Any:
        """The determinant."""
        self._need_square("determinant")
        return self._determinant()

    def _log_abs_determinant(self) -> Any:
        return (
            decompositions.logdet(self.to_dense())
            if self._has_cholesky()
            else decompositions.slogdet(self.to_dense())[1]
        )

    def log_abs_determinant(self, name: str = "log_abs_det") -> Any:
        """The logarithm of the determinant's absolute value."""
        self._need_square("log_abs_determinant")
        return as_type(self._log_abs_determinant(), self.dtype)

    def _eigvals(self) -> Any:
        return decompositions.eigvalsh(self.to_dense())

    def eigvals(self, name: str = "eigvals") -> Any:
        """The eigenvalues of a self-adjoint operator, in no set order."""
        if not self.is_self_adjoint:
            raise NotImplementedError("eigvals needs is_self_adjoint=True")
        return self._eigvals()

    def _singular_values(self) -> Any:
        return abs(self._eigvals()) if self.is_self_adjoint else decompositions.svd(self.to_dense(), compute_uv=False)

    def _cond(self) -> Any:
        values = self._singular_values()
        return raw.Max(values, -1) / raw.Min(values, -1)

    def cond(self, name: str = "cond") -> Any:
        """The ratio of the largest singular value to the smallest."""
        return self._cond()

    # Checks

    def _assert_non_singular(self) -> Any:
        spacing = float(np.spacing(self.dtype.real_dtype.numpy.type(1)))
        rounding = as_type(larger(100, larger(rows_of(self), columns_of(self))), self.dtype.real_dtype) * spacing
        return check(arithmetic.real(self.cond()) * rounding < 1, "The operator is singular up to rounding")

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        """Raises InvalidArgumentError if a matrix is singular."""
        return self._assert_non_singular()

    def _assert_positive_definite(self) -> Any:
        dense = self.to_dense()
        factor = decompositions.cholesky(dense + linalg.adjoint(dense))
        return check(arithmetic.real(linalg.diag_part(factor)) > 0, "The operator is not positive definite")

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        """Raises InvalidArgumentError unless `x.H @ self @ x` always has a positive real part."""
        return self._assert_positive_definite()

    def _assert_self_adjoint(self) -> Any:
        dense = self.to_dense()
        return check(raw.Equal(dense, linalg.adjoint(dense)), "The operator differs from its adjoint")

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        """Raises InvalidArgumentError unless each matrix equals its adjoint exactly."""
        return self._assert_self_adjoint()


def _derived() -> Any:
    """The operators that are made of others, whose module imports this one."""
    from headrace.api.linear_operators import derived

    return derived
