"""Starts MPI among workers, whether a launcher started them together or each came by itself."""

import contextlib
import importlib.metadata
import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from headrace.core import errors
from headrace.distribute import cluster, hub

T = TypeVar("T")
_RETRY_SECONDS, _ANSWER_SECONDS = 0.1, 30
_EXTRA = "pip install 'headrace[distribute]'"
_hubs: list[Any] = []  # a hub lives until its input is closed


def unavailable(problem: str) -> Exception:
    return errors.UnavailableError(None, None, problem)


class Watch:
    """This worker's line to the hub, over which it learns of a loss."""

    def __init__(self, line: hub.Line, names: list[str]) -> None:
        self._line, self.names, self.limit = line, names, cluster.silence_limit()
        self.loss: str | None = None
        self.exchanges, self.waiting = 0, False  # reported to the hub

    def start(self) -> None:
        self._line.socket.settimeout(self.limit)
        for work in (self._beat, self._listen):
            threading.Thread(target=work, name="headrace heartbeat", daemon=True).start()

    def _beat(self) -> None:
        while self.loss is None:
            self._line.send(f"{self.exchanges} {self.waiting:d}")
            time.sleep(self.limit / hub.BEATS_PER_LIMIT)

    def _listen(self) -> None:
        try:
            while (words := self._line.receive()) == ["beat"]:
                pass
        except OSError as error:
            words = ["silent" if isinstance(error, TimeoutError) else "gone", "0"]
        what = {
            "gone": "has stopped",
            "silent": f"has not been heard from for {self.limit:g} s",
            "split": f"exchanged nothing for {self.limit:g} s, though every worker was waiting",
        }[words[0]]
        self.loss = f"{' and '.join(self.names[int(rank)] for rank in words[1:])} {what}"


def _patiently(attempt: Callable[[], T], deadline: float, problem: str) -> T:
    while True:
        try:
            return attempt()
        except OSError as error:
            if time.monotonic() > deadline:
                raise unavailable(f"{problem} within HEADRACE_JOIN_TIMEOUT: {error}") from None
        time.sleep(_RETRY_SECONDS)


def _start_hub(host: str, port: int, size: int, secret: str, mapping: str = "") -> int:
    """Gives the port that it listens on."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        problem = f"The chief cannot listen on its address {cluster.join_address(host, port)}: {error.strerror}"
        raise errors.UnknownError(None, None, problem) from None
    with listener:
        command = [sys.executable, "-I", "-S", hub.__file__, str(listener.fileno())]
        process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=[listener.fileno()], process_group=0
        )
        settings = {"size": size, "secret": secret, "silence_limit": cluster.silence_limit(), "mapping": mapping}
        process.stdin.write(json.dumps(settings).encode() + b"\n")
        process.stdin.flush()
        _hubs.append(process)
        return listener.getsockname()[1]


def _connect(address: tuple[str, int], purpose: str, rank: int, secret: str) -> hub.Line:
    with contextlib.ExitStack() as on_failure:
        line = hub.Line(on_failure.enter_context(socket.create_connection(address, timeout=_ANSWER_SECONDS)))
        greeting = line.receive()
        if len(greeting) != 2 or greeting[0] != "headrace":
            raise ConnectionError("something else listens there")
        line.send(f"{purpose} {rank} {hub.proof(secret, greeting[1])}")
        answer = line.receive()
        if answer == ["refused"]:
            problem = f"The chief at {cluster.join_address(*address)} has another cluster or {cluster.TOKEN_VARIABLE}"
            raise errors.UnauthenticatedError(None, None, problem)
        if answer != ["welcome"]:
            raise ConnectionError("another process has joined as this task")
        line.socket.settimeout(None)
        on_failure.pop_all()
        return line


def _meet(address: tuple[str, int], rank: int, secret: str, names: list[str], deadline: float) -> Watch:
    """Returns once every worker has come."""

    def attempt() -> Watch:
        line = _connect(address, "watch", rank, secret)
        line.socket.settimeout(_ANSWER_SECONDS)
        words = line.receive()  # who is missing, which the hub says at once
        try:
            while words != ["start"]:
                line.socket.settimeout(max(deadline - time.monotonic(), _RETRY_SECONDS))
                words = line.receive()
        except TimeoutError:
            line.socket.close()
            missing = " and ".join(names[int(rank)] for rank in words[1:])
            raise unavailable(f"{missing} did not join within HEADRACE_JOIN_TIMEOUT") from None
        return Watch(line, names)

    return _patiently(attempt, deadline, f"{names[0]} could not be reached")


def process_mapping(hosts: list[str]) -> str:
    """Which ranks share a machine, as PMI writes it: runs of (first machine, machines, ranks on each)."""
    numbers: dict[str, int] = {}
    blocks: list[list[int]] = []
    for host, ranks in itertools.groupby(hosts):
        machine, count = numbers.setdefault(host, len(numbers)), len(list(ranks))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (machine, count):
            blocks[-1][1] += 1
        else:
            blocks.append([machine, 1, count])
    return f"(vector,{','.join(str(tuple(block)).replace(' ', '') for block in blocks)})"


def _is_elsewhere(host: str) -> bool:
    """Whether a host is known not to be loopback."""
    with contextlib.suppress(OSError):
        return not cluster.is_loopback(cluster.resolved(host))
    return False


def _interface(address: str) -> str:
    """The network interface that has this address."""
    import psutil

    wanted = "127.0.0.1" if cluster.is_loopback(address) else address
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == wanted for entry in entries):
            return name
    raise ValueError(f"This task's address in the cluster is {address}, which no interface of this machine has")


@contextlib.contextmanager
def _environment(values: Mapping[str, str], defaults: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update({**defaults, **before, **values})
    try:
        yield
    finally:
        for name in {*values, *defaults}:
            os.environ.pop(name, None)
        os.environ.update(before)


def _bundled_library() -> dict[str, str]:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich") or ():
            if file.name in ("libmpi.so.12", "libmpi.12.dylib"):
                return {"MPI4PY_LIBMPI": str(file.locate())}
    return {}


def _load_mpi(*, bundled: bool) -> Any:
    try:
        import mpi4py
        import psutil  # noqa: F401

        mpi4py.rc(initialize=False, finalize=False)  # a worker that has lost another must not wait for it at exit
        with _environment({}, _bundled_library() if bundled else {}):
            return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"Several workers need MPI: {_EXTRA} ({str(error).splitlines()[0]})") from None


def join_cluster(addresses: Mapping[str, str], task: str) -> tuple[Any, Watch, bool]:
    """For workers that were started one by one. Gives MPI, the watch, and whether all are on one machine."""
    mpi, deadline = _load_mpi(bundled=True), time.monotonic() + cluster.join_limit()
    if mpi.Is_initialized():
        raise RuntimeError("MPI was started before the strategy was made, so it cannot follow the cluster's spec")
    names = [f"{name} ({address})" for name, address in addresses.items()]
    rank = list(addresses).index(task)
    places = [cluster.split_address(address) for address in addresses.values()]
    hosts = ["localhost" if cluster.is_loopback(host) else host for host, _ in places]
    own = _patiently(lambda: cluster.resolved(places[rank][0]), deadline, f"{names[rank]} could not be resolved")
    if cluster.is_loopback(own) and any(map(_is_elsewhere, set(hosts))):
        raise ValueError(f"{names[rank]} is {own} here, which other machines cannot reach; give its IP address instead")
    interface, secret = _interface(own), cluster.token() + json.dumps(addresses)
    if rank == 0:
        _start_hub(own, places[0][1], len(places), secret, process_mapping(hosts))
    watch = _meet(places[0], rank, secret, names, deadline)
    pmi = _patiently(lambda: _connect(places[0], "pmi", rank, secret), 0, f"{names[0]} could not be reached")
    process = {"PMI_FD": str(pmi.socket.detach()), "PMI_RANK": str(rank), "PMI_SIZE": str(len(places))}
    process["PMI_HOSTNAME"] = own  # which chooses among the addresses of one interface
    network = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": interface}
    with _environment(process | {"MPIR_CVAR_PMI_VERSION": "1"}, network | {"UCX_NET_DEVICES": interface}):
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    if mpi.COMM_WORLD.size != len(places):
        raise RuntimeError(f"This MPI library cannot join workers that start by themselves; use mpiexec, or {_EXTRA}")
    return mpi, watch, len(set(hosts)) == 1


def forget_shared_memory() -> None:
    """Unlinks the segments that MPICH has mapped, which a job that is killed would otherwise leave behind."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for path in {line.split()[5] for line in maps if " /dev/shm/mpich_shm_" in line}:
            Path(path).unlink(missing_ok=True)


def _texts_of_all(communicator: Any, text: str) -> list[str]:
    found = np.zeros(communicator.size, "S320")
    communicator.Allgather(np.array([text.encode()], found.dtype).view(np.uint8), found.view(np.uint8))
    return [item.decode() for item in found]


def join_launched() -> tuple[Any, Watch, bool]:
    """For workers that mpiexec or srun started. The first tells the others where its hub is, and a fresh secret."""
    mpi = _load_mpi(bundled="PMI_RANK" in os.environ or "PMI_ID" in os.environ)
    if not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    world, invitation = mpi.COMM_WORLD, ""
    if world.size == 1:
        raise RuntimeError("The MPI library does not belong to this launcher; name its own in MPI4PY_LIBMPI")
    hosts = _texts_of_all(world, socket.gethostname())
    if world.rank == 0:
        host = "127.0.0.1" if len(set(hosts)) == 1 else cluster.resolved(hosts[0])
        secret = secrets.token_hex(16)
        invitation = f"{host} {_start_hub(host, 0, world.size, secret)} {secret}"
    host, port, secret = _texts_of_all(world, invitation)[0].split()
    names = [f"{cluster.task_name('worker', rank)} ({name})" for rank, name in enumerate(hosts)]
    watch = _meet((host, int(port)), world.rank, secret, names, time.monotonic() + cluster.join_limit())
    return mpi, watch, len(set(hosts)) == 1
