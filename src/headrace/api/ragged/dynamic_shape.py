"""The shape of a ragged tensor at run time, and the functions that take one."""

from collections.abc import Sequence
from typing import Any

from headrace.api import creation, dispatch
from headrace.api.parts import cast, positive_axis, require, with_shape
from headrace.api.ragged.broadcasting import broadcast_flat
from headrace.api.ragged.partition import RowPartition, RowPartitionSpec, uniform
from headrace.api.ragged.tensor import as_ragged_or_dense, assemble, flat_values_of, partitions_of, splits_dtype
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.static_values import constant_value, static_argument


class DynamicRaggedShapeSpec(TypeSpec):
    """The type of a DynamicRaggedShape."""

    def __init__(self, row_partitions: Sequence[RowPartitionSpec], static_inner_shape: Any, dtype: Any) -> None:
        self._row_partitions, self._static_inner_shape = tuple(row_partitions), TensorShape(static_inner_shape)
        self.dtype, self.value_type = dtypes.as_dtype(dtype), DynamicRaggedShape

    @classmethod
    def from_value(cls, value: "DynamicRaggedShape") -> "DynamicRaggedShapeSpec":
        """The narrowest spec that a shape fits."""
        return value._type_spec

    num_row_partitions = property(lambda self: len(self._row_partitions))
    inner_rank = property(lambda self: self._static_inner_shape.rank)
    rank = property(lambda self: None if self.inner_rank is None else self.inner_rank + self.num_row_partitions)

    def with_dtype(self, dtype: Any) -> "DynamicRaggedShapeSpec":
        """The same, counted in int32 or int64."""
        partitions = [RowPartitionSpec(*rows._serialize()[:3], dtype) for rows in self._row_partitions]  # type: ignore[call-arg]
        return DynamicRaggedShapeSpec(partitions, self._static_inner_shape, dtype)

    def _serialize(self) -> tuple[Any, ...]:
        return self._row_partitions, self._static_inner_shape, self.dtype

    @property
    def _component_specs(self) -> Any:
        return self._row_partitions, TensorSpec([self.inner_rank], self.dtype)

    def _to_components(self, value: "DynamicRaggedShape") -> Any:
        return value.row_partitions, value.inner_shape

    def _from_components(self, components: Any) -> "DynamicRaggedShape":
        partitions, inner = components
        return DynamicRaggedShape(partitions, inner, self.dtype, static_inner_shape=self._static_inner_shape)


class DynamicRaggedShape(CompositeTensor):
    """The partitions of a dense or ragged tensor, and the shape of its flat values."""

    Spec = DynamicRaggedShapeSpec

    def __init__(
        self,
        row_partitions: Sequence[RowPartition],
        inner_shape: Any,
        dtype: Any = None,
        validate: bool = False,
        static_inner_shape: Any = None,
    ) -> None:
        if not all(isinstance(rows, RowPartition) for rows in row_partitions):
            raise TypeError("row_partitions must be a sequence of RowPartition")
        inner = convert_to_tensor(inner_shape, dtype_hint=dtype or dtypes.int64)
        self._dtype = dtypes.as_dtype(dtype or (row_partitions[0] if row_partitions else inner).dtype)
        self._row_partitions = tuple(rows.with_dtype(self._dtype) for rows in row_partitions)
        self._inner_shape = cast(inner, self._dtype)
        self._static_inner_shape = TensorShape(static_argument(self._inner_shape)).merge_with(static_inner_shape)
        if validate and row_partitions:
            below = [*(rows.nrows() for rows in self._row_partitions[1:]), self._inner_shape[0]]
            for rows, count in zip(self._row_partitions, below):
                if constant_value(raw.Equal(rows.nvals(), count)) in (False,):
                    raise ValueError(f"A partition holds {rows.nvals()} values, but the axis below it has {count}")
                require(raw.Equal(rows.nvals(), count), "a partition does not match the axis below it")
        dispatch.wake()

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> "DynamicRaggedShape":
        """The shape of a dense or ragged tensor."""
        x = as_ragged_or_dense(t)
        flat = flat_values_of(x)
        return cls(partitions_of(x), creation.shape(flat, dtype or splits_dtype(x)), dtype, False, flat.shape)

    @classmethod
    def from_row_partitions(cls, row_partitions: Sequence[RowPartition], dtype: Any = None) -> "DynamicRaggedShape":
        """The shape with these partitions over scalars."""
        if not row_partitions:
            raise ValueError("row_partitions must not be empty")
        return cls(row_partitions, raw.Pack([row_partitions[-1].nvals()]), dtype)

    @classmethod
    def from_lengths(
        cls, lengths: Sequence[Any], num_row_partitions: int | None = None, dtype: Any = dtypes.int64
    ) -> "DynamicRaggedShape":
        """From a size for each uniform axis and a tuple of row lengths for each ragged one."""
        if not isinstance(lengths, list) or not all(isinstance(each, int | tuple) for each in lengths):
            raise ValueError("lengths must be a list of integers and tuples of integers")
        needed = max((max(axis, 1) for axis, each in enumerate(lengths) if isinstance(each, tuple)), default=0)
        if lengths and isinstance(lengths[0], tuple):
            return cls.from_lengths([len(lengths[0]), *lengths], num_row_partitions, dtype)
        depth = needed if num_row_partitions is None else num_row_partitions
        if not needed <= depth < max(len(lengths), 1):
            raise ValueError(f"num_row_partitions must be from {needed} to {len(lengths) - 1}, not {depth}")
        partitions, count = [], lengths[:1]
        for each in lengths[1 : depth + 1]:
            ragged = isinstance(each, tuple)
            partitions.append(
                RowPartition.from_row_lengths(each, dtype=dtype) if ragged else uniform(each, count[0], dtype)
            )
            count = [sum(each) if ragged else each * count[0]]
        return cls(partitions, convert_to_tensor([*count, *lengths[depth + 1 :]], dtype), dtype, True)

    row_partitions = property(lambda self: self._row_partitions)
    inner_shape = property(lambda self: self._inner_shape)
    dtype = property(lambda self: self._dtype)
    num_row_partitions = property(lambda self: len(self._row_partitions))
    inner_rank = property(lambda self: self._static_inner_shape.rank)
    rank = property(lambda self: self._type_spec.rank)

    def is_uniform(self, axis: int) -> bool:
        """Whether an axis has one size."""
        if axis < 0 or (self.rank is not None and axis >= self.rank):
            raise IndexError(f"axis {axis} is out of range for rank {self.rank}")
        return not 0 < axis <= self.num_row_partitions or self._row_partitions[axis - 1].is_uniform()

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """What is known of each axis: a size, a tuple of row lengths, or None."""
        inner = [...] if self.inner_rank is None else self._static_inner_shape.as_list()
        if not self._row_partitions:
            return inner
        found: list[Any] = [self._row_partitions[0].static_nrows]
        for rows in self._row_partitions:
            lengths = constant_value(rows.row_lengths()) if ragged_lengths and not rows.is_uniform() else None
            found.append(rows.static_uniform_row_length if lengths is None else tuple(lengths.tolist()))
        return found + inner[self.inner_rank is not None :]

    def with_dtype(self, dtype: Any) -> "DynamicRaggedShape":
        """The same shape, counted in int32 or int64."""
        return DynamicRaggedShape(self._row_partitions, self._inner_shape, dtype, False, self._static_inner_shape)

    def __getitem__(self, index: Any) -> Any:
        partitions, depth = self._row_partitions, self.num_row_partitions
        if isinstance(index, slice):
            start, stop, step = index.indices(self.rank)
            if step != 1 or (0 < start < stop and not all(map(self.is_uniform, range(start, stop)))):
                raise ValueError("A slice of a ragged shape has step 1, and starts at 0 if it has a ragged axis")
            if start or stop <= 1:
                return DynamicRaggedShape(
                    [], convert_to_tensor([self[axis] for axis in range(start, stop)], self._dtype)
                )
            if stop > depth:
                return DynamicRaggedShape(partitions, self._inner_shape[: stop - depth], self._dtype)
            return DynamicRaggedShape.from_row_partitions(partitions[: stop - 1])
        if self.rank is not None and not -self.rank <= index < self.rank:
            raise IndexError(f"axis {index} is out of range for rank {self.rank}")
        axis = positive_axis(index, self.rank)
        if not self.is_uniform(axis):
            raise ValueError(f"Axis {axis} is ragged, so it has no one size")
        if axis > depth or not depth:
            return self._inner_shape[axis - depth]
        return partitions[axis - 1].uniform_row_length() if axis else partitions[0].nrows()

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return raw.Pack([self[axis] for axis in range(self.rank)]) if self._row_partitions else self._inner_shape

    @property
    def _type_spec(self) -> DynamicRaggedShapeSpec:
        specs = [rows._type_spec for rows in self._row_partitions]
        return DynamicRaggedShapeSpec(specs, self._static_inner_shape, self._dtype)

    def __repr__(self) -> str:
        return f"<DynamicRaggedShape lengths={self.static_lengths()} num_row_partitions={self.num_row_partitions}>"


def _as_shape(value: Any, dtype: Any = None) -> DynamicRaggedShape:
    if isinstance(value, DynamicRaggedShape):
        return value
    return DynamicRaggedShape([], creation.as_shape_tensor(value), dtype)


def _cut(flat: Any, target: DynamicRaggedShape) -> Any:
    return assemble(with_shape(flat, target._static_inner_shape), target.row_partitions)


def shape(input: Any, out_type: Any = None, name: str | None = None) -> DynamicRaggedShape:
    return DynamicRaggedShape.from_tensor(input, out_type or dtypes.int32)


def fill(dims: DynamicRaggedShape, value: Any, name: str | None = None, layout: None = None) -> Any:
    return _cut(creation.fill(dims.inner_shape, value), dims)


def zeros(shape: DynamicRaggedShape, dtype: Any = dtypes.float32, name: Any = None, layout: None = None) -> Any:
    return _cut(creation.zeros(shape.inner_shape, dtype), shape)


def ones(shape: DynamicRaggedShape, dtype: Any = dtypes.float32, name: Any = None, layout: None = None) -> Any:
    return _cut(creation.ones(shape.inner_shape, dtype), shape)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Any:
    if not isinstance(shape, DynamicRaggedShape):
        return raw.Reshape(flat_values_of(tensor), creation.as_shape_tensor(shape), name=name)
    return _cut(raw.Reshape(flat_values_of(tensor), shape.inner_shape), shape)


def _broadcast(x: Any, target: DynamicRaggedShape) -> Any:
    """`x`, stretched to the shape that it and `target` broadcast to."""
    other = zeros(target.with_dtype(splits_dtype(x)) if partitions_of(x) else target, dtypes.bool)
    if not partitions_of(x) and not partitions_of(other):
        partitions, values, marks = partitions_of(x), x, other
    else:
        partitions, (values, marks) = broadcast_flat([x, other])
    return assemble(raw.BroadcastTo(values, raw.BroadcastArgs(raw.Shape(values), raw.Shape(marks))), partitions)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Any:
    target = _as_shape(shape)
    result = flat_values_of(_broadcast(as_ragged_or_dense(input), target))
    return reshape(result, target)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> DynamicRaggedShape:
    x = _as_shape(shape_x)
    return DynamicRaggedShape.from_tensor(_broadcast(zeros(x, dtypes.bool), _as_shape(shape_y)), x.dtype)
