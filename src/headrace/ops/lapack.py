"""LAPACK over batches of matrices, where NumPy does not offer it."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes, locks, shapes
from headrace.core.errors import Fault
from headrace.core.registry import REQUIRED
from headrace.ops import text_loops
from headrace.ops.declare import Body, X, op

# On matrices with this many elements, the BLAS starts threads that cost more than they gain: they spin, against
# each other and against headrace's own.
_TOO_SMALL_FOR_THREADS = range(1 << 10, 1 << 20)


@functools.cache
def routine(name: str, dtype: Any) -> Any:
    from scipy import linalg

    return (linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs)(name, dtype=dtype)


class _OneThread:
    """Limits the BLAS libraries for as long as any caller is inside."""

    def __init__(self) -> None:
        self._lock, self._inside = locks.awaited(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

        routine("trsm", np.float32)  # SciPy brings a BLAS of its own
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1)
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_one_thread, _any_threads = _OneThread(), contextlib.nullcontext()


def lapack_op(
    name: str, signature: str, shape: Any, gradient: Any, failure: str = "LAPACK did not converge", **options: Any
) -> Callable[[Body], Body]:
    """Like `op`, for a body that calls LAPACK. `failure` says what a LinAlgError from it means."""

    def register(body: Any) -> Any:
        def run(x: X, *others: X, **attrs: Any) -> Any:
            limit = _one_thread if x.shape[-1] * x.shape[-2] in _TOO_SMALL_FOR_THREADS else _any_threads
            try:
                with limit, locks.this_thread.blas:
                    return body(x, *others, **attrs)
            except np.linalg.LinAlgError:
                raise Fault(failure) from None

        parameters = inspect.signature(body).parameters.values()
        attrs = {
            p.name: REQUIRED if p.default is p.empty else p.default for p in parameters if p.kind is p.KEYWORD_ONLY
        }
        op(name, signature, shape, gradient, attrs=attrs, host=True, widen=True, **{"T": dtypes.INEXACT} | options)(run)
        return body

    return register


def checked(name: str, x: X, *others: X, **options: Any) -> Any:
    """The results of a routine on one matrix, which is quicker than NumPy and keeps single precision."""
    *results, failed = routine(name, x.dtype)(x, *others, **options)
    if failed:
        raise np.linalg.LinAlgError
    return results


def is_single(*operands: X) -> bool:
    return all(x.ndim == 2 and x.size for x in operands)


def each_matrix(function: Callable[..., X], shape: Any, *operands: X) -> X:
    """An array of `shape`, from one call for each matrix of the broadcast batch."""
    if len(shape) == 2 and 0 not in shape:
        return function(*operands)
    result = np.empty(shape, operands[0].dtype)
    if not result.size:
        return result
    operands = tuple([np.broadcast_to(x, (*shape[:-2], *x.shape[-2:])) for x in operands])
    for index in np.ndindex(*shape[:-2]):
        result[index] = function(*[x[index] for x in operands])
    return result


def all_finite(x: X) -> X:
    """Whether each matrix is free of NaN and infinity, in a form that broadcasts against it."""
    return np.isfinite(x).all((-2, -1), keepdims=True)


def hermitian(x: X) -> X:
    return x.conj().swapaxes(-1, -2)


def _is_many_small(x: X, batch: Any) -> bool:
    """Whether a native loop over a batch of square matrices beats a call of LAPACK for each."""
    return bool(batch) and x.dtype.kind == "f" and 0 < x.shape[-1] <= 16


def _is_small_batch(x: X) -> bool:
    """Whether it is several small float32 matrices, for which iterations in float64 are quicker and as exact."""
    return x.ndim > 2 and x.dtype == np.float32 and x.size > 0 and max(x.shape[-2:]) <= 6


def small_svd(x: X, full_matrices: bool) -> Any:
    """s, u and v, or None where LAPACK must find them."""
    if not _is_small_batch(x) or (full_matrices and x.shape[-1] != x.shape[-2]):
        return None
    tall = x.shape[-2] >= x.shape[-1]
    rows = (x.swapaxes(-1, -2) if tall else x).astype(np.float64, "C")
    count, size = rows.shape[-2:]
    values, turns = np.empty(rows.shape[:-1]), np.empty((*rows.shape[:-1], count))
    if not text_loops.matrices.singular_values(rows.reshape(-1, count, size), count, size, values, turns):
        return None
    return values, *(rows.swapaxes(-1, -2), turns.swapaxes(-1, -2))[:: 1 if tall else -1]


def small_square_roots(x: X) -> X:
    """The principal roots, or None where SciPy must find them."""
    if not _is_small_batch(x):
        return None
    roots, size = x.astype(np.float64), x.shape[-1]
    converged = text_loops.matrices.square_roots(roots.reshape(-1, size, size), size, np.empty(3 * size * size))
    return roots if converged else None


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
    size = rhs.shape[-2]
    shape = shapes.broadcast(matrix.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:]
    if not _is_many_small(matrix, shape[:-2]) or size * shape[-1] > 256:
        trsm = routine("trsm", rhs.dtype)  # on the transposes, which are in Fortran's order
        return each_matrix(lambda m, b: trsm(1.0, m.T, b.T, side=1, lower=not lower).T, shape, matrix, rhs)
    matrices, result = np.empty((*shape[:-1], size)), np.empty(shape)
    matrices[...], result[...] = matrix, rhs
    text_loops.matrices.substitute(matrices.reshape(-1, size, size), size, result, shape[-1], bool(lower))
    return result


def lu(x: X) -> tuple[X, X]:
    """Both factors in one matrix, and the order of the rows, by partial pivoting."""
    size, count = x.shape[-1], math.prod(x.shape[:-2])
    native = _is_many_small(x, x.shape[:-2])
    packed = x.reshape(count, size, size).astype(np.float64 if native else x.dtype, "C")
    order = np.empty((count, size), np.int64)
    if native:
        text_loops.matrices.factor(packed, size, order)
    elif size:
        for index in range(count):
            packed[index], swaps, _ = routine("getrf", x.dtype)(packed[index])
            places = list(range(size))
            for row, other in enumerate(swaps.tolist()):
                places[row], places[other] = places[other], places[row]
            order[index] = places
    return packed.reshape(x.shape), order.reshape(x.shape[:-1])
