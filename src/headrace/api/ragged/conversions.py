"""Between ragged tensors and dense or sparse ones."""

from typing import Any

from headrace.api.parts import blank, cast, count_to, extent, join, places_of, require, take, with_shape
from headrace.api.ragged.partition import RowPartition, by_lengths, by_splits
from headrace.api.ragged.tensor import RaggedTensor, assemble, deepen, nrows_of, partitions_of
from headrace.api.sparse.tensor import SparseTensor, as_sparse
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.static_values import static_argument
from headrace.core.tensor import is_tensor
from headrace.ops.declare import shape_of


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


def _resized(values: Any, sizes: Any, filler: Any) -> Any:
    """Cuts or widens the axes after the first."""
    found = shape_of(values, dtypes.int64)
    wanted = join([found[:1], sizes])
    kept = raw.Minimum(found, wanted)
    margins = raw.Pack([kept * 0, wanted - kept], axis=1)
    inside = raw.Pad(raw.Fill(kept, True), margins)
    return raw.SelectV2(inside, raw.PadV2(raw.Slice(values, kept * 0, kept), margins, blank(values.dtype)), filler)


def _target_shape(x: RaggedTensor, shape: Any) -> tuple[Any, Any]:
    """The sizes of the dense tensor, and what is known of them."""
    bounds = x.bounding_shape(out_type=dtypes.int64)
    if shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
        return bounds, x.shape
    if not is_tensor(shape):
        shape = raw.Pack([cast(-1 if size is None else size, dtypes.int64) for size in shape])
    shape = cast(shape, dtypes.int64)
    if shape.ndim == 0:
        return bounds, x.shape
    asked = static_argument(shape)
    if asked is not None and x.shape.rank is not None:
        if len(asked) != x.shape.rank:
            raise ValueError(f"shape has {len(asked)} sizes, but the ragged tensor has rank {x.shape.rank}")
        asked = [own if size == -1 else size for size, own in zip(asked, x.shape)]
    return raw.SelectV2(raw.Equal(shape, -1), bounds, shape), asked if x.shape.rank else None


def to_tensor(x: RaggedTensor, default_value: Any, shape: Any) -> Any:
    """Gathers from the values followed by the default, which stands in wherever a row has ended."""
    values, depth = x.flat_values, x.ragged_rank
    filler = blank(x.dtype) if default_value is None else convert_to_tensor(default_value, x.dtype)
    sizes, known = _target_shape(x, shape)
    if shape is not None and values.ndim != 1:
        values = _resized(values, sizes[depth + 1 :], filler)
    dtype = x.row_splits.dtype
    places = raw.Minimum(count_to(cast(sizes[0], dtype)), x.nrows())
    for axis, rows in enumerate(partitions_of(x), 1):
        places = raw.ExpandDims(places, -1)
        splits = join([rows.row_splits(), rows.row_splits()[-1:]])
        found = take(splits, places) + count_to(cast(sizes[axis], dtype))
        places = raw.SelectV2(found < take(splits, places + 1), found, rows.nvals())
    filler = raw.BroadcastTo(filler, join([[1], shape_of(values)[1:]]))
    return with_shape(take(join([values, filler]), places), known)


def coordinates(x: RaggedTensor) -> list[Any]:
    """For the first axis and each ragged one, where along it each flat value is."""
    columns = [count_to(x.nrows())]
    for rows in partitions_of(x):
        ids = rows.value_rowids()
        columns = [*(take(column, ids) for column in columns), rows.offsets_in_rows()]
    return columns


def to_sparse(x: RaggedTensor) -> SparseTensor:
    whole = deepen(x, len(x.shape) - 1)
    indices = cast(raw.Pack(coordinates(whole), axis=1), dtypes.int64)
    return SparseTensor(indices, whole.flat_values, x.bounding_shape(out_type=dtypes.int64))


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
