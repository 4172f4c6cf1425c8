"""Less common ops, which op_families.py times with --rare."""

import tensorflow as tf
from op_cases import (
    RNG,
    boxes,
    definite,
    family,
    floats,
    ids,
    image,
    integers,
    kernel,
    matrix,
    photo,
    ragged,
    small_matrices,
    sparse,
    vector,
    whole,
)

volume, scores = floats(lambda n: (1, n // 40 + 4, n // 40 + 4, n // 40 + 4, 8)), floats(lambda n: (3 * n,))
sequences = floats(lambda n: (n // 8 + 8, 4, 20))


def rising(n):
    return tf.sort(ids(n))


def gradient_of(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, y)

    return gradient


def entries(n):
    return tf.sparse.from_dense(RNG.integers(0, n, (n, 30)) * (RNG.random((n, 30)) < 0.4))


family(
    "elementwise",
    matrix,
    digamma=lambda x: tf.math.digamma(x),
    erfinv=lambda x: tf.math.erfinv(x),
    igamma=lambda x: tf.math.igamma(x + 1, x),
    betainc=lambda x: tf.math.betainc(x + 1, x + 2, x),
    bessel_i0e=lambda x: tf.math.bessel_i0e(x),
    zeta=lambda x: tf.math.zeta(x + 2, x),
    xlogy=lambda x: tf.math.xlogy(x, x),
    fake_quant=lambda x: tf.quantization.fake_quant_with_min_max_args(x),
    quantize=lambda x: tf.quantization.quantize(x, 0.0, 1.0, tf.quint8),
    complex_exp=lambda x: tf.exp(tf.complex(x, x)),
    check_numerics=lambda x: tf.debugging.check_numerics(x, "x"),
)
family(
    "reductions",
    matrix,
    logsumexp=lambda x: tf.reduce_logsumexp(x, 1),
    cumprod=lambda x: tf.math.cumprod(x, 0),
    cumulative_logsumexp=lambda x: tf.math.cumulative_logsumexp(x, 1),
    sorted_segment_mean=(lambda x, i: tf.math.segment_mean(x, i), matrix, rising),
    segment_max=(lambda x, i: tf.math.unsorted_segment_max(x, i, x.shape[0]), matrix, ids),
    histogram=lambda x: tf.histogram_fixed_width(x, [0.0, 1.0]),
    confusion=(lambda i: tf.math.confusion_matrix(i, i[::-1]), ids),
    count_nonzero=lambda x: tf.math.count_nonzero(x > 0.5, 1),
)
family(
    "layout",
    matrix,
    repeat=(lambda x, i: tf.repeat(x, i % 3, 0), matrix, ids),
    split=lambda x: tf.split(x, [3, -1], 1),
    reverse_sequence=(lambda x, i: tf.reverse_sequence(x, i, 1), matrix, ids),
    band_part=lambda x: tf.linalg.band_part(x, 2, -1),
    set_diag=lambda x: tf.linalg.set_diag(x, x[0]),
    space_to_batch=(lambda x: tf.space_to_batch(x[:, :4, :4], [2, 2], [[0, 0]] * 2), image(32)),
)
family(
    "indexing",
    matrix,
    searchsorted=lambda x: tf.searchsorted(tf.cumsum(x, 1), x * 9),
    bucketize=lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[0.2, 0.4, 0.5, 0.8]),
    coordinates=lambda x: tf.where(x > 0.8),
    partition=(lambda x, i: tf.dynamic_partition(x, i % 3, 3), matrix, ids),
    stitch=(lambda x, i: tf.dynamic_stitch([i, i[::-1]], [x, x]), matrix, ids),
    in_top_k=(lambda x, i: tf.math.in_top_k(i, x, 5), matrix, ids),
    unique_counts=(lambda x: tf.unique_with_counts(tf.reshape(x, [-1])), whole),
    batch_gather=(lambda x, i: tf.gather(x, i, batch_dims=1), matrix, whole),
)
family(
    "networks",
    image(32),
    conv3d=(lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"), volume, kernel(3, 3, 3, 8, 8)),
    max_pool3d=(lambda x: tf.nn.max_pool3d(x, 2, 2, "VALID"), volume),
    pool_argmax=lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME"),
    pool_gradient=gradient_of(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME")),
    fractional_pool=lambda x: tf.nn.fractional_max_pool(x, [1, 1.4, 1.4, 1]),
    dilation=(lambda x, w: tf.nn.dilation2d(x, w, [1] * 4, "SAME", "NHWC", [1] * 4), image(32), kernel(3, 3, 32)),
    patches=lambda x: tf.image.extract_patches(x, [1, 3, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"),
    ctc_loss=(
        lambda x: tf.nn.ctc_loss(tf.sparse.from_dense([[1, 2, 3]] * 4), x, None, [len(x)] * 4, blank_index=0),
        sequences,
    ),
    ctc_greedy=(lambda x: tf.nn.ctc_greedy_decoder(x, [len(x)] * 4), sequences),
    ctc_beam=(lambda x: tf.nn.ctc_beam_search_decoder(x, [len(x)] * 4, 10), sequences),
    isotonic=(lambda x: tf.nn.isotonic_regression(x), matrix),
)
family(
    "linalg",
    definite,
    inverse=lambda x: tf.linalg.inv(x),
    slogdet=lambda x: tf.linalg.slogdet(x),
    eigh=lambda x: tf.linalg.eigh(x),
    lu=lambda x: tf.linalg.lu(x),
    triangular_solve=lambda x: tf.linalg.triangular_solve(x, x),
    expm=lambda x: tf.linalg.expm(x / 1000),
    lstsq=lambda x: tf.linalg.lstsq(x, x),
    tridiagonal=(lambda x: tf.linalg.tridiagonal_solve(tf.stack([x, x + 3, x], 1), x), matrix),
    inverse_batched=(lambda x: tf.linalg.inv(x), small_matrices),
    det_batched=(lambda x: tf.linalg.det(x), small_matrices),
    eigh_batched=(lambda x: tf.linalg.eigh(x), small_matrices),
    qr_batched=(lambda x: tf.linalg.qr(x), small_matrices),
    lu_batched=(lambda x: tf.linalg.lu(x), small_matrices),
    cholesky_batched=(lambda x: tf.linalg.cholesky(x), small_matrices),
    triangular_batched=(lambda x: tf.linalg.triangular_solve(x, x), small_matrices),
)
family("signal", matrix, dct=lambda x: tf.signal.dct(x), overlap_add=lambda x: tf.signal.overlap_and_add(x, 4))
family(
    "image",
    photo,
    resize_area=lambda x: tf.image.resize(x, [x.shape[0] * 2 // 3, x.shape[1] // 2], "area"),
    resize_lanczos=lambda x: tf.image.resize(x, [x.shape[0] * 2 // 3, x.shape[1] // 2], "lanczos3"),
    crop_and_resize=(lambda x, b: tf.image.crop_and_resize(x[None], b[:20], [0] * 20, [14, 14]), photo, boxes),
    warp=lambda x: tf.raw_ops.ImageProjectiveTransformV3(
        images=x[None],
        transforms=[[1, 0.2, 0, -0.2, 1, 0, 0, 0]],
        output_shape=x.shape[:2],
        fill_value=0,
        interpolation="BILINEAR",
    ),
    hue=lambda x: tf.image.adjust_hue(x, 0.1),
    contrast=lambda x: tf.image.adjust_contrast(x, 1.3),
    ssim=lambda x: tf.image.ssim(x, x * x, 1.0, 3),
    soft_suppression=(
        lambda b, s: tf.image.non_max_suppression_with_scores(b, s, 100, soft_nms_sigma=0.5),
        boxes,
        scores,
    ),
    combined_suppression=(
        lambda b, s: tf.image.combined_non_max_suppression(b[None, :, None], s, 20, 100),
        boxes,
        floats(lambda n: (1, 3 * n, 20)),
    ),
    distorted_box=lambda x: tf.image.sample_distorted_bounding_box(x.shape, [[[0.0, 0, 1, 1]]]),
    draw_boxes=(lambda x, b: tf.image.draw_bounding_boxes(x[None], b[None, :20], [[1.0, 0, 0]]), photo, boxes),
)
family(
    "random",
    vector,
    gamma=lambda x: tf.random.gamma([20], x + 1),
    poisson=lambda x: tf.random.poisson([20], x * 20),
    binomial=lambda x: tf.random.stateless_binomial([20, len(x)], [1, 2], 30.0, x),
    candidates=(
        lambda i: tf.random.log_uniform_candidate_sampler(tf.cast(i, tf.int64)[:, None], 1, 64, True, 9999),
        ids,
    ),
)
family(
    "composite",
    sparse,
    sparse_reduce=lambda s: tf.sparse.reduce_sum(s, 1),
    sparse_softmax=lambda s: tf.sparse.softmax(s),
    sparse_concat=lambda s: tf.sparse.concat(1, [s, s]),
    sparse_slice=lambda s: tf.sparse.slice(s, [1, 1], [300, 300]),
    sparse_reshape=lambda s: tf.sparse.reshape(s, [-1]),
    sparse_fill=lambda s: tf.sparse.fill_empty_rows(s, 0.0),
    sparse_times_dense=(lambda s, x: s * x, sparse, matrix),
    sparse_lookup=(lambda s, x: tf.nn.embedding_lookup_sparse(x[:, :32], s, None, "mean"), entries, matrix),
    set_union=(lambda x: tf.sets.union(x, x + 1), integers(lambda n: (n, 20))),
    edit_distance=(lambda a, b: tf.edit_distance(a, b), entries, entries),
    ragged_gather=(lambda r, i: tf.gather(r, i), ragged, ids),
    ragged_concat=(lambda r: tf.concat([r, r], 1), ragged),
    ragged_from_tensor=(lambda x, i: tf.RaggedTensor.from_tensor(x, i), matrix, ids),
    ragged_to_sparse=(lambda r: r.to_sparse(), ragged),
)
