"""The `gen_*_ops` modules: each raw op under its name in snake case, with positional arguments."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api.raw_ops import raw_op
from headrace.ops import load_all


@functools.cache
def _op_names() -> dict[str, str]:
    return {name.lower(): name for name in load_all()}


def __getattr__(name: str) -> Callable[..., Any]:
    if (op_name := _op_names().get(name.replace("_", "").lower())) is None:
        raise AttributeError(f"headrace has no op for {name}")
    return raw_op(op_name, positional=True)
