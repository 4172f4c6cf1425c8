"""Running a function for each replica. Each has a thread, and they take turns between their merge calls."""

import collections
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.summary import writers
from headrace.core import context, dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor
from headrace.distribute import places
from headrace.distribute.options import as_reduce_op
from headrace.distribute.places import Place
from headrace.distribute.values import PerReplica, regroup, select
from headrace.ops.declare import filled, size_along

_INHERITED = ("graph", "tapes", "outer_tapes", "name_scope", "autograph", "variable_creators")


class _Abandoned(BaseException):
    """Unwinds a replica that waits in a merge call after another has failed."""


class _Turn(threading.Thread):
    """One replica's call. It runs only while the thread that started it waits."""

    def __init__(self, place: Place, call: Callable[[], Any], shared: dict[Any, list[Any]]) -> None:
        super().__init__(name=f"replica {place.replica}", daemon=True)
        self.place, self._call, self._shared = place, call, shared
        self.caller = threading.current_thread()  # whose variable scope it starts in
        self._made: collections.Counter[Any] = collections.Counter()
        self._state = {name: getattr(state, name) for name in _INHERITED}
        self._summaries = dict(vars(writers._defaults))
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self.done, self.abandoned = False, False
        self.error: BaseException | None = None
        self.message: Any = None  # what it returns or asks to have merged, and then the answer

    def run(self) -> None:
        self._go.acquire()
        try:
            if not self.abandoned:
                vars(state).update(self._state)
                vars(writers._defaults).update(self._summaries)
                state.variable_creators = (*state.variable_creators, self._one_for_all)
                self.message = run_on_replica(self.place, self._call)
        except BaseException as error:
            self.error = error
        self.done = True
        self._paused.release()

    def _one_for_all(self, create: Callable[..., Any], **options: Any) -> Any:
        """Gives each replica the variable that the first to get this far has made."""
        name = options.get("name")
        made, number = self._shared.setdefault(name, []), self._made[name]
        self._made[name] += 1
        if number == len(made):
            made.append(create(**options))
        return made[number]

    def proceed(self) -> None:
        self._go.release()
        self._paused.acquire()
        if self.error is not None:
            raise self.error

    def abandon(self) -> None:
        self.abandoned = True
        self._go.release()

    def merge(self, merge_fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if state.graph is not self._state["graph"]:
            raise RuntimeError(
                "Replicas cannot meet (merge_call, all_reduce, apply_gradients) inside a tf.function, branch or loop "
                "that began on a replica; put the tf.function or the control flow around Strategy.run"
            )
        self.message = merge_fn, args, kwargs
        self._paused.release()
        self._go.acquire()
        if self.abandoned:
            raise _Abandoned
        return self.message


def run_on_replica(place: Place, call: Callable[[], Any]) -> Any:
    """Only the first replica of all writes summaries."""
    device = place.strategy.extended._replica_device(place.replica)
    with places.at(place, device=device), writers.record_if(False) if place.replica_id else contextlib.nullcontext():
        return call()


def run_in_turns(strategy: Any, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """What each replica's call returns."""
    shared: dict[Any, list[Any]] = {}
    turns = [_Turn(Place(strategy, index), call, shared) for index, call in enumerate(calls)]
    try:
        for turn in turns:
            turn.start()
        while True:
            for turn in turns:
                turn.proceed()
            messages = [turn.message for turn in turns]
            if all(turn.done for turn in turns):
                return messages
            if any(turn.done for turn in turns):
                raise RuntimeError("Some replicas made more merge calls (or all_reduce, or updates) than others")
            args, kwargs = regroup([message[1:] for message in messages])
            with places.at(Place(strategy)):
                answer = messages[0][0](strategy, *args, **kwargs)
            for index, turn in enumerate(turns):
                turn.message = select(answer, index)
    finally:
        for turn in turns:
            turn.abandon()


def _as_tensor(value: Any) -> Any:
    return value if value is None or isinstance(value, CompositeTensor) else convert_to_tensor(value)


def _differs(value: Any) -> bool:
    """As in TensorFlow, one tensor object that all the replicas of a process pass counts once."""
    return isinstance(value, PerReplica)


class ReplicaContext:
    """What code that runs on a replica can do with the other replicas."""

    def __init__(self, strategy: Any, replica_id_in_sync_group: int) -> None:
        self._strategy, self._id = strategy, replica_id_in_sync_group

    @property
    def strategy(self) -> Any:
        """The strategy that this replica belongs to."""
        return self._strategy

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas there are, on all workers."""
        return self._strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Any:
        """This replica's number, from 0, as a tensor."""
        return convert_to_tensor(self._id, dtypes.int32)

    @property
    def devices(self) -> tuple[str]:
        """The device that this replica runs on."""
        return (state.device or context.CPU_NAME,)

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Waits for all replicas, then calls `merge_fn(strategy, *args)` once, with their arguments grouped."""
        if places.in_cross_replica_context():
            raise RuntimeError("merge_call needs a replica; call it from the function that Strategy.run is given")
        turn = threading.current_thread()
        if isinstance(turn, _Turn) and turn.place.strategy is self._strategy:
            return turn.merge(merge_fn, tuple(args), kwargs or {})
        with places.at(Place(self._strategy)):
            return select(merge_fn(self._strategy, *args, **(kwargs or {})), 0)

    def _together(self, merge_fn: Callable[..., Any], leaves: list[Any], gradient: Callable[..., Any]) -> list[Any]:
        """The tapes of this replica see one op, whose gradient is again the work of all replicas."""
        with context.overridden(tapes=()):
            results = self.merge_call(merge_fn, (leaves,))
            dense = [i for i, x in enumerate(leaves) if x is not None and not isinstance(x, CompositeTensor)]
            results = [raw.Identity(y) if i in dense else y for i, y in enumerate(results)]
        inputs, outputs = [leaves[i] for i in dense], [results[i] for i in dense]
        for tape in state.tapes:
            tape.record(lambda node, *incoming: gradient(inputs, filled(incoming, outputs)), inputs, outputs, None)
        return results

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """The sum or mean of `value` over all replicas, on each of them."""
        kind = as_reduce_op(reduce_op)
        if self.num_replicas_in_sync == 1:
            return value

        def merged(strategy: Any, leaves: list[Any]) -> list[Any]:
            if len(strategy.extended._devices) > 1:
                return [strategy.extended._reduced(kind, [x])[0] if _differs(x) else x for x in leaves]
            return strategy.extended._reduced(kind, leaves, options)

        def gradient(inputs: list[Any], incoming: list[Any]) -> list[Any]:
            return self.all_reduce(kind, list(map(raw.Identity, incoming)), options)

        leaves = list(map(_as_tensor, nest.flatten(value)))
        return nest.pack_sequence_as(value, self._together(merged, leaves, gradient))

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """The `value` of all replicas joined along `axis`, on each of them."""
        leaves = list(map(_as_tensor, nest.flatten(value)))
        if any(isinstance(leaf, IndexedSlices) for leaf in leaves):
            raise NotImplementedError("all_gather takes dense tensors, not IndexedSlices")

        def merged(strategy: Any, leaves: list[Any]) -> list[Any]:
            is_alone = len(strategy.extended._devices) == 1
            return [strategy.extended._gathered(x, axis, options) if is_alone or _differs(x) else x for x in leaves]

        def own_part(x: Any, total: Any) -> Any:
            size = size_along(x, axis)
            start = raw.Sum(self.all_gather(size[None], 0, options)[: self._id], 0)
            return raw.GatherV2(total, raw.Range(start, start + size, 1), axis)

        def gradient(inputs: list[Any], incoming: list[Any]) -> list[Any]:
            return list(map(own_part, inputs, self.all_reduce("SUM", list(map(raw.Identity, incoming)), options)))

        return nest.pack_sequence_as(value, self._together(merged, leaves, gradient))


def parts_of(value: Any, count: int) -> Sequence[Any]:
    """What each of `count` replicas holds of a value."""
    return value.values if isinstance(value, PerReplica) else [select(value, index) for index in range(count)]
