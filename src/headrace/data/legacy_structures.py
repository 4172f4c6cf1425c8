"""TensorFlow 1 describes an element by three structures: of dtypes, of shapes and of classes."""

from typing import Any

from headrace.api.ragged import RaggedTensorSpec
from headrace.api.sparse import SparseTensor, SparseTensorSpec
from headrace.api.tensor_array import TensorArraySpec
from headrace.core import nest
from headrace.core.specs import TensorSpec, TypeSpec
from headrace.core.tensor import Tensor
from headrace.data.experimental import get_structure


def _each(dataset_or_iterator: Any, part: Any) -> Any:
    return nest.map_structure(part, get_structure(dataset_or_iterator))


def get_output_types(dataset_or_iterator: Any) -> Any:
    """The dtype of each part of an element."""
    return _each(dataset_or_iterator, lambda spec: getattr(spec, "dtype", spec))


def get_output_shapes(dataset_or_iterator: Any) -> Any:
    """The shape of each part of an element."""
    return _each(dataset_or_iterator, lambda spec: getattr(spec, "shape", spec))


def get_output_classes(dataset_or_iterator: Any) -> Any:
    """For each part of an element, Tensor, SparseTensor or its spec."""
    classes = {TensorSpec: Tensor, SparseTensorSpec: SparseTensor}
    return _each(dataset_or_iterator, lambda spec: classes.get(type(spec), spec))


def spec_from(types: Any, shapes: Any, classes: Any) -> Any:
    """The element spec. Without shapes they are unknown, and without classes all parts are tensors."""
    flat = nest.flatten(types)
    shapes = [None] * len(flat) if shapes is None else nest.flatten_up_to(types, shapes)
    classes = [Tensor] * len(flat) if classes is None else nest.flatten_up_to(types, classes)
    specs = [
        kind if isinstance(kind, TypeSpec) else (SparseTensorSpec if kind is SparseTensor else TensorSpec)(shape, dtype)
        for dtype, shape, kind in zip(flat, shapes, classes)
    ]
    return nest.pack_sequence_as(types, specs)


class Described:
    """Gives the three structures to a class that has an `element_spec`."""

    output_types = property(get_output_types)
    output_shapes = property(get_output_shapes)
    output_classes = property(get_output_classes)


def tensor_structure(dtype: Any, shape: Any) -> TypeSpec:
    """A TensorSpec."""
    return TensorSpec(shape, dtype)


def sparse_structure(dtype: Any, shape: Any) -> TypeSpec:
    """A SparseTensorSpec."""
    return SparseTensorSpec(shape, dtype)


def ragged_structure(dtype: Any, shape: Any, ragged_rank: int) -> TypeSpec:
    """A RaggedTensorSpec."""
    return RaggedTensorSpec(shape, dtype, ragged_rank)


def tensor_array_structure(dtype: Any, element_shape: Any, dynamic_size: bool, infer_shape: bool) -> TypeSpec:
    """A TensorArraySpec."""
    return TensorArraySpec(element_shape, dtype, dynamic_size, infer_shape)
