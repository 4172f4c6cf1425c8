"""A scheduled program: steps over buffers."""

from dataclasses import dataclass, field
from typing import Any

from headrace.compiler.ir import Node


@dataclass(eq=False)
class Buffer:
    """A piece of memory. Its role is "arena", "input", "output", "table" or "heap"."""

    nbytes: Any
    role: str = "arena"
    source: Any = None  # the position of an input or output, a table's value, or the Heap
    merged: "Buffer | None" = None  # the buffer that took its place

    @property
    def final(self) -> "Buffer":
        return self if self.merged is None else self.merged.final

    @property
    def holds_sizes(self) -> bool:
        return self.role == "table" and self.source.known.dtype == object


@dataclass(eq=False)
class Step:
    """One instruction.

    kernel(task); copy(target, source); check(flag, node); grow(heap, position); label();
    jump(label); unless(flag, label) jumps if a bool is false; unless_equal(int32, number, label).
    """

    op: str
    buffers: list[Buffer] = field(default_factory=list)
    detail: Any = None
    target: "Step | None" = None
    nodes: list[Node] = field(default_factory=list)  # those that a kernel computes
