"""Readers, which take the names of files from a queue and give their records one at a time."""

import functools
import itertools
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault, UnimplementedError
from headrace.core.tensor import Handle
from headrace.formats import compression, files
from headrace.ops.declare import X, need_rank, op, scalar_shape
from headrace.ops.queues import CHANGES, READS, no_results, queue_of

Records = Iterator[tuple[bytes, bytes]]  # each one's key and contents
_COUNTS = struct.Struct("<2q")
_FRAME_BYTES = 16  # around each record of a TFRecord file


class Reader(Handle):
    def __init__(self, records_of: Callable[[bytes], Records], restorable: bool = False) -> None:
        self._records_of, self.restorable, self.lock = records_of, restorable, threading.Lock()
        self.reset()

    def reset(self) -> None:
        self.produced = self.completed = 0
        self.current: Records | None = None

    def read(self, queue: X, count: int) -> list[tuple[bytes, bytes]]:
        """At least one record, and no more than the file that is open still holds."""
        queue_of(queue).check_types((dtypes.string,))
        with self.lock:
            while True:
                if self.current is None:
                    ((name,),) = queue.take(1, 1)
                    if name.size != 1:
                        raise Fault(f"each element of the queue must be one name, not {name.size}")
                    self.current = self._records_of(name.item())
                found = list(itertools.islice(self.current, count))
                self.produced += len(found)
                if len(found) < count:
                    self.current, self.completed = None, self.completed + 1
                if found:
                    return found


def _reader(handle: X, *, with_state: bool = False) -> Reader:
    if not isinstance(handle, Reader):
        raise Fault("the resource is not a reader")
    if with_state and not handle.restorable:
        raise Fault("this kind of reader has no state to save", running=UnimplementedError)
    return handle


def _maker(name: str) -> Any:
    attrs = {"container": "", "shared_name": ""}
    return op(f"{name}ReaderV2", "-> reader_handle: resource", scalar_shape, attrs=attrs, **READS)


@_maker("Identity")
def _identity(**_: str) -> Reader:
    return Reader(lambda name: iter([(name, name)]), restorable=True)


@_maker("WholeFile")
def _whole_file(**_: str) -> Reader:
    return Reader(lambda name: iter([(name, files.read(name))]), restorable=True)


def _lines(skipped: int, name: bytes) -> Records:
    with files.reported(name), files.open_file(name) as file:
        for number, line in itertools.islice(enumerate(file, 1), skipped, None):
            yield b"%s:%d" % (name, number), line.removesuffix(b"\n").replace(b"\r", b"")


@_maker("TextLine")
def _text_line(*, skip_header_lines: int = 0, **_: str) -> Reader:
    if skip_header_lines < 0:
        raise Fault(f"skip_header_lines is {skip_header_lines}")
    return Reader(functools.partial(_lines, skip_header_lines))


@_maker("TFRecord")
def _tf_record(*, compression_type: str = "", **_: str) -> Reader:
    from headrace.formats.records import read_records

    def records(name: bytes) -> Records:
        offset = 0
        for record in read_records(name, compression_type):
            yield b"%s:%d" % (name, offset), record
            offset += len(record) + _FRAME_BYTES

    return Reader(records)


@_maker("FixedLengthRecord")
def _fixed_length(
    *, header_bytes: int = 0, record_bytes: int, footer_bytes: int = 0, hop_bytes: int = 0, encoding: str = "", **_: str
) -> Reader:
    if min(header_bytes, record_bytes - 1, footer_bytes, hop_bytes) < 0:
        raise Fault("record_bytes must be positive, and no other size may be negative")

    def records(name: bytes) -> Records:
        pending, start, numbers = bytearray(), header_bytes, itertools.count()
        for block in compression.read_blocks(name, encoding):
            passed = min(start, len(pending))
            del pending[:passed]
            pending += block
            start -= passed
            while start + record_bytes + footer_bytes <= len(pending):
                yield b"%s:%d" % (name, next(numbers)), bytes(pending[start : start + record_bytes])
                start += hop_bytes or record_bytes

    return Reader(records)


_READ = "reader_handle: resource, queue_handle: resource"


@op("ReaderReadV2", f"{_READ} -> key: string, value: string", lambda *_: ((), ()), **CHANGES)
def _read(handle: X, queue: X) -> tuple[bytes, bytes]:
    return _reader(handle).read(queue, 1)[0]


def _batch_shape(handle: X, queue: X, count: X) -> Any:
    need_rank(count, 0, "num_records")
    return (None,), (None,)


@op("ReaderReadUpToV2", f"{_READ}, num_records: int64 -> keys: string, values: string", _batch_shape, **CHANGES)
def _read_up_to(handle: X, queue: X, count: X) -> X:
    if count <= 0:
        raise Fault(f"num_records must be positive, but is {count}")
    return list(np.array(_reader(handle).read(queue, int(count)), object).T)


@op("ReaderNumRecordsProducedV2", "reader_handle: resource -> records_produced: int64", scalar_shape, **READS)
def _produced(handle: X) -> int:
    return _reader(handle).produced


@op("ReaderNumWorkUnitsCompletedV2", "reader_handle: resource -> units_completed: int64", scalar_shape, **READS)
def _completed(handle: X) -> int:
    return _reader(handle).completed


@op("ReaderResetV2", "reader_handle: resource ->", no_results, **CHANGES)
def _reset(handle: X) -> None:
    with _reader(handle).lock:
        handle.reset()


@op("ReaderSerializeStateV2", "reader_handle: resource -> state: string", scalar_shape, **READS)
def _state(handle: X) -> bytes:
    """These readers give one record for each name, so an open file has none left."""
    with _reader(handle, with_state=True).lock:
        return _COUNTS.pack(handle.produced, handle.completed)


@op("ReaderRestoreStateV2", "reader_handle: resource, state: string ->", no_results, **CHANGES)
def _restore(handle: X, saved: X) -> None:
    with _reader(handle, with_state=True).lock:
        if saved.shape or len(saved.item()) != _COUNTS.size:
            raise Fault("this is not the state of a reader")
        handle.produced, handle.completed = _COUNTS.unpack(saved.item())
        handle.current = iter(()) if handle.produced > handle.completed else None
