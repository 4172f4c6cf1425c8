"""What a region needs of the device that it runs on, and the CPU's way of giving it."""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from headrace.compiler.ir import NumpyType, Program
from headrace.core.device_array import on_host
from headrace.core.storage import VariableStorage, aligned_empty
from headrace.runtime.compiled import CompiledProgram
from headrace.runtime.native import NativeProgram, new_program

_ALIGNED_BYTES = 16384  # smaller outputs are not worth aligning


class Device(Protocol):
    def new_program(self) -> Program: ...

    def compiled(self, program: Program) -> CompiledProgram: ...

    def allocator(self, shape: tuple[int, ...], dtype: NumpyType) -> Callable[[], Any]:
        """A function that gives room for one result."""

    def take(self, array: Any) -> Any:
        """An array from anywhere, as one that this device's plans can read."""

    def read(self, variable: VariableStorage) -> Any:
        """The same for a variable's value."""

    def exclusive(self, variable: VariableStorage) -> Any:
        """A variable's value, for a plan to overwrite. The caller holds its lock."""


def _allocator(shape: tuple[int, ...], dtype: NumpyType) -> Callable[[], Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _ALIGNED_BYTES:
        return functools.partial(np.empty, shape, dtype)
    return functools.partial(aligned_empty, shape, dtype, nbytes)


class _Cpu:
    new_program, compiled, allocator = staticmethod(new_program), NativeProgram, staticmethod(_allocator)
    take, read, exclusive = map(staticmethod, (on_host, VariableStorage.read, VariableStorage.exclusive))


CPU: Any = _Cpu()
