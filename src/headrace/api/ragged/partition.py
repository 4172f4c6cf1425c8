"""How a sequence of values is cut into rows."""

from typing import Any

from headrace.api import shaping
from headrace.api.parts import cast, count_to, extent, join, largest, require, static_int, take, with_shape
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec, leading_size
from headrace.core.tensor import is_tensor


def _as_index(value: Any, name: str, rank: int, dtype: Any = None, hint: Any = None) -> Any:
    if getattr(value, "dtype", None) == "int32" and dtype is None:
        hint = dtypes.int32
    tensor = convert_to_tensor(value, None if is_tensor(value) else dtype, hint or dtypes.int64)
    if tensor.dtype not in dtypes.INDICES:
        raise ValueError(f"{name} must be int32 or int64, not {tensor.dtype.name}")
    if tensor.ndim not in (rank, None):
        raise ValueError(f"{name} must have rank {rank}, but has shape {tensor.shape}")
    tensor = with_shape(tensor, [None] * rank)
    return tensor if dtype is None else cast(tensor, dtypes.as_dtype(dtype))


def _check_flag(validate: Any) -> None:
    if not isinstance(validate, bool):
        raise TypeError(f"validate must be True or False, not {validate!r}")


class RowPartition(CompositeTensor):
    """Row `i` holds the values from `row_splits[i]` up to `row_splits[i + 1]`. Make one with a `from_` method."""

    __module__ = "tensorflow.python.ops.ragged.row_partition"

    def __init__(
        self,
        row_splits: Any,
        row_lengths: Any = None,
        value_rowids: Any = None,
        nrows: Any = None,
        uniform_row_length: Any = None,
        nvals: Any = None,
        internal: Any = False,
    ) -> None:
        if not internal:
            raise ValueError("Make a RowPartition with one of its from_ methods, such as from_row_lengths")
        self._row_splits, self._row_lengths, self._value_rowids = row_splits, row_lengths, value_rowids
        self._nrows, self._uniform_row_length, self._nvals = nrows, uniform_row_length, nvals

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> "RowPartition":
        """From the start of each row, followed by the end of the last."""
        _check_flag(validate)
        splits = _as_index(row_splits, "row_splits", 1, dtype, dtype_hint)
        if splits._dims == (0,):
            raise ValueError("row_splits must not be empty")
        if validate:
            require(raw.Equal(splits[0], 0), "row_splits must start at 0:", splits)
            require(splits[:-1] <= splits[1:], "row_splits must not decrease:", splits)
        return cls(splits, internal=True)

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> "RowPartition":
        """From the number of values in each row."""
        _check_flag(validate)
        lengths = _as_index(row_lengths, "row_lengths", 1, dtype, dtype_hint)
        if validate:
            require(lengths >= 0, "row_lengths must not be negative:", lengths)
        return cls(join([[0], raw.Cumsum(lengths, 0)]), lengths, internal=True)

    @classmethod
    def from_row_starts(
        cls, row_starts: Any, nvals: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> "RowPartition":
        """From the start of each row and the number of values."""
        starts = _as_index(row_starts, "row_starts", 1, dtype, dtype_hint)
        return cls.from_row_splits(join([starts, [cast(nvals, starts.dtype)]]), validate)

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> "RowPartition":
        """From the end of each row."""
        return cls.from_row_splits(join([[0], _as_index(row_limits, "row_limits", 1, dtype, dtype_hint)]), validate)

    @classmethod
    def from_value_rowids(
        cls, value_rowids: Any, nrows: Any = None, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> "RowPartition":
        """From the row of each value, in rising order."""
        _check_flag(validate)
        ids = _as_index(value_rowids, "value_rowids", 1, dtype, dtype_hint)
        needed = largest(ids + 1)
        nrows = needed if nrows is None else _as_index(nrows, "nrows", 0, ids.dtype)
        given, least = static_int(nrows), static_int(needed)
        if given is not None and given < (least or 0):
            raise ValueError(f"nrows is {given}, but value_rowids needs at least {least or 0}")
        if validate:
            require(ids[:1] >= 0, "value_rowids must not be negative:", ids)
            require(ids[:-1] <= ids[1:], "value_rowids must not decrease:", ids)
            require(needed <= nrows, "value_rowids must be less than nrows:", ids, nrows)
        lengths = raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, nrows)
        return cls(join([[0], raw.Cumsum(lengths, 0)]), lengths, ids, nrows, internal=True)

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: Any = None,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> "RowPartition":
        """Rows of one length, given the number of values or of rows."""
        _check_flag(validate)
        if nvals is None and nrows is None:
            raise ValueError("Give nvals, nrows or both")
        hint = next((x.dtype for x in (nvals, nrows) if is_tensor(x)), None)
        length = _as_index(uniform_row_length, "uniform_row_length", 0, dtype, dtype_hint or hint)
        if validate:
            require(length >= 0, "uniform_row_length must not be negative:", length)
        nvals = None if nvals is None else cast(nvals, length.dtype)
        nrows = nvals // raw.Maximum(length, 1) if nrows is None else cast(nrows, length.dtype)
        if nvals is None:
            nvals = nrows * length
        elif validate:
            require(raw.Equal(nrows * length, nvals), "rows of length", length, "cannot hold", nvals, "values")
        return cls(count_to(nrows + 1) * length, None, None, nrows, length, nvals, internal=True)

    @property
    def dtype(self) -> Any:
        return self._row_splits.dtype

    def row_splits(self) -> Any:
        """The start of each row, followed by the end of the last."""
        return self._row_splits

    def row_starts(self) -> Any:
        """The start of each row."""
        return self._row_splits[:-1]

    def row_limits(self) -> Any:
        """The end of each row."""
        return self._row_splits[1:]

    def row_lengths(self) -> Any:
        """The number of values in each row."""
        return self.row_limits() - self.row_starts() if self._row_lengths is None else self._row_lengths

    def value_rowids(self) -> Any:
        """The row of each value."""
        if self._value_rowids is not None:
            return self._value_rowids
        if self.is_uniform():
            return count_to(self.nvals()) // raw.Maximum(self._uniform_row_length, 1)
        return shaping.repeat(count_to(self.nrows()), self.row_lengths(), 0)

    def offsets_in_rows(self) -> Any:
        """The position of each value within its row."""
        return raw.RaggedRange(convert_to_tensor(0, self.dtype), self.row_lengths(), 1)[1]

    def nrows(self) -> Any:
        """The number of rows."""
        return extent(self._row_splits, 0, self.dtype) - 1 if self._nrows is None else self._nrows

    def nvals(self) -> Any:
        """The number of values."""
        return self._row_splits[-1] if self._nvals is None else self._nvals

    def uniform_row_length(self) -> Any:
        """The length of every row, or None if they may differ."""
        return self._uniform_row_length

    def is_uniform(self) -> bool:
        """Whether the rows are known to have one length."""
        return self._uniform_row_length is not None

    @property
    def static_nrows(self) -> int | None:
        count = leading_size(self._row_splits.shape)
        return static_int(self._nrows) if count is None else count - 1

    @property
    def static_nvals(self) -> int | None:
        return static_int(self._nvals) if self._value_rowids is None else leading_size(self._value_rowids.shape)

    @property
    def static_uniform_row_length(self) -> int | None:
        return static_int(self._uniform_row_length)

    def with_dtype(self, dtype: Any) -> "RowPartition":
        """The same rows, counted in int32 or int64."""
        dtype = dtypes.as_dtype(dtype)
        if dtype not in dtypes.INDICES:
            raise ValueError(f"dtype must be int32 or int64, not {dtype.name}")
        if dtype is self.dtype:
            return self
        known = {name[1:]: cast(part, dtype) for name, part in vars(self).items() if part is not None}
        return RowPartition(**known, internal=True)

    def _select(self, rows: Any) -> tuple["RowPartition", Any]:
        """The partition of the given rows, and the positions of their values."""
        starts, limits = take(self.row_starts(), rows), take(self.row_limits(), rows)
        splits, positions = raw.RaggedRange(starts, limits, 1, Tsplits=self.dtype)
        return RowPartition(splits, uniform_row_length=self._uniform_row_length, internal=True), positions

    @property
    def _type_spec(self) -> "RowPartitionSpec":
        return RowPartitionSpec(self.static_nrows, self.static_nvals, self.static_uniform_row_length, self.dtype)

    def __repr__(self) -> str:
        if self.is_uniform():
            return f"tf.RowPartition(nrows={self.nrows()}, uniform_row_length={self._uniform_row_length})"
        return f"tf.RowPartition(row_splits={self._row_splits})"


def by_lengths(lengths: Any) -> RowPartition:
    return RowPartition.from_row_lengths(lengths, False)


def by_splits(splits: Any) -> RowPartition:
    return RowPartition(splits, internal=True)


def uniform(length: Any, nrows: Any, dtype: Any) -> RowPartition:
    return RowPartition.from_uniform_row_length(length, None, nrows, False, dtype)


def restored(splits: Any, length: int | None) -> RowPartition:
    """A partition from its splits and what a static shape says of its rows' length."""
    known = None if length is None else convert_to_tensor(length, splits.dtype)
    return RowPartition(splits, uniform_row_length=known, internal=True)


class RowPartitionSpec(TypeSpec):
    """The type of a RowPartition."""

    __module__ = "tensorflow.python.ops.ragged.row_partition"
    value_type = RowPartition

    def __init__(
        self, nrows: Any = None, nvals: Any = None, uniform_row_length: Any = None, dtype: Any = dtypes.int64
    ) -> None:
        self.nrows, self.nvals, self.uniform_row_length = (
            size[0] if isinstance(size, TensorShape) else size for size in (nrows, nvals, uniform_row_length)
        )
        if self.nvals is None and None not in (self.nrows, self.uniform_row_length):
            self.nvals = self.nrows * self.uniform_row_length
        self.dtype = dtypes.as_dtype(dtype)

    def _serialize(self) -> tuple[Any, ...]:
        return *(TensorShape([size]) for size in (self.nrows, self.nvals, self.uniform_row_length)), self.dtype

    @property
    def _component_specs(self) -> Any:
        return TensorSpec([None if self.nrows is None else self.nrows + 1], self.dtype)

    def _to_components(self, value: RowPartition) -> Any:
        return value.row_splits()

    def _from_components(self, components: Any) -> RowPartition:
        return restored(components, self.uniform_row_length)

    def __repr__(self) -> str:
        sizes = f"nrows={self.nrows}, nvals={self.nvals}, uniform_row_length={self.uniform_row_length}"
        return f"RowPartitionSpec({sizes}, dtype={self.dtype!r})"
