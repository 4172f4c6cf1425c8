"""Isotonic regression."""

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.registry import raw
from headrace.ops import text_loops
from headrace.ops.declare import X, need_rank, op, shape_of


def _shape(x: X, **_: Any) -> Any:
    need_rank(x, 1, "input", or_more=True)
    return x.shape, x.shape


def _gradient(node: Any, dy: X, _: X) -> Any:
    """Each result is the mean of its segment."""
    shape, size = shape_of(dy), raw.Size(dy)
    segments = raw.Reshape(raw.Range(0, size, 1) // shape[-1] * shape[-1], shape) + node.outputs[1]
    total, count = (
        raw.GatherV2(raw.UnsortedSegmentSum(t, segments, size), segments, 0) for t in (dy, raw.OnesLike(dy))
    )
    return (raw.Cast(total / count, DstT=node.inputs[0].dtype),)


@op(
    "IsotonicRegression",
    "input: T -> output: output_dtype, segments: int32",
    _shape,
    _gradient,
    T=dtypes.REALS,
    output_dtype=dtypes.FLOATS,
    host=True,
    partial=True,
)
def _decreasing_fit(x: X, *, output_dtype: DType = dtypes.float32) -> Any:
    length = x.shape[-1]
    rows = x.astype(np.float64).reshape(math.prod(x.shape[:-1]), length)
    segments = np.empty(x.shape, np.int64)
    if x.size:
        text_loops.selection.fit_decreasing(
            rows, length, segments, np.empty(length + 1, np.int64), np.empty(length + 1)
        )
    return rows.reshape(x.shape), segments
