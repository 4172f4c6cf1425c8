"""Isotonic regression."""

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.registry import raw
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
    from scipy.optimize import isotonic_regression

    if x.size == 0:
        return x, x
    rows = x.astype(np.float64).reshape(math.prod(x.shape[:-1]), -1)
    fitted = np.array([isotonic_regression(row, increasing=False).x for row in rows])
    ends = abs(np.cumsum(rows - fitted, 1)) <= 1e-13 * np.cumsum(abs(rows), 1)  # a segment's errors sum to zero
    return fitted.reshape(x.shape), (np.cumsum(ends, 1) - ends).reshape(x.shape)
