"""Lets a map make the images of one batch side by side, so that stacking them copies nothing.

This is only a hint: `as_one` looks at where arrays really lie, and what it does not recognise is copied.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.ops import text_loops

_SMALLEST_IMAGE, _LARGEST_SLAB = 1 << 15, 1 << 28  # bytes
_running = threading.local()


class Slabs:
    """Gives the calls of a function, in turn, the rows of batches of `size`."""

    def __init__(self, size: int) -> None:
        self._size, self._count, self._arrays = size, 0, dict[Any, Any]()

    def placed(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """The call for the next element, to be run on any thread."""
        row, self._count = self._count % self._size, self._count + 1
        self._arrays = self._arrays if row else {}
        place = self._arrays, row, self._size, set[Any]()

        def in_place() -> Any:
            _running.place = place
            try:
                return call()
            finally:
                _running.place = None

        return in_place


def empty_result(key: Any, shape: tuple[int, ...]) -> Any:
    """A float32 array for one of the running function's results. Its first size is that of a batch."""
    place, size = getattr(_running, "place", None), 4 * math.prod(shape)
    if place is not None and key is not None and shape[0] == 1:
        arrays, row, rows, taken = place
        if _SMALLEST_IMAGE <= size <= _LARGEST_SLAB // rows and key not in taken:
            taken.add(key)
            if (slab := arrays.get(key)) is None:
                slab = arrays.setdefault(key, np.empty((rows, *shape[1:]), np.float32))
            if slab.shape[1:] == shape[1:]:
                return slab[row : row + 1]
    return np.empty(shape, np.float32)


def as_one(column: Sequence[Any]) -> Any:
    """The array of which arrays of one shape are all the rows, in order; or None."""
    first = column[0]
    if type(first) is not np.ndarray or first.nbytes < _SMALLEST_IMAGE or type(slab := first.base) is not np.ndarray:
        return None
    if slab.shape != (len(column), *first.shape) or slab.dtype != first.dtype or not slab.flags.c_contiguous:
        return None
    address = text_loops.encodings.address_of
    start = address(slab)
    in_place = (
        type(x) is np.ndarray and x.flags.c_contiguous and address(x) == start + row * x.nbytes
        for row, x in enumerate(column)
    )
    return slab if all(in_place) else None
