"""Python's operators as functions, under the names with which Keras 2 saves them."""

from typing import Any

from headrace.api import operators
from headrace.core.tensor import is_tensor


def add(x: Any, y: Any, name: str | None = None) -> Any:
    """x + y."""
    return x + y if is_tensor(x) or is_tensor(y) else operators.add(x, y)


def eq(self: Any, other: Any) -> Any:
    """self == other."""
    return self == other


def ne(self: Any, other: Any) -> Any:
    """self != other."""
    return self != other


def getitem(tensor: Any, slice_spec: Any, var: Any = None) -> Any:
    """tensor[slice_spec]. A saved model has lists in place of tuples."""
    return tensor[tuple(slice_spec) if isinstance(slice_spec, list) else slice_spec]


def ragged_getitem(rt_input: Any, key: Any) -> Any:
    """rt_input[key]."""
    return getitem(rt_input, key)
