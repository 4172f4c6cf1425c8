"""Splits a function that cannot be vectorised whole, so that at least its work on strings is done for whole runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.graph import Operation, Subgraph
from headrace.data.vectorise import Vectorised, varying_ops, vectorised

_MOST_FORMS = 8  # for one function


class Stages(NamedTuple):
    """`bulk` takes a run. `rest`, if any, takes one element, the captures, and that element's part of the results."""

    bulk: Vectorised
    rest: Subgraph | None = None


class _Part(Subgraph):
    def __init__(self, whole: Subgraph, inputs: list[Any], outputs: list[Any], ops: set[Operation]) -> None:
        super().__init__(whole.graph, inputs, outputs)
        self._operations = [op for op in whole.operations if op in ops]

    @property
    def operations(self) -> list[Operation]:
        return self._operations


def _with_sources(ops: Sequence[Operation], given: set[Operation]) -> set[Operation]:
    """The ops and all that they need, short of those that are given."""
    found, pending = set[Operation](), list(ops)
    while pending:
        if (op := pending.pop()) not in found and op not in given:
            found.add(op)
            pending += [x.op for x in op.inputs] + op.control_inputs
    return found


def _is_slow_alone(op: Operation) -> bool:
    """Whether Python would run it. Arithmetic is left to fuse with the rest."""
    return op.op_def.host or any(x.dtype is dtypes.string for x in op.inputs)


def _split(function: Subgraph, forms: tuple[Any, ...]) -> Stages | None:
    if not any(map(_is_slow_alone, function.operations)):
        return None
    varying = varying_ops(function, forms)
    early = _with_sources([op for op in varying if _is_slow_alone(op)], set())
    done = early & varying
    late = _with_sources([op for op in function.operations if op.has_effects] + [y.op for y in function.outputs], done)
    used = [x for op in function.operations if op in late for x in op.inputs] + function.outputs
    passed = list({id(x): x for x in used if x.op in done}.values())
    bulk = vectorised(_Part(function, function.inputs, passed, early), forms) if passed else None
    return Stages(bulk, _Part(function, function.inputs + passed, function.outputs, late)) if bulk else None


def stages_of(function: Subgraph, forms: tuple[Any, ...]) -> Stages | None:
    """The function for runs of elements of these forms, if any of it can be vectorised."""
    known = function.cache.setdefault(Stages, {})
    if forms not in known and len(known) < _MOST_FORMS:
        whole = vectorised(function, forms)
        known[forms] = Stages(whole) if whole else _split(function, forms)
    return known.get(forms)
