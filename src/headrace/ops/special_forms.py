"""The special functions as the compiler takes them: singular parts in closed form, and the smooth rest fitted.

A function whose name starts with `_smooth` gives such a rest on NumPy, for `fitted`.
"""

import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import NotCompilable
from headrace.ops.declare import X
from headrace.ops.fitting import fitted
from headrace.ops.host_math import scipy

_STIRLING_FROM = 8
_HIGHEST_ORDER = 8  # of a derivative of digamma that is compiled


def is_pole(x: X) -> X:
    return (x <= 0) & a.equal(x, a.floor(x))


# The gamma function and its derivatives


def _smooth_lgamma(inverse: X) -> X:
    """Without the zeros at 1 and 2, near which Taylor's series is more exact than SciPy."""
    x, powers = 1 / inverse, np.arange(2, 40)
    offset = x - np.where(x < 1.5, 1, 2)
    series = np.polynomial.polynomial.polyval(-offset, [0, np.euler_gamma - 1, *scipy("zetac", powers) / powers])
    near = series - np.where(x < 1.5, np.log1p(x - 1), 0)
    return np.where(x < 2.5, near, scipy("gammaln", x)) * x / ((x - 1) * (x - 2))


def _smooth_stirling(inverse_square: X) -> X:
    orders = np.arange(2, 22, 2)
    return np.polynomial.polynomial.polyval(inverse_square, scipy("bernoulli", 20)[orders] / (orders * (orders - 1)))


def _smooth_sinc(square: X) -> X:
    return np.sinc(np.sqrt(square))


def lgamma(x: X) -> X:
    y = a.select(x < 0, 1 - x, x)
    log, inverse = a.log(y), 1 / a.select(y < 1, y + 1, y)
    near = (y - 1) * a.select(y < 1, y, y - 2) * inverse * fitted(_smooth_lgamma, inverse, (1 / _STIRLING_FROM, 0.4, 1))
    rest = inverse * fitted(_smooth_stirling, inverse * inverse, (0, _STIRLING_FROM**-2))
    far = (y - 0.5) * (log - 1) + (rest + (math.log(2 * math.pi) - 1) / 2)
    positive = a.select(y < 1, near - log, a.select(y < _STIRLING_FROM, near, far))
    offset = abs(x - a.round_even(x))
    reflected = -a.log(offset * fitted(_smooth_sinc, offset * offset, (0, 0.25))) - positive
    return a.select(is_pole(x) | a.equal(x, math.inf), math.inf, a.select(x < 0, reflected, positive))


def _smooth_digamma(inverse: X) -> X:
    return scipy("psi", 1 / inverse) + np.log(inverse) + 1


def digamma(x: X) -> X:
    y = a.select(x < 0, 1 - x, x)
    positive = (a.log(y + 1) - 1 / y) + (fitted(_smooth_digamma, 1 / (y + 1), (0, 0.25, 1)) - 1)
    reflected = positive - math.pi / a.tan(math.pi * (x - a.round_even(x)))
    return a.select(is_pole(x), math.nan, a.select(x < 0, reflected, positive))


def _whole_power(x: X, power: int) -> X:
    return math.prod([x] * power, start=a.constant(1, x.dtype))


def _positive_zeta(power: X, start: X) -> X:
    """A few terms, and the Euler-Maclaurin formula for the rest, all as multiples of the first term."""
    count, corrections = (4, 5) if start.dtype == a.FLOAT32 else (9, 9)
    known = a.uniform_value(power)
    is_whole = known is not None and known in range(2, _HIGHEST_ORDER + 2)

    def term(steps: X) -> X:
        return _whole_power(start / (start + steps), int(known)) if is_whole else a.exp(-power * a.log1p(steps / start))

    steps = a.positions((count - 1, *start.shape), 0, start.dtype) + 1
    head = a.reduce(term(steps), "add", [0], cells=is_whole) + 1
    end = start + count
    last = term(count)
    bernoulli = scipy("bernoulli", 2 * corrections).tolist()
    inverse_square = 1 / (end * end)
    slope = 0
    for n in range(2 * corrections, 0, -2):
        slope = bernoulli[n] / math.factorial(n) + slope * inverse_square * (power + (n - 1)) * (power + n)
    tail = a.select(a.equal(last, 0), 0, last * (end / (power - 1) + 0.5 + slope * power / end))
    scale = _whole_power(1 / start, int(known) - 1) if is_whole else a.power(start, 1 - power)
    return a.select(a.equal(start, math.inf), 0, scale * ((head + tail) / start))


def zeta(power: X, start: X) -> X:
    """The terms of a negative start are those from its fraction on, and the difference of two more such sums."""
    start = a.broadcast(start, (power + start).shape)
    fraction, is_even = start - a.floor(start), a.equal(power % 2, 0)
    starts = [a.select(start < 0, fraction, start), a.ceil(start) - start, 1 - start]
    sums = _positive_zeta(power, a.stack([a.select(x <= 0, 1, x) for x in starts]))
    above, mirrored = a.pick(sums, 0, 0), a.pick(sums, 0, 1) - a.pick(sums, 0, 2)
    negative = a.select(a.equal(power, a.floor(power)), above + a.select(is_even, mirrored, -mirrored), math.nan)
    at_pole = a.select(is_even, a.constant(math.inf, start.dtype), math.nan)
    result = a.select(is_pole(start), at_pole, a.select(start < 0, negative, above))
    return a.select(a.equal(power, 1), math.inf, a.select(power > 1, result, math.nan))


def polygamma(order: X, x: X) -> X:
    known = a.uniform_value(order)
    if known is None or known not in range(_HIGHEST_ORDER + 1):
        raise NotCompilable("SciPy does all but low, constant orders")
    factor = (-1) ** int(known + 1) * math.factorial(int(known))
    return a.broadcast(zeta(order + 1, x) * factor if known else digamma(x), (order + x).shape)


# The inverse of the error function


def _smooth_erfinv(inverse_root: X) -> X:
    depth = inverse_root**-2 - 4
    x = np.sqrt(-np.expm1(-depth))
    far = -scipy("ndtri_exp", -depth - np.log(2 + 2 * x)) / math.sqrt(2)
    return np.where(x < 0.8, scipy("erfinv", x), far) / x * inverse_root


def _erfinv(x: X, gap: X) -> X:
    """`gap` is `1 - x * x`, with all of its digits."""
    root = a.sqrt(4 - a.log(gap))
    edges = (0.09, 0.3, 0.5) if x.dtype == a.FLOAT32 else (0.036, 0.15, 0.3, 0.5)  # down to the smallest gap
    return x * root * fitted(_smooth_erfinv, 1 / root, edges)


def erfinv(x: X) -> X:
    return _erfinv(x, (1 - x) * (1 + x))


def ndtri(p: X) -> X:
    return _erfinv(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)


# Bessel functions of order 0 or 1, and Dawson's integral


def _smooth_i(inverse: X, order: int) -> X:
    x = 1 / inverse - 2
    return scipy(f"i{order}e", x) / np.sqrt(inverse) / (x * inverse) ** order


def bessel_ie(order: int, x: X) -> X:
    inverse = 1 / (abs(x) + 2)
    y = fitted(_smooth_i, inverse, (0, 0.04, 0.15, 0.5), order) * a.sqrt(inverse)
    return a.select(a.equal(abs(x), math.inf), 0, y * (x * inverse)) if order else y


def bessel_i(order: int, x: X) -> X:
    root = a.exp(abs(x) * 0.5)
    return bessel_ie(order, x) * root * root


def _smooth_first_kind(square: X, name: str, order: int) -> X:
    return scipy(name, order, np.sqrt(square)) / np.sqrt(square) ** order


def _first_kind(name: str, order: int, x: X, limit: float) -> X:
    return fitted(_smooth_first_kind, x * x, (0, limit**2), name, order) * _whole_power(x, order)


def _smooth_second_kind(square: X, name: str, partner: str, weight: float, order: int) -> X:
    x = np.sqrt(square)
    return (scipy(f"{name}{order}", x) - weight * np.log(x) * scipy(partner, order, x)) * x**order


def _second_kind(name: str, partner: str, weight: float, order: int, x: X, limit: float) -> X:
    """Up to `limit`. It holds `weight` times the logarithm of x times its partner of the first kind."""
    rest = fitted(_smooth_second_kind, x * x, (0, limit**2), name, partner, weight, order) / _whole_power(x, order)
    y = rest + weight * a.log(x) * _first_kind(partner, order, x, limit)
    return a.select(a.equal(x, 0), math.inf if name == "k" else -math.inf, y)


def _smooth_k(inverse: X, order: int) -> X:
    return scipy(f"k{order}e", 1 / inverse) / np.sqrt(inverse)


def bessel_k(order: int, x: X, *, scaled: bool = False) -> X:
    near = _second_kind("k", "iv", 1 if order else -1, order, x, 1)
    far = fitted(_smooth_k, 1 / x, (0, 0.25, 1), order) / a.sqrt(x)
    return a.select(x < 1, near * a.exp(x), far) if scaled else a.select(x < 1, near, far * a.exp(-x))


def _smooth_wave(inverse: X, order: int, part: Any) -> X:
    return part(scipy("hankel1e", order, 1 / inverse)) / np.sqrt(inverse)


def _wave(order: int, x: X, cosine: X, sine: X) -> X:
    """From 3 on, J + iY is exp(ix) times a smooth amplitude."""
    real, imaginary = (fitted(_smooth_wave, 1 / x, (0, 1 / 3), order, part) for part in (np.real, np.imag))
    return (real * cosine - imaginary * sine) / a.sqrt(x)


def bessel_j(order: int, x: X) -> X:
    far = _wave(order, abs(x), a.cos(abs(x)), a.sin(abs(x)))
    return a.select(abs(x) < 3, _first_kind("jv", order, x, 3), a.select(x < 0, -far, far) if order else far)


def bessel_y(order: int, x: X) -> X:
    return a.select(x < 3, _second_kind("y", "jv", 2 / math.pi, order, x, 3), _wave(order, x, a.sin(x), -a.cos(x)))


def _smooth_dawsn(inverse: X) -> X:
    x = np.sqrt(1 / inverse - 2)
    return scipy("dawsn", x) / (x * inverse)


def dawsn(x: X) -> X:
    size = a.maximum(abs(x), 1)  # keeps the square from overflowing
    over_square = x / size / (x / size * x + 2 / size)
    y = fitted(_smooth_dawsn, 1 / (x * x + 2), (0, 0.02, 0.06, 0.2, 0.5)) * over_square
    return a.select(a.equal(size, math.inf), 0, y)
