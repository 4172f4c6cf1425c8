"""Sharing variables by name: variable_scope and get_variable."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api import creation, scopes
from headrace.api.variables import VariableAggregation, VariableSynchronization
from headrace.core import dtypes
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.initializers import GlorotUniform
from headrace.v1.partitions import partitioned
from headrace.v1.variables import Variable, outside_control_flow


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _ReuseMode.AUTO_REUSE


class VariableScope:
    """A prefix for the names of variables, and defaults for get_variable."""

    reuse = initializer = regularizer = caching_device = partitioner = custom_getter = use_resource = constraint = None  # type: Any
    name = original_name_scope = ""
    dtype = dtypes.float32

    def __init__(
        self,
        reuse: Any,
        name: str = "",
        initializer: Any = None,
        regularizer: Any = None,
        caching_device: Any = None,
        partitioner: Any = None,
        custom_getter: Any = None,
        name_scope: str = "",
        dtype: Any = dtypes.float32,
        use_resource: bool | None = None,
        constraint: Any = None,
    ) -> None:
        self.reuse, self.name, self.original_name_scope, self.dtype = reuse, name, name_scope, dtype
        self.initializer, self.regularizer, self.constraint = initializer, regularizer, constraint
        self.partitioner, self.custom_getter = partitioner, custom_getter
        self.caching_device, self.use_resource = caching_device, use_resource

    def reuse_variables(self) -> None:
        """From now on, get_variable finds variables and makes none."""
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def set_caching_device(self, caching_device: Any) -> None:
        self.caching_device = caching_device

    def set_partitioner(self, partitioner: Any) -> None:
        self.partitioner = partitioner

    def set_custom_getter(self, custom_getter: Any) -> None:
        self.custom_getter = custom_getter

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = dtype

    def set_use_resource(self, use_resource: bool) -> None:
        self.use_resource = use_resource

    def get_collection(self, name: str) -> list[Any]:
        """The items of a collection whose names are in this scope."""
        return graphs.get_collection(name, self.name and re.escape(self.name + "/"))

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def get_variable(
        self,
        var_store: Any,
        name: str,
        shape: Any = None,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        reuse: Any = None,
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
        """get_variable in this scope. `var_store` is None, or an object with a `get_variable` of its own."""
        given = {"dtype": dtype, "initializer": initializer, "regularizer": regularizer, "reuse": reuse}
        given |= {"caching_device": caching_device, "partitioner": partitioner, "use_resource": use_resource}
        given |= {"constraint": constraint, "custom_getter": custom_getter}
        options = {key: getattr(self, key) if value is None else value for key, value in given.items()}
        options |= {"collections": collections, "validate_shape": validate_shape, "shape": shape}
        options |= {"synchronization": synchronization, "aggregation": aggregation, "name": self._child(name)}
        options["trainable"] = (
            synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        )
        if var_store is not None:
            with scopes.name_scope(""):
                return var_store.get_variable(**options)
        getter = options.pop("custom_getter")
        return getter(_find_or_make, **options) if getter else _find_or_make(**options)

    def _child(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


@dataclasses.dataclass
class _Position:
    """A thread's current scope, and the scopes that have been opened in that."""

    scope: VariableScope
    opened: collections.Counter[str]


class _Store:
    """A graph's named variables."""

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self.keeps = False  # whether variables are shared although ops run eagerly
        self.replacement: Any = None
        self._positions = weakref.WeakKeyDictionary[threading.Thread, _Position]()

    def position(self, thread: Any = None) -> _Position:
        """A replica starts where its caller is. Those after the first find the variables that the first has made."""
        thread = thread or threading.current_thread()
        if thread not in self._positions:
            start = _Position(VariableScope(False), collections.Counter())
            if hasattr(thread, "caller") and hasattr(thread, "place"):
                outer = self.position(thread.caller)
                start = _Position(copy.copy(outer.scope), outer.opened.copy())
                start.scope.reuse = start.scope.reuse or bool(thread.place.replica)
            self._positions[thread] = start
        return self._positions[thread]


def _store() -> _Store:
    held = graphs.get_collection_ref(_Store)
    if not held:
        held.append(_Store())
    return held[0]


def sharing() -> bool:
    """Whether get_variable keeps what it makes. Where ops run eagerly, only a template or wrap_function does."""
    return (
        _store().keeps or graphs.outermost_graph().holds_collections or not graphs.executing_eagerly_outside_functions()
    )


def get_variable_scope() -> VariableScope:
    """The current variable scope."""
    return _store().position().scope


def _unused(here: _Position, prefix: str) -> str:
    name, number = prefix, 0
    while here.opened[here.scope._child(name)]:
        number += 1
        name = f"{prefix}_{number}"
    return name


class _Entries:
    """A context manager that can be entered any number of times."""

    def __init__(self, enter: Callable[[], Any]) -> None:
        self._enter, self._open = enter, list[Any]()

    def __enter__(self) -> VariableScope:
        scope = (block := self._enter()).__enter__()
        self._open.append(block)
        return scope

    def __exit__(self, *exception: object) -> None:
        self._open.pop().__exit__(None, None, None)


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
) -> _Entries:
    """Opens a scope within the current one, or enters an earlier one again."""
    if name_or_scope is None and default_name is None:
        raise TypeError("A variable scope needs a name or a default_name")
    if not isinstance(name_or_scope, VariableScope | str | None):
        raise TypeError(f"name_or_scope must be a string or a VariableScope, not {type(name_or_scope).__name__}")
    if name_or_scope is None and reuse is True:
        raise ValueError("A scope with only a default_name is new, so it cannot reuse variables")
    given = {"initializer": initializer, "regularizer": regularizer, "custom_getter": custom_getter, "dtype": dtype}
    given |= {"constraint": constraint, "reuse": reuse or None, "partitioner": partitioner}
    given |= {"caching_device": caching_device, "use_resource": use_resource}
    given = {key: value for key, value in given.items() if value is not None}
    return _Entries(lambda: _opened(name_or_scope, default_name, auxiliary_name_scope, given))


@contextlib.contextmanager
def _opened(name_or_scope: Any, default_name: Any, auxiliary_name_scope: bool, given: Any) -> Iterator[VariableScope]:
    here = _store().position()
    outer, opened = here.scope, here.opened.copy()
    again = isinstance(name_or_scope, VariableScope)
    if isinstance(name_or_scope, VariableScope):
        scope, last = copy.copy(name_or_scope), name_or_scope.name.rpartition("/")[2]
    else:
        last = _unused(here, str(default_name)) if name_or_scope is None else name_or_scope
        scope = copy.copy(outer)
        scope.name = outer._child(last)
    if "custom_getter" in given and scope.custom_getter:
        given = given | {"custom_getter": functools.partial(_chained, given["custom_getter"], scope.custom_getter)}
    vars(scope).update(given)
    here.opened[scope.name] += 1
    with graphs.name_scope(last) if last and auxiliary_name_scope else contextlib.nullcontext():
        if not again:
            scope.original_name_scope = state.name_scope
        here.scope = scope
        try:
            yield scope
        finally:
            here.scope = outer
            inner = [name for name in here.opened if name.startswith(scope.name + "/")]
            here.opened = opened if again else here.opened - collections.Counter({n: here.opened[n] for n in inner})


def _chained(inner: Any, outer: Any, getter: Any, *args: Any, **kwargs: Any) -> Any:
    return inner(functools.partial(outer, getter), *args, **kwargs)


def variable_op_scope(
    values: Any,
    name_or_scope: Any,
    default_name: str | None = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
) -> contextlib.AbstractContextManager[VariableScope]:
    """variable_scope with `values` first."""
    options = initializer, regularizer, caching_device, partitioner, custom_getter, reuse, dtype, use_resource
    return variable_scope(name_or_scope, default_name, values, *options, constraint)


def no_regularizer(_: Any) -> None:
    """Given to get_variable, keeps the scope's regularizer away from the variable."""


def _glorot_or_zeros(shape: list[int], dtype: Any, partition_info: Any = None) -> Any:
    if not dtype.is_floating:
        return creation.zeros(shape, dtype)
    return GlorotUniform()(shape, dtype, partition_info)


def _first_value(name: str, initializer: Any, shape: TensorShape, dtype: Any, part: Any) -> Any:
    """What to give a variable as its initial value; `part` says which part of the whole it holds, if any."""
    if initializer is not None and not callable(initializer):
        return initializer if part is None else lambda: raw.Slice(initializer, part.var_offset, part.var_shape)
    make = initializer() if isinstance(initializer, type) else initializer or _glorot_or_zeros
    if shape.rank is None and _accepts(make):
        return make
    if not shape.is_fully_defined():
        raise ValueError(f"The new variable {name} needs a full shape, not {shape}")
    sizes = shape.as_list() if part is None else part.var_shape
    options = {"dtype": dtype, "partition_info": part}
    if "partition_info" not in inspect.signature(make).parameters:
        del options["partition_info"]
    return functools.partial(make, sizes, **options)


def _accepts(function: Any, *args: Any) -> bool:
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        return False
    return True


def _find_or_make(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    **options: Any,
) -> Any:
    store, dtype = _store(), dtypes.as_dtype(dtype or dtypes.float32)
    shape = TensorShape([shape] if isinstance(shape, int) else shape)
    from_value = initializer is not None and not callable(initializer)
    shares = sharing()
    if shares and (known := store.variables.get(name)) is not None:
        if not reuse:
            raise ValueError(f"The variable {name} exists already; to share it, open its scope with reuse=True")
        if not shape.is_compatible_with(known.shape) or (dtype is not known.dtype and not from_value):
            raise ValueError(f"{known} cannot be shared as {dtype.name} of shape {shape}")
        return known
    if shares and reuse is True:
        raise ValueError(f"get_variable has made no variable {name} to reuse; try reuse=tf.compat.v1.AUTO_REUSE")
    if from_value and shape.rank is not None and partitioner is None:
        raise ValueError(f"The initializer of {name} is a value, so no shape may be given")

    def make(own_name: str, part: Any = None) -> Any:
        first = _first_value(own_name, initializer, shape, dtype, part)
        with scopes.name_scope(""), outside_control_flow():
            variable = Variable(first, trainable, collections, caching_device=caching_device, name=own_name, **options)
            if part is not None:
                variable._save_slice_info = part
            if regularizer and state.graph is not None:
                with scopes.name_scope(f"{own_name}/Regularizer/"):
                    if (loss := regularizer(variable)) is not None:
                        graphs.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, convert_to_tensor(loss))
        return variable

    if partitioner is not None and from_value:
        shape = shape.merge_with(convert_to_tensor(initializer).shape)
    made = (
        partitioned(name, shape, dtype, partitioner, make)
        if partitioner is not None and shape.rank != 0
        else make(name)
    )
    if shares:
        store.variables[name] = made
    return made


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
    first = name, shape, dtype, initializer, regularizer, None, trainable, collections, caching_device, partitioner
    rest = validate_shape, use_resource, custom_getter, constraint, synchronization, aggregation
    return get_variable_scope().get_variable(_store().replacement, *first, *rest)


def get_local_variable(*args: Any, **kwargs: Any) -> Any:
    """get_variable for a variable that is neither trained nor saved."""
    given: Any = _LOCAL_SIGNATURE.bind(*args, **kwargs).arguments
    keys = [*(given.get("collections") or ()), GraphKeys.LOCAL_VARIABLES]
    return get_variable(**given | {"trainable": False, "collections": keys})


_PARAMETERS = inspect.signature(get_variable).parameters.values()
_LOCAL_SIGNATURE = inspect.Signature([x.replace(default=False) if x.name == "trainable" else x for x in _PARAMETERS])
get_local_variable.__signature__ = _LOCAL_SIGNATURE  # type: ignore[attr-defined]


def create_partitioned_variables(
    shape: Any,
    slicing: Any,
    initializer: Any,
    dtype: Any = dtypes.float32,
    trainable: bool = True,
    collections: Any = None,
    name: str | None = None,
    reuse: Any = None,
) -> list[Any]:
    """The parts of a variable that is cut into `slicing[axis]` pieces along one axis."""
    with variable_scope(name, "PartitionedVariable", reuse=reuse) as scope:
        options = initializer, scope.regularizer, scope.reuse, trainable, collections
        return list(_find_or_make(scope.name, shape, dtype, *options, partitioner=lambda **_: slicing))


@contextlib.contextmanager
def _store_with(**values: Any) -> Iterator[None]:
    store = _store()
    before = {name: getattr(store, name) for name in values}
    vars(store).update(values)
    try:
        yield
    finally:
        vars(store).update(before)


def with_variable_store(store: Any) -> contextlib.AbstractContextManager[None]:
    """Within it, get_variable asks `store.get_variable`."""
    return _store_with(replacement=store)
