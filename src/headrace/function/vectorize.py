"""Runs a function of one item on a whole batch: traces it, and applies each op's batching rule."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.tape import variable_accessed
from headrace.core import dtypes, errors, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph, Operation, Subgraph, subgraphs
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import EagerTensor
from headrace.function.batching import Call, NoRule, rule_for, stacked
from headrace.function.concrete import TracedFunction
from headrace.function.loops import trace_loop
from headrace.function.replay import Replay, replay
from headrace.function.tracing import tensors_in, with_tensors
from headrace.ops.dispatch import execute
from headrace.ops.lists import encoded

_SAME_FOR_ALL = ("Shape", "Size", "Rank")
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "LookupTableFindV2")
_CHECKS = ("Assert", "CheckNumerics")


def _traced(function: Callable[..., Any], likes: Sequence[tuple[Any, shapes.Shape]]) -> TracedFunction:
    with FuncGraph("loop_body").as_default() as graph:
        params = [graph.placeholder(dtype, dims) for dtype, dims in likes]
        return TracedFunction(graph, params, function(*params))


def mapped_rows(row: Callable[[Any], Any], count: Any) -> Any:
    """Stacks `row(index)` for each index below `count`, in a compiled loop."""
    if state.graph is None:
        return _traced(lambda: mapped_rows(row, count), []).call([])
    body = _traced(row, [(dtypes.int32, ())])
    lists = [raw.TensorListReserve(encoded(y._dims), count, element_dtype=y.dtype) for y in body.outputs]

    def turn(values: list[Any]) -> list[Any]:
        index, results = values[0], tensors_in(body.call(values[:1]))
        return [index + 1, *[raw.TensorListSetItem(items, index, y) for items, y in zip(values[1:], results)]]

    lists = trace_loop(lambda values: values[0] < count, turn, [0, *lists], [None] * (len(lists) + 1))[1:]
    length = count if isinstance(count, int) else -1
    return with_tensors(
        body.structured_outputs,
        [
            raw.TensorListStack(items, encoded(y._dims), element_dtype=y.dtype, num_elements=length)
            for items, y in zip(lists, body.outputs)
        ],
    )


def _items(values: Sequence[Any], batched: Sequence[bool], index: Any) -> list[Any]:
    return [x[index] if is_batched else x for x, is_batched in zip(values, batched)]


def _leaf_ops(op: Operation) -> list[Operation]:
    bodies = subgraphs(op.attrs)
    return [leaf for body in bodies for inner in body.operations for leaf in _leaf_ops(inner)] if bodies else [op]


def _differs_each_time(op: Operation) -> bool:
    return any(leaf.op_def.stateful and leaf.type not in _READS + _CHECKS for leaf in _leaf_ops(op))


def _batched_tensors(function: Subgraph, batched: Sequence[bool]) -> set[int] | None:
    """The ids of the tensors that differ between items, or None if only a loop over everything is right."""
    found = {id(x) for x, is_batched in zip(function.inputs, batched) if is_batched}
    for op in function.operations:
        if any(leaf.op_def.effects and leaf.type not in _CHECKS for leaf in _leaf_ops(op)):
            return None
        flags = [id(x) in found for x in op.inputs]
        if any(arg.static and flag is True for arg, flag in zip(op.op_def.inputs, op.op_def.group(flags, op.attrs))):
            if op.type != "StridedSlice" or not shapes.is_known(op.outputs[0]._dims):
                return None  # the items' shapes may differ
        if any(flag and not x.dtype.is_numpy_compatible for x, flag in zip(op.inputs, flags)):
            return None  # lists and optionals do not stack
        if (any(flags) and op.type not in _SAME_FOR_ALL) or _differs_each_time(op):
            if rule_for(op.op_def) is None and not subgraphs(op.attrs) and op.op_def.host:
                if not all(shapes.is_known(y._dims) or None in (op.inputs[0]._dims or [None]) for y in op.outputs):
                    return None  # its shape depends on values
            found.update(id(y) for y in op.outputs if y.dtype is not dtypes.resource)
    return found


class _Batched(Replay):
    """Applies a graph's ops to a batch. The tensors in `batched` get a first axis of `count` items."""

    def __init__(self, function: Subgraph, values: Sequence[Any], batched: set[int], count: Any, loops: bool) -> None:
        super().__init__(function.inputs, values)
        self._batched, self._count, self._loops = batched, count, loops

    def _apply(self, op: Operation) -> None:
        flags = [id(x) in self._batched for x in op.inputs]
        if not any(flags) and not any(id(y) in self._batched for y in op.outputs):
            super()._apply(op)
            return
        call = Call(op.op_def, op.attrs, [self._values[id(x)] for x in op.inputs], flags, self._count)
        outputs = self._with_own_gradient(op, call) if op.attrs.get("_gradient") else self._by_rule(op, call)
        for old, new in zip(op.outputs, outputs):
            if op.type not in _SAME_FOR_ALL and new is not None and new.dtype.is_numpy_compatible:
                self._batched.add(id(old))
                if type(new) is not EagerTensor and old._dims is not None:
                    new.set_shape([self._count if isinstance(self._count, int) else None, *old._dims])
            self._values[id(old)] = new

    def _by_rule(self, op: Operation, call: Call) -> Sequence[Any]:
        try:
            if (rule := rule_for(op.op_def)) is not None:
                result = rule(call)
                return result if isinstance(result, list) else [result]
        except NoRule:
            pass
        if not self._loops:
            raise _needs_loop(f"{op.type} has no batching rule for this use")

        def row(index: Any) -> list[Any]:
            outputs = execute(op.op_def, _items(call.inputs, call.batched, index), dict(op.attrs))
            return [y if y.dtype.is_numpy_compatible else None for y in outputs]

        outputs = mapped_rows(row, self._count)
        if "body" in op.attrs:  # a loop hands its variables on
            return [x if y is None else y for x, y in zip(call.inputs, outputs)]
        return outputs

    def _with_own_gradient(self, op: Operation, call: Call) -> Sequence[Any]:
        inputs = [x if x.dtype is dtypes.resource else call.each(i) for i, x in enumerate(call.inputs)]
        return raw.IdentityN(inputs, _gradient=self._relocated(op))

    def _in_gradient_form(self, gradient: Any) -> Any:
        return None if gradient is None else convert_to_tensor(gradient)

    def _run_gradient(
        self, op: Operation, function: Subgraph, values: Sequence[Any], origins: Sequence[Any], outline: list[Any]
    ) -> list[Any]:
        if not any(id(y) in self._batched for y in op.outputs):
            return super()._run_gradient(op, function, values, origins, outline)
        flags = [id(origin) in self._batched for origin in origins]
        found = with_tensors(outline, _run_batched(function, values, flags, self._count, loops=True))
        return [
            raw.Sum(dx, 0) if dx is not None and x.dtype is dtypes.resource else dx for x, dx in zip(op.inputs, found)
        ]


def _needs_loop(problem: str) -> ValueError:
    return ValueError(errors.describe(problem, errors.user_site(), "pass fallback_to_while_loop=True"))


def _run_batched(
    function: Subgraph, values: Sequence[Any], flags: Sequence[bool], count: Any, *, loops: bool
) -> list[Any]:
    batched = _batched_tensors(function, flags)
    if batched is None:
        if not loops:
            raise _needs_loop("The function has effects, lists or shapes that differ between items")
        return mapped_rows(lambda index: replay(function, _items(values, flags, index)), count)
    results = _Batched(function, values, batched, count, loops).run(function)
    return [y if id(old) in batched else stacked(y, count) for old, y in zip(function.outputs, results)]


def vectorize(function: Callable[..., Any], batches: Sequence[Any], count: Any, *, loops: bool = True) -> Any:
    """Stacks `function(*items)` over the rows of `batches`. With `loops`, an op that has no rule gets a loop."""

    def dense(*items: Any) -> Any:
        return nest.map_structure(lambda y: convert_to_tensor(y) if type(y) is IndexedSlices else y, function(*items))

    traced = _traced(dense, [(x.dtype, x._dims and x._dims[1:]) for x in batches])
    if any(isinstance(leaf, CompositeTensor) for leaf in nest.flatten(traced.structured_outputs)):
        raise NotImplementedError("A vectorized function must return dense tensors; use tf.map_fn")
    for variable in traced.graph.variables.values():
        variable_accessed(variable)
    flags = [True] * len(batches) + [False] * len(traced.captured_inputs)
    results = _run_batched(traced.subgraph, [*batches, *traced.captured_inputs], flags, count, loops=loops)
    return with_tensors(traced.structured_outputs, results)
