"""tf-keras (Keras 2) at work. Run with differ.py."""

import functools
import os

import numpy as np
from releases import TF_KERAS, importing, integers, normal, reset


def start():
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf

    tf.keras.backend.clear_session()
    return tf, tf.keras, tf.keras.layers


def trained(model, x, y, optimizer="sgd", loss="mse", **options):
    reset(model.trainable_variables)
    model.compile(optimizer, loss, **options)
    return model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history


def reloaded(keras, model, x, paths=("m.h5", "m.keras", "m"), **options):
    results = [model.predict(x, verbose=0)]
    for path in paths:
        model.save(path)
        results.append(keras.models.load_model(path, **options).predict(x, verbose=0))
    return results


def program_formats():
    tf, keras, layers = start()
    x, y = normal(8, 6, 6, 2), integers(3, 8)
    convolutions = [layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.SeparableConv2D(3, 2)]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax", activity_regularizer="l1")]
    model = keras.Sequential([keras.Input((6, 6, 2)), *convolutions, layers.PReLU(), *head])
    history = trained(model, x, y, "rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])
    results = reloaded(keras, model, x)
    resumed = keras.models.load_model("m").fit(x, y, shuffle=False, verbose=0).history
    model.export("exported")
    served, exported = map(tf.saved_model.load, ("m", "exported"))
    outputs = served(x), served.signatures["serving_default"](tf.constant(x)), exported.serve(x)
    return history, results, resumed, outputs, [v.name for v in model.weights]


def program_operators():
    tf, keras, layers = start()
    a, b = keras.Input((5, 4)), keras.Input((4,))
    h = layers.Dense(4)(a) * 2 + b[:, None, :] - 1 / (1 + tf.square(a))
    h = tf.concat([h[:, ::2, 1:], -tf.abs(h[:, :3, :1])], -1) @ tf.ones((4, 2))
    h = tf.reshape(tf.transpose(h, [0, 2, 1]), [tf.shape(h)[0], 6])
    first, second = tf.split(h, 2, axis=1)
    h = tf.where(first > 0, tf.nn.softmax(first), tf.cast(second < 1, tf.float32)) ** 2
    h = tf.stack([tf.reduce_mean(h, 1), keras.backend.sum(h, 1), tf.norm(h + 1, axis=1)], 1)
    model = keras.Model([a, b], keras.activations.relu(h))
    model.add_loss(0.1 * tf.reduce_mean(first**2))
    model.add_metric(tf.reduce_max(second), "peak")
    x = [normal(8, 5, 4), normal(8, 4)]
    names = [layer.name for layer in model.layers]
    return trained(model, x, normal(8, 3)), reloaded(keras, model, x), names, tf.is_tensor(a), str(h.shape)


def program_subclassed():
    tf, keras, layers = start()

    class Gate(layers.Layer):
        def build(self, shape):
            self.scales = []
            self.scales.append(tf.Variable(tf.ones(shape[-1]), name="scale"))

        def call(self, x, training=None):
            x = x * self.scales[0]
            self.add_loss(0.01 * tf.reduce_mean(x**2))
            return x * 0.5 if training else x

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks, self.heads = [], {"a": layers.Dense(2), "b": (layers.Dense(2), Gate())}
            for _ in range(2):
                self.blocks.append([layers.Dense(3, "tanh"), Gate()])

        def call(self, x):
            for dense, gate in self.blocks:
                x = gate(dense(x))
            return self.heads["a"](x) + self.heads["b"][1](self.heads["b"][0](x))

    x, model, late = normal(8, 4), Net(), Net()
    model(x)
    history = trained(model, x, normal(8, 2), "adam")
    model.save_weights("w/net")
    late.load_weights("w/net").expect_partial()
    model.save_weights("net.weights.h5")
    model.save("m")
    loaded = [keras.models.load_model("m", custom) for custom in ({}, {"Net": Net, "Gate": Gate})]
    keys = sorted(name for name, _ in tf.train.list_variables("w/net"))
    return history, late(x), [(m(x), m(x, training=True), len(m.weights)) for m in loaded], keys, len(model.layers)


def program_recurrent():
    _, keras, layers = start()
    tokens = keras.Input((None,), dtype="int32")
    h = layers.Embedding(9, 4, mask_zero=True)(tokens)
    h, *state = layers.LSTM(3, return_sequences=True, return_state=True)(h)
    h = layers.RNN([layers.GRUCell(3), layers.SimpleRNNCell(3)], return_sequences=True)(h)
    h = layers.MultiHeadAttention(2, 2)(h, layers.TimeDistributed(layers.Dense(3))(h), use_causal_mask=True)
    model = keras.Model(tokens, layers.LSTM(3, go_backwards=True)(layers.LayerNormalization()(h), initial_state=state))
    x = (integers(8, 8, 5) + 1) * (np.arange(5) < integers(3, 8, 1) + 3)
    stateful = keras.Sequential([layers.GRU(2, stateful=True, batch_input_shape=(4, 3, 2))])
    reset(stateful.trainable_variables)
    steps = [stateful(normal(4, 3, 2)) for _ in range(2)]
    return trained(model, x, normal(8, 3), "adam"), reloaded(keras, model, x, ("m.h5",)), steps


def program_preprocessing():
    tf, keras, layers = start()
    text = tf.constant([["The cat sat."], ["A dog, a cat"], ["sat the dog"], ["bird"]])
    words, numbers = tf.constant([["a"], ["b"], ["a"], ["c"]]), normal(4, 2)
    vectorize, scale = layers.TextVectorization(output_sequence_length=4), layers.Normalization()
    lookup, bins = layers.StringLookup(output_mode="one_hot"), layers.Discretization(num_bins=3)
    weighted = layers.TextVectorization(output_mode="tf_idf", ngrams=2)
    for layer, data in ((vectorize, text), (weighted, text), (lookup, words), (scale, numbers), (bins, numbers)):
        layer.adapt(data)
    inputs = [keras.Input((1,), dtype="string"), keras.Input((1,), dtype="string"), keras.Input((2,))]
    embedded = layers.GlobalAveragePooling1D()(layers.Embedding(9, 2)(vectorize(inputs[0])))
    model = keras.Model(inputs, layers.Dense(1)(layers.concatenate([embedded, lookup(inputs[1]), scale(inputs[2])])))
    x = [text, words, numbers]
    others = [weighted(text), bins(numbers), layers.Hashing(5)(words), layers.IntegerLookup(vocabulary=[4, 7])([7, 1])]
    others += [layers.CategoryEncoding(4)([[0, 3]]), layers.Resizing(3, 3)(normal(1, 5, 5, 1))]
    augment = [layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1), layers.RandomCrop(3, 3)]
    others.append(keras.Sequential(augment)(normal(2, 5, 5, 3), training=True).shape.as_list())
    return (
        vectorize.get_vocabulary(),
        others,
        trained(model, x, normal(4, 1)),
        reloaded(keras, model, x, ("m", "m.keras")),
    )


def program_optimizers():
    tf, keras, _ = start()
    new = "SGD Adam AdamW Adamax Adadelta Adagrad Adafactor Ftrl Lion Nadam RMSprop".split()
    old = "SGD Adam Adamax Adadelta Adagrad Ftrl Nadam RMSprop".split()
    results = {}
    for kind in [getattr(keras.optimizers, name) for name in new] + [getattr(keras.optimizers.legacy, n) for n in old]:
        table, optimizer = tf.Variable(normal(4, 2)), kind(0.05, clipnorm=2.0)
        weights = tf.Variable(normal(2, seed=1))

        def loss(table=table, weights=weights):
            return tf.reduce_sum(tf.square(tf.gather(table, [0, 2, 0]) * weights - 1))

        step = functools.partial(optimizer.minimize, loss, [table, weights])
        step()
        tf.function(lambda step=step: [step()][:0])()
        results[f"{kind.__module__}"] = table, weights
    return results


def program_optimizer_checkpoints():
    tf, keras, layers = start()
    x, y, results = normal(8, 3), normal(8, 1), []
    for kind in (keras.optimizers.Adam, keras.optimizers.legacy.Adam):
        models = [keras.Sequential([layers.Dense(1, input_shape=(3,))]) for _ in range(2)]
        trained(models[0], x, y, kind(0.1))
        path = tf.train.Checkpoint(model=models[0]).save("c/model")
        models[1].compile(kind(0.1), "mse")
        tf.train.Checkpoint(model=models[1]).restore(path)
        models[1].fit(x, y, shuffle=False, verbose=0)
        models[0].save("m")
        results += [models[1].get_weights(), keras.models.load_model("m")(x)]
        results.append(sorted(name for name, _ in tf.train.list_variables(path)))
    return results


def program_mixed_precision():
    _, keras, layers = start()
    results, x = [], normal(8, 4)
    for policy, optimizer in (("mixed_float16", "adam"), ("mixed_bfloat16", keras.optimizers.legacy.SGD())):
        keras.mixed_precision.set_global_policy(policy)
        model = keras.Sequential([layers.Dense(4, "relu", input_shape=(4,)), layers.Dense(1, dtype="float32")])
        results += [trained(model, x, normal(8, 1), optimizer), reloaded(keras, model, x, ("m.h5", "m"))]
        results += [model.layers[0](x).dtype.name, type(model.optimizer).__name__]
    keras.mixed_precision.set_global_policy("float32")
    return results


program_mixed_precision.tolerance = 3e-2


def program_callbacks_and_metrics():
    tf, keras, layers = start()
    x, y = normal(16, 3), integers(2, 16, 1)

    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return x[8 * index : 8 * index + 8], y[8 * index : 8 * index + 8]

    model, metrics = keras.Sequential([layers.Dense(1, "sigmoid", input_shape=(3,))]), keras.metrics
    reset(model.trainable_variables)
    chosen = [metrics.AUC(), metrics.Precision(), metrics.F1Score("micro", 0.5), metrics.BinaryIoU()]
    model.compile("sgd", "binary_crossentropy", chosen, weighted_metrics=["mae"])
    callbacks = [
        keras.callbacks.ModelCheckpoint("best", save_best_only=True),
        keras.callbacks.EarlyStopping(restore_best_weights=True),
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.TensorBoard("logs", histogram_freq=1, update_freq=1),
    ]
    y = y.astype("float32")
    options = {"shuffle": False, "verbose": 0}
    first = model.fit(x, y, 4, 2, validation_split=0.25, class_weight={0: 1, 1: 2}, callbacks=callbacks, **options)
    second = model.fit(Batches(), validation_data=tf.data.Dataset.from_tensor_slices((x, y)).batch(5), **options)
    third = model.fit((Batches()[index % 2] for index in range(4)), steps_per_epoch=4, **options)
    batches = model.train_on_batch(x, y), model.test_on_batch(x, y)
    model.compile("sgd", "mse", steps_per_execution=3)
    last = model.fit(x, y, 4, callbacks=[keras.callbacks.BackupAndRestore("backup")], **options)
    return first.history, second.history, third.history, batches, last.history


def program_ragged_and_sparse():
    tf, keras, layers = start()
    tokens, bag = keras.Input((None,), dtype="int32", ragged=True), keras.Input((4,), sparse=True)
    embedded = layers.Embedding(6, 3)(tokens[:, :3]) * 2
    model = keras.Model([tokens, bag], tf.reduce_mean(embedded, 1) + layers.Dense(3)(bag) + layers.GRU(3)(embedded))
    x = [tf.ragged.constant([[1, 2], [3], [4, 5, 0, 1], [2]]), tf.sparse.from_dense(np.eye(4, dtype="float32"))]
    rows = tf.ragged.constant([[1.0, 2.0], [3.0]])
    return trained(model, x, normal(4, 3)), model(x), keras.losses.MeanSquaredError()(rows, rows * 2)


def program_custom_steps_and_cloning():
    import copy
    import pickle

    tf, keras, layers = start()

    class Trainer(keras.Model):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = self.compute_loss(data[0], data[1], self(data[0], training=True))
            self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
            return {"twice": 2 * loss}

    image, x = keras.Input((4, 4, 2)), normal(8, 4, 4, 2)
    h = layers.Conv2DTranspose(2, 2, 2)(layers.Lambda(lambda v: v * 2)(image))
    h = layers.UpSampling2D()(layers.AveragePooling2D(4)(layers.GroupNormalization(1)(layers.DepthwiseConv2D(1)(h))))
    model = Trainer(image, layers.ZeroPadding2D(1)(layers.Cropping2D(1)(h)))
    history, plain = trained(model, x, x), keras.Model(image, h)
    clone = keras.models.clone_model(plain)
    clone.set_weights(plain.get_weights())
    dense = keras.Sequential([layers.Dense(2, kernel_constraint="unit_norm", input_shape=(2,))])
    trained(dense, x[:, 0, 0], x[:, 0, 1], run_eagerly=True)
    copies = [each(x[0, 0]) for each in (pickle.loads(pickle.dumps(dense)), copy.deepcopy(dense))]
    lines = []
    plain.summary(print_fn=lines.append)
    shape = layers.Dense(3).compute_output_shape((None, 2)), plain.compute_output_shape((5, 4, 4, 2))
    return history, clone(x), copies, lines, str(shape), keras.backend.function([image], [h])([x])


def program_application_in_a_strategy():
    tf, keras, layers = start()
    with tf.distribute.MirroredStrategy().scope():
        model = keras.Sequential([layers.Dense(3, input_shape=(2,)), layers.BatchNormalization(), layers.Dense(1)])
        history = trained(model, normal(8, 2), normal(8, 1), metrics=["mae"])
    network = keras.applications.MobileNetV3Small((32, 32, 3), 0.25, weights=None, classes=3)
    return history, network.count_params(), network(normal(1, 32, 32, 3))


importing(TF_KERAS, globals())
