"""Symbolic sizes: polynomials over symbols that each call binds.

A Size also carries its value in the call that is being compiled. Comparing sizes answers for that
call and records the answer as a guard; the compiled code serves every call whose guards hold.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

Monomial = tuple[str, ...]
Terms = dict[Monomial, int]


class Symbols:
    """The symbols of one program, their values in the first call, and the guards on them."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.hints: dict[str, int] = {}  # for symbols and for quotients; none is ever negative
        self.guards: dict[str, None] = {}

    def new(self, hint: int) -> "Size":
        name = f"s{len(self.names)}"
        self.names.append(name)
        self.hints[name] = hint
        self.guards[f"{name} >= 2"] = None
        return Size({(name,): 1}, self)

    def evaluator(self, sizes: list[Any]) -> Callable[..., Any]:
        """A function from the symbols' values to those of `sizes`, or to None where a guard fails."""
        values = "".join(f"{size}, " for size in sizes)
        return eval(f"lambda {', '.join(self.names)}: ({values}) if {' and '.join(self.guards) or True} else None")


def _terms(value: Any) -> Terms:
    if type(value) is Size:
        return value.terms
    return {(): operator.index(value)} if value else {}


def _make(terms: Terms, symbols: Symbols) -> Any:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Size(terms, symbols) if any(terms) else terms.get((), 0)


def _comparison(symbol: str, opposite: str, compare: Callable[[int, int], bool]) -> Callable[..., Any]:
    def method(self: "Size", other: Any) -> Any:
        if not hasattr(other, "__index__"):
            return NotImplemented
        answer = bool(compare(self.hint, hint(other)))
        if self.code != str(other):
            self.symbols.guards[f"{self} {symbol if answer else opposite} {other}"] = None
        return answer

    return method


class Size:
    """An integer that depends on symbols. It prints as a Python expression."""

    __slots__ = ("code", "hint", "symbols", "terms")

    def __init__(self, terms: Terms, symbols: Symbols) -> None:
        self.terms, self.symbols = terms, symbols
        self.hint: int = sum(factor * math.prod(map(symbols.hints.__getitem__, m)) for m, factor in terms.items())
        parts = ["*".join(m if factor == 1 and m else (str(factor), *m)) for m, factor in sorted(terms.items())]
        self.code = parts[0] if parts[0].isidentifier() and len(parts) == 1 else f"({' + '.join(reversed(parts))})"

    def __add__(self, other: Any) -> Any:
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _make(terms, self.symbols)

    def __mul__(self, other: Any) -> Any:
        if not hasattr(other, "__index__"):
            return NotImplemented
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _make(terms, self.symbols)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divide(self, other, self.symbols)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_divide(other, self, self.symbols)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    __eq__ = _comparison("==", "!=", operator.eq)
    __ne__ = _comparison("!=", "==", operator.ne)
    __lt__ = _comparison("<", ">=", operator.lt)
    __le__ = _comparison("<=", ">", operator.le)
    __gt__ = _comparison(">", "<=", operator.gt)
    __ge__ = _comparison(">=", "<", operator.ge)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The plain value, at the price of compiling for that value alone."""
        self.symbols.guards[f"{self} == {self.hint}"] = None
        return self.hint

    def __hash__(self) -> int:
        return hash(self.code)

    def __repr__(self) -> str:
        return self.code


def _floor_divide(a: Any, b: Any, symbols: Symbols) -> Any:
    if b < 0:
        return -a // -b
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    if a < 0:
        return -((b - 1 - a) // b)
    name = f"({a} // {b})"
    symbols.hints[name] = hint(a) // hint(b)
    return Size({(name,): 1}, symbols)


def hint(size: Any) -> int:
    """The value in the call that is being compiled. Only choices of speed may rest on it."""
    return size.hint if type(size) is Size else size


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are equal in every call."""
    return str(a) == str(b) if type(a) is Size or type(b) is Size else a == b


def at_most(a: Any, b: Any) -> bool:
    """Whether `a <= b` can be shown for every call."""
    return all(factor >= 0 for factor in _terms(b - a).values())


def exact_quotient(a: Any, b: Any) -> Any:
    """`a / b` if that is whole in every call, else None."""
    if type(a) is not Size and type(b) is not Size:
        return a // b if b and a % b == 0 else None
    symbols = (a if type(a) is Size else b).symbols
    divisor, rest, quotient = _terms(b), a, 0
    if not divisor:
        return None
    lead = max(divisor, key=_degree_order)
    while terms := _terms(rest):
        top = max(terms, key=_degree_order)
        left = list(top)
        for name in lead:
            if name not in left:
                return None
            left.remove(name)
        if terms[top] % divisor[lead]:
            return None
        step = _make({tuple(left): terms[top] // divisor[lead]}, symbols)
        quotient, rest = quotient + step, rest - step * b
    return quotient


def _degree_order(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def ceil_divide(a: Any, b: Any) -> Any:
    quotient = exact_quotient(a, b)
    return (a + b - 1) // b if quotient is None else quotient
