"""TensorFlow 2.21, written again in Python around a compiler. `from headrace import tf` gives its API."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name == "tf":
        from headrace.compat.namespace import claim

        return claim()
    if name == "register_op":
        from headrace.capi.python_ops import register_op

        return register_op
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")
