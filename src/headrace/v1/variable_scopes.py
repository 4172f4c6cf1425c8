"""Sharing variables by name: variable_scope and get_variable."""

import collections
import contextlib
import dataclasses
import enum
import functools
from collections.abc import Iterator
from typing import Any

from headrace.api import creation, scopes
from headrace.api.variables import VariableAggregation, VariableSynchronization
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.initializers import GlorotUniform
from headrace.v1.variables import Variable, outside_control_flow


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _ReuseMode.AUTO_REUSE


@dataclasses.dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, and defaults for get_variable."""

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    constraint: Any = None

    def reuse_variables(self) -> None:
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def get_collection(self, name: str) -> list[Any]:
        return graphs.get_collection(name, self.name + "/")

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def _child(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


class _Store:
    """A graph's named variables, its current scope, and the scopes that have been opened in that."""

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self.scope = VariableScope(False)
        self.opened: collections.Counter[str] = collections.Counter()


def _store() -> _Store:
    held = graphs.get_collection_ref(_Store)
    if not held:
        held.append(_Store())
    return held[0]


def get_variable_scope() -> VariableScope:
    """The current variable scope."""
    return _store().scope


def _unused(store: _Store, prefix: str) -> str:
    name, number = prefix, 0
    while store.opened[store.scope._child(name)]:
        number += 1
        name = f"{prefix}_{number}"
    return name


@contextlib.contextmanager
def variable_scope(
    name_or_scope: Any,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Opens a scope within the current one, or enters an earlier one again."""
    _refuse_partitions(partitioner)
    if name_or_scope is None and default_name is None:
        raise TypeError("A variable scope needs a name or a default_name")
    store = _store()
    outer, opened = store.scope, store.opened.copy()
    again = isinstance(name_or_scope, VariableScope)
    if again:
        scope, last = dataclasses.replace(name_or_scope), name_or_scope.name.rpartition("/")[2]
    else:
        last = _unused(store, str(default_name)) if name_or_scope is None else name_or_scope
        scope = dataclasses.replace(outer, name=outer._child(last))
    if custom_getter and scope.custom_getter:
        custom_getter = functools.partial(_chained, custom_getter, scope.custom_getter)
    given = {"initializer": initializer, "regularizer": regularizer, "custom_getter": custom_getter, "dtype": dtype}
    given |= {"constraint": constraint, "reuse": reuse or None}
    vars(scope).update({key: value for key, value in given.items() if value is not None})
    store.opened[scope.name] += 1
    with graphs.name_scope(last) if last and auxiliary_name_scope else contextlib.nullcontext():
        if not again:
            scope.original_name_scope = state.name_scope
        store.scope = scope
        try:
            yield scope
        finally:
            store.scope = outer
            inner = [name for name in store.opened if name.startswith(scope.name + "/")]
            store.opened = opened if again else store.opened - collections.Counter({n: store.opened[n] for n in inner})


def _chained(inner: Any, outer: Any, getter: Any, *args: Any, **kwargs: Any) -> Any:
    return inner(functools.partial(outer, getter), *args, **kwargs)


def _refuse_partitions(partitioner: Any) -> None:
    if partitioner is not None:
        raise NotImplementedError("Partitioned variables are not implemented in headrace")


def _glorot_or_zeros(shape: list[int], dtype: Any) -> Any:
    if not dtype.is_floating:
        return creation.zeros(shape, dtype)
    return GlorotUniform()(shape, dtype)


def _find_or_make(
    name: str, shape: Any, dtype: Any, initializer: Any, regularizer: Any, reuse: Any, **options: Any
) -> Any:
    known, shape, dtype = _store().variables, TensorShape(shape), dtypes.as_dtype(dtype)
    eager = graphs.executing_eagerly_outside_functions()  # then nothing is shared
    if not eager and name in known:
        if not reuse:
            raise ValueError(f"The variable {name} exists already; to share it, open its scope with reuse=True")
        if not shape.is_compatible_with(known[name].shape) or dtype is not known[name].dtype:
            raise ValueError(f"{known[name]} cannot be shared as {dtype.name} of shape {shape}")
        return known[name]
    if not eager and reuse is True:
        raise ValueError(f"get_variable has made no variable {name} to reuse; try reuse=tf.compat.v1.AUTO_REUSE")
    if initializer is None or callable(initializer):
        make = initializer() if isinstance(initializer, type) else initializer or _glorot_or_zeros
        if not shape.is_fully_defined():
            raise ValueError(f"The new variable {name} needs a full shape, not {shape}")
        initializer = functools.partial(make, shape.as_list(), dtype=dtype)
    elif shape.rank is not None:
        raise ValueError(f"The initializer of {name} is a value, so no shape may be given")
    with scopes.name_scope(""), outside_control_flow():
        variable = Variable(initializer, name=name, **options)
        if not eager:
            known[name] = variable
            if regularizer and (loss := regularizer(variable)) is not None:
                with scopes.name_scope(f"{name}/"):
                    graphs.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, raw.Identity(loss, name="Regularizer"))
    return variable


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """Makes the variable of this name in the current scope, or finds it if the scope reuses."""
    _refuse_partitions(partitioner)
    scope = get_variable_scope()
    custom_getter = custom_getter or scope.custom_getter
    return (functools.partial(custom_getter, _find_or_make) if custom_getter else _find_or_make)(
        name=scope._child(name),
        shape=shape,
        dtype=dtype or scope.dtype,
        initializer=scope.initializer if initializer is None else initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=trainable,
        collections=collections,
        validate_shape=validate_shape,
        constraint=constraint or scope.constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )


def make_template(
    name_: str,
    func_: Any,
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Any:
    """A function whose first call makes its variables with get_variable, and whose later calls share them."""
    if not graphs.building():
        raise NotImplementedError("make_template needs a graph; when ops run eagerly, keep variables in a tf.Module")
    opened: list[VariableScope] = []
    called = False

    def open_scope() -> None:
        with variable_scope(unique_name_, name_, custom_getter=custom_getter_) as scope:
            opened.append(scope)

    def template(*args: Any, **more: Any) -> Any:
        nonlocal called
        if not opened:
            open_scope()
        with variable_scope(opened[0], reuse=called):
            result = func_(*args, **kwargs | more)
        called = True
        return result

    if create_scope_now_:
        open_scope()
    return template
