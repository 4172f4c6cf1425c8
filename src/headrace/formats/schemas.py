"""Every message, enum and enum value of `protos/` as an attribute, such as `schemas.GraphDef`.

A file's descriptor is named like `schemas.graph_proto`. Protobuf is imported on first use.
`make schemas` compiles `protos/` into `schemas.binpb`, so users need no protoc.
"""

import functools
import pathlib
from typing import Any

COMPILED = pathlib.Path(__file__).with_suffix(".binpb")


@functools.cache
def _definitions() -> dict[str, Any]:
    from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, wrappers_pb2  # noqa: F401 (ours import them)
    from google.protobuf.internal import builder

    found: dict[str, Any] = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(COMPILED.read_bytes()).file:
        descriptor = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
        module = file.name.removesuffix(".proto").replace("/", ".") + "_pb2"
        builder.BuildTopDescriptorsAndMessages(descriptor, module, found)
        found[file.name.rpartition("/")[2].replace(".", "_")] = descriptor
    return found


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name not in _definitions():
        raise AttributeError(f"No schema defines {name}")
    globals()[name] = _definitions()[name]
    return globals()[name]
