"""tf.math and the top level of tf against NumPy, SciPy and values worked by hand."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from op_checks import check_gradients, compiled

RNG = np.random.default_rng(0)


def integral(function, low, high):
    return scipy.integrate.quad(function, low, high)[0]


def bessel_j(order, x):
    return integral(lambda t: math.cos(order * t - x * math.sin(t)), 0, math.pi) / math.pi


def bessel_y(order, x):
    waves = integral(lambda t: math.sin(x * math.sin(t) - order * t), 0, math.pi)
    return (
        waves
        - integral(
            lambda t: (math.exp(order * t) + (-1) ** order * math.exp(-order * t)) * math.exp(-x * math.sinh(t)), 0, 9
        )
    ) / math.pi


def bessel_i(order, x):
    return integral(lambda t: math.exp(x * math.cos(t)) * math.cos(order * t), 0, math.pi) / math.pi


def bessel_k(order, x):
    return integral(lambda t: math.exp(-x * math.cosh(t)) * math.cosh(order * t), 0, 9)


def lower_gamma(x):
    return integral(lambda t: t**1.5 * math.exp(-t), 0, x) / math.gamma(2.5)


special = tf.math.special
DEFINITIONS = {
    **{
        f"bessel_{f.__name__[-1]}{n}": lambda x, f=f, n=n: f(n, x)
        for f in (bessel_i, bessel_j, bessel_k, bessel_y)
        for n in (0, 1)
    },
    **{f"bessel_i{n}e": lambda x, n=n: bessel_i(n, x) * math.exp(-x) for n in (0, 1)},
    **{f"bessel_k{n}e": lambda x, n=n: bessel_k(n, x) * math.exp(x) for n in (0, 1)},
    "dawsn": lambda x: integral(lambda t: math.exp(t * t - x * x), 0, x),
    "expint": lambda x: np.euler_gamma + math.log(x) + integral(lambda t: math.expm1(t) / t, 0, x),
    "fresnel_cos": lambda x: integral(lambda t: math.cos(math.pi * t * t / 2), 0, x),
    "fresnel_sin": lambda x: integral(lambda t: math.sin(math.pi * t * t / 2), 0, x),
    "spence": lambda x: integral(lambda t: math.log(t) / (1 - t), 1, x),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_special_functions_equal_their_integrals(name):
    points = np.array([0.3, 1.7, 4.0])
    assert_allclose(getattr(special, name)(points), [DEFINITIONS[name](x) for x in points], rtol=1e-7)


def test_gamma_functions_and_inverses():
    x, m = np.float64(0.7), tf.math
    pairs = [
        (m.lgamma(x), math.lgamma(x)),
        (m.digamma(x / x), -np.euler_gamma),
        (m.polygamma(1, tf.ones([], tf.float64)), math.pi**2 / 6),
        (m.zeta(np.float64(4), np.float64(2)), math.pi**4 / 90 - 1),
        (m.igamma(np.float64(2.5), x), lower_gamma(x)),
        (m.igammac(np.float64(2.5), x), 1 - lower_gamma(x)),
        (m.betainc(np.float64(2), np.float64(3), x), 12 * integral(lambda t: t * (1 - t) ** 2, 0, x)),
        (m.lbeta(np.float64([2, 3])), -math.log(12)),
        (math.erf(m.erfinv(x)), x),
        (math.erfc(m.erfcinv(x)), x),
        (scipy.stats.norm.cdf(m.ndtri(x)), x),
    ]
    assert_allclose(*np.array(pairs, np.float64).T, rtol=1e-8)


def test_special_functions_of_several_arguments_have_their_gradients():
    a, x = tf.constant([0.05, 1.0, 3.0, 80.0], tf.float64), tf.constant([0.2, 4.0, 0.5, 75.0], tf.float64)
    check_gradients(lambda p, q: [tf.math.igamma(p, q), tf.math.igammac(p, q)], [a, x], order=1)
    fixed = tf.constant(2.0, tf.float64)
    check_gradients(
        lambda q: [tf.math.zeta(fixed, q), tf.math.polygamma(fixed, q), tf.math.betainc(fixed, fixed + 1, q / 80)], [x]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nextafter(dtype):
    x = np.array([0, -0.0, 1, -1, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        want = np.nextafter(x[:, None], x)
    assert_array_equal(tf.math.nextafter(x[:, None], x), want)


def test_population_count():
    values = [0, 1, -1, 0x5A, -128]
    for bits in (8, 16, 32, 64):
        got = tf.raw_ops.PopulationCount(x=np.array(values, f"int{bits}"))
        assert got.numpy().tolist() == [(value % 2**bits).bit_count() for value in values]


def values_to_rank(kind, shape):
    if kind == "ties":
        return RNG.integers(-3, 3, shape).astype(np.float32) * RNG.choice(np.float32([-1, 1]), shape)
    if kind == "nan":
        return np.where(
            RNG.random(shape) < 0.001, RNG.choice([np.nan, -np.nan, np.inf], shape), RNG.normal(size=shape)
        ).astype(np.float32)
    if kind.startswith("float"):
        return RNG.normal(size=shape).round(3).astype(kind)
    if kind == "narrow":
        return RNG.integers(-500, 500, shape) + 2**40
    return RNG.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)


KINDS = "ties nan float16 float32 float64 narrow int8 int32 int64 uint32 uint64".split()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(2, 30), (9, 1003)])
def test_ranking_is_stable_and_puts_nan_highest(kind, shape):
    x = values_to_rank(kind, shape)
    keys = [[(value != value, 0 if value != value else value) for value in row] for row in x.tolist()]
    down = np.array([sorted(range(shape[1]), key=row.__getitem__, reverse=True) for row in keys])
    for k in (0, 1, 2, 5, 20, shape[1] - 1, shape[1]):
        values, indices = tf.math.top_k(x, k)
        assert_array_equal(indices, down[:, :k])
        assert_array_equal(values, np.take_along_axis(x, down[:, :k], 1))
    assert_array_equal(tf.argsort(x.T, 0), np.argsort(x.T, 0, kind="stable"))
    assert_array_equal(tf.sort(x), np.sort(x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [0, 30, 3000])
def test_unique_keeps_the_order_of_appearance(kind, size):
    x, numbers = values_to_rank(kind, size), {}
    places = [numbers.setdefault(value, len(numbers)) for value in x.tolist()]
    values, indices, counts = tf.unique_with_counts(x)
    assert_array_equal(values, np.array(list(numbers), x.dtype))
    assert_array_equal(indices, places)
    assert_array_equal(counts, np.bincount(np.array(places, int)))


def test_approximate_ranking_is_exact():
    x = np.float32([[3, 9], [7, 1], [5, 4]])
    assert_array_equal(tf.math.approx_max_k(x, 2, 0), [[[7, 9], [5, 4]], [[1, 0], [2, 2]]])
    assert_array_equal(tf.math.approx_min_k(x, 1), [[[3], [1], [4]], [[0], [1], [1]]])


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    rows, values = np.sort(RNG.integers(0, 20, (3, 37))), RNG.integers(-2, 22, (3, 50))
    want = [np.searchsorted(row, wanted, side) for row, wanted in zip(rows, values)]
    assert_array_equal(compiled(lambda p, q: tf.searchsorted(p, q, side), tf.constant(rows), tf.constant(values)), want)


def test_segments():
    x, ids = RNG.normal(size=(6, 2)), np.array([0, 0, 1, 3, 3, 3])
    for name in ("sum", "mean", "prod", "max", "min"):
        want = [getattr(np, name)(x[ids == n], 0) if n != 2 else [name == "prod"] * 2 for n in range(4)]
        assert_allclose(getattr(tf.math, f"segment_{name}")(x, ids), want)
        if name not in ("max", "min"):
            assert_allclose(getattr(tf.math, f"unsorted_segment_{name}")(x[::-1], ids[::-1], 4), want)
    assert_allclose(tf.math.unsorted_segment_sqrt_n(x, ids, 4)[3], x[3:].sum(0) / 3**0.5)
    parts = tf.dynamic_partition(x, ids.astype(np.int32) % 2, 2)
    assert_array_equal(parts[1], x[2:])
    assert_array_equal(tf.dynamic_stitch([[5, 4], [3, 2, 1, 0]], parts), x[::-1])


def test_counting():
    values, weights = RNG.integers(0, 9, (3, 40)), RNG.normal(size=(3, 40))
    assert_allclose(tf.math.bincount(values, weights), np.bincount(values.ravel(), weights.ravel()))
    assert_array_equal(tf.math.bincount(values, axis=-1, maxlength=4), [np.bincount(row)[:4] for row in values])
    assert_array_equal(
        tf.math.confusion_matrix(values[0], values[1], 9), np.histogram2d(*values[:2], [range(10)] * 2)[0]
    )
    limits = np.array([-1.0, 1.0])
    assert_array_equal(tf.histogram_fixed_width(weights, limits, 5), np.histogram(weights.clip(-1, 1), 5, limits)[0])
    assert_array_equal(tf.histogram_fixed_width_bins([-7.0, 0.1, 0.9, 5.0], [0.0, 1.0], 4), [0, 0, 3, 3])


def test_rearranging():
    x = RNG.normal(size=(3, 4))
    assert_array_equal(tf.roll(x, [-1, 6], [0, 1]), np.roll(x, [-1, 6], [0, 1]))
    for mode in ("reflect", "symmetric"):
        assert_array_equal(tf.pad(x, [[2, 1], [0, 3]], mode), np.pad(x, [[2, 1], [0, 3]], mode))
    assert_array_equal(tf.reverse_sequence([[1, 2, 3], [4, 5, 6]], [2, 3], 1), [[2, 1, 3], [6, 5, 4]])
    assert_array_equal(tf.unravel_index([5, 22], [2, 3, 4]), np.unravel_index([5, 22], [2, 3, 4]))


def test_small_formulas():
    x = RNG.normal(size=(3, 4))
    assert_allclose(tf.math.cumulative_logsumexp(x + 1000, 1), np.log(np.cumsum(np.exp(x), 1)) + 1000)
    assert_allclose(tf.math.polyval([2.0, -1.0, 3.0], x), np.polyval([2, -1, 3], x))
    assert_allclose(tf.math.reduce_euclidean_norm(np.float32([3e-25, 4e-25])), 5e-25, rtol=1e-6)
    assert_allclose(tf.math.angle(x + 1j), np.angle(x + 1j))
    assert_allclose(
        [f([0.0, 2.0], [0.0, 4.0]) for f in (tf.math.xlogy, tf.math.xlog1py, tf.math.xdivy)],
        [[0, np.log(16)], [0, np.log(25)], [0, 0.5]],
        rtol=1e-6,
    )
    assert_array_equal(tf.math.sobol_sample(2, 3), [[0.5, 0.5], [0.75, 0.25], [0.25, 0.75]])


def test_saturating_casts_never_wrap():
    assert_array_equal(tf.saturate_cast([-5.0, 3.9, 300.0], tf.uint8), [0, 3, 255])
    assert tf.saturate_cast([-1e30, 1e30], tf.int64).numpy().tolist() == [-(2**63), 2**63 - 2**39]
    assert_array_equal(tf.saturate_cast(np.uint64([2**63]), tf.int8), [127])
    assert_array_equal(tf.saturate_cast(np.int64([-3, 2**40]), tf.float32), [-3, 2**40])


def test_static_values_stop_at_arithmetic():
    seen = []

    @tf.function
    def look(x):
        seen.extend(map(tf.get_static_value, (tf.size(x), tf.cast(tf.rank(x), tf.int64), tf.rank(x) + 1, x)))

    look(tf.ones([2, 3]))
    assert seen == [6, 2, None, None]


def test_a_range_of_floats_stops_before_its_limit():
    assert [len(tf.range(*bounds)) for bounds in [(0.1, 1.1, 0.1), (0.0, 0.3, 0.1), (1.0, 0.0, -0.2)]] == [10, 3, 5]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: tf.roll(x, [2, ids[0]], [0, 1]),
        lambda x, ids: tf.pad(x, [[1, 1], [1, 0]], "REFLECT"),
        lambda x, ids: tf.reverse_sequence(x, ids, 1),
        lambda x, ids: tf.searchsorted(tf.cumsum(x * x, 1), x),
        lambda x, ids: tf.math.bincount(ids, x[:, 0], tf.size(x), tf.size(x)),
        lambda x, ids: tf.histogram_fixed_width(x, [-1.0, 1.0], tf.size(ids)),
        lambda x, ids: tf.math.unsorted_segment_mean(x, ids, tf.size(x)),
        lambda x, ids: tf.unravel_index(ids, tf.shape(x)),
    ],
)
def test_one_trace_serves_changing_sizes(function):
    traced = tf.function(
        lambda x, ids: function(tf.tanh(x), ids), [tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int32)]
    )
    for rows, columns in [(3, 4), (4, 6), (5, 7), (6, 9), (2, 17), (9, 2)]:
        x, ids = (
            tf.constant(RNG.normal(size=(rows, columns)), tf.float32),
            tf.constant(RNG.integers(0, columns, rows), tf.int32),
        )
        assert_allclose(traced(x, ids), function(tf.tanh(x), ids), rtol=1e-5, atol=1e-6)
