"""Takes rows from dense, ragged and sparse tensors, and stacks rows of each kind that a loop makes."""

from typing import Any

from headrace.api import creation, shaping
from headrace.api.ragged.tensor import RaggedTensor
from headrace.api.tensor_array import TensorArray
from headrace.core import dtypes, errors, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TensorSpec
from headrace.core.tensor import Tensor


def _is_ragged(value: Any) -> bool:
    return hasattr(value, "ragged_rank")


def _is_extension(kind: type) -> bool:
    return hasattr(kind, "_tf_extension_type_fields")


def with_rows(batch: Any) -> Any:
    """A tensor that has as many rows as `batch`, which may be an extension type."""
    return with_rows(nest.flatten(batch._type_spec._to_components(batch))[0]) if _is_extension(type(batch)) else batch


def row_of(batch: Any, index: Any) -> Any:
    """One row of a tensor of any kind."""
    if _is_extension(type(batch)):
        rows = nest.map_structure(lambda part: row_of(part, index), batch._type_spec._to_components(batch))
        return batch._type_spec._unbatch()._from_components(rows)
    if _is_ragged(batch) or isinstance(batch, Tensor):
        return batch[index]
    places = raw.Where(raw.Equal(batch.indices[:, 0], raw.Cast(index, DstT=dtypes.int64)))[:, 0]
    indices, values = (raw.GatherV2(part, places, 0) for part in (batch.indices[:, 1:], batch.values))
    return type(batch)(indices, values, batch.dense_shape[1:])


def row_spec(batch: Any) -> Any:
    """The type of results that stack to something like `batch`."""
    if isinstance(batch, Tensor):
        return TensorSpec(None, batch.dtype)
    if _is_extension(type(batch)):
        return batch._type_spec._unbatch()
    spec = type(batch._type_spec)
    if _is_ragged(batch):
        return spec(None, batch.dtype, batch.ragged_rank - 1, batch.row_splits.dtype)
    return spec(None, batch.dtype)


class _Dense:
    """`empty` makes a store that a loop can carry, `write` adds a row to it and `stack` gives the whole."""

    def __init__(self, spec: Any, count: Any, infer_shape: bool) -> None:
        self._spec, self._count, self._infer_shape = spec, count, infer_shape

    def _arrays(self, *types: Any) -> list[TensorArray]:
        return [TensorArray(dtype, self._count, infer_shape=False) for dtype in types]

    def empty(self) -> Any:
        spec = self._spec
        return TensorArray(spec.dtype, self._count, infer_shape=self._infer_shape, element_shape=spec.shape)

    def _dense(self, row: Any) -> Any:
        if isinstance(row, CompositeTensor) and not hasattr(row, "__tf_tensor__"):
            problem = f"fn returned a {type(row).__name__}, but the output signature is for a dense tensor"
            raise ValueError(errors.describe(problem, errors.user_site(), "pass its spec as fn_output_signature"))
        return convert_to_tensor(row, dtype_hint=self._spec.dtype)

    def write(self, store: Any, index: Any, row: Any) -> Any:
        return store.write(index, self._dense(row))

    def stack(self, store: Any) -> Any:
        return store.stack()


class _Listed(_Dense):
    """Eagerly, a Python list is the quickest store."""

    def empty(self) -> Any:
        return [None] * self._count

    def write(self, store: Any, index: Any, row: Any) -> Any:
        spec, row = self._spec, self._dense(row)
        if row.dtype is not spec.dtype or not shapes.compatible(spec.shape._dims, row._dims):
            return super().write(super().empty(), index, row)  # which explains what is wrong
        store[index] = row
        return store

    def stack(self, store: Any) -> Any:
        return raw.Pack(store)


class _Ragged(_Dense):
    """Keeps each row's flat values, and its row lengths at every level."""

    _inner: Any = None

    def empty(self) -> Any:
        self._levels = self._spec.ragged_rank + 1
        return self._arrays(self._spec.dtype, *[self._spec.row_splits_dtype] * self._levels)

    def write(self, store: Any, index: Any, row: Any) -> Any:
        dtype = self._spec.row_splits_dtype
        row = row if _is_ragged(row) else convert_to_tensor(row, self._spec.dtype)
        if getattr(row, "ragged_rank", 0) != self._levels - 1:
            raise ValueError(f"fn returned ragged rank {getattr(row, 'ragged_rank', 0)}, which is not {self._spec}")
        lengths = [[row.nrows(dtype) if _is_ragged(row) else creation.shape(row, dtype)[0]]]
        if _is_ragged(row):
            lengths += [raw.Cast(level, DstT=dtype) for level in row.nested_row_lengths()]
            row = row.flat_values
        self._inner = row.shape[1:]
        return [array.write(index, part) for array, part in zip(store, [row, *lengths])]

    def stack(self, store: Any) -> Any:
        values, *lengths = [array.concat() for array in store]
        if self._inner is not None:
            values.set_shape([None] + self._inner)
        for level in lengths:
            level.set_shape([None])
        return RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


class _Sparse(_Dense):
    """Keeps each row's indices, values and dense shape. The whole is as large as the largest row."""

    def empty(self) -> Any:
        return [*self._arrays(dtypes.int64, self._spec.dtype), TensorArray(dtypes.int64, self._count)]

    def write(self, store: Any, index: Any, row: Any) -> Any:
        indices = shaping.pad(row.indices, [[0, 0], [1, 0]], constant_values=raw.Cast(index, DstT=dtypes.int64))
        return [array.write(index, part) for array, part in zip(store, (indices, row.values, row.dense_shape))]

    def stack(self, store: Any) -> Any:
        shape = raw.ConcatV2([raw.Cast([self._count], DstT=dtypes.int64), raw.Max(store[2].stack(), 0)], 0)
        return self._spec.value_type(store[0].concat(), store[1].concat(), shape)


class _Extension(_Dense):
    """Collects each field by itself."""

    def empty(self) -> Any:
        specs = nest.flatten(self._spec._component_specs)
        self._parts = [collector_for(spec, self._count, self._infer_shape) for spec in specs]
        return [part.empty() for part in self._parts]

    def write(self, store: Any, index: Any, row: Any) -> Any:
        fields = nest.flatten(row._type_spec._to_components(row))
        return [part.write(each, index, field) for part, each, field in zip(self._parts, store, fields, strict=True)]

    def stack(self, store: Any) -> Any:
        stacks = [part.stack(each) for part, each in zip(self._parts, store)]
        return self._spec._batch(None)._from_components(nest.pack_sequence_as(self._spec._component_specs, stacks))


def collector_for(spec: Any, count: Any, infer_shape: bool) -> _Dense:
    if isinstance(spec, TensorSpec):
        return (_Listed if state.graph is None and count else _Dense)(spec, count, infer_shape)
    if _is_extension(spec.value_type) and hasattr(spec, "_batch"):
        return _Extension(spec, count, infer_shape)
    if not _is_ragged(spec) and "Sparse" not in type(spec).__name__:
        raise NotImplementedError(f"tf.map_fn cannot stack results of type {spec}")
    return (_Ragged if _is_ragged(spec) else _Sparse)(spec, count, infer_shape)
