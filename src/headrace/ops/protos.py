"""Ops that read and write chosen fields of any protobuf message."""

import functools
import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import DataLossError, Fault
from headrace.formats import files, schemas
from headrace.ops import text_loops
from headrace.ops.declare import X, op
from headrace.ops.decoding import with_last_axis
from headrace.ops.strings import HOST, each, joined_at
from headrace.targets.text.messages import FIXED32, FIXED64, GROUP, SIZED, VARINT

# By the number of a field's type: its wire type, and the dtype that holds it.
_FORMS: dict[int, tuple[int, Any]] = {
    **{1: (FIXED64, np.float64), 6: (FIXED64, np.uint64), 16: (FIXED64, np.int64)},
    **{2: (FIXED32, np.float32), 7: (FIXED32, np.uint32), 15: (FIXED32, np.int32)},
    **dict.fromkeys([3, 18], (VARINT, np.int64)),
    **dict.fromkeys([5, 14, 17], (VARINT, np.int32)),
    **{4: (VARINT, np.uint64), 13: (VARINT, np.uint32), 8: (VARINT, np.bool_), 10: (GROUP, object)},
    **dict.fromkeys([9, 11, 12], (SIZED, object)),
}
_ZIGZAG = (17, 18)


@functools.lru_cache(64)
def _fields(message_type: str, names: tuple[str, ...], source: str) -> tuple[Any, list[Any]]:
    """A message's class, and the descriptors of some of its fields."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    pool = descriptor_pool.Default() if source == "local://" else descriptor_pool.DescriptorPool()
    try:
        if source == "local://":
            schemas.Example  # noqa: B018 (loads TensorFlow's own messages)
        else:
            data = source[8:].encode(errors="surrogateescape") if source.startswith("bytes://") else files.read(source)
            for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
                pool.Add(file)
        descriptor = pool.FindMessageTypeByName(message_type)
        return message_factory.GetMessageClass(descriptor), [descriptor.fields_by_name[name] for name in names]
    except (KeyError, TypeError, message.DecodeError) as error:
        raise Fault(f"the descriptors have no {message_type} with the fields {list(names)}: {error}") from None


def _from_words(words: X, field: Any) -> X:
    kind = _FORMS[field.type][1]
    if field.type in _ZIGZAG:
        words = words >> 1 ^ -(words & 1)
    return (
        words.astype(f"u{np.dtype(kind).itemsize}").view(kind)
        if kind in (np.float32, np.float64)
        else words.astype(kind)
    )


def _to_words(x: X, field: Any) -> X:
    """The numbers as the wire has them."""
    kind = np.dtype(_FORMS[field.type][1])
    values = x.astype(kind)
    if kind.kind == "f":
        return values.view(f"u{kind.itemsize}").astype(np.uint64)
    if x.dtype.kind not in "biu" or (x.itemsize > kind.itemsize and (values != x).any()):
        raise Fault(f"the values do not fit the field {field.name}, which holds {kind.name}")
    wide = values.astype(np.int64)
    return (wide << 1 ^ wide >> 63 if field.type in _ZIGZAG else wide).view(np.uint64)


@functools.lru_cache(256)
def _default(field: Any) -> X:
    """As a text or as a word, in a vector of one."""
    default = None if field.is_repeated or field.message_type else field.default_value
    if _FORMS[field.type][1] is object:
        return np.array([default.encode() if isinstance(default, str) else default or b""], object)
    return _to_words(np.array([default], _FORMS[field.type][1]), field) if default else np.zeros(1, np.uint64)


@functools.lru_cache(64)
def _wire_forms(*fields: Any) -> tuple[X, X, X]:
    """The fields' numbers, their wire types, and which are repeated."""
    return (
        np.array([field.number for field in fields], np.int64),
        np.array([_FORMS[field.type][0] for field in fields], np.uint8),
        np.array([field.is_repeated for field in fields], np.uint8),
    )


def _need_kind(field: Any, dtype: Any) -> None:
    if (_FORMS[field.type][1] is object) != dtype.hasobject:
        raise Fault(f"the field {field.name} cannot be held as {dtypes.as_dtype(dtype).name}")


def _binary(texts: X, kind: Any) -> X:
    from google.protobuf import text_format

    try:
        return each(lambda text: text_format.Parse(text, kind()).SerializePartialToString(deterministic=True), texts)
    except (text_format.ParseError, UnicodeError):
        raise Fault(f"a string is not a {kind.DESCRIPTOR.full_name}", running=DataLossError) from None


def _proto_shapes(x: X, *, field_names: Any, output_types: Any, **_: Any) -> Any:
    if len(field_names) != len(output_types):
        raise Fault(f"there are {len(field_names)} field_names, but {len(output_types)} output_types")
    return [with_last_axis(x, len(field_names)), *[with_last_axis(x, None)] * len(field_names)]


@op("DecodeProtoV2", "bytes: string -> sizes: int32, values: *output_types", _proto_shapes, **HOST)
def _decode_proto(
    x: X,
    *,
    message_type: str,
    field_names: tuple[str, ...],
    output_types: Any,
    descriptor_source: str = "local://",
    message_format: str = "binary",
    sanitize: bool = False,
) -> list[X]:
    if message_format not in ("binary", "text"):
        raise Fault(f"message_format must be binary or text, not {message_format!r}")
    kind, fields = _fields(message_type, field_names, descriptor_source)
    for field, dtype in zip(fields, output_types):
        _need_kind(field, dtype.numpy)
    messages = x.ravel() if message_format == "binary" else _binary(x.ravel(), kind)
    form = _wire_forms(*fields)

    def read(widths: X, addresses: X) -> X:
        counts = np.zeros((x.size, len(fields)), np.int64)
        if not text_loops.messages.read_fields(messages, *form, widths, addresses, counts):
            raise Fault(f"a string is not a {message_type}", running=DataLossError)
        return counts

    widths = np.ones(len(fields), np.int64)
    if any(field.is_repeated for field in fields):
        widths = read(0 * widths, widths).max(0, initial=1)
    outputs = [_default(field).repeat(x.size * n).reshape(x.size, n) for field, n in zip(fields, widths.tolist())]
    sizes = read(widths, np.array(list(map(text_loops.encodings.address_of, outputs)), np.int64))
    values = [y if y.dtype.hasobject else _from_words(y, field) for y, field in zip(outputs, fields)]
    return [y.reshape(*x.shape, y.shape[1]) for y in (sizes, *values)]


def _written(x: X, counts: X, field: Any) -> X:
    """For each row, the field with that many of its values."""
    _need_kind(field, x.dtype)
    if (wrong := (counts < 0) | (counts > x.shape[1])).any():
        raise Fault(f"the field {field.name} has {x.shape[1]} values, but a size of {counts[wrong][0]}")
    values = x.ravel() if x.dtype.hasobject else _to_words(x.ravel(), field)
    lengths = np.zeros(x.shape, np.int64)
    if x.dtype.hasobject:
        lengths = each(len, x, np.int64)
    room, results = np.empty(32 * (x.shape[1] + 1) + lengths.sum(1).max(initial=0), np.uint8), np.empty(len(x), object)
    form = field.number, _FORMS[field.type][0], bool(field.is_packed and not x.dtype.hasobject)
    text_loops.messages.write_field(values, x.shape[1], counts.astype(np.int64), *form, room, results)
    return results


@op(
    "EncodeProto",
    "sizes: int32, values: *Tinput_types -> bytes: string",
    lambda sizes, *_, **__: sizes.shape and sizes.shape[:-1],
    **HOST,
)
def _encode_proto(
    sizes: X, values: list[X], *, field_names: tuple[str, ...], message_type: str, descriptor_source: str = "local://"
) -> X:
    fields = _fields(message_type, field_names, descriptor_source)[1]
    batch = sizes.shape[:-1]
    if sizes.shape[-1:] != (len(fields),) or [(x.ndim, x.shape[:-1]) for x in values] != [(sizes.ndim, batch)] * len(
        fields
    ):
        raise Fault(
            f"sizes of shape {sizes.shape} do not fit {len(fields)} fields of shapes {[x.shape for x in values]}"
        )
    count = math.prod(batch)
    counts = sizes.reshape(count, len(fields))
    order = sorted(range(len(fields)), key=lambda at: fields[at].number)
    parts = [_written(values[at].reshape(count, values[at].shape[-1]), counts[:, at], fields[at]) for at in order]
    whole = parts[0] if len(parts) == 1 else joined_at(np.array(parts, object), np.arange(count), len(parts), "", count)
    return whole.reshape(batch)
