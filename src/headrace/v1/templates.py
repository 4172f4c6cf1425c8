"""Functions that make their variables once."""

import contextlib
import functools
from typing import Any

from headrace.core.trackable import Trackable
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.partitions import PartitionedVariable
from headrace.v1.variable_scopes import _store, _store_with, sharing, variable_scope


class Template(Trackable):
    """A function whose first call makes its variables with get_variable, and whose later calls share them."""

    def __init__(self, name: str, func: Any, now: bool, unique_name: str | None, custom_getter: Any) -> None:
        if name is None:
            raise ValueError("A template needs a name")
        self.name, self.func, self._unique_name, self._custom_getter = name, func, unique_name, custom_getter
        self.variable_scope: Any = None
        self._called = False
        self._kept: dict[str, Any] = {}  # its variables, when ops run eagerly
        if now:
            self._open()

    def _open(self) -> None:
        with variable_scope(self._unique_name, self.name, custom_getter=self._custom_getter) as scope:
            self.variable_scope = scope

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.variable_scope is None:
            self._open()
        alone = not sharing()
        trained = len(graphs.get_collection_ref(GraphKeys.TRAINABLE_VARIABLES))
        with _store_with(keeps=True, variables=self._kept) if alone else contextlib.nullcontext():
            with variable_scope(self.variable_scope, reuse=self._called):
                result = self.func(*args, **kwargs)
            found = {name: x for name, x in _store().variables.items() if name.startswith(self.variable_scope_name)}
        self._kept.update(found)
        for name, variable in found.items():
            self._track_trackable(variable, name.removeprefix(self.variable_scope_name), overwrite=True)
        if self._called and (new := graphs.get_collection_ref(GraphKeys.TRAINABLE_VARIABLES)[trained:]):
            raise ValueError(f"Each call of the template makes {new[0].name} anew; make it with get_variable")
        self._called = True
        return result

    @property
    def variable_scope_name(self) -> Any:
        return self.variable_scope and f"{self.variable_scope.name}/"

    @property
    def variables(self) -> list[Any]:
        found = [part for x in self._kept.values() for part in (x if isinstance(x, PartitionedVariable) else [x])]
        return sorted(found, key=lambda x: x.name) if graphs.executing_eagerly_outside_functions() else found

    @property
    def trainable_variables(self) -> list[Any]:
        return [x for x in self.variables if x.trainable]

    @property
    def non_trainable_variables(self) -> list[Any]:
        return [x for x in self.variables if not x.trainable]

    @property
    def local_variables(self) -> list[Any]:
        return self.variable_scope.local_variables() if self._called else []

    @property
    def global_variables(self) -> list[Any]:
        local = set(map(id, self.local_variables))
        return [x for x in self.variables if id(x) not in local]

    weights, trainable_weights, non_trainable_weights = variables, trainable_variables, non_trainable_variables


def make_template(
    name_: str,
    func_: Any,
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    """`func_` with `kwargs`, as a Template."""
    function = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, function, create_scope_now_, unique_name_, custom_getter_)
