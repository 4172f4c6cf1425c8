"""Strings and tables, against published hashes and hand-worked values."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

WHOLE_RANGE = 2**63 - 1


def listed(x):
    return x.to_list() if isinstance(x, tf.RaggedTensor) else x.numpy().tolist()


def test_siphash_gives_its_papers_vector():
    key = np.frombuffer(bytes(range(16)), "<u8").tolist()
    assert tf.strings.to_hash_bucket_strong(bytes(range(15)), WHOLE_RANGE, key) == 0xA129CA6149BE45E5 % WHOLE_RANGE


def test_hash_buckets_equal_the_references():
    assert listed(tf.strings.to_hash_bucket_fast(["a", "b"], WHOLE_RANGE)) == [3694432073954588132, 2572224033622389015]
    assert listed(tf.strings.to_hash_bucket(["", "TensorFlow 2.x"], WHOLE_RANGE)) == [
        105434511174508092,
        2883038057126894968,
    ]


def test_text_is_standardised_split_and_joined_in_a_function():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def bigrams(lines):
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(lines), "[[:punct:]]", ""))
        return tf.strings.reduce_join(tf.strings.ngrams(words, 2, "_"), -1, separator=" ")

    assert listed(bigrams(["To be, or NOT!", "", "é, à"])) == [b"to_be be_or or_not", b"", "é_à".encode()]


def test_empty_pieces_keep_their_separators():
    pieces = tf.strings.split([",a,", ",,"], ",")
    assert listed(tf.strings.reduce_join(pieces, 1, separator=",")) == [b",a,", b",,"]


def test_split_at_white_space_follows_python():
    lines = [b"a", b" a  b c ", b""]
    assert listed(tf.strings.split(lines, maxsplit=1)) == [line.split(None, 1) for line in lines]


def test_ngrams_too_wide_to_pad_are_refused():
    with pytest.raises(tf.errors.ResourceExhaustedError, match="too much padding"):
        tf.strings.ngrams(["a"], 10**6, pad_values="x")


def test_code_points_and_offsets():
    points, offsets = tf.strings.unicode_decode_with_offsets(["aé😀z", b"\xffb"], "UTF-8")
    assert listed(points) == [[97, 0xE9, 0x1F600, 122], [0xFFFD, 98]]
    assert listed(offsets) == [[0, 1, 3, 7], [0, 1]]
    assert tf.strings.unicode_encode(points[0], "UTF-16-BE") == "aé😀z".encode("utf-16-be")


def test_a_rewrite_that_names_no_group_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="names no group"):
        tf.strings.regex_replace("abc", "b", r"\1")


@pytest.mark.parametrize("keys", [[0, 7], [-1, 2**40]])
def test_integer_keys_near_and_far(keys):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ["a", "b"], tf.int64), "?")
    assert listed(table[[*keys, 8, -2, WHOLE_RANGE, -WHOLE_RANGE]]) == [b"a", b"b", *[b"?"] * 4]
    assert table[keys[1]] == b"b"


def table_from(path, data, *columns):
    path.write_bytes(data)
    columns = columns or (tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER)
    initializer = tf.lookup.TextFileInitializer(path, tf.string, columns[0], tf.int64, columns[1])
    return tf.lookup.StaticHashTable(initializer, -1)


@pytest.mark.parametrize("data", ["a\né\n", "a\né", "\ufeffa\né\n", "a\r\né\r\n", "a\ré\r", "a\né\n\n"])
def test_vocabulary_files_as_editors_save_them(data, tmp_path):
    table = table_from(tmp_path / "words", data.encode())
    assert listed(table[["é", "a", ""]]) == [1, 0, -1]


def test_a_changed_vocabulary_file_is_read_again(tmp_path):
    tables = [table_from(tmp_path / "words", data) for data in (b"a\nb\n", b"b\na\n")]
    assert [table["a"] for table in tables] == [0, 1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\t1\n\nb\t2\n", "line 2 of .* is empty"),
        (b"a\t1\nb\n", "line 2 of .* has no column 1"),
        (b"a\tone\n", "'one' is not a valid int64"),
        ("a\t1\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_vocabulary_file_names_the_cause(data, cause, tmp_path):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        table_from(tmp_path / "words", data, 0, 1)


def test_a_function_sees_and_makes_changes_to_a_table():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    @tf.function
    def count(words):
        table.insert(words, table[words] + 1)

    table.insert(["a"], [10])
    for words in ["a", "b"], ["b", "c"]:
        count(tf.constant(words))
    assert listed(table[["a", "b", "c", "d"]]) == [11, 2, 1, 0]


def test_a_dense_table_survives_export_after_growing():
    old, new = (tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -1, -2, 4) for _ in range(2))
    keys = tf.range(100, dtype=tf.int64) * 64
    old.insert(keys, keys + 1)
    new._restore_from_tensors(pickle.loads(pickle.dumps(old._serialize_to_tensors())))
    assert new.size() == 100
    assert listed(new[keys]) == listed(keys + 1)
