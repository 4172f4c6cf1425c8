"""An op's attributes as AttrValue messages, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import DType
from headrace.core.graph import Subgraph
from headrace.core.registry import OpDef
from headrace.formats.tensors import array_to_proto, dtype_from_enum, make_ndarray, shape_from_proto, shape_to_proto

# Records use the argument names of tf.raw_ops. These attributes have another name in files.
_NAMES_IN_FILES = {("Squeeze", "axis"): "squeeze_dims"}
# Attributes that hold floats, though neither their default nor their value need be one.
_FLOATS = frozenset({"boundaries", "max", "min", "pooling_ratio", "unigrams"})
_KINDS: list[tuple[Any, str]] = [
    (bool, "b"),
    (int, "i"),
    (float, "f"),
    (str | bytes, "s"),
    (DType, "type"),
    (np.ndarray, "tensor"),
    (Subgraph, "func"),
]
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "type": dtype_from_enum,
    "shape": shape_from_proto,
    "tensor": make_ndarray,
    "s": lambda text: text.decode(errors="surrogateescape"),
}


def name_in_files(op_def: OpDef, name: str) -> str:
    return _NAMES_IN_FILES.get((op_def.name, name), name)


def field_of(declared: str) -> str:
    """The field of AttrValue for an attribute of a type such as "int" or "list(shape)"."""
    kind = declared.removeprefix("list(").removesuffix(")")
    return kind[0] if kind in ("string", "int", "float", "bool") else kind


def _kind(op_def: OpDef, name: str, items: Any) -> str:
    """The field of AttrValue for these values. A default settles whether 1 is a number or a flag."""
    if name in op_def.kinds:
        return field_of(op_def.kinds[name])
    default = op_def.attrs.get(name)
    samples = [*(default if isinstance(default, tuple | list) else [default]), *items]
    if name in _FLOATS or any(isinstance(sample, float) for sample in samples):
        return "f"
    for sample in samples:
        for python_type, kind in _KINDS:
            if isinstance(sample, python_type):
                return kind
    raise ValueError(f"The attribute {name} of {op_def.name} holds a Python object, which no file can")


def encode(op_def: OpDef, name: str, value: Any, function_name: Callable[[Subgraph], str]) -> dict[str, Any]:
    """The fields of the AttrValue. `function_name` writes a subgraph as a function."""
    declared = op_def.kinds.get(name)
    if declared == "list(shape)" or (not declared and name.endswith("shapes")):
        return {"list": {"shape": list(map(shape_to_proto, value))}}
    is_shape = name.endswith("shape") and name not in op_def.types and not isinstance(value, bool)
    if declared == "shape" or (not declared and is_shape):
        return {"shape": shape_to_proto(value)}
    is_list = isinstance(value, tuple | list)
    if is_list and not value:
        return {"list": {}}
    items = value if is_list else [value]
    kind = _kind(op_def, name, items)
    encoders: dict[str, Callable[[Any], Any]] = {
        "b": bool,
        "i": int,
        "f": float,
        "s": lambda text: text if isinstance(text, bytes) else text.encode(errors="surrogateescape"),
        "type": int,
        "tensor": array_to_proto,
        "func": lambda function: {"name": function_name(function)},
    }
    encoded = list(map(encoders[kind], items))
    return {"list": {kind: encoded}} if is_list else {kind: encoded[0]}


def plain(attr: Any) -> Any:
    """The field of an AttrValue that is set, with lists as lists and types as dtypes."""
    kind = attr.WhichOneof("value")
    if kind != "list":
        return dtype_from_enum(attr.type) if kind == "type" else getattr(attr, kind)
    return [dtype_from_enum(x) if field.name == "type" else x for field, items in attr.list.ListFields() for x in items]


def decode(attr: Any) -> Any:
    """The Python value of an AttrValue. A function stays a NameAttrList."""
    kind = attr.WhichOneof("value")
    if kind != "list":
        return kind and _DECODERS.get(kind, lambda same: same)(getattr(attr, kind))
    for field, items in attr.list.ListFields():
        return tuple(map(_DECODERS.get(field.name, lambda same: same), items))
    return ()
