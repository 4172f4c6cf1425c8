"""What tracing a function, a branch or a loop body has in common."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.autodiff.tape import variable_accessed
from headrace.core import context, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Operation
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import SymbolicTensor, Tensor


def scope_for(name: str) -> str:
    """A new name scope within the current one. In a graph, a name that is taken gets a number."""
    return (state.name_scope + name if state.graph is None else state.graph.unique_name(name)) + "/"


def graph_scope(name: str) -> contextlib.AbstractContextManager[Any]:
    """Opens a name scope, but only in a graph."""
    return contextlib.nullcontext() if state.graph is None else context.overridden(name_scope=scope_for(name))


@contextlib.contextmanager
def tracing_into(graph: Graph, scope: str) -> Iterator[None]:
    """Traces a branch or a part of a loop, whose ops are named under `scope`, as its own op will be."""
    vars(graph)["scope"] = scope
    with graph.as_default(), context.overridden(name_scope=scope):
        yield


def as_graph_value(value: Any) -> Any:
    """A leaf of a traced result as a tensor, a composite tensor or None."""
    if value is None or isinstance(value, Operation):
        return None
    if isinstance(value, Tensor | CompositeTensor):
        return value
    try:
        return convert_to_tensor(value)
    except (ValueError, TypeError):
        raise TypeError(
            f"Traced code can only return tensors, values that convert to them, and None; not {value!r}"
        ) from None


def tensors_in(structure: Any) -> list[Any]:
    return [leaf for leaf in nest.flatten(structure, expand_composites=True) if leaf is not None]


def spec_of(value: Any) -> Any:
    if isinstance(value, CompositeTensor):
        return value._type_spec
    return None if value is None else TensorSpec(value.shape, value.dtype)


def with_tensors(like: Any, tensors: Sequence[Any]) -> Any:
    """A structure like `like`, of values or specs, with `tensors` in the places of its tensors."""
    source = iter(tensors)
    leaves = [None if leaf is None else next(source) for leaf in nest.flatten(like, expand_composites=True)]
    return nest.pack_sequence_as(like, leaves, expand_composites=True)


def placeholder_for(graph: Graph, spec: TypeSpec, name: str | None = None) -> Any:
    parts = nest.flatten(spec, expand_composites=True)
    return with_tensors(spec, [graph.placeholder(part.dtype, part.shape._dims, part.name or name) for part in parts])


def shared_captures(graphs: Sequence[Graph]) -> tuple[list[Tensor], list[list[SymbolicTensor]]]:
    """What any of the graphs captures, and each graph's stand-ins for all of that."""
    outside = list({id(tensor): tensor for graph in graphs for tensor in graph.external_captures}.values())
    for graph in graphs:
        for variable in graph.variables.values():
            variable_accessed(variable)
    return outside, [[graph.capture(tensor) for tensor in outside] for graph in graphs]
