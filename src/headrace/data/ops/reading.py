"""Ops that read a dataset or an iterator."""

from typing import Any

import numpy as np

from headrace.core.errors import Fault, OutOfRangeError
from headrace.core.graph import Subgraph
from headrace.data import caching, positions, stages
from headrace.data.mapping import bound
from headrace.data.ops.declare import HOST, INPUT, scalar
from headrace.data.reader import Cursor, Source, Tuning
from headrace.formats import records
from headrace.ops.declare import X, op, scalar_shape
from headrace.runtime.variants import OptionalValue

_STATEFUL: dict[str, Any] = HOST | {"stateful": True, "reenters": True}
_READS: dict[str, Any] = _STATEFUL | {"effects": True}
_ELEMENT = "components: *output_types"


def _element_shapes(*_: Any, output_shapes: Any, **__: Any) -> Any:
    return output_shapes


op("DatasetCardinality", f"{INPUT} -> cardinality: int64", scalar_shape, **HOST)(lambda source: source.cardinality)
op("DatasetFingerprint", f"{INPUT} -> fingerprint: uint64", scalar_shape, **HOST)(caching.fingerprint)


@op("DatasetIterator", f"{INPUT} -> handle: resource", scalar_shape, **_STATEFUL)
def _iterator(source: Source, *, tuning: Any = ()) -> Cursor:
    return Cursor(source, Tuning(*tuning))


@op("IteratorGetNext", f"iterator: resource -> {_ELEMENT}", _element_shapes, **_READS)
def _next(cursor: Cursor, *, output_types: Any, output_shapes: Any) -> Any:
    element = cursor.next()
    if element is None:
        raise Fault("End of sequence", running=OutOfRangeError)
    return element


@op("IteratorGetNextAsOptional", "iterator: resource -> optional: variant", scalar_shape, **_READS)
def _next_if_any(cursor: Cursor) -> OptionalValue:
    element = cursor.next()
    return OptionalValue(np.asarray(element is not None), element)


@op("SerializeIterator", "resource_handle: resource -> serialized: string", scalar_shape, **_STATEFUL)
def _save_position(cursor: Cursor) -> X:
    return np.array(positions.save(cursor), object)


@op("DeserializeIterator", "resource_handle: resource, serialized: string ->", scalar_shape, **_READS)
def _restore_position(cursor: Cursor, data: X) -> None:
    positions.restore(cursor, scalar(data, "a saved position"))


@op(
    "ReduceDataset",
    f"{INPUT}, initial_state: *Tstate, other_arguments: *Targuments -> {_ELEMENT}",
    _element_shapes,
    **_READS,
)
def _reduce(source: Source, state: X, captured: X, *, f: Subgraph, output_types: Any, output_shapes: Any) -> Any:
    step = bound(f, captured)
    for element in iter(source.open(Tuning(streams={})).next, None):
        state = step([*state, *element])
    return state


@op("DatasetToSingleElement", f"dataset: variant -> {_ELEMENT}", _element_shapes, **_READS)
def _only(source: Source, *, output_types: Any, output_shapes: Any) -> Any:
    reader = source.open(Tuning(streams={}))
    element = reader.next()
    if element is None or reader.peek():
        raise Fault(f"the dataset has {'no elements' if element is None else 'more than one element'}")
    return element


@op("GetElementAtIndex", f"dataset: variant, index: int64 -> {_ELEMENT}", _element_shapes, **_STATEFUL)
def _at(source: Source, index: X, *, output_types: Any, output_shapes: Any) -> Any:
    if source.cardinality < 0:
        raise Fault("the dataset's length must be finite and known")
    if not 0 <= scalar(index, "index") < source.cardinality:
        raise Fault(f"index {index} is not in [0, {source.cardinality})", running=OutOfRangeError)
    seeds = source.seeds
    try:
        return stages.Slice(source.open(Tuning(background=False)), int(index)).next()
    finally:
        source.seeds = seeds


@op("DatasetToTFRecord", f"{INPUT}, filename: string, compression_type: string ->", scalar_shape, **_READS)
def _write_records(source: Source, filename: X, compression: X) -> None:
    with records.replacing(scalar(filename, "filename"), scalar(compression, "compression_type").decode()) as writer:
        for (record,) in iter(source.open(Tuning()).next, None):
            writer.write(record.item())
