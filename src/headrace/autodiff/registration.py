"""Giving a gradient to an op that has none."""

from collections.abc import Callable
from typing import Any

from headrace.core import nest
from headrace.core.registry import OPS, raw
from headrace.ops import load_all
from headrace.ops.dispatch import caller

REGISTERED: dict[str, Callable[..., Any] | None] = {}  # by op type, or by a name that overrides refer to


class _OpView:
    """An op that ran, as the user's gradient function sees it."""

    def __init__(self, op_type: str, node: Any) -> None:
        self.type, self.inputs, self.outputs, self.get_attr = op_type, node.inputs, node.outputs, node.attrs.__getitem__


def _register(op_type: str, function: Callable[..., Any] | None) -> None:
    if not isinstance(op_type, str):
        raise TypeError(f"op_type must be a string, not {op_type!r}")
    load_all()
    own = OPS[op_type].gradient if op_type in OPS else None
    if op_type in REGISTERED or (own is not None and not hasattr(own, "is_provisional")):
        raise KeyError(f"{op_type} already has a gradient")
    REGISTERED[op_type] = function and (lambda node, *dys: nest.flatten(function(_OpView(op_type, node), *dys)))
    if op_type in OPS and own is None:  # a custom op's provisional gradient looks the function up
        OPS[op_type].gradient = REGISTERED[op_type]
        setattr(raw, op_type, caller(OPS[op_type]))


class RegisterGradient:
    """Decorates a function of an op and its outputs' gradients as the gradient of `op_type`."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"op_type must be a string, not {op_type!r}")
        self._op_type = op_type

    def __call__(self, f: Callable[..., Any]) -> Callable[..., Any]:
        _register(self._op_type, f)
        return f


def no_gradient(op_type: str) -> None:
    """Declares that no gradient passes through `op_type`."""
    _register(op_type, None)
