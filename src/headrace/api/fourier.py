"""tf.signal: Fourier and cosine transforms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import arithmetic, creation, shaping
from headrace.api.decompositions import complex_type
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops.fourier import SUFFIXES
from headrace.ops.matrices import as_type, extent, fit_tail, larger

Function = Callable[..., Any]


def as_size(value: Any) -> Any:
    """A Python number if the value is known, else an int32 tensor."""
    known = constant_value(value)
    if np.ndim(known) or (known is None and convert_to_tensor(value).ndim):
        raise ValueError(f"Expected one number, not {value}")
    return as_type(value, dtypes.int32) if known is None else int(known)


def _named(function: Function, kind: str, rank: int, doc: str) -> Function:
    function.__name__ = function.__qualname__ = kind + SUFFIXES[rank].lower()
    function.__doc__ = f"{doc}, over the last {'axis' if rank == 1 else f'{rank} axes'}."
    return function


def _complex_transform(kind: str, rank: int) -> Function:
    def transform(input: Any, name: str | None = None) -> Any:
        x = convert_to_tensor(input, dtype_hint=dtypes.complex64)
        return getattr(raw, kind.upper() + SUFFIXES[rank])(x, name=name)

    return _named(transform, kind, rank, "The Fourier transform" if kind == "fft" else "The inverse Fourier transform")


def _lengths(fft_length: Any, rank: int) -> list[Any]:
    if not isinstance(fft_length, list | tuple):
        fft_length = shaping.unstack(shaping.reshape(fft_length, [-1]), rank)
    if len(fft_length) != rank:
        raise ValueError(f"fft_length must have {rank} elements, but is {fft_length}")
    return [as_size(length) for length in fft_length]


def _real_transform(rank: int) -> Function:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
        x = convert_to_tensor(input_tensor, dtype_hint=dtypes.float32)
        if x.dtype not in (dtypes.float32, dtypes.float64):
            raise ValueError(f"A real Fourier transform takes float32 or float64, not {x.dtype.name}")
        x.shape.with_rank_at_least(rank)
        lengths = [extent(x, axis) for axis in range(-rank, 0)] if fft_length is None else _lengths(fft_length, rank)
        x = fit_tail(x, *lengths)
        return getattr(raw, "RFFT" + SUFFIXES[rank])(x, lengths, Tcomplex=complex_type(x.dtype), name=name)

    return _named(transform, "rfft", rank, "The non-negative frequencies of a real signal, cropped or padded first")


def _inverse_real_transform(rank: int) -> Function:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
        x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
        if not x.dtype.is_complex:
            raise ValueError(f"An inverse real Fourier transform takes complex numbers, not {x.dtype.name}")
        x.shape.with_rank_at_least(rank)
        if fft_length is None:
            lengths = [*(extent(x, axis) for axis in range(-rank, -1)), larger(2 * extent(x, -1) - 2, 0)]
        else:
            lengths = _lengths(fft_length, rank)
            x = fit_tail(x, *lengths[:-1], lengths[-1] // 2 + 1)
        return getattr(raw, "IRFFT" + SUFFIXES[rank])(x, lengths, Treal=x.dtype.real_dtype, name=name)

    return _named(transform, "irfft", rank, "The real signal with these non-negative frequencies")


fft, fft2d, fft3d = (_complex_transform("fft", rank) for rank in SUFFIXES)
ifft, ifft2d, ifft3d = (_complex_transform("ifft", rank) for rank in SUFFIXES)
rfft, rfft2d, rfft3d = map(_real_transform, SUFFIXES)
irfft, irfft2d, irfft3d = map(_inverse_real_transform, SUFFIXES)


def _along_axes(last: Function, x: Any, fft_length: Any, axes: Any, norm: str | None) -> Any:
    """Transforms one axis after another, as NumPy does. `last` is the transform for the last of `axes`."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if x.ndim is None or (axes is not None and constant_value(axes) is None):
        raise NotImplementedError("A transform over chosen axes needs a known rank and constant axes")
    if axes is None:
        axes = range(-(x.ndim if fft_length is None else convert_to_tensor(fft_length).shape[0]), 0)
    listed = np.asarray(constant_value(axes))
    if listed.ndim != 1 or not listed.size or not all(-x.ndim <= axis < x.ndim for axis in listed):
        raise ValueError(f"axes must be a vector of axes of shape {x.shape}, not {listed.tolist()}")
    axes = (listed % x.ndim).tolist()
    lengths = [None] * len(axes) if fft_length is None else _lengths(fft_length, len(axes))
    inverse = last in (ifft, irfft)
    steps = list(zip(axes, lengths, [ifft if inverse else fft] * (len(axes) - 1) + [last]))
    power = {"ortho": 0.5, "forward": 1}.get(norm or "", 0)
    for axis, length, transform in steps if inverse else steps[::-1]:
        swap = list(range(x.ndim))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        x = shaping.transpose(x, swap)
        x = x if length is None or transform is irfft else fit_tail(x, length)
        y = irfft(x, None if length is None else [length]) if transform is irfft else transform(x)
        if power:
            count = as_type(extent(y if inverse else x, -1), y.dtype.real_dtype)
            y *= as_type(count ** (power if inverse else -power), y.dtype)
        x = shaping.transpose(y, swap)
    return x


def _any_axes(last: Function) -> Function:
    def transform(
        input_tensor: Any, fft_length: Any = None, axes: Any = None, norm: str | None = None, name: str | None = None
    ) -> Any:
        x = convert_to_tensor(input_tensor, dtype_hint=dtypes.float32 if last is rfft else dtypes.complex64)
        return _along_axes(last, x, fft_length, axes, norm)

    transform.__name__ = transform.__qualname__ = f"{last.__name__}nd"
    transform.__doc__ = f"Like `{last.__name__}`, over any axes and by default all of them."
    return transform


fftnd, ifftnd, rfftnd, irfftnd = map(_any_axes, (fft, ifft, rfft, irfft))


def _shifted(value: Any, axes: Any, direction: int, name: str | None) -> Any:
    x = convert_to_tensor(value)
    axes = creation.range(creation.rank(x)) if axes is None else shaping.reshape(axes, [-1]) % creation.rank(x)
    return shaping.roll(x, raw.GatherV2(creation.shape(x), axes, 0) // 2 * direction, axes, name)


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Any:
    """Moves the zero frequency to the middle."""
    return _shifted(x, axes, 1, name)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Any:
    """Moves the zero frequency from the middle back to the start."""
    return _shifted(x, axes, -1, name)


def _quarter_turn(size: Any, dtype: Any, direction: int) -> Any:
    angles = as_type(creation.range(size), dtype) * (direction * math.pi / 2) / as_type(size, dtype)
    return arithmetic.complex(raw.Cos(angles), raw.Sin(angles))


def _cosine_transform(x: Any, kind: int, orthonormal: bool) -> Any:
    """Each comes from one Fourier transform: of the reordered signal for type 2 (Makhoul, 1980), else a longer one."""
    size = extent(x, -1)
    if kind == 1:
        return arithmetic.real(rfft(shaping.concat([x, x[..., -2:0:-1]], -1)))
    doubled = as_type(2 * size, x.dtype)
    if kind == 4:
        y = _cosine_transform(fit_tail(x, 2 * size), 2, False)[..., 1::2]
        return y * raw.Rsqrt(doubled) if orthonormal else y
    first = as_type(raw.Equal(creation.range(size), 0), x.dtype)
    if kind == 2:
        reordered = shaping.concat([x[..., ::2], x[..., 1::2][..., ::-1]], -1)
        half = rfft(reordered, [size]) * (2 * _quarter_turn(size, x.dtype, -1)[: size // 2 + 1])
        y = shaping.concat([arithmetic.real(half), -arithmetic.imag(half)[..., 1 : (size + 1) // 2][..., ::-1]], -1)
        return y * raw.Rsqrt(doubled * (1 + first)) if orthonormal else y
    x *= raw.Sqrt(doubled * (1 + first)) if orthonormal else doubled
    return irfft(as_type(x, complex_type(x.dtype)) * _quarter_turn(size, x.dtype, 1), [2 * size])[..., :size]


def dct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """The discrete cosine transform of type 1 to 4 over the last axis, cropped or padded to `n`."""
    if axis != -1:
        raise NotImplementedError(f"axis must be -1, not {axis}")
    if type not in (1, 2, 3, 4) or norm not in (None, "ortho") or (type == 1 and norm):
        raise ValueError(f"There is no cosine transform of type {type!r} with norm {norm!r}")
    if n is not None and constant_value(n) is not None and constant_value(n) < 1:
        raise ValueError(f"n must be positive, but is {n}")
    x = convert_to_tensor(input)
    x.shape.with_rank_at_least(1)
    x = x if n is None else fit_tail(x, as_size(n))
    if type == 1 and x.shape[-1] in (0, 1):
        raise ValueError("A cosine transform of type 1 needs at least two samples")
    return _cosine_transform(x, type, norm is not None)


def idct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """The inverse of `dct`. Without norm="ortho", it leaves a factor of about twice the length."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)
