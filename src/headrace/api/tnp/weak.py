"""The promotion modes "safe" and "all", in which Python's numbers make weak tensors that give way to other dtypes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.registry import raw
from headrace.core.settings import settings
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import Tensor

_LITERALS = {int: dtypes.int32, float: dtypes.float32, complex: dtypes.complex128}
_WEAK_ORDER = [dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.complex128]


class Kind(NamedTuple):
    dtype: DType
    weak: bool = False

    def __str__(self) -> str:
        return "weak " * self.weak + self.dtype.name


def is_on() -> bool:
    return settings.promotion in ("safe", "all")


def _both_strong(a: DType, b: DType) -> tuple[Kind, bool]:
    if a.is_integer != b.is_integer:
        whole, inexact = (a, b) if a.is_integer else (b, a)
        return Kind(inexact), whole.size < inexact.real_dtype.size
    if {a, b} == dtypes.HALVES:
        return Kind(dtypes.float32), False
    result = dtypes.as_dtype(np.promote_types(*[np.float16 if x is dtypes.bfloat16 else x.numpy for x in (a, b)]))
    return Kind(result, a.is_integer and result.is_floating), result in (a, b)


def _weak_with_strong(weak: DType, strong: DType) -> tuple[Kind, bool]:
    if strong.is_integer and not weak.is_integer:
        return Kind(weak if weak.is_complex else dtypes.float64, True), strong.size < 8 and weak is not dtypes.float32
    if weak.is_complex and strong.is_floating:
        return Kind(weak if strong is dtypes.float64 else dtypes.complex64), strong is dtypes.float64
    return Kind(strong), True


def _joined(a: Kind, b: Kind) -> Kind:
    if a == b or a.dtype.is_bool or b.dtype.is_bool:
        return b if a.dtype.is_bool else a
    if a.weak and b.weak:
        return max(a, b, key=lambda kind: _WEAK_ORDER.index(kind.dtype))
    strong, other = sorted([a, b], key=lambda kind: kind.weak)
    result, exact = (_weak_with_strong if other.weak else _both_strong)(other.dtype, strong.dtype)
    if not exact and settings.promotion == "safe":
        problem = f"Promoting {a} and {b} to {result} may lose precision or widen both, which the mode 'safe' forbids"
        raise TypeError(errors.describe(problem, errors.user_site(), "convert one with tf.cast"))
    return result


def _kind(leaf: Any) -> Kind | None:
    if type(leaf) in _LITERALS or type(leaf) is bool:
        return Kind(_LITERALS.get(type(leaf), dtypes.bool), type(leaf) is not bool)
    if isinstance(leaf, CompositeTensor) or not (isinstance(leaf, DType | np.dtype | type) or hasattr(leaf, "dtype")):
        return None
    dtype = dtypes.as_dtype(leaf)
    return Kind(dtype, getattr(leaf, "_weak", False)) if dtype in dtypes.NUMBERS or dtype.is_bool else None


def common_kind(*values: Any) -> Kind | None:
    """What the values promote to, or None if one is not a number."""
    kinds: Any = dict.fromkeys(map(_kind, nest.flatten(values)))
    return None if not kinds or None in kinds else functools.reduce(_joined, kinds)


def marked(x: Any, weak: bool, *sources: Any) -> Any:
    """`x` as a weak or a strong tensor. One of `sources` is copied before it is changed."""
    if isinstance(x, Tensor) and getattr(x, "_weak", False) != (weak := weak and x.dtype in _WEAK_ORDER):
        x = raw.Identity(x) if not sources or any(x is source for source in sources) else x
        vars(x)["_weak"] = weak
    return x


def _as(value: Any, dtype: DType) -> Any:
    x = convert_to_tensor(value, dtype_hint=dtype)
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype)


def promoting(function: Callable[..., Any], keeps_weak: bool = True) -> Callable[..., Any]:
    """The function, with its first two arguments promoted."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 2 or not is_on() or (kind := common_kind(*args[:2])) is None:
            return function(*args, **kwargs)
        operands = [_as(value, kind.dtype) for value in args[:2]]
        return marked(function(*operands, *args[2:], **kwargs), kind.weak and keeps_weak, *operands)

    return call


def keeping(function: Callable[..., Any], keeps_weak: bool = True) -> Callable[..., Any]:
    """The function, with a result that is weak if its first argument is."""

    def call(*args: Any, **kwargs: Any) -> Any:
        kind = common_kind(args[0]) if args and is_on() and kwargs.get("dtype") is None else None
        return marked(function(*args, **kwargs), keeps_weak and kind is not None and kind.weak, *args, None)

    return call


def assigning(method: Callable[..., Any]) -> Callable[..., Any]:
    """A variable's method, which then takes any value that promotes to the variable's dtype."""

    def call(variable: Any, *args: Any, **kwargs: Any) -> Any:
        if args and is_on() and (kind := common_kind(variable, args[0])) is not None and kind.dtype is variable.dtype:
            args = (_as(args[0], kind.dtype), *args[1:])
        return method(variable, *args, **kwargs)

    return call


def labelled(show: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda x: f"{(text := show(x))[:-1]}, weak=True{text[-1]}" if getattr(x, "_weak", False) else show(x)
