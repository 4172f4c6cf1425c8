"""The default graph and its collections. Importing this gives graphs the methods that sessions need."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

from headrace.api import scopes
from headrace.core import shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Operation
from headrace.core.registry import raw
from headrace.core.tensor import Operators, SymbolicTensor, is_variable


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


_global_graph = functools.cache(Graph)


def building() -> bool:
    """Whether ops go to a graph that a session will run, and not to a function."""
    return state.graph is not None and not state.graph.building_function


def get_default_graph() -> Any:
    """The graph that ops are added to, or would be without eager execution."""
    return state.graph or _global_graph()


def _enclosing_graph() -> Any:
    graph = state.graph
    while graph is not None and graph.building_function:
        graph = graph.outer
    return graph


def outermost_graph() -> Any:
    """The graph that holds the variables and collections of the code being traced."""
    return _enclosing_graph() or _global_graph()


def executing_eagerly_outside_functions() -> bool:
    """Whether ops would run at once outside all functions being traced."""
    return _enclosing_graph() is None


def reset_default_graph() -> None:
    """Replaces the global graph with an empty one."""
    if state.graph not in (None, _global_graph()):
        raise AssertionError("The default graph cannot be reset while another graph is being built")
    _global_graph.cache_clear()
    state.graph = state.graph and _global_graph()


def disable_eager_execution() -> None:
    """From now on, this thread's ops go to the default graph."""
    state.graph = get_default_graph()


def enable_eager_execution(config: Any = None, device_policy: Any = None, execution_mode: Any = None) -> None:
    """From now on, this thread's ops run at once."""
    if state.graph not in (None, _global_graph()):
        raise ValueError("Eager execution cannot be enabled while a graph is being built")
    state.graph = None


def enable_v2_behavior() -> None:
    """Undoes disable_v2_behavior."""
    enable_eager_execution()


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Any:
    """A tensor that is `input` unless it is fed."""
    if not building():
        return raw.Identity(input, name=name)
    default = convert_to_tensor(input)
    default.shape.assert_is_compatible_with(shape)
    stand_in = state.graph.placeholder(default.dtype, shapes.as_shape(shape), name or "PlaceholderWithDefault")
    stand_in.op.attrs["_default"] = state.graph.capture(default)
    return stand_in


def get_collection_ref(key: Any) -> list[Any]:
    """The default graph's collection itself."""
    return outermost_graph().get_collection_ref(key)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """The items of a collection, or those whose names start with the pattern `scope`."""
    return outermost_graph().get_collection(key, scope)


def add_to_collection(name: Any, value: Any) -> None:
    """Appends to a collection of the default graph."""
    get_collection_ref(name).append(value)


def add_to_collections(names: Any, value: Any) -> None:
    """Appends to several collections of the default graph."""
    outermost_graph().add_to_collections(names, value)


@contextlib.contextmanager
def name_scope(name: str | None, default_name: str | None = None, values: Any = None) -> Iterator[str]:
    """Prefixes the names of ops. In a graph, a name that is taken gets a number."""
    name = (default_name if name is None else name) or ""
    if name and not name.endswith("/") and state.graph is not None:
        name = state.graph.unique_name(name) + "/"
    with scopes.name_scope(name) as scope:
        yield scope


class _SessionGraph:
    """Methods of Graph."""

    finalized = False

    @property
    def _collections(self) -> dict[Any, list[Any]]:
        return vars(self).setdefault("_collected", {})

    @property
    def collections(self) -> list[Any]:
        return list(self._collections)

    @property
    def variable_class(self: Any) -> Any:
        from headrace.v1.variables import GraphVariable

        return None if self.building_function else GraphVariable

    def get_all_collection_keys(self) -> list[str]:
        return [key for key in self._collections if isinstance(key, str)]

    def get_collection_ref(self, name: Any) -> list[Any]:
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        items = self._collections.get(name, ())
        return [x for x in items if scope is None or (hasattr(x, "name") and re.match(scope, x.name))]

    def add_to_collection(self, name: Any, value: Any) -> None:
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        self._collections.pop(name, None)

    def control_dependencies(self, control_inputs: Any) -> Any:
        return scopes.control_dependencies(control_inputs)

    def device(self, device_name_or_function: Any) -> Any:
        return scopes.device(device_name_or_function)

    def name_scope(self, name: str | None) -> Any:
        return name_scope(name)

    def get_name_scope(self) -> str:
        return scopes.get_current_name_scope()

    def finalize(self) -> None:
        """Refuses more ops."""

        def refuse(*args: Any) -> None:
            raise RuntimeError("The graph is finalized, so no op can be added to it")

        vars(self).update(finalized=True, add=refuse)

    def as_graph_element(self: Any, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """The tensor or operation of this graph that `obj` is, names or stands for."""
        if isinstance(obj, str | bytes):
            name = obj if isinstance(obj, str) else obj.decode()
            obj = self.get_tensor_by_name(name) if ":" in name else self.get_operation_by_name(name)
        elif is_variable(obj) and hasattr(obj, "_snapshot"):
            obj = obj._snapshot
        if not ((allow_tensor and type(obj) is SymbolicTensor) or (allow_operation and isinstance(obj, Operation))):
            raise TypeError(f"{type(obj).__name__} cannot stand for a tensor or an operation of the graph here")
        if obj.graph is not self:
            raise ValueError(f"{obj.name} belongs to another graph")
        return obj


def _hash(tensor: Any) -> int:
    """The tensors of a session's graph are the keys of its feeds."""
    return Operators.__hash__(tensor) if tensor.graph.building_function else id(tensor)


def _eval(tensor: Any, feed_dict: Any = None, session: Any = None) -> Any:
    """Runs it in `session`, or in the default session."""
    from headrace.v1.sessions import default_session

    return (session or default_session()).run(tensor, feed_dict)


for _name, _member in vars(_SessionGraph).items():
    if not _name.startswith("__"):
        setattr(Graph, _name, _member)
SymbolicTensor.__hash__, SymbolicTensor.eval, Operation.run = _hash, _eval, _eval  # type: ignore[assignment,method-assign,attr-defined]
