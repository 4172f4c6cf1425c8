"""The tools that programs import from tensorflow.python: printing a checkpoint, freezing a file, a run's timeline."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.graph import Graph
from headrace.formats import bundles, schemas
from headrace.saving import freezing, model_files
from headrace.saving.graph_defs import write_message
from headrace.v1 import meta_graphs, saved_models
from headrace.v1.saver import Saver
from headrace.v1.sessions import Session


def print_tensors_in_checkpoint_file(
    file_name: Any,
    tensor_name: str | None,
    all_tensors: bool,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """Prints one tensor or all of them, or else only their names and shapes, and counts their elements."""
    reader = bundles.open_checkpoint(file_name)
    shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    names = [tensor_name] if tensor_name else []
    if all_tensors or all_tensor_names:
        names = sorted(shapes)
    if not names:
        print(reader.debug_string().decode())
    for name in names:
        value = reader.get_tensor(name) if all_tensors or not all_tensor_names else None
        print(f"tensor: {name} ({types[name].name}) {shapes[name]}" + ("" if value is None else "\n" + str(value)))
    counted = [name for name in shapes if not (count_exclude_pattern and re.search(count_exclude_pattern, name))]
    print(f"# Total number of params: {sum(int(np.prod(shapes[name])) for name in counted)}")


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def freeze_graph(
    input_graph: Any,
    input_saver: Any,
    input_binary: bool,
    input_checkpoint: Any,
    output_node_names: str,
    restore_op_name: Any,
    filename_tensor_name: Any,
    output_graph: Any,
    clear_devices: bool,
    initializer_nodes: str,
    variable_names_whitelist: str = "",
    variable_names_denylist: str = "",
    input_meta_graph: Any = None,
    input_saved_model_dir: Any = None,
    saved_model_tags: str = model_files.SERVING,
    checkpoint_version: int = 2,
) -> Any:
    """Freezes a SavedModel, or a GraphDef or MetaGraphDef file with a checkpoint. Names are separated by commas."""
    if not output_node_names:
        raise ValueError("output_node_names must name at least one node")
    with Graph().as_default() as graph, Session(config=schemas.ConfigProto(allow_soft_placement=True)) as session:
        if input_saved_model_dir:
            graph_def = saved_models.load(session, _names(saved_model_tags), input_saved_model_dir).graph_def
        else:
            if input_meta_graph:
                meta_graph = model_files.read_message(input_meta_graph, schemas.MetaGraphDef())
            else:
                meta_graph = schemas.MetaGraphDef(graph_def=model_files.read_message(input_graph, schemas.GraphDef()))
            if input_saver:
                model_files.read_message(input_saver, meta_graph.saver_def)
            graph_def, saver = meta_graph.graph_def, meta_graphs.import_meta_graph(meta_graph)
            reader = bundles.open_checkpoint(input_checkpoint)
            saved = [variable for variable in graph.variables.values() if reader.has_tensor(variable._shared_name)]
            (saver or Saver(saved, allow_empty=True)).restore(session, input_checkpoint)
        session.run(_names(initializer_nodes or ""))
        chosen = _names(variable_names_whitelist) or None, _names(variable_names_denylist)
        frozen = freezing.convert_variables_to_constants(session, graph_def, _names(output_node_names), *chosen)
    if clear_devices:
        for node in frozen.node:
            node.device = ""
    if output_graph:
        write_message(output_graph, frozen, as_text=False)
    return frozen


def strip_unused(
    input_graph_def: Any, input_node_names: Sequence[str], output_node_names: Sequence[str], placeholder_type_enum: Any
) -> Any:
    """What the outputs need of a graph, with placeholders of the given dtypes in place of the inputs."""
    graph_def = schemas.GraphDef.FromString(input_graph_def.SerializeToString())
    nodes = {node.name: node for node in graph_def.node}
    for position, name in enumerate(input_node_names):
        dtype = placeholder_type_enum[position] if isinstance(placeholder_type_enum, list) else placeholder_type_enum
        kept = {key: nodes[name].attr[key] for key in ("shape", "_output_shapes") if key in nodes[name].attr}
        nodes[name].CopyFrom(schemas.NodeDef(name=name, op="Placeholder", attr={"dtype": {"type": dtype}, **kept}))
    return freezing.extract_sub_graph(graph_def, output_node_names)


def optimize_for_inference(
    input_graph_def: Any,
    input_node_names: Sequence[str],
    output_node_names: Sequence[str],
    placeholder_type_enum: Any,
    toco_compatible: bool = False,
    placeholder_to_const_names: Any = None,
) -> Any:
    """A graph with only what inference needs. Folding and fusing its ops is left to whoever runs it."""
    if placeholder_to_const_names:
        raise NotImplementedError("placeholder_to_const_names is not implemented; pass an input_map when importing")
    stripped = strip_unused(input_graph_def, input_node_names, output_node_names, placeholder_type_enum)
    return freezing.remove_training_nodes(stripped, output_node_names)


def list_local_devices(session_config: Any = None) -> list[Any]:
    """A DeviceAttributes message for each device of this process."""
    return [
        schemas.DeviceAttributes(
            name="/" + each.name.rpartition("/")[2], device_type=each.device_type, memory_limit=each.memory_limit_bytes
        )
        for each in Session(graph=Graph(), config=session_config).list_devices()
    ]


class Timeline:
    """The times in a RunMetadata's step_stats."""

    def __init__(self, step_stats: Any, graph: Any = None) -> None:
        self._step_stats = step_stats

    def generate_chrome_trace_format(
        self, show_dataflow: bool = True, show_memory: bool = False, op_time: str = "schedule"
    ) -> str:
        """The times as JSON that Perfetto and chrome://tracing open."""
        events = [
            {"name": node.node_name, "ph": "X", "ts": node.all_start_micros, "dur": node.all_end_rel_micros}
            | {"pid": number, "tid": node.thread_id}
            for number, device in enumerate(self._step_stats.dev_stats)
            for node in device.node_stats
        ]
        return json.dumps({"traceEvents": events})
