"""Maps that cut and pad each text's tokens run on whole batches, and give what they give one by one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from headrace.data import background, mapping, vectorise

TEXTS = [" ".join(["a", "bb", "Ccc!"][at % 3] for at in range(n * 7 % 11)) for n in range(70)]


@pytest.mark.parametrize("length", [1, 6, 20, 3000])
def test_text_vectorization_of_single_texts(length, bulk_calls):
    layer = keras.layers.TextVectorization(output_sequence_length=length, vocabulary=["a", "ccc"])
    found = list(tf.data.Dataset.from_tensor_slices(TEXTS).map(layer).as_numpy_iterator())
    rows = [[{"a": 2, "bb": 1, "Ccc!": 3}[word] for word in text.split()][:length] for text in TEXTS]
    assert [row.tolist() for row in found] == [row + [0] * (-len(row) % length) for row in rows]  # as Keras pads
    assert bulk_calls


def test_a_negative_padding_fails_at_its_own_element():
    def padded(text):
        sizes = tf.strings.length(tf.strings.split(text))[:9]
        return tf.pad(sizes, [[2, 7 - tf.shape(sizes)[0]]])

    found = tf.data.Dataset.from_tensor_slices(TEXTS).map(padded)
    rows = [list(map(len, text.split())) for text in TEXTS]
    expected = [[0, 0, *row] + [0] * (7 - len(row)) for row in rows if len(row) <= 7]
    np.testing.assert_array_equal(list(found.ignore_errors().as_numpy_iterator()), expected)


def outcomes(dataset, optimised=True):
    """Each element, or None for a failure."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = optimised
    iterator, found = iter(dataset.with_options(options)), []
    while True:
        try:
            found.append([np.array(x).tolist() for x in tf.nest.flatten(next(iterator))])
        except tf.errors.InvalidArgumentError:
            found.append(None)
        except StopIteration:
            return found


@pytest.fixture
def bulk_calls(monkeypatch):
    calls, call = [], vectorise.Vectorised.__call__
    monkeypatch.setattr(vectorise.Vectorised, "__call__", lambda *args: calls.append(1) or call(*args))
    return calls


@pytest.mark.parametrize("key", [0, 2, -1, -3, *np.s_[1:, :-1, 2:5, -4:-1, -2:, 5:2, :, -99:99], (..., slice(1, 3))])
@pytest.mark.parametrize("ending", ["", " x y z"])
def test_tokens_are_indexed_as_lists_are(key, ending, bulk_calls):
    texts = [text + ending for text in TEXTS]
    found = outcomes(
        tf.data.Dataset.from_tensor_slices(texts).map(lambda x: tf.strings.upper(tf.strings.split(x)[key]))
    )
    rows = [np.array(text.upper().encode().split(), object) for text in texts]
    assert found == [
        None if type(key) is int and not -len(row) <= key < len(row) else [np.array(row[key]).tolist()] for row in rows
    ]
    assert bulk_calls


def test_tokens_are_joined_and_counted(bulk_calls):
    def marked(text):
        words = tf.concat([["<s>"], tf.strings.split(text), [text, text], tf.strings.split(text)[:1]], 0)
        return tf.strings.length(words), tf.size(words)

    rows = [["<s>", *text.split(), text, text, *text.split()[:1]] for text in TEXTS]
    found = outcomes(tf.data.Dataset.from_tensor_slices(TEXTS).map(marked))
    assert found == [[list(map(len, row)), len(row)] for row in rows]
    assert len(bulk_calls) == 1


def test_parsed_lists_become_dense(bulk_calls):
    def record(n):
        lists = {"a": {"int64_list": {"value": range(n % 5)}}, "b": {"int64_list": {"value": [n] * (n % 3)}}}
        return tf.train.Example(features={"feature": lists}).SerializeToString()

    def parse(text):
        a, b = tf.io.parse_single_example(text, dict.fromkeys("ab", tf.io.VarLenFeature(tf.int64))).values()
        return tf.sparse.to_dense(b), tf.sparse.to_dense(tf.SparseTensor(a.indices, a.values, [6]), -1)

    found = outcomes(tf.data.Dataset.from_tensor_slices(list(map(record, range(40)))).map(parse))
    assert found == [[[n] * (n % 3), [*range(n % 5), *[-1] * (6 - n % 5)]] for n in range(40)]
    assert bulk_calls


@pytest.mark.parametrize("damaged", [(), (3, 40)])
def test_a_function_is_begun_in_bulk_and_finished_singly(damaged, bulk_calls):
    def shuffled(n, text):
        numbers = tf.strings.to_number(tf.strings.split(text), tf.int32)
        tf.debugging.assert_none_equal(n, np.int64(20))
        return n, tf.strings.length(text), tf.sort(numbers) + tf.random.stateless_uniform([], [n, n], 0, 9, tf.int32)

    texts = ["x" if n in damaged else " ".join(str(n * k % 7) for k in range(n % 6)) for n in range(70)]
    dataset = tf.data.Dataset.from_tensor_slices(texts).enumerate().map(shuffled)
    expected = outcomes(dataset, False)
    assert not bulk_calls and [n for n, x in enumerate(expected) if x is None] == sorted([20, *damaged])
    assert outcomes(dataset) == expected
    assert bulk_calls


def test_elements_that_were_begun_are_saved_as_unread(tmp_path, bulk_calls):
    dataset = tf.data.Dataset.from_tensor_slices(TEXTS).map(lambda x: tf.unique(tf.strings.split(x))[0])
    first, second = iter(dataset), iter(dataset)
    for _ in range(5):
        next(first), next(second), next(second)
    tf.train.Checkpoint(at=second).read(tf.train.Checkpoint(at=first).write(tmp_path / "at"))
    assert [x.numpy().tolist() for x in second] == [list(dict.fromkeys(text.encode().split())) for text in TEXTS[5:]]
    assert bulk_calls


def test_work_that_turns_quick_leaves_its_threads(monkeypatch):
    watch = background.Stopwatch()
    for threshold, count, slow in (-1, 3, True), (99, 15, True), (99, 1, False):
        monkeypatch.setattr(background, "WORTH_A_THREAD", threshold)
        for _ in range(count):
            watch.timed(lambda: [()])
        assert watch.slow == slow


def words(text):
    return tf.strings.split(text)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.strings.unicode_split(x + "é€", "UTF-8"),
        lambda x: tf.strings.unicode_split_with_offsets(x, "UTF-8"),
        lambda x: tf.strings.unicode_decode([x, x + "ü"], "UTF-8").to_tensor(),
        lambda x: tf.strings.bytes_split(x),
        lambda x: tf.strings.ngrams(words(x), [1, 3]),
        lambda x: tf.strings.ngrams(words(x + " z"), 3, pad_values="_"),
        lambda x: tf.strings.ngrams(words(x), 4, preserve_short_sequences=True),
        lambda x: tf.strings.reduce_join(words(x)[1:], separator="+"),
        lambda x: tf.strings.reduce_join([[x, "a"], ["b", x]], [0, 1], separator="+"),
        lambda x: tf.strings.join(["<", x, x], "-"),
        lambda x: tf.strings.join([["<", ">"], [x, x], "."]),
        lambda x: tf.strings.join(["#", tf.strings.substr(words(x), 0, 2)]),
        lambda x: tf.strings.substr(x, 0, 3),
        lambda x: tf.range(tf.size(words(x))),
    ],
)
def test_text_functions_run_whole_in_bulk(function, bulk_calls, monkeypatch):
    dataset = tf.data.Dataset.from_tensor_slices(TEXTS).map(function)
    expected = outcomes(dataset, False)
    monkeypatch.delattr(mapping.Map, "_apply")
    assert outcomes(dataset) == expected
    assert len(bulk_calls) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.strings.ngrams(words(x), 2, pad_values="_"),
        lambda x: tf.strings.substr(x, 2, 3),
        lambda x: tf.range(tf.size(words(x)) - 2),
        lambda x: tf.range(tf.size(words(x)) * 500),
        lambda x: tf.reshape(words(x), [tf.size(words(x)) % 7]),
    ],
)
def test_runs_that_do_not_fit_a_rule_are_taken_singly(function):
    dataset = tf.data.Dataset.from_tensor_slices(TEXTS).map(function)
    assert outcomes(dataset) == outcomes(dataset, False)


def test_lists_of_any_length_are_parsed_in_bulk(monkeypatch):
    def feature(*values):
        return {"int64_list": {"value": values}}

    def record(n):
        context = {"feature": {"a": feature(*range(n % 5)), "b": feature(n), "c": feature(*[n] * (n % 3))}}
        lists = {"feature_list": {"steps": {"feature": [feature(n, k) for k in range(n % 4)]}}}
        return tf.train.SequenceExample(context=context, feature_lists=lists).SerializeToString()

    def parse(text):
        features = {"a": tf.io.FixedLenSequenceFeature([], tf.int64, True), "b": tf.io.FixedLenFeature([], tf.int64)}
        row = tf.io.parse_single_example(text, features | {"c": tf.io.RaggedFeature(tf.int64)})
        steps = {"steps": tf.io.FixedLenSequenceFeature([2], tf.int64)}
        return row, tf.io.parse_single_sequence_example(text, {"b": features["b"]}, steps)

    monkeypatch.delattr(mapping.Map, "_apply")
    found = outcomes(tf.data.Dataset.from_tensor_slices(list(map(record, range(40)))).map(parse))
    assert found == [[[*range(n % 5)], n, [n] * (n % 3), n, [[n, k] for k in range(n % 4)]] for n in range(40)]
