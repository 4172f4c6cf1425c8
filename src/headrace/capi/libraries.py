"""Loading shared libraries that register ops, kernels and devices through the C API."""

import ctypes
import errno
import os
import pathlib
import re
import sys
import threading
import types
import warnings
from typing import Any, NamedTuple

from headrace.api.raw_ops import raw_op
from headrace.capi import custom_ops, op_defs, placement, plugins
from headrace.capi.attributes import serialized
from headrace.capi.boundary import failure, pointer, shell
from headrace.core import errors

_CPP_SYMBOL = re.compile(r"undefined symbol: _Z\w*?(10tensorflow|3tsl|4absl|8protobuf|15stream_executor)")
_lock = threading.RLock()


class Library(NamedTuple):
    """A TF_Library."""

    ops: list[str]
    op_list: bytes


_loaded: dict[int, Library] = {}  # by the loader's handle, which is the same however the file is named


def _open(path: str) -> Any:
    try:
        return ctypes.CDLL(path, os.RTLD_NOW)
    except OSError as error:
        if _CPP_SYMBOL.search(str(error)):
            problem = f"{path} is built on TensorFlow's C++ classes, which headrace does not have ({error})"
            fix = "port it to tensorflow/c/ops.h and kernels.h, or to headrace.register_op"
            raise failure(errors.UNIMPLEMENTED, errors.describe(problem, None, fix)) from None
        raise failure(errors.NOT_FOUND, str(error)) from None


def _entry(library: Any, name: str, c_type: str) -> Any:
    return hasattr(library, name) and pointer(c_type, ctypes.cast(library[name], ctypes.c_void_p).value)


def load(path: Any) -> Library:
    """Loads a library once, and calls its SE_InitPlugin and TF_InitKernel if it has them."""
    shell()
    with _lock:
        before, library = set(op_defs.CUSTOM), _open(os.fsdecode(path))
        add_devices = _entry(library, "SE_InitPlugin", "void(*)(SE_PlatformRegistrationParams*, TF_Status*)")
        add_kernels = _entry(library, "TF_InitKernel", "void(*)(void)")
        if library._handle not in _loaded:
            if add_devices:
                plugins.register(add_devices)
                placement.watch_every_op()
            if add_kernels:
                add_kernels()
            names = [name for name in op_defs.CUSTOM if name not in before]
            _loaded[library._handle] = Library(names, serialized(op_defs.op_list(names)))
        return _loaded[library._handle]


def load_op_library(library_filename: Any) -> types.ModuleType:
    """Loads a library of custom ops, and gives a module with a function for each."""
    library = load(library_filename)
    name = f"headrace_ops_{id(library):x}"
    if name not in sys.modules:
        module = types.ModuleType(name)
        for op in library.ops:
            vars(module).update({op: raw_op(op), custom_ops.snake_case(op): custom_ops.python_function(op)})
        sys.modules[name] = module
    return sys.modules[name]


def _libraries_in(folder: pathlib.Path) -> list[pathlib.Path]:
    return sorted(path for path in folder.iterdir() if re.search(r"\.so(\.\d+)*$", path.name))


def load_library(library_location: Any) -> None:
    """Loads a library, or each in a folder, for the ops, kernels and devices that it registers."""
    path = pathlib.Path(os.fsdecode(library_location)).absolute()
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "There is no such library or folder", str(library_location))
    for each in _libraries_in(path) if path.is_dir() else [path]:
        load(each)


def load_plugins(folder: str) -> None:
    """Loads the libraries of a `tensorflow-plugins` folder. One that fails costs a warning, not the import."""
    for path in _libraries_in(pathlib.Path(folder)):
        try:
            load(path)
        except (errors.OpError, ImportError, RuntimeError) as error:
            warnings.warn(f"The plug-in {path.name} was not loaded: {error}", stacklevel=2)
