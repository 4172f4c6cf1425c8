"""The annotated fields of extension types: which annotations are allowed, and how values are made to fit them."""

import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Tensor

_PLAIN = (int, float, str, bytes, bool, type(None))


class FrozenDict(Mapping[Any, Any]):
    """A mapping that cannot be changed."""

    def __init__(self, items: Any = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ImmutableDict({self._items})"


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def check_annotation(annotation: Any, field: str) -> None:
    """Raises TypeError unless a field may have this annotation. Names in quotes are checked once they resolve."""
    if is_union(annotation) or typing.get_origin(annotation) in (tuple, Mapping):
        for part in typing.get_args(annotation):
            if part is not ...:
                check_annotation(part, field)
        return
    simple = annotation is None or isinstance(annotation, str | typing.ForwardRef) or annotation in _PLAIN
    known = (Tensor, TensorShape, dtypes.DType, CompositeTensor)
    if not simple and not (isinstance(annotation, type) and issubclass(annotation, known)):
        raise TypeError(f"The field {field!r} has the unsupported annotation {annotation!r}")


def _fit_tensor(value: Any, annotation: type, for_spec: bool) -> Any:
    if for_spec:
        kind = getattr(value, "value_type", None)
        return value if isinstance(value, TypeSpec) and kind and issubclass(kind, annotation) else NotImplemented
    if annotation is not Tensor or (isinstance(value, CompositeTensor) and not hasattr(value, "__tf_tensor__")):
        return value if isinstance(value, annotation) else NotImplemented
    return convert_to_tensor(value)


def _fit(value: Any, annotation: Any, path: str, for_spec: bool) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if is_union(annotation):
        for part in parts:
            try:
                return fitted(value, part, path, for_spec)
            except TypeError:
                continue
    elif origin is tuple and isinstance(value, list | tuple):
        parts = parts[:1] * len(value) if parts[-1:] == (...,) else parts
        if len(parts) == len(value):
            return tuple(
                fitted(item, part, f"{path}[{n}]", for_spec) for n, (item, part) in enumerate(zip(value, parts))
            )
    elif origin is Mapping and isinstance(value, Mapping):
        return FrozenDict(
            (fitted(key, parts[0], f"a key of {path}", False), fitted(item, parts[1], f"{path}[{key!r}]", for_spec))
            for key, item in value.items()
        )
    elif annotation is TensorShape:
        return TensorShape(value)
    elif annotation is dtypes.DType:
        return dtypes.as_dtype(value)
    elif annotation in _PLAIN:
        return value if isinstance(value, annotation) else NotImplemented
    elif origin is None:
        return _fit_tensor(value, annotation, for_spec)
    return NotImplemented


def fitted(value: Any, annotation: Any, path: str, for_spec: bool) -> Any:
    """`value` as its annotation asks, or for a spec, with specs in the places of tensors."""
    try:
        result = _fit(value, annotation, path, for_spec)
    except ValueError:
        result = NotImplemented
    if result is NotImplemented:
        wanted = getattr(annotation, "__name__", annotation) if isinstance(annotation, type) else annotation
        raise TypeError(f"{path}: expected {'a spec of ' * for_spec}{wanted}, got {type(value).__name__!r}")
    return result


def spec_or_static(value: Any) -> Any:
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype)
    return value._type_spec if isinstance(value, CompositeTensor) else value
