"""The rest of tf.autograph: converting by hand, optional features and logging."""

import enum
import logging
import sys
from collections.abc import Callable
from typing import Any

from headrace.function.autograph.conversion import LOG, converted, definition_of

_TO_STDOUT = logging.StreamHandler(sys.stdout)


class Feature(enum.Enum):
    """Optional conversions. Asserts, built-ins, equality and the order of effects are always converted."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name

    ALL = enum.auto()
    AUTO_CONTROL_DEPS = enum.auto()
    ASSERT_STATEMENTS = enum.auto()
    BUILTIN_FUNCTIONS = enum.auto()
    EQUALITY_OPERATORS = enum.auto()
    LISTS = enum.auto()
    NAME_SCOPES = enum.auto()

    @classmethod
    def all(cls) -> tuple["Feature", ...]:
        """Every feature."""
        return tuple(cls)

    @classmethod
    def all_but(cls, exclude: Any) -> tuple["Feature", ...]:
        """Every single feature but the one or several given."""
        left_out = {cls.ALL, *(exclude if isinstance(exclude, list | tuple | set) else [exclude])}
        return tuple([feature for feature in cls if feature not in left_out])


def check_features(features: Any) -> None:
    wanted = set(features if isinstance(features, list | tuple | set) else [features])
    if wanted & {Feature.LISTS, Feature.ALL}:
        raise NotImplementedError("AutoGraph does not convert Python lists; use tf.TensorArray")


def to_graph(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> Callable[..., Any]:
    """The function with its control flow converted. With `recursive`, so are the functions that it calls."""
    check_features(experimental_optional_features)
    definition_of(entity)
    return converted(getattr(entity, "python_function", entity), recursive=recursive)


def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """The source that AutoGraph makes of a function."""
    import ast

    from headrace.function.autograph.rewrite import rewritten

    check_features(experimental_optional_features)
    return ast.unparse(rewritten(definition_of(entity)))


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """From level 1, logs each function that is converted or cannot be; from 2, also the new source."""
    LOG.setLevel(logging.WARNING if level < 1 else logging.INFO if level < 2 else logging.DEBUG)
    _TO_STDOUT.setStream(sys.stdout)
    (LOG.addHandler if alsologtostdout else LOG.removeHandler)(_TO_STDOUT)


def trace(*args: Any) -> None:
    """Prints its arguments while a function is traced, and not when the graph runs."""
    print(*args)
