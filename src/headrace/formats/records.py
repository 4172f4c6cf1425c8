"""TFRecord files: each record is its length, the length's checksum, its bytes and their checksum."""

import contextlib
import functools
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import google_crc32c

from headrace.core import errors
from headrace.formats import compression, files

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_HEADER, _FRAME = 12, 16


def masked(crc: Any) -> Any:
    """A CRC-32C, rotated and offset as TensorFlow's files store it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return masked(google_crc32c.value(data))


@functools.lru_cache(4096)
def _header(length: int) -> bytes:
    return _LENGTH.pack(length) + _CHECKSUM.pack(masked_crc(_LENGTH.pack(length)))


def frame(record: bytes) -> bytes:
    """One record as a file holds it."""
    return b"".join((_header(len(record)), record, _CHECKSUM.pack(masked_crc(record))))


def _whole_records(data: bytes, checksum: Any, records: list[bytes]) -> int:
    """Appends the records to a list, up to the first that is cut short or damaged. Returns where that starts."""
    at = 0
    while at + _FRAME <= len(data) and (end := at + _FRAME + _LENGTH.unpack_from(data, at)[0]) <= len(data):
        record = data[at + _HEADER : end - 4]
        if not data.startswith(_header(len(record)), at) or masked(checksum(record)) != int.from_bytes(
            data[end - 4 : end], "little"
        ):
            break
        records.append(record)
        at = end
    return at


def read_in_bulk(
    path: Any, compression_type: str | bytes | None = None, cut: Any = _whole_records
) -> Iterator[list[bytes]]:
    """The records of a file, many at a time. Damage raises DataLossError after the records before it.

    `cut` may be the native form of `_whole_records`, which this layer cannot compile.
    """
    blocks, size, offset, needed = list[bytes](), 0, 0, _HEADER
    problem = "is cut short"
    for block in compression.read_blocks(path, compression_type):
        blocks.append(block)
        size += len(block)
        if size < needed:
            continue
        data, records = b"".join(blocks), list[bytes]()
        used = cut(data, google_crc32c.value, records)
        if records:
            yield records
        blocks, size, offset, needed = [data[used:]], size - used, offset + used, _HEADER
        if size >= _HEADER:
            needed = _LENGTH.unpack_from(data, used)[0] + _FRAME
            if size >= needed or not data.startswith(_header(needed - _FRAME), used):
                problem = "fails its checksum" + (
                    "" if offset else "; is this a TFRecord file of that compression_type?"
                )
                break
    if size:
        raise errors.DataLossError(None, None, f"{os.fsdecode(path)}: the record at offset {offset} {problem}")


def read_records(path: Any, compression_type: str | bytes | None = None) -> Iterator[bytes]:
    """The records of a file."""
    return (record for records in read_in_bulk(path, compression_type) for record in records)


class TFRecordOptions:
    """How a TFRecord file is compressed. The settings after the type are zlib's."""

    compression_type_map = dict(enumerate(("", "ZLIB", "GZIP")))  # noqa: RUF012

    def __init__(
        self,
        compression_type: Any = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        self.get_compression_type_string(compression_type)
        self.compression_type, self.flush_mode, self.window_bits = compression_type, flush_mode, window_bits
        self.input_buffer_size, self.output_buffer_size = input_buffer_size, output_buffer_size
        self.compression_level, self.compression_method = compression_level, compression_method
        self.mem_level, self.compression_strategy = mem_level, compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """GZIP, ZLIB or the empty string, from options, a name or a number."""
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        name = cls.compression_type_map.get(kind or 0, kind)
        if name not in cls.compression_type_map.values():
            raise ValueError(f"The compression type must be GZIP, ZLIB or empty, not {kind!r}")
        return str(name)

    def _compressor(self) -> Any:
        bits = compression.window_bits(self.get_compression_type_string(self))
        given = {
            "level": self.compression_level,
            "method": self.compression_method,
            "wbits": self.window_bits or bits,
            "memLevel": self.mem_level,
            "strategy": self.compression_strategy,
        }
        settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return zlib.compressobj(**settings) if bits else None


class TFRecordWriter:
    """Writes records to a file, from which they can be read after each `flush`."""

    _file: Any = None

    def __init__(self, path: Any, options: Any = None) -> None:
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        self._is_borrowed, self._compressor = hasattr(path, "write"), options._compressor()
        self._path = getattr(path, "name", "records") if self._is_borrowed else path
        self._file = path if self._is_borrowed else files.open_file(path, "wb")

    closed = property(lambda self: self._file is None)

    def _append(self, data: bytes, flush: bool = False) -> None:
        if self._file is None:
            raise errors.FailedPreconditionError(None, None, f"The writer of {self._path} is closed")
        try:
            self._file.write(data)
            if flush:
                self._file.flush()
        except OSError as error:
            raise files.failure(self._path, error) from None

    def write(self, record: bytes | str) -> None:
        """Appends one record."""
        if not isinstance(record, str | bytes | bytearray | memoryview):
            raise TypeError(f"A record is bytes or str, not {type(record).__name__}")
        framed = frame(record.encode() if isinstance(record, str) else bytes(record))
        self._append(self._compressor.compress(framed) if self._compressor else framed)

    def flush(self) -> None:
        """Hands what was written to the file system."""
        self._append(self._compressor.flush(zlib.Z_SYNC_FLUSH) if self._compressor else b"", flush=True)

    def close(self) -> None:
        """Ends the file."""
        file, compressor, self._file, self._compressor = self._file, self._compressor, None, None
        if file is not None:
            with files.reported(self._path), contextlib.nullcontext() if self._is_borrowed else file:
                file.write(compressor.flush() if compressor else b"")

    def __enter__(self) -> "TFRecordWriter":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def __del__(self) -> None:
        if self._file is not None:
            self.close()


@contextlib.contextmanager
def replacing(path: Any, options: Any = None) -> Iterator[TFRecordWriter]:
    """A writer whose file takes the place of `path` only once it is whole."""
    with files.replacing(path) as file, TFRecordWriter(file, options) as writer:
        yield writer
