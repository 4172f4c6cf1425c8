"""A stand-in for libcuda, beneath NVIDIA's own Python bindings.

It is strict where a card is. Work is queued and only done when the host waits. The host cannot touch device memory,
which starts as NaN, ends at an unmapped page and is unmapped when it is freed. Each kernel's PTX must assemble.
"""

import collections
import ctypes
import mmap
import re
import subprocess
import tempfile
import threading
import traceback
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path

import llvmlite.binding as llvm
from cuda.pathfinder import find_nvidia_binary_utility

from gpu.emulated_threads import EmulatedKernel

CARDS, TOTAL_BYTES = 2, 2 << 30
_OUT_OF_MEMORY, _UNKNOWN = 2, 999
_ATTRIBUTES = {75: 9, 76: 0, 115: 1}  # the compute capability's two parts, and whether there are memory pools
_LONGEST_QUEUE = 1024
_NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtx")
_SHIM = """
@find = global ptr null
define i32 @cuGetProcAddress_v2(ptr %name, ptr %out, i32 %version, i64 %flags, ptr %status) {
  %find = load ptr, ptr @find
  %address = call ptr %find(ptr %name)
  store ptr %address, ptr %out
  ret i32 0
}
"""
_libc = ctypes.CDLL(None)
_libc.mmap.restype, _libc.mmap.argtypes = c_void_p, [c_void_p, c_uint64, c_int, c_int, c_int, c_uint64]
_libc.mprotect.argtypes, _libc.munmap.argtypes = [c_void_p, c_uint64, c_int], [c_void_p, c_uint64]


class _KernelNode(ctypes.Structure):
    _fields_ = [("function", c_uint64), ("sizes", ctypes.c_uint * 7), ("parameters", c_uint64)]


def _put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _int32(word):
    return c_int(word).value


class EmulatedDriver:
    """Each `cu` method takes its arguments as 64-bit words."""

    def __init__(self):
        self.calls, self.downloaded_bytes = collections.Counter(), 0
        self.sources = {}  # LLVM IR by kernel name, since PTX cannot be run here
        self.blocks = {}  # size, mapping and card, by address
        self._objects, self._queues, self._kernels = [None], collections.defaultdict(list), {}
        self._callbacks, self._thread, self._lock = {}, threading.local(), threading.RLock()

    def install(self):
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "shim.o").write_bytes(machine.emit_object(llvm.parse_assembly(_SHIM)))
            link = ["cc", "-shared", "-Wl,-soname,libcuda.so.1", "shim.o", "-o", "libcuda.so.1"]
            subprocess.run(link, cwd=folder, check=True)
            library = ctypes.CDLL(f"{folder}/libcuda.so.1", ctypes.RTLD_GLOBAL)
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._entry_point)
        c_void_p.in_dll(library, "find").value = ctypes.cast(self._find, c_void_p).value

        from headrace.runtime.gpu.cuda import Cuda

        def noting(card, text, compile=Cuda._ptx):
            self.sources[re.search(r"ptx_kernel void @(\w+)", text)[1]] = text
            return compile(card, text)

        Cuda._ptx = noting
        return self

    def _entry_point(self, name):
        name = name.decode()
        if (method := getattr(self, name, None)) is None:
            return None

        def call(*words):
            try:
                assert name.startswith(_NEED_NO_CONTEXT) or self._contexts, f"{name} needs a context"
                with self._lock:
                    self.calls[name] += 1
                    return method(*words) or 0
            except Exception:
                traceback.print_exc()
                return _UNKNOWN

        signature = ctypes.CFUNCTYPE(c_int, *[c_uint64] * (method.__code__.co_argcount - 1))
        return ctypes.cast(self._callbacks.setdefault(name, signature(call)), c_void_p).value

    @property
    def _contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def _handle(self, out, item):
        self._objects.append(item)
        _put(out, len(self._objects) - 1)

    def _queue(self, stream, work):
        assert self._objects[stream] == ("stream", self._contexts[-1])
        self._queues[stream].append(work)
        if len(self._queues[stream]) > _LONGEST_QUEUE:
            self.cuStreamSynchronize(stream)

    def _need_inside(self, address, nbytes):
        starts = [address] if address in self.blocks else self.blocks
        card = self._contexts[-1]
        assert any(x <= address <= x + self.blocks[x][0] - nbytes and self.blocks[x][2] == card for x in starts)

    def cuInit(self, flags):
        pass

    def cuDriverGetVersion(self, out):
        _put(out, 13000, c_int)

    def cuDeviceGetCount(self, out):
        _put(out, CARDS, c_int)

    def cuDeviceGet(self, out, ordinal):
        _put(out, _int32(ordinal), c_int)

    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, b"Emulated card\0", 14)

    def cuDeviceTotalMem(self, out, device):
        _put(out, TOTAL_BYTES)

    def cuDeviceGetAttribute(self, out, attribute, device):
        _put(out, _ATTRIBUTES[_int32(attribute)], c_int)

    def cuDevicePrimaryCtxRetain(self, out, device):
        _put(out, _int32(device) + 1)

    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)

    def cuCtxPopCurrent(self, out):
        _put(out, self._contexts.pop())

    def cuStreamCreate(self, out, flags):
        self._handle(out, ("stream", self._contexts[-1]))

    def cuStreamSynchronize(self, stream):
        for work in self._queues.pop(stream, ()):
            work()

    def cuCtxSynchronize(self):
        for stream in list(self._queues):
            self.cuStreamSynchronize(stream)

    def cuMemPoolCreate(self, out, properties):
        pinned, handle_types, on_device, ordinal = (c_int * 4).from_address(properties)
        assert (pinned, handle_types, on_device, ordinal + 1) == (1, 0, 1, self._contexts[-1])
        self._handle(out, "pool")

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert self._objects[pool] == "pool" and c_uint64.from_address(value).value == TOTAL_BYTES

    def cuMemAllocFromPoolAsync(self, out, nbytes, pool, stream):
        assert nbytes and self._objects[pool] == "pool"
        if nbytes > TOTAL_BYTES // 2:  # other processes have the rest
            return _OUT_OF_MEMORY
        length = (-(-nbytes // mmap.PAGESIZE) + 2) * mmap.PAGESIZE
        start = _libc.mmap(None, length, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        address = start + length - mmap.PAGESIZE - nbytes

        def grant():
            _libc.mprotect(start + mmap.PAGESIZE, length - 2 * mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
            ctypes.memset(address, 255, nbytes)

        self.blocks[address] = nbytes, (start, length), self._contexts[-1]
        self._queue(stream, grant)
        _put(out, address)

    def cuMemFreeAsync(self, address, stream):
        _, mapping, _ = self.blocks.pop(address)
        self._queue(stream, lambda: _libc.munmap(*mapping))

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self._need_inside(target, nbytes)
        staged = ctypes.string_at(source, nbytes)
        self._queue(stream, lambda: ctypes.memmove(target, staged, nbytes))

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self._need_inside(source, nbytes)
        self.downloaded_bytes += nbytes
        self._queue(stream, lambda: ctypes.memmove(target, source, nbytes))

    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        self._need_inside(target, nbytes)
        self._need_inside(source, nbytes)
        self._queue(stream, lambda: ctypes.memmove(target, source, nbytes))

    def cuModuleLoadData(self, out, image):
        ptx = ctypes.string_at(image)
        command = [find_nvidia_binary_utility("ptxas"), "-arch=sm_90", "-O0", "-o", "/dev/null", "-"]
        subprocess.run(command, input=ptx, check=True)
        self._handle(out, ptx)

    def cuModuleGetFunction(self, out, module, name):
        name = ctypes.string_at(name).decode()
        assert f".entry {name}(".encode() in self._objects[module]
        if name not in self._kernels:
            self._kernels[name] = EmulatedKernel(self.sources[name])
        self._handle(out, self._kernels[name])

    def _launch(self, function, sizes, parameters):
        kernel, (blocks, *flat, threads, high, deep, shared) = self._objects[function], map(_int32, sizes)
        assert blocks > 0 and threads == kernel.threads and [*flat, high, deep, shared] == [1, 1, 1, 1, 0]
        frame, *slots = (c_void_p * (1 + kernel.slots)).from_address(parameters)
        copied = ctypes.string_at(frame, 8) + b"".join(ctypes.string_at(slot, 4) + bytes(4) for slot in slots)
        return lambda: kernel.run(copied, blocks, threads)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        self._queue(stream, self._launch(function, (gx, gy, gz, bx, by, bz, shared), parameters))

    def cuGraphCreate(self, out, flags):
        self._handle(out, [])

    def cuGraphAddKernelNode(self, out, graph, dependencies, count, parameters):
        nodes, node = self._objects[graph], _KernelNode.from_address(parameters)
        assert list((c_uint64 * count).from_address(dependencies) if count else ()) == [len(nodes)] * bool(nodes)
        nodes.append(self._launch(node.function, node.sizes, node.parameters))
        _put(out, len(nodes))

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._handle(out, tuple(self._objects[graph]))

    def cuGraphLaunch(self, graph, stream):
        for work in self._objects[graph]:
            self._queue(stream, work)

    def cuGraphDestroy(self, graph):
        self._objects[graph] = None

    cuGraphExecDestroy = cuGraphDestroy
