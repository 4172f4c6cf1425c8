"""Puts object code into this process."""

import ctypes
import functools
import mmap
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

_HEADER, _SECTION = struct.Struct("<40xQ12xH"), struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL, _RELOCATION = struct.Struct("<IBxHQ8x"), struct.Struct("<QIIq")
_PROGBITS, _SYMTAB, _RELA, _GLOBAL = 1, 2, 4, 1
_WRITABLE, _ALLOCATED = 1, 2
_PC32, _PLT32, _GOTPCREL = 2, 4, (9, 41, 42)
_JUMP_THROUGH_NEXT_WORD = b"\xff\x25\0\0\0\0"


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


@functools.cache
def _c_function(name: str) -> int:
    libraries = (ctypes.CDLL(path) for path in (None, "libm.so.6", "libgcc_s.so.1"))
    return next(
        ctypes.cast(library[name], ctypes.c_void_p).value or 0 for library in libraries if hasattr(library, name)
    )


def _append(image: bytearray, code: bytes) -> dict[str, int]:
    """Adds an object file's sections to `image`, relocated. Gives the offsets of its global functions."""
    start, count = _HEADER.unpack_from(code)
    sections = list(map(_Section._make, _SECTION.iter_unpack(code[start : start + count * _SECTION.size])))

    def content(section: _Section) -> bytes:
        return code[section.offset : section.offset + section.size]

    assert not any(section.flags & _WRITABLE and section.size for section in sections), "code has no variables"
    places = {}
    for number, section in enumerate(sections):
        if section.kind == _PROGBITS and section.flags & _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 16))
            places[number] = len(image)
            image += content(section)
    table = next(section for section in sections if section.kind == _SYMTAB)
    names, targets, exported = content(sections[table.link]), [], {}
    for name_at, info, section_number, value in _SYMBOL.iter_unpack(content(table)):
        targets.append(places.get(section_number, len(image)) + value)
        if info >> 4 == _GLOBAL:
            name = names[name_at : names.index(0, name_at)].decode()
            if section_number:
                exported[name] = targets[-1]
            else:
                image += _JUMP_THROUGH_NEXT_WORD + struct.pack("<Q", _c_function(name))
    for section in (section for section in sections if section.kind == _RELA and section.info in places):
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(content(section)):
            assert kind in (_PC32, _PLT32, *_GOTPCREL), f"relocation {kind} is not position-independent"
            place = places[section.info] + offset
            target = targets[symbol] + len(_JUMP_THROUGH_NEXT_WORD) * (kind in _GOTPCREL)
            struct.pack_into("<i", image, place, target + addend - place)
    return exported


class ElfLinker:
    """Links position-independent x86-64 code without LLVM, whose import is most of a cached first call."""

    options: Any = {"reloc": "pic", "codemodel": "small"}  # noqa: RUF012

    @staticmethod
    def suits_host() -> bool:
        return "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()) and os.uname().machine == "x86_64"

    def __init__(self) -> None:
        self._addresses: dict[str, int] = {}

    def link(self, objects: Sequence[bytes]) -> None:
        image = bytearray()
        offsets = {name: offset for code in objects for name, offset in _append(image, code).items()}
        pages = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
        pages.write(image)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pages))  # threads may still run this code at exit
        base = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        if ctypes.pythonapi.mprotect(
            ctypes.c_void_p(base), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_EXEC
        ):
            raise PermissionError("the system does not let this process run generated code")
        self._addresses |= {name: base + offset for name, offset in offsets.items()}

    def address(self, name: str) -> int:
        return self._addresses[name]


class LlvmLinker:
    """LLVM's own linker, for every other host."""

    options: Any = {"jit": True}  # noqa: RUF012

    def __init__(self) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**self.options)
        self._engine, self._parse = (
            llvm.create_mcjit_compiler(llvm.parse_assembly(""), target),
            llvm.ObjectFileRef.from_data,
        )
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))  # threads may still run its code at exit

    def link(self, objects: Sequence[bytes]) -> None:
        for code in objects:
            self._engine.add_object_file(self._parse(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)
