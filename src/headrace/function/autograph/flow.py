"""The branches and loops in CPython's bytecode, with the copies that its compiler makes folded back into one."""

import dis
import itertools
import types

_JUMPS = frozenset({"JUMP_FORWARD", "JUMP_BACKWARD"})
_SILENT = frozenset({"NOP", "RESUME", "EXTENDED_ARG", "PRECALL", "MAKE_CELL", "COPY_FREE_VARS", "END_FOR"})
_RETURNS = frozenset({"RETURN_VALUE", "RETURN_CONST"})
_LONGEST_COPIED_EXIT = 8


class Unsupported(Exception):
    """The bytecode holds something that is not turned back into syntax, such as `try` or `yield`."""


class Flow:
    """Instructions by their number. Those that do nothing, and plain jumps, are stepped over."""

    def __init__(self, code: types.CodeType) -> None:
        self.steps = list(dis.get_instructions(code))
        self._numbers = {step.offset: number for number, step in enumerate(self.steps)}
        self._handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        for step, following in itertools.pairwise(self.steps):
            if step.opname == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
                raise Unsupported("try")
        self._same_as = self._copied_exits() | self._copied_tests()
        self.start = self.follow(0)
        self.loop_ends: dict[int, int] = {}  # for each loop's first step, its last
        reached, pending = {self.start}, [self.start]
        while pending:
            for successor in self.successors(at := pending.pop()):
                if successor <= at:
                    self.loop_ends[successor] = max(at, self.loop_ends.get(successor, at))
                if successor not in reached:
                    reached.add(successor)
                    pending.append(successor)
        self._reached = sorted(reached)
        self.loop_ends |= {at: self._target(at) - 1 for at in reached if self.steps[at].opname == "FOR_ITER"}

    def _copied_exits(self) -> dict[int, int]:
        """A `return`, and the few steps before it, are copied to each place that would jump there."""
        copies: dict[tuple[object, ...], list[int]] = {}
        for end in (number for number, step in enumerate(self.steps) if step.opname in _RETURNS):
            needed = int(self.steps[end].opname == "RETURN_VALUE")  # values that earlier steps must push
            is_return = True
            for start in range(end, max(end - _LONGEST_COPIED_EXIT, -1), -1):
                step = self.steps[start]
                if start < end:
                    if step.opcode in dis.hasjrel or step.opname in _RETURNS:
                        break
                    needed -= dis.stack_effect(step.opcode, step.arg)
                if not needed:
                    key = tuple([(each.opname, each.arg) for each in self.steps[start : end + 1]])
                    # Statements before the `return` are copies only if they come from the same place in the source.
                    copies.setdefault((key, None if is_return else step.positions), []).append(start)
                    is_return = False
        return {start: starts[-1] for starts in copies.values() for start in starts[:-1]}

    def _copied_tests(self) -> dict[int, int]:
        """A `while` loop's test is compiled again at its bottom, with the same positions in the source."""
        first_seen: dict[object, int] = {}
        loads = {
            number: step for number, step in enumerate(self.steps) if step.opname.startswith(("LOAD", "PUSH_NULL"))
        }
        originals = {n: first_seen.setdefault((step.opname, step.arg, step.positions), n) for n, step in loads.items()}
        found = {}
        for end, step in enumerate(self.steps):
            if "BACKWARD" in step.opname and self.steps[top := self._target(end)].opname != "FOR_ITER":
                copied = [n for n in range(top, end) if originals.get(n, top) < top and loads[n].argval is not None]
                copied += [n - 1 for n in copied[:1] if self.steps[n - 1].opname == "PUSH_NULL"]
                if copied:
                    found[min(copied)] = originals[min(copied)]
        return found

    def _target(self, at: int) -> int:
        return self._numbers[self.steps[at].argval]

    def follow(self, at: int) -> int:
        """The first step that does something, from this one on."""
        for _ in self.steps:
            if at in self._same_as:
                at = self._same_as[at]
            elif self.steps[at].opname in _JUMPS:
                at = self._target(at)
            elif self.steps[at].opname in _SILENT:
                at += 1
            else:
                return at
        raise Unsupported("an empty endless loop")

    def successors(self, at: int) -> list[int]:
        """The next step, and then the one that it may jump to."""
        step = self.steps[at]
        if step.opname in _RETURNS or step.opname == "RAISE_VARARGS":
            return []
        return [self.follow(at + 1), *([self.follow(self._target(at))] if step.opcode in dis.hasjrel else [])]

    def loop_exit(self, top: int) -> int | None:
        """Where `break` leads."""
        if self.steps[top].opname == "FOR_ITER":
            return self.successors(top)[1]
        end = self.loop_ends[top]
        leaving = (to for at in self._reached if top <= at <= end for to in self.successors(at) if not top <= to <= end)
        return next(leaving, None)

    def meeting(self, at: int, stop: int | None, ignored: tuple[int | None, ...]) -> int | None:
        """The first step that all paths from a branch pass through, apart from those that leave the block."""
        pending = {to for to in self.successors(at) if to > at and to not in ignored}
        while len(pending) > 1 and (first := min(pending)) != stop:
            pending.remove(first)
            pending |= {to for to in self.successors(first) if to > first and to not in ignored}
        return min(pending, default=stop)

    def after_with(self, at: int) -> int:
        """The step after the `with` statement that this one opens: where its handler goes on."""
        body = self.steps[at + 1].offset
        handler = self._numbers[next(each.target for each in self._handlers if each.start <= body < each.end)]
        jump = next(number for number in itertools.count(handler) if self.steps[number].opcode in dis.hasjrel)
        return self.follow(self._target(jump) + 4)
