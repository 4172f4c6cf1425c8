"""tf.xla.experimental, and other ways to say how a function runs. Every function is compiled, so none changes that."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Operation
from headrace.core.registry import raw
from headrace.core.tensor import Tensor
from headrace.function.polymorphic import function


def compile(computation: Callable[..., Any], inputs: Any = None) -> Any:
    """Runs `computation(*inputs)` as one compiled function. Plain results come as a list."""
    if not isinstance(inputs, list | tuple | None):
        raise TypeError(f"inputs must be a list, not {type(inputs).__name__}")
    result = function(computation)(*nest.map_structure(convert_to_tensor, inputs or ()))
    items = result if isinstance(result, list | tuple) else [result]
    if any(map(nest.is_nested, items)):
        return result
    return [y for y in items if y is not None and not isinstance(y, Operation)] or raw.NoOp()


@contextlib.contextmanager
def jit_scope(compile_ops: Any = True, separate_compiled_gradients: bool = False) -> Iterator[None]:
    """A hint about which of a graph's ops to compile."""
    if state.graph is None:
        raise RuntimeError("jit_scope needs a graph; use it inside a tf.function")
    yield


@contextlib.contextmanager
def function_executor_type(executor_type: str) -> Iterator[None]:
    """Chooses among Google's executors. headrace has one."""
    yield


def nondifferentiable_batch_function(
    num_batch_threads: int,
    max_batch_size: int,
    batch_timeout_micros: int,
    allowed_batch_sizes: Any = None,
    max_enqueued_batches: int = 10,
    autograph: bool = True,
    enable_large_batch_splitting: bool = True,
) -> Callable[..., Any]:
    """Decorates a function of batches that has no gradient. Each call runs at once, on its own rows."""
    if min(num_batch_threads, max_batch_size) < 1 or list(allowed_batch_sizes or ()) != sorted(
        allowed_batch_sizes or ()
    ):
        raise ValueError("num_batch_threads and max_batch_size must be positive, and allowed_batch_sizes must rise")

    def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
        compiled = function(body, autograph=autograph)

        @functools.wraps(body)
        def call(*batches: Any) -> Any:
            if not all(isinstance(x, Tensor) for x in batches):
                raise ValueError("Each argument of a batch function must be a tensor")
            return nest.map_structure(raw.StopGradient, compiled(*batches))

        return call

    return decorate
