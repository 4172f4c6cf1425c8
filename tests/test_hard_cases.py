"""Corners where a plausible implementation gives a wrong number."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from op_checks import compiled


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    def call(function, *args):
        tensors = map(tf.constant, args)
        return function(*tensors) if request.param == "eager" else compiled(function, *tensors)

    return call


def slope(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return gradient


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (tf.math.cumprod, [2.0, 0.0, 3.0, 0.0], [1, 8, 0, 0]),
        (lambda x: tf.reduce_prod(x, 0), [[0.0, 0.0, 2.0], [5.0, 0.0, 3.0]], [[5, 0, 3], [0, 0, 2]]),
        (lambda x: tf.math.segment_prod(x, [0, 0, 1, 1]), [0.0, 4.0, 0.0, 0.0], [4, 0, 0, 0]),
        (tf.norm, [5e-30, 12e-30], [5 / 13, 12 / 13]),
        (lambda x: tf.clip_by_norm(x, 1.0), [0.0, 0.0, 0.0], [1, 1, 1]),
        (slope(lambda x: x ** [3.0, 2.0, 1.0, 0.0]), [0.0] * 4, [0, 2, 0, 0]),
        (lambda x: tf.math.xlogy(x, np.float32(np.e)), [0.0, 2.0], [1, 1]),
        (tf.math.bessel_i1, [0.0], [0.5]),
        (lambda x: tf.dynamic_stitch([[0, 0]], [x]), [3.0, 4.0], [0, 1]),
        (lambda x: tf.math.real(tf.signal.rfft(x, [4])[0]), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1, 1, 1, 1, 0, 0]),
    ],
)
def test_gradients_at_zeros_and_edges(run, function, x, want):
    assert_allclose(run(slope(function), x), want, rtol=1e-5, atol=1e-6)


def test_means_stay_accurate_where_sums_would_not(run):
    assert run(tf.reduce_mean, np.full(70_000, 3, np.float16)) == 3
    assert_allclose(run(lambda x: tf.reduce_mean(x, 0), np.full((400_000, 2), 201.3, np.float32)), 201.3, rtol=1e-6)


def test_the_variance_of_ragged_rows_ignores_an_offset():
    assert_allclose(tf.math.reduce_variance(tf.ragged.constant([[20001.0, 20003.0], [-5e3] * 3]), 1), [1, 0])


def test_broadcasting_has_no_highest_rank(run):
    x, y = np.arange(16.0).reshape([2, 1] * 4), np.arange(16.0).reshape([1, 2] * 4)
    assert_array_equal(run(tf.multiply, x, y), x * y)


def test_an_empty_axis_reduces_to_the_identity(run):
    found = run(lambda x: [f(x, 0) for f in (tf.reduce_sum, tf.reduce_prod, tf.reduce_min)], np.zeros((0, 1)))
    assert_array_equal(found, [[0], [1], [np.inf]])
    assert_array_equal(run(lambda x: tf.matmul(x, x, transpose_a=True), np.zeros((0, 2))), np.zeros((2, 2)))


def test_integers_divide_as_in_python(run):
    x, y = [-9, 9, 2**63 - 1, -(2**63), -(2**63)], [4, -4, -5, 3, -1]
    quotients, remainders = run(lambda p, q: (p // q, p % q), np.int64(x), np.int64(y))
    assert quotients.numpy().tolist()[:-1] == [p // q for p, q in zip(x[:-1], y)]
    assert remainders.numpy().tolist() == [p % q for p, q in zip(x, y)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="by zero"):
        run(tf.math.floormod, [1, 2], [1, 0])


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_tensor_is_refused(run, index):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"index {index} is not in"):
        run(tf.gather, [1.0, 2.0, 3.0], [0, index])


def test_windows_at_the_edges(run):
    x = np.arange(12.0).reshape(1, 1, 2, 6)
    assert_array_equal(run(lambda t: tf.nn.max_pool2d(t, 2, 2, "VALID", "NCHW"), x), [[[[7, 9, 11]]]])
    row, taps = np.float32([1, 2, 3, 4, 5, 6]).reshape(1, 1, 6, 1), np.float32([1, 10]).reshape(1, 2, 1, 1)
    dilated = run(lambda t, w: tf.nn.conv2d(t, w, 1, "SAME", dilations=[1, 3]), row, taps)
    assert_array_equal(tf.squeeze(dilated), [30, 41, 52, 63, 4, 5])
    assert_array_equal(tf.squeeze(run(lambda t, w: tf.nn.conv2d(t, w, 3, "SAME"), row, taps[:, :1])), [1, 4])
    assert_array_equal(run(slope(lambda w: tf.nn.conv2d(row[:0], w, 1, "VALID")), taps), 0 * taps)


def test_jit_compile_serves_strings_and_sizes_that_depend_on_values():
    @tf.function(jit_compile=True)
    def odd_ones(x):
        kept = x[x % 2 == 1][::-1]
        return tf.cumsum(kept), tf.strings.reduce_join(tf.strings.as_string(kept))

    for x, sums, text in [([1, 2, 5, 4], [5, 6], b"51"), ([2, 2, 7, 4], [7], b"7")]:
        found = odd_ones(tf.constant(x))
        assert (found[0].numpy().tolist(), found[1].numpy()) == (sums, text)


def test_tensors_share_no_memory_that_can_change():
    source = np.zeros(64, np.float32)
    tensor, variable = tf.constant(source), tf.Variable(source)
    before = variable[:]
    source += 1
    tensor.numpy()[0] = variable.numpy()[0] = 2
    variable.scatter_nd_add([[1]], [3.0])
    assert_array_equal([tensor, before], np.zeros((2, 64)))
    assert variable.numpy()[:3].tolist() == [0, 3, 0]
