"""Batching rules against loops, derivatives against finite differences, and what a tape keeps."""

import gc
import itertools
import weakref

import numpy as np
import pytest
import tensorflow as tf
from op_checks import check_gradients, has_gradient, noting, split_arguments
from samples import SAMPLERS, Bad, Rough, assert_close, cases

from headrace.autodiff import retention
from headrace.core.registry import OPS
from headrace.function.batching import rule_for
from headrace.ops import load_all

load_all()
BATCHED = sorted(name for name in SAMPLERS if rule_for(OPS[name]) and not OPS[name].stateful)


def normal(*shape):
    return tf.constant(np.random.default_rng(shape).standard_normal(shape))


def numeric_jacobian(function, x):
    steps = 1e-6 * np.eye(x.numpy().size).reshape(-1, *x.shape)
    columns = [(function(x + step) - function(x - step)).numpy() / 2e-6 for step in steps]
    return np.stack(columns, -1).reshape(*columns[0].shape, *x.shape)


def recurrence(x, w):
    states = tf.TensorArray(x.dtype, 3)
    for i in tf.range(3):
        x = tf.tanh(x @ tf.transpose(w * 0.5)) if i % 2 == 0 else x * x
        states = states.write(i, x)
    return tf.reduce_sum(states.stack(), 0)


@pytest.mark.parametrize("op_name", BATCHED)
def test_batching_rule_equals_a_loop(op_name):
    found = [arguments for _, arguments in cases(OPS[op_name], only={"float32"})]
    for arguments in found or [arguments for _, arguments in cases(OPS[op_name])][:3]:
        if isinstance(arguments, Bad | Rough):
            continue
        tensors, call = split_arguments(op_name, arguments)
        positions = range(len(tensors))
        for chosen in {*itertools.combinations(positions, 1), tuple(positions)}:
            rows = [[x * scale if x.dtype.is_floating and x.ndim else x for x in tensors] for scale in (1, 0.875)]

            def on_row(row, chosen=chosen, call=call, tensors=tensors):
                return call(*[row[i] if i in chosen else x for i, x in enumerate(tensors)])

            with noting(arguments, chosen):
                results = tf.vectorized_map(on_row, [tf.stack(each) for each in zip(*rows)])
                for got, *wanted in zip(results, *map(on_row, rows), strict=True):
                    assert_close(got, np.stack(wanted))


def test_per_example_gradients_need_no_loop():
    w, table = tf.Variable(normal(3, 2)), tf.Variable(normal(5, 3))

    def slopes(row):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.relu((row[0] + tf.gather(table, row[1]))[None] @ w)[:, ::-1] ** 2)
        return [tf.convert_to_tensor(slope) for slope in tape.gradient(loss, [w, table])]

    batch = normal(4, 3), tf.constant([4, 0, 0, 2])
    run = tf.function(
        lambda *batch: tf.vectorized_map(slopes, batch, fallback_to_while_loop=False),
        [tf.TensorSpec([None, 3], tf.float64), tf.TensorSpec([None], tf.int32)],
    )
    for got, *wanted in zip(run(*batch), *map(slopes, zip(*batch))):
        assert_close(got, np.stack(wanted))


def test_vectorized_map_keeps_effects_randomness_and_value_dependent_shapes():
    counter, x = tf.Variable(0), tf.constant([[1.0, -2.0], [3.0, 4.0], [-5.0, -6.0]])
    assert tf.vectorized_map(lambda _: counter.assign_add(1), x).numpy().tolist() == [1, 2, 3]
    assert len(set(tf.vectorized_map(lambda _: tf.random.uniform([]), x).numpy())) == 3
    assert tf.vectorized_map(lambda row: tf.reduce_sum(row[row > 0]), x).numpy().tolist() == [1, 7, 0]
    assert tf.vectorized_map(lambda row: row[0] if row[1] > 0 else -row[0], x).numpy().tolist() == [-1, 3, 5]
    assert tf.vectorized_map(lambda i: x[i], tf.constant([-1, 0])).numpy().tolist() == [[-5, -6], [1, -2]]
    with pytest.raises(ValueError, match="fallback_to_while_loop"):
        tf.vectorized_map(lambda _: counter.assign_add(1), x, fallback_to_while_loop=False)


def test_custom_gradient_inside_vectorized_map():
    w = tf.Variable(normal(3))

    @tf.custom_gradient
    def scaled(x):
        y = tf.sin(x) * w
        return y, lambda dy, variables: (dy * y, [dy * x])

    x = normal(4, 3)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.vectorized_map(scaled, x)
    by_x, by_w = tape.gradient(y, [x, w])
    assert_close(by_x, np.sin(x) * w.numpy())
    assert_close(by_w, np.sum(x, 0))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_jacobian_and_forward_mode_through_loops(wrap):
    x, w, direction = normal(2, 3), normal(3, 3), normal(3, 3) ** 2

    def derivatives(w):
        with tf.autodiff.ForwardAccumulator(w, direction) as forward, tf.GradientTape(persistent=True) as tape:
            tape.watch(w)
            y = tf.function(recurrence)(x, w)
        return tape.jacobian(y, w), forward.jvp(y)

    jacobian, tangent = wrap(derivatives)(w)
    wanted = numeric_jacobian(lambda w: recurrence(x, w), w)
    np.testing.assert_allclose(jacobian, wanted, atol=1e-7)
    np.testing.assert_allclose(tangent, np.tensordot(wanted, direction), atol=1e-7)


def test_hessian_vector_product_through_a_loop():
    x, direction = normal(2, 3), normal(3, 3) ** 2

    def slope(w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            y = tf.function(recurrence)(x, w)
        return tape.gradient(y, w)

    @tf.function
    def product(w):
        with tf.autodiff.ForwardAccumulator(w, direction) as forward:
            found = slope(w)
        return forward.jvp(found)

    wanted = np.tensordot(numeric_jacobian(slope, normal(3, 3)), direction)
    np.testing.assert_allclose(product(normal(3, 3)), wanted, atol=1e-6)


def test_a_loop_saves_invariant_values_once():
    x, w = normal(2, 3), tf.Variable(normal(3, 3))
    run = tf.function(lambda x: recurrence(x, w) + tf.foldl(lambda y, _: y @ (w * 2), tf.range(3), x))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = run(x)
    before = tf.identity(w)
    wanted = numeric_jacobian(run, x).sum((0, 1))
    w.assign(tf.zeros_like(w))
    np.testing.assert_allclose(tape.gradient(y, x), wanted, atol=1e-5)
    w.assign(before)
    lists = [op for op in run.get_concrete_function(x).graph.operations if op.type == "EmptyTensorList"]
    assert lists
    assert all(op.outputs[0]._contents[1] != (3, 3) for op in lists)


def test_a_tape_forgets_what_no_gradient_reads():
    x, values = tf.ones([retention.LARGE]), {}
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x
        for name, step in {"sum": lambda y: y + 1, "negative": tf.negative, "exp": tf.exp, "last": tf.negative}.items():
            y = step(y)
            values[name] = weakref.ref(y._value)
        y = tf.reduce_sum(y)
    gc.collect()
    assert [name for name, value in values.items() if value() is not None] == ["exp"]
    np.testing.assert_allclose(tape.gradient(y, x), np.exp(-2), rtol=1e-6)


@pytest.mark.parametrize("op_name", [name for name in sorted(SAMPLERS) if has_gradient(name)])
def test_gradient_is_the_same_when_values_are_forgotten(op_name, monkeypatch):
    def gradients(tensors, call):
        moving = [x for x in tensors if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(moving)
            results = call(*[x + 0 if x.dtype.is_floating else x for x in tensors])
        return [tf.convert_to_tensor(dx) for dx in tape.gradient(results, moving, unconnected_gradients="zero")]

    for _, arguments in cases(OPS[op_name], only={"float32"}):
        if not isinstance(arguments, Bad | Rough) and not OPS[op_name].stateful:
            with monkeypatch.context() as patch, noting(arguments):
                wanted = gradients(*split_arguments(op_name, arguments))
                patch.setattr("headrace.autodiff.tape.LARGE", 0)
                for got, want in zip(gradients(*split_arguments(op_name, arguments)), wanted):
                    assert_close(got, want)


def test_higher_orders_when_values_are_forgotten(monkeypatch):
    monkeypatch.setattr("headrace.autodiff.tape.LARGE", 0)
    check_gradients(lambda x: [tf.function(tf.exp)(tf.sin(x + 1) * x) @ x], [normal(3, 3)], order=3)
    x = normal(3)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        middle = x + 1
        y = middle**3
        slope = tape.gradient(y, middle)
    assert_close(tape.gradient(slope, x), 6 * middle)
    assert_close(tape.jacobian(y, x), np.diag(3 * middle**2))


def test_forward_mode_keeps_no_dead_tangents():
    x = tf.constant(1.0)
    with tf.autodiff.ForwardAccumulator(x, 1.0) as forward:
        y = x
        for _ in range(50):
            y = y + x
    assert float(forward.jvp(y)) == 51
    assert len(forward._tangents) < 5


def test_register_gradient(monkeypatch):
    monkeypatch.setattr(OPS["Bitcast"], "gradient", None)
    monkeypatch.setattr("headrace.autodiff.registration.REGISTERED", {})
    tf.RegisterGradient("Bitcast")(lambda op, dy: dy * op.inputs[0])
    x = tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.bitcast(x, tf.float32)
    assert float(tape.gradient(y, x)) == 3
    with pytest.raises(KeyError):
        tf.no_gradient("Mul")


def test_py_function_gradient_in_a_loop():
    def run(x):
        for _ in tf.range(3):
            x = tf.reshape(tf.py_function(lambda x: (tf.sin(x) * 2, "text"), [x], [x.dtype, tf.string])[0], [3])
        return [x]

    check_gradients(tf.function(run), [normal(3)], order=1)


def test_map_fn_over_an_extension_type():
    class Span(tf.experimental.BatchableExtensionType):
        start: tf.Tensor
        stop: tf.Tensor

    def run(spans):
        moved = tf.map_fn(lambda span: Span(span.stop, span.stop * 2), spans)
        return tf.map_fn(lambda span: span.stop - span.start, moved, fn_output_signature=tf.int32)

    for call in (run, tf.function(run)):
        assert call(Span([1, 2], [5, 7])).numpy().tolist() == [5, 7]


def test_second_derivative_of_a_recomputed_function():
    check_gradients(lambda x: [tf.recompute_grad(lambda x: tf.sin(x) * x)(x * x)], [normal(3)])
