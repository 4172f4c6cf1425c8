"""Ops on the parts of sparse tensors."""

import math
from typing import Any

import numpy as np

from headrace.core import shapes
from headrace.core.dtypes import INDICES, NUMBERS
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, conj, dimensions, need_rank, need_shape, op, rank_of
from headrace.ops.ragged import MOST_ELEMENTS


def entries_shape(indices: X, values: X | None, shape: X) -> tuple[Any, Any]:
    """The number of entries and the rank, on which the three parts must agree."""
    need_rank(indices, 2, "indices")
    count, rank = indices.shape or (None, None)
    count = count if values is None else need_shape(values, (count,), "values")[0]  # type: ignore[index]
    return count, need_shape(shape, (rank,), "the dense shape")[0]  # type: ignore[index]


def check_inside(indices: X, shape: Any) -> None:
    unsigned = indices.view(f"u{indices.itemsize}")  # in which negative numbers are large
    if indices.size and any(column.max() >= size for column, size in zip(unsigned.T, shape)):
        at = int(((indices < 0) | (indices >= shape)).any(1).argmax())
        raise Fault(f"indices[{at}] = {indices[at].tolist()} is outside the shape {np.asarray(shape).tolist()}")


def places_in(indices: X, shape: Any) -> X:
    """Each entry's position among the elements in row-major order."""
    places = indices[:, 0].astype(np.int64) if len(shape) else np.zeros(len(indices), np.int64)
    for column, size in zip(indices.T[1:], shape[1:]):
        places *= size
        places += column
    return places


def _sort_keys(indices: X) -> X:
    """Integers that compare as the rows of `indices` do."""
    sizes = [int(column.max(initial=0)) + 1 for column in indices.T]
    if math.prod(sizes) < 2**63 and indices.min(initial=0) >= 0:
        return places_in(indices, sizes)
    return np.unique(indices, axis=0, return_inverse=True)[1].reshape(-1)


def check_ordered(indices: X, keys: X = None) -> None:
    keys = _sort_keys(indices) if keys is None else keys
    steps = keys[1:] - keys[:-1]
    if steps.min(initial=1) <= 0:
        at = int((steps <= 0).argmax()) + 1
        problem = "is out of order" if steps[at - 1] < 0 else "is repeated"
        raise Fault(f"indices[{at}] = {indices[at].tolist()} {problem}", "sort them with tf.sparse.reorder")


def _stable_order(keys: X) -> X:
    """NumPy's quickest sort is of plain numbers, so each key takes its position in its low bits where they fit."""
    bits = len(keys).bit_length()
    if bits < 9 or int(keys.max()).bit_length() + bits > 63:
        return keys.argsort(kind="stable")
    return np.sort(keys << bits | np.arange(len(keys))) & (1 << bits) - 1


def row_major_order(indices: X) -> X:
    return _stable_order(_sort_keys(indices))


def runs(indices: X) -> tuple[X, X]:
    """The row-major order of the entries, and where in that order each run of equal indices starts."""
    keys = _sort_keys(indices)
    order, firsts = _stable_order(keys), np.ones(len(keys), bool)
    keys = keys[order]
    np.not_equal(keys[1:], keys[:-1], out=firsts[1:])
    return order, firsts.nonzero()[0]


def stack_entries(elements: Any) -> list[X]:
    """The parts of a batch, from the parts of each sparse tensor in it."""
    indices, values, sizes = zip(*elements)
    rows = np.repeat(np.arange(len(values)), [len(each) for each in values])
    shape = np.concatenate([[len(values)], np.max(sizes, 0)]).astype(np.int64)
    return [np.column_stack([rows, np.concatenate(indices)]), np.concatenate(values), shape]


def entries_by_row(indices: X, values: X, shape: X) -> tuple[X, X, list[int]]:
    """The indices within their rows and the values, in the order of the rows; and the bounds of the rows."""
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = np.searchsorted(indices[:, 0].take(order), np.arange(shape[0] + 1)).tolist()
    return np.ascontiguousarray(indices.take(order, 0)[:, 1:]), values.take(order), bounds


def unstack_entries(indices: X, values: X, shape: X) -> list[list[X]]:
    """The parts of each row."""
    inner, values, bounds = entries_by_row(indices, values, shape)
    return [[inner[start:limit], values[start:limit], shape[1:]] for start, limit in zip(bounds, bounds[1:])]


def _to_dense_shape(indices: X, shape: Any, values: X, default: X, **_: Any) -> shapes.Shape:
    need_rank(default, 0, "default_value")
    if len(indices.shape or ()) > 2 or len(values.shape or ()) > 1:
        raise Fault(f"the indices have shape {indices.shape} and the values {values.shape}; their ranks are too high")
    if shape is None:
        return None
    dims = dimensions(shape, "output_shape")
    if indices.shape is not None:
        count, rank = (*indices.shape, 1, 1)[:2]
        if shapes.differ(rank, len(shape)) or (values.shape and shapes.differ(values.shape[0], count)):
            raise Fault(f"indices of shape {indices.shape} do not fit values of shape {values.shape} in {dims}")
    return dims


def _to_dense_gradient(node: Any, dy: X) -> Any:
    indices, _, values, _ = node.inputs
    taken = raw.GatherNd(dy, indices if indices.ndim == 2 else raw.Reshape(indices, [-1, raw.Size(node.inputs[1])]))
    total = raw.Sum(taken, 0)
    return None, None, total if values.ndim == 0 else taken, lambda: raw.Sum(dy, raw.Range(0, rank_of(dy), 1)) - total


@op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices!, sparse_values: T, default_value: T -> dense: T",
    _to_dense_shape,
    _to_dense_gradient,
    Tindices=INDICES,
    host=True,
    partial=True,
)
def _to_dense(indices: X, shape: Any, values: X, default: X, *, validate_indices: bool = True) -> X:
    indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    check_inside(indices, shape)
    dense, places = np.full(shape, default, default.dtype), places_in(indices, shape)
    if validate_indices:
        check_ordered(indices, places)
    dense.reshape(-1)[places] = values
    return dense


def _strides(shape: Any) -> X:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def _reorder_shape(indices: X, values: X, shape: X) -> Any:
    count, rank = entries_shape(indices, values, shape)
    return (count, rank), (count,)


def _reorder_gradient(node: Any, _: X, dy: X) -> Any:
    indices, values, shape = node.inputs
    order = raw.SparseReorder(indices, raw.Range(0, raw.Size(values), 1), shape)[1]
    return None, raw.GatherV2(dy, raw.InvertPermutation(order), 0), None


@op(
    "SparseReorder",
    "input_indices: int64, input_values: T, input_shape: int64 -> output_indices: int64, output_values: T",
    _reorder_shape,
    _reorder_gradient,
    host=True,
    partial=True,
)
def _reorder(indices: X, values: X, shape: X) -> Any:
    order = row_major_order(indices)
    return indices.take(order, 0), values[order]


def _reshape_shape(indices: X, shape: X, new_shape: X) -> Any:
    need_rank(new_shape, 1, "new_shape")
    rank = new_shape.shape and new_shape.shape[0]
    return (entries_shape(indices, None, shape)[0], rank), (rank,)


@op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64 -> output_indices: int64, output_shape: int64",
    _reshape_shape,
    host=True,
    partial=True,
)
def _reshape(indices: X, shape: X, new_shape: X) -> Any:
    old, new = shape.tolist(), new_shape.tolist()
    size, given = math.prod(old), math.prod(each for each in new if each != -1)
    if new.count(-1) == 1 and given > 0:
        new[new.index(-1)] = size // given
    if min(new + old, default=0) < 0 or math.prod(new) != size or size >= 2**63:
        raise Fault(f"a sparse tensor of shape {old} cannot be reshaped to {new_shape.tolist()}")
    places = places_in(indices, old)
    return places[:, None] // np.maximum(_strides(new), 1) % np.maximum(np.array(new, np.int64), 1), np.array(new)


def _fill_shape(indices: X, values: X, shape: X, default: X) -> Any:
    count, rank = entries_shape(indices, values, shape)
    need_rank(default, 0, "default_value")
    if rank == 0:
        raise Fault("a scalar has no rows to fill")
    return (None, rank), (None,), (None,), (count,)


def filled_gradients(dy: X, places: X) -> tuple[X, X]:
    """The gradient of the values that went to `places`, and of the default that went everywhere else."""
    taken = raw.GatherV2(dy, places, 0)
    others = raw.TensorScatterUpdate(dy, raw.ExpandDims(places, 1), raw.ZerosLike(taken))
    return taken, raw.Sum(others, 0)


def _fill_gradient(node: Any, _: X, dy: X, *__: X) -> Any:
    for_values, for_default = filled_gradients(dy, node.outputs[3])
    return None, for_values, None, for_default


@op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T"
    " -> output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    _fill_shape,
    _fill_gradient,
    host=True,
    partial=True,
)
def _fill_empty_rows(indices: X, values: X, shape: X, default: X) -> Any:
    if not 0 <= shape[0] <= MOST_ELEMENTS:
        raise Fault(f"cannot fill {shape[0]} rows")
    check_inside(indices[:, :1], shape[:1])
    rows = indices[:, 0]
    empty = np.bincount(rows, minlength=shape[0]) == 0
    if not empty.any() and (rows[1:] >= rows[:-1]).all():
        return indices, values, empty, np.arange(len(values))
    added = np.zeros((empty.sum(), len(shape)), np.int64)
    added[:, 0] = np.flatnonzero(empty)
    every = np.concatenate([indices, added])
    order, places = every[:, 0].argsort(kind="stable"), np.empty(len(every), np.int64)
    places[order] = np.arange(len(order))
    filled = np.concatenate([values, np.full(len(added), default, values.dtype)])
    return every.take(order, 0), filled[order], empty, places[: len(values)]


def _matmul_shape(indices: X, values: X, shape: Any, b: X, *, adjoint_a: bool, adjoint_b: bool) -> shapes.Shape:
    need_shape(values, need_shape(indices, (None, 2), "a_indices")[:1], "a_values")  # type: ignore[index]
    need_rank(b, 2, "b")
    dims: Any = (None, None) if shape is None else dimensions(shape, "a_shape")
    if len(dims) != 2:
        raise Fault(f"the sparse operand must be a matrix, but has shape {dims}")
    (rows, inner), (others, columns) = dims[:: 1 - 2 * adjoint_a], (b.shape or (None, None))[:: 1 - 2 * adjoint_b]
    if shapes.differ(inner, others):
        raise Fault(f"cannot multiply a sparse {rows} by {inner} matrix with a dense {others} by {columns} one")
    return rows, columns


def _matmul_gradient(node: Any, dy: X) -> Any:
    indices, values, shape, b = node.inputs
    adjoint_a, adjoint_b = node.attrs["adjoint_a"], node.attrs["adjoint_b"]

    def for_values() -> X:
        right = raw.Transpose(b, [1, 0]) if adjoint_b else conj(b)
        rows, inner = indices[:, int(adjoint_a)], indices[:, 1 - adjoint_a]
        found = raw.Sum(raw.GatherV2(dy, rows, 0) * raw.GatherV2(right, inner, 0), 1)
        return conj(found) if adjoint_a else found

    def for_dense() -> X:
        found = raw.SparseTensorDenseMatMul(indices, values, shape, dy, adjoint_a=not adjoint_a)
        return conj(raw.Transpose(found, [1, 0])) if adjoint_b else found

    return None, for_values, None, for_dense


@op(
    "SparseTensorDenseMatMul",
    "a_indices: Tindices, a_values: T, a_shape: int64!, b: T -> product: T",
    _matmul_shape,
    _matmul_gradient,
    T=NUMBERS,
    Tindices=INDICES,
    host=True,
    partial=True,
    widen=True,
)
def _matmul(indices: X, values: X, shape: Any, b: X, *, adjoint_a: bool = False, adjoint_b: bool = False) -> X:
    import scipy.sparse

    check_inside(indices, shape)
    a = scipy.sparse.coo_array((values, tuple(indices.T)), shape=shape)
    return (a.conj().T if adjoint_a else a) @ (b.conj().T if adjoint_b else b)
