"""The functions of tf.compat.v1 that have older parameters, or that only it has."""

import contextlib
import io

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
RNG = np.random.default_rng(0)
X, IMAGES, FILTER = (RNG.standard_normal(shape).astype(np.float32) for shape in ((3, 4), (2, 4, 6, 4), (2, 2, 4, 3)))
ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]


def plain(value):
    """With sparse and ragged tensors as their parts."""
    return tf.nest.flatten(value, expand_composites=True)


def outcomes(cases):
    results = {}
    for name, call in cases.items():
        try:
            results[name] = plain(call())
        except (ValueError, TypeError, tf.errors.OpError) as error:
            results[name] = type(error).__name__
    return results


def program_v1_array_functions():
    sparse, texts = tf.sparse.from_dense(np.where(X > 0, X, 0)), ["a b,c", " d  e"]
    return outcomes(
        {
            "argmax": lambda: (v1.argmax(X, dimension=1), v1.argmin(X, 1, output_type=tf.int32), v1.arg_max(X, 0)),
            "reductions": lambda: [f(X, None, None, None, [1], True) for f in (v1.reduce_mean, v1.reduce_logsumexp)],
            "both names": lambda: v1.reduce_sum(X, axis=0, reduction_indices=1),
            "count_nonzero": lambda: v1.count_nonzero(X > 0, reduction_indices=0, keep_dims=True),
            "norm": lambda: v1.norm(X, 1, 1, keep_dims=True),
            "shapes": lambda: (
                v1.expand_dims(X, dim=1),
                v1.squeeze(X[None], squeeze_dims=[0]),
                v1.size(X, None, tf.int64),
            ),
            "pad": lambda: v1.pad(X, [[1, 0], [0, 1]], "CONSTANT", None, 7),
            "transpose": lambda: v1.transpose(X + 1j, None, "t", True),
            "gather": lambda: (v1.gather(X, [2, 0], None, None, 1), v1.batch_gather(X, [[1], [0], [3]])),
            "boolean_mask": lambda: v1.boolean_mask(X, X[0] > 0, "m", 1),
            "reverse_sequence": lambda: v1.reverse_sequence(X, [2, 4, 1], seq_dim=1, batch_dim=0),
            "where": lambda: v1.where([True, False, True], X, -X),
            "constant": lambda: v1.constant([1, 2], shape=[2], verify_shape=True),
            "constant of another shape": lambda: v1.constant([1, 2], shape=[1, 2], verify_shape=True),
            "constant filled": lambda: v1.constant(3, shape=[2, 3]),
            "counts": lambda: (v1.bincount([1, 1, 3], minlength=6), v1.confusion_matrix([0, 1], [1, 1], 3, tf.int64)),
            "in_top_k": lambda: v1.nn.in_top_k(X, [0, 1, 2], 2),
            "softmax": lambda: (v1.nn.softmax(X, dim=0), v1.nn.log_softmax(X, dim=0), v1.nn.l2_normalize(X, dim=1)),
            "division": lambda: (v1.div(-7, 2), v1.div(7.0, 2), v1.floor_div(7.0, 2.0)),
            "clip_by_average_norm": lambda: v1.clip_by_average_norm(X, 0.1),
            "setdiff1d": lambda: v1.setdiff1d([1, 2, 3, 4], [2, 9], tf.int64),
            "sparse_matmul": lambda: v1.sparse_matmul(X, X, False, True),
            "slices": lambda: v1.convert_to_tensor_or_indexed_slices(tf.IndexedSlices(tf.constant(X), tf.range(3))),
            "quantize_v2": lambda: v1.dequantize(*v1.quantize_v2(X, -3.0, 3.0, tf.quint8, "SCALED", "q")),
            "multinomial": lambda: v1.random.stateless_multinomial(X, 3, [1, 2], tf.int32),
            "scatter": lambda: v1.batch_scatter_update(tf.Variable(X), [[1], [0], [3]], -X[:, :1]).numpy(),
            "sparse sums": lambda: (
                v1.sparse_reduce_sum_sparse(sparse, 1),
                v1.sparse_reduce_max_sparse(sparse, 0, True),
            ),
            "sparse_split": lambda: v1.sparse_split(sp_input=sparse, num_split=2, axis=1),
            "sparse_split by place": lambda: v1.sparse_split(1, sparse, 2, 1),
            "sparse_add": lambda: (v1.sparse_add(sparse, sparse, thresh=1.0), v1.sparse_concat(1, [sparse, sparse])),
            "sparse_reduce_sum": lambda: v1.sparse_reduce_sum(sparse, reduction_axes=1, keep_dims=True),
            "string_split": lambda: (v1.string_split(texts), v1.string_split(texts, ", ", False, None, "RaggedTensor")),
            "strings.split": lambda: (
                v1.strings.split(texts, " ", 1),
                v1.strings.split("a b", result_type="RaggedTensor"),
            ),
            "strings": lambda: (v1.substr(texts, 1, 2), v1.reduce_join(texts, reduction_indices=0, separator="-")),
            "numbers": lambda: (v1.string_to_number(["1"], tf.int32), v1.decode_raw(bytes=[b"ab"], out_type=tf.uint8)),
            "assert": lambda: v1.assert_equal(1, 2, [X], 3, "differ"),
        }
    )


def program_v1_network_functions():
    nn, small = v1.nn, IMAGES[:, :2, :3, :3]
    labels, frames = tf.sparse.from_dense([[1, 2], [2, 0]]), IMAGES[0].transpose(1, 0, 2)[:, :2]
    return outcomes(
        {
            "conv1d": lambda: nn.conv1d(IMAGES[0], FILTER[0], 2, "SAME"),
            "conv2d": lambda: nn.conv2d(IMAGES, filter=FILTER, strides=TWOS, padding="VALID", use_cudnn_on_gpu=False),
            "convolution": lambda: nn.convolution(IMAGES, FILTER, "VALID", dilation_rate=[2, 2]),
            "transposed": lambda: nn.conv2d_transpose(small, FILTER, IMAGES.shape, TWOS),
            "by input": lambda: nn.conv2d_backprop_input(IMAGES.shape, FILTER, small, TWOS, "VALID"),
            "by filter": lambda: nn.conv2d_backprop_filter(IMAGES, FILTER.shape, small, TWOS, [[0, 0]] * 4),
            "by filter 3d": lambda: nn.conv3d_backprop_filter(
                IMAGES[None], [1, 2, 2, 4, 3], small[None], [1, *TWOS], "VALID"
            ),
            "conv": lambda: v1.conv(IMAGES, FILTER, TWOS, "SAME"),
            "depthwise": lambda: [
                f(IMAGES, FILTER, ONES, "SAME") for f in (nn.depthwise_conv2d, nn.depthwise_conv2d_native)
            ],
            "morphology": lambda: [
                f(IMAGES, FILTER[..., 0], TWOS, ONES, "SAME") for f in (nn.dilation2d, nn.erosion2d)
            ],
            "pools": lambda: [
                f(value=IMAGES, ksize=TWOS, strides=TWOS, padding="SAME") for f in (nn.max_pool, nn.avg_pool)
            ],
            "pool": lambda: nn.pool(IMAGES, [2, 2], "AVG", "VALID", [2, 1]),
            "fractional": lambda: [
                f(IMAGES, [1, 1.5, 1.5, 1], True, False, True, 1, 2)
                for f in (nn.fractional_max_pool, nn.fractional_avg_pool)
            ],
            "blocks": lambda: v1.batch_to_space(v1.space_to_batch(IMAGES, [[1, 1], [0, 0]], 2), [[0, 1], [1, 0]], 2),
            "blocks of one axis": lambda: v1.batch_to_space_nd(IMAGES, [2], [[0, 1]]),
            "depth": lambda: (v1.depth_to_space(IMAGES, 2, "d"), v1.space_to_depth(IMAGES, 2, "s")),
            "moments": lambda: nn.moments(X, [0], keep_dims=True),
            "weighted": lambda: nn.weighted_cross_entropy_with_logits(targets=np.abs(X) % 1, logits=X, pos_weight=2),
            "ctc_loss": lambda: (
                nn.ctc_loss(labels, frames, [6, 5]),
                nn.ctc_loss_v2(labels, frames, None, [6, 5], blank_index=0),
            ),
            "ctc_beam_search_decoder": lambda: nn.ctc_beam_search_decoder(frames, [6, 5], 4, 2),
        }
    )


def program_v1_image_functions():
    tf.random.set_seed(0)
    image, picture = v1.image, (np.abs(IMAGES[0]) * 60).astype(np.uint8)
    cases = {f"resize {n}": lambda n=n: image.resize_images(picture, [7, 3], n, n % 2 == 0) for n in range(5)}
    return outcomes(
        cases
        | {
            "same size": lambda: image.resize(picture, [4, 6]),
            "aspect": lambda: image.resize(IMAGES, [9, 9], preserve_aspect_ratio=True),
            "pad": lambda: image.resize_image_with_pad(IMAGES, 9, 9, align_corners=True),
            "ops": lambda: [
                f(IMAGES, [3, 5], True) for f in (image.resize_area, image.resize_bicubic, image.resize_bilinear)
            ],
            "glimpses": lambda: [
                image.extract_glimpse(IMAGES, [2, 2], [[at, at]] * 2, *how)
                for at, *how in [(2.6, False, False), (0.0, True, False), (0.5, False, True), (0.2, True, True)]
            ],
            "patches": lambda: v1.extract_image_patches(IMAGES, TWOS, TWOS, ONES, "VALID"),
            "crop": lambda: image.crop_and_resize(IMAGES, [[0, 0.1, 0.8, 1]], box_ind=[1], crop_size=[2, 2]),
            "box": lambda: image.sample_distorted_bounding_box([40, 60, 3], [[[0.1, 0.2, 0.7, 0.9]]], 1, 2),
        }
    )


def program_v1_ragged_values():
    value = v1.ragged.constant_value([[[1, 2], []], [[3]]])
    words = v1.ragged.constant_value([["a"], ["b", "cd"]])
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.ragged.placeholder(tf.int64, 2, [])
        doubled = session.run(x * 2, {x: value})
        kept = session.run(tf.reduce_sum(tf.ragged.constant([[1, 2], [3]]), 1))
    described = [str(doubled), str(doubled.shape), doubled.ragged_rank, doubled.dtype.name, str(x.shape), str(words)]
    return described, doubled.flat_values, doubled.nested_row_splits, kept


def program_v1_checks_and_printing():
    with tf.Graph().as_default(), v1.Session() as session, contextlib.redirect_stderr(io.StringIO()):
        x = v1.placeholder(tf.float32, [])
        y = v1.Print(tf.math.log(x), [x], "x is ", first_n=1)
        assert v1.constant([1, 2], shape=[2, 2]).eval().tolist() == [[1, 2], [2, 2]]
        check = v1.add_check_numerics_ops()
        results = session.run([y, tf.gradients(y, x), check], {x: 2})
        codes = (
            v1.errors.exception_type_from_error_code(5).__name__,
            v1.errors.error_code_from_exception_type(tf.errors.AbortedError),
        )
        return results, outcomes({"negative": lambda: session.run(check, {x: -1})}), codes


def program_v1_profiler():
    builder = v1.profiler.ProfileOptionBuilder

    def counts(node):
        return [
            node.name,
            node.parameters,
            node.total_parameters,
            node.total_float_ops,
            sorted(map(counts, node.children)),
        ]

    with tf.Graph().as_default() as graph:
        kernel, w = tf.Variable(FILTER, name="a/kernel"), tf.Variable(X, name="a/b/w")
        tf.Variable(X, False, name="fixed")
        y = v1.nn.conv2d(tf.constant(IMAGES), kernel, TWOS, "SAME", name="net/conv")
        y = v1.nn.max_pool(tf.nn.bias_add(y, X[:, 0], name="net/bias"), TWOS, ONES, "SAME", name="net/pool")
        y = tf.nn.softmax(tf.matmul(tf.reshape(y, [-1, 3]), w, name="head/product"), name="head/softmax")
        tf.reduce_sum(y, name="sum")
        tf.raw_ops.Conv2DBackpropInput(
            input_sizes=IMAGES.shape, filter=FILTER, out_backprop=IMAGES[:, :2, :3, :3], strides=TWOS, padding="SAME"
        )
        v1.nn.conv2d_backprop_filter(IMAGES, FILTER.shape, IMAGES[:, :2, :3, :3], TWOS, "SAME")
    flops = builder(builder.float_operation()).with_empty_output()
    return [
        counts(v1.profiler.profile(graph, cmd=cmd, options=options))
        for cmd, options in [
            ("scope", builder(builder.trainable_variables_parameter()).with_file_output("report").build()),
            ("scope", flops.build()),
            ("op", flops.build()),
            ("op", flops.with_accounted_types(["Conv.*"]).build()),
        ]
    ]


def program_v1_gradient_checks():
    with tf.Graph().as_default(), v1.Session():
        x = v1.placeholder(tf.float64, [3, 4])
        y = tf.reduce_sum(tf.sin(x), 0)
        arguments = x, [3, 4], y, [4], X.astype(np.float64)
        return v1.test.compute_gradient(*arguments), bool(v1.test.compute_gradient_error(*arguments) < 1e-6)


def program_xla_slices():
    from tensorflow.compiler.tf2xla.python import xla

    x = tf.reshape(tf.range(12.0), [3, 4])
    return [xla.dynamic_slice(x, [row, 1], [2, 2]) for row in (-1, 1, 5)]
