"""Static tables with an `initializer`, for programs that run it in a session."""

import inspect
from typing import Any

from headrace.api import lookup
from headrace.api.lookup import TextFileIndex
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.v1.variables import filling_tables, outside_control_flow


class _WithInitializer:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        table = getattr(self, "_table", None) or self
        with outside_control_flow():
            vars(self)["_ready"] = filling_tables(getattr(table, "_session_initializers", ()))

    @property
    def initializer(self) -> Any:
        """The operation that fills it, unless that could be done when it was made."""
        return vars(self)["_ready"]


class StaticHashTable(_WithInitializer, lookup.StaticHashTable):
    """A table that an initializer fills once."""

    __signature__ = inspect.signature(lookup.StaticHashTable)


class StaticVocabularyTable(_WithInitializer, lookup.StaticVocabularyTable):
    """A static table of ids that hashes unknown keys into further buckets."""

    __signature__ = inspect.signature(lookup.StaticVocabularyTable)


def _to_ids(entries: Any, num_oov_buckets: int, default_value: int, key_dtype: Any) -> Any:
    if num_oov_buckets:
        return StaticVocabularyTable(entries, num_oov_buckets, key_dtype)
    return StaticHashTable(entries, default_value)


def index_table_from_file(
    vocabulary_file: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: int = -1,
    *,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
    key_column_index: int = TextFileIndex.WHOLE_LINE,
    value_column_index: int = TextFileIndex.LINE_NUMBER,
    delimiter: str = "\t",
) -> Any:
    """A table from the lines of a file to their numbers."""
    columns = key_dtype, key_column_index, dtypes.int64, value_column_index
    entries = lookup.TextFileInitializer(vocabulary_file, *columns, vocab_size, delimiter)
    return _to_ids(entries, num_oov_buckets, default_value, key_dtype)


def index_to_string_table_from_file(
    vocabulary_file: Any,
    vocab_size: int | None = None,
    default_value: str = "UNK",
    name: str | None = None,
    key_column_index: int = TextFileIndex.LINE_NUMBER,
    value_column_index: int = TextFileIndex.WHOLE_LINE,
    delimiter: str = "\t",
) -> Any:
    """A table from the numbers of a file's lines to the lines."""
    columns = dtypes.int64, key_column_index, dtypes.string, value_column_index
    return StaticHashTable(lookup.TextFileInitializer(vocabulary_file, *columns, vocab_size, delimiter), default_value)


def _places(words: Any) -> Any:
    return raw.Cast(raw.Range(0, raw.Size(words), 1), DstT=dtypes.int64)


def index_table_from_tensor(
    vocabulary_list: Any,
    num_oov_buckets: int = 0,
    default_value: int = -1,
    *,
    dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table from the elements of a vector to their places."""
    entries = lookup.KeyValueTensorInitializer(vocabulary_list, _places(vocabulary_list), dtype)
    return _to_ids(entries, num_oov_buckets, default_value, dtype)


def index_to_string_table_from_tensor(vocabulary_list: Any, default_value: str = "UNK", name: Any = None) -> Any:
    """A table from places in a vector of strings to its elements."""
    return StaticHashTable(lookup.KeyValueTensorInitializer(_places(vocabulary_list), vocabulary_list), default_value)
