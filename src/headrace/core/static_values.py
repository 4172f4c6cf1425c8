"""What tracing can tell about the value of a symbolic tensor, chiefly shape arithmetic."""

from typing import Any

import numpy as np

from headrace.core.context import state
from headrace.core.errors import Fault
from headrace.core.graph import Operation
from headrace.core.shapes import is_known, product
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor

_FOLD_SIZE = 64
# These only move elements, so they also work on object arrays with None for the unknown ones.
_MOVERS = frozenset({"Pack", "Unpack", "ConcatV2", "StridedSlice", "Slice", "Identity", "Reshape", "GatherV2"})


def partial_value(tensor: Tensor) -> Any:
    """An array of the tensor's value, an object array with None for unknown elements, or None."""
    if isinstance(tensor, EagerTensor):
        return tensor._value if isinstance(tensor._value, np.ndarray) else None
    assert isinstance(tensor, SymbolicTensor)
    pending = [tensor]
    while pending:  # iterative, since unrolled loops make long chains
        top = pending[-1]
        missing = [x for x in _sources(top) if "_partial" not in vars(x)]
        if missing:
            pending += missing
        elif "_partial" not in vars(pending.pop()):
            vars(top)["_partial"] = _evaluate(top)
    return vars(tensor)["_partial"]


def _foldable(tensor: SymbolicTensor) -> bool:
    size, op_def = product(tensor._dims), tensor.op.op_def
    pure = not (op_def.stateful or op_def.host or op_def.reenters)
    return pure and size is not None and size <= _FOLD_SIZE and tensor.dtype.is_numpy_compatible


def _sources(tensor: SymbolicTensor) -> list[SymbolicTensor]:
    if "_partial" in vars(tensor) or tensor.op.type in ("Shape", "Size", "Rank") or not _foldable(tensor):
        return []
    return tensor.op.inputs


def _is_complete(value: Any) -> bool:
    return value is not None and (value.dtype != object or not any(x is None for x in value.flat))


def _evaluate(tensor: SymbolicTensor) -> Any:
    op = tensor.op
    if op.type == "Const":
        return op.attrs["value"]
    if op.type == "Placeholder":
        outside = op.attrs.get("_outside")
        return None if outside is None else partial_value(outside)
    if op.type in ("Shape", "Size", "Rank"):
        dims = op.inputs[0]._dims
        value = None if dims is None else np.array({"Shape": dims, "Size": product(dims), "Rank": len(dims)}[op.type])
    elif not _foldable(tensor):
        return None
    elif op.type == "Cast" and tensor.dtype.is_integer and op.inputs[0].dtype.is_integer:
        value = partial_value(op.inputs[0])
    else:
        value = _run(op, tensor.value_index)
    return np.asarray(value, tensor.dtype.numpy) if _is_complete(value) else value


def _run(op: Operation, index: int) -> Any:
    values = [partial_value(x) for x in op.inputs]
    if not all(map(_is_complete, values)):
        if op.type not in _MOVERS or all(value is None for value in values):
            return None
        if not all(is_known(x._dims) and product(x._dims) <= _FOLD_SIZE for x in op.inputs):
            return None
        values = [np.full(x._dims, None) if v is None else v.astype(object) for x, v in zip(op.inputs, values)]
    args = list(op.op_def.group(values, op.attrs))
    for position, arg in enumerate(op.op_def.inputs):
        if arg.static or arg.name == "indices":
            if not _is_complete(args[position]):
                return None
            args[position] = args[position].tolist() if arg.static else args[position].astype(np.int64)
    try:
        result = state.quiet.run(op.op_def.body, *args, **op.op_def.options(op.attrs))
    except Fault:
        return None  # the op reports it if it ever runs
    return np.asarray(op.op_def.listed(result)[index])


def static_argument(tensor: Tensor) -> Any:
    """A static input as a rule takes it: an int or nested lists, with None for what is unknown."""
    value = partial_value(tensor)
    if value is None and tensor._dims and is_known(tensor._dims) and product(tensor._dims) <= _FOLD_SIZE:
        value = np.full(tensor._dims, None)
    return None if value is None else value.tolist()


def constant_value(tensor: Any, partial: bool = False) -> Any:
    """The value of `tensor` if it is known without running the graph, else None."""
    if not isinstance(tensor, Tensor):
        return None if hasattr(type(tensor), "__tf_tensor__") else tensor
    value = partial_value(tensor)
    if value is None or not (partial or _is_complete(value)):
        return None
    return value.copy() if value.ndim else value[()]
