"""Nested lists, tuples, mappings and attrs classes, with anything else as their leaves."""

import collections
import functools
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from typing import Any

from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec

_LEAF, _SEQUENCE, _MAPPING, _ATTRS, _CUSTOM, _COMPOSITE, _SPEC = range(7)


@functools.lru_cache(1024)  # bounded, since programs may make classes without end
def _kind_of_type(cls: type) -> int:
    if hasattr(cls, "__tf_flatten__") and hasattr(cls, "__tf_unflatten__"):
        return _CUSTOM
    if issubclass(cls, Mapping):
        return _MAPPING
    if hasattr(cls, "__attrs_attrs__"):
        return _ATTRS
    if issubclass(cls, Sequence | MappingView) and not issubclass(cls, str | bytes | bytearray):
        return _SEQUENCE
    if issubclass(cls, CompositeTensor):
        return _COMPOSITE
    return _SPEC if issubclass(cls, TypeSpec) and not issubclass(cls, TensorSpec) else _LEAF


def _kind(value: Any, expand: bool) -> int:
    kind = _kind_of_type(type(value))  # type: ignore[arg-type]
    return kind if expand or kind < _COMPOSITE else _LEAF


def _sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError(f"The keys of a nested dict must be sortable: {reprlib.repr(list(mapping))}") from None


def _children(value: Any, kind: int) -> Sequence[Any]:
    if kind == _SEQUENCE:
        return value if isinstance(value, list | tuple) else list(value)
    if kind == _MAPPING:
        return [value[key] for key in _sorted_keys(value)]
    if kind == _ATTRS:
        return [getattr(value, attribute.name) for attribute in value.__attrs_attrs__]
    if kind == _CUSTOM:
        return value.__tf_flatten__()[1]
    return [value._component_specs if kind == _SPEC else value._type_spec._to_components(value)]


def _rebuild(like: Any, kind: int, children: list[Any]) -> Any:
    cls = type(like)
    if kind == _SEQUENCE:
        if hasattr(cls, "_fields"):
            return cls(*children)
        return children if cls is list or isinstance(like, range | MappingView) else cls(children)
    if kind == _MAPPING:
        by_key = dict(zip(_sorted_keys(like), children))
        ordered = {key: by_key[key] for key in like}
        if isinstance(like, collections.defaultdict):
            return collections.defaultdict(like.default_factory, ordered)
        return ordered if cls is dict else cls(ordered)
    if kind == _ATTRS:
        return cls(*children)
    if kind == _CUSTOM:
        return like.__tf_unflatten__(like.__tf_flatten__()[0], tuple(children))
    return (like if kind == _SPEC else like._type_spec)._from_components(children[0])


def children(value: Any, expand_composites: bool = False) -> Sequence[Any] | None:
    """The items one level down, in flattening order, or None for a leaf."""
    kind = _kind(value, expand_composites)
    return _children(value, kind) if kind else None


def keyed_children(value: Any, expand_composites: bool = False) -> list[tuple[Any, Any]] | None:
    """The items one level down, each with its key, field name or position; None for a leaf."""
    kind = _kind(value, expand_composites)
    if not kind:
        return None
    items = _children(value, kind)
    if kind == _MAPPING:
        keys: Any = _sorted_keys(value)
    elif kind == _ATTRS:
        keys = [attribute.name for attribute in value.__attrs_attrs__]
    elif kind >= _COMPOSITE:
        keys = [(value.value_type if kind == _SPEC else type(value)).__name__]
    else:
        keys = getattr(value, "_fields", None) or range(len(items))
    return list(zip(keys, items))


def with_children(like: Any, items: list[Any], expand_composites: bool = False) -> Any:
    return _rebuild(like, _kind(like, expand_composites), items)


def is_nested(seq: Any) -> bool:
    """Whether `seq` is a structure rather than a leaf."""
    return _kind(seq, False) != _LEAF


def too_deep() -> RecursionError:
    problem = (
        f"The structure contains itself, or is nested too deeply for a recursion limit of {sys.getrecursionlimit()}"
    )
    return RecursionError(problem)


def _collect(structure: Any, kind: int, expand: bool, leaves: list[Any]) -> list[Any]:
    for child in _children(structure, kind):
        if inner := _kind(child, expand):
            _collect(child, inner, expand, leaves)
        else:
            leaves.append(child)
    return leaves


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves in order; those of a dict by sorted key."""
    kind = _kind(structure, expand_composites)
    if not kind:
        return [structure]
    try:
        return _collect(structure, kind, expand_composites, [])
    except RecursionError:
        raise too_deep() from None


def _pack(structure: Any, leaves: Iterator[Any], expand: bool) -> Any:
    kind = _kind(structure, expand)
    if not kind:
        return next(leaves)
    packed = []
    for child in _children(structure, kind):  # a comprehension would halve the depth that can be reached
        packed.append(_pack(child, leaves, expand))
    return _rebuild(structure, kind, packed)


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """A copy of `structure` with the given leaves."""
    if not is_nested(flat_sequence):
        raise TypeError(f"flat_sequence must be a sequence, not {type(flat_sequence).__name__}")
    leaves = iter(flat_sequence)
    try:
        packed = _pack(structure, leaves, expand_composites)
        if next(leaves, leaves) is leaves:
            return packed
    except StopIteration:
        pass
    except RecursionError:
        raise too_deep() from None
    count = len(flatten(structure, expand_composites))
    raise ValueError(f"The structure has {count} leaves, but {len(flat_sequence)} values were given for it")


def family(value: Any) -> Any:
    """What must match between two nodes when types are checked."""
    if isinstance(value, Mapping | list):
        return dict if isinstance(value, Mapping) else list
    if isinstance(value, tuple):
        return (type(value).__name__, value._fields) if hasattr(value, "_fields") else tuple
    return type(value)


def _compare(a: Any, b: Any, check_types: bool, expand: bool, path: str) -> None:
    kind_a, kind_b = _kind(a, expand), _kind(b, expand)
    if not kind_a and not kind_b:
        return

    def mismatch(error: type[Exception], why: str) -> Exception:
        where = f" at {path}" if path else ""
        return error(f"The two structures differ{where}: {why} ({reprlib.repr(a)} and {reprlib.repr(b)})")

    if not kind_a or not kind_b:
        raise mismatch(ValueError, "only one is nested")
    if max(kind_a, kind_b) >= _COMPOSITE:
        if type(getattr(a, "_type_spec", a)) is not type(getattr(b, "_type_spec", b)):
            raise mismatch(ValueError, "they are different kinds of tensor")
    elif check_types and family(a) != family(b):
        raise mismatch(TypeError, f"one is a {type(a).__name__} and one a {type(b).__name__}")
    if kind_a == kind_b == _MAPPING and a.keys() != b.keys():
        raise mismatch(ValueError, "their keys differ")
    items_a, items_b = _children(a, kind_a), _children(b, kind_b)
    if len(items_a) != len(items_b):
        raise mismatch(ValueError, f"their lengths are {len(items_a)} and {len(items_b)}")
    keys = _sorted_keys(a) if kind_a == _MAPPING else range(len(items_a))
    for key, x, y in zip(keys, items_a, items_b):
        _compare(x, y, check_types, expand, f"{path}[{key!r}]")


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raises unless both are nested in the same way."""
    try:
        _compare(nest1, nest2, check_types, expand_composites, "")
    except RecursionError:
        raise too_deep() from None


def map_structure(func: Callable[..., Any], *structure: Any, **kwargs: bool) -> Any:
    """Applies `func` to corresponding leaves, and gives the results in the first structure."""
    if not callable(func):
        raise TypeError(f"func must be callable, not {func!r}")
    check_types, expand = kwargs.pop("check_types", True), kwargs.pop("expand_composites", False)
    if kwargs or not structure:
        raise ValueError("map_structure takes one or more structures, check_types and expand_composites")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand)
    results = [func(*leaves) for leaves in zip(*(flatten(each, expand) for each in structure))]
    return _pack(structure[0], iter(results), expand)


def flatten_up_to(shallow: Any, structure: Any) -> list[Any]:
    """The parts of `structure` that stand where `shallow` has its leaves."""
    outline, items = children(shallow), children(structure)
    if outline is None:
        return [structure]
    if items is None or isinstance(shallow, Mapping) != isinstance(structure, Mapping):
        raise TypeError(f"Expected a structure like {reprlib.repr(shallow)}, not {reprlib.repr(structure)}")
    if len(outline) != len(items) or (isinstance(shallow, Mapping) and shallow.keys() != structure.keys()):
        raise ValueError(f"Expected a structure like {reprlib.repr(shallow)}, not {reprlib.repr(structure)}")
    return [part for like, item in zip(outline, items) for part in flatten_up_to(like, item)]
