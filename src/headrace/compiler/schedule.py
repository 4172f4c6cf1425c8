"""Orders tasks, gives each stored value its memory, and flattens blocks into one list of steps."""

import heapq
import math
from typing import Any

from headrace.compiler import primitives as p
from headrace.compiler.fusion import Task, TaskGraph, stored_values
from headrace.compiler.ir import Heap, Node, Program, Value
from headrace.compiler.passes import behind_reshapes, heaps_of, overwritten_operands
from headrace.compiler.sizes import hint, same
from headrace.compiler.steps import Buffer, Step


class Schedule:
    """A program as steps over buffers."""

    def __init__(self, program: Program) -> None:
        top = program.top
        self.stored = stored_values(top)
        self.needed: set[Value] = set()  # stored values that are read outside the kernel that makes them
        self.steps: list[Step] = []
        self._buffers: dict[Any, Buffer] = {}
        self._variable_states = {behind_reshapes(x): number for number, x in enumerate(program.variable_states)}
        for position, param in enumerate(top.params):
            self._buffers[param] = Buffer(_nbytes(param), "input", position)
        for heap in heaps_of(top) + program.kept_heaps:
            self._buffers[heap] = Buffer(_nbytes(heap), "heap", heap)
        targets = [
            self.buffer(program.overwrites[position])
            if position in program.overwrites
            else Buffer(_nbytes(result), "output", position)
            for position, result in enumerate(top.results)
        ]
        previous = [program.overwrites.get(position) for position in range(len(targets))]
        self._add_block(TaskGraph(top, self.stored), targets, previous)

    def buffer(self, array: Value | Heap) -> Buffer:
        if isinstance(array, Value):
            array = behind_reshapes(array)
        if array not in self._buffers:
            table = isinstance(array, Value) and array.known is not None
            self._buffers[array] = Buffer(_nbytes(array), "table", array) if table else Buffer(_nbytes(array))
        return self._buffers[array].final

    def _add_block(self, graph: TaskGraph, targets: list[Buffer], previous: list[Value | None]) -> None:
        """Adds a block whose results end in `targets`, which hold the values `previous` until then."""
        results = [behind_reshapes(result) for result in graph.block.results]
        self.needed.update(results)
        for value, readers in graph.readers.items():
            if any(reader not in graph.writers.get(value, ()) for reader in readers):
                self.needed.add(value)
        origins = self._reuse_operands(graph, set(results), {value for value in previous if value is not None})
        target_set, result_set, reused = set(targets), set(results), set(origins.values())
        for result, target, old in zip(results, targets, previous):
            first = origins.get(result, result)
            if first in graph.writers and self.buffer(first).role == "arena" and self.buffer(first) not in target_set:
                if target.final.role == "input" and not self._wait_for_checks(graph, first, result):
                    continue
                if old is None or (old not in reused and old not in result_set and _overwrite(graph, old, first)):
                    self.buffer(first).merged = target
        ordered = _in_order(graph)
        self._work_in_place(
            graph,
            ordered,
            result_set,
            {x for x, old in zip(targets, previous) if old is not None or x.role != "output"},
        )
        for task in ordered:
            self._add_task(graph, task)
        self._move([(target, self.buffer(result)) for target, result in zip(targets, results)])

    def _wait_for_checks(self, graph: TaskGraph, written: Value, state: Value) -> bool:
        """Puts the checks before a write to a variable's memory. False if one that guards the write must follow it."""
        writers, assignment = graph.writers[written], self._variable_states.get(state, math.inf)
        later = [check for check in graph.checks if any(map(check.follows, writers))]
        if any(check.head.node.attrs["assignments_before"] <= assignment for check in later):
            return False
        for writer in writers:
            graph.order(set(graph.checks).difference(later), writer)
        return True

    def _reuse_operands(self, graph: TaskGraph, results: set[Value], writable: set[Value]) -> dict[Value, Value]:
        """Lets scatters and loops work in their operands' memory. Maps each result to that memory's first value."""
        origins: dict[Value, Value] = {}
        spent: set[Value] = set()
        for task in graph.tasks:
            node = task.head.node
            for position in overwritten_operands(node):
                old, new = behind_reshapes(node.args[position]), node.outs[position]
                free = (old in graph.writers or old in writable) and old not in results and old not in spent
                if self.buffer(old).role == "input":
                    if new not in self._variable_states or not self._wait_for_checks(graph, new, new):
                        continue  # an error on the way would leave a stranger's value in the variable
                if free and not _reads_otherwise(graph, node, position) and _overwrite(graph, old, new, consumes=True):
                    spent.add(old)
                    self._buffers[new] = self.buffer(old)
                    origins[new] = origins.get(old, old)
        return origins

    def _work_in_place(self, graph: TaskGraph, ordered: list[Task], results: set[Value], carried: set[Buffer]) -> None:
        """Has a kernel write over an operand that it is the last to read, whose cache lines it holds already."""
        last_readers = {value: task for task in ordered for value in task.reads}
        for task in reversed(ordered):
            if task.primitive in (p.SCAN, p.SCATTER) or task.head.node.blocks or _has_short_rows(task):
                continue
            spent = [
                value
                for value, pointwise in task.reads.items()
                if pointwise and last_readers[value] is task and value not in results
                if graph.writers.get(value, [task])[-1] is not task
            ]
            for new in [member.node.out for member in task.members if member.is_pointwise and member.node.outs]:
                if new not in self.needed or self.buffer(new) in carried:
                    continue
                for old in spent:
                    buffer = self.buffer(old)
                    fits = old.dtype.itemsize == new.dtype.itemsize and same(old.size, new.size)
                    if fits and buffer.role == "arena" and buffer not in carried and buffer is not self.buffer(new):
                        buffer.merged = self.buffer(new)
                        spent.remove(old)
                        break

    def _move(self, pairs: list[tuple[Buffer, Buffer]]) -> None:
        """Copies each source to its target, as if all at once."""
        pairs = [(target.final, source) for target, source in pairs if target.final is not source]
        overwritten = {target for target, _ in pairs}
        for position, (target, source) in enumerate(pairs):
            if source in overwritten:
                pairs[position] = (target, Buffer(source.nbytes))
                self.steps.append(Step("copy", [pairs[position][1], source]))
        self.steps += [Step("copy", [target, source]) for target, source in pairs]

    def _add_task(self, graph: TaskGraph, task: Task) -> None:
        node = task.head.node
        self._move([(self.buffer(node.outs[i]), self.buffer(node.args[i])) for i in overwritten_operands(node)])
        outs, end = [self.buffer(out) for out in node.outs], Step("label")
        if node.primitive is p.LOOP:
            (body,), start = node.blocks, Step("label", outs)  # carried values live from here, even unset ones
            self._buffers.update(zip(body.params, outs))
            self.steps += [start, Step("unless", outs[:1], target=end)]
            self._add_block(graph.inner[body], outs, list(body.params))
            self.steps += [Step("jump", outs, target=start), end]
        elif node.primitive is p.BRANCH:
            for number, block in enumerate(node.blocks):
                following = Step("label")
                if block is not node.blocks[-1]:
                    self.steps.append(Step("unless_equal", [self.buffer(node.args[0])], number, following))
                self._add_block(graph.inner[block], outs, [None] * len(outs))
                self.steps += [Step("jump", outs, target=end), following]
            self.steps.append(end)
        elif node.primitive is p.CHECK:
            self.steps.append(Step("check", [self.buffer(node.args[0])], node))
        else:
            for push in (member.node for member in task.members if member.node.primitive is p.PUSH):
                self.steps.append(Step("grow", [self.buffer(push.attrs["heap"]), self.buffer(push.args[0])]))
            self.steps.append(Step("kernel", detail=task))


def _nbytes(array: Value | Heap) -> Any:
    return math.prod(array.shape) * array.dtype.itemsize


def _has_short_rows(task: Task) -> bool:
    """Whether a row may fill part of a vector. In place, loading the next row would wait for this one's store."""
    row = hint(task.head.domain[-1]) if len(task.head.domain) > 1 else 1
    return row < 16 and row & (row - 1) != 0 and (task.primitive is p.REDUCE or not all(task.reads.values()))


def _reads_otherwise(graph: TaskGraph, node: Node, position: int) -> bool:
    """Whether a scatter or loop also reads the operand that it would overwrite in some other role."""
    operand = behind_reshapes(node.args[position])
    if node.primitive is p.LOOP:
        return (
            operand in graph.inner[node.blocks[0]].readers or sum(behind_reshapes(x) is operand for x in node.args) > 1
        )
    pending = node.args[1:]
    while pending:
        value = pending.pop()
        if value is operand:
            return True
        if value not in graph.stored and value.node is not None:
            pending += value.node.args
    return False


def _overwrite(graph: TaskGraph, old: Value, new: Value, *, consumes: bool = False) -> bool:
    """Orders the block so that `new` can be written over `old`, if that is possible."""
    writers = graph.writers[new]
    readers = graph.readers.get(old, {})
    node = new.node
    assert node is not None
    for writer in writers:
        if writer in readers and not consumes:
            pointwise = all(member.is_pointwise for member in writer.members if member.node is node)
            if not (pointwise and writer.reads[old]) or node.blocks:
                return False
        if any(reader.follows(writer) for reader in readers):
            return False
    for writer in writers:
        graph.order([reader for reader in readers if reader is not writer], writer)
    return True


def _in_order(graph: TaskGraph) -> list[Task]:
    """The tasks as near to program order as their dependencies allow."""
    waiting = {task: len(task.after) for task in graph.tasks}
    followers: dict[Task, list[Task]] = {task: [] for task in graph.tasks}
    for task in graph.tasks:
        for earlier in task.after:
            followers[earlier].append(task)
    ready = [task.number for task in graph.tasks if not task.after]
    ordered = []
    while ready:
        ordered.append(graph.tasks[heapq.heappop(ready)])
        for follower in followers[ordered[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower.number)
    assert len(ordered) == len(graph.tasks), "the tasks form a cycle"
    return ordered
