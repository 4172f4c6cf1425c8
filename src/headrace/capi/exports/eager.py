"""Eager contexts, their functions, and ops."""

from typing import Any

from headrace.api.devices import DeviceSpec
from headrace.capi import op_defs
from headrace.capi.attributes import TYPE_CODES, attr_values, serialized
from headrace.capi.boundary import encoded, failure, kept
from headrace.capi.declare import eager_api, eager_experimental
from headrace.capi.eager import Context, Op, Options
from headrace.capi.function_defs import Function
from headrace.capi.graph import add_function
from headrace.core import context, errors
from headrace.formats import schemas

_POLICY = "TFE_ContextDevicePlacementPolicy"

eager_api.add("TFE_ContextOptions* TFE_NewContextOptions()", "The default options.", Options)
eager_api.deleter("TFE_DeleteContextOptions", "TFE_ContextOptions")
eager_api.setter(
    "void TFE_ContextOptionsSetAsync(TFE_ContextOptions* options, unsigned char enable)",
    "is_async",
    "Whether an op's failure is reported when its result is needed.",
)
eager_api.setter(
    f"void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions* options, {_POLICY} policy)",
    "policy",
    "Sets the policy. Inputs are copied to an op's device whichever it is.",
)
eager_api.add(
    "TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status)", "A context.", Context
)
eager_api.add("void TFE_DeleteContext(TFE_Context* ~ctx)", "Deletes its kernels too.", lambda x: x and x.clear_caches())
eager_api.add(
    "void TFE_ContextClearCaches(TFE_Context* ctx)", "Drops what earlier calls compiled.", Context.clear_caches
)
eager_api.add(
    f"void TFE_ContextSetThreadLocalDevicePlacementPolicy(TFE_Context* ctx, {_POLICY} policy)",
    "Sets this thread's policy.",
    lambda owner, policy: setattr(owner.thread, "policy", policy),
)
eager_api.add(
    f"{_POLICY} TFE_ContextGetDevicePlacementPolicy(TFE_Context* ctx)", "Reads it.", lambda x: x.thread.policy
)
eager_experimental.add("uint64_t TFE_GetContextId(TFE_Context* ctx)", "0, as there is no cluster.", lambda owner: 0)
eager_experimental.add(
    "void TFE_HostAddressSpace(TFE_Context* ctx, TF_Buffer* >name)",
    "The job, replica and task of the local devices.",
    lambda owner: encoded(context.CPU_NAME.rpartition("/")[0]),
)

# Switches for machinery that headrace does not have, and that change no result.
for _header, _text in [
    (eager_api, "TFE_ContextStartStep(TFE_Context* ctx)"),
    (eager_api, "TFE_ContextEndStep(TFE_Context* ctx)"),
    (eager_api, "TFE_ContextEnableRunMetadata(TFE_Context* ctx)"),
    (eager_api, "TFE_ContextDisableRunMetadata(TFE_Context* ctx)"),
    (eager_experimental, "TFE_ContextEnableGraphCollection(TFE_Context* ctx)"),
    (eager_experimental, "TFE_ContextDisableGraphCollection(TFE_Context* ctx)"),
    (eager_experimental, "TFE_ContextOptionsSetTfrt(TFE_ContextOptions* options, bool enable)"),
    *[
        (eager_experimental, f"TFE_ContextSet{_name}(TFE_Context* ctx, unsigned char enable, TF_Status* status)")
        for _name in ("LogDevicePlacement", "RunEagerOpAsFunction", "JitCompileRewrite")
    ],
]:
    _header.add(f"void {_text}", "Has no effect in headrace.", lambda *_: None)
eager_api.add(
    "void TFE_ContextExportRunMetadata(TFE_Context* ctx, TF_Buffer* >metadata, TF_Status* status)",
    "Reports a pending failure, or gives an empty RunMetadata: headrace collects none.",
    lambda owner: owner.thread.executor.wait() or b"",
)


@eager_experimental("void TFE_ContextSetSoftDevicePlacement(TFE_Context* ctx, unsigned char enable, TF_Status* status)")
def set_soft_placement(owner: Context, enable: bool) -> None:
    """Whether an op that cannot run on its device runs on the CPU."""
    owner.host.config.allow_soft_placement = enable
    owner.forget()


@eager_experimental("void TFE_SetLogicalCpuDevices(TFE_Context* ctx, int count, const char* prefix, TF_Status* status)")
def set_logical_cpus(owner: Context, count: int, prefix: str) -> None:
    """Adds CPU devices up to this number. They share the cores and the memory."""
    names = [f"{prefix or context.CPU_NAME.rpartition('/')[0]}/device:CPU:{index}" for index in range(count)]
    owner.devices = list(dict.fromkeys([*owner.devices, *names]))


# Functions


def _function(owner: Context, name: str, code: int = errors.NOT_FOUND) -> Any:
    if name not in owner.functions:
        raise failure(code, f"The context has no function '{name}'")
    return owner.functions[name]


@eager_api("void TFE_ContextAddFunction(TFE_Context* ctx, TF_Function* function, TF_Status* status)")
def register_function(owner: Context, function: Function) -> None:
    """Makes a function callable by its name, as an op is."""
    name = function.definition.signature.name
    add_function(owner.functions, function.definition)
    owner.library.functions[name] = owner.functions[name]
    owner.registrations[name] += 1


@eager_api("void TFE_ContextAddFunctionDef(TFE_Context* ctx, const char* proto[size], size_t size, TF_Status* status)")
def register_function_def(owner: Context, proto: bytes) -> None:
    """TFE_ContextAddFunction, for a serialized FunctionDef."""
    register_function(owner, Function(schemas.FunctionDef.FromString(proto)))


@eager_api("void TFE_ContextRemoveFunction(TFE_Context* ctx, const char* name, TF_Status* status)")
def remove_function(owner: Context, name: str) -> None:
    """Undoes one TFE_ContextAddFunction."""
    _function(owner, name, errors.INVALID_ARGUMENT)
    owner.registrations[name] -= 1
    if not owner.registrations[name]:
        del owner.functions[name], owner.registrations[name]
        owner.forget()


eager_api.add(
    "unsigned char TFE_ContextHasFunction(TFE_Context* ctx, const char* name)",
    "Whether a function of this name was added.",
    lambda owner, name: name in owner.functions,
)
eager_experimental.add(
    "void TFE_ContextGetFunctionDef(TFE_Context* ctx, const char* name, TF_Buffer* >function_def, TF_Status* status)",
    "A function's serialized FunctionDef.",
    lambda owner, name: serialized(_function(owner, name)),
)
eager_experimental.add(
    "TF_Function* TFE_ContextGetFunction(TFE_Context* ctx, const char* name, TF_Status* status)",
    "A copy of a function.",
    lambda owner, name: Function(_function(owner, name)),
)


# Ops

eager_api.add("TFE_Op* TFE_NewOp(TFE_Context* ctx, const char* name, TF_Status* status)", "An op or a call.", Op)
eager_api.deleter("TFE_DeleteOp", "TFE_Op")
eager_api.add("void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* h, TF_Status* status)", "Adds a tensor.", Op.add_input)
eager_api.add(
    "void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs[count], int count, TF_Status* status)",
    "Adds an input that is a list.",
    Op.add_input_list,
)
eager_api.add(
    "void TFE_Execute(TFE_Op* op, TFE_TensorHandle** >retvals[*num_retvals], int* num_retvals, TF_Status* status)",
    "Runs the op and clears its inputs. `num_retvals` goes in as the room, and comes out as the number of results.",
    Op.execute,
)
for _result, _name, _summary, _call in [
    ("const char*", "Name", "The op's name.", lambda op: kept(op.context, op.name)),
    ("const char*", "Device", "The device that it asks for.", lambda op: kept(op.context, op.device)),
    ("&TFE_Context*", "Context", "Its context.", lambda op: op.context),
    ("int", "FlatInputCount", "The number of tensors that were added.", lambda op: len(op.inputs)),
]:
    eager_api.add(f"{_result} TFE_OpGet{_name}(const TFE_Op* op, TF_Status* status)", _summary, _call)
eager_api.add(
    "&TFE_TensorHandle* TFE_OpGetFlatInput(const TFE_Op* op, int index, TF_Status* status)",
    "One of the inputs, which stays the op's.",
    lambda op, index: op.inputs[index],
)
for _side in ("Input", "Output"):
    eager_api.add(
        f"int TFE_OpGet{_side}Length(TFE_Op* op, const char* name, TF_Status* status)",
        f"The number of tensors in a named {_side.lower()}.",
        lambda op, name, side=_side: op.length(name, f"{side.lower()}_arg"),
    )


@eager_api("void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status)")
def set_device(op: Op, device: str | None) -> None:
    """Asks for a device, by any part of its name."""
    if device and not device.startswith("/"):
        raise ValueError(f"{device!r} is not a device's name, such as /device:CPU:0")
    op.device = DeviceSpec.from_string(device or "").to_string()


@eager_experimental("void TFE_OpReset(TFE_Op* op, const char* name, const char* device, TF_Status* status)")
def reset(op: Op, name: str, device: str | None) -> None:
    """Makes the op as new."""
    Op.__init__(op, op.context, name)
    if device:
        set_device(op, device)


@eager_api(
    """TF_AttrType TFE_OpNameGetAttrType(TFE_Context* ctx, const char* op, const char* name, unsigned char* >is_list,
    TF_Status* status)"""
)
def attr_type(owner: Context, op: str, name: str) -> tuple[int, bool]:
    """The type of one of an op's attributes."""
    for attr_def in op_defs.find(op, owner.functions).attr:
        if attr_def.name == name:
            field, is_list = op_defs.kind_of(attr_def)
            return TYPE_CODES.index(field), is_list
    if op in owner.functions and name in ("executor_type", "config_proto"):
        return TYPE_CODES.index("s"), False
    raise ValueError(f"{op} has no attribute '{name}'")


eager_api.add(
    "TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name, unsigned char* >is_list, TF_Status* status)",
    "TFE_OpNameGetAttrType, for this op.",
    lambda op, name: attr_type(op.context, op.name, name),
)
eager_experimental.add("const TFE_OpAttrs* TFE_OpGetAttrs(const TFE_Op* op)", "Its attributes.", lambda op: op)


@eager_experimental("void TFE_OpAddAttrs(TFE_Op* op, const TFE_OpAttrs* attrs)")
def add_attrs(op: Op, other: Op) -> None:
    """Copies the attributes that the op does not have yet."""
    op.attrs |= other.settings() | op.attrs


@eager_experimental("void TFE_OpAttrsSerialize(const TFE_OpAttrs* attrs, TF_Buffer* >buffer, TF_Status* status)")
def serialize_attrs(op: Op) -> bytes:
    """The op's name and attributes as a serialized NameAttrList."""
    return serialized(schemas.NameAttrList(name=op.name, attr=attr_values(op.settings())))
