"""Cluster resolvers, which find out what the cluster is and which of its tasks this process is."""

import abc
import enum
import importlib
import itertools
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from headrace.distribute.cluster import ClusterSpec

_MOST_HOSTS = 1 << 20


def _url(address: str, rpc_layer: str | None) -> str:
    return f"{rpc_layer}://{address}" if rpc_layer and address else address


def _client_library(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise ImportError(f"This cluster resolver needs the platform's client: pip install {package}") from None


class ClusterResolver(abc.ABC):
    """The base of the resolvers."""

    task_type: Any = None
    task_id: Any = None

    @abc.abstractmethod
    def cluster_spec(self) -> ClusterSpec:
        """The cluster as it is now."""

    @abc.abstractmethod
    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        """The address that a session connects to: by default this task's."""

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        """The number of accelerators of each type that a task has."""
        return {}

    @property
    def environment(self) -> Any:
        """The name of the environment, which is empty outside Google."""
        return ""


class _ByTask(ClusterResolver):
    rpc_layer: Any = None

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        job, index = task_type or self.task_type, self.task_id if task_id is None else task_id
        if job is None or index is None:
            return ""
        return _url(self.cluster_spec().task_address(job, index), rpc_layer or self.rpc_layer)


class SimpleClusterResolver(_ByTask):
    """Gives the values that it was made with."""

    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: Any = None,
        task_id: Any = None,
        environment: str = "",
        num_accelerators: Any = None,
        rpc_layer: Any = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec) or not isinstance(master, str):
            raise TypeError("cluster_spec must be a tf.train.ClusterSpec, and master a string")
        self._spec, self._master, self._environment = cluster_spec, master, environment
        self.task_type, self.task_id, self.rpc_layer = task_type, task_id, rpc_layer
        self._accelerators = num_accelerators

    def cluster_spec(self) -> ClusterSpec:
        return self._spec

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        is_named = task_type is not None and task_id is not None
        return _url(
            self._spec.task_address(task_type, task_id) if is_named else self._master, rpc_layer or self.rpc_layer
        )

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return self._accelerators or {}

    @property
    def environment(self) -> Any:
        return self._environment


def _tf_config() -> dict[str, Any]:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"TF_CONFIG is not JSON: {error}") from None
    if not isinstance(config, dict) or not isinstance(config.get("task", {}), dict):
        raise ValueError('TF_CONFIG must look like {"cluster": {"worker": [...]}, "task": {"type": ..., "index": ...}}')
    return config


def _given_or(name: str, read: Any) -> Any:
    def get(self: Any) -> Any:
        given = vars(self).get(name)
        return read(_tf_config()) if given is None else given

    return property(get, lambda self, value: vars(self).update({name: value}))


class TFConfigClusterResolver(_ByTask):
    """Reads the TF_CONFIG environment variable. Arguments take the place of its entries."""

    task_type = _given_or("task_type", lambda config: config.get("task", {}).get("type"))
    task_id = _given_or(
        "task_id", lambda config: None if (n := config.get("task", {}).get("index")) is None else int(n)
    )
    rpc_layer = _given_or("rpc_layer", lambda config: config.get("rpc_layer"))

    def __init__(
        self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None, environment: Any = None
    ) -> None:
        self.task_type, self.task_id, self.rpc_layer, self._environment = task_type, task_id, rpc_layer, environment

    @property
    def environment(self) -> Any:
        return self._environment

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec(_tf_config().get("cluster", {}))

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        if "session_master" in _tf_config():
            return _tf_config()["session_master"]
        return super().master(task_type, task_id, rpc_layer) if len(self.cluster_spec()._addresses()) > 1 else ""


class UnionResolver(_ByTask):
    """The tasks of several resolvers as one cluster."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.task_type, self.task_id, self.rpc_layer = (
            kwargs.pop(x, None) for x in ("task_type", "task_id", "rpc_layer")
        )
        if kwargs or not args:
            raise ValueError("UnionResolver takes one or more resolvers, task_type, task_id and rpc_layer")
        if not all(isinstance(resolver, ClusterResolver) for resolver in args):
            raise TypeError("UnionResolver joins only ClusterResolvers")
        self._resolvers = args

    def cluster_spec(self) -> ClusterSpec:
        """Lists of tasks are joined end to end, unless some resolver numbers that job's tasks itself."""
        parts: dict[str, list[Any]] = {}
        for resolver in self._resolvers:
            for job, tasks in resolver.cluster_spec().as_dict().items():
                parts.setdefault(job, []).append(tasks)
        jobs: dict[str, Any] = {}
        for job, listed in parts.items():
            if all(isinstance(tasks, list) for tasks in listed):
                jobs[job] = list(itertools.chain(*listed))
                continue
            pairs = [pair for x in listed for pair in (x.items() if isinstance(x, dict) else enumerate(x))]
            jobs[job] = dict(pairs)
            if len(jobs[job]) < len(pairs):
                raise KeyError(f"Two resolvers give the job {job!r} a task of the same index")
        return ClusterSpec(jobs)

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        if task_type is None or task_id is None:
            return self._resolvers[0].master(rpc_layer=rpc_layer)
        return super().master(task_type, task_id, rpc_layer)

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return self._resolvers[0].num_accelerators(task_type, task_id, config_proto)

    @property
    def environment(self) -> Any:
        return self._resolvers[0].environment


def _slurm(name: str) -> str:
    if f"SLURM_{name}" not in os.environ:
        raise RuntimeError(f"SLURM_{name} is not set; start the program with srun")
    return os.environ[f"SLURM_{name}"]


def _expanded(pattern: str) -> list[str]:
    """The hosts of a pattern such as "rack[1-2]node[01,03]"."""
    choices: list[list[str]] = []
    count = 1
    for position, part in enumerate(re.split(r"\[(.*?)\]", pattern)):
        spans = [(first, last or first) for first, _, last in (x.partition("-") for x in part.split(","))]
        count *= sum(int(last) - int(first) + 1 for first, last in spans) if position % 2 else 1
        if not 0 < count <= _MOST_HOSTS:
            raise ValueError(f"The host list {pattern!r} has no hosts, or too many")
        numbers = (str(n).zfill(len(first)) for first, last in spans for n in range(int(first), int(last) + 1))
        choices.append(list(numbers) if position % 2 else [part])
    return list(map("".join, itertools.product(*choices)))


def _slurm_tasks_per_host() -> dict[str, int]:
    hosts = [host for x in re.findall(r"(?:[^,\[]|\[.*?\])+", _slurm("STEP_NODELIST")) for host in _expanded(x)]
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", _slurm("STEP_TASKS_PER_NODE"))
    counts = (int(count) for count, times in runs for _ in range(int(times or 1)))
    return dict(zip(hosts, counts))


class SlurmClusterResolver(_ByTask):
    """Reads the variables that srun sets. `jobs` gives the number of tasks of each job; by default all are workers."""

    def __init__(
        self,
        jobs: Any = None,
        port_base: int = 8888,
        gpus_per_node: Any = None,
        gpus_per_task: Any = None,
        tasks_per_node: Any = None,
        auto_set_gpu: bool = True,
        rpc_layer: str = "grpc",
    ) -> None:
        per_host = tasks_per_node if isinstance(tasks_per_node, Mapping) else _slurm_tasks_per_host()
        per_host = dict.fromkeys(per_host, tasks_per_node) if isinstance(tasks_per_node, int) else per_host
        addresses = [f"{host}:{port_base + n}" for host, count in per_host.items() for n in range(count)]
        jobs = {"worker": int(_slurm("STEP_NUM_TASKS"))} if jobs is None else jobs
        if sum(jobs.values()) != len(addresses):
            raise RuntimeError(f"The jobs have {sum(jobs.values())} tasks, but Slurm has started {len(addresses)}")
        tasks = [(job, index) for job, count in sorted(jobs.items()) for index in range(count)]
        self.task_type, self.task_id = tasks[int(_slurm("PROCID"))]
        self._spec = ClusterSpec(
            {job: [x for x, task in zip(addresses, tasks) if task[0] == job] for job in sorted(jobs)}
        )
        self.rpc_layer = rpc_layer
        self._gpus = (gpus_per_node or 0) // max(per_host.values()) if gpus_per_task is None else gpus_per_task

    def cluster_spec(self) -> ClusterSpec:
        return self._spec

    def get_task_info(self) -> tuple[str, int]:
        """This task's job and index."""
        return self.task_type, self.task_id

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> Any:
        return {"GPU": self._gpus}


class GCEClusterResolver(_ByTask):
    """Lists the running machines of a Compute Engine instance group, through google-api-python-client."""

    def __init__(
        self,
        project: str,
        zone: str,
        instance_group: str,
        port: int,
        task_type: str = "worker",
        task_id: int = 0,
        rpc_layer: str = "grpc",
        credentials: Any = "default",
        service: Any = None,
    ) -> None:
        if service is None:
            discovery = _client_library("googleapiclient.discovery", "google-api-python-client")
            service = discovery.build("compute", "v1", credentials=None if credentials == "default" else credentials)
        self._service, self._where, self._group = service, {"project": project, "zone": zone}, instance_group
        self._port, self.task_type, self.task_id, self.rpc_layer = port, task_type, task_id, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        groups, addresses = self._service.instanceGroups(), []
        request = groups.listInstances(**self._where, instanceGroup=self._group, body={"instanceState": "RUNNING"})
        while request is not None:
            response = request.execute()
            for item in response.get("items", ()):
                name = item["instance"].rpartition("/")[2]
                machine = self._service.instances().get(**self._where, instance=name).execute()
                addresses.append(f"{machine['networkInterfaces'][0]['networkIP']}:{self._port}")
            request = groups.listInstances_next(previous_request=request, previous_response=response)
        return ClusterSpec({self.task_type: sorted(addresses)})


class KubernetesExecutableLocation(enum.Enum):
    """Where the program runs, which decides whose credentials the Kubernetes client loads."""

    WITHIN_CLUSTER = 0
    OFF_CLUSTER = 1


class KubernetesClusterResolver(_ByTask):
    """Lists the pods that match each job's label selectors, through the kubernetes package."""

    def __init__(
        self,
        job_to_label_mapping: Any = None,
        tf_server_port: int = 8470,
        rpc_layer: str = "grpc",
        override_client: Any = None,
        executable_location: KubernetesExecutableLocation = KubernetesExecutableLocation.WITHIN_CLUSTER,
    ) -> None:
        is_inside = KubernetesExecutableLocation(executable_location) is KubernetesExecutableLocation.WITHIN_CLUSTER
        if override_client is None:
            client, config = (_client_library(f"kubernetes.{name}", "kubernetes") for name in ("client", "config"))
            (config.load_incluster_config if is_inside else config.load_kube_config)()
            override_client = client.CoreV1Api()
        self._client, self._port, self.rpc_layer = override_client, tf_server_port, rpc_layer
        self._selectors = job_to_label_mapping or {"worker": ["job-name=tensorflow"]}

    def _addresses(self, selector: str) -> list[str]:
        pods = self._client.list_pod_for_all_namespaces(label_selector=selector).items
        for pod in pods:
            if pod.status.phase != "Running":
                raise RuntimeError(f"The pod {pod.metadata.name} is {pod.status.phase}, not Running")
        return [f"{pod.status.host_ip}:{self._port}" for pod in sorted(pods, key=lambda pod: pod.metadata.name)]

    def cluster_spec(self) -> ClusterSpec:
        found = {job: map(self._addresses, selectors) for job, selectors in self._selectors.items()}
        return ClusterSpec({job: list(itertools.chain(*lists)) for job, lists in found.items()})
