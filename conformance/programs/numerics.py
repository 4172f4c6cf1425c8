"""tf.math, the top level of tf, tf.debugging and tf.config, as programs whose results must equal the reference's."""

import tensorflow as tf
from helpers import failure, normal


def slopes(function, *args):
    """The value and the gradients of a function that is traced with unknown sizes."""

    @tf.function(input_signature=[tf.TensorSpec([None] * x.ndim, x.dtype) for x in args])
    def both(*xs):
        sources = [x for x in xs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = function(*xs)
            loss = tf.reduce_sum(tf.sin(y))
        return [y, *map(tf.convert_to_tensor, tape.gradient(loss, sources, unconnected_gradients="zero"))]

    return both(*args)


def program_special_functions():
    a, x = tf.abs(normal(3, 4)) + 0.5, tf.abs(normal(4)) + 0.2
    math = tf.math
    return [
        *[slopes(function, a, x) for function in (math.igamma, math.igammac, math.xlogy, math.xlog1py, math.xdivy)],
        slopes(lambda q: math.zeta(2.5, q), a),
        slopes(lambda q: math.polygamma(1.0, q), a),
        slopes(lambda p: math.betainc(2.0, 3.5, p), tf.sigmoid(x)),
        slopes(math.lbeta, a),
        slopes(math.erfcinv, tf.sigmoid(x)),
        slopes(lambda p, q: math.polyval([p, q, p * q], q), a, x),
        slopes(lambda p: math.cumulative_logsumexp(p, 1, exclusive=True)[:, 1:], a),
        slopes(lambda p: math.reduce_euclidean_norm(p, 0), a),
        slopes(lambda p, q: math.angle(tf.complex(p, q)), a, x),
        [
            math.angle(normal(5)),
            math.reciprocal_no_nan([0.0, 4.0]),
            math.accumulate_n([x, x]),
            math.sobol_sample(4, 6, 3),
        ],
    ]


def program_segments_and_counts():
    data, ids, math = normal(6, 2), tf.constant([0, 0, 1, 3, 3, 3]), tf.math
    table = [[1, 2, 2, 7], [0, 0, 0, 3]]
    unsorted = math.unsorted_segment_mean, math.unsorted_segment_sqrt_n, math.unsorted_segment_prod
    return [
        *[slopes(getattr(math, f"segment_{kind}"), data, ids) for kind in ("sum", "mean", "prod", "max", "min")],
        *[slopes(lambda x, i, f=f: f(x, i[::-1] - 1, 4), data, ids) for f in unsorted],
        slopes(lambda x, i: tf.concat(tf.dynamic_partition(x, i % 2, 2), 0)[1:], data, ids),
        [math.bincount(table), math.bincount(table, axis=-1, maxlength=4), math.bincount([], minlength=3)],
        [math.bincount(table, normal(2, 4), 9), math.bincount(table, axis=-1, binary_output=True, dtype=tf.float32)],
        [math.confusion_matrix(ids, ids[::-1]), math.confusion_matrix(ids[:, None], ids, 5, data[:, 0], tf.float32)],
        [tf.histogram_fixed_width(data, [-1.0, 1.0], 4), tf.histogram_fixed_width_bins(data, [-1.0, 1.0], 4)],
        [
            failure(math.confusion_matrix, [2], [0], 2),
            failure(math.bincount, [-1]),
            failure(math.bincount, [1], axis=1),
        ],
    ]


def program_ordering_and_rearranging():
    x, ties = normal(3, 4, 5), tf.constant([[2, 1, 2, 1], [0, 0, -5, 7]])
    return [
        *[slopes(lambda t, axis=axis: tf.sort(t, axis)[1:, 1:], x) for axis in (0, 1, -1)],
        [tf.argsort(ties, stable=True), tf.argsort(ties, 0, "DESCENDING", True), tf.sort(tf.cast(ties, tf.uint8))],
        [tf.searchsorted(tf.sort(ties), ties, side) for side in ("left", "right")],
        list(tf.unique_with_counts(["b", "a", "b"])),
        slopes(lambda t: tf.roll(t, [1, -2], [0, 2])[1:], x),
        *[slopes(lambda t, m=mode: tf.pad(t, [[1, 2], [0, 0], [3, 1]], m), x) for mode in ("REFLECT", "SYMMETRIC")],
        slopes(lambda t: tf.reverse_sequence(t, [1, 4, 3], 1, 0)[:, 1:], x),
        [tf.repeat(3, 2, 0), tf.repeat(ties, [2, 0], 0), tf.unravel_index([3, 7], [2, 4]), tf.shape_n([x, x[0]])],
        [tf.math.is_non_decreasing([1, 1, 2]), tf.math.is_strictly_increasing([1, 1, 2])],
        tf.gather_nd(ties, [[1, 3], [2, 0], [0, -1]], bad_indices_policy="IGNORE"),
        tf.tensor_scatter_nd_add(ties, [[1, 4], [0, 1]], [10, 20], bad_indices_policy="IGNORE"),
        tf.function(lambda t: tf.parallel_stack([t, tf.guarantee_const(t)]))(ties),
    ]


def program_saturating_casts():
    kinds = tf.uint8, tf.int8, tf.int32, tf.uint32, tf.float16  # the reference is wrong for int64 and float32
    sources = (
        tf.constant([-1e30, -200.5, 0, 3e9, 1e30]),
        tf.constant([-(2**40), -1, 300, 2**40]),
        tf.constant([7, 255], tf.uint8),
    )
    return [tf.cast(tf.saturate_cast(x, kind), tf.float64) for x in sources for kind in kinds]


def program_initializers_and_updates():
    made = [tf.zeros_initializer(), tf.ones_initializer(), tf.constant_initializer([1.0, 2, 3, 4, 5, 6])]
    made += [tf.random_normal_initializer(1.0, 2.0, seed=3), tf.random_uniform_initializer(seed=4)]
    v, count = tf.Variable(normal(3, 4)), tf.Variable(0)
    v.scatter_div(tf.IndexedSlices(tf.fill([3, 4], 2.0), [0, 2, 0]))
    v.batch_scatter_update(tf.IndexedSlices(tf.ones([3, 2]), tf.constant([[0, 1], [3, 0], [2, 1]])))
    return [
        [type(one).from_config(one.get_config())([2, 3]) for one in made],
        [v, count.count_up_to(1), failure(count.count_up_to, 1), repr(count.assign_add(2).assign_add(3))],
    ]


def program_assertions():
    check, x = tf.debugging, tf.ones([2, 3])
    signs = check.assert_positive, check.assert_negative, check.assert_non_negative, check.assert_non_positive
    patterns = ("N", 3), ("N", "N"), (..., 3), ("*", "A", "B", "C"), (None, "."), (), "AB", (2, "3")
    return [
        [failure(one, value) for one in signs for value in (-1, 0, [1.0, 2.0])],
        [failure(check.assert_near, 1.0, 1.0 + gap) for gap in (1e-7, 1e-4)],
        [failure(one, x, n) for one in (check.assert_rank, check.assert_rank_at_least) for n in (1, 2, 3)],
        [failure(check.assert_rank_in, x, ranks) for ranks in ((0, 2), (1, 3))],
        [failure(check.assert_shapes, [(x, pattern)]) for pattern in patterns],
        [failure(check.assert_shapes, [(1.0, pattern)]) for pattern in ((), (1,), ("N",), (2,), (1, 1), (...,))],
        [failure(one, x) for one in (check.assert_scalar, check.assert_integer, check.assert_proper_iterable)],
        [failure(check.assert_type, x, tf.int32), failure(check.assert_all_finite, x / 0, "x")],
        [failure(check.assert_none_equal, x, 1.0), check.assert_same_float_dtype([x]).name, check.is_numeric_tensor(x)],
    ]


def program_effects_and_blocked_gradients():
    v = tf.Variable(1.0)

    @tf.function
    def step(x):
        with tf.control_dependencies([tf.group(v.assign_add(x), tf.no_op())]):
            return tf.tuple([v * 2, x]), tf.timestamp() > 1e9

    with tf.GradientTape() as tape:
        y = tf.raw_ops.PreventGradient(input=v * v, message="no")
    return [step(tf.constant(2.0)), failure(tape.gradient, y, v)]


def program_device_names_and_text():
    spec, compat = tf.DeviceSpec.from_string, tf.compat
    merged = spec("/job:ps/task:2/cpu:0").make_merged_spec(tf.DeviceSpec(replica=1, device_type="GPU"))
    return [
        [spec(name).to_string() for name in ("", "/gpu:1", "/device:XLA_CPU:*", "job:a/replica:0", "CPU")],
        [merged.to_string(), merged.replace(job=None, device_index=3).to_string(), failure(spec, "/cpu:0/gpu:0")],
        [compat.as_bytes("é") == b"\xc3\xa9", compat.as_text(b"a"), compat.as_str_any(3), failure(compat.as_bytes, 3)],
        [str(tf.TensorShape([None, 2]).as_proto()), str(tf.TensorShape(tf.TensorShape(None).as_proto()))],
        str(tf.DType.experimental_from_proto(tf.int8.experimental_as_proto())),
    ]


def program_numerical_gradients():
    x, z = tf.cast(normal(2, 3), tf.float64), tf.constant([1 + 2j, 3 - 1j])
    return [
        tf.test.compute_gradient(lambda p, q: tf.matmul(p, q, transpose_b=True)[0], [x, x + 1]),
        tf.test.compute_gradient(lambda w: w * w[::-1], [z]),
    ]
