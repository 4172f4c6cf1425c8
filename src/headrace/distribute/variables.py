"""Variables with a copy for each replica."""

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.variables import Variable, VariableAggregation, VariableSynchronization
from headrace.core import context
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import EagerTensor, wrap
from headrace.distribute import places
from headrace.distribute.options import ReduceOp
from headrace.distribute.values import DistributedValues, Mirrored, PerReplica, select

_SHARED = "dtype name trainable constraint synchronization aggregation _dims _shared_name _unique_id".split()
_SCATTERS = [f"scatter_{kind}" for kind in ("update", "add", "sub", "mul", "div", "max", "min")]


class _ByIdentity:
    """The tracing type of a variable that a function captures, since no one handle stands for it."""

    def __init__(self, variable: Any) -> None:
        self._variable, self._serial = weakref.ref(variable), variable._serial

    def __eq__(self, other: object) -> bool:
        return type(other) is _ByIdentity and other._serial == self._serial

    def __hash__(self) -> int:
        return self._serial

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return self._variable()


class CompoundVariable(Variable):
    """A variable that is made of plain ones."""

    _with_handle: Any = None

    def __tf_tracing_type__(self, tracing_context: Any) -> Any:
        return _ByIdentity(self)

    def _eager_value(self) -> EagerTensor:
        if context.inside_function():
            raise NotImplementedError("A variable has no NumPy value while a function is traced")
        with context.eager_mode():
            return self.value()

    def read_value(self) -> Any:
        return self.value()


class DistributedVariable(DistributedValues, CompoundVariable):
    """A variable that means, on each replica, that replica's copy."""

    _is_variable = True

    def __init__(self, strategy: Any, values: Sequence[Any]) -> None:
        super().__init__(values)
        self._distribute_strategy = strategy
        vars(self).update({name: getattr(values[0], name) for name in _SHARED})
        self._serial = getattr(values[0], "_serial", id(self))
        for part in values:
            part._distributed_container = weakref.ref(self)
        context.distributed_variables[id(self)] = self

    @property
    def distribute_strategy(self) -> Any:
        return self._distribute_strategy

    def _index(self) -> int | None:
        place = places.current()
        if place is None or place.strategy is not self._distribute_strategy:
            return 0 if places.is_saving() else None
        return places.own_copy()

    def _own(self) -> Any:
        return self._part(self._index())

    handle: Any = property(lambda self: self._own().handle)
    device: Any = property(lambda self: self._own().device)
    op = property(lambda self: self._values[0].op)
    graph = property(lambda self: self._values[0].graph)

    @property
    def initializer(self) -> Any:  # type: ignore[override]
        return self._values[0].initializer and self._distribute_strategy.group([x.initializer for x in self._values])

    def _used(self) -> Any:
        return self._own()._used()

    def value(self) -> Any:
        return self._own().value()

    def _restore(self, array: Any) -> None:
        for part in self._values:
            part._restore(array)

    def _change(self, method: str, value: Any, **options: Any) -> Any:
        raise NotImplementedError

    def _change_all(self, method: str, value: Any, **options: Any) -> Any:
        results = [getattr(part, method)(select(value, index), **options) for index, part in enumerate(self._values)]
        if not options.get("read_value", True):
            return self._distribute_strategy.group(results)
        return Mirrored(list(map(convert_to_tensor, results)))

    def assign(self, value: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True) -> Any:
        return self._change("assign", value, name=name, read_value=read_value)

    def assign_add(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._change("assign_add", delta, name=name, read_value=read_value)

    def assign_sub(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._change("assign_sub", delta, name=name, read_value=read_value)

    def _scatter_nd(self, kind: str, /, indices: Any, updates: Any, name: str | None = None) -> Any:
        if self._index() is not None and self.aggregation is not VariableAggregation.NONE:
            raise NotImplementedError("scatter_nd on a replica needs a variable whose aggregation is NONE")
        for part in self._values if self._index() is None else [self._own()]:
            Variable._scatter_nd(part, kind, indices, updates, name)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        with places.at(places.Place(self._distribute_strategy), variable_creators=()):
            parts = [copy.deepcopy(part, memo) for part in self._values]
        for part, old in zip(parts, self._values):
            part.device = old.device
        return type(self)(self._distribute_strategy, parts)


def _scatter(method: str) -> Callable[..., Any]:
    def scatter(self: Any, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        return self._change(method, sparse_delta, name=name)

    return scatter


def _scatter_nd(kind: str) -> Callable[..., Any]:
    return lambda self, indices, updates, name=None: self._scatter_nd(kind, indices, updates, name)


for _method in _SCATTERS:
    setattr(DistributedVariable, _method, _scatter(_method))
for _kind in ("Update", "Add", "Sub", "Max", "Min"):
    setattr(DistributedVariable, f"scatter_nd_{_kind.lower()}", _scatter_nd(_kind))


class MirroredVariable(DistributedVariable):
    """Copies that are kept equal by giving each the same update."""

    def _change(self, method: str, value: Any, **options: Any) -> Any:
        index, place = self._index(), places.current()
        if index is None:
            return self._change_all(method, value, **options)
        if place is None or place.updating is not None or not self._combines_updates():
            return getattr(self._part(index), method)(select(value, index), **options)
        if method in ("scatter_mul", "scatter_div", "scatter_max", "scatter_min", "scatter_update"):
            if self.aggregation is not VariableAggregation.ONLY_FIRST_REPLICA:
                raise NotImplementedError(f"The replicas' {method} cannot be combined by {self.aggregation}")

        def merged(strategy: Any, changes: Any) -> Any:
            return self._change_all(method, strategy.extended._aggregated(self.aggregation, changes), **options)

        change = value if isinstance(value, IndexedSlices) else convert_to_tensor(value, self.dtype)
        return place.strategy.extended._replicas[index].merge_call(merged, (change,))

    def _combines_updates(self) -> bool:
        return self._distribute_strategy.num_replicas_in_sync > 1 and self.aggregation is not VariableAggregation.NONE


class AggregatingVariable(MirroredVariable):
    """One copy that several replicas share."""

    def _combines_updates(self) -> bool:
        if self.aggregation is VariableAggregation.NONE:
            raise ValueError(f"Replicas share {self.name}, so it needs an aggregation before they can update it")
        return True

    def __repr__(self) -> str:
        return repr(self._values[0])

    __str__ = __repr__


class SyncOnReadVariable(DistributedVariable):
    """Copies that each replica updates by itself. Reading it outside the replicas combines them."""

    def value(self) -> Any:
        if self._index() is not None:
            return self._own().value()
        parts = PerReplica([part.value() for part in self._values])
        return self._distribute_strategy.extended._aggregated(self.aggregation, parts)

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        return raw.GatherV2(self.value(), indices, 0, name=name)

    def _scatter_nd(self, kind: str, /, indices: Any, updates: Any, name: str | None = None) -> Any:
        if self._index() is None and self._distribute_strategy.num_replicas_in_sync > 1:
            raise NotImplementedError(f"{self.name} is combined from its copies, so scatter_nd works only on a replica")
        return self._own()._scatter_nd(kind, indices, updates, name)

    def _shares(self, total: Any) -> PerReplica:
        """Parts that add up to `total` over all replicas. The first takes what integers leave over."""
        extended, total = self._distribute_strategy.extended, convert_to_tensor(total, self.dtype)
        count = extended._num_replicas_in_sync
        share = total // count if self.dtype.is_integer else total / count
        first = total - share * (count - 1) if self.dtype.is_integer and extended._first_replica == 0 else share
        return PerReplica([first] + [share] * (len(self._values) - 1))

    def _change(self, method: str, value: Any, **options: Any) -> Any:
        index = self._index()
        if index is not None:
            return getattr(self._part(index), method)(select(value, index), **options)
        if self.aggregation is VariableAggregation.SUM and self._distribute_strategy.num_replicas_in_sync > 1:
            if method != "assign":
                raise ValueError(f"{self.name} is the sum of its copies, so {method} works only on a replica")
            value = convert_to_tensor(value, self.dtype)
            done = self._change_all(method, self._shares(value), **options)
            return value if options["read_value"] and context.executing_eagerly() else done
        done = self._change_all(method, value, **options)
        return done.values[0] if isinstance(done, Mirrored) else done

    def _restore(self, array: Any) -> None:
        with context.overridden(distribution=None):
            self.assign(wrap(array))


def checked_options(options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a new variable, with its synchronization settled."""
    synchronization = VariableSynchronization(options.get("synchronization") or VariableSynchronization.AUTO)
    if synchronization is VariableSynchronization.NONE:
        raise ValueError("Under a strategy a variable's synchronization must be AUTO, ON_WRITE or ON_READ, not NONE")
    if synchronization is VariableSynchronization.AUTO:
        synchronization = VariableSynchronization.ON_WRITE
    return options | {"synchronization": synchronization}


def distributed(strategy: Any, parts: Sequence[Any]) -> DistributedVariable:
    """The variable of which `parts` are the copies."""
    first = parts[0]
    if first.aggregation is VariableAggregation.MEAN and not (first.dtype.is_floating or first.dtype.is_complex):
        raise ValueError(f"The {ReduceOp.MEAN.name} of the copies of a {first.dtype.name} variable has another dtype")
    is_on_read = first.synchronization is VariableSynchronization.ON_READ
    return (SyncOnReadVariable if is_on_read else MirroredVariable)(strategy, parts)
