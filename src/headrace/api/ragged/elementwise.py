"""Calls an elementwise API function on the flat values of its ragged arguments."""

from collections.abc import Callable
from typing import Any

from headrace.api.ragged.broadcasting import alike, broadcast_flat
from headrace.api.ragged.tensor import RaggedTensor, assemble, map_flat_values
from headrace.api.sparse.tensor import SparseTensor, map_values


def unary(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    sparse = any(isinstance(x, SparseTensor) for x in given.values())
    return (map_values if sparse else map_flat_values)(function, **given)


def _flattened(given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The result's partitions, and the arguments with the first two as dense tensors."""
    names = list(given)[:2]
    operands = [given[name] for name in names]
    if not any(isinstance(x, RaggedTensor) for x in operands):
        raise TypeError(f"Only {' and '.join(names)} may be ragged")
    partitions, flat = broadcast_flat(alike(*operands))
    return partitions, given | dict(zip(names, flat))


def binary(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    partitions, flat = _flattened(given)
    return assemble(function(**flat), partitions)


def assertion(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    return function(**_flattened(given)[1])
