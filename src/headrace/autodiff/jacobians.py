"""Every partial derivative: one gradient for each element of the target, computed as a batch."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function.vectorize import mapped_rows, vectorize
from headrace.ops.declare import known, shape_of

Pullback = Callable[[Any], Sequence[Any]]  # from a gradient of the target to those of the sources


def _rows(pull: Pullback, target: Any, leading: int, vectorized: bool, chunk: int | None) -> list[Any]:
    """For each source, its gradients stacked by the target's elements, which lie after `leading` axes."""
    shape = shape_of(target)
    count = known(raw.Prod(shape[leading:], 0))
    one, zero = convert_to_tensor(1, target.dtype), convert_to_tensor(0, target.dtype)

    def row(index: Any) -> list[Any]:
        seed = raw.BroadcastTo(raw.Reshape(raw.OneHot(index, count, one, zero), shape[leading:]), shape)
        return [dx if dx is None else convert_to_tensor(dx) for dx in pull(seed)]

    if not vectorized and state.graph is None and count:
        found = zip(*[row(index) for index in range(count)])
        return [None if rows[0] is None else raw.Pack(list(rows)) for rows in found]
    if not vectorized:
        return mapped_rows(row, count)
    if chunk is None or not isinstance(count, int) or not count:
        return vectorize(row, [raw.Range(0, count, 1)], count)
    if chunk < 2:
        raise ValueError(f"parallel_iterations must be 2 or more, not {chunk}")
    starts = range(0, count, chunk)
    parts = [vectorize(row, [raw.Range(i, min(i + chunk, count), 1)], min(chunk, count - i)) for i in starts]
    return [None if rows[0] is None else raw.ConcatV2(list(rows), 0) for rows in zip(*parts)]


def jacobians(pull: Pullback, target: Any, vectorized: bool = True, chunk: int | None = None) -> list[Any]:
    """For each source, a tensor with the target's axes and then its own, or None."""
    return [
        None if rows is None else raw.Reshape(rows, raw.ConcatV2([shape_of(target), shape_of(rows)[1:]], 0))
        for rows in _rows(pull, target, 0, vectorized, chunk)
    ]


def batch_jacobian(pull: Pullback, target: Any, source: Any, vectorized: bool, chunk: int | None) -> Any:
    """The Jacobian of each row of the target by that row of the source, or None."""
    forms = shapes.as_shape(target.shape), shapes.as_shape(source.shape)
    if any(form is not None and len(form) < 2 for form in forms):
        raise ValueError(f"The target {target.shape} and the source {source.shape} must have rank 2 or more")
    if not shapes.compatible(*[form and form[:1] for form in forms]):
        raise ValueError(f"The target {target.shape} and the source {source.shape} differ in their first dimension")
    (rows,) = _rows(pull, target, 1, vectorized, chunk)
    if rows is None:
        return None
    shape = shape_of(rows)
    flat = raw.Reshape(rows, [shape[0], shape[1], raw.Prod(shape[2:], 0)])
    return raw.Reshape(raw.Transpose(flat, [1, 0, 2]), raw.ConcatV2([shape_of(target), shape[2:]], 0))
