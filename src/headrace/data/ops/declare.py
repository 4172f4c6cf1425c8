"""Declaring ops that make a dataset."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.core.errors import Fault
from headrace.core.registry import REQUIRED
from headrace.data.background import FreshStack
from headrace.data.reader import Source
from headrace.ops.declare import X, op, scalar_shape

INPUT = "input_dataset: variant"
HOST: dict[str, Any] = {"host": True, "partial": True}
MAX_STAGES = 10_000
_STAGES_ON_A_STACK = 100


def dataset_op(name: str, inputs: str) -> Callable[[Any], Any]:
    """Registers a function that makes a Source, and has each Source remember what it was made from."""

    def register(make: Any) -> Any:
        def body(*args: Any, **attrs: Any) -> Source:
            source = make(*args, **attrs)
            source.recipe = name, args, attrs
            for arg in args:
                for item in arg if type(arg) is list else (arg,):
                    if type(item) is Source:
                        source.depth = max(source.depth, item.depth + 1)
                        source.epochs = tuple(dict.fromkeys(source.epochs + item.epochs))
            if source.depth > MAX_STAGES:
                raise Fault(f"the pipeline is more than {MAX_STAGES} stages deep", "join many datasets with flat_map")
            if source.depth and source.depth % _STAGES_ON_A_STACK == 0:
                source.open = functools.partial(FreshStack, source.open)
            return source

        found = inspect.getfullargspec(make)
        attrs = {attr: (found.kwonlydefaults or {}).get(attr, REQUIRED) for attr in found.kwonlyargs}
        op(name, f"{inputs} -> handle: variant", scalar_shape, attrs=attrs, **HOST)(body)
        return make

    return register


def scalar(value: X, name: str) -> Any:
    if value.shape:
        raise Fault(f"{name} must be a scalar, but has shape {value.shape}")
    return value.item()


def at_least(least: int, value: X, name: str) -> int:
    if scalar(value, name) < least:
        raise Fault(f"{name} must be at least {least}, not {value}")
    return int(value)
