"""The values of variant tensors on the host: lists of tensors, and optionals."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays
from headrace.core import dtypes, shapes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.core.tensor import Contents, Handle

_CHUNK = 256  # a write copies one chunk and the list of chunks, not the whole list


def zeros(shape: Sequence[Any], dtype: DType) -> Any:
    return arrays.full(shape, b"" if dtype is dtypes.string else 0, dtype.numpy)


def zeros_like(value: Any) -> Any:
    """Zeros of an array, a list or an optional, on the host or in a program."""
    return value.zeros_like() if hasattr(value, "zeros_like") else zeros(value.shape, dtypes.FROM_NUMPY[value.dtype])


def add(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    return a.add(b) if hasattr(a, "add") else a + b


class ListBase(Handle):
    """What every form of a tensor list checks alike."""

    dtype: DType
    element_shape: Shape

    def contents(self) -> Contents:
        return self.dtype, self.element_shape

    def check_item(self, item: Any) -> None:
        if not shapes.compatible(self.element_shape, item.shape):
            raise Fault(f"the list holds elements of shape {self.element_shape}, but this one has {item.shape}")


class TensorList(ListBase):
    """An immutable list. Elements that were never written are None, and read as zeros."""

    def __init__(self, dtype: DType, element_shape: Shape, items: Any = ()) -> None:
        self.dtype, self.element_shape, self.length = dtype, element_shape, len(items)
        self._dense = items if isinstance(items, np.ndarray) else None
        self._chunks = tuple([items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK)])

    def _item(self, index: int) -> Any:
        chunk = self._chunks[index // _CHUNK]
        return chunk[index % _CHUNK, ...] if isinstance(chunk, np.ndarray) else chunk[index % _CHUNK]

    def _with_chunk(self, number: int, chunk: list[Any], length: int) -> "TensorList":
        result = TensorList(self.dtype, self.element_shape)
        result._chunks = (*self._chunks[:number], *([chunk] if chunk else []), *self._chunks[number + 1 :])
        result.length = length
        return result

    def _chunk_items(self, number: int) -> list[Any]:
        chunk = self._chunks[number] if number < len(self._chunks) else []
        return [chunk[i, ...] for i in range(len(chunk))] if isinstance(chunk, np.ndarray) else list(chunk)

    def _all(self) -> list[Any]:
        return [item for number in range(len(self._chunks)) for item in self._chunk_items(number)]

    def _blank(self, hint: Shape) -> Any:
        shape = shapes.merge(self.element_shape, hint)
        if not shapes.is_known(shape):
            shape = next((item.shape for item in self._all() if item is not None), None)
        if shape is None:
            raise Fault(
                "an element was never written, and its shape is unknown", "give the TensorArray an element_shape"
            )
        return zeros(shape, self.dtype)

    def size(self) -> Any:
        return np.asarray(self.length, np.int32)

    def get(self, index: Any, hint: Shape = None) -> Any:
        arrays.require_in_range(index, self.length)
        item = self._item(int(index))
        return self._blank(hint) if item is None else item

    def set(self, index: Any, item: Any, grow: bool = False) -> "TensorList":
        if grow and index >= self.length:
            return self.resized(int(index)).push(item)
        arrays.require_in_range(index, self.length)
        self.check_item(item)
        number, position = divmod(int(index), _CHUNK)
        chunk = self._chunk_items(number)
        chunk[position] = item
        return self._with_chunk(number, chunk, self.length)

    def push(self, item: Any) -> "TensorList":
        self.check_item(item)
        number = self.length // _CHUNK
        return self._with_chunk(number, [*self._chunk_items(number), item], self.length + 1)

    def pop(self, hint: Shape = None) -> tuple["TensorList", Any]:
        if not self.length:
            raise Fault("the list is empty")
        number = (self.length - 1) // _CHUNK
        *rest, item = self._chunk_items(number)
        return self._with_chunk(number, rest, self.length - 1), self._blank(hint) if item is None else item

    def resized(self, length: int) -> "TensorList":
        if length == self.length:
            return self
        return TensorList(self.dtype, self.element_shape, (self._all() + [None] * (length - self.length))[:length])

    def item_shapes(self) -> list[tuple[int, ...]]:
        """The distinct shapes of the elements that were written."""
        if self._dense is not None:
            return [self._dense.shape[1:]]
        return list(dict.fromkeys(item.shape for item in self._all() if item is not None))

    def filled(self, hint: Shape = None) -> list[Any]:
        items = self._all()
        blank = self._blank(hint) if any(item is None for item in items) else None
        return [blank if item is None else item for item in items]

    def stack(self, hint: Shape = None) -> Any:
        if self._dense is not None:
            return self._dense
        if len(found := self.item_shapes()) > 1:
            raise Fault(f"the elements have different shapes: {found[0]} and {found[1]}")
        return np.stack(self.filled(hint)) if self.length else zeros((0, *self._blank(hint).shape), self.dtype)

    def zeros_like(self) -> "TensorList":
        return TensorList(self.dtype, self.element_shape, [None if x is None else zeros_like(x) for x in self._all()])

    def add(self, other: "TensorList") -> "TensorList":
        return TensorList(
            self.dtype, self.element_shape, [add(a, b) for a, b in itertools.zip_longest(self._all(), other._all())]
        )


class OptionalValue(Handle):
    """Some arrays, or none. In a program `present` is a run-time scalar, and absent values are zeros."""

    def __init__(self, present: Any, values: Sequence[Any] | None) -> None:
        self.present, self.values = present, values

    def zeros_like(self) -> "OptionalValue":
        return OptionalValue(self.present, None if self.values is None else [zeros_like(x) for x in self.values])

    def add(self, other: "OptionalValue") -> "OptionalValue":
        if self.values is None or other.values is None:
            return other if self.values is None else self
        return OptionalValue(self.present | other.present, [add(a, b) for a, b in zip(self.values, other.values)])


def optionals(presence: Any, *parts: Any) -> list[OptionalValue]:
    """The optional in each row of these columns."""
    return [
        OptionalValue(np.asarray(present), list(map(np.asarray, values)) if present else None)
        for present, *values in zip(presence, *parts)
    ]
