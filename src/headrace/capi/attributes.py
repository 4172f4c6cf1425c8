"""Attributes as C sets them: a field of AttrValue, such as "i" or "list.shape", and a hashable value."""

from collections.abc import Mapping
from typing import Any

from headrace.capi.boundary import failure
from headrace.core import errors
from headrace.formats import schemas
from headrace.formats.tensors import shape_to_proto

Setting = tuple[str, Any]
TYPE_CODES = ["s", "i", "f", "b", "type", "shape", "tensor", "placeholder", "func"]  # in the order of TF_AttrType
_MESSAGES = {
    "shape": shape_to_proto,
    "tensor": lambda serialized: schemas.TensorProto.FromString(serialized),
    "func": lambda serialized: schemas.NameAttrList.FromString(serialized),
}


def attr_value(field: str, value: Any) -> Any:
    """The AttrValue of a setting. The field "proto" holds a whole one, serialized."""
    if field == "proto":
        return schemas.AttrValue.FromString(value)
    kind = field.removeprefix("list.")
    convert = _MESSAGES.get(kind, lambda same: same)
    fields = {kind: convert(value)} if kind == field else {"list": {kind: list(map(convert, value))}}
    return schemas.AttrValue(**fields)


def attr_values(settings: Mapping[str, Setting]) -> dict[str, Any]:
    return {name: attr_value(*setting) for name, setting in settings.items()}


def lookup(node_def: Any, name: str, missing: int = errors.INVALID_ARGUMENT) -> Any:
    if name not in node_def.attr:
        raise failure(missing, f"'{node_def.name}' has no attribute '{name}'")
    return node_def.attr[name]


def read(node_def: Any, name: str, field: str, missing: int = errors.INVALID_ARGUMENT) -> Any:
    """The value of an attribute, which must use this field."""
    value, kind = lookup(node_def, name, missing), field.removeprefix("list.")
    if value.WhichOneof("value") != field.partition(".")[0] or any(f.name != kind for f, _ in value.list.ListFields()):
        raise ValueError(f"The attribute '{name}' of '{node_def.name}' is of another type")
    return getattr(value, kind) if kind == field else list(getattr(value.list, kind))


def items_of(value: Any) -> tuple[str | None, list[Any]]:
    """The field that holds an AttrValue's items (None for an empty list), and those."""
    kind = value.WhichOneof("value")
    if kind != "list":
        return kind, [getattr(value, kind)] if kind else []
    return next(((field.name, list(items)) for field, items in value.list.ListFields()), (None, []))


def total_size(kind: str | None, items: list[Any]) -> int:
    """The bytes of strings or the axes of shapes, and otherwise -1."""
    if kind == "shape":
        return -1 if len(items) == 1 and items[0].unknown_rank else sum(len(shape.dim) for shape in items)
    return sum(map(len, items)) if kind == "s" else -1


def serialized(message: Any) -> bytes:
    return message.SerializeToString(deterministic=True)
