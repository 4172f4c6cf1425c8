"""tf.math and tf.bitwise: functions that work element by element."""

import builtins
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from headrace.api.operators import absolute, same_type, truediv
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor

Function = Callable[..., Any]


def _named(function: Function, public: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = public
    function.__doc__ = doc
    return function


def unary_function(public: str, op_name: str, what: str) -> Function:
    """The public function for an op of one input."""
    call = getattr(raw, op_name)

    def function(x: Any, name: str | None = None) -> Any:
        return call(x, name=name)

    return _named(function, public, f"{what}, for each element of x.")


def _binary(public: str, op_name: str, what: str) -> Function:
    call = getattr(raw, op_name)

    def function(x: Any, y: Any, name: str | None = None) -> Any:
        return call(x, y, name=name)

    return _named(function, public, f"{what}, element by element, with broadcasting.")


abs = absolute
negative = unary_function("negative", "Neg", "-x")
sign = unary_function("sign", "Sign", "-1, 0 or 1")
square = unary_function("square", "Square", "x * x")
sqrt = unary_function("sqrt", "Sqrt", "The square root")
rsqrt = unary_function("rsqrt", "Rsqrt", "1 / sqrt(x)")
reciprocal = unary_function("reciprocal", "Reciprocal", "1 / x")
exp = unary_function("exp", "Exp", "e ** x")
expm1 = unary_function("expm1", "Expm1", "exp(x) - 1, accurate near zero")
log = unary_function("log", "Log", "The natural logarithm")
log1p = unary_function("log1p", "Log1p", "log(1 + x), accurate near zero")
sin = unary_function("sin", "Sin", "The sine")
cos = unary_function("cos", "Cos", "The cosine")
tan = unary_function("tan", "Tan", "The tangent")
asin = unary_function("asin", "Asin", "The inverse sine")
acos = unary_function("acos", "Acos", "The inverse cosine")
atan = unary_function("atan", "Atan", "The inverse tangent")
sinh = unary_function("sinh", "Sinh", "The hyperbolic sine")
cosh = unary_function("cosh", "Cosh", "The hyperbolic cosine")
tanh = unary_function("tanh", "Tanh", "The hyperbolic tangent")
asinh = unary_function("asinh", "Asinh", "The inverse hyperbolic sine")
acosh = unary_function("acosh", "Acosh", "The inverse hyperbolic cosine")
atanh = unary_function("atanh", "Atanh", "The inverse hyperbolic tangent")
erf = unary_function("erf", "Erf", "The error function")
erfc = unary_function("erfc", "Erfc", "1 - erf(x), accurate for large x")
sigmoid = unary_function("sigmoid", "Sigmoid", "1 / (1 + exp(-x))")
floor = unary_function("floor", "Floor", "The largest whole number that is not above")
ceil = unary_function("ceil", "Ceil", "The smallest whole number that is not below")
rint = unary_function("rint", "Rint", "The nearest whole number, with ties to even")
is_nan = unary_function("is_nan", "IsNan", "Whether it is NaN")
is_inf = unary_function("is_inf", "IsInf", "Whether it is infinite")
is_finite = unary_function("is_finite", "IsFinite", "Whether it is neither NaN nor infinite")
logical_not = unary_function("logical_not", "LogicalNot", "not x")
invert = unary_function("invert", "Invert", "Every bit flipped")
subtract = _binary("subtract", "Sub", "x - y")
multiply = _binary("multiply", "Mul", "x * y")
realdiv = _binary("realdiv", "RealDiv", "x / y of floats")
floordiv = _binary("floordiv", "FloorDiv", "x / y rounded down")
truncatediv = _binary("truncatediv", "TruncateDiv", "x / y rounded toward zero")
floormod = _binary("floormod", "FloorMod", "The remainder with the sign of y")
truncatemod = _binary("truncatemod", "TruncateMod", "The remainder with the sign of x")
pow = _binary("pow", "Pow", "x ** y")
maximum = _binary("maximum", "Maximum", "The larger value")
minimum = _binary("minimum", "Minimum", "The smaller value")
squared_difference = _binary("squared_difference", "SquaredDifference", "(x - y) ** 2")
multiply_no_nan = _binary("multiply_no_nan", "MulNoNan", "x * y, and 0 where y is 0")
xlogy = _binary("xlogy", "Xlogy", "x * log(y), and 0 where x is 0")
xlog1py = _binary("xlog1py", "Xlog1py", "x * log(1 + y), and 0 where x is 0")
xdivy = _binary("xdivy", "Xdivy", "x / y, and 0 where x is 0")
less = _binary("less", "Less", "x < y")
less_equal = _binary("less_equal", "LessEqual", "x <= y")
greater = _binary("greater", "Greater", "x > y")
greater_equal = _binary("greater_equal", "GreaterEqual", "x >= y")
equal = _binary("equal", "Equal", "x == y")
not_equal = _binary("not_equal", "NotEqual", "x != y")
logical_and = _binary("logical_and", "LogicalAnd", "x and y")
logical_or = _binary("logical_or", "LogicalOr", "x or y")
bitwise_and = _binary("bitwise_and", "BitwiseAnd", "x & y")
bitwise_or = _binary("bitwise_or", "BitwiseOr", "x | y")
bitwise_xor = _binary("bitwise_xor", "BitwiseXor", "x ^ y")
left_shift = _binary("left_shift", "LeftShift", "x << y")
right_shift = _binary("right_shift", "RightShift", "x >> y")


def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """The same values as another dtype."""
    dtype = dtypes.as_dtype(dtype)
    if isinstance(x, CompositeTensor):
        return x if x.dtype is dtype else x.with_values(cast(x.values, dtype, name))  # type: ignore[attr-defined]
    if hasattr(x, "sparse_read") and x.dtype is dtype:
        return x  # a variable stays one
    x = convert_to_tensor(x)
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype, name=name)


def _nearest_inside(limit: Any, dtype: dtypes.DType) -> Any:
    """The value of `dtype` that is nearest to `limit` without being further from zero."""
    rounded = dtype.numpy.type(limit)
    return (
        rounded if builtins.abs(float(rounded)) <= builtins.abs(limit) else np.nextafter(rounded, dtype.numpy.type(0))
    )


def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Any:
    """Casts after limiting the values to the range of `dtype`."""
    x, dtype = convert_to_tensor(value), dtypes.as_dtype(dtype)
    if x.dtype.is_complex and dtype.is_complex:
        return complex(saturate_cast(real(x), dtype.real_dtype), saturate_cast(imag(x), dtype.real_dtype), name)
    x = real(x)
    if x.dtype is dtypes.float16 and dtype.is_integer:  # its infinities lie beyond its limits
        x = cast(x, dtypes.float32)
    (low, high), (own_low, own_high) = (
        [(int if kind.is_integer else float)(limit) for limit in (kind.min, kind.max)]
        for kind in (dtype.real_dtype, x.dtype)
    )
    if own_low < low:
        x = maximum(x, _nearest_inside(low, x.dtype))
    if own_high > high:
        x = minimum(x, _nearest_inside(high, x.dtype))
    return cast(x, dtype, name)


def bitcast(input: Any, type: Any, name: str | None = None) -> Any:
    """The same bits as another dtype. A last axis takes up any difference in size."""
    return raw.Bitcast(input, type=type, name=name)


def divide(x: Any, y: Any, name: str | None = None) -> Any:
    """x / y as Python divides."""
    return truediv(x, y, name)


def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Any:
    """x / y, and 0 where y is 0."""
    x, y = same_type(x, y)
    return raw.DivNoNan(*((x / 1, y / 1) if x.dtype.is_integer else (x, y)), name=name)


def atan2(y: Any, x: Any, name: str | None = None) -> Any:
    """The angle of the point (x, y)."""
    return raw.Atan2(y, x, name=name)


def round(x: Any, name: str | None = None) -> Any:
    """The nearest whole number, with ties to even."""
    x = convert_to_tensor(x)
    return x if x.dtype.is_integer else raw.Round(x, name=name)


def logical_xor(x: Any, y: Any, name: str = "LogicalXor") -> Any:
    """Whether exactly one of x and y holds."""
    return raw.NotEqual(convert_to_tensor(x, dtypes.bool), y, name=name)


def softplus(features: Any, name: str | None = None) -> Any:
    """log(1 + exp(x))."""
    return raw.Softplus(features, name=name)


def softsign(features: Any, name: str | None = None) -> Any:
    """x / (1 + |x|)."""
    return raw.Softsign(features, name=name)


def log_sigmoid(x: Any, name: str | None = None) -> Any:
    """log(sigmoid(x)), without underflow."""
    return negative(softplus(negative(x)), name)


def add_n(inputs: Any, name: str | None = None) -> Any:
    """The sum of a list of tensors of one shape."""
    inputs = list(inputs) if isinstance(inputs, Iterable) else []
    if not inputs:
        raise ValueError("inputs must be a list of at least one tensor")
    return raw.AddN([convert_to_tensor(x) for x in inputs], name=name)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """Multiplies a tensor or IndexedSlices by a scalar."""
    scalar = convert_to_tensor(scalar, x.dtype)
    if scalar._dims != ():
        raise ValueError(f"scalar must have rank 0, but has shape {scalar.shape}")
    return x.with_values(scalar * x.values) if isinstance(x, IndexedSlices) else multiply(scalar, x, name)


def complex(real: Any, imag: Any, name: str | None = None) -> Any:
    """Complex numbers from their two parts."""
    real, imag = convert_to_tensor(real), convert_to_tensor(imag)
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"real and imag must both be float32 or float64, not {real.dtype.name} and {imag.dtype.name}")
    return raw.Complex(
        real, imag, Tout=dtypes.complex64 if real.dtype is dtypes.float32 else dtypes.complex128, name=name
    )


def real(input: Any, name: str | None = None) -> Any:
    """The real part."""
    x = convert_to_tensor(input)
    return raw.Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


def imag(input: Any, name: str | None = None) -> Any:
    """The imaginary part."""
    x = convert_to_tensor(input)
    return raw.Imag(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else raw.ZerosLike(x)


def conj(x: Any, name: str | None = None) -> Any:
    """The complex conjugate."""
    x = convert_to_tensor(x)
    return raw.Conj(x, name=name) if x.dtype.is_complex else x


def angle(input: Any, name: str | None = None) -> Any:
    """The angle from the positive real axis."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return raw.Angle(x, Tout=x.dtype.real_dtype, name=name)
    return raw.Mul(cast(x < 0, x.dtype), np.pi, name=name)


def reciprocal_no_nan(x: Any, name: str | None = None) -> Any:
    """1 / x, and 0 where x is 0."""
    return raw.DivNoNan(1, convert_to_tensor(x), name=name)


def nextafter(x1: Any, x2: Any, name: str | None = None) -> Any:
    """The float next to `x1` in the direction of `x2`."""
    return raw.NextAfter(x1, x2, name=name)


def accumulate_n(inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: str | None = None) -> Any:
    """The sum of a list of tensors, which must have this shape and dtype if they are given."""
    total = add_n(inputs, name)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"The inputs are {total.dtype.name}, but tensor_dtype is {tensor_dtype!r}")
    total.set_shape(shape)
    return total
