"""The default graph and its collections. Importing this gives graphs the methods that sessions need."""

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace.api import devices, scopes
from headrace.autodiff.registration import REGISTERED
from headrace.core import context, errors, nest, shapes
from headrace.core.context import state
from headrace.core.graph import Graph, Operation, session_graph
from headrace.core.registry import raw
from headrace.core.tensor import Operators, SymbolicTensor
from headrace.ops import load_all


class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES, METRIC_VARIABLES, MODEL_VARIABLES = "local_variables", "metric_variables", "model_variables"
    TRAINABLE_VARIABLES, MOVING_AVERAGE_VARIABLES = "trainable_variables", "moving_average_variables"
    LOSSES, REGULARIZATION_LOSSES, UPDATE_OPS = "losses", "regularization_losses", "update_ops"
    WEIGHTS, BIASES, ACTIVATIONS, SUMMARIES = "weights", "biases", "activations", "summaries"
    GLOBAL_STEP, EVAL_STEP, TRAIN_OP, SAVERS = "global_step", "eval_step", "train_op", "savers"
    INIT_OP, LOCAL_INIT_OP, READY_OP, SUMMARY_OP = "init_op", "local_init_op", "ready_op", "summary_op"
    TABLE_INITIALIZERS, ASSET_FILEPATHS, QUEUE_RUNNERS = "table_initializer", "asset_filepaths", "queue_runners"
    READY_FOR_LOCAL_INIT_OP, SAVEABLE_OBJECTS = "ready_for_local_init_op", "saveable_objects"
    RESOURCES, LOCAL_RESOURCES, CONCATENATED_VARIABLES = "resources", "local_resources", "concatenated_variables"
    TRAINABLE_RESOURCE_VARIABLES = "trainable_resource_variables"
    COND_CONTEXT, WHILE_CONTEXT = "cond_context", "while_context"


_global_graph = functools.cache(Graph)
_SCOPE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")


def building() -> bool:
    """Whether ops go to a graph that a session will run, and not to a function."""
    return state.graph is not None and not state.graph.building_function


def get_default_graph() -> Any:
    """The graph that ops are added to, or would be without eager execution."""
    return state.graph or _global_graph()


def outermost_graph() -> Any:
    """The graph that holds the variables and collections of the code being traced."""
    graph = state.graph
    while graph is not None and graph.building_function and not graph.holds_collections:
        graph = graph.outer
    return graph or _global_graph()


def executing_eagerly_outside_functions() -> bool:
    """Whether ops would run at once outside all functions being traced."""
    return session_graph() is None


def reset_default_graph() -> None:
    """Replaces the global graph with an empty one."""
    if state.graph not in (None, _global_graph()):
        raise AssertionError("The default graph cannot be reset while another graph is being built")
    _global_graph.cache_clear()
    state.graph = state.graph and _global_graph()


def disable_eager_execution() -> None:
    """From now on, the ops of this thread and of new ones go to the default graph."""
    context.graph_of_new_threads[:] = [_global_graph]
    state.graph = get_default_graph()


def enable_eager_execution(config: Any = None, device_policy: Any = None, execution_mode: Any = None) -> None:
    """From now on, the ops of this thread and of new ones run at once."""
    if state.graph not in (None, _global_graph()):
        raise ValueError("Eager execution cannot be enabled while a graph is being built")
    context.graph_of_new_threads.clear()
    state.graph = None


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Any:
    """A tensor that is `input` unless it is fed."""
    return raw.PlaceholderWithDefault(input, shape=shapes.as_shape(shape), name=name)


def get_collection_ref(key: Any) -> list[Any]:
    """The default graph's collection itself."""
    return outermost_graph().get_collection_ref(key)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """The items of a collection, or those whose names start with the pattern `scope`."""
    return outermost_graph().get_collection(key, scope)


def add_to_collection(name: Any, value: Any) -> None:
    """Appends to a collection of the default graph."""
    outermost_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    """Appends to several collections of the default graph."""
    outermost_graph().add_to_collections(names, value)


class name_scope:
    """Prefixes the names of ops. In a graph, a name that is taken gets a number."""

    def __init__(self, name: str | None, default_name: str | None = None, values: Any = None) -> None:
        if name is None and default_name is None and values is not None:
            raise ValueError("A name scope that is given values needs a name or a default_name")
        self._name, self._values = default_name if name is None else name, values
        self._blocks: list[contextlib.ExitStack] = []

    @property
    def name(self) -> str | None:
        return self._name

    def __enter__(self) -> str:
        name = self._name or ""
        if state.graph is not None and name and not _SCOPE_NAME.fullmatch(state.name_scope + name):
            raise ValueError(f"{name!r} is not a valid scope name")
        self._blocks.append(block := contextlib.ExitStack())
        homes = [x.graph for x in nest.flatten(self._values) if type(x) is SymbolicTensor]
        if homes and not homes[0].building_function and homes[0] is not session_graph():
            block.enter_context(homes[0].as_default())
        return block.enter_context(scopes.name_scope(name))

    def __exit__(self, *exception: object) -> None:
        self._blocks.pop().close()


def op_scope(values: Any, name: str | None, default_name: str | None = None) -> name_scope:
    """name_scope with an older order of arguments."""
    return name_scope(name, default_name, values)


def device(device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
    """Asks for a device, by its name or, in a graph, by a function of each op."""
    return (scopes.device if state.graph is None else state.graph.device)(device_name_or_function)


def colocate_with(op: Any, ignore_existing: bool = False) -> contextlib.AbstractContextManager[None]:
    """Puts the ops made within it on the device of `op`."""
    return contextlib.nullcontext() if state.graph is None else state.graph.colocate_with(op, ignore_existing)


def container(container_name: str) -> contextlib.AbstractContextManager[str]:
    """Names the container of the resources made within it."""
    return get_default_graph().container(container_name)


def _merged_device(outer: str, inner: str) -> str:
    return devices.DeviceSpec.from_string(outer).make_merged_spec(devices.DeviceSpec.from_string(inner)).to_string()


def _device_text(device: Any) -> str:
    return device.to_string() if isinstance(device, devices.DeviceSpec) else device or ""


def _overriding_gradient(name: str) -> Callable[..., Any]:
    def gradient(node: Any, *incoming: Any) -> Any:
        if name not in REGISTERED and name not in load_all():
            raise LookupError(f"No gradient is registered under the name {name!r}")
        found = REGISTERED[name] if name in REGISTERED else load_all()[name].gradient
        return found(node, *incoming) if found else ()

    return gradient


@contextlib.contextmanager
def _adjusting(graph: Graph, *steps: Callable[[Operation], Any], keep: bool = True) -> Iterator[None]:
    """Applies steps to each op that is added within it: before those of outer scopes, which may then be left out."""
    before = graph.on_add
    graph.on_add = (*steps, *[step for step in before if keep or not hasattr(step, "places")])
    try:
        yield
    finally:
        graph.on_add = before


class _ScopesOfGraph:
    """Methods of Graph that need the layers above it."""

    @property
    def variable_class(self: Any) -> Any:
        from headrace.v1.variables import GraphVariable

        return None if self.building_function else GraphVariable

    def control_dependencies(self, control_inputs: Any) -> Any:
        return scopes.control_dependencies(control_inputs)

    def name_scope(self, name: str | None) -> Any:
        return name_scope(name)

    def get_name_scope(self) -> str:
        return scopes.get_current_name_scope()

    @contextlib.contextmanager
    def device(self: Any, device_name_or_function: Any) -> Iterator[None]:
        """Inner scopes come first, and a name fills in only the parts that they left open. None drops outer ones."""
        asked = device_name_or_function

        def place(op: Operation) -> None:
            if not op.colocated_with:
                op.device = (
                    _device_text(asked(op)) if callable(asked) else _merged_device(_device_text(asked), op.device)
                )

        vars(place)["places"] = True
        with _adjusting(self, place, keep=asked is not None):
            yield

    @contextlib.contextmanager
    def colocate_with(self: Any, op: Any, ignore_existing: bool = False) -> Iterator[None]:
        """Puts the ops made within it on the device of `op`."""
        if op is None and not ignore_existing:
            raise ValueError("colocate_with(None) needs ignore_existing=True")
        other = getattr(op, "op", op)

        def place(new: Operation) -> None:
            if isinstance(other, Operation):
                new.colocated_with = tuple(sorted({*new.colocated_with, *(other.colocated_with or [other.name])}))
                new.device = other.device

        vars(place)["places"] = True
        with _adjusting(self, place, keep=not ignore_existing):
            yield

    @contextlib.contextmanager
    def container(self: Any, container_name: str) -> Iterator[str]:
        """On a server, sessions share the resources made within it only with those of the same container."""
        with _adjusting(self, lambda op: vars(op).setdefault("container", container_name)):
            yield container_name

    def gradient_override_map(self: Any, op_type_map: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
        """Gives ops of these types, made within it, the gradients that are registered under other names."""
        if not isinstance(op_type_map, dict) or not all(
            isinstance(x, str) for x in nest.flatten([*op_type_map.items()])
        ):
            raise TypeError("op_type_map must be a dict from strings to strings")

        def override(op: Operation) -> None:
            if op.type in op_type_map and op.op_def is load_all().get(op.type):
                op.op_def = dataclasses.replace(op.op_def, gradient=_overriding_gradient(op_type_map[op.type]))

        return _adjusting(self, override)

    def switch_to_thread_local(self) -> None:
        """Name scopes belong to their thread already."""

    def op_def_for_type(self, type: str) -> Any:
        from headrace.formats.op_defs import op_def_proto

        if type not in load_all():
            raise errors.NotFoundError(None, None, f"headrace does not implement the op {type}")
        return op_def_proto(load_all()[type])

    def create_op(
        self: Any,
        op_type: str,
        inputs: Any,
        dtypes: Any = None,
        input_types: Any = None,
        name: str | None = None,
        attrs: Any = None,
        op_def: Any = None,
        compute_shapes: bool = True,
        compute_device: bool = True,
    ) -> Operation:
        """Adds an op, given its flat inputs and its attributes as AttrValue messages."""
        from headrace.formats import schemas

        return _from_node_def(schemas.NodeDef(name=name or op_type, op=op_type, attr=attrs), self, inputs)


def _from_node_def(
    node_def: Any,
    g: Graph,
    inputs: Any = None,
    output_types: Any = None,
    control_inputs: Any = None,
    input_types: Any = None,
    original_op: Any = None,
    op_def: Any = None,
) -> Operation:
    """Adds the op that a NodeDef describes to `g`."""
    from headrace.saving.graph_defs import add_node

    with context.overridden(graph=g), scopes.control_dependencies(control_inputs or ()):
        return add_node(node_def, inputs or ())


def called_from_headrace() -> bool:
    """Whether the caller's caller is headrace's own code."""
    return sys._getframe(2).f_code.co_filename.startswith(errors.PACKAGE_FOLDER)


def comparison(member: str, by_identity: Callable[[Any], bool]) -> Callable[[Any, Any], Any]:
    """`__eq__` or `__ne__`, with which a program compares some tensors as objects and not by their elements."""

    def compare(self: Any, other: Any) -> Any:
        if by_identity(self) and not called_from_headrace():
            return (self is other) == (member == "__eq__")
        return getattr(Operators, member)(self, other)

    return compare


def _hash(tensor: Any) -> int:
    """The tensors of a session's graph are the keys of its feeds."""
    return Operators.__hash__(tensor) if tensor.graph.building_function else id(tensor)


def _eval(self: Any, feed_dict: Any = None, session: Any = None) -> Any:
    """Runs it in `session`, or in the default session."""
    from headrace.v1.sessions import default_session

    return (session or default_session()).run(self, feed_dict)


for _name, _member in vars(_ScopesOfGraph).items():
    if not _name.startswith("__"):
        setattr(Graph, _name, _member)
for _name in ("__eq__", "__ne__"):
    setattr(SymbolicTensor, _name, comparison(_name, lambda tensor: not tensor.graph.building_function))
SymbolicTensor.__hash__, SymbolicTensor.eval, Operation.run = _hash, _eval, _eval  # type: ignore[assignment,method-assign,attr-defined]
Operation.from_node_def = staticmethod(_from_node_def)  # type: ignore[attr-defined]
