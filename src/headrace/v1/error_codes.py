"""Errors and their numeric codes."""

from typing import Any

from headrace.core import errors


def exception_type_from_error_code(error_code: int) -> type:
    """The class of the errors with this code."""
    return {kind.error_code: kind for kind in errors.OpError.__subclasses__()[::-1]}[error_code]


def error_code_from_exception_type(cls: Any) -> int:
    """The code of a class of errors; UNKNOWN for classes that are not TensorFlow's."""
    return getattr(cls, "error_code", errors.UNKNOWN)
