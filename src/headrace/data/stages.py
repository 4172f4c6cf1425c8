"""The stages that count, select, join and group elements."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core.errors import FailedPreconditionError, Fault
from headrace.data.reader import INFINITE, Nested, Reader, Source, Tuning, in_memory, outcome
from headrace.data.runs import LONGEST, Element, Rows, Run, fitting, join, select, stacked

Function = Callable[[Element], Any]


class Range(Reader):
    saved = ("position",)

    def __init__(self, numbers: range, dtype: Any = np.int64) -> None:
        self._numbers, self._dtype, self.position = numbers, dtype, 0

    def produce(self) -> Run:
        part = self._numbers[self.position : self.position + LONGEST]
        self.position += len(part)
        if len(part) <= 1:
            return [[np.array(part[0]).astype(self._dtype)]] if part else None
        return Rows([(part.start + part.step * np.arange(len(part))).astype(self._dtype, copy=False)])


class Slice(Reader):
    """After `skip` elements, every `step`th, up to `limit` of them if that is not negative."""

    saved = ("inner", "skip", "limit")

    def __init__(self, inner: Reader, skip: int = 0, step: int = 1, limit: int = -1) -> None:
        self.inner, self.skip, self._step, self.limit = inner, skip, step, limit

    def produce(self) -> Run:
        if not self.limit or (run := self.inner.read()) is None:
            return None
        kept = run[self.skip :: self._step]
        self.skip += len(kept) * self._step - len(run)
        if self.limit > 0:
            kept = kept[: self.limit]
            self.limit -= len(kept)
        return kept


class Chain(Reader):
    """The datasets that `make` gives for the elements of `outer`, one after another."""

    saved: tuple[str, ...] = ("outer", "current")

    def __init__(self, outer: Reader, make: Callable[[Element], Source], tuning: Tuning, shortcut: Any = None) -> None:
        """`shortcut(outer)` may take many elements and give what their datasets would hold."""
        self.outer, self.current, self._shortcut = outer, Nested(make, tuning), shortcut

    def produce(self) -> Run:
        while (run := self.current.produce()) is None:
            if self._shortcut and (run := self._shortcut(self.outer)):
                break
            if (element := self.outer.next()) is None:
                return None
            self.current.start(element)
        return run


class Repeat(Reader):
    saved = ("current", "left", "fruitless")

    def __init__(self, source: Source, count: int, tuning: Tuning) -> None:
        self.current, self.left, self.fruitless = Nested(lambda _: source, tuning), count, False
        self._only = [source.stored[0]] if source.stored is not None and source.cardinality == 1 else None

    def produce(self) -> Run:
        if self._only is not None and self.left < 0:
            return self._only * LONGEST
        run = self.current.produce()
        if run is None:
            if not self.left or self.fruitless:
                return None
            self.left, self.fruitless = self.left - 1, self.left < 0
            self.current.start(())
            return []
        self.fruitless = False
        return run


class Interleave(Reader):
    saved = ("outer", "slots", "turn", "taken", "outer_ended")

    def __init__(self, outer: Reader, make: Function, cycle: int, block: int, tuning: Tuning) -> None:
        self.outer, self.slots, self._block = outer, [Nested(make, tuning) for _ in range(cycle)], block
        self.turn, self.taken, self.outer_ended = 0, 0, False

    def _whole_rounds(self) -> Run:
        """As many rounds as all the open datasets have elements waiting for."""
        slots = [slot for slot in self.slots if slot.inner is not None or not self.outer_ended]
        rounds = min([slot.waiting() for slot in slots], default=0) // self._block
        if rounds < 2:
            return None
        count = rounds * self._block
        order = np.arange(len(slots) * count).reshape(len(slots), rounds, self._block).transpose(1, 0, 2)
        return select(join([slot.read(count) for slot in slots]), order.ravel())

    def produce(self) -> Run:
        if self.turn == self.taken == 0 and (run := self._whole_rounds()):
            return run
        slot = self.slots[self.turn]
        if slot.inner is None and not self.outer_ended:
            if (element := self.outer.next()) is not None:
                slot.start(element)
            self.outer_ended = element is None
        run = slot.read(self._block - self.taken)
        self.taken += len(run or ())
        if run is None or self.taken == self._block:
            self.turn, self.taken = (self.turn + 1) % len(self.slots), 0
        if run is None and not (self.outer_ended and all(slot.inner is None for slot in self.slots)):
            return []
        return run


class Choose(Reader):
    """Each element comes from the input that the next element of `selector` names."""

    saved = ("selector", "inputs", "ended")

    def __init__(self, selector: Reader, inputs: list[Reader], stop_on_empty: bool) -> None:
        self.selector, self.inputs, self._stop_on_empty = selector, inputs, stop_on_empty
        self.ended = [False] * len(inputs)

    def produce(self) -> Run:
        if (any if self._stop_on_empty else all)(self.ended) or (choice := self.selector.next()) is None:
            return None
        index = int(choice[0])
        if not 0 <= index < len(self.inputs):
            raise Fault(f"the choice {index} is not one of the {len(self.inputs)} datasets")
        run = self.inputs[index].read(1)
        self.ended[index] = run is None
        return run or []


class Zip(Reader):
    saved = ("inputs",)

    def __init__(self, inputs: list[Reader]) -> None:
        self.inputs = inputs

    def produce(self) -> Run:
        counts: list[Any] = []
        for reader in self.inputs:
            if (count := reader.waiting() or outcome(reader.peek)) == 0:
                return None
            counts.append(count)
        failures: list[Any] = [count for count in counts if type(count) is not int]
        if failures:  # the others lose an element too, and so stay in step
            for reader in self.inputs:
                if reader.waiting():
                    reader.next()
            raise failures[0]
        if all(type(reader.held) is Rows for reader in self.inputs):
            count = min(*counts, fitting(sum([reader.held.row_bytes for reader in self.inputs])))
            return Rows([column for reader in self.inputs for column in reader.read(count).arrays()])
        count = min(counts)
        return [[*itertools.chain(*parts)] for parts in zip(*[reader.read(count) for reader in self.inputs])]


class Batch(Reader):
    """Takes `sizes` in turn. `combine` makes one element of a run; without it they are stacked."""

    saved = ("inner", "turn")

    def __init__(self, inner: Reader, sizes: Sequence[int], drop: bool, combine: Function | None = None) -> None:
        self.inner, self._sizes, self._drop, self._combine, self.turn = inner, sizes, drop, combine, 0
        self._last: Run = None
        if combine is None and len(sizes) == 1 and sizes[0]:
            inner.expect_batches(sizes[0])

    def _many(self, size: int) -> Run:
        """Several batches at once, where the rows for them are waiting."""
        count, rows = self.inner.peek() // size, self.inner.held
        if count < 2 or type(rows) is not Rows:
            return None
        count = min(count, fitting(size * rows.row_bytes))
        return Rows([x.reshape(count, size, *x.shape[1:]) for x in self.inner.read(count * size).arrays()])

    def _of_nothing(self) -> Run:
        rows = self.inner.held if self._last is None and self.inner.peek() else self._last
        return rows and [[x[:0] for x in stacked(rows[:1])]]

    def produce(self) -> Run:
        size, self.turn = self._sizes[self.turn], (self.turn + 1) % len(self._sizes)
        if not size:
            return self._of_nothing()
        if self._combine is None and len(self._sizes) == 1 and (batches := self._many(size)):
            return batches
        parts, missing = [], size
        while missing and (run := self.inner.read(missing)) is not None:
            parts.append(run)
            missing -= len(run)
        if not parts or (missing and self._drop):
            self._last = None
            return None
        self._last = parts[-1] if 0 in self._sizes else None
        return [(self._combine or stacked)(join(parts))]


class Expand(Reader):
    """The run that `expand` makes of each element; it gives None to end the dataset."""

    saved: tuple[str, ...] = ("inner", "ended")

    def __init__(self, inner: Reader, expand: Function) -> None:
        self.inner, self._expand, self.ended = inner, expand, False

    def produce(self) -> Run:
        element = None if self.ended else self.inner.next()
        run = None if element is None else self._expand(element)
        self.ended = run is None
        return run


class Scan(Reader):
    saved = ("inner", "state")

    def __init__(self, inner: Reader, state: Element, step: Function) -> None:
        self.inner, self.state, self._step = inner, state, step

    def produce(self) -> Run:
        if (element := self.inner.next()) is None:
            return None
        results = self._step([*self.state, *element])
        self.state = results[: len(self.state)]
        return [results[len(self.state) :]]


class Window(Reader):
    """Each leaf of the elements, which has `widths` arrays, becomes a dataset of its own."""

    saved = ("inner", "buffer", "owed")

    def __init__(self, inner: Reader, size: int, shift: int, stride: int, drop: bool, widths: Sequence[int]) -> None:
        self.inner, self._span, self._shift, self._stride = inner, (size - 1) * stride + 1, shift, stride
        self._drop, self._bounds = drop, list(itertools.pairwise(itertools.accumulate(widths, initial=0)))
        self.buffer: Run = []
        self.owed = 0  # elements between two windows that are still to be passed over

    def stacked(self, leaves: Sequence[int]) -> Run:
        """Many whole windows of these leaves, each as one batch, where the rows for them are waiting."""
        while self.owed and (passed := self.inner.read(self.owed)):
            self.owed -= len(passed)
        count = (len(self.buffer) + self.inner.peek() - self._span) // self._shift + 1
        held, buffer = self.inner.held, self.buffer
        if count < 2 or type(held) is not Rows or (buffer and getattr(buffer, "shapes", None) != held.shapes):
            return None
        count = min(count, fitting(held.row_bytes * len(range(0, self._span, self._stride))))
        rows = self.inner.read((count - 1) * self._shift + self._span - len(buffer))
        rows, used = join([buffer, rows]) if buffer else rows, count * self._shift
        self.owed, self.buffer = max(used - len(rows), 0), rows[used:]
        places = rows.indices()[np.arange(0, used, self._shift)[:, None] + np.arange(0, self._span, self._stride)]
        return Rows([x.take(places, 0) for leaf in leaves for x in rows.columns[slice(*self._bounds[leaf])]])

    def produce(self) -> Run:
        while missing := self._span - len(self.buffer):
            if (run := self.inner.read(self.owed or missing)) is None:
                break
            if self.owed:
                self.owed -= len(run)
            else:
                self.buffer = join([self.buffer, run]) if self.buffer else run
        if not self.buffer or (missing and self._drop):
            return None
        window = self.buffer[:: self._stride]
        self.owed, self.buffer = max(self._shift - len(self.buffer), 0), self.buffer[self._shift :]
        if type(window) is Rows:
            return [[in_memory(Rows(window.columns[a:b], window.index)) for a, b in self._bounds]]
        return [[in_memory([element[a:b] for element in window]) for a, b in self._bounds]]


class Groups(Reader):
    """Pairs of a key and a dataset of its elements: each as it fills, and the rest by key at the end."""

    saved = ("inner", "groups")

    def __init__(self, inner: Reader, key_of: Function, size_of: Function) -> None:
        self.inner, self._key_of, self._size_of = inner, key_of, size_of
        self.groups: dict[int, Any] = {}  # the size at which each is full, and its elements

    def produce(self) -> Run:
        element = self.inner.next()
        if element is not None:
            key = int(self._key_of(element)[0])
            if key not in self.groups:
                if (size := int(self._size_of([np.array(key, np.int64)])[0])) <= 0:
                    raise Fault(f"the window size must be positive, not {size}")
                self.groups[key] = size, []
            size, members = self.groups[key]
            members.append(element)
            if len(members) < size:
                return []
        elif self.groups:
            key = min(self.groups)
        else:
            return None
        return [[np.array(key, np.int64), in_memory(self.groups.pop(key)[1])]]


class Reduced(Reader):
    """The state that each key's elements fold into, in the order of the keys."""

    saved = ("inner", "states")

    def __init__(self, inner: Reader, key_of: Function, first: Function, step: Function) -> None:
        self.inner, self._key_of, self._first, self._step = inner, key_of, first, step
        self.states: dict[int, Element] = {}

    def produce(self) -> Run:
        while (element := self.inner.next()) is not None:
            (key,) = self._key_of(element)
            state = self.states[int(key)] if int(key) in self.states else self._first([key])
            self.states[int(key)] = self._step([*state, *element])
        return [self.states.pop(key) for key in sorted(self.states)] or None


class Unique(Reader):
    saved = ("inner", "values")

    def __init__(self, inner: Reader) -> None:
        self.inner, self._seen = inner, dict[Any, Any]()

    @property
    def values(self) -> list[Any]:
        return list(self._seen.values())

    @values.setter
    def values(self, values: list[Any]) -> None:
        self._seen = {(x.shape, *x.ravel().tolist()): x for x in values}

    def produce(self) -> Run:
        if (run := self.inner.read()) is None:
            return None
        fresh = []
        for at, (x,) in enumerate(run):
            if (key := (x.shape, *x.ravel().tolist())) not in self._seen:
                self._seen[key] = x.copy()
                fresh.append(at)
        return select(run, fresh)


class IgnoreErrors(Reader):
    saved = ("inner",)

    def __init__(self, inner: Reader, log: bool) -> None:
        self.inner, self._log = inner, log

    def produce(self) -> Run:
        item = outcome(self.inner.read)
        if not isinstance(item, Exception):
            return item
        if self._log:
            print(f"Skipped an element: {item.problem if isinstance(item, Fault) else item}", file=sys.stderr)
        return []


class Counted(Reader):
    """Fails unless there are `expected` elements."""

    saved = ("inner", "count")

    def __init__(self, inner: Reader, expected: int) -> None:
        self.inner, self._expected, self.count = inner, expected, 0

    def produce(self) -> Run:
        left = LONGEST if self._expected == INFINITE else self._expected - self.count
        run = self.inner.read(max(left, 1)) if left >= 0 else None
        if left >= 0 and (run is None) != (left == 0):
            found = self.count if run is None else "more"
            wanted = "endless" if self._expected == INFINITE else self._expected
            self._expected, self.count = 0, 1  # which ends the pass
            raise Fault(f"the dataset should have {wanted} elements, but has {found}", running=FailedPreconditionError)
        self.count += len(run or ())
        return run
