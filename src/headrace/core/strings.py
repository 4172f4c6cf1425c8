"""Makes the arrays of bytes objects that string tensors hold."""

import functools
import importlib
import reprlib
from typing import Any

import numpy as np

from headrace.core import errors

WORTH_A_LOOP = 20_000  # strings that this process has converted
_converted = 0


def _as_bytes(item: Any) -> bytes:
    if not isinstance(item, str | bytes):
        problem = f"An array of objects converts only if all are strings, but this one holds {reprlib.repr(item)}"
        fix = "give it one dtype with astype, fill in missing values, or convert each column or row by itself"
        raise ValueError(errors.describe(problem, errors.user_site(), fix))
    return item.encode() if isinstance(item, str) else bytes(item)


@functools.cache
def _loops() -> Any:
    return importlib.import_module("headrace.ops.text_loops").encodings


def from_plain(items: Any) -> Any:
    """A vector from a list, or a contiguous vector of objects, if each item is exactly str or bytes; else None."""
    global _converted
    _converted += len(items)
    if _converted >= WORTH_A_LOOP:
        results = np.empty(len(items), object)
        return results if (_loops().from_list if type(items) is list else _loops().from_array)(items, results) else None
    kinds = set(map(type, items))
    if kinds not in ({str}, {bytes}):
        return None
    return np.fromiter(map(str.encode, items) if str in kinds else items, object, len(items))


def from_array(array: Any) -> Any:
    """A copy of an array of str or bytes, in any of NumPy's forms."""
    items = array.ravel() if array.dtype.kind == "O" else array.ravel().tolist()
    strings = from_plain(items)
    return (np.fromiter(map(_as_bytes, items), object, array.size) if strings is None else strings).reshape(array.shape)
