"""tf.distribute.Server: one task of a cluster, which keeps variables and runs functions for its callers."""

import concurrent.futures
import functools
import hmac
import secrets
import time
from collections.abc import Callable
from typing import Any

from headrace.api import devices
from headrace.core import dtypes, errors
from headrace.core.storage import VariableStorage
from headrace.core.tensor import Handle
from headrace.distribute import cluster
from headrace.distribute.cluster import ClusterSpec
from headrace.distribute.remote import tasks, wire
from headrace.distribute.remote.splitting import HERE, Split
from headrace.formats import schemas
from headrace.v1.placement import NEED_NO_VALUE, deadline

_MOST_CALLS_AT_ONCE = 256
_YEAR = 365 * 86400  # gRPC gives a call without a deadline a longer time than this
_listening: list[Any] = []  # a server serves until its process ends


def _owner(kind: str, name: str) -> str:
    return f"{kind} {name!r} "


class Service:
    """What callers can ask for. `_kept` holds resources and functions, and is the rendezvous of sent tensors."""

    verbs: tuple[str, ...] = ("describe", "register", "run", "keep", "named", "receive", "read", "write", "reset")

    def __init__(self, name: str, addresses: dict[str, str], cpus: int = 1) -> None:
        self.name, self.addresses, self._cpus = name, addresses, cpus
        self._kept: dict[str, Any] = {}  # each key begins with its owner: a caller, or a container
        self._lease, self._last_heard = cluster.lease_limit(), dict[str, float]()

    def answer(self, message: bytes, address: str, caller: str) -> bytes:
        """`address` is this server's, as the caller knows it."""
        self._last_heard[caller] = now = time.monotonic()
        for other, heard in self._last_heard.copy().items():
            if now - heard > self._lease:
                self._last_heard.pop(other, None)
                self._drop(_owner("caller", other))
        try:
            released, verb, *args = wire.decode(message, reference=functools.partial(self._resolved, address))
            for key in released:
                self._kept.pop(key, None)
            if verb not in self.verbs:
                raise NotImplementedError(f"This server does not offer {verb!r:.40}")
            result = getattr(self, verb)(address, *args)
            return wire.encode([None, result], functools.partial(self._reference, address, caller))
        except Exception as error:
            return wire.encode([tasks.describe_error(error), None])

    def _drop(self, owner: str) -> None:
        """Also wakes the ops that wait on a queue of this owner."""
        for key in [key for key in self._kept.copy() if key.startswith(owner)]:
            if hasattr(dropped := self._kept.pop(key, None), "cancel"):
                dropped.cancel()

    def _resolved(self, own_address: str, address: str, key: str, form: Any) -> Any:
        if address != own_address:
            return tasks.Remote(address, key, form)
        if key not in self._kept:
            problem = (
                f"{self.name} at {address} has lost its variables: it was restarted or reset, or their lease ended"
            )
            raise tasks.lost(address, problem, restarted=True)
        return self._kept[key]

    def _reference(self, address: str, caller: str, value: Any) -> wire.Reference:
        self._kept[key := _owner("caller", caller) + secrets.token_hex(16)] = value
        return wire.Reference(address, key, value.contents() if isinstance(value, Handle) else None)

    def describe(self, address: str) -> Any:
        return self.name, self.addresses, self._cpus

    def register(self, address: str, function: Any, addresses: dict[str, str]) -> Any:
        tasks.expect({name: x for name, x in addresses.items() if x != HERE}, starting=False)
        return wire.Kept(Split(function, {name: HERE if x == address else x for name, x in addresses.items()}))

    def run(self, address: str, function: Split, values: list[Any], staying: list[int]) -> list[Any]:
        sent: dict[str, list[int]] = {}
        for position, (x, value) in enumerate(zip(function.function.inputs, values, strict=True)):
            if isinstance(value, wire.Reference) and x.dtype is not dtypes.resource:
                sent.setdefault(value.address, []).append(position)
            elif type(value) is VariableStorage and value.array is None:
                self._require_assignment(function.function, x)
        for sender, positions in sent.items():
            for position, value in zip(positions, tasks.task(sender).call("receive", *[values[i] for i in positions])):
                values[position] = value
        return [wire.Kept(y) if position in staying else y for position, y in enumerate(function(values))]

    def _require_assignment(self, function: Any, handle: Any) -> None:
        first = next((op for op in function.operations if any(x is handle for x in op.inputs)), None)
        if first is not None and first.type not in NEED_NO_VALUE:
            problem = f"{first.name} uses a variable that has no value on {self.name}"
            message = errors.describe(problem, first.site, "run its initializer first")
            raise errors.FailedPreconditionError(None, None, message)

    def keep(self, address: str, value: Any) -> Any:
        return wire.Kept(value)

    def named(self, address: str, container: str, name: str, first: Any) -> wire.Reference:
        """A resource that sessions share: the one of this name, or else `first`, or what that function makes."""
        key = _owner("container", container) + name
        if key not in self._kept:
            self._kept.setdefault(key, first if isinstance(first, Handle) else Split(first, {})([])[0])
        found = self._kept[key]
        if type(first) is VariableStorage and getattr(found, "dtype", None) is not first.dtype:
            raise errors.InvalidArgumentError(None, None, f"{self.name} already has a {name} of another type")
        if type(first) is VariableStorage and found.declared != first.declared:
            raise errors.InvalidArgumentError(None, None, f"{self.name} already has a {name} of shape {found.declared}")
        return wire.Reference(address, key, found.contents())

    def receive(self, address: str, *values: Any) -> Any:
        return values

    def read(self, address: str, variable: VariableStorage) -> Any:
        return None if variable.array is None else variable.read()

    def write(self, address: str, variable: VariableStorage, value: Any) -> None:
        variable.write(value)

    def reset(self, address: str, containers: list[str]) -> None:
        for container in containers:
            self._drop(_owner("container", container))


def listen(address: str, answer: Callable[[bytes, str, str], bytes]) -> tuple[Any, int]:
    """A gRPC server that is bound to this address alone and has not been started, and its port."""
    grpc, (host, port) = tasks.load_grpc(), cluster.split_address(address)
    try:
        host = cluster.resolved(host)
    except OSError as error:
        raise errors.UnknownError(None, None, f"The server's address {address} cannot be resolved: {error}") from None
    if not cluster.is_loopback(host) and not cluster.token():
        raise errors.FailedPreconditionError(
            None,
            None,
            f"A server runs whatever graphs its callers send, so on {address}, which is not loopback, it needs a token"
            f"\n  fix: set {cluster.TOKEN_VARIABLE} to one secret in every task and client, such as the output of"
            " `openssl rand -hex 32`",
        )
    expected = tasks.token_digest().encode() if cluster.token() else None

    def refuse(requests: Any, call: Any) -> None:
        call.abort(grpc.StatusCode.UNAUTHENTICATED, f"set {cluster.TOKEN_VARIABLE} to the cluster's token")

    def serve(known_as: str, caller: str, message: bytes, call: Any) -> bytes:
        """Ops that wait, such as those of queues, give up when their caller does."""
        seconds = call.time_remaining()
        with deadline(max(1000 * seconds, 1) if seconds is not None and seconds < _YEAR else 0):
            return answer(message, known_as, caller)

    class Handler(grpc.GenericRpcHandler):  # type: ignore[name-defined]
        def service(self, details: Any) -> Any:
            if details.method != f"/{tasks.SERVICE}/{tasks.METHOD}":
                return None
            metadata = dict(details.invocation_metadata)
            if expected and not hmac.compare_digest(metadata.get(tasks.TOKEN_KEY, "").encode(), expected):
                return grpc.stream_unary_rpc_method_handler(refuse)  # which reads no message
            known_as, caller = metadata.get(tasks.ADDRESS_KEY, address), metadata.get(tasks.CALLER_KEY, "")
            return grpc.unary_unary_rpc_method_handler(functools.partial(serve, known_as, caller))

    options = [*tasks.UNLIMITED, ("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0)]
    pool = concurrent.futures.ThreadPoolExecutor(_MOST_CALLS_AT_ONCE, "headrace server")
    server = grpc.server(pool, [Handler()], options=options)
    try:
        port = server.add_insecure_port(cluster.join_address(host, port))
    except RuntimeError:
        problem = f"The server cannot listen on {address}: it is in use, or is not an address of this machine"
        raise errors.UnknownError(None, None, problem) from None
    _listening.append(server)
    return server, port


def _server_def(given: Any, job: str | None, index: int | None, protocol: str | None, config: Any) -> Any:
    if isinstance(given, schemas.ServerDef):
        made = schemas.ServerDef.FromString(given.SerializeToString())
        job, protocol = job or made.job_name, protocol or made.protocol
        index = made.task_index if index is None else index
    else:
        spec = ClusterSpec(given)
        made = schemas.ServerDef(cluster=spec.as_cluster_def())
        if job is None and len(spec.jobs) != 1:
            raise ValueError("job_name must be given, since the cluster does not have exactly one job")
        job = job or spec.jobs[0]
        if index is None and spec.num_tasks(job) != 1:
            raise ValueError(f"task_index must be given, since the job {job!r} does not have exactly one task")
        index = spec.task_indices(job)[0] if index is None else index
    made.job_name, made.task_index, made.protocol = job, index, protocol or "grpc"
    if config is not None:
        made.default_session_config.MergeFrom(config)
    return made


class Server:
    """One task of a cluster. It listens on its own address in the spec, and beyond loopback only with a token."""

    def __init__(
        self,
        server_or_cluster_def: Any,
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
    ) -> None:
        self._def = made = _server_def(server_or_cluster_def, job_name, task_index, protocol, config)
        if made.protocol != "grpc":
            raise errors.NotFoundError(None, None, f"There is no server for the protocol {made.protocol!r}; use grpc")
        name, addresses = cluster.task_name(made.job_name, made.task_index), ClusterSpec(made.cluster)._addresses()
        if name not in addresses:
            raise errors.InvalidArgumentError(None, None, f"The cluster has no task {name}")
        cpus = made.default_session_config.device_count.get("CPU", len(devices.list_local_devices("CPU")))
        self._server, port = listen(addresses[name], Service(name, addresses, cpus).answer)
        self._address = addresses[name] = cluster.join_address(cluster.split_address(addresses[name])[0], port)
        self._started = False
        if start:
            self.start()

    def start(self) -> None:
        """Begins to serve."""
        if not self._started:
            self._started = True
            self._server.start()

    def join(self) -> None:
        """Serves until the process is stopped."""
        self.start()
        self._server.wait_for_termination()

    @property
    def server_def(self) -> Any:
        """The cluster and this server's place in it, as a ServerDef."""
        return self._def

    @property
    def target(self) -> bytes:
        """What a Session takes to run on this server."""
        return f"grpc://{self._address}".encode()

    @staticmethod
    def create_local_server(config: Any = None, start: bool = True) -> "Server":
        """A cluster of one server, on a free loopback port."""
        return Server({"localhost": ["localhost:0"]}, config=config, start=start)


def create_local_cluster(
    num_workers: int, num_ps: int, protocol: str = "grpc", worker_config: Any = None, ps_config: Any = None
) -> tuple[list[Server], list[Server]]:
    """Starts workers and parameter servers in this process, on free loopback ports."""
    addresses = cluster.free_addresses(num_workers + num_ps)
    spec = ClusterSpec({"worker": addresses[:num_workers], "ps": addresses[num_workers:]})
    workers = [Server(spec, "worker", index, protocol, worker_config) for index in range(num_workers)]
    return workers, [Server(spec, "ps", index, protocol, ps_config) for index in range(num_ps)]
