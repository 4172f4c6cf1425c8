"""Custom ops in Python."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import headrace
from headrace.api.raw_ops import raw_op
from headrace.autodiff import registration
from headrace.capi import op_defs
from headrace.core.registry import OPS, raw


@pytest.fixture(autouse=True)
def forget_ops():
    yield
    for name in op_defs.CUSTOM:
        del OPS[name], vars(raw)[name]
        registration.REGISTERED.pop(name, None)
    op_defs.CUSTOM.clear()
    raw_op.cache_clear()


def slope(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x).numpy().tolist()


def saved(f, folder):
    model = tf.Module()
    model.f = tf.function(f, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(model, folder)
    return [f, model.f, tf.saved_model.load(folder).f]


def test_body_in_tensorflow_ops_with_its_own_gradient(tmp_path):
    attrs = ["T: {float, double}", "step: float = 0.5"]

    @headrace.register_op("RoundTo", "x: T", "y: T", attrs, gradient=lambda op, dy: dy * op.get_attr("step"))
    def round_to(x, *, step):
        return tf.round(x / step) * step

    x = tf.constant([0.3, 1.2])
    assert tf.raw_ops.RoundTo(x=x).numpy().tolist() == [0.5, 1]
    for f in saved(lambda x: round_to(x, step=2), tmp_path):
        assert (f(x).numpy().tolist(), slope(f, x)) == ([0, 2], [2, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="float32"):
        round_to(tf.constant([1]))


def test_body_in_tensorflow_ops_is_differentiated():
    @headrace.register_op("SumAndProduct", ["values: N * float"], ["sum: float", "product: float"], ["N: int"])
    def both(values):
        return tf.add_n(values), tf.reduce_prod(values, 0)

    x = tf.constant(3.0)
    assert both([x, 2.0]).sum == 5
    assert slope(lambda x: both([x, x, x]).product, x) == 27


def test_numpy_body(tmp_path):
    @headrace.register_op(
        "RunningSum",
        "x: T",
        "y: T",
        ["T: numbertype", "backwards: bool = false"],
        numpy=True,
        shape=lambda x: x,
        gradient=lambda op, dy: running_sum(dy, not op.get_attr("backwards")),
    )
    def running_sum(x, backwards):
        return np.cumsum(x[::-1])[::-1] if backwards else np.cumsum(x)

    x = tf.constant([1.0, 2, 3])
    for f in saved(lambda x: running_sum(x) * 2, tmp_path):
        assert (f(x).numpy().tolist(), slope(f, x)) == ([2, 6, 12], [6, 4, 2])
    assert tf.function(running_sum).get_concrete_function(x).outputs[0].shape == [3]
    assert tf.vectorized_map(running_sum, tf.eye(2)).numpy().tolist() == [[1, 1], [0, 1]]
    assert [y.numpy().tolist() for y in tf.data.Dataset.from_tensors(x).map(running_sum)] == [[1, 3, 6]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape function"):
        running_sum(tf.eye(2))
    code = f"import tensorflow as tf; tf.saved_model.load({str(tmp_path)!r}).f([1.0])"
    assert "RunningSum" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_numpy_body_with_state_and_strings():
    seen = []

    @headrace.register_op("Note", "x: float", ["text: string", "count: int32"], numpy=True, stateful=True)
    def note(x):
        seen.append(float(x))
        return f"{x:.1f}", len(seen)

    tf.function(lambda: [note(1.0), note(1.0), None][2])()
    assert [y.numpy() for y in note(2.0)] == [b"2.0", 3]
    with pytest.raises(LookupError, match="no gradient"):
        slope(headrace.register_op("Twice", "x: float", "y: float", numpy=True)(lambda x: 2 * x), tf.constant(1.0))


@pytest.mark.parametrize(
    ("body", "error"),
    [(lambda x: None, tf.errors.InvalidArgumentError), (lambda x: x + 0.5, tf.errors.InvalidArgumentError)]
    + [(lambda x: x.fill(0), ValueError)],
)
def test_bad_numpy_bodies(body, error):
    with pytest.raises(error):
        headrace.register_op("Bad", "x: int32", "y: int32", numpy=True)(body)([1])


@pytest.mark.parametrize(
    "definition",
    [
        ("Add", "x: float", "y: float"),
        ("lower", "x: float", "y: float"),
        ("Bad", "x float", "y: float"),
        ("Bad", "x: T", "y: float"),
        ("Bad", "x: N * float", "y: float"),
        ("Bad", "x: float", "y: float", "size: int = big"),
        ("Bad", "x: float", "y: float", "x: int"),
        ("Bad", "x: T", "y: float", "T: {float, huge}"),
    ],
)
def test_bad_definitions(definition):
    with pytest.raises(ValueError):
        headrace.register_op(*definition)
