"""Iterators that a session starts, and may start again."""

import os
import weakref
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import FailedPreconditionError, Fault, NotFoundError
from headrace.core.tensor import Handle
from headrace.data.ops.declare import HOST, scalar
from headrace.data.reader import Cursor, Source, Tuning
from headrace.ops.declare import X, no_shape, op, scalar_shape

_STATEFUL: dict[str, Any] = HOST | {"stateful": True, "reenters": True}


class Slot(Handle):
    """Stands for the cursor that MakeIterator last put in it. Each session has its own."""

    def __init__(self, types: list[Any]) -> None:
        self.types, self.name, self._cursor = types, os.urandom(16).hex().encode(), None

    def for_session(self) -> "Slot":
        return Slot(self.types)

    @property
    def cursor(self) -> Any:
        if self._cursor is None:
            raise Fault("the iterator has not been started", "run its initializer", running=FailedPreconditionError)
        return self._cursor

    def next(self) -> Any:
        return self.cursor.next()


def _new_slot(*, output_types: Any, output_shapes: Any, shared_name: str = "", container: str = "") -> Slot:
    return Slot(list(output_types))


for _op_name in ("AnonymousIteratorV3", "IteratorV2"):
    op(_op_name, " -> handle: resource", scalar_shape, output_types=dtypes.ANY, **_STATEFUL)(_new_slot)

_NAMED: weakref.WeakValueDictionary[bytes, Slot] = weakref.WeakValueDictionary()


@op("MakeIterator", "dataset: variant, iterator: resource ->", no_shape, effects=True, **_STATEFUL)
def _start(source: Source, slot: Any, *, tuning: Any = ()) -> None:
    slot._cursor = Cursor(source, Tuning(*tuning))


@op("IteratorToStringHandle", "resource_handle: resource -> string_handle: string", scalar_shape, **_STATEFUL)
def _name(slot: Slot) -> X:
    _NAMED[slot.name] = slot
    return np.array(slot.name, object)


@op("IteratorFromStringHandleV2", "string_handle: string -> resource_handle: resource", scalar_shape, **_STATEFUL)
def _named(name: X, *, output_types: Any = (), output_shapes: Any = ()) -> Slot:
    slot = _NAMED.get(scalar(name, "string_handle"))
    if slot is None:
        raise Fault("the string is not the handle of an iterator in an open session", running=NotFoundError)
    if output_types and list(output_types) != slot.types:
        found, wanted = ([kind.name for kind in kinds] for kinds in (slot.types, output_types))
        raise Fault(f"that iterator's elements are of {found}, not {wanted}")
    return slot
