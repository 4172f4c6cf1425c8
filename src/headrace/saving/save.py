"""tf.saved_model.save."""

import functools
import inspect
import os
import uuid
import warnings
from typing import Any

import numpy as np

from headrace.api import config
from headrace.api.module import Module
from headrace.core import context, dtypes, nest
from headrace.core.registry import raw
from headrace.core.specs import TensorSpec
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor, is_variable
from headrace.core.trackable import FOR_SAVED_MODEL, Asset, Trackable, TrackableResource, children_of
from headrace.formats import files, graphs, schemas
from headrace.formats.tensors import shape_to_proto
from headrace.function.polymorphic import ConcreteFunction, Function, function
from headrace.function.tracing import with_tensors
from headrace.saving import custom_gradients, model_files, revived_types, structures
from headrace.saving.checkpoint import write_tensors
from headrace.saving.fingerprints import write_fingerprint
from headrace.saving.functions import _SignatureMap
from headrace.saving.object_graph import (
    GRAPH_KEY,
    TABLE,
    TABLE_PARTS,
    VARIABLE_VALUE,
    ObjectGraph,
    has_state,
    plain_variable,
)
from headrace.saving.options import SaveOptions
from headrace.saving.serving_graph import ServingGraph
from headrace.saving.signatures import signature_map

_IDENTIFIERS = {
    list: "trackable_list_wrapper",
    tuple: "trackable_tuple_wrapper",
    dict: "trackable_dict_wrapper",
    _SignatureMap: "signature_map",
}
_CREATE, _INITIALIZE, _DESTROY = "_create_resource", "_initialize", "_destroy_resource"
_SAVE, _RESTORE = "_save_table", "_restore_table"


def _traced(method: Any, *specs: Any, returns: bool = True) -> Function:
    def call(*args: Any) -> Any:
        result = method(*args)
        return result if returns else None

    call.__name__ = getattr(method, "__name__", "method")
    return function(call, input_signature=specs, autograph=False)


def _methods(node: Any) -> dict[str, Any]:
    """The methods that a loader calls, as functions."""
    found = {}
    if isinstance(node, TrackableResource) and node.resource_handle is not None:
        found = {
            name: _traced(getattr(node, name), returns=name == _CREATE) for name in (_CREATE, _INITIALIZE, _DESTROY)
        }
        if has_state(node):
            found |= _table_methods(node)
    return found


def _table_methods(table: Any) -> dict[str, Any]:
    """The functions that put a table's entries into a checkpoint under a given key, and take them back."""
    state = table._serialize_to_tensors()
    if tuple(state) != TABLE_PARTS:
        raise NotImplementedError(f"Only a table's state can go into a SavedModel, not a {type(table).__name__}'s")

    def save_table(key: Any) -> list[dict[str, Any]]:
        tensors = table._serialize_to_tensors()
        return [{"name": raw.StringJoin([key, part]), "slice_spec": "", "tensor": tensors[part]} for part in tensors]

    def restore_table(*tensors: Any) -> int:
        table._restore_from_tensors(dict(zip(TABLE_PARTS, tensors)))
        return 1  # TensorFlow waits for a result

    return {
        _SAVE: _traced(save_table, TensorSpec((), dtypes.string)).get_concrete_function(),
        _RESTORE: _traced(
            restore_table, *[TensorSpec(None, tensor.dtype) for tensor in state.values()]
        ).get_concrete_function(),
    }


def _is_random_stream(tensor: Any) -> bool:
    """Our stateful random ops keep their counter in a hidden variable. In a file they have none."""
    return type(tensor._value) is VariableStorage and tensor._value.contents() == (dtypes.uint64, (3,))


def _share_by_name(function_def: Any) -> None:
    """A session makes its tables again on every run, so they must have names under which it finds them."""
    for node in function_def.node_def:
        if node.op.startswith("Anonymous") and "HashTable" in node.op:
            node.op = node.op.removeprefix("Anonymous") + "V2"
        if "HashTable" in node.op and not node.attr["shared_name"].s:
            node.attr["shared_name"].s = f"table_{uuid.uuid4()}".encode()


class _Exporter:
    """Describes the objects below a root in a MetaGraphDef."""

    def __init__(self, root: Any, signatures: Any, meta_graph: Any, options: SaveOptions) -> None:
        self._root, self._meta_graph, self._saved = root, meta_graph, meta_graph.object_graph_def
        self._children_of = functools.partial(children_of, save_type=FOR_SAVED_MODEL, cache={})  # Keras 2 fills it
        for node in ObjectGraph(root, self._children_of).nodes:
            if isinstance(node, Function):
                node._list_all_concrete_functions()  # tracing may make variables, so it comes first
        self._signatures = signature_map(root, signatures, self._children_of(root))
        self.objects = ObjectGraph(root, self._children)
        self.objects.add_slots()
        self._library = graphs.Library(meta_graph.graph_def, strict=True)
        if options.experimental_custom_gradients:
            self._library.completions.append(
                functools.partial(custom_gradients.write, meta_graph, self._library, self._bound_input)
            )
        self._graph = ServingGraph(meta_graph, self._library)
        self.assets: dict[str, str] = {}  # each file's name in the model, and its path now
        self._numbers: dict[int, int] = {}  # for each captured tensor by id, the object that it belongs to
        self._nodes: dict[int, str] = {}  # for each such object, its tensor in the serving graph
        self._names: dict[Any, str] = {}
        for number, node in enumerate(self.objects.nodes):
            children = [each for each in self.objects.references(number) if each["local_name"] not in (_SAVE, _RESTORE)]
            proto = self._saved.nodes.add(children=children, slot_variables=self.objects.slots.get(number, ()))
            self._describe_value(number, node, proto)
        for number, node in enumerate(self.objects.nodes):
            self._describe_code(number, node, self._saved.nodes[number])

    def _children(self, node: Any) -> dict[str, Any]:
        own = {"signatures": self._signatures} if node is self._root else {}
        return {} if isinstance(node, Function) else self._children_of(node) | _methods(node) | own

    def _describe_value(self, number: int, node: Any, proto: Any) -> None:
        if is_variable(node):
            variable, saved = plain_variable(node), proto.variable
            saved.dtype, saved.trainable, saved.name = int(variable.dtype), variable.trainable, variable._shared_name
            saved.synchronization, saved.aggregation = variable.synchronization.value, variable.aggregation.value
            saved.shape.CopyFrom(shape_to_proto(variable._dims))
            self._numbers[id(variable.handle)], self._nodes[number] = number, self._graph.variable(variable)
        elif isinstance(node, Asset):
            name = model_files.asset_name(self.assets, os.fsdecode(node.asset_path.numpy()))
            proto.asset.asset_file_def_index = len(self._meta_graph.asset_file_def)
            proto.asset.SetInParent()
            self._numbers[id(node.asset_path)], self._nodes[number] = number, self._graph.asset(name)
        elif _CREATE in self.objects.edges[number]:
            proto.resource.SetInParent()
            self._numbers.setdefault(id(node.resource_handle), number)
        elif described := revived_types.describe(node):
            proto.user_object.CopyFrom(schemas.SavedUserObject(**described))
        elif not isinstance(node, Function | ConcreteFunction):
            kinds = (text for kind, text in _IDENTIFIERS.items() if isinstance(node, kind))
            proto.user_object.identifier = next(kinds, None) or node._object_identifier
            proto.user_object.version.producer = proto.user_object.version.min_consumer = 1

    def _describe_code(self, number: int, node: Any, proto: Any) -> None:
        edges = self.objects.edges[number]
        if isinstance(node, Function):
            spec = structures.encode_function_spec(node._parameters.signature, node.input_signature)
            names = [self._function(trace) for trace in node._list_all_concrete_functions() if _can_be_saved(trace)]
            proto.function.CopyFrom(schemas.SavedFunction(concrete_functions=names, function_spec=spec))
            proto.function.SetInParent()
        elif isinstance(node, ConcreteFunction):
            saved = proto.bare_concrete_function
            saved.concrete_function_name = self._function(node)
            saved.argument_keywords.extend(
                x.op.name for x in node.inputs[: len(node.inputs) - len(node.captured_inputs)]
            )
            count = len(saved.argument_keywords)
            saved.allowed_positional_arguments = count if node.structured_input_signature[0] or count == 1 else 0
            if all(name.isidentifier() for name in node.structured_input_signature[1]):
                saved.function_spec.CopyFrom(schemas.FunctionSpec(**structures.encode_function_spec(_parameters(node))))
        elif _SAVE in edges:
            pair = proto.saveable_objects[TABLE]
            pair.save_function, pair.restore_function = edges[_SAVE], edges[_RESTORE]

    def _bound_input(self, tensor: Any, trace: Any) -> int:
        if id(tensor) not in self._numbers:
            if type(tensor) is not EagerTensor or not tensor.dtype.is_numpy_compatible:
                named = [v.name for v in trace.graph.variables.values() if v.handle is tensor]
                what = f"the variable {named[0]}" if named else "a table or another resource"
                raise AssertionError(
                    f"{trace.name}() uses {what}, which the saved object does not track\n"
                    "  fix: assign it to an attribute of that object"
                )
            number = self._numbers[id(tensor)] = len(self._saved.nodes)
            self._nodes[number] = self._graph.nodes.constant(tensor._value)
            self._saved.nodes.add(constant={"operation": self._nodes[number]})
        return self._numbers[id(tensor)]

    def _function(self, trace: Any) -> str:
        if trace not in self._names:
            captures = dict(enumerate(trace.captured_inputs, len(trace.inputs) - len(trace.captured_inputs)))
            streams = {i for i, x in captures.items() if id(x) not in self._numbers and _is_random_stream(x)}
            bound = [self._bound_input(x, trace) for position, x in captures.items() if position not in streams]
            name = self._names[trace] = self._library.function(trace.subgraph, unused=streams)
            saved = schemas.SavedConcreteFunction(
                bound_inputs=bound,
                canonicalized_input_signature=structures.encode(trace.structured_input_signature),
                output_signature=structures.encode(_output_specs(trace)),
            )
            self._saved.concrete_functions[name].CopyFrom(saved)
        return self._names[trace]

    def _method(self, number: int, name: str) -> Any:
        method = self.objects.nodes[self.objects.edges[number][name]]
        return method.get_concrete_function() if isinstance(method, Function) else method

    def _definition(self, trace: Any) -> Any:
        return next(
            each for each in self._meta_graph.graph_def.library.function if each.signature.name == self._names[trace]
        )

    def _callee(self, trace: Any) -> tuple[Any, list[str]]:
        """A function's signature, and the tensors of the serving graph that it captures."""
        bound = self._saved.concrete_functions[self._names[trace]].bound_inputs
        for number in bound:
            if number not in self._nodes:
                creator = self._method(number, _CREATE)
                self._nodes[number] = self._graph.call(*self._callee(creator))[0]
        return self._definition(trace).signature, [self._nodes[number] for number in bound]

    def add_serving_graph(self) -> None:
        for key, trace in self._signatures.items():
            self._graph.signature(key, trace, *self._callee(trace))
        resources = [number for number, edges in enumerate(self.objects.edges) if _CREATE in edges]
        for number in resources:
            _share_by_name(self._definition(self._method(number, _CREATE)))
        self._graph.initializer([self._callee(self._method(number, _INITIALIZE)) for number in resources])

    def add_saver(self, object_graph: bytes) -> None:
        graph, key = self._graph, self.objects.key
        tensors: dict[str, Any] = {GRAPH_KEY: (graph.nodes.constant(np.array(object_graph, object)), dtypes.string)}
        variables = {
            n: {"type": int(dtypes.as_dtype(v.dtype))} for n, v in enumerate(self.objects.nodes) if is_variable(v)
        }
        others = {n: self._method(n, _SAVE) for n, edges in enumerate(self.objects.edges) if _SAVE in edges}
        for number, dtype in variables.items():
            handle = self._nodes[number]
            value = graph.nodes.add("ReadVariableOp", f"{handle}/Read/ReadVariableOp", [handle], dtype=dtype)
            tensors[key(number, VARIABLE_VALUE)] = value, dtype["type"]
        for number, trace in others.items():
            signature, bound = self._callee(trace)
            results = graph.call(signature, [graph.nodes.constant(np.array(b"", object)), *bound])
            for part, spec, entry in zip(TABLE_PARTS, trace.output_specs, with_tensors(trace.output_specs, results)):
                tensors[key(number, TABLE + part)] = entry["tensor"], spec["tensor"].dtype
        restored, steps = graph.restored(tensors), []
        for number, dtype in variables.items():
            inputs = [self._nodes[number], restored[key(number, VARIABLE_VALUE)]]
            steps.append("^" + graph.nodes.add("AssignVariableOp", "assign", inputs, dtype=dtype))
        for number in others:
            signature, bound = self._callee(self._method(number, _RESTORE))
            parts = [restored[key(number, TABLE + part)] for part in TABLE_PARTS]
            steps.append(graph.call(signature, [*parts, *bound])[-1])
        self._meta_graph.saver_def.restore_op_name = graph.nodes.add("NoOp", "restore", steps)

    def add_aliases(self, aliases: Any) -> None:
        for alias, functions in aliases.items():
            for each in nest.flatten(functions):
                for trace in each._list_all_concrete_functions() if isinstance(each, Function) else [each]:
                    self._meta_graph.meta_info_def.function_aliases[self._function(trace)] = alias


def _parameters(trace: Any) -> inspect.Signature:
    args, kwargs = trace.structured_input_signature
    names = [trace._parameters.name_of(position) for position in range(len(args))]
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in kwargs]
    )


def _output_specs(trace: Any) -> Any:
    """The tensors in a dict of results are named by their keys."""
    if type(specs := trace.output_specs) is not dict:
        return specs
    return {key: TensorSpec.from_spec(spec, key) if type(spec) is TensorSpec else spec for key, spec in specs.items()}


def _can_be_saved(trace: Any) -> bool:
    try:
        structures.encode(trace.structured_input_signature)
    except TypeError as error:
        warnings.warn(f"One trace of {trace.name}() is left out of the SavedModel: {error}", stacklevel=1)
        return False
    return True


def _strip_debugging(graph_def: Any) -> None:
    """Assertions and printing become ops that do nothing."""
    for function_def in graph_def.library.function:
        for node in function_def.node_def:
            if node.op in ("Assert", "PrintV2"):
                sources = {text.lstrip("^").partition(":")[0] for text in node.input}
                waits = sorted(sources & {other.name for other in function_def.node_def})
                node.CopyFrom(schemas.NodeDef(name=node.name, op="NoOp", input=[f"^{name}" for name in waits]))
            elif node.op == "CheckNumerics":
                node.op = "Identity"
                del node.attr["message"]


def save(obj: Any, export_dir: Any, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Writes an object's variables, assets and traced functions as a SavedModel."""
    save_and_return_nodes(obj, export_dir, signatures, options)


def save_and_return_nodes(
    obj: Any, export_dir: Any, signatures: Any = None, options: SaveOptions | None = None
) -> tuple[list[Any], dict[Any, Any]]:
    """Saves, and gives the objects in the file's order, and the path to each module among them."""
    if not context.executing_eagerly():
        raise AssertionError("tf.saved_model.save cannot run inside a tf.function")
    if not isinstance(obj, Trackable):
        raise ValueError(f"Only a trackable object, such as a tf.Module, can be saved; not {obj!r}")
    options = options or SaveOptions()
    model = schemas.SavedModel(saved_model_schema_version=model_files.SAVED_MODEL_SCHEMA_VERSION)
    info = {"tags": [model_files.SERVING, *(options.extra_tags or ())], "tensorflow_version": config.__version__}
    meta_graph = model.meta_graphs.add(meta_info_def=info, graph_def={"versions": graphs.VERSIONS})
    with context.without_distribution():
        exporter = _Exporter(obj, signatures, meta_graph, options)
        exporter.add_aliases(options.function_aliases or {})
        exporter.add_serving_graph()
    if options.experimental_debug_stripper:
        _strip_debugging(meta_graph.graph_def)
    tensors = exporter.objects.tensors()
    if not options.experimental_skip_saver:
        exporter.add_saver(tensors[GRAPH_KEY])
    serialized = model.SerializeToString(deterministic=True)
    with model_files.replacing_folder(export_dir) as folder:
        files.makedirs(files.join(folder, model_files.ASSETS_DIRECTORY))
        for name, path in exporter.assets.items():
            files.copy(path, files.join(folder, model_files.ASSETS_DIRECTORY, name), overwrite=True)
        write_tensors(model_files.variables_prefix(folder), tensors, exporter.objects, options)
        write_fingerprint(folder, model, serialized)
        files.write(files.join(folder, model_files.SAVED_MODEL_FILENAME_PB), serialized)
    nodes, paths = exporter.objects.nodes, exporter.objects.reference_paths()
    return nodes, {node: path for node, path in zip(nodes, paths) if isinstance(node, Module)}
