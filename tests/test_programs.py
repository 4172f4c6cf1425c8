"""The conformance programs give the same results compiled as with every function run eagerly."""

import sys
from pathlib import Path

import pytest
import tensorflow as tf
from op_checks import regions_of
from samples import SAMPLERS

from headrace.core.registry import OPS
from headrace.ops import dispatch

sys.path.insert(0, str(Path(__file__).parents[1] / "conformance"))
import differ

PROGRAMS = {
    name: program
    for path in sorted(Path(differ.__file__).with_name("programs").glob("*.py"))
    for name, program in differ.load(path).items()
}


@pytest.fixture
def eager_functions():
    yield lambda: tf.config.run_functions_eagerly(True)
    tf.config.run_functions_eagerly(False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name, program in PROGRAMS.items() if not hasattr(program, "about_tracing")])
def test_compiled_equals_eager(name, eager_functions, tmp_path_factory, monkeypatch):
    results = []
    for _ in range(2):
        monkeypatch.chdir(tmp_path_factory.mktemp(name))
        results.append(differ.plain(PROGRAMS[name]()))
        eager_functions()
    assert differ.difference(*results, getattr(PROGRAMS[name], "tolerance", 1e-4)) is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_op_has_samples_or_is_in_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    used, execute = {"Const", "Placeholder"}, dispatch.execute
    monkeypatch.setattr(dispatch, "execute", lambda op_def, *args: used.add(op_def.name) or execute(op_def, *args))
    dispatch.OBSERVERS.append(lambda *_: None)  # or a recipe from an earlier test would skip `execute`
    try:
        for program in PROGRAMS.values():
            program()
    finally:
        dispatch.OBSERVERS.pop()
    public = {name for name in OPS if not name.startswith("_Lite")}  # those are tested through .tflite files
    assert public - SAMPLERS.keys() - used == set()


def is_one_native_call(function, *args):
    concrete = tf.function(function).get_concrete_function(*args)
    concrete(*args)
    return regions_of(concrete) == [False]


@pytest.mark.parametrize("kind", ["convolution", "lstm", "attention"])
def test_a_keras_training_step_is_one_native_call(kind):
    layers, x = tf.keras.layers, tf.keras.Input((6, 4))
    if kind == "convolution":
        y = layers.MaxPooling1D()(layers.BatchNormalization()(layers.Conv1D(8, 3, activation="relu")(x)))
    else:
        y = (
            layers.LSTM(5)(x)
            if kind == "lstm"
            else layers.MultiHeadAttention(2, 3, dropout=0.1)(x, x, use_causal_mask=True)
        )
    model = tf.keras.Model(x, layers.Dense(3, "softmax")(layers.Dropout(0.2)(layers.Flatten()(y))))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    data = tf.ones((5, 6, 4)), tf.constant([0, 1, 2, 1, 0])
    model.train_on_batch(*data)
    assert is_one_native_call(model.train_step, data)


def test_a_loop_with_a_data_dependent_exit_and_its_gradient_are_one_native_call():
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            while True:
                y = y * 1.5 if y[0] > 0 else y * y
                if tf.reduce_sum(y) > 100:
                    break
        return tape.gradient(y, x)

    assert is_one_native_call(gradient, tf.constant([1.0, 2.0]))
    assert tf.function(gradient)(tf.constant([1.0, 2.0])).numpy().tolist() == pytest.approx([1.5**9] * 2)
