"""What the handles of datasets and iterators hold, and the base of every stage of a running pipeline."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace.core.errors import Fault, OpError, ResourceExhaustedError
from headrace.core.tensor import Handle
from headrace.data.runs import LONGEST, Element, Rows, Run, fitting

INFINITE, UNKNOWN, AUTOTUNE = -1, -2, -1
FAILURES = (Fault, OpError)  # after one of these a pipeline can go on with its next element


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Tuning(NamedTuple):
    """What a pipeline's options allow, none of which changes the elements; and what one pass has for itself."""

    vectorise: bool = True
    threads: int = 0  # for each parallel stage; 0 is one for each core
    background: bool = True
    ram: int = 0  # bytes for the elements that AUTOTUNE stages hold ahead; 0 is a quarter of the memory
    holders: Any = None  # the stages that share those
    streams: Any = None  # its own copy of each seeded stream of random numbers that its functions draw from


class Reader:
    """One stage of one pass over a dataset.

    A stage may produce a long run only where nothing can tell that the later elements were made early. Work with
    effects is done one element at a time. A failure stands for one element, and the stage goes on after it.
    """

    saved: tuple[str, ...] = ()  # the attributes that make up its position
    held: Run = None  # what was produced and has not been read, from `at` on
    at = 0
    _seen_end = False  # by `peek`. Asking for the end twice at every stage would take exponential time.

    def produce(self) -> Run:
        """The next run, which may be empty; None at the end and ever after."""
        raise NotImplementedError

    def settle(self) -> None:
        """Finishes work in the background, so that the position holds still."""

    def expect_batches(self, size: int) -> None:
        """Learns that its elements will be stacked, so many at a time."""

    def waiting(self) -> int:
        """How many elements can be read without producing more."""
        return 0 if self.held is None else len(self.held) - self.at

    def peek(self) -> int:
        """Like `waiting`, but produces until there are some. It is 0 only at the end."""
        if self.held is None:
            self.held = self.read(2**62)
            self._seen_end = self.held is None
        return self.waiting()

    def read(self, limit: int = LONGEST) -> Run:
        """From one to `limit` elements, or None at the end."""
        run, start = self.held, self.at
        if run is None:
            while not (run := None if self._seen_end else self.produce()):
                if run is None:
                    return None
        if start + limit < len(run):
            self.held, self.at = run, start + limit
            return run[start : start + limit]
        self.held, self.at = None, 0
        return run[start:] if start else run

    def next(self) -> Element | None:
        run, at = self.held, self.at
        if run is None:
            while not (run := None if self._seen_end else self.produce()):
                if run is None:
                    return None
        self.held, self.at = (run, at + 1) if at + 1 < len(run) else (None, 0)
        return run[at]


class Source(Handle):
    """A dataset: a way to start a pass over its elements."""

    recipe: tuple[Any, ...] = ()  # the op that made it, with its inputs and attributes
    depth = 0  # how many stages lie below it, along the longest way
    stored: Run = None  # all of the elements, if they are in memory
    epochs: tuple[Any, ...] = ()  # the supplies of seeds for each pass, of this dataset and those it is made from

    def __init__(self, start: Callable[[Tuning], Reader], cardinality: int = UNKNOWN) -> None:
        self.open, self.cardinality = start, cardinality

    @property
    def seeds(self) -> list[Any]:
        """Where every supply of seeds stands."""
        return [epochs.state for epochs in self.epochs]

    @seeds.setter
    def seeds(self, states: list[Any]) -> None:
        for epochs, state in zip(self.epochs, states, strict=True):
            epochs.state = state


class Stored(Reader):
    saved = ("position",)

    def __init__(self, run: Run) -> None:
        self._run, self.position = run, 0
        self._step = fitting(run.row_bytes) if type(run) is Rows else LONGEST

    def produce(self) -> Run:
        start, self.position = self.position, self.position + self._step
        return self._run[start : self.position] if start < len(self._run) else None


def in_memory(run: Run) -> Source:
    source = Source(lambda _: Stored(run), len(run))
    source.stored = run
    return source


class Streamed(Reader):
    """Reads a generator of runs and failures. Its position is a count, which it reaches again by reading."""

    saved = ("count",)

    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self.count, self._seen = items, 0, 0

    def produce(self) -> Run:
        item = next(self._items, None)
        if item is None:
            return None
        failed = isinstance(item, Exception)
        known = self.count - self._seen  # more than 0 only after a restore
        self._seen += 1 if failed else len(item)
        self.count = max(self.count, self._seen)
        if known:
            return [] if failed else item[known:]
        if failed:
            raise item
        return item


def outcome(work: Callable[..., Any], *args: Any) -> Any:
    """What `work` returns, or the failure that it raises."""
    try:
        return work(*args)
    except FAILURES as failure:
        return failure


def outcomes(reader: Reader) -> Iterator[Any]:
    """A reader's runs and failures."""
    while (item := outcome(reader.read)) is not None:
        yield item


class Nested(Reader):
    """A pass over the dataset that `make` gives for an element. Until it is started it is empty."""

    saved = ("inner",)
    element: Element | None = None
    inner: Any = None

    def __init__(self, make: Callable[[Element], Source], tuning: Tuning) -> None:
        self._make, self._tuning = make, tuning

    def start(self, element: Element, seeds: list[Any] | None = None) -> None:
        self.source = self._make(element)
        if seeds is not None:
            self.source.seeds = seeds
        self.element, self.first_seeds = element, self.source.seeds
        self.inner = self.source.open(self._tuning)

    def produce(self) -> Run:
        run = None if self.inner is None else self.inner.read()
        if run is None:
            self.element = self.inner = None
        return run


class Cursor(Handle):
    """An iterator's position, which threads may share."""

    def __init__(self, source: Source, tuning: Tuning) -> None:
        self.new_root = lambda: Nested(lambda _: source, tuning._replace(holders=weakref.WeakSet(), streams={}))
        self.root, self.lock = self.new_root(), threading.Lock()
        self.root.start(())

    def next(self) -> Element | None:
        with self.lock:
            try:
                return self.root.inner.next()
            except MemoryError as error:
                raise Fault(f"out of memory: {error}", running=ResourceExhaustedError) from None
