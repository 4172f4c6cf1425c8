"""An array that is in a device's memory, in the host's, or in both."""

import math
from typing import Any

import numpy as np


class DeviceArray:
    """Each copy is made when it is first needed. To host code, this reads as the array that it stands for."""

    __slots__ = ("base", "dtype", "host", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], base: Any, host: Any = None) -> None:
        self.shape, self.dtype, self.host = shape, dtype, host
        self.base = base  # its memory on the device, which reshaped forms share

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return DeviceArray(shape, self.dtype, self.base, None if self.host is None else self.host.reshape(shape))

    def on_host(self) -> np.ndarray[Any, Any]:
        if self.host is None:
            self.host = self.base.download(self.shape, self.dtype)
        return self.host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.on_host(), dtype, copy=copy)

    def ravel(self) -> np.ndarray[Any, Any]:
        return self.on_host().ravel()

    def __getitem__(self, key: Any) -> Any:
        return self.on_host()[key]

    def __bool__(self) -> bool:
        return bool(self.on_host())

    def __int__(self) -> int:
        return int(self.on_host())


def on_host(value: Any) -> Any:
    """An array or a handle, for host code."""
    return value.on_host() if type(value) is DeviceArray else value
