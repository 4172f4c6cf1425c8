"""Objects that know the objects they depend on, which is how variables are found and saved."""

import functools
from collections.abc import Callable
from typing import Any


class Trackable:
    """An object with named dependencies."""

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked, not {type(trackable).__name__}")
        tracked = vars(self).setdefault("_self_dependencies", {})
        if not overwrite and tracked.get(name, trackable) is not trackable:
            raise ValueError(f"Another dependency is already named {name!r}")
        tracked[name] = trackable
        return trackable

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return dict(vars(self).get("_self_dependencies", {}))


class ListWrapper(list[Any], Trackable):
    """A list attribute of an AutoTrackable. Its children are whatever it holds when asked."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _trackable_items(enumerate(self))

    def __repr__(self) -> str:
        return f"ListWrapper({list(self)!r})"


class _DictWrapper(dict[Any, Any], Trackable):
    """A dict as a node of the dependency graph."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _trackable_items(self.items())


def _as_trackable(value: Any) -> Any:
    if isinstance(value, Trackable):
        return value
    if isinstance(value, list | tuple):
        return ListWrapper(value)
    return _DictWrapper(value) if isinstance(value, dict) else None


def _trackable_items(items: Any) -> dict[str, Any]:
    found = {str(name): _as_trackable(value) for name, value in items}
    return {name: child for name, child in found.items() if child is not None}


class AutoTrackable(Trackable):
    """Depends on every trackable among its attributes, also inside lists, tuples and dicts.

    Containers are searched when the children are asked for, so they stay the user's own objects.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_self_"):
            tracked = vars(self).setdefault("_self_dependencies", {})
            if getattr(self, "_self_setattr_tracking", True) and isinstance(value, Trackable | list | tuple | dict):
                tracked[name] = value
            else:
                tracked.pop(name, None)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        vars(self).get("_self_dependencies", {}).pop(name, None)
        super().__delattr__(name)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _trackable_items(super()._trackable_children().items())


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

    return untracked


class TrackableView:
    """The dependency graph below an object."""

    def __init__(self, root: Trackable) -> None:
        self.root = root

    @classmethod
    def children(cls, obj: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _trackable_items(obj._trackable_children(save_type, **kwargs).items())

    def descendants(self) -> list[Any]:
        """Every object that the root depends on, breadth first, starting with the root."""
        found, seen = [self.root], {id(self.root)}
        for node in found:
            for child in self.children(node).values():
                if id(child) not in seen:
                    seen.add(id(child))
                    found.append(child)
        return found
