"""Giving a gradient to an op that has none, and replacing the one that it has."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.core import nest
from headrace.core.registry import OPS, raw
from headrace.ops import load_all
from headrace.ops.declare import MissingGradient
from headrace.ops.dispatch import caller

REGISTERED: dict[str, Callable[..., Any] | None] = {}  # by op type, or by a name that overrides refer to


class _OpView:
    """An op that ran, as the user's gradient function sees it."""

    def __init__(self, op_type: str, node: Any) -> None:
        self.type, self.inputs, self.outputs, self.get_attr = op_type, node.inputs, node.outputs, node.attrs.__getitem__
        self.record = node

    @property
    def name(self) -> str:
        return getattr(getattr(self.outputs[0], "op", None), "name", self.type)


def _as_own(op_type: str, function: Callable[..., Any] | None) -> Any:
    """A user's gradient function in the form of an op record's."""
    return function and (lambda node, *dys: nest.flatten(function(_OpView(op_type, node), *dys)))


def _as_users(gradient: Callable[..., Any], op: _OpView, *dys: Any) -> Any:
    """The result of an op record's gradient, as a user's function would give it."""
    found = [*gradient(op.record, *dys), *[None] * len(op.inputs)]
    found = [(dx() if needed else None) if callable(dx) else dx for dx, needed in zip(found, op.record.needed)]
    return found[0] if len(found) == 1 else found


def _install(op_type: str, gradient: Callable[..., Any] | None) -> None:
    OPS[op_type].gradient = gradient
    setattr(raw, op_type, caller(OPS[op_type]))


class _Entry(dict[str, Any]):
    """An op's gradient function, under "type". Another that is put there serves the ops recorded from then on."""

    def __init__(self, op_type: str) -> None:
        self._op_type, self._own = op_type, OPS[op_type].gradient
        self._first = self._own and functools.partial(_as_users, self._own)
        super().__init__(type=self._first, location=None)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        if key == "type":
            _install(self._op_type, self._own if value is self._first else _as_own(self._op_type, value))


class _Gradients:
    """The gradients in the form of TensorFlow's private registry, which attribution libraries such as shap edit."""

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}

    @property
    def _registry(self) -> dict[str, Any]:
        for name in load_all().keys() - self._entries.keys():
            if OPS[name].gradient:
                self._entries[name] = _Entry(name)
        for name in REGISTERED.keys() - self._entries.keys():
            self._entries[name] = {"type": REGISTERED[name], "location": None}
        return self._entries


GRADIENTS = _Gradients()


def _register(op_type: str, function: Callable[..., Any] | None) -> None:
    if not isinstance(op_type, str):
        raise TypeError(f"op_type must be a string, not {op_type!r}")
    load_all()
    own = OPS[op_type].gradient if op_type in OPS else None
    own = None if isinstance(own, MissingGradient) else own
    if op_type in REGISTERED or (own is not None and not hasattr(own, "is_provisional")):
        raise KeyError(f"{op_type} already has a gradient")
    REGISTERED[op_type] = _as_own(op_type, function)
    if op_type in OPS and own is None:  # a custom op's provisional gradient looks the function up
        _install(op_type, REGISTERED[op_type])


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
