"""The ops that op_families.py times. A maker gives an input for the size `n`; a matrix has about n * n elements."""

import numpy as np
import tensorflow as tf

SIZES = {"small": 12, "large": 701}
CASES = {}
RNG = np.random.default_rng(0)


def floats(shape, dtype="float32"):
    return lambda n: tf.cast(RNG.uniform(0.1, 0.9, shape(n)), dtype)


def integers(shape):
    return lambda n: tf.constant(RNG.integers(0, n, shape(n), np.int32))


def texts(n):
    return tf.constant([f"Item {number} of some list" for number in RNG.integers(0, 10**6, 20 * n)])


def words(n):
    return tf.constant([f"word{number}" for number in RNG.integers(0, 6000, 20 * n)])


def boxes(n):
    corners = RNG.random((3 * n, 2), np.float32)
    return tf.constant(np.hstack([corners, corners + RNG.uniform(0.05, 0.3, corners.shape).astype(np.float32)]))


def resize_gradient(x, method):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.image.resize(x, [x.shape[0] * 2 // 3, x.shape[1] * 3 // 2], method)
    return tape.gradient(y, x, y)  # from ones, it would be a constant


def ragged(n):
    lengths = RNG.integers(1, 50, 20 * n)
    return tf.RaggedTensor.from_row_lengths(RNG.random(lengths.sum(), np.float32), lengths)


def sparse(n):
    return tf.sparse.from_dense(tf.nn.relu(matrix(n) - 0.85))


def definite(n):
    root = RNG.standard_normal((n // 3, n // 3))
    return tf.constant(root @ root.T + n * np.eye(n // 3), tf.float32)


def small_matrices(n):
    return tf.constant(4 * np.eye(4) + RNG.random((n, 4, 4)), tf.float32)


def image(channels):
    return floats(lambda n: (2, n // 8 + 4, n // 8 + 5, channels))


def kernel(*shape):
    return floats(lambda n: shape)


matrix, vector, ids = floats(lambda n: (n, n)), floats(lambda n: (n,)), integers(lambda n: (n,))
doubles, halves, whole = (
    floats(lambda n: (n, n), "float64"),
    floats(lambda n: (n, n), "float16"),
    integers(lambda n: (n, n)),
)
complexes, photo = floats(lambda n: (n, n // 64 * 64 + 16), "complex64"), floats(lambda n: (n // 2, n // 2 + 3, 3))

VOCABULARY = tf.lookup.StaticHashTable(
    tf.lookup.KeyValueTensorInitializer([f"word{number}" for number in range(5000)], np.arange(5000)), -1
)


def family(name, *default_makers, **cases):
    for op_name, case in cases.items():
        function, *makers = case if isinstance(case, tuple) else (case, *default_makers)
        CASES[op_name] = (name, function, makers)


family(
    "elementwise",
    matrix,
    add=(lambda x, y: x + y, matrix, vector),
    power=(lambda x, y: x**y, matrix, matrix),
    where=lambda x: tf.where(x > 0.5, x, 0.0),
    cast=lambda x: tf.cast(x, tf.int32),
    exp=lambda x: tf.exp(x),
    tan=lambda x: tf.tan(x),
    asinh=lambda x: tf.asinh(x),
    atan2=(lambda x, y: tf.atan2(x, y), matrix, matrix),
    float_mod=lambda x: x % 0.3,
    lgamma=lambda x: tf.math.lgamma(x),
    erf_float64=(lambda x: tf.math.erf(x), doubles),
    tanh_float16=(lambda x: tf.tanh(x), halves),
    integer_divide=(lambda x: x // (x + 1), whole),
    complex_multiply=(lambda z: tf.abs(z * z), complexes),
)
family(
    "reductions",
    matrix,
    sum=lambda x: tf.reduce_sum(x),
    mean_of_columns=lambda x: tf.reduce_mean(x, 0),
    max_of_rows=lambda x: tf.reduce_max(x, 1),
    sum_of_triples=(lambda x: tf.reduce_sum(x, -1), photo),
    any=lambda x: tf.reduce_any(x > 0.89, 1),
    argmax=lambda x: tf.argmax(x, 1),
    cumsum=lambda x: tf.cumsum(x, 1),
    segment_sum=(lambda x, i: tf.math.unsorted_segment_sum(x, i, x.shape[0]), matrix, ids),
    bincount=(lambda x: tf.math.bincount(tf.reshape(x, [-1])), whole),
)
family(
    "layout",
    matrix,
    transpose=lambda x: tf.transpose(x),
    channels_first=(lambda x: tf.transpose(x, [2, 0, 1]), photo),
    concat=lambda x: tf.concat([x, x], 1),
    stack_last=lambda x: tf.stack([x, x], -1),
    strided_slice=lambda x: x[::2, 1::2],
    reverse=lambda x: tf.reverse(x, [1]),
    tile=lambda x: tf.tile(x, [1, 3]),
    pad=lambda x: tf.pad(x, [[1, 2], [3, 1]]),
    mirror_pad=lambda x: tf.pad(x, [[1, 2], [3, 1]], "REFLECT"),
    roll=lambda x: tf.roll(x, 3, 1),
)
family(
    "indexing",
    matrix,
    gather=(lambda x, i: tf.gather(x, i), matrix, ids),
    gather_columns=(lambda x, i: tf.gather(x, i, axis=1), matrix, ids),
    gather_nd=(lambda x, i: tf.gather_nd(x, i), matrix, integers(lambda n: (40 * n, 2))),
    scatter_nd=(lambda x, i: tf.tensor_scatter_nd_add(x, i[:, None], x), matrix, ids),
    one_hot=(lambda i: tf.one_hot(i, i.shape[0]), ids),
    boolean_mask=lambda x: tf.boolean_mask(x, x > 0.5),
    top_k=lambda x: tf.math.top_k(x, 5),
    sort=lambda x: tf.sort(x),
    argsort=lambda x: tf.argsort(x),
    unique=(lambda x: tf.unique(tf.reshape(x, [-1])), whole),
)
family(
    "networks",
    image(32),
    conv2d=(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), image(32), kernel(3, 3, 32, 40)),
    conv2d_transpose=(
        lambda x, w: tf.nn.conv2d_transpose(x, w, [2, 2 * x.shape[1], 2 * x.shape[2], 16], 2),
        image(32),
        kernel(3, 3, 16, 32),
    ),
    depthwise=(lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME"), image(32), kernel(3, 3, 32, 1)),
    max_pool=lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
    avg_pool=lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
    depth_to_space=lambda x: tf.nn.depth_to_space(x, 2),
    local_response=lambda x: tf.nn.local_response_normalization(x),
    softmax=(lambda x: tf.nn.softmax(x), matrix),
    cross_entropy=(lambda x, i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, x), matrix, ids),
)
family(
    "linalg",
    definite,
    matmul=(lambda x: x @ x, matrix),
    matmul_float64=(lambda x: x @ x, doubles),
    matvec=(lambda x, v: tf.linalg.matvec(x, v), matrix, vector),
    einsum=(lambda x: tf.einsum("bhwc,bhwd->bcd", x, x), image(32)),
    diag=(lambda v: tf.linalg.diag(v), vector),
    cholesky=lambda x: tf.linalg.cholesky(x),
    solve=lambda x: tf.linalg.solve(x, x),
    qr=lambda x: tf.linalg.qr(x),
    svd=lambda x: tf.linalg.svd(x),
    svd_batched=(lambda x: tf.linalg.svd(x), small_matrices),
    sqrtm_batched=(lambda x: tf.linalg.sqrtm(x), small_matrices),
    norm=(lambda x: tf.norm(x), matrix),
)
family(
    "signal",
    matrix,
    fft=(lambda z: tf.signal.fft(z), complexes),
    rfft=lambda x: tf.signal.rfft(x, [x.shape[1] // 4 * 4]),
    stft=lambda x: tf.signal.stft(tf.reshape(x, [-1]), 64, 32),
)
family(
    "image",
    photo,
    resize=lambda x: tf.image.resize(x, [x.shape[0] * 2 // 3, x.shape[1] * 3 // 2]),
    resize_bicubic=lambda x: tf.image.resize(x, [x.shape[0] // 2, x.shape[1] // 2], "bicubic", antialias=True),
    resize_gradient=lambda x: resize_gradient(x, "bilinear"),
    resize_gradient_nearest=lambda x: resize_gradient(x, "nearest"),
    resize_gradient_bicubic=lambda x: resize_gradient(x, "bicubic"),
    non_max_suppression=(lambda b, s: tf.image.non_max_suppression(b, s, 100), boxes, floats(lambda n: (3 * n,))),
    flip=lambda x: tf.image.flip_left_right(x),
    rgb_to_hsv=lambda x: tf.image.rgb_to_hsv(x),
    standardise=lambda x: tf.image.per_image_standardization(x),
    jpeg=lambda x: tf.io.decode_jpeg(tf.io.encode_jpeg(tf.cast(x * 255, tf.uint8))),
)
family(
    "random",
    matrix,
    uniform=lambda x: tf.random.uniform(x.shape),
    normal=lambda x: tf.random.normal(x.shape),
    truncated_normal=lambda x: tf.random.truncated_normal(x.shape),
    stateless_integers=lambda x: tf.random.stateless_uniform(x.shape, [1, 2], 0, 99, tf.int32),
    categorical=lambda x: tf.random.categorical(x, 2),
    dropout=lambda x: tf.nn.dropout(x, 0.3),
    shuffle=lambda x: tf.random.shuffle(tf.reshape(x[:50], [-1])),
)
family(
    "strings",
    texts,
    lower=lambda s: tf.strings.lower(s),
    join=lambda s: tf.strings.join([s, s], "-"),
    split=lambda s: tf.strings.split(s),
    regex_replace=lambda s: tf.strings.regex_replace(s, r"\d+", "N"),
    hash_bucket=lambda s: tf.strings.to_hash_bucket_fast(s, 1000),
    hash_words=(lambda s: tf.strings.to_hash_bucket_fast(s, 1000), words),
    regex_full_match=lambda s: tf.strings.regex_full_match(s, r"Item \d*7 .*"),
    ngrams=(lambda s: tf.strings.ngrams(tf.reshape(s, [-1, 20]), [1, 2]), words),
    lookup=(lambda s: VOCABULARY.lookup(s), words),
)
family(
    "composite",
    ragged,
    ragged_add=lambda r: r + 1,
    ragged_sum=lambda r: tf.reduce_sum(r, 1),
    ragged_to_tensor=lambda r: r.to_tensor(),
    sparse_to_dense=(lambda s: tf.sparse.to_dense(s), sparse),
    sparse_add=(lambda a, b: tf.sparse.add(a, b), sparse, sparse),
    sparse_transpose=(lambda s: tf.sparse.transpose(s), sparse),
    sparse_matmul=(lambda s, x: tf.sparse.sparse_dense_matmul(s, x[:, :32]), sparse, matrix),
)
