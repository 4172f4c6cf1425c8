"""Combining the values of the replicas within one process."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api import shaping
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.distribute.options import ReduceOp, as_reduce_op
from headrace.distribute.values import DistributedValues, Mirrored


def total(parts: Sequence[Any]) -> Any:
    """The sum. That of IndexedSlices lists all of their rows."""
    if all(isinstance(part, IndexedSlices) for part in parts):
        values, indices = ([getattr(part, name) for part in parts] for name in ("values", "indices"))
        return IndexedSlices(shaping.concat(values, 0), shaping.concat(indices, 0), parts[0].dense_shape)
    tensors = list(map(convert_to_tensor, parts))
    return tensors[0] if len(tensors) == 1 else raw.AddN(tensors)


def divided(value: Any, count: Any) -> Any:
    return value.with_values(value.values / count) if isinstance(value, IndexedSlices) else value / count


def delivered(value: Any, destinations: Any) -> Any:
    """`value` with a part for each place that `destinations` has. Logical CPUs share the one tensor."""
    if not isinstance(destinations, DistributedValues):
        destinations = getattr(destinations, "_value", destinations)  # from inside a Keras variable
    count = len(destinations.values) if isinstance(destinations, DistributedValues) else 1
    return Mirrored([value] * count) if count > 1 else value


class CrossDeviceOps:
    """A way to reduce and broadcast between devices. A subclass gives `reduce_implementation`."""

    def reduce(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or mean of a value's parts, at `destinations`."""
        if not isinstance(per_replica_value, DistributedValues):
            is_list = isinstance(per_replica_value, list | tuple)
            per_replica_value = DistributedValues(per_replica_value if is_list else [per_replica_value])
        return self.reduce_implementation(as_reduce_op(reduce_op), per_replica_value, destinations, options)

    def batch_reduce(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """Like `reduce`, for several values."""
        return self.batch_reduce_implementation(as_reduce_op(reduce_op), value_destination_pairs, options)

    def broadcast(self, tensor: Any, destinations: Any) -> Any:
        """The tensor at each of `destinations`."""
        return self.broadcast_implementation(tensor, destinations)

    def reduce_implementation(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any) -> Any:
        """Does the work of `reduce`."""
        raise NotImplementedError(f"{type(self).__name__} must define reduce_implementation")

    def batch_reduce_implementation(self, reduce_op: Any, value_destination_pairs: Any, options: Any) -> list[Any]:
        """Does the work of `batch_reduce`."""
        return [self.reduce(reduce_op, value, destination, options) for value, destination in value_destination_pairs]

    def broadcast_implementation(self, tensor: Any, destinations: Any) -> Any:
        """Does the work of `broadcast`."""
        return delivered(convert_to_tensor(tensor), destinations)


class ReductionToOneDevice(CrossDeviceOps):
    """Adds the parts up in one place, with `accumulation_fn` if that is given."""

    def __init__(self, reduce_to_device: Any = None, accumulation_fn: Callable[..., Any] | None = None) -> None:
        self.reduce_to_device, self.accumulation_fn = reduce_to_device, accumulation_fn

    def reduce_implementation(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any) -> Any:
        parts = list(per_replica_value.values)
        result = (total if isinstance(parts[0], IndexedSlices) else self.accumulation_fn or total)(parts)
        return delivered(divided(result, len(parts)) if reduce_op is ReduceOp.MEAN else result, destinations)


class HierarchicalCopyAllReduce(ReductionToOneDevice):
    """Logical CPUs share one memory and have no hierarchy, so this reduces in one place."""

    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"num_packs must not be negative, but is {num_packs}")
        super().__init__()
