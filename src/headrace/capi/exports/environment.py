"""Files, checkpoints, clocks, threads and shared libraries."""

import ctypes
import os
import socket
import tempfile
import threading
import time
from typing import Any

import numpy as np

from headrace.capi.boundary import allocated, failure, kept, packed, pointer
from headrace.capi.declare import Header, experimental
from headrace.core import errors
from headrace.formats import bundles, files

env, statuses = Header("env.h"), Header("tf_status.h")
_PATH, _FILE = "const char* path", "TF_WritableFileHandle*"


@statuses("void TF_SetStatusFromIOError(TF_Status* status, int error_code, const char* context)")
def from_errno(number: int, context: str) -> None:
    """Sets the code that suits a value of errno."""
    if number:
        raise OSError(number, os.strerror(number), context)


def _delete_folder(path: str) -> None:
    if files.listdir(path):
        raise failure(errors.FAILED_PRECONDITION, f"{path} is not empty")
    files.rmtree(path)


def _delete_tree(path: str) -> tuple[int, int]:
    files.rmtree(path)
    return 0, 0


def _create_folder(path: str) -> None:
    if files.exists(path):
        raise failure(errors.ALREADY_EXISTS, f"{path} exists")
    files.mkdir(path)


def _sync(file: Any) -> None:
    file.flush()
    os.fsync(file.fileno())


class Strings:
    """A TF_StringStream."""

    def __init__(self, items: list[str]) -> None:
        self._items = iter(items)

    def next(self) -> tuple[bool, bytes | None]:
        item = next(self._items, None)
        return (False, None) if item is None else (True, kept(self, item))


for _text, _summary, _call in [
    (f"void TF_CreateDir({_PATH}", "Makes a folder.", _create_folder),
    (f"void TF_DeleteDir({_PATH}", "Removes an empty folder.", _delete_folder),
    (f"void TF_DeleteFile({_PATH}", "Removes a file.", files.remove),
    (
        f"void TF_DeleteRecursively({_PATH}, int64_t* >files_left, int64_t* >folders_left",
        "Removes a folder with all that it holds.",
        _delete_tree,
    ),
    (
        f"void TF_FileStat({_PATH}, TF_FileStatistics* >statistics",
        "A file's size, time and kind.",
        lambda path: packed("TF_FileStatistics", *files.stat(path)),
    ),
    (f"void TF_NewWritableFile({_PATH}, {_FILE}* >file", "Opens a new file.", lambda path: files.open_file(path, "wb")),
    (
        f"void TF_AppendWritableFile({_FILE} file, const char* data[size], size_t size",
        "Writes.",
        lambda f, x: f.write(x),
    ),
    (f"void TF_FlushWritableFile({_FILE} file", "Hands what was written to the system.", lambda file: file.flush()),
    (f"void TF_SyncWritableFile({_FILE} file", "Waits until what was written is stored.", _sync),
    (f"void TF_CloseWritableFile({_FILE} ~file", "Closes a file and frees its handle.", lambda file: file.close()),
    (f"TF_StringStream* TF_GetChildren({_PATH}", "The names in a folder.", lambda path: Strings(files.listdir(path))),
]:
    env.add(f"{_text}, TF_Status* status)", _summary, _call)
env.add("bool TF_StringStreamNext(TF_StringStream* list, const char** >item)", "The next item, if any.", Strings.next)
env.deleter("TF_StringStreamDone", "TF_StringStream")
env.add(
    "TF_StringStream* TF_GetLocalTempDirectories()", "Folders for scratch.", lambda: Strings([tempfile.gettempdir()])
)
for _unit, _nanoseconds in {"Nanos": 1, "Micros": 10**3, "Seconds": 10**9}.items():
    env.add(f"uint64_t TF_Now{_unit}()", "The time since 1970.", lambda unit=_nanoseconds: time.time_ns() // unit)


@env("&char* TF_GetTempFileName(const char* extension)")
def temporary_name(extension: str | None) -> int:
    """The name of a new empty file. The caller frees the name."""
    handle, path = tempfile.mkstemp(f".{extension}" if extension else "")
    os.close(handle)
    return allocated(os.fsencode(path))


env.add(
    "void TF_DefaultThreadOptions(TF_ThreadOptions* >options)",
    "The system's defaults, which are the only options that TF_StartThread uses.",
    lambda: packed("TF_ThreadOptions", 0, 0, -1),
)
env.add("void TF_JoinThread(TF_Thread* ~thread)", "Waits for a thread, and frees its handle.", threading.Thread.join)


@env(
    "TF_Thread* TF_StartThread(const TF_ThreadOptions* options, const char* name, TF_ThreadFunction work, void* param)"
)
def start_thread(_: int, name: str, work: int, argument: int) -> threading.Thread:
    """Runs `work(param)` in a new thread."""
    thread = threading.Thread(None, pointer("TF_ThreadFunction", work), name, [pointer("void*", argument)], daemon=True)
    thread.start()
    return thread


@env(f"void* TF_LoadSharedLibrary({_PATH}, TF_Status* status)")
def load_shared_library(path: str) -> int:
    """The loader's handle of a library."""
    try:
        return ctypes.CDLL(path)._handle
    except OSError as error:
        raise failure(errors.NOT_FOUND, str(error)) from None


@env("void* TF_GetSymbolFromLibrary(void* library, const char* name, TF_Status* status)")
def find_symbol(handle: int, name: str) -> int | None:
    """The address of a symbol."""
    try:
        return ctypes.cast(ctypes.CDLL(None, handle=handle)[name], ctypes.c_void_p).value
    except AttributeError as error:
        raise failure(errors.NOT_FOUND, str(error)) from None


@experimental("int TF_PickUnusedPortOrDie()")
def unused_port() -> int:
    """A TCP port that was free a moment ago, or -1."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Checkpoint:
    """A TF_CheckpointReader."""

    def __init__(self, prefix: str) -> None:
        self.reader = bundles.open_checkpoint(prefix)
        self.shapes, self.types = self.reader.get_variable_to_shape_map(), self.reader.get_variable_to_dtype_map()
        self.names = sorted(self.shapes)

    def shape(self, name: str, rank: int) -> list[int]:
        if len(self.shapes[name]) != rank:
            raise ValueError(f"{name} has rank {len(self.shapes[name])}, not {rank}")
        return self.shapes[name]


experimental.add(f"TF_CheckpointReader* TF_NewCheckpointReader({_PATH}, TF_Status* status)", "Opens it.", Checkpoint)
experimental.deleter("TF_DeleteCheckpointReader", "TF_CheckpointReader")
_NAME = ", const char* name"
for _result, _name, _more, _summary, _call in [
    ("int", "Size", "", "The number of tensors.", lambda x: len(x.names)),
    ("int", "HasTensor", _NAME, "Whether it holds this one.", lambda x, name: name in x.shapes),
    ("const char*", "GetVariable", ", int index", "A name, in sorted order.", lambda x, i: kept(x, x.names[i])),
    ("TF_DataType", "GetVariableDataType", _NAME, "A tensor's type.", lambda x, name: int(x.types[name])),
    ("int", "GetVariableNumDims", _NAME, "A tensor's rank.", lambda x, name: len(x.shapes[name])),
    (
        "void",
        "GetVariableShape",
        f"{_NAME}, int64_t* >dims[rank], int rank, TF_Status* status",
        "Sizes.",
        Checkpoint.shape,
    ),
    (
        "TF_Tensor*",
        "GetTensor",
        f"{_NAME}, TF_Status* status",
        "A value.",
        lambda x, name: np.asarray(x.reader.read(name)),
    ),
]:
    experimental.add(f"{_result} TF_CheckpointReader{_name}(TF_CheckpointReader* reader{_more})", _summary, _call)
