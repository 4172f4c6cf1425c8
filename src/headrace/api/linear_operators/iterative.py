"""Solving with an operator by multiplying with it."""

from typing import Any, NamedTuple

from headrace.api import arithmetic, creation, linalg, reductions
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function.loops import while_loop


class CGState(NamedTuple):
    """The number of steps, the solution, the residual, the direction, and the residual's preconditioned square."""

    i: Any
    x: Any
    r: Any
    p: Any
    gamma: Any


def conjugate_gradient(
    operator: Any,
    rhs: Any,
    preconditioner: Any = None,
    x: Any = None,
    tol: Any = 1e-05,
    max_iter: Any = 20,
    name: str = "conjugate_gradient",
) -> CGState:
    """Solves `operator.matvec(x) == rhs` for a positive definite operator, until the residual has shrunk by `tol`."""
    if not operator._has_cholesky():
        raise ValueError("conjugate_gradient needs is_self_adjoint=True and is_positive_definite=True")

    def dot(u: Any, v: Any) -> Any:
        return raw.Sum(arithmetic.conj(u) * v, -1)

    def length(r: Any) -> Any:
        return arithmetic.real(linalg.norm(r, axis=-1))

    def precondition(r: Any) -> Any:
        return r if preconditioner is None else preconditioner.matvec(r)

    def step(i: Any, x: Any, r: Any, p: Any, gamma: Any) -> Any:
        image = operator.matvec(p)
        stride = raw.DivNoNan(gamma, dot(p, image))[..., None]  # a system of the batch may be solved already
        r -= stride * image
        z = precondition(r)
        new_gamma = dot(r, z)
        return i + 1, x + stride * p, r, z + raw.DivNoNan(new_gamma, gamma)[..., None] * p, new_gamma

    rhs = convert_to_tensor(rhs, dtype_hint=operator.dtype)
    x = creation.zeros_like(rhs) if x is None else convert_to_tensor(x, rhs.dtype)
    residual = rhs - operator.matvec(x)
    direction = precondition(residual)
    zeros, goal = creation.zeros_like(direction), length(residual) * tol

    def unfinished(i: Any, x: Any, r: Any, *_: Any) -> Any:
        return (i < max_iter) & reductions.reduce_any(length(r) > goal)

    start = convert_to_tensor(0), x + zeros, residual + zeros, direction, dot(residual, direction)
    return CGState(*while_loop(unfinished, step, start))
