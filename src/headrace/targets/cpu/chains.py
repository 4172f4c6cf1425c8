"""Finds kernels that pass large arrays to one another, and can take turns on pieces of them that stay in cache.

Attention, softmax, normalisation and Winograd's convolution are such chains. An array that only a chain uses never
leaves the cache: each thread reuses one piece's worth of its memory.
"""

import collections
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.compiler import primitives as p
from headrace.compiler.fusion import Member, Task
from headrace.compiler.indexing import Index, Loop
from headrace.compiler.ir import Node
from headrace.compiler.loops import Access, Piece, lower
from headrace.compiler.schedule import Schedule
from headrace.compiler.sizes import Size, hint
from headrace.compiler.steps import Buffer, Step
from headrace.targets.cpu.contraction import contraction_accesses
from headrace.targets.cpu.tiling import array_behind, locate
from headrace.targets.llvm.machine import Machine

_LARGE_BYTES = 4 << 20  # smaller arrays gain nothing from being cut up
_PIECE_BYTES = 512 * 1024  # what a piece should touch at most, to stay in a core's own caches
_LARGEST_PIECE_BYTES = 3 << 20  # beyond which so few pieces would leave cores idle
_FEWEST_PIECES = 12
_FEWEST_ROWS = 32  # of a contraction's piece, or reading its right operand again would show
_MAX_INTENSITY = 32  # operations for each byte, beyond which a contraction does not wait for memory
_LOOK_AHEAD = 16  # steps
_UNCHAINED = (p.UNSET, p.SCAN, p.SCATTER, p.PHILOX, p.PUSH)


@dataclass(eq=False)
class Chain:
    """Tasks that all do their first piece, then their second, and so on."""

    pieces: dict[Task, Piece]
    count: int
    private: set[Buffer]  # what no other step uses

    primitive = None

    @property
    def members(self) -> list[Member]:
        return [member for task in self.pieces for member in task.members]


class _Uses(NamedTuple):
    """The buffers that some steps touch, and those of them that they write."""

    touched: frozenset[Buffer] = frozenset()
    written: frozenset[Buffer] = frozenset()

    def __or__(self, other: "_Uses") -> "_Uses":
        return _Uses(self.touched | other.touched, self.written | other.written)

    def conflicts(self, other: "_Uses") -> bool:
        return bool(self.written & other.touched or self.touched & other.written)

    @property
    def large(self) -> set[Buffer]:
        return {buffer for buffer in self.touched if type(buffer.nbytes) is int and buffer.nbytes >= _LARGE_BYTES}


def _counts(task: Task) -> set[int]:
    """The numbers of equal pieces that a task can be cut into, along its leading axes."""
    node, domain = task.head.node, task.head.domain
    if any(member.node.primitive in _UNCHAINED for member in task.members) or any(type(x) is Size for x in domain):
        return set()
    is_product = task.primitive is p.TILED_CONTRACT
    free = min(node.attrs["axes"]) if task.primitive is p.REDUCE else len(domain) - is_product
    counts = {
        math.prod(domain[:axis]) * count
        for axis, extent in enumerate(domain[:free])
        for count in range(1, min(extent, 4096) + 1)
        if extent % count == 0
    }
    for joined in (member.node for member in task.members if member.node.primitive is p.CONCAT):
        counts = {count for count in counts if hint(math.prod(joined.out.shape[: joined.attrs["axis"]])) % count == 0}
    if not is_product:
        return counts
    operands = [x.size for x in (node.out, *map(array_behind, node.args))]
    if 2 * hint(node.args[0].size) * domain[-1] > _MAX_INTENSITY * hint(sum(operands)) * node.out.dtype.itemsize:
        return set()
    batch, height = math.prod(domain[: node.attrs["batch"]]), node.attrs["tile"].rows
    rows = {count: math.prod(domain[:-1]) // count for count in counts if count > batch}
    counts -= {count for count, n in rows.items() if n < _FEWEST_ROWS or -n % height > n / 12}
    return {count for count in counts if count >= _FEWEST_PIECES and _cuts_left_operand(node, count)}


def _cuts_left_operand(product: Node, count: int) -> bool:
    """Whether each piece of a contraction reads its own stretch of the left operand, or that is small."""
    piece, left = Piece.of(product.out.shape, count), product.args[0]
    extents = (*piece.domain[:-1], *left.shape[len(piece.domain) - 1 :])
    at = [Index.of(Loop(extent)) for extent in extents]
    array, index = locate(left, (*piece.position(at[: len(piece.domain) - 1]), *at[len(piece.domain) - 1 :]))
    return hint(array.size) * array.dtype.itemsize < _LARGE_BYTES or _keeps_to_piece(array, index, (), piece)


def _best_count(counts: set[int], uses: _Uses, cores: int) -> int | None:
    """The fewest pieces that stay in cache and give every core some."""
    sizes = sorted([buffer.nbytes for buffer in uses.large])
    nbytes = sum(sizes[-2:])
    usable = [count for count in counts if count >= max(_FEWEST_PIECES, 2 * cores, nbytes / _LARGEST_PIECE_BYTES)]
    return min([count for count in usable if nbytes / count <= _PIECE_BYTES], default=max(usable, default=None))


class _Finder:
    def __init__(self, schedule: Schedule, machine: Machine) -> None:
        self.schedule, self.machine = schedule, machine
        self.uses = {step: self._uses(step) for step in schedule.steps}
        self.users = collections.Counter(buffer for uses in self.uses.values() for buffer in uses.touched)

    def _uses(self, step: Step) -> _Uses:
        if step.op != "kernel":
            return _Uses(frozenset([buffer.final for buffer in step.buffers]))
        outs = {out for member in step.detail.members for out in member.node.outs}
        written = frozenset(map(self.schedule.buffer, outs & self.schedule.needed))
        return _Uses(written.union(map(self.schedule.buffer, step.detail.reads.keys() - outs)), written)

    def joined(self, steps: list[Step], most: int) -> tuple[list[Step], int] | None:
        """The steps up to some number, with a chain of at most `most` in place of the first and its followers."""
        chained, before, after = [steps[0]], list[Step](), list[Step]()
        inside, later, counts = self.uses[steps[0]], _Uses(), _counts(steps[0].detail)
        found, end = None, 1
        for number, step in enumerate(steps[1:], 1):
            if type(step.detail) is not Task or number > end + _LOOK_AHEAD or len(chained) == most:
                break
            uses = self.uses[step]
            shares = bool(uses.large & inside.large)
            gains = shares or self._helps(uses, inside, steps[number + 1 : number + 3])
            if gains and not uses.conflicts(later):
                if count := _best_count(shared := counts & _counts(step.detail), inside | uses, self.machine.cores):
                    inside, counts, chained = inside | uses, shared, [*chained, step]
                    if shares:
                        found, end = (list(before), chained, list(after), count), number + 1
                    continue
            if gains or uses.conflicts(inside) or uses.conflicts(later):
                after.append(step)
                later |= uses
            else:
                before.append(step)
        if found is None:
            return None
        before, chained, after, count = found
        chain = self._chain(chained, count)
        if type(chain) is int:
            return self.joined(steps, chain) if chain > 1 else None
        return [*before, Step("kernel", detail=chain), *after], end

    def _helps(self, uses: _Uses, inside: _Uses, following: list[Step]) -> bool:
        """Whether a step works on a chain's small results, or makes the other large operand of its next step."""
        if not uses.large:
            return bool(uses.touched & inside.written)
        wanted = [self.uses[step].large for step in following if step in self.uses]
        return any(large & uses.written and large & inside.written for large in wanted)

    def _accesses(self, task: Task, piece: Piece) -> list[Access]:
        if task.primitive is p.TILED_CONTRACT:
            return contraction_accesses(task, self.schedule.stored, self.schedule.needed, self.machine, piece)
        piece.nest = lower(task, self.schedule.stored, self.schedule.needed, piece)
        return piece.nest.accesses()

    def _chain(self, steps: list[Step], count: int) -> Chain | int:
        """The chain; or, if some step reaches beyond its own piece of what the chain writes, how many precede it."""
        pieces: dict[Task, Piece] = {}
        seen, written, spanned, guarded = set[Buffer](), set[Buffer](), set[Buffer](), set[Buffer]()
        accessed: dict[Task, list[Any]] = {}
        for number, step in enumerate(steps):
            piece = pieces[step.detail] = Piece.of(step.detail.head.domain, count)
            accesses = self._accesses(step.detail, piece)
            accessed[step.detail] = [array for array, _, _ in accesses]
            for array, index, bounds in accesses:
                buffer = self.schedule.buffer(array)
                guarded |= {buffer} if bounds else set()
                if not _keeps_to_piece(array, index, bounds, piece):
                    spanned.add(buffer)
                elif buffer in seen:
                    piece.cached.add(array)
            seen |= self.uses[step].touched
            written |= self.uses[step].written
            if written & spanned:
                return number
        users = collections.Counter(buffer for step in steps for buffer in self.uses[step].touched)
        # A load that is out of bounds may read an array's first element, which a private array does not have.
        private = {x for x in written - guarded if x.role == "arena" and users[x] == self.users[x]}
        for task, piece in pieces.items():
            piece.cached.update(array for array in accessed[task] if self.schedule.buffer(array) in private)
        return Chain(pieces, count, private)


def _keeps_to_piece(array: Any, index: Index, bounds: Any, piece: Piece) -> bool:
    """Whether each piece of a task touches only the matching stretch of the array."""
    stride = math.prod(array.shape)
    if type(stride) is Size or any(not limited.loops.isdisjoint(piece.loops) for limited, _ in bounds):
        return False
    for loop in piece.loops:
        stride, rest = divmod(stride, loop.extent)
        if rest or type(step := index.stride(loop)) is Size or step != stride:
            return False
    return True


def find_chains(schedule: Schedule, machine: Machine) -> None:
    """Replaces the schedule's steps that can form chains."""
    finder, steps = _Finder(schedule, machine), schedule.steps
    for start in range(len(steps)):
        while start < len(steps) and type(steps[start].detail) is Task and finder.uses[steps[start]].large:
            found = finder.joined(steps[start:], len(steps))
            if found is None:
                break
            steps[start : start + found[1]] = found[0]
