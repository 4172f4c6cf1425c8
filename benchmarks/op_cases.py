"""The ops that op_families.py times. A maker gives an input for the size `n`; a matrix has about n * n elements."""

import io
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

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


def formatted(pattern):
    return lambda n: tf.constant([pattern.format(number) for number in RNG.integers(10**5, 10**6, 20 * n)])


def examples(n, sequence=False):
    def feature(number):
        return {"float_list": {"value": RNG.random(4)}} if number % 2 else {"int64_list": {"value": range(number % 5)}}

    features = {"feature": {"x": feature(1), "y": feature(2 * n), "s": {"bytes_list": {"value": [b"word"]}}}}
    lists = {"feature_list": {"steps": {"feature": [feature(1)] * 5}}}
    message = (
        tf.train.SequenceExample(context=features, feature_lists=lists)
        if sequence
        else tf.train.Example(features=features)
    )
    return tf.constant([message.SerializeToString()] * (2 * n))


def pixels(n):
    rows, columns = np.ogrid[: n // 2 + 26, : n // 2 + 26]
    waves = np.sin(rows / 17)[..., None] * np.cos(columns[..., None] / [9, 23, 31]) * 100 + 128
    return tf.constant((waves + RNG.normal(0, 6, waves.shape)).clip(0, 255).astype(np.uint8))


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
WITH_BUCKETS = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(*VOCABULARY.export()), 10)
WORDS = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(*VOCABULARY.export()[::-1]), "")
MUTABLE = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
DENSE = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -2, -3)
FEATURES = {
    "x": tf.io.FixedLenFeature([4], tf.float32),
    "y": tf.io.VarLenFeature(tf.int64),
    "s": tf.io.FixedLenFeature([], tf.string),
}
STEPS = {"steps": tf.io.FixedLenSequenceFeature([4], tf.float32)}
accented, points = formatted("Café {} für Élodie"), integers(lambda n: (400 * n,))


class Held:
    """Keeps tf.function from looking at each item."""

    def __init__(self, items):
        self.items = items


def keys(n):
    return tf.constant(RNG.integers(0, 6000, 20 * n))


def jpeg(n):
    return tf.io.encode_jpeg(pixels(n))


def saved_as(form):
    def make(n):
        Image.fromarray(pixels(n).numpy()).save(file := io.BytesIO(), form)
        return tf.constant(file.getvalue())

    return make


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
    constant=(lambda s: tf.constant(s.items), lambda n: Held(words(n).numpy().astype(str).tolist())),
    constant_bytes=(lambda s: tf.constant(s.items), lambda n: Held(words(n).numpy())),
    constant_unicode=(lambda s: tf.constant(s.items), lambda n: Held(words(n).numpy().astype(str))),
    equal=lambda s: s == "Item 7",
    as_string=(lambda x: tf.strings.as_string(x), floats(lambda n: (20 * n,))),
    as_string_integers=(lambda x: tf.strings.as_string(x), integers(lambda n: (20 * n,))),
    bytes_split=lambda s: tf.strings.bytes_split(s),
    format=(lambda x: tf.strings.format("x is {}", x), matrix),
    length=lambda s: tf.strings.length(s, "UTF8_CHAR"),
    lower_utf8=(lambda s: tf.strings.lower(s, "utf-8"), accented),
    upper=lambda s: tf.strings.upper(s),
    reduce_join=lambda s: tf.strings.reduce_join(tf.reshape(s, [-1, 20]), 1, separator=" "),
    regex_groups=lambda s: tf.strings.regex_replace(s, r"(\w+) (\d+)", r"\2 \1"),
    regex_empty=lambda s: tf.strings.regex_replace(s, r"\s*$", "."),
    regex_unicode=(lambda s: tf.strings.regex_replace(s, r"[^\p{L} ]", ""), accented),
    split_at_any=lambda s: tf.compat.v1.string_split(s, " o"),
    strip=(lambda s: tf.strings.strip(s), formatted(" word{} ")),
    substr=lambda s: tf.strings.substr(s, 2, 7),
    substr_utf8=(lambda s: tf.strings.substr(s, 2, 7, "UTF8_CHAR"), accented),
    hash_bucket_old=lambda s: tf.strings.to_hash_bucket(s, 1000),
    hash_bucket_strong=lambda s: tf.strings.to_hash_bucket_strong(s, 1000, [1, 2]),
    to_number=(lambda s: tf.strings.to_number(s), formatted("{}.25")),
    to_number_exponent=(lambda s: tf.strings.to_number(s), formatted("{:e}")),
    unicode_decode=(lambda s: tf.strings.unicode_decode(s, "UTF-8"), accented),
    unicode_offsets=(lambda s: tf.strings.unicode_decode_with_offsets(s, "UTF-8"), accented),
    unicode_encode=(lambda x: tf.strings.unicode_encode(tf.reshape(x, [-1, 20]), "UTF-8"), points),
    unicode_script=(lambda x: tf.strings.unicode_script(x), points),
    unicode_split=(lambda s: tf.strings.unicode_split(s, "UTF-8"), accented),
    unicode_split_offsets=(lambda s: tf.strings.unicode_split_with_offsets(s, "UTF-8"), accented),
    unicode_transcode=(lambda s: tf.strings.unicode_transcode(s, "UTF-8", "UTF-16-BE"), accented),
    segment_join=(lambda s, i: tf.strings.unsorted_segment_join(s, i, 701), words, integers(lambda n: (20 * n,))),
)
family(
    "lookup",
    words,
    lookup=lambda s: VOCABULARY.lookup(s),
    lookup_buckets=lambda s: WITH_BUCKETS.lookup(s),
    lookup_integers=(lambda x: WORDS.lookup(x), keys),
    mutable_insert=(lambda s, x: [MUTABLE.insert(s, x)][:0], words, keys),
    mutable_lookup=lambda s: MUTABLE.lookup(s),
    dense_insert=(lambda x: [DENSE.insert(x, x)][:0], keys),
    dense_lookup=(lambda x: DENSE.lookup(x), keys),
    export=lambda s: VOCABULARY.export(),
)
family(
    "io",
    texts,
    encode_base64=lambda s: tf.io.encode_base64(s),
    decode_base64=(lambda s: tf.io.decode_base64(s), lambda n: tf.io.encode_base64(texts(n))),
    decode_compressed=(
        lambda s: tf.io.decode_compressed(s, "ZLIB"),
        lambda n: tf.constant([zlib.compress(text * 9) for text in texts(n // 8).numpy()]),
    ),
    decode_csv=(lambda s: tf.io.decode_csv(s, [0, 0.0, "", 0]), formatted("{0},0.{0},word{0},7")),
    decode_csv_quoted=(lambda s: tf.io.decode_csv(s, [0, 0.0, "", 0]), formatted('{0},,"a, ""b"" {0}",7')),
    decode_raw=(lambda s: tf.io.decode_raw(s, tf.int16), formatted("word{}")),
    decode_raw_padded=lambda s: tf.io.decode_raw(s, tf.uint8, fixed_length=24),
    decode_json_example=(
        lambda s: tf.io.decode_json_example(s),
        lambda n: tf.constant(['{"features": {"feature": {"y": {"int64List": {"value": [1, 2]}}}}}'] * n),
    ),
    decode_proto=(lambda s: tf.io.decode_proto(s, "tensorflow.Example", ["features"], [tf.string]), examples),
    encode_proto=(
        lambda x: tf.io.encode_proto(tf.fill([len(x), 1], 1), [x[:, None]], ["value"], "tensorflow.Int64List"),
        keys,
    ),
    parse_example=(lambda s: tf.io.parse_example(s, FEATURES), examples),
    parse_ragged=(lambda s: tf.io.parse_example(s, {"y": tf.io.RaggedFeature(tf.int64)}), examples),
    parse_single_example=(lambda s: tf.io.parse_single_example(s, FEATURES), lambda n: examples(n)[0]),
    parse_sequence_example=(lambda s: tf.io.parse_sequence_example(s, FEATURES, STEPS), lambda n: examples(n, True)),
    parse_single_sequence=(
        lambda s: tf.io.parse_single_sequence_example(s, FEATURES, STEPS),
        lambda n: examples(n, True)[0],
    ),
    serialize_tensor=(lambda x: tf.io.serialize_tensor(x), matrix),
    serialize_strings=lambda s: tf.io.serialize_tensor(s),
    parse_tensor=(lambda s: tf.io.parse_tensor(s, tf.float32), lambda n: tf.io.serialize_tensor(matrix(n))),
    serialize_sparse=(lambda s: tf.io.serialize_sparse(s), sparse),
    serialize_many_sparse=(lambda s: tf.io.serialize_many_sparse(s), sparse),
    deserialize_sparse=(
        lambda s: tf.io.deserialize_many_sparse(s, tf.float32),
        lambda n: tf.io.serialize_many_sparse(sparse(n)),
    ),
    read_file=(lambda path: tf.io.read_file(path), lambda n: tf.constant(__file__)),
    matching_files=(lambda path: tf.io.matching_files(path), lambda n: tf.constant(f"{Path(__file__).parent}/*.py")),
    encode_jpeg=(lambda x: tf.io.encode_jpeg(x), pixels),
    encode_png=(lambda x: tf.io.encode_png(x), pixels),
    decode_jpeg=(lambda s: tf.io.decode_jpeg(s), jpeg),
    decode_image=(lambda s: tf.io.decode_image(s), jpeg),
    decode_and_crop_jpeg=(lambda s: tf.io.decode_and_crop_jpeg(s, [3, 5, 24, 24]), jpeg),
    extract_jpeg_shape=(lambda s: tf.io.extract_jpeg_shape(s), jpeg),
    is_jpeg=(lambda s: tf.io.is_jpeg(s), jpeg),
    decode_png=(lambda s: tf.io.decode_png(s), lambda n: tf.io.encode_png(pixels(n))),
    decode_bmp=(lambda s: tf.io.decode_bmp(s), saved_as("BMP")),
    decode_gif=(lambda s: tf.io.decode_gif(s), saved_as("GIF")),
    decode_webp=(lambda s: tf.io.decode_webp(s), saved_as("WEBP")),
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
