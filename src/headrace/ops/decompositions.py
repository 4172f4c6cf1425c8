"""Matrix decompositions and determinants, from LAPACK."""

import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops import lapack, small_matrices
from headrace.ops.declare import X, conj, dimensions, filled, need_rank, zeros_like
from headrace.ops.lapack import lapack_op
from headrace.ops.matrices import (
    adjoint_of,
    as_type,
    diagonal_matrix,
    extent,
    inverse_order,
    least,
    lower_part,
    main_diagonal,
    permute_rows,
    product,
    real_part,
    smaller,
    solve_from_right,
    square_shape,
    upper_part,
)

_BLOCK = 32  # columns of workspace, which let LAPACK use matrix products


def _cholesky_gradient(node: Any, dl: X) -> Any:
    (factor,) = node.outputs
    middle = lower_part(product(factor, dl, True), 0.5)
    dx = solve_from_right(raw.MatrixTriangularSolve(factor, middle, adjoint=True), factor, lower=True)
    return ((dx + adjoint_of(dx)) * 0.5,)  # for an input that stays self-adjoint


lapack_op("Cholesky", "input: T -> output: T", square_shape, _cholesky_gradient, unrolled=small_matrices.cholesky)(
    lapack.cholesky
)


def _values_and_vectors(x: X, *, compute_v: bool = True, **_: Any) -> Any:
    shape: Any = square_shape(x)
    return shape[:-1], shape if compute_v else ()


def _lu_gradient(node: Any, dlu: X, _: X) -> Any:
    lu, order = node.outputs
    lower = raw.MatrixSetDiagV3(lower_part(lu), raw.OnesLike(main_diagonal(lu)), 0)
    middle = lower_part(product(lower, dlu, True), 0) + upper_part(product(dlu, upper_part(lu), False, True))
    permuted = solve_from_right(raw.MatrixTriangularSolve(lower, middle, adjoint=True), lu, lower=False, adjoint=True)
    return (permute_rows(permuted, inverse_order(order)),)


@lapack_op(
    "Lu",
    "input: T -> lu: T, p: output_idx_type",
    lambda x, **_: _values_and_vectors(x)[::-1],
    _lu_gradient,
    output_idx_type=dtypes.INDICES,
)
def _lu(x: X, *, output_idx_type: DType = dtypes.int32) -> Any:
    lu, order = lapack.lu(x)
    if not (abs(lu.diagonal(0, -2, -1)) > 0).all():
        raise Fault("the input is not invertible")
    return lu, order


def _thin(basis: X, gradient: X, count: Any, full_matrices: bool) -> tuple[X, X]:
    """The first `count` columns of an orthonormal basis, and all of the gradient moved onto them."""
    if not full_matrices:
        return basis, gradient
    first, rest = basis[..., :count], basis[..., count:]
    if gradient is None:
        return first, None
    if (rest.shape[-1] or 0) > 1:
        raise NotImplementedError("With full_matrices=True the spare columns are not unique, so they have no gradient")
    return first, gradient[..., :count] - product(rest, product(gradient[..., count:], first, True))


@functools.lru_cache(8)
def _on_or_above(rows: int, columns: int) -> X:
    return ~np.tri(rows, columns, -1, bool)


def _qr_shape(x: X, *, full_matrices: bool) -> Any:
    need_rank(x, 2, "input", or_more=True)
    *batch, rows, columns = x.shape
    inner = rows if full_matrices else least(rows, columns)
    return dimensions([*batch, rows, inner]), (*batch, inner, columns)


def _qr_gradient(node: Any, dq: X, dr: X) -> Any:
    (x,), (q, r) = node.inputs, node.outputs
    count = smaller(extent(x, -2), extent(x, -1))
    q, dq = _thin(q, dq, count, node.attrs["full_matrices"])
    dq, dr = filled((dq, dr), (q, r))
    # The columns of a wide matrix beyond the first `count` are only multiplied by q's adjoint.
    triangle, d_triangle, d_rest = r[..., :count, :count], dr[..., :count, :count], dr[..., :count, count:]
    dq += product(x[..., count:], d_rest, False, True)
    middle = lower_part(product(triangle, d_triangle, False, True) - product(dq, q, True), 0.5)
    d_first = solve_from_right(dq + product(q, middle + adjoint_of(middle)), triangle, lower=False, adjoint=True)
    return (raw.ConcatV2([d_first, product(q, d_rest)], -1),)


@lapack_op("Qr", "input: T -> q: T, r: T", _qr_shape, _qr_gradient)
def _qr(x: X, *, full_matrices: bool = False) -> Any:
    if lapack.is_single(x) and (x.shape[0] <= x.shape[1] or not full_matrices):
        packed, scales, _ = lapack.checked("geqrf", x, lwork=_BLOCK * x.shape[1])
        count = len(scales)
        q, _ = lapack.checked(
            "ungqr" if x.dtype.kind == "c" else "orgqr", packed[:, :count], scales, lwork=_BLOCK * count
        )
        return q, np.where(_on_or_above(count, x.shape[1]), packed[:count], 0)
    return np.linalg.qr(x, "complete" if full_matrices else "reduced")


def _inverse(x: X) -> X:
    """1 / x, and 0 where x is 0, as it is between equal eigenvalues."""
    return raw.DivNoNan(as_type(1, x.dtype), x)


def _inverse_gaps(values: X) -> X:
    return _inverse(values[..., None, :] - values[..., None])


def _svd_shape(x: X, *, compute_uv: bool, full_matrices: bool) -> Any:
    need_rank(x, 2, "input", or_more=True)
    *batch, rows, columns = x.shape
    count = least(rows, columns)
    bases = [dimensions([*batch, n, n if full_matrices else count]) if compute_uv else () for n in (rows, columns)]
    return (*batch, count), *bases


def _svd_side(s: X, u: X, du: X, v: X) -> X:
    """What the left singular vectors add to the gradient."""
    inside = product(u, du, True)
    skew, scales = inside - adjoint_of(inside), s[..., None, :]
    middle = skew * _inverse_gaps(s * s) * scales
    if s.dtype.is_complex:  # the two sides share the phase
        middle += diagonal_matrix(main_diagonal(skew) * _inverse(4 * s))
    left = product(u, middle)
    if u.shape[-1] is None or u.shape[-1] != u.shape[-2]:
        left += (du - product(u, inside)) * _inverse(scales)
    return product(left, v, False, True)


def _svd_gradient(node: Any, ds: X, du: X, dv: X) -> Any:
    s, u, v = node.outputs
    if not node.attrs["compute_uv"]:
        (s, u, v), du, dv = raw.Svd(node.inputs[0]), None, None
    full = node.attrs["full_matrices"] and node.attrs["compute_uv"]
    (u, du), (v, dv) = _thin(u, du, extent(s, -1), full), _thin(v, dv, extent(s, -1), full)
    dx = product(u * (zeros_like(s) if ds is None else as_type(real_part(ds), s.dtype))[..., None, :], v, False, True)
    if du is not None:
        dx += _svd_side(s, u, du, v)
    return (dx if dv is None else dx + adjoint_of(_svd_side(s, v, dv, u)),)


@lapack_op("Svd", "input: T -> s: T, u: T, v: T", _svd_shape, _svd_gradient)
def _svd(x: X, *, compute_uv: Any = True, full_matrices: bool = False) -> Any:
    if (small := lapack.small_svd(x, full_matrices)) is not None:
        return small if compute_uv else (small[0], 0, 0)
    finite = lapack.all_finite(x)
    if lapack.is_single(x) and finite:
        u, s, vh = lapack.checked("gesdd", x, compute_uv=compute_uv, full_matrices=full_matrices)
        return (s, u, lapack.hermitian(vh)) if compute_uv else (s, 0, 0)
    if compute_uv and finite.all():
        u, s, vh = np.linalg.svd(x, full_matrices)
        return s, u, lapack.hermitian(vh)
    found: Any = np.linalg.svd(np.where(finite, x, 0), full_matrices, compute_uv)
    s = np.where(finite[..., 0], found.S if compute_uv else found, np.nan)
    if not compute_uv:
        return s, 0, 0
    return s, np.where(finite, found.U, np.nan), np.where(finite, lapack.hermitian(found.Vh), np.nan)


_NO_EIGENVALUES = "the eigenvalues were not found; the input may hold NaN or infinity"


def _eigh_gradient(node: Any, de: X, dv: X) -> Any:
    (e, v), dv = (node.outputs, dv) if node.attrs["compute_v"] else (raw.SelfAdjointEigV2(node.inputs[0]), None)
    middle = diagonal_matrix(zeros_like(e) if de is None else de)
    if dv is not None:
        middle += _inverse_gaps(e) * product(v, dv, True)
    dx = product(product(v, middle), v, False, True)
    return (lower_part(dx + adjoint_of(dx), 0.5),)  # only the lower triangle is read


@lapack_op("SelfAdjointEigV2", "input: T -> e: T, v: T", _values_and_vectors, _eigh_gradient, _NO_EIGENVALUES)
def _eigh(x: X, *, compute_v: bool = True) -> Any:
    if not (np.isfinite(x).all() or np.isfinite(np.tril(x)).all()):
        raise Fault(_NO_EIGENVALUES)
    return np.linalg.eigh(x) if compute_v else (np.linalg.eigvalsh(x), 0)


def _eig_gradient(node: Any, de: X, dv: X) -> Any:
    (x,) = node.inputs
    (e, v), dv = (node.outputs, dv) if node.attrs["compute_v"] else (raw.Eig(x, Tout=node.attrs["Tout"]), None)
    middle = diagonal_matrix(zeros_like(e) if de is None else de)
    if dv is not None:  # each vector keeps its length
        inside = product(v, dv, True)
        stretch = as_type(real_part(main_diagonal(inside)), v.dtype)[..., None, :]
        middle += conj(_inverse_gaps(e)) * (inside - product(v, v * stretch, True))
    return (as_type(raw.MatrixSolve(v, product(middle, v, False, True), adjoint=True), x.dtype),)


@lapack_op(
    "Eig", "input: T -> e: Tout, v: Tout", _values_and_vectors, _eig_gradient, _NO_EIGENVALUES, Tout=dtypes.COMPLEX
)
def _eig(x: X, *, Tout: DType, compute_v: bool = True) -> Any:
    return np.linalg.eig(x) if compute_v else (np.linalg.eigvals(x), 0)


def _batch_shape(x: X) -> Any:
    return (square_shape(x) or ())[:-2]


def _times_inverse(scale: X, x: X) -> Any:
    return (scale[..., None, None] * raw.MatrixInverse(x, adjoint=True),)


def _determinant_gradient(node: Any, dy: X) -> Any:
    return _times_inverse(dy * conj(node.outputs[0]), node.inputs[0])


@lapack_op(
    "MatrixDeterminant",
    "input: T -> output: T",
    _batch_shape,
    _determinant_gradient,
    unrolled=small_matrices.determinant,
)
def _determinant(x: X) -> X:
    return np.linalg.det(x)


def _log_determinant_gradient(node: Any, d_sign: X, d_log: X) -> Any:
    (x,), (d_sign, d_log) = node.inputs, filled((d_sign, d_log), node.outputs)
    if x.dtype.is_complex:  # the logarithm is real, and the sign only turns
        turn = d_sign * conj(node.outputs[0])
        d_log = (d_log + conj(d_log) + turn - conj(turn)) * 0.5
    return _times_inverse(d_log, x)


@lapack_op(
    "LogMatrixDeterminant",
    "input: T -> sign: T, log_abs_determinant: T",
    lambda x: (_batch_shape(x),) * 2,
    _log_determinant_gradient,
    unrolled=small_matrices.log_determinant,
)
def _log_determinant(x: X) -> Any:
    return np.linalg.slogdet(x)
