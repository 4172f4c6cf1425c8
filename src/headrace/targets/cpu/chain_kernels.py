"""One kernel for a chain. Its unit of work is a piece, for which it calls each task's kernel in turn."""

import math
from collections.abc import Callable
from typing import Any

from headrace.compiler.arrays import INT64
from headrace.compiler.fusion import Task
from headrace.compiler.indexing import Index, Loop
from headrace.compiler.loops import Expr, Nest, Piece, Scratch, Store
from headrace.compiler.schedule import Schedule
from headrace.compiler.sizes import Size, hint
from headrace.targets.cpu.chains import Chain
from headrace.targets.cpu.emitter import Emitter
from headrace.targets.cpu.nests import nest_kernels
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.kernel import NAME, PLAIN_ADDRESSES, Kernel
from headrace.targets.llvm.machine import Machine


def _take_seat(code: Emitter, seats: Scratch) -> str:
    """The lowest number that no other running call has. There are as many as pieces, so one is always free."""
    before, head, done = code.block, code.fresh("seek"), code.fresh("seated")
    seat, following = code.fresh(), code.fresh()
    code.do(f"br label %{head}")
    code.label(head)
    code.do(f"{seat} = phi i64 [0, %{before}], [{following}, %{head}]")
    taken = code.define(f"atomicrmw xchg ptr {code.offset(code.argument(seats), 'i64', seat)}, i64 1 acquire")
    code.do(f"{following} = urem i64 {code.add(seat, 1)}, {seats.shape[0]}")
    code.do(f"br i1 {code.compare('eq', taken, 0)}, label %{done}, label %{head}")
    code.label(done)
    return seat


def _clearing(seats: Scratch, machine: Machine) -> list[Kernel]:
    loop = Loop(seats.shape[0])
    return nest_kernels(Nest([loop], [Store(seats, Index.of(loop), Expr("number", INT64, leaf=[0]))]), machine)


def chain_kernels(
    chain: Chain, schedule: Schedule, machine: Machine, kernels_for: Callable[[Task, Piece], list[Kernel]]
) -> list[Kernel]:
    links = [kernel for task, piece in chain.pieces.items() for kernel in kernels_for(task, piece)]
    code, seats, copies = Emitter(machine), Scratch((chain.count,), INT64), dict[Scratch, Scratch]()
    most = max(len(link.arguments) for link in links)
    frame, slots, number = (code.at_entry(f"alloca i64, i64 {words}") for words in (most, most, 1))
    for position in range(most):
        code.set_word(slots, position, position)
    seat = _take_seat(code, seats)

    def passed(item: Any, piece: Operand) -> str:
        if type(item) is Piece:
            return number
        nbytes = math.prod(item.shape) * item.dtype.itemsize
        if type(item) is Scratch:
            copy = copies.setdefault(item, Scratch((chain.count, *item.shape), item.dtype))
            return code.offset(code.argument(copy), "i8", code.multiply(seat, code.size(nbytes)))
        if schedule.buffer(item) in chain.private:  # the piece falls on the stretch of this call's seat
            return code.offset(
                code.argument(item), "i8", code.multiply(code.subtract(seat, piece), nbytes // chain.count)
            )
        return code.argument(item)

    with code.loop("%begin", "%end") as unit:
        code.set_word(number, 0, unit.counter)
        for order, link in enumerate(links):
            for position, item in enumerate(link.arguments):
                if type(item) is Size:
                    code.set_word(frame, position, code.size(item))
                else:
                    code.set_word(frame, position, passed(item, unit.counter), "ptr")
            code.do(f"call void @{NAME}_{order}(ptr {frame}, ptr {slots}, i64 0, i64 {code.size(link.units)})")
    code.do(f"store atomic i64 0, ptr {code.offset(code.argument(seats), 'i64', seat)} release, align 8")
    code.has_plain_addresses = all(link.text.startswith(PLAIN_ADDRESSES) for link in links)
    for order, link in enumerate(links):
        body, _, declarations = link.text.removeprefix(PLAIN_ADDRESSES).partition("\n}")
        code.declarations[body.replace(f"define void @{NAME}", f"define internal void @{NAME}_{order}") + "\n}"] = None
        code.declarations |= dict.fromkeys(declarations.split("\n"))
    titles = "; ".join(link.summary.split("\n")[0].rstrip(",:") for link in links)
    summary = "\n".join([f"{chain.count} pieces of {titles}", *[link.summary for link in links]])
    cost = sum(hint(link.units) * link.unit_cost for link in links)
    kernel = code.finish(chain.count, cost, summary=summary, flops=chain.count * sum(link.flops for link in links))
    return [*_clearing(seats, machine), kernel]
