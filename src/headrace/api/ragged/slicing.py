"""Python's indexing on ragged tensors."""

from typing import Any

from headrace.api.parts import cast, count_to, static_int
from headrace.api.ragged.conversions import select_rows
from headrace.api.ragged.partition import by_splits, uniform
from headrace.api.ragged.tensor import RaggedTensor, assemble, nrows_of
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw

_ALL = slice(None)


def _is_whole(key: Any) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def _as_index(key: Any, dtype: Any) -> Any:
    tensor = None if isinstance(key, float | str | list | tuple | bool) else convert_to_tensor(key)
    if tensor is None or not tensor.dtype.is_integer or tensor.ndim:
        raise TypeError(f"An index must be an integer, a slice, an ellipsis or tf.newaxis, not {key!r}")
    return cast(tensor, dtype)


def _without_ellipsis(keys: list[Any], rank: int | None) -> list[Any]:
    used = sum(key is not None and key is not ... for key in keys)
    if rank is not None and used > rank:
        raise IndexError(f"{used} indices are too many for a ragged tensor of rank {rank}")
    places = [place for place, key in enumerate(keys) if key is ...]
    if not places:
        return keys
    if rank is None or len(places) > 1:
        raise ValueError("An index may have one ellipsis, and only if the rank is known")
    return [*keys[: places[0]], *[_ALL] * (rank - used), *keys[places[0] + 1 :]]


def getitem(x: RaggedTensor, key: Any) -> Any:
    return _index(x, _without_ellipsis(list(key) if isinstance(key, tuple | list) else [key], x.shape.rank))


def _index(x: Any, keys: list[Any]) -> Any:
    if not keys:
        return x
    if not isinstance(x, RaggedTensor):
        return x[tuple(keys)]
    first, dtype = keys[0], x.row_splits.dtype
    if first is None:
        inner = _index(x, keys[1:])
        return add_outer_axis(inner, dtype)
    if isinstance(first, slice):
        return _index_inside(x if _is_whole(first) else select_rows(x, count_to(x.nrows())[first]), keys[1:])
    row, count = _as_index(first, dtype), x.shape[0]
    if None not in (static_int(row), count) and not -count <= static_int(row) < count:
        raise IndexError(f"Row {static_int(row)} is out of range for a ragged tensor with {count} rows")
    return _index(x.values[x.row_starts()[row] : x.row_limits()[row]], keys[1:])


def add_outer_axis(x: Any, dtype: Any = dtypes.int64) -> Any:
    if not isinstance(x, RaggedTensor):
        return raw.ExpandDims(x, 0)
    return assemble(x, [uniform(nrows_of(x), 1, dtype)])


def _bounds(key: slice, lengths: Any) -> tuple[Any, Any, Any]:
    """What `slice.indices` gives, for each length."""
    step = _as_index(1 if key.step is None else key.step, lengths.dtype)
    low = -cast(step < 0, lengths.dtype)
    high = lengths + low

    def clamp(bound: Any, forward: Any, backward: Any) -> Any:
        if bound is None:
            return raw.SelectV2(step < 0, backward, forward)
        bound = _as_index(bound, lengths.dtype)
        return raw.Minimum(raw.Maximum(raw.SelectV2(bound < 0, bound + lengths, bound), low), high)

    return clamp(key.start, low, high), clamp(key.stop, high, low), step


def _index_inside(x: Any, keys: list[Any]) -> Any:
    """Applies the keys to the axes after the first."""
    if not keys:
        return x
    if not isinstance(x, RaggedTensor):
        return x[(_ALL, *keys)]
    first, rest, dtype, length = keys[0], keys[1:], x.row_splits.dtype, x.uniform_row_length
    if first is None:
        return assemble(_index_inside(x, rest), [uniform(1, x.nrows(), dtype)])
    if _is_whole(first):
        return x.with_values(_index_inside(x.values, rest))
    if isinstance(first, slice):
        start, stop, step = _bounds(first, x.row_lengths())
        splits, positions = raw.RaggedRange(x.row_starts() + start, x.row_starts() + stop, step, Tsplits=dtype)
        rows = by_splits(splits) if length is None else uniform(nrows_of(count_to(length)[first]), x.nrows(), dtype)
        return assemble(_index_inside(select_rows(x.values, positions), rest), [rows])
    if length is None:
        raise ValueError("Cannot index into an inner ragged dimension; slice it instead")
    column = count_to(length)[_as_index(first, dtype)]
    return _index_inside(select_rows(x.values, x.row_starts() + column), rest)
