"""Resizing, cropping, padding and flipping. An image is [height, width, channels], or a batch of those."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import creation
from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor
from headrace.function.branches import switch_case
from headrace.ops.declare import known


class ResizeMethod:
    """The ways to resample an image."""

    AREA = "area"
    BICUBIC = "bicubic"
    BILINEAR = "bilinear"
    GAUSSIAN = "gaussian"
    LANCZOS3, LANCZOS5 = "lanczos3", "lanczos5"
    MITCHELLCUBIC = "mitchellcubic"
    NEAREST_NEIGHBOR = "nearest"


_METHODS = [value for name, value in vars(ResizeMethod).items() if name.isupper()]


def as_image(image: Any, *, any_batch: bool = False) -> Any:
    """One image or a batch. A tensor of unknown rank counts as one image."""
    x = convert_to_tensor(image)
    if x.ndim is None:
        return x if any_batch else raw.EnsureShape(x, shape=[None] * 3)
    if x.ndim < 3 or (x.ndim > 4 and not any_batch):
        raise ValueError(f"An image must have rank 3, or 4 for a batch, but has shape {x.shape}")
    return x


def sizes(x: Any) -> list[Any]:
    """The shape, as numbers where they are known."""
    return [creation.shape(x)[axis] if size is None else size for axis, size in enumerate(x._dims)]


def require(holds: Any, problem: str, kind: type[Exception] = ValueError) -> None:
    """Checks now if the condition is a Python value, and else when the graph runs."""
    if is_tensor(holds):
        raw.Assert(holds, [problem])
    elif not holds:
        raise kind(errors.describe(problem, errors.user_site()))


def _number(value: Any) -> Any:
    """A size as an int where it is known, else as an int32 tensor."""
    value = constant_value(value) if constant_value(value) is not None else raw.Cast(value, DstT=dtypes.int32)
    return value if is_tensor(value) else int(value)


def _at_least(value: Any, least: Any) -> Any:
    return raw.Maximum(value, least) if is_tensor(value) or is_tensor(least) else max(value, least)


def _as_float(value: Any) -> Any:
    return raw.Cast(value, DstT=dtypes.float32)


def _as_int(value: Any) -> Any:
    return _number(raw.Cast(value, DstT=dtypes.int32))


def resizing(images: Any, size: Any, preserve_aspect_ratio: bool) -> tuple[Any, Any]:
    """The images as a batch, and the size to give them."""
    x = convert_to_tensor(images)
    if x.ndim is None:
        problem = "The images have no known rank"
        raise ValueError(errors.describe(problem, errors.user_site(), "decode them with expand_animations=False"))
    try:
        size = convert_to_tensor(size, dtypes.int32)
        size.shape.assert_is_compatible_with([2])
    except (TypeError, ValueError):
        raise ValueError(f"size must be two int32 values, the height and the width; not {size!r:.80}") from None
    batch = raw.ExpandDims(x, 0) if as_image(x).ndim == 3 else x
    if preserve_aspect_ratio:
        extents = _as_float(sizes(batch)[1:3])
        size = raw.Cast(raw.Round(raw.Min(_as_float(size) / extents, 0) * extents), DstT=dtypes.int32)
    return batch, size


def resize(
    images: Any,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Any:
    """The images resampled to `size`, as float32 unless the method is 'nearest'."""
    if hasattr(images, "row_splits"):
        return _resize_each(images, lambda x: resize(x, size, method, preserve_aspect_ratio, antialias))
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}; not {method!r}")
    x = convert_to_tensor(images)
    batch, size = resizing(x, size, preserve_aspect_ratio)
    if method == "area":
        y = raw.ResizeArea(batch, size, name=name)
    elif method == "nearest":
        y = raw.ResizeNearestNeighbor(batch, size, half_pixel_centers=True, name=name)
    elif method in ("bilinear", "bicubic") and not antialias:
        y = getattr(raw, f"Resize{method.title()}")(batch, size, half_pixel_centers=True, name=name)
    else:
        kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
        scale = _as_float(size) / _as_float(sizes(batch)[1:3])
        y = raw.ScaleAndTranslate(
            batch, size, scale, [0.0, 0.0], kernel_type=kernel, antialias=antialias, _fitted=True, name=name
        )
    return raw.Squeeze(y, axis=[0]) if x.ndim == 3 else y


def _resize_each(images: Any, resize_one: Callable[[Any], Any]) -> Any:
    from headrace.api.functional import map_fn

    if images.shape.rank != 4:
        raise ValueError(f"Ragged images must have rank 4, but have shape {images.shape}")

    def one(index: Any) -> Any:
        image = images[index]
        return resize_one(image.to_tensor() if hasattr(image, "to_tensor") else image)

    dtype = resize_one(creation.zeros([1, 1, 1], images.dtype)).dtype
    return map_fn(one, creation.range(images.nrows()), fn_output_signature=dtype)


def _crop(x: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    batch = x.ndim - 3
    return raw.Slice(x, [*[0] * batch, top, left, 0], [*[-1] * batch, height, width, -1])


def _check_box(inner: list[Any], corner: list[Any], outer: list[Any], problem: str, kind: type[Exception]) -> None:
    for size, offset, room in zip(inner, corner, outer):
        require(offset >= 0, "The offsets cannot be negative", kind)
        require(size > 0, "The height and the width must be positive", kind)
        require(offset + size <= room, problem, kind)


def _invalid_argument(message: str) -> Exception:
    return errors.InvalidArgumentError(None, None, message)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    """The part of the image with this top left corner and this size."""
    x, given = as_image(image), (offset_height, offset_width, target_height, target_width)
    box = list(map(_number, given))
    kind: Any = _invalid_argument if any(map(is_tensor, given)) else ValueError
    _check_box(box[2:], box[:2], sizes(x)[-3:-1], f"The box reaches outside the image of shape {x.shape}", kind)
    return _crop(x, *box)


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    """Zeros of the target size, with the image placed at the offsets."""
    x, given = as_image(image), (offset_height, offset_width, target_height, target_width)
    box, extents = list(map(_number, given)), sizes(x)[-3:-1]
    kind: Any = _invalid_argument if any(map(is_tensor, given)) else ValueError
    _check_box(extents, box[:2], box[2:], f"The image of shape {x.shape} does not fit in the target", kind)
    margins = [[offset, size - offset - extent] for offset, size, extent in zip(box[:2], box[2:], extents)]
    y = raw.PadV2(x, [*[[0, 0]] * (x.ndim - 3), *margins, [0, 0]], creation.zeros([], x.dtype))
    y.set_shape([*x.shape[:-3], *[None if is_tensor(size) else size for size in box[2:]], x.shape[-1]])
    return y


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Any:
    """The middle of the image, cut or padded with zeros to the target size."""
    x, target = as_image(image), [_number(target_height), _number(target_width)]
    excess = [extent - size for extent, size in zip(sizes(x)[-3:-1], target)]
    kept = [size - _at_least(-extra, 0) for size, extra in zip(target, excess)]
    x = crop_to_bounding_box(x, *[_at_least(extra // 2, 0) for extra in excess], *kept)
    return pad_to_bounding_box(x, *[_at_least(-extra // 2, 0) for extra in excess], *target)


def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = ResizeMethod.BILINEAR, antialias: bool = False
) -> Any:
    """The image resized to fit the target without distortion, and padded with zeros."""
    fit = functools.partial(resize, method=method, antialias=antialias)
    return fitted_and_padded(image, target_height, target_width, fit)


def fitted_and_padded(image: Any, target_height: Any, target_width: Any, fit: Callable[[Any, Any], Any]) -> Any:
    x, target = as_image(image), [_number(target_height), _number(target_width)]
    for size in target:
        require(size > 0, "The height and the width must be positive")
    extents, room = _as_float(sizes(x)[-3:-1]), _as_float(target)
    fitted = extents / raw.Max(extents / room, 0)
    x = fit(x, raw.Cast(fitted, DstT=dtypes.int32))
    margins = raw.Maximum((room - fitted) / 2, 0.0)
    return pad_to_bounding_box(x, _as_int(margins[0]), _as_int(margins[1]), *target)


def central_crop(image: Any, central_fraction: Any) -> Any:
    """The middle fraction of the height and the width."""
    x = as_image(image)
    fraction = known(central_fraction) if is_tensor(central_fraction) else central_fraction
    require((fraction > 0) & (fraction <= 1), "central_fraction must be in (0, 1]")
    extents = sizes(x)[-3:-1]
    wide = raw.Cast(extents, DstT=dtypes.float64)
    fraction = raw.Cast(fraction, DstT=dtypes.float64) if is_tensor(fraction) else np.float64(fraction)
    margins = (wide - wide * fraction) / 2
    top, left = _as_int(margins[0]), _as_int(margins[1])
    return _crop(x, top, left, extents[0] - 2 * top, extents[1] - 2 * left)


def flipped(image: Any, axis: int) -> Any:
    x = convert_to_tensor(image)
    return raw.ReverseV2(x if x.ndim is None else as_image(x), [axis])


def flip_left_right(image: Any) -> Any:
    """The image mirrored along its width."""
    return flipped(image, -2)


def flip_up_down(image: Any) -> Any:
    """The image mirrored along its height."""
    return flipped(image, -3)


def transpose(image: Any, name: str | None = None) -> Any:
    """The image with its height and width swapped."""
    x = as_image(image)
    return raw.Transpose(x, [1, 0, 2] if x.ndim == 3 else [0, 2, 1, 3], name=name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Any:
    """The image turned anticlockwise by `k` quarters."""
    x, k = as_image(image), convert_to_tensor(k, dtypes.int32)
    k.shape.assert_has_rank(0)
    turns = [
        lambda: raw.Identity(x),
        lambda: transpose(flip_left_right(x)),
        lambda: raw.ReverseV2(x, [-3, -2]),
        lambda: flip_left_right(transpose(x)),
    ]
    quarters = _number(k) % 4
    return switch_case(quarters, turns) if is_tensor(quarters) else turns[quarters]()


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Any:
    """Resamples each box, given in fractions of its image, to `crop_size`."""
    options: Any = {"method": method, "extrapolation_value": extrapolation_value, "name": name}
    return raw.CropAndResize(image, boxes, box_indices, crop_size, **options)


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Any:
    """One window from each image, with noise where it reaches outside."""
    return raw.ExtractGlimpseV2(
        input, size, offsets, centered=centered, normalized=normalized, uniform_noise=False, noise=noise, name=name
    )


def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None) -> Any:
    """Each window of the images, flattened along the last axis."""
    return raw.ExtractImagePatches(images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name)


def extract_volume_patches(input: Any, ksizes: Any, strides: Any, padding: str, name: str | None = None) -> Any:
    """Each window of the volumes, flattened along the last axis."""
    return raw.ExtractVolumePatches(input, ksizes=ksizes, strides=strides, padding=padding, name=name)
