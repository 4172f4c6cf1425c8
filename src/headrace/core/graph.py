"""Graphs of TensorFlow ops, as tracing builds them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import context, errors
from headrace.core.context import state
from headrace.core.dtypes import DType
from headrace.core.registry import OPS, OpDef
from headrace.core.shapes import Shape
from headrace.core.tensor import Contents, EagerTensor, SymbolicTensor, Tensor

# Captured integer tensors up to this size count as constants, since shapes are made of them.
_CONSTANT_CAPTURE_SIZE = 64


class Operation:
    """One use of an op in a graph."""

    __module__ = "tensorflow.python.framework.ops"

    def __init__(
        self, graph: "Graph", op_def: OpDef, inputs: Sequence[SymbolicTensor], attrs: dict[str, Any], name: str
    ) -> None:
        self.graph, self.op_def, self.inputs, self.attrs, self.name = graph, op_def, list(inputs), attrs, name
        self.outputs: list[SymbolicTensor] = []
        self.control_inputs = list(graph.control_inputs)
        self.device = state.device
        self.site = errors.user_site()

    @property
    def type(self) -> str:
        return self.op_def.name

    @property
    def has_effects(self) -> bool:
        return self.op_def.effects or any(body.has_effects for body in subgraphs(self.attrs))

    def add_output(self, dtype: DType, dims: Shape, contents: Contents | None = None) -> SymbolicTensor:
        output = SymbolicTensor(self, len(self.outputs), dtype, dims)
        output._contents = contents
        self.outputs.append(output)
        return output

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise ValueError(f"Operation {self.name} has no attribute {name!r}")
        return self.attrs[name]

    def values(self) -> tuple[SymbolicTensor, ...]:
        return tuple(self.outputs)

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


class Graph:
    """Operations in program order. Tensors from outside enter as captured placeholders."""

    __module__ = "tensorflow.python.framework.ops"

    def __init__(self, name: str = "", outer: "Graph | None" = None) -> None:
        self.name, self.outer = name, outer
        self.operations: list[Operation] = []
        self.control_inputs: list[Operation] = []
        self.variables: dict[int, Any] = {}  # those that its ops use, by id
        self.captured: dict[int, tuple[Tensor, SymbolicTensor]] = {}  # outside and inside, by id
        self._name_counts: dict[str, int] = {}

    @property
    def building_function(self) -> bool:
        """False for a `tf.Graph()`, whose ops a session runs on demand."""
        return bool(self.name) or type(self) is not Graph

    def unique_name(self, name: str) -> str:
        base = candidate = state.name_scope + name
        while candidate in self._name_counts:
            self._name_counts[base] += 1
            candidate = f"{base}_{self._name_counts[base]}"
        self._name_counts[candidate] = 0
        return candidate

    def add(
        self, op_def: OpDef, inputs: Sequence[SymbolicTensor], attrs: dict[str, Any], name: str | None = None
    ) -> Operation:
        op = Operation(self, op_def, inputs, attrs, self.unique_name(name or op_def.name))
        self.operations.append(op)
        return op

    def placeholder(
        self, dtype: DType, dims: Shape, name: str | None = None, contents: Contents | None = None
    ) -> SymbolicTensor:
        op = self.add(OPS["Placeholder"], (), {"dtype": dtype, "shape": dims}, name)
        return op.add_output(dtype, dims, contents)

    def placeholder_like(self, tensor: Tensor, name: str | None = None) -> SymbolicTensor:
        return self.placeholder(tensor.dtype, tensor._dims, name, tensor._contents)

    def constant(self, value: EagerTensor, name: str | None = None) -> SymbolicTensor:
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
        inside.op.attrs["_outside"] = outside
        return inside

    @property
    def external_captures(self) -> list[Tensor]:
        return [outside for outside, _ in self.captured.values()]

    @property
    def internal_captures(self) -> list[SymbolicTensor]:
        return [inside for _, inside in self.captured.values()]

    @contextlib.contextmanager
    def as_default(self) -> Iterator["Graph"]:
        """Adds ops to this graph for a block, out of sight of the tapes that were recording."""
        with context.overridden(graph=self, tapes=(), name_scope=""):
            yield self

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        from headrace.formats.graphs import graph_def_of

        return graph_def_of(self, add_shapes)

    def get_operations(self) -> list[Operation]:
        return list(self.operations)

    def get_operation_by_name(self, name: str) -> Operation:
        for op in self.operations:
            if op.name == name:
                return op
        raise KeyError(f"The graph has no operation named {name!r}")

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        op_name, _, index = name.rpartition(":")
        return self.get_operation_by_name(op_name).outputs[int(index)]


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
            self._ordered = (len(self.graph.operations), _in_order(self.graph, roots))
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


def _in_order(graph: Graph, roots: list[Operation]) -> list[Operation]:
    """What the roots need, without placeholders: in program order, but each op after its inputs."""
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
        late = [x.op for x in pending[-1].inputs if x.op not in ordered]
        if late:
            pending += late
        else:
            ordered[pending.pop()] = None
    return [op for op in ordered if op.type != "Placeholder"]


def _is_small(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size <= _CONSTANT_CAPTURE_SIZE


def out_of_scope(tensor: SymbolicTensor) -> Exception:
    problem = f"The tensor {tensor.name} belongs to the traced code of {tensor.graph.name!r} and has no value here"
    kind = TypeError if state.graph is None else errors.InaccessibleTensorError
    return kind(errors.describe(problem, errors.user_site(), "return it from there, or keep it in a tf.Variable"))
