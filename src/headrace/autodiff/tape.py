"""tf.GradientTape: records ops as they run or are traced."""

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy import ndarray

from headrace.autodiff.backprop import Record, backpropagate, is_differentiable, link, zero_gradient
from headrace.autodiff.retention import LARGE, as_twins, new_twin, twin_of
from headrace.core import context, dtypes, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.device_array import DeviceArray
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.registry import raw
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor, is_variable
from headrace.ops.declare import shape_of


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


def watchable(value: Any, role: str) -> Any:
    if is_variable(value):
        return value.handle
    if not isinstance(value, Tensor):
        kind = ValueError if role == "watch" else TypeError
        raise kind(f"A tape can only {role} a tensor or a variable, not {value!r}")
    return value


def seed_for(target: Any, given: Any) -> Any:
    """The gradient that the walk back starts from: ones, unless one is given."""
    if target is None or not is_differentiable(target):
        return None
    if given is None:
        return raw.OnesLike(target)
    seed = convert_to_tensor(given, dtype_hint=target.dtype)
    is_short = seed.dtype in dtypes.INEXACT and None not in (seed.ndim, target.ndim) and seed.ndim < target.ndim
    return raw.BroadcastTo(seed, shape_of(target)) if is_short else seed


def _records_in(entries: list[Any], *, once: bool) -> Iterator[Record]:
    """With `once`, empties the list, so that each op's tensors are freed when the walk back has passed it."""
    yield from itertools.starmap(Record, entries)
    if once:
        entries.clear()


class GradientTape:
    """Records the ops that depend on watched tensors and on trainable variables, for `gradient`."""

    __module__ = "tensorflow.python.eager.backprop"

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent, self._watch_accessed_variables = persistent, watch_accessed_variables
        self._used = False
        self._clear()

    def _clear(self) -> None:
        self._records: list[tuple[Any, ...]] = []  # the arguments of each Record, which is slower to make
        self._watched: dict[int, Any] = {}  # holding each tensor keeps its id from being used again
        self._variables: dict[int, Any] = {}
        self._has_twins = False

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
            source = twin_of(watchable(item, "watch"))
            self._has_twins |= hasattr(item, "_twin")
            self._watched[id(source)] = source
            if is_variable(item):
                self._variables[id(source)] = item

    def saw_variable(self, variable: Any) -> None:
        """Notes that a variable was used while recording."""
        if self._watch_accessed_variables:
            handle = variable.handle
            self._watched[id(handle)], self._variables[id(handle)] = handle, variable

    def watched_variables(self) -> tuple[Any, ...]:
        """The variables that the tape watches."""
        return tuple(sorted(self._variables.values(), key=lambda variable: getattr(variable, "_serial", 0)))

    def watches(self, tensor: Any) -> bool:
        """Whether the tensor is watched, or was computed from one that is."""
        if id(twin_of(tensor)) in self._watched:
            return True
        # Differentiating a loop or a branch gives it more outputs, after it was recorded.
        return (
            type(tensor) is SymbolicTensor and tensor.op.op_def.reenters and id(tensor.op.outputs[0]) in self._watched
        )

    def record(self, gradient: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any], attrs: Any) -> None:
        """Notes an op, with the function that gives its gradient."""
        watched = self._watched
        for x in inputs:  # this runs for every op, and a plain loop is the quickest test
            if id(x) in watched:
                break
        else:
            if not ((self._has_twins or state.graph is not None) and any(map(self.watches, inputs))):
                return
        for y in outputs:
            # Other tapes may know the tensor itself by now, so only a lone tape makes twins.
            if (
                type(y) is EagerTensor
                and (type(value := y._placed) is DeviceArray or type(value := y._value) is ndarray)
                and value.size >= LARGE
                and len(state.tapes) == 1
            ):
                y, self._has_twins = new_twin(y, value), True
            watched[id(y)] = y
        if self._has_twins:
            inputs, outputs = as_twins(gradient, inputs, outputs, attrs)
        self._records.append((gradient, inputs, outputs, attrs))

    def link(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Notes that the ops which were just recorded are one call of a function."""
        outputs = [twin_of(y) for y in outputs if is_differentiable(y)]
        if inputs := [twin_of(x) for x in inputs if self.watches(x)]:
            self._watched.update(zip(map(id, outputs), outputs))
            self._records.append((link, inputs, outputs, None))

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
        targets, flat = self._targets(target), _sources(sources)
        given = [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
        if len(given) != len(targets):
            raise ValueError(f"There are {len(given)} output_gradients for {len(targets)} targets")
        zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        pull = self._pullback(targets, flat, once=not self.persistent)
        gradients = []
        for item, source, gradient in zip(nest.flatten(sources), flat, pull(*map(seed_for, targets, given))):
            gradient = zero_gradient(source) if gradient is None and zeros else gradient
            gradients.append(gradient if gradient is None or _values_of(item) is item else item.with_values(gradient))
        return nest.pack_sequence_as(sources, gradients)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The derivative of each element of `target` by each element of each of `sources`."""
        from headrace.autodiff.jacobians import jacobians

        zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        (y,), flat = self._targets(_single(target)), _sources(sources)
        found = jacobians(self._pullback([y], flat), y, experimental_use_pfor, parallel_iterations)
        return nest.pack_sequence_as(
            sources, [_zero_jacobian(y, x, 0) if rows is None and zeros else rows for x, rows in zip(flat, found)]
        )

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each `target[i]` by `source[i]`, on which alone it must depend. Unconnected, zeros."""
        from headrace.autodiff.jacobians import batch_jacobian

        UnconnectedGradients(unconnected_gradients)
        (y,), (x,) = self._targets(_single(target)), _sources(source)
        found = batch_jacobian(self._pullback([y], [x]), y, source, experimental_use_pfor, parallel_iterations)
        return _zero_jacobian(y, x, 1) if found is None else found

    def _pullback(self, targets: list[Any], sources: list[Any], *, once: bool = False) -> Callable[..., list[Any]]:
        """A function from the targets' gradients to the sources'. It uses up a tape that is not persistent."""
        records, targets, sources = self._records, list(map(twin_of, targets)), list(map(twin_of, sources))
        live = [source for source in sources if self.watches(source) and is_differentiable(source)]
        if not self.persistent:
            self.__exit__()
            self._records, self._watched, self._used = [], {}, True

        def pull(*seeds: Any) -> list[Any]:
            found = backpropagate(_records_in(records, once=once), targets, seeds, live, links=True)
            return list(map(dict(zip(map(id, live), found)).get, map(id, sources)))

        return pull

    def _targets(self, target: Any) -> list[Any]:
        if self._used:
            raise RuntimeError("A tape gives one set of gradients; for more, make it with persistent=True")
        if target is None:
            raise TypeError("The target must be a tensor, a variable or a structure of them, not None")
        return [self._target(item) for item in nest.flatten(target)]

    def _target(self, item: Any) -> Any:
        if is_variable(item):
            with context.overridden(tapes=(self,)):
                return convert_to_tensor(item)
        return None if item is None else convert_to_tensor(_values_of(item))


def _values_of(item: Any) -> Any:
    """The part of a composite tensor that has a gradient."""
    return item.values if hasattr(type(item), "with_values") and not isinstance(item, IndexedSlices) else item


def _sources(sources: Any) -> list[Any]:
    return [watchable(_values_of(item), "differentiate by") for item in nest.flatten(sources)]


def _single(target: Any) -> Any:
    return convert_to_tensor(target) if nest.is_nested(target) else target


def _zero_jacobian(target: Any, source: Any, shared_axes: int) -> Any:
    zeros = zero_gradient(source)
    shape = raw.ConcatV2([shape_of(target), shape_of(zeros)[shared_axes:]], 0)
    return raw.Fill(shape, convert_to_tensor(0, zeros.dtype))
