"""tf.Module: an object that finds the variables and modules among its attributes."""

import functools
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api.scopes import name_scope
from headrace.core import nest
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


class Module(AutoTrackable):
    """A named container of variables, other modules and the functions that use them."""

    __module__ = "tensorflow.python.module.module"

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

    def _members(self, seen: set[int]) -> Iterator[Any]:
        """Its own attributes' leaves by attribute name, then those of each module among them."""
        leaves = nest.flatten({name: value for name, value in vars(self).items() if not name.startswith("_self_")})
        new = [leaf for leaf in leaves if id(leaf) not in seen and not seen.add(id(leaf))]  # type: ignore[func-returns-value]
        yield from new
        for leaf in new:
            if isinstance(leaf, Module):
                yield from leaf._members(seen)

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple(filter(is_variable, self._members({id(self)})))

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple([variable for variable in self.variables if variable.trainable])

    @property
    def non_trainable_variables(self) -> tuple[Any, ...]:
        return tuple([variable for variable in self.variables if not variable.trainable])

    @property
    def submodules(self) -> tuple["Module", ...]:
        return tuple([member for member in self._members({id(self)}) if isinstance(member, Module)])

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Any:
        """Decorates a method so that it runs in the module's name scope."""
        return _InNameScope(method)
