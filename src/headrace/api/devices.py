"""Device names, and the devices that there are."""

import functools
import re
import tracemalloc
from typing import Any, NamedTuple

from headrace.core.context import CPU_NAME
from headrace.runtime import numa
from headrace.runtime.accelerators import placement

_MEGABYTE = 1 << 20
_FIELDS = ("job", "replica", "task", "device_type", "device_index")
_PART = re.compile(
    r"job:(?P<job>[\w-]+)|replica:(?P<replica>\d+)|task:(?P<task>\d+)"
    r"|(?:device:|(?=(?i:(xla_)?(cpu|gpu|tpu))\b))(?P<device_type>[A-Za-z]\w*)(?::(?:(?P<device_index>\d+)|\*))?"
)


class _Name(NamedTuple):
    job: str | None
    replica: int | None
    task: int | None
    device_type: str | None
    device_index: int | None


class DeviceSpec:
    """The parts of a device's name, any of which may be left open."""

    def __init__(
        self, job: Any = None, replica: Any = None, task: Any = None, device_type: Any = None, device_index: Any = None
    ) -> None:
        replica, task, device_index = (None if n is None else int(n) for n in (replica, task, device_index))
        device_type = device_type.upper() if device_type in ("cpu", "gpu") else device_type
        self._parts = _Name(None if job is None else str(job), replica, task, device_type, device_index)

    job = property(lambda self: self._parts.job)
    replica = property(lambda self: self._parts.replica)
    task = property(lambda self: self._parts.task)
    device_type = property(lambda self: self._parts.device_type)
    device_index = property(lambda self: self._parts.device_index)

    @classmethod
    def from_string(cls, spec: str) -> "DeviceSpec":
        """Reads a name such as "/job:worker/device:GPU:1"."""
        given: dict[str, str] = {}
        for part in filter(None, (spec or "").split("/")):
            is_plugged = any(part.partition(":")[0] == device.device_type for device in PLUGGED)
            match = _PART.fullmatch(f"device:{part}" if is_plugged else part)
            if match is None or (match["device_type"] and "device_type" in given):
                raise ValueError(f"{spec!r} is not a device name such as '/CPU:0' or '/job:localhost/device:GPU:1'")
            given |= {name: value for name, value in match.groupdict().items() if value is not None}
        return cls(**given)

    def parse_from_string(self, spec: str) -> "DeviceSpec":
        """A new spec for this name."""
        return self.from_string(spec)

    def to_string(self) -> str:
        """The name in its full form."""
        text = "".join(f"/{name}:{value}" for name, value in zip(_FIELDS[:3], self._parts) if value is not None)
        index = "*" if self.device_index is None else self.device_index
        return text if self.device_type is None else f"{text}/device:{self.device_type}:{index}"

    def replace(self, **kwargs: Any) -> "DeviceSpec":
        """A copy with these parts changed."""
        return type(self)(**self._parts._asdict() | kwargs)

    def make_merged_spec(self, dev: "DeviceSpec") -> "DeviceSpec":
        """A copy with every part that `dev` sets."""
        return self.replace(**{name: value for name, value in dev._parts._asdict().items() if value is not None})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceSpec) and other._parts == self._parts

    def __hash__(self) -> int:
        return hash(self._parts)


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_CARDS = {
    PhysicalDevice(f"/physical_device:GPU:{number}", "GPU"): card
    for number, card in enumerate(placement.cards if placement else ())
}
PLUGGED: list[PhysicalDevice] = []  # the devices of plug-ins
REMOTE: list[LogicalDevice] = []  # those of the cluster that this process has connected to
_hidden: set[PhysicalDevice] = set()
_grows: dict[PhysicalDevice, bool] = {}
_configurations: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}


def _known(device: Any) -> PhysicalDevice:
    if device not in list_physical_devices():
        raise ValueError(f"{device!r} is not one of tf.config.list_physical_devices()")
    return device


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The devices of this machine that headrace can use."""
    return [device for device in (_CPU, *_CARDS, *PLUGGED) if device_type in (None, device.device_type)]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that have not been hidden."""
    return [device for device in list_physical_devices(device_type) if device not in _hidden]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Hides every other device of this type, or of any type."""
    chosen = [_known(device) for device in (devices if isinstance(devices, list) else [devices])]
    if any(device_type not in (None, device.device_type) for device in chosen):
        raise ValueError(f"Not all of {chosen} are of type {device_type}")
    hidden = (_hidden | set(list_physical_devices(device_type))) - set(chosen)
    _arrange(hidden, _configurations)


def _arrange(hidden: set[PhysicalDevice], configurations: dict[PhysicalDevice, Any]) -> None:
    if placement:
        parts: Any = [[] if x in hidden else configurations.get(x, [LogicalDeviceConfiguration()]) for x in _CARDS]
        placement.divide([[x.memory_limit and int(x.memory_limit * _MEGABYTE) for x in card] for card in parts])
    _hidden.symmetric_difference_update(_hidden ^ hidden)
    _configurations.update(configurations)


def list_local_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The logical devices of this process."""
    cpus = [LogicalDevice(f"/device:CPU:{index}", "CPU") for index in range(len(_configurations.get(_CPU, [_CPU])))]
    gpu_count = sum(map(len, placement.limits)) if placement else 0
    gpus = [LogicalDevice(f"/device:GPU:{index}", "GPU") for index in range(gpu_count)]
    plugged = [LogicalDevice(x.name.replace("physical_", ""), x.device_type) for x in PLUGGED if x not in _hidden]
    return [device for device in cpus + gpus + plugged if device_type in (None, device.device_type)]


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on."""
    return list_local_devices(device_type) + [device for device in REMOTE if device_type in (None, device.device_type)]


def get_logical_device_configuration(device: Any) -> list[LogicalDeviceConfiguration] | None:
    """How the device has been divided, or None."""
    return _configurations.get(_known(device))


def set_logical_device_configuration(device: Any, logical_devices: Any) -> None:
    """Divides a device into several logical ones. Those of the CPU share out its NUMA nodes, if it has several."""
    if _known(device) in _CARDS:
        if not logical_devices or not all((part.memory_limit or 0) > 0 for part in logical_devices):
            raise ValueError("A GPU takes one or more LogicalDeviceConfiguration, each with its memory_limit in MB")
    elif not logical_devices or any(part != LogicalDeviceConfiguration() for part in logical_devices):
        raise ValueError("The CPU takes one or more LogicalDeviceConfiguration(), with no limit, priority or ordinal")
    _arrange(_hidden, _configurations | {device: list(logical_devices)})


def get_device_details(device: Any) -> dict[str, Any]:
    """What is known of a GPU's model; nothing for the CPU."""
    card = _CARDS.get(_known(device))
    return {"compute_capability": card.capability, "device_name": card.model} if card else {}


def set_memory_growth(device: Any, enable: bool) -> None:
    """An option of GPUs, whose memory grows on demand here whichever is chosen."""
    if _known(device) not in _CARDS:
        raise ValueError(f"Memory growth is an option of GPUs, not of {device.name}")
    _grows[device] = enable


def get_memory_growth(device: Any) -> bool | None:
    """What set_memory_growth chose for a GPU, or None."""
    if _known(device) not in _CARDS:
        raise KeyError(device)
    return _grows.get(device)


_parsed = functools.lru_cache(256)(DeviceSpec.from_string)


def exists(name: str) -> bool:
    """Whether some logical device fits this name."""
    spec = _parsed(name)
    return (spec.device_index or 0) < len(list_local_devices(spec.device_type))


def cpus_of(name: str) -> tuple[int, ...]:
    """On a machine with several NUMA nodes, the cores of one of several logical CPUs. Otherwise none."""
    count = len(_configurations.get(_CPU, ()))
    if count < 2 or len(numa.nodes()) < 2:
        return ()
    spec = _parsed(name)
    is_own = spec.device_type == "CPU" and spec.job in (None, "localhost") and (spec.device_index or 0) < count
    return numa.shares(numa.nodes(), count)[spec.device_index or 0] if is_own else ()


def full_name(device: Any) -> str:
    """A device's name with every part, those left open being the ones of this process's first CPU."""
    name = device.to_string() if isinstance(device, DeviceSpec) else getattr(device, "name", device)
    return _parsed(CPU_NAME).make_merged_spec(_parsed(name.replace("physical_", ""))).to_string()


def _pool(device: str) -> Any:
    """The memory of a GPU; None for another device."""
    if not exists(device):
        raise ValueError(f"There is no device {device!r}")
    return getattr(placement.device_for(full_name(device)), "pool", None) if placement else None


def get_memory_info(device: str) -> dict[str, int]:
    """The bytes in use now and at most. Those of the CPU are counted by Python's tracemalloc, if that is on."""
    if pool := _pool(device):
        pool.collect()
        return {"current": pool.in_use, "peak": pool.peak}
    return dict(zip(("current", "peak"), tracemalloc.get_traced_memory()))


def get_memory_usage(device: str) -> int:
    """The "current" entry of get_memory_info."""
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    """Lowers the peak of get_memory_info to the current use."""
    if pool := _pool(device):
        pool.peak = get_memory_usage(device)
    else:
        tracemalloc.reset_peak()


def sync_devices() -> None:
    """Waits for the ops that are queued on GPUs. On the CPU every op has finished by the time that it returns."""
    if placement:
        placement.wait()


def gpu_device_name() -> str:
    """The name of the first GPU, or an empty string."""
    return next((device.name for device in list_logical_devices("GPU")), "")


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    """Whether ops can run on a GPU."""
    if min_cuda_compute_capability is None or not _CARDS:
        return bool(gpu_device_name())
    return any(card.capability >= tuple(min_cuda_compute_capability) for x, card in _CARDS.items() if x not in _hidden)


def reset() -> None:
    """Makes every device visible and undivided again."""
    _arrange(set(), {device: [LogicalDeviceConfiguration()] for device in _CARDS})
    _configurations.clear()
