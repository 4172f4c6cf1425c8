"""LAPACK over batches of matrices, where NumPy does not offer it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.ops.declare import X

LAPACK: dict[str, Any] = {"T": dtypes.INEXACT, "host": True, "widen": True}


@functools.cache
def routine(name: str, dtype: Any) -> Any:
    from scipy import linalg

    return (linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs)(name, dtype=dtype)


@contextlib.contextmanager
def failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise Fault(problem) from None


def each_matrix(function: Callable[..., X], shape: Any, *operands: X) -> X:
    """An array of `shape`, from one call for each matrix of the broadcast batch."""
    result = np.empty(shape, operands[0].dtype)
    operands = tuple([np.broadcast_to(x, (*shape[:-2], *x.shape[-2:])) for x in operands])
    for index in np.ndindex(*shape[:-2]) if result.size else ():
        result[index] = function(*[x[index] for x in operands])
    return result


def all_finite(x: X) -> X:
    """Whether each matrix is free of NaN and infinity, in a form that broadcasts against it."""
    return np.isfinite(x).all((-2, -1), keepdims=True)


def hermitian(x: X) -> X:
    return x.conj().swapaxes(-1, -2)


def cholesky(x: X) -> X:
    """The lower factors, which hold NaN for a matrix that is not positive definite."""

    def factor(matrix: X) -> X:
        lower, failed = routine("potrf", x.dtype)(matrix, lower=True)
        return np.tril(np.full_like(lower, np.nan)) if failed else lower

    if x.ndim > 2:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(x)
    return each_matrix(factor, x.shape, x)


def solve_triangular(matrix: X, rhs: X, lower: bool, adjoint: bool) -> X:
    if adjoint:
        matrix, lower = hermitian(matrix), not lower
    size, shape = rhs.shape[-2], np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:]
    if np.prod(shape[:-2]) <= size or size > 16:
        trsm = routine("trsm", rhs.dtype)  # on the transposes, which are in Fortran's order
        return each_matrix(lambda m, b: trsm(1.0, m.T, b.T, side=1, lower=not lower).T, shape, matrix, rhs)
    result = np.empty(shape, rhs.dtype)  # many small systems: one row of all of them at a time
    for i in range(size) if lower else reversed(range(size)):
        row, done = slice(i, i + 1), slice(i) if lower else slice(i + 1, None)
        result[..., row, :] = (rhs[..., row, :] - matrix[..., row, done] @ result[..., done, :]) / matrix[..., row, row]
    return result
