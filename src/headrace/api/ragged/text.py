"""Printing ragged and sparse tensors."""

from typing import Any

from headrace.api import debugging, strings
from headrace.api.ragged.tensor import RaggedTensor
from headrace.api.sparse.tensor import SparseTensor
from headrace.core import nest
from headrace.core.registry import raw


def _text(x: Any, summarize: int) -> Any:
    if isinstance(x, RaggedTensor):
        return debugging.Verbatim(strings.summary(x, summarize or -1))
    if not isinstance(x, SparseTensor):
        return x
    template = "'SparseTensor(indices={}, values={}, shape={})'"
    parts = [x.indices, x.values, x.dense_shape]
    return debugging.Verbatim(raw.StringFormat(parts, template=template, placeholder="{}", summarize=summarize))


def print(*inputs: Any, summarize: int = 3, **options: Any) -> Any:
    return debugging.print(*nest.map_structure(lambda x: _text(x, summarize), inputs), summarize=summarize, **options)
