"""How Keras 2 and Sonnet tell checkpoints about their attributes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.api.module import Module
from headrace.core import nest
from headrace.core.tensor import is_variable
from headrace.core.trackable import (
    ListWrapper,
    NoDependency,
    Trackable,
    TrackableDataStructure,
    TrackableReference,
    _DictWrapper,
    children_of,
    note_attribute,
)
from headrace.saving.object_graph import ObjectGraph, has_state, state_of


class _AttributeView(TrackableDataStructure, Sequence[Any]):
    """What Keras 2 sees of a list, tuple or dict attribute, which stays the user's own object."""

    def __init__(self, owner: Trackable, name: str) -> None:
        self._owner, self._name = owner, name

    @property
    def _container(self) -> Any:
        found = vars(self._owner).get("_self_dependencies", {}).get(self._name)
        is_current = isinstance(found, list | tuple | dict) and vars(self._owner).get(self._name) is found
        return found if is_current else ()

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _gathered(self, attribute: str, is_wanted: Callable[[Any], bool]) -> list[Any]:
        leaves = nest.flatten(self._container)
        inner = [v for leaf in leaves if isinstance(leaf, Module) for v in getattr(leaf, attribute)]
        return inner + [leaf for leaf in leaves if is_variable(leaf) and is_wanted(leaf)]

    variables = property(lambda self: self.trainable_variables + self.non_trainable_variables)
    trainable_variables = property(lambda self: self._gathered("trainable_variables", lambda v: v.trainable))
    non_trainable_variables = property(
        lambda self: self._gathered("non_trainable_variables", lambda v: not v.trainable)
    )


def sticky_attribute_assignment(trackable: Any, name: str, value: Any) -> Any:
    """Makes `value` a dependency, and gives what the attribute should then be set to."""
    if isinstance(value, NoDependency):
        note_attribute(trackable, name, None)
        return value.value
    if isinstance(value, list | tuple | dict) and getattr(trackable, "_auto_track_sub_layers", True):
        listed = vars(trackable).setdefault("_self_tracked_trackables", [])
        listed[:] = [each for each in listed if not (type(each) is _AttributeView and each._name == name)]
        if _may_hold_state(value):
            listed.append(_AttributeView(trackable, name))
    note_attribute(trackable, name, value)
    return value


def _may_hold_state(container: Any) -> bool:
    return not isinstance(container, tuple) or bool(children_of(container))


def wrap(value: Any) -> Any:
    """A list or dict as a trackable of the same items; anything else as it is."""
    if isinstance(value, Trackable) or not isinstance(value, list | dict):
        return value.value if isinstance(value, NoDependency) else value
    return ListWrapper(value) if isinstance(value, list) else _DictWrapper(value)


@contextlib.contextmanager
def no_automatic_dependency_tracking_scope(obj: Any) -> Iterator[None]:
    """Attributes of `obj` that are set within it do not become dependencies."""
    before, obj._self_setattr_tracking = getattr(obj, "_self_setattr_tracking", True), False
    try:
        yield
    finally:
        obj._self_setattr_tracking = before


class DelegatingTrackableMixin:
    """Is saved as the object that it wraps, which also takes its dependencies."""

    def __init__(self, trackable_obj: Any) -> None:
        vars(self)["_self_delegate"] = trackable_obj

    @property
    def _trackable(self) -> Any:
        return vars(self)["_self_delegate"]

    def _track_trackable(self, *args: Any, **kwargs: Any) -> Any:
        return self._trackable._track_trackable(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        return self._trackable._trackable_children(*args, **kwargs)


class ObjectGraphView:
    """The objects that a checkpoint of `root` holds."""

    def __init__(self, root: Any) -> None:
        self.root = root

    def breadth_first_traversal(self) -> tuple[list[Any], dict[int, tuple[TrackableReference, ...]]]:
        """The objects, and the path to each by its id."""
        graph = ObjectGraph(self.root)
        return graph.nodes, dict(zip(map(id, graph.nodes), graph.reference_paths()))


class _Saveable:
    """An object's tensors in the form that Keras 2 reads and sets them."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._state = owner, state_of(owner)
        self.specs = [_Spec(name, tensor) for name, tensor in self._state.items()]

    def restore(self, restored_tensors: Sequence[Any], restored_shapes: Any) -> Any:
        return self._owner._restore_from_tensors(dict(zip(self._state, nest.flatten(list(restored_tensors)))))


class _Spec:
    def __init__(self, name: str, tensor: Any) -> None:
        self.name, self.tensor = name, tensor


def saveable_objects_from_trackable(obj: Any, tf1_saver: bool = False) -> dict[str, Any]:
    """For an object with state, such as a mutable table, a function that gives that state."""
    return {"state": lambda name=None: _Saveable(obj)} if has_state(obj) else {}
