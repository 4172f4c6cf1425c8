"""A region compiled for some facts about its inputs, and the Python that runs around its native call."""

import functools
from _thread import LockType
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.compiler import passes
from headrace.compiler.arrays import NeedsValue
from headrace.compiler.ir import Heap, NotCompilable, Program, Value
from headrace.compiler.sizes import Size
from headrace.core.device_array import on_host
from headrace.core.storage import VariableStorage, last_change, mark_changed
from headrace.runtime import debug
from headrace.runtime.compiled import BoundProgram
from headrace.runtime.devices import CPU, Device
from headrace.runtime.specialise import Literal, Outside, Specialiser
from headrace.runtime.traced import DenseList, Stack, TracedVariable
from headrace.runtime.variants import OptionalValue, TensorList, optionals

if TYPE_CHECKING:
    from headrace.runtime.regions import Region

Fact = tuple[Any, str]  # a slot, and what is observed of it; for "alias", several slots
Launch = Callable[[list[Any]], int]


def observed(slots: list[Any], slot: Any, what: str) -> tuple[int, ...]:
    if what == "alias":
        first: dict[int, int] = {}
        return tuple([first.setdefault(id(slots[each]), each) for each in slot])
    value = slots[slot]
    if what == "shape":
        return value.shape
    if what == "state":
        return value.array.shape
    if what == "value":
        return tuple(value.ravel().tolist()) if value.size <= 64 else ()
    found = value.item_shapes()
    return (value.length, *found[0]) if len(found) == 1 else (value.length, -1, len(found))


class _Kept:
    """What a region computes from steady variables alone, such as packed weights. It is kept until one changes."""

    def __init__(self, program: Program, device: Device, variables: Callable[[Value], VariableStorage]) -> None:
        passes.drop_unused(program)
        self._variables = [variables(param) for param in program.top.params]
        self._allocators = [device.allocator(result.shape, result.dtype) for result in program.top.results]
        self._plan, self._read = device.compiled(program).plan({}), device.read
        self._state: tuple[int, Any, tuple[Any, ...]] = (-1, None, ())

    def __call__(self) -> tuple[Any, ...]:
        checked, versions, arrays = self._state
        now = last_change[0]
        if checked != now:
            current = [variable.version for variable in self._variables]
            if current != versions:
                self._state = (-1, None, ())
                arrays = tuple([allocate() for allocate in self._allocators])
                self._plan.run((*map(self._read, self._variables), *arrays))
            self._state = (now, current, arrays)
        return arrays


class _Source:
    """Python source under construction, and the objects that it names."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {"TensorList": TensorList, "OptionalValue": OptionalValue, "ndarray": np.ndarray}
        self._names: dict[int, str] = {}

    def name(self, item: Any) -> str:
        name = self._names.setdefault(id(item), f"x{len(self._names)}")
        self.scope[name] = item
        return name


class Version:
    """The numbers in its facts may be symbols, so one version can serve many shapes."""

    def __init__(self, region: "Region", slots: list[Any]) -> None:
        self.executor = executor = region.executor
        self.facts: dict[Fact, tuple[Any, ...]] = {}
        self.device: Device = executor.devices[region.start] if executor.devices else CPU
        program = self.device.new_program()
        symbols: dict[int, Size] = {}

        def observe(slot: Any, what: str) -> tuple[Any, ...]:
            values = observed(slots, slot, what)
            varying = region.varying((slot, what), values)
            for value, varies in zip(values, varying):
                if varies and value not in symbols:
                    symbols[value] = program.symbols.new(value)
            sizes = [symbols[value] if varies else value for value, varies in zip(values, varying)]
            return self.facts.setdefault((slot, what), tuple(sizes))

        specialiser = Specialiser(program, observe, region.constants, executor.fixed, executor.steady)
        with program.building():
            made = self._specialise(specialiser, region.start, slots)
            writer = _LaunchWriter(program, specialiser, self.device, bool(executor.devices))
            exports = {
                slot: writer.export(value) for slot, value in made.items() if executor.last_use[slot] >= self.end
            }
        specialiser.observe_aliases()
        passes.drop_unused(program)
        writer.keep_steady_work(slots)
        self.native = self.device.compiled(program)
        lines = writer.call(bool(self.native.steps), region.start_again) + [
            f"slots[{slot}] = {text}" for slot, text in exports.items()
        ]
        if self.end < len(executor.code):
            used = {slot for instruction in executor.code[region.start : self.end] for slot in instruction.inputs}
            spent = sorted(slot for slot in used if executor.last_use[slot] < self.end)
            lines += [f"slots[{slot}] = None" for slot in spent if slot not in made]
        if self.ends_on_host:
            lines.append(f"{writer.source.name(executor.run_on_host)}({self.end}, slots)")
        self._launcher = writer.launcher([*lines, f"return {self.end + self.ends_on_host}"])
        self._evaluate = program.symbols.evaluator(list(self.native.sizes.values()))
        self._symbols, self.has_resizable = program.symbols.names, bool(specialiser.resizable)

    def _specialise(self, specialiser: Specialiser, start: int, slots: list[Any]) -> dict[int, Any]:
        code = self.executor.code
        made: dict[int, Any] = {}
        outside = functools.cache(lambda slot: Outside(slot, slots[slot]))
        self.end, self.ends_on_host, reason = len(code), False, "the end"
        for position in range(start, len(code)):
            if self.executor.devices and self.executor.devices[position] is not self.device:
                self.end, reason = position, "an op on another device"
                break
            op_def, attrs, inputs, outputs, site = code[position]
            states = specialiser.states() if op_def.traced and op_def.reenters else None
            try:
                results = specialiser.apply(op_def, [made[s] if s in made else outside(s) for s in inputs], attrs, site)
            except NotCompilable as refusal:
                if states is not None:
                    specialiser.restore(states)
                self.end, reason = position, f"{op_def.name}: {refusal}"
                self.ends_on_host = position == start or not isinstance(refusal, NeedsValue)
                break
            made.update(zip(outputs, results, strict=True))
        debug.show("regions", lambda: f"ops {start} to {self.end}, for {self.facts}; it stops at {reason}")
        return made

    def bind(self, slots: list[Any]) -> Launch | None:
        """The way to run this version on these inputs, or None if it does not serve them."""
        values: dict[str, int] = {}
        for fact, expected in self.facts.items():
            found = observed(slots, *fact)
            if len(found) != len(expected):
                return None
            for number, size in zip(found, expected):
                if number != (values.setdefault(size.code, number) if type(size) is Size else size):
                    return None
        sizes = self._evaluate(*[values[name] for name in self._symbols])
        return None if sizes is None else self._launcher(self.native.plan(dict(zip(self.native.sizes, sizes))))


class _LaunchWriter:
    """Writes the Python around a native call out as straight code, which is several times faster than loops."""

    def __init__(self, program: Program, specialiser: Specialiser, device: Device, is_placed: bool) -> None:
        """`is_placed` says that the slots' arrays may be on any device."""
        self.program, self.source, self._device, self._is_placed = program, _Source(), device, is_placed
        self._params, self._resizable = specialiser.params, specialiser.resizable
        self._passed: dict[Value, None] = {}  # parameters that are results as they are
        self._results: dict[Value, str] = {}
        self._written = {v.slot: v for v in specialiser.variables.values() if v.value is not v.initial}
        self._resized: list[str] = []
        self._kept: list[str] = []
        for slot, variable in self._written.items():
            if variable.value.shape == variable.initial.shape and variable.initial in self._params:
                program.overwrites[len(program.top.results)] = variable.initial
            else:
                self._resized.append(f"slots[{slot}].array = r{len(program.top.results)}")
            program.top.results.append(variable.value)
        if any(variable.initial in program.steady for variable in self._written.values()):
            program.steady.clear()  # it was written through another handle

    def export(self, value: Any) -> str:
        """An expression for the host's form of `value` after the call."""
        name = self.source.name
        if type(value) is Value:
            return self._export_array(value)
        if type(value) is Literal:
            return name(value.value)
        if type(value) in (Outside, TracedVariable):
            return f"slots[{value.slot}]"
        if type(value) is OptionalValue:
            present, *listed = [f"{name(on_host)}({self.export(x)})" for x in (value.present, *(value.values or ()))]
            parts = ", ".join(listed)
            return f"OptionalValue({present}, [{parts}] if {present} else None)"
        length = f"int({self.export(value.size())})"
        if type(value) is DenseList and value.buffer is not None:
            items = f"{self.export(value.buffer)}[:{length}]"
        elif type(value) is not Stack or not value.heaps:
            items = f"[None] * {length}"
        else:
            items = ", ".join(self._export_heap(heap, length) for heap in value.heaps)
            if len(value.heaps) > 1:
                items = f"{name(optionals)}({items})"
        shape = value.element_shape and tuple([None if type(size) is Size else size for size in value.element_shape])
        return f"TensorList({name(value.dtype)}, {shape}, {items})"

    def _export_heap(self, heap: Heap, length: str) -> str:
        name = self.source.name
        if heap.only is not None:
            return f"[{self.export(heap.only)}] * {length}"
        self.program.kept_heaps.append(heap)
        dims = f"({length}, *plan.shape({name(heap.shape)}))"
        return f"ndarray({dims}, {name(heap.dtype)}, (heaps or {{}}).get({name(heap)}))"

    def _export_array(self, value: Value) -> str:
        if value.known is not None and value.known.dtype != object:
            return self.source.name(value.known)
        base, results = passes.behind_reshapes(value), self.program.top.results
        if base in self._params and base not in self.program.overwrites.values() and type(value.size) is not Size:
            self._passed[base] = None
            return f"p{id(base)}" if base is value else f"p{id(base)}.reshape({value.shape})"
        if value not in self._results:
            self._results[value] = f"r{len(results)}"
            results.append(value)
        return self._results[value]

    def keep_steady_work(self, slots: list[Any]) -> None:
        if split := passes.split_steady(self.program):
            early, meanings = split
            names = "".join(f"p{id(meanings[result])}, " for result in early.top.results)
            kept = _Kept(early, self._device, lambda param: slots[self._params[meanings[param]][0]])
            self._kept = [f"{names}= {self.source.name(kept)}()"]
            passes.drop_unused(self.program)

    def call(self, has_steps: bool, start_again: Launch) -> list[str]:
        """The lines up to and including the native call."""
        top, overwritten = self.program.top, set(self.program.overwrites.values())
        reads, computed_with = list(self._kept), set(top.params)
        for param in dict.fromkeys([*top.params, *self._passed]):
            if param in self._params and param not in overwritten:
                reads.append(f"p{id(param)} = {self._fetched(*self._params[param], param in computed_with)}")
        fresh = [number for number in range(len(top.results)) if number not in self.program.overwrites]
        reads += [f"r{number} = new{number}()" for number in fresh]
        exclusive = self.source.name(self._device.exclusive)
        objects = [f"{exclusive}(slots[{self._params[p][0]}])" if p in overwritten else f"p{id(p)}" for p in top.params]
        objects += ["None" if n in self.program.overwrites else f"r{n}" for n in range(len(top.results))]
        again = f"return {self.source.name(start_again)}(slots)"
        call = [
            *[
                f"if {f'slots[{slot}].array' if p in overwritten else f'p{id(p)}'}.shape != "
                f"plan.shape({self.source.name(p.shape)}): {again}"
                for p in dict.fromkeys([*top.params, *self._passed])
                if p in self._params and (slot := self._params[p][0]) in self._resizable
            ],
            f"heaps = run(({''.join(f'{text}, ' for text in objects)}))" if has_steps else "heaps = None",
            *self._resized,
        ]
        return reads + (self._locked(call) if self._written else call)

    def _fetched(self, slot: int, what: str, is_computed_with: bool) -> str:
        """An expression for a parameter's array. One that is only passed on stays where it is."""
        name, moves = self.source.name, self._is_placed and is_computed_with
        if what == "state":
            read = self._device.read if moves or not self._is_placed else VariableStorage.held
            return f"{name(read)}(slots[{slot}])"
        array = f"slots[{slot}]" + ".stack()" * (what == "list")
        return f"{name(self._device.take)}({array})" if moves else array

    def _locked(self, lines: Sequence[str]) -> list[str]:
        """Locks are taken and noted in one C call, and released in another: Ctrl-C cannot strike inside those."""
        name, written = self.source.name, [f"slots[{slot}]" for slot in self._written]
        return [
            f"wanted = sorted({{{', '.join(f'{variable}.lock' for variable in written)}}}, key=id)",
            "held = []",
            f"releasing = map({name(LockType.release)}, held)",
            "try:",
            f"    held += filter({name(LockType.acquire)}, wanted)",
            f"    {name(mark_changed)}([{', '.join(written)}])",
            *[f"    {line}" for line in lines],
            "finally:",
            "    any(releasing)",
        ]

    def launcher(self, lines: list[str]) -> Callable[[BoundProgram], Launch]:
        code = compile("\n    ".join(["def launch(slots):", *lines]), "<headrace launch>", "exec")
        results = self.program.top.results
        fresh = {n: (x.shape, x.dtype) for n, x in enumerate(results) if n not in self.program.overwrites}
        shared, allocator = self.source.scope, self._device.allocator

        def for_plan(plan: BoundProgram) -> Launch:
            scope: dict[str, Any] = {
                f"new{n}": allocator(plan.shape(shape), dtype) for n, (shape, dtype) in fresh.items()
            }
            exec(code, scope := scope | shared | {"plan": plan, "run": plan.run})
            return scope["launch"]

        return for_plan
