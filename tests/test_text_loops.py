"""The native loops over strings, against libraries and plain Python."""

import random
import sys

import farmhash
import google_crc32c
import numpy as np
import pytest
import tensorflow as tf

from headrace.formats import records
from headrace.ops import automata, patterns, text_loops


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
    atoms += ["[^é-\u212a]", r"[\x{4e00}-\x{1f600}k]", r"\xe9"]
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
    letters += [b"\xff", b"\xc3", b"\xe0\x80\x80", b"\xed\xa0\x80"]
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
