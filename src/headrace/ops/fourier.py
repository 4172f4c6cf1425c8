"""Fourier transforms over the last one, two or three axes. SciPy does all but batches of short ones."""

import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.batched_transforms import transformed
from headrace.ops.declare import X, dimensions, integers, known, need_rank, op, shape_of, where
from headrace.ops.matrices import as_type, extent, fit_tail, real_part
from headrace.runtime.threads import thread_count

_WORTH_THREADS = 1 << 16
_REALS = frozenset({dtypes.float32, dtypes.float64})
SUFFIXES = {1: "", 2: "2D", 3: "3D"}


@functools.cache
def _function(name: str) -> Any:
    from scipy import fft

    return getattr(fft, name)


def transform(name: str, rank: int, x: X, lengths: Any, shape: Any) -> X:
    if x.size == 0 or 0 in shape:
        return np.zeros(shape)
    if (result := transformed(name, x, lengths or shape[-rank:], shape)) is not None:
        return result
    workers = thread_count() if x.size >= _WORTH_THREADS else 1
    if rank == 1:
        return _function(name)(x, lengths and lengths[0], workers=workers)
    return _function(name + "n")(x, lengths, range(-rank, 0), workers=workers)


def _complex_shape(rank: int, x: X) -> Shape:
    need_rank(x, rank, "input", or_more=True)
    return x.shape


def _complex(name: str, rank: int, x: X) -> X:
    return transform(name, rank, x, None, x.shape)


def _complex_gradient(name: str, rank: int, node: Any, dy: X) -> Any:
    count = as_type(raw.Prod(shape_of(dy)[-rank:], 0), dy.dtype)
    if name == "fft":
        return (getattr(raw, "IFFT" + SUFFIXES[rank])(dy) * count,)
    return (getattr(raw, "FFT" + SUFFIXES[rank])(dy) / count,)


def _real_shape(name: str, rank: int, x: X, lengths: Any, **_: DType) -> Shape:
    need_rank(x, rank, "input", or_more=True)
    signal = dimensions(integers([None] * rank if lengths is None else lengths, "fft_length", rank), "fft_length") or ()
    if x.shape is None:
        return None
    spectrum = (*signal[:-1], signal[-1] and signal[-1] // 2 + 1)
    needed, result = (signal, spectrum) if name == "rfft" else (spectrum, signal)
    if any(size and least is not None and size < least for size, least in zip(x.shape[-rank:], needed)):
        raise Fault(f"fft_length {lengths} needs last axes of at least {needed}, but the shape is {x.shape}")
    return dimensions([*x.shape[:-rank], *result])


def _rfft(rank: int, x: X, lengths: list[int], *, Tcomplex: DType = dtypes.complex64) -> X:
    return transform("rfft", rank, x, lengths, _real_shape("rfft", rank, x, lengths))


def _irfft(rank: int, x: X, lengths: list[int], *, Treal: DType = dtypes.float32) -> X:
    return transform("irfft", rank, x, lengths, _real_shape("irfft", rank, x, lengths))


def _real_gradient(name: str, rank: int, node: Any, dy: X) -> Any:
    x, fft_length = node.inputs
    lengths = [known(fft_length)[axis] for axis in range(rank)]
    count = as_type(raw.Prod(fft_length, 0), dy.dtype.real_dtype)
    if name == "rfft":
        dx = real_part(getattr(raw, "IFFT" + SUFFIXES[rank])(fit_tail(dy, *lengths))) * count
    else:  # each bin stands for its mirror image too, unless it is its own
        bins = raw.Range(0, lengths[-1] // 2 + 1, 1)
        weights = where(raw.Equal(2 * bins % lengths[-1], 0), 1 / count, 2 / count)
        dx = getattr(raw, "RFFT" + SUFFIXES[rank])(dy, fft_length, Tcomplex=x.dtype) * as_type(weights, x.dtype)
    # What the transform cropped away has no effect on it.
    return (as_type(fit_tail(dx, *[extent(x, axis) for axis in range(-rank, 0)]), x.dtype),)


for _rank, _suffix in SUFFIXES.items():
    for _name in "fft", "ifft":
        op(
            _name.upper() + _suffix,
            "input: Tcomplex -> output: Tcomplex",
            functools.partial(_complex_shape, _rank),
            functools.partial(_complex_gradient, _name, _rank),
            Tcomplex=dtypes.COMPLEX,
            host=True,
        )(functools.partial(_complex, _name, _rank))
    for _name, _body, _source, _target in ("rfft", _rfft, "Treal", "Tcomplex"), ("irfft", _irfft, "Tcomplex", "Treal"):
        op(
            _name.upper() + _suffix,
            f"input: {_source}, fft_length: int32! -> output: {_target}",
            functools.partial(_real_shape, _name, _rank),
            functools.partial(_real_gradient, _name, _rank),
            Treal=_REALS,
            Tcomplex=dtypes.COMPLEX,
            host=True,
            partial=True,
        )(functools.partial(_body, _rank))
