"""Classes that a library registers, so that its objects come back from a SavedModel as what they were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class VersionedTypeRegistration:
    """How to make an empty object of one version of a class, and how to give it each dependency."""

    object_factory: Callable[[Any], Any]
    version: int
    min_producer_version: int
    min_consumer_version: int
    bad_consumers: Any = None
    setter: Callable[[Any, str, Any], Any] = setattr


_registered: dict[str, tuple[Callable[[Any], bool], Sequence[VersionedTypeRegistration]]] = {}


def register_revived_type(
    identifier: str, predicate: Callable[[Any], bool], versions: Sequence[VersionedTypeRegistration]
) -> None:
    """Saves the objects for which `predicate` holds under `identifier`."""
    if identifier in _registered:
        raise AssertionError(f"A type is already registered as {identifier!r}")
    _registered[identifier] = predicate, sorted(versions, key=lambda each: -each.version)


def registered_identifiers() -> Any:
    return _registered.keys()


def describe(node: Any) -> dict[str, Any] | None:
    """The fields of the SavedUserObject for an object of a registered class."""
    for identifier, (predicate, (newest, *_)) in _registered.items():
        if predicate(node):
            version = {"producer": newest.version, "min_consumer": newest.min_consumer_version}
            return {"identifier": identifier, "version": version | {"bad_consumers": newest.bad_consumers}}
    return None


def registration_of(proto: Any) -> VersionedTypeRegistration | None:
    """The newest registration that can read a SavedUserObject."""
    for each in _registered.get(proto.identifier, (None, ()))[1]:
        version = proto.version
        is_reader = each.version >= version.min_consumer and each.version not in version.bad_consumers
        if is_reader and version.producer >= each.min_producer_version:
            return each
    return None


def get_setter(proto: Any) -> Any:
    registration = registration_of(proto)
    return registration and registration.setter
