"""Rules for ops that have no builtin, in terms of ops that have one."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function.branches import cond
from headrace.function.replay import replay
from headrace.lite.kernels import sizes_of
from headrace.lite.limits import takes
from headrace.lite.rules import RULES, Unsupported, builtin, fixed, int32, rank, rule
from headrace.ops.declare import X, conj, shape_of, where

# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_SCALE, _ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_HUGE = 2.0**24  # from here on, adding one to a float32 changes nothing


def _like(x: X, value: Any) -> X:
    return np.array(value, x.dtype.numpy)


def _filled(x: X, value: Any) -> X:
    return raw.Fill(shape_of(x), _like(x, value))


@rule("Erfc")
def _erfc(x: X) -> X:
    t = 1 / (1 + _ERF_SCALE * abs(x))
    tail = functools.reduce(lambda total, term: (total + term) * t, _ERF_TERMS[1:], _ERF_TERMS[0] * t) * raw.Exp(-x * x)
    return where(x < 0, 2 - tail, tail)


@rule("Log1p")
def _log1p(x: X) -> X:
    return where(abs(x) < 0.01, x * (1 + x * (x * (1 / 3) - 0.5)), raw.Log(1 + x))


@rule("Expm1")
def _expm1(x: X) -> X:
    return where(abs(x) < 0.01, x * (1 + x * (x * (1 / 6) + 0.5)), raw.Exp(x) - 1)


@rule("Asinh")
def _asinh(x: X) -> X:
    """Far from zero the square would overflow, and the root equals the magnitude."""
    size = abs(x)
    near = raw.Log1p(size + x * x / (1 + raw.Sqrt(x * x + 1)))
    return raw.Sign(x) * where(size < 1e4, near, raw.Log(size) + math.log(2))


@rule("Acosh")
def _acosh(x: X) -> X:
    return where(x < _HUGE, raw.Log(x + raw.Sqrt(x - 1) * raw.Sqrt(x + 1)), raw.Log(x) + math.log(2))


def _half_exp(x: X) -> X:
    """It is finite a little further than the exponential itself."""
    root = raw.Exp(0.5 * x)
    return (0.5 * root) * root


@rule("Sinh")
def _sinh(x: X) -> X:
    return where(abs(x) < 1, 0.5 * (raw.Expm1(x) - raw.Expm1(-x)), _half_exp(x) - _half_exp(-x))


@rule("SquaredDifference")
def _squared_difference(x: X, y: X) -> X:
    return raw.Square(x - y) if x.dtype is dtypes.int64 else builtin("SQUARED_DIFFERENCE", x, y)


@rule("Lgamma")
def _log_gamma(x: X) -> X:
    """Stirling's series four steps further on, and the reflection formula below one half."""
    x = where(x < -_HUGE, -_HUGE, x)  # all of those are poles
    z = where(x < 0.5, 1 - x, x)
    far, near = z + 4, raw.Minimum(z, _HUGE)
    tail = (math.log(2 * math.pi) - 1) / 2 + (1 / 12 - (1 / 360) / (far * far)) / far
    series = (far - 0.5) * (raw.Log(far) - 1) + tail
    direct = series - raw.Log(near * (near + 1)) - raw.Log((near + 2) * (near + 3))
    return where(x < 0.5, math.log(math.pi) - raw.Log(abs(raw.Sin(math.pi * (x - raw.Round(x))))) - direct, direct)


@rule("Atan2")
def _angle(y: X, x: X) -> X:
    """The builtin does not broadcast."""
    if x._dims != y._dims or not shapes.is_known(x._dims):
        shape = shape_of(x + y)
        y, x = raw.BroadcastTo(y, shape), raw.BroadcastTo(x, shape)
    return builtin("ATAN2", y, x)


@rule("Unpack")
def _unpack(x: X, *, num: int, axis: int) -> list[X]:
    if takes("UNPACK", x.dtype.name):
        return builtin("UNPACK", x, num=num, axis=axis)
    return [x[(slice(None),) * (axis % rank(x)) + (at,)] for at in range(num)]


@rule("TruncateDiv")
def _truncated_quotient(x: X, y: X) -> X:
    quotient = raw.Div(x, y)
    return quotient if x.dtype.is_integer else raw.Sign(quotient) * raw.Floor(abs(quotient))


def quantization_grid(low: float, high: float, bits: int, narrow: bool) -> tuple[float, int, int]:
    """The step of a fake quantization, and its first and last levels, counted from zero."""
    levels = 2**bits - 1 - narrow
    step = np.float32(np.float32(high) - np.float32(low)) / np.float32(levels)
    first = -int(np.clip(np.floor(-np.float32(low) / step + 0.5), 0, levels)) if step else 0
    return float(step), first, first + levels


@rule("FakeQuantWithMinMaxArgs")
def _fake_quantization(x: X, **attrs: Any) -> X:
    """One that int8 can stand for stays whole, for the quantiser."""
    if attrs["num_bits"] == 8 and not attrs["narrow_range"]:
        return builtin("FAKE_QUANT", x, **attrs)
    return _on_grid(x, [attrs["min"]], [attrs["max"]], attrs["num_bits"], attrs["narrow_range"])


def _on_grid(x: X, lows: Sequence[float], highs: Sequence[float], num_bits: int, narrow_range: bool) -> X:
    grids = np.array([quantization_grid(low, high, num_bits, narrow_range) for low, high in zip(lows, highs)], "f4")
    step, first, last = np.squeeze(grids, 0) if len(grids) == 1 else grids.T
    return raw.Minimum(raw.Maximum(raw.Floor(x / np.where(step, step, np.float32(1)) + 0.5), first), last) * step


@rule("FakeQuantWithMinMaxVars")
def _fake_quantization_by_variables(x: X, low: X, high: X, **attrs: Any) -> X:
    low, high = fixed(low, "range"), fixed(high, "range")
    return _fake_quantization(x, min=low, max=high, **attrs) if low < high else x * 0


@rule("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def _quantize_and_dequantize(x: X, low: X, high: X, *, num_bits: int, signed_input: bool, **attrs: Any) -> X:
    if not attrs["range_given"] or attrs["axis"] != -1 or attrs["round_mode"] != "HALF_TO_EVEN":
        raise Unsupported("it needs one given range, and rounding to even")
    first, last = -(2 ** (num_bits - 1)) + attrs["narrow_range"], 2 ** (num_bits - 1) - 1
    first, last = (first, last) if signed_input else (0, 2**num_bits - 1)
    ends = [(first, fixed(low, "range")), (last, fixed(high, "range"))]
    step = max(end / level for level, end in ends if level * end > 0)
    if last - first == 255:
        return builtin("FAKE_QUANT", x, min=first * step, max=last * step, num_bits=8)
    return raw.Minimum(raw.Maximum(raw.Round(x / step), first), last) * step


@rule("Case", "StatelessCase")
def _case(index: X, inputs: Sequence[X], *, branches: Sequence[Any], **_: Any) -> list[X]:
    def choose(number: int) -> list[X]:
        if number == len(branches) - 1:
            return replay(branches[number], inputs)
        return cond(raw.Equal(index, number), lambda: replay(branches[number], inputs), lambda: choose(number + 1))

    return choose(0)


@rule("MatrixBandPart")
def _band(x: X, lower: X, upper: X) -> X:
    rows, columns = (raw.Range(0, size, 1) for size in sizes_of(x)[-2:])
    offsets, lower, upper = columns - rows[:, None], int32(lower), int32(upper)
    return where(((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper)), x, _like(x, 0))


def _main_diagonal(k: X) -> None:
    if np.any(fixed(k, "diagonal")):
        raise Unsupported("it is not for the main diagonal")


@rule("MatrixDiagV2", "MatrixDiagV3")
def _diagonal_matrix(x: X, k: X, rows: X, columns: X, fill: X, **_: Any) -> X:
    _main_diagonal(k)
    if {fixed(rows, "size"), fixed(columns, "size")} - {-1, x._dims[-1]} or fixed(fill, "padding"):
        raise Unsupported("it is padded")
    return raw.MatrixDiag(x)


@rule("MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_diagonal(x: X, diagonal: X, k: X, **_: Any) -> X:
    _main_diagonal(k)
    return builtin("MATRIX_SET_DIAG", x, diagonal)


@rule("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _diagonal(x: X, *rest: X, **_: Any) -> X:
    if rest:
        _main_diagonal(rest[0])
    *outer, rows, columns = sizes_of(x)
    places = raw.Range(0, raw.Minimum(rows, columns), 1) * (columns + 1)
    return raw.GatherV2(raw.Reshape(x, [*outer, rows * columns]), places, -1)


@rule("Roll")
def _roll(x: X, shifts: X, axes: X) -> X:
    for number, axis in enumerate(np.ravel(fixed(axes, "axes")).tolist()):
        size = sizes_of(x)[axis]
        x = raw.GatherV2(x, (raw.Range(0, size, 1) - int32(raw.Reshape(shifts, [-1])[number])) % size, axis)
    return x


@rule("ExtractImagePatches")
def _patches(x: X, *, ksizes: Any, strides: Any, rates: Any, padding: str) -> X:
    """A depthwise convolution copies each cell of a window into a channel of its own."""
    cells, channels = ksizes[1] * ksizes[2], sizes_of(x)[3]
    picks = raw.Tile(np.eye(cells, dtype=np.float32).reshape(*ksizes[1:3], 1, cells), [1, 1, channels, 1])
    y = raw.DepthwiseConv2dNative(x, picks, strides=strides, padding=padding, dilations=rates)
    outer = sizes_of(y)[:3]
    y = raw.Transpose(raw.Reshape(y, [-1, channels, cells]), [0, 2, 1])
    return raw.Reshape(y, [*outer, cells * channels])


def _scattered(x: X, indices: X, updates: X) -> X:
    return raw.ScatterNd(int32(indices), updates, shape_of(x))


@rule("TensorScatterUpdate")
def _scatter_update(x: X, indices: X, updates: X, **_: Any) -> X:
    """Where an index repeats, TensorFlow leaves the winner open. Here it is the last."""
    depth, sizes = indices._dims[-1], sizes_of(x)
    steps = [math.prod(sizes[axis + 1 : depth]) for axis in range(depth)]
    places = raw.Sum(raw.Reshape(int32(indices), [-1, depth]) * raw.Pack(steps), 1)
    count = math.prod(sizes[:depth])
    last = raw.UnsortedSegmentMax(raw.Range(0, sizes_of(places)[0], 1) + count, places, count)
    rows = raw.ConcatV2([raw.Reshape(each, [-1, *sizes[depth:]]) for each in (x, updates)], 0)
    return raw.Reshape(raw.GatherV2(rows, raw.Maximum(last, raw.Range(0, count, 1)), 0), sizes)


@rule("BroadcastGradientArgs")
def _broadcast_axes(first: X, second: X) -> list[X]:
    length = max(first._dims[0], second._dims[0])
    padded = [raw.PadV2(x, [[length - x._dims[0], 0]], _like(x, 1)) for x in (first, second)]
    return [raw.Cast(raw.Reshape(raw.Where(raw.Equal(x, 1)), [-1]), DstT=first.dtype) for x in padded]


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(logits: X, labels: X) -> list[X]:
    return [-raw.Sum(labels * raw.LogSoftmax(logits), 1), raw.Softmax(logits) - labels]


@rule("BiasAddGrad")
def _bias_gradient(dy: X, *, data_format: str) -> X:
    kept = 1 if data_format == "NCHW" else rank(dy) - 1
    return raw.Sum(dy, [axis for axis in range(rank(dy)) if axis != kept])


@rule("DenseBincount")
def _count(x: X, size: X, weights: X, *, binary_output: bool) -> X:
    hits = raw.OneHot(x, int32(raw.Reshape(size, [])), _like(weights, 1), _like(weights, 0))
    if binary_output:
        return raw.Minimum(raw.Sum(hits, -2), _like(weights, 1))
    return raw.Sum(hits if weights._dims == (0,) else hits * weights[..., None], -2)


def found_in(keys: Any, values: Any, wanted: X, default: X) -> X:
    """Looks numbers up in a table of constants, by a binary search that is written out."""
    if not len(keys):
        return raw.BroadcastTo(default, shape_of(wanted))
    order = np.argsort(keys)
    keys, values, places = convert_to_tensor(keys[order]), values[order], raw.Fill(shape_of(wanted), 0)
    for bit in reversed(range((len(order) - 1).bit_length())):
        further = raw.Minimum(places + 2**bit, len(order) - 1)
        places = where(raw.GatherV2(keys, further, 0) <= wanted, further, places)
    return where(raw.Equal(raw.GatherV2(keys, places, 0), wanted), raw.GatherV2(values, places, 0), default)


# A list is a tensor with one more axis.


def empty_list(count: X, item: X) -> X:
    """Zeros for `count` items like this one."""
    return raw.Fill([count, *sizes_of(item)], _like(item, 0))


@rule("TensorListSetItem")
def _set_item(items: X, index: X, item: X, *, resize_if_index_out_of_bounds: bool) -> X:
    if resize_if_index_out_of_bounds:
        items = raw.ConcatV2([items, empty_list(raw.Maximum(index + 1 - shape_of(items)[0], 0), item)], 0)
    elif items._dims[0] == 1:
        return item[None]
    return raw.XlaDynamicUpdateSlice(items, item[None], raw.Pack([index, *[0] * rank(item)]))


def _read(handle: X, like: X) -> X:
    return raw.ReadVariableOp(handle, dtype=like.dtype)


def _no_nan(result: X, zero_where: X) -> X:
    return where(raw.Equal(zero_where, 0), 0.0, result)


def _sorted_places(before: Any, ordered: X, values: X, *, out_type: Any) -> X:
    return raw.Cast(raw.Sum(int32(before(ordered[:, None], values[:, :, None])), 2), DstT=out_type)


RULES |= {
    "Abs": lambda x: raw.Maximum(x, -x) if x.dtype is dtypes.int64 else builtin("ABS", x),
    "Acos": lambda x: raw.Atan2(raw.Sqrt(1 - x * x), x),
    "Add": lambda x, y: raw.AddV2(x, y),
    "AddN": lambda xs: functools.reduce(raw.AddV2, xs),
    "Asin": lambda x: raw.Atan2(x, raw.Sqrt(1 - x * x)),
    "AssignAddVariableOp": lambda handle, x: raw.AssignVariableOp(handle, _read(handle, x) + x) and [],
    "AssignSubVariableOp": lambda handle, x: raw.AssignVariableOp(handle, _read(handle, x) - x) and [],
    "Atan": lambda x: raw.Atan2(x, _filled(x, 1)),
    "Atanh": lambda x: 0.5 * (raw.Log1p(x) - raw.Log1p(-x)),
    "BatchToSpace": lambda x, crops, *, block_size: raw.BatchToSpaceND(x, [block_size] * 2, crops),
    "ClipByValue": lambda x, low, high: raw.Maximum(raw.Minimum(x, high), low),
    "Cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "DivNoNan": lambda x, y: _no_nan(x / y, y),
    "Erf": lambda x: where(abs(x) < 0.03, x * (2 / math.sqrt(math.pi)) * (1 - x * x * (1 / 3)), 1 - _erfc(x)),
    "FakeQuantWithMinMaxVarsPerChannel": lambda x, low, high, **attrs: _on_grid(
        x, fixed(low, "range"), fixed(high, "range"), **attrs
    ),
    "Gather": lambda x, indices, **_: raw.GatherV2(x, indices, 0),
    "EluGrad": lambda dy, y: where(y < 0, dy * (y + 1), dy),
    "InvertPermutation": lambda x: _scattered(
        x, x[:, None], raw.Range(_like(x, 0), raw.Size(x, out_type=x.dtype), _like(x, 1))
    ),
    "IsFinite": lambda x: raw.Equal(x - x, 0),
    "IsInf": lambda x: abs(x) > np.finfo(np.float32).max,
    "IsNan": lambda x: raw.NotEqual(x, x),
    "L2Loss": lambda x: raw.Sum(x * x, list(range(rank(x)))) * 0.5,
    "LeakyReluGrad": lambda dy, x, *, alpha: where(x > 0, dy, dy * alpha),
    "LowerBound": functools.partial(_sorted_places, lambda x, y: x < y),
    "Mod": lambda x, y: x - _truncated_quotient(x, y) * y,
    "MulNoNan": lambda x, y: _no_nan(x * y, y),
    "OnesLike": lambda x: _filled(x, 1),
    "RealDiv": lambda x, y: raw.Div(x, y),
    "Reciprocal": lambda x: raw.Div(_like(x, 1), x),
    "Relu6Grad": lambda dy, x: where((x > 0) & (x < 6), dy, 0.0),
    "ReluGrad": lambda dy, x: where(x > 0, dy, 0.0),
    "ResourceGather": lambda handle, indices, *, dtype, batch_dims, **_: raw.GatherV2(
        raw.ReadVariableOp(handle, dtype=dtype), indices, batch_dims, batch_dims=batch_dims
    ),
    "Rint": lambda x: raw.Round(x),
    "RsqrtGrad": lambda y, dy: -0.5 * dy * conj(y * y * y),
    "SegmentSum": lambda x, ids: raw.UnsortedSegmentSum(x, ids, int32(ids[-1]) + 1),
    "Selu": lambda x: _SELU_SCALE * (raw.Relu(x) + _SELU_ALPHA * raw.Elu(raw.Minimum(x, 0.0))),
    "SeluGrad": lambda dy, y: dy * where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    "SigmoidGrad": lambda y, dy: dy * conj(y * (1 - y)),
    "Sign": lambda x: raw.Minimum(raw.Maximum(x, -1), 1) if x.dtype.is_integer else builtin("SIGN", x),
    "Size": lambda x, *, out_type: raw.Prod(raw.Shape(x, out_type=out_type), 0),
    "Softplus": lambda x: raw.Relu(x) + raw.Log(1 + raw.Exp(-abs(x))),
    "Softsign": lambda x: x / (1 + abs(x)),
    "SparseSoftmaxCrossEntropyWithLogits": lambda x, labels: _cross_entropy(
        x, raw.OneHot(labels, sizes_of(x)[1], 1.0, 0.0)
    ),
    "SpaceToBatch": lambda x, widths, *, block_size: raw.SpaceToBatchND(x, [block_size] * 2, widths),
    "SqrtGrad": lambda y, dy: 0.5 * dy / y,
    "Square": lambda x: x * x,
    "Tan": lambda x: raw.Sin(x) / raw.Cos(x),
    "TanhGrad": lambda y, dy: dy * conj(1 - y * y),
    "TensorListConcatV2": lambda items, *_, **__: [
        raw.Reshape(items, [-1, *sizes_of(items)[2:]]),
        raw.Fill(shape_of(items)[:1], shape_of(items, dtypes.int64)[1]),
    ],
    "TensorListGather": lambda items, indices, _, **__: raw.GatherV2(items, indices, 0),
    "TensorListGetItem": lambda items, index, _, **__: raw.GatherV2(items, index, 0),
    "TensorListLength": lambda items: shape_of(items)[0],
    "TensorListPopBack": lambda items, _, **__: [items[:-1], items[-1]],
    "TensorListPushBack": lambda items, item: raw.ConcatV2([items, item[None]], 0),
    "TensorScatterAdd": lambda x, indices, updates, **_: x + _scattered(x, indices, updates),
    "TensorScatterSub": lambda x, indices, updates, **_: x - _scattered(x, indices, updates),
    "UpperBound": functools.partial(_sorted_places, lambda x, y: x <= y),
    "VariableShape": lambda handle, *, out_type: shape_of(
        raw.ReadVariableOp(handle, dtype=handle._contents[0]), out_type
    ),
    "Xdivy": lambda x, y: _no_nan(x / y, x),
    "Xlog1py": lambda x, y: _no_nan(x * raw.Log1p(y), x),
    "Xlogy": lambda x, y: _no_nan(x * raw.Log(y), x),
}
RULES |= {"Inv": RULES["Reciprocal"], "TruncateMod": RULES["Mod"]}
