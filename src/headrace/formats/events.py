"""Event files, which TensorBoard reads: a record for each Event."""

import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

from headrace.formats import files, records, schemas

_numbers = itertools.count()


class EventFile:
    """A new file in a folder. Each event goes to the file system at once, so a killed process loses none."""

    def __init__(self, folder: Any, suffix: str) -> None:
        files.makedirs(folder)
        name = f"events.out.tfevents.{int(time.time()):010}.{socket.gethostname()}.{os.getpid()}.{next(_numbers)}"
        self._records, self._lock = records.TFRecordWriter(files.join(folder, name + suffix)), threading.Lock()
        self.add(file_version="brain.Event:2", source_metadata={"writer": "headrace"})

    def add(self, **fields: Any) -> None:
        self.write(schemas.Event(wall_time=time.time(), **fields))

    def write(self, event: Any) -> None:
        with self._lock:
            self._records.write(event.SerializeToString())
            self._records.flush()

    def close(self) -> None:
        with self._lock:
            self._records.close()


def summary_iterator(path: Any) -> Iterator[Any]:
    """The Events in a file."""
    return map(schemas.Event.FromString, records.read_records(path))


def run_metadata(graph_defs: list[Any]) -> bytes:
    """A serialised RunMetadata that lists these graphs as functions that ran."""
    from google.protobuf.wrappers_pb2 import BytesValue

    def field(number: int, message: bytes) -> bytes:
        return bytes([number << 3 | 2]) + (BytesValue(value=message).SerializeToString()[1:] or b"\0")

    # RunMetadata.function_graphs is field 4, and pre_optimization_graph is field 2 of those.
    return b"".join(field(4, field(2, graph_def.SerializeToString())) for graph_def in graph_defs)
