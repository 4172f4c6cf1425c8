"""Chooses the device and the kernel for each op, once libraries have registered any."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace.api import devices
from headrace.capi import op_defs, plugins
from headrace.capi.kernels import KERNELS, Instance, Kernel, choose, current_host, python_host
from headrace.capi.memory import remember
from headrace.capi.plugins import Device
from headrace.core import errors
from headrace.core.context import CPU_NAME, state
from headrace.core.registry import OpDef
from headrace.core.settings import settings
from headrace.core.tensor import EagerTensor
from headrace.formats import attributes, schemas
from headrace.ops import dispatch
from headrace.ops.declare import no_work

_node = contextvars.ContextVar[Any]("node", default=None)


def register(kernel: Kernel) -> None:
    KERNELS.setdefault(kernel.definition.op, []).append(kernel)
    dispatch.PLACERS[:] = [place]
    if kernel.definition.op not in op_defs.CUSTOM:
        watch_every_op()


def watch_every_op() -> None:
    """Small eager ops skip placement unless something observes them."""
    dispatch.PLACERS[:] = [place]
    if _copy_identities not in dispatch.OBSERVERS:
        dispatch.OBSERVERS.append(_copy_identities)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


placing = functools.partial(_setting, current_host)  # a block's ops, for a session or a context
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
    if record.name in KERNELS:
        definition = node_def(record, attrs, name)
        if (source := _node.get()) and source.op == record.name:
            marks = {key: value for key, value in source.attr.items() if key.startswith("_")}
            definition.MergeFrom(schemas.NodeDef(input=source.input, device=source.device, attr=marks))
        for device in candidates[:1] if is_bound else candidates:
            if kernel := choose(record.name, device.type if device else "CPU", definition.attr):
                return _record_for(record, attrs, Instance(kernel, definition, device))
    if is_bound and not (record.work is no_work or record.traced):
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
        results = instance.run(flat, writes=record.effects)
        return results[0] if len(record.outputs) == 1 and not record.outputs[0].is_list else results

    fields: Any = {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
    off = dict.fromkeys(("exact", "widen", "dynamic"), False) | dict.fromkeys(("work", "ufunc", "traced"))
    made = _Placed(**fields | off | {"body": body, "host": True, "reenters": True})
    made.instance = instance
    return made


def place(record: OpDef, attrs: Mapping[str, Any], name: str | None) -> OpDef:
    """The dispatcher's hook. Eager calls with equal attributes share a kernel, and each traced op has its own."""
    host = current_host.get()
    soft = host.config.allow_soft_placement if host else settings.soft_device_placement
    if type(record) is _Placed or record.composed or (record.name not in KERNELS and soft):
        return record
    if state.graph is not None or _node.get() is not None:
        return _placed(record, attrs, state.device, soft, name)
    known = (host or python_host()).eager_records
    kernel_count = len(KERNELS.get(record.name, ()))
    key = (record, state.device, soft, kernel_count, *devices.get_visible_devices(), *map(_hashable, attrs.items()))
    return known.get(key) or remember(known, key, _placed(record, dict(attrs), state.device, soft, None))


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist()) if value.dtype.hasobject else value.tobytes()
    return tuple(map(_hashable, value)) if isinstance(value, tuple | list) else value


def _copy_identities(record: OpDef, inputs: list[Any], outputs: list[Any]) -> None:
    """An eager Identity copies to the device that it asks for."""
    if state.graph is None and record.name == "Identity" and state.device:
        device = _candidates(state.device)[0]
        if outputs[0].device != (name := device.name if device else CPU_NAME):
            outputs[0]._value = copied_to(outputs[0], name)._value


def copied_to(tensor: EagerTensor, name: str) -> EagerTensor:
    """An equal tensor on the device of this full name."""
    value, device = tensor._value, plugins.DEVICES.get(name)
    if type(value) is np.ndarray and not value.dtype.hasobject:
        value = device.copy_of(value) if device else value.view()
    made = EagerTensor(value, tensor.dtype)
    made.device = made.backing_device = name
    return made
