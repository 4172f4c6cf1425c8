"""Reading images at computed positions: crops, projective transforms, glimpses and patches."""

import functools
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, REALS, DType
from headrace.core.errors import Fault, OutOfRangeError
from headrace.core.registry import REQUIRED, raw
from headrace.core.shapes import Shape, product
from headrace.ops.declare import X, dimensions, integers, need_choice, need_rank, need_shape, op, shape_of
from headrace.ops.resizing import as_float, blend, clamped, resized_shape, round_half_away
from headrace.ops.windows import Layout, patches


def _pixel_numbers(shape: Any, image: X, row: X, column: X) -> X:
    """Counts pixels through the whole batch. Rows and columns are whole floats, and are clamped."""
    height, width = (a.constant(extent, a.INT64) for extent in shape[1:3])
    row, column = a.cast(clamped(row, shape[1]), a.INT64), a.cast(clamped(column, shape[2]), a.INT64)
    return (a.cast(image, a.INT64) * height + row) * width + column


def _pixels(x: X, image: X, row: X, column: X) -> X:
    return a.take(a.reshape(x, (math.prod(x.shape[:3]), x.shape[3])), _pixel_numbers(x.shape, image, row, column))


def _within(position: X, extent: Any) -> X:
    return (position >= 0) & (position <= as_float(extent - 1))


def _per_pixel(x: X) -> X:
    return a.expand(x, 3)


# CropAndResize


def _crop_positions(boxes: X, axis: int, extent: Any, size: Any) -> X:
    start, end = (a.narrow(boxes, 1, axis + side, 1) for side in (0, 2))
    last = as_float(extent - 1)
    if size > 1:
        positions = start * last + a.cast(a.iota(size), a.FLOAT32) * ((end - start) * last / as_float(size - 1))
    else:
        positions = (start + end) * 0.5 * last
    return a.expand(positions, 2 - axis)


def _crop_grid(shape: Any, boxes: X, owners: X, size: Any) -> tuple[X, X, X, X]:
    """For [box, row, column]: the image, the row and the column to read, and whether that is inside."""
    a.require(
        (owners >= 0) & (owners < a.constant(shape[0], a.INT32)),
        owners,
        lambda index: Fault(f"box index {index} names no image of the batch", running=OutOfRangeError),
    )
    a.require(abs(boxes) < np.inf, a.constant(0, a.INT64), lambda _: Fault("the boxes must be finite"))
    rows, columns = (_crop_positions(boxes, axis, shape[axis + 1], size[axis]) for axis in (0, 1))
    inside = _within(rows, shape[1]) & _within(columns, shape[2])
    return a.reshape(owners, (owners.shape[0], 1, 1)), rows, columns, _per_pixel(inside)


def _corners(x: X, image: X, rows: X, columns: X) -> list[X]:
    sides = a.floor, a.ceil
    return [a.cast(_pixels(x, image, down(rows), across(columns)), a.FLOAT32) for down in sides for across in sides]


def _fraction(position: X) -> X:
    return _per_pixel(position - a.floor(position))


def _crop_shape(x: X, boxes: X, owners: X, size: Any, *, method: str, **_: Any) -> Shape:
    need_choice(method, "method", "bilinear", "nearest")
    count: Any = need_shape(boxes, (None, 4), "boxes")
    count = need_shape(owners, count[:1], "box_ind")
    shape: Any = resized_shape(x, size)
    return dimensions([*count, *shape[1:]])


def _crop_gradient(node: Any, dy: X) -> Any:
    x, boxes, owners, _ = node.inputs
    options = {"T": x.dtype, "method": node.attrs["method"]}
    return (
        lambda: raw.CropAndResizeGradImage(dy, boxes, owners, shape_of(x), **options) if x.dtype.is_floating else None,
        lambda: raw.CropAndResizeGradBoxes(dy, x, boxes, owners),
    )


@op(
    "CropAndResize",
    "image: T, boxes: float32, box_ind: int32, crop_size: int32! -> crops: float32",
    _crop_shape,
    _crop_gradient,
    T=REALS,
    partial=True,
)
def _crop(x: X, boxes: X, owners: X, size: Any, *, method: str = "bilinear", extrapolation_value: float = 0.0) -> X:
    image, rows, columns, inside = _crop_grid(x.shape, boxes, owners, size)
    if method == "nearest":
        values = a.cast(_pixels(x, image, round_half_away(rows), round_half_away(columns)), a.FLOAT32)
    else:
        top_left, top_right, bottom_left, bottom_right = _corners(x, image, rows, columns)
        across = _fraction(columns)
        values = blend(blend(top_left, top_right, across), blend(bottom_left, bottom_right, across), _fraction(rows))
    return a.select(inside, values, float(extrapolation_value))


def _image_gradient_shape(dy: X, boxes: X, owners: X, shape: Any, *, method: str, T: DType) -> Shape:
    shape = integers(shape, "image_size", 4)
    need_shape(dy, (_crop_shape(dy, boxes, owners, shape[1:3], method=method)[0], None, None, shape[3]), "grads")  # type: ignore[index]
    return dimensions(shape)


@op(
    "CropAndResizeGradImage",
    "grads: float32, boxes: float32, box_ind: int32, image_size: int32! -> output: T",
    _image_gradient_shape,
    T=FLOATS,
)
def _crop_image_gradient(dy: X, boxes: X, owners: X, shape: Any, *, T: DType, method: str = "bilinear") -> X:
    image, rows, columns, inside = _crop_grid(shape, boxes, owners, dy.shape[1:3])

    def shares(position: X) -> list[tuple[X, Any]]:
        if method == "nearest":
            return [(round_half_away(position), 1.0)]
        return [(a.floor(position), 1 - _fraction(position)), (a.ceil(position), _fraction(position))]

    total = a.full((math.prod(shape[:3]), shape[3]), 0, a.FLOAT32)
    count = math.prod(dy.shape[:3])
    for row, row_share in shares(rows):
        for column, column_share in shares(columns):
            part = a.reshape(a.select(inside, dy * row_share * column_share, 0), (count, shape[3]))
            total = a.scatter(total, a.reshape(_pixel_numbers(shape, image, row, column), (count,)), part, "add")
    return a.reshape(total, shape)


def _boxes_gradient_shape(dy: X, x: X, boxes: X, owners: X, *, method: str) -> Shape:
    need_rank(dy, 4, "grads")
    need_shape(dy, _crop_shape(x, boxes, owners, list(dy.shape[1:3]), method=method), "grads")
    return boxes.shape


@op(
    "CropAndResizeGradBoxes",
    "grads: float32, image: T, boxes: float32, box_ind: int32 -> output: float32",
    _boxes_gradient_shape,
    T=REALS,
)
def _crop_boxes_gradient(dy: X, x: X, boxes: X, owners: X, *, method: str = "bilinear") -> X:
    image, rows, columns, inside = _crop_grid(x.shape, boxes, owners, dy.shape[1:3])
    top_left, top_right, bottom_left, bottom_right = _corners(x, image, rows, columns)
    slopes = {
        1: blend(bottom_left - top_left, bottom_right - top_right, _fraction(columns)),
        2: blend(top_right - top_left, bottom_right - bottom_left, _fraction(rows)),
    }
    starts, ends = [], []
    for axis, slope in slopes.items():
        pulls = a.reduce(a.select(inside, dy * slope, 0), "add", [3 - axis, 3]) * as_float(x.shape[axis] - 1)
        size = dy.shape[axis]
        progress = a.cast(a.iota(size), a.FLOAT32) / as_float(size - 1) if size > 1 else 0.5
        starts.append(a.reduce(pulls * (1 - progress), "add", [1]))
        ends.append(a.reduce(pulls * progress, "add", [1]))
    return a.stack(starts + ends, 1)


# Projective transforms


def _folded(position: X, extent: Any, fill_mode: str) -> X:
    """Brings a position outside the image back into it."""
    if fill_mode == "CONSTANT":
        return position
    size, last = as_float(extent), as_float(extent - 1)
    if fill_mode == "REFLECT":
        rest = a.fmod(position, size * 2)
        below = a.select(rest < -size, rest + size * 2, -rest - 1)
        position = a.select(position < 0, below, a.select(rest >= size, size * 2 - rest - 1, rest))
    elif fill_mode == "WRAP":
        turns = a.floor(abs(position) / a.maximum(last, 1))
        above = a.select(position > last, position - size * turns, position)
        position = a.select(position < 0, position + size * (turns + 1), above)
    return a.minimum(a.maximum(position, 0), last)


def _transform_shape(x: X, transforms: X, size: Any, *fill: X, interpolation: str, fill_mode: str) -> Shape:
    need_choice(interpolation, "interpolation", "NEAREST", "BILINEAR")
    need_choice(fill_mode, "fill_mode", "CONSTANT", "REFLECT", "WRAP", "NEAREST")
    for value in fill:
        need_rank(value, 0, "fill_value")
    shape: Any = resized_shape(x, size)
    if need_shape(transforms, (None, 8), "transforms") != (1, 8) and shape[0] != 1:
        need_shape(transforms, (shape[0], 8), "transforms")
    elif transforms.shape and transforms.shape[0] not in (1, None):
        need_shape(transforms, (1, 8), "transforms")
    return shape


def _transform_gradient(version: str, node: Any, dy: X) -> Any:
    """As in TensorFlow, the gradient is carried back by the inverse transform, which is approximate."""
    x, transforms, _, *fill = node.inputs
    matrices = raw.Reshape(raw.PadV2(transforms, [[0, 0], [0, 1]], 1.0), [-1, 3, 3])
    inverse = raw.Reshape(raw.MatrixInverse(matrices), [-1, 9])
    options = {name: node.attrs[name] for name in ("interpolation", "fill_mode")}
    undo = getattr(raw, f"ImageProjectiveTransform{version}")
    return (undo(dy, inverse[:, :8] / inverse[:, 8:], shape_of(x)[1:3], *[0.0 for _ in fill], **options),)


def _transform(x: X, transforms: X, size: Any, fill: X = None, *, interpolation: str, fill_mode: str = "CONSTANT") -> X:
    t = [a.reshape(a.pick(transforms, 1, index), (transforms.shape[0], 1, 1)) for index in range(8)]
    down, across = (a.cast(a.positions(size, axis), a.FLOAT32) for axis in (0, 1))
    depth = t[6] * across + t[7] * down + 1
    columns = _folded((t[0] * across + t[1] * down + t[2]) / depth, x.shape[2], fill_mode)
    rows = _folded((t[3] * across + t[4] * down + t[5]) / depth, x.shape[1], fill_mode)
    image = a.positions(x.shape[:3], 0)
    fill = a.cast(a.constant(0, a.FLOAT32) if fill is None else fill, x.dtype)

    def read(row: X, column: X) -> X:
        inside = _within(row, x.shape[1]) & _within(column, x.shape[2])
        return a.select(_per_pixel(inside), _pixels(x, image, row, column), fill)

    if interpolation == "NEAREST":
        values = read(round_half_away(rows), round_half_away(columns))
    else:
        top = a.floor(rows)
        left = a.floor(columns)
        wide = a.FLOAT64 if x.dtype == a.FLOAT64 else a.FLOAT32

        def mix(low: X, high: X, start: X, position: X) -> X:
            before, after = (a.cast(_per_pixel(share), wide) for share in (start + 1 - position, position - start))
            return before * a.cast(low, wide) + after * a.cast(high, wide)

        upper, lower = (mix(read(row, left), read(row, left + 1), left, columns) for row in (top, top + 1))
        values = a.cast(mix(upper, lower, top, rows), x.dtype)
    return a.select(_per_pixel(a.equal(depth, 0)), fill, values)


for _version, _fill in ("V2", ""), ("V3", "fill_value: float32"):
    op(
        f"ImageProjectiveTransform{_version}",
        f"images: dtype, transforms: float32, output_shape: int32!, {_fill} -> transformed_images: dtype",
        _transform_shape,
        functools.partial(_transform_gradient, _version),
        dtype=REALS,
        partial=True,
        widen=True,
        exact=True,
    )(_transform)


# Glimpses


def _glimpse_shape(x: X, size: Any, offsets: X, *, uniform_noise: bool, noise: str, **_: bool) -> Shape:
    need_choice(noise, "noise", "", "uniform", "gaussian", "zero")
    if uniform_noise and noise not in ("", "uniform"):
        raise Fault(f"uniform_noise contradicts noise={noise!r}")
    need_rank(x, 4, "input")
    need_shape(offsets, (x.shape[0], 2), "offsets")
    return dimensions([x.shape[0], *integers(size, "size", 2), x.shape[3]])


@op(
    "ExtractGlimpseV2",
    "input: float32, size: int32!, offsets: float32 -> glimpse: float32",
    _glimpse_shape,
    host=True,
    stateful=True,
)
def _glimpse(
    x: X,
    size: Any,
    offsets: X,
    *,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    noise: str = "uniform",
) -> X:
    """What lies outside the image is noise that spreads like each channel's own values."""
    extents = np.array(x.shape[1:3], np.float32)
    if normalized:
        offsets = (offsets * extents + extents - np.float32(size)) / 2 if centered else offsets * extents
    elif centered:
        offsets = offsets + extents / 2
    starts = np.trunc(offsets)[:, :, None, None]
    rows, columns = starts[:, 0] + np.arange(size[0])[:, None], starts[:, 1] + np.arange(size[1])
    values = _pixels(x, a.positions(x.shape[:3], 0), rows, columns)
    inside = _per_pixel(_within(rows, x.shape[1]) & _within(columns, x.shape[2]))
    filler = np.zeros_like(values)
    if noise != "zero" and x.size and not inside.all():
        random, over = np.random.default_rng(), {"axis": (1, 2), "keepdims": True}
        if noise == "uniform" or uniform_noise:
            filler = blend(x.min(**over), x.max(**over), random.random(values.shape))
        else:
            spread = x.mean(**over) + x.std(**over) * random.standard_normal(values.shape)
            filler = spread.clip(x.min(**over), x.max(**over))
    return np.where(inside, values, filler)


# Patches


def _patch_axes(spatial: int, shape: Any, ksizes: Any, strides: Any, padding: str, rates: Any = None) -> Any:
    need_choice(padding, "padding", "SAME", "VALID")
    layout = Layout(spatial, channels_first=False)
    return layout.axes(shape, layout.spatial_part(ksizes, "ksizes"), strides, padding, dilations=rates)


def _patches_shape(spatial: int, x: X, **attrs: Any) -> Shape:
    need_rank(x, spatial + 2, "the input")
    axes = _patch_axes(spatial, x.shape, **attrs)
    depth = product([x.shape[-1], *attrs["ksizes"]])
    return dimensions([x.shape[0], *[axis.count for axis in axes], depth])


def _patches(spatial: int, x: X, **attrs: Any) -> X:
    cells = a.move_axis(patches(x, _patch_axes(spatial, x.shape, **attrs)), spatial + 1, -1)
    return a.reshape(cells, (*cells.shape[: spatial + 1], math.prod(cells.shape[spatial + 1 :])))


def _patches_gradient(name: str, node: Any, dy: X) -> Any:
    """Patches of the pixels' own numbers show where each value came from; padding shows as -1."""
    shape = shape_of(node.inputs[0])
    count = raw.Prod(shape[:-1], 0)
    numbers = raw.Reshape(raw.Range(1, count + 1, 1), raw.ConcatV2([shape[:-1], [1]], 0))
    origins = getattr(raw, name)(numbers, **{key: value for key, value in node.attrs.items() if key != "T"}) - 1
    origins = raw.Reshape(origins, [-1])
    return (
        raw.Reshape(raw.UnsortedSegmentSum(raw.Reshape(dy, [raw.Size(origins), shape[-1]]), origins, count), shape),
    )


for _name, _input, _spatial, _attrs in [
    ("ExtractImagePatches", "images", 2, ("ksizes", "strides", "rates", "padding")),
    ("ExtractVolumePatches", "input", 3, ("ksizes", "strides", "padding")),
]:
    op(
        _name,
        f"{_input}: T -> patches: T",
        functools.partial(_patches_shape, _spatial),
        functools.partial(_patches_gradient, _name),
        T=dtypes.NUMBERS | {dtypes.bool},
        attrs=dict.fromkeys(_attrs, REQUIRED),
        exact=True,
    )(functools.partial(_patches, _spatial))
