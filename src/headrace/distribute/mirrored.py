"""Strategies within one process."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api import devices as logical
from headrace.api.variables import VariableSynchronization
from headrace.core import context
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.storage import VariableStorage
from headrace.distribute import variables
from headrace.distribute.extended import StrategyExtended
from headrace.distribute.strategy import Strategy
from headrace.runtime.accelerators import placement


def replica_devices(given: Sequence[Any] | None) -> tuple[str, ...]:
    """The full names of the devices; by default, of every logical GPU, or else CPU."""
    devices = given or logical.list_local_devices("GPU") or logical.list_local_devices("CPU")
    names = tuple(map(logical.full_name, devices))
    if len(set(names)) < len(names):
        raise ValueError(f"Each replica needs a device of its own, but the devices are {list(names)}")
    return names


def _placed(variable: Any, device: str) -> Any:
    if (variable.device in (context.CPU_NAME, "") or "GPU" in variable.device) and logical.exists(device):
        variable.device = device
        if placement and type(storage := getattr(variable.handle, "_value", None)) is VariableStorage:
            storage.device = device
    return variable


class MirroredExtended(StrategyExtended):
    """Gives every replica a copy of each variable, which starts with the first worker's value."""

    def __init__(self, container_strategy: Any, devices: Sequence[Any] | None, cross_device_ops: Any = None) -> None:
        super().__init__(container_strategy)
        self._devices, self._cross_device_ops = replica_devices(devices), cross_device_ops

    def _create_variable(self, create: Callable[..., Any], **options: Any) -> Any:
        options = variables.checked_options(options)
        first = _placed(create(**options), self._devices[0])
        parts, value = [first], None if first.initializer is None else first.initial_value
        if first.initializer is None:  # it has its value already, as one that waits for a session has not
            with context.eager_mode():
                value = self._workers.broadcast(convert_to_tensor(first), self._communication)
                first.assign(value)
        for index, device in enumerate(self._devices[1:], 1):
            name = f"{first.name.removesuffix(':0').removeprefix(state.name_scope)}/replica_{index}"
            parts.append(_placed(create(**options | {"initial_value": value, "name": name}), device))
        return variables.distributed(self._strategy, parts)


class MirroredStrategy(Strategy):
    """Runs a replica on each device of this machine, with a copy of every variable."""

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        super().__init__(MirroredExtended(self, devices, cross_device_ops))


class _OneDeviceExtended(StrategyExtended):
    def __init__(self, container_strategy: Any, device: Any) -> None:
        super().__init__(container_strategy)
        self._devices = replica_devices([device])

    def _create_variable(self, create: Callable[..., Any], **options: Any) -> Any:
        with context.overridden(device=self._devices[0]):
            return _placed(super()._create_variable(create, **options), self._devices[0])


class OneDeviceStrategy(Strategy):
    """Runs one replica on one device, with plain variables."""

    def __init__(self, device: Any) -> None:
        super().__init__(_OneDeviceExtended(self, device))


class _CentralStorageExtended(MirroredExtended):
    def __init__(self, container_strategy: Any, compute_devices: Any, parameter_device: Any) -> None:
        super().__init__(container_strategy, compute_devices or ["CPU:0"])
        self._parameter_device = logical.full_name(parameter_device or "CPU:0")

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return (self._parameter_device,)

    def _create_variable(self, create: Callable[..., Any], **options: Any) -> Any:
        if len(self._devices) == 1:
            return _placed(StrategyExtended._create_variable(self, create, **options), self._parameter_device)
        if options.get("synchronization") is VariableSynchronization.ON_READ:
            return super()._create_variable(create, **options)
        return variables.AggregatingVariable(self._strategy, [_placed(create(**options), self._parameter_device)])


class CentralStorageStrategy(Strategy):
    """Runs a replica on each of `compute_devices`, which share one copy of every variable."""

    def __init__(self, compute_devices: Any = None, parameter_device: Any = None) -> None:
        super().__init__(_CentralStorageExtended(self, compute_devices, parameter_device))
