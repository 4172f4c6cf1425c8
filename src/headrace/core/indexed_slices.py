"""A few rows of a large tensor: the form that the gradient of a gather takes."""

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.static_values import static_argument
from headrace.core.tensor import TensorLike


class IndexedSlices(CompositeTensor, TensorLike):
    """Stands for zeros of `dense_shape`, with `values[i]` added to row `indices[i]`."""

    __module__ = "tensorflow.python.framework.indexed_slices"
    values: Any = None
    indices: Any = None
    dense_shape: Any = None

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices, self.dense_shape = values, indices, dense_shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def device(self) -> str:
        return self.values.device

    name = property(lambda self: self.values.name)
    op = property(lambda self: self.values.op)
    graph = property(lambda self: self.values.graph)

    def consumers(self) -> list[Any]:
        """The operations that use the values or the indices."""
        return self._consumers()

    @property
    def shape(self) -> TensorShape:
        return TensorShape(None if self.dense_shape is None else static_argument(convert_to_tensor(self.dense_shape)))

    def with_values(self, values: Any) -> "IndexedSlices":
        """The same rows with other values."""
        return IndexedSlices(values, self.indices, self.dense_shape)

    @property
    def _type_spec(self) -> "IndexedSlicesSpec":
        values, indices = convert_to_tensor(self.values), convert_to_tensor(self.indices)
        shape = self.shape.merge_with(TensorShape([None]) + values.shape[1:])
        shape_dtype = None if self.dense_shape is None else convert_to_tensor(self.dense_shape).dtype
        return IndexedSlicesSpec(shape, values.dtype, indices.dtype, shape_dtype, indices.shape)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        if self.dense_shape is None:
            raise ValueError("IndexedSlices without a dense_shape cannot become a dense tensor")
        return raw.UnsortedSegmentSum(self.values, self.indices, convert_to_tensor(self.dense_shape)[0], name=name)

    def __neg__(self) -> "IndexedSlices":
        return self.with_values(-self.values)

    def __str__(self) -> str:
        dense = "" if self.dense_shape is None else f", dense_shape={self.dense_shape!s}"
        return f"IndexedSlices(indices={self.indices!s}, values={self.values!s}{dense})"


class IndexedSlicesSpec(TypeSpec):
    """The type of an IndexedSlices."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None,
        indices_shape: Any = None,
    ) -> None:
        self._shape, self._dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        self._indices = TensorSpec(TensorShape(indices_shape).with_rank(1), indices_dtype)
        self._dense_shape_dtype = None if dense_shape_dtype is None else dtypes.as_dtype(dense_shape_dtype)

    @property
    def value_type(self) -> type:
        return IndexedSlices

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._indices.dtype, self._dense_shape_dtype, self._indices.shape

    @property
    def _component_specs(self) -> Any:
        specs = (TensorSpec(self._indices.shape + self._shape[1:], self._dtype), self._indices)
        if self._dense_shape_dtype is None:
            return specs
        return (*specs, TensorSpec([self._shape.rank], self._dense_shape_dtype))

    def _to_components(self, value: IndexedSlices) -> Any:
        parts = (value.values, value.indices, value.dense_shape)
        return tuple(convert_to_tensor(part) for part in parts if part is not None)

    def _from_components(self, components: Any) -> IndexedSlices:
        return IndexedSlices(*components)
