"""Arithmetic on sizes in int32, where builtins lack the int64 or float64 that a program has it in."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.graph import Operation
from headrace.core.registry import raw
from headrace.lite.model import Operator, Tensor, present
from headrace.lite.rules import int32
from headrace.ops.declare import X

_LIMIT = 2**31
_MAX_FACTOR = 1024  # a size times a constant above this is unlikely to fit int32
_MOVES = frozenset("CONCATENATION EXPAND_DIMS GATHER PACK RESHAPE SLICE SQUEEZE STRIDED_SLICE UNPACK".split())
# Their results fit int32 whenever their inputs do.
_NEVER_GROW = _MOVES | {"ARG_MAX", "ARG_MIN", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"}
_QUOTIENTS: dict[str, Callable[[X, X], X]] = {
    "": lambda x, y: raw.TruncateDiv(x, y),
    "Floor": lambda x, y: x // y,
    "Ceil": lambda x, y: x // y + int32(raw.NotEqual(x % y, 0)),
}


def _is_small(x: Tensor | None, limit: int = _LIMIT) -> bool:
    if x is None or x.data is None or not x.dtype.is_integer:
        return False
    return -limit < int(x.data.min(initial=0)) and int(x.data.max(initial=0)) < limit


def _magnifies(operator: Operator) -> bool:
    """Whether it takes ordinary sizes past int32, as a count of samples in microseconds does."""
    if operator.name == "MUL":
        return any(x.data is not None and not _is_small(x, _MAX_FACTOR + 1) for x in operator.inputs)
    return operator.name == "POW"


class Sizes:
    """Follows the operators of one subgraph."""

    def __init__(self) -> None:
        self._likely: set[Tensor] = set()
        self._certain: set[Tensor] = set()

    def note(self, operator: Operator) -> None:
        is_shape = operator.name == "SHAPE"
        if is_shape or (operator.inputs and self._are_likely(operator) and not _magnifies(operator)):
            self._likely.update(operator.outputs)
        if is_shape or (operator.name in _NEVER_GROW and all(map(self.fits, operator.inputs))):
            self._certain.update(operator.outputs)

    def _are_likely(self, operator: Operator) -> bool:
        return all(x in self._likely or _is_small(x) for x in operator.inputs)

    def fits(self, x: Tensor) -> bool:
        """Whether `x` fits int32 for every input of the model."""
        return x in self._certain or _is_small(x)

    def can_narrow(self, operator: Operator) -> bool:
        """Whether it may run in int32, once its inputs are known to fit."""
        return operator.name in _NEVER_GROW and self._are_likely(operator)


def whole_quotient(op: Operation, values: Mapping[int, Any]) -> tuple[Callable[[X, X], X], list[Tensor]] | None:
    """If `op` casts a quotient of int32s back to integers, a rule that gives that without float64, and its inputs."""
    if op.type != "Cast" or not op.outputs[0].dtype.is_integer or op.inputs[0].dtype is not dtypes.float64:
        return None
    step = op.inputs[0].op
    rounding, division = (step.type, step.inputs[0].op) if step.type in ("Floor", "Ceil") else ("", step)
    if division.type != "RealDiv":
        return None
    operands = [_as_whole(x, values) for x in division.inputs]
    if None in operands or all(values[id(x)].data is not None for x in division.inputs):
        return None
    return lambda x, y: raw.Cast(_QUOTIENTS[rounding](x, y), DstT=op.outputs[0].dtype), present(operands)


def _as_whole(x: X, values: Mapping[int, Any]) -> Tensor | None:
    if (data := values[id(x)].data) is not None:
        return Tensor.constant(data.astype(np.int32)) if (abs(data) < _LIMIT).all() and not (data % 1).any() else None
    return values[id(x.op.inputs[0])] if x.op.type == "Cast" and x.op.inputs[0].dtype is dtypes.int32 else None


def checked_int32(x: X) -> X:
    """Narrows `x`. Runtimes have no assertion, so a division by zero stops them if it does not fit."""
    return raw.FloorDiv(int32(x), int32((x > -_LIMIT) & (x < _LIMIT)))
