"""Remembers what an eager call worked out from its arguments' types and shapes, for the next call like it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.registry import OpDef
from headrace.core.storage import VariableStorage
from headrace.core.tensor import EagerTensor
from headrace.runtime import eager

_MAX_RECIPES = 1024  # for one op
_CALLS_BEFORE_RECIPE = 3
_PLAIN_ATTRIBUTES = frozenset({bool, int, float, str, DType, type(None)})
_MAX_LITERAL = 32  # numbers in an argument that is remembered by value


def _literal(value: Any) -> Any:
    """A key for a number or a short list of integers, or None."""
    kind = type(value)
    if kind is int or kind is bool:
        return kind, value
    if kind is float:
        return value.hex()
    if (kind is list or kind is tuple) and len(value) <= _MAX_LITERAL and set(map(type, value)) <= {int}:
        return tuple(value)
    return None


class Recipes:
    def __init__(self, op_def: OpDef) -> None:
        self._op_def = op_def
        self._static = [arg.static for arg in op_def.inputs]
        self._lists = [arg.is_list for arg in op_def.inputs]
        self._known: dict[Any, Any] = {}  # for each key, how often it was seen, and then its recipe

    def key(self, args: Sequence[Any], given: dict[str, Any]) -> tuple[Any, list[Any]]:
        """What a recipe depends on, or None if there can be none; and the flat inputs, with None for literals."""
        key: list[Any] = []
        inputs: list[Any] = []
        for value, static, is_list in zip(args, self._static, self._lists, strict=True):
            if hasattr(value, "_should_act_as_resource_variable"):
                value = convert_to_tensor(value)
            if type(value) is EagerTensor:
                array = value._value
                if type(array) is np.ndarray:
                    key += (value.dtype.name, array.shape, array.tobytes() if static else None)
                elif type(array) is VariableStorage and array.array is not None:
                    key += (array.dtype.name, array.array.shape, array.declared)
                else:
                    return None, inputs
                inputs.append(value)
            elif is_list:
                for item in value if type(value) is list or type(value) is tuple else [None]:
                    if type(item) is not EagerTensor or type(item._value) is not np.ndarray:
                        return None, inputs
                    key += (item.dtype.name, item._value.shape)
                inputs += value
                key.append(len(value))
            elif (literal := _literal(value)) is not None:
                key.append(literal)
                inputs.append(None)
            else:
                return None, inputs
        for name, value in given.items():
            if type(value) is list or type(value) is tuple:
                value = _literal(value)
                if value is None:
                    return None, inputs
            elif type(value) not in _PLAIN_ATTRIBUTES:
                return None, inputs
            key += (name, value)
        return tuple(key), inputs

    def follow(self, key: Any, inputs: list[Any]) -> list[EagerTensor] | None:
        """The outputs, or None where there is no recipe yet."""
        recipe = self._known.get(key)
        if type(recipe) is not tuple:
            return None
        run, literals, attrs, out_types = recipe
        for position, tensor in literals:
            inputs[position] = tensor
        try:
            outputs = list(map(EagerTensor, run([x._value for x in inputs]), out_types))
        except errors.Fault as fault:
            raise fault.public(self._op_def.name, errors.user_site()) from None
        if state.tapes and self._op_def.gradient is not None:
            for tape in state.tapes:
                tape.record(self._op_def.gradient, inputs, outputs, attrs)
        return outputs

    def learn(self, key: Any, given: list[Any], inputs: list[Any], attrs: dict[str, Any]) -> None:
        """Notes a call that succeeded. `given` is what `key` made of its arguments, and `inputs` their tensors."""
        seen = self._known.get(key, 0)
        if type(seen) is not int:
            return
        if len(self._known) >= _MAX_RECIPES:
            self._known.clear()
        self._known[key] = seen + 1
        if seen + 1 >= _CALLS_BEFORE_RECIPE:
            out_types = self._op_def.output_dtypes(attrs)
            run = eager.runner(self._op_def, [x._value for x in inputs], attrs, out_types)
            literals = [(position, tensor) for position, tensor in enumerate(inputs) if given[position] is None]
            self._known[key] = (run, literals, attrs, out_types)
