"""Queues of tensors, through which threads hand elements to each other."""

import collections
import heapq
import itertools
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.errors import CancelledError, DeadlineExceededError, Fault, OutOfRangeError
from headrace.core.tensor import Handle
from headrace.ops.declare import X, need_rank, op, scalar_shape
from headrace.ops.random import RESERVED_PER_VALUE, random_words

READS: dict[str, Any] = {"host": True, "stateful": True, "partial": True}
CHANGES: dict[str, Any] = READS | {"effects": True}
Element = Sequence[X]


class Waited(Handle):
    """A resource on which ops wait for each other."""

    def __init__(self) -> None:
        self.changed, self._cancelled = threading.Condition(), False

    def cancel(self) -> None:
        """Wakes every waiting op with an error, as when its session closes."""
        with self.changed:
            self._cancelled = True
            self.changed.notify_all()

    def wait_until(self, ready: Callable[[], Any]) -> None:
        """The caller holds `changed`."""
        if ready():
            return
        deadline = getattr(state, "deadline", None)
        if not self.changed.wait_for(lambda: self._cancelled or ready(), deadline and deadline - time.monotonic()):
            raise Fault("the time allowed for this run passed while it waited", running=DeadlineExceededError)
        if self._cancelled:
            raise Fault("the session was closed while it waited", running=CancelledError)


@dataclass(eq=False, slots=True)
class _Request:
    """An op that waits: to add `elements`, or to gather `count` of them, and `at_least` if the queue closes."""

    elements: Any
    count: int = 0
    at_least: int = 0
    done: bool = False
    failure: Fault | None = None


class Queue(Waited):
    """First in, first out. Ops are served whole and in order, by whichever thread makes that possible."""

    reserve = 0  # how many elements stay in it until it is closed
    _running: _Request | None = None  # that of the thread which holds the lock, and needs no waking

    def __init__(self, types: Sequence[Any], dims: Sequence[Any], capacity: int) -> None:
        super().__init__()
        if dims and len(dims) != len(types):
            raise Fault(f"there are {len(dims)} shapes for {len(types)} components")
        self.types, self.dims, self.capacity = tuple(types), tuple(dims), capacity if capacity >= 0 else 2**31
        self.items: Any = collections.deque()
        self.closed = False
        self._writers: collections.deque[_Request] = collections.deque()
        self._readers: collections.deque[_Request] = collections.deque()

    def _push(self, element: Element) -> None:
        self.items.append(element)

    def _pop(self) -> Element:
        return self.items.popleft()

    def _put_back(self, elements: list[Element]) -> None:
        self.items.extendleft(reversed(elements))

    def check_types(self, types: Sequence[Any]) -> None:
        if types == self.types:
            return
        given = [dtypes.variant if isinstance(x, Handle) else dtypes.as_dtype(x) for x in types]
        if any(x is not y and x is not dtypes.variant for x, y in itertools.zip_longest(given, self.types)):
            raise Fault(f"the queue holds {[x.name for x in self.types]}, not {[x.name for x in given]}")

    def check(self, components: Element, leading: int) -> None:
        self.check_types(tuple([x if isinstance(x, Handle) else dtypes.FROM_NUMPY[x.dtype] for x in components]))
        for number, (x, dims) in enumerate(zip(components, self.dims)):
            if x.shape[leading:] != dims and not shapes.compatible(x.shape[leading:], dims):
                raise Fault(f"component {number} has shape {x.shape[leading:]}, but the queue holds {dims}")

    def _ready(self, wanted: int) -> bool:
        return len(self.items) > (0 if self.closed else self.reserve)

    def _finish(self, line: Any, failure: Fault | None = None) -> None:
        request = line.popleft()
        request.done, request.failure = True, failure
        if request is not self._running:
            self.changed.notify_all()

    def _write(self) -> None:
        while self._writers:
            pending = self._writers[0].elements
            while pending and len(self.items) < self.capacity:
                self._push(pending.popleft())
            if pending:
                return
            self._finish(self._writers)

    def _serve(self) -> None:
        self._write()
        while self._readers:
            request, ended = self._readers[0], self.closed and not self._writers
            taken, count = request.elements, request.count
            if ended and (left := len(taken) + len(self.items)) < request.at_least:
                self._put_back(taken)
                problem = f"the queue is closed, with {left} of {count} elements"
                self._finish(self._readers, Fault(problem, running=OutOfRangeError))
            elif len(taken) == count or (ended and not self.items):
                self._finish(self._readers)
            elif ended or self._ready(count - len(taken)):
                taken.append(self._pop())
                self._write()
            else:
                return

    def _await(self, line: Any, request: _Request) -> None:
        line.append(request)
        self._running = request
        try:
            self._serve()
            self._running = None
            self.wait_until(lambda: request.done)
        finally:
            if not request.done:
                line.remove(request)
                self._put_back(request.elements if line is self._readers else [])
                self._serve()
        if request.failure is not None:
            raise request.failure

    def put(self, elements: Any) -> None:
        with self.changed:
            if self.closed:
                raise Fault("the queue is closed", running=CancelledError)
            self._await(self._writers, _Request(collections.deque(elements)))

    def take(self, count: int, at_least: int) -> list[Element]:
        """`count` elements, or as few as `at_least` once the queue is closed."""
        with self.changed:
            self._await(self._readers, request := _Request([], count, min(at_least, count)))
        return request.elements

    def close(self, cancel_pending: bool) -> None:
        with self.changed:
            self.closed = True
            while cancel_pending and self._writers:
                self._finish(self._writers, Fault("the queue was closed while this waited", running=CancelledError))
            self._serve()

    def stacked(self, elements: list[Element]) -> list[X]:
        """Each component as a batch, padded to the largest size along each axis."""
        batches = []
        for number, (dtype, dims) in enumerate(zip(self.types, self.dims)):
            parts = [element[number] for element in elements]
            if parts and shapes.is_known(dims):
                batches.append(np.stack(parts))
                continue
            sizes = [max((x.shape[axis] for x in parts), default=size or 0) for axis, size in enumerate(dims)]
            batch: X = np.full((len(parts), *sizes), b"" if dtype is dtypes.string else 0, dtype.numpy)
            for row, part in enumerate(parts):
                batch[(row, *map(slice, part.shape))] = part
            batches.append(batch)
        return batches


class _ShuffleQueue(Queue):
    def __init__(self, *layout: Any, reserve: int, seed: int, seed2: int) -> None:
        super().__init__(*layout)
        if not 0 <= reserve < self.capacity:
            raise Fault(f"min_after_dequeue must be from 0 to below the capacity {self.capacity}, but is {reserve}")
        self.items, self.reserve = [], reserve
        self._words = self._stream(*((seed, seed2) if seed or seed2 else (secrets.randbits(64), 0)))

    @staticmethod
    def _stream(seed: int, seed2: int) -> Iterator[int]:
        key = np.array(seed % 2**64, np.uint64)
        for first in itertools.count(0, RESERVED_PER_VALUE):
            counter = np.array([first, seed2 % 2**64], np.uint64)
            yield from random_words(key, counter, 4 * RESERVED_PER_VALUE, False).tolist()

    def _pop(self) -> Element:
        place = next(self._words) % len(self.items)
        self.items[place], self.items[-1] = self.items[-1], self.items[place]
        return self.items.pop()

    def _put_back(self, elements: list[Element]) -> None:
        self.items += elements


class _PriorityQueue(Queue):
    def __init__(self, types: Sequence[Any], dims: Sequence[Any], capacity: int) -> None:
        super().__init__((dtypes.int64, *types), ((), *dims) if dims or not types else (), capacity)
        self.items, self._arrivals = [], itertools.count()

    def check(self, components: Element, leading: int) -> None:
        super().check(components, leading)
        need_rank(components[0], leading, "the priority")

    def _push(self, element: Element) -> None:
        heapq.heappush(self.items, (int(element[0]), next(self._arrivals), element))

    def _pop(self) -> Element:
        return heapq.heappop(self.items)[2]

    def _put_back(self, elements: list[Element]) -> None:
        for element in elements:
            self._push(element)

    def _ready(self, wanted: int) -> bool:
        return len(self.items) >= min(wanted, self.capacity)  # so that a batch comes out sorted


def queue_of(handle: X) -> Queue:
    if not isinstance(handle, Queue):
        raise Fault("the resource is not a queue")
    return handle


def _full_shapes(given: Sequence[Any]) -> Sequence[Any]:
    if not all(map(shapes.is_known, given)):
        raise Fault(f"the shapes {list(given)} must be fully known", "use a PaddingFIFOQueue")
    return given


def _maker(name: str, **attrs: Any) -> Any:
    attrs |= {"container": "", "shared_name": ""}
    return op(name, "-> handle: resource", scalar_shape, component_types=dtypes.ANY, attrs=attrs, **READS)


@_maker("FIFOQueueV2")
def _fifo(*, component_types: Any, shapes: Any = (), capacity: int = -1, **_: str) -> Queue:
    return Queue(component_types, _full_shapes(shapes), capacity)


@_maker("PaddingFIFOQueueV2")
def _padding(*, component_types: Any, shapes: Any = (), capacity: int = -1, **_: str) -> Queue:
    if None in shapes or not shapes:
        raise Fault("the rank of every component must be known")
    return Queue(component_types, shapes, capacity)


@_maker("PriorityQueueV2")
def _priority(*, component_types: Any = (), shapes: Any, capacity: int = -1, **_: str) -> Queue:
    return _PriorityQueue(component_types, _full_shapes(shapes), capacity)


@_maker("RandomShuffleQueueV2")
def _shuffling(
    *,
    component_types: Any,
    shapes: Any = (),
    capacity: int = -1,
    min_after_dequeue: int = 0,
    seed: int = 0,
    seed2: int = 0,
    **_: str,
) -> Queue:
    layout = component_types, _full_shapes(shapes), capacity
    return _ShuffleQueue(*layout, reserve=min_after_dequeue, seed=seed, seed2=seed2)


def no_results(*_: X, **__: Any) -> None:
    """The rule of an op that has no outputs, and whose resource checks its inputs."""


@op("QueueEnqueueV2", "handle: resource, components: *Tcomponents ->", no_results, **CHANGES)
def _enqueue(handle: X, components: Element, *, timeout_ms: int = -1) -> None:
    queue_of(handle).check(components, 0)
    handle.put([components])


@op("QueueEnqueueManyV2", "handle: resource, components: *Tcomponents ->", no_results, **CHANGES)
def _enqueue_many(handle: X, components: Element, *, timeout_ms: int = -1) -> None:
    queue_of(handle).check(components, 1)
    if len({x.shape[:1] for x in components} | {()}) != 2 or not all(x.shape for x in components):
        raise Fault(f"the components must share a first axis, but have the shapes {[x.shape for x in components]}")
    handle.put([x[row, ...] for x in components] for row in range(len(components[0])))


def _components_shape(handle: X, *count: X, component_types: Any, timeout_ms: int) -> list[None]:
    for n in count:
        need_rank(n, 0, "n")
    return [None] * len(component_types)


_TAKES = " -> components: *component_types"


@op("QueueDequeueV2", f"handle: resource{_TAKES}", _components_shape, **CHANGES)
def _dequeue(handle: X, *, component_types: Any, timeout_ms: int = -1) -> Element:
    queue_of(handle).check_types(component_types)
    return handle.take(1, 1)[0]


def _batch(handle: X, types: Any, count: int, at_least: int) -> Element:
    queue_of(handle).check_types(types)
    if count < 0 or not handle.dims:
        raise Fault(f"n is {count}" if count < 0 else "a queue gives batches only if it was made with shapes")
    return handle.stacked(handle.take(count, at_least))


@op("QueueDequeueManyV2", f"handle: resource, n: int32{_TAKES}", _components_shape, **CHANGES)
def _dequeue_many(handle: X, n: X, *, component_types: Any, timeout_ms: int = -1) -> Element:
    return _batch(handle, component_types, int(n), int(n))


@op("QueueDequeueUpToV2", f"handle: resource, n: int32{_TAKES}", _components_shape, **CHANGES)
def _dequeue_up_to(handle: X, n: X, *, component_types: Any, timeout_ms: int = -1) -> Element:
    return _batch(handle, component_types, int(n), 1)


@op("QueueCloseV2", "handle: resource ->", no_results, **CHANGES)
def _close(handle: X, *, cancel_pending_enqueues: bool = False) -> None:
    queue_of(handle).close(cancel_pending_enqueues)


@op("QueueIsClosedV2", "handle: resource -> is_closed: bool", scalar_shape, **READS)
def _is_closed(handle: X) -> bool:
    return queue_of(handle).closed


@op("QueueSizeV2", "handle: resource -> size: int32", scalar_shape, **READS)
def _size(handle: X) -> int:
    return len(queue_of(handle).items)
