"""Programs in plain TensorFlow API whose results must equal the reference's.

    python conformance/differ.py conformance/programs/engine.py

They also cover the ops that take handles, which `compare_ops.py` cannot feed.
"""

import contextlib
import io
import pickle

import numpy as np
import tensorflow as tf
from helpers import failure, normal


def with_gradients(function, *args, variables=(), signature=None):
    """A compiled function's value and gradients: with the tape inside it, and with the tape around it."""

    def differentiate(call, *xs):
        sources = [x for x in xs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = call(*xs)
            loss = tf.reduce_sum(tf.sin(y))
        return [y, *map(tf.convert_to_tensor, tape.gradient(loss, sources + list(variables)))]

    inside = tf.function(lambda *xs: differentiate(function, *xs), signature)
    return inside(*args), differentiate(tf.function(function, signature), *args)


def program_lstm():
    tf.keras.utils.set_random_seed(1)
    layer = tf.keras.layers.LSTM(11, return_sequences=True, recurrent_initializer="glorot_uniform")
    x, mask = normal(5, 7, 6), tf.sequence_mask([7, 3, 1, 5, 6])
    layer(x)
    return [
        with_gradients(lambda x, m=m: layer(x, mask=m), x, variables=layer.trainable_variables) for m in (None, mask)
    ]


def program_masked_attention():
    tf.keras.utils.set_random_seed(2)
    layer = tf.keras.layers.MultiHeadAttention(3, 5)
    x, mask = normal(4, 9, 10), tf.sequence_mask([9, 4, 1, 6])[:, None, :]
    layer(x, x)
    weights = [v for v in layer.trainable_variables if "key/bias" not in v.path]  # whose gradient is rounding alone
    return with_gradients(
        lambda x, mask: layer(x, x, attention_mask=mask, use_causal_mask=True), x, mask, variables=weights
    )


def program_loop_with_data_dependent_exit():
    weights = tf.Variable(normal(4, 4) * 0.3)

    def settle(x):
        step = 0
        for step in tf.range(100):
            if step % 3 == 1:
                continue
            x = tf.tanh(x @ weights) + 0.5 * x
            if tf.norm(x) < 0.4:
                break
        return x * tf.cast(step, tf.float32)

    def grow(x):
        while tf.reduce_sum(x * x) < 200:
            x = x * 1.6 + tf.sin(x) if x[0, 0] > 0 else x * 1.5
        return x / 10

    return [with_gradients(settle, normal(n, 4), variables=[weights]) for n in (1, 3)], with_gradients(
        grow, normal(2, 3)
    )


def program_unknown_batch_size():
    kernel, weights = tf.Variable(normal(3, 3, 2, 5) * 0.3), tf.Variable(normal(45, 6) * 0.2)

    def model(x):
        y = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")
        y = tf.reshape(y, [tf.shape(x)[0], -1]) @ weights
        mean, variance = tf.nn.moments(y, [0])
        return tf.nn.softmax((y - mean) * tf.math.rsqrt(variance + 1))

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 7, 2])])
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_mean(model(x) ** 2)
        return loss, tape.gradient(loss, [x, kernel, weights])

    return [step(normal(n, 6, 7, 2)) for n in (4, 2, 9, 33, 17, 3)], step.experimental_get_tracing_count()


def program_second_derivatives_through_control_flow():
    def bend(x):
        for _ in tf.range(3):
            x = tf.sin(x) * x if tf.reduce_sum(x) > 0 else tf.exp(x)
        return x

    def twice(function, x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = function(x)
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    x = tf.constant([0.3, -0.9, 0.4])
    return twice(tf.function(bend), x), tf.function(lambda x: twice(bend, x))(x)


def program_nested_loops():
    def nested(x):
        for i in tf.range(3):
            for _ in tf.range(i + 1):
                x = tf.tanh(x) + x * 0.5
        return x

    return with_gradients(nested, normal(5))


def program_switch_case():
    total = tf.Variable(1.0)

    def pure(index, x):
        return tf.switch_case(index, [lambda: x * x, lambda: tf.exp(x)], default=lambda: -x)

    def stateful(index):
        return tf.switch_case(index, {1: lambda: total.assign_add(2.0) + 0, 0: lambda: total * 3})

    kinds = [
        [op.type for op in tf.function(f).get_concrete_function(*args).graph.get_operations() if "Case" in op.type]
        for f, args in ((pure, (tf.constant(0), normal(2))), (stateful, (tf.constant(0),)))
    ]
    values = [with_gradients(pure, tf.constant(index), normal(3)) for index in (0, 1, 2, -1)]
    return kinds, values, [tf.function(stateful)(tf.constant(index)) for index in (0, 1, 5)], total


def program_tensor_arrays():
    def running(x):
        rows, sums = (
            tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(x),
            tf.TensorArray(tf.float32, tf.shape(x)[0]),
        )
        total = tf.zeros_like(x[0])
        for i in tf.range(rows.size()):
            total = total * 0.5 + rows.read(i) * x[i]
            sums = sums.write(i, total)
        return sums.stack()

    def growing(x):
        kept = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for row in x:
            if row[0] > 0:
                kept = kept.write(kept.size(), row * row)
        return kept.stack()

    def pieces(x):
        return tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 5]).concat() * 2

    x = normal(6, 3)
    folds = lambda x: tf.scan(lambda a, b: a * b + 1, x, reverse=True) + tf.map_fn(tf.nn.softmax, x)  # noqa: E731
    window = lambda x: tf.slice(x, [tf.argmax(x[:4, 0], output_type=tf.int32), 1], [2, 2])  # noqa: E731
    return [with_gradients(function, x) for function in (running, growing, pieces, folds, window)]


def program_variables():
    def change(v):
        before = v.read_value()
        v.assign_add(tf.ones_like(v))
        v.assign_sub(v * 0.25)
        rows = tf.IndexedSlices(normal(3, 2), [2, 0, 2])
        steps = [
            tf.identity(scatter(rows))
            for scatter in (v.scatter_add, v.scatter_sub, v.scatter_mul, v.scatter_max, v.scatter_min)
        ]
        v.scatter_update(tf.IndexedSlices(normal(1, 2), [1]))
        for scatter in (v.scatter_nd_add, v.scatter_nd_sub, v.scatter_nd_max, v.scatter_nd_min, v.scatter_nd_update):
            steps.append(tf.identity(scatter([[3, 1], [0, 0]], [0.5, -0.25])))
        v[1:3, 0].assign([7.0, 8.0])
        return before, steps, tf.gather(v, [3, 3]), v.value()

    free = tf.Variable([1.0], shape=[None])
    extend = tf.function(lambda: free.assign(tf.concat([free, free * 2], 0)))
    extend(), extend()
    with tf.GradientTape() as tape:
        picked = tf.function(lambda: tf.gather(free, [3, 0]) ** 2)()
    rows = tape.gradient(picked, free)
    return (
        change(tf.Variable(normal(4, 2))),
        tf.function(change)(tf.Variable(normal(4, 2))),
        free,
        rows.values,
        rows.indices,
    )


def program_custom_gradient():
    scale = tf.Variable(2.0)

    @tf.custom_gradient
    def clipped(x):
        grown = tf.exp(x) * scale

        def gradient(dy, variables):
            return tf.clip_by_value(dy * grown, -0.5, 0.5), [tf.reduce_sum(dy * tf.cos(x))]

        return grown, gradient

    inner = tf.function(clipped)
    return [with_gradients(function, normal(5), variables=[scale]) for function in (clipped, lambda x: inner(x * 0.5))]


def program_random_streams():
    def draw():
        made = [
            tf.random.uniform([5]),
            tf.random.normal([3], seed=4),
            tf.random.normal([3], seed=4),
            tf.random.truncated_normal([9]),
        ]
        return [
            *made,
            tf.random.uniform([4], 0, 9, tf.int32),
            tf.random.shuffle(tf.range(9)),
            tf.nn.dropout(tf.ones(9), 0.4),
        ]

    tf.random.set_seed(7)
    traced = tf.function(draw)
    return draw(), draw(), traced(), traced()


def program_datasets():
    Dataset = tf.data.Dataset
    table = Dataset.from_tensor_slices({"x": normal(7, 2), "n": tf.range(7)})
    shuffled = Dataset.range(12).shuffle(5, seed=3)
    generated = Dataset.from_generator(
        lambda: ([n] * n for n in range(3)), output_signature=tf.TensorSpec([None], tf.int32)
    )
    pipelines = [
        table.map(lambda row: (row["x"] * 2, row["n"])).filter(lambda x, n: n != 2).batch(4).prefetch(2),
        table.batch(3, drop_remainder=True).unbatch().skip(1).take(3).cache().enumerate(),
        Dataset.zip(Dataset.range(2, 30, 3).shard(2, 1), Dataset.from_tensors("a").repeat()),
        Dataset.range(3).flat_map(lambda n: Dataset.range(n + 1)).concatenate(Dataset.range(2)),
        shuffled,
        shuffled,
        generated,
    ]

    @tf.function
    def total(dataset, iterator):
        result = next(iterator)
        for n in dataset:
            result += n
        return result, dataset.reduce(tf.constant(1, tf.int64), lambda a, n: a * 2 + n)

    described = [(list(data), data.cardinality(), str(data.element_spec)) for data in pipelines]
    return described, total(Dataset.range(5), iter(Dataset.range(9, 12)))


def program_effects():
    seen = []

    def note(x):
        seen.append(x.tolist())
        return x + 1

    @tf.function
    def noisy(x):
        for i in tf.range(2):
            x = tf.numpy_function(note, [x], tf.float32) * 2
            x.set_shape([2])
            tf.print("turn", i, {"x": x}, tf.reshape(tf.range(16), [2, 8]), output_stream="file://printed")
        tf.debugging.assert_less(x, 50.0)
        return x

    results = noisy(tf.constant([1.0, 0.1])), failure(lambda: noisy(tf.constant([90.0, 0.0])))
    with open("printed") as file:
        return results, seen, file.read()


def program_keras_training():
    tf.keras.utils.set_random_seed(3)
    layers = tf.keras.layers

    class Standardised(layers.Conv2D):
        def convolution_op(self, inputs, kernel):
            mean, variance = tf.nn.moments(kernel, axes=[0, 1, 2], keepdims=True)
            return tf.nn.conv2d(inputs, (kernel - mean) / tf.sqrt(variance + 1e-10), list(self.strides), "VALID")

    image, words = tf.keras.Input((8, 8, 2)), tf.keras.Input((6,), dtype="int32")
    seen = layers.BatchNormalization()(Standardised(4, 3, use_bias=False)(image))
    seen = layers.Flatten()(layers.AveragePooling2D(2)(layers.SeparableConv2D(5, 2, activation="gelu")(seen)))
    read = layers.Embedding(20, 6, mask_zero=True)(words)
    read = layers.LayerNormalization()(read + layers.MultiHeadAttention(2, 3, use_bias=False)(read, read))
    read = layers.LSTM(5, recurrent_initializer="glorot_uniform")(read)
    model = tf.keras.Model([image, words], layers.Dense(3)(layers.Dropout(0.2)(layers.concatenate([seen, read]))))
    model.compile(
        tf.keras.optimizers.SGD(0.05, 0.9), tf.keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"]
    )
    rng = np.random.default_rng(0)
    x, y = [normal(37, 8, 8, 2).numpy(), np.sort(rng.integers(0, 20, (37, 6)))[:, ::-1]], rng.integers(0, 3, 37)
    history = model.fit(x, y, batch_size=8, epochs=2, validation_split=0.2, verbose=0).history
    model.save("model.keras")
    loaded = tf.keras.models.load_model("model.keras", {"Standardised": Standardised})
    return history, model.evaluate(x, y, verbose=0), loaded.predict(x, verbose=0)


program_keras_training.tolerance = 1e-3


def program_keras_optimisers():
    results = []
    for optimiser, steps in (("adam", 1), ("rmsprop", 3), (tf.keras.optimizers.AdamW(clipnorm=0.1, use_ema=True), 1)):
        tf.keras.utils.set_random_seed(4)
        layers = tf.keras.layers
        model = tf.keras.Sequential(
            [layers.Embedding(9, 4), layers.GRU(3, recurrent_initializer="he_normal"), layers.Dense(1, "sigmoid")]
        )
        model.compile(optimiser, "binary_crossentropy", metrics=["accuracy"], steps_per_execution=steps)
        words = np.random.default_rng(0).integers(0, 9, (20, 4))
        data = tf.data.Dataset.from_tensor_slices((words, words[:, :1] % 2)).batch(3)
        results.append([model.fit(data, epochs=2, verbose=0).history, model.get_weights()])
    return results


program_keras_optimisers.tolerance = 1e-3


def program_printed_forms():
    module = tf.Module("block")
    with module.name_scope:
        module.weights = {"b": tf.Variable([[1, 2], [3, 4]], name="w"), "a": [tf.Variable(0.5, trainable=False)]}
    traced = []
    tf.function(lambda x: traced.extend([repr(x + 1), str(x)])).get_concrete_function(tf.TensorSpec([None, 2]))
    values = [
        tf.constant(1.5),
        tf.constant("é"),
        tf.range(3),
        tf.eye(2),
        tf.constant([b"a"]),
        tf.constant(1j),
        tf.constant(True),
    ]
    values += [tf.TensorShape([2, None]), tf.TensorSpec([1], tf.int8), tf.bfloat16, *module.variables]
    copies = pickle.loads(pickle.dumps([values[3], values[7], values[8], values[9], module.variables[0]]))
    return [(str(value), repr(value)) for value in values + copies], traced, f"{values[0]:.3f}"


def program_conversions():
    values = [
        1,
        2**40,
        1.5,
        True,
        1j,
        "a",
        [],
        [1, 2.0],
        [np.float64(1), 2],
        [np.int64(1)],
        np.arange(2),
        np.float16(1),
        range(3),
    ]
    values += [
        [np.ones(2), np.ones(2)],
        [tf.constant(1.0), 2],
        tf.TensorShape([3, 4]),
        np.array(["a"]),
        [[tf.Variable(1)], [2]],
    ]
    sums = [
        tf.constant(1.0) + np.ones(2),
        2 - tf.constant([1], tf.int64),
        tf.range(3) / 2,
        tf.constant(7, tf.int8) / 2,
        -7 // tf.constant(2),
    ]
    return (
        [tf.convert_to_tensor(value) for value in values],
        sums,
        tf.constant(3, tf.float16, [2, 2]),
        tf.constant([1, 2]) == [1, 2, 3],
    )


def program_error_classes():
    x, v = tf.ones([2, 3]), tf.Variable([1.0])

    def one_sided(x):
        if x[0, 0] > 0:
            y = x
        return y

    def swelling(x):
        for _ in tf.range(2):
            x = tf.concat([x, x], 0)
        return x

    anywhere = [
        lambda: x @ x,
        lambda: x + tf.ones(2),
        lambda: x + tf.ones(3, tf.int32),
        lambda: x[2],
        lambda: x[0.5],
        lambda: tf.gather(x, tf.cast(v, tf.int32) + 5),
        lambda: tf.reshape(x, [4]),
        lambda: tf.exp(tf.range(2)),
        lambda: tf.concat([x, tf.ones([2, 2])], 0),
        lambda: v.assign([1.0, 2.0]),
        lambda: tf.constant(1.5, tf.int32),
        lambda: tf.constant([[1], [1, 2]]),
        lambda: tf.convert_to_tensor(x + 1, tf.int32),
        lambda: tf.range(3) // (tf.cast(v, tf.int32) - 1),
        lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([0, 3], x * v),
    ]
    traced = [
        lambda: tf.function(one_sided)(x),
        lambda: tf.function(swelling)(x),
        lambda: tf.function(lambda x: bool(x[0, 0]))(x),
        lambda: tf.function(lambda: tf.Variable(1.0))(),
        lambda: tf.function(lambda x: x, [tf.TensorSpec([3])])(x),
    ]
    with contextlib.redirect_stderr(io.StringIO()):
        return [(failure(call), failure(tf.function(call))) for call in anywhere], list(map(failure, traced))


# These show what tracing itself does, so they differ when functions run eagerly.
for _program in (program_error_classes, program_printed_forms, program_random_streams, program_unknown_batch_size):
    _program.about_tracing = True
