"""Binds a call to a Python function's parameters, and fits its values to an input signature."""

import inspect
from collections.abc import Callable
from typing import Any

from headrace.core import errors, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.function.tracing import spec_of


class Parameters:
    """Puts calls of one Python function into one form: positional where possible, with defaults filled in."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.name = name
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        found = self.signature.parameters.values()
        self.positional = [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._has_keyword_only = any(p.kind is p.KEYWORD_ONLY for p in found)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not kwargs and len(args) >= len(self.positional) and not self._has_keyword_only:
            return args, kwargs
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(errors.describe(f"{self.name}(): {error}", errors.user_site())) from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def name_of(self, position: int) -> str:
        return self.positional[position] if position < len(self.positional) else f"args_{position}"


def fitted(specs: Any, value: Any, name: str) -> Any:
    """`value` converted to the structure and types of `specs`, whose other leaves it must equal."""

    def fit(spec: Any, item: Any) -> Any:
        if not isinstance(spec, TypeSpec):
            return item
        if isinstance(spec, TensorSpec) and not isinstance(item, TypeSpec | CompositeTensor):
            item = convert_to_tensor(item, dtype_hint=spec.dtype)
        if not spec.is_compatible_with(item):
            raise TypeError(f"it must fit {spec}, but is {item if isinstance(item, TypeSpec) else spec_of(item)}")
        return item

    try:
        return nest.pack_sequence_as(specs, list(map(fit, nest.flatten(specs), nest.flatten_up_to(specs, value))))
    except (TypeError, ValueError) as error:
        raise TypeError(
            errors.describe(f"The argument {name} does not match the signature: {error}", errors.user_site())
        ) from None
