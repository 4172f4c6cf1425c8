"""Graphs of TensorFlow ops, as tracing builds them."""

import contextlib
import re
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import context, errors
from headrace.core.context import state
from headrace.core.dtypes import DType
from headrace.core.registry import OPS, OpDef
from headrace.core.shapes import Shape
from headrace.core.tensor import Contents, EagerTensor, Reference, SymbolicTensor, Tensor, is_variable

# Captured integer tensors up to this size count as constants, since shapes are made of them.
_CONSTANT_CAPTURE_SIZE = 64


class Operation:
    """One use of an op in a graph."""

    __module__ = "tensorflow.python.framework.ops"
    __slots__ = ("__dict__", "__weakref__", "control_inputs", "device", "graph", "inputs", "name", "op_def", "outputs")
    colocated_with: tuple[str, ...] = ()

    def __init__(
        self, graph: "Graph", op_def: OpDef, inputs: Sequence[SymbolicTensor], attrs: dict[str, Any], name: str
    ) -> None:
        self.graph, self.op_def, self.inputs, self.attrs, self.name = graph, op_def, list(inputs), attrs, name
        self.outputs: list[SymbolicTensor] = []
        self.control_inputs = list(graph.control_inputs)
        self.device = state.device
        self.site = errors.user_site()

    @property
    def _control_outputs(self) -> list["Operation"]:
        """The operations that wait for this one, which Keras 2 follows."""
        return [op for op in self.graph.operations if self in op.control_inputs]

    @property
    def type(self) -> str:
        return self.op_def.name

    @property
    def has_effects(self) -> bool:
        return self.op_def.effects or any(body.has_effects for body in subgraphs(self.attrs))

    def add_output(self, dtype: DType, dims: Shape, contents: Contents | None = None) -> SymbolicTensor:
        """Gives the op one more result."""
        output = SymbolicTensor(self, len(self.outputs), dtype, dims)
        output._contents = contents
        self.outputs.append(output)
        return output

    def get_attr(self, name: str) -> Any:
        """An attribute as a file holds it: text as bytes, and a shape or a tensor as its message."""
        from headrace.formats.attributes import plain

        if name not in (attrs := self.node_def.attr):
            raise ValueError(f"Operation {self.name} has no attribute {name!r}")
        return plain(attrs[name])

    def values(self) -> tuple[SymbolicTensor, ...]:
        """The op's results."""
        return tuple(self.outputs)

    @property
    def node_def(self) -> Any:
        from headrace.formats.graphs import node_def_of

        return node_def_of(self)

    @property
    def traceback(self) -> list[traceback.FrameSummary]:
        """The user's line that made the op."""
        return [traceback.FrameSummary(*self.site, "")] if self.site else []

    def colocation_groups(self) -> list[bytes]:
        """The names of the groups of ops that share its device."""
        return [f"loc:@{name}".encode() for name in self.colocated_with or [self.name]]

    def experimental_set_type(self, type_proto: Any) -> None:
        """Sets the `experimental_type` of the op's NodeDef."""
        self.full_type = type_proto

    def __str__(self) -> str:
        return str(self.node_def)

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


class Graph:
    """Operations in program order. Tensors from outside enter as captured placeholders."""

    __module__ = "tensorflow.python.framework.ops"
    __slots__ = ("__dict__", "__weakref__", "operations")
    seed: int | None = None
    finalized = False
    holds_collections = False  # a function otherwise uses those of the graph around it
    on_add: tuple[Callable[[Operation], None], ...] = ()  # what the open scopes do to each new op

    def __init__(self, name: str = "", outer: "Graph | None" = None) -> None:
        self.name, self.outer = name, outer
        self.operations: list[Operation] = []
        self.control_inputs: list[Operation] = []
        self.variables: dict[int, Any] = {}  # those that its ops use, by id
        self.captured: dict[int, tuple[Tensor, SymbolicTensor]] = {}  # outside and inside, by id
        self.unavailable: dict[str, Exception] = {}  # why each of these imported nodes could not be added
        self._name_counts: dict[str, int] = {}
        self._by_name: dict[str, Operation] = {}
        self._named = 0  # how many operations `_by_name` has seen
        self._users: tuple[int, dict[int, list[Operation]]] = (0, {})  # at that version, by the id of a tensor
        self._collections: dict[Any, list[Any]] = {}
        self._unfeedable: set[Reference] = set()
        self._unfetchable: set[Operation] = set()
        if outer is not None and outer.on_add:
            self.on_add = outer.on_add

    def _get_control_flow_context(self) -> None:
        """Keras 2 asks. Branches and loops are graphs of their own, so there is none."""

    @property
    def building_function(self) -> bool:
        """False for a `tf.Graph()`, whose ops a session runs on demand."""
        return bool(self.name) or type(self) is not Graph

    @property
    def runs_on_demand(self) -> bool:
        """Whether parts are cut out of it, so that only control edges tie its effects to its results."""
        return self.holds_collections or not self.building_function

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """`name` in the current scope, with a number if it is taken in upper or lower case."""
        base = candidate = state.name_scope + name
        count = self._name_counts.get(base.lower(), 0)
        while candidate.lower() in self._name_counts:
            count += 1
            candidate = f"{base}_{count}"
        if mark_as_used:
            self._name_counts[base.lower()] = count
            self._name_counts[candidate.lower()] = 0
        return candidate

    def imported_names(self, names: Iterable[str]) -> dict[str, str]:
        """unique_name for the nodes of a file, whose names may differ in case alone."""
        taken = {op.name for op in self.operations}
        found = {name: state.name_scope + name for name in names}
        for full in found.values():
            self._name_counts.setdefault(full.lower(), 0)
        return {name: self.unique_name(name) if full in taken else full for name, full in found.items()}

    def add(
        self, op_def: OpDef, inputs: Sequence[SymbolicTensor], attrs: dict[str, Any], name: str | None = None
    ) -> Operation:
        """Appends an op. A name that ends in a slash is a scope's, which the op takes as its own."""
        if self.finalized:
            raise RuntimeError("The graph is finalized, so no op can be added to it")
        name = name[:-1] if name and name[-1] == "/" else self.unique_name(name or op_def.name)
        op = Operation(self, op_def, inputs, attrs, name)
        for adjust in self.on_add:
            adjust(op)
        self.operations.append(op)
        return op

    def placeholder(
        self, dtype: DType, dims: Shape, name: str | None = None, contents: Contents | None = None
    ) -> SymbolicTensor:
        """Adds an input."""
        op = self.add(OPS["Placeholder"], (), {"dtype": dtype, "shape": dims}, name)
        return op.add_output(dtype, dims, contents)

    def placeholder_like(self, tensor: Tensor, name: str | None = None) -> SymbolicTensor:
        """Adds an input of a tensor's type and shape."""
        return self.placeholder(tensor.dtype, tensor._dims, name, tensor._contents)

    def constant(self, value: EagerTensor, name: str | None = None) -> SymbolicTensor:
        """Adds a constant."""
        op = self.add(OPS["Const"], (), {"value": value._value, "dtype": value.dtype}, name)
        return op.add_output(value.dtype, value._dims)

    def capture(self, tensor: Any) -> SymbolicTensor:
        """The tensor of this graph that stands for `tensor`. The op that uses the graph captures it in turn."""
        if type(tensor) is SymbolicTensor:
            if tensor.graph is self:
                return tensor
            if self.outer is None:
                raise out_of_scope(tensor)
        elif not (tensor.dtype.is_floating or tensor.dtype.is_complex) and _is_small(tensor._value):
            if not hasattr(tensor, "_is_asset"):  # an asset's path changes when it is saved and loaded
                return self.constant(tensor)
        if id(tensor) not in self.captured:
            self.captured[id(tensor)] = (tensor, self._stand_in(tensor))
        return self.captured[id(tensor)][1]

    def _stand_in(self, outside: Tensor) -> SymbolicTensor:
        inside = self.placeholder_like(outside)
        inside.op.attrs["_outside"], inside.op.control_inputs = outside, []
        return inside

    @property
    def external_captures(self) -> list[Tensor]:
        return [outside for outside, _ in self.captured.values()]

    @property
    def internal_captures(self) -> list[SymbolicTensor]:
        return [inside for _, inside in self.captured.values()]

    @contextlib.contextmanager
    def as_default(self) -> Iterator["Graph"]:
        """Adds ops to this graph for a block, out of sight of the tapes that were recording elsewhere."""
        changes: dict[str, Any] = {} if state.graph is self else {"tapes": (), "name_scope": ""}
        with context.overridden(graph=self, **changes):
            yield self

    def as_graph_def(
        self, from_version: int | None = None, add_shapes: bool = False, use_pybind11_proto: bool = False
    ) -> Any:
        """The graph as a GraphDef."""
        from headrace.formats.graphs import graph_def_of

        return graph_def_of(self, add_shapes)

    @property
    def _functions(self) -> dict[str, Any]:
        """The functions that its ops name, for converters to other formats."""
        from headrace.formats.graphs import functions_of

        return functions_of(self)

    @property
    def function_captures(self) -> Any:
        """The captured tensors outside and inside, as converters to other formats read them."""
        outside, inside = ({key: pair[side] for key, pair in self.captured.items()} for side in (0, 1))
        return types.SimpleNamespace(by_val_external=outside, by_val_internal=inside)

    @property
    def graph_def_versions(self) -> Any:
        from headrace.formats import graphs, schemas

        return schemas.VersionDef(producer=graphs.VERSIONS["producer"])

    @property
    def version(self) -> int:
        """A number that grows with each op."""
        return len(self.operations)

    def finalize(self) -> None:
        """Refuses more ops."""
        self.finalized = True

    def _unsafe_unfinalize(self) -> None:
        self.finalized = False

    def get(self) -> "Graph":
        """The graph itself."""
        return self

    def new_operations(self) -> list[Operation]:
        """The ops that have no Python object yet, of which there are never any."""
        return []

    def Dismantle(self) -> None:
        """Drops the ops, and whatever they keep alive."""
        for part in (self.operations, self.variables, self.captured, self._by_name, self._collections):
            part.clear()
        self._named, self._users = 0, (0, {})

    def num_operations(self) -> int:
        """How many ops the graph has."""
        return len(self.operations)

    def get_operations(self) -> list[Operation]:
        """The ops, in the order in which they were added."""
        return list(self.operations)

    def get_operation_by_name(self, name: str) -> Operation:
        """The op with this name. Raises KeyError if there is none."""
        if not isinstance(name, str):
            raise TypeError(f"An operation's name is a string, not {type(name).__name__}")
        if ":" in name:
            raise ValueError(f"{name!r} names a tensor; an operation's name has no colon")
        for op in self.operations[self._named :]:
            self._by_name.setdefault(op.name, op)
        self._named = len(self.operations)
        if getattr(self._by_name.get(name), "name", None) != name:
            self._by_name = {op.name: op for op in reversed(self.operations)}
        if name not in self._by_name:
            raise self.unavailable.get(name) or KeyError(f"The graph has no operation named {name!r}")
        return self._by_name[name]

    def users_of(self, tensor: SymbolicTensor) -> list[Operation]:
        """The ops that take this tensor."""
        if self._users[0] != self.version:  # a gradient may also have given an old op new inputs
            users: dict[int, list[Operation]] = {}
            for op in self.operations:
                for source in set(map(id, op.inputs)):
                    users.setdefault(source, []).append(op)
            self._users = self.version, users
        return list(self._users[1].get(id(tensor), ()))

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        """The tensor with a name such as 'dense/Relu:0'."""
        if not isinstance(name, str):
            raise TypeError(f"A tensor's name is a string, not {type(name).__name__}")
        op_name, _, index = name.rpartition(":")
        if not (op_name and index.isdigit()):
            raise ValueError(f"{name!r} is not a tensor's name, which has the form 'operation:0'")
        outputs = self.get_operation_by_name(op_name).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"The graph has no tensor {name!r}: that operation has {len(outputs)} outputs")
        return outputs[int(index)]

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """The tensor or operation of this graph that `obj` is, names or stands for."""
        if isinstance(obj, str | bytes):
            name = obj if isinstance(obj, str) else obj.decode()
            is_tensor = allow_tensor and (":" in name or not allow_operation)
            obj = self.get_tensor_by_name(name) if is_tensor else self.get_operation_by_name(name)
        elif is_variable(obj) and hasattr(obj, "_snapshot"):
            obj = obj._snapshot
        elif hasattr(obj, "_as_graph_element"):
            obj = obj._as_graph_element()
        if not ((allow_tensor and type(obj) is SymbolicTensor) or (allow_operation and isinstance(obj, Operation))):
            raise TypeError(f"{type(obj).__name__} cannot stand for a tensor or an operation of the graph here")
        if obj.graph is not self:
            raise ValueError(f"{obj.name} belongs to another graph")
        return obj

    def prevent_feeding(self, tensor: Any) -> None:
        """Forbids sessions to feed a tensor."""
        self._unfeedable.add(Reference(tensor))

    def is_feedable(self, tensor: Any) -> bool:
        """Whether a session may feed the tensor."""
        return Reference(tensor) not in self._unfeedable

    def prevent_fetching(self, op: Operation) -> None:
        """Forbids sessions to fetch an op's results."""
        self._unfetchable.add(op)

    def is_fetchable(self, tensor_or_op: Any) -> bool:
        """Whether a session may fetch the tensor or op."""
        return getattr(tensor_or_op, "op", tensor_or_op) not in self._unfetchable

    @property
    def collections(self) -> list[Any]:
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        """The names of the collections."""
        return [key for key in self._collections if isinstance(key, str)]

    def get_collection_ref(self, name: Any) -> list[Any]:
        """A collection's own list, which may be changed."""
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy of a collection; with `scope`, only the items whose names begin with that pattern."""
        items = self._collections.get(name, ())
        return [x for x in items if scope is None or (hasattr(x, "name") and re.match(scope, x.name))]

    def add_to_collection(self, name: Any, value: Any) -> None:
        """Appends to a collection."""
        if self.finalized:
            raise RuntimeError("The graph is finalized, so its collections cannot change")
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        """Appends once to each of several collections."""
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        """Removes a collection."""
        self._collections.pop(name, None)


def session_graph() -> Graph | None:
    """The graph for a session that is being built, also from within a function."""
    graph = state.graph
    while graph is not None and graph.building_function:
        graph = graph.outer
    return graph


class FuncGraph(Graph):
    """A graph nested in whichever graph is being traced when it is made."""

    __module__ = "tensorflow.python.framework.func_graph"

    def __init__(self, name: str) -> None:
        super().__init__(name, state.graph)


class Subgraph:
    """A function over part of a graph: what its outputs and its effects need, from its inputs.

    Gradients add outputs to a graph after it is traced; each use gets a Subgraph of its own.
    """

    def __init__(self, graph: Graph, inputs: Sequence[SymbolicTensor], outputs: Sequence[SymbolicTensor]) -> None:
        self.graph, self.inputs, self.outputs = graph, list(inputs), list(outputs)
        self.name = graph.name
        self._effects = [op for op in graph.operations if op.has_effects]
        self.has_effects = bool(self._effects)
        self._ordered: tuple[int, list[Operation]] = (-1, [])
        self.cache: dict[Any, Any] = {}  # what later stages derive from it

    @property
    def operations(self) -> list[Operation]:
        if self._ordered[0] != len(self.graph.operations):  # a gradient may have given an op new inputs
            roots = self._effects + [output.op for output in self.outputs]
            self._ordered = (len(self.graph.operations), in_order(self.graph, roots))
        return self._ordered[1]

    @property
    def stateful(self) -> bool:
        return any(op.op_def.stateful for op in self.operations)

    def __str__(self) -> str:
        lines = [f"graph {self.name}({', '.join(f'{x.name}: {x.dtype.name}{x.shape}' for x in self.inputs)}):"]
        for op in self.operations:
            results = ", ".join(f"{y.name}: {y.dtype.name}{y.shape}" for y in op.outputs)
            lines.append(f"  {results}{' = ' if results else ''}{op.type}({', '.join(x.name for x in op.inputs)})")
            lines += [f"    {line}" for body in subgraphs(op.attrs) for line in str(body).splitlines()]
        return "\n".join([*lines, f"  return {', '.join(y.name for y in self.outputs)}"])


def subgraphs(attrs: dict[str, Any]) -> list[Subgraph]:
    """The functions among an op's attributes."""
    return [*attrs.get("branches", ()), *(value for value in attrs.values() if type(value) is Subgraph)]


def in_order(graph: Graph, roots: list[Operation], *, placeholders: bool = False) -> list[Operation]:
    """What the roots need: in program order, but each op after its inputs."""
    needed = set(roots)
    pending = list(needed)
    while pending:
        op = pending.pop()
        for source in [x.op for x in op.inputs] + op.control_inputs:
            if source not in needed:
                needed.add(source)
                pending.append(source)
    ordered: dict[Operation, None] = {}
    pending = [op for op in reversed(graph.operations) if op in needed]
    while pending:
        late = [op for op in [x.op for x in pending[-1].inputs] + pending[-1].control_inputs if op not in ordered]
        if late:
            pending += late
        else:
            ordered[pending.pop()] = None
    return [op for op in ordered if placeholders or op.type != "Placeholder"]


def _is_small(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size <= _CONSTANT_CAPTURE_SIZE


def out_of_scope(tensor: SymbolicTensor) -> Exception:
    problem = f"The tensor {tensor.name} belongs to the traced code of {tensor.graph.name!r} and has no value here"
    kind = TypeError if state.graph is None else errors.InaccessibleTensorError
    return kind(errors.describe(problem, errors.user_site(), "return it from there, or keep it in a tf.Variable"))
