"""Fused batch normalisation, local response normalisation and the L2 loss."""

import functools
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, filled, need_rank, need_shape, op, scalar_shape
from headrace.ops.windows import Layout

_UP_TO_SINGLE = dtypes.HALVES | {dtypes.float32}


@op(
    "L2Loss",
    "t: T -> output: T",
    scalar_shape,
    lambda node, dy: (node.inputs[0] * dy,),
    T=dtypes.FLOATS,
    widen=True,
    partial=True,
)
def _l2_loss(x: X) -> X:
    return a.reduce(x * x, "add") * 0.5


# Batch normalisation. The first two reserve spaces hold the mean and the biased variance.


def _layout(data_format: str) -> Layout:
    return Layout.of(data_format, 3 if "D" in data_format else 2)


def _channels(x: X, data_format: str, **vectors: X) -> Any:
    """The shape of a vector with an element for each channel, which each of `vectors` must have."""
    need_rank(x, len(data_format), "x")
    shape: Any = (x.shape and _layout(data_format).last(x.shape)[-1],)
    for name, vector in vectors.items():
        shape = need_shape(vector, shape, name)
    return shape


def _batch_norm_shape(outputs: int, x: X, scale: X, offset: X, mean: X, variance: X, **attrs: Any) -> Any:
    unused = attrs["is_training"] and attrs["exponential_avg_factor"] == 1
    moments = {} if unused else {"mean": mean, "variance": variance}
    return [x.shape, *[_channels(x, attrs["data_format"], scale=scale, offset=offset, **moments)] * 4, None][:outputs]


def _channel_means(x: X) -> X:
    return a.reduce(x, "add", range(x.ndim - 1)) / a.constant(math.prod(x.shape[:-1]), x.dtype)


def _batch_norm(outputs: int, x: X, scale: X, offset: X, mean: X, variance: X, **attrs: Any) -> Any:
    layout, factor = _layout(attrs["data_format"]), attrs["exponential_avg_factor"]
    x, running = layout.inward(x), [mean, variance]
    if attrs["is_training"]:
        mean, count = _channel_means(x), a.constant(math.prod(x.shape[:-1]), x.dtype)
        variance = _channel_means((x - mean) * (x - mean))
        fresh = [mean, variance * (count / a.maximum(count - 1, 1))]
        running = fresh if factor == 1 else [old * (1 - factor) + new * factor for old, new in zip(running, fresh)]
    y = (x - mean) * (scale / a.sqrt(variance + attrs["epsilon"])) + offset
    return [layout.outward(y), *running, mean, variance, a.full((0,), 0, x.dtype)][:outputs]


def _batch_norm_grad_shape(dy: X, x: X, scale: X, mean: X, variance: X, *_: X, **attrs: Any) -> Any:
    channels = _channels(x, attrs["data_format"], scale=scale, reserve_space_1=mean, reserve_space_2=variance)
    return need_shape(dy, x.shape, "y_backprop"), channels, channels, (), ()


def _batch_norm_grad(dy: X, x: X, scale: X, mean: X, variance: X, *_: X, **attrs: Any) -> Any:
    layout = _layout(attrs["data_format"])
    dy, inverse = layout.inward(dy), 1 / a.sqrt(variance + attrs["epsilon"])
    normalized = (layout.inward(x) - mean) * inverse
    by_scale, by_offset = (a.reduce(term, "add", range(x.ndim - 1)) for term in (dy * normalized, dy))
    if attrs["is_training"]:
        dy = dy - (by_offset + normalized * by_scale) / a.constant(math.prod(dy.shape[:-1]), dy.dtype)
    return layout.outward(dy * (scale * inverse)), by_scale, by_offset, *[a.constant(0, dy.dtype)] * 2


def _batch_norm_gradient(version: str, node: Any, dy: X, *_: X) -> Any:
    attrs = {name: node.attrs[name] for name in _NORM_ATTRS}
    [dy] = filled([dy], node.outputs)
    return getattr(raw, f"FusedBatchNormGrad{version}")(dy, *node.inputs[:2], *node.outputs[3:], **attrs)[:3]


def _batch_norm_grad_gradient(node: Any, *gradients: X) -> Any:
    """The gradients by `y_backprop`, `x` and `scale`, with the batch's moments taken as functions of `x`."""
    data_format = node.attrs["data_format"]
    axes = [axis for axis, letter in enumerate(data_format) if letter != "C"]
    shape = [-1 if letter == "C" else 1 for letter in data_format]
    wanted = [*node.inputs[:5], *filled(gradients[:3], node.outputs)]
    dy, x, scale, mean, variance, ddx, by_scale, by_offset = (
        raw.Cast(raw.Reshape(t, shape) if n in (2, 3, 4, 6, 7) else t, DstT=dtypes.float32)
        for n, t in enumerate(wanted)
    )
    inverse = raw.Rsqrt(variance + node.attrs["epsilon"])
    normalized = (x - mean) * inverse

    def average(t: X) -> X:
        return raw.Mean(t, axes, keep_dims=True) if node.attrs["is_training"] else raw.ZerosLike(scale)

    def projected(t: X) -> X:
        return (t - average(t) - normalized * average(t * normalized)) * inverse

    coupling = ddx * projected(dy)
    by_normalized = by_scale * dy - scale * inverse * (ddx * average(dy * normalized) + dy * average(ddx * normalized))
    results = (
        scale * projected(ddx) + by_scale * normalized + by_offset,
        projected(by_normalized) - scale * inverse * normalized * average(coupling),
        raw.Sum(coupling, axes),
    )
    return [raw.Cast(result, DstT=source.dtype) for result, source in zip(results, node.inputs)]


def _reserves(first: int, last: int, kind: str) -> str:
    return ", ".join(f"reserve_space_{number}: {kind}" for number in range(first, last + 1))


_NORM_ATTRS = {"epsilon": 1e-4, "data_format": "NHWC", "is_training": True}
for _version, _u, _spaces in [("", "T", 2), ("V2", "U", 2), ("V3", "U", 3)]:
    _single = frozenset({dtypes.float32})
    _options: dict[str, Any] = {"T": _UP_TO_SINGLE, _u: _single, "widen": True, "partial": True}
    op(
        f"FusedBatchNorm{_version}",
        f"x: T, scale: {_u}, offset: {_u}, mean: {_u}, variance: {_u} -> "
        f"y: T, batch_mean: {_u}, batch_variance: {_u}, {_reserves(1, _spaces, _u)}",
        functools.partial(_batch_norm_shape, 3 + _spaces),
        functools.partial(_batch_norm_gradient, _version),
        attrs={"epsilon": 1e-4, "exponential_avg_factor": 1.0} | _NORM_ATTRS,
        **_options,
    )(functools.partial(_batch_norm, 3 + _spaces))
    op(
        f"FusedBatchNormGrad{_version}",
        f"y_backprop: T, x: T, scale: {'float32' if _version else 'T'}, {_reserves(1, _spaces, _u)} -> "
        f"x_backprop: T, scale_backprop: {_u}, offset_backprop: {_u}, {_reserves(_spaces + 1, _spaces + 2, _u)}",
        _batch_norm_grad_shape,
        _batch_norm_grad_gradient,
        attrs=_NORM_ATTRS,
        **_options,
    )(_batch_norm_grad)


# Local response normalisation

_LRN_ATTRS = {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5}


def _lrn_shape(x: X, *others: X, depth_radius: int, **_: Any) -> Any:
    if depth_radius < 0:
        raise Fault(f"depth_radius must not be negative, but is {depth_radius}")
    need_rank(x, 4, "input")
    for other in others:
        need_shape(other, x.shape, "each image")
    return x.shape or (None,) * 4


def _nearby_sums(x: X, radius: int) -> X:
    if x.size == 0:
        return x
    radius = min(radius, x.shape[3])
    padded = a.pad(x, (0, 0, 0, radius), (*x.shape[:3], x.shape[3] + 2 * radius))
    return a.reduce(a.windows(padded, 3, 2 * radius + 1), "add", [4], cells=True)


def _lrn_base(x: X, attrs: dict[str, Any]) -> X:
    return _nearby_sums(x * x, attrs["depth_radius"]) * attrs["alpha"] + attrs["bias"]


def _inverse_power(base: X, beta: float) -> X:
    if beta in (0.5, 0.75):
        root = a.sqrt(base)
        return 1 / (root if beta == 0.5 else root * a.sqrt(root))
    return a.power(base, np.float32(-beta))


def _lrn_gradient(node: Any, dy: X) -> Any:
    return (raw.LRNGrad(dy, node.inputs[0], node.outputs[0], **{name: node.attrs[name] for name in _LRN_ATTRS}),)


_options = {"T": _UP_TO_SINGLE, "attrs": _LRN_ATTRS, "widen": True, "partial": True}
_options["work"] = lambda x, *_, **attrs: x.size * (2 * attrs["depth_radius"] + 16)  # NumPy makes many passes


@op("LRN", "input: T -> output: T", _lrn_shape, _lrn_gradient, **_options)
def _lrn(x: X, **attrs: Any) -> X:
    return x * _inverse_power(_lrn_base(x, attrs), attrs["beta"])


@op("LRNGrad", "input_grads: T, input_image: T, output_image: T -> output: T", _lrn_shape, **_options)
def _lrn_grad(dy: X, x: X, y: X, **attrs: Any) -> X:
    base = _lrn_base(x, attrs)
    through_base = x * _nearby_sums(dy * y / base, attrs["depth_radius"]) * (2 * attrs["alpha"] * attrs["beta"])
    return dy * _inverse_power(base, attrs["beta"]) - through_base
