"""What the runtime asks of the CPU target."""

import functools
from collections.abc import Callable

from headrace.compiler import primitives as p
from headrace.compiler.fusion import Task
from headrace.compiler.ir import Primitive, Value
from headrace.compiler.loops import lower
from headrace.compiler.schedule import Schedule
from headrace.targets.cpu.contraction import contraction_kernel
from headrace.targets.cpu.emitter import Kernel
from headrace.targets.cpu.machine import Machine
from headrace.targets.cpu.nests import nest_kernels
from headrace.targets.cpu.philox import philox_kernel
from headrace.targets.cpu.tiling import expand_contraction


def expansions(machine: Machine) -> dict[Primitive, Callable[..., Value]]:
    """The primitives that this target rewrites as they are added to a program."""
    return {p.CONTRACT: functools.partial(expand_contraction, machine=machine)}


def kernels(task: Task, schedule: Schedule, machine: Machine) -> list[Kernel]:
    """The kernels that do a task, in order."""
    if task.primitive is p.TILED_CONTRACT:
        return [contraction_kernel(task, schedule.stored, schedule.needed, machine)]
    if task.primitive is p.UNSET:
        return []
    if task.primitive is p.PHILOX:
        return [philox_kernel(task.head.node, machine)]
    return nest_kernels(lower(task, schedule.stored, schedule.needed), machine)
