"""Spreads a loop nest over a grid of threads.

Each point of the kept loops has a team of threads, which share out the reduced loops. A team is one thread unless
there are totals to take. Long reductions with few results are also cut into parts, which a second kernel adds up.
"""

from headrace.compiler.indexing import Index, Loop
from headrace.compiler.loops import Expr, Nest, Store, in_two_stages, volume
from headrace.compiler.primitives import accumulator_type, identity_of
from headrace.compiler.sizes import ceil_divide, hint
from headrace.targets.cuda.card import Card
from headrace.targets.cuda.emitter import THREADS, GridEmitter, Register
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.expressions import OPERATIONS
from headrace.targets.llvm.kernel import Kernel
from headrace.targets.llvm.vectors import Vector, memory_type

_BUSY_THREADS = 1 << 17  # enough to fill a large card
_FEWEST_STEPS = 4  # for a thread of a team
_STEPS_IN_A_PART = 16
_WARP = 32
_FEW_UPDATES = 16
_SCATTERING_THREADS = 1 << 14


def nest_kernels(nest: Nest, card: Card) -> list[Kernel]:
    return _Scheduler(nest, card).kernels() if nest.stores else []


def _power_of_two(limit: float) -> int:
    """The largest one within a limit, and at least 1."""
    return 1 << max(0, int(limit).bit_length() - 1)


class _Scheduler:
    def __init__(self, nest: Nest, card: Card) -> None:
        self.nest, self.card, self.code = nest, card, GridEmitter()
        modes = {store.mode for store in nest.stores}
        self.scatter = next((store for store in nest.stores if store.mode == "scatter"), None)
        self.is_atomic = self.scatter is not None and bool(nest.reduced) and self._may_reorder(self.scatter)
        self.reduced = [x for x in nest.loops if x in nest.reduced and modes != {"write"} and not self.is_atomic]
        self.kept = [loop for loop in nest.loops if loop not in self.reduced]
        self.along_rows = bool(self.reduced) and self.reduced[-1] is nest.loops[-1]
        if nest.loops and not self.is_atomic and ("reduce" in modes or not self.along_rows):
            self.code.vectorise(nest.loops[-1])
        self.owner = self._owner_loop()
        self.kept = [self.owner, *self.kept] if self.owner else self.kept
        self.team, self.parts = self._team_and_parts() if "reduce" in modes else (1, 1)

    def _may_reorder(self, scatter: Store) -> bool:
        dtype = scatter.array.dtype
        return scatter.combiner == "add" and dtype.itemsize >= 4 and (dtype.kind != "f" or not self.card.deterministic)

    def _owner_loop(self) -> Loop | None:
        """Updates of one row keep their order. So each thread looks at them all, and does those of its own rows."""
        if self.scatter is None or hint(volume(self.reduced)) <= _FEW_UPDATES:
            return None
        owners = min(hint(self.scatter.bounds[0][1]), _SCATTERING_THREADS / hint(self.code.count(self.kept)))
        return Loop(_power_of_two(owners))

    def _team_and_parts(self) -> tuple[int, int]:
        points, length = hint(self.code.count(self.kept)), hint(self.code.count(self.reduced))
        wanted = _BUSY_THREADS / points
        if self.along_rows:  # a warp reads neighbouring elements
            team = _power_of_two(min(THREADS, length, max(_WARP, min(wanted, length / _FEWEST_STEPS))))
        else:
            team = _power_of_two(min(THREADS / min(points, _WARP), wanted, length / _FEWEST_STEPS))
        return team, max(1, int(min(wanted / team, length / team / _STEPS_IN_A_PART)))

    def kernels(self) -> list[Kernel]:
        code, nest, teams = self.code, self.nest, THREADS // self.team
        part = Loop(self.parts)
        nest, second = in_two_stages(nest, part, self.kept) if self.parts > 1 else (nest, None)
        group, member, team = Loop(ceil_divide(code.count(self.kept), teams)), Loop(self.team), Loop(teams)
        code.visit([part, group], code.block_number)
        code.visit([team, member] if self.along_rows else [member, team], code.thread)
        point = code.scalar(Index.of(group) * teams + Index.of(team))
        rank = code.scalar(Index.of(member))
        is_active = code.compare("slt", point, code.size(code.count(self.kept)))
        code.visit(self.kept, point)
        totals = {id(store): self._start(store) for store in nest.stores if store.mode in ("reduce", "scan")}
        self._walk(nest, totals, is_active, code.scalar(Index.of(part)), rank)
        for store in nest.stores:
            if store.mode == "reduce":
                total = self._team_total(store, totals[id(store)].get(), rank)
                with code.when(code.both(is_active, code.compare("eq", rank, 0))):
                    code.write(store.array, store.index, vectors.cast(total, store.array.dtype))
        summary = f"{nest}\n  {code.lanes} lanes, teams of {self.team}, {self.parts} parts"
        kernel = code.finish(group.extent * self.parts, summary, nest.operations())
        return [kernel, *(nest_kernels(second, self.card) if second else [])]

    def _start(self, store: Store) -> Register:
        dtype = accumulator_type(store.combiner or "", store.value.dtype)
        return Register(vectors.constant(self.code, identity_of(store.combiner or "", dtype), dtype, self.code.lanes))

    def _walk(self, nest: Nest, totals: dict[int, Register], is_active: str, part: Operand, rank: Operand) -> None:
        """A thread's share of the reduced loops."""
        code, length = self.code, self.code.count(self.reduced)
        share = code.size(ceil_divide(length, self.parts * self.team) * self.team)
        begin = code.multiply(part, share)
        first, stop = code.add(begin, rank), code.minimum(code.add(begin, share), code.size(length))
        with code.when(code.both(is_active, code.compare("slt", first, stop))):
            with code.loop(first, stop, self.team) as step:
                code.visit(self.reduced, step.counter)
                if self.scatter is not None:
                    self._update(self.scatter)
                else:
                    self._element(nest.stores, totals)

    def _element(self, stores: list[Store], totals: dict[int, Register]) -> None:
        code = self.code
        values = [code.evaluate(store.value) for store in stores]  # a store may overwrite what another loads
        for store, value in zip(stores, values):
            if (total := totals.get(id(store))) is not None:
                before = total.get()
                total.set(value := OPERATIONS[store.combiner or ""](before, vectors.cast(value, before.dtype)))
            if store.mode != "reduce":
                code.write(store.array, store.index, vectors.cast(value, store.array.dtype))

    def _update(self, store: Store) -> None:
        code, ((row_index, rows),) = self.code, store.bounds
        row = code.scalar(row_index)
        applies = code.compare("ult", row, code.size(rows))
        if self.owner is not None:
            owner = code.remainder(row, self.owner.extent)
            applies = code.both(applies, code.compare("eq", owner, code.scalar(Index.of(self.owner))))
        with code.when(applies):
            value = code.evaluate(store.value)
            if self.is_atomic:
                operands = f"ptr {code.address(store.array, store.index)}, {memory_type(value.dtype)} {value.lane(0)}"
                code.define(f'atomicrmw {"fadd" if value.is_float else "add"} {operands} syncscope("device") monotonic')
                return
            if store.combiner:
                old = code.evaluate(Expr("load", value.dtype, leaf=(store.array, store.index, ())))
                value = OPERATIONS[store.combiner](old, value)
            code.write(store.array, store.index, value)

    def _team_total(self, store: Store, total: Vector, rank: Operand) -> Vector:
        """Halves the team again and again, through shared memory. Its first thread ends with the total."""
        code, combine = self.code, OPERATIONS[store.combiner or ""]
        total = vectors.folded(total, combine) if self.along_rows else total
        if self.team == 1:
            return total
        kind = memory_type(total.dtype)
        cells = code.shared(0, THREADS * total.lanes * total.dtype.itemsize)
        own = code.offset(cells, kind, code.multiply(code.thread, total.lanes))
        apart = total.lanes * (1 if self.along_rows else THREADS // self.team)
        code.put(own, total)
        with code.loop(1, self.team.bit_length()) as level:
            half = code.pure(f"lshr i64 {self.team}, {level.counter}")
            code.barrier()
            with code.when(code.compare("slt", rank, half)):
                partner = code.offset(own, kind, code.multiply(half, apart))
                code.put(own, combine(*[code.fetch(cell, total.dtype, total.lanes) for cell in (own, partner)]))
        total = code.fetch(own, total.dtype, total.lanes)
        code.barrier()  # before the next total takes the cells
        return total
