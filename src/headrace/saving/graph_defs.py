"""Importing, pruning and writing whole GraphDefs."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.api.scopes import name_scope
from headrace.core import context, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph
from headrace.core.specs import TensorSpec
from headrace.formats import files
from headrace.function.polymorphic import function
from headrace.function.replay import Replay
from headrace.saving.conditionals import GraphScope
from headrace.saving.functions import LoadedConcreteFunction
from headrace.saving.importing import Library, attr, port

_LAST_WITH_AMBIGUOUS_SCALARS = 21  # up to this producer, a placeholder of unknown shape was written as a scalar


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> Any:
    """Adds the nodes to the graph being traced, and gives the tensors and operations in `return_elements`."""
    if state.graph is None:
        raise NotImplementedError("import_graph_def needs a graph: call it in tf.function or wrap_function")
    feeds = {port(key): convert_to_tensor(value) for key, value in (input_map or {}).items()}
    scope = GraphScope(Library(graph_def), graph_def.node, feeds)
    if unknown := [node for node, _ in feeds if node not in scope.nodes]:
        raise ValueError(f"input_map names nodes that the graph lacks: {', '.join(unknown)}")
    with name_scope("import") if name is None else name_scope(name) if name else context.overridden():
        scope.run([(node.name, "^") for node in graph_def.node])
        found = list(map(convert_to_tensor, scope.run([port(text) for text in return_elements or () if ":" in text])))
        prefix = state.name_scope
    if return_elements is None:
        return None
    return [
        found.pop(0) if ":" in text else state.graph.get_operation_by_name(prefix + text) for text in return_elements
    ]


def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    """Writes a graph to a file, and gives its path."""
    graph_def = graph_or_graph_def.as_graph_def() if isinstance(graph_or_graph_def, Graph) else graph_or_graph_def
    path = files.join(logdir, name)
    files.write(path, str(graph_def).encode() if as_text else graph_def.SerializeToString(deterministic=True))
    return os.fsdecode(path)


class GraphFile:
    """A GraphDef from which functions are cut. They share its variables and tables."""

    def __init__(self, graph_def: Any) -> None:
        self.graph_def, self.library = graph_def, Library(graph_def)
        self.fixed: dict[str, Any] = {}  # fed to every function

    def scope(self, feeds: Mapping[str, Any]) -> GraphScope:
        fed = {port(name): convert_to_tensor(value) for name, value in {**self.fixed, **feeds}.items()}
        return GraphScope(self.library, self.graph_def.node, fed)

    def evaluate(self, feeds: Mapping[str, Any], fetches: Any) -> Any:
        """Applies what the tensors and nodes named in `fetches` need."""
        wanted = [port(name) if ":" in name else (name, "^") for name in nest.flatten(fetches)]
        found = self.scope(feeds).run(wanted)
        return nest.pack_sequence_as(fetches, [None if y is None else convert_to_tensor(y) for y in found])

    def spec(self, tensor_name: str, name: str | None = None) -> TensorSpec:
        with context.eager_mode(), Graph().as_default():
            scope = self.scope({})
            tensor, node = scope.run([port(tensor_name)])[0], scope.nodes[port(tensor_name)[0]]
        ambiguous = node.op == "Placeholder" and self.graph_def.versions.producer <= _LAST_WITH_AMBIGUOUS_SCALARS
        shape = attr(node, "shape") if node.op == "PlaceholderWithDefault" else tensor._dims
        return TensorSpec(None if ambiguous and not shape else shape, tensor.dtype, name)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> Any:
        """A function from the tensors named in `feeds` to those named in `fetches`."""
        names = nest.flatten(feeds)
        return _flat_function(
            lambda *values: self.evaluate(dict(zip(names, values)), fetches),
            [self.spec(feed, port(feed)[0]) for feed in names],
        )


def _flat_function(body: Callable[..., Any], specs: Sequence[Any]) -> Any:
    return LoadedConcreteFunction(lambda: (body, specs, {}))


def _prune_traced(graph: Graph, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> Any:
    def find(element: Any) -> Any:
        return graph.get_tensor_by_name(element) if isinstance(element, str) else element

    if any(op.has_effects for op in graph.operations):
        raise NotImplementedError("Only a traced graph without side effects can be pruned")
    inputs, outputs = list(map(find, nest.flatten(feeds))), nest.map_structure(find, fetches)

    def body(*values: Any) -> Any:
        return nest.map_structure(Replay(inputs, values).value, outputs)

    return _flat_function(body, list(map(TensorSpec.from_tensor, inputs)))


def wrap_function(fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None) -> Any:
    """Traces `fn` once. The result has `prune`, which cuts other functions out of its graph."""
    traced = function(fn, autograph=False).get_concrete_function(*signature)
    traced.prune = lambda *args, **kwargs: _prune_traced(traced.graph, *args, **kwargs)
    return traced
