"""Mirroring, rolling and reversing parts of axes, and flat positions as coordinates."""

from typing import Any

from headrace.compiler import arrays as a
from headrace.core.dtypes import INDICES, NUMBERS
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape, is_known, normalize_axis
from headrace.ops.declare import X, integers, need_choice, need_rank, need_shape, no_work, op
from headrace.ops.dispatch import Traced
from headrace.ops.layout import pad_shape

_PADDED = "input: T, paddings: Tpaddings! -> output: T"

_LARGE_ROLL = 1 << 13  # elements


def _mirror_shape(x: X, paddings: Any, *, mode: str) -> Shape:
    need_choice(mode, "mode", "REFLECT", "SYMMETRIC")
    shape = pad_shape(x, paddings)
    for extent, pair in zip(x.shape, paddings):
        if is_known((extent, *pair)) and max(pair) > max(extent - (mode == "REFLECT"), 0):
            raise Fault(f"an axis of size {extent} has too few cells to mirror for the padding {pair}")
    return shape


@op(
    "MirrorPad",
    _PADDED,
    _mirror_shape,
    lambda node, dy: (raw.MirrorPadGrad(dy, node.inputs[1], mode=node.attrs["mode"]),),
    Tpaddings=INDICES,
    exact=True,
)
def _mirror(x: X, paddings: list[Any], *, mode: str) -> X:
    skip = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(paddings):
        head, tail = (
            a.narrow(x, axis, before - 1 + skip, before, -1),
            a.narrow(x, axis, x.shape[axis] - 1 - skip, after, -1),
        )
        x = a.concat([head, x, tail], axis) if before or after else x
    return x


def _folded_shape(x: X, paddings: Any, *, mode: str) -> Shape:
    pad_shape(x, paddings)
    inner = [extent - sum(pair) if is_known((extent, *pair)) else None for extent, pair in zip(x.shape, paddings)]
    _mirror_shape(Traced(tuple(inner)), paddings, mode=mode)
    return tuple(inner)


@op(
    "MirrorPadGrad",
    _PADDED,
    _folded_shape,
    lambda node, dy: (raw.MirrorPad(dy, node.inputs[1], mode=node.attrs["mode"]),),
    T=NUMBERS,
    Tpaddings=INDICES,
    widen=True,
)
def _fold(x: X, paddings: list[Any], *, mode: str) -> X:
    skip = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(paddings):
        whole, extent = x, x.shape[axis] - before - after
        x = a.narrow(whole, axis, before, extent)
        for last, size, place in ((before - 1, before, skip), (whole.shape[axis] - 1, after, extent - skip - after)):
            if size:
                x = x + a.pad(a.narrow(whole, axis, last, size, -1), a.replaced((0,) * x.ndim, axis, place), x.shape)
    return x


def _rolled_rows(x: X, shift: X) -> X:
    """Chooses between two slices, which a kernel reads as whole vectors where a gather would go cell by cell."""
    axis, extent = x.ndim - 1, x.shape[-1]
    padded = a.pad(x, [0] * axis + [extent], (*x.shape[:-1], 3 * extent))
    head, rest = (a.take(a.windows(padded, axis, extent), n * extent - shift, axis) for n in (2, 1))
    return a.select(a.iota(extent) < shift, head, rest)


def _roll_shape(x: X, shifts: X, axes: Any) -> Shape:
    need_rank(x, 1, "input", or_more=True)
    if axes is not None:
        need_shape(shifts, (len(integers(axes, "axis")),) if type(axes) is list else (), "shift")
    for axis in axes if type(axes) is list else [axes]:
        if x.shape is not None and axis is not None:
            normalize_axis(int(axis), len(x.shape))
    return x.shape


@op(
    "Roll",
    "input: T, shift: Tshift, axis: Taxis! -> output: T",
    _roll_shape,
    lambda node, dy: (raw.Roll(dy, -node.inputs[1], node.inputs[2]),),
    Tshift=INDICES,
    Taxis=INDICES,
    work=no_work,
    exact=True,
    partial=True,
)
def _roll(x: X, shifts: X, axes: Any) -> X:
    shifts = a.cast(a.reshape(shifts, (shifts.size,)), a.INT64)
    axes = [int(axis) % x.ndim for axis in (axes if type(axes) is list else [axes])]
    for number, axis in sorted(enumerate(axes), key=lambda pair: -pair[1]):  # rows first, while they are contiguous
        extent, shift = x.shape[axis], a.elements(shifts)[number]
        if extent and isinstance(shift, int):
            kept = extent - shift % extent
            x = a.concat([a.narrow(x, axis, kept, extent - kept), a.narrow(x, axis, 0, kept)], axis)
        elif extent and axis == x.ndim - 1 and x.size >= _LARGE_ROLL:
            x = _rolled_rows(x, a.pick(shifts, 0, number) % extent)
        elif extent:
            sources = a.iota(extent) - a.pick(shifts, 0, number) % extent
            x = a.take(x, a.select(sources < 0, sources + extent, sources), axis)
    return x


def _sequence_shape(x: X, lengths: X, *, seq_dim: int, batch_dim: int) -> Shape:
    need_rank(lengths, 1, "seq_lengths")
    if x.shape is not None:
        if seq_dim == batch_dim or not (0 <= seq_dim < len(x.shape) and 0 <= batch_dim < len(x.shape)):
            raise Fault(f"seq_dim {seq_dim} and batch_dim {batch_dim} must be two axes of shape {x.shape}")
        need_shape(lengths, (x.shape[batch_dim],), "seq_lengths")
    return x.shape


def _sequence_gradient(node: Any, dy: X) -> Any:
    return (raw.ReverseSequence(dy, node.inputs[1], seq_dim=node.attrs["seq_dim"], batch_dim=node.attrs["batch_dim"]),)


@op(
    "ReverseSequence",
    "input: T, seq_lengths: Tlen -> output: T",
    _sequence_shape,
    _sequence_gradient,
    Tlen=INDICES,
    exact=True,
    partial=True,
)
def _reverse_sequence(x: X, lengths: X, *, seq_dim: int, batch_dim: int = 0) -> X:
    order = [batch_dim, seq_dim, *[axis for axis in range(x.ndim) if axis not in (batch_dim, seq_dim)]]
    x = a.transpose(x, order)
    count, steps = x.shape[:2]
    a.require_in_range(lengths, steps + 1, "length")
    lengths, times = a.expand(a.cast(lengths, a.INT64), 1), a.iota(steps)
    sources = a.expand(a.iota(count) * steps, 1) + a.select(times < lengths, lengths - 1 - times, times)
    reversed_rows = a.take(a.reshape(x, (count * steps, *x.shape[2:])), sources)
    return a.transpose(reversed_rows, [order.index(axis) for axis in range(x.ndim)])


def _unravel_shape(indices: X, dims: X) -> Shape:
    need_rank(dims, 1, "dims")
    if len(indices.shape) > 1 or dims.shape == (0,):
        raise Fault(f"indices {indices.shape} must be a scalar or a vector, and dims {dims.shape} not empty")
    return dims.shape + indices.shape


@op("UnravelIndex", "indices: Tidx, dims: Tidx -> output: Tidx", _unravel_shape, Tidx=INDICES, exact=True)
def _unravel(indices: X, dims: X) -> X:
    a.require(dims > 0, dims, lambda size: Fault(f"dims must be positive, but one is {size}"))
    rest, coordinates = indices, []
    for axis in reversed(range(int(dims.shape[0]))):
        coordinates.append(rest % a.pick(dims, 0, axis))
        rest = rest // a.pick(dims, 0, axis)
    a.require(a.equal(rest, 0), indices, lambda index: Fault(f"index {index} is outside a tensor of shape dims"))
    return a.stack(coordinates[::-1])
