"""Turns Python and NumPy values into tensors, by TensorFlow's rules for dtypes."""

import contextlib
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, strings
from headrace.core.context import state
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import EagerTensor, Tensor

_MAX_RANK = 64
_CONVERTERS: list[tuple[int, Any, Callable[..., Any]]] = []
_PLAIN = frozenset({float, int, bool, complex, str, bytes, np.ndarray})


def register_tensor_conversion_function(base_type: Any, conversion_func: Any, priority: int = 100) -> None:
    """Teaches convert_to_tensor a type. Functions with a lower `priority` are tried first."""
    if not callable(conversion_func):
        raise TypeError(f"conversion_func must be callable, not {conversion_func!r}")
    _CONVERTERS.append((priority, base_type, conversion_func))
    _CONVERTERS.sort(key=lambda entry: entry[0])
    for kind in base_type if isinstance(base_type, tuple) else (base_type,):
        if hasattr(kind, "dtype") and not hasattr(kind, "__tf_tensor__"):  # it then mixes with tensors in ops and lists
            with contextlib.suppress(TypeError):
                kind.__tf_tensor__ = lambda value, dtype=None, name=None: _registered(value, dtype, name)
                if hasattr(kind, "shape") and not hasattr(kind, "_dims"):
                    kind._dims = property(lambda value: TensorShape(value.shape)._dims)


def _registered(value: Any, dtype: DType | None, name: str | None) -> Any:
    for _, base_type, convert in _CONVERTERS:
        if isinstance(value, base_type):
            tensor = convert(value, dtype=dtype, name=name, as_ref=False)
            if tensor is not NotImplemented:
                return tensor
    return NotImplemented


def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Any:
    """`value` as a tensor of `dtype`; without one, of `dtype_hint` if the value fits that."""
    if isinstance(value, Tensor):
        tensor = value
    elif type(value) is float and dtype is None and dtype_hint is dtypes.float32 and state.graph is None:
        return to_eager(value, dtype_hint)
    elif dtype is None and dtype_hint is not None:
        try:
            return _convert(value, as_dtype(dtype_hint), name)
        except (TypeError, ValueError):
            return _convert(value, None, name)
    else:
        tensor = _convert(value, None if dtype is None else as_dtype(dtype), name)
    if dtype is not None and tensor.dtype is not dtype and tensor.dtype is not as_dtype(dtype):
        problem = f"Expected a {as_dtype(dtype).name} tensor, but this one is {tensor.dtype.name}"
        raise ValueError(errors.describe(problem, errors.user_site(), "convert it with tf.cast"))
    return tensor


def convert_element(value: Any) -> Any:
    """Like convert_to_tensor, but a list of arrays of one dtype keeps that, as in a dataset."""
    if type(value) is list and type(_first_leaf(value)) is np.ndarray and _leaf_types(value) == {np.ndarray}:
        found = _array_types(value)
        if len(found) == 1 and (only := found.pop()).kind in "biufc":
            return convert_to_tensor(value, dtypes.FROM_NUMPY[only])
    return convert_to_tensor(value)


def _array_types(arrays: Any) -> set[np.dtype[Any]]:
    return {arrays.dtype} if type(arrays) is np.ndarray else set().union(*map(_array_types, arrays))


def _convert(value: Any, dtype: DType | None, name: str | None) -> Tensor:
    if type(value) not in _PLAIN:
        if _CONVERTERS and (tensor := _registered(value, dtype, name)) is not NotImplemented:
            return tensor
        if hasattr(type(value), "__tf_tensor__") and (tensor := value.__tf_tensor__(None, name)) is not NotImplemented:
            return tensor
        if isinstance(value, list | tuple):
            if (tensor := _from_texts(value, dtype)) is not None:
                return _place(tensor, name)
            kinds = _leaf_types(value)
            if not kinds <= _PLAIN and any(map(_is_tensor_type, kinds)):
                found = _first_dtype(value)
                items = [convert_to_tensor(item, dtype_hint=dtype or found) for item in value]
                if dtype not in (None, found):
                    items = [raw.Cast(item, DstT=dtype) for item in items]
                return raw.Pack(items, name=name or "packed")
            return _place(_from_python(value, kinds, dtype), name)
    return _place(to_eager(value, dtype), name)


def _place(tensor: EagerTensor, name: str | None) -> Tensor:
    graph = state.graph
    return tensor if graph is None else graph.constant(tensor, name)


def _is_tensor_type(kind: type) -> bool:
    return issubclass(kind, Tensor) or hasattr(kind, "__tf_tensor__")


def _first_dtype(value: Any) -> DType | None:
    if isinstance(value, list | tuple):
        return next(filter(None, map(_first_dtype, value)), None)
    return as_dtype(value.dtype) if _is_tensor_type(type(value)) else None


def _leaf_types(items: Sequence[Any], depth: int = 0) -> set[type]:
    if depth > _MAX_RANK:
        raise ValueError(f"Cannot convert a sequence nested more than {_MAX_RANK} deep to a tensor")
    kinds = set(map(type, items))
    if kinds <= _PLAIN:
        return kinds
    nested = {kind for kind in kinds if issubclass(kind, list | tuple | range)}
    if nested:
        kinds = (kinds - nested).union(*[_leaf_types(item, depth + 1) for item in items if type(item) in nested])
    return kinds


def to_eager(value: Any, dtype: DType | None = None) -> EagerTensor:
    """A new eager tensor with a copy of a Python or NumPy value."""
    kind = type(value)
    if kind is int and -(2**31) <= value < 2**31 and (dtype is None or dtype in _TAKE_SMALL_INTS):
        dtype = dtype or dtypes.int32
        return EagerTensor(np.array(value, dtype.numpy), dtype)
    if kind is float and abs(value) < 3e38 and (dtype is None or dtype is dtypes.float32):
        return EagerTensor(np.array(value, np.float32), dtypes.float32)
    if kind is np.ndarray:
        return _from_array(value, dtype)
    if (kind is str or kind is bytes) and (dtype is None or dtype is dtypes.string):
        return EagerTensor(np.array(value.encode() if kind is str else value, object), dtypes.string)
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(f"Cannot convert the partly known shape {value} to a tensor")
        return to_eager(value.as_list(), dtype or (None if len(value) else dtypes.int32))
    if isinstance(value, list | tuple | range):
        tensor = _from_texts(value, dtype)
        return _from_python(value, _leaf_types(value), dtype) if tensor is None else tensor
    if hasattr(kind, "__array__") or hasattr(kind, "__array_interface__") or isinstance(value, memoryview):
        return _from_array(np.asarray(value), dtype)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return to_eager(list(value), dtype)
    return _from_python(value, {kind}, dtype)


_ONLY_INTS = frozenset({int})
_TAKE_SMALL_INTS = frozenset({dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64})


def _mismatch(value: Any, dtype: DType) -> TypeError:
    return TypeError(
        errors.describe(f"Cannot convert {reprlib.repr(value)} to a {dtype.name} tensor", errors.user_site())
    )


def _unconvertible(value: Any, kinds: set[type]) -> Exception:
    strange = sorted(kind.__name__ for kind in kinds - _PLAIN if not issubclass(kind, np.generic))
    cause = f"it holds {', '.join(strange)}" if strange else "an integer is out of range"
    has_gaps = value is not None and type(None) in kinds
    fix = "for a size that is unknown while tracing, use tf.shape(x)[axis], or -1 in tf.reshape" if has_gaps else None
    kind = TypeError if has_gaps and state.graph is not None else ValueError
    return kind(errors.describe(f"Cannot convert {reprlib.repr(value)} to a tensor: {cause}", errors.user_site(), fix))


def _from_texts(items: Any, dtype: DType | None) -> EagerTensor | None:
    """For a flat sequence of plain strings."""
    if not (items and type(items[0]) in (str, bytes) and dtype in (None, dtypes.string)):
        return None
    array = strings.from_plain(items if type(items) is list else list(items))
    return None if array is None else EagerTensor(array, dtypes.string)


def _from_array(array: np.ndarray[Any, Any], dtype: DType | None) -> EagerTensor:
    if array.dtype.kind in "OSUT":
        if dtype not in (None, dtypes.string):
            if array.dtype.kind != "O":
                raise _mismatch(array, dtype)
            return to_eager(array.tolist(), dtype)
        return EagerTensor(strings.from_array(array), dtypes.string)
    if dtype is None and array.dtype.kind in "mM":
        problem = f"Cannot convert an array of {array.dtype} to a tensor"
        raise ValueError(errors.describe(problem, errors.user_site(), 'count its units with astype("int64")'))
    dtype = dtype or dtypes.FROM_NUMPY[array.dtype]
    if array.dtype is dtype.numpy:
        return EagerTensor(array.copy(), dtype)
    if dtype.numpy.hasobject:
        if array.size:
            raise _mismatch(array, dtype)
    elif array.dtype.kind == "c" and not dtype.is_complex:
        array = array.real
    with np.errstate(all="ignore"):
        return EagerTensor(np.array(array, dtype.numpy, order="C"), dtype)


def _from_python(value: Any, kinds: set[type], dtype: DType | None) -> EagerTensor:
    if kinds == _ONLY_INTS and (dtype is None or dtype is dtypes.int32):  # most often a shape
        try:
            return EagerTensor(np.array(value, np.int32), dtypes.int32)
        except (OverflowError, ValueError):
            pass
    texts = {kind for kind in kinds if issubclass(kind, str | bytes)}
    if texts and texts != kinds:
        raise ValueError(f"Cannot convert {reprlib.repr(value)} to a tensor: it mixes strings with other values")
    if texts and dtype not in (None, dtypes.string):
        raise _mismatch(value, dtype)
    try:
        array = np.array(value, object if texts else None)
    except ValueError:
        problem = f"Cannot convert {reprlib.repr(value)} to a tensor: it is not rectangular"
        fix = "pad its rows to one length, or use tf.ragged.constant"
        raise ValueError(errors.describe(problem, errors.user_site(), fix)) from None
    has_arrays = any(hasattr(kind, "__array__") and not issubclass(kind, np.generic) for kind in kinds)
    if texts or (has_arrays and (array.dtype.kind not in "biufc" or _keeps_its_dtype(_first_leaf(value)))):
        return _from_array(array, dtype)
    if array.dtype.hasobject and not (kinds <= {int, float} and dtype is not None and dtype.is_floating):
        raise _unconvertible(value, kinds)
    if dtype is None:
        dtype = _default_dtype(array, value)
    elif dtype is dtypes.uint64 and kinds == {int} and array.dtype.kind == "f":
        array = np.array(value, np.uint64)  # NumPy holds a mix of small and huge integers as floats
    elif array.size and not _fits(array.dtype, dtype):
        raise _mismatch(value, dtype)
    with np.errstate(all="ignore"):
        return EagerTensor(array.astype(dtype.numpy, "C", copy=False), dtype)


def _fits(found: np.dtype[Any], dtype: DType) -> bool:
    if not dtype.is_numeric:
        return found.kind == "b" and dtype.is_bool
    return found.kind in "biu" or dtype.is_complex or (dtype.is_floating and found.kind != "c")


def _first_leaf(value: Any) -> Any:
    for _ in range(_MAX_RANK):
        if not (isinstance(value, list | tuple) and value):
            break
        value = value[0]
    return value


def _keeps_its_dtype(first: Any) -> bool:
    """Whether a list that starts so is a stack of tensors, not of numbers. In a graph, one of arrays is."""
    return isinstance(first, Tensor) or (state.graph is not None and getattr(first, "ndim", 0) > 0)


def _default_dtype(array: np.ndarray[Any, Any], value: Any) -> DType:
    """Eagerly NumPy's numbers count as Python's, except that the first sets the precision of floats.

    In a graph only 64-bit types are narrowed.
    """
    kind, is_eager = array.dtype.kind, state.graph is None
    if not array.size:
        return dtypes.float32
    if kind in "iu" and (is_eager or array.dtype == np.int64 or isinstance(_first_leaf(value), int)):
        low, high = (0, 0) if array.itemsize < 4 else (int(array.min()), int(array.max()))
        if high >= 2**63:
            raise ValueError(f"Cannot convert {high} to a tensor: it is out of range for int64")
        return dtypes.int32 if low >= -(2**31) and high < 2**31 else dtypes.int64
    if kind == "c" and is_eager:
        return dtypes.complex128
    if kind != "f":
        return dtypes.FROM_NUMPY[array.dtype]
    first = getattr(_first_leaf(value), "dtype", None) if is_eager else array.dtype
    if first is not None and (first == np.float16 or (first == np.float64 and is_eager)):
        return dtypes.FROM_NUMPY[first]
    if array.itemsize > 4 and (np.abs(array[np.isfinite(array)]) > 3.4028235677973366e38).any():
        raise ValueError("Cannot convert to a tensor: a value is out of range for float32; pass dtype=tf.float64")
    return dtypes.float32
