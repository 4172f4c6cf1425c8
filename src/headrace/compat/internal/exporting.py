"""What converters to other formats, such as tf2onnx, ask about graphs."""

from typing import Any

from headrace.core import nest, shapes
from headrace.core.graph import FuncGraph
from headrace.core.specs import TensorSpec
from headrace.formats import schemas
from headrace.formats.graphs import NAMED, shape_list
from headrace.function import polymorphic
from headrace.saving import freezing
from headrace.saving.library import Library
from headrace.saving.node_defs import port


class ApiDefMap:
    """Made when tf2onnx is imported. Only its reader of TensorFlow.js models asks it anything."""

    def get_op_def(self, op_name: str) -> Any:
        raise NotImplementedError("Op definitions as OpDef messages are not implemented in headrace")


def function_def_to_graph(
    fdef: Any, structured_input_signature: Any = None, structured_outputs: Any = None, input_shapes: Any = None
) -> Any:
    """A graph of the function's ops, with its `inputs` and `outputs`."""
    args, name = fdef.signature.input_arg, fdef.signature.name
    if input_shapes is not None and len(input_shapes) != len(args):
        raise ValueError(f"{name} takes {len(args)} tensors, but {len(input_shapes)} shapes were given")
    if (function := NAMED.get(name)) is None:
        own = schemas.GraphDef(library={"function": [fdef]})
        if input_shapes is not None:
            known = shape_list(map(shapes.as_shape, input_shapes))
            own.library.function[0].attr["_input_shapes"].CopyFrom(schemas.AttrValue(**known))
        function = Library(own).subgraph(name)
    graph = FuncGraph(name)
    graph.operations = [*(x.op for x in function.inputs), *function.operations]
    vars(graph).update(inputs=function.inputs, outputs=function.outputs)
    return graph


def trace_model_call(model: Any, input_signature: Any = None) -> Any:
    """A tf.function from a Keras model's inputs to a dict of its outputs, by their names."""
    if input_signature is None:
        if not getattr(model, "inputs", None):
            raise ValueError(f"The inputs of {model.name} are not known; give an input_signature")
        input_signature = [TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]

    def predict(*args: Any) -> dict[str, Any]:
        result = model(args[0] if len(args) == 1 else list(args), training=False)
        outputs, names = nest.flatten(result), getattr(model, "output_names", None)
        if not names and isinstance(result, dict) and len(result) == len(outputs):
            return dict(result)
        return dict(zip(names or [f"output_{number}" for number in range(1, len(outputs) + 1)], outputs))

    return polymorphic.function(predict, input_signature)


def OptimizeGraph(config_proto: Any, metagraph: Any, *_: Any, **__: Any) -> Any:
    """What the nodes in the collection `train_op` need, without needless copies. Folding is left to whoever runs it."""
    graph_def = metagraph.graph_def
    if "train_op" not in metagraph.collection_def:
        return schemas.GraphDef.FromString(graph_def.SerializeToString())
    kept = [port(text)[0] for text in metagraph.collection_def["train_op"].node_list.value]
    checks = [node.name for node in graph_def.node if node.op == "CheckNumerics"]
    return freezing.remove_training_nodes(freezing.extract_sub_graph(graph_def, kept), {*kept, *checks})
