"""Devices that a plug-in drives through the StreamExecutor interface, and the tensors in their memory.

Every tensor keeps a copy on the host. One that is also on a device is not uploaded there again.
"""

import contextlib
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.api import devices
from headrace.capi.boundary import address_of, checked, failure, ffi, is_borrowed
from headrace.core import errors
from headrace.core.context import CPU_NAME
from headrace.core.storage import aligned_empty
from headrace.core.tensor import EagerTensor

DEVICES: dict[str, "Device"] = {}  # by full name
_VERSION = (0, 0, 1)
_NEEDED = {
    "SP_PlatformFns": "get_device_count create_device create_stream_executor",
    "SP_StreamExecutor": "allocate deallocate create_stream memcpy_htod memcpy_dtoh memcpy_dtod",
}
_platform_names: set[bytes] = set()
_resident: dict[int, dict["Device", "Memory"]] = {}  # the copies of each host array, by its id
_homes: dict[int, str] = {}  # the device that made each of those, unless the host did


def _new(c_type: str, **fields: Any) -> Any:
    """A zeroed struct that says how far its members reach."""
    last = ffi().typeof(c_type).fields[-1][1]
    return ffi().new(f"{c_type}*", {"struct_size": last.offset + ffi().sizeof(last.type), **fields})


def _require(table: Any, c_type: str) -> None:
    for name in ["struct_size", *_NEEDED[c_type].split()]:
        if not getattr(table, name):
            raise failure(errors.FAILED_PRECONDITION, f"The plug-in did not set {name} in its {c_type}")


class Memory:
    """One allocation on a device."""

    def __init__(self, device: "Device", size: int) -> None:
        self.device, self.size, self.base = device, size, _new("SP_DeviceMemoryBase")
        if size:
            device.executor.allocate(device.handle, size, 0, self.base)
            if not self.base.opaque:
                raise failure(errors.RESOURCE_EXHAUSTED, f"{device.name} has no room for {size} bytes")
            weakref.finalize(self, device.executor.deallocate, device.handle, self.base).atexit = False

    @property
    def address(self) -> int:
        return address_of(self.base.opaque)


class Device:
    """One device, whose work all goes to one stream."""

    def __init__(self, platform: Any, functions: Any, executor: Any, ordinal: int) -> None:
        self.type, self.ordinal = ffi().string(platform.type).decode(), ordinal
        self.name = f"{CPU_NAME.rpartition('/')[0]}/device:{self.type}:{ordinal}"
        self.executor, self.handle, self._platform = executor, _new("SP_Device"), (platform, functions)
        self._stream, self._lock = None, threading.Lock()
        with checked() as status:
            functions.create_device(
                platform, _new("SE_CreateDeviceParams", ordinal=ordinal, device=self.handle), status
            )

    @property
    def stream(self) -> Any:
        with self._lock:
            if self._stream is None:
                made = ffi().new("SP_Stream*")
                with checked() as status:
                    self.executor.create_stream(self.handle, made, status)
                self._stream = made[0]
        return self._stream

    @contextlib.contextmanager
    def _event(self) -> Iterator[Any]:
        made = ffi().new("SP_Event*")
        with checked() as status:
            self.executor.create_event(self.handle, made, status)
        try:
            yield made[0]
        finally:
            self.executor.destroy_event(self.handle, made[0])

    def _enqueue(self, function: Callable[..., None], *args: Any) -> None:
        with checked() as status:
            function(self.handle, self.stream, *args, status)

    def wait(self) -> None:
        """Returns when the stream has done its work, and raises its failure if it has one."""
        if self.executor.block_host_until_done:
            self._enqueue(self.executor.block_host_until_done)
        else:
            with self._event() as event, checked() as status:
                self._enqueue(self.executor.record_event, event)
                self.executor.block_host_for_event(self.handle, event, status)
        if self.executor.get_stream_status:
            self._enqueue(self.executor.get_stream_status)

    def _copy(self, function: Callable[..., None], target: Any, source: Any, size: int) -> None:
        if size:
            self._enqueue(function, target, source, size)
            self.wait()

    def upload(self, array: Any) -> Memory:
        """The array's copy on this device, which is made if there is none."""
        if (memory := _resident.get(id(array), {}).get(self)) is None:
            memory, source = Memory(self, array.nbytes), np.ascontiguousarray(array)
            self._copy(self.executor.memcpy_htod, memory.base, ffi().cast("void*", source.ctypes.data), memory.size)
            if not is_borrowed(array):
                _note(array, memory)
        return memory

    def download(self, memory: Memory, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        array = aligned_empty(shape, dtype, memory.size)
        self._copy(self.executor.memcpy_dtoh, ffi().cast("void*", array.ctypes.data), memory.base, array.nbytes)
        _note(array, memory, home=True)
        return array

    def copy_of(self, array: Any) -> Any:
        """An equal array that lives on this device."""
        made, source = np.array(array), _resident.get(id(array), {}).get(self)
        if source is None:
            _note(made, self.upload(made), home=True)
        else:
            _note(made, memory := Memory(self, made.nbytes), home=True)
            self._copy(self.executor.memcpy_dtod, memory.base, source.base, memory.size)
        return made


def _forget(key: int) -> None:
    _homes.pop(key, None)
    del _resident[key]


def _note(array: Any, memory: Memory, *, home: bool = False) -> None:
    array.flags.writeable = False  # so that a variable's next update makes a new array
    if id(array) not in _resident:
        weakref.finalize(array, _forget, id(array))
    if home:
        _homes[id(array)] = memory.device.name
    _resident.setdefault(id(array), {})[memory.device] = memory


class _Whereabouts:
    """An eager tensor's `device`, once there is more than the CPU."""

    def __get__(self, tensor: Any, owner: Any = None) -> str:
        return _homes.get(id(getattr(tensor, "_value", None)), CPU_NAME)


def register(initialize: Callable[..., None]) -> None:
    """Adds the devices of the plug-in that has this SE_InitPlugin."""
    platform, functions, executor = _new("SP_Platform"), _new("SP_PlatformFns"), _new("SP_StreamExecutor")
    versions = dict(zip(("major_version", "minor_version", "patch_version"), _VERSION))
    with checked() as status:
        initialize(_new("SE_PlatformRegistrationParams", platform=platform, platform_fns=functions, **versions), status)
    name, kind = (ffi().string(text) if text else b"" for text in (platform.name, platform.type))
    if not (platform.struct_size and name and re.fullmatch(rb"[A-Z][A-Z0-9_]*", kind)) or kind == b"CPU":
        raise failure(
            errors.FAILED_PRECONDITION, "A plug-in's SP_Platform needs a size, a name and a type like MY_DEVICE"
        )
    if name in _platform_names or devices.list_physical_devices(kind.decode()):
        raise failure(errors.ALREADY_EXISTS, f"The platform {name.decode()} or its type {kind.decode()} is taken")
    _require(functions, "SP_PlatformFns")
    count = ffi().new("int*")
    with checked() as status:
        functions.create_stream_executor(
            platform, _new("SE_CreateStreamExecutorParams", stream_executor=executor), status
        )
    _require(executor, "SP_StreamExecutor")
    with checked() as status:
        functions.get_device_count(platform, count, status)
    for device in [Device(platform, functions, executor, ordinal) for ordinal in range(count[0])]:
        DEVICES[device.name] = device
        devices.PLUGGED.append(devices.PhysicalDevice(f"/physical_device:{device.type}:{device.ordinal}", device.type))
    _platform_names.add(name)
    EagerTensor.device = EagerTensor.backing_device = _Whereabouts()  # type: ignore[assignment]
