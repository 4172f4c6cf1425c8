"""tf.test: numerical gradients, benchmarks and helpers for test files."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.autodiff.tape import GradientTape
from headrace.core import nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import is_tensor


def evaluated(tensors: Any) -> Any:
    """The structure with NumPy values for its tensors, and what they return for its functions."""

    def value(x: Any) -> Any:
        if callable(x) and not is_tensor(x):
            return evaluated(x())
        if isinstance(x, CompositeTensor):
            return x
        return x.numpy() if is_tensor(x) else x

    return nest.map_structure(value, tensors)


def _reals(x: Any) -> Any:
    """A flat copy, with each complex number as its two parts."""
    flat = np.array(convert_to_tensor(x)).reshape(-1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _like(reals: Any, x: Any) -> Any:
    return convert_to_tensor(reals.view(x.dtype.numpy).reshape(x.shape))


def _nudged(reals: Any, place: int, step: float) -> Any:
    moved = reals.copy()
    moved[place] += step
    return moved


def _jacobians(f: Callable[[Any], Any], x: Any, delta: float) -> tuple[Any, Any]:
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = convert_to_tensor(f(x))
    point, blank = _reals(x), np.zeros_like(_reals(y))
    derived, measured = np.zeros((2, blank.size, point.size), point.dtype)
    for row in range(blank.size):
        derived[row] = _reals(tape.gradient(y, x, _like(_nudged(blank, row, 1), y), "zero"))
    for column in range(point.size):
        above, below = (_reals(f(_like(_nudged(point, column, step), x))) for step in (delta, -delta))
        measured[:, column] = (above - below) / (2 * delta)
    return derived, measured


def compute_gradient(f: Callable[..., Any], x: Any, delta: float | None = None) -> tuple[Any, Any]:
    """For each argument, the Jacobian from the tape and the one from central differences: outputs by inputs."""
    if not isinstance(x, list | tuple):
        raise ValueError(f"x must be a list or tuple of arguments for f, not {type(x).__name__}")
    args = [convert_to_tensor(arg) for arg in x]

    def with_argument(place: int, value: Any) -> Any:
        return f(*args[:place], value, *args[place + 1 :])

    pairs = [
        _jacobians(functools.partial(with_argument, n), raw.Identity(arg), delta or 1 / 1024)
        for n, arg in enumerate(args)
    ]
    return tuple([derived for derived, _ in pairs]), tuple([measured for _, measured in pairs])


def disable_with_predicate(pred: Callable[[], bool], skip_message: str) -> Callable[..., Any]:
    """Decorates a test method so that it is skipped when `pred()` holds."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isclass(test):
            raise ValueError("disable_with_predicate decorates methods, not classes")

        @functools.wraps(test)
        def run(self: Any, *args: Any, **kwargs: Any) -> Any:
            return self.skipTest(skip_message) if pred() else test(self, *args, **kwargs)

        return run

    return decorate


def main(argv: list[str] | None = None) -> None:
    """Runs the tests of the main module."""
    from absl.testing import absltest

    absltest.main(argv=argv)
