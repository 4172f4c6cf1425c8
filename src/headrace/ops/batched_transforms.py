"""Many short Fourier transforms in single precision. SciPy's wheels use a quarter of a modern CPU's vector width."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.storage import aligned_empty
from headrace.ops import text_loops
from headrace.ops.declare import X
from headrace.ops.host_math import on_threads
from headrace.targets.text.language import LANES

_LONGEST, _LARGEST_RADIX = 1 << 11, 256  # complex numbers
_PIECE = 1 << 21  # floats that are worth a thread


class _Plan(NamedTuple):
    """The loops' arguments for one transform."""

    size: int
    radices: X
    roots: X
    turns: X
    inverse: bool
    scale: X


def _radices(size: int) -> list[int] | None:
    found = []
    for radix in (4, 2, *range(3, _LARGEST_RADIX, 2)):
        while size % radix == 0:
            found.append(radix)
            size //= radix
    return found if size == 1 else None


@functools.lru_cache(64)
def _plan(length: int, is_real: bool, inverse: bool) -> _Plan | None:
    size = length // 2 if is_real else length
    if (is_real and length % 2) or not LANES <= 2 * size <= 2 * _LONGEST * (1 + is_real):
        return None
    if (radices := _radices(size)) is None:
        return None
    turn = 1j if inverse else -1j
    roots = np.exp(turn * 2 * np.pi * np.arange(size) / size).astype(np.complex64)
    turns = (turn * np.exp(turn * np.pi * np.arange(size // 2 + 1 if is_real else 0) / size)).astype(np.complex64)
    scale = 1 / length if inverse else 0.5 if is_real else 1
    return _Plan(size, np.array(radices, np.int64), roots, turns, inverse, np.array([scale], np.float32))


def _empty(shape: tuple[int, ...], dtype: Any) -> X:
    return aligned_empty(shape, dtype, math.prod(shape) * np.dtype(dtype).itemsize)


def _along(axis: int, plan: _Plan, x: X, shape: tuple[int, ...], dtype: Any) -> X:
    result, count, loops = _empty(shape, dtype), math.prod(shape[:axis]), text_loops.spectra
    items, new_items = (np.ascontiguousarray(each).reshape(count, -1).view(np.float32) for each in (x, result))
    loop = loops.transform_rows if axis == -1 else loops.transform_columns
    width = items.shape[1] if axis == -1 else math.prod(shape[axis + 1 :])

    def work(start: int, stop: int) -> None:
        room = _empty((4 * plan.size + 20, LANES), np.float32)
        loop(items[start:stop], width, *plan, room, new_items[start:stop])

    pieces = max(min(new_items.size // _PIECE, count // LANES), 1)
    on_threads(work, [(count * at // pieces, count * (at + 1) // pieces) for at in range(pieces)])
    return result


def transformed(name: str, x: X, lengths: Sequence[int], shape: tuple[int, ...]) -> X:
    """What SciPy's function of that name gives for last axes that need no padding; None where SciPy is better."""
    is_real, inverse, axes = "r" in name, name.startswith("i"), range(-len(lengths), 0)
    if x.dtype.char not in "fF" or math.prod(shape[:-1]) < LANES:
        return None
    plans: list[Any] = [_plan(length, is_real and axis == -1, inverse) for axis, length in zip(axes, lengths)]
    spectrum = (*shape[:-1], lengths[-1] // 2 + 1) if is_real else shape
    if None in plans or (len(axes) > 1 and spectrum[-1] < LANES):
        return None
    if len(axes) > 1:
        x = x[(..., *map(slice, spectrum[axes[0] :] if inverse else lengths))]
    for axis in axes if inverse else reversed(axes):
        is_signal = is_real and inverse and axis == -1
        x = _along(axis, plans[axis], x, *((shape, np.float32) if is_signal else (spectrum, np.complex64)))
    return x
