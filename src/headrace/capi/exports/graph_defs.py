"""GraphDefs in and out, and a graph's functions."""

from typing import Any

from headrace.capi import function_defs, merging, op_defs
from headrace.capi.attributes import serialized
from headrace.capi.boundary import address_of, allocated, encoded, ffi, kept
from headrace.capi.declare import c_api, experimental
from headrace.capi.function_defs import Function
from headrace.capi.graph import Graph, Node, Output, add_function
from headrace.capi.merging import Options, Results
from headrace.formats import schemas

_OPTIONS = "TF_ImportGraphDefOptions* options"
_IMPORT = f"TF_Graph* graph, const TF_Buffer* graph_def, const {_OPTIONS}"
_RESULTS = "TF_ImportGraphDefResults* results, int* >count"


@c_api("void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* >graph_def, TF_Status* status)")
def to_graph_def(graph: Graph) -> bytes:
    """The serialized GraphDef."""
    with graph.lock:
        return serialized(graph.as_graph_def())


@c_api("void TF_GraphGetOpDef(TF_Graph* graph, const char* op_name, TF_Buffer* >op_def, TF_Status* status)")
def op_def(graph: Graph, name: str) -> bytes:
    """The serialized OpDef of an op, or of one of the graph's functions."""
    return serialized(op_defs.find(name, graph.functions))


@c_api("void TF_GraphVersions(TF_Graph* graph, TF_Buffer* >version_def, TF_Status* status)")
def versions(graph: Graph) -> bytes:
    """The serialized VersionDef."""
    return serialized(graph.versions)


c_api.add("TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions()", "The default options.", Options)
c_api.deleter("TF_DeleteImportGraphDefOptions", "TF_ImportGraphDefOptions")
c_api.deleter("TF_DeleteImportGraphDefResults", "TF_ImportGraphDefResults")
for _header, _name, _c_type, _field, _summary in [
    (c_api, "Prefix", "const char*", "prefix", "Puts the nodes in a name scope."),
    (c_api, "DefaultDevice", "const char*", "device", "The device of nodes that name none."),
    (c_api, "UniquifyNames", "unsigned char", "uniquify_names", "Whether to rename nodes whose names are taken."),
    (c_api, "UniquifyPrefix", "unsigned char", "uniquify_prefix", "Whether to change a prefix that is taken."),
    (experimental, "ValidateColocationConstraints", "unsigned char", "validate_colocation", "Whether to check them."),
]:
    _header.setter(f"void TF_ImportGraphDefOptionsSet{_name}({_OPTIONS}, {_c_type} value)", _field, _summary)


@c_api(f"void TF_ImportGraphDefOptionsAddInputMapping({_OPTIONS}, const char* name, int index, TF_Output existing)")
def map_input(options: Options, name: str, index: int, existing: Output) -> None:
    """Uses a tensor of the graph in place of one of the GraphDef."""
    options.input_map[name, index] = existing


@c_api(f"void TF_ImportGraphDefOptionsRemapControlDependency({_OPTIONS}, const char* name, TF_Operation* existing)")
def map_control(options: Options, name: str, existing: Node) -> None:
    """Uses an operation of the graph in place of a control input of the GraphDef."""
    options.input_map[name, merging.CONTROL] = (existing, merging.CONTROL)


@c_api(f"void TF_ImportGraphDefOptionsAddControlDependency({_OPTIONS}, TF_Operation* oper)")
def add_control(options: Options, node: Node) -> None:
    """Makes all that is imported wait for an operation."""
    options.controls.append(node)


@c_api(f"void TF_ImportGraphDefOptionsAddReturnOutput({_OPTIONS}, const char* name, int index)")
def return_output(options: Options, name: str, index: int) -> None:
    """Asks for a tensor among the results."""
    options.outputs.append((name, index))


@c_api(f"void TF_ImportGraphDefOptionsAddReturnOperation({_OPTIONS}, const char* name)")
def return_operation(options: Options, name: str) -> None:
    """Asks for an operation among the results."""
    options.operations.append(name)


for _name in ("Outputs", "Operations"):
    c_api.add(
        f"int TF_ImportGraphDefOptionsNumReturn{_name}(const {_OPTIONS})",
        f"How many {_name.lower()} were asked for.",
        lambda options, field=_name: len(getattr(options, field.lower())),
    )


def _array(results: Results, c_type: str, items: list[Any]) -> int:
    """The address of an array that lives as long as the results."""
    return address_of(vars(results).setdefault(c_type, ffi().new(f"{c_type}[]", items)))


def _node_pointer(node: Node) -> Any:
    return ffi().cast("TF_Operation*", id(node))


@c_api(f"void TF_ImportGraphDefResultsReturnOutputs({_RESULTS}, TF_Output** >outputs)")
def returned_outputs(results: Results) -> tuple[int, int]:
    """The tensors that were asked for."""
    return len(results.outputs), _array(results, "TF_Output", [(_node_pointer(x), i) for x, i in results.outputs])


@c_api(f"void TF_ImportGraphDefResultsReturnOperations({_RESULTS}, TF_Operation*** >opers)")
def returned_operations(results: Results) -> tuple[int, int]:
    """The operations that were asked for."""
    return len(results.operations), _array(results, "TF_Operation*", list(map(_node_pointer, results.operations)))


@c_api(f"void TF_ImportGraphDefResultsMissingUnusedInputMappings({_RESULTS}, const char*** >names, int** >indexes)")
def unused_mappings(results: Results) -> tuple[int, int, int]:
    """The input mappings that name nothing in the GraphDef."""
    keys = results.unused_mappings
    names = [ffi().from_buffer(kept(results, name)) for name, _ in keys]
    return len(keys), _array(results, "char*", names), _array(results, "int", [index for _, index in keys])


@c_api(f"void TF_GraphImportGraphDef({_IMPORT}, TF_Status* status)")
@c_api(f"TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults({_IMPORT}, TF_Status* status)")
def import_graph_def(graph: Graph, graph_def: bytes, options: Options) -> Results:
    """Adds the nodes and functions of a serialized GraphDef, or none of them."""
    return merging.merge(graph, schemas.GraphDef.FromString(graph_def), options)


@c_api(
    f"void TF_GraphImportGraphDefWithReturnOutputs({_IMPORT}, TF_Output* >outputs[room], int room, TF_Status* status)"
)
def import_with_outputs(graph: Graph, graph_def: bytes, options: Options, room: int) -> list[Output]:
    """Imports, and gives the tensors that the options ask for."""
    if room != len(options.outputs):
        raise ValueError(f"The options ask for {len(options.outputs)} outputs, but there is room for {room}")
    return import_graph_def(graph, graph_def, options).outputs


# Functions

_CUT = """const TF_Graph* body, const char* name, unsigned char append_hash, int num_opers,
    const TF_Operation* const* opers[num_opers], int ninputs, const TF_Output* inputs[ninputs], int noutputs,
    const TF_Output* outputs[noutputs], const char* const* output_names[noutputs]"""
_DESCRIBED = "const TF_FunctionOptions* options, const char* description, TF_Status* status"
_CONTROLS = "int count, const TF_Operation* const* controls[count], const char* const* control_names[count]"


@c_api(f"TF_Function* TF_GraphToFunctionWithControlOutputs({_CUT}, {_CONTROLS}, {_DESCRIBED})")
def to_function_with_controls(graph: Graph, name: str, append_hash: bool, *parts: Any) -> Function:
    """TF_GraphToFunction, with operations that must run whenever the function does."""
    *cut, controls, labels, _, description = parts
    cut.append(list(zip(controls, labels or [None] * len(controls))))
    with graph.lock:
        made = function_defs.from_graph(graph, name, *cut)
    if append_hash:
        function_defs.append_hash(made)
    made.signature.description = description or ""
    return Function(made)


@c_api(f"TF_Function* TF_GraphToFunction({_CUT}, {_DESCRIBED})")
def to_function(*args: Any) -> Function:
    """A function of these operations; or, if their number is -1, of all but the inputs."""
    return to_function_with_controls(*args[:-2], (), (), *args[-2:])


c_api.deleter("TF_DeleteFunction", "TF_Function")
c_api.add("const char* TF_FunctionName(TF_Function* func)", "The name.", lambda x: kept(x, x.definition.signature.name))
c_api.add("int TF_GraphNumFunctions(TF_Graph* graph)", "The size of the library.", lambda graph: len(graph.functions))


@c_api("void TF_FunctionToFunctionDef(TF_Function* func, TF_Buffer* >function_def, TF_Status* status)")
def to_function_def(function: Function) -> bytes:
    """The serialized FunctionDef."""
    return serialized(function.definition)


@c_api("TF_Function* TF_FunctionImportFunctionDef(const void* proto[size], size_t size, TF_Status* status)")
def from_function_def(proto: bytes) -> Function:
    """The function of a serialized FunctionDef."""
    return Function(schemas.FunctionDef.FromString(proto))


@c_api(
    """void TF_FunctionSetAttrValueProto(TF_Function* func, const char* name, const void* proto[size], size_t size,
    TF_Status* status)"""
)
def set_function_attr(function: Function, name: str, proto: bytes) -> None:
    """Sets an attribute from a serialized AttrValue."""
    value = schemas.AttrValue.FromString(proto)
    function.definition.attr[name].CopyFrom(value)


@c_api("void TF_FunctionGetAttrValueProto(TF_Function* func, const char* name, TF_Buffer* >value, TF_Status* status)")
def function_attr(function: Function, name: str) -> bytes:
    """An attribute as a serialized AttrValue."""
    if name not in function.definition.attr:
        raise ValueError(f"The function '{function.definition.signature.name}' has no attribute '{name}'")
    return serialized(function.definition.attr[name])


@experimental("&char* TF_FunctionDebugString(TF_Function* func, size_t* >length)")
def function_text(function: Function) -> tuple[int, int]:
    """The FunctionDef as text, which the caller frees."""
    text = encoded(str(function.definition))
    return allocated(text), len(text)


@c_api(
    "void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* func, const TF_Function* grad, TF_Status* status)"
)
def copy_function(graph: Graph, function: Function, gradient: Function | None) -> None:
    """Adds a function, and its gradient unless that is NULL, to the graph's library."""
    name = function.definition.signature.name
    with graph.transaction():
        add_function(graph.functions, function.definition)
        if gradient is not None:
            add_function(graph.functions, gradient.definition)
            if graph.gradients.setdefault(name, wanted := gradient.definition.signature.name) != wanted:
                raise ValueError(f"The function '{name}' already has the gradient '{graph.gradients[name]}'")


@c_api("int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** >funcs[room], int room, TF_Status* status)")
def functions_of(graph: Graph, room: int) -> tuple[int, list[Function]]:
    """Copies of the library's functions, and their number."""
    found = list(map(Function, list(graph.functions.values())[: max(room, 0)]))
    return len(found), found


@experimental("void TF_GraphRemoveFunction(TF_Graph* graph, const char* name, TF_Status* status)")
def remove_function(graph: Graph, name: str) -> None:
    """Takes a function out of the library."""
    if graph.functions.pop(name, None) is None:
        raise ValueError(f"The graph has no function '{name}'")
