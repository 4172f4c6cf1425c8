"""What the edges of a TensorFlow 1 graph say of its control flow: each node's loop, conditions and arrays."""

import collections
import dataclasses
import graphlib
import re
from collections.abc import Collection, Container, Mapping
from typing import Any

from headrace.saving.node_defs import Port, attr, port

SWITCHES, MERGES, ENTERS, EXITS, NEXT_ITERATIONS = (
    (name, f"Ref{name}") for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration")
)
TRIGGER = "ControlTrigger"
FORWARDING = frozenset({*SWITCHES, *MERGES, *ENTERS, *EXITS, *NEXT_ITERATIONS, "Identity", "RefIdentity", "LoopCond"})
_LIST_WRITERS = ("TensorArrayWrite", "TensorArrayScatter", "TensorArraySplit", "StackPush", "StackPop")

Guard = tuple[Port, bool]  # a predicate, and the value that it has wherever some node runs
Guards = frozenset[Guard]
ListKey = tuple[str, ...]  # the node that makes a TensorArray or a Stack, then the source of each gradient of it


def unversioned(op_name: str) -> str:
    return re.sub(r"V\d$", "", op_name)


def data_inputs(node: Any) -> list[Port]:
    return [port(text) for text in node.input if not text.startswith("^")]


def control_inputs(node: Any) -> list[Port]:
    return [port(text) for text in node.input if text.startswith("^")]


@dataclasses.dataclass
class Frame:
    """The nodes of one loop."""

    enters: list[Any] = dataclasses.field(default_factory=list)
    merges: list[Any] = dataclasses.field(default_factory=list)
    exits: list[Any] = dataclasses.field(default_factory=list)
    conditions: list[Any] = dataclasses.field(default_factory=list)
    list_writers: list[Any] = dataclasses.field(default_factory=list)  # also those of the loops within it


class Flow:
    """The analysis of one graph. `fed` are the ports whose values come from elsewhere."""

    def __init__(self, nodes: Mapping[str, Any], fed: Container[Port]) -> None:
        self.nodes, self._fed = nodes, fed
        self.guards: dict[str, Guards] = {}
        self.paths: dict[str, tuple[str, ...]] = {}  # the names of the loops around each node, outermost first
        self.frames: dict[tuple[str, ...], Frame] = collections.defaultdict(Frame)
        self.consumers: dict[str, list[Any]] = collections.defaultdict(list)
        for node in nodes.values():
            for name, _ in map(port, node.input):
                if name not in nodes and (name, "0") not in fed:
                    raise ValueError(f"The node {node.name} takes {name}, which the graph lacks")
                self.consumers[name].append(node)
        order = graphlib.TopologicalSorter({name: [x for x, _ in self._earlier(nodes[name])] for name in nodes})
        for name in order.static_order():
            if name in nodes:
                self._visit(nodes[name])

    def op_of(self, source: Port) -> str:
        return self.nodes[source[0]].op if source[0] in self.nodes else ""

    def _earlier(self, node: Any) -> list[Port]:
        return [x for x in map(port, node.input) if x[0] in self.nodes and self.op_of(x) not in NEXT_ITERATIONS]

    def _visit(self, node: Any) -> None:
        sources = self._earlier(node)
        if node.op in MERGES:
            self.guards[node.name] = frozenset.intersection(
                *[self.guards_of(x) for x in sources if x[1] != "^"] or [frozenset()]
            )
        else:
            self.guards[node.name] = frozenset().union(*map(self.guards_of, () if node.op == TRIGGER else sources))
        path = max((self.paths[x[0]][: -1 if self.op_of(x) in EXITS else None] for x in sources), key=len, default=())
        path = self.paths[node.name] = (*path, attr(node, "frame_name")) if node.op in ENTERS else path
        if node.op in ENTERS:
            self.frames[path].enters.append(node)
        elif node.op in EXITS:
            self.frames[path].exits.append(node)
        elif node.op == "LoopCond":
            self.frames[path].conditions.append(node)
        elif node.op in MERGES and any(self.op_of(x) in NEXT_ITERATIONS for x in data_inputs(node)):
            self.frames[path].merges.append(node)
        elif unversioned(node.op) in _LIST_WRITERS:
            for depth in range(len(path)):
                self.frames[path[: depth + 1]].list_writers.append(node)

    def origin(self, source: Port) -> Port:
        """The tensor of which `source` is a plain copy."""
        for _ in self.nodes:
            if source in self._fed or self.op_of(source) != "Identity":
                break
            source = port(self.nodes[source[0]].input[0])
        return source

    def guards_of(self, source: Port) -> Guards:
        known = self.guards.get(source[0], frozenset())
        if self.op_of(source) not in SWITCHES or source[1] == "^":
            return known
        predicate = self.origin(port(self.nodes[source[0]].input[1]))
        return known if self.op_of(predicate) == "LoopCond" else known | {(predicate, source[1] in _TRUE_OUTPUTS)}

    def is_inside(self, node: Any) -> bool:
        """Whether the node runs only in a branch or a loop."""
        depth = len(self.paths[node.name]) - (node.op in EXITS)
        return bool(depth or self.guards[node.name]) or node.op in SWITCHES

    def loop_ends(self, merge: Any) -> tuple[Port, Port]:
        """Where a loop's value comes from in the first turn, and in the later ones."""
        first, following = sorted(data_inputs(merge), key=lambda x: self.op_of(x) in NEXT_ITERATIONS)
        return first, following

    def is_unchanged(self, merge: Any) -> bool:
        source = self.origin(port(self.nodes[self.loop_ends(merge)[1][0]].input[0]))
        return self.op_of(source) in SWITCHES and port(self.nodes[source[0]].input[0])[0] == merge.name

    def outlives(self, node: Any, predicate: Port, merges: Collection[str]) -> bool:
        """Whether a node of a branch is needed by more than these Merge nodes, as it is by the branch's gradient."""
        pending, seen = [node], {node.name}
        while pending:
            for user in self.consumers[pending.pop().name]:
                if user.name not in seen and user.name not in merges:
                    if not any(guard[0] == predicate for guard in self.guards[user.name]):
                        return True
                    seen.add(user.name)
                    pending.append(user)
        return False

    def list_of(self, source: Port) -> ListKey | None:
        """The TensorArray or Stack of which `source` is the handle, if it is one."""
        gradients: list[str] = []
        for _ in self.nodes:
            node, kind = self.nodes.get(source[0]), unversioned(self.op_of(source))
            if node is None or (source[1] not in ("0", "handle:0", "grad_handle:0") and kind.startswith("TensorA")):
                break
            if kind in ("TensorArray", "Stack"):
                return (node.name, *reversed(gradients))
            if kind == "TensorArrayGrad":
                gradients.append(attr(node, "source"))
            if kind == "StackPop":
                source = data_inputs(self._push_for(node))[1]
            elif kind in FORWARDING or kind == "TensorArrayGrad":
                source = next(x for x in data_inputs(node) if self.op_of(x) not in NEXT_ITERATIONS)
            else:
                break
        return None

    def _push_for(self, pop: Any) -> Any:
        pending = [self.nodes[(self.list_of(port(pop.input[0])) or ("",))[0]]]
        for node in pending:
            if unversioned(node.op) == "StackPush":
                return node
            pending += [user for user in self.consumers[node.name] if node.op in FORWARDING or node is pending[0]]
        raise ValueError(f"{pop.name} pops from a stack onto which nothing is pushed")


_TRUE_OUTPUTS = ("1", "output_true:0")
