"""Turning what a Python generator yields into elements."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core import errors, nest
from headrace.core.convert import to_eager
from headrace.core.specs import TensorSpec, TypeSpec
from headrace.data.elements import NoneTensorSpec
from headrace.data.reader import FAILURES
from headrace.function.tracing import tensors_in


def signature_of(output_types: Any, output_shapes: Any, output_signature: Any) -> Any:
    if (output_signature is None) == (output_types is None) or None not in (output_signature, output_shapes):
        raise TypeError("from_generator takes either output_signature, or output_types and perhaps output_shapes")
    if output_signature is None:
        types = nest.flatten(output_types)
        dims = [None] * len(types) if output_shapes is None else nest.flatten_up_to(output_types, output_shapes)
        return nest.pack_sequence_as(output_types, list(map(TensorSpec, dims, types)))
    if not all(spec is None or isinstance(spec, TypeSpec) for spec in nest.flatten(output_signature)):
        raise TypeError(f"output_signature must hold specs such as tf.TensorSpec, but is {output_signature}")
    return nest.map_structure(lambda spec: NoneTensorSpec() if spec is None else spec, output_signature)


def _fitted(spec: Any, item: Any) -> list[Any]:
    if type(spec) is not TensorSpec:
        if spec.value_type is not type(None) and not spec.is_compatible_with(item):
            raise TypeError(f"a part of it is a {type(item).__name__} that does not fit")
        return [] if item is None else [x._value for x in tensors_in(spec._to_components(item))]
    dtype = spec.dtype
    array = to_eager(item, dtype)._value if dtype.numpy.hasobject else np.array(item, dtype.numpy, order="C")
    if array.shape != spec.shape._dims and not spec.shape.is_compatible_with(array.shape):
        raise TypeError(f"a part of it has shape {array.shape}")
    return [array]


def running(generator: Callable[..., Any], signature: Any) -> Callable[[list[Any]], Iterator[Any]]:
    """A function from the generator's arguments to runs and failures."""
    specs = nest.flatten(signature)

    def run_of(item: Any) -> Any:
        try:
            return [[x for part in map(_fitted, specs, nest.flatten_up_to(signature, item)) for x in part]]
        except (TypeError, ValueError, OverflowError) as error:
            return errors.Fault(f"the generator gave an element that does not fit {signature}: {error}")

    def generate(arrays: list[Any]) -> Iterator[Any]:
        try:
            yield from map(run_of, generator(*[array.copy()[()] for array in arrays]))
        except FAILURES:
            raise
        except Exception as error:
            kind = errors.InvalidArgumentError if isinstance(error, ValueError | TypeError) else errors.UnknownError
            raise kind(None, None, f"The generator raised {type(error).__name__}: {error}") from error

    return generate
