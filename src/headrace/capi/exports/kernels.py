"""Registering kernels, and what a kernel may ask while it is made and while it runs."""

import ctypes
import threading
from typing import Any

from headrace.capi import kernels, op_defs, placement
from headrace.capi.attributes import serialized
from headrace.capi.boundary import address_of, failure, pointer, raise_status, set_status, shell, string_view
from headrace.capi.declare import Header, c_api
from headrace.capi.kernels import Instance, Invocation, Kernel, Tensor
from headrace.capi.rendezvous import rendezvous
from headrace.core import errors
from headrace.formats import schemas
from headrace.formats.graphs import VERSIONS

api, more = Header("kernels.h"), Header("kernels_experimental.h")
_BUILDER, _CONTEXT = "TF_KernelBuilder* builder", "TF_OpKernelContext* ctx"


def _builder(is_async: bool, op: str, device_type: str, *functions: int) -> Kernel:
    return Kernel(schemas.KernelDef(op=op, device_type=device_type), *functions, is_async)  # type: ignore[call-arg, arg-type]


for _kind in ("", "Async"):
    api.add(
        f"""TF_KernelBuilder* TF_New{_kind}KernelBuilder(const char* op, const char* device, TF_KernelCreate create,
        TF_KernelCompute{_kind} compute, TF_KernelDelete destroy)""",
        "Starts to describe a kernel. `create` and `destroy` may be NULL.",
        lambda *args, is_async=bool(_kind): _builder(is_async, *args),
    )
api.deleter("TF_DeleteKernelBuilder", "TF_KernelBuilder")
for _name, _c_type in {"Priority": "int32_t", "Label": "const char*"}.items():
    api.add(
        f"void TF_KernelBuilder_{_name}({_BUILDER}, {_c_type} value)",
        "Sets this field of the KernelDef.",
        lambda kernel, value, name=_name: setattr(kernel.definition, name.lower(), value),
    )


@api(f"void TF_KernelBuilder_TypeConstraint({_BUILDER}, const char* name, TF_DataType type, TF_Status* status)")
def constrain(kernel: Kernel, name: str, number: int) -> None:
    """Limits the kernel to ops that have this type in an attribute."""
    kernel.definition.constraint.add(name=name, allowed_values={"list": {"type": [number]}})


@api(f"void TF_KernelBuilder_HostMemory({_BUILDER}, const char* arg_name)")
def keep_on_host(kernel: Kernel, name: str) -> None:
    """Keeps an input or output in host memory."""
    kernel.definition.host_memory_arg.append(name)


@api("void TF_RegisterKernelBuilder(const char* name, TF_KernelBuilder* ~builder, TF_Status* status)")
def register(name: str, kernel: Kernel) -> None:
    """Registers the kernel, and frees the builder."""
    placement.register(kernel)


@api(
    """void TF_RegisterKernelBuilderWithKernelDef(const char* &kernel_def, const char* name, TF_KernelBuilder* ~builder,
    TF_Status* status)"""
)
def register_with_definition(address: int, name: str, kernel: Kernel) -> None:
    """Registers the builder's functions under a serialized KernelDef, which ends at its first zero byte."""
    definition = schemas.KernelDef.FromString(ctypes.string_at(address)) if address else kernel.definition
    placement.register(kernel._replace(definition=definition))


@c_api("TF_Buffer* TF_GetRegisteredKernelsForOp(const char* name, TF_Status* status)")
def kernels_for(*ops: str) -> bytes:
    """A serialized KernelList. An op that headrace implements has one entry for the CPU."""
    return serialized(schemas.KernelList(kernel=[kernel.definition for op in ops for kernel in kernels.kernels_of(op)]))


@c_api("TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status)")
def all_kernels() -> bytes:
    """A serialized KernelList for every op."""
    return kernels_for(*sorted({*(op.name for op in op_defs.op_list().op), *kernels.KERNELS}))


@api("void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction* ctx, TF_Status* &status)")
@api(f"void TF_OpKernelContext_Failure({_CONTEXT}, TF_Status* &status)")
def fail(owner: Instance | Invocation, status: int) -> None:
    """Makes the op fail with this status, unless it is TF_OK or the op has failed already."""
    try:
        raise_status(pointer("TF_Status*", status))
    except errors.OpError as error:
        owner.error = owner.error or error.with_traceback(None)


api.add(
    "TF_StringView TF_OpKernelConstruction_GetName(TF_OpKernelConstruction* ctx)",
    "The node's name.",
    lambda instance: string_view(instance, instance.definition.name),
)
api.add(
    "TF_Buffer* TF_OpKernelConstruction_GetNodeDef(TF_OpKernelConstruction* ctx, TF_Status* status)",
    "The serialized NodeDef.",
    lambda instance: serialized(instance.definition),
)
api.add(
    "void TF_RunAsyncOpKernelDoneCallback(TF_AsyncOpKernelDoneCallback* done)",
    "Says, from any thread, that an asynchronous kernel has finished.",
    threading.Event.set,
)
for _result, _name, _summary, _call in [
    ("int", "NumInputs", "The number of input tensors.", lambda call: len(call.inputs)),
    ("int", "NumOutputs", "The number of output tensors.", lambda call: len(call.outputs)),
    ("int64_t", "StepId", "A number that differs for each run of a kernel.", lambda call: call.step),
    ("int64_t", "GetStepId", "TF_StepId.", lambda call: call.step),
    ("uint64_t", "GetFrameId", "0: loops have no frames.", lambda call: 0),
    ("int64_t", "GetIterId", "0: loops have no frames.", lambda call: 0),
    ("int", "GetDeviceId", "The device's number.", lambda call: int(call.device_name.rpartition(":")[2])),
    ("int", "GetGraphDefVersion", "The version of GraphDef.", lambda call: VERSIONS["producer"]),
    ("TF_StringView", "GetDeviceName", "The device's name.", lambda call: string_view(call.instance, call.device_name)),
    (
        "TF_StringView",
        "GetOpKernelName",
        "The node's name.",
        lambda x: string_view(x.instance, x.instance.definition.name),
    ),
    (
        "TF_StringView",
        "GetResourceMgrDefaultContainerName",
        "A constant.",
        lambda x: string_view(x.instance, "localhost"),
    ),
    ("TF_RendezvousThunk", "GetRendezvous", "The mailbox between kernels and devices.", lambda _: rendezvous().thunk),
]:
    api.add(f"{_result} TF_{_name}({_CONTEXT})", _summary, _call)
for _name, _side in {"InputDatatype": "input", "ExpectedOutputDataType": "output"}.items():
    api.add(
        f"TF_DataType TF_{_name}({_CONTEXT}, int i)",
        f"An {_side}'s type.",
        lambda call, index, side=_side: call.instance.types[side][call.index(side, index)],
    )
    api.add(
        f"bool TF_IsHostMemory{_side.title()}({_CONTEXT}, int i, TF_Status* status)",
        f"Whether an {_side} is in host memory.",
        lambda call, index, side=_side: call.instance.places[side][call.index(side, index)] is None,
    )
more.add(
    f"bool TF_IsRefInput({_CONTEXT}, int i, TF_Status* status)",
    "False: kernels get no references.",
    lambda call, index: call.index("input", index) < 0,
)


@api(f"SP_Stream TF_GetStream({_CONTEXT}, TF_Status* status)")
def stream(call: Invocation) -> int:
    """The stream on which to do the work. It is waited for after the kernel returns."""
    if call.instance.device is None:
        raise failure(errors.FAILED_PRECONDITION, "A kernel on the CPU has no stream")
    return address_of(call.instance.device.stream)


@api(f"void TF_GetInput({_CONTEXT}, int i, TF_Tensor** &tensor, TF_Status* status)")
def get_input(call: Invocation, index: int, address: int) -> None:
    """An input, which the kernel deletes and must not write to."""
    ctypes.c_void_p.from_address(address).value = call.inputs[call.index("input", index)].shared()


def _range(call: Invocation, name: str) -> range:
    return op_defs.arg_range(call.instance.op_def.input_arg, call.instance.definition.attr, name)


@more(f"void TF_GetInputByName({_CONTEXT}, const char* name, TF_Tensor** &tensor, TF_Status* status)")
def get_named_input(call: Invocation, name: str, address: int) -> None:
    """TF_GetInput, for a named input that is one tensor."""
    if len(positions := _range(call, name)) != 1:
        raise ValueError(f"The input {name} is a list")
    get_input(call, positions[0], address)


@api(f"void TF_InputRange({_CONTEXT}, const char* name, TF_InputRange_Args* args)")
def input_range(call: Invocation, name: str, address: int) -> None:
    """Sets the positions of a named input's tensors, and the status, in `args`."""
    args = pointer("TF_InputRange_Args*", address)
    try:
        args.start, args.stop = _range(call, name).start, _range(call, name).stop
        set_status(args.status, None)
    except ValueError as error:
        args.start = args.stop = -1
        set_status(args.status, error)


@api(f"void TF_SetOutput({_CONTEXT}, int i, const TF_Tensor* &tensor, TF_Status* status)")
def set_output(call: Invocation, index: int, address: int) -> None:
    """Makes an output share a tensor's memory."""
    call.outputs[call.index("output", index)] = Tensor(address and shell().share(address))


@api(f"&TF_Tensor* TF_GetMutableOutput({_CONTEXT}, int i, TF_Status* status)")
def get_output(call: Invocation, index: int) -> int:
    """An output that was allocated or set."""
    if (tensor := call.outputs[call.index("output", index)]) is None:
        raise failure(errors.FAILED_PRECONDITION, f"Output {index} has not been allocated")
    return tensor.shared()


@api(
    f"""&TF_Tensor* TF_AllocateOutput({_CONTEXT}, int i, TF_DataType dtype, const int64_t* dims[rank], int rank,
    size_t size, TF_Status* status)"""
)
def allocate_output(call: Invocation, index: int, _: int, dims: Any, size: int) -> int:
    """An output of the type that the op declares, for the kernel to fill and then delete."""
    number, device = call.instance.types["output"][call.index("output", index)], call.instance.places["output"][index]
    call.outputs[index] = made = Tensor.empty(number, dims, device)
    return made.shared()


@api(
    f"""&TF_Tensor* TF_ForwardInputOrAllocateOutput({_CONTEXT}, const int* candidates[count], int count, int output,
    const int64_t* dims[rank], int rank, int* >forwarded, TF_Status* status)"""
)
def forward_or_allocate(call: Invocation, candidates: Any, index: int, dims: Any) -> tuple[int, int]:
    """TF_AllocateOutput. Inputs are immutable, so `forwarded` is always -1."""
    return allocate_output(call, index, 0, dims, 0), -1


@api(
    f"""&TF_Tensor* TF_AllocateTemp({_CONTEXT}, TF_DataType dtype, const int64_t* dims[rank], int rank,
    TF_AllocatorAttributes* attributes, TF_Status* status)"""
)
def allocate_temporary(call: Invocation, number: int, dims: Any, address: int) -> int:
    """A tensor on the kernel's device, or on the host if the attributes ask for that."""
    attributes = pointer("TF_AllocatorAttributes*", address)
    if attributes and not attributes.struct_size:
        raise ValueError("TF_AllocatorAttributes needs its struct_size")
    call.temporaries.append(
        Tensor.empty(number, dims, None if attributes and attributes.on_host else call.instance.device)
    )
    return call.temporaries[-1].shared()


@api(f"TF_StringView TF_GetOpKernelRequestedInput({_CONTEXT}, size_t i)")
def requested_input(call: Invocation, index: int) -> bytes:
    """An input as the NodeDef names it. An eager op's are named by their positions."""
    names = call.instance.definition.input
    return string_view(call.instance, names[index] if index < len(names) else f"input_{index}")


@api(f"void TF_GetSerializedConfigProto({_CONTEXT}, TF_Buffer* >config, TF_Status* status)")
def config(call: Invocation) -> bytes:
    """The ConfigProto of the session."""
    return serialized(call.instance.host.config)


@api(f"void TF_GetSerializedFunctionDefLibrary({_CONTEXT}, TF_Buffer* >library, TF_Status* status)")
def function_library(call: Invocation) -> bytes:
    """The FunctionDefLibrary of the session's graph."""
    return serialized(schemas.FunctionDefLibrary(function=call.instance.host.functions.values()))


@api(f"void TF_IncNumDeferredOps({_CONTEXT})")
def defer(call: Invocation) -> None:
    """Keeps the op from finishing until TF_DecNumDeferredOps."""
    call.deferred.append(event := threading.Event())
    call.unfinished.append(event)


api.add(
    f"void TF_DecNumDeferredOps({_CONTEXT})", "Ends one piece of deferred work.", lambda x: x.unfinished.pop().set()
)
