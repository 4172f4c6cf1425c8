"""Turns a program into steps whose kernels are LLVM IR for a CPU."""

from headrace.compiler import primitives as p
from headrace.compiler.fusion import Task
from headrace.compiler.ir import Node, Program
from headrace.compiler.loops import Piece, lower
from headrace.compiler.schedule import Schedule
from headrace.compiler.sizes import ceil_divide
from headrace.compiler.steps import Step
from headrace.targets.cpu.chain_kernels import chain_kernels
from headrace.targets.cpu.chains import Chain, find_chains
from headrace.targets.cpu.contraction import contraction_kernel
from headrace.targets.cpu.emitter import Emitter
from headrace.targets.cpu.nests import nest_kernels
from headrace.targets.cpu.repeats import Repeats
from headrace.targets.llvm.kernel import Kernel
from headrace.targets.llvm.machine import Machine
from headrace.targets.llvm.philox import random_words
from headrace.targets.llvm.steps import generated_steps

_INTERLEAVED = 4  # independent vectors of Philox in flight, which hides the latency of a round


def _philox_kernel(node: Node, machine: Machine) -> Kernel:
    code, blocks = Emitter(machine, machine.lanes), machine.lanes // 4
    words_from = random_words(code, node)
    with code.loop("%begin", "%end") as unit:
        first = code.multiply(unit.counter, _INTERLEAVED)
        starts = [code.multiply(code.add(first, n), blocks) for n in range(_INTERLEAVED)]
        for start, words in zip(starts, words_from(starts)):
            at = code.multiply(start, 4)
            mask = code.lanes_below(code.subtract(code.size(node.out.size), at))
            code.store_vector(code.offset(code.argument(node.out), "i32", at), words, mask)
    return code.finish(ceil_divide(node.out.shape[0], blocks * _INTERLEAVED), 80, summary=f"philox {node.out.shape}")


def _kernels(task: Task | Chain, schedule: Schedule, machine: Machine, piece: Piece | None = None) -> list[Kernel]:
    """The kernels that do a task, in order."""
    if isinstance(task, Chain):
        return chain_kernels(task, schedule, machine, lambda link, piece: _kernels(link, schedule, machine, piece))
    if task.primitive is p.TILED_CONTRACT:
        return [contraction_kernel(task, schedule.stored, schedule.needed, machine, piece)]
    if task.primitive is p.PHILOX:
        return [_philox_kernel(task.head.node, machine)]
    return nest_kernels((piece and piece.nest) or lower(task, schedule.stored, schedule.needed), machine, piece)


def steps_for(program: Program, machine: Machine) -> list[Step]:
    return generated_steps(
        program,
        Repeats(lambda task, schedule: _kernels(task, schedule, machine)),
        lambda schedule: find_chains(schedule, machine),
    )
