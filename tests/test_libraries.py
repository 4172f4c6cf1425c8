"""The private paths that libraries import, and tf-keras and TensorFlow Probability themselves.

`make test` unpacks those two apart from the environment, since their presence changes what Keras 3 does.
"""

import collections
import functools
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import tensor_spec, type_spec_registry
from tensorflow.python.ops import array_ops, clustering_ops, gen_math_ops, math_ops, random_ops
from tensorflow.python.ops.linalg.sparse import sparse
from tensorflow.python.util import nest, tf_decorator, tf_export, tf_inspect

LIBRARIES = Path(os.environ.get("TEST_LIBRARIES", Path(sys.prefix, "libraries")))
needs_libraries = pytest.mark.skipif(not (LIBRARIES / "tf_keras").exists(), reason="tf-keras is not unpacked")


def test_private_modules_borrow_public_names_and_raw_ops():
    assert math_ops.reduce_sum([[1, 2]], reduction_indices=1).numpy().tolist() == [3]
    assert gen_math_ops.mat_mul([[1.0, 2.0]], [[3.0, 4.0]], False, True).numpy().tolist() == [[11]]
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = array_ops.prevent_gradient(x, "no")
    with pytest.raises(LookupError):
        tape.gradient(y, x)


def test_a_truncated_normal_takes_parameters_for_each_row():
    rows = random_ops.parameterized_truncated_normal([2, 50], [0.0, 10.0], 1.0, [-1.0, 9.0], [1.0, 11.0], seed=1)
    assert rows.shape == (2, 50) and np.all(abs(rows - [[0], [10]]) <= 1) and np.all(np.std(rows, 1) > 0.3)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("are_sparse", [(True, False), (False, True), (True, True)])
def test_products_of_sparse_matrices(batch, are_sparse):
    rng = np.random.default_rng(0)
    a, b = (np.maximum(rng.normal(size=(*batch, 4, columns)), 0) for columns in (3, 5))
    operands = [sparse.CSRSparseMatrix(x) if is_sparse else x for x, is_sparse in zip((a, b), are_sparse)]
    found = sparse.matmul(*operands, transpose_a=True)
    np.testing.assert_allclose(found.to_dense() if all(are_sparse) else found, np.swapaxes(a, -1, -2) @ b)
    with pytest.raises(tf.errors.InvalidArgumentError):
        sparse.matmul(*operands)


def test_kmeans_starts_from_one_point_of_each_cluster():
    points = np.repeat([0.0, 10, 20, 30], 25)[:, None] + np.random.default_rng(0).random((100, 1)) / 10
    centres = clustering_ops.kmeans_plus_plus_initialization(points.astype("f4"), 4, 9, -1)
    assert sorted(np.floor(centres[:, 0])) == [0, 10, 20, 30]


def test_version_2_can_be_asked_for():
    tf.compat.v2.enable_v2_behavior()
    assert tf.executing_eagerly()


def test_a_bounded_spec_has_a_registered_name():
    assert type_spec_registry.get_name(tensor_spec.BoundedTensorSpec) == "tf.BoundedTensorSpec"


def test_nests_by_path_and_up_to_a_depth():
    point = collections.namedtuple("Point", "x y")
    tree = {"b": [1, point(2, 3)], "a": 4}
    assert nest.flatten_with_joined_string_paths(tree) == [("a", 4), ("b/0", 1), ("b/1/x", 2), ("b/1/y", 3)]
    assert nest.map_structure_up_to({"a": 0, "b": [0, 0]}, str, tree) == {"b": ["1", "Point(x=2, y=3)"], "a": "4"}
    assert nest.map_structure_up_to([0, 0], sum, [[1, 2], [3]], start=10) == [13, 13]
    outline = nest.get_traverse_shallow_structure(lambda part: not isinstance(part, tuple), tree)
    assert outline == {"a": True, "b": [True, False]}
    with pytest.raises(TypeError):
        nest.flatten_up_to([0, 0], (1, 2))
    with pytest.raises(ValueError, match="length"):
        nest.flatten_up_to([0, 0], [1])


def test_inspection_looks_through_tf_function():
    class Model:
        @tf.function
        def call(self, x): ...

    traced = tf.function(lambda x: x)
    assert tf_inspect.isfunction(traced) and not tf_inspect.ismethod(traced)
    assert tf_inspect.ismethod(Model().call) and not tf_inspect.isfunction(Model().call)
    assert tf_inspect.isanytargetmethod(functools.partial(Model().call)) and not tf_inspect.isanytargetmethod(traced)
    assert tf_inspect.getsourcefile(traced) == __file__


def test_an_argspec_keeps_the_keywords_of_a_partial():
    def function(a, b, c=3, **rest): ...

    assert tf_inspect.getargspec(functools.partial(function, b=2)) == (["a", "b", "c"], None, "rest", (2, 3))
    assert tf_inspect.getargspec(functools.partial(function, 1, c=7)) == (["b", "c"], None, "rest", (7,))
    with pytest.raises(ValueError, match="no default"):
        tf_inspect.getargspec(functools.partial(function, a=1))


def test_inspection_looks_through_decorators():
    wrapper = tf_decorator.make_decorator(tf.nn.relu, lambda *args, **kwargs: None)
    assert tf_decorator.unwrap(wrapper)[1] is tf.nn.relu
    assert tf_inspect.getfullargspec(wrapper) == (["features", "name"], None, None, (None,), [], None, {})


def test_a_saved_symbol_is_only_ever_a_public_name():
    names = [tf_export.get_canonical_name_for_symbol(each) for each in (tf.abs, tf.concat, tf.nn.softmax)]
    assert names == ["math.abs", "concat", "nn.softmax"] and tf_export.get_symbol_from_name("math.abs") is tf.abs
    for name in ("abs.__globals__", "python.util.tf_inspect.os", "__class__"):
        assert tf_export.get_symbol_from_name(name) is None


def test_a_program_can_find_that_there_is_no_tpu():
    with pytest.raises(ValueError, match="outside headrace"):
        tf.distribute.cluster_resolver.TPUClusterResolver()


class Checked:
    LIMIT = 3

    def twice(self, x, scale=2):
        if scale > Checked.LIMIT:
            raise ValueError("too large")
        return x * scale


def test_a_converted_method_names_its_class_and_returns_after_a_check():
    assert int(tf.function(Checked().twice)(tf.constant(4))) == 8


def test_entering_the_current_graph_keeps_the_tape():
    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            with tf.compat.v1.get_default_graph().as_default():
                y = x * x
        return tape.gradient(y, x)

    assert float(slope(tf.constant(3.0))) == 6


def test_a_variable_that_is_an_argument_and_is_also_closed_over_has_one_gradient():
    v, other = tf.Variable(2.0), tf.Variable(3.0)

    @tf.function
    def slope(variables):
        with tf.GradientTape() as tape:
            y = v * v * variables[0]
        return tape.gradient(y, variables)[0]

    assert [float(slope([each])) for each in (v, other, v)] == [12, 4, 12]


@needs_libraries
def test_keras_2_trains_and_saves(run_python):
    source = """
        import numpy as np, tensorflow as tf
        keras = tf.keras
        x, y = np.float32([[1, 2], [3, -1]]), np.float32([[1], [0]])
        inputs = keras.Input((2,))
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        model = keras.Model(inputs, 1 + dense(tf.abs(inputs)[:, ::-1]))
        model.compile(keras.optimizers.legacy.SGD(0.01, momentum=0.5), "mse")
        model.fit(x, y, verbose=0)
        features = abs(x)[:, ::-1]
        step = -0.01 * features.T @ (1 + features.sum(1, keepdims=True) - y)
        for path in ("m.h5", "m.keras", "m"):
            model.save(path)
            np.testing.assert_allclose(keras.models.load_model(path)(x), 1 + features @ (1 + step), 1e-5)
        path = tf.train.Checkpoint(dense=dense, optimizer=model.optimizer).save("c")
        late, optimizer = keras.layers.Dense(1, use_bias=False), keras.optimizers.legacy.SGD(0.01, momentum=0.5)
        tf.train.Checkpoint(dense=late, optimizer=optimizer).restore(path)
        late(x)
        np.testing.assert_allclose(optimizer.get_slot(late.kernel, "momentum"), step, 1e-5)
        print(type(model).__module__, *[layer.name for layer in model.layers[1:3]])
    """
    done = run_python(source, PYTHONPATH=str(LIBRARIES), TF_USE_LEGACY_KERAS="1")
    assert done.stdout.split() == ["tf_keras.src.engine.functional", "tf.math.abs", "tf.__operators__.getitem"]


@needs_libraries
def test_probability_differentiates_a_distribution_that_is_an_argument(run_python):
    source = """
        import setuptools  # which gives Python 3.12 the distutils that the library imports
        import setuptools  # for distutils, as its .pth file would arrange in an environment
        import tensorflow as tf, tensorflow_probability as tfp
        loc, scale = tf.Variable([1.0]), tfp.util.TransformedVariable([2.0], tfp.bijectors.Exp())
        with tf.GradientTape() as tape:
            density = tf.function(lambda d: d.log_prob([0.0]))(tfp.distributions.MultivariateNormalDiag(loc, scale))
        print(float(density), *map(float, tape.gradient(density, [loc, *scale.trainable_variables])))
    """
    found = list(map(float, run_python(source, PYTHONPATH=str(LIBRARIES)).stdout.split()))
    assert found == pytest.approx([-0.125 - np.log(2 * np.sqrt(2 * np.pi)), -0.25, -0.75])


@needs_libraries
def test_keras_2_makes_a_layer_of_a_raw_op(run_python):
    source = """
        import numpy as np, tensorflow as tf
        inputs = tf.keras.Input((2,))
        tf.keras.Model(inputs, tf.raw_ops.AddN(inputs=[tf.raw_ops.Relu(features=inputs), inputs])).save("m.h5")
        model = tf.keras.models.load_model("m.h5")
        assert model(np.float32([[-1, 2]])).numpy().tolist() == [[-1, 4]]
        assert model.layers[1].name == "tf.raw_ops.Relu"
    """
    run_python(source, PYTHONPATH=str(LIBRARIES), TF_USE_LEGACY_KERAS="1")


def test_an_attribution_library_replaces_a_gradient_for_a_while():
    from tensorflow.python.framework import ops
    from tensorflow.python.keras import backend, layers

    assert backend.get_graph().get_operations() is not None and layers.Dense is tf.keras.layers.Dense

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.relu(x) * [1.0, 2.0, -3.0]
        return tape.gradient(y, x)

    x, entry = tf.constant([-1.0, 1.0, 1.0]), ops._gradient_registry._registry["Relu"]
    own = entry["type"]
    entry["type"] = lambda op, dy: tf.maximum(own(op, dy), 0) + op.inputs[0]
    try:
        assert slope(x).numpy().tolist() == tf.function(slope)(x).numpy().tolist() == [-1, 3, 1]
    finally:
        entry["type"] = own
    assert slope(x).numpy().tolist() == [0, 2, -3]
