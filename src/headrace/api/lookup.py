"""tf.lookup: tables from keys to values."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from headrace.api.ragged import RaggedTensor
from headrace.api.sparse import SparseTensor
from headrace.core import dtypes, nest
from headrace.core.context import init_scope, state
from headrace.core.convert import convert_to_tensor
from headrace.core.cuts import Cut
from headrace.core.dtypes import DType
from headrace.core.graph import session_graph
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor
from headrace.core.trackable import Asset, Trackable, TrackableResource
from headrace.formats import files
from headrace.function.replay import Replay
from headrace.ops import lookup


class TextFileIndex:
    """What to take from each line of a file, in place of a column."""

    WHOLE_LINE = lookup.WHOLE_LINE
    LINE_NUMBER = lookup.LINE_NUMBER


class _Typed:
    _key_dtype: DType
    _value_dtype: DType

    def _set_types(self, key_dtype: Any, value_dtype: Any) -> None:
        self._key_dtype, self._value_dtype = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype)

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype


class TableInitializerBase(_Typed, Trackable):
    """Fills a static table."""

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self._set_types(key_dtype, value_dtype)

    def initialize(self, table: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def _handle_of(self, table: Any) -> Any:
        if (table.key_dtype, table.value_dtype) != (self.key_dtype, self.value_dtype):
            raise TypeError(
                f"The table maps {table.key_dtype.name} to {table.value_dtype.name}, "
                f"but the initializer {self.key_dtype.name} to {self.value_dtype.name}"
            )
        return table.resource_handle


def _is_known_only_to_sessions(*values: Any) -> bool:
    """Whether they need a variable or a placeholder of the graph that is being built, and not only its constants."""
    graph = session_graph()
    if graph is None or graph is not state.graph:
        return False
    cut = Cut(graph, [], [getattr(x, "_snapshot", x) for x in nest.flatten(values)])
    return bool(cut.unfed or cut.resources) or any(
        hasattr(x.op.attrs["_outside"], "_per_session") for x in cut.captures
    )


class KeyValueTensorInitializer(TableInitializerBase):
    """Fills a table from a tensor of keys and one of values."""

    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: str | None = None
    ) -> None:
        self._needs_session = _is_known_only_to_sessions(keys, values)
        with contextlib.nullcontext() if self._needs_session else init_scope():
            given = convert_to_tensor(keys, key_dtype), convert_to_tensor(values, value_dtype)
            self._keys, self._values = given if self._needs_session else map(Replay().value, given)
        super().__init__(self._keys.dtype, self._values.dtype)

    def initialize(self, table: Any) -> Any:
        """Fills the table."""
        return raw.LookupTableImportV2(self._handle_of(table), self._keys, self._values)


class TextFileInitializer(TableInitializerBase):
    """Fills a table with an entry for each line of a file."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if not is_tensor(filename) and not filename:
            raise ValueError("filename cannot be empty")
        for part, index, dtype in ("key", key_index, self.key_dtype), ("value", value_index, self.value_dtype):
            if index < TextFileIndex.WHOLE_LINE:
                raise ValueError(f"{part}_index must be a column or a TextFileIndex, not {index}")
            if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
                raise ValueError(f"Line numbers are int64, but {part}_dtype is {dtype.name}")
            if index == TextFileIndex.WHOLE_LINE and not (dtype.is_integer or dtype is dtypes.string):
                raise ValueError(f"Whole lines are strings or integers, but {part}_dtype is {dtype.name}")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"vocab_size must be positive, but is {vocab_size}")
        in_session_graph = state.graph is not None and state.graph is session_graph()
        is_to_come = in_session_graph and isinstance(filename, str | bytes) and not files.exists(filename)
        self._needs_session = is_to_come or _is_known_only_to_sessions(filename)
        self._filename = filename
        if not self._needs_session:
            asset = filename if isinstance(filename, Asset) else Asset(filename)
            self._filename = self._track_trackable(asset, "_filename")
        self._layout = {"key_index": key_index, "value_index": value_index, "vocab_size": vocab_size}
        self._reading = {"delimiter": delimiter, "offset": value_index_offset}

    def initialize(self, table: Any) -> Any:
        """Fills the table."""
        return raw.InitializeTableFromTextFileV2(
            self._handle_of(table), self._filename, **self._layout, **self._reading
        )


class LookupInterface(_Typed, TrackableResource):
    """What every table has."""

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        super().__init__()
        self._set_types(key_dtype, value_dtype)
        with init_scope():
            self._resource_handle = self._create_resource()
            self._initialize()

    @property
    def name(self) -> str | None:
        """None, as for every table that is made eagerly."""
        return None

    def size(self, name: str | None = None) -> Any:
        """The number of entries."""
        return raw.LookupTableSizeV2(self.resource_handle, name=name)

    def lookup(self, keys: Any, *, name: str | None = None) -> Any:
        raise NotImplementedError

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def _on_keys(self, find: Callable[[Any], Any], keys: Any) -> Any:
        """Applies `find` to dense keys, or to the values of sparse or ragged ones."""
        if isinstance(keys, SparseTensor | RaggedTensor):
            return keys.with_values(self._on_keys(find, keys.values))
        keys = convert_to_tensor(keys, dtype_hint=self.key_dtype)
        if keys.dtype is not self.key_dtype:
            raise TypeError(f"The table's keys are {self.key_dtype.name}, not {keys.dtype.name}")
        return find(keys)


class _HashTable(LookupInterface):
    _default_value: Any
    _key_rank = 0

    def _new(self, op_name: str, *inputs: Any, **attrs: Any) -> Any:
        keyed = {} if inputs else {"key_dtype": self.key_dtype}
        return getattr(raw, f"Anonymous{op_name}")(*inputs, value_dtype=self.value_dtype, **keyed, **attrs)

    def _find(self, keys: Any, default: Any, name: str | None) -> Any:
        values = raw.LookupTableFindV2(self.resource_handle, keys, default, name=name)
        if state.graph is not None and keys.ndim is not None:
            values.set_shape(keys.shape[: keys.ndim - self._key_rank].concatenate(self._default_value.shape))
        return values

    def export(self, name: str | None = None) -> tuple[Any, Any]:
        """All the keys, and their values."""
        keys, values = raw.LookupTableExportV2(
            self.resource_handle, Tkeys=self.key_dtype, Tvalues=self.value_dtype, name=name
        )
        dense = isinstance(self, DenseHashTable)
        keys.set_shape([None] * (1 + dense))
        values.set_shape([None, None] if dense else [None, *self._default_value.shape])
        return keys, values


class StaticHashTable(_HashTable):
    """A table that an initializer fills once."""

    def __init__(
        self, initializer: Any, default_value: Any, name: str | None = None, experimental_is_anonymous: bool = False
    ) -> None:
        with init_scope():
            self._default_value = convert_to_tensor(default_value, initializer.value_dtype)
        self._default_value.shape.assert_is_compatible_with(())
        self._initializer = initializer
        if isinstance(initializer, Trackable):
            self._track_trackable(initializer, "_initializer")
        super().__init__(initializer.key_dtype, initializer.value_dtype)
        if getattr(initializer, "_needs_session", False):
            self.resource_handle._per_session = True
            self._session_initializers = [initializer.initialize(self)]
            state.graph.add_to_collection("table_initializer", *self._session_initializers)

    def _create_resource(self) -> Any:
        return self._new("HashTable")

    def _initialize(self) -> Any:
        return None if getattr(self._initializer, "_needs_session", False) else self._initializer.initialize(self)

    @property
    def default_value(self) -> Any:
        return self._default_value

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """Each key's value, or the default."""
        return self._on_keys(lambda dense: self._find(dense, self._default_value, name), keys)


class StaticVocabularyTable(LookupInterface):
    """A static table of ids that hashes unknown keys into further buckets."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"num_oov_buckets must be positive, but is {num_oov_buckets}")
        key_dtype = dtypes.as_dtype(lookup_key_dtype or (initializer.key_dtype if initializer else dtypes.string))
        if not (key_dtype.is_integer or key_dtype is dtypes.string):
            raise TypeError(f"The keys must be strings or integers, not {key_dtype.name}")
        self._num_oov_buckets, self._table = num_oov_buckets, None
        if initializer:
            if initializer.key_dtype not in (dtypes.int64, dtypes.string) or initializer.value_dtype != dtypes.int64:
                raise TypeError("The initializer must map strings or int64 to int64")
            if initializer.key_dtype.is_integer != key_dtype.is_integer:
                raise TypeError(f"{key_dtype.name} keys cannot be looked up among {initializer.key_dtype.name} ones")
            self._table = StaticHashTable(initializer, -1)
            if isinstance(initializer, Trackable):
                self._track_trackable(initializer, "_initializer")
        self._set_types(key_dtype, dtypes.int64)
        self._resource_handle = self._table and self._table.resource_handle

    def _create_resource(self) -> Any:
        return self._table and self._table._create_resource()

    def _initialize(self) -> Any:
        return self._table and self._table._initialize()

    def size(self, name: str | None = None) -> Any:
        """The number of entries and buckets."""
        return (self._table.size() if self._table else convert_to_tensor(0, dtypes.int64)) + self._num_oov_buckets

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """Each key's id, or that of its bucket."""
        return self._on_keys(self._ids, keys)

    def _ids(self, keys: Any) -> Any:
        texts = raw.AsString(keys) if keys.dtype.is_integer else keys
        buckets = raw.StringToHashBucketFast(texts, num_buckets=self._num_oov_buckets)
        if self._table is None:
            return buckets
        ids = self._table.lookup(raw.Cast(keys, DstT=dtypes.int64) if keys.dtype.is_integer else keys)
        return raw.SelectV2(raw.NotEqual(ids, -1), ids, buckets + self._table.size())


class _MutableTable(_HashTable):
    def __init__(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str, checkpoint: bool) -> None:
        with init_scope():
            self._default_value = convert_to_tensor(default_value, value_dtype)
        super().__init__(key_dtype, value_dtype)
        if (graph := session_graph()) is not None:
            self.resource_handle._per_session = True
            self._shared_name = graph.unique_name(name or "MutableHashTable")
            graph.add_to_collections(["saveable_objects"] if checkpoint else [], self)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Any:
        """Sets the keys' values."""
        keys, values = convert_to_tensor(keys, self.key_dtype), convert_to_tensor(values, self.value_dtype)
        return raw.LookupTableInsertV2(self.resource_handle, keys, values, name=name)

    def remove(self, keys: Any, name: str | None = None) -> Any:
        """Drops those of the keys that are present."""
        return self._on_keys(lambda dense: raw.LookupTableRemoveV2(self.resource_handle, dense, name=name), keys)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return dict(zip(("-keys", "-values"), self.export()))

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        return raw.LookupTableImportV2(self.resource_handle, restored_tensors["-keys"], restored_tensors["-values"])


class MutableHashTable(_MutableTable):
    """A table whose entries can be changed. Its values have the shape of the default."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name, checkpoint)

    def _create_resource(self) -> Any:
        shape = self._default_value.shape
        return (
            self._new("MutableHashTableOfTensors", value_shape=shape) if shape.rank else self._new("MutableHashTable")
        )

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:
        """Each key's value. `dynamic_default_values` may give one default for all keys, or one for each."""
        default = self._default_value if dynamic_default_values is None else dynamic_default_values
        return self._find(convert_to_tensor(keys, self.key_dtype), convert_to_tensor(default, self.value_dtype), name)


class DenseHashTable(_MutableTable):
    """A mutable table whose keys may be vectors. Two keys are reserved."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        with init_scope():
            self._reserved = [convert_to_tensor(key, key_dtype) for key in (empty_key, deleted_key)]
        self._key_rank, self._initial_num_buckets = self._reserved[0].ndim, initial_num_buckets
        super().__init__(key_dtype, value_dtype, default_value, name, checkpoint)

    def _create_resource(self) -> Any:
        layout = {"value_shape": self._default_value.shape, "initial_num_buckets": self._initial_num_buckets}
        return self._new("MutableDenseHashTable", *self._reserved, **layout)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """Each key's value, or the default."""
        return self._find(convert_to_tensor(keys, self.key_dtype), self._default_value, name)

    insert_or_assign, erase = _MutableTable.insert, _MutableTable.remove
