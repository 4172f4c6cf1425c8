"""The worker threads that kernels are shared among. They run native code only, and never take the GIL."""

import contextlib
import ctypes
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace.runtime import numa

_requested = 0
_pool: "ThreadPool | None" = None


class _Habits(threading.local):
    alone = False
    node: numa.Node = ()  # the CPUs that this thread has been confined to, if any


_habits = _Habits()


def work_alone() -> None:
    """Has this thread run its kernels by itself, because others like it already fill the cores."""
    _habits.alone = True


@contextlib.contextmanager
def on_node(cpus: numa.Node) -> Iterator[None]:
    """Keeps this thread on some CPUs for a block, and shares its kernels only with threads there."""
    before, _habits.node = _habits.node, cpus
    try:
        with numa.confined(cpus):
            yield
    finally:
        _habits.node = before


def _cgroup_quota() -> float:
    """The cores' worth of time that a container may use."""
    root = Path("/sys/fs/cgroup")
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = " ".join((root / name).read_text() for name in files).split()
            if int(quota) > 0:
                return int(quota) / int(period)
    return math.inf


def thread_count() -> int:
    """What the program or TF_NUM_INTRAOP_THREADS asked for, else the cores that this process may use."""
    asked = _requested or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
    cores = sum(map(len, numa.nodes())) if _habits.node else len(numa.allowed_cpus())
    return asked if asked > 0 else max(1, math.ceil(min(cores, _cgroup_quota())))


def get_intra_op_parallelism_threads() -> int:
    """The number of threads that was asked for; 0 leaves the choice to headrace."""
    return _requested


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many threads share one kernel. Call it before the first kernel runs."""
    global _requested
    if _pool is not None and num_threads != _requested:
        raise RuntimeError("The number of threads cannot change once kernels have run")
    _requested = num_threads


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class ThreadPool:
    """The words that `targets.cpu.driver` shares between threads, and the threads themselves."""

    def __init__(self, worker_entry: int, node: numa.Node = ()) -> None:
        from headrace.core.storage import aligned_empty
        from headrace.targets.cpu.opcodes import Pool

        self.threads, self._entry, self._layout = thread_count(), worker_entry, Pool
        self._node, self._by_node = node, dict[numa.Node, ThreadPool]()
        count = Pool.SEATS + 8 * self.threads
        self._words = aligned_empty((count,), ctypes.c_int64, 8 * count)  # type: ignore[arg-type]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._words))  # workers outlive the interpreter's objects
        self.address = self._words.ctypes.data
        self._never_free = (ctypes.c_int64 * Pool.SEATS)()
        self._never_free[Pool.BUSY] = 1
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        words, layout, python = self._words, self._layout, ctypes.pythonapi
        words[:] = 0
        words[layout.ACQUIRE], words[layout.RELEASE] = map(
            _address, (python.PyThread_acquire_lock, python.PyThread_release_lock)
        )
        words[layout.YIELD] = _address(getattr(python, "sched_yield", None))
        self._started = False

    def for_sharing(self) -> int:
        """The address of the pool among which this thread shares its kernels."""
        if _habits.alone:
            return ctypes.addressof(self._never_free)
        if (node := _habits.node) != self._node:
            if node not in self._by_node:
                self._by_node.setdefault(node, ThreadPool(self._entry, node))
            return self._by_node[node].for_sharing()
        if not self._started:
            self._start()
        return self.address

    def _start(self) -> None:
        """Starts the workers. Until then, and if the system refuses threads, the caller does all the work."""
        self._started = True
        words, layout, python = self._words, self._layout, ctypes.pythonapi
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_address(python.PyThread_allocate_lock))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(int(words[layout.ACQUIRE]))
        spawn = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
            _address(python.PyThread_start_new_thread)
        )
        machine = [self._node] if self._node else numa.nodes()
        threads = min(self.threads, len(self._node)) if self._node else self.threads
        for worker, cpus in enumerate(numa.seats(machine, threads)[1:]):
            seat, lock = layout.SEATS + 8 * worker, allocate()
            acquire(lock, 1)
            words[seat + 1 : seat + 3] = lock, self.address
            with numa.confined(cpus) if len(machine) > 1 else contextlib.nullcontext():
                if spawn(self._entry, self.address + 8 * seat) == -1:
                    break
            words[layout.WORKERS] = worker + 1


def pool(worker_entry: int) -> ThreadPool:
    global _pool
    if _pool is None:
        _pool = ThreadPool(worker_entry)
    return _pool
