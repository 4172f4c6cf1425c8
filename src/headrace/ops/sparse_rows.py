"""Ops that take the rows of sparse tensors as sets, as features to cross, or as sequences."""

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Fault
from headrace.ops import text_loops
from headrace.ops.declare import X, dimensions, need_choice, need_rank, op
from headrace.ops.hashing import fingerprints
from headrace.ops.ragged import MOST_ELEMENTS, offsets_in, splits_of
from headrace.ops.sparse import check_inside, check_ordered, entries_shape, row_major_order

MEMBERS = frozenset(getattr(dtypes, name) for name in "int8 int16 int32 int64 uint8 uint16 string".split())
_CROSSED = "output_indices: int64, output_values: {}, output_shape: int64"
_KEPT = {"a-b": 0b0010, "b-a": 0b0100, "intersection": 0b1000, "union": 0b1110}  # see `choose_members`
_MULTIPLIER = np.uint64(0xC6A4A7935BD1E995)


def _set_shape(*parts: X, **_: Any) -> Any:
    ranks = {entries_shape(*parts[start : start + 3])[1] for start in (0, 3)} - {None}
    if len(ranks) > 1 or min(ranks, default=2) < 2:
        raise Fault(f"the sets must have one rank from 2 up, not {sorted(ranks)}")
    rank = ranks.pop() if ranks else None
    return (None, rank), (None,), (rank,)


@op(
    "SparseToSparseSetOperation",
    "set1_indices: int64, set1_values: T, set1_shape: int64, set2_indices: int64, set2_values: T, set2_shape: int64"
    " -> result_indices: int64, result_values: T, result_shape: int64",
    _set_shape,
    T=MEMBERS,
    host=True,
    partial=True,
)
def _set_operation(
    a_at: X, a: X, a_shape: X, b_at: X, b: X, b_shape: X, *, set_operation: str, validate_indices: bool = True
) -> Any:
    if (a_shape[:-1] != b_shape[:-1]).any():
        raise Fault(f"the shapes {a_shape.tolist()} and {b_shape.tolist()} may differ only in the last axis")
    for indices, shape in ((a_at, a_shape), (b_at, b_shape)):
        if not text_loops.entries.are_ordered(indices, shape):
            check_inside(indices, shape)
            if validate_indices:
                check_ordered(indices)
    need_choice(set_operation, "set_operation", *_KEPT)
    values, groups = np.concatenate([a, b]), np.concatenate([a_at, b_at])
    groups[:, -1] = (
        np.unique(values, return_inverse=True)[1] if values.dtype.hasobject or values.min(initial=0) < 0 else values
    )
    order, indices = row_major_order(groups), np.empty_like(groups)
    count = text_loops.entries.choose_members(groups, groups.shape[1], order, len(a), _KEPT[set_operation], indices)
    shape = a_shape.copy()
    shape[-1] = indices[:count, -1].max(initial=-1) + 1
    return indices[:count], values[order[:count]], shape


def _cross_shape(indices: list[X], values: list[X], shapes: list[X], dense: list[X], *_: X, **__: Any) -> Any:
    if not indices and not dense:
        raise Fault("there is nothing to cross")
    if len(values) != len(indices) or any(
        entries_shape(*parts)[1] not in (2, None) for parts in zip(indices, values, shapes)
    ):
        raise Fault("each sparse input must be a matrix")
    if any(x.shape is not None and len(x.shape) != 2 for x in dense):
        raise Fault("each dense input must be a matrix")
    return (None, 2), (None,), (2,)


def _crossed(indices: list[X], values: list[X], shapes: list[X], dense: list[X]) -> tuple[X, list[Any], X]:
    """The indices and the shape of the result, and for each input its values and the one that each entry takes."""
    counts = {int(shape[0]) for shape in shapes} | {len(x) for x in dense}
    if len(counts) > 1 or not 0 <= min(counts) <= MOST_ELEMENTS:
        raise Fault(f"the inputs must have one number of rows, not {sorted(counts)}")
    count, columns = counts.pop(), []
    if count and all(len(at) == count for at in indices) and all(x.shape[1] == 1 for x in dense):
        rows = np.arange(count)
        if all((at[:, 0] == rows).all() for at in indices):  # one value in each row, as most features have
            chosen = [(x.reshape(-1), rows) for x in (*values, *dense)]
            return np.column_stack([rows, np.zeros_like(rows)]), chosen, np.array([count, 1])
    for at, found in zip(indices, values):
        check_inside(at[:, :1], [count])
        columns.append((found[np.argsort(at[:, 0], kind="stable")], np.bincount(at[:, 0], minlength=count)))
    columns += [(x.reshape(-1), np.full(count, x.shape[1])) for x in dense]
    sizes = np.prod([lengths for _, lengths in columns], 0, np.float64)
    if sizes.sum() > MOST_ELEMENTS:
        raise Fault("the cross has too many elements")
    sizes = sizes.astype(np.int64)
    rows, offsets = np.repeat(np.arange(count), sizes), offsets_in(splits_of(sizes))
    rest, chosen = offsets, []
    for found, lengths in reversed(columns):
        rest, place = np.divmod(rest, lengths[rows])
        chosen.append((found, splits_of(lengths)[rows] + place))
    return np.column_stack([rows, offsets]), chosen[::-1], np.array([count, sizes.max(initial=0)])


def _joined(chosen: list[Any], separator: bytes) -> X:
    texts = [(x if x.dtype.hasobject else x.astype("S").astype(object))[places] for x, places in chosen]
    return np.fromiter(map(separator.join, zip(*texts)), object, len(texts[0]))


def _hashed(chosen: list[Any], key: int, buckets: int) -> X:
    def mix(x: X) -> X:
        return x ^ (x >> np.uint64(47))

    state = np.full(len(chosen[0][1]), key % 2**64, np.uint64)
    for x, places in chosen:
        feature = (fingerprints(x) if x.dtype.hasobject else x.astype(np.uint64))[places]
        state = (state ^ _MULTIPLIER ^ (mix(feature * _MULTIPLIER) * _MULTIPLIER)) * _MULTIPLIER
        state = mix(mix(state) * _MULTIPLIER)
    return (state % np.uint64(buckets or 2**63 - 1)).astype(np.int64)


_CROSS_INPUTS = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"


@op(
    "SparseCross",
    f"{_CROSS_INPUTS} -> {_CROSSED.format('out_type')}",
    _cross_shape,
    empty_lists=True,
    out_type=frozenset({dtypes.int64, dtypes.string}),
    host=True,
    partial=True,
)
def _cross(
    *parts: Any, hashed_output: bool, num_buckets: int, hash_key: int, out_type: DType, internal_type: Any
) -> Any:
    if num_buckets < 0 or hashed_output != (out_type is dtypes.int64):
        raise Fault("num_buckets must not be negative, and out_type must be int64 just if the output is hashed")
    indices, chosen, shape = _crossed(*parts)
    return indices, _hashed(chosen, hash_key, num_buckets) if hashed_output else _joined(chosen, b"_X_"), shape


@op(
    "SparseCrossV2",
    f"{_CROSS_INPUTS}, sep: string -> {_CROSSED.format('string')}",
    _cross_shape,
    empty_lists=True,
    host=True,
    partial=True,
)
def _cross_with_separator(indices: list[X], values: list[X], shapes: list[X], dense: list[X], separator: X) -> Any:
    need_rank(separator, 0, "sep")
    at, chosen, shape = _crossed(indices, values, shapes, dense)
    return at, _joined(chosen, separator.item()), shape


def _distance_shape(*parts: Any, normalize: bool) -> Any:
    ours, theirs = parts[2], parts[5]
    if ours is None or theirs is None:
        return None
    if len(dimensions(ours) or ()) != len(dimensions(theirs) or ()) or len(ours) < 2:
        raise Fault(f"the shapes {ours} and {theirs} must have one rank from 2 up")
    for indices, values in (parts[:2], parts[3:5]):
        entries_shape(indices, values, np.empty(len(ours)))
    return dimensions([None if None in pair else max(pair) for pair in zip(ours[:-1], theirs[:-1])])


def _sequences(indices: X, codes: X, shape: Any, batch: Any) -> tuple[X, X]:
    """The codes in order, and where each row of the batch starts among them."""
    if not text_loops.entries.are_ordered(indices, np.array(shape, np.int64)):
        check_inside(indices, shape)
        codes = codes[row_major_order(indices)]
    splits = np.zeros(math.prod(batch) + 1, np.int64)
    text_loops.entries.split_rows(indices, np.array(batch, np.int64), splits)
    return codes.astype(np.int64, copy=False), splits


@op(
    "EditDistance",
    "hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64!,"
    " truth_indices: int64, truth_values: T, truth_shape: int64! -> output: float32",
    _distance_shape,
    host=True,
    partial=True,
)
def _edit_distance(a_at: X, a: X, a_shape: Any, b_at: X, b: X, b_shape: Any, *, normalize: bool = True) -> X:
    if a.dtype.kind not in "iu":
        a, b = np.split(np.unique(np.concatenate([a, b]), return_inverse=True, equal_nan=False)[1], [len(a)])
    batch = list(map(max, a_shape[:-1], b_shape))
    guesses, truths = _sequences(a_at, a, a_shape, batch), _sequences(b_at, b, b_shape, batch)
    edits = np.empty(math.prod(batch), np.int64)
    text_loops.selection.count_edits(*guesses, *truths, np.empty(len(b) + 1, np.int64), edits)
    return (np.where(edits, edits / (truths[1][1:] - truths[1][:-1]), 0) if normalize else edits).reshape(batch)
