"""Writes tf.custom_gradient's functions into a SavedModel, so that fine-tuning uses them."""

import warnings
from collections.abc import Callable
from typing import Any

from headrace.core import errors
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Operation, Subgraph
from headrace.core.specs import TensorSpec
from headrace.formats import graphs, schemas
from headrace.function.backward import BackwardGraph
from headrace.function.tracing import spec_of, tensors_in
from headrace.saving import structures


class _Gradient:
    """One custom gradient, traced. Its inputs are the incoming gradients, `forward` tensors and `captures`."""

    def __init__(self, op: Operation) -> None:
        fetched: list[tuple[Any, Any]] = []

        def fetch(graph: BackwardGraph, tensor: Any) -> Any:
            fetched.append((tensor, graph.placeholder_like(tensor)))
            return fetched[-1][1]

        graph = BackwardGraph(op.graph, None, fetch)
        with graph.as_default():
            seeds = [graph.placeholder(_gradient_dtype(y), _gradient_dims(y), "incoming") for y in op.outputs]
            found = op.attrs["_gradient"](op, *seeds)
            self.results = [dx if dx is None else graph.capture(convert_to_tensor(dx)) for dx in found]
        self.specs = tuple(map(TensorSpec.from_tensor, seeds))
        self.forward, self.captures = [outside for outside, _ in fetched], graph.external_captures
        inputs = [*seeds, *(inside for _, inside in fetched), *graph.internal_captures]
        self.subgraph = Subgraph(graph, inputs, tensors_in(self.results))


def _gradient_dtype(tensor: Any) -> Any:
    return tensor._contents[0] if tensor.dtype.name == "resource" else tensor.dtype


def _gradient_dims(tensor: Any) -> Any:
    return tensor._contents[1] if tensor.dtype.name == "resource" else tensor._dims


def write(
    meta_graph: Any, library: graphs.Library, bind: Callable[[Any, Any], int], nodes: graphs.Nodes, function: str
) -> None:
    """Registers the gradient of each such op among a function's nodes. `bind` numbers a captured tensor."""
    saved = meta_graph.object_graph_def
    for op, node in list(nodes.written.items()):
        if not op.attrs.get("_gradient"):
            continue
        try:
            gradient = _Gradient(op)
        except (TypeError, ValueError, LookupError, errors.OpError) as error:
            warnings.warn(f"The custom gradient of {op.name} is left out of the SavedModel: {error}", stacklevel=1)
            continue
        for needed in Subgraph(op.graph, [], gradient.forward).operations:
            if needed not in nodes.written:
                nodes.add_operation(needed)
        bound = []
        for tensor in gradient.forward:
            copy = nodes.add("Identity", "for_gradient", [nodes.references[id(tensor)]], T={"type": int(tensor.dtype)})
            bound.append(len(saved.nodes))
            saved.nodes.add(captured_tensor={"name": f"{copy}:0", "concrete_function": function})
        name = library.function(gradient.subgraph)
        described = schemas.SavedConcreteFunction(
            bound_inputs=bound + [bind(tensor, gradient.subgraph) for tensor in gradient.captures],
            canonicalized_input_signature=structures.encode(((None, *gradient.specs), {})),
            output_signature=structures.encode(list(map(spec_of, gradient.results))),
        )
        saved.concrete_functions[name].CopyFrom(described)
        registered = meta_graph.graph_def.library.registered_gradients
        node.attr["_gradient_op_type"].s = (op_type := f"CustomGradient-{len(registered)}").encode()
        registered.add(gradient_func=name, registered_op_type=op_type)
