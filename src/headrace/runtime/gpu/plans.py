"""A program on a GPU: its kernels, and running them for given sizes.

Kernels find their arrays and sizes in a frame in the device's memory. So a run of kernels is the same launches on every
call, and replays as one graph. The host follows loops and branches. It queues as many turns of a plain loop as that
took last time, of which those past its end do nothing, and only then waits to learn whether there are more.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler import memory
from headrace.compiler.arrays import BOOL, INT32, INT64
from headrace.compiler.ir import Heap, NumpyType, Program
from headrace.compiler.sizes import Size, ceil_divide
from headrace.compiler.steps import Buffer, Step
from headrace.runtime import debug
from headrace.runtime.compiled import BoundProgram, CompiledProgram
from headrace.runtime.gpu.driver import Launch
from headrace.runtime.gpu.memory import Memory, Pool
from headrace.targets.cuda import target
from headrace.targets.cuda.card import Card
from headrace.targets.cuda.emitter import STATUS_WORDS, GridKernel

_ON_DEVICE = ("kernel", "copy", "check")
_BYTE = np.dtype(np.uint8)
_FIRST_HEAP_BYTES = 1 << 20
_MOST_TURNS_AHEAD = 4096
_KERNEL_MAKERS = {"copy": target.copy_kernel, "check": target.check_kernel, "unless": target.turn_kernel}
_kernel_for = functools.cache(lambda op: _KERNEL_MAKERS[op]())


def _plain_loops(steps: list[Step]) -> dict[Step, Step]:
    """The test at the top of each loop that holds no branch or other loop, by the jump at its end."""
    control = [step for step in steps if step.op not in (*_ON_DEVICE, "grow")]
    return {jump: test for test, jump in itertools.pairwise(control) if (test.op, jump.op) == ("unless", "jump")}


class GpuProgram(CompiledProgram):
    def __init__(self, program: Program, pool: Pool, card: Card) -> None:
        super().__init__(program, functools.partial(target.steps_for, card=card))
        debug.show("loops", lambda: "\n".join(kernel.summary for kernel in self.kernels))
        self.pool, self.checks = pool, [step for step in self.steps if step.op == "check"]
        self.plain_loops = _plain_loops(self.steps)
        self.on_device = [step for step in self.steps if step.op in _ON_DEVICE] + list(self.plain_loops.values())
        helpers = {_kernel_for(step.op) for step in self.on_device if step.op != "kernel"}
        with pool.lock:
            self.functions = {kernel: pool.driver.load(kernel) for kernel in (*self.kernels, *helpers)}
        for kernel in self.kernels:
            kernel.text = ""
        tables = {x for step in self.steps for x in step.buffers if x.role == "table" and not x.holds_sizes}
        self.tables = {buffer: pool.upload(buffer.source.known) for buffer in tables}

    def plan(self, values: dict[str, int]) -> "GpuPlan":
        return GpuPlan(self, values)


class GpuPlan(BoundProgram):
    native: GpuProgram

    def __init__(self, native: GpuProgram, values: dict[str, int]) -> None:
        super().__init__(native, values)
        self._pool, self._slots = native.pool, dict[Any, int]()
        calls = {step: self._call(step) for step in native.on_device}
        for step in native.steps:
            for item in calls[step][2] if step in calls else step.buffers:
                self._slots.setdefault(item, STATUS_WORDS + len(self._slots))
        self._tables = native.tables | {
            x: self._pool.upload(np.array([self.number(size) for size in x.source.known.flat], x.source.dtype))
            for x in self._slots
            if type(x) is Buffer and x.holds_sizes
        }
        self._lay_out_frame()
        self._code: list[Step | Callable[[], None]] = []
        for on_device, group in itertools.groupby(native.steps, calls.__contains__):
            steps = list(group)
            self._code += [self._batch([calls[step] for step in steps])] if on_device else steps
        self._turns = dict.fromkeys(native.plain_loops, 1)  # how often each was tested last time
        self._labels = {step: position for position, step in enumerate(self._code)}

    def _call(self, step: Step) -> tuple[GridKernel, int, list[Any]]:
        """The kernel that does a step, its number of blocks, and its buffers and numbers."""
        if step.op == "copy":
            nbytes = self.number(step.buffers[0].nbytes)
            return _kernel_for("copy"), ceil_divide(nbytes, target.BYTES_COPIED_BY_A_BLOCK), [*step.buffers, nbytes]
        if step.op == "check":
            return _kernel_for("check"), 1, [*step.buffers, self.native.checks.index(step) + 1]
        if step.op == "unless":
            return _kernel_for("unless"), 1, step.buffers
        arguments = [self.number(x) if type(x) is Size else x for x in step.detail.arguments]
        return step.detail, self.number(step.detail.units), arguments

    def _batch(self, calls: list[tuple[GridKernel, int, list[Any]]]) -> Callable[[], None]:
        functions, frame = self.native.functions, self._frame.address
        launches = [
            Launch(functions[kernel], blocks, kernel.threads, frame, [self._slots[x] for x in arguments])
            for kernel, blocks, arguments in calls
            if blocks
        ]
        return self._pool.driver.batch(launches)

    def _lay_out_frame(self) -> None:
        lifetimes = self.native.lifetimes
        offsets, self._arena_bytes = memory.plan(lifetimes, {x: self.number(x.nbytes) for x in lifetimes})
        self._words, self._in_arena = np.zeros((2, STATUS_WORDS + len(self._slots)), INT64)
        self._objects: list[tuple[int, int]] = []  # slots, with the positions of their inputs and outputs
        for item, slot in self._slots.items():
            if type(item) is not Buffer:
                self._words[slot] = item
            elif item.role == "arena":
                self._words[slot], self._in_arena[slot] = offsets[item], 1
            elif item.role == "table":
                self._words[slot] = self._tables[item].address
            elif item.role != "heap":
                self._objects.append((slot, item.source + self.native.input_count * (item.role == "output")))
        self._frame, self._sent = self._pool.allocate(self._words.nbytes), b""

    def run(self, objects: tuple[Any, ...]) -> Any:
        with self._pool.lock:
            arena = self._pool.allocate(self._arena_bytes) if self._arena_bytes else None
            words = self._words + self._in_arena * (arena.address if arena else 0)
            for slot, position in self._objects:
                words[slot] = objects[position].base.address
            content, sent, self._sent = words.tobytes(), self._sent, b""  # an error may leave anything in the frame
            if content != sent:
                self._pool.upload(words, self._frame)
            heaps = self._follow(words)
            self._status(self.native.checks)
            self._sent = b"" if heaps else content
            kept = {heap: held for heap, (held, _) in heaps.items() if heap in self.native.kept_heaps}
            return {heap: held.download((held.nbytes,), _BYTE) for heap, held in kept.items()}

    def _status(self, may_be_set: Any) -> list[int]:
        """The frame's first words, unless they are sure to be zero. Raises the error of a check that has failed."""
        status = self._frame.download((STATUS_WORDS,), INT64).tolist() if may_be_set else [0] * STATUS_WORDS
        if status[0] > 0:
            raise self.failure(self.native.checks[status[0] - 1], status[1])
        return status

    def _read(self, buffer: Buffer, dtype: NumpyType, words: Any) -> Any:
        self._status(self.native.checks)  # after a failure, the value would not have been computed
        return self._pool.download(int(words[self._slots[buffer]]), (), dtype).item()

    def _has_ended(self, jump: Step, queued: int) -> bool:
        """Waits for a plain loop once it may have ended: after as many turns as last time, then twice as many."""
        expected = min(self._turns[jump], _MOST_TURNS_AHEAD)
        rounds, rest = divmod(queued, expected)
        if queued % _MOST_TURNS_AHEAD and (rest or rounds & (rounds - 1)):
            return False
        status, turns = self._status(True)
        if status == target.LOOP_ENDED:
            self._turns[jump] = turns
            self._pool.upload(np.zeros(STATUS_WORDS, INT64), self._frame)
        return status == target.LOOP_ENDED

    def _follow(self, words: Any) -> dict[Heap, tuple[Memory, int]]:
        heaps: dict[Heap, tuple[Memory, int]] = {}
        position = queued = 0
        while position < len(self._code):
            step, position = self._code[position], position + 1
            if not isinstance(step, Step):
                step()
            elif step.op == "grow":
                self._grow(step, words, heaps)
            elif step in self._turns:
                ended = self._has_ended(step, queued := queued + 1)
                position, queued = (position, 0) if ended else (self._labels[step.target], queued)  # type: ignore[index]
            elif (
                step.op == "jump"
                or (step.op == "unless" and not self._read(step.buffers[0], BOOL, words))
                or (step.op == "unless_equal" and self._read(step.buffers[0], INT32, words) != step.detail)
            ):
                position = self._labels[step.target]  # type: ignore[index]
        return heaps

    def _grow(self, step: Step, words: Any, heaps: dict[Heap, tuple[Memory, int]]) -> None:
        """Each push lands at most one item further than the last, so its position is only read near a heap's end."""
        buffer, index = step.buffers
        item_bytes = max(1, self.number(buffer.nbytes))
        held, furthest = heaps.get(buffer.source, (None, 0))
        furthest += 1
        if held is None or (furthest + 1) * item_bytes > held.nbytes:
            if self._status(self._turns)[0] == target.LOOP_ENDED:
                return
            furthest = self._read(index, INT32, words)
            if held is None or 2 * furthest * item_bytes > held.nbytes:
                nbytes = max(2 * furthest + 1, min(64, _FIRST_HEAP_BYTES // item_bytes)) * item_bytes
                held = self._pool.allocate(nbytes) if held is None else self._pool.enlarged(held, nbytes)
                words[self._slots[buffer]] = held.address
                self._pool.upload(words[STATUS_WORDS:], self._frame, STATUS_WORDS * words.itemsize)
        heaps[buffer.source] = held, furthest
