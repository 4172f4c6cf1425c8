"""Sessions whose target is a server, and spreading a graph's variables over parameter servers."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.devices import DeviceSpec
from headrace.core import errors
from headrace.core.storage import VariableStorage
from headrace.distribute.cluster import ClusterSpec, split_address
from headrace.distribute.remote import tasks, wire
from headrace.distribute.remote.splitting import Split, address_of, task_of
from headrace.v1.placement import DeviceAttributes, Placement

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


class RemotePlacement(Placement):
    """Ops run on the task that their device names, or else on the target. Variables are shared there by name."""

    def __init__(self, target: Any, config: Any) -> None:
        super().__init__(config)
        scheme, _, self._target = os.fsdecode(target).rpartition("://")
        if scheme != "grpc":
            raise errors.NotFoundError(None, None, f"A session's target is '' or 'grpc://host:port', not {target!r}")
        split_address(self._target)
        self._given = ClusterSpec(config.cluster_def)._addresses() if config is not None else {}
        self._prefix = f"{os.urandom(8).hex()}/" if config is not None and config.isolate_session_state else ""

    @functools.cached_property
    def _cluster(self) -> tuple[dict[str, str], int]:
        """The addresses of the tasks, with the target first, and how many CPUs it has."""
        tasks.task(self._target).may_be_starting = True
        own, addresses, cpus = tasks.task(self._target).call("describe")
        if self._given:
            own = next((name for name, address in self._given.items() if address == self._target), own)
        addresses = {own: self._target} | (self._given or addresses) | {own: self._target}
        tasks.expect(addresses)
        return addresses, cpus

    def devices(self) -> list[DeviceAttributes]:
        addresses, cpus = self._cluster
        return [DeviceAttributes(f"{name}/device:CPU:{n}", "CPU") for name in addresses for n in range(cpus)]

    def _device_for(self, asked: str) -> str | None:
        wanted, (addresses, cpus) = DeviceSpec.from_string(asked), self._cluster
        target = next(iter(addresses))
        name = task_of(asked, addresses) if wanted.job is not None or wanted.task is not None else target
        if name is not None and wanted.device_type in (None, "CPU") and (wanted.device_index or 0) < cpus:
            return f"{name}/device:CPU:{wanted.device_index or 0}"
        return f"{name or target}/device:CPU:0" if self._soft else None

    def executor(self, cut: Any) -> Callable[..., Any]:
        return Split(cut, self._cluster[0], self._target)

    def _named(self, op: Any, name: str, first: Any) -> Any:
        address = address_of(op.device, self._cluster[0], self._target)
        return tasks.task(address).call("named", getattr(op, "container", ""), self._prefix + name, first)

    def storage(self, graph: Any, handle: Any) -> Any:
        fresh = super().storage(graph, handle)
        owner = next((x for x in graph.variables.values() if x.handle is handle), None)
        if owner is None or type(fresh) is not VariableStorage:
            return fresh
        return self._named(owner.op, owner._shared_name, fresh)

    def resource(self, op: Any) -> Any:
        """Only one with a shared name, such as a queue between workers, has to be on a server."""
        if not op.attrs.get("shared_name") or "Iterator" in op.type:
            return super().resource(op)
        if op.type == "VarHandleOp":
            return self._named(op, op.attrs["shared_name"], super().resource(op))
        maker = wire.function_from(*wire.outline(op.name, [*[x.op for x in op.inputs], op], [], op.outputs))
        return self._named(op, f"{op.type} {op.attrs['shared_name']}", maker)

    def reset(self, containers: Sequence[str]) -> None:
        for address in self._cluster[0].values():
            tasks.task(address).call("reset", containers)


def _with_defaults(device: str, defaults: DeviceSpec) -> str:
    return defaults.make_merged_spec(DeviceSpec.from_string(device)).to_string()


def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str = "/job:ps",
    worker_device: str = "/job:worker",
    merge_devices: bool = True,
    cluster: Any = None,
    ps_ops: Any = None,
    ps_strategy: Any = None,
) -> Callable[[Any], str] | None:
    """A device function that deals variables out to the parameter servers; None if there are none."""
    on_ps, on_worker = DeviceSpec.from_string(ps_device), DeviceSpec.from_string(worker_device)
    if cluster is not None:
        ps_tasks = len(ClusterSpec(cluster)._addresses(on_ps.job))
    if not ps_tasks:
        return None
    if ps_strategy is not None and not callable(ps_strategy):
        raise TypeError("ps_strategy must be a function from an op to a task's index")
    turns = itertools.cycle(range(ps_tasks))

    def choose(op: Any) -> str:
        if op.device and not merge_devices:
            return op.device
        if op.type not in (_VARIABLE_OPS if ps_ops is None else ps_ops):
            return _with_defaults(op.device, on_worker)
        if DeviceSpec.from_string(op.device).job not in (None, on_ps.job):
            return _with_defaults(op.device, on_ps)
        return _with_defaults(op.device, on_ps.replace(task=next(turns) if ps_strategy is None else ps_strategy(op)))

    return choose
