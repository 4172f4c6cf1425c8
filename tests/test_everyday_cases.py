"""Arguments and corners that everyday programs meet. The answers are worked by hand."""

import gc
import runpy
import weakref

import numpy as np
import pytest
import tensorflow as tf

v1 = tf.compat.v1
eagerly_and_traced = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])


def slope(function, x, **options):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, **options)


@eagerly_and_traced
@pytest.mark.parametrize(
    "function, at_four", [(tf.sqrt, 1 / 4), (tf.math.rsqrt, -1 / 16), (tf.math.reciprocal, -1 / 16)]
)
def test_a_masked_pole_leaves_no_nan_in_the_gradient(wrap, function, at_four):
    found = wrap(lambda x: slope(lambda x: tf.where(x > 0, function(x), 0), x))(tf.constant([0.0, -1, 4]))
    np.testing.assert_allclose(found, [0, 0, at_four], rtol=1e-6)


def test_a_root_has_its_slope_by_a_seed_of_zero():
    x = tf.constant([4.0])
    assert slope(lambda seed: slope(tf.sqrt, x, output_gradients=seed), tf.zeros([1])) == 0.25


def test_the_sign_of_a_complex_number_turns():
    found = slope(lambda z: tf.math.imag(tf.sign(z)), tf.constant([3 + 4j, 0]))
    np.testing.assert_allclose(found, [(-12 + 9j) / 125, 0])


def test_a_scalar_output_gradient_is_broadcast():
    assert slope(lambda x: x * 2, tf.ones([2]), output_gradients=tf.constant(3.0)).numpy().tolist() == [6, 6]


def test_a_missing_gradient_is_never_left_out_silently():
    with pytest.raises(LookupError, match="AdjustHue has no gradient"):
        slope(lambda x: x + tf.image.adjust_hue(x, 0.1), tf.ones([1, 1, 3]))


def test_eager_tensors_serve_as_attributes():
    two = tf.constant(2)
    assert [int(x) for x in tf.unstack([3, 4], num=two)] == [3, 4]
    assert tf.nn.space_to_depth(tf.ones([1, 2, 2, 1]), two).shape == (1, 1, 1, 4)
    assert tf.strings.to_hash_bucket_fast("a", two) == tf.strings.to_hash_bucket_fast("a", 2)


def test_variables_serve_as_labels():
    assert tf.math.confusion_matrix(*[tf.Variable(np.int64([1]))] * 2).numpy().tolist() == [[0, 0], [0, 1]]
    loss = tf.nn.softmax_cross_entropy_with_logits(tf.Variable([1.0, 0]), [0.0, 0])
    assert float(loss) == pytest.approx(np.log(2))


def test_a_traced_numpy_function_gets_scalars_that_can_be_keys():
    assert tf.function(lambda n: tf.numpy_function({3: "three"}.get, [n], tf.string))(tf.constant(3)) == b"three"


def test_some_image_ops_make_float32_of_any_array():
    image = np.full((1, 2, 2, 3), 4, np.uint8)
    assert tf.image.rgb_to_hsv(image).numpy()[0, 0, 0].tolist() == [0, 0, 4]
    assert tf.nn.max_pool2d(image, 2, 2, "SAME").dtype == tf.nn.lrn(image / 2).dtype == tf.float32


def test_small_corners():
    assert tf.sinh(tf.ragged.constant([[0.0], []])).to_list() == [[0], []]
    assert not tf.constant([]) and tf.Variable(1).is_initialized()
    assert tf.reshape(tf.ragged.constant([[1], [2, 3]]), [-1]).numpy().tolist() == [1, 2, 3]
    assert tf.saturate_cast(np.float16([np.inf, -np.inf]), tf.int32).numpy().tolist() == [2**31 - 128, -(2**31)]
    assert tf.sin(tf.SparseTensor([[1]], [np.pi / 2], [3])).values == 1
    with pytest.raises(ValueError, match="axis must be a scalar"):
        tf.concat(0, [tf.ones([2]), tf.ones([2])])
    with pytest.raises(ValueError, match="out of range"):
        tf.experimental.numpy.swapaxes([1, 2], 0, 1)


def test_a_concrete_function_is_traced_again_for_other_shapes():
    class Model:
        @tf.function
        def mean(self, x):
            return tf.reduce_sum(x) / x.shape[0]

    model = Model()
    trace, alive = model.mean.get_concrete_function(tf.TensorSpec([1])), weakref.ref(model)
    assert trace(tf.constant([1.0, 3])) == 2 and trace(tf.constant([5.0])) == 5
    del model
    gc.collect()
    assert alive() is None


def test_results_of_several_ops_have_the_names_that_scripts_fetch():
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, 2])
        results = [
            v1.random_normal([2]),
            v1.random_normal([2]),
            v1.nn.xw_plus_b(x, tf.eye(2), [0.0, 0]),
            tf.nn.sigmoid_cross_entropy_with_logits(x, x, "loss"),
            tf.nn.dropout(x, 0.5, name="drop"),
            tf.image.convert_image_dtype(x, tf.uint8, name="pixels"),
            tf.gradients(tf.exp(x), x)[0] * 1,
            tf.matmul(x, x),
        ]
        names = "random_normal random_normal_1 xw_plus_b loss drop/SelectV2 pixels mul MatMul"
        assert [y.op.name for y in results] == names.split()
        assert v1.Session().run("xw_plus_b:0", {x: [[1, 2]]}).tolist() == [[1, 2]]


def test_setting_the_seed_again_repeats_a_traced_functions_draws():
    draw, runs = tf.function(lambda: tf.random.normal([])), []
    for _ in range(2):
        tf.random.set_seed(3)
        runs.append([float(draw()), float(draw())])
    tf.random.set_seed(None)
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


@pytest.mark.parametrize(
    "pair",
    [
        "lambda a, b: a - b, lambda b, a: a - b",
        "lambda a, b: a and b, lambda a, b: a or b",
        "lambda a, b: a in [b], lambda a, b: a not in [b]",
        "lambda a, b: a is b, lambda a, b: a is not b",
        "lambda a, b: 1, lambda a, b: 2",
        "lambda a, b: -a, lambda a, b: ~a",
        "lambda a, b: [a, b], lambda a, b: (a, b)",
        "lambda a, b: dict(x=a), lambda a, b: dict(y=a)",
        "lambda a, *b: b, lambda a, b: b",
        "lambda a, b: (lambda x, y: x)(a, b), lambda a, b: (lambda y, x: x)(a, b)",
    ],
)
def test_lambdas_on_one_line_are_told_apart(pair, tmp_path):
    (tmp_path / "pair.py").write_text(f"pair = {pair}\n")
    for function in runpy.run_path(str(tmp_path / "pair.py"))["pair"]:
        assert tf.autograph.to_graph(function)(3, 5) == function(3, 5)


def test_a_line_that_was_indented_after_the_import_is_not_used(tmp_path):
    source = "def f(x):\n    if x > 0:\n        x += 1\n{}    x *= 2\n    return x\n"
    (path := tmp_path / "edited.py").write_text(source.format(""))
    function = runpy.run_path(str(path))["f"]
    path.write_text(source.format("    "))
    assert tf.function(function)(-3) == -6


@eagerly_and_traced
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("size", [2, 300_000])
def test_what_only_an_unused_result_of_a_function_needs_has_a_gradient_of_zeros(wrap, persistent, size):
    used, unused, earlier, stopped = variables = [tf.Variable(tf.ones([size])) for _ in range(4)]
    heads = tf.function(lambda x: (tf.gather(used, [0]) * 2 + tf.stop_gradient(stopped), unused * x))

    def gradients():
        with tf.GradientTape(persistent) as tape:
            loss = heads(earlier * 3)[0] * 1
        return tape.gradient(loss, variables)

    of_used, *zeros, of_stopped = wrap(gradients)()
    assert of_used.values.numpy().tolist() == [2 * size] and of_stopped is None
    assert all(np.array_equal(found, np.zeros(size)) for found in zeros)


def test_the_traced_logarithm_of_a_softmax_is_finite():
    assert tf.function(lambda x: tf.math.log(tf.nn.softmax(x)))(tf.constant([0.0, 200])).numpy().tolist() == [-200, 0]


def test_a_large_intermediate_of_an_unused_result_has_zeros():
    v = tf.Variable(tf.ones([300_000]))
    with tf.GradientTape(persistent=True) as tape:
        between = v + 1
        loss = tf.function(lambda x: (v[0], x + 1))(between)[0]
    assert np.array_equal(tape.gradient(loss, between), np.zeros(300_000))


@pytest.mark.parametrize(
    "both",
    [
        lambda step: tf.cond(tf.constant(True), lambda: step(0.0, 0.0), lambda: (0.0, 0.0)),
        lambda step: tf.while_loop(lambda a, b: a < 1, step, (0.0, 0.0)),
    ],
)
def test_what_only_an_unused_result_of_a_branch_or_loop_needs_has_zeros(both):
    used, unused, stopped = variables = [tf.Variable(1.0) for _ in range(3)]

    @tf.function
    def gradients():
        with tf.GradientTape() as tape:
            loss, _ = both(lambda a, b: (a + used * 2, b + unused * tf.stop_gradient(stopped)))
        return tape.gradient(loss, variables)

    assert gradients() == [2, 0, None]


def test_private_paths_that_answers_on_the_web_import():
    from tensorflow.python.data import AUTOTUNE
    from tensorflow.python.keras.utils.np_utils import to_categorical
    from tensorflow.python.lib.io import file_io
    from tensorflow.python.ops import array_ops_stack, string_ops

    assert AUTOTUNE == -1 and to_categorical([1]).tolist() == [[0, 1]] and file_io.file_exists(__file__)
    assert string_ops.string_join(["a", "b"]) == b"ab" and array_ops_stack.stack([1, 2]).shape == (2,)


def test_clearing_keras_session_restarts_seeded_draws():
    draw = tf.function(lambda: tf.random.normal([], seed=1))
    first = draw()
    tf.keras.backend.clear_session()
    assert draw() == first != draw()
