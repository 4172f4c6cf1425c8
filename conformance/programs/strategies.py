"""Programs written for a strategy, on one replica."""

import numpy as np
import tensorflow as tf

X = np.random.default_rng(0).standard_normal((12, 3)).astype("float32")


def strategies():
    return [tf.distribute.MirroredStrategy(), tf.distribute.OneDeviceStrategy("/cpu:0")]


def program_contexts():
    def where():
        return [tf.distribute.has_strategy(), tf.distribute.in_cross_replica_context()]

    found = [where()]
    for strategy in strategies():
        with strategy.scope():
            found += [where(), tf.distribute.get_strategy() is strategy, strategy.num_replicas_in_sync]
        found += [[bool(truth) for truth in strategy.run(where)], where()]
    return found


def program_fit_in_a_scope():
    found = []
    for strategy in strategies():
        tf.keras.utils.set_random_seed(0)
        with strategy.scope():
            layers = [tf.keras.layers.Dense(4), tf.keras.layers.BatchNormalization(), tf.keras.layers.Dense(1)]
            model = tf.keras.Sequential([tf.keras.Input((3,)), *layers])
            model.compile("sgd", "mse")
        history = model.fit(X, X[:, :1], batch_size=4, epochs=2, shuffle=False, verbose=0)
        found += [history.history["loss"], model.predict(X, verbose=0)]
    return found


def program_custom_distributed_loop():
    strategy = tf.distribute.MirroredStrategy()
    with strategy.scope():
        weights, optimizer = tf.Variable(tf.ones([3, 1])), tf.keras.optimizers.SGD(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.square(x @ weights)[:, 0])
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
        return loss

    run = tf.function(lambda x: strategy.reduce("SUM", strategy.run(step, (x,)), None))
    data = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.from_tensor_slices(X).batch(context.get_per_replica_batch_size(4))
    )
    return [[run(x) for x in data], weights.numpy()]
