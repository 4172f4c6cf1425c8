"""Values with one part for each replica, and moving between one structure of them and a structure for each."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.convert import convert_to_tensor
from headrace.core.specs import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.core.tensor import Operators, TensorLike
from headrace.distribute import places


class DistributedValues:
    """The base of values that have a part for each replica of this process."""

    _is_variable = False

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    @property
    def values(self) -> tuple[Any, ...]:
        """The parts, in the order of the replicas."""
        return self._values

    def _part(self, index: int | None) -> Any:
        """One that is held once serves every replica."""
        return self._values[index or 0] if len(self._values) > 1 else self._values[0]

    def _text(self, show: Callable[[Any], str]) -> str:
        parts = ",\n".join(f"  {index}: {show(part)}" for index, part in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)


class PerReplica(DistributedValues, CompositeTensor):
    """A value that may differ between the replicas."""

    _is_batch = False  # the parts are pieces of one batch

    @property
    def _type_spec(self) -> TypeSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self._values))

    def _own(self) -> Any:
        if places.own_copy() is None:
            raise ValueError("A PerReplica is a tensor only on a replica; use Strategy.run, reduce or gather")
        return self._part(places.own_copy())

    @property
    def dtype(self) -> Any:
        return self._values[0].dtype

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._own(), dtype)


class PerReplicaSpec(TypeSpec):
    """The type of a PerReplica."""

    value_type = PerReplica

    def __init__(self, *value_specs: Any) -> None:
        self._value_specs = value_specs

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs

    @property
    def _component_specs(self) -> Any:
        return self._value_specs

    def _to_components(self, value: PerReplica) -> Any:
        return tuple([x if isinstance(x, CompositeTensor) else convert_to_tensor(x) for x in value.values])

    def _from_components(self, components: Any) -> PerReplica:
        return PerReplica(components)


class Mirrored(DistributedValues, Operators, TensorLike):
    """A value that is the same on every replica, and so can be used as a tensor anywhere."""

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._part(places.own_copy()), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "_dims":
            raise AttributeError(name)
        return getattr(self._part(places.own_copy()), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.__tf_tensor__().__array__(dtype, copy)

    def __float__(self) -> float:
        return float(self.__tf_tensor__())

    def __int__(self) -> int:
        return int(self.__tf_tensor__())


def container_of(value: Any) -> Any:
    """The distributed variable of which `value` is a copy, or else `value`."""
    found = getattr(value, "_distributed_container", None)
    container = found and found()
    return value if container is None else container


def select(structure: Any, index: int, *, variables: bool = False) -> Any:
    """The structure as one replica sees it. A distributed variable stays whole unless `variables` is set."""
    if isinstance(structure, DistributedValues):
        return structure._part(index) if variables or not structure._is_variable else structure
    children = nest.children(structure)
    if children is None:
        return structure
    chosen = [select(child, index, variables=variables) for child in children]
    return structure if all(a is b for a, b in zip(children, chosen)) else nest.with_children(structure, chosen)


def regroup(parts: Sequence[Any], wrap: Callable[..., Any] = PerReplica, *, always: bool = False) -> Any:
    """One structure from one for each replica. What they all share stays as it is, unless `always`."""
    first = parts[0]
    if all(part is first for part in parts) and (not always or first is None):
        return first
    children: list[Any] = [nest.children(part) for part in parts]
    if all(items is not None and len(items) == len(children[0]) for items in children):
        return nest.with_children(first, [regroup(items, wrap, always=always) for items in zip(*children)])
    container = container_of(first)
    if container is not first and all(container_of(part) is container for part in parts):
        return container
    return wrap(parts)


def local_results(structure: Any) -> tuple[Any, ...]:
    """A structure for each replica; only one if nothing in it is distributed."""
    counts = [len(leaf.values) for leaf in nest.flatten(structure) if isinstance(leaf, DistributedValues)]
    return tuple([select(structure, index, variables=True) for index in range(max(counts, default=1))])
