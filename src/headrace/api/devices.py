"""Device names, and the devices that there are. Without plug-ins the CPU is the only physical one."""

import functools
import re
import tracemalloc
from typing import Any, NamedTuple

from headrace.core.context import CPU_NAME
from headrace.runtime import numa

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
PLUGGED: list[PhysicalDevice] = []  # the devices of plug-ins
REMOTE: list[LogicalDevice] = []  # those of the cluster that this process has connected to
_hidden: set[PhysicalDevice] = set()
_configurations: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}


def _known(device: Any) -> PhysicalDevice:
    if device not in list_physical_devices():
        raise ValueError(f"{device!r} is not one of tf.config.list_physical_devices()")
    return device


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The devices of this machine that headrace can use."""
    return [device for device in (_CPU, *PLUGGED) if device_type in (None, device.device_type)]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that have not been hidden."""
    return [device for device in list_physical_devices(device_type) if device not in _hidden]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Hides every other device of this type, or of any type."""
    chosen = [_known(device) for device in (devices if isinstance(devices, list) else [devices])]
    if any(device_type not in (None, device.device_type) for device in chosen):
        raise ValueError(f"Not all of {chosen} are of type {device_type}")
    _hidden.update(list_physical_devices(device_type))
    _hidden.difference_update(chosen)


def list_local_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The logical devices of this process."""
    cpus = [LogicalDevice(f"/device:CPU:{index}", "CPU") for index in range(len(_configurations.get(_CPU, [_CPU])))]
    plugged = [LogicalDevice(x.name.replace("physical_", ""), x.device_type) for x in PLUGGED if x not in _hidden]
    return [device for device in cpus + plugged if device_type in (None, device.device_type)]


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on."""
    return list_local_devices(device_type) + [device for device in REMOTE if device_type in (None, device.device_type)]


def get_logical_device_configuration(device: Any) -> list[LogicalDeviceConfiguration] | None:
    """How the device has been divided, or None."""
    return _configurations.get(_known(device))


def set_logical_device_configuration(device: Any, logical_devices: Any) -> None:
    """Divides a device into several logical ones. Those of the CPU share out its NUMA nodes, if it has several."""
    if not logical_devices or any(part != LogicalDeviceConfiguration() for part in logical_devices):
        raise ValueError("The CPU takes one or more LogicalDeviceConfiguration(), with no limit, priority or ordinal")
    _configurations[_known(device)] = list(logical_devices)


def get_device_details(device: Any) -> dict[str, Any]:
    """What is known of a GPU's model; nothing for the CPU."""
    _known(device)
    return {}


def set_memory_growth(device: Any, enable: bool) -> None:
    """An option of GPUs, which the CPU refuses."""
    raise ValueError(f"Memory growth is an option of GPUs, not of {_known(device).name}")


def get_memory_growth(device: Any) -> bool:
    """An option of GPUs, which the CPU lacks."""
    raise KeyError(_known(device))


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


def get_memory_info(device: str) -> dict[str, int]:
    """The bytes in use now and at most, as counted by Python's tracemalloc. Both are zero unless that is on."""
    if not exists(device):
        raise ValueError(f"There is no device {device!r}")
    return dict(zip(("current", "peak"), tracemalloc.get_traced_memory()))


def get_memory_usage(device: str) -> int:
    """The "current" entry of get_memory_info."""
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    """Lowers the peak of get_memory_info to the current use."""
    get_memory_info(device)
    tracemalloc.reset_peak()


def gpu_device_name() -> str:
    """The name of the first GPU, or an empty string."""
    return next((device.name for device in list_logical_devices("GPU")), "")


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    """Whether ops can run on a GPU."""
    return bool(gpu_device_name())


def reset() -> None:
    """Makes every device visible and undivided again."""
    _hidden.clear()
    _configurations.clear()
