"""The loop IR: a task as a nest of loops around stores of scalar expressions."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headrace.compiler import primitives as p
from headrace.compiler.fusion import Member, Task
from headrace.compiler.indexing import (
    ZERO,
    Bound,
    Index,
    Loaded,
    Loop,
    Position,
    Quotient,
    Remainder,
    flatten,
    reshape_position,
)
from headrace.compiler.ir import CONSTANT, Dims, Kind, Node, NumpyType, Value
from headrace.compiler.sizes import Size, exact_quotient, hint, same

_ANY_LENGTH = 1 << 40  # the extent of a heap, whose positions are in range by construction


class Expr:
    """An elementwise primitive on `args`, or one of these leaves:

    number(value), index(Index), load(array, Index, bounds), inside(bounds), product() for the
    result of the contraction that the kernel is built around.
    """

    __slots__ = ("_indices", "_operands", "args", "dtype", "leaf", "loops", "op")

    def __init__(self, op: str, dtype: NumpyType, args: Sequence["Expr"] = (), leaf: Sequence[Any] = ()) -> None:
        self.op, self.dtype, self.args, self.leaf = op, dtype, tuple(args), tuple(leaf)
        bounds = self.leaf[-1] if op in ("load", "inside") else ()
        self._indices = [part for part in self.leaf if type(part) is Index] + [index for index, _ in bounds]
        self._operands = (*self.args, *[loaded for index in self._indices for loaded in loaded_in(index)])
        parts: list[Any] = [*self.args, *self._indices]
        self.loops: frozenset[Loop] = frozenset().union(*[part.loops for part in parts])

    def indices(self) -> list[Index]:
        return self._indices

    def operands(self) -> Sequence["Expr"]:
        return self._operands

    def __repr__(self) -> str:
        if self.op == "load":
            return f"load[{self.leaf[1]}]" + "".join(f" if 0 <= {i} < {limit}" for i, limit in self.leaf[2])
        return f"{self.op}({', '.join(map(str, self.leaf))})" if self.leaf or not self.args else self.op


def loaded_in(index: Index) -> Iterator[Expr]:
    return (atom.expression for part in index.nested() for atom in part.strides if isinstance(atom, Loaded))


@dataclass
class Store:
    """Writes `value` at `index` of an array.

    With a `combiner` and the mode "reduce" or "scan", it writes the total or the running total over
    the nest's reduced loops. With the mode "scatter", it combines with what the array holds.
    """

    array: Any
    index: Index
    value: Expr
    mode: str = "write"
    combiner: str | None = None
    bounds: tuple[Bound, ...] = ()


Access = tuple[Any, Index, tuple[Bound, ...]]  # an array, an offset in it, and the bounds within which it is touched


@dataclass(eq=False)
class Piece:
    """One of the equal pieces of a domain. The counters of `loops` say which, and are set by the kernel's caller."""

    loops: list[Loop]
    origin: Position
    domain: Dims
    cached: set[Any] = field(default_factory=set)  # the arrays whose piece is in cache already
    nest: "Nest | None" = None  # once it has been lowered

    @staticmethod
    def of(domain: Dims, count: int = 1) -> "Piece":
        """`count` is the product of some leading extents and a divisor of the next."""
        loops, origin, extents = [], [], []
        for extent in domain:
            cuts = 1 if count == 1 else min(count, extent)
            count //= cuts
            loops += [Loop(cuts)] * (cuts > 1)
            extents.append(extent // cuts if cuts > 1 else extent)
            origin.append(Index.of(loops[-1]) * extents[-1] if cuts > 1 else ZERO)
        return Piece(loops, tuple(origin), tuple(extents))

    def position(self, within: Sequence[Index]) -> Position:
        """From a position along some leading axes of the piece, that in the whole domain."""
        return tuple([start + index for start, index in zip(self.origin, within)])


@dataclass
class Nest:
    loops: list[Loop]  # outermost first, in the order of the domain's elements
    stores: list[Store]
    reduced: set[Loop] = field(default_factory=set)

    def expressions(self) -> list[Expr]:
        """Every expression once, each after its operands."""
        return self._expressions

    @functools.cached_property
    def _expressions(self) -> list[Expr]:
        ordered: dict[Expr, None] = {}
        pending = [e for store in self.stores for e in (store.value, *loaded_in(store.index))][::-1]
        while pending:
            missing = [operand for operand in pending[-1].operands() if operand not in ordered]
            if missing:
                pending += missing
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def indices(self) -> list[Index]:
        outer = [index for expression in self.expressions() for index in expression.indices()]
        outer += [index for store in self.stores for index in (store.index, *(i for i, _ in store.bounds))]
        return [part for index in outer for part in index.nested()]

    def accesses(self) -> list[Access]:
        loads: list[Any] = [expression.leaf for expression in self.expressions() if expression.op == "load"]
        return loads + [(store.array, store.index, store.bounds) for store in self.stores]

    def operations(self) -> Any:
        combined = sum(store.mode in ("reduce", "scan") for store in self.stores)
        return volume(self.loops) * (sum(bool(expression.args) for expression in self.expressions()) + combined)

    def __str__(self) -> str:
        names = {expression: f"v{number}" for number, expression in enumerate(self.expressions())}
        lines = [f"{'reduce' if loop in self.reduced else 'for'} {loop} < {loop.extent}:" for loop in self.loops]
        lines = [" ".join(lines) or "once:"]
        lines += [f"  {name} = {e} {' '.join(names[arg] for arg in e.args)}".rstrip() for e, name in names.items()]
        lines += [
            f"  {s.mode}{f' {s.combiner}' if s.combiner else ''} [{s.index}] {names[s.value]}" for s in self.stores
        ]
        return "\n".join(lines)


@dataclass(eq=False)
class Scratch:
    """An array that only a schedule's own kernels use."""

    shape: tuple[Any, ...]
    dtype: NumpyType


def in_two_stages(nest: Nest, part: Loop, kept: Sequence[Loop]) -> tuple[Nest, Nest]:
    """The nest with its totals going to scratch arrays, one for each step of `part`, and a nest that combines those."""
    loops = [part, *kept]
    shape = tuple(loop.extent for loop in loops)
    index = flatten([Index.of(loop) for loop in loops], shape)
    first, second = [], []
    for store in nest.stores:
        if store.mode == "reduce":
            scratch = Scratch(shape, p.accumulator_type(store.combiner or "", store.array.dtype))
            second.append(replace(store, value=Expr("load", scratch.dtype, leaf=(scratch, index, ()))))
            store = replace(store, array=scratch, index=index)
        first.append(store)
    return Nest(nest.loops, first, nest.reduced), Nest(loops, second, {part})


class Lowering:
    """Turns values into expressions of loop counters, computing in place all that is not stored."""

    def __init__(self, stored: set[Value]) -> None:
        self.stored = stored
        self.local: dict[Value, Expr] = {}  # what this kernel has computed at the current point
        self._expressions: dict[Any, Expr] = {}

    def _make(self, op: str, dtype: NumpyType, args: Sequence[Expr] = (), leaf: Sequence[Any] = ()) -> Expr:
        key = (op, dtype, *args, *[repr(part) if op == "number" else part for part in leaf])
        if key not in self._expressions:
            self._expressions[key] = Expr(op, dtype, args, leaf)
        return self._expressions[key]

    def read(self, value: Value, at: Position, bounds: tuple[Bound, ...] = ()) -> Expr:
        if value in self.local:
            return self.local[value]
        if value in self.stored:
            return self._make("load", value.dtype, leaf=(value, flatten(at, value.shape), bounds))
        key = (value, at, bounds)
        if key not in self._expressions:
            assert value.node is not None
            self._expressions[key] = self.compute(value.node, at, bounds)
        return self._expressions[key]

    def compute(self, node: Node, at: Position, bounds: tuple[Bound, ...] = ()) -> Expr:
        primitive, dtype = node.primitive, node.out.dtype
        if primitive.kind is Kind.ELEMENTWISE:
            return self._make(primitive.name, dtype, [self.read(arg, at, bounds) for arg in node.args])
        if primitive is CONSTANT:
            number = node.out.known.flat[0]
            return (
                self._make("index", dtype, leaf=[ZERO + number])
                if type(number) is Size
                else self._make("number", dtype, leaf=[number])
            )
        if primitive is p.IOTA:
            return self._make("index", dtype, leaf=at)
        if primitive is p.PEEK:
            return self._make("load", dtype, leaf=(node.attrs["heap"], self._in_heap(node, at), bounds))
        if primitive is p.TAKE:
            (source, indices), axis = node.args, node.attrs["axis"]
            row = Loaded(self.read(indices, at[axis : axis + indices.ndim], bounds), source.shape[axis])
            return self.read(source, (*at[:axis], Index.of(row), *at[axis + indices.ndim :]), bounds)
        if primitive is p.FOLD:
            return self._fold(node, at, bounds)
        if primitive.locate is None:
            return self.read(node.args[0], at, bounds)
        position, limits = primitive.locate(at, node)
        limits = tuple((index, limit) for index, limit in limits if not index.within(limit))
        element = self.read(node.args[0], position, bounds + limits)
        if not limits:
            return element
        fill = self.read(node.args[1], ()) if len(node.args) > 1 else self._make("number", dtype, leaf=[dtype.type(0)])
        if element.op == "load" and fill.op == "number" and not any(fill.leaf[0].tobytes()):
            return element  # a load gives zero outside its bounds
        inside = self._make("inside", np.dtype(bool), leaf=[limits])
        return self._make("select", dtype, [inside, element, fill])

    def _fold(self, node: Node, at: Position, bounds: tuple[Bound, ...]) -> Expr:
        (source,), axes, combiner = node.args, node.attrs["axes"], node.attrs["combiner"]
        terms = []
        for cell in np.ndindex(*[source.shape[axis] for axis in axes]):
            kept, offsets = iter(at), iter(cell)
            position = [ZERO + next(offsets) if axis in axes else next(kept) for axis in range(source.ndim)]
            terms.append(self.read(source, tuple(position), bounds))

        def combine(total: Expr, term: Expr) -> Expr:
            if combiner == "add" and term.op == "multiply" and term.dtype.kind == "f":
                return self._make("multiply_add", term.dtype, [*term.args, total])
            return self._make(combiner, term.dtype, [total, term])

        chains = 1 + len(terms) // 12  # which run side by side
        return functools.reduce(combine, [functools.reduce(combine, terms[n::chains]) for n in range(chains)])

    def _in_heap(self, node: Node, at: Position) -> Index:
        shape = node.attrs["heap"].shape
        return flatten((Index.of(Loaded(self.read(node.args[0], ()), _ANY_LENGTH)), *at), (_ANY_LENGTH, *shape))

    def store(self, member: Member, at: Position) -> Store:
        node = member.node
        primitive, attrs = node.primitive, node.attrs
        if primitive is p.PUSH:
            return Store(attrs["heap"], self._in_heap(node, at), self.read(node.args[1], at))
        out = node.out
        if primitive is p.CONCAT:
            axis = attrs["axis"]
            target = (*at[:axis], at[axis] + member.start, *at[axis + 1 :])
            return Store(out, flatten(target, out.shape), self.read(node.args[member.part], at))
        if primitive is p.REDUCE:
            kept = [index for axis, index in enumerate(at) if axis not in attrs["axes"]]
            return Store(out, flatten(kept, out.shape), self.read(node.args[0], at), "reduce", attrs["combiner"])
        if primitive is p.SCAN:
            return Store(out, flatten(at, out.shape), self.read(node.args[0], at), "scan", attrs["combiner"])
        if primitive is p.SCATTER:
            row = self.read(node.args[1], at[:1])
            # Clamping to one row beyond each end keeps the rows to drop apart from the real ones.
            shifted = self._make("add", row.dtype, [row, self._make("number", row.dtype, leaf=[row.dtype.type(1)])])
            index = Index.of(Loaded(shifted, out.shape[0] + 2)) - 1
            target_index = flatten((index, *at[1:]), out.shape)
            value = self.read(node.args[2], at)
            return Store(out, target_index, value, "scatter", attrs["combiner"], ((index, out.shape[0]),))
        value = self.local[out] = (
            self._make("product", out.dtype) if primitive is p.TILED_CONTRACT else self.compute(node, at)
        )
        return Store(out, flatten(at, out.shape), value)


def lower_members(task: Task, at: Position, stored: set[Value], needed: set[Value]) -> list[Store]:
    """The task's stores at one point of its head's domain, without those that only it reads."""
    lowering, domain = Lowering(stored), task.head.domain
    stores = [lowering.store(member, reshape_position(at, domain, member.domain)) for member in task.members]
    return [store for store in stores if type(store.array) is not Value or store.array in needed]


def lower(task: Task, stored: set[Value], needed: set[Value], piece: Piece | None = None) -> Nest:
    """The task's nest, with loops split to avoid divisions and then merged where memory is contiguous."""
    head, piece = task.head.node, piece or Piece.of(task.head.domain)
    serial_axes: dict[Any, Any] = {p.REDUCE: head.attrs.get("axes"), p.SCAN: [head.attrs.get("axis")], p.SCATTER: [0]}
    factors = [[Loop(extent)] if not same(extent, 1) else [] for extent in piece.domain]
    for _ in range(8):
        at = piece.position([flatten([*map(Index.of, axis)], [loop.extent for loop in axis]) for axis in factors])
        reduced = {loop for axis in serial_axes.get(head.primitive) or () for loop in factors[axis]}
        nest = Nest([loop for axis in factors for loop in axis], lower_members(task, at, stored, needed), reduced)
        splits = _useful_splits(nest.indices())
        if splits.keys().isdisjoint(nest.loops):
            break
        factors = [[part for loop in axis for part in splits.get(loop, [loop])] for axis in factors]
    nest.loops = merge_loops(nest.loops, nest.indices(), nest.reduced)
    return nest


def _useful_splits(indices: list[Index]) -> dict[Loop, list[Loop]]:
    splits: dict[Loop, list[Loop]] = {}
    for atom in (atom for index in indices for atom in index.strides if isinstance(atom, Quotient | Remainder)):
        for loop, stride in atom.of.strides.items():
            inner = exact_quotient(atom.by, abs(stride)) if isinstance(loop, Loop) else None
            outer = None if inner is None else exact_quotient(loop.extent, inner)
            if outer is not None and hint(inner) > 1 and hint(outer) > 1 and isinstance(loop, Loop):
                splits.setdefault(loop, [Loop(outer), Loop(inner)])
    return splits


def merge_loops(loops: Sequence[Loop], indices: Sequence[Index], apart: Any = ()) -> list[Loop]:
    """Extends each loop over the one around it where every index allows. The dropped loop counts as 0."""
    merged: list[Loop] = []
    for loop in reversed(loops):
        inner = merged[-1] if merged else None
        if (
            inner is not None
            and (loop in apart) == (inner in apart)
            and all(same(index.strides.get(loop, 0), index.strides.get(inner, 0) * inner.extent) for index in indices)
        ):
            inner.extent, loop.extent = inner.extent * loop.extent, 1
        else:
            merged.append(loop)
    return merged[::-1]


def volume(loops: Sequence[Loop]) -> Any:
    return math.prod(loop.extent for loop in loops)
