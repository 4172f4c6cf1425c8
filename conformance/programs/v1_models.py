"""TensorFlow 1 models: layers, recurrent networks, partitioned variables, metrics and feature columns."""

import importlib
import types

import numpy as np
import tensorflow as tf
from helpers import failure

v1 = tf.compat.v1
RNG = np.random.default_rng(0)
IMAGES, STEPS = (RNG.standard_normal(shape).astype(np.float32) for shape in ((2, 6, 5, 3), (3, 4, 2)))
SCORES, TRUTH, WEIGHTS = RNG.random((6, 4), np.float32), RNG.random((6, 4)) < 0.4, RNG.random((6, 1), np.float32)
LENGTHS = [4, 2, 0]


def old_layers():
    """With Keras 3, Google's TensorFlow has these only under private paths, and no batch normalisation."""
    if failure(lambda: v1.layers.dense) == "no error":
        return v1.layers, v1.nn.rnn_cell
    parts = [f"tensorflow.python.keras.legacy_tf_layers.{x}" for x in ("core", "convolutional", "pooling")]
    layers = {name: x for part in parts for name, x in vars(importlib.import_module(part)).items()}
    cells = importlib.import_module("tensorflow.python.keras.layers.legacy_rnn.rnn_cell_impl")
    return types.SimpleNamespace(**layers), cells


def evaluated(build):
    """The results, their static shapes and their gradients, with variables set by name."""
    with tf.Graph().as_default(), v1.Session() as session:
        feeds = {}

        def fed(value):
            feeds[x := v1.placeholder(value.dtype, [None, *value.shape[1:]])] = value
            return x

        outputs, variables = tf.nest.flatten(build(fed)), sorted(v1.global_variables(), key=lambda x: x.name)
        total = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in outputs if y.dtype == tf.float32])
        slopes = [x if x is None else tf.convert_to_tensor(x) for x in tf.gradients(total, variables[:2])]
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        for seed, variable in enumerate(variables):
            variable.load(np.random.default_rng(seed).normal(0, 0.5, variable.shape).astype(np.float32))
        described = [f"{x.name} {x.shape} {x.trainable}" for x in variables], [str(y.shape) for y in outputs]
        return described, session.run([outputs, [x for x in slopes if x is not None]], feeds)


def program_v1_layers():
    layers, _ = old_layers()

    def network(fed):
        x = layers.conv2d(fed(IMAGES), 4, 3, padding="same", activation=tf.nn.relu, kernel_regularizer=tf.nn.l2_loss)
        x = layers.flatten(layers.max_pooling2d(layers.conv2d(x, 2, (1, 2), dilation_rate=2), 2, 2))
        shared = [layers.dense(layers.dropout(x), 3, name="shared", reuse=reuse) for reuse in (None, True)]
        head = layers.Dense(2, use_bias=False, activity_regularizer=tf.nn.l2_loss, trainable=False)
        return head(shared[0]), head(shared[1]), layers.dense(x, 1), v1.losses.get_regularization_loss()

    def windows(fed):
        images, steps = fed(IMAGES), fed(STEPS)
        return [
            layers.conv2d_transpose(images, 2, 3, 2),
            layers.conv2d_transpose(images, 2, 3, 2, "same"),
            layers.separable_conv2d(images, 2, 2, depth_multiplier=2),
            layers.separable_conv1d(steps, 3, 2, strides=2),
            layers.conv1d(steps, 3, 2),
            layers.conv3d(images[:, None], 2, (1, 2, 2), 2),
            layers.average_pooling2d(images, 3, 2, "same"),
            layers.max_pooling1d(steps, 2, 1),
            layers.dense(steps, 3),
        ]

    def other_forms(fed):
        early = layers.Dense(3, name="early")
        early.build((None, 2))
        sparse = tf.SparseTensor([[0, 1], [2, 0]], [3.0, -1.0], [3, 2])
        return [
            early(fed(STEPS)),
            layers.dense(sparse, 2, kernel_regularizer="l2", bias_regularizer="l1") + tf.zeros([3, 2]),
            layers.conv1d(fed(STEPS), 3, 2, padding="causal", dilation_rate=2),
            layers.separable_conv1d(fed(STEPS), 3, 3, padding="causal"),
            v1.losses.get_regularization_loss(),
        ]

    return evaluated(network), evaluated(windows), evaluated(other_forms)


def program_v1_recurrent_networks():
    _, cells = old_layers()
    nn, options = v1.nn, {"sequence_length": LENGTHS, "dtype": tf.float32}

    def stack():
        first = cells.DropoutWrapper(cells.BasicLSTMCell(3), output_keep_prob=v1.placeholder_with_default(1.0, []))
        return cells.MultiRNNCell([first, cells.ResidualWrapper(cells.GRUCell(3))])

    def peeping():
        return cells.LSTMCell(4, True, 0.4, num_proj=2, proj_clip=0.2, state_is_tuple=False)

    def steered(fed):
        cell, steps = cells.GRUCell(2), tf.transpose(STEPS, [1, 0, 2])

        def loop_fn(time, output, state, count):
            state = cell.zero_state(3, tf.float32) if output is None else state
            return time >= LENGTHS, tf.gather(steps, time % 4), state, output, 0.0 if count is None else count + 1

        emitted, *rest = nn.raw_rnn(cell, loop_fn)
        return tf.ensure_shape(emitted.stack(), [4, 3, 2]), rest

    def saved(fed):
        saver = types.SimpleNamespace(state=lambda _: tf.ones([3, 2]), save_state=lambda _, x: tf.identity(x))
        return nn.static_state_saving_rnn(cells.BasicRNNCell(2), tf.unstack(STEPS, axis=1), saver, "state")

    return [
        evaluated(build)
        for build in [
            lambda fed: nn.dynamic_rnn(stack(), fed(STEPS), fed(np.array(LENGTHS)), dtype=tf.float32),
            lambda fed: nn.dynamic_rnn(peeping(), fed(STEPS), dtype=tf.float32, time_major=True, scope="time"),
            lambda fed: nn.bidirectional_dynamic_rnn(cells.GRUCell(2), cells.BasicRNNCell(3), STEPS, **options),
            lambda fed: nn.static_rnn(stack(), tf.unstack(fed(STEPS), axis=1), dtype=tf.float32),
            lambda fed: nn.static_bidirectional_rnn(peeping(), peeping(), tf.unstack(STEPS, axis=1), **options),
            steered,
            saved,
        ]
    ]


def program_v1_partitioned_variables():
    def lookups(fed):
        table = v1.get_variable("table", [7, 2], partitioner=v1.fixed_size_partitioner(3))
        with v1.variable_scope("s", partitioner=v1.variable_axis_size_partitioner(40, axis=1)):
            wide = v1.get_variable("wide", [2, 12])
        v1.get_variable("cut", [100, 4], partitioner=v1.min_max_variable_partitioner(5, min_slice_size=600))
        parts, ids = (
            v1.create_partitioned_variables([7], [3], tf.zeros([7]), name="bias"),
            fed(np.array([[6, 1], [3, 1]])),
        )
        sampled = [0, 4], [[0.5], [0.5]], [0.3, 0.2]
        return [
            v1.nn.embedding_lookup(table, ids),
            v1.nn.embedding_lookup(list(table), ids, "div"),
            tf.matmul(table, wide),
            v1.nn.nce_loss(table, parts, ids[:, :1], STEPS[0, :2], 2, 7, sampled_values=sampled),
        ]

    return evaluated(lookups)


def program_v1_templates_and_getters():
    def scaled(x, size):
        return x * v1.get_variable("w", [size], initializer=v1.constant_initializer([2, 3]))

    eager = v1.make_template("t", scaled, size=2)
    results = [eager(1.0), eager.variables[0].assign([1, 5]).numpy(), eager(2.0), len(eager.trainable_variables)]
    with tf.Graph().as_default(), v1.Session() as session:
        first, second = (v1.make_template("t", scaled, size=2) for _ in range(2))
        with v1.variable_scope("g", custom_getter=lambda getter, name, *a, **k: getter(name, *a, **k) + 1) as scope:
            outputs = [first(1.0), first(2.0), second(3.0), v1.get_local_variable("n", initializer=lambda: 4.0)]
        count = v1.Variable(0, name="count")
        results += [session.run(v1.report_uninitialized_variables())]
        session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        results += [session.run(outputs), first.variable_scope_name, [x.name for x in scope.local_variables()]]
        v1.assert_variables_initialized().eval()
        counted = v1.count_up_to(count, 2)
        return results, counted.eval(), counted.eval(), failure(counted.eval), v1.is_variable_initialized(count).eval()


def program_v1_initializers():
    made = [
        v1.orthogonal_initializer(2.0, seed=1),
        v1.uniform_unit_scaling_initializer(0.5, seed=1),
        v1.initializers.identity(3.0),
        v1.variance_scaling_initializer(2.0, "fan_out", "uniform", seed=2),
        v1.glorot_normal_initializer(seed=3),
        v1.truncated_normal_initializer(1.0, 0.1, seed=3),
        v1.constant_initializer(4),
    ]
    tf.random.set_seed(1)
    return [(x.get_config(), type(x).from_config(x.get_config())([3, 5])) for x in made]


def program_v1_more_metrics():
    m, scores = v1.metrics, tf.constant
    classes, guesses, labels = (
        [0, 1, 3, 3, 1, 0],
        [0, 2, 3, 1, 1, 1],
        np.array([[0, 1], [2, 2], [3, 1], [0, 5], [1, 0], [3, 2]]),
    )
    cases = "true_positives false_positives true_negatives false_negatives precision recall".split()

    def ragged():
        return tf.ragged.constant([[0], [1, 2, 3], [2], [0, 3], [1], [3]], tf.int64).to_sparse()

    with tf.Graph().as_default(), v1.Session() as session:
        pairs = [getattr(m, f"{x}_at_thresholds")(TRUTH, scores(SCORES), [0.2, 0.7], WEIGHTS) for x in cases]
        for method in "trapezoidal", "careful_interpolation", "minoring", "majoring":
            pairs += [m.auc(TRUTH, scores(SCORES), None, 9, curve=x, summation_method=method) for x in ("ROC", "PR")]
        pairs += [
            m.auc(TRUTH, scores(SCORES), WEIGHTS, thresholds=[0.6, 0.3]),
            m.sensitivity_at_specificity(TRUTH, scores(SCORES), 0.6),
            m.specificity_at_sensitivity(TRUTH, scores(SCORES), 0.6, WEIGHTS),
            m.mean_tensor(SCORES, WEIGHTS),
            m.percentage_below(SCORES, 0.3),
            m.mean_relative_error(SCORES[::-1], SCORES, TRUTH * SCORES),
            m.mean_cosine_distance(SCORES[::-1], SCORES, 1, WEIGHTS),
            m.mean_iou(scores(classes), scores(guesses), 5, scores(WEIGHTS[:, 0])),
            m.mean_per_class_accuracy(scores(classes), scores(guesses), 4),
            m.precision_at_k(labels, scores(SCORES), 2, weights=WEIGHTS[:, 0]),
            m.precision_at_k(ragged(), scores(SCORES), 3, class_id=1),
            m.precision_at_top_k(np.array(classes), scores(labels)),
            m.recall_at_k(labels, scores(SCORES), 2),
            m.recall_at_top_k(ragged(), scores(labels), 2, 3),
            m.average_precision_at_k(labels % 4, scores(SCORES), 3),
            m.average_precision_at_k(ragged(), scores(SCORES), 2, WEIGHTS[:, 0]),
        ]
        losses = [
            v1.losses.cosine_distance(SCORES[::-1], SCORES, 1, WEIGHTS),
            v1.losses.mean_pairwise_squared_error(SCORES[::-1], SCORES, 0.5),
        ]
        outside = m.auc([True], v1.placeholder_with_default([1.5], [1]))[1]
        session.run(v1.local_variables_initializer())
        values, updates = zip(*pairs)
        return session.run(updates), session.run(updates), session.run([values, losses]), failure(outside.eval)


def columns_and_features(fc):
    with open("colours", "w") as file:
        file.write("red\ngreen\nblue\n")
    price = fc.numeric_column("price", [2], [1.0, 2.0], normalizer_fn=tf.square)
    colour = fc.categorical_column_with_vocabulary_file("colour", "colours", num_oov_buckets=2)
    kind = fc.categorical_column_with_vocabulary_list("kind", ["a", "b"], default_value=0)
    size, word = fc.categorical_column_with_identity("size", 5, 1), fc.categorical_column_with_hash_bucket("word", 5)
    ranges = fc.bucketized_column(price, [0.5, 2])
    categorical = [colour, kind, size, fc.weighted_categorical_column(word, "amount"), ranges]
    categorical.append(fc.crossed_column([ranges, "word", kind], 7))
    features = {"price": STEPS[:, 0], "colour": [["red", "pink"], ["blue", ""], ["", ""]], "kind": ["b", "z", "a"]}
    features |= {"size": [[1, 9], [4, -1], [0, 0]], "word": tf.sparse.from_dense([["x", "y"], ["", ""], ["z", ""]])}
    return price, categorical, features | {"amount": [[0.5, 2.0], [0.0, 0.0], [3.0, 0.0]]}


def program_v1_feature_columns():
    fc, owners = v1.feature_column, {}

    def deep(fed):
        price, categorical, features = columns_and_features(fc)
        columns = [
            price,
            categorical[4],
            *map(fc.indicator_column, categorical[:4]),
            fc.indicator_column(categorical[5]),
        ]
        columns += [
            fc.embedding_column(x, 2, how, max_norm=0.6) for x, how in zip(categorical, ["mean", "sum", "sqrtn"] * 2)
        ]
        other = fc.categorical_column_with_identity("other", 5)
        columns += fc.shared_embedding_columns([categorical[2], other], 3)
        return tf.ensure_shape(fc.input_layer(features | {"other": [1, 2, 3]}, columns, cols_to_vars=owners), [3, None])

    def wide(fed):
        price, categorical, features = columns_and_features(fc)
        return tf.ensure_shape(fc.linear_model(features, [price, *categorical], 2, "sqrtn"), [3, 2])

    return evaluated(deep), evaluated(wide), {x.name: len(variables) for x, variables in owners.items()}


def program_feature_columns():
    fc, internal = tf.feature_column, tf.__internal__.feature_column
    price, categorical, features = columns_and_features(fc)
    spec = fc.make_parse_example_spec([price, *categorical])
    results = [
        repr(fc.numeric_column("x", 2, 3)),
        {key: str(x) for key, x in spec.items()},
        [(x.name, x.num_buckets) for x in categorical],
    ]
    for column in categorical[1:4]:
        config = internal.serialize_feature_column(column)
        results += [config, internal.deserialize_feature_column(config) == column]
    cache = internal.FeatureTransformationCache(
        features | {"run": tf.sparse.from_dense([[1.0, 2, 3, 4], [5, 6, 0, 0]])}
    )
    for column in [
        fc.sequence_numeric_column("run", [2], -1.0),
        fc.indicator_column(fc.sequence_categorical_column_with_hash_bucket("word", 3)),
        fc.indicator_column(fc.sequence_categorical_column_with_identity("size", 10)),
        fc.indicator_column(fc.sequence_categorical_column_with_vocabulary_list("kind", ["a", "b"])),
        fc.indicator_column(fc.sequence_categorical_column_with_vocabulary_file("colour", "colours")),
    ]:
        results.append(tuple(column.get_sequence_dense_tensor(cache, None)))
    return results + [
        failure(call)
        for call in [
            lambda: fc.numeric_column("x", [0]),
            lambda: fc.numeric_column("x", [2], [1.0]),
            lambda: fc.numeric_column("x", default_value=0.5, dtype=tf.int32),
            lambda: fc.bucketized_column(price, [2, 1]),
            lambda: fc.categorical_column_with_vocabulary_list("x", ["a", "a"]),
            lambda: fc.categorical_column_with_vocabulary_file("x", "absent"),
            lambda: fc.crossed_column(["x"], 3),
            lambda: fc.embedding_column(categorical[0], 0),
            lambda: v1.feature_column.input_layer({}, [price]),
            lambda: v1.feature_column.input_layer(features, categorical[:1]),
        ]
    ]
