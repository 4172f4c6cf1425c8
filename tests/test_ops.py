"""The same checks for every op, driven by its record and its samples."""

import numpy as np
import pytest
import tensorflow as tf
from op_checks import check_gradients, compiled, dense, has_gradient, noting, split_arguments
from samples import HOST_OPS, SAMPLERS, Bad, Rough, assert_close, cases

from headrace.core.registry import OPS

pytestmark = pytest.mark.usefixtures("eager_on_cpu")
SAMPLED = sorted(SAMPLERS)
DIFFERENTIABLE = [name for name in SAMPLED if has_gradient(name) or OPS[name].composed]
# One dtype for each way that the generated code can differ.
COMPILED_TYPES = {"float32", "float64", "bfloat16", "int32", "int64", "uint8", "bool", "complex64", "string"}


def good(op_name, only=None):
    return [(dtype, arguments) for dtype, arguments in cases(OPS[op_name], only=only) if not isinstance(arguments, Bad)]


def test_only_the_listed_ops_lack_a_compiled_form():
    assert {
        name for name, op in OPS.items() if op.host and "Dataset" not in name and "Iterator" not in name
    } == HOST_OPS


@pytest.mark.parametrize("op_name", SAMPLED)
def test_compiled_equals_eager(op_name):
    for dtype, arguments in good(op_name, COMPILED_TYPES):
        tensors, call = split_arguments(op_name, arguments)
        with noting(dtype, arguments):
            for got, want in zip(compiled(call, *tensors), call(*tensors), strict=True):
                assert_close(got, want)


@pytest.mark.parametrize("op_name", SAMPLED)
def test_shape_rule_fits_result(op_name):
    """With known sizes, unknown sizes and unknown ranks. Some composed ops need the rank."""
    blurs = [lambda x: x.shape, lambda x: [None] * x.ndim, lambda x: None][: 2 if OPS[op_name].composed else 3]
    for dtype, arguments in good(op_name):
        tensors, call = split_arguments(op_name, arguments)
        results = call(*tensors)
        for blur in blurs:
            with noting(dtype, arguments):
                traced = tf.function(call, autograph=False).get_concrete_function(
                    *[tf.TensorSpec(blur(x), x.dtype) for x in tensors]
                )
                for output, result in zip(traced.outputs, results, strict=True):
                    assert output.dtype == result.dtype
                    assert output.shape.is_compatible_with(result.shape)


@pytest.mark.parametrize("op_name", DIFFERENTIABLE)
def test_gradients_match_finite_differences(op_name):
    for _, arguments in good(op_name, {"float64"}):
        if not isinstance(arguments, Rough):
            tensors, call = split_arguments(op_name, arguments)
            with noting(arguments):
                check_gradients(call, tensors)


@pytest.mark.parametrize("op_name", DIFFERENTIABLE)
def test_gradients_compile_with_unknown_sizes(op_name):
    for _, arguments in good(op_name, {"float32"}):
        tensors, call = split_arguments(op_name, arguments)

        def gradients(*xs, call=call):
            floats = [x for x in xs if x.dtype.is_floating]
            with tf.GradientTape() as tape:
                tape.watch(floats)
                ys = [y * y for y in call(*xs) if y.dtype == tf.float32]
            return [dense(g) for g in tape.gradient(ys, floats, unconnected_gradients="zero")]

        with noting(arguments):
            traced = tf.function(gradients, [tf.TensorSpec([None] * x.ndim, x.dtype) for x in tensors], autograph=False)
            for got, want in zip(traced(*tensors), gradients(*tensors), strict=True):
                if np.isfinite(want).all():
                    assert_close(got, want)


@pytest.mark.parametrize("op_name", SAMPLED)
def test_bad_arguments_are_refused(op_name):
    for dtype, arguments in cases(OPS[op_name], only={"float32", "int32", "bool"}):
        if isinstance(arguments, Bad):
            tensors, call = split_arguments(op_name, arguments)
            with noting(dtype, arguments):
                with pytest.raises(tf.errors.InvalidArgumentError, match=f"^{op_name}: ") as caught:
                    call(*tensors)
                assert len(str(caught.value).splitlines()) <= 5
                with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=f"^{op_name}: "):
                    compiled(call, *tensors)


@pytest.mark.parametrize(
    "op_name", [name for name in SAMPLED if "T" in OPS[name].types and tf.string not in OPS[name].types["T"]]
)
def test_other_dtypes_are_refused(op_name):
    arguments = good(op_name)[0][1]
    typed = [arg.name for arg in OPS[op_name].inputs if arg.type_attr == "T"]
    texts = {
        name: tf.nest.map_structure(lambda x: np.full(np.shape(x), b"x", object), arguments[name]) for name in typed
    }
    with pytest.raises(tf.errors.InvalidArgumentError, match="is string, but must be"):
        getattr(tf.raw_ops, op_name)(**arguments | texts)
