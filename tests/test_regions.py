"""Common idioms and their gradients run as native code from end to end."""

import numpy as np
import pytest
import tensorflow as tf

from headrace.runtime.executor import Executor

ROWS = np.array([2, 0, 2, 1, 4, 3])


def read_in_a_loop(x):
    rows, h = tf.TensorArray(x.dtype, 6).unstack(x), x[0]
    for t in tf.range(6):
        h = tf.tanh(h + rows.read(t))
    return h


def write_in_a_loop(x):
    rows = tf.TensorArray(x.dtype, 6)
    for t in tf.range(6):
        rows = rows.write(t, tf.sin(x[t]) if x[t, 0, 0] > 0 else x[t] * 2)
    return rows.stack()


def stop_early(x):
    for row in x:
        x = x * tf.reduce_mean(row)
        if tf.reduce_max(x) < 0.5:
            break
    return x


def recurrent(kind, **options):
    def run(x, made=[]):  # noqa: B006
        made += [] if made else [getattr(tf.keras.layers, kind)(3, **options)]
        return made[0](x, mask=x[..., 0] > 0)

    return run


IDIOMS = {
    "read_in_a_loop": read_in_a_loop,
    "write_in_a_loop": write_in_a_loop,
    "stop_early": stop_early,
    "scan": lambda x: tf.scan(lambda h, row: tf.tanh(h * row), x),
    "scan_backwards": lambda x: tf.scan(lambda h, row: tf.tanh(h * row), x, x[0], reverse=True),
    "foldl": lambda x: tf.foldl(lambda h, row: tf.tanh(h + row), x),
    "map_fn": lambda x: tf.map_fn(lambda row: row @ tf.transpose(row), x),
    "vectorized_map": lambda x: tf.vectorized_map(lambda row: row @ tf.transpose(row), x),
    "masked_lstm": recurrent("LSTM", return_sequences=True),
    "masked_gru": recurrent("GRU", go_backwards=True),
    "gather": lambda x: tf.gather(tf.gather_nd(tf.tanh(x), ROWS[:, None]), ROWS % 4, axis=2),
    "segments": lambda x: tf.math.unsorted_segment_mean(x, ROWS, 5),
    "scatter": lambda x: tf.tensor_scatter_nd_add(x, ROWS[:, None], x),
    "clip": lambda x: tf.clip_by_global_norm([x, x * 2], 1.0)[0][1],
    "cumulative": lambda x: tf.cumsum(x, 1) * tf.math.cumprod(x, 2),
    "resize": lambda x: tf.image.resize(x, (9, 7)),
    "mirror": lambda x: tf.roll(tf.pad(x, [[1, 1], [2, 0], [0, 0]], "REFLECT"), 2, 0),
}


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("name", IDIOMS)
def test_nothing_is_left_to_the_host(name, monkeypatch):
    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = IDIOMS[name](x)
        return y, tf.convert_to_tensor(tape.gradient(y, x))

    x = tf.constant(np.random.default_rng(0).standard_normal((6, 5, 4)), tf.float32)
    wanted, on_host, run = with_gradient(x), [], Executor.run_on_host

    def noted(self, position, slots):
        on_host.append(self.code[position].op_def.name)
        return run(self, position, slots)

    monkeypatch.setattr(Executor, "run_on_host", noted)
    for got, want in zip(tf.function(with_gradient)(x), wanted):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    assert not on_host


@pytest.mark.parametrize("name", ["write_in_a_loop", "stop_early", "scan"])
def test_saved_values_pass_between_the_halves_under_an_outer_tape(name):
    x, found = tf.constant(np.random.default_rng(1).standard_normal((6, 5, 4)), tf.float32), []
    for function in (IDIOMS[name], tf.function(IDIOMS[name])):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        found.append(tf.convert_to_tensor(tape.gradient(y, x)))
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-5)


def test_an_input_that_sets_a_shape_may_outgrow_being_a_constant():
    count = tf.function(lambda x: tf.ones([tf.reduce_max(x)]), input_signature=[tf.TensorSpec([None], tf.int32)])
    assert [len(count(tf.range(n))) for n in (3, 4, 68, 500, 5)] == [2, 3, 67, 499, 4]


def test_small_inputs_work_after_one_that_was_too_large():
    total = tf.function(lambda n: tf.reduce_sum(tf.cumsum(tf.ones([n, 3], tf.int64))))
    for n in (2, 3, 4, 5, 900, 70):
        assert total(tf.constant(n, tf.int64)) == 3 * n * (n + 1) // 2
    with pytest.raises((tf.errors.ResourceExhaustedError, tf.errors.InvalidArgumentError)):
        total(tf.constant(1 << 38, tf.int64))
    assert total(tf.constant(6, tf.int64)) == 63


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("context", ["plain", "loop", "branch"])
@pytest.mark.parametrize("update", ["checked", "overwritten", "scattered", "gathered"])
def test_a_variable_does_not_change_if_a_check_of_its_new_value_fails(update, context, size):
    variable = tf.Variable(tf.ones([size]))

    def change(zero):
        if update == "gathered":
            variable.assign_add(
                tf.reduce_sum(tf.gather(tf.range(40.0), tf.cast(zero, tf.int32) + 99)) + tf.zeros([size])
            )
            return
        new = tf.range(size, dtype=tf.float32) / zero if update == "overwritten" else variable / zero
        new = tf.tensor_scatter_nd_update(variable, [[0]], [1 / zero]) if update == "scattered" else new
        variable.assign(tf.debugging.check_numerics(new, "new"))

    @tf.function
    def function(zero):
        if context == "loop":
            for _ in tf.range(2):
                change(zero)
        elif context == "plain" or zero < 1:
            change(zero)

    with pytest.raises(tf.errors.InvalidArgumentError):
        function(tf.constant(0.0))
    np.testing.assert_array_equal(variable, np.ones(size))


def test_an_assertion_shows_sizes_that_have_become_symbols():
    @tf.function(input_signature=[tf.TensorSpec([None])])
    def function(x):
        tf.debugging.Assert(tf.reduce_min(x) > 0, ["of shape", tf.shape(x)])
        return x * 2

    for size in range(2, 8):
        function(tf.ones([size]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[of shape\] \[9\]"):
        function(tf.zeros([9]))
