"""Turns ops into the compiler's primitives, for the shapes of one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.compiler import arrays
from headrace.compiler import primitives as p
from headrace.compiler.arrays import NeedsValue
from headrace.compiler.ir import FOLD_SIZE, Block, NotCompilable, Program, Value, check_dtype
from headrace.compiler.recurrences import add_loop
from headrace.core.device_array import DeviceArray
from headrace.core.errors import Fault, Site
from headrace.core.graph import Subgraph, subgraphs
from headrace.core.registry import OpDef
from headrace.core.shapes import is_known
from headrace.core.storage import VariableStorage
from headrace.runtime import traced
from headrace.runtime.bodies import run_body
from headrace.runtime.traced import DenseList, Stack, TracedVariable
from headrace.runtime.variants import TensorList


@dataclass(eq=False)
class Outside:
    """A value from before the region. It becomes a parameter when an op first uses it."""

    slot: int
    value: Any


@dataclass(eq=False)
class Literal:
    """A constant with no native form, such as a string. Only using it ends the region."""

    value: Any


class NeedsInputs(Exception):
    """A static input follows from the integers in these slots. Start again with them as constants."""

    def __init__(self, slots: set[int]) -> None:
        self.slots = slots


class Specialiser:
    """Builds one region's program.

    `observe(slot, what)` gives the "shape" or "value" of an array, the "state" shape of a variable or
    the "list" shape of a list, as ints and sizes, and notes that the program depends on it.
    The slots in `constants` are compiled in by value. Those in `fixed` always hold the same variable,
    and those in `steady` one that seldom changes.
    """

    def __init__(
        self,
        program: Program,
        observe: Callable[[Any, str], Any],
        constants: set[int],
        fixed: set[int],
        steady: set[int],
    ) -> None:
        self.program, self._observe = program, observe
        self._constants, self._fixed, self._steady = constants, fixed, steady
        self.params: dict[Value, tuple[int, str]] = {}  # where each comes from: a slot, and what of it
        self.variables: dict[int, TracedVariable] = {}
        self.resizable: set[int] = set()  # slots of the variables that another thread may give a new shape
        self._variable_slots: list[int] = []
        self._imported: dict[int, Any] = {}

    def use(self, value: Any, *, lists: bool = False) -> Any:
        """The program's form of a value. A host list is copied whole, which only a loop is worth."""
        if type(value) is Literal:
            raise NotCompilable("a constant has no native form")
        if type(value) is not Outside:
            return value
        if value.slot not in self._imported:
            self._imported[value.slot] = self._import(value.slot, value.value, lists or self.program.current.depth > 0)
        return self._imported[value.slot]

    def observe_aliases(self) -> None:
        """Notes that the finished program depends on which of its variables are the same one."""
        if len(self._variable_slots) > 1 and not self._fixed.issuperset(self._variable_slots):
            self._observe(tuple(self._variable_slots), "alias")

    def constant(self, array: Any) -> Any:
        try:
            return self.program.constant(array)
        except NotCompilable:
            return Literal(array)

    def _param(self, slot: int, what: str, dtype: np.dtype[Any]) -> Value:
        check_dtype(dtype)
        shape = self._observe(slot, what)
        if any(extent == 0 for extent in shape):
            return self.program.constant(np.empty([int(extent) for extent in shape], dtype))
        param = self.program.top.add_param(shape, dtype)
        self.params[param] = (slot, what)
        return param

    def _import(self, slot: int, value: Any, lists: bool) -> Any:
        if isinstance(value, np.ndarray | DeviceArray):
            if slot not in self._constants or value.size > FOLD_SIZE:
                return self._param(slot, "shape", value.dtype)
            shape = tuple([int(extent) for extent in self._observe(slot, "shape")])
            return self.program.constant(np.array(self._observe(slot, "value"), object).reshape(shape), value.dtype)
        if type(value) is VariableStorage and value.array is not None:
            self._variable_slots.append(slot)
            if id(value) not in self.variables:
                initial = self._param(slot, "state", value.array.dtype)
                self.variables[id(value)] = TracedVariable(slot, value.contents(), initial)
                if not is_known(value.declared):
                    self.resizable.add(slot)
                elif slot in self._steady:
                    self.program.steady.add(initial)
            return self.variables[id(value)]
        if type(value) is TensorList and lists:
            check_dtype(value.dtype.numpy)
            shape = self._observe(slot, "list")
            if len(value.item_shapes()) > 1:
                raise NotCompilable("the list's elements differ in shape")
            buffer = self._param(slot, "list", value.dtype.numpy) if value.item_shapes() else None
            return DenseList(value.dtype, value.element_shape, shape[0], buffer)
        raise NotCompilable(f"a {type(value).__name__} stays on the host")

    def apply(self, op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any], site: Site) -> Sequence[Any]:
        self.program.origin = (op_def.name, site)
        if op_def.traced is not None:
            return op_def.traced(self, *op_def.group(inputs, attrs), **op_def.options(attrs))
        if op_def.host and op_def.unrolled is None:
            raise NotCompilable("it is a host op")
        args = list(op_def.group([self.use(value) for value in inputs], attrs))
        checked, unknown = list(args), []
        for position, arg in enumerate(op_def.inputs):
            if arg.static:
                if args[position].known is None:
                    unknown.append(args[position])
                    if not op_def.dynamic:
                        raise self._without_values(unknown)
                args[position] = arrays.elements(args[position])
                checked[position] = _unknown_as_none(args[position])
        options = op_def.options(attrs)
        try:
            op_def.shape(*checked, **options)
            results = run_body(op_def, args, options, op_def.output_dtypes(attrs))
        except NeedsValue:
            raise self._without_values(unknown) from None
        except Fault as fault:  # running the op on the host reports it, if the program gets that far
            raise NotCompilable(fault.problem) from None
        return [self.program.constant(result) if isinstance(result, np.ndarray) else result for result in results]

    def _without_values(self, unknown: list[Value]) -> Exception:
        pending, seen, slots = list(unknown), set(), set()
        while pending:
            value = pending.pop()
            if value in seen or value.known is not None:
                continue
            seen.add(value)
            small = value.dtype.kind in "ib" and value.size <= FOLD_SIZE
            if small and self.params.get(value, (0, ""))[1] == "shape":
                slots.add(self.params[value][0])
            elif small and value.node is not None and value.node.primitive.numpy is not None:
                pending += value.node.args
            else:
                return NeedsValue("a shape depends on computed values")
        return NeedsInputs(slots) if slots else NeedsValue("a shape depends on computed values")

    def inline(self, function: Subgraph, args: Sequence[Any]) -> list[Any]:
        values = {id(tensor): arg for tensor, arg in zip(function.inputs, args, strict=True)}
        for op in function.operations:
            results = self.apply(op.op_def, [values[id(x)] for x in op.inputs], op.attrs, op.site)
            values.update(zip(map(id, op.outputs), results, strict=True))
        return [values[id(output)] for output in function.outputs]

    # Control flow

    def states(self) -> dict[TracedVariable, Value]:
        return {variable: variable.value for variable in self.variables.values()}

    def restore(self, states: dict[TracedVariable, Value]) -> dict[TracedVariable, Value]:
        """Puts the variables back as they were, and gives the values of those that had changed."""
        changed = {}
        for variable in self.variables.values():
            before = states.get(variable, variable.initial)
            if variable.value is not before:
                changed[variable], variable.value = variable.value, before
        return changed

    def _holds(self, condition: Subgraph, values: Sequence[Any]) -> Value:
        answer = self.use(self.inline(condition, values)[0])
        if answer.shape:
            raise NotCompilable("the loop's condition is not a scalar")
        return arrays.cast(answer, arrays.BOOL)

    def loop(self, values: Sequence[Any], condition: Subgraph, body: Subgraph) -> list[Any]:
        """Adds a native loop. It is traced again while that shows more of what it carries."""
        program, values = self.program, list(values)
        moving = [i for i, (before, after) in enumerate(zip(body.inputs, body.outputs)) if before is not after]
        for i in moving:
            values[i] = self.use(values[i], lists=True)
            if type(values[i]) is DenseList and _grows_lists(body):
                values[i] = values[i].for_growing()
            if type(values[i]) is Stack and values[i].phase != "filled":
                if values[i].home is not program.current:
                    raise NotCompilable("two loops push onto one list")
                values[i].home = None
        enters = self._holds(condition, values)
        states = self.states()
        written: list[TracedVariable] = []
        while True:
            first = [enters, *[values[i] for i in moving], *[variable.value for variable in written]]
            block = Block(program.current, is_loop=True)
            params = [block.add_param(leaf.shape, leaf.dtype) for value in first for leaf in traced.leaves(value)]
            with program.building(block):
                results = self.inline(body, self._carrying(values, moving, written, first, params))
                following = [self._holds(condition, results), *[self.use(results[i]) for i in moving]]
                following += [variable.value for variable in written]
            newly_written = [variable for variable in self.restore(states) if variable not in written]
            wider = [traced.widened(value, later) for value, later in zip(first, following)]
            if not newly_written and all(a is b or type(a) is Stack for a, b in zip(first, wider)):
                break
            written += newly_written
            for i, value in zip(moving, wider[1:]):
                values[i] = values[i] if type(value) is Stack else value
        with program.building(block):
            block.results = [leaf for a, b in zip(following, wider) for leaf in traced.leaves(traced.widened(a, b))]
        outs = add_loop(program, block, [leaf for value in first for leaf in traced.leaves(value)])
        values = self._carrying(values, moving, written, wider, outs)
        for i in moving:
            if type(values[i]) is Stack:
                values[i].phase = "filled"
        return values

    @staticmethod
    def _carrying(
        values: list[Any], moving: list[int], written: list[TracedVariable], forms: list[Any], leaves: list[Value]
    ) -> list[Any]:
        """The loop's values, with the moving ones and the written variables made from `leaves`."""
        source = iter(leaves)
        _, *carried = [traced.with_leaves(form, source) for form in forms]
        values = list(values)
        for i, value in zip(moving, carried):
            values[i] = value
        for variable, value in zip(written, carried[len(moving) :]):
            variable.write(value)
        return values

    def branch(self, index: Value, branches: Sequence[Subgraph], args: Sequence[Any]) -> list[Any]:
        """Adds a native branch. An index out of range picks the last."""
        if index.known is not None:
            chosen = index.known.item()
            return self.inline(branches[int(chosen) if 0 <= chosen < len(branches) else -1], args)
        program, states = self.program, self.states()
        blocks, outcomes, changes = [Block(program.current) for _ in branches], [], []
        for block, function in zip(blocks, branches):
            with program.building(block):
                outcomes.append(self.inline(function, args))
            changes.append(self.restore(states))
        written = list({variable: None for change in changes for variable in change})
        for outcome, change in zip(outcomes, changes):
            outcome += [change.get(variable, variable.value) for variable in written]
        results = list(outcomes[0])
        differing = [i for i, first in enumerate(results) if any(outcome[i] is not first for outcome in outcomes)]
        for block, outcome in zip(blocks, outcomes):
            with program.building(block):
                for i in differing:
                    results[i] = self.use(outcome[i])
                    for other in outcomes:
                        results[i] = traced.widened(results[i], self.use(other[i]))
                    block.results += traced.leaves(results[i])
        node = program.append(p.BRANCH, [index], {"blocks": tuple(blocks)})
        outs = iter([node.add_output(leaf.shape, leaf.dtype) for leaf in blocks[0].results])
        for i in differing:
            results[i] = traced.with_leaves(results[i], outs)
        count = len(results) - len(written)
        for variable, value in zip(written, results[count:]):
            variable.write(value)
        return results[:count]


def _grows_lists(function: Subgraph) -> bool:
    return any(
        op.attrs.get("resize_if_index_out_of_bounds") or any(map(_grows_lists, subgraphs(op.attrs)))
        for op in function.operations
    )


def _unknown_as_none(items: Any) -> Any:
    return (
        [_unknown_as_none(item) for item in items] if type(items) is list else None if type(items) is Value else items
    )
