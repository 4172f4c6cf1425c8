"""How each op runs on a batch of inputs, stacked along a new first axis.

A rule takes a `Call` and gives the stacked outputs. It raises `NoRule` for a case that needs a loop.
"""

import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Fault
from headrace.core.registry import OpDef, raw
from headrace.core.static_values import constant_value
from headrace.core.tensor import SymbolicTensor
from headrace.ops.declare import X, broadcast_shape, shape_of
from headrace.ops.dispatch import Traced


class NoRule(Exception):
    """This use of an op cannot be batched."""


def _int32(x: Any) -> X:
    x = convert_to_tensor(x, dtype_hint=dtypes.int32)
    return x if x.dtype is dtypes.int32 else raw.Cast(x, DstT=dtypes.int32)


def _joined(*parts: Any) -> X:
    return raw.ConcatV2([_int32(part) for part in parts], 0)


def batched_hint(shape: X, count: Any) -> Any:
    """The element shape that a list op takes, for elements that are batches."""
    return _joined([count], shape) if shape._dims else -1


def stacked(x: X, count: Any) -> X:
    """`x` once for each item of a batch. Of lists and optionals, only an empty one can be made so."""
    if x.dtype is not dtypes.variant:
        return raw.BroadcastTo(x, _joined([count], shape_of(x)))
    made_by = x.op.type if type(x) is SymbolicTensor else None
    if made_by in ("EmptyTensorList", "TensorListReserve"):
        shape, size = x.op.inputs
        return getattr(raw, made_by)(batched_hint(shape, count), size, element_dtype=x.op.attrs["element_dtype"])
    if made_by == "ZerosLike" and x._contents and shapes.is_known(x._contents[1]):
        dtype, dims = x._contents
        return raw.TensorListReserve(_joined([count], list(dims or ())), raw.TensorListLength(x), element_dtype=dtype)
    if made_by != "OptionalNone":
        raise NoRule
    return x


class Call:
    """One op's inputs, of which those marked in `batched` have a first axis of `count` items."""

    def __init__(
        self, op_def: OpDef, attrs: dict[str, Any], inputs: Sequence[X], batched: Sequence[bool], count: Any
    ) -> None:
        self.op_def, self.attrs, self.inputs, self.batched, self.count = op_def, attrs, inputs, batched, count

    def again(self, *inputs: Any, **changes: Any) -> Any:
        """The same op on other inputs."""
        attrs = {name: self.attrs[name] for name in self.op_def.attrs}
        return getattr(raw, self.op_def.name)(*inputs, **attrs | changes)

    def rank(self, position: int) -> int:
        """The rank of one item of an input."""
        if self.inputs[position].ndim is None:
            raise NoRule
        return self.inputs[position].ndim - self.batched[position]

    def item_shape(self, position: int) -> X:
        shape = shape_of(self.inputs[position])
        return shape[1:] if self.batched[position] else shape

    def each(self, position: int) -> X:
        """An input with the batch's axis, whether or not it differs between items."""
        return self.inputs[position] if self.batched[position] else stacked(self.inputs[position], self.count)

    def shared(self, position: int) -> X:
        """An input that must be the same for all items."""
        if self.batched[position]:
            raise NoRule
        return self.inputs[position]

    def others(self, first: int = 1) -> list[X]:
        return [self.shared(position) for position in range(first, len(self.inputs))]

    def number(self, position: int) -> int:
        value = constant_value(self.shared(position))
        if value is None or np.size(value) != 1:
            raise NoRule
        return int(value.item())

    def axes(self, position: int) -> Any:
        """An input that names axes, moved past the batch's."""
        axes = self.shared(position)
        return axes + raw.Cast(axes >= 0, DstT=axes.dtype)

    def aligned(self, position: int, rank: int) -> X:
        """An input that broadcasts against batches of items of that rank."""
        x = self.inputs[position]
        for _ in range(rank - self.rank(position) if self.batched[position] else 0):
            x = raw.ExpandDims(x, 1)
        return x

    def folded(self, position: int) -> X:
        """An input with the batch merged into its own first axis."""
        shape = self.item_shape(position)
        return raw.Reshape(self.each(position), _joined([self.count * shape[0]], shape[1:]))

    def unfolded(self, y: X, position: int) -> X:
        """Undoes `folded` on a result."""
        return raw.Reshape(y, _joined([self.count, self.item_shape(position)[0]], shape_of(y)[1:]))


Rule = Callable[[Call], Any]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def rule_for(op_def: OpDef) -> Rule | None:
    return _broadcasting if op_def.shape is broadcast_shape else RULES.get(op_def.name)


def _shifted(axis: int) -> int:
    return axis + (axis >= 0)


def moved(x: X, source: int, target: int) -> X:
    order = [axis for axis in range(x.ndim) if axis != source]
    return x if source == target else raw.Transpose(x, [*order[:target], source, *order[target:]])


# Ops that already treat their leading axes as a batch


@rule(
    """Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0 BesselI0e BesselI1 BesselI1e Bitcast Cast Ceil CheckNumerics
    ComplexAbs Conj Cos Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1 Floor Identity Imag Inv Invert IsFinite IsInf IsNan
    LeakyRelu Lgamma Log Log1p LogicalNot Ndtri Neg OnesLike PopulationCount Real Reciprocal Relu Relu6 Rint Round Rsqrt
    Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square StopGradient Tan Tanh ZerosLike
    Softmax LogSoftmax TopKV2 MatrixBandPart MatrixDiag MatrixDiagPart MatrixDiagV3 MatrixDiagPartV3
    Cholesky LogMatrixDeterminant MatrixDeterminant MatrixInverse Qr SelfAdjointEigV2 Svd
    FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D"""
)
def _leading(call: Call) -> Any:
    return call.again(call.inputs[0], *call.others())


@rule("EluGrad LeakyReluGrad Relu6Grad ReluGrad SeluGrad SoftplusGrad SoftsignGrad Cross MatrixSolve MatrixSetDiag")
def _leading_pair(call: Call) -> Any:
    return call.again(call.each(0), call.each(1))


@rule("AddN IdentityN")
def _leading_list(call: Call) -> Any:
    return call.again([call.each(position) for position in range(len(call.inputs))])


@rule("Equal NotEqual BatchMatMulV2 MatrixTriangularSolve")
def _broadcasting(call: Call) -> Any:
    positions = range(len(call.inputs))
    rank = max(map(call.rank, positions))
    operands = [call.aligned(position, rank) for position in positions]
    if not call.attrs.get("incompatible_shape_error", True):
        try:
            broadcast_shape(*[Traced(x._dims) for x in operands])
        except Fault:
            raise NoRule from None
    return call.again(*operands)


@rule("BiasAdd")
def _bias_add(call: Call) -> Any:
    after = call.rank(0) - 2 if call.attrs["data_format"] == "NCHW" else 0
    bias = call.aligned(1, call.rank(0) - after)
    for _ in range(after):
        bias = raw.ExpandDims(bias, -1)
    return raw.AddV2(call.inputs[0], bias)


@rule("MatMul")
def _matmul(call: Call) -> Any:
    flips = call.attrs["transpose_a"], call.attrs["transpose_b"]
    x, y = (raw.Conj(m) if flip and m.dtype.is_complex else m for m, flip in zip(call.inputs, flips))
    return raw.BatchMatMulV2(x, y, adj_x=flips[0], adj_y=flips[1])


@rule("Einsum")
def _einsum(call: Call) -> Any:
    equation = call.attrs["equation"]
    label = next(letter for letter in string.ascii_letters if letter not in equation)
    left, right = equation.split("->")
    terms = [label * batched + term for term, batched in zip(left.split(","), call.batched)]
    return call.again(list(call.inputs), equation=f"{','.join(terms)}->{label}{right}")


# Ops whose first axis is a batch, into which the new one is merged

_FOLDED_INPUTS = {
    "AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative ExtractImagePatches LRN MaxPool MaxPool3D": 1,
    "ResizeBicubic ResizeBilinear ResizeNearestNeighbor SpaceToDepth": 1,
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": 2,
    "MaxPoolGrad MaxPoolGradGrad MaxPool3DGrad MaxPool3DGradGrad": 3,
}


def _folding(count: int) -> Rule:
    def fold(call: Call) -> Any:
        others = call.others(count)
        result = call.again(*map(call.folded, range(count)), *others)
        return [call.unfolded(y, 0) for y in (result if isinstance(result, list) else [result])]

    return fold


for _names, _count in _FOLDED_INPUTS.items():
    rule(_names)(_folding(_count))


@rule("AvgPoolGrad AvgPool3DGrad Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _folded_gradient(call: Call) -> Any:
    last = len(call.inputs) - 1
    shape, *between = map(call.shared, range(last))
    return call.unfolded(call.again(_joined([call.count * shape[0]], shape[1:]), *between, call.folded(last)), last)


# Ops that name axes or shapes

rule("Shape")(lambda call: call.again(call.inputs[0])[1:])
rule("Size")(lambda call: raw.Prod(raw.Shape(call.inputs[0], out_type=call.attrs["out_type"])[1:], 0))
rule("Rank")(lambda call: call.again(call.inputs[0]) - 1)


@rule(
    "All Any ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp EuclideanNorm ExpandDims Max Mean Min Prod ReverseV2 Sum"
)
def _along_axes(call: Call) -> Any:
    return call.again(call.inputs[0], call.axes(1))


@rule("EnsureShape")
def _ensure_shape(call: Call) -> Any:
    return call.again(call.inputs[0], shape=None if call.attrs["shape"] is None else (None, *call.attrs["shape"]))


@rule("Squeeze")
def _squeeze(call: Call) -> Any:
    x, axes = call.inputs[0], call.attrs["axis"]
    if not axes and (x._dims is None or None in x._dims[1:]):
        raise NoRule
    axes = axes or [axis for axis, size in enumerate(x._dims[1:]) if size == 1]
    return call.again(x, axis=[_shifted(axis) for axis in axes]) if axes else x


@rule("Reshape")
def _reshape(call: Call) -> Any:
    shape = _int32(call.shared(1))
    if shape.ndim != 1:
        raise NoRule
    sizes = constant_value(shape)
    if sizes is not None and -1 in sizes:  # which an empty batch would leave open
        spare = raw.Prod(call.item_shape(0), 0) // max(1, -int(np.prod(sizes)))
        shape = convert_to_tensor([spare if size == -1 else int(size) for size in sizes])
    return call.again(call.inputs[0], _joined([call.count], shape))


@rule("BroadcastTo")
def _broadcast_to(call: Call) -> Any:
    shape = call.shared(1)
    if not shape._dims or shape._dims[0] is None:
        raise NoRule
    return call.again(call.aligned(0, shape._dims[0]), _joined([call.count], shape))


@rule("Fill")
def _fill(call: Call) -> Any:
    shape = call.shared(0)
    column = raw.Reshape(call.inputs[1], _joined([call.count], raw.OnesLike(shape)))
    return raw.BroadcastTo(column, _joined([call.count], shape))


rule("Transpose ConjugateTranspose")(lambda call: call.again(call.inputs[0], _joined([0], call.axes(1))))
rule("Tile")(lambda call: call.again(call.inputs[0], _joined([1], call.shared(1))))
rule("Pad PadV2 MirrorPad MirrorPadGrad")(
    lambda call: call.again(call.inputs[0], _joined([[0, 0]], call.shared(1)), *call.others(2))
)
rule("Slice")(lambda call: call.again(call.inputs[0], _joined([0], call.shared(1)), _joined([-1], call.shared(2))))
rule("Pack")(lambda call: call.again(list(map(call.each, range(len(call.inputs)))), axis=_shifted(call.attrs["axis"])))
rule("Unpack")(lambda call: call.again(call.inputs[0], axis=_shifted(call.attrs["axis"])))
rule("ConcatV2")(lambda call: call.again(list(map(call.each, range(len(call.inputs) - 1))), call.axes(-1)))
rule("Split")(lambda call: call.again(call.axes(0), call.inputs[1]))
rule("SplitV")(lambda call: call.again(call.inputs[0], call.shared(1), call.axes(2)))
rule("Roll")(lambda call: call.again(call.inputs[0], call.shared(1), call.axes(2)))
rule("OneHot")(lambda call: call.again(call.inputs[0], *call.others(), axis=_shifted(call.attrs["axis"])))


def _whole_batch(call: Call) -> tuple[list[X], dict[str, int]]:
    """A strided slice's bounds and masks, with a first entry that takes every item."""
    bounds = [raw.ConcatV2([[first], call.shared(position)], 0) for position, first in ((1, 0), (2, 0), (3, 1))]
    return bounds, {name: call.attrs[name] << 1 | (name in ("begin_mask", "end_mask")) for name in call.op_def.attrs}


@rule("StridedSlice")
def _strided_slice(call: Call) -> Any:
    masks = {name: mask for name, mask in call.attrs.items() if name.endswith("_mask") and mask}
    if call.batched[1] and call.inputs[1].shape[1:] == [1] and masks == {"shrink_axis_mask": 1}:  # x[i]
        rows, length = _int32(call.inputs[1][:, 0]), call.item_shape(0)[0]
        rows = raw.SelectV2(rows < 0, rows + length, rows)
        return raw.GatherV2(call.inputs[0], rows, int(call.batched[0]), batch_dims=int(call.batched[0]))
    bounds, masks = _whole_batch(call)
    return call.again(call.inputs[0], *bounds, **masks)


@rule("StridedSliceGrad")
def _strided_slice_gradient(call: Call) -> Any:
    bounds, masks = _whole_batch(call)
    return call.again(
        raw.Cast(_joined([call.count], call.shared(0)), DstT=bounds[0].dtype), *bounds, call.inputs[4], **masks
    )


# Ops that take indices


def _gathered(call: Call, axis: int) -> X:
    (params, indices), batch = call.inputs[:2], call.attrs["batch_dims"]
    batch += call.rank(1) * (batch < 0)
    if params.dtype is dtypes.resource:
        if batch:
            raise NoRule
        return call.again(params, indices)
    axis %= call.rank(0)
    if not batch and not call.batched[1]:
        return raw.GatherV2(params, indices, axis + 1)
    if not batch and not call.batched[0]:
        return moved(raw.GatherV2(params, indices, axis), axis, 0)
    return raw.GatherV2(call.each(0), call.each(1), axis + 1, batch_dims=batch + 1)


rule("GatherV2")(lambda call: _gathered(call, call.number(2)))
rule("ResourceGather")(lambda call: _gathered(call, 0))


def _item_numbers(call: Call, indices: X) -> X:
    """For each element of batched indices, the number of its item."""
    numbers = raw.Cast(raw.Range(0, call.count, 1), DstT=indices.dtype)
    return raw.BroadcastTo(
        raw.Reshape(numbers, _joined([call.count], raw.OnesLike(shape_of(indices)[1:]))), shape_of(indices)
    )


def _coordinates(call: Call, position: int) -> X:
    """Batched coordinates, each with its item's number first."""
    indices = call.each(position)
    if call.rank(position) == 0 or not indices._dims[-1]:
        raise NoRule
    return raw.ConcatV2([_item_numbers(call, indices[..., :1]), indices], -1)


@rule("GatherNd")
def _gather_nd(call: Call) -> Any:
    return call.again(call.inputs[0], _coordinates(call, 1) if call.batched[0] else call.inputs[1])


@rule("ScatterNd")
def _scatter_nd(call: Call) -> Any:
    shape = call.shared(2)
    return call.again(_coordinates(call, 0), call.each(1), raw.Cast(_joined([call.count], shape), DstT=shape.dtype))


@rule("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def _tensor_scatter(call: Call) -> Any:
    return call.again(call.each(0), _coordinates(call, 1), call.each(2))


@rule("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def _segments(call: Call) -> Any:
    segments, ids = _int32(call.shared(2)), _int32(call.each(1))
    total = call.count * segments
    # An id that is out of range must stay so, and not reach into another item.
    ids = raw.SelectV2(ids < 0, ids, raw.SelectV2(ids < segments, ids + _item_numbers(call, ids) * segments, total))
    result = call.again(call.each(0), ids, total)
    return raw.Reshape(result, _joined([call.count, segments], shape_of(result)[1:]))


@rule("RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal")
def _random(call: Call) -> Any:
    return call.again(_joined([call.count], call.shared(0)), *call.others())
