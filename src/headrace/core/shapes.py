"""Shapes that may be partly unknown: plain tuples inside, TensorShape for users."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core.errors import Fault
from headrace.core.literal_types import LiteralType

# A dimension is an int, None where tracing does not know it, or a compiler Size.
Dim = Any
Dims = tuple[Dim, ...]
Shape = Dims | None


def is_known(shape: Sequence[Dim] | None) -> bool:
    return shape is not None and all(dim is not None for dim in shape)


def product(dims: Sequence[Dim] | None) -> Dim:
    return math.prod(dims) if dims is not None and is_known(dims) else None


def from_signed(sizes: Sequence[int] | None) -> Shape:
    """A shape from sizes as files and C hold them, where a negative one is unknown."""
    return None if sizes is None else tuple([None if size < 0 else size for size in sizes])


def to_signed(dims: Shape) -> list[int]:
    """The sizes, with -1 for those that are unknown. An unknown rank gives none."""
    return [-1 if size is None else size for size in dims or ()]


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are both known, and unequal."""
    return a is not None and b is not None and a != b


def compatible(a: Shape, b: Shape) -> bool:
    return a is None or b is None or (len(a) == len(b) and not any(map(differ, a, b)))


def merge(a: Shape, b: Shape) -> Shape:
    """All that either of two descriptions of one shape knows."""
    if a is None or b is None:
        return b if a is None else a
    if not compatible(a, b):
        raise Fault(f"shapes {a} and {b} do not match")
    return tuple([y if x is None else x for x, y in zip(a, b, strict=True)])


def common(a: Shape, b: Shape) -> Shape:
    """The most specific shape that covers both."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple([x if x == y else None for x, y in zip(a, b, strict=True)])


def covers(general: Shape, specific: Shape) -> bool:
    return common(general, specific) == general


def broadcast(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    if a is b or not b:
        return a
    dims = []
    for x, y in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True):
        if x == 1 or y == 1:
            dims.append(y if x == 1 else x)
        elif differ(x, y):
            raise Fault(f"shapes {a} and {b} do not broadcast: {x} against {y}")
        else:
            dims.append(y if x is None else x)
    return tuple(dims)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Fault(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def _dimension(value: Any) -> int | None:
    if value is None:
        return None
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"A dimension must be an integer or None, not {value!r}") from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0")
    return size


class Dimension:
    """One size of a shape, as TensorFlow 1 boxed it."""

    def __init__(self, value: Any) -> None:
        self.value: int | None = value.value if isinstance(value, Dimension) else _dimension(value)

    def __index__(self) -> int:
        return operator.index(self.value)  # type: ignore[arg-type]

    def __eq__(self, other: object) -> Any:
        size = Dimension(other).value
        return None if self.value is None or size is None else self.value == size

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def is_compatible_with(self, other: Any) -> bool:
        return not differ(self.value, Dimension(other).value)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Dimensions {self} and {other} are not compatible")

    def merge_with(self, other: Any) -> "Dimension":
        self.assert_is_compatible_with(other)
        return Dimension(other if self.value is None else self)

    def _combine(self, operation: Any, other: Any) -> Any:
        size = Dimension(other).value
        return None if self.value is None or size is None else operation(self.value, size)


for _name in ("lt", "le", "gt", "ge"):
    setattr(Dimension, f"__{_name}__", functools.partialmethod(Dimension._combine, getattr(operator, _name)))
for _name in ("add", "sub", "mul", "floordiv", "mod"):
    _apply = getattr(operator, _name)
    setattr(Dimension, f"__{_name}__", lambda x, y, apply=_apply: Dimension(x._combine(apply, y)))
    setattr(Dimension, f"__r{_name}__", lambda x, y, apply=_apply: apply(Dimension(y), x))


def as_shape(value: Any) -> Shape:
    """The plain form of anything that users pass as a static shape."""
    if value is None:
        return None
    if isinstance(value, TensorShape):
        return value._dims
    try:
        items = iter(value)
    except TypeError:
        if hasattr(value, "unknown_rank"):
            from headrace.formats.tensors import shape_from_proto

            return shape_from_proto(value)
        items = iter([value])
    return tuple([item.value if type(item) is Dimension else _dimension(item) for item in items])


class TensorShape(LiteralType):
    """The static shape of a tensor. Any dimension, or the rank itself, may be unknown."""

    __module__ = "tensorflow.python.framework.tensor_shape"
    __slots__ = ("_dims",)

    def __init__(self, dims: Any) -> None:
        self._dims: Shape = as_shape(dims)

    @staticmethod
    def _of(dims: Shape) -> "TensorShape":
        shape = object.__new__(TensorShape)
        shape._dims = dims
        return shape

    def _ranked(self) -> Dims:
        if self._dims is None:
            raise ValueError("This shape has an unknown rank, so it has no list of dimensions")
        return self._dims

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self._dims is None else [Dimension(dim) for dim in self._dims]

    def as_list(self) -> list[Any]:
        """The sizes, with None for those unknown. The rank must be known."""
        return list(self._ranked())

    def num_elements(self) -> int | None:
        """The product of the sizes, or None if one is unknown."""
        return product(self._dims)

    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known."""
        return is_known(self._dims)

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some tensor could have both shapes."""
        return compatible(self._dims, as_shape(other))

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this shape also fits `other`."""
        return isinstance(other, TensorShape) and covers(other._dims, self._dims)

    def most_specific_compatible_shape(self, other: Any) -> "TensorShape":
        """The shape with only what both agree on."""
        return self._of(common(self._dims, as_shape(other)))

    def most_specific_common_supertype(self, others: Any) -> "TensorShape | None":
        """The shape with only what all agree on."""
        if not all(isinstance(other, TensorShape) for other in others):
            return None
        return functools.reduce(TensorShape.most_specific_compatible_shape, others, self)

    def as_proto(self) -> Any:
        """The shape as a TensorShapeProto."""
        from headrace.formats.tensors import shape_to_proto

        return shape_to_proto(self._dims)

    experimental_as_proto = as_proto

    @classmethod
    def experimental_type_proto(cls) -> Any:
        """The class of the message that holds a shape."""
        return type(cls(None).as_proto())

    @classmethod
    def experimental_from_proto(cls, proto: Any) -> "TensorShape":
        """The shape that a message holds."""
        return cls(proto)

    def merge_with(self, other: Any) -> "TensorShape":
        """The shape with all that either knows. Raises ValueError if they disagree."""
        self.assert_is_compatible_with(other)
        return self._of(merge(self._dims, as_shape(other)))

    def concatenate(self, other: Any) -> "TensorShape":
        """These sizes followed by those of `other`."""
        tail = as_shape(other)
        return self._of(None if self._dims is None or tail is None else self._dims + tail)

    def with_rank(self, rank: int | None) -> "TensorShape":
        """The shape, known to have this rank. Raises ValueError if it has another."""
        if rank is None:
            return self
        self.assert_has_rank(rank)
        return self.merge_with((None,) * rank)

    def with_rank_at_least(self, rank: int) -> "TensorShape":
        """The shape itself. Raises ValueError if its rank is lower."""
        if self._dims is not None and len(self._dims) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> "TensorShape":
        """The shape itself. Raises ValueError if its rank is higher."""
        if self._dims is not None and len(self._dims) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self

    def assert_has_rank(self, rank: int) -> None:
        """Raises ValueError if the rank is known to be another."""
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}")

    def assert_same_rank(self, other: Any) -> None:
        """Raises ValueError if the two ranks are known to differ."""
        if differ(self.rank, TensorShape(other).rank):
            raise ValueError(f"Shapes {self} and {other} must have the same rank")

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises ValueError if no tensor could have both shapes."""
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are incompatible")

    def assert_is_fully_defined(self) -> None:
        """Raises ValueError if the rank or a size is unknown."""
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined")

    def __len__(self) -> int:
        return len(self._ranked())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ranked())

    def __bool__(self) -> bool:
        return self._dims is not None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._of(None if self._dims is None else self._dims[key])
        return None if self._dims is None else self._dims[key]

    def __add__(self, other: Any) -> "TensorShape":
        return self.concatenate(other)

    def __radd__(self, other: Any) -> "TensorShape":
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == as_shape(other)
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)
