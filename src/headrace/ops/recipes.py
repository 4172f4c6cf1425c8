"""Remembers what an eager call worked out from its arguments' types and shapes, for the next call like it.

The code on this path is written out for each pattern of arguments: loops over them would cost more than a small op.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.registry import Arg, OpDef
from headrace.core.shapes import TensorShape
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor
from headrace.runtime import eager

# Debugging aids that see every op, with its inputs and outputs.
OBSERVERS: list[Callable[[OpDef, list[Any], list[Any]], None]] = []

_MAX_RECIPES = 1024  # for one op
_CALLS_BEFORE_RECIPE = 3
_PLAIN_ATTRIBUTES = frozenset({bool, int, float, str, DType, type(None)})
_MAX_LITERAL = 32  # numbers in an argument that is remembered by value
_ONLY_INTS = frozenset({int})


def _literal(value: Any, depth: int = 0) -> Any:
    """A key for a number, a short list of them or a shape, or None."""
    kind = type(value)
    if kind is list or kind is tuple:
        if len(value) > _MAX_LITERAL:
            return None
        if _ONLY_INTS.issuperset(map(type, value)):
            return tuple(value)
        items = tuple([_literal(item, depth + 1) for item in value]) if depth < 2 else (None,)
        return None if None in items else items
    if kind is TensorShape:
        return ("shape", value._dims)
    if kind is np.ndarray and not value.ndim and value.dtype.kind in "biuf":
        return value.dtype.char.encode() + value.tobytes()
    if kind is int:
        return value
    if kind is float:
        return value.hex()
    return str(value) if kind is bool else None


def _variable(handle: Any) -> Any:
    held = handle._value
    return (held.dtype.name, held.array.shape, held.declared) if type(held) is VariableStorage else None


def _tensors(items: Any) -> Any:
    key: tuple[Any, ...] = ()
    for x in items if type(items) is list or type(items) is tuple else [None]:
        if type(x) is not EagerTensor:
            return None
        key += x.dtype.name, x._value.shape
    return key


def _key_part(arg: Arg, name: str) -> str:
    if arg.is_list:
        return f"tensors({name})"
    if arg.dtype is dtypes.resource:
        return f"variable({name})"
    value = f", {name}._value.tobytes()" * arg.static
    return f"({name}.dtype.name, {name}._value.shape{value}) if type({name}) is EagerTensor else literal({name})"


@functools.cache
def _defined(source: str) -> Any:
    scope = {"state": state, "OBSERVERS": OBSERVERS, "EagerTensor": EagerTensor, "new": object.__new__}
    exec(compile(source, "<headrace recipe>", "exec"), scope := scope | _HELPERS)
    return scope["make"]


_HELPERS = {"literal": _literal, "variable": _variable, "tensors": _tensors, "errors": errors}
_ENTRY = """
def make(general, recipes):
    def call({names}, /, *, name=None, **given):
        key = None
        if state.graph is None and not OBSERVERS:
            try:
                key = ({key}, *given.items()) if given else ({key},)
                recipe = recipes.get(key)
            except (AttributeError, TypeError):  # something is not an eager tensor, or is a list
                key = recipe = None
            if recipe is not None:
                return recipe({names})
        return general(({names},), name, given, key)
    return call
"""
_RECIPE = """
def make(op_def, runner, attrs, out_types, literals):
    gradient = op_def.gradient
    {unpacking}
    def recipe({names}):
        try:
            values = runner.run([{values}])
        except errors.Fault as fault:
            raise fault.public(op_def.name, errors.user_site()) from None
        {outputs}
        if state.tapes and gradient is not None:
            for tape in state.tapes:
                tape.record(gradient, [{inputs}], {recorded}, attrs)
        return {result}
    return recipe
"""


def _recipe(op_def: OpDef, args: Sequence[Any], inputs: list[Any], attrs: dict[str, Any]) -> Callable[..., Any]:
    tensors, values, unpacking = [], [], ["pass"]
    for number, (arg, value) in enumerate(zip(op_def.inputs, args)):
        if arg.is_list:
            tensors.append(f"*a{number}")
        elif type(value) is EagerTensor:
            tensors.append(f"a{number}")
        else:
            unpacking.append(f"c{number} = literals[{number}]")
            tensors.append(f"c{number}")
        values.append(f"*[x._value for x in a{number}]" if arg.is_list else f"{tensors[-1]}._value")
    single = len(op_def.outputs) == 1 and not op_def.outputs[0].is_list
    source = _RECIPE.format(
        unpacking="; ".join(unpacking),
        names=", ".join(f"a{number}" for number in range(len(args))),
        values=", ".join(values),
        inputs=", ".join(tensors),
        outputs="y = new(EagerTensor); y._value = values[0]; y.dtype = out_types[0]"
        if single
        else "y = list(map(EagerTensor, values, out_types))",
        recorded="[y]" if single else "y[:]",
        result="y" if op_def.outputs else "None",
    )
    out_types = op_def.output_dtypes(attrs)
    runner = eager.Runner(op_def, [x._value for x in inputs], attrs, out_types)
    literals = [
        None if type(value) is EagerTensor or arg.is_list else x
        for arg, value, x in zip(op_def.inputs, args, op_def.group(inputs, attrs))
    ]
    return _defined(source)(op_def, runner, attrs, out_types, literals)


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN_ATTRIBUTES or (type(value) is tuple and {int, float}.issuperset(map(type, value)))


class Recipes:
    """`call` is the op as a function. It hands `general` whatever it has no recipe for."""

    def __init__(self, op_def: OpDef, general: Callable[..., Any]) -> None:
        self._op_def, self._general = op_def, general
        self._recipes: dict[Any, Callable[..., Any]] = {}
        self._calls: dict[Any, int] = {}
        names = [f"a{number}" for number in range(len(op_def.inputs))]
        source = _ENTRY.format(names=", ".join(names), key=", ".join(map(_key_part, op_def.inputs, names)))
        self.call = _defined(source)(self._unfamiliar, self._recipes)

    def _unfamiliar(self, args: tuple[Any, ...], name: str | None, given: dict[str, Any], key: Any) -> Any:
        if state.graph is None and (key is None or None in key):
            plain = [convert_to_tensor(x) if hasattr(x, "_should_act_as_resource_variable") else x for x in args]
            lists = {attr: tuple(value) for attr, value in given.items() if type(value) is list}
            if lists or any(map(operator.is_not, args, plain)):
                return self.call(*plain, name=name, **given | lists)
            key = None
        return self._general(args, name, given, key and functools.partial(self._learn, key, args, given))

    def _learn(self, key: Any, args: Sequence[Any], given: dict[str, Any], inputs: list[Any], attrs: Any) -> None:
        """Notes a call that succeeded. Other attributes than plain ones, such as functions, must not be kept alive."""
        if not all(map(_is_plain, given.values())):
            return
        if len(self._calls) >= _MAX_RECIPES:
            self._calls.clear()
        if len(self._recipes) >= _MAX_RECIPES:
            self._recipes.clear()
        self._calls[key] = self._calls.get(key, 0) + 1
        if self._calls[key] >= _CALLS_BEFORE_RECIPE:
            listed = [x for arg, value in zip(self._op_def.inputs, args) if arg.is_list for x in value]
            arrays = [
                x
                for arg, x in zip(self._op_def.inputs, args)
                if type(x) is EagerTensor and arg.dtype is not dtypes.resource
            ]
            if all(type(x._value) is np.ndarray for x in listed + arrays):
                self._recipes[key] = _recipe(self._op_def, args, inputs, attrs)
