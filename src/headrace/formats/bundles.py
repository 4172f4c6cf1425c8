"""Tensor bundles, the files of a checkpoint: PREFIX.index describes the tensors in PREFIX.data-*."""

import contextlib
import functools
import io
import math
import os
import re
import struct
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import google_crc32c
import numpy as np

from headrace.core import dtypes, errors
from headrace.core.dtypes import DType
from headrace.core.storage import aligned_empty
from headrace.formats import files, schemas, sorted_tables
from headrace.formats.records import masked
from headrace.formats.tensors import dtype_from_enum, make_ndarray, shape_from_proto, shape_to_proto

Array = np.ndarray[Any, Any]
Extents = Sequence[tuple[int, int]]  # for each axis a start and a length, which is -1 for the whole axis
Tensors = Iterable[tuple[str, str, Array]]  # each with its name, and its slice specification or ""
_MISMATCHES = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_CHUNK = 1 << 20  # checksummed while it is still in cache


def data_path(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{count:05}"


def data_paths(prefix: str) -> list[str]:
    """The data files that exist for a prefix, in which no character is a wildcard."""
    folder, name = os.path.split(prefix)
    pattern = re.compile(re.escape(name) + r"\.data-\d{5}-of-\d{5}")
    names = files.listdir(folder or ".") if files.isdir(folder or ".") else []
    return [prefix + found[len(name) :] for found in names if pattern.fullmatch(found)]


def damaged(path: str, problem: Any) -> Exception:
    return errors.DataLossError(None, None, f"{path} is damaged: {problem}")


@contextlib.contextmanager
def parsing(path: str) -> Iterator[None]:
    """Reports whatever goes wrong with the contents of a file as a DataLossError."""
    from google.protobuf import message, text_format

    try:
        yield
    except (*_MISMATCHES, message.DecodeError, text_format.ParseError) as error:
        raise damaged(path, str(error)[:200]) from None


def parse_slice(text: str) -> tuple[tuple[int, ...], Extents]:
    """The whole shape and the extents in a specification such as "4 3 0,2:-"."""
    *sizes, axes = text.split()
    pairs = [("0", "-1") if axis == "-" else axis.split(",") for axis in axes.split(":")]
    shape = tuple(map(int, sizes))
    extents = [(int(start), int(length)) for start, length in pairs]
    _region(extents, shape)
    return shape, extents


def slice_text(shape: Sequence[int], extents: Extents) -> str:
    """The specification that parse_slice reads."""
    return " ".join([*map(str, shape), ":".join("-" if n < 0 else f"{start},{n}" for start, n in extents)])


def _region(extents: Extents, shape: Sequence[int]) -> tuple[slice, ...]:
    spans = [(0, size) if n < 0 else (start, start + n) for (start, n), size in zip(extents, shape, strict=True)]
    if any(start < 0 or stop > size for (start, stop), size in zip(spans, shape)):
        raise ValueError(f"the slice {extents} lies outside the shape {shape}")
    return tuple(slice(*span) for span in spans)


def _ordered_integer(number: int) -> bytes:
    """A signed number whose bytes sort as it does: as many leading ones as it has bytes."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    return ((number % 256**size) ^ ((2**size - 1) << 7 * size)).to_bytes(size)


def _slice_key(name: bytes, extents: Extents) -> bytes:
    numbers = b"".join(_ordered_integer(number) for extent in extents for number in extent)
    return b"\0" + name + b"\0\1" + (bytes([1, len(extents)]) if extents else b"\0") + numbers


def _chunks(array: Array) -> list[Array]:
    flat = array.reshape(-1).view(np.uint8)
    return [flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK)]


def _string_checksums(lengths: Sequence[int], text: bytes) -> tuple[bytes, int]:
    """The checksum that follows a string tensor's lengths, and that of the whole tensor."""
    crc = google_crc32c.value(np.array(lengths, "<u4").tobytes())
    inner = struct.pack("<I", masked(crc))
    return inner, google_crc32c.extend(google_crc32c.extend(crc, inner), text)


def _write_array(file: IO[bytes], array: Array) -> int:
    if array.dtype.hasobject:
        lengths, text = list(map(len, array.flat)), b"".join(array.flat)
        inner, crc = _string_checksums(lengths, text)
        file.write(b"".join(map(sorted_tables.varint, lengths)) + inner + text)
        return crc
    crc = 0
    for chunk in _chunks(array):
        crc = google_crc32c.extend(crc, chunk)
        file.write(chunk.data)
    return crc


def _write_data(file: IO[bytes], tensors: Tensors, shard: int, entries: dict[bytes, Any]) -> None:
    for name, part, array in tensors:
        key, offset, dtype = name.encode(), file.tell(), dtypes.as_dtype(array.dtype).as_datatype_enum
        shape, extents = parse_slice(part) if part else (array.shape, [])
        if part and array.shape != tuple(span.stop - span.start for span in _region(extents, shape)):
            raise ValueError(f"{name} has shape {array.shape}, which is not that of the slice {part!r}")
        if array.shape != shape:
            whole = entries.setdefault(key, schemas.BundleEntryProto(dtype=dtype, shape=shape_to_proto(shape)))
            whole.slices.add(extent=[{} if n < 0 else {"start": start, "length": n} for start, n in extents])
            key = _slice_key(key, extents)
        if not key or key in entries:
            raise ValueError(f"the name {name!r} is empty or used twice")
        crc = masked(_write_array(file, array))
        entries[key] = schemas.BundleEntryProto(
            dtype=dtype,
            shape=shape_to_proto(array.shape),
            shard_id=shard,
            offset=offset,
            size=file.tell() - offset,
            crc32c=crc,
        )


def _write_index(prefix: str, entries: dict[bytes, Any], shards: int) -> None:
    header = schemas.BundleHeaderProto(num_shards=shards, version={"producer": 1})
    table = {key: message.SerializeToString() for key, message in {b"": header, **entries}.items()}
    files.write(f"{prefix}.index", sorted_tables.encode(table))


def write(prefix: str, tensors: Tensors) -> None:
    """Writes tensors into one data file."""
    write_shards(prefix, [tensors])


def write_shards(prefix: str, shards: Sequence[Tensors]) -> None:
    """Writes each group of tensors into a data file of its own.

    At every moment the index describes whole data. To replace a bundle, the new data first goes under
    a shard count that the old index does not use.
    """
    old, count = data_paths(prefix), len(shards)
    taken = {path[-len("00000") :] for path in old} if files.exists(f"{prefix}.index") else set()
    while f"{count:05}" in taken:
        count += 1
    written, final = ([data_path(prefix, shard, n) for shard in range(len(shards))] for n in (count, len(shards)))
    entries: dict[bytes, Any] = {}
    try:
        for shard, tensors in enumerate(shards):
            with files.replacing(written[shard]) as file:
                _write_data(file, tensors, shard, entries)
        _write_index(prefix, entries, count)
    except (errors.OpError, ValueError):
        for path in filter(files.exists, written):
            files.remove(path)
        raise
    if written != final:
        for source, target in zip(written, final):
            if target in old:
                files.remove(target)
            try:
                os.link(source, target)
            except OSError:
                files.copy(source, target)
        _write_index(prefix, entries, len(shards))
    for path in {*old, *written} - set(final):
        files.remove(path)


def remove(prefix: str) -> None:
    """Deletes whichever files of a bundle exist."""
    for path in filter(files.exists, [f"{prefix}.index", *data_paths(prefix), f"{prefix}.meta"]):
        files.remove(path)


@functools.lru_cache(1)  # old graphs restore each variable by an op of its own
def _parsed_index(index: bytes) -> tuple[Any, dict[bytes, Any], dict[str, tuple[DType, tuple[int, ...]]]]:
    table = sorted_tables.decode(index)
    header = schemas.BundleHeaderProto.FromString(table.pop(b""))
    entries = {key: schemas.BundleEntryProto.FromString(value) for key, value in table.items()}
    return header, entries, {key.decode(): _form(entry) for key, entry in entries.items() if key[0]}


class CheckpointReader:
    """Reads tensors by name. It keeps the data files open, so it outlives their deletion."""

    def __init__(self, filepattern: Any) -> None:
        self.prefix = os.fsdecode(filepattern)
        self._index = f"{self.prefix}.index"
        if not files.exists(self._index):
            raise errors.NotFoundError(None, None, f"There is no checkpoint at {self.prefix}: {self._index} is missing")
        with parsing(self._index):
            header, self._entries, self._forms = _parsed_index(files.read(self._index))
        if header.endianness != header.LITTLE:
            raise errors.UnimplementedError(None, None, f"{self.prefix} was written on a big-endian machine")
        self._shards, self._lock = header.num_shards, threading.Lock()
        shards = {entry.shard_id for entry in self._entries.values()}
        used = {data_path(self.prefix, shard, self._shards) for shard in shards}
        self._files = {path: files.open_file(path) for path in used if files.exists(path)}
        for file in self._files.values():
            weakref.finalize(self, file.close)

    def has_tensor(self, tensor_str: Any) -> bool:
        return os.fsdecode(tensor_str) in self._forms

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: dtype for name, (dtype, _) in self._forms.items()}

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, (_, shape) in self._forms.items()}

    def debug_string(self) -> bytes:
        return "".join(
            f"{name} ({schemas.DataType.Name(dtype.as_datatype_enum)}) [{','.join(map(str, shape))}]\n"
            for name, (dtype, shape) in self._forms.items()
        ).encode()

    def get_tensor(self, tensor_str: Any) -> Any:
        """The value as a NumPy array or scalar."""
        return self.read(os.fsdecode(tensor_str))[()]

    def read(self, name: str, part: str = "") -> Array:
        """A tensor, or the slice of it that `part` specifies."""
        if name not in self._forms:
            raise errors.NotFoundError(None, None, f"The checkpoint {self.prefix} has no tensor named {name}")
        entry = self._entries[name.encode()]
        if not part:
            return self._assembled(name, entry) if entry.slices else self._array(name, entry)
        shape, extents = parse_slice(part)
        if shape != self._forms[name][1]:
            raise ValueError(f"{name} has shape {self._forms[name][1]} in the checkpoint, not {shape}")
        region = _region(extents, shape)
        with parsing(self._index):
            for stored in _slices_of(entry):
                if _region(stored, shape) == region:
                    return self._slice(name, stored).reshape([span.stop - span.start for span in region])
        return self.read(name)[region].copy()

    def is_whole(self, name: str, array: Array) -> bool:
        """Whether the tensor is stored in one piece, with the dtype and the shape of this numeric array."""
        fits = self._forms.get(name) == (dtypes.as_dtype(array.dtype), array.shape) and not array.dtype.hasobject
        return fits and not self._entries[name.encode()].slices

    def read_into(self, name: str, array: Array) -> Array:
        """Overwrites an array that `is_whole` accepts. The data is read twice, so that damage changes nothing."""
        entry, scratch = self._entries[name.encode()], np.empty(_CHUNK, np.uint8)
        with self._positioned(name, entry) as file:
            _check_sum(name, entry, _fill(file, [scratch[: len(chunk)] for chunk in _chunks(array)]))
            file.seek(entry.offset)
            for chunk in _chunks(array):
                file.readinto(chunk.data)
        return array

    def entries(self) -> Iterator[tuple[str, str, Array]]:
        """Each stored tensor or slice, as `write` takes them."""
        for name, (_, shape) in self._forms.items():
            entry = self._entries[name.encode()]
            if not entry.slices:
                yield name, "", self._array(name, entry)
            for extents in _slices_of(entry):
                yield name, slice_text(shape, extents), self._slice(name, extents)

    def _slice(self, name: str, extents: Extents) -> Array:
        return self._array(name, self._entries[_slice_key(name.encode(), extents)])

    def _assembled(self, name: str, entry: Any) -> Array:
        dtype, shape = self._forms[name]
        with parsing(self._index):
            parts = _slices_of(entry)
            pieces = [self._slice(name, extents) for extents in parts]
            if sum(piece.size for piece in pieces) != math.prod(shape):
                raise ValueError(f"the slices of {name} do not cover it")
            whole = np.full(shape, b"", object) if dtype is dtypes.string else np.zeros(shape, dtype.numpy)
            for extents, piece in zip(parts, pieces):
                whole[_region(extents, shape)] = piece
        return whole

    @contextlib.contextmanager
    def _positioned(self, name: str, entry: Any) -> Iterator[Any]:
        """The data file, at the start of an entry that it holds in full."""
        path = data_path(self.prefix, entry.shard_id, self._shards)
        if path not in self._files:
            raise errors.NotFoundError(None, None, f"The checkpoint's data file {path} is missing")
        file = self._files[path]
        with self._lock, files.reported(path), parsing(path):
            if not 0 <= entry.offset <= entry.offset + entry.size <= file.seek(0, os.SEEK_END):
                raise ValueError(f"it ends before {name} does")
            file.seek(entry.offset)
            yield file

    def _array(self, name: str, entry: Any) -> Array:
        dtype, shape = _form(entry)
        if not dtype.is_numpy_compatible:
            raise errors.UnimplementedError(None, None, f"{name} is a {dtype.name} tensor, which cannot be read")
        with self._positioned(name, entry) as file:
            array, crc = (_read_strings if dtype is dtypes.string else _read_numbers)(file, entry.size, dtype, shape)
            _check_sum(name, entry, crc)
        return array


def _check_sum(name: str, entry: Any, crc: int) -> None:
    if masked(crc) != entry.crc32c:
        raise ValueError(f"{name} does not match its checksum")


def _fill(file: Any, chunks: Iterable[Array]) -> int:
    crc = 0
    for chunk in chunks:
        file.readinto(chunk.data)
        crc = google_crc32c.extend(crc, chunk)
    return crc


class _SingleFileReader(CheckpointReader):
    """TensorFlow's first format, in which a sorted table holds the values too. It is read into memory."""

    def __init__(self, path: str) -> None:
        self.prefix = self._index = path
        self._entries, self._forms, self._data = {}, {}, {}
        with parsing(path):
            table = sorted_tables.decode(files.read(path))
            for meta in schemas.SavedTensorSlices.FromString(table.pop(b"")).meta.tensor:
                entry = schemas.BundleEntryProto(dtype=meta.type, shape=meta.shape, slices=meta.slice)
                self._entries[meta.name.encode()], self._forms[meta.name] = entry, _form(entry)
            while table:
                saved = schemas.SavedTensorSlices.FromString(table.popitem()[1]).data
                self._data[saved.name, extents_of(saved.slice)] = saved.data

    def _slice(self, name: str, extents: Extents) -> Array:
        (dtype, shape), proto = self._forms[name], self._data[name, extents]
        dims = tuple(span.stop - span.start for span in _region(extents, shape))
        if math.prod(dims) > proto.ByteSize():
            raise ValueError(f"{name} has too few values")
        proto.dtype = dtype.as_datatype_enum
        proto.tensor_shape.CopyFrom(shape_to_proto(dims))
        return make_ndarray(proto)


def exists(prefix: str) -> bool:
    """Whether there is a checkpoint of either format."""
    return files.exists(f"{prefix}.index") or (files.exists(prefix) and not files.isdir(prefix))


def open_checkpoint(filepattern: Any) -> CheckpointReader:
    """A reader of the checkpoint with this prefix."""
    prefix = os.fsdecode(filepattern)
    is_single_file = not files.exists(f"{prefix}.index") and exists(prefix)
    return _SingleFileReader(prefix) if is_single_file else CheckpointReader(prefix)


def _slices_of(entry: Any) -> list[Extents]:
    return list(dict.fromkeys(map(extents_of, entry.slices)))


def extents_of(part: Any) -> Extents:
    """Those of a TensorSliceProto."""
    return tuple((axis.start, axis.length if axis.HasField("length") else -1) for axis in part.extent)


def _form(entry: Any) -> tuple[DType, tuple[int, ...]]:
    shape: Any = shape_from_proto(entry.shape)
    if shape is None or None in shape:
        raise ValueError("a tensor has no shape")
    return dtype_from_enum(entry.dtype), shape


def _read_numbers(file: Any, size: int, dtype: DType, shape: tuple[int, ...]) -> tuple[Array, int]:
    if math.prod(shape) * dtype.size != size:
        raise ValueError(f"{size} bytes are not a {dtype.name} tensor of shape {shape}")
    array = aligned_empty(shape, dtype.numpy, size)
    return array, _fill(file, _chunks(array))


def _read_strings(file: Any, size: int, dtype: DType, shape: tuple[int, ...]) -> tuple[Array, int]:
    stream = io.BytesIO(file.read(size))
    lengths = [sorted_tables.read_varint(stream) for _ in range(math.prod(shape))]
    stored, text = stream.read(4), stream.read()
    if sum(lengths) != len(text):
        raise ValueError("the lengths of a tensor's strings do not add up")
    inner, crc = _string_checksums(lengths, text)
    if inner != stored:
        raise ValueError("the lengths of a tensor's strings do not match their checksum")
    return np.array(list(map(io.BytesIO(text).read, lengths)), object).reshape(shape), crc
