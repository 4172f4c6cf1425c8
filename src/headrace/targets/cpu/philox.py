"""The Philox kernel. Each group of four lanes holds one counter's four words."""

from headrace.compiler.arrays import UINT32, UINT64
from headrace.compiler.ir import Node
from headrace.compiler.passes import behind_reshapes
from headrace.compiler.primitives import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from headrace.compiler.sizes import ceil_divide
from headrace.targets.cpu import vectors
from headrace.targets.cpu.emitter import Emitter
from headrace.targets.cpu.kernel import Kernel
from headrace.targets.cpu.machine import Machine
from headrace.targets.cpu.vectors import Vector

_INTERLEAVED = 4  # independent vectors in flight, which hides the latency of a round


def philox_kernel(node: Node, machine: Machine) -> Kernel:
    code, pairs, blocks = Emitter(machine, machine.lanes), machine.lanes // 2, machine.lanes // 4

    def word(operand: int, index: int) -> Vector:
        return vectors.splat(code, code.word(code.argument(behind_reshapes(node.args[operand])), index), UINT64, pairs)

    def alternating(even: int, odd: int) -> Vector:
        return vectors.sequence(code, [even, odd] * blocks, UINT64)

    def as_words(x: Vector) -> Vector:
        return Vector(code, code.pure(f"bitcast {x} to <{machine.lanes} x i32>"), UINT32, machine.lanes)

    keys = [(word(0, 0) >> alternating(0, 32)) & 0xFFFFFFFF]
    for _ in range(PHILOX_ROUNDS - 1):
        keys.append((keys[-1] + alternating(*PHILOX_KEY_STEPS)) & 0xFFFFFFFF)
    first, high = word(1, 0), word(1, 1)
    is_low = alternating(1, 0).equal(1)
    with code.loop("%begin", "%end") as unit:
        starts = [
            code.multiply(code.add(code.multiply(unit.counter, _INTERLEAVED), n), blocks) for n in range(_INTERLEAVED)
        ]
        steps = vectors.sequence(code, [lane // 2 for lane in range(pairs)], UINT64)
        lows = [first + steps + vectors.splat(code, start, UINT64, pairs) for start in starts]
        states = [is_low.select(low, (low < first).select(high + 1, high)) for low in lows]
        for key in keys:
            for number, state in enumerate(states):
                products = as_words((state & 0xFFFFFFFF) * alternating(*PHILOX_MULTIPLIERS))
                crossed = products.shuffle([lane ^ 3 for lane in range(machine.lanes)])
                states[number] = state.made(f"bitcast {crossed} to {state.type}") ^ (state >> 32) ^ key
        for start, state in zip(starts, states):
            at = code.multiply(start, 4)
            mask = code.lanes_below(code.subtract(code.size(node.out.size), at))
            code.store_vector(code.offset(code.argument(node.out), "i32", at), as_words(state), mask)
    return code.finish(ceil_divide(node.out.shape[0], blocks * _INTERLEAVED), 80, summary=f"philox {node.out.shape}")
