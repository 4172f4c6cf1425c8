"""Datasets that are made from other datasets."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.errors import FailedPreconditionError, Fault
from headrace.core.graph import Subgraph
from headrace.core.static_values import constant_value
from headrace.data import caching, layouts, shuffling, stages
from headrace.data.background import Depth, Prefetch
from headrace.data.mapping import Map, bound
from headrace.data.ops.declare import INPUT, at_least, dataset_op, scalar
from headrace.data.options import SHARD_HINT
from headrace.data.reader import AUTOTUNE, INFINITE, UNKNOWN, Reader, Source, Tuning, core_count
from headrace.ops.declare import X

_APPLIES = f"{INPUT}, other_arguments: *Targuments"
_LONGEST_CYCLE = 1 << 20


_SHORT_CHAIN = 16


def _counted(source: Source, count: Callable[[int], int]) -> int:
    return source.cardinality if source.cardinality < 0 else min(count(source.cardinality), 2**63 - 1)


def _tuned(value: X, name: str, automatic: int, least: int = 1) -> int:
    return automatic if scalar(value, name) == AUTOTUNE else at_least(least, value, name)


def _workers(asked: int, tuning: Tuning) -> int:
    return min(asked or core_count(), tuning.threads or 4 * core_count()) if tuning.background else 1


def _ahead(source: Source, depth: int, tuned: bool = True) -> Source:
    def start(tuning: Tuning) -> Reader:
        inner = source.open(tuning)
        return Prefetch(inner, Depth(depth, tuning if tuned else None)) if depth and tuning.background else inner

    ahead = Source(start, source.cardinality)
    ahead.epochs = source.epochs
    return ahead


@dataset_op("MapDataset", _APPLIES)
def _map(source: Source, captured: list[X], *, f: Subgraph, force_synchronous: bool = False) -> Source:
    def start(tuning: Tuning) -> Reader:
        is_free = tuning.vectorise and not (force_synchronous or f.stateful or f.has_effects)
        return Map(source.open(tuning), f, captured, tuning, _workers(0, tuning) if is_free else 1, tuned=True)

    return Source(start, source.cardinality)


@dataset_op("ParallelMapDatasetV2", f"{_APPLIES}, num_parallel_calls: int64")
def _parallel_map(source: Source, captured: list[X], calls: X, *, f: Subgraph) -> Source:
    calls = _tuned(calls, "num_parallel_calls", 0)
    return Source(
        lambda tuning: Map(source.open(tuning), f, captured, tuning, _workers(calls, tuning), tuned=not calls),
        source.cardinality,
    )


@dataset_op("FilterDataset", _APPLIES)
def _filter(source: Source, captured: list[X], *, predicate: Subgraph) -> Source:
    return Source(lambda tuning: Map(source.open(tuning), predicate, captured, tuning, filters=True))


@dataset_op("TakeWhileDataset", _APPLIES)
def _take_while(source: Source, captured: list[X], *, predicate: Subgraph) -> Source:
    holds = bound(predicate, captured)
    return Source(lambda tuning: stages.Expand(source.open(tuning), lambda item: [item] if holds(item)[0] else None))


def _batched_leaves(f: Subgraph, size: int, count: int) -> list[int] | None:
    """If all that `f` does is to zip some of its `count` windows and batch them whole, which those are."""
    leaves: dict[int, Any] = {
        id(x): (False, [at]) for at, x in enumerate(f.inputs[:count])
    }  # whether batched, and which
    for op in f.operations:
        found = [leaves[id(x)] for x in op.inputs if id(x) in leaves]
        if op.type == "ZipDataset" and len(found) == len(op.inputs) and len({batched for batched, _ in found}) == 1:
            leaves[id(op.outputs[0])] = found[0][0], [at for _, part in found for at in part]
        elif op.type == "BatchDatasetV2" and found and not found[0][0] and not op.attrs["layout"]:
            if constant_value(op.inputs[1]) != size:
                return None
            leaves[id(op.outputs[0])] = True, found[0][1]
        elif op.type != "Const":
            return None
    batched, chosen = leaves.get(id(f.outputs[0]), (False, None))
    return chosen if batched else None


@dataset_op("FlatMapDataset", _APPLIES)
def _flat_map(source: Source, captured: list[X], *, f: Subgraph) -> Source:
    call, (name, args, attrs) = bound(f, captured), source.recipe or ("", (), {})
    leaves = _batched_leaves(f, int(args[1]), len(attrs.get("widths", [1]))) if name == "WindowDataset" else None

    def start(tuning: Tuning) -> Reader:
        shortcut = (lambda windows: windows.stacked(leaves)) if leaves and tuning.vectorise else None
        return stages.Chain(source.open(tuning), lambda element: call(element)[0], tuning, shortcut)

    return Source(start)


def _interleaved(source: Source, make: Callable[[Any], Source], cycle: int, block: X) -> Source:
    block = at_least(1, block, "block_length")
    if cycle > _LONGEST_CYCLE:
        raise Fault(f"cycle_length can be at most {_LONGEST_CYCLE}, not {cycle}")
    return Source(lambda tuning: stages.Interleave(source.open(tuning), make, cycle, block, tuning))


@dataset_op("InterleaveDataset", f"{_APPLIES}, cycle_length: int64, block_length: int64")
def _interleave(source: Source, captured: list[X], cycle: X, block: X, *, f: Subgraph) -> Source:
    call = bound(f, captured)
    return _interleaved(source, lambda element: call(element)[0], _tuned(cycle, "cycle_length", core_count()), block)


@dataset_op(
    "ParallelInterleaveDatasetV4", f"{_APPLIES}, cycle_length: int64, block_length: int64, num_parallel_calls: int64"
)
def _parallel_interleave(source: Source, captured: list[X], cycle: X, block: X, calls: X, *, f: Subgraph) -> Source:
    call, calls = bound(f, captured), _tuned(calls, "num_parallel_calls", max(2 * core_count() // 3, 1))
    cycle = _tuned(cycle, "cycle_length", min(calls, core_count()))
    depth = 2 if cycle <= 4 * core_count() else 0  # each open dataset may get a thread
    return _interleaved(source, lambda element: _ahead(call(element)[0], depth), cycle, block)


@dataset_op("DirectedInterleaveDataset", "selector_input_dataset: variant, data_input_datasets: N*variant")
def _choose(selector: Source, inputs: list[Source], *, stop_on_empty_dataset: bool = False) -> Source:
    def start(tuning: Tuning) -> Reader:
        return stages.Choose(selector.open(tuning), [source.open(tuning) for source in inputs], stop_on_empty_dataset)

    endless = all(source.cardinality == INFINITE for source in (selector, *inputs))
    return Source(start, INFINITE if endless else UNKNOWN)


@dataset_op("ScanDataset", f"{INPUT}, initial_state: *Tstate, other_arguments: *Targuments")
def _scan(source: Source, state: list[X], captured: list[X], *, f: Subgraph) -> Source:
    return Source(lambda tuning: stages.Scan(source.open(tuning), state, bound(f, captured)), source.cardinality)


def _arguments(*names: str) -> str:
    return ", ".join([INPUT, *[f"{name}_func_other_arguments: *T{name}_func_other_arguments" for name in names]])


@dataset_op("GroupByWindowDataset", _arguments("key", "reduce", "window_size"))
def _group_by_window(
    source: Source, *captured: list[X], key_func: Subgraph, reduce_func: Subgraph, window_size_func: Subgraph
) -> Source:
    key_of, reduce, size_of = map(bound, (key_func, reduce_func, window_size_func), captured)

    def start(tuning: Tuning) -> Reader:
        return stages.Chain(stages.Groups(source.open(tuning), key_of, size_of), lambda pair: reduce(pair)[0], tuning)

    return Source(start, INFINITE if source.cardinality == INFINITE else UNKNOWN)


@dataset_op("GroupByReducerDataset", _arguments("key", "init", "reduce", "finalize"))
def _group_by_reducer(
    source: Source,
    *captured: list[X],
    key_func: Subgraph,
    init_func: Subgraph,
    reduce_func: Subgraph,
    finalize_func: Subgraph,
) -> Source:
    folding = list(map(bound, (key_func, init_func, reduce_func), captured))
    return Source(lambda tuning: Map(stages.Reduced(source.open(tuning), *folding), finalize_func, captured[3], tuning))


@dataset_op("ZipDataset", "input_datasets: N*variant")
def _zip(inputs: list[Source]) -> Source:
    counts = [source.cardinality for source in inputs if source.cardinality != INFINITE]
    return Source(lambda tuning: stages.Zip([source.open(tuning) for source in inputs]), min(counts, default=INFINITE))


def _pieces(parts: tuple[Source, ...]) -> list[Source]:
    """Takes long chains of concatenations apart, or each element would pass through all of the later ones."""
    pieces, pending = [], list(parts[::-1])
    while pending:
        part = pending.pop()
        if part.depth > _SHORT_CHAIN and part.recipe[0] == "ConcatenateDataset":
            pending += part.recipe[1][::-1]
        else:
            pieces.append(part)
    return pieces


@dataset_op("ConcatenateDataset", f"{INPUT}, another_dataset: variant")
def _concatenate(*parts: Source) -> Source:
    counts = [source.cardinality for source in parts]
    total = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)

    def start(tuning: Tuning) -> Reader:
        pieces = _pieces(parts)
        return stages.Chain(stages.Range(range(len(pieces))), lambda at: pieces[at[0]], tuning)

    return Source(start, total)


def _batches(source: Source, size: X, drop: X, combine: Any) -> Source:
    size, drop = at_least(1, size, "batch_size"), bool(drop)
    count = _counted(source, lambda n: n // size if drop else -(-n // size))
    return Source(lambda tuning: stages.Batch(source.open(tuning), [size], drop, combine), count)


@dataset_op("BatchDatasetV2", f"{INPUT}, batch_size: int64, drop_remainder: bool")
def _batch(source: Source, size: X, drop: X, *, layout: Any = ()) -> Source:
    return _batches(source, size, drop, functools.partial(layouts.batched, layout) if layout else None)


@dataset_op(
    "PaddedBatchDatasetV2",
    f"{INPUT}, batch_size: int64, padded_shapes: N*int64, padding_values: *Toutput_types, drop_remainder: bool",
)
def _padded_batch(source: Source, size: X, shapes: list[X], fills: list[X], drop: X) -> Source:
    return _batches(source, size, drop, functools.partial(layouts.padded, [x.tolist() for x in shapes], fills))


@dataset_op("DenseToSparseBatchDataset", f"{INPUT}, batch_size: int64, row_shape: int64")
def _sparse_batch(source: Source, size: X, row_shape: X) -> Source:
    return _batches(source, size, False, functools.partial(layouts.as_sparse_batch, row_shape.ravel().tolist()))


@dataset_op("UnbatchDataset", INPUT)
def _unbatch(source: Source, *, batch_size: int | None = None, layout: Any = ()) -> Source:
    total = UNKNOWN if batch_size is None else _counted(source, lambda n: n * batch_size)
    split = functools.partial(layouts.unbatched, layout)
    return Source(lambda tuning: stages.Expand(source.open(tuning), split), total)


@dataset_op("RebatchDatasetV2", f"{INPUT}, batch_sizes: int64, drop_remainder: bool")
def _rebatch(source: Source, sizes: X, drop: X, *, layout: Any = (), row_layout: Any = ()) -> Source:
    if sizes.ndim > 1 or not sizes.any() or sizes.min() < 0:
        raise Fault(f"batch_size must be a positive number, or a list of sizes; not {sizes.tolist()}")
    rows, combine = _unbatch(source, layout=layout), functools.partial(layouts.batched, row_layout) if layout else None
    return Source(lambda tuning: stages.Batch(rows.open(tuning), np.ravel(sizes).tolist(), bool(drop), combine))


@dataset_op("WindowDataset", f"{INPUT}, size: int64, shift: int64, stride: int64, drop_remainder: bool")
def _window(source: Source, size: X, shift: X, stride: X, drop: X, *, widths: Any = (1,)) -> Source:
    size, shift, stride = at_least(1, size, "size"), at_least(1, shift, "shift"), at_least(1, stride, "stride")
    count = _counted(source, lambda n: len(range(0, n - (size - 1) * stride * bool(drop), shift)))
    return Source(lambda tuning: stages.Window(source.open(tuning), size, shift, stride, bool(drop), widths), count)


@dataset_op("RepeatDataset", f"{INPUT}, count: int64")
def _repeat(source: Source, count: X) -> Source:
    count = scalar(count, "count")
    if 0 in (count, source.cardinality):
        total = 0
    else:
        total = INFINITE if count < 0 else _counted(source, lambda n: n * count)
    return Source(lambda tuning: stages.Repeat(source, count, tuning), total)


@dataset_op("TakeDataset", f"{INPUT}, count: int64")
def _take(source: Source, count: X) -> Source:
    count = scalar(count, "count")
    total = count if source.cardinality == INFINITE else _counted(source, lambda n: min(n, count))
    total = source.cardinality if count < 0 else total
    return Source(lambda tuning: stages.Slice(source.open(tuning), limit=count), total)


@dataset_op("SkipDataset", f"{INPUT}, count: int64")
def _skip(source: Source, count: X) -> Source:
    count = scalar(count, "count")
    if count < 0:
        return _take(source, np.array(0))
    return Source(
        lambda tuning: stages.Slice(source.open(tuning), count), _counted(source, lambda n: max(n - count, 0))
    )


def _unfilled_hint(tuning: Any) -> Any:
    problem = "SHARD_HINT needs a distributed dataset with AutoShardPolicy.HINT"
    raise Fault(problem, running=FailedPreconditionError)


@dataset_op("ShardDataset", f"{INPUT}, num_shards: int64, index: int64")
def _shard(source: Source, shards: X, index: X) -> Source:
    if scalar(shards, "num_shards") == SHARD_HINT:  # a strategy fills it in
        return Source(_unfilled_hint)
    shards, index = at_least(1, shards, "num_shards"), scalar(index, "index")
    if not 0 <= index < shards:
        raise Fault(f"index {index} is not in [0, {shards})")
    count = _counted(source, lambda n: len(range(index, n, shards)))
    return Source(lambda tuning: stages.Slice(source.open(tuning), index, shards), count)


@dataset_op("ShuffleDataset", f"{INPUT}, buffer_size: int64, seed: int64, seed2: int64")
def _shuffle(source: Source, capacity: X, seed: X, seed2: X, *, reshuffle_each_iteration: bool = True) -> Source:
    capacity = 2**62 if scalar(capacity, "buffer_size") == UNKNOWN else at_least(1, capacity, "buffer_size")
    epochs = shuffling.Epochs(int(seed), int(seed2), reshuffle_each_iteration)
    shuffled = Source(
        lambda tuning: shuffling.Shuffle(source.open(tuning), capacity, epochs.next()), source.cardinality
    )
    shuffled.epochs = (epochs,)
    return shuffled


@dataset_op("PrefetchDataset", f"{INPUT}, buffer_size: int64")
def _prefetch(source: Source, depth: X) -> Source:
    return _ahead(source, _tuned(depth, "buffer_size", 2, least=0), int(depth) == AUTOTUNE)


@dataset_op("CacheDataset", f"{INPUT}, filename: string")
def _cache(source: Source, filename: X, *, width: int = 1) -> Source:
    path = scalar(filename, "filename")
    return caching.in_file(source, path, width) if path else caching.in_ram(source)


@dataset_op("SnapshotDatasetV2", f"{INPUT}, path: string")
def _snapshot(source: Source, path: X, *, start: Any) -> Source:
    """`start` gives the reader for the input, the path and the tuning."""
    return Source(functools.partial(start, source, scalar(path, "path")), source.cardinality)


@dataset_op("UniqueDataset", INPUT)
def _unique(source: Source) -> Source:
    return Source(lambda tuning: stages.Unique(source.open(tuning)))


@dataset_op("IgnoreErrorsDataset", INPUT)
def _ignore_errors(source: Source, *, log_warning: bool = False) -> Source:
    return Source(lambda tuning: stages.IgnoreErrors(source.open(tuning), log_warning))


@dataset_op("AssertCardinalityDataset", f"{INPUT}, cardinality: int64")
def _assert_cardinality(source: Source, count: X) -> Source:
    count = at_least(INFINITE, count, "cardinality")
    return Source(lambda tuning: stages.Counted(source.open(tuning), count), count)
