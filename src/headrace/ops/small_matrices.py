"""Elimination on small real matrices, written out step by step so that it compiles into the loop around it.

The work is in float64, on arrays of [row, column, matrix].
"""

import math

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable
from headrace.core.errors import Fault
from headrace.ops.declare import X

SINGULAR = "the input is not invertible"
_LARGEST = 8


def _inward(x: X, transposed: bool = False) -> X:
    matrices = a.reshape(a.cast(x, a.FLOAT64), (math.prod(x.shape[:-2]), *x.shape[-2:]))
    return a.transpose(matrices, [2, 1, 0] if transposed else [1, 2, 0])


def _square(x: X, transposed: bool = False) -> tuple[X, int]:
    if x.dtype.kind != "f" or x.size == 0 or x.shape[-1] > _LARGEST:
        raise NotCompilable("LAPACK does all but small real matrices")
    return _inward(x, transposed), int(x.shape[-1])


def _outward(x: X, batch: tuple[int, ...]) -> X:
    return a.reshape(a.transpose(x, [2, 0, 1]), (*batch, *x.shape[:2]))


def _down(x: X, combiner: str) -> X:
    return a.reduce(x, combiner, [0], keepdims=True, cells=True)


def _eliminate(system: X, size: int) -> tuple[X, list[X]]:
    """Gauss-Jordan with row pivoting. Gives the columns to the right of the matrix, and the pivots with signs."""
    row, pivots = a.positions(system.shape, 0, a.INT32), []
    for step in range(size):
        sizes = a.select(row >= step, abs(a.narrow(system, 1, 0, 1)), -1)
        chosen = _down(a.select((row >= step) & ~(sizes < _down(sizes, "maximum")), row, size), "minimum")
        is_chosen = a.equal(row, chosen)
        leading = _down(a.select(is_chosen, system, 0), "add")
        system = a.select(is_chosen, a.narrow(system, 0, step, 1), system)
        pivot, rest = a.narrow(leading, 1, 0, 1), system.shape[1] - 1
        pivots.append(a.select(a.equal(chosen, step), pivot, -pivot))
        scaled = a.narrow(leading, 1, 1, rest)
        divisor = a.select(a.equal(pivot, 0), 1, pivot)
        others = a.narrow(system, 1, 1, rest) - a.narrow(system, 1, 0, 1) / divisor * scaled
        system = a.select(a.equal(row, step), scaled / divisor, others)
    return system, pivots


def _solved(matrix: X, size: int, rhs: X, batch: tuple[int, ...]) -> X:
    solution, pivots = _eliminate(a.concat([matrix, rhs], 1), size)
    a.require(a.not_equal(a.concat(pivots, 0), 0), a.constant(0, a.INT32), lambda _: Fault(SINGULAR))
    return _outward(solution, batch)


def inverse(x: X, *, adjoint: bool = False) -> X:
    matrix, size = _square(x, adjoint)
    identity = a.cast(a.equal(a.positions(matrix.shape, 0), a.positions(matrix.shape, 1)), a.FLOAT64)
    return _solved(matrix, size, a.broadcast(identity, matrix.shape), x.shape[:-2])


def solve(x: X, rhs: X, *, adjoint: bool = False) -> X:
    return _solved(*_square(x, adjoint), _inward(rhs), x.shape[:-2])


def determinant(x: X) -> X:
    return a.reshape(math.prod(_eliminate(*_square(x))[1]), x.shape[:-2])


def log_determinant(x: X) -> list[X]:
    pivots = a.concat(_eliminate(*_square(x))[1], 0)
    signs = a.select(pivots > 0, 1, a.select(pivots < 0, -1, pivots))
    return [a.reshape(y, x.shape[:-2]) for y in (_down(signs, "multiply"), _down(a.log(abs(pivots)), "add"))]


def triangular_solve(x: X, rhs: X, *, lower: bool = True, adjoint: bool = False) -> X:
    if x.shape[:-2] != rhs.shape[:-2]:
        raise NotCompilable("LAPACK does batches that are broadcast")
    (matrix, size), solution, forwards = _square(x, adjoint), _inward(rhs), lower != adjoint
    row = a.positions(solution.shape, 0, a.INT32)
    for step in range(size) if forwards else reversed(range(size)):
        column = a.narrow(matrix, 1, step, 1)
        known = a.narrow(solution, 0, step, 1) / a.narrow(column, 0, step, 1)
        settled = a.select(a.equal(row, step), known, solution)
        solution = a.select(row > step if forwards else row < step, solution - column * known, settled)
    return _outward(solution, rhs.shape[:-2])


def cholesky(x: X) -> X:
    (rest, size), columns, positive = _square(x), [], a.constant(True, a.BOOL)
    for step in range(size):
        corner, left = a.strided(rest, (0, 0, 0), (1, 1, rest.shape[2])), size - step - 1
        column, positive = a.narrow(rest, 1, 0, 1) / a.sqrt(corner), positive & ~(corner <= 0)
        columns.append(a.pad(column, (step, 0, 0), (size, 1, rest.shape[2])))
        below = a.narrow(column, 0, 1, left)
        rest = a.strided(rest, (1, 1, 0), (left, left, rest.shape[2])) - below * a.transpose(below, [1, 0, 2])
    factor = a.concat(columns, 1)
    above = a.positions(factor.shape, 0) < a.positions(factor.shape, 1)
    return _outward(a.select(positive | above, factor, math.nan), x.shape[:-2])
