"""How many floating-point operations an op stands for, by the conventions of TensorFlow's profiler."""

import math
from collections.abc import Callable
from typing import Any


def _size(x: Any) -> int:
    return math.prod(x._dims)


def _window(op: Any) -> int:
    return math.prod(op.attrs["ksize"])


def _product(op: Any) -> int:
    transposed = op.attrs.get("transpose_a") or op.attrs.get("adj_x")
    return 2 * _size(op.outputs[0]) * op.inputs[0]._dims[-2 if transposed else -1]


def _convolution(result: Any, kernel: Any) -> int:
    return 2 * _size(result) * math.prod(kernel._dims[:-1])


def _input_gradient(op: Any) -> int:
    return 2 * _size(op.outputs[0]) * _size(op.inputs[1]) // op.outputs[0]._dims[-1] // math.prod(op.attrs["strides"])


def _filter_gradient(op: Any) -> int:
    return 2 * _size(op.inputs[0]) * _size(op.outputs[0]) // op.inputs[0]._dims[-1] // math.prod(op.attrs["strides"])


_ONE_FOR_EACH_RESULT = """Add AddV2 BiasAdd Equal Greater GreaterEqual Less LessEqual Log Maximum Minimum Mul Neg
    NotEqual Pow RealDiv Reciprocal Square Sub"""
_PER_RESULT = dict.fromkeys(_ONE_FOR_EACH_RESULT.split(), 1) | {
    "Rsqrt": 2,
    "SquaredDifference": 2,
    "RsqrtGrad": 4,
    "Softmax": 5,
}
_RULES: dict[str, Callable[[Any], int]] = {
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": _product,
    "Conv2D Conv3D": lambda op: _convolution(op.outputs[0], op.inputs[1]),
    "DepthwiseConv2dNative Dilation2D": lambda op: 2 * _size(op.outputs[0]) * math.prod(op.inputs[1]._dims[:2]),
    "Conv2DBackpropInput": _input_gradient,
    "Conv2DBackpropFilter": _filter_gradient,
    "AvgPool MaxPool": lambda op: _size(op.outputs[0]) * _window(op),
    "AvgPoolGrad": lambda op: 2 * _size(op.inputs[1]) * _window(op),
    "MaxPoolGrad": lambda op: _size(op.inputs[1]) * _window(op),
    "Sum ArgMax ArgMin BiasAddGrad": lambda op: _size(op.inputs[0]) - _size(op.outputs[0]),
    "Mean": lambda op: _size(op.inputs[0]),
    "L2Loss": lambda op: 3 * _size(op.inputs[0]) - 1,
    "AddN": lambda op: _size(op.outputs[0]) * (len(op.inputs) - 1),
}
_RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}


def float_ops(op: Any) -> int:
    """Zero for other ops, and where a size is unknown."""
    if not all(x.shape.is_fully_defined() for x in (*op.inputs, *op.outputs)):
        return 0
    if op.type in _PER_RESULT:
        return _PER_RESULT[op.type] * _size(op.outputs[0])
    return _RULES[op.type](op) if op.type in _RULES else 0
