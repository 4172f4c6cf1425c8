"""Nodes that the library adds to a graph: gradients and loops."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.autodiff.backprop import backpropagate, records_of, zero_gradient
from headrace.autodiff.tape import seed_for
from headrace.capi import merging, op_defs
from headrace.capi.boundary import failure
from headrace.capi.graph import (
    Graph,
    Node,
    Output,
    library_of,
    name_of,
    new_trace,
    port_of,
    reachable,
    type_of,
    unique,
)
from headrace.capi.running import PlacedScope
from headrace.core import errors
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import subgraphs
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import wrap
from headrace.formats import schemas
from headrace.formats.graphs import LOOPS

_LARGEST_COPIED_CONSTANT = 64


def _rename_functions(graph_def: Any) -> None:
    """So that they differ from those of an earlier gradient."""
    suffix, functions = f"_{secrets.token_hex(4)}", graph_def.library.function
    for function in functions:
        function.signature.name += suffix
    for node in [*graph_def.node, *(node for function in functions for node in function.node_def)]:
        for value in node.attr.values():
            for named in [value.func] if value.HasField("func") else value.list.func:
                named.name += suffix


def _key_in_file(tensor: Any) -> merging.Key:
    """There a loop has one more value after its first."""
    return tensor.op.name, tensor.value_index + (tensor.op.type in LOOPS and tensor.value_index > 0)


def _check_repeatable(operations: Iterable[Any]) -> None:
    """A gradient runs a loop, a branch or a function again for the values inside it, which must come out the same."""
    for op in operations:
        if inner := list(subgraphs(op.attrs)):
            _check_repeatable(each for function in inner for each in function.operations)
        elif op.type != "Assert" and (op.has_effects or any(arg.name.startswith("_") for arg in op.op_def.inputs)):
            problem = f"The gradient would run {op.name} ({op.type}) a second time, inside a loop, branch or function"
            raise NotImplementedError(errors.describe(problem, None, "move it out, or use a stateless op"))


def _adopt(graph: Graph, trace: Any, results: list[Any], known: dict[Output, Any], prefix: str) -> list[Output]:
    """Adds the traced ops that the results need. `known` gives the tensors that the graph has already."""
    graph_def = trace.as_graph_def()
    _rename_functions(graph_def)
    written = {node.name: node for node in graph_def.node}
    for node in written.values():
        node.input[:] = [text for text in node.input if not text.startswith("^")]
    mapped = {_key_in_file(x): output for output, x in known.items()}
    keys = list(map(_key_in_file, results))

    def before(name: str) -> list[str]:
        return [key[0] for key in map(merging.key_of, written[name].input) if key not in mapped]

    needed = reachable([name for name, _ in keys], before)
    _check_repeatable([op for op in trace.operations if op.name in needed])
    kept = schemas.GraphDef(node=[x for x in graph_def.node if x.name in needed], library=graph_def.library)
    kept.versions.CopyFrom(graph.versions)
    return merging.merge(graph, kept, merging.Options(prefix, input_map=mapped, outputs=keys, checked=False)).outputs


def add_gradients(graph: Graph, prefix: str | None, ys: Any, xs: Any, seeds: Any) -> list[Output]:
    """Adds the gradients of the sum of `ys`, weighted by `seeds` if there are any, by each of `xs`."""
    if prefix is not None and prefix in graph.scopes():
        raise ValueError(f"The graph already has nodes under '{prefix}'; choose another prefix")
    upstream = reachable([graph.own(y) for y, _ in ys], lambda node: node.sources)
    if apart := [x for x in xs if x[0] not in upstream]:
        raise ValueError(f"None of the outputs depends on {name_of(apart[0])}, so it has no gradient")

    def after(node: Node) -> list[Node]:
        return [user for user, position in graph.consumers(node) if user in upstream and (position >= 0 or flow)]

    # A loop or a branch can only be traced whole, with its control edges.
    flow = [node for node in upstream if node.definition.op.endswith(("Enter", "Switch"))]
    between = reachable([*flow, *(user for x, _ in xs for user in after(x))], after)
    names = {node.name for node in between} if flow else set()
    definitions = [schemas.NodeDef.FromString(x.definition.SerializeToString()) for x in graph.nodes if x in between]
    for definition in definitions:
        definition.input[:] = [text for text in definition.input if not text.startswith("^") or text[1:] in names]
    used = [*ys, *xs, *(seeds or ()), *(x for node in graph.nodes if node in between for x in node.inputs)]
    trace, known = new_trace("gradients"), {}
    with trace.as_default():
        for output in dict.fromkeys(x for x in used if x[0] not in between):
            like = graph.tensor(output)
            value = None if output in xs else constant_value(like)
            is_small = value is not None and value.size <= _LARGEST_COPIED_CONSTANT
            known[output] = trace.constant(wrap(value)) if is_small else trace.placeholder_like(like)
        library = library_of(dict(graph.functions))
        library.gradient_functions = graph.gradients
        scope = PlacedScope(library, definitions, {port_of(k): x for k, x in known.items()})
        scope.run(list(map(port_of, [*ys, *xs, *(seeds or ())])))
        found = {x: convert_to_tensor(scope.value(port_of(x))) for x in used if port_of(x) in scope.values}
        targets, sources = [found[y] for y in ys], [found[x] for x in xs]
        weights = [seed_for(y, found[seeds[i]] if seeds else None) for i, y in enumerate(targets)]
        try:
            gradients = backpropagate(records_of(trace.operations), targets, weights, sources)
        except LookupError as error:
            raise failure(errors.NOT_FOUND, str(error)) from None
        results = [raw.Identity(zero_gradient(x) if dx is None else dx) for x, dx in zip(sources, gradients)]
    return _adopt(graph, trace, results, found | known, prefix or unique("gradients", graph.scopes()))


class Loop:
    """A while loop whose condition and body are being built, each in a graph of its own."""

    def __init__(self, graph: Graph, inputs: Sequence[Output]) -> None:
        if not inputs:
            raise ValueError("A loop needs at least one value to carry")
        self.graph, self.inputs, self.parts = graph, inputs, (Graph(), Graph())
        self.types = [type_of(x) % op_defs.REFERENCE for x in inputs]
        self.params = [[self._param(part, index) for index in range(len(inputs))] for part in self.parts]

    def _param(self, part: Graph, index: int) -> Output:
        part.functions.update(self.graph.functions)
        attrs = {"dtype": {"type": self.types[index]}}
        return part.add(schemas.NodeDef(name=f"loop_value{index}", op="Placeholder", attr=attrs)), 0

    def finish(self, name: str | None, holds: Output, following: Sequence[Output]) -> list[Output]:
        """Adds the loop as a frame of TensorFlow 1's nodes, and gives the values after it."""
        if name is None or any(node is None for node, _ in (holds, *following)):
            raise ValueError("A loop needs its name, cond_output and every one of its body_outputs")
        if not all(0 <= index < len(node.types) for node, index in (holds, *following)):
            raise ValueError("A loop's cond_output or one of its body_outputs has an index that its operation lacks")
        condition = self.parts[0].tensor(holds)
        if not condition.dtype.is_bool or condition._dims:
            raise ValueError(f"A loop's condition must be one bool, not {condition.dtype.name} {condition.shape}")
        if list(map(type_of, following)) != self.types:
            raise ValueError("A loop's body must keep the type of each value")
        with self.graph.transaction():
            name = unique(name, self.graph.scopes())

            def each(op: str, inputs: Sequence[Sequence[Output]], **attrs: Any) -> list[Output]:
                """One node of this op for each value."""
                names = [f"{name}/{op}_{index}" if index else f"{name}/{op}" for index in range(len(inputs))]
                return [
                    (self._add(own_name, op, given, T={"type": number}, **attrs), 0)
                    for own_name, given, number in zip(names, inputs, self.types)
                ]

            enters = each("Enter", [[x] for x in self.inputs], frame_name={"s": name.encode()})
            merges = each("Merge", [[x, x] for x in enters], N={"i": 2})
            for merged in merges:
                self.graph.tensor(merged)._dims = None  # a later turn may change it
            goes_on = self._add(f"{name}/LoopCond", "LoopCond", self._copy(0, f"{name}/cond", merges, [holds])), 0
            switches = each("Switch", [[x, goes_on] for x in merges])
            values = each("Identity", [[(node, 1)] for node, _ in switches])
            results = self._copy(1, f"{name}/body", values, following)
            for (merge, _), enter, turn in zip(merges, enters, each("NextIteration", [[y] for y in results])):
                merge.connect([enter, turn], ())
            return each("Exit", [[x] for x in switches])

    def _add(self, name: str, op: str, inputs: Sequence[Output], **attrs: Any) -> Node:
        return self.graph.add(schemas.NodeDef(name=name, op=op, attr=attrs), inputs)

    def _copy(self, index: int, prefix: str, values: list[Output], results: Sequence[Output]) -> list[Output]:
        """Adds the condition or the body. A control edge ties the nodes that have no inputs to the loop."""
        graph_def = self.parts[index].as_graph_def()
        del graph_def.node[: len(values)]
        options = merging.Options(prefix, controls=[values[0][0]], outputs=[(node.name, i) for node, i in results])
        for (param, _), value in zip(self.params[index], values):
            options.input_map |= {(param.name, 0): value, (param.name, merging.CONTROL): (value[0], merging.CONTROL)}
        return merging.merge(self.graph, graph_def, options).outputs
