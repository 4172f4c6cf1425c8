"""Asking whether a variable has a value, and counting with one."""

from headrace.core import dtypes
from headrace.core.errors import Fault, OutOfRangeError
from headrace.ops.declare import X, need_rank, op, scalar_shape
from headrace.ops.variables import _READS, _WRITES, _held


@op("VarIsInitializedOp", "resource: resource -> is_initialized: bool", scalar_shape, host=True, **_READS)
def _is_initialized(variable: X) -> bool:
    return getattr(variable, "array", None) is not None


def _count_shape(variable: X, *, limit: int, T: dtypes.DType) -> tuple[()]:
    need_rank(_held(variable, T), 0, "the variable")
    return ()


@op("ResourceCountUpTo", "resource: resource -> output: T", _count_shape, T=dtypes.INDICES, host=True, **_WRITES)
def _count_up_to(variable: X, *, limit: int, T: dtypes.DType) -> X:
    before = []

    def counted(count: X) -> X:
        if count >= limit:
            raise Fault(f"the count has reached its limit of {limit}", running=OutOfRangeError)
        before.append(count)
        return count + 1

    variable.read()
    variable.update(counted)
    return before[0]
