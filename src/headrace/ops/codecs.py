"""Decoding and encoding images and sound."""

import io
import wave
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.formats import images
from headrace.ops import text_loops
from headrace.ops.declare import X, integers, need_choice, need_rank, op
from headrace.ops.strings import HOST, as_bytes, collect

_DEPTHS = frozenset({dtypes.uint8, dtypes.uint16})
_FULL_SCALE = 1 << 15
_JPEG_READING = {
    "channels": 0,
    "ratio": 1,
    "fancy_upscaling": True,
    "try_recover_truncated": False,
    "acceptable_fraction": 1.0,
    "dct_method": "",
}


def _image_shape(contents: X, *, channels: int = 0, ratio: int = 1, dct_method: str = "", **_: Any) -> Any:
    need_rank(contents, 0, "contents")
    need_choice(channels, "channels", 0, 1, 3, 4)
    need_choice(ratio, "ratio", 1, 2, 4, 8)
    need_choice(dct_method, "dct_method", "", "INTEGER_FAST", "INTEGER_ACCURATE")
    return None, None, channels or None


def _usual_png(data: bytes, channels: int, wide: bool = False) -> X:
    """One frame, or None."""
    pixels = images.usual_png(data, channels, wide, lambda *given: text_loops.pixels.unfilter(*given))
    return None if pixels is None else pixels[None]


def _decode(contents: X, channels: int, dtype: DType, **options: Any) -> X:
    data, wide = contents[()], dtype is not dtypes.uint8
    if (frames := _usual_png(data, channels, wide)) is None:
        frames = images.decode(data, channels, wide=wide, **options)
    if dtype is dtypes.float32:
        return frames * np.float32(1 / np.iinfo(frames.dtype).max)
    return frames if frames.dtype == dtype.numpy else frames.astype(np.uint16) << 8


def _still(contents: X, *, channels: int = 0, dtype: DType = dtypes.uint8, **jpeg: Any) -> X:
    """Like TensorFlow's decoders, this goes by the data and not by the op's name."""
    frames = _decode(contents, channels, dtype, **jpeg)
    if len(frames) != 1:
        raise Fault(f"the image is an animation of {len(frames)} frames", "use tf.io.decode_image")
    return frames[0]


op("DecodeJpeg", "contents: string -> image: uint8", _image_shape, attrs=_JPEG_READING, **HOST)(
    lambda contents, **attrs: _still(contents, **attrs)
)
op("DecodePng", "contents: string -> image: dtype", _image_shape, dtype=_DEPTHS, **HOST)(_still)


@op("DecodeBmp", "contents: string -> image: uint8", _image_shape, **HOST)
def _decode_bmp(contents: X, *, channels: int = 0) -> X:
    return _still(contents, channels=channels)


@op("DecodeGif", "contents: string -> image: uint8", lambda data: (None, *_image_shape(data, channels=3)), **HOST)
def _decode_gif(contents: X) -> X:
    return _decode(contents, 3, dtypes.uint8)


@op(
    "DecodeWebP",
    "contents: string -> image: dtype",
    lambda data, **attrs: (None, *_image_shape(data, **attrs)),
    dtype=frozenset({dtypes.uint8}),
    **HOST,
)
def _decode_webp(contents: X, *, channels: int = 0, dtype: DType = dtypes.uint8) -> X:
    return _decode(contents, channels, dtype)


op("DecodeJxl", "contents: string -> image: dtype", _image_shape, dtype=frozenset({dtypes.uint8}), **HOST)(_still)


def _any_image_shape(contents: X, *, expand_animations: bool, **attrs: Any) -> Shape:
    shape = _image_shape(contents, **attrs)
    return None if expand_animations else shape


@op("DecodeImage", "contents: string -> image: dtype", _any_image_shape, dtype=_DEPTHS | {dtypes.float32}, **HOST)
def _decode_image(contents: X, *, channels: int = 0, dtype: DType = dtypes.uint8, expand_animations: bool = True) -> X:
    frames = _decode(contents, channels, dtype, first_only=not expand_animations)
    return frames if expand_animations and images.format_of(contents[()]) in ("Gif", "WebP") else frames[0]


def _cropped_shape(contents: X, window: Any, **attrs: Any) -> Shape:
    window = integers([None] * 4 if window is None else window, "crop_window", 4)
    if any(value is not None and value < least for value, least in zip(window, (0, 0, 1, 1))):
        raise Fault(f"crop_window {window} is empty or starts outside the image")
    return *window[2:], _image_shape(contents, **attrs)[2]


@op(
    "DecodeAndCropJpeg",
    "contents: string, crop_window: int32! -> image: uint8",
    _cropped_shape,
    attrs=_JPEG_READING,
    **HOST,
)
def _decode_and_crop(contents: X, window: Any, **attrs: Any) -> X:
    top, left, height, width = window
    data = images.jpeg_top(contents[()], (top + height) * attrs["ratio"])
    image = _still(np.array(data, object), **attrs, strict=data is contents[()])  # the decoder warns of what is left
    if top + height > image.shape[0] or left + width > image.shape[1]:
        raise Fault(f"crop_window {window} reaches outside the image of shape {_still(contents, **attrs).shape}")
    return image[top : top + height, left : left + width]


@op(
    "ExtractJpegShape",
    "contents: string -> image_shape: output_type",
    lambda contents, **_: _image_shape(contents) and (3,),
    output_type=INDICES,
    **HOST,
)
def _jpeg_shape(contents: X, *, output_type: DType = dtypes.int32) -> Any:
    return images.jpeg_shape(contents[()])


def _encoded_shape(x: X, *channels: int) -> Shape:
    need_rank(x, 3, "image", or_more=True)
    if x.shape is not None and (x.shape[-1] not in (*channels, None) or 0 in x.shape[-3:]):
        raise Fault(f"the image must have pixels, and channels in {channels}, but has shape {x.shape}")
    return x.shape and x.shape[:-3]


def _jpeg_file_shape(x: X, *quality: X, format: str = "", density_unit: str = "in", **_: Any) -> Shape:
    need_rank(x, 3, "image")
    for value in quality:
        need_rank(value, 0, "quality")
    need_choice(format, "format", "", "grayscale", "rgb")
    need_choice(density_unit, "density_unit", "in", "cm")
    _encoded_shape(x, *{"": (1, 3), "grayscale": (1,), "rgb": (3,)}[format])
    return ()


@op("EncodeJpeg", "image: uint8 -> contents: string", _jpeg_file_shape, **HOST)
def _encode_jpeg(
    x: X,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> bytes:
    if not 0 <= quality <= 100:
        raise Fault(f"quality must be in [0, 100], but is {quality}")
    options: dict[str, Any] = {"quality": max(quality, 1), "progressive": progressive, "optimize": optimize_size}
    options |= {"subsampling": 2 * (chroma_downsampling and x.shape[2] == 3), "xmp": as_bytes(xmp_metadata)}
    return images.encode_jpeg(x, density_unit, (x_density, y_density), **options)


@op("EncodeJpegVariableQuality", "images: uint8, quality: int32 -> contents: string", _jpeg_file_shape, **HOST)
def _encode_jpeg_at(x: X, quality: X) -> bytes:
    return _encode_jpeg(x, quality=int(quality))


@op("EncodePng", "image: T -> contents: string", lambda x, **_: _encoded_shape(x, 1, 2, 3, 4), T=_DEPTHS, **HOST)
def _encode_png(x: X, *, compression: int = -1) -> X:
    need_choice(compression, "compression", *range(-1, 10))
    return collect((images.encode_png(image, compression) for image in x.reshape(-1, *x.shape[-3:])), x.shape[:-3])


def _sound_shape(contents: X, *, desired_channels: int, desired_samples: int) -> Any:
    need_rank(contents, 0, "contents")
    if min(desired_channels, desired_samples) < -1:
        raise Fault("desired_channels and desired_samples must be -1 or more")
    return tuple([None if size == -1 else size for size in (desired_samples, desired_channels)]), ()


@op("DecodeWav", "contents: string -> audio: float32, sample_rate: int32", _sound_shape, **HOST)
def _decode_wav(contents: X, *, desired_channels: int = -1, desired_samples: int = -1) -> Any:
    """Missing samples are silence, and missing channels repeat the last."""
    try:
        with wave.open(io.BytesIO(contents[()])) as file:
            channels, width, rate, count = file.getparams()[:4]
            data = file.readframes(count)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise Fault(f"the data is not a WAV file of PCM samples: {str(error) or 'it ends early'}") from None
    if width != 2:
        raise Fault(f"the WAV file has samples of {8 * width} bits", "convert it to 16-bit PCM")
    if len(data) != count * channels * width or rate >= 2**31:
        raise Fault(f"the WAV file is damaged: it should hold {count} samples, but has {len(data)} bytes of them")
    length = count if desired_samples < 0 else desired_samples
    samples = np.frombuffer(data, np.int16).reshape(count, channels)[:length]
    if desired_channels >= 0:
        samples = samples[:, np.arange(desired_channels).clip(max=channels - 1)]
    sound = np.zeros((length, samples.shape[1]), np.float32)
    np.multiply(samples, np.float32(1 / _FULL_SCALE), out=sound[: len(samples)])
    return sound, rate


def _wav_file_shape(sound: X, rate: X) -> Shape:
    need_rank(sound, 2, "audio")
    need_rank(rate, 0, "sample_rate")
    return ()


@op("EncodeWav", "audio: float32, sample_rate: int32 -> contents: string", _wav_file_shape, **HOST)
def _encode_wav(sound: X, rate: X) -> bytes:
    if not (0 < sound.shape[1] < _FULL_SCALE and 0 < int(rate) * sound.shape[1] < 2**31 and sound.size < 2**31 - 32):
        raise Fault(f"a WAV file cannot hold audio of shape {sound.shape} at the sample rate {rate}")
    scaled = sound.astype(np.float64) * _FULL_SCALE
    samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((sound.shape[1], 2, int(rate), len(sound), "NONE", ""))
        file.writeframes(samples.tobytes())
    return data.getvalue()
