"""Nested arguments and results, and Python signatures, as StructuredValue messages."""

import collections
import functools
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.api.extension_types import NAMED_SPECS, ExtensionType, ExtensionTypeSpec
from headrace.core import nest
from headrace.core.dtypes import DType
from headrace.core.shapes import TensorShape
from headrace.core.specs import TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor, wrap
from headrace.formats import schemas
from headrace.formats.tensors import array_to_proto, dtype_from_enum, make_ndarray, shape_from_proto, shape_to_proto

_SCALARS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}
# For each class of TypeSpecProto, the module that defines ours and its name.
_SPEC_CLASSES = {
    "SPARSE_TENSOR_SPEC": ("headrace.api.sparse", "SparseTensorSpec"),
    "RAGGED_TENSOR_SPEC": ("headrace.api.ragged", "RaggedTensorSpec"),
    "INDEXED_SLICES_SPEC": ("headrace.core.indexed_slices", "IndexedSlicesSpec"),
    "TENSOR_ARRAY_SPEC": ("headrace.api.tensor_array", "TensorArraySpec"),
    "ROW_PARTITION_SPEC": ("headrace.api.ragged.partition", "RowPartitionSpec"),
    "DATA_DATASET_SPEC": ("headrace.data.dataset", "DatasetSpec"),
    "DATA_ITERATOR_SPEC": ("headrace.data.iterators", "IteratorSpec"),
    "OPTIONAL_SPEC": ("headrace.data.iterators", "OptionalSpec"),
}
_Parameter = inspect.Parameter


def encode(value: Any) -> dict[str, Any]:
    """The fields of the StructuredValue. Raises TypeError for an object that has none."""
    if value is None:
        return {"none_value": {}}
    for kind, field in _SCALARS.items():
        if isinstance(value, kind):
            return {field: value}
    if isinstance(value, DType):
        return {"tensor_dtype_value": int(value)}
    if isinstance(value, TensorShape):
        return {"tensor_shape_value": shape_to_proto(value._dims)}
    if isinstance(value, TensorSpec):
        shape = shape_to_proto(value.shape._dims)
        return {"tensor_spec_value": {"name": value.name, "shape": shape, "dtype": int(value.dtype)}}
    if isinstance(value, EagerTensor):
        return {"tensor_value": array_to_proto(value._array())}
    if isinstance(value, np.ndarray | np.generic):
        return {"numpy_value": array_to_proto(np.asarray(value))}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict_value": {"fields": {key: encode(item) for key, item in value.items()}}}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        pairs = [{"key": key, "value": encode(item)} for key, item in zip(value._fields, value)]
        return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
    if isinstance(value, list | tuple):
        return {"list_value" if isinstance(value, list) else "tuple_value": {"values": list(map(encode, value))}}
    if isinstance(value, TypeSpec):
        kind_name, name = _spec_class(type(value))
        spec = {"type_spec_class": kind_name, "type_spec_class_name": name, "type_state": encode(value._serialize())}
        return {"type_spec_value": spec | {"num_flat_components": len(nest.flatten(value, True))}}
    raise TypeError(f"a {type(value).__name__} cannot be saved as an argument or result")


def _registered() -> dict[str, Any]:
    """The classes of TypeSpec that files know by a name: those that were registered, and named extension types."""
    from headrace.data.elements import NoneTensorSpec

    found: dict[str, Any] = {"tf.NoneTensorSpec": NoneTensorSpec}
    found |= importlib.import_module("headrace.compat.internal.spec_names")._NAME_TO_TYPE_SPEC
    return found | NAMED_SPECS


def _spec_class(cls: type) -> tuple[str, str]:
    for kind_name, (_, name) in _SPEC_CLASSES.items():
        if cls.__name__ == name:
            return kind_name, name
    for name, known in _registered().items():
        if known is cls:
            return "EXTENSION_TYPE_SPEC" if issubclass(cls, ExtensionTypeSpec) else "REGISTERED_TYPE_SPEC", name
    raise TypeError(f"a {cls.__qualname__} cannot be saved, since it has no registered name or `__name__` field")


def _decode_spec(proto: Any) -> Any:
    """An extension type that this program has not defined is loaded as an anonymous one with the same fields."""
    kind_name, parts = schemas.TypeSpecProto.TypeSpecClass.Name(proto.type_spec_class), decode(proto.type_state)
    if found := _SPEC_CLASSES.get(kind_name):
        return getattr(importlib.import_module(found[0]), found[1])(*parts)
    if cls := _registered().get(proto.type_spec_class_name):
        return cls._deserialize(parts)
    if kind_name == "EXTENSION_TYPE_SPEC":
        return _anonymous_type(tuple(name for name, _ in parts)).Spec._deserialize(parts)
    raise NotImplementedError(f"headrace cannot load a function that uses a {proto.type_spec_class_name}")


@functools.cache
def _anonymous_type(fields: tuple[str, ...]) -> Any:
    if not all(name.isidentifier() for name in fields):
        raise ValueError(f"{fields} are not the names of fields")
    return type("AnonymousExtensionType", (ExtensionType,), {"__annotations__": dict.fromkeys(fields, Any)})


def spec_to_proto(spec: Any) -> Any:
    value = schemas.StructuredValue(**encode(spec))
    return getattr(value, value.WhichOneof("kind"))


def spec_from_proto(proto: Any) -> Any:
    field = "tensor_spec_value" if isinstance(proto, schemas.TensorSpecProto) else "type_spec_value"
    return decode(schemas.StructuredValue(**{field: proto}))


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)


def decode(proto: Any) -> Any:
    kind = proto.WhichOneof("kind")
    value = getattr(proto, kind)
    match kind:
        case "none_value":
            return None
        case "tensor_dtype_value":
            return dtype_from_enum(value)
        case "tensor_shape_value":
            return TensorShape(shape_from_proto(value))
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return TensorSpec(shape_from_proto(value.shape), dtype_from_enum(value.dtype), value.name or None)
        case "tensor_value":
            return wrap(make_ndarray(value))
        case "numpy_value":
            return make_ndarray(value)
        case "dict_value":
            return {key: decode(item) for key, item in sorted(value.fields.items())}
        case "list_value" | "tuple_value":
            return (list if kind == "list_value" else tuple)(map(decode, value.values))
        case "named_tuple_value":
            fields = tuple(pair.key for pair in value.values)
            return _named_tuple(value.name, fields)(*[decode(pair.value) for pair in value.values])
        case "type_spec_value":
            return _decode_spec(value)
    return value


def _saved_default(default: Any) -> Any:
    try:
        encode(default)
    except TypeError:
        return None
    return default


def encode_function_spec(signature: inspect.Signature, input_signature: Any = None) -> dict[str, Any]:
    """The fields of the FunctionSpec of a function with these parameters."""

    def of_kind(*kinds: Any) -> list[inspect.Parameter]:
        return [parameter for parameter in signature.parameters.values() if parameter.kind in kinds]

    def defaults(parameters: list[inspect.Parameter]) -> dict[str, Any]:
        return {each.name: _saved_default(each.default) for each in parameters if each.default is not each.empty}

    positional = of_kind(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
    keywords = of_kind(_Parameter.KEYWORD_ONLY)
    spec = inspect.FullArgSpec(
        [each.name for each in positional],
        next((each.name for each in of_kind(_Parameter.VAR_POSITIONAL)), None),
        next((each.name for each in of_kind(_Parameter.VAR_KEYWORD)), None),
        tuple(defaults(positional).values()) or None,
        [each.name for each in keywords],
        defaults(keywords) or None,
        {},
    )
    return {"fullargspec": encode(spec), "input_signature": encode(input_signature)}


def decode_signature(function_spec: Any) -> inspect.Signature:
    """The parameters in a FunctionSpec, without a method's own first one."""
    spec = decode(function_spec.fullargspec)
    names = spec.args[1:] if function_spec.is_method or spec.args[:1] == ["self"] else spec.args
    defaults = dict(zip(names[::-1], (spec.defaults or ())[::-1])) | (spec.kwonlydefaults or {})
    kinds = [
        (names, _Parameter.POSITIONAL_OR_KEYWORD),
        ([spec.varargs], _Parameter.VAR_POSITIONAL),
        (spec.kwonlyargs, _Parameter.KEYWORD_ONLY),
        ([spec.varkw], _Parameter.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [
            _Parameter(name, kind, default=defaults.get(name, _Parameter.empty))
            for listed, kind in kinds
            for name in filter(None, listed)
        ]
    )
