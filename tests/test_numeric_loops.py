"""The native loops of `targets.numeric`, against SciPy and plain Python."""

import functools

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import tensorflow as tf

rng = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (6, 2), (2, 5)])
@pytest.mark.parametrize("spoil", [None, "singular", "scaled"])
def test_small_singular_value_decompositions(shape, spoil):
    x = rng.standard_normal((30, *shape), np.float32) * np.float32(1e30 if spoil == "scaled" else 1)
    x[0] *= spoil != "singular"
    s, u, v = (y.numpy().astype(float) for y in tf.linalg.svd(x))
    scale = abs(x).max()
    np.testing.assert_allclose(s, np.linalg.svd(x.astype(float), compute_uv=False), atol=1e-6 * scale)
    np.testing.assert_allclose(u * s[:, None] @ v.swapaxes(1, 2), x, atol=1e-5 * scale)
    for basis in u, v:
        np.testing.assert_allclose(basis.swapaxes(1, 2) @ basis, np.tile(np.eye(min(shape)), (30, 1, 1)), atol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_small_square_roots(size):
    x = ((rng.standard_normal((20, size, size)) + 5 * np.eye(size)) * 10.0 ** rng.integers(-8, 8, (20, 1, 1))).astype(
        "f"
    )
    want = np.array([scipy.linalg.sqrtm(each.astype(float)) for each in x])
    scale = abs(want).max((1, 2), keepdims=True)
    np.testing.assert_allclose(tf.linalg.sqrtm(x) / scale, want / scale, atol=1e-6)
    x[0] = -np.eye(size)
    found = tf.linalg.sqrtm(x)
    assert np.isnan(found[0]).all() and np.isfinite(found[1:]).all()


def overlap(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


@pytest.mark.parametrize("sigma", [0.0, 0.4])
def test_suppression(sigma):
    corners, scores = rng.random((80, 2)), rng.integers(0, 50, 80) / 50
    boxes = np.hstack([corners, corners + rng.uniform(0.1, 0.5, (80, 2))])
    left, want = dict(enumerate(scores)), {}
    while (left := {box: score for box, score in left.items() if score > 0.11}) and len(want) < 30:
        best = max(left, key=left.get)
        want[best] = left.pop(best)
        for box in left:
            shared = overlap(boxes[box], boxes[best])
            left[box] *= np.exp(-(shared**2) / 2 / sigma) if sigma else shared <= 0.3
    found = tf.image.non_max_suppression_with_scores(np.float32(boxes), np.float32(scores), 30, 0.3, 0.11, sigma)
    assert found[0].numpy().tolist() == list(want)
    np.testing.assert_allclose(found[1], list(want.values()), rtol=1e-5)


def test_isotonic_regression():
    x = rng.standard_normal((5, 40))
    want = [scipy.optimize.isotonic_regression(row, increasing=False).x for row in x]
    np.testing.assert_allclose(tf.nn.isotonic_regression(x)[0], want, atol=1e-12)


def test_edit_distances():
    @functools.cache
    def edits(a, b):
        if not a or not b:
            return len(a + b)
        return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))

    words = [["".join(rng.choice(list("abc"), size)) for size in rng.integers(0, 8, 30)] for _ in range(2)]
    a, b = (tf.strings.bytes_split(each).to_sparse() for each in words)
    assert tf.edit_distance(a, b, normalize=False).numpy().tolist() == list(map(edits, *words))
