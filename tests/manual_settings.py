"""What the examples of each page of the manual take for granted: files in their folder, and names in Python blocks."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

from headrace.distribute.cluster import free_addresses

ROOT = Path(__file__).parents[1]
IMPORTS = "import numpy as np, tensorflow as tf\n"


def a_script(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(IMPORTS + "print(tf.function(tf.nn.softmax)(tf.ones([64, 64])).shape)")


def a_saved_model(folder):
    model = tf.Module()
    model.weights = tf.Variable(np.random.default_rng(0).normal(size=(64, 32)), dtype=tf.float32)
    model.serve = tf.function(lambda x: x @ model.weights, input_signature=[tf.TensorSpec([None, 64], name="x")])
    tf.saved_model.save(model, folder, model.serve)


def readme():
    a_script("train.py")


def usage():
    a_script("train.py")


def migrating():
    a_script("my-project/train.py")


def c_api():
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(ROOT / "tests/capi/common.h", ".")
    shutil.copy(ROOT / "tests/capi/saved_model.c", "serve.c")
    return IMPORTS + "x = w = tf.ones([2, 2])"


def custom_ops():
    shutil.copy(ROOT / "tests/capi/common.h", ".")
    shutil.copy(ROOT / "tests/capi/op_library.c", "ops.c")


def data():
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend(range(16))
    example.features.feature["y"].int64_list.value.append(1)
    with tf.io.TFRecordWriter("train-0.tfrecord") as writer:
        writer.write(example.SerializeToString())


def deployment():
    tf.keras.Sequential([tf.keras.Input((64,)), tf.keras.layers.Dense(10, "softmax")]).save("digits.keras")


def distributed():
    return IMPORTS + f"cluster = tf.train.ClusterSpec({{'ps': {free_addresses(1)}}})"


def lite():
    return IMPORTS + (
        "model = tf.keras.Sequential([tf.keras.Input((8, 8, 1), name='image'), tf.keras.layers.Conv2D(4, 3)])\n"
        "images = np.random.default_rng(0).random((20, 8, 8, 1), 'float32')"
    )


def numerics():
    a_saved_model("floats")
    return IMPORTS + "batches = np.random.default_rng(0).random((3, 2, 64), 'float32')"


def saving():
    a_saved_model("model")
    np.save("x.npy", np.ones((2, 64), np.float32))


def v1_training():
    np.savetxt("points.csv", np.arange(200).reshape(100, 2) / 200, delimiter=",")
