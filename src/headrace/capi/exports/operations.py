"""Building operations, and reading their edges and shapes."""

import ctypes
from typing import Any

from headrace.capi import op_defs
from headrace.capi.attributes import Setting, attr_value, attr_values, serialized
from headrace.capi.boundary import allocated, kept
from headrace.capi.declare import c_api, experimental
from headrace.capi.graph import Graph, Node, Output, name_of, type_of
from headrace.core import shapes
from headrace.formats import schemas
from headrace.formats.tensors import dtype_from_enum, shape_from_proto, shape_to_proto


class Description:
    """A TF_OperationDescription. Nothing is checked until it is finished."""

    def __init__(self, graph: Graph, op: str, name: str) -> None:
        self.graph, self.op, self.name, self.device = graph, op, name, ""
        self.inputs: list[tuple[bool, Any]] = []  # whether each is a list, and its tensors
        self.controls: list[Node] = []
        self.attrs: dict[str, Setting] = {}

    def finish(self) -> Node:
        op_def = op_defs.lookup(self.op, self.graph.functions)
        attrs = attr_values(self.attrs)
        if op_def is None:
            raise ValueError(f"headrace has no op or function named '{self.op}'")
        if len(self.inputs) != len(op_def.input_arg):
            raise ValueError(
                f"{self.op} takes {len(op_def.input_arg)} inputs, but '{self.name}' has {len(self.inputs)}"
            )
        for arg, (is_list, tensors) in zip(op_def.input_arg, self.inputs):
            if is_list != op_defs.is_list(arg):
                raise ValueError(f"The input {arg.name} of {self.op} needs TF_AddInput{'' if is_list else 'List'}")
            if any(node is None or not 0 <= index < len(node.types) for node, index in tensors):
                raise ValueError(f"The input {arg.name} of '{self.name}' is not an output of any node")
            attrs = attr_values(op_defs.inferred_attrs(arg, list(map(type_of, tensors)))) | attrs
        if groups := set(attrs.pop("_class", schemas.AttrValue()).list.s):
            attrs["_class"] = schemas.AttrValue(list={"s": sorted(groups)})
        definition = schemas.NodeDef(name=self.name, op=self.op, device=self.device, attr=attrs)
        return self.graph.add(definition, [x for _, tensors in self.inputs for x in tensors], self.controls)


c_api.add("TF_Graph* TF_NewGraph()", "An empty graph.", Graph)
c_api.deleter("TF_DeleteGraph", "TF_Graph")
for _locked in ("", "Locked"):
    c_api.add(
        f"TF_OperationDescription* TF_NewOperation{_locked}(TF_Graph* graph, const char* type, const char* name)",
        "Starts to describe an operation.",
        Description,
    )
    c_api.add(
        f"TF_Operation* TF_FinishOperation{_locked}(TF_OperationDescription* ~desc, TF_Status* status)",
        "Adds the operation to its graph, and frees the description.",
        Description.finish,
    )
c_api.setter("void TF_SetDevice(TF_OperationDescription* desc, const char* device)", "device", "Asks for a device.")


@c_api("void TF_AddInput(TF_OperationDescription* desc, TF_Output input)")
def add_input(description: Description, tensor: Output) -> None:
    """Gives the next input, which is one tensor."""
    description.inputs.append((False, [tensor]))


@c_api("void TF_AddInputList(TF_OperationDescription* desc, const TF_Output* inputs[count], int count)")
def add_input_list(description: Description, tensors: Any) -> None:
    """Gives the next input, which is a list."""
    description.inputs.append((True, tensors))


@c_api("void TF_AddControlInput(TF_OperationDescription* desc, TF_Operation* input)")
def add_control_input(description: Description, node: Node) -> None:
    """Makes the operation wait for another."""
    description.controls.append(node)


@c_api("void TF_ColocateWith(TF_OperationDescription* desc, TF_Operation* op)")
def colocate(description: Description, node: Node) -> None:
    """Asks for the device of another operation."""
    earlier = attr_value(*description.attrs.get("_class", ("list.s", ()))).list.s
    description.attrs["_class"] = ("list.s", (*earlier, f"loc:@{node.name}".encode()))


for _name, _field in {"Name": "name", "OpType": "op", "Device": "device"}.items():
    c_api.add(
        f"const char* TF_Operation{_name}(TF_Operation* oper)",
        f"The {_field} in its NodeDef.",
        lambda node, field=_field: kept(node, getattr(node.definition, field)),
    )


def _users(output: Output) -> list[Output]:
    return [(x, i) for x, i in output[0].graph.consumers(output[0]) if i >= 0 and x.inputs[i] == output]


def _followers(node: Node) -> list[Node]:
    return [user for user, position in node.graph.consumers(node) if position < 0]


def _input_type(edge: Output) -> int:
    op_def = op_defs.lookup(edge[0].definition.op, edge[0].graph.functions)
    if op_def is None:
        return type_of(edge[0].inputs[edge[1]])
    return op_defs.flat_types(op_def.input_arg, edge[0].definition.attr)[edge[1]]


c_api.add("int TF_OperationNumOutputs(TF_Operation* oper)", "The number of output tensors.", lambda x: len(x.types))
c_api.add("int TF_OperationNumInputs(TF_Operation* oper)", "The number of input tensors.", lambda x: len(x.inputs))
c_api.add("TF_DataType TF_OperationOutputType(TF_Output output)", "An output's type.", type_of)
c_api.add("TF_DataType TF_OperationInputType(TF_Input input)", "The type that an input takes.", _input_type)
c_api.add("TF_Output TF_OperationInput(TF_Input input)", "What feeds an input.", lambda x: x[0].inputs[x[1]])
c_api.add(
    "void TF_OperationAllInputs(TF_Operation* oper, TF_Output* >inputs[room], int room)",
    "What feeds each input.",
    lambda node, room: node.inputs,
)
for _side in ("Input", "Output"):
    c_api.add(
        f"int TF_Operation{_side}ListLength(TF_Operation* oper, const char* arg_name, TF_Status* status)",
        f"The number of tensors in a named {_side.lower()}.",
        lambda node, name, side=_side: op_defs.arg_length(
            getattr(node.op_def, f"{side.lower()}_arg"), node.definition.attr, name
        ),
    )
for _counter, _getter, _owner, _item, _find, _what in [
    ("OutputNumConsumers", "OutputConsumers", "TF_Output", "TF_Input", _users, "inputs that an output feeds"),
    ("NumControlInputs", "GetControlInputs", "TF_Operation*", "TF_Operation*", lambda x: x.controls, "control inputs"),
    ("NumControlOutputs", "GetControlOutputs", "TF_Operation*", "TF_Operation*", _followers, "control outputs"),
]:
    c_api.add(f"int TF_Operation{_counter}({_owner} of)", f"The number of {_what}.", lambda x, find=_find: len(find(x)))
    c_api.add(
        f"int TF_Operation{_getter}({_owner} of, {_item}* >found[room], int room)",
        f"Lists the {_what}, and returns their number.",
        lambda x, room, find=_find: (len(found := find(x)), found),
    )


@c_api("void TF_OperationToNodeDef(TF_Operation* oper, TF_Buffer* >node_def, TF_Status* status)")
def to_node_def(node: Node) -> bytes:
    """The serialized NodeDef."""
    return serialized(node.definition)


@c_api("TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name)")
def by_name(graph: Graph, name: str) -> Node | None:
    """The operation of this name, or NULL."""
    return graph.by_name.get(name)


@c_api("TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position)")
def next_operation(graph: Graph, address: int) -> Node | None:
    """Steps through the operations from a position of 0. NULL at the end."""
    position = ctypes.c_size_t.from_address(address)
    if position.value >= len(graph.nodes):
        return None
    position.value += 1
    return graph.nodes[position.value - 1]


@c_api(
    """void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims[rank], int rank,
    TF_Status* status)"""
)
def set_shape(graph: Graph, output: Output, dims: Any) -> None:
    """Adds to what is known of a tensor's shape."""
    tensor, given = graph.tensor(output), shapes.from_signed(dims)
    if not shapes.compatible(tensor._dims, given):
        raise ValueError(f"{name_of(output)} has shape {tensor._dims}, which cannot become {given}")
    tensor._dims = shapes.merge(tensor._dims, given)


@c_api("int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status)")
def rank(graph: Graph, output: Output) -> int:
    """A tensor's rank, or -1 if that is unknown."""
    dims = graph.tensor(output)._dims
    return -1 if dims is None else len(dims)


@c_api(
    "void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* >dims[rank], int rank, TF_Status* status)"
)
def shape(graph: Graph, output: Output, expected: int) -> list[int]:
    """A tensor's sizes, with -1 for those that are unknown."""
    if expected != rank(graph, output):
        raise ValueError(f"{name_of(output)} has rank {rank(graph, output)}, not {expected}")
    return shapes.to_signed(graph.tensor(output)._dims)


@c_api("TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph, TF_Output output)")
def handle_data(graph: Graph, output: Output) -> bytes:
    """What a resource or a list holds, as a serialized HandleData."""
    if (contents := graph.tensor(output)._contents) is None:
        return b""
    entry = {"shape": shape_to_proto(contents[1]), "dtype": int(contents[0])}
    return serialized(schemas.CppShapeInferenceResult.HandleData(is_set=True, shape_and_type=[entry]))


@c_api(
    """void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output, const void* proto[size], size_t size,
    TF_Status* status)"""
)
def set_handle_data(graph: Graph, output: Output, proto: bytes) -> None:
    """Declares what a resource or a list holds."""
    for entry in schemas.CppShapeInferenceResult.HandleData.FromString(proto).shape_and_type[:1]:
        graph.tensor(output)._contents = (dtype_from_enum(entry.dtype), shape_from_proto(entry.shape))


@experimental("&const char* TF_GraphDebugString(TF_Graph* graph, size_t* >length)")
def debug_string(graph: Graph) -> tuple[int, int]:
    """The GraphDef as text, which the caller frees."""
    text = str(graph.as_graph_def()).encode()
    return allocated(text), len(text)


# Changing a finished operation. Sessions then compile again.


@c_api("void TF_UpdateEdge(TF_Graph* graph, TF_Output source, TF_Input input, TF_Status* status)")
def update_edge(graph: Graph, source: Output, edge: Output) -> None:
    """Feeds an input from another tensor of the same type and a compatible shape."""
    node, position = edge
    old, new = graph.tensor(node.inputs[position]), graph.tensor(source)
    if old.dtype is not new.dtype or not shapes.compatible(old._dims, new._dims):
        raise ValueError(f"Input {position} of '{node.name}' is {old.dtype.name} {old.shape}, unlike {name_of(source)}")
    node.connect([*node.inputs[:position], source, *node.inputs[position + 1 :]], node.controls)
    graph.note_change()


@c_api("void TF_AddWhileInputHack(TF_Graph* graph, TF_Output source, TF_Operation* loop, TF_Status* status)")
def add_loop_input(graph: Graph, source: Output, node: Node) -> None:
    """Appends an input to a While operation."""
    if not node.definition.op.endswith("While"):
        raise ValueError(f"'{node.name}' is not a While operation")
    node.connect([*node.inputs, source], node.controls)
    graph.note_change()


@c_api("void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* op, TF_Operation* input)")
def add_control_edge(graph: Graph, node: Node, earlier: Node) -> None:
    """Makes an operation wait for another."""
    node.connect(node.inputs, [*node.controls, graph.own(earlier)])
    graph.note_change()


@c_api("void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* op)")
def remove_control_edges(graph: Graph, node: Node) -> None:
    """Drops an operation's control inputs."""
    node.connect(node.inputs, ())
    graph.note_change()


@c_api("void TF_SetAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Buffer* value, TF_Status* status)")
def set_attr(graph: Graph, node: Node, name: str, value: bytes) -> None:
    """Sets an attribute from a serialized AttrValue."""
    node.definition.attr[name].CopyFrom(schemas.AttrValue.FromString(value))
    node.tensors = None
    graph.note_change()


@c_api("void TF_ClearAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Status* status)")
def clear_attr(graph: Graph, node: Node, name: str) -> None:
    """Removes an attribute."""
    if name in node.definition.attr:
        del node.definition.attr[name]
    graph.note_change()


@c_api("void TF_SetFullType(TF_Graph* graph, TF_Operation* op, const TF_Buffer* full_type)")
def set_full_type(graph: Graph, node: Node, full_type: bytes) -> None:
    """Sets the NodeDef's FullTypeDef."""
    node.definition.experimental_type.ParseFromString(full_type)


@c_api("void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* op, const char* device)")
def set_requested_device(graph: Graph, node: Node, device: str) -> None:
    """Asks for another device."""
    node.definition.device = device
    graph.note_change()


@c_api("void TF_SetRequireShapeInferenceFns(TF_Graph* graph, bool require)")
def require_shape_functions(graph: Graph, require: bool) -> None:
    """Changes nothing: an op without a shape function always has outputs of unknown shape."""
