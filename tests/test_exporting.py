"""What converters to other formats ask about graphs. conformance/libraries runs tf2onnx itself."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.grappler import tf_optimizer
from tensorflow.python.keras.saving import saving_utils

v1 = tf.compat.v1


@tf.function(input_signature=[tf.TensorSpec([], name="x")])
def doubled_in_loops(x):
    for _ in tf.range(2):
        for _ in tf.range(3):
            x *= 2
    return x


def imported(graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def loop_of(graph):
    (loop,) = [op for op in graph.get_operations() if "While" in op.type]
    return loop


def test_an_imported_loop_has_the_layout_of_its_file():
    traced = doubled_in_loops.get_concrete_function()
    graph = imported(imported(traced.graph.as_graph_def()).as_graph_def())
    assert v1.Session(graph=graph).run(traced.outputs[0].name, {"x:0": 1}) == 64
    inner, functions = graph, graph._functions
    for _ in range(2):
        loop = loop_of(inner)
        assert tf.get_static_value(loop.inputs[1]) == -1
        definition = functions[loop.get_attr("body").name].definition
        inner = function_def_to_graph(definition, input_shapes=[x.shape for x in loop.inputs])
        assert [x.dtype for x in inner.inputs] == [x.dtype for x in loop.inputs] and inner.outputs[1] is inner.inputs[1]


def test_a_function_of_a_file_becomes_a_graph():
    traced = tf.function(lambda x: tf.cond(x[0] > 0, lambda: tf.sin(x), lambda: x))
    functions = traced.get_concrete_function(tf.TensorSpec([None])).graph.as_graph_def().library.function
    graph = function_def_to_graph(functions[0], input_shapes=[[3]])
    assert "Sin" in [op.type for op in graph.get_operations()] and graph.outputs[0].shape == [3]


def test_optimizing_keeps_what_is_fetched():
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, name="x")
        tf.identity(tf.sin(tf.identity(x)), "y"), tf.cos(x)
        meta_graph = v1.train.export_meta_graph()
    meta_graph.collection_def["train_op"].node_list.value.append("y:0")
    assert [node.name for node in tf_optimizer.OptimizeGraph(v1.ConfigProto(), meta_graph).node] == ["x", "Sin", "y"]


def test_a_session_cannot_fetch_a_list():
    with tf.Graph().as_default(), pytest.raises(tf.errors.InternalError, match="variant"):
        v1.Session().run(tf.raw_ops.TensorListFromTensor(tensor=[1.0], element_shape=-1))


def test_a_traced_model_names_its_outputs():
    x = keras.Input([2])
    model = keras.Model(x, [keras.layers.ReLU(name="positive")(x), keras.layers.Rescaling(2, name="twice")(x)])
    found = saving_utils.trace_model_call(model)(np.float32([[-1, 3]]))
    assert {name: y.numpy().tolist() for name, y in found.items()} == {"positive": [[0, 3]], "twice": [[-2, 6]]}


def test_a_module_lists_its_dependencies():
    module = tf.Module()
    module.weight, module.size = tf.Variable(1.0), 3
    assert [(name, ref is module.weight) for name, ref in module._unconditional_checkpoint_dependencies] == [
        ("weight", True)
    ]
