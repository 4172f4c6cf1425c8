"""TensorFlow's exception classes, and messages that name the op, the cause and the user's line."""

import functools
import linecache
import os
import sys
import sysconfig
import types
from collections.abc import Mapping
from typing import Any

from headrace.core.settings import settings

Site = tuple[str, int] | None

OK, CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND = range(6)
ALREADY_EXISTS, PERMISSION_DENIED, RESOURCE_EXHAUSTED, FAILED_PRECONDITION = range(6, 10)
ABORTED, OUT_OF_RANGE, UNIMPLEMENTED, INTERNAL, UNAVAILABLE, DATA_LOSS, UNAUTHENTICATED = range(10, 17)


class OpError(Exception):
    """An op failed while it ran."""

    error_code = UNKNOWN
    node_def: Any = None
    op: Any = None
    message = ""
    experimental_payloads: Mapping[bytes, bytes] = types.MappingProxyType({})

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int, *args: Any) -> None:
        self.node_def, self.op, self.message, self.error_code = node_def, op, message, error_code
        self.experimental_payloads = args[0] if args else {}

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _error(name: str, code: int, doc: str) -> Any:
    def __init__(self: OpError, node_def: Any, op: Any, message: str, *args: Any) -> None:
        OpError.__init__(self, node_def, op, message, code, *args)

    return type(name, (OpError,), {"__init__": __init__, "error_code": code, "__doc__": doc, "__module__": __name__})


CancelledError = _error("CancelledError", CANCELLED, "The work was cancelled.")
UnknownError = _error("UnknownError", UNKNOWN, "The cause fits no other class.")
InvalidArgumentError = _error("InvalidArgumentError", INVALID_ARGUMENT, "An op got a bad input.")
DeadlineExceededError = _error("DeadlineExceededError", DEADLINE_EXCEEDED, "Time ran out.")
NotFoundError = _error("NotFoundError", NOT_FOUND, "Something that was named does not exist.")
AlreadyExistsError = _error("AlreadyExistsError", ALREADY_EXISTS, "The name is taken.")
PermissionDeniedError = _error("PermissionDeniedError", PERMISSION_DENIED, "Access was refused.")
ResourceExhaustedError = _error("ResourceExhaustedError", RESOURCE_EXHAUSTED, "Memory or a quota ran out.")
FailedPreconditionError = _error("FailedPreconditionError", FAILED_PRECONDITION, "The state is wrong.")
AbortedError = _error("AbortedError", ABORTED, "Concurrent work stopped the op.")
OutOfRangeError = _error("OutOfRangeError", OUT_OF_RANGE, "The input has ended.")
UnimplementedError = _error("UnimplementedError", UNIMPLEMENTED, "This case is not implemented.")
InternalError = _error("InternalError", INTERNAL, "An invariant of the system broke.")
UnavailableError = _error("UnavailableError", UNAVAILABLE, "A service is out of reach for now.")
DataLossError = _error("DataLossError", DATA_LOSS, "Data is damaged or cut short.")
UnauthenticatedError = _error("UnauthenticatedError", UNAUTHENTICATED, "Credentials are missing.")


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked for the value of a tensor that has none while it is traced."""


class InaccessibleTensorError(ValueError):
    """A tensor was used outside the function, branch or loop body that made it."""


class Fault(Exception):
    """What a shape rule or a body raises. The caller adds the op, the line and the public class."""

    def __init__(
        self,
        problem: str,
        fix: str | None = None,
        *,
        running: type[Exception] = InvalidArgumentError,
        tracing: type[Exception] = ValueError,
    ) -> None:
        self.problem, self.fix, self.running, self.tracing = problem, fix, running, tracing

    def public(self, op_name: str, site: Site, *, tracing: bool = False) -> Exception:
        message = describe(f"{op_name}: {self.problem}", site, self.fix)
        kind: Any = self.tracing if tracing else self.running
        return kind(None, None, message) if issubclass(kind, OpError) else kind(message)


def describe(problem: str, site: Site, fix: str | None = None) -> str:
    """A message of up to three lines: the problem, the user's line and the fix."""
    lines = [problem]
    if site:
        source = linecache.getline(*site).strip()
        lines.append(f"  at {os.path.basename(site[0])}:{site[1]}" + (f": {source[:160]}" if source else ""))
    if fix:
        lines.append(f"  fix: {fix}")
    return "\n".join(lines)


PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


@functools.cache
def _is_library(filename: str) -> bool:
    standard = sysconfig.get_path("stdlib") + os.sep
    installed = "site-packages" in filename or "dist-packages" in filename
    return installed or filename.startswith((PACKAGE_FOLDER, standard, "<frozen", "<headrace"))


def user_site() -> Site:
    """The innermost line on the stack that belongs to the user's own program."""
    frame: Any = sys._getframe(1)
    while frame is not None and _is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def _visible(traceback: types.TracebackType | None) -> types.TracebackType | None:
    kept = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith((PACKAGE_FOLDER, "<headrace")):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = types.TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def hide_frames(error: BaseException) -> None:
    """Takes headrace's frames out of the traceback, unless tf.debugging or HEADRACE_DEBUG asks for them."""
    if settings.filter_tracebacks and not os.environ.get("HEADRACE_DEBUG"):
        error.__traceback__ = _visible(error.__traceback__)


def hide_frames_when_uncaught() -> None:
    """Covers the errors that leave headrace through a method, as they are about to be printed."""
    show = sys.excepthook

    def hook(kind: Any, error: BaseException, traceback: Any) -> None:
        chain = [error.with_traceback(traceback)]
        for each in chain:
            hide_frames(each)
            chain += [cause for cause in (each.__cause__, each.__context__) if cause and cause not in chain]
        show(kind, error, error.__traceback__)

    sys.excepthook = hook
