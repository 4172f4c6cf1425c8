"""Lays steps out as the driver's instructions, for one value of each size."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler import memory
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Buffer, Step
from headrace.core.storage import ALIGNMENT
from headrace.targets.cpu.opcodes import Opcode, SlotKind
from headrace.targets.llvm.kernel import Kernel

_SHARE_CYCLES = 12_000  # less work than this stays on one thread
_PIECE_CYCLES = 4_000
_PIECES_PER_THREAD = 16
_SPARE_BYTES = 1 << 20


def _word(size: Any) -> Any:
    return operator.itemgetter(size.code) if type(size) is Size else size


def _suits(room: int, nbytes: int) -> bool:
    return nbytes <= room <= max(4 * nbytes, _SPARE_BYTES)


def number(size: Any, values: dict[str, int]) -> int:
    return values[size.code] if type(size) is Size else size


class Instructions:
    """`words` holds numbers, and the kernels and tables whose addresses go in their places.

    Other values of the sizes need only `patches`, as long as every buffer `fits` the room that it has here.
    With `timed`, the driver returns before and after each kernel. With `interruptible`, it returns from long loops.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        lifetimes: memory.Lifetimes,
        input_count: int,
        values: dict[str, int],
        threads: int,
        *,
        outgrown: "Instructions | None" = None,
        timed: bool = False,
        interruptible: bool = True,
    ) -> None:
        self._input_count, self._values, self._threads = input_count, values, threads
        self._timed, self._interruptible = timed, interruptible
        self.slots: dict[Any, int] = {}
        self.stops: dict[int, Step] = {}  # checks and heaps, by position
        self.pauses: dict[int, Step | None] = {}  # the kernel that has just run, by position
        self._frame: list[Any] = []  # buffers and sizes
        self._room = {x.nbytes.code: values[x.nbytes.code] for x in lifetimes if type(x.nbytes) is Size}
        for code, before in outgrown._room.items() if outgrown else ():
            self._room[code] = before if _suits(before, values[code]) else values[code] * 5 // 4
        for item in (x for step in steps for x in (step.detail.arguments if step.op == "kernel" else step.buffers)):
            self._slot(item)
        self._slot(0)  # the driver needs a frame of at least one word
        offsets, nbytes = memory.plan(lifetimes, {buffer: number(buffer.nbytes, self._room) for buffer in lifetimes})
        frame_bytes = -(-8 * len(self._frame) // ALIGNMENT) * ALIGNMENT
        self.arena_bytes = frame_bytes + nbytes
        words: list[Any] = [Opcode.FRAME, len(self._frame)]
        for item in self._frame:
            words += (
                (SlotKind.ARENA, frame_bytes + offsets[item])
                if type(item) is Buffer and item in offsets
                else self._fixed_slot(item)
            )
        self.words = self._assemble(steps, words)
        self._open: list[tuple[int, Any]] = [(position, word) for position, word in enumerate(words) if callable(word)]
        self._loops = any(step.op == "jump" for step in steps)
        self._calls = [step.detail for step in steps if step.op == "kernel"]
        for position, word in self.patches(values):
            self.words[position] = word

    def fits(self, values: dict[str, int]) -> bool:
        """Loops must also keep about their estimated cost, by which the driver knows when to look at signals."""
        roomy = all([_suits(room, values[code]) for code, room in self._room.items()])
        return roomy and not (self._loops and any(values[code] > 8 * size for code, size in self._values.items()))

    def patches(self, values: dict[str, int]) -> list[tuple[int, Any]]:
        """The words that depend on sizes, with their positions."""
        return [(position, word(values)) for position, word in self._open]

    def shares(self, values: dict[str, int]) -> bool:
        """Whether any kernel is worth several threads."""
        return any(self._piece(kernel, values) < number(kernel.units, values) for kernel in self._calls)

    def _slot(self, item: Any) -> int:
        key = item.code if type(item) is Size else item
        if key not in self.slots:
            self.slots[key] = len(self._frame)
            self._frame += [item, 0] if type(item) is Buffer and item.role == "heap" else [item]
        return self.slots[key]

    def _fixed_slot(self, item: Any) -> tuple[int, Any]:
        if type(item) is not Buffer or item.role == "heap":
            return SlotKind.NUMBER, 0 if type(item) is Buffer else _word(item)
        if item.role != "table":
            return SlotKind.OBJECT, item.source + (self._input_count if item.role == "output" else 0)
        table, dtype = item.source.known, item.source.dtype
        if item.holds_sizes:
            return SlotKind.NUMBER, lambda values: np.array([number(size, values) for size in table.flat], dtype)
        return SlotKind.NUMBER, table

    def _assemble(self, steps: Sequence[Step], words: list[Any]) -> list[Any]:
        labels: dict[Step, tuple[int, float]] = {}  # position, and cycles before it
        cycles = 0.0
        for step in steps:
            slots = [self.slots[buffer] for buffer in step.buffers]
            if step.op == "label":
                labels[step] = (len(words), cycles)
            elif step.op == "kernel":
                kernel, piece = step.detail, functools.partial(self._piece, step.detail)
                self._pause(words, None)
                words += [Opcode.CALL, kernel, _word(kernel.units), piece if type(kernel.units) is Size else piece({})]
                words += [len(kernel.arguments), *map(self._slot, kernel.arguments)]
                self._pause(words, step)
                cycles += number(kernel.units, self._values) * kernel.unit_cost + 20
            elif step.op == "copy":
                words += [Opcode.COPY, *slots, _word(step.buffers[0].nbytes)]
                cycles += number(step.buffers[0].nbytes, self._values) / 16
            elif step.op in ("check", "grow"):
                self.stops[len(words)] = step
                words += [Opcode[step.op.upper()], *slots]
            elif step.op == "jump":
                counts = step.target in labels and self._interruptible
                words += [Opcode.JUMP, step.target, int(cycles - labels[step.target][1]) + 20 if counts else 0]  # type: ignore[index]
            else:
                words += [Opcode[step.op.upper()], *slots, *[step.detail] * (step.op == "unless_equal"), step.target]
        return [labels[word][0] if type(word) is Step else word for word in words] + [Opcode.END]

    def _pause(self, words: list[Any], after: Step | None) -> None:
        if self._timed:
            words.append(Opcode.PAUSE)
            self.pauses[len(words)] = after
            words += [Opcode.JUMP, len(words) + 3, 0]  # so that no other instruction has the position of a pause

    def _piece(self, kernel: Kernel, values: dict[str, int]) -> int:
        """How many units a thread claims at a time."""
        units = number(kernel.units, values)
        cycles = units * kernel.unit_cost
        if kernel.serial or cycles < _SHARE_CYCLES or self._threads == 1:
            return units
        return math.ceil(units / min(cycles / _PIECE_CYCLES, self._threads * _PIECES_PER_THREAD))
