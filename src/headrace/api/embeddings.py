"""tf.nn: looking up embeddings."""

from typing import Any

from headrace.api import indexing, reductions, shaping
from headrace.core.convert import convert_to_tensor


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Any:
    """The rows of `params` at `ids`. A list of tensors is one table, cut into consecutive parts."""
    table = shaping.concat(list(params), 0) if isinstance(params, list | tuple) else params
    ids = convert_to_tensor(ids)
    rows = indexing.gather(table, ids, name=name)
    return rows if max_norm is None else reductions.clip_by_norm(rows, max_norm, list(range(ids.ndim, rows.ndim)))
