"""Giving each worker its own share of a dataset's files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.graph import Subgraph, subgraphs
from headrace.core.registry import OPS
from headrace.core.tensor import EagerTensor
from headrace.data.dataset import made
from headrace.data.options import SHARD_HINT, AutoShardPolicy
from headrace.data.reader import Source

_READERS = ("TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CSVDataset")
_REMEMBERING = ("Cache", "Snapshot")  # a file that they write would hold one worker's share


def _reads_files(function: Subgraph) -> bool:
    return any(
        op.type.startswith(_READERS) or any(map(_reads_files, subgraphs(op.attrs))) for op in function.operations
    )


def _remade(source: Source, first: Any) -> Source:
    name, args, attrs = source.recipe
    return OPS[name].body(first, *args[1:], **attrs)


def _shard(source: Source, count: int, index: int) -> Source:
    return OPS["ShardDataset"].body(source, np.int64(count), np.int64(index))


def _share_of_names(names: Source, count: int, index: int) -> Source | None:
    """Shards below any shuffling and repeating, whose order the workers may not agree on."""
    name, args = names.recipe[:2] or ("", ())
    if name.startswith(("Shuffle", "Repeat", "Prefetch")):
        below = _share_of_names(args[0], count, index)
        return below and _remade(names, below)
    return None if 0 <= names.cardinality < count or _is_shuffled(names) else _shard(names, count, index)


def _inputs(source: Source) -> list[Source]:
    return [x for x in nest.flatten(source.recipe[1:2]) if isinstance(x, Source)]


def _is_shuffled(source: Source) -> bool:
    return bool(source.recipe) and (source.recipe[0].startswith("Shuffle") or any(map(_is_shuffled, _inputs(source))))


def _share_of_files(source: Source, count: int, index: int) -> Source | None:
    """The same pipeline over every `count`-th file; None unless it is one chain that begins with enough files."""
    name, args, attrs = source.recipe or ("", (), {})
    if name.startswith(_READERS):
        return _remade(source, args[0].ravel()[index::count]) if args[0].size >= count else None
    if len(_inputs(source)) != 1 or (name.startswith(_REMEMBERING) and args[1].item()):
        return None
    if name.startswith("AssertCardinality"):
        return _share_of_files(args[0], count, index)
    share: Callable[..., Any] = _share_of_names if any(map(_reads_files, subgraphs(attrs))) else _share_of_files
    below = share(args[0], count, index) if isinstance(args[0], Source) else None
    return below and _remade(source, below)


def _with_hints(value: Any, count: int, index: int) -> Any:
    """The pipeline with each `shard(SHARD_HINT, ...)` filled in."""
    if type(value) is list:
        return [_with_hints(item, count, index) for item in value]
    if not isinstance(value, Source) or not _inputs(value):
        return value
    name, args, attrs = value.recipe
    args = _with_hints(list(args), count, index)
    if name == "ShardDataset" and args[1] == SHARD_HINT:
        return _shard(args[0], count, index)
    return OPS[name].body(*args, **attrs)


def own_share(dataset: Any, workers: Any) -> Any:
    """The batches that are this worker's alone; None if it is to take its rows of every batch."""
    policy = dataset.options().experimental_distribute.auto_shard_policy
    if (workers.size == 1 and policy is not AutoShardPolicy.HINT) or policy is AutoShardPolicy.DATA:
        return None
    if policy is AutoShardPolicy.OFF:
        return dataset
    share = _with_hints if policy is AutoShardPolicy.HINT else _share_of_files
    is_made = type(dataset._handle) is EagerTensor
    source = share(dataset._handle._value, workers.size, workers.rank) if is_made else None
    if source is not None:
        return made("AutoShard", EagerTensor(source, dtypes.variant), dataset.element_spec, dataset._options)
    if policy is not AutoShardPolicy.AUTO:
        problem = f"{policy} needs a pipeline, made outside tf.function, over at least {workers.size} files"
        raise errors.InvalidArgumentError(None, None, f"{problem}; use AutoShardPolicy.DATA")
    return None
