"""Turns the Switch, Merge and loop frames of TensorFlow 1's graphs into structured branches and loops."""

import copy
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.function.branches import add_branching_op, as_condition, trace_branches
from headrace.function.loops import trace_loop
from headrace.saving.flow_analysis import (
    EXITS,
    FORWARDING,
    MERGES,
    SWITCHES,
    TRIGGER,
    Flow,
    Frame,
    Guards,
    ListKey,
    control_inputs,
    data_inputs,
    unversioned,
)
from headrace.saving.importing import Scope
from headrace.saving.library import Library
from headrace.saving.node_defs import Port, port
from headrace.saving.tensor_arrays import LIST_OPS, Lists

DATAFLOW_OPS = FORWARDING - {"Identity"} | LIST_OPS | {TRIGGER}


class _Escaped(NamedTuple):
    """A tensor of a branch, outside that branch. It is in one optional for each branch that it has left."""

    optional: Any
    forms: tuple[Any, ...]  # tensors like those that the optionals hold, outermost first

    @staticmethod
    def payload(value: Any) -> Any:
        if isinstance(value, _Escaped):
            return value.optional
        return value if isinstance(value, Tensor) else None

    def opened(self) -> Any:
        value = self.optional
        for form in self.forms:
            (value,) = raw.OptionalGetValue(value, output_types=[form.dtype], output_shapes=[form._dims])
            value._contents = form._contents
        return value


class _ShapesChanged(Exception):
    """A loop must be traced again, with less known of its values' shapes."""


class GraphScope(Scope):
    """Nodes among which there may be such control flow. Each branch and each loop is traced in a copy of the scope.

    A branch whose tensors are needed again, as by its gradient, is traced again there. Its stateful nodes run only
    the first time, and hand their results on in optionals.
    """

    def __init__(self, library: Library, nodes: Iterable[Any], feeds: Mapping[Port, Any], function: str = "") -> None:
        super().__init__(library, nodes, feeds, function)
        self._is_plain = DATAFLOW_OPS.isdisjoint([node.op for node in self.nodes.values()])
        self._assumed: Guards = frozenset()
        self._stateful: list[tuple[Any, Sequence[str], Sequence[Any]]] = []  # what was recorded for such nodes
        if not self._is_plain:
            self._flow = Flow(self.nodes, self.feeds)
            self._lists = Lists(self._flow)

    def outer_nodes(self) -> list[Any]:
        return [node for node in self.nodes.values() if self._is_plain or not self._flow.is_inside(node)]

    def value(self, source: Port) -> Any:
        if isinstance(found := super().value(source), _Escaped):
            found = self.values[source] = found.opened()
        return found

    def _inner(self, *guards: Any) -> "GraphScope":
        inner = copy.copy(self)
        inner.values, inner._assumed, inner._stateful = dict(self.values), self._assumed.union(guards), []
        inner._lists = copy.copy(self._lists)
        inner._lists.current = dict(self._lists.current)
        return inner

    def sources(self, node: Any) -> list[Port]:
        """A conditional or a loop needs whatever it takes from outside."""
        if node.op in EXITS:
            return [port(text) for enter in self._frame(node).enters for text in enter.input]
        if node.op == TRIGGER:
            return self._frontier(control_inputs(node))
        if node.op not in MERGES:
            return super().sources(node)
        if (predicate := self._deciding(node)) is None:
            return self._live(data_inputs(node))[:1] + self._frontier(control_inputs(node))
        return [predicate, *self._frontier([port(x) for merge in self._siblings(node) for x in merge.input])]

    def apply(self, node: Any) -> None:
        if node.op not in DATAFLOW_OPS:
            super().apply(node)
        elif node.op in EXITS:
            self._loop(self._frame(node))
        elif node.op in MERGES:
            self._merge(node)
        elif node.op == TRIGGER:
            self._run_where_live(control_inputs(node), node.name)
            self.record(node, (), ())
        elif node.op in LIST_OPS:
            found = self._lists.apply(node, list(map(self.value, data_inputs(node))))
            self.record(node, [f"{name}:0" for name in found], list(found.values()))
        else:
            names = ("output_false:0", "output_true:0") if node.op in SWITCHES else ("output:0",)
            self.record(node, names, [self.value(port(node.input[0]))] * len(names))

    def record(self, node: Any, names: Sequence[str], outputs: Sequence[Any]) -> None:
        super().record(node, names, outputs)
        if self._assumed and node.op not in (*MERGES, TRIGGER):
            if node.op in EXITS or node.op in LIST_OPS or any(op.op_def.stateful for op in self.new_operations()):
                self._stateful.append((node, names, outputs))

    # Branches

    def _live(self, ports: Iterable[Port]) -> list[Port]:
        ruled_out = {(predicate, not value) for predicate, value in self._assumed}
        return [x for x in ports if ruled_out.isdisjoint(self._flow.guards_of(x))]

    def _frontier(self, ports: Iterable[Port]) -> list[Port]:
        """What these ports need that is outside every branch which is not yet taken."""
        found, pending = [], self._live(ports)
        seen = set(pending)
        for source in pending:
            if self._flow.guards_of(source) <= self._assumed:
                found.append(source)
            elif source not in self.values:
                node = self.nodes[source[0]]
                earlier = self.sources(node) if node.op in EXITS else map(port, node.input)
                pending += (new := [x for x in dict.fromkeys(self._live(earlier)) if x not in seen])
                seen.update(new)
        return found

    def _open_guards(self, source: Port) -> list[Any]:
        """The guards of a port that are not yet decided, and whose predicates can be computed here."""
        guards = self._flow.guards_of(source) - self._assumed
        return sorted(guard for guard in guards if self._flow.guards_of(guard[0]) <= self._assumed)

    def _deciding(self, merge: Any) -> Port | None:
        """A predicate that tells a Merge's inputs apart, unless that is settled."""
        if len(self._flow.paths[merge.name]) and merge in self._flow.frames[self._flow.paths[merge.name]].merges:
            raise ValueError(f"{merge.name} is inside a loop, so it has no value outside that")
        guards = {guard for x in self._live(data_inputs(merge)) for guard in self._open_guards(x)}
        return next((predicate for predicate, value in sorted(guards) if (predicate, not value) in guards), None)

    def _siblings(self, merge: Any) -> list[Any]:
        """The Merge nodes that give the results of one conditional."""
        scope, predicate = merge.name.rpartition("/")[0], self._deciding(merge)
        if not (f"{scope}/pred_id" in self.nodes or scope.endswith("/output")):
            return [merge]
        return [
            other
            for other in self._merges_by_scope[scope]
            if (other.name, "^") not in self.values and self._deciding(other) == predicate
        ]

    @functools.cached_property
    def _merges_by_scope(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for node in self.nodes.values():
            if node.op in MERGES:
                found.setdefault(node.name.rpartition("/")[0], []).append(node)
        return found

    def _merge(self, node: Any) -> None:
        names = ("output:0", "value_index:0")
        if (predicate := self._deciding(node)) is None:
            if not (live := self._live(data_inputs(node))):
                raise ValueError(f"No input of {node.name} has a value where it is needed")
            self._run_where_live(control_inputs(node), node.name)
            self.record(node, names, [self.value(live[0]), convert_to_tensor(data_inputs(node).index(live[0]))])
            return
        merges = self._siblings(node)
        wanted = [(merge.name, output) for merge in merges for output in "01"]
        results = self._branch(predicate, lambda inner: inner.run(wanted), {merge.name for merge in merges})
        for position, merge in enumerate(merges):
            self.record(merge, names, results[2 * position : 2 * position + 2])

    def _run_where_live(self, ports: Iterable[Port], user: str) -> list[Any]:
        """Applies nodes for their effects, each under its own conditions."""
        pending = self._live(ports)
        self.run(self._frontier(pending))
        while pending := [x for x in pending if x not in self.values]:
            predicate = self._open_guards(pending[0])[0][0]
            guarded = [x for x in pending if any(guard[0] == predicate for guard in self._flow.guards_of(x))]
            self._branch(predicate, functools.partial(GraphScope._run_where_live, ports=guarded, user=user), {user})
            pending = [x for x in pending if x not in guarded]
        return []

    def _branch(self, predicate: Port, side: Callable[["GraphScope"], list[Any]], users: Collection[str]) -> list[Any]:
        """Adds a branching op for the nodes `users`, and gives the results of `side` in the branch that runs."""
        holds = as_condition(self.run([predicate])[0])
        scopes = [self._inner((predicate, value)) for value in (True, False)]
        graphs, results = trace_branches(
            [lambda inner=inner: list(map(convert_to_tensor, side(inner))) for inner in scopes],
            "cond",
        )
        count = len(results[0])
        kept = [(s, *entry) for s in scopes for entry in s._stateful if self._flow.outlives(entry[0], predicate, users)]
        leaving = [(owner, x) for owner, *_, outputs in kept for x in map(_Escaped.payload, outputs) if x is not None]
        changed = {key: x for s in scopes for key, x in s._lists.current.items() if self._is_passed_on(key, x)}
        for graph, inner, listed in zip(graphs, scopes, results):
            with graph.as_default():
                listed += [inner._list_or_empty(key, like) for key, like in changed.items()]
                listed += [raw.OptionalFromValue([x]) if owner is inner else raw.OptionalNone() for owner, x in leaving]
        found = add_branching_op(holds, graphs, results, is_case=False)
        rest = iter(found[count:])
        self._lists.current.update({key: next(rest) for key in changed})
        for _, node, names, outputs in kept:
            escaped = [
                y if (x := _Escaped.payload(y)) is None else _Escaped(next(rest), (x, *getattr(y, "forms", ())))
                for y in outputs
            ]
            Scope.record(self, node, names, escaped)
            self._stateful.append((node, names, escaped))
        return found[:count]

    def _is_passed_on(self, key: ListKey, items: Any) -> bool:
        """Whether a branch's list matters after it: one that it changed, or made for a gradient to use."""
        if key in self._lists.current:
            return items is not self._lists.current[key]
        return len(key) > 1 or self._has_gradients

    @functools.cached_property
    def _has_gradients(self) -> bool:
        return any(unversioned(node.op) in ("TensorArrayGrad", "StackPop") for node in self.nodes.values())

    def _list_or_empty(self, key: ListKey, like: Any) -> Any:
        found = self._lists.get(key)
        return raw.EmptyTensorList(-1, -1, element_dtype=like._contents[0]) if found is None else found

    # Loops

    def _frame(self, node: Any) -> Frame:
        frame = self._flow.frames[self._flow.paths[node.name]]
        if len(frame.conditions) != 1:
            raise ValueError(f"{node.name} leaves a loop that has {len(frame.conditions)} LoopCond nodes")
        return frame

    def _loop(self, frame: Frame) -> None:
        """Values that the body only hands on are captured, so the compiler knows that they stay the same."""
        flow, condition = self._flow, frame.conditions[0]
        first = {m.name: self.value(port(self.nodes[flow.loop_ends(m)[0][0]].input[0])) for m in frame.merges}
        carried = [m for m in frame.merges if _can_be_carried(first[m.name]) and not flow.is_unchanged(m)]
        keys = [k for k in dict.fromkeys(map(self._lists.key, frame.list_writers)) if self._lists.get(k) is not None]
        values = [first[merge.name] for merge in carried] + [self._lists.get(key) for key in keys]
        kept = [x._dims for x in values]

        def turn(values: list[Any]) -> GraphScope:
            inner = self._inner()
            given = first | {merge.name: x for merge, x in zip(carried, values)}
            for merge in frame.merges:
                Scope.record(inner, merge, ["output:0"], [given[merge.name]])
            inner._lists.current.update(zip(keys, values[len(carried) :]))
            return inner

        def step(values: list[Any]) -> list[Any]:
            inner = turn(values)
            Scope.record(inner, condition, ["output:0"], [True])
            results = dict(zip(first, inner.run([flow.loop_ends(merge)[1] for merge in frame.merges])))
            following = [convert_to_tensor(results[merge.name]) for merge in carried]
            following += map(inner._lists.get, keys)
            if not all(shapes.covers(dims, y._dims) for dims, y in zip(kept, following)):
                kept[:] = [shapes.common(dims, y._dims) for dims, y in zip(kept, following)]
                raise _ShapesChanged
            return following

        while True:
            try:
                invariants = list(map(TensorShape, kept))
                last = trace_loop(lambda values: turn(values).run([(condition.name, "0")])[0], step, values, invariants)
                break
            except _ShapesChanged:
                continue
        self._lists.current.update(zip(keys, last[len(carried) :]))
        final = first | {merge.name: y for merge, y in zip(carried, last)}
        for node in frame.exits:
            switch = self.nodes[flow.origin(port(node.input[0]))[0]]
            self.record(node, ["output:0"], [final[flow.origin(port(switch.input[0]))[0]]])


def _can_be_carried(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is not dtypes.resource
