"""What the shell asks of Python, and how Python reaches C's memory and functions."""

import contextlib
import ctypes
import errno
import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.capi import declare
from headrace.core import dtypes, errors, shapes
from headrace.core.storage import VariableStorage
from headrace.core.tensor import Handle
from headrace.v1.error_codes import ERROR_CLASSES

_attached: list[str] = []  # the path of the shell that is in this process
_ERRNO_NAMES = {
    errors.INVALID_ARGUMENT: "EINVAL ENAMETOOLONG E2BIG EDOM EFAULT EILSEQ ENOTTY ESPIPE",
    errors.DEADLINE_EXCEEDED: "ETIMEDOUT",
    errors.NOT_FOUND: "ENOENT ENODEV ENXIO ESRCH",
    errors.ALREADY_EXISTS: "EEXIST EADDRNOTAVAIL EALREADY",
    errors.PERMISSION_DENIED: "EPERM EACCES EROFS",
    errors.FAILED_PRECONDITION: "ENOTEMPTY EISDIR ENOTDIR EADDRINUSE EBADF EBUSY ECHILD EPIPE ETXTBSY",
    errors.RESOURCE_EXHAUSTED: "ENOSPC EDQUOT EMFILE EMLINK ENFILE ENOBUFS ENOMEM",
    errors.OUT_OF_RANGE: "EFBIG EOVERFLOW ERANGE",
    errors.UNIMPLEMENTED: "ENOSYS ENOTSUP EXDEV",
    errors.UNAVAILABLE: "EAGAIN ECONNREFUSED ECONNABORTED ECONNRESET EINTR EHOSTUNREACH ENETDOWN ENETUNREACH",
    errors.ABORTED: "EDEADLK ESTALE",
    errors.CANCELLED: "ECANCELED",
}
_ERRNO_CODES = {getattr(errno, name): code for code, names in _ERRNO_NAMES.items() for name in names.split()}
_CODES: list[tuple[Any, int]] = [
    (NotImplementedError, errors.UNIMPLEMENTED),
    (MemoryError, errors.RESOURCE_EXHAUSTED),
    (KeyboardInterrupt, errors.CANCELLED),
    (ValueError | TypeError | LookupError | ArithmeticError | RecursionError, errors.INVALID_ARGUMENT),
]


def failure(code: int, message: str) -> errors.OpError:
    """The exception that becomes this status."""
    return ERROR_CLASSES.get(code, errors.UnknownError)(None, None, message)


def status_of(error: BaseException) -> tuple[int, bytes]:
    """The code and the message for an exception."""
    text = str(error)
    if isinstance(error, errors.Fault):
        code, text = getattr(error.running, "error_code", errors.INVALID_ARGUMENT), error.problem
    elif isinstance(error, errors.OpError):
        code = error.error_code
    elif isinstance(error, OSError):
        code = _ERRNO_CODES.get(error.errno, errors.UNKNOWN)
    elif isinstance(error, AttributeError | TypeError) and "'NoneType'" in text:
        code, text = errors.INVALID_ARGUMENT, "An argument is NULL, or a count is negative"
    elif type(error).__module__.startswith("google.protobuf"):
        code = errors.INVALID_ARGUMENT
    else:
        code = next((code for kinds, code in _CODES if isinstance(error, kinds)), errors.INTERNAL)
        text = f"{type(error).__name__}: {text}" if code == errors.INTERNAL or type(error) is KeyError else text
    return code, text.replace("\0", "\\0").encode(errors="backslashreplace")


# The shell calls these.


def attach(path: bytes) -> None:
    _attached.append(os.path.realpath(os.fsdecode(path)))


def find(name: str) -> Any:
    return declare.load_all()[name].implementation


def report(error: BaseException, function: str, has_status: bool) -> tuple[int, bytes]:
    code, message = status_of(error)
    if os.environ.get("HEADRACE_CAPI_TRACEBACK"):
        traceback.print_exception(error)
    elif not has_status:
        print(f"headrace: {function}: {message.decode()}", file=sys.stderr)
    return code, message


def numpy_type(number: int) -> np.dtype[Any]:
    return dtypes.as_dtype(number).numpy


def type_number(value: Any) -> int:
    if isinstance(value, Handle):
        return int(dtypes.resource if type(value) is VariableStorage or value.contents() is None else dtypes.variant)
    return int(dtypes.as_dtype(value.dtype))


# C's memory and functions


@functools.cache
def ffi() -> Any:
    """cffi, knowing the types of the headers."""
    from headrace.capi.headers import cffi_declarations

    try:
        import cffi
    except ImportError:
        raise ImportError("This part of the C API needs cffi: pip install 'headrace[capi]'") from None
    made = cffi.FFI()
    made.cdef(cffi_declarations())
    return made


class _Shell:
    """The library in this process, which is built and loaded first if Python is the host."""

    def __init__(self) -> None:
        from headrace.capi import build

        path = _attached[0] if _attached else str(build.cached_build() / "lib" / build.LIBRARY)
        self.c = ffi().dlopen(path, os.RTLD_NOW | os.RTLD_GLOBAL)
        for name in build.OTHER_NAMES:
            with contextlib.suppress(OSError):  # a library that was copied alone has none
                ctypes.CDLL(os.path.join(os.path.dirname(path), build.NAME_HOLDERS, name))
        library, value, address = ctypes.PyDLL(path), ctypes.py_object, ctypes.c_void_p
        library.TF_NowNanos()  # the first call that reaches Python readies the shell

        def function(name: str, *types: Any) -> Callable[..., Any]:
            return ctypes.PYFUNCTYPE(*types)((f"headrace_{name}", library))

        self.value, self.tensor = function("value", value, address), function("tensor", address, value)
        self.owner, self.share = function("owner", value, address), function("share", address, address)
        self.allocate = function("allocate", address, ctypes.c_int, address, ctypes.c_int, ctypes.c_size_t)
        self.view = function("view", address, value, ctypes.c_int, address, ctypes.c_int, address, ctypes.c_size_t)


shell = functools.cache(_Shell)


def pointer(c_type: str, target: Any) -> Any:
    """An address as a typed pointer."""
    return ffi().cast(c_type, target)


def address_of(c_pointer: Any) -> int:
    return int(ffi().cast("uintptr_t", c_pointer))


def object_at(c_pointer: Any) -> Any:
    """The Python object behind an opaque pointer."""
    return ctypes.cast(address_of(c_pointer), ctypes.py_object).value if c_pointer else None


def packed(c_type: str, *fields: Any) -> bytes:
    """The bytes of a struct."""
    return ffi().buffer(ffi().new(f"{c_type}*", fields))[:]


def kept(owner: Any, text: str) -> bytes:
    """A text that lives as long as `owner`, for a function that returns `const char*`."""
    return vars(owner).setdefault("_texts", {}).setdefault(text, encoded(text))


def string_view(owner: Any, text: str) -> bytes:
    held = kept(owner, text)
    return packed("TF_StringView", ffi().from_buffer(held), len(held))


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def allocated(data: bytes) -> int:
    """The address of a copy, with a zero after it, that the caller frees."""
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", ctypes.CDLL(None)))
    return ctypes.memmove(allocate(len(data) + 1), data + b"\0", len(data) + 1)


def read_shape(address: int, rank: int) -> shapes.Shape:
    """The shape in an array of int64_t. A negative rank or size is unknown."""
    if rank < 0:
        return None
    if rank and not address:
        raise ValueError(f"The sizes of a shape of rank {rank} are NULL")
    return shapes.from_signed(np.frombuffer(ctypes.string_at(address, 8 * rank), np.int64).tolist())


def raise_status(status: Any) -> None:
    """Raises what a `TF_Status*` holds, unless that is TF_OK."""
    c = shell().c
    if code := c.TF_GetCode(status):
        raise failure(code, ffi().string(c.TF_Message(status)).decode(errors="replace"))


@contextlib.contextmanager
def checked() -> Iterator[Any]:
    """A status for a C function, whose failure is raised after the block."""
    status = shell().c.TF_NewStatus()
    try:
        yield status
        raise_status(status)
    finally:
        shell().c.TF_DeleteStatus(status)


def is_borrowed(array: Any) -> bool:
    """Whether an array is over a TF_Tensor's memory, to which C may write again."""
    while type(array) is np.ndarray:
        array = array.base
    return type(array).__name__ == "PyCapsule"


def hold(value: Any) -> int:
    """Takes a reference that C gives up, and returns the object's address."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return id(value)


def let_go(value: Any) -> None:
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(value))


def set_status(status: Any, error: BaseException | None) -> None:
    shell().c.TF_SetStatus(status, *(status_of(error) if error else (errors.OK, b"")))
