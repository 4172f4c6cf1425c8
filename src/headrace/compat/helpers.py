"""tf.compat: text and bytes, kinds of number, and dates of compatibility."""

import contextlib
import datetime
import numbers
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core.shapes import Dimension, TensorShape

bytes_or_text_types = (bytes, str)
integral_types = (numbers.Integral, np.integer)
real_types = (numbers.Real, np.integer, np.floating)
complex_types = (numbers.Complex, np.number)

_horizons = [datetime.date(2026, 1, 16)]  # that of TensorFlow 2.21, then those of the open scopes


def _checked(value: Any) -> Any:
    if not isinstance(value, bytes | bytearray | str):
        raise TypeError(f"Expected bytes or text, not {value!r}")
    return value


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    """Encodes text, and leaves bytes as they are."""
    return bytes_or_text.encode(encoding) if isinstance(_checked(bytes_or_text), str) else bytes(bytes_or_text)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    """Decodes bytes, and leaves text as it is."""
    return bytes_or_text if isinstance(_checked(bytes_or_text), str) else bytes_or_text.decode(encoding)


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    """Decodes bytes, and calls str on anything else."""
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    """A path object as text; anything else as it is."""
    return as_str_any(os.fspath(path)) if isinstance(path, os.PathLike) else path


def dimension_value(dimension: Any) -> Any:
    """A size as an int or None."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    """One size of a shape, as a Dimension."""
    return Dimension(shape[index])


def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether graphs may use what TensorFlow gained by this date."""
    return _horizons[-1] > datetime.date(year, month, day)


@contextlib.contextmanager
def forward_compatibility_horizon(year: int, month: int, day: int) -> Iterator[None]:
    """Within it, `forward_compatible` answers as it would on this date."""
    _horizons.append(datetime.date(year, month, day))
    try:
        yield
    finally:
        _horizons.pop()
