"""Turns a program into steps, given a target's way of generating kernels."""

from collections.abc import Callable
from typing import Any

from headrace.compiler import primitives as p
from headrace.compiler.ir import Program
from headrace.compiler.schedule import Schedule
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Buffer, Step
from headrace.targets.llvm.kernel import Kernel


def generated_steps(
    program: Program,
    kernels_for: Callable[[Any, Schedule], list[Kernel]],
    regroup: Callable[[Schedule], None] | None = None,
) -> list[Step]:
    """`program` has been through `passes.own_boundaries`."""
    schedule, steps = Schedule(program), []
    if regroup:
        regroup(schedule)
    for step in schedule.steps:
        step.buffers = [buffer.final for buffer in step.buffers]
        if step.op != "kernel":
            steps.append(step)
            continue
        nodes = [member.node for member in step.detail.members]
        for kernel in [] if step.detail.primitive is p.UNSET else kernels_for(step.detail, schedule):
            kernel.arguments = [x if type(x) is Size else schedule.buffer(x) for x in kernel.arguments]
            steps.append(Step("kernel", [x for x in kernel.arguments if type(x) is Buffer], kernel, nodes=nodes))
    return steps
