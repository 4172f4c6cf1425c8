"""ParameterServerStrategy: variables live on the "ps" tasks, and a ClusterCoordinator gives workers their steps."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import shaping
from headrace.core import context
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.distribute.extended import StrategyExtended
from headrace.distribute.remote import connecting
from headrace.distribute.remote.splitting import HERE
from headrace.distribute.sharded import ShardedVariable
from headrace.distribute.strategy import Strategy
from headrace.function.replay import Replay


class _Colocation(threading.local):
    device = ""


class _ParameterServerExtended(StrategyExtended):
    def __init__(self, container_strategy: Any, spec: Any, partitioner: Any) -> None:
        super().__init__(container_strategy)
        self.workers, servers = spec._addresses("worker"), spec._addresses("ps")
        if unknown := set(spec.jobs) - {"chief", "worker", "ps", "evaluator"}:
            raise ValueError(f"The jobs of this strategy are chief, worker, ps and evaluator, not {min(unknown)!r}")
        if not self.workers or not servers or len(spec._addresses("chief")) > 1:
            raise ValueError("The cluster needs at least one worker and one ps, and has at most one chief")
        self.connection = connecting.connect(servers | self.workers | dict.fromkeys(spec._addresses("chief"), HERE))
        self._servers = tuple([f"{name}/device:CPU:0" for name in servers])
        self._turns, self._partitioner, self._colocation = itertools.cycle(self._servers), partitioner, _Colocation()

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return self._servers

    def _replica_device(self, index: int) -> str:
        """Whichever worker is given the step."""
        return ""

    @contextlib.contextmanager
    def colocate_vars_with(self, colocate_with_variable: Any) -> Iterator[None]:
        before, self._colocation.device = self._colocation.device, getattr(colocate_with_variable, "device", "")
        try:
            yield
        finally:
            self._colocation.device = before

    def _on_a_server(self, create: Callable[..., Any], options: dict[str, Any]) -> Any:
        device = self._colocation.device or self.connection.device_name(state.device) or next(self._turns)
        with context.overridden(device=""):
            variable = super()._create_variable(create, **options)
        self.connection.place_variable(variable, device)
        return variable

    def _create_variable(self, create: Callable[..., Any], **options: Any) -> Any:
        first = options.get("initial_value")
        if self._partitioner is None or self._colocation.device or first is None:
            return self._on_a_server(create, options)
        value = convert_to_tensor(first() if callable(first) else first, options.get("dtype"))
        with context.eager_mode():
            value = Replay().value(value)
            counts = list(self._partitioner(value.shape, value.dtype)) if value.ndim else [1]
            if any(count != 1 for count in counts[1:]) or counts[0] < 1:
                raise ValueError(f"A variable can be partitioned only along its first axis, not into {counts}")
            count = min(counts[0], len(value)) if value.ndim else 1
            if count <= 1:
                return self._on_a_server(create, options | {"initial_value": value})
            parts = shaping.split(value, [len(range(n, len(value), count)) for n in range(count)])
        name = options.get("name") or "Variable"
        own = [options | {"initial_value": x, "shape": None, "name": f"{name}/part_{n}"} for n, x in enumerate(parts)]
        whole = ShardedVariable([self._on_a_server(create, each) for each in own], name)
        vars(whole)["_distribute_strategy"] = self._strategy
        return whole

    def update(self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True) -> Any:
        """Runs on the variable's server, so that only the gradient travels."""
        device = getattr(var, "device", "")
        with context.overridden(device=device, placement=device):
            return super().update(var, fn, args, kwargs, group)


class ParameterServerStrategy(Strategy):
    """Keeps variables on parameter servers. Make it on the coordinator; every other task runs a Server."""

    def __init__(self, cluster_resolver: Any, variable_partitioner: Any = None) -> None:
        super().__init__(_ParameterServerExtended(self, cluster_resolver.cluster_spec(), variable_partitioner))
        self._cluster_resolver = cluster_resolver
