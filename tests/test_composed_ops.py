"""Values of the composed ops that the reference cannot run on a CPU, and how composed ops enter graphs."""

import numpy as np
import pytest
import tensorflow as tf

ops, rng = tf.raw_ops, np.random.default_rng(0)
X = rng.standard_normal((4, 5)).astype(np.float32)


def test_sums_and_joins():
    np.testing.assert_allclose(ops.AccumulateNV2(inputs=[X, X, X], shape=[4, 5]), 3 * X, rtol=1e-6)
    np.testing.assert_array_equal(ops.ParallelConcat(values=[X[2:3], X[:1]], shape=[2, 5]), X[[2, 0]])


def test_a_dynamic_slice_is_moved_to_fit():
    from tensorflow.compiler.tf2xla.python.xla import dynamic_slice

    window = tf.function(lambda row: dynamic_slice(X, (row, 1), (2, 3)))
    assert window.get_concrete_function(tf.TensorSpec([], tf.int64)).output_shapes == (2, 3)
    for row, start in [(-1, 0), (1, 1), (9, 2)]:
        np.testing.assert_array_equal(window(tf.constant(row, tf.int64)), X[start : start + 2, 1:4])


def test_largest_and_smallest():
    np.testing.assert_array_equal(ops.TopK(input=X, k=2).indices, np.argsort(-X)[:, :2])
    found = ops.ApproxTopK(input=X, k=2, reduction_dimension=0, is_max_k=False)
    np.testing.assert_array_equal(found.values, np.sort(X, 0)[:2])


@pytest.mark.parametrize("kind, empty", [("Sum", 0), ("Prod", 1), ("Max", tf.float32.min), ("Min", tf.float32.max)])
def test_segments(kind, empty):
    reduce, op = getattr(np, kind.lower()), getattr(ops, f"Segment{kind}V2")
    want = [reduce(X[:3], 0), np.full(5, empty), X[3]]
    np.testing.assert_allclose(op(data=X, segment_ids=[0, 0, 0, 2], num_segments=3), want, rtol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must rise"):
        op(data=X, segment_ids=[1, 0, 0, 2], num_segments=3)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_transforms(name):
    x = X if name == "rfft" else (X + 1j * X[::-1]).astype(np.complex64)
    x = np.fft.rfftn(X).astype(np.complex64) if name == "irfft" else x
    got = getattr(tf, f"{name}nd")(x, [4, 5], [0, 1])
    np.testing.assert_allclose(got, getattr(np.fft, f"{name}n")(x, [4, 5], [0, 1]), atol=1e-5)


def test_convolution_and_its_gradients():
    x, kernel = tf.constant(X[None, :, :, None]), tf.constant(X[:2, :2, None, None])
    window = {"strides": [1] * 4, "padding": "VALID"}
    want = np.einsum("ijkl,kl->ij", np.lib.stride_tricks.sliding_window_view(X, (2, 2)), X[:2, :2])
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = tf.conv(x, kernel, **window)
    np.testing.assert_allclose(y[0, ..., 0], want, atol=1e-5)
    backprops = tf.conv2d_backprop_input_v2, tf.conv2d_backprop_filter_v2
    for backprop, gradient in zip(backprops, tape.gradient(y, [x, kernel], y)):
        np.testing.assert_allclose(backprop(x, kernel, y, **window), gradient, atol=1e-5)


def test_rounding_in_a_fixed_range():
    got = ops.QuantizeAndDequantize(
        input=[0.1, 0.5, 2.0], num_bits=2, signed_input=False, range_given=True, input_max=0.9
    )
    np.testing.assert_allclose(got, [0, 0.6, 0.9], atol=1e-6)


def test_a_composed_op_leaves_only_its_parts_in_a_graph():
    graph = tf.function(lambda x: ops.BatchMatMul(x=x, y=x, adj_y=True)).get_concrete_function(X).graph
    assert {"BatchMatMul", "BatchMatMulV2"} & {op.type for op in graph.get_operations()} == {"BatchMatMulV2"}
