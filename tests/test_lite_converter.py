"""tf.lite.TFLiteConverter: converted models give what the originals give. conformance/lite.py has Google run them."""

import io

import keras
import numpy as np
import pytest
import samples
import scipy.special
import tensorflow as tf
from keras import layers
from lite_models import RNG, op_names, run, seeded  # noqa: F401

from headrace.lite import codec, rules
from headrace.lite.converter import ConverterError
from headrace.ops import load_all

Converter, OpsSet, DEFAULT = tf.lite.TFLiteConverter, tf.lite.OpsSet, [tf.lite.Optimize.DEFAULT]


def uniform(*shape):
    return RNG.random(shape, np.float32)


def converted(converter, **settings):
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    return converter.convert()


def from_function(function, *specs, **settings):
    specs = [spec if isinstance(spec, tf.TensorSpec) else tf.TensorSpec(spec) for spec in specs]
    return converted(
        Converter.from_concrete_functions([tf.function(function).get_concrete_function(*specs)]), **settings
    )


def sequential(shape, *stack, **input_options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(shape, **input_options), *stack])
    for variable in model.weights:
        if len(variable.shape) == 1:
            variable.assign(np.random.default_rng(1).random(variable.shape) * 0.2 + variable.numpy())
    return model


@pytest.fixture(scope="module")
def convolutional():
    return sequential(
        (8, 8, 3),
        layers.Rescaling(2.0, -1.0),
        layers.Conv2D(16, 3),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
        layers.ZeroPadding2D(1),
        layers.DepthwiseConv2D(3),
        layers.BatchNormalization(),
        layers.Activation("hard_swish"),
        layers.Flatten(),
        layers.Dense(8, "gelu"),
    )


def test_layers_are_folded_and_fused(convolutional):
    data, x = Converter.from_keras_model(convolutional).convert(), uniform(3, 8, 8, 3)
    assert op_names(data) == ["CONV_2D", "DEPTHWISE_CONV_2D", "HARD_SWISH", "RESHAPE", "FULLY_CONNECTED", "GELU"]
    np.testing.assert_allclose(run(data, x)[0], convolutional(x), atol=1e-5)


@pytest.mark.parametrize(
    "settings, stored, tolerance",
    [
        ({"supported_types": [tf.float16]}, "float16", 2e-3),
        ({}, "int8", 0.03),
        ({"supported_ops": [OpsSet.TFLITE_BUILTINS_INT8]}, "int8", 0.06),
        ({"supported_ops": [OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]}, "int8", 0.03),
    ],
)
def test_smaller_models_stay_close(convolutional, settings, stored, tolerance):
    x = uniform(4, 8, 8, 3)
    if "supported_ops" in settings:
        settings["representative_dataset"] = lambda: ([row[None]] for row in x)
    data, want = (
        converted(Converter.from_keras_model(convolutional), optimizations=DEFAULT, **settings),
        convolutional(x),
    )
    constants = [x.data for x in codec.decode(data).subgraphs[0].tensors if x.data is not None]
    assert max(constants, key=np.size).dtype == stored
    assert np.abs(run(data, x)[0] - want).max() < tolerance * np.abs(want).max()


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8])
def test_integer_ends(convolutional, dtype):
    x = uniform(4, 8, 8, 3)
    settings = {"representative_dataset": lambda: [[x]], "inference_input_type": dtype, "inference_output_type": dtype}
    interpreter = tf.lite.Interpreter(
        model_content=converted(Converter.from_keras_model(convolutional), optimizations=DEFAULT, **settings)
    )
    assert all(details["dtype"] is not np.float32 for details in interpreter.get_tensor_details())
    (scale, zero), (out_scale, out_zero) = (
        details[0]["quantization"] for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    (got,), want = run(interpreter, np.round(x / scale + zero).astype(dtype.as_numpy_dtype)), convolutional(x)
    assert np.abs((np.float32(got) - out_zero) * out_scale - want).max() < 0.06 * np.abs(want).max()


def test_impossible_settings_are_refused(convolutional):
    for settings, message in [
        ({"supported_ops": [OpsSet.TFLITE_BUILTINS_INT8]}, "representative_dataset"),
        ({"inference_input_type": tf.int8}, "inference_input_type"),
        ({"optimizations": DEFAULT, "representative_dataset": list}, "empty"),
        ({"optimizations": DEFAULT, "representative_dataset": lambda: [[np.ones((1, 8, 8, 3))]]}, "float64"),
    ]:
        with pytest.raises(ValueError, match=message):
            converted(Converter.from_keras_model(convolutional), **settings)


def test_recurrent_layers_with_masks_and_any_length():
    stack = [
        layers.Embedding(9, 4, mask_zero=True),
        layers.LSTM(5, return_sequences=True),
        layers.GRU(3, go_backwards=True),
    ]
    model = sequential((None,), *stack, dtype="int32")
    data = Converter.from_keras_model(model).convert()
    for x in np.int32([[1, 2, 0]]), np.int32([[3, 4, 5, 6], [7, 8, 0, 0]]):
        np.testing.assert_allclose(run(data, x)[0], model(x), atol=1e-5)


def test_attention_through_keras_export(tmp_path):
    inputs = {"query": keras.Input((4, 6), name="query"), "memory": keras.Input((5, 6), name="memory")}
    attended = layers.LayerNormalization()(layers.MultiHeadAttention(2, 3)(inputs["query"], inputs["memory"]))
    model = keras.Model(inputs, {"mixed": layers.PReLU("uniform")(attended)})
    model.export(path := str(tmp_path / "model.tflite"), format="litert", verbose=False)
    given = {"query": uniform(2, 4, 6), "memory": uniform(2, 5, 6)}
    got = tf.lite.Interpreter(path).get_signature_runner()(**given)
    np.testing.assert_allclose(got["mixed"], model(given)["mixed"], atol=1e-4)


class Learner(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(tf.ones((3, 1)))

    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def infer(self, x):
        return {"y": x @ self.weights}

    @tf.function(input_signature=[tf.TensorSpec((None, 3)), tf.TensorSpec((None, 1))])
    def train(self, x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ self.weights - y) ** 2)
        self.weights.assign_sub(0.1 * tape.gradient(loss, self.weights))
        return {"loss": loss}


def test_signatures_share_variables(tmp_path):
    model, x, y = Learner(), uniform(4, 3), uniform(4, 1)
    tf.saved_model.save(model, str(tmp_path), {"infer": model.infer, "train": model.train})
    interpreter = tf.lite.Interpreter(model_content=Converter.from_saved_model(str(tmp_path)).convert())
    assert interpreter.get_signature_list()["train"] == {"inputs": ["x", "y"], "outputs": ["loss"]}
    for _ in range(3):
        np.testing.assert_allclose(
            interpreter.get_signature_runner("train")(x=x, y=y)["loss"], model.train(x, y)["loss"], 1e-5
        )
    np.testing.assert_allclose(interpreter.get_signature_runner("infer")(x=x)["y"], model.infer(x)["y"], 1e-5)


def test_loops_branches_and_growing_lists():
    def collatz(n):
        seen = tf.TensorArray(tf.int32, 0, dynamic_size=True)
        while n > 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            seen = seen.write(seen.size(), n)
        return seen.stack(), tf.switch_case(seen.size() - 4, [lambda: 7, lambda: 8, lambda: 9])

    steps, chosen = run(from_function(collatz, tf.TensorSpec((), tf.int32)), np.int32(5))
    assert (steps.tolist(), chosen) == ([16, 8, 4, 2, 1], 8)


def test_tables_and_strings():
    pairs = tf.lookup.KeyValueTensorInitializer(["a", "bc"], tf.constant([3, 4], tf.int64))
    table = tf.lookup.StaticHashTable(pairs, -1)
    data = from_function(table.lookup, tf.TensorSpec([None], tf.string))
    assert run(data, np.array(["bc", "?", "a"]))[0].tolist() == [4, -1, 3]


def test_tables_of_numbers():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([9, -4, 70, 3, 5], [0.5, 1, 2, 3, 4]), -1)
    data = from_function(table.lookup, tf.TensorSpec([None], tf.int32))
    assert run(data, np.int32([-9, -4, 3, 4, 5, 9, 70, 71]))[0].tolist() == [-1, 1, 3, -1, 4, 0.5, 2, -1]


@pytest.mark.parametrize(
    "ops, root_type", [(OpsSet.TFLITE_BUILTINS, tf.float32), (OpsSet.TFLITE_BUILTINS_INT8, tf.int8)]
)
def test_integer_attention(ops, root_type):
    def attend(x):
        y = tf.matmul(x, x @ np.eye(4, dtype="f"), transpose_b=True)
        return y * tf.math.rsqrt(tf.reduce_mean(y * y, -1, keepdims=True))

    x = uniform(2, 5, 4) + 0.5
    data = from_function(
        attend, x.shape, optimizations=DEFAULT, representative_dataset=lambda: [[x]], supported_ops=[ops]
    )
    operators = {operator.name: operator for operator in codec.decode(data).operators()}
    assert operators["BATCH_MATMUL"].inputs[1].quantization.zero_point == 0
    assert operators["RSQRT"].outputs[0].dtype is root_type
    np.testing.assert_allclose(run(data, x)[0], attend(x), atol=0.05)


def test_results_that_calibration_finds_tiny_get_usable_scales():
    x = uniform(1, 8)
    data = from_function(lambda x: (x + 1e-7) - x, x.shape, optimizations=DEFAULT, representative_dataset=lambda: [[x]])
    (difference,) = (operator for operator in codec.decode(data).operators() if operator.name == "SUB")
    assert difference.inputs[0].quantization.scale / difference.outputs[0].quantization.scale < 128


def test_one_error_lists_every_op_with_its_layer():
    stack = [layers.Lambda(tf.linalg.inv, (2, 2), name="invert"), layers.Lambda(tf.math.digamma, (2, 2), name="gamma")]
    model = sequential((2, 2), *stack)
    with pytest.raises(ConverterError, match=r"(?s)MatrixInverse in \S*invert.*Digamma in \S*gamma.*SELECT_TF_OPS"):
        Converter.from_keras_model(model).convert()
    data = converted(Converter.from_keras_model(model), supported_ops=[OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS])
    assert op_names(data) == ["FlexMatrixInverse", "FlexDigamma"]
    x = uniform(1, 2, 2) + np.eye(2, dtype="f")
    np.testing.assert_allclose(run(data, x)[0], model(x), 1e-5)


def test_fake_quantization_gives_an_integer_model():
    kernel = uniform(16, 4) - 0.5
    fake = tf.quantization.fake_quant_with_min_max_args

    def trained(x):
        edge = float(np.abs(kernel).max())
        return fake(tf.nn.relu(fake(x, -1, 1) @ fake(kernel, -edge, edge, narrow_range=True)), 0, 2)

    data, x = from_function(trained, (5, 16), optimizations=DEFAULT), uniform(5, 16)
    assert op_names(data) == ["QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"]
    np.testing.assert_allclose(run(data, x)[0], trained(x), atol=1e-6)


def test_v1_converter(tmp_path):
    v1, kernel, given = tf.compat.v1, uniform(3, 2), uniform(2, 3)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 3), "x")
        y = tf.nn.relu(x @ v1.get_variable("kernel", initializer=kernel), name="y")
        session.run(v1.global_variables_initializer())
        converters = [v1.lite.TFLiteConverter.from_session(session, [x], [y])]
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    (path := tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())
    converters += [
        v1.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")),
        Converter.from_saved_model(tmp_path / "saved"),
    ]
    converters.append(v1.lite.TFLiteConverter.from_frozen_graph(str(path), ["x"], ["y"], {"x": [2, 3]}))
    for converter in converters:
        np.testing.assert_allclose(run(converter.convert(), given)[0], given @ kernel, 1e-5)
    settings = {"inference_type": tf.uint8, "quantized_input_stats": {"x": (0, 255)}, "default_ranges_stats": (0, 3)}
    (got,) = run(converted(converters[-1], **settings), np.uint8(np.round(given * 255)))
    np.testing.assert_allclose(got * (3 / 255), given @ kernel, atol=0.03)


def test_debugger_measures_rounding_and_leaves_layers_float(convolutional):
    converter, x = Converter.from_keras_model(convolutional), uniform(4, 8, 8, 3)
    converter.optimizations, converter.representative_dataset = DEFAULT, lambda: [[x]]
    options = tf.lite.experimental.QuantizationDebugOptions(
        model_debug_metrics={"gap": lambda exact, got: np.abs(exact[0] - got[0]).max()}, denylisted_ops=["GELU"]
    )
    debugger = tf.lite.experimental.QuantizationDebugger(
        converter=converter, debug_dataset=lambda: [[x]], debug_options=options
    )
    debugger.run()
    debugger.layer_statistics_dump(text := io.StringIO())
    header, first, *_ = (line.split(",") for line in text.getvalue().splitlines())
    row, data = dict(zip(header, first)), debugger.get_nondebug_quantized_model()
    assert row["op_name"] == "CONV_2D" and 0.15 < float(row["stddev"]) / float(row["scale"]) < 0.3
    assert op_names(data)[-2:] == ["DEQUANTIZE", "GELU"]
    assert debugger.model_statistics["gap"] == pytest.approx(np.abs(run(data, x)[0] - convolutional(x)).max(), 1e-3)


def test_authoring_reports_on_the_first_call():
    checked = tf.lite.experimental.authoring.compatible(tf.function(lambda x: tf.math.digamma(x)))
    assert checked(tf.constant(3.0)).numpy() == pytest.approx(1.5 - np.euler_gamma)
    assert "Digamma" in checked.get_compatibility_log()[0]


def test_a_variable_is_gathered_with_batch_dims():
    table, indices = tf.Variable(uniform(2, 3)), np.array([[2, 0], [1, 1]], np.int32)

    def gather(places):
        return tf.raw_ops.ResourceGather(resource=table.handle, indices=places, dtype=tf.float32, batch_dims=1)

    (found,) = run(from_function(gather, tf.TensorSpec([2, 2], tf.int32)), indices)
    np.testing.assert_array_equal(found, np.take_along_axis(table.numpy(), indices, 1))


def plain_case(op_def):
    """The first ordinary float32 arguments of an op that give its first input as arrays, and those arrays."""
    for _, arguments in samples.cases(op_def, only={"float32"}):
        fed = {arg.name: arguments[arg.name] for arg in op_def.inputs if not arg.static and arg.name in arguments}
        fed = dict(list(fed.items())[:1])
        if type(arguments) is dict and fed and all(isinstance(x, np.ndarray) and x.size for x in tf.nest.flatten(fed)):
            return arguments, fed
    return None


OPS = load_all()
RULED = [name for name in rules.RULES if name in samples.SAMPLERS and not OPS[name].stateful and plain_case(OPS[name])]


@pytest.mark.parametrize("op_name", sorted(RULED))
def test_rules_keep_the_values_of_their_ops(op_name):
    arguments, fed = plain_case(OPS[op_name])
    arrays = tf.nest.flatten(fed)

    def apply(*values):
        return tf.nest.flatten(getattr(tf.raw_ops, op_name)(**arguments | tf.nest.pack_sequence_as(fed, values)))[0]

    data = from_function(apply, *[tf.TensorSpec(x.shape, x.dtype) for x in arrays], allow_custom_ops=True)
    np.testing.assert_allclose(run(data, *arrays)[0], apply(*arrays), 1e-4, 1e-4)


def test_a_branch_in_a_loop_updates_a_variable_once_for_each_turn():
    model = tf.Module()
    model.turns = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([4])])
    def rows(x):
        found = tf.TensorArray(tf.float32, 3)
        for at in tf.range(3):
            row = x[:1]
            if x[at] >= 0:
                model.turns.assign_add(1)
                row = x[:2]
            found = found.write(at, row)
        return found.stack(), model.turns + 0

    data = Converter.from_concrete_functions([rows.get_concrete_function()], model).convert()
    found, turns = run(data, np.arange(4, dtype=np.float32))
    assert (found.tolist(), turns) == ([[0, 1]] * 3, 3)


def test_a_size_times_a_large_number_is_not_cut_to_int32():
    def scaled(factor):
        return from_function(lambda x: tf.shape(x, tf.int64)[0] * factor // 7, tf.TensorSpec([None]))

    assert run(scaled(100), uniform(5000))[0] == 500_000 // 7
    with pytest.raises(ConverterError, match="FLOOR_DIV does not take int64"):
        scaled(1_000_000)


@pytest.mark.parametrize("grown", [lambda n: n * 1000 * 1000, lambda n: n * n * n, lambda n: -n - (2**31 - 3000)])
def test_sizes_that_outgrow_int32_stop_the_model(grown):
    data = from_function(lambda x: grown(tf.shape(x, tf.int64)[0]) // 7, tf.TensorSpec([None]))
    assert run(data, uniform(1200))[0] == grown(1200) // 7
    with pytest.raises(RuntimeError, match="zero"):
        run(data, uniform(5000))


@pytest.mark.parametrize(
    ("rounded", "exact"), [(tf.convert_to_tensor, np.trunc), (tf.floor, np.floor), (tf.math.ceil, np.ceil)]
)
def test_a_true_quotient_of_integers_that_is_cast_back_needs_no_float64(rounded, exact):
    x = np.int32([-9, -8, 0, 7, 2**31 - 1])
    for divisor in 4, -4:
        data = from_function(lambda x, y=divisor: tf.cast(rounded(x / y), tf.int32), tf.TensorSpec([5], tf.int32))
        np.testing.assert_array_equal(run(data, x)[0], exact(x / divisor))


def test_results_that_outgrow_sizes_are_exact_or_refused():
    def on_size(function):
        return from_function(lambda x: function(tf.shape(x, tf.int64)), tf.TensorSpec([None]))

    assert run(on_size(lambda n: tf.math.squared_difference(n, 1)), uniform(100_001))[0] == 10**10
    assert op_names(on_size(lambda n: n // 2)).count("FLOOR_DIV") == 1
    with pytest.raises(ConverterError, match="does not take int64"):
        on_size(lambda n: tf.math.unsorted_segment_prod(tf.tile(n, [3]), [0, 0, 0], 1))


@pytest.mark.parametrize(
    ("name", "exact"), [("lgamma", scipy.special.gammaln), ("sinh", np.sinh), ("cosh", np.cosh), ("acosh", np.arccosh)]
)
def test_functions_overflow_only_where_their_values_do(name, exact):
    sizes = np.array([0, 1e-20, 0.3, 0.99, 2.5, 30.5, 89.2, 89.5, 1e7, 1e20, 4e36, 3e38, np.inf, np.nan], np.float32)
    x = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    if name == "lgamma":
        expected[np.isinf(x)] = np.inf
    (found,) = run(from_function(getattr(tf.math, name), tf.TensorSpec(x.shape)), x)
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-6)


def test_inverse_hyperbolic_functions_of_large_numbers():
    x = np.array([-1e20, -1e6, 1, 1.5, 1e20, np.inf], np.float32)
    found = run(from_function(lambda x: (tf.asinh(x), tf.acosh(x)), tf.TensorSpec(x.shape)), x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, [np.arcsinh(x), np.arccosh(x)], 1e-5)
