"""The native loops over strings, against libraries and plain Python."""

import random
import sys

import farmhash
import google_crc32c
import numpy as np
import pytest
import tensorflow as tf

from headrace.formats import examples, records
from headrace.ops import automata, parsing, patterns, text_loops


def random_texts(seed, alphabet, count=200, longest=12):
    chance = random.Random(seed)
    return [b"".join(chance.choices(alphabet, k=chance.randint(0, longest))) for _ in range(count)]


def test_fingerprints_of_every_length():
    texts = [random.Random(size).randbytes(size) for size in range(300)]
    found = tf.fingerprint(texts).numpy().view("<u8").ravel()
    assert found.tolist() == list(map(farmhash.fingerprint64, texts))


def test_case_and_length():
    texts = random_texts(0, [bytes([code]) for code in range(256)], longest=40)
    assert tf.strings.lower(texts).numpy().tolist() == [text.lower() for text in texts]
    assert tf.strings.upper(texts).numpy().tolist() == [text.upper() for text in texts]
    assert tf.strings.length(texts).numpy().tolist() == list(map(len, texts))


@pytest.mark.parametrize("separator", [None, b"a", b"aa", b"ab a"])
@pytest.mark.parametrize("most", [-1, 1, 3])
def test_split(separator, most):
    texts = random_texts(1, [b"a", b"ab", b" ", b"\t", b"\x0b", b"\r\n", b"\0", b"\x1c", b"\xa0"])
    assert tf.strings.split(texts, separator, most).to_list() == [text.split(separator, most) for text in texts]
    chance = random.Random(0)
    alphabet = [bytes([code]) for code in range(256)] + [b" ", b"a", b"ab", b"\0", b"\n"] * 40
    texts = [b"".join(chance.choices(alphabet, k=size % 70)) for size in range(700)]
    assert tf.strings.split(texts, separator, most).to_list() == [text.split(separator, most) for text in texts]


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_string_tables(dtype):
    texts = random_texts(2, [b"a", b"b", b"\0" * 5], 2000, 8)
    entries = {text: at for at, text in enumerate(texts[:500])}
    initializer = tf.lookup.KeyValueTensorInitializer(list(entries), np.array(list(entries.values()), dtype))
    table = tf.lookup.StaticHashTable(initializer, -7)
    assert table.lookup(tf.constant(texts)).numpy().tolist() == [entries.get(text, -7) for text in texts]
    assert table.lookup(tf.constant(texts[0])) == entries[texts[0]]


def random_pattern(chance, depth=0):
    atoms = ["a", "b", "K", ".", "[ab]", "[^a]", r"\s", r"\W", r"\.", "é", "[]a]", "[[:upper:]]", r"\pL", "^", "$"]
    atoms += ["[^é-\u212a]", r"[\x{4e00}-\x{1f600}k]", r"\xe9", r"\b", r"\b", r"\w"]
    parts = []
    for _ in range(chance.randint(1, 3)):
        nested = depth < 2 and chance.random() < 0.3
        part = chance.choice(["(%s)", "(?:%s)"]) % random_pattern(chance, depth + 1) if nested else chance.choice(atoms)
        parts.append(part + chance.choice(["", "", "", "*", "+", "?", "+?", "??", "{2}", "{1,2}", "{1,}?"]))
    pattern = "".join(parts) + ("|" + random_pattern(chance, depth + 1) if chance.random() < 0.25 else "")
    return chance.choice(["", "", "", "(?i)", "(?s)"]) * (not depth) + pattern


@pytest.mark.parametrize("seed", range(3))
def test_automata_agree_with_re2(seed, monkeypatch):
    chance, built = random.Random(seed), 0
    letters = [b"a", b"b", b"k", b"K", b" ", b"\n", b".", b"]"] * 3 + [
        *map(str.encode, "èé\u212a\u212b\u4e00\U0001f600\U0001f601")
    ]
    letters += [b"\xff", b"\x80", b"\xc3", b"\xe0\x80\x80", b"\xed\xa0\x80"]
    texts = tf.constant(random_texts(seed, letters, 60, 6))
    for _ in range(60):
        pattern, results = random_pattern(chance), []
        rewrite = chance.choice(["", "<>", r"[\0]\\", r"\1!" if patterns.regex(pattern.encode()).groups else "x"])
        for threshold in 0, sys.maxsize:
            monkeypatch.setattr(patterns, "WORTH_AN_AUTOMATON", threshold)
            found = [tf.strings.regex_replace(texts, pattern, rewrite, everywhere) for everywhere in (True, False)]
            results.append([x.numpy().tolist() for x in (*found, tf.strings.regex_full_match(texts, pattern))])
        assert results[0] == results[1], (pattern, rewrite)
        built += automata.automaton(pattern.encode(), False, patterns._whole_matcher) is not None
    assert built > 15


@pytest.mark.parametrize(
    ("pattern", "text", "rewrite", "expected"),
    [
        ("a+b", "a" * 20_000, "", "a" * 20_000),  # on which trying each start would be quadratic
        ("a", "a" * 3000, "x" * 9, "x" * 27_000),  # which outgrows the room
        ("(a|b)*a(a|b){20}", "a" * 21, "x", "x"),  # which has too many states
    ],
    ids=["slow", "long", "large"],
)
def test_what_an_automaton_cannot_do_goes_to_re2(pattern, text, rewrite, expected, monkeypatch):
    monkeypatch.setattr(patterns, "WORTH_AN_AUTOMATON", 0)
    assert tf.strings.regex_replace([text], pattern, rewrite) == [expected]


def test_records_are_cut_as_in_python():
    chance = random.Random(0)
    whole = b"".join(records.frame(chance.randbytes(size)) for size in (0, 3, 3, 40, 0))
    for at in range(len(whole)):
        for data in whole[:at], whole[:at] + bytes([whole[at] ^ 128]) + whole[at + 1 :]:
            native, plain = [], []
            used = text_loops.records.whole_records(data, google_crc32c.value, native)
            assert (used, native) == (records._whole_records(data, google_crc32c.value, plain), plain)


def test_other_objects_are_refused_and_references_are_counted(monkeypatch):
    with pytest.raises(TypeError, match="bytes"):
        text_loops.strings.longest(np.array([b"a", None, 3], object))
    monkeypatch.setattr(patterns, "WORTH_AN_AUTOMATON", 0)
    texts = tf.constant([b"one two"])
    before = sys.getrefcount(texts._value[0])
    assert tf.strings.regex_replace(texts, "z", "") == texts
    after, piece = sys.getrefcount(texts._value[0]), tf.strings.split(texts).values.numpy()[0]
    assert before == after and sys.getrefcount(piece) <= 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.uint32])
def test_numbers(dtype):
    number = float if np.dtype(dtype).kind == "f" else int
    texts = random_texts(3, [*(b"%d" % digit for digit in range(10)), b".", b"-"], 300, 20)
    for text in [*texts, b"-0", b"-0.0", b"2147483648", b"-2147483648", b"9007199254740993"]:
        try:
            expected = np.array([number(text)], dtype)
        except (ValueError, OverflowError):
            with pytest.raises(tf.errors.InvalidArgumentError):
                tf.strings.to_number([text], dtype)
        else:
            assert tf.strings.to_number([text], dtype).numpy().tobytes() == expected.tobytes(), text


def test_single_bytes_and_characters():
    texts = random_texts(4, [*map(str.encode, "aé東\U0001f600")])
    assert tf.strings.bytes_split(texts).to_list() == [[bytes([code]) for code in text] for text in texts]
    characters = [[*map(str.encode, text.decode())] for text in texts]
    assert tf.strings.unicode_split(texts, "UTF-8").to_list() == characters
    assert tf.strings.length(texts, "UTF8_CHAR").numpy().tolist() == list(map(len, characters))


def test_sequence_examples_are_read_as_protobuf_reads_them():
    chance, keys, dtypes = random.Random(0), ["n", "s", "absent"], list(map(np.dtype, (np.int64, object, np.float32)))

    def record():
        kinds = {"n": ("int64_list", -300), "s": ("bytes_list", b"ab"), "x": ("float_list", 0.5)}
        features = {key: {kind: {"value": [x] * chance.randint(0, 2)}} for key, (kind, x) in kinds.items()}
        lists = {key: {"feature": [features[key], {}][: chance.randint(0, 2)] * 2} for key in chance.sample("nsx", 2)}
        parts = {"context": {"feature": features}, "feature_lists": {"feature_list": lists}}
        message = tf.train.SequenceExample(**dict(chance.sample(list(parts.items()), chance.randint(0, 2))))
        return bytearray(message.SerializeToString(deterministic=True))

    for attempt in range(600):
        batch = [record() for _ in range(3)]
        if attempt % 3 and batch[1]:
            batch[1][chance.randrange(len(batch[1]))] = chance.randrange(chance.choice([32, 256]))
        batch = np.array(list(map(bytes, batch)), object)
        context, steps = parsing.plain_columns(batch, keys, dtypes, True), parsing.plain_steps(batch, keys, dtypes)
        assert attempt % 3 or (context and steps)
        if context and steps:
            messages = list(map(tf.train.SequenceExample.FromString, batch))
            np.testing.assert_equal(context, examples.columns_of([x.context.feature for x in messages], keys, dtypes))
            np.testing.assert_equal(steps, [parsing._steps(messages, *list_) for list_ in zip(keys, dtypes)])


def test_numbers_with_exponents():
    chance = random.Random(0)
    forms = "{:e}", "{:.0E}", "{:.14e}", "{:.17e}", "{:+g}"
    texts = [chance.choice(forms).format(chance.gauss() * 10.0 ** chance.randint(-40, 40)) for _ in range(2000)]
    texts += ["1e5", ".5e1", "5.e-1", "-0e0", "1e+400", "1e022"]
    assert tf.strings.to_number(texts, tf.float64).numpy().tobytes() == np.array(list(map(float, texts))).tobytes()
    for text in "e5", "1e", "1e+", "1e1.", "1e1e1", "-e1":
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.strings.to_number(text)
