"""Readers of the files that a queue names."""

from typing import Any

from headrace.api.queues import new_resource
from headrace.core import context
from headrace.core.registry import raw
from headrace.formats.records import TFRecordOptions


class TFRecordCompressionType:
    """How a TFRecord file is compressed."""

    NONE, ZLIB, GZIP = range(3)


class ReaderBase:
    """Turns the names in a queue into records, each a key and a value."""

    def __init__(self, reader_ref: Any, supports_serialize: bool = False) -> None:
        if context.executing_eagerly():
            raise RuntimeError("A reader needs a graph and a session; use tf.data")
        self._reader_ref, self._supports_serialize = reader_ref, supports_serialize

    reader_ref = property(lambda self: self._reader_ref)
    supports_serialize = property(lambda self: self._supports_serialize)

    def read(self, queue: Any, name: str | None = None) -> Any:
        """The key and the value of the next record."""
        return tuple(raw.ReaderReadV2(self._reader_ref, getattr(queue, "queue_ref", queue), name=name))

    def read_up_to(self, queue: Any, num_records: Any, name: str | None = None) -> Any:
        """The keys and the values of the next records, all from one file."""
        return tuple(raw.ReaderReadUpToV2(self._reader_ref, getattr(queue, "queue_ref", queue), num_records, name=name))

    def num_records_produced(self, name: str | None = None) -> Any:
        """How many records it has given."""
        return raw.ReaderNumRecordsProducedV2(self._reader_ref, name=name)

    def num_work_units_completed(self, name: str | None = None) -> Any:
        """How many files it has finished."""
        return raw.ReaderNumWorkUnitsCompletedV2(self._reader_ref, name=name)

    def serialize_state(self, name: str | None = None) -> Any:
        """A string for `restore_state`."""
        return raw.ReaderSerializeStateV2(self._reader_ref, name=name)

    def restore_state(self, state: Any, name: str | None = None) -> Any:
        """Goes back to a saved state."""
        return raw.ReaderRestoreStateV2(self._reader_ref, state, name=name)

    def reset(self, name: str | None = None) -> Any:
        """Forgets the open file and the counts."""
        return raw.ReaderResetV2(self._reader_ref, name=name)


class IdentityReader(ReaderBase):
    """Gives each name as both key and value."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(new_resource("IdentityReaderV2", name), True)


class WholeFileReader(ReaderBase):
    """Gives each file's name and contents."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(new_resource("WholeFileReaderV2", name), True)


class TextLineReader(ReaderBase):
    """Gives lines, without their ends."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        super().__init__(new_resource("TextLineReaderV2", name, skip_header_lines=skip_header_lines))


class TFRecordReader(ReaderBase):
    """Gives the records of TFRecord files."""

    def __init__(self, name: str | None = None, options: Any = None) -> None:
        compression = TFRecordOptions.get_compression_type_string(options)
        super().__init__(new_resource("TFRecordReaderV2", name, compression_type=compression))


class FixedLengthRecordReader(ReaderBase):
    """Gives records of one size, which start `hop_bytes` apart."""

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        sizes = {"record_bytes": record_bytes, "header_bytes": header_bytes, "footer_bytes": footer_bytes}
        super().__init__(
            new_resource("FixedLengthRecordReaderV2", name, hop_bytes=hop_bytes, encoding=encoding, **sizes)
        )
