"""The functions of a file, which are inlined where they are called."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph, Subgraph
from headrace.core.registry import raw
from headrace.formats.graphs import BRANCHES, LOOPS
from headrace.formats.tensors import dtype_from_enum, shape_from_proto
from headrace.ops.declare import filled
from headrace.saving.node_defs import CALLS, attr, function_attributes, port

_CALLERS = frozenset({*CALLS, *BRANCHES, *LOOPS})
_DEEPEST_CALL, _MOST_NODES = 64, 2_000_000


def _held_by(arg: Any) -> Any:
    return next(((dtype_from_enum(each.dtype), shape_from_proto(each.shape)) for each in arg.handle_data), None)


class Library:
    """The functions of a file, and the variables and tables that its nodes have made."""

    def __init__(self, graph_def: Any) -> None:
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self.resources: dict[Any, Any] = {}
        self.starts_unset = False  # whether variables may be without a value outside a session too
        self._sizes: dict[str, int] = {}
        self.producer = graph_def.versions.producer
        self.gradients = {
            each.registered_op_type: each.gradient_func for each in graph_def.library.registered_gradients
        }
        self.gradient_functions = {each.function_name: each.gradient_func for each in graph_def.library.gradient}
        # Runs a custom gradient's function, given its name, the forward call's scope and the incoming gradients.
        self.call_gradient: Callable[[str, Any, list[Any]], Any] | None = None
        self.refused: frozenset[str] = frozenset()

    def call(self, name: str, args: Sequence[Any]) -> list[Any]:
        """Inlines a function, and gives its results. Another function of the library may be its gradient."""
        results = self._inlined(name, args)
        count = len(self.functions[name].signature.output_arg)
        if name not in self.gradient_functions:
            return results

        def gradient(applied: Any, *incoming: Any) -> list[Any]:
            given = [*applied.inputs[count:], *filled(incoming[:count], applied.outputs[:count])]
            return [None] * count + self.call(self.gradient_functions[name], list(map(convert_to_tensor, given)))

        return list(raw.IdentityN([*results, *args], _gradient=gradient)[:count])

    def _inlined(self, name: str, args: Sequence[Any]) -> list[Any]:
        from headrace.saving.dataflow import GraphScope

        function = self.functions[name]
        signature = function.signature
        feeds = {(arg.name, "0"): value for arg, value in zip(signature.input_arg, args, strict=True)}
        self._inlined_size(name)
        scope = GraphScope(self, function.node_def, feeds, name)
        scope.run([(node.name, "^") for node in scope.outer_nodes()])
        return scope.run([port(function.ret[arg.name]) for arg in signature.output_arg])

    def _inlined_size(self, name: str, depth: int = 0) -> int:
        """How many nodes a call comes to. A few small functions could otherwise ask for any number."""
        if name not in self._sizes:
            if depth > _DEEPEST_CALL:
                raise NotImplementedError(f"{name} calls itself, or its calls nest more than {_DEEPEST_CALL} deep")
            nodes = self.functions[name].node_def
            called = [node.op for node in nodes if node.op in self.functions]
            called += [f.name for node in nodes if node.op in _CALLERS for f in function_attributes(node)]
            size = len(nodes) + sum(self._inlined_size(other, depth + 1) for other in called)
            if size > _MOST_NODES:
                raise NotImplementedError(f"{name} comes to more than {_MOST_NODES} nodes once its calls are inlined")
            self._sizes[name] = size
        return self._sizes[name]

    def subgraph(self, name: str) -> Subgraph:
        function, graph = self.functions[name], FuncGraph(name)
        args = function.signature.input_arg
        known = attr(function, "_input_shapes") or [None] * len(args)
        params = [
            graph.placeholder(dtype_from_enum(arg.type), dims, None, _held_by(arg)) for arg, dims in zip(args, known)
        ]
        with graph.as_default():
            return Subgraph(graph, params, [graph.capture(y) for y in self.call(name, params)])

    def unchanged(self, name: str) -> list[bool]:
        """Which of its arguments a loop's body only hands on."""
        function = self.functions[name]
        copies = {node.name: node.input[0] for node in function.node_def if node.op == "Identity"}
        found = []
        for before, after in zip(function.signature.input_arg, function.signature.output_arg, strict=True):
            source = port(function.ret[after.name])[0]
            for _ in copies:
                if source not in copies:
                    break
                source = port(copies[source])[0]
            found.append(source == before.name or before.type == int(dtypes.resource))
        return found
