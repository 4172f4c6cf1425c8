"""Image files and tf.audio."""

from typing import Any, NamedTuple

from headrace.api.image.colour import convert_image_dtype
from headrace.core import dtypes
from headrace.core.registry import raw


class DecodeWav(NamedTuple):
    audio: Any
    sample_rate: Any


def _others(arguments: dict[str, Any], *inputs: str) -> dict[str, Any]:
    """A function's arguments, apart from the op's inputs."""
    return {name: value for name, value in arguments.items() if name not in inputs}


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Any:
    """An image in any known format. GIF and WebP get an axis of frames, unless `expand_animations` is off."""
    dtype = dtypes.as_dtype(dtype)
    direct = dtype if dtype in (dtypes.uint8, dtypes.uint16, dtypes.float32) else dtypes.uint16
    image = raw.DecodeImage(contents, channels=channels, dtype=direct, expand_animations=expand_animations, name=name)
    return image if direct is dtype else convert_image_dtype(image, dtype)


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Any:
    """A JPEG's pixels, at 1 / `ratio` of its size."""
    return raw.DecodeJpeg(contents, **_others(locals(), "contents"))


def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Any:
    """A JPEG's pixels within [top, left, height, width]."""
    return raw.DecodeAndCropJpeg(contents, crop_window, **_others(locals(), "contents", "crop_window"))


def decode_jxl(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Any:
    """A JPEG XL image's pixels. `channels` must be 0 or those of the file."""
    return raw.DecodeJxl(contents, channels=channels, dtype=dtype, name=name)


def decode_png(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Any:
    """A PNG's pixels, as uint8 or uint16."""
    return raw.DecodePng(contents, channels=channels, dtype=dtype, name=name)


def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Any:
    """A bitmap's pixels."""
    return raw.DecodeBmp(contents, channels=channels, name=name)


def decode_gif(contents: Any, name: str | None = None) -> Any:
    """A GIF's frames in RGB."""
    return raw.DecodeGif(contents, name=name)


def decode_webp(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Any:
    """A WebP image's frames."""
    return raw.DecodeWebP(contents, channels=channels, dtype=dtype, name=name)


def extract_jpeg_shape(contents: Any, output_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """A JPEG's height, width and channels, from its header."""
    return raw.ExtractJpegShape(contents, output_type=output_type, name=name)


def is_jpeg(contents: Any, name: str | None = None) -> Any:
    """Whether the data starts as a JPEG does."""
    return raw.Equal(raw.Substr(contents, 0, 3), b"\xff\xd8\xff", name=name)


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Any:
    """A uint8 image of one or three channels as a JPEG."""
    return raw.EncodeJpeg(image, **_others(locals(), "image"))


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Any:
    """Each uint8 or uint16 image as a PNG."""
    return raw.EncodePng(image, compression=compression, name=name)


def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> DecodeWav:
    """A 16-bit WAV file's [samples, channels] in [-1, 1), and its sample rate."""
    return DecodeWav(*raw.DecodeWav(contents, **_others(locals(), "contents")))


def encode_wav(audio: Any, sample_rate: Any, name: str | None = None) -> Any:
    """[samples, channels] in [-1, 1] as a 16-bit WAV file."""
    return raw.EncodeWav(audio, sample_rate, name=name)
