"""Turns LLVM IR into functions in this process. Equal text is compiled once, ever."""

import contextvars
import functools
import gc
import hashlib
import itertools
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite
import numpy as np

from headrace.core import locks
from headrace.runtime import debug, threads
from headrace.runtime.cache import KernelCache, default_folder
from headrace.runtime.linking import ElfLinker, LlvmLinker
from headrace.targets.llvm.kernel import NAME, content_name
from headrace.targets.llvm.machine import Machine, host

if TYPE_CHECKING:
    from headrace.targets.llvm.backend import Backend

# Held while anything is traced for the compiler or compiled.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


def compiling(work: Callable[..., Any], *args: Any) -> Any:
    """Calls `work` with the lock, and without the garbage collector, which would walk all of Keras again and again.

    Ctrl-C can skip the end of a context manager that is written in Python. So this is none, and which program is being
    built is forgotten with the copy of the context.
    """
    with lock:
        collecting = gc.isenabled()
        try:
            gc.disable()
            return contextvars.copy_context().run(work, *args)
        finally:
            if collecting:
                gc.enable()


def _compiler_version() -> str:
    """A digest of the code that makes steps and kernels."""
    package = Path(__file__).parents[1]
    folders = ("compiler", "targets/llvm", "targets/cpu")
    sources = [path for folder in folders for path in sorted((package / folder).glob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, [*sources, package / "runtime/native.py"]))).hexdigest()


def _recalled_host(cache: KernelCache, version: str) -> Machine:
    """`host()`, without loading LLVM if this CPU has been seen before."""
    try:
        with open("/proc/cpuinfo") as file:
            seen = [line for line in itertools.takewhile(str.strip, file) if line.startswith(("model", "flags"))]
    except OSError:
        return host()
    emulated = np.show_config("dicts")["SIMD Extensions"]  # under an emulator, the file describes the real CPU
    name = content_name(f"{seen}{emulated}{os.cpu_count()}{os.environ.get('HEADRACE_VECTOR_BITS')}{version}")
    if (stored := cache.load(name)) is None:
        cache.save(name, stored := pickle.dumps(host()))
    return pickle.loads(stored)


class Jit:
    def __init__(self) -> None:
        self.cache, self._version = KernelCache(default_folder()), llvmlite.__version__ + _compiler_version()
        self._linker = ElfLinker() if ElfLinker.suits_host() else LlvmLinker()
        self.machine = _recalled_host(self.cache, self._version) if type(self._linker) is ElfLinker else host()
        self._salt = content_name(f"{llvmlite.__version__}{self.machine}{self._linker.options}")[1:17]
        self._backends: dict[int, Any] = {}
        self._loaded: set[str] = set()
        self._unlinked: list[bytes] = []
        self.compiled = 0  # kernels that were in no cache

    def load(self, text: str, *, quickly: bool = False) -> str:
        """Makes a module's functions available, and gives the name that NAME in it became.

        `quickly` is for code that does so little that compiling it well would never repay itself.
        """
        return self.load_all([(text, quickly)])[0]

    def load_all(self, modules: Sequence[tuple[str, bool]]) -> list[str]:
        """`load` for each text and its `quickly`."""
        names = [content_name(text) + "q" * quickly for text, quickly in modules]
        with lock:
            jobs = {}
            for name, (text, quickly) in zip(names, modules):
                if name not in self._loaded and name not in jobs:
                    text, effort = text.replace(NAME, name), 0 if quickly else 2
                    debug.show("llvm", lambda: text)  # noqa: B023
                    debug.show("asm", lambda: self._backend(effort).assembly(text))  # noqa: B023
                    if not self.load_cached(name):
                        jobs[name] = (self._salt + name, text, effort)
            if jobs:
                self._compile(jobs)
        return names

    def _compile(self, jobs: dict[str, Any]) -> None:
        from headrace.runtime.cache_fillers import filling

        with filling(self.cache, self.machine, self._linker.options, list(jobs.values()), threads.thread_count() - 1):
            for name, (stored_name, text, effort) in jobs.items():
                if not self.load_cached(name):
                    self._unlinked.append(locks.uninterrupted(self._object_code, text, effort))
                    self.cache.save(stored_name, self._unlinked[-1])
                    self._loaded.add(name)
                self.compiled += 1

    def _object_code(self, text: str, effort: int) -> bytes:
        return self._backend(effort).object_code(text)

    def load_cached(self, name: str) -> bool:
        """Makes a module available by the name that `load` once gave, if it is still in the cache."""
        with lock:
            if name not in self._loaded and (code := self.cache.load(self._salt + name)):
                self._unlinked.append(code)
                self._loaded.add(name)
            return name in self._loaded

    def recall(self, name: str) -> bytes | None:
        """What this version of the compiler remembered under a name, for this machine."""
        return None if debug.verifying else self.cache.load(content_name(self._version + self._salt + name))

    def remember(self, name: str, content: bytes) -> None:
        self.cache.save(content_name(self._version + self._salt + name), content)

    def _backend(self, effort: int) -> "Backend":
        from headrace.targets.llvm.backend import Backend

        if effort not in self._backends:
            self._backends[effort] = Backend(self.machine, effort, verifying=debug.verifying, **self._linker.options)
        return self._backends[effort]

    def addresses(self, names: list[str]) -> list[int]:
        with lock:
            return locks.uninterrupted(self._linked, names)

    def _linked(self, names: list[str]) -> list[int]:
        if self._unlinked:
            self._linker.link(self._unlinked)
            self._unlinked = []
        return [self._linker.address(name) for name in names]


@functools.cache
def _instance() -> Jit:
    return Jit()


def jit() -> Jit:
    with lock:
        return _instance() if _instance.cache_info().currsize else locks.uninterrupted(_instance)
