"""tf.raw_ops: each op record as a function of keyword arguments."""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.api import dispatch
from headrace.core.registry import OPS, REQUIRED, raw


@functools.cache
def raw_op(op_name: str, positional: bool = False) -> Callable[..., Any]:
    call, op_def = getattr(raw, op_name), OPS[op_name]
    inputs = [arg.name for arg in op_def.inputs if not arg.name.startswith("_")]
    attrs = sorted(
        [name for name in op_def.attrs if not name.startswith("_")], key=lambda name: op_def.attrs[name] is not REQUIRED
    )
    defaults = {name: default for name, default in op_def.attrs.items() if default is not REQUIRED} | {"name": None}
    defaults = {name: list(value) if type(value) is tuple else value for name, value in defaults.items()}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if positional else inspect.Parameter.KEYWORD_ONLY
    empty = inspect.Parameter.empty
    signature = inspect.Signature(
        [inspect.Parameter(name, kind, default=defaults.get(name, empty)) for name in [*inputs, *attrs, "name"]]
    )
    several = collections.namedtuple(op_name, [arg.name for arg in op_def.outputs]) if len(op_def.outputs) > 1 else None

    required, allowed = frozenset(signature.parameters).difference(defaults), frozenset(signature.parameters)

    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and inputs and dispatch.has_fallbacks():  # a layer of Keras 2 moves the first argument
            return function(**{inputs[0]: args[0]}, **kwargs)
        is_complete = not args and required <= kwargs.keys() <= allowed  # binding costs as much as a small op
        given = kwargs if is_complete else signature.bind(*args, **kwargs).arguments
        lengths = {
            arg.count_attr or arg.type_attr: len(given[arg.name]) if arg.count_attr else given[arg.name]
            for arg in op_def.inputs
            if arg.is_list and several
        }
        result = call(*[given.pop(name) for name in inputs], **given)
        if several is None:
            return result
        flat, counts = iter(result), {**op_def.attrs, **lengths, **given}
        return several(
            *[[next(flat) for _ in range(arg.length(counts))] if arg.is_list else next(flat) for arg in op_def.outputs]
        )

    function.__name__ = function.__qualname__ = op_name
    function.__doc__ = f"Runs the op {op_name}. Gives {', '.join(arg.name for arg in op_def.outputs) or 'nothing'}."
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
