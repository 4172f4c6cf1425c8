"""Scopes for names, devices and control dependencies."""

import contextlib
from collections.abc import Iterator
from typing import Any

from headrace.api import devices
from headrace.core import context, errors, nest
from headrace.core.context import state
from headrace.core.graph import Operation
from headrace.core.registry import raw
from headrace.core.settings import settings
from headrace.function.tracing import scope_for
from headrace.runtime import threads
from headrace.runtime.accelerators import placement


class name_scope:
    """Prefixes the names of the ops and variables made within it. In a graph, one that is taken gets a number."""

    __module__ = "tensorflow.python.framework.ops"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"A scope's name must be a string, not {name!r}")
        self._name = name
        self._outer: list[str] = []

    @property
    def name(self) -> str:
        return self._name

    def __enter__(self) -> str:
        self._outer.append(state.name_scope)
        is_absolute = not self.name or self.name.endswith("/")
        state.name_scope = self.name if is_absolute else scope_for(self.name)
        return state.name_scope

    def __exit__(self, *exception: object) -> None:
        state.name_scope = self._outer.pop()


def get_current_name_scope() -> str:
    """The prefix that the open name scopes give, without its last slash."""
    return state.name_scope.removesuffix("/")


def device(device_name: Any) -> contextlib.AbstractContextManager[None]:
    """Asks for a device. As under TensorFlow's soft placement, ops run on the CPU if there is no such device."""
    name = getattr(device_name, "name", device_name)
    if callable(name):
        raise RuntimeError("tf.device takes a device's name, not a function")
    name = name.to_string() if isinstance(name, devices.DeviceSpec) else name or ""
    if not isinstance(name, str):
        raise ValueError(f"tf.device takes a device's name, not {name!r}")
    if not devices.exists(name.replace("physical_", "")) and not settings.soft_device_placement:
        raise errors.InvalidArgumentError(None, None, f"There is no device {name}, and soft placement is off")
    in_session = state.graph is not None and not state.graph.building_function
    if name and (in_session or (context.clusters and "/job:" in state.device)):  # it keeps the outer one's other parts
        outer, inner = map(devices.DeviceSpec.from_string, (state.device, name))
        name = outer.make_merged_spec(inner).to_string()
    matters = devices.PLUGGED or context.clusters or placement
    scope = context.overridden(device=name, placement=name if matters else "")
    cpus = devices.cpus_of(name.replace("physical_", "")) if state.graph is None else ()
    return _on_cpus(cpus, scope) if cpus else scope


@contextlib.contextmanager
def _on_cpus(cpus: tuple[int, ...], scope: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    with threads.on_node(cpus), scope:
        yield


@contextlib.contextmanager
def control_dependencies(control_inputs: Any) -> Iterator[None]:
    """Makes the ops traced within it wait for `control_inputs`. Effects keep their order without it."""
    graph = state.graph
    if graph is None:
        for item in filter(callable, control_inputs or ()):
            item()
        yield
        return
    before = graph.control_inputs
    ops = [getattr(item, "op", item) for item in control_inputs or ()]
    graph.control_inputs = (
        [] if control_inputs is None else before + [op for op in ops if isinstance(op, Operation) and op.graph is graph]
    )
    try:
        yield
    finally:
        graph.control_inputs = before


def no_op(name: str | None = None) -> Any:
    """An operation that does nothing; None when ops run eagerly."""
    return raw.NoOp(name=name)


def group(*inputs: Any, **kwargs: Any) -> Any:
    """An operation that waits for all of `inputs`; None when ops run eagerly."""
    if kwargs.keys() - {"name"}:
        raise ValueError(f"tf.group takes only the keyword name, not {', '.join(kwargs)}")
    with control_dependencies(nest.flatten(inputs, expand_composites=True) if state.graph else ()):
        return no_op(kwargs.get("name") or "group_deps")


def gated(tensors: Any, control_inputs: Any = None, name: str | None = None) -> Any:
    """The same tensors, each ready only once all of them and `control_inputs` are."""
    if state.graph is None:
        return tensors
    with control_dependencies([group(tensors, control_inputs)]):
        return [x if x is None or isinstance(x, Operation) else raw.Identity(x, name=name) for x in tensors]
