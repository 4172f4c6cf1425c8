"""Kernels that are written in C: choosing one for an op, and running it."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.api import devices
from headrace.capi import op_defs, plugins
from headrace.capi.attributes import items_of
from headrace.capi.boundary import failure, ffi, pointer, shell
from headrace.capi.plugins import Device, Memory
from headrace.core import dtypes, errors
from headrace.core.context import CPU_NAME, state
from headrace.core.registry import OpDef
from headrace.core.settings import settings
from headrace.core.storage import aligned_empty
from headrace.core.tensor import EagerTensor
from headrace.formats import attributes, schemas
from headrace.ops import dispatch
from headrace.ops.declare import no_work

_TEXT_BYTES = 24  # in one TF_TString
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
    instances: list["Instance"] | None = None  # the kernels that were traced, if it deletes them


KERNELS: dict[str, list[Kernel]] = {}  # by op
_host = contextvars.ContextVar[Host | None]("host", default=None)
_node = contextvars.ContextVar[Any]("node", default=None)


def register(kernel: Kernel) -> None:
    KERNELS.setdefault(kernel.definition.op, []).append(kernel)
    _eager_record.cache_clear()
    dispatch.PLACERS[:] = [place]
    if kernel.definition.op not in op_defs.CUSTOM:
        watch_every_op()


def watch_every_op() -> None:
    """Small eager ops skip placement unless something observes them."""
    dispatch.PLACERS[:] = [place]
    if _mark_devices not in dispatch.OBSERVERS:
        dispatch.OBSERVERS.append(_mark_devices)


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

    def shared(self) -> int:
        """Another TF_Tensor over the same memory, for C to delete."""
        return shell().share(self.address)

    def value(self) -> Any:
        c, owner = shell().c, shell().owner(self.address)
        if type(owner) is not Memory:
            return shell().value(self.address)
        shape = tuple(c.TF_Dim(self.c, axis) for axis in range(c.TF_NumDims(self.c)))
        return owner.device.download(owner, dtypes.as_dtype(c.TF_TensorType(self.c)).numpy, shape)


class Instance:
    """A kernel for one node, and its TF_OpKernelConstruction. It is created when it first runs."""

    def __init__(self, kernel: Kernel, definition: Any, device: Device | None) -> None:
        self.kernel, self.definition, self.device = kernel, definition, device
        self.op_def, self.host = op_defs.find(definition.op), _host.get() or Host(schemas.ConfigProto(), {})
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

    def run(self, values: Sequence[Any]) -> list[Any]:
        made, call = self._created(), Invocation(self, values)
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


# Placement


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


placing = functools.partial(_setting, _host)  # a block's ops, for a session or a context
applying = functools.partial(_setting, _node)  # the NodeDef that a block's op comes from


def node_def(record: OpDef, attrs: Mapping[str, Any], name: str | None = None) -> Any:
    """The NodeDef of one use of an op, without its inputs."""
    encoded = {
        attributes.name_in_files(record, key): attributes.encode(record, key, value, lambda function: function.name)
        for key, value in attrs.items()
        if not key.startswith("_") and (value is not None or record.kinds.get(key) == "shape")
    }
    return schemas.NodeDef(name=name or record.name, op=record.name, attr=encoded)


def _candidates(asked: str) -> list[Device | None]:
    """Where an op may run, best first, with None for the CPU. As in TensorFlow, a plug-in's device comes first."""
    spec = devices.DeviceSpec.from_string(asked)
    shown = {each.name.rpartition("device:")[2] for each in devices.get_visible_devices()}
    found = [
        device
        for device in plugins.DEVICES.values()
        if f"{device.type}:{device.ordinal}" in shown
        and spec.device_type in (None, device.type)
        and (spec.device_index or 0) == device.ordinal
    ]
    return [*found, None]


def _placed(record: OpDef, attrs: Mapping[str, Any], asked: str, soft: bool, name: str | None) -> OpDef:
    """A record that runs the op's kernel; the given one where there is none."""
    candidates = _candidates(asked)
    is_bound = bool(asked and candidates[0] and not soft)
    definition: Any = node_def(record, attrs, name) if record.name in KERNELS else None
    if definition and (source := _node.get()) and source.op == record.name:
        marks = {key: value for key, value in source.attr.items() if key.startswith("_")}
        definition.MergeFrom(schemas.NodeDef(input=source.input, device=source.device, attr=marks))
    for device in candidates[: 1 if is_bound else None] if definition else ():
        if kernel := choose(record.name, device.type if device else "CPU", definition.attr):
            return _record_for(record, attrs, Instance(kernel, definition, device))
    if is_bound and not (record.work is no_work or record.composed or record.traced):
        raise errors.Fault(f"{asked} has no kernel for this op, and soft placement is off")
    return record


class _Placed(OpDef):
    """The record of one node that has a kernel."""

    __slots__ = ("instance",)
    instance: Instance


def _record_for(record: OpDef, attrs: Mapping[str, Any], instance: Instance) -> OpDef:
    def body(*args: Any, **_: Any) -> Any:
        shown = [(arg, value) for arg, value in zip(record.inputs, args) if not arg.name.startswith("_")]
        flat = [
            np.array(x, (arg.dtype or attrs[arg.type_attr]).numpy) if arg.static else x
            for arg, value in shown
            for x in (value if arg.is_list else [value])
        ]
        results = instance.run(flat)
        return results[0] if len(record.outputs) == 1 and not record.outputs[0].is_list else results

    fields: Any = {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
    off = dict.fromkeys(("exact", "widen", "dynamic"), False) | dict.fromkeys(("work", "ufunc", "traced"))
    made = _Placed(**fields | off | {"body": body, "host": True, "reenters": True})
    made.instance = instance
    return made


@functools.lru_cache(1024)
def _eager_record(record: OpDef, attrs: tuple[tuple[str, Any], ...], asked: str, soft: bool, visible: Any) -> OpDef:
    return _placed(record, dict(attrs), asked, soft, None)


def place(record: OpDef, attrs: Mapping[str, Any], name: str | None) -> OpDef:
    """The dispatcher's hook. Eager calls with equal attributes share a kernel, and each traced op has its own."""
    host = _host.get()
    soft = host.config.allow_soft_placement if host else settings.soft_device_placement
    if type(record) is _Placed or (record.name not in KERNELS and soft):
        return record
    if state.graph is None and _node.get() is None:
        with contextlib.suppress(TypeError):  # a tensor among the attributes cannot be a key
            visible = tuple(devices.get_visible_devices())
            return _eager_record(record, tuple(attrs.items()), state.device, soft, visible)
    made = _placed(record, attrs, state.device, soft, name)
    if type(made) is _Placed and host and host.instances is not None:
        host.instances.append(made.instance)
    return made


def _mark_devices(record: OpDef, inputs: list[Any], outputs: list[Any]) -> None:
    """Gives eager results the name of their device. An Identity that asks for a plug-in's device copies to it."""
    device = record.instance.device if type(record) is _Placed else None
    if state.graph is None and device is None and record.name == "Identity" and state.device:
        if (device := _candidates(state.device)[0]) is not None:
            outputs[0]._value = copied_to(outputs[0], device.name)._value
    for tensor in outputs if device and state.graph is None else ():
        tensor.device = tensor.backing_device = device.name  # type: ignore[union-attr]


def copied_to(tensor: EagerTensor, name: str) -> EagerTensor:
    """An equal tensor on the device of this full name."""
    value, device = tensor._value, plugins.DEVICES.get(name)
    has_bytes = type(value) is np.ndarray and not value.dtype.hasobject
    made = EagerTensor(device.copy_of(value) if device and has_bytes else value, tensor.dtype)
    made.device = made.backing_device = name
    return made
