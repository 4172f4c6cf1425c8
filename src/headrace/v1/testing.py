"""What tf.compat.v1.test has of its own."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from typing import Any
from unittest import mock

import numpy as np

from headrace.api import creation, testing
from headrace.autodiff.checking import _as_reals
from headrace.autodiff.symbolic import gradients
from headrace.core.convert import convert_to_tensor
from headrace.v1.sessions import default_session


def _jacobians(x: Any, x_shape: Any, y: Any, y_shape: Any, start: Any, delta: float, feeds: Any) -> tuple[Any, Any]:
    run, seed = default_session().run, creation.placeholder(y.dtype, y_shape)
    slope = convert_to_tensor(gradients(y, x, seed, unconnected_gradients="zero")[0])
    start = np.array(np.random.random_sample(x_shape) if start is None else start, x.dtype.numpy)
    if start.shape != tuple(x_shape):
        raise ValueError(f"x_init_value has the shape {start.shape}, not {x_shape}")
    unit = np.zeros(y_shape, y.dtype.numpy)
    exact, estimated = np.zeros((2, _as_reals(start).size, _as_reals(unit).size), _as_reals(start).dtype)
    for column in range(exact.shape[1]):
        _as_reals(unit)[:] = np.arange(exact.shape[1]) == column
        exact[:, column] = _as_reals(np.array(run(slope, feeds | {x: start, seed: unit})))
    for row in range(len(exact)):
        ends = [start.copy(), start.copy()]
        _as_reals(ends[0])[row] += delta
        _as_reals(ends[1])[row] -= delta
        above, below = (_as_reals(np.array(run(y, feeds | {x: end}))) for end in ends)
        estimated[row] = (above - below) / (2 * delta)
    return exact, estimated


def compute_gradient(
    x: Any,
    x_shape: Any,
    y: Any,
    y_shape: Any,
    x_init_value: Any = None,
    delta: float = 0.001,
    init_targets: Any = None,
    extra_feed_dict: Any = None,
) -> Any:
    """Two Jacobians with a row for each element of `x`: by the gradient, and by central differences."""
    default_session().run(list(init_targets or ()))
    feeds = dict(extra_feed_dict or {})
    if not isinstance(x, list):
        return _jacobians(x, x_shape, y, y_shape, x_init_value, delta, feeds)
    starts = [None] * len(x) if x_init_value is None else x_init_value
    return [_jacobians(one, shape, y, y_shape, start, delta, feeds) for one, shape, start in zip(x, x_shape, starts)]


@functools.wraps(compute_gradient, assigned=())
def compute_gradient_error(*args: Any, **kwargs: Any) -> float:
    """The largest difference between the two Jacobians of compute_gradient."""
    pairs = compute_gradient(*args, **kwargs)
    return max(np.abs(x - y).max(initial=0) for x, y in (pairs if isinstance(pairs, list) else [pairs]))


def assert_equal_graph_def(
    actual: Any, expected: Any, checkpoint_v2: bool = False, hash_table_shared_name: bool = False
) -> None:
    """tf.test.assert_equal_graph_def. headrace's graphs hold no random names for the two options to ignore."""
    testing.assert_equal_graph_def(expected, actual)


@functools.cache
def get_temp_dir() -> str:
    """A folder that is deleted when the process ends."""
    folder = tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class StubOutForTesting:
    """Replaces attributes, and puts them back."""

    def __init__(self) -> None:
        self._plain, self._smart = contextlib.ExitStack(), contextlib.ExitStack()

    def Set(self, parent: Any, child_name: str, new_child: Any) -> None:
        """Replaces an attribute until UnsetAll."""
        self._plain.enter_context(mock.patch.object(parent, child_name, new_child))

    def SmartSet(self, obj: Any, attr_name: str, new_attr: Any) -> None:
        """Replaces an attribute until SmartUnsetAll: in the object's class, if the object itself does not have it."""
        owner = obj if isinstance(obj, type) or attr_name in vars(obj) else type(obj)
        self._smart.enter_context(mock.patch.object(owner, attr_name, new_attr))

    def UnsetAll(self) -> None:
        """Undoes Set."""
        self._plain.close()

    def SmartUnsetAll(self) -> None:
        """Undoes SmartSet."""
        self._smart.close()

    def CleanUp(self) -> None:
        """Undoes both."""
        self.SmartUnsetAll()
        self.UnsetAll()

    def __enter__(self) -> "StubOutForTesting":
        return self

    def __exit__(self, *exception: object) -> None:
        self.CleanUp()
