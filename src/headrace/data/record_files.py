"""Generators of the runs in a file, for each kind of file."""

import contextlib
import itertools
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core.dtypes import as_dtype
from headrace.core.errors import DataLossError, Fault
from headrace.data.runs import LONGEST, Rows, Run, stack, strings
from headrace.formats import csv
from headrace.formats.arrays import parse_array, serialize_array
from headrace.formats.compression import read_blocks
from headrace.formats.records import read_in_bulk
from headrace.ops import text_loops


def records(compression: bytes, path: bytes) -> Iterator[Run]:
    return (Rows([strings(found)]) for found in read_in_bulk(path, compression, text_loops.records.whole_records))


def lines(compression: bytes, path: bytes) -> Iterator[Run]:
    unfinished: list[bytes] = []
    for block in read_blocks(path, compression):
        *found, rest = (block.replace(b"\r", b"") if b"\r" in block else block).split(b"\n")
        if found:
            found[0], unfinished = b"".join([*unfinished, found[0]]), []
            yield Rows([strings(found)])
        unfinished.append(rest)
    if last := b"".join(unfinished):
        yield Rows([strings([last])])


def fixed_length(header: int, size: int, footer: int, compression: bytes, path: bytes) -> Iterator[Run]:
    pending = bytearray()
    for block in read_blocks(path, compression):
        pending += block[header:]
        header = max(header - len(block), 0)
        if (count := (len(pending) - footer) // size) > 0:
            data = bytes(pending[: count * size])
            del pending[: count * size]
            yield Rows([strings([data[at : at + size] for at in range(0, len(data), size)])])
    if header or len(pending) != footer:
        raise Fault(f"{os.fsdecode(path)} does not hold a whole number of {size}-byte records")


def csv_rows(table: csv.Table, header: bool, compression: bytes, path: bytes) -> Iterator[Any]:
    """Runs of rows, with a failure in the place of each bad one."""
    for found, first_line in table.dialect.records(read_blocks(path, compression)):
        line_of = csv.line_numbers(found, first_line)
        spans, header = [(int(header), len(found))], False
        while spans:  # halve a span until its bad rows stand alone
            start, stop = spans.pop()
            try:
                yield Rows(table.columns(found[start:stop]))
            except Fault as fault:
                if stop - start == 1:
                    yield Fault(f"{os.fsdecode(path)}, line {line_of(start)}: {fault.problem}", fault.fix)
                else:
                    spans += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
    if header:
        raise Fault(f"{os.fsdecode(path)} is empty, so it has no header")


def query_rows(query: bytes, types: Sequence[Any], path: bytes) -> Iterator[Run]:
    import sqlite3

    def column(values: Sequence[Any], dtype: Any) -> Any:
        if dtype.numpy.hasobject:
            return strings([x if isinstance(x, bytes) else b"" if x is None else str(x).encode() for x in values])
        return np.array([x or 0 for x in values]).astype(dtype.numpy)

    address = pathlib.Path(os.fsdecode(path)).absolute().as_uri() + "?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
            cursor = connection.execute(query.decode())
            if len(cursor.description or ()) != len(types):
                raise Fault(f"the query has {len(cursor.description or ())} columns, but there are {len(types)} types")
            while found := cursor.fetchmany(LONGEST):
                yield Rows([column(values, as_dtype(dtype)) for values, dtype in zip(zip(*found), types)])
    except (sqlite3.Error, ValueError) as error:
        raise Fault(f"{os.fsdecode(path)}: {error}") from None


def _serialized(array: Any) -> bytes:
    if not isinstance(array, np.ndarray):
        raise Fault("only elements made of tensors can be written to a file, and not nested datasets")
    return serialize_array(array)


def _serialized_rows(column: Any) -> list[bytes]:
    """Rows of numbers differ only in their last bytes."""
    if column.dtype.hasobject or not column.size:
        return [serialize_array(column[row, ...]) for row in range(len(column))]
    data, size = column.tobytes(), column.nbytes // len(column)
    head = serialize_array(column[0, ...])[:-size]
    return [head + data[at : at + size] for at in range(0, len(data), size)]


def write_run(writer: Any, run: Run) -> None:
    """A record for each array of each element."""
    columns = map(_serialized_rows, run.arrays()) if type(run) is Rows else [map(_serialized, x) for x in zip(*run)]
    for record in itertools.chain.from_iterable(zip(*columns)):
        writer.write(record)


def _parsed_rows(records: list[bytes]) -> Any:
    """The arrays, stacked if they have one shape."""
    first = parse_array(records[0])
    if first.size and not first.dtype.hasobject and len(set(map(len, records))) == 1:
        table = np.frombuffer(b"".join(records), np.uint8).reshape(len(records), -1)
        heads, contents = table[:, : -first.nbytes], table[:, -first.nbytes :]
        if records[0] == serialize_array(first) and (heads == heads[0]).all():
            return contents.copy().view(first.dtype).reshape(len(records), *first.shape)
    arrays = [first, *map(parse_array, records[1:])]
    return stack(arrays) if len({(x.shape, x.dtype) for x in arrays}) == 1 else arrays


def elements(width: int, compression: str, path: Any) -> Iterator[Run]:
    """What `write_run` wrote, for elements of `width` arrays."""
    pending: list[bytes] = []
    for found in read_in_bulk(path, compression, text_loops.records.whole_records):
        pending += found
        if whole := len(pending) - len(pending) % width:
            columns = [_parsed_rows(pending[at:whole:width]) for at in range(width)]
            del pending[:whole]
            if list in map(type, columns):
                yield list(zip(*[x if type(x) is list else [x[row, ...] for row in range(len(x))] for x in columns]))
            else:
                yield Rows(columns)
    if pending:
        raise Fault(f"{os.fsdecode(path)} ends in the middle of an element", running=DataLossError)
