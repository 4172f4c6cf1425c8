"""The tracing protocol for values that stand for themselves, such as dtypes and shapes."""

from typing import Any


class LiteralType:
    """As an argument of a function it holds no tensors, and the trace sees the value itself."""

    __slots__ = ()

    def placeholder_value(self, placeholder_context: Any = None) -> Any:
        """What stands for the value in a trace: itself."""
        return self

    def flatten(self) -> list[Any]:
        """The specs of its tensors, of which there are none."""
        return []

    def to_tensors(self, value: Any) -> list[Any]:
        """The tensors in a value, of which there are none."""
        return []

    def from_tensors(self, tensors: Any) -> Any:
        """The value, which takes no tensors."""
        return self

    def cast(self, value: Any, cast_context: Any) -> Any:
        """The value in the form that a trace takes."""
        if value != self:
            raise TypeError(f"Expected {self!r}, not {value!r}")
        return value
