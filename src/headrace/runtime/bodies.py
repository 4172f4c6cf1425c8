"""Runs one op's body, on NumPy or into a program."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays
from headrace.core.context import state
from headrace.core.device_array import DeviceArray
from headrace.core.dtypes import DType
from headrace.core.errors import Fault, ResourceExhaustedError
from headrace.core.registry import OpDef
from headrace.core.tensor import Handle

_LONGEST_KEY, _MOST_ACCEPTED = 32, 256

_NOT_ARRAYS = (Handle, DeviceArray)


def _widened(arg: Any) -> Any:
    if type(arg) is list:
        return [_widened(item) for item in arg]
    is_array = not isinstance(arg, Handle) and hasattr(arg, "ndim")
    return arrays.cast(arg, arrays.FLOAT32) if is_array and arrays.is_half(arg.dtype) else arg


def run_body(op_def: OpDef, args: Sequence[Any], options: dict[str, Any], dtypes: Sequence[DType]) -> list[Any]:
    """The op's results, each of its declared dtype."""
    body = op_def.unrolled if op_def.unrolled is not None and arrays.compiling() else op_def.body
    results = op_def.listed(body(*(map(_widened, args) if op_def.widen else args), **options))
    if arrays.compiling():
        return [x if isinstance(x, Handle) else arrays.cast(x, dtype.numpy) for x, dtype in zip(results, dtypes)]
    return [
        x if isinstance(x, _NOT_ARRAYS) else np.asarray(x, dtype.numpy, order="C") for x, dtype in zip(results, dtypes)
    ]


def host_arguments(op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[Any]:
    """Arrays as a rule and a body take them: grouped, and with static inputs as Python values."""
    args = op_def.group(inputs, attrs)
    if op_def.has_statics:
        return [value.tolist() if arg.static else value for arg, value in zip(op_def.inputs, args)]
    return args


def run_checked_body(op_def: OpDef, args: Sequence[Any], options: dict[str, Any], dtypes: Sequence[DType]) -> list[Any]:
    """Runs a body on NumPy, on arguments that its rule has accepted."""
    try:
        if op_def.reenters:
            return run_body(op_def, args, options, dtypes)
        return state.quiet.run(run_body, op_def, args, options, dtypes)
    except MemoryError as error:
        raise Fault(f"out of memory: {error}", running=ResourceExhaustedError) from None


def run_on_host(op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
    args, options = host_arguments(op_def, inputs, attrs), op_def.options(attrs)
    op_def.shape(*args, **options)
    return run_checked_body(op_def, args, options, op_def.output_dtypes(attrs))


class HostCall:
    """`run_on_host` for one op of a graph. It does not check arrays like those that it has accepted before."""

    def __init__(self, op_def: OpDef, attrs: dict[str, Any], input_count: int) -> None:
        self._op_def, self._attrs = op_def, attrs
        self._options, self._dtypes, self._accepted = op_def.options(attrs), op_def.output_dtypes(attrs), set[Any]()
        self._statics = [at for arg, at in zip(op_def.inputs, op_def.group(range(input_count), attrs)) if arg.static]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        args = host_arguments(self._op_def, inputs, self._attrs)
        key = [x.shape if type(x) is np.ndarray else None for x in inputs]
        for at in self._statics:
            key.append(inputs[at].tobytes() if inputs[at].size <= _LONGEST_KEY else None)
        if tuple(key) not in self._accepted:
            self._op_def.shape(*args, **self._options)
            if None not in key and len(self._accepted) < _MOST_ACCEPTED:
                self._accepted.add(tuple(key))
        return run_checked_body(self._op_def, args, self._options, self._dtypes)
