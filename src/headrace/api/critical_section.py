"""tf.CriticalSection: functions that never run at the same time as each other."""

import threading
from collections.abc import Callable
from typing import Any

from headrace.api.callbacks import py_function
from headrace.autodiff.tape import variable_accessed
from headrace.core import nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph
from headrace.core.tensor import is_variable
from headrace.function.concrete import TracedFunction
from headrace.function.replay import replay
from headrace.function.tracing import tensors_in, with_tensors


class CriticalSection:
    """A lock around functions, which holds both eagerly and in graphs."""

    def __init__(
        self,
        name: str | None = None,
        shared_name: str | None = None,
        critical_section_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        if critical_section_def is not None:
            raise ValueError("A CriticalSection cannot be made from a critical_section_def")
        self._name = name or "CriticalSection"
        self._lock = threading.Lock() if shared_name is None else _SHARED.setdefault(shared_name, threading.Lock())
        self._inside = threading.local()

    @property
    def name(self) -> str:
        return self._name

    def _unnested(self, fn: Callable[[], Any]) -> Any:
        self._inside.entered = True
        try:
            return fn()
        finally:
            self._inside.entered = False

    def execute(self, fn: Callable[[], Any], exclusive_resource_access: bool = True, name: str | None = None) -> Any:
        """The result of `fn()`, which runs while no other function of this section does."""
        if getattr(self._inside, "entered", False):
            raise ValueError("The function enters the CriticalSection that it runs in, which would wait for ever")
        if state.graph is None:
            with self._lock:
                return nest.map_structure(lambda y: convert_to_tensor(y) if is_variable(y) else y, self._unnested(fn))
        with FuncGraph("critical_section").as_default() as graph:
            traced = TracedFunction(graph, [], self._unnested(fn))
        for variable in graph.variables.values():
            variable_accessed(variable)

        def locked(*captures: Any) -> list[Any]:
            with self._lock:
                return replay(traced.subgraph, captures)

        outputs = py_function(locked, traced.captured_inputs, tensors_in(traced.output_specs), name)
        return with_tensors(traced.output_specs, outputs)


_SHARED: dict[str, threading.Lock] = {}
