"""Arrays as serialized TensorProtos, in the form that TensorFlow's kernels write."""

import functools
import io
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.formats import schemas, tensors
from headrace.formats.sorted_tables import read_varint, varint

_WORTH_A_VIEW = 4096  # items
_DTYPE_AND_SHAPE, _CONTENT = b"\x08\x12", b"\x22"  # the tags of a TensorProto's fields


@functools.lru_cache(1024)
def _head(dtype: Any, shape: tuple[int, ...]) -> bytes:
    """All that comes before an array's own bytes."""
    described = schemas.TensorProto(
        dtype=dtypes.as_dtype(dtype).as_datatype_enum, tensor_shape=tensors.shape_to_proto(shape)
    )
    size = math.prod(shape) * dtype.itemsize
    return described.SerializeToString() + (_CONTENT + varint(size) if size else b"")


def serialize_array(array: Any) -> bytes:
    if array.dtype.hasobject:
        return tensors.array_to_proto(array).SerializeToString()
    content = array.tobytes() if array.size < _WORTH_A_VIEW else array.ravel().view(np.uint8)
    return b"".join([_head(array.dtype, array.shape), content])


def serialize_pieces(array: Any, bounds: Sequence[int]) -> list[bytes]:
    """`serialize_array` for the rows between each two bounds."""
    spans = list(itertools.pairwise(bounds))
    if array.dtype.hasobject:
        return [serialize_array(array[start:stop]) for start, stop in spans]
    heads = {count: _head(array.dtype, (count, *array.shape[1:])) for count in {stop - start for start, stop in spans}}
    data, width = array.tobytes(), math.prod(array.shape[1:]) * array.itemsize
    return [heads[stop - start] + data[start * width : stop * width] for start, stop in spans]


@functools.lru_cache(1024)
def _described(start: bytes) -> tuple[bytes, Any, tuple[int, ...], int] | None:
    """For a dtype and a shape of numbers as `_head` starts with them: the head, those two, and the whole length."""
    from google.protobuf.message import DecodeError

    try:
        proto = schemas.TensorProto.FromString(start)
        dtype = dtypes.as_dtype(proto.dtype)
        shape = tuple([dim.size for dim in proto.tensor_shape.dim])
    except (DecodeError, TypeError, ValueError):
        return None
    if (
        not (dtype.is_floating or dtype.is_integer)
        or min(shape, default=0) < 0
        or math.prod(filter(None, shape)) > 2**40
        or len(shape) > 32
    ):
        return None
    head = _head(dtype.numpy, shape)
    return head, dtype.numpy, shape, len(head) + math.prod(shape) * dtype.numpy.itemsize


def _form_of(data: bytes) -> tuple[bytes, Any, tuple[int, ...], int] | None:
    """What `_described` gives, for numbers that `serialize_array` would write just so."""
    if len(data) > 4 and data[0:3:2] == _DTYPE_AND_SHAPE and data[3] < 128:
        if (form := _described(data[: 4 + data[3]])) and len(data) == form[3] and data.startswith(form[0]):
            return form
    return None


def parse_pieces(texts: Sequence[bytes]) -> tuple[Any, list[int]] | None:
    """Undoes `serialize_pieces` for numbers: their rows joined, and how many each has. None for anything else."""
    by_length = {len(data): _form_of(data) for data in dict(zip(map(len, texts), texts)).values()}
    kinds = {form and form[2] and (form[1], form[2][1:]) for form in by_length.values()}
    if len(kinds) != 1 or not (kind := kinds.pop()):
        return None
    forms: list[Any] = [by_length[len(data)] for data in texts]
    content = b"".join(map(bytes.removeprefix, texts, [form[0] for form in forms]))
    counts = [form[2][0] for form in forms]
    shape = (sum(counts), *kind[1])
    if len(content) != math.prod(shape) * kind[0].itemsize:  # one of them has another head
        return None
    return np.frombuffer(content, kind[0]).reshape(shape), counts


def _packed_strings(content: bytes, dims: Any) -> Any:
    """Strings stored as all their lengths, and then all their bytes."""
    stream = io.BytesIO(content)
    lengths = [read_varint(stream) for _ in range(math.prod(dims))]
    if stream.tell() + sum(lengths) != len(content):
        raise ValueError("the strings' lengths do not add up")
    return np.fromiter(map(stream.read, lengths), object, len(lengths)).reshape(dims)


def parse_array(data: bytes) -> Any:
    if form := _form_of(data):
        head, dtype, shape, _ = form
        return np.ndarray(shape, dtype, data, len(head)).copy()
    from google.protobuf.message import DecodeError

    try:
        proto = schemas.TensorProto.FromString(data)
        if proto.dtype == dtypes.string.as_datatype_enum and proto.tensor_content:
            return _packed_strings(proto.tensor_content, tensors.shape_from_proto(proto.tensor_shape))
        return tensors.make_ndarray(proto)
    except (DecodeError, TypeError, ValueError) as error:
        raise Fault(f"these bytes are not a serialized tensor: {error}") from None
