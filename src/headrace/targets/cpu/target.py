"""Turns a program into steps whose kernels are LLVM IR for a CPU."""

from headrace.compiler import primitives as p
from headrace.compiler.fusion import Task
from headrace.compiler.ir import Program
from headrace.compiler.loops import lower
from headrace.compiler.schedule import Schedule
from headrace.compiler.sizes import Size
from headrace.compiler.steps import Buffer, Step
from headrace.targets.cpu.contraction import contraction_kernel
from headrace.targets.cpu.kernel import Kernel
from headrace.targets.cpu.machine import Machine
from headrace.targets.cpu.nests import nest_kernels
from headrace.targets.cpu.philox import philox_kernel


def _kernels(task: Task, schedule: Schedule, machine: Machine) -> list[Kernel]:
    """The kernels that do a task, in order."""
    if task.primitive is p.TILED_CONTRACT:
        return [contraction_kernel(task, schedule.stored, schedule.needed, machine)]
    if task.primitive is p.UNSET:
        return []
    if task.primitive is p.PHILOX:
        return [philox_kernel(task.head.node, machine)]
    return nest_kernels(lower(task, schedule.stored, schedule.needed), machine)


def steps_for(program: Program, machine: Machine) -> list[Step]:
    """`program` has been through `passes.own_boundaries`."""
    schedule, steps = Schedule(program), []
    for step in schedule.steps:
        step.buffers = [buffer.final for buffer in step.buffers]
        if step.op != "kernel":
            steps.append(step)
            continue
        nodes = [member.node for member in step.detail.members]
        for kernel in _kernels(step.detail, schedule, machine):
            kernel.arguments = [x if type(x) is Size else schedule.buffer(x) for x in kernel.arguments]
            steps.append(Step("kernel", [x for x in kernel.arguments if type(x) is Buffer], kernel, nodes=nodes))
    return steps
