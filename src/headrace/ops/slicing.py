"""Slices, whose starts may be run-time values."""

import functools
import math
from typing import Any, NamedTuple

from headrace.compiler import arrays as a
from headrace.compiler.ir import Value
from headrace.core import shapes
from headrace.core.dtypes import INDICES
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.core.static_values import constant_value
from headrace.ops.declare import X, dimensions, integers, need_rank, need_shape, no_work, op, shape_of, zeros_like


class _Cut(NamedTuple):
    """What is kept of one axis."""

    start: Any
    size: Any
    step: Any = 1


def _settled(*values: Any) -> None:
    if any(type(value) is Value for value in values):
        raise a.NeedsValue


def _apply(x: X, cuts: list[_Cut]) -> X:
    fixed = [_Cut(0, extent) if type(cut.start) is Value else cut for cut, extent in zip(cuts, x.shape)]
    x = a.strided(x, *zip(*fixed)) if cuts else x
    for axis, cut in enumerate(cuts):
        if type(cut.start) is Value:
            x = a.narrow(x, axis, cut.start, cut.size)
    return x


def _written_over(x: X, axis: int, start: X, part: X) -> X:
    """`x` with `part` in place of its slice along `axis` from the run-time `start`."""
    rows = a.cast(start, a.INT64) + a.iota(part.shape[axis])
    return a.move_axis(a.scatter(a.move_axis(x, axis, 0), rows, a.move_axis(part, axis, 0)), 0, axis)


def _in_zeros(part: X, cuts: list[_Cut], shape: list[Any]) -> X:
    """Zeros of `shape`, with `part` where the cuts would take it from."""
    part = a.reverse(part, [axis for axis, cut in enumerate(cuts) if cut.step < 0])
    moving = [axis for axis, cut in enumerate(cuts) if type(cut.start) is Value]
    lows = [0 if axis in moving else cut.start + min(cut.step, 0) * (cut.size - 1) for axis, cut in enumerate(cuts)]
    padded_shape = [part.shape[axis] if axis in moving else extent for axis, extent in enumerate(shape)]
    part = a.pad(part, lows, padded_shape, 0, [abs(cut.step) for cut in cuts])
    for axis in moving:
        part = _written_over(
            a.full(a.replaced(part.shape, axis, shape[axis]), 0, part.dtype), axis, cuts[axis].start, part
        )
    return part


def _slice_cuts(shape: Any, begin: Any, size: Any) -> list[_Cut]:
    cuts = []
    for extent, start, count in zip(shape, integers(begin, "begin", len(shape)), integers(size, "size", len(shape))):
        _settled(count)
        if count == -1:
            _settled(start)
            count = None if extent is None or start is None else extent - start
        if type(start) is Value:
            a.require_in_range(start, extent - count + 1, "the slice's start")
        lowest = 0 if start is None or type(start) is Value else start
        if lowest < 0 or (count is not None and (count < 0 or (extent is not None and lowest + count > extent))):
            raise Fault(f"a slice of size {size} from {begin} does not fit in shape {shape}")
        cuts.append(_Cut(start, count))
    return cuts


def _slice_shape(x: X, begin: Any, size: Any) -> Shape:
    lengths = [len(part) for part in (x.shape, begin, size) if isinstance(part, list | tuple)]
    if not lengths:
        return None
    unknown = [None] * lengths[0]
    return tuple(
        [cut.size for cut in _slice_cuts(*[unknown if part is None else part for part in (x.shape, begin, size)])]
    )


def _slice_gradient(node: Any, dy: X) -> Any:
    x, begin, _ = node.inputs
    if constant_value(begin) is None:
        return (raw.XlaDynamicUpdateSlice(zeros_like(x), dy, begin),)
    return (raw.Pad(dy, raw.Pack([begin, shape_of(x, begin.dtype) - begin - shape_of(dy, begin.dtype)], axis=1)),)


@op(
    "Slice",
    "input: T, begin: Index!, size: Index! -> output: T",
    _slice_shape,
    _slice_gradient,
    Index=INDICES,
    exact=True,
    dynamic=True,
    partial=True,
    work=no_work,
)
def _slice(x: X, begin: Any, size: Any) -> X:
    return _apply(x, _slice_cuts(x.shape, begin, size))


def _one_index(index: Any, extent: Any, axis: int) -> _Cut:
    if type(index) is Value:
        wide = a.cast(index, a.INT64)
        a.require((wide >= -extent) & (wide < extent), wide, _out_of_range, extent, axis)
        return _Cut(a.select(wide < 0, wide + extent, wide), 1)
    if index is None or extent is None:
        return _Cut(None, 1)
    if not -extent <= index < extent:
        raise _out_of_range(index, extent, axis)
    return _Cut(index + extent if index < 0 else index, 1)


def _out_of_range(index: int, extent: int, axis: int) -> Fault:
    return Fault(f"index {index} is out of range for axis {axis}, which has size {extent}")


_OPEN: Any = object()  # a bound that was left out


def _one_range(begin: Any, end: Any, step: Any, extent: Any) -> _Cut:
    _settled(begin, end, step)
    if step == 0:
        raise Fault("a slice's step cannot be zero")
    if any(part is None for part in (begin, end, step, extent)):
        return _Cut(None, None)
    step = int(step)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(index: Any, default: Any) -> Any:
        return default if index is _OPEN else min(max(index + extent if index < 0 else index, low), high)

    start, stop = (bound(begin, low), bound(end, high)) if step > 0 else (bound(begin, high), bound(end, low))
    return _Cut(start, max(((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step), 0), step)


def _strided_cuts(shape: Any, begin: Any, end: Any, strides: Any, masks: dict[str, int]) -> tuple[list[_Cut], Shape]:
    """A cut for each axis of `shape`, and the result's shape."""
    count = len(integers(begin, "begin"))
    entries = list(zip(begin, integers(end, "end", count), integers(strides, "strides", count)))
    flags = [{name[:-5] for name, mask in masks.items() if mask >> number & 1} for number in range(count)]
    if sum("ellipsis" in flag for flag in flags) > 1:
        raise Fault("an index can hold only one ellipsis")
    spare = len(shape) - sum(not flag & {"ellipsis", "new_axis"} for flag in flags)
    if spare < 0:
        problem = f"there are {len(shape) - spare} indices for a tensor of shape {tuple(shape)}"
        raise Fault(problem, "to pick several elements of one axis, use tf.gather")
    if not any("ellipsis" in flag for flag in flags):
        entries, flags = [*entries, (0, 0, 1)], [*flags, {"ellipsis"}]
    cuts: list[_Cut] = []
    result: list[Any] = []
    for (first, last, step), flag in zip(entries, flags):
        axis = len(cuts)
        if "ellipsis" in flag:
            cuts += [_Cut(0, extent) for extent in shape[axis : axis + spare]]
            result += shape[axis : axis + spare]
        elif "new_axis" in flag:
            result.append(1)
        elif "shrink_axis" in flag:
            cuts.append(_one_index(first, shape[axis], axis))
        else:
            cuts.append(
                _one_range(_OPEN if "begin" in flag else first, _OPEN if "end" in flag else last, step, shape[axis])
            )
            result.append(cuts[-1].size)
    return cuts, tuple(result)


@functools.lru_cache(1024)
def _remembered_cuts(shape: Any, *bounds: tuple[int, ...], **masks: int) -> tuple[list[_Cut], Shape]:
    begin, end, strides = map(list, bounds)
    return _strided_cuts(shape, begin, end, strides, masks)


def _masks(node: Any) -> dict[str, int]:
    return {name: node.attrs[name] for name in _MASKS}


def _strided_slice_gradient(node: Any, dy: X) -> Any:
    x, begin, *rest = node.inputs
    return (raw.StridedSliceGrad(shape_of(x, begin.dtype), begin, *rest, dy, **_masks(node)),)


_MASKS = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
_BOUNDS = "begin: Index!, end: Index!, strides: Index!"


@op(
    "StridedSlice",
    f"input: T, {_BOUNDS} -> output: T",
    lambda x, begin, end, strides, **masks: _strided_cuts(x.shape, begin, end, strides, masks)[1],
    _strided_slice_gradient,
    Index=INDICES,
    attrs=_MASKS,
    exact=True,
    dynamic=True,
    work=no_work,
)
def _strided_slice(x: X, begin: Any, end: Any, strides: Any, **masks: int) -> X:
    if a.compiling():
        cuts, shape = _strided_cuts(x.shape, begin, end, strides, masks)
    else:
        cuts, shape = _remembered_cuts(x.shape, tuple(begin), tuple(end), tuple(strides), **masks)
    return a.reshape(_apply(x, cuts), shape or ())


def _strided_gradient_shape(shape: Any, begin: Any, end: Any, strides: Any, dy: X, **masks: int) -> Shape:
    need_shape(dy, _strided_cuts(dimensions(shape), begin, end, strides, masks)[1], "dy")
    return tuple(shape)


@op(
    "StridedSliceGrad",
    f"shape: Index!, {_BOUNDS}, dy: T -> output: T",
    _strided_gradient_shape,
    lambda node, ddx: (None, None, None, None, raw.StridedSlice(ddx, *node.inputs[1:4], **_masks(node))),
    Index=INDICES,
    attrs=_MASKS,
    exact=True,
    dynamic=True,
)
def _strided_slice_grad(shape: Any, begin: Any, end: Any, strides: Any, dy: X, **masks: int) -> X:
    _settled(*shape)
    cuts, _ = _strided_cuts(shape, begin, end, strides, masks)
    return _in_zeros(a.reshape(dy, [cut.size for cut in cuts]), cuts, shape)


def _update_slice_shape(x: X, update: X, starts: X) -> Shape:
    need_rank(update, len(x.shape), "update")
    need_shape(starts, (len(x.shape),), "indices")
    if any(shapes.is_known(pair) and pair[0] > pair[1] for pair in zip(update.shape, x.shape)):
        raise Fault(f"an update of shape {update.shape} does not fit in shape {x.shape}")
    return x.shape


def _update_slice_gradient(node: Any, dy: X) -> Any:
    x, update, starts = node.inputs
    size = shape_of(update, starts.dtype)
    begin = raw.Minimum(raw.Maximum(starts, 0), shape_of(x, starts.dtype) - size)
    return lambda: raw.XlaDynamicUpdateSlice(dy, raw.ZerosLike(update), starts), lambda: raw.Slice(dy, begin, size)


@op(
    "XlaDynamicUpdateSlice",
    "input: T, update: T, indices: Tindices -> output: T",
    _update_slice_shape,
    _update_slice_gradient,
    Tindices=INDICES,
    exact=True,
)
def _update_slice(x: X, update: X, starts: X) -> X:
    """Starts are clamped so that the update fits."""
    partial = [axis for axis in range(x.ndim) if update.shape[axis] != x.shape[axis]]
    if not partial:
        return update
    rows = a.constant(0, a.INT64)
    for axis in range(partial[-1] + 1):
        start = a.minimum(a.maximum(a.cast(a.pick(starts, 0, axis), a.INT64), 0), x.shape[axis] - update.shape[axis])
        rows = a.expand(rows * x.shape[axis], axis) + (start + a.iota(update.shape[axis]))
    tail = x.shape[partial[-1] + 1 :]
    flat = a.reshape(x, (math.prod(x.shape[: partial[-1] + 1]), *tail))
    return a.reshape(a.scatter(flat, a.reshape(rows, (rows.size,)), a.reshape(update, (rows.size, *tail))), x.shape)
