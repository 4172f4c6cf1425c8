"""Lists of tensors and optionals: the variant tensors behind TensorArray and loop gradients."""

import contextlib
import math
from typing import Any

import numpy as np

from headrace.compiler import arrays as a
from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.dtypes import INDICES, DType
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.core.shapes import Shape
from headrace.core.tensor import Handle, SymbolicTensor
from headrace.ops.declare import (
    X,
    dimensions,
    filled,
    integer,
    need_rank,
    no_work,
    op,
    scalar_shape,
    shape_of,
    zeros_like,
)
from headrace.ops.dispatch import Traced
from headrace.runtime.traced import DenseList, Stack
from headrace.runtime.variants import OptionalValue, TensorList, zeros

_LIST: dict[str, Any] = {"exact": True, "partial": True, "work": no_work}


class Boxes(Handle):
    """A variant tensor of any shape. Each item is a list of arrays that ends with values, or None for zeros."""

    def __init__(self, shape: tuple[int, ...], items: list[Any]) -> None:
        self.shape, self.items = shape, items

    def rows(self) -> list["Boxes"]:
        size = math.prod(self.shape[1:])
        return [Boxes(self.shape[1:], self.items[row * size : (row + 1) * size]) for row in range(self.shape[0])]

    def zeros_like(self) -> "Boxes":
        return Boxes(self.shape, [None] * len(self.items))

    def add(self, other: "Boxes") -> "Boxes":
        sums = [[*x[:-1], x[-1] + y[-1]] if x and y else x or y for x, y in zip(self.items, other.items, strict=True)]
        return Boxes(self.shape, sums)


def _boxed(item: X) -> X:
    """A variant that was never written reads as an array of zeros."""
    return item if isinstance(item, Handle) else Boxes(item.shape, [None] * item.size)


def _dtype_of(item: X) -> DType:
    return dtypes.variant if isinstance(item, Handle) else dtypes.as_dtype(item.dtype)


def encoded(shape: Shape) -> Any:
    """A partly known shape as list ops take it."""
    return -1 if shape is None else [-1 if size is None else size for size in shape]


def _decoded(shape: Any) -> Shape:
    return tuple([None if size == -1 else size for size in shape]) if type(shape) is list else None


def _list_of(dtype: Any, shape: Shape) -> Traced:
    return Traced((), None, (dtypes.as_dtype(dtype), shape))


def _element_shape(handle: X, dtype: Any, hint: Any = None) -> Shape:
    contents = handle.contents()
    if contents and contents[0] is not dtypes.as_dtype(dtype):
        raise Fault(f"the list holds {contents[0].name}, not {dtypes.as_dtype(dtype).name}")
    return shapes.merge(contents and contents[1], _decoded(hint))


@op(
    "EmptyTensorList",
    "element_shape: shape_type!, max_num_elements: int32 -> handle: variant",
    lambda shape, _, *, element_dtype: _list_of(element_dtype, _decoded(shape)),
    shape_type=INDICES,
    element_dtype=dtypes.ANY,
    **_LIST,
)
def _empty(shape: Any, limit: X, *, element_dtype: DType) -> X:
    if a.compiling():
        return Stack(element_dtype, _decoded(shape), a.constant(0, a.INT32))
    return TensorList(element_dtype, _decoded(shape))


def _reserve_shape(shape: Any, count: Any, *, element_dtype: DType) -> Traced:
    dimensions([integer(count, "num_elements")], "the list's size")
    return _list_of(element_dtype, _decoded(shape))


@op(
    "TensorListReserve",
    "element_shape: shape_type!, num_elements: int32! -> handle: variant",
    _reserve_shape,
    shape_type=INDICES,
    element_dtype=dtypes.ANY,
    **_LIST,
)
def _reserve(shape: Any, count: Any, *, element_dtype: DType) -> X:
    count = integer(count, "num_elements")
    if a.compiling():
        return DenseList(element_dtype, _decoded(shape), count)
    return TensorList(element_dtype, _decoded(shape), [None] * count)


def _from_tensor_shape(x: X, shape: Any) -> Traced:
    need_rank(x, 1, "tensor", or_more=True)
    return _list_of(_dtype_of(x), shapes.merge(x.shape and x.shape[1:], _decoded(shape)))


def _from_tensor_gradient(node: Any, dlist: X) -> Any:
    x = node.inputs[0]
    count = x._dims[0] if x._dims and x._dims[0] is not None else -1
    return (raw.TensorListStack(dlist, shape_of(x)[1:], element_dtype=x.dtype, num_elements=count),)


@op(
    "TensorListFromTensor",
    "tensor: element_dtype, element_shape: shape_type! -> output_handle: variant",
    _from_tensor_shape,
    _from_tensor_gradient,
    shape_type=INDICES,
    **_LIST,
)
def _from_tensor(x: X, shape: Any) -> X:
    dtype, x = _dtype_of(x), x.rows() if type(x) is Boxes else x
    return DenseList(dtype, _decoded(shape), x.shape[0], x) if a.compiling() else TensorList(dtype, _decoded(shape), x)


def _stack_shape(handle: X, hint: Any, *, element_dtype: DType, num_elements: int) -> Shape:
    shape = _element_shape(handle, element_dtype, hint)
    return None if shape is None else (None if num_elements < 0 else num_elements, *shape)


def _stack_boxes(handle: X, hint: Shape) -> Boxes:
    rows = list(map(_boxed, handle.filled(hint)))
    if any(type(row) is not Boxes or row.shape != rows[0].shape for row in rows):
        raise Fault("only variants that hold ragged or sparse tensors, in one shape, can be stacked")
    return Boxes((len(rows), *(rows[0].shape if rows else ())), [item for row in rows for item in row.items])


@op(
    "TensorListStack",
    "input_handle: variant, element_shape: int32! -> tensor: element_dtype",
    _stack_shape,
    lambda node, dy: (raw.TensorListFromTensor(dy, -1),),
    **_LIST,
)
def _stack(handle: X, hint: Any, *, element_dtype: DType, num_elements: int = -1) -> X:
    stacked = _stack_boxes(handle, _decoded(hint)) if element_dtype is dtypes.variant else handle.stack(_decoded(hint))
    if num_elements >= 0 and stacked.shape[0] != num_elements:
        raise Fault(f"the list has {stacked.shape[0]} elements, not {num_elements}")
    return stacked


def _declared_shape(handle: X, *, shape_type: DType) -> Shape:
    contents = handle.contents()
    return None if not contents or contents[1] is None else (len(contents[1]),)


op(
    "TensorListElementShape",
    "input_handle: variant -> element_shape: shape_type",
    _declared_shape,
    shape_type=INDICES,
    **_LIST,
)(lambda handle, *, shape_type: a.constant(encoded(handle.element_shape), shape_type.numpy))
op("TensorListLength", "input_handle: variant -> length: int32", scalar_shape, **_LIST)(lambda handle: handle.size())


def _get_shape(handle: X, index: X, hint: Any, *, element_dtype: DType) -> Shape:
    need_rank(index, 0, "index")
    return _element_shape(handle, element_dtype, hint)


def _get_gradient(node: Any, dy: X) -> Any:
    handle, index, _ = node.inputs
    return (raw.TensorListSetItem(raw.ZerosLike(handle), index, dy),)


@op(
    "TensorListGetItem",
    "input_handle: variant, index: int32, element_shape: int32! -> item: element_dtype",
    _get_shape,
    _get_gradient,
    **_LIST,
)
def _get(handle: X, index: X, hint: Any, *, element_dtype: DType) -> X:
    item = handle.get(index, _decoded(hint))
    return _boxed(item) if element_dtype is dtypes.variant else item


def _written_shape(handle: X, item: X) -> Traced:
    dtype = _dtype_of(item)
    declared = _element_shape(handle, dtype)
    if not shapes.compatible(declared, item.shape):
        raise Fault(f"the list holds elements of shape {declared}, but this one has {item.shape}")
    return _list_of(dtype, declared)


def _set_shape(handle: X, index: X, item: X, *, resize_if_index_out_of_bounds: bool) -> Traced:
    need_rank(index, 0, "index")
    return _written_shape(handle, item)


def _length_then(handle: X) -> X:
    """A list's length, taken in the loop or branch that is being differentiated, which then need not save the list."""
    is_inside = type(handle) is SymbolicTensor and handle.graph is getattr(state.graph, "forward", None)
    with handle.graph.as_default() if is_inside else contextlib.nullcontext():
        return raw.TensorListLength(handle)


def _set_gradient(node: Any, dlist: X) -> Any:
    handle, index, item = node.inputs

    def by_list() -> X:
        rest = raw.TensorListSetItem(dlist, index, zeros_like(item))
        if not node.attrs["resize_if_index_out_of_bounds"]:
            return rest
        # The minimum changes nothing, but shows the compiler that the list only shrinks.
        return raw.TensorListResize(rest, raw.Minimum(_length_then(handle), raw.TensorListLength(rest)))

    return by_list, None, lambda: raw.TensorListGetItem(dlist, index, shape_of(item), element_dtype=item.dtype)


@op(
    "TensorListSetItem",
    "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
    _set_shape,
    _set_gradient,
    **_LIST,
)
def _set(handle: X, index: X, item: X, *, resize_if_index_out_of_bounds: bool = False) -> X:
    return handle.set(index, item, resize_if_index_out_of_bounds)


def _resize_shape(handle: X, size: Any) -> Traced:
    dimensions([integer(size, "size")], "the list's size")
    return Traced((), None, handle.contents())


@op(
    "TensorListResize",
    "input_handle: variant, size: int32! -> output_handle: variant",
    _resize_shape,
    lambda node, dlist: (raw.TensorListResize(dlist, raw.TensorListLength(node.inputs[0])),),
    dynamic=True,
    **_LIST,
)
def _resize(handle: X, size: Any) -> X:
    return handle.resized(integer(size, "size"))


def _push_gradient(node: Any, dlist: X) -> Any:
    item = node.inputs[1]
    return raw.TensorListPopBack(dlist, encoded(item._dims), element_dtype=item.dtype)


@op(
    "TensorListPushBack",
    "input_handle: variant, tensor: element_dtype -> output_handle: variant",
    _written_shape,
    _push_gradient,
    **_LIST,
)
def _push(handle: X, item: X) -> X:
    return handle.push(item)


def _pop_shape(handle: X, hint: Any, *, element_dtype: DType) -> Any:
    return Traced((), None, handle.contents()), _element_shape(handle, element_dtype, hint)


def _pop_gradient(node: Any, *gradients: X) -> Any:
    return (raw.TensorListPushBack(*filled(gradients, node.outputs)),)


@op(
    "TensorListPopBack",
    "input_handle: variant, element_shape: int32! -> output_handle: variant, tensor: element_dtype",
    _pop_shape,
    _pop_gradient,
    **_LIST,
)
def _pop(handle: X, hint: Any, *, element_dtype: DType) -> Any:
    return handle.pop(_decoded(hint))


def _concat_shape(handle: X, hint: Any, leading: X, *, element_dtype: DType) -> Any:
    shape = _element_shape(handle, element_dtype, hint)
    if shape == ():
        raise Fault("scalars cannot be concatenated", "use stack()")
    return shape and (None, *shape[1:]), (None,)


def _concat_gradient(node: Any, dy: X, _: X) -> Any:
    return (raw.TensorListSplit(dy, -1, node.outputs[1]),)


@op(
    "TensorListConcatV2",
    "input_handle: variant, element_shape: shape_type!, leading_dims: int64 -> tensor: element_dtype, lengths: int64",
    _concat_shape,
    _concat_gradient,
    shape_type=INDICES,
    host=True,
    partial=True,
)
def _concat(handle: X, hint: Any, leading: X, *, element_dtype: DType) -> Any:
    items = handle._all()
    inner = next((item.shape for item in items if item is not None), None) or _decoded(hint)
    if leading.shape != (len(items),) or not inner or not shapes.is_known(inner[1:]):
        items = handle.filled(_decoded(hint))
    else:  # an element that was never written, which a compiled list holds as zeros, has the length given for it
        blanks = [dimensions([length, *inner[1:]]) or () for length in leading.tolist()]
        items = [x if x is not None and x.any() else zeros(shape, element_dtype) for x, shape in zip(items, blanks)]
    if not items:
        return np.empty([0, *[size or 0 for size in (_decoded(hint) or ())[1:]]], element_dtype.numpy), []
    if any(item.shape[1:] != items[0].shape[1:] or not item.ndim for item in items):
        raise Fault(f"elements of shapes {handle.item_shapes()[:4]} cannot be concatenated")
    return np.concatenate(items), [len(item) for item in items]


def _split_gradient(node: Any, dlist: X) -> Any:
    x, _, lengths = node.inputs
    return (raw.TensorListConcatV2(dlist, raw.ConcatV2([[-1], shape_of(x)[1:]], 0), lengths, element_dtype=x.dtype)[0],)


@op(
    "TensorListSplit",
    "tensor: element_dtype, element_shape: shape_type!, lengths: int64 -> output_handle: variant",
    lambda x, shape, _: _list_of(x.dtype, _decoded(shape)),
    _split_gradient,
    shape_type=INDICES,
    host=True,
    partial=True,
)
def _split(x: X, shape: Any, lengths: X) -> X:
    if not x.ndim or lengths.ndim != 1 or (lengths < 0).any() or lengths.sum() != len(x):
        raise Fault(f"the lengths {lengths.tolist()} do not add up to the first dimension of {x.shape}")
    return TensorList(dtypes.as_dtype(x.dtype), _decoded(shape), np.split(x, np.cumsum(lengths))[:-1])


def _from_value_gradient(node: Any, gradient: X) -> Any:
    return raw.OptionalGetValue(
        gradient, output_types=[x.dtype for x in node.inputs], output_shapes=[x._dims for x in node.inputs]
    )


@op("OptionalFromValue", "components: *Toutput_types -> optional: variant", scalar_shape, _from_value_gradient, **_LIST)
def _from_value(components: list[X]) -> X:
    return OptionalValue(a.constant(True, a.BOOL), components)


op("OptionalNone", " -> optional: variant", scalar_shape, **_LIST)(
    lambda: OptionalValue(a.constant(False, a.BOOL), None)
)
op("OptionalHasValue", "optional: variant -> has_value: bool", scalar_shape, **_LIST)(lambda optional: optional.present)


@op(
    "OptionalGetValue",
    "optional: variant -> components: *output_types",
    lambda _, *, output_types, output_shapes: output_shapes,
    lambda node, *gradients: (raw.OptionalFromValue(filled(gradients, node.outputs)),),
    **_LIST,
)
def _get_value(optional: X, *, output_types: Any, output_shapes: Any) -> list[X]:
    empty = Fault("the optional has no value")
    if optional.values is None:
        raise empty
    a.require(optional.present, a.constant(0, a.INT64), lambda _: empty)
    return list(optional.values)
