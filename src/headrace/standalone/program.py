"""A traced function as one program for a target, with its weights folded and packed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler import passes
from headrace.compiler import primitives as p
from headrace.compiler.ir import NotCompilable, Program, Value
from headrace.core import shapes
from headrace.core.errors import UnimplementedError
from headrace.core.graph import Operation, Subgraph, subgraphs
from headrace.core.storage import VariableStorage
from headrace.runtime.native import NativeProgram, Plan, new_program
from headrace.runtime.specialise import Specialiser
from headrace.runtime.traced import TracedVariable
from headrace.targets.cpu.tiling import program_for
from headrace.targets.llvm.machine import Machine


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class WholeProgram(NamedTuple):
    """`sources` has, for each parameter that is left, the position of an input or an array of weights."""

    program: Program
    sources: list[Any]


def _empty_program(machine: Machine) -> Program:
    """Products of weights alone take this machine's form, since they run here."""
    there, here = program_for(machine).expansions[p.CONTRACT], new_program().expansions[p.CONTRACT]

    def expand(program: Program, a: Value, b: Value, **attrs: int) -> Value:
        fixed = all(program.is_steady(x) or x.known is not None for x in (a, b))
        return (here if fixed else there)(program, a, b, **attrs)

    return Program({p.CONTRACT: expand})


def _host_ops(op: Operation) -> list[Operation]:
    inner = [found for body in subgraphs(op.attrs) for part in body.operations for found in _host_ops(part)]
    needs_python = op.op_def.host and not (op.op_def.traced or op.op_def.unrolled)
    return [*inner, op] if needs_python else inner


class _Builder:
    """Goes on past an op that cannot be compiled, so as to name them all."""

    def __init__(self, program: Program) -> None:
        self.program, self.refusals = program, dict[str, None]()
        self.specialiser = Specialiser(program, self._observe, set(), set(), set())

    @staticmethod
    def _observe(slot: int, what: str) -> Any:
        raise AssertionError("every input is given as a value of the program")

    def captured(self, value: Any) -> Any:
        if type(value) is not VariableStorage:
            return self.specialiser.constant(value) if isinstance(value, np.ndarray) else None
        initial = self.specialiser.constant(value.read())
        if type(initial) is not Value:
            return None
        return self.specialiser.variables.setdefault(id(value), TracedVariable(-1, value.contents(), initial))

    def refuse(self, op: Operation, reason: Any) -> None:
        self.refusals[f"{op.type} in {op.name}: {reason}"] = None

    def _stand_in(self, tensor: Any) -> Value | None:
        if not shapes.is_known(tensor._dims) or not (tensor.dtype.is_floating or tensor.dtype.is_integer):
            return None
        return self.program.top.add_param(tensor._dims, tensor.dtype.numpy)

    def apply(self, op: Operation, inputs: list[Any]) -> Sequence[Any]:
        before = self.specialiser.states() if op.has_effects else {}
        if host_ops := _host_ops(op):
            for found in host_ops:
                self.refuse(found, "it has no native form")
        elif not any(value is None for value in inputs):
            try:
                results = self.specialiser.apply(op.op_def, inputs, op.attrs, op.site)
                if not (before and self.specialiser.restore(before)):
                    return results
                self.refuse(op, "it changes a variable")
            except NotCompilable as reason:
                self.refuse(op, reason)
        elif not self.refusals:
            self.refuse(op, "it reads state that has no native form")
        return [self._stand_in(output) for output in op.outputs]


def _needed(function: Subgraph) -> list[Operation]:
    wanted, kept = {output.op for output in function.outputs}, []
    for op in reversed(function.operations):
        if op in wanted or op.has_effects:
            kept.append(op)
            wanted.update(x.op for x in op.inputs)
    return kept[::-1]


def whole_program(
    function: Subgraph, inputs: Sequence[Port], captured: Sequence[Any], machine: Machine
) -> WholeProgram:
    builder = _Builder(program := _empty_program(machine))
    with program.building():
        params = [program.top.add_param(port.shape, port.dtype) for port in inputs]
        values = dict(zip(map(id, function.inputs), [*params, *map(builder.captured, captured)], strict=True))
        for op in _needed(function):
            values.update(zip(map(id, op.outputs), builder.apply(op, [values[id(x)] for x in op.inputs])))
        program.top.results = [values[id(output)] for output in function.outputs]
    for output, result in zip(function.outputs, program.top.results):
        if type(result) is not Value and not builder.refusals:
            builder.refuse(output.op, f"a result of type {output.dtype.name} has no native form")
    if not builder.refusals:
        passes.drop_unused(program)
        growing = [node.origin[0] for node in program.top.walk() if node.primitive is p.PUSH]
        builder.refusals = {f"{name} in a loop: its list has no fixed size": None for name in growing}
    if builder.refusals:
        raise UnimplementedError(None, None, "\n  ".join(["these ops cannot be compiled:", *builder.refusals]))
    sources: dict[Value, Any] = {param: position for position, param in enumerate(params)} | _weights(program)
    passes.own_boundaries(program.top)
    return WholeProgram(program, [sources[param] for param in program.top.params])


def _weights(program: Program) -> dict[Value, Any]:
    """Runs the work on constants now. Its results become parameters."""
    split = passes.split_steady(program)
    if split is None:
        return {}
    early, meanings = split
    arrays = {meanings[result]: np.empty(result.shape, result.dtype) for result in early.top.results}
    passes.drop_unused(early)
    Plan(NativeProgram(early), {}).run(tuple(arrays.values()))
    passes.drop_unused(program)
    return arrays
