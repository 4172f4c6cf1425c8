"""Writing event files through a resource handle."""

import os
from typing import Any

from headrace.core.errors import FailedPreconditionError, Fault
from headrace.core.tensor import Handle
from headrace.formats import schemas
from headrace.ops.declare import X, need_rank, op, scalar_shape

_EFFECT: dict[str, Any] = {"host": True, "stateful": True, "effects": True}


class Writer(Handle):
    file: Any = None

    def opened(self) -> Any:
        if self.file is None:
            raise Fault("the summary writer is closed", running=FailedPreconditionError)
        return self.file


def _writer(handle: X) -> Writer:
    if not isinstance(handle, Writer):
        raise Fault("the resource is not a summary writer")
    return handle


def _scalars(*names: str) -> Any:
    """A rule under which the inputs after the writer are scalars, where they are named."""

    def rule(writer: X, *inputs: X) -> None:
        for name, x in zip(names, inputs):
            if name:
                need_rank(x, 0, name)

    return rule


def _parsed(message_type: Any, serialized: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_type.FromString(serialized)
    except DecodeError:
        raise Fault(f"{serialized[:30]!r} is no serialised {message_type.__name__}") from None


@op("SummaryWriter", "-> writer: resource", scalar_shape, host=True, stateful=True)
def _new_writer(*, shared_name: str = "", container: str = "") -> Writer:
    return Writer()


@op(
    "CreateSummaryFileWriter",
    "writer: resource, logdir: string, max_queue: int32, flush_millis: int32, filename_suffix: string ->",
    _scalars("logdir", "max_queue", "flush_millis", "filename_suffix"),
    **_EFFECT,
)
def _open(handle: X, logdir: X, max_queue: X, flush_millis: X, suffix: X) -> None:
    from headrace.formats.events import EventFile

    writer = _writer(handle)
    delay = flush_millis.item() / 1000 or 120
    writer.file = writer.file or EventFile(os.fsdecode(logdir.item()), os.fsdecode(suffix.item()), delay)


@op("FlushSummaryWriter", "writer: resource ->", _scalars(), **_EFFECT)
def _flush(handle: X) -> None:
    _writer(handle).opened().flush()


@op("CloseSummaryWriter", "writer: resource ->", _scalars(), **_EFFECT)
def _close(handle: X) -> None:
    file, handle.file = _writer(handle).opened(), None
    file.close()


@op(
    "WriteSummary",
    "writer: resource, step: int64, tensor: T, tag: string, summary_metadata: string ->",
    _scalars("step", "", "tag", "summary_metadata"),
    **_EFFECT,
)
def _write(handle: X, step: X, tensor: X, tag: X, metadata: X) -> None:
    from headrace.formats.tensors import array_to_proto

    value = {"tag": tag.item().decode(errors="replace"), "tensor": array_to_proto(tensor)}
    if tensor.dtype != object:  # readers expect the bytes, also of one number
        value["tensor"] = schemas.TensorProto(
            dtype=value["tensor"].dtype, tensor_shape=value["tensor"].tensor_shape, tensor_content=tensor.tobytes()
        )
    if metadata.item():
        value["metadata"] = _parsed(schemas.SummaryMetadata, metadata.item())
    _writer(handle).opened().add(step=int(step), summary={"value": [value]})


@op("WriteRawProtoSummary", "writer: resource, step: int64, tensor: string ->", _scalars("step"), **_EFFECT)
def _write_protos(handle: X, step: X, protos: X) -> None:
    merged = _parsed(schemas.Summary, b"".join(protos.flat))
    _writer(handle).opened().add(step=int(step), summary=merged)


@op("WriteGraphSummary", "writer: resource, step: int64, tensor: string ->", _scalars("step", "tensor"), **_EFFECT)
def _write_graph(handle: X, step: X, graph_def: X) -> None:
    _writer(handle).opened().add(step=int(step), graph_def=graph_def.item())
