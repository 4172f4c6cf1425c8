"""The benchmarks, in plain TensorFlow API.

A builder takes `jit` and gives a function and its inputs: a list of argument tuples to cycle through,
or an endless iterator of them. Held-out workloads are measured and never tuned for.
"""

import itertools
from functools import partial

import numpy as np
import tensorflow as tf

WORKLOADS = {}
RNG = np.random.default_rng(0)


def add(group, name, build, *args, xla=True, held_out=False):
    WORKLOADS[name] = {
        "group": group,
        "name": name,
        "has_xla": xla,
        "held_out": held_out,
        "build": partial(build, *args),
    }


def normal(*shape):
    return tf.constant(RNG.standard_normal(shape, np.float32))


def fresh(*shapes):
    return [tuple(normal(*shape) for shape in shapes) for _ in range(3)]


def eagerly(function, *shapes, jit):
    return function, fresh(*shapes)


def traced(function, *shapes, jit):
    return tf.function(function, jit_compile=jit), fresh(*shapes)


# Eager ops


def tape_loop(width, jit):
    layers = [(tf.Variable(normal(width, width) * 0.1), tf.Variable(tf.zeros(width))) for _ in range(2)]
    variables = tf.nest.flatten(layers)

    def step(x, y):
        with tf.GradientTape() as tape:
            for weights, bias in layers:
                x = tf.tanh(x @ weights + bias)
            loss = tf.reduce_mean(tf.square(x - y))
        for variable, gradient in zip(variables, tape.gradient(loss, variables)):
            variable.assign_sub(0.01 * gradient)
        return loss

    return step, fresh((9, width), (9, width))


for name, held_out, function, *shapes in [
    ("small_arithmetic", False, lambda x, y: tf.exp(x * y + 1.0) - x / 3.0, (13,), (13,)),
    ("small_slicing", False, lambda x: tf.concat([x[1:3], x[::2, :], tf.reshape(x[0], [1, -1])], 0), (7, 5)),
    ("small_reductions", True, lambda x: tf.reduce_max(tf.abs(x - tf.reduce_mean(x, 0)), -1), (6, 11)),
]:
    add("small eager ops", name, eagerly, function, *shapes, xla=False, held_out=held_out)
add("small eager ops", "tape_loop", tape_loop, 17, xla=False)
for name, held_out, function, *shapes in [
    ("eager_convolution", False, lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), (7, 45, 45, 48), (3, 3, 48, 72)),
    ("eager_pooling", False, lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), (9, 83, 83, 40)),
    ("eager_softmax", False, tf.nn.softmax, (1500, 1003)),
    ("eager_transpose", False, lambda x: tf.transpose(x, [0, 2, 1]), (11, 517, 301)),
    ("eager_reductions", False, lambda x: [tf.reduce_sum(x, axis) for axis in range(3)], (131, 97, 203)),
    ("eager_strided_conv", True, lambda x, w: tf.nn.conv2d(x, w, 2, "VALID"), (5, 77, 69, 24), (5, 5, 24, 56)),
    ("eager_average_pool", True, lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"), (6, 101, 99, 52)),
    ("eager_maxima", True, lambda x: [tf.reduce_max(x, 0), tf.argmax(x, 1)], (2311, 709)),
]:
    add("large eager ops", name, eagerly, function, *shapes, xla=False, held_out=held_out)

# Functions


def layer_norm(x, scale):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.gelu((x - mean) * tf.math.rsqrt(variance + 1e-5) * scale, approximate=True)


def batch_norm(x):
    mean, variance = tf.nn.moments(x, [0, 1, 2])
    return tf.nn.relu(tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3))


def second_derivative(x):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.tanh(x) * tf.exp(-x * x) + tf.sin(x)
        first = inner.gradient(y, x)
    return outer.gradient(first, x)


def solve_ode(state):
    def slope(s):
        return tf.stack([10 * (s[1] - s[0]), s[0] * (5 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

    for _ in tf.range(1000):
        half = state + 0.005 * slope(state)
        state += 0.01 * slope(half)
    return state


def decode(table, weights):
    token, state, tokens = tf.constant(0), tf.zeros([1, table.shape[1]]), tf.TensorArray(tf.int32, 60)
    for step in tf.range(60):
        state = tf.tanh((state + table[token]) @ weights * 0.1)
        token = tf.argmax(tf.matmul(state, table, transpose_b=True)[0], output_type=tf.int32)
        tokens = tokens.write(step, token)
    return tokens.stack()


def newton(x):
    root = tf.ones_like(x)
    while tf.reduce_max(tf.abs(root * root - (x * x + 1))) > 1e-3:
        root = 0.9 * root + 0.1 * (x * x + 1) / root
    return root


for group, name, held_out, function, *shapes in [
    ("small function", "call_overhead", False, lambda x, y: x * y + 1, (5,), (5,)),
    ("small function", "call_with_two_results", True, lambda x, w: (tf.tanh(x @ w), tf.reduce_sum(x)), (3, 7), (7, 4)),
    ("fused functions", "layer_norm_gelu", False, layer_norm, (1031, 771), (771,)),
    (
        "fused functions",
        "masked_softmax",
        False,
        lambda x, m: tf.nn.softmax(tf.where(m > 0, x * 0.3, -1e9)),
        (24, 211, 211),
        (211, 211),
    ),
    ("fused functions", "second_derivative", False, second_derivative, (700_001,)),
    ("fused functions", "batch_norm_relu", True, batch_norm, (19, 37, 37, 44)),
    ("fused functions", "log_sum_exp", True, lambda x, y: tf.reduce_logsumexp(x * y, 1), (3001, 333), (333,)),
    ("small loops", "ode_solver", False, solve_ode, (3,)),
    ("small loops", "scan", False, lambda x: tf.scan(lambda a, b: 0.9 * a + tf.tanh(b), x), (777, 19)),
    ("small loops", "decoding", False, decode, (301, 47), (47, 47)),
    ("small loops", "newton", True, newton, (37,)),
    ("matrix products", "matmul_square", False, tf.matmul, (1531, 1531), (1531, 1531)),
    ("matrix products", "matmul_transposed", False, lambda a, b: tf.matmul(a, b, True), (2048, 768), (2048, 1024)),
    (
        "matrix products",
        "matmul_batched",
        True,
        lambda a, b: tf.matmul(a, b, transpose_b=True),
        (13, 411, 290),
        (13, 377, 290),
    ),
]:
    add(group, name, traced, function, *shapes, held_out=held_out)

# Keras models


def stack(shape, *layers, dtype=None):
    return tf.keras.Sequential([tf.keras.Input(shape, dtype=dtype), *layers])


def mlp(layers, inputs=301, widths=(517, 259)):
    return stack((inputs,), *[layers.Dense(width, "relu") for width in widths], layers.Dense(10))


def convnet(layers, size=33, widths=(32, 48, 80), strides=1):
    blocks = [
        (layers.Conv2D(w, 3, strides, "same", use_bias=False), layers.BatchNormalization(), layers.ReLU())
        for w in widths
    ]
    pooled = [layer for block in blocks for layer in (*block, *[layers.MaxPooling2D()] * (strides == 1))]
    return stack((size, size, 3), *pooled, layers.GlobalAveragePooling2D(), layers.Dense(10))


def recurrent(kind, units, steps, layers):
    return stack((steps, 37), getattr(layers, kind)(units, recurrent_initializer="glorot_uniform"), layers.Dense(10))


def transformer(layers, length=67, width=128, heads=4, depth=2):
    tokens = tf.keras.Input((length,), dtype="int32")
    x = layers.Embedding(1000, width)(tokens)
    for _ in range(depth):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(x)))
    return tf.keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def embedding(layers):
    return stack((23,), layers.Embedding(100_003, 64), layers.GlobalAveragePooling1D(), layers.Dense(10), dtype="int32")


def application(name, size, layers):
    return getattr(tf.keras.applications, name)(weights=None, input_shape=(size, size, 3), classifier_activation=None)


def built(make, batch):
    tf.keras.utils.set_random_seed(0)
    model = make(tf.keras.layers)
    shape, is_tokens = (batch, *model.inputs[0].shape[1:]), "int" in model.inputs[0].dtype
    limit = next((layer.input_dim for layer in model.layers if hasattr(layer, "input_dim")), 0)
    return model, [
        tf.constant(RNG.integers(0, limit, shape, np.int32)) if is_tokens else normal(*shape) for _ in range(3)
    ]


def training(make, batch, jit):
    model, batches = built(make, batch)
    optimizer, loss_of = tf.keras.optimizers.Adam(), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer.build(model.trainable_variables)

    @tf.function(jit_compile=jit)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step, [(x, tf.constant(RNG.integers(0, 10, batch))) for x in batches]


def inference(make, batch, jit):
    model, batches = built(make, batch)
    return tf.function(lambda x: model(x, training=False), jit_compile=jit), [(x,) for x in batches]


def fit(make, rows, jit):
    model, (x, *_) = built(make, rows)
    model.compile(
        "adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"], jit_compile=jit
    )
    return lambda x, y: model.fit(x, y, verbose=0).history["loss"], [(x.numpy(), RNG.integers(0, 10, rows))]


def predict(make, jit):
    model, rows = built(make, 1)
    model.compile(jit_compile=jit)
    return partial(model.predict, verbose=0), [(x.numpy(),) for x in rows]


def changing_lengths(make, longest, jit):
    tf.keras.utils.set_random_seed(0)
    model = make(tf.keras.layers)
    call = tf.function(lambda x: model(x), [tf.TensorSpec([None, None], tf.int32)])

    def many(lengths):
        return [call(RNG.integers(0, 1000, (3, length), np.int32)) for length in lengths][0]

    return many, ((RNG.integers(5, longest, 40),) for _ in itertools.count())


def text_lstm(layers):
    return stack(
        (None,), layers.Embedding(1000, 45), layers.LSTM(70, recurrent_initializer="glorot_uniform"), dtype="int32"
    )


for name, held_out, make, batch in [
    ("train_mlp", False, mlp, 127),
    ("train_convnet", False, convnet, 61),
    ("train_lstm", False, partial(recurrent, "LSTM", 125, 70), 33),
    ("train_gru", False, partial(recurrent, "GRU", 96, 51), 47),
    ("train_transformer", False, transformer, 31),
    ("train_embedding", False, embedding, 255),
    ("train_deep_mlp", True, partial(mlp, inputs=77, widths=(190,) * 5), 300),
    ("train_strided_convnet", True, partial(convnet, size=71, widths=(24, 56, 88, 120), strides=2), 22),
    ("train_simple_rnn", True, partial(recurrent, "SimpleRNN", 150, 90), 20),
    ("train_long_transformer", True, partial(transformer, length=190, width=96, heads=3, depth=3), 6),
]:
    add("training", name, training, make, batch, held_out=held_out)
for name, held_out, make, batch in [
    ("resnet50v2_1", False, partial(application, "ResNet50V2", 224), 1),
    ("resnet50v2_32", False, partial(application, "ResNet50V2", 97), 32),
    ("mobilenetv3large_1", False, partial(application, "MobileNetV3Large", 224), 1),
    ("densenet121_3", False, partial(application, "DenseNet121", 129), 3),
    ("transformer_8", False, partial(transformer, length=129, width=256, depth=4), 8),
    ("mobilenetv2_5", True, partial(application, "MobileNetV2", 161), 5),
    ("efficientnetb0_1", True, partial(application, "EfficientNetB0", 224), 1),
    ("inceptionv3_2", True, partial(application, "InceptionV3", 181), 2),
]:
    add("inference", name, inference, make, batch, held_out=held_out)


def gpt2_sized(layers):
    tf.keras.mixed_precision.set_global_policy("mixed_bfloat16")
    return transformer(layers, length=1024, width=768, heads=12, depth=12)


# In neither set: only gpu.py --large runs these.
add("training", "train_resnet50_128", training, partial(application, "ResNet50", 224), 128, held_out=None)
add("training", "train_gpt2_sized", training, gpt2_sized, 8, held_out=None)
add("keras fit", "fit_mlp", fit, partial(mlp, inputs=21, widths=(64, 33)), 32 * 300)
add("keras fit", "fit_convnet", fit, partial(convnet, size=9, widths=(8,)), 32 * 200, held_out=True)
add("keras predict", "predict_mlp", predict, partial(mlp, inputs=21, widths=(64, 33)))
add("keras predict", "predict_gru", predict, partial(recurrent, "GRU", 20, 9), held_out=True)
add(
    "changing lengths",
    "lengths_transformer",
    changing_lengths,
    partial(transformer, length=None, width=64),
    200,
    xla=False,
)
add("changing lengths", "lengths_lstm", changing_lengths, text_lstm, 90, xla=False, held_out=True)
