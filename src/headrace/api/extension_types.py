"""tf.experimental.ExtensionType: immutable classes of tensors that pass through functions, loops and datasets."""

import abc
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from headrace.api import dispatch
from headrace.api.extension_fields import check_annotation, fitted, spec_or_static
from headrace.core import nest
from headrace.core.registry import raw
from headrace.core.specs import BatchableTypeSpec, CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Tensor

_RESERVED = frozenset({"self", "Spec", "_type_spec", "_to_components", "_from_components", "_serialize"})
NAMED_SPECS: dict[str, type] = {}  # of the types that give themselves a `__name__` to be stored under
_BUILDING = "_tf_extension_type_building"


def _constructor(fields: dict[str, Any], with_defaults: bool) -> Callable[..., None]:
    """An __init__ that takes each field. One without a default is keyword-only if it follows one with."""
    parameters: list[inspect.Parameter] = []
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for name, default in fields.items():
        default = default if with_defaults else inspect.Parameter.empty
        if default is inspect.Parameter.empty and any(each.default is not each.empty for each in parameters):
            kind = inspect.Parameter.KEYWORD_ONLY  # type: ignore[assignment]
        parameters.append(inspect.Parameter(name, kind, default=default))
    signature = inspect.Signature(parameters)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(__init__)["__signature__"] = signature.replace(parameters=[own, *parameters])
    return __init__


class _Building(abc.ABCMeta):
    """Lets __init__ set the fields, then converts and checks them."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        instance: Any = object.__new__(cls)  # type: ignore[arg-type]
        vars(instance)[_BUILDING] = True
        instance.__init__(*args, **kwargs)
        del vars(instance)[_BUILDING]
        for name, annotation in instance._annotations().items():
            if not hasattr(instance, name):
                raise ValueError(f"{cls.__name__}.__init__ did not set the field {name!r}")
            vars(instance)[name] = fitted(getattr(instance, name), annotation, name, isinstance(instance, TypeSpec))
        instance.__validate__()
        dispatch.wake()
        return instance


class _Record(metaclass=_Building):
    """What an extension type and its spec share: fields that cannot change."""

    _tf_extension_type_fields: ClassVar[dict[str, Any]] = {}  # their defaults
    _annotations: Any

    def __validate__(self) -> None:
        """Override this to check the fields once they are set."""

    def __setattr__(self, name: str, value: Any) -> None:
        if _BUILDING not in vars(self) or name not in self._tf_extension_type_fields:
            raise AttributeError(f"Cannot set {name!r}: only the fields can be set, and only in __init__")
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete {name!r}: a {type(self).__name__} is immutable")


def _fields_of(record: Any) -> dict[str, Any]:
    return {name: vars(record)[name] for name in record._tf_extension_type_fields}


def _from_fields(cls: type, fields: Mapping[str, Any]) -> Any:
    record: Any = object.__new__(cls)
    vars(record).update(fields)
    return record


class ExtensionTypeSpec(_Record, TypeSpec):
    """The type of an extension type's value: its fields, with specs in the places of tensors."""

    @classmethod
    def from_value(cls, value: Any) -> Any:
        """The narrowest spec that a value fits."""
        return _from_fields(cls, nest.map_structure(spec_or_static, _fields_of(value)))

    def _serialize(self) -> tuple[Any, ...]:
        return tuple(_fields_of(self).items())

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        return _from_fields(cls, dict(serialization))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, (type(self), _fields_of(self))

    def _leaves(self, record: Any) -> list[Any]:
        return nest.flatten(list(_fields_of(record).values()))

    def _with_parts(self, cls: type, parts: Sequence[Any]) -> Any:
        """A value or a spec with `parts` in the places of this one's specs."""
        source, fields = iter(parts), _fields_of(self)
        leaves = [next(source) if isinstance(leaf, TypeSpec) else leaf for leaf in self._leaves(self)]
        return _from_fields(cls, dict(zip(fields, nest.pack_sequence_as(list(fields.values()), leaves))))

    @property
    def _component_specs(self) -> Any:
        return tuple(leaf for leaf in self._leaves(self) if isinstance(leaf, TypeSpec))

    def _to_components(self, value: Any) -> Any:
        return tuple(part for leaf, part in zip(self._leaves(self), self._leaves(value)) if isinstance(leaf, TypeSpec))

    def _from_components(self, components: Any) -> Any:
        dispatch.wake()
        return self._with_parts(self.value_type, components)

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={part!r}' for name, part in self._serialize())})"


class ExtensionType(_Record, CompositeTensor):
    """Subclass this and annotate the fields. The subclass gets a constructor, equality and a `Spec`."""

    Spec: ClassVar[Any] = ExtensionTypeSpec

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = {
            name: annotation
            for name, annotation in inspect.get_annotations(cls).items()
            if typing.get_origin(annotation) is not ClassVar
        }
        for name, annotation in own.items():
            if name in _RESERVED or name.startswith("_tf_extension_type"):
                raise ValueError(f"The field name {name!r} is reserved")
            check_annotation(annotation, name)
        inherited = {
            name: None for base in cls.__bases__[::-1] for name in getattr(base, "_tf_extension_type_fields", ())
        }
        fields = {name: getattr(cls, name, inspect.Parameter.empty) for name in inherited | own}
        cls._tf_extension_type_fields = fields
        if "__init__" not in vars(cls):
            cls.__init__ = _constructor(fields, True)  # type: ignore[method-assign]
        whole = inspect.signature(cls.__init__)
        cls.__signature__ = whole.replace(parameters=list(whole.parameters.values())[1:])  # type: ignore[attr-defined]
        custom = vars(vars(cls)["Spec"]) if "Spec" in vars(cls) else {}
        members = {name: member for name, member in custom.items() if name not in ("__dict__", "__weakref__")}
        members = {"__init__": _constructor(fields, False), **members, "value_type": cls}
        members |= {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Spec"}
        members |= {"_tf_extension_type_fields": fields, "_annotations": cls._annotations}
        cls.Spec = _Building(
            f"{cls.__name__}.Spec",
            (next(base.Spec for base in cls.__bases__ if issubclass(base, ExtensionType)),),
            members,
        )
        if isinstance(public := vars(cls).get("__name__"), str):
            NAMED_SPECS[f"{public}.Spec"] = cls.Spec

    @classmethod
    def _annotations(cls) -> dict[str, Any]:
        """Resolved on first use, since a field may name a class that is defined later."""
        if "_tf_extension_type_hints" not in vars(cls):
            hints = typing.get_type_hints(cls, localns={base.__name__: base for base in cls.__mro__})
            cls._tf_extension_type_hints = {name: hints[name] for name in cls._tf_extension_type_fields}  # type: ignore[attr-defined]
        return vars(cls)["_tf_extension_type_hints"]

    @property
    def _type_spec(self) -> Any:
        return self.Spec.from_value(self)

    def __eq__(self, other: object) -> Any:
        if type(other) is not type(self) or not self._type_spec.is_compatible_with(other):
            return False
        equal = [
            raw.All(raw.Reshape(raw.Equal(a, b, incompatible_shape_error=False), [-1]), 0)
            & raw.All(raw.Reshape(raw.Equal(raw.Shape(a), raw.Shape(b), incompatible_shape_error=False), [-1]), 0)
            for a, b in zip(nest.flatten(self, True), nest.flatten(other, True))
        ]
        return raw.All(raw.Pack(equal), 0) if equal else True

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return ~equal if isinstance(equal, Tensor) else not equal

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, (type(self), _fields_of(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in _fields_of(self).items())
        return f"{type(self).__qualname__}({fields})"


def as_dict(value: ExtensionType) -> dict[str, Any]:
    """The fields by name."""
    return _fields_of(value)


class ExtensionTypeBatchEncoder:
    """Says how the spec of an extension type changes with batching. By default each field is batched."""

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        """The spec of a batch of such values."""
        return spec._with_parts(type(spec), [part._batch(batch_size) for part in spec._component_specs])

    def unbatch(self, spec: Any) -> Any:
        """The spec of one row."""
        return spec._with_parts(type(spec), [part._unbatch() for part in spec._component_specs])

    def encode(self, spec: Any, value: Any, minimum_rank: int = 0) -> Any:
        """The tensors that are batched."""
        return spec._to_components(value)

    def decode(self, spec: Any, encoded_value: Any) -> Any:
        """The value that `encode` took."""
        return spec._from_components(encoded_value)

    def encoding_specs(self, spec: Any) -> Any:
        """The specs of what `encode` gives."""
        return spec._component_specs


class BatchableExtensionTypeSpec(ExtensionTypeSpec, BatchableTypeSpec):
    """The spec of a BatchableExtensionType."""

    def _batch(self, batch_size: int | None) -> Any:
        return self.value_type.__batch_encoder__.batch(self, batch_size)

    def _unbatch(self) -> Any:
        return self.value_type.__batch_encoder__.unbatch(self)

    def _spans(self) -> list[tuple[Any, slice]]:
        """Each field's spec, and which of the flattened arrays are its."""
        spans, start = [], 0
        for part in self._component_specs:
            limit = start + (1 if isinstance(part, TensorSpec) else len(nest.flatten(part, True)))
            spans.append((part, slice(start, limit)))
            start = limit
        return spans

    def _stack_arrays(self, elements: Sequence[Sequence[Any]]) -> list[Any]:
        return [array for part, span in self._spans() for array in part._stack_arrays([row[span] for row in elements])]

    def _unstack_arrays(self, arrays: Sequence[Any]) -> list[list[Any]]:
        fields = [part._unstack_arrays(arrays[span]) for part, span in self._spans()]
        return [[array for field in row for array in field] for row in zip(*fields, strict=True)]


class BatchableExtensionType(ExtensionType):
    """An extension type whose values can be batched and unbatched, field by field."""

    __batch_encoder__ = ExtensionTypeBatchEncoder()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if type(cls.__batch_encoder__).encode is not ExtensionTypeBatchEncoder.encode:
            raise NotImplementedError("A batch encoder may change batch and unbatch, but not encode")
        super().__init_subclass__(**kwargs)


BatchableExtensionType.Spec = BatchableExtensionTypeSpec
