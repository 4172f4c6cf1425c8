"""Generates kernels once for tasks that differ only in their arrays, as those of a model's layers do."""

import dataclasses
from collections.abc import Callable
from typing import Any

from headrace.compiler.fusion import Task
from headrace.compiler.ir import CONSTANT, Heap, Value
from headrace.compiler.loops import Scratch
from headrace.compiler.schedule import Schedule
from headrace.targets.llvm.kernel import Kernel

_ARRAYS = (Value, Heap, Scratch)


def _form(task: Task, schedule: Schedule) -> tuple[str, list[Value | Heap]]:
    """All that a task's code depends on, and its arrays in the order in which that numbers them."""
    arrays: list[Any] = []
    numbers: dict[Any, int] = {}

    def number(array: Any) -> int:
        if array not in numbers:
            numbers[array] = len(arrays)
            arrays.append(array)
        return numbers[array]

    def work(node: Any) -> Any:
        attrs = [(name, number(value) if name == "heap" else value) for name, value in node.attrs.items()]
        return node.primitive.name, attrs, [*map(number, node.outs)]

    facts: list[Any] = [
        (work(m.node), [*map(number, m.operands)], m.domain, m.start, [out in schedule.needed for out in m.node.outs])
        for m in task.members
    ]
    for array in arrays:  # which grows meanwhile
        facts.append((array.shape, array.dtype.char, array in schedule.stored))
        if type(array) is Value and array not in schedule.stored and (node := array.node):
            facts.append((work(node), [*map(number, node.args)]))
            if node.primitive is CONSTANT:
                first = array.known.flat[:1]
                facts.append(first.tolist() if first.dtype == object else first.tobytes())
    return repr(facts), arrays


class Repeats:
    """Wraps a generator of a task's kernels."""

    def __init__(self, generate: Callable[[Any, Schedule], list[Kernel]]) -> None:
        self._generate = generate
        self._seen: dict[str, tuple[list[Kernel], list[Any]]] = {}

    def __call__(self, task: Any, schedule: Schedule) -> list[Kernel]:
        if type(task) is not Task:
            return self._generate(task, schedule)
        form, arrays = _form(task, schedule)
        if form not in self._seen:
            self._seen[form] = self._generate(task, schedule), arrays
        kernels, models = self._seen[form]
        own: dict[Any, Any] = dict(zip(models, arrays))
        own |= {x: dataclasses.replace(x) for kernel in kernels for x in kernel.arguments if type(x) is Scratch}
        return [
            dataclasses.replace(kernel, arguments=[own[x] if type(x) in _ARRAYS else x for x in kernel.arguments])
            for kernel in kernels
        ]
