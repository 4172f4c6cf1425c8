"""Resizing images. Each method gives taps along one axis: which pixels an output reads, and their weights."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable
from headrace.compiler.sizes import ceil_divide
from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, REALS
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, dimensions, integers, need_choice, need_rank, need_shape, op, shape_of

_CUBIC_STEPS = 1024  # bicubic positions are rounded to this fraction of a pixel
_UNROLLED_TAPS = 4


class Taps(NamedTuple):
    """Both are [outputs, taps]. Indices lie within the axis."""

    indices: X
    weights: X


def as_float(size: Any) -> X:
    return a.cast(a.constant(size, a.INT64), a.FLOAT32)


def round_half_away(x: X) -> X:
    whole = a.floor(abs(x))
    whole = a.select(abs(x) - whole >= 0.5, whole + 1, whole)
    return a.select(x < 0, -whole, whole)


def clamped(position: X, extent: Any) -> X:
    """A whole position as an index within the axis."""
    return a.minimum(a.maximum(a.cast(position, a.INT32), 0), a.constant(extent - 1, a.INT32))


def blend(low: X, high: X, fraction: X) -> X:
    return low + (high - low) * fraction


def _along(vector: X, axis: int) -> X:
    """Shapes values for each output position so that they broadcast against a batch of images."""
    return a.reshape(vector, (*vector.shape, *[1] * (3 - axis)))


def _resample(x: X, taps: Taps, axis: int) -> X:
    count = taps.indices.shape[1]
    if type(count) is int and count <= _UNROLLED_TAPS:
        terms = [
            a.take(x, a.pick(taps.indices, 1, tap), axis) * _along(a.pick(taps.weights, 1, tap), axis)
            for tap in range(count)
        ]
        return functools.reduce(a.add, terms)
    return a.reduce(a.take(x, taps.indices, axis) * _along(taps.weights, axis), "add", [axis + 1])


def _spread(dy: X, taps: Taps, axis: int, extent: Any) -> X:
    """The transpose of `_resample`."""
    dy = a.move_axis(dy, axis, 0)
    total = a.full((extent, *dy.shape[1:]), 0, dy.dtype)
    weighted = a.expand(dy, 1) * _along(a.cast(taps.weights, dy.dtype), 0)
    rows = a.reshape(a.cast(taps.indices, a.INT64), (taps.indices.size,))
    return a.move_axis(a.scatter(total, rows, a.reshape(weighted, (rows.size, *dy.shape[1:])), "add"), 0, axis)


Method = Callable[..., Taps]  # from an axis's number, its extent, its new size, and the op's other arguments


def _resize(method: Method, x: X, size: Any, *args: X, **attrs: Any) -> X:
    x = a.cast(x, a.FLOAT32)
    for axis in 1, 2:
        x = _resample(x, method(axis, x.shape[axis], size[axis - 1], *args, **attrs), axis)
    return x


def _resize_transposed(method: Method, dy: X, size: Any, *args: X, **attrs: Any) -> X:
    for axis in 2, 1:
        dy = _spread(dy, method(axis, size[axis - 1], dy.shape[axis], *args, **attrs), axis, size[axis - 1])
    return dy


# Methods that read a fixed neighbourhood


def _step(extent: Any, size: Any, align_corners: bool) -> X:
    ends = int(align_corners and size > 1)
    return as_float(extent - ends) / as_float(size - ends)


def _sources(extent: Any, size: Any, align_corners: bool, half_pixel_centers: bool) -> X:
    """Where in the input each output lies."""
    outputs, step = a.cast(a.iota(size), a.FLOAT32), _step(extent, size, align_corners)
    return (outputs + 0.5) * step - 0.5 if half_pixel_centers else outputs * step


def _nearest(_: int, extent: Any, size: Any, *, align_corners: bool, half_pixel_centers: bool) -> Taps:
    position = (a.cast(a.iota(size), a.FLOAT32) + 0.5 * half_pixel_centers) * _step(extent, size, align_corners)
    indices = clamped(round_half_away(position) if align_corners else a.floor(position), extent)
    return Taps(a.expand(indices, 1), a.full((size, 1), 1, a.FLOAT32))


def _neighbours(extent: Any, size: Any, **attrs: bool) -> tuple[X, X, X]:
    position = _sources(extent, size, **attrs)
    return clamped(a.floor(position), extent), clamped(a.ceil(position), extent), position - a.floor(position)


def _linear(_: int, extent: Any, size: Any, **attrs: bool) -> Taps:
    low, high, fraction = _neighbours(extent, size, **attrs)
    return Taps(a.stack([low, high], 1), a.stack([1 - fraction, fraction], 1))


def _bilinear(x: X, size: Any, **attrs: bool) -> X:
    """Blends differences, so that an even area keeps its exact value."""
    top, bottom, down = _neighbours(x.shape[1], size[0], **attrs)
    left, right, across = _neighbours(x.shape[2], size[1], **attrs)

    def row(indices: X) -> X:
        rows = a.take(x, indices, 1)
        return blend(*[a.cast(a.take(rows, side, 2), a.FLOAT32) for side in (left, right)], _along(across, 2))  # type: ignore[call-arg]

    return blend(row(top), row(bottom), _along(down, 1))


def _keys_cubic(x: X, slope: float = -0.5) -> X:
    near = ((slope + 2) * x - (slope + 3)) * x * x + 1
    return a.select(x < 1, near, a.select(x < 2, ((slope * x - 5 * slope) * x + 8 * slope) * x - 4 * slope, 0))


def _normalised(weights: X) -> X:
    total = a.reduce(weights, "add", [1], keepdims=True)
    return a.select(abs(total) > 1e-35, weights / total, 0)


def _cubic(_: int, extent: Any, size: Any, *, align_corners: bool, half_pixel_centers: bool) -> Taps:
    position = a.expand(_sources(extent, size, align_corners, half_pixel_centers), 1)
    fraction = a.round_even((position - a.floor(position)) * _CUBIC_STEPS) / _CUBIC_STEPS
    offsets = a.constant([-1, 0, 1, 2], a.FLOAT32)
    sources = a.floor(position) + offsets
    weights = _keys_cubic(abs(offsets - fraction), -0.5 if half_pixel_centers else -0.75)
    if half_pixel_centers:
        weights = _normalised(a.select((sources >= 0) & (sources < as_float(extent)), weights, 0))
    return Taps(clamped(sources, extent), weights)


def _area(_: int, extent: Any, size: Any, *, align_corners: bool) -> Taps:
    step = _step(extent, size, align_corners)
    outputs = a.expand(a.cast(a.iota(size), a.FLOAT32), 1)
    start, end = outputs * step, (outputs + 1) * step
    count = ceil_divide(extent, size - int(align_corners and size > 1)) + 1
    sources = a.floor(start) + a.cast(a.iota(count), a.FLOAT32)
    covered = a.maximum(a.minimum(end, sources + 1) - a.maximum(start, sources), 0)
    return Taps(clamped(sources, extent), covered / step)


def resized_shape(x: X, size: Any, *_: X, **attrs: Any) -> Shape:
    need_rank(x, 4, "images")
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise Fault("align_corners and half_pixel_centers exclude each other")
    batch, height, width, channels = x.shape or (None,) * 4
    size = integers([None, None] if size is None else size, "size", 2)
    if any(extent is not None and extent <= 0 for extent in (height, width, *size)):
        raise Fault(f"an image of {height} by {width} pixels cannot be resized to {size[0]} by {size[1]}")
    return dimensions([batch, *size, channels])


def _original_shape(dy: X, x: X, *_: X, **attrs: Any) -> Shape:
    need_rank(x, 4, "original_image")
    found: Any = resized_shape(dy, x.shape and list(x.shape[1:3]), **attrs)
    return need_shape(x, found, "original_image")


def _from_original(method: Method, dy: X, x: X, *args: X, **attrs: Any) -> X:
    return _resize_transposed(method, dy, x.shape[1:3], *args, **attrs)


def _settings(node: Any) -> dict[str, Any]:
    return {name: value for name, value in node.attrs.items() if name != "T"}


def _resize_gradient(name: str, node: Any, dy: X) -> Any:
    x, _, *others = node.inputs
    if not x.dtype.is_floating:
        return (None,)
    wide = raw.Cast(x, DstT=dtypes.float32) if others else x
    return (raw.Cast(getattr(raw, f"{name}Grad")(dy, wide, *others, **_settings(node)), DstT=x.dtype),)


def _transposed_gradient(name: str, node: Any, dx: X) -> Any:
    dy, _, *others = node.inputs
    return (getattr(raw, name)(dx, shape_of(dy)[1:3], *others, **_settings(node)),)


def _declare(name: str, method: Method, body: Any, attrs: dict[str, Any], others: str = "") -> None:
    options: dict[str, Any] = {"attrs": attrs, "partial": True, "widen": True}
    op(
        name,
        f"images: T, size: int32!, {others} -> resized_images: float32",
        _scaled_shape if others else resized_shape,
        functools.partial(_resize_gradient, name),
        T=REALS,
        **options,
    )(body or functools.partial(_resize, method))
    op(
        f"{name}Grad",
        f"grads: {'T' if others else 'float32'}, original_image: T, {others} -> output: T",
        functools.partial(_scaled_shape, rule=_original_shape) if others else _original_shape,
        functools.partial(_transposed_gradient, name),
        T=frozenset({dtypes.float32}) if others else FLOATS,
        **options,
    )(functools.partial(_from_original, method))


_CENTRING = {"align_corners": False, "half_pixel_centers": False}
_declare("ResizeBilinear", _linear, _bilinear, _CENTRING)
_declare("ResizeBicubic", _cubic, None, _CENTRING)

op(
    "ResizeArea",
    "images: T, size: int32! -> resized_images: float32",
    resized_shape,
    T=REALS,
    attrs={"align_corners": False},
    partial=True,
)(functools.partial(_resize, _area))


def _nearest_gradient(name: str, node: Any, dy: X) -> Any:
    return (getattr(raw, name)(dy, shape_of(node.inputs[0])[1:3], **_settings(node)),)


@op(
    "ResizeNearestNeighbor",
    "images: T, size: int32! -> resized_images: T",
    resized_shape,
    functools.partial(_nearest_gradient, "ResizeNearestNeighborGrad"),
    T=REALS,
    attrs=_CENTRING,
    partial=True,
    exact=True,
)
def _resize_nearest(x: X, size: Any, **attrs: bool) -> X:
    for axis in 1, 2:
        x = a.take(x, a.pick(_nearest(axis, x.shape[axis], size[axis - 1], **attrs).indices, 1, 0), axis)
    return x


op(
    "ResizeNearestNeighborGrad",
    "grads: T, size: int32! -> output: T",
    resized_shape,
    functools.partial(_nearest_gradient, "ResizeNearestNeighbor"),
    T=REALS,
    attrs=_CENTRING,
    partial=True,
    widen=True,
)(functools.partial(_resize_transposed, _nearest))


# Methods whose kernel widens as the image shrinks


def _lanczos(radius: int, x: X) -> X:
    wave = a.sin(x * math.pi) * a.sin(x * (math.pi / radius)) * (radius / math.pi**2) / (x * x)
    return a.select(x <= 1e-3, 1, a.select(x > radius, 0, wave))


def _mitchell_cubic(x: X) -> X:
    far = ((x * (-7 / 18) + 2) * x - 10 / 3) * x + 16 / 9
    return a.select(x < 1, (x * (7 / 6) - 2) * x * x + 8 / 9, a.select(x < 2, far, 0))


# Each kernel's width in pixels, and its weight at a distance.
_KERNELS: dict[str, tuple[int, Callable[[X], X]]] = {
    **{f"lanczos{radius}": (2 * radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (3, lambda x: a.select(x < 1.5, a.exp(x * x * -2), 0)),
    "box": (2, lambda x: (a.cast(x < 0.5, x.dtype) + a.cast(x <= 0.5, x.dtype)) * 0.5),
    "triangle": (2, lambda x: a.maximum(1 - x, 0)),
    "keyscubic": (4, _keys_cubic),
    "mitchellcubic": (4, _mitchell_cubic),
}


def _scaled(
    axis: int, extent: Any, size: Any, scales: X, shifts: X, *, kernel_type: str, antialias: bool, _fitted: bool
) -> Taps:
    """`_fitted` promises that the scale is `size / extent`, so that the shapes bound the number of taps."""
    width, kernel = _KERNELS[kernel_type.lower()]
    scale, shift = a.pick(scales, 0, axis - 1), a.pick(shifts, 0, axis - 1)
    a.require(scale > 0, a.constant(0, a.INT64), lambda _: Fault("scale must be positive"))
    step = 1 / scale
    stretch = a.maximum(step, 1) if antialias else a.constant(1, a.FLOAT32)
    if not antialias or _fitted:
        count = (ceil_divide(width * extent, size) if antialias and extent > size else width) + 1
    elif a.compiling():
        raise NotCompilable("the kernel's width depends on a value")
    else:
        count = math.ceil(min(width * float(stretch), extent)) + 1
    centres = a.expand((a.cast(a.iota(size), a.FLOAT32) + 0.5) * step - step * shift, 1)
    first = a.maximum(a.ceil(centres - stretch * (width / 2) - 0.5), 0)
    sources = first + a.cast(a.iota(count), a.FLOAT32)
    inside = (sources < as_float(extent)) & (centres >= 0) & (centres <= as_float(extent))
    weights = a.select(inside, kernel(abs((sources + 0.5 - centres) * (1 / stretch))), 0)
    last = a.floor(centres + stretch * (width / 2) - 0.5)  # a spare tap must not bring in a NaN from further off
    return Taps(clamped(a.minimum(sources, last), extent), _normalised(weights))


def _scaled_shape(x: X, target: Any, scale: X, shift: X, *, rule: Any = resized_shape, **attrs: Any) -> Shape:
    need_shape(scale, (2,), "scale")
    need_shape(shift, (2,), "translation")
    need_choice(attrs["kernel_type"].lower(), "kernel_type", *_KERNELS)
    return rule(x, target)


_declare(
    "ScaleAndTranslate",
    _scaled,
    None,
    {"kernel_type": "lanczos3", "antialias": True, "_fitted": False},
    "scale: float32, translation: float32",
)
