"""The structure of a dataset's elements, and the iterators and optionals that hand them out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor
from headrace.function.tracing import spec_of, tensors_in, with_tensors


def as_element(value: Any) -> Any:
    """Tuples and dicts are structure, and a list is one tensor."""
    if isinstance(value, tuple | Mapping) or (nest.is_nested(value) and not isinstance(value, Sequence)):
        return nest.with_children(value, [as_element(child) for child in nest.children(value) or ()])
    return value if value is None or isinstance(value, CompositeTensor) else convert_to_tensor(value)


def element_spec_of(element: Any) -> Any:
    return nest.map_structure(spec_of, element)


def with_shapes(element_spec: Any, reshape: Callable[[Any], Any]) -> Any:
    """The spec with each tensor's shape changed."""

    def change(spec: Any) -> Any:
        if spec is not None and not isinstance(spec, TensorSpec):
            raise NotImplementedError(
                f"Batching and slicing elements of type {spec.value_type.__name__} is not implemented"
            )
        return spec and TensorSpec(reshape(spec.shape), spec.dtype)

    return nest.map_structure(change, element_spec)


def _typed_outputs(element_spec: Any) -> dict[str, Any]:
    specs = tensors_in(element_spec)
    return {"output_types": [spec.dtype for spec in specs], "output_shapes": [spec.shape._dims for spec in specs]}


class HandleSpec(TypeSpec):
    """The type of something that is one variant or resource tensor, and has an element_spec."""

    handle_dtype = dtypes.variant

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    def _serialize(self) -> tuple[Any, ...]:
        return (self.element_spec,)

    @property
    def _component_specs(self) -> Any:
        return TensorSpec((), self.handle_dtype)

    def _to_components(self, value: Any) -> Any:
        return value._handle

    def _from_components(self, components: Any) -> Any:
        return self.value_type(components, self.element_spec)

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return cls(value.element_spec)


class Handled(CompositeTensor):
    """A value that a HandleSpec describes."""

    def __init__(self, handle: Any, element_spec: Any) -> None:
        self._handle, self._element_spec = handle, element_spec

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def _unpacked(self, arrays: Sequence[Any]) -> Any:
        specs = tensors_in(self._element_spec)
        return with_tensors(self._element_spec, [EagerTensor(array, spec.dtype) for array, spec in zip(arrays, specs)])


class Optional(Handled):
    """An element, or nothing."""

    __module__ = "tensorflow.python.data.ops.optional_ops"

    @staticmethod
    def empty(element_spec: Any) -> "Optional":
        return Optional(raw.OptionalNone(), element_spec)

    @staticmethod
    def from_value(value: Any) -> "Optional":
        element = as_element(value)
        return Optional(raw.OptionalFromValue(tensors_in(element)), element_spec_of(element))

    def has_value(self, name: str | None = None) -> Any:
        return raw.OptionalHasValue(self._handle, name=name)

    def get_value(self, name: str | None = None) -> Any:
        if state.graph is None and not state.tapes and self._handle._value.values is not None:
            return self._unpacked(self._handle._value.values)
        return with_tensors(
            self._element_spec, raw.OptionalGetValue(self._handle, name=name, **_typed_outputs(self._element_spec))
        )

    @property
    def _type_spec(self) -> TypeSpec:
        return OptionalSpec(self._element_spec)


class OptionalSpec(HandleSpec):
    """The type of an Optional."""

    value_type = Optional


class Iterator(Handled):
    """A position in a dataset."""

    __module__ = "tensorflow.python.data.ops.iterator_ops"

    def get_next(self) -> Any:
        return with_tensors(self._element_spec, raw.IteratorGetNext(self._handle, **_typed_outputs(self._element_spec)))

    def get_next_as_optional(self) -> Optional:
        return Optional(raw.IteratorGetNextAsOptional(self._handle), self._element_spec)

    def __iter__(self) -> "Iterator":
        return self

    def __next__(self) -> Any:
        if state.graph is not None:
            return self.get_next()
        try:
            arrays = self._handle._value.next()
        except errors.Fault as fault:
            raise fault.public("IteratorGetNext", errors.user_site()) from None
        if arrays is None:
            raise StopIteration
        return self._unpacked(arrays)

    next = __next__

    @property
    def _type_spec(self) -> TypeSpec:
        return IteratorSpec(self._element_spec)


class IteratorSpec(HandleSpec):
    """The type of an Iterator."""

    handle_dtype, value_type = dtypes.resource, Iterator
