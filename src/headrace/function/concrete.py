"""One trace of a function: calling it, inlining it, and differentiating through it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.backprop import is_differentiable, needed_for, zero_gradient
from headrace.autodiff.tape import GradientTape, variable_accessed
from headrace.core import nest
from headrace.core.context import clusters, state
from headrace.core.graph import Graph, Subgraph
from headrace.core.registry import raw
from headrace.core.specs import TensorSpec
from headrace.core.tensor import EagerTensor, SymbolicTensor
from headrace.function.backward import BackwardGraph, gradients_of
from headrace.function.replay import replay
from headrace.function.tracing import as_graph_value, spec_of, tensors_in, with_tensors
from headrace.ops.dispatch import values_of
from headrace.runtime.accelerators import placement
from headrace.runtime.executor import executor_for


def _run(function: Subgraph, inputs: Sequence[Any]) -> list[EagerTensor]:
    if placement and not clusters:
        return placement.run_function(function, inputs)
    values = values_of(inputs)
    results = clusters[0].run_function(function, values) if clusters else executor_for(function)(values)
    return [EagerTensor(value, output.dtype) for value, output in zip(results, function.outputs)]


def _packer(outline: Any) -> Callable[[list[Any]], Any]:
    """A quick `with_tensors` for the commonest results."""
    if type(outline) is TensorSpec:
        return lambda tensors: tensors[0]
    if type(outline) in (list, tuple) and all(type(item) is TensorSpec for item in outline):
        return type(outline)
    return lambda tensors: with_tensors(outline, tensors)


class TracedFunction:
    """A graph as a function from a flat list of tensors to a structure of them."""

    is_one_call = False  # whether an input that only unused results depend on has a gradient of zeros, and not None

    def __init__(self, graph: Graph, params: Sequence[SymbolicTensor], result: Any) -> None:
        with graph.as_default():
            self.structured_outputs = nest.map_structure(as_graph_value, result)
            self.outputs = [graph.capture(x) for x in tensors_in(self.structured_outputs)]
        self.graph, self.inputs, self.captured_inputs = (
            graph,
            [*params, *graph.internal_captures],
            graph.external_captures,
        )
        self.output_specs = nest.map_structure(spec_of, self.structured_outputs)
        self.subgraph = Subgraph(graph, self.inputs, self.outputs)
        self._pack = _packer(self.output_specs)
        self._splits: dict[tuple[bool, ...], _Split] = {}

    def call(self, tensors: Sequence[Any], captures: Sequence[Any] | None = None) -> Any:
        """Runs on a flat list of tensors, or adds the ops to the graph that is being traced."""
        inputs = [*tensors, *(self.captured_inputs if captures is None else captures)]
        if state.graph is None and not state.tapes:
            return self._pack(_run(self.subgraph, inputs))
        for variable in self.graph.variables.values():
            if type(variable.handle) is EagerTensor:
                variable_accessed(variable)
        if state.graph is not None and not state.graph.building_function and self.subgraph.has_effects:
            return self._inline_with_effects(state.graph, inputs)
        tapes = [tape for tape in state.tapes if any(map(tape.watches, inputs))]
        # A gradient that may be differentiated again needs every op on the tapes.
        if state.graph is not None or len(tapes) > 1 or any(tape.persistent for tape in tapes):
            results = replay(self.subgraph, inputs)
            for tape in tapes if self.is_one_call else ():
                if isinstance(tape, GradientTape):
                    tape.link([inputs[at] for at in self._connected], results)
            return self._pack(results)
        return self._pack(self._run_recorded(tapes[0], inputs) if tapes else _run(self.subgraph, inputs))

    @functools.cached_property
    def _connected(self) -> list[int]:
        """The positions of the inputs that a gradient could reach."""
        return needed_for(self.subgraph, self.outputs, range(len(self.inputs)))

    def _inline_with_effects(self, graph: Graph, inputs: list[Any]) -> Any:
        """A session runs only what it fetches, so the results wait for the effects."""
        start = len(graph.operations)
        results = replay(self.subgraph, inputs)
        effects = [op for op in graph.operations[start:] if op.has_effects]
        results = [raw.Identity(y) for y in results]
        waiting = [y.op for y in results] or [raw.NoOp()]
        for op in waiting:
            op.control_inputs += effects
        return self._pack(results) if results else waiting[0]

    def _run_recorded(self, tape: Any, inputs: list[Any]) -> list[EagerTensor]:
        wanted = tuple([tape.watches(x) and is_differentiable(x) for x in inputs])
        if wanted not in self._splits:
            self._splits[wanted] = _Split(self.subgraph, wanted)
        split = self._splits[wanted]
        results = _run(split.forward, inputs)
        outputs, saved = results[: len(self.outputs)], results[len(self.outputs) :]

        def gradient(node: Any, *incoming: Any) -> list[Any]:
            seeds = [zero_gradient(y) if dy is None else dy for y, dy in zip(outputs, incoming) if is_differentiable(y)]
            found = iter(split.backward.call(seeds + saved))
            return [next(found) if is_wanted else None for is_wanted in wanted]

        tape.record(gradient, inputs, outputs, None)
        return outputs


def output_names(traced: TracedFunction) -> list[str]:
    """A name for each output: its key or field in the result, or else its number."""
    result = traced.structured_outputs
    names = sorted(map(str, result)) if isinstance(result, dict) else list(getattr(result, "_fields", ()))
    return names if len(names) == len(traced.outputs) else [f"output_{at}" for at in range(len(traced.outputs))]


class _Split:
    """A function that also returns what its gradient needs, and that gradient."""

    def __init__(self, function: Subgraph, wanted: Sequence[bool]) -> None:
        saved: list[SymbolicTensor] = []
        stand_ins: list[SymbolicTensor] = []

        def fetch(graph: BackwardGraph, tensor: SymbolicTensor) -> SymbolicTensor:
            saved.append(tensor)
            stand_ins.append(graph.placeholder_like(tensor))
            return stand_ins[-1]

        graph = BackwardGraph(function.graph, None, fetch)
        targets = [y for y in function.outputs if is_differentiable(y)]
        with graph.as_default():
            seeds = [graph.placeholder_like(y) for y in targets]
            found = gradients_of(
                function, targets, seeds, [x for x, is_wanted in zip(function.inputs, wanted) if is_wanted]
            )
            found = with_tensors(found, [graph.capture(x) for x in tensors_in(found)])
        self.backward = TracedFunction(graph, seeds + stand_ins, found)
        self.forward = Subgraph(function.graph, function.inputs, function.outputs + saved)
