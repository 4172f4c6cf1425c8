"""tf.data.Options. They bear on speed and distribution; none changes a pipeline's elements here."""

import enum
from typing import Any, ClassVar

from headrace.core.settings import settings
from headrace.data.reader import Tuning

SHARD_HINT = -1
_debugging = False


class AutoShardPolicy(enum.IntEnum):
    """How a strategy splits a dataset between workers."""

    OFF, AUTO, FILE, DATA, HINT = range(-1, 4)


class ExternalStatePolicy(enum.Enum):
    """What saving an iterator does about state outside it."""

    WARN, IGNORE, FAIL = range(3)


class AutotuneAlgorithm(enum.Enum):
    """The names of TensorFlow's tuners."""

    DEFAULT, HILL_CLIMB, GRADIENT_DESCENT, MAX_PARALLELISM, STAGE_BASED = range(5)


class _Option:
    """A setting of one type, or a group of settings that is made on first use."""

    def __init__(self, kind: Any, default: Any = None, alias: str = "") -> None:
        self._kind, self._default, self._name = kind, default, alias

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = self._name or name

    def __get__(self, group: Any, owner: type) -> Any:
        if group is None:
            return self
        if self._name not in group._values and issubclass(self._kind, _Group):
            group._values[self._name] = self._kind()._set_frozen(group._frozen)
        return group._values.get(self._name, self._default)

    def __set__(self, group: Any, value: Any) -> None:
        if group._frozen:
            raise ValueError("A dataset's options cannot be changed; pass new ones to with_options")
        if not isinstance(value, self._kind):
            raise TypeError(f"The option {self._name} must be a {self._kind.__name__}, not {value!r}")
        group._values[self._name] = value


class _Group:
    _values: dict[str, Any]
    _frozen: ClassVar[bool] = False

    def __init__(self) -> None:
        vars(self)["_values"] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(getattr(type(self), name, None), _Option):
            raise AttributeError(f"{type(self).__name__} has no option {name!r}")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        names = [name for name, option in vars(type(self)).items() if isinstance(option, _Option)]
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in names)

    def _set_frozen(self, frozen: bool) -> Any:
        vars(self)["_frozen"] = frozen
        return self

    def _merged(self, other: Any, frozen: bool) -> Any:
        merged = type(self)()._set_frozen(frozen)
        for name, value in [*self._values.items(), *other._values.items()]:
            is_group = isinstance(value, _Group)
            merged._values[name] = getattr(merged, name)._merged(value, frozen) if is_group else value
        return merged


def _options(kind: type, count: int) -> list[_Option]:
    return [_Option(kind) for _ in range(count)]


class AutotuneOptions(_Group):
    """Budgets for tuning. `cpu_budget` limits each stage's threads, and `ram_budget` the bytes that all hold ahead."""

    enabled, autotune_algorithm = _Option(bool), _Option(AutotuneAlgorithm)
    cpu_budget, ram_budget, initial_parallelism, min_parallelism = _options(int, 4)


class DistributeOptions(_Group):
    """How a strategy spreads the dataset."""

    auto_shard_policy, num_devices = _Option(AutoShardPolicy, AutoShardPolicy.AUTO), _Option(int)


class OptimizationOptions(_Group):
    """Rewrites of a pipeline. Without `apply_default_optimizations`, functions run on one element at a time."""

    apply_default_optimizations, filter_fusion, filter_parallelization, inject_prefetch = _options(bool, 4)
    map_and_batch_fusion, map_and_filter_fusion, map_fusion, map_parallelization = _options(bool, 4)
    noop_elimination, parallel_batch, seq_interleave_prefetch, shuffle_and_repeat_fusion = _options(bool, 4)


class ServiceOptions(_Group):
    """Settings for the tf.data service."""

    pinned = _Option(bool)


class ThreadingOptions(_Group):
    """`private_threadpool_size` limits the threads of each parallel stage."""

    max_intra_op_parallelism, private_threadpool_size = _options(int, 2)


class Options(_Group):
    """Settings for a whole pipeline."""

    deterministic, experimental_deterministic = _Option(bool), _Option(bool, alias="deterministic")
    threading, experimental_threading = _Option(ThreadingOptions), _Option(ThreadingOptions, alias="threading")
    experimental_slack, experimental_symbolic_checkpoint, experimental_warm_start = _options(bool, 3)
    experimental_external_state_policy = _Option(ExternalStatePolicy)
    dataset_name, framework_type = _Option(str), _Option(list)
    autotune, experimental_distribute = _Option(AutotuneOptions), _Option(DistributeOptions)
    experimental_optimization, experimental_service = _Option(OptimizationOptions), _Option(ServiceOptions)

    def merge(self, options: "Options") -> "Options":
        """A copy in which whatever `options` sets is set."""
        return self._merged(options, False)


def tuning_for(options: Options | None) -> Tuning:
    background = not (_debugging or settings.deterministic)
    if options is None:
        return Tuning(not _debugging, 0, background)
    vectorise = options.experimental_optimization.apply_default_optimizations is not False and not _debugging
    threads = options.threading.private_threadpool_size or options.autotune.cpu_budget or 0
    return Tuning(vectorise, threads, background, options.autotune.ram_budget or 0)


def enable_debug_mode() -> None:
    """Makes pipelines run on the calling thread, one element at a time. Their functions are still traced."""
    global _debugging
    _debugging = True
