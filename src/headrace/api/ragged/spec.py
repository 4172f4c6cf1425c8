"""The type of a ragged tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.api.parts import with_shape
from headrace.api.ragged.partition import by_splits, restored
from headrace.api.ragged.tensor import RaggedTensor, as_ragged_or_dense, assemble, deepen, flat_values_of, partitions_of
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.shapes import TensorShape
from headrace.core.specs import BatchableTypeSpec, CompositeTensor, TensorSpec, leading_size
from headrace.core.tensor import Tensor
from headrace.ops.ragged_variants import rows_of


class RaggedTensorSpec(BatchableTypeSpec):
    """The type of a RaggedTensor. With a ragged rank of 0 it stands for one row of one."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        flat_values_spec: Any = None,
    ) -> None:
        self._shape, self._flat_values_spec = TensorShape(shape), flat_values_spec
        if dtype is None and flat_values_spec is None:
            raise ValueError("Give dtype or flat_values_spec")
        self._dtype = dtypes.as_dtype(flat_values_spec.dtype if dtype is None else dtype)
        self._row_splits_dtype, rank = dtypes.as_dtype(row_splits_dtype), self._shape.rank
        if ragged_rank is None and rank is None:
            raise ValueError("Give ragged_rank, or a shape of known rank")
        self._ragged_rank = len(self._shape) - 1 if ragged_rank is None else ragged_rank
        if not isinstance(self._ragged_rank, int):
            raise TypeError(f"ragged_rank must be an int, not {ragged_rank!r}")
        if rank is not None and self._ragged_rank >= rank:
            raise ValueError(f"ragged_rank ({ragged_rank}) must be less than the rank ({rank})")

    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self._dtype)
    ragged_rank = property(lambda self: self._ragged_rank)
    row_splits_dtype = property(lambda self: self._row_splits_dtype)
    flat_values_spec = property(lambda self: self._flat_values_spec)

    @classmethod
    def from_value(cls, value: Any) -> "RaggedTensorSpec":
        """The narrowest spec that a ragged tensor fits."""
        flat = value.flat_values
        inner = flat._type_spec._unbatch()._batch(None) if isinstance(flat, CompositeTensor) else None  # type: ignore[attr-defined]
        return cls(value.shape, value.dtype, value.ragged_rank, value.row_splits.dtype, inner)

    @property
    def value_type(self) -> type:
        return RaggedTensor if self.ragged_rank > 0 else Tensor

    def _serialize(self) -> tuple[Any, ...]:
        inner = () if self.flat_values_spec is None else (self.flat_values_spec,)
        return self.shape, self.dtype, self.ragged_rank, self.row_splits_dtype, *inner

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value fits both this spec and the other."""
        if self.ragged_rank == 0 and isinstance(spec_or_value, Tensor | TensorSpec):
            return TensorSpec(self.shape, self.dtype).is_compatible_with(spec_or_value)
        return super().is_compatible_with(spec_or_value)

    @property
    def _component_specs(self) -> Any:
        if self.ragged_rank <= 0:
            return [self.flat_values_spec or TensorSpec(self.shape, self.dtype)]
        count = leading_size(self.shape)
        sizes = [None if count is None else count + 1] + [None] * (self.ragged_rank - 1)
        flat = self.flat_values_spec or TensorSpec([None] + self.shape[self.ragged_rank + 1 :], self.dtype)
        return [flat, *(TensorSpec([size], self.row_splits_dtype) for size in sizes)]

    def _to_components(self, value: Any) -> Any:
        value = deepen(as_ragged_or_dense(value), self.ragged_rank, self.row_splits_dtype)
        return [flat_values_of(value), *(rows.row_splits() for rows in partitions_of(value))]

    def _from_components(self, components: Any) -> Any:
        flat, *nested = components
        if all(isinstance(part, np.ndarray) for part in components):
            flat, *nested = map(convert_to_tensor, components)
        elif not all(isinstance(splits, Tensor) for splits in nested):  # a structure of other things, such as names
            return _assemble_unchecked(flat, nested)
        lengths = [None] * len(nested) if self.shape.rank is None else self.shape[1:]
        if nested and isinstance(flat, Tensor) and flat.ndim is None:
            with_shape(flat, self._component_specs[0].shape)
        return assemble(flat, [restored(splits, length) for splits, length in zip(nested, lengths)])

    def _batch(self, batch_size: int | None) -> "RaggedTensorSpec":
        return RaggedTensorSpec([batch_size] + self.shape, self.dtype, self.ragged_rank + 1, self.row_splits_dtype)

    def _unbatch(self) -> "RaggedTensorSpec":
        return RaggedTensorSpec(self.shape[1:], self.dtype, self.ragged_rank - 1, self.row_splits_dtype)

    def _stack_arrays(self, elements: Sequence[Sequence[Any]]) -> list[Any]:
        dtype, (flats, *levels) = self.row_splits_dtype.numpy, zip(*elements)
        counts = [len(splits) - 1 for splits in levels[0]] if levels else [len(flat) for flat in flats]
        lengths: list[Any] = [counts, *(np.concatenate([np.diff(splits) for splits in level]) for level in levels)]
        return [np.concatenate(flats), *(np.concatenate([[0], np.cumsum(each)]).astype(dtype) for each in lengths)]

    def _unstack_arrays(self, arrays: Sequence[Any]) -> list[list[Any]]:
        flat, *splits = arrays
        return [[values, *inner] for *inner, values in rows_of([*splits, flat])]


def _assemble_unchecked(values: Any, nested_splits: Sequence[Any]) -> Any:
    for splits in reversed(nested_splits):
        values = RaggedTensor(values, by_splits(splits), True)
    return values
