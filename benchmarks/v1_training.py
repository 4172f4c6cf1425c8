"""Times training steps of TensorFlow 1 programs on headrace and on Google's TensorFlow.

    python benchmarks/v1_training.py

Times are microseconds for each step, in the best of five passes: by the clock, and of all threads' CPU time.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

CONFORMANCE = Path(__file__).resolve().parents[1] / "conformance"
sys.path[:0] = [str(CONFORMANCE), str(CONFORMANCE / "programs")]
RNG = np.random.default_rng(0)
PASS_SECONDS = 0.4


def classified(tf, logits):
    labels = tf.range(tf.shape(logits)[0]) % 10
    return tf.train.AdamOptimizer().minimize(tf.losses.sparse_softmax_cross_entropy(labels, logits))


def fed(tf, *shape):
    x = tf.placeholder(tf.float32, [None, *shape[1:]])
    return x, {x: RNG.random(shape, np.float32)}


def dense(tf, layers, cells):
    x, feeds = fed(tf, 100, 784)
    return classified(tf, layers.dense(layers.dense(x, 256, tf.nn.relu), 10)), feeds


def convolution(tf, layers, cells):
    x, feeds = fed(tf, 32, 28, 28, 1)
    for filters in 16, 32:
        x = layers.max_pooling2d(layers.conv2d(x, filters, 5, padding="same", activation=tf.nn.relu), 2, 2)
    return classified(tf, layers.dense(layers.flatten(x), 10)), feeds


def lstm(tf, layers, cells):
    x, feeds = fed(tf, 32, 28, 28)
    lengths = RNG.integers(14, 29, 32)
    last = tf.nn.dynamic_rnn(cells.BasicLSTMCell(128), x, lengths, dtype=tf.float32)[1].h
    return classified(tf, layers.dense(last, 10)), feeds


def embedding(tf, layers, cells):
    ids, table = tf.placeholder(tf.int32, [128]), tf.get_variable("table", [50_000, 128])
    loss = tf.nn.l2_loss(tf.nn.embedding_lookup(table, ids))
    return tf.train.AdagradOptimizer(0.1).minimize(loss), {ids: RNG.integers(0, 50_000, 128)}


def wide_columns(tf, layers, cells):
    fc, words = tf.feature_column, tf.placeholder(tf.string, [None])
    x, feeds = fed(tf, 256)
    ranges = fc.bucketized_column(fc.numeric_column("x"), [0.2, 0.5])
    columns = [ranges, fc.categorical_column_with_hash_bucket("word", 1000), fc.crossed_column(["word", ranges], 5000)]
    loss = tf.nn.l2_loss(fc.linear_model({"x": x, "word": words}, columns) - 1)
    return tf.train.FtrlOptimizer(0.1).minimize(loss), feeds | {words: RNG.integers(0, 999, 256).astype(str)}


def queues(tf, layers, cells):
    row = tf.train.slice_input_producer([RNG.random((1000, 64), np.float32)])
    return classified(tf, layers.dense(tf.train.shuffle_batch(row, 32, 500, 100), 10)), {}


def measure():
    import tensorflow.compat.v1 as tf
    from v1_models import old_layers

    tf.disable_v2_behavior()
    results = {}
    for build in dense, convolution, lstm, embedding, wide_columns, queues:
        with tf.Graph().as_default():
            step, feeds = build(tf, *old_layers())
            with tf.train.SingularMonitoredSession() as monitored:
                passes, session = [], monitored.raw_session()
                session.run(step, feeds)
                for _ in range(5):
                    count, wall, cpu = 0, time.perf_counter(), time.process_time()
                    while time.perf_counter() < wall + PASS_SECONDS:
                        session.run(step, feeds)
                        count += 1
                    passes.append([(time.perf_counter() - wall) / count, (time.process_time() - cpu) / count])
        results[build.__name__] = (np.min(passes, 0) * 1e6).tolist()
    print(json.dumps(results))


def main():
    import common

    runs = [common.run(x, __file__, "--measure", timeout=300) for x in (sys.executable, common.reference_python())]
    ours, theirs = (sys.exit(done.stderr) if done.returncode else json.loads(done.stdout) for done in runs)
    print(f"{'':14}{'headrace':>10}{'reference':>10}{'ratio':>8}{'by CPU':>8}")
    for name, (wall, cpu) in ours.items():
        print(f"{name:14}{wall:10.0f}{theirs[name][0]:10.0f}{theirs[name][0] / wall:8.1f}{theirs[name][1] / cpu:8.1f}")


if __name__ == "__main__":
    (measure if sys.argv[1:] == ["--measure"] else main)()
