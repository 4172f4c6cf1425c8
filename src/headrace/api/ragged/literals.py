"""Ragged tensors from nested Python lists."""

import itertools
from typing import Any

import numpy as np

from headrace.api import creation
from headrace.api.ragged.partition import by_splits
from headrace.api.ragged.tensor import RaggedTensor, assemble
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import EagerTensor

_MAX_RANK = 64


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or (isinstance(item, np.ndarray | EagerTensor) and bool(item.ndim))


def _levels(pylist: Any) -> list[list[Any]]:
    """The items at each depth, down to the scalars or to where nothing is left."""
    levels = [[pylist]]
    while True:
        items = levels[-1]
        plain = set(map(type, items)) <= {int, float, str, bytes, bool}
        kinds = set() if plain else set(map(_is_row, items))
        if True not in kinds:
            return levels
        if False in kinds or len(levels) > _MAX_RANK:
            raise ValueError("All scalars of a ragged constant must be nested equally deep")
        rows = (item.numpy() if isinstance(item, EagerTensor) else item for item in items)
        levels.append(list(itertools.chain.from_iterable(rows)))


def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """A ragged tensor from nested lists. The axes after the first `ragged_rank + 1` are dense."""
    if isinstance(pylist, RaggedTensor):
        raise TypeError("pylist is a RaggedTensor already")
    levels = _levels(pylist)
    rank, has_scalars = len(levels) - 1, bool(levels[-1])
    if rank == 0:
        if ragged_rank or inner_shape:
            raise ValueError(f"The scalar {pylist!r} cannot have a ragged rank or an inner shape")
        return creation.constant(pylist, dtype)
    if ragged_rank is None:
        ragged_rank = max(0, rank - 1 - len(inner_shape or ()))
    if ragged_rank < 0 or (has_scalars and ragged_rank >= rank):
        raise ValueError(f"ragged_rank is {ragged_rank}, but the scalars are nested {rank} deep")
    levels += [[]] * (ragged_rank + 1 + len(inner_shape or ()) - rank)
    found = [{len(item) for item in items} for items in levels[ragged_rank + 1 : -1]]
    inner = [max(sizes, default=0) for sizes in found] if inner_shape is None else list(inner_shape)
    if len(found) != len(inner) or any(sizes - {size} for sizes, size in zip(found, inner)):
        raise ValueError(f"The items below ragged_rank={ragged_rank} must all have the shape {tuple(inner)}")
    values = creation.constant(levels[-1], dtype, [len(levels[ragged_rank + 1]), *inner])
    nested = [[0, *itertools.accumulate(map(len, items))] for items in levels[1 : ragged_rank + 1]]
    return assemble(values, [by_splits(convert_to_tensor(splits, row_splits_dtype)) for splits in nested])
