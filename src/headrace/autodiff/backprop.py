"""Walks recorded ops backwards, calling each one's gradient."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from headrace.core import dtypes, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Operation, Subgraph
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import SymbolicTensor
from headrace.ops.declare import zeros_like
from headrace.ops.variables import variable_shape

_CARRY_GRADIENTS = dtypes.INEXACT | {dtypes.resource, dtypes.variant}


class Record:
    """An op that ran or was traced, as its gradient sees it. `needed` marks the inputs that want one."""

    __slots__ = ("attrs", "gradient", "inputs", "needed", "outputs")
    needed: list[bool]

    def __init__(self, gradient: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], attrs: Any) -> None:
        self.gradient, self.inputs, self.outputs, self.attrs = gradient, inputs, outputs, attrs


def records_of(operations: Iterable[Operation]) -> list[Record]:
    return [Record(op.op_def.gradient, op.inputs, op.outputs, op.attrs) for op in operations if op.op_def.gradient]


def link(node: Record, *incoming: Any) -> list[Any]:
    """The gradient of a record that stands for a whole call, after the records of its ops."""
    return [None] * len(node.inputs)


def _inputs(node: Record) -> Sequence[Any]:
    return node.inputs


link.connected = _inputs  # type: ignore[attr-defined]


def needed_for(function: Subgraph, outputs: Iterable[Any], arguments: Iterable[Any]) -> list[Any]:
    """Those of a function's arguments that a gradient could reach from these outputs."""
    found = {id(y) for y in outputs if is_differentiable(y)}
    for op in reversed(function.operations):
        if op.op_def.gradient and not found.isdisjoint(map(id, op.outputs)):
            found.update([id(x) for x in op.inputs if is_differentiable(x)])
    return [argument for argument, x in zip(arguments, function.inputs) if id(x) in found]


def is_differentiable(tensor: Any) -> bool:
    if tensor.dtype.is_numpy_compatible:
        return tensor.dtype in _CARRY_GRADIENTS
    contents = tensor._contents
    return tensor.dtype is dtypes.variant if contents is None else contents[0] in _CARRY_GRADIENTS


def zero_gradient(tensor: Any) -> Any:
    """The gradient of something that does not depend on `tensor`. That of a handle has its value's form."""
    if tensor.dtype is dtypes.resource:
        return raw.Fill(variable_shape(tensor), convert_to_tensor(0, tensor._contents[0]))
    return zeros_like(tensor)


def total(gradients: list[Any]) -> Any:
    if len(gradients) == 1:
        return gradients[0]
    if all(type(gradient) is IndexedSlices for gradient in gradients):
        indices = [raw.Cast(gradient.indices, DstT=gradients[0].indices.dtype) for gradient in gradients]
        values = raw.ConcatV2([gradient.values for gradient in gradients], 0)
        return IndexedSlices(values, raw.ConcatV2(indices, 0), gradients[0].dense_shape)
    dense = [convert_to_tensor(gradient) for gradient in gradients]
    return raw.AddV2(*dense) if len(dense) == 2 and dense[0].dtype.is_numeric else raw.AddN(dense)


def reaching(records: Iterable[Record], sources: Iterable[Any]) -> tuple[list[Record], set[int]]:
    """The records that depend on a source, and the ids of the tensors that do."""
    dependent = {id(source) for source in sources}
    kept = []
    for record in records:
        if not dependent.isdisjoint(map(id, record.inputs)):
            kept.append(record)
            dependent.update([id(output) for output in record.outputs if is_differentiable(output)])
    return kept, dependent


def backpropagate(
    records: Iterable[Record],
    targets: Sequence[Any],
    seeds: Sequence[Any],
    sources: Sequence[Any],
    stops: Container[int] = (),
    *,
    links: bool = False,
) -> list[Any]:
    """The gradient for each source, or None where no target depends on it.

    A seed of None is skipped. No gradient passes back through the tensors whose ids are in `stops`. With `links`,
    what only the unused results of a call, a branch or a loop depend on has a gradient of zeros.
    """
    kept, dependent = reaching(records, sources)
    wanted = {id(source) for source in sources}
    pending: dict[int, list[Any]] = {}
    for target, seed in zip(targets, seeds, strict=True):
        if seed is not None:
            pending.setdefault(id(target), []).append(seed)
    linked: set[int] = set()  # the tensors whose gradient is zero unless they get another
    while kept:
        record = kept.pop()
        is_reached = not pending.keys().isdisjoint(map(id, record.outputs))
        is_linked = linked and not linked.isdisjoint(map(id, record.outputs))
        if is_linked or (links and is_reached and hasattr(record.gradient, "connected")):
            linked.update(dependent.intersection(map(id, getattr(record.gradient, "connected", _inputs)(record))))
        if not is_reached or record.gradient is link:
            continue
        takes_slices = hasattr(record.gradient, "takes_slices")
        incoming = []
        for output in record.outputs:
            parts = pending.pop(id(output), None)
            gradient = None if parts is None else total(parts)
            if gradient is not None and id(output) in wanted:
                pending[id(output)] = [gradient]
            if id(output) in stops:
                gradient = None
            incoming.append(
                convert_to_tensor(gradient) if type(gradient) is IndexedSlices and not takes_slices else gradient
            )
        if stops and all(gradient is None for gradient in incoming):
            continue
        record.needed = [id(x) in dependent for x in record.inputs]
        for x, needed, gradient in zip(record.inputs, record.needed, record.gradient(record, *incoming)):
            if needed and callable(gradient):
                gradient = gradient()
            if needed and gradient is not None:
                if type(gradient) is SymbolicTensor and gradient.graph is state.graph and x.dtype is gradient.dtype:
                    if shapes.compatible(gradient._dims, x._dims):
                        gradient._dims = shapes.merge(gradient._dims, x._dims)
                pending.setdefault(id(x), []).append(gradient)
    return [
        total(pending[id(x)]) if id(x) in pending else zero_gradient(x) if id(x) in linked else None for x in sources
    ]
