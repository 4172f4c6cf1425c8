"""The native loops of `targets.text` as Python builtins, each compiled or loaded when it is first called.

They hold the GIL, since they read and make Python objects, and they trust their arguments' types and sizes.
"""

import ctypes
import importlib
from typing import Any

import numpy as np

_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _address(symbol: str) -> int:
    library = ctypes.pythonapi if "Py" in symbol else ctypes.CDLL(None)
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))


def builtin(function: Any) -> Any:
    """A function in the subset of `targets.text.language`, compiled."""
    from headrace.runtime.jit import jit, lock
    from headrace.targets.cpu.emitter import NAME
    from headrace.targets.text.translate import translate

    with lock:
        text, externals = translate(function, NAME)
        (code,) = jit().addresses([jit().load(text)])
    definition = _MethodDef(function.__name__.encode(), code, _FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # the builtin points into it
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    return make(ctypes.addressof(definition), np.array(list(map(_address, externals)), np.uint64).tobytes(), None)


class _Loops:
    def __init__(self, module: str) -> None:
        self._module = f"headrace.targets.{module}"

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, builtin(getattr(importlib.import_module(self._module), name)))


hashes, records, strings = _Loops("text.hashes"), _Loops("text.records"), _Loops("text.strings")
matrices, selection = _Loops("numeric.matrices"), _Loops("numeric.selection")


def table_of(keys: Any) -> Any:
    """The slots of a table of a vector of strings or of int64."""
    slots = np.zeros(4 << len(keys).bit_length(), np.uint32)
    (hashes.fill_table if keys.dtype.hasobject else hashes.fill_number_table)(keys, slots)
    return slots
