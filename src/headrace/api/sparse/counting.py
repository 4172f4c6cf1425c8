"""Counting the integers of dense, ragged and sparse tensors."""

from typing import Any

from headrace.api import creation
from headrace.api.parts import cast, extent, largest, places_of, require, take
from headrace.api.ragged.tensor import RaggedTensor, deepen, flat_values_of, same_rows
from headrace.api.segments import check_counting
from headrace.api.sparse.arithmetic import group
from headrace.api.sparse.tensor import SparseTensor, map_values
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import int64
from headrace.core.registry import raw


def _entries(x: Any, weights: Any, by_row: bool) -> tuple[Any, Any, Any, Any]:
    """The values and weights as vectors, and for a matrix counted by row, their rows and the number of rows."""
    rows = count = None
    if isinstance(x, SparseTensor | RaggedTensor) and weights is not None:
        if type(weights) is not type(x):
            raise ValueError(f"The weights must be a {type(x).__name__}, as the values are")
        if isinstance(x, RaggedTensor):
            same_rows([x, weights])
        weights = (
            flat_values_of(weights) if isinstance(x, RaggedTensor) else map_values(lambda _, w: w, x, weights).values
        )
    x = x if isinstance(x, SparseTensor | RaggedTensor) else convert_to_tensor(x)
    if by_row and x.shape.rank != 1:
        if x.shape.rank not in (2, None):
            raise ValueError(f"Counting by row needs a vector or a matrix, not shape {x.shape}")
        if isinstance(x, SparseTensor):
            rows, count = x.indices[:, 0], x.dense_shape[0]
        else:
            rows, count = cast(deepen(x, 1).value_rowids(), int64), deepen(x, 1).nrows(int64)
    values = x.values if isinstance(x, SparseTensor) else flat_values_of(x)
    if not values.dtype.is_integer:
        raise TypeError(f"Only integers can be counted, not {values.dtype.name}")
    if weights is not None:
        equal = raw.Equal(creation.shape(weights), creation.shape(values), incompatible_shape_error=False)
        require(equal, "the weights must have the shape of the values")
        weights = raw.Reshape(weights, [-1])
    require(values >= 0, "the values to count must not be negative")
    return raw.Reshape(values, [-1]), weights, rows, count


def _checked(x: Any, weights: Any, axis: Any, binary_output: bool) -> tuple[Any, Any, Any, Any]:
    check_counting(weights, axis, binary_output)
    return _entries(x, weights, axis == -1)


def _width(needed: Any, minlength: Any, maxlength: Any) -> Any:
    needed = needed if minlength is None else raw.Maximum(needed, cast(minlength, int64))
    return needed if maxlength is None else raw.Minimum(needed, cast(maxlength, int64))


def dense_bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Any:
    """tf.math.bincount of a ragged or sparse tensor. The zeros that a sparse one leaves out do not count."""
    values, given, rows, count = _checked(arr, weights, axis, binary_output)
    values = cast(values, int64)
    width = _width(largest(values + 1), minlength, maxlength)
    amounts = creation.ones_like(values, dtype) if given is None else given
    ids = raw.SelectV2(values < width, values if rows is None else rows * width + values, -1)
    counts = raw.UnsortedSegmentSum(amounts, ids, width if rows is None else count * width)
    counts = counts if rows is None else raw.Reshape(counts, raw.Pack([count, width]))
    return raw.Minimum(counts, 1) if binary_output else counts


def bincount(
    values: Any,
    weights: Any = None,
    axis: int | None = 0,
    minlength: Any = None,
    maxlength: Any = None,
    binary_output: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """How often each integer occurs, or the sum of its weights, as a sparse tensor; with `axis=-1`, in each row."""
    counted, weights, rows, count = _checked(values, weights, axis, binary_output)
    found = cast(counted, int64)
    width = _width(largest(found + 1), minlength, None) if maxlength is None else cast(maxlength, int64)
    kept = places_of(found < width)
    indices, ids = group(take(raw.Pack([found] if rows is None else [rows, found], axis=1), kept))
    amounts = creation.ones_like(kept, counted.dtype) if weights is None else take(weights, kept)
    totals = raw.UnsortedSegmentSum(amounts, ids, extent(indices))
    shape = raw.Pack([width] if rows is None else [count, width])
    return SparseTensor(indices, raw.OnesLike(totals) if binary_output else totals, shape)
