"""Emits the loop IR's indices and expressions as vector code, inside loops that a schedule opens."""

import abc
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.compiler.arrays import BOOL, INT32, INT64
from headrace.compiler.indexing import Atom, Bound, Index, Loaded, Loop, Quotient, Remainder
from headrace.compiler.ir import NumpyType
from headrace.compiler.loops import Expr
from headrace.compiler.sizes import Size, same
from headrace.targets.llvm import vectors
from headrace.targets.llvm.code import Code, Operand
from headrace.targets.llvm.vector_math import TRANSCENDENTAL
from headrace.targets.llvm.vectors import Vector, memory_type

OPERATIONS = vectors.BASIC | TRANSCENDENTAL


class ExpressionEmitter(Code, abc.ABC):
    """Each lane is one step further along `vector_loop`. A target adds its way of reaching memory."""

    def __init__(self, lanes: int, vector_loop: Loop | None) -> None:
        super().__init__()
        self.lanes, self.vector_loop = lanes, vector_loop
        self.counters: dict[Loop, Operand] = {}

    @abc.abstractmethod
    def argument(self, item: Any) -> str:
        """The address of an array, or the value of a symbolic size."""

    @abc.abstractmethod
    def _load(self, array: Any, index: Index, bounds: Sequence[Bound]) -> Vector:
        """An array's elements, with zero in the lanes that are out of bounds."""

    def size(self, size: Any) -> Operand:
        return self.argument(size) if type(size) is Size else int(size)

    def bind(self, loops: Sequence[Loop], number: Operand) -> None:
        """Sets the counters of `loops` to those of their `number`th iteration."""
        for loop in reversed(loops[1:]):
            extent = self.size(loop.extent)
            self.counters[loop], number = self.remainder(number, extent), self.divide(number, extent)
        if loops:
            self.counters[loops[0]] = number

    # Indices

    def scalar(self, index: Index) -> Operand:
        """An index in the first lane. Outer loops come first in the sum, so that LLVM can hoist them."""
        total: Operand = 0
        for atom, stride in sorted(index.strides.items(), key=lambda term: self._depth(term[0])):
            total = self.add(total, self.multiply(self._atom(atom), self.size(stride)))
        return self.add(total, self.size(index.offset))

    def _depth(self, atom: Atom) -> int:
        opened = list(self.counters)
        return max([opened.index(loop) for loop in atom.loops if loop in self.counters], default=-1)

    def _atom(self, atom: Atom) -> Operand:
        if isinstance(atom, Quotient | Remainder):
            divide = self.divide if isinstance(atom, Quotient) else self.remainder
            return divide(self.scalar(atom.of), self.size(atom.by))
        if isinstance(atom, Loaded):
            return self._clamped(atom, INT64).lane(0)
        assert isinstance(atom, Loop)
        return 0 if same(atom.extent, 1) else self.counters[atom]

    def _clamped(self, atom: Loaded, dtype: NumpyType) -> Vector:
        wide = vectors.cast(self.evaluate(atom.expression), INT64)
        low = OPERATIONS["maximum"](wide, wide.like(0))
        return vectors.cast(OPERATIONS["minimum"](low, self._spread(self.size(atom.extent - 1), INT64)), dtype)

    def _spread(self, scalar: Operand, dtype: NumpyType) -> Vector:
        if dtype == INT32 and not isinstance(scalar, int):
            scalar = self.pure(f"trunc i64 {scalar} to i32")
        return vectors.splat(self, scalar, dtype, self.lanes)

    def indices(self, index: Index, dtype: NumpyType | None = None) -> Vector:
        """An index in every lane; as int32 where that is sure to hold it."""
        if dtype is None:
            limits = [limit for part in index.nested() for limit in part.bounds()]
            dtype = INT32 if all(type(limit) is not Size and abs(limit) < 2**30 for limit in limits) else INT64
        varying = {atom: stride for atom, stride in index.strides.items() if self.vector_loop in atom.loops}
        uniform = {
            atom: stride for atom, stride in index.strides.items() if atom not in varying or atom is self.vector_loop
        }
        total = self._spread(self.scalar(Index(uniform, index.offset)), dtype)
        for atom, stride in varying.items():
            if isinstance(atom, Quotient | Remainder):
                term = self.indices(atom.of, dtype)
                opcode = "udiv" if isinstance(atom, Quotient) else "urem"
                term = term.binary(self._spread(self.size(atom.by), dtype), "", opcode)
            else:
                term = (
                    self._clamped(atom, dtype)
                    if isinstance(atom, Loaded)
                    else vectors.sequence(self, range(self.lanes), dtype)
                )
            total = total + (term if same(stride, 1) else term * self._spread(self.size(stride), dtype))
        return total

    def _inside(self, bounds: Iterable[Bound], mask: Vector | None = None) -> Vector | None:
        for index, limit in bounds:
            if self.vector_loop in index.loops:
                lanes = self.indices(index)
                inside = lanes.made(f"icmp ult {lanes}, {self._spread(self.size(limit), lanes.dtype).name}", BOOL)
            else:
                inside = vectors.splat(
                    self, self.compare("ult", self.scalar(index), self.size(limit)), BOOL, self.lanes
                )
            mask = inside if mask is None else mask & inside
        return mask

    def address(self, array: Any, index: Index) -> str:
        return self.offset(self.argument(array), memory_type(array.dtype), self.scalar(index))

    # Expressions

    def provide(self, expression: Expr, value: Vector) -> None:
        self.scopes[-1][expression] = value

    def evaluate(self, expression: Expr) -> Vector:
        value = self.recall(expression)
        if value is None:
            value = self.scopes[-1][expression] = self._emit(expression)
        return value

    def evaluate_ready(self, expressions: Iterable[Expr]) -> None:
        """Evaluates here whatever does not depend on a loop that is still to be opened."""
        for expression in expressions:
            if all(loop in self.counters or same(loop.extent, 1) for loop in expression.loops):
                self.evaluate(expression)

    def _emit(self, expression: Expr) -> Any:
        op, dtype, leaf = expression.op, expression.dtype, expression.leaf
        if op == "number":
            return vectors.constant(self, leaf[0], dtype, self.lanes)
        if op == "index":
            return vectors.cast(self.indices(leaf[0]), dtype)
        if op == "load":
            return self._load(*leaf)
        if op == "inside":
            return self._inside(leaf[0])
        args = [self.evaluate(arg) for arg in expression.args]
        if op in ("cast", "bitcast"):
            return vectors.cast(args[0], dtype) if op == "cast" else args[0].bits_as(dtype)
        return OPERATIONS[op](*args)
