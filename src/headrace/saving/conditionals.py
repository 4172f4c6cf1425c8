"""Turns the Switch and Merge nodes of TensorFlow 1's graphs into structured branches."""

import copy
import functools
import graphlib
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function.branches import cond
from headrace.saving.importing import Port, Scope, port

SWITCHES, MERGES = ("Switch", "RefSwitch"), ("Merge", "RefMerge")
Guards = frozenset[tuple[Port, bool]]  # the value that each predicate has wherever a node runs


class GraphScope(Scope):
    """The nodes of a GraphDef. The Merge nodes of one conditional are applied together, as one branching op."""

    def _predicate(self, switch: Any) -> Port:
        source = port(switch.input[1])
        while source not in self.feeds and self.nodes[source[0]].op == "Identity":
            source = port(self.nodes[source[0]].input[0])
        return source

    def _guards_of(self, source: Port, known: dict[str, Guards]) -> Guards:
        node = self.nodes[source[0]]
        is_branch = node.op in SWITCHES and source[1] != "^"
        return known[node.name] | ({(self._predicate(node), source[1] == "1")} if is_branch else set())

    @functools.cached_property
    def _guards(self) -> dict[str, Guards]:
        sources = {name: [] if n.op == "NextIteration" else list(map(port, n.input)) for name, n in self.nodes.items()}
        known: dict[str, Guards] = {}
        order = graphlib.TopologicalSorter({name: [each[0] for each in ports] for name, ports in sources.items()})
        for name in order.static_order():
            join = frozenset.intersection if self.nodes[name].op in MERGES else frozenset.union
            known[name] = join(*[self._guards_of(source, known) for source in sources[name]] or [frozenset()])
        return known

    def _choice(self, merge: Any) -> tuple[Port, dict[bool, Port]] | None:
        """The predicate that decides a Merge, and the input that it gives for each value of that."""
        inputs = [port(text) for text in merge.input if not text.startswith("^")]
        first, last = (self._guards_of(source, self._guards) for source in (inputs[0], inputs[-1]))
        for predicate, value in sorted(first) if len(inputs) == 2 else ():
            if (predicate, not value) in last:
                return predicate, {value: inputs[0], not value: inputs[1]}
        return None

    def _conditional(self, merge: Any) -> tuple[Port, dict[str, dict[bool, Port]]]:
        """A Merge's predicate, and the choices of all that share it and their name scope."""
        if (own := self._choice(merge)) is None:
            raise NotImplementedError(f"{merge.name} is part of a TensorFlow 1 loop, which headrace cannot load")
        scope = merge.name.rpartition("/")[0]
        others = {n.name: self._choice(n) for n in self._merges if n.name.rpartition("/")[0] == scope and scope}
        shared = {name: found[1] for name, found in others.items() if found and found[0] == own[0]}
        return own[0], shared | {merge.name: own[1]}

    @functools.cached_property
    def _merges(self) -> list[Any]:
        return [node for node in self.nodes.values() if node.op in MERGES]

    def sources(self, node: Any) -> list[Port]:
        """A conditional needs whatever its branches take from outside."""
        if node.op not in MERGES:
            return super().sources(node)
        predicate, choices = self._conditional(node)
        found = [source for choice in choices.values() for source in choice.values()]
        outside, seen = [predicate], set()
        for source in found:
            guards, maker = self._guards[source[0]], self.nodes[source[0]]
            enters = maker.op in SWITCHES and self._predicate(maker) == predicate
            if not (enters or (predicate, True) in guards or (predicate, False) in guards):
                outside.append(source)
            elif maker.name not in seen:
                seen.add(maker.name)
                found += map(port, maker.input)
        return outside

    def apply(self, node: Any) -> None:
        if node.op in SWITCHES:
            self.record(node, ("output_false:0", "output_true:0"), [self.values[port(node.input[0])]] * 2)
        elif node.op in MERGES:
            self._branch(*self._conditional(node))
        else:
            super().apply(node)

    def _branch(self, predicate: Port, choices: dict[str, dict[bool, Port]]) -> None:
        def side(value: bool) -> list[Any]:
            inner = copy.copy(self)
            inner.values = dict(self.values)
            return inner.run([choice[value] for choice in choices.values()])

        holds = convert_to_tensor(self.values[predicate])
        for (name, choice), result in zip(choices.items(), cond(holds, lambda: side(True), lambda: side(False))):
            index = raw.SelectV2(holds, list(choice).index(True), list(choice).index(False))
            self.record(self.nodes[name], ("output:0", "value_index:0"), [result, index])
