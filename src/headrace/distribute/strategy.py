"""The default strategy: one replica, in this process."""

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import reductions
from headrace.core import nest
from headrace.core.context import state
from headrace.function.autograph.conversion import converted


class ReduceOp(enum.Enum):
    SUM = "SUM"
    MEAN = "MEAN"


class _Mode(threading.local):
    cross_replica = False


_mode = _Mode()


def _as_reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class DistributedValues:
    """The base of values that differ between replicas. One replica has none."""


class DistributedDataset:
    """The base of datasets that are split between replicas."""


class DistributedIterator:
    """The base of iterators over a DistributedDataset."""


class StrategyExtended:
    """What optimisers and other libraries use of a strategy."""

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def update(self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True) -> Any:
        """Calls `fn(var, *args)` for each copy of the variable."""
        result = fn(var, *args, **(kwargs or {}))
        return result if group else nest.map_structure(lambda item: (item,), result)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        _as_reduce_op(reduce_op)
        return value

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        return [self.reduce_to(reduce_op, value, destination) for value, destination in value_destination_pairs]

    def value_container(self, value: Any) -> Any:
        return value

    def variable_created_in_scope(self, v: Any) -> bool:
        return True


class Strategy:
    """Says on which replicas a computation runs."""

    num_replicas_in_sync = 1
    cluster_resolver = None

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    @contextlib.contextmanager
    def scope(self) -> Iterator["Strategy"]:
        yield self

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica."""
        return (converted(fn) if state.autograph and state.graph is not None else fn)(*args, **(kwargs or {}))

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        """Combines a value over the replicas, and along `axis` if that is given."""
        combine = reductions.reduce_sum if _as_reduce_op(reduce_op) is ReduceOp.SUM else reductions.reduce_mean
        return value if axis is None else nest.map_structure(lambda x: combine(x, axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset


class ReplicaContext:
    """What code that runs on a replica can do with the other replicas."""

    num_replicas_in_sync = 1
    replica_id_in_sync_group = 0

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        _as_reduce_op(reduce_op)
        return value

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls `merge_fn(strategy, *args)` once for all replicas."""
        before, _mode.cross_replica = _mode.cross_replica, True
        try:
            return merge_fn(self.strategy, *args, **(kwargs or {}))
        finally:
            _mode.cross_replica = before


_default_replica = ReplicaContext(Strategy(StrategyExtended()))


def get_strategy() -> Strategy:
    return _default_replica.strategy


def has_strategy() -> bool:
    """Whether a strategy other than the default is in scope."""
    return get_strategy() is not _default_replica.strategy


def get_replica_context() -> ReplicaContext | None:
    return None if _mode.cross_replica else _default_replica


def in_cross_replica_context() -> bool:
    return _mode.cross_replica


def strategy_supports_no_merge_call() -> bool:
    return not has_strategy()


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    return fn(strategy, *args, **kwargs)
