"""A logical GPU, as the device of regions."""

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace.compiler.ir import NumpyType, Program
from headrace.core.device_array import DeviceArray
from headrace.core.storage import VariableStorage
from headrace.runtime.gpu.memory import Memory, Pool
from headrace.runtime.gpu.plans import GpuProgram
from headrace.targets.cuda.card import Card
from headrace.targets.cuda.tiling import program_for


class Gpu:
    """It compiles for one setting of the switches in `card`. Those for other settings share its pool."""

    def __init__(self, pool: Pool, card: Card) -> None:
        self.pool, self.card, self.take = pool, card, pool.holding

    def new_program(self) -> Program:
        return program_for(self.card)

    def compiled(self, program: Program) -> GpuProgram:
        return GpuProgram(program, self.pool, self.card)

    def allocator(self, shape: tuple[int, ...], dtype: NumpyType) -> Callable[[], DeviceArray]:
        allocate: Callable[[], Memory] = functools.partial(self.pool.allocate, math.prod(shape) * dtype.itemsize)
        return lambda: DeviceArray(shape, dtype, allocate())

    def read(self, variable: VariableStorage) -> Any:
        """The first use moves a variable here."""
        if type(array := variable.held()) is not DeviceArray:
            with variable.lock:
                array = variable.array = self.take(variable.array)
        return self.take(array)

    def exclusive(self, variable: VariableStorage) -> Any:
        variable.array = self.take(variable.array)
        if variable.is_shared() or variable.array.base.lender is not None:
            old = variable.array
            variable.array = DeviceArray(old.shape, old.dtype, self.pool.enlarged(old.base, old.base.nbytes))
        variable.array.host = None
        return variable.array
