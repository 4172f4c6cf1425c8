"""tf.summary: writers, and the settings that say whether and where a summary is written."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import arithmetic
from headrace.api.scopes import name_scope
from headrace.core import context, dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor
from headrace.formats import schemas
from headrace.function.branches import smart_cond


class _Defaults(threading.local):
    writer: Any = None
    step: Any = None
    condition: Any = True


_defaults = _Defaults()


class _Setting:
    """Changes the defaults for a block. Not a generator, which would undo that when collected half way."""

    def __init__(self, result: Any, **values: Any) -> None:
        self._result, self._values = result, values

    def __enter__(self) -> Any:
        self._before = {name: getattr(_defaults, name) for name in self._values}
        vars(_defaults).update(self._values)
        return self._result

    def __exit__(self, *exception: object) -> None:
        vars(_defaults).update(self._before)


class SummaryWriter:
    """Where summaries go while it is the default."""

    def set_as_default(self, step: Any = None) -> None:
        """Makes this the thread's writer from now on, and `step` its default step if that is given."""
        self.as_default(step).__enter__()

    def as_default(self, step: Any = None) -> Any:
        """Makes this the thread's writer for a block, and `step` its default step if that is given."""
        return _Setting(self, writer=self, **{} if step is None else {"step": step})

    def init(self) -> Any:
        """Opens the writer, which `create_file_writer` has done already."""
        raise NotImplementedError

    def flush(self) -> Any:
        """Makes sure that readers see all that was written."""
        raise NotImplementedError

    def close(self) -> Any:
        """Ends the file."""
        raise NotImplementedError


class _NoWriter(SummaryWriter):
    def as_default(self, step: Any = None) -> Any:
        return contextlib.nullcontext()

    def _nothing(self) -> None:
        """There is no file."""

    init = flush = close = _nothing


class _FileWriter(SummaryWriter):
    def __init__(self, *settings: Any) -> None:
        self._closed = False
        with context.eager_mode():
            self._resource = raw.SummaryWriter()
            raw.CreateSummaryFileWriter(self._resource, *settings)

    def _need_open(self) -> None:
        if self._closed:
            raise RuntimeError("This summary writer is closed")

    def init(self) -> Any:
        self._need_open()
        return raw.NoOp()

    def as_default(self, step: Any = None) -> Any:
        self._need_open()
        return super().as_default(step)

    def flush(self) -> Any:
        return None if self._closed else raw.FlushSummaryWriter(self._resource)

    def close(self) -> Any:
        if self._closed:
            return None
        self._closed = context.executing_eagerly()
        return raw.CloseSummaryWriter(self._resource)


def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """A writer with a new event file in `logdir`. It queues nothing, so it keeps any limit on its queue."""
    if experimental_mesh is not None:
        raise NotImplementedError("DTensor meshes are not implemented")
    given = logdir, max_queue or 0, flush_millis or 0, ".v2" if filename_suffix is None else filename_suffix
    settings = [os.fspath(value) if isinstance(value, os.PathLike) else constant_value(value) for value in given]
    if any(value is None for value in settings):
        raise ValueError("A writer needs a logdir, and arguments that are known when it is made")
    return _FileWriter(*settings)


def create_noop_writer() -> SummaryWriter:
    """A writer that changes nothing and writes nothing."""
    return _NoWriter()


def flush(writer: Any = None, name: str | None = None) -> Any:
    """Flushes a writer, or else the default one."""
    writer = _defaults.writer if writer is None else writer
    if writer is not None and not isinstance(writer, SummaryWriter):
        raise ValueError(f"Expected a SummaryWriter, not {writer!r}")
    return raw.NoOp() if writer is None else writer.flush()


def record_if(condition: Any) -> Any:
    """Within a block, writes summaries only while a bool, a tensor or the result of a function is true."""
    return _Setting(None, condition=condition)


def _recording() -> Any:
    condition = _defaults.writer is not None and _defaults.condition
    condition = condition() if callable(condition) else condition
    return convert_to_tensor(condition) if is_tensor(condition) else bool(condition or condition is None)


def should_record_summaries() -> Any:
    """Whether a summary would be written here, as a tensor."""
    return convert_to_tensor(_recording())


def get_step() -> Any:
    """The step of summaries that name none."""
    return _defaults.step


def set_step(step: Any) -> None:
    """Sets the step of summaries that name none. A traced function follows it only if it is a variable."""
    _defaults.step = step


@contextlib.contextmanager
def summary_scope(name: str, default_name: str = "summary", values: Any = None) -> Iterator[tuple[str, str]]:
    """Gives the tag for a summary, which is its name under the current name scope, and a scope for its ops."""
    name = name or default_name
    tag = context.state.name_scope + name
    with name_scope(re.sub(r"[^-/\w.]", "", name, flags=re.ASCII) or default_name) as scope:
        yield tag, scope


def _record(step: Any, write_with: Callable[[Any, Any], Any]) -> Any:
    """Calls `write_with(handle, step)` if summaries are being recorded, and tells whether they are."""

    def record() -> Any:
        when = get_step() if step is None else step
        if when is None:
            raise ValueError("No step is set; pass step, or call tf.summary.experimental.set_step")
        when = convert_to_tensor(when, dtype_hint=dtypes.int64)
        if not when.dtype.is_integer:
            raise TypeError(f"step must be an integer, not {when.dtype.name}")
        write_with(_defaults.writer._resource, arithmetic.cast(when, dtypes.int64))
        return convert_to_tensor(True)

    return smart_cond(_recording(), record, lambda: convert_to_tensor(False), "summary_cond")


def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Any:
    """Writes any tensor, or the result of a function that runs only if it is written. Tells whether it was."""
    serialized = metadata.SerializeToString() if hasattr(metadata, "SerializeToString") else metadata

    def write_with(handle: Any, when: Any) -> None:
        raw.WriteSummary(
            handle,
            when,
            tensor() if callable(tensor) else tensor,
            tag,
            b"" if serialized is None else serialized,
            name=name,
        )

    return _record(step, write_with)


def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Any:
    """Writes serialised Summary messages as one event. Tells whether they were written."""
    return _record(step, lambda handle, when: raw.WriteRawProtoSummary(handle, when, tensor, name=name))


def graph(graph_data: Any) -> Any:
    """Writes a Graph or a GraphDef for TensorBoard's graph page. Tells whether it was written."""
    if not context.executing_eagerly():
        raise ValueError("tf.summary.graph cannot be called inside a tf.function")

    def write_with(handle: Any, when: Any) -> None:
        graph_def = graph_data.as_graph_def() if isinstance(graph_data, Graph) else graph_data
        if not isinstance(graph_def, schemas.GraphDef):
            raise ValueError(f"Expected a tf.Graph or a GraphDef, not {type(graph_data).__name__}")
        raw.WriteGraphSummary(handle, when, graph_def.SerializeToString())

    return _record(0, write_with)
