"""Elementwise work on ragged tensors, whose uniform axes of size 1 broadcast."""

from collections.abc import Sequence
from typing import Any

from headrace.api.parts import cast, count_to, extent, require, take
from headrace.api.ragged.partition import RowPartition, by_lengths, uniform
from headrace.api.ragged.slicing import add_outer_axis
from headrace.api.ragged.tensor import (
    RaggedTensor,
    as_ragged_or_dense,
    assemble,
    deepen,
    flat_values_of,
    nrows_of,
    partitions_of,
    same_rows,
    splits_dtype,
)
from headrace.core import errors
from headrace.core.registry import raw

_MISMATCH = "the ragged shapes do not broadcast: the sizes along axis"


def _is_inner(x: Any, ragged: RaggedTensor) -> bool:
    """Whether a dense tensor meets only the dense axes of a ragged one."""
    if isinstance(x, RaggedTensor) or x.shape.rank is None:
        return False
    return x.shape.rank == 0 or x.shape.rank < (ragged.flat_values.shape.rank or 0)


def _must_match(a: RaggedTensor, b: RaggedTensor) -> bool:
    """Whether neither can be stretched along its first or its ragged axes."""
    ours, theirs = partitions_of(a), partitions_of(b)
    if a.shape.rank != b.shape.rank or len(ours) != len(theirs):
        return False
    if all(p.row_splits() is q.row_splits() for p, q in zip(ours, theirs)):
        return True
    return a.shape[0] is not None and a.shape[0] == b.shape[0] and not any(p.is_uniform() for p in ours + theirs)


def _wider(a: Any, b: Any, a_stretches: Any, b_stretches: Any, axis: int) -> Any:
    require(raw.Equal(a, b) | a_stretches | b_stretches, f"{_MISMATCH} {axis} are", a, "and", b)
    return raw.SelectV2(a_stretches, b, a)


def _stretches(rows: RowPartition) -> Any:
    return rows.is_uniform() and raw.Equal(rows.uniform_row_length(), 1)


def _broadcast_pair(x: Any, y: Any) -> tuple[list[RowPartition], list[Any]]:
    """Follows both down their partitions, keeping for each row of the result the row that it comes from."""
    dtype = splits_dtype(x, y)
    if x.shape.rank is None or y.shape.rank is None:
        raise ValueError("Ragged tensors broadcast only with tensors of known rank")
    while x.shape.rank != y.shape.rank:
        x, y = (add_outer_axis(x, dtype), y) if x.shape.rank < y.shape.rank else (x, add_outer_axis(y, dtype))
    depth = max(len(partitions_of(x)), len(partitions_of(y)))
    x, y = deepen(x, depth, dtype), deepen(y, depth, dtype)
    counts = [nrows_of(x, dtype), nrows_of(y, dtype)]
    total = _wider(counts[0], counts[1], raw.Equal(counts[0], 1), raw.Equal(counts[1], 1), 0)
    sources = [raw.Minimum(count_to(total), count - 1) for count in counts]
    partitions = []
    for axis, (p, q) in enumerate(zip(partitions_of(x), partitions_of(y)), 1):
        stretch = _stretches(p), _stretches(q)
        if p.is_uniform() and q.is_uniform():
            length = _wider(p.uniform_row_length(), q.uniform_row_length(), *stretch, axis)
            rows = uniform(length, extent(sources[0]), dtype)
        else:
            lengths = take(p.row_lengths(), sources[0]), take(q.row_lengths(), sources[1])
            rows = by_lengths(_wider(*lengths, *stretch, axis))
        ids, offsets = rows.value_rowids(), rows.offsets_in_rows()
        sources = [
            take(take(own.row_splits(), source), ids) + offsets * (1 - cast(stretches, dtype))
            for own, source, stretches in zip((p, q), sources, stretch)
        ]
        partitions.append(rows)
    return partitions, [take(flat_values_of(each), source) for each, source in zip((x, y), sources)]


def broadcast_flat(operands: Sequence[Any]) -> tuple[list[RowPartition], list[Any]]:
    """The partitions of the result, and dense tensors that broadcast to its flat values."""
    first = next(x for x in operands if isinstance(x, RaggedTensor))
    outer = [x for x in operands if not _is_inner(x, first)]
    if all(isinstance(x, RaggedTensor) and _must_match(first, x) for x in outer):
        return same_rows(outer), [flat_values_of(x) for x in operands]
    if len(operands) == 2:
        return _broadcast_pair(*operands)
    for x in outer:
        partitions, (values, _) = _broadcast_pair(first, x)
        first = assemble(values, partitions)
    return partitions_of(first), [x if x.shape.rank == 0 else _broadcast_pair(first, x)[1][1] for x in operands]


def alike(x: Any, y: Any) -> list[Any]:
    """Both as dense or ragged tensors. A Python value takes the other's dtype if it can."""
    hint = (x if isinstance(x, RaggedTensor) else y).dtype
    return [as_ragged_or_dense(each, dtype_hint=hint) for each in (x, y)]


def operate(method: str, x: RaggedTensor, y: Any) -> Any:
    """One of Python's binary operators."""
    comparing = method in ("__eq__", "__ne__")
    if comparing and y is None:
        return method == "__ne__"
    try:
        partitions, (left, right) = broadcast_flat(alike(x, y))
    except errors.InvalidArgumentError:
        if not comparing:
            raise
        return method == "__ne__"
    result = getattr(left, method)(right)
    return result if result.shape.rank == 0 else assemble(result, partitions)
