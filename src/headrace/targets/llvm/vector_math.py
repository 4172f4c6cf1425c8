"""Transcendental functions on vectors, accurate to a few units in the last place."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.arrays import FLOAT32, FLOAT64, INT64
from headrace.compiler.ir import NumpyType
from headrace.targets.llvm.vectors import (
    BASIC,
    Vector,
    cast,
    divide_integers,
    floored_remainder,
    integer_like,
    mangled,
    scalar_type,
)

# ln 2 and pi / 2 as sums, whose leading parts have so few bits that their multiples are exact.
_LN2 = {4: (0.693359375, math.log(2) - 0.693359375), 8: (0.6931471803691238, 1.9082149292705877e-10)}
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fused(x, coefficient)
    return total


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int, centre: float = 0) -> list[Any]:
    """The polynomial in `x - centre` through the function's values at the Chebyshev points."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    return np.linalg.solve(np.vander(points - centre, increasing=True), [function(x) for x in points]).tolist()


def _clamp(x: Vector, low: float, high: float) -> Vector:
    return BASIC["minimum"](BASIC["maximum"](x, x.like(low)), x.like(high))


def _nearest_integer(x: Vector, factor: float) -> tuple[Vector, Vector]:
    """`round(x * factor)` as a float and as an integer, by adding a number that leaves no fraction."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted, whole = x.fused(factor, shift), integer_like(x.dtype)
    return shifted - shift, shifted.bits_as(whole) - x.dtype.type(shift).view(whole)


def _power_of_two(exponent: Vector, dtype: NumpyType) -> Vector:
    limits = np.finfo(dtype)
    return ((exponent + (limits.maxexp - 1)) << limits.nmant).bits_as(dtype)


def _reduced_exp(x: Vector) -> tuple[Vector, Vector]:
    """`(n, q)` with `exp(x) == 2**n * (1 + q)`."""
    n, exponent = _nearest_integer(x, 1 / math.log(2))
    for part in _LN2[x.dtype.itemsize]:
        x = n.fused(-part, x)
    terms = [1 / math.factorial(k) for k in range(2, 8 if x.dtype == FLOAT32 else 14)]
    return exponent, (x * x).fused(_polynomial(x, terms), x)


def _scaled(x: Vector, exponent: Vector) -> Vector:
    """`x * 2**exponent`, in two steps so that the result may overflow or be subnormal."""
    if x.code.scales_in_one_step and x.dtype == FLOAT32 and x.lanes >= 4:
        function = f"llvm.ldexp.{mangled(x.lanes, 'float')}.{mangled(x.lanes, 'i32')}"
        return Vector(
            x.code, x.code.call(x.type, function, (x.type, x.name), (exponent.type, exponent.name)), x.dtype, x.lanes
        )
    half = exponent >> 1
    return x * _power_of_two(half, x.dtype) * _power_of_two(exponent - half, x.dtype)


def exp(x: Vector) -> Vector:
    limit = 105.0 if x.dtype == FLOAT32 else 750.0
    exponent, q = _reduced_exp(_clamp(x, -limit, limit))
    return _scaled(q + 1, exponent)


def _moderate_expm1(x: Vector) -> Vector:
    exponent, q = _reduced_exp(x)
    scale = _power_of_two(exponent, x.dtype)
    return scale.fused(q, scale - 1)


def expm1(x: Vector) -> Vector:
    exponent, q = _reduced_exp(_clamp(x, -50.0, 105.0 if x.dtype == FLOAT32 else 750.0))
    scale = _power_of_two(exponent, x.dtype)
    return (x > 50.0).select(_scaled(q + 1, exponent), scale.fused(q, scale - 1))


def tanh(x: Vector) -> Vector:
    grown = _moderate_expm1(BASIC["minimum"](abs(x), x.like(20.0)) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    limits, whole = np.finfo(x.dtype), integer_like(x.dtype)
    subnormal = x < limits.tiny
    bits = subnormal.select(x * 2.0**limits.nmant, x).bits_as(whole)
    exponent = (bits - x.dtype.type(math.sqrt(0.5)).view(whole)) >> limits.nmant
    f = (bits - (exponent << limits.nmant)).bits_as(x.dtype) - 1  # 1 + f is within a factor sqrt(2) of 1
    n = cast(subnormal.select(exponent - limits.nmant, exponent), x.dtype)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    tail = _polynomial(square, [2 / (2 * k + 3) for k in range(4 if x.dtype == FLOAT32 else 10)])
    high, low = _LN2[x.dtype.itemsize]
    result = n.fused(high, n.fused(low, s.fused(square.fused(tail, -f), f)))
    special = x.equal(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))
    return (rounded.equal(1) | x.equal(math.inf)).select(x, corrected)


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _scaled_erfc(t: float) -> float:
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def _erfc_of_size(size: Vector) -> Vector:
    """`exp(-x*x)` times a function that is smooth in `t`. The square's rounding error is put back."""
    size = BASIC["minimum"](size, size.like(10.5))
    t, square = size.like(2) / (size + 2), size * size
    smooth = _polynomial(t - 0.5, _fit(_scaled_erfc, 0.16, 1.0, 9, 0.5)) * t
    exponent, q = _reduced_exp(-square)
    return _scaled(smooth.fused(q - size.intrinsic("fma", size, -square) * (q + 1), smooth), exponent)


def erfc(x: Vector) -> Vector:
    if x.dtype != FLOAT32:
        return _from_c_library("erfc", x)
    tail = _erfc_of_size(abs(x))
    return (x < 0).select(x.like(2) - tail, tail)


def erf(x: Vector) -> Vector:
    size = abs(x)
    near = size * _polynomial(size * size, _fit(_erf_over_x, 0.0, 1.0, 6 if x.dtype == FLOAT32 else 11))
    if x.dtype == FLOAT32:
        return (size < 1).select(near, x.like(1) - _erfc_of_size(size)).intrinsic("copysign", x)

    def beyond_one() -> Vector:
        far = BASIC["minimum"](size, size.like(6.0))  # from where erf is 1
        t = far.like(2) / (far + 2)
        return x.like(1) - _polynomial(t - 0.45, _fit(_scaled_erfc, 0.25, 2 / 3, 14, 0.45)) * t * exp(-far * far)

    return _unless_any(~(size < 1), near, beyond_one).intrinsic("copysign", x)


def _sine(x: Vector, name: str) -> Vector:
    wide = cast(x, FLOAT64)
    n, quarter = _nearest_integer(wide, 2 / math.pi)
    for part in _HALF_PI:
        wide = n.fused(-part, wide)
    r, quarter = cast(wide, x.dtype), cast(quarter + int(name == "cos"), integer_like(x.dtype))
    square, terms = r * r, range(1, 6 if x.dtype == FLOAT32 else 10)
    sine = (r * square).fused(_polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    cosine = square.fused(_polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms]), 1)
    even = (quarter & 1).equal(0)
    result = even.select(sine, cosine)
    result = result / even.select(cosine, -sine) if name == "tan" else (quarter & 2).equal(0).select(result, -result)
    return _unless_any(abs(x) > 1e6, result, lambda: _from_c_library(name, x))


def _unless_any(rare: Vector, usual: Vector, careful: Callable[[], Vector]) -> Vector:
    """`usual`, with `careful()` in the lanes of `rare`; that is only computed if there are any."""
    code = rare.code
    found = code.call("i1", f"llvm.vector.reduce.or.{mangled(rare.lanes, 'i1')}", (rare.type, rare.name))
    before = code.block
    with code.when(found):
        mended, inside = rare.select(careful(), usual), code.block
    merged = code.define(f"phi {usual.type} [{usual.name}, %{before}], [{mended.name}, %{inside}]")
    return Vector(code, merged, usual.dtype, usual.lanes)


def power(x: Vector, y: Vector) -> Vector:
    if y.number in (2, 3):
        return x * x if y.number == 2 else x * x * x
    if not x.is_float:
        with x.code.loop(0, 8 * x.dtype.itemsize, carried=[(x.type, v.name) for v in (x.like(1), x, y)]) as bit:
            total, base, rest = (Vector(x.code, name, x.dtype, x.lanes) for name in bit.carried)
            bit.following = [v.name for v in ((rest & 1).equal(0).select(total, total * base), base * base, rest >> 1)]
        return Vector(x.code, bit.following[0], x.dtype, x.lanes)
    if x.dtype != FLOAT32 or x.lanes == 1:
        return _from_c_library("pow", x, y)
    size = cast(exp(log(cast(abs(x), FLOAT64)) * cast(y, FLOAT64)), FLOAT32)
    whole = y.intrinsic("floor").equal(y)
    odd = whole & (y * 0.5).intrinsic("floor").not_equal(y * 0.5)
    signed = odd.select(size.intrinsic("copysign", x), size)
    result = ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, signed)
    return (y.equal(0) | x.equal(1) | (x.equal(-1) & abs(y).equal(math.inf))).select(1, result)


def _sinh(x: Vector) -> Vector:
    """From half the argument, so that nothing overflows sooner than the result."""
    grown = expm1(_clamp(abs(x), 0, 120 if x.dtype == FLOAT32 else 800) * 0.5)
    half_sinh = (grown + grown / (grown + 1)) * 0.5
    return (half_sinh * ((grown + 1) + x.like(1) / (grown + 1))).intrinsic("copysign", x)


def _cosh(x: Vector) -> Vector:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + x.like(0.5) / (root * root)


def _asinh(x: Vector) -> Vector:
    size = abs(x)
    moderate = size + size * size / ((size * size + 1).intrinsic("sqrt") + 1)
    return _log1p_unless_huge(moderate, size).intrinsic("copysign", x)


def _acosh(x: Vector) -> Vector:
    return (x < 1).select(math.nan, _log1p_unless_huge((x - 1) + ((x - 1) * (x + 1)).intrinsic("sqrt"), x))


def _log1p_unless_huge(moderate: Vector, size: Vector) -> Vector:
    """`log1p(moderate)`, or `log(2 * size)` where the two are equal and the first would overflow."""
    huge = size > 1e18
    return log1p(huge.select(size, moderate)) + huge.select(size.like(math.log(2)), 0)


def _atanh(x: Vector) -> Vector:
    return (log1p(abs(x) * 2 / (x.like(1) - abs(x))) * 0.5).intrinsic("copysign", x)


def _atan_over_x(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def _atan2(y: Vector, x: Vector) -> Vector:
    if x.dtype != FLOAT32:
        return _from_c_library("atan2", y, x)
    steep = abs(y) > abs(x)
    small, large = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    ratio = large.equal(0).select(large, small.equal(large).select(1, small / large))
    angle = ratio * _polynomial(ratio * ratio, _fit(_atan_over_x, 0.0, 1.0, 9))
    angle = steep.select(x.like(math.pi / 2) - angle, angle)
    angle = (x.bits_as(integer_like(x.dtype)) < 0).select(x.like(math.pi) - angle, angle)
    return (x.is_nan() | y.is_nan()).select(math.nan, angle.intrinsic("copysign", y))


def _other_side(x: Vector) -> Vector:
    return ((x.like(1) - x) * (x + 1)).intrinsic("sqrt")


def fmod(x: Vector, y: Vector) -> Vector:
    """Exact with one fused multiply-add, unless the quotient is too large to be a whole number exactly."""
    if not x.is_float:
        return divide_integers(x, y)[1]
    quotient = (abs(x) / abs(y)).intrinsic("floor")
    rest = quotient.intrinsic("fma", -abs(y), abs(x))
    rest = (rest < 0).select((quotient - 1).intrinsic("fma", -abs(y), abs(x)), rest)
    awkward = ~(quotient < 2.0 ** (np.finfo(x.dtype).nmant - 1)) | abs(y).equal(math.inf)
    return _unless_any(awkward, rest.intrinsic("copysign", x), lambda: _from_c_library("fmod", x, y))


def _from_c_library(name: str, *args: Vector) -> Vector:
    """Calls the C library's function on each lane."""
    x, code, scalar = args[0], args[0].code, scalar_type(args[0].dtype)
    with code.loop(0, x.lanes, carried=[(x.type, "zeroinitializer")]) as lane:
        operands = [(scalar, arg.lane(lane.counter)) for arg in args]
        result = code.call(scalar, name + "f" * (x.dtype == FLOAT32), *operands)
        index = f"{scalar_type(INT64)} {lane.counter}"
        lane.following = [code.define(f"insertelement {x.type} {lane.carried[0]}, {scalar} {result}, {index}")]
    return Vector(code, lane.following[0], x.dtype, x.lanes)


TRANSCENDENTAL: dict[str, Any] = {
    **{"exp": exp, "expm1": expm1, "log": log, "log1p": log1p, "tanh": tanh, "erf": erf, "erfc": erfc, "power": power},
    **{name: functools.partial(_sine, name=name) for name in ("sin", "cos", "tan")},
    **{"sinh": _sinh, "cosh": _cosh, "asinh": _asinh, "acosh": _acosh, "atanh": _atanh, "atan2": _atan2},
    "atan": lambda x: _atan2(x, x.like(1)),
    "asin": lambda x: _atan2(x, _other_side(x)),
    "acos": lambda x: _atan2(_other_side(x), x),
    "fmod": fmod,
    "mod": lambda x, y: floored_remainder(fmod(x, y), y),
}
