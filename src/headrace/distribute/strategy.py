"""tf.distribute.Strategy, the default one, and finding the one in scope."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import creation, reductions, scopes
from headrace.core import context, dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.distribute import places, values
from headrace.distribute.extended import DefaultExtended, StrategyExtended
from headrace.distribute.options import InputReplicationMode, ReduceOp, ValueContext, as_reduce_op
from headrace.distribute.places import Place
from headrace.distribute.replicas import ReplicaContext, parts_of
from headrace.distribute.values import DistributedValues, PerReplica
from headrace.function.autograph.conversion import converted
from headrace.function.polymorphic import Function, functions_run_eagerly


class Strategy:
    """Says on which replicas a computation runs, and where its variables live."""

    _cluster_resolver: Any = None
    _should_use_with_coordinator = False  # Keras 2 asks

    def __init__(self, extended: StrategyExtended) -> None:
        self._extended = extended
        self._whole_steps: weakref.WeakKeyDictionary[Any, Function] = weakref.WeakKeyDictionary()

    @property
    def extended(self) -> Any:
        """The methods that libraries use."""
        return self._extended

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas share each step, on all workers."""
        return self._extended._num_replicas_in_sync

    @property
    def cluster_resolver(self) -> Any:
        """What told a strategy of several processes about its cluster; otherwise None."""
        return self._cluster_resolver

    @contextlib.contextmanager
    def scope(self) -> Iterator["Strategy"]:
        """Within it this strategy is the current one, and new variables are distributed."""
        places.require_same(self)
        if self._extended._is_default or places.has_strategy():
            yield self
            return
        creators = (self._extended._create_variable, *state.variable_creators)
        with places.at(Place(self), variable_creators=creators):
            yield self

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica, with that replica's part of the arguments."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or a tuple, not {type(args).__name__}")
        if isinstance(fn, Function) and len(self._extended._devices) > 1 and not functions_run_eagerly():
            return self._whole_step(fn)(tuple(args), kwargs or {})
        return self._extended.call_for_each_replica(
            converted(fn) if state.autograph and state.graph is not None else fn, args, kwargs
        )

    def _whole_step(self, function: Function) -> Function:
        """One traced function for all replicas, so that they can meet inside it."""
        key = function._parameters  # which the bound forms of one instance's method share
        if key not in self._whole_steps:
            body, autograph = function._converted(), function._autograph

            def step(args: Any, kwargs: Any) -> Any:
                with context.overridden(autograph=autograph):
                    return self._extended.call_for_each_replica(body, args, kwargs)

            self._whole_steps[key] = Function(step, autograph=False, reduce_retracing=function._reduce_retracing)
        return self._whole_steps[key]

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        """Combines a value over the replicas, and along `axis` if that is given."""
        places.require_cross_replica(self, "Strategy.reduce")
        kind, leaves = as_reduce_op(reduce_op), nest.flatten(value)
        if axis is not None:
            return nest.pack_sequence_as(value, [self._reduce_along(kind, leaf, axis) for leaf in leaves])
        settled = [self._reduced_already(kind, leaf) for leaf in leaves]
        others = iter(self._extended._reduced(kind, [x for x, y in zip(leaves, settled) if y is None]))
        return nest.pack_sequence_as(value, [next(others) if y is None else y for y in settled])

    def _reduced_already(self, kind: ReduceOp, value: Any) -> Any:
        """The answer where it is not a plain sum or mean over the replicas, or else None."""
        extended = self._extended
        if isinstance(value, PerReplica):
            is_batch = value._is_batch and kind is ReduceOp.MEAN and state.graph is None
            return extended._mean_of_batch(value) if is_batch else None
        if isinstance(value, DistributedValues):
            return extended._reduced(kind, [PerReplica(value.values)])[0] if len(value.values) > 1 else None
        if len(extended._devices) > 1 and kind is ReduceOp.SUM:
            raise ValueError(f"Only a value with a part for each replica can be summed over them, not {value!r}")
        return value if extended._workers.size == 1 and len(extended._devices) > 1 else None

    def _reduce_along(self, kind: ReduceOp, value: Any, axis: int) -> Any:
        extended = self._extended
        parts = list(map(convert_to_tensor, parts_of(value, len(extended._devices))))
        if parts[0].ndim == 0 and axis == 0 and extended._in_multi_worker_mode():  # as Keras asks of its logs
            return extended._reduced(kind, [PerReplica(parts)])[0]
        if kind is ReduceOp.MEAN and self.num_replicas_in_sync == 1 and not parts[0].dtype.is_integer:
            return reductions.reduce_mean(parts[0], axis)
        sums = [reductions.reduce_sum(part, axis) for part in parts]
        if kind is ReduceOp.SUM:
            return values.select(extended._reduced(kind, [values.regroup(sums)])[0], 0)
        lengths = [creation.shape(part, dtypes.int64)[axis] for part in parts]
        total, count = extended._reduced(ReduceOp.SUM, [values.regroup(sums), values.regroup(lengths)])
        return total / raw.Cast(count, DstT=total.dtype)

    def gather(self, value: Any, axis: int) -> Any:
        """The parts of a value from all replicas, joined along `axis`."""
        places.require_cross_replica(self, "Strategy.gather")

        def joined(leaf: Any) -> Any:
            if isinstance(values.select(leaf, 0), IndexedSlices):
                raise NotImplementedError("gather takes dense tensors, not IndexedSlices")
            is_whole = not isinstance(leaf, DistributedValues) and self._extended._workers.size == 1
            return leaf if is_whole else self._extended._gathered(leaf, axis)

        return nest.map_structure(joined, value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The parts of a value that the replicas of this process hold."""
        return values.local_results(value)

    unwrap = experimental_local_results

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        """A distributed value, whose parts `value_fn` makes from a ValueContext."""
        count, extended = self.num_replicas_in_sync, self._extended
        parts = [value_fn(ValueContext(replica._id, count)) for replica in extended._replicas]
        return values.regroup(parts, always=count > 1)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """A dataset whose batches are divided among the replicas of all workers."""
        if self._extended._is_default:
            return dataset
        if options is not None and options.experimental_replication_mode is InputReplicationMode.PER_REPLICA:
            raise NotImplementedError("InputReplicationMode.PER_REPLICA needs distribute_datasets_from_function")
        from headrace.distribute.inputs import divided

        return divided(self, dataset)

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        """Calls `dataset_fn(InputContext)` on each worker. Its replicas take the batches in turn."""
        if self._extended._is_default:
            return dataset_fn(self._extended._input_context())
        from headrace.distribute.inputs import from_function

        each = options is not None and options.experimental_replication_mode is InputReplicationMode.PER_REPLICA
        return from_function(self, dataset_fn, per_replica=each)

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def __deepcopy__(self, memo: Any) -> "Strategy":
        return self

    # From TensorFlow 1

    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        """See StrategyExtended.colocate_vars_with."""
        return self._extended.colocate_vars_with(colocate_with_variable)

    def group(self, value: Any, name: str | None = None) -> Any:
        """An operation that waits for every part of `value`."""
        return scopes.group(values.local_results(value), name=name)

    def make_dataset_iterator(self, dataset: Any) -> Any:
        """An iterator over `experimental_distribute_dataset(dataset)`."""
        return iter(self.experimental_distribute_dataset(dataset))

    def make_input_fn_iterator(self, input_fn: Any, replication_mode: Any = InputReplicationMode.PER_WORKER) -> Any:
        """An iterator over `distribute_datasets_from_function(input_fn)`."""
        if replication_mode is not InputReplicationMode.PER_WORKER:
            raise ValueError(f"replication_mode must be PER_WORKER, not {replication_mode}")
        return iter(self.distribute_datasets_from_function(input_fn))

    def experimental_run(self, fn: Callable[..., Any], input_iterator: Any = None) -> Any:
        """Runs `fn` on each replica, with the iterator's next element if there is one."""
        return self.run(fn, () if input_iterator is None else (input_iterator.get_next(),))

    def configure(
        self, session_config: Any = None, cluster_spec: Any = None, task_type: Any = None, task_id: Any = None
    ) -> None:
        """Fits a session's configuration to this strategy, which needs no change. It cannot move to another cluster."""
        if cluster_spec:
            raise NotImplementedError("A strategy gets its cluster when it is made, from a cluster resolver")

    def update_config_proto(self, config_proto: Any) -> Any:
        """A copy of a session's configuration, fit for this strategy. None needs a change."""
        return type(config_proto).FromString(config_proto.SerializeToString())


@functools.cache
def _default() -> Strategy:
    strategy = Strategy.__new__(Strategy)
    Strategy.__init__(strategy, DefaultExtended(strategy))
    return strategy


def get_strategy() -> Strategy:
    """The strategy in scope, or else the default one."""
    place = places.current()
    return _default() if place is None else place.strategy


def get_replica_context() -> ReplicaContext | None:
    """The context of the replica that this code runs on; None across replicas."""
    place = places.current() or Place(_default(), 0)
    return None if place.replica is None else place.strategy.extended._replicas[place.replica]


_set_scope = contextlib.ExitStack()


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters a strategy's scope for good, leaving that of the one that was set before."""
    _set_scope.close()
    if places.has_strategy():
        raise RuntimeError("experimental_set_strategy cannot be called inside a strategy's scope")
    if strategy is not None:
        _set_scope.enter_context(strategy.scope())


def get_loss_reduction() -> ReduceOp:
    """How TensorFlow 1's optimisers expect the replicas' losses to be combined: each is already scaled."""
    return ReduceOp.SUM


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica can reduce and update by itself, also inside a branch."""
    return len(get_strategy().extended._devices) == 1


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn(strategy, ...)`, through `merge_call` where this process has several replicas."""
    replica = get_replica_context()
    if replica is None or strategy_supports_no_merge_call():
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)
