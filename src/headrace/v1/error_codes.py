"""Errors and their numeric codes."""

from typing import Any

from headrace.core import errors

ERROR_CLASSES: dict[int, Any] = {
    kind.error_code: kind for kind in errors.OpError.__subclasses__() if kind.__module__ == errors.__name__
}


def exception_type_from_error_code(error_code: int) -> type:
    """The class of the errors with this code."""
    return ERROR_CLASSES[error_code]


def error_code_from_exception_type(cls: Any) -> int:
    """The code of a class of errors; UNKNOWN for classes that are not TensorFlow's."""
    return getattr(cls, "error_code", errors.UNKNOWN)
