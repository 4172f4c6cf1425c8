"""vectorized_map over loops and branches, against a Python loop over the items."""

import numpy as np
import pytest
import tensorflow as tf

rng = np.random.default_rng(0)
X, W = tf.constant(rng.standard_normal((5, 4, 3))), tf.Variable(rng.standard_normal((3, 3)) / 2)
TURNS = tf.Variable(3)


def repeated(x):
    return tf.while_loop(
        lambda i, y, n: i < TURNS, lambda i, y, n: (i + 1, tf.tanh(y @ W) + x, n * 2), (0, x * 0, 1.0)
    )[1]


def recurrent(x):
    return tf.scan(lambda h, row: tf.tanh(tf.linalg.matvec(W, h) + row), x, tf.zeros(3, tf.float64))


def branching(x):
    return tf.cond(TURNS > 2, lambda: tf.sin(x @ W), lambda: tf.ones_like(x))


def switching(x):
    return tf.switch_case(TURNS - 2, [lambda: x, lambda: repeated(x) * 2])


def own_branch(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.sqrt(x[0, 0]) * x @ W, lambda: -x @ W)


def own_length(x):
    return tf.while_loop(lambda y: tf.reduce_sum(y * y) < 90, lambda y: [y * 1.5 + 0.1 * y @ W], [x])[0]


def own_index(x):
    return tf.TensorArray(tf.float64, 4).unstack(x @ W).read(tf.argmax(x[:, 0], output_type=tf.int32))


def gradient_of(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            y = tf.reduce_sum(function(x) ** 2)
        return tape.gradient(y, W)

    return gradient


SHARED = [repeated, recurrent, branching, switching]


@pytest.mark.parametrize("per_item_gradient", [False, True])
@pytest.mark.parametrize("function", [*SHARED, own_branch, own_length, own_index])
def test_values_and_gradients(function, per_item_gradient):
    function = gradient_of(function) if per_item_gradient else function
    want, mapped = [function(x) for x in X], lambda x: tf.vectorized_map(function, x)
    np.testing.assert_allclose(mapped(X), want, atol=1e-12)
    signature = [tf.TensorSpec([None, 4, 3], tf.float64)]
    np.testing.assert_allclose(tf.function(mapped, signature)(X), want, atol=1e-12)
    if not per_item_gradient:
        total = sum(map(gradient_of(function), X))
        np.testing.assert_allclose(tf.function(gradient_of(mapped), signature)(X), total, atol=1e-10)


@pytest.mark.parametrize("function", [*SHARED, *map(gradient_of, SHARED[:3])])
def test_control_flow_that_all_items_share_is_batched(function):
    def loops(run, x):
        return sum("While" in op.type for op in tf.function(run).get_concrete_function(x).subgraph.operations)

    assert loops(lambda x: tf.vectorized_map(function, x, fallback_to_while_loop=False), X) == loops(function, X[0])
