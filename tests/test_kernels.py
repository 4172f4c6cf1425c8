"""Generated code against NumPy in float64, at sizes that reach threads, blocking and ragged edges."""

import math

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from op_checks import compiled, regions_of

from headrace.compiler import arrays, passes, printing
from headrace.compiler.indexing import Index, Loop, flatten, reshape_position
from headrace.compiler.ir import Program
from headrace.runtime.native import NativeProgram, Plan, new_program

RNG = np.random.default_rng(0)
FUNCTIONS = {
    "exp": (np.exp, 80),
    "expm1": (np.expm1, 80),
    "log": (np.log, 1e30),
    "log1p": (np.log1p, 1e30),
    "tanh": (np.tanh, 30),
    "erf": (scipy.special.erf, 6),
    "erfc": (scipy.special.erfc, 9),
    "sin": (np.sin, 1e8),
    "cos": (np.cos, 1e8),
    "sigmoid": (scipy.special.expit, 80),
    "tan": (np.tan, 1e8),
    "sinh": (np.sinh, 89),
    "cosh": (np.cosh, 89),
    "asinh": (np.arcsinh, 1e30),
    "atan": (np.arctan, 1e30),
    "asin": (np.arcsin, 1),
    "acos": (np.arccos, 1),
    "atanh": (np.arctanh, 0.9999),
}


def run_natively(body, *inputs):
    program = new_program()
    with program.building():
        program.top.results = [body(*[program.top.add_param(x.shape, x.dtype) for x in inputs])]
    passes.drop_unused(program)
    result = np.empty(program.top.results[0].shape, program.top.results[0].dtype)
    Plan(NativeProgram(program), {}).run((*map(np.ascontiguousarray, inputs), result))
    return result


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_transcendentals_are_within_a_few_ulps(name, dtype):
    exact, limit = FUNCTIONS[name]
    x = np.concatenate([np.geomspace(1e-20, limit, 20_000), np.linspace(0.01, min(limit, 10), 20_000)])
    x = (x if name.startswith("log") else np.concatenate([x, -x])).astype(dtype)
    want = exact(x.astype(np.float64))
    got = compiled(getattr(tf.math, name), tf.constant(x)).numpy()
    slack = 30 if (name, dtype) == ("erfc", np.float64) else 1  # SciPy's own error
    assert np.max(np.abs(got - want) / np.spacing(np.abs(want).astype(dtype))) <= 5 * slack


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 300, 1000), (301, 2, 5), (127, 1031, 67), (9, 20_000, 33), (500, 130, 1), (64, 64, 2048)]
)
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True)])
def test_products(m, k, n, flips):
    a, b, bias = normal(m, k), normal(k, n), normal(n)
    operands = [tf.constant(x.T.copy() if flip else x) for x, flip in zip((a, b), flips)]
    got = compiled(lambda a, b: tf.nn.relu(tf.matmul(a, b, *flips) + bias), *operands)
    np.testing.assert_allclose(got, np.maximum(a.astype(np.float64) @ b + bias, 0), atol=2e-5 * math.sqrt(k))


@pytest.mark.parametrize(
    ("shape", "size", "outputs", "stride"),
    [((5, 28, 28, 1), 3, 32, 1), ((3, 23, 17, 40), 3, 70, 2), ((3, 13, 16, 50), 3, 67, 1), ((2, 9, 30, 130), 1, 17, 2)],
)
def test_convolutions_and_their_gradients(shape, size, outputs, stride):
    x, w = normal(*shape), normal(size, size, shape[-1], outputs)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (size, size), (1, 2))[
        :, ::stride, ::stride
    ]
    y = np.einsum("nhwcij,ijco->nhwo", windows, w, optimize=True)
    dy, dx = normal(*y.shape), np.zeros(shape)
    for i, j in np.ndindex(size, size):
        dx[:, i::stride, j::stride][:, : y.shape[1], : y.shape[2]] += dy.astype(np.float64) @ w[i, j].T

    def run(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = tf.nn.conv2d(x, w, stride, "VALID")
        return [y, *tape.gradient(y, [x, w], dy)]

    for got, want in zip(
        compiled(run, tf.constant(x), tf.constant(w)),
        [y, dx, np.einsum("nhwcij,nhwo->ijco", windows, dy, optimize=True)],
    ):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("k", [33, 200])
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True)])
def test_bfloat16_products_sum_in_float32(k, flips):
    a, b = (tf.cast(normal(*shape), tf.bfloat16) for shape in ((45, k), (k, 70)))
    operands = [tf.transpose(x) if flip else x for x, flip in zip((a, b), flips)]
    got = compiled(lambda a, b: tf.matmul(a, b, *flips, output_type=tf.float32), *operands)
    np.testing.assert_allclose(got, np.asarray(a, np.float64) @ np.asarray(b, np.float64), atol=1e-4)


@pytest.mark.parametrize(
    "shape", [(1, 64, 9), (5, 3, 2), (12, 4, 7), (40, 3, 33), (45, 130, 70), (33, 2052, 40), (2, 9000, 17)]
)
@pytest.mark.parametrize("flip", [False, True])
def test_products_of_bytes_sum_exactly_in_int32(shape, flip):
    m, k, n = shape
    a, b = (RNG.integers(-128, 128, size, np.int8) for size in ((m, k), (k, n)))
    a[0], b[:, 0] = -128, -128
    got = run_natively(
        lambda a, b: arrays.contract(arrays.transpose(a, [1, 0]) if flip else a, b), a.T if flip else a, b
    )
    assert got.dtype == np.int32
    np.testing.assert_array_equal(got, a.astype(np.int64) @ b)


@pytest.mark.parametrize("channels", [3, 8, 400])
def test_convolutions_of_bytes_are_exact(channels):
    x, w = (RNG.integers(-128, 128, size, np.int8) for size in ((2, 21, channels), (3, channels, 19)))

    def convolve(x, w):
        padded = arrays.pad(x, (0, 1, 0), (2, 23, channels), 7)
        return arrays.contract(arrays.move_axis(arrays.windows(padded, 1, 3, 2), 2, -1), w, 0, 2)

    wide = np.pad(x.astype(np.int64), [(0, 0), (1, 1), (0, 0)], constant_values=7)
    np.testing.assert_array_equal(run_natively(convolve, x, w), sum(wide[:, i : i + 21 : 2] @ w[i] for i in range(3)))


def natively(function, *args):
    concrete = tf.function(function).get_concrete_function(*args)
    results = concrete(*args)
    assert regions_of(concrete) == [False]
    return results


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 19, 4, 4), (8, 8)])
def test_small_matrices_are_solved_in_kernels(shape):
    x, rhs = RNG.standard_normal(shape), RNG.standard_normal((*shape[:-1], 3))
    x[..., 0, 0] *= shape[-1] == 1  # so that rows must change places
    xt, positive = x.swapaxes(-1, -2), x @ x.swapaxes(-1, -2) + np.eye(shape[-1])
    linalg = tf.linalg

    def everything(x, rhs, positive):
        triangles = [
            linalg.triangular_solve(positive, rhs, *flags) for flags in ((True, False), (True, True), (False, False))
        ]
        factors = linalg.cholesky(linalg.band_part(positive, -1, 0))
        return linalg.inv(x), linalg.solve(x, rhs, True), linalg.det(x), *linalg.slogdet(x), factors, *triangles

    expected = [np.linalg.inv(x), np.linalg.solve(xt, rhs), np.linalg.det(x), *np.linalg.slogdet(x)]
    expected += [
        np.linalg.cholesky(positive),
        *[np.linalg.solve(part(positive), rhs) for part in (np.tril, np.triu, np.triu)],
    ]
    for got, want in zip(natively(everything, *map(tf.constant, (x, rhs, positive))), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("matrix", [[[1, 2], [2, 4]], [[0, 0], [0, 1]], [[1, 2], [np.nan, 1]], [[1, 3], [3, 1]]])
def test_awkward_small_matrices_give_what_lapack_does(matrix):
    x = tf.constant([matrix, np.eye(2)], tf.float32)
    for function in (tf.linalg.det, tf.linalg.cholesky, lambda x: tf.linalg.slogdet(x)[1], tf.linalg.inv):
        try:
            want = function(x)
        except tf.errors.InvalidArgumentError:
            with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
                natively(function, x)
        else:
            np.testing.assert_allclose(natively(function, x), want, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
def test_a_few_highest_values_are_found_in_kernels(dtype):
    x = RNG.integers(-9, 9, (3, 2, 70)).astype(dtype)
    if dtype == "float32":
        x[0, 0], x[1, 1, [5, 9]] = -abs(x[0, 0]), np.nan
    values, indices = compiled(lambda x: tuple(tf.math.top_k(x, 11)), x)
    order = np.argsort(-np.nan_to_num(x.astype(float), nan=99), kind="stable")[..., :11]
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, -1))


def test_complex_arithmetic_is_one_native_call():
    z, w = ((RNG.standard_normal((37, 37, 2)) * 2).view(complex)[..., 0] for _ in range(2))

    def formula(z, w):
        terms = tf.exp(z / w * 0.1) @ tf.math.conj(w) - tf.cast(tf.abs(z), z.dtype)
        return tf.cumsum(terms, 1)[::-1] * tf.reduce_sum(tf.transpose(z), 0)

    got = natively(formula, *[tf.constant(x, tf.complex64) for x in (z, w)])
    want = np.cumsum(np.exp(z / w * 0.1) @ w.conj() - abs(z), 1)[::-1] * z.sum(1)
    np.testing.assert_allclose(got, want, atol=1e-4 * abs(want).max())


def test_padding_beside_a_short_row_is_zero():
    x, y = RNG.standard_normal((6, 1, 4)), RNG.standard_normal((6, 1, 5))
    got = compiled(lambda x, y: y < tf.pad(x, [[0, 0], [1, 2], [0, 1]]), x, y)
    np.testing.assert_array_equal(got, y < np.pad(x, [[0, 0], [1, 2], [0, 1]]))


def test_a_loop_that_sums_products_has_the_right_gradient():
    xs, w = normal(9, 5, 7), normal(7, 7) * 0.3

    def gradient(w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            last = tf.scan(lambda h, x: tf.tanh(h @ w + x), xs, tf.zeros([5, 7]))[-1]
        return tape.gradient(last, w)

    np.testing.assert_allclose(compiled(gradient, tf.constant(w)), gradient(tf.constant(w)), atol=1e-5)


def test_kept_work_follows_its_variables():
    w, x = tf.Variable(normal(40, 50)), tf.constant(normal(30, 40))
    product, double = tf.function(lambda x: x @ tf.tanh(w)), tf.function(lambda: w.assign(w * 2))
    for change in (lambda: None, double, lambda: w.assign(w + 1), lambda: w.scatter_nd_add([[0, 0]], [9.0]), double):
        change()
        np.testing.assert_allclose(product(x), x.numpy() @ np.tanh(w.numpy()), atol=1e-4)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2)])
def test_long_sums_stay_accurate(axes):
    x = normal(2001, 301, 3) + 100
    np.testing.assert_allclose(tf.reduce_sum(x, axes), x.sum(axes, np.float64), rtol=2e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_remainders_are_exact(dtype):
    x, y = ((normal(5000) * 10 ** RNG.uniform(-3, 6, 5000)).astype(dtype) for _ in range(2))
    x[:100] = y[:100] * np.arange(100, dtype=dtype)
    np.testing.assert_array_equal(compiled(tf.math.floormod, tf.constant(x), tf.constant(y)), x % y)


def test_integer_division_never_traps():
    x, y = tf.constant([-(2**31), 7, -7], tf.int32), tf.constant([-1, -2, 2], tf.int32)
    assert [z.numpy().tolist() for z in compiled(lambda x, y: (x // y, x % y), x, y)] == [
        [-(2**31), -4, -4],
        [0, -1, 1],
    ]


def test_index_arithmetic_matches_numpy():
    def value(index, counters):
        def atom(a):
            if isinstance(a, Loop):
                return counters[a]
            return value(a.of, counters) // a.by if a.key[0] == "//" else value(a.of, counters) % a.by

        return index.offset + sum(stride * atom(a) for a, stride in index.strides.items())

    for source, target in [
        ((6, 4), (4, 6)),
        ((2, 3, 4), (24,)),
        ((24,), (2, 1, 3, 4)),
        ((3, 8), (3, 2, 4)),
        ((4, 6), (3, 2, 4)),
    ]:
        loops = [Loop(extent) for extent in source]
        moved = reshape_position([Index.of(loop) * -1 + (loop.extent - 1) for loop in loops], source, target)
        for flat, at in enumerate(np.ndindex(*source)):
            counters = dict(zip(loops, at))
            assert tuple(value(index, counters) for index in moved) == np.unravel_index(23 - flat, target)
            assert value(flatten(moved, target), counters) == 23 - flat


def test_the_ir_prints_and_the_verifier_finds_faults():
    program = Program()
    with program.building():
        x = program.top.add_param((program.symbols.new(5), 3), arrays.FLOAT32)
        program.top.results = [arrays.reduce(arrays.exp(x), "add", [0])]
    assert "%1: float32[s0, 3] = exp(%0)" in printing.show(program.top)
    printing.verify(program.top)
    program.top.nodes.reverse()
    with pytest.raises(printing.MalformedProgram, match="not defined before"):
        printing.verify(program.top)


@pytest.mark.parametrize(
    ("batch", "steps", "features", "units"), [(2, 4, 3, 2), (1, 3, 1, 1), (3, 2, 5, 4), (5, 7, 2, 9)]
)
def test_operands_saved_for_a_postponed_product_outlive_each_turn(batch, steps, features, units):
    x = tf.constant(np.random.default_rng(0).standard_normal((batch, steps, features)), tf.float32)
    for kind in (tf.keras.layers.LSTM, tf.keras.layers.GRU, tf.keras.layers.SimpleRNN):
        layer = kind(units)
        layer.build(x.shape)

        def slopes(layer=layer):
            with tf.GradientTape() as tape:
                y = layer(x)
            return tape.gradient(y, layer.trainable_variables[:2])

        for got, wanted in zip(tf.function(slopes)(), slopes()):
            np.testing.assert_allclose(got, wanted, atol=1e-5)
