"""tf.compat.v1.data.Iterator, which keeps its position from one run of a session to the next."""

from typing import Any

import numpy as np

from headrace.core import context, dtypes, errors, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import EagerTensor
from headrace.data import iterators, positions
from headrace.data.elements import typed_outputs
from headrace.data.legacy_structures import Described, spec_from
from headrace.data.ops.session_iterators import Slot
from headrace.data.options import tuning_for
from headrace.v1 import graphs


class Iterator(Described):
    """A position in a dataset. Each session has its own."""

    def __init__(
        self, iterator_resource: Any, initializer: Any, output_types: Any, output_shapes: Any, output_classes: Any
    ) -> None:
        self._iterator_resource, self._initializer = iterator_resource, initializer
        self._reading = iterators.Iterator(iterator_resource, spec_from(output_types, output_shapes, output_classes))

    @staticmethod
    def from_structure(
        output_types: Any, output_shapes: Any = None, shared_name: str | None = None, output_classes: Any = None
    ) -> "Iterator":
        """An iterator that `make_initializer` can point at any dataset of this structure."""
        if shared_name:
            raise NotImplementedError("Sessions do not share iterators, so shared_name cannot be given")
        slot = Slot(typed_outputs(spec_from(output_types, output_shapes, output_classes))["output_types"])
        return Iterator(EagerTensor(slot, dtypes.resource), None, output_types, output_shapes, output_classes)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> "Iterator":
        """Whichever iterator has the `string_handle()` that this tensor holds in a run."""
        attrs = typed_outputs(spec_from(output_types, output_shapes, output_classes))
        resource = raw.IteratorFromStringHandleV2(convert_to_tensor(string_handle, dtypes.string), **attrs)
        return Iterator(resource, None, output_types, output_shapes, output_classes)

    @property
    def element_spec(self) -> Any:
        """The type of an element."""
        return self._reading.element_spec

    @property
    def initializer(self) -> Any:
        """The operation that starts the iterator."""
        if self._initializer is None:
            raise ValueError("This iterator has no initializer of its own; see make_initializer")
        return self._initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        """An operation that starts the iterator at the beginning of `dataset`."""
        nest.assert_same_structure(self.element_spec, dataset.element_spec)
        for own, given in zip(nest.flatten(self.element_spec), nest.flatten(dataset.element_spec)):
            if not own.is_compatible_with(given):
                raise TypeError(
                    f"The iterator's elements are {self.element_spec}, but the dataset's {dataset.element_spec}"
                )
        tuning = tuning_for(dataset._options)
        return raw.MakeIterator(dataset._handle, self._iterator_resource, tuning=tuning, name=name)

    def get_next(self, name: str | None = None) -> Any:
        """Tensors that take the next element in each run that needs them."""
        return self._reading._named_next(name)

    def get_next_as_optional(self) -> iterators.Optional:
        """Like `get_next`, but empty at the end."""
        return self._reading.get_next_as_optional()

    def string_handle(self, name: str | None = None) -> Any:
        """A string that stands for this iterator, to feed to `from_string_handle`."""
        return raw.IteratorToStringHandle(self._iterator_resource, name=name)


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator that starts whenever its `initializer` is run."""
    if context.executing_eagerly():
        raise RuntimeError("An initializable iterator needs a graph and a session; use iter(dataset)")
    spec = dataset.element_spec
    iterator = Iterator.from_structure(spec, None, shared_name, spec)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that starts by itself, once in each session."""
    if not graphs.building():
        return iter(dataset)
    iterator = make_initializable_iterator(dataset)
    iterator._iterator_resource._starter, iterator._initializer = iterator._initializer, None
    return iterator


class _SaveableIterator:
    """What a Saver needs to keep an iterator's position."""

    def __init__(self, iterator: Iterator) -> None:
        self._iterator, self.name = iterator, graphs.get_default_graph().unique_name("Iterator") + "_STATE"

    def _with_cursor(self, session: Any, use: Any, *args: Any) -> Any:
        try:
            return use(session._storage(self._iterator._iterator_resource).cursor, *args)
        except errors.Fault as fault:
            raise fault.public(self.name, errors.user_site()) from None

    def saved_in(self, session: Any) -> Any:
        return np.array(self._with_cursor(session, positions.save), object)

    def restore_in(self, session: Any, state: Any) -> None:
        self._with_cursor(session, positions.restore, state.item())


def make_saveable_from_iterator(iterator: Iterator, external_state_policy: str | None = None) -> Any:
    """An object for a Saver's `var_list`, or for the collection SAVEABLE_OBJECTS."""
    if not isinstance(iterator, Iterator) or type(iterator._iterator_resource) is not EagerTensor:
        raise TypeError("Only an iterator that a session starts has a saveable; put others in a tf.train.Checkpoint")
    return _SaveableIterator(iterator)
