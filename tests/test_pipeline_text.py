"""Maps that cut and pad each text's tokens run on whole batches, and give what they give one by one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from headrace.data import vectorise

TEXTS = [" ".join(["a", "bb", "Ccc!"][at % 3] for at in range(n * 7 % 11)) for n in range(70)]


@pytest.mark.parametrize("length", [1, 6, 20, 3000])
def test_text_vectorization_of_single_texts(length, monkeypatch):
    layer = keras.layers.TextVectorization(output_sequence_length=length, vocabulary=["a", "ccc"])
    calls, call = [], vectorise.Vectorised.__call__
    monkeypatch.setattr(vectorise.Vectorised, "__call__", lambda *args: calls.append(1) or call(*args))
    found = list(tf.data.Dataset.from_tensor_slices(TEXTS).map(layer).as_numpy_iterator())
    rows = [[{"a": 2, "bb": 1, "Ccc!": 3}[word] for word in text.split()][:length] for text in TEXTS]
    assert [row.tolist() for row in found] == [row + [0] * (-len(row) % length) for row in rows]  # as Keras pads
    assert calls


def test_a_negative_padding_fails_at_its_own_element():
    def padded(text):
        sizes = tf.strings.length(tf.strings.split(text))[:9]
        return tf.pad(sizes, [[2, 7 - tf.shape(sizes)[0]]])

    found = tf.data.Dataset.from_tensor_slices(TEXTS).map(padded)
    rows = [list(map(len, text.split())) for text in TEXTS]
    expected = [[0, 0, *row] + [0] * (7 - len(row)) for row in rows if len(row) <= 7]
    np.testing.assert_array_equal(list(found.ignore_errors().as_numpy_iterator()), expected)
