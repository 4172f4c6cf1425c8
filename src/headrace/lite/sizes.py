"""Which int64 tensors follow from shapes, so that a builtin with no int64 kernel may take them as int32."""

from headrace.core.registry import raw
from headrace.lite.model import Operator, Tensor
from headrace.lite.rules import int32
from headrace.ops.declare import X

_LIMIT = 2**31
_MAX_FACTOR = 1024  # a size times a constant above this is unlikely to fit int32
_MOVES = frozenset("CONCATENATION EXPAND_DIMS GATHER PACK RESHAPE SLICE SQUEEZE STRIDED_SLICE UNPACK".split())
# Their results fit int32 whenever their inputs do.
_NEVER_GROW = _MOVES | {"ARG_MAX", "ARG_MIN", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"}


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


def checked_int32(x: X) -> X:
    """Narrows `x`. Runtimes have no assertion, so a division by zero stops them if it does not fit."""
    return raw.FloorDiv(int32(x), int32((x > -_LIMIT) & (x < _LIMIT)))
