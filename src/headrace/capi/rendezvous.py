"""The mailbox through which kernels hand tensors to each other, on one device or between two."""

import collections
import functools
import threading
from typing import Any

from headrace.capi import plugins
from headrace.capi.boundary import address_of, ffi, packed, raise_status, set_status, shell
from headrace.capi.kernels import Tensor
from headrace.core import errors


def _key(parsed: Any) -> str:
    """A key reads "source device;incarnation;target device;name;frame:turn"."""
    key = ffi().unpack(parsed.full_key, parsed.full_key_size).decode(errors="replace").rstrip("\0")
    if key.count(";") != 4:
        raise ValueError(f"{key!r} is not a rendezvous key")
    return key


def _deliver(receiver: Any, key: str, sent: Any) -> None:
    """Calls a receiver with a tensor on its own device, or with a failure."""
    callback, context = receiver
    status, tensor = shell().c.TF_NewStatus(), None
    try:
        if isinstance(sent, Exception):
            raise sent
        source, _, target = key.split(";")[:3]
        tensor = sent[0] if source == target else Tensor.of(sent[0].value(), plugins.DEVICES.get(target))
    except Exception as error:
        set_status(status, error)
    given = (context, status, tensor.c if tensor else ffi().NULL, tensor is not None and sent[1])
    callback(context, ffi().new("TF_RendezvousDoneCallback_Params*", given))
    shell().c.TF_DeleteStatus(status)


class Rendezvous:
    """Pairs each tensor that is sent under a key with the next receiver of that key, whichever comes first."""

    def __init__(self) -> None:
        self._sent: dict[str, Any] = collections.defaultdict(collections.deque)
        self._waiting: dict[str, Any] = collections.defaultdict(collections.deque)
        self._lock = threading.Lock()
        functions = {"Send": self._send, "AsyncRecv": self._receive, "StartAbort": self._abort}
        self._callbacks = [ffi().callback(f"TF_Rendezvous{name}_Function", each) for name, each in functions.items()]
        self.thunk = packed("TF_RendezvousThunk", ffi().cast("void*", id(self)), *self._callbacks)

    def _meet(self, key: str, item: Any, own: dict[str, Any], other: dict[str, Any]) -> Any:
        """The first of the other side that waits under the key. If there is none, `item` waits."""
        with self._lock:
            if key not in other:
                return own[key].append(item)
            return other.pop(key)[0] if len(other[key]) == 1 else other[key].popleft()

    def _send(self, _: Any, params: Any) -> None:
        try:
            key = _key(params.key)
            sent = (Tensor(shell().share(address_of(params.tensor))), params.is_dead)
        except ValueError as error:
            return set_status(params.status, error)
        set_status(params.status, None)
        if receiver := self._meet(key, sent, self._sent, self._waiting):
            _deliver(receiver, key, sent)

    def _receive(self, _: Any, params: Any) -> None:
        receiver = params.on_done.callback, params.on_done.context
        try:
            key = _key(params.key)
        except ValueError as error:
            return _deliver(receiver, "", error)
        if sent := self._meet(key, receiver, self._waiting, self._sent):
            _deliver(receiver, key, sent)

    def _abort(self, _: Any, status: Any) -> None:
        """Fails whoever waits, and drops what was sent."""
        with self._lock:
            receivers = [receiver for queue in self._waiting.values() for receiver in queue]
            self._waiting.clear()
            self._sent.clear()
        try:
            raise_status(status)
            raise errors.AbortedError(None, None, "The rendezvous was aborted")
        except errors.OpError as error:
            for receiver in receivers:
                _deliver(receiver, "", error)


rendezvous = functools.cache(Rendezvous)
