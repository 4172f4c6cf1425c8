"""Datasets of the records in files."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.decoding import csv_defaults
from headrace.api.files import as_paths
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.specs import TensorSpec
from headrace.data.dataset import DatasetV2, made
from headrace.data.elements import int64
from headrace.data.reader import AUTOTUNE

_TEXT = TensorSpec((), dtypes.string)


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _names(filenames: Any) -> Any:
    names = convert_to_tensor(as_paths(filenames), dtype_hint=dtypes.string)
    if names.dtype is not dtypes.string:
        raise TypeError(f"filenames must be strings, not {names.dtype.name}")
    return raw.Reshape(names, [-1])


class _FileDataset(DatasetV2):
    def __init__(self, filenames: Any, read: Callable[[Any], Any], parallel_reads: Any, spec: Any = _TEXT) -> None:
        """`read` gives the handle for some file names."""
        self._element_spec = spec
        if not isinstance(filenames, DatasetV2):
            if parallel_reads is None:
                super().__init__(read(_names(filenames)))
                return
            filenames = DatasetV2.from_tensor_slices(_names(filenames))
        found = filenames.element_spec
        if not isinstance(found, TensorSpec) or not found.is_compatible_with(_TEXT):
            raise TypeError(f"A dataset of filenames must hold scalar strings, not {found}")

        def one_file(name: Any) -> DatasetV2:
            return made("File", read(name), spec)

        if parallel_reads is None:
            joined = filenames.flat_map(one_file)
        else:
            cycle = None if isinstance(parallel_reads, int) and parallel_reads == AUTOTUNE else parallel_reads
            joined = filenames.interleave(one_file, cycle, num_parallel_calls=parallel_reads)
        super().__init__(joined._handle)
        self._options = joined._options


class _DelimitedRecords(_FileDataset):
    _op: str

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        settings = _or(compression_type, ""), int64(_or(buffer_size, 0))
        super().__init__(filenames, lambda names: getattr(raw, self._op)(names, *settings), num_parallel_reads)


class TFRecordDatasetV2(_DelimitedRecords):
    """The records of TFRecord files. With `num_parallel_reads`, that many files are read in turn."""

    _op = "TFRecordDataset"


class TextLineDatasetV2(_DelimitedRecords):
    """The lines of text files, without carriage returns and line feeds."""

    _op = "TextLineDataset"


class FixedLengthRecordDatasetV2(_FileDataset):
    """The records of files in which each has `record_bytes` bytes."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        sizes = [int64(_or(size, 0)) for size in (header_bytes, record_bytes, footer_bytes, buffer_size)]
        settings = *sizes, _or(compression_type, "")
        super().__init__(filenames, lambda names: raw.FixedLengthRecordDatasetV2(names, *settings), num_parallel_reads)


class CsvDatasetV2(_FileDataset):
    """The rows of CSV files, as tuples. A dtype among `record_defaults` stands for a required column."""

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
    ) -> None:
        defaults = csv_defaults(record_defaults)
        settings = _or(compression_type, ""), int64(_or(buffer_size, 0)), header, field_delim, use_quote_delim, na_value
        columns = int64(_or(select_cols, [])), defaults, int64(_or(exclude_cols, []))
        spec = tuple(TensorSpec((), default.dtype) for default in defaults)
        super().__init__(filenames, lambda names: raw.CSVDatasetV2(names, *settings, *columns), None, spec)


class SqlDatasetV2(DatasetV2):
    """The rows that a query of an SQLite database gives, as tuples."""

    def __init__(self, driver_name: Any, data_source_name: Any, query: Any, output_types: Sequence[Any]) -> None:
        types = [dtypes.as_dtype(dtype) for dtype in output_types]
        self._element_spec = tuple(TensorSpec((), dtype) for dtype in types)
        super().__init__(raw.SqlDataset(driver_name, as_paths(data_source_name), query, output_types=types))


class TFRecordWriter:
    """Writes a dataset of strings to a TFRecord file."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        self._target = as_paths(filename), _or(compression_type, "")

    def write(self, dataset: DatasetV2) -> Any:
        """Replaces the file with the dataset's elements."""
        if not isinstance(dataset, DatasetV2) or not _TEXT.is_compatible_with(dataset.element_spec):
            raise TypeError(f"Only a dataset of scalar strings can be written as records, not {dataset}")
        return raw.DatasetToTFRecord(dataset._handle, *self._target)
