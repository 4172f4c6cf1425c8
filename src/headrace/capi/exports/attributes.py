"""Setting the attributes of operations and eager ops, and reading those of operations and kernels."""

import ctypes
from collections.abc import Callable
from typing import Any

from headrace.capi import attributes, op_defs
from headrace.capi.attributes import TYPE_CODES, read, serialized
from headrace.capi.boundary import encoded, failure, packed, read_shape
from headrace.capi.declare import Header, c_api, eager_api, eager_experimental, experimental
from headrace.capi.graph import Node
from headrace.core import dtypes, errors, shapes
from headrace.formats import schemas
from headrace.formats.sorted_tables import varint
from headrace.formats.tensors import array_to_proto, make_ndarray, shape_from_proto, shape_to_proto

_PLAIN = {"Int": ("int64_t", "i"), "Float": ("float", "f"), "Bool": ("unsigned char", "b")}
_PLAIN |= {"Type": ("TF_DataType", "type")}
_STATUS = ", TF_Status* status"
_BYTES, _BYTES_LIST = (
    "const void* value[size], size_t size",
    "const void* const* values[count], const size_t* sizes[count]",
)
_kernels, _kernels_experimental = Header("kernels.h"), Header("kernels_experimental.h")


def _strings(addresses: Any, sizes: Any) -> tuple[bytes, ...]:
    return tuple(map(ctypes.string_at, addresses, sizes))


def _shapes(addresses: Any, ranks: Any) -> Any:
    return tuple(map(read_shape, addresses, ranks))


def _parsed_shape(proto: bytes) -> Any:
    return shape_from_proto(schemas.TensorShapeProto.FromString(proto))


def _tensor(array: Any) -> bytes:
    """As in TensorFlow, several elements of any type go into `tensor_content`."""
    if array.size < 2:
        return serialized(array_to_proto(array))
    texts = array.ravel().tolist() if array.dtype.hasobject else []
    content = b"".join([*(varint(len(text)) for text in texts), *texts]) or array.tobytes()
    form = {"dtype": int(dtypes.as_dtype(array.dtype)), "tensor_shape": shape_to_proto(array.shape)}
    return serialized(schemas.TensorProto(tensor_content=content, **form))


def _function(name: str, settings: Any = None) -> bytes:
    return serialized(schemas.NameAttrList(name=name, attr=attributes.attr_values(settings or {})))


def _whole(proto: bytes) -> bytes:
    schemas.AttrValue.FromString(proto)
    return proto


def _setter(header: Header, start: str, parameters: str, field: str, convert: Callable[..., Any] | None = None) -> None:
    def store(target: Any, name: str, value: Any) -> None:
        target.attrs[name] = (field, value)

    def store_converted(target: Any, name: str, *given: Any) -> None:
        target.attrs[name] = (field, convert(*given))  # type: ignore[misc]

    summary = "Sets an attribute from a serialized AttrValue." if field == "proto" else f"Sets an AttrValue's {field}."
    header.add(f"void {start}, const char* name, {parameters})", summary, store_converted if convert else store)


def _graph_setter(kind: str, *how: Any) -> None:
    _setter(c_api, f"TF_SetAttr{kind}(TF_OperationDescription* desc", *how)


def _eager_setter(kind: str, *how: Any) -> None:
    _setter(eager_api, f"TFE_OpSetAttr{kind}(TFE_Op* op", *how)


for _declare in (_graph_setter, _eager_setter):
    for _kind, (_c_type, _field) in _PLAIN.items():
        _declare(_kind, f"{_c_type} value", _field)
        _declare(f"{_kind}List", f"const {_c_type}* values[count], int count", f"list.{_field}")
    _declare("String", _BYTES, "s")
    _declare("StringList", f"{_BYTES_LIST}, int count", "list.s", _strings)
    _declare("Tensor", f"TF_Tensor* value{_STATUS}", "tensor", _tensor)
_DIMS, _RANKS = "const int64_t* dims[rank], int rank", "dims[count], const int* ranks[count], int count"
_NAME = "const char* function[size], size_t size"
_graph_setter("Shape", _DIMS, "shape", shapes.from_signed)
_eager_setter("Shape", _DIMS + _STATUS, "shape", shapes.from_signed)
_graph_setter("ShapeList", f"const int64_t* const* {_RANKS}", "list.shape", _shapes)
_eager_setter("ShapeList", f"const int64_t** {_RANKS}{_STATUS}", "list.shape", _shapes)
_graph_setter("FuncName", _NAME, "func", lambda name: _function(name.decode()))
_eager_setter("FunctionName", _NAME, "func", lambda name: _function(name.decode()))
_eager_setter("Function", "const TFE_Op* value", "func", lambda op: _function(op.name, op.attrs))
_eager_setter(
    "FunctionList",
    "const TFE_Op** values[count], int count",
    "list.func",
    lambda ops: tuple(_function(op.name, op.attrs) for op in ops),
)
_graph_setter("Placeholder", "const char* placeholder", "placeholder")
_graph_setter("TensorShapeProto", _BYTES + _STATUS, "shape", _parsed_shape)
_graph_setter(
    "TensorShapeProtoList",
    f"{_BYTES_LIST}, int count{_STATUS}",
    "list.shape",
    lambda *protos: tuple(map(_parsed_shape, _strings(*protos))),
)
_graph_setter(
    "TensorList", f"TF_Tensor* const* values[count], int count{_STATUS}", "list.tensor", lambda x: (*map(_tensor, x),)
)
_graph_setter("ValueProto", _BYTES + _STATUS, "proto", _whole)
_setter(eager_experimental, "TFE_OpSetAttrValueProto(const TFE_Op* op", _BYTES + _STATUS, "proto", _whole)
_setter(experimental, "TF_AttrBuilderSetType(TF_AttrBuilder* builder", "TF_DataType value", "type")
_setter(
    experimental,
    "TF_AttrBuilderSetTypeList(TF_AttrBuilder* builder",
    "const TF_DataType* values[count], int count",
    "list.type",
)


# Reading. Operations and kernels both have a `definition`.


def _getter(header: Header, start: str, parameters: str, field: str, convert: Callable[..., Any] | None = None) -> None:
    is_plain_list = field.startswith("list.") and field != "list.tensor"
    missing = errors.INVALID_ARGUMENT if header is c_api and (field == "s" or is_plain_list) else errors.NOT_FOUND

    def get(owner: Any, name: str, *given: Any) -> Any:
        value = read(owner.definition, name, field, missing)
        return convert(value, *given) if convert else value

    header.add(f"void {start}, const char* name, {parameters}{_STATUS})", f"Reads an AttrValue's {field}.", get)


def _node_getter(kind: str, *how: Any) -> None:
    _getter(c_api, f"TF_OperationGetAttr{kind}(TF_Operation* oper", *how)


def _kernel_getter(kind: str, *how: Any, header: Header = _kernels) -> None:
    _getter(header, f"TF_OpKernelConstruction_GetAttr{kind}(TF_OpKernelConstruction* ctx", *how)


def _laid_out(pieces: list[bytes], storage: int, room: int) -> list[int]:
    """Copies pieces one after another into the caller's storage, and gives where each starts."""
    if sum(map(len, pieces)) > room:
        raise ValueError("The storage is too small for the attribute")
    starts = []
    for piece in pieces:
        starts.append(storage)
        ctypes.memmove(storage, piece, len(piece))
        storage += len(piece)
    return starts


def _stored_strings(values: list[bytes], count: int, storage: int, room: int) -> Any:
    return _laid_out(values[:count], storage, room), list(map(len, values))


def _sizes(shape: Any, *_: Any) -> list[int]:
    return [dim.size for dim in shape.dim]


def _stored_shapes(values: list[Any], count: int, storage: int, room: int) -> Any:
    pieces = [bytes((ctypes.c_int64 * len(shape.dim))(*_sizes(shape))) for shape in values[:count]]
    return _laid_out(pieces, storage, 8 * room), [-1 if shape.unknown_rank else len(shape.dim) for shape in values]


def _narrow(value: Any, *_: Any) -> Any:
    if any(not -(2**31) <= item < 2**31 for item in (value if type(value) is list else [value])):
        raise ValueError(f"{value} does not fit in 32 bits")
    return value


def _exact_sizes(shape: Any, rank: int) -> list[int]:
    if shape.unknown_rank or len(shape.dim) != rank:
        raise ValueError(f"The shape does not have rank {rank}")
    return _sizes(shape)


_STORED = "** >values[room], size_t* >sizes[room], int room, void* storage, size_t storage_size"
for _declare, _kinds in (_node_getter, _PLAIN), (_kernel_getter, {**_PLAIN, "Int64": _PLAIN["Int"]}):
    for _kind, (_c_type, _field) in _kinds.items():
        _how: Any = ()
        if _declare is _kernel_getter and _kind == "Int":
            _kind, _c_type, _how = "Int32", "int32_t", (_narrow,)
        _declare(_kind, f"{_c_type}* >value", _field, *_how)
        _declare(f"{_kind}List", f"{_c_type}* >values[room], int room", f"list.{_field}", *_how)
    _declare("Tensor", "TF_Tensor** >value", "tensor", make_ndarray)
    _declare("TensorList", "TF_Tensor** >values[room], int room", "list.tensor", lambda x, _: [*map(make_ndarray, x)])
_node_getter("String", "void* >value[room], size_t room", "s")
_kernel_getter("String", "char* >value[room], size_t room", "s")
_node_getter("StringList", f"void{_STORED}", "list.s", _stored_strings)
_kernel_getter("StringList", f"char{_STORED}", "list.s", _stored_strings)
_node_getter("Shape", "int64_t* >dims[rank], int rank", "shape", _sizes)
_kernel_getter("TensorShape", "int64_t* >dims[rank], size_t rank", "shape", _exact_sizes, header=_kernels_experimental)
_node_getter(
    "ShapeList",
    "int64_t** >dims[room], int* >ranks[room], int room, int64_t* storage, int storage_size",
    "list.shape",
    _stored_shapes,
)
_node_getter("TensorShapeProto", "TF_Buffer* >value", "shape", serialized)
_node_getter(
    "TensorShapeProtoList", "TF_Buffer** >values[room], int room", "list.shape", lambda x, _: [*map(serialized, x)]
)


@c_api("void TF_OperationGetAttrValueProto(TF_Operation* oper, const char* name, TF_Buffer* >value, TF_Status* status)")
def whole_value(node: Node, name: str) -> bytes:
    """An attribute as a serialized AttrValue."""
    return serialized(attributes.lookup(node.definition, name))


def _measure(owner: Any, name: str) -> tuple[bool, int, str, int]:
    value = attributes.lookup(owner.definition, name)
    kind, items = attributes.items_of(value)
    total, is_list = attributes.total_size(kind, items), value.HasField("list")
    if kind is None:
        declared = [op_defs.kind_of(each)[0] for each in owner.op_def.attr if each.name == name]
        if not (declared and is_list):
            raise ValueError(f"The attribute '{name}' has no value that shows its type")
        kind, total = declared[0], 0 if declared[0] in ("s", "shape") else -1
    return is_list, len(items) if is_list else -1, kind, max(total, 0) if is_list and kind == "shape" else total


@c_api("TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper, const char* name, TF_Status* status)")
def metadata(node: Node, name: str) -> bytes:
    """An attribute's type and size."""
    is_list, count, kind, total = _measure(node, name)
    return packed("TF_AttrMetadata", is_list, count, TYPE_CODES.index(kind), total)


@_kernels(
    """void TF_OpKernelConstruction_GetAttrSize(TF_OpKernelConstruction* ctx, const char* name, int32_t* >list_size,
    int32_t* >total_size, TF_Status* status)"""
)
def attr_size(construction: Any, name: str) -> tuple[int, int]:
    """The length of a list, and the bytes of strings or the axes of shapes. Each is -1 where it does not apply."""
    _, count, _, total = _measure(construction, name)
    return count, total if count else -1


@_kernels("bool TF_OpKernelConstruction_HasAttr(TF_OpKernelConstruction* ctx, const char* name, TF_Status* status)")
def has_attr(construction: Any, name: str) -> bool:
    """Whether the node has the attribute."""
    return name in construction.definition.attr


@_kernels(
    """TF_Buffer* TF_OpKernelConstruction_GetAttrFunction(TF_OpKernelConstruction* ctx, const char* name,
    TF_Status* status)"""
)
def function_attr(construction: Any, name: str) -> bytes:
    """A function attribute as a serialized NameAttrList."""
    return serialized(read(construction.definition, name, "func"))


def _name_at(node: Node, position: int) -> bytes:
    names = sorted(node.definition.attr)
    if not 0 <= position < len(names):
        raise failure(errors.OUT_OF_RANGE, f"'{node.name}' has {len(names)} attributes")
    return encoded(names[position])


c_api.add("int TF_OperationGetNumAttrs(TF_Operation* oper)", "Counts attributes.", lambda x: len(x.definition.attr))
c_api.add(
    "int TF_OperationGetAttrNameLength(TF_Operation* oper, int i)",
    "The length of an attribute's name, or -1.",
    lambda node, position: len(_name_at(node, position)) if 0 <= position < len(node.definition.attr) else -1,
)


@c_api("void TF_OperationGetAttrName(TF_Operation* oper, int i, char* &output, TF_Status* status)")
def attr_name(node: Node, position: int, address: int) -> None:
    """Copies an attribute's name, with no zero after it."""
    ctypes.memmove(address, name := _name_at(node, position), len(name))
