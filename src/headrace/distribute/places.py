"""Where code is running: under which strategy, and on one replica or across all of them."""

import contextlib
from typing import Any, NamedTuple

from headrace.core import context
from headrace.core.context import state


class Place(NamedTuple):
    """The value of `state.distribution`. Replicas and copies are numbered within this process."""

    strategy: Any
    replica: int | None = None  # None across replicas
    updating: int | None = None  # the copy of the variables that `update` is at

    @property
    def replica_id(self) -> int | None:
        """The replica's number among those of all workers."""
        return None if self.replica is None else self.strategy.extended._first_replica + self.replica


def at(place: Place, **more: Any) -> contextlib.AbstractContextManager[None]:
    return context.overridden(distribution=place, **more)


def current() -> Place | None:
    place = state.distribution
    return place if type(place) is Place else None


def is_saving() -> bool:
    """Whether functions are being traced for a SavedModel, in which each variable is its first copy alone."""
    return state.distribution is context.SAVING


def own_copy() -> int | None:
    """Which part of a distributed value this code sees; None if it sees all of them."""
    if (place := current()) is None:
        return None
    return place.replica if place.updating is None else place.updating


def has_strategy() -> bool:
    """Whether a strategy other than the default is in scope."""
    place = current()
    return place is not None and not place.strategy.extended._is_default


def in_cross_replica_context() -> bool:
    """Whether this code runs once for all replicas, in a strategy's scope or in `merge_call`."""
    place = current()
    return place is not None and place.replica is None


def require_cross_replica(strategy: Any, method: str) -> None:
    place = current()
    if place is None or strategy.extended._is_default:
        return
    require_same(strategy)
    if place.replica is not None:
        raise RuntimeError(f"{method} cannot be called on a replica; call it through get_replica_context().merge_call")


def require_same(strategy: Any) -> None:
    if has_strategy() and state.distribution.strategy is not strategy:
        raise RuntimeError(f"Another strategy, a {type(state.distribution.strategy).__name__}, is already in scope")
