"""An op's record as an OpDef message."""

from typing import Any

from headrace.core import dtypes
from headrace.core.registry import REQUIRED, Arg, OpDef
from headrace.formats import attributes, schemas

_TYPE_NAMES = {"b": "bool", "i": "int", "f": "float", "s": "string"}


def _argument(arg: Arg) -> dict[str, Any]:
    kind = "type_list_attr" if arg.is_list and not arg.count_attr else "type_attr"
    typed = {"type": int(arg.dtype)} if arg.dtype else {kind: arg.type_attr}
    return {"name": arg.name, "number_attr": arg.count_attr, **typed}


def _attribute(op_def: OpDef, name: str, args: list[Arg]) -> dict[str, Any]:
    """A record does not say of what type a required attribute is, unless it holds types, shapes or a count."""
    found: dict[str, Any] = {"name": attributes.name_in_files(op_def, name)}
    if (default := op_def.attrs.get(name, REQUIRED)) is not REQUIRED and default is not None:
        found["default_value"] = value = attributes.encode(op_def, name, default, str)
        kind = next(iter(value.get("list", value)), "i")
        found["type"] = ("list({})" if "list" in value else "{}").format(_TYPE_NAMES.get(kind, kind))
    if name in op_def.types:
        is_list = any(arg.type_attr == name and arg.is_list and not arg.count_attr for arg in args)
        found["type"] = "list(type)" if is_list else "type"
        if op_def.types[name] != dtypes.ANY:
            found["allowed_values"] = {"list": {"type": sorted(map(int, op_def.types[name]))}}
    elif any(arg.count_attr == name for arg in args):
        found["type"] = "int"
    elif name.endswith(("shape", "shapes")):
        found.setdefault("type", "shape" if name.endswith("shape") else "list(shape)")
    return found


def op_def_proto(op_def: OpDef) -> Any:
    """The op's name, inputs, outputs and attributes."""
    inputs = [arg for arg in op_def.inputs if not arg.name.startswith("_")]
    args = [*inputs, *op_def.outputs]
    names = dict.fromkeys([*op_def.attrs, *(arg.count_attr for arg in args), *op_def.types])
    return schemas.OpDef(
        name=op_def.name,
        input_arg=map(_argument, inputs),
        output_arg=map(_argument, op_def.outputs),
        attr=[_attribute(op_def, name, args) for name in names if name and not name.startswith("_")],
        is_stateful=op_def.stateful,
    )
