"""Marks for deprecation warnings and for Google's documentation, neither of which headrace produces."""

import contextlib
from collections.abc import Callable
from typing import Any


def silence() -> contextlib.AbstractContextManager[None]:
    """A block without deprecation warnings. TensorBoard reads files inside one."""
    return contextlib.nullcontext()


def unmarked(target: Any) -> Any:
    """A decorator that changes nothing."""
    return target


def deprecated(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """Makes a decorator that changes nothing."""
    return unmarked


def deprecated_alias(deprecated_name: str, name: str, func_or_class: Any, warn_once: bool = True) -> Any:
    """The same function or class."""
    return func_or_class


def deprecated_argument_lookup(new_name: str, new_value: Any, old_name: str, old_value: Any) -> Any:
    """Whichever of an argument's old and new forms was given."""
    if old_value is not None and new_value is not None:
        raise ValueError(f"Give {new_name} or {old_name}, not both")
    return new_value if old_value is None else old_value
