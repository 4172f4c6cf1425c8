"""Pooling over a random grid whose cells differ in size by one."""

import functools
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes
from headrace.core.errors import Fault, UnimplementedError
from headrace.core.registry import REQUIRED, raw
from headrace.core.storage import VariableStorage
from headrace.ops import random
from headrace.ops.declare import X, dimensions, integers, need_rank, need_shape, op, shape_of
from headrace.ops.kernels import kernel_when_hot

_TYPES = dtypes.INDICES | {dtypes.float32, dtypes.float64}
_LINES = "row_pooling_sequence: int64, col_pooling_sequence: int64"


@functools.lru_cache(256)
def _pooled_sizes(shape: Any, ratios: Any) -> Any:
    return tuple([size and math.floor(np.float32(size) / np.float32(ratio)) for size, ratio in zip(shape, ratios)])


def _pooled_shape(x: X, _: X, *, pooling_ratio: Any, **attrs: Any) -> Any:
    need_rank(x, 4, "value")
    if len(pooling_ratio) != 4 or not all(ratio >= 1 for ratio in pooling_ratio):
        raise Fault(f"pooling_ratio must be four numbers of 1 or more, not {list(pooling_ratio)}")
    if (pooling_ratio[0], pooling_ratio[3]) != (1, 1):
        raise Fault("the batch and the channels cannot be pooled", running=UnimplementedError)
    sizes = _pooled_sizes(x.shape, pooling_ratio)
    if 0 in sizes[1:3]:
        raise Fault(f"pooling_ratio {list(pooling_ratio)} leaves nothing of shape {x.shape}")
    return sizes, *[(size and size + 1,) for size in sizes[1:3]]


def _grid_lines(extent: int, count: int, stream: X, pseudo_random: bool) -> X:
    """Where each of `count` cells starts, and the end of the last (Graham, arXiv:1412.6071)."""
    narrow, wide_cells = divmod(extent, count)
    if not wide_cells:
        return np.arange(count + 1) * narrow
    if not pseudo_random:
        widths = np.array([0] + [narrow + 1] * wide_cells + [narrow] * (count - wide_cells))
        random.shuffle_integers(*random.reserve(stream, math.ceil(count / 4)), widths[1:])
        return np.add.accumulate(widths)
    ratio = extent / count
    limit = min((narrow + 2) / ratio - 1, (extent + 1 - narrow) / ratio - (count - 1))
    offset = random.uniform(*random.reserve(stream, 1), (), dtypes.float64) * limit
    return np.concatenate([[0], np.ceil(ratio * (np.arange(1, count) + offset)).astype(np.int64) - 1, [extent]])


def _cells(shape: Any, rows: X, columns: X, overlapping: bool) -> tuple[X, X]:
    """Each grid cell's positions in the flat image, and which of them count, as [row, column, position]."""
    places, counted = [], []
    for lines, extent in zip((rows, columns), shape[1:3]):
        if len(lines) < 2 or lines[0] < 0 or lines[-1] > extent or (lines[1:] <= lines[:-1]).any():
            raise Fault(f"a pooling sequence must rise within [0, {extent}], but is {lines}")
        ends = np.minimum(lines[1:] + overlapping, extent)[:, None]
        along = lines[:-1, None] + np.arange((ends - lines[:-1, None]).max())
        places.append(np.minimum(along, ends - 1))
        counted.append(along < ends)
    grid = len(rows) - 1, len(columns) - 1, -1
    return (
        (places[0][:, None, :, None] * shape[2] + places[1][:, None]).reshape(grid),
        (counted[0][:, None, :, None] & counted[1][:, None]).reshape(grid),
    )


def _gathered(x: X, places: X) -> X:
    return x.reshape(x.shape[0], x.shape[1] * x.shape[2], x.shape[3]).take(places, 1)


@kernel_when_hot
def _pooled(x: X, *grid: X, sizes: tuple[int, int], largest: bool, overlapping: bool) -> X:
    """Pools the rows of the grid, then its columns. No cell is larger than `sizes`."""
    counts = []
    for axis, size, lines in zip((1, 2), sizes, grid):
        starts, ends = (a.narrow(lines, 0, first, lines.size - 1) for first in (0, 1))
        ends = a.minimum(ends + int(overlapping), x.shape[axis])
        counts.append(a.reshape(ends - starts, (starts.size,) + (1,) * (3 - axis)))
        whole, x = x, a.take(x, starts, axis)
        for step in range(1, size):
            part = a.take(whole, a.minimum(starts + step, ends - 1), axis)
            x = a.maximum(x, part) if largest else x + a.select(counts[-1] > step, part, 0)
    exact = x.dtype if x.dtype.kind == "f" else a.FLOAT64
    return x if largest else a.cast(x, exact) / a.cast(counts[0] * counts[1], exact)


def _pool(largest: bool, x: X, stream: X, **attrs: Any) -> Any:
    if attrs["deterministic"]:  # the op's own stream never moves on
        stream = VariableStorage(dtypes.uint64, (3,), stream.read())
    counts = _pooled_sizes(x.shape, attrs["pooling_ratio"])[1:3]
    lines = [_grid_lines(*sizes, stream, attrs["pseudo_random"]) for sizes in zip(x.shape[1:], counts)]
    options = {"largest": largest, "overlapping": bool(attrs["overlapping"])}
    sizes = tuple([-(-size // count) + options["overlapping"] for size, count in zip(x.shape[1:], counts)])
    return _pooled(x, *lines, sizes=sizes, **options), *lines


def _gradient(largest: bool, node: Any, dy: X, *_: X) -> Any:
    x, (y, *lines), overlapping = node.inputs[0], node.outputs, node.attrs["overlapping"]
    if largest:
        return (raw.FractionalMaxPoolGrad(x, y, dy, *lines, overlapping=overlapping),)
    return (raw.FractionalAvgPoolGrad(shape_of(x, dtypes.int64), dy, *lines, overlapping=overlapping),)


for _kind in ("Max", "Avg"):
    op(
        f"Fractional{_kind}Pool",
        f"value: T, _stream: resource -> output: T, {_LINES}",
        _pooled_shape,
        functools.partial(_gradient, _kind == "Max"),
        attrs={"pooling_ratio": REQUIRED}
        | dict.fromkeys(["pseudo_random", "overlapping", "deterministic"], False)
        | {"seed": 0, "seed2": 0},
        T=_TYPES,
        host=True,
        stateful=True,
        hidden=lambda name, attrs: (random.own_stream if attrs["deterministic"] else random.stream_for)(name, attrs),
    )(functools.partial(_pool, _kind == "Max"))


def _grad_shape(shape: Any, dy: X, rows: X, columns: X, **_: Any) -> Any:
    shape = dimensions(integers(list(shape) if type(shape) is tuple else shape, "the input's shape", 4)) or ()
    for lines in (rows, columns):
        need_rank(lines, 1, "a pooling sequence")
    counts = [lines.shape[0] and lines.shape[0] - 1 for lines in (rows, columns)]
    need_shape(dy, (shape[0], *counts, shape[3]), "out_backprop")
    return shape


def _summed_at(places: X, shares: X, shape: Any) -> X:
    """An image that holds `shares[batch, row, column, position, channel]` at `places`."""
    batch, height, width, channels = shape
    flat = (a.positions((batch, *shares.shape[1:]), 0) * (height * width) + places) * channels + np.arange(channels)
    return np.bincount(flat.ravel(), shares.ravel(), math.prod(shape)).reshape(shape)


@op(
    "FractionalMaxPoolGrad",
    f"orig_input: T, orig_output: T, out_backprop: T, {_LINES} -> output: T",
    lambda x, y, *rest, **_: _grad_shape(x.shape, *rest),
    T=_TYPES,
    host=True,
)
def _max_grad(x: X, y: X, dy: X, rows: X, columns: X, *, overlapping: bool = False) -> X:
    places, _ = _cells(x.shape, rows, columns, overlapping)
    winners = np.take_along_axis(places[None, ..., None], _gathered(x, places).argmax(3, keepdims=True), 3)
    return _summed_at(winners, dy[:, :, :, None], x.shape)


@op(
    "FractionalAvgPoolGrad",
    f"orig_input_tensor_shape: int64!, out_backprop: T, {_LINES} -> output: T",
    _grad_shape,
    T=_TYPES,
    host=True,
)
def _average_grad(shape: Any, dy: X, rows: X, columns: X, *, overlapping: bool = False) -> X:
    places, counted = _cells(shape, rows, columns, overlapping)
    shares = dy / counted.sum(2, keepdims=True)
    return _summed_at(places[..., None], shares[:, :, :, None] * counted[..., None], shape)
