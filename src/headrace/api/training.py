"""Helpers for training loops: moving averages of variables, and stopping threads together."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.api.variables import Variable
from headrace.core import context, dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import is_variable

_POLL_SECONDS = 0.05


class ExponentialMovingAverage:
    """Keeps a shadow of each variable, which `apply` moves towards it by `1 - decay`."""

    name = "ExponentialMovingAverage"

    def __init__(
        self, decay: Any, num_updates: Any = None, zero_debias: bool = False, name: str = "ExponentialMovingAverage"
    ) -> None:
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._shadows: dict[int, tuple[Any, Any]] = {}  # each variable and its average, by the id of its handle

    def apply(self, var_list: Sequence[Any] | None = None) -> None:
        """Updates the variables' averages, which start at their present values."""
        decay = convert_to_tensor(self._decay, dtype_hint=dtypes.float32)
        if self._num_updates is not None:
            count = raw.Cast(self._num_updates, DstT=decay.dtype)
            decay = raw.Minimum(decay, (1 + count) / (10 + count))
        for variable in var_list or ():
            if not is_variable(variable) or not dtypes.as_dtype(variable.dtype).is_floating:
                raise TypeError(f"Only floating-point variables can be averaged, not {variable!r}")
            if id(variable.handle) not in self._shadows:
                with context.eager_mode():
                    shadow = Variable(variable, trainable=False, name=f"{variable._shared_name}/{self.name}")
                self._shadows[id(variable.handle)] = variable, shadow
            shadow = self.average(variable)
            shadow.assign_sub((shadow - variable) * raw.Cast(1 - decay, DstT=shadow.dtype))

    def average(self, var: Any) -> Any:
        """The variable that holds the average of `var`, or None."""
        return self._shadows.get(id(var.handle), (None, None))[1]


class Coordinator:
    """Lets any thread ask all of them to stop, and hands its exception to the one that joins them."""

    joined = False

    def __init__(self, clean_stop_exception_types: Sequence[type] | None = None) -> None:
        given = clean_stop_exception_types
        self._clean = (errors.OutOfRangeError,) if given is None else tuple(given)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._threads: set[threading.Thread] = set()
        self._error: BaseException | None = None

    def request_stop(self, ex: Any = None) -> None:
        """`ex` is an exception or the result of sys.exc_info(). Only that of the first request is kept."""
        error = ex[1] if isinstance(ex, tuple) else ex
        error = None if isinstance(error, self._clean) else error
        with self._lock:
            if self.joined and error is not None:
                raise error
            if not self._stop.is_set():
                self._error = error
                self._stop.set()

    def clear_stop(self) -> None:
        """Withdraws the request to stop."""
        with self._lock:
            self.joined, self._error = False, None
            self._stop.clear()

    def should_stop(self) -> bool:
        """Whether a stop has been requested."""
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Waits for a request to stop, and says whether one came in time."""
        return self._stop.wait(timeout)

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Turns an exception in the block into a request to stop."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Adds a thread for `join` to wait for."""
        with self._lock:
            self._threads.add(thread)

    def raise_requested_exception(self) -> None:
        """Raises the exception that was given to `request_stop`, if any."""
        if self._error is not None:
            raise self._error

    def join(self, threads: Any = None, stop_grace_period_secs: float = 120, ignore_live_threads: bool = False) -> None:
        """Waits for the threads to end. Once a stop is requested, they have the grace period to do so."""
        with self._lock:
            joined, self._threads = self._threads.union(threads or ()), set()
        while any(thread.is_alive() for thread in joined) and not self.wait_for_stop(_POLL_SECONDS):
            pass
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, joined):
            thread.join(max(0, deadline - time.monotonic()))
        self.joined = True
        self.raise_requested_exception()
        if not ignore_live_threads and (live := [thread.name for thread in joined if thread.is_alive()]):
            raise RuntimeError(f"These threads did not stop: {', '.join(live)}")
