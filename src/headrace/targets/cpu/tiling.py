"""Puts a contraction into the form that the register-tiled kernel runs: operand layouts and tile sizes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler import arrays
from headrace.compiler import primitives as p
from headrace.compiler.indexing import Index, Loop, Position, flatten
from headrace.compiler.ir import Kind, Program, Value
from headrace.compiler.sizes import Size, ceil_divide, exact_quotient, hint, same
from headrace.targets.cpu.machine import Machine

_PLAIN_VIEWS = (p.RESHAPE, p.TRANSPOSE, p.BROADCAST, p.SLICE, p.WINDOWS)
_MAX_POINTERS = 12  # rows of a tile that each need an address register
_SMALL_OPERAND = 1 << 17  # elements that stay in the second-level cache
_MANY_ROWS = 700
_WANTED_UNITS = 16  # work is cut by shape alone, so that results do not depend on the thread count


class Tile(NamedTuple):
    """The accumulators: `rows` by `vectors`, each of `lanes` columns."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tile(row_extents: Sequence[Any], columns: Any, itemsize: int, machine: Machine) -> Tile:
    """The tile that spends the fewest cycles, counting rows and columns that it computes in vain."""
    lanes = machine.vector_bytes // itemsize
    rows, last = hint(math.prod(row_extents)), hint(row_extents[-1]) if row_extents else 1
    symbolic = type(math.prod(row_extents)) is Size

    def cycles(tile: Tile) -> float:
        # Two multiply-adds or two loads a cycle, and four cycles before an accumulator is free again.
        step = (
            max(tile.rows * tile.vectors / 2, (tile.rows + tile.vectors) / 1.7, 4)
            + 0.04 * tile.rows
            + 0.15 * tile.vectors
            + 0.2
        )
        tiles = rows / tile.rows if symbolic else math.ceil(rows / tile.rows)
        return step * tiles * math.ceil(hint(columns) / tile.columns)

    candidates = [
        Tile(count, vectors, lanes)
        for vectors in range(1, 9)
        for count in range(1, (machine.registers - 1) // vectors)
        if count <= _MAX_POINTERS or (count <= 16 and last % count == 0 and not symbolic)
        if vectors <= 6 or rows < 4
    ]
    return min(candidates, key=cycles)


def locate(value: Value, at: Position) -> tuple[Value, Index]:
    """The array behind a chain of plain views, and an element's offset in it."""
    while node := value.made_by(*_PLAIN_VIEWS):
        assert node.primitive.locate is not None
        value, at = node.args[0], node.primitive.locate(at, node)[0]
    return value, flatten(at, value.shape)


def _stored(program: Program, value: Value) -> Value:
    return program.apply(p.STORED, [value], value.shape, value.dtype)


def _over_memory(program: Program, value: Value) -> Value:
    """The same chain of plain views, over something that is sure to be in memory."""
    if node := value.made_by(*_PLAIN_VIEWS):
        source = _over_memory(program, node.args[0])
        return program.apply(node.primitive, [source], value.shape, value.dtype, **node.attrs)
    kind = value.node.primitive.kind if value.node else None
    return _stored(program, value) if kind in (Kind.VIEW, Kind.SOURCE) else value


def _offsets(value: Value) -> tuple[list[Loop], Index]:
    loops = [Loop(extent) for extent in value.shape]
    return loops, locate(value, tuple(map(Index.of, loops)))[1]


def _left_operand(program: Program, a: Value, summed: int) -> Value:
    """`a`, addressed as one offset for the row plus constant steps for the summed axes."""
    loops, index = _offsets(a)
    if any(index.stride(loop) is None for loop in loops[a.ndim - summed :]):
        return _stored(program, a)
    return _over_memory(program, a)


def _right_operand(program: Program, b: Value, batch: int, tile: Tile, rows: int) -> Value:
    """`b` itself if the kernel can read it where it is; else a copy, as [batch..., panel, summed..., column]."""
    loops, index = _offsets(b)
    strides = [index.stride(loop) for loop in loops[batch:]]
    if same(strides[-1], 1) and all(stride is not None for stride in strides):
        # A copy is free if it is made once for many calls or turns, and repays itself over many rows.
        once = program.is_steady(b) or b.block.depth < program.current.depth
        small = hint(math.prod(b.shape[batch:])) <= _SMALL_OPERAND
        if same(b.shape[-1], tile.columns) or (not once and (small or rows < _MANY_ROWS)):
            return _over_memory(program, b)
    count = ceil_divide(b.shape[-1], tile.columns)
    padded = arrays.pad(b, (0,) * b.ndim, (*b.shape[:-1], count * tile.columns))
    return _stored(program, arrays.move_axis(arrays.reshape(padded, (*b.shape[:-1], count, tile.columns)), -2, batch))


def _as_reduction(a: Value, b: Value, batch: int, summed: int) -> Value:
    rows, columns = a.shape[batch : a.ndim - summed], b.shape[batch + summed :]
    left = arrays.reshape(a, a.shape + (1,) * len(columns))
    right = arrays.reshape(b, b.shape[:batch] + (1,) * len(rows) + b.shape[batch:])
    return arrays.reduce(left * right, "add", range(a.ndim - summed, a.ndim))


def _pairs(x: Value, axis: int) -> Value:
    """Neighbours along an axis of a bfloat16 array, joined in one uint32."""
    count = ceil_divide(x.shape[axis], 2)
    x = arrays.pad(x, (0,) * x.ndim, arrays.replaced(x.shape, axis, 2 * count))
    low, high = (arrays.bitcast(arrays.narrow(x, axis, start, count, 2), np.dtype(np.uint16)) for start in (0, 1))
    return arrays.cast(low, arrays.UINT32) | (arrays.cast(high, arrays.UINT32) << 16)


def _in_pairs(program: Program, a: Value, b: Value, batch: int, summed: int) -> tuple[Value, Value] | None:
    """Operands that are bfloat16 at heart, with two terms of the sum in each element.

    The left one may stay a bfloat16 view of every other element, where its neighbour follows it in memory.
    """
    left, right = arrays.narrow_source(a), arrays.narrow_source(b)
    if left is None or right is None:
        return None
    loops, index = _offsets(left)
    half = exact_quotient(left.shape[-1], 2)
    if (
        half is not None
        and same(index.stride(loops[-1]), 1)
        and all(index.stride(n) is not None for n in loops[-summed:])
    ):
        left = arrays.narrow(_over_memory(program, left), left.ndim - 1, 0, half, 2)
    elif summed == 1:
        left = _pairs(left, left.ndim - 1)
    else:
        return None  # windows would have to be copied out one by one
    return left, _pairs(right, batch + summed - 1)


def _parts(extent: Any, wanted: int, alone: bool) -> Any:
    """How many parts to cut the outermost summed axis into."""
    if type(extent) is Size:
        return 1 if alone else extent
    parts = max(count for count in range(1, wanted + 1) if extent % count == 0)
    return extent if parts < wanted / 4 and not alone and extent < 8 * wanted else parts


def expand_contraction(program: Program, a: Value, b: Value, batch: int, summed: int, *, machine: Machine) -> Value:
    lead, row_extents, inner = a.shape[:batch], a.shape[batch : a.ndim - summed], a.shape[a.ndim - summed :]
    shape, columns = lead + row_extents + b.shape[batch + summed :], math.prod(b.shape[batch + summed :])
    rows, depth = hint(math.prod(row_extents)), hint(math.prod(inner))
    if (
        a.dtype.kind != "f"
        or depth < 3
        or (columns < 4 and (depth >= 8 or rows == 1))
        or rows * depth * hint(columns) <= 64
    ):
        return _as_reduction(a, b, batch, summed)
    b = arrays.reshape(b, (*b.shape[: batch + summed], columns))
    loops, index = _offsets(b)
    if rows == 1 and same(index.stride(loops[-2]), 1) and not program.is_steady(b):
        return arrays.reshape(_as_reduction(a, b, batch, summed), shape)
    tile = choose_tile(row_extents, columns, a.dtype.itemsize, machine)
    units = hint(math.prod(lead)) * math.ceil(rows / (4 * tile.rows)) * math.ceil(hint(columns) / tile.columns)
    wanted = min(_WANTED_UNITS, depth // 512) if units < _WANTED_UNITS else 1
    parts = _parts(inner[0], wanted, summed == 1) if wanted > 1 else 1
    if not same(parts, 1):  # a long sum with few results: sum its parts as a batch, then add them
        cut = (parts, inner[0] // parts)
        a = arrays.move_axis(arrays.reshape(a, arrays.replaced(a.shape, a.ndim - summed, *cut)), a.ndim - summed, 0)
        b = arrays.move_axis(arrays.reshape(b, arrays.replaced(b.shape, batch, *cut)), batch, 0)
        batch += 1
    dtype = a.dtype
    if machine.multiplies_bfloat16 and rows >= tile.rows > 1:
        a, b = _in_pairs(program, a, b, batch, summed) or (a, b)
    operands = [_left_operand(program, a, summed), _right_operand(program, b, batch, tile, rows)]
    product_shape = (*a.shape[: a.ndim - summed], columns)
    product = program.apply(p.TILED_CONTRACT, operands, product_shape, dtype, batch=batch, summed=summed, tile=tile)
    return arrays.reshape(product if same(parts, 1) else arrays.reduce(product, "add", [0]), shape)
