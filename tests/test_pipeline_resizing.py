"""The pipelines' own kernel for resizing bytes, against the op's body on NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from headrace.data import background, runs, slabs
from headrace.data.resizing import resized
from headrace.ops.resizing import _bilinear


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 16, 17])
def test_gives_the_bits_of_numpy(channels):
    rng = np.random.default_rng(channels)
    for turn in range(120):
        height, width, *size = rng.integers(1, 60 if turn % 2 else 8, 4).tolist()
        images = rng.integers(0, 256, (rng.integers(0, 4), height, width, channels), np.uint8)
        attrs = {"align_corners": turn % 3 == 1, "half_pixel_centers": turn % 3 == 2}
        np.testing.assert_array_equal(resized(images, size, **attrs), _bilinear(images, size, **attrs), strict=True)


@pytest.mark.parametrize("optimised", [False, True])
def test_in_a_pipeline(optimised):
    images = np.random.default_rng(0).integers(0, 256, (40, 9, 14, 3), np.uint8)
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = optimised
    rows = tf.data.Dataset.from_tensor_slices(images).map(lambda x: tf.image.resize(x[::-1], [12, 5]) + 1)
    expected = _bilinear(images[:, ::-1], [12, 5], align_corners=False, half_pixel_centers=True) + 1
    np.testing.assert_array_equal(list(rows.with_options(options).as_numpy_iterator()), expected)


def test_a_size_that_is_computed():
    sizes = tf.data.Dataset.from_tensor_slices([[2, 7], [5, 4], [0, 4]])
    found = iter(sizes.map(lambda size: tf.image.resize(np.full((3, 3, 1), 9, np.uint8), size)))
    for size in (2, 7), (5, 4):
        np.testing.assert_array_equal(next(found), np.full((*size, 1), 9))
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot be resized"):
        next(found)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: tf.image.convert_image_dtype(x, tf.float32),
        lambda x: tf.cast(x, tf.float32) / 255,
        lambda x: tf.cast(x, tf.float32) * -2,
        lambda x: tf.cast(x, tf.float32) * [1, 2, 3],
        lambda x: 9 / (tf.cast(x, tf.float32) + 1),
    ],
)
@pytest.mark.parametrize("keeps_floats", [False, True])
def test_of_decoded_floats(convert, keeps_floats):
    image = np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)

    def load(data):
        floats = convert(tf.io.decode_png(data, 3))
        return [tf.image.resize(floats, size) for size in ([12, 5], [3, 3])[: 1 + keeps_floats]]

    data = tf.io.encode_png(image)
    for found in tf.data.Dataset.from_tensors(data).repeat(3).map(load):
        for actual, expected in zip(tf.nest.flatten(found), load(data), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_missing_or_damaged_file_fails_at_its_own_element(tmp_path):
    tf.io.write_file(str(tmp_path / "good"), tf.io.encode_jpeg(np.zeros((8, 8, 3), np.uint8)))
    (tmp_path / "bad").write_bytes(b"no image")
    paths = tf.data.Dataset.from_tensor_slices([str(tmp_path / name) for name in ["good", "bad", "none"] * 100])
    found = iter(paths.map(lambda path: tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path)), [4, 4])))
    for _ in range(100):  # well past the first calls, which run op by op
        np.testing.assert_array_equal(next(found), np.zeros((4, 4, 3)))
        with pytest.raises(tf.errors.InvalidArgumentError, match="not a JPEG"):
            next(found)
        with pytest.raises(tf.errors.NotFoundError, match="none"):
            next(found)


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("damaged", [None, 6])
def test_batches_are_made_in_place(threads, damaged, monkeypatch):
    monkeypatch.setattr(background, "WORTH_A_THREAD", 0 if threads else 9)
    whole = []
    monkeypatch.setattr(runs, "as_one", lambda column: whole.append(slabs.as_one(column)) or whole[-1])
    images = np.random.default_rng(0).integers(0, 256, (22, 5, 7, 3), np.uint8)
    files = [b"bad" if at == damaged else tf.io.encode_png(image).numpy() for at, image in enumerate(images)]

    def load(data):
        image = tf.io.decode_png(data, 3)
        return tf.image.resize(image, [60, 60]), tf.image.resize(image[::-1], [60, 60])

    batches = tf.data.Dataset.from_tensor_slices(files).map(load, -1).batch(4).ignore_errors()
    found = [np.concatenate(parts) for parts in zip(*list(batches))]
    kept = images if damaged is None else np.delete(images, [4, 5, 6], 0)  # a failure takes its batch so far
    for actual, given in zip(found, (kept, kept[:, ::-1]), strict=True):
        expected = _bilinear(given, [60, 60], align_corners=False, half_pixel_centers=True)
        np.testing.assert_array_equal(actual, expected)
    assert sum(slab is not None for slab in whole) == (10 if damaged is None else 2)
