"""Applies a traced graph's ops again: into another graph, which inlines it, or eagerly under tapes."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import shapes
from headrace.core.context import clusters, state
from headrace.core.graph import Operation, Subgraph, out_of_scope, subgraphs
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor
from headrace.function.backward import BackwardGraph
from headrace.function.tracing import as_graph_value, tensors_in, with_tensors
from headrace.ops.dispatch import execute
from headrace.runtime.accelerators import placement


class Replay:
    """Maps the tensors of a graph to those that stand for them here."""

    def __init__(self, inputs: Sequence[Tensor] = (), values: Sequence[Any] = ()) -> None:
        self._values = {id(tensor): value for tensor, value in zip(inputs, values, strict=True)}

    def run(self, function: Subgraph) -> list[Any]:
        for op in function.operations:
            self._apply(op)
        return [self._values[id(output)] for output in function.outputs]

    def value(self, tensor: Any) -> Any:
        """One tensor's stand-in, applying whichever ops it still needs."""
        pending = [tensor]
        while pending:
            top = pending[-1]
            if type(top) is EagerTensor or id(top) in self._values:
                self._values.setdefault(id(pending.pop()), top)
            elif missing := [x for x in _sources(top) if id(x) not in self._values]:
                pending += missing
            elif top.op.type == "Placeholder":
                self._values[id(top)] = self._values[id(_sources(top)[0])]
            else:
                self._apply(top.op)
        return self._values[id(tensor)]

    def _apply(self, op: Operation) -> None:
        inputs, attrs, graph = [self._values[id(x)] for x in op.inputs], op.attrs, state.graph
        if attrs.get("_gradient"):
            attrs = {**attrs, "_gradient": self._relocated(op)}
        if graph is None and op.op_def.traced and subgraphs(attrs):
            outputs = _run_control_flow(op, inputs)
        else:
            outputs = execute(op.op_def, inputs, dict(attrs), op.name)
        if graph is not None:
            graph.operations[-1].site = op.site
            if op.device and (clusters or placement):
                graph.operations[-1].device = op.device
            for old, new in zip(op.outputs, outputs):
                if shapes.compatible(old._dims, new._dims):
                    new._dims = shapes.merge(new._dims, old._dims)
        self._values.update(zip(map(id, op.outputs), outputs))

    def _relocated(self, op: Operation) -> Callable[..., Any]:
        """A custom gradient closes over tensors of the old graph, so it is traced there and replayed here."""

        def gradient(node: Any, *incoming: Any) -> Any:
            fetched: list[Any] = []

            def fetch(graph: BackwardGraph, tensor: SymbolicTensor) -> SymbolicTensor:
                fetched.append((graph.placeholder_like(tensor), self.value(tensor), tensor))
                return fetched[-1][0]

            graph = BackwardGraph(op.graph, None, fetch)
            fetched += [(graph.placeholder_like(y), dy, y) for y, dy in zip(op.outputs, incoming) if dy is not None]
            with graph.as_default():
                seeds = with_tensors(list(incoming), [inside for inside, _, _ in fetched])
                results = [as_graph_value(dx) for dx in op.attrs["_gradient"](op, *seeds)]
                results = [self._in_gradient_form(dx) for dx in results]
                outputs = [graph.capture(x) for x in tensors_in(results)]
            inputs, values, origins = zip(*fetched, *[(inside, x, x) for x, inside in graph.captured.values()])
            return self._run_gradient(op, Subgraph(graph, inputs, outputs), values, origins, results)

        return gradient

    def _in_gradient_form(self, gradient: Any) -> Any:
        return gradient

    def _run_gradient(
        self, op: Operation, function: Subgraph, values: Sequence[Any], origins: Sequence[Any], outline: list[Any]
    ) -> list[Any]:
        """Applies `op`'s traced gradient. Each value stands for its origin in the old graph, or for its gradient."""
        return with_tensors(outline, replay(function, values))


def _sources(tensor: SymbolicTensor) -> list[Any]:
    if tensor.op.type != "Placeholder":
        return tensor.op.inputs
    source = tensor.op.attrs.get("_outside", tensor.op.attrs.get("_first_value"))
    if source is None:
        raise out_of_scope(tensor)
    return [source]


def replay(function: Subgraph, args: Sequence[Any]) -> list[Any]:
    return Replay(function.inputs, args).run(function)


def truth(value: Any) -> bool:
    """A condition's array as Python's bool. One that is not a scalar is true unless it is empty."""
    return bool(value.size if value.ndim else value)


def _run_control_flow(op: Operation, inputs: list[Any]) -> list[Any]:
    if "body" in op.attrs:
        while truth(replay(op.attrs["cond"], inputs)[0]._value):
            inputs = replay(op.attrs["body"], inputs)
        return inputs
    branches, choice = subgraphs(op.attrs), inputs[0]
    index = int(not truth(choice._value)) if "then_branch" in op.attrs else int(choice)
    return replay(branches[index if 0 <= index < len(branches) else -1], inputs[1:])
