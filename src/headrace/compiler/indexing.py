"""Index expressions: sums of loop counters, quotients, remainders and loaded integers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.compiler.sizes import Size, at_most, exact_quotient, same

_serial = itertools.count()


class Atom:
    """A term of an index, with values in `range(extent)`."""

    key: Any
    extent: Any
    loops: frozenset["Loop"]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key


class Loop(Atom):
    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, extent: Any) -> None:
        self.key, self.extent = next(_serial), extent
        self.loops = frozenset({self})

    def __repr__(self) -> str:
        return f"i{self.key}"


class Quotient(Atom):
    def __init__(self, of: "Index", by: Any) -> None:
        self.of, self.by, self.loops = of, by, of.loops
        self.key, self.extent = ("//", of, str(by)), of.bounds()[1] // by + 1

    def __repr__(self) -> str:
        return f"({self.of}) // {self.by}"


class Remainder(Atom):
    def __init__(self, of: "Index", by: Any) -> None:
        self.of, self.by, self.loops = of, by, of.loops
        self.key, self.extent = ("%", of, str(by)), by

    def __repr__(self) -> str:
        return f"({self.of}) % {self.by}"


class Loaded(Atom):
    """An integer that the kernel computes from data, clamped into range."""

    def __init__(self, expression: Any, extent: Any) -> None:
        self.expression, self.extent, self.loops = expression, extent, expression.loops
        self.key = ("loaded", expression, str(extent))

    def __repr__(self) -> str:
        return f"clamp({self.expression}, {self.extent})"


class Index:
    """`offset + sum(stride * atom)`. Dividing one assumes that it is not negative."""

    __slots__ = ("_key", "_loops", "offset", "strides")

    def __init__(self, strides: dict[Atom, Any] | None = None, offset: Any = 0) -> None:
        self.strides = {atom: s for atom, s in strides.items() if type(s) is Size or s} if strides else {}
        self.offset = offset
        self._loops: frozenset[Loop] | None = None
        self._key: frozenset[Any] | None = None

    @property
    def loops(self) -> frozenset[Loop]:
        if self._loops is None:
            self._loops = frozenset().union(*[atom.loops for atom in self.strides])
        return self._loops

    def _identity(self) -> frozenset[Any]:
        if self._key is None:
            terms = [*self.strides.items(), (None, self.offset)]
            self._key = frozenset([(atom, str(size) if type(size) is Size else size) for atom, size in terms])
        return self._key

    @staticmethod
    def of(atom: Atom) -> "Index":
        return ZERO if same(atom.extent, 1) else Index({atom: 1})

    def __add__(self, other: Any) -> "Index":
        if type(other) is not Index:
            return Index(self.strides, self.offset + other)
        if other is ZERO or self is ZERO:
            return other if self is ZERO else self
        strides = dict(self.strides)
        for atom, stride in other.strides.items():
            strides[atom] = strides.get(atom, 0) + stride
        return Index(strides, self.offset + other.offset)

    def __mul__(self, factor: Any) -> "Index":
        if same(factor, 1):
            return self
        return Index({atom: stride * factor for atom, stride in self.strides.items()}, self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Index":
        return self + other * -1

    def bounds(self) -> tuple[Any, Any]:
        """The smallest and largest value."""
        low = high = self.offset
        for atom, stride in self.strides.items():
            if stride > 0:
                high = high + stride * (atom.extent - 1)
            else:
                low = low + stride * (atom.extent - 1)
        return low, high

    def within(self, limit: Any) -> bool:
        low, high = self.bounds()
        return at_most(0, low) and at_most(high + 1, limit)

    def _split(self, divisor: Any) -> tuple["Index", "Index"]:
        """`(whole, rest)` with `self == whole * divisor + rest`, and `rest` never negative."""
        whole, rest = {}, {}
        for atom, stride in self.strides.items():
            quotient = exact_quotient(stride, divisor)
            if quotient is None:
                rest[atom] = stride
            else:
                whole[atom] = quotient
        low = Index(rest, self.offset).bounds()[0]
        if type(low) is Size or type(divisor) is Size:
            carry = exact_quotient(low, divisor) or 0
        else:
            carry = low // divisor
        if not at_most(carry * divisor, low):
            return ZERO, self
        return Index(whole, carry), Index(rest, self.offset - carry * divisor)

    def _lone(self) -> Atom | None:
        if len(self.strides) != 1 or not same(self.offset, 0):
            return None
        ((atom, stride),) = self.strides.items()
        return atom if same(stride, 1) else None

    def __floordiv__(self, divisor: Any) -> "Index":
        whole, rest = self._split(divisor)
        if rest.within(divisor):
            return whole
        lone = rest._lone()
        if isinstance(lone, Quotient):
            return whole + Index.of(Quotient(lone.of, lone.by * divisor))
        return whole + Index.of(Quotient(rest, divisor))

    def __mod__(self, divisor: Any) -> "Index":
        rest = self._split(divisor)[1]
        if rest.within(divisor):
            return rest
        lone = rest._lone()
        if isinstance(lone, Remainder) and exact_quotient(lone.by, divisor) is not None:
            return lone.of % divisor
        return Index.of(Remainder(rest, divisor))

    def recombined(self) -> "Index":
        """The same value, with quotients and remainders that cancel taken out."""
        for atom, stride in self.strides.items():
            if isinstance(atom, Remainder):
                expanded = self + (atom.of - atom.of // atom.by * atom.by - Index.of(atom)) * stride
                if expanded._divisions() < self._divisions():
                    return expanded.recombined()
        return self

    def _divisions(self) -> int:
        return sum(isinstance(part, Quotient | Remainder) for index in self.nested() for part in index.strides)

    def nested(self) -> Iterator["Index"]:
        """This index and those inside its quotients and remainders."""
        yield self
        for atom in self.strides:
            if isinstance(atom, Quotient | Remainder):
                yield from atom.of.nested()

    def stride(self, loop: Loop) -> Any:
        """How far one step of `loop` moves it, or None if that is not constant."""
        for atom in self.strides:
            if atom is not loop and loop in atom.loops:
                return None
        return self.strides.get(loop, 0)

    def __hash__(self) -> int:
        return hash(self._key or self._identity())

    def __eq__(self, other: object) -> bool:
        return type(other) is Index and self._identity() == other._identity()

    def __repr__(self) -> str:
        parts = [str(atom) if same(stride, 1) else f"{stride} * {atom}" for atom, stride in self.strides.items()]
        return " + ".join(parts + ([] if parts and same(self.offset, 0) else [str(self.offset)]))


ZERO = Index()
Position = tuple[Index, ...]
# A condition `0 <= index < limit` under which a position lies inside an array.
Bound = tuple[Index, Any]


def flatten(position: Sequence[Index], shape: Sequence[Any]) -> Index:
    strides: dict[Atom, Any] = {}
    offset, step = 0, 1
    for index, extent in zip(reversed(position), reversed(shape), strict=True):
        for atom, stride in index.strides.items():
            strides[atom] = strides.get(atom, 0) + stride * step
        offset, step = offset + index.offset * step, step * extent
    return Index(strides, offset).recombined()


def unflatten(flat: Index, shape: Sequence[Any]) -> Position:
    position = []
    for extent in reversed(shape[1:]):
        position.append(flat % extent)
        flat = flat // extent
    return (flat, *reversed(position)) if shape else ()


def reshape_position(position: Sequence[Index], shape: Sequence[Any], target: Sequence[Any]) -> Position:
    """The same element's position in `target`, dividing only within runs of dimensions that change."""
    if len(shape) == len(target) and all(map(same, shape, target)):
        return tuple(position)
    source = [(index, extent) for index, extent in zip(position, shape, strict=True) if not same(extent, 1)]
    axes = [axis for axis, extent in enumerate(target) if not same(extent, 1)]
    result = [ZERO] * len(target)
    if len(source) == len(axes) and all(same(extent, target[axis]) for (_, extent), axis in zip(source, axes)):
        for (index, _), axis in zip(source, axes):  # only ones come and go
            result[axis] = index
        return tuple(result)
    while axes:
        taken, given = _matching_runs([extent for _, extent in source], [target[axis] for axis in axes])
        flat = flatten([index for index, _ in source[:taken]], [extent for _, extent in source[:taken]])
        for axis, index in zip(axes, unflatten(flat, [target[axis] for axis in axes[:given]])):
            result[axis] = index
        source, axes = source[taken:], axes[given:]
    return tuple(result)


def _matching_runs(a: list[Any], b: list[Any]) -> tuple[int, int]:
    """The shortest leading runs of two shapes that hold as many elements."""
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            if same(math.prod(a[:i]), math.prod(b[:j])):
                return i, j
    return len(a), len(b)
