"""The small records and enumerations that strategies take and give."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.api.variables import VariableAggregation


class ReduceOp(enum.Enum):
    """How the replicas' values are combined."""

    SUM = "SUM"
    MEAN = "MEAN"

    @staticmethod
    def from_variable_aggregation(aggregation: VariableAggregation) -> "ReduceOp":
        """The reduction that a variable's aggregation stands for."""
        if aggregation not in (VariableAggregation.SUM, VariableAggregation.MEAN):
            raise ValueError(f"The copies of a variable with {aggregation} cannot be combined; give it SUM or MEAN")
        return ReduceOp(aggregation.name)


def as_reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class InputReplicationMode(enum.Enum):
    """Whether each worker or each replica has an input pipeline."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


class InputOptions(NamedTuple):
    """How input reaches the replicas. Logical CPUs share their memory, so only the replication mode has an effect."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


class RunOptions(NamedTuple):
    """Options of `Strategy.run` that only TPUs read."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None


class CommunicationImplementation(enum.Enum):
    """A wish for one library of collectives. Between CPUs each of them means MPI."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclass
class CommunicationOptions:
    """The size of the buckets in which tensors are exchanged (0 for the default), and how long to wait for one."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        if self.bytes_per_pack < 0:
            raise ValueError(f"bytes_per_pack must not be negative, but is {self.bytes_per_pack}")
        chosen: Any = self.implementation
        self.implementation = CommunicationImplementation(chosen.upper() if isinstance(chosen, str) else chosen)

    def merge(self, options: "CommunicationOptions | None") -> "CommunicationOptions":
        """A copy with whatever `options` sets."""
        if options is None:
            return self
        is_auto = options.implementation is CommunicationImplementation.AUTO
        return CommunicationOptions(
            options.bytes_per_pack or self.bytes_per_pack,
            self.timeout_seconds if options.timeout_seconds is None else options.timeout_seconds,
            self.implementation if is_auto else options.implementation,
        )


class CollectiveHints(CommunicationOptions):
    """The older form of CommunicationOptions."""

    def __init__(self, bytes_per_pack: int = 0, timeout_seconds: float | None = None) -> None:
        super().__init__(bytes_per_pack, timeout_seconds)


@dataclass(frozen=True)
class InputContext:
    """Which of the input pipelines a function is making."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """Each replica's share of a batch, which must divide evenly."""
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(f"A batch of {global_batch_size} does not suit {self.num_replicas_in_sync} replicas")
        return global_batch_size // self.num_replicas_in_sync

    def __str__(self) -> str:
        return (
            f"tf.distribute.InputContext(input pipeline id {self.input_pipeline_id}, total: {self.num_input_pipelines})"
        )


@dataclass(frozen=True)
class ValueContext:
    """Which replica's value a function is making."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1
