"""The worker threads that kernels are shared among. They run native code only, and never take the GIL."""

import contextlib
import ctypes
import math
import os
import threading
from pathlib import Path
from typing import Any

_requested = 0
_pool: "ThreadPool | None" = None


class _Habits(threading.local):
    alone = False


_habits = _Habits()


def work_alone() -> None:
    """Has this thread run its kernels by itself, because others like it already fill the cores."""
    _habits.alone = True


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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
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

    def __init__(self, worker_entry: int) -> None:
        from headrace.core.storage import aligned_empty
        from headrace.targets.cpu.opcodes import Pool

        self.threads, self._entry, self._layout = thread_count(), worker_entry, Pool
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
        for worker in range(self.threads - 1):
            seat, lock = layout.SEATS + 8 * worker, allocate()
            acquire(lock, 1)
            words[seat + 1 : seat + 3] = lock, self.address
            if spawn(self._entry, self.address + 8 * seat) == -1:
                break
            words[layout.WORKERS] = worker + 1


def pool(worker_entry: int) -> ThreadPool:
    global _pool
    if _pool is None:
        _pool = ThreadPool(worker_entry)
    return _pool
