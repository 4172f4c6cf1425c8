"""Runs builtins on quantised tensors.

Layers sum their products exactly, and scale the sums in float32 as XNNPACK does. Other builtins work on real numbers
and round once, at the end.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.lite import schema
from headrace.lite.kernels import KERNELS, by_rows, constant, geometry, strides, value_of
from headrace.lite.model import Operator, Tensor, present
from headrace.ops.declare import X, need_rank, need_shape, op
from headrace.ops.windows import Axis, Layout, patches

_EXACT_IN_FLOAT32 = 256  # how many products of two bytes can be summed without rounding
_ROUNDS = 1.5 * 2**23  # added to a small float32, it leaves the nearest integer in the low bits
_INT8 = np.dtype(np.int8)
_LAYOUT = Layout(2, False)


def is_quantized(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.quantization is not None and tensor.dtype.is_integer


def _as_float(x: X) -> X:
    return raw.Cast(x, DstT=dtypes.float32)


def dequantized(x: X, tensor: Tensor) -> X:
    """The real numbers that `x`, the value of `tensor`, stands for."""
    if tensor is None or tensor.quantization is None or not x.dtype.is_integer:
        return x
    if (value := value_of(x)) is not None:
        return constant(tensor.quantization.real(value))
    scales, zero_points = tensor.quantization.along(len(tensor.shape))
    return (_as_float(x) - constant(zero_points)) * constant(scales)


def _rounded(steps: X, tensor: Tensor, activation: str = "NONE") -> X:
    """The integers of `tensor` that are nearest to these multiples of its scale."""
    quantization: Any = tensor.quantization
    zero_points = quantization.along(len(tensor.shape))[1]
    low, high = tensor.dtype.min - zero_points, tensor.dtype.max - zero_points
    if activation in schema.CLIPS:
        ends = np.array(schema.CLIPS[activation], np.float32) / quantization.scale
        low, high = np.clip(np.trunc(ends + np.copysign(0.5, ends)), low, high)
    steps = raw.Minimum(raw.Maximum(steps, constant(np.float32(low))), constant(np.float32(high)))
    if tensor.dtype.size > 2:
        return raw.Cast(raw.Round(steps) + constant(zero_points), DstT=tensor.dtype)
    levels = raw.Bitcast(steps + _ROUNDS, type=dtypes.int32) + constant(np.int32(zero_points))
    return raw.Cast(levels, DstT=tensor.dtype)


def quantized(x: X, tensor: Tensor) -> X:
    """Real numbers as the value of `tensor`."""
    if tensor.quantization is None or not tensor.dtype.is_integer or not x.dtype.is_floating:
        return x
    return _rounded(_as_float(x) * constant(1 / tensor.quantization.along(len(tensor.shape))[0]), tensor)


def _sums_shape(x: X, weights: X, bias: X, *, strides: Any, padding: str, dilations: Any, **_: Any) -> Any:
    need_rank(x, 4, "the input")
    need_rank(weights, 4, "the filter")
    channels, (depth, outputs) = x.shape[3], weights.shape[2:]
    if channels is not None and (not depth or not channels or channels % depth or outputs % (channels // depth)):
        raise Fault(f"the input {x.shape} does not fit the filter {weights.shape}")
    need_shape(bias, (outputs,), "the bias")
    axes = _LAYOUT.axes(x.shape, weights.shape[:2], strides, padding, (), dilations)
    return (x.shape[0], *[axis.count for axis in axes], outputs)


def _contracted(windows: X, weights: X) -> X:
    """Sums [batch, window..., channel, cell...] against [cell..., channel of a group, output]."""
    (*cells, depth, outputs), places = weights.shape, windows.shape[:3]
    groups = windows.shape[3] // depth
    if depth == 1 and groups > 1:
        by_channel = a.transpose(a.reshape(weights, (*cells, groups, outputs // groups)), [2, 3, 0, 1])
        return a.reshape(a.reduce(a.expand(windows, 4) * by_channel, "add", [5, 6], cells=True), (*places, outputs))
    windows = a.move_axis(a.reshape(a.move_axis(windows, 3, -1), (*places, *cells, groups, depth)), -2, 0)
    by_group = a.move_axis(a.reshape(weights, (*cells, depth, groups, outputs // groups)), -2, 0)
    return a.reshape(a.move_axis(a.contract(windows, by_group, 1, 3), 0, -2), (*places, outputs))


def _signed(x: X, zero_point: int) -> tuple[X, int]:
    return (x, zero_point) if x.dtype.kind == "i" else (a.bitcast(a.bit_xor(x, 128), _INT8), zero_point - 128)


def _byte_products(x: X, weights: X, axes: Sequence[Axis], fill: int) -> X:
    """In int32, or for short sums in float32.

    Processors sum bytes four at a time, so with few channels a window's whole row is taken as one run.
    """
    (down, across), (height, width, depth, outputs) = axes, weights.shape
    terms, is_depthwise = height * width * depth, depth == 1 and x.shape[3] > 1
    if is_depthwise and terms <= _EXACT_IN_FLOAT32:
        return _contracted(a.cast(patches(x, axes, fill), a.FLOAT32), a.cast(weights, a.FLOAT32))
    if depth % 4 == 0 or width == 1 or across.dilation > 1 or x.shape[3] != depth:
        return _contracted(patches(x, axes, fill), weights)
    run = -(-width * depth // 4) * 4
    merged = Axis(across.extent * depth, run, across.stride * depth, 1, across.before * depth, across.count)
    windows = patches(a.reshape(x, (*x.shape[:2], merged.extent, 1)), [down, merged], fill)
    rows = a.pad(a.reshape(weights, (height, width * depth, outputs)), (0, 0, 0), (height, run, outputs))
    return a.contract(a.reshape(windows, (*windows.shape[:3], height, run)), rows, 0, 2)


@op("_LiteConvolution", "input: T, filter: Tfilter, bias: Tbias -> sums: float32", _sums_shape)
def _sums(x: X, weights: X, bias: X, *, strides: Any, padding: str, dilations: Any, zero_points: Any) -> X:
    """The bias plus the sums over windows of the products of input and weights, each less its zero point."""
    axes = _LAYOUT.axes(x.shape, weights.shape[:2], strides, padding, (), dilations)
    *cells, depth, outputs = weights.shape
    groups = x.shape[3] // depth
    if x.dtype.itemsize == weights.dtype.itemsize == 1:
        (x, x_zero), (weights, weight_zero) = map(_signed, (x, weights), zero_points)
        sums = _byte_products(x, weights, axes, x_zero)
        if weight_zero:
            totals = _byte_products(x, a.full((*cells, depth, max(groups, 4 * (groups == 1))), 1, _INT8), axes, x_zero)
            totals = a.expand(a.cast(a.narrow(totals, 3, 0, groups), sums.dtype), 4)
            sums = a.reshape(a.reshape(sums, (*totals.shape[:4], outputs // groups)) - totals * weight_zero, sums.shape)
        offsets = a.reduce(a.cast(weights, a.INT32) - weight_zero, "add", [0, 1, 2]) * x_zero
        return a.cast(sums + a.cast(a.cast(bias, a.INT32) - offsets, sums.dtype), a.FLOAT32)
    x, weights = (a.cast(each, a.FLOAT64) - zero_point for each, zero_point in zip((x, weights), zero_points))
    return a.cast(_contracted(patches(x, axes), weights) + a.cast(bias, a.FLOAT64), a.FLOAT32)


def _layer(operator: Operator, x: X) -> X:
    (source, weights), bias, (result,) = operator.inputs[:2], operator.input(2), operator.outputs
    assert result.quantization is not None
    kernel = weights.data[:, None, None] if operator.name == "FULLY_CONNECTED" else weights.data
    kernel = kernel.transpose([1, 2, 0, 3] if operator.name == "DEPTHWISE_CONV_2D" else [1, 2, 3, 0])
    offsets = np.zeros(kernel.shape[3], np.int32) if bias is None else bias.data.ravel()
    zero_points = [tensor.quantization.zero_point for tensor in (source, weights)]
    scales = source.quantization.scale * np.float32(weights.quantization.scales) / result.quantization.scale

    def convolved(images: X, attrs: dict[str, Any]) -> X:
        sums = raw._LiteConvolution(images, constant(kernel), constant(offsets), zero_points=zero_points, **attrs)
        return _rounded(sums * constant(scales), result, operator.activation)

    def dense(rows: X) -> X:
        attrs = {"strides": [1] * 4, "dilations": [1] * 4, "padding": "VALID"}
        return raw.Squeeze(convolved(rows[None, None], attrs), axis=[0, 1])

    if operator.name == "FULLY_CONNECTED":
        return by_rows(x, constant(weights.data), operator.options, dense)
    return convolved(x, geometry(operator.options))


def _is_integer_layer(operator: Operator) -> bool:
    if operator.name not in schema.LAYERS or operator.name == "TRANSPOSE_CONV":
        return False
    constants = present(operator.inputs[1:])
    known = all(x.data is not None and x.dtype.is_integer for x in constants)
    return known and len(set(operator.inputs[1].quantization.zero_points)) == 1


def _sum(operator: Operator, inputs: Sequence[X]) -> X:
    """In fixed point, with 20 bits for the larger scale."""
    result: Any = operator.outputs[0]
    ratios = [tensor.quantization.scale / result.quantization.scale for tensor in operator.inputs]
    shift = 21 - math.frexp(max(ratios))[1]
    factors = [
        round(float(ratio) * 2**shift) * sign for ratio, sign in zip(ratios, (1, (-1) ** (operator.name == "SUB")))
    ]
    first, second = (raw.Cast(x, DstT=dtypes.int32) * factor for x, factor in zip(inputs, factors))
    offset = 2 ** (shift - 1) - sum(f * tensor.quantization.zero_point for f, tensor in zip(factors, operator.inputs))
    return _rounded(_as_float(raw.RightShift(first + second + offset, shift)), result, operator.activation)


def _fits_fixed_point(operator: Operator) -> bool:
    result: Any = operator.outputs[0]
    scales = [tensor.quantization.scale for tensor in operator.inputs]
    return result.dtype.size == 1 and 2**-10 <= max(scales) / result.quantization.scale < 2**8


def rescaled(operator: Operator, x: X, slope: float = 1.0) -> X | None:
    """A change of scale, by `slope` more below zero, with the 8-bit factors of XNNPACK. None where it has none."""
    (source,), (result,) = operator.inputs, operator.outputs
    if not source.quantization or not result.quantization or source.dtype is not result.dtype or x.dtype.size != 1:
        return None
    ratio = source.quantization.scale / result.quantization.scale
    if not all(2**-8 <= abs(factor) < 2**7 for factor in (ratio, ratio * slope)):
        return None
    above, below = (float(np.round(256 * factor)) / 256 for factor in (ratio, ratio * np.float32(slope)))
    centred = _as_float(x) - source.quantization.zero_point
    return _rounded(raw.Floor(centred * raw.SelectV2(centred < 0, below, above) + 0.5), result)


def _on_levels(operator: Operator, inputs: Sequence[X], options: dict[str, Any]) -> Any:
    """Runs a builtin whose inputs and results share one scale on the integers themselves."""
    name, result = operator.name, operator.outputs[0]
    assert result.quantization is not None
    zero_point, kernel = result.quantization.zero_point, KERNELS[name]
    if name == "PAD":
        return raw.PadV2(*inputs, constant(np.array(zero_point, result.dtype.numpy)))
    if name not in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR"):
        return kernel(*inputs, **options)
    y = kernel(_as_float(inputs[0]), *inputs[1:], **options | {"activation": "NONE"})
    if name == "AVERAGE_POOL_2D":
        y = raw.Sign(y) * raw.Floor(raw.Abs(y) + (0.5 + 2**-14))  # halves go outwards, however the mean was rounded
    elif name == "RESIZE_BILINEAR":
        y = raw.Floor(y + 0.5)
    return _rounded(y - zero_point, result, operator.activation)


def _keeps_scale(operator: Operator) -> bool:
    ends = [x for x in present(operator.inputs) + operator.outputs if is_quantized(x) or x.dtype.is_floating]
    if len({(x.dtype, x.quantization) for x in ends}) != 1 or not is_quantized(operator.outputs[0]):
        return False
    if operator.name == "CONCATENATION":
        return operator.activation == "NONE"
    interpolates = operator.name in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
    moves = operator.name in schema.MOVERS and operator.name != "SPACE_TO_BATCH_ND"
    return (moves or interpolates) and len(ends[0].quantization.scales) == 1  # type: ignore[union-attr]


def _as_if_quantized(x: X, axes: list[int]) -> X:
    """`x` rounded to 8 bits over its own range along these axes, as dynamic-range layers see their inputs."""
    low = raw.Minimum(raw.Min(x, axes, keep_dims=True), 0.0)
    span = (raw.Maximum(raw.Max(x, axes, keep_dims=True), 0.0) - low) / 255
    scale = raw.SelectV2(span > 0, span, 1.0)
    first = raw.Round(low / scale)
    return raw.Minimum(raw.Maximum(raw.Round(x * (1 / scale)), first), first + 255) * scale


def _with_dynamic_range(operator: Operator, inputs: list[X]) -> list[X]:
    at = schema.LAYERS[operator.name][0]
    x = inputs[at]
    if operator.name == "FULLY_CONNECTED":
        rows = raw.Reshape(x, [-1, operator.inputs[1].shape[1]])
        x = raw.Reshape(_as_if_quantized(rows, [1]), raw.Shape(x))
    else:
        is_dense = operator.name == "CONV_2D" and {*operator.inputs[1].shape[1:3], *strides(operator.options)} == {1}
        x = _as_if_quantized(x, [3] if is_dense else [1, 2, 3])
    return [*inputs[:at], x, *inputs[at + 1 :]]


def run(operator: Operator, inputs: list[X], kernel: Any, options: dict[str, Any]) -> Any:
    """An operator's results, as real numbers or already as integers."""
    name, tensors = operator.name, present(operator.inputs)
    if not any(map(is_quantized, tensors)) or name in ("CAST", "BITCAST", "SHAPE", "RANK"):
        return kernel(*inputs, **options)
    if all(map(is_quantized, operator.inputs[:2] + operator.outputs)):
        if _is_integer_layer(operator):
            return _layer(operator, inputs[0])
        if name in ("ADD", "SUB") and _fits_fixed_point(operator):
            return _sum(operator, inputs)
    if name == "LEAKY_RELU" and (y := rescaled(operator, inputs[0], options["alpha"])) is not None:
        return y
    if operator.outputs and _keeps_scale(operator):
        return _on_levels(operator, inputs, options)
    inputs = list(map(dequantized, inputs, operator.inputs))
    if name in schema.LAYERS and operator.inputs[schema.LAYERS[name][0]].dtype.is_floating:
        inputs = _with_dynamic_range(operator, inputs)
    return kernel(*inputs, **options)
