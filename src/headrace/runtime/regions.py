"""A region: the longest run of ops from some position that compiles into one native call."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.compiler.arrays import NeedsValue
from headrace.compiler.ir import NotCompilable, Value
from headrace.compiler.passes import behind_reshapes
from headrace.compiler.sizes import Size
from headrace.core.shapes import is_known
from headrace.core.storage import aligned_empty
from headrace.runtime import debug, jit
from headrace.runtime.native import NativeProgram, Plan, new_program
from headrace.runtime.specialise import Literal, NeedsInputs, Outside, Specialiser
from headrace.runtime.traced import DenseList, Stack, TracedVariable
from headrace.runtime.variants import OptionalValue, TensorList

if TYPE_CHECKING:
    from headrace.runtime.executor import Executor

Fact = tuple[int, str]  # a slot, and what is observed of it
Launch = Callable[[list[Any]], int]
_MAX_LAUNCHES = 512
_MAX_VERSIONS = 128
_ALIGNED_BYTES = 16384  # smaller outputs are not worth aligning


def _observed(slots: list[Any], slot: int, what: str) -> tuple[int, ...]:
    value = slots[slot]
    if what == "shape":
        return value.shape
    if what == "state":
        return value.array.shape
    if what == "value":
        return tuple(value.ravel().tolist()) if value.size <= 64 else ()
    if what == "alias":
        return tuple([other for other, held in enumerate(slots) if held is value])
    found = value.item_shapes()
    return (value.length, *found[0]) if len(found) == 1 else (value.length, -1, len(found))


class Region:
    """Keeps one version of the code for each kind of input that it has met."""

    def __init__(self, executor: "Executor", start: int) -> None:
        self.executor, self.start = executor, start
        self.constants: set[int] = set()  # slots whose integers shapes depend on
        self.versions: list[Version] = []
        self._facts: dict[Fact, None] = {}
        self._history: list[dict[Fact, tuple[int, ...]]] = []
        self._table: tuple[Callable[[list[Any]], Any], dict[Any, Launch]] = (lambda slots: (), {})

    def run(self, slots: list[Any]) -> int:
        """Runs from the start as far as it can, and gives the position to go on from."""
        key_of, launches = self._table
        return (launches.get(key_of(slots)) or self._prepare(slots))(slots)

    def _prepare(self, slots: list[Any]) -> Launch:
        with jit.lock:
            launch = next(filter(None, (version.bind(slots) for version in self.versions)), None)
            if launch is None:
                version = self._compile(slots)
                launch = version.bind(slots)
                assert launch is not None, "a version's own guards fail"
                self.versions = [*self.versions[-_MAX_VERSIONS:], version]
            key_of, launches = self._table
            if len(launches) >= _MAX_LAUNCHES:
                launches.clear()
            launches[key_of(slots)] = launch
            return launch

    def _compile(self, slots: list[Any]) -> "Version":
        while True:
            try:
                version = Version(self, slots)
                break
            except NeedsInputs as needed:
                self.constants |= needed.slots
        self._history = [*self._history[-_MAX_VERSIONS:], {fact: _observed(slots, *fact) for fact in version.facts}]
        if not self._facts.keys() >= version.facts.keys():
            self._facts.update(dict.fromkeys(version.facts))
            self._table = (self._key_function(slots), {})
        return version

    def _key_function(self, slots: list[Any]) -> Callable[[list[Any]], Any]:
        parts = []
        for slot, what in self._facts:
            if what == "shape":
                parts.append(f"slots[{slot}].shape")
            elif what == "state" and not (slot in self.executor.fixed and is_known(slots[slot].declared)):
                parts.append(f"slots[{slot}].array.shape")
            elif what != "state" and not (what == "alias" and slot in self.executor.fixed):
                parts.append(f"observed(slots, {slot}, {what!r})")
        return eval(f"lambda slots: ({''.join(part + ', ' for part in parts)})", {"observed": _observed})

    def varying(self, fact: Fact, values: tuple[int, ...]) -> list[bool]:
        """Which of these numbers have changed between calls, once there have been enough versions."""
        earlier = [seen[fact] for seen in self._history if len(seen.get(fact, ())) == len(values)]
        enough = len(earlier) >= self.executor.patience and fact[1] != "alias"
        return [enough and value >= 2 and any(seen[i] != value for seen in earlier) for i, value in enumerate(values)]


class Version:
    """A region compiled for some facts about its inputs, whose numbers may be symbols."""

    def __init__(self, region: Region, slots: list[Any]) -> None:
        self.executor = executor = region.executor
        self.facts: dict[Fact, tuple[Any, ...]] = {}
        program = new_program()
        symbols: dict[int, Size] = {}

        def observe(slot: int, what: str) -> tuple[Any, ...]:
            values = _observed(slots, slot, what)
            varying = region.varying((slot, what), values)
            for value, varies in zip(values, varying):
                if varies and value not in symbols:
                    symbols[value] = program.symbols.new(value)
            return self.facts.setdefault(
                (slot, what), tuple([symbols[v] if varies else v for v, varies in zip(values, varying)])
            )

        specialiser = Specialiser(program, observe, region.constants)
        with program.building():
            made = self._specialise(specialiser, region.start, slots)
            self._params = specialiser.params
            self._results: dict[Value, int] = {}
            self._written = {v.slot: v for v in specialiser.variables.values() if v.value is not v.initial}
            self._resized: list[tuple[int, int]] = []
            for slot, variable in self._written.items():
                if variable.value.shape == variable.initial.shape and variable.initial in self._params:
                    program.overwrites[len(program.top.results)] = variable.initial
                else:
                    self._resized.append((slot, len(program.top.results)))
                program.top.results.append(variable.value)
            self._program = program
            self._exports = [
                (slot, self._export(value)) for slot, value in made.items() if executor.last_use[slot] >= self.end
            ]
        self._dead = [
            slot for slot, last in enumerate(executor.last_use) if region.start <= last < self.end and slot not in made
        ]
        self._result_types = [
            None if n in program.overwrites else (x.shape, x.dtype) for n, x in enumerate(program.top.results)
        ]
        self.native = NativeProgram(program)
        self._evaluate = program.symbols.evaluator(list(self.native.sizes.values()))
        self._symbols = program.symbols.names
        del self._program

    def _specialise(self, specialiser: Specialiser, start: int, slots: list[Any]) -> dict[int, Any]:
        code = self.executor.code
        made: dict[int, Any] = {}
        outside = functools.cache(lambda slot: Outside(slot, slots[slot]))
        self.end, self.ends_on_host, reason = len(code), False, "the end"
        for position in range(start, len(code)):
            op_def, attrs, inputs, outputs, site = code[position]
            states = specialiser.states() if op_def.traced else None
            try:
                results = specialiser.apply(op_def, [made[s] if s in made else outside(s) for s in inputs], attrs, site)
            except NotCompilable as refusal:
                if states is not None:
                    specialiser.restore(states)
                self.end, reason = position, f"{op_def.name}: {refusal}"
                self.ends_on_host = position == start or not isinstance(refusal, NeedsValue)
                break
            made.update(zip(outputs, results, strict=True))
        debug.show(
            "regions", lambda: f"ops {start} to {self.end} are one region, for {self.facts}; it stops at {reason}"
        )
        return made

    def _export(self, value: Any) -> Callable[..., Any]:
        """A function from `(slots, objects, plan, heaps)` after a run to the host's form of `value`."""
        if type(value) is Value:
            return self._export_array(value)
        if type(value) is Literal:
            return lambda *_: value.value
        if type(value) in (Outside, TracedVariable):
            slot = value.slot
            return lambda slots, *_: slots[slot]
        if type(value) is OptionalValue:
            present, parts = self._export(value.present), [self._export(part) for part in value.values or ()]
            return lambda *run: OptionalValue(present(*run), [part(*run) for part in parts] if present(*run) else None)
        dtype, length = value.dtype, self._export(value.size())
        shape = value.element_shape and tuple(
            [None if type(extent) is Size else extent for extent in value.element_shape]
        )
        if type(value) is DenseList and value.buffer is not None:
            buffer = self._export(value.buffer)
            return lambda *run: TensorList(dtype, shape, buffer(*run)[: int(length(*run))])
        if type(value) is not Stack or value.heap is None:
            return lambda *run: TensorList(dtype, shape, [None] * int(length(*run)))
        heap = value.heap
        self._program.kept_heaps.append(heap)

        def stack(slots: list[Any], objects: tuple[Any, ...], plan: Plan, heaps: Any) -> TensorList:
            dims = (int(length(slots, objects, plan, heaps)), *plan.shape(heap.shape))
            return TensorList(dtype, shape, np.ndarray(dims, heap.dtype, (heaps or {}).get(heap)))

        return stack

    def _export_array(self, value: Value) -> Callable[..., Any]:
        known = value.known
        if known is not None and known.dtype != object:
            return lambda *_: known
        params, base = self._program.top.params, behind_reshapes(value)
        if (
            base in self._params
            and base not in self._program.overwrites.values()
            and not any(type(n) is Size for n in value.shape)
        ):
            position, shape = params.index(base), value.shape
            return lambda slots, objects, *_: objects[position].reshape(shape)
        if value not in self._results:
            self._results[value] = len(self._program.top.results)
            self._program.top.results.append(value)
        position = len(params) + self._results[value]
        return lambda slots, objects, *_: objects[position]

    def bind(self, slots: list[Any]) -> Launch | None:
        """The way to run this version on these inputs, or None if it does not serve them."""
        values: dict[str, int] = {}
        for fact, expected in self.facts.items():
            found = _observed(slots, *fact)
            if len(found) != len(expected):
                return None
            for number, size in zip(found, expected):
                if number != (values.setdefault(size.code, number) if type(size) is Size else size):
                    return None
        sizes = self._evaluate(*[values[name] for name in self._symbols])
        if sizes is None:
            return None
        return self._launcher(Plan(self.native, dict(zip(self.native.sizes, sizes))))

    def _launcher(self, plan: Plan) -> Launch:
        """Writes the Python around the native call out as straight code, which is several times faster."""
        scope: dict[str, Any] = {"plan": plan, "run": plan.run, "by_identity": id, "on_host": self.executor.run_on_host}
        objects = []
        for slot, what in self._params.values():
            state = ".exclusive()" if slot in self._written else ".read()"
            objects.append(f"slots[{slot}]" + {"shape": "", "state": state, "list": ".stack()"}[what])
        reads = [f"a{n} = {text}" for n, text in enumerate(objects) if not text.endswith(".exclusive()")]
        objects = [text if text.endswith(".exclusive()") else f"a{n}" for n, text in enumerate(objects)]
        for number, result in enumerate(self._result_types):
            if result is not None:
                scope[f"new{number}"] = _allocator(plan.shape(result[0]), result[1])
            objects.append("None" if result is None else f"new{number}()")
        call = [
            f"objects = ({''.join(text + ', ' for text in objects)})",
            "heaps = run(objects)" if self.native.steps else "heaps = None",
        ]
        call += [f"slots[{slot}].array = objects[{len(self._params) + number}]" for slot, number in self._resized]
        if self._written:
            call = [
                f"locks = sorted([{', '.join(f'slots[{slot}].lock' for slot in self._written)}], key=by_identity)",
                "held = 0",
                "try:",
                "    for lock in locks:",
                "        lock.acquire()",
                "        held += 1",
                *[f"    {line}" for line in call],
                "finally:",
                "    for lock in locks[:held]:",
                "        lock.release()",
            ]
        lines = reads + call
        for number, (slot, export) in enumerate(self._exports):
            scope[f"export{number}"] = export
            lines.append(f"slots[{slot}] = export{number}(slots, objects, plan, heaps)")
        if self.end < len(self.executor.code):
            lines += [f"slots[{slot}] = None" for slot in self._dead]
        if self.ends_on_host:
            lines += ["del objects", f"on_host({self.end}, slots)"]
        lines.append(f"return {self.end + self.ends_on_host}")
        exec(compile("\n    ".join(["def launch(slots):", *lines]), "<headrace launch>", "exec"), scope)
        return scope["launch"]


def _allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
    nbytes = int(np.prod(shape, dtype=object)) * dtype.itemsize
    if nbytes < _ALIGNED_BYTES:
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(aligned_empty, shape, dtype, nbytes)
