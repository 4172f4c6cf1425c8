"""Reading the features of parsed Examples, by their schema."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import Fault

KINDS = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}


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
