"""Exchanging tensors with other libraries through DLPack. Both ways share memory, which nobody may then change.

NumPy makes and reads the capsules. What it does not know, bfloat16 and a GPU's memory, passes through it in disguise.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.device_array import DeviceArray
from headrace.core.tensor import EagerTensor, wrap
from headrace.runtime.accelerators import placement

_UNSIGNED, _BFLOAT = 1, 4
_CPU, _CUDA = 1, 2
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("address", ctypes.c_void_p),
        *[(name, ctypes.c_int32) for name in ("device_type", "ordinal", "rank")],
        ("type_code", ctypes.c_uint8),
    )


def _header(capsule: Any) -> _Header:
    return _Header.from_address(_pointer(capsule, b"dltensor"))


def _array_at(address: int, like: Any) -> Any:
    """A writeable array over memory that `like` keeps alive, since NumPy hands on no other."""
    kind = np.dtype(np.uint16) if like.dtype.name == "bfloat16" else like.dtype
    interface = {"version": 3, "shape": like.shape, "typestr": kind.str, "data": (address, False)}
    return np.asarray(SimpleNamespace(owner=like, __array_interface__=interface))


def to_dlpack(tf_tensor: Any) -> Any:
    """A DLPack capsule with the tensor's own memory."""
    if type(tf_tensor) is not EagerTensor:
        raise errors.InvalidArgumentError(None, None, f"to_dlpack takes an eager tensor, not {tf_tensor!r}")
    if placement and (is_on_gpu := "GPU" in tf_tensor.device):
        array = tf_tensor._placed
        address = array.base.address
        placement.wait()
    else:
        array, is_on_gpu = tf_tensor._array(), False
        array = array if array.ndim else array.copy()  # equal scalars may share one array
        address = array.ctypes.data
    try:
        capsule = _array_at(address, array).__dlpack__()
    except BufferError:
        raise errors.InvalidArgumentError(None, None, f"DLPack cannot carry {tf_tensor.dtype.name}") from None
    header = _header(capsule)
    if tf_tensor.dtype is dtypes.bfloat16:
        header.type_code = _BFLOAT
    if is_on_gpu:
        header.device_type, header.ordinal = _CUDA, array.base.pool.driver.ordinal
    return capsule


def from_dlpack(dlcapsule: Any) -> EagerTensor:
    """The tensor in a DLPack capsule, which can be used once. Only strided or misaligned memory is copied."""
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: dlcapsule)
    try:
        header = _header(dlcapsule)
        if is_bfloat := header.type_code == _BFLOAT:
            header.type_code = _UNSIGNED
        if pool := placement and header.device_type == _CUDA and placement.pool_on(header.ordinal):
            header.device_type, header.ordinal = _CPU, 0
        array = np.from_dlpack(producer)
    except (ValueError, RuntimeError, BufferError) as error:
        problem = f"from_dlpack takes an unused capsule of a tensor on a visible device: {error}"
        raise errors.InvalidArgumentError(None, None, problem) from None
    dtype = dtypes.bfloat16 if is_bfloat else dtypes.as_dtype(array.dtype)
    if not (placement and pool and array.size):
        return wrap(np.require(array, requirements=["C", "A"]).view(dtype.numpy))
    if not array.flags.c_contiguous:
        raise errors.InvalidArgumentError(None, None, "from_dlpack takes a GPU's tensor only if it is contiguous")
    memory = pool.borrowed(array.ctypes.data, array.nbytes, array)
    return placement.tensor_of(DeviceArray(array.shape, dtype.numpy, memory), dtype)
