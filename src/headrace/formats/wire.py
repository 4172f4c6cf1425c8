"""Protobuf message classes made from a few lines, for reading wire data in other ways than its schema says."""

from collections.abc import Mapping
from typing import Any


def message_classes(messages: Mapping[str, str]) -> dict[str, Any]:
    """Classes for messages whose fields read like "bytes key 1, *int64 values 2"; a star marks a repeated one."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, kinds = descriptor_pb2.FileDescriptorProto(name="wire.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for kind, field_name, number in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            typed = {"type_name": f".{kind}"} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field_name, number=int(number), label=label, **typed)
    found = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(found[name]) for name in messages}
