"""Ops between strings and what they encode: raw bytes, base64, compressed data, tensors, CSV and protobufs."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import NUMBERS, DType
from headrace.core.errors import DataLossError, Fault, ResourceExhaustedError
from headrace.formats import compression, csv, files, schemas, wire
from headrace.formats.arrays import parse_array, serialize_array
from headrace.ops import text_loops
from headrace.ops.csv_tables import Table
from headrace.ops.declare import X, integer, need_shape, op, same_shape, scalar_shape
from headrace.ops.strings import collect, each, made_by

_HOST: dict[str, Any] = {"host": True, "partial": True}
_LONGEST_STRING = 2**31
_BASE64 = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}-_".encode()
_BASE64_VALUES = bytes(_BASE64.find(byte) % 256 for byte in range(256))


def _with_last_axis(x: X, size: int | None) -> Any:
    return None if x.shape is None else (*x.shape, size)


def _from_bytes(x: X, size: int, any_size: bool, dtype: DType, little_endian: bool) -> X:
    if x.size == 1 and len(x.item()) == size:
        data = np.frombuffer(x.item(), np.uint8)
    else:
        data = (np.zeros if any_size else np.empty)(x.size * size, np.uint8)
        if not text_loops.encodings.raw_bytes(x.ravel(), size, any_size, data):
            sizes = sorted(set(map(len, x.flat)))
            raise Fault(f"the strings must have one length, but have {sizes[0]} and {sizes[1]}", "pass fixed_length")
    if size % dtype.size:
        raise Fault(f"strings of {size} bytes do not hold a whole number of {dtype.name} values")
    values = data if dtype.is_bool else data.view(dtype.numpy)
    return (values if little_endian else values.byteswap()).reshape(*x.shape, size // dtype.size)


@op(
    "DecodeRaw",
    "bytes: string -> output: out_type",
    lambda x, **_: _with_last_axis(x, None),
    out_type=NUMBERS | {dtypes.bool},
    **_HOST,
)
def _decode_raw(x: X, *, out_type: DType, little_endian: bool = True) -> X:
    return _from_bytes(x, len(x.item(0)) if x.size else 0, False, out_type, little_endian)


def _padded_shape(x: X, length: Any, *, out_type: DType, **_: Any) -> Any:
    if length is not None and integer(length, "fixed_length") <= 0:
        raise Fault(f"fixed_length must be positive, not {length}")
    return _with_last_axis(x, None if length is None else integer(length, "fixed_length") // out_type.size)


@op(
    "DecodePaddedRaw",
    "input_bytes: string, fixed_length: int32! -> output: out_type",
    _padded_shape,
    out_type=NUMBERS,
    **_HOST,
)
def _decode_padded(x: X, length: Any, *, out_type: DType, little_endian: bool = True) -> X:
    return _from_bytes(x, integer(length, "fixed_length"), True, out_type, little_endian)


@op("EncodeBase64", "input: string -> output: string", same_shape, **_HOST)
def _encode_base64(x: X, *, pad: bool = False) -> X:
    return made_by(text_loops.encodings.to_base64, x, _BASE64, bool(pad))


@op("DecodeBase64", "input: string -> output: string", same_shape, **_HOST)
def _decode_base64(x: X) -> X:
    results = np.empty(x.size, object)
    if (row := text_loops.encodings.from_base64(x.ravel(), _BASE64_VALUES, results)) >= 0:
        raise Fault(f"{x.item(row)[:40]!r} is not web-safe base64, which has - and _ in place of + and /")
    return results.reshape(x.shape)


@op("DecodeCompressed", "bytes: string -> output: string", same_shape, **_HOST)
def _decompress(x: X, *, compression_type: str = "") -> X:
    bits = compression.window_bits(compression_type)

    def inflate(item: bytes) -> bytes:
        result = bytearray()
        for block in compression.inflated([item], bits, "A string"):
            result += block
            if len(result) > _LONGEST_STRING:
                raise Fault("a string decompresses to more than 2 GiB", running=ResourceExhaustedError)
        return bytes(result)

    return each(inflate, x) if bits else x


@op(
    "SerializeTensor",
    "tensor: T -> serialized: string",
    scalar_shape,
    T=dtypes.ANY - {dtypes.resource, dtypes.variant},
    **_HOST,
)
def _serialize(x: X) -> X:
    return np.array(serialize_array(x), object)


@op(
    "ParseTensor",
    "serialized: string -> output: out_type",
    lambda x, **_: need_shape(x, (), "serialized") or None,
    **_HOST,
)
def _parse_tensor(x: X, *, out_type: DType) -> X:
    array = parse_array(x.item())
    if array.dtype != out_type.numpy:
        raise Fault(f"the serialized tensor is {dtypes.as_dtype(array.dtype).name}, not {out_type.name}")
    return array


_dialect = functools.lru_cache(16)(csv.Dialect)


@op(
    "DecodeCSV",
    "records: string, record_defaults: *OUT_TYPE -> output: *OUT_TYPE",
    lambda x, defaults, **_: [x.shape] * len(defaults),
    **_HOST,
)
def _decode_csv(
    x: X,
    defaults: list[X],
    *,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] = (),
) -> list[X]:
    table = Table(_dialect(field_delim.encode(), use_quote_delim), defaults, na_value.encode(), select_cols)
    return [column.reshape(x.shape) for column in table.columns(x.ravel())]


@op("DecodeJSONExample", "json_examples: string -> binary_examples: string", same_shape, **_HOST)
def _from_json(x: X) -> X:
    from google.protobuf import json_format

    try:
        return each(lambda item: json_format.Parse(item, schemas.Example()).SerializeToString(deterministic=True), x)
    except (json_format.ParseError, UnicodeError) as error:
        raise Fault(f"this is not an Example in JSON: {error}") from None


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


def _values_of(message: Any, field: Any) -> list[Any]:
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = value.GetEntryClass()
        values = [entry(key=key, value=value[key]) for key in sorted(value)]
    elif field.is_repeated:
        values = list(value)
    else:
        values = [value] if (message.HasField(field.name) if field.has_presence else value) else []
    return [x.SerializeToString() if field.message_type else x.encode() if isinstance(x, str) else x for x in values]


def _is_text(field: Any) -> bool:
    return field.cpp_type in (field.CPPTYPE_STRING, field.CPPTYPE_MESSAGE)


def _need_kind(field: Any, dtype: Any) -> None:
    if _is_text(field) != dtype.hasobject:
        raise Fault(f"the field {field.name} cannot be held as {dtypes.as_dtype(dtype).name}")


def _proto_shapes(x: X, *, field_names: Any, output_types: Any, **_: Any) -> Any:
    if len(field_names) != len(output_types):
        raise Fault(f"there are {len(field_names)} field_names, but {len(output_types)} output_types")
    return [_with_last_axis(x, len(field_names)), *[_with_last_axis(x, None)] * len(field_names)]


@op("DecodeProtoV2", "bytes: string -> sizes: int32, values: *output_types", _proto_shapes, **_HOST)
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
    from google.protobuf import message, text_format

    if message_format not in ("binary", "text"):
        raise Fault(f"message_format must be binary or text, not {message_format!r}")
    kind, fields = _fields(message_type, field_names, descriptor_source)
    parse = kind.FromString if message_format == "binary" else lambda item: text_format.Parse(item, kind())
    try:
        messages = list(map(parse, x.ravel().tolist()))
    except (message.DecodeError, text_format.ParseError, UnicodeError):
        raise Fault(f"a string is not a {message_type}", running=DataLossError) from None
    sizes, outputs = np.zeros((x.size, len(fields)), np.int32), []
    for at, (field, dtype) in enumerate(zip(fields, output_types)):
        _need_kind(field, dtype.numpy)
        rows = [_values_of(one, field) for one in messages]
        sizes[:, at] = list(map(len, rows))
        default = (b"" if _is_text(field) else 0) if field.is_repeated or field.message_type else field.default_value
        fill, width = default.encode() if isinstance(default, str) else default, sizes[:, at].max(initial=1)
        padded = np.array([row + [fill] * (width - len(row)) for row in rows], object if _is_text(field) else None)
        outputs.append(padded.astype(dtype.numpy).reshape(*x.shape, width))
    return [sizes.reshape(*x.shape, len(fields)), *outputs]


def _set_values(message: Any, field: Any, values: list[Any]) -> None:
    if field.message_type:  # joined on the wire, which also serves for maps
        holder = _holder(field.number)
        message.MergeFromString(holder(values=values).SerializeToString())
    elif field.is_repeated:
        getattr(message, field.name).extend(values)
    elif values:
        setattr(message, field.name, values[-1])


@functools.cache
def _holder(number: int) -> Any:
    return wire.message_classes({"Holder": f"*bytes values {number}"})["Holder"]


@op(
    "EncodeProto",
    "sizes: int32, values: *Tinput_types -> bytes: string",
    lambda sizes, *_, **__: sizes.shape and sizes.shape[:-1],
    **_HOST,
)
def _encode_proto(
    sizes: X, values: list[X], *, field_names: tuple[str, ...], message_type: str, descriptor_source: str = "local://"
) -> X:
    from google.protobuf.message import DecodeError

    kind, fields = _fields(message_type, field_names, descriptor_source)
    batch = sizes.shape[:-1]
    if sizes.shape[-1:] != (len(fields),) or [(x.ndim, x.shape[:-1]) for x in values] != [(sizes.ndim, batch)] * len(
        fields
    ):
        raise Fault(
            f"sizes of shape {sizes.shape} do not fit {len(fields)} fields of shapes {[x.shape for x in values]}"
        )
    count = math.prod(batch)
    messages = [kind() for _ in range(count)]
    for field, x, used in zip(fields, values, sizes.reshape(count, len(fields)).T):
        _need_kind(field, x.dtype)
        if (wrong := (used < 0) | (used > x.shape[-1])).any():
            raise Fault(f"the field {field.name} has {x.shape[-1]} values, but a size of {used[wrong][0]}")
        try:
            for message, row, size in zip(messages, x.reshape(count, x.shape[-1]).tolist(), used.tolist()):
                _set_values(message, field, row[:size])
        except (TypeError, ValueError, DecodeError) as error:
            raise Fault(f"the values do not fit the field {field.name}: {error}") from None
    return collect((message.SerializePartialToString(deterministic=True) for message in messages), batch)
