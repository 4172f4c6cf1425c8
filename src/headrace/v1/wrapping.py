"""wrap_function: TensorFlow 1 code as a function, from whose graph other functions can be cut."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.variables import variable_creator_scope
from headrace.autodiff.tape import variable_accessed
from headrace.core import context, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.cuts import Cut
from headrace.core.graph import FuncGraph, Graph, Operation
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import SymbolicTensor
from headrace.function.arguments import Arguments
from headrace.function.concrete import TracedFunction
from headrace.function.parameters import Parameters, fitted
from headrace.function.polymorphic import ConcreteFunction
from headrace.function.replay import Replay
from headrace.function.tracing import placeholder_for, spec_of, tensors_in, with_tensors
from headrace.v1.graphs import GraphKeys


def new_graph(name: str) -> Graph:
    graph = FuncGraph(name)
    graph.holds_collections = True
    return graph


class _ReplayWithNames(Replay):
    def _apply(self, op: Operation) -> None:
        super()._apply(op)
        context.state.graph.operations[-1].name = op.name


class WrappedFunction(ConcreteFunction):
    """A function that is one graph. It takes its tensors by position, or by the names of their placeholders."""

    def __init__(self, graph: Graph, params: Sequence[Any], result: Any) -> None:
        TracedFunction.__init__(self, graph, tensors_in(params), result)
        specs = [
            TensorSpec.from_tensor(x) if type(x) is SymbolicTensor else nest.map_structure(spec_of, x) for x in params
        ]
        self.name, self.structured_input_signature = graph.name, (tuple(specs), {})
        self._parameters, self._given_names = Parameters(lambda *args: None, graph.name), []
        vars(graph).update(inputs=self.inputs, outputs=self.outputs, structured_outputs=self.structured_outputs)

    def checked_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        specs = self.structured_input_signature[0]
        names = [getattr(spec, "name", None) or f"args_{position}" for position, spec in enumerate(specs)]
        if len(args) > len(specs) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(f"{self.name}() takes {', '.join(names)}, but got {len(args)} arguments and {list(kwargs)}")
        values = [*args, *(kwargs[name] for name in names[len(args) :])]
        return Arguments(tuple(map(fitted, specs, values, names)), {})

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> Any:
        """A function from the tensors in `feeds` to those in `fetches`, which may be given by name."""

        def find(element: Any) -> Any:
            if hasattr(element, "coo_sparse"):
                from headrace.v1.signature_defs import get_tensor_from_tensor_info

                return get_tensor_from_tensor_info(element, self.graph)
            return element if isinstance(element, CompositeTensor) else self.graph.as_graph_element(element)

        feeds = list(map(find, nest.flatten(feeds)))
        fetches = nest.map_structure(find, fetches)
        if any(isinstance(feed, Operation) for feed in feeds):
            raise ValueError("Only tensors can be fed, not operations")
        cut = Cut(self.graph, tensors_in(feeds), tensors_in(fetches))
        for op in cut.unfed:
            raise ValueError(f"The fetches need the placeholder {op.name}, which is not among the feeds")
        graph = new_graph(name or "pruned")
        with graph.as_default():
            params = [graph.placeholder_like(x, x.op.name) for x in tensors_in(feeds)]
            for op in cut.operations:
                graph.unique_name(op.name)
            captured = [x.op.attrs["_outside"] for x in cut.captures]
            for variable in self.graph.variables.values():
                if any(variable.handle is x for x in captured):
                    variable_accessed(variable)
            outputs = iter(_ReplayWithNames(cut.inputs, params + list(map(graph.capture, captured))).run(cut))
        flat = [None if isinstance(x, Operation) else next(outputs) for x in tensors_in(fetches)]
        return WrappedFunction(graph, with_tensors(feeds, params), with_tensors(fetches, flat))


def wrap_function(fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None) -> WrappedFunction:
    """Traces `fn` once, for a signature of specs and Python values. Its variables are made once, and kept."""
    graph = new_graph(f"wrapped_function_{name}" if name else "wrapped_function")

    def collect(create: Callable[..., Any], **arguments: Any) -> Any:
        variable_accessed(variable := create(**arguments))
        for key in [GraphKeys.GLOBAL_VARIABLES, *[GraphKeys.TRAINABLE_VARIABLES] * variable.trainable]:
            if not any(variable is other for other in graph.get_collection_ref(key)):
                graph.add_to_collection(key, variable)
        return variable

    def argument(spec: Any) -> Any:
        return placeholder_for(graph, spec, "args") if isinstance(spec, TypeSpec) else spec

    with graph.as_default(), variable_creator_scope(collect), context.overridden(autograph=False):
        args = nest.map_structure(argument, list(signature))
        result = nest.map_structure(_result, fn(*args))
    params = [x for x in args if any(isinstance(leaf, SymbolicTensor | CompositeTensor) for leaf in nest.flatten(x))]
    return WrappedFunction(graph, params, result)


def _result(value: Any) -> Any:
    return value if value is None or isinstance(value, Operation | CompositeTensor) else convert_to_tensor(value)
