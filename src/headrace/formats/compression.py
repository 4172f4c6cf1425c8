"""GZIP and ZLIB streams, read in blocks of bounded size."""

import functools
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from headrace.core import errors
from headrace.formats import files

BLOCK = 1 << 18
_WINDOW_BITS = {"": 0, "ZLIB": 15, "GZIP": 31}


def window_bits(compression: str | bytes | None) -> int:
    """How zlib names a compression type; 0 is none."""
    name = os.fsdecode(compression or "")
    if name not in _WINDOW_BITS:
        raise errors.InvalidArgumentError(None, None, f"The compression type must be GZIP, ZLIB or empty, not {name!r}")
    return _WINDOW_BITS[name]


@functools.cache
def inflater() -> Any:
    """ISA-L's form of the zlib module, which inflates twice as fast, on the machines that it is built for."""
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


def inflated(blocks: Iterable[bytes], bits: int, source: str) -> Iterator[bytes]:
    """The contents of one or more compressed streams in a row."""
    stream, library = None, inflater()
    try:
        for block in blocks:
            while True:
                stream = stream or library.decompressobj(bits)
                if contents := stream.decompress(block, BLOCK):
                    yield contents
                block = stream.unused_data if stream.eof else stream.unconsumed_tail
                stream = None if stream.eof else stream
                if not block and not (stream and contents):
                    break
    except library.error as error:
        raise errors.DataLossError(None, None, f"{source} cannot be decompressed: {error}") from None
    if stream is not None:
        raise errors.DataLossError(None, None, f"{source} ends in the middle of its compressed stream")


def read_blocks(path: Any, compression: str | bytes | None = None) -> Iterator[bytes]:
    """A file's contents, a block at a time."""
    bits = window_bits(compression)
    with files.reported(path), files.open_file(path) as file:
        blocks = iter(lambda: file.read(BLOCK), b"")
        yield from inflated(blocks, bits, os.fsdecode(path)) if bits else blocks
