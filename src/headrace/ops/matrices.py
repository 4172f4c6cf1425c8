"""Batches of matrices: what their ops' rules, their gradients and tf.linalg share."""

from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, conj, need_rank, rank_of, shape_of

# Shape rules


def square_shape(x: X, **_: Any) -> Shape:
    need_rank(x, 2, "the matrix", or_more=True)
    *batch, rows, columns = x.shape
    if shapes.differ(rows, columns):
        raise Fault(f"the matrices must be square, but the shape is {x.shape}")
    size = columns if rows is None else rows
    return (*batch, size, size)


def least(*sizes: Any) -> Any:
    """The smallest of some dimensions, or None if one is unknown."""
    return min(sizes) if shapes.is_known(sizes) else None


# Sizes, as Python numbers where tracing knows them


def extent(x: X, axis: int) -> Any:
    size = None if x._dims is None else x._dims[axis]
    return raw.Shape(x)[axis] if size is None else size


def smaller(x: Any, y: Any) -> Any:
    return min(x, y) if type(x) is type(y) is int else raw.Minimum(x, y)


def larger(x: Any, y: Any) -> Any:
    return max(x, y) if type(x) is type(y) is int else raw.Maximum(x, y)


def with_tail(x: X, dropped: int, *sizes: Any) -> Any:
    """The shape of `x` with `sizes` in place of its last `dropped` axes."""
    if x._dims is not None:
        return [*(extent(x, axis) for axis in range(len(x._dims) - dropped)), *sizes]
    head = raw.Shape(x)[: -dropped or None]
    return raw.ConcatV2([head, list(sizes)], 0) if sizes else head


def pad_tail(x: X, *pairs: list[Any], value: Any = 0) -> X:
    """Pads the last axes."""
    if x._dims is None:
        paddings = raw.Pad(list(pairs), [[raw.Rank(x) - len(pairs), 0], [0, 0]])
    else:
        paddings = [[0, 0]] * (len(x._dims) - len(pairs)) + list(pairs)
    return raw.Pad(x, paddings) if type(value) is int and value == 0 else raw.PadV2(x, paddings, value)


def fit_tail(x: X, *sizes: Any) -> X:
    """Crops the last axes to these sizes, or pads their ends with zeros."""
    present = [extent(x, axis) for axis in range(-len(sizes), 0)]
    missing = [larger(size - found, 0) for size, found in zip(sizes, present)]
    if any(type(count) is not int or count for count in missing):
        x = pad_tail(x, *[[0, count] for count in missing])
    if all(type(size) is type(found) is int and size >= found for size, found in zip(sizes, present)):
        return x
    return x[(..., *[slice(size) for size in sizes])]


# Arithmetic


def product(x: X, y: X, adjoint_x: bool = False, adjoint_y: bool = False) -> X:
    return raw.BatchMatMulV2(x, y, adj_x=adjoint_x, adj_y=adjoint_y)


def transposed(x: X) -> X:
    rank = rank_of(x)
    if type(rank) is int:
        return raw.Transpose(x, [*range(rank - 2), rank - 1, rank - 2])
    return raw.Transpose(x, raw.ConcatV2([raw.Range(0, rank - 2, 1), [rank - 1, rank - 2]], 0))


def adjoint_of(x: X) -> X:
    return transposed(conj(x))


def real_part(x: X) -> X:
    return raw.Real(x, Tout=x.dtype.real_dtype) if x.dtype.is_complex else x


def as_type(x: Any, dtype: Any) -> X:
    """A tensor of this dtype. Python numbers do not pass through float32 on the way."""
    x = convert_to_tensor(x, dtype_hint=dtype)
    return x if x.dtype == dtype else raw.Cast(x if dtype.is_complex else real_part(x), DstT=dtype)


def zero_of(x: X) -> X:
    return convert_to_tensor(b"" if x.dtype is dtypes.string else np.zeros((), x.dtype.numpy), x.dtype)


def main_diagonal(x: X) -> X:
    return raw.MatrixDiagPartV3(x, 0, zero_of(x))


def diagonal_matrix(diagonal: X) -> X:
    return raw.MatrixDiagV3(diagonal, 0, -1, -1, zero_of(diagonal))


def identity_matrix(size: Any, dtype: Any) -> X:
    return diagonal_matrix(raw.Fill([size], as_type(1, dtype)))


def lower_part(x: X, diagonal_weight: float = 1) -> X:
    """The lower triangle, with its diagonal scaled."""
    lower = raw.MatrixBandPart(x, -1, 0)
    return lower if diagonal_weight == 1 else raw.MatrixSetDiagV3(lower, main_diagonal(x) * diagonal_weight, 0)


def upper_part(x: X) -> X:
    return raw.MatrixBandPart(x, 0, -1)


def solve_with_cholesky(factor: X, rhs: X) -> X:
    return raw.MatrixTriangularSolve(factor, raw.MatrixTriangularSolve(factor, rhs), adjoint=True)


def solve_from_right(rhs: X, triangle: X, *, lower: bool, adjoint: bool = False) -> X:
    """`rhs` times the inverse of a triangular matrix, or of its adjoint."""
    return adjoint_of(raw.MatrixTriangularSolve(triangle, adjoint_of(rhs), lower=lower, adjoint=not adjoint))


def with_common_batch(*operands: tuple[X, int]) -> list[X]:
    """Broadcasts tensors over all but their own last axes, whose number comes with each."""
    batches = [None if x._dims is None else x._dims[: len(x._dims) - own] for x, own in operands]
    if shapes.is_known(batches[0]) and len(set(batches)) == 1:
        return [x for x, _ in operands]
    common = shape_of(operands[0][0])[: -operands[0][1]]
    for x, own in operands[1:]:
        common = raw.BroadcastArgs(common, shape_of(x)[:-own])
    results = [raw.BroadcastTo(x, raw.ConcatV2([common, shape_of(x)[-own:]], 0)) for x, own in operands]
    if None not in batches:  # BroadcastArgs forgets the sizes that were known
        static: Any = ()
        for batch in batches:
            static = shapes.broadcast(static, batch)
        for result, (x, own) in zip(results, operands):
            result.set_shape((*static, *x._dims[-own:]))
    return results


def permute_rows(x: X, order: X) -> X:
    """Row `i` of each result is row `order[i]` of `x`. Their batches broadcast."""
    x, order = with_common_batch((x, 2), (order, 1))
    count, rows = raw.Prod(shape_of(order)[:-1], 0), extent(order, -1)
    flat = raw.Reshape(x, [count, rows, extent(x, -1)])
    return raw.Reshape(raw.GatherV2(flat, raw.Reshape(order, [count, rows]), 1, batch_dims=1), shape_of(x))


def inverse_order(order: X) -> X:
    """The inverse of each permutation along the last axis."""
    return raw.TopKV2(-order, extent(order, -1))[1]
