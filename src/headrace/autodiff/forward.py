"""Forward mode. An op's derivative along a tangent is the transpose of its gradient, which is linear."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.backprop import Record, backpropagate, is_differentiable, zero_gradient
from headrace.autodiff.retention import twin_of
from headrace.autodiff.tape import GradientTape, UnconnectedGradients, watchable
from headrace.core import context, nest, shapes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import SymbolicTensor


def _push_forward(
    records: Sequence[Record], sources: Sequence[Any], tangents: Sequence[Any], targets: Sequence[Any]
) -> list[Any]:
    """The tangent of each target, or None for one that does not depend on the sources."""
    seeds = [zero_gradient(y) if is_differentiable(y) else None for y in targets]
    with GradientTape(watch_accessed_variables=False) as transpose:
        transpose.watch([seed for seed in seeds if seed is not None])
        pulled = [dx if dx is None else convert_to_tensor(dx) for dx in backpropagate(records, targets, seeds, sources)]
    found = iter(transpose.gradient(pulled, [seed for seed in seeds if seed is not None], list(tangents)))
    pushed = [None if seed is None else next(found) for seed in seeds]
    return [dy if dy is None else convert_to_tensor(dy) for dy in pushed]


class ForwardAccumulator:
    """Computes how whatever is made from `primals` changes as they move along `tangents`.

    Eagerly it follows each op at once, and keeps a tangent only while its tensor lives. In a graph it
    waits to be asked, since differentiating a loop or a branch gives that op more outputs.
    """

    persistent = True  # a tf.function shows it every op

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._sources = [watchable(item, "watch") for item in nest.flatten(primals)]
        if len(set(map(id, self._sources))) < len(self._sources):
            raise ValueError("A tensor appears twice in primals; give it one tangent, the sum of the two")
        self._directions = [
            convert_to_tensor(tangent, dtype_hint=primal.dtype)
            for primal, tangent in zip(nest.flatten(primals), nest.flatten(tangents), strict=True)
        ]
        for primal, tangent in zip(nest.flatten(primals), self._directions):
            if tangent.dtype != primal.dtype or not shapes.compatible(tangent._dims, shapes.as_shape(primal.shape)):
                found = (f"{getattr(x.dtype, 'name', x.dtype)} {x.shape}" for x in (tangent, primal))
                raise ValueError("A tangent is {}, but its primal is {}".format(*found))
        self._tangents: dict[int, tuple[Any, weakref.ref[Any]]] = {}
        self._traced = GradientTape(persistent=True, watch_accessed_variables=False)
        self._traced.watch(self._sources)
        self._outer: tuple[Any, ...] | None = None  # the tapes that see how the tangents are computed
        for source, tangent in zip(self._sources, self._directions):
            self._keep(source, tangent)
            self._keep(twin_of(source), tangent)

    def __enter__(self) -> "ForwardAccumulator":
        if self in state.tapes:
            raise ValueError("This accumulator is already recording")
        self._outer, state.tapes = state.tapes, (*state.tapes, self)
        return self

    def __exit__(self, *exception: object) -> None:
        state.tapes = tuple([tape for tape in state.tapes if tape is not self])

    def _keep(self, tensor: Any, tangent: Any) -> None:
        key, owner = id(tensor), weakref.ref(self)

        def forget(_: Any) -> None:
            if (accumulator := owner()) is not None:
                accumulator._tangents.pop(key, None)

        self._tangents[key] = (tangent, weakref.ref(tensor, forget))

    def saw_variable(self, variable: Any) -> None:
        """Only the primals are followed."""

    def watches(self, tensor: Any) -> bool:
        """Whether the tensor has a tangent here."""
        return id(tensor) in self._tangents or self._traced.watches(tensor)

    def record(self, gradient: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], attrs: Any) -> None:
        """Carries the tangents of an op's inputs to its outputs."""
        if state.graph is not None:
            self._traced.record(gradient, inputs, outputs, attrs)
        elif sources := list({id(x): x for x in inputs if id(x) in self._tangents}.values()):
            directions = [self._tangents[id(x)][0] for x in sources]
            with context.overridden(tapes=state.tapes[: state.tapes.index(self)]):
                found = _push_forward([Record(gradient, inputs, outputs, attrs)], sources, directions, outputs)
            for output, tangent in zip(outputs, found):
                if tangent is not None:
                    self._keep(output, tangent)

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """The Jacobian-vector product for each tensor in `primals` that was computed in this context."""
        zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        if self._outer is None:
            raise ValueError("The accumulator has not recorded anything; use it in a `with` block first")
        targets = [watchable(item, "differentiate") for item in nest.flatten(primals)]
        if traced := [y for y in targets if type(y) is SymbolicTensor and id(y) not in self._tangents]:
            with context.overridden(tapes=self._outer):
                records = [Record(*entry) for entry in self._traced._records]
                found = _push_forward(records, self._sources, self._directions, traced)
            for target, tangent in zip(traced, found):
                if tangent is not None:
                    self._keep(target, tangent)

        def tangent_of(y: Any) -> Any:
            if id(y) in self._tangents:
                return self._tangents[id(y)][0]
            return zero_gradient(y) if zeros else None

        return nest.pack_sequence_as(primals, list(map(tangent_of, targets)))
