"""Turns LLVM IR into functions in this process. Equal text is compiled once, ever."""

import contextlib
import ctypes
import functools
import gc
import hashlib
import os
import threading
from collections.abc import Iterator

import llvmlite.binding as llvm

from headrace.runtime import debug
from headrace.runtime.cache import KernelCache, default_folder
from headrace.targets.cpu.emitter import NAME
from headrace.targets.cpu.machine import host

# Held while anything is traced for the compiler or compiled.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Takes the lock, and pauses the garbage collector, which would walk all of Keras again and again."""
    with lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


class Jit:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.machine, self.cache = host(), KernelCache(default_folder())
        self._compiler, self._quick_compiler = self._target_machine(2), self._target_machine(0)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target_machine(0))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))  # threads may still run its code at exit
        self._salt = f"{llvm.llvm_version_info}{self.machine}".encode()
        self._loaded: set[str] = set()
        self.compiled = 0  # kernels that were in no cache

    def _target_machine(self, effort: int) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.machine.triple)
        return target.create_target_machine(self.machine.cpu, self.machine.features, opt=effort, jit=True)

    def load(self, text: str, *, quickly: bool = False) -> str:
        """Makes a module's functions available, and gives the name that NAME in it became.

        `quickly` is for code that does so little that compiling it well would never repay itself.
        """
        name = "kq"[quickly] + hashlib.sha256(self._salt + text.encode()).hexdigest()[:40]
        compiler = self._quick_compiler if quickly else self._compiler
        with lock:
            if name not in self._loaded:
                text = text.replace(NAME, name)
                debug.show("llvm", lambda: text)
                debug.show("asm", lambda: compiler.emit_assembly(self._parse(text)))
                code = self.cache.load(name)
                if code is None:
                    code = compiler.emit_object(self._parse(text))
                    self.compiled += 1
                    self.cache.save(name, code)
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._loaded.add(name)
        return name

    def _parse(self, text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self.machine.triple, str(self._compiler.target_data)
        if debug.verifying:
            module.verify()
        return module

    def addresses(self, names: list[str]) -> list[int]:
        with lock:
            self._engine.finalize_object()
            return [self._engine.get_function_address(name) for name in names]


@functools.cache
def _instance() -> Jit:
    return Jit()


def jit() -> Jit:
    with lock:
        return _instance()
