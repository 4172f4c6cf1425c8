"""Ranking and grouping NumPy arrays quickly. NumPy vectorises its plain sort, but no stable or indirect one."""

import itertools
from typing import Any

import numpy as np

from headrace.ops import text_loops

Array = Any
_FEW = 512  # elements, for which the plain way is the quickest


def _keys(x: Array) -> Array:
    """New uint32 in the order of the values, with NaN highest and both zeros alike; None where they cannot fit."""
    if x.dtype == np.float32:
        bits = (x + np.float32(0)).view(np.int32)
        bits[np.isnan(x)] = np.iinfo(np.int32).max
        bits ^= (bits >> 31) | np.iinfo(np.int32).min
        return bits.view(np.uint32)
    if x.dtype.kind not in "iu" or int(x.max()) - int(low := x.min()) >= 2**32:
        return None
    return x.astype(np.uint32) - low.astype(np.uint32)


def _with_positions(keys: Array) -> Array:
    """Each key above its position along the last axis in one uint64, so that any sort of them is stable."""
    packed = keys.astype(np.uint64)
    packed <<= 32
    packed |= np.arange(keys.shape[-1], dtype=np.uint64)
    return packed


def _descending(rows: Array, k: int) -> Array:
    keys = _keys(rows) if rows.size > _FEW else None
    if keys is None:
        return rows.shape[1] - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1][:, :k]
    packed = _with_positions(np.invert(keys, out=keys))
    if 2 * k < rows.shape[1]:
        packed.partition(k)
        packed = packed[:, :k].copy()
    packed.sort()
    return packed[:, :k].astype(np.uint32)


def _among_candidates(rows: Array, k: int, groups: int) -> Array:
    """The k-th highest of some groups' maxima is a floor that few elements reach, unless there are many ties."""
    count, length = rows.shape
    maxima = rows[:, : length - length % groups].reshape(count, -1, groups).max(1)
    if maxima.dtype.kind == "f" and (np.isnan(maxima).any() or np.isnan(rows[:, -groups:]).any()):
        return None
    places = np.flatnonzero(rows >= np.sort(maxima)[:, -k, None])
    starts = np.searchsorted(places, np.arange(count + 1) * length)
    sizes = np.diff(starts)
    if sizes.max() > length // 4:
        return None
    columns = np.arange(sizes.max())
    table = places.take(starts[:-1, None] + columns, mode="clip")
    values = np.where(columns < sizes[:, None], rows.take(table), maxima.min())
    return np.take_along_axis(table, _descending(values, k), 1) - np.arange(count)[:, None] * length


def highest(rows: Array, k: int) -> Array:
    """The positions of each row's `k` highest values. NaN ranks above every number, and the first of equals first."""
    if k == 1:
        return rows.argmax(1)[:, None]
    groups = max(4 * k, 64)
    found = _among_candidates(rows, k, groups) if k and rows.size > 16 * _FEW and rows.shape[1] >= 4 * groups else None
    return _descending(rows, k) if found is None else found


def _first_equal(x: Array) -> Array:
    """For each element of a vector, the position of the first one that equals it."""
    if x.dtype == object:
        firsts, slots = np.empty(x.size, np.int64), np.zeros(2 << x.size.bit_length(), np.uint32)
        text_loops.hashes.first_rows(x.ravel(), slots, firsts)
        return firsts
    keys = _keys(x) if x.size > _FEW else None
    order = np.argsort(x) if keys is None else np.sort(_with_positions(keys)).astype(np.uint32).astype(np.intp)
    ranked, begins = x.take(order), np.ones(x.size, bool)
    begins[1:] = ranked[1:] != ranked[:-1]
    starts, firsts = np.flatnonzero(begins), np.empty(x.size, np.intp)
    leaders = np.minimum.reduceat(order, starts) if keys is None else order.take(starts)
    firsts[order] = leaders.take(np.cumsum(begins) - 1)
    return firsts


def _distinct_offsets(offsets: Array, span: int) -> tuple[Array, Array]:
    """`distinct` for integers in [0, span). A short start of the vector often holds them all."""
    size, firsts = offsets.size, np.full(span, offsets.size)
    for start, end in itertools.pairwise([0, min(32 * span, size), size]):
        if start < end and firsts.max() == size:
            np.minimum.at(firsts, offsets[start:end], np.arange(start, end))
    places = np.sort(firsts[firsts < size])
    numbers = np.empty(span, np.min_scalar_type(-max(size, 2**16)))
    numbers[offsets[places]] = np.arange(places.size)
    return places, numbers.take(offsets)


def distinct(x: Array) -> tuple[Array, Array]:
    """Where each distinct value of a vector first appears, in that order; and each element's number among those."""
    if x.dtype.kind in "iu" and x.size and (span := int(x.max()) - int(low := x.min())) < 4 * x.size:
        return _distinct_offsets(np.subtract(x, low, dtype=np.intp, casting="unsafe"), span + 1)
    firsts = _first_equal(x)
    numbers = np.empty(x.size, np.min_scalar_type(-max(x.size, 2**16)))
    places = np.flatnonzero(firsts == np.arange(x.size))
    numbers[places] = np.arange(places.size)
    return places, numbers.take(firsts)
