"""A program on the CPU: its kernels, its plan for given sizes, and running that plan."""

import ctypes
import functools
import time
from typing import Any

import numpy as np

from headrace.compiler.ir import Heap, Program
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Buffer, Step
from headrace.core.storage import aligned_empty
from headrace.runtime import debug, profiling, threads
from headrace.runtime.compiled import BoundProgram, CompiledProgram, kernels_of
from headrace.runtime.instructions import Instructions
from headrace.runtime.jit import jit, lock
from headrace.runtime.stored_steps import Outline
from headrace.targets.cpu.opcodes import DONE
from headrace.targets.cpu.tiling import program_for
from headrace.targets.llvm.kernel import Kernel

_SLIGHT_CYCLES = 300
_BYTE = np.dtype(np.uint8)


def new_program() -> Program:
    return program_for(jit().machine)


@functools.cache
def _driver() -> tuple[Any, threads.ThreadPool]:
    name = (jit().recall("driver") or b"").decode()
    if not (name and jit().load_cached(name)):
        from headrace.targets.cpu.driver import driver_text

        name = jit().load(driver_text(jit().machine))
        jit().remember("driver", name.encode())
    run, worker = jit().addresses([name, f"{name}_worker"])
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(run), threads.pool(worker)


def _loaded_steps(program: Program) -> list[Step]:
    """The program's steps with their kernels loaded: from the cache if it still has them all."""
    outline = Outline(program)
    if stored := jit().recall(outline.name):
        steps = outline.load(stored)
        if all(jit().load_cached(kernel.name) for kernel in kernels_of(steps)):
            return steps
    from headrace.targets.cpu.target import steps_for

    steps = steps_for(program, jit().machine)
    debug.show("loops", lambda: "\n".join(kernel.summary for kernel in kernels_of(steps)))
    kernels, repeated = kernels_of(steps), set(kernels_of(_in_loops(steps)))
    names = jit().load_all([(kernel.text, kernel not in repeated and _is_slight(kernel)) for kernel in kernels])
    for kernel, name in zip(kernels, names):
        kernel.name, kernel.text = name, ""
    jit().remember(outline.name, outline.dump(steps))
    return steps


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


class NativeProgram(CompiledProgram):
    def __init__(self, program: Program) -> None:
        super().__init__(program, _loaded_steps)
        self.addresses = dict(zip(self.kernels, jit().addresses([kernel.name for kernel in self.kernels])))
        self._latest: dict[bool, tuple[Instructions, Any]] = {}

    def plan(self, values: dict[str, int]) -> "Plan":
        return Plan(self, values)

    def instructions(self, values: dict[str, int], thread_count: int, timed: bool) -> tuple[Instructions, Any]:
        """Instructions with room for these sizes, and their words as an array that is yet to be patched."""
        code, words = self._latest.get(timed, (None, None))
        if code is None or not code.fits(values):
            code = Instructions(
                self.steps, self.lifetimes, self.input_count, values, thread_count, outgrown=code, timed=timed
            )
            found = [self.addresses[word] if type(word) is Kernel else word for word in code.words]
            words = np.array([word.ctypes.data if type(word) is np.ndarray else word for word in found], np.int64)
            self._latest[timed] = code, words
        return code, words


def _in_loops(steps: list[Step]) -> list[Step]:
    numbers = {step: number for number, step in enumerate(steps)}
    return [inner for step, number in numbers.items() if step.target for inner in steps[numbers[step.target] : number]]


def _is_slight(kernel: Kernel) -> bool:
    return (
        not any(type(x) is Size for x in (kernel.units, *kernel.arguments))
        and kernel.units * kernel.unit_cost < _SLIGHT_CYCLES
    )


class Plan(BoundProgram):
    """A NativeProgram for one value of each of its sizes, as instructions for the driver."""

    def __init__(self, native: NativeProgram, values: dict[str, int], *, timed: bool = False) -> None:
        super().__init__(native, values)
        self._is_timed = timed
        with lock:
            self._run, self._pool = _driver()
        self._code, words = native.instructions(values, self._pool.threads, timed)
        self.arena_bytes, self._shares = self._code.arena_bytes, self._code.shares(values)
        self._activities = {at: self._activity(step) for at, step in self._code.pauses.items() if step}
        self._words, self._patches = words.copy(), self._code.patches(values)  # which hold tables
        for position, word in self._patches:
            self._words[position] = word.ctypes.data if type(word) is np.ndarray else word
        self._address = self._words.ctypes.data

    def _activity(self, step: Step) -> profiling.Activity:
        origins = [node.origin for node in step.nodes if node.origin]
        return profiling.Activity(
            "+".join(dict.fromkeys(name for name, _ in origins)),
            next((site for _, site in origins), None),
            step.detail.summary.split("\n")[0].rstrip(",:"),
            self.number(step.detail.flops),
            sum(self.number(buffer.nbytes) for buffer in set(step.buffers)),
        )

    @functools.cached_property
    def _timed(self) -> "Plan":
        return Plan(self.native, self._values, timed=True)

    def run(self, objects: tuple[Any, ...]) -> Any:
        if profiling.current is not None and not self._is_timed:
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
            if (activity := self._activities.get(at)) and profiling.current is not None:
                profiling.current.add(activity, began)
            step = self._code.stops.get(at)
            if step is not None and step.op == "check":
                address = int(arena.words(self._code.slots[step.buffers[0]])[0])
                raise self.failure(step, ctypes.c_int64.from_address(address).value)
            if step is not None:
                self._grow(step.buffers[0], arena, heaps)
            began = time.perf_counter()
            at = self._run(self._address, arena.address, id(objects), pool, at)
        return heaps

    def _grow(self, buffer: Buffer, arena: Arena, heaps: dict[Heap, Any]) -> None:
        heap, item_bytes = buffer.source, max(1, self.number(buffer.nbytes))
        place, kept = self.native.heap_numbers[heap], heap in self.native.kept_heaps
        old = heaps.get(heap)
        new = None if kept or old is not None else arena.heaps.get(place)
        if new is None or len(new) < item_bytes:
            nbytes = item_bytes * max(1, min(64, (1 << 20) // item_bytes)) if old is None else 2 * len(old)
            new = aligned_empty((nbytes,), _BYTE, nbytes)
            if old is not None:
                new[: len(old)] = old
            if not kept:
                arena.heaps[place] = new
        heaps[heap] = new
        arena.words(self._code.slots[buffer], 2)[:] = new.ctypes.data, len(new) // item_bytes
