"""Arithmetic, comparisons and casts, element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.dtypes import COMPLEX, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, SIGNED, DType
from headrace.core.errors import Fault, UnimplementedError
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops.declare import X, broadcast_shape, conj, need_shape, op, same_shape, unbroadcast, where
from headrace.ops.dispatch import Traced
from headrace.runtime import variants

Types = frozenset[DType]
Function = Callable[..., Any]


def unary(
    name: str,
    types: Types,
    body: Function,
    gradient: Function | None = None,
    signature: str = "x: T -> y: T",
    **record: Any,
) -> None:
    """Registers an op that keeps its input's shape. `gradient` takes `dy`, `x` and `y`."""
    backward = gradient and (lambda node, dy: (gradient(dy, node.inputs[0], node.outputs[0]),))
    options = {"ufunc": getattr(body, "numpy", None), "widen": True, "partial": True} | ({"T": types} if types else {})
    op(name, signature, same_shape, backward, **options, **record)(lambda x: body(x))


def binary(
    name: str,
    types: Types,
    body: Function,
    *gradients: Function | None,
    signature: str = "x: T, y: T -> z: T",
    **record: Any,
) -> None:
    """Registers an op that broadcasts two inputs. Each gradient takes `dz`, `x`, `y` and `z`."""

    def backward(node: Any, dz: X) -> list[Function | None]:
        def for_input(gradient: Function, x: X) -> Any:
            return unbroadcast(gradient(dz, *node.inputs, node.outputs[0]), x)

        return [gradient and functools.partial(for_input, gradient, x) for gradient, x in zip(gradients, node.inputs)]

    options = {"ufunc": getattr(body, "numpy", None), "widen": True} | ({"T": types} if types else {})
    op(name, signature, broadcast_shape, backward if gradients else None, **options, **record)(lambda x, y: body(x, y))


def _sign(x: X) -> X:
    if x.dtype.kind == "c":
        return a.select(a.equal(x, 0), x, x / a.cast(abs(x), x.dtype))
    return a.select(
        x > 0, a.constant(1, x.dtype), x if x.dtype.kind == "u" else a.select(x < 0, a.constant(-1, x.dtype), x)
    )


def sigmoid(x: X) -> X:
    if x.dtype.kind == "c":
        return 1 / (1 + a.exp(-x))
    small = a.exp(-abs(x))
    return a.select(x < 0, small, 1) / (1 + small)


def _round(x: X) -> X:
    return a.round_even(x) if x.dtype.kind in "fc" else x


def _count_bits(x: X) -> X:
    bits = a.bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))
    for width in [1 << step for step in range(2 + x.dtype.itemsize.bit_length())]:
        mask = np.iinfo(bits.dtype).max // ((1 << width) + 1)
        bits = (bits & mask) + ((bits >> width) & mask)
    return bits


def _sign_slope(dy: X, x: X, y: X) -> X:
    if not x.dtype.is_complex:
        return raw.ZerosLike(x)
    return raw.DivNoNan(dy - conj(dy) * y * y, conj(y) * x * 2)  # only the part of dy that turns it


_GAUSSIAN = 2 / math.sqrt(math.pi)
unary("Abs", FLOATS | SIGNED, a.absolute, lambda dy, x, y: dy * raw.Sign(x))
unary("Neg", INEXACT | SIGNED, a.negative, lambda dy, x, y: -dy)
unary("Sign", INEXACT | SIGNED, _sign, _sign_slope)
unary("Square", NUMBERS, lambda x: x * x, lambda dy, x, y: dy * (conj(x) * 2))
# Where dy is 0 these three give 0, so that a masked root of zero or of a negative number leaves no NaN.
unary("Sqrt", INEXACT, a.sqrt, lambda dy, x, y: raw.MulNoNan(0.5 / conj(y), dy))
unary("Rsqrt", INEXACT, lambda x: 1 / a.sqrt(x), lambda dy, x, y: raw.MulNoNan(-0.5 * conj(y * y * y), dy))
for _name in ("Reciprocal", "Inv"):
    unary(_name, INEXACT, lambda x: 1 / x, lambda dy, x, y: raw.MulNoNan(-conj(y * y), dy))
unary("Exp", INEXACT, a.exp, lambda dy, x, y: dy * conj(y))
unary("Expm1", INEXACT, a.expm1, lambda dy, x, y: dy * raw.Exp(conj(x)))
unary("Log", INEXACT, a.log, lambda dy, x, y: dy / conj(x))
unary("Log1p", INEXACT, a.log1p, lambda dy, x, y: dy / conj(1 + x))
unary("Sin", INEXACT, a.sin, lambda dy, x, y: dy * raw.Cos(conj(x)))
unary("Cos", INEXACT, a.cos, lambda dy, x, y: -dy * raw.Sin(conj(x)))
unary("Tan", INEXACT, a.tan, lambda dy, x, y: dy * conj(1 + y * y))
unary("Asin", INEXACT, a.asin, lambda dy, x, y: dy * conj(raw.Rsqrt(1 - x * x)))
unary("Acos", INEXACT, a.acos, lambda dy, x, y: -dy * conj(raw.Rsqrt(1 - x * x)))
unary("Atan", INEXACT, a.atan, lambda dy, x, y: dy / conj(1 + x * x))
unary("Sinh", INEXACT, a.sinh, lambda dy, x, y: dy * raw.Cosh(conj(x)))
unary("Cosh", INEXACT, a.cosh, lambda dy, x, y: dy * raw.Sinh(conj(x)))
unary("Tanh", INEXACT, a.tanh, lambda dy, x, y: dy * conj(1 - y * y))
unary("Asinh", INEXACT, a.asinh, lambda dy, x, y: dy / raw.Cosh(conj(y)))
unary("Acosh", INEXACT, a.acosh, lambda dy, x, y: dy / raw.Sinh(conj(y)))
unary("Atanh", INEXACT, a.atanh, lambda dy, x, y: dy / conj(1 - x * x))
unary("Erf", FLOATS, a.erf, lambda dy, x, y: dy * _GAUSSIAN * raw.Exp(-x * x))
unary("Erfc", FLOATS, a.erfc, lambda dy, x, y: dy * -_GAUSSIAN * raw.Exp(-x * x))
unary("Sigmoid", INEXACT, sigmoid, lambda dy, x, y: dy * conj(y * (1 - y)))
unary("Floor", FLOATS, a.floor)
unary("Ceil", FLOATS, a.ceil)
unary("Rint", FLOATS, a.round_even)
unary("Round", FLOATS | dtypes.INDICES, _round)
unary("IsNan", FLOATS, lambda x: a.not_equal(x, x), signature="x: T -> y: bool")
unary("IsInf", FLOATS, lambda x: a.equal(abs(x), math.inf), signature="x: T -> y: bool")
unary("IsFinite", FLOATS, lambda x: abs(x) < math.inf, signature="x: T -> y: bool")
unary("LogicalNot", frozenset(), a.bit_not, signature="x: bool -> y: bool")
unary("Invert", INTEGERS, a.bit_not)
unary("PopulationCount", INTEGERS, _count_bits, signature="x: T -> y: uint8")
unary("Conj", COMPLEX, a.conj, lambda dy, x, y: raw.Conj(dy), "input: T -> output: T")


def _is_integer(x: X) -> bool:
    return x.dtype.kind in "iu"


def _divisor(y: X) -> X:
    if _is_integer(y):
        a.require(a.not_equal(y, 0), y, lambda _: Fault("integer division by zero"))
    return y


def _floor_divide(x: X, y: X) -> X:
    return a.floor_divide(x, _divisor(y)) if _is_integer(x) else a.floor(x / y)


def _divide(x: X, y: X) -> X:
    return a.floor_divide(x - a.fmod(x, _divisor(y)), y) if _is_integer(x) else x / y


def _truncating_divide(x: X, y: X) -> X:
    quotient = _divide(x, y)
    return quotient if _is_integer(x) else a.select(quotient < 0, a.ceil(quotient), a.floor(quotient))


def _power(x: X, y: X) -> X:
    if x.dtype.kind == "i":
        a.require(y >= 0, y, lambda exponent: Fault(f"an integer cannot be raised to the power {exponent}"))
    return a.power(x, y)


def _power_by_base(dz: X, x: X, y: X, z: X) -> X:
    """Where both are zero, lowering the exponent would make 0 * inf of what is 0."""
    exponent = constant_value(y)
    if exponent is not None and np.all(exponent):
        return dz * conj(y * raw.Pow(x, y - 1))
    return dz * conj(y * raw.Pow(x, where(raw.Equal(y, 0) & raw.Equal(x, 0), y, y - 1)))


def _power_by_exponent(dz: X, x: X, y: X, z: X) -> X:
    return dz * conj(z * raw.Log(where(raw.NotEqual(x, 0) if x.dtype.is_complex else x > 0, x, 1)))


def _unless_zero(guard: X, value: X) -> X:
    return a.select(a.equal(guard, 0), a.constant(0, value.dtype), value)


def _squared_difference(x: X, y: X) -> X:
    return (x - y) * a.conj(x - y)


def _usable(x: X, argument: X, y: X, otherwise: int) -> X:
    """`y`, except where a zero `x` hides that `argument` has no logarithm."""
    defined = raw.NotEqual(argument, 0) if x.dtype.is_complex else argument > 0
    return where(defined | raw.NotEqual(x, 0), y, otherwise)


def _next_after(x: X, y: X) -> X:
    bits = np.dtype(f"i{x.dtype.itemsize}")
    outward = a.equal(x < y, x > 0)
    moved = a.bitcast(a.bitcast(x, bits) + a.select(outward, a.constant(1, bits), -1), x.dtype)
    smallest = a.bitcast((a.bitcast(y, bits) & np.iinfo(bits).min) | 1, x.dtype)
    unmoved = a.select(a.equal(x, y), y, x + y)  # the sum passes a NaN on
    return a.select((x < y) | (x > y), a.select(a.equal(x, 0), smallest, moved), unmoved)


def _identity(dz: X, *_: X) -> X:
    return dz


_QUOTIENT = (lambda dz, x, y, z: dz / conj(y), lambda dz, x, y, z: -dz * conj(z / y))
binary("Add", NUMBERS - {dtypes.uint16, dtypes.uint32, dtypes.uint64} | {dtypes.string}, a.add, _identity, _identity)
binary("AddV2", NUMBERS, a.add, _identity, _identity)
binary("Sub", NUMBERS, a.subtract, _identity, lambda dz, *_: -dz)
binary("Mul", NUMBERS, a.multiply, lambda dz, x, y, z: dz * conj(y), lambda dz, x, y, z: dz * conj(x))
binary("RealDiv", INEXACT, a.divide, *_QUOTIENT)
binary("Div", NUMBERS, _divide, *_QUOTIENT)
binary("FloorDiv", REALS, _floor_divide)
binary("TruncateDiv", REALS, _truncating_divide)
binary("FloorMod", REALS, lambda x, y: a.mod(x, _divisor(y)), _identity, lambda dz, x, y, z: -dz * (x // y))
for _name in ("TruncateMod", "Mod"):
    binary(
        _name,
        dtypes.INDICES | {dtypes.float32, dtypes.float64},
        lambda x, y: a.fmod(x, _divisor(y)),
        _identity,
        lambda dz, x, y, z: -dz * raw.TruncateDiv(x, y),
    )
binary("Pow", INEXACT | SIGNED, _power, _power_by_base, _power_by_exponent)
binary("Maximum", REALS, a.maximum, lambda dz, x, y, z: where(x >= y, dz), lambda dz, x, y, z: where(x >= y, 0, dz))
binary("Minimum", REALS, a.minimum, lambda dz, x, y, z: where(x <= y, dz), lambda dz, x, y, z: where(x <= y, 0, dz))
binary(
    "DivNoNan",
    INEXACT,
    lambda x, y: _unless_zero(y, x / y),
    lambda dz, x, y, z: raw.DivNoNan(dz, conj(y)),
    lambda dz, x, y, z: -dz * conj(raw.DivNoNan(z, y)),
)
binary(
    "MulNoNan",
    INEXACT,
    lambda x, y: _unless_zero(y, x * y),
    lambda dz, x, y, z: raw.MulNoNan(dz, conj(y)),
    lambda dz, x, y, z: raw.MulNoNan(conj(x), dz),
)
binary(
    "Xlogy",
    INEXACT,
    lambda x, y: _unless_zero(x, x * a.log(y)),
    lambda dz, x, y, z: dz * conj(raw.Log(_usable(x, y, y, 1))),
    lambda dz, x, y, z: dz * conj(raw.Xdivy(x, y)),
)
binary(
    "Xlog1py",
    INEXACT,
    lambda x, y: _unless_zero(x, x * a.log1p(y)),
    lambda dz, x, y, z: dz * conj(raw.Log1p(_usable(x, y + 1, y, 0))),
    lambda dz, x, y, z: dz * conj(raw.Xdivy(x, y + 1)),
)
binary(
    "Xdivy",
    INEXACT,
    lambda x, y: _unless_zero(x, x / y),
    lambda dz, x, y, z: dz / conj(where(raw.Equal(x, 0) & raw.Equal(y, 0), math.inf, y)),
    lambda dz, x, y, z: -dz * conj(raw.Xdivy(z, y)),
)
binary(
    "NextAfter",
    dtypes.FLOATS - dtypes.HALVES,
    _next_after,
    _identity,
    lambda dz, *_: raw.ZerosLike(dz),
    signature="x1: T, x2: T -> output: T",
)
binary(
    "SquaredDifference",
    INEXACT | dtypes.INDICES,
    _squared_difference,
    lambda dz, x, y, z: dz * 2 * (x - y),
    lambda dz, x, y, z: dz * -2 * (x - y),
)
binary(
    "Atan2",
    FLOATS,
    a.atan2,
    lambda dz, y, x, z: dz * x / (x * x + y * y),
    lambda dz, y, x, z: -dz * y / (x * x + y * y),
    signature="y: T, x: T -> z: T",
)
for _name, _body in {"BitwiseAnd": a.bit_and, "BitwiseOr": a.bit_or, "BitwiseXor": a.bit_xor}.items():
    binary(_name, INTEGERS, _body)
binary("LeftShift", INTEGERS, a.shift_left)
binary("RightShift", INTEGERS, a.shift_right)
binary("LogicalAnd", frozenset(), a.bit_and, signature="x: bool, y: bool -> z: bool")
binary("LogicalOr", frozenset(), a.bit_or, signature="x: bool, y: bool -> z: bool")
_COMPARISON = "x: T, y: T -> z: bool"
binary("Less", REALS, a.less, signature=_COMPARISON)
binary("LessEqual", REALS, a.less_equal, signature=_COMPARISON)
binary("Greater", REALS, lambda x, y: a.less(y, x), signature=_COMPARISON)
binary("GreaterEqual", REALS, lambda x, y: a.less_equal(y, x), signature=_COMPARISON)


def _broadcasts(x: X, y: X) -> bool:
    return all(p is None or q is None or p == q or p == 1 or q == 1 for p, q in zip(x.shape[::-1], y.shape[::-1]))


def _equality_shape(x: X, y: X, *, incompatible_shape_error: bool) -> shapes.Shape:
    return broadcast_shape(x, y) if incompatible_shape_error or _broadcasts(x, y) else ()


def _equality(compare: Function, x: X, y: X, *, incompatible_shape_error: bool = True) -> X:
    return compare(x, y) if _broadcasts(x, y) else a.constant(compare is a.not_equal, a.BOOL)


for _name, _body in {"Equal": a.equal, "NotEqual": a.not_equal}.items():
    _types = NUMBERS | {dtypes.bool, dtypes.string}
    op(_name, _COMPARISON, _equality_shape, T=_types, widen=True, ufunc=vars(_body)["numpy"])(
        functools.partial(_equality, _body)
    )


def _select_gradient(node: Any, dz: X) -> Any:
    condition, x, y = node.inputs
    return None, lambda: unbroadcast(where(condition, dz), x), lambda: unbroadcast(where(condition, 0, dz), y)


@op("SelectV2", "condition: bool, t: T, e: T -> output: T", broadcast_shape, _select_gradient, exact=True)
def _select(condition: X, x: X, y: X) -> X:
    return a.select(condition, x, y)


def _row_select_shape(condition: X, x: X, y: X) -> shapes.Shape:
    shape = shapes.merge(x.shape, y.shape)
    if len(condition.shape) > 1:
        return shapes.merge(condition.shape, shape)
    need_shape(condition, (shape or ())[: len(condition.shape)], "condition")
    return shape


def _row_select_gradient(node: Any, dz: X) -> Any:
    condition, zeros = node.inputs[0], raw.ZerosLike(dz)
    return None, lambda: raw.Select(condition, dz, zeros), lambda: raw.Select(condition, zeros, dz)


@op("Select", "condition: bool, x: T, y: T -> output: T", _row_select_shape, _row_select_gradient, exact=True)
def _row_select(condition: X, x: X, y: X) -> X:
    """The condition is a scalar, has one entry for each row, or has the whole shape."""
    return a.select(a.reshape(condition, condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


def _clip_shape(x: X, low: X, high: X) -> shapes.Shape:
    for bound in (low, high):
        need_shape(bound, bound.shape and x.shape, "each bound")
    return x.shape


def _clip_gradient(node: Any, dy: X) -> Any:
    x, low, high = node.inputs
    below, above = x < low, x > high
    return (
        where(below | above, 0, dy),
        lambda: unbroadcast(where(below, dy), low),
        lambda: unbroadcast(where(above, dy), high),
    )


@op(
    "ClipByValue",
    "t: T, clip_value_min: T, clip_value_max: T -> output: T",
    _clip_shape,
    _clip_gradient,
    T=REALS,
    exact=True,
    widen=True,
)
def clipped(x: X, low: X, high: X) -> X:
    return a.maximum(a.minimum(x, high), low)


@op("ApproximateEqual", _COMPARISON, lambda x, y, **_: need_shape(y, x.shape, "y"), T=FLOATS, widen=True)
def _approximately_equal(x: X, y: X, *, tolerance: float = 1e-5) -> X:
    return abs(x - y) < tolerance


def _add_n_shape(inputs: list[X]) -> Any:
    shape = functools.reduce(shapes.merge, [x.shape for x in inputs])
    return inputs[0] if hasattr(inputs[0], "contents") and inputs[0].contents() else shape


@op(
    "AddN",
    "inputs: N*T -> sum: T",
    _add_n_shape,
    lambda node, dy: [dy] * len(node.inputs),
    T=NUMBERS | {dtypes.variant},
    widen=True,
    partial=True,
)
def _add_n(inputs: list[X]) -> X:
    return functools.reduce(variants.add, inputs)


def _cast_gradient(node: Any, dy: X) -> Any:
    source = node.inputs[0].dtype
    return (raw.Cast(dy, DstT=source) if source.is_floating or source.is_complex else None,)


def _cast_shape(x: X, *, DstT: DType, Truncate: bool) -> shapes.Shape:
    source = dtypes.as_dtype(x.dtype)
    is_possible = source is DstT or all(dtype.is_numeric or dtype.is_bool for dtype in (source, DstT))
    if not is_possible and type(x) is not Traced:  # as in TensorFlow, it fails only if it runs
        fix = "use tf.strings.to_number or tf.strings.as_string" if dtypes.string in (source, DstT) else None
        raise Fault(f"{source.name} cannot be cast to {DstT.name}", fix, running=UnimplementedError)
    if Truncate and source.is_complex and source is not DstT:
        raise Fault("complex numbers cannot be truncated", running=UnimplementedError, tracing=NotImplementedError)
    return x.shape


@op("Cast", "x: SrcT -> y: DstT", _cast_shape, _cast_gradient, partial=True, exact=True)
def _cast(x: X, *, DstT: DType, Truncate: bool = False) -> X:
    if Truncate and x.dtype.kind == "f" and DstT.real_dtype in FLOATS and DstT.real_dtype.size < x.dtype.itemsize:
        dropped = np.finfo(x.dtype).nmant - {"float32": 23, "float16": 10, "bfloat16": 7}[DstT.real_dtype.name]
        bits = a.bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
        x = a.select(a.equal(x, x), a.bitcast(bits & -(1 << dropped), x.dtype), x)
    return a.cast(x, DstT.numpy)


def _bitcast_shape(x: X, *, type: DType) -> shapes.Shape:
    size = dtypes.as_dtype(x.dtype).size
    if size >= type.size:
        return x.shape if size == type.size else (*x.shape, size // type.size)
    if not x.shape or shapes.differ(x.shape[-1], type.size // size):
        raise Fault(f"the last dimension of {x.shape} must be {type.size // size} to make {type.name}")
    return x.shape[:-1]


@op("Bitcast", "input: T -> output: type", _bitcast_shape, T=NUMBERS, type=NUMBERS, exact=True)
def _bitcast(x: X, *, type: DType) -> X:
    if x.dtype.itemsize == type.size:
        return a.bitcast(x, type.numpy)
    if not a.compiling():
        return np.ascontiguousarray(x).reshape(-1).view(type.numpy).reshape(_bitcast_shape(x, type=type) or ())
    source, target = np.dtype(f"u{x.dtype.itemsize}"), np.dtype(f"u{min(type.size, 8)}")
    if source.itemsize > target.itemsize:
        shifts = a.iota(source.itemsize // target.itemsize, source) * (8 * target.itemsize)
        return a.bitcast(a.cast(a.expand(a.bitcast(x, source), x.ndim) >> shifts, target), type.numpy)
    shifts = a.iota(x.shape[-1], target) * (8 * source.itemsize)
    return a.bitcast(a.reduce(a.cast(a.bitcast(x, source), target) << shifts, "add", [x.ndim - 1]), type.numpy)


def _complex_like(z: X, real: Any, imaginary: Any) -> X:
    return raw.Complex(real, imaginary, Tout=z.dtype)


def _part(take: Any, z: X, *, Tout: DType = dtypes.float32) -> X:
    return take(z)


_PARTS = frozenset({dtypes.float32, dtypes.float64})
for _name, _signature, _take, _gradient in [
    ("Real", "input: T -> output: Tout", a.real, lambda dy, z: _complex_like(z, dy, 0)),
    ("Imag", "input: T -> output: Tout", a.imag, lambda dy, z: _complex_like(z, 0, dy)),
    (
        "Angle",
        "input: T -> output: Tout",
        lambda z: a.atan2(a.imag(z), a.real(z)),
        lambda dy, z: _complex_like(z, 0, dy) / raw.Conj(z),
    ),
    ("ComplexAbs", "x: T -> y: Tout", a.absolute, lambda dy, z: _complex_like(z, dy, 0) * raw.Sign(z)),
]:
    _backward = functools.partial(lambda gradient, node, dy: (gradient(dy, node.inputs[0]),), _gradient)
    op(_name, _signature, same_shape, _backward, T=COMPLEX, Tout=_PARTS)(functools.partial(_part, _take))


def _complex_gradient(node: Any, dz: X) -> Any:
    return [unbroadcast(part(dz, Tout=x.dtype), x) for part, x in zip((raw.Real, raw.Imag), node.inputs)]


@op("Complex", "real: T, imag: T -> out: Tout", broadcast_shape, _complex_gradient, T=_PARTS, Tout=COMPLEX)
def _complex(real: X, imaginary: X, *, Tout: DType = dtypes.complex64) -> X:
    return a.from_parts(real, imaginary)
