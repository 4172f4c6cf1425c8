"""Reductions, running totals and products of ragged tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import arithmetic, creation, linalg, nn, reductions
from headrace.api.parts import cast, count_to, positive_axis, require, take
from headrace.api.ragged import arrays
from headrace.api.ragged.conversions import coordinates
from headrace.api.ragged.partition import RowPartition, by_lengths, uniform
from headrace.api.ragged.tensor import (
    RaggedTensor,
    as_ragged_or_dense,
    assemble,
    deepen,
    flat_values_of,
    map_flat_values,
    merge_dims,
    nrows_of,
    partitions_of,
    splits_dtype,
)
from headrace.api.sparse.arithmetic import segment_softmax
from headrace.api.sparse.counting import dense_bincount as bincount  # noqa: F401
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value

Function = Callable[..., Any]


def _overlay(rows: RowPartition, ids: Any, count: Any) -> tuple[RowPartition, Any]:
    """Lays rows with equal ids over each other. Gives the resulting rows, and each value's place among theirs."""
    if rows.is_uniform():
        merged = uniform(rows.uniform_row_length(), count, rows.dtype)
    else:
        merged = by_lengths(raw.Maximum(raw.UnsortedSegmentMax(rows.row_lengths(), ids, count), 0))
    owners = take(ids, rows.value_rowids())
    places = take(merged.row_splits(), raw.Maximum(owners, 0)) + rows.offsets_in_rows()
    return merged, raw.SelectV2(owners < 0, owners, places)


class _Groups:
    """Which flat values are combined into each flat value of a result, and how that result is cut into rows."""

    def __init__(self, ids: Any, count: Any, partitions: list[RowPartition], inner_axes: list[int]) -> None:
        self.ids, self.count, self.partitions, self.inner_axes = ids, count, partitions, inner_axes

    def combine(self, kind: str, values: Any) -> Any:
        """`kind` is Sum, Prod, Min or Max. The dense axes that are reduced stay, with size 1."""
        if self.inner_axes:
            values = getattr(raw, kind)(values, self.inner_axes, keep_dims=True)
        return values if self.ids is None else getattr(raw, f"UnsortedSegment{kind}")(values, self.ids, self.count)

    def sizes(self, values: Any) -> Any:
        return cast(self.combine("Sum", creation.ones_like(values, dtypes.int64)), values.dtype)

    def mean(self, values: Any) -> Any:
        return self.combine("Sum", values) / self.sizes(values)

    def spread(self, results: Any) -> Any:
        """For each value, the result of its group."""
        return results if self.ids is None else take(results, self.ids)


def _groups_along(x: RaggedTensor, axes: list[int]) -> _Groups:
    ids, count, kept = None, None, []
    if 0 in axes:
        ids, count = count_to(x.nrows()) * 0, convert_to_tensor(1, x.row_splits.dtype)
    for axis, rows in enumerate(partitions_of(x), 1):
        if axis in axes:
            ids, count = (rows.value_rowids(), rows.nrows()) if ids is None else (take(ids, rows.value_rowids()), count)
            continue
        if ids is not None:
            rows, ids = _overlay(rows, ids, count)
            count = rows.nvals()
        kept.append(rows)
    return _Groups(ids, count, kept, [axis - x.ragged_rank for axis in axes if axis > x.ragged_rank])


def _reduction(name: str, combine: Callable[[_Groups, Any], Any]) -> Function:
    def reduce(input_tensor: RaggedTensor, axis: Any = None, keepdims: Any = False, name: str | None = None) -> Any:
        x = input_tensor
        if axis is None:
            total = dense(x.flat_values)
            return raw.Reshape(total, [1] * len(x.shape)) if keepdims else total
        if constant_value(axis) is None:
            raise ValueError("Reducing a ragged tensor needs axes that are known while tracing")
        axes = sorted({positive_axis(each, x.shape.rank) for each in np.ravel(constant_value(axis))})
        groups = _groups_along(x, axes)
        flat = combine(groups, x.flat_values)
        result = assemble(raw.Squeeze(flat, axis=groups.inner_axes) if groups.inner_axes else flat, groups.partitions)
        if 0 in axes:
            result = result.values if groups.partitions else result[0]
        if keepdims:
            for each in axes:
                result = arrays.expand_dims(result, each)
        return result

    dense = getattr(reductions, name)
    return reduce


def _variance(groups: _Groups, values: Any) -> Any:
    values = values / 1 if values.dtype.is_integer else values
    return groups.mean(arithmetic.real(raw.SquaredDifference(values, groups.spread(groups.mean(values)))))


def _count(groups: _Groups, flags: Any) -> Any:
    return groups.combine("Sum", cast(convert_to_tensor(flags, dtypes.bool), dtypes.int32))


reduce_sum = _reduction("reduce_sum", lambda groups, x: groups.combine("Sum", x))
reduce_prod = _reduction("reduce_prod", lambda groups, x: groups.combine("Prod", x))
reduce_min = _reduction("reduce_min", lambda groups, x: groups.combine("Min", x))
reduce_max = _reduction("reduce_max", lambda groups, x: groups.combine("Max", x))
reduce_all = _reduction("reduce_all", lambda groups, x: raw.Equal(_count(groups, raw.LogicalNot(x)), 0))
reduce_any = _reduction("reduce_any", lambda groups, x: _count(groups, x) > 0)


def _of_floats(reduce: Function) -> Function:
    def call(input_tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return reduce(input_tensor / 1 if input_tensor.dtype.is_integer else input_tensor, *args, **kwargs)

    return call


reduce_mean = _of_floats(_reduction("reduce_mean", _Groups.mean))
reduce_variance = _of_floats(_reduction("reduce_variance", _variance))
reduce_std = _of_floats(_reduction("reduce_std", lambda groups, x: raw.Sqrt(_variance(groups, x))))


def _by_segment(combine: Callable[[_Groups, Any], Any]) -> Function:
    def reduce(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
        data, ids = as_ragged_or_dense(data), as_ragged_or_dense(segment_ids)
        dtype, last = splits_dtype(data, ids), len(ids.shape) - 1
        data = merge_dims(data, 0, last)
        ids = cast(merge_dims(ids, 0, last), dtype)
        count = cast(num_segments, dtype)
        require(raw.Equal(nrows_of(data, dtype), nrows_of(ids, dtype)), "data and segment_ids differ in shape")
        kept = []
        for rows in partitions_of(data):
            rows, ids = _overlay(rows, ids, count)
            count = rows.nvals()
            kept.append(rows)
        return assemble(combine(_Groups(ids, count, kept, []), flat_values_of(data)), kept)

    return reduce


unsorted_segment_sum = _by_segment(lambda groups, x: groups.combine("Sum", x))
unsorted_segment_prod = _by_segment(lambda groups, x: groups.combine("Prod", x))
unsorted_segment_min = _by_segment(lambda groups, x: groups.combine("Min", x))
unsorted_segment_max = _by_segment(lambda groups, x: groups.combine("Max", x))
unsorted_segment_mean = _by_segment(_Groups.mean)
unsorted_segment_sqrt_n = _by_segment(lambda groups, x: groups.combine("Sum", x) / raw.Sqrt(groups.sizes(x)))


def _softmax(logits: RaggedTensor, axis: Any, log: bool) -> RaggedTensor:
    axis = positive_axis(-1 if axis is None else axis, logits.shape.rank)
    values = logits.flat_values
    groups = _groups_along(logits, [axis])
    if groups.ids is not None:
        return logits.with_flat_values(segment_softmax(values, groups.ids, groups.count, log))
    logs = values - reductions.reduce_logsumexp(values, groups.inner_axes, True)
    return logits.with_flat_values(logs if log else raw.Exp(logs))


def softmax(logits: RaggedTensor, axis: Any = None, name: str | None = None) -> RaggedTensor:
    return _softmax(logits, axis, False)


def log_softmax(logits: RaggedTensor, axis: Any = None, name: str | None = None) -> RaggedTensor:
    return _softmax(logits, axis, True)


def _dropout(function: Function, x: RaggedTensor, noise_shape: Any, **arguments: Any) -> RaggedTensor:
    if noise_shape is not None:
        raise ValueError("Dropout on a ragged tensor takes no noise_shape")
    return x.with_flat_values(function(x.flat_values, **arguments))


def dropout(x: RaggedTensor, rate: Any, noise_shape: Any = None, seed: Any = None, name: Any = None) -> RaggedTensor:
    return _dropout(nn.dropout, x, noise_shape, rate=rate, seed=seed)


def stateless_dropout(
    x: RaggedTensor, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: Any = None
) -> RaggedTensor:
    return _dropout(nn.stateless_dropout, x, noise_shape, rate=rate, seed=seed, rng_alg=rng_alg)


def add_n(inputs: Any, name: str | None = None) -> RaggedTensor:
    return map_flat_values(arithmetic.add_n, list(inputs))


def cumsum(x: RaggedTensor, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None) -> Any:
    """Sums in a padded copy, so that no row's rounding depends on another row."""
    axis, depth = positive_axis(axis, x.shape.rank), x.ragged_rank
    if axis > depth:
        return x.with_flat_values(reductions.cumsum(x.flat_values, axis - depth, exclusive, reverse))
    if axis > 1:
        return x.with_values(cumsum(x.values, axis - 1, exclusive, reverse))
    sums = reductions.cumsum(x.to_tensor(), axis, exclusive, reverse)
    return x.with_flat_values(raw.GatherNd(sums, raw.Pack(coordinates(x), axis=1)))


def _transposed(x: Any) -> Any:
    """Swaps the last two axes, of which the last must have one size in each matrix."""
    rank = len(x.shape)
    if len(partitions_of(x)) < rank - 2 or not isinstance(x, RaggedTensor):
        flat = flat_values_of(x)
        return assemble(raw.Transpose(flat, [*range(flat.ndim - 2), flat.ndim - 1, flat.ndim - 2]), partitions_of(x))
    if rank > 3:
        return x.with_values(_transposed(x.values))
    if rank == 2:
        return _transposed(x[None])[0]
    x = deepen(x, 2)
    outer, inner = partitions_of(x)
    columns, ids = _overlay(inner, outer.value_rowids(), outer.nrows())
    require(raw.Equal(inner.row_lengths(), take(columns.row_lengths(), outer.value_rowids())), "a matrix is ragged")
    return assemble(arrays.stack_dynamic_partitions(x.flat_values, ids, columns.nvals()), [columns])


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Any:
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand may be transposed or adjoint, not both")
    a, b = (as_ragged_or_dense(x, dtype_hint=(a if isinstance(a, RaggedTensor) else b).dtype) for x in (a, b))
    if a.dtype is not b.dtype or a.shape.rank is None or a.shape.rank != b.shape.rank or a.shape.rank < 2:
        raise ValueError(f"a and b must have one dtype and one rank from 2 up, but have shapes {a.shape} and {b.shape}")
    a, b = (map_flat_values(arithmetic.conj, x) if adjoint else x for x, adjoint in ((a, adjoint_a), (b, adjoint_b)))
    a, b = (map_flat_values(arithmetic.cast, x, output_type or x.dtype) for x in (a, b))
    return _product(
        _transposed(a) if transpose_a or adjoint_a else a, _transposed(b) if transpose_b or adjoint_b else b
    )


def _product(a: Any, b: Any) -> Any:
    rank, dtype = len(a.shape), splits_dtype(a, b)
    if not isinstance(a, RaggedTensor) and not isinstance(b, RaggedTensor):
        return linalg.matmul(a, b)
    if rank == 2:
        for x in (a, b):
            if isinstance(x, RaggedTensor):
                require(raw.Equal(x.row_lengths(), x.bounding_shape(1)), "a matrix is ragged")
        return linalg.matmul(*(x.to_tensor() if isinstance(x, RaggedTensor) else x for x in (a, b)))
    if rank > 3:
        a, b = deepen(a, 1, dtype), deepen(b, 1, dtype)
        require(raw.Equal(a.row_splits, b.row_splits, incompatible_shape_error=False), "the batches differ in shape")
        return a.with_values(_product(a.values, b.values))
    require(raw.Equal(nrows_of(a, dtype), nrows_of(b, dtype)), "the batches differ in size")
    left, right = deepen(a, 2, dtype), deepen(b, 1, dtype)
    inner = take(right.row_lengths(), left.value_rowids())
    require(raw.Equal(left.values.row_lengths(), inner), "the inner sizes of the matrices differ")
    padded = linalg.matmul(left.to_tensor(shape=[None, None, right.bounding_shape(1)]), right.to_tensor())
    rows = raw.GatherNd(padded, raw.Pack([left.value_rowids(), left._row_partition.offsets_in_rows()], axis=1))
    if right.ragged_rank == 2:
        widths = raw.Maximum(raw.UnsortedSegmentMax(right.values.row_lengths(), right.value_rowids(), right.nrows()), 0)
        rows = RaggedTensor.from_tensor(rows, take(widths, left.value_rowids()), row_splits_dtype=dtype)
    return assemble(rows, [left._row_partition])
