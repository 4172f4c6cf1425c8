"""Starting the tasks of a cluster as processes, on loopback or in network namespaces of their own."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time

import pytest

SILENCE = "8"  # seconds after which a task counts as lost, which no busy machine keeps a thread waiting


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Job(contextlib.ExitStack):
    """Processes that run one script in a folder. Those that remain are killed at the end of its block."""

    def __init__(self, folder, source, cluster=None, **environment):
        super().__init__()
        self.folder, self.cluster, self.environment = folder, cluster, environment
        self.script = folder / "job.py"
        self.script.write_text(textwrap.dedent(source))

    def start(self, index, *arguments, job="worker", prefix=(), **environment):
        config = json.dumps({"cluster": self.cluster, "task": {"type": job, "index": index}})
        environment = os.environ | {"TF_CONFIG": config, "HEADRACE_DEBUG": ""} | self.environment | environment
        command, pipe = [*prefix, sys.executable, self.script, *arguments], subprocess.PIPE
        process = subprocess.Popen(command, env=environment, cwd=self.folder, stdout=pipe, stderr=pipe, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def wait_for(self, name, *processes):
        """Until the script has made this file."""
        wait_until(lambda: (self.folder / name).exists() or any(process.poll() is not None for process in processes))
        assert (self.folder / name).exists(), [process.stderr.read() for process in processes if process.poll()]


def printed(process):
    """What a process that ends well has printed as JSON."""
    output, problems = process.communicate(timeout=250)
    assert process.returncode == 0, problems
    return json.loads(output)


def failure(process):
    problems = process.communicate(timeout=250)[1]
    assert process.returncode == 1, problems
    return problems


class Network(contextlib.ExitStack):
    """Machines that are network namespaces, joined by a bridge that reaches nothing else."""

    def __init__(self, count):
        super().__init__()
        trial = "unshare -rn ip link add name a type veth peer name b && nsenter --version"
        if subprocess.run(trial, shell=True, capture_output=True).returncode:
            pytest.skip("needs unshare, nsenter, ip and unprivileged namespaces")
        self._switch = self._holder(["unshare", "-rn"])
        self._machines = [self._holder([*self._inside(self._switch), "unshare", "-n"]) for _ in range(count)]
        self.hosts = [f"10.77.0.{index + 1}" for index in range(count)]
        self._ip(self._switch, "link add name switch type bridge", "link set switch up")
        for index, machine in enumerate(self._machines):
            cable = f"link add name port{index} type veth peer name net netns {machine}"
            self._ip(self._switch, cable, f"link set port{index} master switch up")
            others = [f"addr add 10.{network}.0.{index + 1}/24 dev net" for network in (76, 78)]  # not in any spec
            own = f"addr add {self.hosts[index]}/24 dev net"
            self._ip(machine, "link set lo up", others[0], own, others[1], "link set net up")

    def _holder(self, prefix):
        command = [*prefix, "sh", "-c", "echo; exec cat"]
        process = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        process.stdout.readline()
        return process.pid

    @staticmethod
    def _inside(holder):
        return ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(holder)]

    def _ip(self, holder, *commands):
        subprocess.run([*self._inside(holder), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def on(self, index):
        """The words before a command that run it on a machine."""
        return self._inside(self._machines[index])

    def unplug(self, index):
        """Its packets vanish, with no error on either side."""
        self._ip(self._switch, f"link set port{index} nomaster")

    def separate(self, *indices):
        """These machines lose each other, and keep the rest."""
        self._ip(self._switch, *[f"link set port{index} type bridge_slave isolated on" for index in indices])

    def listening_hosts(self, index):
        lines = subprocess.check_output([*self.on(index), "ss", "-Hltn"], text=True).splitlines()
        return {line.split()[3].rpartition(":")[0].replace("[::ffff:", "").rstrip("]") for line in lines}
