"""Random changes to images. A stateless function's result depends only on its seed of two integers."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation, random
from headrace.api.image import colour
from headrace.api.image.geometry import flipped, sizes
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

Uniform = Callable[..., Any]  # tf.random.uniform or its stateless form


def _between(uniform: Uniform, seed: Any, lower: Any, upper: Any) -> Any:
    if lower < 0 or upper <= lower:
        raise ValueError(f"The bounds must hold 0 <= lower < upper, but are {lower} and {upper}")
    return uniform([], minval=lower, maxval=upper, seed=seed)


def _around_zero(uniform: Uniform, seed: Any, max_delta: Any, most: float = float("inf")) -> Any:
    if not 0 <= max_delta <= most:
        raise ValueError(f"max_delta must be in [0, {most}], but is {max_delta}")
    return uniform([], minval=-max_delta, maxval=max_delta, seed=seed)


def _quality(uniform: Uniform, seed: Any, least: int, most: int) -> Any:
    if not 0 <= least < most <= 100:
        raise ValueError(f"The qualities must hold 0 <= min < max <= 100, but are {least} and {most}")
    return uniform([], minval=least, maxval=most, dtype=dtypes.int32, seed=seed)


def _maybe_flipped(uniform: Uniform, seed: Any, image: Any, axis: int) -> Any:
    x = convert_to_tensor(image)
    if x.ndim == 4:
        flip = raw.Reshape(uniform(sizes(x)[:1], seed=seed) > 0.5, [-1, 1, 1, 1])
    else:
        flip = uniform([], seed=seed) < 0.5
    return raw.SelectV2(flip, flipped(x, axis), x)


def _cropped(uniform: Uniform, seed: Any, value: Any, size: Any, name: str | None) -> Any:
    x, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32)
    room = creation.shape(x) - size
    raw.Assert(raw.All(room >= 0, 0), [f"The crop is larger than the value of shape {x.shape}"])
    draws = uniform(creation.shape(room), maxval=dtypes.int32.max, dtype=dtypes.int32, seed=seed)
    return raw.Slice(x, draws % (room + 1), size, name=name)


def random_brightness(image: Any, max_delta: float, seed: int | None = None) -> Any:
    """adjust_brightness by up to `max_delta` either way."""
    return colour.adjust_brightness(image, _around_zero(random.uniform, seed, max_delta))


def stateless_random_brightness(image: Any, max_delta: float, seed: Any) -> Any:
    """adjust_brightness by up to `max_delta` either way."""
    return colour.adjust_brightness(image, _around_zero(random.stateless_uniform, seed, max_delta))


def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Any:
    """adjust_contrast by a factor in [lower, upper)."""
    return colour.adjust_contrast(image, _between(random.uniform, seed, lower, upper))


def stateless_random_contrast(image: Any, lower: float, upper: float, seed: Any) -> Any:
    """adjust_contrast by a factor in [lower, upper)."""
    return colour.adjust_contrast(image, _between(random.stateless_uniform, seed, lower, upper))


def random_hue(image: Any, max_delta: float, seed: int | None = None) -> Any:
    """adjust_hue by up to `max_delta` either way."""
    return colour.adjust_hue(image, _around_zero(random.uniform, seed, max_delta, 0.5))


def stateless_random_hue(image: Any, max_delta: float, seed: Any) -> Any:
    """adjust_hue by up to `max_delta` either way."""
    return colour.adjust_hue(image, _around_zero(random.stateless_uniform, seed, max_delta, 0.5))


def random_saturation(image: Any, lower: float, upper: float, seed: int | None = None) -> Any:
    """adjust_saturation by a factor in [lower, upper)."""
    return colour.adjust_saturation(image, _between(random.uniform, seed, lower, upper))


def stateless_random_saturation(image: Any, lower: float, upper: float, seed: Any = None) -> Any:
    """adjust_saturation by a factor in [lower, upper)."""
    return colour.adjust_saturation(image, _between(random.stateless_uniform, seed, lower, upper))


def random_jpeg_quality(image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: int | None = None) -> Any:
    """adjust_jpeg_quality to a quality between the bounds."""
    return colour.adjust_jpeg_quality(image, _quality(random.uniform, seed, min_jpeg_quality, max_jpeg_quality))


def stateless_random_jpeg_quality(image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any) -> Any:
    """adjust_jpeg_quality to a quality between the bounds."""
    quality = _quality(random.stateless_uniform, seed, min_jpeg_quality, max_jpeg_quality)
    return colour.adjust_jpeg_quality(image, quality)


def random_flip_left_right(image: Any, seed: int | None = None) -> Any:
    """Mirrors each image along its width, half of the time."""
    return _maybe_flipped(random.uniform, seed, image, -2)


def stateless_random_flip_left_right(image: Any, seed: Any) -> Any:
    """Mirrors each image along its width, half of the time."""
    return _maybe_flipped(random.stateless_uniform, seed, image, -2)


def random_flip_up_down(image: Any, seed: int | None = None) -> Any:
    """Mirrors each image along its height, half of the time."""
    return _maybe_flipped(random.uniform, seed, image, -3)


def stateless_random_flip_up_down(image: Any, seed: Any) -> Any:
    """Mirrors each image along its height, half of the time."""
    return _maybe_flipped(random.stateless_uniform, seed, image, -3)


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Any:
    """A block of shape `size` from anywhere in the value."""
    return _cropped(random.uniform, seed, value, size, name)


def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Any:
    """A block of shape `size` from anywhere in the value."""
    return _cropped(random.stateless_uniform, seed, value, size, name)
