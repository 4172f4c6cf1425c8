"""tf.data.Options. They are hints on speed and distribution; none changes a pipeline's elements here."""

import copy
import enum
from typing import Any


class AutoShardPolicy(enum.IntEnum):
    OFF, AUTO, FILE, DATA, HINT = range(-1, 4)


class ExternalStatePolicy(enum.Enum):
    WARN, IGNORE, FAIL = range(3)


class _Group:
    """Named settings, each None until it is set."""

    def __init__(self, names: str, **groups: "_Group") -> None:
        vars(self).update(dict.fromkeys(names.split()), **groups)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise AttributeError(f"There is no option {name!r}; there are {', '.join(vars(self))}")
        vars(self)[name] = value

    def merge(self, options: Any) -> Any:
        """A copy in which whatever `options` sets is set."""
        merged = copy.deepcopy(self)
        for name, value in vars(options).items():
            if value is not None:
                setattr(merged, name, getattr(self, name).merge(value) if isinstance(value, _Group) else value)
        return merged


class Options(_Group):
    def __init__(self) -> None:
        super().__init__(
            "deterministic experimental_deterministic experimental_external_state_policy experimental_slack"
            " experimental_symbolic_checkpoint experimental_warm_start dataset_name framework_type",
            autotune=_Group("enabled cpu_budget ram_budget autotune_algorithm initial_parallelism"),
            experimental_distribute=_Group("auto_shard_policy num_devices"),
            experimental_optimization=_Group(
                "apply_default_optimizations filter_fusion filter_parallelization inject_prefetch map_and_batch_fusion"
                " map_and_filter_fusion map_fusion map_parallelization noop_elimination parallel_batch"
                " seq_interleave_prefetch shuffle_and_repeat_fusion"
            ),
            threading=_Group("max_intra_op_parallelism private_threadpool_size"),
        )
