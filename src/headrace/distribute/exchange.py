"""Collectives on arrays, over MPI. None of them blocks for good, or goes ahead while the workers disagree.

Each begins with one round in which every worker says what it is doing. Small arrays travel in that round.
"""

import atexit
import concurrent.futures
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.errors import Fault
from headrace.distribute.joining import Watch, forget_shared_memory
from headrace.formats import schemas, tensors

_LABEL, _PAYLOAD = 64, 192  # bytes of the first round
_LEAVING = "has ended"
_LARGEST_PIECE = 64 << 20  # so that the hub sees progress in a long exchange
_SPIN_FOR_ARRIVAL, _SPIN_FOR_DATA = 0.003, 0.05
_GRACE_SECONDS = 1  # for an exchange that the lost worker had finished
_yield = getattr(os, "sched_yield", lambda: None)


def _bytes_of(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8)


def _packed(array: Any) -> Any:
    if array.dtype.hasobject:
        return np.frombuffer(tensors.array_to_proto(array).SerializeToString(), np.uint8)
    return np.concatenate([_bytes_of(np.array([array.ndim, *array.shape], np.int64)), _bytes_of(array)])


def _unpacked(data: Any, dtype: Any) -> Any:
    if dtype.hasobject:
        return tensors.make_ndarray(schemas.TensorProto.FromString(data.tobytes()))
    end = 8 + 8 * int(data[:8].view(np.int64)[0])
    return data[end:].copy().view(dtype).reshape(data[8:end].view(np.int64))


class Exchange:
    """This process's end of the collectives, which run in the order in which they are asked for."""

    def __init__(self, mpi: Any, watch: Watch) -> None:
        self._mpi, self._watch, self._world = mpi, watch, mpi.COMM_WORLD.Dup()
        self.size, self.rank = self._world.size, self._world.rank
        self._lock, self._process = threading.Lock(), os.getpid()
        self._background = concurrent.futures.ThreadPoolExecutor(1, "headrace collectives")
        self._newest: concurrent.futures.Future[Any] | None = None
        self._broken: Fault | None = None
        self._unfinished: Any = None  # MPI may still write to its buffers
        self._timeout, self._began = 0.0, 0.0
        watch.start()
        self.now(Exchange._agree, "is starting", timeout=0)
        forget_shared_memory()
        atexit.register(self._leave)

    def later(self, collective: Callable[..., Any], *args: Any, timeout: float) -> concurrent.futures.Future[Any]:
        """Runs a collective beside the caller's own work."""
        self._newest = self._background.submit(self._guarded, collective, args, timeout)
        return self._newest

    def now(self, collective: Callable[..., Any], *args: Any, timeout: float) -> Any:
        if self._newest is not None:
            self._newest.exception()
            self._newest = None
        return self._guarded(collective, args, timeout)

    def _guarded(self, collective: Callable[..., Any], args: Any, timeout: float) -> Any:
        with self._lock:
            if self._broken is not None:
                raise self._broken
            self._watch.waiting, self._timeout, self._began = True, timeout, time.monotonic()
            try:
                return collective(self, *args)
            except self._mpi.Exception as error:
                raise self._break(self._explained(error), errors.UnavailableError) from None
            except KeyboardInterrupt:
                self._break("an earlier collective was interrupted", errors.AbortedError)
                raise
            finally:
                self._watch.waiting = False

    def _explained(self, error: Exception) -> str:
        """MPI may see a connection fail before the hub has said whose it was."""
        deadline = time.monotonic() + 2 * self._watch.limit
        while self._watch.loss is None and time.monotonic() < deadline:
            time.sleep(0.01)
        return self._watch.loss or f"MPI failed: {error}"

    def _break(self, problem: str, kind: type[Exception]) -> Fault:
        self._broken = Fault(problem, "start the job again, from its last checkpoint", running=kind)
        return self._broken

    def _finish(self, request: Any, spin: float) -> None:
        self._unfinished, began, last_chance = request, time.monotonic(), None
        while not request.Test():
            now = time.monotonic()
            if now - began < spin:
                _yield()
                continue
            if self._watch.loss is not None and now > (last_chance := last_chance or now + _GRACE_SECONDS):
                raise self._break(self._watch.loss, errors.UnavailableError)
            if self._timeout and now - self._began > self._timeout:
                raise self._break(f"the other workers took over {self._timeout:g} s", errors.DeadlineExceededError)
            if not any(request.Test() for _ in range(16)):
                time.sleep(min((now - began) / 200, 0.002))
        self._unfinished = None
        self._watch.exchanges += 1

    def _agree(self, doing: str, payload: Any = ()) -> Any:
        """Every worker's payload, once all have said that they are doing the same."""
        label = b"%08x" % zlib.crc32(doing.encode()) + doing.encode()[: _LABEL - 8]
        own = np.zeros(_LABEL + _PAYLOAD, np.uint8)
        found = np.empty((self.size, _LABEL + _PAYLOAD), np.uint8)
        own[: len(label)], own[_LABEL : _LABEL + len(payload)] = np.frombuffer(label, np.uint8), payload
        self._finish(self._world.Iallgather(own, found), _SPIN_FOR_ARRIVAL)
        differing = np.flatnonzero((found[:, :8] != own[:8]).any(1))
        if not len(differing):
            return found[:, _LABEL:]
        theirs = {found[rank, 8:_LABEL].tobytes().rstrip(b"\0").decode(): rank for rank in differing[::-1]}
        if _LEAVING in theirs:
            raise self._break(f"{self._watch.names[theirs[_LEAVING]]} {_LEAVING}", errors.UnavailableError)
        other, rank = theirs.popitem()
        raise Fault(
            f"this worker {doing}, but {self._watch.names[rank]} {other}",
            "have every worker make the same variables, steps and reductions, in the same order",
        )

    def sum(self, array: Any) -> Any:
        doing, data = f"sums {array.dtype} {list(array.shape)}", _bytes_of(array)
        if len(data) <= _PAYLOAD:
            parts = self._agree(doing, data)[:, : len(data)].copy().view(array.dtype)
            return parts.sum(0, array.dtype).reshape(array.shape)
        self._agree(doing)
        flat, step = array.reshape(-1), _LARGEST_PIECE // array.itemsize
        total = np.empty_like(flat)
        for start in range(0, len(flat), step):
            self._finish(
                self._world.Iallreduce(flat[start : start + step], total[start : start + step]), _SPIN_FOR_DATA
            )
        return total.reshape(array.shape)

    def _everyones(self, doing: str, data: Any) -> list[Any]:
        room = _PAYLOAD - 8
        found = self._agree(doing, np.concatenate([_bytes_of(np.array(len(data), np.int64)), data[:room]]))
        lengths = found[:, :8].copy().view(np.int64).ravel()
        if lengths.max() <= room:
            return [row[8 : 8 + length] for row, length in zip(found, lengths)]
        joined = np.empty(lengths.sum(), np.uint8)
        self._finish(self._world.Iallgatherv(data, (joined, lengths.tolist())), _SPIN_FOR_DATA)
        return np.split(joined, np.cumsum(lengths)[:-1])

    def gather(self, array: Any, axis: int) -> Any:
        sizes = [None if index == axis else size for index, size in enumerate(array.shape)]
        parts = self._everyones(f"gathers {array.dtype} {sizes}", _packed(array))
        return np.concatenate([_unpacked(part, array.dtype) for part in parts], axis)

    def broadcast(self, array: Any) -> Any:
        data = _packed(array) if self.rank == 0 else np.empty(0, np.uint8)
        first = self._everyones(f"shares the chief's {array.dtype} of rank {array.ndim}", data)[0]
        return array if self.rank == 0 else _unpacked(first, array.dtype)

    def _leave(self) -> None:
        """A worker that ends well waits for the others, since they may still be reading what it sent."""
        if os.getpid() == self._process and not hasattr(sys, "last_value") and not self._mpi.Is_finalized():
            try:
                self.now(Exchange._agree, _LEAVING, timeout=0)
            except Fault:
                return
            self._mpi.Finalize()
