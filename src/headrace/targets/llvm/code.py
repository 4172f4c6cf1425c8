"""Writes LLVM IR as text, already in the form that the optimiser would give it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Operand = str | int
_WIDE_VECTORS = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'


@dataclass
class Iteration:
    """A loop's counter and carried values. The body sets `following`; after the loop those are the results."""

    counter: str
    carried: list[str]
    following: list[str]


class Code:
    """The body of one function. Equal pure instructions are emitted once in each scope."""

    scales_in_one_step = False  # whether one instruction multiplies a vector by powers of two

    def __init__(self) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.scopes: list[dict[Any, Any]] = [{}]
        self.block = "entry"
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def define(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def recall(self, key: Any) -> Any:
        for scope in reversed(self.scopes):
            if key in scope:
                return scope[key]
        return None

    def pure(self, instruction: str) -> str:
        name = self.recall(instruction)
        if name is None:
            name = self.scopes[-1][instruction] = self.define(instruction)
        return name

    def at_entry(self, instruction: str) -> str:
        name = self.fresh()
        self.prologue.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, function: str, *args: tuple[str, Operand]) -> str:
        self.declarations[f"declare {result} @{function}({', '.join(kind for kind, _ in args)})"] = None
        instruction = f"call {result} @{function}({', '.join(f'{kind} {value}' for kind, value in args)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.define(instruction)

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    # Arithmetic on i64, folded where the operands are numbers.

    def add(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.pure(f"add i64 {a}, {b}")

    def subtract(self, a: Operand, b: Operand) -> Operand:
        return self.add(a, -b) if isinstance(b, int) else self.pure(f"sub i64 {a}, {b}")

    def multiply(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else self.pure(f"mul i64 {a}, {b}")

    def divide(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return a if b == 1 else self.pure(f"udiv i64 {a}, {b}")

    def remainder(self, a: Operand, b: Operand) -> Operand:
        return self.subtract(a, self.multiply(self.divide(a, b), b))

    def compare(self, predicate: str, a: Operand, b: Operand) -> str:
        return self.pure(f"icmp {predicate} i64 {a}, {b}")

    def both(self, a: str, b: str) -> str:
        return self.pure(f"and i1 {a}, {b}")

    def choose(self, condition: str, a: Operand, b: Operand) -> str:
        return self.pure(f"select i1 {condition}, i64 {a}, i64 {b}")

    def minimum(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.choose(self.compare("slt", a, b), a, b)

    def offset(self, pointer: str, element: str, index: Operand) -> str:
        return pointer if index == 0 else self.pure(f"getelementptr {element}, ptr {pointer}, i64 {index}")

    def word(self, pointer: str, index: Operand, kind: str = "i64") -> str:
        return self.define(f"load {kind}, ptr {self.offset(pointer, 'i64', index)}")

    def set_word(self, pointer: str, index: Operand, value: Operand, kind: str = "i64") -> None:
        self.do(f"store {kind} {value}, ptr {self.offset(pointer, 'i64', index)}")

    # Control flow

    @contextlib.contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: int = 1, carried: Sequence[tuple[str, str]] = ()
    ) -> Iterator[Iteration]:
        """A loop that runs at least once, carrying values given as (type, first value)."""
        before, head = self.block, self.fresh("loop")
        self.do(f"br label %{head}")
        self.label(head)
        place = len(self.lines)
        iteration = Iteration(self.fresh(), [self.fresh() for _ in carried], [])
        self.scopes.append({})
        yield iteration
        self.scopes.pop()
        following, after = self.define(f"add nsw i64 {iteration.counter}, {step}"), self.fresh("after")
        merges = zip(
            [iteration.counter, *iteration.carried],
            [("i64", start), *carried],
            [following, *iteration.following],
            strict=True,
        )
        self.lines[place:place] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self.block}]"
            for name, (kind, first), later in merges
        ]
        self.do(f"br i1 {self.define(f'icmp slt i64 {following}, {stop}')}, label %{head}, label %{after}")
        self.label(after)

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        self.do(f"br i1 {condition}, label %{inside}, label %{after}")
        self.label(inside)
        self.scopes.append({})
        yield
        self.scopes.pop()
        self.do(f"br label %{after}")
        self.label(after)

    def function(self, signature: str, attributes: str = _WIDE_VECTORS) -> str:
        return "\n".join([f"define {signature} nounwind {attributes} {{", "entry:", *self.prologue, *self.lines, "}"])
