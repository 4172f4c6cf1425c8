"""Arrays and shapes as TensorProto and TensorShapeProto."""

import io
import math
from typing import Any

import numpy as np

from headrace.core import context, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.shapes import Shape, as_shape
from headrace.formats import schemas
from headrace.formats.sorted_tables import read_varint

_FIRST_REFERENCE_TYPE = 100
# A proto may give one value for a whole tensor. No message could spell out more than this.
_MAX_REPEATED_BYTES = 2**31
_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
    "string": "string_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "float16": "half_val",
    "bfloat16": "half_val",
}


def dtype_from_enum(number: int) -> DType:
    """The dtype of a DataType value. TensorFlow 1's reference types count as what they refer to."""
    return dtypes.as_dtype(number % _FIRST_REFERENCE_TYPE)


def shape_to_proto(dims: Shape) -> Any:
    if dims is None:
        return schemas.TensorShapeProto(unknown_rank=True)
    return schemas.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in dims])


def shape_from_proto(proto: Any) -> Shape:
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


def _field(dtype: DType) -> str:
    return _FIELDS.get(dtype.name, "float8_val" if dtype.is_floating else "int_val")


def _listed_dtype(dtype: DType) -> Any:
    """The NumPy type of the numbers in a dtype's list field."""
    if dtype.is_quantized:
        return dtype.numpy[0]
    return np.uint16 if dtype in dtypes.HALVES else dtype.real_dtype.numpy


def array_to_proto(array: np.ndarray[Any, Any], dims: Shape = None) -> Any:
    """The TensorProto of an array. With a larger shape in `dims`, its last element stands for the rest."""
    dtype, dims = dtypes.as_dtype(array.dtype), array.shape if dims is None else dims
    proto = schemas.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(dims))
    if 1 < array.size == math.prod(dims) and dtype not in (dtypes.string, dtypes.bool, *dtypes.COMPLEX):
        proto.tensor_content = array.tobytes()
    elif _field(dtype) == "float8_val":
        proto.float8_val = array.tobytes()
    else:
        getattr(proto, _field(dtype)).extend(array.ravel().view(_listed_dtype(dtype)).tolist())
    return proto


def make_tensor_proto(
    values: Any, dtype: Any = None, shape: Any = None, verify_shape: bool = False, allow_broadcast: bool = False
) -> Any:
    """The TensorProto of `values`, whose last element is repeated if `shape` holds more."""
    if verify_shape and allow_broadcast:
        raise ValueError("verify_shape and allow_broadcast exclude each other")
    if isinstance(values, schemas.TensorProto):
        return values
    with context.eager_mode():
        array = convert_to_tensor(values, dtype)._array()
    dims: Any = array.shape if shape is None else as_shape(shape)
    if verify_shape and dims != array.shape:
        raise TypeError(f"The values have shape {array.shape}, not {dims}")
    if allow_broadcast and array.size not in (1, math.prod(dims)):
        raise TypeError(f"Values of shape {array.shape} cannot fill the shape {dims}")
    if array.size > math.prod(dims):
        raise ValueError(f"{array.size} values are too many for the shape {dims}")
    return array_to_proto(array, dims)


def _packed_strings(content: bytes, count: int) -> np.ndarray[Any, Any]:
    """Strings as C programs store them: every length, then every text."""
    stream = io.BytesIO(content)
    lengths = [read_varint(stream) for _ in range(count)]
    if sum(lengths) != len(content) - stream.tell():
        raise ValueError("The strings of a TensorProto do not have the lengths that it gives")
    return np.array(list(map(stream.read, lengths)), object)


def make_ndarray(tensor: Any) -> np.ndarray[Any, Any]:
    """The array that a TensorProto holds."""
    dtype, dims = dtype_from_enum(tensor.dtype), shape_from_proto(tensor.tensor_shape)
    if not dtype.is_numpy_compatible:
        raise TypeError(f"A {dtype.name} tensor has no NumPy value")
    if dims is None or None in dims:
        raise ValueError(f"A TensorProto must have a known shape, not {dims}")
    size, listed = math.prod(dims), getattr(tensor, _field(dtype))
    if content := tensor.tensor_content:
        flat = _packed_strings(content, size) if dtype is dtypes.string else np.frombuffer(content, dtype.numpy)
        return flat.reshape(dims).copy()
    if isinstance(listed, bytes):
        values = np.frombuffer(listed, dtype.numpy)
    elif dtype is dtypes.string:
        values = np.array(list(listed), object)
    else:
        values = np.array(listed[:]).astype(_listed_dtype(dtype)).view(dtype.numpy)
    if len(values) < size and size * values.itemsize > _MAX_REPEATED_BYTES:
        raise ValueError(f"A TensorProto with {len(values)} values claims the shape {dims}, which is too large")
    if not len(values):
        return np.full(dims, b"", object) if dtype is dtypes.string else np.zeros(dims, dtype.numpy)
    return np.concatenate([values, values[-1:].repeat(max(size - len(values), 0))]).reshape(dims)
