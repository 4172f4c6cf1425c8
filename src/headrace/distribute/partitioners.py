"""The rules for how many parts a variable is cut into."""

import math
from typing import Any

from headrace.core import dtypes
from headrace.core.shapes import TensorShape


def _positive(**values: Any) -> None:
    for name, value in values.items():
        if value is not None and value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")


class Partitioner:
    """The base of functions from a variable's shape and dtype to its number of parts along each axis."""

    _bytes_per_string = 16

    def __call__(self, shape: Any, dtype: Any, axis: int = 0) -> list[int]:
        sizes, dtype = TensorShape(shape).as_list(), dtypes.as_dtype(dtype)
        if not -len(sizes) <= axis < len(sizes):
            raise ValueError(f"The shape {sizes} has no axis {axis} to cut")
        item = self._bytes_per_string if dtype is dtypes.string else dtype.size
        count = self._count(sizes[axis], item * math.prod(sizes) // max(sizes[axis], 1))
        return [max(1, min(count, size)) if index == axis % len(sizes) else 1 for index, size in enumerate(sizes)]

    def _count(self, rows: int, row_bytes: int) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class FixedShardsPartitioner(Partitioner):
    """Gives the same number of parts to every variable that is long enough."""

    def __init__(self, num_shards: int) -> None:
        self._num_shards = num_shards

    def _count(self, rows: int, row_bytes: int) -> int:
        return self._num_shards


class MinSizePartitioner(Partitioner):
    """Gives a part for every `min_shard_bytes`, up to `max_shards`."""

    def __init__(self, min_shard_bytes: int = 256 << 10, max_shards: int = 1, bytes_per_string: int = 16) -> None:
        _positive(min_shard_bytes=min_shard_bytes, max_shards=max_shards, bytes_per_string=bytes_per_string)
        self._bytes, self._most, self._bytes_per_string = min_shard_bytes, max_shards, bytes_per_string

    def _count(self, rows: int, row_bytes: int) -> int:
        return min(math.ceil(rows * row_bytes / self._bytes), self._most)


class MaxSizePartitioner(Partitioner):
    """Gives as few parts as keep each within `max_shard_bytes`, up to `max_shards`."""

    def __init__(self, max_shard_bytes: int, max_shards: int | None = None, bytes_per_string: int = 16) -> None:
        _positive(max_shard_bytes=max_shard_bytes, max_shards=max_shards, bytes_per_string=bytes_per_string)
        self._bytes, self._most, self._bytes_per_string = max_shard_bytes, max_shards, bytes_per_string

    def _count(self, rows: int, row_bytes: int) -> int:
        return min(math.ceil(rows / max(1, self._bytes // max(row_bytes, 1))), self._most or rows)
