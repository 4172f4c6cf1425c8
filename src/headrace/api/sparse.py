"""tf.SparseTensor: the values of a tensor that are not zero, with their coordinates."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation, indexing, shaping
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.static_values import static_argument
from headrace.core.tensor import TensorLike


class SparseTensor(CompositeTensor, TensorLike):
    """Stands for zeros of `dense_shape`, with `values[i]` at the coordinates `indices[i]`."""

    __module__ = "tensorflow.python.framework.sparse_tensor"

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self.indices, self.dense_shape = (
            convert_to_tensor(indices, dtypes.int64),
            convert_to_tensor(dense_shape, dtypes.int64),
        )
        self.values = convert_to_tensor(values)
        self.indices.shape.assert_is_compatible_with(
            [self.values.shape.with_rank(1)[0], self.dense_shape.shape.with_rank(1)[0]]
        )
        self.dtype, self.shape = self.values.dtype, TensorShape(static_argument(self.dense_shape))

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self.shape = self.shape.merge_with(shape)

    def with_values(self, new_values: Any) -> "SparseTensor":
        result = SparseTensor(self.indices, new_values, self.dense_shape)
        result.set_shape(self.shape)
        return result

    @property
    def _type_spec(self) -> "SparseTensorSpec":
        return SparseTensorSpec(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"


class SparseTensorSpec(TypeSpec):
    """The type of a SparseTensor."""

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self.shape, self.dtype = TensorShape(shape), dtypes.as_dtype(dtype)

    @property
    def value_type(self) -> type:
        return SparseTensor

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype

    @property
    def _component_specs(self) -> Any:
        rank = self.shape.rank
        return [
            TensorSpec([None, rank], dtypes.int64),
            TensorSpec([None], self.dtype),
            TensorSpec([rank], dtypes.int64),
        ]

    def _to_components(self, value: SparseTensor) -> Any:
        return [value.indices, value.values, value.dense_shape]

    def _from_components(self, components: Any) -> SparseTensor:
        result = SparseTensor(*components)
        result.set_shape(self.shape)
        return result


def to_dense(
    sp_input: SparseTensor, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Any:
    """The dense tensor, with `default_value` where there is no entry."""
    blank = (
        creation.zeros([], sp_input.dtype)
        if default_value is None
        else convert_to_tensor(default_value, sp_input.dtype)
    )
    dense = raw.TensorScatterUpdate(raw.Fill(sp_input.dense_shape, blank), sp_input.indices, sp_input.values, name=name)
    dense.set_shape(sp_input.shape)
    return dense


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The entries that are not zero."""
    x = convert_to_tensor(tensor)
    indices = raw.Where(raw.NotEqual(x, raw.ZerosLike(x)))
    return SparseTensor(indices, raw.GatherNd(x, indices), creation.shape(x, dtypes.int64))


def _on_union(combine: Callable[..., Any], a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Combines two tensors of one shape at every place where either has an entry."""
    strides = raw.Cumprod(a.dense_shape, 0, exclusive=True, reverse=True)
    raw.Assert(
        raw.All(raw.Equal(a.dense_shape, b.dense_shape), 0), ["the shapes differ:", a.dense_shape, b.dense_shape]
    )
    keys, places = indexing.unique(raw.Sum(shaping.concat([a.indices, b.indices], 0) * strides, 1))
    order, count = indexing.argsort(keys), creation.size(a.values)
    places = raw.GatherV2(raw.InvertPermutation(order), places, 0)
    spread = [
        raw.UnsortedSegmentSum(x.values, at, creation.size(keys))
        for x, at in ((a, places[:count]), (b, places[count:]))
    ]
    result = SparseTensor(
        raw.GatherV2(keys, order, 0)[:, None] // strides % a.dense_shape, combine(*spread), a.dense_shape
    )
    result.set_shape(a.shape)
    return result


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum: sparse if both are, without the entries smaller than `threshold`; else dense."""
    if not isinstance(a, SparseTensor) and not isinstance(b, SparseTensor):
        raise TypeError("At least one of a and b must be a SparseTensor")
    if not isinstance(a, SparseTensor) or not isinstance(b, SparseTensor):
        sparse, dense = (a, b) if isinstance(a, SparseTensor) else (b, a)
        return raw.TensorScatterAdd(dense, sparse.indices, sparse.values)
    total = _on_union(raw.AddV2, a, b)
    kept = ~(abs(total.values) < threshold)
    return SparseTensor(
        indexing.boolean_mask(total.indices, kept), indexing.boolean_mask(total.values, kept), total.dense_shape
    )


def maximum(sp_a: SparseTensor, sp_b: SparseTensor, name: str | None = None) -> SparseTensor:
    """The larger value wherever either has an entry."""
    return _on_union(raw.Maximum, sp_a, sp_b)


def minimum(sp_a: SparseTensor, sp_b: SparseTensor, name: str | None = None) -> SparseTensor:
    """The smaller value wherever either has an entry."""
    return _on_union(raw.Minimum, sp_a, sp_b)
