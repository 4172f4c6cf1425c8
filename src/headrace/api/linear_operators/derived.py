"""Operators that are made of others."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from headrace.api import arithmetic, decompositions, linalg, shaping, solvers
from headrace.api.linear_operators.base import Hint, LinearOperator, columns_of, rows_of, settle
from headrace.api.linear_operators.simple import LinearOperatorDiag, LinearOperatorIdentity
from headrace.api.linear_operators.structured import Layout, Structured, all_of, common_dtype, held, parts
from headrace.core import shapes
from headrace.core.registry import raw
from headrace.ops.matrices import as_type, extent, identity_matrix, with_common_batch, with_tail


class _OfOne(Structured):
    _parts = parts(operator=2)
    operator = property(lambda self: self._operator)
    _operator: Any

    def _singular_values(self) -> Any:
        return self._operator._singular_values()  # the same ratios


class LinearOperatorAdjoint(_OfOne):
    """The conjugate transpose of an operator."""

    def __init__(
        self,
        operator: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operator = operator
        self._start(
            operator.dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name or f"{operator.name}_adjoint",
            **operator._hints(),
        )

    def _layout(self) -> Layout:
        return [self._operator], columns_of(self._operator), rows_of(self._operator)

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return self._operator.matmul(x, not adjoint)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return self._operator.solve(rhs, not adjoint)

    def _linop_adjoint(self) -> Any:
        return self._operator

    def _to_dense(self) -> Any:
        return linalg.adjoint(self._operator.to_dense())

    def _diag_part(self) -> Any:
        return arithmetic.conj(self._operator.diag_part())

    def _determinant(self) -> Any:
        return arithmetic.conj(self._operator.determinant())

    def _log_abs_determinant(self) -> Any:
        return self._operator.log_abs_determinant()


class LinearOperatorInversion(_OfOne):
    """The inverse of an operator."""

    def __init__(
        self,
        operator: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        if operator.is_non_singular is False or operator.is_square is False:
            raise ValueError("Only a square operator that is not singular has an inverse")
        self._operator, implied = operator, operator._hints() | {"is_non_singular": True}
        self._start(
            operator.dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name or f"{operator.name}_inv",
            **implied,
        )

    def _layout(self) -> Layout:
        return [self._operator], rows_of(self._operator), columns_of(self._operator)

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return self._operator.solve(x, adjoint)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return self._operator.matmul(rhs, adjoint)

    def _linop_inverse(self) -> Any:
        return self._operator

    def _determinant(self) -> Any:
        return 1 / self._operator.determinant()

    def _log_abs_determinant(self) -> Any:
        return -self._operator.log_abs_determinant()


class OfSeveral(Structured):
    """An operator with a list of others, whose determinants multiply if all are square."""

    _parts = parts(operators=2)
    operators = property(lambda self: self._operators)
    _operators: list[Any]

    def _factors(self) -> Sequence[Any]:
        return self._operators

    def _splits_up(self) -> bool:
        return all(factor.is_square is not False for factor in self._factors())

    def _determinant(self) -> Any:
        if not self._splits_up():
            return super()._determinant()
        return self._over_batch(math.prod(factor.determinant() for factor in self._factors()), 0)

    def _log_abs_determinant(self) -> Any:
        if not self._splits_up():
            return super()._log_abs_determinant()
        return self._over_batch(sum(factor.log_abs_determinant() for factor in self._factors()), 0)


class OfIndependent(OfSeveral):
    """An operator whose adjoint, inverse and Cholesky factor are made of those of its parts."""

    def _set_up(self, operators: Any, hints: Sequence[Hint], name: str | None, joint: str) -> None:
        self._operators = list(operators)
        implied = {hint: all_of(self._operators, hint) for hint in ("is_non_singular", "is_self_adjoint")}
        if joint != "_x_" or implied["is_self_adjoint"]:
            implied["is_positive_definite"] = all_of(self._operators, "is_positive_definite")
        name = name or joint.join(operator.name for operator in self._operators)
        self._start(common_dtype(self._operators), hints, name, **implied)

    def _of(self, operators: Sequence[Any], **hints: Any) -> Any:
        return type(self)(operators, **hints)

    def _linop_adjoint(self) -> Any:
        return self._of([operator.adjoint() for operator in self._operators], **self._hints())

    def _linop_inverse(self) -> Any:
        return self._of([operator.inverse() for operator in self._operators], **self._hints())

    def _linop_cholesky(self) -> Any:
        if not all(operator._has_cholesky() for operator in self._operators):
            return super()._linop_cholesky()
        return self._of([operator.cholesky() for operator in self._operators], is_non_singular=True)


def _are_adjoints(left: Any, right: Any) -> bool:
    pairs = (left, right), (right, left)
    return any(
        (x is y and x.is_self_adjoint) or (isinstance(x, LinearOperatorAdjoint) and x.operator is y) for x, y in pairs
    )


class LinearOperatorComposition(OfSeveral):
    """The product of a list of operators, of which the last acts first."""

    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operators = chain = list(operators)
        dtype, implied = common_dtype(chain), {"is_non_singular": all_of(chain, "is_non_singular")}
        if any(shapes.differ(left.shape[-1], right.shape[-2]) for left, right in zip(chain, chain[1:])):
            raise ValueError(f"Operators of shapes {[str(operator.shape) for operator in chain]} cannot be multiplied")
        if len(chain) % 2 == 0 and all(map(_are_adjoints, chain, chain[::-1])):
            implied |= {"is_self_adjoint": True, "is_positive_definite": implied["is_non_singular"]}
        self._start(
            dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name or "_o_".join(operator.name for operator in chain),
            **implied,
        )

    def _layout(self) -> Layout:
        return self._operators, rows_of(self._operators[0]), columns_of(self._operators[-1])

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        for operator in self._operators if adjoint else reversed(self._operators):
            x = operator.matmul(x, adjoint)
        return x

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        if not self._splits_up():
            return super()._divide(rhs, adjoint)
        for operator in reversed(self._operators) if adjoint else self._operators:
            rhs = operator.solve(rhs, adjoint)
        return rhs


def composed(left: LinearOperator, right: LinearOperator) -> LinearOperator:
    singular = all_of([left, right], "is_square") and False in (left.is_non_singular, right.is_non_singular)
    return LinearOperatorComposition([left, right], False if singular else None)


class LinearOperatorKronecker(OfIndependent):
    """The Kronecker product of a list of operators."""

    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._set_up(operators, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name, "_x_")

    def _layout(self) -> Layout:
        return self._operators, math.prod(map(rows_of, self._operators)), math.prod(map(columns_of, self._operators))

    def _factor_by_factor(self, x: Any, apply: Callable[[Any, Any], Any], by_rows: bool) -> Any:
        """Each factor acts on the leading part of the row index, which then moves to the end."""
        count = extent(x, -1)
        for operator in self._operators:
            size = columns_of(operator, by_rows)
            x = shaping.reshape(x, with_tail(x, 2, size, extent(x, -2) * extent(x, -1) // size))
            x = linalg.matrix_transpose(apply(operator, x))
        return linalg.matrix_transpose(shaping.reshape(x, with_tail(x, 2, count, rows_of(self, by_rows))))

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return self._factor_by_factor(x, lambda operator, part: operator.matmul(part, adjoint), adjoint)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return self._factor_by_factor(rhs, lambda operator, part: operator.solve(part, adjoint), not adjoint)

    def _outer(self, vectors: Sequence[Any]) -> Any:
        def pair(x: Any, y: Any) -> Any:
            table = x[..., None] * y[..., None, :]
            return shaping.reshape(table, with_tail(table, 2, extent(x, -1) * extent(y, -1)))

        return functools.reduce(pair, vectors)

    def _diag_part(self) -> Any:
        if not all_of(self._operators, "is_square"):
            return super()._diag_part()
        return self._outer([operator.diag_part() for operator in self._operators])

    def _eigvals(self) -> Any:
        if not all_of(self._operators, "is_self_adjoint"):
            return super()._eigvals()
        return self._outer([as_type(operator.eigvals(), self.dtype) for operator in self._operators])

    def _copies(self, operator: Any) -> Any:
        return as_type(rows_of(self) // rows_of(operator), self.dtype)

    def _determinant(self) -> Any:
        if not self._splits_up():
            return super()._determinant()
        return math.prod(raw.Pow(operator.determinant(), self._copies(operator)) for operator in self._operators)

    def _log_abs_determinant(self) -> Any:
        if not self._splits_up():
            return super()._log_abs_determinant()
        return sum(operator.log_abs_determinant() * self._copies(operator) for operator in self._operators)


class LinearOperatorLowRankUpdate(Structured):
    """`base_operator + u @ diag(diag_update) @ v.H`, solved by Woodbury's identity."""

    _parts = parts(base_operator=2, u=2, diag_update=1, v=2)
    base_operator = property(lambda self: self._base_operator)
    u = property(lambda self: self._u)
    v = property(lambda self: self._u if self._v is None else self._v)
    diag_update = property(lambda self: self._diag_update)
    is_diag_update_positive = property(lambda self: self._is_diag_update_positive)

    def __init__(
        self,
        base_operator: Any,
        u: Any,
        diag_update: Any = None,
        v: Any = None,
        is_diag_update_positive: Hint = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowRankUpdate",
    ) -> None:
        self._base_operator, self._u = base_operator, held(u, "u", 2, base_operator.dtype)
        self._v = None if v is None or v is u else held(v, "v", 2, base_operator.dtype)
        self._diag_update = None if diag_update is None else held(diag_update, "diag_update", 1, base_operator.dtype)
        self._is_diag_update_positive = settle(
            "is_diag_update_positive", is_diag_update_positive, diag_update is None or None
        )
        middle = self.diag_operator
        dtype = common_dtype([base_operator, self._u, self.v, middle])
        rows, columns, rank = base_operator.shape[-2], base_operator.shape[-1], middle.shape[-1]
        if not (
            self._u.shape[-2:].is_compatible_with([rows, rank])
            and self.v.shape[-2:].is_compatible_with([columns, rank])
        ):
            raise ValueError(
                f"u {self._u.shape} and v {self.v.shape} are no update of rank {rank} to {base_operator.shape}"
            )
        symmetric = (base_operator.is_self_adjoint and self._v is None and not dtype.is_complex) or None
        definite = (base_operator._has_cholesky() and self._v is None and self._is_diag_update_positive) or None
        self._start(
            dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_self_adjoint=symmetric or definite,
            is_positive_definite=definite,
        )

    @property
    def diag_operator(self) -> Any:
        if self._diag_update is None:
            return LinearOperatorIdentity(extent(self._u, -1), dtype=self._u.dtype)
        return LinearOperatorDiag(self._diag_update, is_positive_definite=self._is_diag_update_positive)

    def _layout(self) -> Layout:
        base = self._base_operator
        return [base, (self._u, 2), (self.v, 2), self.diag_operator], rows_of(base), columns_of(base)

    def _sides(self, adjoint: bool) -> tuple[Any, Callable[[Any], Any]]:
        """The update's left factor, and a function that applies the rest of it."""
        left, right = (self.v, self._u) if adjoint else (self._u, self.v)
        return left, lambda x: self.diag_operator.matmul(linalg.matmul(right, x, adjoint_a=True), adjoint)

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        left, project = self._sides(adjoint)
        return self._base_operator.matmul(x, adjoint) + linalg.matmul(left, project(x))

    def _capacitance(self, adjoint: bool = False) -> tuple[Any, Any]:
        """The small matrix that stands for the update, and the left factor solved with the base."""
        left, project = self._sides(adjoint)
        solved = self._base_operator.solve(left, adjoint)
        return identity_matrix(extent(left, -1), self.dtype) + project(solved), solved

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        if self._base_operator.is_non_singular is False:
            return super()._divide(rhs, adjoint)
        (small, solved), x = self._capacitance(adjoint), self._base_operator.solve(rhs, adjoint)
        return x - linalg.matmul(solved, solvers.solve(*with_common_batch((small, 2), (self._sides(adjoint)[1](x), 2))))

    def _determinant(self) -> Any:
        if self._base_operator.is_non_singular is False:
            return super()._determinant()
        return self._base_operator.determinant() * decompositions.det(self._capacitance()[0])

    def _log_abs_determinant(self) -> Any:
        if self._base_operator.is_non_singular is False:
            return super()._log_abs_determinant()
        return self._base_operator.log_abs_determinant() + decompositions.slogdet(self._capacitance()[0])[1]

    def _diag_part(self) -> Any:
        diagonal = self._base_operator.diag_part()
        left, right = (side[..., : extent(diagonal, -1), :] for side in (self._u, self.v))
        return diagonal + raw.Sum(left * self.diag_operator.diag_part()[..., None, :] * arithmetic.conj(right), -1)
