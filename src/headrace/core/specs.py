"""Type specifications, and tensors that are made of several tensors."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.convert import convert_element, convert_to_tensor
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor


def _nest() -> Any:
    from headrace.core import nest  # which imports this module

    return nest


def _structures() -> Any:
    return importlib.import_module("headrace.saving.structures")  # which knows every class of spec


class TypeSpec:
    """The static part of a tensor-like value. Two specs compare by their `_serialize()` forms."""

    __module__ = "tensorflow.python.framework.type_spec"

    value_type: Any = None  # the class of the values

    def _serialize(self) -> tuple[Any, ...]:
        """The arguments that make this spec again."""
        raise NotImplementedError

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        return cls(*serialization)

    @property
    def _component_specs(self) -> Any:
        raise NotImplementedError

    def _to_components(self, value: Any) -> Any:
        raise NotImplementedError

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def experimental_type_proto(cls) -> Any:
        """The class of message that experimental_as_proto gives."""
        return getattr(_structures().schemas, "TensorSpecProto" if issubclass(cls, TensorSpec) else "TypeSpecProto")

    @classmethod
    def experimental_from_proto(cls, proto: Any) -> Any:
        """The spec that a message holds."""
        return _structures().spec_from_proto(proto)

    def experimental_as_proto(self) -> Any:
        """The spec as a message."""
        return _structures().spec_to_proto(self)

    def flatten(self) -> list[Any]:
        """The specs of the tensors that a value is made of."""
        return _nest().flatten(self, True)

    def to_tensors(self, value: Any) -> list[Any]:
        """The tensors that a value is made of."""
        return _nest().flatten(self._to_components(value), True)

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        """A value made of the next tensors."""
        return _nest().pack_sequence_as(self, [next(tensors) for _ in self.flatten()], True)

    def cast(self, value: Any, casting_context: Any) -> Any:
        """`value` as a value of this type."""
        result = self._from_components(self._to_components(value))
        if not self.is_compatible_with(result):
            raise TypeError(f"Cannot cast {type_spec_from_value(result)} to {self}")
        return result

    def placeholder_value(self, placeholder_context: Any) -> Any:
        """A value of this type made of placeholders in the context's graph, or else in the current one."""
        graph: Any = getattr(placeholder_context, "context_graph", None) or state.graph
        if graph is None:
            raise RuntimeError("A placeholder needs a graph, but ops are running eagerly")
        return self.from_tensors(graph.placeholder(part.dtype, part.shape._dims, part.name) for part in self.flatten())

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value fits both this spec and the other."""
        other = spec_or_value if isinstance(spec_or_value, TypeSpec) else type_spec_from_value(spec_or_value)
        return type(other) is type(self) and _compatible(self._serialize(), other._serialize())

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every value of this type also fits `other`."""
        return isinstance(other, TypeSpec) and other.most_specific_common_supertype([self]) == other

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        """The narrowest spec that covers this one and `others`, or None."""
        parts = self._serialize()
        for other in others:
            parts = _common(parts, other._serialize()) if type(other) is type(self) else _NO_MATCH
            if parts is _NO_MATCH:
                return None
        return self._deserialize(parts)

    def most_specific_compatible_type(self, other: Any) -> Any:
        """The narrowest spec that covers both."""
        common = self.most_specific_common_supertype([other])
        if common is None:
            raise ValueError(f"No type covers both {self} and {other}")
        return common

    def _with_tensor_ranks_only(self) -> Any:
        def relaxed(part: Any) -> Any:
            if isinstance(part, TensorShape) and part.rank is not None:
                return TensorShape([None] * part.rank)
            return part._with_tensor_ranks_only() if isinstance(part, TypeSpec) else part

        return self._deserialize(_nest().map_structure(relaxed, self._serialize()))

    def _without_tensor_names(self) -> Any:
        def unnamed(part: Any) -> Any:
            return part._without_tensor_names() if isinstance(part, TypeSpec) else part

        return self._deserialize(_nest().map_structure(unnamed, self._serialize()))

    # TensorFlow Probability's specs call these two by their mangled names.

    def __is_compatible(self, a: Any, b: Any) -> bool:
        return _compatible(a, b)

    def __make_cmp_key(self, value: Any) -> Any:
        return _hashable(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypeSpec) and type(other) is type(self) and other._serialize() == self._serialize()

    def __hash__(self) -> int:
        return hash((type(self), *(part for part in self._serialize() if not isinstance(part, tuple | list | Mapping))))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._serialize()

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()!r}"


class BatchableTypeSpec(TypeSpec):
    """A type whose values can be stacked along a new first axis. The arrays are those of its flattened components."""

    def _batch(self, batch_size: int | None) -> TypeSpec:
        raise NotImplementedError

    def _unbatch(self) -> TypeSpec:
        raise NotImplementedError

    def _stack_arrays(self, elements: Sequence[Sequence[Any]]) -> list[Any]:
        """The arrays of a batch, from those of one or more values of this type."""
        return [np.stack(parts) for parts in zip(*elements)]

    def _unstack_arrays(self, arrays: Sequence[Any]) -> list[list[Any]]:
        """The arrays of each row of a value of this type."""
        return [[array[row, ...] for array in arrays] for row in range(len(arrays[0]))]


def leading_size(shape: TensorShape) -> int | None:
    """The size of the first axis, if it is known."""
    return shape._dims[0] if shape._dims else None


_NO_MATCH: Any = object()


def _children(a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(a, tuple | list) and isinstance(b, tuple | list) and len(a) == len(b):
        return list(zip(a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping) and a.keys() == b.keys():
        return [(a[key], b[key]) for key in a]
    return None


def _hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple([(key, _hashable(value[key])) for key in sorted(value)])
    if isinstance(value, np.ndarray):
        return value.shape, _hashable(value.tolist())
    if isinstance(value, TensorShape):
        return TensorShape, value._dims
    return (type(value), *map(_hashable, value)) if isinstance(value, tuple | list) else value


def _compatible(a: Any, b: Any) -> bool:
    if isinstance(a, TensorShape | TypeSpec):
        return a.is_compatible_with(b)
    pairs = _children(a, b)
    return a == b if pairs is None else all(_compatible(x, y) for x, y in pairs)


def _common(a: Any, b: Any) -> Any:
    if isinstance(a, TensorShape):
        return a.most_specific_compatible_shape(b)
    if isinstance(a, TypeSpec):
        return a.most_specific_common_supertype([b]) or _NO_MATCH
    pairs = _children(a, b)
    if pairs is None:
        return a if a == b else _NO_MATCH
    parts = [_common(x, y) for x, y in pairs]
    if any(part is _NO_MATCH for part in parts):
        return _NO_MATCH
    if isinstance(a, Mapping):
        return type(a)(zip(a, parts))  # type: ignore[call-arg]
    return type(a)(*parts) if hasattr(a, "_fields") else type(a)(parts)


class TensorSpec(BatchableTypeSpec):
    """The dtype and the partly known shape of a tensor."""

    __module__ = "tensorflow.python.framework.tensor"
    shape: Any = None
    dtype: Any = None
    name: Any = None

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = TensorShape(shape), dtypes.as_dtype(dtype), name

    # Keras 2 and TF-Agents read and set these.
    _shape = property(lambda self: self.shape, lambda self, shape: setattr(self, "shape", shape))
    _dtype = property(lambda self: self.dtype, lambda self, dtype: setattr(self, "dtype", dtype))
    _name = property(lambda self: self.name, lambda self, name: setattr(self, "name", name))

    def _without_tensor_names(self) -> "TensorSpec":
        return TensorSpec(self.shape, self.dtype)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> "TensorSpec":
        """The spec of a tensor."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"from_tensor takes a tf.Tensor, not {type(tensor).__name__}")
        return cls(tensor.shape, tensor.dtype, name or (tensor.op.name if hasattr(tensor, "op") else None))

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> "TensorSpec":
        """A spec with another's shape and dtype."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    @property
    def value_type(self) -> type:
        return Tensor

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.name

    @property
    def _component_specs(self) -> Any:
        return self

    def _to_components(self, value: Any) -> Any:
        return convert_to_tensor(value, self.dtype)

    def _from_components(self, components: Any) -> Any:
        return components

    def _batch(self, batch_size: int | None) -> "TensorSpec":
        return TensorSpec([batch_size] + self.shape, self.dtype)

    def _unbatch(self) -> "TensorSpec":
        if self.shape.rank == 0:
            raise ValueError("A scalar cannot be unbatched")
        return TensorSpec(self.shape[1:], self.dtype)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        other = spec_or_tensor
        dense = isinstance(other, TensorSpec) or not isinstance(other, TypeSpec | CompositeTensor)
        return dense and self.dtype == other.dtype and self.shape.is_compatible_with(other.shape)

    def is_subtype_of(self, other: Any) -> bool:
        return isinstance(other, TensorSpec) and self.dtype is other.dtype and self.shape.is_subtype_of(other.shape)

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        dims, name = self.shape._dims, self.name
        for other in others:
            if not isinstance(other, TensorSpec) or other.dtype is not self.dtype:
                return None
            dims, name = shapes.common(dims, other.shape._dims), name if name == other.name else None
        return TensorSpec(dims, self.dtype, name)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"


class CompositeTensor:
    """A value made of tensors, which its `_type_spec` takes apart and puts together."""

    @property
    def _type_spec(self) -> TypeSpec:
        raise NotImplementedError

    def _consumers(self) -> list[Any]:
        parts = _nest().flatten(self, True)
        return list(dict.fromkeys(op for part in parts for op in getattr(part, "consumers", list)()))


def type_spec_from_value(value: Any) -> TypeSpec:
    """The narrowest spec that `value` fits."""
    if isinstance(value, CompositeTensor):
        return value._type_spec
    try:
        tensor = convert_element(value)
    except (ValueError, TypeError):
        raise TypeError(f"{value!r} of type {type(value).__name__} has no TypeSpec") from None
    return TensorSpec(tensor.shape, tensor.dtype)
