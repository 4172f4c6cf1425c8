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
from headrace.core.tensor import EagerTensor
from headrace.data import layouts
from headrace.data.bulk_strings import STRING_RULES
from headrace.data.resizing import pipeline_executor
from headrace.data.runs import Rows, Run, fitting, stack
from headrace.data.uneven import ON_EACH, Value, need, on_uneven, ranges
from headrace.function.batching import Call, NoRule, rule_for
from headrace.ops.declare import broadcast_shape, no_work
from headrace.ops.dispatch import execute
from headrace.ops.lookup import StaticTable

# On floats, the order in which these add may depend on the size of the batch.
_SUMMING = tuple("Avg Cum Euclidean LRN LogSoftmax Mean Prod Scatter Softmax SparseSoftmax Sum Tensor Unsorted".split())
_STRING_BYTES = 1024  # a guess, with what is made of it
_MOST_SEQUENCES = 64  # that are parsed at once, since they are padded to the longest
_TEXT_PATIENCE = 32  # times the usual, before compiling. Beside work on strings, NumPy is nearly as quick.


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
    if op.type == "LookupTableFindV2" or op.type in ON_EACH:
        return _on_each if op.type in ON_EACH else _look_up
    rounds = any(x.dtype.is_floating or x.dtype.is_complex for x in op.inputs) and not op.op_def.exact
    if rounds and op.op_def.shape is not broadcast_shape:
        need(not op.op_def.host and op.op_def.work in (None, no_work) and not op.type.startswith(_SUMMING))
    need(found := rule_for(op.op_def))
    return found


def _rewritten(op: Operation, inputs: list[Value], count: Any) -> list[Value]:
    """An op's outputs for a run of `count` elements."""
    need(_is_fixed_lookup(op) or not (op.op_def.stateful or op.has_effects or subgraphs(op.attrs)))
    call = Call(op.op_def, op.attrs, [x.tensor for x in inputs], [x.varies for x in inputs], count)
    need(all(x.ndim is not None for x in call.inputs))
    if not any(call.batched):
        return [Value(y, False) for y in execute(op.op_def, list(call.inputs), dict(op.attrs))]
    if any(x.owners is not None for x in inputs):
        if _is_fixed_lookup(op) and not inputs[1].padding:
            return [Value(_look_up(call), True, inputs[1].owners)]
        return on_uneven(op, inputs, count)
    if op.type in STRING_RULES:
        return STRING_RULES[op.type](call)
    if op.type == "Range":
        return [ranges(op, inputs)]
    if op.type in ("Shape", "Size", "Rank"):
        dims, dtype = call.inputs[0]._dims[1:], op.outputs[0].dtype
        need(None not in dims)
        value = {"Shape": dims, "Size": math.prod(dims), "Rank": len(dims)}[op.type]
        return [Value(raw.Const(value=np.array(value, dtype.numpy), dtype=dtype), False)]
    result = _exact_rule(op)(call)
    outputs = result if isinstance(result, list) else [result]
    for old, new in zip(op.outputs, outputs):
        if old._dims is not None:
            new.set_shape([None, *old._dims])
    return [Value(y, True) for y in outputs]


def _traced(function: Subgraph, forms: Sequence[Any]) -> tuple[Graph, list[Any], dict[int, Value]]:
    """A graph for whole runs, its inputs, and what stands for each tensor. It leaves out ops that have no rule."""
    varies = [type(form) is not Shared for form in forms]
    shapes = [form.shape if type(form) is Shared else (None, *form) for form in forms]
    graph = Graph(function.name)
    with graph.as_default(), context.overridden(autograph=False):
        inputs = [graph.placeholder(x.dtype, shape) for x, shape in zip(function.inputs, shapes)]
        inputs += [graph.placeholder_like(x) for x in function.inputs[len(shapes) :]]
        varying = itertools.chain(varies, itertools.repeat(False))
        values = dict(zip(map(id, function.inputs), map(Value, inputs, varying)))
        count = raw.Shape(inputs[varies.index(True)])[0]
        for op in function.operations:
            if all(id(x) in values for x in op.inputs) and all(_is_done(other, values) for other in op.control_inputs):
                with contextlib.suppress(NoRule, ValueError, TypeError):  # the last two come again from an element
                    values.update(zip(map(id, op.outputs), _rewritten(op, [values[id(x)] for x in op.inputs], count)))
    return graph, inputs, values


def _is_done(op: Operation, values: dict[int, Value]) -> bool:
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
        need(all(_is_done(op, values) for op in function.operations))
        largest = 1
        for x, varies, *_ in values.values():
            if varies:
                need(x.ndim)
                item_bytes = _STRING_BYTES if x.dtype is dtypes.string else x.dtype.numpy.itemsize
                largest = max(largest, math.prod(filter(None, x._dims[1:])) * item_bytes)
        self._results = [values[id(y)] for y in function.outputs]
        for y in [y.tensor for y in self._results if not y.varies and y.tensor.dtype.is_numpy_compatible]:
            largest = max(largest, math.prod(filter(None, y._dims or ())) * y.dtype.numpy.itemsize)
        pads = any(op.type == "ParseSequenceExampleV2" for op in function.operations)
        self.longest = min(fitting(largest), _MOST_SEQUENCES) if pads else fitting(largest)
        need(self.longest > 1 and self._results and all(y.tensor.dtype.is_numpy_compatible for y in self._results))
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
