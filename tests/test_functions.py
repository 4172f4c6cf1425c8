"""tf.function, tapes and variables: tracing rules, effects, aliasing and threads."""

import collections
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from op_checks import compiled

from headrace.runtime.executor import executor_for


def test_traces_depend_on_types_and_python_values():
    f = tf.function(lambda x, scale=2: x * scale)
    for args in [
        (tf.ones(2),),
        (np.zeros(2, np.float32), 2),
        (tf.ones(3),),
        (tf.ones(3), 3),
        (tf.ones(3), float("nan")),
    ] * 2:
        f(*args)
    assert f(scale=3, x=tf.ones(3)).numpy().tolist() == [3] * 3
    assert f.experimental_get_tracing_count() == 4


def test_reduce_retracing_widens_shapes_and_sizes_become_symbols():
    f = tf.function(lambda x: tf.reduce_mean(x * x, 0), reduce_retracing=True)
    for rows in range(2, 40):
        np.testing.assert_allclose(f(tf.fill([rows, 3], float(rows))), [rows**2] * 3, rtol=1e-6)
    assert f.experimental_get_tracing_count() == 2
    (region,) = executor_for(f.get_concrete_function(tf.TensorSpec([None, 3])).subgraph).regions.values()
    assert len(region.versions) == 3


def test_structures_pass_in_and_out():
    Pair = collections.namedtuple("Pair", "a b")
    result = tf.function(lambda p: {"z": Pair(p.b["k"], None), "y": [p.a + 1, 2]})(
        Pair(tf.constant(1), {"k": tf.constant("s")})
    )
    assert list(result) == ["z", "y"]
    assert (result["z"].a.numpy(), result["z"].b, [int(x) for x in result["y"]]) == (b"s", None, [2, 2])


def test_concrete_functions_check_their_arguments():
    f = tf.function(lambda x, k: x * k).get_concrete_function(tf.TensorSpec([None]), 3)
    assert f(x=tf.ones(2)).numpy().tolist() == f([1, 1], 3).numpy().tolist() == [3, 3]
    for args in [(tf.ones([2, 2]), 4), (tf.ones(2), 4), ()]:
        with pytest.raises(TypeError):
            f(*args)


def test_methods_make_their_variables_once_and_do_not_keep_their_object():
    class Scale(tf.Module):
        factor = None

        @tf.function
        def __call__(self, x):
            if self.factor is None:
                self.factor = tf.Variable(x * 2)
            return self.factor.assign_add(x)

    first, second = Scale(), Scale()
    assert [float(m(tf.constant(x))) for m, x in ((first, 1.0), (first, 1.0), (second, 5.0))] == [3, 4, 15]
    assert len(first.trainable_variables) == 1
    gone = weakref.ref(first)
    del first
    gc.collect()
    assert gone() is None


def test_a_variable_may_be_both_argument_and_capture():
    v, other = tf.Variable(np.ones(100, np.float32)), tf.Variable(np.ones(100, np.float32))

    @tf.function
    def bump(w):
        w.assign(w * 2)
        return tf.reduce_sum(v * w)

    assert [float(bump(w)) for w in (other, v, other)] == [200, 400, 800]


@pytest.mark.parametrize("size", [2, 100_000])
def test_values_read_from_a_variable_never_change(size):
    v = tf.Variable(tf.ones(size))
    step = tf.function(lambda: (v.read_value(), v.assign(v * 2) + 0, v.scatter_nd_update([[0]], [-1.0]))[:2])
    held = [v.read_value(), tf.reshape(v, [-1, 1]), v[:], *step(), *step()]
    v.scatter_nd_add([[1]], [5.0])
    assert [float(tf.reshape(x, [-1])[1]) for x in held] == [1, 1, 1, 1, 2, 2, 4]


def test_a_variable_is_updated_in_place_when_nothing_else_holds_it():
    v = tf.Variable(tf.ones(1000))
    step = tf.function(lambda: v.assign(tf.tanh(v), read_value=False))
    step()
    address = v.handle._value.array.ctypes.data
    step()
    assert v.handle._value.array.ctypes.data == address


def test_a_failed_check_leaves_variables_alone():
    v = tf.Variable([1.0, 2.0])
    step = tf.function(lambda i: v.assign_add(tf.exp(tf.gather(v, i))))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"index 7 is not in \[0, 2\)"):
        step(tf.constant([0, 7]))
    assert v.numpy().tolist() == [1, 2]


def test_errors_name_the_op_the_values_and_the_line():
    def predict(images, weights):
        return tf.matmul(images, weights)

    for call, kind in (predict, tf.errors.InvalidArgumentError), (tf.function(predict), ValueError):
        with pytest.raises(kind) as caught:
            call(tf.ones([32, 784]), tf.ones([10, 784]))
        assert str(caught.value).splitlines() == [
            "MatMul: a (32, 784) has 784 columns, but b (10, 784) has 10 rows",
            f"  at test_functions.py:{predict.__code__.co_firstlineno + 1}: return tf.matmul(images, weights)",
            "  fix: pass transpose_b=True",
        ]


def test_a_fault_in_a_branch_that_is_not_taken_is_no_error():
    f = tf.function(lambda x: tf.cond(tf.size(x) > 2, lambda: x[2], lambda: -x[0]), [tf.TensorSpec([None])])
    assert [float(f(x)) for x in ([1.0], [1.0, 2.0, 3.0])] == [-1, 3]


def test_shapes_may_depend_on_values():
    def summarise(x, n):
        kept = tf.boolean_mask(x, x > 0)
        return tf.reduce_mean(kept) + tf.reduce_sum(tf.ones([n, tf.cast(tf.reduce_max(x), tf.int32)]))

    f = tf.function(summarise)
    for n in range(6):
        x = tf.range(-2.0, n + 2.0)
        assert float(f(x, tf.constant(n))) == pytest.approx((n + 2) / 2 + n * (n + 1))


def test_tape_rules():
    x, frozen, table = tf.constant(3.0), tf.Variable(2.0, trainable=False), tf.Variable(tf.ones([5, 2]))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = x**3 * frozen + tf.reduce_sum(tf.gather(table, [4, 1]))
        slope = tape.gradient(y, x)
        with tape.stop_recording():
            hidden = x * 2
    assert (float(slope), float(tape.gradient(slope, x))) == (54, 36)
    assert tape.gradient([y, hidden], {"f": frozen}) == {"f": None}
    assert tape.gradient(hidden, x) is None
    assert tape.gradient(y, table).indices.numpy().tolist() == [4, 1]
    with tf.GradientTape() as once:
        y = table * 2
    once.gradient(y, table)
    with pytest.raises(RuntimeError):
        once.gradient(y, table)


def test_threads_lose_no_update():
    calls = tf.Variable(0.0)

    @tf.function
    def work(x):
        calls.assign_add(1.0)
        return tf.reduce_sum(x @ x)

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: {float(work(tf.ones([n, n]))) for _ in range(100)}, [64, 100, 100, 128])
    assert list(results) == [{n**3} for n in (64, 100, 100, 128)]
    assert float(calls) == 400


def test_the_same_call_gives_the_same_bits():
    x = tf.random.normal([3000, 257])
    f = tf.function(lambda x: tf.reduce_sum(tf.matmul(x, tf.tanh(x), True), 0))
    assert len({f(x).numpy().tobytes() for _ in range(20)}) == 1


def test_a_long_chain_compiles():
    def chain(x):
        for _ in range(3000):
            x = x * 0.5 + 1
        return x

    assert compiled(chain, tf.zeros(100)).numpy().tolist() == [2] * 100


def test_making_a_variable_under_init_scope_traces_again():
    made = []

    @tf.function
    def step():
        first = not made
        if first:
            with tf.init_scope():
                made.append(tf.Variable(2.0))
        return made[0] * (1.0 if first else 10.0)

    assert [float(step()), float(step())] == [20.0, 20.0]


def test_a_traced_list_of_results_can_be_changed():
    @tf.function
    def bump(x):
        parts = tf.split(x, 2)
        parts[0] += 1
        return tf.concat(parts, 0)

    assert bump(tf.range(4)).numpy().tolist() == [1, 2, 2, 3]
