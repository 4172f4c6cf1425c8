"""tf.test: helpers for test files."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from headrace.core import nest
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


def assert_equal_graph_def(expected: Any, actual: Any) -> None:
    """Raises AssertionError unless two GraphDefs have the same nodes, in whatever order."""

    def by_name(graph_def: Any) -> dict[str, Any]:
        if not hasattr(graph_def, "node"):
            raise TypeError(f"Expected a GraphDef, not {type(graph_def).__name__}")
        nodes = {node.name: copy.deepcopy(node) for node in graph_def.node}
        for node in nodes.values():
            node.input[:] = sorted(node.input, key=lambda name: name if name.startswith("^") else "")
        return nodes

    first, second = by_name(expected), by_name(actual)
    for name in sorted(first.keys() | second.keys()):
        if first.get(name) != second.get(name):
            raise AssertionError(f"The graphs differ at the node {name!r}: {first.get(name)} is not {second.get(name)}")


def with_eager_op_as_function(cls: Any = None, only_as_function: bool = False) -> Any:
    """A class decorator that changes nothing, as in TensorFlow."""
    return (lambda given: given) if cls is None else cls


def main(argv: list[str] | None = None) -> None:
    """Runs the tests of the main module, or with `--benchmark_filter=REGEX` its benchmarks."""
    from absl.testing import absltest

    for argument in argv or sys.argv:
        if (flag := argument.partition("="))[0] in ("--benchmark_filter", "--benchmarks"):
            from headrace.api.benchmarking import run_benchmarks

            return run_benchmarks(flag[2])
    absltest.main(argv=argv)
    return None
