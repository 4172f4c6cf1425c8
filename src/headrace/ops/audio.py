"""The spectrogram and the cepstrum that TensorFlow's speech models start from."""

import functools
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.core.shapes import Shape
from headrace.ops.declare import X, dimensions, need_rank, need_shape, op
from headrace.ops.fourier import transform

_LEAST_ENERGY = 1e-12
_MOST_CHANNELS = 1 << 12


def _spectrogram_shape(x: X, *, window_size: int, stride: int, magnitude_squared: bool) -> Shape:
    count, channels = need_shape(x, (None, None), "input")  # type: ignore[misc]
    if window_size < 2 or stride < 1:
        raise Fault(f"window_size must be at least 2 and stride at least 1, not {window_size} and {stride}")
    frames = count and max((count - window_size) // stride + 1, 0)
    return dimensions([channels, frames, (1 << (window_size - 1).bit_length()) // 2 + 1])


@functools.lru_cache(8)
def _hann_window(size: int) -> X:
    return np.hanning(size + 1)[:-1]


@op("AudioSpectrogram", "input: float32 -> spectrogram: float32", _spectrogram_shape, host=True, partial=True)
def _spectrogram(x: X, *, window_size: int, stride: int, magnitude_squared: bool = False) -> X:
    """Frames under a periodic Hann window, padded to a power of two."""
    shape: Any = _spectrogram_shape(x, window_size=window_size, stride=stride, magnitude_squared=magnitude_squared)
    if 0 in shape:
        return np.zeros(shape)
    frames = np.lib.stride_tricks.sliding_window_view(x.T, window_size, 1)[:, ::stride]
    padded = np.zeros((*shape[:2], 2 * (shape[2] - 1)))
    np.multiply(frames, _hann_window(window_size), padded[..., :window_size])
    spectrum = transform("rfft", 1, padded, None, shape)
    energies = spectrum.real**2 + spectrum.imag**2
    return energies if magnitude_squared else np.sqrt(energies)


def _cepstrum_shape(x: X, rate: X, **attrs: Any) -> Shape:
    channels, frames, bins = need_shape(x, (None,) * 3, "spectrogram")  # type: ignore[misc]
    need_rank(rate, 0, "sample_rate")
    if not 0 < attrs["dct_coefficient_count"] <= attrs["filterbank_channel_count"] <= _MOST_CHANNELS:
        raise Fault(f"there must be from 1 to {_MOST_CHANNELS} filterbank channels, and no more coefficients than that")
    if bins in (0, 1) or not 0 <= attrs["lower_frequency_limit"] < attrs["upper_frequency_limit"] < np.inf:
        raise Fault("there must be two or more frequency bins, and the limits must rise from 0 or more")
    return channels, frames, attrs["dct_coefficient_count"]


@functools.lru_cache(8)
def _mel_matrices(size: int, rate: int, lowest: float, highest: float, count: int, kept: int) -> tuple[Any, Any]:
    """From bins to bands, and from bands to coefficients. Products of sparse matrices start no threads."""
    from scipy.sparse import csr_array

    bins, width = np.arange(size), rate / 2 / (size - 1)
    low, high, mels = (np.log1p(hz / 700) for hz in (lowest, highest, bins * width))
    used = (bins >= int(1.5 + lowest / width)) & (bins <= int(highest / width))
    places = (mels - low) / (high - low) * (count + 1)
    filters = np.maximum(1 - abs(places - np.arange(1, count + 1)[:, None]), 0) * used
    cosines = np.cos(np.outer(np.arange(kept), np.arange(count) + 0.5) * np.pi / count) * np.sqrt(2 / count)
    return csr_array(filters), csr_array(cosines)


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
    limits, counts = (lower_frequency_limit, upper_frequency_limit), (filterbank_channel_count, dct_coefficient_count)
    filters, cosines = _mel_matrices(x.shape[2], int(rate), *limits, *counts)
    bands = filters @ np.sqrt(x).reshape(-1, x.shape[2]).T
    return (cosines @ np.log(np.maximum(bands, _LEAST_ENERGY))).T.reshape(*x.shape[:2], dct_coefficient_count)
