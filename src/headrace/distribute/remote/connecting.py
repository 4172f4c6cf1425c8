"""Making the devices of other tasks usable by eager ops, variables and functions."""

from collections.abc import Hashable, Sequence
from typing import Any

from headrace.api import devices
from headrace.core import context, dtypes, errors
from headrace.core.context import state
from headrace.core.graph import Subgraph
from headrace.core.registry import OpDef
from headrace.core.tensor import EagerTensor, Handle
from headrace.distribute import cluster
from headrace.distribute.cluster import ClusterSpec
from headrace.distribute.remote import tasks, wire
from headrace.distribute.remote.splitting import HERE, Split, address_of, task_of
from headrace.distribute.resolvers import ClusterResolver
from headrace.ops import dispatch
from headrace.runtime.eager import run_op

_MOST_KEPT_OPS = 512


def _dtype_of(value: Any) -> Any:
    """Whatever is not an array counts as a resource, and so keeps its op where it is."""
    return dtypes.resource if isinstance(value, Handle) else dtypes.FROM_NUMPY[value.dtype]


class Connection:
    """The cluster that this process uses. Resources stay on their tasks; the values of tensors come back here."""

    def __init__(self, addresses: dict[str, str]) -> None:
        self.addresses = addresses
        self._ops: dict[Any, Split] = {}

    def run_function(self, function: Subgraph, values: Sequence[Any]) -> list[Any]:
        default = address_of(state.device, self.addresses)
        if (self, default) not in function.cache:
            function.cache[self, default] = Split(function, self.addresses, default)
        return function.cache[self, default](values)

    def run_op(self, op_def: OpDef, values: Sequence[Any], attrs: dict[str, Any], out_types: Any) -> Sequence[Any]:
        default = address_of(state.device, self.addresses)
        if default == HERE and not any(isinstance(value, wire.Reference) for value in values):
            return run_op(op_def, values, attrs, out_types)
        inputs = list(map(_dtype_of, values))
        key = (op_def.name, default, *inputs, *attrs.items())
        is_hashable = all(isinstance(attr, Hashable) for attr in attrs.values())
        if is_hashable and key in self._ops:
            return self._ops[key](values)
        results = [(dtype, None, None) for dtype in out_types]
        step = [op_def.name, op_def.name, range(len(inputs)), attrs, results, "", None]
        forms = [(dtype, None, None) for dtype in inputs]
        outputs = range(len(inputs), len(inputs) + len(results))
        split = Split(wire.function_from(op_def.name, forms, [step], outputs), self.addresses, default)
        if len(self._ops) >= _MOST_KEPT_OPS:
            self._ops.clear()
        if is_hashable:
            self._ops[key] = split
        return split(values)

    def device_name(self, device: str) -> str | None:
        """The full name of a device of another task."""
        name = task_of(device, self.addresses)
        if name is None or self.addresses[name] == HERE:
            return None
        return f"{name}/device:CPU:{devices.DeviceSpec.from_string(device).device_index or 0}"

    def place_variable(self, variable: Any, device: str) -> None:
        """Moves a new variable to the task that `device` names, if any."""
        if name := self.device_name(device):
            kept = tasks.task(address_of(device, self.addresses)).call("keep", variable.handle._value)
            variable.handle, variable.device = EagerTensor(kept, dtypes.resource), name


def _label(op_def: OpDef, inputs: list[Any], outputs: list[Any]) -> None:
    """Being an observer also turns off the shortcuts that would run an op here whatever its device."""
    if state.graph is None and state.device and (name := context.clusters[0].device_name(state.device)):
        for tensor in outputs:
            tensor.device = tensor.backing_device = name


def connect(addresses: dict[str, str]) -> Connection:
    """Adds tasks to those that this process can use."""
    remote = {name: address for name, address in addresses.items() if address != HERE}
    tasks.expect(remote)
    context.clusters[:] = [Connection(addresses)]
    devices.REMOTE[:] = [devices.LogicalDevice(f"{name}/device:CPU:0", "CPU") for name in remote]
    if _label not in dispatch.OBSERVERS:
        dispatch.OBSERVERS.append(_label)
    return context.clusters[0]


def disconnect() -> None:
    if context.clusters:
        dispatch.OBSERVERS.remove(_label)
    context.clusters.clear()
    devices.REMOTE.clear()


class ClusterDeviceFilters:
    """Which tasks each task may reach. A task here reaches another only when a function needs it to."""

    def __init__(self) -> None:
        self._filters: dict[tuple[str, int], list[str]] = {}

    def set_device_filters(self, job_name: str, task_index: int, device_filters: Sequence[str]) -> None:
        """Notes the devices that one task needs."""
        if not all(isinstance(name, str) for name in device_filters):
            raise TypeError(f"device_filters must be names of devices, not {device_filters!r}")
        self._filters[job_name, task_index] = list(device_filters)


def connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
) -> None:
    """Makes the devices of a cluster's servers usable with tf.device. `job_name` and `task_index` are this task's."""
    given = cluster_spec_or_resolver
    if not context.executing_eagerly():
        raise ValueError("A cluster can be connected to only while ops run eagerly")
    if not isinstance(given, ClusterSpec | ClusterResolver):
        raise ValueError(f"Expected a ClusterSpec or a ClusterResolver, not {type(given).__name__}")
    if protocol not in (None, "grpc"):
        raise errors.NotFoundError(None, None, f"There is no client for the protocol {protocol!r}; use grpc")
    addresses = (given if isinstance(given, ClusterSpec) else given.cluster_spec())._addresses()
    master = given.master().rpartition("://")[2] if isinstance(given, ClusterResolver) else ""
    chief = next((name for name, address in addresses.items() if address == master), None)
    connect(addresses | {cluster.task_name(job_name, task_index): HERE})
    if make_master_device_default and chief is not None:
        state.device = chief


def connect_to_host(remote_host: Any = None, job_name: str = "worker") -> None:
    """Makes the servers at one or more addresses usable as the tasks of one job."""
    if not remote_host:
        raise ValueError("remote_host must be an address, or a list of them")
    hosts = [remote_host] if isinstance(remote_host, str | bytes) else remote_host
    addresses = ClusterSpec({job_name: list(hosts)}).job_tasks(job_name)
    connect_to_cluster(ClusterSpec({job_name: [address.removeprefix("grpc://") for address in addresses]}))
