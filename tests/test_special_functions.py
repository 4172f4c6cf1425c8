"""The compiled special functions against SciPy in float64."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

RNG = np.random.default_rng(0)
POSITIVE = np.concatenate([RNG.uniform(0, 12, 1500), 10 ** RNG.uniform(-30, 30, 500), RNG.uniform(12, 80, 500)])
REAL = POSITIVE * RNG.choice([-1, 1], POSITIVE.size)
UNIT = np.concatenate([RNG.random(1000), 10 ** RNG.uniform(-37, 0, 1000), 1 - 10 ** RNG.uniform(-15, 0, 500)])
EDGES = [0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, 8, -1e30, np.inf, -np.inf, np.nan]


def wave_height(x):
    return 1 / np.sqrt(np.maximum(abs(x), 1))


def digamma(x):
    """SciPy's own reflection loses digits just above each pole."""
    return np.where(x < 0, special.psi(1 - x) - np.pi / np.tan(np.pi * (x - np.rint(x))), special.psi(x))


# The function, its arguments, and the size below which its errors are absolute, since it crosses zero.
CASES = {
    "Lgamma": (special.gammaln, REAL, lambda x: np.where(x < 0, 4, 1)),
    "Digamma": (digamma, REAL, lambda x: np.where(x < 0, 4, 1)),
    "Erfinv": (special.erfinv, UNIT * np.sign(REAL), None),
    "Ndtri": (special.ndtri, UNIT, None),
    "Dawsn": (special.dawsn, REAL, None),
    **{f"Bessel{name.capitalize()}": (getattr(special, name), REAL, None) for name in ("i0", "i1", "i0e", "i1e")},
    **{f"Bessel{name.capitalize()}": (getattr(special, name), POSITIVE, None) for name in ("k0", "k1", "k0e", "k1e")},
    **{f"BesselJ{n}": (lambda x, n=n: special.jv(n, x), REAL[abs(REAL) < 1e7], wave_height) for n in (0, 1)},
    **{f"BesselY{n}": (lambda x, n=n: special.yv(n, x), POSITIVE[POSITIVE < 1e7], wave_height) for n in (0, 1)},
}


def assert_within(ulps, got, expected, floor=0):
    limits = np.finfo(got.dtype)
    usable = (abs(expected) < limits.max / 2) & (abs(expected) > limits.tiny * 1e3)
    errors = abs(got - expected)[usable] / np.maximum(abs(expected), floor)[usable] / limits.eps
    assert usable.sum() > got.size / 3 and errors.max() < ulps


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_compiled_functions_are_within_a_few_ulp(name, dtype):
    reference, points, floor = CASES[name]
    x, op = np.append(points, EDGES).astype(dtype), getattr(tf.raw_ops, name)
    got, wide = tf.function(lambda x: op(x=x))(x).numpy(), x[: len(points)].astype(np.float64)
    ulps = 8 if dtype == "float32" else 80 if name == "Dawsn" else 16  # SciPy's own errors count in float64
    assert_within(ulps, got[: len(points)], reference(wide), floor(wide) if floor else 0)
    edges = x[len(points) :]
    exact = np.isfinite(edges) & (abs(edges) > 1e9) & (floor is wave_height)  # SciPy loses the phase
    np.testing.assert_allclose(got[len(points) :][~exact], op(x=edges).numpy()[~exact], 1e-5, 1e-30)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_zeta(dtype):
    powers, starts = (1 + 10 ** RNG.uniform(-3, 1.5, POSITIVE.size)).astype(dtype), (POSITIVE + 1e-9).astype(dtype)
    zeta = tf.function(tf.math.zeta)
    assert_within(24, zeta(powers, starts).numpy(), special.zeta(powers.astype(float), starts.astype(float)))
    powers = np.array([0.5, 1, 2, 2.5, 3, 4, 300, np.nan], dtype)[:, None]
    starts = np.array([0, 1, -1, -0.3, -7.75, -1e-5, 1e-5, 2.5], dtype)
    np.testing.assert_allclose(zeta(powers, starts), tf.math.zeta(powers, starts), 1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", [1, 3])
def test_compiled_polygamma(order, dtype):
    x = np.where(abs(REAL) < 80, REAL, POSITIVE).astype(dtype)
    got = tf.function(lambda x: tf.math.polygamma(tf.constant(order, dtype), x))(x).numpy()
    assert_within(24, got, special.polygamma(order, x.astype(float)))


@pytest.mark.parametrize("rows", [70, 81, 93, 600])  # the later sizes are symbols, and the last takes threads
def test_large_eager_calls(rows):
    x = RNG.uniform(0.1, 5, (rows, 64))
    np.testing.assert_allclose(tf.math.bessel_i0e(x), special.i0e(x), 1e-14)
    np.testing.assert_allclose(tf.math.zeta(x[0] + 1, x), special.zeta(x[0] + 1, x), 1e-13)
    np.testing.assert_allclose(tf.math.polygamma(np.float64(2), x), special.polygamma(2, x), 1e-13)
    np.testing.assert_allclose(tf.math.igamma(x[:, :1], x), special.gammainc(x[:, :1], x), 1e-14)
    np.testing.assert_allclose(tf.math.special.fresnel_cos(x), special.fresnel(x)[1], 1e-14)
