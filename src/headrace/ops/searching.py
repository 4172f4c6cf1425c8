"""Finding and ranking elements."""

from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.dtypes import INDICES, NUMBERS, REALS, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, integer, need_rank, need_shape, op, shape_of


@op(
    "Where",
    "condition: T -> index: int64",
    lambda x: (None, None if x.shape is None else len(x.shape)),
    T=NUMBERS | {dtypes.bool},
    host=True,
    partial=True,
)
def _where(condition: X) -> X:
    return np.argwhere(condition)


def _unique_shape(x: X, *, out_idx: DType) -> Any:
    need_rank(x, 1, "x")
    return (None,), x.shape


@op("Unique", "x: T -> y: T, idx: out_idx", _unique_shape, out_idx=INDICES, host=True, widen=True)
def _unique(x: X, *, out_idx: DType = dtypes.int32) -> Any:
    """Values keep the order of their first appearance."""
    _, firsts, groups = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    order = np.argsort(firsts)
    return x[firsts[order]], np.argsort(order)[groups]


def _top_k_shape(x: X, k: Any, **_: Any) -> Any:
    need_rank(x, 1, "input", or_more=True)
    k = integer(k, "k")
    if x.shape is None:
        return None, None
    if k is not None and (k < 0 or (x.shape[-1] is not None and k > x.shape[-1])):
        raise Fault(f"k is {k}, but the last axis of shape {x.shape} has {x.shape[-1]} elements")
    return [(*x.shape[:-1], k)] * 2


def _top_k_gradient(node: Any, dy: X, _: X) -> Any:
    shape, indices = shape_of(node.inputs[0]), raw.Cast(node.outputs[1], DstT=dtypes.int32)
    starts = raw.Reshape(raw.Range(0, raw.Prod(shape[:-1], 0), 1) * shape[-1], raw.ConcatV2([shape[:-1], [1]], 0))
    return (raw.Reshape(raw.UnsortedSegmentSum(dy, starts + indices, raw.Prod(shape, 0)), shape),)


@op(
    "TopKV2",
    "input: T, k: Tk! -> values: T, indices: index_type",
    _top_k_shape,
    _top_k_gradient,
    T=REALS,
    Tk=INDICES,
    index_type=INDICES,
    host=True,
    widen=True,
    partial=True,
)
def _top_k(x: X, k: Any, *, sorted: bool = True, index_type: DType = dtypes.int32) -> Any:
    """NaN ranks above every number, and the first of equal values comes first."""
    ascending = np.argsort(x[..., ::-1], kind="stable")
    indices = x.shape[-1] - 1 - ascending[..., ::-1][..., : integer(k, "k")]
    return np.take_along_axis(x, indices, -1), indices


def _in_top_k_shape(predictions: X, targets: X, k: X) -> shapes.Shape:
    need_rank(predictions, 2, "predictions")
    need_rank(k, 0, "k")
    return need_shape(targets, predictions.shape[:1], "targets")


@op("InTopKV2", "predictions: float32, targets: T, k: T -> precision: bool", _in_top_k_shape, T=INDICES, exact=True)
def _in_top_k(predictions: X, targets: X, k: X) -> X:
    chosen = a.equal(a.expand(targets, 1), a.iota(predictions.shape[1], targets.dtype))
    score = a.reduce(a.select(chosen, predictions, 0), "add", [1], keepdims=True)
    better = a.reduce(a.cast(predictions > score, k.dtype), "add", [1])
    return (better < k) & a.reduce(chosen, "or", [1]) & a.reduce(abs(predictions) < np.inf, "and", [1])
