"""The tracing protocol for values that stand for themselves, such as dtypes and shapes."""

from typing import Any


class LiteralType:
    """As an argument of a function it holds no tensors, and the trace sees the value itself."""

    __slots__ = ()

    def placeholder_value(self, placeholder_context: Any = None) -> Any:
        return self

    def flatten(self) -> list[Any]:
        return []

    def to_tensors(self, value: Any) -> list[Any]:
        return []

    def from_tensors(self, tensors: Any) -> Any:
        return self

    def cast(self, value: Any, cast_context: Any) -> Any:
        if value != self:
            raise TypeError(f"Expected {self!r}, not {value!r}")
        return value
