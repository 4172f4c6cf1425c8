"""The functions on nested structures that tf.nest does not have: paths, and mapping up to a depth."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace.core import nest

Path = tuple[Any, ...]


def is_mapping(obj: Any) -> bool:
    return isinstance(obj, Mapping)


def is_attrs(obj: Any) -> bool:
    return hasattr(type(obj), "__attrs_attrs__")


def is_namedtuple(instance: Any, strict: bool = False) -> bool:
    return isinstance(instance, tuple) and hasattr(instance, "_fields")


def is_nested_or_composite(seq: Any) -> bool:
    return nest.children(seq, True) is not None


def sorted_items(iterable: Any, expand_composites: bool = False) -> Iterator[tuple[Any, Any]]:
    """The items one level down, each with its key, field name or position."""
    return iter(nest.keyed_children(iterable, expand_composites) or ())


def sorted_values(iterable: Any) -> Iterator[Any]:
    return (value for _, value in sorted_items(iterable))


def sequence_like(instance: Any, args: Any) -> Any:
    """A structure of the same kind as `instance`, with these items."""
    return nest.with_children(instance, list(args), True)


def list_to_tuple(structure: Any) -> Any:
    """A copy with tuples in place of lists."""
    items = nest.children(structure)
    if items is None:
        return structure
    converted = list(map(list_to_tuple, items))
    return tuple(converted) if isinstance(structure, list) else nest.with_children(structure, converted)


def _check_level(shallow: Any, full: Any, check_types: bool, expand: bool) -> None:
    outline, items = nest.children(shallow, expand) or (), nest.children(full, expand)
    if items is None:
        raise TypeError(f"Expected a nested {type(shallow).__name__}, not a {type(full).__name__}")
    if check_types and nest.is_nested(shallow) and nest.family(shallow) != nest.family(full):
        raise TypeError(f"Expected a {type(shallow).__name__}, not a {type(full).__name__}")
    if len(outline) != len(items):
        raise ValueError(f"Expected a structure of length {len(outline)}, not {len(items)}")
    if is_mapping(shallow) and is_mapping(full) and shallow.keys() != full.keys():
        raise ValueError(f"The two structures have different keys: {sorted(full)} and {sorted(shallow)}")


def _walk(shallow: Any, full: Any, check_types: bool, expand: bool, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if nest.children(shallow, expand) is None:
        yield path, full
        return
    _check_level(shallow, full, check_types, expand)
    pairs = list(sorted_items(full, expand))
    by_key = dict(pairs)
    for (key, outline), (_, item) in zip(sorted_items(shallow, expand), pairs):
        yield from _walk(outline, by_key.get(key, item), check_types, expand, (*path, key))


def flatten_with_tuple_paths_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[tuple[Path, Any]]:
    """The parts of `input_tree` that stand where `shallow_tree` has its leaves, with their paths."""
    return list(_walk(shallow_tree, input_tree, check_types, expand_composites))


def assert_shallow_structure(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    flatten_with_tuple_paths_up_to(shallow_tree, input_tree, check_types, expand_composites)


def flatten_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[Any]:
    return [part for _, part in _walk(shallow_tree, input_tree, check_types, expand_composites)]


def flatten_with_tuple_paths(structure: Any, expand_composites: bool = False) -> list[tuple[Path, Any]]:
    paths = yield_flat_paths(structure, expand_composites)
    return list(zip(paths, nest.flatten(structure, expand_composites)))


def yield_flat_paths(structure: Any, expand_composites: bool = False) -> Iterator[Path]:
    return (path for path, _ in _walk(structure, structure, False, expand_composites))


def flatten_with_joined_string_paths(
    structure: Any, separator: str = "/", expand_composites: bool = False
) -> list[tuple[str, Any]]:
    pairs = flatten_with_tuple_paths(structure, expand_composites)
    return [(separator.join(map(str, path)), leaf) for path, leaf in pairs]


def map_structure_with_tuple_paths_up_to(
    shallow_tree: Any, func: Callable[..., Any], *inputs: Any, **kwargs: Any
) -> Any:
    """Calls `func(path, *parts)` for each leaf of `shallow_tree`. Other keywords go to `func`."""
    if not inputs:
        raise ValueError("There is no structure to map over")
    check_types, expand = kwargs.pop("check_types", True), kwargs.pop("expand_composites", False)
    columns = [flatten_with_tuple_paths_up_to(shallow_tree, each, check_types, expand) for each in inputs]
    results = [func(row[0][0], *[part for _, part in row], **kwargs) for row in zip(*columns)]
    return nest.pack_sequence_as(shallow_tree, results, expand)


def map_structure_up_to(shallow_tree: Any, func: Callable[..., Any], *inputs: Any, **kwargs: Any) -> Any:
    def without_path(_: Path, *parts: Any, **options: Any) -> Any:
        return func(*parts, **options)

    return map_structure_with_tuple_paths_up_to(shallow_tree, without_path, *inputs, **kwargs)


def map_structure_with_tuple_paths(func: Callable[..., Any], *structure: Any, **kwargs: Any) -> Any:
    return map_structure_with_tuple_paths_up_to(structure[0], func, *structure, **kwargs)


def map_structure_with_paths(func: Callable[..., Any], *structure: Any, **kwargs: Any) -> Any:
    def with_text(path: Path, *parts: Any, **options: Any) -> Any:
        return func("/".join(map(str, path)), *parts, **options)

    return map_structure_with_tuple_paths(with_text, *structure, **kwargs)


def get_traverse_shallow_structure(
    traverse_fn: Callable[[Any], Any], structure: Any, expand_composites: bool = False
) -> Any:
    """The outline of `structure`, cut off wherever `traverse_fn` gives False or a structure with False."""
    verdict, items = traverse_fn(structure), nest.children(structure, expand_composites)
    if not isinstance(verdict, bool) and (items is None or not nest.is_nested(verdict)):
        raise TypeError(f"traverse_fn must give a bool, or one for each item of a structure; not {verdict!r}")
    if items is None or verdict is False:
        return verdict
    wanted = [True] * len(items) if verdict is True else nest.children(verdict) or ()
    outlines = [
        go_on and get_traverse_shallow_structure(traverse_fn, item, expand_composites)
        for go_on, item in zip(wanted, items, strict=True)
    ]
    return sequence_like(structure, outlines)
