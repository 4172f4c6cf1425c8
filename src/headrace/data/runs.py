"""Runs: the consecutive elements that one stage of a pipeline hands to the next.

A run is a list of elements, or `Rows` where they all have the same shapes. Slicing and reordering rows moves
only their indices.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core.errors import Fault
from headrace.data.slabs import as_one

Element = Sequence[Any]  # the arrays of one element, flat
Run = Any  # Rows, or a list of elements
LONGEST = 1024  # elements
_RUN_BYTES = 1 << 20


class Rows:
    """Element `i` is row `index[i]` of each column."""

    __slots__ = ("columns", "index")

    def __init__(self, columns: Sequence[Any], index: Any = None) -> None:
        self.columns, self.index = columns, range(len(columns[0])) if index is None else index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, at: Any) -> Any:
        found = self.index[at]
        return Rows(self.columns, found) if type(at) is slice else [column[found, ...] for column in self.columns]

    def __iter__(self) -> Iterator[Element]:
        return ([column[row, ...] for column in self.columns] for row in self.index)

    def indices(self) -> Any:
        index = self.index
        return np.arange(index.start, index.stop, index.step) if type(index) is range else index

    def arrays(self) -> list[Any]:
        """The elements, stacked."""
        if type(self.index) is range and self.index.step == 1:
            return [column[self.index.start : self.index.stop] for column in self.columns]
        indices = self.indices()
        return [column.take(indices, 0) for column in self.columns]

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple([column.shape[1:] for column in self.columns])

    @property
    def row_bytes(self) -> int:
        return sum([column.nbytes // max(len(column), 1) for column in self.columns])


def fitting(element_bytes: int) -> int:
    """How many elements of this size make a run. A power of two, which most batch sizes divide."""
    return min(LONGEST, 1 << max((_RUN_BYTES // max(element_bytes, 1)).bit_length() - 1, 0))


def bytes_in(run: Run) -> int:
    """About how much memory the elements take, going by the first."""
    arrays = [x for x in run[0] if isinstance(x, np.ndarray)] if run else []
    return len(run or ()) * sum(x.nbytes + (sum(map(len, x.flat)) if x.dtype.hasobject else 0) for x in arrays)


def rows_of(arrays: Element) -> Rows:
    """The slices of arrays along their first axis."""
    if len({x.shape[:1] for x in arrays}) != 1 or not arrays[0].shape:
        raise Fault(f"tensors of shapes {[x.shape for x in arrays]} have no common first dimension")
    return Rows(arrays)


def strings(items: Sequence[bytes]) -> Any:
    return np.fromiter(items, object, len(items))


def select(run: Run, indices: Any) -> Run:
    return Rows(run.columns, run.indices()[indices]) if type(run) is Rows else [run[at] for at in indices]


def join(runs: Sequence[Run]) -> Run:
    """One run of all their elements."""
    if len(runs) == 1:
        return runs[0]
    shapes = next((run.shapes for run in runs if type(run) is Rows), None)
    if shapes is None or not all(_has_shapes(run, shapes) for run in runs):
        return [*itertools.chain(*runs)]
    if all(type(run) is Rows and run.columns is runs[0].columns for run in runs):
        return Rows(runs[0].columns, np.concatenate([run.indices() for run in runs]))
    return Rows([np.concatenate(parts) for parts in zip(*map(stacked, runs))])


def _has_shapes(run: Run, shapes: tuple[Any, ...]) -> bool:
    if type(run) is Rows:
        return run.shapes == shapes
    return all(tuple([x.shape for x in element]) == shapes for element in run)


def stack(column: Sequence[Any]) -> Any:
    if len(found := list({x.shape: 0 for x in column})) > 1:
        problem = f"elements of shapes {found[0]} and {found[1]} cannot be in one batch"
        raise Fault(problem, "resize them, or use padded_batch or ragged_batch")
    if not column[0].dtype.hasobject:
        return np.array(column, column[0].dtype) if (whole := as_one(column)) is None else whole
    return np.stack(column) if found[0] else strings([x.item() for x in column])


def stacked(run: Run) -> list[Any]:
    """The elements of a run as one batch."""
    return run.arrays() if type(run) is Rows else [stack(column) for column in zip(*run)]
