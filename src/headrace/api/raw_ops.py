"""tf.raw_ops: each op record as a function of keyword arguments."""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.core.registry import OPS, REQUIRED, Arg, raw


def _count(arg: Arg, attrs: dict[str, Any]) -> int:
    return attrs[arg.count_attr] if arg.count_attr else len(attrs[arg.type_attr])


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
        if several is None:
            return result
        flat, counts = iter(result), {**op_def.attrs, **given}
        return several(
            *[[next(flat) for _ in range(_count(arg, counts))] if arg.is_list else next(flat) for arg in op_def.outputs]
        )

    function.__name__ = function.__qualname__ = op_name
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
