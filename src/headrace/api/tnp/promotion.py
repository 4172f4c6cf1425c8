"""Turning values into tensors by NumPy's rules for dtypes, and what the functions here share."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.api.tnp import weak
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, is_tensor

X = Any
_PYTHON_NUMBERS = (bool, int, float, complex)


class Settings:
    prefer_float32 = False  # whether Python's floats are float32


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | range | TensorShape):
        for item in {type(item): item for item in value}.values() if _all_numbers(value) else value:
            yield from _leaves(item)
    else:
        yield value


def _all_numbers(items: Any) -> bool:
    return set(map(type, items)).issubset(_PYTHON_NUMBERS)


def _for_numpy(leaf: Any) -> Any:
    """What stands for a value or a dtype in np.result_type. Python's numbers give way to any dtype of their kind."""
    if Settings.prefer_float32 and isinstance(leaf, float | complex):
        return np.float32 if isinstance(leaf, float) else np.complex64
    if type(leaf) in _PYTHON_NUMBERS:
        return type(leaf)(0)
    if isinstance(leaf, DType) or is_tensor(leaf):
        return dtypes.as_dtype(leaf if isinstance(leaf, DType) else leaf.dtype).numpy
    if isinstance(leaf, str | bytes):
        return np.object_
    return leaf if isinstance(leaf, type | np.dtype) else np.asarray(leaf).dtype


def as_dtype(dtype: Any) -> DType:
    """A dtype as NumPy reads it, so that `float` is float64."""
    return dtype if isinstance(dtype, DType) else dtypes.as_dtype(np.dtype(dtype))


def common_type(*values: Any) -> DType:
    if weak.is_on() and (kind := weak.common_kind(*_leaves(values))) is not None:
        return kind.dtype
    found = list(map(_for_numpy, _leaves(values)))
    if any(isinstance(item, np.dtype) and item.name == "bfloat16" for item in found):  # NumPy knows no rules for it
        dtype = np.result_type(*[np.float16 if str(item) == "bfloat16" else item for item in found])
        if dtype == np.float16:
            return dtypes.float32 if any(str(item) == "float16" for item in found) else dtypes.bfloat16
        return dtypes.as_dtype(dtype)
    return dtypes.as_dtype(np.result_type(*found)) if found else dtypes.float64


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that NumPy would give a result of these values and dtypes."""
    return common_type(*[as_dtype(item) if isinstance(item, str) else item for item in arrays_and_dtypes])


def promote_types(type1: Any, type2: Any) -> Any:
    """The smallest NumPy dtype that holds both."""
    return result_type(type1, type2).numpy


def cast(x: X, dtype: DType) -> X:
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype)


def asarray(a: Any, dtype: Any = None) -> X:
    """`a` as a tensor of `dtype`, or else of the dtype that NumPy would choose."""
    if isinstance(a, Tensor) and dtype is None:
        return a
    if dtype is None and weak.is_on() and (kind := weak.common_kind(*_leaves(a))) is not None:
        return weak.marked(asarray(a, kind.dtype), kind.weak)
    dtype = common_type(a) if dtype is None else as_dtype(dtype)
    if is_tensor(a):
        return cast(convert_to_tensor(a), dtype)
    if isinstance(a, list | tuple) and any(map(is_tensor, _leaves(a))):
        return raw.Pack([asarray(item, dtype) for item in a])
    return convert_to_tensor(a if dtype is dtypes.string else np.asarray(a), dtype)


def promoted(*values: Any) -> list[X]:
    """The values as tensors of one dtype."""
    dtype = common_type(*values)
    return [asarray(value, dtype) for value in values]


def inexact(*values: Any) -> list[X]:
    """The values as tensors of one floating or complex dtype."""
    dtype = common_type(*values)
    return [asarray(value, dtype if dtype.is_floating or dtype.is_complex else dtypes.float64) for value in values]


def rank(x: X) -> int:
    if x.ndim is None:
        raise ValueError("This function of tf.experimental.numpy needs a tensor of known rank; use tf.ensure_shape")
    return x.ndim


def sizes(x: X) -> list[Any]:
    """Each size as an int where it is known, else as a scalar tensor."""
    return [raw.Shape(x)[axis] if x._dims[axis] is None else x._dims[axis] for axis in range(rank(x))]


def product(numbers: Sequence[Any]) -> Any:
    return functools.reduce(lambda a, b: a * b, numbers, 1)


def axis_of(x: X, axis: Any) -> int:
    return axis_within(rank(x), axis)


def axis_within(count: int, axis: Any) -> int:
    if not -count <= int(axis) < count:
        raise ValueError(f"axis {int(axis)} is out of range for rank {count}")
    return int(axis) % count


def listed(value: Any) -> list[Any]:
    """One number or several, as a list of ints and scalar int32 tensors."""
    if is_tensor(value):
        value = cast(convert_to_tensor(value), dtypes.int32)
        return list(value) if rank(value) else [value]
    items = value if isinstance(value, list | tuple | range | TensorShape) else np.ravel(value)
    return [cast(convert_to_tensor(item), dtypes.int32) if is_tensor(item) else item.__index__() for item in items]


def reshaped(x: X, shape: Any) -> X:
    return raw.Reshape(x, shape if is_tensor(shape) and shape.ndim == 1 else listed(shape))


def along(a: Any, axis: Any) -> tuple[X, int]:
    """A tensor and one of its axes. With no axis, the tensor is flattened."""
    a = asarray(a)
    return (raw.Reshape(a, [-1]), 0) if axis is None else (a, axis_of(a, axis))


def with_rank(x: X, least: int) -> X:
    """`x` with axes of size 1 in front, up to that rank."""
    return reshaped(x, [1] * (least - rank(x)) + sizes(x)) if rank(x) < least else x


def refuse(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"The argument {name} is not supported")


def named(function: Any, name: str) -> Any:
    """Names a function that was made from a table."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"NumPy's {name}, on tensors."
    return function
