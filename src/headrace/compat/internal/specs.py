"""The classes of TypeSpec that have no public name."""

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.shapes import TensorShape
from headrace.core.specs import TensorSpec, TypeSpec


class DenseSpec(TypeSpec):
    """The dtype and shape of something that converts to one tensor."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._shape, self._dtype, self._name = TensorShape(shape), dtypes.as_dtype(dtype), name

    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self._dtype)
    name = property(lambda self: self._name)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._name


class VariableSpec(DenseSpec):
    """A variable among the parts of a composite tensor. Where only tensors can go, its value does."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, trainable: bool = True, alias_id: Any = None) -> None:
        super().__init__(shape, dtype)
        self.trainable, self.alias_id = trainable, alias_id

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self.trainable, self.alias_id

    @property
    def _component_specs(self) -> Any:
        return TensorSpec(self._shape, self._dtype)

    def _to_components(self, value: Any) -> Any:
        return value

    def _from_components(self, components: Any) -> Any:
        return components


class BoundedTensorSpec(TensorSpec):
    """A TensorSpec with the least and the greatest value of the elements."""

    def __init__(self, shape: Any, dtype: Any, minimum: Any, maximum: Any, name: str | None = None) -> None:
        super().__init__(shape, dtype, name)
        if minimum is None or maximum is None:
            raise ValueError("A BoundedTensorSpec needs both a minimum and a maximum")
        self.minimum, self.maximum = (np.array(bound, self.dtype.as_numpy_dtype) for bound in (minimum, maximum))
        if self.shape.is_fully_defined():
            np.broadcast_shapes(self.minimum.shape, self.maximum.shape, tuple(self.shape))

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> "BoundedTensorSpec":
        dtype = dtypes.as_dtype(spec.dtype)
        bounds = (spec.minimum, spec.maximum) if hasattr(spec, "minimum") else (dtype.min, dtype.max)
        return cls(spec.shape, dtype, *bounds, name or spec.name)

    def _to_components(self, value: Any) -> Any:
        return convert_to_tensor(value, self.dtype)

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.minimum, self.maximum, self.name

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BoundedTensorSpec) or (self.shape, self.dtype) != (other.shape, other.dtype):
            return False
        return bool(np.allclose(self.minimum, other.minimum) and np.allclose(self.maximum, other.maximum))

    def __hash__(self) -> int:
        return hash((self.shape._dims, self.dtype))

    def __repr__(self) -> str:
        return f"Bounded{super().__repr__()[:-1]}, minimum={self.minimum!r}, maximum={self.maximum!r})"
