"""Iterators and optionals, which hand out a dataset's elements."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api import sparse
from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TypeSpec
from headrace.core.tensor import EagerTensor
from headrace.core.trackable import Trackable
from headrace.data.elements import HandleSpec, as_element, described, element_spec_of, typed_outputs, unpacker
from headrace.function.tracing import tensors_in, with_tensors

_STATE = "ITERATOR_STATE"
_MOST_TRACED_READS = 10_000


class _Handled(CompositeTensor):
    """A value that a HandleSpec describes."""

    def __init__(self, handle: Any, element_spec: Any) -> None:
        self._handle, self._element_spec = handle, element_spec

    @property
    def element_spec(self) -> Any:
        """The type of an element."""
        return self._element_spec

    @functools.cached_property
    def _unpack(self) -> Callable[..., Any]:
        return unpacker(self._element_spec)


class Optional(_Handled):
    """An element, or nothing."""

    __module__ = "tensorflow.python.data.ops.optional_ops"

    @staticmethod
    def empty(element_spec: Any) -> "Optional":
        """An optional without a value."""
        return Optional(raw.OptionalNone(), element_spec)

    @staticmethod
    def from_value(value: Any) -> "Optional":
        """An optional that holds `value`."""
        element = as_element(value)
        return Optional(raw.OptionalFromValue(tensors_in(element)), element_spec_of(element))

    def has_value(self, name: str | None = None) -> Any:
        """Whether there is a value, as a tensor."""
        return raw.OptionalHasValue(self._handle, name=name)

    def get_value(self, name: str | None = None) -> Any:
        """The value, which must be there."""
        if state.graph is None and not state.tapes and self._handle._value.values is not None:
            return self._unpack(self._handle._value.values)
        spec = self._element_spec
        return with_tensors(spec, raw.OptionalGetValue(self._handle, name=name, **typed_outputs(spec)))

    @property
    def _type_spec(self) -> TypeSpec:
        return OptionalSpec(self._element_spec)


class OptionalSpec(HandleSpec):
    """The type of an Optional."""

    value_type = Optional


class Iterator(_Handled, Trackable):
    """A position in a dataset, which a checkpoint can save."""

    __module__ = "tensorflow.python.data.ops.iterator_ops"
    _traced_reads = 0

    def get_next(self) -> Any:
        """The next element. Raises OutOfRangeError at the end."""
        return self._named_next(None)

    def _named_next(self, name: str | None) -> Any:
        spec = self._element_spec
        return with_tensors(spec, raw.IteratorGetNext(self._handle, name=name, **typed_outputs(spec)))

    def get_next_as_optional(self) -> Optional:
        """The next element, or an empty optional at the end."""
        handle = described(raw.IteratorGetNextAsOptional(self._handle), self._element_spec)
        optional = Optional(handle, self._element_spec)
        vars(optional)["_unpack"] = self._unpack
        return optional

    def __iter__(self) -> "Iterator":
        return self

    def __next__(self) -> Any:
        if state.graph is not None:
            return self._traced_next()
        try:
            arrays = self._handle._value.next()
        except errors.Fault as fault:
            raise fault.public("IteratorGetNext", errors.user_site()) from None
        if arrays is None:
            raise StopIteration
        return self._unpack(arrays)

    next = __next__

    def _traced_next(self) -> Any:
        """While tracing there is no last element, so a plain Python loop would never end."""
        self._traced_reads += 1
        if self._traced_reads > _MOST_TRACED_READS:
            problem = "A Python loop over a dataset cannot end while it is traced"
            fix = "loop with a `for` statement in a function that AutoGraph converts, or use Dataset.reduce"
            raise errors.OperatorNotAllowedInGraphError(errors.describe(problem, errors.user_site(), fix))
        return self.get_next()

    @property
    def _type_spec(self) -> TypeSpec:
        return IteratorSpec(self._element_spec)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {_STATE: raw.SerializeIterator(self._handle)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        return raw.DeserializeIterator(self._handle, restored_tensors[_STATE])


class IteratorSpec(HandleSpec):
    """The type of an Iterator."""

    handle_dtype, value_type = dtypes.resource, Iterator


def _as_numpy(value: Any) -> Any:
    if type(value) is EagerTensor:
        view = value._value.view()
        view.flags.writeable = False
        return view if view.ndim else view[()]
    if isinstance(value, sparse.SparseTensor):
        return sparse.to_dense(value).numpy()
    return value.numpy() if hasattr(value, "numpy") else value


class NumpyIterator(Trackable):
    """An iterator whose elements hold NumPy values. Its arrays are read-only."""

    def __init__(self, dataset: Any) -> None:
        self._iterator = iter(dataset)

    def __repr__(self) -> str:
        return f"NumpyIterator(iterator={self._iterator})"

    def __iter__(self) -> "NumpyIterator":
        return self

    def __next__(self) -> Any:
        element = next(self._iterator)
        return _as_numpy(element) if type(element) is EagerTensor else nest.map_structure(_as_numpy, element)

    next = __next__

    def save(self) -> Any:
        """The position, for `restore`."""
        return self._serialize_to_tensors()[_STATE]

    def restore(self, state: Any) -> Any:
        """Goes to a position that `save` gave."""
        return self._restore_from_tensors({_STATE: state})

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return self._iterator._serialize_to_tensors()

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        return self._iterator._restore_from_tensors(restored_tensors)
