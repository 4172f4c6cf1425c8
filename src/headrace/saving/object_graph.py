"""Numbers the objects below a root, and names the tensors that they hold."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from headrace.core.tensor import is_variable, wrap
from headrace.core.trackable import TrackableReference, TrackableResource, children_of, identity
from headrace.formats import schemas

Children = Callable[[Any], Mapping[str, Any]]
GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE = "VARIABLE_VALUE"
# In a checkpoint a table is one attribute with two parts.
TABLE, TABLE_PARTS = "table", ("-keys", "-values")
# In a SavedModel, the name of the functions that give and take all of an object's tensors.
OWN_TENSORS = ".TENSORS"
MAX_DEPTH = 5000  # each object is named by its whole path


def plain_variable(variable: Any) -> Any:
    """The tf.Variable itself, also from inside a Keras variable."""
    return getattr(variable, "_value", variable)


def has_state(node: Any) -> bool:
    return is_variable(node) or hasattr(node, "_serialize_to_tensors")


def is_session_table(node: Any) -> bool:
    """Whether it is a table of a graph, of which each session has its own entries."""
    return isinstance(node, TrackableResource) and hasattr(node.resource_handle, "_per_session")


def state_of(node: Any, session: Any = None) -> Mapping[str, Any]:
    if session is not None and is_session_table(node):
        return dict(zip(TABLE_PARTS, map(wrap, session._storage(node.resource_handle).export())))
    if is_variable(node) and session is not None:
        return {VARIABLE_VALUE: wrap(session._read(plain_variable(node)))}
    if is_variable(node):
        return {VARIABLE_VALUE: plain_variable(node).value()}
    return node._serialize_to_tensors() if has_state(node) else {}


def slot_of(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return optimizer.get_slot(variable, name)
    except KeyError:
        return None


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


class ObjectGraph:
    """The objects in breadth-first order. Each is named by the first path that reaches it."""

    def __init__(self, root: Any, children: Children = children_of) -> None:
        self.nodes, self.paths = [root], [""]
        self.edges: list[dict[str, int]] = []
        self.slots: dict[int, list[dict[str, Any]]] = {}
        numbers, depths = {identity(root): 0}, [0]
        for node, path, depth in zip(self.nodes, self.paths, depths):
            if depth > MAX_DEPTH:
                raise ValueError(f"Objects that are nested more than {MAX_DEPTH} deep cannot be saved: {path[:60]}...")
            self.edges.append({})
            for name, child in children(node).items():
                number = self.edges[-1][name] = numbers.setdefault(identity(child), len(self.nodes))
                if number == len(self.nodes):
                    self.nodes.append(child)
                    depths.append(depth + 1)
                    self.paths.append(f"{path}/{_escaped(name)}" if path else _escaped(name))

    def add_slots(self) -> None:
        """Adds what older optimizers keep for each variable that is here, such as Adam's moments."""
        variables = [(number, node) for number, node in enumerate(self.nodes) if is_variable(node)]
        optimizers = [(number, node) for number, node in enumerate(self.nodes) if hasattr(type(node), "get_slot_names")]
        for owner, optimizer in optimizers:
            for name in optimizer.get_slot_names():
                for number, variable in variables:
                    if (slot := slot_of(optimizer, variable, name)) is not None:
                        ids = {"original_variable_node_id": number, "slot_variable_node_id": len(self.nodes)}
                        self.slots.setdefault(owner, []).append({"slot_name": name, **ids})
                        self.paths.append(f"{self.paths[number]}/.OPTIMIZER_SLOT/{self.paths[owner]}/{_escaped(name)}")
                        self.nodes.append(slot)
                        self.edges.append({})

    def references(self, number: int) -> list[dict[str, Any]]:
        return [{"node_id": child, "local_name": name} for name, child in self.edges[number].items()]

    def reference_paths(self) -> list[tuple[TrackableReference, ...]]:
        """For each object, the dependencies that lead to it from the root. None leads to a slot."""
        paths: dict[int, tuple[TrackableReference, ...]] = {0: ()}
        for number, edges in enumerate(self.edges):
            for name, child in edges.items():
                paths.setdefault(child, (*paths[number], TrackableReference(name, self.nodes[child])))
        return [paths.get(number, ()) for number in range(len(self.nodes))]

    def key(self, number: int, name: str) -> str:
        return f"{self.paths[number]}/.ATTRIBUTES/{_escaped(name)}"

    def owner_of(self, key: str) -> Any:
        """The object whose tensor has this key, if any."""
        return self._by_path.get(key.rpartition("/.ATTRIBUTES/")[0]) if key != GRAPH_KEY else None

    @functools.cached_property
    def _by_path(self) -> dict[str, Any]:
        return dict(zip(self.paths, self.nodes))

    def tensors(self, session: Any = None) -> dict[str, Any]:
        """What a checkpoint holds: every object's tensors, and the graph itself."""
        graph, tensors = schemas.TrackableObjectGraph(), {}
        for number, node in enumerate(self.nodes):
            attributes = {}
            for name, tensor in state_of(node, session).items():
                group = TABLE if name.startswith("-") else ""
                tensors[self.key(number, group + name)] = tensor
                attributes[group or name] = self.key(number, group or name)
            full_name = node._shared_name if is_variable(node) else ""
            graph.nodes.add(
                children=self.references(number),
                slot_variables=self.slots.get(number, ()),
                attributes=[
                    {"name": _escaped(name), "full_name": full_name, "checkpoint_key": key}
                    for name, key in attributes.items()
                ],
            )
        leading = leading_to_values(graph.nodes)
        for number, proto in enumerate(graph.nodes):
            proto.has_checkpoint_values.value = number in leading
        return tensors | {GRAPH_KEY: graph.SerializeToString()}


def leading_to_values(nodes: Any) -> set[int]:
    """The saved objects that hold a tensor, or depend on one that does."""
    parents: dict[int, list[int]] = {}
    for number, node in enumerate(nodes):
        for child in node.children:
            parents.setdefault(child.node_id, []).append(number)
    pending = [number for number, node in enumerate(nodes) if node.attributes or node.slot_variables]
    found = set(pending)
    while pending:
        new = set(parents.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
