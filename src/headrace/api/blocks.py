"""Moving blocks of cells between space and the batch or the channels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import creation, shaping
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import blocks  # noqa: F401


def space_to_depth(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Any:
    """Moves each square of cells into the channels of one cell."""
    return raw.SpaceToDepth(input, block_size=block_size, data_format=data_format, name=name)


def depth_to_space(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Any:
    """Spreads each cell's channels over a square of cells."""
    return raw.DepthToSpace(input, block_size=block_size, data_format=data_format, name=name)


def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Any:
    """Pads the spatial axes, and makes an image of the cells at each offset within a block."""
    return raw.SpaceToBatchND(input, block_shape, paddings, name=name)


def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Any:
    """The inverse of space_to_batch."""
    block = [block_shape] * 2 if isinstance(block_shape, int) else block_shape
    return raw.BatchToSpaceND(input, block, crops, name=name)


def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Any, Any]:
    """The paddings that fill the last block, and the crops that take the filling away again."""
    sizes, block = convert_to_tensor(input_shape, dtypes.int32), convert_to_tensor(block_shape, dtypes.int32)
    block.shape.assert_has_rank(1)
    sizes.shape.assert_is_compatible_with(block.shape)
    none = raw.ZerosLike(block)
    base = raw.Pack([none, none], axis=1) if base_paddings is None else convert_to_tensor(base_paddings, dtypes.int32)
    crops = raw.Pack([none, -(sizes + raw.Sum(base, 1)) % block], axis=1)
    return base + crops, crops


def with_space_to_batch(
    input: Any,
    dilation_rate: Any,
    padding: Any,
    op: Callable[..., Any],
    filter_shape: Any = None,
    spatial_dims: Any = None,
    data_format: str | None = None,
) -> Any:
    """Dilates the windows of `op(input, num_spatial_dims, padding)` by running it on interleaved parts."""
    x, rates = convert_to_tensor(input), np.array(dilation_rate, np.int32)
    if rates.ndim != 1 or (rates < 1).any():
        raise ValueError(f"dilation_rate must be a vector of positive numbers, not {dilation_rate}")
    count, first = len(rates), 2 if (data_format or "").startswith("NC") else 1
    axes = list(range(first, first + count) if spatial_dims is None else spatial_dims)
    if len(axes) != count or axes != sorted(set(axes)) or axes[0] < 1:
        raise ValueError(f"spatial_dims must be {count} rising positive numbers, not {spatial_dims}")
    if (rates == 1).all():
        return op(x, count, padding)
    if not isinstance(padding, str):
        base = [list(padding[axis]) for axis in axes]
    elif padding == "SAME" and filter_shape is not None:
        reach = (convert_to_tensor(filter_shape, dtypes.int32)[:count] - 1) * rates
        base = raw.Pack([reach // 2, reach - reach // 2], axis=1)
    elif padding == "VALID":
        base = None
    else:
        raise ValueError(f"padding must be 'VALID', a list, or 'SAME' with a filter_shape; not {padding!r}")
    sizes = [creation.shape(x)[axis] if x.shape[axis] is None else x.shape[axis] for axis in axes]
    rows = [axes.index(axis) if axis in axes else count for axis in range(1, axes[-1] + 1)]
    paddings, crops = (
        raw.GatherV2(shaping.pad(margins, [[0, 1], [0, 0]]), rows, 0)
        for margins in required_space_to_batch_paddings(sizes, rates, base)
    )
    block = np.array([*rates, 1], np.int64)[rows]
    return batch_to_space(op(space_to_batch(x, block, paddings), count, "VALID"), block, crops)
