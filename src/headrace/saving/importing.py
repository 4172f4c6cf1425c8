"""Applies the nodes of a GraphDef or a FunctionDef to the graph that is being traced.

Calls are inlined, and branches and loops are traced again, so loaded code is compiled like any other.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.api.scopes import control_dependencies
from headrace.api.variables import Variable
from headrace.autodiff.backprop import zero_gradient
from headrace.core import context, dtypes, errors, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import session_graph
from headrace.core.registry import OPS, OpDef, raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import EagerTensor, SymbolicTensor, is_variable, wrap
from headrace.formats import attributes, callbacks, datasets, schemas
from headrace.formats.graphs import BRANCHES, LOOPS, output_names
from headrace.function.branches import add_branching_op, trace_branches
from headrace.function.loops import trace_loop
from headrace.function.replay import Replay
from headrace.ops import has_op
from headrace.saving.library import Library
from headrace.saving.node_defs import (
    CALLS,
    LAST_WITH_AMBIGUOUS_SCALARS,
    VARIABLES,
    Port,
    attr,
    port,
)

# Attributes that change no result, so that a record may lack them.
_HINTS = frozenset(
    """container shared_name use_node_name_sharing debug_name allowed_devices use_locking use_cudnn_on_gpu
    output_shapes metadata use_inter_op_parallelism preserve_cardinality validate_indices buffer_size_min
    deterministic is_files legacy_autotune parallel_copy replicate_on_split slack_period use_default_device
    use_unbounded_threadpool""".split()
)


_TABLES = ("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2")


_trust_shapes = contextvars.ContextVar("trust_shapes", default=True)


@contextlib.contextmanager
def distrusting_recorded_shapes() -> Iterator[None]:
    """For tracing a function with other shapes than it was saved for."""
    token = _trust_shapes.set(False)
    try:
        yield
    finally:
        _trust_shapes.reset(token)


def unset_variable(dtype: Any, dims: shapes.Shape, **options: Any) -> Any:
    """A variable that has no value yet, so that a shape in a file allocates nothing."""
    with context.overridden(graph=None, tapes=(), name_scope=""):
        empty = np.array(b"", object) if dtype is dtypes.string else np.zeros((), dtype.numpy)
        variable = Variable(wrap(empty), shape=TensorShape(None), **options)
    for copy in getattr(variable, "values", [variable]):  # under a strategy there are several
        variable._dims = copy._dims = copy.handle._value.declared = dims
        copy.handle._value.write(None)
    return variable


class Scope:
    """The nodes of one graph or of one call, and the values that they have got so far."""

    def __init__(self, library: Library, nodes: Iterable[Any], feeds: Mapping[Port, Any], function: str = "") -> None:
        self.library, self.function = library, function
        self.nodes = {node.name: node for node in nodes}
        self.values: dict[Port, Any] = dict(feeds) | {(name, "^"): None for name, _ in feeds if name not in self.nodes}
        self.values |= {
            (name, "^"): None for name, _ in feeds if "Placeholder" in getattr(self.nodes.get(name), "op", "")
        }
        self.feeds = frozenset(feeds)
        self._awaited: dict[str, list[Any]] = {}  # the operations that a control edge from each node stands for
        self.updated: set[int] = set()  # the reference variables that nodes have changed, by id
        self._start = 0  # how many operations there were before the current node

    def value(self, source: Port) -> Any:
        """The copy of a reference variable shares its memory, so after an update it is the variable again."""
        if self.updated and (node := self.nodes.get(source[0])) and node.op == "Identity" and source[1] == "0":
            if source not in self.feeds and id(original := self.values.get(port(node.input[0]))) in self.updated:
                return original
        return self.values[source]

    def name_of(self, node: Any) -> str:
        return node.name

    def new_operations(self) -> list[Any]:
        """Those that the current node has added."""
        return state.graph.operations[self._start :]

    def run(self, wanted: Sequence[Port]) -> list[Any]:
        """Applies whichever nodes these outputs still need."""
        pending, entered = list(reversed(wanted)), set()
        while pending:
            name, output = pending[-1]
            if pending[-1] in self.values:
                pending.pop()
            elif name not in self.nodes or (name, "^") in self.values:
                raise ValueError(f"The graph has no tensor {name}:{output}")
            elif not (missing := [source for source in self.sources(self.nodes[name]) if source not in self.values]):
                self._apply_in_turn(self.nodes[name])
            elif name in entered:
                raise ValueError(f"The node {name} depends on itself")
            else:
                entered.add(name)
                pending += reversed(missing)
        return list(map(self.value, wanted))

    def _apply_in_turn(self, node: Any) -> None:
        """A session runs only what it fetches, so in its graph control edges must be kept."""
        graph = state.graph
        self._start = start = len(graph.operations) if graph else 0
        if graph is None or not graph.runs_on_demand:
            self.apply(node)
            return
        edges = [x for x in self.sources(node) if x[1] == "^" or is_variable(self.values[x])]
        earlier = [op for name, _ in edges for op in self._awaited.get(name, ())]
        with control_dependencies(earlier):
            self.apply(node)
        self._awaited.setdefault(node.name, graph.operations[start:] or earlier)

    def variable(self, node: Any, **options: Any) -> Any:
        """The variable of a node. In a session's graph, each session has its own value of it."""
        key, resources = _resource_key(self, node), self.library.resources
        if key not in resources:
            dims = attr(node, "shape")
            unknown = node.op == "Variable" and not dims  # this oldest op writes an unknown shape as a scalar's
            graph: Any = session_graph()
            make = unset_variable if graph is None else graph.variable_class._unset
            resources[key] = make(attr(node, "dtype"), None if unknown else dims, name=self.name_of(node), **options)
        return resources[key]

    def sources(self, node: Any) -> list[Port]:
        return list(map(port, node.input))

    def apply(self, node: Any) -> None:
        inputs = [self.value(port(text)) for text in node.input if not text.startswith("^")]
        if node.op in self.library.refused:
            raise errors.PermissionDeniedError(None, None, f"A loaded model may not run {node.op} here ({node.name})")
        if node.op in _SPECIAL:
            names, outputs = _SPECIAL[node.op](self, node, inputs)
        elif inputs and is_variable(inputs[0]) and node.op.startswith(_UPDATES) and on_resources(node.op):
            names, outputs = _update(self, node, inputs)
        elif node.op in self.library.functions:
            names = [f"{arg.name}:0" for arg in self.library.functions[node.op].signature.output_arg]
            outputs = self.library.call(node.op, inputs)
        else:
            names, outputs = _apply_op(self, node, inputs)
        self.record(node, names, outputs)

    def record(self, node: Any, names: Sequence[str], outputs: Sequence[Any]) -> None:
        for output, dims in zip(outputs, attr(node, "_output_shapes", ()) if _trust_shapes.get() else ()):
            _refine(output, dims)
        for index, (name, output) in enumerate(zip(names, outputs)):
            self.values.setdefault((node.name, name), output)
            self.values.setdefault((node.name, str(index)), output)
        self.values[node.name, "^"] = None


def _refine(tensor: Any, dims: shapes.Shape) -> None:
    """Keeps what a file knows of a shape. Old files hold some that are wrong."""
    if type(tensor) is SymbolicTensor and tensor.dtype.is_numpy_compatible and shapes.compatible(tensor._dims, dims):
        tensor._dims = shapes.merge(tensor._dims, dims)


Outputs = tuple[Sequence[str], Sequence[Any]]  # their names within a function, and their values


def _listed(outputs: Sequence[Any], name: str = "output") -> Outputs:
    return [f"{name}:{index}" for index in range(len(outputs))], outputs


def implements(op_name: str) -> bool:
    """Whether a node of this op can be loaded."""
    from headrace.saving.dataflow import DATAFLOW_OPS

    if op_name in DATAFLOW_OPS or (op_name.startswith(_UPDATES) and on_resources(op_name)):
        return True
    return op_name in _SPECIAL or has_op(op_name)


def is_plain(op_name: str) -> bool:
    """Whether a node of this op only calls its record."""
    return (op_name == "Identity" or op_name not in _SPECIAL) and has_op(op_name)


def _length(arg: Any, node: Any) -> int:
    return attr(node, arg.count_attr, 1) if arg.count_attr else len(attr(node, arg.type_attr, ()))


def grouped(op_def: OpDef, node: Any, inputs: list[Any]) -> list[Any]:
    args = [arg for arg in op_def.inputs if not arg.name.startswith("_")]
    counts = [_length(arg, node) if arg.is_list else 1 for arg in args]
    if sum(counts) != len(inputs):
        raise ValueError(f"The node {node.name} has {len(inputs)} inputs, but {node.op} takes {sum(counts)}")
    source = iter(inputs)
    return [[next(source) for _ in range(n)] if arg.is_list else next(source) for arg, n in zip(args, counts)]


def given_attributes(library: Library, op_def: OpDef, node: Any) -> dict[str, Any]:
    own = {attributes.name_in_files(op_def, name): name for name in op_def.attrs}
    counts = {arg.count_attr for arg in op_def.inputs}
    given = datasets.derived_attributes(node.op, attr(node, "output_types", ()))
    for name in node.attr:
        if name.startswith("_") or name in ("shared_name", "use_node_name_sharing"):
            continue
        value = attr(node, name)
        if name == "token" and (value := callbacks.find(value)) is None:
            raise errors.PermissionDeniedError(
                None, None, f"{node.name} calls Python code that this process did not save"
            )
        if name in own:
            given[own[name]] = library.subgraph(value.name) if isinstance(value, schemas.NameAttrList) else value
        elif value and not (name in _HINTS or name in counts or node.attr[name].type or node.attr[name].list.type):
            raise NotImplementedError(f"{node.op} with {name}={value!r} is not implemented in headrace")
    return given


def _apply_op(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    if not has_op(node.op):
        raise errors.NotFoundError(None, None, f"headrace does not implement the op {node.op}, of the node {node.name}")
    op_def = OPS[node.op]
    given = given_attributes(scope.library, op_def, node)
    result = getattr(raw, node.op)(*grouped(op_def, node, inputs), name=node.name, **given)
    outputs = op_def.listed(result)
    if op_def.composed:
        return output_names(op_def, {name: attr(node, name) for name in node.attr}), outputs
    return output_names(op_def, outputs[0].op.attrs if outputs and state.graph else op_def.attrs), outputs


def _constant(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    value = wrap(attr(node, "value"))
    return _listed([state.graph.constant(value, node.name) if state.graph else value])


def _identity(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    """Only outside functions can anyone ask for the copy by name."""
    return _listed(inputs) if scope.function else _apply_op(scope, node, inputs)


def _identity_n(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    """This op carries a custom gradient, if there is one."""
    call = scope.library.call_gradient
    name = scope.library.gradients.get(attr(node, "_gradient_op_type"))
    if call is None or name is None:
        return _listed(raw.IdentityN(inputs, name=node.name))

    def gradient(applied: Any, *incoming: Any) -> Any:
        return call(name, scope, [zero_gradient(y) if dy is None else dy for dy, y in zip(incoming, applied.outputs)])

    return _listed(raw.IdentityN(inputs, _gradient=gradient, name=node.name))


def _placeholder(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    if state.graph is None:
        raise ValueError(f"The placeholder {node.name} needs a value")
    dims = attr(node, "shape")
    ambiguous = dims == () and 0 < scope.library.producer <= LAST_WITH_AMBIGUOUS_SCALARS
    return _listed([state.graph.placeholder(attr(node, "dtype"), None if ambiguous else dims, node.name)])


def _call(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    return _listed(scope.library.call(attr(node, "f").name, inputs))


def _branch(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    is_case = "branches" in node.attr
    named = attr(node, "branches") if is_case else [attr(node, "then_branch"), attr(node, "else_branch")]
    functions = [functools.partial(scope.library.call, function.name, inputs[1:]) for function in named]
    return _listed(add_branching_op(inputs[0], *trace_branches(functions, "cond"), is_case=is_case))


def _loop(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    """Values that the body only hands on are captured, so the compiler knows that they stay the same."""
    library, condition, body = scope.library, attr(node, "cond").name, attr(node, "body").name
    carried = [position for position, same in enumerate(library.unchanged(body)) if not same]
    recorded = attr(node, "output_shapes") or [None] * len(inputs)
    first = [convert_to_tensor(inputs[position]) for position in carried]
    kept = [
        shapes.common(x._dims, recorded[i]) if x.dtype.is_numpy_compatible else x._dims for x, i in zip(first, carried)
    ]

    # Converters read a session graph's loop by position, as a file has it, so there its limit stays its second value.
    limit = [convert_to_tensor(-1)] if session_graph() is not None else []

    def called(function: str, values: Sequence[Any]) -> list[Any]:
        if limit:
            state.graph.carries_limit = True
        return library.call(function, merged(values))

    def merged(values: Sequence[Any]) -> list[Any]:
        changed = dict(zip(carried, values[len(limit) :]))
        return [changed.get(position, x) for position, x in enumerate(inputs)]

    def step(values: list[Any]) -> list[Any]:
        results = called(body, values)
        following = [state.graph.capture(results[position]) for position in carried]
        for y, dims in zip(following, kept):
            _refine(y, dims)
        return values[: len(limit)] + following

    invariants = [None] * len(limit) + list(map(TensorShape, kept))
    return _listed(merged(trace_loop(lambda values: called(condition, values)[0], step, limit + first, invariants)))


def _resource_key(scope: Scope, node: Any) -> Any:
    return attr(node, "shared_name") or (scope.function, node.name)


def _variable(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    """A reference variable stays a tf.Variable, which each op reads when it is applied."""
    variable = scope.variable(node)
    return _listed([variable._used() if node.op == "VarHandleOp" else variable], "resource")


def _table(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    """Every run of a graph uses the same table, and each session has its own."""
    in_session = session_graph() is not None
    if scope.function and not in_session:
        return _apply_op(scope, node, inputs)
    key, resources = _resource_key(scope, node), scope.library.resources
    if key not in resources and in_session:
        resources[key] = _apply_op(scope, node, inputs)
    elif key not in resources:
        with context.eager_mode():
            resources[key] = _apply_op(scope, node, list(map(Replay().value, inputs)))
    return resources[key]


def on_resources(op_name: str) -> str | None:
    """The op that does to a resource variable what this one does to a reference."""
    successor = f"{op_name}VariableOp" if op_name.startswith("Assign") else f"Resource{op_name}"
    return successor if has_op(successor) else None


def _one_shot_iterator(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    from headrace.data.ops.session_iterators import Slot

    if (graph := session_graph()) is None or graph is not state.graph:
        raise NotImplementedError(f"The one-shot iterator {node.name} needs a session")
    (dataset,) = scope.library.call(attr(node, "dataset_factory").name, [])
    handle: Any = EagerTensor(Slot(list(attr(node, "output_types"))), dtypes.resource)
    handle._starter = raw.MakeIterator(dataset, handle)
    scope._start = len(graph.operations)  # the session starts it once, and not for each element
    return _listed([handle], "handle")


def _update(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    successor = OPS[on_resources(node.op) or ""]
    args = [x._used() if arg.dtype is dtypes.resource else x for arg, x in zip(successor.inputs, inputs, strict=True)]
    attrs = {name: node.attr[name] for name in node.attr if name != "validate_shape"}
    renamed = schemas.NodeDef(name=node.name, op=successor.name, attr=attrs)
    names, outputs = _apply_op(scope, renamed, args)
    if node.name != f"{port(node.input[0])[0]}/Assign":  # which is its initializer
        scope.updated.add(id(inputs[0]))
    return (names, outputs) if outputs else _listed(inputs[:1], "out" if "Apply" in node.op else "output_ref")


def _is_initialized(scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    """Outside a session, loading gives every variable its value."""
    if session_graph() is None and not scope.library.starts_unset:
        return _listed([convert_to_tensor(True)], "is_initialized")
    handle = inputs[0]._used() if is_variable(inputs[0]) else inputs[0]
    return _listed([raw.VarIsInitializedOp(handle)], "is_initialized")


def _same_as(op_name: str, scope: Scope, node: Any, inputs: list[Any]) -> Outputs:
    renamed = schemas.NodeDef(name=node.name, op=op_name, attr=node.attr)
    return _SPECIAL.get(op_name, _apply_op)(scope, renamed, inputs)


_UPDATES = ("Assign", "Scatter", "Apply", "SparseApply", "StridedSliceAssign", "CountUpTo")
# Ops from before resources, whose successors take the same arguments.
_BEFORE_RESOURCES = """Iterator HashTable InitializeTable InitializeTableFromTextFile LookupTableExport LookupTableFind
    LookupTableImport LookupTableInsert LookupTableSize MutableHashTable FIFOQueue PaddingFIFOQueue RandomShuffleQueue
    QueueClose QueueDequeue QueueDequeueMany QueueDequeueUpTo QueueEnqueue QueueEnqueueMany QueueSize""".split()
_SPECIAL: dict[str, Callable[[Scope, Any, list[Any]], Outputs]] = {
    "Const": _constant,
    "Identity": _identity,
    "IdentityN": _identity_n,
    "Placeholder": _placeholder,
    "OneShotIterator": _one_shot_iterator,
    # A shuffled dataset keeps its own seeds, and options only tune a pipeline.
    "DummySeedGenerator": lambda *_: _listed([convert_to_tensor(0)], "handle"),
    "ShuffleDatasetV3": lambda scope, node, inputs: _same_as("ShuffleDataset", scope, node, inputs[:4]),
    **dict.fromkeys(("OptionsDataset", "ModelDataset"), lambda scope, node, inputs: _listed(inputs[:1], "handle")),
    **dict.fromkeys(("NoOp", "DisableCopyOnRead", "DestroyResourceOp"), lambda *_: _listed([])),
    **dict.fromkeys(CALLS, _call),
    **dict.fromkeys(("IsVariableInitialized", "VarIsInitializedOp"), _is_initialized),
    **dict.fromkeys(BRANCHES, _branch),
    **dict.fromkeys(LOOPS, _loop),
    **dict.fromkeys(VARIABLES, _variable),
    **dict.fromkeys(_TABLES, _table),
    **{name: functools.partial(_same_as, f"{name}V2") for name in _BEFORE_RESOURCES},
}
