"""Host ops whose work is in kernels and native loops, against plain Python and NumPy."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from headrace.ops import random

RNG = np.random.default_rng(0)


def labellings(logits, merge=True):
    """The probability of each, from every path. The last class is the blank."""
    chances, found = special.softmax(logits, 1), collections.Counter()
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        labels = [label for label, _ in itertools.groupby(path)] if merge else path
        found[tuple(n for n in labels if n != logits.shape[1] - 1)] += chances[range(len(path)), path].prod()
    return found


@pytest.mark.parametrize("merge", [True, False])
def test_ctc_loss_sums_every_path(merge):
    logits, labels, lengths = RNG.normal(size=(5, 3, 3)), [(0, 0, 1), (), (1,)], [5, 4, 2]
    sparse = tf.ragged.constant(labels).to_sparse()
    loss = tf.compat.v1.nn.ctc_loss(sparse, logits, lengths, ctc_merge_repeated=merge)
    expected = [labellings(logits[: lengths[n], n], merge)[labels[n]] for n in range(3)]
    np.testing.assert_allclose(loss, -np.log(expected))


def test_a_wide_beam_finds_the_likeliest_labellings():
    logits = RNG.normal(size=(5, 1, 3))
    paths, scores = tf.nn.ctc_beam_search_decoder(logits, [5], beam_width=2**30, top_paths=6)
    expected, chances = zip(*labellings(logits[:, 0]).most_common(6))
    assert tuple(tuple(path.values.numpy()) for path in paths) == expected
    np.testing.assert_allclose(scores[0], np.log(chances))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_truncated_normals_start_like_a_few(dtype):
    few, many = (tf.random.stateless_truncated_normal([n], [1, 2], dtype=dtype).numpy() for n in (301, 70001))
    np.testing.assert_allclose(many[:301], few, atol=2e-6)
    assert abs(many).max() < 2 and abs(many.std() - 0.8796) < 0.01


def test_native_random_words_equal_compiled_ones():
    options = {"shape": [9], "key": np.array([7], np.uint64), "alg": 1, "dtype": tf.uint32}
    counter = np.array([2**64 - 2, 5], np.uint64)  # which carries
    compiled = tf.function(lambda c: tf.raw_ops.StatelessRandomUniformFullIntV2(counter=c, **options))(counter)
    for _ in range(40):
        np.testing.assert_array_equal(random.random_words(np.array(7, np.uint64), counter, 9, False), compiled)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [tf.qint8, tf.quint8])
def test_large_quantisation_equals_small(mode, dtype):
    def round_trip(x):
        return tf.quantization.dequantize(*tf.quantization.quantize(x, -1.0, 2.0, dtype, mode), mode).numpy()

    x = RNG.normal(size=(40, 1000)).astype(np.float32)
    np.testing.assert_array_equal(round_trip(x), [round_trip(row) for row in x])
    inside = (x > 0) & (x < 2)
    assert abs(round_trip(x) - x)[inside].max() < 0.013


@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize("pseudo_random", [False, True])
def test_large_fractional_pooling(overlapping, pseudo_random):
    x = RNG.normal(size=(2, 23, 31, 24)).astype(np.float32)
    for pool, combine in (tf.nn.fractional_max_pool, np.max), (tf.nn.fractional_avg_pool, np.mean):
        y, *grid = pool(x, [1, 1.4, 2.3, 1], pseudo_random, overlapping, seed=1)
        rows, columns = ([slice(a, b + overlapping) for a, b in itertools.pairwise(z.numpy())] for z in grid)
        expected = [[combine(x[:, r, c], (1, 2)) for c in columns] for r in rows]
        np.testing.assert_allclose(y, np.moveaxis(expected, 2, 0), atol=1e-6)


def test_where_on_many_elements():
    x = RNG.random((7, 30, 20)) < 0.3
    np.testing.assert_array_equal(tf.where(x), np.argwhere(x))


def test_truncating_cast():
    x = tf.constant([1.9999999, -1.9999999, np.nan])
    for dtype, step in (tf.bfloat16, 2**-7), (tf.float16, 2**-10):
        got = tf.cast(tf.raw_ops.Cast(x=x, DstT=dtype, Truncate=True), tf.float32)
        np.testing.assert_array_equal(got, [2 - step, step - 2, np.nan])


def test_gathering_batches_from_a_variable():
    variable = tf.Variable([[1, 2, 3], [4, 5, 6]])
    got = tf.raw_ops.ResourceGather(resource=variable.handle, indices=[[2], [0]], dtype=tf.int32, batch_dims=1)
    assert got.numpy().tolist() == [[3], [4]]


def test_a_long_vector_is_rolled_again_and_again():
    x = np.arange(1 << 19, dtype=np.float32)
    for shift in range(5):
        np.testing.assert_array_equal(tf.roll(tf.constant(x), tf.constant(shift), 0), np.roll(x, shift))
