"""tf.nn: looking up embeddings."""

from typing import Any

from headrace.api import creation, indexing, reductions, shaping
from headrace.api.arithmetic import cast
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw


class Dealt(list[Any]):
    """The parts of a table whose rows were dealt out to them in turn."""


def has_parts(params: Any) -> bool:
    return isinstance(params, list | tuple) or hasattr(params, "_get_variable_list")


def _from_parts(parts: Any, ids: Any) -> Any:
    """Gathers from each part alone, so that its gradient stays sparse."""
    flat, count = raw.Reshape(ids, [-1]), len(parts)
    if isinstance(parts, Dealt):
        owners, rows = flat % count, flat // count
    else:
        starts = raw.Cumsum(cast(raw.Pack([creation.shape(part)[0] for part in parts]), ids.dtype), 0, exclusive=True)
        owners = raw.Sum(cast(flat[:, None] >= starts[1:], ids.dtype), 1)
        rows = flat - raw.GatherV2(starts, owners, 0)
    places, rows = (
        raw.DynamicPartition(x, cast(owners, dtypes.int32), num_partitions=count)
        for x in (raw.Range(0, raw.Size(flat), 1), rows)
    )
    found = raw.DynamicStitch(places, list(map(indexing.gather, parts, rows)))
    joined = raw.Reshape(found, shaping.concat([creation.shape(ids), creation.shape(found)[1:]], 0))
    return shaping.ensure_shape(joined, ids.shape.concatenate(found.shape[1:]))


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Any:
    """The rows of `params` at `ids`. A list of tensors is one table, cut into consecutive parts."""
    if params is None or (isinstance(params, list | tuple) and not params):
        raise ValueError("params must be a tensor or a list of at least one")
    if hasattr(ids, "with_flat_values"):
        return ids.with_flat_values(embedding_lookup(params, ids.flat_values, max_norm, name))
    ids, parts = convert_to_tensor(ids), params if has_parts(params) else [params]
    rows = _from_parts(parts, ids) if len(parts) > 1 else indexing.gather(next(iter(parts)), ids, name=name)
    return rows if max_norm is None else reductions.clip_by_norm(rows, max_norm, list(range(ids.ndim, rows.ndim)))


def _per_row(vector: Any, rows: Any) -> Any:
    """A vector, ready to broadcast along the first axis of `rows`."""
    return raw.Reshape(vector, shaping.concat([[-1], creation.ones_like(creation.shape(rows)[1:])], 0))


def _combined(rows: Any, weights: Any, segments: Any, count: Any, combiner: str | None) -> Any:
    """The weighted rows of each segment as one. Those with a negative segment are left out."""
    if combiner not in (None, "mean", "sqrtn", "sum"):
        raise ValueError(f"combiner must be 'mean', 'sqrtn' or 'sum', not {combiner!r}")
    wide = cast(rows, dtypes.float32) if rows.dtype in dtypes.HALVES else rows
    weights = creation.ones_like(segments, wide.dtype) if weights is None else cast(weights, wide.dtype)
    total = raw.UnsortedSegmentSum(wide * _per_row(weights, wide), segments, count)
    if combiner != "sum":
        size = raw.UnsortedSegmentSum(weights * weights if combiner == "sqrtn" else weights, segments, count)
        total = raw.DivNoNan(total, _per_row(raw.Sqrt(size) if combiner == "sqrtn" else size, total))
    return cast(total, rows.dtype)


def _values(ids: Any, weights: Any) -> tuple[Any, Any]:
    """The flat ids and weights of sparse or ragged tensors."""
    if not hasattr(ids, "dense_shape") and not hasattr(ids, "flat_values"):
        raise TypeError(f"The ids must be a SparseTensor or a RaggedTensor, not {type(ids).__name__}")
    if weights is not None and not isinstance(weights, type(ids)):
        raise TypeError(f"The weights must be a {type(ids).__name__} like the ids, not {type(weights).__name__}")
    if weights is not None:
        ids.values.shape.assert_is_compatible_with(weights.values.shape)
    return ids.values, None if weights is None else weights.values


def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Any:
    """For each row of ids, the weighted "mean" (the default), "sum" or "sqrtn" of their embeddings."""
    ids, weights = _values(sp_ids, sp_weights)
    segments = sp_ids.indices[:, 0] if hasattr(sp_ids, "dense_shape") else sp_ids.value_rowids()
    count = raw.Maximum(raw.Max(segments, 0), -1) + 1
    return _combined(embedding_lookup(params, ids, max_norm), weights, segments, count, combiner)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = "mean",
    default_id: Any = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Any:
    """Like embedding_lookup_sparse over the last axis. Skips negative ids; empty rows get `default_id` or zeros."""
    ids, weights = _values(sparse_ids, sparse_weights)
    if hasattr(sparse_ids, "dense_shape"):
        outer = sparse_ids.dense_shape[:-1]
        segments = raw.Sum(sparse_ids.indices[:, :-1] * raw.Cumprod(outer, 0, exclusive=True, reverse=True), 1)
    else:
        outer, segments = raw.Pack([sparse_ids.nrows()]), sparse_ids.value_rowids()
    valid = (ids >= 0) if weights is None or combiner == "sum" else (ids >= 0) & (weights > 0)
    segments, count = raw.SelectV2(valid, segments, -1), raw.Prod(outer, 0)
    rows = embedding_lookup(embedding_weights, raw.SelectV2(valid, ids, 0), max_norm)
    result = _combined(rows, weights, segments, count, combiner)
    if default_id is not None:
        filled = raw.UnsortedSegmentSum(creation.ones_like(segments), segments, count) > 0
        result = raw.SelectV2(
            _per_row(filled, result), result, embedding_lookup(embedding_weights, default_id, max_norm)
        )
    result = raw.Reshape(result, shaping.concat([cast(outer, dtypes.int32), creation.shape(result)[1:]], 0), name=name)
    return shaping.ensure_shape(result, sparse_ids.shape[:-1].concatenate(rows.shape[1:]))
