"""Static tables with an `initializer`, for programs that run it in a session."""

import inspect
from typing import Any

from headrace.api import lookup
from headrace.v1.variables import after, outside_control_flow


class _WithInitializer:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        with outside_control_flow():
            vars(self)["_ready"] = after([])

    @property
    def initializer(self) -> Any:
        """An operation with nothing left to do, since a table is filled when it is made."""
        return vars(self)["_ready"]


class StaticHashTable(_WithInitializer, lookup.StaticHashTable):
    """A table that an initializer fills once."""

    __signature__ = inspect.signature(lookup.StaticHashTable)


class StaticVocabularyTable(_WithInitializer, lookup.StaticVocabularyTable):
    """A static table of ids that hashes unknown keys into further buckets."""

    __signature__ = inspect.signature(lookup.StaticVocabularyTable)
