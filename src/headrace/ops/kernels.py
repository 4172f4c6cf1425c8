"""Lets a host op hand the bulk of its work to the compiler."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.registry import Arg, OpDef
from headrace.ops.declare import X, no_shape
from headrace.runtime import eager


def compiled_when_large(body: Callable[..., X]) -> Callable[..., X]:
    """`body` is written over `compiler.arrays`. It takes arrays, then hashable keywords with its result's `dtype`."""
    keywords = tuple(p.name for p in inspect.signature(body).parameters.values() if p.kind is p.KEYWORD_ONLY)
    sides = (Arg.parse("inputs: *Tin"),), (Arg.parse("output: dtype"),)
    record = OpDef(body.__name__, *sides, {}, keywords, {}, no_shape, lambda inputs, **attrs: body(*inputs, **attrs))

    @functools.wraps(body)
    def call(*arrays: X, **attrs: Any) -> X:
        if arrays[0].size < eager.LARGE:
            return body(*arrays, **attrs)
        attrs["Tin"] = tuple([dtypes.as_dtype(x.dtype) for x in arrays])
        entered, state.quiet = state.quiet, state.quiet.copy()  # the calling op is inside it
        try:
            return eager.run_op(record, [np.asarray(x, order="C") for x in arrays], attrs, [attrs["dtype"]])[0]
        finally:
            state.quiet = entered

    return call
