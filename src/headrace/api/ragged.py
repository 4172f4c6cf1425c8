"""tf.RaggedTensor: rows of different lengths."""

from typing import Any

from headrace.api import creation, indexing, shaping
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import TensorLike


class RaggedTensor(CompositeTensor, TensorLike):
    """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. Make one with a `from_` method."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"
    ragged_rank = 1

    def __init__(self, values: Any, row_splits: Any) -> None:
        self.values, self.row_splits, self.dtype = values, row_splits, values.dtype

    @classmethod
    def from_row_splits(
        cls, values: Any, row_splits: Any, name: str | None = None, validate: bool = True
    ) -> "RaggedTensor":
        values, splits = convert_to_tensor(values), convert_to_tensor(row_splits, dtype_hint=dtypes.int64)
        if validate:
            ends = raw.Equal(splits[0], 0) & raw.Equal(splits[-1], creation.shape(values, splits.dtype)[0])
            raw.Assert(
                ends & raw.All(splits[:-1] <= splits[1:], 0), ["row_splits must rise from 0 to the number of values"]
            )
        return cls(values, splits)

    @classmethod
    def from_row_lengths(
        cls, values: Any, row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> "RaggedTensor":
        lengths = convert_to_tensor(row_lengths, dtype_hint=dtypes.int64)
        return cls.from_row_splits(values, shaping.concat([[0], raw.Cumsum(lengths, 0)], 0), name, validate)

    @property
    def shape(self) -> TensorShape:
        splits = self.row_splits.shape[0]
        return TensorShape([splits and splits - 1, None]) + self.values.shape[1:]

    def row_lengths(self) -> Any:
        return self.row_splits[1:] - self.row_splits[:-1]

    def with_values(self, new_values: Any) -> "RaggedTensor":
        return RaggedTensor(convert_to_tensor(new_values), self.row_splits)

    def to_tensor(self, default_value: Any = None, name: str | None = None) -> Any:
        inside = indexing.sequence_mask(self.row_lengths())
        shape = shaping.concat([creation.shape(inside), creation.shape(self.values)[1:]], 0)
        blank = (
            creation.zeros([], self.dtype) if default_value is None else convert_to_tensor(default_value, self.dtype)
        )
        return raw.TensorScatterUpdate(raw.BroadcastTo(blank, shape), raw.Where(inside), self.values, name=name)

    def to_list(self) -> list[Any]:
        values, splits = self.values.numpy().tolist(), self.row_splits.numpy()
        return [values[start:end] for start, end in zip(splits, splits[1:])]

    @property
    def _type_spec(self) -> "RaggedTensorSpec":
        return RaggedTensorSpec(self.shape, self.dtype, 1, self.row_splits.dtype)

    def __repr__(self) -> str:
        if hasattr(self.values, "numpy"):
            return f"<tf.RaggedTensor {self.to_list()}>"
        return f"tf.RaggedTensor(values={self.values}, row_splits={self.row_splits})"


class RaggedTensorSpec(TypeSpec):
    """The type of a RaggedTensor."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> None:
        self.shape, self.dtype, self.row_splits_dtype = (
            TensorShape(shape),
            dtypes.as_dtype(dtype),
            dtypes.as_dtype(row_splits_dtype),
        )
        self.ragged_rank = len(self.shape) - 1 if ragged_rank is None else ragged_rank
        if self.ragged_rank != 1:
            raise NotImplementedError("Only ragged tensors with one ragged dimension are implemented")

    @property
    def value_type(self) -> type:
        return RaggedTensor

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.ragged_rank, self.row_splits_dtype

    @property
    def _component_specs(self) -> Any:
        rows = self.shape[0]
        return [
            TensorSpec([None] + self.shape[2:], self.dtype),
            TensorSpec([None if rows is None else rows + 1], self.row_splits_dtype),
        ]

    def _to_components(self, value: RaggedTensor) -> Any:
        return [value.values, value.row_splits]

    def _from_components(self, components: Any) -> RaggedTensor:
        return RaggedTensor(*components)
