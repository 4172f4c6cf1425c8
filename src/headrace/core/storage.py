"""The memory behind a variable."""

import ctypes
import itertools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace.core import locks
from headrace.core.device_array import DeviceArray, on_host
from headrace.core.dtypes import DType
from headrace.core.errors import FailedPreconditionError, Fault
from headrace.core.shapes import Shape
from headrace.core.tensor import Contents, Handle

ALIGNMENT = 64
_stamps = itertools.count(1)
last_change = [0]  # the newest version of any variable, so that one look can show that none has changed


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int) -> np.ndarray[Any, Any]:
    """An array that starts on a cache line, so that no vector load straddles two."""
    room: Any = np.empty(nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -ctypes.addressof(ctypes.c_char.from_buffer(room)) % ALIGNMENT)


def _references(holder: Any) -> tuple[int, int]:
    """How many references there are to an array and to the owner of its memory."""
    base = holder.array.base
    if base is None:
        return sys.getrefcount(holder.array), 0
    owner = (type(base) is np.ndarray and base.flags.owndata) or type(holder.array) is DeviceArray
    return sys.getrefcount(holder.array), sys.getrefcount(base) if owner else sys.maxsize


class VariableStorage(Handle):
    """A variable's current array. Tensors share it, so it is only changed while none does."""

    device = ""  # the one that was asked for, on which its ops run

    def __init__(self, dtype: DType, declared: Shape, array: Any = None) -> None:
        self.dtype, self.declared, self.array = dtype, declared, array
        self.version = 0
        self.lock = locks.awaited()  # held by whoever is computing the next value

    def contents(self) -> Contents:
        return self.dtype, self.declared

    def read(self) -> Any:
        return on_host(self.held())

    def held(self) -> Any:
        """The array, on whichever device it is."""
        array = self.array
        if self.lock.locked() or array is not self.array:  # a writer is at work, or has just been
            with self.lock:
                array = self.array
        if array is None:
            raise Fault("the variable has no value yet", running=FailedPreconditionError)
        return array

    def write(self, value: Any) -> None:
        with self.lock:
            mark_changed([self])
            self.array = value

    def update(self, change: Any, *, in_place: bool = False) -> None:
        """Replaces the value with `change(value)`, atomically. With `in_place`, that may overwrite it."""
        with self.lock:
            mark_changed([self])
            self.array = np.asarray(change(self.exclusive() if in_place else on_host(self.array)), order="C")

    def is_shared(self) -> bool:
        count, base_count = _references(self)
        return count > _ALONE[0] or base_count > _ALONE[1]

    def exclusive(self) -> Any:
        """The array, copied first if anything else can see it. The caller holds the lock."""
        if type(self.array) is DeviceArray:
            self.array = self.array.on_host()
        if self.is_shared() or not self.array.flags.writeable:
            old = self.array
            if old.dtype.hasobject:
                self.array = old.copy()
            else:
                new = aligned_empty(old.shape, old.dtype, old.nbytes)
                new[...] = old
                self.array = new
        return self.array


def mark_changed(variables: Iterable[VariableStorage]) -> None:
    """Called with the variables' locks held and before the write, so that no interrupt can come between the two."""
    stamp = next(_stamps)
    for variable in variables:
        variable.version = stamp
    last_change[0] = stamp


# Measured, because interpreters differ in the references that a call itself holds.
_ALONE = _references(VariableStorage(DType("uint8"), (1,), aligned_empty((1,), np.dtype(np.uint8), 1)))
