"""What converters to other formats, such as tf2onnx, ask about graphs."""

from typing import Any

from headrace.formats import schemas
from headrace.saving import freezing
from headrace.saving.node_defs import port


class ApiDefMap:
    """Made when tf2onnx is imported. Only its reader of TensorFlow.js models asks it anything."""

    def get_op_def(self, op_name: str) -> Any:
        raise NotImplementedError("Op definitions as OpDef messages are not implemented in headrace")


def OptimizeGraph(config_proto: Any, metagraph: Any, *_: Any, **__: Any) -> Any:
    """What the nodes in the collection `train_op` need, without needless copies. Folding is left to whoever runs it."""
    graph_def = metagraph.graph_def
    if "train_op" not in metagraph.collection_def:
        return schemas.GraphDef.FromString(graph_def.SerializeToString())
    kept = [port(text)[0] for text in metagraph.collection_def["train_op"].node_list.value]
    checks = [node.name for node in graph_def.node if node.op == "CheckNumerics"]
    return freezing.remove_training_nodes(freezing.extract_sub_graph(graph_def, kept), {*kept, *checks})
