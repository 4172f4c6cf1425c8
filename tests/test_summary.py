"""What tf.summary writes, read back from the file."""

import io
import wave

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from headrace.formats import records

v1 = tf.compat.v1


def events_in(folder):
    return [event for path in sorted(folder.glob("events.out.tfevents.*")) for event in v1.train.summary_iterator(path)]


def logged(folder):
    values = [(event.step, value) for event in events_in(folder) for value in event.summary.value]
    return {(value.tag, step): tf.make_ndarray(value.tensor) for step, value in values}


def test_each_kind_is_in_the_file_without_a_flush(tmp_path):
    rng = np.random.default_rng(0)
    values, pixels = rng.standard_normal(99), rng.integers(0, 256, (4, 3, 5, 3), np.uint8)
    with tf.summary.create_file_writer(tmp_path).as_default(step=7):
        tf.summary.scalar("rate", 0.125)
        tf.summary.histogram("values", values)
        tf.summary.text("note", "größe", step=8)
        tf.summary.image("pixels", pixels, max_outputs=2)
        tf.summary.audio("sound", [[[0.0], [0.5]]], 8000)
    found, (counts, edges) = logged(tmp_path), np.histogram(values, 30)
    assert found["rate", 7] == 0.125 and found["note", 8] == "größe".encode()
    np.testing.assert_allclose(found["values", 7], np.transpose([edges[:-1], edges[1:], counts]), atol=1e-12)
    width, height, *files = found["pixels", 7]
    assert (width, height) == (b"5", b"3")
    np.testing.assert_array_equal([Image.open(io.BytesIO(png)) for png in files], pixels[:2])
    with wave.open(io.BytesIO(found["sound", 7][0, 0])) as sound:
        assert np.frombuffer(sound.readframes(9), np.int16).tolist() == [0, 16384]


def test_a_compiled_loop_records_only_when_asked(tmp_path):
    writer = tf.summary.create_file_writer(tmp_path)

    @tf.function
    def train():
        for step in tf.range(5):
            with writer.as_default(), tf.summary.record_if(step % 2 == 0), tf.name_scope("train"):
                tf.summary.scalar("square", step * step, step)

    train()
    assert logged(tmp_path) == {("while/train/square", step): step * step for step in (0, 2, 4)}


def test_graphs_and_traces(tmp_path):
    wavy = tf.function(tf.sin).get_concrete_function(tf.TensorSpec([]))
    with tf.summary.create_file_writer(tmp_path).as_default():
        tf.summary.graph(wavy.graph)
        tf.summary.trace_on()
        wavy(1.0)
        tf.summary.trace_export("calls", 0)
    (graph_def,) = [event.graph_def for event in events_in(tmp_path) if event.graph_def]
    assert "Sin" in [node.op for node in v1.GraphDef.FromString(graph_def).node]
    traced = logged(tmp_path)["calls", 0].item()[-len(graph_def) :]
    assert v1.GraphDef.FromString(traced) == v1.GraphDef.FromString(graph_def)


def test_the_keras_callback_logs_the_history(tmp_path):
    model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callback = tf.keras.callbacks.TensorBoard(tmp_path, histogram_freq=1)
    history = model.fit(np.eye(2), np.ones(2), epochs=2, verbose=0, callbacks=[callback]).history
    assert [logged(tmp_path / "train")["epoch_loss", epoch] for epoch in (0, 1)] == history["loss"]


def test_a_reader_waits_for_a_record_that_is_being_written(tmp_path):
    path, whole = tmp_path / "growing", records.frame(b"first") + records.frame(b"second")
    path.write_bytes(whole[:-3])
    reader = v1.io.tf_record_iterator(path)
    assert next(reader) == b"first"
    with pytest.raises(tf.errors.DataLossError, match="growing"):
        next(reader)
    path.write_bytes(whole)
    assert list(reader) == [b"second"]


def test_the_first_version_of_the_writer(tmp_path):
    with tf.Graph().as_default(), v1.summary.FileWriter(tmp_path) as writer:
        writer.add_summary(v1.Summary(value=[{"tag": "loss", "simple_value": 0.5}]).SerializeToString(), 3)
    version, event = events_in(tmp_path)
    assert (version.file_version, event.step, event.summary.value[0].simple_value) == ("brain.Event:2", 3, 0.5)
