"""Passes over a finished program, in the order that they run."""

from typing import Any

from headrace.compiler import primitives as p
from headrace.compiler.ir import Block, Heap, Kind, Node, Program, Value


def drop_unused(program: Program) -> None:
    """Keeps only what a result or a check depends on, down to single values that a loop carries."""
    sources: dict[Any, list[Any]] = {}
    pending: list[Any] = [*program.top.results, *program.kept_heaps]
    _link(program.top, None, sources, pending)
    live: set[Any] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += sources.get(item, ())
    _sweep(program.top, live)
    program.top.params = [
        param for param in program.top.params if param in live or param in program.overwrites.values()
    ]


def _link(block: Block, holder: Node | None, sources: dict[Any, list[Any]], roots: list[Any]) -> None:
    """Notes for each value, node and heap what must be kept if it is."""
    for node in block.nodes:
        needs = sources[node] = [] if holder is None else [holder]
        for out in node.outs:
            sources[out] = [node]
        if node.primitive is p.LOOP:
            (body,) = node.blocks
            needs.append(body.params[0])
            for out, param, first, following in zip(node.outs, body.params, node.args, body.results):
                sources[out].append(param)
                sources[param] = [out, first, following]
        else:
            needs += node.args
            for inner in node.blocks:
                for out, result in zip(node.outs, inner.results):
                    sources[out].append(result)
        if node.primitive is p.CHECK:
            roots.append(node)
        elif node.primitive is p.PUSH:
            sources.setdefault(node.attrs["heap"], []).append(node)
        elif node.primitive is p.PEEK:
            needs.append(node.attrs["heap"])
        for inner in node.blocks:
            _link(inner, node, sources, roots)


def _sweep(block: Block, live: set[Any]) -> None:
    block.nodes = [node for node in block.nodes if node in live]
    for node in block.nodes:
        if not node.blocks:
            continue
        kept = [position for position, out in enumerate(node.outs) if out in live]
        node.outs = [node.outs[position] for position in kept]
        for inner in node.blocks:
            inner.results = [inner.results[position] for position in kept]
            if node.primitive is p.LOOP:
                inner.params = [inner.params[position] for position in kept]
                node.args = [node.args[position] for position in kept]
            _sweep(inner, live)


def split_steady(program: Program) -> tuple[Program, dict[Value, Value]] | None:
    """Moves the work on steady parameters into a program of its own, whose results become parameters here.

    Also gives, for each parameter and result of the new program, the value that it stands for here.
    """
    top, steady = program.top, program.steady
    wanted = [arg for node in top.walk() if not steady.issuperset(node.outs) or not node.outs for arg in node.args]
    wanted += [result for node in top.walk() for block in node.blocks for result in block.results]
    frontier: dict[Value, None] = {}
    while wanted:
        value = wanted.pop()
        if value in steady and value.node is not None and value.known is None:
            if value.node.primitive.kind is Kind.VIEW:
                wanted += value.node.args
            else:
                frontier[value] = None
    if not frontier:
        return None
    early = Program()
    copies = {param: early.top.add_param(param.shape, param.dtype) for param in top.params if param in steady}
    for node in top.nodes:
        if all(arg in copies for arg in node.args) and node.primitive.kind not in (Kind.CONTROL, Kind.EFFECT):
            if node.out in steady or node.primitive.kind is Kind.VIEW or node.out.known is not None:
                early.origin = node.origin
                copy = early.append(node.primitive, [copies[arg] for arg in node.args], node.attrs)
                copies[node.out] = copy.add_output(node.out.shape, node.out.dtype)
                copy.out.known = node.out.known
    early.top.results = [copies[value] for value in frontier]
    top.nodes = [node for node in top.nodes if not node.outs or node.out not in frontier]
    for value in frontier:
        value.node = None
    top.params += frontier
    return early, {copy: value for value, copy in copies.items()}


def behind_reshapes(value: Value) -> Value:
    """The value whose memory this one shares."""
    while node := value.made_by(p.RESHAPE):
        value = node.args[0]
    return value


def overwritten_operands(node: Node) -> range:
    """The operands whose memory a node turns into its results."""
    return range(len(node.args) if node.primitive is p.LOOP else int(node.primitive is p.SCATTER))


def own_boundaries(block: Block) -> None:
    """Makes each result of a block, and each operand that is overwritten, an array of that block."""
    nodes, block.nodes = block.nodes, []

    def owned(value: Value) -> Value:
        base = behind_reshapes(value)
        if base.block is block and (base.node is None or base.node.primitive.kind not in (Kind.VIEW, Kind.SOURCE)):
            return value
        copy = Node(p.COPY, [value], {}, block)
        copy.origin = value.node and value.node.origin
        block.nodes.append(copy)
        return copy.add_output(value.shape, value.dtype)

    for node in nodes:
        for position in overwritten_operands(node):
            node.args[position] = owned(node.args[position])
        for inner in node.blocks:
            own_boundaries(inner)
        block.nodes.append(node)
    block.results = [owned(result) for result in block.results]


def heaps_of(block: Block) -> list[Heap]:
    return list(dict.fromkeys(node.attrs["heap"] for node in block.walk() if "heap" in node.attrs))
