"""Each way of compiling a large convolution and its gradients, against sums of shifted images in float64."""

import numpy as np
import pytest
import tensorflow as tf
from op_checks import compiled

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def by_shifting(x, w, dy, stride, dilation, padding):
    """The convolution, and its gradients by `x` and `w`."""
    counts, cells = dy.shape[1:-1], w.shape[:-2]
    covered = [(count - 1) * stride + (size - 1) * dilation + 1 for count, size in zip(counts, cells)]
    extra = [max(reach - extent, 0) * (padding == "SAME") for reach, extent in zip(covered, x.shape[1:])]
    padded = np.pad(x.astype(np.float64), [(0, 0), *[(more // 2, more - more // 2) for more in extra], (0, 0)])
    y, dx, dw = np.zeros(dy.shape), np.zeros(padded.shape), np.zeros(w.shape)
    for cell in np.ndindex(*cells):
        at = (slice(None), *[slice(i * dilation, i * dilation + n * stride, stride) for i, n in zip(cell, counts)])
        y += padded[at] @ w[cell]
        dx[at] += dy.astype(np.float64) @ w[cell].T
        dw[cell] = padded[at].reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])
    return y, dx[:, *[slice(more // 2, more // 2 + extent) for more, extent in zip(extra, x.shape[1:])]], dw


def with_gradients(convolve, x, w):
    def run(x, w, dy):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = convolve(x, w)
        return [y, *tape.gradient(y, [x, w], dy)]

    dy = normal(*tf.function(convolve).get_concrete_function(x, w).structured_outputs.shape)
    return dy, compiled(run, *map(tf.constant, (x, w, dy)))


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize(
    ("shape", "cells", "outputs", "stride", "dilation", "padding"),
    [
        ((9, 37, 41, 20), (3, 3), 1, 1, 1, "SAME"),  # few outputs
        ((9, 37, 41, 3), (5, 4), 6, 1, 2, "VALID"),
        ((7, 3001, 9), (6,), 2, 1, 3, "SAME"),
        ((2, 9, 21, 23, 5), (2, 3, 3), 7, 1, 1, "SAME"),
        ((9, 37, 41, 11), (3, 5), 4, 2, 1, "SAME"),
        ((8, 27, 30, 40), (3, 3), 50, 2, 1, "SAME"),  # a kernel for each offset in a stride
        ((8, 30, 27, 40), (3, 5), 50, 2, 1, "VALID"),
        ((30, 8, 8, 64), (4, 4), 70, 2, 1, "SAME"),
        ((9, 700, 48), (7,), 60, 3, 1, "SAME"),
        ((3, 9, 10, 11, 32), (3, 3, 3), 48, 2, 1, "SAME"),
        ((8, 32, 32, 32), (3, 3), 32, 1, 1, "SAME"),  # Winograd's, in blocks
        ((3, 47, 45, 40), (3, 3), 52, 1, 1, "VALID"),
        ((48, 8, 7, 56), (3, 3), 60, 1, 1, "SAME"),
    ],
)
def test_convolutions(shape, cells, outputs, stride, dilation, padding):
    x, w = normal(*shape), normal(*cells, shape[-1], outputs)
    dy, got = with_gradients(lambda x, w: tf.nn.convolution(x, w, stride, padding, dilations=dilation), x, w)
    assert_close(got, by_shifting(x, w, dy, stride, dilation, padding))


@pytest.mark.parametrize(
    ("shape", "cells", "copies", "stride", "dilation", "padding"),
    [
        ((2, 19, 29, 40), (9, 9), 1, 1, 1, "SAME"),
        ((2, 31, 23, 32), (7, 6), 1, 2, 1, "SAME"),
        ((3, 47, 53, 3), (11, 11), 1, 1, 1, "VALID"),
        ((3, 47, 53, 2), (4, 5), 3, 1, 2, "SAME"),
        ((3, 47, 53, 3), (5, 5), 1, 2, 1, "SAME"),
        ((5, 23, 19, 5), (3, 3), 16, 1, 1, "SAME"),
        ((5, 23, 19, 70), (3, 3), 1, 1, 1, "SAME"),
    ],
)
def test_depthwise_convolutions(shape, cells, copies, stride, dilation, padding):
    channels, steps = shape[-1], [1, stride, stride, 1]
    x, w = normal(*shape), normal(*cells, channels, copies)
    dy, got = with_gradients(lambda x, w: tf.nn.depthwise_conv2d(x, w, steps, padding, None, [dilation] * 2), x, w)
    dense = np.einsum("ijcm,cd->ijcdm", w, np.eye(channels)).reshape(*cells, channels, -1)
    y, dx, dw = by_shifting(x, dense, dy, stride, dilation, padding)
    assert_close(got, [y, dx, np.einsum("ijccm->ijcm", dw.reshape(*cells, channels, channels, copies))])


def test_a_nan_reaches_only_the_windows_that_hold_it():
    x = normal(9, 37, 41, 20)
    x[4, 10, 20, 3] = np.nan
    y = compiled(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), tf.constant(x), tf.constant(normal(3, 3, 20, 2)))
    assert np.isnan(y[4, 9:12, 19:22]).all() and np.isnan(y).sum() == 18


def test_channels_first_without_padding():
    x, w = normal(3, 20, 23, 17), normal(3, 4, 17, 24)
    dy, got = with_gradients(lambda x, w: tf.nn.conv2d(x, w, 1, "VALID", "NCHW"), np.moveaxis(x, 3, 1), w)
    y, dx, dw = by_shifting(x, w, np.moveaxis(dy, 1, 3), 1, 1, "VALID")
    assert_close(got, [np.moveaxis(y, 3, 1), np.moveaxis(dx, 3, 1), dw])
