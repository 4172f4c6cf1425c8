"""Converting, joining and cutting strings."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault, ResourceExhaustedError
from headrace.core.shapes import Shape
from headrace.ops import text_loops
from headrace.ops.declare import (
    X,
    axes_of,
    broadcast_shape,
    integer,
    need_choice,
    need_rank,
    op,
    same_shape,
)
from headrace.ops.gather_scatter import segment_shape
from headrace.ops.reductions import reduced_shape
from headrace.targets.text.numerals import INTEGER, REAL

HOST: dict[str, Any] = {"host": True, "partial": True}
_LONGEST_FIELD = 1 << 20
_MOST_PADDING = 1 << 30
CHARACTER = re.compile(rb"[\x80-\xbf]*[^\x80-\xbf][\x80-\xbf]*|.+", re.DOTALL)
_NOTHING = np.empty(0, np.int64)
_WORTH_SHARING = 256  # pieces, among which equal words become one object
_EXACT_PLACES = 12  # a float32 times ten to this power is still exact in float64
_SINGLE_BYTES = np.array([bytes([code]) for code in range(256)], object)


def items(x: X) -> list[Any]:
    return x.ravel().tolist()


def collect(values: Iterable[Any], shape: Sequence[int], dtype: Any = object) -> X:
    return np.fromiter(values, dtype, math.prod(shape)).reshape(shape)


def each(function: Callable[[Any], Any], x: X, dtype: Any = object) -> X:
    return collect(map(function, items(x)), x.shape, dtype)


def made_by(loop: Any, x: X, *args: Any) -> X:
    """The strings that a native loop makes, one for each item."""
    results = np.empty(x.size, object)
    loop(x.ravel(), *args, results)
    return results.reshape(x.shape)


def check_splits(splits: X, total: int) -> None:
    if splits.ndim != 1 or not splits.size or splits[0] != 0 or splits[-1] != total or (splits[1:] < splits[:-1]).any():
        raise Fault(f"the row splits must be a vector that rises from 0 to {total}")


def bounds(splits: X, total: int) -> Iterable[tuple[int, int]]:
    """Each row's start and end."""
    check_splits(splits, total)
    return itertools.pairwise(splits.tolist())


def as_bytes(attribute: str) -> bytes:
    return attribute.encode(errors="surrogateescape")


def shown(text: bytes) -> str:
    return repr(text[:60])[1:] + "..." * (len(text) > 60)


# Numbers


def _decimals(x: X, places: int) -> X:
    """Integers, or floats of up to 32 bits with so many places; None unless the digits fit 64 bits."""
    if x.dtype.kind in "iu":
        negative, magnitudes = x < 0, x.astype(np.uint64) if x.dtype.kind == "u" else np.abs(x.astype(np.int64))
    else:
        wide = x.astype(np.float64)
        negative, scaled = np.signbit(wide), np.rint(np.abs(wide) * 10.0**places)
        if not scaled.max(initial=0) < 2**63:
            return None
        magnitudes = scaled.astype(np.int64)
    room = np.empty(places + 24, np.uint8)
    return made_by(text_loops.numerals.write_decimals, magnitudes, negative.ravel(), places, room)


@op("AsString", "input: T -> output: string", same_shape, T=dtypes.NUMBERS | {dtypes.bool, dtypes.string}, **HOST)
def _as_string(
    x: X, *, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, fill: str = ""
) -> X:
    kind = x.dtype.kind
    need_choice(fill, "fill", "", " ", "+", "-", "0", "#")
    if kind in "iubO" and ((precision >= 0 and kind != "O") or scientific or shortest):
        raise Fault("precision, scientific and shortest are only for floating-point and complex numbers")
    if scientific and shortest:
        raise Fault("scientific and shortest exclude each other")
    if max(width, precision) > _LONGEST_FIELD:
        raise Fault(f"width and precision can be at most {_LONGEST_FIELD}")
    if kind == "b":
        return each((b"false", b"true").__getitem__, x)
    letter = "s" if kind == "O" else "d" if kind in "iu" else "g" if shortest else "e" if scientific else "f"
    is_exact = letter == "d" or (letter == "f" and x.itemsize <= 4 and precision <= _EXACT_PLACES)
    if is_exact and x.size > 8 and width <= 0 and not fill.strip():
        if (texts := _decimals(x, 0 if letter == "d" else 6 if precision < 0 else precision)) is not None:
            return texts
    digits = f".{precision}" if precision >= 0 and kind != "O" else ""
    field = f"%{fill.strip()}{width if width > 0 else ''}{digits}{letter}".encode()
    if kind == "c":
        return each(lambda z: b"(%s,%s)" % (field % z.real, field % z.imag), x)
    return each(field.__mod__, x)


def _hexadecimal_too(text: bytes) -> float:
    return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)


def parse_numbers(texts: list[bytes], dtype: DType) -> X:
    """The numbers that the texts spell, as a vector."""

    def parse(some: list[bytes]) -> X:
        if b"_" not in b"".join(some):  # only Python allows them in numbers
            for number in (float, _hexadecimal_too) if dtype.is_floating else (int,):
                with contextlib.suppress(ValueError, OverflowError):
                    return np.array(list(map(number, some)), dtype.numpy)
        return None

    numbers = parse(texts)
    if numbers is None:
        raise Fault(f"{shown(next(text for text in texts if parse([text]) is None))} is not a valid {dtype.name}")
    return numbers


@op(
    "StringToNumber",
    "string_tensor: string -> output: out_type",
    same_shape,
    out_type=INDICES | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64},
    **HOST,
)
def _to_number(x: X, *, out_type: DType = dtypes.float32) -> X:
    numbers = np.empty(x.size, np.float64 if out_type.is_floating else np.int64)
    if text_loops.numerals.read_numbers(x.ravel(), REAL if out_type.is_floating else INTEGER, numbers):
        if out_type.is_floating or not x.size or (out_type.min <= numbers.min() and numbers.max() <= out_type.max):
            return numbers.reshape(x.shape)
    return parse_numbers(items(x), out_type).reshape(x.shape)


# Joining


def joined_at(texts: X, starts: X, counts: Any, separator: str, step: int = 1) -> X:
    """For each start, that many of the texts joined, which are `step` apart."""
    starts, results = np.ascontiguousarray(starts, np.int64), np.empty(len(starts), object)
    counts = np.ascontiguousarray(counts, np.int64)
    text_loops.strings.join(texts.ravel(), starts, counts, step, as_bytes(separator), results)
    return results


def _join_shape(parts: list[X], *, separator: str) -> Shape:
    whole = [part.shape for part in parts if part.shape != ()]
    if not all(shapes.compatible(shape, other) for shape, other in itertools.combinations(whole, 2)):
        raise Fault(f"the inputs must be scalars or of one shape, but have shapes {', '.join(map(str, whole))}")
    return functools.reduce(shapes.merge, whole) if whole else ()


@op("StringJoin", "inputs: N*string -> output: string", _join_shape, **HOST)
def _join(parts: list[X], *, separator: str = "") -> X:
    shape = max((part.shape for part in parts), key=len)
    count = math.prod(shape)
    texts = np.empty((len(parts), *shape), object)
    for at, part in enumerate(parts):
        texts[at, ...] = part
    return joined_at(texts, np.arange(count), len(parts), separator, count).reshape(shape)


def _reduce_join_shape(x: X, axes: Any, *, keep_dims: bool, separator: str) -> Shape:
    return reduced_shape(x, axes, keep_dims=keep_dims)


@op("ReduceJoin", "inputs: string, reduction_indices: int32! -> output: string", _reduce_join_shape, host=True)
def _reduce_join(x: X, axes: Any, *, keep_dims: bool = False, separator: str = "") -> X:
    """The first of the axes is joined first."""
    shape: Any = _reduce_join_shape(x, axes, keep_dims=keep_dims, separator=separator)
    axes = axes_of(axes, x.ndim)
    moved = x.transpose([axis for axis in range(x.ndim) if axis not in axes] + axes[::-1])
    width = math.prod([x.shape[axis] for axis in axes])
    return joined_at(moved, np.arange(math.prod(shape)) * width, width, separator).reshape(shape)


def _segment_join_shape(x: X, ids: X, count: Any, *, separator: str) -> Shape:
    return segment_shape(x, ids, count)


@op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments! -> output: string",
    _segment_join_shape,
    Tindices=INDICES,
    Tnumsegments=INDICES,
    **HOST,
)
def _segment_join(x: X, ids: X, count: Any, *, separator: str = "") -> X:
    count, inner, ids = integer(count, "num_segments"), x.shape[ids.ndim :], ids.ravel()
    if ((ids < 0) | (ids >= count)).any():
        raise Fault(f"segment id {ids[(ids < 0) | (ids >= count)][0]} is not in [0, {count})")
    width, counts = math.prod(inner), np.bincount(ids, minlength=count)
    starts = (counts.cumsum() - counts)[:, None] * width + np.arange(width)
    grouped = x.reshape(len(ids), width)[np.argsort(ids.astype(np.min_scalar_type(count)), kind="stable")]
    return joined_at(grouped, starts.ravel(), counts.repeat(width), separator, width).reshape(count, *inner)


def _runs(starts: X, counts: X) -> X:
    """For each start, that many consecutive integers from it."""
    return np.arange(counts.sum()) + np.repeat(starts + counts - np.cumsum(counts), counts)


def _ngrams_shape(data: X, splits: X, *, ngram_widths: Sequence[int], pad_width: int, **_: Any) -> Any:
    need_rank(data, 1, "data")
    need_rank(splits, 1, "data_splits")
    if not all(0 < width <= _LONGEST_FIELD for width in ngram_widths) or pad_width > _LONGEST_FIELD:
        raise Fault(f"ngram_widths {list(ngram_widths)} must be in [1, {_LONGEST_FIELD}], and pad_width no larger")
    return (None,), splits.shape


@op(
    "StringNGrams",
    "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits",
    _ngrams_shape,
    Tsplits=INDICES,
    **HOST,
)
def _ngrams(
    data: X,
    splits: X,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> Any:
    pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]
    if sum(width * pad for width, pad in zip(ngram_widths, pads)) * len(splits) > _MOST_PADDING:
        raise Fault(f"n-grams of widths {list(ngram_widths)} need too much padding", running=ResourceExhaustedError)
    check_splits(splits, len(data))
    new_splits = np.zeros(len(splits), np.int64)
    if not len(data):
        return data, new_splits
    form = (
        np.array(ngram_widths, np.int64),
        np.array(pads, np.int64),
        max(pad_width, 0) if preserve_short_sequences else -1,
    )
    given = data.ravel(), splits.astype(np.int64), *form, *map(as_bytes, (separator, left_pad, right_pad)), new_splits
    found = np.empty(text_loops.strings.ngrams(*given, _NOTHING), object)
    text_loops.strings.ngrams(*given, found)
    return found, new_splits


# Each string by itself


def _unit_shape(*operands: X, unit: str) -> Shape:
    need_choice(unit, "unit", "BYTE", "UTF8_CHAR")
    return broadcast_shape(*operands)


@op("StringLength", "input: string -> output: int32", _unit_shape, **HOST)
def _length(x: X, *, unit: str = "BYTE") -> X:
    sizes = np.empty(x.shape, np.int32)
    text_loops.strings.measure(x.ravel(), unit != "BYTE", sizes.ravel())
    return sizes


def _change_case(method: str, x: X, *, encoding: str = "") -> X:
    need_choice(encoding, "encoding", "", "utf-8")
    if not encoding:
        return made_by(text_loops.strings.change_case, x, ord("A" if method == "lower" else "a"))

    def changed(text: bytes) -> bytes:
        return getattr(text.decode(errors="replace"), method)().encode()

    joined = b"\0".join(items(x))  # no rule of casing looks across a NUL
    if joined.isascii():
        return _change_case(method, x)
    pieces = _split(np.array([changed(joined)], object), np.array(b"\0", object))[1]
    return pieces.reshape(x.shape) if len(pieces) == x.size else each(changed, x)


for _method in ("lower", "upper"):
    op(f"String{_method.title()}", "input: string -> output: string", same_shape, **HOST)(
        functools.partial(_change_case, _method)
    )


@op("StringStrip", "input: string -> output: string", same_shape, **HOST)
def _strip(x: X) -> X:
    return made_by(text_loops.strings.strip, x)


def _substr_shape(x: X, start: X, length: X, *, unit: str) -> Shape:
    if not shapes.compatible(start.shape, length.shape):
        raise Fault(f"pos and len must have one shape, but have {start.shape} and {length.shape}")
    return _unit_shape(x, start, length, unit=unit)


@op("Substr", "input: string, pos: T, len: T -> output: string", _substr_shape, T=INDICES, **HOST)
def _substr(x: X, starts: X, lengths: X, *, unit: str = "BYTE") -> X:
    if starts.ndim:
        x, starts, lengths = np.broadcast_arrays(x, starts, lengths)
    starts, lengths, results = (
        starts.astype(np.int64).ravel(),
        lengths.astype(np.int64).ravel(),
        np.empty(x.size, object),
    )
    if (row := text_loops.strings.cut(x.ravel(), starts, lengths, unit != "BYTE", results)) >= 0:
        raise Fault(f"pos {starts[row % len(starts)]} is out of range for {shown(x.flat[row])}")
    return results.reshape(x.shape)


# Splitting


def _split_shape(x: X, separator: X, **_: Any) -> Any:
    need_rank(x, 1, "input")
    need_rank(separator, 0, "the separator")
    return (None, 2), (None,), (2,)


def _in_rows(values: X, lengths: X) -> Any:
    indices = np.empty((len(values), 2), np.int64)
    indices[:, 0], indices[:, 1] = np.repeat(np.arange(len(lengths)), lengths), _runs(0 * lengths, lengths)
    return indices, values, (len(lengths), lengths.max(initial=0))


_SPARSE = "indices: int64, values: string, shape: int64"


@op("StringSplitV2", f"input: string, sep: string -> {_SPARSE}", _split_shape, **HOST)
def _split(x: X, separator: X, *, maxsplit: int = -1) -> Any:
    if maxsplit == 0:
        return _in_rows(x, np.ones(len(x), np.int64))
    given = x.ravel(), bytes(separator[()]), maxsplit, np.empty(len(x), np.int64)
    count = text_loops.strings.count_pieces(*given)
    known = np.zeros(1 << min(count.bit_length(), 15), np.int64) if count >= _WORTH_SHARING else _NOTHING
    indices, pieces = np.empty((count, 2), np.int64), np.empty(count, object)
    return indices, pieces, (len(x), text_loops.strings.split(*given, known, indices, pieces))


@op("StringSplit", f"input: string, delimiter: string -> {_SPARSE}", _split_shape, **HOST)
def _split_at_any(x: X, delimiters: X, *, skip_empty: bool = True) -> Any:
    """Splits at each of the delimiter's bytes; without any, into single bytes."""
    if not delimiters[()]:
        return _in_rows(_SINGLE_BYTES.take(np.frombuffer(b"".join(items(x)), np.uint8)), _length(x).astype(np.int64))
    marks = np.zeros(256, bool)
    marks[list(delimiters[()])] = True
    loop = functools.partial(text_loops.strings.split_at_any, x.ravel(), marks, bool(skip_empty))
    shape = np.empty(2, np.int64)
    count = loop(_NOTHING, _NOTHING, shape)
    indices, pieces = np.empty((count, 2), np.int64), np.empty(count, object)
    loop(indices, pieces, shape)
    return indices, pieces, shape
