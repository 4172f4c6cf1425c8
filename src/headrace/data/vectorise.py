"""Rewrites a function of one element into one of many, where that gives exactly the same values.

It uses the batching rules of tf.vectorized_map, but never loops, reorders a sum or draws random numbers differently.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import context, dtypes
from headrace.core.graph import Graph, Operation, Subgraph, subgraphs
from headrace.core.registry import raw
from headrace.core.tensor import EagerTensor
from headrace.data.runs import fitting
from headrace.function.batching import Call, NoRule, rule_for
from headrace.ops.declare import broadcast_shape, no_work
from headrace.ops.dispatch import execute
from headrace.ops.lookup import StaticTable
from headrace.runtime.executor import executor_for

# On floats, the order in which these add may depend on the size of the batch.
_SUMMING = tuple("Avg Cum Euclidean LRN LogSoftmax Mean Prod Scatter Softmax SparseSoftmax Sum Tensor Unsorted".split())
# Host ops that treat each element of their first input alone, and may add axes after its own.
_ON_EACH = frozenset(
    """AsString Bucketize DecodeBase64 DecodeCSV DecodePaddedRaw DecodeRaw EncodeBase64 RegexFullMatch RegexReplace
    StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip StringToHashBucket
    StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper""".split()
)


def _need(condition: Any) -> None:
    if not condition:
        raise NoRule


def _on_each(call: Call) -> Any:
    return execute(call.op_def, [call.inputs[0], *call.others()], dict(call.attrs))


def _parse(call: Call) -> Any:
    """Only features of fixed length: padding and sparse indices depend on what else is in the batch."""
    records, shapes = call.inputs[0], call.attrs["dense_shapes"]
    _need(not call.attrs["sparse_types"] and not call.attrs["ragged_value_types"])
    _need(all(None not in shape for shape in (records._dims[1:], *shapes)))
    results = execute(call.op_def, [raw.Reshape(records, [-1]), *call.others()], dict(call.attrs))
    return [raw.Reshape(y, [call.count, *records._dims[1:], *shape]) for y, shape in zip(results, shapes)]


def _look_up(call: Call) -> Any:
    found = call.again(call.shared(0), call.inputs[1], call.shared(2))
    found.set_shape(call.inputs[1].shape)
    return found


def _is_fixed_lookup(op: Operation) -> bool:
    table = op.inputs[0].op.attrs.get("_outside") if op.type == "LookupTableFindV2" else None
    return type(table) is EagerTensor and type(table._value) is StaticTable


def _exact_rule(op: Operation) -> Any:
    if op.type in ("ParseExampleV2", "LookupTableFindV2") or op.type in _ON_EACH:
        return {"ParseExampleV2": _parse, "LookupTableFindV2": _look_up}.get(op.type, _on_each)
    rounds = any(x.dtype.is_floating or x.dtype.is_complex for x in op.inputs) and not op.op_def.exact
    if rounds and op.op_def.shape is not broadcast_shape:
        _need(not op.op_def.host and op.op_def.work in (None, no_work) and not op.type.startswith(_SUMMING))
    _need(found := rule_for(op.op_def))
    return found


def _rewritten(op: Operation, inputs: list[Any], varies: list[bool], count: Any) -> tuple[list[Any], bool]:
    """An op's outputs for a run, and whether they differ from element to element."""
    _need(_is_fixed_lookup(op) or not (op.op_def.stateful or op.has_effects or subgraphs(op.attrs)))
    _need(all(x.ndim is not None for x in inputs))
    if not any(varies):
        return execute(op.op_def, inputs, dict(op.attrs)), False
    if op.type in ("Shape", "Size", "Rank"):
        dims, dtype = inputs[0]._dims[1:], op.outputs[0].dtype
        _need(None not in dims)
        value = dims if op.type == "Shape" else math.prod(dims) if op.type == "Size" else len(dims)
        return [raw.Const(value=np.array(value, dtype.numpy), dtype=dtype)], False
    result = _exact_rule(op)(Call(op.op_def, op.attrs, inputs, varies, count))
    outputs = result if isinstance(result, list) else [result]
    for old, new in zip(op.outputs, outputs):
        if old._dims is not None:
            new.set_shape([None, *old._dims])
    return outputs, True


class Vectorised:
    """A function over runs of up to `longest` elements of given shapes."""

    def __init__(self, function: Subgraph, shapes: Sequence[tuple[int, ...]]) -> None:
        graph, largest = Graph(function.name), 1
        with graph.as_default(), context.overridden(autograph=False):
            inputs = [graph.placeholder(x.dtype, (None, *shape)) for x, shape in zip(function.inputs, shapes)]
            inputs += [graph.placeholder_like(x) for x in function.inputs[len(shapes) :]]
            values = {id(old): (new, at < len(shapes)) for at, (old, new) in enumerate(zip(function.inputs, inputs))}
            count = raw.Shape(inputs[0])[0]
            for op in function.operations:
                found = [values[id(x)] for x in op.inputs]
                outputs, varies = _rewritten(op, [x for x, _ in found], [is_run for _, is_run in found], count)
                values.update({id(old): (new, varies) for old, new in zip(op.outputs, outputs)})
        for x, varies in values.values():
            if varies:
                _need(x.ndim)
                largest = max(largest, math.prod(filter(None, x._dims[1:])) * x.dtype.numpy.itemsize)
        results = [values[id(y)] for y in function.outputs]
        _need(results and all(y.dtype not in (dtypes.variant, dtypes.resource) for y, _ in results))
        self.longest, self._varies = fitting(largest), [varies for _, varies in results]
        _need(self.longest > 1)
        self._run = executor_for(Subgraph(graph, inputs, [y for y, _ in results]))
        self._run.patience = 1

    def __call__(self, arrays: list[Any], captured: list[Any]) -> list[Any]:
        results = zip(self._run([*arrays, *captured]), self._varies)
        return [y if varies else y[None].repeat(len(arrays[0]), 0) for y, varies in results]


def vectorised(function: Subgraph, shapes: tuple[tuple[int, ...], ...]) -> Vectorised | None:
    """The function for runs of elements of these shapes, if there is one."""
    known = function.cache.setdefault(Vectorised, {})
    if shapes not in known and len(known) < 8:
        try:
            known[shapes] = Vectorised(function, shapes)
        except (NoRule, ValueError, TypeError):  # the last two will come again, from the element at fault
            known[shapes] = None
    return known.get(shapes)
