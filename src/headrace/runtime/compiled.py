"""What compiled programs have in common, whichever device they run on."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

from headrace.compiler import memory, passes, printing
from headrace.compiler.ir import Program
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Step
from headrace.core.errors import user_site
from headrace.runtime import debug
from headrace.runtime.instructions import number


def kernels_of(steps: list[Step]) -> list[Any]:
    return [step.detail for step in steps if step.op == "kernel"]


class CompiledProgram(abc.ABC):
    def __init__(self, program: Program, steps_for: Callable[[Program], list[Step]]) -> None:
        """`program` has been through `passes.drop_unused`."""
        passes.own_boundaries(program.top)
        if debug.verifying:
            printing.verify(program.top)
        debug.show("ir", lambda: printing.show(program.top))
        self.steps, self.input_count = steps_for(program), len(program.top.params)
        self.kernels, self.lifetimes = kernels_of(self.steps), memory.lifetimes(self.steps)
        heaps = dict.fromkeys(program.kept_heaps + passes.heaps_of(program.top))
        self.heap_numbers = {heap: number for number, heap in enumerate(heaps)}
        self.kept_heaps = list(program.kept_heaps)
        self.sizes = self._symbolic_sizes(program)
        debug.show("plan", self._describe)

    @abc.abstractmethod
    def plan(self, values: dict[str, int]) -> "BoundProgram": ...

    def _symbolic_sizes(self, program: Program) -> dict[str, Size]:
        found = [extent for result in program.top.results for extent in result.shape]
        found += [extent for heap in self.heap_numbers for extent in heap.shape]
        for step in self.steps:
            for buffer in step.buffers:
                found += [buffer.nbytes, *(buffer.source.known.flat if buffer.holds_sizes else ())]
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


class BoundProgram(abc.ABC):
    """A compiled program, for one value of each of its sizes."""

    def __init__(self, native: Any, values: dict[str, int]) -> None:
        self.native, self._values = native, values

    @abc.abstractmethod
    def run(self, objects: tuple[Any, ...]) -> Any:
        """Runs on the input arrays followed by the output arrays. Gives the kept heaps' contents."""

    def number(self, size: Any) -> int:
        return number(size, self._values)

    def shape(self, dims: Sequence[Any]) -> tuple[int, ...]:
        return tuple([number(size, self._values) for size in dims])

    def failure(self, check: Step, witness: int) -> Exception:
        attrs, (op_name, site) = check.detail.attrs, check.detail.origin
        return attrs["explain"](witness, *self.shape(attrs["sizes"])).public(op_name, site or user_site())
