"""The register-tiled kernel behind matrix products and convolutions.

One unit of work is a block of rows and of panels of columns. Its sums collect in a buffer on the
stack, a stretch of the summed axes at a time; then whatever was fused after the product runs on it.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from headrace.compiler.fusion import Task
from headrace.compiler.indexing import ZERO, Index, Loop, flatten, unflatten
from headrace.compiler.ir import Value
from headrace.compiler.loops import Access, Nest, Piece, lower_members, merge_loops, volume
from headrace.compiler.sizes import Size, ceil_divide, exact_quotient, hint, same
from headrace.targets.cpu.emitter import Emitter, Partition, Span, interleaves, operation_cost
from headrace.targets.cpu.prefetching import LINE, fits_cache, prefetch
from headrace.targets.cpu.tiling import Tile, locate
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.kernel import Kernel
from headrace.targets.llvm.machine import Machine
from headrace.targets.llvm.vectors import Vector, scalar_type

_STRETCH_BYTES = 32 * 1024  # of a panel, which then stays in the first-level cache
_BLOCK_BYTES = 64 * 1024  # of sums
_ROW_BYTES = 2048
_SHORT_SUM = 512
_UNITS = 8
_UNROLLED = 4  # summed loops this short are written out


def contraction_kernel(
    task: Task, stored: set[Value], needed: set[Value], machine: Machine, piece: Piece | None
) -> Kernel:
    return _Contraction(task, stored, needed, machine, piece or Piece.of(task.head.domain)).kernel()


def contraction_accesses(
    task: Task, stored: set[Value], needed: set[Value], machine: Machine, piece: Piece
) -> list[Access]:
    product = _Contraction(task, stored, needed, machine, piece)
    return [
        (product.left, product.left_start, ()),
        (product.right, product.right_start, ()),
        *product.epilogue.accesses(),
    ]


def _only(index: Index, loops: Sequence[Loop]) -> Index:
    return Index({atom: stride for atom, stride in index.strides.items() if not atom.loops.isdisjoint(loops)})


class _Contraction:
    def __init__(self, task: Task, stored: set[Value], needed: set[Value], machine: Machine, piece: Piece) -> None:
        node, self.machine = task.head.node, machine
        (a, b), batch, summed = node.args, node.attrs["batch"], node.attrs["summed"]
        self.tile: Tile = node.attrs["tile"]
        self.domain = task.head.domain
        self.dtype = node.out.dtype  # two bfloat16 or four bytes are moved as if they were one such element
        self.element, self.in_words = scalar_type(self.dtype), b.dtype != self.dtype
        loops = [Loop(extent) for extent in (*piece.domain[:-1], *a.shape[-summed:])]
        self.column = Loop(node.out.shape[-1])
        self.panel = Loop(ceil_divide(self.column.extent, self.tile.columns))
        at = (*piece.position([*map(Index.of, loops[:-summed])]), *map(Index.of, loops[-summed:]))
        self.left, left_index = locate(a, at)
        self.in_panels = b.ndim == batch + summed + 2
        if self.in_panels:
            self.right, right_index = locate(b, (*at[:batch], Index.of(self.panel), *at[-summed:], ZERO))
        else:
            self.right, right_index = locate(b, (*at[:batch], *at[-summed:], ZERO))
            right_index += Index.of(self.panel) * self.tile.columns
        indices = [part for index in (left_index, right_index) for part in index.nested()]
        self.batch = loops[:batch]
        self.rows = merge_loops([loop for loop in loops[batch:-summed] if not same(loop.extent, 1)], indices)
        self.summed = merge_loops([loop for loop in loops[-summed:] if not same(loop.extent, 1)], indices)
        self.summed = self.summed or [Loop(1)]  # four bytes are one step
        self.left_steps, self.right_steps = _only(left_index, self.summed), _only(right_index, self.summed)
        self.left_start, self.right_start = left_index - self.left_steps, right_index - self.right_steps

        self.row = Loop(volume(self.rows))
        within = unflatten(Index.of(self.row), piece.domain[batch:-1])
        position = piece.position([*map(Index.of, self.batch), *within, Index.of(self.column)])
        self.epilogue = Nest([self.row, self.column], lower_members(task, position, stored, needed))
        self.code = Emitter(machine, self.tile.lanes, self.column, piece)
        self.units = 1 if piece.loops else _UNITS

        # Where a tile lies within the innermost row loop, its rows are constant steps from the first.
        stride = self.left_start.stride(self.rows[-1]) if self.rows else 0
        extent = self.rows[-1].extent if self.rows else 1
        whole = exact_quotient(extent, self.tile.rows) is not None
        single = len(self.rows) == 1 and stride is not None and type(extent) is not Size
        self.shifts_last = single and not whole and extent > self.tile.rows
        self.row_stride = stride if whole or self.shifts_last else None
        self.code.has_plain_addresses = self.row_stride is not None

    def _block(self) -> tuple[int, int]:
        """The rows and the panels of one unit: what the buffer holds, but little enough to leave units to share."""
        tile, depth = self.tile, hint(volume(self.summed))
        tiles, panels = math.ceil(hint(self.row.extent) / tile.rows), hint(self.panel.extent)
        room = max(1, _BLOCK_BYTES // (tile.rows * tile.columns * self.dtype.itemsize))
        # After short sums the time goes into the results, which stream best in long rows.
        wanted = (
            max(1, min(_ROW_BYTES // (tile.columns * self.dtype.itemsize), room // 2)) if depth <= _SHORT_SUM else 1
        )
        across = math.ceil(panels / wanted)
        width = math.ceil(panels / across)
        most = room // width if depth > _SHORT_SUM or width > 1 else max(1, room // 4)
        others, fewest = hint(volume(self.batch)), 1 if self.in_panels and fits_cache(self.code, self.right) else 3
        down = max(math.ceil(tiles / most), min(math.ceil(self.units / (others * across)), math.ceil(tiles / fewest)))
        if others * across * down < self.units:
            width = math.ceil(panels / min(panels, math.ceil(self.units / (others * down))))
        return math.ceil(tiles / down) * tile.rows, width

    def kernel(self) -> Kernel:
        code, tile = self.code, self.tile
        block_rows, width = self._block()
        self.pitch = width * tile.columns
        down, across = Loop(ceil_divide(self.row.extent, block_rows)), Loop(ceil_divide(self.panel.extent, width))
        units = [*self.batch, down, across]
        # Threads keep to their own rows from kernel to kernel, unless that has each read a large operand whole.
        if hint(self.column.extent) > hint(self.row.extent) and not fits_cache(self.code, self.right):
            units = [*self.batch, across, down]
        elif 4 * hint(self.right.size) < hint(self.left.size) and hint(down.extent) >= 4:
            units = [down, *self.batch, across]
        stretches = Partition.of(self.summed, _STRETCH_BYTES / (tile.columns * self.dtype.itemsize))
        block = code.at_entry(f"alloca {self.element}, i64 {block_rows * self.pitch + 2 * tile.lanes}, align 64")
        with code.loop("%begin", "%end") as unit:
            code.bind(units, unit.counter)
            first, leftmost = (
                code.multiply(code.counters[down], block_rows),
                code.multiply(code.counters[across], width),
            )
            last = code.minimum(code.add(first, block_rows), code.size(self.row.extent))
            with code.loop(leftmost, code.minimum(code.add(leftmost, width), code.size(self.panel.extent))) as panel:
                code.counters[self.panel] = panel.counter
                self.sums = code.offset(
                    block, self.element, code.multiply(code.subtract(panel.counter, leftmost), tile.columns)
                )
                with code.loop(0, code.size(stretches.count)) as stretch:
                    spans = code.enter(stretches, stretch.counter)
                    self._open_stretch(spans, stretches, block_rows)
                    later = None if same(stretches.count, 1) else code.compare("ne", stretch.counter, 0)
                    with code.loop(first, last, tile.rows) as row:
                        self._tile(row.counter, first, spans, later)
            self._finish_block(block, first, last, code.multiply(leftmost, tile.columns))
        vectors_out = block_rows * width * tile.vectors
        cost = vectors_out * (hint(volume(self.summed)) / 2 + 2 + sum(map(operation_cost, self.epilogue.expressions())))
        sizes = " x ".join(str([loop.extent for loop in loops]) for loops in (self.batch, self.rows, self.summed))
        summary = f"contract {sizes} x {self.column.extent} in tiles of {tile.rows} x {tile.columns},\n{self.epilogue}"
        flops = 2 * volume([*self.batch, self.row, *self.summed, self.column])
        return code.finish(volume(units), cost, summary=summary, flops=flops)

    def _open_stretch(self, spans: list[Span], stretches: Partition, block_rows: int) -> None:
        """Finds the panel's stretch. If its rows lie apart and many tiles read them, copies it to the stack first."""
        code, tile = self.code, self.tile
        self.panel_pointer, self.panel_steps = code.address(self.right, self.right_start), self.right_steps
        self.next_stretch = None
        if not fits_cache(self.code, self.right) and (self.in_panels or stretches.chunk is not None):
            step = _STRETCH_BYTES // self.dtype.itemsize
            step = step if self.in_panels else self.right_steps.stride(spans[0][0]) * stretches.chunk
            self.next_stretch = code.offset(self.panel_pointer, self.element, code.size(step))
        self.masks: list[Vector | None] = [None] * tile.vectors
        if not self.in_panels and exact_quotient(self.column.extent, tile.columns) is None:
            left = code.subtract(code.size(self.column.extent), code.multiply(code.counters[self.panel], tile.columns))
            self.masks = [code.lanes_below(code.subtract(left, v * tile.lanes)) for v in range(tile.vectors)]
        extents = [loop.extent for loop, _, _ in spans]
        extents[:1] = extents[:1] if stretches.chunk is None else [stretches.chunk]
        near = hint(self.right_steps.stride(self.summed[-1])) * self.dtype.itemsize <= 256 and not any(self.masks)
        if self.in_panels or near or block_rows < 3 * tile.rows or type(math.prod(extents)) is Size:
            return
        copy = code.at_entry(f"alloca {self.element}, i64 {math.prod(extents) * tile.columns}, align 64")
        steps = flatten([Index({loop: 1}) for loop, _, _ in spans], extents) * tile.columns
        if spans:
            copy = code.offset(copy, self.element, code.multiply(spans[0][1], -steps.strides[spans[0][0]]))
        with contextlib.ExitStack() as nest:
            for loop, start, stop in spans:
                code.counters[loop] = nest.enter_context(code.loop(start, stop)).counter
            for number, column in enumerate(self._columns()):
                place = code.add(code.scalar(steps), number * tile.lanes)
                code.store_vector(code.offset(copy, self.element, place), column)
        self.panel_pointer, self.panel_steps, self.masks = copy, steps, [None] * tile.vectors

    def _columns(self) -> list[Vector]:
        code = self.code
        row = code.offset(self.panel_pointer, self.element, code.scalar(self.panel_steps))
        places = [code.offset(row, self.element, number * self.tile.lanes) for number in range(self.tile.vectors)]
        return [code.load_vector(place, self.dtype, mask) for place, mask in zip(places, self.masks)]

    def _prefetch_epilogue(self, row: Operand) -> None:
        """Asks for the lines of large arrays that the work after the product will touch in this tile."""
        code, tile = self.code, self.tile
        touched = [e.leaf[:2] for e in self.epilogue.expressions() if e.op == "load" and not list(e.operands())]
        written = [(store.array, store.index) for store in self.epilogue.stores if type(store.array) is Value]
        large = [
            (array, index)
            for array, index in dict.fromkeys(touched + written)
            if not fits_cache(self.code, array)
            if same(index.stride(self.column), 1) and self.row in index.loops
        ]
        if large:
            code.counters[self.column] = code.multiply(code.counters[self.panel], tile.columns)
            with code.loop(row, code.add(row, tile.rows)) as line:
                code.counters[self.row] = line.counter
                for array, index in large:
                    place, nbytes = code.address(array, index), tile.columns * array.dtype.itemsize
                    prefetch(code, place, 0, nbytes, to_write=(array, index) in written, soon=False)

    def _row_pointers(self, start: Operand) -> list[str]:
        code = self.code

        def pointer(row: Operand) -> str:
            code.bind(self.rows, row)
            return code.address(self.left, self.left_start)

        if self.row_stride is None:
            final = code.size(self.row.extent - 1)
            return [pointer(code.minimum(code.add(start, row), final)) for row in range(self.tile.rows)]
        return [pointer(start)]

    def _tile(self, row: Operand, first: Operand, spans: list[Span], later: str | None) -> None:
        code, tile = self.code, self.tile
        start = code.minimum(row, self.row.extent - tile.rows) if self.shifts_last else row
        self.pointers = self._row_pointers(start)
        self._prefetch_epilogue(row)
        # While the first few tiles work on this stretch, each asks for a share of the next.
        self.ahead = None
        if self.next_stretch is not None:
            share = code.minimum(code.divide(code.subtract(row, first), tile.rows), tile.vectors - 1)
            self.ahead = code.offset(self.next_stretch, self.element, code.multiply(share, tile.lanes))
        zero = vectors.constant(code, 0, self.dtype, tile.lanes)
        totals = self._accumulate(spans, [zero] * (tile.rows * tile.vectors))
        # Tiles keep their own places in the buffer; `_finish_block` knows where a shifted one's rows are.
        corner = code.offset(self.sums, self.element, code.multiply(code.subtract(row, first), self.pitch))
        offsets = [row * self.pitch + v * tile.lanes for row in range(tile.rows) for v in range(tile.vectors)]
        places = [code.offset(corner, self.element, offset) for offset in offsets]
        earlier = None if later is None else vectors.splat(code, later, vectors.BOOL, tile.lanes)
        for place, total in zip(places, totals):
            code.store_vector(
                place, total if earlier is None else earlier.select(total + code.load_vector(place, self.dtype), total)
            )

    def _accumulate(self, spans: list[Span], totals: list[Vector]) -> list[Vector]:
        code = self.code
        if not spans:
            return self._multiply_add(totals)
        loop, start, stop = spans[0]
        if len(spans) == 1 and isinstance(start, int) and isinstance(stop, int) and stop - start <= _UNROLLED:
            for code.counters[loop] in range(start, stop):
                totals = self._multiply_add(totals)
            return totals
        with code.loop(start, stop, carried=[(total.type, total.name) for total in totals]) as step:
            code.counters[loop] = step.counter
            totals = self._accumulate(
                spans[1:], [Vector(code, name, self.dtype, self.tile.lanes) for name in step.carried]
            )
            step.following = [total.name for total in totals]
        return totals

    def _multiply_add(self, totals: list[Vector]) -> list[Vector]:
        code, tile, element = self.code, self.tile, self.element
        columns = self._columns()
        if self.ahead is not None:
            prefetch(code, code.offset(self.ahead, element, code.scalar(self.right_steps)), soon=False)
        item = scalar_type(self.left.dtype)
        places = [code.offset(pointer, item, code.scalar(self.left_steps)) for pointer in self.pointers]
        step = hint(self.left_steps.stride(self.summed[-1]) or 0)
        if (
            step * self.dtype.itemsize >= 4 * LINE
            and self.row_stride is not None
            and not fits_cache(self.code, self.left)
        ):
            # The rows lie side by side, and each step is a new line. The next tiles will want the one after it.
            prefetch(code, places[0], LINE + tile.rows * self.dtype.itemsize, soon=False)
        if self.row_stride is not None:
            places = [code.offset(places[0], item, code.size(self.row_stride * row)) for row in range(tile.rows)]
        following: list[Vector] = []
        for place in places:
            factor = vectors.splat(code, code.define(f"load {element}, ptr {place}, align 1"), self.dtype, tile.lanes)
            following += [
                self._fused(factor, column, total) for column, total in zip(columns, totals[len(following) :])
            ]
        return following

    def _fused(self, factor: Vector, column: Vector, total: Vector) -> Vector:
        if not self.in_words:
            return factor.fused(column, total) if total.is_float else factor * column + total
        bits = 32 * total.lanes
        if total.is_float:
            function, parts, operands = "x86.avx512bf16.dpbf16ps.512", f"<{bits // 16} x bfloat>", (column, factor)
        else:
            function = f"x86.avx512.vpdpbusd.{bits}" if self.machine.is_x86 else "aarch64.neon.sdot.v4i32.v16i8"
            parts, operands = f"<{bits // 8} x i8>", (factor, column)
        split = [(parts, self.code.pure(f"bitcast {words} to {parts}")) for words in operands]
        name = self.code.call(total.type, f"llvm.{function}", (total.type, total.name), *split)
        return Vector(self.code, name, total.dtype, total.lanes)

    def _finish_block(self, block: str, first: Operand, last: Operand, left: Operand) -> None:
        code, tile = self.code, self.tile
        expressions = self.epilogue.expressions()
        product = next(expression for expression in expressions if expression.op == "product")
        right = code.minimum(code.add(left, self.pitch), code.size(self.column.extent))
        width = self.column.extent if self.pitch >= hint(self.column.extent) else self.pitch
        code.lanes *= 1 + interleaves(expressions, width, math.prod(self.domain), self.machine)
        with code.loop(first, last) as row:
            code.counters[self.row] = row.counter
            place: Any = code.subtract(row.counter, first)
            if self.shifts_last:
                tail = self.row.extent % tile.rows
                place = code.choose(
                    code.compare("sge", row.counter, self.row.extent - tail), code.add(place, tile.rows - tail), place
                )
            sums = code.offset(block, self.element, code.subtract(code.multiply(place, self.pitch), left))
            with code.loop(left, right, code.lanes) as column:
                code.counters[self.column] = column.counter
                if exact_quotient(self.column.extent, code.lanes) is None or self.pitch % code.lanes:
                    code.mask = code.lanes_below(code.subtract(right, column.counter))
                code.provide(product, code.load_vector(code.offset(sums, self.element, column.counter), self.dtype))
                code.evaluate_ready(expressions)
                for store in self.epilogue.stores:
                    code.write(store, code.evaluate(store.value))
