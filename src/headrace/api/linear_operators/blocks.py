"""Operators that are grids of others."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.api import shaping
from headrace.api.linear_operators.base import Hint, columns_of
from headrace.api.linear_operators.derived import OfIndependent, OfSeveral
from headrace.api.linear_operators.structured import Layout, all_of, common_dtype, joined
from headrace.core import shapes
from headrace.core.convert import convert_to_tensor
from headrace.ops.matrices import as_type, pad_tail


class _Blocks(OfSeveral):
    """Its `_factors` lie along the diagonal. Given a list with a piece for each, it answers with such a list."""

    def _grid(self) -> dict[tuple[int, int], Any]:
        """The blocks that are not zero, by row and column."""
        raise NotImplementedError

    def _sizes(self, of_rows: bool) -> list[Any]:
        return [columns_of(block, of_rows) for block in self._factors()]

    def _layout(self) -> Layout:
        return list(self._grid().values()), sum(self._sizes(True)), sum(self._sizes(False))

    def _is_pieces(self, value: Any, own_axes: int) -> bool:
        if not isinstance(value, list | tuple) or len(value) != len(self._factors()):
            return False
        return all(len(piece.shape if hasattr(piece, "shape") else np.shape(piece)) >= own_axes for piece in value)

    def _apply(self, method: Callable[..., Any], value: Any, axis: int, by_rows: bool, **flags: bool) -> Any:
        own_axes = 2 if "adjoint_arg" in flags else 1
        if self._is_pieces(value, own_axes):
            pieces = [convert_to_tensor(piece, dtype_hint=self.dtype) for piece in value]
            sizes = [block.shape[-2 if by_rows else -1] for block in self._factors()]
            if not any(shapes.differ(piece.shape[axis], size) for piece, size in zip(pieces, sizes)):
                whole = super()._apply(method, joined(pieces, axis, own_axes), axis, by_rows, **flags)
                return shaping.split(whole, self._sizes(not by_rows), -own_axes)
        return super()._apply(method, value, axis, by_rows, **flags)

    def _row(self, index: int, adjoint: bool) -> dict[int, Any]:
        """A row's blocks by column; for the adjoint, a column's blocks by row."""
        return {place[not adjoint]: block for place, block in self._grid().items() if place[adjoint] == index}

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        pieces = shaping.split(x, self._sizes(adjoint), -2)
        rows = [self._row(index, adjoint) for index in range(len(pieces))]
        return joined([sum(block.matmul(pieces[j], adjoint) for j, block in row.items()) for row in rows], -2)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        if not self._splits_up():
            return super()._divide(rhs, adjoint)
        pieces = list(shaping.split(rhs, self._sizes(True), -2))
        for index in range(len(pieces))[:: -1 if adjoint else 1]:
            row = self._row(index, adjoint)
            own = row.pop(index)
            pieces[index] = own.solve(
                pieces[index] - sum(block.matmul(pieces[j], adjoint) for j, block in row.items()), adjoint
            )
        return joined(pieces, -2)

    def _to_dense(self) -> Any:
        ends, rows = list(itertools.accumulate(self._sizes(False), initial=0)), []
        for index in range(len(ends) - 1):
            row = self._row(index, False)
            filled = joined([block.to_dense() for block in row.values()], -1)
            rows.append(pad_tail(filled, [ends[min(row)], ends[-1] - ends[index + 1]]))
        return joined(rows, -2)

    def _diag_part(self) -> Any:
        if not self._splits_up():
            return super()._diag_part()
        return self._over_batch(joined([block.diag_part() for block in self._factors()], -1, 1), 1)

    def _eigvals(self) -> Any:
        if not all_of(self._factors(), "is_self_adjoint"):
            return super()._eigvals()
        return self._over_batch(joined([as_type(block.eigvals(), self.dtype) for block in self._factors()], -1, 1), 1)


class LinearOperatorBlockDiag(_Blocks, OfIndependent):
    """A list of operators along the diagonal."""

    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str | None = None,
    ) -> None:
        operators = list(operators)
        if is_square and any(block.is_square is False for block in operators):
            is_square = None  # the default, which does not rule out oblong blocks
        self._set_up(operators, (is_non_singular, is_self_adjoint, is_positive_definite, is_square), name, "_ds_")

    def _grid(self) -> dict[tuple[int, int], Any]:
        return {(index, index): block for index, block in enumerate(self._operators)}

    def _times(self, right: Any) -> Any:
        if not isinstance(right, LinearOperatorBlockDiag):
            return None
        if [block.shape[-1] or -1 for block in self._operators] != [block.shape[-2] for block in right.operators]:
            return None
        return self._of([x.matmul(y) for x, y in zip(self._operators, right.operators)], is_square=None)


class LinearOperatorBlockLowerTriangular(_Blocks):
    """Rows of operators, of which row `i` has `i + 1`. Those on the diagonal are square."""

    def __init__(
        self,
        operators: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorBlockLowerTriangular",
    ) -> None:
        self._operators = [list(row) for row in operators]
        if any(len(row) != index + 1 for index, row in enumerate(self._operators)):
            raise ValueError(f"Row i must hold i + 1 operators, but the rows hold {list(map(len, self._operators))}")
        dtype, diagonal = common_dtype(list(self._grid().values())), self._factors()
        for (i, j), block in self._grid().items():
            expected = [diagonal[i].shape[-1], diagonal[j].shape[-2]]
            if not block.shape[-2:].is_compatible_with(expected):
                raise ValueError(f"Block {i, j} has shape {block.shape}, but must end in {expected}")
        singular = any(block.is_non_singular is False for block in diagonal)
        regular = False if singular else all_of(diagonal, "is_non_singular")
        self._start(
            dtype,
            (is_non_singular, is_self_adjoint, is_positive_definite, is_square),
            name,
            is_non_singular=regular,
            is_square=True,
        )

    def _factors(self) -> Sequence[Any]:
        return [row[-1] for row in self._operators]

    def _grid(self) -> dict[tuple[int, int], Any]:
        return {(i, j): block for i, row in enumerate(self._operators) for j, block in enumerate(row)}
