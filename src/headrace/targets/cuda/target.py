"""Turns a program into steps whose kernels are LLVM IR for a GPU, and gives the kernels of the other steps."""

import functools

import numpy as np

from headrace.compiler import primitives as p
from headrace.compiler.arrays import BOOL, INT32, PASSED
from headrace.compiler.fusion import Task
from headrace.compiler.ir import Node, Program
from headrace.compiler.loops import lower
from headrace.compiler.schedule import Schedule
from headrace.compiler.sizes import ceil_divide
from headrace.compiler.steps import Step
from headrace.targets.cuda.card import Card
from headrace.targets.cuda.contraction import contraction_kernel
from headrace.targets.cuda.emitter import ALIGNMENT, LANES, THREADS, GridEmitter, GridKernel
from headrace.targets.cuda.nests import nest_kernels
from headrace.targets.llvm.kernel import Kernel
from headrace.targets.llvm.philox import random_words
from headrace.targets.llvm.steps import generated_steps

BYTES_COPIED_BY_A_BLOCK = THREADS * ALIGNMENT
LOOP_ENDED = -1  # a frame's status; checks have numbers from 1


def steps_for(program: Program, card: Card) -> list[Step]:
    return generated_steps(program, functools.partial(_kernels, card=card))


def _kernels(task: Task, schedule: Schedule, card: Card) -> list[Kernel]:
    if task.primitive is p.TILED_CONTRACT:
        return [contraction_kernel(task, schedule.stored, schedule.needed)]
    if task.primitive is p.PHILOX:
        return [_philox_kernel(task.head.node)]
    return nest_kernels(lower(task, schedule.stored, schedule.needed), card)


def _philox_kernel(node: Node) -> Kernel:
    code, count = GridEmitter(), node.out.shape[0]
    code.lanes = LANES
    with code.when(code.compare("slt", code.thread_in_grid, code.size(count))):
        (words,) = random_words(code, node)([code.thread_in_grid])
        code.put(code.offset(code.argument(node.out), words.type, code.thread_in_grid), words)
    return code.finish(ceil_divide(count, THREADS), f"philox {node.out.shape}")


def copy_kernel() -> GridKernel:
    """Takes a target, a source and a number of bytes. Unlike the driver's copies, it finds them in the frame."""
    code = GridEmitter()
    target, source, nbytes = code.argument("target"), code.argument("source"), code.argument("bytes", number=True)
    start = code.multiply(code.thread_in_grid, ALIGNMENT)
    is_whole = code.compare("sle", code.add(start, ALIGNMENT), nbytes)
    with code.when(is_whole):
        code.put(code.offset(target, "i8", start), code.fetch(code.offset(source, "i8", start), INT32, LANES))
    with code.when(code.both(code.pure(f"xor i1 {is_whole}, true"), code.compare("slt", start, nbytes))):
        with code.loop(start, nbytes) as byte:
            value = code.fetch(code.offset(source, "i8", byte.counter), np.dtype(np.uint8))
            code.put(code.offset(target, "i8", byte.counter), value)
    return code.finish(None, "copy")


def turn_kernel() -> GridKernel:
    """Takes a loop's condition. It counts the turn in the frame, and stops all later kernels if the loop is over."""
    code = GridEmitter(1)
    goes_on = code.fetch(code.argument("condition"), BOOL).lane(0)
    code.set_word(code.frame, 0, code.choose(goes_on, 0, LOOP_ENDED))
    code.set_word(code.frame, 1, code.add(code.word(code.frame, 1), 1))
    return code.finish(1, "turn")


def check_kernel() -> GridKernel:
    """Takes a check's operand and its number. A failure goes into the frame, which stops all later kernels."""
    code = GridEmitter(1)
    witness, number = code.word(code.argument("witness"), 0), code.argument("number", number=True)
    with code.when(code.compare("ne", witness, PASSED)):
        code.set_word(code.frame, 0, number)
        code.set_word(code.frame, 1, witness)
    return code.finish(1, "check")
