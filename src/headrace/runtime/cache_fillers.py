"""Processes that compile kernels into the cache on the idle cores, since one process can run only one LLVM.

Nothing waits for them. The caller goes through the same kernels from the other end, and compiles what it does not find.
"""

import contextlib
import pickle
import sys
from collections.abc import Iterator
from typing import Any

from headrace.runtime.cache import KernelCache
from headrace.targets.llvm.machine import Machine

Job = tuple[str, str, int]  # the name in the cache, LLVM IR, and the effort to spend

_TEXT_FOR_ONE = 150_000  # characters, which take about as long to compile as two processes take to start
_MOST = 7
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as fillers; fillers.fill()"


def fill() -> None:
    from headrace.targets.llvm.backend import Backend

    cache, machine, options, jobs = pickle.load(sys.stdin.buffer)
    backends = {effort: Backend(machine, effort, **options) for effort in {effort for _, _, effort in jobs}}
    for name, text, effort in jobs:
        cache.save(name, backends[effort].object_code(text))


@contextlib.contextmanager
def filling(cache: KernelCache, machine: Machine, options: Any, jobs: list[Job], idle_cores: int) -> Iterator[None]:
    count = min(idle_cores, _MOST, sum(len(text) for _, text, _ in jobs) // _TEXT_FOR_ONE)
    with contextlib.ExitStack() as running:
        if count > 0 and cache.usable and sys.executable and not hasattr(sys, "frozen"):
            import subprocess
            import tempfile

            for number in range(count):
                with contextlib.suppress(OSError), tempfile.TemporaryFile() as given:
                    pickle.dump((cache, machine, options, jobs[::-1][number::count]), given)
                    given.seek(0)
                    command, nowhere = [sys.executable, "-ISc", _PROGRAM, *sys.path], subprocess.DEVNULL
                    process = running.enter_context(
                        subprocess.Popen(command, stdin=given, stdout=nowhere, stderr=nowhere)
                    )
                    running.callback(process.kill)
        yield
