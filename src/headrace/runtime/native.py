"""A compiled program: its kernels, its plan for given sizes, and running that plan."""

import ctypes
import functools
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler import memory, passes, printing
from headrace.compiler.ir import Heap, Program
from headrace.compiler.schedule import Buffer, Schedule, Step
from headrace.compiler.sizes import Size
from headrace.core.errors import user_site
from headrace.core.storage import ALIGNMENT, aligned_empty
from headrace.runtime import debug, profiling, threads
from headrace.runtime.jit import jit, lock
from headrace.targets.cpu import target
from headrace.targets.cpu.driver import DONE, Opcode, SlotKind, driver_text
from headrace.targets.cpu.emitter import Kernel

_SHARE_CYCLES = 12_000  # less work than this stays on one thread
_SLIGHT_CYCLES = 300
_PIECE_CYCLES = 4_000
_PIECES_PER_THREAD = 16
_BYTE = np.dtype(np.uint8)


def new_program() -> Program:
    return Program(target.expansions(jit().machine))


@functools.cache
def _driver() -> tuple[Any, threads.ThreadPool]:
    name = jit().load(driver_text(jit().machine.triple))
    run, worker = jit().addresses([name, f"{name}_worker"])
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(run), threads.pool(worker)


class Arena:
    """The memory of one running call. Finished calls hand theirs on."""

    def __init__(self) -> None:
        self.nbytes = self.address = 0
        self.heaps: dict[int, Any] = {}

    def reserve(self, nbytes: int) -> None:
        self.nbytes, self._bytes = 0, None
        self._bytes = aligned_empty((nbytes,), _BYTE, nbytes)
        self.nbytes, self.address = nbytes, self._bytes.ctypes.data

    def words(self, first: int, count: int = 1) -> Any:
        return np.ndarray((count,), np.int64, self._bytes, 8 * first)


_idle_arenas: list[Arena] = []


class NativeProgram:
    def __init__(self, program: Program) -> None:
        """`program` has been through `passes.drop_unused`."""
        passes.own_boundaries(program.top)
        if debug.verifying:
            printing.verify(program.top)
        debug.show("ir", lambda: printing.show(program.top))
        schedule = Schedule(program)
        self.steps = [part for step in schedule.steps for part in self._expand(step, schedule)]
        self.input_count, self.output_count = len(program.top.params), len(program.top.results)
        kernels = [step.detail for step in self.steps if step.op == "kernel"]
        debug.show("loops", lambda: "\n".join(kernel.summary for kernel in kernels))
        repeated = {id(step.detail) for step in _in_loops(self.steps)}
        names = [jit().load(k.text, quickly=id(k) not in repeated and _is_slight(k)) for k in kernels]
        self.addresses = dict(zip(map(id, kernels), jit().addresses(names)))
        self.lifetimes = memory.lifetimes(self.steps)
        self.heap_numbers = {
            heap: number for number, heap in enumerate(dict.fromkeys(program.kept_heaps + passes.heaps_of(program.top)))
        }
        self.kept_heaps = list(program.kept_heaps)
        self.sizes = self._symbolic_sizes(program)
        debug.show("plan", self._describe)

    @staticmethod
    def _expand(step: Step, schedule: Schedule) -> list[Step]:
        step.buffers = [buffer.final for buffer in step.buffers]
        if step.op != "kernel":
            return [step]
        steps = []
        for kernel in target.kernels(step.detail, schedule, jit().machine):
            kernel.arguments = [x if type(x) is Size else schedule.buffer(x) for x in kernel.arguments]
            steps.append(Step("kernel", [x for x in kernel.arguments if type(x) is Buffer], kernel))
            steps[-1].origins = [member.node.origin for member in step.detail.members if member.node.origin]
        return steps

    def _symbolic_sizes(self, program: Program) -> dict[str, Size]:
        found = [extent for result in program.top.results for extent in result.shape]
        found += [extent for heap in self.heap_numbers for extent in heap.shape]
        for step in self.steps:
            for buffer in step.buffers:
                found += [buffer.nbytes, *(buffer.source.known.flat if _holds_sizes(buffer) else ())]
            if step.op == "kernel":
                found += [step.detail.units, step.detail.flops, *step.detail.arguments]
            elif step.op == "check":
                found += step.detail.attrs["sizes"]
        return {size.code: size for size in found if type(size) is Size}

    def _describe(self) -> str:
        names = printing.value_names()
        lines = []
        for step in self.steps:
            operands = " ".join(f"{buffer.role[0]}{names[buffer]}" for buffer in step.buffers)
            detail = (
                step.detail.summary.split("\n")[0] if step.op == "kernel" else names[step.target] if step.target else ""
            )
            lines.append(f"{names[step]}:" if step.op == "label" else f"  {step.op} {operands}  {detail}")
        return "\n".join(lines)


def _in_loops(steps: list[Step]) -> list[Step]:
    numbers = {step: number for number, step in enumerate(steps)}
    return [inner for step, number in numbers.items() if step.target for inner in steps[numbers[step.target] : number]]


def _is_slight(kernel: Kernel) -> bool:
    return (
        not any(type(x) is Size for x in (kernel.units, *kernel.arguments))
        and kernel.units * kernel.unit_cost < _SLIGHT_CYCLES
    )


def _holds_sizes(buffer: Buffer) -> bool:
    return buffer.role == "table" and buffer.source.known.dtype == object


class Plan:
    """A NativeProgram for one value of each of its sizes, as instructions for the driver."""

    def __init__(self, native: NativeProgram, values: dict[str, int], *, timed: bool = False) -> None:
        self.native, self._values = native, values
        self._pauses: dict[int, Any] | None = {} if timed else None
        with lock:
            self._run, self._pool = _driver()
        self._slots: dict[Any, int] = {}
        self._frame: list[Any] = []  # buffers and numbers
        self._stops: dict[int, Step] = {}
        self._tables: list[Any] = []
        self._shares = False
        for item in (
            x for step in native.steps for x in (step.detail.arguments if step.op == "kernel" else step.buffers)
        ):
            self._slot(item)
        self._slot(0)
        offsets, nbytes = memory.plan(
            native.lifetimes, {buffer: self.number(buffer.nbytes) for buffer in native.lifetimes}
        )
        frame_bytes = -(-8 * len(self._frame) // ALIGNMENT) * ALIGNMENT
        self.arena_bytes = frame_bytes + nbytes
        words = [Opcode.FRAME, len(self._frame)]
        for item in self._frame:
            words += (SlotKind.ARENA, frame_bytes + offsets[item]) if item in offsets else self._fixed_slot(item)
        self._words = np.array(self._assemble(words), np.int64)
        self._address = self._words.ctypes.data

    def number(self, size: Any) -> int:
        return self._values[size.code] if type(size) is Size else size

    def shape(self, dims: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(self.number, dims))

    def _slot(self, item: Any) -> int:
        item = self.number(item)
        if item not in self._slots:
            self._slots[item] = len(self._frame)
            self._frame += [item, 0] if type(item) is Buffer and item.role == "heap" else [item]
        return self._slots[item]

    def _fixed_slot(self, item: Any) -> tuple[int, int]:
        if type(item) is not Buffer or item.role == "heap":
            return SlotKind.NUMBER, 0 if type(item) is Buffer else item
        if item.role != "table":
            return SlotKind.OBJECT, item.source + (self.native.input_count if item.role == "output" else 0)
        table = item.source.known
        self._tables.append(np.array(self.shape(table.flat), item.source.dtype) if _holds_sizes(item) else table)
        return SlotKind.NUMBER, self._tables[-1].ctypes.data

    def _assemble(self, words: list[Any]) -> list[Any]:
        labels: dict[Step, tuple[int, float]] = {}  # position, and cycles before it
        cycles = 0.0
        for step in self.native.steps:
            slots = [self._slots[buffer] for buffer in step.buffers]
            if step.op == "label":
                labels[step] = (len(words), cycles)
            elif step.op == "kernel":
                kernel, units = step.detail, self.number(step.detail.units)
                self._pause(words, None)
                words += [Opcode.CALL, self.native.addresses[id(kernel)], units, self._piece(kernel, units)]
                words += [len(kernel.arguments), *map(self._slot, kernel.arguments)]
                self._pause(words, step)
                cycles += units * kernel.unit_cost + 20
            elif step.op == "copy":
                words += [Opcode.COPY, *slots, self.number(step.buffers[0].nbytes)]
                cycles += words[-1] / 16
            elif step.op in ("check", "grow"):
                self._stops[len(words)] = step
                words += [Opcode[step.op.upper()], *slots]
            elif step.op == "jump":
                words += [
                    Opcode.JUMP,
                    step.target,
                    int(cycles - labels[step.target][1]) + 20 if step.target in labels else 0,
                ]
            else:
                words += [
                    Opcode[step.op.upper()],
                    *slots,
                    *([step.detail] if step.op == "unless_equal" else []),
                    step.target,
                ]
        return [labels[word][0] if type(word) is Step else word for word in words] + [Opcode.END]

    def _pause(self, words: list[Any], after: Step | None) -> None:
        """In a timed plan, makes the driver return before and after each kernel."""
        if self._pauses is not None:
            words.append(Opcode.PAUSE)
            self._pauses[len(words)] = after and profiling.Activity(
                "+".join(dict.fromkeys(name for name, _ in after.origins)),
                next((site for _, site in after.origins), None),
                after.detail.summary.split("\n")[0].rstrip(",:"),
                self.number(after.detail.flops),
                sum(self.number(buffer.nbytes) for buffer in set(after.buffers)),
            )
            words += [Opcode.JUMP, len(words) + 3, 0]  # so that no other instruction has the position of a pause

    @functools.cached_property
    def _timed(self) -> "Plan":
        return Plan(self.native, self._values, timed=True)

    def _piece(self, kernel: Kernel, units: int) -> int:
        """How many units a thread claims at a time."""
        cycles = units * kernel.unit_cost
        if kernel.serial or cycles < _SHARE_CYCLES or self._pool.threads == 1:
            return units
        self._shares = True
        return math.ceil(units / min(cycles / _PIECE_CYCLES, self._pool.threads * _PIECES_PER_THREAD))

    def run(self, objects: tuple[Any, ...]) -> Any:
        """Runs on the input arrays followed by the output arrays. Gives the kept heaps' contents."""
        if profiling.current is not None and self._pauses is None:
            return self._timed.run(objects)
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = Arena()
        try:
            if arena.nbytes < self.arena_bytes:
                arena.reserve(self.arena_bytes)
            pool = self._pool.for_sharing() if self._shares else self._pool.address
            at = self._run(self._address, arena.address, id(objects), pool, 0)
            return None if at == DONE else self._resume(at, arena, objects, pool)
        finally:
            _idle_arenas.append(arena)

    def _resume(self, at: int, arena: Arena, objects: tuple[Any, ...], pool: int) -> dict[Heap, Any]:
        heaps: dict[Heap, Any] = {}
        began = 0.0
        while at != DONE:
            if self._pauses and (activity := self._pauses.get(at)) and profiling.current is not None:
                profiling.current.add(activity, began)
            step = self._stops.get(at)
            if step is not None and step.op == "check":
                attrs, address = step.detail.attrs, int(arena.words(self._slots[step.buffers[0]])[0])
                fault = attrs["explain"](ctypes.c_int64.from_address(address).value, *self.shape(attrs["sizes"]))
                raise fault.public(step.detail.origin[0], step.detail.origin[1] or user_site())
            if step is not None:
                self._grow(step.buffers[0], arena, heaps)
            began = time.perf_counter()
            at = self._run(self._address, arena.address, id(objects), pool, at)
        return heaps

    def _grow(self, buffer: Buffer, arena: Arena, heaps: dict[Heap, Any]) -> None:
        heap, item_bytes = buffer.source, max(1, self.number(buffer.nbytes))
        number, kept = self.native.heap_numbers[heap], heap in self.native.kept_heaps
        old = heaps.get(heap)
        new = None if kept or old is not None else arena.heaps.get(number)
        if new is None or len(new) < item_bytes:
            nbytes = item_bytes * max(1, min(64, (1 << 20) // item_bytes)) if old is None else 2 * len(old)
            new = aligned_empty((nbytes,), _BYTE, nbytes)
            if old is not None:
                new[: len(old)] = old
            if not kept:
                arena.heaps[number] = new
        heaps[heap] = new
        arena.words(self._slots[buffer], 2)[:] = new.ctypes.data, len(new) // item_bytes
