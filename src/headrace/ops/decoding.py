"""Ops between strings and what they encode: raw bytes, base64, compressed data, tensors, CSV and JSON."""

import contextlib
import functools
import string
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import NUMBERS, DType
from headrace.core.errors import Fault, ResourceExhaustedError
from headrace.formats import compression, csv, schemas
from headrace.formats.arrays import parse_array, serialize_array
from headrace.ops import text_loops
from headrace.ops.csv_tables import Table
from headrace.ops.declare import X, integer, need_shape, op, same_shape, scalar_shape
from headrace.ops.strings import each, made_by

_HOST: dict[str, Any] = {"host": True, "partial": True}
_SHORT_STRING, _LONGEST_STRING = 2**20, 2**31
_BASE64 = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}-_".encode()
_BASE64_VALUES = bytes(_BASE64.find(byte) % 256 for byte in range(256))


def with_last_axis(x: X, size: int | None) -> Any:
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
    lambda x, **_: with_last_axis(x, None),
    out_type=NUMBERS | {dtypes.bool},
    **_HOST,
)
def _decode_raw(x: X, *, out_type: DType, little_endian: bool = True) -> X:
    return _from_bytes(x, len(x.item(0)) if x.size else 0, False, out_type, little_endian)


def _padded_shape(x: X, length: Any, *, out_type: DType, **_: Any) -> Any:
    if length is not None and integer(length, "fixed_length") <= 0:
        raise Fault(f"fixed_length must be positive, not {length}")
    return with_last_axis(x, None if length is None else integer(length, "fixed_length") // out_type.size)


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
        with contextlib.suppress(zlib.error):
            stream = zlib.decompressobj(bits)
            whole = stream.decompress(item, _SHORT_STRING)
            if stream.eof and not stream.unused_data:
                return whole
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
