"""Applying a traced function to elements: to whole runs where that is equivalent, and else on threads."""

import contextlib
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
from headrace.data.vectorise import forms_of, vectorised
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
    _chosen: Any = None, None  # the input's current run, and the function for the whole of it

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
        call = bound(f, captured)
        self._apply: Callable[[Element], Run] = (
            (lambda element: [element] if call(element)[0] else []) if filters else (lambda element: [call(element)])
        )

    def expect_batches(self, size: int) -> None:
        if not self._filters and any(op.type == "ResizeBilinear" for op in self._function.operations):
            self._slabs = Slabs(size)

    def _next_call(self) -> Callable[[Element], Run]:
        return self._apply if self._slabs is None else self._slabs.placed(self._apply)

    def _in_bulk(self) -> Run:
        if self.inner.peek() < _WORTH_VECTORISING:
            return None
        if self._chosen[0] is not self.inner.held:
            forms = forms_of(self.inner.held)
            self._chosen = self.inner.held, forms and vectorised(self._function, forms)
        if not (function := self._chosen[1]):
            return None
        rows = self.inner.read(function.longest)
        self._chosen = self._chosen if self.inner.held else (None, None)
        results = outcome(function, rows, self._captured)
        if isinstance(results, Exception):
            self.singly = rows
            return []
        return select(rows, np.flatnonzero(results.columns[0])) if self._filters else results

    def _submit(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._pool = self._pool or ThreadPoolExecutor(self._workers, "headrace-map", threads.work_alone)
        depth = self._depth()
        while len(self.pending) < depth and (element := outcome(self.inner.next)) is not None:
            failed = isinstance(element, Exception)
            self.pending.append(element if failed else self._pool.submit(outcome, self._next_call(), element))

    def _wait_for_several(self) -> None:
        """Waking for each element would take a core, and the GIL, from the workers too often."""
        first, later = self.pending[0], self.pending[(len(self.pending) - 1) // 2]
        if hasattr(first, "result") and hasattr(later, "result") and not first.done():
            with contextlib.suppress(TimeoutError):
                later.exception(_LONGEST_DELAY)

    def produce(self) -> Run:
        if self.singly:
            element, self.singly = self.singly[0], self.singly[1:]
            return self._apply(element)
        if self._watch.slow:
            self._watch.need_same_process()
            self._submit()
        if self.pending:
            self._wait_for_several()
            item = _finished(self.pending.pop(0))
            if isinstance(item, Exception):
                raise item
            self._depth.note(item)
            return item
        if self._vectorise and (run := self._in_bulk()) is not None:
            return run
        if (element := self.inner.next()) is None:
            return None
        if self._workers == 1:
            return self._next_call()(element)
        run = self._watch.timed(self._next_call(), element)
        if self._watch.slow:
            self._depth.note(run)
        return run

    def settle(self) -> None:
        self.pending = [_finished(item) for item in self.pending]


def _finished(item: Any) -> Any:
    return item.result() if hasattr(item, "result") else item
