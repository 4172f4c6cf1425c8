"""JPEG XL."""

import numpy as np
import pytest
import tensorflow as tf

from headrace.formats import images

imagecodecs = pytest.importorskip("imagecodecs")


@pytest.mark.parametrize("boxed", [False, True])
@pytest.mark.parametrize("shape", [(8, 24, 1), (5, 601, 3), (13, 7, 4)])
def test_jpeg_xl(shape, boxed, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    data = imagecodecs.jpegxl_encode(pixels, lossless=True, usecontainer=boxed, effort=1)
    for decode in tf.io.decode_jxl, tf.io.decode_image:
        np.testing.assert_array_equal(decode(data), pixels)
    monkeypatch.setattr(images, "MOST_VALUES", shape[0] * shape[1] - 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        tf.io.decode_jxl(data)
