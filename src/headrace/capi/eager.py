"""The objects behind eager execution. A TFE_TensorHandle is an eager tensor itself."""

import collections
import copy
import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.capi import kernels, op_defs, placement, plugins, running
from headrace.capi.attributes import Setting, attr_values
from headrace.capi.boundary import failure
from headrace.capi.graph import library_of
from headrace.capi.memory import remember
from headrace.core import context, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.registry import OPS, raw
from headrace.core.tensor import EagerTensor
from headrace.formats import schemas
from headrace.formats.tensors import dtype_from_enum
from headrace.saving import importing, node_defs
from headrace.saving.library import Library
from headrace.v1.placement import size_thread_pool

SILENT = 2  # the default TFE_ContextDevicePlacementPolicy
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared_name of a resource that is not shared
Runner = Callable[[list[Any]], Sequence[Any]]


class Failed:
    """The result of an asynchronous op that failed. Whatever needs its value raises the error."""

    device = backing_device = context.CPU_NAME

    def __init__(self, dtype: DType, error: Exception) -> None:
        self.dtype, self.error = dtype, error

    @property
    def _value(self) -> Any:
        raise self.error.with_traceback(None)


@dataclass
class Executor:
    """A TFE_Executor. Ops run at once; an asynchronous one keeps their first failure for later."""

    is_async: bool = False
    error: Exception | None = None

    def wait(self) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)


@dataclass
class Options:
    """TFE_ContextOptions."""

    config: Any = field(default_factory=lambda: schemas.ConfigProto())
    is_async: bool = False
    policy: int = SILENT


class _PerThread(threading.local):
    def __init__(self, executor: Executor, policy: int) -> None:
        self.executor, self.policy = executor, policy


class Context:
    """A TFE_Context: functions, named resources, and how to run each kind of call that it has seen."""

    def __init__(self, options: Options) -> None:
        size_thread_pool(options.config)
        self.devices = running.device_names(options.config)
        self.thread = _PerThread(Executor(options.is_async), options.policy)
        self.functions: dict[str, Any] = {}
        self.library = library_of({})  # also holds the versions of functions that calls made
        self.runners: dict[str, dict[Any, tuple[Runner, list[DType]]]] = {}  # by op or function
        self.host = kernels.Host(copy.copy(options.config), self.functions)
        self.registrations = collections.Counter[str]()  # how often each function was added

    def forget(self) -> None:
        for runners in self.runners.values():
            runners.clear()
        self.runners, self.library.functions = {}, dict(self.functions)

    def clear_caches(self) -> None:
        self.forget()
        self.host.delete_kernels()

    def device(self, wanted: str) -> str:
        if (name := running.match_device(wanted, self.devices)) is None:
            raise ValueError(f"There is no device {wanted}; there are {', '.join(self.devices)}")
        return name


class Op:
    """A TFE_Op. Nothing is checked until it runs."""

    __slots__ = ("attrs", "cancellation", "context", "device", "early", "form", "inputs", "lists", "name", "runners")

    def __init__(self, owner: Context, name: str) -> None:
        runners = owner.runners.get(name)
        if runners is None:
            op_defs.find(name, owner.functions)
            runners = owner.runners.setdefault(name, {})
        self.context, self.name, self.runners = owner, name, runners
        self.device = ""
        self.cancellation: Any = None
        self.lists: tuple[tuple[int, int], ...] = ()  # the position and length of each input that was given as a list
        self.attrs: dict[str, Setting] = {}
        self.inputs: list[Any] = []
        self.form = 0  # the inputs' types, as the digits of one number
        self.early = 0  # how many attributes were set before the first input; the inputs override later ones

    @property
    def op_def(self) -> Any:
        return op_defs.find(self.name, self.context.functions)

    def add_input(self, tensor: Any) -> None:
        self.form = self.form << 8 | tensor.dtype.as_datatype_enum
        if self.attrs and not self.inputs:
            self.early = len(self.attrs)
        self.inputs.append(tensor)

    def add_input_list(self, tensors: Sequence[Any]) -> None:
        self.lists += ((len(self.inputs), len(tensors)),)
        for tensor in tensors:
            self.add_input(tensor)

    def settings(self) -> dict[str, Setting]:
        """The attributes, with those that the inputs settle. A list that was given item by item settles none."""
        inferred: dict[str, Setting] = {}
        types, position, lists = [int(x.dtype) for x in self.inputs], 0, list(self.lists)
        for arg in self.op_def.input_arg:
            given_as_list = op_defs.is_list(arg) and lists and lists[0][0] == position
            if not given_as_list and (op_defs.is_list(arg) or position >= len(types)):
                break
            count = lists.pop(0)[1] if given_as_list else 1
            inferred = op_defs.inferred_attrs(arg, types[position : position + count]) | inferred
            position += count
        return self.attrs | inferred | dict(list(self.attrs.items())[: self.early])

    def length(self, name: str, args: str) -> int:
        """The number of tensors in a named input or output."""
        try:
            return op_defs.arg_length(getattr(self.op_def, args), attr_values(self.settings()), name)
        except op_defs.MissingAttribute as error:
            raise failure(errors.NOT_FOUND, str(error)) from None

    def node_def(self, name: str | None = None) -> Any:
        """The complete and checked NodeDef. Its inputs are named by their positions."""
        inputs = [f"input_{position}" for position in range(len(self.inputs))]
        made = schemas.NodeDef(name=name or self.name, op=self.name, input=inputs, attr=attr_values(self.settings()))
        op_defs.complete(made, self.op_def, [int(x.dtype) for x in self.inputs])
        return made

    def execute(self, room: int) -> Sequence[Any]:
        inputs, key = self.inputs, self.form
        if self.attrs or self.device or self.lists:
            key = (key, self.device, self.lists, self.early, *self.attrs.items())  # type: ignore[assignment]
        run, types = self.runners.get(key) or remember(self.runners, key, self._prepare())
        if room < len(types):
            raise ValueError(f"{self.name} has {len(types)} outputs, but there is room for {room}")
        if self.cancellation is not None and self.cancellation.cancelled:
            raise failure(errors.CANCELLED, f"{self.name} was cancelled before it ran")
        self.inputs, self.form, executor = [], 0, self.context.thread.executor
        self.lists = ()
        if not executor.is_async:
            return run(inputs)
        executor.wait()
        try:
            return run(inputs)
        except Exception as error:
            executor.error = error
            return [Failed(dtype, error) for dtype in types]

    def _prepare(self) -> tuple[Runner, list[DType]]:
        owner = self.context
        try:
            definition = self.node_def()
        except op_defs.MissingAttribute as error:
            lacks_inputs = len(self.inputs) < len(self.op_def.input_arg)
            raise failure(errors.INVALID_ARGUMENT if lacks_inputs else errors.NOT_FOUND, str(error)) from None
        types = list(map(dtype_from_enum, op_defs.flat_types(self.op_def.output_arg, definition.attr)))
        is_free = not self.device or (
            owner.host.config.allow_soft_placement and not running.match_device(self.device, owner.devices)
        )
        run = _runner(owner, definition, len(types))
        device = "" if is_free else owner.device(self.device)
        if device in ("", context.CPU_NAME) and not (kernels.KERNELS or plugins.DEVICES):
            return run, types

        def run_on_device(inputs: list[Any]) -> Sequence[Any]:
            with context.overridden(device=device), placement.placing(owner.host):
                outputs = run(inputs)
            return [placement.copied_to(y, device) for y in outputs] if "device:CPU:" in device else outputs

        return run_on_device, types


def apply(library: Library, definition: Any, count: int, inputs: Sequence[Any]) -> list[Any]:
    """Applies a node to tensors, eagerly or in the graph that is being traced."""
    scope = running.PlacedScope(library, [definition], dict(zip(map(node_defs.port, definition.input), inputs)))
    scope.apply(definition)
    return [convert_to_tensor(scope.values[definition.name, str(index)]) for index in range(count)]


def _runner(owner: Context, definition: Any, count: int) -> Runner:
    op, attrs = definition.op, definition.attr
    if op in owner.functions or any(value.HasField("func") or value.list.func for value in attrs.values()):
        return _function_runner(functools.partial(apply, owner.library, definition, count))
    if "shared_name" in attrs and attrs["shared_name"].s == _ANONYMOUS:
        return lambda inputs: apply(library_of({}), definition, count, inputs)
    if running.makes_resource(definition):
        return lambda inputs: apply(owner.library if attrs["shared_name"].s else library_of({}), definition, 1, inputs)
    if op == "DestroyResourceOp":
        return functools.partial(_destroy, owner)
    if not importing.is_plain(op) or "_kernel" in attrs:
        return functools.partial(apply, owner.library, definition, count)
    record, call = OPS[op], getattr(raw, op)
    given = importing.given_attributes(owner.library, record, definition)
    if changed := {k: v for k, v in given.items() if repr(v) != repr(record.attrs[k]) or hasattr(v, "ndim")}:
        call = functools.partial(call, **changed)
    if op == "AssignVariableOp":
        return functools.partial(_assign, call)
    if len(record.outputs) == 1 and not (record.has_lists or record.outputs[0].is_list):
        return lambda inputs: (call(*inputs),)
    return lambda inputs: record.listed(call(*importing.grouped(record, definition, inputs)))


def _assign(call: Callable[..., Any], inputs: list[Any]) -> Sequence[Any]:
    call(*inputs)
    running.unshare([inputs[0]._value])
    return ()


def _destroy(owner: Context, inputs: list[Any]) -> Sequence[Any]:
    resources, held = owner.library.resources, inputs[0]._value
    for key in [key for key, each in resources.items() if getattr(each, "handle", None) is inputs[0]]:
        del resources[key]
    if hasattr(held, "write"):
        held.write(None)
    return ()


def _function_runner(body: Runner) -> Runner:
    """Compiles for each combination of ranks. Under a tape, the ops run one by one."""
    compiled: dict[Any, Any] = {}

    def run(inputs: list[Any]) -> Sequence[Any]:
        if context.state.tapes:
            return body(inputs)
        forms = tuple([(x.dtype, (None,) * len(x._value.shape), x._contents) for x in inputs])
        if (found := compiled.get(forms)) is None:
            types: list[DType] = []

            def traced(params: list[Any]) -> Sequence[Any]:
                outputs = body(params)
                types.extend(y.dtype for y in outputs)
                return outputs

            found = remember(compiled, forms, (running.compiled(forms, traced), types))
        return list(map(EagerTensor, found[0]([x._value for x in inputs]), found[1]))

    return run
