"""Ops that read or write many elements of a tensor list at once."""

from typing import Any

from headrace.api.parts import largest
from headrace.api.tensor_array import gathered, scattered
from headrace.core.dtypes import INDICES, DType
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.ops.declare import X, composed
from headrace.ops.lists import encoded

composed("TensorListGather", "input_handle: variant, indices: int32, element_shape: int32! -> values: element_dtype")(
    lambda handle, indices, shape, *, element_dtype: gathered(handle, indices, shape, element_dtype)
)
composed(
    "TensorListScatterIntoExistingList",
    "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant",
)(lambda handle, x, indices: scattered(handle, indices, x, grow=True))

_SCATTERED = "tensor: element_dtype, indices: int32, element_shape: shape_type!"


@composed("TensorListScatterV2", f"{_SCATTERED}, num_elements: int32! -> output_handle: variant", shape_type=INDICES)
@composed("TensorListScatter", f"{_SCATTERED} -> output_handle: variant", shape_type=INDICES)
def _scatter(x: X, indices: X, shape: X, count: X = -1) -> X:
    size = raw.SelectV2(raw.Less(count, 0), largest(indices + 1), count)
    return scattered(raw.TensorListReserve(shape, size, element_dtype=x.dtype), indices, x, grow=False)


@composed("TensorListConcat", "input_handle: variant -> tensor: element_dtype, lengths: int64")
def _concat(handle: X, *, element_dtype: DType, element_shape: Shape = None) -> Any:
    return raw.TensorListConcatV2(handle, encoded(element_shape), [], element_dtype=element_dtype)
