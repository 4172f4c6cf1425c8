"""Seeded random graphs must give the same results compiled as eagerly."""

import os

import numpy as np
import pytest
import tensorflow as tf
from op_checks import compiled

pytestmark = pytest.mark.usefixtures("eager_on_cpu")
SIZES = [1, 2, 3, 4, 6, 7, 16, 17, 33]
SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPH_SEEDS", "0:60").split(":")))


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

    def short_reduce(self, x):
        """Over few cells, which is unrolled, and over windows that share them."""
        axis, size = self.axis(x), self.choose([2, 3, 5])
        frames = tf.signal.frame(x, size, self.choose([1, 1, 2]), pad_end=True, pad_value=0.25, axis=axis)
        return self.choose([tf.reduce_sum, tf.reduce_mean, tf.reduce_logsumexp, tf.reduce_prod])(
            tf.tanh(frames), axis + 1
        )

    def pool(self, x):
        if x.ndim != 3:
            return x
        size, stride = self.choose([2, 3, 4]), self.choose([1, 1, 2])
        images = self.choose([x[..., None], x[:, :, None], tf.stack([x, tf.sin(x), x * 0.5], -1)])
        slope = np.arange(np.prod(images.shape[1:])).reshape(images.shape[1:]) * 1.37e-4  # so that no cells tie
        pooled = self.choose([tf.nn.max_pool2d, tf.nn.avg_pool2d])(images + slope, size, stride, "SAME")
        return tf.reduce_mean(pooled, self.choose([2, 3]))

    def roll(self, x):
        return tf.roll(x, tf.shape(x)[0] - int(self.rng.integers(9)), int(self.rng.integers(x.ndim)))

    def factorise(self, x):
        if x.ndim != 3:
            return x
        rows = tf.tanh(x[:, : self.choose([1, 2, 3, 5, 8])])
        matrix = tf.matmul(rows, rows, transpose_b=True) / x.shape[-1] + np.eye(rows.shape[1])
        skewed, adjoint = matrix[:, ::-1] + self.weights(*matrix.shape[1:]) * 0.05, self.choose([True, False])
        return self.choose(
            [
                lambda: tf.linalg.solve(skewed, rows, adjoint),
                lambda: tf.linalg.inv(skewed, adjoint),
                lambda: tf.linalg.triangular_solve(tf.linalg.cholesky(matrix), rows, adjoint=adjoint),
                lambda: rows * tf.tanh(tf.linalg.det(skewed))[:, None, None],
                lambda: rows + tf.linalg.logdet(matrix)[:, None, None],
            ]
        )()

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
            self.short_reduce,
            self.pool,
            self.roll,
            self.factorise,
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


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_eager(seed):
    inputs = random_inputs(seed, SIZES[seed % len(SIZES)])
    assert_same(compiled(random_function(seed), *inputs), random_function(seed)(*inputs))


@pytest.mark.parametrize("seed", [1000 + seed for seed in SEEDS[::5]])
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


def complex_function(seed):
    """Well-conditioned steps over complex64 numbers of about unit size."""

    def function(*inputs):
        grower = Grower(seed, [], None)
        choose = grower.choose

        def weights(*shape):
            return tf.cast(tf.complex(grower.weights(*shape), grower.weights(*shape)), tf.complex64)

        def tame(z):
            return z / tf.cast(1 + tf.abs(z), z.dtype)

        steps = [
            lambda z: z * weights(z.shape[-1]) - tf.math.conj(z[:1]),
            lambda z: weights(z.shape[1], 1) / (2 + tame(z)),
            lambda z: tf.exp(tame(z)),
            lambda z: tf.complex(tf.math.imag(z), tf.abs(z + 3j)),
            lambda z: tame(z @ weights(z.shape[-1], choose(SIZES))),
            lambda z: tame(tf.matmul(z, z, adjoint_b=True)),
            lambda z: z - tf.reduce_mean(z, choose([0, 1, 2, [1, 2]]), keepdims=True) * 0.5,
            lambda z: tame(tf.cumsum(z, choose([0, 1, 2]), reverse=choose([True, False]))),
            lambda z: tf.where(tf.range(z.shape[-1]) % 2 == 0, z, -z),
            lambda z: tf.concat([z, tf.square(tame(z))], grower.axis(z))[:, :40, :40],
            lambda z: tf.while_loop(lambda i, _: i < 2, lambda i, w: (i + 1, tame(w * z + 1j)), (0, z))[1],
            *(grower.transpose, grower.slice, grower.gather, grower.roll, grower.pad),
        ]
        parts = [tf.cast(x, tf.float32) for x in inputs]
        with tf.GradientTape() as tape:
            tape.watch(parts)
            z = tf.complex(*parts)
            for _ in range(7):
                z = choose(steps)(z)
            loss = tf.reduce_sum(tf.math.real(tame(z + 0.5) * (1 + 2j)))
        return [z, *tape.gradient(loss, parts)]

    return function


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_complex_numbers_equal_eager(seed):
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in random_inputs(seed, 1)]
    traced = tf.function(complex_function(seed), specs, autograph=False)
    for rows in (2, 3, 5, 19):
        inputs = random_inputs(seed, rows)
        for got, want in zip(traced(*inputs), complex_function(seed)(*inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-3 * max(1, np.abs(want).max()), strict=True)
