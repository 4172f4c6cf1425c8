"""Ops on the parts of ragged tensors."""

from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.ops.declare import X, op

MOST_ELEMENTS = 2**31 - 1


def splits_of(lengths: X) -> X:
    """Where rows of these lengths start, and where the last ends."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def offsets_in(splits: X) -> X:
    """Each value's position within its row."""
    return np.arange(splits[-1]) - np.repeat(splits[:-1], np.diff(splits))


def _range_shape(*bounds: X, Tsplits: DType) -> Any:
    if any(x.shape is not None and len(x.shape) > 1 for x in bounds):
        raise Fault("starts, limits and deltas must be scalars or vectors")
    sizes = {x.shape[0] for x in bounds if x.shape} - {None}
    if len(sizes) > 1:
        raise Fault(f"starts, limits and deltas must have one length, not {sorted(sizes)}")
    rows = sizes.pop() if sizes else 1 if all(shapes.as_shape(x.shape) == () for x in bounds) else None
    return (None if rows is None else rows + 1,), (None,)


@op(
    "RaggedRange",
    "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
    _range_shape,
    T=INDICES | {dtypes.bfloat16, dtypes.float32, dtypes.float64},
    Tsplits=INDICES,
    host=True,
    partial=True,
    widen=True,
)
def _ragged_range(starts: X, limits: X, deltas: X, *, Tsplits: DType = dtypes.int64) -> Any:
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    if not deltas.all():
        raise Fault("a delta is 0")
    spans = limits.astype(np.int64) - starts if starts.dtype.kind == "i" else limits - starts
    lengths = np.maximum(-(-spans // deltas) if starts.dtype.kind == "i" else np.ceil(spans / deltas), 0)
    if not lengths.sum(dtype=np.float64) <= MOST_ELEMENTS:
        raise Fault("the ranges have too many elements")
    lengths = lengths.astype(np.int64)
    splits = splits_of(lengths)
    return splits, np.repeat(starts, lengths) + offsets_in(splits).astype(starts.dtype) * np.repeat(deltas, lengths)
