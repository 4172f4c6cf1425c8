"""Paths that treat a whole batch at once, against plain loops over its elements."""

import itertools
import re

import farmhash
import numpy as np
import pytest
import tensorflow as tf


@pytest.mark.parametrize("lowest_byte", [0, 1])
def test_many_hashes_equal_farmhash(lowest_byte):
    rng = np.random.default_rng(0)
    texts = [rng.integers(lowest_byte, 256, size, np.uint8).tobytes() for size in rng.integers(0, 40, 4000)]
    found = tf.strings.to_hash_bucket_fast(texts, 2**63 - 1)
    assert found.numpy().tolist() == [farmhash.fingerprint64(text) % (2**63 - 1) for text in texts]


@pytest.mark.parametrize("pattern", ["", "a*", "^a|b$", "a|ab", "(a+)(b?)", r"\bab\b.*", "(?i)é.", "(?s).*", "a*?"])
def test_full_matches(pattern):
    texts = ["".join(letters) for size in range(4) for letters in itertools.product("ab \nÉ", repeat=size)]
    flags = re.ASCII if r"\b" in pattern else 0
    expected = [bool(re.fullmatch(pattern, text, flags)) for text in texts]
    assert tf.strings.regex_full_match(texts, pattern).numpy().tolist() == expected


@pytest.mark.parametrize("widths", [[1], [3, 2], [4], [10, 1]])
@pytest.mark.parametrize(("pad_width", "preserve"), [(0, False), (0, True), (1, True), (-1, False)])
def test_ngrams(widths, pad_width, preserve):
    rows = [[b"w%d" % place for place in range(size)] for size in (0, 1, 12, 2, 0, 5)]

    def of_row(row):
        found = []
        for width in widths:
            pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
            padded = [b"<"] * pad + row + [b">"] * pad
            found += [b"-".join(padded[start : start + width]) for start in range(len(padded) - width + 1)]
        whole = [b"<"] * pad_width + row + [b">"] * pad_width
        return found or [b"-".join(whole)] * bool(preserve and row)

    padding = {"pad_values": ("<", ">"), "padding_width": pad_width if pad_width > 0 else None} if pad_width else {}
    found = tf.strings.ngrams(tf.ragged.constant(rows), widths, "-", preserve_short_sequences=preserve, **padding)
    assert found.to_list() == list(map(of_row, rows))


@pytest.mark.parametrize(("dtype", "low"), [("int8", -128), ("int32", -5), ("uint64", 2**64 - 300)])
@pytest.mark.parametrize("late", [0, 250])
def test_unique_integers_in_a_narrow_range(dtype, low, late):
    values = [low + offset for offset in [*np.random.default_rng(0).integers(0, 20, 9000).tolist(), late]]
    found, places = tf.unique(np.array(values, dtype))
    assert found.numpy().tolist() == list(dict.fromkeys(values))
    assert found.numpy()[places].tolist() == values


@pytest.mark.parametrize("limit", [1, 150, 1000])
def test_suppression_over_several_blocks(limit):
    rng = np.random.default_rng(0)
    corners, scores = rng.integers(0, 60, (700, 2)), rng.integers(0, 50, 700).astype(np.float32)
    chosen = []
    for index in np.argsort(-scores, kind="stable").tolist():
        shared = np.maximum(8 - abs(corners[chosen] - corners[index]), 0).prod(1)
        if not (shared / (128 - shared) > 0.31).any():
            chosen.append(index)
    found = tf.image.non_max_suppression(np.hstack([corners, corners + 8]).astype(np.float32), scores, limit, 0.31)
    assert found.numpy().tolist() == chosen[:limit]
