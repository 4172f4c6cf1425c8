"""Iterators that keep their position from one run of a session to the next."""

from typing import Any

from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.tensor import EagerTensor
from headrace.v1 import graphs
from headrace.v1.sessions import Slot
from headrace.v1.variables import after


class SessionIterator:
    """A position in a dataset. Each session has its own."""

    def __init__(self, dataset: Any) -> None:
        start = len(state.graph.operations)
        fresh = iter(dataset)
        self._slot: Any = EagerTensor(Slot(), dtypes.resource)
        vars(self._slot)["_per_session"] = True
        self._iterator, self.element_spec = type(fresh)(self._slot, dataset.element_spec), dataset.element_spec
        self.initializer = after([op for op in state.graph.operations[start:] if op.has_effects], "MakeIterator")
        self.initializer.fills = self._slot, fresh._handle

    def get_next(self, name: str | None = None) -> Any:
        """Tensors that take the next element in each run that needs them."""
        return self._iterator.get_next()


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> SessionIterator:
    """An iterator that starts whenever its `initializer` is run."""
    if not graphs.building():
        raise RuntimeError("An initializable iterator needs a graph and a session; use iter(dataset)")
    return SessionIterator(dataset)


def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that starts by itself, once in each session."""
    if not graphs.building():
        return iter(dataset)
    iterator = SessionIterator(dataset)
    iterator._slot._starter = iterator.initializer
    return iterator
