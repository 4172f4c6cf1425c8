"""Decorators that remember what they wrap, and `inspect` functions that look through them."""

import contextlib
import functools
import inspect
import types
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.function.polymorphic import Function, _WeakMethod

contextmanager = contextlib.contextmanager
_ABOUT_TARGET = """getfile getsource getsourcefile getsourcelines isbuiltin isclass isfunction isgenerator
    isgeneratorfunction ismethod ismodule isroutine""".split()


@dataclass
class TFDecorator:
    """What `make_decorator` notes on a wrapper."""

    decorator_name: str | None
    decorated_target: Any
    decorator_doc: str = ""
    decorator_argspec: Any = None


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def _defaults(spec: Any) -> dict[str, Any]:
    """The default of each parameter that has one, in an ArgSpec or a FullArgSpec."""
    return dict(zip(spec.args[::-1], (spec.defaults or ())[::-1])) | (getattr(spec, "kwonlydefaults", None) or {})


def signature_of(spec: Any) -> inspect.Signature:
    """The signature that a FullArgSpec describes."""
    defaults = _defaults(spec)
    kinds = [
        (spec.args, inspect.Parameter.POSITIONAL_OR_KEYWORD),
        ([spec.varargs], inspect.Parameter.VAR_POSITIONAL),
        (getattr(spec, "kwonlyargs", None) or (), inspect.Parameter.KEYWORD_ONLY),
        ([spec[2]], inspect.Parameter.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [
            inspect.Parameter(name, kind, default=defaults.get(name, inspect.Parameter.empty))
            for names, kind in kinds
            for name in filter(None, names)
        ]
    )


def make_decorator(
    target: Any,
    decorator_func: Any,
    decorator_name: str | None = None,
    decorator_doc: str = "",
    decorator_argspec: Any = None,
) -> Any:
    """Gives `decorator_func` the name and the signature of `target`, and lets `unwrap` find that."""
    decorator_func._tf_decorator = TFDecorator(decorator_name, target, decorator_doc, decorator_argspec)
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        if hasattr(target, name):
            setattr(decorator_func, name, getattr(target, name))
    for name, value in getattr(target, "__dict__", {}).items():
        if not name.startswith("__"):
            vars(decorator_func).setdefault(name, value)
    decorator_func.__wrapped__ = decorator_func.__original_wrapped__ = target
    with contextlib.suppress(ValueError, TypeError):
        given = decorator_argspec and signature_of(decorator_argspec)
        signature = given or inspect.signature(target)
        parameters = list(signature.parameters.values())
        if given and list(signature.parameters)[:1] == ["self"]:  # the wrapper is not bound
            signature = signature.replace(parameters=parameters[1:])
        decorator_func.__signature__ = signature
    return decorator_func


def unwrap(maybe_tf_decorator: Any) -> tuple[list[TFDecorator], Any]:
    """The decorators from the outside in, and what the last of them wraps."""
    found, target = [], maybe_tf_decorator
    while not isinstance(target, type):
        if isinstance(target, Function):
            inner = target.python_function
            if isinstance(inner, _WeakMethod):
                inner = types.MethodType(inner._function, inner._instance())
            found.append(TFDecorator("tf.function", inner, decorator_argspec=inspect.getfullargspec(inner)))
        elif isinstance(decorator := getattr(target, "_tf_decorator", None), TFDecorator):
            found.append(decorator)
        else:
            break
        target = found[-1].decorated_target
    return found, target


def getfullargspec(obj: Any) -> inspect.FullArgSpec:
    """As in `inspect`, but through decorators. headrace's own annotations are left out, since TensorFlow has none."""
    decorators, target = unwrap(obj)
    spec = next(filter(None, (each.decorator_argspec for each in decorators)), None) or inspect.getfullargspec(target)
    is_ours = str(getattr(inspect.unwrap(target), "__module__", "")).startswith(("headrace.", "tensorflow."))
    return spec._replace(annotations={}) if is_ours else spec


def getargspec(obj: Any) -> ArgSpec:
    """The older form, in which keyword-only parameters follow the others, as do those that a partial has set."""
    spec = getfullargspec(obj)
    if isinstance(spec, ArgSpec):
        return spec
    names, defaults = [*spec.args, *spec.kwonlyargs], _defaults(spec)
    optional = names[next((at for at, name in enumerate(names) if name in defaults), len(names)) :]
    if required := [name for name in optional if name not in defaults]:
        raise ValueError(f"An ArgSpec cannot describe {obj!r}: {required} have no default, but follow one that has")
    return ArgSpec(names, spec.varargs, spec.varkw, tuple(defaults[name] for name in optional) or None)


def isanytargetmethod(object: Any) -> bool:
    """Whether a call passes a `self`, through any decorators and partials."""
    target = unwrap(object)[1]
    if isinstance(target, functools.partial):
        return isanytargetmethod(target.func)
    return callable(target) and not inspect.isfunction(target)


def getcallargs(function: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The value of each parameter in a call. Those that the call leaves out and that have no default are left out."""
    spec = getfullargspec(function)
    own = (function.__self__,) if isinstance(function, types.MethodType) else ()
    return _defaults(spec) | dict(zip(spec.args, (*own, *args))) | kwargs


def __getattr__(name: str) -> Any:
    """The rest of tf_inspect is the standard library's, asked about what the decorators wrap."""
    if name in _ABOUT_TARGET:
        return lambda object: getattr(inspect, name)(unwrap(object)[1])
    return inspect if name == "_inspect" else getattr(inspect, name)
