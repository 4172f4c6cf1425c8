"""Activation functions, softmax and adding a bias."""

from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import shapes
from headrace.core.dtypes import FLOATS, NUMBERS, REALS
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, need_rank, op, rank_of, same_shape, where
from headrace.ops.elementwise import unary

_ACTIVATION = "features: T -> activations: T"
_SELU_SCALE, _SELU_FLOOR = 1.0507009873554805, 1.7580993408473768


def _softplus(x: X) -> X:
    return a.maximum(x, 0) + a.log1p(a.exp(-abs(x)))


unary("Relu", REALS, lambda x: a.maximum(x, 0), lambda dy, x, y: where(y > 0, dy), _ACTIVATION)
unary(
    "Relu6", REALS, lambda x: a.minimum(a.maximum(x, 0), 6), lambda dy, x, y: where((y > 0) & (y < 6), dy), _ACTIVATION
)
unary(
    "Elu",
    FLOATS,
    lambda x: a.select(x < 0, a.expm1(x), x),
    lambda dy, x, y: where(y < 0, dy * (y + 1), dy),
    _ACTIVATION,
)
unary(
    "Selu",
    FLOATS,
    lambda x: a.select(x < 0, a.expm1(x) * _SELU_FLOOR, x * _SELU_SCALE),
    lambda dy, x, y: dy * where(y < 0, y + _SELU_FLOOR, _SELU_SCALE),
    _ACTIVATION,
)
unary("Softplus", FLOATS, _softplus, lambda dy, x, y: dy * raw.Sigmoid(x), _ACTIVATION)
unary("Softsign", FLOATS, lambda x: x / (1 + abs(x)), lambda dy, x, y: dy / raw.Square(1 + abs(x)), _ACTIVATION)


def _leaky_relu_gradient(node: Any, dy: X) -> Any:
    return (where(node.inputs[0] > 0, dy, dy * float(np.float32(node.attrs["alpha"]))),)


@op("LeakyRelu", _ACTIVATION, same_shape, _leaky_relu_gradient, T=FLOATS, widen=True, partial=True)
def _leaky_relu(x: X, *, alpha: float = 0.2) -> X:
    return a.select(x > 0, x, x * float(np.float32(alpha)))  # an attribute is a float32


def _logits_shape(logits: X) -> shapes.Shape:
    need_rank(logits, 1, "logits", or_more=True)
    return logits.shape


def shifted_exponentials(logits: X) -> tuple[X, X, X]:
    """The logits less their row's largest, the exponentials of those, and the rows' sums of these."""
    last = [logits.ndim - 1]
    shifted = logits - a.reduce(logits, "maximum", last, keepdims=True)
    exponentials = a.exp(shifted)
    return shifted, exponentials, a.reduce(exponentials, "add", last, keepdims=True)


def through_softmax(probabilities: X, dy: X) -> X:
    return (dy - raw.Sum(dy * probabilities, -1, keep_dims=True)) * probabilities


@op(
    "Softmax",
    "logits: T -> softmax: T",
    _logits_shape,
    lambda node, dy: (through_softmax(node.outputs[0], dy),),
    T=FLOATS,
    widen=True,
)
def _softmax(logits: X) -> X:
    _, exponentials, total = shifted_exponentials(logits)
    return exponentials * (1 / total)


def _log_softmax_gradient(node: Any, dy: X) -> Any:
    return (dy - raw.Sum(dy, -1, keep_dims=True) * raw.Exp(node.outputs[0]),)


@op("LogSoftmax", "logits: T -> logsoftmax: T", _logits_shape, _log_softmax_gradient, T=FLOATS, widen=True)
def _log_softmax(logits: X) -> X:
    shifted, _, total = shifted_exponentials(logits)
    return shifted - a.log(total)


def _bias_add_shape(x: X, bias: X, *, data_format: str) -> shapes.Shape:
    need_rank(x, 2, "value", or_more=True)
    need_rank(bias, 1, "bias")
    axis = 1 if data_format == "NCHW" else len(x.shape) - 1
    if shapes.differ(x.shape[axis], bias.shape[0]):
        raise Fault(f"value {x.shape} has {x.shape[axis]} channels, but bias has {bias.shape[0]}")
    return shapes.merge(x.shape, a.replaced((None,) * len(x.shape), axis, bias.shape[0]))


def _bias_add_gradient(node: Any, dy: X) -> Any:
    rank, channels_first = rank_of(dy), node.attrs["data_format"] == "NCHW"
    if isinstance(rank, int):
        return dy, lambda: raw.Sum(dy, [0, *range(2, rank)] if channels_first else list(range(rank - 1)))
    return dy, lambda: raw.Sum(dy, raw.Range(2, rank + 1, 1) % rank if channels_first else raw.Range(0, rank - 1, 1))


@op("BiasAdd", "value: T, bias: T -> output: T", _bias_add_shape, _bias_add_gradient, T=NUMBERS, widen=True)
def _bias_add(x: X, bias: X, *, data_format: str = "NHWC") -> X:
    return x + (a.reshape(bias, bias.shape + (1,) * (x.ndim - 2)) if data_format == "NCHW" else bias)
