"""The ops through which workers exchange tensors. Importing this file declares them, so only joining a job does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.api import shaping
from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.tensor import Handle
from headrace.distribute import joining
from headrace.distribute.exchange import Exchange
from headrace.distribute.extended import Workers
from headrace.distribute.options import CommunicationOptions
from headrace.ops.declare import X, op, same_shape, scalar_shape

# Over a network, small buckets let the exchange begin early. Within a machine there is no wait to hide.
_NETWORK_BUCKET, _MEMORY_BUCKET = 4 << 20, 64 << 20
_EXCHANGES: dict[str, Any] = {"host": True, "stateful": True, "effects": True, "partial": True}
_group: Any = None


class _Pending(Handle):
    def __init__(self, future: Any) -> None:
        self.future = future


@op(
    "WorkersSum",
    "input: T -> output: T",
    same_shape,
    lambda node, dy: (raw.WorkersSum(dy),),
    T=dtypes.NUMBERS,
    widen=True,
    **_EXCHANGES,
)
def _sum(x: X, *, timeout: float = 0.0) -> X:
    return _group.exchange.now(Exchange.sum, x, timeout=timeout)


@op("WorkersSumStart", "input: T -> pending: variant", scalar_shape, T=dtypes.NUMBERS, widen=True, **_EXCHANGES)
def _start_sum(x: X, *, timeout: float = 0.0) -> _Pending:
    return _Pending(_group.exchange.later(Exchange.sum, x, timeout=timeout))


@op(
    "WorkersSumWait",
    "input: T, pending: variant -> output: T",
    same_shape,
    lambda node, dy: (raw.WorkersSum(dy), None),
    **_EXCHANGES,
)
def _wait_for_sum(x: X, pending: _Pending) -> X:
    return pending.future.result()


def _gathered_shape(x: X, *, axis: int, timeout: float) -> shapes.Shape:
    if x.shape is None:
        return None
    axis = shapes.normalize_axis(axis, len(x.shape))
    return (*x.shape[:axis], None, *x.shape[axis + 1 :])


@op("WorkersGather", "input: T -> output: T", _gathered_shape, **_EXCHANGES)
def _gather(x: X, *, axis: int, timeout: float = 0.0) -> X:
    return _group.exchange.now(Exchange.gather, x, axis % x.ndim, timeout=timeout)


@op("WorkersBroadcast", "input: T -> output: T", same_shape, **_EXCHANGES)
def _broadcast(x: X, *, timeout: float = 0.0) -> X:
    return _group.exchange.now(Exchange.broadcast, x, timeout=timeout)


def _buckets(tensors: Sequence[Any], limit: int) -> Iterator[list[int]]:
    """Positions of tensors that travel together. The last come first, as a backward pass finishes their gradients."""
    filling: dict[Any, tuple[list[int], int]] = {}
    for position in reversed(range(len(tensors))):
        x = tensors[position]
        if not shapes.is_known(x._dims):
            yield [position]
            continue
        members, size = filling.pop(x.dtype, ([], 0))
        members, size = [*members, position], size + math.prod(x._dims) * x.dtype.size
        if size >= limit:
            yield members
        else:
            filling[x.dtype] = members, size
    yield from (members for members, _ in filling.values())


def _joined(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else shaping.concat([raw.Reshape(x, [-1]) for x in tensors], 0)


def _parted(total: Any, like: list[Any]) -> list[Any]:
    if len(like) == 1:
        return [total]
    parts = shaping.split(total, [math.prod(x._dims) for x in like])
    return [raw.Reshape(part, convert_to_tensor(x._dims, dtypes.int32)) for part, x in zip(parts, like)]


def _hoist(operations: list[Any], count: int) -> None:
    """Moves the ops after the first `count` up to just after what they need, but past no other collective."""
    moved = operations[count:]
    needed = {source for each in moved for source in (*[x.op for x in each.inputs], *each.control_inputs)}
    position = count
    while position and (before := operations[position - 1]) not in needed:
        if before.type.startswith("Workers") or (before.op_def.reenters and before.has_effects):
            break
        position -= 1
    operations[position:] = moved + operations[position:count]


class Group(Workers):
    """The workers of the job that this process has joined."""

    def __init__(self, addresses: Mapping[str, str] | None, task: str) -> None:
        self.addresses = addresses
        mpi, watch, on_one_machine = joining.join_cluster(addresses, task) if addresses else joining.join_launched()
        self.exchange = Exchange(mpi, watch)
        self.size, self.rank = self.exchange.size, self.exchange.rank
        self._bucket = _MEMORY_BUCKET if on_one_machine else _NETWORK_BUCKET

    def sum(self, tensors: Sequence[Any], options: CommunicationOptions) -> list[Any]:
        """In a function, every bucket but the last is sent while the ops that follow its own are running."""
        buckets = list(_buckets(tensors, options.bytes_per_pack or self._bucket))
        graph, timeout = state.graph, options.timeout_seconds
        early = len(buckets) - 1 if graph is not None and graph.building_function else 0
        started = []
        for bucket in buckets[:early]:
            count = len(graph.operations)
            joined = _joined([tensors[i] for i in bucket])
            started.append((joined, raw.WorkersSumStart(joined, timeout=timeout)))
            _hoist(graph.operations, count)
        rest = [_joined([tensors[i] for i in bucket]) for bucket in buckets[early:]]
        rest = [raw.WorkersSum(joined, timeout=timeout) for joined in rest]
        results = list(tensors)
        for bucket, total in zip(buckets, [raw.WorkersSumWait(*pair) for pair in started] + rest):
            for i, part in zip(bucket, _parted(total, [tensors[i] for i in bucket])):
                results[i] = part
        return results

    def gather(self, tensor: Any, axis: int, options: CommunicationOptions) -> Any:
        return raw.WorkersGather(tensor, axis=axis, timeout=options.timeout_seconds)

    def broadcast(self, tensor: Any, options: CommunicationOptions) -> Any:
        return raw.WorkersBroadcast(tensor, timeout=options.timeout_seconds)


def group(addresses: Mapping[str, str] | None, task: str = "") -> Group:
    """Joins the job of these workers, or without any the launcher's. A process takes part in only one."""
    global _group
    if _group is None:
        _group = Group(addresses, task)
    elif _group.addresses != addresses:
        raise RuntimeError("This process has already joined another cluster")
    return _group
