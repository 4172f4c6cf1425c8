"""The types of tf.functions and of their arguments, as `tf.types.experimental` shows them."""

import abc
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Tensor
from headrace.function.tracing import tensors_in

TensorLike = typing.Union[Tensor, int, float, bool, str, bytes, complex, tuple, list, np.ndarray, np.generic]  # noqa: UP007


class TraceType(abc.ABC):
    """What a trace depends on in one argument. An object gives its own from `__tf_tracing_type__`."""

    @abc.abstractmethod
    def is_subtype_of(self, other: "TraceType") -> bool:
        """Whether a trace for `other` serves this type too."""

    @abc.abstractmethod
    def most_specific_common_supertype(self, others: Sequence["TraceType"]) -> "TraceType | None":
        """The narrowest type that covers this one and `others`, or None."""

    @abc.abstractmethod
    def placeholder_value(self, placeholder_context: Any) -> Any:
        """What the function gets for this argument while it is traced."""

    def to_tensors(self, value: Any) -> list[Any]:
        """The tensors of a value of this type, which a trace is run with."""
        return []

    def from_tensors(self, tensors: Any) -> Any:
        """A value of this type, from an iterator over its tensors."""
        return self.placeholder_value(None)

    def flatten(self) -> list[Any]:
        """The spec of each of its tensors."""
        return []

    def cast(self, value: Any, cast_context: Any) -> Any:
        """`value` as a value of this type."""
        return value


@typing.runtime_checkable
class SupportsTracingProtocol(typing.Protocol):
    """An object that says itself when a function must be traced again for it."""

    def __tf_tracing_type__(self, context: Any) -> TraceType: ...


def _shown(value: Any) -> str:
    """A structure of specs and Python values as a type."""
    if hasattr(type(value), "_with_handle"):
        return f"VariableSpec(shape={value.shape}, dtype={value.dtype!r}, trainable={value.trainable}, alias_id=None)"
    if isinstance(value, TypeSpec):
        return repr(value)
    if (children := nest.children(value)) is None:
        return f"Literal[{value!r}]"
    if isinstance(value, Mapping) or hasattr(value, "_fields"):
        keys = sorted(value) if isinstance(value, Mapping) else value._fields
        name = "Dict" if isinstance(value, Mapping) else type(value).__name__
        return f"{name}[{', '.join(f'[{key!r}, {_shown(child)}]' for key, child in zip(keys, children))}]"
    return f"{'Tuple' if isinstance(value, tuple) else 'List'}[{', '.join(map(_shown, children))}]"


class _Annotation:
    def __init__(self, specs: Any) -> None:
        self.specs = specs

    def __repr__(self) -> str:
        return _shown(self.specs)


class FunctionType(inspect.Signature):
    """A signature whose annotations are the types of a trace's arguments and results."""

    captures: Mapping[Any, Any] = {}

    @classmethod
    def from_callable(cls, obj: Callable[..., Any], *, follow_wrapped: bool = True) -> "FunctionType":  # type: ignore[override]
        """The type of a Python function, which has only the parameters."""
        found = inspect.signature(obj, follow_wrapped=follow_wrapped).parameters.values()
        return cls([parameter.replace(annotation=parameter.empty) for parameter in found])

    @classmethod
    def of_trace(
        cls, kinds: Mapping[str, Any], specs: Mapping[str, Any], outputs: Any, captures: Any
    ) -> "FunctionType":
        """The type of one trace."""
        parameters = [inspect.Parameter(name, kinds[name], annotation=_Annotation(specs[name])) for name in specs]
        found = cls(parameters, return_annotation=_Annotation(outputs))
        found.captures = {id(x): TensorSpec(x.shape, x.dtype) for x in captures}
        return found

    @property
    def flat_inputs(self) -> list[Any]:
        leaves = nest.flatten([getattr(parameter.annotation, "specs", None) for parameter in self.parameters.values()])
        return tensors_in([leaf for leaf in leaves if isinstance(leaf, TypeSpec | CompositeTensor)])

    @property
    def flat_outputs(self) -> list[Any]:
        return tensors_in(getattr(self.return_annotation, "specs", None))

    def __repr__(self) -> str:
        inputs = [f"  {p.name} ({p.kind.name}): {p.annotation}" for p in self.parameters.values()]
        captures = [f"  {key}: {spec}" for key, spec in self.captures.items()] or ["  None"]
        return "\n".join(
            ["Input Parameters:", *inputs, "Output Type:", f"  {self.return_annotation}", "Captures:", *captures]
        )


class TypedCallable:
    """What functions and their traces have in common."""

    @property
    def function_type(self) -> FunctionType:
        """The parameters, with their types as far as those are fixed."""
        raise NotImplementedError


class AtomicFunction(TypedCallable):
    """A trace apart from the tensors that it captured."""

    def __init__(self, trace: Any) -> None:
        self._trace = trace

    @property
    def function_type(self) -> FunctionType:
        return self._trace.function_type

    def call_with_captures(self, args: Any, kwargs: Any, captures: Any) -> Any:
        """Runs the trace on these arguments, with `captures` in place of the tensors that it captured."""
        return self._trace.call(self._trace.checked_arguments(args, kwargs).tensors, captures)
