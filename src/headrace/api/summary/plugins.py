"""tf.summary: values in the forms that TensorBoard's pages read."""

from collections.abc import Callable
from typing import Any

from headrace.api import arithmetic, creation, functional, shaping
from headrace.api.image.colour import convert_image_dtype
from headrace.api.summary.writers import summary_scope, write
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.formats import schemas
from headrace.ops.matrices import larger, pad_tail

_BUCKETS = 30
_WAV_ENCODING = b"\x10\x0b"  # the audio page's own message, with its field 2 set to WAV


def write_for(
    plugin: str, name: str, make: Callable[[], Any], step: Any, description: Any = None, content: bytes = b""
) -> Any:
    """Writes a tensor for one of TensorBoard's plugins."""
    metadata = schemas.SummaryMetadata(
        plugin_data={"plugin_name": plugin, "content": content}, summary_description=description
    )
    with summary_scope(name) as (tag, _):
        return write(tag, make, step, metadata)


def _of_rank(data: Any, rank: int) -> Any:
    x = convert_to_tensor(data)
    return x if x.ndim == rank else shaping.ensure_shape(x, x.shape.with_rank(rank))


def _first(batch: Any, max_outputs: Any) -> Any:
    if (constant_value(max_outputs) or 0) < 0:
        raise ValueError(f"max_outputs must not be negative, but is {max_outputs}")
    return batch[:max_outputs]


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Any:
    """Writes one number of a curve."""
    value = arithmetic.cast(_of_rank(data, 0), dtypes.float32)
    return write_for("scalars", name, lambda: value, step, description)


def _buckets(data: Any, count: Any) -> Any:
    """For each of `count` buckets of equal width, its two edges and how many values it holds."""
    values = shaping.reshape(arithmetic.cast(data, dtypes.float64), [-1])
    low, high = (raw.SelectV2(creation.size(values) > 0, end(values, 0), 0) for end in (raw.Min, raw.Max))
    last = arithmetic.cast(larger(count, 1), dtypes.float64) - 1
    places = (values - low) / ((high - low) / (last + 1))
    places = arithmetic.cast(raw.SelectV2(places < last, places, last), dtypes.int32)  # equal values give NaN
    counts = raw.UnsortedSegmentSum(raw.OnesLike(values), places, larger(count, 1))
    edges = creation.linspace(low, high, larger(count, 1) + 1)
    return shaping.stack([edges[:-1], edges[1:], counts], 1)[: larger(count, 0)]


def histogram(name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None) -> Any:
    """Writes how the elements of a tensor are distributed."""
    count = _BUCKETS if buckets is None else buckets
    return write_for("histograms", name, lambda: _buckets(data, count), step, description)


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Any:
    """Writes Markdown. A vector or a matrix of strings shows as a table."""
    strings = convert_to_tensor(data)
    if strings.dtype is not dtypes.string:
        raise TypeError(f"data must hold strings, not {strings.dtype.name}")
    return write_for("text", name, lambda: strings, step, description)


def image(name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None) -> Any:
    """Writes the first images of a batch as PNG. Floats run from 0 to 1."""

    def encoded() -> Any:
        images = convert_image_dtype(_first(_of_rank(data, 4), max_outputs), dtypes.uint8, saturate=True)
        return shaping.concat([raw.AsString(creation.shape(images)[2:0:-1]), raw.EncodePng(images)], 0)

    return write_for("images", name, encoded, step, description)


def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Any:
    """Writes the first clips of a batch as WAV. The axes are clips, frames and channels; values run from -1 to 1."""
    if encoding not in (None, "wav"):
        raise ValueError(f"encoding must be 'wav', not {encoding!r}")

    def encoded() -> Any:
        clips = arithmetic.cast(_first(_of_rank(data, 3), max_outputs), dtypes.float32)
        sounds = functional.map_fn(
            lambda clip: raw.EncodeWav(clip, sample_rate), clips, fn_output_signature=dtypes.string
        )
        return pad_tail(shaping.reshape(sounds, [-1, 1]), [0, 1])  # a column of empty labels

    return write_for("audio", name, encoded, step, description, _WAV_ENCODING)
