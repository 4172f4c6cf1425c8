"""Input pipelines made of queues: producers that go through their data for some epochs, and batching."""

import functools
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from types import SimpleNamespace
from typing import Any

from headrace.api import creation, random, scopes
from headrace.api.arithmetic import cast
from headrace.api.queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from headrace.api.sparse import serialization
from headrace.api.sparse.tensor import SparseTensor, convert_to_tensor_or_sparse_tensor, shaped
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.function.branches import cond
from headrace.v1 import graphs, summaries
from headrace.v1.graphs import GraphKeys
from headrace.v1.queue_runners import QueueRunner, add_queue_runner, need_graph
from headrace.v1.variables import Variable, count_up_to


def match_filenames_once(pattern: Any, name: str | None = None) -> Any:
    """A local variable that holds the names of the files that match."""
    with graphs.name_scope(name, "matching_filenames") as scope:
        found = raw.MatchingFiles(pattern)
    return Variable(found, False, [GraphKeys.LOCAL_VARIABLES], False, name=scope)


def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Any:
    """`tensor`, `num_epochs` times; then OutOfRangeError. The count is a local variable."""
    if num_epochs is None:
        return tensor
    if num_epochs <= 0:
        raise ValueError(f"num_epochs must be positive, not {num_epochs}")
    with graphs.name_scope(name, "limit_epochs"):
        epochs = Variable(0, False, [GraphKeys.LOCAL_VARIABLES], name="epochs", dtype=dtypes.int64)
        with scopes.control_dependencies([count_up_to(epochs, num_epochs)]):
            return raw.Identity(tensor)


def _report_fullness(queue: QueueBase, name: str, capacity: int, reserve: int = 0) -> None:
    summaries.scalar(name, cast(raw.Maximum(queue.size() - reserve, 0), dtypes.float32) / (capacity - reserve))


def input_producer(
    input_tensor: Any,
    element_shape: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    summary_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    """A queue that a queue runner fills with the rows of a tensor."""
    need_graph("An input producer")
    with graphs.name_scope(name, "input_producer"):
        rows = convert_to_tensor(input_tensor)
        shape = rows.shape[1:].merge_with(element_shape)
        if not shape.is_fully_defined():
            raise ValueError(f"The rows have the shape {shape}; give a full element_shape")
        rows = limit_epochs(random.shuffle(rows, seed) if shuffle else rows, num_epochs)
        queue = FIFOQueue(capacity, [rows.dtype], [shape], shared_name=shared_name, name="queue")
        add_queue_runner(QueueRunner(queue, [queue.enqueue_many([rows])], cancel_op=cancel_op))
        if summary_name is not None:
            _report_fullness(queue, summary_name, capacity)
        return queue


def string_input_producer(
    string_tensor: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Any = None,
) -> FIFOQueue:
    """A queue of strings, such as the names of files for a reader."""
    need_graph("An input producer")
    problem = "string_input_producer needs at least one string"
    if isinstance(string_tensor, list | tuple) and not string_tensor:
        raise ValueError(problem)
    strings = convert_to_tensor(string_tensor, dtypes.string)
    with scopes.control_dependencies([raw.Assert(raw.Size(strings) > 0, [problem])]):
        strings = raw.Identity(strings)
    summary = f"fraction_of_{capacity}_full"
    return input_producer(strings, [], num_epochs, shuffle, seed, capacity, shared_name, summary, name, cancel_op)


def range_input_producer(
    limit: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> FIFOQueue:
    """A queue of the integers from 0 to below `limit`."""
    summary = f"fraction_of_{capacity}_full"
    return input_producer(raw.Range(0, limit, 1), [], num_epochs, shuffle, seed, capacity, shared_name, summary, name)


def slice_input_producer(
    tensor_list: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> list[Any]:
    """The same row of each tensor; another one in each run."""
    with graphs.name_scope(name, "input_producer"):
        tensors = [convert_to_tensor(x) for x in tensor_list]
        if not tensors:
            raise ValueError("tensor_list is empty")
        rows = range_input_producer(raw.Shape(tensors[0])[0], num_epochs, shuffle, seed, capacity, shared_name)
        row = rows.dequeue()
        return [raw.GatherV2(x, row, 0) for x in tensors]


def _members(tensors: Any) -> list[Any]:
    listed = [tensors[key] for key in sorted(tensors, key=str)] if isinstance(tensors, dict) else list(tensors)
    if not listed:
        raise ValueError("There are no tensors to batch")
    return [convert_to_tensor_or_sparse_tensor(x) for x in listed]


def _enqueue(queue: QueueBase, tensors: list[Any], keep: Any, many: bool) -> Any:
    if keep is True:
        return (queue.enqueue_many if many else queue.enqueue)(tensors)
    keep = convert_to_tensor(keep, dtypes.bool)
    if keep.ndim not in (0, int(many)):
        raise ValueError(f"keep_input must be a scalar, or with enqueue_many a vector, but has shape {keep.shape}")
    if keep.ndim:
        return queue.enqueue_many([raw.GatherV2(x, raw.Where(keep)[:, 0], 0) for x in tensors])

    def enqueue() -> Any:
        _enqueue(queue, tensors, True, many)
        return creation.constant(True)

    return cond(keep, enqueue, lambda: creation.constant(False)).op


def _sparse_batch(batch: Any, like: SparseTensor, many: bool) -> SparseTensor:
    rank = like.shape.rank and like.shape.rank + (not many)
    found = serialization.deserialize_many_sparse(batch, like.dtype)
    return shaped(found.indices, found.values, found.dense_shape, TensorShape(rank and [None] * rank))


def _batches(
    make_queue: Callable[..., QueueBase],
    sources: Sequence[Any],
    keep: Any,
    size: Any,
    threads: int,
    many: bool,
    shapes: Any,
    allow_smaller: bool,
) -> Any:
    """Batches of what the threads of each source enqueue. Sparse tensors pass through the queue as strings."""
    need_graph("Batching with queues")
    keys = [sorted(source, key=str) if isinstance(source, dict) else None for source in sources]
    if not sources or any(found != keys[0] for found in keys):
        raise ValueError("tensors_list must hold at least one source, and all of one structure")
    given = list(map(_members, sources))
    if any([x.dtype for x in tensors] != [x.dtype for x in given[0]] for tensors in given):
        raise TypeError("The sources differ in their dtypes")
    serialize = serialization.serialize_many_sparse if many else serialization.serialize_sparse
    dense = [[serialize(x) if isinstance(x, SparseTensor) else x for x in tensors] for tensors in given]
    if many and any(x.ndim == 0 for tensors in dense for x in tensors):
        raise ValueError("With enqueue_many, no tensor may be a scalar")
    found = [functools.reduce(TensorShape.merge_with, [x.shape[int(many) :] for x in same]) for same in zip(*dense)]
    shapes = [[3] if isinstance(x, SparseTensor) else shape for x, shape in zip(given[0], shapes or found, strict=True)]
    queue = make_queue([x.dtype for x in dense[0]], [TensorShape(shape) for shape in shapes])
    add_queue_runner(QueueRunner(queue, [_enqueue(queue, tensors, keep, many) for tensors in dense] * threads))
    taken = (queue.dequeue_up_to if allow_smaller else queue.dequeue_many)(size)
    batches = [
        _sparse_batch(batch, x, many) if isinstance(x, SparseTensor) else batch
        for x, batch in zip(given[0], taken if isinstance(taken, list) else [taken])
    ]
    if keys[0]:
        return dict(zip(keys[0], batches))
    return batches[0] if len(batches) == 1 else batches


def _in_order(capacity: int, padded: bool, shared_name: str | None, types: Any, shapes: Any) -> QueueBase:
    queue = (PaddingFIFOQueue if padded else FIFOQueue)(capacity, types, shapes, shared_name=shared_name)
    _report_fullness(queue, f"fraction_of_{capacity}_full", capacity)
    return queue


def _shuffled(
    capacity: int, reserve: int, seed: int | None, shared_name: str | None, types: Any, shapes: Any
) -> QueueBase:
    if capacity <= reserve:
        raise ValueError(f"The capacity {capacity} must exceed min_after_dequeue, which is {reserve}")
    queue = RandomShuffleQueue(capacity, reserve, types, shapes, seed=seed, shared_name=shared_name)
    _report_fullness(queue, f"fraction_over_{reserve}_of_{capacity - reserve}_full", capacity, reserve)
    return queue


def _batcher(kind: str, parameters: str, doc: str) -> Callable[..., Any]:
    """The eight batching functions differ only in which of these parameters they take, and in what order."""
    defaults = {"num_threads": 1, "enqueue_many": False, "dynamic_pad": False, "allow_smaller_final_batch": False}
    defaults |= dict.fromkeys(("seed", "shapes", "shared_name", "name"))  # type: ignore[arg-type]
    defaults |= {} if "shuffle" in kind else {"capacity": 32}
    names = f"{parameters} allow_smaller_final_batch shared_name name".split()
    signature = Signature(
        [Parameter(x, Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(x, Parameter.empty)) for x in names]
    )

    def batcher(*args: Any, **kwargs: Any) -> Any:
        got = SimpleNamespace(**{"keep_input": True} | defaults | signature.bind(*args, **kwargs).arguments)
        if "shuffle" in kind:
            queue = functools.partial(_shuffled, got.capacity, got.min_after_dequeue, got.seed, got.shared_name)
        else:
            queue = functools.partial(_in_order, got.capacity, got.dynamic_pad, got.shared_name)
        sources = got.tensors_list if "join" in kind else [got.tensors]
        options = got.num_threads, got.enqueue_many, got.shapes, got.allow_smaller_final_batch
        with graphs.name_scope(got.name, kind.removeprefix("maybe_")):
            return _batches(queue, sources, got.keep_input, got.batch_size, *options)

    batcher.__name__, batcher.__doc__ = kind, doc
    batcher.__signature__ = signature  # type: ignore[attr-defined]
    return batcher


_ORDERED, _SHUFFLED = "capacity enqueue_many shapes dynamic_pad", "seed enqueue_many shapes"
_SIZES = "batch_size capacity min_after_dequeue"
batch = _batcher("batch", f"tensors batch_size num_threads {_ORDERED}", "Batches of the values that tensors take.")
batch_join = _batcher("batch_join", f"tensors_list batch_size {_ORDERED}", "Batches with a thread for each source.")
shuffle_batch = _batcher("shuffle_batch", f"tensors {_SIZES} num_threads {_SHUFFLED}", "`batch` in random order.")
shuffle_batch_join = _batcher("shuffle_batch_join", f"tensors_list {_SIZES} {_SHUFFLED}", "`batch_join`, shuffled.")
_KEPT = "Batches of the values for which `keep_input` holds."
maybe_batch = _batcher("maybe_batch", f"tensors keep_input batch_size num_threads {_ORDERED}", _KEPT)
maybe_batch_join = _batcher("maybe_batch_join", f"tensors_list keep_input batch_size {_ORDERED}", _KEPT)
maybe_shuffle_batch = _batcher("maybe_shuffle_batch", f"tensors {_SIZES} keep_input num_threads {_SHUFFLED}", _KEPT)
maybe_shuffle_batch_join = _batcher("maybe_shuffle_batch_join", f"tensors_list {_SIZES} keep_input {_SHUFFLED}", _KEPT)
