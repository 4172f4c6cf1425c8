"""Exchanging tensors with other libraries through DLPack. Both ways share memory, which nobody may then change."""

import ctypes
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.tensor import EagerTensor, wrap

_TYPE_CODE_OFFSET = 20  # in a DLTensor, after its address, device and rank
_UNSIGNED, _BFLOAT = 1, 4
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    """NumPy knows no bfloat16, so such values pass through it as unsigned integers."""
    return ctypes.c_uint8.from_address(_pointer(capsule, b"dltensor") + _TYPE_CODE_OFFSET)


class _Writeable:
    def __init__(self, array: Any) -> None:
        self.owner = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def to_dlpack(tf_tensor: Any) -> Any:
    """A DLPack capsule with the tensor's own memory."""
    if type(tf_tensor) is not EagerTensor:
        raise errors.InvalidArgumentError(None, None, f"to_dlpack takes an eager tensor, not {tf_tensor!r}")
    array, is_bfloat = tf_tensor._array(), tf_tensor.dtype is dtypes.bfloat16
    if not array.ndim:  # equal scalars may share one array
        array = array.copy()
    elif not array.flags.writeable:  # NumPy hands on only writeable memory, which what came from a capsule is not
        array = np.asarray(_Writeable(array))
    try:
        capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__()
    except BufferError:
        raise errors.InvalidArgumentError(None, None, f"DLPack cannot carry {tf_tensor.dtype.name}") from None
    if is_bfloat:
        _type_code(capsule).value = _BFLOAT
    return capsule


class _Producer:
    """Hands NumPy a capsule that has been made already."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def from_dlpack(dlcapsule: Any) -> EagerTensor:
    """The tensor in a DLPack capsule, which can be used once. Only strided or misaligned memory is copied."""
    producer: Any = _Producer(dlcapsule)
    try:
        code = _type_code(dlcapsule)
        if is_bfloat := code.value == _BFLOAT:
            code.value = _UNSIGNED
        array = np.require(np.from_dlpack(producer), requirements=["C", "A"])
    except (ValueError, RuntimeError, BufferError) as error:
        problem = f"from_dlpack takes an unused capsule of a tensor on the CPU: {error}"
        raise errors.InvalidArgumentError(None, None, problem) from None
    return wrap(array.view(dtypes.bfloat16.numpy) if is_bfloat else array)
