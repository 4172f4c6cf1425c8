"""The kernel of matrix products and convolutions.

A block copies slabs of both operands into shared memory, reading them through their index maps, while its four warps
multiply the slabs before. The sums are laid out as PTX's `mma` has them, whether or not tensor cores compute them.
"""

from collections.abc import Sequence
from typing import Any

from headrace.compiler.arrays import FLOAT32, INT32, is_half
from headrace.compiler.fusion import Task
from headrace.compiler.indexing import Index, Loop
from headrace.compiler.ir import Value
from headrace.compiler.loops import Expr, Lowering, Nest, Store, lower_members, merge_loops, volume
from headrace.compiler.sizes import ceil_divide, same
from headrace.targets.cuda.emitter import ALIGNMENT, GridEmitter, Register, lanes_along
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.kernel import Kernel
from headrace.targets.llvm.vectors import Vector, memory_type

_THREADS = 128  # two by two warps
_SKEW = 8  # elements added to a row in shared memory, so that a warp's reads fall in different banks
# For each type of operand: LLVM's name for the instruction, and for one register of it.
_MMA = {
    "float32": ("m16n8k8.row.col.tf32", "i32"),
    "bfloat16": ("m16n8k16.row.col.bf16", "i32"),
    "float16": ("m16n8k16.row.col.f32.f32", "<2 x half>"),
}


def contraction_kernel(task: Task, stored: set[Value], needed: set[Value]) -> Kernel:
    return _Contraction(task, stored, needed).kernel()


def _loads_of(expression: Expr) -> Nest:
    return Nest([], [Store(None, Index(), expression)])


class _Slab:
    """`breadth` rows of the left operand, or columns of the right one, over `depth` terms of the sum."""

    def __init__(
        self, code: GridEmitter, value: Expr, own: list[Loop], summed: list[Loop], breadth: int, depth: int, offset: int
    ) -> None:
        self.code, self.value, self.own, self.summed, self.dtype = code, value, own, summed, value.dtype
        loads = [load.leaf[1] for load in _loads_of(value).expressions() if load.op == "load"]
        # Threads, and the copy in shared memory, follow the direction in which the operand lies in memory.
        self.along_sum = not any(same(index.stride(own[-1]), 1) for index in loads[-1:])
        self._fast, self._slow = (depth, breadth) if self.along_sum else (breadth, depth)
        self._pitch = self._fast + (ALIGNMENT // self.dtype.itemsize if self.along_sum else _SKEW)
        self.nbytes = self._slow * self._pitch * self.dtype.itemsize
        self._memory = code.shared(offset, self.nbytes)

    def _cell(self, line: Operand, term: Operand) -> str:
        slow, fast = (line, term) if self.along_sum else (term, line)
        at = self.code.add(self.code.multiply(slow, self._pitch), fast)
        return self.code.offset(self._memory, memory_type(self.dtype), at)

    def load(self, first_line: Operand, first_term: Operand, stop: Operand) -> list[tuple[str, Vector]]:
        """This thread's share of a slab, with its places. Terms from `stop` on are zero."""
        code, share = self.code, []
        code.vectorise((self.summed if self.along_sum else self.own)[-1])
        across = self._fast // code.lanes
        fast = code.multiply(code.remainder(code.thread, across), code.lanes)
        for start in range(0, self._slow, _THREADS // across):
            slow = code.add(code.divide(code.thread, across), start)
            line, term = (slow, fast) if self.along_sum else (fast, slow)
            for loops, number in ((self.own, code.add(first_line, line)), (self.summed, code.add(first_term, term))):
                last = code.size(code.count(loops) - 1)  # which stands in beyond the edge
                code.visit(
                    loops, code.minimum(code.divide(number, code.lanes if code.vector_loop in loops else 1), last)
                )
            counts = code.compare("slt", code.add(first_term, term), stop)
            value = code.evaluate_here(self.value)
            share.append((self._cell(line, term), value.made(f"select i1 {counts}, {value}, {value.like(0)}")))
        return share

    def element(self, line: Operand, term: Operand) -> Vector:
        return self.code.fetch(self._cell(line, term), self.dtype)

    def word(self, line: Operand, number: Operand) -> tuple[str, str]:
        """The `number`th 32 bits of a line, as a register of `mma`."""
        code, kind = self.code, _MMA[self.dtype.name][1]
        if not is_half(self.dtype):
            terms = self.element(line, number)
        elif self.along_sum:
            terms = code.fetch(self._cell(line, code.multiply(number, 2)), self.dtype, 2)
        else:
            terms = vectors.joined([self.element(line, code.add(code.multiply(number, 2), n)) for n in (0, 1)])
        return kind, code.pure(f"bitcast {terms} to {kind}")


class _Contraction:
    def __init__(self, task: Task, stored: set[Value], needed: set[Value]) -> None:
        node = task.head.node
        (a, b), batch, summed = node.args, node.attrs["batch"], node.attrs["summed"]
        self.tile, self.dtype, self.code = node.attrs["tile"], node.out.dtype, GridEmitter(_THREADS)
        self.part = Loop(self.tile.parts)
        extents = a.shape[:batch], a.shape[batch:-summed], a.shape[-summed:], b.shape[batch + summed :]
        groups = [list(map(Loop, group)) for group in extents]
        lead, rows, terms, columns = (tuple(map(Index.of, group)) for group in groups)
        left, right = Lowering(stored).read(a, lead + rows + terms), Lowering(stored).read(b, lead + terms + columns)
        self.epilogue = Nest([], lower_members(task, (Index.of(self.part), *lead, *rows, *columns), stored, needed))
        indices = [index for nest in (_loads_of(left), _loads_of(right), self.epilogue) for index in nest.indices()]
        self.batch, self.rows, self.summed, self.columns = (
            merge_loops([loop for loop in group if not same(loop.extent, 1)], indices) for group in groups
        )
        self.depth = 16 if self.dtype.itemsize > 4 else 32
        self.left = _Slab(self.code, left, self.rows, self.summed, self.tile.rows, self.depth, 0)
        self.right = _Slab(self.code, right, self.columns, self.summed, self.tile.columns, self.depth, self.left.nbytes)

    def kernel(self) -> Kernel:
        code, tile = self.code, self.tile
        down = Loop(ceil_divide(volume(self.rows), tile.rows))
        across = Loop(ceil_divide(volume(self.columns), tile.columns))
        grid = [self.part, *self.batch, down, across]
        code.visit(grid, code.block_number)
        top, side = code.scalar(Index.of(down) * tile.rows), code.scalar(Index.of(across) * tile.columns)
        code.visit(places := [Loop(2), Loop(2), Loop(8), Loop(4)], code.thread)
        warp_row, warp_column, self.group, self.member = map(Index.of, places)
        self.first_row, self.first_column = warp_row * (tile.rows // 2), warp_column * (tile.columns // 2)
        # This thread's sums: two neighbours in each square of eight by eight of its warp's quarter of the tile.
        self.own_rows = range(0, tile.rows // 2, 8)
        self.own_columns = [column + n for column in range(0, tile.columns // 2, 8) for n in (0, 1)]
        zero = vectors.constant(code, 0, self.dtype, 1)
        self.sums = {(row, column): Register(zero) for row in self.own_rows for column in self.own_columns}
        self._accumulate(top, side)
        self._finish(top, side)
        sizes = [volume(loops) for loops in (self.batch, self.rows, self.summed, self.columns)]
        summary = f"contraction {' x '.join(map(str, sizes))}, {tile}\n{self.epilogue}"
        return code.finish(volume(grid), summary, 2 * volume([*self.batch, *self.rows, *self.summed, *self.columns]))

    def _accumulate(self, top: Operand, side: Operand) -> None:
        """Each turn loads one slab while it multiplies the one before, so there is one more turn than slabs."""
        code, length = self.code, volume(self.summed)
        share = ceil_divide(length, self.tile.parts * self.depth) * self.depth
        begin = code.scalar(Index.of(self.part) * share)
        stop = code.minimum(code.add(begin, code.size(share)), code.size(length))
        with code.loop(begin, code.add(stop, self.depth), self.depth) as turn:
            loaded = self.left.load(top, turn.counter, stop) + self.right.load(side, turn.counter, stop)
            with code.when(code.compare("sgt", turn.counter, begin)):
                self._on_tensor_cores() if self.tile.on_tensor_cores else self._term_by_term()
            code.barrier()
            for place, value in loaded:
                code.put(place, _as_tf32(value) if self.tile.on_tensor_cores and value.dtype == FLOAT32 else value)
            code.barrier()

    def _row(self, row: int) -> Operand:
        return self.code.scalar(self.first_row + self.group + row)

    def _column(self, column: int) -> Operand:
        return self.code.scalar(self.first_column + self.member * 2 + column)

    def _term_by_term(self) -> None:
        with self.code.loop(0, self.depth) as term:
            left = {row: self.left.element(self._row(row), term.counter) for row in self.own_rows}
            right = {column: self.right.element(self._column(column), term.counter) for column in self.own_columns}
            for (row, column), total in self.sums.items():
                total.set(left[row].fused(right[column], total.get()))

    def _on_tensor_cores(self) -> None:
        """`mma` multiplies 16 rows by 8 columns over 8 words of the sum, of which a thread holds two."""
        code = self.code
        for first in range(0, self.depth * self.left.dtype.itemsize // 4, 8):
            words = [code.scalar(self.member + first + n) for n in (0, 4)]
            right = {
                column: [self.right.word(code.scalar(self.first_column + self.group + column), n) for n in words]
                for column in self.own_columns[::2]
            }
            for row in self.own_rows[::2]:
                left = [self.left.word(self._row(row + lower), n) for n in words for lower in (0, 8)]
                for column, registers in right.items():
                    self._mma(left + registers, [self.sums[row + y, column + x] for y in (0, 8) for x in (0, 1)])

    def _mma(self, operands: Sequence[tuple[str, str]], sums: Sequence[Register]) -> None:
        code, kind = self.code, "{float, float, float, float}"
        before: Any = [("float", total.get().lane(0)) for total in sums]
        after = code.call(kind, f"llvm.nvvm.mma.{_MMA[self.left.dtype.name][0]}", *operands, *before)
        for number, total in enumerate(sums):
            total.set(vectors.splat(code, code.define(f"extractvalue {kind} {after}, {number}"), FLOAT32, 1))

    def _finish(self, top: Operand, side: Operand) -> None:
        """The sums pass through shared memory, so that the work after the product is one loop along whole rows."""
        code, tile, pitch = self.code, self.tile, self.tile.columns + _SKEW
        memory = code.shared(0, tile.rows * pitch * self.dtype.itemsize)

        def cell(row: Operand, column: Operand) -> str:
            return code.offset(memory, memory_type(self.dtype), code.add(code.multiply(row, pitch), column))

        for (row, column), total in self.sums.items():
            code.put(cell(self._row(row), self._column(column)), total.get())
        code.barrier()
        code.vectorise(self.columns[-1])
        across = tile.columns // lanes_along(self.columns[-1])
        place = code.remainder(code.thread, across)
        at = code.add(code.divide(side, code.lanes), place)
        first = code.divide(code.thread, across)
        stop = code.minimum(tile.rows, code.subtract(code.size(volume(self.rows)), top))
        has_column = code.compare("slt", at, code.size(code.count(self.columns)))
        with code.when(code.both(has_column, code.compare("slt", first, stop))):
            code.visit(self.columns, at)
            with code.loop(first, stop, _THREADS // across) as line:
                code.visit(self.rows, code.add(top, line.counter))
                sums = code.fetch(cell(line.counter, code.multiply(place, code.lanes)), self.dtype, code.lanes)
                for product in (expression for expression in self.epilogue.expressions() if expression.op == "product"):
                    code.provide(product, sums)
                values = [code.evaluate(store.value) for store in self.epilogue.stores]
                for store, value in zip(self.epilogue.stores, values):
                    code.write(store.array, store.index, value)


def _as_tf32(x: Vector) -> Vector:
    """Rounds to the nearest, where the tensor cores would cut bits off."""
    bits = [x.code.call("i32", "llvm.nvvm.f2tf32.rna", ("float", x.lane(lane))) for lane in range(x.lanes)]
    return vectors.joined([vectors.splat(x.code, word, INT32, 1) for word in bits]).bits_as(FLOAT32)
