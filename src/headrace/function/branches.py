"""tf.cond and tf.switch_case, their ops and their gradients."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.autodiff.backprop import is_differentiable, needed_for, zero_gradient
from headrace.compiler import arrays
from headrace.compiler.ir import NotCompilable
from headrace.core import dtypes, errors, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph, Graph, Operation, Subgraph, subgraphs
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import SymbolicTensor, is_tensor
from headrace.function.backward import BackwardGraph, gradients_of
from headrace.function.replay import truth
from headrace.function.tracing import (
    as_graph_value,
    graph_scope,
    scope_for,
    shared_captures,
    tensors_in,
    tracing_into,
    with_tensors,
)
from headrace.ops.declare import X, op
from headrace.ops.dispatch import Traced
from headrace.runtime.executor import inner_executor


def _output_forms(branches: Sequence[Subgraph]) -> list[Traced]:
    forms = []
    for outputs in zip(*[branch.outputs for branch in branches]):
        held = [output._contents for output in outputs if output._contents]
        contents = (held[0][0], functools.reduce(shapes.common, [shape for _, shape in held])) if held else None
        forms.append(Traced(functools.reduce(shapes.common, [output._dims for output in outputs]), None, contents))
    return forms


def _run_if(condition: X, inputs: list[X], *, Tout: Any, then_branch: Subgraph, else_branch: Subgraph) -> list[X]:
    return inner_executor(then_branch if truth(condition) else else_branch)(inputs)


def _run_case(index: X, inputs: list[X], *, Tout: Any, branches: Sequence[Subgraph]) -> list[X]:
    if index.ndim:
        raise errors.Fault(f"the branch index must be a scalar, but has shape {index.shape}")
    return inner_executor(branches[int(index) if 0 <= index < len(branches) else -1])(inputs)


def _compile(region: Any, choice: X, inputs: list[X], **attrs: Any) -> list[X]:
    choice = region.use(choice)
    if choice.shape:
        raise NotCompilable("the condition is not a scalar")
    index = choice if "branches" in attrs else arrays.cast(~arrays.cast(choice, arrays.BOOL), arrays.INT32)
    return region.branch(index, subgraphs(attrs), inputs)


def _with_branches(attrs: dict[str, Any], branches: Sequence[Subgraph]) -> dict[str, Any]:
    named = (
        {"branches": tuple(branches)} if "branches" in attrs else dict(zip(("then_branch", "else_branch"), branches))
    )
    return named | {"Tout": tuple([output.dtype for output in branches[0].outputs])}


def add_branching_op(choice: X, graphs: Sequence[Graph], outputs: Sequence[Sequence[X]], *, is_case: bool) -> list[X]:
    """Adds the op that runs one of `graphs`, and gives that one's `outputs`."""
    inside = [[graph.capture(output) for output in each] for graph, each in zip(graphs, outputs)]
    captures, stand_ins = shared_captures(graphs)
    branches = [Subgraph(*parts) for parts in zip(graphs, stand_ins, inside)]
    prefix = "" if any(branch.stateful for branch in branches) else "Stateless"
    attrs = _with_branches({"branches": ()} if is_case else {}, branches)
    name = getattr(graphs[0], "scope", "case" if is_case else "cond")
    return list(getattr(raw, prefix + ("Case" if is_case else "If"))(choice, captures, name=name, **attrs))


def _gradient(node: Any, *incoming: X) -> list[Any]:
    """Another branching op. What it needs of the branch that ran comes out of that one as optionals."""
    forward = node.outputs[0].op
    branches = subgraphs(forward.attrs)
    outputs = [list(branch.outputs) for branch in branches]

    def fetch(number: int, graph: BackwardGraph, tensor: SymbolicTensor) -> X:
        for other, branch in enumerate(branches):
            with branch.graph.as_default():
                outputs[other].append(raw.OptionalFromValue([tensor]) if other == number else raw.OptionalNone())
        optional = forward.add_output(dtypes.variant, ())
        (value,) = raw.OptionalGetValue(optional, output_types=[tensor.dtype], output_shapes=[tensor._dims])
        value._contents = tensor._contents
        return value

    wanted = [
        position for position, x in enumerate(forward.inputs[1:]) if node.needed[position + 1] and is_differentiable(x)
    ]
    graphs, found = [], []
    for number, branch in enumerate(branches):
        graphs.append(BackwardGraph(branch.graph, state.graph, functools.partial(fetch, number)))
        graphs[-1].passed_in.update(zip(map(id, branch.inputs), forward.inputs[1:]))
        with graphs[-1].as_default():
            found.append(
                gradients_of(branch, branch.outputs[: len(incoming)], incoming, [branch.inputs[i] for i in wanted])
            )
    connected = [n for n in range(len(wanted)) if any(each[n] is not None for each in found)]
    results = []
    for graph, each in zip(graphs, found):
        with graph.as_default():
            results.append(
                [zero_gradient(forward.inputs[wanted[n] + 1]) if each[n] is None else each[n] for n in connected]
            )
    forward.attrs = forward.attrs | _with_branches(
        forward.attrs, [Subgraph(b.graph, b.inputs, o) for b, o in zip(branches, outputs)]
    )
    gradients = join_branches(node.inputs[0], graphs, results, is_case="branches" in forward.attrs) if connected else []
    by_position = {wanted[n] + 1: gradient for n, gradient in zip(connected, gradients)}
    return [by_position.get(position) for position in range(len(node.inputs))]


def _connected(node: Any) -> list[Any]:
    """The inputs that a gradient could reach from some result."""
    return [x for branch in subgraphs(node.attrs) for x in needed_for(branch, branch.outputs, node.inputs[1:])]


_gradient.connected = _connected  # type: ignore[attr-defined]

for _name, _choice, _body in [("If", "cond: Tcond", _run_if), ("Case", "branch_index: int32", _run_case)]:
    for _prefix in ("", "Stateless"):
        op(
            _prefix + _name,
            f"{_choice}, input: *Tin -> output: *Tout",
            lambda *_, **attrs: _output_forms(subgraphs(attrs)),
            _gradient,
            stateful=not _prefix,
            reenters=True,
            partial=True,
            traced=_compile,
        )(_body)


def trace_branches(functions: Sequence[Callable[[], Any]], name: str) -> tuple[list[Graph], list[Any]]:
    graphs: list[Graph] = []
    results, scope = [], scope_for(name)
    for number, function in enumerate(functions):
        graphs.append(FuncGraph(f"{name}_{number}"))
        with tracing_into(graphs[-1], scope):
            results.append(function())
    return graphs, results


def _in_common_form(value: Any, *, dense: bool) -> Any:
    if dense:
        return value if value is None else convert_to_tensor(value)
    return IndexedSlices(value.values, raw.Cast(value.indices, DstT=dtypes.int64), value.dense_shape)


def join_branches(
    choice: X, graphs: Sequence[Graph], results: list[Any], *, is_case: bool = False, names: Sequence[str] = ()
) -> Any:
    """The value of whichever traced branch `choice` picks. `names` name the items of the results for errors."""
    leaves = []
    for graph, result in zip(graphs, results):
        try:
            nest.assert_same_structure(results[0], result, check_types=False)
        except ValueError as error:
            raise TypeError(
                errors.describe(f"The branches must return the same structure. {error}", errors.user_site())
            ) from None
        with graph.as_default():
            leaves.append([as_graph_value(leaf) for leaf in nest.flatten(result)])
    labels = [repr(name) for name, item in zip(names, results[0]) for _ in nest.flatten(item)] if names else None
    for position, given in enumerate(zip(*map(nest.flatten, results))):
        for graph, each, leaf in zip(graphs, leaves, given):
            if isinstance(leaf, Operation) and not any(other is None for other in given):
                with graph.as_default():
                    each[position] = convert_to_tensor(True)  # which says that the op has run
        slices = [each[position] for each in leaves if type(each[position]) is IndexedSlices]
        if slices and (len(slices) < len(leaves) or len({x.indices.dtype for x in slices}) > 1):
            for graph, each in zip(graphs, leaves):
                with graph.as_default():
                    each[position] = _in_common_form(each[position], dense=len(slices) < len(leaves))
        forms = dict.fromkeys(", ".join(x.dtype.name for x in tensors_in(each[position])) or "None" for each in leaves)
        if len(forms) > 1:
            label = labels[position] if labels else f"Result {position}"
            problem = f"{label} is {' in one branch and '.join(forms)} in another"
            raise (ValueError if "None" in forms else TypeError)(errors.describe(problem, errors.user_site()))
    outputs = add_branching_op(choice, graphs, [tensors_in(each) for each in leaves], is_case=is_case)
    return nest.pack_sequence_as(results[0], with_tensors(leaves[0], outputs))


def as_condition(value: Any) -> X:
    condition = convert_to_tensor(value)
    if condition._dims and all(size == 1 for size in condition._dims):
        return raw.Reshape(condition, [])
    return condition if condition._dims == () else raw.Squeeze(condition)


def _check_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r}")


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """The result of `true_fn()` if `pred` holds, else of `false_fn()`."""
    _check_callable(true_fn=true_fn, false_fn=false_fn)
    if state.graph is None:
        return true_fn() if pred else false_fn()
    if isinstance(pred, bool):
        raise TypeError("pred must be a tensor, not a Python bool; use a Python `if`")
    return join_branches(as_condition(pred), *trace_branches([true_fn, false_fn], name or "cond"))


def smart_cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Like cond, but traces only the chosen function where `pred` is known."""
    _check_callable(true_fn=true_fn, false_fn=false_fn)
    value = constant_value(pred) if is_tensor(pred) else pred
    if value is None:
        return cond(pred, true_fn, false_fn, name)
    return true_fn() if value else false_fn()


def switch_case(branch_index: Any, branch_fns: Any, default: Any = None, name: str = "switch_case") -> Any:
    """Calls the function with that index. Any other index calls `default`, or else the last function."""
    if not is_tensor(branch_index) or not dtypes.as_dtype(branch_index.dtype).is_integer:
        raise TypeError(f"branch_index must be an integer tensor, not {branch_index!r}")
    items: list[Any] = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    numbered = dict(enumerate(items)) if all(map(callable, items)) else dict(items)
    if not items or sorted(numbered) != list(range(len(items))):
        raise ValueError(f"The branches must be numbered from 0 with no gap or repeat, not {sorted(numbered)}")
    functions = [numbered[index] for index in range(len(items))] + ([] if default is None else [default])
    _check_callable(**{f"branch {index}": function for index, function in enumerate(functions)})
    if state.graph is None:
        return functions[int(branch_index) if 0 <= int(branch_index) < len(functions) else -1]()
    with graph_scope(name or "switch_case"):
        return join_branches(convert_to_tensor(branch_index), *trace_branches(functions, "indexed_case"), is_case=True)


def case(
    pred_fn_pairs: Any, default: Any = None, exclusive: bool = False, strict: bool = False, name: str = "case"
) -> Any:
    """Calls the first function whose predicate holds, or else `default`. With `exclusive`, only one may hold."""
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise TypeError(f"pred_fn_pairs must hold pairs of a predicate and a function, not {pred_fn_pairs!r}")
    _check_callable(**{f"function {index}": function for index, (_, function) in enumerate(pairs)})
    if not all(getattr(pred, "dtype", None) == dtypes.bool for pred, _ in pairs):
        raise TypeError("Each predicate must be a boolean tensor")
    if exclusive or default is None:
        holding = raw.AddN([raw.Cast(as_condition(pred), DstT=dtypes.int32) for pred, _ in pairs] or [0])
        if exclusive:
            raw.Assert(holding <= 1, ["tf.case is exclusive, but more than one predicate holds"])
        if default is None:
            raw.Assert(holding > 0, ["tf.case has no default, and no predicate holds"])
            default = pairs.pop()[1]
    _check_callable(default=default)
    for pred, function in reversed(pairs):
        default = functools.partial(cond, pred, function, default)
    with graph_scope(name or "case"):
        result = default()
    is_single = type(result) in (list, tuple) and len(result) == 1
    return result[0] if is_single and not strict and state.graph is None else result
