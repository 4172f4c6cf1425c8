"""Datasets and iterators as ops, so that traced functions can make and read them."""

import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.errors import Fault, OutOfRangeError
from headrace.core.graph import Subgraph
from headrace.data import sources
from headrace.data.sources import INFINITE, UNKNOWN, Cursor, Mapped, Source
from headrace.ops.declare import X, op, scalar_shape
from headrace.runtime.executor import executor_for
from headrace.runtime.variants import OptionalValue

_INPUT = "input_dataset: variant"
_HOST: dict[str, Any] = {"host": True, "partial": True}


def _dataset(name: str, inputs: str) -> Callable[..., Any]:
    return op(f"{name}Dataset", f"{inputs} -> handle: variant", scalar_shape, **_HOST)


def _counted(source: Source, count: Callable[[int], int]) -> int:
    return source.cardinality if source.cardinality < 0 else count(source.cardinality)


def _positive(value: X, name: str) -> int:
    if value <= 0:
        raise Fault(f"{name} must be positive, not {value}")
    return int(value)


@_dataset("Range", "start: int64, stop: int64, step: int64")
def _range(start: X, stop: X, step: X, *, output_type: Any = "int64") -> Source:
    if step == 0:
        raise Fault("step cannot be zero")
    numbers = range(start, stop, step)
    endless = stop == np.iinfo(np.int64).max
    return Source(
        lambda: ([np.array(number).astype(output_type)] for number in numbers), INFINITE if endless else len(numbers)
    )


@_dataset("Tensor", "components: *Toutput_types")
def _one(components: list[X]) -> Source:
    return Source(lambda: iter([components]), 1)


@_dataset("TensorSlice", "components: *Toutput_types")
def _slices(components: list[X]) -> Source:
    sources.rows(components)
    return Source(lambda: sources.rows(components), len(components[0]))


@_dataset("Generator", "arguments: *Targuments")
def _generated(arguments: list[X], *, generate: Any) -> Source:
    return Source(lambda: generate(arguments))


def _bound(function: Subgraph, captured: list[X]) -> Callable[[Any], list[X]]:
    run = executor_for(function)
    return lambda element: run([*element, *captured])


@_dataset("Map", f"{_INPUT}, other_arguments: *Targuments")
def _map(source: Source, captured: list[X], *, f: Subgraph) -> Source:
    return Source(lambda: Mapped(_bound(f, captured), source.elements()), source.cardinality)


@_dataset("FlatMap", f"{_INPUT}, other_arguments: *Targuments")
def _flat_map(source: Source, captured: list[X], *, f: Subgraph) -> Source:
    return Source(
        lambda: itertools.chain.from_iterable(
            inner.elements() for (inner,) in Mapped(_bound(f, captured), source.elements())
        )
    )


@_dataset("Filter", f"{_INPUT}, other_arguments: *Targuments")
def _filter(source: Source, captured: list[X], *, predicate: Subgraph) -> Source:
    holds = _bound(predicate, captured)
    return Source(lambda: filter(lambda element: holds(element)[0], source.elements()))


@_dataset("Zip", "input_datasets: N*variant")
def _zip(inputs: list[Source]) -> Source:
    counts = [source.cardinality for source in inputs if source.cardinality != INFINITE]
    return Source(
        lambda: Mapped(lambda parts: [*itertools.chain(*parts)], zip(*[source.elements() for source in inputs])),
        min(counts, default=INFINITE),
    )


@_dataset("Concatenate", f"{_INPUT}, another_dataset: variant")
def _concatenate(first: Source, second: Source) -> Source:
    counts = first.cardinality, second.cardinality
    total = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)
    return Source(lambda: itertools.chain.from_iterable(source.elements() for source in (first, second)), total)


@_dataset("Batch", f"{_INPUT}, batch_size: int64, drop_remainder: bool")
def _batch(source: Source, size: X, drop: X) -> Source:
    size = _positive(size, "batch_size")
    return Source(
        lambda: sources.batches(source.elements(), size, bool(drop)),
        _counted(source, lambda n: n // size if drop else -(-n // size)),
    )


@_dataset("Unbatch", _INPUT)
def _unbatch(source: Source, *, batch_size: int | None = None) -> Source:
    total = UNKNOWN if batch_size is None else _counted(source, lambda n: n * batch_size)
    return Source(lambda: itertools.chain.from_iterable(map(sources.rows, source.elements())), total)


@_dataset("Repeat", f"{_INPUT}, count: int64")
def _repeat(source: Source, count: X) -> Source:
    count = int(count)
    total = 0 if 0 in (count, source.cardinality) else INFINITE if count < 0 else _counted(source, lambda n: n * count)
    return Source(lambda: sources.repeated(source, count), total)


@_dataset("Take", f"{_INPUT}, count: int64")
def _take(source: Source, count: X) -> Source:
    count = int(count)
    total = count if source.cardinality == INFINITE else _counted(source, lambda n: min(n, count))
    return source if count < 0 else Source(lambda: itertools.islice(source.elements(), count), total)


@_dataset("Skip", f"{_INPUT}, count: int64")
def _skip(source: Source, count: X) -> Source:
    count = int(count)
    if count < 0:
        return Source(lambda: iter(()), 0)
    return Source(
        lambda: itertools.islice(source.elements(), count, None), _counted(source, lambda n: max(n - count, 0))
    )


@_dataset("Shard", f"{_INPUT}, num_shards: int64, index: int64")
def _shard(source: Source, shards: X, index: X) -> Source:
    shards, index = _positive(shards, "num_shards"), int(index)
    if not 0 <= index < shards:
        raise Fault(f"index {index} is not in [0, {shards})")
    return Source(
        lambda: itertools.islice(source.elements(), index, None, shards),
        _counted(source, lambda n: len(range(index, n, shards))),
    )


@_dataset("Shuffle", f"{_INPUT}, buffer_size: int64, seed: int64, seed2: int64")
def _shuffle(source: Source, capacity: X, seed: X, seed2: X, *, reshuffle_each_iteration: bool = True) -> Source:
    capacity = UNKNOWN if capacity == UNKNOWN else _positive(capacity, "buffer_size")
    seeds = [int(seed), int(seed2)] if seed or seed2 else [int.from_bytes(os.urandom(8)) for _ in range(2)]
    epoch_seeds = sources.random_words(*seeds) if reshuffle_each_iteration else itertools.cycle(seeds)
    return Source(
        lambda: sources.shuffled(
            source.elements(), capacity, sources.random_words(next(epoch_seeds), next(epoch_seeds))
        ),
        source.cardinality,
    )


@_dataset("Prefetch", f"{_INPUT}, buffer_size: int64")
def _prefetch(source: Source, depth: X) -> Source:
    depth = 2 if depth == sources.AUTOTUNE else int(depth) and _positive(depth, "buffer_size")
    return Source(lambda: sources.prefetched(source.elements(), depth), source.cardinality) if depth else source


@_dataset("Cache", _INPUT)
def _cache(source: Source) -> Source:
    store: list[Any] = []
    return Source(lambda: sources.cached(source, store), source.cardinality)


op("DatasetCardinality", f"{_INPUT} -> cardinality: int64", scalar_shape, **_HOST)(lambda source: source.cardinality)
_READS: dict[str, Any] = _HOST | {"stateful": True, "reenters": True}
op("DatasetIterator", f"{_INPUT} -> handle: resource", scalar_shape, **_READS)(lambda source: Cursor(source))


@op(
    "IteratorGetNext",
    "iterator: resource -> components: *output_types",
    lambda _, *, output_types, output_shapes: output_shapes,
    effects=True,
    **_READS,
)
def _next(cursor: Cursor, *, output_types: Any, output_shapes: Any) -> Any:
    element = cursor.next()
    if element is None:
        raise Fault("End of sequence", running=OutOfRangeError)
    return element


@op("IteratorGetNextAsOptional", "iterator: resource -> optional: variant", scalar_shape, effects=True, **_READS)
def _next_if_any(cursor: Cursor) -> OptionalValue:
    element = cursor.next()
    return OptionalValue(np.asarray(element is not None), element)
