"""Arrow record batches as runs of elements."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as arrow

from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Fault
from headrace.core.specs import TensorSpec
from headrace.data.runs import Rows, Run


class _Leaf:
    """A column, or a field of a record column, that holds plain values or lists of them."""

    def __init__(self, path: tuple[str, ...], kind: Any, repeated: bool, defaults: Mapping[str, Any]) -> None:
        self.path, self.name, self._plain = path, ".".join(path), _plain_type(".".join(path), kind)
        dtype = dtypes.as_dtype(self._plain.to_pandas_dtype())
        self.spec = TensorSpec([None] if repeated else [], dtype)
        self._default = np.nan if dtype.is_floating else None
        if self.name in defaults:
            given = convert_to_tensor(defaults[self.name], dtype)
            if given.ndim:
                raise ValueError(f"The default of column {self.name!r} must be a scalar, not of shape {given.shape}")
            self._default = given._value.item()

    def read(self, batch: Any) -> "_Values":
        column, lengths = batch.column(self.path[0]), None
        for name in (*self.path[1:], None):
            if _is_list(column.type):
                column, lengths = column.flatten(), column.value_lengths().fill_null(0).to_numpy()
            if name is not None:
                column = column.flatten()[column.type.get_field_index(name)]  # null wherever its record is
        if arrow.types.is_decimal(column.type):
            column = column.cast(arrow.string())  # which rounds once on the way to a float
        column, nulls = column.cast(self._plain), np.zeros(0, np.int64)
        if column.null_count and self._default is None:
            nulls = np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False))
            nulls = nulls if lengths is None else lengths.cumsum().searchsorted(nulls, "right")
            column = column.fill_null(b"" if self.spec.dtype is dtypes.string else self.spec.dtype.numpy.type(0).item())
        elif column.null_count:
            column = column.fill_null(self._default)
        return _Values(column.to_numpy(zero_copy_only=False, writable=True), lengths, nulls)


class _Values(NamedTuple):
    flat: Any
    lengths: Any  # of each row's list, or None
    nulls: Any  # the rows that have a null for which there is no default

    def rows(self) -> list[Any]:
        if self.lengths is None:
            return [self.flat[row, ...] for row in range(len(self.flat))]
        bounds = itertools.accumulate(self.lengths.tolist(), initial=0)
        return [self.flat[start:end] for start, end in itertools.pairwise(bounds)]


def _is_list(kind: Any) -> bool:
    return arrow.types.is_list(kind) or arrow.types.is_large_list(kind)


def _plain_type(name: str, kind: Any) -> Any:
    """The Arrow type that holds a column's values as a tensor does."""
    if arrow.types.is_integer(kind) or arrow.types.is_floating(kind) or arrow.types.is_boolean(kind):
        return kind
    if kind in (arrow.string(), arrow.binary(), arrow.large_string(), arrow.large_binary()):
        return arrow.large_binary()
    if arrow.types.is_decimal(kind):
        return arrow.float64()
    if arrow.types.is_temporal(kind) and kind.bit_width in (32, 64):
        return arrow.int32() if kind.bit_width == 32 else arrow.int64()
    raise TypeError(f"Column {name!r} is of type {kind}, which no tensor can hold; leave it out of `columns`")


def _structure(path: tuple[str, ...], kind: Any, repeated: bool, defaults: Mapping[str, Any]) -> Any:
    if _is_list(kind):
        if repeated:
            raise TypeError(f"Column {'.'.join(path)!r} repeats within a repeated record; leave it out of `columns`")
        return _structure(path, kind.value_type, True, defaults)
    if arrow.types.is_struct(kind):
        return {field.name: _structure((*path, field.name), field.type, repeated, defaults) for field in kind}
    return _Leaf(path, kind, repeated, defaults)


class Columns:
    """The elements of a schema: dicts of columns, in which a record is a dict and a list is a vector."""

    def __init__(self, schema: Any, defaults: Mapping[str, Any]) -> None:
        structure = _structure((), arrow.struct(list(schema)), False, defaults)
        self._leaves = nest.flatten(structure)
        self.element_spec = nest.map_structure(lambda leaf: leaf.spec, structure)
        names = [leaf.name for leaf in self._leaves]
        if unknown := [name for name in defaults if name not in names]:
            raise ValueError(f"defaults names {unknown[0]!r}, but the columns are {names}")

    def runs(self, batch: Any) -> Iterator[Any]:
        """The rows of a record batch, with a failure in the place of each that has a null without a default."""
        found = [leaf.read(batch) for leaf in self._leaves]
        run: Run
        if all(values.lengths is None for values in found):
            run = Rows([values.flat for values in found])
        else:
            run = list(zip(*[values.rows() for values in found]))
        bad = {row: leaf.name for leaf, values in zip(self._leaves, found) for row in values.nulls.tolist()}
        start = 0
        for row in sorted(bad):
            yield run[start:row]
            fix = f"pass defaults={{{bad[row]!r}: ...}}, or leave such rows out with row_filter"
            yield Fault(f"column {bad[row]!r} holds NULL, and has no default", fix)
            start = row + 1
        yield run[start:]
