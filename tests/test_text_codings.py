"""Native loops over numbers, CSV, encodings and RE2, on random input, against plain Python."""

import base64
import contextlib
import io
import re
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import unknown_fields
from google.protobuf.message import DecodeError
from PIL import Image

from headrace.core import strings
from headrace.core.errors import Fault
from headrace.formats import csv, images, schemas
from headrace.ops import codecs, csv_tables, native_re2, patterns
from headrace.ops.strings import CHARACTER

ODD = [
    b"a",
    b"B",
    b" ",
    b"\t",
    b"\0",
    b"7",
    *map(str.encode, "éΣİß€😀"),
    b"\x80",
    b"\xc3",
    b"\xed\xa0\x80",
    b"\xc0\x80",
]


def texts(pieces, count=300, longest=7, seed=0):
    rng = np.random.default_rng(seed)
    return [b"".join(pieces[at] for at in rng.integers(len(pieces), size=rng.integers(longest))) for _ in range(count)]


def listed(tensor):
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()


def outcome(work, *args):
    try:
        return work(*args)
    except (Fault, ValueError, tf.errors.InvalidArgumentError):
        return None


@pytest.mark.parametrize("worth", [0, 2**62])
def test_constants(worth, monkeypatch):
    monkeypatch.setattr(strings, "WORTH_A_LOOP", worth)
    words, expected = ["", "é", "plain"], [b"", "é".encode(), b"plain"]
    for value in words, tuple(words), expected, np.array(words), np.array(words, "T"), ["", np.str_("é"), b"plain"]:
        found = listed(tf.constant(value))
        assert found == expected and set(map(type, found)) == {bytes}
    assert listed(tf.constant(np.array([words, words], object).T[::2])) == [[b""] * 2, [b"plain"] * 2]
    for wrong in ["a", 1], ["a", ["b"]], np.array(["a", None]), ["\ud800"]:
        with pytest.raises(ValueError):
            tf.constant(wrong)
    assert listed(tf.convert_to_tensor(["a", tf.constant("b")])) == [b"a", b"b"]


def test_each_string_by_itself():
    given = texts(ODD)
    assert listed(tf.strings.strip(given)) == [text.strip() for text in given]
    for some in given, [text.replace(b"\0", b"") for text in given]:
        assert listed(tf.strings.lower(some, "utf-8")) == [x.decode(errors="replace").lower().encode() for x in some]
    for skip in False, True:
        found = tf.raw_ops.StringSplit(input=given, delimiter=" a", skip_empty=skip)
        rows = [[piece for piece in re.split(b"[ a]", text) if piece or not skip] if text else [] for text in given]
        assert listed(found.values) == [piece for row in rows for piece in row]
        assert listed(found.indices) == [[y, x] for y, row in enumerate(rows) for x in range(len(row))]


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_substr(unit):
    rng, numbers = np.random.default_rng(0), [*range(-5, 6), -(2**63), 2**63 - 1]
    for text in texts(ODD, 800):
        units = CHARACTER.findall(text) if unit != "BYTE" else [bytes([byte]) for byte in text]
        start, length = rng.choice(numbers, 2).tolist()
        rest = units[start:][: None if length < 0 and unit == "BYTE" else max(length, 0)]
        found = outcome(tf.strings.substr, text, np.int64(start), np.int64(length), unit)
        assert (None if found is None else found.numpy()) == (b"".join(rest) if abs(start) <= len(units) else None)


def test_utf8():
    for text in texts([*ODD, b"\xf4\x90\x80\x80", b"\xff", "\U0010ffff\u0800\u07ff".encode()], 500, 4):
        found, valid = outcome(tf.strings.unicode_decode_with_offsets, text, "UTF-8", "strict"), outcome(text.decode)
        assert (found is None) == (valid is None)
        if valid is not None:
            assert listed(found[0]) == list(map(ord, valid))
            assert listed(found[1]) == [len(valid[:at].encode()) for at in range(len(valid))]
            assert tf.strings.unicode_encode(found[0], "UTF-8").numpy() == text
    assert listed(tf.strings.unicode_script([[-1, 97], [0x110000, 0x3B1]])) == [[-1, 25], [-1, 14]]


def test_base64_and_raw_bytes():
    given = texts(ODD)
    padded = list(map(base64.urlsafe_b64encode, given))
    for pad, encoded in (True, padded), (False, [text.rstrip(b"=") for text in padded]):
        assert listed(tf.io.encode_base64(given, pad)) == encoded
        assert listed(tf.io.decode_base64(encoded)) == given
    for text in texts([b"A", b"z", b"-", b"9", b"_", b"=", b"+", b"\xff"]):
        expected = re.fullmatch(rb"[\w-]*={0,2}", text) and outcome(base64.urlsafe_b64decode, text + b"==")
        found = outcome(tf.io.decode_base64, text)
        assert (None if found is None else found.numpy()) == expected
    assert listed(tf.io.decode_raw(given, tf.uint8, fixed_length=5)) == [list(x[:5].ljust(5, b"\0")) for x in given]


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16", "float32"])
def test_as_string(dtype):
    x = np.random.default_rng(0).integers(0, 256, 8000, np.uint8).view(dtype)
    if x.dtype.kind != "f":
        x[:3] = 0, np.iinfo(dtype).min, np.iinfo(dtype).max
        assert listed(tf.strings.as_string(x)) == [b"%d" % number for number in x.tolist()]
        return
    for some in x, np.append(x[np.abs(x) < 6e4], np.array([-0.0, 0.5, 2.5, 0.125], dtype)):
        for places in 0, 2, 6, 12, 13:
            assert listed(tf.strings.as_string(some, places)) == [b"%.*f" % (places, y) for y in some.tolist()]


def test_to_number():
    for text in texts([b"1", b"0", b"98765432", b".", b"-", b"+", b"e", b" ", b"_", b"inf"], 700, 5):
        for dtype, number in ("float64", float), ("int64", int):
            expected = None if b"_" in text else outcome(number, text)
            found = outcome(tf.strings.to_number, text, dtype)
            if number is float or expected is None or abs(expected) < 2**63:
                assert repr(None if found is None else found.numpy().item()) == repr(expected)


@pytest.mark.parametrize(("quotes", "chosen"), [(True, ()), (False, ()), (True, (0, 2, 3))])
def test_csv(quotes, chosen):
    defaults = [np.array([], object), np.array([0.1], np.float32), np.array(7, np.int32)]
    form = csv.Dialect(b",", quotes), defaults, b"NA", chosen
    fields = [b"1", b"25", b"", b"NA", b'"3"', b'""', b"-0", b"1e3", b'"a,""b"""', b'"', b'"a"b', b"3000000000", b" 4"]
    rng, read = np.random.default_rng(0), 0
    for _ in range(2500):
        record = b",".join(fields[at] for at in rng.integers(len(fields), size=rng.integers(2, 6)))
        found = csv_tables.Table(*form)._read(np.array([record] * 2, object))
        expected = outcome(csv.Table(*form).columns, [record] * 2)
        assert repr(found) == repr(expected) or (found is None and b" 4" in record)
        read += found is not None
    assert read > 20


@pytest.mark.parametrize("pattern", [r"(\pL+)( )?", r"(a*)(7*)", r"(\s*)($)", r"(?i)(b)|(\C)", r"(^)|(\b)"])
def test_re2_natively(pattern):
    pattern, given = pattern.encode(), np.array([*texts(ODD), b"a 7" * 500], object)
    if native_re2.matcher(pattern) is None:
        pytest.skip("this build of RE2 does not export its matcher")
    for rewrite in b"", rb"<\2\\\1\0>":
        for everywhere in False, True:
            args = given, pattern, patterns._rewrite_parts(rewrite, 2), everywhere
            assert patterns._replaced_by_re2(*args).tolist() == patterns._replaced_in_python(*args).tolist()
    expected = [bool(patterns.regex(pattern).fullmatch(text)) for text in given]
    assert patterns._matched_by_re2(given, pattern).tolist() == expected


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_blocks": 3}])
def test_a_crop_has_the_pixels_of_the_whole(options):
    rng, file = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (400, 50, 3), np.uint8)).save(file, "JPEG", **options)
    for ratio in 1, 4:
        whole = tf.io.decode_jpeg(file.getvalue(), ratio=ratio).numpy()
        for top in range(0, len(whole) - 3, 5):
            found = tf.io.decode_and_crop_jpeg(file.getvalue(), [top, 1, 3, 9], ratio=ratio)
            np.testing.assert_array_equal(found, whole[top : top + 3, 1:10])


def test_a_table_that_changes_after_many_lookups():
    keys, experimental = np.arange(1000), tf.lookup.experimental
    tables = (
        experimental.MutableHashTable("int64", "int64", -1),
        experimental.DenseHashTable("int64", "int64", -1, -2, -3),
    )
    for table in tables:
        table.insert(keys[:3], keys[:3] + 10)
        assert listed(table.lookup(keys))[:4] == [10, 11, 12, -1]
        table.remove(keys[:1])
        assert listed(table.lookup(keys))[:4] == [-1, 11, 12, -1]
        table.insert(keys[3:4], keys[:1])
        assert listed(table.lookup(keys))[:4] == [-1, 11, 12, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="empty_key"):
        tables[1].lookup(-keys)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_quick_way_to_read_a_png_agrees_with_pillow(channels):
    rng = np.random.default_rng(channels)
    pixels = rng.integers(0, 256, (5, 7, channels), np.uint8)
    data = images.encode_png(pixels, 6)
    np.testing.assert_array_equal(codecs._usual_png(data, 0)[0], pixels)
    for at in range(8, len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :]:
            if (found := codecs._usual_png(damaged, 0)) is not None:
                with images.opened(damaged) as image:
                    np.testing.assert_array_equal(found[0], np.atleast_3d(image))


@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_every_png_filter_agrees_with_pillow(channels, colour_type):
    rng = np.random.default_rng(channels)
    for width, largest in (1, 256), (3, 256), (21, 256), (21, 3):
        rows = rng.integers(0, largest, (60, 1 + width * channels), np.uint8)
        rows[:, 0] = rng.integers(0, 5, 60)
        chunks = b"IHDR" + struct.pack(">IIBBxxx", width, 60, 8, colour_type), b"IDAT" + zlib.compress(rows), b"IEND"
        data = b"\x89PNG\r\n\x1a\n" + b"".join((len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in chunks)
        np.testing.assert_array_equal(codecs._usual_png(data, 0)[0], np.atleast_3d(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "bfloat16", "float32", "bool", "complex64"])
def test_serialized_tensors_are_what_protobuf_writes(dtype):
    for shape in (), (0, 2), (3, 1), (200, 2):
        x = tf.cast(tf.reshape(tf.range(np.prod(shape, dtype=int)) + 1, shape), dtype)
        data = tf.io.serialize_tensor(x).numpy()
        proto = schemas.TensorProto.FromString(data)
        assert proto.SerializeToString() == data and proto.tensor_content == x.numpy().tobytes()
        np.testing.assert_array_equal(tf.io.parse_tensor(data, dtype), x)
        assert outcome(tf.io.parse_tensor, data[:-1], dtype) is None


@pytest.mark.parametrize("width", [1, 2, 4, 5])
def test_bmp(width):
    pixels, file = np.random.default_rng(0).integers(0, 256, (3, width, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    np.testing.assert_array_equal(tf.io.decode_bmp(file.getvalue()), pixels)
    assert outcome(tf.io.decode_bmp, file.getvalue()[:-4]) is None


@pytest.mark.parametrize("pad", [0, 1, 2, -1])
def test_ngrams(pad):
    rows, widths = [[b"w%d" % at for at in range(n)] for n in (0, 1, 2, 7, 0, 3)], [1, 3, 6]
    options = {"pad_values": ("<", ">>"), "padding_width": pad if pad > 0 else None} if pad else {}
    for chosen in widths, widths[2:]:
        expected = []
        for row in rows:
            pads = [width - 1 if pad < 0 else min(pad, width - 1) for width in chosen]
            padded = [[b"<"] * count + row + [b">>"] * count for count in pads]
            grams = [b"-".join(x[at : at + n]) for x, n in zip(padded, chosen) for at in range(len(x) - n + 1)]
            expected.append(grams or [b"-".join(padded[0])] * bool(row))
        found = tf.strings.ngrams(tf.ragged.constant(rows), chosen, "-", preserve_short_sequences=True, **options)
        assert listed(found) == expected


FIELDS = {"double_val": "float64", "float_val": "float32", "int_val": "int32", "uint64_val": "uint64"}
FIELDS |= {"bool_val": "bool", "string_val": "string", "version_number": "int32"}


def test_proto_fields_agree_with_protobuf():
    lists = [[0.1, -2], [], [-1, 2**31 - 1, 0], [2**64 - 1], [True, False], [b"", b"\xff" * 200]]
    data = schemas.TensorProto(**dict(zip(FIELDS, [*lists, -5]))).SerializeToString()
    form = "tensorflow.TensorProto", list(FIELDS), list(map(tf.as_dtype, FIELDS.values()))
    sizes, values = tf.io.decode_proto([data, b""], *form)
    assert listed(tf.io.encode_proto(sizes, values, list(FIELDS), form[0])) == [data, b""]
    pieces = [
        data,
        data[:9],
        b"\x2a\x04abcd",
        b"\x2d",
        b"\x38",
        b"\x18",
        b"\x42",
        b"\x02",
        b"\xff",
        b"\xfb\x07",
        b"\xfc\x07",
    ]
    for text in texts(pieces, 1500, 5):
        found = None
        with contextlib.suppress(tf.errors.DataLossError):
            found = tf.io.decode_proto(text, *form)
        with contextlib.suppress(DecodeError):
            message = schemas.TensorProto.FromString(text)
            assert found or unknown_fields.UnknownFieldSet(message)  # which holds a field of the wrong wire type
            for name, size, row in zip(list(FIELDS)[:-1], *found) if found else ():
                assert repr(listed(row[:size])) == repr(list(getattr(message, name)))


@pytest.mark.parametrize("stored", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("channels, mode", [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_a_png_is_read_with_other_channels(stored, channels, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 9, 4), np.uint8)).convert(stored)
    image.save(file := io.BytesIO(), "PNG")
    found = tf.io.decode_png(file.getvalue(), channels).numpy().astype(int)
    np.testing.assert_allclose(found, np.atleast_3d(image.convert(mode)), atol=channels == 1)


def test_sparse_rows_of_one_length_but_other_types_are_refused():
    rows = [tf.io.serialize_sparse(tf.sparse.from_dense(np.array([0, 3], kind))) for kind in ("i4", "f4")]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a sparse tensor of float32"):
        tf.io.deserialize_many_sparse(tf.stack(rows), tf.float32)


def test_a_sampler_reads_its_file_again_once_that_has_changed(tmp_path):
    for expected, weights in enumerate(["a,1\nb,0\n", "a,0.0\nb,1\n"]):
        (path := tmp_path / "weights").write_text(weights)
        assert tf.random.fixed_unigram_candidate_sampler([[0]], 1, 1, True, 2, str(path))[0] == expected


@pytest.mark.parametrize("colours", [2, 4, 13, 200])
def test_the_quick_way_to_read_a_palette_agrees_with_pillow(colours):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (19, 21, 3), np.uint8)).quantize(colours)
    image.save(file := io.BytesIO(), "PNG")
    np.testing.assert_array_equal(codecs._usual_png(file.getvalue(), 0)[0], image.convert("RGB"))
