"""Keeping a dataset's elements after a whole pass, and telling one pipeline from another."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core.dtypes import DType
from headrace.core.graph import Subgraph
from headrace.core.specs import TypeSpec
from headrace.core.storage import VariableStorage
from headrace.data import record_files
from headrace.data.reader import Reader, Source, Stored, Streamed, Tuning, outcomes
from headrace.data.runs import Rows, Run, join, stacked
from headrace.formats import files, records
from headrace.formats.arrays import serialize_array

_SUFFIX = b".cache.tfrecord"
_LARGEST_TABLE = 1 << 28  # bytes; gathering a cache into one table needs its memory twice for a moment


def _gathered(runs: list[Run]) -> Run:
    """All the elements, as one table if they are alike and small, which lets later stages move indices."""
    listed = [element for run in runs if type(run) is list for element in run]
    if all(isinstance(x, np.ndarray) for element in listed for x in element):
        size = sum(len(run) * run.row_bytes for run in runs if type(run) is Rows)
        if size + sum(x.nbytes for element in listed for x in element) <= _LARGEST_TABLE:
            whole = join(runs)
            alike = type(whole) is list and len({tuple(x.shape for x in element) for element in whole}) == 1
            return Rows(stacked(whole)) if alike and whole[0] else whole
    return [element for run in runs for element in run]


def in_ram(source: Source) -> Source:
    kept: list[Run] = []

    def first_pass(reader: Reader) -> Iterator[Any]:
        runs = []
        for item in outcomes(reader):
            if not isinstance(item, Exception):
                runs.append(item)
            yield item
        kept[:] = [_gathered(runs)]

    # Both passes are Streamed, so that a position saved in either can be restored in the other.
    return Source(
        lambda tuning: Streamed(outcomes(Stored(kept[0])) if kept else first_pass(source.open(tuning))),
        source.cardinality,
    )


def in_file(source: Source, prefix: bytes, width: int) -> Source:
    path = prefix + _SUFFIX

    def first_pass(reader: Reader) -> Iterator[Any]:
        with records.replacing(path) as writer:
            for item in outcomes(reader):
                if not isinstance(item, Exception):
                    record_files.write_run(writer, item)
                yield item

    def start(tuning: Tuning) -> Reader:
        return Streamed(
            record_files.elements(width, "", path) if files.exists(path) else first_pass(source.open(tuning))
        )

    return Source(start, source.cardinality)


def _described(value: Any) -> Iterator[bytes]:
    if isinstance(value, Source):
        yield from _described(value.recipe or list(value.stored))
    elif isinstance(value, Subgraph):
        numbers = {id(x): at for at, x in enumerate(value.inputs)}
        for op in value.operations:
            yield from _described([op.type, op.attrs, [numbers[id(x)] for x in op.inputs]])
            numbers |= {id(y): at for at, y in enumerate(op.outputs, len(numbers))}
        yield from _described([numbers[id(y)] for y in value.outputs])
    elif isinstance(value, list | tuple | dict):
        yield b"[%d" % len(value)
        for item in sorted(value.items()) if isinstance(value, dict) else value:
            yield from _described(item)
    elif isinstance(value, np.ndarray):
        yield serialize_array(value) if value.dtype.hasobject else f"{value.dtype}{value.shape}".encode()
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, VariableStorage):
        yield from _described(value.read())
    elif value is None or isinstance(value, int | float | str | bytes | DType | np.dtype | TypeSpec):
        yield repr(value).encode()
    else:  # Python code or a table, of which nothing is known beyond this process
        yield _THIS_RUN + b"%d" % id(value)


_THIS_RUN = os.urandom(8)


def fingerprint(source: Source) -> int:
    """A hash of how a dataset is made."""
    digest = hashlib.blake2b(digest_size=8)
    for part in _described(source):
        digest.update(part + b";")
    return int.from_bytes(digest.digest())
