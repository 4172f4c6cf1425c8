"""Dividing a checkpoint's tensors among its data files."""

import abc
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.api.devices import DeviceSpec
from headrace.core.context import CPU_NAME
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import wrap
from headrace.formats import bundles

Shard = dict[str, dict[Any, Any]]  # for each key, and each slice of it or "", the tensor


@dataclasses.dataclass(frozen=True, eq=False)
class ShardableTensor:
    """A tensor that is about to be saved."""

    _tensor_save_spec: Any = dataclasses.field(default=None, repr=False)
    tensor: Any = None
    dtype: Any = None
    device: Any = None
    name: str = ""
    shape: Any = None
    slice_spec: Any = ""
    checkpoint_key: str = ""
    trackable: Any = None


class ShardingCallback(abc.ABC):
    """Chooses the data file of each tensor."""

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """What the policy does."""

    @abc.abstractmethod
    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        """One dict for each file."""


class ShardByTaskPolicy(ShardingCallback):
    """One file for each task, and so one for this process."""

    @property
    def description(self) -> str:
        return "One shard for each task."

    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        shard: Shard = {}
        for each in shardable_tensors:
            shard.setdefault(each.checkpoint_key, {})[each.slice_spec] = each.tensor
        return [shard]


def _size(array: Any) -> int:
    return sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes


def _pieces(array: Any, limit: int, start: tuple[int, ...] = ()) -> Iterator[tuple[list[tuple[int, int]], Any]]:
    """The extents and the values of blocks that have at most `limit` bytes each, or else one element."""
    axis, shape = len(start), array.shape
    rows = limit // (math.prod(shape[axis + 1 :]) * array.itemsize)
    if not rows and axis + 1 < array.ndim:
        for row in range(shape[axis]):
            yield from _pieces(array, limit, (*start, row))
        return
    for first in range(0, shape[axis], rows := max(rows, 1)):
        extents = [
            *((n, 1) for n in start),
            (first, min(rows, shape[axis] - first)),
            *((0, n) for n in shape[axis + 1 :]),
        ]
        yield extents, array[tuple(slice(offset, offset + length) for offset, length in extents)]


class MaxShardSizePolicy(ShardingCallback):
    """Files of at most this many bytes. Only a string tensor or a single element can make one larger."""

    class MaxShardSizePartitioner:
        """Fills one file after another."""

        def get_shards(self, max_shard_size: int, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
            shards: list[Shard] = []
            room = -1
            for each in shardable_tensors:
                array = each.tensor._value
                pieces = [(each.slice_spec, array)]
                if array.nbytes > max_shard_size and array.ndim and not (array.dtype.hasobject or each.slice_spec):
                    pieces = [(bundles.slice_text(array.shape, at), x) for at, x in _pieces(array, max_shard_size)]
                for part, piece in pieces:
                    if _size(piece) > room:
                        shards.append({})
                        room = max_shard_size
                    shards[-1].setdefault(each.checkpoint_key, {})[part] = wrap(piece)
                    room -= _size(piece)
            return shards

    def __init__(self, max_shard_size: int) -> None:
        if max_shard_size <= 0:
            raise ValueError(f"max_shard_size must be positive, not {max_shard_size}")
        self.max_shard_size = max_shard_size

    @property
    def description(self) -> str:
        return f"Shards of at most {self.max_shard_size} bytes."

    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        return self.MaxShardSizePartitioner().get_shards(self.max_shard_size, shardable_tensors)


def write_sharded(prefix: str, tensors: Mapping[str, Any], owner_of: Any, callback: Any) -> None:
    """Writes a checkpoint as a ShardingCallback divides it. That may not lose any part of a tensor."""
    given = {key: convert_to_tensor(x) for key, x in tensors.items()}
    device = DeviceSpec.from_string(CPU_NAME)
    listed = [ShardableTensor(None, x, x.dtype, device, k, x.shape, "", k, owner_of(k)) for k, x in given.items()]
    shards = [
        [
            (key, getattr(part, "spec", part) or "", x._value)
            for key, parts in shard.items()
            for part, x in parts.items()
        ]
        for shard in callback(listed)
    ]
    missing = {key: x._value.size for key, x in given.items()}
    for key, _, array in (entry for shard in shards for entry in shard):
        if key not in given or array.dtype != given[key]._value.dtype:
            raise RuntimeError(f"The sharding callback added the tensor {key}, or changed its dtype")
        missing[key] -= array.size
    if wrong := [key for key, count in missing.items() if count]:
        raise RuntimeError(f"The sharding callback left out some of {wrong[0]}, or repeated it")
    bundles.write_shards(prefix, shards)
