"""Batching rules for lists and optionals. A batched one is a single list or optional whose tensors are batches."""

from typing import Any

from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.function.batching import Call, NoRule, batched_hint, moved, rule
from headrace.ops.declare import X


def _batched_list(call: Call) -> X:
    if not call.batched[0]:
        raise NoRule
    return call.inputs[0]


def _hint(call: Call, position: int) -> Any:
    return batched_hint(call.shared(position), call.count)


def _swapped(x: X) -> X:
    if x.ndim is None:
        raise NoRule
    return moved(x, 0, 1)


rule("TensorListLength OptionalHasValue")(lambda call: call.again(call.inputs[0]))
rule("TensorListResize")(lambda call: call.again(call.inputs[0], call.shared(1)))
rule("TensorListFromTensor")(lambda call: call.again(_swapped(call.inputs[0]), _hint(call, 1)))
rule("TensorListStack")(lambda call: _swapped(call.again(call.inputs[0], _hint(call, 1))))
rule("TensorListGetItem")(lambda call: call.again(_batched_list(call), call.shared(1), _hint(call, 2)))
rule("TensorListSetItem")(lambda call: call.again(call.each(0), call.shared(1), call.each(2)))
rule("TensorListPushBack")(lambda call: call.again(call.each(0), call.each(1)))
rule("TensorListPopBack")(lambda call: call.again(call.inputs[0], _hint(call, 1)))
rule("OptionalFromValue")(lambda call: call.again(list(map(call.each, range(len(call.inputs))))))


@rule("OptionalGetValue")
def _optional_value(call: Call) -> Any:
    kinds, count = call.attrs["output_types"], call.count if isinstance(call.count, int) else None
    sizes = [
        dims if dims is None or dtype is dtypes.variant else (count, *dims)
        for dtype, dims in zip(kinds, call.attrs["output_shapes"])
    ]
    return raw.OptionalGetValue(call.inputs[0], output_types=kinds, output_shapes=sizes)
