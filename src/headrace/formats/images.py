"""JPEG, PNG, GIF, BMP, WebP and JPEG XL. Images are arrays of [frames, height, width, channels]."""

import contextlib
import importlib
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import Fault, UnimplementedError
from headrace.formats.compression import inflater

Array = np.ndarray[Any, Any]

MOST_VALUES = 1 << 29  # TensorFlow's limit too
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SIGNATURES = {"Jpeg": b"\xff\xd8\xff", "Png": _PNG_SIGNATURE, "Gif": b"GIF8", "Bmp": b"BM"}
_PNG_CHANNELS = {0: 1, 4: 2, 2: 3, 6: 4}  # by colour type, apart from palettes
_PALETTE = 3
_TALLEST_BLOCK = 32  # rows of a JPEG that are coded together
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def format_of(data: bytes) -> str:
    """The format's name, as Pillow's plugins spell it."""
    for name, signature in _SIGNATURES.items():
        if data.startswith(signature):
            return name
    if data[:4] + data[8:12] == b"RIFFWEBP":
        return "WebP"
    if data.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")):
        return "Jxl"
    raise Fault(f"the data is not a JPEG, PNG, GIF, BMP, WebP or JPEG XL image; it starts with {data[:12]!r}")


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Any]:
    """The image with only its header read. Whatever goes wrong while decoding it becomes a Fault."""
    if (name := format_of(data)) == "Jxl":
        raise Fault("the data is a JPEG XL image")
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    try:
        yield getattr(plugin, f"{name}ImageFile")(io.BytesIO(data))
    except (Fault, MemoryError):
        raise
    except Exception as error:  # the decoders raise many classes
        raise Fault(f"the {name.upper()} data of {len(data)} bytes is damaged: {str(error)[:100]}") from None


def _check_size(image: Any, channels: int, frames: int = 1) -> None:
    if frames * image.height * image.width * channels > MOST_VALUES:
        raise Fault(f"the image is too large: {frames} of {image.height} by {image.width} pixels")


def _check_channels(image: Any, channels: int, *allowed: int) -> None:
    if channels not in allowed:
        raise Fault(f"a {image.format} image can be read with channels in {allowed}, not {channels}")
    _check_size(image, channels)


def _pixels(image: Any, mode: str) -> Array:
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def jpeg_shape(data: bytes) -> tuple[int, int, int]:
    if header := _usual_jpeg_header(data):
        return header[:3]
    with opened(data) as image:
        if image.format != "JPEG":
            raise Fault(f"the data is a {image.format} image, not a JPEG")
        return image.height, image.width, image.layers


class _JpegHeader(NamedTuple):
    height: int
    width: int
    layers: int
    info: tuple[str, ...] = ()
    format: str = "JPEG"


def _usual_jpeg_header(data: bytes) -> _JpegHeader | None:
    """Far quicker than Pillow's, which is left to tell the kinds of CMYK apart and to describe damage."""
    import simplejpeg

    with contextlib.suppress(ValueError, KeyError):
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        return _JpegHeader(height, width, {"Gray": 1, "YCbCr": 3, "RGB": 3}[space])
    return None


def jpeg_top(data: bytes, rows: int) -> bytes:
    """A whole sequential JPEG with its header changed to end soon after `rows`; any other data as it is."""
    at, height = 2, rows + 2 * _TALLEST_BLOCK  # smooth upsampling reads the next block too
    while data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9") and data[at : at + 1] == b"\xff":
        if data[at + 1] in (0xC0, 0xC1):
            is_taller = int.from_bytes(data[at + 5 : at + 7]) > height and at + 9 < len(data)
            return b"".join([data[: at + 5], height.to_bytes(2), data[at + 7 :]]) if is_taller else data
        if not (0xE0 <= data[at + 1] < 0xFF or data[at + 1] in (0xC4, 0xDB, 0xDD)):  # notes and tables
            break
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return data


def _jpeg(
    image: Any,
    data: bytes,
    channels: int,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
    strict: bool = True,
) -> Array:
    """Pillow cannot pair the fast transform with smooth upsampling, which is TensorFlow's default.

    As in TensorFlow, a recovered image counts as whole, so every `acceptable_fraction` is met.
    """
    import simplejpeg

    channels = channels or min(image.layers, 3)
    _check_channels(image, channels, 1, 3)
    size = {"min_height": -(-image.height // ratio), "min_width": -(-image.width // ratio)} if ratio > 1 else {}
    space = "CMYK" if image.layers == 4 else "GRAY" if channels == 1 else "RGB"
    options = {"fastdct": dct_method != "INTEGER_ACCURATE", "fastupsample": not fancy_upscaling, **size}
    try:
        pixels = simplejpeg.decode_jpeg(data, space, strict=strict, **options)
    except ValueError as error:
        if "Premature end of JPEG file" in str(error) and not try_recover_truncated:
            raise
        pixels = simplejpeg.decode_jpeg(data, space, strict=False, **options)
    if space == "CMYK":
        inks = pixels.astype(np.uint16) if "adobe" in image.info else 255 - pixels.astype(np.uint16)
        pixels = (inks[..., :3] * inks[..., 3:] // 255).astype(np.uint8)
        return _grey(pixels) if channels == 1 else pixels
    return pixels


def _grey(colour: Array) -> Array:
    """libpng's fixed-point luma, which it rounds only for 16 bits."""
    weighted = sum(colour[..., at, None] * np.uint32(weight) for at, weight in enumerate((9797, 19234, 3737)))
    return ((weighted + (1 << 14) * (colour.dtype == np.uint16)) >> 15).astype(colour.dtype)


def _with_channels(pixels: Array, channels: int) -> Array:
    """Grey or colour pixels, with or without alpha, as another of those kinds."""
    stored = pixels.shape[-1]
    if stored == channels:
        return pixels
    colour = _grey(pixels) if stored > 2 >= channels else pixels
    result = np.empty((*pixels.shape[:-1], channels), pixels.dtype)
    for at in range(3 if channels > 2 else 1):  # NumPy is slow over a short last axis
        result[..., at] = colour[..., at * (stored > 2)]
    if channels % 2 == 0:
        result[..., -1] = np.iinfo(pixels.dtype).max if stored % 2 else pixels[..., -1]
    return result


def _png_16_bits(data: bytes, channels: int) -> Array:
    """Pillow keeps one byte of each colour sample, so they are read once for each byte."""

    def read(mode: str, layout: str) -> Array:
        with opened(data) as image:
            image.tile = [(*image.tile[0][:3], layout)]
            return _pixels(image, mode)

    if channels <= 2:
        return read("I;16", "I;16B") if channels == 1 else read("RGBA", "RGBA").view(">u2").astype(np.uint16)
    high, low = (read(_MODES[channels], f"{_MODES[channels]};16{order}") for order in "BL")
    return high.astype(np.uint16) << 8 | low


def _png(image: Any, data: bytes, channels: int, wide: bool) -> Array:
    bits, colour_type = data[24:26]
    keyed, stored = "transparency" in image.info, _PNG_CHANNELS.get(colour_type)
    channels = channels or stored or 3 + keyed
    _check_channels(image, channels, 1, 2, 3, 4)
    if bits == 16 and stored:
        pixels = _png_16_bits(data, stored)
    else:
        pixels = _pixels(image, _MODES[(stored or 3) + keyed])
    return _png_as(pixels, channels, wide)


def _png_as(pixels: Array, channels: int, wide: bool) -> Array:
    pixels = _with_channels(pixels, channels or pixels.shape[-1])
    if wide != (pixels.dtype == np.uint16):
        return np.multiply(pixels, np.uint16(257)) if wide else (pixels >> 8).astype(np.uint8)
    return pixels


def _png_chunks(data: bytes) -> tuple[bytes, bytes] | None:
    """The compressed rows and the palette of a sound PNG that is still, and has no transparent colour."""
    if not data.startswith(_PNG_SIGNATURE + b"\0\0\0\x0dIHDR"):
        return None
    at, parts, palette = len(_PNG_SIGNATURE), [], b""
    while (kind := data[at + 4 : at + 8]) != b"IEND":
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if kind == b"IDAT":
            parts.append(data[at + 8 : end])
        elif kind in (b"tRNS", b"acTL") or zlib.crc32(data[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            return None
        elif kind == b"PLTE" and not parts:
            palette = data[at + 8 : end]
        at = end + 4
    return b"".join(parts), palette


def _from_palette(rows: Array, width: int, bits: int, palette: bytes, channels: int, wide: bool) -> Array | None:
    if bits < 8:
        fields = np.arange(256, dtype=np.uint8)[:, None] >> np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        rows = (fields & (1 << bits) - 1).take(rows, 0).reshape(len(rows), -1)[:, :width]
    if len(palette) % 3 or not rows.max() < len(palette) // 3 <= 256:
        return None
    return _png_as(np.frombuffer(palette, np.uint8).reshape(-1, 3), channels, wide).take(rows, 0)


def usual_png(data: bytes, channels: int, wide: bool, unfilter: Callable[..., bool]) -> Array | None:
    """The pixels, or None for a file that is left to Pillow, which is slow with chunks and filters."""
    if (chunks := _png_chunks(data)) is None:
        return None
    width, height, bits, colour_type, methods = struct.unpack_from(">IIBB3s", data, 16)
    stored, depths = (1, (1, 2, 4, 8)) if colour_type == _PALETTE else (_PNG_CHANNELS.get(colour_type, 0), (8, 16))
    if bits not in depths or any(methods) or not stored or not 0 < height * width * 4 <= MOST_VALUES:
        return None
    size = (width * stored * bits + 7) // 8
    try:
        filtered = inflater().decompressobj().decompress(chunks[0], height * (1 + size))
    except inflater().error:
        return None
    if len(filtered) != height * (1 + size):
        return None
    rows, step = np.empty((height, size), np.uint8), max(stored * bits // 8, 1)
    if not unfilter(np.ndarray((height, 1 + size), np.uint8, filtered), np.zeros(size, np.uint8), step, rows):
        return None
    if colour_type == _PALETTE:
        return _from_palette(rows, width, bits, chunks[1], channels, wide)
    samples = rows.view(">u2").astype(np.uint16) if bits == 16 else rows
    return _png_as(samples.reshape(height, width, stored), channels, wide)


def _usual_bmp(data: bytes, channels: int) -> Array | None:
    """For the commonest kind, which is rows of blue, green and red from the bottom up."""
    if len(data) < 54 or channels not in (0, 3):
        return None
    start, header, width, height, _, bits, compression = struct.unpack_from("<IIiiHHI", data, 10)
    pitch = (3 * width + 3) // 4 * 4
    if (start, header, bits, compression) != (54, 40, 24, 0) or min(width, height) < 1:
        return None
    if start + height * pitch > min(len(data), MOST_VALUES):
        return None
    stored = np.ndarray((1, height, width, 3), np.uint8, data, start, (0, pitch, 3, 1))[:, ::-1]
    pixels = np.empty(stored.shape, np.uint8)
    for channel in range(3):
        pixels[..., channel] = stored[..., 2 - channel]
    return pixels


def _frames(image: Any, channels: int, first_only: bool) -> Array:
    count = 1 if first_only else getattr(image, "n_frames", 1)
    _check_size(image, channels, count)
    frames = np.empty((count, image.height, image.width, channels), np.uint8)
    for index, frame in enumerate(frames):
        image.seek(index)
        if image.format == "GIF" and image.has_transparency_data:  # what stays transparent is black
            pixels = _pixels(image, "RGBA")
            frame[...] = pixels[..., :3] * (pixels[..., 3:] > 0)
        else:
            frame[...] = _pixels(image, _MODES[channels])
    return frames


def _jpeg_xl_pixels(data: bytes) -> int:
    """How many pixels the header announces. Its sizes are bit fields, the lowest bit first."""
    boxed = re.search(rb"(?s)jxlc(?:.{8})??\xff\x0a|jxlp.{4}(?:.{8})??\xff\x0a", data)
    if data[:2] != b"\xff\x0a" and not boxed:
        raise Fault("the JPEG XL data holds no image")
    start = boxed.end() if boxed and data[:2] != b"\xff\x0a" else 2
    bits = int.from_bytes(data[start : start + 10], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def size() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height = size()
    return height * (2 * height if take(3) else size())  # the widest of the fixed ratios is 2


def _jpeg_xl(data: bytes, channels: int) -> Array:
    try:
        import imagecodecs
    except ImportError:
        raise Fault("JPEG XL needs imagecodecs", 'pip install "headrace[jxl]"', running=UnimplementedError) from None
    if _jpeg_xl_pixels(data) > MOST_VALUES:
        raise Fault("the image is too large")
    try:
        pixels = np.atleast_3d(imagecodecs.jpegxl_decode(data, index=0))
    except (RuntimeError, ValueError, IndexError) as error:
        raise Fault(f"the JPEG XL data of {len(data)} bytes is damaged: {str(error)[:100]}") from None
    if pixels.ndim != 3 or channels not in (0, pixels.shape[2]):
        raise Fault(f"the JPEG XL image has shape {pixels.shape}, so it cannot be read with {channels} channels")
    if pixels.dtype == np.uint8:
        return pixels
    scale = 255 if pixels.dtype.kind == "f" else 1 / 257
    return (pixels.astype(np.float32) * scale).round().clip(0, 255).astype(np.uint8)


def decode(data: bytes, channels: int, *, wide: bool = False, first_only: bool = False, **jpeg: Any) -> Array:
    """0 channels are those of the file. With `wide`, a PNG gives uint16; all else gives uint8."""
    name = format_of(data)
    if name == "Jpeg" and (header := _usual_jpeg_header(data)):
        with contextlib.suppress(ValueError):
            return _jpeg(header, data, channels, **jpeg)[None]
    if name == "Bmp" and (pixels := _usual_bmp(data, channels)) is not None:
        return pixels
    if name == "Jxl":
        return _jpeg_xl(data, channels)[None]
    with opened(data) as image:
        if image.format == "JPEG":
            return _jpeg(image, data, channels, **jpeg)[None]
        if image.format == "PNG":
            return _png(image, data, channels, wide)[None]
        if image.format == "BMP":
            bits = int.from_bytes(data[28:30], "little")
            if bits == 32 and image.mode == "RGB":  # the fourth byte counts as alpha
                image._mode, image.tile = "RGBA", [(*image.tile[0][:3], ("BGRA", *image.tile[0][3][1:]))]
            channels = channels or (1 if image.mode in "1L" else 3 + (bits == 32))
            allowed = (1, 3, 4)
        elif image.format == "GIF":
            channels, allowed = channels or 3, (3,)  # type: ignore[assignment]
        else:
            channels, allowed = channels or (4 if image.is_animated else len(image.mode)), (3, 4)  # type: ignore[assignment]
        _check_channels(image, channels, *allowed)
        return _frames(image, channels, first_only)


def encode_jpeg(pixels: Array, unit: str = "in", density: tuple[int, int] = (300, 300), **options: Any) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    try:
        Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(file, "JPEG", dpi=density, **options)
    except (OSError, ValueError) as error:
        raise Fault(f"an image of shape {pixels.shape} cannot be saved as this JPEG: {error}") from None
    data = file.getvalue()
    return data if unit == "in" else data[:13] + b"\2" + data[14:]


def encode_png(pixels: Array, level: int) -> bytes:
    """Written here, since Pillow has no 16-bit colour. Each row is stored as its difference from the last."""
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBBxxx", width, height, 8 * pixels.itemsize, list(_PNG_CHANNELS)[channels - 1])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes(), level), b"IEND"
    return _PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
