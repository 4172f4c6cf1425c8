"""Rewrites a function of one element into one of many, where that gives exactly the same values.

It uses the batching rules of tf.vectorized_map, but never loops, reorders a sum or draws random numbers differently.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import context, dtypes
from headrace.core.graph import Graph, Operation, Subgraph, subgraphs
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import EagerTensor
from headrace.data import layouts
from headrace.data.resizing import pipeline_executor
from headrace.data.runs import Rows, Run, fitting, stack
from headrace.function.batching import Call, NoRule, rule_for, stacked
from headrace.ops.declare import broadcast_shape, no_work
from headrace.ops.dispatch import execute
from headrace.ops.lookup import StaticTable

# On floats, the order in which these add may depend on the size of the batch.
_SUMMING = tuple("Avg Cum Euclidean LRN LogSoftmax Mean Prod Scatter Softmax SparseSoftmax Sum Tensor Unsorted".split())
_STRING_BYTES = 1024  # a guess, with what is made of it
_TEXT_PATIENCE = 32  # times the usual, before compiling. Beside work on strings, NumPy is nearly as quick.
_LONGEST_RANGE = 1 << 16
_MOST_ZEROS = 1 << 11  # that pad one element of a run
# Host ops that treat each element of their first input alone, and may add axes after its own.
_ON_EACH = frozenset(
    """AsString Bucketize DecodeBase64 DecodeCSV DecodePaddedRaw DecodeRaw EncodeBase64 RegexFullMatch RegexReplace
    StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip StringToHashBucket
    StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper""".split()
)


class _Value(NamedTuple):
    """What stands for one of an element's tensors in a whole run."""

    tensor: Any
    varies: bool  # if so it has a row for each element, unless it has `owners`
    owners: Any = None  # where the elements' tensors differ in length and are joined: the element of each row
    padding: tuple[Any, ...] = ()  # the row splits, default and shape with which these are yet to become matrices


class Shared(NamedTuple):
    """The form of a part that is the same array in every element, as `from_tensors(x).repeat()` gives."""

    shape: tuple[int, ...]


def forms_of(run: Run) -> tuple[Any, ...] | None:
    """For each part of the elements, its one shape or `Shared`; None unless they are alike."""
    if type(run) is Rows:
        return run.shapes
    forms: list[Any] = []
    for first, *others in zip(*run):
        if not isinstance(first, np.ndarray) or not all(x.shape == first.shape for x in others):
            return None
        forms.append(Shared(first.shape) if all(x is first for x in others) else first.shape)
    return tuple(forms) if any(type(form) is not Shared for form in forms) else None


def _need(condition: Any) -> None:
    if not condition:
        raise NoRule


def _on_each(call: Call) -> Any:
    return execute(call.op_def, [call.inputs[0], *call.others()], dict(call.attrs))


def _look_up(call: Call) -> Any:
    found = call.again(call.shared(0), call.inputs[1], call.shared(2))
    found.set_shape(call.inputs[1].shape)
    return found


def _is_fixed_lookup(op: Operation) -> bool:
    table = op.inputs[0].op.attrs.get("_outside") if op.type == "LookupTableFindV2" else None
    return type(table) is EagerTensor and type(table._value) is StaticTable


def _exact_rule(op: Operation) -> Any:
    if op.type == "LookupTableFindV2" or op.type in _ON_EACH:
        return _on_each if op.type in _ON_EACH else _look_up
    rounds = any(x.dtype.is_floating or x.dtype.is_complex for x in op.inputs) and not op.op_def.exact
    if rounds and op.op_def.shape is not broadcast_shape:
        _need(not op.op_def.host and op.op_def.work in (None, no_work) and not op.type.startswith(_SUMMING))
    _need(found := rule_for(op.op_def))
    return found


def _lengths(owners: Any, count: Any) -> Any:
    return raw.UnsortedSegmentSum(raw.OnesLike(owners), owners, count)[:, None]


def _parse(call: Call) -> list[_Value]:
    """Not for features that are padded, since that depends on what else is in the batch."""
    records, shapes, sparse = call.inputs[0], call.attrs["dense_shapes"], call.attrs["num_sparse"]
    _need(not call.attrs["ragged_value_types"] and (records.ndim == 1 or not sparse))
    _need(all(None not in shape for shape in (records._dims[1:], *shapes)))
    results = execute(call.op_def, [raw.Reshape(records, [-1]), *call.others()], dict(call.attrs))
    owners, dense = [indices[:, 0] for indices in results[:sparse]], results[3 * sparse :]
    return [
        *[_Value(indices[:, 1:], True, each) for indices, each in zip(results, owners)],
        *[_Value(values, True, each) for values, each in zip(results[sparse:], owners)],
        *[_Value(_lengths(each, call.count), True) for each in owners],
        *[_Value(raw.Reshape(y, [call.count, *records._dims[1:], *shape]), True) for y, shape in zip(dense, shapes)],
    ]


def _split_text(call: Call) -> list[_Value]:
    _need(call.inputs[0].ndim == 2 and (rows := call.inputs[0]._dims[1]))
    indices, words, _ = execute(call.op_def, [raw.Reshape(call.inputs[0], [-1]), *call.others()], dict(call.attrs))
    owners = indices[:, 0] // rows
    widths = raw.Max(raw.Reshape(_lengths(indices[:, 0], call.count * rows), [-1, rows]), 1, keep_dims=True)
    shapes = raw.PadV2(widths, [[0, 0], [1, 0]], rows)
    return [
        _Value(indices - owners[:, None] * [rows, 0], True, owners),
        _Value(words, True, owners),
        _Value(shapes, True),
    ]


def _same(x: Any, y: Any) -> bool:
    """Whether two tensors of a function without state are computed alike."""
    if x is y or x.op.type != y.op.type or x.op.type == "Placeholder":
        return x is y
    if x.op.type == "Const":
        return np.array_equal(constant_value(x), constant_value(y))
    is_plain = x.op.type in ("AddV2", "Cast", "Mul", "Pack", "StridedSlice") and x.op.attrs == y.op.attrs
    return is_plain and all(map(_same, x.op.inputs, y.op.inputs))


def _range(op: Operation, starts: Any) -> _Value:
    """Only `range(start, start + constant, constant)` on integers, which has one length."""
    start, limit, step = op.inputs
    _need(start.dtype.is_integer and limit.op.type == "AddV2" and _same(limit.op.inputs[0], start))
    span: Any = constant_value(limit.op.inputs[1])
    step = constant_value(step)
    _need(span is not None and step is not None and step > 0 and 0 <= span <= _LONGEST_RANGE * int(step))
    return _Value(starts[:, None] + np.arange(0, span, step, dtype=start.dtype.numpy), True)


def _segment_sums(inputs: list[_Value], count: Any) -> _Value:
    """How ragged tensors count the values in their rows."""
    data, ids, segments = inputs
    size = None if segments.varies else constant_value(segments.tensor)
    _need(
        data.tensor.dtype.is_integer
        and data.owners is ids.owners
        and size is not None
        and ids.tensor.dtype is dtypes.int64
    )
    total, size = raw.Cast(count, DstT=dtypes.int64) * int(size), int(size)  # type: ignore[arg-type]
    places = raw.SelectV2((ids.tensor >= 0) & (ids.tensor < size), ids.tensor + ids.owners * size, total)  # which fails
    sums = raw.Reshape(raw.UnsortedSegmentSum(data.tensor, places, total), [count, size])
    return _Value(sums, True)


def _to_tensor(op: Operation, inputs: list[_Value]) -> _Value:
    shape, values, default, splits, *deeper = inputs
    _need(not deeper and splits.varies and splits.owners is None and not (shape.varies or default.varies))
    _need(list(op.attrs["row_partition_types"]) == ["ROW_SPLITS"] and values.owners is not None)
    sizes, rows = constant_value(shape.tensor), splits.tensor._dims[1]
    _need(sizes is not None and rows and default.tensor.ndim == 0 and np.shape(sizes) in ((), (2,)))
    height, width = np.broadcast_to(sizes, 2).tolist()
    _need(height in (-1, rows - 1) and (np.ndim(sizes) or width == -1) and -1 <= width <= _LONGEST_RANGE)
    return values._replace(padding=(splits.tensor, default.tensor, shape.tensor))


def _places(x: _Value, count: Any) -> tuple[Any, Any]:
    """The length of each element's vector, and the place of each item in its own."""
    lengths = _lengths(x.owners, count)[:, 0]
    starts = raw.GatherV2(raw.Cumsum(lengths, 0, exclusive=True), x.owners, 0)
    return lengths, raw.Cumsum(raw.OnesLike(x.owners), 0, exclusive=True) - starts


def _bound(place: int, lengths: Any) -> Any:
    """Where a slice's constant bound lies in each vector."""
    return raw.Minimum(lengths, np.int64(place)) if place >= 0 else raw.Maximum(lengths + np.int64(place), np.int64(0))


def _sliced(op: Operation, inputs: list[_Value], count: Any) -> _Value:
    """Only `vector[constant]` and `vector[constant:constant]`, perhaps after an ellipsis."""
    x, attrs, last = inputs[0], op.attrs, op.attrs["ellipsis_mask"]
    _need(x.tensor.ndim == 1 and last < 2 and not attrs["new_axis_mask"] and not any(b.varies for b in inputs[1:]))
    begin, end, steps = (np.ravel(constant_value(bound.tensor)).tolist()[last:] for bound in inputs[1:])
    _need(steps == [1] and len(begin) == len(end) == 1 and None not in begin + end)
    lengths, places = _places(x, count)
    starts = raw.Cumsum(lengths, 0, exclusive=True)
    if attrs["shrink_axis_mask"] >> last:
        _need(not attrs["begin_mask"] >> last)
        place = np.int64(begin[0]) + lengths * int(begin[0] < 0)
        is_inside = (place >= 0) & (place < lengths)
        return _Value(
            raw.GatherV2(x.tensor, raw.SelectV2(is_inside, starts + place, np.int64(-1)), 0), True
        )  # or fails
    first = _bound(0 if attrs["begin_mask"] >> last else begin[0], lengths)
    limit = lengths if attrs["end_mask"] >> last else _bound(end[0], lengths)
    kept = raw.Where((places >= raw.GatherV2(first, x.owners, 0)) & (places < raw.GatherV2(limit, x.owners, 0)))[:, 0]
    return _Value(raw.GatherV2(x.tensor, kept, 0), True, raw.GatherV2(x.owners, kept, 0))


def _as_uneven(x: _Value, count: Any) -> _Value:
    """Each element's vector, joined."""
    if x.owners is not None:
        return x
    _need(x.tensor.ndim == 1 + x.varies and (width := x.tensor._dims[-1]))
    rows = x.tensor if x.varies else stacked(x.tensor, count)
    owners = raw.Range(np.int64(0), raw.Cast(count, DstT=dtypes.int64) * width, np.int64(1)) // width
    return _Value(raw.Reshape(rows, [-1]), True, owners)


def _concatenated(inputs: list[_Value], count: Any) -> _Value:
    *parts, axis = inputs
    _need(not axis.varies and np.ravel(constant_value(axis.tensor)).tolist() in ([0], [-1]))
    parts = [_as_uneven(x, count) for x in parts]
    _need(all(x.tensor.ndim == 1 for x in parts))
    lengths, places = zip(*[_places(x, count) for x in parts])
    at, targets = raw.Cumsum(raw.AddN(lengths), 0, exclusive=True), []
    for x, length, place in zip(parts, lengths, places):
        targets.append(raw.GatherV2(at, x.owners, 0) + place)
        at += length
    order = raw.InvertPermutation(raw.ConcatV2(targets, 0))
    values, owners = (raw.ConcatV2(list(each), 0) for each in zip(*[(x.tensor, x.owners) for x in parts]))
    return _Value(raw.GatherV2(values, order, 0), True, raw.GatherV2(owners, order, 0))


def _is_parsed_list(op: Operation) -> bool:
    """Whether SparseToDense is given just what parsing gave for one feature, and so has no gaps to fill."""
    indices, shape, values = op.inputs[:3]
    if indices.op.type != "ParseExampleV2":
        return False
    parsed, count = list(map(id, indices.op.outputs)), indices.op.attrs["num_sparse"]
    return parsed[parsed.index(id(indices)) : 3 * count : count] == [id(indices), id(values), id(shape)]


def _padded(x: _Value, paddings: _Value, count: Any) -> _Value:
    """Vectors of integers, each with its own numbers of zeros before and after it."""
    _need(x.owners is not None and x.tensor.dtype.is_integer and paddings.varies and paddings.owners is None)
    _need(paddings.tensor._dims[1:] == (1, 2))
    zeros, (lengths, places) = raw.Cast(paddings.tensor[:, 0], DstT=dtypes.int64), _places(x, count)
    lengths += raw.Sum(zeros, 1)
    ends, is_modest = raw.Cumsum(lengths, 0), raw.All((zeros >= 0) & (zeros <= _MOST_ZEROS), [0, 1])
    total = raw.SelectV2(is_modest, ends[-1], np.int64(-1))  # which fails
    owners = raw.UpperBound(ends[None], raw.Range(np.int64(0), total, np.int64(1))[None], out_type=dtypes.int64)[0]
    places += raw.GatherV2(ends - lengths + zeros[:, 0], x.owners, 0)
    return _Value(raw.UnsortedSegmentSum(x.tensor, places, total), True, owners)


def _on_uneven(op: Operation, inputs: list[_Value], count: Any) -> list[_Value]:
    """An op on tensors of different lengths, which must treat each of their rows alone."""
    first, tensors = next(x for x in inputs if x.owners is not None), [x.tensor for x in inputs]
    if op.type == "Identity":
        return [first]
    _need(not any(x.padding for x in inputs))
    if op.type == "SparseToDense":
        _need(_is_parsed_list(op) and inputs[3].tensor.ndim == 0 and not inputs[3].varies)
        return [inputs[2]]
    if op.type == "ConcatV2":
        return [_concatenated(inputs, count)]
    if op.type == "StridedSlice" and first.tensor.ndim == 1:
        return [_sliced(op, inputs, count)]
    if op.type == "StridedSlice":
        masks = op.attrs["ellipsis_mask"] or op.attrs["new_axis_mask"] or op.attrs["shrink_axis_mask"] & 1
        _need(not masks and op.attrs["begin_mask"] & op.attrs["end_mask"] & 1 and not any(x.varies for x in inputs[1:]))
        _need((steps := constant_value(tensors[3])) is not None and steps[0] == 1)
        return [_Value(execute(op.op_def, tensors, dict(op.attrs))[0], True, first.owners)]
    _need(first.tensor.ndim == 1)
    if op.type in ("UnsortedSegmentSum", "RaggedTensorToTensor"):
        return [_segment_sums(inputs, count) if op.type == "UnsortedSegmentSum" else _to_tensor(op, inputs)]
    if op.type in ("Shape", "Size"):
        lengths = raw.Cast(_lengths(first.owners, count), DstT=op.outputs[0].dtype)
        return [_Value(lengths if op.type == "Shape" else lengths[:, 0], True)]
    if op.type == "Pad":
        return [_padded(inputs[0], inputs[1], count)]
    if op.type == "Reshape":
        _need(first is inputs[0] and np.array_equal(constant_value(tensors[1]), [-1]))
        return [first]
    if op.type in _ON_EACH:
        _need(not any(x.varies for x in inputs[1:]))
    else:
        _need(op.type in ("Cast", "Equal", "NotEqual", "OnesLike", "SelectV2") or op.op_def.shape is broadcast_shape)
        _need(all(x.owners is first.owners and x.tensor.ndim == 1 if x.varies else x.tensor.ndim == 0 for x in inputs))
    outputs = execute(op.op_def, tensors, dict(op.attrs))
    _need(all(y.ndim == 1 for y in outputs))
    return [_Value(y, True, first.owners) for y in outputs]


def _rewritten(op: Operation, inputs: list[_Value], count: Any) -> list[_Value]:
    """An op's outputs for a run of `count` elements."""
    _need(_is_fixed_lookup(op) or not (op.op_def.stateful or op.has_effects or subgraphs(op.attrs)))
    call = Call(op.op_def, op.attrs, [x.tensor for x in inputs], [x.varies for x in inputs], count)
    _need(all(x.ndim is not None for x in call.inputs))
    if not any(call.batched):
        return [_Value(y, False) for y in execute(op.op_def, list(call.inputs), dict(op.attrs))]
    if any(x.owners is not None for x in inputs):
        if _is_fixed_lookup(op) and not inputs[1].padding:
            return [_Value(_look_up(call), True, inputs[1].owners)]
        return _on_uneven(op, inputs, count)
    if op.type in ("ParseExampleV2", "StringSplitV2"):
        return _parse(call) if op.type == "ParseExampleV2" else _split_text(call)
    if op.type == "Range" and call.batched[0]:
        return [_range(op, call.inputs[0])]
    if op.type in ("Shape", "Size", "Rank"):
        dims, dtype = call.inputs[0]._dims[1:], op.outputs[0].dtype
        _need(None not in dims)
        value = {"Shape": dims, "Size": math.prod(dims), "Rank": len(dims)}[op.type]
        return [_Value(raw.Const(value=np.array(value, dtype.numpy), dtype=dtype), False)]
    result = _exact_rule(op)(call)
    outputs = result if isinstance(result, list) else [result]
    for old, new in zip(op.outputs, outputs):
        if old._dims is not None:
            new.set_shape([None, *old._dims])
    return [_Value(y, True) for y in outputs]


def _traced(function: Subgraph, forms: Sequence[Any]) -> tuple[Graph, list[Any], dict[int, _Value]]:
    """A graph for whole runs, its inputs, and what stands for each tensor. It leaves out ops that have no rule."""
    varies = [type(form) is not Shared for form in forms]
    shapes = [form.shape if type(form) is Shared else (None, *form) for form in forms]
    graph = Graph(function.name)
    with graph.as_default(), context.overridden(autograph=False):
        inputs = [graph.placeholder(x.dtype, shape) for x, shape in zip(function.inputs, shapes)]
        inputs += [graph.placeholder_like(x) for x in function.inputs[len(shapes) :]]
        varying = itertools.chain(varies, itertools.repeat(False))
        values = dict(zip(map(id, function.inputs), map(_Value, inputs, varying)))
        count = raw.Shape(inputs[varies.index(True)])[0]
        for op in function.operations:
            if all(id(x) in values for x in op.inputs) and all(_is_done(other, values) for other in op.control_inputs):
                with contextlib.suppress(NoRule, ValueError, TypeError):  # the last two come again from an element
                    values.update(zip(map(id, op.outputs), _rewritten(op, [values[id(x)] for x in op.inputs], count)))
    return graph, inputs, values


def _is_done(op: Operation, values: dict[int, _Value]) -> bool:
    return bool(op.outputs) and all(id(y) in values for y in op.outputs)


def varying_ops(function: Subgraph, forms: Sequence[Any]) -> set[Operation]:
    """The ops that can be vectorised with all that they need, and whose results differ between elements."""
    values = _traced(function, forms)[2]
    return {op for op in function.operations if _is_done(op, values) and any(values[id(y)].varies for y in op.outputs)}


class Vectorised:
    """A function over runs of up to `longest` elements of given forms."""

    def __init__(self, function: Subgraph, forms: Sequence[Any]) -> None:
        self._varies = [type(form) is not Shared for form in forms]
        graph, inputs, values = _traced(function, forms)
        _need(all(_is_done(op, values) for op in function.operations))
        largest = 1
        for x, varies, *_ in values.values():
            if varies:
                _need(x.ndim)
                item_bytes = _STRING_BYTES if x.dtype is dtypes.string else x.dtype.numpy.itemsize
                largest = max(largest, math.prod(filter(None, x._dims[1:])) * item_bytes)
        self._results = [values[id(y)] for y in function.outputs]
        for y in [y.tensor for y in self._results if not y.varies and y.tensor.dtype.is_numpy_compatible]:
            largest = max(largest, math.prod(filter(None, y._dims or ())) * y.dtype.numpy.itemsize)
        self.longest = fitting(largest)
        _need(self.longest > 1 and self._results and all(y.tensor.dtype.is_numpy_compatible for y in self._results))
        owners = [x for y in self._results if y.owners is not None for x in (y.owners, *y.padding)]
        self._run = pipeline_executor(Subgraph(graph, inputs, [y.tensor for y in self._results] + owners))
        self._run.patience = 1
        if any(x.tensor.dtype is dtypes.string for x in values.values()):
            self._run.cold_seconds *= _TEXT_PATIENCE

    def __call__(self, run: Run, captured: list[Any]) -> Run:
        if type(run) is Rows:
            inputs = run.arrays()
        else:
            inputs = [stack(column) if varies else column[0] for column, varies in zip(zip(*run), self._varies)]
        arrays, count = self._run([*inputs, *captured]), len(run)
        columns = [x if y.varies else x[None].repeat(count, 0) for x, y in zip(arrays, self._results)]
        if len(arrays) == len(columns):
            return Rows(columns)
        owners, parts = iter(arrays[len(columns) :]), []
        for x, y in zip(columns, self._results):
            if y.owners is None:
                parts.append([x[row, ...] for row in range(count)])
            else:
                bounds = np.searchsorted(next(owners), np.arange(count + 1))
                if y.padding:
                    parts.append(layouts.padded_each(x, bounds, *itertools.islice(owners, 3)))
                else:
                    parts.append([x[start:stop] for start, stop in itertools.pairwise(bounds.tolist())])
        return list(zip(*parts))


def vectorised(function: Subgraph, forms: tuple[Any, ...]) -> Vectorised | None:
    """The function for runs of elements of these forms, if there is one."""
    try:
        return Vectorised(function, forms)
    except NoRule:
        return None
