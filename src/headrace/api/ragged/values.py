"""Ragged values as arrays, which sessions take and give."""

import functools
from typing import Any

import numpy as np


class RaggedTensorValue:
    """A RaggedTensor's parts as arrays."""

    def __init__(self, values: Any, row_splits: Any) -> None:
        if not (
            isinstance(row_splits, np.ndarray) and row_splits.dtype.name in ("int32", "int64") and row_splits.ndim == 1
        ):
            raise TypeError("row_splits must be a NumPy vector of int32 or int64")
        if not isinstance(values, np.ndarray | np.generic | RaggedTensorValue):
            raise TypeError(f"values must be an array or a RaggedTensorValue, not {type(values).__name__}")
        self._values: Any = values
        self._row_splits = row_splits

    values = property(lambda self: self._values)
    row_splits = property(lambda self: self._row_splits)
    dtype = property(lambda self: self._values.dtype)
    flat_values = property(lambda self: getattr(self._values, "flat_values", self._values))
    nested_row_splits = property(lambda self: (self._row_splits, *getattr(self._values, "nested_row_splits", ())))
    ragged_rank = property(lambda self: len(self.nested_row_splits))
    shape = property(lambda self: (len(self._row_splits) - 1, None, *self._values.shape[1:]))

    def to_list(self) -> list[Any]:
        """The rows as nested lists."""
        items = self._values.to_list() if isinstance(self._values, RaggedTensorValue) else self._values.tolist()
        return [items[start:end] for start, end in zip(self._row_splits, self._row_splits[1:])]

    def __iter__(self) -> Any:
        """Its parts, in the order of a RaggedTensor's."""
        return iter([self.flat_values, *self.nested_row_splits])

    def __str__(self) -> str:
        return f"<tf.RaggedTensorValue {self.to_list()}>"

    def __repr__(self) -> str:
        return f"tf.RaggedTensorValue(values={self._values!r}, row_splits={self._row_splits!r})"


def from_parts(flat_values: Any, nested_row_splits: Any) -> Any:
    return functools.reduce(RaggedTensorValue, nested_row_splits[::-1], flat_values)
