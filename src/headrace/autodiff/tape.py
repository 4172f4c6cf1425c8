"""tf.GradientTape: records ops as they run or are traced."""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.autodiff.backprop import Record, backpropagate, is_differentiable, zero_gradient
from headrace.core import context, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import SymbolicTensor, Tensor, is_variable


class UnconnectedGradients(enum.Enum):
    """What a gradient is where the target does not depend on the source."""

    NONE = "none"
    ZERO = "zero"


def variable_accessed(variable: Any) -> None:
    """Tells the tapes, and the graph being traced, that a variable is in use."""
    if state.graph is not None:
        state.graph.variables[id(variable)] = variable
    if variable.trainable:
        for tape in state.tapes:
            tape.saw_variable(variable)


def _watchable(value: Any, role: str) -> Any:
    if is_variable(value):
        return value.handle
    if not isinstance(value, Tensor):
        raise (ValueError if role == "watch" else TypeError)(
            f"A tape can only {role} a tensor or a variable, not {value!r}"
        )
    return value


class GradientTape:
    """Records the ops that depend on watched tensors and on trainable variables, for `gradient`."""

    __module__ = "tensorflow.python.eager.backprop"

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent, self._watch_accessed_variables = persistent, watch_accessed_variables
        self._used = False
        self._clear()

    def _clear(self) -> None:
        self._records: list[Record] = []
        self._watched: dict[int, Any] = {}  # holding each tensor keeps its id from being used again
        self._variables: dict[int, Any] = {}

    def __enter__(self) -> "GradientTape":
        if self in state.tapes:
            raise ValueError("This tape is already recording")
        state.tapes = (*state.tapes, self)
        self._used = False
        return self

    def __exit__(self, *exception: object) -> None:
        state.tapes = tuple([tape for tape in state.tapes if tape is not self])

    def watch(self, tensor: Any) -> None:
        """Starts following a tensor or a variable, or each in a structure of them."""
        for item in nest.flatten(tensor, expand_composites=True):
            source = _watchable(item, "watch")
            self._watched[id(source)] = source
            if is_variable(item):
                self._variables[id(source)] = item

    def saw_variable(self, variable: Any) -> None:
        if self._watch_accessed_variables:
            handle = variable.handle
            self._watched[id(handle)], self._variables[id(handle)] = handle, variable

    def watched_variables(self) -> tuple[Any, ...]:
        return tuple(sorted(self._variables.values(), key=lambda variable: getattr(variable, "_serial", 0)))

    def watches(self, tensor: Any) -> bool:
        if id(tensor) in self._watched:
            return True
        # Differentiating a loop or a branch gives it more outputs, after it was recorded.
        return (
            type(tensor) is SymbolicTensor and tensor.op.op_def.reenters and id(tensor.op.outputs[0]) in self._watched
        )

    def record(self, gradient: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], attrs: Any) -> None:
        watched = self._watched
        if not watched.keys().isdisjoint(map(id, inputs)) or (
            state.graph is not None and any(map(self.watches, inputs))
        ):
            self._records.append(Record(gradient, inputs, outputs, attrs))
            for output in outputs:
                watched[id(output)] = output

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        if self not in state.tapes:
            raise RuntimeError("This tape is not recording")
        with context.overridden(tapes=tuple([tape for tape in state.tapes if tape is not self])):
            yield

    def reset(self) -> None:
        """Forgets everything that was recorded and watched."""
        self._clear()

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target` by each of `sources`, in the structure of `sources`."""
        if self._used:
            raise RuntimeError("A tape gives one set of gradients; for more, make it with persistent=True")
        if target is None:
            raise TypeError("The target must be a tensor, a variable or a structure of them, not None")
        zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        targets = [self._target(item) for item in nest.flatten(target)]
        given = [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
        if len(given) != len(targets):
            raise ValueError(f"There are {len(given)} output_gradients for {len(targets)} targets")
        flat = [_watchable(_values_of(item), "differentiate by") for item in nest.flatten(sources)]
        records, watched = self._records, self._watched
        if not self.persistent:
            self.__exit__()
            self._records, self._watched, self._used = [], {}, True
        seeds = [
            None
            if y is None or not is_differentiable(y)
            else raw.OnesLike(y)
            if seed is None
            else convert_to_tensor(seed, dtype_hint=y.dtype)
            for y, seed in zip(targets, given)
        ]
        live = [source for source in flat if id(source) in watched and is_differentiable(source)]
        found = dict(zip(map(id, live), backpropagate(records, targets, seeds, live)))
        gradients = []
        for item, source in zip(nest.flatten(sources), flat):
            gradient = found.get(id(source))
            gradient = zero_gradient(source) if gradient is None and zeros else gradient
            gradients.append(gradient if gradient is None or _values_of(item) is item else item.with_values(gradient))
        return nest.pack_sequence_as(sources, gradients)

    def _target(self, item: Any) -> Any:
        if is_variable(item):
            with context.overridden(tapes=(self,)):
                return convert_to_tensor(item)
        return None if item is None else convert_to_tensor(_values_of(item))


def _values_of(item: Any) -> Any:
    """The part of a composite tensor that has a gradient."""
    return item.values if hasattr(type(item), "with_values") and not isinstance(item, IndexedSlices) else item
