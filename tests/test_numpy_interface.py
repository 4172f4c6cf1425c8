"""tf.experimental.numpy against NumPy itself; DLPack, the array protocol, pickling and pandas."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.experimental.numpy as tnp
from op_checks import noting

from headrace.api.tnp.elementwise import FUNCTIONS

RNG = np.random.default_rng(0)
M, V, CUBE, SQUARE = (RNG.standard_normal(shape) for shape in [(3, 4), (4,), (2, 3, 4), (4, 4)])
INTS, OTHERS = RNG.integers(-9, 10, (3, 4)).astype(np.int32), np.array([6, 4, 1, 9], np.int8)
ODD = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1e200, 0.5, -2.5])
Z, MASK = M + 1j * V, M > 0
ORDER = np.argsort(CUBE, 1) - 1
# For the functions that a name covers, their arguments. A last dict holds keywords.
CALLS = {
    "all any": [(INTS,), (MASK, 0), (M, (0, 1), {"keepdims": True})],
    "amax amin max min mean nanmean ptp std var": [(M,), (INTS, 1), (CUBE, (0, 2), {"keepdims": True})],
    "sum prod nansum nanprod": [(M,), (OTHERS,), (MASK, 0), (ODD[:3],), (INTS, 1, np.float32)],
    "argmax argmin argsort sort cumsum cumprod count_nonzero": [(M,), (CUBE, 1), (OTHERS, None)],
    "allclose isclose": [(M, M + 1e-9), (ODD, ODD), (ODD, ODD[::-1], 1.0, 1.0, True)],
    "angle real imag sign nonzero where": [(Z,), (M * MASK,)],
    "append": [(M, V), (M, INTS, 1)],
    "arange": [(5,), (1, 2.5, 0.5), (5, 1), (5, 1, -2, np.int32)],
    "around round": [(M * 100,), (M, 2), (INTS * 7, -1)],
    "array asarray asanyarray ascontiguousarray": [([1, 2],), (2.5,), ([[1.5, 2]], np.int32), (INTS, float)],
    "array_equal": [(M, M), (M, -M), (V, V[:1]), (M, V), (V, V[:3])],
    "atleast_1d atleast_2d atleast_3d": [(1,), (V, M, CUBE)],
    "average": [(M,), (M, 1, V), (INTS, 0, M**2, True)],
    "broadcast_arrays meshgrid": [(V, V[:1]), (V, OTHERS, V[:1])],
    "broadcast_to": [(V, (2, 4)), (1, 3)],
    "clip": [(M, -0.5, V), (INTS, None, 2), (INTS, 0.5, None)],
    "compress": [([0, 1, 1], M, 1), (MASK[0], M)],
    "concatenate stack": [([M, INTS],), ((M, M), -1)],
    "copy ravel shape ndim size squeeze transpose flip zeros_like ones_like": [(M,), (INTS[None],), (3,)],
    "cross": [(M[:, :3], V[:3]), (M, -(M**2), {"axis": 0})],
    "diag diagflat": [(V,), (V, -2), (M, 1)],
    "diagonal tril triu": [(M,), (CUBE, 1), (INTS, -1)],
    "diff": [(M,), (MASK,), (INTS, 2, 0)],
    "dot inner matmul": [(M, V), (V, V), (CUBE, SQUARE), (OTHERS, SQUARE), (OTHERS, OTHERS)],
    "dsplit hsplit vsplit split": [(CUBE, [1, 3]), (CUBE[:, :2], 2)],
    "dstack hstack vstack": [([V, OTHERS],), ([M, M],)],
    "einsum": [("ij,j", INTS, V), ("...j,kj->k...", CUBE, M)],
    "expand_dims": [(M, -1), (M, (0, -1))],
    "eye tri": [(3,), (2, 4, 1), (3, None, -1, np.int32)],
    "fliplr flipud rot90": [(CUBE,)],
    "full": [((2, 3), 1), (4, V), (2, 1.5, np.int8)],
    "full_like": [(INTS, 2.5), (M, 1, np.int32, {"shape": 2})],
    "geomspace linspace logspace": [(1, 3), (V**2, 5.0, 3, False, {"axis": 1}), (-1.0, -2.0, 1)],
    "identity ones zeros": [(3,), (2, bool)],
    "isscalar": [(1.0,), (V,)],
    "ix_": [([0, 2], MASK[0])],
    "kron outer": [(M, V), (INTS, CUBE)],
    "moveaxis swapaxes": [(CUBE, 0, -1)],
    "nanmean": [(ODD[:3] + 1,)],
    "pad": [(M, 1, "reflect"), (M, [[0, 1], [2, 0]], "symmetric"), (V, (1, 2), "constant", {"constant_values": 3})],
    "polyval": [(V, M), ([1, 2], 3)],
    "repeat": [(M, 2), (M, [1, 0, 2], 0)],
    "reshape": [(M, -1), (CUBE, (4, -1), "F")],
    "roll": [(M, 5), (M, (1, -1), (0, 1)), (M, 1, (0, 1))],
    "rot90": [(CUBE, 2), (CUBE, -1, (2, 1))],
    "select": [([MASK, M < -1], [M, INTS], 7)],
    "take": [(M, [0, 30], {"mode": "clip"}), (M, [[-1, 7]], 1, None, "wrap"), (M, -1, 0, None, "raise")],
    "take_along_axis": [(CUBE, ORDER, 1), (CUBE, ORDER[:1], 1)],
    "tensordot": [(CUBE, M), (M, SQUARE, 1), (CUBE, M, [[1], [0]])],
    "tile": [(M, 2), (V, (2, 1, 2))],
    "trace": [(M,), (CUBE, 1, 2, 1)],
    "vander": [(V,), (V, 3, True)],
    "var": [(Z, 0, {"ddof": 1})],
    "vdot": [(Z, Z * 2)],
    "where": [(MASK, INTS, V), (INTS, 1, 2.0)],
}


def assert_same(got, want, *, dtypes=True):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape or (got.shape, want.shape) == ((1,), ())
    assert got.dtype == want.dtype or not dtypes
    np.testing.assert_allclose(got, want, rtol=1e-12 if dtypes else 1e-3, atol=1e-14)


def with_unknown_sizes(function, args, kwargs):
    places = [i for i, arg in enumerate(args) if isinstance(arg, np.ndarray)]

    def call(*tensors):
        return function(*[dict(zip(places, tensors)).get(i, arg) for i, arg in enumerate(args)], **kwargs)

    specs = [tf.TensorSpec([None] * args[i].ndim, args[i].dtype) for i in places]
    return tf.function(call, autograph=False).get_concrete_function(*specs)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "calls"), [(name, calls) for names, calls in CALLS.items() for name in names.split()])
def test_function_equals_numpy(name, calls):
    for call in calls:
        args, kwargs = (call[:-1], call[-1]) if isinstance(call[-1], dict) else (call, {})
        with noting(args, kwargs):
            want = getattr(np, name)(*args, **kwargs)
            assert_same(getattr(tnp, name)(*args, **kwargs), want)
            if name not in ("cross", "polyval"):  # which loop over an axis
                traced = with_unknown_sizes(getattr(tnp, name), args, kwargs)
                for output, value in zip(traced.outputs, tf.nest.flatten(want) if name != "shape" else ()):
                    assert output.shape.is_compatible_with(np.shape(value)) or name == "ascontiguousarray"


def test_cross_takes_vectors_of_two_which_newer_numpy_refuses():
    assert np.asarray(tnp.cross([1, 2, 3], [4, 5])).tolist() == [-15, 12, -3]


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_elementwise_equals_numpy(name):
    takes_one = FUNCTIONS[name].__code__.co_argcount == 1
    whole = name.startswith("bitwise") or name in ("gcd", "lcm")
    cases = [(INTS, OTHERS), (OTHERS, 3)] + ([] if whole else [(M, V), (ODD, ODD[::-1]), (M.astype("float32"), 2.0)])
    for args in cases:
        args = args[:1] if takes_one else args
        if name in ("divmod", "floor_divide", "mod", "remainder", "hypot", "sinc") and args[0] is ODD:
            continue
        with noting(args), np.errstate(all="ignore"):
            exact = args[0].dtype == np.float64
            assert_same(getattr(tnp, name)(*args), getattr(np, name)(*args), dtypes=exact or whole)


def test_types_and_the_functions_that_numpy_lacks():
    assert tnp.result_type(1.0, tf.ones(1)) == tnp.add(tf.ones(1), [1.0]).dtype == tf.float32
    assert tnp.promote_types("int32", tnp.float32) == np.float64
    assert tnp.add(tf.ones(1, tf.bfloat16), 1.0).dtype == tf.bfloat16
    assert tnp.finfo(tf.float32).eps == 2**-23
    assert_same(tnp.flatten(M, "F"), M.flatten("F"))
    assert_same(tnp.diag_indices(2)[1], np.int32([0, 1]))
    assert tnp.empty((2, 3)).shape == tnp.empty_like(np.ones((2, 3))).shape == (2, 3)


def test_random():
    tnp.random.seed(1)
    draws = [tnp.random.rand(4000), tnp.random.random(4000), tnp.random.uniform(2, 4, 4000), tnp.random.randn(4000)]
    draws += [tnp.random.standard_normal(4000), tnp.random.randint(3, size=4000), tnp.random.poisson(2.0, 4000)]
    np.testing.assert_allclose([np.mean(x) for x in draws], [0.5, 0.5, 3, 0, 0, 1, 2], atol=0.08)
    tf.random.set_seed(None)


NUMPY_BEHAVIOR = """
import numpy as np, tensorflow as tf
tf.experimental.numpy.experimental_enable_numpy_behavior()
a = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
i, j = np.array([[0], [-1]]), np.array([1, 2, 0], np.int32)
for text in '''x[[1, 0]]; x[:, i, j]; x[i, :, j]; x[0, :, j]; x[..., None, j]; x[x > 7]; x[:, j > 0, 1:]; x[1, ::-1]
    x.T; x.reshape(4, 6); x.transpose(1, 0, 2); x.astype(np.int8) * 2; x[..., :3] + j; 2 ** x[0]; x @ x[0, 0]
    x.astype(np.int32) / 2; x.astype(np.int32) + 0.5; x.max(1); x.mean(); x.clip(2, 5).ravel(); +x; x.size
    x.astype(np.int32) == 1.0; (x > 2) * x'''.replace("\\n", ";").split(";"):
    want = eval(text.strip(), dict(x=a, i=i, j=j, np=np))
    run = lambda x: eval(text.strip(), dict(x=x, i=i, j=j, np=np))
    for got in run(tf.constant(a)), tf.function(run)(tf.constant(a)):
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-6, strict=True, err_msg=text)
w = tf.Variable(a)
with tf.GradientTape() as tape:
    y = tf.reduce_mean(tf.tanh(w * 0)[:, [0, 0]])
assert tape.gradient(y, w).dtype == tf.float32
"""


WEAK_TENSORS = """
import numpy as np, pytest, tensorflow as tf
enable = tf.experimental.numpy.experimental_enable_numpy_behavior
enable(dtype_conversion_mode="all")
i8, i32, h, w = tf.constant(1, tf.int8), tf.constant(1, tf.int32), tf.constant(1, tf.float16), tf.constant(1.5)
for y, value, dtype, weak in [
    (w, 1.5, "float32", True), (w + h, 2.5, "float16", False), (i32 + h, 2, "float16", False),
    (i32 * 1.5, 1.5, "float64", True), (tf.add(x=1, y=2.0), 3, "float32", True), (tf.add(i8, 2), 3, "int8", False),
    (-tf.square(w), -2.25, "float32", True), (tf.cast(w, tf.float32), 1.5, "float32", False),
    (i8 - tf.constant(3, tf.uint8), -2, "int16", False), (tf.maximum(2, w), 2, "float32", False),
    (tf.reduce_sum(tf.constant([1, 2])) / 2, 1.5, "float64", True), (h + np.float32(1), 2, "float32", False),
    (tf.Variable(1.0).assign_add(h).value(), 2, "float32", False),
    (tf.function(lambda x: x + tf.constant(2.0))(h), 3, "float16", False),
]:
    assert (float(y), y.dtype.name, repr(y).endswith(", weak=True>")) == (value, dtype, weak), repr(y)
with tf.GradientTape() as tape:
    tape.watch(w)
    y = w * w * tf.constant(2, tf.float64)
assert float(tape.gradient(y, w)) == 6
enable(dtype_conversion_mode="safe")
assert (i8 + h).dtype == tf.float16
for unsafe in lambda: i32 + h, lambda: i32 + 1.5, lambda: i8 + tf.constant(1, tf.uint8):
    pytest.raises(TypeError, unsafe)
enable(dtype_conversion_mode="legacy")
assert "weak" not in repr(tf.constant(1.0)) and (i32 + h).dtype == tf.float64
"""


def test_numpy_behavior():
    """In a process of its own, since it cannot be undone."""
    subprocess.run([sys.executable, "-c", NUMPY_BEHAVIOR], check=True)


def test_weak_tensors():
    subprocess.run([sys.executable, "-c", WEAK_TENSORS], check=True)


def test_dlpack_shares_memory_and_uses_a_capsule_once():
    dlpack, source = tf.experimental.dlpack, np.arange(1 << 19, dtype=np.float32)
    capsule = source.__dlpack__()
    tensor = dlpack.from_dlpack(capsule)
    again = dlpack.from_dlpack(dlpack.to_dlpack(tensor))
    assert np.shares_memory(np.asarray(again, copy=False), source)
    variable = tf.Variable(again)
    tf.function(lambda: variable.assign_add(tensor))()
    assert_same(variable, np.arange(1 << 19, dtype=np.float32) * 2)
    assert_same(tensor, np.arange(1 << 19, dtype=np.float32))
    assert_same(dlpack.from_dlpack(INTS.T.__dlpack__()), INTS.T)
    halves = dlpack.from_dlpack(dlpack.to_dlpack(tf.constant([1.5, -2], tf.bfloat16)))
    assert (halves.dtype, halves.numpy().tolist()) == (tf.bfloat16, [1.5, -2])
    for call, value in [("from_dlpack", capsule), ("from_dlpack", 3), ("to_dlpack", tf.constant("text"))]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            getattr(tf.experimental.dlpack, call)(value)


def test_pickling_and_copying():
    with tf.GradientTape() as tape:
        large = tf.Variable(np.ones(1 << 17)) + 1
    values = [tf.constant(M), tf.constant(["a"]), tf.Variable(V, name="v"), large]
    for clone in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        for got, want in zip(clone(values), values):
            assert type(got) is type(want)
            np.testing.assert_array_equal(got, want, strict=True)
        kinds = [tf.float32, tf.TensorShape([None, 2]), tf.TensorSpec([2], tf.int8, "x")]
        assert clone(kinds) == kinds
    assert tape.watched_variables()


def test_pandas_input():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], "b": [3, 4], "text": ["x", "y"]})
    assert_same(tf.constant(frame[["a", "b"]]), np.array([[1.0, 3], [2, 4]]))
    assert_same(tf.function(lambda x: tf.reduce_sum(x))(frame["b"]), np.int64(7))
    assert_same(tf.constant([1.0, 1.0], tf.float64) * frame["a"], np.array([1.0, 2]))
    assert tf.constant(frame["text"]).numpy().tolist() == [b"x", b"y"]
    with pytest.raises(ValueError, match="convert"):
        tf.constant(frame)
