"""Rewrites a function of one element into one of many, where that gives exactly the same values.

It uses the batching rules of tf.vectorized_map, but never loops, reorders a sum or draws random numbers differently.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import context
from headrace.core.graph import Graph, Operation, Subgraph, subgraphs
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import EagerTensor
from headrace.data.runs import Rows, Run, fitting, stack
from headrace.function.batching import Call, NoRule, rule_for
from headrace.ops.declare import broadcast_shape, no_work
from headrace.ops.dispatch import execute
from headrace.ops.lookup import StaticTable
from headrace.runtime.executor import executor_for

# On floats, the order in which these add may depend on the size of the batch.
_SUMMING = tuple("Avg Cum Euclidean LRN LogSoftmax Mean Prod Scatter Softmax SparseSoftmax Sum Tensor Unsorted".split())
_LONGEST_RANGE = 1 << 16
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
    _need(call.inputs[0]._dims[1:] == (1,))
    indices, words, _ = execute(call.op_def, [call.inputs[0][:, 0], *call.others()], dict(call.attrs))
    owners = indices[:, 0]
    shapes = raw.PadV2(_lengths(owners, call.count), [[0, 0], [1, 0]], 1)
    return [_Value(indices * [0, 1], True, owners), _Value(words, True, owners), _Value(shapes, True)]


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
    span, step = constant_value(limit.op.inputs[1]), constant_value(step)
    _need(span is not None and step is not None and step > 0 and 0 <= span <= _LONGEST_RANGE * int(step))
    return _Value(starts[:, None] + np.arange(0, span, step, start.dtype.numpy), True)


def _on_uneven(op: Operation, inputs: list[_Value]) -> list[_Value]:
    """An op on vectors of different lengths, which must treat each of their items alone."""
    first, *others = inputs
    _need(first.owners is not None and first.tensor.ndim == 1 and not any(x.varies for x in others))
    if op.type == "Reshape":
        _need(np.array_equal(constant_value(others[0].tensor), [-1]))
        return [first]
    _need(op.type in _ON_EACH or op.type in ("Cast", "Identity", "Equal") or op.op_def.shape is broadcast_shape)
    _need(op.type in _ON_EACH or all(x.tensor.ndim == 0 for x in others))
    outputs = execute(op.op_def, [x.tensor for x in inputs], dict(op.attrs))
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
        return [_Value(_look_up(call), True, inputs[1].owners)] if _is_fixed_lookup(op) else _on_uneven(op, inputs)
    if op.type in ("ParseExampleV2", "StringSplitV2"):
        return _parse(call) if op.type == "ParseExampleV2" else _split_text(call)
    if op.type == "Range" and call.batched[0]:
        return [_range(op, call.inputs[0])]
    if op.type in ("Shape", "Size", "Rank"):
        dims, dtype = call.inputs[0]._dims[1:], op.outputs[0].dtype
        _need(None not in dims)
        value = dims if op.type == "Shape" else math.prod(dims) if op.type == "Size" else len(dims)
        return [_Value(raw.Const(value=np.array(value, dtype.numpy), dtype=dtype), False)]
    result = _exact_rule(op)(call)
    outputs = result if isinstance(result, list) else [result]
    for old, new in zip(op.outputs, outputs):
        if old._dims is not None:
            new.set_shape([None, *old._dims])
    return [_Value(y, True) for y in outputs]


class Vectorised:
    """A function over runs of up to `longest` elements of given forms."""

    def __init__(self, function: Subgraph, forms: Sequence[Any]) -> None:
        self._varies = [type(form) is not Shared for form in forms]
        shapes = [form.shape if type(form) is Shared else (None, *form) for form in forms]
        graph, largest = Graph(function.name), 1
        with graph.as_default(), context.overridden(autograph=False):
            inputs = [graph.placeholder(x.dtype, shape) for x, shape in zip(function.inputs, shapes)]
            inputs += [graph.placeholder_like(x) for x in function.inputs[len(shapes) :]]
            varying = itertools.chain(self._varies, itertools.repeat(False))
            values = dict(zip(map(id, function.inputs), map(_Value, inputs, varying)))
            count = raw.Shape(inputs[self._varies.index(True)])[0]
            for op in function.operations:
                values.update(zip(map(id, op.outputs), _rewritten(op, [values[id(x)] for x in op.inputs], count)))
        for x, varies, _ in values.values():
            if varies:
                _need(x.ndim)
                largest = max(largest, math.prod(filter(None, x._dims[1:])) * x.dtype.numpy.itemsize)
        self._results = [values[id(y)] for y in function.outputs]
        for y in [y.tensor for y in self._results if not y.varies and y.tensor.dtype.is_numpy_compatible]:
            largest = max(largest, math.prod(filter(None, y._dims or ())) * y.dtype.numpy.itemsize)
        self.longest = fitting(largest)
        _need(self.longest > 1 and self._results and all(y.tensor.dtype.is_numpy_compatible for y in self._results))
        owners = [y.owners for y in self._results if y.owners is not None]
        self._run = executor_for(Subgraph(graph, inputs, [y.tensor for y in self._results] + owners))
        self._run.patience = 1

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
                bounds = np.searchsorted(next(owners), np.arange(count + 1)).tolist()
                parts.append([x[start:stop] for start, stop in itertools.pairwise(bounds)])
        return list(zip(*parts))


def vectorised(function: Subgraph, shapes: tuple[Any, ...]) -> Vectorised | None:
    """The function for runs of elements of these forms, if there is one."""
    known = function.cache.setdefault(Vectorised, {})
    if shapes not in known and len(known) < 8:
        try:
            known[shapes] = Vectorised(function, shapes)
        except (NoRule, ValueError, TypeError):  # the last two will come again, from the element at fault
            known[shapes] = None
    return known.get(shapes)
