"""tf.train.ClusterSpec, and what its addresses mean."""

import atexit
import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Mapping
from typing import Any

from headrace.formats import schemas

TOKEN_VARIABLE = "HEADRACE_CLUSTER_TOKEN"


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise ValueError(f"{variable} must be a positive number of seconds, not {text!r}")
    return float(text)


def silence_limit() -> float:
    """The seconds after which a task that has not been heard from counts as lost."""
    return _seconds("HEADRACE_WORKER_TIMEOUT", 30)


def join_limit() -> float:
    """The seconds for which a task waits for others to start."""
    return _seconds("HEADRACE_JOIN_TIMEOUT", 600)


def lease_limit() -> float:
    """The seconds of silence after which a server frees what it keeps for a client."""
    return _seconds("HEADRACE_CLIENT_TIMEOUT", 600)


def token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "")


def split_address(address: str) -> tuple[str, int]:
    """The host and port of "host:port", "[::1]:port" or "grpc://host:port"."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{address!r} is not an address of the form host:port")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def resolved(host: str) -> str:
    """The host's IP address; IPv4 if it has both kinds."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def is_loopback(host: str) -> bool:
    """Whether this is "localhost" or a loopback address. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def free_addresses(count: int) -> list[str]:
    """Loopback addresses for servers. On Linux the system gives them to nobody else while this process lives."""
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if sys.platform == "linux":  # where a server can bind a port that is bound already, if nothing listens there
            atexit.register(held.pop_all().close)
        return [join_address(*listener.getsockname()) for listener in listeners]


def task_name(job: str, index: int) -> str:
    return f"/job:{job}/replica:0/task:{index}"


class ClusterSpec:
    """The jobs of a cluster, and the address of each of their tasks."""

    def __init__(self, cluster: Any) -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = cluster._jobs
        elif not isinstance(cluster, Mapping):
            if not isinstance(cluster, schemas.ClusterDef):
                raise TypeError(f"A cluster is a dict from job names to addresses, or a ClusterDef; not {cluster!r}")
            cluster = {job.name: dict(job.tasks) for job in cluster.job}
        self._jobs: dict[str, dict[int, str]] = {}
        for job, tasks in cluster.items():
            numbered = dict(enumerate(tasks)) if isinstance(tasks, list | tuple) else tasks
            if not isinstance(numbered, Mapping) or not all(isinstance(x, str | bytes) for x in numbered.values()):
                raise TypeError(f"The job {job!r} needs a list of addresses, or a dict of them by index; not {tasks!r}")
            if not isinstance(job, str | bytes):
                raise TypeError(f"A job's name must be a string, not {job!r}")
            self._jobs[os.fsdecode(job)] = dict(sorted((int(n), os.fsdecode(x)) for n, x in numbered.items()))

    def _tasks(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"The cluster has no job {job_name!r}, only {self.jobs}")
        return self._jobs[job_name]

    @property
    def jobs(self) -> list[str]:
        """The names of the jobs."""
        return list(self._jobs)

    def num_tasks(self, job_name: str) -> int:
        """How many tasks the job has."""
        return len(self._tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        """The indices of the job's tasks, in order."""
        return list(self._tasks(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        """The address of one task."""
        if task_index not in self._tasks(job_name):
            raise ValueError(f"The job {job_name!r} has no task {task_index!r}, only {self.task_indices(job_name)}")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[Any]:
        """The addresses by index, with None where the job has no such task."""
        tasks = self._tasks(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """For each job a list of addresses, or a dict of them if its indices have gaps."""
        return {
            job: list(tasks.values()) if list(tasks) == list(range(len(tasks))) and tasks else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> Any:
        """The cluster as a protocol buffer."""
        return schemas.ClusterDef(job=[{"name": job, "tasks": tasks} for job, tasks in sorted(self._jobs.items())])

    def _addresses(self, *jobs: str) -> dict[str, str]:
        """By the full name of each task of these jobs, or of all."""
        return {
            task_name(job, index): address
            for job in jobs or self._jobs
            for index, address in self._jobs.get(job, {}).items()
        }

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return self._jobs == (other._jobs if isinstance(other, ClusterSpec) else other)

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))})"
