"""Samples for strings, hashes and Unicode. The programs in `conformance` cover the tables."""

import numpy as np

from samples import HOST_OPS, SAMPLERS, Bad, BadOnlyHere, Departs, ints, samples

_BEFORE = set(SAMPLERS)


def texts(*values):
    return np.array([value.encode() if isinstance(value, str) else value for value in values], object)


def text(value):
    return texts(value).reshape(())


WORDS = texts("", " Hello,  World! ", "aé€😀", "a,b,,", "\tÀΣ ß\n", "12345678", "a\0", "x" * 67).reshape(2, 4)
DAMAGED = texts(b"a\xe2\x82b\xff\x01\xed\xa0\x80", "\ufeffé\ufffd", "")


@samples("AsString")
def as_string(draw):
    x = draw(2, 3)
    yield dict(input=x)
    yield dict(input=x, width=9, fill="-" if draw.dtype.kind in "Ob" else "0")
    yield Bad(input=x, fill="x")
    for form in dict(precision=2), dict(scientific=True, precision=1), dict(shortest=True):
        if draw.dtype.kind != "O":
            yield (Bad if draw.dtype.kind in "iub" else dict)(input=x, **form)


@samples("StringToNumber")
def to_number(_):
    yield dict(string_tensor=texts(" 1.5 ", "1e3", "-inf", "0x10", "+3", ".5", "1e50"))
    yield dict(string_tensor=texts(" +15 ", "-007"), out_type=np.int32)
    for bad in "1_0", "", "1,5":
        yield Bad(string_tensor=texts("1", bad))
    yield Bad(string_tensor=texts("3000000000"), out_type=np.int32)


@samples("StringJoin")
def join(_):
    yield dict(inputs=[WORDS, text("-"), WORDS[::-1]], separator="é")
    yield dict(inputs=[text("a"), text("b")])
    yield Bad(inputs=[WORDS, WORDS[0]])


@samples("ReduceJoin")
def reduce_join(_):
    for axes in ints(0, 1), ints(1, 0), ints(), np.int32(-1):
        yield dict(inputs=WORDS, reduction_indices=axes, separator="|")
    yield dict(inputs=WORDS[:, :0], reduction_indices=ints(1), keep_dims=True)
    yield BadOnlyHere(inputs=WORDS, reduction_indices=ints(2))


@samples("UnsortedSegmentJoin")
def segment_join(_):
    common = dict(inputs=WORDS.T, num_segments=np.int32(4), separator="|")
    yield dict(segment_ids=ints(0, 2, 3, 2), **common)
    yield Departs(segment_ids=ints(2, 0, 2, 2), **common)  # the reference drops separators after leading empty strings
    yield Bad(inputs=WORDS, segment_ids=ints(0, 2), num_segments=np.int32(2))


@samples("StringNGrams")
def ngrams(_):
    common = dict(data=WORDS.ravel(), separator="|", left_pad="<", right_pad=">")
    for widths, pad, short in ([1, 2], 0, False), ([3], -1, False), ([5], 1, True):
        options = dict(ngram_widths=widths, pad_width=pad, preserve_short_sequences=short)
        yield dict(data_splits=ints(0, 1, 1, 8), **common, **options)
    yield Bad(data_splits=ints(0, 9), **common, **options)


@samples("StringLength")
def length(_):
    yield dict(input=WORDS)
    yield dict(input=WORDS, unit="UTF8_CHAR")


@samples("StringLower", "StringUpper")
def case(_):
    yield dict(input=WORDS)
    yield dict(input=WORDS[:, :2], encoding="utf-8")
    yield Departs(input=WORDS, encoding="utf-8")  # the reference stops at a zero byte
    yield Bad(input=WORDS, encoding="latin")


@samples("StringStrip")
def strip(_):
    yield dict(input=WORDS)


@samples("Substr")
def substr(draw):
    for unit in "BYTE", "UTF8_CHAR":
        yield dict(input=WORDS[0, 1:], pos=draw.array([1, -2, 4]), len=draw.array([3, 9, -1]), unit=unit)
        yield Bad(input=WORDS, pos=draw.array(1), len=draw.array(1), unit=unit)


@samples("StringSplitV2")
def split(_):
    for sep, most in ("", -1), ("", 3), (",", -1), (",  ", 1), (",", 0):
        yield dict(input=WORDS.ravel(), sep=text(sep), maxsplit=most)
    yield Departs(input=texts("a"), sep=text(""), maxsplit=1)  # the reference adds an empty piece
    yield Bad(input=WORDS, sep=text(""))


@samples("StringSplit")
def split_at_any(_):
    for marks, skip in ("", True), (", ", True), (", ", False):
        yield dict(input=WORDS.ravel(), delimiter=text(marks), skip_empty=skip)


@samples("RegexReplace", "StaticRegexReplace")
def regex_replace(draw):
    given = str if "Static" in draw.op_name else text
    for pattern, rewrite in (
        ("l*", "-"),
        (r"(\pL)(,)?", r"<\2\1\\>"),
        ("[[:punct:]]", ""),
        (r"[^a-z\]]", " "),
        ("^.", ""),
    ):
        yield dict(input=WORDS, pattern=given(pattern), rewrite=given(rewrite))
    for pattern in r"\s+", r"\W", "[,-3]+", ", ", r"[é]":
        yield dict(input=WORDS, pattern=given(pattern), rewrite=given("<>"))
    yield dict(input=WORDS, pattern=given(","), rewrite=given(";"), replace_global=False)
    yield Bad(input=WORDS, pattern=given("(a"), rewrite=given(""))
    yield BadOnlyHere(input=WORDS, pattern=given("a"), rewrite=given(r"\1"))


@samples("RegexFullMatch", "StaticRegexFullMatch")
def full_match(draw):
    yield dict(input=WORDS, pattern=(str if "Static" in draw.op_name else text)(r"a...|\d*"))


@samples("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def hash_bucket(draw):
    name = "string_tensor" if draw.op_name == "StringToHashBucket" else "input"
    key = {"key": [3, 2**62]} if "Strong" in draw.op_name else {}
    for x in WORDS, WORDS[:0], texts(*[draw.rng.bytes(size) for size in range(40)]):
        yield {name: x, "num_buckets": 2**62 + 1, **key}


@samples("Fingerprint")
def fingerprint(draw):
    yield dict(data=draw(2, 3), method=text("farmhash64"))
    yield dict(data=draw(3), method=text("farmhash64"))
    yield Bad(data=draw(3), method=text("md5"))


@samples("UnicodeDecode", "UnicodeDecodeWithOffsets", "UnicodeTranscode")
def decode(draw):
    output = {"output_encoding": "UTF-16-BE"} if draw.op_name == "UnicodeTranscode" else {}
    yield dict(input=WORDS[0], input_encoding="UTF-8", **output)
    yield dict(input=texts(b"\0a", "a😀é".encode("utf-16")), input_encoding="UTF-16", **output)
    yield dict(input=texts("aあ!".encode("shift-jis")), input_encoding="Shift-JIS", **output)
    for errors in "replace", "ignore":
        yield dict(input=DAMAGED, input_encoding="UTF-8", errors=errors, replace_control_characters=True, **output)
    yield Bad(input=DAMAGED, input_encoding="UTF-8", errors="strict", **output)
    yield Bad(input=DAMAGED, input_encoding="unheard", **output)


@samples("UnicodeEncode")
def encode(_):
    common = dict(input_values=ints(97, 0xD800, 0x1F600, -1, 0xE9), input_splits=ints(0, 2, 2, 5))
    yield dict(output_encoding="UTF-8", replacement_char=63, **common)
    yield dict(output_encoding="UTF-32-BE", errors="ignore", **common)
    yield Bad(output_encoding="UTF-8", errors="strict", **common)


@samples("UnicodeScript")
def script(_):
    yield dict(input=ints(-1, 1, 97, 0x300, 0x378, 0x3B1, 0x416, 0x5D0, 0x915, 0x3042, 0x4E00, 0xAC00, 0x110000))


HOST_OPS.update(SAMPLERS.keys() - _BEFORE)
HOST_OPS.update(f"LookupTable{verb}V2" for verb in "Find Insert Remove Import Size Export".split())
HOST_OPS.update(["InitializeTableV2", "InitializeTableFromTextFileV2"])
for _kind in "HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable".split():
    HOST_OPS.update([f"{_kind}V2", f"Anonymous{_kind}"])
