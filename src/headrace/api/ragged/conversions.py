"""Between ragged tensors and dense or sparse ones."""

from typing import Any

from headrace.api.parts import blank, cast, count_to, extent, places_of, require, take, with_shape
from headrace.api.ragged.partition import RowPartition, by_lengths, by_splits
from headrace.api.ragged.tensor import RaggedTensor, assemble, deepen, nrows_of, partitions_of
from headrace.api.sparse.tensor import SparseTensor, as_sparse, shaped
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.static_values import static_argument
from headrace.core.tensor import is_tensor


def select_rows(x: Any, rows: Any) -> Any:
    """The rows of a dense or ragged tensor at a vector of positions."""
    if not isinstance(x, RaggedTensor):
        return take(x, rows)
    partition, positions = x._row_partition._select(rows)
    return assemble(select_rows(x.values, positions), [partition])


def _shortened(x: RaggedTensor, lengths: Any) -> Any:
    """Keeps the start of each row."""
    lengths = raw.Minimum(cast(lengths, x.row_splits.dtype), x.row_lengths())
    splits, positions = raw.RaggedRange(x.row_starts(), x.row_starts() + lengths, 1, Tsplits=lengths.dtype)
    return assemble(select_rows(x.values, positions), [by_splits(splits)])


def _shortened_nested(x: Any, nested_lengths: list[Any]) -> Any:
    if not nested_lengths:
        return x
    x = _shortened(x, nested_lengths[0])
    return x.with_values(_shortened_nested(x.values, nested_lengths[1:]))


def _unpadded_lengths(rows: RaggedTensor, padding: Any) -> Any:
    values, padding = rows.values, convert_to_tensor(padding, rows.dtype)
    if padding.ndim is not None and values.ndim is not None:
        padding.shape.assert_is_compatible_with(values.shape[max(values.ndim - padding.ndim, 1) :])
    kept = raw.Any(raw.NotEqual(values, padding), raw.Range(1, raw.Rank(values), 1))
    ends = (rows._row_partition.offsets_in_rows() + 1) * cast(kept, rows.row_splits.dtype)
    return raw.Maximum(raw.UnsortedSegmentMax(ends, rows.value_rowids(), rows.nrows()), 0)


def from_tensor(tensor: Any, lengths: Any, padding: Any, ragged_rank: int, row_splits_dtype: Any) -> Any:
    if lengths is not None and padding is not None:
        raise ValueError("Give lengths or padding, not both")
    if not isinstance(ragged_rank, int):
        raise TypeError(f"ragged_rank must be an int, not {ragged_rank!r}")
    if ragged_rank <= 0:
        raise ValueError(f"ragged_rank must be positive, not {ragged_rank}")
    x, dtype = convert_to_tensor(tensor), dtypes.as_dtype(row_splits_dtype)
    if isinstance(lengths, list | tuple) and lengths and convert_to_tensor(lengths[0]).ndim != 0:
        if ragged_rank not in (1, len(lengths)):
            raise ValueError(f"ragged_rank is {ragged_rank}, but there are lengths for {len(lengths)} axes")
        return _shortened_nested(deepen(x, len(lengths), dtype), list(lengths))
    whole = deepen(x, ragged_rank, dtype)
    if lengths is None and padding is None:
        return whole
    *outer, last = partitions_of(whole)
    rows = assemble(whole.flat_values, [last])
    lengths = _unpadded_lengths(rows, padding) if lengths is None else cast(lengths, dtype)
    lengths.shape.assert_has_rank(1)
    return assemble(_shortened(rows, lengths), outer)


def _asked_sizes(shape: Any) -> Any:
    """-1 for each size that follows from the values, or one -1 for all."""
    if shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
        return convert_to_tensor(-1, dtypes.int64)
    if is_tensor(shape):
        return shape
    return raw.Pack([cast(-1 if size is None else size, dtypes.int64) for size in shape])


def to_tensor(x: RaggedTensor, default_value: Any, shape: Any) -> Any:
    filler = blank(x.dtype) if default_value is None else convert_to_tensor(default_value, x.dtype)
    asked = _asked_sizes(shape)
    known: Any = x.shape
    if asked.ndim and known.rank is not None:
        asked.shape.assert_is_compatible_with([known.rank])
        known = [own if size == -1 else size for size, own in zip(static_argument(asked) or [None] * len(known), known)]
    kinds = ["ROW_SPLITS"] * x.ragged_rank
    return with_shape(
        raw.RaggedTensorToTensor(asked, x.flat_values, filler, x.nested_row_splits, row_partition_types=kinds), known
    )


def coordinates(x: RaggedTensor) -> list[Any]:
    """For the first axis and each ragged one, where along it each flat value is."""
    columns = [count_to(x.nrows())]
    for rows in partitions_of(x):
        ids = rows.value_rowids()
        columns = [*(take(column, ids) for column in columns), rows.offsets_in_rows()]
    return columns


def to_sparse(x: RaggedTensor) -> SparseTensor:
    indices, values, shape = raw.RaggedTensorToSparse(x.nested_row_splits, x.flat_values)
    return shaped(indices, values, shape, x.shape)


def from_sparse(st_input: Any, row_splits_dtype: Any) -> Any:
    x = as_sparse(st_input)
    if x.shape.rank not in (2, None):
        raise ValueError(f"st_input must have rank 2, but has shape {x.shape}")
    rows = RowPartition.from_value_rowids(x.indices[:, 0], x.dense_shape[0], dtype=row_splits_dtype)
    require(raw.Equal(cast(rows.offsets_in_rows(), dtypes.int64), x.indices[:, 1]), "a row of st_input has a gap")
    return assemble(x.values, [rows])


def masked_rows(x: RaggedTensor, keep: Any) -> Any:
    """Keeps the `values` for which a vector holds, in their rows."""
    places = places_of(keep)
    before = by_lengths(cast(keep, x.row_splits.dtype)).row_splits()
    require(raw.Equal(extent(keep), nrows_of(x.values, dtypes.int64)), "the mask and the data differ in shape")
    return assemble(select_rows(x.values, places), [by_splits(take(before, x.row_splits))])
