"""Rearranging the entries of sparse tensors."""

from typing import Any

from headrace.api import creation
from headrace.api.parts import cast, count_to, extent, join, places_of, positive_axis, require, take
from headrace.api.sparse.tensor import SparseTensor, as_sparse, shaped, to_dense
from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import int64
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.static_values import constant_value, static_argument


def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The same entries in row-major order."""
    x = as_sparse(sp_input)
    indices, values = raw.SparseReorder(x.indices, x.values, x.dense_shape, name=name)
    return shaped(indices, values, x.dense_shape, x.shape)


def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    """The same elements in another shape, in which one size may be -1."""
    x, shape = as_sparse(sp_input), cast(creation.as_shape_tensor(shape), int64)
    asked, size = static_argument(shape), x.shape.num_elements()
    if asked is not None and asked.count(-1) > 1:
        raise ValueError(f"At most one size may be -1, not as in {asked}")
    if asked is not None and None not in asked and size is not None:
        rest = size // max(shapes.product([each for each in asked if each != -1]) or 0, 1)
        asked = [rest if each == -1 else each for each in asked]
        if shapes.product(asked) != size:
            raise ValueError(f"A sparse tensor of shape {x.shape} cannot be reshaped to {static_argument(shape)}")
    indices, sizes = raw.SparseReshape(x.indices, x.dense_shape, shape, name=name)
    return shaped(indices, x.values, sizes, asked and [None if each == -1 else each for each in asked])


def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    """Reorders the axes; without `perm`, reverses them."""
    x = as_sparse(sp_input)
    perm = count_to(extent(x.dense_shape))[::-1] if perm is None else convert_to_tensor(perm)
    order = constant_value(perm)
    known = None if order is None or x.shape.rank is None else [x.shape[int(axis)] for axis in order]
    return reorder(shaped(take(x.indices, perm, 1), x.values, take(x.dense_shape, perm), known))


def expand_dims(sp_input: Any, axis: Any = None, name: str | None = None) -> SparseTensor:
    """Inserts an axis of size 1, by default at the end."""
    x = as_sparse(sp_input)
    axis, rank = -1 if axis is None else axis, x.shape.rank
    known = None
    if rank is not None and constant_value(axis) is not None:
        axis = positive_axis(axis, rank + 1)
        known = [*x.shape[:axis], 1, *x.shape[axis:]]
    else:
        axis = cast(axis, int64) % (extent(x.dense_shape) + 1)
    zeros = creation.zeros([extent(x.values), 1], int64)
    indices = join([x.indices[:, :axis], zeros, x.indices[:, axis:]], 1)
    return shaped(indices, x.values, join([x.dense_shape[:axis], [1], x.dense_shape[axis:]]), known)


def _only(x: SparseTensor, axis: Any) -> Any:
    """A vector with 1 for this axis and 0 for the others."""
    rank, axis = extent(x.dense_shape), cast(axis, int64)
    require((-rank <= axis) & (axis < rank), "axis", axis, "is out of range for rank", rank)
    return cast(raw.Equal(count_to(rank), axis % rank), int64)


def concat(axis: int, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None) -> SparseTensor:
    """Joins sparse tensors along an axis. The other axes must match, or else grow to the largest."""
    parts = [as_sparse(x) for x in (sp_inputs if isinstance(sp_inputs, list | tuple) else [sp_inputs])]
    if len(parts) == 1:
        return parts[0]
    along, sizes = _only(parts[0], axis), raw.Pack([x.dense_shape for x in parts])
    others = sizes * (1 - along)
    if not expand_nonconcat_dims:
        require(raw.Equal(others, others[0]), f"the shapes may differ only along axis {axis}:", sizes)
    offsets = raw.Cumsum(sizes * along, 0, exclusive=True)
    indices = join([x.indices + offsets[place] for place, x in enumerate(parts)])
    known: list[int | None] | None = None
    if all(x.shape.rank is not None for x in parts):
        known = []
        for number, extents in enumerate(zip(*(x.shape for x in parts))):
            is_joined = number == axis % len(parts[0].shape)
            given = [size for size in extents if size is not None]
            if None in extents and (is_joined or expand_nonconcat_dims):
                known.append(None)
            else:
                known.append(sum(given) if is_joined else max(given, default=None))
    shape = raw.Max(others, 0) + raw.Sum(sizes * along, 0)
    return reorder(shaped(indices, join([x.values for x in parts]), shape, known))


def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    """The entries for which `to_retain` holds."""
    x, keep = as_sparse(sp_input), convert_to_tensor(to_retain)
    keep.shape.assert_is_compatible_with(x.values.shape.with_rank(1))
    places = places_of(keep)
    return shaped(take(x.indices, places), take(x.values, places), x.dense_shape, x.shape)


def slice(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    """The block of at most `size` from `start`."""
    x, start, size = as_sparse(sp_input), cast(start, int64), cast(size, int64)
    return SparseTensor(*raw.SparseSlice(x.indices, x.values, x.dense_shape, start, size, name=name))


def split(sp_input: Any = None, num_split: Any = None, axis: Any = None, name: str | None = None) -> list[Any]:
    """Cuts along an axis into nearly equal parts, the larger ones first."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("sp_input, num_split and axis are all required")
    x = as_sparse(sp_input)
    along = _only(x, axis)
    total = raw.Sum(x.dense_shape * along, 0)
    require((total >= num_split) & (num_split > 0), "an axis of size", total, f"cannot be cut in {num_split}")
    cuts = [total // num_split * part + raw.Minimum(total % num_split, part) for part in range(num_split + 1)]
    others = x.dense_shape * (1 - along)
    return [slice(x, along * start, others + along * (limit - start)) for start, limit in zip(cuts, cuts[1:])]


def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """The same entries in a shape that is no smaller, or by default in the smallest that holds them."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(x.indices, x.values, raw.Maximum(raw.Max(x.indices, 0), -1) + 1)
    result = SparseTensor(x.indices, x.values, cast(new_shape, int64))
    if any(None not in pair and pair[0] < pair[1] for pair in zip(result.shape or (), x.shape or ())):
        raise ValueError(f"The new shape {result.shape} is smaller than {x.shape}")
    require(x.dense_shape <= result.dense_shape, "the new shape", result.dense_shape, "is smaller than", x.dense_shape)
    return result


def fill_empty_rows(sp_input: Any, default_value: Any, name: str | None = None) -> tuple[SparseTensor, Any]:
    """Puts `default_value` at the start of each row that has no entry. Also tells which rows those were."""
    x = as_sparse(sp_input)
    indices, values, empty, _ = raw.SparseFillEmptyRows(x.indices, x.values, x.dense_shape, default_value, name=name)
    return shaped(indices, values, x.dense_shape, x.shape), empty


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: str | None = None) -> SparseTensor:
    """A sparse identity matrix."""
    rows, columns = cast(num_rows, int64), cast(num_rows if num_columns is None else num_columns, int64)
    diagonal = count_to(raw.Minimum(rows, columns))
    return SparseTensor(raw.Pack([diagonal] * 2, axis=1), creation.ones_like(diagonal, dtype), [rows, columns])


def merge(
    sp_ids: Any, sp_values: Any, vocab_size: Any, name: str | None = None, already_sorted: bool = False
) -> SparseTensor:
    """Puts each value at the position along the last axis that its id gives."""
    ids = [as_sparse(x) for x in (sp_ids if isinstance(sp_ids, list) else [sp_ids])]
    sizes = raw.Reshape(cast(vocab_size, int64), [-1])
    sizes.shape.assert_is_compatible_with([len(ids)])
    indices = join([ids[0].indices[:, :-1], *(cast(x.values, int64)[:, None] for x in ids)], 1)
    merged = SparseTensor(indices, as_sparse(sp_values).values, join([ids[0].dense_shape[:-1], sizes]))
    return merged if already_sorted else reorder(merged)


def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Any:
    """A dense tensor that marks, along its last axis, the ids that the entries hold."""
    x = as_sparse(sp_input)
    marks = x.with_values(raw.Fill([extent(x.values)], True))
    return to_dense(merge(x, marks, vocab_size, already_sorted=True), validate_indices=False, name=name)


def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Any:
    """A dense tensor from the parts of a sparse one."""
    parts = sparse_indices, output_shape, sparse_values, default_value
    return raw.SparseToDense(*parts, validate_indices=validate_indices, name=name)


def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """The slices whose indices are not among `mask_indices`."""
    indices = convert_to_tensor(a.indices)
    places = places_of(raw.All(raw.NotEqual(indices[:, None], cast(mask_indices, indices.dtype)), 1))
    return IndexedSlices(take(a.values, places), take(indices, places), a.dense_shape)
