"""Pixel types, colour spaces and adjustments. Float pixels are in [0, 1], integers in [0, their maximum]."""

from collections.abc import Callable
from typing import Any

from headrace.api import arithmetic, creation, reductions
from headrace.api.image.geometry import as_image, require
from headrace.core import dtypes, errors
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

# One row for each channel of the input.
_RGB_TO_GREY = [[0.2989], [0.5870], [0.1140]]
_RGB_TO_YIQ = [[0.299, 0.59590059, 0.2115], [0.587, -0.27455667, -0.52273617], [0.114, -0.32134392, 0.31119955]]
_YIQ_TO_RGB = [[1, 1, 1], [0.95598634, -0.27201283, -1.10674021], [0.6208248, -0.64720424, 1.70423049]]
_RGB_TO_YUV = [[0.299, -0.14714119, 0.61497538], [0.587, -0.28886916, -0.51496512], [0.114, 0.43601035, -0.10001026]]
_YUV_TO_RGB = [[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]]


def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Any:
    """The image in another dtype, scaled to that type's range."""
    x, dtype = convert_to_tensor(image), dtypes.as_dtype(dtype)
    if not (dtype.is_floating or dtype.is_integer):
        raise AttributeError(f"dtype must be a floating-point or integer type, not {dtype.name}")
    if dtype is x.dtype:
        return raw.Identity(x, name=name)
    if dtype.is_floating:
        return arithmetic.cast(x, dtype) * (1 / x.dtype.max) if x.dtype.is_integer else arithmetic.cast(x, dtype)
    cast = arithmetic.saturate_cast if saturate else arithmetic.cast
    if not x.dtype.is_integer:
        return cast(x * (dtype.max + 0.5), dtype)
    before, after = int(x.dtype.max) + 1, int(dtype.max) + 1
    return cast(x // (before // after), dtype) if before > after else cast(x, dtype) * (after // before)


def _in_floats(change: Callable[[Any], Any], image: Any, saturate: bool = False) -> Any:
    x = convert_to_tensor(image)
    floats = x if x.dtype in (dtypes.float16, dtypes.float32) else convert_image_dtype(x, dtypes.float32)
    return convert_image_dtype(change(floats), x.dtype, saturate)


def adjust_brightness(image: Any, delta: Any) -> Any:
    """Adds `delta` to each value."""
    return _in_floats(lambda x: x + arithmetic.cast(delta, x.dtype), image, saturate=True)


def adjust_contrast(images: Any, contrast_factor: Any) -> Any:
    """Scales each value's distance from its channel's mean."""
    return _in_floats(lambda x: raw.AdjustContrastv2(x, contrast_factor), images, saturate=True)


def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Any:
    """`gain * image ** gamma`."""
    require(gamma >= 0, "gamma cannot be negative")
    return _in_floats(lambda x: gain * x**gamma, image, saturate=True)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Any:
    """Turns each pixel's hue by this fraction of the circle."""
    if isinstance(delta, int | float) and not -1 <= delta <= 1:
        raise ValueError(f"delta must be in [-1, 1], but is {delta}")
    return _in_floats(lambda x: raw.AdjustHue(x, delta, name=name), image)


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Any:
    """Scales each pixel's saturation."""
    return _in_floats(lambda x: raw.AdjustSaturation(x, saturation_factor, name=name), image)


def adjust_jpeg_quality(image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None) -> Any:
    """The image after being saved as a JPEG of this quality."""
    x = convert_to_tensor(image)
    data = raw.EncodeJpegVariableQuality(convert_image_dtype(x, dtypes.uint8, saturate=True), jpeg_quality)
    y = raw.DecodeJpeg(data, channels=x.shape[-1], dct_method=dct_method)
    return convert_image_dtype(y, x.dtype, saturate=True, name=name)


def per_image_standardization(image: Any) -> Any:
    """Each image as float32, with a mean of 0 and a variance of 1."""
    x = arithmetic.cast(as_image(image, any_batch=True), dtypes.float32)
    axes = [-3, -2, -1]
    least = raw.Rsqrt(arithmetic.cast(raw.Prod(creation.shape(x)[-3:], 0), x.dtype))
    return (x - raw.Mean(x, axes, keep_dims=True)) / raw.Maximum(reductions.reduce_std(x, axes, True), least)


def _mixed(images: Any, matrix: Any) -> Any:
    x = convert_to_tensor(images)
    if x.ndim is not None and (not x.ndim or x.shape[-1] not in (3, None)):
        fault = errors.Fault(f"the last axis must hold 3 channels, but the shape is {x.shape}")
        raise fault.public("Converting colours", errors.user_site(), tracing=state.graph is not None)
    red, green, blue = (channel * row for channel, row in zip(raw.Split(-1, x, num_split=3), matrix))
    return red + green + blue


def rgb_to_grayscale(images: Any, name: str | None = None) -> Any:
    """Each pixel's brightness, as one channel."""
    x = convert_to_tensor(images)
    return convert_image_dtype(_mixed(convert_image_dtype(x, dtypes.float32), _RGB_TO_GREY), x.dtype, name=name)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Any:
    """The one channel three times."""
    x = convert_to_tensor(images)
    if x.ndim is not None and (x.ndim < 2 or x.shape[-1] not in (1, None)):
        raise ValueError(f"Grey images must have rank 2 or more and one channel, but have shape {x.shape}")
    return raw.ConcatV2([x] * 3, -1, name=name)


def rgb_to_hsv(images: Any, name: str | None = None) -> Any:
    """Hue, saturation and value, each in [0, 1]."""
    return raw.RGBToHSV(images, name=name)


def hsv_to_rgb(images: Any, name: str | None = None) -> Any:
    """Red, green and blue from hue, saturation and value."""
    return raw.HSVToRGB(images, name=name)


def rgb_to_yiq(images: Any) -> Any:
    """NTSC's luma and chroma."""
    return _mixed(images, _RGB_TO_YIQ)


def yiq_to_rgb(images: Any) -> Any:
    """Red, green and blue from NTSC's luma and chroma."""
    return _mixed(images, _YIQ_TO_RGB)


def rgb_to_yuv(images: Any) -> Any:
    """PAL's luma and chroma."""
    return _mixed(images, _RGB_TO_YUV)


def yuv_to_rgb(images: Any) -> Any:
    """Red, green and blue from PAL's luma and chroma."""
    return _mixed(images, _YUV_TO_RGB)
