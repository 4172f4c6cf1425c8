"""Graphs of gradients, which reach into the graph that they differentiate."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.backprop import backpropagate, records_of
from headrace.core.context import state
from headrace.core.graph import Graph, Subgraph
from headrace.core.static_values import constant_value, partial_value
from headrace.core.tensor import SymbolicTensor, wrap
from headrace.ops.dispatch import execute

_SHAPE_OPS = ("Shape", "Size", "Rank")
_MAX_RECOMPUTED = 200


class BackwardGraph(Graph):
    """`fetch` gives this graph's stand-in for a tensor of `forward` that it cannot compute itself."""

    def __init__(
        self, forward: Graph, outer: Graph | None, fetch: Callable[["BackwardGraph", SymbolicTensor], Any]
    ) -> None:
        super().__init__(f"{forward.name}_grad", outer)
        self.forward, self._fetch = forward, fetch
        self.passed_in: dict[int, Any] = {}  # for forward inputs that are at hand outside, what they are there
        self._fetched: dict[int, SymbolicTensor] = {}

    def capture(self, tensor: Any) -> SymbolicTensor:
        if type(tensor) is SymbolicTensor and tensor.graph is not self:
            if id(tensor) in self.forward.captured:  # a custom gradient may close over one from further out
                tensor = self.forward.captured[id(tensor)][1]
            if tensor.graph is self.forward:
                if id(tensor) not in self._fetched:
                    with self.as_default():
                        self._fetched[id(tensor)] = self._obtain(tensor)
                return self._fetched[id(tensor)]
        return super().capture(tensor)

    def _obtain(self, tensor: SymbolicTensor) -> SymbolicTensor:
        if constant_value(tensor) is not None and (tensor.op.type == "Const" or not tensor.dtype.is_floating):
            return self.constant(wrap(partial_value(tensor)))
        if id(tensor) in self.passed_in:
            return Graph.capture(self, self.passed_in[id(tensor)])
        if self._is_shape_arithmetic(tensor):  # computed again, so that the compiler still knows it
            op = tensor.op
            return execute(op.op_def, op.inputs, op.attrs)[tensor.value_index]
        return self._fetch(self, tensor)

    def _is_shape_arithmetic(self, tensor: SymbolicTensor) -> bool:
        pending, steps = [tensor], 0
        while pending and (steps := steps + 1) < _MAX_RECOMPUTED:
            x = pending.pop()
            op_def = x.op.op_def
            if x.op.type not in (*_SHAPE_OPS, "Const") and id(x) not in self.passed_in:
                if not (x.dtype.is_integer or x.dtype.is_bool) or op_def.stateful or op_def.host or op_def.reenters:
                    return False
                pending += x.op.inputs
        return not pending


def gradients_of(function: Subgraph, targets: Sequence[Any], seeds: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
    """Adds to the graph being traced the gradients of some outputs of `function` by some of its inputs."""
    assert isinstance(state.graph, BackwardGraph)
    return backpropagate(records_of(function.operations), targets, seeds, sources)
