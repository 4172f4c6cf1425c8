"""tf.test.compute_gradient: a function's Jacobians from its gradient and from finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.autodiff.tape import GradientTape
from headrace.core.convert import convert_to_tensor


def _as_reals(array: Any) -> Any:
    """A flat view, in which a complex element is two numbers."""
    return array.reshape(-1).view(array.real.dtype)


def _from_gradient(f: Callable[..., Any], xs: list[Any], position: int) -> Any:
    with GradientTape(persistent=True) as tape:
        tape.watch(xs[position])
        y = convert_to_tensor(f(*xs))
    seed, form = np.zeros_like(np.array(y)), _as_reals(np.array(xs[position]))
    jacobian = np.zeros((_as_reals(seed).size, form.size), form.dtype)
    for row in range(len(jacobian)):
        _as_reals(seed)[:] = np.arange(len(jacobian)) == row
        gradient = tape.gradient(y, xs[position], seed, unconnected_gradients="zero")
        jacobian[row] = _as_reals(np.array(convert_to_tensor(gradient)))
    return jacobian


def _from_differences(f: Callable[..., Any], xs: list[Any], position: int, delta: float, like: Any) -> Any:
    def moved(column: int, step: float) -> Any:
        x = np.array(xs[position])
        _as_reals(x)[column] += step
        return _as_reals(np.array(convert_to_tensor(f(*xs[:position], convert_to_tensor(x), *xs[position + 1 :]))))

    jacobian = np.zeros_like(like)
    for column in range(like.shape[1]):
        jacobian[:, column] = (moved(column, delta) - moved(column, -delta)) / (2 * delta)
    return jacobian


def compute_gradient(f: Callable[..., Any], x: Sequence[Any], delta: float | None = None) -> tuple[Any, Any]:
    """Two tuples with a Jacobian for each argument in `x`: by the gradient, and by central differences."""
    if not isinstance(x, list | tuple):
        raise ValueError(f"x must be a list or tuple of the function's arguments, not {type(x).__name__}")
    xs = [convert_to_tensor(np.array(convert_to_tensor(item))) for item in x]
    step = 2**-10 if delta is None else delta
    exact = tuple([_from_gradient(f, xs, position) for position in range(len(xs))])
    return exact, tuple([_from_differences(f, xs, position, step, like) for position, like in enumerate(exact)])
