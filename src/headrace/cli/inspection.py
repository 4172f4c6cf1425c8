"""`headrace inspect`: shows what a SavedModel, a checkpoint, a graph file or a TFLite model holds."""

import collections
import re
import sys
from collections.abc import Iterable
from typing import Any

from headrace.core import errors
from headrace.core.shapes import TensorShape
from headrace.formats import bundles, files, schemas
from headrace.formats.tensors import dtype_from_enum, shape_from_proto
from headrace.lite import codec
from headrace.saving import checkpoint_state, model_files
from headrace.saving.importing import implements
from headrace.saving.node_defs import function_attributes, port


def _variables(prefix: str) -> None:
    reader = bundles.open_checkpoint(prefix)
    types, shapes = reader.get_variable_to_dtype_map(), reader.get_variable_to_shape_map()
    print(f"tensors in {prefix} ({len(types)}):")
    for name in sorted(types):
        print(f"  {name}: {types[name].name} {tuple(shapes[name])}")


def _form(info: Any) -> str:
    if info.HasField("composite_tensor"):
        return info.composite_tensor.type_spec.type_spec_class_name
    return f"{dtype_from_enum(info.dtype).name} {TensorShape(shape_from_proto(info.tensor_shape))}"


def _needed(graph_def: Any, signature: Any) -> list[Any]:
    """The nodes that a signature runs, with those of the functions that they call."""
    fed = {port(info.name)[0] for info in signature.inputs.values()}
    nodes = {node.name: node for node in graph_def.node if node.name not in fed}
    functions = {function.signature.name: function for function in graph_def.library.function}
    found, pending = [], [info.name for info in signature.outputs.values()]
    while pending:
        if (node := nodes.pop(port(pending.pop())[0], None)) is not None:
            found.append(node)
            pending += node.input
    for node in found:
        for name in [node.op, *(f.name for f in function_attributes(node))]:
            found += functions.pop(name).node_def if name in functions else []
    return found


def _lacking(graph_def: Any, nodes: Iterable[Any]) -> str:
    known = {function.signature.name for function in graph_def.library.function}
    return ", ".join(sorted(name for name in {node.op for node in nodes} - known if not implements(name)))


def _ops(graph_def: Any) -> None:
    nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
    counts = sorted(collections.Counter(node.op for node in nodes).items())
    print(f"ops ({len(nodes)} nodes): {', '.join(f'{name} {count}' for name, count in counts)}")
    print(f"ops that headrace lacks: {_lacking(graph_def, nodes) or 'none'}")


def _meta_graph(meta_graph: Any) -> None:
    info, graph_def = meta_graph.meta_info_def, meta_graph.graph_def
    print(f"graph with tags {list(info.tags)}, from TensorFlow {info.tensorflow_version or '(unknown)'}")
    for key, signature in sorted(meta_graph.signature_def.items()):
        if key.startswith("__saved_model_"):
            continue
        print(f"signature {key}:")
        for side, infos in ("input", signature.inputs), ("output", signature.outputs):
            for name in sorted(infos):
                print(f"  {side} {name}: {_form(infos[name])}")
        if lacking := _lacking(graph_def, _needed(graph_def, signature)):
            print(f"  may not run: it needs {lacking}")
    _ops(graph_def)


def _head(path: str) -> bytes:
    with files.open_file(path) as file:
        return file.read(8)


def _lite_model(path: str) -> None:
    from headrace.lite.analysis import summary

    try:
        print(*summary(files.read(path)), sep="\n")
    except ValueError as error:
        _refuse(error)


def _show(path: str) -> None:
    prefix = path.removesuffix(".index")
    if files.isdir(path) and model_files.contains_saved_model(path):
        for meta_graph in model_files.read_meta_graphs(path):
            _meta_graph(meta_graph)
        if checkpoint_state.checkpoint_exists(prefix := model_files.variables_prefix(path)):
            _variables(prefix)
    elif files.isdir(path):
        _variables(checkpoint_state.latest_checkpoint(path) or _refuse(f"{path} has no SavedModel and no checkpoint"))
    elif files.exists(f"{prefix}.index") or re.search(r"\.ckpt(-\d+)?$", path):
        _variables(prefix)
    elif path.endswith((model_files.SAVED_MODEL_FILENAME_PB, model_files.SAVED_MODEL_FILENAME_PBTXT)):
        for meta_graph in model_files.read_message(path, schemas.SavedModel()).meta_graphs:
            _meta_graph(meta_graph)
    elif path.endswith((".meta", ".meta.pbtxt")):
        _meta_graph(model_files.read_message(path, schemas.MetaGraphDef()))
    elif path.endswith(".tflite") or codec.is_model(_head(path)):
        _lite_model(path)
    else:
        _ops(model_files.read_message(path, schemas.GraphDef()))


def _refuse(problem: Any) -> Any:
    sys.exit(f"headrace inspect: {problem}")


def inspect(path: str) -> None:
    try:
        _show(path)
    except errors.OpError as error:
        _refuse(error)
