"""Runs one op at once: on NumPy if it is small, else as a compiled kernel."""

import contextvars
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.ir import NotCompilable, Program
from headrace.core.dtypes import INEXACT, DType
from headrace.core.registry import OpDef
from headrace.runtime.allocator import keep_freed_memory
from headrace.runtime.bodies import host_arguments, run_body, run_checked_body
from headrace.runtime.executor import COLD_SECONDS, Executor, Instruction
from headrace.targets.host import numpy_function

# Elements, or their equivalent in arithmetic, from which an op is compiled.
LARGE = 1 << 15
LARGE_FOR_ONE_CALL = 1 << 18  # where NumPy does the whole op in one call
_NATIVE_CALL_SECONDS = 6e-6

keep_freed_memory()


@functools.lru_cache(4096)
def op_executor(op_def: OpDef, attrs: tuple[tuple[str, Any], ...], inputs: int, outputs: int) -> Executor:
    slots = list(range(inputs + outputs))
    instruction = Instruction(op_def, dict(attrs), slots[:inputs], slots[inputs:], None)
    # Products and convolutions gain the most from knowing their sizes.
    return Executor([instruction], inputs, slots[inputs:], patience=32 if op_def.work else 3)


def _size(shape: Any) -> int:
    return math.prod(shape) if type(shape) is tuple and None not in shape else 0


def _is_large(op_def: OpDef, inputs: Sequence[Any], args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Also checks the arguments."""
    shapes = op_def.listed(op_def.shape(*args, **options))
    if op_def.host or op_def.reenters:
        return False
    if op_def.work is not None:
        work = op_def.work(*args, **options)
    else:
        work = max([*map(_size, shapes), *[math.prod(value.shape) for value in inputs]], default=0)
    return work >= (LARGE_FOR_ONE_CALL if op_def.ufunc or op_def.exact else LARGE)


def run_op(op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any], out_types: Sequence[DType]) -> Sequence[Any]:
    args, options = host_arguments(op_def, inputs, attrs), op_def.options(attrs)
    if _is_large(op_def, inputs, args, options):
        return run_compiled(op_def, inputs, attrs, len(out_types))
    return run_checked_body(op_def, args, options, out_types)


def run_compiled(op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any], outputs: int = 1) -> Sequence[Any]:
    return op_executor(op_def, tuple(attrs.items()), len(inputs), outputs)(inputs)


class Runner:
    """`run` is `run_op` for any inputs with these shapes and static values, without the work that those settle.

    An op that gives the same bits either way stays on NumPy until that has proved slower than a native call, and has
    taken a while in all.
    """

    def __init__(self, op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any], out_types: Sequence[DType]) -> None:
        args, options = host_arguments(op_def, inputs, attrs), op_def.options(attrs)
        self._compiled = functools.partial(op_executor, op_def, tuple(attrs.items()), len(inputs), len(out_types))
        self.run: Callable[[Sequence[Any]], Sequence[Any]]
        if _is_large(op_def, inputs, args, options):
            self.run = self._compiled()
            return
        try:
            self._on_numpy = numpy_function(contextvars.copy_context().run(_traced, op_def, inputs, attrs, out_types))
        except NotCompilable:
            self._on_numpy = lambda values: run_checked_body(
                op_def, host_arguments(op_def, values, attrs), options, out_types
            )
        types = [dtype for dtype in (*out_types, *attrs.values()) if type(dtype) is DType]
        exact = op_def.exact or INEXACT.isdisjoint(types)
        self.run = self._timed if exact and not op_def.host and not op_def.traced else self._on_numpy
        self._seconds = 0.0

    def _timed(self, values: Sequence[Any]) -> Sequence[Any]:
        began = time.perf_counter()
        results = self._on_numpy(values)
        seconds = time.perf_counter() - began
        self._seconds += seconds
        if seconds < _NATIVE_CALL_SECONDS or self._seconds > COLD_SECONDS:
            self.run = self._on_numpy if seconds < _NATIVE_CALL_SECONDS else self._compiled()
        return results


def _traced(op_def: OpDef, inputs: Sequence[Any], attrs: dict[str, Any], out_types: Sequence[DType]) -> Program:
    plain = all(type(x) is np.ndarray and x.dtype.kind in "biuf" for x in inputs)
    if op_def.host or not plain or not all(dtype.is_numpy_compatible for dtype in out_types):
        raise NotCompilable("only plain numbers are worth it")
    program = Program()
    with program.building():
        params = op_def.group([program.top.add_param(value.shape, value.dtype) for value in inputs], attrs)
        given = host_arguments(op_def, inputs, attrs)
        args = [value if arg.static else param for arg, value, param in zip(op_def.inputs, given, params)]
        results = run_body(op_def, args, op_def.options(attrs), out_types)
        program.top.results = [program.constant(x) if isinstance(x, np.ndarray) else x for x in results]
    return program
