"""The IR as text, and a check that it is well formed."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from headrace.compiler import primitives as p
from headrace.compiler.ir import CONSTANT, Block, Kind, Node, Value
from headrace.compiler.sizes import hint


def value_names() -> dict[Any, str]:
    """A table that numbers values as they are first mentioned."""
    counter = itertools.count()
    return collections.defaultdict(lambda: f"%{next(counter)}")


def show_type(value: Any) -> str:
    return f"{value.dtype.name}[{', '.join(map(str, value.shape))}]"


def show(block: Block) -> str:
    return "\n".join(_block_lines(block, value_names()))


def _block_lines(block: Block, names: dict[Any, str]) -> Iterator[str]:
    def declare(values: list[Value]) -> str:
        return ", ".join(f"{names[value]}: {show_type(value)}" for value in values)

    yield f"block({declare(block.params)}):"
    for node in block.nodes:
        parts = [names[arg] for arg in node.args]
        hidden = ("blocks", "explain", "shape", "dtype")
        parts += [f"{key}={names[v] if key == 'heap' else v}" for key, v in node.attrs.items() if key not in hidden]
        if node.primitive is CONSTANT:
            parts.append(str(node.out.known.tolist()) if node.out.known.size <= 8 else "...")
        yield f"  {declare(node.outs)}{' = ' if node.outs else ''}{node.primitive.name}({', '.join(parts)})"
        for inner in node.blocks:
            yield from (f"    {line}" for line in _block_lines(inner, names))
    yield f"  yield {', '.join(names[value] for value in block.results)}"


class MalformedProgram(AssertionError):
    """A bug in the compiler."""


def verify(block: Block, visible: frozenset[Value] = frozenset()) -> None:
    """Checks that every value is defined before its use, and that shapes and dtypes agree."""
    defined = set(visible).union(block.params)
    for node in block.nodes:
        if not defined.issuperset(node.args):
            raise MalformedProgram(f"{node.primitive.name} uses a value that is not defined before it")
        for inner in node.blocks:
            verify(inner, frozenset(defined))
        if problem := _problem(node):
            types = ", ".join(map(show_type, node.args))
            raise MalformedProgram(f"{node.primitive.name}({types}): {problem}")
        defined.update(node.outs)
    if not defined.issuperset(block.results):
        raise MalformedProgram("a block yields a value that it cannot see")


def _types(values: list[Value]) -> list[Any]:
    return [(tuple(map(hint, value.shape)), value.dtype) for value in values]


def _problem(node: Node) -> str | None:
    primitive = node.primitive
    if primitive.kind is Kind.ELEMENTWISE:
        operands = _types(node.args)
        if any(shape != _types(node.outs)[0][0] for shape, _ in operands):
            return "an operand's shape is not the result's"
        if len({dtype for _, dtype in operands[primitive.name == "select" :]}) > 1:
            return "the operands differ in dtype"
    if primitive.kind is Kind.VIEW and node.args[0].dtype != node.out.dtype:
        return "a view changes the dtype"
    if primitive is p.RESHAPE and hint(node.args[0].size) != hint(node.out.size):
        return "the number of elements changes"
    if primitive in (p.CONCAT, p.CONTRACT) and any(x.dtype != node.out.dtype for x in node.args):
        return "the operands differ in dtype"
    if any(_types(block.results) != _types(node.outs) for block in node.blocks):
        return "a block yields other types than the node has"
    if primitive is p.LOOP and not _types(node.args) == _types(node.blocks[0].params) == _types(node.outs):
        return "the carried types change"
    return None
