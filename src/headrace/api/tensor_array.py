"""tf.TensorArray: a list of tensors that a traced loop can carry."""

import copy
from typing import Any

from headrace.api import creation
from headrace.api.parts import require
from headrace.core import dtypes, errors, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.static_values import constant_value
from headrace.function.loops import while_loop
from headrace.ops.lists import encoded


def scattered(handle: Any, indices: Any, rows: Any, grow: bool) -> Any:
    """The tensor list with each of `rows` written at its index."""
    count = creation.size(indices)
    require(raw.Equal(count, creation.shape(rows)[0]), "there must be one row for each of the indices", indices)

    def write(i: Any, handle: Any) -> Any:
        """An array with `value` at `index`. Use it in place of this one."""
        return i + 1, raw.TensorListSetItem(handle, indices[i], rows[i], resize_if_index_out_of_bounds=grow)

    return while_loop(lambda i, _: i < count, write, (0, handle))[1]


def gathered(handle: Any, indices: Any, element_shape: Any, dtype: Any) -> Any:
    """The elements of a tensor list at `indices`, stacked. The others may have other shapes."""
    indices, count = raw.Cast(indices, DstT=dtypes.int32), creation.size(indices)

    def read(i: Any, rows: Any) -> Any:
        """The element at an index."""
        item = raw.TensorListGetItem(handle, indices[i], element_shape, element_dtype=dtype)
        return i + 1, raw.TensorListSetItem(rows, i, item)

    rows = while_loop(
        lambda i, _: i < count, read, (0, raw.TensorListReserve(element_shape, count, element_dtype=dtype))
    )
    known = indices._dims[0] if indices._dims and indices._dims[0] is not None else -1
    return raw.TensorListStack(rows[1], element_shape, element_dtype=dtype, num_elements=known)


class TensorArray(CompositeTensor):
    """Each write gives the array that holds it. Eagerly, the old object shows the write too."""

    __module__ = "tensorflow.python.ops.tensor_array_ops"

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None or (size is None) == (flow is None):
            raise ValueError("A TensorArray needs either a size or a flow, and takes no handle")
        self._dtype, self._dynamic_size = dtypes.as_dtype(dtype), bool(dynamic_size)
        self._infer_shape, self._element_dims = infer_shape, shapes.as_shape(element_shape)
        known = None if dynamic_size or size is None else constant_value(size)
        self._count = None if known is None else int(known)
        if flow is None:
            flow = raw.TensorListReserve(
                encoded(self._element_dims), raw.Cast(size, DstT=dtypes.int32), element_dtype=self.dtype, name=name
            )
        self._flow = flow

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def dynamic_size(self) -> bool:
        return self._dynamic_size

    @property
    def handle(self) -> None:
        """None, since the elements live in `flow`."""

    def close(self, name: str | None = None) -> None:
        """Drops the elements of an eager array. Those of a traced one are freed after their last use."""
        if state.graph is None:
            self._flow, self._count = raw.TensorListReserve(-1, 0, element_dtype=self.dtype), None

    @property
    def flow(self) -> Any:
        return self._flow

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._element_dims)

    @property
    def _type_spec(self) -> "TensorArraySpec":
        return TensorArraySpec(self._element_dims, self.dtype, self.dynamic_size, self._infer_shape, [self._count])

    def _with(self, flow: Any, element_dims: shapes.Shape) -> "TensorArray":
        if not shapes.compatible(self._element_dims, element_dims):
            problem = f"The TensorArray holds elements of shape {self.element_shape}, not {TensorShape(element_dims)}"
            raise ValueError(
                errors.describe(problem, errors.user_site(), "pass infer_shape=False for elements of several shapes")
            )
        result = self if state.graph is None else copy.copy(self)
        result._flow = flow()
        if self._infer_shape:
            self._element_dims = result._element_dims = shapes.merge(self._element_dims, element_dims)
        return result

    def identity(self) -> "TensorArray":
        """An array with the same items."""
        return self._with(lambda: self._flow, None)

    def size(self, name: str | None = None) -> Any:
        """The number of elements."""
        return raw.TensorListLength(self._flow, name=name) if self._count is None else convert_to_tensor(self._count)

    def _index(self, index: Any, *, grows: bool = False) -> Any:
        index = raw.Cast(index, DstT=dtypes.int32) if getattr(index, "dtype", dtypes.int32) != dtypes.int32 else index
        if state.graph is None and (int(index) < 0 or not (grows or int(index) < int(self.size()))):
            problem = f"Index {int(index)} is out of range for a TensorArray of size {int(self.size())}"
            raise errors.OutOfRangeError(None, None, errors.describe(problem, errors.user_site()))
        return index

    def read(self, index: Any, name: str | None = None) -> Any:
        """The item at `index`."""
        return raw.TensorListGetItem(
            self._flow, self._index(index), encoded(self._element_dims), element_dtype=self.dtype, name=name
        )

    def write(self, index: Any, value: Any, name: str | None = None) -> "TensorArray":
        """The array with `value` at `index`. Use the result from here on."""
        value, index, grows = (
            convert_to_tensor(value, dtype_hint=self.dtype),
            self._index(index, grows=self.dynamic_size),
            self.dynamic_size,
        )
        return self._with(
            lambda: raw.TensorListSetItem(self._flow, index, value, resize_if_index_out_of_bounds=grows, name=name),
            value._dims,
        )

    def stack(self, name: str | None = None) -> Any:
        """All elements as one tensor."""
        count = -1 if self._count is None else self._count
        if state.graph is None and self._element_dims is None and not self.size():
            return creation.zeros([0], self.dtype)
        return raw.TensorListStack(
            self._flow, encoded(self._element_dims), element_dtype=self.dtype, num_elements=count, name=name
        )

    def unstack(self, value: Any, name: str | None = None) -> "TensorArray":
        """An array of the rows of `value`."""
        value = convert_to_tensor(value, self.dtype)
        result = self._with(lambda: raw.TensorListFromTensor(value, -1, name=name), value._dims and value._dims[1:])
        result._count = value._dims[0] if value._dims and not self.dynamic_size else None
        return result

    def gather(self, indices: Any, name: str | None = None) -> Any:
        """The elements at these indices, stacked."""
        if self._infer_shape:
            return raw.GatherV2(self.stack(), indices, 0, name=name)
        return gathered(self._flow, convert_to_tensor(indices), encoded(self._element_dims), self.dtype)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> "TensorArray":
        """An array with the rows of `value` at these indices."""
        indices, value = raw.Cast(indices, DstT=dtypes.int32), convert_to_tensor(value, self.dtype)
        if state.graph is None and (places := indices.numpy()).size:
            self._index(places.min(), grows=self.dynamic_size)
            self._index(places.max(), grows=self.dynamic_size)
        return self._with(
            lambda: scattered(self._flow, indices, value, self.dynamic_size), value._dims and value._dims[1:]
        )

    def grad(self, source: Any, flow: Any = None, name: str | None = None) -> None:
        """Raises, as in TensorFlow 2: gradients flow through the array itself."""
        raise NotImplementedError("A TensorArray has no separate gradient array; use tf.GradientTape")

    def concat(self, name: str | None = None) -> Any:
        """The elements joined along their first axis."""
        hint = encoded(self._element_dims and (None, *self._element_dims[1:]))
        return raw.TensorListConcatV2(self._flow, hint, [], element_dtype=self.dtype, name=name)[0]

    def split(self, value: Any, lengths: Any, name: str | None = None) -> "TensorArray":
        """An array of the pieces of `value` that have these lengths."""
        value, lengths = convert_to_tensor(value, self.dtype), raw.Cast(lengths, DstT=dtypes.int64)
        result = self._with(
            lambda: raw.TensorListSplit(value, -1, lengths, name=name), value._dims and (None, *value._dims[1:])
        )
        result._count = None
        return result


class TensorArraySpec(TypeSpec):
    """The type of a TensorArray."""

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
        _size: Any = (None,),
    ) -> None:
        self._parts = (
            TensorShape(element_shape),
            dtypes.as_dtype(dtype),
            dynamic_size,
            infer_shape,
            TensorShape(_size),
        )

    @staticmethod
    def from_value(value: TensorArray) -> "TensorArraySpec":
        """The spec of a TensorArray."""
        if not isinstance(value, TensorArray):
            raise TypeError(f"from_value takes a TensorArray, not {type(value).__name__}")
        return value._type_spec

    def is_compatible_with(self, other: Any) -> bool:
        """Whether the elements' dtypes and shapes, and whether the size is dynamic, can be the same."""
        other = other._type_spec if isinstance(other, TensorArray) else other
        same_kind = isinstance(other, TensorArraySpec) and self._parts[1:3] == other._parts[1:3]
        return same_kind and self._parts[0].is_compatible_with(other._parts[0])

    @property
    def value_type(self) -> type:
        return TensorArray

    def _serialize(self) -> tuple[Any, ...]:
        return self._parts

    @property
    def _component_specs(self) -> Any:
        return TensorSpec((), dtypes.variant)

    def _to_components(self, value: TensorArray) -> Any:
        return value._flow

    def _from_components(self, components: Any) -> TensorArray:
        element_shape, dtype, dynamic_size, infer_shape, size = self._parts
        array = TensorArray(
            dtype, dynamic_size=dynamic_size, flow=components, infer_shape=infer_shape, element_shape=element_shape
        )
        array._count = size[0]
        return array
