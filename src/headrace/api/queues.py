"""tf.queue."""

import hashlib
import weakref
from typing import Any

from headrace.api import random
from headrace.core import context, dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.static_values import constant_value
from headrace.core.tensor import EagerTensor, is_tensor

_shared: Any = weakref.WeakValueDictionary()


def new_resource(op_name: str, name: str | None = None, **attrs: Any) -> Any:
    """A handle that outlives calls: each session makes its own, and a traced function captures one made now."""
    graph = state.graph
    while graph is not None and graph.building_function:
        graph = graph.outer
    with context.overridden(graph=graph, tapes=()):
        handle = getattr(raw, op_name)(name=name, **attrs)
    if graph is not None:
        handle.op.control_inputs = []
    elif attrs.get("shared_name"):
        handle = EagerTensor(_shared.setdefault((op_name, attrs["shared_name"]), handle._value), dtypes.resource)
    return handle


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _layout(types: Any, shapes: Any, names: Any, *, padded: bool = False) -> tuple[Any, Any, Any]:
    """The dtypes, shapes and names as lists. One shape or name may stand for a list of one."""
    if types is None:
        raise ValueError("A queue needs dtypes")
    types = [dtypes.as_dtype(dtype) for dtype in _listed(types)]
    if shapes is not None:
        single = not isinstance(shapes, list | tuple) or all(n is None or isinstance(n, int) for n in shapes)
        shapes = [TensorShape(shape) for shape in ([shapes] if single else shapes)]
        if not all(shape.rank is not None if padded else shape.is_fully_defined() for shape in shapes):
            raise ValueError(f"The {'ranks' if padded else 'sizes'} of the shapes {shapes} must all be known")
    return types, shapes, None if names is None else _listed(names)


class QueueBase:
    """Holds tuples of tensors. An op waits while there is no room, or nothing to take."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Any) -> None:
        for what, given in ("shapes", shapes), ("names", names):
            if given is not None and len(given) != len(dtypes):
                raise ValueError(f"There are {len(given)} {what} for {len(dtypes)} dtypes")
        self._dtypes, self._names, self._queue_ref = dtypes, names, queue_ref
        self._shapes = [TensorShape(shape) for shape in shapes or [None] * len(dtypes)]

    def _open(self, op_name: str, layout: tuple[Any, Any, Any], name: str, **attrs: Any) -> None:
        QueueBase.__init__(self, *layout, None)
        self._queue_ref = new_resource(op_name, name, **{"component_types": layout[0], "shapes": layout[1]} | attrs)

    @staticmethod
    def from_list(index: Any, queues: Any) -> "QueueBase":
        """The queue at `index`, which may be known only when the ops run."""
        from headrace.function.branches import switch_case

        if not queues or not isinstance(queues, list) or not all(isinstance(x, QueueBase) for x in queues):
            raise TypeError("queues must be a list of queues")
        first, shapes = queues[0], queues[0].shapes
        for queue in queues:
            if (queue.dtypes, queue.names) != (first.dtypes, first.names):
                raise TypeError("The queues differ in the dtypes or names of their components")
            shapes = list(map(TensorShape.most_specific_compatible_shape, shapes, queue.shapes))
        branches = [lambda queue=queue: raw.Identity(queue.queue_ref) for queue in queues]
        return QueueBase(first.dtypes, shapes, first.names, switch_case(raw.Cast(index, DstT=dtypes.int32), branches))

    queue_ref = property(lambda self: self._queue_ref)
    dtypes = property(lambda self: self._dtypes)
    shapes = property(lambda self: self._shapes)
    names = property(lambda self: self._names)

    @property
    def name(self) -> str | None:
        return None if type(self._queue_ref) is EagerTensor else self._queue_ref.op.name

    def _components(self, vals: Any) -> list[Any]:
        if (sorted(vals) if isinstance(vals, dict) else []) != sorted(self._names or ()):
            raise ValueError(f"The queue takes {f'a dict of {self._names}' if self._names else 'a list, not a dict'}")
        values = [vals[name] for name in self._names] if self._names else _listed(vals)
        if len(values) != len(self._dtypes):
            raise ValueError(f"The queue has {len(self._dtypes)} components, but got {len(values)}")
        return list(map(convert_to_tensor, values, self._dtypes))

    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """Adds one element."""
        values = self._components(vals)
        for value, shape in zip(values, self._shapes):
            value.shape.assert_is_compatible_with(shape)
        return raw.QueueEnqueueV2(self._queue_ref, values, name=name or self._named("enqueue"))

    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """Adds the slices of the tensors along their first axis."""
        values, count = self._components(vals), TensorShape([None])
        for value, shape in zip(values, self._shapes):
            count = count.merge_with(value.shape.with_rank_at_least(1)[:1])
            value.shape[1:].assert_is_compatible_with(shape)
        return raw.QueueEnqueueManyV2(self._queue_ref, values, name=name or self._named("EnqueueMany"))

    def _named(self, action: str) -> str:
        return f"{(self.name or 'queue').rpartition('/')[2]}_{action}"

    def _taken(self, action: str, leading: list[Any], name: str | None, *count: Any) -> Any:
        take = getattr(raw, f"Queue{action}V2")
        values = take(self._queue_ref, *count, component_types=self._dtypes, name=name or self._named(action))
        for value, shape in zip(values, self._shapes if state.graph else ()):
            value.set_shape(TensorShape(leading).concatenate(shape))
        if self._names:
            return dict(zip(self._names, values))
        return values[0] if len(values) == 1 else values

    def dequeue(self, name: str | None = None) -> Any:
        """Takes one element, or raises OutOfRangeError if the queue is closed and empty."""
        return self._taken("Dequeue", [], name)

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Takes a batch of `n` elements."""
        size = constant_value(n) if is_tensor(n) else n
        return self._taken("DequeueMany", [None if size is None or size < 0 else int(size)], name, n)

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """Takes a batch of `n` elements, or what is left once the queue is closed."""
        return self._taken("DequeueUpTo", [None], name, n)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Refuses more elements."""
        name = name or self._named("Close")
        return raw.QueueCloseV2(self._queue_ref, cancel_pending_enqueues=cancel_pending_enqueues, name=name)

    def is_closed(self, name: str | None = None) -> Any:
        """Whether it refuses more elements."""
        return raw.QueueIsClosedV2(self._queue_ref, name=name or self._named("Is_Closed"))

    def size(self, name: str | None = None) -> Any:
        """The number of elements."""
        return raw.QueueSizeV2(self._queue_ref, name=name or self._named("Size"))


class FIFOQueue(QueueBase):
    """Gives its elements in the order in which they came."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        self._open("FIFOQueueV2", _layout(dtypes, shapes, names), name, capacity=capacity, shared_name=shared_name)


class PaddingFIFOQueue(QueueBase):
    """A FIFOQueue whose elements may differ in size. Its batches are padded with zeros."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:
        layout = _layout(dtypes, shapes, names, padded=True)
        self._open("PaddingFIFOQueueV2", layout, name, capacity=capacity, shared_name=shared_name)


class PriorityQueue(QueueBase):
    """Each element starts with an int64, and the one with the smallest leaves first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "priority_queue",
    ) -> None:
        types, shapes, names = _layout(types, shapes, names)
        layout = [dtypes.int64, *types], shapes and [(), *shapes], names
        attrs = {"component_types": types, "shapes": shapes or (), "capacity": capacity, "shared_name": shared_name}
        self._open("PriorityQueueV2", layout, name, **attrs)


class RandomShuffleQueue(QueueBase):
    """Gives its elements in random order, and keeps `min_after_dequeue` of them until it is closed."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        first, second = random.get_seed(seed)
        if first is not None and seed is None and shared_name is not None:  # all who share it need the same seeds
            second = int(hashlib.sha256(shared_name.encode()).hexdigest()[:7], 16)
        attrs = {"capacity": capacity, "min_after_dequeue": min_after_dequeue, "shared_name": shared_name}
        self._open("RandomShuffleQueueV2", _layout(dtypes, shapes, names), name, seed=first, seed2=second, **attrs)
