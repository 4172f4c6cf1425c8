"""Ops on the parts of sparse tensors."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api import creation
from headrace.api.parts import cast, count_to, extent, join, require, take
from headrace.api.ragged import RaggedTensor
from headrace.api.sparse import SparseTensor, arithmetic, counting, layout, products, rows, to_dense
from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDICES, NUMBERS, REALS, DType, int64
from headrace.core.registry import raw
from headrace.ops.declare import X, composed
from headrace.ops.sparse import filled_gradients
from headrace.ops.sparse_rows import MEMBERS
from headrace.ops.sparse_segments import COUNTING, term_gradients

_A, _B = (f"{side}_indices: int64, {side}_values: T, {side}_shape: int64" for side in "ab")
_SP = "sp_indices: int64, sp_values: T, sp_shape: int64"
_OUTPUT = "output_indices: int64, output_values: T, output_shape: int64"


def parts(x: SparseTensor) -> tuple[X, X, X]:
    return x.indices, x.values, x.dense_shape


# Arithmetic


def _values_at(wanted: X, indices: X, values: X) -> X:
    """The values of the entries at the `wanted` indices, and 0 where there is none."""
    distinct, ids = arithmetic.group(raw.EnsureShape(join([indices, wanted]), shape=[None, None]))
    count = extent(indices)
    return take(raw.UnsortedSegmentSum(values, ids[:count], extent(distinct)), ids[count:])


@composed(
    "SparseAddGrad",
    "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64 -> a_val_grad: T, b_val_grad: T",
    T=NUMBERS,
)
def _add_gradients(dy: X, a_indices: X, b_indices: X, indices: X) -> Any:
    return _values_at(a_indices, indices, dy), _values_at(b_indices, indices, dy)


def _on_union(combine: Callable[..., SparseTensor], *inputs: X) -> Any:
    return parts(combine(SparseTensor(*inputs[:3]), SparseTensor(*inputs[3:])))[:2]


for _name, _combine in {"Maximum": arithmetic.maximum, "Minimum": arithmetic.minimum}.items():
    composed(f"SparseSparse{_name}", f"{_A}, {_B} -> output_indices: int64, output_values: T", T=REALS)(
        functools.partial(_on_union, _combine)
    )


@composed(
    "SparseTensorDenseAdd",
    "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T",
    T=NUMBERS,
    Tindices=INDICES,
)
def _add_dense(indices: X, values: X, shape: X, dense: X) -> X:
    return arithmetic.add(SparseTensor(cast(indices, int64), values, cast(shape, int64)), dense)


def _with_dense(op_name: str, indices: X, values: X, shape: X, dense: X) -> X:
    return getattr(raw, op_name)(values, SparseTensor(indices, values, shape)._at_entries(dense))


for _name, _op_name in {"Add": "AddV2", "Mul": "Mul", "Div": "Div"}.items():
    composed(f"SparseDenseCwise{_name}", f"{_SP}, dense: T -> output: T", T=NUMBERS)(
        functools.partial(_with_dense, _op_name)
    )


def _reduced(reduce: Callable[..., Any], is_sparse: bool, *inputs: X, keep_dims: bool = False) -> Any:
    result = reduce(SparseTensor(*inputs[:3]), inputs[3], keep_dims, is_sparse)
    return parts(result) if is_sparse else result


_REDUCED = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32!"
for _name, _reduce, _types, _outputs in [
    ("SumSparse", arithmetic.reduce_sum, NUMBERS, _OUTPUT),
    ("MaxSparse", arithmetic.reduce_max, REALS, _OUTPUT),
    ("Max", arithmetic.reduce_max, REALS, "output: T"),
]:
    composed(f"SparseReduce{_name}", f"{_REDUCED} -> {_outputs}", T=_types)(
        functools.partial(_reduced, _reduce, _outputs == _OUTPUT)
    )


def _segment_gradient(power: float, dy: X, indices: X, ids: X, count: X) -> X:
    return raw.UnsortedSegmentSum(term_gradients(dy, ids, power), indices, count)


def _segment_gradient_of_rows(power: float, dy: X, indices: X, ids: X, count: X) -> Any:
    require((indices >= 0) & (indices < cast(count, indices.dtype)), "the indices must be below", count)
    distinct, places = arithmetic.group(cast(indices, int64)[:, None])
    return _segment_gradient(power, dy, places, ids, extent(distinct)), cast(distinct[:, 0], indices.dtype)


_TERMS = "grad: T, indices: Tidx, segment_ids: Tsegmentids"
for _name, _power in {"Sum": 0.0, "Mean": 1.0, "SqrtN": 0.5}.items():
    _kinds = {"T": FLOATS, "Tidx": INDICES, "Tsegmentids": INDICES}
    composed(f"SparseSegment{_name}Grad", f"{_TERMS}, output_dim0: int32! -> output: T", **_kinds)(
        functools.partial(_segment_gradient, _power)
    )
    composed(
        f"SparseSegment{_name}GradV2",
        f"{_TERMS}, dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx",
        **_kinds,
    )(functools.partial(_segment_gradient_of_rows, _power))

# Layout


@composed("SparseConcat", f"indices: N*int64, values: N*T, shapes: N*int64 -> {_OUTPUT}")
def _concat(indices: list[X], values: list[X], sizes: list[X], *, concat_dim: int) -> Any:
    return parts(layout.concat(concat_dim, list(map(SparseTensor, indices, values, sizes))))


@composed(
    "SparseSliceGrad",
    "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64 -> val_grad: T",
    T=NUMBERS,
)
def _slice_gradient(dy: X, indices: X, start: X, kept: X) -> X:
    return _values_at(indices, kept + start, dy)


@composed(
    "SparseSplit",
    "split_dim: int64, indices: int64, values: T, shape: int64"
    " -> output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
)
def _split(axis: X, *inputs: X, num_split: int) -> Any:
    return list(zip(*map(parts, layout.split(SparseTensor(*inputs), num_split, axis))))


for _name in "Sparse", "Ragged":
    composed(
        f"{_name}FillEmptyRowsGrad",
        "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
        T=NUMBERS,
    )(lambda places, dy: filled_gradients(dy, places))

# Sets and counts

_SET = "result_indices: int64, result_values: T, result_shape: int64"


@composed("DenseToDenseSetOperation", f"set1: T, set2: T -> {_SET}", T=MEMBERS)
def _dense_sets(a: X, b: X, *, set_operation: str, validate_indices: bool = True) -> Any:
    return parts(rows.set_operation(a, b, set_operation, validate_indices))


@composed(
    "DenseToSparseSetOperation", f"set1: T, set2_indices: int64, set2_values: T, set2_shape: int64 -> {_SET}", T=MEMBERS
)
def _mixed_sets(a: X, *b: X, set_operation: str, validate_indices: bool = True) -> Any:
    return parts(rows.set_operation(a, SparseTensor(*b), set_operation, validate_indices))


@composed("SetSize", "set_indices: int64, set_values: T, set_shape: int64 -> size: int32", T=MEMBERS)
def _set_size(*inputs: X, validate_indices: bool = True) -> X:
    return rows.size(SparseTensor(*inputs), validate_indices)


def _count(build: Callable[..., Any], *inputs: X, minlength: int = -1, maxlength: int = -1, binary_output: bool) -> Any:
    """Weights with no elements stand for ones."""
    x, weights = build(*inputs[:-1]), raw.Reshape(inputs[-1], [-1])
    values = getattr(x, "values", x)
    count = creation.size(values)
    require(raw.Equal(raw.Size(weights), 0) | raw.Equal(raw.Size(weights), count), "each value needs one weight")
    amounts = join([weights, creation.ones([count], weights.dtype)])[:count]
    amounts = raw.Reshape(amounts, raw.Shape(values)) if values is x else x.with_values(amounts)
    least, most = [None if length < 0 else length for length in (minlength, maxlength)]
    indices, totals, shape = parts(counting.bincount(x, amounts, -1, least, most))
    return indices, raw.OnesLike(totals) if binary_output else totals, shape


_COUNTED_FORMS: dict[str, tuple[str, Callable[..., Any]]] = {
    "Dense": ("values: T", lambda values: values),
    "Sparse": ("indices: int64, values: T, dense_shape: int64", SparseTensor),
    "Ragged": ("splits: int64, values: T", lambda splits, values: RaggedTensor.from_row_splits(values, splits)),
}
for _name, (_inputs, _build) in _COUNTED_FORMS.items():
    composed(
        f"{_name}CountSparseOutput",
        f"{_inputs}, weights: output_type"
        " -> output_indices: int64, output_values: output_type, output_dense_shape: int64",
        T=INDICES,
        output_type=COUNTING["T"],
    )(functools.partial(_count, _build))

# Matrices in a variant, which holds their three parts here

_ENTRIES = frozenset({dtypes.float32, dtypes.float64}) | dtypes.COMPLEX


def _boxed(x: SparseTensor) -> X:
    return raw.OptionalFromValue(parts(x))


def _unboxed(matrix: X, dtype: DType) -> SparseTensor:
    kinds = {"output_types": [int64, dtype, int64], "output_shapes": [(None, None), (None,), (None,)]}
    return SparseTensor(*raw.OptionalGetValue(matrix, **kinds))


def _flipped(x: SparseTensor, transpose: bool, adjoint: bool) -> SparseTensor:
    if not (transpose or adjoint):
        return x
    axes = count_to(extent(x.dense_shape))
    x = layout.transpose(x, join([axes[:-2], axes[-1:], axes[-2:-1]]))
    return x.with_values(raw.Conj(x.values)) if adjoint and x.dtype.is_complex else x


composed(
    "SparseTensorToCSRSparseMatrix",
    "indices: int64, values: T, dense_shape: int64 -> sparse_matrix: variant",
    T=_ENTRIES,
)(lambda *inputs: _boxed(products.sparse_tensor_to_csr_sparse_matrix(*inputs)))
composed("DenseToCSRSparseMatrix", "dense_input: T, indices: int64 -> sparse_output: variant", T=_ENTRIES)(
    lambda x, indices: _boxed(SparseTensor(indices, raw.GatherNd(x, indices), creation.shape(x, int64)))
)
composed(
    "CSRSparseMatrixToSparseTensor",
    "sparse_matrix: variant -> indices: int64, values: type, dense_shape: int64",
    type=_ENTRIES,
)(lambda matrix, *, type: parts(_unboxed(matrix, type)))
composed("CSRSparseMatrixToDense", "sparse_input: variant -> dense_output: type", type=_ENTRIES)(
    lambda matrix, *, type: to_dense(_unboxed(matrix, type))
)
composed("SparseMatrixTranspose", "input: variant -> output: variant", type=_ENTRIES)(
    lambda matrix, *, conjugate=False, type: _boxed(_flipped(_unboxed(matrix, type), True, conjugate))
)


@composed("SparseMatrixSparseMatMul", "a: variant, b: variant -> c: variant", type=_ENTRIES)
def _product(
    a: X,
    b: X,
    *,
    type: DType,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> X:
    left, right = (
        _flipped(_unboxed(a, type), transpose_a, adjoint_a),
        _flipped(_unboxed(b, type), transpose_b, adjoint_b),
    )
    return _boxed(products.sparse_matrix_sparse_mat_mul(left, right, type))
