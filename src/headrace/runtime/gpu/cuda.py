"""NVIDIA's driver, through cuda-bindings."""

import collections
import functools
import hashlib
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from cuda.bindings import driver as cu
from cuda.pathfinder import DynamicLibNotFoundError

from headrace.core import errors, locks
from headrace.runtime import debug, jit
from headrace.runtime.gpu.driver import Driver, Launch
from headrace.targets.cuda import backend
from headrace.targets.llvm.kernel import NAME, Kernel, content_name

_OLDEST_DRIVER = 13000
_CALLS_BEFORE_GRAPH = 2
_PROCESS = os.getpid()


def _checked(function: Callable[..., Any], *args: Any) -> Any:
    status, *results = function(*args)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the driver has no memory left")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise errors.InternalError(None, None, f"NVIDIA's driver failed in {function.__name__}: {status.name}")
    return results[0] if results else None


def cards() -> list[Driver]:
    """Those that headrace can use. If there are none, LookupError says why."""
    try:
        _checked(cu.cuInit, 0)
        version, count = _checked(cu.cuDriverGetVersion), _checked(cu.cuDeviceGetCount)
        found = [Cuda(ordinal) for ordinal in range(count)]
    except (DynamicLibNotFoundError, RuntimeError):
        raise LookupError("NVIDIA's driver is not installed") from None
    except errors.InternalError as error:
        raise LookupError(error.message) from None
    if version < _OLDEST_DRIVER:
        raise LookupError(f"NVIDIA's driver is for CUDA {version // 1000}, and {_OLDEST_DRIVER // 1000} is the oldest")
    usable: list[Driver] = [card for card in found if card.capability >= backend.OLDEST_CAPABILITY and card.has_pools]
    if not usable:
        raise LookupError("no card has memory pools and compute capability {}.{}".format(*backend.OLDEST_CAPABILITY))
    return usable


@functools.cache
def _backend_version() -> str:
    return llvmlite.__version__ + hashlib.sha256(Path(backend.__file__).read_bytes()).hexdigest()


class Cuda:
    """One card: its primary context, which other libraries share, with a stream and a memory pool of headrace's own."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device = ordinal, _checked(cu.cuDeviceGet, ordinal)
        self.model = _checked(cu.cuDeviceGetName, 256, self._device).partition(b"\0")[0].decode()
        self.total_bytes = _checked(cu.cuDeviceTotalMem, self._device)
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.has_pools = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
        self._functions: dict[str, Any] = {}
        self._spent_graphs: collections.deque[Any] = collections.deque()

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(cu.cuDeviceGetAttribute, attribute, self._device)

    @functools.cached_property
    def _context(self) -> Any:
        return _checked(cu.cuDevicePrimaryCtxRetain, self._device)

    @functools.cached_property
    def _stream(self) -> Any:
        return self.call(cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    @functools.cached_property
    def _pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = self.call(cu.cuMemPoolCreate, properties)
        kept = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD  # by default, each wait would empty the pool
        self.call(cu.cuMemPoolSetAttribute, pool, kept, cu.cuuint64_t(self.total_bytes))
        return pool

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls the driver in this card's context, and leaves the thread with the one that it had."""
        if os.getpid() != _PROCESS:
            problem = "A forked process cannot use its parent's GPU; start it with multiprocessing's 'spawn' method"
            raise errors.FailedPreconditionError(None, None, problem)
        _checked(cu.cuCtxPushCurrent, self._context)
        try:
            return _checked(function, *args)
        finally:
            cu.cuCtxPopCurrent()

    def allocate(self, nbytes: int) -> int:
        return int(self.call(cu.cuMemAllocFromPoolAsync, nbytes, self._pool, self._stream))

    def free(self, address: int) -> None:
        self.call(cu.cuMemFreeAsync, address, self._stream)

    def upload(self, target: int, source: int, nbytes: int) -> None:
        self.call(cu.cuMemcpyHtoDAsync, target, source, nbytes, self._stream)  # pageable memory is staged at once

    def download(self, target: int, source: int, nbytes: int) -> None:
        self.call(cu.cuMemcpyDtoHAsync, target, source, nbytes, self._stream)
        self.wait()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self.call(cu.cuMemcpyDtoDAsync, target, source, nbytes, self._stream)

    def wait(self) -> None:
        self.call(cu.cuStreamSynchronize, self._stream)

    def wait_for_others(self) -> None:
        self.call(cu.cuCtxSynchronize)

    def load(self, kernel: Kernel) -> Any:
        name = content_name(kernel.text)
        if name not in self._functions:
            module = self.call(cu.cuModuleLoadData, self._ptx(kernel.text.replace(NAME, name)) + b"\0")
            self._functions[name] = self.call(cu.cuModuleGetFunction, module, name.encode())
        return self._functions[name]

    def _ptx(self, text: str) -> bytes:
        """The driver has a cache of its own for what it makes of this."""
        debug.show("llvm", lambda: text)
        cache, name = jit.jit().cache, content_name(f"{_backend_version()}{self.capability}{text}")
        if (ptx := cache.load(name)) is None:
            ptx = locks.uninterrupted(backend.ptx, text, self.capability, debug.verifying).encode()
            cache.save(name, ptx)
        debug.show("asm", ptx.decode)
        return ptx

    def batch(self, launches: Sequence[Launch]) -> Callable[[], None]:
        return _Batch(self, launches)


class _Batch:
    """Kernels that are launched one by one at first, and then as one CUDA graph."""

    def __init__(self, card: Cuda, launches: Sequence[Launch]) -> None:
        self._card, self._launches, self._calls, self._graph = card, launches, 0, None
        # The driver takes a table of the parameters' addresses. An int32 is the first half of a word.
        self._values = [np.array([launch.frame, *launch.slots], "<u8") for launch in launches]
        self._tables = [values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64) for values in self._values]

    def __call__(self) -> None:
        card = self._card
        self._calls += 1
        if self._graph is None and self._calls > _CALLS_BEFORE_GRAPH and len(self._launches) > 1:
            self._graph = self._instantiated()
        if self._graph is not None:
            card.call(cu.cuGraphLaunch, self._graph, card._stream)
            return
        for launch, table in zip(self._launches, self._tables):
            sizes = launch.blocks, 1, 1, launch.threads, 1, 1
            card.call(cu.cuLaunchKernel, launch.function, *sizes, 0, card._stream, table.ctypes.data, 0)

    def _instantiated(self) -> Any:
        card = self._card
        while card._spent_graphs:
            card.call(cu.cuGraphExecDestroy, card._spent_graphs.pop())
        outline, before = card.call(cu.cuGraphCreate, 0), list[Any]()
        try:
            for launch, table in zip(self._launches, self._tables):
                node = cu.CUDA_KERNEL_NODE_PARAMS()
                node.func, node.kernelParams = launch.function, table.ctypes.data
                node.gridDimX, node.gridDimY, node.gridDimZ = launch.blocks, 1, 1
                node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
                before = [card.call(cu.cuGraphAddKernelNode, outline, before, len(before), node)]
            graph = card.call(cu.cuGraphInstantiate, outline, 0)
        finally:
            card.call(cu.cuGraphDestroy, outline)
        weakref.finalize(self, card._spent_graphs.append, graph)
        return graph
