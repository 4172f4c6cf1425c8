"""Random numbers and shuffled orders, the same as TensorFlow's for the same seeds."""

import os
import threading
from typing import Any

import numpy as np

from headrace.compiler.primitives import philox_blocks
from headrace.data.reader import Reader
from headrace.data.runs import LONGEST, Rows, Run, fitting


def _words(seeds: list[int], start: int, count: int) -> Any:
    """A stretch of the stream of 32-bit numbers for two seeds."""
    low = np.arange(start // 4, (start + count + 3) // 4, dtype=np.uint64)
    blocks = philox_blocks(seeds[0] % 2**64, low, np.full(len(low), seeds[1] % 2**64, np.uint64))
    return blocks.ravel()[start % 4 :][:count].astype(np.int64)


class Epochs:
    """Hands out the seeds for each pass over a dataset."""

    def __init__(self, seed: int, seed2: int, renewed: bool) -> None:
        seeds = [seed, seed2] if seed or seed2 else [int.from_bytes(os.urandom(8)) for _ in range(2)]
        self.state, self._renewed, self._lock = [*seeds, 0], renewed, threading.Lock()

    def next(self) -> list[int]:
        with self._lock:
            *seeds, passes = self.state
            self.state = [*seeds, passes + 1]
        return _words(seeds, 2 * passes, 2).tolist() if self._renewed else seeds


class Random(Reader):
    saved = ("seeds", "position")

    def __init__(self, seeds: list[int]) -> None:
        self.seeds, self.position = seeds, 0

    def produce(self) -> Run:
        count = min(max(self.position, LONGEST), 16 * LONGEST)
        self.position += count
        return Rows([_words(self.seeds, self.position - count, count)])


class _Indices:
    """Holds rows of one set of columns, by their indices alone. Like the other pools, it gives tickets for them."""

    columns: Any = None

    def accepts(self, run: Run) -> bool:
        return type(run) is Rows and (self.columns is None or run.columns is self.columns)

    def put(self, run: Run) -> list[Any]:
        self.columns = run.columns
        return run.indices().tolist()

    def get(self, tickets: list[Any]) -> Run:
        return Rows(self.columns, np.array(tickets, np.int64))

    take = get


class _Copies(_Indices):
    """Holds copies of rows that all have the same shapes."""

    def __init__(self, like: Rows) -> None:
        self.columns, self._shapes, self._free = [column[:0] for column in like.columns], like.shapes, list[int]()

    def accepts(self, run: Run) -> bool:
        return type(run) is Rows and run.shapes == self._shapes

    def put(self, run: Run) -> list[Any]:
        if len(run) > len(self._free):
            room = len(self.columns[0])
            added = max(len(run), room // 2)
            self.columns = [np.concatenate([x, np.empty((added, *x.shape[1:]), x.dtype)]) for x in self.columns]
            self._free += range(room, room + added)
        tickets = self._free[-len(run) :]
        del self._free[-len(run) :]
        places = np.array(tickets)
        for column, array in zip(self.columns, run.arrays()):
            column[places] = array
        return tickets

    def take(self, tickets: list[Any]) -> Run:
        self._free += tickets
        return Rows(self.get(tickets).arrays())


class _Elements:
    """Holds any elements, each of which is its own ticket."""

    def accepts(self, run: Run) -> bool:
        return True

    def put(self, run: Run) -> list[Any]:
        return list(run)

    get = take = put


class Shuffle(Reader):
    """Each element is drawn from a queue of the next `capacity`, whose oldest then takes its place."""

    saved = ("inner", "words", "buffer", "ended")

    def __init__(self, inner: Reader, capacity: int, seeds: list[int]) -> None:
        self.inner, self._capacity, self.words, self.ended = inner, capacity, Random(seeds), False
        self._pool: Any = _Indices()
        self._queue: list[Any] = []
        self._start = 0

    @property
    def buffer(self) -> Run:
        return self._pool.get(self._queue[self._start :]) if self._start < len(self._queue) else []

    @buffer.setter
    def buffer(self, run: Run) -> None:
        if run:
            self._add(run)

    def _add(self, run: Run) -> None:
        if type(run) is list and len(run) == 1 and isinstance(self._pool, _Indices) and self._pool.columns is not None:
            if tuple([x.shape for x in run[0]]) == Rows(self._pool.columns).shapes:  # a straggler among rows
                run = Rows([x[None] for x in run[0]])
        if not self._pool.accepts(run):
            held = self.buffer
            alike = type(run) is Rows and (not held or held.shapes == run.shapes)
            self._pool = _Copies(run) if alike else _Elements()
            self._queue, self._start = self._pool.put(held) if held else [], 0
        self._queue += self._pool.put(run)

    def produce(self) -> Run:
        while not self.ended and len(self._queue) - self._start < self._capacity:
            if (run := self.inner.read()) is None:
                self.ended = True
            else:
                self._add(run)
        queue, start = self._queue, self._start
        held = len(queue) - start
        if not held:
            return None
        count = min(held if self.ended else held - self._capacity + 1, self.words.peek())
        longest = LONGEST if type(self._pool) is _Elements else fitting(Rows(self._pool.columns).row_bytes)
        count = min(count, longest)
        if count == 1:
            places = [start + int(self.words.read(1)[0][0]) % min(held, self._capacity)]
        else:
            steps, (words,) = np.arange(count), self.words.read(count).arrays()
            places = (start + steps + words % np.minimum(held - steps, self._capacity)).tolist()
        drawn = []
        for oldest, place in enumerate(places, start):
            drawn.append(queue[place])
            queue[place] = queue[oldest]
        self._start += count
        queue[start : self._start] = [None] * count
        if 2 * self._start > len(queue):
            del queue[: self._start]
            self._start = 0
        return self._pool.take(drawn)
