"""Event files, which TensorBoard reads: a record for each Event."""

import itertools
import os
import socket
import struct
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from headrace.core import errors
from headrace.formats import files, records, schemas

_numbers = itertools.count()
_HEADER = struct.Struct("<QI")


class EventFile:
    """A new file in a folder. Each event goes to the file system at once, so a killed process loses none.

    An object store takes only whole files, so there an event may wait for `delay` seconds.
    """

    def __init__(self, folder: Any, suffix: str, delay: float = 120) -> None:
        files.makedirs(folder)
        self._delay = delay if files.is_in_object_store(folder) else 0
        self._timer: threading.Timer | None = None
        name = f"events.out.tfevents.{int(time.time()):010}.{socket.gethostname()}.{os.getpid()}.{next(_numbers)}"
        self._records, self._lock = records.TFRecordWriter(files.join(folder, name + suffix)), threading.Lock()
        self.add(file_version="brain.Event:2", source_metadata={"writer": "headrace"})
        self.flush()

    def add(self, **fields: Any) -> None:
        self.write(schemas.Event(wall_time=time.time(), **fields))

    def write(self, event: Any) -> None:
        with self._lock:
            self._records.write(event.SerializeToString())
            if self._delay <= 0:
                self._records.flush()
            elif self._timer is None:
                self._timer = threading.Timer(self._delay, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def _stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()

    def flush(self) -> None:
        with self._lock:
            self._stop_timer()
            if not self._records.closed:
                self._records.flush()

    def close(self) -> None:
        with self._lock:
            self._stop_timer()
            self._records.close()


class RecordIterator:
    """The records of a file that may still be growing: after its end or a cut-off record, `next` may be tried again."""

    def __init__(self, path: Any) -> None:
        self._path, self._offset = path, 0
        self.reopen()

    def reopen(self) -> None:
        """Opens the file again, to see what was added on a file system that caches."""
        self._file = files.open_file(self._path)
        self.close = weakref.finalize(self, self._file.close)

    def __iter__(self) -> "RecordIterator":
        return self

    def __next__(self) -> bytes:
        self._file.seek(self._offset)
        header = self._file.read(_HEADER.size)
        if not header:
            raise StopIteration
        length, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
        is_sound = checksum == records.masked_crc(header[:8]) and length <= self._file.seek(0, os.SEEK_END)
        self._file.seek(self._offset + _HEADER.size)
        rest = self._file.read(length + 4) if is_sound else b""
        if header + rest != records.frame(rest[:-4]):
            problem = f"{os.fsdecode(self._path)}: the record at offset {self._offset} is cut short or damaged"
            raise errors.DataLossError(None, None, problem)
        self._offset += len(header + rest)
        return rest[:-4]


def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """The records of a TFRecord file."""
    compression = records.TFRecordOptions.get_compression_type_string(options)
    return records.read_records(path, compression) if compression else RecordIterator(path)


def summary_iterator(path: Any) -> Iterator[Any]:
    """The Events in a file."""
    return map(schemas.Event.FromString, RecordIterator(path))


def run_metadata(graph_defs: list[Any]) -> bytes:
    """A serialised RunMetadata that lists these graphs as functions that ran."""
    return schemas.RunMetadata(function_graphs=[{"pre_optimization_graph": x} for x in graph_defs]).SerializeToString()
