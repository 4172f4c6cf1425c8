"""tf.math and tf.bitwise: functions that work element by element."""

from collections.abc import Callable
from typing import Any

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


def _unary(public: str, op_name: str, what: str) -> Function:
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
negative = _unary("negative", "Neg", "-x")
sign = _unary("sign", "Sign", "-1, 0 or 1")
square = _unary("square", "Square", "x * x")
sqrt = _unary("sqrt", "Sqrt", "The square root")
rsqrt = _unary("rsqrt", "Rsqrt", "1 / sqrt(x)")
reciprocal = _unary("reciprocal", "Reciprocal", "1 / x")
exp = _unary("exp", "Exp", "e ** x")
expm1 = _unary("expm1", "Expm1", "exp(x) - 1, accurate near zero")
log = _unary("log", "Log", "The natural logarithm")
log1p = _unary("log1p", "Log1p", "log(1 + x), accurate near zero")
sin = _unary("sin", "Sin", "The sine")
cos = _unary("cos", "Cos", "The cosine")
tan = _unary("tan", "Tan", "The tangent")
asin = _unary("asin", "Asin", "The inverse sine")
acos = _unary("acos", "Acos", "The inverse cosine")
atan = _unary("atan", "Atan", "The inverse tangent")
sinh = _unary("sinh", "Sinh", "The hyperbolic sine")
cosh = _unary("cosh", "Cosh", "The hyperbolic cosine")
tanh = _unary("tanh", "Tanh", "The hyperbolic tangent")
asinh = _unary("asinh", "Asinh", "The inverse hyperbolic sine")
acosh = _unary("acosh", "Acosh", "The inverse hyperbolic cosine")
atanh = _unary("atanh", "Atanh", "The inverse hyperbolic tangent")
erf = _unary("erf", "Erf", "The error function")
erfc = _unary("erfc", "Erfc", "1 - erf(x), accurate for large x")
sigmoid = _unary("sigmoid", "Sigmoid", "1 / (1 + exp(-x))")
floor = _unary("floor", "Floor", "The largest whole number that is not above")
ceil = _unary("ceil", "Ceil", "The smallest whole number that is not below")
rint = _unary("rint", "Rint", "The nearest whole number, with ties to even")
is_nan = _unary("is_nan", "IsNan", "Whether it is NaN")
is_inf = _unary("is_inf", "IsInf", "Whether it is infinite")
is_finite = _unary("is_finite", "IsFinite", "Whether it is neither NaN nor infinite")
logical_not = _unary("logical_not", "LogicalNot", "not x")
invert = _unary("invert", "Invert", "Every bit flipped")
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
    if not isinstance(inputs, list | tuple) or not inputs:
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
