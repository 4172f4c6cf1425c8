"""Objects that know the objects they depend on, which is how variables are found and saved.

An object with state of its own has `_serialize_to_tensors()`, which gives a dict of tensors, and
`_restore_from_tensors(tensors)`.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.core import context
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import is_tensor, is_variable, wrap

FOR_SAVED_MODEL = "savedmodel"


class _Waiting(list[Callable[[], bool]]):
    """Restorations that wait for an object's new dependencies. Each says whether it has finished."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Waiting, ()  # a copy of the object does not wait


class TrackableReference(NamedTuple):
    """One dependency."""

    name: str
    ref: Any


class NoDependency:
    """Wraps a value that is assigned to an attribute and should not be saved."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Trackable:
    """An object with named dependencies. Keras 2 and Sonnet call its underscore methods."""

    _object_identifier = "_generic_user_object"

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked, not {type(trackable).__name__}")
        tracked = vars(self).setdefault("_self_dependencies", {})
        if not overwrite and tracked.get(name, trackable) is not trackable:
            raise ValueError(f"Another dependency is already named {name!r}")
        tracked[name] = trackable
        dependencies_changed(self)
        return trackable

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return dict(vars(self).get("_self_dependencies", {}))

    def _delete_tracking(self, name: str) -> None:
        vars(self).get("_self_dependencies", {}).pop(name, None)

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        return _as_trackable(vars(self).get("_self_dependencies", {}).get(name))

    def _no_dependency(self, value: Any) -> NoDependency:
        return NoDependency(value)

    @property
    def _setattr_tracking(self) -> bool:
        return vars(self).get("_self_setattr_tracking", True)

    @_setattr_tracking.setter
    def _setattr_tracking(self, value: bool) -> None:
        vars(self)["_self_setattr_tracking"] = value

    def _maybe_initialize_trackable(self) -> None:
        """The dependencies are set up on first use."""

    def _handle_deferred_dependencies(self, name: str, trackable: Any) -> None:
        dependencies_changed(self)

    def _add_variable_with_custom_getter(
        self, name: str, getter: Callable[..., Any], overwrite: bool = False, **options: Any
    ) -> Any:
        variable = getter(name=name, **options)
        return self._track_trackable(variable, name, overwrite) if isinstance(variable, Trackable) else variable

    @property
    def _deferred_dependencies(self) -> list[Any]:
        return vars(self).get("_self_waiting", [])

    @property
    def _self_unconditional_dependency_names(self) -> dict[str, Any]:
        return Trackable._trackable_children(self)

    _unconditional_dependency_names = _self_unconditional_dependency_names

    @property
    def _unconditional_checkpoint_dependencies(self) -> list[TrackableReference]:
        return [TrackableReference(*item) for item in children_of(Trackable._trackable_children(self)).items()]


class TrackableDataStructure(Trackable):
    """A plain list, tuple or dict, for a library that expects each dependency to be trackable."""

    def __init__(self, container: Any) -> None:
        self._container = container

    @property
    def _values(self) -> list[Any]:
        """The trackables at any depth of containers."""
        children = children_of(self._container).values()
        nested = [TrackableDataStructure(x)._values if isinstance(x, list | tuple | dict) else [x] for x in children]
        return [each for found in nested for each in found]

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return children_of(self._container, save_type)

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        return _as_trackable(children_of(self._container).get(name))


def _as_trackable(node: Any) -> Any:
    return TrackableDataStructure(node) if isinstance(node, list | tuple | dict) else node


def wait_for_dependencies(owner: Trackable, resume: Callable[[], bool]) -> None:
    """Calls `resume` whenever `owner` changes, until that returns True."""
    owner = vars(owner).get("_self_delegate", owner)
    vars(owner).setdefault("_self_waiting", _Waiting()).append(resume)


def dependencies_changed(owner: Trackable) -> None:
    for resume in vars(owner).pop("_self_waiting", ()):
        if not resume():
            wait_for_dependencies(owner, resume)


def _announcing(method: Any) -> Any:
    def change(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        dependencies_changed(self)
        return result

    return change


class ListWrapper(list[Any], Trackable):
    """A list that tells waiting restorations of its new items."""

    append, extend, insert = map(_announcing, (list.append, list.extend, list.insert))
    __setitem__, __iadd__ = map(_announcing, (list.__setitem__, list.__iadd__))

    def __repr__(self) -> str:
        return f"ListWrapper({list(self)!r})"


class _DictWrapper(dict[Any, Any], Trackable):
    """A dict that tells waiting restorations of its new items."""

    __setitem__, update, setdefault = map(_announcing, (dict.__setitem__, dict.update, dict.setdefault))


_WRAPPERS: dict[type, type] = {list: ListWrapper, dict: _DictWrapper}


def watch_container(owner: Trackable, name: str) -> None:
    """Replaces a plain list or dict attribute with one that announces changes, if nothing else holds it."""
    attributes, tracked = vars(owner), vars(owner).get("_self_dependencies", {})
    wrapper = _WRAPPERS.get(type(attributes.get(name)))
    if wrapper and tracked.get(name) is attributes[name] and sys.getrefcount(attributes[name]) <= 3:
        attributes[name] = tracked[name] = wrapper(attributes[name])


def is_function(value: Any) -> bool:
    """Whether `value` is a tf.function or one of its traces."""
    return hasattr(type(value), "get_concrete_function") or hasattr(type(value), "call_with")


def _is_node(value: Any, save_type: str) -> bool:
    if isinstance(value, Trackable | list | dict):
        return True
    if isinstance(value, tuple):
        return any(_is_node(item, save_type) for item in value)
    return save_type == FOR_SAVED_MODEL and is_function(value)


def children_of(node: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
    """The dependencies of a trackable, or of a list, tuple or dict."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(node, dict):
        items = sorted(node.items(), key=lambda item: str(item[0]))
    elif isinstance(node, list | tuple):
        items = [*zip(getattr(node, "_fields", ()), node), *enumerate(node)]
    else:
        items = node._trackable_children(save_type, **kwargs).items() if isinstance(node, Trackable) else ()
    return {str(name): value for name, value in items if _is_node(value, save_type)}


def identity(node: Any) -> int:
    """The same number for a variable and for whatever stands in for it."""
    return id(node.handle if is_variable(node) else node)


def note_attribute(owner: Trackable, name: str, value: Any) -> None:
    """Makes an attribute's new value a dependency, if it is of a kind that can be one."""
    tracked = vars(owner).setdefault("_self_dependencies", {})
    if isinstance(value, Trackable | list | tuple | dict):
        tracked[name] = value
    else:
        tracked.pop(name, None)
    dependencies_changed(owner)


class AutoTrackable(Trackable):
    """Depends on every trackable among its attributes, also inside lists, tuples and dicts.

    Containers are searched when the children are asked for, so they stay the user's own objects.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value.value if type(value) is NoDependency else value)
        if not name.startswith("_self_"):
            note_attribute(self, name, value if getattr(self, "_self_setattr_tracking", True) else None)

    def __delattr__(self, name: str) -> None:
        self._delete_tracking(name)
        super().__delattr__(name)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children()
        if save_type == FOR_SAVED_MODEL:
            members: dict[str, Any] = {}
            for holder in (*reversed(type(self).__mro__), self):
                members.update(vars(holder))
            children |= {name: getattr(self, name) for name in sorted(members) if is_function(members[name])}
        return children


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Attributes that the decorated method sets do not become dependencies."""

    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = getattr(self, "_self_setattr_tracking", True)
        self._self_setattr_tracking = False
        try:
            return method(self, *args, **kwargs)
        finally:
            self._self_setattr_tracking = before
            dependencies_changed(self)  # the method may have filled a list

    return untracked


class TrackableView:
    """The dependency graph below an object."""

    root: Any = None

    def __init__(self, root: Trackable) -> None:
        self.root = root

    @classmethod
    def children(cls, obj: Any, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        """An object's dependencies, by name."""
        for name in list(getattr(obj, "__dict__", ())):
            watch_container(obj, name)  # so that it is a Trackable, where that can be done unnoticed
        return children_of(obj, save_type, **kwargs)

    def descendants(self) -> list[Any]:
        """Every object that the root depends on, breadth first, starting with the root."""
        found, seen = [self.root], {id(self.root)}
        for node in found:
            for child in self.children(node).values():
                if id(child) not in seen:
                    seen.add(id(child))
                    found.append(child)
        return found


class Asset(Trackable):
    """A file that is copied into a SavedModel. After loading, `asset_path` names the copy."""

    asset_path: Any = None

    def __init__(self, path: Any) -> None:
        with context.eager_mode():
            text = convert_to_tensor(path).numpy() if is_tensor(path) else os.fsencode(path)
        self.asset_path = wrap(np.array(text, object))
        vars(self.asset_path)["_is_asset"] = True  # graphs capture it, and do not copy its value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.asset_path


class TrackableResource(Trackable):
    """A resource, such as a table, that a SavedModel makes again with `_create_resource` and `_initialize`."""

    _resource_handle: Any = None

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    def _create_resource(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _create_resource")

    def _initialize(self) -> Any:
        """Fills the resource. By default it starts empty."""

    def _destroy_resource(self) -> Any:
        """A resource is freed with its last reference, so by default there is nothing to do."""

    @property
    def resource_handle(self) -> Any:
        if self._resource_handle is None:
            with context.eager_mode():
                self._resource_handle = self._create_resource()
        return self._resource_handle
