"""Schedules a loop nest: picks the vector loop, cuts the work into units and emits the kernel."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from headrace.compiler.indexing import Loop
from headrace.compiler.loops import Expr, Nest, Piece, Store, in_two_stages, volume
from headrace.compiler.primitives import accumulator_type, identity_of
from headrace.compiler.sizes import Size, exact_quotient, hint, same
from headrace.compiler.sliding import handed_on
from headrace.compiler.unrolling import shares_loads, side_by_side
from headrace.targets.cpu import prefetching
from headrace.targets.cpu.emitter import Emitter, Partition, Span, interleaves, is_spaced, operation_cost
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.expressions import OPERATIONS
from headrace.targets.llvm.kernel import Kernel
from headrace.targets.llvm.machine import Machine
from headrace.targets.llvm.vectors import Vector, memory_type

_UNIT_CYCLES = 2000
_PART_CYCLES = 12000  # for one part of a reduction that is done in two stages
_MIN_PART_ROWS = 32
_FEWEST_UNITS = 6
_LARGE_REDUCTION = 1 << 17  # elements, from which a longer kernel repays its compiling
_NARROW_RUN = 2048  # the most products that one lane adds up in float32


def nest_kernels(nest: Nest, machine: Machine, piece: Piece | None = None) -> list[Kernel]:
    return _Scheduler(nest, machine, piece).kernels() if nest.stores else []


def _lanes_for(loop: Loop, machine: Machine) -> int:
    return machine.lanes if type(loop.extent) is Size else min(machine.lanes, 1 << (loop.extent - 1).bit_length())


class _Scheduler:
    def __init__(self, nest: Nest, machine: Machine, piece: Piece | None) -> None:
        self.nest, self.machine, self.piece = nest, machine, piece
        self.expressions = nest.expressions()
        self.totals = [store for store in nest.stores if store.mode in ("reduce", "scan")]
        self.serial = bool(nest.reduced) and any(store.mode == "scatter" for store in nest.stores)
        ordered = self.serial or any(store.mode == "scan" for store in nest.stores)
        choices = [loop for loop in nest.loops if not (ordered and loop in nest.reduced)]
        self.vector = min([*reversed(choices), None], key=self._cost)
        self.lanes = 1 if self.vector is None else _lanes_for(self.vector, machine)
        self.across = self._transposing_loop(self.vector)
        self.tiled, self.tile = self._tiled_loop()
        self.element_cycles = self._cost(self.vector) / min(self.tile, 4)
        if (
            self.totals
            and self.vector
            and len(self.expressions) < 40
            and (not self.tiled or 6 * self.tile * len(self.totals) <= machine.registers)
            and (exact_quotient(self.vector.extent, 2 * self.lanes) is not None or self._is_long(self.vector))
        ):
            self.lanes *= 2  # more sums side by side, and whole pairs of cache lines
        if self.vector and not self.across:
            if interleaves(self.expressions, self.vector.extent, volume(nest.loops), machine):
                self.lanes = 2 * machine.lanes
        self.code = Emitter(machine, self.lanes, self.vector, piece)
        self.kept = self._vector_last([loop for loop in nest.loops if self.serial or loop not in nest.reduced])
        self.reduced = self._vector_last([loop for loop in nest.loops if loop not in self.kept])
        self.parts, self.second_stage = self._parts(), None
        self.part = Loop(self.parts.count)
        if not same(self.parts.count, 1):
            self.nest, self.second_stage = in_two_stages(nest, self.part, self.kept)
        if self.tiled:
            self.nest = side_by_side(self.nest, self.tiled, self.tile)
            self.expressions = self.nest.expressions()
        self.totals = [store for store in self.nest.stores if store.mode in ("reduce", "scan")]
        self.sliding, self.carried = self._sliding_loop()
        loads: list[Any] = [e.leaf for e in self.expressions if e.op == "load" and e not in self.carried]
        writes = [(store.array, store.index, ()) for store in nest.stores if store.mode == "write"]
        self.streams = prefetching.streams(self.code, loads + writes)

    def _tiled_loop(self) -> tuple[Loop | None, int]:
        """A kept loop of a large reduction, and how many of its turns to do side by side."""
        nest, most = self.nest, 3 * self.machine.registers // 8 // max(1, len(self.totals))
        if not nest.reduced or len(self.expressions) > 12 or hint(volume(nest.loops)) < _LARGE_REDUCTION or most < 2:
            return None, 1
        for loop in reversed(nest.loops):
            if loop not in (self.vector, *nest.reduced) and type(loop.extent) is int and shares_loads(nest, loop):
                return loop, math.ceil(loop.extent / math.ceil(loop.extent / most))
        return None, 1

    def _sliding_loop(self) -> tuple[Loop | None, dict[Expr, Expr]]:
        """A loop that goes inside the vector loop, and the values that its turns hand on in registers."""
        loop = next(reversed(self.reduced or self.kept[:-1]), None)
        if (
            self.vector is None
            or loop in (None, self.vector, self.tiled)
            or self.across
            or self.serial
            or hint(loop.extent) < 3
        ):
            return None, {}
        carried = handed_on(self.nest, loop)
        return (loop, carried) if 2 <= len(carried) <= 0.7 * self.machine.registers else (None, {})

    def _is_long(self, loop: Loop) -> bool:
        """Whether a ragged end is a small part of the loop."""
        return hint(loop.extent) >= 12 * self.machine.lanes

    def _vector_last(self, loops: list[Loop]) -> list[Loop]:
        return sorted(loops, key=lambda loop: (loop is self.vector, loop is self.across))

    def _transposed_loads(self, vector: Loop | None, across: Loop | None) -> list[Expr]:
        if vector is None or across is None:
            return []
        return [
            load
            for load in self.expressions
            if load.op == "load" and not load.leaf[2] and not list(load.operands()) and load.dtype.itemsize >= 2
            if same(load.leaf[1].stride(across), 1) and hint(load.leaf[1].stride(vector) or 0) > 1
        ]

    def _transposing_loop(self, vector: Loop | None) -> Loop | None:
        """A loop along which strided loads are contiguous, so that square blocks can be turned in registers."""
        if self.nest.reduced or vector is None or hint(vector.extent) < 4:
            return None
        lanes = _lanes_for(vector, self.machine)
        wide = [loop for loop in self.nest.loops if loop is not vector and 2 * hint(loop.extent) >= lanes]
        return next((loop for loop in wide if self._transposed_loads(vector, loop)), None)

    def _cost(self, vector: Loop | None) -> float:
        """Cycles for one element with this vector loop, roughly."""
        cycles = 1 + sum(map(operation_cost, self.expressions)) + len(self.nest.stores)
        if vector is None:
            return cycles
        lanes, extent = _lanes_for(vector, self.machine), hint(vector.extent)
        turned = self._transposed_loads(vector, self._transposing_loop(vector))
        strided = [e for e in self.expressions if e.op == "load" and e not in turned]
        spaced = [e for e in strided if not e.leaf[2] and is_spaced(e.dtype, e.leaf[1].stride(vector))]
        loads, cycles = [e.leaf[1] for e in strided if e not in spaced], cycles + 4 * len(spaced)
        writes = [store.index for store in self.nest.stores]
        for penalty, indices in ((2, loads), (4, writes)):
            cycles += penalty * lanes * sum(vector in i.loops and not same(i.stride(vector), 1) for i in indices)
        cycles = (cycles + 3 * len(turned)) * math.ceil(extent / lanes) / extent
        if vector in self.nest.reduced:
            cycles += 12 * len(self.totals) / hint(volume(list(self.nest.reduced)))
        return cycles

    def kernels(self) -> list[Kernel]:
        code, steps = self.code, dict.fromkeys([self.vector, self.across], self.lanes) | {self.tiled: self.tile}
        parts = self.parts
        rows = max(1, hint(volume(self.reduced)) // hint(parts.count))
        grain = _UNIT_CYCLES / self.element_cycles / rows
        if self.sliding in self.kept:
            grain = max(grain, min(hint(volume(self.kept[-2:])), hint(volume(self.kept)) / _FEWEST_UNITS))
        if self.tiled:  # whose turns must not be dealt out one by one
            grain = max(grain, self.tile * hint(volume(self.kept[self.kept.index(self.tiled) + 1 :])))
        units = Partition.of(self.kept, max(1, grain), steps)
        follow_ups = nest_kernels(self.second_stage, self.machine, self.piece) if self.second_stage else []
        with code.loop("%begin", "%end") as unit:
            piece: Operand = unit.counter
            if follow_ups:
                piece = self._enter_part(units, piece)
            self.inner = code.enter(parts, code.counters[self.part] if follow_ups else 0)
            spans = code.enter(units, piece)
            if self.sliding in self.kept:
                spans[-2:] = spans[-2:][::-1]
            self._open(spans, [], self._point)
        count = units.count * parts.count
        cost = self.element_cycles * hint(volume(self.nest.loops)) / hint(count)
        summary = f"{self.nest}\n  vector loop {self.vector} x {self.lanes}, {count} units"
        flops = self.nest.operations() // self.tile
        return [code.finish(count, cost, serial=self.serial, summary=summary, flops=flops), *follow_ups]

    def _enter_part(self, units: Partition, unit: Operand) -> Operand:
        """Sets the part's counter and gives the piece of the kept loops, so that units follow the order of memory."""
        code, leading = self.code, self._leading_loops()
        within = volume([loop for loop in units.outer if loop not in leading])
        within = code.size(within * (1 if units.inner and units.inner[0] in leading else units.chunks))
        number, count = code.divide(unit, within), code.size(self.parts.count)
        code.counters[self.part] = code.remainder(number, count)
        return code.add(code.multiply(code.divide(number, count), within), code.remainder(unit, within))

    def _leading_loops(self) -> list[Loop]:
        """The kept loops outside every reduced one."""
        return list(itertools.takewhile(lambda loop: loop not in (self.vector, *self.reduced), self.nest.loops))

    def _parts(self) -> Partition:
        """Long reductions are cut into parts, which stay in cache and run in parallel."""
        kept, length = hint(volume(self.kept)), hint(volume(self.reduced))
        by_rows, leading = self.vector in self.reduced, hint(volume(self._leading_loops()))
        rows = max(_PART_CYCLES / self.element_cycles / (1 if by_rows else kept / leading), _MIN_PART_ROWS)
        if length < 2 * rows or (by_rows and kept >= 16) or any(store.mode == "scan" for store in self.totals):
            return Partition([], self.reduced)
        return Partition.of(self.reduced, rows, {self.vector: self.lanes})

    def _open(self, spans: Sequence[Span], totals: list[Vector], body: Callable[..., list[Vector]]) -> list[Vector]:
        """Emits loops around `body`, which maps the running totals to their next values."""
        code = self.code
        code.evaluate_ready(self.expressions)
        if not spans:
            return body(totals)
        self.innermost = loop, start, stop = spans[0]
        if loop is self.across:
            return self._open_blocks(spans)
        if loop is self.sliding and len(spans) == 1:
            return self._slide(spans[0], totals, body)

        def plain_body(carried: list[Vector]) -> list[Vector]:
            if loop is self.tiled and loop.extent % self.tile:  # the last tile overlaps the one before
                code.counters[loop] = code.minimum(code.counters[loop], loop.extent - self.tile)
            return self._open(spans[1:], carried, body)

        if loop is not self.vector:
            return self._repeat(loop, start, stop, self.tile if loop is self.tiled else 1, totals, plain_body)

        def vector_body(carried: list[Vector], masked: bool) -> list[Vector]:
            code.mask = code.lanes_below(code.subtract(stop, code.counters[loop])) if masked else None
            following = self._open(spans[1:], carried, body)
            code.mask = None
            return following

        ragged = exact_quotient(loop.extent, self.lanes) is None
        peels = not self.machine.cheap_masks or (loop in self.reduced and self._is_long(loop))
        if ragged and peels and isinstance(stop, int) and stop > self.lanes:
            whole = stop - stop % self.lanes
            totals = self._repeat(loop, start, whole, self.lanes, totals, lambda carried: vector_body(carried, False))
            start = whole
        return self._repeat(loop, start, stop, self.lanes, totals, lambda carried: vector_body(carried, ragged))

    def _slide(self, span: Span, totals: list[Vector], body: Callable[..., list[Vector]]) -> list[Vector]:
        code, (loop, start, stop) = self.code, span
        code.counters[loop] = start
        code.scopes.append({})
        first = list(map(code.evaluate, self.carried))
        code.scopes.pop()

        def turn(values: list[Vector]) -> list[Vector]:
            for expression, value in zip(self.carried, values):
                code.provide(expression, value)
            for store in self.nest.stores:  # every load comes before the first store
                code.evaluate(store.value)
            return [*map(code.evaluate, self.carried.values()), *body(values[len(first) :])]

        return self._repeat(loop, start, stop, 1, first + totals, turn)[len(first) :]

    def _repeat(
        self,
        loop: Loop,
        start: Operand,
        stop: Operand,
        step: int,
        totals: list[Vector],
        body: Callable[..., list[Vector]],
    ) -> list[Vector]:
        code = self.code
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            code.counters[loop] = start
            code.scopes.append({})
            following = body(totals)
            code.scopes.pop()
        else:
            with code.loop(start, stop, step, [(total.type, total.name) for total in totals]) as iteration:
                code.counters[loop] = iteration.counter
                following = body([Vector(code, name, t.dtype, t.lanes) for name, t in zip(iteration.carried, totals)])
                iteration.following = [total.name for total in following]
        del code.counters[loop]
        return following

    def _point(self, _: list[Vector]) -> list[Vector]:
        """All the work at one point of the kept loops."""
        code = self.code
        starts = []
        for store in self.totals:
            dtype = store.value.dtype
            dtype = dtype if self._adds_products(store) else accumulator_type(store.combiner or "", dtype)
            starts.append(vectors.constant(code, identity_of(store.combiner or "", dtype), dtype, self.lanes))
        for store, total in zip(self.totals, self._open(self.inner, starts, self._element)):
            if store.mode == "reduce":
                self._write_total(store, total)
        return []

    def _adds_products(self, store: Store) -> bool:
        """Whether a total is a short sum of products, which is done as a contraction's is: in its own type."""
        run = hint(volume(self.reduced)) // hint(self.parts.count) // (self.lanes if self.vector in self.reduced else 1)
        is_product = (store.combiner, store.value.op, store.value.dtype.kind) == ("add", "multiply", "f")
        return self.tiled is not None and is_product and run <= _NARROW_RUN

    def _combine(self, store: Store, total: Vector) -> Vector:
        if self._adds_products(store):
            left, right = map(self.code.evaluate, store.value.args)
            return left.fused(right, total)
        return OPERATIONS[store.combiner or ""](total, vectors.cast(self.code.evaluate(store.value), total.dtype))

    def _element(self, totals: list[Vector]) -> list[Vector]:
        code, following = self.code, []
        for array, index in self.streams if not self.across else ():
            prefetching.prefetch_stream(code, array, index, self.innermost)
        for store, total in zip(self.totals, totals):
            combined = self._combine(store, total)
            following.append(
                code.mask.select(combined, total) if code.mask and self.vector in self.reduced else combined
            )
            if store.mode == "scan":
                code.write(store, vectors.cast(combined, store.array.dtype))
        for store in self.nest.stores:
            if store.mode in ("write", "scatter"):
                code.write(store, code.evaluate(store.value))
        return following

    def _write_total(self, store: Store, total: Vector) -> None:
        code = self.code
        array, index = store.array, store.index
        if self.vector not in self.reduced:
            code.write(Store(array, index, store.value), vectors.cast(total, array.dtype))
            return
        total = vectors.folded(total, OPERATIONS[store.combiner or ""])
        place, code.lanes = code.address(array, index), 1
        code.store_vector(place, vectors.cast(total, array.dtype))
        code.lanes = self.lanes

    def _open_blocks(self, spans: Sequence[Span]) -> list[Vector]:
        """The last two loops, in square blocks whose strided loads go through a transposed tile."""
        code, lanes = self.code, self.lanes
        (across, first, last), (vector, start, stop) = spans
        loads = self._transposed_loads(vector, across)
        tiles = [code.at_entry(f"alloca {memory_type(e.dtype)}, i64 {lanes * lanes}, align 64") for e in loads]

        def mask(loop: Loop, counter: str, end: Operand) -> Vector | None:
            return (
                None
                if exact_quotient(loop.extent, lanes) is not None
                else code.lanes_below(code.subtract(end, counter))
            )

        with code.loop(first, last, lanes) as block_row, code.loop(start, stop, lanes) as block:
            code.counters[across] = block_row.counter
            for load, tile in zip(loads, tiles):
                rows = []
                for row in range(lanes):
                    at = code.add(block.counter, row)
                    ragged = exact_quotient(vector.extent, lanes) is None
                    code.counters[vector] = code.minimum(at, code.subtract(stop, 1)) if ragged else at
                    if not prefetching.fits_cache(code, load.leaf[0]):
                        prefetching.prefetch(code, code.address(*load.leaf[:2]), 2 * lanes * load.dtype.itemsize)
                    rows.append(
                        code.load_vector(
                            code.address(*load.leaf[:2]), load.dtype, mask(across, block_row.counter, last)
                        )
                    )
                for row, turned in enumerate(_transposed(rows)):
                    code.store_vector(code.offset(tile, memory_type(load.dtype), row * lanes), turned)
            code.counters[vector], code.mask = block.counter, mask(vector, block.counter, stop)
            with code.loop(0, code.minimum(code.subtract(last, block_row.counter), lanes)) as line:
                code.counters[across] = code.add(block_row.counter, line.counter)
                for load, tile in zip(loads, tiles):
                    place = code.offset(tile, memory_type(load.dtype), code.multiply(line.counter, lanes))
                    code.provide(load, code.load_vector(place, load.dtype))
                for store in self.nest.stores:
                    if same(store.index.stride(vector), 1) and not prefetching.fits_cache(code, store.array):
                        place = code.address(store.array, store.index)
                        prefetching.prefetch(code, place, 4 * prefetching.LINE, to_write=True)
                code.evaluate_ready(self.expressions)
                self._element([])
        return []


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Interleaving the two halves of the rows, once for each bit of their count, transposes them."""
    count = len(rows)
    low = [lane // 2 + count * (lane % 2) for lane in range(count)]
    orders = (low, [lane + count // 2 for lane in low])
    for _ in range(count.bit_length() - 1):
        rows = [rows[row].shuffle(order, rows[row + count // 2]) for row in range(count // 2) for order in orders]
    return rows
