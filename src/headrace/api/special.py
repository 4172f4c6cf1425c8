"""tf.math and tf.math.special: special functions."""

import functools
import math
from typing import Any

from headrace.api import creation
from headrace.api.arithmetic import unary_function
from headrace.api.reductions import reduce_sum
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

lgamma = unary_function("lgamma", "Lgamma", "The logarithm of the gamma function's magnitude")
digamma = unary_function("digamma", "Digamma", "The derivative of lgamma")
erfinv = unary_function("erfinv", "Erfinv", "The inverse of the error function")
ndtri = unary_function("ndtri", "Ndtri", "The quantile of the standard normal distribution")
dawsn = unary_function("dawsn", "Dawsn", "Dawson's integral")
expint = unary_function("expint", "Expint", "The exponential integral")
fresnel_cos = unary_function("fresnel_cos", "FresnelCos", "Fresnel's cosine integral")
fresnel_sin = unary_function("fresnel_sin", "FresnelSin", "Fresnel's sine integral")
spence = unary_function("spence", "Spence", "Spence's integral, the dilogarithm of 1 - x")


def _bessel(orders: str, scale: str = "") -> list[Any]:
    return [
        unary_function(f"bessel_{order.lower()}", f"Bessel{order}", f"The Bessel function {order[:2]}{scale}")
        for order in orders.split()
    ]


bessel_i0, bessel_i1, bessel_j0, bessel_j1 = _bessel("I0 I1 J0 J1")
bessel_k0, bessel_k1, bessel_y0, bessel_y1 = _bessel("K0 K1 Y0 Y1")
bessel_i0e, bessel_i1e = _bessel("I0e I1e", " times exp(-|x|)")
bessel_k0e, bessel_k1e = _bessel("K0e K1e", " times exp(x)")


def erfcinv(x: Any, name: str | None = None) -> Any:
    """The inverse of the complementary error function."""
    return raw.Mul(ndtri(0.5 * convert_to_tensor(x)), -math.sqrt(0.5), name=name)


def igamma(a: Any, x: Any, name: str | None = None) -> Any:
    """The lower incomplete gamma function, divided by gamma(a)."""
    return raw.Igamma(a, x, name=name)


def igammac(a: Any, x: Any, name: str | None = None) -> Any:
    """The upper incomplete gamma function, divided by gamma(a)."""
    return raw.Igammac(a, x, name=name)


def polygamma(a: Any, x: Any, name: str | None = None) -> Any:
    """The derivative of order `a` of digamma."""
    return raw.Polygamma(a, x, name=name)


def zeta(x: Any, q: Any, name: str | None = None) -> Any:
    """Hurwitz's zeta function: the sum of (q + n) ** -x over n from zero on."""
    return raw.Zeta(x, q, name=name)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Any:
    """The incomplete beta function, divided by the complete one."""
    return raw.Betainc(a, b, x, name=name)


def lbeta(x: Any, name: str | None = None) -> Any:
    """The logarithm of the multivariate beta function of the last axis."""
    x = convert_to_tensor(x)
    return raw.Sub(reduce_sum(lgamma(x), -1), lgamma(reduce_sum(x, -1)), name=name)


def polyval(coeffs: Any, x: Any, name: str | None = None) -> Any:
    """The polynomial with these coefficients, from the highest power down, at `x`."""
    if not isinstance(coeffs, list):
        raise ValueError(f"coeffs must be a list, not {type(coeffs).__name__}")
    x = convert_to_tensor(x)
    if not coeffs:
        return creation.zeros_like(x, name=name)
    return functools.reduce(
        lambda total, term: term + total * x, [convert_to_tensor(c, dtype_hint=x.dtype) for c in coeffs]
    )


def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Points of Sobol's sequence in the unit cube, after the origin and `skip` more."""
    return raw.SobolSample(dim, num_results, skip, dtype=dtype, name=name)
