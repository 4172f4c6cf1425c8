"""Calling Python from a graph: tf.numpy_function and tf.py_function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.autodiff.tape import GradientTape
from headrace.core import context, dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor, to_eager
from headrace.core.registry import raw
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor, Handle
from headrace.function.tracing import spec_of, tensors_in, with_tensors
from headrace.ops.declare import filled

_REPORTED_AS = {
    (ValueError, TypeError): errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    Exception: errors.UnknownError,
}


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """Calls the user's function. What it raises becomes the error of an op."""
    try:
        return function(*args)
    except errors.OpError:
        raise
    except Exception as error:
        kind = next(kind for raised, kind in _REPORTED_AS.items() if isinstance(error, raised))  # type: ignore[arg-type]
        raise kind(None, None, f"{type(error).__name__}: {error}") from error


def _decorator(wrap: Callable[..., Any], func: Any, *options: Any) -> Any:
    if func is None:
        return lambda function: _decorator(wrap, function, *options)

    @functools.wraps(func)
    def wrapped(*args: Any) -> Any:
        return wrap(func, list(args), *options)

    return wrapped


def _results(result: Any, count: int) -> list[Any]:
    if not count:
        return []
    return list(result) if isinstance(result, tuple | list) else [result]


def _check_types(results: Sequence[Any], wanted: Sequence[Any]) -> None:
    if [x.dtype for x in results] != list(wanted):
        found, expected = (", ".join(dtype.name for dtype in each) for each in ([x.dtype for x in results], wanted))
        problem = f"The function returned ({found}), but Tout is ({expected})"
        raise errors.InvalidArgumentError(None, None, errors.describe(problem, errors.user_site()))


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Calls a Python function on NumPy arrays as an op. It has no gradient."""
    if Tout is None:
        raise TypeError("Tout must give the dtypes of the results")
    if inp is None:
        return _decorator(numpy_function, func, Tout, stateful, name)
    types = [dtypes.as_dtype(dtype) for dtype in nest.flatten(Tout)]

    if state.graph is None:
        result = func(*map(np.array, inp))
        outputs = list(map(convert_to_tensor, _results(result, result is not None)))
        return outputs[0] if len(outputs) == 1 else outputs or None

    def call(arrays: list[Any]) -> list[Any]:
        with context.eager_mode():
            result = _call(func, *[x.copy() if x.ndim else x[()] for x in arrays])
        is_one_value = isinstance(result, list) and len(types) == 1 and len(result) != 1
        items = [result] if is_one_value else _results(result, len(types))
        results = [to_eager(item if isinstance(item, str | bytes) else np.asarray(item)) for item in items]
        _check_types(results, types)
        return [x._value for x in results]

    outputs = raw.PyFunc(list(inp), token=call, Tout=types, name=name)
    return outputs if isinstance(Tout, list | tuple) else outputs[0]


class _Recording(Handle):
    """One call of a Python function as its gradient needs it. The op's last output holds it."""

    def __init__(self, tape: GradientTape, inputs: list[Any], outputs: list[Any]) -> None:
        self.tape, self.inputs, self.outputs = tape, inputs, outputs


class _Callback:
    """A function from tensors to tensors, as the token of an op."""

    def __init__(self, function: Callable[..., list[Any]], types: Sequence[Any]) -> None:
        self._function, self._types = function, types

    def __call__(self, values: list[Any]) -> list[Any]:
        inputs = list(map(EagerTensor, values, self._types))
        with context.eager_mode(), GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch([x for x in inputs if x.dtype in dtypes.INEXACT])
            outputs = self._function(*inputs)
        return [*[y._value for y in outputs], _Recording(tape, inputs, outputs)]

    def gradient(self, node: Any, incoming: Sequence[Any]) -> list[Any]:
        wanted = [
            position for position, x in enumerate(node.inputs) if node.needed[position] and x.dtype in dtypes.INEXACT
        ]
        fed = [position for position, dy in enumerate(incoming[:-1]) if dy is not None]

        def backward(handle: Any, *rest: Any) -> list[Any]:
            call = handle._value
            targets, sources = [call.outputs[i] for i in fed], [call.inputs[i] for i in wanted]
            found = call.tape.gradient(targets, sources, list(rest))
            return [convert_to_tensor(dx) for dx in filled(found, sources)]

        inputs = [node.outputs[-1], *[incoming[i] for i in fed]]
        found = dict(zip(wanted, _add_callback(backward, inputs, [node.inputs[i].dtype for i in wanted], None)))
        return list(map(found.get, range(len(node.inputs))))


def _add_callback(function: Callable[..., list[Any]], inputs: list[Any], types: list[Any], name: str | None) -> Any:
    token = _Callback(function, [x.dtype for x in inputs])
    *outputs, recording = raw.EagerPyFunc(inputs, token=token, Tout=[*types, dtypes.variant], name=name)
    if state.graph is not None:
        recording.set_shape(())
    return outputs


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Calls a Python function on eager tensors as an op, which has the gradient of the ops that it runs."""
    if Tout is None:
        raise TypeError("Tout must give the dtypes or type specs of the results")
    if inp is None:
        return _decorator(py_function, func, Tout, name)
    listed = isinstance(Tout, list | tuple)
    specs = [item if isinstance(item, TypeSpec) else TensorSpec(None, item) for item in (Tout if listed else [Tout])]
    types = [part.dtype for part in tensors_in(specs)]
    args = [x if isinstance(x, CompositeTensor) else convert_to_tensor(x) for x in inp]
    forms = list(map(spec_of, args))

    def call(*tensors: Any) -> list[Any]:
        result = _call(func, *with_tensors(forms, tensors))
        items = _results(result, len(specs))
        items = [_call(_as_result, item, spec) for item, spec in zip(items, specs)]
        _check_types(tensors_in(items), types)
        return tensors_in(items)

    inputs = tensors_in(args)
    outputs = call(*inputs) if state.graph is None else _add_callback(call, inputs, types, name)
    for output, part in zip(outputs, tensors_in(specs)):
        output.set_shape(part.shape)
    results = with_tensors(specs, outputs)
    return results if listed else results[0]


def _as_result(value: Any, spec: Any) -> Any:
    if isinstance(value, CompositeTensor) and not isinstance(spec, TensorSpec):
        return value
    return convert_to_tensor(0 if value is None and spec.dtype.is_numeric else value, spec.dtype)
