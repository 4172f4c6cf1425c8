"""The spectrogram and the cepstrum that TensorFlow's speech models start from."""

from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.core.locks import this_thread
from headrace.core.shapes import Shape
from headrace.ops.declare import X, dimensions, need_rank, need_shape, op

_LEAST_ENERGY = 1e-12
_MOST_CHANNELS = 1 << 12


def _spectrogram_shape(x: X, *, window_size: int, stride: int, magnitude_squared: bool) -> Shape:
    count, channels = need_shape(x, (None, None), "input")  # type: ignore[misc]
    if window_size < 2 or stride < 1:
        raise Fault(f"window_size must be at least 2 and stride at least 1, not {window_size} and {stride}")
    frames = count and max((count - window_size) // stride + 1, 0)
    return dimensions([channels, frames, (1 << (window_size - 1).bit_length()) // 2 + 1])


@op("AudioSpectrogram", "input: float32 -> spectrogram: float32", _spectrogram_shape, host=True, partial=True)
def _spectrogram(x: X, *, window_size: int, stride: int, magnitude_squared: bool = False) -> X:
    """Frames under a periodic Hann window, padded to a power of two."""
    shape: Any = _spectrogram_shape(x, window_size=window_size, stride=stride, magnitude_squared=magnitude_squared)
    if 0 in shape:
        return np.zeros(shape)
    frames = np.lib.stride_tricks.sliding_window_view(x.T, window_size, 1)[:, ::stride]
    magnitudes = abs(np.fft.rfft(frames * np.hanning(window_size + 1)[:-1], 2 * (shape[2] - 1)))
    return magnitudes**2 if magnitude_squared else magnitudes


def _cepstrum_shape(x: X, rate: X, **attrs: Any) -> Shape:
    channels, frames, bins = need_shape(x, (None,) * 3, "spectrogram")  # type: ignore[misc]
    need_rank(rate, 0, "sample_rate")
    if not 0 < attrs["dct_coefficient_count"] <= attrs["filterbank_channel_count"] <= _MOST_CHANNELS:
        raise Fault(f"there must be from 1 to {_MOST_CHANNELS} filterbank channels, and no more coefficients than that")
    if bins in (0, 1) or not 0 <= attrs["lower_frequency_limit"] < attrs["upper_frequency_limit"] < np.inf:
        raise Fault("there must be two or more frequency bins, and the limits must rise from 0 or more")
    return channels, frames, attrs["dct_coefficient_count"]


@op("Mfcc", "spectrogram: float32, sample_rate: int32 -> output: float32", _cepstrum_shape, host=True, partial=True)
def _cepstrum(
    x: X,
    rate: X,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> X:
    """From squared magnitudes: triangular mel filters, a logarithm and a cosine transform."""
    if rate <= 0:
        raise Fault(f"sample_rate must be positive, not {rate}")
    bins, count, width = np.arange(x.shape[2]), filterbank_channel_count, rate / 2 / (x.shape[2] - 1)
    low, high, mels = (np.log1p(hz / 700) for hz in (lower_frequency_limit, upper_frequency_limit, bins * width))
    used = (bins >= int(1.5 + lower_frequency_limit / width)) & (bins <= int(upper_frequency_limit / width))
    places = (mels - low) / (high - low) * (count + 1)
    filters = np.maximum(1 - abs(places[:, None] - np.arange(1, count + 1)), 0) * used[:, None]
    cosines = np.cos(np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count)
    with this_thread.blas:
        return np.log(np.maximum(np.sqrt(x) @ filters, _LEAST_ENERGY)) @ cosines * np.sqrt(2 / count)
