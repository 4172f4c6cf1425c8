"""Lets a library take over calls whose arguments are of its own types, as Keras 2 does for its symbolic tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.api import dispatch
from headrace.api.ragged import RaggedTensor
from headrace.compat.internal.decorators import make_decorator
from headrace.core import nest

Function = Callable[..., Any]


class GlobalOpDispatcher:
    """Is offered every call that has a library's symbolic tensor among its arguments."""

    NOT_SUPPORTED = NotImplemented

    def handle(self, op: Function, args: Any, kwargs: Any) -> Any:
        """The result, or NOT_SUPPORTED."""
        return self.NOT_SUPPORTED

    def register(self) -> None:
        dispatch.add_fallback(None, self.handle)


class OpDispatcher:
    """Is offered such calls of one function."""

    NOT_SUPPORTED = NotImplemented

    def handle(self, args: Any, kwargs: Any) -> Any:
        """The result, or NOT_SUPPORTED."""
        return self.NOT_SUPPORTED

    def register(self, op: Any) -> None:
        if inspect.ismethod(op) and op.__self__ is RaggedTensor:
            plain, op = op.__func__, dispatch.dispatching(op.__func__, "")
            setattr(RaggedTensor, plain.__name__, classmethod(op))
        dispatch.add_fallback(op, lambda _, args, kwargs: self.handle(args, kwargs))


def add_dispatch_support(target: Function | None = None, iterable_parameters: Any = None) -> Any:
    """Offers the calls that a library's own function refuses to the dispatchers."""
    if target is None:
        return add_dispatch_support

    def supported(*args: Any, **kwargs: Any) -> Any:
        try:
            return target(*args, **kwargs)
        except (TypeError, ValueError):
            if (result := dispatch.fall_back(supported, args, kwargs)) is NotImplemented:
                raise
            return result

    return make_decorator(target, supported)


def dispatch_for_types(op: Function, *types: type) -> Callable[[Function], Function]:
    """Makes `op` call the decorated function where an argument of one of these types makes it fail."""

    def offer(function: Function, _: Function, args: Any, kwargs: Any) -> Any:
        is_wanted = any(isinstance(leaf, types) for leaf in nest.flatten((args, kwargs)))
        return function(*args, **kwargs) if is_wanted else NotImplemented

    def decorate(function: Function) -> Function:
        dispatch.add_fallback(op, functools.partial(offer, function))
        return function

    return decorate
