"""Cutting a GraphDef down, and turning its variables into constants."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.shapes import TensorShape
from headrace.core.storage import VariableStorage
from headrace.formats import schemas
from headrace.formats.graphs import BRANCHES, LOOPS
from headrace.formats.tensors import array_to_proto
from headrace.saving.flow_analysis import FORWARDING
from headrace.saving.graph_defs import start_import
from headrace.saving.node_defs import CALLS, VARIABLES, attr, function_attributes, port
from headrace.v1.wrapping import WrappedFunction, new_graph

Frozen = dict[tuple[str, int], int]  # for each tensor that was a variable's handle and is now its value, the dtype
# Ops that read a variable, those that do the same to a tensor, and the attribute for its dtype.
_READERS = {
    "ReadVariableOp": ("Identity", "T"),
    "ResourceGather": ("GatherV2", "Tparams"),
    "ResourceGatherNd": ("GatherNd", "Tparams"),
    "VariableShape": ("Shape", "T"),
}


def _with_nodes(graph_def: Any, nodes: Iterable[Any]) -> Any:
    return schemas.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)


def _drop_unused_functions(graph_def: Any) -> None:
    functions = {f.signature.name: f for f in graph_def.library.function}
    used = {}
    pending = list(graph_def.node)
    for node in pending:
        for name in [node.op, *(each.name for each in function_attributes(node))]:
            if name in functions and name not in used:
                used[name] = functions[name]
                pending += used[name].node_def
    graph_def.library.CopyFrom(schemas.FunctionDefLibrary(function=used.values()))


def extract_sub_graph(graph_def: Any, dest_nodes: Iterable[str]) -> Any:
    """The part of a graph that these nodes need."""
    if not hasattr(graph_def, "node") or isinstance(dest_nodes, str):
        raise TypeError("extract_sub_graph takes a GraphDef and a list of names")
    nodes, pending, needed = {node.name: node for node in graph_def.node}, list(dest_nodes), set()
    while pending:
        if (name := pending.pop()) not in nodes:
            raise AssertionError(f"The graph has no node named {name}")
        if name not in needed:
            needed.add(name)
            pending += [port(text)[0] for text in nodes[name].input]
            pending += [other for text in attr(nodes[name], "_class", ()) if (other := text[len("loc:@") :]) in nodes]
    return _with_nodes(graph_def, [node for node in graph_def.node if node.name in needed])


def remove_training_nodes(input_graph: Any, protected_nodes: Collection[str] | None = None) -> Any:
    """A graph without CheckNumerics, and without the Identity nodes that only pass a tensor on."""
    nodes, pinned = input_graph.node, set(protected_nodes or ())
    checks = {node.name for node in nodes if node.op == "CheckNumerics"} - pinned
    for node in nodes:
        if controls := [text[1:] for text in node.input if text.startswith("^") and text[1:] not in checks]:
            pinned.update([node.name, *controls])
        pinned.update(text[len("loc:@") :] for text in attr(node, "_class", ()))
    spliced = {n.name: n.input[0] for n in nodes if n.name in checks or (n.op == "Identity" and n.name not in pinned)}
    result = _with_nodes(input_graph, [node for node in nodes if node.name not in spliced])

    def source(text: str) -> str:
        for _ in spliced:
            if port(text)[0] not in spliced:
                break
            text = spliced[port(text)[0]]
        return text

    for node in result.node:
        node.input[:] = [source(text) for text in node.input if not (text.startswith("^") and text[1:] in checks)]
    return result


def must_run_on_cpu(node: Any, pin_variables_on_cpu: bool = False) -> bool:
    """Whether TensorFlow 1 would keep this NodeDef or operation off a GPU."""
    node = getattr(node, "node_def", node)
    if node.op == "Const":
        return attr(node, "dtype") in (dtypes.string, dtypes.int32)
    if node.op in ("DynamicStitch", "ParallelDynamicStitch", "Cast"):
        return attr(node, "SrcT" if node.op == "Cast" else "T") is dtypes.int32
    return pin_variables_on_cpu and bool(
        re.fullmatch(r"Variable(V2)?|Assign(Add|Sub)?|Scatter(Add|Sub|Update)", node.op)
    )


def tensor_shape_from_node_def_name(graph: Any, input_name: str) -> TensorShape:
    """The shape of a tensor that is named as a node's input."""
    return graph.get_tensor_by_name("{}:{}".format(*port(input_name))).shape


def _key(text: str) -> tuple[str, int]:
    name, output = port(text)
    return name, int(output.rpartition(":")[2])


def _make_constant(node: Any, array: Any) -> None:
    value = array_to_proto(array)
    attrs = {"value": {"tensor": value}, "dtype": {"type": value.dtype}}
    node.CopyFrom(schemas.NodeDef(name=node.name, op="Const", attr=attrs))


def _forget_shapes(node: Any) -> None:
    for name in ("_output_shapes", "_input_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs"):
        if name in node.attr:
            del node.attr[name]


class _Freezer:
    """Makes the nodes that took a variable's handle take its value, also in the functions that they call."""

    def __init__(self, graph_def: Any) -> None:
        self._library = graph_def.library
        self._functions = {function.signature.name: function for function in graph_def.library.function}

    def convert(self, nodes: Any, frozen: Frozen, *, in_function: bool = False) -> None:
        waiting, count = list(nodes), -1
        while count != len(frozen):  # until every tensor that passes a handle on is known, since loops have cycles
            count = len(frozen)
            for node in waiting:
                given = self._given(node, frozen)
                if node.op in FORWARDING and given:
                    outputs = range(2 if "Switch" in node.op else 1)
                    frozen.update({(node.name, n): next(iter(given.values())) for n in outputs})
                elif node.op in (*LOOPS, "IdentityN"):
                    frozen.update({(node.name, n): dtype for n, dtype in given.items()})
        for node in waiting:
            if given := self._given(node, frozen):
                _forget_shapes(node)
                self._convert_node(nodes, node, given, ":output:0" * in_function)

    @staticmethod
    def _given(node: Any, frozen: Frozen) -> dict[int, int]:
        return {n: frozen[_key(text)] for n, text in enumerate(node.input) if text[0] != "^" and _key(text) in frozen}

    def _convert_node(self, nodes: Any, node: Any, given: dict[int, int], suffix: str) -> None:
        if node.op in FORWARDING:
            node.attr["T"].type = next(iter(given.values()))
        elif node.op in _READERS:
            node.op, type_attr = _READERS[node.op]
            for name in {"dtype", "validate_indices"}.intersection(node.attr):
                del node.attr[name]
            node.attr[type_attr].type = given[0]
            if node.op == "GatherV2":
                axis = nodes.add(name=f"{node.name}/axis")
                _make_constant(axis, np.array(attr(node, "batch_dims", 0), np.int32))
                if not suffix:
                    axis.input.append(f"^{port(node.input[1])[0]}")  # which puts it in the same loop
                node.input.insert(2, axis.name + suffix)
                node.attr["Taxis"].type = int(dtypes.int32)
        elif node.op in (*CALLS, *BRANCHES, *LOOPS, "IdentityN"):
            given = {n - (node.op in BRANCHES): dtype for n, dtype in given.items()}
            for position, dtype in given.items():
                node.attr["Tin" if "Tin" in node.attr else "T"].list.type[position] = dtype
                if node.op in LOOPS and node.attr["output_shapes"].list.shape:
                    node.attr["output_shapes"].list.shape[position].CopyFrom(
                        schemas.TensorShapeProto(unknown_rank=True)
                    )
            for named in function_attributes(node):
                named.name = self._specialised(named.name, given)
        else:
            raise ValueError(f"A variable cannot be frozen, since the node {node.name} ({node.op}) needs it as one")

    def _specialised(self, name: str, given: Mapping[int, int]) -> str:
        own = f"{name}_frozen_{len(self._library.function)}"
        function = self._library.function.add()
        function.CopyFrom(self._functions[name])
        function.signature.name, signature = own, function.signature
        frozen = {(signature.input_arg[position].name, 0): dtype for position, dtype in given.items()}
        _forget_shapes(function)
        for position in given:
            _forget_shapes(function.arg_attr[position])
        reads = {node.name for node in function.node_def if node.op == "ReadVariableOp"}
        self.convert(function.node_def, frozen, in_function=True)
        renamed = {
            f"{n.name}:value:0": f"{n.name}:output:0"
            for n in function.node_def
            if n.name in reads and n.op == "Identity"
        }
        function.ret.update({key: renamed.get(text, text) for key, text in function.ret.items()})
        for node in function.node_def:
            node.input[:] = [renamed.get(text, text) for text in node.input]
        sources = [(arg, arg.name) for arg in signature.input_arg]
        sources += [(arg, function.ret[arg.name]) for arg in signature.output_arg]
        for arg, text in sources:
            if _key(text) in frozen:
                arg.CopyFrom(type(arg)(name=arg.name, type=frozen[_key(text)]))
        return own


def _freeze(graph_def: Any, values: Mapping[str, Any], handles: Collection[str]) -> None:
    """Replaces nodes by constants. Those in `handles` gave a handle until now."""
    for node in graph_def.node:
        if node.name in values:
            _make_constant(node, values[node.name])
    frozen = {(name, 0): int(dtypes.as_dtype(values[name].dtype)) for name in handles}
    _Freezer(graph_def).convert(graph_def.node, frozen)
    _drop_unused_functions(graph_def)


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Iterable[str],
    variable_names_whitelist: Collection[str] | None = None,
    variable_names_blacklist: Collection[str] | None = None,
) -> Any:
    """What the outputs need of a graph, with the session's values in place of its variables."""
    graph_def = extract_sub_graph(input_graph_def, output_node_names)
    chosen = {
        node.name: node.op
        for node in graph_def.node
        if node.op in VARIABLES
        and (variable_names_whitelist is None or node.name in variable_names_whitelist)
        and node.name not in (variable_names_blacklist or ())
    }
    fetched = sess.run({name: f"{name}:0" for name in chosen})
    fetched = {name: x.read() if isinstance(x, VariableStorage) else x for name, x in fetched.items()}
    values = {name: np.asarray(x, object if type(x) is bytes else None) for name, x in fetched.items()}
    _freeze(graph_def, values, [name for name, op in chosen.items() if op == "VarHandleOp"])
    return graph_def


def convert_variables_to_constants_v2_as_graph(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> tuple[Any, Any]:
    """A concrete function with constants in place of its variables, and its GraphDef."""
    params = func.inputs[: len(func.inputs) - len(func.captured_inputs)]
    captured = {x.op.name: outside for x, outside in zip(func.inputs[len(params) :], func.captured_inputs)}
    handles = [x.op.name for x in func.inputs if any(captured.get(x.op.name) is v.handle for v in func.variables)]
    values = {name: x._value.read() if name in handles else x._value for name, x in captured.items()}
    values = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    graph_def = extract_sub_graph(func.graph.as_graph_def(), [x.op.name for x in (*params, *func.outputs)])
    present = {node.name for node in graph_def.node}
    _freeze(graph_def, values, present.intersection(handles))
    graph = new_graph(func.graph.name)
    with graph.as_default():
        inputs = [graph.placeholder_like(x, x.op.name) for x in params]
        others = {name: x for name, x in captured.items() if name not in values and name in present}
        scope = start_import(graph_def, {x.name: y for x, y in zip(params, inputs)} | others, "")
        scope.add_all()
        outputs = [scope.element(y.name) for y in func.outputs]
    return WrappedFunction(graph, inputs, outputs), graph_def


def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> Any:
    """A concrete function with constants in place of its variables, from a list of tensors to another."""
    return convert_variables_to_constants_v2_as_graph(func)[0]
