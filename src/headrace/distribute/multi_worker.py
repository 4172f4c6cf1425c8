"""MultiWorkerMirroredStrategy."""

import os
from typing import Any

from headrace.distribute import cluster, resolvers
from headrace.distribute.mirrored import MirroredExtended
from headrace.distribute.options import CommunicationImplementation, CommunicationOptions
from headrace.distribute.strategy import Strategy

_LAUNCHED_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def _is_launched() -> bool:
    """Whether mpiexec or srun has started this process among others."""
    return "PMI_ID" in os.environ or any(os.environ.get(name, "1") != "1" for name in _LAUNCHED_COUNTS)


class _MultiWorkerExtended(MirroredExtended):
    experimental_between_graph = True

    def __init__(self, container_strategy: Any, resolver: Any, options: CommunicationOptions) -> None:
        super().__init__(container_strategy, ["CPU:0"])
        self._communication, self.resolver = options, resolver or resolvers.TFConfigClusterResolver()
        spec = self.resolver.cluster_spec()
        if spec:
            self._join(spec, self.resolver.task_type, self.resolver.task_id)
        elif resolver is None and _is_launched():
            from headrace.distribute import collectives

            self._workers = group = collectives.group(None)
            spec = cluster.ClusterSpec({"worker": [f"rank-{rank}:0" for rank in range(group.size)]})
            self.resolver = resolvers.SimpleClusterResolver(spec, task_type="worker", task_id=group.rank)
            self._devices = (f"{cluster.task_name('worker', group.rank)}/device:CPU:0",)

    def _join(self, spec: cluster.ClusterSpec, job: str | None, index: int | None) -> None:
        if job is None or index is None:
            raise ValueError("A cluster was given, but not this task's type and index")
        if job == "evaluator":
            return
        if job not in ("chief", "worker"):
            raise ValueError(f"A task of this strategy is a chief, a worker or an evaluator, not {job!r}")
        if len(spec._addresses("chief")) > 1:
            raise ValueError("A cluster has at most one chief")
        spec.task_address(job, index)
        addresses, task = spec._addresses("chief", "worker"), cluster.task_name(job, index)
        self._devices = (f"{task}/device:CPU:0",)
        if len(addresses) > 1:
            from headrace.distribute import collectives

            self._workers = collectives.group(addresses, task)


class MultiWorkerMirroredStrategy(Strategy):
    """Runs a replica in each of several processes, which TF_CONFIG describes or mpiexec has started."""

    def __init__(self, cluster_resolver: Any = None, communication_options: Any = None) -> None:
        if not isinstance(communication_options, CommunicationOptions | None):
            raise ValueError(f"communication_options must be a CommunicationOptions, not {communication_options!r}")
        super().__init__(_MultiWorkerExtended(self, cluster_resolver, communication_options or CommunicationOptions()))
        self._cluster_resolver = self.extended.resolver


class ExperimentalMultiWorkerMirroredStrategy(MultiWorkerMirroredStrategy):
    """The older form of MultiWorkerMirroredStrategy."""

    def __init__(self, communication: Any = CommunicationImplementation.AUTO, cluster_resolver: Any = None) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))
