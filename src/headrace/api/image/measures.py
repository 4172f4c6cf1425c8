"""Edges, and measures of how alike two images are."""

from typing import Any

import numpy as np

from headrace.api import arithmetic, convolution, creation, shaping
from headrace.api.image.colour import convert_image_dtype
from headrace.api.image.geometry import as_image, require, sizes
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # from Wang, Simoncelli and Bovik, 2003


def _batch_of_images(image: Any) -> Any:
    x = convert_to_tensor(image)
    if x.ndim != 4:
        raise ValueError(f"The images must have rank 4, but have shape {x.shape}")
    return x


def _differences(x: Any) -> tuple[Any, Any]:
    return x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]


def image_gradients(image: Any) -> tuple[Any, Any]:
    """Each pixel's difference from the one below it and from the one to its right; zero at the edge."""
    down, across = _differences(_batch_of_images(image))
    return shaping.pad(down, [[0, 0], [0, 1], [0, 0], [0, 0]]), shaping.pad(across, [[0, 0], [0, 0], [0, 1], [0, 0]])


def total_variation(images: Any, name: str | None = None) -> Any:
    """Each image's sum of absolute differences between neighbouring pixels."""
    down, across = (raw.Sum(abs(part), [-3, -2, -1]) for part in _differences(as_image(images)))
    return raw.AddV2(down, across, name=name)


def sobel_edges(image: Any) -> Any:
    """The Sobel filter's responses down and across, along a new last axis."""
    x = shaping.pad(_batch_of_images(image), [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    down, across = x[:, 2:] - x[:, :-2], x[:, :, 2:] - x[:, :, :-2]
    smoothed = (
        down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:],
        across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:],
    )
    return shaping.stack(smoothed, -1)


def _comparable(first: Any, second: Any, max_val: Any) -> list[Any]:
    """Both images and their range as float32."""
    x, y = as_image(first, any_batch=True), as_image(second, any_batch=True)
    return [convert_image_dtype(value, dtypes.float32) for value in (x, y, arithmetic.cast(max_val, x.dtype))]


def _check_alike(x: Any, y: Any) -> None:
    x.shape[-3:].assert_is_compatible_with(y.shape[-3:])
    creation.broadcast_static_shape(x.shape, y.shape)


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Any:
    """Each pair's peak signal-to-noise ratio in decibels."""
    x, y, peak = _comparable(a, b, max_val)
    error = raw.Mean(raw.SquaredDifference(x, y), [-3, -2, -1])
    _check_alike(x, y)
    return raw.Mul(2 * raw.Log(peak) - raw.Log(error), float(10 / np.log(10)), name=name)


def _per_image(change: Any, x: Any) -> Any:
    """Applies a function of one batch axis to images with any number of them."""
    if x.ndim is None:
        shape = creation.shape(x)
        y = change(raw.Reshape(x, [-1, shape[-3], shape[-2], shape[-1]]))
        return raw.Reshape(y, raw.ConcatV2([shape[:-3], creation.shape(y)[1:]], 0))
    y = change(raw.Reshape(x, [-1, *sizes(x)[-3:]]))
    return raw.Reshape(y, [*sizes(x)[:-3], *sizes(y)[1:]])


def _similarity(x: Any, y: Any, peak: Any, size: Any, sigma: Any, k1: float, k2: float) -> tuple[Any, Any]:
    """Maps of SSIM, and of its part that compares contrast and structure."""
    _check_alike(x, y)
    extents = creation.shape(x)[-3:-1]
    require(raw.All(extents >= size, 0), f"The images, at each scale, must be at least as large as the filter ({size})")
    distances = arithmetic.cast(creation.range(size), x.dtype) - (arithmetic.cast(size, x.dtype) - 1) / 2
    bell = raw.Softmax(-0.5 * raw.Square(distances / arithmetic.cast(sigma, x.dtype)))

    def blurred(batch: Any) -> Any:
        for shape in [-1, 1, 1, 1], [1, -1, 1, 1]:
            taps = raw.Tile(raw.Reshape(bell, shape), [1, 1, sizes(batch)[3], 1])
            batch = convolution.depthwise_conv2d(batch, taps, [1, 1, 1, 1], "VALID")
        return batch

    mean_x, mean_y, products, squares = (_per_image(blurred, part) for part in (x, y, x * y, x * x + y * y))
    crossed, squared = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    c1, c2 = raw.Square(k1 * peak), raw.Square(k2 * peak)
    structure = (2 * products - crossed + c2) / (squares - squared + c2)
    return (crossed + c1) / (squared + c1) * structure, structure


def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Any:
    """Each pair's structural similarity, or a map of it."""
    x, y, peak = _comparable(img1, img2, max_val)
    local = _similarity(x, y, peak, filter_size, filter_sigma, k1, k2)[0]
    return raw.Mean(local, -1 if return_index_map else [-3, -2, -1])


def _halved(batch: Any) -> Any:
    _, height, width, _ = sizes(batch)
    even = shaping.pad(batch, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]], "SYMMETRIC")
    return raw.AvgPool(even, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")


def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Any = _SCALE_WEIGHTS,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Any:
    """Each pair's structural similarity over several scales, each half the size of the last."""
    (x, y, peak), scores = _comparable(img1, img2, max_val), []
    for scale in range(len(power_factors)):
        if scale:
            x, y = _per_image(_halved, x), _per_image(_halved, y)
        whole, structure = _similarity(x, y, peak, filter_size, filter_sigma, k1, k2)
        scores.append(raw.Relu(raw.Mean(whole if scale == len(power_factors) - 1 else structure, [-3, -2])))
    return raw.Mean(raw.Prod(shaping.stack(scores, -1) ** power_factors, -1), -1)
