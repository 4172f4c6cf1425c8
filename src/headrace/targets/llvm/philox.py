"""Philox in vector code. Each group of four lanes holds one counter's four words."""

from collections.abc import Callable, Sequence

from headrace.compiler.arrays import UINT32, UINT64
from headrace.compiler.ir import Node
from headrace.compiler.passes import behind_reshapes
from headrace.compiler.primitives import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.expressions import ExpressionEmitter
from headrace.targets.llvm.vectors import Vector


def random_words(code: ExpressionEmitter, node: Node) -> Callable[[Sequence[Operand]], list[Vector]]:
    """Emits the keys of the rounds. The function that it gives emits a vector of words from each of some blocks on."""
    lanes, pairs = code.lanes, code.lanes // 2

    def word(operand: int, index: int) -> Vector:
        return vectors.splat(code, code.word(code.argument(behind_reshapes(node.args[operand])), index), UINT64, pairs)

    def alternating(even: int, odd: int) -> Vector:
        return vectors.sequence(code, [even, odd] * (lanes // 4), UINT64)

    def as_words(x: Vector) -> Vector:
        return Vector(code, code.pure(f"bitcast {x} to <{lanes} x i32>"), UINT32, lanes)

    keys = [(word(0, 0) >> alternating(0, 32)) & 0xFFFFFFFF]
    for _ in range(PHILOX_ROUNDS - 1):
        keys.append((keys[-1] + alternating(*PHILOX_KEY_STEPS)) & 0xFFFFFFFF)
    first, high = word(1, 0), word(1, 1)
    is_low = alternating(1, 0).equal(1)

    def words_from(starts: Sequence[Operand]) -> list[Vector]:
        steps = vectors.sequence(code, [lane // 2 for lane in range(pairs)], UINT64)
        lows = [first + steps + vectors.splat(code, start, UINT64, pairs) for start in starts]
        states = [is_low.select(low, (low < first).select(high + 1, high)) for low in lows]
        for key in keys:
            for number, state in enumerate(states):
                products = as_words((state & 0xFFFFFFFF) * alternating(*PHILOX_MULTIPLIERS))
                crossed = products.shuffle([lane ^ 3 for lane in range(lanes)])
                states[number] = state.made(f"bitcast {crossed} to {state.type}") ^ (state >> 32) ^ key
        return list(map(as_words, states))

    return words_from
