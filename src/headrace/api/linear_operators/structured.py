"""What headrace's own operators share: their arguments, hints and shapes, and their passage through tf.function."""

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any, Self

from headrace.api import creation, linalg, shaping
from headrace.api.linear_operators.base import HINTS, Hint, LinearOperator, settle
from headrace.api.module import Module
from headrace.core import dtypes, nest, shapes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.core.tensor import is_tensor, is_variable
from headrace.ops.matrices import with_common_batch

# What broadcasts to the batch shape: operators, and tensors with the number of their own axes. Then rows and columns.
Layout = tuple[Sequence[Any], Any, Any]


def held(value: Any, name: str, rank: int, dtype: Any = None) -> Any:
    """An argument as a tensor of at least this rank. A variable stays one, so that the operator follows it."""
    follows_variables = is_variable(value) or (isinstance(value, Module) and hasattr(value, "__tf_tensor__"))
    x = value if follows_variables else convert_to_tensor(value, dtype_hint=dtype)
    if x.shape.rank is not None and x.shape.rank < rank:
        raise ValueError(f"{name} must have rank {rank} or more, but has shape {x.shape}")
    return x


def parts(**own_axes: int | None) -> Any:
    """The arguments that hold tensors or operators, each with its number of axes after the batch, if it has a batch."""
    return types.MappingProxyType(own_axes)


def all_of(operators: Sequence[Any], hint: str) -> Hint:
    return all(getattr(operator, hint) for operator in operators) or None


def common_dtype(items: Sequence[Any]) -> Any:
    found = {item.dtype for item in items}
    if not found:
        raise ValueError("An operator needs at least one part")
    if len(found) > 1:
        raise TypeError(f"An operator needs parts of one dtype, but got {sorted(dtype.name for dtype in found)}")
    return found.pop()


def joined(items: Sequence[Any], axis: int, own_axes: int = 2) -> Any:
    """Concatenates matrices or vectors whose batches broadcast."""
    return shaping.concat(with_common_batch(*[(item, own_axes) for item in items]), axis)


_signature = functools.cache(inspect.signature)


class OperatorSpec(TypeSpec):
    """An operator's class, the specs of its tensors and inner operators, and its other arguments."""

    def __init__(self, kind: type, specs: dict[str, Any], fixed: dict[str, Any]) -> None:
        self._kind, self._specs, self._fixed = kind, specs, fixed

    value_type = property(lambda self: self._kind)
    _component_specs = property(lambda self: self._specs)

    def _serialize(self) -> tuple[Any, ...]:
        return self._kind, self._specs, self._fixed

    def _to_components(self, value: Any) -> Any:
        found = {name: value._part(name) for name in self._specs}
        return nest.map_structure(lambda part: convert_to_tensor(part) if is_variable(part) else part, found)

    def _from_components(self, components: Any) -> Any:
        return self._kind(**components, **self._fixed)


class Structured(LinearOperator, CompositeTensor):
    """An operator that can be made again from its arguments. It keeps a part `x` in its attribute `_x`."""

    _parts: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        operator = super().__new__(cls)
        arguments = _signature(cls.__init__).bind_partial(operator, *args, **kwargs)
        arguments.apply_defaults()
        vars(operator)["_self_parameters"] = dict(list(arguments.arguments.items())[1:])
        return operator

    def _start(self, dtype: Any, given: Sequence[Hint], name: str | None, **implied: Hint) -> None:
        """Ends a constructor. `given` holds the caller's hints, and `implied` those that follow from the structure."""
        hints = [settle(hint, value, implied.get(hint)) for hint, value in zip(HINTS, given, strict=True)]
        LinearOperator.__init__(self, dtype, None, *hints, name, self.parameters)  # type: ignore[call-arg, arg-type]
        settle("is_square", self._is_square, self.is_square)

    def _part(self, name: str) -> Any:
        def plain(value: Any) -> Any:
            return [plain(item) for item in value] if isinstance(value, list) else value

        return plain(getattr(self, f"_{name}"))

    def _arguments(self) -> dict[str, Any]:
        return self.parameters | self._hints() | {name: self._part(name) for name in self._parts}

    def _sliced_arguments(self, batch: Any, key: tuple[Any, ...]) -> dict[str, Any]:
        def sliced(own_axes: int | None, part: Any) -> Any:
            if part is None or own_axes is None:
                return part
            if isinstance(part, Structured):
                return type(part)(**part._sliced_arguments(batch, key))
            own_shape = creation.shape(part)[creation.rank(part) - own_axes :]
            return raw.BroadcastTo(part, shaping.concat([batch, own_shape], 0))[(*key, *[slice(None)] * own_axes)]

        arguments = self._arguments()
        for name, own_axes in self._parts.items():
            arguments[name] = nest.map_structure(functools.partial(sliced, own_axes), arguments[name])
        return arguments

    def __getitem__(self, key: Any) -> Any:
        """The operator for part of the batch."""
        key = key if isinstance(key, tuple) else (key,)
        key = key if any(item is ... for item in key) else (*key, ...)
        return type(self)(**self._sliced_arguments(self.batch_shape_tensor(), key))

    @property
    def _type_spec(self) -> TypeSpec:
        arguments = self._arguments()
        arguments.pop("name", None)
        specs = {
            name: nest.map_structure(type_spec_from_value, arguments.pop(name))
            for name in self._parts
            if any(is_tensor(leaf) or isinstance(leaf, Module) for leaf in nest.flatten(arguments[name]))
        }
        return OperatorSpec(type(self), specs, arguments)

    def _layout(self) -> Layout:
        raise NotImplementedError

    @functools.cached_property
    def _self_shape(self) -> TensorShape:
        sources, *sizes = self._layout()
        batch: Any = ()
        for source in sources:
            own = source.batch_shape if isinstance(source, LinearOperator) else source[0].shape[: -source[1] or None]
            batch = creation.broadcast_static_shape(TensorShape(batch), own)
        return TensorShape(batch).concatenate([size if type(size) is int else None for size in sizes])

    def _shape(self) -> Any:
        return self._self_shape

    def _shape_tensor(self) -> Any:
        sources, *sizes = self._layout()
        batches = [
            source.batch_shape_tensor()
            if isinstance(source, LinearOperator)
            else creation.shape(source[0])[: -source[1] or None]
            for source in sources
        ]
        return shaping.concat([functools.reduce(raw.BroadcastArgs, batches), sizes], 0)

    def _over_batch(self, x: Any, own_axes: int) -> Any:
        """Broadcasts `x` to at least the operator's batch shape."""
        batch = self.batch_shape
        if batch.rank == 0:
            return x
        result = raw.BroadcastTo(
            x,
            raw.BroadcastArgs(
                creation.shape(x),
                shaping.concat([self.batch_shape_tensor(), creation.ones([own_axes], dtypes.int32)], 0),
            ),
        )
        result.set_shape(shapes.broadcast(x._dims, batch.concatenate([1] * own_axes)._dims))
        return result

    # A subclass multiplies and solves for plain arguments.

    def _multiply(self, x: Any, adjoint: bool) -> Any:
        return linalg.matmul(self.to_dense(), x, adjoint_a=adjoint)

    def _divide(self, rhs: Any, adjoint: bool) -> Any:
        return super()._solve(rhs, adjoint)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._multiply(linalg.adjoint(x) if adjoint_arg else x, adjoint)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._divide(linalg.adjoint(rhs) if adjoint_arg else rhs, adjoint)

    def _product_hints(self, other: LinearOperator, commuting: bool = False) -> dict[str, Any]:
        both = self, other
        hints = {"is_non_singular": all_of(both, "is_non_singular")}
        if False in (self.is_non_singular, other.is_non_singular):
            hints["is_non_singular"] = False
        if commuting and all_of(both, "is_self_adjoint"):
            hints |= {"is_self_adjoint": True, "is_positive_definite": all_of(both, "is_positive_definite")}
        return hints
