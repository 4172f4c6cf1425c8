"""A CPU's kernel: its arguments, its units of work, and its loads and stores of vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.compiler.arrays import BOOL, FLOAT32, INT32
from headrace.compiler.indexing import Bound, Index, Loop
from headrace.compiler.ir import NumpyType
from headrace.compiler.loops import Expr, Piece, Store, volume
from headrace.compiler.sizes import Size, ceil_divide, hint, same
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.expressions import OPERATIONS, ExpressionEmitter
from headrace.targets.llvm.kernel import NAME, PLAIN_ADDRESSES, Kernel
from headrace.targets.llvm.machine import Machine
from headrace.targets.llvm.vector_math import TRANSCENDENTAL
from headrace.targets.llvm.vectors import Vector, mangled, memory_type

_POLYNOMIALS = ("exp", "expm1", "tanh", "erf", "erfc", "log", "log1p")
_MANY_ELEMENTS = 1 << 15  # with fewer, longer code does not repay its compiling


@dataclass
class Partition:
    """Loops cut into pieces: one for each step of `outer` and each `chunk` of the first of `inner`."""

    outer: list[Loop]
    inner: list[Loop]
    chunk: int | None = None
    chunks: Any = field(default=1)

    @staticmethod
    def of(loops: Sequence[Loop], grain: float, steps: dict[Any, int] | None = None) -> "Partition":
        """Pieces of about `grain` iterations. A loop in `steps` is only cut at multiples of its step."""
        inside, steps = 1, steps or {}
        for depth in reversed(range(len(loops))):
            extent, step = loops[depth].extent, steps.get(loops[depth], 1)
            if inside * hint(extent) > 1.5 * grain or (depth == 0 and type(extent) is Size):
                pieces = max(1, round(inside * hint(extent) / grain))
                wanted = grain / inside if type(extent) is Size else extent / pieces
                chunk = max(1, math.ceil(wanted / step)) * step
                if chunk == 1:
                    return Partition(list(loops[: depth + 1]), list(loops[depth + 1 :]))
                return Partition(list(loops[:depth]), list(loops[depth:]), chunk, ceil_divide(extent, chunk))
            inside *= hint(extent)
        return Partition([], list(loops))

    @property
    def count(self) -> Any:
        return volume(self.outer) * self.chunks


Span = tuple[Loop, Operand, Operand]  # a loop to open, with its start and stop


class Emitter(ExpressionEmitter):
    def __init__(
        self, machine: Machine, lanes: int = 1, vector_loop: Loop | None = None, piece: Piece | None = None
    ) -> None:
        super().__init__(lanes, vector_loop)
        self._hides_masks = machine.is_x86 and not machine.cheap_masks
        self.mask: Vector | None = None  # the lanes of the vector loop that are in range
        self.has_plain_addresses = True
        self._arguments: dict[Any, tuple[Any, str]] = {}
        self.scales_in_one_step = machine.vector_bytes == 64
        self.cached = piece.cached if piece else set()
        if piece and piece.loops:
            self.bind(piece.loops, self.word(self.argument(piece), 0))

    def finish(
        self, units: Any, unit_cost: float, *, serial: bool = False, summary: str = "", flops: Any = 0
    ) -> Kernel:
        self.do("ret void")
        body = self.function(f"void @{NAME}(ptr %frame, ptr %slots, i64 %begin, i64 %end)")
        arguments = [argument for argument, _ in self._arguments.values()]
        plain = self.has_plain_addresses and not any(type(argument) is Size for argument in arguments)
        text = "\n".join([*[PLAIN_ADDRESSES] * plain, body, *self.declarations])
        return Kernel(text, arguments, units, unit_cost, serial, summary, flops)

    def argument(self, item: Any) -> str:
        key, kind = (item.code, "i64") if type(item) is Size else (item, "ptr")
        if key not in self._arguments:
            entry = self.at_entry(f"getelementptr i64, ptr %slots, i64 {len(self._arguments)}")
            place = self.at_entry(f"getelementptr i64, ptr %frame, i64 {self.at_entry(f'load i64, ptr {entry}')}")
            self._arguments[key] = (item, self.at_entry(f"load {kind}, ptr {place}"))
        return self._arguments[key][1]

    def enter(self, partition: Partition, piece: Operand) -> list[Span]:
        """Binds the outer loops for one piece, and gives the loops that are left to open."""
        spans: list[Span] = [(loop, 0, self.size(loop.extent)) for loop in partition.inner]
        if partition.chunk is not None:
            loop, _, extent = spans[0]
            chunks = self.size(partition.chunks)
            start = self.multiply(self.remainder(piece, chunks) if partition.outer else piece, partition.chunk)
            spans[0] = (loop, start, self.minimum(self.add(start, partition.chunk), extent))
            piece = self.divide(piece, chunks) if partition.outer else 0
        self.bind(partition.outer, piece)
        return spans

    def lanes_below(self, count: Operand) -> Vector:
        """The mask of the first `count` lanes."""
        return vectors.sequence(self, range(self.lanes), INT32) < self._spread(self.minimum(count, self.lanes), INT32)

    # Memory

    def _addresses(self, array: Any, index: Index) -> tuple[str, str]:
        pointers = f"getelementptr {memory_type(array.dtype)}, ptr {self.argument(array)}, {self.indices(index)}"
        return f"<{self.lanes} x ptr>", self.pure(pointers)

    def load_vector(self, pointer: str | tuple[str, str], dtype: NumpyType, mask: Vector | None = None) -> Vector:
        """Loads from one address, or gathers from a typed vector of them. Masked lanes are zero."""
        scalar = memory_type(dtype)
        kind = f"<{self.lanes} x {scalar}>"
        if mask is None and isinstance(pointer, str):
            return vectors.from_memory(self, self.define(f"load {kind}, ptr {pointer}, align 1"), dtype, self.lanes)
        function, target, enabled = self._masked("load", "gather", scalar, pointer, mask)
        loaded = self.call(kind, function, target, enabled, (kind, "zeroinitializer"))
        return vectors.from_memory(self, loaded, dtype, self.lanes)

    def store_vector(self, pointer: str | tuple[str, str], value: Vector, mask: Vector | None = None) -> None:
        scalar, (kind, name) = memory_type(value.dtype), vectors.for_memory(value)
        if mask is None and isinstance(pointer, str):
            self.do(f"store {kind} {name}, ptr {pointer}, align 1")
        else:
            function, target, enabled = self._masked("store", "scatter", scalar, pointer, mask)
            self.call("void", function, (kind, name), target, enabled)

    def _masked(self, plain: str, spread: str, scalar: str, pointer: Any, mask: Vector | None) -> tuple[str, Any, Any]:
        if mask is not None and self._hides_masks and scalar not in ("i8", "i16"):
            # With AVX2, LLVM 22 can turn the part of a mask that it knows to be false into a plain load.
            mask |= vectors.splat(self, self.compare("slt", "%begin", 0), BOOL, self.lanes)
        enabled = (f"<{self.lanes} x i1>", "splat (i1 true)" if mask is None else mask.name)
        if isinstance(pointer, str):
            return f"llvm.masked.{plain}.{mangled(self.lanes, scalar)}.p0", ("ptr", pointer), enabled
        return f"llvm.masked.{spread}.{mangled(self.lanes, scalar)}.v{self.lanes}p0", pointer, enabled

    def _location(self, array: Any, index: Index) -> str | tuple[str, str]:
        contiguous = self.vector_loop is None or same(index.stride(self.vector_loop), 1)
        return self.address(array, index) if contiguous else self._addresses(array, index)

    def _load_spaced(self, array: Any, index: Index, stride: int) -> Vector:
        """Loads the whole stretch that the lanes lie in and picks them out, which is cheaper than a gather."""
        lanes, lowest = self.lanes, min(0, stride * (self.lanes - 1))
        places = [lane * stride - lowest for lane in range(lanes)]
        first = self.address(array, index + lowest)
        self.lanes = 1 << max(places).bit_length()
        enabled = self.mask or vectors.constant(self, True, BOOL, lanes)
        order = [places.index(place) if place in places else lanes for place in range(self.lanes)]
        mask = enabled.shuffle(order, enabled.like(False))
        stretch = self.load_vector(first, array.dtype, mask)
        self.lanes = lanes
        return stretch.shuffle(places)

    def _load(self, array: Any, index: Index, bounds: Sequence[Bound]) -> Vector:
        if self.vector_loop and not bounds and is_spaced(array.dtype, stride := index.stride(self.vector_loop)):
            return self._load_spaced(array, index, stride)
        if self.vector_loop in index.loops:
            return self.load_vector(self._location(array, index), array.dtype, self._inside(bounds, self.mask))
        # One element for all lanes. Where it is out of bounds, the array's first stands in.
        at, scalar = self.scalar(index), memory_type(array.dtype)
        for bound, limit in bounds:
            if self.vector_loop not in bound.loops:
                at = self.choose(self.compare("ult", self.scalar(bound), self.size(limit)), at, 0)
        element = self.define(f"load {scalar}, ptr {self.offset(self.argument(array), scalar, at)}, align 1")
        element = self.pure(f"icmp ne i8 {element}, 0") if array.dtype == BOOL else element
        value, inside = vectors.splat(self, element, array.dtype, self.lanes), self._inside(bounds)
        return value if inside is None else inside.select(value, 0)

    def write(self, store: Store, value: Vector) -> None:
        location, mask = self._location(store.array, store.index), self._inside(store.bounds, self.mask)
        if store.mode == "scatter" and store.combiner:
            value = OPERATIONS[store.combiner](self.load_vector(location, value.dtype, mask), value)
        self.store_vector(location, value, mask)


def is_spaced(dtype: NumpyType, stride: Any) -> bool:
    return type(stride) is int and stride in (-1, 2, 3, 4) and dtype.itemsize >= 4


def operation_cost(expression: Expr) -> float:
    """Cycles for one vector of an expression's own operation, roughly."""
    if expression.op in TRANSCENDENTAL:
        return 10
    return {"number": 0, "divide": 4, "sqrt": 5, "floor_divide": 20, "mod": 20, "fmod": 20, "load": 1.5}.get(
        expression.op, 0.4
    )


def interleaves(expressions: Sequence[Expr], extent: Any, elements: Any, machine: Machine) -> bool:
    """Whether a loop should do two vectors at once, because it would wait on the long steps of one function."""
    functions = sum(e.op in _POLYNOMIALS and e.dtype == FLOAT32 for e in expressions)
    fills = -hint(extent) % (2 * machine.lanes) <= hint(extent) / 6
    return 0 < functions <= 2 and len(expressions) <= 40 and hint(elements) >= _MANY_ELEMENTS and fills
