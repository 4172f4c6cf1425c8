"""What all feature columns share: their interfaces, the cache of their results, and their configurations."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from headrace.api import shaping
from headrace.api.sparse import layout
from headrace.api.sparse.tensor import SparseTensor, convert_to_tensor_or_sparse_tensor
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.v1 import initializers


class FeatureColumn:
    """Turns some of a dict of features into a tensor. A subclass gives `name`, `parents` and `transform_feature`."""

    name: str
    _is_v2_column = True

    @property
    def parents(self) -> list[Any]:
        """The columns and the keys that it reads."""
        raise NotImplementedError

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        """What tf.io.parse_example needs for it."""
        return make_parse_example_spec([x for x in self.parents if not isinstance(x, str)])

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        """Its result, from those of its parents in the cache."""
        raise NotImplementedError

    def create_state(self, state_manager: Any) -> None:
        """Makes its variables."""

    def __lt__(self, other: Any) -> bool:
        return str(self) < str(other)

    def get_config(self) -> dict[str, Any]:
        """Its fields as plain values."""
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None, columns_by_name: Any = None) -> Any:
        """The column that `get_config` describes."""
        return cls(**{name: _revived(name, x, custom_objects or {}, columns_by_name) for name, x in config.items()})


class DenseColumn(FeatureColumn):
    """Has a `variable_shape`, and gives a batch of values of that shape."""

    variable_shape: Any

    def get_dense_tensor(self, transformation_cache: Any, state_manager: Any) -> Any:
        """The batch."""
        return transformation_cache.get(self, state_manager)


class SequenceDenseColumn(FeatureColumn):
    """`get_sequence_dense_tensor` gives a padded batch of sequences and their lengths."""

    class TensorSequenceLengthPair(NamedTuple):
        dense_tensor: Any
        sequence_length: Any


class CategoricalColumn(FeatureColumn):
    """Gives ids below `num_buckets`, perhaps with weights."""

    class IdWeightPair(NamedTuple):
        id_tensor: Any
        weight_tensor: Any

    def get_sparse_tensors(self, transformation_cache: Any, state_manager: Any) -> IdWeightPair:
        """The ids, and their weights or None."""
        return self.IdWeightPair(transformation_cache.get(self, state_manager), None)


class FeatureTransformationCache:
    """Gives features, as batches of rank two or more, and the results of columns. It computes each once."""

    def __init__(self, features: Mapping[Any, Any]) -> None:
        self._features, self._known = dict(features), {}  # type: ignore[var-annotated]

    def get(self, key: Any, state_manager: Any = None, training: Any = None) -> Any:
        """The tensor for a feature's key or for a column."""
        if key not in self._known:
            if key in self._features:
                self._known[key] = _as_batch(key, self._features[key])
            elif isinstance(key, FeatureColumn):
                self._known[key] = key.transform_feature(self, state_manager)
            else:
                raise ValueError(f"There is no feature {key!r} among {sorted(map(str, self._features))}")
        return self._known[key]


def _as_batch(key: Any, feature: Any) -> Any:
    x = convert_to_tensor_or_sparse_tensor(feature.to_sparse() if hasattr(feature, "to_sparse") else feature)
    if x.shape.rank == 0:
        raise ValueError(f"The feature {key!r} is a scalar, but must be a batch")
    sparse = isinstance(x, SparseTensor)
    if x.shape.rank == 1:
        return layout.expand_dims(x, -1) if sparse else raw.ExpandDims(x, -1)
    if x.shape.rank is not None:
        return x
    shape = x.dense_shape if sparse else raw.Shape(x, out_type=dtypes.int64)
    shape = shaping.concat([shape, [1]], 0)[: raw.Maximum(raw.Size(shape), 2)]
    return layout.reshape(x, shape) if sparse else raw.Reshape(x, shape)


class StateManager:
    """Keeps the variables of columns as the weights of a layer."""

    def __init__(self, layer: Any = None, trainable: bool = True) -> None:
        self._layer, self._trainable = layer, trainable
        self._cols_to_vars_map: Any = _PerColumn()
        self._cols_to_resources_map: Any = _PerColumn()

    def create_variable(
        self,
        feature_column: Any,
        name: str,
        shape: Any,
        dtype: Any = None,
        trainable: bool = True,
        use_resource: bool = True,
        initializer: Any = None,
    ) -> Any:
        """Makes a variable of a column."""
        if name in self._cols_to_vars_map[feature_column]:
            raise ValueError(f"The column {feature_column.name} has a variable {name} already")
        options = {"shape": shape, "dtype": dtype, "initializer": initializer}
        made = self._new_variable(name, trainable=self._trainable and trainable, **options)
        return self._cols_to_vars_map[feature_column].setdefault(name, made)

    def _new_variable(self, name: str, **options: Any) -> Any:
        return self._layer.add_weight(name=name, **options)

    def get_variable(self, feature_column: Any, name: str) -> Any:
        """A variable that `create_variable` has made."""
        if name not in self._cols_to_vars_map[feature_column]:
            raise ValueError(f"The column {feature_column.name} has no variable {name}")
        return self._cols_to_vars_map[feature_column][name]

    def add_resource(self, feature_column: Any, name: str, resource: Any) -> None:
        """Keeps a table of a column, so that it is saved with the layer."""
        self._cols_to_resources_map[feature_column][name] = resource
        if hasattr(self._layer, "_track_trackable"):
            self._layer._track_trackable(resource, f"{feature_column.name}/{name}", overwrite=True)

    def has_resource(self, feature_column: Any, name: str) -> bool:
        """Whether it keeps this table."""
        return name in self._cols_to_resources_map[feature_column]

    def get_resource(self, feature_column: Any, name: str) -> Any:
        """A table that it keeps."""
        return self._cols_to_resources_map[feature_column][name]


class _PerColumn(dict[Any, dict[str, Any]]):
    def __missing__(self, column: Any) -> dict[str, Any]:
        return self.setdefault(column, {})


def normalized(feature_columns: Any) -> list[Any]:
    """The columns in the order of their names, which must differ."""
    if isinstance(feature_columns, dict):
        raise ValueError("feature_columns must be a list of columns, not a dict")
    columns = [feature_columns] if isinstance(feature_columns, FeatureColumn) else list(feature_columns)
    if not columns or not all(isinstance(x, FeatureColumn) for x in columns):
        raise ValueError(f"feature_columns must hold at least one column and nothing else, not {columns}")
    if len({x.name for x in columns}) < len(columns):
        raise ValueError(f"Two columns have the same name: {sorted(x.name for x in columns)}")
    return sorted(columns, key=lambda x: x.name)


def make_parse_example_spec(feature_columns: Iterable[Any]) -> dict[str, Any]:
    """What tf.io.parse_example needs to give the columns their features."""
    spec: dict[str, Any] = {}
    for column in feature_columns:
        if not isinstance(column, FeatureColumn):
            raise ValueError(f"feature_columns must hold only columns, not {column!r}")
        for key, feature in column.parse_example_spec.items():
            if spec.setdefault(key, feature) != feature:
                raise ValueError(f"The columns read {key!r} both as {spec[key]} and as {feature}")
    return spec


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if hasattr(value, "get_config"):
        return {"class_name": type(value).__name__, "config": value.get_config()}
    if isinstance(value, dtypes.DType):
        return value.name
    return value.__name__ if inspect.isfunction(value) else value


def _revived(field: str, value: Any, custom_objects: dict[str, Any], columns_by_name: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_revived(field, x, custom_objects, columns_by_name) for x in value)
    if value is None or not (field in ("dtype", "normalizer_fn", "initializer") or isinstance(value, dict)):
        return value
    if field == "dtype":
        return dtypes.as_dtype(value)
    if field not in ("normalizer_fn", "initializer"):
        return deserialize_feature_column(value, custom_objects, columns_by_name)
    name = value if isinstance(value, str) else value["class_name"]
    found = custom_objects.get(name) or getattr(initializers, name, None)
    if found is None:
        raise ValueError(f"{name} is unknown; pass it in custom_objects")
    return found if isinstance(value, str) else found.from_config(value["config"])


def serialize_feature_column(fc: Any) -> Any:
    """A column's class and configuration. A key stays as it is."""
    if not isinstance(fc, str | FeatureColumn):
        raise ValueError(f"{fc!r} is no feature column")
    return _plain(fc)


def _kinds(base: Any = FeatureColumn) -> dict[str, Any]:
    return {base.__name__: base} | {name: x for kind in base.__subclasses__() for name, x in _kinds(kind).items()}


def deserialize_feature_column(config: Any, custom_objects: Any = None, columns_by_name: Any = None) -> Any:
    """Undoes serialize_feature_column. Columns of one class and name become one object in `columns_by_name`."""
    from headrace.v1.feature_columns import dense  # noqa: F401 (it defines classes)

    if isinstance(config, str):
        return config
    kind = (_kinds() | (custom_objects or {})).get(config["class_name"])
    if not (isinstance(kind, type) and issubclass(kind, FeatureColumn)):
        raise ValueError(f"{config['class_name']} is no known feature column; pass it in custom_objects")
    known = {} if columns_by_name is None else columns_by_name
    column = kind.from_config(config["config"], custom_objects, known)
    return known.setdefault(f"{kind.__name__}:{column.name}", column)
