"""tf.RaggedTensor: a tensor whose rows differ in length."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.api import dispatch
from headrace.api.parts import cast, extent, join, largest, positive_axis, require, reshape_front, take
from headrace.api.ragged.partition import RowPartition, by_splits, restored, uniform
from headrace.api.ragged.values import from_parts
from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, leading_size
from headrace.core.tensor import EagerTensor, Tensor, TensorLike
from headrace.ops.declare import shape_of


@functools.cache
def _sibling(name: str) -> Any:
    """A module of this package that builds on this one."""
    return importlib.import_module(f"headrace.api.ragged.{name}")


class RaggedTensor(CompositeTensor, TensorLike):
    """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. Make one with a `from_` method."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"
    __array_priority__ = 100

    def __init__(self, values: Any, row_partition: RowPartition, internal: bool = False) -> None:
        if not internal:
            raise ValueError("Make a RaggedTensor with one of its from_ methods, or with tf.ragged.constant")
        self._values, self._row_partition = values, row_partition
        dispatch.wake()

    @classmethod
    def _from_row_partition(cls, values: Any, row_partition: RowPartition, validate: bool = True) -> "RaggedTensor":
        values = as_ragged_or_dense(values)
        if values.shape.rank == 0:
            raise ValueError("The values of a ragged tensor must have rank 1 or more")
        if isinstance(values, RaggedTensor) and values.row_splits.dtype is not row_partition.dtype:
            kinds = f"{row_partition.dtype.name} and {values.row_splits.dtype.name}"
            raise ValueError(f"The row partitions of one tensor must have one dtype, not {kinds}")
        if validate:
            held, cut = nrows_of(values, row_partition.dtype), row_partition.nvals()
            require(raw.Equal(held, cut), "there are", held, "values, but the rows hold", cut)
        return cls(values, row_partition, True)

    @classmethod
    def _cut(cls, make: Callable[..., RowPartition], values: Any, *args: Any, validate: bool) -> "RaggedTensor":
        values = as_ragged_or_dense(values)
        hint = values.row_splits.dtype if isinstance(values, RaggedTensor) else None
        return cls._from_row_partition(values, make(*args, validate=validate, dtype_hint=hint), validate)

    @classmethod
    def from_row_splits(cls, values: Any, row_splits: Any, name: str | None = None, validate: bool = True) -> Any:
        """From the start of each row, followed by the end of the last."""
        return cls._cut(RowPartition.from_row_splits, values, row_splits, validate=validate)

    @classmethod
    def from_row_lengths(cls, values: Any, row_lengths: Any, name: str | None = None, validate: bool = True) -> Any:
        """From the number of values in each row."""
        return cls._cut(RowPartition.from_row_lengths, values, row_lengths, validate=validate)

    @classmethod
    def from_row_starts(cls, values: Any, row_starts: Any, name: str | None = None, validate: bool = True) -> Any:
        """From the start of each row."""
        values = as_ragged_or_dense(values)
        return cls._cut(RowPartition.from_row_starts, values, row_starts, nrows_of(values), validate=validate)

    @classmethod
    def from_row_limits(cls, values: Any, row_limits: Any, name: str | None = None, validate: bool = True) -> Any:
        """From the end of each row."""
        return cls._cut(RowPartition.from_row_limits, values, row_limits, validate=validate)

    @classmethod
    def from_value_rowids(
        cls, values: Any, value_rowids: Any, nrows: Any = None, name: str | None = None, validate: bool = True
    ) -> Any:
        """From the row of each value, in rising order."""
        values = as_ragged_or_dense(values)
        rows = cls._cut(RowPartition.from_value_rowids, values, value_rowids, nrows, validate=False)._row_partition
        rows.value_rowids().shape.assert_is_compatible_with(values.shape[:1])
        if not validate:
            return cls(values, rows, True)
        return cls._cut(RowPartition.from_value_rowids, values, rows.value_rowids(), rows.nrows(), validate=validate)

    @classmethod
    def from_uniform_row_length(
        cls, values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True, name: str | None = None
    ) -> Any:
        """Rows of one length."""
        values = as_ragged_or_dense(values)
        count = nrows_of(values)
        return cls._cut(
            RowPartition.from_uniform_row_length, values, uniform_row_length, count, nrows, validate=validate
        )

    @classmethod
    def _nested(cls, make: Callable[..., Any], values: Any, *levels: Any, validate: bool) -> Any:
        if any(isinstance(level, Tensor) for level in levels):
            raise TypeError("Nested partitions must be a list of tensors, not one tensor")
        values = as_ragged_or_dense(values)
        for parts in reversed(list(zip(*levels, strict=True))):
            values = make(values, *parts, validate=validate)
        return values

    @classmethod
    def from_nested_row_splits(
        cls, flat_values: Any, nested_row_splits: Any, name: str | None = None, validate: bool = True
    ) -> Any:
        """From the row splits of each ragged axis, the outermost first."""
        return cls._nested(cls.from_row_splits, flat_values, nested_row_splits, validate=validate)

    @classmethod
    def from_nested_row_lengths(
        cls, flat_values: Any, nested_row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> Any:
        """From the row lengths of each ragged axis, the outermost first."""
        return cls._nested(cls.from_row_lengths, flat_values, nested_row_lengths, validate=validate)

    @classmethod
    def from_nested_value_rowids(
        cls,
        flat_values: Any,
        nested_value_rowids: Any,
        nested_nrows: Any = None,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """From the values' rows in each ragged axis, the outermost first."""
        counts = [None] * len(nested_value_rowids) if nested_nrows is None else nested_nrows
        return cls._nested(cls.from_value_rowids, flat_values, nested_value_rowids, counts, validate=validate)

    @classmethod
    def from_tensor(
        cls,
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        name: str | None = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> Any:
        """From a dense tensor, whose rows are cut to `lengths` or stripped of trailing `padding`."""
        return _sibling("conversions").from_tensor(tensor, lengths, padding, ragged_rank, row_splits_dtype)

    @classmethod
    def from_sparse(cls, st_input: Any, name: str | None = None, row_splits_dtype: Any = dtypes.int64) -> Any:
        """From a sparse matrix whose entries fill each row from the left."""
        return _sibling("conversions").from_sparse(st_input, row_splits_dtype)

    def to_tensor(self, default_value: Any = None, name: str | None = None, shape: Any = None) -> Any:
        """A dense tensor, filled up with `default_value` and cut or widened to `shape`."""
        return _sibling("conversions").to_tensor(self, default_value, shape)

    def to_sparse(self, name: str | None = None) -> Any:
        """A sparse tensor with an entry for each value."""
        return _sibling("conversions").to_sparse(self)

    @property
    def values(self) -> Any:
        return self._values

    @property
    def flat_values(self) -> Any:
        return flat_values_of(self._values)

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        rows = self._row_partition
        return TensorShape([rows.static_nrows, rows.static_uniform_row_length]).concatenate(self._values.shape[1:])

    def get_shape(self) -> TensorShape:
        """The static shape, with None for ragged axes."""
        return self.shape

    @property
    def ragged_rank(self) -> int:
        return len(partitions_of(self))

    @property
    def row_splits(self) -> Any:
        return self._row_partition.row_splits()

    @property
    def uniform_row_length(self) -> Any:
        return self._row_partition.uniform_row_length()

    @property
    def nested_row_splits(self) -> tuple[Any, ...]:
        return tuple(rows.row_splits() for rows in partitions_of(self))

    @property
    def _nested_row_partitions(self) -> tuple[RowPartition, ...]:
        return tuple(partitions_of(self))

    def value_rowids(self, name: str | None = None) -> Any:
        """The row of each of `values`."""
        return self._row_partition.value_rowids()

    def nested_value_rowids(self, name: str | None = None) -> tuple[Any, ...]:
        """The values' rows in each ragged axis."""
        return tuple(rows.value_rowids() for rows in partitions_of(self))

    def nested_row_lengths(self, name: str | None = None) -> tuple[Any, ...]:
        """The row lengths of each ragged axis."""
        return tuple(rows.row_lengths() for rows in partitions_of(self))

    def nrows(self, out_type: Any = None, name: str | None = None) -> Any:
        """The size of the first axis."""
        count = self._row_partition.nrows()
        return count if out_type is None else cast(count, dtypes.as_dtype(out_type))

    def row_starts(self, name: str | None = None) -> Any:
        """Where each row starts in `values`."""
        return self._row_partition.row_starts()

    def row_limits(self, name: str | None = None) -> Any:
        """Where each row ends in `values`."""
        return self._row_partition.row_limits()

    def row_lengths(self, axis: int = 1, name: str | None = None) -> Any:
        """The lengths of the slices along an axis."""
        axis = positive_axis(axis, self.shape.rank)
        if axis < 2:
            return self._row_partition.row_lengths() if axis else self.nrows()
        if isinstance(self._values, RaggedTensor):
            return self.with_values(self._values.row_lengths(axis - 1))
        sizes = shape_of(self._values, self.row_splits.dtype)
        return self.with_values(raw.Fill(sizes[: axis - 1], sizes[axis - 1]))

    def bounding_shape(self, axis: Any = None, name: str | None = None, out_type: Any = None) -> Any:
        """The shape of the smallest dense tensor that holds this one, or its sizes along `axis`."""
        dtype = dtypes.as_dtype(out_type or self.row_splits.dtype)
        widths = [
            rows.uniform_row_length() if rows.is_uniform() else largest(rows.row_lengths())
            for rows in partitions_of(self)
        ]
        sizes = join([cast(raw.Pack([self.nrows(), *widths]), dtype), shape_of(self.flat_values, dtype)[1:]])
        return sizes if axis is None else take(sizes, cast(axis, dtypes.int32) % extent(sizes, 0, dtypes.int32))

    def with_values(self, new_values: Any) -> "RaggedTensor":
        """The same rows over other values."""
        values = as_ragged_or_dense(new_values)
        self._values.shape[:1].assert_is_compatible_with(values.shape.with_rank_at_least(1)[:1])
        return RaggedTensor._from_row_partition(values, self._row_partition, False)

    def with_flat_values(self, new_values: Any) -> "RaggedTensor":
        """The same rows, in every ragged axis, over other values."""
        inner = self._values
        return self.with_values(inner.with_flat_values(new_values) if isinstance(inner, RaggedTensor) else new_values)

    def with_row_splits_dtype(self, dtype: Any) -> "RaggedTensor":
        """The same tensor, with rows counted in int32 or int64."""
        return assemble(self.flat_values, [rows.with_dtype(dtype) for rows in partitions_of(self)])

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Flattens the axes from `outer_axis` to `inner_axis` into one."""
        rank = self.shape.rank
        outer, inner = positive_axis(outer_axis, rank, "outer_axis"), positive_axis(inner_axis, rank, "inner_axis")
        if outer > inner:
            raise ValueError(f"outer_axis ({outer}) must not come after inner_axis ({inner})")
        return merge_dims(self, outer, inner)

    def _set_shape(self, shape: Any) -> None:
        shape = self.shape.merge_with(shape)
        if shape.rank is not None:
            if shape[0] is not None:
                self.row_splits.set_shape([shape[0] + 1])
            if shape[1] is not None and self._row_partition.static_uniform_row_length is None:
                require(raw.Equal(self.row_lengths(), shape[1]), f"every row must have length {shape[1]}")
                self._row_partition = restored(self.row_splits, shape[1])
            inner = self._values
            (inner._set_shape if isinstance(inner, RaggedTensor) else inner.set_shape)([None] + shape[2:])

    def _is_eager(self) -> bool:
        return all(isinstance(part, EagerTensor) for part in (self.flat_values, *self.nested_row_splits))

    def _arrays(self) -> tuple[Any, list[Any]]:
        if not self._is_eager():
            raise ValueError("A ragged tensor has no value while tracing")
        return self.flat_values.numpy(), [splits.numpy() for splits in self.nested_row_splits]

    def __hash__(self) -> int:
        """Only those of a session's graph have a hash, as the keys of its feeds."""
        return hash((self.flat_values, self.row_splits))

    def _from_fetched(self, parts: list[Any]) -> Any:
        return from_parts(parts[0], parts[1:])

    def to_list(self) -> list[Any]:
        """The value as nested Python lists."""
        array, nested_splits = self._arrays()
        items = array.tolist()
        for splits in reversed(nested_splits):
            bounds = splits.tolist()
            items = [items[start:limit] for start, limit in zip(bounds, bounds[1:])]
        return items

    def numpy(self) -> Any:
        """The value as a NumPy array, which holds arrays as objects where rows differ in length."""
        array, nested_splits = self._arrays()
        for splits in reversed(nested_splits):
            lengths = np.diff(splits)
            if (lengths == lengths[:1]).all():
                array = array.reshape(len(lengths), lengths.max(initial=0), *array.shape[1:])
            else:
                array = np.fromiter(np.split(array, splits[1:-1]), object, len(lengths))
        return array

    def consumers(self) -> list[Any]:
        """The operations that use this tensor's parts."""
        return self._consumers()

    @property
    def _type_spec(self) -> Any:
        return _sibling("spec").RaggedTensorSpec.from_value(self)

    def _shape_invariant_to_type_spec(self, shape: Any) -> Any:
        return _sibling("spec").RaggedTensorSpec(shape, self.dtype, self.ragged_rank, self.row_splits.dtype)

    def __getitem__(self, key: Any) -> Any:
        if dispatch.is_foreign(self):
            return dispatch.foreign_call("__operators__.ragged_getitem", self, key)
        return _sibling("slicing").getitem(self, key)

    def __iter__(self) -> Any:
        count = self._row_partition.static_nrows
        if count is None:
            raise TypeError("Cannot iterate over a ragged tensor whose number of rows is unknown; use tf.map_fn")
        return (self[row] for row in range(count))

    def __bool__(self) -> bool:
        raise TypeError("A ragged tensor cannot be used as a Python bool")

    def __repr__(self) -> str:
        if not self._is_eager():
            return f"tf.RaggedTensor(values={self._values}, row_splits={self.row_splits})"
        with np.printoptions(formatter={"all": _element_text}):
            return f"<tf.RaggedTensor {_element_text(self.numpy())}>"


def _element_text(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return np.array2string(item, separator=", ") if item.size else str(item.tolist())
    return str(item)


def _install_operators() -> None:
    def binary(name: str) -> Callable[..., Any]:
        def operate(x: Any, y: Any) -> Any:
            if dispatch.is_foreign(x):  # Keras 2 borrows a few of these for its symbolic tensors
                return getattr(Tensor, name)(x, y)
            return _sibling("broadcasting").operate(name, x, y)

        return operate

    def unary(name: str) -> Callable[..., Any]:
        return lambda x: x.with_flat_values(getattr(x.flat_values, name)())

    arithmetic = "add sub mul truediv floordiv mod pow and or xor".split()
    for name in [*arithmetic, *(f"r{name}" for name in arithmetic), *"lt le gt ge eq ne".split()]:
        setattr(RaggedTensor, f"__{name}__", binary(f"__{name}__"))
    for name in ("__neg__", "__abs__", "__invert__"):
        setattr(RaggedTensor, name, unary(name))


_install_operators()


def as_ragged_or_dense(value: Any, dtype: Any = None, dtype_hint: Any = None) -> Any:
    """A ragged tensor as it is, and anything else as a tensor."""
    if not isinstance(value, CompositeTensor) or hasattr(value, "__tf_tensor__"):
        return convert_to_tensor(value, dtype, dtype_hint)
    found: Any = value
    if not isinstance(value, RaggedTensor) and not hasattr(value, "_tf_extension_type_fields"):
        raise TypeError(f"Expected a dense or ragged tensor, not a {type(value).__name__}")
    if dtype is not None and found.dtype != dtype:
        raise ValueError(f"Expected a {dtypes.as_dtype(dtype).name} tensor, but this one is {found.dtype.name}")
    return value


def partitions_of(x: Any) -> list[RowPartition]:
    return [x._row_partition, *partitions_of(x.values)] if isinstance(x, RaggedTensor) else []


def flat_values_of(x: Any) -> Any:
    return x.flat_values if isinstance(x, RaggedTensor) else x


def nrows_of(x: Any, dtype: Any = None) -> Any:
    if isinstance(x, RaggedTensor):
        return x.nrows(dtype)
    if not isinstance(x, Tensor):
        return extent(nest.flatten(x, True)[0], 0, dtype or dtypes.int64)
    if x.ndim == 0:
        raise ValueError("The values of a ragged tensor must have rank 1 or more")
    return extent(x, 0, dtype or dtypes.int64)


def assemble(values: Any, partitions: Sequence[RowPartition]) -> Any:
    """`values` cut by each partition, the outermost first, without checks."""
    for rows in reversed(partitions):
        inner = values.row_splits.dtype if isinstance(values, RaggedTensor) else rows.dtype
        values = RaggedTensor(values, rows.with_dtype(inner), True)
    return values


def splits_dtype(*tensors: Any) -> Any:
    """The dtype in which these tensors count their rows."""
    found = {x.row_splits.dtype for x in tensors if isinstance(x, RaggedTensor)}
    if len(found) > 1:
        raise ValueError("The ragged tensors' row_splits differ in dtype; use with_row_splits_dtype")
    return found.pop() if found else dtypes.int64


def deepen(x: Any, ragged_rank: int, dtype: Any = None) -> Any:
    """`x` with at least this ragged rank: dense axes become rows of one length."""
    partitions, values, dtype = partitions_of(x), flat_values_of(x), dtype or splits_dtype(x)
    if len(partitions) >= ragged_rank:
        return x
    while len(partitions) < ragged_rank:
        values.shape.with_rank_at_least(2)
        count, length = extent(values, 0, dtype), extent(values, 1, dtype)
        partitions.append(uniform(length, count, dtype))
        values = reshape_front(values, [count * length], 2)
    return assemble(values, partitions)


def merge_dims(x: Any, outer: int, inner: int) -> Any:
    """Flattens a run of axes of a dense or ragged tensor."""
    if outer == inner:
        return x
    if not isinstance(x, RaggedTensor):
        sizes = shape_of(x, dtypes.int64)
        return raw.Reshape(x, join([sizes[:outer], [raw.Prod(sizes[outer : inner + 1], 0)], sizes[inner + 1 :]]))
    if outer == 0:
        return merge_dims(x.values, 0, inner - 1)
    if outer > 1:
        return x.with_values(merge_dims(x.values, outer - 1, inner - 1))
    below = deepen(x, 2).values
    rows = by_splits(take(below.row_splits, x.row_splits))
    if x.uniform_row_length is not None and below.uniform_row_length is not None:
        rows = uniform(x.uniform_row_length * below.uniform_row_length, x.nrows(), rows.dtype)
    return merge_dims(assemble(below.values, [rows]), 1, inner - 1)


def same_rows(tensors: Sequence[Any]) -> list[RowPartition]:
    """The partitions that all of the ragged tensors must share."""
    first = partitions_of(tensors[0])
    splits_dtype(*tensors)
    for other in map(partitions_of, tensors[1:]):
        if len(other) != len(first):
            raise ValueError(f"The ragged tensors must have one ragged rank, not {len(first)} and {len(other)}")
        for a, b in zip(first, other):
            if a.row_splits() is not b.row_splits():
                equal = raw.Equal(a.row_splits(), b.row_splits(), incompatible_shape_error=False)
                require(equal, "the ragged tensors must have the same row splits:", a.row_splits(), b.row_splits())
    return first


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `op` with the flat values of each ragged argument, and cuts its result into the same rows."""
    ragged = [x for x in nest.flatten((args, kwargs)) if isinstance(x, RaggedTensor)]
    if not ragged:
        return op(*args, **kwargs)
    counts = {leading_size(x.flat_values.shape) for x in ragged} - {None}
    if len(counts) > 1:
        raise ValueError(f"The ragged tensors must have one number of flat values, not {sorted(map(str, counts))}")
    same_rows(ragged)
    args, kwargs = nest.map_structure(flat_values_of, (args, kwargs))
    return ragged[0].with_flat_values(op(*args, **kwargs))
