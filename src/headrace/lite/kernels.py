"""What each builtin does to real numbers, in TensorFlow ops. A kernel takes the operator's inputs and options."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.registry import raw
from headrace.core.static_values import partial_value
from headrace.core.tensor import wrap
from headrace.lite import schema
from headrace.ops.declare import X, known, shape_of

KERNELS: dict[str, Callable[..., Any]] = {}
# These also get the dtype of their result, as `dtype`.
TYPED = frozenset({"BITCAST", "CAST", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "TOPK_V2"})


def kernel(name: str) -> Callable[[Any], Any]:
    """Registers the decorated function for the builtin or custom op of this name."""
    return lambda function: KERNELS.setdefault(name, function)


def constant(array: Any) -> X:
    """An array as a constant of the graph, which the compiler prepares once."""
    tensor = wrap(array)
    return tensor if state.graph is None else state.graph.constant(tensor)


def value_of(x: X) -> Any:
    """The array of a constant, else None."""
    value = partial_value(x)
    return None if value is None or (value.dtype == object and x.dtype is not dtypes.string) else value


def transposed(x: X, order: Sequence[int]) -> X:
    value = value_of(x)
    return raw.Transpose(x, list(order)) if value is None else constant(value.transpose(order))


def sizes_of(x: X) -> list[Any]:
    """Each size as an int where it is known, else as a tensor."""
    return [shape_of(x)[axis] if size is None else size for axis, size in enumerate(x._dims)]


def clipped(x: X, low: float, high: float) -> X:
    x = raw.Maximum(x, constant(np.array(low, x.dtype.numpy)))
    return x if high == math.inf else raw.Minimum(x, constant(np.array(high, x.dtype.numpy)))


def activated(x: X, activation: str) -> X:
    if activation in schema.CLIPS:
        return clipped(x, *schema.CLIPS[activation])
    if activation == "NONE":
        return x
    return raw.Tanh(x) if activation == "TANH" else raw.Cast(x < 0, DstT=x.dtype)  # the last is SIGN_BIT


def biased(x: X, bias: X) -> X:
    return x if bias is None else x + bias


def _same(op_name: str, *inputs: X, activation: str = "NONE", power_of_two: bool = False, **options: Any) -> Any:
    return activated(getattr(raw, op_name)(*inputs, **options), activation)


def strides(options: dict[str, Any], name: str = "stride") -> list[int]:
    """An option for each spatial axis, as TensorFlow lists them."""
    return [1, *[options[f"{name}_{axis}"] for axis in "dhw" if f"{name}_{axis}" in options], 1]


def geometry(options: dict[str, Any]) -> dict[str, Any]:
    """A convolution's options as TensorFlow's attributes."""
    return {"padding": options["padding"], "strides": strides(options), "dilations": strides(options, "dilation")}


@kernel("CONV_2D")
def _convolution(x: X, weights: X, bias: X = None, **options: Any) -> X:
    y = raw.Conv2D(x, transposed(weights, [1, 2, 3, 0]), **geometry(options))
    return activated(biased(y, bias), options["activation"])


@kernel("DEPTHWISE_CONV_2D")
def _depthwise(x: X, weights: X, bias: X = None, **options: Any) -> X:
    weights = raw.Reshape(weights, [*sizes_of(weights)[1:3], sizes_of(x)[3], -1])
    return activated(biased(raw.DepthwiseConv2dNative(x, weights, **geometry(options)), bias), options["activation"])


@kernel("TRANSPOSE_CONV")
def _transposed_convolution(shape: X, weights: X, x: X, bias: X = None, **options: Any) -> X:
    sizes = [sizes_of(x)[0], shape[1], shape[2], shape[3]]
    weights = transposed(weights, [1, 2, 0, 3])
    y = raw.Conv2DBackpropInput(sizes, weights, x, strides=strides(options), padding=options["padding"])
    return activated(biased(y, bias), options["activation"])


@kernel("CONV_3D")
def _convolution_3d(x: X, weights: X, bias: X = None, **options: Any) -> X:
    return activated(biased(raw.Conv3D(x, weights, **geometry(options)), bias), options["activation"])


@kernel("CONV_3D_TRANSPOSE")
def _transposed_convolution_3d(shape: X, weights: X, x: X, bias: X = None, **options: Any) -> X:
    y = raw.Conv3DBackpropInputV2(shape, weights, x, **geometry(options))
    return activated(biased(y, bias), options["activation"])


def by_rows(x: X, weights: X, options: dict[str, Any], layer: Callable[[X], X]) -> X:
    """Applies a dense layer to `x` as a matrix, and shapes the result as FULLY_CONNECTED does."""
    if options["shuffled"]:
        raise NotImplementedError("shuffled weights are not implemented")
    units, depth = sizes_of(weights)
    y = layer(raw.Reshape(x, [-1, depth]))
    return raw.Reshape(y, [*sizes_of(x)[:-1], units]) if options["keep_dims"] else y


@kernel("FULLY_CONNECTED")
def _dense(x: X, weights: X, bias: X = None, **options: Any) -> X:
    def layer(rows: X) -> X:
        return activated(biased(raw.MatMul(rows, transposed(weights, [1, 0])), bias), options["activation"])

    return by_rows(x, weights, options, layer)


def _pool(op_name: str, x: X, *, width: int, height: int, activation: str, **options: Any) -> X:
    window = {"ksize": [1, height, width, 1], "strides": strides(options), "padding": options["padding"]}
    return activated(getattr(raw, op_name)(x, **window), activation)


@kernel("L2_POOL_2D")
def _l2_pool(x: X, **options: Any) -> X:
    activation = options.pop("activation")
    return activated(raw.Sqrt(_pool("AvgPool", x * x, activation="NONE", **options)), activation)


@kernel("L2_NORMALIZATION")
def _l2_normalize(x: X, *, activation: str) -> X:
    return activated(x / raw.Maximum(raw.Sqrt(raw.Sum(x * x, -1, keep_dims=True)), 1e-6), activation)


@kernel("GELU")
def _gelu(x: X, *, approximate: bool) -> X:
    if approximate:
        return 0.5 * x * (1 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * raw.Erfc(x * -math.sqrt(0.5))


@kernel("RESHAPE")
def _reshape(x: X, shape: X = None, *, new_shape: Sequence[int]) -> X:
    if shape is None or shape.dtype is not dtypes.int32 or (shape._dims is not None and len(shape._dims) != 1):
        shape = [] if list(new_shape) == [0] else list(new_shape)
    return raw.Reshape(x, shape)


@kernel("STRIDED_SLICE")
def _strided_slice(x: X, begin: X, end: X, steps: X, *, offset: bool, **masks: int) -> X:
    return raw.StridedSlice(x, begin, begin + end if offset else end, steps, **masks)


def _made_by(x: X, op_name: str) -> list[X]:
    return x.op.inputs if state.graph is not None and x.op.type == op_name else []


def _first_and_rest(vector: X, rest: int) -> X:
    """The scalar that starts a vector whose other elements all equal `rest`, else None."""
    parts = _made_by(vector, "ConcatV2")
    if len(parts) != 3 or parts[0]._dims != (1,) or not np.all(value_of(parts[1]) == rest):
        return None
    return next(iter(_made_by(parts[0], "Reshape") or _made_by(parts[0], "ExpandDims")), None)


def _row_replaced(before: X, row: X, after: X) -> X:
    """Google's converter sets a list's item as `concat([x[:i], row, x[i + 1:]])`. None if this is not that."""
    head, tail = _made_by(before, "Slice"), _made_by(after, "Slice")
    if not head or not tail or head[0] is not tail[0] or not row._dims or row._dims[0] != 1:
        return None
    index, following = _first_and_rest(head[2], -1), _first_and_rest(tail[1], 0)
    terms = [] if following is None else _made_by(following, "AddV2")
    is_whole = np.all(value_of(head[1]) == 0) and np.all(value_of(tail[2]) == -1)
    if not terms or terms[0] is not index or index._dims != () or not np.all(value_of(terms[1]) == 1) or not is_whole:
        return None
    return raw.XlaDynamicUpdateSlice(head[0], row, raw.Pack([index, *[0] * (len(row._dims) - 1)]))


@kernel("CONCATENATION")
def _concatenate(*parts: X, axis: int, activation: str) -> X:
    replaced = _row_replaced(*parts) if len(parts) == 3 and axis == 0 else None
    return activated(raw.ConcatV2(parts, axis) if replaced is None else replaced, activation)


@kernel("HASHTABLE_LOOKUP")
def _sorted_lookup(wanted: X, keys: X, values: X) -> list[X]:
    places = raw.Minimum(raw.LowerBound(keys[None], wanted[None])[0], raw.Size(keys) - 1)
    hits = raw.Equal(raw.GatherV2(keys, places, 0), wanted)
    found = raw.GatherV2(values, places, 0)
    return [raw.Select(hits, found, raw.ZerosLike(found)), raw.Cast(hits, DstT=dtypes.uint8)]


@kernel("NON_MAX_SUPPRESSION_V4")
@kernel("NON_MAX_SUPPRESSION_V5")
def _suppress(*inputs: X) -> Any:
    scalars = [raw.Reshape(x, []) for x in inputs[2:]]
    suppress = raw.NonMaxSuppressionV5 if len(inputs) == 6 else raw.NonMaxSuppressionV4
    return suppress(*inputs[:2], *scalars, pad_to_max_output_size=True)


def _scalar(x: X) -> Any:
    return known(raw.Reshape(x, []))


def _segments(op_name: str, x: X, ids: X, count: X) -> X:
    return getattr(raw, op_name)(x, ids, _scalar(count))


KERNELS |= {name: functools.partial(_same, op_name) for name, op_name in schema.SAME_AS.items()}
KERNELS |= {name: functools.partial(_segments, schema.SAME_AS[name]) for name in KERNELS if "UNSORTED" in name}
KERNELS |= {
    "ADD_N": lambda *xs: raw.AddN(xs),
    "AVERAGE_POOL_2D": functools.partial(_pool, "AvgPool"),
    "BATCH_MATMUL": lambda x, y, *, asymmetric, **options: raw.BatchMatMulV2(x, y, **options),
    "BITCAST": lambda x, *, dtype: raw.Bitcast(x, type=dtype),
    "CAST": lambda x, *, dtype: raw.Cast(x, DstT=dtype),
    "DENSIFY": lambda x: x,
    "EMBEDDING_LOOKUP": lambda ids, table: raw.GatherV2(table, ids, 0),
    "FAKE_QUANT": functools.partial(_same, "FakeQuantWithMinMaxArgs"),
    "GATHER": lambda x, indices, *, axis, batch_dims: raw.GatherV2(x, indices, axis, batch_dims=batch_dims),
    "HARD_SWISH": lambda x: x * clipped(x * (1 / 6) + 0.5, 0, 1),
    "MAX_POOL_2D": functools.partial(_pool, "MaxPool"),
    "MULTINOMIAL": lambda x, count, *, dtype, **seeds: raw.Multinomial(x, count, output_dtype=dtype, **seeds),
    "ONE_HOT": lambda x, *rest, axis: raw.OneHot(x, *[raw.Reshape(item, []) for item in rest], axis=axis),
    "PACK": lambda *xs, N, axis: raw.Pack(xs, axis=axis),
    "PADV2": lambda x, widths, fill=None: (
        raw.Pad(x, widths) if fill is None else raw.PadV2(x, widths, raw.Reshape(fill, []))
    ),
    "PRELU": lambda x, alpha: raw.SelectV2(x >= 0, x, x * alpha),
    "RANDOM_STANDARD_NORMAL": functools.partial(_same, "RandomStandardNormal"),
    "RANDOM_UNIFORM": functools.partial(_same, "RandomUniform"),
    "RELU_0_TO_1": lambda x: clipped(x, 0, 1),
    "RELU_N1_TO_1": lambda x: clipped(x, -1, 1),
    "SOFTMAX": lambda x, *, beta: raw.Softmax(x * beta),
    "TOPK_V2": lambda x, k, *, dtype: raw.TopKV2(x, _scalar(k), index_type=dtype),
    "WHERE": lambda x: raw.Where(raw.Cast(x, DstT=dtypes.bool)),
}
