"""Keeps locks usable after Ctrl-C, and in a forked child, where the threads that held them are gone."""

import functools
import importlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

_PATIENCE_SECONDS = 10  # that a fork waits for other threads, in all
_renewed: set[weakref.ref[Any]] = set()
_awaited: set[weakref.ref[Any]] = set()
_blas: set[weakref.ref[Any]] = set()
_new_blas_lock = threading.RLock()
_forking = threading.local()


def renewed(lock: Any) -> Any:
    """Has `lock` start free in a child. For work that can be begun again, such as tracing."""
    _renewed.add(weakref.ref(lock, _renewed.discard))
    return lock


def awaited() -> threading.Lock:
    """A lock that a fork waits for, so that the child sees no change half made. Take several in the order of `id`."""
    lock = threading.Lock()
    _awaited.add(weakref.ref(lock, _awaited.discard))
    return lock


class _OfThread(threading.local):
    """`with this_thread.blas` goes around each call of BLAS or LAPACK. A fork waits for it, however long it takes.

    OpenBLAS stops its threads before a fork, and both sides hang if one of them is at work.
    """

    def __init__(self) -> None:
        self.blas = threading.RLock()
        with _new_blas_lock:
            _blas.add(weakref.ref(self.blas, _blas.discard))


this_thread = _OfThread()


def uninterrupted(work: Callable[..., Any], *args: Any) -> Any:
    """Calls `work` with Ctrl-C put off until it returns. For short calls to code that would not release its locks."""
    import signal

    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        return work(*args)
    arrived: list[Any] = []
    handler: Any = signal.signal(signal.SIGINT, lambda *interrupt: arrived.append(interrupt))
    try:
        return work(*args)
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])


def _alive(references: set[weakref.ref[Any]]) -> list[Any]:
    return [lock for reference in list(references) if (lock := reference()) is not None]


def _others_are_importing() -> bool:
    """Most of headrace is imported on first use, and a child would wait for such an import for ever."""
    modules = list(getattr(importlib._bootstrap, "_module_locks", {}).values())
    return any(getattr(module(), "owner", None) not in (None, threading.get_ident()) for module in modules)


def _before_fork() -> None:
    _forking.held, deadline = [], time.monotonic() + _PATIENCE_SECONDS
    while True:
        for lock in sorted(_alive(_awaited), key=id):
            _hold(lock, max(deadline - time.monotonic(), 0))
        # These come last, since a thread may hold a variable while it waits for its own.
        is_idle = _hold(_new_blas_lock, _PATIENCE_SECONDS) and all(_hold(x, _PATIENCE_SECONDS) for x in _alive(_blas))
        if is_idle and (not _others_are_importing() or time.monotonic() > deadline):
            return
        _release()
        time.sleep(0.002)


def _hold(lock: Any, seconds: float) -> bool:
    if is_held := lock.acquire(timeout=seconds):
        _forking.held.append(lock)
    return is_held


def _release() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _property_locks() -> list[Any]:
    """In Python 3.11 each cached property has one lock for all instances."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("headrace.")]
    classes = {item for module in modules for item in vars(module).values() if issubclass(type(item), type)}
    members = [member for cls in classes for member in vars(cls).values()]
    return [member.lock for member in members if type(member) is functools.cached_property and hasattr(member, "lock")]


def _in_child() -> None:
    _release()
    for lock in _alive(_awaited) + _alive(_renewed) + _property_locks():
        if not (hasattr(lock, "_is_owned") and lock._is_owned()):
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_in_child)
