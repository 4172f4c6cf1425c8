"""Arrays as serialized TensorProtos, in the form that TensorFlow's kernels write."""

from typing import Any

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.formats import schemas, tensors


def serialize_array(array: Any) -> bytes:
    if array.dtype.hasobject:
        return tensors.array_to_proto(array).SerializeToString()
    kind, shape = dtypes.as_dtype(array.dtype).as_datatype_enum, tensors.shape_to_proto(array.shape)
    return schemas.TensorProto(dtype=kind, tensor_shape=shape, tensor_content=array.tobytes()).SerializeToString()


def parse_array(data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return tensors.make_ndarray(schemas.TensorProto.FromString(data))
    except (DecodeError, TypeError, ValueError) as error:
        raise Fault(f"these bytes are not a serialized tensor: {error}") from None
