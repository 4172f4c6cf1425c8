"""Private functions on tensors that libraries call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.api import convolution, creation, debugging, functional, random
from headrace.api.callbacks import numpy_function
from headrace.autodiff.custom import custom_gradient
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import is_variable
from headrace.function import branches


def broadcast_weights(weights: Any, values: Any) -> Any:
    """`weights`, a scalar or of the same rank as `values`, repeated to their shape."""
    values = convert_to_tensor(values)
    weights = convert_to_tensor(weights, values.dtype)
    if weights.ndim and values.ndim is not None:
        sizes = zip(weights._dims, values._dims)
        if weights.ndim != values.ndim or any(a not in (1, None, b) and b is not None for a, b in sizes):
            raise ValueError(f"Weights of shape {weights.shape} do not fit values of shape {values.shape}")
    return weights * creation.ones_like(values)


def parameterized_truncated_normal(
    shape: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Normal values between bounds. The parameters are scalars, or have one element for each row."""
    parameters = [convert_to_tensor(each, dtype) for each in (means, stddevs, minvals, maxvals)]
    return random.draw(raw.ParameterizedTruncatedNormal, seed, creation.as_shape_tensor(shape), *parameters, name=name)


def prevent_gradient(input: Any, message: str = "", name: str | None = None) -> Any:
    """The same tensor, through which taking a gradient raises LookupError."""

    def refuse(_: Any) -> Any:
        raise LookupError(f"No gradient may be taken here: {message}")

    return custom_gradient(lambda x: (raw.Identity(x, name=name), refuse))(convert_to_tensor(input))


def case_with(
    cond_fn: Any, pred_fn_pairs: Any, default: Any, exclusive: bool, name: Any, allow_python_preds: bool = False
) -> Any:
    """tf.case, where `cond_fn` takes the place of tf.cond and may decide while tracing."""
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, dict) else pred_fn_pairs)
    if exclusive:
        return branches.case([(convert_to_tensor(test), then) for test, then in pairs], default, exclusive)
    otherwise = default or pairs.pop()[1]
    for test, then in reversed(pairs):
        otherwise = functools.partial(cond_fn, test, then, otherwise)
    return otherwise()


def pfor(loop_fn: Callable[[Any], Any], iters: Any, fallback_to_while_loop: bool = True, **hints: Any) -> Any:
    """The stacked results of `loop_fn(i)` for each i below `iters`."""
    return functional.vectorized_map(loop_fn, raw.Range(0, iters, 1), fallback_to_while_loop)


def convert_variables_to_tensors(values: Any) -> Any:
    """A structure with the present value of each variable in its place, also inside composite tensors."""

    def read(value: Any) -> Any:
        if is_variable(value):
            return convert_to_tensor(value)
        return value._convert_variables_to_tensors() if hasattr(value, "_convert_variables_to_tensors") else value

    return nest.map_structure(read, values)


def assert_splits_match(nested_splits_lists: Sequence[Sequence[Any]]) -> list[Any]:
    """Checks that several ragged tensors have the same rows."""
    first, *others = nested_splits_lists
    problem = "The ragged tensors must have the same row lengths"
    if any(len(other) != len(first) for other in others):
        raise ValueError(problem)
    return [debugging.assert_equal(a, b, problem) for other in others for a, b in zip(first, other)]


def Convolution(
    input_shape: Any,
    filter_shape: Any,
    padding: Any,
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
) -> Callable[[Any, Any], Any]:
    """A convolution as a function of its input and filters."""
    return lambda inp, filter: convolution.convolution(inp, filter, strides, padding, data_format, dilation_rate, name)


def kmeans_plus_plus_initialization(
    points: Any, num_to_sample: Any, seed: Any, num_retries_per_sample: Any, name: str | None = None
) -> Any:
    """Rows of `points` that lie far apart. Each is the best of a few draws, weighted by squared distance."""

    def choose(points: Any, count: Any, seed: Any, retries: Any) -> Any:
        if points.ndim != 2 or not 0 < count <= len(points):
            raise ValueError(f"Cannot choose {count} rows from points of shape {points.shape}")
        rng, exact = np.random.default_rng(int(seed) % 2**64), points.astype(np.float64)
        draws = 1 + (retries if retries >= 0 else 2 + int(np.log(count)))
        chosen, nearest = list[int](), np.full(len(points), np.inf)
        for _ in range(count):
            total = nearest.sum()
            rows = rng.choice(len(points), draws if chosen else 1, p=nearest / total if 0 < total < np.inf else None)
            options = {row: np.minimum(nearest, np.square(exact - exact[row]).sum(1)) for row in rows}
            chosen.append(min(options, key=lambda row: options[row].sum()))
            nearest = options[chosen[-1]]
        return points[chosen]

    points = convert_to_tensor(points, dtypes.float32)
    return numpy_function(choose, [points, num_to_sample, seed, num_retries_per_sample], points.dtype, name=name)
