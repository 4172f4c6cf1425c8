"""The gradient ops of activations. Graphs saved by TensorFlow hold them; headrace's own gradients do not use them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core.dtypes import FLOATS, INEXACT, NUMBERS, REALS
from headrace.core.registry import raw
from headrace.ops.activations import _SELU_FLOOR, _SELU_SCALE
from headrace.ops.declare import X, conj, need_rank, need_shape, op, where
from headrace.ops.elementwise import sigmoid

Function = Callable[..., Any]


def _backprop(name: str, operands: str, types: Any, body: Function, curvature: Function | None, **attrs: Any) -> None:
    """Registers `dy` times a slope at `x`. `curvature` is the slope's own derivative, where that is not zero."""
    *inputs, output = operands.split()
    order = slice(None, None, -1 if inputs[1] == "dy" else 1)

    def gradient(node: Any, ddx: X) -> Any:
        dy, x = node.inputs[order]
        by_dy = functools.partial(getattr(raw, name), *(ddx, conj(x))[order], **{key: node.attrs[key] for key in attrs})
        return (by_dy, lambda: ddx * conj(dy) * curvature(conj(x)) if curvature else raw.ZerosLike(x))[order]

    op(
        name,
        f"{inputs[0]}: T, {inputs[1]}: T -> {output}: T",
        lambda first, second, **_: need_shape(second, first.shape, inputs[1]),
        gradient,
        T=types,
        attrs=attrs,
        widen=True,
        partial=True,
    )(lambda *args, **given: body(*args[order], **given))


def _bend(x: X) -> X:
    return raw.Sigmoid(x) * raw.Sigmoid(-x)


def _below_zero(y: X) -> X:
    return where(y < 0, raw.OnesLike(y))


def _leaky(dy: X, x: X, alpha: float) -> X:
    return a.select(x > 0, dy, dy * float(np.float32(alpha)))


def _softsign(dy: X, x: X) -> X:
    return dy / ((1 + abs(x)) * (1 + abs(x)))


_AT_INPUT, _AT_OUTPUT = "gradients features backprops", "gradients outputs backprops"
_backprop("ReluGrad", _AT_INPUT, REALS, lambda dy, x: a.select(x > 0, dy, 0), None)
_backprop("Relu6Grad", _AT_INPUT, REALS, lambda dy, x: a.select((x > 0) & (x < 6), dy, 0), None)
_backprop("LeakyReluGrad", _AT_INPUT, FLOATS, _leaky, None, alpha=0.2)
_backprop("SoftplusGrad", _AT_INPUT, FLOATS, lambda dy, x: dy * sigmoid(x), _bend)
_backprop("SoftsignGrad", _AT_INPUT, FLOATS, _softsign, lambda x: -2 * raw.Sign(x) / (1 + abs(x)) ** 3)
_backprop("EluGrad", _AT_OUTPUT, FLOATS, lambda dy, y: a.select(y < 0, dy * (y + 1), dy), _below_zero)
_backprop("SeluGrad", _AT_OUTPUT, FLOATS, lambda dy, y: dy * a.select(y < 0, y + _SELU_FLOOR, _SELU_SCALE), _below_zero)


def _of_conjugate(slope: Function) -> Function:
    return lambda dy, y: a.select(a.equal(dy, 0), dy, dy * slope(a.conj(y)))


_backprop("TanhGrad", "y dy z", INEXACT, lambda dy, y: dy * (1 - y * y), lambda y: -2 * y)
_backprop("SigmoidGrad", "y dy z", INEXACT, lambda dy, y: dy * y * (1 - y), lambda y: 1 - 2 * y)
for _name, _slope, _curvature in [
    ("SqrtGrad", lambda y: 0.5 / y, lambda y: -0.5 / (y * y)),
    ("RsqrtGrad", lambda y: y * y * y * -0.5, lambda y: -1.5 * y * y),
    ("ReciprocalGrad", lambda y: -(y * y), lambda y: -2 * y),
    ("InvGrad", lambda y: -(y * y), lambda y: -2 * y),
]:
    _backprop(_name, "y dy z", INEXACT, _of_conjugate(_slope), _curvature)


def _bias_shape(dy: X, *, data_format: str) -> Any:
    need_rank(dy, 2, "out_backprop", or_more=True)
    return (dy.shape and dy.shape[1 if data_format == "NCHW" else -1],)


def _bias_gradient(node: Any, ddx: X) -> Any:
    return (raw.BiasAdd(raw.ZerosLike(node.inputs[0]), ddx, data_format=node.attrs["data_format"]),)


@op("BiasAddGrad", "out_backprop: T -> output: T", _bias_shape, _bias_gradient, T=NUMBERS, widen=True, partial=True)
def _bias_add_grad(dy: X, *, data_format: str = "NHWC") -> X:
    return a.reduce(dy, "add", a.replaced(range(dy.ndim), 1 if data_format == "NCHW" else dy.ndim - 1))
