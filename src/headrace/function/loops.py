"""tf.while_loop, its op and its gradient.

The op's inputs are a counter, the loop's values and whatever it captures. The body returns all of
them, the captured ones unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.backprop import is_differentiable, needed_for, reaching, records_of, zero_gradient
from headrace.core import dtypes, errors, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph, Graph, Operation, Subgraph
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TypeSpec
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.function.backward import BackwardGraph, gradients_of
from headrace.function.branches import as_condition
from headrace.function.replay import Replay, truth
from headrace.function.tracing import as_graph_value, scope_for, shared_captures, tensors_in, tracing_into, with_tensors
from headrace.ops.declare import X, op
from headrace.ops.dispatch import Traced
from headrace.ops.lists import encoded
from headrace.runtime.executor import inner_executor

_VARIABLE_READS = ("ReadVariableOp", "ResourceGather", "VariableShape")


def _run(values: list[X], *, cond: Subgraph, body: Subgraph) -> list[X]:
    holds, step = inner_executor(cond), inner_executor(body)
    while truth(holds(values)[0]):
        values = step(values)
    return values


def _forms(values: list[X], *, cond: Subgraph, body: Subgraph) -> list[Traced]:
    return [Traced(x._dims, None, x._contents) for x in body.inputs]


def _add_loop(
    graphs: Sequence[Graph], params: Sequence[list[X]], results: Sequence[list[X]], first: list[X]
) -> list[X]:
    """Adds the op for a traced condition and body, and gives the carried values after it."""
    holds, following = ([graph.capture(x) for x in each] for graph, each in zip(graphs, results))
    captures, (seen_by_condition, seen_by_body) = shared_captures(graphs)
    condition = Subgraph(graphs[0], params[0] + seen_by_condition, holds)
    body = Subgraph(graphs[1], params[1] + seen_by_body, following + seen_by_body)
    loop = raw.While if condition.stateful or body.stateful else raw.StatelessWhile
    return loop(first + captures, cond=condition, body=body, name=getattr(graphs[1], "scope", "while"))[: len(first)]


def _differentiated(body: Subgraph, needed: Sequence[bool], incoming: Sequence[X]) -> list[int]:
    """The carried values on some path, over any number of turns, from a source to an output with a gradient."""
    records = records_of(body.operations)
    fed = {i for i, wanted in enumerate(needed) if wanted and is_differentiable(body.inputs[i])}
    while True:
        kept, dependent = reaching(records, [body.inputs[i] for i in fed])
        more = {i for i, y in enumerate(body.outputs) if id(y) in dependent} - fed
        if not more:
            break
        fed |= more
    feeding = {i for i, dy in enumerate(incoming) if dy is not None}
    while True:
        used = {id(body.outputs[i]) for i in feeding}
        for record in reversed(kept):
            if not used.isdisjoint(map(id, record.outputs)):
                used.update(id(x) for x in record.inputs if id(x) in dependent)
        more = {i for i, x in enumerate(body.inputs) if id(x) in used} - feeding
        if not more:
            return sorted(fed & feeding)
        feeding |= more


class _Saver:
    """Makes a forward loop push values onto lists, for its backward loop to pop."""

    def __init__(self, forward: Operation) -> None:
        self.forward = forward
        self.condition, self.body = forward.attrs["cond"], forward.attrs["body"]
        self.inputs, self.outputs, self.condition_inputs = (
            list(self.body.inputs),
            list(self.body.outputs),
            list(self.condition.inputs),
        )
        self.lists: list[tuple[X, X, X]] = []  # after the forward loop; before and after a backward turn
        # Where both loops are in one graph the compiler finds what is invariant, and tapes may be watching.
        self._invariant = self._invariant_tensors() if isinstance(state.graph, BackwardGraph) else set()

    def _invariant_tensors(self) -> set[int]:
        """The ids of the body's tensors that are the same in every turn, and that cannot fail to compute."""
        users = [user for user in self.body.operations + self.condition.operations if user.type not in _VARIABLE_READS]
        used = {id(x) for user in users for x in user.inputs if x.dtype is dtypes.resource}
        written = {id(x) for x, seen in zip(self.inputs, self.condition_inputs) if id(x) in used or id(seen) in used}
        found = {id(x) for x, y in zip(self.inputs, self.outputs) if x is y} - written
        for step in self.body.operations:
            is_pure = not (step.op_def.stateful or step.op_def.host or step.op_def.reenters)
            is_arithmetic = is_pure and step.outputs[0].dtype.is_floating and "Gather" not in step.type
            if (is_arithmetic or step.type in ("ReadVariableOp", "Const")) and all(id(x) in found for x in step.inputs):
                found.update(map(id, step.outputs))
        return found

    def _hoisted(self, tensor: SymbolicTensor) -> X:
        """An invariant tensor, computed once. It passes through the loop, which places it just before that."""
        with self.forward.graph.as_default():
            value = Replay(self.body.inputs, self.forward.inputs[: len(self.body.inputs)]).value(tensor)
        self.outputs.append(self._add_input(value))
        self.forward.add_output(value.dtype, value._dims)
        return value

    def _add_input(self, value: X) -> X:
        self.forward.inputs = [*self.forward.inputs, value]
        self.condition_inputs.append(self.condition.graph.placeholder_like(value))
        self.inputs.append(self.body.graph.placeholder_like(value))
        return self.inputs[-1]

    def fetch(self, graph: BackwardGraph, tensor: SymbolicTensor) -> X:
        if id(tensor) in self._invariant:
            return Graph.capture(graph, self._hoisted(tensor))
        forward, shape = self.forward, encoded(tensor._dims)
        with forward.graph.as_default():
            empty = raw.EmptyTensorList(shape, -1, element_dtype=tensor.dtype)
        with self.body.graph.as_default():
            self.outputs.append(raw.TensorListPushBack(self._add_input(empty), tensor))
        before = graph.placeholder_like(empty)
        after, value = raw.TensorListPopBack(before, shape, element_dtype=tensor.dtype)
        self.lists.append((forward.add_output(dtypes.variant, (), empty._contents), before, after))
        value._contents = tensor._contents
        return value

    def lend_list(self, graph: BackwardGraph, filled: X) -> tuple[X, X]:
        """Has an inner loop go on with one list through all turns of this one, in place of a new list in each.

        Gives that list after this loop, and the backward graph's stand-in for it.
        """
        inner, position = filled.op, filled.value_index
        dtype, shape = filled._contents
        with self.forward.graph.as_default():
            empty = raw.EmptyTensorList(encoded(shape), -1, element_dtype=dtype)
        inner.inputs = [*inner.inputs[:position], self._add_input(empty), *inner.inputs[position + 1 :]]
        self.outputs.append(filled)
        return self.forward.add_output(dtypes.variant, (), empty._contents), graph.placeholder_like(empty)

    def finish(self) -> None:
        self.forward.attrs = {
            "T": tuple([x.dtype for x in self.inputs]),
            "cond": Subgraph(self.condition.graph, self.condition_inputs, self.condition.outputs),
            "body": Subgraph(self.body.graph, self.inputs, self.outputs),
        }


class _BackwardBody(BackwardGraph):
    """The body of a loop's gradient."""

    def __init__(self, saver: _Saver) -> None:
        super().__init__(saver.body.graph, state.graph, saver.fetch)
        self.saver = saver


def _gradient(node: Any, *incoming: X) -> list[Any]:
    """A second loop, with as many turns, that carries the gradients."""
    forward = node.outputs[0].op
    saver = _Saver(forward)
    body = saver.body
    active = _differentiated(body, node.needed, incoming)
    if not active:
        return []
    fixed = [before is after for before, after in zip(body.inputs, body.outputs)]
    first = [
        zero_gradient(forward.inputs[i] if fixed[i] else forward.outputs[i]) if incoming[i] is None else incoming[i]
        for i in active
    ]
    graph = _BackwardBody(saver)
    graph.passed_in.update((id(x), outside) for x, outside, same in zip(body.inputs, forward.inputs, fixed) if same)
    with graph.as_default():
        counter = graph.placeholder(dtypes.int32, ())
        carried = [
            graph.placeholder(dy.dtype, dy._dims if fixed[i] else body.inputs[i]._dims, None, dy._contents)
            for i, dy in zip(active, first)
        ]
        found = gradients_of(body, [body.outputs[i] for i in active], carried, [body.inputs[i] for i in active])
        following = [
            zero_gradient(body.inputs[i]) if dx is None else convert_to_tensor(dx) for i, dx in zip(active, found)
        ]
        following = [graph.capture(x) for x in (counter + 1, *following)]
    saver.finish()
    lists, before, after = (list(part) for part in zip(*saver.lists)) if saver.lists else ([], [], [])
    around, lent = state.graph, []
    if type(around) is _BackwardBody and around.forward is forward.graph:
        lent = [around.saver.lend_list(around, filled) for filled in lists]
        lists = [stand_in for _, stand_in in lent]
    params = [counter, *carried, *before]
    with FuncGraph("while_grad_cond").as_default() as test:
        test_params = [test.placeholder_like(x) for x in params]
        holds = test_params[0] < forward.outputs[0]
    results = _add_loop(
        [test, graph], [test_params, params], [[holds], following + after], [convert_to_tensor(0), *first, *lists]
    )
    for (filled, stand_in), rest in zip(lent, results[1 + len(first) :]):
        around.saver.lists.append((filled, stand_in, rest))
    by_position = dict(zip(active, results[1:]))
    return [by_position.get(position) for position in range(len(node.inputs))]


def _connected(node: Any) -> list[Any]:
    """The inputs that a gradient could reach from some value that the loop changes."""
    body = node.attrs["body"]
    return needed_for(body, [y for x, y in zip(body.inputs, body.outputs) if y is not x], node.inputs)


_gradient.connected = _connected  # type: ignore[attr-defined]

for _name in ("While", "StatelessWhile"):
    _options: dict[str, Any] = {"stateful": _name == "While", "reenters": True, "partial": True}
    op(
        _name,
        "input: *T -> output: *T",
        _forms,
        _gradient,
        traced=lambda region, values, *, cond, body: region.loop(values, cond, body),
        **_options,
    )(_run)


def _loop_value(value: Any) -> Any:
    return value if isinstance(value, Tensor | CompositeTensor) else convert_to_tensor(value)


def _invariant_shapes(value: Any, invariant: Any) -> list[shapes.Shape]:
    """The shapes that one loop value's tensors keep through the loop."""
    tensors = tensors_in(value)
    if invariant is None or (isinstance(value, CompositeTensor) and not isinstance(invariant, TypeSpec)):
        return [x._dims for x in tensors]
    kept = (
        [part.shape._dims for part in tensors_in(invariant)]
        if isinstance(invariant, TypeSpec)
        else [shapes.as_shape(invariant)]
    )
    for shape, x in zip(kept, tensors, strict=True):
        if not shapes.covers(shape, x._dims):
            raise ValueError(f"A loop value of shape {x.shape} does not fit its shape invariant {shape}")
    return kept


def _check_turn(name: str, before: list[X], after: list[X]) -> None:
    if [x.dtype for x in before] != [x.dtype for x in after]:
        found = (", ".join(x.dtype.name for x in each) or "None" for each in (before, after))
        raise TypeError(
            errors.describe("{} is {} before the loop, but {} after one turn".format(name, *found), errors.user_site())
        )
    for x, y in zip(before, after):
        if not shapes.covers(x._dims, y._dims):
            fix = "give it a shape invariant with None for the sizes that change"
            problem = f"{name} has shape {x.shape} before the loop, but {y.shape} after one turn"
            raise ValueError(errors.describe(problem, errors.user_site(), fix))


def trace_loop(
    condition: Callable[..., Any],
    body: Callable[..., Any],
    values: list[Any],
    invariants: Sequence[Any],
    limit: Any = None,
    names: Sequence[str] | None = None,
    name: str | None = None,
) -> list[Any]:
    """Adds a loop over a flat list of tensors and composite tensors. `body` maps such a list to another."""
    values = [_loop_value(value) for value in values]
    kept = [shape for value, invariant in zip(values, invariants) for shape in _invariant_shapes(value, invariant)]
    first = [convert_to_tensor(0), *tensors_in(values)]
    graphs, scope = (FuncGraph("while_cond"), FuncGraph("while_body")), scope_for(name or "while")
    params = [
        [graph.placeholder(x.dtype, shape, None, x._contents) for x, shape in zip(first, [(), *kept])]
        for graph in graphs
    ]
    with tracing_into(graphs[0], scope):
        holds = as_condition(condition(with_tensors(values, params[0][1:])))
        if limit is not None:
            holds = raw.LogicalAnd(raw.Cast(params[0][0], DstT=limit.dtype) < limit, holds)
    with tracing_into(graphs[1], scope):
        before = with_tensors(values, params[1][1:])
        after = [as_graph_value(y) if y is None else _like(y, x) for x, y in zip(before, body(before), strict=True)]
        for position, (x, y) in enumerate(zip(before, after)):
            _check_turn(repr(names[position]) if names else f"Loop value {position}", tensors_in(x), tensors_in(y))
        following = [params[1][0] + 1, *tensors_in(after)]
    return with_tensors(after, _add_loop(graphs, params, [[holds], following], first)[1:])


def _like(value: Any, before: Any) -> Any:
    return convert_to_tensor(value, dtype_hint=before.dtype) if isinstance(before, Tensor) else _loop_value(value)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` with `body(*loop_vars)` for as long as `cond(*loop_vars)` holds."""
    if not callable(cond) or not callable(body):
        raise TypeError("cond and body must be callable")
    if parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be positive, not {parallel_iterations}")
    limit = None if maximum_iterations is None else convert_to_tensor(maximum_iterations)
    if limit is not None and limit._dims not in ((), None):
        raise ValueError(f"maximum_iterations must be a scalar, but has shape {limit.shape}")
    outline = loop_vars if isinstance(loop_vars, list | tuple) else [loop_vars]

    def step(flat: list[Any]) -> list[Any]:
        result = body(*nest.pack_sequence_as(outline, flat))
        if len(outline) == 1 and not (
            isinstance(result, list | tuple)
            and len(result) == 1
            and nest.is_nested(result[0]) == nest.is_nested(outline[0])
        ):
            result = [result]
        nest.assert_same_structure(outline, result, check_types=False)
        return nest.flatten(result)

    values = nest.flatten(outline)
    if state.graph is None:
        turns = 0
        while (limit is None or turns < int(limit)) and cond(*nest.pack_sequence_as(outline, values)):
            values, turns = step(values), turns + 1
        values = [_loop_value(value) for value in values]
    else:
        invariants = (
            [None] * len(values) if shape_invariants is None else nest.flatten_up_to(loop_vars, shape_invariants)
        )
        values = trace_loop(
            lambda flat: cond(*nest.pack_sequence_as(outline, flat)), step, values, invariants, limit, name=name
        )
    if not back_prop:
        values = with_tensors(values, [raw.StopGradient(x) for x in tensors_in(values)])
    return nest.pack_sequence_as(loop_vars, values)
