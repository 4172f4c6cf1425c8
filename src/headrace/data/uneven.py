"""Rules for vectorising ops on tensors whose lengths differ between the elements of a run, such as a text's tokens.

A rule that can only tell at run time whether it fits makes the run fail, which is then taken one element at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.graph import Operation
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.function.batching import NoRule, stacked
from headrace.ops.declare import broadcast_shape
from headrace.ops.dispatch import execute

_LONGEST_RANGE = 1 << 16
_MOST_MADE = 1 << 11  # items of a range or a padding, for one element
# Host ops that treat each element of their first input alone, and may add axes after its own.
ON_EACH = frozenset(
    """AsString Bucketize DecodeBase64 DecodeCSV DecodePaddedRaw DecodeRaw EncodeBase64 RegexFullMatch RegexReplace
    StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip StringToHashBucket
    StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper""".split()
)
_ELEMENTWISE = frozenset({"Cast", "Equal", "NotEqual", "OnesLike", "SelectV2", "StringJoin", "Substr", "ZerosLike"})


class Value(NamedTuple):
    """What stands for one of an element's tensors in a whole run."""

    tensor: Any
    varies: bool  # if so it has a row for each element, unless it has `owners`
    owners: Any = None  # where the elements' tensors differ in length and are joined: the element of each row
    padding: tuple[Any, ...] = ()  # the row splits, default and shape with which these are yet to become matrices


def need(condition: Any) -> None:
    if not condition:
        raise NoRule


def lengths_of(owners: Any, count: Any) -> Any:
    return raw.UnsortedSegmentSum(raw.OnesLike(owners), owners, count)[:, None]


def _int64(x: Any) -> Any:
    return raw.Cast(x, DstT=dtypes.int64)


def owners_of(ends: Any) -> Any:
    """The element of each row, from where each element's rows end."""
    rows = raw.Range(np.int64(0), _int64(ends[-1]), np.int64(1))
    return raw.UpperBound(_int64(ends)[None], rows[None], out_type=dtypes.int64)[0]


def _fails_unless(condition: Any) -> None:
    raw.Assert(raw.All(raw.Reshape(condition, [-1]), 0), [0])


def _same(x: Any, y: Any) -> bool:
    """Whether two tensors of a function without state are computed alike."""
    if x is y or x.op.type != y.op.type or x.op.type == "Placeholder":
        return x is y
    if x.op.type == "Const":
        return np.array_equal(constant_value(x), constant_value(y))
    is_plain = x.op.type in ("AddV2", "Cast", "Mul", "Pack", "StridedSlice") and x.op.attrs == y.op.attrs
    return is_plain and all(map(_same, x.op.inputs, y.op.inputs))


def _counted_up(limits: Any) -> Value:
    """`range(limit)` for each element."""
    _fails_unless((limits >= 0) & (limits <= _MOST_MADE))
    ends = raw.Cumsum(limits, 0)
    owners = owners_of(ends)
    places = raw.Cumsum(raw.Cast(raw.OnesLike(owners), DstT=limits.dtype), 0, exclusive=True)
    return Value(places - raw.GatherV2(ends - limits, owners, 0), True, owners)


def _is_from_zero(op: Operation) -> bool:
    """Whether an op is `range(limit)` on integers."""
    is_range = op.type == "Range" and op.outputs[0].dtype.is_integer
    return is_range and constant_value(op.inputs[0]) == 0 and constant_value(op.inputs[2]) == 1


def ranges(op: Operation, inputs: list[Value]) -> Value:
    """Only `range(limit)`, and `range(start, start + constant, constant)`, which has one length. On integers."""
    if _is_from_zero(op):
        return _counted_up(inputs[1].tensor)
    need(inputs[0].varies)
    start, limit, step = op.inputs
    need(start.dtype.is_integer and limit.op.type == "AddV2" and _same(limit.op.inputs[0], start))
    span: Any = constant_value(limit.op.inputs[1])
    step = constant_value(step)
    need(span is not None and step is not None and step > 0 and 0 <= span <= _LONGEST_RANGE * int(step))
    return Value(inputs[0].tensor[:, None] + np.arange(0, span, step, dtype=start.dtype.numpy), True)


def _segment_sums(inputs: list[Value], count: Any) -> Value:
    """How ragged tensors count the values in their rows."""
    data, ids, segments = inputs
    size = None if segments.varies else constant_value(segments.tensor)
    need(
        data.tensor.dtype.is_integer
        and data.owners is ids.owners
        and size is not None
        and ids.tensor.dtype is dtypes.int64
    )
    total, size = _int64(count) * int(size), int(size)  # type: ignore[arg-type]
    places = raw.SelectV2((ids.tensor >= 0) & (ids.tensor < size), ids.tensor + ids.owners * size, total)  # which fails
    sums = raw.Reshape(raw.UnsortedSegmentSum(data.tensor, places, total), [count, size])
    return Value(sums, True)


def _to_tensor(op: Operation, inputs: list[Value]) -> Value:
    shape, values, default, splits, *deeper = inputs
    need(not deeper and splits.varies and splits.owners is None and not (shape.varies or default.varies))
    need(list(op.attrs["row_partition_types"]) == ["ROW_SPLITS"] and values.owners is not None)
    sizes, rows = constant_value(shape.tensor), splits.tensor._dims[1]
    need(sizes is not None and rows and default.tensor.ndim == 0 and np.shape(sizes) in ((), (2,)))
    height, width = np.broadcast_to(sizes, 2).tolist()
    need(height in (-1, rows - 1) and (np.ndim(sizes) or width == -1) and -1 <= width <= _LONGEST_RANGE)
    return values._replace(padding=(splits.tensor, default.tensor, shape.tensor))


def _places(x: Value, count: Any) -> tuple[Any, Any]:
    """The length of each element's vector, and the place of each item in its own."""
    lengths = lengths_of(x.owners, count)[:, 0]
    starts = raw.GatherV2(raw.Cumsum(lengths, 0, exclusive=True), x.owners, 0)
    return lengths, raw.Cumsum(raw.OnesLike(x.owners), 0, exclusive=True) - starts


def _bound(place: int, lengths: Any) -> Any:
    """Where a slice's constant bound lies in each vector."""
    return raw.Minimum(lengths, np.int64(place)) if place >= 0 else raw.Maximum(lengths + np.int64(place), np.int64(0))


def _sliced(op: Operation, inputs: list[Value], count: Any) -> Value:
    """Only `vector[constant]` and `vector[constant:constant]`, perhaps after an ellipsis."""
    x, attrs, last = inputs[0], op.attrs, op.attrs["ellipsis_mask"]
    need(x.tensor.ndim == 1 and last < 2 and not attrs["new_axis_mask"] and not any(b.varies for b in inputs[1:]))
    begin, end, steps = (np.ravel(constant_value(bound.tensor)).tolist()[last:] for bound in inputs[1:])
    need(steps == [1] and len(begin) == len(end) == 1 and None not in begin + end)
    lengths, places = _places(x, count)
    starts = raw.Cumsum(lengths, 0, exclusive=True)
    if attrs["shrink_axis_mask"] >> last:
        need(not attrs["begin_mask"] >> last)
        place = np.int64(begin[0]) + lengths * int(begin[0] < 0)
        is_inside = (place >= 0) & (place < lengths)
        return Value(raw.GatherV2(x.tensor, raw.SelectV2(is_inside, starts + place, np.int64(-1)), 0), True)  # or fails
    first = _bound(0 if attrs["begin_mask"] >> last else begin[0], lengths)
    limit = lengths if attrs["end_mask"] >> last else _bound(end[0], lengths)
    kept = raw.Where((places >= raw.GatherV2(first, x.owners, 0)) & (places < raw.GatherV2(limit, x.owners, 0)))[:, 0]
    return Value(raw.GatherV2(x.tensor, kept, 0), True, raw.GatherV2(x.owners, kept, 0))


def _as_uneven(x: Value, count: Any) -> Value:
    """Each element's vector, joined."""
    if x.owners is not None:
        return x
    need(x.tensor.ndim == 1 + x.varies and (width := x.tensor._dims[-1]))
    rows = x.tensor if x.varies else stacked(x.tensor, count)
    owners = raw.Range(np.int64(0), _int64(count) * width, np.int64(1)) // width
    return Value(raw.Reshape(rows, [-1]), True, owners)


def _is_only_axis(axis: Value) -> bool:
    """Whether it names the axis of a vector."""
    return not axis.varies and np.ravel(constant_value(axis.tensor)).tolist() in ([0], [-1])


def _concatenated(inputs: list[Value], count: Any) -> Value:
    *parts, axis = inputs
    need(_is_only_axis(axis))
    parts = [_as_uneven(x, count) for x in parts]
    need(all(x.tensor.ndim == 1 for x in parts))
    lengths, places = zip(*[_places(x, count) for x in parts])
    at, targets = raw.Cumsum(raw.AddN(lengths), 0, exclusive=True), []
    for x, length, place in zip(parts, lengths, places):
        targets.append(raw.GatherV2(at, x.owners, 0) + place)
        at += length
    order = raw.InvertPermutation(raw.ConcatV2(targets, 0))
    values, owners = (raw.ConcatV2(list(each), 0) for each in zip(*[(x.tensor, x.owners) for x in parts]))
    return Value(raw.GatherV2(values, order, 0), True, raw.GatherV2(owners, order, 0))


def _is_parsed_list(op: Operation) -> bool:
    """Whether SparseToDense is given just what parsing gave for one feature, and so has no gaps to fill."""
    indices, shape, values = op.inputs[:3]
    if indices.op.type != "ParseExampleV2":
        return False
    parsed, count = list(map(id, indices.op.outputs)), indices.op.attrs["num_sparse"]
    return parsed[parsed.index(id(indices)) : 3 * count : count] == [id(indices), id(values), id(shape)]


def _padded(x: Value, paddings: Value, count: Any) -> Value:
    """Vectors of integers, each with its own numbers of zeros before and after it."""
    need(x.owners is not None and x.tensor.dtype.is_integer and paddings.varies and paddings.owners is None)
    need(paddings.tensor._dims[1:] == (1, 2))
    zeros, (lengths, places) = _int64(paddings.tensor[:, 0]), _places(x, count)
    lengths += raw.Sum(zeros, 1)
    _fails_unless((zeros >= 0) & (zeros <= _MOST_MADE))
    ends = raw.Cumsum(lengths, 0)
    places += raw.GatherV2(ends - lengths + zeros[:, 0], x.owners, 0)
    return Value(raw.UnsortedSegmentSum(x.tensor, places, ends[-1]), True, owners_of(ends))


def _ngrams(op: Operation, words: Value, splits: Value, count: Any) -> list[Value]:
    """Of one row for each element."""
    need(words.owners is not None and splits.varies and splits.owners is None and splits.tensor._dims[1:] == (2,))
    lengths = raw.Cast(lengths_of(words.owners, count), DstT=splits.tensor.dtype)
    _fails_unless(raw.Equal(splits.tensor, raw.Pad(lengths, [[0, 0], [1, 0]])))
    _fails_unless(lengths > 0 if op.attrs["pad_width"] else True)  # alone, an empty row has no n-grams of padding
    bounds = raw.Pad(raw.Cumsum(lengths[:, 0], 0), [[1, 0]])
    found, bounds = execute(op.op_def, [words.tensor, bounds], dict(op.attrs))
    own_splits = raw.Pad((bounds[1:] - bounds[:-1])[:, None], [[0, 0], [1, 0]])
    return [Value(found, True, owners_of(bounds[1:])), Value(own_splits, True)]


def _characters(op: Operation, points: Value, splits: Value, count: Any) -> Value:
    """A string for each code point, as `unicode_split` makes them."""
    need(points.owners is not None and splits.owners is not None and _is_from_zero(op.inputs[1].op))
    _fails_unless(raw.Equal(lengths_of(splits.owners, count), lengths_of(points.owners, count) + 1))
    bounds = raw.Cast(raw.Range(0, raw.Size(points.tensor) + 1, 1), DstT=splits.tensor.dtype)
    return Value(execute(op.op_def, [points.tensor, bounds], dict(op.attrs))[0], True, points.owners)


def _reshaped(x: Value, shape: Value, count: Any) -> Value:
    """Only a vector to the shape that it has."""
    need(x.owners is not None and shape.owners is None)
    if shape.varies:
        need(shape.tensor._dims[1:] == (1,))
        _fails_unless(raw.Equal(_int64(shape.tensor), lengths_of(x.owners, count)))
    else:
        need(np.array_equal(constant_value(shape.tensor), [-1]))
    return x


def _joined(op: Operation, x: Value, axis: Value, count: Any) -> Value:
    need(x.owners is not None and _is_only_axis(axis) and not op.attrs["keep_dims"])
    return Value(raw.UnsortedSegmentJoin(x.tensor, x.owners, count, separator=op.attrs["separator"]), True)


def on_uneven(op: Operation, inputs: list[Value], count: Any) -> list[Value]:
    """An op on tensors of different lengths, which must treat each of their rows alone."""
    first, tensors = next(x for x in inputs if x.owners is not None), [x.tensor for x in inputs]
    if op.type == "Identity":
        return [first]
    need(not any(x.padding for x in inputs))
    if op.type == "SparseToDense":
        need(_is_parsed_list(op) and inputs[3].tensor.ndim == 0 and not inputs[3].varies)
        return [inputs[2]]
    if op.type == "ConcatV2":
        return [_concatenated(inputs, count)]
    if op.type == "StridedSlice" and first.tensor.ndim == 1:
        return [_sliced(op, inputs, count)]
    if op.type == "StridedSlice":
        masks = op.attrs["ellipsis_mask"] or op.attrs["new_axis_mask"] or op.attrs["shrink_axis_mask"] & 1
        need(not masks and op.attrs["begin_mask"] & op.attrs["end_mask"] & 1 and not any(x.varies for x in inputs[1:]))
        need((steps := constant_value(tensors[3])) is not None and steps[0] == 1)
        return [Value(execute(op.op_def, tensors, dict(op.attrs))[0], True, first.owners)]
    need(first.tensor.ndim == 1)
    if op.type in ("UnsortedSegmentSum", "RaggedTensorToTensor"):
        return [_segment_sums(inputs, count) if op.type == "UnsortedSegmentSum" else _to_tensor(op, inputs)]
    if op.type in ("Shape", "Size"):
        lengths = raw.Cast(lengths_of(first.owners, count), DstT=op.outputs[0].dtype)
        return [Value(lengths if op.type == "Shape" else lengths[:, 0], True)]
    if op.type == "Pad":
        return [_padded(inputs[0], inputs[1], count)]
    if op.type == "Reshape":
        return [_reshaped(inputs[0], inputs[1], count)]
    if op.type == "StringNGrams":
        return _ngrams(op, inputs[0], inputs[1], count)
    if op.type in ("ReduceJoin", "UnicodeEncode"):
        return [(_joined if op.type == "ReduceJoin" else _characters)(op, inputs[0], inputs[1], count)]
    if op.type in ON_EACH:
        need(not any(x.varies for x in inputs[1:]))
    else:
        need(op.type in _ELEMENTWISE or op.op_def.shape is broadcast_shape)
        need(all(x.owners is first.owners and x.tensor.ndim == 1 if x.varies else x.tensor.ndim == 0 for x in inputs))
    outputs = execute(op.op_def, tensors, dict(op.attrs))
    need(all(y.ndim == 1 for y in outputs))
    return [Value(y, True, first.owners) for y in outputs]
