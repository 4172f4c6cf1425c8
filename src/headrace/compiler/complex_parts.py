"""Arithmetic on complex64 in a program, done on the two parts. Kernels only move such numbers, split and join them."""

import math
import operator
from collections.abc import Callable
from typing import Any

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable, NumpyType

Array = Any


def _parts(z: Array) -> tuple[Array, Array]:
    return a.real(z), a.imag(z)


def _wide_parts(z: Array) -> list[Array]:
    """In float64, where squares neither overflow nor vanish."""
    return [a.cast(part, a.FLOAT64) for part in _parts(z)]


def linear(function: Callable[..., Array], *operands: Array) -> Array:
    return a.from_parts(function(*map(a.real, operands)), function(*map(a.imag, operands)))


def product(multiply: Callable[[Array, Array], Array], z: Array, w: Array) -> Array:
    (p, q), (r, s) = _parts(z), _parts(w)
    return a.from_parts(multiply(p, r) - multiply(q, s), multiply(p, s) + multiply(q, r))


def _divide(z: Array, w: Array) -> Array:
    (p, q), (r, s) = _wide_parts(z), _wide_parts(w)
    square = r * r + s * s
    tops = [a.select(a.equal(square, 0), alone, top) for alone, top in ((p, p * r + q * s), (q, q * r - p * s))]
    vanishes = a.equal(square, math.inf) & (abs(p) + abs(q) < math.inf)
    return a.from_parts(*[a.cast(a.select(vanishes, 0, top / square), a.FLOAT32) for top in tops])


def _absolute(z: Array) -> Array:
    x, y = _wide_parts(z)
    infinite = a.equal(abs(x), math.inf) | a.equal(abs(y), math.inf)
    return a.select(infinite, math.inf, a.cast(a.sqrt(x * x + y * y), a.FLOAT32))


def _exp(z: Array) -> Array:
    x, y = _parts(z)
    size = a.exp(x)
    return a.from_parts(size * a.cos(y), a.select(a.equal(y, 0), y, size * a.sin(y)))


def _equal(z: Array, w: Array) -> Array:
    return a.equal(a.real(z), a.real(w)) & a.equal(a.imag(z), a.imag(w))


def _cast(x: Array, dtype: NumpyType) -> Array:
    if dtype == a.COMPLEX64:
        return a.from_parts(a.cast(x, a.FLOAT32), a.constant(0, a.FLOAT32))
    return ~a.equal(x, 0) if dtype == a.BOOL else a.cast(a.real(x), dtype)


_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": lambda z, w: linear(operator.add, z, w),
    "subtract": lambda z, w: linear(operator.sub, z, w),
    "negative": lambda z: linear(operator.neg, z),
    "multiply": lambda z, w: product(operator.mul, z, w),
    "divide": _divide,
    "abs": _absolute,
    "exp": _exp,
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "cast": _cast,
}


def elementwise(name: str, *values: Array, **attrs: Any) -> Array:
    if name not in _OPERATIONS:
        raise NotCompilable(f"{name} of complex numbers has no native form")
    return _OPERATIONS[name](*[x if name == "cast" else a.cast(x, a.COMPLEX64) for x in values], **attrs)


def combined(combiner: str | None, function: Callable[..., Array], *operands: Array) -> Array:
    """A reduction, scan or scatter."""
    if combiner != "add":
        raise NotCompilable("products along an axis of complex numbers have no native form")
    return linear(function, *operands)
