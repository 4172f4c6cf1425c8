"""Aliased variables, name scopes, composite rows and slots. The expected names are those that TensorFlow gives."""

import numpy as np
import pytest
import tensorflow as tf
from test_libraries import LIBRARIES, needs_libraries


@pytest.mark.parametrize("nested", [False, True])
def test_a_closed_over_variable_has_its_whole_gradient_after_a_trace_for_another(nested):
    other, v = tf.Variable(2.0), tf.Variable(3.0)

    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            y = x * v
        return tape.gradient(y, x)

    call = tf.function(lambda x: slope(x)) if nested else slope
    assert [float(call(each)) for each in (other, v, other, v)] == [3, 6, 3, 6]
    assert float(slope.get_concrete_function(v)(v)) == 6


def test_one_function_closing_over_a_variable_leaves_other_traces_alone():
    other, v = tf.Variable(2.0), tf.Variable(3.0)
    double = tf.function(lambda x: 2 * x).get_concrete_function(other)
    assert float(tf.function(lambda x: x * v)(v)) == 9
    assert float(double(v)) == 6


def test_repeated_scopes_are_numbered_in_graphs_only():
    def scopes():
        found = []
        for name in ("a", "a", "A", "a/", "b/c", "b/c"):
            with tf.name_scope(name) as scope:
                found.append(scope)
        return found + [tf.Module("m").name_scope.name for _ in range(2)]

    assert scopes() == ["a/", "a/", "A/", "a/", "b/c/", "b/c/", "m/", "m/"]
    with tf.Graph().as_default():
        assert scopes() == ["a/", "a_1/", "A_2/", "a/", "b/c/", "b/c_1/", "m/", "m_1/"]
        for expected in ("v/w:0", "v_1/w:0"):
            with tf.name_scope("v"):
                assert tf.Variable(1.0, name="w").name == expected


def test_branches_and_loops_continue_the_scope_around_them():
    seen = {}

    def one():
        seen[tf.get_current_name_scope()] = None
        return tf.constant(1)

    @tf.function
    def f(x):
        with tf.name_scope("q"):
            tf.cond(x > 0, one, one)
            if x > 0:
                one()
            tf.switch_case(x, [one, one])
            tf.while_loop(lambda i: i < 2, lambda i: i + one(), [x], name="m")
            for _ in tf.range(x):
                one()

    f(tf.constant(1))
    assert list(seen) == ["q/cond", "q/cond_1", "q/switch_case/indexed_case", "q/m", "q/while"]


class Pair(tf.experimental.BatchableExtensionType):
    a: tf.Tensor
    b: tf.Tensor


@pytest.mark.parametrize("traced", [False, True])
def test_vectorized_map_takes_and_gives_composite_tensors(traced):
    def run(x):
        pairs = tf.vectorized_map(lambda row: Pair(row, 2 * row), x)
        sparse = tf.vectorized_map(lambda row: tf.SparseTensor([[0], [2]], row, [3]), x)
        ragged = tf.vectorized_map(lambda row: tf.RaggedTensor.from_row_lengths(row, [0, 2]), x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            sums = tf.vectorized_map(lambda pair: pair.a + pair.b, Pair(x, x * x))
        return pairs.b, tf.sparse.to_dense(sparse), ragged, tape.gradient(sums, x)

    run = tf.function(run, input_signature=[tf.TensorSpec([None, 2])]) if traced else run
    doubled, sparse, ragged, slopes = run(tf.constant([[1.0, 2], [3, 4]]))
    np.testing.assert_array_equal(doubled, [[2, 4], [6, 8]])
    np.testing.assert_array_equal(sparse, [[1, 0, 2], [3, 0, 4]])
    np.testing.assert_array_equal(slopes, [[3, 5], [7, 9]])
    assert ragged.to_list() == [[[], [1, 2]], [[], [3, 4]]]


def test_a_saved_function_goes_on_training_from_its_slots(tmp_path):
    root = tf.Module()
    root.v, root.optimizer = tf.Variable(0.0), tf.compat.v1.train.MomentumOptimizer(1.0, 0.5)

    def step():
        root.optimizer.apply_gradients([(tf.constant(1.0), root.v)])

    root.step = tf.function(step)
    root.step()
    tf.saved_model.save(root, tmp_path / "m")
    loaded = tf.saved_model.load(tmp_path / "m")
    loaded.step()
    assert float(loaded.v) == -2.5


@needs_libraries
def test_a_saved_model_keeps_the_slots_of_keras_2(run_python):
    source = """
        import numpy as np, tensorflow as tf
        model = tf.keras.Sequential([tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")])
        model.compile(tf.keras.optimizers.legacy.SGD(0.25, momentum=0.5), "mse")
        model.fit(np.float32([[2]]), np.float32([[0]]), verbose=0)
        model.save("m")
        tf.keras.models.load_model("m")
        loaded = tf.saved_model.load("m")
        print(loaded.optimizer.get_slot(loaded.variables[0], "momentum").numpy().item())
    """
    assert run_python(source, PYTHONPATH=str(LIBRARIES), TF_USE_LEGACY_KERAS="1").stdout.split() == ["-2.0"]


class Counter:
    key = "a"

    def private(self, x):
        self.__n = __m = 1
        if x > 0:
            self.__n, __m = 2, 3
        return self.__n, __m

    def keys(self, x):
        items, table, first = [1, 2, 3], {(0, 1): 1, "a": 1}, 0
        if x > 0:
            items[-1], items[first + 1], table[0, 1] = 5, x, 7
        for _ in range(x):
            table[self.key] += 1
        return *items, table[0, 1], table["a"]

    def parsed(self, x):
        return int(tf.strings.as_string(x)), float(tf.constant("1.5"))


@pytest.mark.parametrize("method", ["private", "keys", "parsed"])
@pytest.mark.parametrize("x", [0, 4])
def test_converted_code_agrees_with_python(method, x):
    function = getattr(Counter(), method)
    np.testing.assert_array_equal(tf.function(function)(tf.constant(x)), function(tf.constant(x)))


def test_a_concrete_function_takes_any_pattern_of_equal_variables():
    other, v = tf.Variable(2.0), tf.Variable(3.0)

    @tf.function
    def slope(x, y, scale=1):
        with tf.GradientTape() as tape:
            z = x * y * v * scale
        return tape.gradient(z, x)

    third = tf.Variable(5.0)
    for traced_for in [(other, third), (other, other), (v, other), (v, v)]:
        trace = slope.get_concrete_function(*traced_for)
        for call in (trace, tf.function(lambda x, y: trace(x, y))):  # noqa: B023
            found = [float(call(*pair)) for pair in [(other, third), (other, other), (v, other), (v, v)]]
            assert found == [15, 12, 12, 27]
        for args in [(v, v, 2), (v, tf.Variable([1.0]))]:
            with pytest.raises(TypeError):
                trace(*args)


@pytest.mark.parametrize(
    "call, scope",
    [
        (lambda note, x: tf.map_fn(note, x), "map/while"),
        (lambda note, x: tf.map_fn(note, x, name="rows"), "rows/while"),
        (lambda note, x: tf.scan(note, x, 0.0), "scan/while"),
        (lambda note, x: tf.foldr(note, x, 0.0), "foldr/while"),
        (lambda note, x: tf.case([(x[0] > 0, lambda: note(x))], lambda: x), "case/cond"),
    ],
)
def test_functional_ops_open_a_name_scope_in_a_graph(call, scope):
    seen = []

    def note(x, *_):
        seen.append(tf.get_current_name_scope())
        return x

    call(note, tf.ones([1]))
    tf.function(lambda x: call(note, x))(tf.ones([1]))
    assert seen == ["", scope]


@pytest.mark.parametrize(
    "value, eager, traced",
    [
        ([np.array(1), np.array(2)], "int32", "int32"),
        ([np.array(2**40), 1], "int64", "int64"),
        ([np.uint8(1)], "int32", "uint8"),
        ([np.ones(2, "uint8")] * 2, "int32", "uint8"),
        ([np.float64(1), 2.0], "float64", "float32"),
        ([2.0, np.float64(1)], "float32", "float32"),
        ([np.ones(1, "float32"), np.ones(1)], "float32", "float64"),
        ([np.float16(1), 2.0], "float16", "float32"),
        ([np.complex64(1)], "complex128", "complex64"),
    ],
)
def test_the_dtype_of_a_list_of_numpy_values(value, eager, traced):
    for convert, dtype in [(tf.stack, eager), (tf.function(lambda: tf.stack(value)), traced)]:
        found = convert(value) if convert is tf.stack else convert()
        assert found.dtype == dtype and np.array_equal(found, value)


def test_a_dataset_keeps_the_dtype_of_a_list_of_arrays():
    assert tf.data.Dataset.from_tensor_slices([np.ones(2, "uint8")] * 2).element_spec.dtype == tf.uint8
    with pytest.raises(TypeError):
        tf.constant([np.array([1.5])], tf.int32)
