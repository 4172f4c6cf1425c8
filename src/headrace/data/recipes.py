"""Whole pipelines from files to batches of features."""

import collections
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.api.parsing import parse_example
from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.data.dataset import DatasetV2
from headrace.data.file_datasets import CsvDatasetV2, TFRecordDatasetV2
from headrace.data.reader import AUTOTUNE
from headrace.formats import csv, files
from headrace.formats.compression import read_blocks

_FLOAT32_LIMIT = float(np.finfo(np.float32).max)


def _batches(rows: DatasetV2, buffer: int | None, seed: Any, epochs: Any, size: Any, drop: bool = False) -> DatasetV2:
    rows = rows if buffer is None else rows.shuffle(buffer, seed)
    return (rows if epochs == 1 else rows.repeat(epochs)).batch(size, drop or epochs is None)


def _labelled(features: Any, label: Any) -> Any:
    if label is None:
        return features
    return type(features)((key, x) for key, x in features.items() if key != label), features[label]


def _csv_rows(dialect: csv.Dialect, path: str, compression: Any) -> Iterator[list[bytes] | None]:
    """The fields of each row, or None for one with a misplaced quote, which the reader reports in its turn."""
    for records, _ in dialect.records(read_blocks(path, compression)):
        for record in records:
            try:
                yield dialect.fields(record)
            except errors.Fault:
                yield None


def _inferred_dtype(fields: Sequence[bytes]) -> Any:
    if not fields:
        return dtypes.string
    for dtype in (dtypes.int32, dtypes.int64, dtypes.float64):
        if all(csv.holds(field, dtype.numpy) for field in fields):
            narrow = dtype.is_floating and not any(_FLOAT32_LIMIT < abs(float(x)) < np.inf for x in fields)
            return dtypes.float32 if narrow else dtype
    return dtypes.string


def _default_of(dtype: Any) -> Any:
    return convert_to_tensor(["" if dtype is dtypes.string else 0], dtype)


def _column_indices(wanted: Sequence[Any], names: Sequence[str]) -> list[int]:
    for column in wanted:
        if column not in (range(len(names)) if isinstance(column, int) else names):
            raise ValueError(f"There is no column {column!r}; the columns are {list(names)}")
    indices = sorted(column if isinstance(column, int) else names.index(column) for column in wanted)
    if len(set(indices)) < len(indices):
        raise ValueError(f"select_columns names a column twice: {wanted}")
    return indices


def make_csv_dataset(
    file_pattern: Any,
    batch_size: Any,
    column_names: Any = None,
    column_defaults: Any = None,
    label_name: str | None = None,
    select_columns: Any = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    num_parallel_reads: Any = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> DatasetV2:
    """Batches of CSV columns by name. Names come from the header and types from the first rows, unless given."""
    paths = files.glob(file_pattern)
    if not paths:
        raise ValueError(f"No files match {file_pattern}")
    if len(field_delim.encode()) != 1:
        raise ValueError(f"field_delim must be one byte, not {field_delim!r}")
    dialect = csv.Dialect(field_delim.encode(), use_quote_delim)
    if column_names is None:
        if not header:
            raise ValueError("Without a header, column_names must be given")
        first, *others = [next(_csv_rows(dialect, path, compression_type), None) for path in paths]
        if first is None:
            raise ValueError(f"{paths[0]} has no header: it is empty, or its first row has a stray quote")
        if any(other != first for other in others):
            raise ValueError(f"Every file must start with the same header: {', '.join(map(os.fsdecode, paths[:5]))}")
        column_names = [name.decode(encoding) for name in first]
    names = list(column_names)
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r} in {names}; is that row the header?")
    chosen = None if select_columns is None else _column_indices(select_columns, names)
    kept = chosen or range(len(names))
    if label_name is not None and label_name not in [names[at] for at in kept]:
        raise ValueError(f"label_name {label_name!r} is not one of the columns {[names[at] for at in kept]}")
    if column_defaults is None:
        sample = []
        numbered = (
            (path, number, row)
            for path in paths
            for number, row in enumerate(_csv_rows(dialect, path, compression_type), 1)
            if row is not None and number > header
        )
        for path, number, row in itertools.islice(numbered, num_rows_for_inference):
            if len(row) == len(names):
                sample.append(row)
            elif not ignore_errors:
                problem = f"{path}, row {number}: there are {len(row)} fields, but the columns are {names}"
                raise ValueError(errors.describe(problem, None, csv.WIDTH_FIX))
        missing = b"", na_value.encode()
        column_defaults = [_default_of(_inferred_dtype([r[at] for r in sample if r[at] not in missing])) for at in kept]
    if len(column_defaults) != len(kept):
        raise ValueError(f"There are {len(kept)} columns, but {len(column_defaults)} column_defaults")

    def one_file(path: Any) -> DatasetV2:
        settings = header, field_delim, use_quote_delim, na_value, chosen
        rows = CsvDatasetV2(path, column_defaults, compression_type, None, *settings)
        return rows.ignore_errors() if ignore_errors else rows

    def named(*columns: Any) -> Any:
        return _labelled(collections.OrderedDict(zip([names[at] for at in kept], columns)), label_name)

    listed = DatasetV2.from_tensor_slices(paths)
    listed = listed.shuffle(len(paths), shuffle_seed) if shuffle else listed
    rows = listed.interleave(one_file, num_parallel_reads or 1)
    batches = _batches(rows, shuffle_buffer_size if shuffle else None, shuffle_seed, num_epochs, batch_size)
    return batches.map(named).prefetch(prefetch_buffer_size)


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    reader: Any = None,
    label_key: str | None = None,
    reader_args: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    reader_num_threads: Any = None,
    parser_num_threads: Any = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> DatasetV2:
    """Batches of the features of the Examples in files."""
    if label_key is not None and label_key not in features:
        raise ValueError(f"label_key {label_key!r} is not one of the features {list(features)}")
    rows = DatasetV2.list_files(file_pattern, shuffle, shuffle_seed).interleave(
        lambda path: (reader or TFRecordDatasetV2)(path, *(reader_args or ())), reader_num_threads or 1
    )
    buffer = shuffle_buffer_size if shuffle else None
    batches = _batches(rows, buffer, shuffle_seed, num_epochs, batch_size, drop_final_batch)
    # A reader may give a key before each record.
    parsed = batches.map(
        lambda *parts: _labelled(parse_example(parts[-1], features), label_key), parser_num_threads or AUTOTUNE
    )
    return parsed.prefetch(prefetch_buffer_size)
