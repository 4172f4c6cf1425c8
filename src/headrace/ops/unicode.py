"""Between encoded strings and code points."""

import codecs
import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.ops import text_loops
from headrace.ops.declare import X, need_choice, need_rank, op, same_shape
from headrace.ops.patterns import regex
from headrace.ops.strings import HOST, bounds, check_splits, collect, each, items, shown

_LAST_POINT, _REPLACEMENT = 0x10FFFF, 0xFFFD
_DAMAGE = 0xD800  # no decoded text holds a surrogate, so this plus a count stands for that many bad bytes
codecs.register_error("headrace.mark", lambda bad: (chr(_DAMAGE + bad.end - bad.start), bad.end))

# Each script's number in ICU's UScriptCode.
_UNKNOWN_SCRIPT = 103
_SCRIPTS = """
    Common=0 Inherited=1 Arabic=2 Armenian=3 Bengali=4 Bopomofo=5 Cherokee=6 Coptic=7 Cyrillic=8 Deseret=9
    Devanagari=10 Ethiopic=11 Georgian=12 Gothic=13 Greek=14 Gujarati=15 Gurmukhi=16 Han=17 Hangul=18
    Hebrew=19 Hiragana=20 Kannada=21 Katakana=22 Khmer=23 Lao=24 Latin=25 Malayalam=26 Mongolian=27
    Myanmar=28 Ogham=29 Old_Italic=30 Oriya=31 Runic=32 Sinhala=33 Syriac=34 Tamil=35 Telugu=36 Thaana=37
    Thai=38 Tibetan=39 Canadian_Aboriginal=40 Yi=41 Tagalog=42 Hanunoo=43 Buhid=44 Tagbanwa=45 Braille=46
    Cypriot=47 Limbu=48 Linear_B=49 Osmanya=50 Shavian=51 Tai_Le=52 Ugaritic=53 Buginese=55 Glagolitic=56
    Kharoshthi=57 Syloti_Nagri=58 New_Tai_Lue=59 Tifinagh=60 Old_Persian=61 Balinese=62 Batak=63 Brahmi=65
    Cham=66 Egyptian_Hieroglyphs=71 Pahawh_Hmong=75 Old_Hungarian=76 Javanese=78 Kayah_Li=79 Lepcha=82
    Linear_A=83 Mandaic=84 Meroitic_Hieroglyphs=86 Nko=87 Old_Turkic=88 Old_Permic=89 Phags_Pa=90
    Phoenician=91 Miao=92 Vai=99 Cuneiform=101 Carian=104 Tai_Tham=106 Lycian=107 Lydian=108 Ol_Chiki=109
    Rejang=110 Saurashtra=111 SignWriting=112 Sundanese=113 Meetei_Mayek=115 Imperial_Aramaic=116
    Avestan=117 Chakma=118 Kaithi=120 Manichaean=121 Inscriptional_Pahlavi=122 Psalter_Pahlavi=123
    Inscriptional_Parthian=125 Samaritan=126 Tai_Viet=127 Bamum=130 Lisu=131 Old_South_Arabian=133
    Bassa_Vah=134 Duployan=135 Elbasan=136 Grantha=137 Mende_Kikakui=140 Meroitic_Cursive=141
    Old_North_Arabian=142 Nabataean=143 Palmyrene=144 Khudawadi=145 Warang_Citi=146 Mro=149 Nushu=150
    Sharada=151 Sora_Sompeng=152 Takri=153 Tangut=154 Anatolian_Hieroglyphs=156 Khojki=157 Tirhuta=158
    Caucasian_Albanian=159 Mahajani=160 Ahom=161 Hatran=162 Modi=163 Multani=164 Pau_Cin_Hau=165 Siddham=166
    Adlam=167 Bhaiksuki=168 Marchen=169 Newa=170 Osage=171 Masaram_Gondi=175 Soyombo=176
    Zanabazar_Square=177 Dogra=178 Gunjala_Gondi=179 Makasar=180 Medefaidrin=181 Hanifi_Rohingya=182
    Sogdian=183 Old_Sogdian=184 Elymaic=185 Nyiakeng_Puachue_Hmong=186 Nandinagari=187 Wancho=188
    Chorasmian=189 Dives_Akuru=190 Khitan_Small_Script=191 Yezidi=192
"""


def _check_policy(errors: str, replacement_char: int) -> None:
    need_choice(errors, "errors", "strict", "replace", "ignore")
    if not 0 <= replacement_char <= _LAST_POINT:
        raise Fault(f"replacement_char {replacement_char} is not a code point")


def _codec(encoding: str, text: bytes) -> tuple[str, int]:
    """Python's codec for a text, and the length of its byte order mark. Without one, it is big-endian."""
    name = codecs.lookup(encoding).name
    if name not in ("utf-16", "utf-32"):
        return name, 0
    marked = [order for order in (f"{name}-le", f"{name}-be") if text.startswith("\ufeff".encode(order))]
    return (marked[0], len("\ufeff".encode(marked[0]))) if marked else (f"{name}-be", 0)


def _widths(points: X, encoding: str) -> X:
    """How many bytes each code point came from."""
    codec = _codec(encoding, b"")[0]
    distinct, places = np.unique(points, return_inverse=True)
    widths = each(lambda point: len(chr(point).encode(codec, "ignore")) or point - _DAMAGE, distinct, np.int64)
    return widths[places]


def _from_valid_utf8(texts: X, offsets: bool) -> Any:
    """What `_decode` gives, or None."""
    counts, splits = np.empty(len(texts), np.int32), np.zeros(len(texts) + 1, np.int64)
    text_loops.strings.measure(texts, True, counts)
    if counts.min(initial=0) < 0:
        return None
    np.cumsum(counts, out=splits[1:])
    points, starts = np.empty(splits[-1], np.int32), np.empty(splits[-1] * offsets, np.int64)
    is_valid = text_loops.encodings.from_utf8(texts, splits, points, starts)
    return [splits, points, starts][: 2 + offsets] if is_valid else None


def _decode(
    x: X,
    offsets: bool,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Any:
    """The row splits, the code points and, with `offsets`, the byte at which each starts."""
    _check_policy(errors, replacement_char)
    is_plain = input_encoding.upper() in ("UTF-8", "UTF8") and not replace_control_characters
    if is_plain and (found := _from_valid_utf8(x.ravel(), offsets)):
        return found
    try:
        plain = _codec(input_encoding, b"")
        may_be_marked = plain[0] != codecs.lookup(input_encoding).name
        forms = [(text, *(_codec(input_encoding, text) if may_be_marked else plain)) for text in items(x)]
        texts = [text[mark:].decode(codec, "headrace.mark") for text, codec, mark in forms]
    except (LookupError, UnicodeError):
        raise Fault(f"{input_encoding!r} is not a known text encoding") from None
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    lengths = collect(map(len, texts), (len(texts),), np.int64)
    splits, rows = np.concatenate([[0], lengths.cumsum()]), np.repeat(np.arange(len(texts)), lengths)
    bad = (points >= _DAMAGE) & (points < 0xE000)
    if errors == "strict" and bad.any():
        raise Fault(f"{shown(x.flat[rows[bad][0]])} is not valid {input_encoding}")
    bad |= (points < 0x20) & replace_control_characters
    kept = ~bad if errors == "ignore" else np.ones_like(bad)
    results = [np.concatenate([[0], kept.cumsum()])[splits], np.where(bad, replacement_char, points)[kept]]
    if offsets:
        before = np.concatenate([[0], _widths(points, input_encoding).cumsum()])
        starts = before[:-1] - before[splits[rows]]
        marks = np.array([mark for _, _, mark in forms], np.int64)[rows]
        results.append(np.where(starts > 0, starts + marks, 0)[kept])
    return results


def _encode(points: X, splits: X, encoding: str, errors: str, replacement_char: int) -> X:
    _check_policy(errors, replacement_char)
    need_choice(encoding, "output_encoding", "UTF-8", "UTF-16-BE", "UTF-32-BE")
    check_splits(splits, len(points))
    bad = (points < 0) | (points > _LAST_POINT) | ((points >= _DAMAGE) & (points < 0xE000))
    if errors == "strict" and bad.any():
        raise Fault(f"{points[bad][0]} is a surrogate or not a code point")
    points = np.where(bad, _DAMAGE if errors == "ignore" else replacement_char, points)
    if encoding == "UTF-8":
        room, results = np.empty(4 * int(np.diff(splits).max(initial=0)), np.uint8), np.empty(len(splits) - 1, object)
        text_loops.encodings.to_utf8(points.astype(np.int32, copy=False), splits.astype(np.int64), room, results)
        return results
    rows = bounds(splits, len(points))
    text = points.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    if len(points) == len(splits) - 1 and len(points) > 256 and (np.diff(splits) == 1).all():  # as when splitting
        return each(functools.cache(lambda point: chr(point).encode(encoding, "ignore")), points)
    return collect((text[start:end].encode(encoding, "ignore") for start, end in rows), (len(splits) - 1,))


def _decode_shape(outputs: int, x: X, **_: Any) -> Any:
    count = None if x.shape is None or None in x.shape else int(np.prod(x.shape)) + 1
    return [(count,), (None,), (None,)][:outputs]


def _declare_decoding(name: str, extra_output: str) -> None:
    @op(
        name,
        f"input: string -> row_splits: Tsplits, char_values: int32, {extra_output}",
        functools.partial(_decode_shape, 2 + bool(extra_output)),
        Tsplits=INDICES,
        **HOST,
    )
    def decode(
        x: X,
        *,
        input_encoding: str,
        errors: str = "replace",
        replacement_char: int = _REPLACEMENT,
        replace_control_characters: bool = False,
        Tsplits: DType = dtypes.int64,
    ) -> Any:
        return _decode(x, bool(extra_output), input_encoding, errors, replacement_char, replace_control_characters)


_declare_decoding("UnicodeDecode", "")
_declare_decoding("UnicodeDecodeWithOffsets", "char_to_byte_starts: int64")


def _encode_shape(points: X, splits: X, **_: Any) -> Any:
    need_rank(points, 1, "input_values")
    need_rank(splits, 1, "input_splits")
    return (splits.shape[0] - 1 if splits.shape and splits.shape[0] else None,)


@op(
    "UnicodeEncode",
    "input_values: int32, input_splits: Tsplits -> output: string",
    _encode_shape,
    Tsplits=INDICES,
    **HOST,
)
def _unicode_encode(
    points: X, splits: X, *, output_encoding: str, errors: str = "replace", replacement_char: int = _REPLACEMENT
) -> X:
    return _encode(points, splits, output_encoding, errors, replacement_char)


@op("UnicodeTranscode", "input: string -> output: string", same_shape, **HOST)
def _transcode(
    x: X,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> X:
    splits, points = _decode(x, False, input_encoding, errors, replacement_char, replace_control_characters)
    return _encode(points, splits, output_encoding, "replace", replacement_char).reshape(x.shape)


@functools.cache
def _script_finder() -> tuple[Any, list[int]]:
    names, numbers = zip(*[entry.split("=") for entry in _SCRIPTS.split()])
    return regex("|".join(rf"(\p{{{name}}})" for name in names).encode()), list(map(int, numbers))


@functools.cache
def _known_scripts() -> X:
    """For each code point, and last for what is none: its script plus 2, or 0 until that has been asked."""
    table = np.zeros(_LAST_POINT + 2, np.uint8)
    table[-1] = 1
    return table


def _script_of(point: int) -> int:
    pattern, numbers = _script_finder()
    match = pattern.fullmatch(chr(point).encode(errors="ignore"))
    return numbers[match.lastindex - 1] if match else _UNKNOWN_SCRIPT


@op("UnicodeScript", "input: int32 -> output: int32", same_shape, **HOST)
def _script(points: X) -> X:
    table, places = _known_scripts(), np.minimum(points.ravel().view(np.uint32), _LAST_POINT + 1)
    if not (found := table.take(places)).all():
        new = np.unique(places[found == 0])
        table[new] = each(_script_of, new, np.uint8) + 2
        found = table.take(places)
    return np.subtract(found, 2, dtype=np.int32).reshape(points.shape)
