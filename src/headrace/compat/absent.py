"""Names that Keras looks up whether or not it uses them. Using one says that it is not implemented."""

import functools
from typing import Any


class _Unavailable(NotImplementedError, ValueError):
    """Programs catch ValueError to find that there is no TPU."""


def _absent(name: str, why: str) -> type:
    def refuse(cls: type, *args: Any, **kwargs: Any) -> None:
        raise _Unavailable(f"{name} {why}")

    return type(name, (), {"__new__": refuse, "__doc__": f"{name} {why}", "__module__": __name__})


def is_absent(value: Any) -> bool:
    """Whether `value` is one of these names."""
    return isinstance(value, type) and value.__module__ == __name__


TPUStrategy = _absent("TPUStrategy", "is outside headrace, which has no TPU support")
Mesh = _absent("Mesh", "is outside headrace, which has no DTensor")
Layout = _absent("Layout", "is outside headrace, which has no DTensor")
AutoGraphPass = _absent("AutoGraphPass", "is part of Google's AutoGraph; headrace's has no such passes")
InitialValue = _absent("InitialValue", "is not used: headrace restores a variable just after it is made")
DatasetClass = _absent("DatasetClass", "is not used: headrace's datasets have no class for each source")


@functools.cache
def stand_in(name: str) -> type:
    """A class that libraries only mention, as in a call of isinstance."""
    return _absent(name, "is outside headrace")
