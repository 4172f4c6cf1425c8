"""Reading the features of many serialized Examples at once.

Protobuf merges messages that are joined end to end. So a batch is joined with markers between its records and
parsed in one call, under a schema that collects every key and every value in two lists. The values of one feature are
then joined and parsed the same way. Whatever that cannot vouch for goes through the real schema, a record at a time.
"""

import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import Fault
from headrace.formats import schemas, wire

KINDS = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}
_MARKER = os.urandom(12)
_WORTH_JOINING = 12  # records
_LONGEST_JOINED = 4096  # bytes in an average record; longer ones would be copied too often


class Column(NamedTuple):
    """One feature of many records."""

    values: Any  # those of all the records, in a row
    counts: Any  # how many each record has, or -1 where it lacks the feature


def parsed(kind: Any, records: Sequence[bytes]) -> list[Any]:
    from google.protobuf.message import DecodeError

    try:
        return list(map(kind.FromString, records))
    except DecodeError:
        raise Fault(f"a record is not a serialized {kind.__name__}") from None


def column_of(features: Sequence[Any], key: str, dtype: Any) -> Column:
    """The column of some Feature messages, among which None is a missing one."""
    wanted, parts, counts = KINDS[dtype.kind], [], []
    for feature in features:
        kind = feature and feature.WhichOneof("kind")
        if kind is None:
            counts.append(-1)
            continue
        if kind != wanted:
            raise Fault(f"the feature {key!r} holds a {kind}, but is parsed as a {wanted}")
        values = getattr(feature, kind).value
        counts.append(len(values))
        parts.append(np.fromiter(values, dtype, len(values)) if dtype.hasobject else np.array(values, dtype))
    return Column(
        parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts]), np.array(counts, np.int64)
    )


def columns_of(maps: Sequence[Any], keys: Sequence[str], dtypes: Sequence[Any]) -> list[Column]:
    return [column_of([features.get(key) for features in maps], key, dtype) for key, dtype in zip(keys, dtypes)]


class _Irregular(Exception):
    """The records need the real schema."""


@functools.cache
def _joining() -> dict[str, Any]:
    return wire.message_classes(
        {
            "Example": "Features features 1",
            "Features": "Entries entries 1",
            "Entries": "*bytes keys 1, *bytes values 2",
            "Feature": "Pieces bytes_list 1, Pieces float_list 2, Pieces int64_list 3",
            "Pieces": "*bytes pieces 1",  # strings, or packed numbers
            "Integers": "*int64 values 1",
        }
    )


def _need(condition: Any) -> None:
    if not condition:
        raise _Irregular


def _is_all_known(message: Any) -> bool:
    from google.protobuf.unknown_fields import UnknownFieldSet

    return not len(UnknownFieldSet(message))


def _objects(items: Sequence[bytes]) -> Any:
    return np.array(items[:], object)


def _equal(items: Any, value: bytes) -> Any:
    return items == np.array(value, object)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def _joined_column(features: list[bytes], dtype: Any) -> Column:
    kind = KINDS[dtype.kind]
    marker = _field(list(KINDS).index(dtype.kind) + 1, _field(1, _MARKER))
    _need(b"" not in features)
    merged = _joining()["Feature"].FromString(marker.join([*features, b""]))
    # Other kinds of list, or numbers that are not packed, show as further or unknown fields.
    _need(len(merged.ListFields()) == 1 and _is_all_known(merged) and _is_all_known(getattr(merged, kind)))
    pieces = _objects(getattr(merged, kind).pieces)
    marked = _equal(pieces, _MARKER)
    ends = np.flatnonzero(marked)
    _need(len(ends) == len(features))
    pieces, ends = pieces[~marked], ends - np.arange(len(ends))
    values = pieces
    if not dtype.hasobject:
        listed = pieces.tolist()
        data, sizes = b"".join(listed), np.fromiter(map(len, listed), np.int64, len(listed))
        stops = np.concatenate([[0], sizes.cumsum()])
        if dtype.kind == "f":
            _need(not (sizes & 3).any())
            values, ends = np.frombuffer(data, "<f4"), stops[ends] >> 2
        else:
            last = np.frombuffer(data, np.uint8) < 128  # the byte that ends a number
            _need(sizes.all() and last[stops[1:] - 1].all())
            packed = _joining()["Pieces"](pieces=[data]).SerializeToString()
            values = np.array(_joining()["Integers"].FromString(packed).values, np.int64)
            ends = np.concatenate([[0], last.cumsum()])[stops[ends]]
    counts = ends.copy()
    counts[1:] -= ends[:-1]
    return Column(values, counts)


def _joined_columns(records: Sequence[bytes], keys: Sequence[str], dtypes: Sequence[Any]) -> list[Column]:
    marker = _field(1, _field(1, _field(1, _MARKER) + _field(2, _MARKER)))
    entries = _joining()["Example"].FromString(marker.join([*records, b""])).features.entries
    _need(_is_all_known(entries))
    names, features = _objects(entries.keys), _objects(entries.values)
    marked = _equal(names, _MARKER)
    _need(len(names) == len(features) and marked.sum() == len(records) and _equal(features[marked], _MARKER).all())
    record_of, columns = marked.cumsum(), []
    for key, dtype in zip(keys, dtypes):
        found = np.flatnonzero(_equal(names, key.encode()))
        owners = record_of[found]
        _need((owners[1:] > owners[:-1]).all())  # no record has the key twice
        values, counts = _joined_column(features[found].tolist(), dtype) if len(found) else (np.empty(0, dtype), [])
        columns.append(Column(values, np.full(len(records), -1)))
        columns[-1].counts[owners] = counts
    return columns


def read_columns(records: Sequence[bytes], keys: Sequence[str], dtypes: Sequence[Any]) -> list[Column]:
    """For each key, its column of serialized Examples."""
    if len(records) >= _WORTH_JOINING and sum(map(len, records)) <= _LONGEST_JOINED * len(records):
        from google.protobuf.message import DecodeError

        try:
            return _joined_columns(records, keys, dtypes)
        except (_Irregular, DecodeError):
            pass
    return columns_of([example.features.feature for example in parsed(schemas.Example, records)], keys, dtypes)
