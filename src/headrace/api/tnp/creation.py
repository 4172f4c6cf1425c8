"""NumPy's ways to make arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api.tnp.promotion import (
    X,
    as_dtype,
    asarray,
    cast,
    common_type,
    inexact,
    listed,
    named,
    rank,
    reshaped,
    sizes,
    with_rank,
)
from headrace.api.tnp.shaping import broadcast_arrays, diagonal, moveaxis
from headrace.core import dtypes
from headrace.core.registry import raw


def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> X:
    """Like asarray, with at least `ndmin` axes. Tensors never change, so none is copied."""
    return with_rank(asarray(val, dtype), ndmin) if ndmin else asarray(val, dtype)


def ascontiguousarray(a: Any, dtype: Any = None) -> X:
    """Like asarray, with at least one axis."""
    return array(a, dtype, ndmin=1)


def copy(a: Any) -> X:
    """`a` as a new tensor."""
    return raw.Identity(asarray(a))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> X:
    """`fill_value`, broadcast to `shape`."""
    return raw.BroadcastTo(asarray(fill_value, dtype), shape if getattr(shape, "ndim", 0) == 1 else listed(shape))


def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> X:
    """`fill_value` in the shape and dtype of `a`, unless others are given."""
    a = asarray(a)
    return full(raw.Shape(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def _filled(name: str, value: int) -> tuple[Callable[..., X], Callable[..., X]]:
    return (
        named(lambda shape, dtype=float: full(shape, value, float if dtype is None else dtype), name),
        named(lambda a, dtype=None: full_like(a, value, dtype), f"{name}_like"),
    )


zeros, zeros_like = _filled("zeros", 0)
ones, ones_like = _filled("ones", 1)
empty, empty_like = _filled("empty", 0)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> X:
    """The numbers from `start` up to `stop`, `step` apart."""
    if isinstance(step, int | float) and not step:
        raise ValueError("step must not be zero")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    found = common_type(*bounds)
    start, stop, step = (asarray(x, dtypes.float64 if found.is_floating else dtypes.int64) for x in bounds)
    stop = raw.SelectV2(step > 0, raw.Maximum(start, stop), raw.Minimum(start, stop))
    return asarray(raw.Range(start, stop, step), found if dtype is None else dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = float,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`."""
    if num < 0:
        raise ValueError(f"num must not be negative, but is {num}")
    start, stop = inexact(start, stop)
    intervals = num - bool(endpoint)
    step = (stop - start) / max(intervals, 1)
    places = asarray(np.arange(num).reshape(num, *[1] * rank(step)), step.dtype)
    values = start + places * step
    if endpoint and num > 1:
        values = raw.SelectV2(raw.Equal(places, intervals), stop, values)
    values = moveaxis(values, 0, axis)
    if dtype not in (None, float):
        values = asarray(raw.Floor(values) if as_dtype(dtype).is_integer else values, dtype)
    return (values, step if intervals > 0 else step * np.nan) if retstep else values


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> X:
    """`base` to evenly spaced powers."""
    powers = linspace(start, stop, num, endpoint, axis=axis)
    return asarray(raw.Pow(asarray(base, powers.dtype), powers), dtype)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> X:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    start, stop = inexact(start, stop)
    span = raw.Log(stop / start)
    values = moveaxis(start * raw.Exp(linspace(raw.ZerosLike(span), span, num, endpoint)), 0, axis)
    return asarray(raw.Round(values) if dtype is not None and as_dtype(dtype).is_integer else values, dtype)


def _offsets(rows: Any, columns: Any) -> X:
    """For each place in a matrix, how far it is above the diagonal."""
    rows, columns = listed([rows, rows if columns is None else columns])
    return raw.Range(0, columns, 1) - raw.Range(0, rows, 1)[:, None]


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> X:
    """Ones on the diagonal `k`, and zeros elsewhere."""
    return asarray(raw.Equal(_offsets(N, M), k), float if dtype is None else dtype)


def identity(n: Any, dtype: Any = float) -> X:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> X:
    """Ones on and below the diagonal `k`."""
    return asarray(_offsets(N, M) <= k, float if dtype is None else dtype)


def _triangle(m: Any, keeps: Callable[[X], X]) -> X:
    m = asarray(m)
    if rank(m) < 2:
        raise ValueError(f"A triangle needs rank 2 or more, not shape {m.shape}")
    return raw.SelectV2(keeps(_offsets(*sizes(m)[-2:])), m, asarray(0, m.dtype))


def tril(m: Any, k: int = 0) -> X:
    """Zeros the elements above the diagonal `k`."""
    return _triangle(m, lambda offsets: offsets <= k)


def triu(m: Any, k: int = 0) -> X:
    """Zeros the elements below the diagonal `k`."""
    return _triangle(m, lambda offsets: offsets >= k)


def diag(v: Any, k: int = 0) -> X:
    """A matrix's diagonal `k`, or the matrix that has a vector there."""
    v = asarray(v)
    if rank(v) not in (1, 2):
        raise ValueError(f"v must have rank 1 or 2, not shape {v.shape}")
    if rank(v) == 2:
        return diagonal(v, k)
    padded = raw.Pad(v, [[max(k, 0), max(-k, 0)]])
    return raw.SelectV2(eye(sizes(padded)[0], k=k, dtype=bool), padded, asarray(0, v.dtype))


def diagflat(v: Any, k: int = 0) -> X:
    """The matrix that has the elements of `v` on its diagonal `k`."""
    return diag(reshaped(asarray(v), -1), k)


def diag_indices(n: int, ndim: int = 2) -> tuple[X, ...]:
    """The indices of the main diagonal."""
    if n < 0 or ndim < 0:
        raise ValueError(f"n and ndim must not be negative, but are {n} and {ndim}")
    return (raw.Range(0, n, 1),) * ndim


def vander(x: Any, N: int | None = None, increasing: bool = False) -> X:
    """The Vandermonde matrix, whose columns are powers of `x`."""
    x = asarray(x)
    if rank(x) != 1 or (N is not None and N < 0):
        raise ValueError(f"x must be a vector and N not negative, but they are {x.shape} and {N}")
    powers = raw.Range(0, sizes(x)[0] if N is None else N, 1)
    wide = dtypes.int64 if x.dtype.is_integer else x.dtype
    return cast(raw.Pow(cast(x, wide)[:, None], cast(powers if increasing else powers[::-1], wide)), x.dtype)


def _open_grid(vectors: list[X], axes: list[int]) -> list[X]:
    return [reshaped(x, [-1 if axis == own else 1 for axis in range(len(axes))]) for x, own in zip(vectors, axes)]


def ix_(*args: Any) -> list[X]:
    """Index vectors, shaped so that together they select every combination."""
    vectors = [raw.Where(x)[:, 0] if x.dtype.is_bool else x for x in map(asarray, args)]
    if any(rank(x) != 1 or not x.dtype.is_integer for x in vectors):
        raise ValueError("Each argument must be a vector of integers or bools")
    return _open_grid(vectors, list(range(len(args))))


def meshgrid(*xi: Any, **kwargs: Any) -> list[X]:
    """Coordinate arrays for a grid. Takes `indexing`, `sparse` and `copy`."""
    indexing, axes = kwargs.get("indexing", "xy"), list(range(len(xi)))
    if indexing not in ("xy", "ij") or kwargs.keys() - {"indexing", "sparse", "copy"}:
        raise ValueError(f"meshgrid takes indexing='xy' or 'ij', sparse and copy, not {kwargs}")
    grid = _open_grid(list(map(asarray, xi)), axes[1::-1] + axes[2:] if indexing == "xy" else axes)
    return grid if kwargs.get("sparse") else broadcast_arrays(*grid)
