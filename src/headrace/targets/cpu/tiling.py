"""Puts a contraction into the form that the register-tiled kernel runs: operand layouts and tile sizes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler import arrays
from headrace.compiler import primitives as p
from headrace.compiler.indexing import Index, Loop, Position, flatten
from headrace.compiler.ir import Kind, NumpyType, Program, Value
from headrace.compiler.sizes import Size, ceil_divide, exact_quotient, hint, same
from headrace.targets.llvm.machine import Machine

_PLAIN_VIEWS = (p.RESHAPE, p.TRANSPOSE, p.BROADCAST, p.SLICE, p.WINDOWS)
_MAX_POINTERS = 12  # rows of a tile that each need an address register
_SMALL_OPERAND = 1 << 17  # elements that stay in the second-level cache
_MANY_ROWS = 700
_FEW_CHANNELS = 12
_EXACT_IN_FLOAT32 = 1024  # products of int8 in one sum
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
    loads = 1.0 if machine.is_arm else 1.7  # in a cycle; ARM's cores have about one for every two multiply-adds

    def cycles(tile: Tile) -> float:
        # Two multiply-adds a cycle, and four cycles before an accumulator is free again.
        step = (
            max(tile.rows * tile.vectors / 2, (tile.rows + tile.vectors) / loads, 4)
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


def array_behind(value: Value) -> Value:
    """What a chain of plain views shows."""
    while node := value.made_by(*_PLAIN_VIEWS):
        value = node.args[0]
    return value


def _stored(program: Program, value: Value) -> Value:
    return program.apply(p.STORED, [value], value.shape, value.dtype)


def _beneath_views(program: Program, value: Value, change: Callable[[Value], Value]) -> Value:
    """The same chain of plain views, over what `change` makes of the array behind them."""
    if node := value.made_by(*_PLAIN_VIEWS):
        source = _beneath_views(program, node.args[0], change)
        return program.apply(node.primitive, [source], value.shape, source.dtype, **node.attrs)
    return change(value)


def _in_long_rows(value: Value) -> Value:
    """A padded image with few channels as one with whole rows of them, which fill vectors."""
    node, channels = value.made_by(p.PAD), value.shape[-1] if value.ndim > 1 else 0
    if node is None or type(channels) is Size or not 1 < channels < _FEW_CHANNELS:
        return value
    (x, fill), before, steps = node.args, node.attrs["before"], node.attrs["steps"]
    if not same(x.shape[-1], channels) or steps[-2] != 1:
        return value
    rows, before, shape = ((*dims[:-2], dims[-2] * channels) for dims in (x.shape, before, value.shape))
    return arrays.pad(arrays.reshape(x, rows), before, shape, fill, steps[:-1])


def _over_memory(program: Program, value: Value) -> Value:
    """The same chain of plain views, over something that is sure to be in memory."""

    def in_memory(base: Value) -> Value:
        if base.node is None or base.node.primitive.kind not in (Kind.VIEW, Kind.SOURCE):
            return base
        return arrays.reshape(_stored(program, _in_long_rows(base)), base.shape)

    return _beneath_views(program, value, in_memory)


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
    if (node := b.made_by(p.BROADCAST, p.RESHAPE)) and 0 < (added := b.ndim - node.args[0].ndim) <= batch:
        if all(map(same, b.shape[added:], node.args[0].shape)):  # one copy serves all of these batches
            shared = _right_operand(program, node.args[0], batch - added, tile, rows * hint(math.prod(b.shape[:added])))
            return arrays.broadcast(shared, b.shape[:added] + shared.shape)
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


def _words(x: Value, axis: int) -> Value:
    """Neighbours along an axis of a narrow array, joined in one uint32."""
    width = x.dtype.itemsize
    count = ceil_divide(x.shape[axis], 4 // width)
    x = arrays.pad(x, (0,) * x.ndim, arrays.replaced(x.shape, axis, 4 // width * count))
    bits = arrays.cast(arrays.bitcast(x, np.dtype(f"u{width}")), arrays.UINT32)
    parts = [arrays.narrow(bits, axis, n, count, 4 // width) << 8 * width * n for n in range(4 // width)]
    return functools.reduce(arrays.bit_or, parts)


def _in_words(program: Program, a: Value, b: Value, batch: int, summed: int) -> tuple[Value, Value] | None:
    """Narrow operands with two or four terms of the sum in each element.

    The left one may stay a narrow view of each word's first part, where the others follow it in memory.
    """
    loops, index = _offsets(a)
    count = exact_quotient(a.shape[-1], 4 // a.dtype.itemsize)
    regular = same(index.stride(loops[-1]), 1) and all(index.stride(loop) is not None for loop in loops[-summed:])
    if count is not None and regular:
        a = arrays.narrow(_over_memory(program, a), a.ndim - 1, 0, count, 4 // a.dtype.itemsize)
    elif summed == 1:
        a = _words(a, a.ndim - 1)
    else:
        return None  # windows would have to be copied out one by one
    return a, _words(b, batch + summed - 1)


def _contract_bytes(program: Program, a: Value, b: Value, batch: int, summed: int, machine: Machine) -> Value:
    """The int32 sums of products of int8."""
    if machine.multiplies_bytes and (summed == 1 or exact_quotient(a.shape[-1], 4) is not None):
        if not machine.is_x86:
            return _expand(program, a, b, batch, summed, machine)
        # The instruction takes its first operand as unsigned, so that is raised by 128.
        raised = _beneath_views(program, a, lambda base: arrays.bitcast(base, np.dtype(np.uint8)) ^ 128)
        excess = arrays.reduce(arrays.cast(b, arrays.INT32), "add", range(batch, batch + summed)) * 128
        rows = (1,) * (a.ndim - batch - summed)
        excess = arrays.reshape(excess, excess.shape[:batch] + rows + excess.shape[batch:])
        return _expand(program, raised, b, batch, summed, machine) - excess
    wide = arrays.FLOAT32 if math.prod(a.shape[a.ndim - summed :]) <= _EXACT_IN_FLOAT32 else arrays.INT32
    return arrays.cast(_expand(program, *_widened(program, a, b, wide), batch, summed, machine), arrays.INT32)


def _widened(program: Program, a: Value, b: Value, dtype: NumpyType) -> tuple[Value, Value]:
    if b.dtype == dtype:
        return a, b
    widen = functools.partial(arrays.cast, dtype=dtype)
    return _beneath_views(program, a, widen), _beneath_views(program, b, widen)


def _parts(extent: Any, wanted: int, alone: bool) -> Any:
    """How many parts to cut the outermost summed axis into."""
    if type(extent) is Size:
        return 1 if alone else extent
    parts = max(count for count in range(1, wanted + 1) if extent % count == 0)
    return extent if parts < wanted / 4 and not alone and extent < 8 * wanted else parts


def program_for(machine: Machine) -> Program:
    """An empty program, whose contractions are put into this machine's form as they are added."""

    def expand(program: Program, a: Value, b: Value, batch: int, summed: int) -> Value:
        return (_contract_bytes if a.dtype == arrays.INT8 else _expand)(program, a, b, batch, summed, machine)

    return Program({p.CONTRACT: expand})


def _expand(program: Program, a: Value, b: Value, batch: int, summed: int, machine: Machine) -> Value:
    of_bytes = b.dtype == arrays.INT8
    dtype = arrays.INT32 if of_bytes else a.dtype
    lead, row_extents, inner = a.shape[:batch], a.shape[batch : a.ndim - summed], a.shape[a.ndim - summed :]
    shape, columns = lead + row_extents + b.shape[batch + summed :], math.prod(b.shape[batch + summed :])
    rows, depth = hint(math.prod(row_extents)), hint(math.prod(inner))
    if (
        (dtype.kind != "f" and dtype != arrays.INT32)
        or depth < 3
        or (columns < (2 if rows >= 8 else 4) and (depth >= 8 or rows == 1))
        or rows * depth * hint(columns) <= 64
    ):
        return arrays.contract_by_reducing(*_widened(program, a, b, dtype), batch, summed)
    b = arrays.reshape(b, (*b.shape[: batch + summed], columns))
    loops, index = _offsets(b)
    if rows == 1 and same(index.stride(loops[-2]), 1) and not program.is_steady(b):
        return arrays.reshape(arrays.contract_by_reducing(*_widened(program, a, b, dtype), batch, summed), shape)
    tile = choose_tile(row_extents, columns, dtype.itemsize, machine)
    units = hint(math.prod(lead)) * math.ceil(rows / (4 * tile.rows)) * math.ceil(hint(columns) / tile.columns)
    wanted = min(_WANTED_UNITS, depth // 512) if units < _WANTED_UNITS else 1
    parts = _parts(inner[0], wanted, summed == 1) if wanted > 1 else 1
    if not same(parts, 1):  # a long sum with few results: sum its parts as a batch, then add them
        cut = (parts, inner[0] // parts)
        a = arrays.move_axis(arrays.reshape(a, arrays.replaced(a.shape, a.ndim - summed, *cut)), a.ndim - summed, 0)
        b = arrays.move_axis(arrays.reshape(b, arrays.replaced(b.shape, batch, *cut)), batch, 0)
        batch += 1
    if of_bytes:
        a, b = _in_words(program, a, b, batch, summed) or _widened(program, a, b, dtype)
    elif machine.multiplies_bfloat16 and rows >= tile.rows > 1:
        if (left := arrays.narrow_source(a)) is not None and (right := arrays.narrow_source(b)) is not None:
            a, b = _in_words(program, left, right, batch, summed) or (a, b)
    operands = [_left_operand(program, a, summed), _right_operand(program, b, batch, tile, rows)]
    product_shape = (*a.shape[: a.ndim - summed], columns)
    product = program.apply(p.TILED_CONTRACT, operands, product_shape, dtype, batch=batch, summed=summed, tile=tile)
    return arrays.reshape(product if same(parts, 1) else arrays.reduce(product, "add", [0]), shape)
