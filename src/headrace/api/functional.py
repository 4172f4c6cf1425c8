"""Mapping and folding over a tensor's rows, and calling Python from a graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api import creation
from headrace.api.tensor_array import TensorArray
from headrace.core import context, dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor, to_eager
from headrace.core.registry import raw
from headrace.core.specs import TensorSpec
from headrace.core.tensor import EagerTensor
from headrace.function.autograph.conversion import converted
from headrace.function.loops import while_loop


def _rows(elems: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The number of rows, and a function that gives one row of each tensor."""
    tensors = [convert_to_tensor(x) for x in nest.flatten(elems)]
    if not tensors or any(x.ndim == 0 for x in tensors):
        raise ValueError("elems must be tensors of rank 1 or more")
    lengths = functools.reduce(lambda a, b: a.merge_with(b), [x.shape[:1].with_rank(1) for x in tensors])
    arrays = [TensorArray(x.dtype, 0, infer_shape=True).unstack(x) for x in tensors]
    count = creation.shape(tensors[0])[0] if lengths[0] is None else lengths[0]
    return count, lambda index: nest.pack_sequence_as(elems, [array.read(index) for array in arrays])


def _user_function(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"fn must be callable, not {function!r}")
    return converted(function) if state.autograph and state.graph is not None else function


def _finished(like: Any, arrays: list[TensorArray], back_prop: bool) -> Any:
    return nest.pack_sequence_as(
        like, [array.stack() if back_prop else raw.StopGradient(array.stack()) for array in arrays]
    )


def map_fn(
    fn: Callable[..., Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Applies `fn` to each row of `elems`, and stacks the results."""
    fn, (count, row) = _user_function(fn), _rows(elems)
    signature = dtype if fn_output_signature is None else fn_output_signature
    signature = nest.map_structure(lambda x: convert_to_tensor(x).dtype, elems) if signature is None else signature
    specs = [spec if isinstance(spec, TensorSpec) else TensorSpec(None, spec) for spec in nest.flatten(signature)]
    arrays = [TensorArray(spec.dtype, count, infer_shape=infer_shape, element_shape=spec.shape) for spec in specs]

    def turn(index: Any, arrays: list[TensorArray]) -> Any:
        results = fn(row(index))
        nest.assert_same_structure(signature, results, check_types=False)
        return index + 1, [array.write(index, result) for array, result in zip(arrays, nest.flatten(results))]

    return _finished(signature, while_loop(lambda index, _: index < count, turn, (0, arrays))[1], back_prop)


def scan(
    fn: Callable[..., Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Folds `fn(total, row)` over the rows of `elems`, and stacks every total."""
    fn, (count, row) = _user_function(fn), _rows(elems)
    ends = count - 1 if reverse else 0
    total = row(ends) if initializer is None else nest.map_structure(convert_to_tensor, initializer)
    arrays = [
        TensorArray(x.dtype, count, infer_shape=infer_shape, element_shape=x.shape if infer_shape else None)
        for x in nest.flatten(total)
    ]
    if initializer is None:
        arrays = [array.write(ends, x) for array, x in zip(arrays, nest.flatten(total))]

    def turn(step: Any, total: Any, arrays: list[TensorArray]) -> Any:
        index = ends - step if reverse else step
        total = fn(total, row(index))
        return step + 1, total, [array.write(index, x) for array, x in zip(arrays, nest.flatten(total))]

    return _finished(
        total, while_loop(lambda step, *_: step < count, turn, (int(initializer is None), total, arrays))[2], back_prop
    )


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Calls a Python function on NumPy arrays as an op. It has no gradient."""
    if func is None:
        return lambda function: functools.wraps(function)(
            lambda *args: numpy_function(function, list(args), Tout, stateful, name)
        )
    types = [] if Tout is None else [dtypes.as_dtype(dtype) for dtype in nest.flatten(Tout)]

    def call(arrays: list[Any]) -> list[Any]:
        with context.eager_mode():
            result = func(*[x[()] if x.dtype == object and not x.ndim else x.copy() for x in arrays])
        items = (
            []
            if not types
            else list(result)
            if isinstance(result, tuple) or (isinstance(result, list) and len(types) > 1)
            else [result]
        )
        results: list[EagerTensor] = [
            to_eager(item if isinstance(item, str | bytes) else np.asarray(item)) for item in items
        ]
        if [x.dtype for x in results] != types:
            found, wanted = (", ".join(dtype.name for dtype in each) for each in ([x.dtype for x in results], types))
            raise errors.Fault(f"the function returned ({found}), but Tout is ({wanted})")
        return [x._value for x in results]

    outputs = raw.PyFunc(list(inp), token=call, Tout=types, name=name)
    return outputs if isinstance(Tout, list | tuple) and len(Tout) != 1 else outputs[0] if outputs else None
