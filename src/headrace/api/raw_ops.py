"""tf.raw_ops: each op record as a function of keyword arguments."""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.core.registry import OPS, REQUIRED, raw


@functools.cache
def raw_op(op_name: str) -> Callable[..., Any]:
    op_def, call = OPS[op_name], getattr(raw, op_name)
    inputs = [arg.name for arg in op_def.inputs if not arg.name.startswith("_")]
    attrs = sorted(
        [name for name in op_def.attrs if not name.startswith("_")], key=lambda name: op_def.attrs[name] is not REQUIRED
    )
    defaults = {name: default for name, default in op_def.attrs.items() if default is not REQUIRED} | {"name": None}
    kind, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    signature = inspect.Signature(
        [inspect.Parameter(name, kind, default=defaults.get(name, empty)) for name in [*inputs, *attrs, "name"]]
    )
    several = collections.namedtuple(op_name, [arg.name for arg in op_def.outputs]) if len(op_def.outputs) > 1 else None

    def function(**given: Any) -> Any:
        signature.bind(**given)
        result = call(*[given.pop(name) for name in inputs], **given)
        return result if several is None else several(*result)

    function.__name__ = function.__qualname__ = op_name
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
