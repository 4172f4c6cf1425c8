"""Keeping threads, and so the memory that they first touch, on one NUMA node."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

Node = tuple[int, ...]  # its CPUs, with the hardware threads of one core side by side
SYSTEM = Path("/sys/devices/system")


def _cpu_list(text: str) -> list[int]:
    """Reads the kernel's form, such as "0-3,8"."""
    spans = [part.partition("-") for part in text.strip().split(",") if part]
    return [cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1)]


def allowed_cpus() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def read_nodes(system: Path, allowed: Collection[int]) -> list[Node]:
    """The nodes that have any of the allowed CPUs. A system that describes none is one node."""

    def by_core(cpu: int) -> tuple[int, int]:
        with contextlib.suppress(OSError, ValueError):
            return min(_cpu_list((system / f"cpu/cpu{cpu}/topology/thread_siblings_list").read_text())), cpu
        return cpu, cpu

    try:
        folders = sorted(system.glob("node/node[0-9]*"), key=lambda folder: int(folder.name[4:]))
        listed = [[cpu for cpu in _cpu_list((x / "cpulist").read_text()) if cpu in allowed] for x in folders]
    except (OSError, ValueError):
        listed = []
    return [tuple(sorted(cpus, key=by_core)) for cpus in list(filter(None, listed)) or [list(allowed)]]


@functools.cache
def nodes() -> list[Node]:
    """The nodes of this machine, as far as this process may use them. HEADRACE_NUMA=off makes them one."""
    found = read_nodes(SYSTEM, allowed_cpus())
    return [sum(found, ())] if os.environ.get("HEADRACE_NUMA") == "off" else found


def _cut(items: Sequence, count: int) -> list[Sequence]:
    """`count` runs of nearly equal length. Where there are too few items, runs share them."""
    starts = [len(items) * index // count for index in range(count + 1)]
    return [items[start : max(end, start + 1)] for start, end in zip(starts, starts[1:])]


def shares(machine: Sequence[Node], count: int) -> list[Node]:
    """The CPUs for each of `count` workers or devices: whole nodes, or else part of one node."""
    if count <= len(machine):
        return [sum(run, ()) for run in _cut(machine, count)]
    users = [1] * len(machine)
    for _ in range(count - len(machine)):
        users[max(range(len(machine)), key=lambda node: len(machine[node]) / (users[node] + 1))] += 1
    return [tuple(run) for node, parts in zip(machine, users) for run in _cut(node, parts)]


def seats(machine: Sequence[Node], threads: int) -> list[Node]:
    """The node of each of a pool's threads. One node fills before the next, so a small pool stays on one."""
    slots = [node for node in machine for _ in node]
    return [slots[thread % len(slots)] for thread in range(threads)]


@contextlib.contextmanager
def confined(cpus: Collection[int]) -> Iterator[None]:
    """Keeps this thread on these CPUs for a block. Threads and processes that it starts there stay on them."""
    before = allowed_cpus()
    set_affinity = getattr(os, "sched_setaffinity", lambda thread, cpus: None)
    with contextlib.suppress(OSError):  # the CPUs may have been taken away since
        set_affinity(0, cpus)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            set_affinity(0, before)
