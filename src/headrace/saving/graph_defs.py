"""Importing and writing whole GraphDefs."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from headrace.api.scopes import control_dependencies
from headrace.core import context, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Operation
from headrace.core.registry import raw
from headrace.core.specs import TensorSpec
from headrace.core.tensor import SymbolicTensor, is_variable
from headrace.formats import files, schemas
from headrace.saving.dataflow import GraphScope
from headrace.saving.flow_analysis import MERGES
from headrace.saving.functions import LoadedConcreteFunction
from headrace.saving.library import Library
from headrace.saving.node_defs import VARIABLES, Port, attr, port
from headrace.v1.graphs import get_default_graph

UNBOUND = "$unbound_inputs_"  # before the names of inputs from outside the scope that was exported
_MALFORMED = (TypeError, LookupError, AttributeError, OverflowError, RecursionError, StopIteration)
_CANNOT_APPLY = (errors.OpError, NotImplementedError, ValueError)


@contextlib.contextmanager
def _well_formed(subject: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise ValueError(f"{subject} is not valid: {error or type(error).__name__}") from error


class Import(GraphScope):
    """Adds nodes to the graph being traced, so that each one outside branches and loops is an op of its own name."""

    def __init__(self, graph_def: Any, feeds: Mapping[Port, Any], name: str | None) -> None:
        super().__init__(Library(graph_def), graph_def.node, feeds)
        if len(self.nodes) < len(graph_def.node):
            raise ValueError("Two nodes of the graph have the same name")
        self.graph, self._failures = state.graph, dict[str, Exception]()
        self.prefix = state.name_scope
        if name != "":
            self.prefix = name if name and name.endswith("/") else self.graph.unique_name(name or "import") + "/"
        with context.overridden(name_scope=self.prefix):
            self.names = self.graph.imported_names(self.nodes)
        self._awaited |= {own: [op] for (own, output), op in feeds.items() if output == "^"}

    def add_all(self, *, lenient: bool = False) -> None:
        """If `lenient`, a node that cannot be applied raises its error only when someone asks for it."""
        for node in self.outer_nodes():
            try:
                with _well_formed(f"The node {node.name}"):
                    self.run([(node.name, "^")])
            except _CANNOT_APPLY as error:
                if not lenient:
                    raise
                self._failures[node.name] = self.graph.unavailable[self.names[node.name]] = error

    def has(self, text: str) -> bool:
        """Whether the node of a tensor or an operation has been added."""
        return (port(text)[0], "^") in self.values

    def renamed(self, text: str) -> str:
        """The name here of a tensor or an operation of the file."""
        own, colon, index = text.partition(":")
        return self.names.get(own, self.prefix + own) + colon + index

    def element(self, text: str) -> Any:
        """The tensor or the operation that has this name in the file."""
        if port(text)[0] not in self.nodes:
            raise ValueError(f"The graph has no node for {text!r}")
        (found,) = self.run([port(text) if ":" in text else (text, "^")])
        return self.graph.as_graph_element(self.names[text]) if ":" not in text else self._tensor(found)

    def stand_in(self, text: str) -> Any:
        """Like `element`, but for a node that could not be applied it gives an operation that raises its error."""
        if (failure := self._failures.get(port(text)[0])) is None:
            return self.element(text) if self.has(text) else None
        op = raw.NoOp(name="unavailable")
        op.failure = failure
        return op

    def _tensor(self, value: Any) -> Any:
        return value._snapshot if hasattr(value, "_snapshot") else convert_to_tensor(value)

    def sources(self, node: Any) -> list[Port]:
        if node.name in self._failures:
            raise self._failures[node.name].with_traceback(None)
        return super().sources(node)

    def name_of(self, node: Any) -> str:
        return self.names[node.name]

    def apply(self, node: Any) -> None:
        if state.graph is not self.graph:
            super().apply(node)
            return
        with context.overridden(name_scope=f"{self.names[node.name]}/", device=node.device or state.device):
            super().apply(node)

    def record(self, node: Any, names: Sequence[str], outputs: Sequence[Any]) -> None:
        if state.graph is self.graph:
            op = self._named_op(node, outputs[:1] if node.op in MERGES else outputs)
            self._awaited[node.name] = [] if node.op in VARIABLES else [op]
            if node.op not in VARIABLES:
                named = [old if is_variable(old) else new for old, new in zip(outputs, op.outputs)]
                outputs = [*named, *outputs[len(named) :]]
        super().record(node, names, outputs)

    def _named_op(self, node: Any, outputs: Sequence[Any]) -> Operation:
        """An op with the node's name that gives its outputs, after all its effects. A variable's gives its value."""
        name, made = self.names[node.name], self.new_operations()
        if node.op in VARIABLES:
            variable = self.variable(node)
            if hasattr(variable, "_snapshot") and variable._shared_name == name:
                return variable._snapshot.op
            outputs = [variable]
        last = made[-1] if made else None
        if outputs and type(outputs[0]) is SymbolicTensor:
            last = outputs[0].op
        effects = [op for op in made if op.has_effects]
        is_own = last is not None and last in made and "_outside" not in last.attrs
        if last is not None and is_own and list(map(id, last.outputs)) == list(map(id, outputs)):
            last.control_inputs += [op for op in effects if op is not last]
        else:
            with control_dependencies(effects):
                if not outputs:
                    raw.NoOp()
                elif len(outputs) == 1:
                    raw.Identity(outputs[0])
                else:
                    raw.IdentityN(outputs)
            last = self.graph.operations[-1]
        last.name, self._start = name, len(self.graph.operations)
        return last


def _feeds(input_map: Mapping[Any, Any] | None) -> dict[Port, Any]:
    if input_map is not None and not (isinstance(input_map, dict) and all(type(k) in (str, bytes) for k in input_map)):
        raise TypeError("input_map must be a dict from names to tensors")
    ports = {port(os.fsdecode(key)): value for key, value in (input_map or {}).items()}
    return {key: getattr(x, "op", x) if key[1] == "^" else convert_to_tensor(x) for key, x in ports.items()}


def start_import(graph_def: Any, input_map: Mapping[Any, Any] | None, name: str | None) -> Import:
    if not hasattr(graph_def, "node") or not hasattr(graph_def, "library"):
        raise TypeError(f"graph_def must be a GraphDef, not {type(graph_def).__name__}")
    feeds = _feeds(input_map)
    with _well_formed("The GraphDef"):
        scope = Import(graph_def, feeds, name)
    for (own, output), value in feeds.items():
        if own.startswith(UNBOUND):
            continue
        if own not in scope.nodes:
            raise ValueError(f"input_map names the node {own}, which the graph lacks")
        declared = attr(scope.nodes[own], "dtype") if output != "^" and "Placeholder" in scope.nodes[own].op else None
        if declared is not None and declared is not value.dtype:
            raise ValueError(f"input_map gives {value.dtype.name} for {own}, which is {declared.name}")
    return scope


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> Any:
    """Adds the nodes to the default graph, and gives the tensors and operations in `return_elements`."""
    if return_elements is not None and not all(isinstance(text, str | bytes) for text in return_elements):
        raise TypeError("return_elements must be a list of names")
    with context.overridden(graph=get_default_graph()):
        scope = start_import(graph_def, input_map, name)
        if return_elements is None or scope.graph.runs_on_demand:  # a function would run every effect that it holds
            scope.add_all()
        return None if return_elements is None else [scope.element(os.fsdecode(text)) for text in return_elements]


def add_node(node_def: Any, inputs: Iterable[Any]) -> Operation:
    """Adds one node to the graph being traced, with these tensors for its inputs."""
    graph_def = schemas.GraphDef(node=[node_def])
    feeds = {(f"<input {position}>", "0"): x for position, x in enumerate(inputs)}
    graph_def.node[0].input[:] = [name for name, _ in feeds]
    return Import(graph_def, feeds, "").element(node_def.name)


def write_message(path: Any, message: Any, *, as_text: bool) -> None:
    files.write(path, str(message).encode() if as_text else message.SerializeToString(deterministic=True))


def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    """Writes a graph to a file, and gives its path."""
    graph_def = graph_or_graph_def.as_graph_def() if isinstance(graph_or_graph_def, Graph) else graph_or_graph_def
    write_message(path := files.join(logdir, name), graph_def, as_text=as_text)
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
        with context.eager_mode(), Graph("spec").as_default():
            tensor = self.scope({}).run([port(tensor_name)])[0]
        return TensorSpec(tensor._dims, tensor.dtype, name)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> Any:
        """A function from the tensors named in `feeds` to those named in `fetches`."""
        names = [getattr(feed, "name", feed) for feed in nest.flatten(feeds)]
        fetches = nest.map_structure(lambda fetch: getattr(fetch, "name", fetch), fetches)
        specs = [self.spec(feed, port(feed)[0]) for feed in names]
        return LoadedConcreteFunction(
            lambda: (lambda *values: self.evaluate(dict(zip(names, values)), fetches), specs, {})
        )
