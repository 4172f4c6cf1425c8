"""What newcomers try on tensors out of habit. Each attempt fails as it does in TensorFlow, and says what to write."""

import inspect
from typing import Any, NoReturn

from headrace.api import devices
from headrace.core import errors
from headrace.core.context import overridden
from headrace.core.registry import raw
from headrace.core.tensor import EagerTensor, Operators, SymbolicTensor, Tensor

_FUNCTIONS = {
    **{name: f"tf.{name}" for name in ("argmax", "argmin", "reshape", "size", "squeeze", "transpose")},
    **{name: f"tf.reduce_{name}" for name in ("max", "mean", "min", "sum")},
    **{"T": "tf.transpose", "astype": "tf.cast", "clip": "tf.clip_by_value"},
    **dict.fromkeys(("flatten", "ravel"), "tf.reshape(x, [-1])"),
    **{name: f"x.numpy().{name}()" for name in ("item", "tolist")},
}


class _Missing:
    """An attribute that is absent. A `__getattr__` could say the same, but would slow every other attribute."""

    def __init__(self, name: str, fix: str) -> None:
        self._name, self._fix = name, fix

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        problem = f"{owner.__name__!r} object has no attribute {self._name!r}"
        raise AttributeError(errors.describe(problem, None, self._fix))


def _refuse_assignment(x: Any, key: Any, value: Any) -> NoReturn:
    fix = "use tf.where or tf.tensor_scatter_nd_update" if isinstance(x, Tensor) else "write x[index].assign(value)"
    problem = f"{type(x).__name__!r} object does not support item assignment"
    raise TypeError(errors.describe(problem, errors.user_site(), fix))


def _moved(x: Any, name: str) -> Any:
    with overridden(device=name):
        return raw.Identity(x)


def _on_gpu(x: Any, gpu_index: int = 0) -> Any:
    if not devices.exists(f"/GPU:{gpu_index}"):
        raise RuntimeError(f"There is no GPU:{gpu_index}; keep the tensor on the CPU, or see `headrace info`")
    return _moved(x, f"/GPU:{gpu_index}")


def _present_names(x: Any) -> list[str]:
    return [name for name in object.__dir__(x) if type(inspect.getattr_static(x, name, None)) is not _Missing]


def install() -> None:
    traced = "traced code has no values yet; use TensorFlow ops, tf.print or tf.py_function, or run it eagerly"
    members: list[tuple[type, str, Any]] = [
        *[(Tensor, name, _Missing(name, f"use {function}")) for name, function in _FUNCTIONS.items()],
        (SymbolicTensor, "numpy", _Missing("numpy", traced)),
        (Tensor, "__dir__", _present_names),
        (Operators, "__setitem__", _refuse_assignment),
        (EagerTensor, "gpu", _on_gpu),
        (EagerTensor, "cpu", lambda x: _moved(x, "/CPU:0") if "GPU" in x.device else x),
    ]
    for owner, name, member in members:
        setattr(owner, name, member)
