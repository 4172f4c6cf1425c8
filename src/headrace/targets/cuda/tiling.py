"""Puts contractions and scans into the forms that a GPU's kernels run."""

import functools
import math
from typing import NamedTuple

from headrace.compiler import arrays
from headrace.compiler import primitives as p
from headrace.compiler.ir import Program, Value
from headrace.compiler.sizes import ceil_divide, hint
from headrace.targets.cuda.card import Card

_TILES = ((128, 64), (64, 64), (32, 32))
_BUSY_BLOCKS = 256
_SHORTEST_PART = 256  # of a sum that is cut up
_THINNEST = 4  # a product with a shorter side is done as a reduction
_SCAN_CHUNK = 64
_BUSY_SCANS = 1 << 13


class Tile(NamedTuple):
    """The results that one block computes, over one of `parts` of the sum."""

    rows: int
    columns: int
    parts: int
    on_tensor_cores: bool


def program_for(card: Card) -> Program:
    """An empty program, whose contractions and scans are put into this card's form as they are added."""
    return Program({p.CONTRACT: functools.partial(_contract, card=card), p.SCAN: _scan}, has_cheap_products=True)


def _choose_tile(count: int, rows: int, columns: int, depth: int, itemsize: int) -> tuple[int, int, int]:
    """The largest tile that is mostly used and keeps the card busy, and how many parts it takes for that."""
    for height, width in _TILES[itemsize > 4 :]:  # the sums of a tile pass through 48 KB of shared memory
        blocks = count * math.ceil(rows / height) * math.ceil(columns / width)
        parts = max(1, min(_BUSY_BLOCKS // blocks, depth // _SHORTEST_PART))
        if 2 * blocks * parts >= _BUSY_BLOCKS and 3 * count * rows * columns >= 2 * blocks * height * width:
            break
    return height, width, parts


def _contract(program: Program, a: Value, b: Value, batch: int, summed: int, card: Card) -> Value:
    if a.dtype == arrays.INT8:
        a, b = arrays.cast(a, arrays.INT32), arrays.cast(b, arrays.INT32)
    groups = (a.shape[:batch], a.shape[batch : a.ndim - summed], b.shape[batch + summed :], a.shape[a.ndim - summed :])
    count, rows, columns, depth = (hint(math.prod(group)) for group in groups)
    dtype, shape = a.dtype, groups[0] + groups[1] + groups[2]
    if dtype.kind != "f" or min(rows, columns, depth) < _THINNEST:
        return arrays.contract_by_reducing(a, b, batch, summed)
    if card.has_tensor_cores:
        for half in ("bfloat16", "float16"):
            if (left := arrays.narrow_source(a, half)) is not None:
                a, b = (a, b) if (right := arrays.narrow_source(b, half)) is None else (left, right)
    on_cores = card.has_tensor_cores and (a.dtype != dtype or (dtype == arrays.FLOAT32 and card.tensor_float_32))
    tile = Tile(*_choose_tile(count, rows, columns, depth, dtype.itemsize), on_cores)
    sums = program.apply(p.TILED_CONTRACT, [a, b], (tile.parts, *shape), dtype, batch=batch, summed=summed, tile=tile)
    return arrays.reduce(sums, "add", [0])


def _scan(program: Program, x: Value, combiner: str, axis: int) -> Value:
    """One thread walks each line. So a few long ones are cut into chunks, whose totals are scanned in turn."""
    length = x.shape[axis]
    if hint(length) <= 2 * _SCAN_CHUNK or hint(x.size) // hint(length) >= _BUSY_SCANS:
        return program.append(p.SCAN, [x], {"combiner": combiner, "axis": axis}).add_output(x.shape, x.dtype)
    chunks, zeros = ceil_divide(length, _SCAN_CHUNK), (0,) * x.ndim
    wide = arrays.cast(x, p.accumulator_type(combiner, x.dtype))
    padded = arrays.pad(wide, zeros, arrays.replaced(x.shape, axis, chunks * _SCAN_CHUNK))
    within = arrays.scan(
        arrays.reshape(padded, arrays.replaced(x.shape, axis, chunks, _SCAN_CHUNK)), combiner, axis + 1
    )
    ends = arrays.scan(arrays.pick(within, axis + 1, _SCAN_CHUNK - 1), combiner, axis)
    later = arrays.replaced(ends.shape, axis, chunks + 1)
    starts = arrays.pad(ends, arrays.replaced(zeros, axis, 1), later, p.identity_of(combiner, wide.dtype))
    before = arrays.broadcast(arrays.expand(arrays.narrow(starts, axis, 0, chunks), axis + 1), within.shape)
    totals = program.apply(p.ELEMENTWISE[combiner], [before, within], within.shape, wide.dtype)
    return arrays.cast(arrays.narrow(arrays.reshape(totals, padded.shape), axis, 0, length), x.dtype)
