"""Runs a function of one item on a whole batch: traces it, and applies each op's batching rule."""

import contextlib
import functools
import itertools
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
from headrace.function import batching_lists  # noqa: F401
from headrace.function.batching import Call, NoRule, rule_for, stacked
from headrace.function.branches import add_branching_op, trace_branches
from headrace.function.concrete import TracedFunction
from headrace.function.loops import trace_loop
from headrace.function.replay import Replay, replay
from headrace.function.tracing import tensors_in, with_tensors
from headrace.ops.dispatch import execute
from headrace.ops.lists import encoded

_SAME_FOR_ALL = ("Shape", "Size", "Rank", "TensorListLength", "OptionalHasValue")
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


class _NeedsWholeLoop(Exception):
    """A list or an optional differs between items in a way that no batch can hold."""


def _flags_of(tensors: Sequence[Any], found: set[int]) -> list[bool]:
    return [id(x) in found and x.dtype is not dtypes.resource for x in tensors]


def _shared_control_flow(op: Operation, flags: Sequence[bool]) -> list[bool] | None:
    """Which outputs differ between items, for a loop or branch that takes the same way for all; else None."""
    if not op.op_def.traced or not subgraphs(op.attrs):
        return None
    if "body" not in op.attrs:
        branches = subgraphs(op.attrs)
        found: Any = [None if flags[0] else _batched_tensors(branch, flags[1:]) for branch in branches]
        return None if None in found else list(map(any, zip(*map(_flags_of, [b.outputs for b in branches], found))))
    condition, body, carried = op.attrs["cond"], op.attrs["body"], list(flags)
    while (found := _batched_tensors(body, carried)) is not None:
        following = list(map(any, zip(carried, _flags_of(body.outputs, found))))
        if following == carried:
            tested = _batched_tensors(condition, carried)
            return None if tested is None or id(condition.outputs[0]) in tested else carried
        carried = following
    return None


def _batched_tensors(function: Subgraph, batched: Sequence[bool]) -> set[int] | None:
    """The ids of the tensors that differ between items, or None if only a loop over everything is right."""
    found = {id(x) for x, is_batched in zip(function.inputs, batched) if is_batched}
    lost: set[int] = set()  # the lists and optionals of ops that run item by item, which do not stack
    for op in function.operations:
        if any(id(x) in lost for x in op.inputs):
            return None
        if any(leaf.op_def.effects and leaf.type not in _CHECKS for leaf in _leaf_ops(op)):
            return None
        flags = [id(x) in found for x in op.inputs]
        if any(arg.static and flag is True for arg, flag in zip(op.op_def.inputs, op.op_def.group(flags, op.attrs))):
            if op.type != "StridedSlice" or not shapes.is_known(op.outputs[0]._dims):
                return None  # the items' shapes may differ
        if (shared := _shared_control_flow(op, flags)) is not None:
            found.update(id(y) for y, flag in zip(op.outputs, shared) if flag)
            continue
        if rule_for(op.op_def) is None and (any(flags) or _differs_each_time(op)):
            if any(flag and x.dtype is dtypes.variant for x, flag in zip(op.inputs, flags)):
                return None
            lost.update(id(y) for y in op.outputs if y.dtype is dtypes.variant)
        if (any(flags) and op.type not in _SAME_FOR_ALL) or _differs_each_time(op):
            if rule_for(op.op_def) is None and not subgraphs(op.attrs) and op.op_def.host:
                if not all(shapes.is_known(y._dims) or None in (op.inputs[0]._dims or [None]) for y in op.outputs):
                    return None  # its shape depends on values
            found.update(id(y) for y in op.outputs if y.dtype is not dtypes.resource)
    return None if any(id(y) in lost for y in function.outputs) else found


def _stacked_where(wanted: Sequence[bool], flags: Sequence[bool], values: Sequence[Any], count: Any) -> list[Any]:
    try:
        return [stacked(x, count) if want and not flag else x for want, flag, x in zip(wanted, flags, values)]
    except NoRule:
        raise _NeedsWholeLoop from None


def _with_dims(x: Any, dims: shapes.Shape) -> Any:
    x.set_shape(dims)
    return x


class _Batched(Replay):
    """Applies a graph's ops to a batch. The tensors in `batched` get a first axis of `count` items."""

    def __init__(self, function: Subgraph, values: Sequence[Any], batched: set[int], count: Any, loops: bool) -> None:
        super().__init__(function.inputs, values)
        self._batched, self._count, self._loops = batched, count, loops
        self._static_count = count if isinstance(count, int) else None

    def _apply(self, op: Operation) -> None:
        flags = [id(x) in self._batched for x in op.inputs]
        if not any(flags) and not any(id(y) in self._batched for y in op.outputs):
            super()._apply(op)
            return
        call = Call(op.op_def, op.attrs, [self._values[id(x)] for x in op.inputs], flags, self._count)
        outputs: Sequence[Any]
        if (differing := _shared_control_flow(op, flags)) is not None:
            outputs = (self._loop if "body" in op.attrs else self._branch)(op, call, differing)
        else:
            outputs = self._with_own_gradient(op, call) if op.attrs.get("_gradient") else self._by_rule(op, call)
            differing = [op.type not in _SAME_FOR_ALL and y.dtype is not dtypes.resource for y in op.outputs]
        for old, new, differs in zip(op.outputs, outputs, differing):
            if differs and new is not None:
                self._batched.add(id(old))
                if type(new) is not EagerTensor and old._dims is not None and new.dtype.is_numpy_compatible:
                    new.set_shape([self._static_count, *old._dims])
            self._values[id(old)] = new

    def _inner(self, function: Subgraph, values: Sequence[Any], flags: Sequence[bool], wanted: Sequence[bool]) -> Any:
        """Applies a branch or a part of a loop. The `wanted` results are batches."""
        batched = _batched_tensors(function, flags) or set()
        results = _Batched(function, values, batched, self._count, self._loops).run(function)
        return _stacked_where(wanted, _flags_of(function.outputs, batched), results, self._count)

    def _branch(self, op: Operation, call: Call, differing: list[bool]) -> list[Any]:
        arguments = call.inputs[1:], call.batched[1:], differing
        branches = [functools.partial(self._inner, branch, *arguments) for branch in subgraphs(op.attrs)]
        return add_branching_op(call.inputs[0], *trace_branches(branches, "cond"), is_case="branches" in op.attrs)

    def _loop(self, op: Operation, call: Call, differing: list[bool]) -> list[Any]:
        condition, body = op.attrs["cond"], op.attrs["body"]
        first = _stacked_where(differing, call.batched, call.inputs, self._count)
        moving = [i for i, (before, after) in enumerate(zip(body.inputs, body.outputs)) if before is not after]
        kept = [
            (self._static_count, *x._dims)
            if differs and x._dims is not None and x.dtype.is_numpy_compatible
            else x._dims
            for x, differs in zip(body.inputs, differing)
        ]

        def merged(values: Sequence[Any]) -> list[Any]:
            changed = dict(zip(moving, values))
            return [changed.get(position, x) for position, x in enumerate(first)]

        def turn(values: list[Any]) -> list[Any]:
            results = self._inner(body, merged(values), differing, differing)
            return [_with_dims(results[i], kept[i]) for i in moving]

        def holds(values: list[Any]) -> Any:
            return self._inner(condition, merged(values), differing, [False])[0]

        start = [_with_dims(first[i], kept[i]) for i in moving]
        return merged(trace_loop(holds, turn, start, [shapes.TensorShape(kept[i]) for i in moving]))

    def _by_rule(self, op: Operation, call: Call) -> Sequence[Any]:
        try:
            if (rule := rule_for(op.op_def)) is not None:
                result = rule(call)
                return result if isinstance(result, list) else [result]
        except NoRule:
            differing = [*itertools.compress(op.inputs, call.batched), *op.outputs]
            if any(x.dtype is dtypes.variant for x in differing):
                raise _NeedsWholeLoop from None
        if not self._loops and not subgraphs(op.attrs):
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
    if state.graph is None and any(subgraphs(op.attrs) for op in function.operations):
        return _traced(lambda: _run_batched(function, values, flags, count, loops=loops), []).call([])
    if (batched := _batched_tensors(function, flags)) is not None:
        with contextlib.suppress(_NeedsWholeLoop):
            results = _Batched(function, values, batched, count, loops).run(function)
            return _stacked_where([True] * len(results), _flags_of(function.outputs, batched), results, count)
    if not loops:
        raise _needs_loop("The function has effects, lists or shapes that differ between items")
    return mapped_rows(lambda index: replay(function, _items(values, flags, index)), count)


class NotDense(NotImplementedError):
    """The function returns a composite tensor, whose parts do not simply stack."""


def vectorize(function: Callable[..., Any], batches: Sequence[Any], count: Any, *, loops: bool = True) -> Any:
    """Stacks `function(*items)` over the rows of `batches`. With `loops`, an op that has no rule gets a loop."""

    def dense(*items: Any) -> Any:
        return nest.map_structure(lambda y: convert_to_tensor(y) if type(y) is IndexedSlices else y, function(*items))

    traced = _traced(dense, [(x.dtype, x._dims and x._dims[1:]) for x in batches])
    if any(isinstance(leaf, CompositeTensor) for leaf in nest.flatten(traced.structured_outputs)):
        raise NotDense("A vectorized function must return dense tensors")
    for variable in traced.graph.variables.values():
        variable_accessed(variable)
    flags = [True] * len(batches) + [False] * len(traced.captured_inputs)
    results = _run_batched(traced.subgraph, [*batches, *traced.captured_inputs], flags, count, loops=loops)
    return with_tensors(traced.structured_outputs, results)
