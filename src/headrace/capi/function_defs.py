"""FunctionDefs: cutting one out of a graph, and filling in the attributes that one leaves open."""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Any

from headrace.capi import op_defs
from headrace.capi.attributes import serialized
from headrace.capi.graph import Graph, Node, Output, name_of, type_of, unique
from headrace.formats import schemas


class Function:
    """A TF_Function."""

    def __init__(self, definition: Any) -> None:
        self.definition = schemas.FunctionDef.FromString(serialized(definition))


def _digest(data: bytes) -> str:
    return re.sub(r"\W|_", "", base64.b64encode(hashlib.sha256(data).digest()).decode())[:11]


def _argument_name(name: str) -> str:
    return re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", name.lower())) or "unknown"


def _body(graph: Graph, nodes: Sequence[Node] | None, inputs: Sequence[Output]) -> list[Node]:
    if nodes is not None:
        return list(map(graph.own, nodes))
    fed = {node for node, _ in inputs}
    if several := [node for node in fed if len(node.types) != 1]:
        raise ValueError(f"Node '{several[0].name}' has several outputs, so the body's nodes must be listed")
    return [node for node in graph.nodes if node not in fed]


def from_graph(
    graph: Graph,
    name: str,
    nodes: Sequence[Node] | None,
    inputs: Sequence[Output],
    outputs: Sequence[Output],
    output_names: Sequence[str] | None = None,
    controls: Sequence[tuple[Node, str | None]] = (),
) -> Any:
    """The function that `nodes` compute from `inputs`. None stands for every node that is not an input."""
    for output in (*inputs, *outputs):
        graph.own(output[0])
        if type_of(output) > op_defs.REFERENCE:
            raise ValueError(f"{name_of(output)} is a reference, which a function can neither take nor return")
    if len(set(inputs)) < len(inputs):
        raise ValueError("A tensor appears more than once among the function's inputs")
    if output_names and len(set(output_names)) < len(output_names):
        raise ValueError(f"The outputs' names must differ, but are {list(output_names)}")
    made, taken = schemas.FunctionDef(signature={"name": name}), set(output_names or ())
    signature, body = made.signature, _body(graph, nodes, inputs)

    def fresh(wanted: str) -> str:
        taken.add(found := unique(wanted, taken, first=0))
        return found

    for position, output in enumerate(outputs):
        label = output_names[position] if output_names else fresh(_argument_name(output[0].name))
        signature.output_arg.add(name=label, type=type_of(output))
    references: dict[Output, str] = {}
    for position, output in enumerate(inputs):
        references[output] = fresh(_argument_name(output[0].name))
        signature.input_arg.add(name=references[output], type=type_of(output))
        attrs = output[0].definition.attr
        for key in [key for key in attrs if key.startswith("_")]:
            made.arg_attr[position].attr[key].CopyFrom(attrs[key])
        if "shape" in attrs and attrs["shape"].HasField("shape") and "_output_shapes" not in attrs:
            made.arg_attr[position].attr["_output_shapes"].list.shape.append(attrs["shape"].shape)
    names = {node: references[node, index] for node, index in inputs} | {node: fresh(node.name) for node in body}
    for node in body:
        attrs = node.definition.attr
        labels = [
            f"{arg.name}:{i}" for arg in node.op_def.output_arg for i in range(len(op_defs.arg_types(arg, attrs)))
        ]
        for index, label in enumerate(labels):
            references.setdefault((node, index), f"{names[node]}:{label}")

    def inside(table: Any, key: Any, what: str) -> str:
        if key not in table:
            raise ValueError(f"{what} is neither in the body of the function '{name}' nor among its inputs")
        return table[key]

    for node in body:
        copy = made.node_def.add()
        copy.CopyFrom(node.definition)
        copy.name = names[node]
        copy.input[:] = [inside(references, x, f"{name_of(x)}, an input of '{node.name}',") for x in node.inputs]
        copy.input.extend(f"^{inside(names, x, f'The control input {x.name}')}" for x in node.controls)
        signature.is_stateful |= node.op_def.is_stateful
        kinds = {each.name: each.type for each in node.op_def.attr}
        declared = {each.name for each in signature.attr}
        for key, value in copy.attr.items():
            if value.placeholder and value.placeholder not in declared:
                declared.add(signature.attr.add(name=value.placeholder, type=inside(kinds, key, key)).name)
    for arg, output in zip(signature.output_arg, outputs):
        made.ret[arg.name] = inside(references, output, f"The output {name_of(output)}")
    for node, given in controls:
        if (label := given or node.name) in made.control_ret:
            raise ValueError(f"Two control outputs are named '{label}'")
        made.control_ret[label] = inside(names, node, f"The control output {node.name}")
    signature.control_output.extend(sorted(made.control_ret))
    return made


def append_hash(definition: Any) -> None:
    definition.signature.name += f"_{_digest(serialized(definition))}"


def instantiated(functions: dict[str, Any], node_def: Any) -> Any:
    """The node, calling versions of its functions that have no open attributes. These join `functions`."""
    named = [x for value in node_def.attr.values() for x in (value.func, *value.list.func) if x.name in functions]
    if not any(functions[name].signature.attr for name in (node_def.op, *(x.name for x in named)) if name in functions):
        return node_def
    node_def = schemas.NodeDef.FromString(serialized(node_def))
    for value in node_def.attr.values():
        for function in [x for x in (value.func, *value.list.func) if x.name in functions]:
            function.name = _instance(functions, function.name, function.attr)
    if node_def.op in functions:
        node_def.op = _instance(functions, node_def.op, node_def.attr)
    return node_def


def _instance(functions: dict[str, Any], name: str, attrs: Any) -> str:
    general = functions[name].signature
    values = {each.name: attrs.get(each.name, each.default_value) for each in general.attr}
    own_name = f"{name}_{_digest(serialized(functions[name]) + serialized(schemas.NameAttrList(attr=values)))}"
    if not values or own_name in functions:
        return own_name if values else name
    made = functions[own_name] = schemas.FunctionDef.FromString(serialized(functions[name]))
    made.signature.name = own_name
    made.signature.ClearField("attr")
    for arg in (*made.signature.input_arg, *made.signature.output_arg):
        if op_defs.is_list(arg):
            raise NotImplementedError(f"The function {name} takes or returns a list of tensors ({arg.name})")
        arg.type, arg.type_attr = op_defs.arg_types(arg, values)[0], ""
    for node in made.node_def:
        for value in [x for outer in node.attr.values() for x in (outer, *outer.func.attr.values()) if x.placeholder]:
            value.CopyFrom(values[value.placeholder])
        node.CopyFrom(instantiated(functions, node))
    return own_name
