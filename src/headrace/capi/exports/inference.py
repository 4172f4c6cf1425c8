"""The shapes of an eager op's results, without running it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.capi import eager, op_defs
from headrace.capi.attributes import attr_values
from headrace.capi.boundary import address_of, pointer, read_shape, shell
from headrace.capi.declare import experimental
from headrace.capi.graph import new_trace
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.shapes import Shape, to_signed
from headrace.core.tensor import wrap
from headrace.formats import schemas


def _items(address: int) -> Any:
    listed = pointer("TF_ShapeAndTypeList*", address)
    return [listed.items + index for index in range(listed.num_items)] if address else []


def _dims(item: Any) -> Shape:
    return read_shape(address_of(item.dims), item.num_dims)


def _new_list(forms: Sequence[tuple[Any, Shape]]) -> int:
    c = shell().c
    made = c.TF_NewShapeAndTypeList(len(forms))
    for index, (dtype, dims) in enumerate(forms):
        c.TF_ShapeAndTypeListSetDtype(made, index, int(dtype))
        c.TF_ShapeAndTypeListSetShape(made, index, to_signed(dims), -1 if dims is None else len(dims))
    return address_of(made)


@experimental(
    """void TFE_InferShapes(TFE_Op* op, TF_ShapeAndTypeList* input_shapes, TF_Tensor** input_tensors,
    TF_ShapeAndTypeList* input_tensors_as_shapes, TF_ShapeAndTypeList** input_contents,
    TF_ShapeAndTypeList** >output_shapes, TF_ShapeAndTypeList*** output_contents, TF_Status* status)"""
)
def infer_shapes(op: eager.Op, shapes: int, tensors: int, as_shapes: int, contents: int, _: int) -> int:
    """The shapes of an op's results, from its attributes and its inputs' shapes. The other inputs may be NULL."""
    op_def, given, partial = op.op_def, _items(shapes), _items(as_shapes)
    values = [pointer("TF_Tensor**", tensors)[index] if tensors else None for index in range(len(given))]
    arrays = [shell().value(address_of(value)) if value else None for value in values]
    definition = schemas.NodeDef(name=op.name, op=op.name, input=[f"input_{index}" for index in range(len(given))])
    definition.MergeFrom(schemas.NodeDef(attr=attr_values(op.settings())))
    for arg, array in zip(op_def.input_arg, [*arrays, *[None] * len(op_def.input_arg)]):
        if arg.type_attr and arg.type_attr not in definition.attr:  # any type gives the same shapes
            allowed = next(each for each in op_def.attr if each.name == arg.type_attr).allowed_values.list.type
            fallback = allowed[0] if allowed else int(dtypes.float32)
            definition.attr[arg.type_attr].type = fallback if array is None else int(dtypes.as_dtype(array.dtype))
    types = op_defs.flat_types(op_def.input_arg, definition.attr)
    op_defs.complete(definition, op_def, [0] * len(given))
    with (trace := new_trace("shapes")).as_default():
        inputs = []
        for index, (item, array, dtype) in enumerate(zip(given, arrays, map(dtypes.as_dtype, types))):
            held = _items(address_of(pointer("TF_ShapeAndTypeList**", contents)[index])) if contents else []
            if array is not None:
                inputs.append(trace.constant(wrap(np.array(array))))
            elif index < len(partial) and partial[index].num_dims >= 0:
                inputs.append(raw.Shape(trace.placeholder(dtypes.float32, _dims(partial[index])), out_type=dtype))
            else:
                inside = (dtypes.as_dtype(held[0].dtype), _dims(held[0])) if held else None
                inputs.append(trace.placeholder(dtype, _dims(item), None, inside))
        count = len(op_defs.flat_types(op_def.output_arg, definition.attr))
        return _new_list([(y.dtype, y._dims) for y in eager.apply(op.context.library, definition, count, inputs)])
