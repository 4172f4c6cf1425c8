"""Traced graphs as GraphDef and FunctionDef.

Our graphs order their effects by position, and files by control inputs. A loop in a file also carries its
largest number of turns as its second value, which TensorFlow's gradient looks for.
"""

import itertools
import re
import uuid
import warnings
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.cuts import Cut
from headrace.core.graph import Graph, Operation, Subgraph, in_order, subgraphs
from headrace.core.registry import OpDef
from headrace.core.storage import VariableStorage
from headrace.core.tensor import SymbolicTensor
from headrace.formats import attributes, callbacks, datasets, schemas
from headrace.formats.tensors import array_to_proto, shape_to_proto

VERSIONS = {"producer": 2474, "min_consumer": 12}
LOOPS = ("While", "StatelessWhile")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
NAMED = weakref.WeakValueDictionary[str, Subgraph]()  # the functions that NodeDefs of single ops name
_PARALLEL_ITERATIONS = 10
_FILLS_TABLE, _FILLER = "LookupTableImportV2", "/fill_table"


def output_names(op_def: OpDef, attrs: Mapping[str, Any]) -> list[str]:
    """Each output tensor as a function's nodes refer to it, such as "output:1"."""
    return [f"{arg.name}:{index}" for arg in op_def.outputs for index in range(arg.length(attrs))]


def shape_list(shapes: Iterable[Any]) -> dict[str, Any]:
    return {"list": {"shape": list(map(shape_to_proto, shapes))}}


def type_list(types: Iterable[Any]) -> dict[str, Any]:
    return {"list": {"type": list(map(int, types))}}


def _lacks_limit(function: Subgraph) -> bool:
    """Whether a loop's condition or body has no second value for the limit. One from a file may have kept it."""
    return not hasattr(function.graph, "carries_limit")


def _with_limit(values: Sequence[Any], limit: Any) -> list[Any]:
    return [*values[:1], limit, *values[1:]]


class Nodes:
    """The nodes of a GraphDef or of a FunctionDef, as they are added."""

    def __init__(self, library: "Library", nodes: Any, *, in_function: bool = False) -> None:
        self.library, self._nodes, self._in_function = library, nodes, in_function
        self._counts: dict[str, int] = {}
        self.references: dict[int, str] = {}  # for each tensor, by id
        self.written: dict[Operation, Any] = {}
        self.effects: list[str] = []
        self._reads: list[str] = []  # since the last effect

    @property
    def last(self) -> Any:
        return self._nodes[-1]

    def unique(self, name: str) -> str:
        base = name = re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-") or "node"
        while name in self._counts:
            self._counts[base] += 1
            name = f"{base}_{self._counts[base]}"
        self._counts[name] = 0
        return name

    def add(self, op: str, name: str, inputs: Iterable[str] = (), /, **attrs: Any) -> str:
        """Adds a node, given the fields of its AttrValues, and gives its name."""
        return self._nodes.add(name=self.unique(name), op=op, input=inputs, attr=attrs).name

    def constant(self, array: np.ndarray[Any, Any], name: str = "Const") -> str:
        value = array_to_proto(array)
        return self.add("Const", name, value={"tensor": value}, dtype={"type": value.dtype})

    def output(self, node: str, name: str = "output:0", index: int = 0) -> str:
        if self._in_function:
            return f"{node}:{name}"
        return f"{node}:{index}" if index else node

    def add_operation(self, op: Operation, *, with_shapes: bool = True, name: str | None = None) -> None:
        op_def, is_loop = op.op_def, op.type in LOOPS
        inputs = [self.references[id(x)] for x in _shown_inputs(op)]
        attrs = self.library.attributes(op)
        outputs: list[Any] = op.outputs
        shapes, names = [y._dims for y in outputs], output_names(op_def, op.attrs)
        if is_loop and _lacks_limit(op.attrs["body"]):
            inputs = _with_limit(inputs, self.output(self.constant(np.array(-1, np.int32), f"{op.name}/limit")))
            outputs, shapes = _with_limit(outputs, None), _with_limit(shapes, ())
            names.append(f"output:{len(names)}")
            attrs |= {"T": type_list(_with_limit(op.attrs["T"], dtypes.int32))}
        if is_loop:
            attrs |= {"parallel_iterations": {"i": _PARALLEL_ITERATIONS}}
        if is_loop or op.type in BRANCHES:
            attrs |= {"output_shapes": shape_list(shapes), "_lower_using_switch_merge": {"b": True}}
        if with_shapes:
            attrs["_output_shapes"] = shape_list(shapes)
        after = self.effects[-1:] + self._reads * op.has_effects if op_def.stateful or op.has_effects else []
        if not op.graph.building_function:  # a session orders effects by their control edges alone
            after = [self.written[earlier].name for earlier in op.control_inputs if op.type != "Placeholder"]
        op_name = op.type
        if op.type == "DatasetIterator":  # a file makes an iterator, and then starts it
            handle = self.output(self.add("AnonymousIteratorV3", f"{op.name}/handle", **attrs), "handle:0")
            after = [*after, self.add("MakeIterator", f"{op.name}/start", [*inputs, handle])]
            op_name = "Identity"
            inputs = [handle]
            names = ["output:0"]
            attrs = {"T": {"type": int(dtypes.resource)}}
        node = self.add(
            op_name, name or op.name, inputs + [f"^{each}" for each in after if op.type != "Placeholder"], **attrs
        )
        self.written[op] = self._nodes[-1]
        if not self._in_function:
            _describe_placement(op, self._nodes[-1])
        if op.has_effects:
            self.effects.append(node)
            self._reads.clear()
        elif op_def.stateful and op.type != "Placeholder":
            self._reads.append(node)
        for index, (tensor, output) in enumerate(zip(outputs, names)):
            self.references[id(tensor)] = self.output(node, output, index)


def _describe_placement(op: Operation, node: Any) -> None:
    node.device = op.device
    if op.colocated_with:
        node.attr["_class"].list.s.extend(op.colocation_groups())
    if hasattr(op, "full_type"):
        node.experimental_type.CopyFrom(op.full_type)


def _shown_inputs(op: Operation) -> list[SymbolicTensor]:
    grouped = zip(op.op_def.inputs, op.op_def.group(op.inputs, op.attrs))
    return [x for arg, xs in grouped if not arg.name.startswith("_") for x in (xs if arg.is_list else [xs])]


def _argument(name: str, tensor: SymbolicTensor | None) -> dict[str, Any]:
    if tensor is None:
        return {"name": name, "type": int(dtypes.int32)}
    held = [tensor._contents] if tensor._contents else []
    handle_data = [{"dtype": int(dtype), "shape": shape_to_proto(shape)} for dtype, shape in held]
    return {"name": name, "type": int(tensor.dtype), "handle_data": handle_data}


class Library:
    """Writes functions into a GraphDef. Unless `strict`, attributes that no file can hold are left out."""

    def __init__(self, graph_def: Any, *, strict: bool) -> None:
        self._functions, self._strict = graph_def.library.function, strict
        self._written: dict[Subgraph, str] = {}
        self._serials = itertools.count()
        self.completions: list[Callable[[Nodes, str], None]] = []  # called with each function's nodes and name

    def attributes(self, op: Operation) -> dict[str, Any]:
        encoded = datasets.element_attributes(op, strict=self._strict) if datasets.is_data_op(op.type) else {}
        for name, value in op.attrs.items():
            if name[0] == "_" or (value is None and not name.endswith("shape")) or datasets.is_own_attribute(op, name):
                continue
            if name == "token" and op.type in callbacks.OPS:
                value = callbacks.token_of(value)
                if self._strict:
                    warnings.warn(f"{op.name} calls Python, so it runs only in the process that saves it", stacklevel=1)
            try:
                encoded[attributes.name_in_files(op.op_def, name)] = attributes.encode(
                    op.op_def, name, value, lambda function: self.function(function, in_loop=op.type in LOOPS)
                )
            except ValueError:
                if self._strict:
                    raise
        return encoded

    def function(self, subgraph: Subgraph, *, in_loop: bool = False, unused: Collection[int] = ()) -> str:
        """The name of the subgraph's FunctionDef. The inputs at `unused` are resources that no written op takes."""
        if subgraph not in self._written:
            self._written[subgraph] = self._write(subgraph, in_loop, unused)
        return self._written[subgraph]

    def _write(self, subgraph: Subgraph, in_loop: bool, unused: Collection[int]) -> str:
        function = self._functions.add()
        nodes, signature = Nodes(self, function.node_def, in_function=True), function.signature
        inputs: list[Any] = [x for position, x in enumerate(subgraph.inputs) if position not in unused]
        outputs: list[Any] = subgraph.outputs
        if in_loop and _lacks_limit(subgraph):
            is_body = not outputs[0].dtype.is_bool
            inputs, outputs = _with_limit(inputs, None), _with_limit(outputs, None) if is_body else outputs
        shapes = [() if x is None else x._dims for x in inputs]
        function.attr["_input_shapes"].CopyFrom(schemas.AttrValue(**shape_list(shapes)))
        for position, x in enumerate(inputs):
            given = "limit" if x is None else x.op.name
            name = nodes.unique(re.sub(r"^(?![a-z])|[^a-z0-9_]", "a", given.lower()))
            signature.input_arg.add(**_argument(name, x))
            function.arg_attr[position].attr["_user_specified_name"].s = given.encode()
            nodes.references[id(x)] = name
        for position in unused:
            scalar = {"dtype": {"type": int(dtypes.float32)}, "shape": {"shape": {}}}
            nodes.references[id(subgraph.inputs[position])] = (
                nodes.add("VarHandleOp", "unused", **scalar) + ":resource:0"
            )
        for op in subgraph.operations:
            nodes.add_operation(op)
        passed = set(map(id, inputs)) if in_loop else ()
        for y in outputs:
            name, result = nodes.unique("result"), nodes.references[id(y)]
            if id(y) not in passed:
                after = [f"^{effect}" for effect in nodes.effects[-1:]]
                result = nodes.output(nodes.add("Identity", "Identity", [result, *after], T={"type": int(y.dtype)}))
            signature.output_arg.add(**_argument(name, y))
            function.ret[name] = result
        # TensorFlow refuses a function that has the name of another one, even from another file.
        number = next(self._serials) << 32 | zlib.crc32(function.SerializeToString(deterministic=True))
        signature.name = _function_name(subgraph, number)
        for complete in self.completions:
            complete(nodes, signature.name)
        signature.is_stateful = subgraph.stateful
        signature.control_output.extend(nodes.effects[-1:])
        function.control_ret.update({effect: effect for effect in nodes.effects[-1:]})
        return signature.name


class _Naming(Library):
    """Only names functions. Each keeps its name, by which `NAMED` has it for as long as it lives."""

    def __init__(self) -> None:
        super().__init__(schemas.GraphDef(), strict=False)

    def function(self, subgraph: Subgraph, *, in_loop: bool = False, unused: Collection[int] = ()) -> str:
        NAMED[name := _function_name(subgraph, id(subgraph))] = subgraph
        return name


def _function_name(subgraph: Subgraph, number: int) -> str:
    return f"__inference_{re.sub(r'[^A-Za-z0-9_]', '_', subgraph.name)}_{number}"


def node_def_of(op: Operation) -> Any:
    """The NodeDef of one op."""
    inputs = [x.name.removesuffix(":0") for x in _shown_inputs(op)] + [f"^{each.name}" for each in op.control_inputs]
    attrs = _Naming().attributes(op)
    node = schemas.NodeDef(name=op.name, op=op.type, input=inputs, attr=attrs)
    _describe_placement(op, node)
    return node


def functions_of(graph: Graph) -> dict[str, Any]:
    """An object with the `definition` of each function that the NodeDefs of a graph's ops name, at any depth."""
    found: dict[str, Any] = {}
    pending = list(graph.operations)
    for op in pending:
        for function in subgraphs(op.attrs):
            Library(holder := schemas.GraphDef(), strict=False).function(function, in_loop=op.type in LOOPS)
            definition = holder.library.function[0]
            definition.signature.name = _Naming().function(function)
            found[definition.signature.name] = SimpleNamespace(definition=definition)
            pending += function.operations
    return found


def snapshot_name(variable: Any) -> str:
    """The node that reads a graph's variable in a file, where its own name is that of its handle."""
    return f"{variable._shared_name}/Read/ReadVariableOp"


def _add_table(nodes: Nodes, name: str, handle: Any) -> str:
    """Unless each session starts with the table empty, a second node fills it with what it holds now."""
    table, reserved = handle._value, []
    attrs: dict[str, Any] = {"key_dtype": {"type": int(table.key_dtype)}}
    attrs |= {"value_dtype": {"type": int(table.value_dtype)}, "shared_name": {"s": f"table_{uuid.uuid4()}".encode()}}
    if table.value_shape:
        attrs["value_shape"] = {"shape": shape_to_proto(table.value_shape)}
    if hasattr(table, "buckets"):
        kind = "MutableDenseHashTableV2"
        reserved = [nodes.constant(key) for key in (table.empty, table.deleted)]
        attrs |= {"initial_num_buckets": {"i": table.buckets}, "max_load_factor": {"f": table.load}}
    elif hasattr(table, "filled"):
        kind = "HashTableV2"
    else:
        kind = "MutableHashTableOfTensorsV2" if table.value_shape else "MutableHashTableV2"
    name = nodes.add(kind, name, reserved, **attrs)
    if not hasattr(handle, "_per_session"):
        contents = [nodes.constant(part, f"{name}/contents") for part in table.export()]
        nodes.add(_FILLS_TABLE, name + _FILLER, [name, *contents], Tin=attrs["key_dtype"], Tout=attrs["value_dtype"])
    return name


def _add_iterator(nodes: Nodes, op: Operation, handle: Any) -> str:
    """One that starts by itself holds the function that makes its dataset."""
    types = handle._value.types
    attrs = {"output_types": type_list(types), "output_shapes": shape_list([None] * len(types))}
    factory = Cut(op.graph, [], handle._starter.inputs[:1]) if hasattr(handle, "_starter") else None
    if factory is None or factory.inputs or factory.unfed:
        return nodes.add("IteratorV2", op.name, shared_name={"s": b""}, container={"s": b""}, **attrs)
    return nodes.add(
        "OneShotIterator", op.name, dataset_factory={"func": {"name": nodes.library.function(factory)}}, **attrs
    )


def table_fillers(graph_def: Any) -> list[str]:
    """The nodes that writing a graph added to fill its tables."""
    return [node.name for node in graph_def.node if node.op == _FILLS_TABLE and node.name.endswith(_FILLER)]


def _add_capture(nodes: Nodes, op: Operation, variable: Any) -> None:
    """Writes a node that makes what a session's graph took from outside."""
    outside = op.attrs["_outside"]
    if isinstance(outside._value, np.ndarray):
        name = nodes.constant(outside._value, op.name)
    elif hasattr(outside._value, "entries"):
        name = _add_table(nodes, op.name, outside)
    elif hasattr(outside._value, "types"):
        name = _add_iterator(nodes, op, outside)
    elif type(outside._value) is VariableStorage:
        dtype, dims = outside._contents
        form = {"dtype": {"type": int(dtype)}, "shape": {"shape": shape_to_proto(dims)}}
        name = nodes.add("VarHandleOp", op.name if variable is None else variable._shared_name, **form)
        nodes.last.attr["shared_name"].s = name.encode()
    else:
        nodes.add_operation(op, with_shapes=False)
        return
    nodes.references[id(op.outputs[0])], nodes.written[op] = name, nodes.last
    nodes.last.device = (variable.op if hasattr(variable, "_snapshot") else op).device


def graph_def_of(graph: Graph, add_shapes: bool = False) -> Any:
    """The GraphDef of a graph's ops. A function's arguments and captures are placeholders in it."""
    graph_def = schemas.GraphDef(versions={"producer": VERSIONS["producer"]})
    nodes = Nodes(Library(graph_def, strict=False), graph_def.node)
    variables = {} if graph.building_function else {id(v.handle): v for v in graph.variables.values()}
    renamed = {v._snapshot.op: snapshot_name(v) for v in variables.values() if hasattr(v, "_snapshot")}
    used = {x.op for op in graph.operations for x in _shown_inputs(op)}
    for op in in_order(graph, graph.operations, placeholders=True):
        if graph.building_function or "_outside" not in op.attrs:
            nodes.add_operation(op, with_shapes=add_shapes, name=renamed.get(op))
        elif op in used or type(op.attrs["_outside"]._value) is not VariableStorage:  # random ops hide their streams
            _add_capture(nodes, op, variables.get(id(op.attrs["_outside"])))
    for op, node in nodes.written.items():
        if hasattr(op, "fills_tables"):
            node.input.extend(sorted({f"^{name}" for name in table_fillers(graph_def)} - set(node.input)))
    return graph_def
