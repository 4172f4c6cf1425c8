"""Mistakes that newcomers make: each raises TensorFlow's class of error, and says what to do."""

import operator
import sys

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

INTEGERS = tf.constant([1, 2])
Invalid = tf.errors.InvalidArgumentError
RESOLVERS = tf.distribute.cluster_resolver


def traced(function, *args):
    return lambda: tf.function(function)(*args)


@pytest.mark.parametrize(
    ("mistake", "kind", "advice"),
    [
        (lambda: INTEGERS * 0.5, TypeError, "0.5 with a tensor of int32(?s:.*)tf.cast"),
        (lambda: 0.5 + INTEGERS, TypeError, "tf.cast"),
        (lambda: INTEGERS + 0.5, Invalid, "tf.cast"),
        (lambda: tf.sqrt(4), Invalid, "x is int32(?s:.*)tf.cast"),
        (lambda: tf.one_hot([1.0], 3), Invalid, "indices is float32"),
        (lambda: INTEGERS.reshape(2, 1), AttributeError, "tf.reshape"),
        (lambda: INTEGERS.astype("float32"), AttributeError, "tf.cast"),
        (lambda: INTEGERS[[0, 1]], Invalid, "tf.gather"),
        (lambda: INTEGERS.gpu(), RuntimeError, "CPU"),
        (lambda: operator.setitem(INTEGERS, 0, 1), TypeError, "tensor_scatter_nd_update"),
        (lambda: operator.setitem(tf.Variable([1]), 0, 1), TypeError, "assign"),
        (lambda: tf.concat(INTEGERS, INTEGERS), ValueError, "one list"),
        (lambda: tf.constant([[1], [1, 2]]), ValueError, "tf.ragged.constant"),
        (lambda: tf.constant(np.array([1, "a"], object)), ValueError, "astype"),
        (lambda: tf.constant(np.array(["2020"], "datetime64")), ValueError, "int64"),
        (lambda: tf.image.rgb_to_grayscale(tf.ones([2, 2, 4])), Invalid, "3 channels"),
        (lambda: tf.zeros([None, 2]), ValueError, "tf.shape"),
        (traced(lambda: tf.zeros([None, 2])), TypeError, "tf.shape"),
        (traced(lambda x: x.numpy(), INTEGERS), AttributeError, "tf.py_function"),
        (traced(lambda x: tf.cast(x, tf.float32), tf.constant("1")), tf.errors.UnimplementedError, "to_number"),
        (traced(lambda x: tf.cast(x, tf.string), INTEGERS), tf.errors.UnimplementedError, "as_string"),
        (lambda: tf.Session(), AttributeError, "tf.compat.v1.Session"),
        (lambda: tf.train.AdamOptimizer(), AttributeError, "tf.compat.v1.train.AdamOptimizer"),
        (lambda: tf.contrib, AttributeError, "removed"),
    ],
)
def test_the_error_says_what_to_do(mistake, kind, advice):
    with pytest.raises(kind, match=advice):
        mistake()


def test_hints_are_not_attributes():
    assert not hasattr(INTEGERS, "item")
    assert {"item", "numpy"} & set(dir(INTEGERS)) == {"numpy"}


def test_an_impossible_cast_that_never_runs_is_harmless():
    assert tf.function(lambda x: (tf.cast(x, tf.float32), x)[1])(tf.constant("a")).numpy() == b"a"


def test_programs_that_ask_for_a_gpu_find_none():
    assert tf.config.list_physical_devices("GPU") == []
    assert not tf.test.is_built_with_cuda()
    assert tf.test.gpu_device_name() == ""


@pytest.mark.parametrize(
    ("library", "use", "advice"),
    [
        ("kubernetes.client", lambda: RESOLVERS.KubernetesClusterResolver(), "pip install kubernetes"),
        ("googleapiclient.discovery", lambda: RESOLVERS.GCEClusterResolver("p", "z", "g", 1), "google-api-python"),
    ],
)
def test_a_missing_client_is_named(library, use, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=advice):
        use()


def test_a_pillow_image_keeps_its_dtype():
    image = tf.convert_to_tensor(PIL.Image.new("RGB", (1, 1), (1, 2, 255)))
    assert (image.dtype, image.numpy().tolist()) == (tf.uint8, [[[1, 2, 255]]])


def test_a_scalars_repr_shows_pythons_number():
    assert repr(tf.constant(0.8)) == "<tf.Tensor: shape=(), dtype=float32, numpy=0.800000011920929>"
    assert str(tf.constant(0.8)) == "tf.Tensor(0.8, shape=(), dtype=float32)"
