"""Calling another task, and standing in for what it keeps."""

import builtins
import collections
import contextlib
import functools
import hashlib
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.context import state
from headrace.distribute import cluster
from headrace.distribute.remote import wire

SERVICE, METHOD = "headrace.Task", "Call"
TOKEN_KEY, ADDRESS_KEY, CALLER_KEY = "headrace-token", "headrace-address", "headrace-caller"
UNLIMITED = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]
_RENEWALS_PER_LEASE = 10
_PYTHON_ERRORS = ("ValueError", "TypeError", "NotImplementedError")


def load_grpc() -> Any:
    try:
        import grpc
    except ImportError:
        raise ImportError("Servers and remote devices need gRPC: pip install 'headrace[distribute]'") from None
    return grpc


def token_digest() -> str:
    return hashlib.sha256(cluster.token().encode(errors="surrogateescape")).hexdigest()


def lost(address: str, problem: str, *, restarted: bool = False) -> Exception:
    """An UnavailableError that says, also to a program, which task it is about."""
    error = errors.UnavailableError(None, None, problem)
    vars(error).update(address=address, restarted=restarted)
    return error


def describe_error(error: Exception) -> list[Any]:
    if isinstance(error, errors.Fault):
        error = error.public("The task", None)
    return [type(error).__name__, str(error), getattr(error, "address", None), getattr(error, "restarted", False)]


def _error_from(kind: str, message: str, address: str | None, restarted: bool) -> Exception:
    if address is not None:
        return lost(address, message, restarted=restarted)
    if kind in _PYTHON_ERRORS:
        return getattr(builtins, kind)(message)
    found: Any = getattr(errors, kind, None)
    if isinstance(found, type) and errors.OpError in found.__bases__:
        return found(None, None, message)
    return errors.UnknownError(None, None, f"{kind}: {message}")


class Remote(wire.Reference):
    """A reference with a variable's methods, for code that uses one outside any graph."""

    def read(self) -> Any:
        if (array := self.array) is None:
            raise errors.Fault("the variable has no value yet", running=errors.FailedPreconditionError)
        return array

    @property
    def array(self) -> Any:
        return task(self.address).call("read", self)

    def write(self, value: Any) -> None:
        task(self.address).call("write", self, value)

    def update(self, change: Callable[[Any], Any], *, in_place: bool = False) -> None:
        self.write(np.asarray(change(self.read())))


class Task:
    """A connection to the server at one address."""

    def __init__(self, address: str) -> None:
        self.address, self.name = address, "The task"
        self.may_be_starting = False  # the first call waits for it
        self._grpc, self._released = load_grpc(), collections.deque[str]()
        self._caller, self._renewing = secrets.token_hex(8), threading.Lock()
        third = round(cluster.silence_limit() * 1000 / 3)
        options = {
            "keepalive_time_ms": third,
            "keepalive_timeout_ms": 2 * third,
            "http2.ping_timeout_ms": 2 * third,
            "http2.max_pings_without_data": 0,
            "initial_reconnect_backoff_ms": 100,
            "min_reconnect_backoff_ms": 2 * third,  # the time that one attempt may take
            "max_reconnect_backoff_ms": 1000,
            "use_local_subchannel_pool": 1,
            "enable_http_proxy": 0,
        }
        host, port = cluster.split_address(address)
        target = f"dns:///{cluster.join_address('127.0.0.1' if host == 'localhost' else host, port)}"
        settings = UNLIMITED + [(f"grpc.{name}", value) for name, value in options.items()]
        self._channel = self._grpc.insecure_channel(target, settings)
        self._call = self._channel.unary_unary(f"/{SERVICE}/{METHOD}")

    def _send(self, how: Any, verb: str, args: Any) -> Any:
        released = [self._released.popleft() for _ in range(len(self._released))] if self._released else []
        message = wire.encode([released, verb, *args])
        deadline = getattr(state, "deadline", None)
        metadata = ((TOKEN_KEY, token_digest()), (ADDRESS_KEY, self.address), (CALLER_KEY, self._caller))
        return how(message, timeout=deadline and max(deadline - time.monotonic(), 0), metadata=metadata)

    def _wait_for_start(self) -> None:
        deadline = time.monotonic() + cluster.join_limit()
        while self.may_be_starting and time.monotonic() < deadline and not self.is_up():
            time.sleep(0.05)
        self.may_be_starting = False

    def is_up(self) -> bool:
        try:
            self._result(lambda: self._send(self._call, "describe", ()))
        except errors.UnavailableError:
            return False
        self.may_be_starting = False
        return True

    def call(self, verb: str, *args: Any) -> Any:
        """What the server's method of this name returns."""
        if self.may_be_starting:
            self._wait_for_start()
        return self._result(lambda: self._send(self._call, verb, args))

    def start(self, verb: str, *args: Any) -> Callable[[], Any]:
        """Begins a call, and gives the function that finishes it."""
        return functools.partial(self._result, self._send(self._call.future, verb, args).result)

    def _result(self, receive: Callable[[], bytes]) -> Any:
        try:
            failure, result = wire.decode(receive(), reference=Remote, new=self._owned)
        except self._grpc.RpcError as error:
            code, where = error.code().name, f"{self.name} at {self.address}"
            if code in ("UNAVAILABLE", "CANCELLED"):
                raise lost(self.address, f"{where} cannot be reached: {error.details()}") from None
            kind = f"{code.title().replace('_', '')}Error"
            raise _error_from(kind, f"{where}: {error.details()}", None, False) from None
        if failure is not None:
            raise _error_from(*failure)
        return result

    def _owned(self, address: str, key: str, form: Any) -> Remote:
        """The server may drop it once this process has, which the next call says."""
        made = Remote(address, key, form)
        weakref.finalize(made, self._released.append, key)
        if self._renewing.acquire(blocking=False):
            pause = cluster.lease_limit() / _RENEWALS_PER_LEASE
            threading.Thread(target=self._renew_lease, args=(pause,), name="headrace lease", daemon=True).start()
        return made

    def _renew_lease(self, pause: float) -> None:
        """The server frees all that it keeps for a caller that falls silent, as one that is killed does."""
        while True:
            time.sleep(pause)
            with contextlib.suppress(errors.OpError):
                self.is_up()


task = functools.cache(Task)


def expect(addresses: dict[str, str], *, starting: bool = True) -> None:
    """Names the tasks of a cluster, for errors. Those that may be `starting` are allowed some time for that."""
    for name, address in addresses.items():
        task(address).name = name
        task(address).may_be_starting |= starting
