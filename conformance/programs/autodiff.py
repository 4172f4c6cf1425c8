"""Jacobians, forward mode, vectorisation, folds and calls into Python."""

import numpy as np
import tensorflow as tf
from helpers import failure, normal


def both_ways(function, *args):
    return function(*args), tf.function(function)(*args)


def program_jacobians():
    w, unused = tf.Variable(normal(3, 3)), tf.Variable([1.0, 2.0])

    def run(x, model):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = model(x, w)
        return (
            tape.jacobian(y, {"x": x, "w": w, "unused": unused}),
            tape.jacobian(y, unused, unconnected_gradients="zero"),
            tape.jacobian(y, w, parallel_iterations=4),
            tape.jacobian(y, w, experimental_use_pfor=False),
            tape.batch_jacobian(y, x),
        )

    def dense(x, w):
        return tf.nn.softmax(tf.gather(x @ w, [2, 0, 0], axis=1))[:, 1:] * tf.gather(w, 1)[0]

    any_batch = tf.function(lambda x: run(x, dense)[4], [tf.TensorSpec([None, 3])])
    return both_ways(run, normal(2, 3), dense), any_batch(normal(4, 3))


def program_hessians():
    w = tf.Variable(normal(3, 2))

    def nested(x):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                loss = tf.reduce_sum(tf.sin(x @ w) ** 2)
            slope = inner.gradient(loss, w)
        return outer.jacobian(slope, w)

    def penalty(x):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.tanh(x @ w)
            loss = tf.reduce_sum(inner.batch_jacobian(y, x) ** 2)
        return outer.gradient(loss, w)

    return both_ways(nested, normal(4, 3)), both_ways(penalty, normal(4, 3))


def program_graph_gradients():
    w = tf.Variable([1.0, 2.0])

    @tf.function
    def run(a):
        b = 2 * a * w
        y = tf.reduce_sum(a * b * b)
        return (
            tf.gradients(y, [a, b, w]),
            tf.gradients(y, [a, b], stop_gradients=[b]),
            tf.gradients([b, y], a, grad_ys=[a, None]),
            tf.gradients(a, [b]),
            tf.gradients(a, [b], unconnected_gradients="zero"),
            tf.hessians(y, [a, b]),
        )

    return run(normal(2)), failure(lambda: tf.gradients(w, w))


program_graph_gradients.about_tracing = True


def program_forward_mode():
    w = tf.Variable(normal(3, 3))

    def run(x):
        with tf.autodiff.ForwardAccumulator([x, w], [tf.ones_like(x), normal(3, 3) * 2]) as forward:
            with tf.GradientTape() as tape:
                y = tf.nn.log_softmax(tf.nn.relu(x @ w)) * tf.gather(w, [1, 1])
                loss = tf.reduce_sum(y * y)
            slope = tf.convert_to_tensor(tape.gradient(loss, w))
            other = tf.constant(2.0) * 3
        return forward.jvp([y, loss, slope, x]), forward.jvp(other), forward.jvp(other, "zero")

    def twice(x):
        with tf.autodiff.ForwardAccumulator(x, 1.0) as outer, tf.autodiff.ForwardAccumulator(x, 2.0) as inner:
            y = tf.sin(x) ** 3
        return inner.jvp(y), outer.jvp(inner.jvp(y))

    def backward_over_forward(x):
        with tf.GradientTape() as tape, tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            y = tf.tanh(x @ w)
            tangent = forward.jvp(y)
        return tape.gradient(tangent, w)

    x = normal(2, 3)
    return both_ways(run, x), both_ways(twice, tf.constant(1.1)), both_ways(backward_over_forward, x)


def program_folds():
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = [
                tf.foldl(lambda total, row: total * 0.5 + row, x),
                tf.foldr(lambda total, row: total * row[0] + row[1], (x, x * 2), tf.ones(3)),
                tf.scan(lambda total, row: (total[1], total[0] + row), x, (x[0], x[1]), reverse=True)[1],
                tf.map_fn(lambda row: {"sum": row[0] * row[1]}, (x, x), fn_output_signature={"sum": tf.float32})["sum"],
                tf.vectorized_map(lambda pair: pair[0] * tf.reduce_sum(pair[1]), (x, x[:1])),
            ]
        return results, tape.gradient(results, x)

    return both_ways(run, normal(4, 3))


def program_case():
    def run(x, default=True, exclusive=False):
        pairs = [(x < 2, lambda: [x * 2]), (x < 4, lambda: [x * 3])]
        return tf.case(pairs, (lambda: [-x]) if default else None, exclusive)

    return (
        [tf.nest.flatten(both_ways(run, tf.constant(x))) for x in (1, 3, 5)],
        failure(lambda: run(tf.constant(5), default=False)),
        failure(lambda: tf.function(run)(tf.constant(1), exclusive=True)),
    )


def program_gradient_wrappers():
    w = tf.Variable(normal(3, 3))
    block = tf.recompute_grad(lambda x, scale=1.0: (tf.tanh(x @ w) * scale, x * x))
    rounded = tf.grad_pass_through(tf.round)

    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            a, b = block(block(x)[0])
            y = rounded(a * 3) * b
        return y, tape.gradient(y, [x, w])

    return both_ways(run, normal(2, 3))


def program_py_function():
    def python(x, n):
        for _ in range(int(n.numpy())):
            x = tf.sin(x) * 2
        return x, x[0]

    @tf.py_function(Tout=tf.float32)
    def cube(x):
        return x**3

    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, first = tf.py_function(python, [x, 2.0], [tf.float32, tf.float32])
            y.set_shape([3])
            y *= cube(x)
        return y, first, tape.gradient(y, x), tf.numpy_function(np.cumsum, [x], tf.float32)

    def raising(kind):
        def python():
            raise kind("on purpose")

        return failure(lambda: tf.py_function(python, [], tf.float32))

    return (
        both_ways(run, normal(3)),
        [raising(kind) for kind in (ValueError, KeyError, StopIteration, NotImplementedError)],
        tf.py_function(lambda: [1, 2], [], [tf.float32, tf.int64]),
        tf.py_function(lambda: np.ones(2), [], tf.float32),
        failure(lambda: tf.py_function(lambda: tf.constant(1), [], tf.float32)),
        tf.numpy_function(lambda: 1.0, [], tf.float32),
    )


def program_compute_gradient():
    x, z = np.array([[1.0, 2.0], [3.0, -1.0]]), np.array([1 + 2j, 0.5j])
    return tf.test.compute_gradient(lambda a, b: a @ tf.sin(b), [x, x[:, :1]]), tf.test.compute_gradient(tf.square, [z])


def program_critical_section():
    section, counter = tf.CriticalSection(), tf.Variable(1.0)

    def step():
        counter.assign(counter * 2)
        return counter + 1

    return both_ways(lambda: section.execute(step)), failure(lambda: section.execute(lambda: section.execute(step)))


def program_function_types():
    @tf.function
    def double(a, b=2, *, c=None):
        return {"x": a + a}, [b]

    trace = double.get_concrete_function(tf.TensorSpec([None], tf.float32))
    double(tf.constant("a"))
    printed = trace, trace.function_type, trace.structured_outputs, double.pretty_printed_concrete_signatures()
    return (
        list(map(str, printed)),
        failure(lambda: trace(tf.constant([1]))),
        failure(lambda: tf.function(lambda items: items.append(1))([0])),
    )


program_function_types.about_tracing = True


def program_builtins_on_datasets():
    numbers = tf.data.Dataset.range(4)

    @tf.function
    def run():
        total, large = tf.constant(0, tf.int64), numbers.map(lambda x: x > 2)
        for x in map(lambda x: x * 2, filter(lambda x: x > 1, numbers)):
            total += x
        return total, any(large), all(large)

    return run()


program_builtins_on_datasets.about_tracing = True


def program_sparse_gradient_through_a_branch():
    table = tf.Variable(normal(4, 3))

    def run(first):
        with tf.GradientTape() as tape:
            y = tf.gather(table, [1]) if first else tf.gather(table, [2, 2]) * 2
        slope = tape.gradient(y, table)
        return slope.values, tf.cast(slope.indices, tf.int32)

    return both_ways(run, tf.constant(False))


def program_map_over_composites():
    rows = tf.ragged.constant([[1, 2, 3], [], [4, 5]])

    def run(rows):
        total = 0
        for row in rows:
            total += tf.reduce_sum(row)
        ranges = tf.map_fn(tf.range, tf.constant([2, 0, 3]), fn_output_signature=tf.RaggedTensorSpec([None], tf.int32))
        eyes = tf.map_fn(tf.sparse.eye, tf.constant([2, 3]), fn_output_signature=tf.SparseTensorSpec([None, None]))
        return (
            total,
            tf.map_fn(tf.reduce_sum, rows, fn_output_signature=tf.int32),
            tf.map_fn(lambda row: row * 2, rows).to_tensor(),
            tf.map_fn(lambda block: block[:, :1], tf.stack([rows, rows * 2])).to_tensor(),
            ranges.to_tensor(),
            tf.sparse.to_dense(eyes),
            tf.map_fn(tf.sparse.reduce_sum, eyes, fn_output_signature=tf.float32),
        )

    return both_ways(run, rows)


def program_second_derivative_of_a_custom_gradient():
    @tf.custom_gradient
    def softplus(x):
        e = tf.exp(x)
        return tf.math.log1p(e), lambda dy: dy * (1 - 1 / (1 + e))

    def run(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = softplus(x * x)
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, x)

    return both_ways(run, normal(3))
