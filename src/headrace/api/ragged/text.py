"""Printing ragged and sparse tensors."""

from typing import Any

from headrace.api import debugging, strings
from headrace.api.parts import take
from headrace.api.ragged.conversions import masked_rows
from headrace.api.ragged.slicing import add_outer_axis
from headrace.api.ragged.tensor import RaggedTensor, deepen
from headrace.api.sparse.tensor import SparseTensor
from headrace.core import dtypes, nest
from headrace.core.registry import raw


def _row_texts(x: Any, summarize: int) -> Any:
    """One string for each row. A long row shows `summarize` items at each end."""
    if not isinstance(x, RaggedTensor):
        return "'" + x + "'" if x.dtype is dtypes.string else strings.as_string(x)
    rows = x.with_values(_row_texts(x.values, summarize))
    if summarize > 0:
        offsets, lengths = x._row_partition.offsets_in_rows(), take(x.row_lengths(), x.value_rowids())
        hidden = (offsets >= summarize) & (offsets < lengths - summarize)
        marked = rows.with_values(raw.SelectV2(hidden, "...", rows.values))
        rows = masked_rows(marked, ~hidden | raw.Equal(offsets, summarize))
    return "[" + strings.reduce_join(rows, 1, separator=", ") + "]"


def _text(x: Any, summarize: int) -> Any:
    if isinstance(x, RaggedTensor):
        return debugging.Verbatim(
            _row_texts(add_outer_axis(deepen(x, len(x.shape) - 1), x.row_splits.dtype), summarize)[0]
        )
    if not isinstance(x, SparseTensor):
        return x
    template = "'SparseTensor(indices={}, values={}, shape={})'"
    parts = [x.indices, x.values, x.dense_shape]
    return debugging.Verbatim(raw.StringFormat(parts, template=template, placeholder="{}", summarize=summarize))


def print(*inputs: Any, summarize: int = 3, **options: Any) -> Any:
    return debugging.print(*nest.map_structure(lambda x: _text(x, summarize), inputs), summarize=summarize, **options)
