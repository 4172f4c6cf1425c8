"""Hash tables behind resource handles."""

import codecs
import functools
import itertools
import math
import os
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import FailedPreconditionError, Fault, OutOfRangeError
from headrace.core.shapes import as_shape
from headrace.core.tensor import Handle
from headrace.formats import files
from headrace.ops import text_loops
from headrace.ops.declare import X, need_rank, need_shape, no_shape, op, scalar_shape
from headrace.ops.hashing import murmur_hashes
from headrace.ops.strings import HOST, as_bytes, collect, items, parse_numbers, shown

LINE_NUMBER, WHOLE_LINE = -1, -2
_READS: dict[str, Any] = HOST | {"stateful": True}
_WRITES: dict[str, Any] = _READS | {"effects": True}
_MOST_BUCKETS = 1 << 30


class _Index:
    """Finds the values of keys that do not change, which are strings or integers, in native loops."""

    _rows: X = None  # where the keys are small integers, each one's row, or -1

    def __init__(self, keys: X, values: X) -> None:
        self._values = values.flatten()
        if keys.dtype.kind == "i" and keys.min() >= 0 and keys.max() < 16 * keys.size + 1024:
            self._rows = np.full(int(keys.max()) + 3, -1)  # with a miss at each end
            self._rows[keys.ravel() + np.int64(1)] = np.arange(keys.size)
        else:
            listed = keys.ravel().astype(object if keys.dtype.hasobject else np.int64)
            self._hashed = listed, text_loops.table_of(listed)

    def find(self, keys: X, default: X) -> X:
        if self._rows is not None:
            rows = self._rows.take(keys + np.int64(1), mode="clip")
        else:
            rows, loops = np.empty(keys.shape, np.int64), text_loops.hashes
            if keys.dtype.kind == "i":
                loops.find_number_rows(*self._hashed, keys.ravel().astype(np.int64, copy=False), rows.ravel())
            elif default.dtype == np.int64:
                loops.find_words(*self._hashed, self._values, default.item(), keys.ravel(), rows.ravel())
                return rows
            else:
                loops.find_rows(*self._hashed, keys.ravel(), rows.ravel())
        return np.where(rows < 0, default, self._values[rows, ...])


class _Spell:
    """The time between two changes of a table."""

    asked = 0  # keys
    index: _Index | None = None


class Table(Handle):
    """A mutable table. Each change is one call on a dict, and so is atomic."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any = ()) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, tuple(value_shape)
        self.entries: dict[Any, Any] = {}
        self._spell = _Spell()

    def check_types(self, keys: Any, values: Any = None) -> None:
        for found, wanted, what in (keys, self.key_dtype, "keys"), (values, self.value_dtype, "values"):
            if found is not None and dtypes.as_dtype(found) is not wanted:
                raise Fault(f"the table's {what} are {wanted.name}, not {dtypes.as_dtype(found).name}")

    def _keys(self, keys: X) -> tuple[list[Any], tuple[int, ...]]:
        """The keys as hashable values, and the shape in which they are arranged."""
        return items(keys), keys.shape

    def _pairs(self, keys: X, values: X) -> Iterable[tuple[Any, Any]]:
        self.check_types(keys, values)
        listed, outer = self._keys(keys)
        need_shape(values, outer + self.value_shape, "values")
        return zip(listed, values.reshape(len(listed), *self.value_shape).tolist())

    def _values(self, values: Iterable[Any], outer: tuple[int, ...]) -> X:
        if not self.value_shape:
            return collect(values, outer, self.value_dtype.numpy)
        return np.array(list(values), self.value_dtype.numpy).reshape(outer + self.value_shape)

    def _index(self, asked: int) -> _Index | None:
        """An index, once the entries have stayed the same for long enough to repay one."""
        spell = self._spell
        spell.asked += asked
        if spell.index is None and spell.asked > 4 * len(self.entries) + 256:
            if self.key_dtype.numpy.kind in "Oi" and not self.key_shape and not self.value_shape:
                keys, values = Table.export(self)
                spell.index = _Index(keys, values) if len(keys) else None
        return spell.index

    def _check_keys(self, keys: X) -> None:
        """Raises at keys that this kind of table cannot hold."""

    def find(self, keys: X, default: X) -> X:
        self.check_types(keys, default)
        if not default.ndim and (index := self._index(keys.size)):
            self._check_keys(keys)
            return index.find(keys, default)
        listed, outer = self._keys(keys)
        if default.size == math.prod(self.value_shape):
            defaults: Any = itertools.repeat(default.reshape(self.value_shape).tolist())
        else:
            need_shape(default, outer + self.value_shape, "default_value")
            defaults = default.reshape(len(listed), *self.value_shape).tolist()
        return self._values(map(self.entries.get, listed, defaults), outer)

    def insert(self, keys: X, values: X) -> None:
        self.entries.update(self._pairs(keys, values))
        self._spell = _Spell()

    def remove(self, keys: X) -> None:
        self.check_types(keys)
        for key in self._keys(keys)[0]:
            self.entries.pop(key, None)
        self._spell = _Spell()

    def replace(self, keys: X, values: X) -> None:
        self.entries = dict(self._pairs(keys, values))
        self._spell = _Spell()

    def export(self) -> tuple[X, X]:
        entries = self.entries.copy()
        keys = np.array(list(entries), self.key_dtype.numpy).reshape(len(entries), *self.key_shape)
        return keys, self._values(entries.values(), (len(entries),))


class StaticTable(Table):
    """Filled once."""

    filled = False
    _exported: Any = None

    def find(self, keys: X, default: X) -> X:
        if not self.filled:
            raise Fault("the table is not initialized", running=FailedPreconditionError)
        return super().find(keys, default)

    def export(self) -> tuple[X, X]:
        if self.filled and self._exported is None:
            self._exported = super().export()
        return self._exported or super().export()

    def insert(self, keys: X, values: X = None) -> None:
        raise Fault("a static table cannot be changed")

    remove = insert

    def replace(self, keys: X, values: X) -> None:
        pairs = list(self._pairs(keys, values))
        entries = dict(pairs)
        for key, value in pairs if len(entries) < len(pairs) else ():
            if entries[key] != value:
                problem = f"the key {key!r:.60} has two values, {value!r:.60} and {entries[key]!r:.60}"
                raise Fault(problem, running=FailedPreconditionError)
        if self.filled and entries != self.entries:
            raise Fault("the table is already initialized with other entries", running=FailedPreconditionError)
        if keys.dtype.kind in "Oi" and entries:
            self._spell.index = _Index(keys, values)
        self.entries, self.filled = entries, True


class DenseTable(Table):
    """Exports its entries as TensorFlow's open-addressed buckets, which is how checkpoints hold them."""

    def __init__(self, empty: X, deleted: X, value_dtype: DType, value_shape: Any, buckets: int, load: float) -> None:
        super().__init__(dtypes.as_dtype(empty), value_dtype, value_shape)
        if empty.shape != deleted.shape or empty.ndim > 1 or np.array_equal(empty, deleted):
            raise Fault("empty_key and deleted_key must be two different scalars, or vectors of one length")
        if not 4 <= buckets <= _MOST_BUCKETS or buckets & (buckets - 1) or not 0 < load < 1:
            raise Fault(f"the table needs a power of two from 4 buckets and a load in (0, 1), not {buckets} and {load}")
        self.key_shape, self.empty, self.deleted, self.buckets, self.load = empty.shape, empty, deleted, buckets, load

    def _reserved(self, rows: X) -> X:
        if not self.key_shape:
            return ((rows == self.empty) | (rows == self.deleted))[:, 0]
        return (rows == self.empty).all(1) | (rows == self.deleted).all(1)

    def _check_keys(self, keys: X) -> None:
        if self._reserved(keys.reshape(-1, self.empty.size)).any():
            raise Fault("empty_key and deleted_key cannot be used as keys")

    def _keys(self, keys: X) -> tuple[list[Any], tuple[int, ...]]:
        outer = keys.shape[: keys.ndim - len(self.key_shape)]
        need_shape(keys, outer + self.key_shape, "keys")
        rows = keys.reshape(-1, self.empty.size)
        self._check_keys(rows)
        return list(map(tuple, rows.tolist())) if self.key_shape else items(rows), outer

    def replace(self, keys: X, values: X) -> None:
        self.check_types(keys, values)
        need_rank(keys, 1, "keys", or_more=True)
        if (keys.size, values.size) != (len(keys) * self.empty.size, len(keys) * math.prod(self.value_shape)):
            raise Fault(f"keys of shape {keys.shape} and values of shape {values.shape} do not fit the table")
        used = ~self._reserved(keys.reshape(-1, self.empty.size))
        super().replace(keys.reshape(-1, *self.key_shape)[used], values.reshape(-1, *self.value_shape)[used])
        self.buckets = 1 << (max(len(keys), 4) - 1).bit_length()

    def _hashes(self, keys: X) -> X:
        parts = murmur_hashes(keys) if keys.dtype == object else keys.astype(np.uint64)
        if self.empty.size == 1:
            return parts[:, 0]
        total = np.zeros(len(keys), np.uint64)
        for part in parts.T:
            total ^= part + 0x9E3779B97F4A7800 + (total << 10) + (total >> 4)
        return total

    def export(self) -> tuple[X, X]:
        keys, values = super().export()
        keys, values = keys.reshape(-1, self.empty.size), values.reshape(len(keys), math.prod(self.value_shape))
        while len(keys) > self.buckets * self.load:
            self.buckets *= 2
        owners, waiting = np.full(self.buckets, -1), np.arange(len(keys))
        places, probes = (self._hashes(keys) % self.buckets).astype(np.int64), 0
        while len(waiting):
            free = owners[places] < 0
            owners[places[free][::-1]] = waiting[free][::-1]
            lost, probes = owners[places] != waiting, probes + 1
            waiting, places = waiting[lost], (places[lost] + probes) % self.buckets
        blank = np.full((1, values.shape[1]), b"" if values.dtype == object else 0, values.dtype)
        return np.concatenate([keys, self.empty.reshape(1, -1)])[owners], np.concatenate([values, blank])[owners]


# Making tables

_SHARED: weakref.WeakValueDictionary[Any, Table] = weakref.WeakValueDictionary()
_TYPES = {"key_dtype": dtypes.ANY, "value_dtype": dtypes.ANY}
_NAMING = {"container": "", "shared_name": "", "use_node_name_sharing": False}


def _make(kind: type[Table], *markers: X, key_dtype: DType, value_dtype: DType, **attrs: Any) -> Table:
    """A new table, or the living one that has this shared name."""
    shape = as_shape(attrs.get("value_shape", ()))
    if shape is None or None in shape or len(shape) > 1:
        raise Fault(f"each value must be a scalar or a vector, not of shape {shape}")
    if markers:
        table: Table = DenseTable(*markers, value_dtype, shape, attrs["initial_num_buckets"], attrs["max_load_factor"])  # type: ignore[call-arg]
    else:
        table = kind(key_dtype, value_dtype, shape)
    if attrs.get("shared_name"):
        table = _SHARED.setdefault((attrs["container"], attrs["shared_name"]), table)
        table.check_types(key_dtype, value_dtype)
    return table


_KINDS: list[tuple[str, type[Table], str, dict[str, Any]]] = [
    ("HashTable", StaticTable, "", {}),
    ("MutableHashTable", Table, "", {}),
    ("MutableHashTableOfTensors", Table, "", {"value_shape": ()}),
    (
        "MutableDenseHashTable",
        DenseTable,
        "empty_key: key_dtype, deleted_key: key_dtype",
        {"value_shape": (), "initial_num_buckets": 131072, "max_load_factor": 0.8},
    ),
]
for _name, _kind, _inputs, _attrs in _KINDS:
    for _full_name, _all_attrs in (f"{_name}V2", _NAMING | _attrs), (f"Anonymous{_name}", _attrs):
        op(_full_name, f"{_inputs} -> table_handle: resource", scalar_shape, attrs=_all_attrs, **_TYPES, **_READS)(
            functools.partial(_make, _kind)
        )


# Using tables


def _table(handle: X) -> Table:
    if not isinstance(handle, Table):
        raise Fault(f"the handle is not that of a table, but a {type(handle).__name__}")
    return handle


@op("LookupTableFindV2", "table_handle: resource, keys: Tin, default_value: Tout -> values: Tout", no_shape, **_READS)
def _find(table: X, keys: X, default: X) -> X:
    return _table(table).find(keys, default)


@op("LookupTableInsertV2", "table_handle: resource, keys: Tin, values: Tout -> ", no_shape, **_WRITES)
def _insert(table: X, keys: X, values: X) -> None:
    _table(table).insert(keys, values)


@op("LookupTableRemoveV2", "table_handle: resource, keys: Tin -> ", no_shape, **_WRITES)
def _remove(table: X, keys: X) -> None:
    _table(table).remove(keys)


@op("InitializeTableV2", "table_handle: resource, keys: Tkey, values: Tval -> ", no_shape, **_WRITES)
@op("LookupTableImportV2", "table_handle: resource, keys: Tin, values: Tout -> ", no_shape, **_WRITES)
def _import(table: X, keys: X, values: X) -> None:
    _table(table).replace(keys, values)


@op("LookupTableSizeV2", "table_handle: resource -> size: int64", scalar_shape, **_READS)
def _size(table: X) -> int:
    return len(_table(table).entries)


@op(
    "LookupTableExportV2",
    "table_handle: resource -> keys: Tkeys, values: Tvalues",
    lambda *_, **__: (None, None),
    **_READS,
)
def _export(table: X, *, Tkeys: DType, Tvalues: DType) -> Any:
    _table(table).check_types(Tkeys, Tvalues)
    return table.export()


def _lines(path: str, count: int) -> list[bytes]:
    """The first `count` lines, or all if that is -1."""
    data = files.read(path).removeprefix(codecs.BOM_UTF8)
    lines = data.replace(b"\r\n", b"\n").split(b"\n" if b"\n" in data else b"\r")  # a token may hold a lone CR
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise Fault(f"{path} is empty", running=OutOfRangeError)
    if lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Fault(f"{path} is in UTF-16", "save it as UTF-8")
    if count > len(lines):
        raise Fault(f"vocab_size is {count}, but {path} has only {len(lines)} lines")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise Fault(f"line {lines.index(b'') + 1} of {path} is empty", "remove it")
    return lines


def _column(path: str, lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int) -> X:
    if index == LINE_NUMBER:
        return np.arange(offset, offset + len(lines))
    texts = lines
    if index != WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        if short := [number for number, row in enumerate(rows) if len(row) <= index]:
            raise Fault(f"line {short[0] + 1} of {path}, {shown(lines[short[0]])}, has no column {index}")
        texts = [row[index] for row in rows]
    try:
        return np.array(texts, object) if dtype is dtypes.string else parse_numbers(texts, dtype)
    except Fault as fault:
        raise Fault(f"in {path}, {fault.problem}") from None


@op(
    "InitializeTableFromTextFileV2",
    "table_handle: resource, filename: string -> ",
    lambda _, filename, **__: need_rank(filename, 0, "filename"),
    **_WRITES,
)
def _from_text_file(
    table: X,
    filename: X,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    if len(as_bytes(delimiter)) != 1 or min(key_index, value_index) < WHOLE_LINE:
        raise Fault("the delimiter must be one byte, and key_index and value_index at least -2")
    path = os.fsdecode(filename[()])
    lines, columns = _lines(path, vocab_size), [(key_index, _table(table).key_dtype), (value_index, table.value_dtype)]
    table.replace(*[_column(path, lines, *column, as_bytes(delimiter), offset) for column in columns])
