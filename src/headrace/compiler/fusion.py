"""Decides which values reach memory, and gathers the work on them into kernels."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.compiler import primitives as p
from headrace.compiler.ir import CONSTANT, Block, Dims, Kind, Node, Value, is_table
from headrace.compiler.passes import behind_reshapes, overwritten_operands
from headrace.compiler.sizes import exact_quotient, hint, same

_MAX_DEPTH = 40  # of an expression inside one kernel
_MAX_OPERATIONS = 320  # in one kernel
_MAX_GUARDED_CELLS = 25  # in larger windows, testing each cell costs more than a padded copy
_TINY = 64  # unrelated work on this many elements shares a kernel
_REPEATING = (p.BROADCAST, p.WINDOWS, p.TAKE)


@dataclass
class _Demand:
    """How the consumers of a value would evaluate it, were it not stored."""

    paths: set[Any] = field(default_factory=set)
    in_memory: bool = False  # it is read more than once, or by something that cannot compute it
    depth: int = 0
    copies: int = 1  # how often it would be written out: once for each cell of a window
    cells: int = 0  # of the windows that it is read through, unless a gather picks among those
    addressed: bool = False  # a contraction reads the array behind this view, so the view itself cannot be stored


def stored_values(top: Block) -> set[Value]:
    """The values that are written to memory. Every other one is computed where it is used."""
    stored: set[Value] = set()
    demands: dict[Value, _Demand] = {}

    def force(values: Iterable[Value]) -> None:
        stored.update(map(behind_reshapes, values))

    def visit(block: Block) -> None:
        stored.update(block.params)
        force(block.results)
        for node in reversed(block.nodes):
            kind = node.primitive.kind
            demand = demands.get(node.out, _Demand()) if node.outs else _Demand()
            costly = demand.in_memory or (demand.copies > 1 and kind is Kind.FOLD) or len(demand.paths) > 1
            if (
                kind in (Kind.KERNEL, Kind.CONTROL)
                or _is_table(node)
                or (costly and (kind in (Kind.ELEMENTWISE, Kind.FOLD) or _takes_many(node)))
                or (demand.depth > _MAX_DEPTH and not (demand.addressed and kind is Kind.VIEW))
                or (node.primitive is p.PAD and max(demand.copies, demand.cells) > _MAX_GUARDED_CELLS)
                or (node.primitive is p.TRANSPOSE and _is_turned_often(node, demand))
            ):
                stored.update(node.outs)
            force(node.args[position] for position in overwritten_operands(node))
            if node.primitive in (p.BRANCH, p.CHECK, p.PHILOX, p.PUSH):
                force(node.args[:1] if node.primitive is p.PUSH else node.args)
            for inner in node.blocks:
                visit(inner)
            if not node.outs or node.out in stored:
                demand = _Demand({node}, cells=1)
            for position, arg in enumerate(node.args):
                _pass_on(demand, node, position, demands.setdefault(arg, _Demand()))

    visit(top)
    return stored


def _is_table(node: Node) -> bool:
    return node.primitive is CONSTANT and is_table(node.out)


def _is_turned_often(node: Node, demand: _Demand) -> bool:
    """Whether a transpose would have vectors gathered from each element several times."""
    often = demand.cells > 1 or (len(demand.paths) > 1 and not demand.in_memory)
    return (
        often and not demand.addressed and node.attrs["order"][-1] != node.out.ndim - 1 and hint(node.out.size) > _TINY
    )


def _takes_many(node: Node) -> bool:
    return node.primitive is p.TAKE and hint(node.args[1].size) > 1 and hint(node.out.size) == hint(node.args[1].size)


def _pass_on(demand: _Demand, node: Node, position: int, operand: _Demand) -> None:
    primitive = node.primitive
    moves = primitive in (p.CONCAT, p.FOLD) or (primitive.kind is Kind.VIEW and primitive is not p.RESHAPE)
    operand.paths.update(hash((path, node, position)) if moves else path for path in list(demand.paths)[:2])
    cells = hint(node.args[0].size) // hint(node.out.size) if primitive is p.FOLD else 1
    operand.copies = max(operand.copies, demand.copies * cells)
    window = hint(node.attrs["size"]) if primitive is p.WINDOWS else int(primitive is not p.TAKE)
    operand.cells = max(operand.cells, demand.cells * window if primitive.kind is Kind.VIEW else 1)
    operand.addressed |= primitive is p.TILED_CONTRACT or (demand.addressed and primitive.kind is Kind.VIEW)
    operand.depth = max(operand.depth, demand.depth + 1)
    repeats = primitive in _REPEATING and hint(node.out.size) > hint(node.args[position].size)
    operand.in_memory |= (
        demand.in_memory
        or repeats
        or primitive in (p.TILED_CONTRACT, p.SCATTER, p.PEEK)
        or (primitive is p.PAD and position == 1)
        or node.args[position].block is not node.block
    )


@dataclass(eq=False)
class Member:
    """One array that a kernel produces: `node`'s result, or its `part`th piece for a concatenation."""

    node: Node
    domain: Dims
    part: int = 0
    start: Any = 0  # of the piece, along the axis

    @property
    def operands(self) -> Sequence[Value]:
        return self.node.args[self.part : self.part + 1] if self.node.primitive is p.CONCAT else self.node.args

    @property
    def is_pointwise(self) -> bool:
        """Whether it writes each element of its result at that element's point of the domain."""
        return self.node.primitive.kind is not Kind.KERNEL or self.node.primitive in _POINTWISE_KERNELS


_POINTWISE_KERNELS = (p.STORED, p.COPY, p.TILED_CONTRACT)
_SOLITARY = (p.UNSET, p.SCAN, p.SCATTER, p.PHILOX, p.CHECK, p.LOOP, p.BRANCH)


class Task:
    """A kernel, a check or a control-flow node: one step of a block."""

    def __init__(self, number: int, member: Member) -> None:
        self.number, self.members = number, [member]
        self.reads: dict[Value, bool] = {}  # stored values, and whether each is only read pointwise
        self.after: set[Task] = set()
        self.ancestors = 0  # a bit for each task that must run earlier
        self.operations = 0

    @property
    def head(self) -> Member:
        """The member that sets the kernel's loops."""
        return next((member for member in self.members if member.node.primitive is p.REDUCE), self.members[0])

    @property
    def primitive(self) -> Any:
        return self.head.node.primitive

    def follows(self, other: "Task") -> bool:
        return bool(self.ancestors >> other.number & 1)


class TaskGraph:
    """The tasks of one block, and the order that they must keep."""

    def __init__(self, block: Block, stored: set[Value]) -> None:
        self.block, self.stored = block, stored
        self.tasks: list[Task] = []
        self.writers: dict[Value, list[Task]] = {}
        self.readers: dict[Value, dict[Task, None]] = {}
        self.inner: dict[Block, TaskGraph] = {}
        self._tiny: dict[int, list[Task]] = {}
        self._has_followers = 0
        for node in block.nodes:
            for member in self._members(node):
                self._place(member)
        self.checks = [task for task in self.tasks if task.primitive is p.CHECK]

    def _members(self, node: Node) -> Iterator[Member]:
        primitive = node.primitive
        if primitive is p.CONCAT:
            starts = itertools.accumulate([piece.shape[node.attrs["axis"]] for piece in node.args], initial=0)
            yield from (Member(node, piece.shape, part, next(starts)) for part, piece in enumerate(node.args))
        elif primitive in (p.REDUCE, p.PUSH, p.SCATTER):
            yield Member(node, node.args[-1].shape)
        elif primitive.kind in (Kind.CONTROL, Kind.EFFECT):
            yield Member(node, ())
        elif node.out in self.stored and not _is_table(node) and node.out.size != 0:
            yield Member(node, node.out.shape)

    def _reads(self, member: Member) -> tuple[dict[Value, bool], int]:
        """The stored values that a member loads, and how many operations it does on them."""
        reads: dict[Value, bool] = {}
        seen: set[tuple[Value, bool]] = set()
        pending = [(arg, _stays_pointwise(member.node, arg)) for arg in member.operands]
        for block in member.node.blocks:
            self.inner[block] = graph = TaskGraph(block, self.stored)
            pending += [(value, False) for value in graph.readers if value.block is not block]
        while pending:
            value, pointwise = entry = pending.pop()
            if entry in seen:
                continue
            seen.add(entry)
            if value in self.stored:
                reads[value] = pointwise and reads.get(value, True)
            elif value.node is not None:
                pending += [(arg, pointwise and _stays_pointwise(value.node, arg)) for arg in value.node.args]
        folds = [value.node for value, _ in seen if value not in self.stored and value.made_by(p.FOLD)]
        folds += [member.node] * (member.node.primitive is p.FOLD)
        computed = [value for value, _ in seen if value.node and value.node.primitive.kind is Kind.ELEMENTWISE]
        cells = sum(hint(fold.args[0].size) // hint(fold.out.size) for fold in folds if fold)
        return reads, 1 + sum(value not in self.stored for value in computed) + 3 * cells

    def _place(self, member: Member) -> None:
        reads, operations = self._reads(member)
        sources = {writer for value in reads for writer in self.writers.get(value, ())}
        for task in self._candidates(member, reads):
            if task.operations + operations <= _MAX_OPERATIONS and self._can_join(task, member, reads, sources):
                task.members.append(member)
                break
        else:
            task = Task(len(self.tasks), member)
            self.tasks.append(task)
            if hint(math.prod(member.domain)) <= _TINY:
                self._tiny.setdefault(hint(math.prod(member.domain)), []).append(task)
        task.operations += operations
        for value, pointwise in reads.items():
            task.reads[value] = pointwise and task.reads.get(value, True)
            self.readers.setdefault(value, {})[task] = None
        self.order(sources - {task}, task)
        for out in member.node.outs:
            self.writers.setdefault(out, []).append(task)

    def _candidates(self, member: Member, reads: dict[Value, bool]) -> Iterator[Task]:
        """Tasks that the member would gain from sharing: its producers, then others that read its inputs."""
        if member.node.primitive in _SOLITARY or member.node.primitive is p.TILED_CONTRACT:
            return
        shared = [value for value, pointwise in reads.items() if pointwise]
        yield from sorted({task for value in shared for task in self.writers.get(value, ())}, key=lambda t: -t.number)
        size = hint(math.prod(member.domain))
        for value in (value for value, pointwise in reads.items() if pointwise or hint(value.size) > size):
            yield from [task for task in self.readers.get(value, ()) if task.reads[value] == reads[value]][:-5:-1]
        yield from self._tiny.get(hint(math.prod(member.domain)), [])[-4:]

    def _can_join(self, task: Task, member: Member, reads: dict[Value, bool], sources: set[Task]) -> bool:
        head = task.head
        if task.primitive in _SOLITARY or not _share_loops(head.domain, member.domain):
            return False
        if member.node.primitive is p.REDUCE:
            if task.primitive is p.TILED_CONTRACT:
                return False
            if task.primitive is p.REDUCE and (head.domain, head.node.attrs["axes"]) != (
                member.domain,
                member.node.attrs["axes"],
            ):
                return False
        if member.node.primitive is p.PUSH and task in self.writers.get(behind_reshapes(member.node.args[0]), ()):
            return False  # the heap grows before the kernel starts, so the position must exist by then
        for other in task.members:
            if any(out in reads and not (reads[out] and other.is_pointwise) for out in other.node.outs):
                return False
        return not any(source is not task and source.follows(task) for source in sources)

    def order(self, earlier: Iterable[Task], task: Task) -> None:
        """Makes `task` run after each of `earlier`."""
        gained = 0
        for other in earlier:
            task.after.add(other)
            gained |= other.ancestors | 1 << other.number
            self._has_followers |= 1 << other.number
        if gained & ~task.ancestors:
            task.ancestors |= gained
            if self._has_followers >> task.number & 1:
                for other in self.tasks:
                    if other.follows(task):
                        other.ancestors |= gained


def _stays_pointwise(node: Node, arg: Value) -> bool:
    primitive = node.primitive
    if primitive is p.PUSH:
        return arg is node.args[1] and arg is not node.args[0]
    return primitive.kind is Kind.ELEMENTWISE or primitive in (p.RESHAPE, p.STORED, p.COPY, p.CONCAT, p.REDUCE)


def _share_loops(a: Dims, b: Dims) -> bool:
    """Whether one nest of loops walks both shapes in order, with no division of its counters."""
    if not same(math.prod(a), math.prod(b)):
        return False
    strides = sorted([math.prod(shape[axis:]) for shape in (a, b) for axis in range(len(shape))], key=hint)
    return all(exact_quotient(larger, smaller) is not None for smaller, larger in zip(strides, strides[1:]))
