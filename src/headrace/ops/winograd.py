"""3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3): 16 products for four outputs, in place of 36.

Its factors are 1 and 1/2 only, so it rounds about as well as the direct sum, and no input reaches
an output that does not depend on it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.compiler.ir import BUILDING
from headrace.compiler.sizes import ceil_divide, hint
from headrace.ops.declare import X
from headrace.ops.windows import Axis, patches

_MIN_TILES = 32  # with fewer, reading the larger filter takes longer than the products saved
_MIN_CHANNEL_MEAN = 22  # below it, the transforms do
_SIGNS = np.array([[1, 1, 1], [1, -1, -1]], np.float32)  # of the three products behind each of two outputs


def pays(x: X, axes: Sequence[Axis], outputs: Any) -> bool:
    if not a.compiling() or x.dtype != a.FLOAT32 or [(w.size, w.stride, w.dilation) for w in axes] != [(3, 1, 1)] * 2:
        return False
    if BUILDING.get().has_cheap_products:  # type: ignore[union-attr]
        return False
    if a.narrow_source(x) is not None:
        return False  # the transforms would rule out the CPU's bfloat16 products
    batch, rows, columns, channels, outputs = map(
        hint, (x.shape[0], axes[0].count, axes[1].count, x.shape[-1], outputs)
    )
    tiles = -(-rows // 2) * -(-columns // 2)
    wide = channels * outputs >= _MIN_CHANNEL_MEAN * (channels + outputs)
    return wide and batch * tiles >= _MIN_TILES and 4 * tiles < 1.45 * rows * columns


def _both_ways(transform: Callable[..., list[X]], cells: list[list[X]]) -> X:
    """Applies a transform along the rows and then the columns of a grid of arrays, and stacks the 16 results."""
    rows = [transform(*row) for row in cells]
    columns = [transform(*column) for column in zip(*rows)]
    return a.stack([cell for row in zip(*columns) for cell in row])


def convolve(x: X, axes: Sequence[Axis], kernel: X) -> X:
    """Channels-last `x` with a kernel of shape [3, 3, channels, outputs]."""
    tiled = [axis._replace(size=4, stride=2, count=ceil_divide(axis.count, 2)) for axis in axes]
    tiles = patches(x, tiled)
    data = _both_ways(
        lambda p, q, r, s: [p - r, q + r, r - q, q - s],
        [[a.pick(a.pick(tiles, 5, j), 4, i) for j in range(4)] for i in range(4)],
    )
    weights = _both_ways(
        lambda p, q, r: [p, (p + r + q) * 0.5, (p + r - q) * 0.5, r],
        [[a.pick(a.pick(kernel, 0, i), 0, j) for j in range(3)] for i in range(3)],
    )
    products = a.contract(data, weights, 1)
    cells = a.windows(a.windows(a.reshape(products, (4, 4, *products.shape[1:])), 0, 3), 1, 3)
    signs = np.einsum("ai,bj->abij", _SIGNS, _SIGNS).reshape(2, 1, 2, 1, 3, 3)
    blocks = a.reduce(a.transpose(cells, [2, 3, 0, 4, 1, 5, 6, 7]) * signs, "add", [6, 7], cells=True)
    whole = a.reshape(blocks, (x.shape[0], 2 * tiled[0].count, 2 * tiled[1].count, kernel.shape[-1]))
    return a.strided(whole, (0, 0, 0, 0), (x.shape[0], axes[0].count, axes[1].count, kernel.shape[-1]))
