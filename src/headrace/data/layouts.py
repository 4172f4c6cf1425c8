"""Batching and slicing elements that are not plain stacks of arrays: composite, padded and sparse ones.

A layout has a spec for each leaf of an element, with its number of arrays. It is empty where all are plain tensors.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core.errors import DataLossError, Fault
from headrace.core.specs import TensorSpec
from headrace.data.runs import Element, Run, rows_of, stack

Layout = Sequence[tuple[Any, int]]
_MOST_PADDED = 1 << 23  # values


def _leaves(layout: Layout) -> Iterator[tuple[Any, slice]]:
    ends = itertools.accumulate(width for _, width in layout)
    return ((spec, slice(end - width, end)) for (spec, width), end in zip(layout, ends))


def batched(layout: Layout, run: Run) -> Element:
    elements, arrays = list(run), list[Any]()
    for spec, part in _leaves(layout):
        members = [element[part] for element in elements]
        try:
            arrays += [stack([x for (x,) in members])] if type(spec) is TensorSpec else spec._stack_arrays(members)
        except ValueError as error:
            raise Fault(f"these elements of type {spec} cannot be in one batch: {error}") from None
    return arrays


def unbatched(layout: Layout, batch: Element) -> Run:
    if not layout:
        return rows_of(batch)
    leaves = [
        rows_of(batch[part]) if type(spec) is TensorSpec else spec._unstack_arrays(batch[part])
        for spec, part in _leaves(layout)
    ]
    if len(set(map(len, leaves))) > 1:
        raise Fault(f"the parts of an element have different numbers of rows: {list(map(len, leaves))}")
    return [[*itertools.chain(*parts)] for parts in zip(*leaves)]


def _bounding_shape(column: Sequence[Any], wanted: list[int]) -> list[int]:
    """`wanted`, with the largest size in the column where it has -1."""
    if any(x.ndim != len(wanted) for x in column):
        raise Fault(f"elements must have rank {len(wanted)} to fit the shape {wanted}")
    largest = [max(sizes) for sizes in zip(*[x.shape for x in column])]
    if any(0 <= limit < size for limit, size in zip(wanted, largest)):
        raise Fault(f"an element is larger than the shape {wanted}: sizes reach {largest}", running=DataLossError)
    return [size if limit < 0 else limit for limit, size in zip(wanted, largest)]


def padded(shapes: list[list[int]], fills: list[Any], run: Run) -> Element:
    arrays = []
    for column, wanted, fill in zip(zip(*run), shapes, fills):
        batch: Any = np.full([len(column), *_bounding_shape(column, wanted)], fill, fill.dtype)
        if batch.ndim == 2:
            batch[np.arange(batch.shape[1]) < np.array([[len(x)] for x in column])] = np.concatenate(column)
        else:
            for row, x in enumerate(column):
                batch[(row, *map(slice, x.shape), ...)] = x
        arrays.append(batch)
    return arrays


def padded_each(values: Any, bounds: Any, splits: Any, fill: Any, shape: Any) -> list[Any]:
    """`to_tensor` for many ragged matrices, whose values lie between `bounds`. Each has a row of `splits`."""
    lengths, (count, rows) = np.diff(splits).astype(np.int64), (len(splits), splits.shape[1] - 1)
    if splits[:, 0].any() or (lengths < 0).any() or (splits[:, -1] != np.diff(bounds)).any():
        raise Fault("the row splits do not fit the values")
    width = int(shape.ravel()[-1])
    widths = lengths.max(1, initial=0) if width < 0 else np.full(count, width)
    starts = np.concatenate([[0], widths.cumsum() * rows])
    if starts[-1] > _MOST_PADDED:
        raise Fault("these are too many to pad at once")
    firsts = bounds[:-1, None] + splits[:, :-1]
    shifts = starts[:-1, None] + np.arange(rows) * widths[:, None] - firsts
    places = np.arange(len(values)) + shifts.repeat(lengths.ravel())
    if 0 <= width < lengths.max(initial=0):
        kept = np.arange(len(values)) < (firsts + width).repeat(lengths.ravel())
        places, values = places[kept], values[kept]
    flat = np.full(starts[-1], fill, values.dtype)
    flat[places] = values
    return [flat[at : at + rows * size].reshape(rows, size) for at, size in zip(starts.tolist(), widths.tolist())]


def as_sparse_batch(row_shape: list[int], run: Run) -> Element:
    column = [x for (x,) in run]
    shape = np.array([len(column), *_bounding_shape(column, row_shape)], np.int64)
    indices = [np.argwhere(np.ones((1, *x.shape), bool)) + [row, *[0] * x.ndim] for row, x in enumerate(column)]
    return [np.concatenate(indices), np.concatenate([x.ravel() for x in column]), shape]
