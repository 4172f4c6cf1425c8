"""The list of the devices of a session or a context."""

import secrets
from typing import Any

from headrace.api.devices import DeviceSpec
from headrace.capi.boundary import kept
from headrace.capi.declare import c_api, eager_api
from headrace.v1.placement import NOMINAL_MEMORY

_INCARNATION = secrets.randbits(63) | 1


class DeviceList:
    """A TF_DeviceList."""

    def __init__(self, owner: Any) -> None:
        self.names = list(owner.devices)

    def __getitem__(self, index: int) -> str:
        if not 0 <= index < len(self.names):
            raise ValueError(f"There are {len(self.names)} devices, so none has the index {index}")
        return self.names[index]


for _header, _name, _owner in [
    (c_api, "TF_Session", "TF_Session"),
    (c_api, "TF_DeprecatedSession", "TF_DeprecatedSession"),
    (eager_api, "TFE_Context", "TFE_Context"),
]:
    _header.add(f"TF_DeviceList* {_name}ListDevices({_owner}* owner, TF_Status* status)", "Its devices.", DeviceList)
c_api.deleter("TF_DeleteDeviceList", "TF_DeviceList")
c_api.add("int TF_DeviceListCount(const TF_DeviceList* list)", "The number of devices.", lambda x: len(x.names))
for _result, _name, _summary, _find in [
    ("const char*", "Name", "A device's full name.", lambda x, i: kept(x, x[i])),
    ("const char*", "Type", "A device's type.", lambda x, i: kept(x, DeviceSpec.from_string(x[i]).device_type)),
    ("int64_t", "MemoryBytes", "A nominal size of a device's memory.", lambda x, i: x[i] and NOMINAL_MEMORY),
    ("uint64_t", "Incarnation", "A number that differs in each process.", lambda x, i: x[i] and _INCARNATION + i),
]:
    c_api.add(
        f"{_result} TF_DeviceList{_name}(const TF_DeviceList* list, int index, TF_Status* status)", _summary, _find
    )
