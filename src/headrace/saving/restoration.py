"""Matches live objects with those of a checkpoint and gives them their values, now or when they appear."""

import collections
import functools
import itertools
import weakref
from collections.abc import Iterable
from typing import Any, Self

from headrace.api.variables import Variable
from headrace.core import context, errors, shapes
from headrace.core.tensor import is_variable, wrap
from headrace.core.trackable import Trackable, children_of, identity, wait_for_dependencies, watch_container
from headrace.formats import bundles, schemas
from headrace.saving.object_graph import (
    GRAPH_KEY,
    Children,
    ObjectGraph,
    has_state,
    is_session_table,
    leading_to_values,
    plain_variable,
    slot_of,
)

_NAMES_SHOWN = 5
_LARGE = 1 << 26  # a variable of more bytes is restored in place, so that it is not in memory twice


def saved_nodes(reader: bundles.CheckpointReader) -> Any:
    """The objects that a checkpoint describes."""
    with bundles.parsing(reader.prefix):
        nodes = schemas.TrackableObjectGraph.FromString(reader.get_tensor(GRAPH_KEY)).nodes
        if not nodes or any(not 0 <= child.node_id < len(nodes) for node in nodes for child in node.children):
            raise ValueError("it refers to an object that it does not hold")
    return nodes


def _is_large(storage: Any) -> bool:
    return getattr(storage.array, "nbytes", 0) > _LARGE


def _assign(variable: Any, reader: bundles.CheckpointReader, key: str) -> None:
    variable = plain_variable(variable)
    if (
        type(variable) is Variable
        and _is_large(storage := variable.handle._value)
        and reader.is_whole(key, storage.array)
    ):
        storage.update(lambda array: reader.read_into(key, array), in_place=True)
        return
    value = wrap(reader.read(key))
    found = f"{key} is {value.dtype.name} of shape {value.shape} in the checkpoint"
    problem = f"{found}, but the variable {variable.name} is {variable.dtype.name} of shape {variable.shape}"
    if value.dtype is not variable.dtype:
        raise errors.InvalidArgumentError(None, None, problem)
    if not shapes.compatible(variable._dims, value._dims):
        raise ValueError(problem)
    variable._restore(value._value)


def restore_state(node: Any, saved: Any, reader: bundles.CheckpointReader) -> bool:
    """Gives an object the tensors of a saved one. Says whether it took them."""
    if not saved.attributes or not has_state(node):
        return False
    with context.eager_mode():
        if is_variable(node):
            _assign(node, reader, saved.attributes[0].checkpoint_key)
            return True
        keys = {}
        for attribute in saved.attributes:
            key = attribute.checkpoint_key
            if reader.has_tensor(key):
                keys[attribute.name] = key
            else:  # an attribute in several parts
                keys |= {name[len(key) :]: name for name in reader.get_variable_to_shape_map() if name.startswith(key)}
        node._restore_from_tensors({name: wrap(reader.read(key)) for name, key in keys.items()})
    return True


def _require_none(names: Iterable[str], problem: str) -> None:
    if listed := list(names):
        more = f" and {len(listed) - _NAMES_SHOWN} more" if len(listed) > _NAMES_SHOWN else ""
        raise AssertionError(f"{problem}: {', '.join(listed[:_NAMES_SHOWN])}{more}")


def _reference(node: Any) -> Any:
    """Lets go of a matched object as soon as its owner does."""
    held = node.handle if is_variable(node) else node
    return weakref.ref(held) if isinstance(node, Trackable) else lambda: node


class Restoration:
    """One checkpoint being restored. Objects that still lack a saved dependency keep it alive."""

    def __init__(self, reader: bundles.CheckpointReader, children: Children, skip_slots: bool = False) -> None:
        self._reader, self._saved, self._children = reader, saved_nodes(reader), children
        self._wanted = leading_to_values(self._saved)
        self._matched: dict[int, Any] = {}
        self.restored: dict[int, Any] = {}  # the objects that got values, by their saved number
        self._slots: dict[int, list[tuple[int, Any]]] = {}  # by the number of their optimizer and of their variable
        self._slot_owners: dict[int, Any] = {}
        if not skip_slots:
            self._index_slots()

    def _index_slots(self) -> None:
        for number, node in enumerate(self._saved):
            for slot in node.slot_variables:
                for owner in (number, slot.original_variable_node_id):
                    self._slots.setdefault(owner, []).append((number, slot))

    @property
    def has_matches(self) -> bool:
        """Whether anything below the root was found, even a layer that has no variables yet."""
        return len(self._matched) > 1

    def _match_slots(self, node: Any, number: int) -> None:
        """A slot is made as soon as both its optimizer and its variable are there."""
        self._slot_owners[number] = weakref.ref(node)
        for owner, saved in self._slots[number]:
            optimizer, variable = (
                self._slot_owners.get(each, lambda: None)() for each in (owner, saved.original_variable_node_id)
            )
            if variable is not None and hasattr(optimizer, "get_slot"):
                slot = slot_of(optimizer, variable, saved.slot_name)
                if slot is None and hasattr(optimizer, "add_slot"):
                    key = self._saved[saved.slot_variable_node_id].attributes[0].checkpoint_key
                    with context.eager_mode():
                        slot = optimizer.add_slot(variable, saved.slot_name, wrap(self._reader.read(key)))
                if slot is not None:
                    self.match(slot, saved.slot_variable_node_id)

    def match(self, root: Any, number: int = 0, owner: Any = None) -> None:
        """`owner` is the nearest trackable above, which hears of changes on behalf of plain containers."""
        queue = collections.deque([(root, number, owner)])
        while queue:
            node, number, owner = queue.popleft()
            if number in self._matched or number not in self._wanted:
                continue
            self._matched[number] = _reference(node)
            if restore_state(node, self._saved[number], self._reader):
                self.restored[number] = self._matched[number]
            if number in self._slots and isinstance(node, Trackable):
                self._match_slots(node, number)
            missing = {child.local_name: child.node_id for child in self._saved[number].children}
            missing = {name: child for name, child in missing.items() if child in self._wanted}
            if isinstance(node, Trackable):
                owner = node
                for name, child in missing.items():
                    if _is_short(vars(node).get(name), self._saved[child]):
                        watch_container(node, name)
            queue += [
                (child, missing.pop(name), owner) for name, child in self._children(node).items() if name in missing
            ]
            if missing:
                wait_for_dependencies(owner, functools.partial(self._resume, node, missing, owner))

    def _resume(self, node: Any, missing: dict[str, int], owner: Any) -> bool:
        for name, child in (_new_items(node, missing) if isinstance(node, list) else self._children(node)).items():
            if name in missing:
                self.match(child, missing.pop(name), owner)
        return not missing

    def unused(self) -> list[str]:
        unused = [node for number, node in enumerate(self._saved) if number not in self.restored]
        return [attribute.checkpoint_key for node in unused for attribute in node.attributes]


def _new_items(node: list[Any], missing: dict[str, int]) -> dict[str, Any]:
    """What a growing list now has of its missing dependencies, which are in order, without a look at the rest."""
    positions = itertools.takewhile(lambda position: position < len(node), map(int, filter(str.isdecimal, missing)))
    return children_of({position: node[position] for position in positions})


def _is_short(container: Any, saved: Any) -> bool:
    return isinstance(container, list | dict) and len(container) < len(saved.children)


class RestorationByName:
    """A TensorFlow 1 checkpoint, whose tensors go to the existing variables of the same names."""

    def __init__(self, reader: bundles.CheckpointReader, children: Children) -> None:
        self._reader, self._children = reader, children
        self.restored: dict[str, Any] = {}

    def match(self, root: Any) -> None:
        for variable in filter(is_variable, ObjectGraph(root, self._children).nodes):
            if self._reader.has_tensor(variable._shared_name):
                with context.eager_mode():
                    _assign(variable, self._reader, variable._shared_name)
                self.restored[variable._shared_name] = _reference(variable)

    def unused(self) -> list[str]:
        return []  # such a file may hold anything else too


class LoadStatus:
    """What restoring a checkpoint has achieved so far."""

    def __init__(self, checkpoint: Any, restoration: Restoration | RestorationByName | None) -> None:
        self._checkpoint, self._restoration = checkpoint, restoration

    def _survey(self) -> tuple[dict[str, bool], list[str]]:
        """Whether each live object with state was restored, by its path; and the saved values that none took."""
        if self._restoration is None:
            raise AssertionError("Nothing was restored, because the checkpoint's path is None")
        graph = self._checkpoint._object_graph()
        restored = {id(reference()) for reference in self._restoration.restored.values()}
        live = {
            path: identity(node) in restored
            for node, path in zip(graph.nodes, graph.paths)
            if has_state(node) and node is not self._checkpoint._self_counter
        }
        return live, self._restoration.unused()

    def assert_existing_objects_matched(self) -> Self:
        """Raises unless every object that exists got its value."""
        live, _ = self._survey()
        _require_none((path for path, done in live.items() if not done), "The checkpoint has no value for")
        return self

    def assert_consumed(self) -> Self:
        """Raises unless every object got its value and every value was used."""
        _require_none(self._survey()[1], "No object took these values of the checkpoint")
        return self.assert_existing_objects_matched()

    def assert_nontrivial_match(self) -> Self:
        """Raises if nothing was restored."""
        if not any(self._survey()[0].values()) and not getattr(self._restoration, "has_matches", False):
            raise AssertionError("Nothing in the checkpoint matches these objects")
        return self

    def _graph_variables(self) -> list[Any]:
        variables = map(plain_variable, filter(is_variable, self._checkpoint._object_graph().nodes))
        return [variable for variable in variables if hasattr(variable, "_snapshot")]

    def _restore_tables(self, session: Any) -> None:
        """The graph's own form of a table has kept the entries that were read."""
        from headrace.v1.sessions import default_session

        restored = [reference() for reference in self._restoration.restored.values()] if self._restoration else []
        for handle in [table.resource_handle for table in restored if is_session_table(table)]:
            (session or default_session())._storage(handle).replace(*handle._value.export())

    def run_restore_ops(self, session: Any = None) -> None:
        """Gives a graph's variables their restored values in a session. Eager ones have theirs already."""
        if self._restoration is None:
            raise AssertionError("Nothing can be restored, because the checkpoint's path is None")
        self._restore_tables(session)
        for variable in self._graph_variables():
            if variable._restored is not None:
                variable.load(wrap(variable._restored), session)

    def initialize_or_restore(self, session: Any = None) -> None:
        """Like run_restore_ops, but also initializes the variables that the checkpoint lacks."""
        self._restore_tables(session)
        for variable in self._graph_variables():
            if self._restoration is None or variable._restored is None:
                variable.initializer.run(session=session)
            else:
                variable.load(wrap(variable._restored), session)

    def expect_partial(self) -> Self:
        """Unused values cause no warning, so this has nothing to silence."""
        return self
