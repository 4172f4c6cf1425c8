"""The graph behind TF_Graph. It keeps NodeDefs as they were given; the importer makes ops of them when they run."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from headrace.capi import op_defs
from headrace.capi.attributes import serialized
from headrace.capi.boundary import failure
from headrace.core import context, errors, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph
from headrace.core.registry import OPS
from headrace.formats import schemas
from headrace.formats.graphs import VERSIONS
from headrace.formats.tensors import dtype_from_enum, shape_from_proto
from headrace.saving import importing, node_defs
from headrace.saving.library import Library
from headrace.saving.node_defs import attr

T = TypeVar("T")
Output = tuple["Node", int]
_LARGEST_SHAPE = 1024  # elements in a constant that a shape may depend on
_HANDS_ON = re.compile(
    r"(Ref)?(Switch|Enter|Exit|NextIteration)|LoopCond|Assign(Add|Sub)?|Scatter(?!Nd$|NdNon)\w+|(Sparse)?Apply\w+"
)


class Node:
    """A TF_Operation. Its inputs in `definition` are kept equal to `inputs` and `controls`."""

    def __init__(self, graph: "Graph", definition: Any) -> None:
        self.graph, self.definition, self.name = graph, definition, definition.name
        self.inputs: list[Output] = []
        self.controls: list[Node] = []
        self.tensors: list[Any] | None = None  # traced stand-ins for its outputs, which carry their static shapes

    @property
    def op_def(self) -> Any:
        return op_defs.find(self.definition.op, self.graph.functions)

    @property
    def types(self) -> list[int]:
        """The outputs' types. Without an OpDef, they are unknown (0), and only the file's shapes count them."""
        if op_def := op_defs.lookup(self.definition.op, self.graph.functions):
            return op_defs.flat_types(op_def.output_arg, self.definition.attr)
        return [0] * len(attr(self.definition, "_output_shapes", [None]))

    def connect(self, inputs: Iterable[Output], controls: Iterable["Node"]) -> None:
        self.inputs, self.controls = list(inputs), list(dict.fromkeys(controls))
        self.definition.input[:] = [*map(name_of, self.inputs), *sorted(f"^{node.name}" for node in self.controls)]

    @property
    def sources(self) -> list["Node"]:
        return [node for node, _ in self.inputs] + self.controls


def name_of(output: Output) -> str:
    return f"{output[0].name}:{output[1]}" if output[1] else output[0].name


def port_of(output: Output) -> node_defs.Port:
    return output[0].name, str(output[1])


def type_of(output: Output) -> int:
    node, index = output
    if not 0 <= index < len(types := node.types):
        if index >= 0 and types and not types[0]:
            return 0
        raise failure(errors.OUT_OF_RANGE, f"Node '{node.name}' has {len(types)} outputs, so no output {index}")
    return types[index]


def reachable(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    found, pending = set(), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += step(node)
    return found


def new_trace(name: str) -> FuncGraph:
    """A graph to trace into, apart from any that the thread is tracing."""
    with context.eager_mode():
        return FuncGraph(name)


def library_of(functions: dict[str, Any]) -> Library:
    """The importer's view of functions, which follows changes to the dictionary."""
    library = Library(schemas.GraphDef())
    library.functions, library.starts_unset = functions, True
    return library


def add_function(functions: dict[str, Any], function: Any) -> None:
    name = function.signature.name
    if name in functions and serialized(functions[name]) != serialized(function):
        raise ValueError(f"The name '{name}' is taken by a different function")
    if op_defs.lookup(name):
        raise ValueError(f"A function cannot be named '{name}', as an op is")
    functions[name] = schemas.FunctionDef.FromString(serialized(function))


class Graph:
    """A TF_Graph."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.by_name: dict[str, Node] = {}
        self.functions: dict[str, Any] = {}
        self.gradients: dict[str, str] = {}  # function names
        self.versions = schemas.VersionDef(producer=VERSIONS["producer"])
        self.lock = threading.RLock()
        self.changes = 0  # how often a node was altered after it was added
        self._consumers: tuple[int, dict[Node, list[Output]]] = (-1, {})
        self._trace, self._library = new_trace("shapes"), library_of(self.functions)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes back the nodes and functions of a block that fails."""
        with self.lock:
            count, known = len(self.nodes), len(self.functions)
            try:
                yield
            except BaseException:
                for node in self.nodes[count:]:
                    del self.by_name[node.name]
                del self.nodes[count:]
                while len(self.functions) > known:
                    self.functions.popitem()
                self._consumers = (-1, {})
                raise

    def insert(self, definition: Any) -> Node:
        """Adds a node that is yet to be connected and checked."""
        if definition.name in self.by_name:
            raise ValueError(f"The graph already has a node named '{definition.name}'")
        node = self.by_name[definition.name] = Node(self, definition)
        self.nodes.append(node)
        return node

    def add(self, definition: Any, inputs: Sequence[Output] = (), controls: Sequence[Node] = ()) -> Node:
        with self.transaction():
            node = self.insert(definition)
            node.connect(inputs, controls)
            self.check(node)
            self.tensors(node)
            return node

    def own(self, node: Node) -> Node:
        if self.by_name.get(node.name) is not node:
            raise ValueError(f"Node '{node.name}' belongs to another graph")
        return node

    def check(self, node: Node) -> None:
        """Completes a node's attributes, and checks them against its op and its inputs."""
        op_def, input_types = node.op_def, list(map(type_of, node.inputs))
        with _naming(node):
            for source in node.sources:
                self.own(source)
            op_defs.complete(node.definition, op_def, input_types)

    def note_change(self) -> None:
        self.changes += 1
        self._consumers = (-1, {})

    def consumers(self, node: Node) -> list[Output]:
        """The nodes that follow this one, each with the position of its input, or -1 for a control edge."""
        if self._consumers[0] != len(self.nodes):
            found: dict[Node, list[Output]] = {}
            for user in self.nodes:
                for position, source in enumerate(user.sources):
                    found.setdefault(source, []).append((user, position if position < len(user.inputs) else -1))
            self._consumers = (len(self.nodes), found)
        return self._consumers[1].get(node, [])

    def scopes(self) -> set[str]:
        """Every name that is taken, by a node or as a prefix."""
        return {name[: end.start()] for name in self.by_name for end in re.finditer("/|$", name)}

    def as_graph_def(self) -> Any:
        gradients = [{"function_name": name, "gradient_func": other} for name, other in self.gradients.items()]
        library = {"function": list(self.functions.values()), "gradient": gradients}
        made = schemas.GraphDef(node=[node.definition for node in self.nodes], versions=self.versions, library=library)
        if self.functions:
            made.versions.min_consumer = max(self.versions.min_consumer, VERSIONS["min_consumer"])
        return made

    def tensor(self, output: Output) -> Any:
        type_of(output)
        return self.tensors(self.own(output[0]))[output[1]]

    def tensors(self, node: Node) -> list[Any]:
        """The stand-ins for a node's outputs. Shapes are inferred on first use."""
        with self.lock, self._trace.as_default():
            pending, entered = [node], set()
            while pending:
                top = pending[-1]
                late = [x for x, _ in top.inputs if x.tensors is None and x not in entered]
                entered.add(top)
                if late and top.tensors is None:
                    pending += late
                else:
                    with _naming(pending.pop()):
                        top.tensors = self._infer(top) if top.tensors is None else top.tensors
        return node.tensors or []

    def _infer(self, node: Node) -> list[Any]:
        definition, op = node.definition, node.definition.op
        known = {port_of((x, i)): x.tensors[i] for x, i in node.inputs if x.tensors and i < len(x.tensors)}
        inputs = [known.get(port_of(output)) for output in node.inputs]
        if op in OPS and all(x is not None for x in inputs) and not _is_opaque(definition):
            scope = importing.Scope(self._library, [definition], known)
            with contextlib.suppress(NotImplementedError):  # which a run reports, if it needs this node
                scope.apply(definition)
                made = [scope.values[port_of((node, index))] for index in range(len(node.types))]
                return [self._trace.capture(convert_to_tensor(y)) for y in made]
        found = _declared_shapes(definition, [None if x is None else x._dims for x in inputs])
        contents = (attr(definition, "dtype"), attr(definition, "shape")) if op == "VarHandleOp" else None
        return [
            self._trace.placeholder(dtype_from_enum(number or 1), found[i] if i < len(found) else None, None, contents)
            for i, number in enumerate(node.types)
        ]


@contextlib.contextmanager
def _naming(node: Node) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{error} (in the node '{node.name}')") from None


def _constant_shape(definition: Any) -> shapes.Shape:
    return shape_from_proto(definition.attr.get("value", schemas.AttrValue()).tensor.tensor_shape)


def _is_opaque(definition: Any) -> bool:
    """Whether applying the node would trace functions, make state or copy weights, which its shapes are not worth."""
    calls = any(value.HasField("func") or value.list.func or value.placeholder for value in definition.attr.values())
    is_large = definition.op == "Const" and (shapes.product(_constant_shape(definition)) or 0) > _LARGEST_SHAPE
    return calls or is_large or "shared_name" in definition.attr or bool(_HANDS_ON.fullmatch(definition.op))


def _declared_shapes(definition: Any, inputs: list[shapes.Shape]) -> Sequence[shapes.Shape]:
    """The shapes of the outputs of a node that has no shape rule."""
    op = definition.op
    if op == "Const":
        return [_constant_shape(definition)]
    if op == "Assign" and not attr(definition, "validate_shape", True):
        return inputs[1:]
    if op.startswith("Assign") and not shapes.compatible(*inputs):
        raise ValueError(f"The variable has shape {inputs[0]}, but the value has {inputs[1]}")
    if _HANDS_ON.fullmatch(op):
        return inputs[:1] * 2
    if op.endswith("Merge"):
        return [inputs[0] if len(set(inputs)) == 1 else None, ()]
    if op in ("Variable", "VariableV2", "PlaceholderWithDefault"):
        return [attr(definition, "shape")]
    if "Initialized" in op or "shared_name" in definition.attr:
        return [()]
    return attr(definition, "_output_shapes") or attr(definition, "output_shapes") or ()


def unique(name: str, taken: Mapping[str, Any] | set[str], first: int = 1) -> str:
    """The name, with a number after it if it is taken."""
    candidate, number = name, first
    while candidate in taken:
        candidate, number = f"{name}_{number}", number + 1
    return candidate
