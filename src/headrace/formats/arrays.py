"""Arrays as serialized TensorProtos, in the form that TensorFlow's kernels write."""

import functools
import io
import math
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


@functools.lru_cache(1024)
def _described(start: bytes) -> tuple[bytes, Any, tuple[int, ...], int] | None:
    """For a dtype and a shape of numbers as `_head` starts with them: the head, those two, and the whole length."""
    from google.protobuf.message import DecodeError

    try:
        proto = schemas.TensorProto.FromString(start)
        dtype, shape = dtypes.as_dtype(proto.dtype), tuple([dim.size for dim in proto.tensor_shape.dim])
    except (DecodeError, TypeError, ValueError):
        return None
    if (
        not (dtype.is_floating or dtype.is_integer)
        or min(shape, default=1) < 1
        or math.prod(shape) > 2**40
        or len(shape) > 32
    ):
        return None
    head = _head(dtype.numpy, shape)
    return head, dtype.numpy, shape, len(head) + math.prod(shape) * dtype.numpy.itemsize


def _as_written(data: bytes) -> Any:
    """The numbers that `serialize_array` would write just so, or None."""
    if (
        len(data) > 4
        and data[0:3:2] == _DTYPE_AND_SHAPE
        and data[3] < 128
        and (found := _described(data[: 4 + data[3]]))
    ):
        head, dtype, shape, length = found
        if len(data) == length and data.startswith(head):
            return np.ndarray(shape, dtype, data, len(head)).copy()
    return None


def _packed_strings(content: bytes, dims: Any) -> Any:
    """Strings stored as all their lengths, and then all their bytes."""
    stream = io.BytesIO(content)
    lengths = [read_varint(stream) for _ in range(math.prod(dims))]
    if stream.tell() + sum(lengths) != len(content):
        raise ValueError("the strings' lengths do not add up")
    return np.fromiter(map(stream.read, lengths), object, len(lengths)).reshape(dims)


def parse_array(data: bytes) -> Any:
    if (array := _as_written(data)) is not None:
        return array
    from google.protobuf.message import DecodeError

    try:
        proto = schemas.TensorProto.FromString(data)
        if proto.dtype == dtypes.string.as_datatype_enum and proto.tensor_content:
            return _packed_strings(proto.tensor_content, tensors.shape_from_proto(proto.tensor_shape))
        return tensors.make_ndarray(proto)
    except (DecodeError, TypeError, ValueError) as error:
        raise Fault(f"these bytes are not a serialized tensor: {error}") from None
