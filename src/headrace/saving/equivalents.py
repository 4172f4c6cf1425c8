"""Ops that TensorFlow's files hold but headrace has no record of, made from what it has.

Each function takes the op's flat inputs, and those of its attributes that it names.
"""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api.ragged import RaggedTensor, selection
from headrace.api.sparse import SparseTensor, arithmetic, counting, layout, to_dense
from headrace.core import dtypes, shapes
from headrace.core.registry import raw
from headrace.core.static_values import constant_value

# For each op, the names of its outputs, and the function that gives a tensor or a list of them for each.
EQUIVALENTS: dict[str, tuple[list[str], Callable[..., Any]]] = {}
_PARSED = "sparse_indices sparse_values sparse_shapes dense_values"


def _op(name: str, outputs: str = "output") -> Callable[[Any], Any]:
    return lambda function: EQUIVALENTS.setdefault(name, (outputs.split(), function))[1]


def _static(tensor: Any, name: str) -> Any:
    if (value := constant_value(tensor)) is None:
        raise NotImplementedError(f"headrace can load this op only where its {name} is a constant")
    return value.tolist()


# Older and newer forms of an op


_op("BiasAddV1")(lambda x, bias, **_: raw.BiasAdd(x, bias))
_op("InTopK", "precision")(lambda x, targets, *, k, **_: raw.InTopKV2(x, targets, raw.Cast(k, DstT=targets.dtype)))
_op("NonMaxSuppressionV2", "selected_indices")(lambda *inputs, **_: raw.NonMaxSuppressionV3(*inputs, -float("inf")))
_op("ResourceGatherNd")(lambda handle, at, *, dtype, **_: raw.GatherNd(raw.ReadVariableOp(handle, dtype=dtype), at))
_op("Empty")(lambda shape, *, dtype, **_: raw.Fill(shape, raw.Cast(0, DstT=dtype)))


@_op("BatchMatMul")
@_op("BatchMatMulV3")
def _product(x: Any, y: Any, *, adj_x: bool = False, adj_y: bool = False, Tout: Any = None, **_: Any) -> Any:
    if Tout is not None:
        x, y = raw.Cast(x, DstT=Tout), raw.Cast(y, DstT=Tout)
    return raw.BatchMatMulV2(x, y, adj_x=adj_x, adj_y=adj_y)


@_op("TensorListGather", "values")
def _gather_from_list(handle: Any, indices: Any, shape: Any, *, element_dtype: Any, **_: Any) -> Any:
    return raw.GatherV2(raw.TensorListStack(handle, shape, element_dtype=element_dtype), indices, 0)


def _parsed(serialized: Any, keys: list[Any], defaults: Any, types: Any, dense_shapes: Any) -> list[Any]:
    count, none = len(types), raw.Fill([0], "")
    sparse_keys, dense_keys = (raw.Pack(each) if each else none for each in (keys[:count], keys[count:]))
    layouts = {"sparse_types": types, "dense_shapes": dense_shapes, "ragged_value_types": (), "ragged_split_types": ()}
    found = raw.ParseExampleV2(serialized, none, sparse_keys, dense_keys, none, defaults, num_sparse=count, **layouts)
    return [found[:count], found[count : 2 * count], found[2 * count : 3 * count], found[3 * count :]]


@_op("ParseExample", _PARSED)
def _parse(serialized: Any, names: Any, *rest: Any, sparse_types: Any, dense_shapes: Any, **_: Any) -> Any:
    count = len(sparse_types) + len(dense_shapes)
    return _parsed(serialized, list(rest[:count]), rest[count:], sparse_types, dense_shapes)


@_op("ParseSingleExample", _PARSED)
def _parse_single(serialized: Any, *defaults: Any, sparse_types: Any, dense_shapes: Any, **attrs: Any) -> Any:
    return _parsed(serialized, [*attrs["sparse_keys"], *attrs["dense_keys"]], defaults, sparse_types, dense_shapes)


# Sparse tensors


def _parts(sparse: Any) -> tuple[Any, Any, Any]:
    return sparse.indices, sparse.values, sparse.dense_shape


def _positional(function: Callable[..., Any], *inputs: Any, **_: Any) -> Any:
    return function(*inputs)


def _reduced(reduce: Callable[..., Any], *inputs: Any, keep_dims: bool = False, **_: Any) -> Any:
    return reduce(SparseTensor(*inputs[:3]), _static(inputs[3], "reduction_axes"), keep_dims)


for _name, _function in {"Sum": "sum", "Mean": "mean", "SqrtN": "sqrt_n"}.items():
    for _suffix in ("", "WithNumSegments"):
        _op(f"SparseSegment{_name}{_suffix}")(
            functools.partial(_positional, getattr(arithmetic, f"segment_{_function}"))
        )
_op("SparseReduceSum")(functools.partial(_reduced, arithmetic.reduce_sum))
_op("SparseReduceMax")(functools.partial(_reduced, arithmetic.reduce_max))
_op("SparseSoftmax")(lambda *parts, **_: arithmetic.softmax(SparseTensor(*parts)).values)
_op("SparseTensorDenseAdd")(lambda *inputs, **_: to_dense(SparseTensor(*inputs[:3]), None, False) + inputs[3])
_op("SparseDenseCwiseMul")(lambda *inputs, **_: (SparseTensor(*inputs[:3]) * inputs[3]).values)
_op("SparseDenseCwiseDiv")(lambda *inputs, **_: (SparseTensor(*inputs[:3]) / inputs[3]).values)


@_op("SparseAdd", "sum_indices sum_values sum_shape")
def _add(*inputs: Any, **_: Any) -> Any:
    return _parts(arithmetic.add(SparseTensor(*inputs[:3]), SparseTensor(*inputs[3:6]), inputs[6]))


@_op("SparseConcat", "output_indices output_values output_shape")
def _concat(*inputs: Any, concat_dim: int, N: int, **_: Any) -> Any:
    return _parts(layout.concat(concat_dim, [SparseTensor(*inputs[n::N]) for n in range(N)]))


@_op("SparseSlice", "output_indices output_values output_shape")
def _slice(*inputs: Any, **_: Any) -> Any:
    return _parts(layout.slice(SparseTensor(*inputs[:3]), *inputs[3:]))


def _counted(values: Any, size: Any, weights: Any, binary_output: bool) -> Any:
    """Weights with no elements stand for ones."""
    if shapes.product(weights._dims) == 0:
        return counting.dense_bincount(values, None, size, size, weights.dtype, axis=-1, binary_output=binary_output)
    return counting.dense_bincount(
        values, values.with_values(weights), size, size, axis=-1, binary_output=binary_output
    )


@_op("SparseBincount")
def _count_sparse(*inputs: Any, binary_output: bool = False, **_: Any) -> Any:
    return _counted(SparseTensor(*inputs[:3]), inputs[3], inputs[4], binary_output)


# Ragged tensors


@_op("RaggedBincount")
def _count_ragged(splits: Any, values: Any, size: Any, weights: Any, *, binary_output: bool = False, **_: Any) -> Any:
    return _counted(_ragged(values, [splits]), size, weights, binary_output)


def _ragged(values: Any, nested_splits: Any) -> Any:
    return RaggedTensor.from_nested_row_splits(values, nested_splits, validate=False)


@_op("RaggedTensorToTensor", "result")
def _densify(shape: Any, values: Any, default: Any, *partitions: Any, row_partition_types: Any, **_: Any) -> Any:
    for level, kind in reversed(list(enumerate(row_partition_types))):
        if kind == "ROW_SPLITS":
            values = _ragged(values, [partitions[level]])
        elif kind == "VALUE_ROWIDS":
            rows = outer = partitions[level - 1]
            if (outer_kind := row_partition_types[level - 1]) != "FIRST_DIM_SIZE":
                rows = outer[-1] if outer_kind == "ROW_SPLITS" else raw.Size(outer, out_type=outer.dtype)
            values = RaggedTensor.from_value_rowids(values, partitions[level], rows, validate=False)
    if (sizes := constant_value(shape)) is not None:
        shape = [None if size < 0 else size for size in sizes.tolist()] if sizes.ndim else None
    else:
        shape = raw.Cast(shape, DstT=dtypes.int64)
        shape = raw.SelectV2(shape < 0, values.bounding_shape(out_type=dtypes.int64), shape)
    return values.to_tensor(default, shape=shape)


@_op("RaggedTensorToSparse", "sparse_indices sparse_values sparse_dense_shape")
def _sparsify(*inputs: Any, **_: Any) -> Any:
    return _parts(_ragged(inputs[-1], inputs[:-1]).to_sparse())


@_op("RaggedGather", "output_nested_splits output_dense_values")
def _gather_rows(*inputs: Any, **_: Any) -> Any:
    gathered = selection.gather(_ragged(inputs[-2], inputs[:-2]), inputs[-1])
    return list(gathered.nested_row_splits), gathered.flat_values
