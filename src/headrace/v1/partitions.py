"""Variables that are cut into parts along one axis."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import scopes
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.trackable import Trackable
from headrace.distribute import partitioners
from headrace.v1.variables import Variable


class PartitionedVariable(Trackable):
    """Iterates over its parts, and stands for their concatenation where a tensor is wanted."""

    def __init__(self, name: str, shape: TensorShape, parts: list[Any], axis: int) -> None:
        self.name, self.shape, self.dtype, self._parts, self._axis = name, shape, parts[0].dtype, parts, axis

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"<PartitionedVariable '{self.name}' shape={self.shape} dtype={self.dtype.name}>"

    def _get_variable_list(self) -> list[Any]:
        return self._parts

    def get_shape(self) -> TensorShape:
        """The shape of the whole."""
        return self.shape

    def as_tensor(self) -> Any:
        """The whole."""
        with scopes.control_dependencies(None):
            return self.__tf_tensor__()

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return raw.ConcatV2(self._parts, self._axis) if len(self) > 1 else convert_to_tensor(self._parts[0])

    def _each(self, method: str, value: Any, name: str | None, read_value: bool) -> list[Any]:
        if not (isinstance(value, list | PartitionedVariable) and len(value) == len(self) and _fit(value, self)):
            sizes = [part.shape[self._axis] for part in self]
            value = raw.SplitV(convert_to_tensor(value, self.dtype), sizes, self._axis, num_split=len(sizes))
        return [getattr(part, method)(x, name=name, read_value=read_value) for part, x in zip(self, value)]

    def assign(self, value: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True) -> Any:
        """Sets the parts from a whole value, or from a list with a value for each."""
        return self._each("assign", value, name, read_value)

    def assign_add(self, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True) -> Any:
        """Adds to the parts."""
        return self._each("assign_add", value, name, read_value)

    def assign_sub(self, value: Any, use_locking: bool = False, name: Any = None, read_value: bool = True) -> Any:
        """Subtracts from the parts."""
        return self._each("assign_sub", value, name, read_value)


def _fit(values: Any, parts: Any) -> bool:
    return all(part.shape.is_compatible_with(convert_to_tensor(x).shape) for x, part in zip(values, parts))


def partitioned(name: str, shape: Any, dtype: Any, partitioner: Any, make: Callable[..., Any]) -> PartitionedVariable:
    """`make` takes the name of a part and where it lies. The first parts take what is left over."""
    if not callable(partitioner) or not shape.is_fully_defined():
        raise ValueError(f"To be partitioned, {name} needs a full shape and a callable partitioner")
    sizes, counts = shape.as_list(), list(partitioner(shape=shape, dtype=dtype))
    cut = [axis for axis, count in enumerate(counts) if count != 1]
    if len(counts) != len(sizes) or len(cut) > 1 or any(not 0 < counts[axis] <= sizes[axis] for axis in cut):
        raise ValueError(f"The shape {shape} cannot be cut into {counts} parts; only one axis can be cut")
    axis = cut[0] if cut else 0
    least, longer = divmod(sizes[axis], counts[axis])
    lengths, parts = [least + (number < longer) for number in range(counts[axis])], []
    for number, (start, length) in enumerate(zip(itertools.accumulate([0, *lengths]), lengths)):
        offset, extent = [0] * len(sizes), list(sizes)
        offset[axis], extent[axis] = start, length
        parts.append(make(f"{name}/part_{number}", Variable.SaveSliceInfo(name, sizes, offset, extent)))
    return PartitionedVariable(name, shape, parts, axis)


def _along(axis: int, partitioner: partitioners.Partitioner) -> Callable[..., list[int]]:
    return lambda shape, dtype=None, **_: partitioner(shape, dtype or dtypes.float32, axis)


def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Callable[..., list[int]]:
    """Cuts into `num_shards` parts."""
    return _along(axis, partitioners.FixedShardsPartitioner(num_shards))


def min_max_variable_partitioner(
    max_partitions: int = 1, axis: int = 0, min_slice_size: int = 256 << 10, bytes_per_string_element: int = 16
) -> Callable[..., list[int]]:
    """Cuts into as many parts as allowed, each of about `min_slice_size` bytes or more."""
    most = max(max_partitions, 1)  # Estimators pass their number of parameter servers, which may be 0
    return _along(axis, partitioners.MinSizePartitioner(min_slice_size, most, bytes_per_string_element))


def variable_axis_size_partitioner(
    max_shard_bytes: int, axis: int = 0, bytes_per_string_element: int = 16, max_shards: int | None = None
) -> Callable[..., list[int]]:
    """Cuts into as few parts as keep each within `max_shard_bytes`."""
    return _along(axis, partitioners.MaxSizePartitioner(max_shard_bytes, max_shards, bytes_per_string_element))
