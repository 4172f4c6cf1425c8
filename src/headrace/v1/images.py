"""Resizing as version 1 does it, with the pixels' corners as their positions."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api.image import boxes, geometry
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value


class ResizeMethod:
    """The ways to interpolate."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


_OPS = {"bilinear": "Bilinear", "nearest": "NearestNeighbor", "bicubic": "Bicubic", "area": "Area"}


def resize(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Any:
    """An image or a batch resampled to `size`. One that has that size already keeps its dtype."""
    kind = (_OPS | dict(enumerate(_OPS.values()))).get(method)
    if kind is None:
        raise ValueError(f"method must be a ResizeMethod, not {method!r}")
    batch, size = geometry.resizing(images, size, preserve_aspect_ratio)
    images = convert_to_tensor(images)
    if (known := constant_value(size)) is not None and batch.shape.as_list()[1:3] == known.tolist():
        return images
    y = getattr(raw, f"Resize{kind}")(batch, size, align_corners=align_corners, name=name)
    return raw.Squeeze(y, axis=[0]) if images.ndim == 3 else y


def resize_image_with_pad(
    image: Any, target_height: Any, target_width: Any, method: Any = ResizeMethod.BILINEAR, align_corners: bool = False
) -> Any:
    """The image resized to fit the target without distortion, and padded with zeros."""
    fit = functools.partial(resize, method=method, align_corners=align_corners)
    return geometry.fitted_and_padded(image, target_height, target_width, fit)


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int | None = None,
    seed2: int | None = None,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:
    """tf.image.sample_distorted_bounding_box with the op's own two seeds."""
    options = boxes._sampling(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes, name)
    return boxes.SampleDistortedBoundingBox(
        *raw.SampleDistortedBoundingBoxV2(
            image_size, bounding_boxes, min_object_covered, seed=seed, seed2=seed2, **options
        )
    )


def _resizer(op_name: str) -> Callable[..., Any]:
    def resize(
        images: Any, size: Any, align_corners: bool = False, name: str | None = None, half_pixel_centers: bool = False
    ) -> Any:
        """Resizes a batch of images, by default with the pixels' corners as their positions."""
        return getattr(raw, op_name)(
            images, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers, name=name
        )

    return resize


resize_bilinear, resize_bicubic = _resizer("ResizeBilinear"), _resizer("ResizeBicubic")
resize_nearest_neighbor = _resizer("ResizeNearestNeighbor")


def extract_image_patches(
    images: Any,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    sizes: Any = None,
) -> Any:
    """tf.image.extract_patches."""
    return geometry.extract_patches(images, sizes if ksizes is None else ksizes, strides, rates, padding, name)


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    name: str | None = None,
) -> Any:
    """tf.image.extract_glimpse, where the offsets always give the middle of each window."""
    extents, window = (raw.Cast(x, DstT=dtypes.float32) for x in (raw.Shape(input)[1:3], size))
    middles = convert_to_tensor(offsets, dtypes.float32) * (extents / (1 + centered) if normalized else 1)
    corners = middles + (extents / 2 if centered else 0) - window / 2
    return geometry.extract_glimpse(
        input, size, corners, False, False, "uniform" if uniform_noise else "gaussian", name
    )
