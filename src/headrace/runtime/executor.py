"""Runs a graph as native regions, with host ops between them."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.core.context import state
from headrace.core.dtypes import INEXACT
from headrace.core.errors import Fault, ResourceExhaustedError, Site, user_site
from headrace.core.graph import Subgraph, subgraphs
from headrace.core.registry import OPS, OpDef
from headrace.core.settings import settings
from headrace.core.tensor import EagerTensor
from headrace.runtime import debug, profiling
from headrace.runtime.bodies import HostCall, run_on_host

if TYPE_CHECKING:
    from headrace.runtime.regions import Region

# Work whose results are the same on NumPy is compiled once it has taken this long there.
COLD_SECONDS = 0.004


class Instruction(NamedTuple):
    """An op that reads and writes numbered slots."""

    op_def: OpDef
    attrs: dict[str, Any]
    inputs: list[int]
    outputs: list[int]
    site: Site


class Executor:
    """`patience` is how many different shapes get code of their own before sizes become symbols."""

    def __init__(self, code: list[Instruction], inputs: int, outputs: list[int], patience: int = 2) -> None:
        self.code, self.input_count, self.outputs, self.patience = code, inputs, outputs, patience
        self.devices: Sequence[Any] = ()  # of each instruction, where there are others than the CPU
        self._blank = [None] * sum(len(instruction.outputs) for instruction in code)
        self.last_use = [-1] * (inputs + len(self._blank))
        for position, instruction in enumerate(code):
            for slot in instruction.inputs:
                self.last_use[slot] = position
        for slot in outputs:
            self.last_use[slot] = len(code)
        self.cold_seconds = 0.0  # how long it may yet run on NumPy, op by op
        self.fixed: set[int] = set()  # slots that hold the same variable in every call
        self.steady: set[int] = set()  # those of them that no op here changes
        self.regions: dict[int, Region] = {}
        self._host_calls: dict[tuple[OpDef, int], HostCall] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        slots = [*inputs, *self._blank]
        position, end = 0, len(self.code)
        if self.cold_seconds > 0:
            began = time.perf_counter()
            for position in range(end):
                self.run_on_host(position, slots)
            position = end
            self.cold_seconds -= time.perf_counter() - began
        try:
            while position < end:
                position = (self.regions.get(position) or self._region(position)).run(slots)
        except MemoryError as error:
            raise Fault(f"out of memory: {error}", running=ResourceExhaustedError).public(
                self.code[position].op_def.name, self.code[position].site or user_site()
            ) from None
        return [slots[slot] for slot in self.outputs]

    def _region(self, start: int) -> "Region":
        from headrace.runtime.regions import Region

        return self.regions.setdefault(start, Region(self, start))

    def host_results(self, op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[Any]:
        if op_def.reenters:  # a gradient may yet change the attributes of a loop or a branch
            return run_on_host(op_def, inputs, attrs)
        if (call := self._host_calls.get(key := (op_def, id(attrs)))) is None:
            call = self._host_calls[key] = HostCall(op_def, attrs, len(inputs))
        return call(inputs)

    def run_on_host(self, position: int, slots: list[Any]) -> None:
        op_def, attrs, inputs, outputs, site = self.code[position]
        began = profiling.current and time.perf_counter()
        try:
            results = self.host_results(op_def, [slots[slot] for slot in inputs], attrs)
        except Fault as fault:
            raise fault.public(op_def.name, site or user_site()) from None
        if began and profiling.current:
            profiling.current.add(profiling.current.named(op_def.name, site, "on the host"), began)
        for slot, result in zip(outputs, results):
            slots[slot] = result
        for slot in inputs:
            if self.last_use[slot] == position:
                slots[slot] = None


def _same_bits_on_numpy(function: Subgraph) -> bool:
    """Whether the graph only moves data, counts and calls the host, so that compiling it can wait."""
    return all(
        op.op_def.exact
        or (op.op_def.host and op.op_def.unrolled is None)
        or not (op.op_def.traced or any(x.dtype in INEXACT for x in (*op.inputs, *op.outputs)))
        for op in function.operations
    )


def _maybe_written(function: Subgraph) -> list[Any]:
    """The tensors that an op with effects takes, which for a variable's handle means that it may change."""
    found = []
    for op in function.operations:
        inner = subgraphs(op.attrs) if op.op_def.traced else []
        for body in inner:
            written = {id(x) for x in _maybe_written(body)}
            found += [x for x, param in zip(op.inputs[::-1], body.inputs[::-1]) if id(param) in written]
        found += op.inputs if op.has_effects and not inner else []
    return found


def executor_for(function: Subgraph) -> Executor:
    executor = function.cache.get(Executor)
    if executor is None:
        debug.show("graph", lambda: function)
        slots = {id(tensor): slot for slot, tensor in enumerate(function.inputs)}
        count, code = len(function.inputs), []
        for op in function.operations:
            outputs = list(range(count, count + len(op.outputs)))
            op_def, inputs = op.op_def, op.inputs
            if op.type == "Log" and (source := inputs[0].op).type == "Softmax" and id(source.inputs[0]) in slots:
                op_def, inputs = OPS["LogSoftmax"], source.inputs  # as in TensorFlow, it is then finite
            code.append(Instruction(op_def, op.attrs, [slots[id(x)] for x in inputs], outputs, op.site))
            slots.update(zip(map(id, op.outputs), outputs))
            count += len(outputs)
        executor = Executor(code, len(function.inputs), [slots[id(output)] for output in function.outputs])
        if function.graph.outer is None:
            executor.fixed = {
                slot for slot, x in enumerate(function.inputs) if type(x.op.attrs.get("_outside")) is EagerTensor
            }
            executor.steady = executor.fixed - {slots[id(x)] for x in _maybe_written(function)}
        if _same_bits_on_numpy(function):
            executor.cold_seconds = COLD_SECONDS * (1 + len(code) / 16)
        if settings.optimizer["disable_meta_optimizer"]:
            executor.cold_seconds = math.inf
        executor = function.cache.setdefault(Executor, executor)
    return executor


def inner_executor(function: Subgraph) -> Executor:
    """For the body of a loop or branch that the host interprets."""
    return (state.executor_for or executor_for)(function)
