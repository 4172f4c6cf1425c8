"""Parsing Examples and SequenceExamples by a description of their features."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.api import creation, indexing, shaping, sparse
from headrace.api.arithmetic import cast
from headrace.api.ragged import RaggedTensor
from headrace.api.sparse.layout import reorder
from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape

_KINDS = dtypes.float32, dtypes.int64, dtypes.string


class VarLenFeature(NamedTuple):
    """A feature of any length, parsed as a sparse tensor."""

    dtype: Any


class FixedLenFeature(NamedTuple):
    """A feature of one shape. Without a default, every record must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of items of one shape, padded to the longest in a batch."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class SparseFeature(NamedTuple):
    """A sparse tensor whose indices and values are features of their own."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


def _partition(name: str, field: str = "key") -> Any:
    return collections.namedtuple(name, [field])


class RaggedFeature(collections.namedtuple("RaggedFeature", "dtype value_key partitions row_splits_dtype validate")):
    """A ragged tensor whose values, and each of whose `partitions`, are features."""

    RowSplits, RowLengths, RowStarts = _partition("RowSplits"), _partition("RowLengths"), _partition("RowStarts")
    RowLimits, ValueRowIds = _partition("RowLimits"), _partition("ValueRowIds")
    UniformRowLength = _partition("UniformRowLength", "length")

    def __new__(
        cls,
        dtype: Any,
        value_key: str | None = None,
        partitions: Sequence[Any] = (),
        row_splits_dtype: Any = dtypes.int32,
        validate: bool = False,
    ) -> "RaggedFeature":
        dtype, row_splits_dtype = dtypes.as_dtype(dtype), dtypes.as_dtype(row_splits_dtype)
        if dtype not in _KINDS or row_splits_dtype not in dtypes.INDICES:
            raise ValueError("dtype must be float32, int64 or string, and row_splits_dtype int32 or int64")
        if not all(type(partition) in (*_KEYED_PARTITIONS, cls.UniformRowLength) for partition in partitions):
            raise TypeError(f"partitions must be such as RaggedFeature.RowLengths, not {partitions}")
        return super().__new__(cls, dtype, value_key, partitions, row_splits_dtype, validate)


_KEYED_PARTITIONS = (
    RaggedFeature.RowSplits,
    RaggedFeature.RowLengths,
    RaggedFeature.RowStarts,
    RaggedFeature.RowLimits,
    RaggedFeature.ValueRowIds,
)


def _take(outputs: Iterator[Any], count: int, groups: int) -> list[tuple[Any, ...]]:
    """For each of `count` features, its output from each of the next `groups` lists."""
    return list(zip(*[list(itertools.islice(outputs, count)) for _ in range(groups)]))


def _index_keys(feature: SparseFeature) -> list[str]:
    return [feature.index_key] if isinstance(feature.index_key, str) else list(feature.index_key)


class _Request:
    """The raw lists that some features need, by the form in which the op gives them."""

    def __init__(self, features: Mapping[str, Any] | None, in_sequence: bool = False) -> None:
        self.features = dict(sorted((features or {}).items()))
        self.sparse: dict[str, Any] = {}
        self.ragged: dict[str, Any] = {}
        self.dense: dict[str, Any] = {}
        for key, feature in self.features.items():
            if not isinstance(feature, VarLenFeature | RaggedFeature | FixedLenSequenceFeature) and (
                in_sequence or not isinstance(feature, FixedLenFeature | SparseFeature)
            ):
                raise ValueError(f"The feature {key!r} cannot be parsed as {feature!r} here")
            dtype = dtypes.as_dtype(feature.dtype)
            if dtype not in _KINDS:
                problem = f"The feature {key!r} must be float32, int64 or string, not {dtype.name}"
                raise errors.InvalidArgumentError(None, None, errors.describe(problem, errors.user_site()))
            if isinstance(feature, VarLenFeature):
                self.sparse[key] = dtype
            elif isinstance(feature, SparseFeature):
                self.sparse |= dict.fromkeys(_index_keys(feature), dtypes.int64) | {feature.value_key: dtype}
            elif isinstance(feature, RaggedFeature):
                self.ragged[feature.value_key or key] = dtype, feature.row_splits_dtype
                keys = [partition.key for partition in feature.partitions if type(partition) in _KEYED_PARTITIONS]
                self.ragged |= dict.fromkeys(keys, (dtypes.int64, feature.row_splits_dtype))
            else:
                self.dense[key] = self._dense(key, feature, dtype, in_sequence)

    @staticmethod
    def _dense(key: str, feature: Any, dtype: Any, in_sequence: bool) -> tuple[Any, Any]:
        """The shape, and the default value, which is empty if there is none."""
        shape, default = TensorShape(feature.shape), feature.default_value
        if not shape.is_fully_defined():
            raise ValueError(f"The shape of the feature {key!r} must be fully known, not {shape}")
        if isinstance(feature, FixedLenFeature):
            empty = creation.zeros([0], dtype)
            return shape._dims, empty if default is None else shaping.reshape(convert_to_tensor(default, dtype), shape)
        if not (in_sequence or feature.allow_missing):
            raise ValueError(f"The FixedLenSequenceFeature {key!r} needs allow_missing=True outside a feature list")
        if in_sequence and default is not None:
            raise ValueError(f"The feature list {key!r} cannot have a default_value")
        fill = creation.zeros([], dtype) if default is None else shaping.reshape(convert_to_tensor(default, dtype), [])
        return shape._dims if in_sequence else (None, *shape), fill

    def keys(self) -> list[Any]:
        return [convert_to_tensor(list(keys), dtypes.string) for keys in (self.sparse, self.dense, self.ragged)]

    def defaults(self) -> list[Any]:
        return [default for _, default in self.dense.values()]

    def attrs(self, prefix: str = "") -> dict[str, Any]:
        return {
            f"N{prefix}sparse" if prefix else "num_sparse": len(self.sparse),
            f"{prefix}sparse_types": list(self.sparse.values()),
            f"{prefix}dense_shapes": [shape for shape, _ in self.dense.values()],
            f"{prefix}ragged_value_types": [kind for kind, _ in self.ragged.values()],
            f"{prefix}ragged_split_types": [kind for _, kind in self.ragged.values()],
        }

    def results(self, outputs: Iterator[Any], batched: bool, lengths: dict[str, Any] | None = None) -> dict[str, Any]:
        """The features, from the op's next outputs. For feature lists, also fills `lengths`."""
        entries = {
            key: sparse.SparseTensor(*parts) for key, parts in zip(self.sparse, _take(outputs, len(self.sparse), 3))
        }
        dense = dict(zip(self.dense, itertools.islice(outputs, len(self.dense))))
        if lengths is not None:
            lengths.update(zip(self.dense, itertools.islice(outputs, len(self.dense))))
        rows = dict(zip(self.ragged, _take(outputs, len(self.ragged), 2 if lengths is None else 3)))
        found = {key: entries[key] for key, feature in self.features.items() if isinstance(feature, VarLenFeature)}
        found |= dense
        for key, feature in self.features.items():
            if isinstance(feature, SparseFeature):
                found[key] = _merged(feature, entries)
            elif isinstance(feature, RaggedFeature):
                found[key] = _partitioned(feature, rows[feature.value_key or key], rows, batched)
        return found


def _merged(feature: SparseFeature, entries: Mapping[str, Any]) -> Any:
    ids = [entries[key] for key in _index_keys(feature)]
    values = entries[feature.value_key]
    indices = shaping.concat([values.indices[:, :-1], *[each.values[:, None] for each in ids]], 1)
    sizes = shaping.reshape(convert_to_tensor(feature.size, dtypes.int64), [len(ids)])
    merged = sparse.SparseTensor(indices, values.values, shaping.concat([values.dense_shape[:-1], sizes], 0))
    return merged if feature.already_sorted else reorder(merged)


def _row_lengths(partition: Any, given: Any, sizes: Any) -> Any:
    """The lengths of each record's rows, from its partition feature and its number of values."""
    kind = type(partition)
    if kind is RaggedFeature.RowLengths:
        return given
    if kind is RaggedFeature.ValueRowIds:
        records, ids = given.value_rowids(), given.values
        counts = raw.Maximum(raw.UnsortedSegmentMax(ids + 1, records, given.nrows()), 0)
        places = indexing.gather(raw.Cumsum(counts, 0, exclusive=True), records) + ids
        lengths = raw.UnsortedSegmentSum(raw.OnesLike(ids), places, raw.Sum(counts, 0))
        return RaggedTensor.from_row_lengths(lengths, counts)
    if kind is RaggedFeature.RowSplits:
        return given[:, 1:].with_values(given[:, 1:].values - given[:, :-1].values)
    values = given.values
    records = given.value_rowids()
    place = creation.range(creation.size(given.values, sizes.dtype))
    if kind is RaggedFeature.RowLimits:
        before = shaping.concat([[0], values], 0)[:-1]
        return given.with_values(
            values - indexing.where(place == indexing.gather(given.row_starts(), records), 0, before)
        )
    after = shaping.concat([values, [0]], 0)[1:]
    is_last = place + 1 == indexing.gather(given.row_limits(), records)
    return given.with_values(indexing.where(is_last, indexing.gather(sizes, records), after) - values)


def _partitioned(feature: RaggedFeature, parts: tuple[Any, ...], rows: Mapping[str, Any], batched: bool) -> Any:
    """`parts` are the values, the splits between records, and for a feature list those between steps."""
    values, *outer, splits = parts
    for partition in reversed(feature.partitions):
        if type(partition) is RaggedFeature.UniformRowLength:
            if isinstance(values, RaggedTensor):
                values = RaggedTensor.from_uniform_row_length(values, partition.length)
            else:
                values = shaping.reshape(values, [-1, partition.length, *values.shape[1:]])
            splits = splits // partition.length
            continue
        numbers, *_, bounds = rows[partition.key]
        given = RaggedTensor.from_row_splits(cast(numbers, splits.dtype), bounds, validate=False)
        lengths = _row_lengths(partition, given, splits[1:] - splits[:-1])
        values, splits = RaggedTensor.from_row_lengths(values, lengths.values), lengths.row_splits
    for level in reversed([*outer, splits][not batched :]):
        values = RaggedTensor.from_row_splits(values, level, validate=False)
    return values


def _scalar(serialized: Any) -> Any:
    serialized = convert_to_tensor(serialized, dtypes.string)
    if serialized.ndim:
        raise ValueError(f"serialized must be one record, but has shape {serialized.shape}")
    return serialized if serialized.ndim == 0 else shaping.reshape(serialized, [])


def _is_batch(serialized: Any, *requests: _Request) -> bool:
    if serialized.ndim is None and any(request.ragged for request in requests):
        raise ValueError("A RaggedFeature needs records of known rank")
    return bool(serialized.ndim)


def parse_example(serialized: Any, features: Any, example_names: Any = None, name: str | None = None) -> dict[str, Any]:
    """A dict of tensors from one serialized Example, or a vector of them."""
    if not features:
        raise ValueError("features cannot be empty")
    serialized, request = convert_to_tensor(serialized, dtypes.string), _Request(features)
    outputs = raw.ParseExampleV2(serialized, "", *request.keys(), request.defaults(), **request.attrs(), name=name)
    found = request.results(iter(outputs), _is_batch(serialized, request))
    for x in found.values():
        if isinstance(x, sparse.SparseTensor) and serialized.ndim:
            x.set_shape(serialized.shape.concatenate(x.shape[1:]))
    return found


def parse_single_example(serialized: Any, features: Any, example_names: Any = None, name: Any = None) -> dict[str, Any]:
    """A dict of tensors from one serialized Example."""
    return parse_example(_scalar(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """Dicts of the context, the feature lists and the dense lists' lengths, from serialized SequenceExamples."""
    if not (context_features or sequence_features):
        raise ValueError("Give context_features or sequence_features")
    serialized = convert_to_tensor(serialized, dtypes.string)
    context, lists = _Request(context_features), _Request(sequence_features, in_sequence=True)
    optional = convert_to_tensor([bool(lists.features[key].allow_missing) for key in lists.dense], dtypes.bool)
    attrs = context.attrs("context_") | lists.attrs("feature_list_")
    attrs |= {"Nfeature_list_dense": len(lists.dense), "feature_list_dense_types": [x.dtype for x in lists.defaults()]}
    inputs = serialized, "", *context.keys(), *lists.keys(), optional, context.defaults()
    outputs = iter(raw.ParseSequenceExampleV2(*inputs, **attrs, name=name))
    batched = _is_batch(serialized, context, lists)
    lengths: dict[str, Any] = {}
    return context.results(outputs, batched), lists.results(outputs, batched, lengths), lengths


def parse_single_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """Dicts of the context and the feature lists of one serialized SequenceExample."""
    return parse_sequence_example(_scalar(serialized), context_features, sequence_features, example_name, name)[:2]
