"""tf.signal: windows, frames, short-time transforms and the mel scale."""

import math
from collections.abc import Callable
from typing import Any

from headrace.api import creation, shaping
from headrace.api.fourier import as_size, dct, irfft, rfft
from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops.matrices import as_type, extent, fit_tail, larger, pad_tail, with_tail

Window = Callable[..., Any] | None


def _samples(window_length: Any, dtype: Any) -> tuple[Any, Any]:
    """The positions in a window as floats, and its length as an integer."""
    dtype, length = dtypes.as_dtype(dtype), as_size(window_length)
    if not dtype.is_floating:
        raise ValueError(f"A window must have a floating dtype, not {dtype.name}")
    return as_type(creation.range(length), dtype), length


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float, name: str | None) -> Any:
    places, length = _samples(window_length, dtype)
    period = (
        length - 1 + as_type(convert_to_tensor(periodic), dtypes.int32) * (1 - length % 2)
    )  # odd ones are symmetric
    window = level - (1 - level) * raw.Cos(2 * math.pi * places / as_type(period, places.dtype))
    return raw.SelectV2(raw.Equal(length, 1), 1, window, name=name)


def hann_window(window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """A raised cosine that starts at 0."""
    return _raised_cosine(window_length, periodic, dtype, 0.5, name)


def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """A raised cosine that starts at 0.08."""
    return _raised_cosine(window_length, periodic, dtype, 0.54, name)


def kaiser_window(window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """A Bessel window, which a larger `beta` narrows."""
    places, length = _samples(window_length, dtype)
    beta, last = abs(as_type(beta, places.dtype)), as_type(length - 1, places.dtype)
    argument = beta * raw.SelectV2(last > 0, 2 * raw.Sqrt(places * (last - places)) / raw.Maximum(last, 1), 1)
    return raw.Mul(raw.BesselI0e(argument) / raw.BesselI0e(beta), raw.Exp(argument - beta), name=name)


def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """A window for `mdct`, made from a Kaiser window's running sum."""
    totals = raw.Cumsum(kaiser_window(as_size(window_length) // 2 + 1, beta, dtype), 0)
    half = raw.Sqrt(totals[:-1] / totals[-1])
    return raw.ConcatV2([half, half[::-1]], 0, name=name)


def vorbis_window(window_length: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """The window for `mdct` that the Vorbis codec uses."""
    places, length = _samples(window_length, dtype)
    return raw.Sin(
        math.pi / 2 * raw.Square(raw.Sin(math.pi * (places + 0.5) / as_type(length, places.dtype))), name=name
    )


def _step(frame_step: Any) -> Any:
    step = as_size(frame_step)
    if type(step) is int and step < 1:
        raise errors.InvalidArgumentError(None, None, f"frame_step must be positive, but is {step}")
    return step


def _frames(
    x: Any, length: Any, step: Any, pad_end: bool, pad_value: Any = 0, axis: Any = -1, zeros: int = 0, name: Any = None
) -> Any:
    """`frame`. Frames of the last axis may have `zeros` after each."""
    x.shape.with_rank_at_least(1)
    axis = as_size(axis)
    size = extent(x, axis) if type(axis) is int else creation.shape(x)[axis]
    count = -(-size // step) if pad_end else larger((size - length) // step + 1, 0)
    if pad_end:
        here = as_type(raw.Equal(creation.range(creation.rank(x)), axis % creation.rank(x)), dtypes.int32)
        x = shaping.pad(
            x, here[:, None] * [0, larger((count - 1) * step + length - size, 0)], constant_values=pad_value
        )
    # Whole blocks of samples move faster than single ones.
    block = math.gcd(length, step, zeros) if type(length) is type(step) is type(axis) is int and axis == -1 else 1
    if block > 1:
        blocks = extent(x, -1) // block
        x = shaping.reshape(x[..., : blocks * block], with_tail(x, 1, blocks, block))
    places = creation.range(count)[:, None] * (step // block) + creation.range(length // block)
    if block == 1:
        frames = raw.GatherV2(x, places, axis, name=name)
        return pad_tail(frames, [0, zeros]) if zeros else frames
    frames = raw.GatherV2(x, places, -2)
    frames = pad_tail(frames, [0, zeros // block], [0, 0]) if zeros else frames
    return shaping.reshape(frames, with_tail(x, 2, count, length + zeros), name)


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Any:
    """Windows that slide along an axis, which becomes two: the frames, and the samples of each."""
    length, step = as_size(frame_length), _step(frame_step)
    return _frames(convert_to_tensor(signal), length, step, pad_end, pad_value, axis, name=name)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Any:
    """Lays the frames of the last two axes `frame_step` apart and sums them."""
    x, step = convert_to_tensor(signal), _step(frame_step)
    x.shape.with_rank_at_least(2)
    count, length = extent(x, -2), extent(x, -1)
    pieces = -(-length // step)
    # Piece p of frame f belongs at f + p. Reading rows of count + pieces as rows that are one shorter puts it there.
    padded = shaping.reshape(fit_tail(x, count + pieces, pieces * step), [-1, count + pieces, pieces, step])
    span = (count + pieces - 1) * step
    flat = shaping.reshape(shaping.transpose(padded, [0, 2, 1, 3]), [-1, pieces * (span + step)])
    summed = raw.Sum(shaping.reshape(flat[:, : pieces * span], [extent(flat, 0), pieces, span]), 1)
    total = larger((count - 1) * step + length, 0)
    return shaping.reshape(summed[:, :total], with_tail(x, 2, total), name)


def _fft_length(fft_length: Any, frame_length: Any) -> Any:
    """By default, the first power of two that holds a frame."""
    if fft_length is not None:
        return as_size(fft_length)
    if type(frame_length) is int:
        return 1 << max(frame_length - 1, 0).bit_length()
    return 2 ** raw.Sum(as_type(2 ** creation.range(31) < frame_length, dtypes.int32), 0)


def _windowed(frames: Any, length: Any, window_fn: Window) -> Any:
    return frames if window_fn is None else frames * window_fn(length, dtype=frames.dtype)


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Any:
    """The spectrum of each windowed frame of a real signal."""
    x, length = convert_to_tensor(signals), as_size(frame_length)
    size = _fft_length(fft_length, length)
    window = None if window_fn is None else convert_to_tensor(window_fn(length, dtype=x.dtype), dtype_hint=x.dtype)
    # Padding while the frames are still in blocks is several times quicker than leaving it to `rfft`.
    pads = type(size) is type(length) is int and size > length and (window is None or window._dims == (length,))
    frames = _frames(x, length, _step(frame_step), pad_end, zeros=size - length if pads else 0)
    if window is not None:
        frames *= fit_tail(window, size) if pads else window
    return rfft(frames, [size], name)


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window = hann_window,
    name: str | None = None,
) -> Any:
    """A signal from its frames' spectra. With `inverse_stft_window_fn`, this undoes `stft`."""
    length = as_size(frame_length)
    frames = fit_tail(irfft(convert_to_tensor(stfts), [_fft_length(fft_length, length)]), length)
    return overlap_and_add(_windowed(frames, length, window_fn), frame_step, name)


def inverse_stft_window_fn(frame_step: Any, forward_window_fn: Any = hann_window, name: str | None = None) -> Any:
    """The window function with which `inverse_stft` undoes an `stft` that used `forward_window_fn`."""

    def inverse_window(frame_length: Any, dtype: Any) -> Any:
        length, step = as_size(frame_length), _step(frame_step)
        window = convert_to_tensor(forward_window_fn(length, dtype=dtype))
        phases = creation.range(length) % step
        return window / raw.GatherV2(raw.UnsortedSegmentSum(window * window, phases, step), phases, 0)

    return inverse_window


def _lapped(frames: Any, window_fn: Window) -> Any:
    return frames * math.sqrt(0.5) if window_fn is None else _windowed(frames, extent(frames, -1), window_fn)


def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Window = vorbis_window,
    pad_end: bool = False,
    norm: str | None = None,
    name: str | None = None,
) -> Any:
    """The modified discrete cosine transform of frames that overlap by half."""
    length = as_size(frame_length)
    if type(length) is int and length % 4:
        raise ValueError(f"frame_length must be a multiple of 4, but is {length}")
    first, second, third, fourth = shaping.split(
        _lapped(frame(signals, length, length // 2, pad_end), window_fn), 4, -1
    )
    return dct(shaping.concat([-third[..., ::-1] - fourth, first - second[..., ::-1]], -1), 4, norm=norm, name=name)


def inverse_mdct(
    mdcts: Any, window_fn: Window = vorbis_window, norm: str | None = None, name: str | None = None
) -> Any:
    """The signal that has this `mdct`. Its first and last half frame stay aliased."""
    folded = dct(mdcts, 4, norm=norm)
    step = extent(folded, -1)
    late, early = shaping.split(folded if norm else folded / as_type(2 * step, folded.dtype), 2, -1)
    frames = shaping.concat([early, -early[..., ::-1], -late[..., ::-1], -late], -1)
    return overlap_and_add(_lapped(frames, window_fn), step, name)


def _mel(hertz: Any) -> Any:
    return 1127.0 * raw.Log(1.0 + hertz / 700.0)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """A matrix of triangular filters, which takes a spectrogram's bins to bands on HTK's mel scale."""
    dtype = dtypes.as_dtype(dtype)
    bands, rate, low, high = map(constant_value, (num_mel_bins, sample_rate, lower_edge_hertz, upper_edge_hertz))
    if not dtype.is_floating or (bands is not None and bands <= 0):
        raise ValueError(f"Expected a floating dtype and a positive num_mel_bins, not {dtype.name} and {bands}")
    if low is not None and high is not None and not 0 <= low < high <= (high if rate is None else rate / 2):
        raise ValueError(f"The edges {low} and {high} must rise, and lie between 0 and half of the sample rate {rate}")
    rate, low, high = (as_type(x, dtype) for x in (sample_rate, lower_edge_hertz, upper_edge_hertz))
    bins = _mel(creation.linspace(as_type(0, dtype), rate / 2, num_spectrogram_bins))[1:, None]
    edges = creation.linspace(_mel(low), _mel(high), num_mel_bins + 2)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    weights = raw.Maximum(raw.Minimum((bins - left) / (peak - left), (right - bins) / (right - peak)), 0)
    return pad_tail(weights, [1, 0], [0, 0])


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Any:
    """The mel-frequency cepstral coefficients, scaled as HTK scales them."""
    x = convert_to_tensor(log_mel_spectrograms)
    if x.shape[-1] == 0:
        raise ValueError(f"Spectrograms of shape {x.shape} have no mel bins")
    return raw.Mul(dct(x), raw.Rsqrt(as_type(2 * extent(x, -1), x.dtype)), name=name)
