"""Runs a float model on a representative data set, to find the range of each tensor."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from headrace.core import shapes
from headrace.core.tensor import wrap
from headrace.lite.interpreter import as_array
from headrace.lite.model import Model, Tensor
from headrace.lite.quantizing import Ranges, is_float
from headrace.lite.reading import Program
from headrace.ops.dispatch import values_of
from headrace.runtime.executor import executor_for

# Costs, in elements computed by NumPy: of compiling one operator, and of calling one.
_UNCOMPILED_ELEMENTS, _ELEMENTS_PER_OP = 1_000_000, 4000
_FEW_SAMPLES = 50


def samples(model: Model, dataset: Iterable[Any]) -> Iterator[tuple[int, list[Any]]]:
    """For each sample, the index of its subgraph and its arrays in the order of that one's inputs."""
    for sample in dataset:
        key = None
        if isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[0], str):
            key, sample = sample
        if key not in model.signatures and (key is not None or len(model.signatures) > 1):
            raise ValueError(f"A sample must be (key, inputs) with a key among {list(model.signatures)}, not {key!r}")
        signature = model.signatures.get(key or next(iter(model.signatures), ""))
        index = signature.subgraph if signature else 0
        inputs = model.subgraphs[index].inputs
        if isinstance(sample, Mapping):
            names = (
                sorted(signature.inputs, key=signature.inputs.__getitem__) if signature else [x.name for x in inputs]
            )
            if set(sample) != set(names):
                raise ValueError(f"A sample has the inputs {list(sample)}, but the model takes {names}")
            sample = [sample[name] for name in names]
        if not isinstance(sample, list | tuple) or len(sample) != len(inputs):
            raise ValueError(f"A sample must be a list or a dict of {len(inputs)} arrays, one for each input")
        yield index, list(map(_fitted, sample, inputs))


def _fitted(value: Any, tensor: Tensor) -> Any:
    array = as_array(value)
    if array.dtype != tensor.dtype.numpy:
        raise ValueError(f"A sample for {tensor.name} is {array.dtype.name}, but the model takes {tensor.dtype.name}")
    if tensor.dims is not None and array.ndim == len(tensor.dims) - 1 and tensor.shape[0] == 1:
        array = array[None]
    if tensor.dims is not None and array.ndim != len(tensor.dims):
        raise ValueError(f"A sample for {tensor.name} has shape {array.shape}, but the model takes {tensor.dims}")
    return array


def _observer(program: Program, index: int, dims: Any) -> Callable[[list[Any]], Ranges]:
    watched: list[Tensor] = []

    def floats(values: dict[Tensor, Any]) -> Any:
        watched.extend(x for x in values if is_float(x) and x.data is None)
        return [values[x] for x in watched]

    subgraph = program.model.subgraphs[index]
    function = program.trace(subgraph, dims, floats)
    executor, done = executor_for(function.subgraph), 0
    elements, inputs = (sum(math.prod(x.shape) for x in each) for each in (watched, subgraph.inputs))
    patience = _UNCOMPILED_ELEMENTS * len(watched)

    def observe(arrays: list[Any]) -> Ranges:
        """Small samples run op by op for as long as that costs less than compiling would."""
        nonlocal done
        work = elements * sum(x.size for x in arrays) // max(inputs, 1) + _ELEMENTS_PER_OP * len(watched)
        done += work
        executor.cold_seconds = math.inf if max(done, _FEW_SAMPLES * work) < patience else 0
        values = values_of(function.call([wrap(np.array(x)) for x in arrays]))
        return {x: (float(y.min()), float(y.max())) for x, y in zip(watched, values) if y.size}

    return observe


def calibrate(model: Model, dataset: Iterable[Any]) -> Ranges:
    """The least and the greatest value of each float tensor of the signatures' own subgraphs."""
    program, observers = Program(model), {}
    ranges: Ranges = collections.defaultdict(lambda: (np.inf, -np.inf))
    for index, arrays in samples(model, dataset):
        inputs = model.subgraphs[index].inputs
        key = (
            index,
            tuple([x.dims if x.dims and shapes.covers(x.dims, y.shape) else y.shape for x, y in zip(inputs, arrays)]),
        )
        if key not in observers:
            observers[key] = _observer(program, *key)
        for tensor, (low, high) in observers[key](arrays).items():
            ranges[tensor] = min(ranges[tensor][0], low), max(ranges[tensor][1], high)
    if not observers:
        raise ValueError("The representative data set is empty")
    return dict(ranges)
