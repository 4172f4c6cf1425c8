"""Tensors that stay in a session from one run to the next."""

from typing import Any

import numpy as np

from headrace.api.creation import placeholder
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.tensor import Tensor


class TensorHandle:
    """What fetching `get_session_handle` gives. It can be fed in place of its value."""

    def __init__(self, name: bytes, kept: dict[bytes, Any]) -> None:
        self._name, self._kept = name, kept

    @property
    def handle(self) -> str:
        return self._name.decode()

    def get_raw_handle(self) -> str:
        return self.handle

    def eval(self) -> Any:
        """The value."""
        if self._name not in self._kept:
            raise TypeError(f"The tensor {self.handle} has been deleted")
        return self._kept[self._name].copy()[()]

    def delete(self) -> None:
        """Frees the value."""
        self.eval()
        del self._kept[self._name]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.eval(), dtype)

    def __str__(self) -> str:
        return self.handle


def get_session_handle(data: Any, name: str | None = None) -> Any:
    """A tensor that keeps `data` in the session when it is fetched, and gives a TensorHandle."""
    if not isinstance(data, Tensor):
        raise TypeError(f"data must be a tensor, not {type(data).__name__}")
    return raw.GetSessionHandle(data, name=name)


def get_session_tensor(handle: Any, dtype: Any, name: str | None = None) -> tuple[Any, Any]:
    """A placeholder to feed with a handle's name, and the tensor that is kept under that."""
    holder = placeholder(dtypes.string)
    return holder, raw.GetSessionTensor(holder, dtype=dtype, name=name)


def delete_session_tensor(handle: Any, name: str | None = None) -> tuple[Any, Any]:
    """A placeholder to feed with a handle's name, and the operation that frees its tensor."""
    holder = placeholder(dtypes.string)
    return holder, raw.DeleteSessionTensor(holder, name=name)
