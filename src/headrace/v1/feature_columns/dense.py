"""Feature columns that give numbers."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.api import embeddings, shaping
from headrace.api.arithmetic import cast
from headrace.api.parsing import FixedLenFeature, VarLenFeature
from headrace.api.sparse.tensor import SparseTensor, to_dense
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.trackable import Trackable
from headrace.v1 import graphs
from headrace.v1.feature_columns.base import CategoricalColumn, DenseColumn, SequenceDenseColumn
from headrace.v1.feature_columns.categorical import SequenceCategoricalColumn
from headrace.v1.initializers import TruncatedNormal
from headrace.v1.variable_scopes import get_variable
from headrace.v1.warm_starts import init_from_checkpoint

_WEIGHTS = "embedding_weights"


@dataclass(frozen=True)
class _OfNumbers:
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: Any
    normalizer_fn: Any

    name = property(lambda self: self.key)
    parents = property(lambda self: [self.key])
    variable_shape = property(lambda self: TensorShape(self.shape))

    def _normalized(self, x: Any) -> Any:
        return x if self.normalizer_fn is None else self.normalizer_fn(x)


class NumericColumn(_OfNumbers, DenseColumn):
    parse_example_spec = property(lambda self: {self.key: FixedLenFeature(self.shape, self.dtype, self.default_value)})

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        x = transformation_cache.get(self.key, state_manager)
        if isinstance(x, SparseTensor):
            raise ValueError(f"The numeric column {self.key} takes a dense tensor, not a sparse one")
        return cast(self._normalized(x), dtypes.float32)


def _lengths(x: SparseTensor, per_step: int = 1) -> Any:
    """How many steps each row fills."""
    ends = raw.UnsortedSegmentMax(x.indices[:, 1] + 1, x.indices[:, 0], x.dense_shape[0])
    return (raw.Maximum(ends, 0) + (per_step - 1)) // per_step


class SequenceNumericColumn(_OfNumbers, SequenceDenseColumn):
    parse_example_spec = property(lambda self: {self.key: VarLenFeature(self.dtype)})

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        return self._normalized(transformation_cache.get(self.key, state_manager))

    def get_sequence_dense_tensor(self, transformation_cache: Any, state_manager: Any) -> Any:
        x = transformation_cache.get(self, state_manager)
        dense = to_dense(x, cast(self.default_value, x.dtype))
        steps = raw.Reshape(dense, shaping.concat([raw.Shape(dense)[:1], [-1, *self.shape]], 0))
        return self.TensorSequenceLengthPair(steps, _lengths(x, math.prod(self.shape) if x.shape.rank == 2 else 1))


@dataclass(frozen=True)
class BucketizedColumn(DenseColumn, CategoricalColumn):
    source_column: Any
    boundaries: tuple[float, ...]

    name = property(lambda self: f"{self.source_column.name}_bucketized")
    parents = property(lambda self: [self.source_column])
    variable_shape = property(lambda self: TensorShape([*self.source_column.shape, len(self.boundaries) + 1]))
    num_buckets = property(lambda self: self.variable_shape.num_elements())

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        return raw.Bucketize(transformation_cache.get(self.source_column, state_manager), boundaries=self.boundaries)

    def get_dense_tensor(self, transformation_cache: Any, state_manager: Any) -> Any:
        return raw.OneHot(transformation_cache.get(self, state_manager), len(self.boundaries) + 1, 1.0, 0.0)

    def get_sparse_tensors(self, transformation_cache: Any, state_manager: Any) -> Any:
        """Each of the source's values has a range of ids to itself."""
        width = self.source_column.shape[0]
        buckets = raw.Reshape(transformation_cache.get(self, state_manager), [-1, width])
        ids = raw.Reshape(buckets + raw.Range(0, width, 1) * (len(self.boundaries) + 1), [-1])
        shape = raw.Shape(buckets, out_type=dtypes.int64)
        cells = raw.Range(0, raw.Size(ids, out_type=dtypes.int64), 1)
        return self.IdWeightPair(SparseTensor(raw.Pack([cells // width, cells % width], axis=1), ids, shape), None)


class _OfIds(DenseColumn, SequenceDenseColumn):
    categorical_column: Any

    parents = property(lambda self: [self.categorical_column])

    def _from_ids(self, ids: SparseTensor, weights: Any, state_manager: Any) -> Any:
        raise NotImplementedError

    def _ids(self, cache: Any, state_manager: Any, sequence: bool) -> Any:
        if isinstance(self.categorical_column, SequenceCategoricalColumn) != sequence:
            raise ValueError(f"The column {self.name} {'holds no' if sequence else 'holds'} sequences, unlike its use")
        return self.categorical_column.get_sparse_tensors(cache, state_manager)

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        pair = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        return self._from_ids(pair.id_tensor, pair.weight_tensor, state_manager)

    def get_dense_tensor(self, transformation_cache: Any, state_manager: Any) -> Any:
        ids, weights = self._ids(transformation_cache, state_manager, False)
        return self._from_ids(ids, weights, state_manager)

    def get_sequence_dense_tensor(self, transformation_cache: Any, state_manager: Any) -> Any:
        ids, weights = self._ids(transformation_cache, state_manager, True)
        return self.TensorSequenceLengthPair(self._from_ids(ids, weights, state_manager), _lengths(ids))


@dataclass(frozen=True)
class IndicatorColumn(_OfIds):
    categorical_column: Any

    name = property(lambda self: f"{self.categorical_column.name}_indicator")
    variable_shape = property(lambda self: TensorShape([self.categorical_column.num_buckets]))

    def _from_ids(self, ids: SparseTensor, weights: Any, state_manager: Any) -> Any:
        width, values = self.categorical_column.num_buckets, cast(ids.values, dtypes.int64)
        valid = (values >= 0) & (values < width)
        amounts = cast(valid, dtypes.float32) * (1.0 if weights is None else cast(weights.values, dtypes.float32))
        places = shaping.concat([ids.indices[:, :-1], raw.SelectV2(valid, values, 0)[:, None]], 1)
        counts = raw.ScatterNd(places, amounts, shaping.concat([ids.dense_shape[:-1], [width]], 0))
        return shaping.ensure_shape(counts, ids.shape[:-1].concatenate([width]))


def _looked_up(table: Any, ids: SparseTensor, weights: Any, column: Any) -> Any:
    options = {"combiner": column.combiner, "max_norm": column.max_norm}
    if column.use_safe_embedding_lookup or (ids.shape.rank or 0) > 2:
        return embeddings.safe_embedding_lookup_sparse(table, ids, weights, **options)
    return embeddings.embedding_lookup_sparse(table, ids, weights, **options)


@dataclass(frozen=True)
class EmbeddingColumn(_OfIds):
    categorical_column: Any
    dimension: int
    combiner: str
    initializer: Any
    ckpt_to_load_from: Any
    tensor_name_in_ckpt: str | None
    max_norm: Any
    trainable: bool
    use_safe_embedding_lookup: bool = True

    name = property(lambda self: f"{self.categorical_column.name}_embedding")
    variable_shape = property(lambda self: TensorShape([self.dimension]))

    def create_state(self, state_manager: Any) -> None:
        shape = self.categorical_column.num_buckets, self.dimension
        table = state_manager.create_variable(
            self, _WEIGHTS, shape, dtypes.float32, self.trainable, initializer=self.initializer
        )
        if self.ckpt_to_load_from is not None:
            init_from_checkpoint(self.ckpt_to_load_from, {self.tensor_name_in_ckpt: table})

    def _from_ids(self, ids: SparseTensor, weights: Any, state_manager: Any) -> Any:
        return _looked_up(state_manager.get_variable(self, _WEIGHTS), ids, weights, self)


class SharedEmbeddingColumnCreator(Trackable):
    """The table of several columns, which each graph makes once."""

    def __init__(self, template: EmbeddingColumn, name: str, scoped: bool) -> None:
        self.template, self.name, self.scoped, self.dimension = template, name, scoped, template.dimension
        self._tables: dict[Any, Any] = {}

    def has_table(self) -> bool:
        return graphs.outermost_graph() in self._tables

    def table(self, trainable: bool = True, collections: Any = None) -> Any:
        graph, column = graphs.outermost_graph(), self.template
        if graph not in self._tables:
            shape = column.categorical_column.num_buckets, column.dimension
            options = {"trainable": trainable and column.trainable, "collections": collections}
            name = _WEIGHTS if self.scoped else self.name
            table = self._tables[graph] = get_variable(name, shape, dtypes.float32, column.initializer, **options)
            self._track_trackable(table, _WEIGHTS, overwrite=True)
            if column.ckpt_to_load_from is not None:
                init_from_checkpoint(column.ckpt_to_load_from, {column.tensor_name_in_ckpt: table})
        return self._tables[graph]

    embedding_weights = property(table)


@dataclass(frozen=True)
class SharedEmbeddingColumn(_OfIds):
    categorical_column: Any
    shared_embedding_column_creator: SharedEmbeddingColumnCreator
    combiner: str
    max_norm: Any
    use_safe_embedding_lookup: bool = True

    name = property(lambda self: f"{self.categorical_column.name}_shared_embedding")
    variable_shape = property(lambda self: TensorShape([self.shared_embedding_column_creator.dimension]))

    def _from_ids(self, ids: SparseTensor, weights: Any, state_manager: Any) -> Any:
        return _looked_up(self.shared_embedding_column_creator.table(), ids, weights, self)


def _numbers(key: Any, shape: Any, dtype: Any, normalizer_fn: Any) -> tuple[tuple[int, ...], Any]:
    shape = tuple([shape] if isinstance(shape, int) else shape)
    dtype = dtypes.as_dtype(dtype)
    if not all(isinstance(size, int | np.integer) for size in shape):
        raise TypeError(f"The shape of the column {key} must hold integers, not {shape}")
    if not isinstance(key, str) or min(shape, default=1) < 1 or dtype not in dtypes.REALS:
        raise ValueError(f"A numeric column needs a string as key, sizes from 1 and a real dtype: {key, shape, dtype}")
    if normalizer_fn is not None and not callable(normalizer_fn):
        raise TypeError(f"normalizer_fn must be callable, not {normalizer_fn!r}")
    return shape, dtype


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def numeric_column(
    key: str, shape: Any = (1,), default_value: Any = None, dtype: Any = dtypes.float32, normalizer_fn: Any = None
) -> Any:
    """A feature of real numbers, given as float32. The default serves when examples are parsed."""
    shape, dtype = _numbers(key, shape, dtype, normalizer_fn)
    if default_value is not None:
        given = np.array(default_value)
        if given.dtype.kind not in ("iuf" if dtype.is_floating else "iu"):
            raise TypeError(f"The default {default_value!r} of the column {key} does not fit {dtype.name}")
        if given.ndim and given.shape != shape:
            raise ValueError(f"The default of the column {key} has the shape {given.shape}, not {shape}")
        default_value = _frozen(np.broadcast_to(given, shape).tolist())
    return NumericColumn(key, shape, default_value, dtype, normalizer_fn)


def sequence_numeric_column(
    key: str, shape: Any = (1,), default_value: Any = 0.0, dtype: Any = dtypes.float32, normalizer_fn: Any = None
) -> Any:
    """A sparse feature with numbers of this shape for each step, padded with `default_value`."""
    shape, dtype = _numbers(key, shape, dtype, normalizer_fn)
    return SequenceNumericColumn(key, shape, default_value, dtype, normalizer_fn)


def bucketized_column(source_column: Any, boundaries: Any) -> Any:
    """Which of the ranges between the boundaries each number is in. A range includes its lower end."""
    if not isinstance(source_column, NumericColumn) or len(source_column.shape) > 1:
        raise ValueError(f"Only a numeric column with one axis can be bucketized, not {source_column!r}")
    if not (
        isinstance(boundaries, list | tuple) and boundaries and all(x < y for x, y in itertools.pairwise(boundaries))
    ):
        raise ValueError(f"boundaries must be a list of rising numbers, not {boundaries!r}")
    return BucketizedColumn(source_column, tuple(boundaries))


def indicator_column(categorical_column: Any) -> Any:
    """How often each id occurs, or the sum of its weights."""
    if not isinstance(categorical_column, CategoricalColumn):
        raise ValueError(f"An indicator needs a categorical column, not {categorical_column!r}")
    return IndicatorColumn(categorical_column)


def embedding_column(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    ckpt_to_load_from: Any = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: Any = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> Any:
    """The "mean", "sum" or "sqrtn" of a learned vector for each id."""
    if dimension is None or dimension < 1:
        raise ValueError(f"dimension must be at least 1, not {dimension}")
    if (ckpt_to_load_from is None) != (tensor_name_in_ckpt is None):
        raise ValueError("Give both ckpt_to_load_from and tensor_name_in_ckpt, or neither")
    if initializer is not None and not callable(initializer):
        raise ValueError(f"initializer must be callable, not {initializer!r}")
    initializer = initializer or TruncatedNormal(stddev=1 / math.sqrt(dimension))
    rest = ckpt_to_load_from, tensor_name_in_ckpt, max_norm, trainable, use_safe_embedding_lookup
    return EmbeddingColumn(categorical_column, dimension, combiner, initializer, *rest)


def _sharing(scoped: bool) -> Any:
    def shared_embeddings(
        categorical_columns: Any,
        dimension: int,
        combiner: str = "mean",
        initializer: Any = None,
        shared_embedding_collection_name: str | None = None,
        ckpt_to_load_from: Any = None,
        tensor_name_in_ckpt: str | None = None,
        max_norm: Any = None,
        trainable: bool = True,
        use_safe_embedding_lookup: bool = True,
    ) -> list[Any]:
        """An embedding column for each categorical one, all with one table."""
        if not all(isinstance(x, CategoricalColumn) for x in categorical_columns):
            raise ValueError(f"Only categorical columns can share embeddings, not {categorical_columns!r}")
        if len({x.num_buckets for x in categorical_columns}) != 1:
            raise ValueError("Columns that share embeddings must have the same number of buckets")
        rest = ckpt_to_load_from, tensor_name_in_ckpt, max_norm, trainable
        template = embedding_column(categorical_columns[0], dimension, combiner, initializer, *rest)
        name = "_".join([*sorted(x.name for x in categorical_columns), "shared_embedding"])
        table = SharedEmbeddingColumnCreator(template, shared_embedding_collection_name or name, scoped)
        options = combiner, max_norm, use_safe_embedding_lookup
        return [SharedEmbeddingColumn(column, table, *options) for column in categorical_columns]

    return shared_embeddings


shared_embeddings, shared_embedding_columns = _sharing(False), _sharing(True)
