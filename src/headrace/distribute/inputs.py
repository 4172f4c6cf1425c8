"""Datasets whose elements have a part for each replica."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.api import creation, sparse
from headrace.api.sparse import layout as sparse_layout
from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor
from headrace.core.trackable import Trackable
from headrace.data import elements
from headrace.data.dataset import DatasetSpec, DatasetV2
from headrace.data.iterators import IteratorSpec, Optional
from headrace.data.reader import INFINITE, UNKNOWN
from headrace.distribute import sharding
from headrace.distribute.options import InputContext, ReduceOp
from headrace.distribute.values import PerReplica, PerReplicaSpec, regroup
from headrace.function.branches import cond
from headrace.function.loops import while_loop
from headrace.function.tracing import tensors_in, with_tensors


class _Plan(NamedTuple):
    """How one step's element is made from the elements of this worker's datasets."""

    strategy: Any
    element_spec: Any
    in_turn: bool  # each replica takes an element of its own; otherwise one element holds all of their pieces
    agree: bool  # the workers may run out at different steps, so they ask each other


class _Spec(TypeSpec):
    def __init__(self, plan: _Plan, *sources: Any) -> None:
        self._plan, self._sources = plan, sources

    def _serialize(self) -> tuple[Any, ...]:
        return self._plan, *self._sources

    @property
    def _component_specs(self) -> Any:
        return self._sources

    def _to_components(self, value: Any) -> Any:
        return value._sources

    def _from_components(self, components: Any) -> Any:
        return self.value_type(self._plan, components)


def _empty(spec: Any) -> Any:
    """A batch without rows."""
    if type(spec) is elements.NoneTensorSpec:
        return None
    sizes = [0, *[size or 0 for size in spec.shape[1:]]] if spec.shape.rank else []
    if type(spec) is TensorSpec:
        return creation.zeros(sizes, spec.dtype)
    if type(spec) is sparse.SparseTensorSpec:
        return sparse.SparseTensor(np.zeros((0, len(sizes)), np.int64), creation.zeros([0], spec.dtype), sizes)
    values, *splits = tensors_in(spec)  # of a ragged tensor
    parts = [creation.zeros([0, *[size or 0 for size in values.shape[1:]]], values.dtype)]
    return with_tensors(spec, parts + [creation.zeros([1], part.dtype) for part in splits])


def _value_or_empty(optional: Optional) -> Any:
    spec = optional.element_spec
    return cond(optional.has_value(), optional.get_value, lambda: nest.map_structure(_empty, spec))


def _batch(parts: Sequence[Any]) -> PerReplica:
    batch = PerReplica(parts)
    batch._is_batch = state.graph is None and bool(parts[0].shape.rank)
    return batch


class _Input(CompositeTensor):
    """The datasets or the iterators that feed this worker's replicas, and how they share them."""

    def __init__(self, plan: _Plan, sources: Sequence[Any]) -> None:
        self._plan, self._sources = plan, tuple(sources)

    @property
    def element_spec(self) -> Any:
        """The type of an element."""
        return self._plan.element_spec


class DistributedIterator(_Input, Trackable):
    """A position in a DistributedDataset."""

    @property
    def _type_spec(self) -> TypeSpec:
        return _IteratorSpec(self._plan, *[IteratorSpec(source.element_spec) for source in self._sources])

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {f"iterator_{index}": source for index, source in enumerate(self._sources)}

    def _readers(self) -> list[Any]:
        count = len(self._plan.strategy.extended._devices) if self._plan.in_turn else 1
        return [self._sources[index % len(self._sources)] for index in range(count)]

    def _joined(self, found: list[Any]) -> Any:
        if self._plan.strategy.num_replicas_in_sync == 1:
            return found[0]
        return regroup(found if self._plan.in_turn else found[0], _batch, always=True)

    def _advance(self) -> tuple[Any, Callable[[], Any]]:
        """Whether any replica has input left, and how to get the element if so."""
        optionals = [reader.get_next_as_optional() for reader in self._readers()]
        more = functools.reduce(raw.LogicalOr, [optional.has_value() for optional in optionals])
        if self._plan.agree:
            extended = self._plan.strategy.extended
            more = extended._reduced(ReduceOp.SUM, [raw.Cast(more, DstT=dtypes.int32)])[0] > 0
        read = _value_or_empty if self._plan.agree or len(optionals) > 1 else Optional.get_value
        return more, lambda: self._joined(list(map(read, optionals)))

    def get_next_as_optional(self) -> Optional:
        """The next element, or an empty optional once every replica of every worker is at its end."""
        if self._plan.strategy.num_replicas_in_sync == 1:
            return self._sources[0].get_next_as_optional()
        more, element = self._advance()
        handle = cond(more, lambda: raw.OptionalFromValue(tensors_in(element())), raw.OptionalNone)
        return Optional(handle, self.element_spec)

    def get_next(self, name: str | None = None) -> Any:
        """The next element. A replica that has run out before the others gets a batch without rows."""
        readers = self._readers()
        if len(readers) == 1 and not self._plan.agree:
            return self._joined([readers[0].get_next()])
        more, element = self._advance()
        if state.graph is None:
            if not more:
                raise errors.OutOfRangeError(None, None, "End of sequence")
        else:  # reading one of the exhausted iterators raises the error
            cond(more, lambda: False, lambda: readers[0].get_next() is None)
        return element()

    def __iter__(self) -> "DistributedIterator":
        return self

    def __next__(self) -> Any:
        try:
            return self.get_next()
        except errors.OutOfRangeError:
            raise StopIteration from None

    next = __next__


class _IteratorSpec(_Spec):
    value_type = DistributedIterator


class DistributedDataset(_Input):
    """A dataset whose elements have a part for each replica."""

    @property
    def cardinality(self) -> np.int64:
        """The number of steps; negative if that is infinite or unknown."""
        counts = list(map(_length, self._sources))
        if self._plan.agree or min(counts) < 0:
            return np.int64(INFINITE if INFINITE in counts else UNKNOWN)
        sharing = len(self._plan.strategy.extended._devices) // len(counts) if self._plan.in_turn else 1
        return np.int64(-(-max(counts) // sharing))

    @property
    def _type_spec(self) -> TypeSpec:
        return _DatasetSpec(self._plan, *[DatasetSpec(source.element_spec) for source in self._sources])

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(self._plan, list(map(iter, self._sources)))

    def reduce(self, initial_state: Any, reduce_func: Callable[..., Any]) -> Any:
        """Folds `reduce_func(state, element)` over the elements."""
        iterator = iter(self)
        return while_loop(
            lambda item, _: item.has_value(),
            lambda item, total: (iterator.get_next_as_optional(), reduce_func(total, item.get_value())),
            (iterator.get_next_as_optional(), nest.map_structure(_as_state, initial_state)),
        )[1]


class _DatasetSpec(_Spec):
    value_type = DistributedDataset


def _as_state(value: Any) -> Any:
    return value if isinstance(value, CompositeTensor) else convert_to_tensor(value)


def _piece(leaf: Any, index: int, count: int) -> Any:
    """One of `count` runs of rows. All but the last that has any rows are of one length."""
    if leaf is None:
        return None
    if isinstance(leaf, sparse.SparseTensor):
        shape = leaf.dense_shape
        size = (shape[0] + count - 1) // count
        first = raw.Cast(creation.range(len(leaf.shape)) == 0, DstT=dtypes.int64)
        piece = sparse_layout.slice(leaf, first * size * index, first * size + (1 - first) * shape)
        piece.set_shape([None, *leaf.shape[1:]])
        return piece
    rows = leaf.nrows() if hasattr(leaf, "nrows") else leaf.shape[0] or creation.shape(leaf)[0]
    size = (rows + count - 1) // count
    return leaf[size * index : size * (index + 1)]


def _pieces(dataset: Any, indices: range, count: int) -> Any:
    return dataset._map_whole(
        lambda batch: tuple([nest.map_structure(lambda x, i=i: _piece(x, i, count), batch) for i in indices])
    )


def _require_dataset(dataset: Any, role: str) -> Any:
    if not isinstance(dataset, DatasetV2):
        raise TypeError(f"{role} must be a tf.data.Dataset, not {type(dataset).__name__}")
    return dataset


def _length(dataset: Any) -> int:
    return dataset._handle._value.cardinality if type(dataset._handle) is EagerTensor else UNKNOWN


def _any_length(spec: Any) -> Any:
    return spec._unbatch()._batch(None) if hasattr(spec, "shape") and spec.shape.rank else spec


def _per_replica(specs: Sequence[Any]) -> Any:
    def joined(*parts: Any) -> Any:
        return parts[0] if type(parts[0]) is elements.NoneTensorSpec else PerReplicaSpec(*parts)

    return nest.map_structure(joined, *specs)


def _taken_in_turn(strategy: Any, datasets: list[Any]) -> DistributedDataset:
    spec, extended = datasets[0].element_spec, strategy.extended
    endless = all(_length(dataset) == INFINITE for dataset in datasets)
    length = _length(datasets[0])
    agree, count = extended._workers.size > 1 and not endless, len(extended._devices)
    if strategy.num_replicas_in_sync > 1:
        end_together = endless or (not agree and len(datasets) == 1 and length > 0 and length % count == 0)
        spec = _per_replica([spec if end_together else nest.map_structure(_any_length, spec)] * count)
    return DistributedDataset(_Plan(strategy, spec, True, agree), datasets)


def from_function(strategy: Any, dataset_fn: Callable[..., Any], *, per_replica: bool) -> DistributedDataset:
    count, extended = strategy.num_replicas_in_sync, strategy.extended
    contexts = [InputContext(count, replica._id, count) for replica in extended._replicas]
    datasets = map(dataset_fn, contexts if per_replica else [extended._input_context()])
    return _taken_in_turn(strategy, [_require_dataset(dataset, "What dataset_fn returns") for dataset in datasets])


def divided(strategy: Any, dataset: Any) -> DistributedDataset:
    """Cuts each batch into a piece for every replica."""
    count, extended = strategy.num_replicas_in_sync, strategy.extended
    own = sharding.own_share(_require_dataset(dataset, "dataset"), extended._workers)
    if count == 1:
        return _taken_in_turn(strategy, [dataset if own is None else own])
    specs = nest.flatten(dataset.element_spec)
    if any(hasattr(spec, "shape") and spec.shape.rank == 0 for spec in specs):
        raise ValueError(f"A dataset must be batched before it is distributed, but holds {dataset.element_spec}")
    if own is not None:  # this worker's replicas use up all the pieces of its batches
        pieces = _pieces(own, range(count), count).flat_map(
            lambda *parts: functools.reduce(DatasetV2.concatenate, map(DatasetV2.from_tensors, parts))
        )
        return _taken_in_turn(strategy, [pieces.repeat() if _length(own) == INFINITE else pieces])
    pieces = _pieces(dataset, range(extended._first_replica, extended._first_replica + len(extended._devices)), count)
    agree = extended._workers.size > 1 and _length(dataset) == UNKNOWN
    specs = pieces.element_spec
    spec = _per_replica(nest.map_structure(_any_length, specs) if agree or len(set(map(str, specs))) > 1 else specs)
    return DistributedDataset(_Plan(strategy, spec, False, agree), [pieces])
