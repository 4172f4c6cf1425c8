"""Ops that parse Examples and SequenceExamples."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.formats import examples, schemas
from headrace.formats.examples import Column
from headrace.ops import text_loops
from headrace.ops.declare import X, op
from headrace.targets.text.records import BYTES_LIST, FLOAT_LIST, INT64_LIST

_TYPES = frozenset(map(np.dtype, (object, np.float32, np.int64)))
_FIELDS = {"O": BYTES_LIST, "f": FLOAT_LIST, "i": INT64_LIST}


def _keys(*vectors: X) -> list[str]:
    return [key.decode() for vector in vectors for key in vector.ravel().tolist()]


@functools.lru_cache(64)
def _key_table(keys: tuple[str, ...]) -> tuple[X, X]:
    texts = np.array([key.encode() for key in keys], object)
    return texts, text_loops.table_of(texts)


def _read(dtype: Any, counts: X, spans: X) -> Column:
    values = np.empty(np.maximum(counts, 0).sum(), dtype)
    text_loops.records.read_values(_FIELDS[dtype.kind], spans, values)
    return Column(values, counts)


def _unfound(keys: Sequence[str], records: X) -> tuple[X, X]:
    return np.full((len(keys), len(records)), -1), np.zeros((len(keys), len(records), 2), np.int64)


def plain_columns(
    records: X, keys: Sequence[str], dtypes: Sequence[Any], has_lists: bool = False
) -> list[Column] | None:
    """For each key, its column of a vector of serialized Examples; None unless all are in the usual form."""
    kinds, found = np.array([_FIELDS[dtype.kind] for dtype in dtypes], np.uint8), _unfound(keys, records)
    locate = text_loops.records.locate_features
    if len(set(keys)) == len(keys) and locate(records, has_lists, *_key_table(tuple(keys)), kinds, *found):
        return list(map(_read, dtypes, *found))
    return None


def plain_steps(records: X, keys: Sequence[str], dtypes: Sequence[Any]) -> list[tuple[Column, X]] | None:
    """Like `_steps` for each key, from serialized SequenceExamples; None unless all are in the usual form."""
    found, steps = _unfound(keys, records), []
    if len(set(keys)) < len(keys) or not text_loops.records.locate_lists(records, *_key_table(tuple(keys)), *found):
        return None
    for dtype, lengths, lists in zip(dtypes, *found):
        counts = np.empty(np.maximum(lengths, 0).sum(), np.int64)
        spans = np.empty((len(counts), 2), np.int64)
        if not text_loops.records.locate_steps(_FIELDS[dtype.kind], lists, counts, spans):
            return None
        steps.append((_read(dtype, counts, spans), lengths))
    return steps


def _columns(records: X, has_lists: bool, keys: Sequence[str], dtypes: Sequence[Any]) -> list[Column]:
    if (columns := plain_columns(records, keys, dtypes, has_lists)) is not None:
        return columns
    messages = examples.parsed(schemas.SequenceExample if has_lists else schemas.Example, records.tolist())
    return examples.columns_of([(x.context if has_lists else x.features).feature for x in messages], keys, dtypes)


def _check_features(names: Sequence[str], kinds: Sequence[Any]) -> None:
    if wrong := [kind.name for kind in kinds if kind not in _TYPES]:
        raise Fault(f"features can be float32, int64 or string; not {wrong[0]}")
    if len(names) != len(kinds):
        raise Fault(f"there are {len(names)} keys, but {len(kinds)} types")


def _splits(counts: X, dtype: Any = np.int64) -> X:
    splits = np.zeros(len(counts) + 1, dtype)
    splits[1:] = np.maximum(counts, 0).cumsum()
    return splits


def _places(counts: X) -> tuple[X, X]:
    """For each value, its row and its place there."""
    splits = _splits(counts)
    rows = np.arange(len(counts)).repeat(splits[1:] - splits[:-1])
    return rows, np.arange(len(rows)) - splits[rows]


def _padded(values: X, counts: X, shape: Sequence[int], fill: X) -> X:
    """Rows of `counts` items of a shape, padded to the longest."""
    if len(counts) and counts.min() == counts.max():
        return values.reshape(len(counts), counts[0], *shape)
    result = np.full((len(counts), counts.max(initial=0), *shape), fill, values.dtype)
    result[_places(counts)] = values.reshape(counts.sum(), *shape)
    return result


def _need_sizes(wrong: X, counts: X, key: str, shape: Sequence[Any], where: str = "record") -> None:
    if wrong.any():
        at = int(wrong.argmax())
        if counts[at] < 0:
            raise Fault(f"the feature {key!r} is missing from {where} {at}, and has no default value")
        raise Fault(
            f"the feature {key!r} has {counts[at]} values in {where} {at}, which do not fill shape {list(shape)}"
        )


def _dense(column: Column, key: str, shape: Sequence[Any], default: X) -> X:
    values, counts = column
    if shape and shape[0] is None:
        size, counts = max(math.prod(shape[1:]), 1), np.maximum(counts, 0)
        _need_sizes(counts % size != 0, counts, key, shape)
        return _padded(values, counts // size, shape[1:], default.reshape(()))
    size = math.prod(shape)
    if counts.tobytes() == np.int64(size).tobytes() * len(counts):
        return values.reshape(len(counts), *shape)
    whole = counts == size
    _need_sizes(~whole & ((counts >= 0) | (default.size == 0)), counts, key, shape)
    result = np.empty((len(counts), *shape), values.dtype)
    result[...] = default.reshape(shape)
    result[whole] = values.reshape(whole.sum(), *shape)
    return result


def _features(
    read: Any, single: bool, keys: Sequence[X], defaults: list[X], shapes: Any, types: Sequence[Any]
) -> list[X]:
    """The outputs of ParseExampleV2. `keys` are the sparse, dense and ragged; `types` of sparse, ragged and splits."""
    kinds = [kind.numpy for kind in types[0]] + [x.dtype for x in defaults] + [kind.numpy for kind in types[1]]
    _check_features(names := _keys(*keys), kinds)
    columns = iter(read(names, kinds))
    sparse = list(itertools.islice(columns, len(types[0])))
    dense = [_dense(next(columns), *settings) for settings in zip(_keys(keys[1]), shapes, defaults)]
    ragged = list(columns)
    return [
        *[np.arange(len(values))[:, None] if single else np.stack(_places(counts), 1) for values, counts in sparse],
        *[values for values, _ in sparse],
        *[np.array([len(values)] if single else [len(counts), counts.max(initial=0)]) for values, counts in sparse],
        *[x[0, ...] if single else x for x in dense],
        *[values for values, _ in ragged],
        *[_splits(counts, kind.numpy) for (_, counts), kind in zip(ragged, types[2])],
    ]


def _feature_shapes(serialized: X, sparse: int, shapes: Any, ragged: int) -> list[Any]:
    batch = serialized.shape
    if batch is not None and len(batch) > 1:
        raise Fault(f"serialized must be a scalar or a vector, but has shape {batch}")
    rank = None if batch is None else len(batch) + 1
    dense = [None if batch is None else (*batch, *shape) for shape in shapes]
    return [(None, rank)] * sparse + [(None,)] * sparse + [(rank,)] * sparse + dense + _ragged_shapes(batch, ragged)


def _ragged_shapes(batch: Any, count: int) -> list[Any]:
    splits = batch[0] + 1 if batch and batch[0] is not None else None
    return [(None,)] * count + [(splits,)] * count


def _example_shapes(
    serialized: X, *_: X, sparse_types: Any, ragged_value_types: Any, dense_shapes: Any, **__: Any
) -> X:
    return _feature_shapes(serialized, len(sparse_types), dense_shapes, len(ragged_value_types))


@op(
    "ParseExampleV2",
    "serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,"
    " dense_defaults: *Tdense -> sparse_indices: num_sparse*int64, sparse_values: *sparse_types,"
    " sparse_shapes: num_sparse*int64, dense_values: *Tdense, ragged_values: *ragged_value_types,"
    " ragged_row_splits: *ragged_split_types",
    _example_shapes,
    host=True,
    partial=True,
)
def _parse_example(
    serialized: X,
    names: X,
    sparse_keys: X,
    dense_keys: X,
    ragged_keys: X,
    defaults: list[X],
    *,
    num_sparse: int,
    sparse_types: Any,
    ragged_value_types: Any,
    ragged_split_types: Any,
    dense_shapes: Any,
) -> list[X]:
    read = functools.partial(_columns, serialized.ravel(), False)
    types = sparse_types, ragged_value_types, ragged_split_types
    return _features(read, not serialized.ndim, (sparse_keys, dense_keys, ragged_keys), defaults, dense_shapes, types)


def _sequence_shapes(serialized: X, *_: X, **attrs: Any) -> list[Any]:
    batch, shapes = serialized.shape, attrs["feature_list_dense_shapes"]
    sparse, ragged = len(attrs["feature_list_sparse_types"]), len(attrs["feature_list_ragged_value_types"])
    context = (
        len(attrs["context_sparse_types"]),
        attrs["context_dense_shapes"],
        len(attrs["context_ragged_value_types"]),
    )
    rank = None if batch is None else len(batch) + 2
    return [
        *_feature_shapes(serialized, *context),
        *[(None, rank)] * sparse + [(None,)] * sparse + [(rank,)] * sparse,
        *[None if batch is None else (*batch, None, *shape) for shape in shapes],
        *[batch] * len(shapes),
        *_ragged_shapes(batch, ragged) + [(None,)] * ragged,
    ]


def _steps(messages: list[Any], key: str, dtype: Any) -> tuple[Column, X]:
    """A feature list's column over the steps of all records, and each record's number of steps or -1."""
    lists = [message.feature_lists.feature_list.get(key) for message in messages]
    column = examples.column_of([step for found in lists if found for step in found.feature], key, dtype)
    lengths = np.array([-1 if found is None else len(found.feature) for found in lists], np.int64)
    return Column(column.values, np.maximum(column.counts, 0)), lengths


def _sparse_steps(column: Column, lengths: X, single: bool) -> tuple[X, X, X]:
    (records, steps), (step_of, places) = _places(lengths), _places(column.counts)
    indices = np.stack([records[step_of], steps[step_of], places][single:], 1)
    shape = [len(lengths), lengths.max(initial=0), column.counts.max(initial=0)]
    return indices, column.values, np.array(shape[single:])


def _dense_steps(column: Column, lengths: X, key: str, shape: Any, optional: bool) -> tuple[X, X]:
    _need_sizes((lengths < 0) & (not optional), lengths, key, shape)
    _need_sizes(column.counts != math.prod(shape), column.counts, key, shape, "step")
    lengths = np.maximum(lengths, 0)
    return _padded(column.values, lengths, shape, b"" if column.values.dtype.hasobject else 0), lengths


_TYPE_LISTS = """context_sparse_types context_ragged_value_types context_ragged_split_types feature_list_sparse_types
    feature_list_dense_types feature_list_ragged_value_types feature_list_ragged_split_types""".split()


@op(
    "ParseSequenceExampleV2",
    """serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string,
    context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string,
    feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool,
    context_dense_defaults: *Tcontext_dense -> context_sparse_indices: Ncontext_sparse*int64,
    context_sparse_values: *context_sparse_types, context_sparse_shapes: Ncontext_sparse*int64,
    context_dense_values: *Tcontext_dense, context_ragged_values: *context_ragged_value_types,
    context_ragged_row_splits: *context_ragged_split_types, feature_list_sparse_indices: Nfeature_list_sparse*int64,
    feature_list_sparse_values: *feature_list_sparse_types, feature_list_sparse_shapes: Nfeature_list_sparse*int64,
    feature_list_dense_values: *feature_list_dense_types, feature_list_dense_lengths: Nfeature_list_dense*int64,
    feature_list_ragged_values: *feature_list_ragged_value_types,
    feature_list_ragged_outer_splits: *feature_list_ragged_split_types,
    feature_list_ragged_inner_splits: *feature_list_ragged_split_types""",
    _sequence_shapes,
    attrs=dict.fromkeys([*_TYPE_LISTS, "context_dense_shapes", "feature_list_dense_shapes"], ())
    | dict.fromkeys(["Ncontext_sparse", "Nfeature_list_sparse", "Nfeature_list_dense"], 0),
    host=True,
    partial=True,
)
def _parse_sequence_example(serialized: X, names: X, *inputs: X, **attrs: Any) -> list[X]:
    *context_keys, sparse_keys, dense_keys, ragged_keys, optional, defaults = inputs
    *context_types, sparse_types, dense_types, ragged_types, split_types = [attrs[name] for name in _TYPE_LISTS]
    records, single = serialized.ravel(), not serialized.ndim
    read = functools.partial(_columns, records, True)
    outputs = _features(read, single, context_keys, defaults, attrs["context_dense_shapes"], context_types)
    keys = _keys(sparse_keys, dense_keys, ragged_keys)
    _check_features(keys, kinds := [kind.numpy for kind in (*sparse_types, *dense_types, *ragged_types)])
    if (found := plain_steps(records, keys, kinds)) is None:
        messages = examples.parsed(schemas.SequenceExample, records.tolist())
        found = [_steps(messages, key, kind) for key, kind in zip(keys, kinds)]
    steps = iter(found)
    sparse = [_sparse_steps(*next(steps), single) for _ in sparse_types]
    dense = [
        [x[0, ...] if single else x for x in _dense_steps(*next(steps), *settings)]
        for settings in zip(_keys(dense_keys), attrs["feature_list_dense_shapes"], optional)
    ]
    ragged = [
        (column.values, _splits(lengths, kind.numpy), _splits(column.counts, kind.numpy))
        for (column, lengths), kind in zip(steps, split_types)
    ]
    return outputs + [x for group in (sparse, dense, ragged) for parts in zip(*group) for x in parts]
