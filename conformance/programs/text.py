"""Strings and lookup tables, whose results must equal the reference's."""

from pathlib import Path

import tensorflow as tf
from helpers import failure

LINES = ["The quick, brown fox", "", "jumps  over é€😀", "the lazy dog"]


def parts(value):
    """Ragged and sparse tensors as their shape and dense components."""
    return [
        [str(x.shape), tf.nest.flatten(x, expand_composites=True)] if not isinstance(x, tf.Tensor) else x
        for x in tf.nest.flatten(value)
    ]


def both_ways(function, *args):
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in args]
    return parts(function(*args)), parts(tf.function(function, specs)(*args))


def sorted_entries(table):
    keys, values = table.export()
    return sorted(map(repr, zip(keys.numpy().tolist(), values.numpy().tolist())))


def program_dense_strings():
    s = tf.strings

    def run(x):
        numbers = tf.as_string(s.length(x, "UTF8_CHAR"), width=3, fill="0")
        return [
            [s.lower(x), s.upper(x, "utf-8"), s.strip(x), s.substr(x, 0, 3), numbers, s.to_number(numbers)],
            [s.join([x, "!", x], "-"), s.reduce_join(x), s.reduce_join(x, 0, True, "|"), tf.fingerprint(x)],
            [s.regex_replace(x, r"(\w+) (\w+)", r"\2 \1"), s.regex_full_match(x, tf.constant(".*dog"))],
            [s.to_hash_bucket(x, 99), s.to_hash_bucket_fast(x, 99), s.to_hash_bucket_strong(x, 99, [1, 2])],
            [s.ngrams(x, [1, 2], pad_values="_"), s.unsorted_segment_join(x, [1, 0], 3, "+")],
            [s.format("{} and {}", (x, tf.range(9))), s.unicode_transcode(x, "UTF-8", "UTF-16-BE")],
            [s.unicode_encode(s.length(x) + 65, "UTF-8"), s.unicode_script(s.length(x) * 60)],
        ]

    return both_ways(run, tf.reshape(LINES, [2, 2]))


def program_ragged_strings():
    s = tf.strings

    def run(x):
        words, points = s.split(x), s.unicode_decode(x, "UTF-8")
        letters = s.unicode_split(words, "UTF-8")
        return [
            [words, points, letters, s.split(x, " ", 1), s.split(x[0]), s.split(x[:, None]), s.bytes_split(words)],
            [s.unicode_decode_with_offsets(x, "UTF-8"), s.unicode_split_with_offsets(x[2], "UTF-8")],
            [s.unicode_encode(points, "UTF-8"), s.unicode_encode(s.unicode_decode(words, "UTF-8"), "UTF-8")],
            [s.upper(words), s.length(letters), s.join([words, words], "="), s.ngrams(words, 2), s.ngrams(letters, 2)],
            [s.reduce_join(letters, axis, separator="|") for axis in (0, 1, 2, [1, 2])],
            [s.reduce_join(words, -1, keepdims=True), s.format("{}", words), s.format("{}", [points], summarize=2)],
        ]

    return both_ways(run, tf.constant(LINES))


def program_static_tables():
    Path("words.txt").write_text("red\t7\ngreen\t8\nblue\t9\n")
    lookup, words = tf.lookup, tf.constant([["blue", "pink"], ["red", "green\t8"]])
    pairs = lookup.KeyValueTensorInitializer(["red", "blue"], [0, 1], value_dtype=tf.int64)
    tables = [
        lookup.StaticHashTable(pairs, -1),
        lookup.StaticHashTable(lookup.TextFileInitializer("words.txt", tf.string, 0, tf.float32, 1), 0.5),
        lookup.StaticHashTable(lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1, 2), -1),
        lookup.StaticVocabularyTable(pairs, 50),
        lookup.StaticVocabularyTable(None, 50),
    ]
    numbers = lookup.StaticVocabularyTable(lookup.KeyValueTensorInitializer([5], [0], tf.int64, tf.int64), 9, tf.int32)
    return [
        [both_ways(lambda x, table=table: [table[x], table.size()], words) for table in tables],
        [sorted_entries(table) for table in tables[:3]],
        numbers.lookup(tf.range(8)),
        failure(lambda: tables[0].lookup(tf.constant([1]))),
        failure(lambda: lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["a", "a"], [1, 2]), 0)),
        failure(lambda: lookup.StaticHashTable(lookup.TextFileInitializer("absent", tf.string, 0, tf.int64, 1), 0)),
        failure(lambda: lookup.StaticHashTable(lookup.TextFileInitializer("words.txt", tf.string, 0, tf.int64, 2), 0)),
    ]


def program_composite_keys():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["the", "fox"], [1, 2]), 0)
    words = tf.strings.split(LINES)
    return parts([table[words], table[words.to_sparse()]])


def program_mutable_tables():
    kinds = tf.lookup.experimental
    counts = kinds.MutableHashTable(tf.string, tf.int64, 0)
    vectors = kinds.MutableHashTable(tf.int64, tf.float32, [0.0, -1.0])
    dense = kinds.DenseHashTable(tf.string, tf.int64, -1, "", "$", 8)
    pairs = kinds.DenseHashTable(tf.int64, tf.float32, [0.5, 1.5], [0, 0], [-1, -1], 4)

    @tf.function
    def count(words):
        counts.insert(words, counts.lookup(words) + 1)
        return counts.lookup(words)

    seen = [count(tf.constant(words)) for words in (["a", "b"], ["b", "c"])]
    counts.remove(tf.constant(["a", "z"]))
    vectors.insert([3, 4], [[1, 2], [3, 4]])
    dense.insert(["a", "b", "c", "d"], [1, 2, 3, 4])
    pairs.insert([[1, 2], [3, 4], [5, 9], [7, 1]], tf.reshape(tf.range(8.0), [4, 2]))
    buckets = [[x.numpy() for x in table.export()] for table in (dense, pairs)]
    dense.erase(tf.constant(["b"]))
    erased = dense[["a", "b"]]
    dense._restore_from_tensors(dict(zip(("-keys", "-values"), buckets[0])))
    return [
        [seen, sorted_entries(counts), counts.lookup(["a", "b"], tf.constant([7, 8], tf.int64)), vectors[[[4], [5]]]],
        [buckets, erased, dense[["a", "b"]], dense.size(), pairs[[[3, 4], [4, 3]]]],
        [failure(lambda: dense.insert([""], [1])), failure(lambda: counts.insert(["a"], [1, 2]))],
    ]


def program_shared_tables():
    ops, keys = tf.raw_ops, tf.constant([1, 2], tf.int64)
    types = {"key_dtype": tf.int64, "value_dtype": tf.int64}
    static = ops.HashTableV2(shared_name="static", **types)
    ops.InitializeTableV2(table_handle=static, keys=keys, values=keys)
    others = [
        ops.MutableHashTableV2(shared_name="scalars", **types),
        ops.MutableHashTableOfTensorsV2(shared_name="vectors", value_shape=[2], **types),
        ops.MutableDenseHashTableV2(empty_key=keys[0], deleted_key=keys[1], value_dtype=tf.int64, shared_name="dense"),
    ]
    return [ops.LookupTableSizeV2(table_handle=x) for x in (ops.HashTableV2(shared_name="static", **types), *others)]
