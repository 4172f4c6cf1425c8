"""Colour spaces and colour adjustments."""

from typing import Any

from headrace.compiler import arrays as a
from headrace.core.dtypes import FLOATS
from headrace.core.errors import FailedPreconditionError, Fault, InvalidArgumentError
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, need_rank, op, where

_OPTIONS: dict[str, Any] = {"T": FLOATS, "widen": True, "partial": True}
_EACH_PIXEL = _OPTIONS | {"exact": True}


def _channels(x: X) -> list[X]:
    return [a.narrow(x, x.ndim - 1, channel, 1) for channel in range(3)]


def _to_hsv(x: X) -> list[X]:
    red, green, blue = _channels(x)
    value = a.maximum(a.maximum(red, green), blue)
    chroma = value - a.minimum(a.minimum(red, green), blue)
    sixth = (1 / chroma) * (1 / 6)
    others = a.select(a.equal(green, value), sixth * (blue - red) + 2 / 6, sixth * (red - green) + 4 / 6)
    hue = a.select(chroma > 0, a.select(a.equal(red, value), sixth * (green - blue), others), 0)
    return [a.select(hue < 0, hue + 1, hue), a.select(value > 0, chroma / value, 0), value]


def _purity(hue: X) -> X:
    """How much red, green and blue a full colour of this hue has."""
    distance = abs(hue * 6 - a.constant([3, 2, 4], hue.dtype))
    ramp = distance * a.constant([1, -1, -1], hue.dtype) + a.constant([-1, 2, 2], hue.dtype)
    return a.minimum(a.maximum(ramp, 0), 1)


def _to_rgb(hue: X, saturation: X, value: X) -> X:
    return (1 - saturation + saturation * _purity(hue)) * value


def _colour_shape(x: X, *amount: X) -> Shape:
    _image_shape(x, *amount) if amount else need_rank(x, 1, "images", or_more=True)
    if x.shape is not None and x.shape[-1] not in (3, None):
        kind = InvalidArgumentError if amount else FailedPreconditionError
        raise Fault(f"images must have 3 channels, but have shape {x.shape}", running=kind)
    return x.shape and (*x.shape[:-1], 3)


def _image_shape(x: X, amount: X) -> Shape:
    need_rank(x, 3, "images", or_more=True)
    need_rank(amount, 0, "the amount")
    return x.shape


def _hsv_gradient(node: Any, dy: X) -> Any:
    x, value = node.inputs[0], node.outputs[0][..., 2:]
    least = raw.Min(x, -1, keep_dims=True)

    def first(found: X) -> X:
        marks = raw.Cast(found, DstT=x.dtype)
        return where(raw.Equal(raw.Cumsum(marks, -1), 1), marks)

    def turned(y: X, steps: int) -> X:
        return raw.ConcatV2([y[..., steps:], y[..., :steps]], -1)

    largest, chroma = first(raw.Equal(x, value)), value - least
    dchroma = largest - first(raw.Equal(x, least))
    dlead = turned(largest, 2) - turned(largest, 1)  # the hue's numerator: the next channel less the one after
    lead = raw.Sum(dlead * x, -1, keep_dims=True)
    dhue = raw.DivNoNan(dlead - raw.DivNoNan(lead, chroma) * dchroma, chroma * 6)
    dsaturation = where(value > 0, raw.DivNoNan(dchroma - raw.DivNoNan(chroma, value) * largest, value))
    return (dy[..., :1] * dhue + dy[..., 1:2] * dsaturation + dy[..., 2:] * largest,)


@op("RGBToHSV", "images: T -> output: T", _colour_shape, _hsv_gradient, **_EACH_PIXEL)
def _rgb_to_hsv(x: X) -> X:
    return a.concat(_to_hsv(x), x.ndim - 1)


@op("HSVToRGB", "images: T -> output: T", _colour_shape, **_EACH_PIXEL)
def _hsv_to_rgb(x: X) -> X:
    return _to_rgb(*_channels(x))


@op("AdjustHue", "images: T, delta: float32 -> output: T", _colour_shape, **_EACH_PIXEL)
def _adjust_hue(x: X, delta: X) -> X:
    """Keeps each pixel's largest and smallest value, so that it also holds for negative ones."""
    (hue, _, value), (red, green, blue) = _to_hsv(x), _channels(x)
    hue, least = hue + a.cast(delta, x.dtype), a.minimum(a.minimum(red, green), blue)
    purity = _purity(hue - a.floor(hue))
    return a.select(purity < 1, least + (value - least) * purity, value)


@op("AdjustSaturation", "images: T, scale: float32 -> output: T", _colour_shape, **_EACH_PIXEL)
def _adjust_saturation(x: X, scale: X) -> X:
    hue, saturation, value = _to_hsv(x)
    return _to_rgb(hue, a.minimum(a.maximum(saturation * a.cast(scale, x.dtype), 0), 1), value)


def _contrast_gradient(node: Any, dy: X) -> Any:
    x, factor = node.inputs

    def of_factor() -> X:
        moved = raw.Reshape(dy * (x - raw.Mean(x, [-3, -2], keep_dims=True)), [-1])
        return raw.Cast(raw.Sum(moved, 0), DstT=factor.dtype)

    return raw.AdjustContrastv2(dy, factor), of_factor


@op(
    "AdjustContrastv2", "images: T, contrast_factor: float32 -> output: T", _image_shape, _contrast_gradient, **_OPTIONS
)
def _adjust_contrast(x: X, factor: X) -> X:
    mean = a.reduce(x, "add", [x.ndim - 3, x.ndim - 2], keepdims=True) / a.constant(x.shape[-3] * x.shape[-2], x.dtype)
    return (x - mean) * a.cast(factor, x.dtype) + mean
