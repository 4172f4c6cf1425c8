"""Linear systems, inverses and functions of matrices, from LAPACK."""

import functools
import warnings
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops import lapack, small_matrices
from headrace.ops.declare import X, conj, need_rank, need_shape, unbroadcast, where, zeros_like
from headrace.ops.diagonals import adjoint_diagonals, outer_diagonals
from headrace.ops.lapack import hermitian, lapack_op
from headrace.ops.matrices import (
    adjoint_of,
    as_type,
    extent,
    identity_matrix,
    lower_part,
    product,
    solve_with_cholesky,
    square_shape,
    upper_part,
    with_tail,
    zero_of,
)

_SYSTEM = "matrix: T, rhs: T -> output: T"


def _inverse_gradient(node: Any, dy: X) -> Any:
    (y,) = node.outputs
    dx = -product(y, product(dy, y, False, True), True)
    return (adjoint_of(dx) if node.attrs["adjoint"] else dx,)


@lapack_op(
    "MatrixInverse",
    "input: T -> output: T",
    square_shape,
    _inverse_gradient,
    small_matrices.SINGULAR,
    unrolled=small_matrices.inverse,
)
def _inverse(x: X, *, adjoint: bool = False) -> X:
    return np.linalg.inv(hermitian(x) if adjoint else x)


def _solution_shape(matrix_shape: Any, rhs: X, batches: Any = shapes.merge) -> Shape:
    need_rank(rhs, 2, "rhs", or_more=True)
    if shapes.differ(matrix_shape[-2], rhs.shape[-2]):
        raise Fault(f"the matrix has {matrix_shape[-2]} rows, but rhs of shape {rhs.shape} has {rhs.shape[-2]}")
    return (*batches(matrix_shape[:-2], rhs.shape[:-2]), matrix_shape[-1], rhs.shape[-1])


def _system_gradient(solve: Any, part_read: Any, node: Any, dx: X) -> Any:
    """For any solver. `part_read` takes a dense gradient to the form in which it gets its matrix."""
    (matrix, rhs), (x,), adjoint = node.inputs, node.outputs, node.attrs["adjoint"]
    d_rhs = solve(matrix, dx, adjoint=not adjoint)
    left, right = (x, d_rhs) if adjoint else (d_rhs, x)
    return lambda: unbroadcast(part_read(-product(left, right, False, True)), matrix), lambda: unbroadcast(d_rhs, rhs)


@lapack_op(
    "MatrixSolve",
    _SYSTEM,
    lambda matrix, rhs, **_: _solution_shape(square_shape(matrix), rhs),
    lambda node, dx: _system_gradient(raw.MatrixSolve, lambda dense: dense, node, dx),
    small_matrices.SINGULAR,
    unrolled=small_matrices.solve,
)
def _solve(matrix: X, rhs: X, *, adjoint: bool = False) -> X:
    matrix = hermitian(matrix) if adjoint else matrix
    return lapack.checked("gesv", matrix, rhs)[2] if lapack.is_single(matrix, rhs) else np.linalg.solve(matrix, rhs)


def _triangular_gradient(node: Any, dx: X) -> Any:
    lower = node.attrs["lower"]
    solve = functools.partial(raw.MatrixTriangularSolve, lower=lower)
    return _system_gradient(solve, lower_part if lower else upper_part, node, dx)


@lapack_op(
    "MatrixTriangularSolve",
    _SYSTEM,
    lambda matrix, rhs, **_: _solution_shape(square_shape(matrix), rhs, shapes.broadcast),
    _triangular_gradient,
    unrolled=small_matrices.triangular_solve,
)
def _triangular_solve(matrix: X, rhs: X, *, lower: bool = True, adjoint: bool = False) -> X:
    return lapack.solve_triangular(matrix, rhs, lower, adjoint)


def _banded_shape(bands: X, rhs: X, **_: bool) -> Shape:
    need_rank(bands, 2, "bands", or_more=True)
    *batch, count, size = bands.shape
    if count == 0 or (count is not None and size is not None and count > size):
        raise Fault(f"a matrix of size {size} cannot have {count} bands")
    return _solution_shape((*batch, size, size), rhs, shapes.broadcast)


def _banded_gradient(node: Any, dx: X) -> Any:
    def bands_of(dense: X) -> X:
        count = extent(node.inputs[0], -2)
        packed = raw.MatrixDiagPartV3(
            dense, [1 - count, 0] if lower else [0, count - 1], zero_of(dx), align="LEFT_RIGHT"
        )
        return raw.Reshape(packed, with_tail(dense, 2, count, extent(dense, -1)))

    lower = node.attrs["lower"]
    return _system_gradient(functools.partial(raw.BandedTriangularSolve, lower=lower), bands_of, node, dx)


@lapack_op("BandedTriangularSolve", _SYSTEM, _banded_shape, _banded_gradient)
def _banded_solve(bands: X, rhs: X, *, lower: bool = True, adjoint: bool = False) -> X:
    def solve(stored: X, b: X) -> X:
        x, singular = lapack.routine("tbtrs", b.dtype)(stored, b, uplo="LU"[lower], trans="TN"[adjoint])
        return np.full_like(x, np.nan) if singular else x

    of_transpose = bands[..., ::-1, :]  # in LAPACK's storage
    return lapack.each_matrix(solve, _banded_shape(bands, rhs), of_transpose.conj() if adjoint else of_transpose, rhs)


def _least_squares_shape(matrix: X, rhs: X, regularizer: X, **_: bool) -> Shape:
    need_rank(matrix, 2, "matrix", or_more=True)
    need_rank(regularizer, 0, "l2_regularizer")
    return _solution_shape(matrix.shape, rhs)


def _least_squares_gradient(node: Any, dx: X) -> Any:
    (matrix, rhs, regularizer), (x,), fast = node.inputs, node.outputs, node.attrs["fast"]
    d_rhs = raw.MatrixSolveLs(adjoint_of(matrix), dx, regularizer, fast=fast)

    def solve_normal(gram: X, b: X) -> X:
        ridge = identity_matrix(extent(gram, -1), x.dtype) * as_type(regularizer, x.dtype)
        return solve_with_cholesky(raw.Cholesky(gram + ridge if fast else gram), b)

    def if_tall() -> Any:
        weights = solve_normal(product(matrix, matrix, True), dx)
        return product(rhs - product(matrix, x), weights, False, True), overlap(weights, x)

    def if_wide() -> Any:
        weights = solve_normal(product(matrix, matrix, False, True), rhs)
        return product(weights, dx - product(matrix, d_rhs, True), False, True), overlap(weights, d_rhs)

    def overlap(p: X, q: X) -> X:
        return raw.Sum(raw.Reshape(as_type(conj(p) * q, dtypes.float64), [-1]), 0)

    tall = extent(matrix, -2) >= extent(matrix, -1)
    if type(tall) is bool:
        own, shrinking = if_tall() if tall else if_wide()
    else:
        own, shrinking = (where(tall, *pair) for pair in zip(if_tall(), if_wide()))
    return own - product(d_rhs, x, False, True), d_rhs, -shrinking if fast else None


@lapack_op(
    "MatrixSolveLs",
    "matrix: T, rhs: T, l2_regularizer: float64 -> output: T",
    _least_squares_shape,
    _least_squares_gradient,
)
def _least_squares(matrix: X, rhs: X, regularizer: X, *, fast: bool = True) -> X:
    def solve_normal(gram: X, b: X) -> X:
        factor = lapack.cholesky(gram + np.eye(gram.shape[-1], dtype=gram.dtype) * float(regularizer))
        return lapack.solve_triangular(factor, lapack.solve_triangular(factor, b, True, False), True, True)

    if regularizer < 0:
        raise Fault(f"l2_regularizer must not be negative, but is {regularizer}")
    if not fast:
        finite = lapack.all_finite(matrix)
        cutoff = np.finfo(matrix.dtype).eps * min(matrix.shape[-2:])
        return np.where(finite, np.linalg.pinv(np.where(finite, matrix, 0), cutoff) @ rhs, np.nan)
    if matrix.shape[-2] >= matrix.shape[-1]:
        return solve_normal(hermitian(matrix) @ matrix, hermitian(matrix) @ rhs)
    return hermitian(matrix) @ solve_normal(matrix @ hermitian(matrix), rhs)


def _tridiagonal_shape(diagonals: X, rhs: X, *, partial_pivoting: bool, perturb_singular: bool) -> Shape:
    if perturb_singular and not partial_pivoting:
        raise Fault("perturb_singular needs partial_pivoting")
    need_rank(rhs, 2, "rhs", or_more=True)
    need_shape(diagonals, (*rhs.shape[:-2], 3, rhs.shape[-2]), "diagonals")
    return rhs.shape


def _tridiagonal_gradient(node: Any, dx: X) -> Any:
    adjoint = raw.ConcatV2(adjoint_diagonals(*raw.Split(-2, node.inputs[0], num_split=3)), -2)
    d_rhs = raw.TridiagonalSolve(adjoint, dx, perturb_singular=node.attrs["perturb_singular"])
    return lambda: -raw.ConcatV2(outer_diagonals(d_rhs, node.outputs[0]), -2), d_rhs


@lapack_op("TridiagonalSolve", "diagonals: T, rhs: T -> output: T", _tridiagonal_shape, _tridiagonal_gradient)
def _tridiagonal_solve(diagonals: X, rhs: X, *, partial_pivoting: bool = True, perturb_singular: bool = False) -> X:
    """Solves the whole batch as one long system."""
    if rhs.size == 0:
        return rhs
    diagonals = diagonals.copy()
    diagonals[..., 0, -1] = diagonals[..., 2, 0] = 0
    if rhs[..., 0].size > 1 and not perturb_singular:
        above, main, below = np.moveaxis(diagonals, -2, 0).reshape(3, -1)
        *_, x, singular = lapack.routine("gtsv", rhs.dtype)(below[1:], main, above[:-1], rhs.reshape(len(main), -1))
        if not singular and np.isfinite(x).all():
            return x.reshape(rhs.shape)
    return _solve_apart(diagonals, rhs, perturb_singular)


def _solve_apart(diagonals: X, rhs: X, perturb_singular: bool) -> X:
    """Sets aside the singular and non-finite systems, which would spoil their neighbours."""
    valid = lapack.all_finite(diagonals)
    valid_columns = np.isfinite(rhs).all(-2, keepdims=True)
    joined = np.moveaxis(np.where(valid, diagonals, 0), -2, 0).reshape(3, -1)
    above, main, below = np.concatenate(
        [joined, np.array([[0, 0], [1, 1], [0, 0]], rhs.dtype)], 1
    )  # SciPy needs 3 rows
    factors = lapack.routine("gttrf", rhs.dtype)(below[1:], main, above[:-1])[:-1]
    pivots, limits = factors[1][:-2].reshape(*rhs.shape[:-1], 1), np.finfo(rhs.dtype)
    if perturb_singular:
        floor = np.maximum(abs(diagonals).max((-2, -1), keepdims=True) * limits.eps, limits.tiny)
        pivots[...] = np.where(abs(pivots) < floor, np.where(pivots.real < 0, -floor, floor), pivots)
    valid &= (pivots != 0).all(-2, keepdims=True)
    pivots[pivots == 0] = 1
    valid = valid & valid_columns
    columns = np.pad(np.where(valid, rhs, 0).reshape(-1, rhs.shape[-1]), [(0, 2), (0, 0)])
    return np.where(valid, lapack.routine("gttrs", rhs.dtype)(*factors, columns)[0][:-2].reshape(rhs.shape), np.nan)


def _function_gradient(op_name: str, node: Any, dy: X) -> Any:
    """A matrix function of [[A, E], [0, A]] holds its derivative at A along E in the top right block."""
    x, size = adjoint_of(node.inputs[0]), extent(dy, -1)
    blocks = raw.ConcatV2([raw.ConcatV2([x, dy], -1), raw.ConcatV2([zeros_like(x), x], -1)], -2)
    return (getattr(raw, op_name)(blocks)[..., :size, size:],)


def _matrix_function(name: str, x: X) -> X:
    if name == "sqrtm" and (roots := lapack.small_square_roots(x)) is not None:
        return roots
    from scipy import linalg

    if x.size == 0:
        return x
    valid = lapack.all_finite(x)
    with warnings.catch_warnings(action="ignore"):
        y = getattr(linalg, name)(np.where(valid, x, np.eye(x.shape[-1])))  # in double precision
    if x.dtype.kind != "c":
        valid &= (abs(y.imag) <= 1e-7 * abs(y).max((-2, -1), keepdims=True)).all((-2, -1), keepdims=True)
    return np.where(valid, y if x.dtype.kind == "c" else y.real, np.nan)


for _name, _function, _types in (
    ("MatrixSquareRoot", "sqrtm", dtypes.INEXACT),
    ("MatrixLogarithm", "logm", dtypes.COMPLEX),
):
    lapack_op(_name, "input: T -> output: T", square_shape, functools.partial(_function_gradient, _name), T=_types)(
        functools.partial(_matrix_function, _function)
    )
