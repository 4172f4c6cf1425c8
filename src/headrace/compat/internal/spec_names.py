"""The names under which Keras's JSON and other libraries store classes of TypeSpec."""

import importlib
from collections.abc import Callable

from headrace.api.extension_types import NAMED_SPECS
from headrace.compat.internal.specs import BoundedTensorSpec

_OWN = ("TensorSpec", "SparseTensorSpec", "RaggedTensorSpec", "IndexedSlicesSpec", "TensorArraySpec", "OptionalSpec")
_NAME_TO_TYPE_SPEC: dict[str, type] = {}
_TYPE_SPEC_TO_NAME: dict[type, str] = {}


def _classes() -> dict[str, type]:
    tf = importlib.import_module("tensorflow")
    own = {f"tf.{name}": getattr(tf, name) for name in _OWN} | {"tf.BoundedTensorSpec": BoundedTensorSpec}
    return own | NAMED_SPECS | _NAME_TO_TYPE_SPEC


def register(name: str) -> Callable[[type], type]:
    """A class decorator that gives a TypeSpec a name such as `project.MySpec`."""

    def decorate(cls: type) -> type:
        if _classes().get(name, cls) is not cls:
            raise ValueError(f"Another TypeSpec is already registered as {name}")
        _NAME_TO_TYPE_SPEC[name], _TYPE_SPEC_TO_NAME[cls] = cls, name
        return cls

    return decorate


def get_name(cls: type) -> str:
    """The name under which the class was registered."""
    if cls in _TYPE_SPEC_TO_NAME:
        return _TYPE_SPEC_TO_NAME[cls]
    for name, known in _classes().items():
        if known is cls:
            return name
    raise ValueError(f"The TypeSpec {cls.__name__} has not been registered")


def lookup(name: str) -> type:
    """The class with this registered name."""
    if (cls := _classes().get(name)) is None:
        raise ValueError(f"No TypeSpec has been registered as {name!r}")
    return cls
