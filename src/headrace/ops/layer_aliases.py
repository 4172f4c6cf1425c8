"""Other spellings of pooling and adding a bias, which saved graphs may hold."""

import functools
from typing import Any

from headrace.core.dtypes import FLOATS, NUMBERS, REALS
from headrace.core.registry import OPS, REQUIRED, raw
from headrace.ops import activations, pooling  # noqa: F401
from headrace.ops.declare import X, integers, op

op(
    "BiasAddV1",
    "value: T, bias: T -> output: T",
    functools.partial(OPS["BiasAdd"].shape, data_format="NHWC"),
    lambda node, dy: (dy, raw.BiasAddGrad(dy)),
    T=NUMBERS,
    widen=True,
)(lambda x, bias: x + bias)


def _with_window(function: Any, *inputs: Any, **attrs: Any) -> Any:
    """Calls the rule or the body of a pooling op whose window is in attributes instead of its last two inputs."""
    window = {name: tuple(map(int, integers(value, name, 4))) for name, value in zip(("ksize", "strides"), inputs[-2:])}
    return function(*inputs[:-2], **window, **attrs)


def _routed(name: str, node: Any, pooled: X, gradient: X) -> X:
    attrs = {attr: node.attrs[attr] for attr in ("padding", "data_format")}
    return getattr(raw, name)(node.inputs[0], pooled, gradient, *node.inputs[-2:], **attrs)


_THREE = "orig_input: T, orig_output: T, grad: T"
for _name, _inputs, _gradient in [
    ("MaxPool", "input: T", lambda node, dy: (_routed("MaxPoolGradV2", node, node.outputs[0], dy),)),
    ("MaxPoolGrad", _THREE, lambda node, ddx: (None, None, _routed("MaxPoolGradGradV2", node, node.inputs[1], ddx))),
    ("MaxPoolGradGrad", _THREE, lambda node, dy: (None, None, _routed("MaxPoolGradV2", node, node.inputs[1], dy))),
]:
    op(
        f"{_name}V2",
        f"{_inputs}, ksize: int32!, strides: int32! -> output: T",
        functools.partial(_with_window, OPS[_name].shape),
        _gradient,
        attrs={"padding": REQUIRED, "data_format": "NHWC"},
        T=REALS if _name == "MaxPool" else FLOATS,
        widen=True,
    )(functools.partial(_with_window, OPS[_name].body))
