"""tf.custom_gradient, for a function that gives its own gradient, and the wrappers made with it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.backprop import is_differentiable, zero_gradient
from headrace.autodiff.tape import GradientTape, variable_accessed
from headrace.core import context, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import Tensor, is_tensor, is_variable


class _VariableWatcher:
    """Stands among the tapes while the function runs, and notes only the variables that it reads."""

    persistent = False

    def __init__(self) -> None:
        self.variables: dict[int, Any] = {}

    def saw_variable(self, variable: Any) -> None:
        self.variables[id(variable.handle)] = variable

    def watches(self, tensor: Any) -> bool:
        return False

    def record(self, *_: Any) -> None:
        """It keeps no ops."""


def _takes_variables(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == "variables" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _as_argument(arg: Any) -> Any:
    """Reading a variable makes the tapes watch it. One of Keras's has no handle while it casts its value."""
    if not is_variable(arg):
        return arg
    value = convert_to_tensor(arg)
    return arg if hasattr(arg, "handle") else value


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], *, recorded: bool = True) -> Any:
    """With `recorded`, tapes see the ops inside, which a second derivative reaches through the gradient's closure."""
    watcher, args = _VariableWatcher(), nest.map_structure(_as_argument, args)
    if state.graph is not None:
        args = nest.map_structure(lambda arg: convert_to_tensor(arg) if isinstance(arg, int | float) else arg, args)
    with context.overridden(tapes=(*state.tapes, watcher) if recorded else (watcher,)):
        result, own_gradient = function(*args, **kwargs)
    flat_args = nest.flatten(args)
    passed = {id(arg.handle) for arg in flat_args if is_variable(arg)}
    variables = [variable for key, variable in watcher.variables.items() if key not in passed]
    if variables and not _takes_variables(own_gradient):
        names = ", ".join(variable.name for variable in variables[:5])
        raise TypeError(f"The gradient function must take the keyword `variables`, since the function reads {names}")
    for variable in watcher.variables.values():
        variable_accessed(variable)
    outputs = [convert_to_tensor(item) for item in nest.flatten(result) if item is not None]
    positions = [position for position, arg in enumerate(flat_args) if is_tensor(arg)]
    inputs = [
        x.handle if is_variable(x) else convert_to_tensor(x) for x in [flat_args[i] for i in positions] + variables
    ]
    count, arity = len(outputs), len(flat_args)

    def gradient(node: Any, *incoming: Any) -> list[Any]:
        upstream = [zero_gradient(y) if dy is None else dy for dy, y in zip(incoming[:count], node.outputs)]
        by_args, by_variables = (
            own_gradient(*upstream, variables=variables) if variables else (own_gradient(*upstream), [])
        )
        by_args, by_variables = nest.flatten(by_args), nest.flatten(by_variables)
        if len(by_args) != arity or len(by_variables) != len(variables):
            more = f" and {len(by_variables)} for {len(variables)} variables" if variables else ""
            raise ValueError(f"The gradient function gave {len(by_args)} gradients for {arity} arguments{more}")
        found = [by_args[i] for i in positions] + by_variables
        return [None] * count + [
            dx if dx is None or type(dx) is IndexedSlices else convert_to_tensor(dx) for dx in found
        ]

    marked = iter(raw.IdentityN(outputs + inputs, _gradient=gradient))
    return nest.map_structure(lambda item: None if item is None else next(marked), result)


class _Wrapper:
    """A decorated function or method, whose calls go to `how(function, *args, **kwargs)`."""

    def __init__(self, function: Callable[..., Any], how: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._how = function, how

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._how(self._function, *args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        return _Wrapper(self._function.__get__(instance, owner), self._how)

    def _with_function(self, convert: Callable[..., Any]) -> "_Wrapper":
        """AutoGraph's way to the function inside."""
        return _Wrapper(convert(self._function), self._how)


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorates `f`, which returns its result and a function from the result's gradients to its arguments'."""
    return custom_gradient if f is None else _Wrapper(f, lambda f, /, *args, **kwargs: _call(f, args, kwargs))


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `f` so that a tape keeps only its arguments, and calls it again for the gradient."""

    def with_gradient(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        leaves = nest.flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and is_differentiable(leaf)]

        def call(tensors: Sequence[Any]) -> Any:
            given = dict(zip(places, tensors))
            positional, named = nest.pack_sequence_as((args, kwargs), [given.get(i, x) for i, x in enumerate(leaves)])
            return function(*positional, **named)

        def forward(*tensors: Any) -> Any:
            def gradient(*upstream: Any, variables: Sequence[Any] = ()) -> Any:
                copies = [raw.Identity(x) for x in tensors]
                with GradientTape() as tape:
                    tape.watch([copies, list(variables)])
                    results = [y for y in nest.flatten(call(copies)) if y is not None]
                found = tape.gradient(results, (copies, list(variables)), list(upstream), "zero")
                return found if variables else found[0]

            return call(tensors), gradient

        return _call(forward, tuple([leaves[i] for i in places]), {}, recorded=False)

    return _Wrapper(f, with_gradient)


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `f` so that its gradient is that of the identity."""

    def with_gradient(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def gradient(*upstream: Any, variables: Sequence[Any] = ()) -> Any:
            return (upstream, [None] * len(variables)) if variables else upstream

        return _call(lambda *args: (function(*args, **kwargs), gradient), args, {}, recorded=False)

    return _Wrapper(f, with_gradient)
