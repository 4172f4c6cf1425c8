"""The switches between TensorFlow 1's behaviour and today's.

They change what a program sees. headrace's own code always gets today's shapes and comparisons.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core.shapes import Dimension, TensorShape
from headrace.core.tensor import EagerTensor, Operators
from headrace.v1 import graphs


@dataclasses.dataclass
class _Switches:
    control_flow_v2: bool = True  # every loop and branch is structured, either way
    resource_variables: bool = True  # every variable is a resource, either way
    tensor_equality: bool = True
    v2_tensorshape: bool = True


_switches = _Switches()
_item, _items = TensorShape.__getitem__, TensorShape.__iter__
_text, _representation = TensorShape.__str__, TensorShape.__repr__


class _KnownDimension(int):
    """A size that is also a plain number."""

    @property
    def value(self) -> int:
        return int(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(Dimension(int(self)), name)

    def __repr__(self) -> str:
        return f"Dimension({int(self)})"

    __str__ = int.__repr__


def _boxed(size: Any) -> Any:
    if size is None:
        return Dimension(None)
    return _KnownDimension(size) if type(size) is int else size


def _boxed_item(self: TensorShape, key: Any) -> Any:
    return _item(self, key) if graphs.called_from_headrace() else _boxed(_item(self, key))


def _boxed_items(self: TensorShape) -> Iterator[Any]:
    return _items(self) if graphs.called_from_headrace() else map(_boxed, _items(self))


def _boxed_text(self: TensorShape) -> str:
    return _text(self).replace("None", "?")


def _boxed_representation(self: TensorShape) -> str:
    return f"TensorShape({self.dims})"


_SHAPE_MEMBERS = {
    "__getitem__": (_boxed_item, _item),
    "__iter__": (_boxed_items, _items),
    "__str__": (_boxed_text, _text),
    "__repr__": (_boxed_representation, _representation),
}


def _set(name: str, value: bool) -> None:
    setattr(_switches, name, value)
    for member, versions in _SHAPE_MEMBERS.items():
        setattr(TensorShape, member, versions[_switches.v2_tensorshape])
    if name == "tensor_equality":
        for member in ("__eq__", "__ne__", "__hash__"):
            setattr(EagerTensor, member, getattr(Operators, member) if value else _BY_IDENTITY[member])


_BY_IDENTITY = {"__hash__": object.__hash__} | {
    member: graphs.comparison(member, lambda tensor: True) for member in ("__eq__", "__ne__")
}


def _switch(name: str) -> tuple[Callable[[], None], Callable[[], None], Callable[[], bool]]:
    def enable() -> None:
        """Chooses today's behaviour."""
        _set(name, True)

    def disable() -> None:
        """Chooses TensorFlow 1's behaviour."""
        _set(name, False)

    def enabled() -> bool:
        """Whether today's behaviour is chosen."""
        return getattr(_switches, name)

    return enable, disable, enabled


enable_control_flow_v2, disable_control_flow_v2, control_flow_v2_enabled = _switch("control_flow_v2")
enable_resource_variables, disable_resource_variables, resource_variables_enabled = _switch("resource_variables")
enable_tensor_equality, disable_tensor_equality, _ = _switch("tensor_equality")
enable_v2_tensorshape, disable_v2_tensorshape, _ = _switch("v2_tensorshape")


def disable_v2_behavior() -> None:
    """Turns off eager execution, and chooses TensorFlow 1's behaviour throughout."""
    graphs.disable_eager_execution()
    for name in vars(_switches):
        _set(name, False)


def enable_v2_behavior() -> None:
    """Undoes disable_v2_behavior."""
    graphs.enable_eager_execution()
    for name in vars(_switches):
        _set(name, True)
