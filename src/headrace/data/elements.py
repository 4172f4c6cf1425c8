"""The structure of a dataset's elements, and tracing functions of them."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headrace.core import context, dtypes, errors, nest
from headrace.core.convert import convert_element, convert_to_tensor
from headrace.core.graph import FuncGraph, Operation
from headrace.core.specs import BatchableTypeSpec, CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor
from headrace.data.runs import Element
from headrace.function.autograph.conversion import converted
from headrace.function.concrete import TracedFunction
from headrace.function.tracing import placeholder_for, spec_of, tensors_in, with_tensors


class NoneTensorSpec(BatchableTypeSpec):
    """The type of a part of an element that is None."""

    value_type = type(None)
    _component_specs = ()

    def _serialize(self) -> tuple[Any, ...]:
        return ()

    def _to_components(self, value: Any) -> Any:
        return ()

    def _from_components(self, components: Any) -> None:
        return None

    def _batch(self, batch_size: int | None) -> TypeSpec:
        return self

    def _unbatch(self) -> TypeSpec:
        return self


class HandleSpec(TypeSpec):
    """The type of something that is one variant or resource tensor, and has an element_spec."""

    handle_dtype = dtypes.variant

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @property
    def element_spec(self) -> Any:
        return self._element_spec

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
        """The spec of a value."""
        return cls(value.element_spec)


def int64(value: Any) -> Any:
    return convert_to_tensor(value, dtypes.int64)


def as_element(value: Any) -> Any:
    """Tuples and dicts are structure, and a list is one tensor."""
    if isinstance(value, tuple | Mapping) or (nest.is_nested(value) and not isinstance(value, Sequence)):
        try:
            return nest.with_children(value, list(map(as_element, nest.children(value) or ())))
        except RecursionError:
            raise nest.too_deep() from None
    return value if value is None or isinstance(value, CompositeTensor) else convert_element(value)


def element_spec_of(element: Any) -> Any:
    return nest.map_structure(lambda leaf: NoneTensorSpec() if leaf is None else spec_of(leaf), element)


def common_spec(a: Any, b: Any) -> Any:
    """The narrowest element spec that covers both, or None."""
    common = HandleSpec(a).most_specific_common_supertype([HandleSpec(b)])
    return common and common.element_spec


def _batchable(spec: Any) -> Any:
    if not hasattr(spec, "_batch"):
        raise TypeError(f"Elements of type {type(spec).__name__} cannot be batched or sliced")
    return spec


def batched_spec(element_spec: Any, size: int | None) -> Any:
    return nest.map_structure(lambda spec: _batchable(spec)._batch(size), element_spec)


def unbatched_spec(element_spec: Any) -> Any:
    return nest.map_structure(lambda spec: _batchable(spec)._unbatch(), element_spec)


def leading_sizes(element_spec: Any) -> set[int]:
    """The known sizes of the leaves' first axes."""
    shapes = [spec.shape for spec in nest.flatten(element_spec) if hasattr(spec, "shape")]
    return {shape[0] for shape in shapes if shape.rank} - {None}


def layout_of(element_spec: Any) -> list[tuple[Any, int]]:
    """See `layouts`."""
    leaves = [spec for spec in nest.flatten(element_spec) if type(spec) is not NoneTensorSpec]
    return [] if all(type(spec) is TensorSpec for spec in leaves) else [(s, len(tensors_in(s))) for s in leaves]


def described(handle: Any, element_spec: Any) -> Any:
    """Notes the types of the elements on the op that gave a handle, since a file must state them."""
    if hasattr(handle, "op") and handle.op.type != "Placeholder":
        handle.op.attrs["_element"] = tuple([(spec.dtype, spec.shape._dims) for spec in tensors_in(element_spec)])
    return handle


def typed_outputs(element_spec: Any) -> dict[str, Any]:
    """The attributes of an op that gives one element."""
    specs = tensors_in(element_spec)
    return {"output_types": [spec.dtype for spec in specs], "output_shapes": [spec.shape._dims for spec in specs]}


def _builder(spec: Any) -> Callable[[Iterator[Any]], Any]:
    if type(spec) is TensorSpec:
        dtype = spec.dtype
        return lambda arrays: EagerTensor(next(arrays), dtype)
    if type(spec) is tuple:
        parts = list(map(_builder, spec))
        return lambda arrays: tuple([part(arrays) for part in parts])
    if isinstance(spec, dict) and not hasattr(spec, "default_factory"):
        named, kind = [(key, _builder(spec[key])) for key in sorted(spec)], type(spec)
        blank = dict.fromkeys(spec)  # which keeps the order of the keys
        return lambda arrays: kind(blank | {key: part(arrays) for key, part in named})
    types = [part.dtype for part in tensors_in(spec)]
    return lambda arrays: with_tensors(spec, [EagerTensor(next(arrays), dtype) for dtype in types])


def unpacker(element_spec: Any) -> Callable[[Element], Any]:
    """A function from an element's arrays to its structure of eager tensors."""
    build = _builder(element_spec)
    return lambda arrays: build(iter(arrays))


def trace(function: Callable[..., Any], input_spec: Any) -> TracedFunction:
    """A function of one element, or of its parts if that is a plain tuple."""
    graph = FuncGraph(getattr(function, "__name__", "element_function"))
    with graph.as_default(), context.overridden(autograph=True):
        element = nest.map_structure(functools.partial(placeholder_for, graph, name="args"), input_spec)
        inputs = tensors_in(element)  # before the function can change a dict in place
        result = converted(function)(*(element if type(element) is tuple else (element,)))
        result = None if isinstance(result, Operation) else result
        result = as_element(tuple(result) if isinstance(result, list) else result)
    return TracedFunction(graph, inputs, result)


def result_spec(traced: TracedFunction) -> Any:
    return element_spec_of(traced.structured_outputs)


def trace_scalar(function: Callable[..., Any], input_spec: Any, dtype: Any, name: str) -> TracedFunction:
    traced = trace(function, input_spec)
    found = result_spec(traced)
    if not isinstance(found, TensorSpec) or not found.is_compatible_with(TensorSpec((), dtype)):
        raise ValueError(errors.describe(f"{name} must return a scalar {dtype.name}, not {found}", errors.user_site()))
    return traced


def trace_fold(
    function: Callable[..., Any], state_spec: Any, element_spec: Any, new_state: Callable[[Any], Any] = lambda x: x
) -> tuple[TracedFunction, Any]:
    """Traces `function(state, element)` until the state's shapes are loose enough to hold each new state."""
    while True:
        traced = trace(function, (state_spec, element_spec))
        found = new_state(result_spec(traced))
        common = common_spec(state_spec, found)
        if common is None:
            problem = f"The new state is {found}, which does not match the initial state {state_spec}"
            raise TypeError(errors.describe(problem, errors.user_site()))
        if common == state_spec:
            return traced, state_spec
        state_spec = common
