"""Adds a traced loop to a program, using what can be known of it: its number of turns, and sums that can wait."""

import collections
import math
from typing import Any

from headrace.compiler import arrays
from headrace.compiler import primitives as p
from headrace.compiler.ir import Block, NotCompilable, Program, Value
from headrace.compiler.sizes import hint

_SHORT_SUM = 256  # a product over fewer terms spends much of its time on its result
_MAX_SAVED = 1 << 26  # elements kept for one product


def _number(value: Value) -> Any:
    return value.known.item() if value.known is not None and not value.shape and value.dtype.kind == "i" else None


def _offset(value: Value) -> tuple[Value, Any]:
    """An integer as another plus a known number."""
    node = value.made_by(p.ELEMENTWISE["add"], p.ELEMENTWISE["subtract"])
    if node is None or (number := _number(node.args[1])) is None:
        return value, 0
    base, offset = _offset(node.args[0])
    return base, offset + (number if node.primitive.name == "add" else -number)


def _counter_steps(body: Block, first: list[Value]) -> dict[int, Any]:
    """The carried integers that start at a known value and change by a fixed step."""
    steps = {}
    for position, (param, result) in enumerate(zip(body.params, body.results)):
        base, step = _offset(result)
        if base is param and result is not param and _number(first[position]) is not None:
            steps[position] = step
    return steps


def _prove_assumptions(body: Block, first: list[Value], steps: dict[int, Any]) -> None:
    counters = {body.params[position]: (_number(first[position]), step) for position, step in steps.items()}
    for pair in body.assumed_equal:
        courses = [(counters[x][0] + offset, counters[x][1]) for x, offset in map(_offset, pair) if x in counters]
        if len(courses) < 2 or courses[0] != courses[1]:
            raise NotCompilable("a list may grow by more than one element")


def _turns(holds: Value, starts: dict[Value, Any]) -> Any:
    """How often a loop runs whose condition is made of `counter < limit`, for counters that go up by one."""
    if node := holds.made_by(p.ELEMENTWISE["and"]):
        counts = [_turns(part, starts) for part in node.args]
        return None if any(count is None for count in counts) else min(counts)
    node = holds.made_by(p.ELEMENTWISE["less"])
    if node and node.args[0] in starts and _number(node.args[1]) is not None:
        return max(_number(node.args[1]) - starts[node.args[0]], 0)
    return None


def add_loop(program: Program, body: Block, first: list[Value]) -> list[Value]:
    """The carried values after the loop. The first of them is its condition."""
    count, steps = len(first), _counter_steps(body, first)
    _prove_assumptions(body, first, steps)
    upward = [position for position, step in steps.items() if step == 1]
    turns = _turns(body.results[0], {body.results[position]: _number(first[position]) for position in upward})
    if turns is not None and not arrays.uniform_value(first[0]):
        turns = None  # the first test is false, or is not made of the same counters
    first, waiting = list(first), {}
    if turns is not None and turns > 1:
        with program.building(body):
            turn = body.params[upward[0]] - _number(first[upward[0]])
        waiting = _postpone_products(program, body, first, turn, turns)
    node = program.append(p.LOOP, first, {"blocks": (body,)})
    outs = [node.add_output(param.shape, param.dtype) for param in body.params]
    for position, (left, right, summed) in waiting.items():
        rows = outs[left].ndim - summed - 1
        by_rows = arrays.transpose(outs[left], [*range(summed + 1, summed + 1 + rows), *range(summed + 1)])
        total = arrays.contract(by_rows, outs[right], 0, summed + 1)
        outs[position] = first[position] + arrays.reshape(total, first[position].shape)
    for position, step in steps.items() if turns is not None else ():
        outs[position] = arrays.constant(_number(first[position]) + step * turns, first[position].dtype)
    return outs[:count]


def _postpone_products(
    program: Program, body: Block, first: list[Value], turn: Value, turns: Any
) -> dict[int, tuple[int, int, int]]:
    """Where a carried value only adds up short products, has the loop save their operands for one long product.

    Gives, for each such value, where its two operands are carried and over how many axes they are summed.
    """
    uses = collections.Counter([*(arg for node in body.walk() for arg in node.args), *body.results])
    uses.update(result for node in body.walk() for block in node.blocks for result in block.results)
    places: dict[Value, int] = {}

    def saved(value: Value) -> int:
        if value not in places:
            places[value], shape = len(first), (turns, *value.shape)
            first.append(program.append(p.UNSET, (), {}).add_output(shape, value.dtype))
            with program.building(body):
                rows = arrays.reshape(turn, (1,))
                body.results.append(arrays.scatter(body.add_param(shape, value.dtype), rows, arrays.expand(value, 0)))
        return places[value]

    waiting = {}
    for position, (param, result) in enumerate(list(zip(body.params, body.results))):
        node = result.made_by(p.ELEMENTWISE["add"])
        terms = [arg for arg in node.args if arg is not param] if node and uses[param] == uses[result] == 1 else []
        if len(terms) == 1 and terms[0].block is body and terms[0] in program.products:
            left, right, batch, summed = program.products[terms[0]]
            program.origin = result.node and result.node.origin
            if (
                batch == 0
                and hint(math.prod(right.shape[:summed])) < _SHORT_SUM
                and hint(turns * (left.size + right.size)) < _MAX_SAVED
            ):
                with program.building(body):
                    left = arrays.transpose(left, [*range(left.ndim - summed, left.ndim), *range(left.ndim - summed)])
                waiting[position] = (saved(left), saved(right), summed)
                body.results[position] = param
    return waiting
