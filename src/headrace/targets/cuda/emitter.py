"""A GPU's kernel: its arguments, its threads, and its loads and stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headrace.compiler.indexing import Atom, Bound, Index, Loop, Quotient, Remainder
from headrace.compiler.ir import NumpyType
from headrace.compiler.loops import Expr, volume
from headrace.compiler.sizes import Size, exact_quotient, same
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Operand
from headrace.targets.llvm.expressions import ExpressionEmitter
from headrace.targets.llvm.kernel import NAME, Kernel
from headrace.targets.llvm.vectors import Vector, memory_type

THREADS = 256
LANES = 4  # neighbouring elements that a thread moves with one instruction
ALIGNMENT = 16  # of every array
STATUS_WORDS = 2  # at the start of a frame: why kernels are to do nothing, and a check's witness or a count of turns
_GLOBAL = "ptr addrspace(1)"


@dataclass(eq=False)
class GridKernel(Kernel):
    """`void kernel(frame, slot, ...)`, run as `units` blocks of `threads`. It does nothing unless the status is 0."""

    threads: int = THREADS


def lanes_along(loop: Loop | None) -> int:
    return LANES if loop is not None and exact_quotient(loop.extent, LANES) is not None else 1


def _fits_32_bits(*sizes: Any) -> bool:
    return all(type(size) is not Size and abs(size) < 1 << 31 for size in sizes)


class Register:
    """A value that loops and branches may change."""

    def __init__(self, first: Vector) -> None:
        self._first, self._place = first, first.code.at_entry(f"alloca {first.type}")
        self.set(first)

    def get(self) -> Vector:
        first = self._first
        return Vector(first.code, first.code.define(f"load {first.type}, ptr {self._place}"), first.dtype, first.lanes)

    def set(self, value: Vector) -> None:
        value.code.do(f"store {value}, ptr {self._place}")


class GridEmitter(ExpressionEmitter):
    def __init__(self, threads: int = THREADS) -> None:
        super().__init__(1, None)
        self.threads, self._shared_bytes, self._divides_in_32_bits = threads, 0, False
        self._arguments: dict[Any, tuple[Any, str]] = {}
        self.frame = self.at_entry(f"addrspacecast {_GLOBAL} %frame to ptr")
        self.do(f"br i1 {self.compare('eq', self.word(self.frame, 0), 0)}, label %work, label %done")
        self.label("work")
        self.thread, self.block_number = (
            self.define(f"zext i32 {self.call('i32', f'llvm.nvvm.read.ptx.sreg.{name}.x')} to i64")
            for name in ("tid", "ctaid")
        )

    def finish(self, blocks: Any, summary: str, flops: Any = 0) -> GridKernel:
        self.do("br label %done")
        self.label("done")
        self.do("ret void")
        parameters = ", ".join([f"{_GLOBAL} %frame", *[f"i32 %slot{n}" for n in range(len(self._arguments))]])
        attributes = f'"nvvm.maxntid"="{self.threads}" "denormal-fp-math-f32"="preserve-sign"'
        shared = [f"@shared = internal addrspace(3) global [{self._shared_bytes} x i8] undef, align {ALIGNMENT}"]
        body = self.function(f"ptx_kernel void @{NAME}({parameters})", attributes)
        text = "\n".join([*shared * bool(self._shared_bytes), body, *self.declarations])
        arguments = [argument for argument, _ in self._arguments.values()]
        return GridKernel(text, arguments, blocks, 0, summary=summary, flops=flops, threads=self.threads)

    def argument(self, item: Any, *, number: bool = False) -> str:
        key = item.code if type(item) is Size else item
        if key not in self._arguments:
            place = self.at_entry(f"getelementptr i64, ptr {self.frame}, i32 %slot{len(self._arguments)}")
            if number or type(item) is Size:
                value = self.at_entry(f"load i64, ptr {place}")
            else:
                value = self.at_entry(f"addrspacecast {_GLOBAL} {self.at_entry(f'load {_GLOBAL}, ptr {place}')} to ptr")
            self._arguments[key] = (item, value)
        return self._arguments[key][1]

    # Threads

    @property
    def thread_in_grid(self) -> Operand:
        return self.add(self.multiply(self.block_number, self.threads), self.thread)

    def barrier(self) -> None:
        """Waits for the whole block, every thread of which must get here."""
        self.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", ("i32", 0))

    def shared(self, offset: int, nbytes: int) -> str:
        """The address of a part of the block's shared memory."""
        self._shared_bytes = max(self._shared_bytes, offset + nbytes)
        return self.offset(self.pure("addrspacecast ptr addrspace(3) @shared to ptr"), "i8", offset)

    def vectorise(self, loop: Loop | None) -> None:
        """From here on, a thread takes several steps of `loop` at once if its length allows."""
        self.lanes = lanes_along(loop)
        self.vector_loop = loop if self.lanes > 1 else None

    def _in_vectors(self, loops: Sequence[Loop]) -> list[Loop]:
        return [Loop(exact_quotient(x.extent, self.lanes)) if x is self.vector_loop else x for x in loops]

    def count(self, loops: Sequence[Loop]) -> Any:
        """How many vectors `loops` run over."""
        return volume(self._in_vectors(loops))

    def visit(self, loops: Sequence[Loop], number: Operand) -> None:
        """Sets the counters of `loops` to those of their `number`th vector."""
        coarse, self._divides_in_32_bits = self._in_vectors(loops), _fits_32_bits(volume(loops))
        self.bind(coarse, number)
        self._divides_in_32_bits = False
        for loop, stand_in in zip(loops, coarse):
            if loop is not stand_in:
                self.counters[loop] = self.multiply(self.counters.pop(stand_in), self.lanes)

    def divide(self, a: Operand, b: Operand) -> Operand:
        if not self._divides_in_32_bits or isinstance(a, int) or b == 1:
            return super().divide(a, b)
        quotient = self.pure(f"udiv i32 {self.pure(f'trunc i64 {a} to i32')}, {b}")
        return self.pure(f"zext i32 {quotient} to i64")

    def _atom(self, atom: Atom) -> Operand:
        if not isinstance(atom, Quotient | Remainder) or not _fits_32_bits(atom.by, *atom.of.bounds()):
            return super()._atom(atom)
        dividend, self._divides_in_32_bits = self.scalar(atom.of), True
        result = (self.divide if isinstance(atom, Quotient) else self.remainder)(dividend, int(atom.by))
        self._divides_in_32_bits = False
        return result

    def evaluate_here(self, expression: Expr) -> Vector:
        """An expression's value for the present counters, which is then forgotten."""
        self.scopes.append({})
        value = self.evaluate(expression)
        self.scopes.pop()
        return value

    # Memory

    def fetch(self, pointer: str, dtype: NumpyType, lanes: int = 1) -> Vector:
        """Loads a vector that is aligned to its size."""
        alignment = min(ALIGNMENT, lanes * dtype.itemsize)
        name = self.define(f"load <{lanes} x {memory_type(dtype)}>, ptr {pointer}, align {alignment}")
        return vectors.from_memory(self, name, dtype, lanes)

    def put(self, pointer: str, value: Vector) -> None:
        kind, name = vectors.for_memory(value)
        self.do(f"store {kind} {name}, ptr {pointer}, align {min(ALIGNMENT, value.lanes * value.dtype.itemsize)}")

    def _is_aligned_run(self, index: Index) -> bool:
        if self.vector_loop is None or not same(index.stride(self.vector_loop), 1):
            return False
        steps = [stride for atom, stride in index.strides.items() if atom is not self.vector_loop]
        return all(exact_quotient(step, self.lanes) is not None for step in (index.offset, *steps))

    def _lane_addresses(self, array: Any, at: Vector, count: int) -> list[str]:
        prefix = f"getelementptr {memory_type(array.dtype)}, ptr {self.argument(array)}, {memory_type(at.dtype)}"
        return [self.pure(f"{prefix} {at.lane(lane)}") for lane in range(count)]

    def _load(self, array: Any, index: Index, bounds: Sequence[Bound]) -> Vector:
        at, inside = self.indices(index), self._inside(bounds)
        at = at if inside is None else inside.select(at, 0)  # out of bounds, the array's start stands in
        lanes_agree = not any(self.vector_loop in bound.loops for bound, _ in bounds)
        if lanes_agree and self._is_aligned_run(index):
            value = self.fetch(self._lane_addresses(array, at, 1)[0], array.dtype, self.lanes)
        elif lanes_agree and self.vector_loop not in index.loops:
            value = self.fetch(self._lane_addresses(array, at, 1)[0], array.dtype).shuffle([0] * self.lanes)
        else:
            value = vectors.joined([self.fetch(x, array.dtype) for x in self._lane_addresses(array, at, self.lanes)])
        return value if inside is None else inside.select(value, 0)

    def write(self, array: Any, index: Index, value: Vector) -> None:
        if value.lanes == 1 or self._is_aligned_run(index):
            self.put(self.address(array, index), value)
        else:
            for lane, address in enumerate(self._lane_addresses(array, self.indices(index), self.lanes)):
                self.put(address, value.shuffle([lane]))
