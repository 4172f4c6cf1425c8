"""Hash tables behind resource handles."""

import codecs
import functools
import marshal
import math
import os
import weakref
from typing import Any

import numpy as np

from headrace.core import dtypes, locks
from headrace.core.dtypes import DType
from headrace.core.errors import FailedPreconditionError, Fault, OutOfRangeError
from headrace.core.shapes import as_shape
from headrace.core.tensor import Handle
from headrace.formats import files
from headrace.ops.declare import X, need_rank, need_shape, no_shape, op, scalar_shape
from headrace.ops.hashing import murmur_hashes
from headrace.ops.strings import HOST, as_bytes, collect, parse_numbers, shown
from headrace.ops.table_entries import Entries, entries_of

LINE_NUMBER, WHOLE_LINE = -1, -2
_READS: dict[str, Any] = HOST | {"stateful": True}
_WRITES: dict[str, Any] = _READS | {"effects": True}
_MOST_BUCKETS = 1 << 30
_changing = locks.awaited()  # an insertion may put new entries in the place of a table's


class Table(Handle):
    """A mutable table. Its entries know each key by an identity, which is a string or an int64."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any = ()) -> None:
        if not (key_dtype.is_numpy_compatible and value_dtype.is_numpy_compatible):
            raise Fault(f"a table cannot map {key_dtype.name} to {value_dtype.name}")
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, tuple(value_shape)
        self.clear()

    def clear(self) -> None:
        none = self._identities(np.empty((0, *self.key_shape), self.key_dtype.numpy))[0]
        self.entries = Entries(none.dtype, self.value_dtype.numpy, self.value_shape)

    def check_types(self, keys: Any, values: Any = None) -> None:
        for found, wanted, what in (keys, self.key_dtype, "keys"), (values, self.value_dtype, "values"):
            if found is not None and getattr(found, "dtype", None) is not wanted.numpy:
                if dtypes.as_dtype(found) is not wanted:
                    raise Fault(f"the table's {what} are {wanted.name}, not {dtypes.as_dtype(found).name}")

    def _identities(self, keys: X) -> tuple[X, tuple[int, ...]]:
        """A vector of the keys' identities, and the shape in which the keys are arranged."""
        if self.key_shape or keys.dtype.kind not in "Oiub":
            outer = keys.shape[: keys.ndim - len(self.key_shape)]
            need_shape(keys, outer + self.key_shape, "keys")
            rows = (keys if keys.dtype.kind in "Oiub" else keys + 0).reshape(-1, *self.key_shape).tolist()  # no -0.0
            return collect((marshal.dumps(row, 2) for row in rows), [len(rows)]), outer
        return keys.ravel() if keys.dtype.hasobject else keys.ravel().astype(np.int64, copy=False), keys.shape

    def _keys(self, identities: X) -> X:
        if self.key_shape or self.key_dtype.numpy.kind not in "Oiub":
            keys = np.array(list(map(marshal.loads, identities)), self.key_dtype.numpy)
            return keys.reshape(len(identities), *self.key_shape)
        return identities.astype(self.key_dtype.numpy, copy=False)

    def _pairs(self, keys: X, values: X) -> tuple[X, X]:
        self.check_types(keys, values)
        identities, outer = self._identities(keys)
        if values.shape != outer + self.value_shape:
            need_shape(values, outer + self.value_shape, "values")
        return identities, values.reshape(len(identities), *self.value_shape)

    def find(self, keys: X, default: X) -> X:
        self.check_types(keys, default)
        identities, outer = self._identities(keys)
        if default.size != math.prod(self.value_shape):
            need_shape(default, outer + self.value_shape, "default_value")
        values = np.empty(outer + self.value_shape, default.dtype)
        self.entries.find(identities, default, values)
        return values

    def insert(self, keys: X, values: X) -> None:
        pairs = self._pairs(keys, values)
        with _changing:
            self.entries = self.entries.updated(*pairs)

    def remove(self, keys: X) -> None:
        self.check_types(keys)
        identities = self._identities(keys)[0]
        with _changing:
            self.entries.remove(identities)

    def replace(self, keys: X, values: X) -> None:
        entries = entries_of(*self._pairs(keys, values))
        with _changing:
            self.entries = entries

    def export(self) -> tuple[X, X]:
        with _changing:
            identities, values = self.entries.arrays()
        return self._keys(identities), values


def _disagreements(entries: Entries, identities: X, values: X) -> tuple[X, X]:
    """The rows whose values the entries do not give, and what they give; a key that they lack agrees."""
    found = np.empty_like(values)
    entries.find(identities, values, found)
    return np.flatnonzero((found != values) & ((found == found) | (values == values))), found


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
        identities, values = self._pairs(keys, values)
        entries = entries_of(identities, values)
        if len(entries) < len(identities):
            rows, found = _disagreements(entries, identities, values)
            if len(rows):
                key, first, last = (x.item(rows[0]) for x in (keys, values, found))
                problem = f"the key {key!r:.60} has two values, {first!r:.60} and {last!r:.60}"
                raise Fault(problem, running=FailedPreconditionError)
        if self.filled:
            before = self.entries.arrays()
            differs = len(entries) != len(self.entries) or len(_disagreements(entries, *before)[0])
            if differs or len(entries.updated(*before)) != len(self.entries):
                raise Fault("the table is already initialized with other entries", running=FailedPreconditionError)
        self.entries, self.filled = entries, True


class DenseTable(Table):
    """Exports its entries as TensorFlow's open-addressed buckets, which is how checkpoints hold them."""

    def __init__(self, empty: X, deleted: X, value_dtype: DType, value_shape: Any, buckets: int, load: float) -> None:
        if empty.shape != deleted.shape or empty.ndim > 1 or np.array_equal(empty, deleted):
            raise Fault("empty_key and deleted_key must be two different scalars, or vectors of one length")
        if not 4 <= buckets <= _MOST_BUCKETS or buckets & (buckets - 1) or not 0 < load < 1:
            raise Fault(f"the table needs a power of two from 4 buckets and a load in (0, 1), not {buckets} and {load}")
        self.key_shape, self.empty, self.deleted, self.buckets, self.load = empty.shape, empty, deleted, buckets, load
        super().__init__(dtypes.as_dtype(empty), value_dtype, value_shape)

    def _reserved(self, rows: X) -> X:
        return (rows == self.empty).all(1) | (rows == self.deleted).all(1)

    def _identities(self, keys: X) -> tuple[X, tuple[int, ...]]:
        found = super()._identities(keys)
        if self.key_shape:
            has_reserved = self._reserved(keys.reshape(-1, self.empty.size)).any()
        else:
            has_reserved = np.count_nonzero(keys == self.empty) or np.count_nonzero(keys == self.deleted)
        if has_reserved:
            raise Fault("empty_key and deleted_key cannot be used as keys")
        return found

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
