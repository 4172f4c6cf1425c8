"""Eager tensors."""

import math
import weakref
from typing import Any

import numpy as np

from headrace.api.devices import DeviceSpec
from headrace.capi import kernels, placement, plugins
from headrace.capi.boundary import kept, pointer, shell, type_number
from headrace.capi.declare import eager_api, eager_experimental, experimental
from headrace.capi.eager import Context
from headrace.core import dtypes
from headrace.core.tensor import EagerTensor, Handle


@eager_api("TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status)")
def new_handle(value: Any) -> EagerTensor:
    """A handle that shares the tensor's memory."""
    is_handle = isinstance(value, Handle)
    return EagerTensor(value, dtypes.as_dtype(type_number(value) if is_handle else value.dtype))


eager_experimental.add(
    "TFE_TensorHandle* TFE_NewTensorHandleFromTensor(TFE_Context* ctx, TF_Tensor* tensor, TF_Status* status)",
    "TFE_NewTensorHandle.",
    lambda owner, value: new_handle(value),
)
eager_api.deleter("TFE_DeleteTensorHandle", "TFE_TensorHandle")
eager_api.add("TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* h)", "The type.", lambda h: int(h.dtype))
for _header, _result, _name, _summary, _call in [
    (eager_api, "int", "NumDims", "The rank.", lambda h: len(h._value.shape)),
    (eager_api, "int64_t", "NumElements", "The product of the sizes.", lambda h: math.prod(h._value.shape)),
    (eager_api, "const char*", "DeviceName", "The device that made it.", lambda h: kept(h, h.device)),
    (eager_api, "const char*", "BackingDeviceName", "The device that holds it.", lambda h: kept(h, h.backing_device)),
    (eager_api, "TFE_TensorHandle*", "CopySharingTensor", "Another reference to it.", lambda h: h.dtype and h),
    (eager_api, "TF_Tensor*", "Resolve", "The value, in host memory.", lambda h: h._value),
    (eager_api, "TFE_TensorDebugInfo*", "TensorDebugInfo", "The shape in memory.", lambda h: h._value.shape),
    (eager_experimental, "const char*", "DeviceType", "Its device's type.", lambda h: kept(h, _spec(h).device_type)),
    (eager_experimental, "int", "DeviceID", "Its device's number.", lambda h: _spec(h).device_index),
    (eager_experimental, "void", "GetStatus", "Reports the failure of the op that made it.", lambda h: h._value),
    (eager_experimental, "size_t", "DeviceMemorySize", "The size of its data.", lambda h: _numbers(h).nbytes),
]:
    _header.add(f"{_result} TFE_TensorHandle{_name}(TFE_TensorHandle* h, TF_Status* status)", _summary, _call)
eager_api.deleter("TFE_DeleteTensorDebugInfo", "TFE_TensorDebugInfo")
eager_api.add("int TFE_TensorDebugInfoOnDeviceNumDims(TFE_TensorDebugInfo* info)", "The rank.", len)
eager_api.add("int64_t TFE_TensorDebugInfoOnDeviceDim(TFE_TensorDebugInfo* info, int i)", "A size.", tuple.__getitem__)


def _spec(handle: Any) -> DeviceSpec:
    return DeviceSpec.from_string(handle.device)


def _full_name(owner: Context, device: str) -> str:
    return owner.device(device if device.startswith("/") else f"/device:{device}")


def _numbers(handle: Any) -> Any:
    if handle._value is not None and (handle.dtype is dtypes.string or not handle.dtype.is_numpy_compatible):
        raise ValueError(f"A {handle.dtype.name} tensor has no plain memory")
    return handle._value


@eager_api("int64_t TFE_TensorHandleDim(TFE_TensorHandle* h, int axis, TF_Status* status)")
def dim(handle: Any, axis: int) -> int:
    """The size along an axis."""
    if not 0 <= axis < len(shape := handle._value.shape):
        raise ValueError(f"A tensor of shape {shape} has no axis {axis}")
    return shape[axis]


@eager_api(
    """TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* h, TFE_Context* ctx, const char* device,
    TF_Status* status)"""
)
def copy_to_device(handle: Any, owner: Context, device: str) -> EagerTensor:
    """An equal tensor on another device."""
    return placement.copied_to(handle, _full_name(owner, device))


@eager_experimental("void* TFE_TensorHandleDevicePointer(TFE_TensorHandle* h, TF_Status* status)")
def device_pointer(handle: Any) -> int:
    """Where the data is, on the handle's device."""
    if (device := plugins.DEVICES.get(handle.device)) is None:
        return _numbers(handle).ctypes.data
    return vars(handle).setdefault("_memory", device.upload(_numbers(handle))).address


@eager_experimental(
    """TFE_TensorHandle* TFE_NewTensorHandleFromDeviceMemory(TFE_Context* ctx, const char* device, TF_DataType dtype,
    const int64_t* dims[rank], int rank, void* data, size_t size, TF_Deallocator deallocator, void* argument,
    TF_Status* status)"""
)
def from_device_memory(owner: Context, device: str, number: int, dims: Any, *memory: int) -> EagerTensor:
    """A handle over the caller's memory on a CPU device."""
    data, size, deallocator, argument = memory
    keeper = set[None]()  # it lives as long as the memory is in use
    if deallocator:
        release = pointer("TF_Deallocator", deallocator)
        weakref.finalize(keeper, release, pointer("void*", data), size, pointer("void*", argument)).atexit = False
    name = _full_name(owner, device)
    if name in plugins.DEVICES:
        raise NotImplementedError(f"Memory on {name} cannot be adopted; use TFE_TensorHandleCopyToDevice")
    tensor = kernels.Tensor.over(keeper, number, dims, data, size)
    return placement.copied_to(new_handle(shell().value(tensor.address)), name)


@experimental(
    "TFE_TensorHandle* TFE_NewTensorHandleFromScalar(TF_DataType type, void* data[len], size_t len, TF_Status* status)"
)
def from_scalar(number: int, data: bytes) -> EagerTensor:
    """A handle with a copy of one number."""
    return new_handle(np.frombuffer(data, dtypes.as_dtype(number).numpy).reshape(()).copy())


@eager_experimental(
    """&TF_Tensor* TFE_AllocateHostTensor(TFE_Context* ctx, TF_DataType dtype, const int64_t* dims[rank], int rank,
    TF_Status* status)"""
)
def allocate_host_tensor(owner: Context, number: int, dims: Any) -> int:
    """A tensor that is yet to be written."""
    return kernels.Tensor.empty(number, dims, None).shared()
