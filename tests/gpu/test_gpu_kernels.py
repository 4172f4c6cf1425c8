"""A GPU's kernels against NumPy in float64 or the CPU, at sizes that reach each schedule and ragged edges."""

import numpy as np
import pytest
import tensorflow as tf
from op_checks import compiled

from headrace.compiler import arrays, passes
from headrace.compiler import primitives as p
from headrace.core.settings import settings
from headrace.runtime.accelerators import placement


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def on_gpu(function, *inputs):
    results = compiled(function, *map(tf.constant, inputs))
    assert all("GPU" in y.device for y in tf.nest.flatten(results))
    return results


def assert_as_on_cpu(function, *inputs, tolerance=1e-4):
    with tf.device("/CPU:0"):
        wanted = tf.nest.flatten(function(*map(tf.constant, inputs)))
    for got, want in zip(tf.nest.flatten(on_gpu(function, *inputs)), wanted, strict=True):
        assert "CPU" in want.device
        np.testing.assert_allclose(got, want, tolerance, tolerance * np.abs(want).max(), strict=True)


_ON_INTEGERS = {"and", "or", "xor", "not", "shift_left", "shift_right", "floor_divide"}
_ON_BOTH = {"add", "subtract", "multiply", "negative", "abs", "mod", "fmod", "maximum", "minimum", "power"}
_BINARY = _ON_INTEGERS - {"not"} | _ON_BOTH - {"negative", "abs"} | p.COMPARISONS | {"divide", "atan2"}
_OTHERS = {"select", "cast", "bitcast", "real", "imag", "from_parts"}


@pytest.mark.parametrize("count", [37, 40])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
def test_every_elementwise_primitive(dtype, count):
    is_float = dtype.startswith("float")
    names = sorted(set(p.ELEMENTWISE) - _OTHERS - _ON_INTEGERS if is_float else _ON_INTEGERS | _ON_BOTH | p.COMPARISONS)
    x, y = (
        (np.linspace(-3, 3, count) * (1 if is_float else 9)).astype(int if dtype == "uint8" else dtype),
        np.arange(count),
    )
    x, y = x.astype(dtype), (y % 5 + 1).astype(dtype)

    def every(x, y):
        results = [arrays._operation(name)(*(x, y)[: 1 + (name in _BINARY)]) for name in names]
        pair = arrays.from_parts(arrays.cast(x, arrays.FLOAT32), arrays.cast(y, arrays.FLOAT32))
        bits = arrays.bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))
        return [*results, arrays.select(x < y, x, y), bits, pair, arrays.real(pair * pair), arrays.imag(pair * pair)]

    gpu = placement.device_for("/GPU:0")
    program = gpu.new_program()
    with program.building():
        program.top.results = every(*[program.top.add_param(x.shape, x.dtype) for _ in "xy"])
    passes.drop_unused(program)
    results = [gpu.allocator(result.shape, result.dtype)() for result in program.top.results]
    gpu.compiled(program).plan({}).run((gpu.take(x), gpu.take(y), *results))
    with np.errstate(all="ignore"):
        for name, got, want in zip([*names, *["others"] * 5], results, every(x, y), strict=True):
            tolerance = 1e-13 if want.dtype == np.float64 else 2e-6
            np.testing.assert_allclose(np.asarray(got), want, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((70001,), 0),
        ((300, 20), 1),
        ((3, 20000), 1),
        ((5000, 3), 0),
        ((600, 68), 0),
        ((9, 40, 7), (0, 2)),
        ((40, 5), 1),
    ],
)
def test_reductions(shape, axes):
    x = normal(*shape)
    total, most, any_large, twice = on_gpu(
        lambda x: (tf.reduce_sum(x, axes), tf.reduce_max(x * 2, axes), tf.reduce_any(x > 3, axes), x * 2), x
    )
    np.testing.assert_allclose(total, x.astype(np.float64).sum(axes), 1e-6)
    np.testing.assert_array_equal(most, 2 * x.max(axes))
    np.testing.assert_array_equal(any_large, (x > 3).any(axes))
    np.testing.assert_array_equal(twice, 2 * x)


@pytest.mark.parametrize(("shape", "axis"), [((20001,), 0), ((3, 300), 1), ((200, 8), 0), ((5, 9), 1)])
def test_scans(shape, axis):
    x = normal(*shape)
    sums, products = on_gpu(lambda x: (tf.cumsum(x, axis), tf.math.cumprod(tf.sign(x), axis, reverse=True)), x)
    np.testing.assert_allclose(sums, x.astype(np.float64).cumsum(axis), 1e-6)
    np.testing.assert_array_equal(products, np.flip(np.flip(np.sign(x), axis).cumprod(axis), axis))


@pytest.mark.parametrize(("updates", "width"), [(1, 8), (9, 3), (500, 1), (500, 12)])
def test_scatters_with_repeated_rows(updates, width):
    x, rows = normal(updates, width), np.random.default_rng(0).integers(-1, 30, updates)

    def scattered(x, rows):
        last = tf.tensor_scatter_nd_update(tf.zeros([30, width]), tf.abs(rows)[:, None], x)
        return last, tf.math.unsorted_segment_sum(x, rows, 30), tf.math.unsorted_segment_max(x, rows, 30) > 0

    assert_as_on_cpu(lambda *inputs: [tf.cast(y, tf.float32) for y in scattered(*inputs)], x, rows)


def test_deterministic_sums_keep_their_order(monkeypatch):
    monkeypatch.setattr(settings, "deterministic", True)
    x, rows = normal(3000, 2) * 1e4, np.arange(3000) % 3
    want = np.zeros((3, 2), np.float32)
    np.add.at(want, rows, x)
    got = on_gpu(lambda x, rows: tf.tensor_scatter_nd_add(tf.zeros([3, 2]), rows[:, None], x), x, rows)
    np.testing.assert_array_equal(got, want)


@pytest.fixture(params=["float32", "float64", "tf32", "float16", "bfloat16"])
def product_type(request):
    """A dtype, and the error that rounding its operands or results may add."""
    tf.config.experimental.enable_tensor_float_32_execution(request.param == "tf32")
    tolerances = {"float32": 1e-6, "float64": 1e-14, "bfloat16": 8e-3}
    yield tf.as_dtype(request.param.replace("tf32", "float32")).as_numpy_dtype, tolerances.get(request.param, 1e-3)
    tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.mark.parametrize(("rows", "depth", "columns", "turned"), [(37, 45, 50, ""), (40, 1100, 8, "ab")])
def test_matrix_products(product_type, rows, depth, columns, turned):
    dtype, tolerance = product_type
    a, b, bias = (
        normal(2, rows, depth, dtype=dtype),
        normal(2, depth, columns, dtype=dtype),
        normal(columns, dtype=dtype),
    )
    given = [np.swapaxes(x, 1, 2) if name in turned else x for name, x in zip("ab", (a, b))]
    got = on_gpu(lambda a, b, c: tf.nn.relu(tf.matmul(a, b, "a" in turned, "b" in turned) + c), *given, bias)
    want = np.maximum(a.astype(np.float64) @ b.astype(np.float64) + bias.astype(np.float64), 0)
    np.testing.assert_allclose(got.numpy().astype(np.float64), want, 0, tolerance * want.max())


def test_tensor_float_32_follows_its_switch():
    x, product = tf.fill([16, 16], 1 + 2.0**-15), tf.function(lambda x: x @ tf.eye(16))
    assert product(x)[0, 0] == 1 + 2.0**-15
    tf.config.experimental.enable_tensor_float_32_execution(True)
    try:
        assert product(x)[0, 0] == (1 if placement.cards[0].capability >= (8, 0) else 1 + 2.0**-15)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.mark.parametrize(("rows", "columns"), [(1000, 520), (1500, 700)])
def test_the_larger_tiles(rows, columns):
    a, b = normal(rows, 12), normal(12, columns)
    np.testing.assert_allclose(on_gpu(tf.matmul, a, b), a.astype(np.float64) @ b, 0, 1e-5)


def test_an_infinity_does_not_spread_past_the_edge_of_a_product():
    a = np.ones((8, 5), np.float32)
    a[0, -1] = np.inf
    np.testing.assert_array_equal(on_gpu(tf.matmul, a, np.ones((5, 8), np.float32)), a.sum(1)[:, None].repeat(8, 1))


@pytest.mark.parametrize(("channels", "stride", "padding"), [(3, 2, "SAME"), (8, 1, "SAME"), (8, 2, "VALID")])
def test_convolutions_and_their_gradients(channels, stride, padding):
    def gradients(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = tf.nn.max_pool(tf.nn.conv2d(x, kernel, stride, padding), 2, 2, "SAME")
            loss = tf.reduce_sum(y * y)
        return y, tape.gradient(loss, [x, kernel])

    assert_as_on_cpu(gradients, normal(2, 11, 9, channels), normal(3, 3, channels, 12))


def test_random_numbers_are_those_of_the_cpu():
    assert_as_on_cpu(lambda seed: tf.random.stateless_uniform([1001], seed), [3, 4], tolerance=0)


def test_sizes_that_keep_changing():
    weights = normal(24, 20)
    function = tf.function(lambda x: tf.nn.softmax(x @ weights, 0), [tf.TensorSpec([None, 24])])
    for rows in (5, 6, 7, 300, 33, 2):
        scores = np.exp(normal(rows, 24).astype(np.float64) @ weights)
        np.testing.assert_allclose(function(normal(rows, 24)), scores / scores.sum(0), 1e-4)
