"""Making tensors, and asking for their shapes."""

import math
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor, to_eager
from headrace.core.dtypes import as_dtype
from headrace.core.registry import raw
from headrace.core.settings import settings
from headrace.core.static_values import constant_value
from headrace.core.tensor import EagerTensor, SymbolicTensor, is_tensor

newaxis = None
_WIDTH_ORDER = [dtypes.int32, dtypes.int64, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64]


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str = "Const") -> Any:
    """A tensor with a copy of `value`, reshaped or filled to `shape` if that is given."""
    if type(value) is SymbolicTensor:
        raise TypeError(
            errors.describe(
                "tf.constant needs a value, not a symbolic tensor", errors.user_site(), "use tf.convert_to_tensor"
            )
        )
    dtype = None if dtype is None else as_dtype(dtype)
    if type(value) is EagerTensor and dtype not in (None, value.dtype):
        raise TypeError(f"Expected a {dtype.name} tensor, but this one is {value.dtype.name}")
    tensor = value if type(value) is EagerTensor else to_eager(value, dtype)
    if shape is not None:
        dims, array = shapes.TensorShape(shape).as_list(), tensor._value
        if array.size not in (1, math.prod(dims)):
            raise TypeError(f"{array.size} values do not fill the shape {tuple(dims)}")
        array = (
            array.reshape(dims) if array.size == math.prod(dims) else np.broadcast_to(array.reshape(()), dims).copy()
        )
        tensor = EagerTensor(array, tensor.dtype)
    tensor = tensor if state.graph is None else state.graph.constant(tensor, name)
    if dtype is None and settings.promotion in ("safe", "all"):
        from headrace.api.tnp import weak

        return weak.marked(tensor, (kind := weak.common_kind(value)) is not None and kind.weak)
    return tensor


def as_shape_tensor(shape: Any) -> Any:
    """A shape given as a number, a sequence or a tensor, as an integer vector."""
    if type(shape) in (list, tuple) and all([type(size) is int for size in shape]):
        return convert_to_tensor(shape, None if shape else dtypes.int32)
    kinds = (
        {item.dtype for item in shape if type(item) is not int and is_tensor(item)}
        if isinstance(shape, list | tuple)
        else set()
    )
    if len(kinds) > 1 or not kinds <= dtypes.INDICES:
        shape = [raw.Cast(item, DstT=dtypes.int64 if dtypes.int64 in kinds else dtypes.int32) for item in shape]
    tensor = convert_to_tensor(shape)
    tensor = raw.Cast(tensor, DstT=dtypes.int32) if tensor._dims == (0,) else tensor
    return raw.Reshape(tensor, [1]) if tensor._dims == () else tensor


def fill(dims: Any, value: Any, name: str | None = None, layout: None = None) -> Any:
    """A tensor of shape `dims` with `value` everywhere."""
    return raw.Fill(as_shape_tensor(dims), value, name=name)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: None = None) -> Any:
    """A tensor of zeros, False or empty strings."""
    dtype = as_dtype(dtype)
    return fill(shape, "" if dtype is dtypes.string else np.zeros((), dtype.numpy), name or "zeros")


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: None = None) -> Any:
    """A tensor of ones."""
    return fill(shape, np.ones((), as_dtype(dtype).numpy), name or "ones")


def zeros_like(input: Any, dtype: Any = None, name: str | None = None, layout: None = None) -> Any:
    """Zeros in the shape of `input`."""
    x = convert_to_tensor(input)
    return raw.ZerosLike(x, name=name) if dtype is None or x.dtype == dtype else zeros(shape(x), dtype, name)


def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: None = None) -> Any:
    """Ones in the shape of `input`."""
    x = convert_to_tensor(input)
    return raw.OnesLike(x, name=name) if dtype is None or x.dtype == dtype else ones(shape(x), dtype, name)


def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str = "range") -> Any:
    """The numbers from `start` up to, but without, `limit`; with one argument, from 0 up to that."""
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    tensors = [convert_to_tensor(bound, None if is_tensor(bound) else dtype) for bound in bounds]
    if dtype is None:
        dtype = max(
            [x.dtype for x in tensors], key=lambda found: _WIDTH_ORDER.index(found) if found in _WIDTH_ORDER else 99
        )
    return raw.Range(*[x if x.dtype == dtype else raw.Cast(x, DstT=dtype) for x in tensors], name=name)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Any:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new axis."""
    start = convert_to_tensor(start)
    stop = convert_to_tensor(stop, start.dtype)
    start, stop = (raw.ExpandDims(x + raw.ZerosLike(other), axis) for x, other in ((start, stop), (stop, start)))
    if start.dtype.is_integer:
        start, stop = start / 1, stop / 1
    if not convert_to_tensor(num).dtype.is_integer:
        raise TypeError(f"num must be an integer, not {num!r}")
    along = raw.Equal(range(rank(start)), axis % rank(start))
    places = raw.Reshape(range(raw.Cast(num, DstT=dtypes.int32)), raw.SelectV2(along, -1, 1))
    steps = raw.Maximum(raw.Cast(num, DstT=dtypes.int32) - 1, 1)
    values = start + (stop - start) / raw.Cast(steps, DstT=start.dtype) * raw.Cast(places, DstT=start.dtype)
    return raw.SelectV2(raw.Equal(places, steps), stop, values, name=name)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """An identity matrix, or a batch of them."""
    rows, columns = (
        raw.Cast(count, DstT=dtypes.int32) for count in (num_rows, num_rows if num_columns is None else num_columns)
    )
    matrix = raw.Cast(raw.Equal(range(rows)[:, None], range(columns)), DstT=dtype, name=name)
    if batch_shape is None:
        return matrix
    return raw.BroadcastTo(
        matrix, raw.ConcatV2([raw.Cast(as_shape_tensor(batch_shape), DstT=dtypes.int32), [rows, columns]], 0)
    )


def shape(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    """The shape as a tensor, also where tracing does not know it."""
    out_type = out_type or dtypes.int32
    if getattr(input, "dense_shape", None) is not None:
        return raw.Cast(input.dense_shape, DstT=out_type, name=name)
    x = convert_to_tensor(input)
    return (
        convert_to_tensor(x._dims, out_type, name=name or "Shape")
        if shapes.is_known(x._dims)
        else raw.Shape(x, out_type=out_type, name=name)
    )


def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Any]:
    """The shape of each tensor of a list."""
    return [shape(x, out_type, name) for x in input]


def timestamp(name: str | None = None) -> Any:
    """The seconds since 1970 at the moment that it runs."""
    return raw.Timestamp(name=name)


def size(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    """The number of elements."""
    sizes = shape(input, out_type)
    known = constant_value(sizes)
    return raw.Prod(sizes, 0, name=name or "Size") if known is None else convert_to_tensor(known.prod(), sizes.dtype)


def rank(input: Any, name: str | None = None) -> Any:
    """The number of dimensions."""
    return raw.Size(shape(input), name=name or "Rank")


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Any:
    """The shape that two shapes broadcast to, as a tensor."""
    return raw.BroadcastArgs(as_shape_tensor(shape_x), as_shape_tensor(shape_y))


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> shapes.TensorShape:
    """The shape that two static shapes broadcast to."""
    try:
        return shapes.TensorShape(shapes.broadcast(shapes.as_shape(shape_x), shapes.as_shape(shape_y)))
    except errors.Fault as fault:
        raise ValueError(fault.problem) from None


# The ops that TensorFlow sees through. Libraries take a known value to mean that Python can use the tensor.
_TRANSPARENT = frozenset("Range Cast ConcatV2 Pack Unpack Split Fill Equal GreaterEqual StopGradient Identity".split())


def _is_plain(tensor: Any) -> bool:
    if type(tensor) is not SymbolicTensor or tensor.op.type in ("Const", "Shape", "Size", "Rank"):
        return True
    if tensor.op.type == "Placeholder":
        return _is_plain(tensor.op.attrs.get("_outside"))
    return tensor.op.type in _TRANSPARENT and all(map(_is_plain, tensor.op.inputs))


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a tensor that is eager or is built from constants and shapes without arithmetic; else None."""
    return constant_value(tensor, partial) if partial or _is_plain(tensor) else None


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A tensor of the graph being traced that has no value."""
    if state.graph is None:
        raise RuntimeError("A placeholder needs a graph, but ops are running eagerly")
    return state.graph.placeholder(as_dtype(dtype), shapes.as_shape(shape), name)
