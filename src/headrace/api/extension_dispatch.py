"""Decorators that teach API functions new types."""

import functools
import importlib
import inspect
import sys
import typing
from collections.abc import Callable
from typing import Any

from headrace.api import dispatch
from headrace.api.extension_fields import is_union

Function = Callable[..., Any]


def _matches(value: Any, annotation: Any) -> bool:
    parts = typing.get_args(annotation)
    if is_union(annotation):
        return any(_matches(value, part) for part in parts)
    if typing.get_origin(annotation) is list:
        return isinstance(value, list | tuple) and all(_matches(item, parts[0]) for item in value)
    return value is None if annotation is None else isinstance(value, annotation)


def _has_own_type(value: Any) -> bool:
    """Whether a value is, or holds, more than the dense tensors and Python values that the function takes anyway."""
    if isinstance(value, list | tuple):
        return any(map(_has_own_type, value))
    return not hasattr(value, "_dims") and type(value).__module__.partition(".")[0] not in ("builtins", "numpy")


def dispatcher_of(api: Function) -> dispatch.Dispatcher:
    """Wraps a function that is not wrapped yet, wherever the namespace has handed it out."""
    if not hasattr(api, "_dispatcher"):
        if not inspect.isfunction(api) or not api.__module__.startswith("headrace."):
            raise ValueError(f"{api!r} is not a function of TensorFlow's API")
        plain, api = api, dispatch.dispatching(api, "")
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "tensorflow" and module.__name__ == name:
                vars(module).update({key: api for key, value in vars(module).items() if value is plain})
    return vars(api)["_dispatcher"]


def _register(dispatcher: dispatch.Dispatcher, owner: Function, types: dict[str, Any], call: Function) -> None:
    def accepts(given: dict[str, Any]) -> bool:
        fits = all(name in given and _matches(given[name], annotation) for name, annotation in types.items())
        return fits and any(_has_own_type(given[name]) for name in types)

    dispatcher.handlers.append((owner, accepts, call))
    dispatch.wake()


def dispatch_for_api(api: Function, *signatures: dict[Any, Any]) -> Callable[[Function], Function]:
    """Makes `api` call the decorated function when its arguments have the types of a signature, or as annotated."""
    dispatcher = dispatcher_of(api)
    names = list(dispatcher.signature.parameters)

    def decorate(target: Function) -> Function:
        own = inspect.signature(target).parameters
        open_ended = any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in own.values())
        if not open_ended and list(own) not in (names, [name for name in names if name != "name"]):
            raise ValueError(f"{target.__name__} must take the parameters {names}, not {list(own)}")
        hints = (
            [] if signatures else [{key: hint for key, hint in typing.get_type_hints(target).items() if key in names}]
        )
        if hints == [{}]:
            raise ValueError("Give a signature, or annotate the parameters of the decorated function")

        def without_name(*args: Any, **kwargs: Any) -> Any:
            given = dispatcher.signature.bind(*args, **kwargs).arguments
            return target(**{key: value for key, value in given.items() if key != "name"})

        for signature in (*signatures, *hints):
            types = {names[key] if isinstance(key, int) else key: kind for key, kind in signature.items()}
            if types.keys() - set(names):
                raise ValueError(f"{api.__name__} has no parameter {min(types.keys() - set(names))!r}")
            _register(dispatcher, target, types, target if open_ended or list(own) == names else without_name)
        return target

    return decorate


def _elementwise(paths: list[str], *kinds: Any) -> Callable[[Function], Function]:
    def call(handler: Function, api: Function, *args: Any, **kwargs: Any) -> Any:
        given = dispatcher_of(api).signature.bind(*args, **kwargs).arguments
        operands = [given.pop(name) for name in list(given)[: len(kinds)]]
        return handler(functools.partial(api, **given), *operands)

    def decorate(handler: Function) -> Function:
        for path in paths:
            namespace, _, name = f"tensorflow.{path}".rpartition(".")
            api = getattr(importlib.import_module(namespace), name)
            types = dict(zip(dispatcher_of(api).signature.parameters, kinds))
            _register(dispatcher_of(api), handler, types, functools.partial(call, handler, api))
        return handler

    return decorate


def dispatch_for_unary_elementwise_apis(x_type: Any) -> Callable[[Function], Function]:
    """Makes every elementwise function of one tensor call `handler(api_func, x)` for this type."""
    return _elementwise(dispatch.UNARY + dispatch.UNARY_ON_STRINGS, x_type)


def dispatch_for_binary_elementwise_apis(x_type: Any, y_type: Any) -> Callable[[Function], Function]:
    """Makes every elementwise function of two tensors call `handler(api_func, x, y)` for these types."""
    return _elementwise(dispatch.BINARY, x_type, y_type)


def dispatch_for_binary_elementwise_assert_apis(x_type: Any, y_type: Any) -> Callable[[Function], Function]:
    """Makes every assertion that compares two tensors call `handler(assert_func, x, y)` for these types."""
    return _elementwise(dispatch.ASSERTIONS, x_type, y_type)


def unregister_dispatch_for(dispatch_target: Function) -> None:
    """Undoes the decorators on a function."""
    lists = [dispatcher_of(wrapper).handlers for wrapper in dispatch.wrappers.values()]
    if not any(entry[0] is dispatch_target for handlers in lists for entry in handlers):
        raise ValueError(f"{dispatch_target!r} is not registered for dispatch")
    for handlers in lists:
        handlers[:] = [entry for entry in handlers if entry[0] is not dispatch_target]
