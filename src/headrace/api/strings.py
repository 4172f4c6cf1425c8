"""tf.strings. Ragged arguments give ragged results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import creation, shaping
from headrace.api.ragged import RaggedTensor
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor


def _on_values(function: Callable[..., Any], x: Any, *args: Any, **attrs: Any) -> Any:
    if isinstance(x, RaggedTensor):
        return x.with_flat_values(function(x.flat_values, *args, **attrs))
    return function(x, *args, **attrs)


def _convert(x: Any, dtype: Any = dtypes.string) -> Any:
    return x if isinstance(x, RaggedTensor) else convert_to_tensor(x, dtype_hint=dtype)


def _rank(x: Any) -> int:
    if x.shape.rank is None:
        raise ValueError("The rank of the input must be known while tracing")
    return x.shape.rank


def _sizes(x: Any) -> list[Any]:
    return [creation.shape(x, dtypes.int64)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _split_each(split_vector: Callable[[Any], list[Any]], x: Any) -> list[Any]:
    """Extends to any rank a function from a vector of strings to ragged tensors with a row for each."""
    x = _convert(x)
    if isinstance(x, RaggedTensor):
        return [x.with_flat_values(part) for part in _split_each(split_vector, x.flat_values)]
    rank = _rank(x)
    parts, sizes = split_vector(x if rank == 1 else raw.Reshape(x, [-1])), _sizes(x)
    for axis in range(rank - 1, 0, -1):
        rows = raw.Prod(convert_to_tensor(sizes[:axis], dtypes.int64), 0)
        parts = [RaggedTensor.from_uniform_row_length(part, sizes[axis], rows, validate=False) for part in parts]
    return parts if rank else [part.values for part in parts]


def _sparse_rows(x: Any, indices: Any, values: Any, _: Any) -> list[Any]:
    return [RaggedTensor.from_value_rowids(values, indices[:, 0], _sizes(x)[0], validate=False)]


def _last_axis_as_rows(x: Any) -> tuple[Any, Any]:
    """A dense tensor's elements as a vector, and the splits between the runs along its last axis."""
    *outer, width = _sizes(x)
    rows = raw.Prod(convert_to_tensor(outer, dtypes.int64), 0)
    return raw.Reshape(x, [-1]), creation.range(rows + 1) * width


def _reduce_rows(reduce: Callable[[Any, Any], Any], x: Any) -> Any:
    """Replaces the last axis with `reduce(values, row_splits)`, which gives one value for each row."""
    if not isinstance(x, RaggedTensor):
        return raw.Reshape(reduce(*_last_axis_as_rows(x)), creation.shape(x)[:-1])
    return x.with_values(_reduce_rows(reduce, x.values)) if _rank(x) > 2 else reduce(x.values, x.row_splits)


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Any:
    """Each number or boolean as text."""
    form = {"precision": precision, "scientific": scientific, "shortest": shortest, "width": width, "fill": fill}
    return _on_values(raw.AsString, input, name=name, **form)


def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """The number that each string spells."""
    return _on_values(raw.StringToNumber, input, out_type=out_type, name=name)


def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None) -> Any:
    """The template with a summary of one tensor in place of each placeholder."""
    inputs = [inputs] if is_tensor(inputs) else list(inputs)
    if template.count(placeholder) != len(inputs):
        raise ValueError(f"The template has {template.count(placeholder)} placeholders for {len(inputs)} inputs")
    if not any(isinstance(x, RaggedTensor) for x in inputs):
        return raw.StringFormat(inputs, template=template, placeholder=placeholder, summarize=summarize, name=name)
    first, *rest = template.split(placeholder)
    parts = [[summary(x, summarize), text] for x, text in zip(inputs, rest)]
    return raw.StringJoin([first, *[part for pair in parts for part in pair]], name=name)


def summary(x: Any, edge: int) -> Any:
    """A tensor as one string. A long row shows `edge` items at each end."""
    if not isinstance(x, RaggedTensor):
        return raw.StringFormat([x], summarize=edge)
    texts = x.with_flat_values(as_string(x.flat_values))
    if x.dtype is dtypes.string:
        texts = join(["'", regex_replace(x, r"(['\\])", r"\\\1"), "'"])
    while _rank(texts):
        texts = join(
            ["[", _reduce_rows(lambda flat, splits: _join_rows(*_shortened(flat, splits, edge), ", "), texts), "]"]
        )
    return texts


def _shortened(values: Any, splits: Any, edge: int) -> tuple[Any, Any]:
    """Rows with '...' in place of all but `edge` values at each end."""
    if edge < 0:
        return values, splits
    rows, places = RaggedTensor.from_row_splits(values, splits).value_rowids(), creation.range(splits[-1])
    before, after = places - raw.GatherV2(splits, rows, 0), raw.GatherV2(splits, rows + 1, 0) - places - 1
    kept = (before <= edge) | (after < edge)
    values = raw.SelectV2(raw.Equal(before, edge) & (after >= edge), "...", values)
    counts = raw.ConcatV2([[0], raw.Cumsum(raw.Cast(kept, DstT=splits.dtype), 0)], 0)
    return raw.GatherV2(values, raw.Where(kept)[:, 0], 0), raw.GatherV2(counts, splits, 0)


def join(inputs: Any, separator: str = "", name: str | None = None) -> Any:
    """Joins the tensors' strings element by element."""
    inputs = list(inputs)
    ragged = [x for x in inputs if isinstance(x, RaggedTensor)]
    if not ragged:
        return raw.StringJoin(inputs or [""], separator=separator, name=name)
    # Adding strings broadcasts them, and checks that the rows agree.
    total = inputs[0]
    for x in inputs[1:]:
        total = total + separator + x
    return total


def _join_rows(values: Any, splits: Any, separator: str) -> Any:
    rows = RaggedTensor.from_row_splits(values, splits, validate=False)
    return raw.UnsortedSegmentJoin(values, rows.value_rowids(), rows.nrows(), separator=separator)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: str | None = None
) -> Any:
    """Joins the strings along axes; by default all of them."""
    x = _convert(inputs)
    if not isinstance(x, RaggedTensor):
        if axis is None:
            axis = raw.Range(raw.Rank(x) - 1, -1, -1) if x.ndim is None else list(range(x.ndim))[::-1]
        return raw.ReduceJoin(x, axis, keep_dims=keepdims, separator=separator, name=name)
    rank = _rank(x)
    listed = range(rank) if axis is None else np.ravel(constant_value(axis)).tolist()
    if not all(one is not None and -rank <= one < rank for one in listed):
        raise ValueError(f"axis must be known while tracing and in [{-rank}, {rank}), but is {axis}")
    axes = sorted({one % rank for one in listed})
    for one in reversed(axes):
        x = _join_axis(x, one, separator)
    for one in axes * keepdims:
        x = shaping.expand_dims(x, one)
    return x


def _join_axis(x: Any, axis: int, separator: str) -> Any:
    if not isinstance(x, RaggedTensor):
        return raw.ReduceJoin(x, axis, separator=separator)
    if axis > 1:
        return x.with_values(_join_axis(x.values, axis - 1, separator))
    if axis == 1:
        return _segment_join(x.values, x.value_rowids(), x.nrows(), separator)
    return _segment_join(x, creation.zeros([x.nrows()], x.row_splits.dtype), 1, separator)[0]


def _segment_join(x: Any, ids: Any, count: Any, separator: str) -> Any:
    if not isinstance(x, RaggedTensor):
        return raw.UnsortedSegmentJoin(x, ids, count, separator=separator)
    lengths = raw.Maximum(raw.UnsortedSegmentMax(x.row_lengths(), ids, count), 0)
    splits, rows = raw.ConcatV2([[0], raw.Cumsum(lengths, 0)], 0), x.value_rowids()
    shifts = raw.GatherV2(splits, ids, 0) - x.row_splits[:-1]
    places = creation.range(x.row_splits[-1]) + raw.GatherV2(shifts, rows, 0)
    return RaggedTensor.from_row_splits(_segment_join(x.values, places, splits[-1], separator), splits, validate=False)


def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: str = "", name: str | None = None
) -> Any:
    """Joins the strings that have the same segment id."""
    return raw.UnsortedSegmentJoin(inputs, segment_ids, num_segments, separator=separator, name=name)


def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """Each string's length in bytes or in UTF-8 characters."""
    return _on_values(raw.StringLength, input, unit=unit, name=name)


def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Each string in lower case; only its ASCII letters unless `encoding` is 'utf-8'."""
    return _on_values(raw.StringLower, input, encoding=encoding, name=name)


def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Each string in upper case; only its ASCII letters unless `encoding` is 'utf-8'."""
    return _on_values(raw.StringUpper, input, encoding=encoding, name=name)


def strip(input: Any, name: str | None = None) -> Any:
    """Each string without the white space at its ends."""
    return _on_values(raw.StringStrip, input, name=name)


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """Up to `len` units of each string, from `pos` on."""
    return _on_values(raw.Substr, input, pos, len, unit=unit, name=name)


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """Whether the RE2 pattern matches the whole of each string."""
    if isinstance(pattern, str):
        return _on_values(raw.StaticRegexFullMatch, input, pattern=pattern, name=name)
    return _on_values(raw.RegexFullMatch, input, pattern, name=name)


def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None) -> Any:
    """Replaces the matches of an RE2 pattern. The rewrite may name groups as \\0 to \\9."""
    options: dict[str, Any] = {"replace_global": replace_global, "name": name}
    if isinstance(pattern, str) and isinstance(rewrite, str):
        return _on_values(raw.StaticRegexReplace, input, pattern=pattern, rewrite=rewrite, **options)
    return _on_values(raw.RegexReplace, input, pattern, rewrite, **options)


def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's MurmurHash, modulo `num_buckets`."""
    return _on_values(raw.StringToHashBucket, input, num_buckets=num_buckets, name=name)


def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's FarmHash fingerprint, modulo `num_buckets`."""
    return _on_values(raw.StringToHashBucketFast, input, num_buckets=num_buckets, name=name)


def to_hash_bucket_strong(input: Any, num_buckets: int, key: Any, name: str | None = None) -> Any:
    """Each string's SipHash under a key of two integers, modulo `num_buckets`."""
    return _on_values(raw.StringToHashBucketStrong, input, num_buckets=num_buckets, key=key, name=name)


def fingerprint(data: Any, method: Any = "farmhash64", name: str | None = None) -> Any:
    """Eight bytes of hash for each entry along the first axis."""
    return raw.Fingerprint(data, method, name=name)


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """Splits each string at `sep`, or at white space, along a new ragged axis."""
    sep = "" if sep is None else sep
    return _split_each(lambda x: _sparse_rows(x, *raw.StringSplitV2(x, sep, maxsplit=maxsplit, name=name)), input)[0]


def bytes_split(input: Any, name: str | None = None) -> Any:
    """Each string's single bytes along a new ragged axis."""
    return _split_each(lambda x: _sparse_rows(x, *raw.StringSplit(x, "", skip_empty=False, name=name)), input)[0]


def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Joins each run of `ngram_width` neighbours along the last axis, for one width or several."""
    widths = list(ngram_width) if isinstance(ngram_width, list | tuple) else [ngram_width]
    pads = pad_values if isinstance(pad_values, list | tuple) else ("" if pad_values is None else pad_values,) * 2
    if len(pads) != 2 or not all(isinstance(pad, str | bytes) for pad in pads):
        raise TypeError(f"pad_values must be a string or a pair of them, not {pad_values!r}")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError("padding_width must be positive, and needs pad_values")
    if min(widths) < 1:
        raise ValueError(f"ngram_width must be positive, but is {ngram_width}")
    attrs = {"separator": separator, "ngram_widths": widths, "left_pad": pads[0], "right_pad": pads[1], "name": name}
    attrs["pad_width"] = 0 if pad_values is None else padding_width or -1
    attrs["preserve_short_sequences"] = preserve_short_sequences

    def along_last(x: Any) -> Any:
        if not isinstance(x, RaggedTensor):
            values, splits = raw.StringNGrams(*_last_axis_as_rows(x), **attrs)
            width = splits[-1] // raw.Maximum(creation.size(splits, dtypes.int64) - 1, 1)
            return raw.Reshape(values, convert_to_tensor([*_sizes(x)[:-1], width], dtypes.int64))
        if _rank(x) > 2:
            return x.with_values(along_last(x.values))
        values, splits = raw.StringNGrams(x.values, x.row_splits, **attrs)
        return RaggedTensor.from_row_splits(values, splits, validate=False)

    data = _convert(data)
    if not _rank(data):
        raise ValueError("data must have rank 1 or more")
    return along_last(data)


def _decoded(op: Any, input: Any, as_strings: bool, **attrs: Any) -> list[Any]:
    def decode(x: Any) -> list[Any]:
        splits, points, *offsets = op(x, **attrs)
        if as_strings:
            form = {name: attrs[name] for name in ("errors", "replacement_char")}
            each = creation.range(creation.size(points, dtypes.int64) + 1)
            points = raw.UnicodeEncode(points, each, output_encoding=attrs["input_encoding"], **form)
        return [RaggedTensor.from_row_splits(values, splits, validate=False) for values in (points, *offsets)]

    return _split_each(decode, input)


def _decoder(public: str, op_name: str, doc: str) -> Callable[..., Any]:
    def decode(
        input: Any,
        input_encoding: str,
        errors: str = "replace",
        replacement_char: int = 65533,
        replace_control_characters: bool = False,
        name: str | None = None,
    ) -> Any:
        attrs: Any = {"input_encoding": input_encoding, "errors": errors, "replacement_char": replacement_char}
        attrs |= {"replace_control_characters": replace_control_characters, "name": name}
        parts = _decoded(getattr(raw, op_name), input, False, **attrs)
        return tuple(parts) if len(parts) > 1 else parts[0]

    decode.__name__, decode.__qualname__, decode.__doc__ = public, public, doc
    return decode


unicode_decode = _decoder("unicode_decode", "UnicodeDecode", "Each string's code points along a new ragged axis.")
unicode_decode_with_offsets = _decoder(
    "unicode_decode_with_offsets", "UnicodeDecodeWithOffsets", "Like unicode_decode, with each one's first byte."
)


def unicode_split(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 65533, name: str | None = None
) -> Any:
    """Each string's characters along a new ragged axis."""
    attrs: Any = {"input_encoding": input_encoding, "errors": errors, "replacement_char": replacement_char}
    return _decoded(raw.UnicodeDecode, input, True, name=name, **attrs)[0]


def unicode_split_with_offsets(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 65533, name: str | None = None
) -> Any:
    """Like unicode_split, with the byte at which each character starts."""
    attrs: Any = {"input_encoding": input_encoding, "errors": errors, "replacement_char": replacement_char}
    return tuple(_decoded(raw.UnicodeDecodeWithOffsets, input, True, name=name, **attrs))


def unicode_encode(
    input: Any, output_encoding: str, errors: str = "replace", replacement_char: int = 65533, name: str | None = None
) -> Any:
    """The code points along the last axis as one string."""
    x = _convert(input, dtypes.int32)
    if not _rank(x):
        raise ValueError("input must have rank 1 or more")
    attrs = {"output_encoding": output_encoding, "errors": errors, "replacement_char": replacement_char, "name": name}
    return _reduce_rows(lambda values, splits: raw.UnicodeEncode(values, splits, **attrs), x)


def unicode_script(input: Any, name: str | None = None) -> Any:
    """ICU's number for each code point's script."""
    return _on_values(raw.UnicodeScript, input, name=name)


def unicode_transcode(
    input: Any,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    """Each string in another encoding."""
    attrs: Any = {"input_encoding": input_encoding, "output_encoding": output_encoding, "errors": errors}
    attrs |= {"replacement_char": replacement_char, "replace_control_characters": replace_control_characters}
    return _on_values(raw.UnicodeTranscode, input, name=name, **attrs)
