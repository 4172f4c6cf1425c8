"""What a dataset's variant tensor holds, and the generators that produce its elements."""

import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.compiler.primitives import philox_blocks
from headrace.core.errors import FailedPreconditionError, Fault
from headrace.core.tensor import Handle

INFINITE, UNKNOWN, AUTOTUNE = -1, -2, -1
Element = Sequence[Any]  # the arrays of one element, flat
_WORTH_A_THREAD = 300e-6  # seconds for one element; below that, handing it over costs more than it saves
_END: Any = object()


class Source(Handle):
    def __init__(self, elements: Callable[[], Iterator[Element]], cardinality: int = UNKNOWN) -> None:
        self.elements, self.cardinality = elements, cardinality


class Cursor(Handle):
    """An iterator's position, which threads may share."""

    def __init__(self, source: Source) -> None:
        self._elements, self._lock = source.elements(), threading.Lock()

    def next(self) -> Element | None:
        with self._lock:
            return next(self._elements, None)


class Mapped:
    """Unlike a generator, it goes on with the next element after one has failed."""

    def __init__(self, function: Callable[[Any], Element], inner: Iterator[Any]) -> None:
        self._function, self._inner = function, inner

    def __iter__(self) -> "Mapped":
        return self

    def __next__(self) -> Element:
        return self._function(next(self._inner))


def stacked(elements: Sequence[Element]) -> Element:
    try:
        return [
            np.array(column, column[0].dtype) if column[0].dtype != object else np.stack(column)
            for column in zip(*elements)
        ]
    except ValueError:
        found = next(kinds for column in zip(*elements) if len(kinds := list({x.shape: 0 for x in column})) > 1)
        raise Fault(
            f"elements of shapes {found[0]} and {found[1]} cannot be in one batch", "pad or resize them first"
        ) from None


def rows(element: Element) -> Iterator[Element]:
    if len({x.shape[:1] for x in element}) > 1 or any(not x.ndim for x in element):
        raise Fault(f"tensors of shapes {[x.shape for x in element]} have no common first dimension")
    return ([x[row, ...] for x in element] for row in range(len(element[0])))


def batches(elements: Iterator[Element], size: int, drop_remainder: bool) -> Iterator[Element]:
    while len(batch := list(itertools.islice(elements, size))) >= (size if drop_remainder else 1):
        yield stacked(batch)


def repeated(source: Source, count: int) -> Iterator[Element]:
    for _ in itertools.count() if count < 0 else range(count):
        empty = True
        for element in source.elements():
            empty = False
            yield element
        if empty and count < 0:
            return


def random_words(seed: int, seed2: int) -> Iterator[int]:
    """TensorFlow's stream of 32-bit numbers for two seeds."""
    for start in itertools.count(0, 256):
        low = np.arange(start, start + 256, dtype=np.uint64)
        yield from philox_blocks(seed % 2**64, low, np.full(256, seed2 % 2**64, np.uint64)).ravel().tolist()


def shuffled(elements: Iterator[Element], capacity: int, words: Iterator[int]) -> Iterator[Element]:
    """Each element is drawn from a ring of the next `capacity`, whose oldest then takes its place."""
    ring = list(elements if capacity < 0 else itertools.islice(elements, capacity))
    start, held = 0, len(ring)
    while held:
        drawn, oldest = (start + next(words) % held) % len(ring), start % len(ring)
        yield ring[drawn]
        ring[drawn] = ring[oldest]
        ring[oldest] = following = next(elements, _END)
        start, held = start + 1, held - (following is _END)


def cached(source: Source, store: list[list[Element]]) -> Iterator[Element]:
    """`store` gets the elements once a pass has seen them all."""
    if store:
        yield from store[0]
        return
    seen = []
    for element in source.elements():
        seen.append(element)
        yield element
    store.append(seen)


def prefetched(elements: Iterator[Element], depth: int) -> Iterator[Element]:
    """Produces on this thread while that is cheap, and from then on ahead of time, on another."""
    slow = 0
    while slow < 3:
        began = time.perf_counter()
        element = next(elements, _END)
        if element is _END:
            return
        slow = slow + 1 if time.perf_counter() - began > _WORTH_A_THREAD else 0
        yield element
    ready: queue.Queue[Any] = queue.Queue(depth)
    stop, process = threading.Event(), os.getpid()
    threading.Thread(target=_produce, args=(elements, ready, stop), daemon=True, name="headrace-prefetch").start()
    try:
        while os.getpid() == process and (element := ready.get()) is not _END:
            if isinstance(element, BaseException):
                raise element
            yield element
    finally:
        stop.set()
        if os.getpid() == process and ready.full():
            ready.get_nowait()
    if os.getpid() != process:
        raise Fault(
            "a prefetching iterator cannot go on in a forked process",
            "make a new one there",
            running=FailedPreconditionError,
        )


def _produce(elements: Iterator[Element], ready: queue.Queue[Any], stop: threading.Event) -> None:
    element = None
    while not stop.is_set() and element is not _END and not isinstance(element, BaseException):
        try:
            element = next(elements, _END)
        except BaseException as error:
            element = error
        ready.put(element)
