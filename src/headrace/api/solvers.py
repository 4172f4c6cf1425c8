"""tf.linalg: linear systems and inverses."""

from typing import Any

from headrace.api import arithmetic, linalg, shaping
from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import matrices
from headrace.ops.matrices import extent, pad_tail


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """The inverse of each matrix, or of its adjoint."""
    return raw.MatrixInverse(input, adjoint=adjoint, name=name)


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """The x for which `matrix @ x == rhs`."""
    return raw.MatrixSolve(matrix, rhs, adjoint=adjoint, name=name)


def triangular_solve(matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None) -> Any:
    """Solves with one triangle of each matrix. The batches broadcast."""
    return raw.MatrixTriangularSolve(matrix, rhs, lower=lower, adjoint=adjoint, name=name)


def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Any:
    """Solves with a triangular matrix given by its diagonals, highest first and aligned "LEFT_RIGHT"."""
    return raw.BandedTriangularSolve(bands, rhs, lower=lower, adjoint=adjoint, name=name)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Any:
    """Solves with the matrix whose Cholesky factor is `chol`."""
    return matrices.solve_with_cholesky(chol, rhs)


def lstsq(matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None) -> Any:
    """The shortest x that minimises the squared error. `fast` uses the normal equations, and the regulariser."""
    return raw.MatrixSolveLs(matrix, rhs, matrices.as_type(l2_regularizer, dtypes.float64), fast=fast, name=name)


def _factors(lower_upper: Any, perm: Any) -> tuple[Any, Any, Any]:
    packed = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    order = convert_to_tensor(perm, dtype_hint=dtypes.int32)
    rank = packed.shape.with_rank_at_least(2).rank
    if shapes.differ(rank and rank - 1, order.ndim) or shapes.differ(packed.shape[-1], packed.shape[-2]):
        raise ValueError(f"Shapes {packed.shape} and {order.shape} are not those of tf.linalg.lu's results")
    lower = linalg.set_diag(matrices.lower_part(packed), raw.OnesLike(linalg.diag_part(packed)))
    return lower, matrices.upper_part(packed), order


def lu_solve(lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """Solves with the matrix that `tf.linalg.lu` took apart."""
    lower, upper, order = _factors(lower_upper, perm)
    rhs = convert_to_tensor(rhs, dtype_hint=lower.dtype)
    if shapes.differ(rhs.shape.with_rank_at_least(2)[-2], lower.shape[-1]):
        raise ValueError(f"rhs of shape {rhs.shape} does not fit factors of shape {lower.shape}")
    return triangular_solve(upper, triangular_solve(lower, matrices.permute_rows(rhs, order)), False, name=name)


def lu_matrix_inverse(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """The inverse of the matrix that `tf.linalg.lu` took apart."""
    packed = convert_to_tensor(lower_upper, dtype_hint=dtypes.float32)
    return lu_solve(packed, perm, matrices.identity_matrix(extent(packed, -1), packed.dtype), name=name)


def lu_reconstruct(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """The matrix that `tf.linalg.lu` took apart."""
    lower, upper, order = _factors(lower_upper, perm)
    return matrices.permute_rows(linalg.matmul(lower, upper), matrices.inverse_order(order))


def compact_diagonals(diagonals: Any, diagonals_format: str) -> Any:
    """A tridiagonal matrix as three rows, in which each element stands at the index of its own row."""
    if diagonals_format == "compact":
        return convert_to_tensor(diagonals)
    if diagonals_format == "matrix":
        matrix = convert_to_tensor(diagonals)
        if shapes.differ(matrix.shape[-1], matrix.shape[-2]):
            raise ValueError(f"The matrix must be square, but has shape {matrix.shape}")
        return linalg.diag_part(pad_tail(matrix, [0, 1], [0, 1]), k=(-1, 1), align="LEFT_RIGHT")[..., :-1]
    if diagonals_format != "sequence":
        raise ValueError(f"diagonals_format must be 'compact', 'matrix' or 'sequence', not {diagonals_format!r}")
    if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
        raise ValueError("diagonals must be a sequence of three tensors")
    above, main, below = map(convert_to_tensor, diagonals)
    size = main.shape[-1]
    if size is not None and not {above.shape[-1], below.shape[-1]} <= {None, size, size - 1}:
        raise ValueError(f"Beside a main diagonal of {size} elements, the others must have {size} or {size - 1}")
    above = pad_tail(above, [0, extent(main, -1) - extent(above, -1)])
    below = pad_tail(below, [extent(main, -1) - extent(below, -1), 0])
    return shaping.stack([above, main, below], -2)


def tridiagonal_matmul(diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None) -> Any:
    """The product of a tridiagonal matrix and `rhs`."""
    return raw.TridiagonalMatMul(*shaping.split(compact_diagonals(diagonals, diagonals_format), 3, -2), rhs, name=name)


def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Any:
    """Solves tridiagonal systems for vectors or matrices. A singular one gives NaN."""
    if perturb_singular and not partial_pivoting:
        raise ValueError("perturb_singular needs partial_pivoting")
    compact = compact_diagonals(diagonals, diagonals_format)
    rhs = convert_to_tensor(rhs, dtype_hint=compact.dtype)
    of_vectors = compact.ndim is not None and rhs.ndim == compact.ndim - 1
    rhs = arithmetic.conj(rhs) if conjugate_rhs else rhs
    if of_vectors:
        rhs = rhs[..., None]
    elif transpose_rhs:
        rhs = linalg.matrix_transpose(rhs)
    if rhs.ndim is not None and not compact.shape.is_compatible_with([*rhs.shape[:-2], 3, rhs.shape[-2]]):
        raise ValueError(f"Diagonals of shape {compact.shape} do not fit right-hand sides of shape {rhs.shape}")
    x = raw.TridiagonalSolve(
        compact, rhs, partial_pivoting=partial_pivoting, perturb_singular=perturb_singular, name=name
    )
    return x[..., 0] if of_vectors else x
