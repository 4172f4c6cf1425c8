"""How TensorFlow's ops become builtins.

A rule takes an op's inputs and attributes. It is traced, and gives the results in terms of `builtin` and of simpler
ops, which are converted in turn. It raises `Unsupported` for a case that builtins cannot express.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import OpDef, raw
from headrace.core.shapes import Shape, to_signed
from headrace.lite import flatbuffer
from headrace.lite.kernels import KERNELS, TYPED, sizes_of, value_of
from headrace.ops.declare import X, no_shape, shape_of

RULES: dict[str, Callable[..., Any]] = {}
BUILTIN = OpDef("_LiteBuiltin", (), (), {}, (), {}, no_shape, no_shape, host=True)  # marks a builtin in a traced rule


class Unsupported(Exception):
    """Builtins cannot express this use of an op. The message says why."""


def rule(*op_names: str) -> Callable[[Any], Any]:
    """Registers the decorated function for these ops."""

    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(op_names, function))
        return function

    return register


def builtin(name: str, *inputs: X, **options: Any) -> Any:
    """Adds a builtin to the rule being traced. The interpreter's kernel tells the shapes of its results."""
    graph: Any = state.graph
    tensors = [x if x is None else graph.capture(convert_to_tensor(x)) for x in inputs]
    options = flatbuffer.default_options(name) | options
    results = nest.flatten(KERNELS[name](*tensors, **options))
    if name in TYPED:
        del options["dtype"]
    attrs = {"name": name, "options": options, "inputs": tensors}
    node = graph.add(BUILTIN, [x for x in tensors if x is not None], attrs)
    outputs = [node.add_output(y.dtype, y._dims) for y in results]
    return outputs[0] if len(outputs) == 1 else outputs


def is_constant(x: X) -> bool:
    """For a rule's own inputs, of which only the small ones show their values."""
    return value_of(x) is not None or x.op.attrs.get("_is_constant", False)


def fixed(x: X, what: str) -> Any:
    """The value of an input that must be a constant."""
    if (value := value_of(x)) is None:
        raise Unsupported(f"its {what} is not constant")
    return value.tolist()


def rank(x: X) -> int:
    if x._dims is None:
        raise Unsupported("the rank of its input is unknown")
    return len(x._dims)


def int32(x: X) -> X:
    return raw.Cast(x, DstT=dtypes.int32)


# Layers


def channels_last(x: X, data_format: str, layer: Callable[[X, Callable[[Any], Any]], X]) -> X:
    """Applies `layer(x, moved)`, where `moved` puts an attribute's items in the same order as the axes of `x`."""
    if data_format[1] != "C":
        return layer(x, list)
    order = [0, *range(2, len(data_format)), 1]
    y = layer(raw.Transpose(x, order), lambda items: [items[axis] for axis in order])
    return raw.Transpose(y, np.argsort(order).tolist())


def _by_axis(name: str, values: Sequence[int]) -> dict[str, int]:
    return {f"{name}_{axis}": value for axis, value in zip("dhw"[5 - len(values) :], values[1:-1])}


def _windowed(x: X, attrs: dict[str, Any], layer: Callable[..., X], fill: float = 0.0) -> X:
    """Applies `layer(x, moved, **options)` to channels-last `x`, with any explicit padding done first."""

    def padded(x: X, moved: Any) -> X:
        options = {"padding": attrs["padding"], **_by_axis("stride", moved(attrs["strides"]))}
        if attrs["padding"] == "EXPLICIT":
            widths = moved(np.reshape(attrs["explicit_paddings"], [-1, 2]).tolist())
            x, options["padding"] = raw.PadV2(x, widths, fill), "VALID"
        if "dilations" in attrs:
            options |= _by_axis("dilation", moved(attrs["dilations"]))
        return layer(x, moved, **options)

    return channels_last(x, attrs["data_format"], padded)


def _no_bias(count: Any) -> X:
    return raw.Fill([count], 0.0)


@rule("Conv2D")
def _convolution(x: X, kernel: X, **attrs: Any) -> X:
    weights, bias = raw.Transpose(kernel, [3, 0, 1, 2]), _no_bias(sizes_of(kernel)[3])
    return _windowed(x, attrs, lambda x, _, **options: builtin("CONV_2D", x, weights, bias, **options))


@rule("DepthwiseConv2dNative")
def _depthwise(x: X, kernel: X, **attrs: Any) -> X:
    height, width, channels, multiplier = sizes_of(kernel)
    operands = raw.Reshape(kernel, [1, height, width, channels * multiplier]), _no_bias(channels * multiplier)
    layer = functools.partial(builtin, "DEPTHWISE_CONV_2D", multiplier=kernel._dims[3] or 0)
    return _windowed(x, attrs, lambda x, _, **options: layer(x, *operands, **options))


@rule("Conv3D")
def _convolution_3d(x: X, kernel: X, **attrs: Any) -> X:
    return _windowed(x, attrs, lambda x, _, **options: builtin("CONV_3D", x, kernel, None, **options))


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _transposed_convolution(shape: X, kernel: X, x: X, *, dilations: Sequence[int], **attrs: Any) -> X:
    if attrs["padding"] == "EXPLICIT":
        raise Unsupported("its padding is explicit")

    def layer(x: X, moved: Any, **options: Any) -> X:
        order, sizes, weights = moved(range(rank(kernel))), int32(shape), kernel
        sizes = sizes if order == sorted(order) else raw.GatherV2(sizes, order, 0)
        if rank(kernel) == 5:
            return builtin("CONV_3D_TRANSPOSE", sizes, kernel, x, **options, **_by_axis("dilation", moved(dilations)))
        if kernel._dims[2] != (value_of(sizes[3]) or kernel._dims[2]):
            raise Unsupported("it has groups")
        for axis, gap in enumerate(moved(dilations)[1:3]):
            weights = _spread(weights, axis, gap)
        bias = _no_bias(sizes_of(kernel)[2])
        return builtin("TRANSPOSE_CONV", sizes, raw.Transpose(weights, [2, 0, 1, 3]), x, bias, **options)

    return _windowed(x, attrs, layer)


def _spread(x: X, axis: int, gap: int) -> X:
    """`x` with `gap - 1` zeros between its elements along an axis."""
    if gap == 1:
        return x
    places = np.arange((x._dims[axis] - 1) * gap + 1, dtype=np.int32)
    kept = np.float32(places % gap == 0).reshape(-1, *[1] * (rank(x) - axis - 1))
    return raw.GatherV2(x, places // gap, axis) * kept


def _pool(name: str, x: X, *, ksize: Sequence[int], **attrs: Any) -> X:
    def layer(x: X, moved: Any, **options: Any) -> X:
        batch, height, width, channels = moved(ksize)
        if batch != 1 or channels != 1:
            raise Unsupported("it pools over the batch or the channels")
        return builtin(name, x, height=height, width=width, **options)

    return _windowed(x, attrs, layer, float(np.finfo(np.float32).min))


def _pool_3d(op_name: str, x: X, *, ksize: Any, strides: Any, padding: str, data_format: str) -> X:
    """Over each plane, and then over the planes."""

    def layer(x: X, moved: Any) -> X:
        pool = functools.partial(getattr(raw, op_name), padding=padding)
        (batch, depth, *plane), window, steps = sizes_of(x), moved(ksize), moved(strides)
        y = pool(raw.Reshape(x, [-1, *plane]), ksize=[1, *window[2:]], strides=[1, *steps[2:]])
        _, height, width, channels = sizes_of(y)
        y = raw.Reshape(y, [batch, depth, height * width, channels])
        y = pool(y, ksize=[*window[:2], 1, 1], strides=[*steps[:2], 1, 1])
        return raw.Reshape(y, [batch, sizes_of(y)[1], height, width, channels])

    return channels_last(x, data_format, layer)


@rule("BiasAdd", "BiasAddV1")
def _add_bias(x: X, bias: X, *, data_format: str = "NHWC") -> X:
    return x + (raw.Reshape(bias, [-1, *[1] * (rank(x) - 2)]) if data_format == "NCHW" else bias)


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(x: X, scale: X, offset: X, mean: X, variance: X, *, epsilon: float, **attrs: Any) -> list[X]:
    if attrs["is_training"]:
        raise Unsupported("it is in training mode")
    factor = scale * raw.Rsqrt(variance + epsilon)
    shape = [-1, *[1] * (rank(x) - 2)] if attrs["data_format"].startswith("NC") else [-1]
    return [x * raw.Reshape(factor, shape) + raw.Reshape(offset - mean * factor, shape), *[mean, variance] * 2, mean]


# Products


def _swapped(x: X) -> X:
    return raw.Transpose(x, [*range(rank(x) - 2), rank(x) - 1, rank(x) - 2])


def _dense(x: X, weights: X) -> X:
    return builtin("FULLY_CONNECTED", x, weights, _no_bias(sizes_of(weights)[0]), keep_dims=rank(x) != 2)


@rule("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _product(x: X, y: X, *, adj_x: bool, adj_y: bool, **_: Any) -> X:
    if rank(y) == 2 and is_constant(y):
        return _dense(_swapped(x) if adj_x else x, y if adj_y else _swapped(y))
    return builtin("BATCH_MATMUL", x, y, adj_x=adj_x, adj_y=adj_y)


@rule("MatMul")
def _matrix_product(x: X, y: X, *, transpose_a: bool, transpose_b: bool, **_: Any) -> X:
    return _product(x, y, adj_x=transpose_a, adj_y=transpose_b)


def _spelt_out(equation: str, operands: Sequence[X]) -> tuple[list[str], str]:
    """The labels of the operands and of the result, with one of its own for each axis of an ellipsis."""
    given, result = equation.split("->")
    spans = [rank(x) - len(labels) + 3 if "..." in labels else 0 for x, labels in zip(operands, given.split(","))]
    extra = "".join(map(str, range(max(spans))))
    labelled = [labels.replace("...", extra[len(extra) - span :]) for labels, span in zip(given.split(","), spans)]
    return labelled, result.replace("...", extra)


def _arranged(x: X, labels: str, order: Sequence[str]) -> X:
    """`x` with its axes in this order, summed over those that it leaves out."""
    if len(set(labels)) < len(labels):
        raise Unsupported("it takes a diagonal")
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = raw.Sum(x, summed)
    kept = [label for label in labels if label in order]
    return x if kept == list(order) else raw.Transpose(x, [kept.index(label) for label in order])


@rule("Einsum")
def _einsum(operands: Sequence[X], *, equation: str) -> X:
    labels, result = _spelt_out(equation, operands)
    if len(operands) == 1:
        return _arranged(operands[0], labels[0], result)
    (x, y), (left, right) = operands, labels
    batch = [label for label in result if label in left and label in right]
    summed = [label for label in left if label in right and label not in result]
    rows, columns = ([label for label in side if label in result and label not in batch] for side in labels)
    is_dense = is_constant(y) and not batch
    x, y = _arranged(x, left, batch + rows + summed), _arranged(y, right, batch + summed + columns)
    x_sizes, y_sizes, n = sizes_of(x), sizes_of(y), len(batch)
    row_sizes, column_sizes = x_sizes[n : n + len(rows)], y_sizes[n + len(summed) :]
    depth, width = math.prod(x_sizes[n + len(rows) :]), math.prod(column_sizes)
    x = raw.Reshape(x, [*x_sizes[:n], math.prod(row_sizes), depth])
    y = raw.Reshape(y, [*y_sizes[:n], depth, width])
    z = _dense(x, _swapped(y)) if is_dense else builtin("BATCH_MATMUL", x, y)
    z = raw.Reshape(z, [*sizes_of(z)[:n], *row_sizes, *column_sizes])
    return _arranged(z, "".join(batch + rows + columns), result)


# Shapes and indices


@rule("Identity", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape", "GuaranteeConst", "CheckNumerics")
@rule("DeepCopy", "IdentityN", "TensorListFromTensor", "TensorListStack")
def _unchanged(x: X, *_: X, **__: Any) -> X:
    return x


def constant_shape(dims: Shape) -> Any:
    """The argument of a reshape to `dims`, if one -1 can stand for all that is unknown."""
    if dims is None or (None in dims and (dims.count(None) > 1 or 0 in dims)):
        return None
    return np.array(to_signed(dims), np.int32)


@rule("Reshape")
def _reshape(x: X, shape: X) -> X:
    own = constant_shape(x._dims)
    if own is not None and np.array_equal(own, value_of(shape)):
        return x
    return builtin("RESHAPE", x, int32(shape if shape._dims else raw.Reshape(shape, [-1])))


def _as_reshape(name: str, y: X, x: X, *rest: X, **options: Any) -> X:
    sizes = constant_shape(y._dims)
    return builtin(name, x, *rest, **options) if sizes is None else raw.Reshape(x, sizes)


@rule("StridedSlice")
def _strided_slice(x: X, *bounds: X, **masks: int) -> X:
    """Builtins take one bound for each axis, so new axes are left to a reshape."""
    y, count = raw.StridedSlice(x, *bounds, **masks), bounds[0]._dims[0]
    begin, end, steps = (
        int32(raw.Minimum(raw.Maximum(b, -(2**31) + 1), 2**31 - 1) if b.dtype is dtypes.int64 else b) for b in bounds
    )

    def has(name: str, at: int | None) -> bool:
        return at is not None and bool(masks[f"{name}_mask"] >> at & 1)

    specs = [at for at in range(count) if not has("new_axis", at) and not has("ellipsis", at)]
    gap = next((at for at in range(count) if has("ellipsis", at)), count)
    whole: list[Any] = [None] * (rank(x) - len(specs))
    axes = [at for at in specs if at < gap] + whole + [at for at in specs if at > gap]
    options = {
        f"{name}_mask": sum(1 << axis for axis, at in enumerate(axes) if has(name, at) or (at is None and is_open))
        for name, is_open in (("begin", True), ("end", True), ("shrink_axis", False))
    }
    for name in "begin_mask", "end_mask":
        options[name] &= ~options["shrink_axis_mask"]
    takes_all = options["begin_mask"] == options["end_mask"] == 2 ** len(axes) - 1
    if not takes_all or value_of(steps) is None or (value_of(steps)[specs] != 1).any():
        picks = np.array([count if at is None else at for at in axes], np.int32)
        if axes != list(range(count)):
            begin, end, steps = (raw.GatherV2(raw.ConcatV2([b, [1]], 0), picks, 0) for b in (begin, end, steps))
        x = builtin("STRIDED_SLICE", x, begin, end, steps, **options)
    position = 0
    for at in range(count if rank(x) != rank(y) else 0):
        if has("new_axis", at) and not has("ellipsis", at):
            x = raw.ExpandDims(x, position)
        position += len(whole) if has("ellipsis", at) else has("new_axis", at) or not has("shrink_axis", at)
    return x


@rule("GatherV2")
def _gather(x: X, indices: X, axis: X, *, batch_dims: int) -> X:
    return builtin("GATHER", x, indices, axis=np.ravel(fixed(axis, "axis")).item(), batch_dims=batch_dims)


@rule("ConcatV2")
def _concatenate(parts: Sequence[X], axis: X) -> X:
    return builtin("CONCATENATION", *parts, axis=np.ravel(fixed(axis, "axis")).item()) if len(parts) > 1 else parts[0]


@rule("ReverseV2")
def _reverse(x: X, axes: X) -> X:
    return functools.reduce(lambda y, axis: builtin("REVERSE_V2", y, [axis % rank(x)]), fixed(axes, "axes"), x)


@rule("Cast")
def _cast(x: X, *, DstT: Any, Truncate: bool) -> X:
    DstT = dtypes.float32 if DstT in dtypes.HALVES else DstT
    return x if x.dtype is DstT else builtin("CAST", x, dtype=DstT)


def _blocks(name: str, x: X, *, block_size: int, data_format: str) -> X:
    return channels_last(x, data_format, lambda y, _: builtin(name, y, block_size=block_size))


def _pad(x: X, widths: X, fill: X) -> X:
    return builtin("PAD", x, int32(widths)) if value_of(fill) == 0 else builtin("PADV2", x, int32(widths), fill)


@rule("RFFT")
def _rfft(x: X, length: X, **_: Any) -> X:
    return raw.Squeeze(raw.RFFT2D(raw.ExpandDims(x, -2), [1, *fixed(length, "length")]), axis=[-2])


@rule("RFFT2D")
def _rfft_2d(x: X, lengths: X, **_: Any) -> X:
    if any(length & (length - 1) for length in fixed(lengths, "length")):
        raise Unsupported("its length is not a power of two")
    return builtin("RFFT2D", x, lengths)


@rule("NonMaxSuppressionV3")
def _suppress(*inputs: X) -> X:
    chosen, count = builtin("NON_MAX_SUPPRESSION_V4", *inputs)
    return raw.Slice(chosen, [0], [count])


def _suppress_and_count(name: str, *inputs: X, pad_to_max_output_size: bool) -> list[X]:
    *found, count = builtin(name, *inputs)
    return [*(found if pad_to_max_output_size else [raw.Slice(each, [0], [count]) for each in found]), count]


@rule("TopKV2")
def _top(x: X, k: X, *, sorted: bool, index_type: Any) -> list[X]:
    values, indices = builtin("TOPK_V2", x, int32(k), dtype=dtypes.int32)
    return [values, raw.Cast(indices, DstT=index_type)]


def _resize(name: str, x: X, size: X, **options: Any) -> X:
    return builtin(name, raw.Cast(x, DstT=dtypes.float32) if name == "RESIZE_BILINEAR" else x, size, **options)


RULES |= {
    "AvgPool": functools.partial(_pool, "AVERAGE_POOL_2D"),
    "AvgPool3D": functools.partial(_pool_3d, "AvgPool"),
    "Bitcast": lambda x, *, type: builtin("BITCAST", x, dtype=type),
    "DepthToSpace": functools.partial(_blocks, "DEPTH_TO_SPACE"),
    "ExpandDims": lambda x, axis: _as_reshape("EXPAND_DIMS", raw.ExpandDims(x, axis), x, axis),
    "MaxPool": functools.partial(_pool, "MAX_POOL_2D"),
    "MaxPool3D": functools.partial(_pool_3d, "MaxPool"),
    "Multinomial": lambda x, count, _, *, output_dtype, **seeds: builtin(
        "MULTINOMIAL", x, count, dtype=output_dtype, **seeds
    ),
    "NonMaxSuppressionV4": functools.partial(_suppress_and_count, "NON_MAX_SUPPRESSION_V4"),
    "NonMaxSuppressionV5": functools.partial(_suppress_and_count, "NON_MAX_SUPPRESSION_V5"),
    "Pack": lambda parts, *, axis: builtin("PACK", *parts, N=len(parts), axis=axis),
    "PadV2": _pad,
    "RandomStandardNormal": lambda shape, _, **attrs: builtin("RANDOM_STANDARD_NORMAL", int32(shape), **attrs),
    "RandomUniform": lambda shape, _, **attrs: builtin("RANDOM_UNIFORM", int32(shape), **attrs),
    "ResizeBilinear": functools.partial(_resize, "RESIZE_BILINEAR"),
    "ResizeNearestNeighbor": functools.partial(_resize, "RESIZE_NEAREST_NEIGHBOR"),
    "ShapeN": lambda xs, *, out_type: [shape_of(x, out_type) for x in xs],
    "Softmax": lambda x: builtin("SOFTMAX", x, beta=1.0),
    "SpaceToDepth": functools.partial(_blocks, "SPACE_TO_DEPTH"),
    "Squeeze": lambda x, *, axis: _as_reshape("SQUEEZE", raw.Squeeze(x, axis=axis), x, axis=axis),
}
