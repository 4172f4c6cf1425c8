"""tf.summary, judged by the events that reach the file."""

import glob
import io

import numpy as np
import tensorflow as tf
from helpers import failure
from PIL import Image


def events(folder):
    (path,) = glob.glob(f"{folder}/events.out.tfevents.*")
    return list(tf.compat.v1.train.summary_iterator(path))


def logged(folder):
    """Each value's step, tag, plugin and contents, with images decoded."""

    def contents(value):
        if not value.HasField("tensor"):
            return value.simple_value
        array = tf.make_ndarray(value.tensor)
        if value.metadata.plugin_data.plugin_name == "images":
            return [array[:2], [np.array(Image.open(io.BytesIO(png))) for png in array[2:]]]
        return array

    return [
        [event.step, value.tag, str(value.metadata.SerializeToString()), contents(value)]
        for event in events(folder)
        for value in event.summary.value
    ]


def program_summary_kinds():
    rng, writer = np.random.default_rng(0), tf.summary.create_file_writer("kinds", filename_suffix=".mine")

    def log(x):
        tf.summary.scalar("a b/c!", x[0, 0, 0, 0], description="First")
        for values in x, x[:0], tf.ones_like(x):
            tf.summary.histogram("values", values, buckets=4)
        tf.summary.histogram("none", x, buckets=0)
        tf.summary.image("pictures", x, max_outputs=2)
        tf.summary.audio("sound", x[..., 0], 8000)
        tf.summary.text("table", [["größe", "1"]])
        return tf.summary.write("plain", lambda: tf.shape(x))

    x = tf.constant(rng.random((4, 3, 5, 3)) * 1.2, tf.float32)
    with writer.as_default(step=3):
        written = [log(x), tf.function(log, [tf.TensorSpec([None, None, None, 3])])(x[:3])]
        tf.summary.experimental.write_raw_pb(
            tf.compat.v1.Summary(value=[{"tag": "raw", "simple_value": 2}]).SerializeToString()
        )
        tf.summary.graph(tf.compat.v1.GraphDef(node=[{"name": "nothing", "op": "NoOp"}]))
    tf.summary.flush(writer)
    graphs = [
        tf.compat.v1.GraphDef.FromString(event.graph_def).node[0].name for event in events("kinds") if event.graph_def
    ]
    writer.close()
    return written, logged("kinds"), graphs, events("kinds")[0].file_version


def program_summary_conditions():
    writer, step = tf.summary.create_file_writer("conditions"), tf.Variable(0, dtype=tf.int64)

    @tf.function
    def log():
        with writer.as_default(step), tf.summary.record_if(step % 2 == 0), tf.name_scope("outer"):
            written = tf.summary.scalar("even", tf.cast(step, tf.float32) / 2)
        step.assign_add(1)
        return written

    found = [log() for _ in range(3)] + [tf.summary.scalar("nowhere", 1, 1), tf.summary.should_record_summaries()]
    with writer.as_default():
        with tf.summary.record_if(False):
            found.append(tf.summary.scalar("off", 1))
        calls = [
            lambda: tf.summary.scalar("no step", 1),
            lambda: tf.summary.scalar("vector", [1, 2], 1),
            lambda: tf.summary.text("number", 1, 1),
            lambda: tf.summary.image("flat", tf.ones([2, 2]), 1),
            lambda: tf.summary.graph(1),
            lambda: tf.summary.trace_export("no trace", 1),
        ]
        found += [failure(call) for call in calls]
    with tf.summary.create_noop_writer().as_default():
        found.append(tf.summary.scalar("dropped", 1, 1))
    writer.close()
    return (
        found,
        logged("conditions"),
        failure(lambda: writer.as_default().__enter__()),
        tf.summary.experimental.get_step(),
    )
