"""The summary ops of TensorFlow 1, which give a serialised Summary for a FileWriter to write."""

import functools
import sys
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import OPS
from headrace.formats import schemas
from headrace.ops import codecs  # noqa: F401
from headrace.ops.declare import X, need_rank, need_shape, op, scalar_shape
from headrace.ops.summaries import _parsed

_RED = np.array([255, 0, 0, 255], np.uint8)


def _declare(name: str, inputs: str, **options: Any) -> Any:
    return op(name, f"{inputs} -> summary: string", scalar_shape, host=True, partial=True, **options)


def _summary(values: Any) -> bytes:
    return schemas.Summary(value=values).SerializeToString()


def _text(tag: X) -> str:
    need_rank(tag, 0, "the tag")
    return tag.item().decode(errors="replace")


@_declare("ScalarSummary", "tags: string, values: T", T=dtypes.REALS)
def _scalar(tags: X, values: X) -> bytes:
    need_shape(values, tags.shape, "values")
    return _summary(
        {"tag": tag.decode(errors="replace"), "simple_value": float(value)}
        for tag, value in zip(tags.flat, values.flat)
    )


@functools.cache
def _bucket_limits() -> X:
    """Limits that grow by a tenth from 1e-12 to 1e20, on both sides of zero."""
    limits = np.cumprod([1e-12, *[1.1] * 800])
    limits = np.append(limits[limits < 1e20], sys.float_info.max)
    return np.concatenate([-limits[::-1], [0], limits])


@_declare("HistogramSummary", "tag: string, values: T", T=dtypes.REALS)
def _histogram(tag: X, values: X) -> bytes:
    values, limits = values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(values).all():
        raise Fault(f"the values of the histogram {_text(tag)} hold NaN or infinity")
    counts = np.bincount(np.searchsorted(limits[:-1], values, "right"), minlength=len(limits))
    kept = (counts > 0) | np.append(counts[1:] > 0, True)  # a run of empty buckets becomes one
    histogram = {"min": values.min(initial=limits[-1]), "max": values.max(initial=limits[0]), "num": values.size}
    histogram |= {"sum": values.sum(), "sum_squares": np.square(values).sum()}
    histogram |= {"bucket_limit": limits[kept].tolist(), "bucket": counts[kept].tolist()}
    return _summary([{"tag": _text(tag), "histo": histogram}])


def _numbered(tag: X, kind: str, batch: X, limit: int) -> list[tuple[str, X]]:
    if limit < 1:
        raise Fault(f"max_outputs must be positive, but is {limit}")
    name = f"{_text(tag)}/{kind}"
    return [(f"{name}/{number}" if limit > 1 else name, x) for number, x in enumerate(batch[:limit])]


def _as_bytes(image: X, bad_color: X) -> X:
    """Stretches floats over the range of a byte, with zero as grey if any is negative."""
    image = image.astype(np.float32)
    finite = np.isfinite(image).all(-1, keepdims=True)
    low, high = image.min(where=finite, initial=0), image.max(where=finite, initial=0)
    reach, offset, largest = (127, 128, max(-low, high)) if low < 0 else (255, 0, high)
    scaled = image * (0 if largest < 1e-6 else np.float32(reach) / largest) + offset
    return np.where(finite, scaled, np.ravel(bad_color)[: image.shape[-1]]).astype(np.uint8)


@_declare("ImageSummary", "tag: string, tensor: T", T=frozenset({dtypes.uint8, *dtypes.FLOATS}))
def _image(tag: X, images: X, *, max_images: int = 3, bad_color: Any = _RED) -> bytes:
    from headrace.formats.images import encode_png

    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or 0 in images.shape[1:]:
        raise Fault(f"the images must be a batch with 1, 3 or 4 channels, but have shape {images.shape}")
    layout = dict(zip(("height", "width", "colorspace"), images.shape[1:]))
    values = []
    for name, image in _numbered(tag, "image", images, max_images):
        encoded = encode_png(image if image.dtype == np.uint8 else _as_bytes(image, bad_color), -1)
        values.append({"tag": name, "image": layout | {"encoded_image_string": encoded}})
    return _summary(values)


@_declare("AudioSummaryV2", "tag: string, tensor: float32, sample_rate: float32")
def _audio(tag: X, sounds: X, rate: X, *, max_outputs: int = 3) -> bytes:
    if sounds.ndim not in (2, 3) or np.shape(rate) or not 0 < rate < 2**31:
        raise Fault(f"the sounds must have rank 2 or 3 and one positive sample rate, not {sounds.shape} and {rate}")
    sounds, wav = np.atleast_3d(sounds), OPS["EncodeWav"].body
    layout = {"sample_rate": float(rate), "length_frames": sounds.shape[1], "num_channels": sounds.shape[2]}
    return _summary(
        {
            "tag": name,
            "audio": layout | {"content_type": "audio/wav", "encoded_audio_string": wav(x, round(float(rate)))},
        }
        for name, x in _numbered(tag, "audio", sounds, max_outputs)
    )


@_declare("TensorSummaryV2", "tag: string, tensor: T, serialized_summary_metadata: string")
def _tensor(tag: X, tensor: X, metadata: X) -> bytes:
    from headrace.formats.tensors import array_to_proto

    need_rank(metadata, 0, "the metadata")
    described = _parsed(schemas.SummaryMetadata, metadata.item())
    return _summary([{"tag": _text(tag), "tensor": array_to_proto(tensor), "metadata": described}])


@_declare("MergeSummary", "inputs: N*string")
def _merge(inputs: list[X]) -> bytes:
    merged = _parsed(schemas.Summary, b"".join(message for x in inputs for message in x.flat))
    seen = set()
    for value in merged.value:
        if value.tag and value.tag in seen:
            raise Fault(f"two of the summaries have the tag {value.tag!r}")
        seen.add(value.tag)
    return merged.SerializeToString()
