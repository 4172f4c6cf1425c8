"""tf.nn, tf.random, tf.quantization and mixed precision.

python conformance/differ.py conformance/programs/networks.py
"""

import numpy as np
import tensorflow as tf
from helpers import normal


def differentiated(function, *args):
    """The results and their gradients, from a function that is traced without knowing the batch size."""

    def run(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            ys = tf.nest.flatten(function(*xs))
            total = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in ys if y.dtype == tf.float32])
        return ys + [tf.convert_to_tensor(g) for g in tape.gradient(total, xs, unconnected_gradients="zero")]

    signature = [tf.TensorSpec([None, *args[0].shape[1:]]), *map(tf.TensorSpec.from_tensor, args[1:])]
    return tf.function(run, signature)(*args)


def program_convolutions():
    nn, image, kernel = tf.nn, normal(2, 7, 6, 2), normal(3, 2, 2, 2)

    def dilated(x, w):
        return nn.with_space_to_batch(x, [2, 3], "SAME", lambda t, _, p: nn.conv2d(t, w, 1, p), w.shape)

    return [
        differentiated(lambda x, w: nn.atrous_conv2d(x, w, 2, "SAME"), image, kernel),
        differentiated(lambda x, w: nn.atrous_conv2d_transpose(x, w, [2, 11, 8, 2], 2, "VALID"), image, kernel),
        differentiated(
            lambda x, w: nn.conv1d_transpose(x, w, [tf.shape(x)[0], 9, 4], 2), normal(2, 5, 3), normal(3, 4, 3)
        ),
        differentiated(
            lambda x, w: nn.conv3d_transpose(x, w, [1, 4, 4, 6, 1], 2), normal(1, 2, 2, 3, 2), normal(2, 3, 2, 1, 2)
        ),
        differentiated(lambda x, w: nn.conv_transpose(x, w, [2, 14, 12, 2], 2), image, kernel),
        differentiated(lambda x, w: nn.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME", dilations=[2, 2]), image, kernel),
        differentiated(
            lambda x, w: nn.separable_conv2d(x, w, normal(1, 1, 4, 3), [1, 2, 2, 1], "VALID"), image, kernel
        ),
        nn.conv2d_transpose(image, kernel, [14, 12], 2),
        nn.max_pool2d(image, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        differentiated(dilated, image, kernel),
        nn.depthwise_conv2d_backprop_input(image.shape, kernel, normal(2, 7, 6, 4), [1, 1, 1, 1], "SAME"),
        nn.depthwise_conv2d_backprop_filter(image, kernel.shape, normal(2, 7, 6, 4), [1, 1, 1, 1], "SAME"),
    ]


def program_pooling():
    nn, image, ones = tf.nn, normal(2, 9, 8, 2), [1, 1, 1, 1]
    functions = [
        lambda x: nn.pool(x, [2, 3], "MAX", dilations=[2, 2]),
        lambda x: nn.pool(x, [3, 3], "AVG", [2, 1], "SAME"),
        lambda x: nn.pool(x[:, 0], [2], "AVG", dilations=[3]),
        lambda x: list(nn.max_pool_with_argmax(x, 3, 2, "SAME")),
        lambda x: nn.dilation2d(x, normal(2, 3, 2), ones, "SAME", "NHWC", [1, 2, 1, 1]),
        lambda x: nn.erosion2d(x, normal(2, 3, 2), ones, "VALID", "NHWC", ones),
        lambda x: list(nn.fractional_max_pool(x, 1.6, seed=3)),
        lambda x: list(nn.fractional_avg_pool(tf.ensure_shape(x, image.shape), [1, 1.7, 1.4, 1], True, True, seed=4)),
        lambda x: nn.depth_to_space(nn.space_to_depth(x[:, 1:], 4), 2),
        lambda x: tf.batch_to_space(tf.space_to_batch(x, [2, 2], [[1, 0], [0, 0]]), 2, [[0, 0], [1, 1]]),
    ]
    paddings = tf.required_space_to_batch_paddings([5, 7], [2, 4], [[1, 1], [0, 2]])
    return [differentiated(function, image) for function in functions], paddings


def program_normalization():
    nn, x, vector = tf.nn, normal(2, 3, 2, 4), normal(4)

    def fused(x, scale, training):
        return tf.compat.v1.nn.fused_batch_norm(
            x, scale, vector, vector, vector**2, is_training=training, exponential_avg_factor=0.3
        )

    def slope(x, scale, training):
        with tf.GradientTape() as tape:
            tape.watch([x, scale])
            y = tf.sin(fused(x, scale, training)[0])
        return tape.gradient(y, [x, scale])

    return [
        [
            [fused(x, vector, mode), differentiated(lambda x, s, mode=mode: slope(x, s, mode), x, vector + 0)]
            for mode in (True, False)
        ],
        differentiated(lambda x: nn.weighted_moments(x, [0, 2], abs(vector)), x),
        differentiated(lambda x: nn.normalize_moments(*nn.sufficient_statistics(x, [0, 1], 0.5)), x),
        differentiated(lambda x: nn.lrn(x, 1, 2.0, 0.5, 0.75), x),
        nn.batch_norm_with_global_normalization(x, vector, vector**2, vector, vector, 0.01, False),
    ]


def program_losses():
    nn, x, labels = tf.nn, normal(3, 4), tf.sigmoid(normal(4, 3))
    return [
        differentiated(lambda x: nn.weighted_cross_entropy_with_logits(tf.transpose(labels), x * 9, 2.5), x),
        differentiated(lambda x: nn.log_poisson_loss(tf.transpose(labels) * 3, x, True), x),
        differentiated(
            lambda x: [nn.l2_loss(x), nn.crelu(x, 0), nn.zero_fraction(nn.relu(x)), nn.scale_regularization_loss(x)], x
        ),
        differentiated(lambda x: nn.compute_average_loss(x, [1.0, 0.0, 2.0]), x),
        differentiated(lambda x: list(nn.isotonic_regression(x, False, 0)), x),
        nn.compute_average_loss([1.0, 2.0], global_batch_size=8),
        list(nn.isotonic_regression([[3, 1, 2], [1, 3, 4]])),
        nn.experimental.general_dropout(x, 0.5, lambda shape, dtype: tf.random.stateless_uniform(shape, [1, 2])),
    ]


def program_ctc():
    nn, logits, frames = tf.nn, normal(3, 8, 5) * 2, tf.constant([8, 5, 6])
    labels, counts = tf.constant([[1, 1, 3], [2, 0, 0], [3, 2, 1]]), [3, 1, 2]
    sparse = tf.SparseTensor([[0, 0], [0, 1], [1, 0], [2, 0], [2, 1]], [1, 1, 0, 4, 3], [3, 2])
    by_time = tf.transpose(logits, [1, 0, 2])
    decoded = [
        tf.function(nn.ctc_greedy_decoder)(by_time, frames),
        nn.ctc_beam_search_decoder(by_time, frames, 2000, 3),
        nn.ctc_beam_search_decoder(by_time * 3, frames, 5),
    ]
    return [
        differentiated(lambda x: nn.ctc_loss(labels, x, counts, frames, False), logits),
        differentiated(lambda x: nn.ctc_loss(labels, x, [3, 0, 3], frames, False, blank_index=-1), logits),
        differentiated(lambda x: nn.ctc_loss(sparse, x, None, frames, False, blank_index=2), logits),
        [[[[path.indices, path.values, path.dense_shape] for path in paths], scores] for paths, scores in decoded],
        nn.collapse_repeated([[1, 1, 2, 2, 1], [3, 3, 3, 3, 1]], [5, 4]),
        nn.ctc_unique_labels([[3, 4, 4, 3], [0, 2, 2, 0]]),
    ]


def program_sparse_embeddings():
    table, places = normal(6, 3), [[0, 0], [0, 2], [2, 1], [2, 2], [3, 0]]
    ids, unsafe = (
        tf.SparseTensor(places, tf.constant(v, tf.int64), [5, 3]) for v in ([1, 3, 0, 5, 1], [1, -1, 0, 5, -1])
    )
    weights = tf.SparseTensor(places, [2.0, 0.5, 1.0, -3.0, 1.5], [5, 3])

    def lookups(table):
        found = [tf.nn.safe_embedding_lookup_sparse(table, unsafe, default_id=2, max_norm=1.0)]
        for combiner in ("sum", "mean", "sqrtn"):
            found += [tf.nn.embedding_lookup_sparse([table[:3], table[3:]], ids, w, combiner) for w in (None, weights)]
            found += [tf.nn.safe_embedding_lookup_sparse(table, unsafe, weights, combiner)]
        return found

    return differentiated(lookups, table)


def program_candidates():
    tf.random.set_seed(5)
    random, true = tf.random, tf.constant([[1, 4], [0, 2], [3, 3]], tf.int64)
    samplers = random.uniform_candidate_sampler, random.log_uniform_candidate_sampler
    drawn = [list(sample(true, 2, 5, unique, 9, seed=7)) for sample in samplers for unique in (False, True, True)]
    weighted = random.fixed_unigram_candidate_sampler(true, 2, 4, False, 5, "", 0.5, 1, unigrams=[1, 2, 4, 8])
    learned = [random.learned_unigram_candidate_sampler(true, 2, 4, False, 5, seed=1)[1] for _ in range(2)]

    def losses(inputs, weights, biases):
        given = weights, biases, true, inputs, 5, 9, 2, drawn[1]
        return tf.nn.nce_loss(*given), tf.nn.sampled_softmax_loss(*given), tf.nn.nce_loss(*given, True)

    seeded = tf.nn.sampled_softmax_loss(normal(9, 4), normal(9), true[:, :1], normal(3, 4), 4, 9, seed=3)
    return drawn, weighted[1], learned, seeded, differentiated(losses, normal(3, 4), normal(9, 4), normal(9))


def program_generators():
    random = tf.random
    generator = random.Generator.from_seed(2**64 - 300)

    @tf.function
    def draw():
        return [
            generator.normal([3], 1.0, 2.0),
            generator.uniform([2, 2], 1, 9, tf.int64),
            generator.uniform([3], dtype=tf.float64),
            generator.uniform([2], None, dtype=tf.uint32),
            generator.truncated_normal([5]),
            generator.uniform_full_int([2]),
            generator.make_seeds(2),
        ]

    found = [draw(), draw(), generator.binomial([2], [4.0, 7.0], [0.0, 1.0]), generator.skip(2), generator.key]
    found += [child.normal([2]) for child in [*generator.split(2), random.Generator(generator)]]
    generator.reset_from_key_counter(5, [1, 2])
    found += [
        generator.normal([2]),
        random.create_rng_state(tf.constant(7), "philox"),
        random.create_rng_state(-1, "threefry"),
    ]
    return found, random.split([1, 2], 3), random.fold_in([1, 2], 3), random.fold_in([1, 2], np.int64(3))


def program_seeded_draws():
    tf.random.set_seed(1)
    random, logits = tf.random, normal(2, 7)
    categories = [random.categorical(logits, 5, seed=seed) for seed in (None, 3, 3)]
    categories += [tf.function(random.categorical)([[0.0, -np.inf, 1.0]], 9, tf.int32, 4)]
    narrow = tf.raw_ops.ParameterizedTruncatedNormal(
        shape=[2, 3], means=[0.0, 5.0], stdevs=1.0, minvals=[1.0, 4.0], maxvals=[1.2, 4.2]
    )
    means = [random.gamma([40000], [1.0, 6.0], [[1.0], [0.5]]), random.poisson([40000], [1.0, 30.0])]
    return categories, tf.round(narrow), [tf.round(tf.reduce_mean(values, 0)) for values in means]


def program_quantization():
    q, x, found = tf.quantization, normal(3, 4) * 2, []
    for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
        for dtype in (tf.qint8, tf.quint8, tf.qint16):
            packed = q.quantize(x, -2.3, 3.1, dtype, mode)
            found += [packed[1:], q.dequantize(*packed, mode)]
    packed = q.quantize(x, [-1.0, -2.0, 0.0], [1.0, 3.0, 2.0], tf.qint8, "SCALED", narrow_range=True, axis=-2)
    found += [q.dequantize(*packed, "SCALED", axis=0, narrow_range=True)]
    parts = [q.quantize(x, -limit, limit + 1, tf.quint8, "MIN_FIRST") for limit in (1.3, 2.9)]
    found += [q.dequantize(*q.quantized_concat(0, *map(list, zip(*parts))), "MIN_FIRST")]
    low, high = -abs(normal(4)), abs(normal(4)) + 1
    return [
        found,
        differentiated(lambda x: q.fake_quant_with_min_max_args(x, -1, 2, 4), x),
        differentiated(q.fake_quant_with_min_max_vars, x, low[0], high[0]),
        differentiated(q.fake_quant_with_min_max_vars_per_channel, x, low, high),
        differentiated(lambda x: q.quantize_and_dequantize(x, -1, 2, range_given=True), x),
        differentiated(lambda x: q.quantize_and_dequantize_v2(x, -1, 2, range_given=True), x),
        q.fake_quant_with_min_max_args_gradient(x, x, -1, 1),
        list(q.fake_quant_with_min_max_vars_gradient(x, x, -1, 1)),
        list(q.fake_quant_with_min_max_vars_per_channel_gradient(x, x, low, high)),
    ]


def program_mixed_precision():
    keras, found = tf.keras, []
    for policy in ("mixed_float16", "mixed_bfloat16"):
        keras.utils.set_random_seed(0)
        layers = keras.layers
        model = keras.Sequential(
            [
                keras.Input((6, 6, 2)),
                layers.Conv2D(4, 3, activation="relu", dtype=policy),
                layers.BatchNormalization(dtype=policy),
                layers.MaxPooling2D(dtype=policy),
                layers.Flatten(dtype=policy),
                layers.Dense(3, dtype=policy),
            ]
        )
        # The first steps overflow float16, so they are skipped and the scale falls.
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**21)
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        x, y = normal(8, 6, 6, 2), np.arange(8) % 3
        losses = [float(model.train_on_batch(x, y)) for _ in range(8)]
        found += [losses, model(x).dtype.name, float(optimizer.dynamic_scale), model.layers[-1].kernel.numpy()]
    return found


program_mixed_precision.tolerance = 3e-2
