"""tf.debugging.experimental: writes each op, its line and its results' health for TensorBoard's debugger."""

import atexit
import collections
import functools
import itertools
import linecache
import re
import socket
import threading
import time
import uuid
import weakref
from typing import Any

import numpy as np

from headrace.api.build import __version__
from headrace.api.observers import switch
from headrace.core import dtypes, errors
from headrace.core.context import CPU_NAME, overridden, state
from headrace.core.registry import OpDef, raw
from headrace.formats import files, records, schemas
from headrace.formats.tensors import array_to_proto

_MODES = ("NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR")
_RECENT = ("execution", "graph_execution_traces")  # these files keep only the latest events
_FILES = ("metadata", "source_files", "stack_frames", "graphs", *_RECENT)


def _summary(mode: str, x: Any, tensor_id: int) -> Any:
    """The numbers that stand for an array in this mode, or None if there are none."""
    dtype = dtypes.as_dtype(x.dtype)
    if mode == "FULL_TENSOR":
        return x
    if mode == "SHAPE":
        return np.array([tensor_id, int(dtype), x.ndim, x.size, *(*x.shape[-6:], *[0] * 6)[:6]], float)
    if mode == "NO_TENSOR" or not dtype.is_floating:
        return None
    odd = [np.sum(x == -np.inf), np.sum(x == np.inf), np.sum(np.isnan(x))]
    signs = [np.sum(x < 0) - odd[0], np.sum(x == 0), np.sum(x > 0) - odd[1]]
    numbers = {
        "CURT_HEALTH": [any(odd)],
        "CONCISE_HEALTH": [x.size, *odd],
        "FULL_HEALTH": [-1, int(dtype), x.ndim, x.size, *odd, *signs],
    }
    return np.array([tensor_id, *numbers[mode]], float)


class _Dump:
    """The files of one run, and the observer that fills them."""

    def __init__(self, root: str, mode: str, limit: int, op_regex: Any, tensor_dtypes: Any) -> None:
        self.root, self.mode, self.limit = root, mode, limit
        self._ops = re.compile(op_regex or "")
        self._wants = tensor_dtypes or (lambda _: True)
        if not callable(self._wants):
            self._wants = set(map(dtypes.as_dtype, tensor_dtypes)).__contains__
        files.makedirs(root)
        self._host, self._lock, self._ids = socket.gethostname(), threading.RLock(), itertools.count(1)
        prefix = files.join(root, f"tfdbg_events.{int(time.time())}.{self._host}")
        self._files = {name: records.TFRecordWriter(f"{prefix}.{name}") for name in _FILES}
        self._recent: dict[str, Any] = {name: collections.deque(maxlen=limit) for name in _RECENT if limit > 0}
        self._sources: dict[str, int] = {}
        self._frames: dict[Any, str] = {}
        self._graphs: Any = weakref.WeakKeyDictionary()
        about = {"tensorflow_version": __version__, "file_version": "debug.Event:1", "tfdbg_run_id": uuid.uuid4().hex}
        self._add("metadata", debug_metadata=about)
        self._add("graphs", debugged_device={"device_name": CPU_NAME, "device_id": 1})

    def _add(self, name: str, **fields: Any) -> None:
        record = schemas.DebugEvent(wall_time=time.time(), **fields).SerializeToString()
        with self._lock:
            if name in self._recent:
                self._recent[name].append(record)
            elif not self._files[name].closed:
                self._files[name].write(record)

    def close(self) -> None:
        with self._lock:
            for name, file in self._files.items():
                for record in self._recent.pop(name, ()):
                    file.write(record)
                file.close()

    def _location(self) -> dict[str, Any]:
        if (site := errors.user_site()) is None:
            return {"host_name": self._host}
        path, line = site[:2]
        if path not in self._sources:
            self._sources[path] = len(self._sources)
            lines = [text.rstrip("\n") for text in linecache.getlines(path)]
            self._add("source_files", source_file={"file_path": path, "host_name": self._host, "lines": lines})
        if site not in self._frames:
            self._frames[site] = str(next(self._ids))
            place = {"file_index": self._sources[path], "line": line}
            self._add("stack_frames", stack_frame_with_id={"id": self._frames[site], "file_line_col": place})
        return {"host_name": self._host, "stack_frame_ids": [self._frames[site]]}

    def _graph_id(self, graph: Any) -> str:
        if graph is not None and graph not in self._graphs:
            names = {"outer_context_id": self._graph_id(graph.outer), "graph_name": graph.name}
            self._graphs[graph] = str(next(self._ids))
            self._add("graphs", debugged_graph={"graph_id": self._graphs[graph], **names})
        return "" if graph is None else self._graphs[graph]

    def _tensor_id(self, x: Any) -> int:
        return int(vars(x).setdefault("_debug_id", next(self._ids)))

    def _watched(self, op_name: str, y: Any) -> bool:
        return bool(y.dtype.is_numpy_compatible and self._ops.match(op_name) and self._wants(y.dtype))

    def _described(self, x: Any, tensor_id: int) -> Any:
        found = _summary(self.mode, x, tensor_id)
        return {} if found is None else array_to_proto(found)

    def _ran(self, op_name: str, inputs: list[Any], outputs: list[Any], common: dict[str, Any]) -> None:
        if self._ops.match(op_name):
            values: list[Any] = [self._described(y._value, -1) if self._watched(op_name, y) else {} for y in outputs]
            given = {"input_tensor_ids": map(self._tensor_id, inputs), "output_tensor_device_ids": [1] * len(outputs)}
            self._add("execution", execution={"tensor_debug_mode": self.mode, "tensor_protos": values} | given | common)

    def _traced(self, op: Any, common: dict[str, Any]) -> None:
        graph_id = self._graph_id(op.graph)
        names = {"op_name": op.name, "graph_name": op.graph.name, "input_names": [x.name for x in op.inputs]}
        self._add("graphs", graph_op_creation={"graph_id": graph_id} | names | common)
        for slot, y in enumerate(op.outputs):
            if self._watched(op.type, y) and op.type != "Const":
                where = {"tfdbg_context_id": graph_id, "op_name": op.name, "output_slot": slot, "device_name": CPU_NAME}
                raw.PyFunc([y], token=functools.partial(self._computed, where, self._tensor_id(y)), Tout=[])

    def _computed(self, where: dict[str, Any], tensor_id: int, arrays: list[Any]) -> list[Any]:
        trace = {"tensor_debug_mode": self.mode, "tensor_proto": self._described(arrays[0], tensor_id), **where}
        self._add("graph_execution_traces", graph_execution_trace=trace)
        return []

    def __call__(self, op_def: OpDef, inputs: list[Any], outputs: list[Any]) -> None:
        if not outputs:  # which leaves out the ops that this adds
            return
        with self._lock, overridden(tapes=()):
            common = {"op_type": op_def.name, "num_outputs": len(outputs), "code_location": self._location()}
            common["output_tensor_ids"] = list(map(self._tensor_id, outputs))
            if state.graph is None:
                self._ran(op_def.name, inputs, outputs, common)
            else:
                self._traced(outputs[0].op, common)


_current: _Dump | None = None


def enable_dump_debug_info(
    dump_root: Any,
    tensor_debug_mode: str = "NO_TENSOR",
    circular_buffer_size: int = 1000,
    op_regex: Any = None,
    tensor_dtypes: Any = None,
) -> None:
    """Records eager ops, and the ops of functions traced from now on, until the process ends or this is undone."""
    global _current
    root, mode = str(dump_root or ""), tensor_debug_mode or "NO_TENSOR"
    if not root or mode not in _MODES:
        raise ValueError(f"dump_root must name a folder, and tensor_debug_mode must be one of {', '.join(_MODES)}")
    if not (tensor_dtypes is None or callable(tensor_dtypes) or isinstance(tensor_dtypes, list | tuple)):
        raise ValueError(f"tensor_dtypes must be a list of dtypes or a function of one, not {tensor_dtypes!r}")
    if _current is not None and (_current.mode, _current.limit) != (mode, circular_buffer_size):
        raise ValueError("Dumping is already on, with another tensor_debug_mode or circular_buffer_size")
    if _current is None or _current.root != root:
        disable_dump_debug_info()
        _current = _Dump(root, mode, circular_buffer_size, op_regex, tensor_dtypes)
        switch(_current, True)


@atexit.register
def disable_dump_debug_info() -> None:
    """Stops recording, and completes the files."""
    global _current
    if _current is not None:
        switch(_current, False)
        _current.close()
        _current = None
