"""Arrays as serialized TensorProtos, in the form that TensorFlow's kernels write."""

import io
import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.formats import schemas, tensors
from headrace.formats.sorted_tables import read_varint


def serialize_array(array: Any) -> bytes:
    if array.dtype.hasobject:
        return tensors.array_to_proto(array).SerializeToString()
    kind, shape = dtypes.as_dtype(array.dtype).as_datatype_enum, tensors.shape_to_proto(array.shape)
    return schemas.TensorProto(dtype=kind, tensor_shape=shape, tensor_content=array.tobytes()).SerializeToString()


def _packed_strings(content: bytes, dims: Any) -> Any:
    """Strings stored as all their lengths, and then all their bytes."""
    stream = io.BytesIO(content)
    lengths = [read_varint(stream) for _ in range(math.prod(dims))]
    if stream.tell() + sum(lengths) != len(content):
        raise ValueError("the strings' lengths do not add up")
    return np.fromiter(map(stream.read, lengths), object, len(lengths)).reshape(dims)


def parse_array(data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        proto = schemas.TensorProto.FromString(data)
        if proto.dtype == dtypes.string.as_datatype_enum and proto.tensor_content:
            return _packed_strings(proto.tensor_content, tensors.shape_from_proto(proto.tensor_shape))
        return tensors.make_ndarray(proto)
    except (DecodeError, TypeError, ValueError) as error:
        raise Fault(f"these bytes are not a serialized tensor: {error}") from None
