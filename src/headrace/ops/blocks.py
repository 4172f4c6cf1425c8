"""Moving blocks of cells between the spatial axes and the batch or the channels."""

import functools
import math
from typing import Any

from headrace.compiler import arrays as a
from headrace.core import shapes
from headrace.core.dtypes import INDICES
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, dimensions, integers, need_rank, op
from headrace.ops.windows import Layout, framed


def _interleaved(first: Any, second: Any) -> list[Any]:
    return [item for pair in zip(first, second) for item in pair]


def _part(size: Any, divisor: Any, what: str) -> Any:
    if size is None or divisor is None:
        return None
    if size % divisor != 0:
        raise Fault(f"{what} is {size}, which is not a multiple of {divisor}")
    return size // divisor


def _at_least_two(block_size: int) -> list[int]:
    if block_size < 2:
        raise Fault(f"block_size must be at least 2, not {block_size}")
    return [block_size] * 2


def _margins(x: X, block: Any, pairs: Any) -> list[Any]:
    """The padding or cropping of each spatial axis, summed over its two ends."""
    need_rank(x, len(integers(block, "block_shape")) + 1, "input", or_more=True)
    if any(size is not None and size < 1 for size in block):
        raise Fault(f"block_shape {block} must be positive")
    pairs = [[None, None]] * len(block) if pairs is None else pairs
    if type(pairs) is not list or len(pairs) != len(block):
        raise Fault(f"there must be a pair of margins for each size of {block}, not {pairs}")
    pairs = [dimensions(integers(pair, "a pair of margins", 2), "the margin") or () for pair in pairs]
    return [None if None in pair else sum(pair) for pair in pairs]


def _to_batch_shape(x: X, block: Any, paddings: Any) -> shapes.Shape:
    if x.shape is None or block is None:
        return x.shape and (None,) * len(x.shape)
    sizes = [
        None if None in (extent, margin) else _part(extent + margin, size, "a padded size")
        for margin, extent, size in zip(_margins(x, block, paddings), x.shape[1:], block)
    ]
    return dimensions([shapes.product([x.shape[0], *block]), *sizes, *x.shape[len(block) + 1 :]])


def _to_batch(x: X, block: Any, paddings: Any) -> X:
    n, shape = len(block), _to_batch_shape(x, block, paddings) or ()
    counts = shape[1 : n + 1]
    x = framed(x, [pair[0] for pair in paddings], [count * size for count, size in zip(counts, block)])
    x = a.reshape(x, (x.shape[0], *_interleaved(counts, block), math.prod(shape[n + 1 :])))
    return a.reshape(a.transpose(x, [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n + 2, 2)]), shape)


def _to_space_shape(x: X, block: Any, crops: Any) -> shapes.Shape:
    if x.shape is None or block is None:
        return x.shape and (None,) * len(x.shape)
    sizes = [
        None if None in (extent, size, margin) else extent * size - margin
        for margin, extent, size in zip(_margins(x, block, crops), x.shape[1:], block)
    ]
    batch = _part(x.shape[0], shapes.product(block), "the batch size")
    return dimensions([batch, *sizes, *x.shape[len(block) + 1 :]], "the cropped shape")


def _to_space(x: X, block: Any, crops: Any) -> X:
    n, shape = len(block), _to_space_shape(x, block, crops) or ()
    counts, rest = x.shape[1 : n + 1], shape[n + 1 :]
    x = a.reshape(x, (*block, shape[0], *counts, math.prod(rest)))
    x = a.transpose(x, [n, *_interleaved(range(n + 1, 2 * n + 1), range(n)), 2 * n + 1])
    x = a.reshape(x, (shape[0], *[count * size for count, size in zip(counts, block)], *rest))
    return framed(x, [-pair[0] for pair in crops], shape[1 : n + 1])


def _undone_by(name: str, node: Any, dy: X) -> Any:
    attrs = {attr: node.attrs[attr] for attr in ("block_size", "data_format") if attr in node.attrs}
    return (getattr(raw, name)(dy, *node.inputs[1:], **attrs),)


def _square(function: Any, x: X, margins: Any, *, block_size: int) -> Any:
    need_rank(x, 4, "input")
    return function(x, _at_least_two(block_size), margins)


for _name, _inverse, _margin, _type, _rule, _body in [
    ("SpaceToBatch", "BatchToSpace", "paddings", "Tpaddings", _to_batch_shape, _to_batch),
    ("BatchToSpace", "SpaceToBatch", "crops", "Tidx", _to_space_shape, _to_space),
]:
    op(
        f"{_name}ND",
        f"input: T, block_shape: Tblock_shape!, {_margin}: T{_margin}! -> output: T",
        _rule,
        functools.partial(_undone_by, f"{_inverse}ND"),
        partial=True,
        exact=True,
        **{"Tblock_shape": INDICES, f"T{_margin}": INDICES},
    )(_body)
    op(
        _name,
        f"input: T, {_margin}: {_type}! -> output: T",
        functools.partial(_square, _rule),
        functools.partial(_undone_by, _inverse),
        partial=True,
        exact=True,
        **{_type: INDICES},
    )(functools.partial(_square, _body))


def _depth_shape(to_depth: bool, x: X, *, block_size: int, data_format: str) -> shapes.Shape:
    need_rank(x, 4, "input")
    layout, cells = Layout.of(data_format, 2), math.prod(_at_least_two(block_size))
    batch, *sizes, channels = layout.last(x.shape or (None,) * 4)
    if to_depth:
        sizes = [_part(size, block_size, "a spatial size") for size in sizes]
        return layout.shape(batch, sizes, shapes.product([channels, cells]))
    sizes = [shapes.product([size, block_size]) for size in sizes]
    return layout.shape(batch, sizes, _part(channels, cells, "the number of channels"))


def _move_depth(to_depth: bool, x: X, *, block_size: int, data_format: str = "NHWC") -> X:
    layout, n = Layout.of(data_format, 2), block_size
    shape = layout.last(_depth_shape(to_depth, x, block_size=n, data_format=data_format) or ())
    batch, height, width, deep = shape if to_depth else layout.last(x.shape)
    x = a.reshape(layout.inward(x), (batch, height, *((n, width) if to_depth else (width, n)), deep // n))
    return layout.outward(a.reshape(a.transpose(x, [0, 1, 3, 2, 4]), shape))


for _name, _inverse in [("SpaceToDepth", "DepthToSpace"), ("DepthToSpace", "SpaceToDepth")]:
    op(
        _name,
        "input: T -> output: T",
        functools.partial(_depth_shape, _name == "SpaceToDepth"),
        functools.partial(_undone_by, _inverse),
        partial=True,
        exact=True,
    )(functools.partial(_move_depth, _name == "SpaceToDepth"))
