"""tf.linalg: decompositions, determinants and functions of matrices."""

import math
from typing import Any, NamedTuple

import numpy as np

from headrace.api import arithmetic, indexing, linalg, reductions
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function.loops import while_loop
from headrace.ops.matrices import as_type, extent, identity_matrix, larger, product


class Qr(NamedTuple):
    q: Any
    r: Any


class Lu(NamedTuple):
    lu: Any
    p: Any


class LogMatrixDeterminant(NamedTuple):
    sign: Any
    log_abs_determinant: Any


def cholesky(input: Any, name: str | None = None) -> Any:
    """The lower triangular factor of each positive definite matrix, and NaN for any other."""
    return raw.Cholesky(input, name=name)


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Each matrix as a product of one with orthonormal columns and an upper triangular one."""
    return Qr(*raw.Qr(input, full_matrices=full_matrices, name=name))


def lu(input: Any, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Lu:
    """Both triangular factors in one matrix, and the order of the rows that they multiply to."""
    return Lu(*raw.Lu(input, output_idx_type=output_idx_type, name=name))


def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """The singular values in falling order, then the left and right singular vectors as columns."""
    s, u, v = raw.Svd(tensor, compute_uv=compute_uv, full_matrices=full_matrices, name=name)
    return (arithmetic.real(s), u, v) if compute_uv else arithmetic.real(s)


def eigh(tensor: Any, name: str | None = None) -> tuple[Any, ...]:
    """The rising eigenvalues and the eigenvectors of self-adjoint matrices, read from the lower triangle."""
    return tuple(raw.SelfAdjointEigV2(tensor, name=name))


def eigvalsh(tensor: Any, name: str | None = None) -> Any:
    """The rising eigenvalues of self-adjoint matrices."""
    return raw.SelfAdjointEigV2(tensor, compute_v=False, name=name)[0]


def complex_type(dtype: Any) -> Any:
    return dtypes.complex128 if dtype.real_dtype is dtypes.float64 else dtypes.complex64


def eig(tensor: Any, name: str | None = None) -> tuple[Any, ...]:
    """The complex eigenvalues, in no set order, and the eigenvectors as columns."""
    x = convert_to_tensor(tensor)
    return tuple(raw.Eig(x, Tout=complex_type(x.dtype), name=name))


def eigvals(tensor: Any, name: str | None = None) -> Any:
    """The complex eigenvalues, in no set order."""
    x = convert_to_tensor(tensor)
    return raw.Eig(x, Tout=complex_type(x.dtype), compute_v=False, name=name)[0]


def eigh_tridiagonal(
    alpha: Any,
    beta: Any,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: str | None = None,
) -> Any:
    """The eigenvalues of a self-adjoint tridiagonal matrix: all, or by index or value. Any `tol` is met."""
    if select not in ("a", "i", "v"):
        raise ValueError(f"select must be 'a', 'i' or 'v', not {select!r}")
    main = convert_to_tensor(alpha)
    matrix = linalg.diag(main) + linalg.diag(arithmetic.conj(convert_to_tensor(beta, main.dtype)), k=-1)
    values, vectors = raw.SelfAdjointEigV2(matrix, compute_v=not eigvals_only, name=name)
    values = arithmetic.real(values)
    if select != "a":
        low, high = select_range[0], select_range[1]
        chosen = (
            raw.Range(low, high + 1, 1) if select == "i" else indexing.where((values > low) & (values <= high))[:, 0]
        )
        values = raw.GatherV2(values, chosen, 0)
        vectors = vectors if eigvals_only else raw.GatherV2(vectors, chosen, 1)
    return values if eigvals_only else (values, vectors)


def det(input: Any, name: str | None = None) -> Any:
    """The determinant of each matrix."""
    return raw.MatrixDeterminant(input, name=name)


def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    """The sign of each determinant, and the logarithm of its absolute value."""
    return LogMatrixDeterminant(*raw.LogMatrixDeterminant(input, name=name))


def logdet(matrix: Any, name: str | None = None) -> Any:
    """The logarithm of each positive definite matrix's determinant."""
    return raw.Mul(raw.Sum(raw.Log(arithmetic.real(linalg.diag_part(cholesky(matrix)))), -1), 2, name=name)


def _real_matrices(a: Any) -> Any:
    x = convert_to_tensor(a)
    if not x.dtype.is_floating:
        raise TypeError(f"a must hold real floats, not {x.dtype.name}")
    x.shape.with_rank_at_least(2)
    return x


def _rounding(x: Any) -> Any:
    """The share of the largest singular value that rounding alone can give."""
    return as_type(larger(extent(x, -2), extent(x, -1)), x.dtype) * float(np.spacing(x.dtype.numpy.type(1)))


def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """How many singular values exceed `tol`, which by default allows for rounding."""
    x = _real_matrices(a)
    s = svd(x, compute_uv=False)
    return raw.Sum(as_type(s > (_rounding(x) * s[..., :1] if tol is None else tol), dtypes.int32), -1, name=name)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """The Moore-Penrose inverse. Singular values up to `rcond` times the largest count as zero."""
    x = _real_matrices(a)
    s, u, v = svd(x)
    cutoff = (10 * _rounding(x) if rcond is None else convert_to_tensor(rcond, x.dtype))[..., None] * s[..., :1]
    return linalg.matmul(v / raw.SelectV2(s > cutoff, s, math.inf)[..., None, :], u, adjoint_b=True, name=name)


def sqrtm(input: Any, name: str | None = None) -> Any:
    """The principal square root of each matrix, and NaN where a real matrix has no real one."""
    return raw.MatrixSquareRoot(input, name=name)


def logm(input: Any, name: str | None = None) -> Any:
    """The principal logarithm of each complex matrix."""
    return raw.MatrixLogarithm(input, name=name)


# For each precision, the degree of a Padé approximant and the 1-norm up to which it is exact (Higham, 2005).
_PADE = {dtypes.float32: (7, 3.9), dtypes.float64: (13, 5.3)}


def expm(input: Any, name: str | None = None) -> Any:
    """The exponential of each matrix, by scaling and squaring."""
    x = convert_to_tensor(input)
    if x.dtype in dtypes.HALVES:
        return as_type(expm(as_type(x, dtypes.float32)), x.dtype)
    if x.dtype not in dtypes.INEXACT:
        raise ValueError(f"expm needs floats or complex numbers, not {x.dtype.name}")
    degree, reach = _PADE[x.dtype.real_dtype]
    size = raw.StopGradient(reductions.reduce_max(raw.Sum(abs(x), -2, keep_dims=True), -1, True))
    finite = raw.IsFinite(size)
    halvings = raw.SelectV2(finite & (size > reach), raw.Ceil(raw.Log(size / reach) / math.log(2)), 0)
    scaled = raw.SelectV2(finite, x, 0) * as_type(0.5**halvings, x.dtype)
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    square, power = product(scaled, scaled), identity_matrix(extent(x, -1), x.dtype)
    even, odd = power * weights[0], power * weights[1]
    for k in range(2, degree, 2):
        power = square if k == 2 else product(power, square)
        even, odd = even + power * weights[k], odd + power * weights[k + 1]
    odd = product(scaled, odd)
    result = raw.MatrixSolve(even - odd, even + odd)

    def square_again(done: Any, y: Any) -> Any:
        return done + 1, raw.EnsureShape(raw.SelectV2(done < halvings, product(y, y), y), shape=result._dims)

    most = reductions.reduce_max(halvings)
    squared = while_loop(lambda done, y: done < most, square_again, (raw.ZerosLike(most), result))[1]
    return raw.SelectV2(finite, squared, math.nan, name=name)
