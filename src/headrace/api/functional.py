"""Mapping and folding over a tensor's rows."""

import functools
from collections.abc import Callable
from typing import Any

from headrace.api import creation
from headrace.api.collecting import collector_for, row_of, row_spec, with_rows
from headrace.api.tensor_array import TensorArray
from headrace.core import dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import FuncGraph
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.function.autograph.conversion import converted
from headrace.function.concrete import TracedFunction
from headrace.function.loops import while_loop
from headrace.function.tracing import as_graph_value, graph_scope, tensors_in, with_tensors
from headrace.function.vectorize import NotDense, vectorize


def _batches(elems: Any) -> list[Any]:
    found: list[Any] = [
        x if isinstance(x, CompositeTensor) and type(x) is not IndexedSlices else convert_to_tensor(x)
        for x in nest.flatten(elems)
    ]
    if not found or any(with_rows(x).shape.rank == 0 for x in found):
        raise ValueError("elems must be tensors of rank 1 or more")
    return found


def _count(batches: list[Any]) -> Any:
    batches = list(map(with_rows, batches))
    lengths = functools.reduce(lambda a, b: a.merge_with(b), [x.shape[:1].with_rank(1) for x in batches])
    if lengths[0] is not None:
        return lengths[0]
    first = batches[0]
    return first.nrows(out_type="int32") if hasattr(first, "nrows") else creation.shape(first)[0]


def _reader(batch: Any) -> Callable[[Any], Any]:
    if isinstance(batch, CompositeTensor):
        return functools.partial(row_of, batch)
    if state.graph is None:
        return (raw.Unpack(batch, num=len(batch)) if len(batch) else []).__getitem__
    return TensorArray(batch.dtype, 0, infer_shape=True).unstack(batch).read


def _rows(elems: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The number of rows, and a function that gives one row of each tensor."""
    batches = _batches(elems)
    count, readers = _count(batches), list(map(_reader, batches))
    return count, lambda index: nest.pack_sequence_as(elems, [read(index) for read in readers])


def _user_function(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"fn must be callable, not {function!r}")
    return converted(function) if state.autograph and state.graph is not None else function


def _loop(start: int, count: Any, turn: Callable[[Any, Any], Any], carried: Any) -> Any:
    """Replaces `carried` with `turn(index, carried)` for each index from `start` up to `count`."""
    if state.graph is None:
        return functools.reduce(lambda carried, index: turn(index, carried), range(start, count), carried)
    return while_loop(lambda index, _: index < count, lambda i, carried: (i + 1, turn(i, carried)), (start, carried))[1]


def _finished(result: Any, back_prop: bool) -> Any:
    return result if back_prop else with_tensors(result, [raw.StopGradient(x) for x in tensors_in(result)])


def map_fn(
    fn: Callable[..., Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Applies `fn` to each row of `elems`, and stacks the results."""
    with graph_scope(name or "map"):
        signature = dtype if fn_output_signature is None else fn_output_signature
        return _finished(_map(fn, elems, signature, infer_shape), back_prop)


def _map(fn: Callable[..., Any], elems: Any, signature: Any, infer_shape: bool) -> Any:
    fn, (count, row) = _user_function(fn), _rows(elems)
    if signature is None:
        signature = nest.pack_sequence_as(elems, list(map(row_spec, _batches(elems))))
    specs = [spec if isinstance(spec, TypeSpec) else TensorSpec(None, spec) for spec in nest.flatten(signature)]
    collectors = [collector_for(spec, count, infer_shape) for spec in specs]

    def turn(index: Any, stores: list[Any]) -> Any:
        results = fn(row(index))
        nest.assert_same_structure(signature, results, check_types=False)
        parts = zip(collectors, stores, nest.flatten(results))
        return [collector.write(store, index, result) for collector, store, result in parts]

    stores = _loop(0, count, turn, [collector.empty() for collector in collectors])
    stacks = [collector.stack(store) for collector, store in zip(collectors, stores)]
    return nest.pack_sequence_as(signature, stacks)


def vectorized_map(fn: Callable[..., Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """Like map_fn, but runs each of `fn`'s ops once on all the rows. A single row is broadcast."""
    fn = converted(fn) if state.graph is None else _user_function(fn)
    batches = _batches(elems)
    if any(isinstance(x, CompositeTensor) for x in batches):
        return _map_composites(fn, elems)
    lengths = [x.shape[0] if x.shape[0] is not None else creation.shape(x)[0] for x in batches]
    if fixed := {length for length in lengths if isinstance(length, int)} - {1}:
        count = fixed.pop()
    else:
        count = functools.reduce(lambda a, b: a if isinstance(b, int) else raw.BroadcastArgs([a], [b])[0], lengths)
    if fixed:
        raise ValueError(f"elems must have the same number of rows, or one, but have {lengths}")
    batches = [
        x if length is count else raw.BroadcastTo(x, raw.ConcatV2([[count], creation.shape(x)[1:]], 0))
        for x, length in zip(batches, lengths)
    ]
    try:
        return vectorize(
            lambda *rows: fn(nest.pack_sequence_as(elems, rows)), batches, count, loops=fallback_to_while_loop
        )
    except NotDense:
        return _map_composites(fn, nest.pack_sequence_as(elems, batches))


def _map_composites(fn: Callable[..., Any], elems: Any) -> Any:
    """map_fn, with the output signature that tracing `fn` on a row gives."""
    with FuncGraph("loop_body").as_default() as graph:
        index = graph.placeholder(dtypes.int32, ())
        traced = TracedFunction(graph, [index], fn(_rows(elems)[1](index)))
    indices = raw.Range(0, _count(_batches(elems)), 1)
    return map_fn(lambda index: traced.call([index]), indices, fn_output_signature=traced.output_specs)


def _fold(
    fn: Callable[..., Any], elems: Any, initializer: Any, reverse: bool, infer_shape: bool | None = None
) -> tuple[Any, Any]:
    """The last total, and the stack of all of them unless `infer_shape` is None."""
    fn, (count, row) = _user_function(fn), _rows(elems)
    end = count - 1 if reverse else 0
    if initializer is None and isinstance(count, int) and not count:
        raise ValueError("elems has no rows, so an initializer is needed")
    first = row(end) if initializer is None else nest.map_structure(convert_to_tensor, initializer)
    kept = [] if infer_shape is None else nest.flatten(first)
    collectors = [
        collector_for(TensorSpec(x.shape if infer_shape else None, x.dtype), count, bool(infer_shape)) for x in kept
    ]

    def written(stores: list[Any], index: Any, total: Any) -> list[Any]:
        return [
            collector.write(store, index, x) for collector, store, x in zip(collectors, stores, nest.flatten(total))
        ]

    def turn(step: Any, carried: Any) -> Any:
        index = end - step if reverse else step
        total = fn(carried[0], row(index))
        nest.assert_same_structure(first, total, check_types=False)
        return total, written(carried[1], index, total)

    stores = [collector.empty() for collector in collectors]
    stores = written(stores, end, first) if initializer is None else stores
    last, stores = _loop(int(initializer is None), count, turn, (first, stores))
    stacks = [collector.stack(store) for collector, store in zip(collectors, stores)]
    return nest.map_structure(as_graph_value, last), nest.pack_sequence_as(first, stacks) if stacks else None


def scan(
    fn: Callable[..., Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Folds `fn(total, row)` over the rows of `elems`, and stacks every total."""
    with graph_scope(name or "scan"):
        return _finished(_fold(fn, elems, initializer, reverse, bool(infer_shape))[1], back_prop)


def _folder(reverse: bool, doc: str) -> Callable[..., Any]:
    def fold(
        fn: Callable[..., Any],
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: str | None = None,
    ) -> Any:
        with graph_scope(name or fold.__name__):
            return _finished(_fold(fn, elems, initializer, reverse)[0], back_prop)

    fold.__name__ = fold.__qualname__ = "foldr" if reverse else "foldl"
    fold.__doc__ = doc
    return fold


foldl = _folder(False, "Folds `fn(total, row)` over the rows of `elems`, from the first.")
foldr = _folder(True, "Folds `fn(total, row)` over the rows of `elems`, from the last.")
