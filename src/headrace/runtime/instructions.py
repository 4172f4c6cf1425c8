"""Lays steps out as the driver's instructions, for one value of each size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler import memory
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Buffer, Step
from headrace.core.storage import ALIGNMENT
from headrace.targets.cpu.kernel import Kernel
from headrace.targets.cpu.opcodes import Opcode, SlotKind

_SHARE_CYCLES = 12_000  # less work than this stays on one thread
_PIECE_CYCLES = 4_000
_PIECES_PER_THREAD = 16


class Instructions:
    """`words` holds numbers, and the kernels and tables whose addresses go in their places.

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
        timed: bool = False,
        interruptible: bool = True,
    ) -> None:
        self._input_count, self._values, self._threads = input_count, values, threads
        self._timed, self._interruptible = timed, interruptible
        self.slots: dict[Any, int] = {}
        self.stops: dict[int, Step] = {}  # checks and heaps, by position
        self.pauses: dict[int, Step | None] = {}  # the kernel that has just run, by position
        self.shares = False  # whether any kernel is worth several threads
        self._frame: list[Any] = []  # buffers and numbers
        for item in (x for step in steps for x in (step.detail.arguments if step.op == "kernel" else step.buffers)):
            self._slot(item)
        self._slot(0)
        offsets, nbytes = memory.plan(lifetimes, {buffer: self.number(buffer.nbytes) for buffer in lifetimes})
        frame_bytes = -(-8 * len(self._frame) // ALIGNMENT) * ALIGNMENT
        self.arena_bytes = frame_bytes + nbytes
        words = [Opcode.FRAME, len(self._frame)]
        for item in self._frame:
            words += (SlotKind.ARENA, frame_bytes + offsets[item]) if item in offsets else self._fixed_slot(item)
        self.words = self._assemble(steps, words)

    def number(self, size: Any) -> int:
        return self._values[size.code] if type(size) is Size else size

    def shape(self, dims: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(self.number, dims))

    def _slot(self, item: Any) -> int:
        item = self.number(item)
        if item not in self.slots:
            self.slots[item] = len(self._frame)
            self._frame += [item, 0] if type(item) is Buffer and item.role == "heap" else [item]
        return self.slots[item]

    def _fixed_slot(self, item: Any) -> tuple[int, Any]:
        if type(item) is not Buffer or item.role == "heap":
            return SlotKind.NUMBER, 0 if type(item) is Buffer else item
        if item.role != "table":
            return SlotKind.OBJECT, item.source + (self._input_count if item.role == "output" else 0)
        table = item.source.known
        return SlotKind.NUMBER, np.array(self.shape(table.flat), item.source.dtype) if item.holds_sizes else table

    def _assemble(self, steps: Sequence[Step], words: list[Any]) -> list[Any]:
        labels: dict[Step, tuple[int, float]] = {}  # position, and cycles before it
        cycles = 0.0
        for step in steps:
            slots = [self.slots[buffer] for buffer in step.buffers]
            if step.op == "label":
                labels[step] = (len(words), cycles)
            elif step.op == "kernel":
                kernel, units = step.detail, self.number(step.detail.units)
                self._pause(words, None)
                words += [Opcode.CALL, kernel, units, self._piece(kernel, units)]
                words += [len(kernel.arguments), *map(self._slot, kernel.arguments)]
                self._pause(words, step)
                cycles += units * kernel.unit_cost + 20
            elif step.op == "copy":
                words += [Opcode.COPY, *slots, self.number(step.buffers[0].nbytes)]
                cycles += words[-1] / 16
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

    def _piece(self, kernel: Kernel, units: int) -> int:
        """How many units a thread claims at a time."""
        cycles = units * kernel.unit_cost
        if kernel.serial or cycles < _SHARE_CYCLES or self._threads == 1:
            return units
        self.shares = True
        return math.ceil(units / min(cycles / _PIECE_CYCLES, self._threads * _PIECES_PER_THREAD))
