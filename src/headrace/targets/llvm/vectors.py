"""Vectors in generated code, and the elementwise primitives that are a few instructions each."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.arrays import BOOL, COMPLEX64, FLOAT32, INT32, INT64, UINT32, is_half
from headrace.compiler.ir import NumpyType
from headrace.targets.llvm.code import Code, Operand


def scalar_type(dtype: NumpyType) -> str:
    """The type in registers. 16-bit floats are only moved and converted, so they are held as bits."""
    return {"?": "i1", "f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


def memory_type(dtype: NumpyType) -> str:
    return "i8" if dtype == BOOL else scalar_type(dtype)


def mangled(lanes: int, scalar: str) -> str:
    return f"v{lanes}{ {'float': 'f32', 'double': 'f64'}.get(scalar, scalar) }"


def integer_like(dtype: NumpyType) -> NumpyType:
    return np.dtype(f"i{dtype.itemsize}")


class Vector:
    """A named LLVM vector with a NumPy dtype. Operators accept Python numbers too."""

    __slots__ = ("code", "dtype", "lanes", "name", "number")

    def __init__(self, code: Code, name: str, dtype: NumpyType, lanes: int, number: Any = None) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.number = number  # what every lane holds, for a constant

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {scalar_type(self.dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.dtype.char in "fd"

    def made(self, instruction: str, dtype: NumpyType | None = None) -> "Vector":
        return Vector(self.code, self.code.pure(instruction), self.dtype if dtype is None else dtype, self.lanes)

    def like(self, value: Any) -> "Vector":
        return value if type(value) is Vector else constant(self.code, value, self.dtype, self.lanes)

    def _pick(self, floating: str, signed: str, unsigned: str = "") -> str:
        return floating if self.is_float else signed if self.dtype.kind == "i" else unsigned or signed

    def binary(self, other: Any, *opcodes: str) -> "Vector":
        return self.made(f"{self._pick(*opcodes)} {self}, {self.like(other).name}")

    def _compare(self, other: Any, *predicates: str) -> "Vector":
        opcode = "fcmp" if self.is_float else "icmp"
        return self.made(f"{opcode} {self._pick(*predicates)} {self}, {self.like(other).name}", BOOL)

    def intrinsic(self, name: str, *others: Any) -> "Vector":
        function = f"llvm.{name}.{mangled(self.lanes, scalar_type(self.dtype))}"
        args = [(self.type, vector.name) for vector in (self, *map(self.like, others))]
        return Vector(self.code, self.code.call(self.type, function, *args), self.dtype, self.lanes)

    def __add__(self, other: Any) -> "Vector":
        return self.binary(other, "fadd", "add")

    def __sub__(self, other: Any) -> "Vector":
        return self.binary(other, "fsub", "sub")

    def __mul__(self, other: Any) -> "Vector":
        return self.binary(other, "fmul", "mul")

    def __truediv__(self, other: Any) -> "Vector":
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __and__(self, other: Any) -> "Vector":
        return self.binary(other, "", "and")

    def __or__(self, other: Any) -> "Vector":
        return self.binary(other, "", "or")

    def __xor__(self, other: Any) -> "Vector":
        return self.binary(other, "", "xor")

    def __lshift__(self, other: Any) -> "Vector":
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Any) -> "Vector":
        return self.binary(other, "", "ashr", "lshr")

    def __invert__(self) -> "Vector":
        return self ^ ~self.dtype.type(0)

    def __neg__(self) -> "Vector":
        return self.made(f"fneg {self}") if self.is_float else self.like(0) - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Any) -> "Vector":
        return self._compare(other, "olt", "slt", "ult")

    def __le__(self, other: Any) -> "Vector":
        return self._compare(other, "ole", "sle", "ule")

    def __gt__(self, other: Any) -> "Vector":
        return self._compare(other, "ogt", "sgt", "ugt")

    def equal(self, other: Any) -> "Vector":
        return self._compare(other, "oeq", "eq")

    def not_equal(self, other: Any) -> "Vector":
        return self._compare(other, "une", "ne")

    def is_nan(self) -> "Vector":
        return self._compare(self, "uno", "")

    def select(self, chosen: Any, otherwise: Any) -> "Vector":
        model = chosen if type(chosen) is Vector else otherwise
        return model.made(f"select {self}, {model.like(chosen)}, {model.like(otherwise)}")

    def fused(self, factor: Any, addend: Any) -> "Vector":
        """`self * factor + addend`, rounded once where the CPU can."""
        return self.intrinsic("fmuladd", factor, addend)

    def converted(self, opcode: str, dtype: NumpyType) -> "Vector":
        return self.made(f"{opcode} {self} to <{self.lanes} x {scalar_type(dtype)}>", dtype)

    def bits_as(self, dtype: NumpyType) -> "Vector":
        if self.dtype == BOOL or dtype == BOOL:
            return cast(self, dtype)
        if scalar_type(dtype) == scalar_type(self.dtype):
            return Vector(self.code, self.name, dtype, self.lanes)
        return self.converted("bitcast", dtype)

    def shuffle(self, order: Sequence[int], other: "Vector | None" = None) -> "Vector":
        picks = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
        name = self.code.pure(f"shufflevector {self}, {other or f'{self.type} poison'}, {picks}")
        return Vector(self.code, name, self.dtype, len(order))

    def lane(self, number: Operand) -> str:
        return self.code.pure(f"extractelement {self}, i64 {number}")


def _literal(value: Any, dtype: NumpyType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype.char in "fd":
        return "0x" + struct.pack(">d", float(dtype.type(value))).hex().upper()
    return str(int(np.asarray(value).astype(dtype).view(integer_like(dtype))))


def constant(code: Code, value: Any, dtype: NumpyType, lanes: int) -> Vector:
    return Vector(code, f"splat ({scalar_type(dtype)} {_literal(value, dtype)})", dtype, lanes, value)


def sequence(code: Code, values: Sequence[Any], dtype: NumpyType) -> Vector:
    elements = ", ".join(f"{scalar_type(dtype)} {_literal(value, dtype)}" for value in values)
    return Vector(code, f"<{elements}>", dtype, len(values))


def splat(code: Code, scalar: Operand, dtype: NumpyType, lanes: int) -> Vector:
    if isinstance(scalar, int):
        return constant(code, scalar, dtype, lanes)
    kind = scalar_type(dtype)
    first = code.pure(f"insertelement <{lanes} x {kind}> poison, {kind} {scalar}, i64 0")
    spread = f"shufflevector <{lanes} x {kind}> {first}, <{lanes} x {kind}> poison, <{lanes} x i32> zeroinitializer"
    return Vector(code, code.pure(spread), dtype, lanes)


def from_memory(code: Code, name: str, dtype: NumpyType, lanes: int) -> Vector:
    if dtype == BOOL:
        name = code.pure(f"icmp ne <{lanes} x i8> {name}, zeroinitializer")
    return Vector(code, name, dtype, lanes)


def for_memory(x: Vector) -> tuple[str, str]:
    """The type and the name of what a store takes."""
    kind = f"<{x.lanes} x {memory_type(x.dtype)}>"
    return kind, x.code.pure(f"zext {x} to {kind}") if x.dtype == BOOL else x.name


def joined(parts: Sequence[Vector]) -> Vector:
    """One vector of the lanes of equal ones, whose count is a power of two."""
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return first.shuffle(range(2 * first.lanes), second)


def folded(x: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """One lane that combines all of them."""
    while x.lanes > 1:
        x = combine(x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes)))
    return x


def cast(x: Vector, dtype: NumpyType) -> Vector:
    if x.dtype == dtype:
        return x
    if is_half(x.dtype):
        return cast(_widen_half(x), dtype)
    if is_half(dtype):
        return _narrow_to_half(cast(x, FLOAT32), dtype)
    if dtype == BOOL:
        return x.not_equal(0)
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        if x.is_float:
            return x.converted("fpext" if dtype.itemsize == 8 else "fptrunc", dtype)
        return (
            x.select(constant(x.code, 1, dtype, x.lanes), 0)
            if x.dtype == BOOL
            else x.converted("sitofp" if signed else "uitofp", dtype)
        )
    if x.is_float:
        # As on x86 with TensorFlow, what is out of range becomes the smallest integer, and then wraps.
        wide = INT64 if dtype.itemsize == 8 or dtype == UINT32 else INT32
        whole = (abs(x) < 2.0 ** (8 * wide.itemsize - 1)).select(x.converted("fptosi", wide), np.iinfo(wide).min)
        if dtype.char in "LQ":
            huge = (x > 0) & (x < 2.0**64)
            return huge.select(x.converted("fptoui", dtype), whole.bits_as(dtype))
        return cast(whole, dtype)
    if x.dtype.itemsize == dtype.itemsize and x.dtype != BOOL:
        return x.bits_as(dtype)
    return x.converted("trunc" if dtype.itemsize < x.dtype.itemsize else "sext" if signed else "zext", dtype)


def _widen_half(x: Vector) -> Vector:
    if x.dtype.char == "e":
        halves = x.code.pure(f"bitcast {x} to <{x.lanes} x half>")
        return x.made(f"fpext <{x.lanes} x half> {halves} to <{x.lanes} x float>", FLOAT32)
    return (x.converted("zext", UINT32) << 16).bits_as(FLOAT32)


def _narrow_to_half(x: Vector, dtype: NumpyType) -> Vector:
    if dtype.char == "e":
        halves = x.code.pure(f"fptrunc {x} to <{x.lanes} x half>")
        return x.made(f"bitcast <{x.lanes} x half> {halves} to <{x.lanes} x i16>", dtype)
    bits = x.bits_as(UINT32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return x.is_nan().select(0x7FC0, nearest_even).converted("trunc", dtype)


def _extreme(a: Vector, b: Vector, largest: bool) -> Vector:
    """The larger or smaller operand, and NaN if either is."""
    if a.number is not None:
        a, b = b, a
    result = (b > a if largest else b < a).select(b, a)
    return b.is_nan().select(b, result) if a.is_float and (b.number is None or b.number != b.number) else result


def divide_integers(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The truncated quotient and its remainder, without the two divisions that trap."""
    if b.number is not None and b.number > 0:
        quotient = a / b
    elif a.dtype.kind == "u":
        quotient = a / b.equal(0).select(1, b)
    else:
        quotient = b.equal(-1).select(-a, a / (b.equal(0) | b.equal(-1)).select(1, b))
    return quotient, a - quotient * b


def _rounded_up(rest: Vector, b: Vector) -> Vector:
    """Where truncating a quotient differs from flooring it."""
    return rest.not_equal(0) & ((rest < 0) ^ (b < 0))


def _floor_divide(a: Vector, b: Vector) -> Vector:
    quotient, rest = divide_integers(a, b)
    return _rounded_up(rest, b).select(quotient - 1, quotient)


def floored_remainder(rest: Vector, b: Vector) -> Vector:
    """From the remainder with the dividend's sign, that with the divisor's."""
    return _rounded_up(rest, b).select(rest + b, rest)


def _shift_count(count: Vector) -> Vector:
    return _extreme(_extreme(count, count.like(0), True), count.like(8 * count.dtype.itemsize - 1), False)


def _part(z: Vector, number: int) -> Vector:
    """Of complex64, which is held as the bits of both parts."""
    both = z.code.pure(f"bitcast {z} to <{2 * z.lanes} x float>")
    return Vector(z.code, both, FLOAT32, 2 * z.lanes).shuffle(range(number, 2 * z.lanes, 2))


def _from_parts(real: Vector, imaginary: Vector) -> Vector:
    both = real.shuffle([lane // 2 + real.lanes * (lane % 2) for lane in range(2 * real.lanes)], imaginary)
    return real.made(f"bitcast {both} to <{real.lanes} x i64>", COMPLEX64)


BASIC: dict[str, Any] = {
    **{"add": Vector.__add__, "subtract": Vector.__sub__, "multiply": Vector.__mul__, "divide": Vector.__truediv__},
    **{"negative": Vector.__neg__, "abs": Vector.__abs__, "floor_divide": _floor_divide},
    **{"less": Vector.__lt__, "less_equal": Vector.__le__, "equal": Vector.equal, "not_equal": Vector.not_equal},
    **{"and": Vector.__and__, "or": Vector.__or__, "xor": Vector.__xor__, "not": Vector.__invert__},
    **{"real": lambda z: _part(z, 0), "imag": lambda z: _part(z, 1), "from_parts": _from_parts},
    "select": Vector.select,
    "multiply_add": Vector.fused,
    "maximum": lambda a, b: _extreme(a, b, True),
    "minimum": lambda a, b: _extreme(a, b, False),
    "shift_left": lambda x, count: x << _shift_count(count),
    "shift_right": lambda x, count: x >> _shift_count(count),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
}
