"""Special functions: from SciPy on the host, and from `special_forms` where they are compiled."""

import functools
import math
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.dtypes import FLOATS, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops import special_forms as forms
from headrace.ops.declare import X, dimensions, integer, op, unbroadcast, where
from headrace.ops.elementwise import Function, binary, unary
from headrace.ops.host_math import scipy
from headrace.ops.kernels import kernel_when_large
from headrace.ops.special_forms import is_pole

_WIDE_FLOATS = FLOATS - dtypes.HALVES
_WORTH_COMPILING = 1 << 12  # elements
_BESSEL_FORMS: dict[str, Function] = {
    "BesselI{}": forms.bessel_i,
    "BesselI{}e": forms.bessel_ie,
    "BesselJ{}": forms.bessel_j,
    "BesselY{}": forms.bessel_y,
    "BesselK{}": forms.bessel_k,
    "BesselK{}e": functools.partial(forms.bessel_k, scaled=True),
}
_COMPILED: dict[str, Function] = {
    "Lgamma": forms.lgamma,
    "Digamma": forms.digamma,
    "Erfinv": forms.erfinv,
    "Ndtri": forms.ndtri,
    "Dawsn": forms.dawsn,
    **{name.format(order): functools.partial(form, order) for name, form in _BESSEL_FORMS.items() for order in (0, 1)},
}


def _function(name: str, body: str | Function, slope: Function) -> None:
    """`body` may name a function of SciPy's. `slope` takes `x` and `y`."""
    body = functools.partial(scipy, body) if isinstance(body, str) else body
    if name in _COMPILED:
        body = kernel_when_large(_COMPILED[name], body, _WORTH_COMPILING)
    unary(name, FLOATS, body, lambda dy, x, y: dy * slope(x, y), host=True, unrolled=_COMPILED.get(name))


def _quotient(y: X, x: X, at_zero: float) -> X:
    """y / x, with its limit where x is zero."""
    zero = raw.Equal(x, 0)
    return where(zero, at_zero, y / where(zero, 1, x))


def _digamma(x: X) -> X:
    return np.where(is_pole(x), np.nan, scipy("psi", x))


_function("Lgamma", lambda x: np.where(np.isinf(x), np.inf, scipy("gammaln", x)), lambda x, y: raw.Digamma(x))
_function("Digamma", _digamma, lambda x, y: raw.Polygamma(1, x))
_function("Erfinv", "erfinv", lambda x, y: math.sqrt(math.pi) / 2 * raw.Exp(y * y))
_function("Ndtri", "ndtri", lambda x, y: math.sqrt(2 * math.pi) * raw.Exp(y * y / 2))
_function("Dawsn", "dawsn", lambda x, y: 1 - 2 * x * y)
_function("Expint", lambda x: np.where(x < 0, np.nan, scipy("expi", x)), lambda x, y: raw.Exp(x) / x)
_function("FresnelSin", lambda x: scipy("fresnel", x)[0], lambda x, y: raw.Sin(math.pi / 2 * x * x))
_function("FresnelCos", lambda x: scipy("fresnel", x)[1], lambda x, y: raw.Cos(math.pi / 2 * x * x))
_function("Spence", "spence", lambda x, y: _quotient(raw.Log(x), 1 - x, -1))
for _order, _slope in {
    "I0": lambda x, y: raw.BesselI1(x),
    "I1": lambda x, y: raw.BesselI0(x) - _quotient(y, x, 0.5),
    "I0e": lambda x, y: raw.BesselI1e(x) - raw.Sign(x) * y,
    "I1e": lambda x, y: raw.BesselI0e(x) - raw.Sign(x) * y - _quotient(y, x, 0.5),
    "J0": lambda x, y: -raw.BesselJ1(x),
    "J1": lambda x, y: raw.BesselJ0(x) - _quotient(y, x, 0.5),
    "K0": lambda x, y: -raw.BesselK1(x),
    "K1": lambda x, y: -raw.BesselK0(x) - y / x,
    "K0e": lambda x, y: y - raw.BesselK1e(x),
    "K1e": lambda x, y: y - raw.BesselK0e(x) - y / x,
    "Y0": lambda x, y: -raw.BesselY1(x),
    "Y1": lambda x, y: raw.BesselY0(x) - y / x,
}.items():
    _function(f"Bessel{_order}", _order.lower(), _slope)


def _lower_gamma(shape: X, x: X) -> X:
    return np.where((shape <= 0) & (x != 0), np.nan, np.where(x == 0, 0, scipy("gammainc", shape, x)))


def _upper_gamma(shape: X, x: X) -> X:
    return np.where(shape <= 0, np.nan, scipy("gammaincc", shape, x))


def _gamma_by_shape(shape: X, x: X) -> X:
    """A sixth-order difference, in float64, of the logarithm of whichever tail is the smaller."""
    shape, x = np.broadcast_arrays(shape.astype(np.float64), x.astype(np.float64))
    slope = np.empty(shape.shape)
    for name, sign, chosen in (("gammainc", 1, x < shape), ("gammaincc", -1, ~(x < shape))):
        at, limit = shape[chosen], x[chosen]
        step, tail = 0.005 * np.minimum(at, np.sqrt(at)), scipy(name, at, limit)
        change = sum(
            weight * np.log(scipy(name, at + n * step, limit) / scipy(name, at - n * step, limit))
            for n, weight in ((1, 3 / 4), (2, -3 / 20), (3, 1 / 60))
        )
        slope[chosen] = np.where(tail < 1e-280, 0, sign * tail * change / step)
    return slope


def _gamma_density(shape: X, x: X) -> X:
    return raw.Exp(raw.Xlogy(shape - 1, x) - x - raw.Lgamma(shape))


def _density_by_shape(dz: X, shape: X, x: X, z: X) -> X:
    return dz * _gamma_density(shape, x) * (raw.Log(x) - raw.Digamma(shape))


def _no_second_derivative(*_: X) -> X:
    raise LookupError("The incomplete gamma function has no second derivative by its parameter a")


def _incomplete_gamma(name: str, body: Function, sign: int) -> None:
    def by_shape(dz: X, shape: X, x: X, z: X) -> X:
        return sign * dz * raw.IgammaGradA(shape, x)

    def by_limit(dz: X, shape: X, x: X, z: X) -> X:
        return sign * dz * _gamma_density(shape, x)

    binary(name, FLOATS, body, by_shape, by_limit, signature=_OF_A_AND_X, host=True)


def _polygamma(order: X, x: X) -> X:
    order, x = order.astype(np.float64), x.astype(np.float64)
    higher = (-1) ** (order + 1) * scipy("gamma", order + 1) * _zeta(order + 1, x)
    return np.where((order < 0) | (order != np.floor(order)), np.nan, np.where(order == 0, _digamma(x), higher))


def _scipy_zeta(power: X, start: X) -> X:
    """At a pole, an odd power has no limit."""
    return np.where(is_pole(start) & ~(power <= 1) & (power % 2 != 0), np.nan, scipy("zeta", power, start))


_zeta = kernel_when_large(forms.zeta, _scipy_zeta, _WORTH_COMPILING)
_OF_A_AND_X = "a: T, x: T -> z: T"
_incomplete_gamma("Igamma", _lower_gamma, 1)
_incomplete_gamma("Igammac", _upper_gamma, -1)
binary(
    "IgammaGradA", FLOATS, _gamma_by_shape, _no_second_derivative, _density_by_shape, signature=_OF_A_AND_X, host=True
)
binary(
    "Polygamma",
    FLOATS,
    _polygamma,
    None,
    lambda dz, n, x, z: dz * raw.Polygamma(n + 1, x),
    signature=_OF_A_AND_X,
    host=True,
    unrolled=forms.polygamma,
)
binary(
    "Zeta",
    _WIDE_FLOATS,
    _zeta,
    None,
    lambda dz, s, q, z: -dz * s * raw.Zeta(s + 1, q),
    signature="x: T, q: T -> z: T",
    host=True,
    unrolled=forms.zeta,
)


def _beta_shape(*operands: X) -> shapes.Shape:
    return functools.reduce(shapes.merge, [x.shape for x in operands if x.shape] or [()])


def _beta_gradient(node: Any, dz: X) -> Any:
    p, q, x = node.inputs
    scale = raw.Lgamma(p + q) - raw.Lgamma(p) - raw.Lgamma(q)
    return None, None, unbroadcast(dz * raw.Exp(raw.Xlogy(p - 1, x) + raw.Xlog1py(q - 1, -x) + scale), x)


@op("Betainc", "a: T, b: T, x: T -> z: T", _beta_shape, _beta_gradient, T=_WIDE_FLOATS, host=True)
def _incomplete_beta(p: X, q: X, x: X) -> X:
    return np.where((p <= 0) | (q <= 0), np.nan, scipy("betainc", p, q, x))


def _sobol_shape(dim: Any, count: Any, skip: Any, *, dtype: DType) -> shapes.Shape:
    dim, count, skip = integer(dim, "dim"), integer(count, "num_results"), integer(skip, "skip")
    if dim is not None and not 0 < dim <= 21200:
        raise Fault(f"dim must be from 1 to 21200, but is {dim}")
    if (count is not None and count < 1) or not 0 <= (skip or 0) < 2**31 - 1 - (count or 0):
        raise Fault(f"num_results is {count} and skip is {skip}, but the points run from 1 to 2**31 - 2")
    return dimensions([count, dim])


@op(
    "SobolSample",
    "dim: int32!, num_results: int32!, skip: int32! -> samples: dtype",
    _sobol_shape,
    dtype=_WIDE_FLOATS,
    host=True,
    partial=True,
)
def _sobol(dim: Any, count: Any, skip: Any, *, dtype: DType = dtypes.float32) -> X:
    from scipy.stats.qmc import Sobol

    points = Sobol(integer(dim, "dim"), scramble=False, bits=32)
    return points.fast_forward(integer(skip, "skip") + 1).random(integer(count, "num_results"))
