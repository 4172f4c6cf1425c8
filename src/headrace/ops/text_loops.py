"""The native loops of `targets.text` as Python builtins, each compiled or loaded when it is first called.

They hold the GIL, since they read and make Python objects, and they trust their arguments' types and sizes.
"""

import ctypes
import functools
import hashlib
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _address(symbol: str) -> int:
    library = ctypes.pythonapi if "Py" in symbol else ctypes.CDLL(None)
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))


@functools.cache
def _version() -> str:
    """A digest of every loop's source, and of the Python whose objects they read."""
    targets = Path(__file__).parents[1] / "targets"
    sources = [path for folder in ("text", "numeric") for path in sorted((targets / folder).glob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest() + sys.version


def compiled(key: str, write: Callable[[str], tuple[str, list[str]]]) -> tuple[int, list[str]]:
    """The address of a function, and the symbols it needs. `write` gives its IR under a name, if the cache lacks it."""
    from headrace.runtime.jit import jit, lock

    with lock:
        name, *externals = ((key and jit().recall(_version() + key)) or b"").decode().split(" ")
        if not (name and jit().load_cached(name)):
            from headrace.targets.llvm.kernel import NAME

            text, externals = write(NAME)
            name = jit().load(text)
            if key:
                jit().remember(_version() + key, " ".join([name, *externals]).encode())
        return jit().addresses([name])[0], externals


def builtin(function: Any, key: str = "") -> Any:
    """A function in the subset of `targets.text.language`, compiled. With a `key`, later processes find it by that."""

    def write(name: str) -> tuple[str, list[str]]:
        from headrace.targets.text.translate import translate

        return translate(function, name)

    code, externals = compiled(key, write)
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
        function = getattr(importlib.import_module(self._module), name)
        return vars(self).setdefault(name, builtin(function, f"{self._module}.{name}"))


hashes, records, strings = _Loops("text.hashes"), _Loops("text.records"), _Loops("text.strings")
encodings, numerals, pixels = _Loops("text.encodings"), _Loops("text.numerals"), _Loops("text.pixels")
messages, tables = _Loops("text.messages"), _Loops("text.tables")
matrices, selection = _Loops("numeric.matrices"), _Loops("numeric.selection")
alignments, entries, sampling = _Loops("numeric.alignments"), _Loops("numeric.entries"), _Loops("numeric.sampling")
spectra = _Loops("numeric.spectra")


def table_of(keys: Any) -> Any:
    """The slots of a table of a vector of strings."""
    slots = np.zeros(4 << len(keys).bit_length(), np.uint32)
    hashes.fill_table(keys, slots)
    return slots
