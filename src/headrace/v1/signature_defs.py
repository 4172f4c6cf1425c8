"""SignatureDef and TensorInfo: the tensors through which a server calls a graph."""

from collections.abc import Mapping
from typing import Any

from headrace.api.sparse import SparseTensor
from headrace.core import context, dtypes
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import is_tensor, is_variable
from headrace.formats import files, schemas
from headrace.formats.tensors import make_tensor_proto, shape_to_proto
from headrace.function.tracing import tensors_in, with_tensors
from headrace.saving import model_files, structures
from headrace.saving.graph_defs import write_message
from headrace.saving.load import tensor_names
from headrace.v1.graphs import get_default_graph
from headrace.v1.meta_graphs import within


def build_tensor_info(tensor: Any) -> Any:
    """The name, dtype and shape of a graph's tensor, or of its parts."""
    if context.executing_eagerly():
        raise RuntimeError("Only a tensor of a graph has a TensorInfo, but ops are running eagerly")
    if isinstance(tensor, CompositeTensor) and not isinstance(tensor, SparseTensor):
        spec = structures.encode(tensor._type_spec)["type_spec_value"]
        parts = list(map(build_tensor_info, tensors_in(tensor)))
        return schemas.TensorInfo(composite_tensor={"type_spec": spec, "components": parts})
    info = schemas.TensorInfo(dtype=int(tensor.dtype), tensor_shape=shape_to_proto(tensor.shape._dims))
    if isinstance(tensor, SparseTensor):
        for part in ("indices", "values", "dense_shape"):
            setattr(info.coo_sparse, f"{part}_tensor_name", getattr(tensor, part).name)
    else:
        info.name = (tensor.value() if is_variable(tensor) else tensor).name
    return info


def get_tensor_from_tensor_info(tensor_info: Any, graph: Any = None, import_scope: str | None = None) -> Any:
    """The tensor of the graph that a TensorInfo describes."""
    if tensor_info.WhichOneof("encoding") is None:
        raise ValueError("The TensorInfo names no tensor")
    spec, names = tensor_names(tensor_info)
    graph = graph or get_default_graph()
    parts = [graph.get_tensor_by_name(within(import_scope, name)) for name in names]
    with context.overridden(graph=graph):
        return parts[0] if spec is None else with_tensors(spec, parts)


def build_signature_def(inputs: Any = None, outputs: Any = None, method_name: Any = None, defaults: Any = None) -> Any:
    """A SignatureDef, from dicts of TensorInfo."""
    values = {key: make_tensor_proto(value) for key, value in (defaults or {}).items()}
    return schemas.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name, defaults=values)


def _signature(inputs: Mapping[str, Any], outputs: Mapping[str, Any], method_name: str) -> Any:
    infos = [{key: build_tensor_info(x) for key, x in side.items() if x is not None} for side in (inputs, outputs)]
    return build_signature_def(infos[0], infos[1], method_name)


def predict_signature_def(inputs: Any, outputs: Any) -> Any:
    """A signature from any tensors to any others, each side a dict."""
    if not inputs or not outputs:
        raise ValueError("A signature for prediction needs inputs and outputs")
    return _signature(inputs, outputs, model_files.PREDICT_METHOD_NAME)


def _from_examples(examples: Any, outputs: Mapping[str, Any], method_name: str, needs: str) -> Any:
    signature = is_tensor(examples) and _signature({"inputs": examples}, outputs, method_name)
    if not (signature and is_valid_signature(signature)):
        raise ValueError(f"This signature takes a string tensor of examples, and gives {needs}")
    return signature


def regression_signature_def(examples: Any, predictions: Any) -> Any:
    """A signature from serialized examples to one float for each."""
    return _from_examples(examples, {"outputs": predictions}, model_files.REGRESS_METHOD_NAME, "float32 predictions")


def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    """A signature from serialized examples to classes, their scores or both."""
    outputs, needs = {"classes": classes, "scores": scores}, "string classes, float32 scores or both"
    return _from_examples(examples, outputs, model_files.CLASSIFY_METHOD_NAME, needs)


def is_valid_signature(signature_def: Any) -> bool:
    """Whether TensorFlow Serving can serve it."""
    if signature_def is None or not (signature_def.inputs and signature_def.outputs):
        return False
    inputs, outputs = (
        {(k, v.dtype) for k, v in side.items()} for side in (signature_def.inputs, signature_def.outputs)
    )
    text, number = int(dtypes.string), int(dtypes.float32)
    allowed = {
        model_files.REGRESS_METHOD_NAME: {("outputs", number)},
        model_files.CLASSIFY_METHOD_NAME: {("classes", text), ("scores", number)},
    }
    if signature_def.method_name in allowed:
        return inputs == {("inputs", text)} and outputs <= allowed[signature_def.method_name]
    return signature_def.method_name == model_files.PREDICT_METHOD_NAME


class MethodNameUpdater:
    """Changes the method names of a SavedModel's signatures."""

    def __init__(self, export_dir: Any) -> None:
        self._export_dir, self._model = export_dir, model_files.read_model(export_dir)

    def replace_method_name(self, signature_key: str, method_name: str, tags: Any = None) -> None:
        """Does so in the graph with these tags, or in every graph."""
        if not (signature_key and method_name):
            raise ValueError("Both a signature_key and a method_name are needed")
        chosen = list(self._model.meta_graphs)
        if tags is not None:
            wanted = {tags} if isinstance(tags, str) else set(tags)
            chosen = [each for each in chosen if set(each.meta_info_def.tags) == wanted]
        if not chosen or any(signature_key not in each.signature_def for each in chosen):
            raise ValueError(f"The SavedModel has no signature {signature_key!r} in a graph with the tags {tags}")
        for each in chosen:
            each.signature_def[signature_key].method_name = method_name

    def save(self, new_export_dir: Any = None) -> None:
        """Writes the main file, and only that."""
        old = model_files.graph_path(self._export_dir) or ""
        path = files.join(new_export_dir or self._export_dir, old.rpartition("/")[2])
        write_message(path, self._model, as_text=path.endswith("txt"))
