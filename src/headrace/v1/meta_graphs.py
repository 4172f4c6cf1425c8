"""MetaGraphDef: a graph in a file, with its collections and its saver."""

import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from headrace.api import config
from headrace.core import context
from headrace.core.graph import Graph
from headrace.core.tensor import is_variable
from headrace.formats import files, schemas
from headrace.formats.graphs import snapshot_name, table_fillers
from headrace.saving import model_files
from headrace.saving.graph_defs import UNBOUND, Import, start_import, write_message
from headrace.saving.node_defs import port
from headrace.v1.graphs import GraphKeys, get_default_graph

_VARIABLE_KEYS = frozenset(
    """variables local_variables model_variables metric_variables trainable_variables moving_average_variables
    concatenated_variables trainable_resource_variables global_step""".split()
)
_NUMBER_LISTS = {int: "int64_list", float: "float_list"}


def within(scope: str | None, name: str) -> str:
    """A name from a file, in a graph into which that was imported under `scope`."""
    return f"{scope.rstrip('/')}/{name}" if scope else name


def _split_mark(name: str) -> tuple[str, str]:
    """The "^" that starts a control input, if it is one, and the rest."""
    return ("^", name[1:]) if name.startswith("^") else ("", name)


def without(scope: str | None, name: str) -> str:
    """A name of a graph, in a file that holds only `scope`."""
    mark, rest = _split_mark(name)
    return mark + rest.removeprefix(f"{scope.rstrip('/')}/") if scope else name


def renamed_saver(saver_def: Any, rename: Callable[[str], str]) -> Any:
    """A copy of a SaverDef, with other names for its ops."""
    result = schemas.SaverDef.FromString(saver_def.SerializeToString())
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        setattr(result, field, rename(getattr(saver_def, field)))
    return result


def variable_to_proto(variable: Any, export_scope: str | None = None) -> Any:
    """The VariableDef of a graph's variable, or None if it is outside `export_scope`."""
    if not hasattr(variable, "_snapshot"):
        raise RuntimeError("Only a variable of a session's graph has a VariableDef")
    if export_scope and not variable.name.startswith(export_scope):
        return None
    names = {"variable_name": variable.name, "snapshot_name": f"{snapshot_name(variable)}:0"}
    for field, part in (("initializer_name", "initializer"), ("initial_value_name", "initial_value")):
        names[field] = getattr(vars(variable).get(part), "name", "")
    proto = schemas.VariableDef(
        is_resource=True,
        trainable=variable.trainable,
        synchronization=variable.synchronization.value,
        aggregation=variable.aggregation.value,
        **{field: without(export_scope, name) for field, name in names.items()},
    )
    if info := getattr(variable, "_save_slice_info", None):
        proto.save_slice_info_def.CopyFrom(info.to_proto(export_scope))
    return proto


def variable_from_proto(variable_def: Any, import_scope: str | None = None) -> Any:
    """The variable of the default graph that a VariableDef describes."""
    graph, name = get_default_graph(), within(import_scope, variable_def.variable_name)
    for variable in graph.variables.values():
        if variable.name == name:
            return _described(variable, variable_def, graph, lambda own: within(import_scope, own), import_scope)
    raise KeyError(f"The graph has no variable named {name!r}")


def _described(variable: Any, proto: Any, graph: Graph, renamed: Any, import_scope: str | None) -> Any:
    for part, name in (("initializer", proto.initializer_name), ("initial_value", proto.initial_value_name)):
        if name and renamed(port(name)[0]) not in graph.unavailable:
            try:
                vars(variable)[part] = graph.as_graph_element(renamed(name))
            except KeyError:
                continue  # the graph was cut down after its collections were made
    if proto.HasField("save_slice_info_def"):
        info = variable.SaveSliceInfo(save_slice_info_def=proto.save_slice_info_def, import_scope=import_scope)
        variable._save_slice_info = info
    return variable


def _add_collection(collection: Any, key: str, items: list[Any], scope: str | None) -> None:
    first = items[0]
    if hasattr(first, "to_proto") and (key in _VARIABLE_KEYS or not is_variable(first)):
        protos = [item.to_proto(scope) for item in items]
        collection.bytes_list.value.extend(proto.SerializeToString() for proto in protos if proto is not None)
    elif isinstance(first, str | bytes):
        collection.bytes_list.value.extend(map(os.fsencode, items))
    elif type(first) in _NUMBER_LISTS:
        getattr(collection, _NUMBER_LISTS[type(first)]).value.extend(items)
    elif hasattr(first, "type_url"):
        collection.any_list.value.extend(items)
    else:
        collection.node_list.value.extend(without(scope, x.name) for x in items if x.name.startswith(scope or ""))


def _keep_scope(graph_def: Any, scope: str) -> None:
    """Inputs from outside the scope get names that an importer must map."""
    kept = [node for node in graph_def.node if node.name.startswith(scope)]
    for node in kept:
        node.name = without(scope, node.name)
        node.input[:] = [
            mark + (without(scope, rest) if rest.startswith(scope) else UNBOUND + rest)
            for mark, rest in map(_split_mark, node.input)
        ]
        if "_class" in node.attr:
            del node.attr["_class"]
    graph_def.CopyFrom(schemas.GraphDef(node=kept, library=graph_def.library, versions=graph_def.versions))


def export_meta_graph(
    filename: Any = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Any = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
    **kwargs: Any,
) -> Any:
    """The MetaGraphDef of a graph, which is also written to `filename` if there is one."""
    if context.executing_eagerly() and (graph is None or graph_def is None):
        raise RuntimeError("When ops run eagerly, there is no graph to export")
    graph = graph or get_default_graph()
    meta_graph = schemas.MetaGraphDef(meta_info_def=meta_info_def, saver_def=saver_def)
    meta_graph.meta_info_def.tensorflow_version = config.__version__
    meta_graph.graph_def.CopyFrom(graph.as_graph_def(add_shapes=True) if graph_def is None else graph_def)
    if export_scope:
        _keep_scope(meta_graph.graph_def, export_scope)
    if clear_devices:
        for node in meta_graph.graph_def.node:
            node.device = ""
    left_out = [GraphKeys.SAVEABLE_OBJECTS]
    if clear_extraneous_savers:
        left_out.append(GraphKeys.SAVERS)
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        if (items := graph.get_collection(key)) and key not in left_out:
            try:
                _add_collection(meta_graph.collection_def[key], key, items, export_scope)
            except (AttributeError, TypeError, ValueError, RuntimeError) as error:
                del meta_graph.collection_def[key]
                warnings.warn(f"The collection {key!r} is left out of the MetaGraphDef: {error}", stacklevel=2)
    for name in table_fillers(meta_graph.graph_def):
        if name not in (listed := meta_graph.collection_def[GraphKeys.TABLE_INITIALIZERS].node_list.value):
            listed.append(name)
    if filename:
        write_message(filename, meta_graph, as_text=as_text)
    return meta_graph


def _collected(scope: Import, key: str, collection: Any, import_scope: str | None) -> list[Any]:
    from headrace.v1.saver import Saver

    kind = collection.WhichOneof("kind")
    values = list(getattr(collection, kind).value) if kind else []
    if kind == "node_list":
        return [item for item in map(scope.stand_in, values) if item is not None]
    if kind == "bytes_list" and key in _VARIABLE_KEYS:
        protos = [each for each in map(schemas.VariableDef.FromString, values) if scope.has(each.variable_name)]
        variables = [scope.variable(scope.nodes[port(each.variable_name)[0]]) for each in protos]
        return [_described(*pair, scope.graph, scope.renamed, import_scope) for pair in zip(variables, protos)]
    if key == GraphKeys.SAVERS:
        return [Saver.from_proto(schemas.SaverDef.FromString(each), import_scope) for each in values]
    if key == GraphKeys.QUEUE_RUNNERS:
        from headrace.v1.queue_runners import QueueRunner

        protos = [each for each in map(schemas.QueueRunnerDef.FromString, values) if scope.has(each.queue_name)]
        return [QueueRunner.from_proto(each, import_scope) for each in protos]
    return [] if key in (GraphKeys.COND_CONTEXT, GraphKeys.WHILE_CONTEXT) else values


def add_meta_graph(
    meta_graph: Any, clear_devices: bool = False, import_scope: str | None = None, input_map: Any = None
) -> Import:
    """Adds the nodes and the collections to the default graph."""
    graph_def = meta_graph.graph_def
    if clear_devices and any(node.device for node in graph_def.node):
        graph_def = schemas.GraphDef.FromString(graph_def.SerializeToString())
        for node in graph_def.node:
            node.device = ""
    scope = start_import(graph_def, input_map, import_scope or "")
    scope.add_all(lenient=True)
    for key, collection in sorted(meta_graph.collection_def.items()):
        for item in _collected(scope, key, collection, scope.prefix):
            scope.graph.add_to_collection(key, item)
    trainable = set(map(id, scope.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)))
    for variable in filter(is_variable, scope.library.resources.values()):
        variable.trainable = id(variable) in trainable
    return scope


def saver_of(meta_graph: Any, scope: Import) -> Any:
    """The saver of an imported graph, or None if that has no variables."""
    from headrace.v1.saver import Saver

    if meta_graph.HasField("saver_def") and meta_graph.saver_def.restore_op_name:
        return Saver(saver_def=renamed_saver(meta_graph.saver_def, scope.renamed))
    own = set(map(id, scope.library.resources.values()))
    variables = [v for v in scope.graph.get_collection(GraphKeys.GLOBAL_VARIABLES) if id(v) in own]
    return Saver({v._shared_name.removeprefix(scope.prefix): v for v in variables}) if variables else None


def _read(path: Any) -> Any:
    if not files.exists(path):
        raise OSError(f"There is no file {os.fsdecode(path)}")
    return model_files.read_message(path, schemas.MetaGraphDef())


def import_meta_graph(
    meta_graph_or_file: Any, clear_devices: bool = False, import_scope: str | None = None, **kwargs: Any
) -> Any:
    """Adds a saved graph to the default one, and gives the Saver that restores its variables."""
    if context.executing_eagerly():
        raise RuntimeError("When ops run eagerly, there is no graph to import into; use `with tf.Graph().as_default()`")
    meta_graph = meta_graph_or_file if hasattr(meta_graph_or_file, "graph_def") else _read(meta_graph_or_file)
    with context.overridden(graph=kwargs.pop("graph", None) or get_default_graph()):
        return saver_of(meta_graph, add_meta_graph(meta_graph, clear_devices, import_scope, **kwargs))
