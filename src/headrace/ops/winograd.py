"""3 x 3 convolutions with fewer products, by Winograd's transforms.

A convolution uses F(2 x 2, 3 x 3): 16 products for four outputs, in place of 36. Its factors are 1 and 1/2 only, so
it rounds about as well as the direct sum, and no input reaches an output that does not depend on it.

Each cell of a filter's gradient depends on whole images, so that uses F(3 x 3, 4 x 4): 36 products in place of 144.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import BUILDING
from headrace.compiler.sizes import Size, ceil_divide, hint
from headrace.ops.declare import X
from headrace.ops.windows import Axis, patches

_MIN_TILES = 32  # with fewer, reading the larger filter takes longer than the products saved
_MIN_CHANNEL_MEAN = 22  # below it, the transforms do
_MIN_CHANNEL_MEAN_IN_BLOCKS = 10
_MIN_PRODUCTS = 1 << 27  # of a convolution, to repay compiling more and longer kernels
_BLOCK_TILES = 48
_MIN_BLOCKS = 12
_MAX_BLOCK_WIDTH = 128  # the mean of the channels times a tile's side; wider products do not wait for memory
_CACHED_ELEMENTS = 1 << 20
_CACHE_WAY = 512  # arrays a multiple of this many elements apart compete for the same few lines
_SIGNS = np.array([[1, 1, 1], [1, -1, -1]], np.float32)  # of the three products behind each of two outputs
_NEAR, _FAR = 0.625, 1.5  # with 0 and their negatives, the points of the larger transform; 1 and 2 round worse


def _applies(x: X, axes: Sequence[Axis]) -> bool:
    program = BUILDING.get()
    if program is None or program.has_cheap_products or x.dtype != a.FLOAT32:
        return False
    if a.narrow_source(x) is not None:
        return False  # the transforms would rule out the CPU's bfloat16 products
    return [(w.size, w.stride, w.dilation) for w in axes] == [(3, 1, 1)] * 2


class _Tiling(NamedTuple):
    """Square tiles of outputs, in blocks of whole rows that each go through all stages while in cache."""

    axes: list[Axis]
    blocks: int
    total: int  # of tiles
    used: float  # the share of their outputs that is wanted
    mean: float  # half the harmonic mean of the two numbers of channels
    is_long: bool

    @staticmethod
    def of(x: X, axes: Sequence[Axis], outputs: Any, side: int) -> "_Tiling":
        tiled = [axis._replace(size=side + 2, stride=side, count=ceil_divide(axis.count, side)) for axis in axes]
        pairs, both = hint(x.shape[-1] * outputs), x.shape[-1] + outputs
        mean = pairs / hint(both)
        # A block of a filter's gradient has sums of its own, which must be few beside its tiles.
        fewest = _BLOCK_TILES if side == 2 else 2 * mean
        blocks = 1
        if mean * side <= _MAX_BLOCK_WIDTH:
            blocks, tiled = _in_blocks(x.shape[0], tiled, (side + 2) ** 2 * both, fewest)
        count, wanted = (hint(x.shape[0] * each[0].count * each[1].count) for each in (tiled, axes))
        return _Tiling(
            tiled, blocks, count, wanted / max(1, count * side**2), mean, 9 * wanted * pairs >= _MIN_PRODUCTS
        )

    @property
    def pays_in_blocks(self) -> bool:
        return self.is_long and self.blocks > 1 and self.mean >= _MIN_CHANNEL_MEAN_IN_BLOCKS and self.used > 0.8


def pays(x: X, axes: Sequence[Axis], outputs: Any) -> bool:
    if not _applies(x, axes):
        return False
    tiles = _Tiling.of(x, axes, outputs, 2)
    return tiles.pays_in_blocks or (tiles.mean >= _MIN_CHANNEL_MEAN and tiles.total >= _MIN_TILES and tiles.used > 0.69)


def pays_by_filter(x: X, axes: Sequence[Axis], outputs: Any) -> bool:
    if not _applies(x, axes):
        return False
    tiles = _Tiling.of(x, axes, outputs, 4)
    is_wide = tiles.mean * tiles.used >= 0.7 * _MIN_CHANNEL_MEAN and tiles.used > 0.5
    return tiles.pays_in_blocks or (tiles.is_long and is_wide and tiles.total >= _MIN_TILES)


def _in_blocks(batch: Any, tiled: list[Axis], elements: Any, fewest: float) -> tuple[int, list[Axis]]:
    """How many blocks of at least `fewest` tiles to make. An image may gain some tiles, so that blocks are equal."""
    rows, columns = tiled[0].count, tiled[1].count
    if type(total := batch * rows * columns * elements) is Size or total < _CACHED_ELEMENTS:
        return 1, tiled
    heights = [n for n in range(1, rows) if -rows % n <= rows / 16]
    heights += [rows * n for n in range(1, batch + 1) if batch % n == 0]
    height = next((n for n in heights if n * columns >= fewest), batch * rows)
    rows += -rows % height if height < rows else 0
    count = batch * rows // height
    return (count, [tiled[0]._replace(count=rows), tiled[1]]) if count >= _MIN_BLOCKS else (1, tiled)


def _grid(x: X, axis: int) -> list[list[X]]:
    """The slices at each position along `axis` and the next."""
    return [[a.pick(a.pick(x, axis, i), axis, j) for j in range(x.shape[axis + 1])] for i in range(x.shape[axis])]


def _both_ways(transform: Callable[..., list[X]], grid: list[list[X]]) -> list[X]:
    """Applies a transform along the rows and then the columns of a grid of arrays."""
    rows = [transform(*row) for row in grid]
    columns = [transform(*column) for column in zip(*rows)]
    return [cell for row in zip(*columns) for cell in row]


def _transformed(transform: Callable[..., list[X]], x: X, tiled: Sequence[Axis], blocks: Any) -> X:
    """[block, cell, tile, channel]"""
    cells = _both_ways(transform, _grid(patches(x, tiled), 4))
    count = math.prod(cells[0].shape[:3]) // blocks
    cells = [a.reshape(cell, (blocks, count, x.shape[-1])) for cell in cells]
    if blocks == 1 or hint(count * x.shape[-1]) % _CACHE_WAY:
        return a.stack(cells, 1)
    # Each tile's cells go side by side. One more keeps tiles from lying a power of two apart.
    return a.narrow(a.move_axis(a.stack(cells + cells[: len(cells) == 16], 2), 2, 1), 1, 0, len(cells))


def _fusing_squares(products: X) -> X:
    """Each tile's outputs as [batch, row, 2, column, 2, channel], in a form that fuses with what uses them."""
    cells = a.transpose(a.windows(a.windows(products, 0, 3), 1, 3), [2, 3, 0, 4, 1, 5, 6, 7])
    return a.reduce(
        cells * np.einsum("ai,bj->abij", _SIGNS, _SIGNS).reshape(2, 1, 2, 1, 3, 3), "add", [6, 7], cells=True
    )


def _stored_squares(products: X) -> X:
    """The same, written to memory a tile at a time."""
    cells = _both_ways(lambda p, q, r, s: [p + q + r, q - r - s], _grid(products, 0))
    return a.move_axis(a.reshape(a.stack(cells, 3), (*products.shape[2:5], 2, 2, products.shape[-1])), 3, 2)


def convolve(x: X, axes: Sequence[Axis], kernel: X) -> X:
    """Channels-last `x` with a kernel of shape [3, 3, channels, outputs]."""
    tiled, blocks, *_ = _Tiling.of(x, axes, kernel.shape[-1], 2)
    data = _transformed(lambda p, q, r, s: [p - r, q + r, r - q, q - s], x, tiled, blocks)
    weights = a.stack(_both_ways(lambda p, q, r: [p, (p + r + q) * 0.5, (p + r - q) * 0.5, r], _grid(kernel, 0)))
    products = a.contract(data, a.broadcast(weights, (blocks, *weights.shape)), 2)
    batch, outputs, counts = x.shape[0], kernel.shape[-1], [axis.count for axis in tiled]
    products = a.reshape(a.move_axis(products, 1, 0), (4, 4, batch, *counts, outputs))
    squares = (_stored_squares if blocks > 1 else _fusing_squares)(products)
    whole = a.reshape(squares, (batch, 2 * counts[0], 2 * counts[1], outputs))
    return a.strided(whole, (0, 0, 0, 0), (batch, axes[0].count, axes[1].count, outputs))


def _from_six_inputs(p: X, q: X, r: X, s: X, t: X, u: X) -> list[X]:
    near, far = _NEAR**2, _FAR**2
    even, odd, far_even, far_odd = t - far * r, s - far * q, t - near * r, s - near * q
    pairs = [even + _NEAR * odd, even - _NEAR * odd, far_even + _FAR * far_odd, far_even - _FAR * far_odd]
    return [even - near * (r - far * p), *pairs, u - far * s - near * odd]


def _from_four_gradients(p: X, q: X, r: X, s: X) -> list[X]:
    """The cubic with these coefficients, at each point."""
    halves = [(p + point**2 * r, point * q + point**3 * s) for point in (_NEAR, _FAR)]
    return [p, *[value for even, odd in halves for value in (even + odd, even - odd)], s]


def _to_three_cells() -> X:
    """The weights of the six sums in each cell of a filter's row."""
    points = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
    spreads = np.prod(points[:, None] - points + np.eye(5), 1)
    return np.column_stack([points ** np.arange(3)[:, None] / spreads, [0, 0, 1]]).astype(np.float32)


def by_filter(x: X, axes: Sequence[Axis], dy: X) -> X:
    """The gradient by the kernel, from channels-last `x` and `dy`."""
    tiled, blocks, *_ = _Tiling.of(x, axes, dy.shape[-1], 4)
    squares = [Axis(axis.count, 4, 4, 1, 0, tile.count) for axis, tile in zip(axes, tiled)]
    count = blocks if blocks > 1 else x.shape[0] * tiled[0].count  # short blocks are faster to write
    data, gradients = (
        _transformed(_from_six_inputs, x, tiled, count),
        _transformed(_from_four_gradients, dy, squares, count),
    )
    if blocks > 1:
        sums = a.reduce(a.contract(a.move_axis(data, 3, 2), gradients, 2), "add", [0])
    else:
        sums = a.contract(a.transpose(data, [1, 3, 0, 2]), a.move_axis(gradients, 1, 0), 1, 2)
    sums = a.reshape(sums, (6, 6, x.shape[-1], dy.shape[-1]))
    for _ in range(2):
        terms = a.expand(a.move_axis(sums, 1, 0), 0) * _to_three_cells().reshape(3, 6, 1, 1, 1)
        sums = a.reduce(terms, "add", [1], cells=True)
    return sums
