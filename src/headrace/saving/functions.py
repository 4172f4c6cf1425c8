"""The functions and other objects that loading a SavedModel gives."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headrace.core import context, errors, nest, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Tensor, is_tensor
from headrace.core.trackable import FOR_SAVED_MODEL, AutoTrackable, Trackable, TrackableResource
from headrace.function.polymorphic import ConcreteFunction, Function, function
from headrace.function.tracing import spec_of, tensors_in
from headrace.saving.importing import distrusting_recorded_shapes

_TRACES_SHOWN = 4


class LoadedConcreteFunction(ConcreteFunction):
    """A trace that is made on first use, so that loading costs nothing for functions that nobody calls.

    `describe` gives the Python function and its arguments. `keywords` may be passed by position.
    """

    def __init__(self, describe: Callable[[], Any], keywords: Sequence[str] = (), **known: Any) -> None:
        self._describe, self._keywords = describe, keywords
        self._wider: dict[Any, ConcreteFunction] = {}
        self._by_place: dict[Any, ConcreteFunction] = {}
        vars(self).update(known, _function=None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_describe" not in vars(self) or "graph" in vars(self):
            raise AttributeError(f"A concrete function has no attribute {name!r}")
        with context.without_distribution():
            vars(self).update(vars(_traced(*self._describe())) | vars(self))
        return getattr(self, name)

    def call(self, tensors: Sequence[Any], captures: Sequence[Any] | None = None) -> Any:
        """Each replica has a trace of its own, over its own copies of the variables."""
        if captures is not None or not context.distributed_variables:
            return super().call(tensors, captures)
        place = context.state.distribution
        if place not in self._by_place:
            self._by_place[place] = _traced(*self._describe())
        return self._by_place[place].call(tensors)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As in TensorFlow, a signature also takes tensors of other sizes than it was saved for."""
        positional, specs = self.structured_input_signature
        if positional or len(args) > len(self._keywords):
            return super().__call__(*args, **kwargs)
        kwargs = dict(**dict(zip(self._keywords, args)), **kwargs)
        wider = {name: _widened(spec, kwargs.get(name)) for name, spec in specs.items()}
        if all(wider[name] is spec for name, spec in specs.items()):
            return super().__call__(**kwargs)
        key = (context.state.distribution, *nest.flatten(wider))
        if key not in self._wider:
            with distrusting_recorded_shapes():
                self._wider[key] = _traced(self._describe()[0], (), wider)
        return self._wider[key](**kwargs)


def _traced(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> ConcreteFunction:
    with context.eager_mode():
        return function(body, autograph=False).get_concrete_function(*args, **kwargs)


def _widened(spec: Any, value: Any) -> Any:
    if (
        isinstance(spec, TensorSpec)
        and isinstance(value, Tensor)
        and not shapes.compatible(spec.shape._dims, value._dims)
    ):
        return TensorSpec(shapes.common(spec.shape._dims, value._dims), spec.dtype, spec.name)
    return spec


def _fit(spec: Any, value: Any, convert: bool) -> Any:
    """The tensor that `value` is for `spec`, or None for a Python value. Raises if they do not match."""
    if not isinstance(spec, TypeSpec):
        if is_tensor(value) or not (value is spec or bool(value == spec)):
            raise ValueError
        return None
    if isinstance(spec, TensorSpec) and not isinstance(value, CompositeTensor):
        if not (convert or hasattr(value, "dtype")):
            raise ValueError
        value = convert_to_tensor(value, dtype_hint=spec.dtype)
    if not spec.is_compatible_with(value):
        raise ValueError
    return value


class RestoredFunction(Function):
    """A saved tf.function, which runs whichever of its saved traces takes the arguments."""

    def __init__(self, name: str, signature: inspect.Signature, input_signature: Any, traces: list[Any]) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        call.__name__, call.__signature__ = name, signature  # type: ignore[attr-defined]
        vars(self).update(vars(function(call, input_signature, autograph=False)))
        self.concrete_functions, self._signature = traces, signature

    def _list_all_concrete_functions(self) -> list[Any]:
        return self.concrete_functions

    def _bound(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    @functools.cached_property
    def _accepted(self) -> list[Any]:
        """Each trace's arguments. Old files leave out those that had their defaults."""
        return [self._bound(*trace.structured_input_signature) for trace in self.concrete_functions]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.concrete_functions:
            raise ValueError("There are zero restored functions to call: this one was saved before it had been traced")
        given = self._bound(args, kwargs)
        for convert in (False, True):
            for trace, specs in zip(self.concrete_functions, self._accepted):
                try:
                    pairs = zip(nest.flatten(specs), nest.flatten_up_to(specs, given))
                    fitted = [_fit(spec, value, convert) for spec, value in pairs]
                except (TypeError, ValueError):
                    continue
                return trace.call(tensors_in(fitted))
        shown = nest.map_structure(lambda x: spec_of(x) if is_tensor(x) else x, given)
        options = "".join(f"\n  saved for {specs}" for specs in self._accepted[:_TRACES_SHOWN])
        kind = ValueError if self.input_signature is None else TypeError
        raise kind(errors.describe(f"{self.name}() was not saved for {shown}{options}", errors.user_site()))


class _SignatureMap(Mapping[str, Any], Trackable):
    """The signatures of a SavedModel, which cannot be changed."""

    def __init__(self, signatures: Mapping[str, Any]) -> None:
        self._signatures = dict(signatures)

    def __getitem__(self, key: str) -> Any:
        return self._signatures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return f"_SignatureMap({self._signatures})"

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return dict(self._signatures) if save_type == FOR_SAVED_MODEL else {}


class _UserObject(AutoTrackable):
    """A saved object, of which only the dependencies are known."""


class _CallableUserObject(_UserObject):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class RestoredResource(TrackableResource, AutoTrackable):
    """A resource whose methods are saved functions."""
