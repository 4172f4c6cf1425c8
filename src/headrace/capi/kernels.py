"""Kernels that are written in C: choosing one for an op, and running it."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.capi import op_defs
from headrace.capi.attributes import items_of
from headrace.capi.boundary import failure, ffi, pointer, shell
from headrace.capi.plugins import Device, Memory
from headrace.core import dtypes, errors
from headrace.core.context import CPU_NAME
from headrace.core.storage import VariableStorage, aligned_empty
from headrace.formats import schemas

_TEXT_BYTES = 24  # in one TF_TString
_updating = threading.RLock()  # held by a kernel that may change variables
_steps = itertools.count(1)


class Kernel(NamedTuple):
    """A TF_KernelBuilder: a KernelDef and the addresses of three functions."""

    definition: Any
    create: int
    compute: int
    delete: int
    is_async: bool


@dataclasses.dataclass
class Host:
    """What kernels know of the session or the context that runs them."""

    config: Any
    functions: Mapping[str, Any]
    instances: weakref.WeakSet["Instance"] = dataclasses.field(default_factory=weakref.WeakSet)
    eager_records: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def delete_kernels(self) -> None:
        self.eager_records.clear()
        for instance in list(self.instances):
            instance.delete()


KERNELS: dict[str, list[Kernel]] = {}  # by op
current_host = contextvars.ContextVar[Host | None]("host", default=None)


@functools.cache
def python_host() -> Host:
    return Host(schemas.ConfigProto(), {})


def kernels_of(op: str) -> list[Kernel]:
    """Those that libraries registered, after one for the CPU that stands for the op's own body if it has one."""
    op_def = op_defs.lookup(op)
    if op_def is None or (op in op_defs.CUSTOM and op not in op_defs.WITH_BODIES):
        return KERNELS.get(op, [])
    limited = [each for each in op_def.attr if each.allowed_values.list.type]
    constraints = [{"name": each.name, "allowed_values": each.allowed_values} for each in limited]
    own = Kernel(schemas.KernelDef(op=op, device_type="CPU", constraint=constraints), 0, 0, 0, False)
    return [own, *KERNELS.get(op, ())]


def choose(op: str, device_type: str, attrs: Mapping[str, Any], *, built_in: bool = False) -> Kernel | None:
    """The kernel of the highest priority whose constraints these AttrValues meet."""

    def fits(wanted: Any) -> bool:
        label = attrs["_kernel"].s.decode() if "_kernel" in attrs else ""
        return (wanted.device_type, wanted.label) == (device_type, label) and all(
            each.name in attrs and set(items_of(attrs[each.name])[1]) <= set(each.allowed_values.list.type)
            for each in wanted.constraint
        )

    found = [kernel for kernel in (kernels_of(op) if built_in else KERNELS.get(op, ())) if fits(kernel.definition)]
    return max(reversed(found), key=lambda kernel: kernel.definition.priority, default=None)


class Tensor:
    """A TF_Tensor that Python owns, in host or device memory."""

    def __init__(self, address: int | None) -> None:
        if not address:
            raise ValueError("A tensor cannot have this type and shape")
        self.address, self.c = address, ffi().gc(pointer("TF_Tensor*", address), shell().c.TF_DeleteTensor)

    @staticmethod
    def over(owner: Any, number: int, dims: Sequence[int], address: int, size: int) -> "Tensor":
        sizes = np.array(dims, np.int64)
        return Tensor(shell().view(owner, number, sizes.ctypes.data, len(dims), address, size))

    @staticmethod
    def of(value: Any, device: Device | None) -> "Tensor":
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return Tensor(shell().tensor(value))
        if device is not None:
            memory = device.upload(value)
            return Tensor.over(memory, int(dtypes.as_dtype(value.dtype)), value.shape, memory.address, memory.size)
        if value.ctypes.data % 64:
            value, unaligned = aligned_empty(value.shape, value.dtype, value.nbytes), value
            value[...] = unaligned
        return Tensor(shell().tensor(value))

    @staticmethod
    def empty(number: int, dims: Sequence[int], device: Device | None) -> "Tensor":
        dtype = dtypes.as_dtype(number)
        if not dtype.is_numpy_compatible or min(dims, default=0) < 0 or math.prod(dims) >= 2**56:
            raise ValueError(f"A kernel cannot allocate a {dtype.name} tensor of shape {tuple(dims)}")
        size = math.prod(dims) * (_TEXT_BYTES if dtype is dtypes.string else dtype.size)
        if device is not None and dtype is not dtypes.string:
            memory = Memory(device, size)
            return Tensor.over(memory, number, dims, memory.address, size)
        sizes = np.array(dims, np.int64)
        if not (address := shell().allocate(number, sizes.ctypes.data, len(dims), size)):
            raise MemoryError(f"There is no room for a tensor of {size} bytes")
        return Tensor(address)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(shell().c.TF_Dim(self.c, axis) for axis in range(shell().c.TF_NumDims(self.c)))

    def shared(self) -> int:
        """Another TF_Tensor over the same memory, for C to delete."""
        return shell().share(self.address)

    def value(self) -> Any:
        c, owner = shell().c, shell().owner(self.address)
        if type(owner) is not Memory:
            return shell().value(self.address)
        return owner.device.download(owner, dtypes.as_dtype(c.TF_TensorType(self.c)).numpy, self.shape)


class Instance:
    """A kernel for one node, and its TF_OpKernelConstruction. It is created when it first runs."""

    def __init__(self, kernel: Kernel, definition: Any, device: Device | None) -> None:
        self.kernel, self.definition, self.device = kernel, definition, device
        self.op_def, self.host = op_defs.find(definition.op), current_host.get() or python_host()
        self.host.instances.add(self)
        self.error: Exception | None = None
        self._state: Any = None
        self._lock = threading.Lock()
        self.types, self.places = {}, {}  # for "input" and "output": each tensor's type, and its device or None
        for side, args in {"input": self.op_def.input_arg, "output": self.op_def.output_arg}.items():
            named = [(arg.name, number) for arg in args for number in op_defs.arg_types(arg, definition.attr)]
            self.types[side] = [number for _, number in named]
            self.places[side] = [None if name in kernel.definition.host_memory_arg else device for name, _ in named]

    def _created(self) -> Any:
        with self._lock:
            if self._state is None:
                self.error, create = None, pointer("TF_KernelCreate", self.kernel.create)
                self._state = create(pointer("TF_OpKernelConstruction*", id(self))) if create else ffi().NULL
                if self.error is not None:
                    self.delete()
                    raise self.error
            return self._state

    def delete(self) -> None:
        made, self._state = self._state, None
        if made is not None and self.kernel.delete:
            pointer("TF_KernelDelete", self.kernel.delete)(made)

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # the interpreter may be shutting down
            self.delete()

    def run(self, values: Sequence[Any], *, writes: bool) -> list[Any]:
        """With `writes`, what the kernel does to variables is kept."""
        if not (writes and VariableStorage in map(type, values)):
            return self._launch(Invocation(self, values))
        with _updating:
            results = self._launch(call := Invocation(self, values))
            for variable, tensor in call.variables.items():
                variable.write(tensor.value())
        return results

    def _launch(self, call: "Invocation") -> list[Any]:
        made = self._created()
        context = pointer("TF_OpKernelContext*", id(call))
        if call.done is not None:
            done = pointer("TF_AsyncOpKernelDoneCallback*", id(call.done))
            pointer("TF_KernelComputeAsync", self.kernel.compute)(made, context, done)
            call.done.wait()
        elif self.kernel.compute:
            pointer("TF_KernelCompute", self.kernel.compute)(made, context)
        while call.deferred:
            call.deferred.pop().wait()
        if self.device is not None:
            self.device.wait()
        return call.results()


class Invocation:
    """One run of a kernel: its TF_OpKernelContext."""

    def __init__(self, instance: Instance, values: Sequence[Any]) -> None:
        self.instance, self.step = instance, next(_steps)
        self.inputs = list(map(Tensor.of, values, instance.places["input"]))
        self.outputs: list[Tensor | None] = [None] * len(instance.types["output"])
        self.variables: dict[Any, Tensor] = {}  # the copies that the kernel has asked for
        self.temporaries: list[Tensor] = []  # kept until the stream has finished with them
        self.error: Exception | None = None
        self.deferred: list[threading.Event] = []  # work that goes on after the kernel returns
        self.unfinished: list[threading.Event] = []
        self.done = threading.Event() if instance.kernel.is_async else None

    @property
    def device_name(self) -> str:
        return self.instance.device.name if self.instance.device else CPU_NAME

    def index(self, side: str, index: int) -> int:
        if not 0 <= index < len(self.instance.types[side]):
            raise failure(errors.OUT_OF_RANGE, f"{self.instance.definition.op} has no {side} {index}")
        return index

    def results(self) -> list[Any]:
        if self.error is not None:
            raise self.error
        for index, (tensor, number) in enumerate(zip(self.outputs, self.instance.types["output"])):
            if tensor is None or shell().c.TF_TensorType(tensor.c) != number:
                problem = f"did not set output {index} to a tensor of type {op_defs.type_name(number)}"
                raise failure(errors.INTERNAL, f"The kernel of {self.instance.definition.op} {problem}")
        return [tensor.value() for tensor in self.outputs if tensor]
