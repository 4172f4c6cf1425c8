"""Variables in kernels. A kernel works on a copy on its device, which becomes the variable's value when it ends."""

import ctypes
from typing import Any

import numpy as np

from headrace.capi.boundary import pointer, shell
from headrace.capi.declare import Header
from headrace.capi.kernels import Invocation, Tensor
from headrace.core.storage import VariableStorage

api = Header("kernels_experimental.h")
_CONTEXT, _COPY = "TF_OpKernelContext* ctx", "TF_TensorCopyFunction copy"


def _variable(call: Invocation, index: int) -> VariableStorage:
    held = shell().owner(call.inputs[call.index("input", index)].address)
    if type(held) is not VariableStorage:
        raise ValueError(f"Input {index} of {call.instance.definition.op} is not a variable")
    return held


def _copy_of(call: Invocation, index: int) -> Tensor:
    variable = _variable(call, index)
    if variable not in call.variables:
        call.variables[variable] = Tensor.of(np.array(variable.read()), call.instance.device)
    return call.variables[variable]


@api(
    f"""void TF_GetInputTensorFromVariable({_CONTEXT}, int input, bool lock_held, bool is_variant, bool sparse, {_COPY},
    TF_Tensor** &out, TF_Status* status)"""
)
def read(call: Invocation, index: int, *rest: Any) -> None:
    """The value of a variable, which a stateful op's kernel may change. The kernel deletes the tensor."""
    ctypes.c_void_p.from_address(rest[-1]).value = _copy_of(call, index).shared()


@api(f"void TF_AssignVariable({_CONTEXT}, int input, int value, bool validate_shape, {_COPY}, TF_Status* status)")
def assign(call: Invocation, index: int, source: int, validate_shape: bool, _: int) -> None:
    """Gives a variable the value of another input."""
    variable = _variable(call, index)
    value = call.inputs[call.index("input", source)].value()
    changes_shape = validate_shape and variable.array is not None and variable.array.shape != value.shape
    if value.dtype != variable.dtype.numpy or changes_shape:
        raise ValueError(f"The variable cannot take a value of type {value.dtype} and shape {value.shape}")
    call.variables.pop(variable, None)
    variable.write(value)


@api(
    f"""void TF_AssignUpdateVariable({_CONTEXT}, int input, int value, int operation, int is_variant, {_COPY},
    TF_TensorUpdateFunction update, TF_Status* status)"""
)
def update(call: Invocation, index: int, source: int, operation: int, *rest: int) -> None:
    """Calls `update` with a variable's value, another input of the same shape, and `operation`."""
    old, change = _copy_of(call, index), call.inputs[call.index("input", source)]
    if old.shape != change.shape:
        raise ValueError(f"The variable has shape {old.shape}, but the change has {change.shape}")
    pointer("TF_TensorUpdateFunction", rest[-1])(pointer("TF_OpKernelContext*", id(call)), old.c, change.c, operation)


@api(
    f"""void TF_MaybeLockVariableInputMutexesInOrder({_CONTEXT}, bool lock, bool sparse, const int* const inputs[count],
    size_t count, {_COPY}, TF_VariableInputLockHolder** >holder, TF_Status* status)"""
)
def lock(call: Invocation, *_: Any) -> Invocation:
    """Only gives a holder: kernels of stateful ops on variables already run one at a time."""
    return call


api.deleter("TF_ReleaseVariableInputLockHolder", "TF_VariableInputLockHolder")
