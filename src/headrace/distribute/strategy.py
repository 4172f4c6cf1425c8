"""Strategies with one replica, in this process."""

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
    strategy: "Strategy | None" = None  # the one in scope, other than the default


_mode = _Mode()


@contextlib.contextmanager
def _entered(strategy: "Strategy", *, cross_replica: bool) -> Iterator[None]:
    before, chosen = (_mode.strategy, _mode.cross_replica), None if strategy is _default else strategy
    if _mode.strategy not in (None, chosen):
        raise RuntimeError("Another strategy is already in scope")
    _mode.strategy, _mode.cross_replica = chosen, cross_replica
    try:
        yield
    finally:
        _mode.strategy, _mode.cross_replica = before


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
        self._replica = ReplicaContext(self)

    @contextlib.contextmanager
    def scope(self) -> Iterator["Strategy"]:
        with _entered(self, cross_replica=self is not _default):
            yield self

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica."""
        with _entered(self, cross_replica=False):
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

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        """The dataset that `dataset_fn` makes from an InputContext."""
        return dataset_fn(InputContext())


class OneDeviceStrategy(Strategy):
    """Runs on one device."""

    def __init__(self, device: str) -> None:
        super().__init__(StrategyExtended())


class MirroredStrategy(Strategy):
    """Runs a replica on each device. Without GPUs that is one replica, which is all that headrace can run."""

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        if devices is not None and len(devices) > 1:
            raise NotImplementedError(f"headrace cannot yet mirror over {len(devices)} devices, only run on one")
        super().__init__(StrategyExtended())


@dataclass
class InputContext:
    """Which of the input pipelines a function is making."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(f"A batch of {global_batch_size} does not suit {self.num_replicas_in_sync} replicas")
        return global_batch_size // self.num_replicas_in_sync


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
        with _entered(self.strategy, cross_replica=True):
            return merge_fn(self.strategy, *args, **(kwargs or {}))


_default = Strategy(StrategyExtended())


def get_strategy() -> Strategy:
    return _mode.strategy or _default


def has_strategy() -> bool:
    """Whether a strategy other than the default is in scope."""
    return _mode.strategy is not None


def get_replica_context() -> ReplicaContext | None:
    return None if _mode.cross_replica else get_strategy()._replica


def in_cross_replica_context() -> bool:
    return _mode.cross_replica


def strategy_supports_no_merge_call() -> bool:
    return True


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    return fn(strategy, *args, **kwargs)
