"""The graph of a SavedModel that sessions and servers run. It owns the resources, and calls the saved functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.specs import TensorSpec
from headrace.formats import graphs
from headrace.formats.tensors import shape_to_proto
from headrace.function.tracing import tensors_in
from headrace.saving import model_files, structures


def _tensor_info(spec: Any, names: Any) -> dict[str, Any]:
    """Takes as many tensor names from the iterator `names` as the value has."""
    if isinstance(spec, TensorSpec):
        name = next(names)
        shape = shape_to_proto(spec.shape._dims)
        return {"name": name if ":" in name else f"{name}:0", "dtype": int(spec.dtype), "tensor_shape": shape}
    parts = [_tensor_info(part, names) for part in tensors_in(spec)]
    return {"composite_tensor": {"type_spec": structures.encode(spec)["type_spec_value"], "components": parts}}


class ServingGraph:
    def __init__(self, meta_graph: Any, library: graphs.Library) -> None:
        self._meta_graph = meta_graph
        self.nodes = graphs.Nodes(library, meta_graph.graph_def.node)
        self.at_start: dict[str, str] = {}  # what stands for each asset's path until its variable is set

    def placeholder(self, name: str, dtype: Any, dims: Any) -> str:
        return self.nodes.add("Placeholder", name, dtype={"type": int(dtype)}, shape={"shape": shape_to_proto(dims)})

    def variable(self, variable: Any) -> str:
        form = {"dtype": {"type": int(variable.dtype)}, "shape": {"shape": shape_to_proto(variable.shape._dims)}}
        name = self.nodes.add("VarHandleOp", variable._shared_name, **form)
        self._meta_graph.graph_def.node[-1].attr["shared_name"].s = name.encode()
        return name

    def asset(self, filename: str) -> str:
        name = self.placeholder("asset_path_initializer", dtypes.string, ())
        self._meta_graph.asset_file_def.add(tensor_info={"name": f"{name}:0"}, filename=filename)
        # Servers feed the path only while they start, so a variable keeps it.
        scalar = {"dtype": {"type": int(dtypes.string)}}
        handle = self.nodes.add(
            "VarHandleOp", "asset_path", shape={"shape": {}}, shared_name={"s": name.encode()}, **scalar
        )
        self.nodes.effects.append(self.nodes.add("AssignVariableOp", "asset_path/Assign", [handle, name], **scalar))
        self.at_start[reader := self.nodes.add("ReadVariableOp", "asset_path/Read", [handle], **scalar)] = name
        return reader

    def call(self, function: Any, inputs: Sequence[str], **attrs: Any) -> list[str]:
        """Adds a call of a FunctionDef's signature. Gives its outputs, and last the call as a control input."""
        node = self.nodes.add(
            "StatefulPartitionedCall",
            "StatefulPartitionedCall",
            inputs,
            Tin=graphs.type_list(arg.type for arg in function.input_arg),
            Tout=graphs.type_list(arg.type for arg in function.output_arg),
            f={"func": {"name": function.name}},
            **attrs,
        )
        return [*(f"{node}:{index}" for index in range(len(function.output_arg))), f"^{node}"]

    def signature(self, key: str, trace: Any, function: Any, bound: Sequence[str]) -> None:
        specs = dict(sorted(trace.structured_input_signature[1].items()))
        inputs = [self.placeholder(f"{key}_{name}", spec.dtype, spec.shape._dims) for name, spec in specs.items()]
        outputs = self.call(
            function, [*inputs, *bound], _output_shapes=graphs.shape_list(y._dims for y in trace.outputs)
        )
        signature = self._meta_graph.signature_def[key]
        signature.method_name = model_files.PREDICT_METHOD_NAME
        for side, described, names in (("inputs", specs, iter(inputs)), ("outputs", trace.output_specs, iter(outputs))):
            infos = {name: _tensor_info(described[name], names) for name in sorted(described)}
            signature.MergeFrom(type(signature)(**{side: infos}))

    def initializer(self, calls: Sequence[tuple[Any, Sequence[str]]]) -> None:
        """The op that a server runs once after restoring, with the assets' paths fed."""
        after = [self.call(function, [self.at_start.get(x, x) for x in inputs])[-1] for function, inputs in calls]
        name = self.nodes.add("NoOp", "init", [*after, *(f"^{effect}" for effect in self.nodes.effects)])
        self._meta_graph.collection_def[model_files.MAIN_OP_KEY].node_list.value.append(name)
        info = self._meta_graph.signature_def[model_files.INIT_SIGNATURE].outputs[model_files.INIT_SIGNATURE]
        info.name, info.tensor_shape.unknown_rank = name, True

    def restored(self, tensors: Mapping[str, tuple[str, Any]]) -> dict[str, str]:
        """Adds the ops that write and read a checkpoint, given each key's tensor and dtype. Gives what is read."""
        path = self.placeholder("saver_filename", dtypes.string, ())
        names = [
            self.nodes.constant(np.array([text.encode() for text in each], object))
            for each in (tensors, [""] * len(tensors))
        ]
        types = graphs.type_list(dtype for _, dtype in tensors.values())
        saving = self.nodes.add("SaveV2", "save", [path, *names, *(node for node, _ in tensors.values())], dtypes=types)
        saved = self.nodes.add("Identity", "saved_filename", [path, f"^{saving}"], T={"type": int(dtypes.string)})
        read = self.nodes.add("RestoreV2", "read", [path, *names], dtypes=types)
        saver = self._meta_graph.saver_def
        saver.filename_tensor_name, saver.save_tensor_name = f"{path}:0", f"{saved}:0"
        saver.version = saver.V2
        return {key: f"{read}:{index}" for index, key in enumerate(tensors)}
