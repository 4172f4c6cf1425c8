"""The entries of a hash table, in arrays that native loops search and fill."""

import math
from typing import Any

import numpy as np

from headrace.core.errors import Fault, ResourceExhaustedError
from headrace.ops import text_loops
from headrace.ops.declare import X

_MOST_ROWS = 1 << 30


class Entries:
    """Keys are vectors of strings or int64, and values are contiguous. Each search or change is one native call."""

    def __init__(self, key_dtype: Any, value_dtype: Any, value_shape: tuple[int, ...], room: int = 0) -> None:
        if room > _MOST_ROWS:
            raise Fault(f"a table can have at most {_MOST_ROWS} rows", running=ResourceExhaustedError)
        self._keys, self._values = np.empty(room, key_dtype), np.empty((room, *value_shape), value_dtype)
        self._live, self._counts = np.zeros(room, bool), np.zeros(2, np.int64)
        self._width = math.prod(value_shape) * self._values.itemsize
        slots = np.zeros(min(4 << room.bit_length(), 2 * _MOST_ROWS), np.uint32)
        self._index = self._keys, slots, self._live, self._keys.dtype.hasobject
        self._all = *self._index, self._values, self._width, self._values.dtype.hasobject

    def __len__(self) -> int:
        return self._counts.item(1)

    def __reduce__(self) -> Any:
        return entries_of, self.arrays()

    def arrays(self) -> tuple[X, X]:
        """The keys and their values, in order of arrival."""
        rows = np.flatnonzero(self._live)
        return self._keys[rows], self._values[rows]

    def find(self, keys: X, defaults: X, results: X) -> None:
        """There is one default, or one for each key."""
        step = 0 if defaults.nbytes == self._width else self._width
        text_loops.tables.find(*self._all, keys, defaults.ravel(), step, results.ravel())

    def remove(self, keys: X) -> None:
        text_loops.tables.remove(*self._index, self._counts, keys)

    def updated(self, keys: X, values: X) -> "Entries":
        """These entries with new ones added; or a larger copy, if they lack room. `values` has a row for each key."""
        taken = text_loops.tables.insert(*self._all, self._counts, keys, values.ravel())
        if taken == len(keys):
            return self
        room = len(self) + max(len(self), len(keys) - taken, 16)
        larger = Entries(keys.dtype, values.dtype, values.shape[1:], room)
        return larger.updated(*self.arrays()).updated(keys[taken:], values[taken:])


def entries_of(keys: X, values: X) -> Entries:
    return Entries(keys.dtype, values.dtype, values.shape[1:], len(keys)).updated(keys, values)
