"""Reductions and running totals along axes."""

import functools
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.primitives import identity_of
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, NUMBERS, REALS, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape, normalize_axis
from headrace.ops.declare import X, axes_of, conj, integer, known, op, rank_of, shape_of, where


def reduced_shape(x: X, axes: Any, *, keep_dims: bool) -> Shape:
    if x.shape is None:
        return None
    if axes is None or (type(axes) is list and None in axes):
        return (None,) * len(x.shape) if keep_dims else None
    axes = axes_of(axes, len(x.shape))
    return tuple([1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes])


def _reduce(combiner: str, x: X, axes: Any, *, keep_dims: bool = False) -> X:
    return a.reduce(x, combiner, axes_of(axes, x.ndim), keep_dims)


def _mean(x: X, axes: Any, *, keep_dims: bool = False) -> X:
    count = math.prod([x.shape[axis] for axis in axes_of(axes, x.ndim)])
    if x.dtype.kind not in "iu":
        return _reduce("add", x, axes, keep_dims=keep_dims) / a.constant(count, x.dtype)
    total = _reduce("add", a.cast(x, np.dtype(f"{x.dtype.kind}8")), axes, keep_dims=keep_dims)
    count = a.constant(max(count, 1), total.dtype)
    return a.floor_divide(total - a.fmod(total, count), count)


def _with_axes(node: Any, reduced: X) -> X:
    """A reduced tensor with size 1 where the axes were."""
    x, axes = node.inputs[0], known(node.inputs[1])
    if node.attrs["keep_dims"] or reduced._dims == ():
        return reduced
    if x._dims is not None and isinstance(axes, int | list):
        for axis in sorted(axes_of(axes, len(x._dims))):
            reduced = raw.ExpandDims(reduced, axis)
        return reduced
    listed = raw.Reshape(raw.Cast(node.inputs[1], DstT=dtypes.int32), [-1, 1]) % rank_of(x)
    return raw.Reshape(reduced, where(raw.Any(raw.Equal(listed, raw.Range(0, rank_of(x), 1)), 0), 1, shape_of(x)))


def _sum_gradient(node: Any, dy: X) -> Any:
    return (raw.BroadcastTo(_with_axes(node, dy), shape_of(node.inputs[0])),)


def _mean_gradient(node: Any, dy: X) -> Any:
    whole, part = (
        raw.Size(x, out_type=dtypes.int64) if not shapes.is_known(x._dims) else math.prod(x._dims)
        for x in (node.inputs[0], dy)
    )
    count = whole // (max(part, 1) if isinstance(part, int) else raw.Maximum(part, 1))
    wide = dtypes.float32 if dy.dtype in dtypes.HALVES else dy.dtype  # the count may not fit in 16 bits
    scaled = dy / count if isinstance(count, int) and wide is dy.dtype else None
    if scaled is None:
        scaled = raw.Cast(raw.Cast(dy, DstT=wide) / raw.Cast(count, DstT=wide), DstT=dy.dtype)
    return _sum_gradient(node, scaled)


def _extreme_gradient(node: Any, dy: X) -> Any:
    x, axes = node.inputs
    chosen = raw.Cast(raw.Equal(x, _with_axes(node, node.outputs[0])), DstT=x.dtype)
    return (chosen * (_with_axes(node, dy) / raw.Sum(chosen, axes, keep_dims=True)),)


def _product_gradient(node: Any, dy: X) -> Any:
    """The product of the other factors, from running products, since a factor may be zero."""
    x, axes = node.inputs
    rank = rank_of(x)
    every = raw.Range(0, rank, 1)
    axes = raw.Reshape(raw.Cast(axes, DstT=dtypes.int32), [-1]) % raw.Maximum(rank, 1)
    if isinstance(rank, int) and type(listed := known(axes)) is list:
        order = listed + [axis for axis in range(rank) if axis not in listed]
    else:
        order = raw.ConcatV2(
            [axes, raw.GatherV2(every, raw.Where(raw.All(raw.NotEqual(axes[:, None], every), 0))[:, 0], 0)], 0
        )
    moved = raw.Transpose(x, order)
    rows = raw.Reshape(moved, [raw.Prod(raw.GatherV2(shape_of(x), axes, 0), 0), raw.Size(dy)])
    others = raw.Cumprod(rows, 0, exclusive=True) * raw.Cumprod(rows, 0, exclusive=True, reverse=True)
    others = raw.Transpose(raw.Reshape(others, shape_of(moved)), raw.InvertPermutation(order)) if rank != 0 else 1
    return (_with_axes(node, dy) * (others if isinstance(others, int) else conj(others)),)


def _length(x: X, axes: Any, *, keep_dims: bool = False) -> X:
    """Squares are taken in float64, where those of smaller types neither overflow nor vanish."""
    wide = a.cast(abs(x) if x.dtype.kind == "c" else x, a.FLOAT64)
    return a.sqrt(_reduce("add", wide * wide, axes, keep_dims=keep_dims))


def _length_gradient(node: Any, dy: X) -> Any:
    return (node.inputs[0] / _with_axes(node, node.outputs[0]) * _with_axes(node, dy),)


for _name, _types, _body, _gradient in [
    ("EuclideanNorm", NUMBERS, _length, _length_gradient),
    ("Sum", NUMBERS, functools.partial(_reduce, "add"), _sum_gradient),
    ("Mean", NUMBERS, _mean, _mean_gradient),
    ("Prod", NUMBERS, functools.partial(_reduce, "multiply"), _product_gradient),
    ("Max", REALS, functools.partial(_reduce, "maximum"), _extreme_gradient),
    ("Min", REALS, functools.partial(_reduce, "minimum"), _extreme_gradient),
]:
    op(
        _name,
        "input: T, axis: Tidx! -> output: T",
        reduced_shape,
        _gradient,
        T=_types,
        Tidx=INDICES,
        widen=True,
        partial=True,
    )(_body)
for _name, _combiner in {"All": "and", "Any": "or"}.items():
    op(_name, "input: bool, axis: Tidx! -> output: bool", reduced_shape, Tidx=INDICES, partial=True)(
        functools.partial(_reduce, _combiner)
    )


def _position_shape(x: X, axis: Any, *, output_type: DType) -> Shape:
    if x.shape is None or integer(axis, "axis") is None:
        return x.shape and (None,) * (len(x.shape) - 1)
    axis = normalize_axis(int(integer(axis, "axis")), len(x.shape))
    if x.shape[axis] == 0:
        raise Fault(f"axis {axis} of shape {x.shape} is empty")
    if output_type.size < 4 and (x.shape[axis] or 0) > output_type.max + 1:
        raise Fault(f"{output_type.name} cannot hold every position along axis {axis} of shape {x.shape}")
    return a.replaced(x.shape, axis)


def _position(combiner: str, x: X, axis: Any, *, output_type: DType = dtypes.int64) -> X:
    """The first position of the extreme value. NaN never wins."""
    axis = int(integer(axis, "axis")) % x.ndim
    if x.dtype.kind == "b":
        x = a.cast(x, a.INT32)
    elif x.dtype.kind == "f":
        x = a.select(a.not_equal(x, x), a.constant(identity_of(combiner, x.dtype), x.dtype), x)
    extreme = a.equal(x, a.reduce(x, combiner, [axis], keepdims=True))
    dtype = a.INT32 if x.shape[axis] < 2**31 else a.INT64
    return a.reduce(a.select(extreme, a.positions(x.shape, axis, dtype), x.shape[axis]), "minimum", [axis])


for _name, _combiner in {"ArgMax": "maximum", "ArgMin": "minimum"}.items():
    _signature = "input: T, dimension: Tidx! -> output: output_type"
    _options = {
        "T": REALS | {dtypes.bool},
        "Tidx": INDICES | {dtypes.int16},
        "widen": True,
        "exact": True,
        "partial": True,
    }
    _options["output_type"] = INDICES | {dtypes.int16, dtypes.uint16}
    op(_name, _signature, _position_shape, **_options)(functools.partial(_position, _combiner))


def _scan_shape(x: X, axis: Any, **_: bool) -> Shape:
    if x.shape is not None and integer(axis, "axis") is not None:
        normalize_axis(int(integer(axis, "axis")), len(x.shape))
    return x.shape


def _scan(combiner: str, x: X, axis: Any, *, exclusive: bool = False, reverse: bool = False) -> X:
    axis = int(integer(axis, "axis")) % x.ndim
    if x.size == 0:
        return x
    x = a.reverse(x, [axis] * reverse)
    if exclusive:
        before = a.replaced((0,) * x.ndim, axis, 1)
        x = a.pad(a.narrow(x, axis, 0, x.shape[axis] - 1), before, x.shape, identity_of(combiner, x.dtype))
    return a.reverse(a.scan(x, combiner, axis), [axis] * reverse)


def _opposite_sum(node: Any, x: X) -> X:
    return raw.Cumsum(x, node.inputs[1], exclusive=node.attrs["exclusive"], reverse=not node.attrs["reverse"])


def _cumprod_gradient(node: Any, dy: X) -> Any:
    """Before the first zero the usual quotient holds; that zero gets what it would with a one in its place."""
    x, axis = node.inputs
    options = {"exclusive": node.attrs["exclusive"], "reverse": node.attrs["reverse"]}
    zero = raw.Equal(x, 0)
    first_zero = zero & raw.Equal(raw.Cumsum(raw.Cast(zero, DstT=dtypes.int32), axis, reverse=options["reverse"]), 1)
    without = raw.Cumprod(where(first_zero, 1, x), axis, **options)
    usual = _opposite_sum(node, dy * conj(node.outputs[0])) / conj(where(zero, 1, x))
    return (where(first_zero, _opposite_sum(node, dy * conj(without)), usual),)


for _name, _combiner, _gradient in [
    ("Cumsum", "add", lambda node, dy: (_opposite_sum(node, dy),)),
    ("Cumprod", "multiply", _cumprod_gradient),
]:
    _options = {"T": NUMBERS, "Tidx": INDICES, "widen": True, "partial": True}
    op(_name, "x: T, axis: Tidx! -> out: T", _scan_shape, _gradient, **_options)(functools.partial(_scan, _combiner))


def _log_scan_gradient(node: Any, dy: X) -> Any:
    """Sums the positive and the negative parts of `dy` apart, each in logarithms."""
    (x, axis), y = node.inputs, node.outputs[0]

    def part(weights: X) -> X:
        used = (weights > 0) & (y > -math.inf)
        logs = where(used, raw.Log(where(used, weights, 1)) - y, x.dtype.min)
        return raw.Exp(
            x
            + raw.CumulativeLogsumexp(logs, axis, exclusive=node.attrs["exclusive"], reverse=not node.attrs["reverse"])
        )

    return (part(dy) - part(-dy),)


@op(
    "CumulativeLogsumexp",
    "x: T, axis: Tidx! -> out: T",
    _scan_shape,
    _log_scan_gradient,
    T=dtypes.FLOATS,
    Tidx=INDICES,
    host=True,
    widen=True,
    partial=True,
)
def _log_scan(x: X, axis: Any, *, exclusive: bool = False, reverse: bool = False) -> X:
    order = slice(None, None, -1 if reverse else 1)
    totals = np.logaddexp.accumulate(np.moveaxis(x, integer(axis, "axis"), 0)[order])
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], -np.inf), totals[:-1]])
    return np.moveaxis(totals[order], 0, integer(axis, "axis"))
