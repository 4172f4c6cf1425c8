"""tf.config and tf.sysconfig: the devices that there are, and how the build is set up."""

from typing import Any, NamedTuple

__version__ = "2.21.0"


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The devices of this machine that headrace can use."""
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on."""
    return [
        LogicalDevice(found.name.replace("physical_", ""), found.device_type)
        for found in list_physical_devices(device_type)
    ]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return list_physical_devices(device_type)


def get_soft_device_placement() -> bool:
    return True


def get_build_info() -> dict[str, Any]:
    return {"is_cuda_build": False, "is_rocm_build": False, "is_tensorrt_build": False}


def is_built_with_cuda() -> bool:
    return get_build_info()["is_cuda_build"]


def tf2_enabled() -> bool:
    return True
