"""OpDef messages: from the op records, and from specs such as "x: N * T" and "T: {float, int32} = DT_FLOAT"."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from headrace.capi.boundary import failure
from headrace.core import dtypes, errors
from headrace.core.registry import OPS, REQUIRED
from headrace.formats import attributes, schemas
from headrace.formats.op_defs import op_def_proto
from headrace.ops import has_op, load_all
from headrace.saving import importing

REFERENCE = 100  # added to a type's number, it gives that of a reference to such a tensor
CUSTOM: dict[str, Any] = {}  # the definitions that libraries and `register_op` gave
WITH_BODIES: set[str] = set()  # those of them that run without a kernel
_KINDS = ("string", "int", "float", "bool", "type", "shape", "tensor", "func")

_TYPE_NAMES = {dtype.name: dtype for dtype in dtypes.ALL}
_TYPE_NAMES |= {"float": dtypes.float32, "double": dtypes.float64, "half": dtypes.float16}
_QUANTIZED = {dtype for dtype in dtypes.ALL if dtype.is_quantized}
_TYPE_GROUPS = {
    "numbertype": dtypes.NUMBERS | _QUANTIZED,
    "numerictype": dtypes.NUMBERS | _QUANTIZED,
    "realnumbertype": dtypes.NUMBERS - dtypes.COMPLEX,
    "quantizedtype": _QUANTIZED,
}
_ARG = re.compile(r"\s*([a-z][a-z0-9_]*)\s*:\s*(Ref\s*\()?\s*(?:(\w+)\s*\*\s*)?(\w+)\s*(?(2)\))\s*")
_ATTR = re.compile(
    r"\s*([A-Za-z]\w*)\s*:\s*(list\s*\()?\s*(\w+|\{.*?\})\s*(?(2)\))\s*(?:>=\s*(-?\d+)\s*)?(?:=\s*(.*?)\s*)?", re.DOTALL
)
_HOLDER = "container: string = ''; shared_name: string = ''"
_CALL = (
    "args: Tin -> output: Tout | Tin: list(type) >= 0; Tout: list(type) >= 0; f: func; config: string = '';"
    " config_proto: string = ''; executor_type: string = ''"
)
_ENTER = "T: type; frame_name: string; is_constant: bool = false; parallel_iterations: int = 10"
# Ops that only the importer knows, as "inputs -> outputs | attributes".
_UNRECORDED = {
    "PartitionedCall StatefulPartitionedCall": _CALL,
    "Variable VariableV2": f" -> ref: Ref(dtype) | shape: shape; dtype: type; {_HOLDER}",
    "VarHandleOp": f""" -> resource: resource | {_HOLDER}; debug_name: string = ''; dtype: type; shape: shape;
        allowed_devices: list(string) = []""",
    "VarIsInitializedOp": "resource: resource -> is_initialized: bool | ",
    "IsVariableInitialized": "ref: Ref(dtype) -> is_initialized: bool | dtype: type",
    "DisableCopyOnRead": "resource: resource -> | ",
    "DestroyResourceOp": "resource: resource -> | ignore_lookup_error: bool = true",
    "Assign": """ref: Ref(T), value: T -> output_ref: Ref(T) | T: type; validate_shape: bool = true;
        use_locking: bool = true""",
    "Switch": "data: T, pred: bool -> output_false: T, output_true: T | T: type",
    "RefSwitch": "data: Ref(T), pred: bool -> output_false: Ref(T), output_true: Ref(T) | T: type",
    "Merge": "inputs: N * T -> output: T, value_index: int32 | T: type; N: int >= 1",
    "RefMerge": "inputs: Ref(N * T) -> output: Ref(T), value_index: int32 | T: type; N: int >= 1",
    "Enter": f"data: T -> output: T | {_ENTER}",
    "RefEnter": f"data: Ref(T) -> output: Ref(T) | {_ENTER}",
    "Exit NextIteration": "data: T -> output: T | T: type",
    "ControlTrigger": " -> | ",
    "TensorArrayV3": """size: int32 -> handle: resource, flow: float | dtype: type;
        element_shape: shape = { unknown_rank: true }; dynamic_size: bool = false; clear_after_read: bool = true;
        identical_element_shapes: bool = false; tensor_array_name: string = ''""",
    "TensorArrayWriteV3": "handle: resource, index: int32, value: T, flow_in: float -> flow_out: float | T: type",
    "TensorArrayScatterV3": "handle: resource, indices: int32, value: T, flow_in: float -> flow_out: float | T: type",
    "TensorArrayReadV3": "handle: resource, index: int32, flow_in: float -> value: dtype | dtype: type",
    "TensorArrayGatherV3": """handle: resource, indices: int32, flow_in: float -> value: dtype | dtype: type;
        element_shape: shape = { unknown_rank: true }""",
    "TensorArraySizeV3": "handle: resource, flow_in: float -> size: int32 | ",
    "LoopCond": "input: bool -> output: bool | ",
}


class MissingAttribute(ValueError):
    """A node lacks an attribute that has no default."""


def kind_of(attr_def: Any) -> tuple[str, bool]:
    """The field of AttrValue that an attribute uses, and whether it is a list."""
    return attributes.field_of(attr_def.type), attr_def.type.startswith("list(")


def _add_attr(op_def: Any, spec: str) -> None:
    from google.protobuf import text_format

    if (match := _ATTR.fullmatch(spec)) is None:
        raise ValueError(f"{spec!r} is not an attribute such as 'axis: int = 0' or 'T: {{float, double}}'")
    name, is_list, kind, minimum, default = match.groups()
    made = op_def.attr.add(name=name, has_minimum=minimum is not None, minimum=int(minimum or 0))
    if choices := re.findall(r"""(["'])(.*?)\1""", kind):
        kind = "string"
        made.allowed_values.list.s.extend(text.encode() for _, text in choices)
    elif kind not in _KINDS:
        for word in re.findall(r"\w+", kind):
            if word not in _TYPE_NAMES and word not in _TYPE_GROUPS:
                raise ValueError(f"{word} in {spec!r} is not a type")
            made.allowed_values.list.type.extend(sorted(map(int, _TYPE_GROUPS.get(word) or [_TYPE_NAMES[word]])))
        kind = "type"
    made.type = f"list({kind})" if is_list else kind
    if minimum is not None and not (is_list or kind == "int"):
        raise ValueError(f"Only an int or a list has a minimum, unlike {spec!r}")
    if default is not None:
        field = f"{attributes.field_of(kind)}: {default}"
        try:
            text_format.Parse(f"list {{ {field} }}" if is_list else field, made.default_value)
        except text_format.ParseError:
            raise ValueError(f"The default in {spec!r} is not a value of type {made.type}") from None


def _add_arg(op_def: Any, args: Any, spec: str) -> None:
    if (match := _ARG.fullmatch(spec)) is None:
        raise ValueError(f"{spec!r} is not an input or output such as 'x: float' or 'values: N * T'")
    name, is_ref, count, kind = match.groups()
    made = args.add(name=name, is_ref=bool(is_ref), number_attr=count)
    declared = {a.name: a for a in op_def.attr}
    if kind in _TYPE_NAMES:
        made.type = int(_TYPE_NAMES[kind])
        op_def.is_stateful |= kind == "resource"
    elif kind in declared and declared[kind].type in ("type", "list(type)"):
        setattr(made, "type_attr" if declared[kind].type == "type" else "type_list_attr", kind)
    else:
        raise ValueError(f"{kind} in {spec!r} is neither a type nor an attribute that holds one")
    if count and (count not in declared or declared[count].type != "int" or made.type_list_attr):
        raise ValueError(f"{count} in {spec!r} must be an attribute of type int, which counts tensors of one type")
    if (length := declared.get(count or made.type_list_attr)) and not length.has_minimum:
        length.has_minimum, length.minimum = True, 1


def parse(name: str, inputs: Iterable[str], outputs: Iterable[str], attrs: Iterable[str]) -> Any:
    """The OpDef with these specs."""
    if not re.fullmatch(r"_\w+|[A-Z][A-Za-z0-9>_]*", name or ""):
        raise ValueError(f"An op's name is in CamelCase, unlike {name!r}")
    op_def = schemas.OpDef(name=name)
    for spec in attrs:
        _add_attr(op_def, spec)
    for args, specs in (op_def.input_arg, inputs), (op_def.output_arg, outputs):
        for spec in specs:
            _add_arg(op_def, args, spec)
    for group in [*op_def.attr, *op_def.input_arg], op_def.output_arg:
        if len({each.name for each in group}) < len(group):
            raise ValueError(f"{name} uses a name twice among {[each.name for each in group]}")
    return op_def


@functools.cache
def _unrecorded() -> dict[str, Any]:
    found = {}
    for names, text in _UNRECORDED.items():
        inputs, outputs, attrs = re.split(r"->|\|", text)
        specs = [list(filter(str.strip, part)) for part in (inputs.split(","), outputs.split(","), attrs.split(";"))]
        for name in names.split():
            found[name] = parse(name, *specs)
            found[name].is_stateful |= name.startswith(("Stateful", "Variable"))
    return found


_derived = functools.cache(op_def_proto)


@functools.cache
def _on_references(name: str, successor: str) -> Any:
    """An op that updates reference variables, from the one that does the same to resources."""
    made = op_def_proto(OPS[successor])
    made.name, made.is_stateful = name, False
    for each in [each for each in made.attr if each.name == "dtype"]:
        each.name = "T"
    for arg in made.input_arg:
        if arg.type == int(dtypes.resource) or arg.type_attr == "dtype":
            arg.is_ref, arg.type, arg.type_attr = bool(arg.type), 0, "T"
            arg.name = "ref" if arg.name == "resource" else arg.name
    if "use_locking" not in [each.name for each in made.attr]:
        _add_attr(made, "use_locking: bool = false")
    if not made.output_arg:
        made.output_arg.add(name="out" if "Apply" in name else "output_ref", type_attr="T", is_ref=True)
    return made


def lookup(name: str, functions: Mapping[str, Any] | None = None) -> Any:
    """The OpDef of an op, or the signature of one of `functions`; None if there is neither."""
    if functions and name in functions:
        return functions[name].signature
    if found := CUSTOM.get(name) or _unrecorded().get(name):
        return found
    if has_op(name):
        return _derived(OPS[name])
    successor = importing.implements(name) and importing.on_resources(name)
    return _on_references(name, successor) if successor else None


def find(name: str, functions: Mapping[str, Any] | None = None) -> Any:
    if (found := lookup(name, functions)) is None:
        raise failure(errors.NOT_FOUND, f"headrace has no op or function named '{name}'")
    return found


def op_list(names: Iterable[str] | None = None) -> Any:
    """The OpList of these ops, or of all."""
    if names is None:
        older = [re.sub(r"^Resource|VariableOp$", "", name) for name in load_all()]
        names = sorted(filter(lookup, {*OPS, *_unrecorded(), *older}))
    return schemas.OpList(op=list(map(find, names)))


def arg_types(arg: Any, attrs: Mapping[str, Any]) -> list[int]:
    """The type of each tensor of one input or output, given the node's AttrValues."""
    for name in (arg.type_attr, arg.number_attr, arg.type_list_attr):
        if name and name not in attrs:
            raise MissingAttribute(f"The attribute '{name}', which {arg.name} depends on, is not set")
    if arg.type_list_attr:
        return list(attrs[arg.type_list_attr].list.type)
    count = attrs[arg.number_attr].i if arg.number_attr else 1
    if not 0 <= count <= 1 << 20:
        raise ValueError(f"{arg.name} cannot be a list of {count} tensors")
    return [(attrs[arg.type_attr].type if arg.type_attr else arg.type) + REFERENCE * arg.is_ref] * count


def flat_types(args: Iterable[Any], attrs: Mapping[str, Any]) -> list[int]:
    return [number for arg in args for number in arg_types(arg, attrs)]


def arg_range(args: Iterable[Any], attrs: Mapping[str, Any], name: str) -> range:
    """The positions of a named input's or output's tensors."""
    start = 0
    for arg in args:
        stop = start + len(arg_types(arg, attrs))
        if arg.name == name:
            return range(start, stop)
        start = stop
    raise ValueError(f"The op has no argument '{name}'")


def arg_length(args: Iterable[Any], attrs: Mapping[str, Any], name: str) -> int:
    """The number of tensors in a named input or output."""
    named = [arg for arg in args if arg.name == name]
    return 1 if named and not is_list(named[0]) else len(arg_range(named, attrs, name))


def inferred_attrs(arg: Any, types: list[int]) -> dict[str, tuple[str, Any]]:
    """The attributes that an input's tensors settle, each as a field of AttrValue and its value."""
    types = [number % REFERENCE for number in types]
    found: dict[str, tuple[str, Any]] = {arg.type_list_attr: ("list.type", tuple(types))}
    found |= {arg.number_attr: ("i", len(types))} | ({arg.type_attr: ("type", types[0])} if types else {})
    return {name: value for name, value in found.items() if name}


def is_list(arg: Any) -> bool:
    return bool(arg.number_attr or arg.type_list_attr)


def type_name(number: int) -> str:
    return schemas.DataType.Name(number).removeprefix("DT_").lower()


def _check_attr(attr_def: Any, value: Any) -> None:
    field, listed = kind_of(attr_def)
    held = value.WhichOneof("value")
    if held == "placeholder" or (listed and held is None):
        return
    if held != ("list" if listed else field) or any(used.name != field for used, _ in value.list.ListFields()):
        raise ValueError(f"The attribute '{attr_def.name}' must be of type {attr_def.type}")
    items = getattr(value.list, field) if listed else [getattr(value, field)]
    if attr_def.has_minimum and (len(items) if listed else items[0]) < attr_def.minimum:
        raise ValueError(f"The attribute '{attr_def.name}' is below its minimum of {attr_def.minimum}")
    allowed = getattr(attr_def.allowed_values.list, field)
    for item in items:
        if (allowed and item not in allowed) or (field == "type" and not 0 < item < REFERENCE):
            show: Any = type_name if field == "type" else bytes.decode
            choices = f"; it takes {', '.join(map(show, allowed))}" if allowed else ""
            raise ValueError(f"The attribute '{attr_def.name}' cannot be {show(item)}{choices}")


def complete(node_def: Any, op_def: Any, input_types: list[int]) -> None:
    """Gives a node its default attributes, and checks them and its inputs' types."""
    implied = {name for arg in op_def.input_arg for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
    record = None if op_def.name in CUSTOM else OPS.get(op_def.name)
    for attr_def in op_def.attr:
        if attr_def.name in node_def.attr:
            _check_attr(attr_def, node_def.attr[attr_def.name])
        elif attr_def.HasField("default_value"):
            node_def.attr[attr_def.name].CopyFrom(attr_def.default_value)
        elif not record or record.attrs.get(attr_def.name, REQUIRED) is REQUIRED or attr_def.name in implied:
            raise MissingAttribute(f"{op_def.name} needs the attribute '{attr_def.name}'")
    wanted = flat_types(op_def.input_arg, node_def.attr)
    if len(wanted) != len(input_types):
        raise ValueError(f"{op_def.name} takes {len(wanted)} inputs here, but has {len(input_types)}")
    for position, (expected, given) in enumerate(zip(wanted, input_types)):
        if given and expected not in (given, given % REFERENCE):
            raise ValueError(f"Input {position} of {op_def.name} is {type_name(given)}, not {type_name(expected)}")
