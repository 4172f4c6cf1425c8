"""Accumulators, which add up the gradients of several workers and drop those of earlier steps."""

from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.ops.declare import X, need_rank, need_shape, no_shape, op, scalar_shape
from headrace.ops.queues import CHANGES, READS, Waited, no_results


class Accumulator(Waited):
    """`total` is an array, or for sparse gradients a list of pairs of indices and rows."""

    def __init__(self, dtype: DType, dims: shapes.Shape, reduction: str) -> None:
        super().__init__()
        if reduction not in ("MEAN", "SUM"):
            raise Fault(f"reduction_type must be MEAN or SUM, not {reduction!r}")
        self.dtype, self.dims, self.averages = dtype, dims, reduction == "MEAN"
        self.step = self.count = 0
        self.total: Any = None
        self.seen: shapes.Shape = dims  # the shape of the gradients of this step

    def add(self, step: X, gradient: X, dims: shapes.Shape, combine: Any) -> None:
        with self.changed:
            if step < self.step:
                return
            if dtypes.as_dtype(gradient.dtype) is not self.dtype or not shapes.compatible(dims, self.seen):
                raise Fault(f"{gradient.dtype} of shape {dims} does not fit {self.dtype.name} of shape {self.seen}")
            self.total, self.count, self.seen = combine(self.total), self.count + 1, shapes.merge(dims, self.seen)
            self.changed.notify_all()

    def take(self, required: X) -> tuple[Any, int, Any]:
        """The total, the number of gradients in it and their shape. The next step begins."""
        if required.shape or required <= 0:
            raise Fault(f"num_required must be a positive scalar, but is {required}")
        with self.changed:
            self.wait_until(lambda: self.count >= required)
            taken = self.total, self.count, self.seen
            self.total, self.count, self.seen, self.step = None, 0, self.dims, self.step + 1
            return taken


def _accumulator(handle: X) -> Accumulator:
    if not isinstance(handle, Accumulator):
        raise Fault("the resource is not an accumulator")
    return handle


def _make(*, dtype: DType, shape: Any, container: str = "", shared_name: str = "", reduction_type: str = "MEAN") -> X:
    return Accumulator(dtype, shape, reduction_type)


for _name in "ResourceConditionalAccumulator", "SparseConditionalAccumulator":
    op(_name, "-> handle: resource", scalar_shape, dtype=dtypes.NUMBERS, **READS)(_make)


@op("ResourceAccumulatorNumAccumulated", "handle: resource -> num_accumulated: int32", scalar_shape, **READS)
def _count(handle: X) -> int:
    return _accumulator(handle).count


@op("ResourceAccumulatorSetGlobalStep", "handle: resource, new_global_step: int64 ->", no_results, **CHANGES)
def _set_step(handle: X, step: X) -> None:
    need_rank(step, 0, "new_global_step")
    _accumulator(handle).step = int(step)


@op(
    "ResourceAccumulatorApplyGradient", "handle: resource, local_step: int64, gradient: dtype ->", no_results, **CHANGES
)
def _apply(handle: X, step: X, gradient: X) -> None:
    need_rank(step, 0, "local_step")
    _accumulator(handle).add(step, gradient, gradient.shape, lambda old: gradient if old is None else old + gradient)


@op("ResourceAccumulatorTakeGradient", "handle: resource, num_required: int32 -> average: dtype", no_shape, **CHANGES)
def _take(handle: X, required: X, *, dtype: DType) -> X:
    total, count, _ = _accumulator(handle).take(required)
    return total / count if handle.averages else total


@op(
    "SparseAccumulatorApplyGradient",
    "handle: resource, local_step: int64, gradient_indices: int64, gradient_values: dtype, gradient_shape: int64 ->",
    no_results,
    **CHANGES,
)
def _apply_rows(handle: X, step: X, indices: X, rows: X, dense_shape: X, *, has_known_shape: bool) -> None:
    need_rank(step, 0, "local_step")
    need_rank(rows, 1, "the values", or_more=True)
    need_shape(indices, rows.shape[:1], "the indices")
    dims = (None, *rows.shape[1:])
    if has_known_shape:
        need_shape(dense_shape, (rows.ndim,), "the gradient's shape")
        dims = (None if dense_shape[0] < 0 else int(dense_shape[0]), *dims[1:])
    height = dims[0] or (_accumulator(handle).dims or (None,))[0]
    if height is not None and (indices >= height).any():
        raise Fault(f"the index {indices.max()} is not below {height}")
    _accumulator(handle).add(step, rows, dims, lambda old: [*(old or ()), (indices, rows)])


@op(
    "SparseAccumulatorTakeGradient",
    "handle: resource, num_required: int32 -> indices: int64, values: dtype, shape: int64",
    lambda *_, **__: ((None,), None, (None,)),
    **CHANGES,
)
def _take_rows(handle: X, required: X, *, dtype: DType) -> X:
    """Each row is averaged over the gradients that name it."""
    pairs, _, dims = _accumulator(handle).take(required)
    indices, rows = map(np.concatenate, zip(*pairs))
    indices, places, counts = np.unique(indices, return_inverse=True, return_counts=True)
    total = np.zeros((len(indices), *rows.shape[1:]), rows.dtype)
    np.add.at(total, places, rows)
    return indices, (total.T / counts).T if handle.averages else total, [-1 if n is None else n for n in dims]
