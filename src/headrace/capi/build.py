"""`headrace build-capi`: compiles the shell into libtensorflow, beside its headers and a pkg-config file."""

import functools
import hashlib
import importlib.util
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from typing import Any

import numpy as np

from headrace.api.config import __version__
from headrace.capi import declare, headers
from headrace.capi.stubs import Stubs
from headrace.core import dtypes
from headrace.runtime import cache

LIBRARY = "libtensorflow.so.2"
# Google splits its library into these. Here they are links to the one, and empty libraries that answer to the names.
OTHER_NAMES = ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2")
NAME_HOLDERS = "headrace"
_SYSTEM_HEADERS = ("Python.h", "numpy/arrayobject.h", "dlfcn.h", "pthread.h", "stdatomic.h")
# Importing `signal` would take Ctrl-C from the program.
_SETUP = """import signal, sys
if signal.getsignal(signal.SIGINT) is signal.default_int_handler: signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:0] = {path!a}"""
_VERSION_SCRIPT = "tensorflow { global: TF_*; TFE_*; HR_*; headrace_*; local: *; };\n"


class BuildError(RuntimeError):
    """The library could not be built."""


def _python_library() -> pathlib.Path | None:
    folder, version = sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("LDVERSION")
    homes = [folder, f"{folder}/{sysconfig.get_config_var('MULTIARCH')}", f"{sys.base_prefix}/lib"]
    paths = [pathlib.Path(home, f"libpython{version}.so{ending}") for home in homes for ending in (".1.0", "")]
    return next(filter(pathlib.Path.exists, paths), None)


def _c_string(text: Any) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _source() -> str:
    declarations, stubs = declare.load_all(), Stubs(headers.object_types())
    added = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    macros = {
        "EXPORTED": '__attribute__((visibility("default")))',
        "API(header)": "",
        "API_VERSION": _c_string(__version__),
        "PYTHON_PROGRAM": _c_string(sys.executable),
        "PYTHON_SETUP": _c_string(_SETUP.format(path=added)),
        "PYTHON_LIBRARY": _c_string(_python_library() or ""),
        "DATA_TYPE_LIMIT": max(map(int, dtypes.ALL)) + 1,
        "DATA_TYPE_SIZES": ", ".join(
            f"[{int(dtype)}] = {dtype.size}"
            for dtype in dtypes.ALL
            if dtype.is_numpy_compatible and dtype is not dtypes.string
        ),
        "NPY_NO_DEPRECATED_API": "NPY_2_0_API_VERSION",
    }
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    lines += [f"#include <{name}>" for name in (*_SYSTEM_HEADERS, *(f"tensorflow/c/{h}" for h in headers.parts()))]
    lines += [(headers.SHELL / name).read_text() for name in ("values.c", "bridge.c")]
    return "\n".join([*lines, *map(stubs.function, declarations.values())])


def _link(folder: pathlib.Path, source: str, name: str, *options: str) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise BuildError(f"The C API needs a C compiler, and there is no {compiler[0]}; install gcc, or set CC")
    flags = ["-shared", "-fPIC", "-O1", "-fno-plt", "-fvisibility=hidden"]
    linking = [f"-Wl,-soname,{name}", "-Wl,--version-script=exports.map", *options]
    done = subprocess.run([*compiler, *flags, source, "-o", name, *linking], cwd=folder, capture_output=True)
    if done.returncode:
        raise BuildError(f"{compiler[0]} failed:\n{done.stderr.decode(errors='replace')[:4000]}")


def _compile(staging: pathlib.Path) -> None:
    python_headers = sysconfig.get_path("include")
    if not os.path.exists(os.path.join(python_headers, "Python.h")):
        raise BuildError(f"The C API needs Python.h, which is not in {python_headers}; install python3-dev")
    for name, text in {"shell.c": _source(), "empty.c": "", "exports.map": _VERSION_SCRIPT}.items():
        (staging / name).write_text(text)
    options = ["-Iinclude", f"-I{python_headers}", f"-I{np.get_include()}", "-pthread", "-ldl"]
    if python := _python_library():
        options += [str(python), "-Xlinker", "-rpath", "-Xlinker", str(python.parent)]
    # Python cannot be unloaded, and the library's own calls must not go to another that exports the same names.
    _link(staging, "shell.c", LIBRARY, *options, "-Wl,-z,nodelete,-Bsymbolic-functions")
    for name in OTHER_NAMES:
        _link(staging, "empty.c", name)


def _pkg_config(folder: pathlib.Path) -> str:
    prefix = "".join(f"\\{letter}" if letter in " \t\\\"'#" else letter for letter in str(folder))
    fields = {
        "Name": "TensorFlow",
        "Description": "The C API of TensorFlow, on headrace",
        "Version": __version__,
        "Cflags": "-I${includedir}",
        "Libs": "-L${libdir} -Wl,-rpath,${libdir} -ltensorflow",
    }
    variables = [f"prefix={prefix}", "libdir=${prefix}/lib", "includedir=${prefix}/include", ""]
    return "\n".join([*variables, *(f"{name}: {value}" for name, value in fields.items()), ""])


def build(folder: Any, *, standalone: bool = True) -> pathlib.Path:
    """Writes include/ and lib/ under `folder`. Unless `standalone`, the library may serve only within Python."""
    if sys.platform != "linux":
        raise BuildError("The C API is built on Linux only")
    if standalone and _python_library() is None:
        raise BuildError(f"The C API needs Python's shared library (libpython), which {sys.executable} lacks")
    if importlib.util.find_spec("cffi") is None:
        warnings.warn("Parts of the library will fail until you pip install 'headrace[capi]'", stacklevel=2)
    folder = pathlib.Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    texts = {f"include/{path}": text for path, text in headers.headers().items()}
    texts["lib/pkgconfig/tensorflow.pc"] = _pkg_config(folder)
    links = [*OTHER_NAMES, f"libtensorflow.so.{__version__}", *(name[:-2] for name in (LIBRARY, *OTHER_NAMES))]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".building-") as temporary:
        staging = pathlib.Path(temporary)
        for path, text in texts.items():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_text(text)
        _compile(staging)
        for name in links:
            (staging / "lib" / name).symlink_to(LIBRARY)
        moves = {path: path for path in (*texts, *(f"lib/{name}" for name in links))}
        moves |= {name: f"lib/{NAME_HOLDERS}/{name}" for name in OTHER_NAMES} | {LIBRARY: f"lib/{LIBRARY}"}
        for source, target in moves.items():  # the library comes last, so that it marks a finished build
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            os.replace(staging / source, folder / target)
    return folder


@functools.cache
def cached_build() -> pathlib.Path:
    """A build for this installation, made on first use and kept beside the kernel cache."""
    key = hashlib.sha256(repr((_source(), headers.headers(), sys.version)).encode()).hexdigest()[:16]
    kernels = cache.KernelCache(cache.default_folder())
    home = pathlib.Path(kernels.folder if kernels.usable else tempfile.mkdtemp(prefix="headrace-"))
    folder = home / "capi" / key
    return folder if (folder / "lib" / LIBRARY).exists() else build(folder, standalone=False)
