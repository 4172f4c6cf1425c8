"""A GPU's memory: blocks that free themselves, and the count of what is in use."""

import collections
from typing import Any

import numpy as np

from headrace.compiler.ir import NumpyType
from headrace.core.device_array import DeviceArray
from headrace.runtime.gpu.driver import Driver
from headrace.targets.cuda.emitter import ALIGNMENT


class Memory:
    """A block of a logical GPU. One with a `lender` belongs to another library, and is only read."""

    __slots__ = ("address", "lender", "nbytes", "pool")

    def __init__(self, pool: "Pool", address: int, nbytes: int, lender: Any = None) -> None:
        self.pool, self.address, self.nbytes, self.lender = pool, address, nbytes, lender

    def __del__(self) -> None:
        self.pool.spent.append((self.address, self.nbytes, self.lender))  # this may run anywhere, so it calls no driver

    def download(self, shape: tuple[int, ...], dtype: NumpyType) -> np.ndarray[Any, Any]:
        return self.pool.download(self.address, shape, dtype)


class Pool:
    """The memory of one logical GPU. `lock` is its card's, and is held for every call of the driver."""

    def __init__(self, name: str, driver: Driver, lock: Any, limit: int | None) -> None:
        self.name, self.driver, self.lock, self.limit = name, driver, lock, limit or driver.total_bytes
        self.spent: collections.deque[tuple[int, int, Any]] = collections.deque()
        self.in_use = self.peak = 0

    def collect(self) -> None:
        with self.lock:
            while self.spent:
                address, nbytes, lender = self.spent.pop()
                if lender is not None:
                    self.driver.wait()  # its owner knows nothing of the kernels that are yet to read it
                else:
                    self.in_use -= nbytes
                    self.driver.free(address)

    def allocate(self, nbytes: int) -> Memory:
        nbytes = -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT
        with self.lock:
            self.collect()
            try:
                if self.in_use + nbytes > self.limit:
                    raise MemoryError
                memory = Memory(self, self.driver.allocate(nbytes), nbytes)
            except MemoryError:
                sizes = f"{nbytes:,} bytes, with {self.in_use:,} of its {self.limit:,} in use by this process"
                raise MemoryError(f"{self.name} has no room for {sizes}") from None
            self.in_use += nbytes
            self.peak = max(self.peak, self.in_use)
            return memory

    def upload(self, array: np.ndarray[Any, Any], target: Memory | None = None, offset: int = 0) -> Memory:
        with self.lock:
            target = target or self.allocate(array.nbytes)
            self.driver.upload(target.address + offset, array.ctypes.data, array.nbytes)
        return target

    def download(self, address: int, shape: tuple[int, ...], dtype: NumpyType) -> np.ndarray[Any, Any]:
        array = np.empty(shape, dtype)
        with self.lock:
            self.driver.download(array.ctypes.data, address, array.nbytes)
        return array

    def enlarged(self, memory: Memory, nbytes: int) -> Memory:
        """A block of at least its size that starts with its bytes."""
        with self.lock:
            target = self.allocate(nbytes)
            self.driver.copy(target.address, memory.address, memory.nbytes)
        return target

    def borrowed(self, address: int, nbytes: int, lender: Any) -> Memory:
        """Another library's memory, once that has finished writing it. It is copied if it is misaligned."""
        with self.lock:
            self.driver.wait_for_others()
        memory = Memory(self, address, nbytes, lender)
        return self.enlarged(memory, nbytes) if address % ALIGNMENT else memory

    def holding(self, array: Any) -> DeviceArray:
        """An array from anywhere, with a copy here."""
        if type(array) is not DeviceArray:
            return DeviceArray(array.shape, array.dtype, self.upload(np.asarray(array, order="C")))
        with self.lock:
            if array.base is None:
                array.base = self.upload(array.host)
        return array if array.base.pool is self else self.holding(array.on_host())
