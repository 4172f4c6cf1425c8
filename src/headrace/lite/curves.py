"""Finds the activations that have a builtin of their own, however a program spells them.

Where a tensor is a continuous function of one other, element by element, that function is tabulated and compared.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from headrace.core import context
from headrace.core.graph import Operation
from headrace.core.tensor import wrap
from headrace.lite.kernels import KERNELS
from headrace.lite.model import Tensor
from headrace.runtime.bodies import run_on_host

_FAR = np.geomspace(1e-3, 1e12, 46)
_POINTS = np.array([*np.linspace(-8.1, 8.1, 181), *_FAR, *-_FAR], np.float32)
_CONTINUOUS = frozenset(
    "Add AddV2 ClipByValue Erf Erfc Maximum Minimum Mul Neg Pow RealDiv Relu Relu6 Square Sub Tanh".split()
)
_BUILTINS: list[tuple[str, dict[str, Any]]] = [
    ("GELU", {"approximate": False}),
    ("GELU", {"approximate": True}),
    ("HARD_SWISH", {}),
    ("RELU", {}),
    ("RELU6", {}),
    ("RELU_N1_TO_1", {}),
]


class Curve(NamedTuple):
    """A function of `source`, by its values at fixed points."""

    source: Tensor
    values: Any

    def builtin(self) -> tuple[str, dict[str, Any]] | None:
        """The name and the options of the builtin that has this curve."""
        close = np.abs(_tables() - self.values) <= 1e-6 * np.abs(_POINTS)
        return next((found for found, row in zip(_BUILTINS, close) if row.all()), None)


@functools.cache
def _tables() -> Any:
    with context.eager_mode():
        return np.stack([KERNELS[name](wrap(_POINTS), **options).numpy() for name, options in _BUILTINS])


def curve_of(op: Operation, inputs: list[Tensor], curves: dict[Tensor, Curve]) -> Curve | None:
    """The curve of the op's result, given those of earlier tensors."""
    if op.type not in _CONTINUOUS or op.outputs[0].dtype.name != "float32":
        return None
    varying = {x: curves.get(x) or Curve(x, _POINTS) for x in inputs if x.data is None or x.dims}
    if len({curve.source for curve in varying.values()}) != 1:
        return None
    (values,) = run_on_host(op.op_def, [varying[x].values if x in varying else x.data for x in inputs], op.attrs)
    return Curve(next(iter(varying.values())).source, values)
