"""tf.experimental.StructuredTensor: a tensor of records, kept as one tensor for each field."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Union

from headrace.api.extension_types import BatchableExtensionType
from headrace.api.parts import cast, positive_axis, require, reshape_front
from headrace.api.ragged.dynamic_shape import DynamicRaggedShape, zeros
from headrace.api.ragged.literals import constant
from headrace.api.ragged.partition import RowPartition
from headrace.api.ragged.tensor import RaggedTensor, as_ragged_or_dense, assemble, deepen, merge_dims
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor


def _outer_shape(field: Any, rank: int) -> DynamicRaggedShape:
    """The first axes of a field, all but the first as partitions."""
    if rank == 0:
        return DynamicRaggedShape([], [], dtypes.int64)
    if field.shape.rank is not None and field.shape.rank < rank:
        raise ValueError(f"A field of shape {field.shape} cannot belong to a structure of rank {rank}")
    if isinstance(field, StructuredTensor):
        return field._ragged_shape[:rank]
    return DynamicRaggedShape.from_tensor(deepen(field, rank - 1))[:rank]


def _as_field(value: Any) -> Any:
    if isinstance(value, list | tuple):
        try:
            return as_ragged_or_dense(value)
        except ValueError:
            return constant(value)
    return as_ragged_or_dense(value)


def _partitioned(field: Any, rows: RowPartition) -> Any:
    if isinstance(field, StructuredTensor):
        return field.partition_outer_dimension(rows)
    if rows.is_uniform() and isinstance(field, Tensor):
        return reshape_front(field, [rows.nrows(), rows.uniform_row_length()])
    return RaggedTensor._from_row_partition(field, rows)


def _records_in(value: Any) -> tuple[list[Mapping[str, Any]], int]:
    """The dicts of nested lists, and how deep they are."""
    items, depth = [value], 0
    while items and all(isinstance(item, list | tuple) for item in items):
        items, depth = [each for item in items for each in item], depth + 1
    records = [item for item in items if isinstance(item, Mapping)]
    if records and (len(records) < len(items) or any(item.keys() != records[0].keys() for item in records)):
        raise ValueError("The records must be nested equally deep, and have the same fields")
    return records, depth


def _column(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, Mapping) else [_column(item, name) for item in value]


def _as_records(columns: dict[str, Any], outline: Any) -> Any:
    if not isinstance(outline, list):
        return columns
    return [_as_records({name: each[n] for name, each in columns.items()}, item) for n, item in enumerate(outline)]


def _as_python(field: Any) -> Any:
    if isinstance(field, StructuredTensor):
        return field.to_pyval()
    if isinstance(field, RaggedTensor):
        return field.to_list()
    value = field.numpy()
    return value if isinstance(value, bytes) else value.tolist()


class StructuredTensor(BatchableExtensionType):
    """Records with the same fields. The shape of each field starts with the shape of the whole."""

    _fields: Mapping[str, Union[Tensor, RaggedTensor, "StructuredTensor"]]
    _ragged_shape: DynamicRaggedShape
    FieldName = Union[str, Sequence[str]]  # noqa: UP007

    def __init__(self, fields: Mapping[str, Any], ragged_shape: DynamicRaggedShape) -> None:
        self._fields, self._ragged_shape = fields, ragged_shape

    @classmethod
    def from_shape(cls, ragged_shape: DynamicRaggedShape) -> "StructuredTensor":
        """Records with no fields."""
        return cls({}, ragged_shape)

    @classmethod
    def from_fields_and_rank(
        cls, fields: Mapping[str, Any], rank: int, validate: bool = False, dtype: Any = None
    ) -> "StructuredTensor":
        """From at least one field, whose first `rank` axes are the shape."""
        if not fields or rank < 0:
            raise ValueError("There must be at least one field, and the rank must not be negative")
        fields = {name: _as_field(value) for name, value in fields.items()}
        found = [_outer_shape(field, rank) for field in fields.values()]
        first = cls.from_shape(found[0])
        for other in found[1:]:
            first.shape.assert_is_compatible_with(cls.from_shape(other).shape)
            if validate and rank:
                require(raw.Equal(cast(other[0], first.nrows().dtype), first.nrows()), "the fields differ in shape")
                for a, b in zip(first.row_partitions, other.row_partitions):
                    equal = raw.Equal(a.row_splits(), b.row_splits(), incompatible_shape_error=False)
                    require(equal, "the fields differ in shape")
        return cls(fields, found[0].with_dtype(dtype or found[0].dtype))

    @classmethod
    def from_fields(
        cls,
        fields: Mapping[str, Any],
        shape: Any = (),
        nrows: Any = None,
        row_partitions: Any = None,
        validate: bool = False,
    ) -> "StructuredTensor":
        """From the fields and a shape of known rank. With no fields, the sizes come from the other arguments."""
        shape = TensorShape(shape)
        if shape.rank is None:
            raise ValueError("The shape must have a known rank")
        if fields:
            result = cls.from_fields_and_rank(fields, shape.rank, validate)
        elif row_partitions:
            result = cls.from_shape(DynamicRaggedShape.from_row_partitions(row_partitions))
        else:
            sizes = shape.as_list() if nrows is None else [cast(nrows, dtypes.int64), *shape[1:]]
            if any(size is None for size in sizes):
                raise ValueError("With no fields, give nrows or row_partitions for the unknown sizes")
            result = cls.from_shape(_outer_shape(zeros(DynamicRaggedShape([], sizes), dtypes.bool), shape.rank))
        shape.assert_is_compatible_with(result.shape)
        return result

    @classmethod
    def from_pyval(cls, pyval: Any, typespec: Any = None) -> Any:
        """From dicts in nested lists."""
        if typespec is not None:
            raise NotImplementedError("from_pyval does not take a typespec")
        records, rank = _records_in(pyval)
        if not records:
            return constant(pyval)
        if not records[0]:
            return cls.from_shape(_outer_shape(constant(_blanked(pyval)), rank))
        return cls.from_fields_and_rank({name: cls.from_pyval(_column(pyval, name)) for name in records[0]}, rank)

    def to_pyval(self) -> Any:
        """The value as dicts in nested lists."""
        columns = {name: _as_python(field) for name, field in self._fields.items()}
        return _as_records(columns, _as_python(self._outline()))

    def _outline(self) -> Any:
        """A dense or ragged tensor of this shape."""
        return zeros(self._ragged_shape, dtypes.bool)

    rank = property(lambda self: self._ragged_shape.rank)
    shape = property(lambda self: TensorShape(self._ragged_shape.static_lengths(False)))
    row_partitions = property(lambda self: self._ragged_shape.row_partitions)

    def nrows(self) -> Any:
        """The size of the first axis, or None for one record."""
        return self._ragged_shape[0] if self.rank else None

    def field_names(self) -> tuple[str, ...]:
        """The names of the fields."""
        return tuple(self._fields)

    def field_value(self, field_name: Any) -> Any:
        """A field, by its name or by a path of names."""
        value: Any = self
        for name in [field_name] if isinstance(field_name, str) else field_name:
            if not isinstance(value, StructuredTensor) or name not in value._fields:
                raise KeyError(f"There is no field {field_name!r}")
            value = value._fields[name]
        return value

    def with_shape_dtype(self, dtype: Any) -> "StructuredTensor":
        """The same, with rows counted in int32 or int64."""
        fields = {
            name: getattr(field, "with_shape_dtype", getattr(field, "with_row_splits_dtype", lambda _, x=field: x))(
                dtype
            )
            for name, field in self._fields.items()
        }
        return StructuredTensor(fields, self._ragged_shape.with_dtype(dtype))

    def with_updates(self, updates: Mapping[Any, Any], validate: bool = False) -> "StructuredTensor":
        """Replaces the fields at the given paths: by a value, by a function of the old one, or with None by nothing."""
        fields: dict[str, Any] = dict(self._fields)
        deeper: dict[str, dict[Any, Any]] = {}
        paths = {(path,) if isinstance(path, str) else tuple(path): update for path, update in updates.items()}
        for (name, *rest), update in paths.items():
            if rest and isinstance(self._fields.get(name), StructuredTensor) and (name,) not in paths:
                deeper.setdefault(name, {})[tuple(rest)] = update
            elif rest or ((update is None or callable(update)) and name not in fields):
                raise ValueError(f"Cannot update {(name, *rest)}: it is missing, or its parent is updated too")
            elif update is None:
                del fields[name]
            else:
                fields[name] = update(fields[name]) if callable(update) else update
        fields |= {name: fields[name].with_updates(inner, validate) for name, inner in deeper.items()}
        if not fields:
            return StructuredTensor.from_shape(self._ragged_shape)
        return StructuredTensor.from_fields(fields, self.shape, validate=validate)

    def promote(self, source_path: Any, new_name: str) -> "StructuredTensor":
        """Copies a field into its grandparent, merging the axes that its parent adds."""
        if isinstance(source_path, str) or len(source_path) < 2:
            raise ValueError("source_path must name a field and at least its parent")
        source, rank = self.field_value(source_path), self.field_value(source_path[:-2]).rank
        last = min(self.field_value(source_path[:-1]).rank, len(source.shape) - 1)
        return self.with_updates(
            {(*source_path[:-2], new_name): _merged(source, rank, last) if rank < last else source}
        )

    def partition_outer_dimension(self, row_partition: RowPartition) -> "StructuredTensor":
        """Cuts the first axis into rows."""
        if not self.rank:
            raise ValueError("One record has no axis to partition")
        fields = {name: _partitioned(field, row_partition) for name, field in self._fields.items()}
        return StructuredTensor(fields, _outer_shape(assemble(self._outline(), [row_partition]), self.rank + 1))

    def merge_dims(self, outer_axis: int, inner_axis: int) -> "StructuredTensor":
        """Flattens the axes from `outer_axis` to `inner_axis` into one."""
        outer, inner = positive_axis(outer_axis, self.rank), positive_axis(inner_axis, self.rank)
        if outer > inner:
            raise ValueError(f"outer_axis ({outer}) must not come after inner_axis ({inner})")
        return self._each(lambda field: _merged(field, outer, inner))

    def _each(self, change: Any) -> "StructuredTensor":
        outline = change(self._outline())
        fields = {name: change(field) for name, field in self._fields.items()}
        return StructuredTensor(fields, _outer_shape(outline, len(outline.shape)))

    def __getitem__(self, key: Any) -> Any:
        keys = tuple(key) if isinstance(key, list | tuple) else (key,)
        outer, rest = keys[: self.rank], keys[self.rank :]
        if any(each is None or each is ... or isinstance(each, str) for each in outer):
            raise ValueError(f"The first {self.rank} indices must be integers or slices")
        if not rest:
            return self._each(lambda field: field[outer]) if outer else self
        if not isinstance(rest[0], str):
            raise ValueError(f"A record is indexed by a field's name, not by {rest[0]!r}")
        field, inner = self.field_value(rest[0]), (*outer, *rest[1:])
        return field[inner] if inner else field

    def __repr__(self) -> str:
        def line(name: str) -> str:
            text = str(self._fields[name]).replace("\n", "\n    ")
            return f'"{name}": {text}'

        fields = textwrap.indent(",\n".join(map(line, sorted(self._fields))), " " * 8)
        return f"<StructuredTensor(\n    fields={{\n{fields}}},\n    shape={self.shape})>"


def _blanked(value: Any) -> Any:
    return False if isinstance(value, Mapping) else [_blanked(item) for item in value]


def _merged(field: Any, outer: int, inner: int) -> Any:
    return field.merge_dims(outer, inner) if isinstance(field, StructuredTensor) else merge_dims(field, outer, inner)
