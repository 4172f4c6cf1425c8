"""Runs NodeDefs: the importer traces the part that is asked for, and the executor compiles that."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.api import devices
from headrace.capi import function_defs, kernels, op_defs, placement
from headrace.capi.boundary import failure, is_borrowed
from headrace.capi.graph import Graph, Node, Output, library_of, name_of, new_trace, port_of, reachable, type_of
from headrace.capi.memory import let_go_of, remember
from headrace.core import context, dtypes, errors, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import OPS
from headrace.core.storage import VariableStorage
from headrace.formats.tensors import dtype_from_enum
from headrace.function.concrete import TracedFunction
from headrace.ops.dispatch import values_of
from headrace.runtime.executor import executor_for
from headrace.saving import importing, node_defs
from headrace.saving.dataflow import GraphScope
from headrace.v1.placement import size_thread_pool

Runner = Callable[[Sequence[Any]], list[Any]]


class PlacedScope(GraphScope):
    """Applies each node on its device, and with its functions' attributes filled in."""

    def apply(self, node: Any) -> None:
        if makes_resource(node):
            self._apply_once(node)
            return
        with context.overridden(device=node.device or context.state.device), placement.applying(node):
            super().apply(function_defs.instantiated(self.library.functions, node))

    def _apply_once(self, node: Any) -> None:
        key = node_defs.attr(node, "shared_name") or node.name
        resources = self.library.resources
        if key not in resources:
            with context.eager_mode():
                importing.Scope.apply(scope := importing.Scope(self.library, [node], {}), node)
            resources[key] = scope.values[node.name, "0"]
        self.record(node, ["handle:0"], [resources[key]])


def makes_resource(node: Any) -> bool:
    """Whether the node gives a queue, a reader or the like, which every run shares."""
    if node.input or not importing.is_plain(node.op):
        return False
    return [arg.dtype for arg in OPS[node.op].outputs] == [dtypes.resource] and "Anonymous" not in node.op


def unshare(variables: Iterable[Any]) -> None:
    """Copies the values that variables took from C's memory, which its owner may write to again."""
    for variable in variables:
        if is_borrowed(variable.array):
            variable.update(np.copy)


def compiled(forms: Sequence[tuple[Any, ...]], body: Callable[[list[Any]], Sequence[Any]]) -> Runner:
    """Traces `body` for tensors of these dtypes, shapes and contents, and gives it as a function of arrays."""
    trace = new_trace("run")
    params = [trace.placeholder(dtype, dims, None, contents) for dtype, dims, contents in forms]
    with trace.as_default():
        results = list(map(convert_to_tensor, body(params)))
    function = TracedFunction(trace, params, results)
    execute, captured = executor_for(function.subgraph), values_of(function.captured_inputs)
    if not function.subgraph.has_effects:
        return lambda values: execute([*values, *captured])
    may_keep_a_feed = params and any(
        op.has_effects and (op.type == "AssignVariableOp" or op.op_def.traced) for op in function.subgraph.operations
    )
    held = [value for value in captured if type(value) is VariableStorage] if may_keep_a_feed else []

    def run(values: Sequence[Any]) -> list[Any]:
        outputs = execute([*values, *captured])
        unshare(held + [value for value in values if type(value) is VariableStorage])
        return outputs

    return run


def device_names(config: Any) -> list[str]:
    """The full name of each device of a session or a context."""
    count = config.device_count.get("CPU", len(devices.list_local_devices("CPU")))
    others = [each.name for each in devices.list_local_devices() if each.device_type != "CPU"]
    local = context.CPU_NAME.rpartition("/")[0]
    return [local + name for name in (*(f"/device:CPU:{index}" for index in range(count)), *others)]


def match_device(wanted: str, names: Sequence[str]) -> str | None:
    """The first device that has every part of a partial name."""
    spec = devices.DeviceSpec.from_string(wanted)
    candidates = map(devices.DeviceSpec.from_string, names)
    return next((name for name, each in zip(names, candidates) if each.make_merged_spec(spec) == each), None)


class Session:
    """A TF_Session. It has its own values of the graph's variables and tables."""

    def __init__(self, graph: Graph, config: Any) -> None:
        size_thread_pool(config)
        self.graph, self.config, self.devices = graph, config, device_names(config)
        self.library, self.timeout_ms = library_of({}), config.operation_timeout_in_ms
        self.partial_runs: dict[str, Any] = {}
        self._runners: dict[Any, Runner] = {}  # by what is asked, and the types and shapes that are fed
        self._plans: dict[Any, Runner] = {}
        self._host = kernels.Host(config, graph.functions)
        self._closed, self._lock = False, threading.Lock()
        self._changes = graph.changes

    def run(self, feeds: Any, values: Any, fetches: Any, targets: Any) -> list[Any]:
        """The values of `fetches`. All four are tuples."""
        key = (feeds, fetches, targets, *[(getattr(value, "dtype", None), value.shape) for value in values])
        runner = self._runners.get(key)
        if runner is None or self._changes != self.graph.changes:
            with self._lock, self.graph.lock:
                runner = self._prepare(feeds, values, fetches, targets)
                remember(self._runners, key, runner)
        return runner(values)

    def _prepare(self, feeds: Any, values: Any, fetches: Any, targets: Any) -> Runner:
        if self._closed:
            raise failure(errors.CANCELLED, "The session is closed")
        if not fetches and not targets:
            raise ValueError("A run needs something to fetch, or a target")
        if len(set(feeds)) < len(feeds) or not set(feeds).isdisjoint(fetches):
            raise ValueError("A tensor that is fed cannot be fed again, or fetched")
        if self._changes != self.graph.changes:
            self._changes, self._runners, self._plans = self.graph.changes, {}, {}
        forms = tuple(map(self._form, feeds, values))
        key = (feeds, fetches, targets, forms)
        return self._plans.get(key) or remember(self._plans, key, self._trace(feeds, fetches, targets, forms))

    def _form(self, feed: Output, value: Any) -> tuple[Any, ...]:
        """As in TensorFlow, a value need not have the shape that the graph declares."""
        declared = self.graph.tensor(self._known(feed))
        dtype = dtypes.as_dtype(value.dtype) if type(value) is np.ndarray else declared.dtype
        if type_of(feed) and dtype is not dtype_from_enum(type_of(feed)):
            raise ValueError(f"{name_of(feed)} is {declared.dtype.name}, but is fed a tensor of type {dtype.name}")
        fits = shapes.compatible(declared._dims, value.shape)
        dims = declared._dims if fits and declared._dims is not None else (None,) * len(value.shape)
        return dtype, dims, declared._contents, fits

    def _known(self, output: Output) -> Output:
        node, index = output
        if self.graph.by_name.get(node.name) is not node or not 0 <= index < len(node.types):
            raise ValueError(f"The session's graph has no tensor {node.name}:{index}")
        return output

    def needed(self, feeds: Any, fetches: Any, targets: Any) -> set[Node]:
        fed = set(feeds)

        def before(node: Node) -> list[Node]:
            return [x[0] for x in node.inputs if x not in fed] + node.controls

        found = reachable([x[0] for x in map(self._known, fetches) if x not in fed] + list(targets), before)
        return {node for node in found if not (node.definition.op.startswith("Placeholder") and (node, 0) in fed)}

    def _check(self, node: Node) -> None:
        if node.definition.op == "Placeholder":
            raise ValueError(f"The placeholder '{node.name}' needs a value among the inputs")
        if not self.config.allow_soft_placement and not match_device(node.definition.device, self.devices):
            raise ValueError(f"'{node.name}' asks for {node.definition.device}, but the devices are {self.devices}")
        attrs = node.definition.attr
        if node.definition.op == "Const" and attrs["value"].tensor.dtype != attrs["dtype"].type:
            raise ValueError(f"The value of '{node.name}' is not of the type in its attribute dtype")
        if (op := node.definition.op) in op_defs.CUSTOM and not kernels.kernels_of(op):
            raise ValueError(f"No kernel is registered for {op}, the op of '{node.name}'")

    def _trace(self, feeds: Any, fetches: Any, targets: Any, forms: Any) -> Runner:
        needed = self.needed(feeds, fetches, map(self.graph.own, targets))
        for node in needed:
            self._check(node)
        self.library.functions.update(self.graph.functions)

        def body(params: list[Any]) -> list[Any]:
            definitions = [node.definition for node in self.graph.nodes]
            scope = PlacedScope(self.library, definitions, dict(zip(map(port_of, feeds), params)))
            return scope.run([*map(port_of, fetches), *((node.name, "^") for node in targets)])[: len(fetches)]

        if not all(form[3] for form in forms):
            body = importing.distrusting_recorded_shapes()(body)
        with placement.placing(self._host):
            return compiled([form[:3] for form in forms], body)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            size = sum(map(_shut, self.library.resources.values()))
            for held in (self._runners, self._plans, self.library.resources, self.partial_runs):
                held.clear()
            self._host.delete_kernels()
        let_go_of(size)


def _shut(resource: Any) -> int:
    """Wakes the runs that wait on a queue, and gives the size of a variable."""
    held = getattr(getattr(resource, "handle", resource), "_value", None)
    if hasattr(held, "cancel"):
        held.cancel()  # type: ignore[union-attr]
    return getattr(getattr(held, "array", None), "nbytes", 0)


class PartialRun:
    """Runs that share one set of feeds. What an earlier one computed is fed to the later ones."""

    def __init__(self, session: Session, feeds: Any, fetches: Any, targets: Any) -> None:
        self._session, self._nodes = session, session.needed(feeds, fetches, targets)
        self._unfed, self._wanted = set(feeds), {*fetches, *targets}
        self._declared, self._values = set(feeds), dict[Output, Any]()

    @property
    def finished(self) -> bool:
        return not self._unfed and not self._wanted

    def run(self, feeds: Any, values: Any, fetches: Any, targets: Any) -> list[Any]:
        if not self._unfed.issuperset(feeds) or not self._wanted.issuperset([*fetches, *targets]):
            raise ValueError("A partial run takes each feed and fetch of its setup once, and no others")
        known = self._values | {feed: np.copy(value) for feed, value in zip(feeds, values)}
        running = self._session.needed([*known, *self._declared], fetches, targets)
        used = {x for node in running for x in node.inputs} | set(fetches)
        if missing := (used & self._declared) - known.keys():
            raise ValueError(f"{name_of(missing.pop())} has not been fed yet, and these fetches need it")
        later = {x for node in self._nodes - running for x in node.inputs} | self._wanted
        plain = [(node, i) for node in running for i, number in enumerate(node.types) if _is_plain(number)]
        wanted = tuple(x for x in dict.fromkeys([*fetches, *plain]) if x in later and x not in known)
        results = self._session.run(tuple(known), tuple(known.values()), wanted, targets) if wanted or targets else []
        self._values = known | dict(zip(wanted, results))
        self._unfed -= set(feeds)
        self._wanted -= {*fetches, *targets}
        return [self._values[x] for x in fetches]


def _is_plain(number: int) -> bool:
    return number in [int(dtype) for dtype in dtypes.ALL if dtype.is_numpy_compatible]
