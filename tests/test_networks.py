"""tf.nn and tf.quantization against answers worked out by hand or by brute force."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from op_checks import check_gradients
from scipy import ndimage, special

RNG = np.random.default_rng(0)


def labellings(logits):
    """The probability of each label sequence, summed over every path. The last class is the blank."""
    probabilities, found = special.softmax(logits, 1), collections.Counter()
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label < logits.shape[1] - 1)
        found[labels] += probabilities[range(len(path)), path].prod()
    return found


@pytest.mark.parametrize("sparse", [False, True])
def test_ctc_loss_sums_every_alignment(sparse):
    logits, labels = RNG.standard_normal((5, 2, 3)), [[1, 1, 0], [0, 0, 0]]
    if sparse:
        labels = tf.SparseTensor([[0, 0], [0, 1], [0, 2], [1, 0]], [1, 1, 0, 0], [2, 3])

    def loss(logits):
        return [tf.nn.ctc_loss(labels, logits, [3, 1], [5, 3], blank_index=-1)]

    expected = [labellings(logits[:, 0])[1, 1, 0], labellings(logits[:3, 1])[0,]]
    np.testing.assert_allclose(loss(logits)[0], -np.log(expected))
    check_gradients(loss, [tf.constant(logits)], 1 if sparse else 2)


def test_a_wide_beam_finds_the_likeliest_labellings():
    logits = RNG.standard_normal((5, 3))
    paths, scores = tf.nn.ctc_beam_search_decoder(logits[:, None], [5], 100, 4)
    best = labellings(logits).most_common(4)
    assert [tuple(path.values.numpy()) for path in paths] == [labels for labels, _ in best]
    np.testing.assert_allclose(np.exp(scores[0]), [probability for _, probability in best])


def test_morphology_equals_scipy():
    image, kernel, ones = RNG.standard_normal((6, 7)), RNG.standard_normal((3, 3)), [1] * 4
    given = image[None, ..., None], kernel[::-1, ::-1, None], ones, "SAME", "NHWC", ones
    dilated = ndimage.grey_dilation(image, structure=kernel, mode="constant", cval=-np.inf)
    eroded = ndimage.grey_erosion(image, structure=kernel, mode="constant", cval=np.inf)
    np.testing.assert_allclose(tf.nn.dilation2d(*given)[0, ..., 0], dilated)
    np.testing.assert_allclose(tf.nn.erosion2d(*given)[0, ..., 0], eroded)


def test_ragged_ids_look_up_and_combine_their_rows():
    table, ids = RNG.standard_normal((4, 2)), tf.ragged.constant([[3, 1], [], [0]])
    np.testing.assert_array_equal(tf.nn.embedding_lookup(table, ids).flat_values, table[[3, 1, 0]])
    for lookup in tf.nn.embedding_lookup_sparse, tf.nn.safe_embedding_lookup_sparse:
        np.testing.assert_allclose(lookup(table, ids, None), [table[[3, 1]].mean(0), [0, 0], table[0]])


def test_fake_quantization_moves_zero_onto_the_grid():
    rounded = tf.quantization.fake_quant_with_min_max_args([-5, -0.6, 0, 0.4, 1.6, 9], -1.2, 1.8, num_bits=2)
    np.testing.assert_allclose(rounded, [-1, -1, 0, 0, 2, 2], atol=1e-6)


def test_quantize_and_dequantize_scales_each_channel():
    rounded = tf.quantization.quantize_and_dequantize_v2([[7, 70], [2.4, -26]], [0, 0], [0, 0], num_bits=4, axis=-1)
    np.testing.assert_allclose(rounded, [[7, 70], [2, -30]], 1e-6)
