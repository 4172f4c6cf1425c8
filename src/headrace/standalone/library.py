"""From a traced function to the contents of an object file and its header."""

from collections.abc import Sequence
from typing import Any

from headrace.compiler import memory
from headrace.core.storage import ALIGNMENT
from headrace.ops.dispatch import values_of
from headrace.runtime import debug, jit
from headrace.runtime.instructions import Instructions
from headrace.standalone.header import header_text
from headrace.standalone.program import Port, whole_program
from headrace.targets.cpu.standalone import module_text
from headrace.targets.cpu.target import steps_for
from headrace.targets.llvm.backend import Backend
from headrace.targets.llvm.machine import Machine

_PLANNED_THREADS = 4  # kernels are cut into pieces before the number of threads is known


def compile_function(
    function: Any, inputs: Sequence[Port], output_names: Sequence[str], name: str, machine: Machine
) -> tuple[bytes, str]:
    """`function` is a trace that accepts `inputs`, and `name` a C identifier."""
    captured = values_of(function.captured_inputs)
    program, sources = jit.compiling(whole_program, function.subgraph, inputs, captured, machine)
    steps = jit.compiling(steps_for, program, machine)
    code = Instructions(steps, memory.lifetimes(steps), len(sources), {}, _PLANNED_THREADS, interruptible=False)
    outputs = [Port(label, x.shape, x.dtype) for label, x in zip(output_names, program.top.results, strict=True)]
    arguments = len(inputs) + len(outputs)
    text = module_text(name, code.words, [*sources, *range(len(inputs), arguments)], arguments, machine)
    failures = {at: f"{step.detail.origin[0]}: a value is out of range" for at, step in code.stops.items()}
    backend = Backend(machine, 2, verifying=debug.verifying, reloc="pic", codemodel="small")
    return backend.object_code(text), header_text(name, inputs, outputs, code.arena_bytes + ALIGNMENT, failures)
