"""Producing elements ahead of their use, on threads that start only once the work has proved slow."""

import atexit
import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from headrace.data.reader import Reader, Tuning
from headrace.data.runs import Run, bytes_in

WORTH_A_THREAD = 300e-6  # seconds for one element; below that, handing it over costs more than it saves
_SLOW_STREAK, _QUICK_STREAK = 3, 16  # the first calls of a quick function are slow too, while it compiles


@functools.cache
def _memory() -> int:
    """The bytes that the machine has, or the container."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30]
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


class Depth:
    """How many runs a stage may hold ahead. With `tuning`, no more than its share of the budget, but at least one."""

    def __init__(self, most: int, tuning: Tuning | None = None) -> None:
        self._most, self._tuning, self._run_bytes = most, tuning, 1

    def note(self, run: Any) -> None:
        if self._tuning is not None and not isinstance(run, BaseException):
            self._run_bytes = max(bytes_in(run), self._run_bytes * 7 // 8, 1)

    def __call__(self) -> int:
        if (tuning := self._tuning) is None:
            return self._most
        if tuning.holders is not None:
            tuning.holders.add(self)
        share = (tuning.ram or _memory() // 4) // len(tuning.holders or [self])
        return max(min(self._most, share // self._run_bytes), 1)


class Stopwatch:
    """Tells whether work is slow. It changes its mind when several pieces in a row say otherwise."""

    def __init__(self, slow: bool = False) -> None:
        self._streak, self.slow, self._process = 0, slow, os.getpid()

    def timed(self, work: Callable[..., Run], *args: Any) -> Run:
        began = time.perf_counter()
        run = work(*args)
        if run:
            is_slow = time.perf_counter() - began > WORTH_A_THREAD * len(run)
            self._streak = self._streak + 1 if is_slow != self.slow else 0
            if self._streak >= (_QUICK_STREAK if self.slow else _SLOW_STREAK):
                self._streak, self.slow, self._process = 0, is_slow, os.getpid()
        return run

    def need_same_process(self) -> None:
        if self._process != os.getpid():
            # Not an OpError, which ignore_errors would skip for ever.
            raise RuntimeError("An iterator that has started threads cannot go on after a fork; make a new one")


class _Producer(threading.Thread):
    """Fills `ready` with runs, failures and at last None. It holds nothing that keeps its consumer alive."""

    def __init__(self, inner: Reader, ready: list[Any], depth: Depth) -> None:
        super().__init__(daemon=True, name="headrace-prefetch")
        self._inner, self._ready, self._depth = inner, ready, depth
        self._changed, self._stopping, self._process = threading.Condition(), False, os.getpid()
        _RUNNING.add(self)
        self.start()

    def run(self) -> None:
        item: Any = ()
        while item is not None:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or len(self._ready) < self._depth())
            if self._stopping:
                break
            try:
                item = self._inner.read()
            except BaseException as error:
                item = error
            self._depth.note(item)
            with self._changed:
                self._ready.append(item)
                self._changed.notify()
        del self._inner

    def pop(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._ready)
            self._changed.notify()
            return self._ready[0] and self._ready.pop(0)  # the end stays

    def stop(self) -> None:
        if self._process == os.getpid():
            with self._changed:
                self._stopping = True
                self._changed.notify()


_RUNNING: weakref.WeakSet[_Producer] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """No thread may be inside native code while the interpreter is taken apart."""
    producers, deadline = list(_RUNNING), time.monotonic() + 2
    for producer in producers:
        producer.stop()
    for producer in producers:
        producer.join(max(deadline - time.monotonic(), 0))


def _on_new_stack(work: Callable[..., Any], *args: Any) -> Any:
    with ThreadPoolExecutor(1, "headrace-deep") as thread:
        return thread.submit(work, *args).result()


class FreshStack(Reader):
    """Waits while the stages below run on a thread of their own, and so have Python's recursion limit to themselves."""

    saved = ("inner",)

    def __init__(self, start: Callable[[Tuning], Reader], tuning: Tuning) -> None:
        self.inner = _on_new_stack(start, tuning)

    def produce(self) -> Run:
        return _on_new_stack(self.inner.read)


class Prefetch(Reader):
    saved = ("inner", "ready")
    _producer: _Producer | None = None

    def __init__(self, inner: Reader, depth: Depth, known_slow: bool = False) -> None:
        self.inner, self._depth, self._watch, self.ready = inner, depth, Stopwatch(known_slow), list[Any]()

    def begin(self) -> _Producer:
        """Starts the thread, unless it is running."""
        self._watch.need_same_process()
        self._producer = self._producer or _Producer(self.inner, self.ready, self._depth)
        return self._producer

    def produce(self) -> Run:
        if self._watch.slow:
            item = self.begin().pop()
        elif self.ready:
            item = self.ready.pop(0)
        else:
            return self._watch.timed(self.inner.read)
        if isinstance(item, BaseException):
            raise item
        return item

    def settle(self) -> None:
        if self._producer is not None:
            self._producer.stop()
            self._producer.join()
            self._producer = None

    def __del__(self) -> None:
        if self._producer is not None:
            self._producer.stop()
