"""tf.Module: an object that finds the variables and modules among its attributes."""

import functools
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api.scopes import name_scope
from headrace.core import nest
from headrace.core.specs import CompositeTensor
from headrace.core.tensor import is_variable
from headrace.core.trackable import AutoTrackable


class _InNameScope:
    def __init__(self, method: Callable[..., Any]) -> None:
        functools.update_wrapper(self, method, updated=())
        self._method = method

    def __call__(self, module: "Module", *args: Any, **kwargs: Any) -> Any:
        with module.name_scope:
            return self._method(module, *args, **kwargs)

    def __get__(self, module: Any, owner: Any = None) -> Any:
        return self if module is None else types.MethodType(self, module)

    def _with_function(self, convert: Callable[..., Any]) -> "_InNameScope":
        return _InNameScope(convert(self._method))


def _leaves(value: Any, path: tuple[Any, ...], expand: bool) -> Iterator[tuple[tuple[Any, ...], Any]]:
    pending, deepest = [(path, value)], len(path) + sys.getrecursionlimit()
    while pending:
        path, value = pending.pop()
        expands = expand and isinstance(value, CompositeTensor) and not isinstance(value, Module)
        if (items := nest.keyed_children(value, expands)) is None:
            yield path, value
        elif len(path) > deepest:
            raise nest.too_deep()
        else:
            pending += [((*path, key), item) for key, item in reversed(items)]


def _variables(module: "Module") -> list[Any]:
    found = module._flatten(predicate=lambda x: is_variable(x) or hasattr(x, "_shards"), expand_composites=True)
    return [part for variable in found for part in getattr(variable, "_shards", [variable])]


class Module(AutoTrackable):
    """A named container of variables, other modules and the functions that use them."""

    __module__ = "tensorflow.python.module.module"
    _TF_MODULE_IGNORED_PROPERTIES = frozenset({"_self_dependencies", "_self_waiting"})

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        elif not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"A module's name must be a Python identifier, not {name!r}")
        self._name = name
        with name_scope(name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> name_scope:
        return name_scope(self._scope_name)

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], Any] | None = None,
        attribute_traversal_key: Any = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """Its attributes' leaves by attribute name, then those of each module among them.

        Each comes once, or with `with_path` as `(path, leaf)` for each path that leads to it.
        """
        seen, above = {id(self)}, dict[int, None]()
        pending: list[tuple[tuple[Any, ...], Module, int]] = [((), self, 0)]  # each with its path and depth
        while pending:
            start, module, depth = pending.pop()
            while len(above) > depth:
                above.popitem()
            above[id(module)] = None
            below, attributes = [], vars(module)
            for name in sorted(attributes, key=attribute_traversal_key):
                if name.startswith("_self_") or name in module._TF_MODULE_IGNORED_PROPERTIES:
                    continue
                for path, leaf in _leaves(attributes[name], (*start, name), expand_composites):
                    if with_path or id(leaf) not in seen:
                        seen.add(id(leaf))
                        if predicate is None or predicate(leaf):
                            yield (path, leaf) if with_path else leaf
                        if recursive and isinstance(leaf, Module) and id(leaf) not in above:
                            below.append((path if with_path else (), leaf, depth + 1))
            pending += reversed(below)

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple(_variables(self))

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple([variable for variable in _variables(self) if variable.trainable])

    @property
    def non_trainable_variables(self) -> tuple[Any, ...]:
        return tuple([variable for variable in _variables(self) if not variable.trainable])

    @property
    def submodules(self) -> tuple["Module", ...]:
        return tuple(self._flatten(predicate=lambda member: isinstance(member, Module)))

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Any:
        """Decorates a method so that it runs in the module's name scope."""
        return _InNameScope(method)
