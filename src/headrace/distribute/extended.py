"""StrategyExtended: the work behind a strategy, and what optimisers and other libraries use of it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace.api import creation, scopes, shaping
from headrace.api.variables import VariableAggregation
from headrace.core import context, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.distribute import cross_device, places, replicas
from headrace.distribute.options import CommunicationOptions, InputContext, ReduceOp, as_reduce_op
from headrace.distribute.places import Place
from headrace.distribute.values import DistributedValues, Mirrored, PerReplica, container_of, regroup, select


class Workers:
    """The processes that train together. This one is alone; `collectives.Group` has several."""

    size, rank = 1, 0

    def sum(self, tensors: Sequence[Any], options: CommunicationOptions) -> list[Any]:
        return list(tensors)

    def gather(self, tensor: Any, axis: int, options: CommunicationOptions) -> Any:
        return tensor

    def broadcast(self, tensor: Any, options: CommunicationOptions) -> Any:
        """The first worker's value."""
        return tensor


class StrategyExtended:
    """What optimisers and other libraries use of a strategy."""

    _is_default = False
    _devices: tuple[str, ...] = (context.CPU_NAME,)  # one for each replica of this process
    _workers = Workers()
    _communication = CommunicationOptions()
    _cross_device_ops: Any = None
    experimental_require_static_shapes = False
    experimental_between_graph = False
    experimental_should_init = True

    def __init__(self, container_strategy: Any) -> None:
        self._strategy = container_strategy

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The devices on which this process's replicas run."""
        return self._devices

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        """The devices that hold variables."""
        return self._devices

    @property
    def should_checkpoint(self) -> bool:
        """Whether this is the chief, whose checkpoints are the ones to keep."""
        return self._workers.rank == 0

    should_save_summary = should_checkpoint

    @property
    def _num_replicas_in_sync(self) -> int:
        return len(self._devices) * self._workers.size

    @property
    def _first_replica(self) -> int:
        return len(self._devices) * self._workers.rank

    @functools.cached_property
    def _replicas(self) -> list[replicas.ReplicaContext]:
        first = self._first_replica
        return [replicas.ReplicaContext(self._strategy, first + index) for index in range(len(self._devices))]

    def _replica_device(self, index: int) -> str:
        return self._devices[index]

    def _in_multi_worker_mode(self) -> bool:
        return self._workers.size > 1

    def _input_context(self) -> InputContext:
        return InputContext(self._workers.size, self._workers.rank, self._num_replicas_in_sync)

    # Variables

    def _create_variable(self, create: Callable[..., Any], **options: Any) -> Any:
        variable = create(**options)
        variable._distribute_strategy = self._strategy
        return variable

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether the variable was made under this strategy."""
        return getattr(v, "_distribute_strategy", None) is (None if self._is_default else self._strategy)

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[None]:
        """Within it, new variables go where this one is. Mirrored variables are all on the same devices anyway."""
        return contextlib.nullcontext()

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which `value` is a copy, or else `value`."""
        return container_of(value)

    def read_var(self, v: Any) -> Any:
        """The variable's value over all replicas."""
        with places.at(Place(self._strategy)):
            return raw.Identity(v)

    def non_slot_devices(self, var_list: Any) -> Any:
        """Where an optimiser keeps the variables that belong to no one weight."""
        return self.parameter_devices

    def update(self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True) -> Any:
        """Calls `fn(copy, *args)` for each copy of the variable; on a replica, for its own."""
        var = container_of(var)
        count = len(var.values) if isinstance(var, DistributedValues) else 1
        return self._for_copies(count, lambda index: (select(var, index, variables=True),), fn, args, kwargs, group)

    def update_non_slot(
        self, colocate_with: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(*args)` on each of the `non_slot_devices`."""
        return self._for_copies(len(self.parameter_devices), lambda index: (), fn, args, kwargs, group)

    def _for_copies(
        self, count: int, first: Callable[[int], Any], fn: Callable[..., Any], args: Any, kwargs: Any, group: bool
    ) -> Any:
        own, results = places.own_copy(), []
        for index in range(count) if own is None else [own]:
            with places.at(Place(self._strategy, None, index)):
                results.append(fn(*first(index), *select(tuple(args), index), **select(kwargs or {}, index)))
        if not group:
            return nest.map_structure(lambda *parts: parts, *results)
        return regroup(results, _mirrored_results)

    # Running and combining

    def call_for_each_replica(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls `fn` on each replica, with that replica's part of the arguments."""
        places.require_cross_replica(self._strategy, "Strategy.run")
        calls = [
            functools.partial(fn, *select(tuple(args), index), **select(kwargs or {}, index))
            for index in range(len(self._devices))
        ]
        with self._strategy.scope():
            if len(calls) == 1:
                return replicas.run_on_replica(Place(self._strategy, 0), calls[0])
            return regroup(replicas.run_in_turns(self._strategy, calls))

    def _local_total(self, value: Any) -> Any:
        parts = replicas.parts_of(value, len(self._devices))
        if self._cross_device_ops is None or len(parts) == 1:
            return cross_device.total(parts)
        return select(self._cross_device_ops.reduce(ReduceOp.SUM, PerReplica(parts), self._devices[0]), 0)

    def _reduced(self, kind: ReduceOp, values: Sequence[Any], options: Any = None) -> list[Any]:
        """Each value combined over all replicas. One that is not distributed counts once for each."""
        options = self._communication.merge(options)
        totals = [None if value is None else self._local_total(value) for value in values]
        dense = [i for i, x in enumerate(totals) if x is not None and not isinstance(x, IndexedSlices)]
        for i, total in zip(dense, self._workers.sum([totals[i] for i in dense], options)):
            totals[i] = total
        for i, x in enumerate(totals):
            if isinstance(x, IndexedSlices):
                rows, indices = (self._workers.gather(part, 0, options) for part in (x.values, x.indices))
                totals[i] = IndexedSlices(rows, indices, x.dense_shape)
        count = self._num_replicas_in_sync
        if kind is ReduceOp.SUM or count == 1:
            return totals
        return [None if x is None else cross_device.divided(x, count) for x in totals]

    def _gathered(self, value: Any, axis: int, options: Any = None) -> Any:
        parts = list(map(convert_to_tensor, replicas.parts_of(value, len(self._devices))))
        if parts[0].ndim == 0:
            raise ValueError("Scalars cannot be gathered; give them an axis first")
        return self._workers.gather(shaping.concat(parts, axis), axis, self._communication.merge(options))

    def _aggregated(self, aggregation: VariableAggregation, value: Any) -> Any:
        """The replicas' values, or their changes to a variable, as one."""
        if self._num_replicas_in_sync == 1:
            return select(value, 0)
        if aggregation is not VariableAggregation.ONLY_FIRST_REPLICA:
            return self._reduced(ReduceOp.from_variable_aggregation(aggregation), [value])[0]
        first = select(value, 0)
        return nest.map_structure(
            lambda x: self._workers.broadcast(x, self._communication), first, expand_composites=True
        )

    def _mean_of_batch(self, batch: PerReplica) -> Any:
        """Keras builds a model from this. Each row is averaged over the pieces that have it; text is left as it is."""
        first = batch.values[0]
        if isinstance(first, CompositeTensor) or not first.dtype.is_numeric:
            return first
        lengths = self._gathered(PerReplica([creation.shape(piece)[:1] for piece in batch.values]), 0)
        rows = creation.range(raw.Max(lengths, 0))
        padded = [raw.UnsortedSegmentSum(piece, rows[: len(piece)], len(rows)) for piece in batch.values]
        (total,) = self._reduced(ReduceOp.SUM, [PerReplica(padded)])
        counts = raw.Sum(raw.Cast(rows[:, None] < lengths, DstT=total.dtype), 1)
        return total / raw.Reshape(counts, [-1] + [1] * (total.ndim - 1))

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """Like `reduce_to`, for several values in as few exchanges as possible."""
        places.require_cross_replica(self._strategy, "reduce_to")
        pairs = list(value_destination_pairs)
        results = self._reduced(as_reduce_op(reduce_op), [value for value, _ in pairs], options)
        return [cross_device.delivered(result, destinations) for result, (_, destinations) in zip(results, pairs)]

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or mean of `value` over the replicas, on the devices of `destinations`."""
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def broadcast_to(self, tensor: Any, destinations: Any) -> Any:
        """The tensor on the devices of `destinations`."""
        return cross_device.delivered(tensor, destinations)


def _mirrored_results(parts: Sequence[Any]) -> Any:
    if any(isinstance(part, scopes.Operation) for part in parts):
        return scopes.group(parts)
    return Mirrored([convert_to_tensor(x) if hasattr(x, "assign") else x for x in parts])


class DefaultExtended(StrategyExtended):
    """Outside every strategy's scope there is one replica, and nothing to arrange."""

    _is_default = True

    def call_for_each_replica(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        if state.distribution is None or places.is_saving():
            return fn(*args, **(kwargs or {}))
        places.require_same(self._strategy)
        with context.overridden(distribution=None):
            return fn(*args, **(kwargs or {}))

    def update(self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True) -> Any:
        return self.update_non_slot(var, fn, (var, *args), kwargs, group)

    def update_non_slot(
        self, colocate_with: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        result = fn(*args, **(kwargs or {}))
        return result if group else nest.map_structure(lambda item: (item,), result)

    def _reduced(self, kind: ReduceOp, values: Sequence[Any], options: Any = None) -> list[Any]:
        return list(values)
