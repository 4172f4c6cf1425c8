"""Seeded random graphs must give the same results compiled as eagerly."""

import numpy as np
import pytest
import tensorflow as tf
from op_checks import compiled

SIZES = [1, 2, 3, 4, 6, 7, 16, 17, 33]


class Grower:
    """Grows a graph by random steps. The same seed makes the same choices, whatever the first dimension is."""

    def __init__(self, seed, inputs, variable):
        self.rng, self.values, self.variable = np.random.default_rng(seed), list(inputs), variable

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self, x):
        return int(self.rng.integers(1, x.ndim))

    def partner(self, x):
        """Another value that broadcasts against x."""
        fitting = [
            y for y in self.values if y.ndim == x.ndim and all(m in (n, 1) for n, m in zip(x.shape[1:], y.shape[1:]))
        ]
        return self.choose(
            [*fitting, tf.reduce_mean(x, self.axis(x), keepdims=True), tf.reduce_max(x, 0), self.weights(x.shape[-1])]
        )

    def weights(self, *shape):
        return tf.constant(self.rng.uniform(-1, 1, shape))

    def unary(self, x):
        return self.choose([tf.tanh, tf.sin, tf.nn.softmax, tf.nn.elu, tf.sigmoid, tf.negative, tf.nn.softplus])(x)

    def binary(self, x):
        return self.choose(
            [tf.add, tf.subtract, lambda a, b: a * tf.tanh(b), lambda a, b: tf.where(a > b + 1e-3, a, b * 0.5)]
        )(x, self.partner(x))

    def transpose(self, x):
        return tf.transpose(x, [0, *(1 + self.rng.permutation(x.ndim - 1))])

    def reshape(self, x):
        count = int(np.prod(x.shape[1:]))
        factor = self.choose([n for n in range(1, count + 1) if count % n == 0])
        return tf.reshape(x, self.choose([[-1, count], [-1, factor, count // factor]]))

    def slice(self, x):
        axis = self.axis(x)
        start = int(self.rng.integers(x.shape[axis]))
        return x[(slice(None),) * axis + (slice(start, None, self.choose([1, 1, 2, -1])),)]

    def pad(self, x):
        return tf.pad(x, [[0, 0], *self.rng.integers(0, 3, (x.ndim - 1, 2))], constant_values=self.choose([0, 0.5]))

    def concat(self, x):
        return tf.concat([x, self.binary(x)], self.axis(x))

    def reduce(self, x):
        return self.choose([tf.reduce_mean, tf.reduce_logsumexp])(
            x, self.axis(x), keepdims=x.ndim == 2 or self.choose([True, False])
        )

    def cumsum(self, x):
        return tf.cumsum(x, int(self.rng.integers(x.ndim)), reverse=self.choose([True, False])) * 0.25

    def gather(self, x):
        axis = self.axis(x)
        return tf.gather(x, self.rng.integers(0, x.shape[axis], self.choose(SIZES)), axis=axis)

    def matmul(self, x):
        return tf.tanh(x @ self.weights(x.shape[-1], self.choose([*SIZES, 70])))

    def attend(self, x):
        return x if x.ndim < 3 else tf.nn.softmax(tf.matmul(x, self.unary(x), transpose_b=True)) @ x

    def convolve(self, x):
        if x.ndim != 3:
            return x
        y = tf.nn.conv1d(
            x, self.weights(self.choose([1, 2, 3]), x.shape[-1], self.choose(SIZES)) * 0.3, self.choose([1, 2]), "SAME"
        )
        return tf.nn.avg_pool1d(y, self.choose([1, 3]), self.choose([1, 2]), "SAME")

    def update(self, x):
        before = self.variable.read_value()
        self.variable.assign(
            before[::-1] * 0.5 + tf.reduce_mean(tf.tanh(x)) if self.choose([True, False]) else before + 0.25
        )
        return x * tf.stop_gradient(tf.tanh(before[0] + self.variable[2]))

    def branch(self, x):
        y, weights = self.partner(x), self.weights(x.shape[-1])
        return tf.cond(tf.reduce_sum(x) > 0.01, lambda: x * weights + y, lambda: x)

    def loop(self, x):
        y, swaps = self.binary(x), self.choose([True, False])

        def turn(i, a, b):
            return (i + 1, b, tf.sin(a + y)) if swaps else (i + 1, tf.tanh(a) + tf.reverse(b, [-1]), b * 0.5)

        limit = self.choose([0, 1, 3])
        return tf.add(*tf.while_loop(lambda i, *_: i < limit, turn, (0, x, y))[1:])

    def grow(self):
        steps = [
            self.unary,
            self.binary,
            self.binary,
            self.transpose,
            self.reshape,
            self.slice,
            self.pad,
            self.concat,
            self.reduce,
        ]
        steps += [
            self.cumsum,
            self.gather,
            self.matmul,
            self.attend,
            self.convolve,
            self.update,
            self.branch,
            self.loop,
        ]
        for _ in range(12):
            x = self.choose(self.values[-3:])
            self.values.append(self.choose(steps)(x) if np.prod(x.shape[1:]) < 3000 else self.reduce(x))
        return [self.values[-1], self.choose(self.values)]


def random_function(seed):
    variable = tf.Variable(np.arange(20.0) / 9)

    def function(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            results = Grower(seed, inputs, variable).grow()
            loss = tf.reduce_sum(tf.sin(results[0]))
        return [
            *results,
            variable.read_value(),
            *map(tf.convert_to_tensor, tape.gradient(loss, inputs, unconnected_gradients="zero")),
        ]

    return function


def random_inputs(seed, rows):
    shape = np.random.default_rng(seed).choice(SIZES, 2)
    return [tf.constant(np.random.default_rng([seed, n]).standard_normal((rows, *shape))) for n in range(2)]


def assert_same(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-9, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_compiled_equals_eager(seed):
    inputs = random_inputs(seed, SIZES[seed % len(SIZES)])
    assert_same(compiled(random_function(seed), *inputs), random_function(seed)(*inputs))


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_symbolic_sizes_equal_eager(seed):
    eager = random_function(seed)
    traced = tf.function(
        random_function(seed),
        [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in random_inputs(seed, 1)],
        autograph=False,
    )
    for rows in (2, 3, 5, 37, 8, 130):
        inputs = random_inputs(seed, rows)
        assert_same(traced(*inputs), eager(*inputs))
