"""The functions of tf.io that turn strings into tensors, and back."""

import collections
from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.registry import raw

_Decoded = collections.namedtuple("DecodeProtoV2", "sizes values")  # type: ignore[name-match]


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None, name: str | None = None
) -> Any:
    """The numbers that each string's bytes spell. With `fixed_length`, strings are cut or padded first."""
    if fixed_length is None:
        return raw.DecodeRaw(input_bytes, out_type=out_type, little_endian=little_endian, name=name)
    return raw.DecodePaddedRaw(input_bytes, fixed_length, out_type=out_type, little_endian=little_endian, name=name)


def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Any:
    """Each string in web-safe base64."""
    return raw.EncodeBase64(input, pad=pad, name=name)


def decode_base64(input: Any, name: str | None = None) -> Any:
    """Each string from web-safe base64, with or without padding."""
    return raw.DecodeBase64(input, name=name)


def decode_compressed(bytes: Any, compression_type: str = "", name: str | None = None) -> Any:
    """Each string decompressed from GZIP or ZLIB."""
    return raw.DecodeCompressed(bytes, compression_type=compression_type, name=name)


def serialize_tensor(tensor: Any, name: str | None = None) -> Any:
    """The tensor as a serialized TensorProto."""
    return raw.SerializeTensor(tensor, name=name)


def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Any:
    """The tensor that a serialized TensorProto holds."""
    return raw.ParseTensor(serialized, out_type=out_type, name=name)


def csv_defaults(record_defaults: Sequence[Any]) -> list[Any]:
    """One tensor for each column, which is empty where a dtype marks the column as required."""
    return [convert_to_tensor([], x) if isinstance(x, DType) else convert_to_tensor(x) for x in record_defaults]


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Any]:
    """One tensor for each column of CSV records, of the type of its default."""
    if select_cols is not None and (
        len(select_cols) != len(record_defaults)
        or list(select_cols) != sorted(set(select_cols))
        or min(select_cols) < 0
    ):
        raise ValueError(f"select_cols must rise from 0 or more, with one for each default; not {select_cols}")
    settings = {"field_delim": field_delim, "use_quote_delim": use_quote_delim, "na_value": na_value}
    return raw.DecodeCSV(records, csv_defaults(record_defaults), select_cols=select_cols, **settings, name=name)


def decode_json_example(json_examples: Any, name: str | None = None) -> Any:
    """Examples in JSON as serialized ones."""
    return raw.DecodeJSONExample(json_examples, name=name)


def _source(descriptor_source: Any) -> str:
    return descriptor_source.decode(errors="surrogateescape") if type(descriptor_source) is bytes else descriptor_source


def decode_proto(
    bytes: Any,
    message_type: str,
    field_names: Sequence[str],
    output_types: Sequence[Any],
    descriptor_source: Any = "local://",
    message_format: str = "binary",
    sanitize: bool = False,
    name: str | None = None,
) -> Any:
    """How many values each message has in each field, and those values, padded."""
    sizes, *values = raw.DecodeProtoV2(
        bytes,
        message_type=message_type,
        field_names=field_names,
        output_types=[dtypes.as_dtype(dtype) for dtype in output_types],
        descriptor_source=_source(descriptor_source),
        message_format=message_format,
        sanitize=sanitize,
        name=name,
    )
    return _Decoded(sizes, values)


def encode_proto(
    sizes: Any,
    values: Sequence[Any],
    field_names: Sequence[str],
    message_type: str,
    descriptor_source: Any = "local://",
    name: str | None = None,
) -> Any:
    """Serialized messages whose fields hold the first `sizes` of `values`."""
    source = _source(descriptor_source)
    return raw.EncodeProto(
        sizes, values, field_names=field_names, message_type=message_type, descriptor_source=source, name=name
    )
