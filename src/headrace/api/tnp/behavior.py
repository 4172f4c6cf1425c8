"""Gives every tensor NumPy's promotion, indexing and methods, on request."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import dispatch
from headrace.api.extension_dispatch import dispatcher_of
from headrace.api.tnp import elementwise, products, reductions, shaping, weak
from headrace.api.tnp.promotion import Settings, X, asarray, rank, sizes
from headrace.api.variables import Variable
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.settings import settings
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import EagerTensor, Operators, Tensor, is_tensor

_ARITHMETIC = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "floordiv": "floor_divide"},
    **{"mod": "mod", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
}
_COMPARISONS = {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"},
}
_WEAK_BINARY = "add subtract multiply multiply_no_nan divide divide_no_nan truediv floordiv floormod pow scalar_mul"
_WEAK_UNARY = """clip_by_value expand_dims identity ones_like reduce_max reduce_mean reduce_min reduce_prod reduce_sum
    reshape squeeze stop_gradient transpose zeros_like"""
_PLAIN: dict[str, Any] = {}  # TensorFlow's own operators


def _promoting(name: str, function: Callable[..., X], reflected: bool = False) -> Callable[..., X]:
    plain = _PLAIN.setdefault(name, getattr(Operators, name))

    weakly = weak.promoting(plain)

    def method(x: X, y: Any) -> Any:
        if weak.is_on():
            return weakly(x, y)
        is_array = (is_tensor(y) and not isinstance(y, CompositeTensor)) or isinstance(y, np.ndarray | np.generic)
        if not (is_array or isinstance(y, int | float | complex | list | tuple)) or x.dtype is dtypes.string:
            return plain(x, y)
        agree = y.dtype == x.dtype if is_array else x.dtype.is_floating and type(y) in (int, float)
        if agree and not x.dtype.is_bool and function is not products.matmul:
            return plain(x, y)
        return function(y, x) if reflected else function(x, y)

    return method


def _is_array(item: Any) -> bool:
    if is_tensor(item) or isinstance(item, np.ndarray):
        return len(item.shape) > 0 or item.dtype == dtypes.bool.name
    return isinstance(item, list | tuple | range)


def _index_array(item: Any) -> X:
    indices = asarray(item, dtypes.int64 if isinstance(item, list | tuple) and not item else None)
    if not (indices.dtype.is_integer or indices.dtype.is_bool):
        raise IndexError(f"An array of indices must hold integers or bools, not {indices.dtype.name}")
    return indices


def _getitem(x: X, key: Any) -> X:
    """Slices first, with the axes that arrays index left whole, and then gathers along those."""
    plain, items = _PLAIN["__getitem__"], list(key) if isinstance(key, tuple) else [key]
    if not any(map(_is_array, items)) or (len(items) == 1 and getattr(key, "dtype", None) == dtypes.bool.name):
        return plain(x, key)
    x, parts = convert_to_tensor(x), []
    for item in items:
        if item is None or item is ... or isinstance(item, slice):
            parts.append(item)
        else:
            indices = _index_array(item)
            parts += elementwise.nonzero(indices) if indices.dtype.is_bool else [indices]
    spare = rank(x) - sum(part is not None and part is not ... for part in parts)
    if spare < 0:
        raise IndexError(f"There are too many indices for shape {x.shape}")
    parts = [each for part in parts for each in ([slice(None)] * spare if part is ... else [part])]
    axes = [axis for axis, part in enumerate(parts) if is_tensor(part)]
    x = plain(x, tuple([slice(None) if is_tensor(part) else part for part in parts]))
    coordinates = shaping.broadcast_arrays(*[shaping.from_start(parts[axis], sizes(x)[axis]) for axis in axes])
    found = raw.GatherNd(shaping.moveaxis(x, axes, range(len(axes))), raw.Pack(coordinates, axis=-1))
    if axes[-1] - axes[0] >= len(axes):  # arrays that stand apart put their axes first
        return found
    count = rank(coordinates[0])
    return shaping.moveaxis(found, range(count), range(axes[0], axes[0] + count))


def _spread(function: Callable[..., X]) -> Callable[..., X]:
    """A method that takes a sequence either whole or as separate arguments."""
    return lambda x, *args, **kwargs: function(x, *([args] if len(args) > 1 else args), **kwargs)


@functools.cache
def _install_weak_tensors() -> None:
    """The functions go back to their plain ways whenever the mode does."""

    def change(paths: list[str], version: Callable[..., Any], keeps_weak: bool) -> None:
        for path in paths:
            dispatcher = dispatcher_of(operator.attrgetter(path)(sys.modules["tensorflow"]))
            changed = version(dispatcher.function, keeps_weak)
            dispatcher.handlers.insert(0, (version, _has_plain_numbers, _by_position(changed, dispatcher)))

    change([f"math.{name}" for name in _WEAK_BINARY.split()] + ["linalg.matmul"], weak.promoting, True)
    change(["math.equal", "math.not_equal", "math.maximum", "math.minimum"], weak.promoting, False)
    change([path for path in dispatch.UNARY if path.startswith("math.")] + _WEAK_UNARY.split(), weak.keeping, True)
    change(["cast"], weak.keeping, False)
    dispatch.wake()
    for owner, names, version in [
        (Operators, "__neg__ __abs__ __invert__", weak.keeping),
        (EagerTensor, "__repr__ __str__", weak.labelled),
        (Variable, "assign assign_add assign_sub", weak.assigning),
    ]:
        for name in names.split():
            setattr(owner, name, version(getattr(owner, name)))  # type: ignore[operator]


def _has_plain_numbers(given: dict[str, Any]) -> bool:
    return weak.is_on() and not any(isinstance(value, CompositeTensor) for value in given.values())


def _by_position(function: Callable[..., Any], dispatcher: dispatch.Dispatcher) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = dispatcher.signature.bind(*args, **kwargs)
        return function(*bound.args, **bound.kwargs)

    return call


def experimental_enable_numpy_behavior(prefer_float32: bool = False, dtype_conversion_mode: str = "legacy") -> None:
    """From now on, tensors promote dtypes and take indices as NumPy's arrays do, and have their common methods."""
    if dtype_conversion_mode not in ("legacy", "off", "safe", "all"):
        raise ValueError(
            f"dtype_conversion_mode must be 'off', 'legacy', 'safe' or 'all', not {dtype_conversion_mode!r}"
        )
    settings.promotion = dtype_conversion_mode
    if weak.is_on():
        _install_weak_tensors()
    Settings.prefer_float32 = bool(prefer_float32)
    functions = {name: elementwise.FUNCTIONS[own] for name, own in (_ARITHMETIC | _COMPARISONS).items()}
    for name, function in (functions | {"matmul": products.matmul}).items():
        setattr(Operators, f"__{name}__", _promoting(f"__{name}__", function))
        if name not in _COMPARISONS:
            setattr(Operators, f"__r{name}__", _promoting(f"__r{name}__", function, reflected=True))
    _PLAIN.setdefault("__getitem__", Operators.__getitem__)
    members = {
        **{
            "T": property(shaping.transpose),
            "size": property(shaping.size),
            "data": property(lambda x: np.array(x).data),
        },
        **{"astype": asarray, "clip": elementwise.clip, "flatten": shaping.flatten, "ravel": shaping.ravel},
        **{
            "max": reductions.amax,
            "mean": reductions.mean,
            "min": reductions.amin,
            "tolist": lambda x: np.array(x).tolist(),
        },
        **{"reshape": _spread(shaping.reshape), "transpose": _spread(shaping.transpose), "__pos__": lambda x: x},
        "__getitem__": _getitem,
    }
    for name, member in members.items():
        setattr(Tensor, name, member)
