"""Computing with sparse tensors."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation
from headrace.api.parts import cast, count_to, extent, join, places_of, require, take, with_shape
from headrace.api.sparse.tensor import SparseTensor, SparseTensorValue, as_sparse, shaped, to_dense
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import int64
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.ops.declare import conj


def is_sparse(x: Any) -> bool:
    return isinstance(x, SparseTensor | SparseTensorValue)


def group(indices: Any) -> tuple[Any, Any]:
    """The distinct rows of `indices` in order, and each row's position among them."""
    count = extent(indices, 0, dtypes.int32)
    ordered, order = raw.SparseReorder(indices, count_to(count), creation.zeros([extent(indices, 1)], int64))
    firsts = join([[True], raw.Any(raw.NotEqual(ordered[1:], ordered[:-1]), 1)])[:count]
    ids = raw.Cumsum(cast(firsts, int64), 0) - 1
    return take(ordered, places_of(firsts)), take(ids, raw.InvertPermutation(order))


def _on_union(combine: Callable[..., Any], a: Any, b: Any) -> SparseTensor:
    """Combines two tensors of one shape at every place where either has an entry."""
    a, b = as_sparse(a), as_sparse(b)
    equal = raw.Equal(a.dense_shape, b.dense_shape, incompatible_shape_error=False)
    require(equal, "the shapes differ:", a.dense_shape, b.dense_shape)
    indices, ids = group(join([a.indices, b.indices]))
    count, total = extent(a.values), extent(indices)
    spread = [raw.UnsortedSegmentSum(x.values, at, total) for x, at in ((a, ids[:count]), (b, ids[count:]))]
    known = a.shape.merge_with(b.shape) if a.shape.is_compatible_with(b.shape) else None
    return shaped(indices, combine(*spread), a.dense_shape, known)


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum: sparse if both are, without the sums of two entries smaller than `threshold`; else dense."""
    if is_sparse(a) and is_sparse(b):
        a, b = as_sparse(a), as_sparse(b)
        limit = convert_to_tensor(threshold, dtype_hint=a.dtype.real_dtype)
        indices, values, shape = raw.SparseAdd(
            a.indices, a.values, a.dense_shape, b.indices, b.values, b.dense_shape, limit
        )
        return shaped(
            indices, values, shape, a.shape.merge_with(b.shape) if a.shape.is_compatible_with(b.shape) else None
        )
    if not is_sparse(a) and not is_sparse(b):
        raise TypeError("At least one of a and b must be a SparseTensor")
    sparse, dense = (as_sparse(a), b) if is_sparse(a) else (as_sparse(b), a)
    dense = convert_to_tensor(dense, dtype_hint=sparse.dtype)
    sizes = creation.shape(dense, int64)
    equal = raw.Equal(sizes, sparse.dense_shape, incompatible_shape_error=False)
    require(equal, "the shapes differ:", sparse.dense_shape, sizes)
    return raw.TensorScatterAdd(dense, sparse.indices, sparse.values)


def maximum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The larger value wherever either has an entry."""
    return _on_union(raw.Maximum, sp_a, sp_b)


def minimum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The smaller value wherever either has an entry."""
    return _on_union(raw.Minimum, sp_a, sp_b)


def _reduce(combine: Callable[..., Any], sp_input: Any, axis: Any, keepdims: Any, sparse: bool) -> Any:
    x = as_sparse(sp_input)
    rank = extent(x.dense_shape)
    axes = count_to(rank) if axis is None else raw.Reshape(cast(axis, int64), [-1])
    require((-rank <= axes) & (axes < rank), "the axes", axes, "are out of range for rank", rank)
    kept = raw.All(raw.NotEqual(count_to(rank)[:, None], axes % raw.Maximum(rank, 1)), 1)
    flags, known = constant_value(kept), None
    if flags is not None and x.shape.rank is not None:
        known = [size if stays else 1 for size, stays in zip(x.shape, flags) if stays or keepdims]
    if keepdims:
        indices, shape = x.indices * cast(kept, int64), raw.SelectV2(kept, x.dense_shape, 1)
    else:
        places = places_of(kept) if flags is None else flags.nonzero()[0]
        indices, shape = take(x.indices, places, 1), take(x.dense_shape, places)
    indices, ids = group(indices)
    result = shaped(indices, combine(x.values, ids, extent(indices)), shape, known)
    return result if sparse else to_dense(result, validate_indices=False)


def reduce_sum(
    sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: str | None = None
) -> Any:
    """The sum over the given axes, or over all."""
    x = as_sparse(sp_input)
    if output_is_sparse:
        return _reduce(raw.UnsortedSegmentSum, x, axis, keepdims, True)
    axes = count_to(extent(x.dense_shape, 0, dtypes.int32)) if axis is None else cast(axis, dtypes.int32)
    total = raw.SparseReduceSum(x.indices, x.values, x.dense_shape, axes, keep_dims=bool(keepdims), name=name)
    if state.graph is None or x.shape.rank is None or (known := constant_value(axes)) is None:
        return total
    gone = {int(each) % x.shape.rank for each in known.flat}
    return with_shape(total, [1 if n in gone else size for n, size in enumerate(x.shape) if keepdims or n not in gone])


def reduce_max(
    sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: str | None = None
) -> Any:
    """The largest entry over the given axes, and 0 where there is none."""
    return _reduce(raw.UnsortedSegmentMax, sp_input, axis, keepdims, output_is_sparse)


def segment_softmax(values: Any, ids: Any, count: Any, log: bool = False) -> Any:
    """The softmax within each group of values."""
    shifted = values - take(raw.StopGradient(raw.UnsortedSegmentMax(values, ids, count)), ids)
    powers = raw.Exp(shifted)
    totals = take(raw.UnsortedSegmentSum(powers, ids, count), ids)
    return shifted - raw.Log(totals) if log else powers / totals


def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The softmax along the last axis, over the entries alone."""
    x = as_sparse(sp_input)
    return x.with_values(raw.SparseSoftmax(x.indices, x.values, x.dense_shape, name=name))


def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Any:
    """The dense product of two matrices, one of which is sparse."""
    if is_sparse(b) and not is_sparse(sp_a):
        flipped = sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a)
        return conj(raw.Transpose(flipped, [1, 0], name=name))
    a = as_sparse(sp_a)
    flags = {"adjoint_a": adjoint_a, "adjoint_b": adjoint_b}
    product = raw.SparseTensorDenseMatMul(a.indices, a.values, a.dense_shape, b, name=name, **flags)
    return with_shape(product, [a.shape[int(adjoint_a)], None])


def sampled_addmm(
    indices: Any,
    values: Any,
    dense_shape: Any,
    mat1: Any,
    mat2: Any,
    beta: Any = 1.0,
    alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Any, Any, Any]:
    """The parts of `alpha * mat1 @ mat2 + beta * input` at the entries of a sparse input, for a batch of matrices."""
    indices, dense_shape = convert_to_tensor(indices), convert_to_tensor(dense_shape)
    values, left, right = (cast(x, dtypes.as_dtype(output_type)) for x in (values, mat1, mat2))
    sizes = raw.Pack([extent(left, -2), extent(right, -1)])
    require(raw.Equal(cast(dense_shape, int64)[-2:], sizes), "the product has shape", sizes, "and not", dense_shape)
    batch = left.ndim - 2
    rows = raw.GatherV2(left, indices[..., 0], batch, batch_dims=batch)
    flipped = raw.Transpose(right, [*range(batch), batch + 1, batch])
    columns = raw.GatherV2(flipped, indices[..., 1], batch, batch_dims=batch)
    return indices, alpha * raw.Sum(rows * columns, -1) + beta * values, dense_shape


def _segment_function(kind: str, op_name: str, what: str) -> Callable[..., Any]:
    def reduce(
        data: Any,
        indices: Any,
        segment_ids: Any,
        num_segments: Any = None,
        name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Any:
        options = {"sparse_gradient": sparse_gradient, "name": name}
        if num_segments is None:
            return getattr(raw, op_name)(data, indices, segment_ids, **options)
        return getattr(raw, f"{op_name}WithNumSegments")(data, indices, segment_ids, num_segments, **options)

    reduce.__name__ = reduce.__qualname__ = f"segment_{kind}"
    reduce.__doc__ = f"For each segment, {what} of the rows of `data` at its `indices`."
    return reduce


segment_sum, segment_mean = (
    _segment_function("sum", "SparseSegmentSum", "the sum"),
    _segment_function("mean", "SparseSegmentMean", "the mean"),
)
segment_sqrt_n = _segment_function("sqrt_n", "SparseSegmentSqrtN", "the sum over the square root of the number")
