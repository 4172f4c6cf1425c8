"""NumPy's sums, extremes, statistics and sorting. Names that Python has built in end in an underscore."""

from collections.abc import Callable
from typing import Any

from headrace.api import indexing, operators
from headrace.api.tnp.elementwise import FUNCTIONS
from headrace.api.tnp.promotion import (
    X,
    along,
    asarray,
    axis_of,
    cast,
    inexact,
    listed,
    named,
    rank,
    refuse,
    reshaped,
)
from headrace.api.tnp.shaping import diagonal, sliced
from headrace.core import dtypes
from headrace.core.registry import raw


def _reduce(name: str, x: X, axis: Any, keepdims: Any) -> X:
    axes = raw.Range(0, raw.Rank(x), 1) if axis is None else listed(axis)
    return getattr(raw, name)(x, axes, keep_dims=bool(keepdims))


def _accumulating(a: Any, dtype: Any) -> X:
    """Small integers and bools add up in 64 bits."""
    a = asarray(a, dtype)
    if dtype is None and (a.dtype.is_integer or a.dtype.is_bool):
        return cast(a, dtypes.uint64 if a.dtype.is_unsigned else dtypes.int64)
    return a


def _totals(name: str, op: str, for_bools: str, neutral: int) -> tuple[Callable[..., X], ...]:
    def total(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> X:
        a = _accumulating(a, dtype)
        return _reduce(for_bools if a.dtype.is_bool else op, a, axis, keepdims)

    def without_nan(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> X:
        a = asarray(a)
        return total(raw.SelectV2(raw.Equal(a, a), a, asarray(neutral, a.dtype)), axis, dtype, keepdims)

    def running(a: Any, axis: Any = None, dtype: Any = None) -> X:
        return getattr(raw, f"Cum{name}")(*along(_accumulating(a, dtype), axis))

    return named(total, name), named(without_nan, f"nan{name}"), named(running, f"cum{name}")


sum_, nansum, cumsum = _totals("sum", "Sum", "Any", 0)
prod, nanprod, cumprod = _totals("prod", "Prod", "All", 1)


def _extremes(name: str, for_bools: str, truth: str) -> tuple[Callable[..., X], ...]:
    def extreme(a: Any, axis: Any = None, keepdims: Any = None) -> X:
        a = asarray(a)
        return _reduce(for_bools if a.dtype.is_bool else name.title(), a, axis, keepdims)

    def with_out(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> X:
        refuse(out=out)
        return extreme(a, axis, keepdims)

    def place(a: Any, axis: Any = None) -> X:
        a, axis = along(a, axis)
        return getattr(raw, f"Arg{name.title()}")(cast(a, dtypes.int32) if a.dtype.is_bool else a, axis)

    def holds(a: Any, axis: Any = None, keepdims: Any = None) -> X:
        return extreme(asarray(a, bool), axis, keepdims)

    return named(extreme, name), named(with_out, f"a{name}"), named(place, f"arg{name}"), named(holds, truth)


max_, amax, argmax, any_ = _extremes("max", "Any", "any")
min_, amin, argmin, all_ = _extremes("min", "All", "all")


def ptp(a: Any, axis: Any = None, keepdims: Any = None) -> X:
    """The maximum less the minimum."""
    return max_(a, axis, keepdims) - min_(a, axis, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> X:
    """The number of elements that are not zero."""
    return sum_(asarray(a, bool), axis)


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = None) -> X:
    """The arithmetic mean."""
    refuse(out=out)
    return _reduce("Mean", inexact(a)[0] if dtype is None else asarray(a, dtype), axis, keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> X:
    """The mean of the elements that are not NaN."""
    (a,) = inexact(asarray(a, dtype))
    return nansum(a, axis, None, keepdims) / cast(sum_(raw.Equal(a, a), axis, None, keepdims), a.dtype)


def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = None) -> X:
    """The variance, as a sum of squares over the count less `ddof`."""
    refuse(out=out)
    (a,) = inexact(asarray(a, dtype))
    spread = mean(raw.Square(operators.absolute(a - mean(a, axis, keepdims=True))), axis, keepdims=keepdims)
    if not ddof:
        return spread
    count = cast(raw.Size(a) // raw.Maximum(raw.Size(spread), 1), dtypes.float64)
    return spread * cast(count / raw.Maximum(count - ddof, 0), spread.dtype)


def std(a: Any, axis: Any = None, keepdims: Any = None) -> X:
    """The standard deviation."""
    return raw.Sqrt(var(a, axis, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean, and with `returned` also the sum of the weights."""
    a, weights = inexact(a, raw.OnesLike(asarray(a)) if weights is None else weights)
    if rank(weights) != rank(a):
        if axis is None or rank(weights) != 1:
            raise ValueError(f"weights {weights.shape} must have the shape of a {a.shape}, or lie along `axis`")
        weights = reshaped(weights, [-1] + [1] * (rank(a) - axis_of(a, axis) - 1))
    total = sum_(raw.BroadcastTo(weights, raw.Shape(a)), axis)
    result = sum_(a * weights, axis) / total
    return (result, total) if returned else result


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> X:
    """The sum along a diagonal."""
    found = diagonal(a, offset, axis1, axis2)
    return sum_(found, -1, found.dtype if dtype is None else dtype)


def diff(a: Any, n: int = 1, axis: int = -1) -> X:
    """The differences of neighbours, taken `n` times."""
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    a, axis = along(a, axis)
    for _ in range(n):
        a = FUNCTIONS["not_equal" if a.dtype.is_bool else "subtract"](
            sliced(a, axis, 1, None), sliced(a, axis, None, -1)
        )
    return a


def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> X:
    """The elements in rising order."""
    refuse(order=order)
    return indexing.sort(*along(a, axis))


def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> X:
    """The indices that would sort the elements. Equal ones keep their order."""
    refuse(order=order)
    return cast(indexing.argsort(*along(a, axis), stable=True), dtypes.int64)
