"""tf.image and tf.audio, whose results must equal the reference's."""

import numpy as np
import tensorflow as tf
from helpers import failure

METHODS = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic".split()


def pixels(*shape, dtype=tf.float32):
    values = np.random.default_rng(shape).random(shape)
    return tf.constant(values if dtype.is_floating else np.int64(values * dtype.max), dtype)


def every_way(function, *args):
    """Eagerly, and traced with known and unknown sizes; with the static shapes where sizes are known."""
    blurred = [tf.TensorSpec([None] * (x.ndim - 1) + x.shape[-1:].as_list(), x.dtype) for x in args]
    shapes = [str(y.shape) for y in tf.nest.flatten(tf.function(function).get_concrete_function(*args).outputs)]
    return function(*args), tf.function(function, blurred)(*args), shapes


def gradient_of(function):
    def gradient(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            loss = tf.reduce_sum(tf.sin(3 * function(*xs)))
        return [tf.convert_to_tensor(dx) for dx in tape.gradient(loss, xs)]

    return gradient


def program_resize():
    def run(x):
        return [tf.image.resize(x, [5, 17], method, antialias=smooth) for method in METHODS for smooth in (False, True)]

    def fitted(x):
        return tf.image.resize(x, [8, 8], preserve_aspect_ratio=True), tf.image.resize_with_pad(x, 9, 14, "bicubic")

    ragged = tf.RaggedTensor.from_nested_row_lengths(pixels(16, 2), [[3, 2], [4, 4, 4, 2, 2]])
    return (
        every_way(run, pixels(2, 13, 7, 3)),
        every_way(fitted, pixels(13, 7, 3, dtype=tf.uint8)),
        tf.image.resize(ragged, [4, 4]),
    )


def program_image_gradients():
    x, boxes = pixels(2, 9, 7, 3), tf.constant([[0.1, 0.2, 0.8, 0.7], [0.9, 1.1, 0.2, 0.1]])
    warp = {"transforms": [[0.8, -0.6, 1.2, 0.6, 0.8, -1.1, 0, 0]], "output_shape": [6, 8], "fill_value": 0.0}
    functions = [
        *[lambda x, m=m: tf.image.resize(x, [4, 11], m) for m in METHODS[:3]],
        lambda x: tf.image.resize(x, [4, 11], antialias=True),
        lambda x: tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
        lambda x: tf.raw_ops.ImageProjectiveTransformV3(images=x, interpolation="BILINEAR", **warp),
        lambda x: tf.image.ssim(x, x[::-1] * x, 1.0, filter_size=4),
        tf.image.rgb_to_hsv,
        tf.image.sobel_edges,
    ]
    crop = gradient_of(lambda x, boxes: tf.image.crop_and_resize(x, boxes, [1, 0], [3, 4]))
    return [tf.function(gradient_of(function))(x) for function in functions], crop(x, boxes)


def program_image_geometry():
    i = tf.image

    def run(x):
        return [
            [i.crop_to_bounding_box(x, 1, 2, 3, 4), i.pad_to_bounding_box(x, 1, 2, 9, 12), i.central_crop(x, 0.45)],
            [i.resize_with_crop_or_pad(x, 4, 12), i.resize_with_crop_or_pad(x, 10, 6), i.transpose(x)],
            [i.flip_left_right(x), i.flip_up_down(x)],
        ]

    x = pixels(7, 9, 3, dtype=tf.uint8)
    turned = [[i.rot90(x, k), tf.function(i.rot90)(x[None], tf.constant(k))] for k in range(-1, 3)]
    return every_way(run, x), every_way(run, pixels(2, 7, 9, 1)), turned


def program_image_colours():
    i = tf.image

    def adjusted(x):
        return [
            [
                i.adjust_brightness(x, 0.2),
                i.adjust_contrast(x, 1.7),
                i.adjust_gamma(x, 0.6, 1.1),
                i.adjust_hue(x, 0.31),
            ],
            [i.adjust_saturation(x, 0.43), i.rgb_to_grayscale(x), i.grayscale_to_rgb(x[..., :1])],
            [i.per_image_standardization(x), i.adjust_jpeg_quality(x, 40)],
            [i.convert_image_dtype(x, dtype, True) for dtype in (tf.uint8, tf.int8, tf.uint16, tf.float16, tf.float64)],
        ]

    def spaces(x):
        return [f(x) for f in (i.rgb_to_hsv, i.hsv_to_rgb, i.rgb_to_yiq, i.yiq_to_rgb, i.rgb_to_yuv, i.yuv_to_rgb)]

    x = pixels(6, 5, 3)
    return every_way(adjusted, x), every_way(adjusted, pixels(4, 3, 3, dtype=tf.uint8)), every_way(spaces, x)


def program_image_measures():
    i = tf.image

    def run(x, y):
        return [
            [i.psnr(x, y, 1.0), i.ssim(x, y, 1.0), i.ssim(x[0], y[0], 1.0, 5, return_index_map=True)],
            [i.ssim_multiscale(x, y, 1.0, (0.2, 0.3, 0.5), filter_size=3), i.total_variation(x)],
            [i.image_gradients(x), i.sobel_edges(x)],
        ]

    x, whole = pixels(2, 15, 13, 3), pixels(12, 12, 1, dtype=tf.uint8)
    return every_way(run, x, x * x)[:2], i.psnr(whole, whole // 2, 255), i.ssim(whole, whole // 2, 255)


def program_random_images():
    i, x, batch = tf.image, pixels(8, 9, 3), pixels(6, 2, 3, 1)
    calls = [("brightness", x, 0.3), ("contrast", x, 0.5, 2), ("hue", x, 0.2), ("saturation", x, 0.5, 2)]
    calls += [("jpeg_quality", x, 10, 90), ("crop", x, [3, 4, 3])]
    calls += [(f"flip_{way}", images) for way in ("left_right", "up_down") for images in (x, x, batch)]
    tf.random.set_seed(3)
    return [
        [getattr(i, f"random_{name}")(*args, seed=5) for name, *args in calls],
        [getattr(i, f"stateless_random_{name}")(*args, seed=[n, 2]) for n, (name, *args) in enumerate(calls)],
        [i.sample_distorted_bounding_box([80, 90, 3], [[[0.1, 0.2, 0.6, 0.9]]], seed=4) for _ in range(3)],
        i.stateless_sample_distorted_bounding_box(
            [80, 90, 3], tf.zeros([1, 0, 4]), [1, 2], use_image_if_no_bounding_boxes=True
        ),
    ]


def program_boxes():
    i, corners, scores = tf.image, pixels(2, 30, 2) * 0.6, pixels(2, 30)
    boxes = tf.concat([corners, corners + 0.35], -1)

    def run(boxes, scores):
        return [
            i.non_max_suppression(boxes[0], scores[0], 9),
            i.non_max_suppression_with_scores(boxes[0], scores[0], 9, soft_nms_sigma=0.4),
            i.non_max_suppression_overlaps(tf.matmul(boxes[0], boxes[0], transpose_b=True), scores[0], 9, 0.9),
            i.non_max_suppression_padded(boxes[0], scores[0], 20, 0.3, 0.2),
            i.non_max_suppression_padded(boxes, scores, 20, 0.3, 0.2, True),
            i.combined_non_max_suppression(boxes[:, :, None], tf.stack([scores, 1 - scores], -1), 3, 5),
            i.draw_bounding_boxes(tf.zeros([2, 9, 9, 3]), boxes[:, :11], None),
            i.extract_glimpse(boxes[..., None], [3, 2], scores[:, :2], noise="zero"),
        ]

    return run(boxes, scores), tf.function(run)(boxes, scores)


def program_codecs():
    x, sound = pixels(9, 11, 3, dtype=tf.uint8), pixels(20, 2) * 2 - 1

    def run(x):
        jpeg, png = tf.io.encode_jpeg(x), tf.io.encode_png(x)
        return [
            [
                tf.io.decode_jpeg(jpeg),
                tf.io.decode_and_crop_jpeg(jpeg, [1, 0, 3, 11], 3),
                tf.io.extract_jpeg_shape(jpeg),
            ],
            [tf.io.decode_png(png, 1), tf.io.decode_image(png), tf.io.is_jpeg(png), tf.io.is_jpeg(jpeg)],
            [
                tf.io.decode_image(png, 3, dtype, expand_animations=False)
                for dtype in (tf.float32, tf.float64, tf.int32)
            ],
        ]

    deep = [tf.io.encode_png(pixels(2, 3, 4, channels, dtype=tf.uint16))[1] for channels in (1, 2, 3, 4)]
    wav = tf.audio.encode_wav(sound, 16000)
    return [
        every_way(run, x),
        [tf.io.decode_png(png, channels, tf.uint16) for png in deep for channels in (0, 1, 3)],
        [tf.audio.decode_wav(wav), tf.audio.decode_wav(wav, 3, 25), tf.audio.decode_wav(wav, 1, 4)],
        [failure(lambda data=data: tf.audio.decode_wav(data)) for data in (b"RIFX" * 20, wav.numpy()[:-7])],
    ]


def program_image_refusals():
    i, x = tf.image, pixels(4, 5, 3)
    calls = [
        lambda: i.resize(x[0], [2, 2]),
        lambda: i.resize(x, [2.5, 2]),
        lambda: i.resize(x, [0, 2]),
        lambda: i.resize(x, [2, 2], "smooth"),
        lambda: i.crop_to_bounding_box(x, 2, 0, 3, 3),
        lambda: i.crop_to_bounding_box(x, tf.constant(2), 0, 3, 3),
        lambda: i.pad_to_bounding_box(x, 0, 0, 3, 3),
        lambda: i.resize_with_crop_or_pad(x, 0, 3),
        lambda: i.central_crop(x, 1.5),
        lambda: i.random_crop(x, [5, 5, 3]),
        lambda: i.rgb_to_grayscale(x[..., :2]),
        lambda: i.rgb_to_hsv(x[..., :2]),
        lambda: i.grayscale_to_rgb(x),
        lambda: i.adjust_hue(x[..., :2], 0.1),
        lambda: i.random_contrast(x, 2, 1),
        lambda: i.ssim(x, x, 1.0),
        lambda: i.psnr(x, x[1:], 1.0),
        lambda: i.crop_and_resize(x[None], [[0.0, 0, 1, 1]], [1], [2, 2]),
    ]
    return [failure(call) for call in calls]
