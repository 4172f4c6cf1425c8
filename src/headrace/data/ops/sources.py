"""Datasets that are made from tensors, numbers, generators and files."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.data import layouts, record_files, shuffling, stages
from headrace.data.ops.declare import at_least, dataset_op, scalar
from headrace.data.reader import INFINITE, UNKNOWN, Source, Stored, Streamed, in_memory
from headrace.data.runs import Rows
from headrace.formats import csv
from headrace.ops.csv_tables import Table
from headrace.ops.declare import X


@dataset_op("RangeDataset", "start: int64, stop: int64, step: int64")
def _range(start: X, stop: X, step: X, *, output_type: Any = "int64") -> Source:
    if scalar(step, "step") == 0:
        raise Fault("step cannot be zero")
    numbers = range(scalar(start, "start"), scalar(stop, "stop"), step)
    count = max(-((numbers.start - numbers.stop) // numbers.step), 0)
    endless = numbers.stop == 2**63 - 1 or count >= 2**63
    return Source(lambda _: stages.Range(numbers, output_type), INFINITE if endless else count)


@dataset_op("TensorDataset", "components: *Toutput_types")
def _one(components: list[X]) -> Source:
    return in_memory([components])


@dataset_op("TensorSliceDataset", "components: *Toutput_types")
def _slices(components: list[X], *, layout: Any = ()) -> Source:
    return in_memory(layouts.unbatched(layout, components))


@dataset_op("ListDataset", "tensors: *Tinput_types")
def _listed(tensors: list[X], *, count: int) -> Source:
    width = len(tensors) // count
    return in_memory([tensors[at * width : (at + 1) * width] for at in range(count)])


@dataset_op("RandomDatasetV2", "seed: int64, seed2: int64")
def _random(seed: X, seed2: X, *, rerandomize_each_iteration: bool = False) -> Source:
    epochs = shuffling.Epochs(int(seed), int(seed2), rerandomize_each_iteration)
    source = Source(lambda _: shuffling.Random(epochs.next()), INFINITE)
    source.epochs = (epochs,)
    return source


@dataset_op("GeneratorDataset", "arguments: *Targuments")
def _generated(arguments: list[X], *, generate: Any) -> Source:
    return Source(lambda _: Streamed(generate(arguments)))


def _from_files(filenames: X, read: Callable[[bytes], Iterator[Any]], cardinality: int = UNKNOWN) -> Source:
    def one_file(element: Any) -> Source:
        return Source(lambda _: Streamed(read(element[0].item())))

    return Source(lambda tuning: stages.Chain(Stored(Rows([filenames.ravel()])), one_file, tuning), cardinality)


_FILES = "filenames: string, compression_type: string, buffer_size: int64"


@dataset_op("TFRecordDataset", _FILES)
def _records(filenames: X, compression: X, _: X) -> Source:
    return _from_files(filenames, functools.partial(record_files.records, scalar(compression, "compression_type")))


@dataset_op("TextLineDataset", _FILES)
def _lines(filenames: X, compression: X, _: X) -> Source:
    return _from_files(filenames, functools.partial(record_files.lines, scalar(compression, "compression_type")))


@dataset_op(
    "FixedLengthRecordDatasetV2",
    "filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, buffer_size: int64,"
    " compression_type: string",
)
def _fixed_length(filenames: X, header: X, size: X, footer: X, _: X, compression: X) -> Source:
    sizes = at_least(0, header, "header_bytes"), at_least(1, size, "record_bytes"), at_least(0, footer, "footer_bytes")
    read = functools.partial(record_files.fixed_length, *sizes, scalar(compression, "compression_type"))
    return _from_files(filenames, read)


@dataset_op(
    "CSVDatasetV2",
    f"{_FILES}, header: bool, field_delim: string, use_quote_delim: bool, na_value: string, select_cols: int64,"
    " record_defaults: *output_types, exclude_cols: int64",
)
def _csv(
    filenames: X, compression: X, _: X, header: X, delimiter: X, quotes: X, missing: X, chosen: X, defaults: X, left: X
) -> Source:
    chosen, left = np.ravel(chosen).tolist(), np.ravel(left).tolist()
    if chosen and left:
        raise Fault("give select_cols or exclude_cols, not both")
    if left:
        csv.check_columns(left, "exclude_cols")
        chosen = [at for at in range(len(defaults) + len(left)) if at not in left][: len(defaults)]
    dialect = csv.Dialect(scalar(delimiter, "field_delim"), bool(quotes))
    table = Table(dialect, defaults, scalar(missing, "na_value"), chosen)
    read = functools.partial(record_files.csv_rows, table, bool(header), scalar(compression, "compression_type"))
    return _from_files(filenames, read)


@dataset_op("SqlDataset", "driver_name: string, data_source_name: string, query: string")
def _sql(driver: X, database: X, query: X, *, output_types: Any) -> Source:
    if scalar(driver, "driver_name") != b"sqlite":
        raise Fault(f"the only driver is sqlite, not {driver.item().decode()!r}")
    return _from_files(database, functools.partial(record_files.query_rows, scalar(query, "query"), output_types))


@dataset_op("SnapshotChunkDataset", "chunk_file: string")
def _saved_elements(filenames: X, *, width: int, compression: str = "") -> Source:
    return _from_files(filenames, functools.partial(record_files.elements, width, compression))
