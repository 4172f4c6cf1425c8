"""Reductions, running totals, segments and clipping."""

from collections.abc import Callable
from typing import Any

from headrace.api import arithmetic, creation
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw


def _axes(x: Any, axis: Any) -> Any:
    if axis is not None:
        return list(axis) if isinstance(axis, range) else axis
    return creation.range(raw.Rank(x)) if x.ndim is None else list(range(x.ndim))


def _reduction(op_name: str, what: str, public: str = "") -> Callable[..., Any]:
    call = getattr(raw, op_name)
    hint = dtypes.bool if op_name in ("All", "Any") else None

    def reduce(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
        x = convert_to_tensor(input_tensor, dtype_hint=hint)
        y = call(x, _axes(x, axis), keep_dims=bool(keepdims), name=name)
        if y._dims is None and axis is None and not keepdims:
            y.set_shape(())
        return y

    reduce.__name__ = reduce.__qualname__ = f"reduce_{public or op_name.lower()}"
    reduce.__doc__ = f"{what} over the given axes, or over all."
    return reduce


reduce_sum, reduce_mean = _reduction("Sum", "The sum"), _reduction("Mean", "The mean")
reduce_max, reduce_min = _reduction("Max", "The largest value"), _reduction("Min", "The smallest value")
reduce_all, reduce_any = _reduction("All", "Whether all hold"), _reduction("Any", "Whether any holds")
reduce_prod = _reduction("Prod", "The product")
reduce_euclidean_norm = _reduction("EuclideanNorm", "The square root of the sum of squares", "euclidean_norm")


def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The mean squared distance from the mean."""
    x = convert_to_tensor(input_tensor)
    if x.dtype.is_integer:
        raise TypeError(f"The variance needs floats or complex numbers, not {x.dtype.name}")
    return reduce_mean(arithmetic.real(raw.SquaredDifference(x, reduce_mean(x, axis, True))), axis, keepdims, name)


def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The standard deviation."""
    return raw.Sqrt(reduce_variance(input_tensor, axis, keepdims), name=name)


def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """log(sum(exp(x))), without overflow."""
    x = convert_to_tensor(input_tensor)
    largest = raw.StopGradient(reduce_max(x, axis, True))
    largest = raw.SelectV2(raw.IsFinite(largest), largest, 0)
    return reduce_sum(raw.Log(reduce_sum(raw.Exp(x - largest), axis, True)) + largest, axis, keepdims, name)


def count_nonzero(
    input: Any, axis: Any = None, keepdims: bool | None = None, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """How many elements are not zero, False or empty."""
    x = convert_to_tensor(input)
    return arithmetic.cast(
        reduce_sum(arithmetic.cast(raw.NotEqual(x, creation.zeros([], x.dtype)), dtypes.int64), axis, bool(keepdims)),
        dtype,
    )


def argmax(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """The first index of the largest value along an axis, by default the first."""
    return raw.ArgMax(input, 0 if axis is None else axis, output_type=output_type, name=name)


def argmin(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """The first index of the smallest value along an axis, by default the first."""
    return raw.ArgMin(input, 0 if axis is None else axis, output_type=output_type, name=name)


def cumsum(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Any:
    """Running sums along an axis."""
    return raw.Cumsum(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumprod(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Any:
    """Running products along an axis."""
    return raw.Cumprod(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Any:
    """log(cumsum(exp(x))) along an axis, without overflow."""
    return raw.CumulativeLogsumexp(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def _neighbours(x: Any) -> tuple[Any, Any]:
    flat = raw.Reshape(x, [-1])
    return flat[:-1], flat[1:]


def is_non_decreasing(x: Any, name: str | None = None) -> Any:
    """Whether no element, in row-major order, is below the one before it."""
    return reduce_all(raw.LessEqual(*_neighbours(x)), name=name)


def is_strictly_increasing(x: Any, name: str | None = None) -> Any:
    """Whether each element, in row-major order, is above the one before it."""
    return reduce_all(raw.Less(*_neighbours(x)), name=name)


def _by_segment(kind: str) -> Callable[..., Any]:
    def reduce(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
        """Combines the rows of `data` that have the same id. Negative ids are left out."""
        return getattr(raw, f"UnsortedSegment{kind}")(data, segment_ids, num_segments, name=name)

    reduce.__name__ = reduce.__qualname__ = f"unsorted_segment_{kind.lower()}"
    return reduce


unsorted_segment_sum, unsorted_segment_max, unsorted_segment_min, unsorted_segment_prod = map(
    _by_segment, ("Sum", "Max", "Min", "Prod")
)


def _on_values(function: Callable[[Any], Any], t: Any) -> Any:
    return (
        t.with_values(function(convert_to_tensor(t.values)))
        if isinstance(t, IndexedSlices)
        else function(convert_to_tensor(t))
    )


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """Limits each element to a range."""

    def clip(x: Any) -> Any:
        clipped = raw.Maximum(raw.Minimum(x, clip_value_max), clip_value_min, name=name)
        x.shape.assert_is_compatible_with(clipped.shape)
        return clipped

    return _on_values(clip, t)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """Scales a tensor down so that its length, over `axes`, is at most `clip_norm`."""

    def clip(x: Any) -> Any:
        squares = reduce_sum(x * x, axes, True)
        length = raw.SelectV2(squares > 0, raw.Sqrt(raw.SelectV2(squares > 0, squares, 1)), squares)
        return raw.RealDiv(x * clip_norm, raw.Maximum(length, clip_norm), name=name)

    return _on_values(clip, t)


def global_norm(t_list: Any, name: str | None = None) -> Any:
    """The length of all the tensors' elements taken together."""
    values = [convert_to_tensor(t.values if isinstance(t, IndexedSlices) else t) for t in t_list if t is not None]
    return raw.Sqrt(raw.AddN([reduce_sum(x * x) for x in values] or [0.0]), name=name)


def clip_by_global_norm(
    t_list: Any, clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Any]:
    """Scales all the tensors alike so that their global norm is at most `clip_norm`. Also gives that norm."""
    t_list = list(t_list)
    norm = convert_to_tensor(global_norm(t_list) if use_norm is None else use_norm)
    scale = clip_norm * raw.Minimum(1 / norm, convert_to_tensor(1, norm.dtype) / clip_norm) + (
        norm - norm
    )  # NaN if it is infinite
    return [None if t is None else _on_values(lambda x: x * arithmetic.cast(scale, x.dtype), t) for t in t_list], norm
