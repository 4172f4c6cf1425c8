"""Loops with growing lists, and gradients of nested loops: they compile, and agree with eager execution."""

import numpy as np
import pytest
import tensorflow as tf

from headrace.core.registry import OPS
from headrace.runtime.executor import Executor

RNG = np.random.default_rng(0)
X, W = (tf.constant(RNG.standard_normal(shape)) for shape in ((2, 3), (3, 3)))


@pytest.fixture
def interpreted(monkeypatch):
    """The loops that have run on the host."""
    found, run = [], Executor.host_results

    def noting(self, op_def, *rest):
        found.extend([op_def] * (op_def in (OPS["While"], OPS["StatelessWhile"])))
        return run(self, op_def, *rest)

    monkeypatch.setattr(Executor, "host_results", noting)
    return found


def growing():
    return tf.TensorArray(tf.float64, 0, dynamic_size=True, element_shape=X.shape)


def by_counter(x, w, n):
    items = growing()
    for i in tf.range(n):
        x = tf.tanh(x @ w)
        items = items.write(i, x)
    return items.stack()


def after_a_first_item(x, w, n):
    items, i = growing().write(0, x), 1
    while i < n:
        x = tf.sin(x @ w)
        items, i = items.write(i, x), i + 1
    return items.stack()


def two_in_a_turn(x, w, n):
    items = growing()
    for _ in tf.range(n):
        x = tf.sin(x @ w)
        items = items.write(items.size(), x)
        items = items.write(items.size(), x * x)
    return items.stack()


def in_a_branch(x, w, n):
    items = growing()
    for i in tf.range(n):
        x = tf.sin(x @ w)
        if i % 3 == 0:
            items = items.write(items.size(), x)
    return items.stack()


def with_gaps(x, w, n):
    items = growing()
    for i in tf.range(n):
        x = tf.sin(x @ w)
        items = items.write(i + 1, x)
    return items.stack()


def overwriting(x, w, n):
    items = growing()
    for i in tf.range(n):
        x = tf.sin(x @ w)
        items = items.write(i // 2, x)
    return items.stack()


def nested(x, w, n):
    for i in tf.range(n):
        for _ in tf.range(i % 4):
            x += 0.1 * tf.tanh(x @ w)
        x = tf.sin(x)
    return x


def nested_twice(x, w, n):
    for i in tf.range(n // 8):
        for j in tf.range(3):
            for _ in tf.range((i + j) % 3):
                x += 0.1 * tf.tanh(x @ w)
            if j == 1:
                x = tf.cos(x)
        for _ in tf.range(2):
            x = tf.sin(x)
    return x


def with_gradients(function, order=1):
    def run(x, w, n):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            results = [function(x, w, n)] if order == 1 else with_gradients(function, order - 1)(x, w, n)
            loss = sum(tf.reduce_sum(tf.sin(result)) for result in results)
        return [*results, *tape.gradient(loss, [x, w], unconnected_gradients="zero")]

    return run


def check(function, counts):
    traced = tf.function(function)
    for n in map(tf.constant, counts):
        tf.nest.map_structure(
            lambda got, want: np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-10),
            traced(X, W / 2, n),
            function(X, W / 2, n),
        )


@pytest.mark.parametrize("function", [by_counter, after_a_first_item, two_in_a_turn, in_a_branch])
def test_lists_grow_in_native_loops(function, interpreted):
    check(function, [5, 0, 1, 90, 7])
    assert not interpreted


@pytest.mark.parametrize("function", [by_counter, after_a_first_item, two_in_a_turn, nested, nested_twice])
def test_gradients_are_native(function, interpreted):
    check(with_gradients(function), [9, 40])
    assert not interpreted
    check(with_gradients(function), [0, 1, 2])


@pytest.mark.parametrize("function", [with_gaps, overwriting, in_a_branch])
def test_other_writes_to_growing_lists(function):
    check(with_gradients(function), [5, 1])


@pytest.mark.parametrize("function", [nested, nested_twice])
def test_second_derivatives_of_nested_loops(function):
    check(with_gradients(function, 2), [9])


@pytest.mark.parametrize("function", [by_counter, nested])
def test_a_tape_outside_the_function(function):
    got, want = (with_gradients(f)(X, W / 2, tf.constant(9)) for f in (tf.function(function), function))
    tf.nest.map_structure(np.testing.assert_allclose, got, want)
