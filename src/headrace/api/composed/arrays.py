"""Other spellings of ops on dense tensors and variables."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api import creation, fourier, indexing
from headrace.api.parts import blank, cast, count_to, join, require, take
from headrace.core import dtypes
from headrace.core.dtypes import COMPLEX, FLOATS, INDICES, NUMBERS, REALS, DType
from headrace.core.errors import Fault
from headrace.core.registry import OPS, raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, composed, integers, shape_of, static

composed("AccumulateNV2", "inputs: N*T -> sum: T", T=NUMBERS)(
    lambda inputs, *, shape: raw.EnsureShape(raw.AddN(inputs), shape=shape)
)
composed("ParallelConcat", "values: N*T -> output: T")(
    lambda values, *, shape: raw.EnsureShape(join(values), shape=shape)
)
composed("Empty", "shape: int32! -> output: dtype")(lambda shape, *, dtype, init=False: raw.Fill(shape, blank(dtype)))
composed("CheckNumericsV2", "tensor: T -> output: T", T=FLOATS)(
    lambda x, *, message: raw.CheckNumerics(x, message=message)
)
composed("DebugGradientIdentity", "input: T -> output: T")(lambda x: raw.Identity(x))
composed("DisableCopyOnRead", "resource: resource -> ")(lambda handle: None)  # reads never copy here
composed("Reverse", "tensor: T, dims: bool! -> output: T")(
    lambda x, dims: raw.ReverseV2(
        x, [axis for axis, flag in enumerate(integers(static(dims, "dims"), "dims", x.ndim)) if flag]
    )
)
composed("TopK", "input: T -> values: T, indices: int32", T=REALS)(
    lambda x, *, k, sorted=True: raw.TopKV2(x, k, sorted=sorted)
)
composed("InTopK", "predictions: float32, targets: T -> precision: bool", T=INDICES)(
    lambda x, targets, *, k: raw.InTopKV2(x, targets, cast(k, targets.dtype))
)
composed("DeviceIndex", " -> index: int32")(
    lambda *, device_names: creation.constant([*device_names, "CPU"].index("CPU"))
)


@composed("XlaDynamicSlice", "input: T, start_indices: Tindices, size_indices: Tindices -> output: T", Tindices=INDICES)
def _clamped_slice(x: X, starts: X, sizes: X) -> X:
    return raw.Slice(x, raw.Minimum(raw.Maximum(starts, 0), shape_of(x, starts.dtype) - sizes), sizes)


@composed("FakeParam", " -> output: dtype")
def _unused_value(*, dtype: DType, shape: Shape) -> X:
    """Stands in one branch for what only the other computes."""
    if not dtype.is_numpy_compatible:
        return raw.OptionalNone()
    return raw.Fill([size or 0 for size in shape or ()], blank(dtype))


@composed("ToBool", "input: T -> output: bool")
def _to_bool(x: X) -> X:
    """A scalar's truth, and for other ranks whether there are elements."""
    nonzero = raw.Any(raw.NotEqual(raw.Reshape(x, [-1]), blank(x.dtype)), 0)
    return raw.SelectV2(raw.Equal(raw.Rank(x), 0), nonzero, raw.Size(x) > 0)


@composed("ApproxTopK", "input: T -> values: T, indices: int32", T=FLOATS)
def _approx_top_k(
    x: X,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> Any:
    return indexing.approx_top_k(x, k, reduction_dimension, recall_target, is_max_k)


@composed("ConcatOffset", "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type", shape_type=INDICES)
def _concat_offsets(axis: X, sizes: list[X]) -> Any:
    rank = raw.Size(sizes[0])
    along = cast(raw.Equal(count_to(rank), axis % rank), sizes[0].dtype)
    return raw.Unpack(raw.Cumsum(raw.Pack(sizes) * along, 0, exclusive=True), num=len(sizes))


def _axes_in(formats: str, of: str) -> list[int]:
    if sorted(formats) != sorted(of) or len(set(of)) != len(of) or len(of) not in (4, 5):
        raise Fault(f"the formats {formats!r} and {of!r} must name the same four or five axes")
    return [formats.index(axis) for axis in of]


@composed("DataFormatDimMap", "x: T -> y: T", T=INDICES)
def _mapped_axes(axes: X, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> X:
    return take(cast(_axes_in(dst_format, src_format), axes.dtype), axes % len(src_format))


@composed("DataFormatVecPermute", "x: T -> y: T", T=INDICES)
def _permuted_sizes(sizes: X, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> X:
    order = _axes_in(src_format, dst_format)
    if sizes._dims and sizes._dims[0] == len(order) - 2:
        spatial = [axis for axis in src_format if axis not in "NC"]
        order = [spatial.index(axis) for axis in dst_format if axis in spatial]
    return take(sizes, order)


# Products

_FACTORS = OPS["BatchMatMulV2"].types["T"]


def _product(x: X, y: X, *, adj_x: bool = False, adj_y: bool = False, grad_x: bool = False, grad_y: bool = False) -> X:
    return raw.BatchMatMulV2(x, y, adj_x=adj_x, adj_y=adj_y)


composed("BatchMatMul", "x: T, y: T -> output: T", T=_FACTORS)(_product)


@composed("BatchMatMulV3", "x: Ta, y: Tb -> output: Tout", Ta=NUMBERS, Tb=NUMBERS, Tout=_FACTORS)
def _mixed_product(
    x: X, y: X, *, Tout: DType, adj_x: bool = False, adj_y: bool = False, grad_x: bool = False, grad_y: bool = False
) -> X:
    return _product(cast(x, Tout), cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


_SINGLE = frozenset({dtypes.float32, dtypes.bfloat16})


@composed("SparseMatMul", "a: Ta, b: Tb -> product: float32", Ta=_SINGLE, Tb=_SINGLE)
def _mostly_zero_product(
    x: X,
    y: X,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> X:
    return raw.MatMul(
        cast(x, dtypes.float32), cast(y, dtypes.float32), transpose_a=transpose_a, transpose_b=transpose_b
    )


# Updates


def _rows_changed(kind: str, x: X, rows: X, values: X) -> X:
    return getattr(raw, f"TensorScatter{kind}")(x, raw.ExpandDims(rows % raw.Maximum(shape_of(x)[0], 1), 1), values)


for _kind in "Add", "Sub", "Update":
    composed(f"Inplace{_kind}", "x: T, i: int32, v: T -> y: T", T=dtypes.ANY if _kind == "Update" else NUMBERS)(
        functools.partial(_rows_changed, _kind)
    )
composed(
    "ScatterNdNonAliasingAdd", "input: T, indices: Tindices, updates: T -> output: T", T=NUMBERS, Tindices=INDICES
)(lambda *inputs: raw.TensorScatterAdd(*inputs))
composed("ResourceGatherNd", "resource: resource, indices: Tindices -> output: dtype", Tindices=INDICES)(
    lambda handle, indices, *, dtype: raw.GatherNd(raw.ReadVariableOp(handle, dtype=dtype), indices)
)


@composed(
    "ResourceScatterDiv", "resource: resource, indices: Tindices, updates: dtype -> ", dtype=NUMBERS, Tindices=INDICES
)
def _divide_rows(handle: X, indices: X, updates: X) -> Any:
    rows = raw.ResourceGather(handle, indices, dtype=updates.dtype)
    updates = raw.BroadcastTo(updates, raw.Shape(rows))
    divisors = raw.UnsortedSegmentProd(updates, indices, raw.VariableShape(handle)[0])
    return raw.ResourceScatterUpdate(handle, indices, raw.Div(rows, take(divisors, indices)))


_BOUNDS = "begin: Index!, end: Index!, strides: Index!, value: T"
_MASKS = dict.fromkeys(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0)


@composed("TensorStridedSliceUpdate", f"input: T, {_BOUNDS} -> output: T", attrs=_MASKS, Index=INDICES)
def _slice_replaced(whole: X, begin: X, end: X, strides: X, value: X, **masks: int) -> X:
    bounds, shape = (begin, end, strides), raw.Shape(whole, out_type=begin.dtype)
    part = raw.BroadcastTo(value, raw.Shape(raw.StridedSlice(whole, *bounds, **masks)))
    inside = raw.StridedSliceGrad(shape, *bounds, raw.Fill(raw.Shape(part), True), **masks)
    return raw.SelectV2(inside, raw.StridedSliceGrad(shape, *bounds, part, **masks), whole)


@composed("ResourceStridedSliceAssign", f"ref: resource, {_BOUNDS} -> ", attrs=_MASKS, Index=INDICES)
def _assign_slice(handle: X, *inputs: X, **masks: int) -> Any:
    whole = raw.ReadVariableOp(handle, dtype=inputs[-1].dtype)
    return raw.AssignVariableOp(handle, _slice_replaced(whole, *inputs, **masks))


# Segments


def _sorted_segments(kind: str, data: X, ids: X, count: X) -> X:
    ordered = raw.All(ids[1:] >= ids[:-1], 0)
    require(ordered & (ids >= 0) & (ids < cast(count, ids.dtype)), "segment_ids must rise from 0 to below", count)
    return getattr(raw, f"UnsortedSegment{kind}")(data, ids, count)


for _kind in "Sum", "Prod", "Max", "Min":
    composed(
        f"Segment{_kind}V2",
        "data: T, segment_ids: Tindices, num_segments: Tnumsegments! -> output: T",
        T=NUMBERS if _kind in ("Sum", "Prod") else REALS,
        Tindices=INDICES,
        Tnumsegments=INDICES,
    )(functools.partial(_sorted_segments, _kind))

# Fourier transforms

_SAMPLES = frozenset({dtypes.float32, dtypes.float64})
_AXES = "fft_length: int32!, axes: int32!"


def _transformed(transform: Callable[..., X], x: X, lengths: X, axes: X) -> X:
    return transform(x, lengths, axes)


for _name, _transform in {"FFTND": fourier.fftnd, "IFFTND": fourier.ifftnd}.items():
    composed(_name, f"input: Tcomplex, {_AXES} -> output: Tcomplex", Tcomplex=COMPLEX)(
        functools.partial(_transformed, _transform)
    )
composed("RFFTND", f"input: Treal, {_AXES} -> output: Tcomplex", Treal=_SAMPLES, Tcomplex=COMPLEX)(
    lambda *inputs, Tcomplex=dtypes.complex64: cast(fourier.rfftnd(*inputs), Tcomplex)
)
composed("IRFFTND", f"input: Tcomplex, {_AXES} -> output: Treal", Treal=_SAMPLES, Tcomplex=COMPLEX)(
    lambda *inputs, Treal=dtypes.float32: cast(fourier.irfftnd(*inputs), Treal)
)
