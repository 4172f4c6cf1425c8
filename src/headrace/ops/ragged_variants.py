"""Ragged tensors inside variant tensors, which is how TensorFlow's map_fn carries their rows."""

import itertools
import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.declare import X, dimensions, need_rank, op, shape_of
from headrace.ops.lists import Boxes
from headrace.ops.ragged import check_splits, splits_of

# What a box holds: the splits of each ragged axis, and then the flat values. A gradient's may be None, for zeros.
Parts = list[X]


def rows_of(parts: Parts) -> list[Parts]:
    """Each row's own parts."""
    outer, *inner, values = parts
    found = []
    for start, limit in itertools.pairwise(outer.tolist()):
        row = []
        for splits in inner:
            row.append(splits[start : limit + 1] - splits[start])
            start, limit = splits[start], splits[limit]
        found.append([*row, values[start:limit]])
    return found


def _to_variant_shape(nested: list[X], values: X, *, batched_input: bool) -> Any:
    need_rank(values, int(batched_input or bool(nested)), "rt_dense_values", or_more=True)
    if not batched_input:
        return ()
    count = (nested[0].shape or (None,))[0] if nested else (values.shape or (None,))[0]
    return (count and count - bool(nested),)


def _to_variant_gradient(node: Any, dy: X) -> Any:
    *nested, values = node.inputs
    count = shape_of(values, dtypes.int64)[0]
    bounds = raw.Pack([count * 0, count])
    if node.attrs["batched_input"]:
        bounds = nested[0] if nested else raw.Range(count * 0, count + 1, 1)
        for splits in nested[1:]:
            bounds = raw.GatherV2(splits, bounds, 0)
    return *[None] * len(nested), raw.RaggedTensorToVariantGradient(dy, bounds, shape_of(values), Tvalues=values.dtype)


@op(
    "RaggedTensorToVariant",
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues -> encoded_ragged: variant",
    _to_variant_shape,
    _to_variant_gradient,
    Tsplits=INDICES,
    host=True,
    partial=True,
    empty_lists=True,
)
def _to_variant(nested: list[X], values: X, *, batched_input: bool) -> Boxes:
    if nested:
        check_splits(nested, len(values))
    if not batched_input:
        return Boxes((), [[*nested, values]])
    rows = rows_of([*nested, values]) if nested else [[values[row, ...]] for row in range(len(values))]
    return Boxes((len(rows),), rows)


def _contents(boxes: X) -> list[Any]:
    if type(boxes) is not Boxes:
        raise Fault("the variant does not hold ragged tensors")
    return boxes.items


@op(
    "RaggedTensorToVariantGradient",
    "encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32! -> dense_values_grad: Tvalues",
    lambda boxes, bounds, shape, **_: shape and dimensions(shape),
    Tsplits=INDICES,
    host=True,
    partial=True,
)
def _values_gradient(boxes: X, bounds: X, shape: Any, *, Tvalues: DType) -> X:
    """The rows' gradients, joined. `bounds` is needed only to place the zeros of rows that have none."""
    found, items = np.zeros(shape, Tvalues.numpy), _contents(boxes)
    if not any(items) or not found.size:
        return found
    if bounds.shape != (len(items) + 1,):  # TensorFlow passes no splits for dense values
        bounds = np.arange(len(items) + 1)
    sizes = np.diff(bounds).clip(0, len(found.flat)) * math.prod(shape[1:])
    pieces = [np.zeros(size, found.dtype) if parts is None else parts[-1].ravel() for parts, size in zip(items, sizes)]
    if sum(map(len, pieces)) != found.size:
        raise Fault(f"the rows' gradients do not fill the shape {shape}")
    return np.concatenate(pieces).reshape(shape)


def _from_variant_shape(boxes: X, *, input_ragged_rank: int, output_ragged_rank: int, **_: DType) -> Any:
    if not 0 <= output_ragged_rank <= 64 or input_ragged_rank < -1:
        raise Fault(f"the ragged ranks {input_ragged_rank} and {output_ragged_rank} are out of range")
    added = None if boxes.shape is None else len(boxes.shape)
    if added is not None and output_ragged_rank - max(input_ragged_rank, 0) < added - (output_ragged_rank == 0):
        raise Fault(f"output_ragged_rank must be input_ragged_rank plus {added}, but is {output_ragged_rank}")
    return [*[(None,)] * output_ragged_rank, None]


def _from_variant_gradient(node: Any, *gradients: X) -> Any:
    boxes, added = node.inputs[0], node.inputs[0].ndim
    if added is None and node.attrs["input_ragged_rank"] >= 0:
        added = node.attrs["output_ragged_rank"] - node.attrs["input_ragged_rank"]
    if added not in (0, 1):
        raise ValueError(f"RaggedTensorFromVariant has a gradient only for a scalar or a vector, not for {boxes.shape}")
    return (raw.RaggedTensorToVariant(node.outputs[:-1], gradients[-1], batched_input=bool(added)),)


@op(
    "RaggedTensorFromVariant",
    "encoded_ragged: variant -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    _from_variant_shape,
    _from_variant_gradient,
    Tsplits=INDICES,
    host=True,
    partial=True,
)
def _from_variant(
    boxes: X, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType = dtypes.int64
) -> Parts:
    depth = max(output_ragged_rank - len(boxes.shape), 0)
    some = next(filter(None, _contents(boxes)), [np.empty(0, Tvalues.numpy)])[-1]
    empty = [*[np.zeros(1, np.int64)] * depth, some[:0] if some.ndim else some]
    items = [parts or empty for parts in boxes.items]
    if any(len(parts) != depth + 1 or parts[-1].dtype != Tvalues.numpy for parts in items):
        raise Fault(f"each variant must hold a {Tvalues.name} tensor of ragged rank {depth}")
    if not boxes.shape:
        return items[0]
    values = [parts[-1] for parts in items]
    if len({x.shape[bool(output_ragged_rank) :] for x in values}) > 1 or (output_ragged_rank and not some.ndim):
        raise Fault("the variants' values differ in shape, or are scalars")
    if not output_ragged_rank:
        return [np.array(values, Tvalues.numpy).reshape(*boxes.shape, *some.shape) if values else empty[-1]]
    uniform = [np.arange(np.prod(boxes.shape[:axis]) + 1) * boxes.shape[axis] for axis in range(1, len(boxes.shape))]
    outer = splits_of([len(parts[0]) - bool(depth) for parts in items])
    inner = [splits_of(np.concatenate([np.diff(parts[axis]) for parts in [empty, *items]])) for axis in range(depth)]
    return [*uniform, outer, *inner, np.concatenate([empty[-1], *values])]
