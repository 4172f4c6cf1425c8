"""Splits a call's arguments into what a trace depends on and the tensors that it is run with."""

import weakref
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from headrace.core import nest, shapes
from headrace.core.convert import to_eager
from headrace.core.dtypes import DType
from headrace.core.graph import Graph
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor, SymbolicTensor, is_tensor
from headrace.function.tracing import placeholder_for, tensors_in

# The type of one tensor argument: (dtype, shape), which is quick to make and to hash, or a TypeSpec.
Form = Any
_BY_VALUE = frozenset({int, bool, str, bytes, complex, type(None), DType, range, type(...)})


class _ObjectKey:
    """Any other Python object: equal to itself, or by its own == if it can be hashed. Held weakly."""

    def __init__(self, value: Any) -> None:
        self._compares = type(value).__hash__ is not None and not is_tensor(value)
        self._hash = hash(value) if self._compares else id(value)
        by_identity = not self._compares or type(value).__eq__ is object.__eq__
        self.get = weakref.ref(value) if by_identity and type(value).__weakrefoffset__ else lambda: value

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _ObjectKey):
            return False
        a, b = self.get(), other.get()
        return a is not None and (a is b or (self._compares and type(a) is type(b) and bool(a == b)))


def weak_parts(key: Any) -> dict[int, Any]:
    """The weak references in a call's key, by the id of their object."""
    return {
        id(part.get()): part.get
        for part in nest.flatten(key)
        if type(part) is _ObjectKey and type(part.get) is weakref.ref
    }


def _is_passed_by_handle(value: Any, closed_over: Container[int]) -> bool:
    """A variable is, unless it wraps another and says how it is traced, as Keras 2's for mixed precision do."""
    if not getattr(type(value), "_with_handle", None) or hasattr(type(value), "__tf_tracing_type__"):
        return False
    return id(value.handle) not in closed_over


class ClosedOver(Exception):
    """A function reached these handles both as arguments and directly."""


def aliased_handles(variables: list[Any], graph: Graph) -> dict[int, Any]:
    """The handles, by id, of those variables that the graph captures too. It would take each for two variables."""
    return {id(variable.handle): variable.handle for variable in variables if id(variable.handle) in graph.captured}


def _parts_with_variables(value: Any) -> Any:
    """The components of a composite tensor, such as a distribution, if there is a tf.Variable among them."""
    if isinstance(value, CompositeTensor) and any(_is_passed_by_handle(x, ()) for x in tensors_in(value)):
        return value._type_spec._to_components(value)
    return None


class Arguments:
    """`key` has the structure and the Python values. `forms` and `tensors` have the rest, in order.

    A variable whose handle's id is in `closed_over` counts as a Python value.
    """

    __slots__ = ("_positions", "closed_over", "forms", "key", "tensors", "variables")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], closed_over: Container[int] = ()) -> None:
        self.closed_over = closed_over
        self.forms: list[Form] = []
        self.tensors: list[Any] = []
        self.variables: list[Any] = []
        self._positions: dict[int, int] = {}  # in `variables`, by the id of the handle
        try:
            self.key = (*map(self._walk, args), *[(name, self._walk(kwargs[name])) for name in sorted(kwargs)])
        except RecursionError:
            raise nest.too_deep() from None

    def _walk(self, value: Any) -> Any:
        kind = type(value)
        if kind is EagerTensor or kind is SymbolicTensor:
            self.forms.append((value.dtype, value._dims))
            self.tensors.append(value)
            return None
        if kind is tuple or kind is list:
            return (kind, *map(self._walk, value))
        if kind in _BY_VALUE:
            return kind, value
        if kind is float:
            return kind, value.hex()  # NaN equals itself here, and -0.0 differs from 0.0
        if isinstance(value, np.ndarray | np.generic):
            return self._walk(to_eager(value))
        if isinstance(value, TypeSpec):
            self.forms.append((value.dtype, value.shape._dims) if isinstance(value, TensorSpec) else value)
            self.tensors += [None] * len(tensors_in(value))
            return None if isinstance(value, TensorSpec) else type(value)
        if (parts := _parts_with_variables(value)) is not None:
            return value._type_spec, self._walk(parts)
        if isinstance(value, CompositeTensor):
            self.forms.append(value._type_spec)
            self.tensors += tensors_in(value)
            return type(self.forms[-1])
        if _is_passed_by_handle(value, self.closed_over):
            return self._variable(value)
        if hasattr(kind, "__tf_tracing_type__"):
            return value.__tf_tracing_type__(None)
        if (children := nest.children(value)) is not None:
            return (kind, tuple(sorted(value)) if hasattr(value, "keys") else None, *map(self._walk, children))
        return _ObjectKey(value)

    def _variable(self, variable: Any) -> Any:
        if (position := self._positions.setdefault(id(variable.handle), len(self.variables))) < len(self.variables):
            return "the variable at", position
        self.variables.append(variable)
        self.forms.append((variable.handle.dtype, ()))
        self.tensors.append(variable.handle)
        return "a variable", variable.dtype, variable._dims, variable.trainable


class _Kinds(Arguments):
    def _variable(self, variable: Any) -> Any:
        return variable.dtype, variable._dims


def key_of_kinds(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call's key, in which all variables of one dtype and shape are alike."""
    return _Kinds(args, kwargs).key


def covers(general: Form, specific: Form) -> bool:
    if type(general) is tuple:
        return general[0] is specific[0] and shapes.covers(general[1], specific[1])
    return specific.is_subtype_of(general)


def common(a: Form, b: Form) -> Form | None:
    if type(a) is tuple:
        return (a[0], shapes.common(a[1], b[1])) if a[0] is b[0] else None
    return a.most_specific_common_supertype([b])


class Placeholders:
    """Makes arguments again with a placeholder for each tensor, visiting them in the order that Arguments does."""

    def __init__(self, graph: Graph, forms: list[Form], closed_over: Container[int]) -> None:
        self.params: list[SymbolicTensor] = []
        self._graph, self._closed_over = graph, closed_over
        self._forms: Iterator[Form] = iter(forms)
        self._variables: dict[int, Any] = {}

    def substitute(self, value: Any, name: str) -> Any:
        if (parts := _parts_with_variables(value)) is not None:
            return value._type_spec._from_components(self.substitute(parts, name))
        if _is_passed_by_handle(value, self._closed_over):
            if id(value.handle) not in self._variables:
                next(self._forms)
                self.params.append(self._graph.placeholder_like(value.handle, name))
                self._variables[id(value.handle)] = value._with_handle(self.params[-1])
            return self._variables[id(value.handle)]
        if isinstance(value, EagerTensor | SymbolicTensor | np.ndarray | np.generic | TypeSpec | CompositeTensor):
            form = next(self._forms)
            spec = (
                TensorSpec(form[1], form[0], value.name if isinstance(value, TensorSpec) else None)
                if type(form) is tuple
                else form
            )
            placeholder = placeholder_for(self._graph, spec, name)
            self.params += tensors_in(placeholder)
            return placeholder
        if hasattr(type(value), "__tf_tracing_type__"):
            return value.__tf_tracing_type__(None).placeholder_value(None)
        if type(value) in _BY_VALUE or (children := nest.children(value)) is None:
            return value
        count = len(self.params)
        substituted = [self.substitute(child, name) for child in children]
        plain = type(value) in (list, tuple, dict)
        return nest.with_children(value, substituted) if plain or len(self.params) > count or self._variables else value
