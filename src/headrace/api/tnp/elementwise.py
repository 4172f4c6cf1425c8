"""NumPy's functions of each element. The tables give the plain ones; `FUNCTIONS` holds them all."""

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace.api import operators
from headrace.api.tnp.promotion import X, asarray, cast, inexact, named, promoted, refuse, sizes
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.function.loops import while_loop

Function = Callable[..., X]


def _op(name: str) -> Function:
    return lambda *operands: getattr(raw, name)(*operands)


def _by_kind(for_numbers: str, for_bools: str) -> Function:
    return lambda x, *others: getattr(raw, for_bools if x.dtype.is_bool else for_numbers)(x, *others)


def _as_int8(name: str) -> Function:
    """An op that takes no bools itself."""
    return lambda *xs: getattr(raw, name)(*[cast(x, dtypes.int8) if x.dtype.is_bool else x for x in xs])


def _truths(*values: Any) -> list[X]:
    return [x if x.dtype.is_bool else raw.NotEqual(x, 0) for x in map(asarray, values)]


def _like(x: X, value: Any) -> X:
    return asarray(value, x.dtype)


def _test(name: str, otherwise: bool, combine: str) -> Function:
    def test(x: X) -> X:
        if x.dtype.is_complex:
            return getattr(raw, combine)(test(real(x)), test(imag(x)))
        return getattr(raw, name)(x) if x.dtype.is_floating else raw.Fill(raw.Shape(x), otherwise)

    return test


def real(val: Any) -> X:
    """The real parts."""
    x = asarray(val)
    return raw.Real(x, Tout=x.dtype.real_dtype) if x.dtype.is_complex else x


def imag(val: Any) -> X:
    """The imaginary parts."""
    x = asarray(val)
    return raw.Imag(x, Tout=x.dtype.real_dtype) if x.dtype.is_complex else raw.ZerosLike(x)


def _absolute(x: X) -> X:
    return x if x.dtype.is_unsigned or x.dtype.is_bool else operators.absolute(x)


def _sinc(x: X) -> X:
    angle = raw.SelectV2(raw.Equal(x, 0), _like(x, 1), x) * math.pi
    return raw.SelectV2(raw.Equal(x, 0), _like(x, 1), raw.Sin(angle) / angle)


def _signbit(x: X) -> X:
    return raw.Bitcast(x, type=f"int{8 * x.dtype.size}") < 0 if x.dtype.is_floating else cast(x, dtypes.float32) < 0


def _logaddexp(x: X, y: X) -> X:
    larger = raw.Maximum(x, y)
    shift = raw.StopGradient(raw.SelectV2(raw.IsFinite(larger), larger, _like(x, 0)))
    smooth = shift + raw.Log(raw.Exp(x - shift) + raw.Exp(y - shift))
    return raw.SelectV2(raw.Equal(x, y), smooth, larger + raw.Log1p(raw.Exp(-raw.Abs(x - y))))


def _hypot(x: X, y: X) -> X:
    larger = raw.StopGradient(raw.Maximum(raw.Abs(x), raw.Abs(y)))
    scale = raw.SelectV2(raw.IsFinite(larger) & (larger > 0), larger, _like(x, 1))
    return scale * raw.Sqrt(raw.Square(x / scale) + raw.Square(y / scale))


def _gcd(x: X, y: X) -> X:
    if not x.dtype.is_integer:
        raise ValueError(f"gcd and lcm take integers, not {x.dtype.name}")

    def step(a: X, b: X) -> Any:
        done = raw.Equal(b, 0)
        return raw.SelectV2(done, a, b), raw.SelectV2(done, b, a % raw.SelectV2(done, _like(b, 1), b))

    first = _absolute(x) + raw.ZerosLike(y), _absolute(y) + raw.ZerosLike(x)
    return while_loop(lambda _, b: raw.Any(raw.Reshape(raw.NotEqual(b, 0), [-1]), 0), step, first)[0]


def _heaviside(x: X, y: X) -> X:
    return raw.SelectV2(raw.Equal(x, 0), y, raw.Maximum(raw.Sign(x), 0))


def _ops(names: str) -> dict[str, Function]:
    """Reads entries such as `sin=Sin`."""
    return {name: _op(op_name) for name, op_name in (entry.split("=") for entry in names.split())}


_OF_FLOATS = _ops(
    """arccos=Acos arccosh=Acosh arcsin=Asin arcsinh=Asinh arctan=Atan arctanh=Atanh ceil=Ceil cos=Cos cosh=Cosh exp=Exp
    expm1=Expm1 floor=Floor log=Log log1p=Log1p sin=Sin sinh=Sinh sqrt=Sqrt tan=Tan tanh=Tanh"""
) | {
    "cbrt": lambda x: raw.Sign(x) * raw.Abs(x) ** (1 / 3),
    "deg2rad": lambda x: x * (math.pi / 180),
    "exp2": lambda x: 2**x,
    "fix": lambda x: raw.SelectV2(x < 0, raw.Ceil(x), raw.Floor(x)),
    "isneginf": lambda x: raw.Equal(x, -math.inf),
    "isposinf": lambda x: raw.Equal(x, math.inf),
    "log10": lambda x: raw.Log(x) / math.log(10),
    "log2": lambda x: raw.Log(x) / math.log(2),
    "rad2deg": lambda x: x * (180 / math.pi),
    "sinc": _sinc,
}
_OF_ANY = _ops("negative=Neg positive=Identity square=Square") | {
    **dict.fromkeys(("abs", "absolute", "fabs"), _absolute),
    **dict.fromkeys(("conj", "conjugate"), lambda x: raw.Conj(x) if x.dtype.is_complex else x),
    "bitwise_not": _by_kind("Invert", "LogicalNot"),
    "iscomplex": lambda x: raw.NotEqual(imag(x), raw.ZerosLike(imag(x))),
    "iscomplexobj": lambda x: x.dtype.is_complex,
    "isfinite": _test("IsFinite", True, "LogicalAnd"),
    "isinf": _test("IsInf", False, "LogicalOr"),
    "isnan": _test("IsNan", False, "LogicalOr"),
    "isreal": lambda x: raw.Equal(imag(x), raw.ZerosLike(imag(x))),
    "isrealobj": lambda x: not x.dtype.is_complex,
    "reciprocal": lambda x: cast(raw.Reciprocal(*inexact(x)), x.dtype),
    "signbit": _signbit,
}
_OF_TWO_FLOATS = _ops("arctan2=Atan2 float_power=Pow nextafter=NextAfter") | {
    "heaviside": _heaviside,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: _logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
}
_OF_TWO = _ops("equal=Equal not_equal=NotEqual subtract=Sub") | {
    **dict.fromkeys(("divide", "true_divide"), lambda *xs: operators.truediv(*map(_as_int8("Identity"), xs))),
    **dict.fromkeys(("mod", "remainder"), _as_int8("FloorMod")),
    "add": lambda x, y: raw.LogicalOr(x, y) if x.dtype.is_bool else operators.add(x, y),
    "bitwise_and": _by_kind("BitwiseAnd", "LogicalAnd"),
    "bitwise_or": _by_kind("BitwiseOr", "LogicalOr"),
    "bitwise_xor": _by_kind("BitwiseXor", "NotEqual"),
    "divmod": lambda x, y: (_as_int8("FloorDiv")(x, y), _as_int8("FloorMod")(x, y)),
    "floor_divide": _as_int8("FloorDiv"),
    "gcd": _gcd,
    "greater": _as_int8("Greater"),
    "greater_equal": _as_int8("GreaterEqual"),
    "lcm": lambda x, y: _absolute(x // raw.Maximum(_gcd(x, y), 1) * y),
    "less": _as_int8("Less"),
    "less_equal": _as_int8("LessEqual"),
    "maximum": _by_kind("Maximum", "LogicalOr"),
    "minimum": _by_kind("Minimum", "LogicalAnd"),
    "multiply": _by_kind("Mul", "LogicalAnd"),
    "power": lambda x, y: cast(
        raw.Pow(*[cast(z, dtypes.int64) if z.dtype.is_unsigned else z for z in (x, y)]), x.dtype
    ),
}


def _unary(convert: Function, body: Function) -> Function:
    return lambda x: body(*convert(x))


def _binary(convert: Function, body: Function) -> Function:
    return lambda x1, x2: body(*convert(x1, x2))


FUNCTIONS: dict[str, Function] = {
    name: named(wrap(convert, body), name)
    for wrap, convert, table in [
        (_unary, inexact, _OF_FLOATS),
        (_unary, promoted, _OF_ANY),
        (_unary, _truths, _ops("logical_not=LogicalNot")),
        (_binary, inexact, _OF_TWO_FLOATS),
        (_binary, promoted, _OF_TWO),
        (_binary, _truths, _ops("logical_and=LogicalAnd logical_or=LogicalOr logical_xor=NotEqual")),
    ]
    for name, body in table.items()
}
globals().update(FUNCTIONS)


def sign(x: Any, out: Any = None, where: Any = None, **kwargs: Any) -> X:
    """-1, 0 or 1 for each element."""
    refuse(out=out, where=where, **kwargs)
    x = asarray(x)
    return raw.Minimum(x, 1) if x.dtype.is_unsigned else raw.Sign(x)


def angle(z: Any, deg: bool = False) -> X:
    """The argument of each complex number."""
    radians = raw.Atan2(*inexact(imag(z), real(z)))
    return radians * (180 / math.pi) if deg else radians


def around(a: Any, decimals: int = 0) -> X:
    """Rounds to that many decimals, with halves going to the even neighbour."""
    a = asarray(a)
    if not a.dtype.is_floating and decimals >= 0:
        return a
    (x,), scale = inexact(a), 10.0 ** math.fabs(decimals)
    return cast(raw.Round(x * scale) / scale if decimals >= 0 else raw.Round(x / scale) * scale, a.dtype)


def clip(a: Any, a_min: Any, a_max: Any) -> X:
    """Limits each element to the bounds that are not None."""
    if a_min is None and a_max is None:
        raise ValueError("At least one of a_min and a_max must be given")
    a = a if a_min is None else FUNCTIONS["maximum"](a, a_min)
    return a if a_max is None else FUNCTIONS["minimum"](a, a_max)


def isclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> X:
    """Where `a` is within `atol + rtol * |b|` of `b`."""
    a, b = inexact(a, b)
    close = ((_absolute(a - b) <= atol + rtol * _absolute(b)) & FUNCTIONS["isfinite"](b)) | raw.Equal(a, b)
    return close | (raw.NotEqual(a, a) & raw.NotEqual(b, b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> X:
    """Whether every element is close."""
    return raw.All(raw.Reshape(isclose(a, b, rtol, atol, equal_nan), [-1]), 0)


def array_equal(a1: Any, a2: Any) -> X:
    """Whether the shapes and all elements are equal."""
    a1, a2 = promoted(a1, a2)
    if a1.ndim != a2.ndim:
        return asarray(False)
    tests = [raw.Equal(a1, a2, incompatible_shape_error=False), *map(raw.Equal, sizes(a1), sizes(a2))]
    return raw.All(raw.ConcatV2([raw.Reshape(test, [-1]) for test in tests], 0), 0)


def polyval(p: Any, x: Any) -> X:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    p, x = promoted(p, x)
    return functools.reduce(lambda total, term: total * x + term, p if p.ndim else [p], raw.ZerosLike(x))


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds and `y` elsewhere; with neither, the indices where it holds."""
    if (x is None) != (y is None):
        raise ValueError("Give both x and y, or neither")
    return nonzero(condition) if x is None else raw.SelectV2(*_truths(condition), *promoted(x, y))


def nonzero(a: Any) -> list[X]:
    """For each axis, the indices of the elements that are not zero."""
    (mask,) = _truths(a)
    mask = raw.Reshape(mask, [1]) if mask.ndim == 0 else mask
    return raw.Unpack(raw.Where(mask), num=len(sizes(mask)), axis=1)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> X:
    """For each element, the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("condlist and choicelist must have the same length, which is not zero")
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result
