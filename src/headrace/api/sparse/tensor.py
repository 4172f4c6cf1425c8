"""tf.SparseTensor: the values of a tensor that are not zero, with their coordinates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.api import creation, dispatch
from headrace.api.operators import truediv
from headrace.api.parts import blank, cast, extent, require, with_shape
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import BatchableTypeSpec, CompositeTensor, TensorSpec
from headrace.core.static_values import static_argument
from headrace.core.tensor import EagerTensor, Tensor, TensorLike
from headrace.ops.sparse import stack_entries, unstack_entries


class SparseTensorValue(NamedTuple):
    """The parts of a sparse tensor as NumPy arrays."""

    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor(CompositeTensor, TensorLike):
    """Stands for zeros of `dense_shape`, with `values[i]` at the coordinates `indices[i]`."""

    __module__ = "tensorflow.python.framework.sparse_tensor"
    __array_priority__ = 100

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self._indices = convert_to_tensor(indices, dtypes.int64)
        self._values = convert_to_tensor(values)
        self._dense_shape = convert_to_tensor(dense_shape, dtypes.int64)
        sizes = [self._values.shape.with_rank(1)[0], self._dense_shape.shape.with_rank(1)[0]]
        self._indices.shape.assert_is_compatible_with(sizes)
        known = static_argument(self._dense_shape)
        self._shape = TensorShape(known and [None if size is None or size < 0 else size for size in known])
        dispatch.wake()

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> "SparseTensor":
        """A sparse tensor from another, or from a SparseTensorValue."""
        x = as_sparse(sparse_tensor_value)
        return cls(x.indices, x.values, x.dense_shape)

    indices = property(lambda self: self._indices)
    values = property(lambda self: self._values)
    dense_shape = property(lambda self: self._dense_shape)
    dtype = property(lambda self: self._values.dtype)
    shape = property(lambda self: self._shape)
    op = property(lambda self: self._values.op)
    graph = property(lambda self: self._indices.graph)

    def get_shape(self) -> TensorShape:
        """What is known of `dense_shape` while tracing."""
        return self._shape

    def set_shape(self, shape: Any) -> None:
        """Checks the static shape against `shape`, and keeps what that adds."""
        self._shape = self._shape.merge_with(shape)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The SparseTensorValue of a graph's tensor in a session."""
        if not hasattr(self.values, "op"):
            raise NotImplementedError("eval needs a tensor of a graph, and this one is eager")
        return type(self.values).eval(self, feed_dict, session)

    def with_values(self, new_values: Any) -> "SparseTensor":
        """The same entries with other values."""
        return shaped(self._indices, new_values, self._dense_shape, self._shape)

    def consumers(self) -> list[Any]:
        """The operations that use this tensor's parts."""
        return self._consumers()

    @property
    def _type_spec(self) -> "SparseTensorSpec":
        return SparseTensorSpec(self._shape, self.dtype)

    def _shape_invariant_to_type_spec(self, shape: Any) -> "SparseTensorSpec":
        """The invariant is the shape of `dense_shape`."""
        rank = TensorShape(shape).with_rank(1)[0]
        return SparseTensorSpec(None if rank is None else [None] * rank, self.dtype)

    def _is_eager(self) -> bool:
        return all(isinstance(part, EagerTensor) for part in (self._indices, self._values, self._dense_shape))

    def _at_entries(self, dense: Any) -> Any:
        """The elements of a dense tensor, broadcast to this one's shape, where this one has entries."""
        dense = convert_to_tensor(dense, dtype_hint=self.dtype)
        if dense.ndim == 0:
            return dense
        if self._is_eager() and type(dense) is EagerTensor and dense._dims == self.shape._dims:
            return raw.GatherNd(dense, self._indices)
        sizes = creation.shape(dense, dtypes.int64)
        first = extent(self._dense_shape) - extent(sizes)
        fault = ("a dense tensor of shape", sizes, "does not broadcast to the sparse shape", self._dense_shape)
        require(first >= 0, *fault)
        require(raw.Equal(sizes, 1) | raw.Equal(sizes, self._dense_shape[first:]), *fault)
        return raw.GatherNd(dense, self._indices[:, first:] * cast(sizes > 1, dtypes.int64))

    def __mul__(self, other: Any) -> "SparseTensor":
        return self.with_values(self._values * self._at_entries(other))

    def __truediv__(self, other: Any) -> "SparseTensor":
        return self.with_values(truediv(self._values, self._at_entries(other)))

    def __str__(self) -> str:
        return f"SparseTensor(indices={self._indices!s}, values={self._values!s}, dense_shape={self._dense_shape!s})"

    __repr__ = __str__


def shaped(indices: Any, values: Any, dense_shape: Any, known: Any) -> SparseTensor:
    """A sparse tensor with what is known of its shape."""
    result = SparseTensor(indices, values, dense_shape)
    if result.shape.is_compatible_with(known):
        result.set_shape(known)
    return result


def as_sparse(value: Any) -> SparseTensor:
    if isinstance(value, SparseTensorValue):
        return SparseTensor(*value)
    if not isinstance(value, SparseTensor):
        raise TypeError(f"Expected a SparseTensor, not {type(value).__name__}")
    return value


def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """A sparse tensor as it is, and anything else as a tensor."""
    if not isinstance(value, SparseTensor | SparseTensorValue):
        return convert_to_tensor(value, dtype, name=name)
    x = as_sparse(value)
    if dtype is not None and x.dtype != dtype:
        raise RuntimeError(f"Expected a {dtypes.as_dtype(dtype).name} tensor, but this one is {x.dtype.name}")
    return x


class SparseTensorSpec(BatchableTypeSpec):
    """The type of a SparseTensor."""

    __module__ = "tensorflow.python.framework.sparse_tensor"
    value_type = SparseTensor

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self._shape, self._dtype = TensorShape(shape), dtypes.as_dtype(dtype)

    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self._dtype)

    @classmethod
    def from_value(cls, value: Any) -> "SparseTensorSpec":
        """The narrowest spec that a sparse tensor fits."""
        return as_sparse(value)._type_spec

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype

    @property
    def _component_specs(self) -> Any:
        rank, whole = self.shape.rank, dtypes.int64
        return [TensorSpec([None, rank], whole), TensorSpec([None], self.dtype), TensorSpec([rank], whole)]

    def _to_components(self, value: Any) -> Any:
        x = as_sparse(value)
        return [x.indices, x.values, x.dense_shape]

    def _from_components(self, components: Any) -> SparseTensor:
        if all(isinstance(part, Tensor | np.ndarray) for part in components):
            indices, values, dense_shape = components
            return shaped(indices, values, dense_shape, self.shape)
        outline = SparseTensor.__new__(SparseTensor)  # a structure of other things, such as gradients that are None
        outline._indices, outline._values, outline._dense_shape = components
        outline._shape = self.shape
        return outline

    def _batch(self, batch_size: int | None) -> "SparseTensorSpec":
        return SparseTensorSpec([batch_size] + self.shape, self.dtype)

    def _unbatch(self) -> "SparseTensorSpec":
        if self.shape.rank == 0:
            raise ValueError("A scalar cannot be unbatched")
        return SparseTensorSpec(self.shape[1:], self.dtype)

    def _stack_arrays(self, elements: Sequence[Sequence[Any]]) -> list[Any]:
        return stack_entries(elements)

    def _unstack_arrays(self, arrays: Sequence[Any]) -> list[list[Any]]:
        return unstack_entries(*arrays)


def to_dense(sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None) -> Any:
    """The dense tensor, with `default_value` where there is no entry."""
    x = as_sparse(sp_input)
    filler = blank(x.dtype) if default_value is None else default_value
    dense = raw.SparseToDense(x.indices, x.dense_shape, x.values, filler, validate_indices=validate_indices, name=name)
    return with_shape(dense, x.shape)


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The entries that are not zero."""
    x = convert_to_tensor(tensor)
    indices = raw.Where(raw.NotEqual(x, blank(x.dtype)))
    return shaped(indices, raw.GatherNd(x, indices), creation.shape(x, dtypes.int64), x.shape)


def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with the values of each sparse argument, and puts its result at the same entries."""
    found = [x for x in nest.flatten((args, kwargs)) if isinstance(x, SparseTensor)]
    if not found:
        raise ValueError("map_values needs at least one SparseTensor among its arguments")
    for other in found[1:]:
        for a, b in ((found[0].indices, other.indices), (found[0].dense_shape, other.dense_shape)):
            if a is not b:
                equal = raw.Equal(a, b, incompatible_shape_error=False)
                require(equal, "the sparse tensors must have the same indices and shape")
    args, kwargs = nest.map_structure(lambda x: x.values if isinstance(x, SparseTensor) else x, (args, kwargs))
    return found[0].with_values(op(*args, **kwargs))


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A sparse tensor of the graph being traced that has no value."""
    if isinstance(shape, Tensor | np.ndarray):
        shape = static_argument(convert_to_tensor(shape))
    spec = SparseTensorSpec(None if shape is None else [None if size == -1 else size for size in shape], dtype)
    return spec._from_components(
        [
            creation.placeholder(part.dtype, part.shape, name and f"{name}/{role}")
            for part, role in zip(spec._component_specs, ("indices", "values", "shape"))
        ]
    )
