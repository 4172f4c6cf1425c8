"""Reads and writes the tables of `schema` as dicts. Every offset and size is checked before it is used."""

import functools
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.lite.schema import ENUMS, IDENTIFIER, OPTION_TAGS, TABLES

_SCALARS = {
    code: struct.Struct(f"<{letter}")
    for code, letter in zip(["?", "i1", "u1", "u2", "i4", "u4", "i8", "u8", "f4"], "?bBHiIqQf")
}
_ALIGNMENT = 16  # of the buffers, which runtimes use in place


class Damaged(ValueError):
    """The bytes are not a whole model."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"The model is not a valid Flatbuffer buffer: {problem}")


class _Field(NamedTuple):
    slot: int
    name: str
    kind: str
    default: int


@functools.cache
def _fields(table: str) -> list[_Field]:
    found = []
    for slot, text in enumerate(TABLES.get(table, "").split()):
        if text != "-":
            name, kind, default = f"{text.replace('=', ':')}:0".split(":")[:3]
            found.append(_Field(slot, name, kind, int(default)))
    return found


def default_options(name: str) -> dict[str, Any]:
    """The options of a builtin that sets none."""
    return {field.name: _absent(field) for field in _fields(f"Options{OPTION_TAGS.get(name)}")}


def _absent(field: _Field) -> Any:
    if field.kind in ENUMS:
        return ENUMS[field.kind][field.default]
    if field.kind in _SCALARS:
        return np.dtype(field.kind).type(field.default).item()
    if field.kind.startswith("["):
        return ()
    return "" if field.kind == "text" else None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = 4 * len(data)  # parts may be shared, so a small file could describe a huge tree

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise Damaged("its parts overlap")

    def _check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self._data):
            raise Damaged(f"{size} bytes at offset {start} lie outside its {len(self._data)}")

    def _scalar(self, kind: str, position: int) -> Any:
        self._check(position, _SCALARS[kind].size)
        return _SCALARS[kind].unpack_from(self._data, position)[0]

    def _vector(self, kind: str, position: int) -> Any:
        count, start = self._scalar("u4", position), position + 4
        size = count * (_SCALARS[kind].size if kind in _SCALARS else 4)
        self._check(start, size)
        if kind == "u1":  # a view, which costs nothing
            return np.frombuffer(self._data, np.uint8, count, start)
        self._spend(size)
        if kind in _SCALARS:
            return tuple(np.frombuffer(self._data, f"<{kind}", count, start).tolist())
        return [self.value(kind, item) for item in range(start, start + size, 4)]

    def _table(self, table: str, position: int) -> dict[str, Any]:
        self._spend(8)
        slots = position - self._scalar("i4", position)
        count = self._scalar("u2", slots) // 2 - 2
        found: dict[str, Any] = {}
        last = None
        for field in _fields(table):
            offset = self._scalar("u2", slots + 4 + 2 * field.slot) if field.slot < count else 0
            last = self.value(field.kind.replace("*", str(last)), position + offset) if offset else _absent(field)
            found[field.name] = last
        return found

    def value(self, kind: str, position: int) -> Any:
        if kind in _SCALARS:
            return self._scalar(kind, position)
        if kind in ENUMS:
            if (number := self._scalar("u1", position)) >= len(ENUMS[kind]):
                raise Damaged(f"{number} is no known {kind.lower()}")
            return ENUMS[kind][number]
        position += self._scalar("u4", position)
        if kind == "text":
            letters = self._vector("u1", position)
            self._spend(len(letters))
            return letters.tobytes().decode(errors="replace")
        return self._vector(kind[1:-1], position) if kind[0] == "[" else self._table(kind, position)


def decode(data: bytes) -> dict[str, Any]:
    """The fields of the model that these bytes hold."""
    if data[4:8] != IDENTIFIER:
        raise Damaged(f"it lacks the mark {IDENTIFIER.decode()}")
    return _Reader(data).value("Model", 0)


def _write(builder: Any, kind: str, value: Any) -> int:
    if kind == "text":
        return builder.CreateString(value)
    if kind[0] != "[":
        return _write_table(builder, kind, value)
    if kind[1:-1] in _SCALARS:
        array = np.asarray(value, f"<{kind[1:-1]}")
        builder.Prep(_ALIGNMENT if kind == "[u1]" else 4, array.nbytes)
        return builder.CreateNumpyVector(array)
    items = [_write(builder, kind[1:-1], item) for item in value]
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def _write_table(builder: Any, table: str, values: Mapping[str, Any]) -> int:
    fields, offsets, last = _fields(table), {}, None
    for _, name, kind, _ in fields:
        if kind not in _SCALARS and kind not in ENUMS and values.get(name) is not None:
            offsets[name] = _write(builder, kind.replace("*", str(last)), values[name])
        last = values.get(name)
    builder.StartObject(fields[-1].slot + 1)
    for slot, name, kind, default in fields:
        if name in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[name], 0)
        elif kind in ENUMS and name in values:
            builder.PrependInt8Slot(slot, ENUMS[kind].index(values[name]), default)
        elif kind in _SCALARS and name in values:
            getattr(builder, f"Prepend{np.dtype(kind).name.title()}Slot")(slot, values[name], default)
    return builder.EndObject()


def encode(model: Mapping[str, Any]) -> bytes:
    """The bytes of a model with these fields. Those that are left out take their defaults."""
    import flatbuffers

    size = sum(len(buffer.get("data", ())) + 64 for buffer in model["buffers"]) + 2**20
    if size >= 2**31:
        raise ValueError(f"A .tflite file holds up to 2 GiB, but the weights take {size / 2**30:.1f} GiB")
    builder = flatbuffers.Builder(size)
    builder.Finish(_write_table(builder, "Model", model), IDENTIFIER)
    return bytes(memoryview(builder.Bytes)[builder.Head() :])
