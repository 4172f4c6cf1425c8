"""NumPy's ways to rearrange arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import shaping
from headrace.api.tnp.promotion import (
    X,
    along,
    asarray,
    axis_of,
    axis_within,
    cast,
    listed,
    named,
    product,
    promoted,
    rank,
    refuse,
    reshaped,
    sizes,
    with_rank,
)
from headrace.core import dtypes, shapes
from headrace.core.registry import raw
from headrace.core.tensor import is_tensor


def shape(a: Any) -> Any:
    """The shape: a tuple where it is known, else a tensor."""
    a = asarray(a)
    return a._dims if shapes.is_known(a._dims) else raw.Shape(a)


def ndim(a: Any) -> Any:
    """The number of axes."""
    a = asarray(a)
    return raw.Rank(a) if a.ndim is None else a.ndim


def size(x: Any, axis: Any = None) -> Any:
    """The number of elements, in all or along one axis."""
    x = asarray(x)
    if axis is not None:
        count = sizes(x)[axis]
    else:
        count = raw.Size(x) if x.ndim is None else product(sizes(x))
    return count if is_tensor(count) else np.int64(count)


def isscalar(num: Any) -> Any:
    """Whether the value has no axes."""
    return ndim(num) == 0


def transpose(a: Any, axes: Any = None) -> X:
    """Permutes the axes, by default reversing them."""
    a = asarray(a)
    return raw.Transpose(a, raw.Range(raw.Rank(a) - 1, -1, -1) if axes is None else [axis_of(a, i) for i in axes])


def reshape(a: Any, newshape: Any, order: str = "C") -> X:
    """The same elements in another shape, read in C's order or in Fortran's."""
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    return reshaped(asarray(a), newshape) if order == "C" else transpose(reshaped(transpose(a), listed(newshape)[::-1]))


def flatten(a: Any, order: str = "C") -> X:
    """The elements as a vector."""
    return reshape(a, -1, "C" if order in ("A", "K") else order)


def ravel(a: Any) -> X:
    """The elements as a vector, in C's order."""
    return reshape(a, -1)


def moveaxis(a: Any, source: Any, destination: Any) -> X:
    """Moves some axes to new places, and keeps the order of the rest."""
    a = asarray(a)
    sources, places = ([axis_of(a, axis) for axis in listed(axes)] for axes in (source, destination))
    if len(sources) != len(places):
        raise ValueError(f"source {source} and destination {destination} must name as many axes")
    order = [axis for axis in range(rank(a)) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return raw.Transpose(a, order)


def swapaxes(a: Any, axis1: int, axis2: int) -> X:
    """Exchanges two axes."""
    a = asarray(a)
    first, second = axis_of(a, axis1), axis_of(a, axis2)
    return raw.Transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(rank(a))])


def expand_dims(a: Any, axis: Any) -> X:
    """Adds axes of size 1."""
    a, axes = asarray(a), listed(axis)
    if len(axes) > 1:
        axes = sorted(axis_within(rank(a) + len(axes), axis) for axis in axes)
    return functools.reduce(raw.ExpandDims, axes, a)


def squeeze(a: Any, axis: Any = None) -> X:
    """Removes axes of size 1."""
    return raw.Squeeze(asarray(a), axis=[] if axis is None else listed(axis))


def _at_least(least: int) -> Callable[..., Any]:
    def widen(*arys: Any) -> Any:
        found = [with_rank(x, min(least, 2)) for x in map(asarray, arys)]
        found = [x[..., None] if rank(x) < least else x for x in found]
        return found[0] if len(found) == 1 else found

    return named(widen, f"atleast_{least}d")


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


def broadcast_to(array: Any, shape: Any) -> X:
    """Repeats along axes of size 1 and new first axes."""
    return raw.BroadcastTo(asarray(array), listed(shape))


def broadcast_arrays(*args: Any, **kwargs: Any) -> list[X]:
    """The arrays, broadcast to one shape."""
    refuse(**{name: value or None for name, value in kwargs.items()})
    arrays = list(map(asarray, args))
    common = functools.reduce(raw.BroadcastArgs, map(raw.Shape, arrays), asarray([], dtypes.int32))
    return [raw.BroadcastTo(x, common) for x in arrays]


def concatenate(arys: Any, axis: Any = 0) -> X:
    """Joins arrays along an axis that they have; with None, flattened."""
    if not len(arys):
        raise ValueError("There must be at least one array")
    return raw.ConcatV2([ravel(x) if axis is None else x for x in promoted(*arys)], axis or 0)


def append(arr: Any, values: Any, axis: Any = None) -> X:
    """`arr` followed by `values`."""
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0) -> X:
    """Joins arrays along a new axis."""
    return moveaxis(arrays, 0, axis) if is_tensor(arrays) else raw.Pack(promoted(*arrays), axis=axis)


def hstack(tup: Any) -> X:
    """Joins vectors end to end, or other arrays along their second axis."""
    arrays = [atleast_1d(x) for x in promoted(*tup)]
    return concatenate(arrays, int(bool(arrays) and rank(arrays[0]) > 1))


def vstack(tup: Any) -> X:
    """Joins rows."""
    return concatenate([atleast_2d(x) for x in promoted(*tup)])


def dstack(tup: Any) -> X:
    """Joins along the third axis."""
    return concatenate([atleast_3d(x) for x in promoted(*tup)], 2)


def sliced(x: X, axis: int, start: Any, stop: Any) -> X:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[X]:
    """Cuts into that many equal parts, or at those indices."""
    ary, axis = along(ary, axis)
    if isinstance(indices_or_sections, int | np.integer):
        return raw.Split(axis, ary, num_split=int(indices_or_sections))
    cuts = [None, *listed(indices_or_sections), None]
    return [sliced(ary, axis, start, stop) for start, stop in zip(cuts, cuts[1:])]


def _splitter(name: str, axis: int) -> Callable[..., list[X]]:
    def cut(ary: Any, indices_or_sections: Any) -> list[X]:
        return split(ary, indices_or_sections, 0 if name == "hsplit" and ndim(ary) == 1 else axis)

    return named(cut, name)


vsplit, hsplit, dsplit = map(_splitter, ("vsplit", "hsplit", "dsplit"), range(3))


def flip(m: Any, axis: Any = None) -> X:
    """Reverses along some axes, by default all."""
    m = asarray(m)
    return raw.ReverseV2(m, raw.Range(0, raw.Rank(m), 1) if axis is None else listed(axis))


fliplr, flipud = named(lambda m: flip(m, 1), "fliplr"), named(lambda m: flip(m, 0), "flipud")


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> X:
    """Turns `k` times by a right angle, from the first of `axes` towards the second."""
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return asarray(m)


def roll(a: Any, shift: Any, axis: Any = None) -> X:
    """Shifts the elements, wrapping around at the end."""
    a = asarray(a)
    if axis is None:
        return raw.Reshape(roll(ravel(a), sum(listed(shift)), 0), raw.Shape(a))
    shifts, axes = listed(shift), listed(axis)
    return shaping.roll(
        a, shifts * (len(axes) if len(shifts) == 1 else 1), axes * (len(shifts) if len(axes) == 1 else 1)
    )


def tile(a: Any, reps: Any) -> X:
    """Repeats the whole array along each axis."""
    counts = listed(reps)
    a = with_rank(asarray(a), len(counts))
    return raw.Tile(a, [1] * (rank(a) - len(counts)) + counts)


def repeat(a: Any, repeats: Any, axis: Any = None) -> X:
    """Repeats each element."""
    a, axis = along(a, axis)
    return shaping.repeat(a, repeats, axis)


def pad(array: Any, pad_width: Any, mode: str, **kwargs: Any) -> X:
    """Pads with `constant_values`, or with the array mirrored: 'constant', 'reflect' or 'symmetric'."""
    if mode not in ("constant", "reflect", "symmetric"):
        raise ValueError(f"mode must be 'constant', 'reflect' or 'symmetric', not {mode!r}")
    array = asarray(array)
    value = asarray(kwargs.pop("constant_values", 0), array.dtype)
    refuse(**kwargs)
    return shaping.pad(array, raw.BroadcastTo(asarray(pad_width, dtypes.int32), [rank(array), 2]), mode.upper(), value)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> X:
    """The diagonals between two axes, along a new last one."""
    a = moveaxis(a, [axis1, axis2], [-2, -1])[..., max(-offset, 0) :, max(offset, 0) :]
    *outer, rows, columns = sizes(a)
    places = raw.Range(0, raw.Minimum(rows, columns), 1) * (columns + 1)
    return raw.GatherV2(reshaped(a, [*outer, rows * columns]), places, len(outer))


def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "clip") -> X:
    """The elements at `indices`. One that is out of range is clipped, wraps around or raises, by `mode`."""
    refuse(out=out)
    if mode not in ("clip", "wrap", "raise"):
        raise ValueError(f"mode must be 'clip', 'wrap' or 'raise', not {mode!r}")
    (a, axis), indices = along(a, axis), asarray(indices, dtypes.int64)
    length = asarray(sizes(a)[axis], dtypes.int64)
    if mode == "clip":
        indices = raw.Minimum(raw.Maximum(indices, 0), length - 1)
    return raw.GatherV2(a, indices % length if mode == "wrap" else from_start(indices, length), axis)


def from_start(indices: X, length: Any) -> X:
    """Indices with the negative ones counted from the start."""
    indices = cast(indices, dtypes.int64)
    return raw.SelectV2(indices < 0, indices + asarray(length, dtypes.int64), indices)


def take_along_axis(arr: Any, indices: Any, axis: Any) -> X:
    """For each line along `axis`, the elements at that line of `indices`."""
    arr, axis = along(arr, axis)
    arr, indices = moveaxis(arr, axis, -1), moveaxis(indices, axis, -1)
    outer = raw.BroadcastArgs(raw.Shape(arr)[:-1], raw.Shape(indices)[:-1])
    arr, indices = (raw.BroadcastTo(x, raw.ConcatV2([outer, sizes(x)[-1:]], 0)) for x in (arr, indices))
    last = rank(arr) - 1
    return moveaxis(raw.GatherV2(arr, from_start(indices, sizes(arr)[-1]), last, batch_dims=last), -1, axis)


def compress(condition: Any, a: Any, axis: Any = None) -> X:
    """The slices along `axis` at which `condition` holds."""
    a, axis = along(a, axis)
    return raw.GatherV2(a, raw.Where(asarray(condition, bool))[:, 0], axis)
