"""Grouping by an integer: segments, counts, histograms and partitions."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation, debugging, shaping
from headrace.api.arithmetic import cast
from headrace.api.reductions import clip_by_value, reduce_max, unsorted_segment_sum
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import is_tensor


def _by_sorted_segment(kind: str) -> Callable[..., Any]:
    def reduce(data: Any, segment_ids: Any, name: str | None = None) -> Any:
        """Combines the rows of `data` that have the same id. The ids must be sorted."""
        return getattr(raw, f"Segment{kind}")(data, segment_ids, name=name)

    reduce.__name__ = reduce.__qualname__ = f"segment_{kind.lower()}"
    return reduce


segment_sum, segment_mean, segment_prod, segment_max, segment_min = map(
    _by_sorted_segment, ("Sum", "Mean", "Prod", "Max", "Min")
)


def _sums_and_sizes(data: Any, segment_ids: Any, num_segments: Any) -> tuple[Any, Any]:
    """Each segment's sum, and its number of rows (at least one) in a form that broadcasts against that."""
    sums = unsorted_segment_sum(data, segment_ids, num_segments)
    sizes = unsorted_segment_sum(creation.ones_like(segment_ids), segment_ids, num_segments)
    column = shaping.concat([creation.shape(sizes), creation.fill([creation.rank(sums) - 1], 1)], 0)
    return sums, cast(raw.Reshape(raw.Maximum(sizes, 1), column), sums.dtype)


def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """The mean of the rows of `data` that have the same id, or zero where there are none."""
    sums, sizes = _sums_and_sizes(data, segment_ids, num_segments)
    return sums / sizes


def unsorted_segment_sqrt_n(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """The sum of the rows of `data` that have the same id, over the square root of their number."""
    sums, sizes = _sums_and_sizes(data, segment_ids, num_segments)
    return sums / raw.Sqrt(sizes)


def bin_total(values: Any, minlength: Any, maxlength: Any) -> Any:
    """How many bins it takes to count `values`, within the given limits."""
    size = raw.Maximum(reduce_max(values), -1) + 1
    size = size if minlength is None else raw.Maximum(size, cast(minlength, size.dtype))
    return size if maxlength is None else raw.Minimum(size, cast(maxlength, size.dtype))


def check_counting(weights: Any, axis: Any, binary_output: bool) -> None:
    """The arguments that the dense and the sparse bincount share."""
    if weights is not None and binary_output:
        raise ValueError("Pass weights or binary_output, not both")
    if axis not in (None, 0, -1):
        raise ValueError(f"axis must be None, 0 or -1, not {axis!r}")


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Any:
    """How often each integer occurs, or the sum of its weights; with `axis=-1`, in each row."""
    check_counting(weights, axis, binary_output)
    values = convert_to_tensor(arr)
    values = values if values.dtype in dtypes.INDICES else cast(values, dtypes.int32)
    amounts = creation.zeros([0], dtype) if weights is None else convert_to_tensor(weights)
    if weights is not None:
        amounts = shaping.ensure_shape(amounts, values.shape)
    if axis != -1:
        values, amounts = shaping.reshape(values, [-1]), shaping.reshape(amounts, [-1])
    fixed = not is_tensor(minlength) and not is_tensor(maxlength) and minlength is not None and minlength == maxlength
    size = minlength if fixed else bin_total(values, minlength, maxlength)
    return raw.DenseBincount(values, size, amounts, binary_output=binary_output, name=name)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """How often each label (the row) met each prediction (the column)."""
    labels, predictions = (cast(convert_to_tensor(x), dtypes.int64) for x in (labels, predictions))
    labels, predictions = _without_extra_axis(labels, predictions), _without_extra_axis(predictions, labels)
    pairs = raw.Pack([labels, predictions], axis=-1)
    debugging.assert_non_negative(pairs, "labels and predictions must not be negative")
    size = reduce_max(pairs) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
    debugging.assert_less(pairs, size, "labels and predictions must be below num_classes")
    amounts = creation.ones_like(labels, dtype) if weights is None else cast(weights, dtype)
    labels.shape.assert_is_compatible_with(amounts.shape)
    return raw.ScatterNd(pairs, amounts, [size, size], name=name)


def _without_extra_axis(x: Any, other: Any) -> Any:
    return raw.Squeeze(x, axis=[-1]) if other.ndim is not None and x.ndim == other.ndim + 1 else x


def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """The counts in `nbins` equal bins. Values outside the range fall in the bins at its ends."""
    return raw.HistogramFixedWidth(values, value_range, nbins, dtype=dtype, name=name)


def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Any:
    """Which of `nbins` equal bins each value falls in."""
    values = convert_to_tensor(values)
    limits = convert_to_tensor(value_range, dtype_hint=values.dtype)
    debugging.assert_positive(nbins, "nbins must be positive")
    debugging.assert_less(limits[0], limits[1], "value_range must go from a lower to a higher value")
    fractions = (values - limits[0]) / (limits[1] - limits[0])
    count = cast(nbins, fractions.dtype)
    return cast(clip_by_value(raw.Floor(fractions * count), 0, count - 1), dtype, name)


def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: str | None = None) -> list[Any]:
    """The rows of `data`, dealt out by their entries in `partitions`."""
    return raw.DynamicPartition(data, partitions, num_partitions=num_partitions, name=name)


def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Any:
    """One tensor with the rows of each `data[n]` at `indices[n]`. Later rows replace earlier ones."""
    merged = raw.DynamicStitch(indices, data, name=name)
    if merged.ndim and merged._dims[0] is None:
        known = [constant_value(x) for x in merged.op.inputs[: len(indices)]]
        if all(x is not None for x in known):
            merged.set_shape([max(x.max(initial=-1) for x in known) + 1, *merged._dims[1:]])
    return merged
