"""Exchanging tensors with other libraries through DLPack. Both ways copy, since tensors never change."""

from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.tensor import EagerTensor, wrap


def to_dlpack(tf_tensor: Any) -> Any:
    """A DLPack capsule with the tensor's value."""
    if type(tf_tensor) is not EagerTensor:
        raise errors.InvalidArgumentError(None, None, f"to_dlpack takes an eager tensor, not {tf_tensor!r}")
    try:
        return np.array(tf_tensor).__dlpack__()
    except BufferError:
        raise errors.InvalidArgumentError(None, None, f"DLPack cannot carry {tf_tensor.dtype.name}") from None


class _Producer:
    """Hands NumPy a capsule that has been made already."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def from_dlpack(dlcapsule: Any) -> EagerTensor:
    """The tensor in a DLPack capsule, which can be used once."""
    producer: Any = _Producer(dlcapsule)
    try:
        return wrap(np.from_dlpack(producer).copy())
    except (ValueError, RuntimeError, BufferError) as error:
        problem = f"from_dlpack takes an unused capsule of a tensor on the CPU: {error}"
        raise errors.InvalidArgumentError(None, None, problem) from None
