"""Lets a tape forget the large values that no gradient reads.

A tape refers to a large eager tensor through its *twin*, which has the tensor's shape and dtype, and
gets its value only when a recorded op's gradient reads that. Tracing the gradient once shows what it reads.
"""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.backprop import Record
from headrace.core import nest
from headrace.core.graph import Graph
from headrace.core.tensor import EagerTensor, Handle, SymbolicTensor

LARGE = 1 << 16  # elements
_MAX_REMEMBERED = 4096
_READ_ONLY_SHAPES = ("Shape", "Size", "Rank")
_known_reads: dict[Any, list[bool]] = {}


class _Forgotten(Handle):
    """What is left of an array that was not kept."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype = array.shape, array.dtype


def twin_of(tensor: Any) -> Any:
    """What stands for `tensor` on a tape, which for most is the tensor itself."""
    return getattr(tensor, "_twin", tensor)


def new_twin(tensor: EagerTensor, array: Any) -> EagerTensor:
    return vars(tensor).setdefault("_twin", EagerTensor(_Forgotten(array), tensor.dtype))


def _is_forgotten(twin: EagerTensor) -> bool:
    return twin._placed is None and type(twin._value) is _Forgotten


def _keep(twin: EagerTensor, tensor: EagerTensor) -> None:
    if tensor._placed is None:
        twin._value = tensor._value
    else:
        twin._placed = tensor._placed
        del twin._value


def as_twins(gradient: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], attrs: Any) -> Any:
    """An op's inputs and outputs as twins, of which those that its gradient reads have their values."""
    tensors = [*inputs, *outputs]
    for x in tensors:
        if hasattr(x, "_twin"):
            break
    else:
        return inputs, outputs
    twins = list(map(twin_of, tensors))
    waiting = [i for i, twin in enumerate(twins) if twin is not tensors[i] and _is_forgotten(twin)]
    if waiting:
        reads = _reads(gradient, tensors, len(inputs), attrs)
        for position in waiting:
            if reads[position]:
                _keep(twins[position], tensors[position])
    return twins[: len(inputs)], twins[len(inputs) :]


def _reads(gradient: Callable[..., Any], tensors: list[Any], count: int, attrs: Any) -> list[bool]:
    everything = [True] * len(tensors)
    if attrs is None or any(map(callable, attrs.values())):  # a whole function's gradient, or the user's own
        return everything
    if not all(type(x) is EagerTensor for x in tensors):
        return everything
    key = (gradient, *attrs.items(), *[(x._dims, x.dtype) for x in tensors])
    if key not in _known_reads:
        if len(_known_reads) >= _MAX_REMEMBERED:
            _known_reads.clear()
        try:
            _known_reads[key] = _trace_reads(gradient, tensors, count, attrs)
        except Exception:  # whatever is wrong is reported if the gradient is ever asked for
            _known_reads[key] = everything
    return _known_reads[key]


def _trace_reads(gradient: Callable[..., Any], tensors: list[Any], count: int, attrs: Any) -> list[bool]:
    with Graph("gradient").as_default() as graph:
        views = [graph.placeholder_like(x) if x.dtype.is_floating or hasattr(x, "_twin") else x for x in tensors]
        node = Record(gradient, views[:count], views[count:], attrs)
        node.needed = [
            x.dtype.is_floating or x.dtype.is_complex or not x.dtype.is_numpy_compatible for x in node.inputs
        ]
        found = gradient(node, *[graph.placeholder_like(y) for y in node.outputs])
        results = [dx() if callable(dx) else dx for dx, needed in zip(found, node.needed) if needed]
        read = set(map(id, nest.flatten(results, expand_composites=True)))
    read.update(id(x) for op in graph.operations if op.type not in _READ_ONLY_SHAPES for x in op.inputs)
    return [type(view) is not SymbolicTensor or id(view) in read for view in views]
