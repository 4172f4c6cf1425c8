"""Ops that rearrange whole tensors: reshaping, transposing, joining, splitting, padding and repeating."""

import functools
import itertools
import math
from typing import Any

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape, normalize_axis
from headrace.ops.declare import (
    X,
    axes_of,
    dimensions,
    filled,
    integer,
    integers,
    known,
    need_rank,
    no_work,
    op,
    rank_of,
    shape_of,
    size_along,
    unbroadcast,
)

_VIEW: dict[str, Any] = {"exact": True, "work": no_work}


def _reshape_gradient(node: Any, dy: X) -> Any:
    return (raw.Reshape(dy, shape_of(node.inputs[0])),)


def _reshape_shape(x: X, shape: Any) -> Shape:
    if shape is None:
        return None
    wanted = integers(shape if type(shape) is list else [shape], "shape")
    free = [axis for axis, size in enumerate(wanted) if size == -1]
    if len(free) > 1:
        raise Fault(f"only one size may be -1, but the shape is {wanted}")
    given = dimensions([size for axis, size in enumerate(wanted) if axis not in free]) or ()
    count, part = shapes.product(x.shape), shapes.product(given)
    if count is None or part is None:
        return tuple([None if axis in free else size for axis, size in enumerate(wanted)])
    if free and part == 0:  # an empty tensor's other sizes settle the missing one
        count, part = (math.prod(size for size in sizes if size != 0) for sizes in (x.shape, given))
    if (count % part != 0 or (0 in given and 0 not in x.shape)) if free else count != part:
        raise Fault(
            f"a tensor of shape {x.shape} has {math.prod(x.shape)} elements, which do not fit the shape {wanted}"
        )
    return tuple([count // part if axis in free else size for axis, size in enumerate(wanted)])


def _reshaping(rule: Any) -> Any:
    return lambda x, *args: a.reshape(x, rule(x, *args))


def _expand_shape(x: X, axis: Any) -> Shape:
    axis = integer(axis, "axis")
    if axis is None:
        return (None,) * (len(x.shape) + 1)
    axis = normalize_axis(int(axis), len(x.shape) + 1)
    return (*x.shape[:axis], 1, *x.shape[axis:])


op(
    "Reshape",
    "tensor: T, shape: Tshape! -> output: T",
    _reshape_shape,
    _reshape_gradient,
    Tshape=INDICES,
    partial=True,
    **_VIEW,
)(_reshaping(_reshape_shape))
op("ExpandDims", "input: T, axis: Tdim! -> output: T", _expand_shape, _reshape_gradient, Tdim=INDICES, **_VIEW)(
    _reshaping(_expand_shape)
)


def _squeeze_shape(x: X, *, axis: tuple[int, ...]) -> Shape:
    if not axis:
        return tuple([size for size in x.shape if size != 1]) if shapes.is_known(x.shape) else None
    axes = axes_of(list(axis), len(x.shape), repeats=True)
    for dropped in axes:
        if shapes.differ(x.shape[dropped], 1):
            raise Fault(f"axis {dropped} of shape {x.shape} cannot be squeezed, since its size is not 1")
    return tuple([size for position, size in enumerate(x.shape) if position not in axes])


@op("Squeeze", "input: T -> output: T", _squeeze_shape, _reshape_gradient, **_VIEW)
def _squeeze(x: X, *, axis: tuple[int, ...] = ()) -> X:
    return a.reshape(x, _squeeze_shape(x, axis=axis) or ())


def _transpose_shape(x: X, order: Any) -> Shape:
    if order is None or x.shape is None or None in integers(order, "perm", len(x.shape)):
        return None if order is None and x.shape is None else (None,) * len(x.shape if order is None else order)
    return tuple([x.shape[axis] for axis in axes_of(order, len(x.shape))])


def _transpose_gradient(node: Any, dy: X) -> Any:
    order = known(node.inputs[1])
    if type(order) is list:
        return (raw.Transpose(dy, sorted(range(len(order)), key=lambda axis: order[axis] % len(order))),)
    return (raw.Transpose(dy, raw.InvertPermutation(order % raw.Size(order, out_type=order.dtype))),)


@op(
    "Transpose",
    "x: T, perm: Tperm! -> y: T",
    _transpose_shape,
    _transpose_gradient,
    Tperm=INDICES,
    exact=True,
    partial=True,
)
def _transpose(x: X, order: list[int]) -> X:
    return a.transpose(x, axes_of(order, x.ndim))


def _permutation_shape(x: X) -> Shape:
    need_rank(x, 1, "x")
    return x.shape


@op("InvertPermutation", "x: T -> y: T", _permutation_shape, T=INDICES, exact=True)
def _invert_permutation(x: X) -> X:
    a.require_in_range(x, x.shape[0])
    places = a.iota(x.shape[0], x.dtype)
    inverse = a.scatter(a.full(x.shape, -1, x.dtype), x, places)
    a.require(inverse >= 0, places, lambda missing: Fault(f"x is not a permutation: it lacks {missing}"))
    return inverse


def _broadcast_to_shape(x: X, shape: Any) -> Shape:
    target = None if shape is None else dimensions(shape)
    if target is not None and x.shape is not None:
        if len(x.shape) > len(target) or any(
            n != 1 and shapes.differ(n, m) for n, m in zip(x.shape[::-1], target[::-1])
        ):
            raise Fault(f"shape {x.shape} cannot be broadcast to {target}")
    return target


@op(
    "BroadcastTo",
    "input: T, shape: Tidx! -> output: T",
    _broadcast_to_shape,
    lambda node, dy: (unbroadcast(dy, node.inputs[0]),),
    Tidx=INDICES,
    exact=True,
    partial=True,
)
def _broadcast_to(x: X, shape: list[Any]) -> X:
    return a.broadcast(x, shape)


def _concat_shape(parts: list[X], axis: Any) -> Shape:
    ranked = [part.shape for part in parts if part.shape is not None]
    if not ranked or integer(axis, "axis") is None:
        return (None,) * len(ranked[0]) if ranked else None
    if not ranked[0]:
        raise Fault("scalars cannot be concatenated", "use tf.stack")
    axis = normalize_axis(int(integer(axis, "axis")), len(ranked[0]))
    merged: Any = a.replaced(ranked[0], axis, None)
    for shape in ranked:
        if len(shape) != len(merged) or not shapes.compatible(merged, a.replaced(shape, axis, None)):
            raise Fault(f"shapes {ranked[0]} and {shape} must agree on every axis but {axis}")
        merged = shapes.merge(merged, a.replaced(shape, axis, None))
    sizes = [shape[axis] for shape in ranked]
    return a.replaced(merged, axis, sum(sizes) if len(ranked) == len(parts) and shapes.is_known(sizes) else None)


def _concat_gradient(node: Any, dy: X) -> Any:
    *parts, axis = node.inputs
    axis = known(axis)
    sizes = [part._dims[axis] if part._dims and type(axis) is int else None for part in parts]
    sizes = [size_along(part, axis) if size is None else size for part, size in zip(parts, sizes)]
    return raw.SplitV(dy, sizes, axis if type(axis) is int else raw.Cast(axis, DstT=dtypes.int32), num_split=len(parts))


@op(
    "ConcatV2",
    "values: N*T, axis: Tidx! -> output: T",
    _concat_shape,
    _concat_gradient,
    Tidx=INDICES,
    exact=True,
    partial=True,
)
def _concat(parts: list[X], axis: Any) -> X:
    return a.concat(parts, int(integer(axis, "axis")) % parts[0].ndim)


def _pack_shape(parts: list[X], *, axis: int) -> Shape:
    shape = functools.reduce(shapes.merge, [part.shape for part in parts])
    if shape is None:
        return None
    axis = normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], len(parts), *shape[axis:])


def _pack_gradient(node: Any, dy: X) -> Any:
    return raw.Unpack(dy, num=len(node.inputs), axis=node.attrs["axis"])


@op("Pack", "values: N*T -> output: T", _pack_shape, _pack_gradient, exact=True, partial=True)
def _pack(parts: list[X], *, axis: int = 0) -> X:
    return a.stack(parts, axis % (parts[0].ndim + 1))


def _unpack_shape(x: X, *, num: int, axis: int) -> list[Shape]:
    axis = normalize_axis(axis, len(x.shape))
    if shapes.differ(x.shape[axis], num):
        raise Fault(f"axis {axis} of shape {x.shape} does not have {num} elements")
    return [a.replaced(x.shape, axis)] * num


def _unpack_gradient(node: Any, *gradients: X) -> Any:
    return (raw.Pack(filled(gradients, node.outputs), axis=node.attrs["axis"]),)


@op("Unpack", "value: T -> output: num*T", _unpack_shape, _unpack_gradient, **_VIEW)
def _unpack(x: X, *, num: int, axis: int = 0) -> list[X]:
    return [a.pick(x, axis % x.ndim, index) for index in range(num)]


def _split_sizes(extent: Any, sizes: list[Any]) -> list[Any]:
    """The parts' sizes, with the one that is -1 worked out."""
    given = [size for size in sizes if size != -1]
    for size in given:
        dimensions([size], "size_splits")
    if len(given) < len(sizes) - 1:
        raise Fault(f"only one of the sizes {sizes} may be -1")
    rest = extent - sum(given) if extent is not None and shapes.is_known(given) else None
    if rest is not None and (rest < 0 or (len(given) == len(sizes) and rest != 0)):
        raise Fault(f"the sizes {sizes} do not add up to {extent}")
    return [rest if size == -1 else size for size in sizes]


def _split_v_shape(x: X, sizes: Any, axis: Any, *, num_split: int) -> list[Shape]:
    if x.shape is None or integer(axis, "axis") is None:
        return [_rank_alone(x, None)] * num_split
    sizes = [None] * num_split if sizes is None else sizes
    axis = normalize_axis(int(integer(axis, "axis")), len(x.shape))
    return [
        a.replaced(x.shape, axis, size)
        for size in _split_sizes(x.shape[axis], integers(sizes, "size_splits", num_split))
    ]


def _joined(node: Any, gradients: Any, axis: X) -> X:
    return raw.ConcatV2(filled(gradients, node.outputs), axis)


@op(
    "SplitV",
    "value: T, size_splits: Tlen!, axis: int32! -> output: num_split*T",
    _split_v_shape,
    lambda node, *dys: (_joined(node, dys, node.inputs[2]),),
    Tlen=INDICES | {dtypes.int8},
    partial=True,
    **_VIEW,
)
def _split_v(x: X, sizes: list[Any], axis: Any, *, num_split: int) -> list[X]:
    axis = int(integer(axis, "axis")) % x.ndim
    sizes = _split_sizes(x.shape[axis], sizes)
    return [a.narrow(x, axis, start, size) for start, size in zip(itertools.accumulate(sizes, initial=0), sizes)]


def _equal_sizes(x: X, axis: Any, count: int) -> list[Any]:
    extent = x.shape[normalize_axis(int(integer(axis, "axis")), len(x.shape))]
    if count < 1 or (extent is not None and extent % count != 0):
        raise Fault(f"axis {axis} of shape {x.shape} does not split into {count} equal parts")
    return [None if extent is None else extent // count] * count


def _split_shape(axis: Any, x: X, *, num_split: int) -> list[Shape]:
    placed = x.shape is not None and integer(axis, "axis") is not None
    return _split_v_shape(x, _equal_sizes(x, axis, num_split) if placed else None, axis, num_split=num_split)


@op(
    "Split",
    "axis: int32!, value: T -> output: num_split*T",
    _split_shape,
    lambda node, *dys: (None, _joined(node, dys, node.inputs[0])),
    partial=True,
    **_VIEW,
)
def _split(axis: Any, x: X, *, num_split: int) -> list[X]:
    return _split_v(x, _equal_sizes(x, axis, num_split), axis, num_split=num_split)


def _rank_alone(x: X, per_axis: Any) -> Shape:
    """What is known of a result when either its input's rank or its list of one entry for each axis is unknown."""
    known_one = per_axis if x.shape is None else x.shape
    return (None,) * len(known_one) if isinstance(known_one, list | tuple) else None


def _tile_shape(x: X, multiples: Any) -> Shape:
    if x.shape is None or multiples is None:
        return _rank_alone(x, multiples)
    counts = dimensions(integers(multiples, "multiples", len(x.shape)), "multiples") or ()
    return dimensions([shapes.product(pair) for pair in zip(x.shape, counts)])


def _tile_gradient(node: Any, dy: X) -> Any:
    x, multiples = node.inputs
    interleaved = raw.Reshape(raw.Pack([multiples, shape_of(x, multiples.dtype)], axis=1), [-1])
    return (raw.Reshape(raw.Sum(raw.Reshape(dy, interleaved), raw.Range(0, 2 * rank_of(x), 2)), shape_of(x)),)


@op(
    "Tile",
    "input: T, multiples: Tmultiples! -> output: T",
    _tile_shape,
    _tile_gradient,
    Tmultiples=INDICES,
    exact=True,
    partial=True,
)
def _tile(x: X, multiples: list[Any]) -> X:
    spaced = a.reshape(x, [size for extent in x.shape for size in (1, extent)])
    repeated = a.broadcast(spaced, [size for pair in zip(multiples, x.shape) for size in pair])
    return a.reshape(repeated, [count * extent for count, extent in zip(multiples, x.shape)])


def pad_shape(x: X, paddings: Any, fill: X = None) -> Shape:
    if fill is not None:
        need_rank(fill, 0, "constant_values")
    if x.shape is None or paddings is None:
        return _rank_alone(x, paddings)
    if type(paddings) is not list or len(paddings) != len(x.shape):
        raise Fault(f"paddings {paddings} must have one pair for each axis of shape {x.shape}")
    pairs = [dimensions(integers(pair, "each padding", 2), "paddings") or () for pair in paddings]
    return dimensions(
        [extent + sum(pair) if shapes.is_known((extent, *pair)) else None for extent, pair in zip(x.shape, pairs)]
    )


def _pad_gradient(node: Any, dy: X) -> Any:
    x, paddings, *fill = node.inputs
    inside = raw.Slice(dy, paddings[:, 0], shape_of(x, paddings.dtype))
    axes = raw.Range(0, rank_of(x), 1)
    return inside, None, *[lambda: raw.Sum(dy, axes) - raw.Sum(inside, axes)] * len(fill)


@op(
    "Pad",
    "input: T, paddings: Tpaddings! -> output: T",
    pad_shape,
    _pad_gradient,
    Tpaddings=INDICES,
    exact=True,
    partial=True,
)
@op(
    "PadV2",
    "input: T, paddings: Tpaddings!, constant_values: T -> output: T",
    pad_shape,
    _pad_gradient,
    Tpaddings=INDICES,
    exact=True,
    partial=True,
)
def _pad(x: X, paddings: list[Any], fill: X = None) -> X:
    return a.pad(x, [before for before, _ in paddings], pad_shape(x, paddings) or (), 0 if fill is None else fill)


def _reverse_shape(x: X, axes: Any) -> Shape:
    if x.shape is not None and axes is not None and None not in integers(axes, "axis"):
        axes_of(axes, len(x.shape))
    return x.shape


@op(
    "ReverseV2",
    "tensor: T, axis: Tidx! -> output: T",
    _reverse_shape,
    lambda node, dy: (raw.ReverseV2(dy, node.inputs[1]),),
    Tidx=INDICES,
    exact=True,
    partial=True,
)
def _reverse(x: X, axes: list[int]) -> X:
    return a.reverse(x, axes_of(axes, x.ndim))


def _band_shape(x: X, below: X, above: X) -> Shape:
    need_rank(x, 2, "input", or_more=True)
    need_rank(below, 0, "num_lower")
    need_rank(above, 0, "num_upper")
    return x.shape


@op(
    "MatrixBandPart",
    "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
    _band_shape,
    lambda node, dy: (raw.MatrixBandPart(dy, *node.inputs[1:]),),
    T=dtypes.NUMBERS | {dtypes.bool},
    Tindex=INDICES,
    exact=True,
)
def _band_part(x: X, below: X, above: X) -> X:
    offset = a.iota(x.shape[-1], above.dtype) - a.expand(a.iota(x.shape[-2], above.dtype), 1)
    return a.select(((below < 0) | (-offset <= below)) & ((above < 0) | (offset <= above)), x, a.constant(0, x.dtype))
