"""LevelDB's sorted table, in which a checkpoint keeps its index.

Blocks of keys and values come first, then a block that locates them, then a footer that locates that one.
"""

import io
import struct
from collections.abc import Iterator, Mapping
from typing import IO

from headrace.formats.records import masked_crc

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER = 48
_ENTRIES_PER_BLOCK = 256
_UNCOMPRESSED = b"\0"  # else a block is compressed with Snappy
_BEST_COMPRESSION = 32
_MAX_KEY = 1 << 16  # keys share prefixes, so their total size is not bounded by the file's


def varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first."""
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def read_varint(stream: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise ValueError("a number is cut short")


def _append_block(table: bytearray, entries: list[tuple[bytes, bytes]]) -> bytes:
    """Writes a block in which every key is spelt out, and gives its location."""
    start, restarts = len(table), []
    for key, value in entries:
        restarts.append(len(table) - start)
        table += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    table += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    location = varint(start) + varint(len(table) - start)
    table += _UNCOMPRESSED
    table += struct.pack("<I", masked_crc(bytes(table[start:])))
    return location


def encode(entries: Mapping[bytes, bytes]) -> bytes:
    table, items = bytearray(), sorted(entries.items())
    blocks = [items[start : start + _ENTRIES_PER_BLOCK] for start in range(0, len(items), _ENTRIES_PER_BLOCK)]
    index = [(block[-1][0], _append_block(table, block)) for block in blocks]
    footer = _append_block(table, []) + _append_block(table, index)
    return bytes(table) + footer.ljust(_FOOTER - len(_MAGIC), b"\0") + _MAGIC


def _decompressed(block: bytes) -> bytes:
    import cramjam

    if read_varint(io.BytesIO(block)) > _BEST_COMPRESSION * len(block):
        raise ValueError("a block claims to be larger than it can be")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _block_at(table: bytes, location: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    start, size = read_varint(location), read_varint(location)
    end = start + size
    if size < 4 or table[end + 1 : end + 5] != struct.pack("<I", masked_crc(table[start : end + 1])):
        raise ValueError("a block does not match its checksum")
    block = table[start:end] if table[end : end + 1] == _UNCOMPRESSED else _decompressed(table[start:end])
    length = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < length:
        shared, own, value_size = read_varint(stream), read_varint(stream), read_varint(stream)
        if own + value_size > length - stream.tell() or shared + own > _MAX_KEY:
            raise ValueError("an entry is too long")
        key = key[:shared] + stream.read(own)
        yield key, stream.read(value_size)


def decode(table: bytes) -> dict[bytes, bytes]:
    """Every entry. Raises ValueError if the table is damaged."""
    if len(table) < _FOOTER or not table.endswith(_MAGIC):
        raise ValueError("its footer is missing")
    footer = io.BytesIO(table[-_FOOTER:])
    read_varint(footer), read_varint(footer)  # the block of filters, which is empty
    return dict(entry for _, location in _block_at(table, footer) for entry in _block_at(table, io.BytesIO(location)))
