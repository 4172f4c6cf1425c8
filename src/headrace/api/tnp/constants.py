"""The dtypes and numbers that the namespace shares with NumPy."""

from typing import Any

import numpy as np
from numpy import (  # noqa: F401
    bool_,
    bytes_,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    iinfo,
    inexact,
    inf,
    int8,
    int16,
    int32,
    int64,
    issubdtype,
    newaxis,
    object_,
    pi,
    str_,
    uint8,
    uint16,
    uint32,
    uint64,
)

from headrace.api.tnp.promotion import as_dtype


def finfo(dtype: Any) -> Any:
    """The limits of a floating dtype."""
    return np.finfo(as_dtype(dtype).numpy)
