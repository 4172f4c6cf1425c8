"""Images and sound, against Pillow, SciPy, colorsys and hand-worked values."""

import colorsys
import io
import struct
import zlib

import numpy as np
import pytest
import scipy.io.wavfile
import scipy.ndimage
import tensorflow as tf
from PIL import Image

SMOOTH_METHODS = "bilinear bicubic lanczos3 lanczos5 gaussian mitchellcubic".split()


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


@pytest.mark.parametrize("size", [(7, 40), (200, 190)])
@pytest.mark.parametrize(("method", "kernel"), {"bilinear": 2, "bicubic": 3, "lanczos3": 1}.items())
def test_antialiased_resizing_equals_pillows(method, kernel, size):
    x = noise(230, 31)
    want = np.asarray(Image.fromarray(x).resize(size[::-1], kernel))
    np.testing.assert_allclose(tf.image.resize(x[..., None], size, method, antialias=True)[..., 0], want, atol=5e-5)


def test_area_resizing_averages_blocks():
    x = noise(6, 8, 2)
    np.testing.assert_allclose(tf.image.resize(x, [2, 4], "area"), x.reshape(2, 3, 4, 2, 2).mean((1, 3)), rtol=1e-6)


def test_bilinear_resizing_keeps_an_even_image_exactly():
    assert (tf.image.resize(np.full((7, 5, 1), 255, np.uint8), [23, 31]).numpy() == 255).all()


def test_one_function_resizes_images_of_many_sizes():
    def shrink(x):
        return [tf.image.resize(x, [6, 6], antialias=smooth) for smooth in (False, True)]

    traced = tf.function(shrink, [tf.TensorSpec([None, None, 3])])
    for size in (9, 4), (20, 11), (5, 30), (41, 17), (13, 8), (3, 3):
        np.testing.assert_allclose(traced(noise(*size, 3)), shrink(noise(*size, 3)), atol=1e-5)


@pytest.mark.parametrize(
    "linear",
    [
        *[lambda x, m=m: tf.image.resize(x, [4, 11], m, antialias=m != "bicubic") for m in SMOOTH_METHODS],
        lambda x: tf.image.resize(x, [4, 11]),
        lambda x: tf.image.crop_and_resize(x, [[0.1, -0.2, 0.8, 0.7]], [1], [3, 4]),
        lambda x: tf.image.adjust_contrast(x, 1.7),
    ],
)
def test_the_gradient_of_a_linear_map_is_its_transpose(linear):
    x = tf.constant(noise(2, 9, 7, 3) - 0.5)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = linear(x)
        total = tf.reduce_sum(y * noise(*y.shape))
    assert tf.reduce_sum(tape.gradient(total, x) * x).numpy() == pytest.approx(total.numpy(), abs=1e-4)


def test_a_projective_transform_equals_scipys():
    x, matrix, shift = noise(8, 9), np.array([[0.8, 0.3], [-0.2, 1.1]]), [0.5, -1.25]
    got = tf.raw_ops.ImageProjectiveTransformV3(
        images=x[None, ..., None],
        transforms=[[1.1, -0.2, -1.25, 0.3, 0.8, 0.5, 0, 0]],
        output_shape=[8, 9],
        fill_value=2.0,
        interpolation="BILINEAR",
    )
    want = scipy.ndimage.affine_transform(x, matrix, shift, order=1, mode="grid-constant", cval=2)
    np.testing.assert_allclose(got[0, ..., 0], want, atol=1e-5)


def test_hue_and_saturation_equal_colorsys():
    x = noise(1, 20, 3)
    hsv = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in x[0].tolist()])
    np.testing.assert_allclose(tf.image.rgb_to_hsv(x)[0], hsv, atol=1e-6)
    want = [colorsys.hsv_to_rgb((hue - 0.3) % 1, saturation / 2, value) for hue, saturation, value in hsv]
    np.testing.assert_allclose(tf.image.adjust_saturation(tf.image.adjust_hue(x, -0.3), 0.5)[0], want, atol=1e-5)


def test_sobel_edges_equal_scipys():
    x = noise(6, 7)
    want = np.stack([scipy.ndimage.sobel(x, axis, mode="mirror") for axis in (0, 1)], -1)
    np.testing.assert_allclose(tf.image.sobel_edges(x[None, ..., None])[0, :, :, 0], want, atol=1e-6)


def test_similarity_of_even_images():
    x, y = tf.fill([12, 12, 1], 0.5), tf.fill([12, 12, 1], 0.4)
    assert tf.image.psnr(x, y, 1.0).numpy() == pytest.approx(20, rel=1e-5)
    assert tf.image.ssim(x, y, 1.0).numpy() == pytest.approx(0.4001 / 0.4101, rel=1e-3)


def test_suppression_keeps_a_box_whose_rival_was_suppressed():
    boxes = [[0, 0, 1, 1], [0, 0.3, 1, 1.3], [0, 0.6, 1, 1.6]]
    assert tf.image.non_max_suppression(boxes, [0.9, 0.8, 0.7], 3).numpy().tolist() == [0, 2]


def test_glimpse_noise_stays_within_the_images_range():
    x = noise(1, 4, 4, 1) + 5
    for kind in "uniform", "gaussian":
        outside = tf.image.extract_glimpse(x, [9, 9], [[20.0, 20.0]], False, False, kind).numpy()
        assert x.min() <= outside.min() < outside.max() <= x.max()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_bit(channels, dtype):
    x = (noise(5, 7, channels) * np.iinfo(dtype).max).astype(dtype)
    np.testing.assert_array_equal(tf.io.decode_png(tf.io.encode_png(x), dtype=dtype), x)


def test_accurate_jpeg_decoding_equals_pillows():
    data = tf.io.encode_jpeg((noise(20, 30, 3) * 255).astype(np.uint8)).numpy()
    np.testing.assert_array_equal(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), Image.open(io.BytesIO(data)))


def test_a_cut_jpeg_is_recovered_only_on_request():
    data = tf.io.encode_jpeg((noise(64, 16, 3) * 255).astype(np.uint8)).numpy()
    with pytest.raises(tf.errors.InvalidArgumentError, match="damaged"):
        tf.io.decode_jpeg(data[:-200])
    recovered = tf.io.decode_jpeg(data[:-200], try_recover_truncated=True)
    np.testing.assert_array_equal(recovered[:24], tf.io.decode_jpeg(data)[:24])


def test_a_huge_image_is_refused_before_it_is_decoded():
    data = bytearray(tf.io.encode_png(tf.zeros([1, 1, 3], tf.uint8)).numpy())
    data[16:24] = struct.pack(">II", 10**6, 10**6)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        tf.io.decode_image(bytes(data))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_damaged_images_decode_or_give_a_short_error(kind):
    file, random, refused = io.BytesIO(), np.random.default_rng(0), 0
    Image.fromarray((noise(9, 9, 3) * 255).astype(np.uint8)).save(file, kind)
    for _ in range(60):
        data = np.frombuffer(file.getvalue(), np.uint8)[: random.integers(1, 2 * file.tell())].copy()
        data[random.integers(len(data))] ^= 1 << int(random.integers(8))
        try:
            tf.io.decode_image(data.tobytes())
        except tf.errors.InvalidArgumentError as error:
            refused += 1
            assert len(str(error)) < 400
    assert refused > 10


def test_wav_files_equal_scipys():
    samples, file = (noise(30, 2) * 65535 - 32768).astype(np.int16), io.BytesIO()
    scipy.io.wavfile.write(file, 8000, samples)
    audio, rate = tf.audio.decode_wav(file.getvalue())
    np.testing.assert_array_equal(audio, samples / 32768)
    assert tf.audio.encode_wav(audio, rate) == file.getvalue()
