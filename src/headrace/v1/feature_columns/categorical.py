"""Feature columns that give ids."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.api import lookup, shaping
from headrace.api.arithmetic import cast
from headrace.api.parsing import VarLenFeature
from headrace.api.sparse import layout
from headrace.api.sparse.rows import cross_hashed
from headrace.api.sparse.tensor import SparseTensor, shaped
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.formats import files
from headrace.v1.feature_columns.base import CategoricalColumn


def as_sparse(x: Any) -> SparseTensor:
    """A dense tensor without its empty strings, its integers of -1 or its other zeros."""
    if isinstance(x, SparseTensor):
        return x
    indices = raw.Where(raw.NotEqual(x, "" if x.dtype is dtypes.string else cast(-1 * x.dtype.is_integer, x.dtype)))
    return shaped(indices, raw.GatherNd(x, indices), raw.Shape(x, out_type=dtypes.int64), x.shape)


def _need_key(key: Any, dtype: Any = dtypes.string) -> Any:
    if not isinstance(key, str):
        raise ValueError(f"A feature's key must be a string, not {key!r}")
    dtype = dtypes.as_dtype(dtype)
    if dtype is not dtypes.string and not dtype.is_integer:
        raise ValueError(f"The column {key} must be of strings or integers, not {dtype.name}")
    return dtype


def _need_count(key: str, **counts: Any) -> None:
    for name, count in counts.items():
        if count is None or count < 1:
            raise ValueError(f"{name} of the column {key} must be at least 1, not {count}")


class _OfOneFeature(CategoricalColumn):
    key: str
    dtype: Any

    name = property(lambda self: self.key)
    parents = property(lambda self: [self.key])
    parse_example_spec = property(lambda self: {self.key: VarLenFeature(self.dtype)})

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> SparseTensor:
        x = transformation_cache.get(self.key, state_manager)
        if not (x.dtype.is_integer if self.dtype.is_integer else x.dtype is dtypes.string):
            raise ValueError(f"The column {self.key} is of {self.dtype.name}, but its feature of {x.dtype.name}")
        x = as_sparse(x)
        return x.with_values(self._ids(cast(x.values, dtypes.int64) if x.dtype.is_integer else x.values, state_manager))

    def _ids(self, values: Any, state_manager: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class IdentityCategoricalColumn(_OfOneFeature):
    key: str
    number_buckets: int
    default_value: int | None

    dtype = dtypes.int64
    num_buckets = property(lambda self: self.number_buckets)

    def _ids(self, values: Any, state_manager: Any) -> Any:
        if self.default_value is None:
            return values
        return raw.SelectV2((values < 0) | (values >= self.number_buckets), self.default_value, values)


@dataclass(frozen=True)
class HashedCategoricalColumn(_OfOneFeature):
    key: str
    hash_bucket_size: int
    dtype: Any

    num_buckets = property(lambda self: self.hash_bucket_size)

    def _ids(self, values: Any, state_manager: Any) -> Any:
        texts = raw.AsString(values) if values.dtype.is_integer else values
        return raw.StringToHashBucketFast(texts, num_buckets=self.hash_bucket_size)


class _WithVocabulary(_OfOneFeature):
    default_value: int
    num_oov_buckets: int

    def _entries(self, dtype: Any) -> Any:
        raise NotImplementedError

    def _ids(self, values: Any, state_manager: Any) -> Any:
        name = f"{self.key}_lookup"
        if state_manager is not None and state_manager.has_resource(self, name):
            return state_manager.get_resource(self, name).lookup(values)
        entries, buckets = self._entries(values.dtype), self.num_oov_buckets
        table: Any = (
            lookup.StaticVocabularyTable(entries, buckets)
            if buckets
            else lookup.StaticHashTable(entries, self.default_value)
        )
        if state_manager is not None:
            state_manager.add_resource(self, name, table)
        return table.lookup(values)


@dataclass(frozen=True)
class VocabularyListCategoricalColumn(_WithVocabulary):
    key: str
    vocabulary_list: tuple[Any, ...]
    dtype: Any
    default_value: int
    num_oov_buckets: int

    num_buckets = property(lambda self: len(self.vocabulary_list) + self.num_oov_buckets)

    def _entries(self, dtype: Any) -> Any:
        words = list(self.vocabulary_list)
        return lookup.KeyValueTensorInitializer(words, np.arange(len(words)), dtype, dtypes.int64)


@dataclass(frozen=True)
class VocabularyFileCategoricalColumn(_WithVocabulary):
    key: str
    vocabulary_file: Any
    vocabulary_size: int
    num_oov_buckets: int
    dtype: Any
    default_value: int
    file_format: str | None = None

    num_buckets = property(lambda self: self.vocabulary_size + self.num_oov_buckets)

    def _entries(self, dtype: Any) -> Any:
        if self.file_format:
            words = _words(self.vocabulary_file, self.file_format)[: self.vocabulary_size]
            words = [int(word) for word in words] if dtype.is_integer else words
            return lookup.KeyValueTensorInitializer(words, np.arange(len(words)), dtype, dtypes.int64)
        parts = dtype, lookup.TextFileIndex.WHOLE_LINE, dtypes.int64, lookup.TextFileIndex.LINE_NUMBER
        return lookup.TextFileInitializer(self.vocabulary_file, *parts, self.vocabulary_size)


def _words(path: Any, file_format: str | None) -> list[Any]:
    from headrace.formats.records import read_records

    if file_format not in (None, "tfrecord_gzip"):
        raise ValueError(f"file_format must be None or 'tfrecord_gzip', not {file_format!r}")
    return list(read_records(path, "GZIP")) if file_format else files.read(path).splitlines()


@dataclass(frozen=True)
class WeightedCategoricalColumn(CategoricalColumn):
    categorical_column: Any
    weight_feature_key: str
    dtype: Any

    name = property(lambda self: f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}")
    parents = property(lambda self: [self.categorical_column, self.weight_feature_key])
    num_buckets = property(lambda self: self.categorical_column.num_buckets)

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        spec = self.categorical_column.parse_example_spec
        if self.weight_feature_key in spec:
            raise ValueError(f"{self.weight_feature_key!r} cannot hold both ids and their weights")
        return spec | {self.weight_feature_key: VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        weights = transformation_cache.get(self.weight_feature_key, state_manager)
        if weights.dtype is not self.dtype:
            raise ValueError(f"The weights {self.weight_feature_key} are {weights.dtype.name}, not {self.dtype.name}")
        weights = as_sparse(weights if weights.dtype.is_floating else cast(weights, dtypes.float32))
        return self.categorical_column.get_sparse_tensors(transformation_cache, state_manager).id_tensor, weights

    def get_sparse_tensors(self, transformation_cache: Any, state_manager: Any) -> Any:
        return self.IdWeightPair(*transformation_cache.get(self, state_manager))


@dataclass(frozen=True)
class CrossedColumn(CategoricalColumn):
    keys: tuple[Any, ...]
    hash_bucket_size: int
    hash_key: int | None

    parents = property(lambda self: list(self.keys))
    num_buckets = property(lambda self: self.hash_bucket_size)

    def _leaves(self) -> list[Any]:
        return [x for key in self.keys for x in (key._leaves() if isinstance(key, CrossedColumn) else [key])]

    @property
    def name(self) -> str:  # type: ignore[override]
        return "_X_".join(sorted(getattr(key, "name", key) for key in self._leaves()))

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {key: VarLenFeature(dtypes.string) for key in self.keys if type(key) is str} | super().parse_example_spec

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        def values(key: Any) -> Any:
            if isinstance(key, str):
                return transformation_cache.get(key, state_manager)
            ids, weights = key.get_sparse_tensors(transformation_cache, state_manager)
            if weights is not None:
                raise ValueError(f"The weighted column {key.name} cannot be crossed")
            return ids

        return cross_hashed(list(map(values, self._leaves())), self.hash_bucket_size, self.hash_key)


@dataclass(frozen=True)
class SequenceCategoricalColumn(CategoricalColumn):
    categorical_column: Any

    name = property(lambda self: self.categorical_column.name)
    parents = property(lambda self: [self.categorical_column])
    num_buckets = property(lambda self: self.categorical_column.num_buckets)

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        return self.categorical_column.transform_feature(transformation_cache, state_manager)

    def get_sparse_tensors(self, transformation_cache: Any, state_manager: Any) -> Any:
        """With three axes: the batch, the steps and the ids of one step."""
        ids, weights = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        shape = shaping.concat([ids.dense_shape[:2], raw.Prod(ids.dense_shape[2:], 0, keep_dims=True)], 0)
        return self.IdWeightPair(*(None if x is None else layout.reshape(x, shape) for x in (ids, weights)))


def categorical_column_with_identity(key: str, num_buckets: int, default_value: int | None = None) -> Any:
    """A feature whose integers are the ids. Those out of range become `default_value`."""
    _need_key(key)
    _need_count(key, num_buckets=num_buckets)
    if default_value is not None and not 0 <= default_value < num_buckets:
        raise ValueError(f"default_value of the column {key} must be from 0 to below {num_buckets}")
    return IdentityCategoricalColumn(key, num_buckets, default_value)


def categorical_column_with_hash_bucket(key: str, hash_bucket_size: int, dtype: Any = dtypes.string) -> Any:
    """A feature whose values are hashed into ids."""
    _need_count(key, hash_bucket_size=hash_bucket_size)
    return HashedCategoricalColumn(key, hash_bucket_size, _need_key(key, dtype))


def _unknown_id(key: str, default_value: int | None, buckets: int) -> int:
    if buckets < 0 or (buckets and default_value is not None):
        raise ValueError(f"The column {key} takes a default_value or a positive num_oov_buckets, but not both")
    return -1 if default_value is None else default_value


def categorical_column_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> Any:
    """A feature whose ids are its values' places in a list."""
    words = tuple(() if vocabulary_list is None else vocabulary_list)
    if not words or len(set(words)) < len(words):
        raise ValueError(f"The vocabulary of the column {key} must have entries, and none twice")
    kind = np.array(words).dtype
    found = _need_key(key, dtypes.string if kind.kind in "OSU" else kind)
    if dtype is not None and _need_key(key, dtype).is_integer != found.is_integer:
        raise ValueError(f"The column {key} is of {dtypes.as_dtype(dtype).name}, but its vocabulary of {found.name}")
    unknown = _unknown_id(key, None if default_value == -1 else default_value, num_oov_buckets)
    return VocabularyListCategoricalColumn(key, words, dtypes.as_dtype(dtype or found), unknown, num_oov_buckets)


def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: Any,
    vocabulary_size: int | None = None,
    dtype: Any = dtypes.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
    file_format: str | None = None,
) -> Any:
    """A feature whose ids are the numbers of its values' lines in a file."""
    if not vocabulary_file or (vocabulary_size is None and not files.exists(vocabulary_file)):
        raise ValueError(f"The vocabulary file of the column {key} does not exist: {vocabulary_file!r}")
    size = len(_words(vocabulary_file, file_format)) if vocabulary_size is None else vocabulary_size
    _need_count(key, vocabulary_size=size)
    unknown = _unknown_id(key, default_value, buckets := num_oov_buckets or 0)
    return VocabularyFileCategoricalColumn(
        key, vocabulary_file, size, buckets, _need_key(key, dtype), unknown, file_format
    )


def vocabulary_file_v1(
    key: str,
    vocabulary_file: Any,
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: Any = dtypes.string,
) -> Any:
    """categorical_column_with_vocabulary_file with the older order of arguments."""
    options = vocabulary_size, dtype, default_value, num_oov_buckets
    return categorical_column_with_vocabulary_file(key, vocabulary_file, *options)


def weighted_categorical_column(categorical_column: Any, weight_feature_key: str, dtype: Any = dtypes.float32) -> Any:
    """A column's ids, with their weights from another feature."""
    if dtype is None or dtypes.as_dtype(dtype) not in dtypes.REALS:
        raise ValueError(f"Weights must be real numbers, not {dtype}")
    return WeightedCategoricalColumn(categorical_column, weight_feature_key, dtypes.as_dtype(dtype))


def crossed_column(keys: Any, hash_bucket_size: int, hash_key: int | None = None) -> Any:
    """The hashes of all combinations of the values of several features or categorical columns."""
    _need_count("of crosses", hash_bucket_size=hash_bucket_size)
    if not keys or len(keys) < 2:
        raise ValueError(f"A cross needs at least two keys, not {keys!r}")
    for key in keys:
        if not isinstance(key, str | CategoricalColumn) or isinstance(key, HashedCategoricalColumn):
            raise ValueError(f"Only keys and categorical columns that are not hashed can be crossed, not {key!r}")
    return CrossedColumn(tuple(keys), hash_bucket_size, hash_key)


def _of_sequences(make: Any) -> Any:
    @functools.wraps(make)
    def sequence_column(*args: Any, **kwargs: Any) -> Any:
        return SequenceCategoricalColumn(make(*args, **kwargs))

    sequence_column.__doc__ = f"{make.__name__} for a feature whose second axis is time."
    return sequence_column


sequence_categorical_column_with_identity = _of_sequences(categorical_column_with_identity)
sequence_categorical_column_with_hash_bucket = _of_sequences(categorical_column_with_hash_bucket)
sequence_categorical_column_with_vocabulary_list = _of_sequences(categorical_column_with_vocabulary_list)
sequence_categorical_column_with_vocabulary_file = _of_sequences(vocabulary_file_v1)
