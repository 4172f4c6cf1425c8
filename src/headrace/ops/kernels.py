"""Lets a host op hand the bulk of its work to the compiler."""

import inspect
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.registry import Arg, OpDef
from headrace.ops.declare import X, no_shape
from headrace.runtime import eager
from headrace.runtime.executor import COLD_SECONDS


def run_kernel(op_def: OpDef, inputs: list[X], attrs: dict[str, Any]) -> X:
    """The one result of an op, compiled, for the body of another."""
    entered, state.quiet = state.quiet, state.quiet.copy()  # that body is inside the thread's own
    try:
        return eager.run_compiled(op_def, inputs, attrs)[0]
    finally:
        state.quiet = entered


def kernel(body: Callable[..., X]) -> Callable[..., X]:
    """A function over `compiler.arrays`, compiled. It takes arrays, then hashable keywords.

    The result has the dtype of the keyword `dtype`, or else that of the first array.
    """
    parameters = inspect.signature(body).parameters.values()
    keywords = tuple([p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty])
    sides = (Arg.parse("inputs: *Tin"),), (Arg.parse("output: dtype"),)
    record = OpDef("Kernel", *sides, {}, keywords, {}, no_shape, lambda inputs, **attrs: body(*inputs, **attrs))

    def call(*arrays: X, **attrs: Any) -> X:
        types = tuple([dtypes.FROM_NUMPY[x.dtype] for x in arrays])
        return run_kernel(
            record, [np.asarray(x, order="C") for x in arrays], {"Tin": types, "dtype": types[0], **attrs}
        )

    return call


def kernel_when_large(body: Callable[..., X], small: Callable[..., X] | None = None, size: int = eager.LARGE) -> Any:
    """Arrays of fewer elements than `size` go to `small`, which by default is the body on NumPy."""
    compiled, on_host = kernel(body), small or body
    return lambda *arrays, **attrs: (on_host if max([x.size for x in arrays]) < size else compiled)(*arrays, **attrs)


def kernel_when_hot(body: Callable[..., X]) -> Callable[..., X]:
    """For a body that gives the same bits either way: small arrays stay on NumPy until they have taken a while."""
    compiled, seconds = kernel(body), 0.0

    def call(*arrays: X, **attrs: Any) -> X:
        nonlocal seconds
        if seconds > COLD_SECONDS or arrays[0].size >= eager.LARGE:
            return compiled(*arrays, **attrs)
        began = time.perf_counter()
        result = body(*arrays, **attrs)
        seconds += time.perf_counter() - began
        return result

    return call
