"""Runs one op at once: on NumPy if it is small, else as a compiled kernel."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.registry import OpDef
from headrace.runtime.bodies import host_arguments, run_checked_body
from headrace.runtime.executor import Executor, Instruction

# Elements, or their equivalent in arithmetic, from which an op is compiled.
LARGE = 1 << 15
LARGE_FOR_ONE_CALL = 1 << 18  # where NumPy does the whole op in one call


@functools.lru_cache(4096)
def _executor(op_def: OpDef, attrs: tuple[tuple[str, Any], ...], inputs: int, outputs: int) -> Executor:
    slots = list(range(inputs + outputs))
    instruction = Instruction(op_def, dict(attrs), slots[:inputs], slots[inputs:], None)
    # Products and convolutions gain the most from knowing their sizes.
    return Executor([instruction], inputs, slots[inputs:], patience=32 if op_def.work else 3)


def _size(shape: Any) -> int:
    return math.prod(shape) if type(shape) is tuple and None not in shape else 0


def run_op(op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any], out_types: Sequence[dtypes.DType]) -> list[Any]:
    args, options = host_arguments(op_def, inputs, attrs), op_def.options(attrs)
    shapes = op_def.listed(op_def.shape(*args, **options))
    if not (op_def.host or op_def.reenters):
        if op_def.work is not None:
            work = op_def.work(*args, **options)
        else:
            work = max([*map(_size, shapes), *[math.prod(value.shape) for value in inputs]], default=0)
        if work >= (LARGE_FOR_ONE_CALL if op_def.ufunc or op_def.exact else LARGE):
            return _executor(op_def, tuple(attrs.items()), len(inputs), len(out_types))(inputs)
    return run_checked_body(op_def, args, options, out_types)
