"""The part of a graph between some feeds and some fetches, as a function."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

from headrace.core.graph import Graph, Operation, Subgraph
from headrace.core.registry import OPS
from headrace.core.tensor import SymbolicTensor


def _is_kept_by_session(op: Operation) -> bool:
    """Whether the op makes a resource, such as a table or a queue, of which a session has one."""
    makes = op.op_def.stateful and len(op.outputs) == 1 and op.outputs[0].dtype.name == "resource"
    is_named = not op.type.startswith(("Anonymous", "Dummy", "Placeholder"))
    return makes and is_named and all(x.op.type == "Const" for x in op.inputs) and not op.graph.building_function


class Cut(Subgraph):
    """What the fetches need, back to the feeds and to the ops that are `done`. It has no other effects."""

    def __init__(
        self, graph: Graph, feeds: Sequence[Any], fetches: Sequence[Any], done: Collection[Operation] = ()
    ) -> None:
        self.graph, self.name, self.cache = graph, graph.name, {}
        self._fed, self._done = {id(x) for x in feeds}, done
        # Feeding a variable feeds every read of it.
        snapshots = {id(getattr(variable, "_snapshot", None)) for variable in graph.variables.values()}
        self._fed_variables = {id(x.op.inputs[0]): x for x in feeds if id(x) in snapshots}
        self.steps: dict[Operation, Operation] = {}  # each needed op in order, and the copy of it that runs
        self.outputs = [x for x in fetches if type(x) is SymbolicTensor]
        needed = self._needed([x for x in fetches if isinstance(x, Operation)] + self._makers(self.outputs))
        for op in needed:
            if hasattr(op, "failure"):
                raise op.failure
        pending = [op for op in reversed(graph.operations) if op in needed]
        while pending:
            if late := [op for op in self._before(pending[-1]) if op not in self.steps and op in needed]:
                pending += late
            elif (op := pending.pop()) not in self.steps:
                self.steps[op] = self._rewired(op)
        placeholders = [op for op in self.steps if op.type == "Placeholder" and id(op.outputs[0]) not in self._fed]
        self.captures = [op.outputs[0] for op in placeholders if "_outside" in op.attrs]
        self.unfed = [op for op in placeholders if "_outside" not in op.attrs]
        self.resources = [op for op in self.steps if _is_kept_by_session(op) and id(op.outputs[0]) not in self._fed]
        self.inputs = [*feeds, *self.captures, *(op.outputs[0] for op in self.resources)]
        self.has_effects = any(op.has_effects for op in needed)

    @property
    def operations(self) -> list[Operation]:
        return [step for step in self.steps.values() if step.type != "Placeholder" and not _is_kept_by_session(step)]

    @property
    def outdated(self) -> bool:
        """Whether a gradient has since asked a loop or a branch for more."""
        return any(len(op.outputs) != len(step.outputs) for op, step in self.steps.items())

    def _makers(self, tensors: Sequence[Any]) -> list[Operation]:
        return [x.op for x in tensors if id(x) not in self._fed]

    def _before(self, op: Operation) -> list[Operation]:
        return self._makers(op.inputs) + op.control_inputs

    def _needed(self, pending: list[Operation]) -> set[Operation]:
        needed = set()
        while pending:
            if (op := pending.pop()) not in needed and op not in self._done:
                needed.add(op)
                pending += self._before(op)
        return needed

    def _rewired(self, op: Operation) -> Operation:
        """A copy of the op that does not overwrite feeds."""
        step = copy.copy(op)
        step.outputs = [SymbolicTensor(op, 0, y.dtype, y._dims) if id(y) in self._fed else y for y in op.outputs]
        if op.type == "ReadVariableOp" and (fed := self._fed_variables.get(id(op.inputs[0]))) is not None:
            step.op_def, step.inputs, step.attrs = OPS["Identity"], [fed], {"T": fed.dtype}
        return step
