"""Applying a traced function to elements: to whole runs where that is equivalent, and else on threads."""

import collections
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.graph import Subgraph
from headrace.core.storage import VariableStorage
from headrace.data.background import Depth, Stopwatch
from headrace.data.reader import Reader, Tuning, outcome
from headrace.data.resizing import pipeline_executor
from headrace.data.runs import Element, Run, select
from headrace.data.slabs import Slabs
from headrace.data.staging import Stages, stages_of
from headrace.data.vectorise import Vectorised, forms_of
from headrace.ops.random import new_stream
from headrace.runtime import threads

_WORTH_VECTORISING = 16  # elements
_LONGEST_DELAY = 0.005  # seconds for which a finished element may wait for others


def bound(function: Subgraph, captured: list[Any]) -> Callable[[Element], list[Any]]:
    """A traced function from an element's arrays to its results."""
    run = pipeline_executor(function)
    return lambda element: run([*element, *captured])


def _own(captured: Any, streams: Any) -> Any:
    """As in TensorFlow, a seeded random op gives each iterator the same sequence."""
    if streams is None or type(captured) is not VariableStorage or not (seeds := getattr(captured, "seeds", None)):
        return captured
    return streams.setdefault(captured, new_stream(*seeds)._value)


class Map(Reader):
    """The results of a function, or with `filters` the elements for which it gives True."""

    saved = ("inner", "pending", "singly")
    _pool: Any = None
    _slabs: Slabs | None = None
    _chosen: Any = None, None  # the input's current run, and the function's stages for it

    def __init__(
        self,
        inner: Reader,
        f: Subgraph,
        captured: list[Any],
        tuning: Tuning,
        workers: int = 1,
        tuned: bool = False,
        filters: bool = False,
    ) -> None:
        captured = [_own(x, tuning.streams) for x in captured]
        self.inner, self._function, self._captured, self._filters = inner, f, captured, filters
        self._vectorise, self._watch = tuning.vectorise, Stopwatch()
        only_moves_data = all(op.op_def.exact for op in f.operations)  # which more threads would not speed up
        self._workers = 1 if only_moves_data else workers
        self._depth = Depth((8 if tuned else 2) * self._workers, tuning if tuned else None)
        self.pending: list[Any] = []  # futures, runs and failures, in order
        self.singly: Run = None  # rows for which the function failed as a whole
        self._whole = pipeline_executor(f)
        # For the input's next elements, which are still its own: the function to finish with, and what it is passed.
        self._begun: collections.deque[tuple[Any, Element]] = collections.deque()

    def _apply(self, element: Element, function: Any, passed: Element = ()) -> Run:
        results = function([*element, *self._captured, *passed])
        return ([element] if results[0] else []) if self._filters else [results]

    def expect_batches(self, size: int) -> None:
        if not self._filters and any(op.type == "ResizeBilinear" for op in self._function.operations):
            self._slabs = Slabs(size)

    def _stages(self) -> Stages | None:
        """For the input's current run, if that is long enough and none of it has been begun."""
        if self._begun or not self._vectorise or self.inner.peek() < _WORTH_VECTORISING:
            return None
        if self._chosen[0] is not self.inner.held:
            forms = forms_of(self.inner.held)
            self._chosen = self.inner.held, forms and stages_of(self._function, forms)
        return self._chosen[1]

    def _in_bulk(self, function: Vectorised) -> Run:
        rows = self.inner.read(function.longest)
        self._chosen = self._chosen if self.inner.held else (None, None)
        results = outcome(function, rows, self._captured)
        if isinstance(results, Exception):
            self.singly = rows
            return []
        return select(rows, np.flatnonzero(results.columns[0])) if self._filters else results

    def _begin(self, bulk: Vectorised, rest: Subgraph) -> None:
        rows = self.inner.held[self.inner.at : self.inner.at + bulk.longest]
        results = outcome(bulk, rows, self._captured)
        if isinstance(results, Exception):
            self._begun.extend([(self._whole, ())] * len(rows))
        else:
            self._begun.extend(zip([pipeline_executor(rest)] * len(rows), results))

    def _next_call(self, stages: Stages | None) -> Callable[[], Run] | None:
        """Takes an element, and gives the work that is left for it."""
        if stages and stages.rest:
            self._begin(stages.bulk, stages.rest)
        function, passed = self._begun.popleft() if self._begun else (self._whole, ())
        if (element := self.inner.next()) is None:
            return None
        call = functools.partial(self._apply, element, function, passed)
        return call if self._slabs is None else self._slabs.placed(call)

    def _submit(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._pool = self._pool or ThreadPoolExecutor(self._workers, "headrace-map", threads.work_alone)
        depth = self._depth()
        while len(self.pending) < depth and (call := outcome(lambda: self._next_call(self._stages()))) is not None:
            failed = isinstance(call, Exception)
            self.pending.append(call if failed else self._pool.submit(outcome, self._watch.timed, call))

    def _wait_for_several(self) -> None:
        """Waking for each element would take a core, and the GIL, from the workers too often."""
        first, later = self.pending[0], self.pending[(len(self.pending) - 1) // 2]
        if hasattr(first, "result") and hasattr(later, "result") and not first.done():
            with contextlib.suppress(TimeoutError):
                later.exception(_LONGEST_DELAY)

    def produce(self) -> Run:
        if self.singly:
            element, self.singly = self.singly[0], self.singly[1:]
            return self._apply(element, self._whole)
        if self._pool or self._watch.slow:
            self._watch.need_same_process()
        if self._watch.slow:
            self._submit()
        if self.pending:
            self._wait_for_several()
            item = _finished(self.pending.pop(0))
            if isinstance(item, Exception):
                raise item
            self._depth.note(item)
            return item
        if (stages := self._stages()) and not stages.rest:
            return self._in_bulk(stages.bulk)
        if (call := self._next_call(stages)) is None:
            return None
        if self._workers == 1:
            return call()
        run = self._watch.timed(call)
        if self._watch.slow:
            self._depth.note(run)
        return run

    def settle(self) -> None:
        self.pending = [_finished(item) for item in self.pending]


def _finished(item: Any) -> Any:
    return item.result() if hasattr(item, "result") else item
