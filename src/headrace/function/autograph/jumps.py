"""Replaces break, continue and early return with flags, since a traced branch cannot jump."""

import ast
import copy
import itertools
from typing import Any

from headrace.function.autograph.analysis import SCOPES, binds, in_scope, statement_lists

RETURNED, RESULT = "returned_ag__", "result_ag__"


def located(node: Any, like: ast.AST) -> Any:
    """Gives new syntax the first line of `like`, which tracebacks and error messages then show."""
    for inner in ast.walk(node):
        if "lineno" in inner._attributes and not hasattr(inner, "lineno"):
            inner.lineno = inner.end_lineno = like.lineno  # type: ignore[attr-defined]
            inner.col_offset = inner.end_col_offset = like.col_offset  # type: ignore[attr-defined]
    return node


def _assign(name: str, value: Any, like: ast.AST) -> ast.stmt:
    return located(
        ast.Assign([ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value)), like
    )


def _none_of(flags: set[str], like: ast.AST) -> ast.expr:
    names: list[ast.expr] = [ast.Name(flag, ast.Load()) for flag in sorted(flags)]
    return located(ast.UnaryOp(ast.Not(), names[0] if len(names) == 1 else ast.BoolOp(ast.Or(), names)), like)


def _always_leaves(body: list[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, ast.Return | ast.Raise | ast.Break | ast.Continue)


def _is_endless(node: ast.stmt) -> bool:
    return isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and bool(node.test.value)


class Jumps:
    """Rewrites one function's body. `guards` gets each loop's extra condition, and `skips` the new ifs."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.guards: dict[ast.AST, ast.expr] = {}
        self.skips: set[ast.AST] = set()
        self._numbers = itertools.count()
        self._loops: list[tuple[str, str]] = []
        self._returns = any(isinstance(node, ast.Return) and node is not body[-1] for node in in_scope(body))
        if self._returns and not _always_leaves(body) and not _is_endless(body[-1]):
            body = [*body, located(ast.Return(None), body[-1])]  # which a traced branch must agree with
        self.body = self._block(body)[0]
        if self._returns:
            ending = ast.Return(
                ast.Call(
                    ast.Attribute(ast.Name("ag__", ast.Load()), "result", ast.Load()),
                    [ast.Name(RESULT, ast.Load())],
                    [],
                )
            )
            start = ast.Attribute(ast.Name("ag__", ast.Load()), "UNDEFINED", ast.Load())
            self.body = [
                _assign(RETURNED, False, body[0]),
                _assign(RESULT, start, body[0]),
                *self.body,
                located(ending, body[-1]),
            ]

    def _block(self, body: list[ast.stmt]) -> tuple[list[ast.stmt], set[str]]:
        """The rewritten statements, and the flags that they may set."""
        done: list[ast.stmt] = []
        for position, node in enumerate(body):
            goes_on = position + 1 < len(body)
            may_move = goes_on and (self._returns or not isinstance(body[-1], ast.Return))  # a real return must stay
            if isinstance(node, ast.If) and may_move and _always_leaves(node.body) != _always_leaves(node.orelse):
                (node.orelse if _always_leaves(node.body) else node.body).extend(body[position + 1 :])
                goes_on = False
            statements, flags = self._statement(node)
            done += statements
            if not goes_on or (isinstance(node, ast.Return | ast.Break | ast.Continue) and flags):
                return done, flags
            if flags:
                guarded, later = self._skippable(body[position + 1 :], flags)
                return done + guarded, flags | later
        return done, set()

    def _skippable(self, body: list[ast.stmt], flags: set[str]) -> tuple[list[ast.stmt], set[str]]:
        block, later = self._block(body)
        if not flags or not block:
            return block, later
        skip = located(ast.If(_none_of(flags, body[0]), block, []), body[0])
        self.skips.add(skip)
        return [skip], later

    def _statement(self, node: ast.stmt) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Return) and self._returns:
            return [_assign(RESULT, node.value, node), _assign(RETURNED, True, node)], {RETURNED}
        if isinstance(node, ast.Break | ast.Continue):
            flag = self._loops[-1][isinstance(node, ast.Continue)]
            return [_assign(flag, True, node)], {flag}
        if isinstance(node, ast.While | ast.For):
            return self._loop(node)
        flags: set[str] = set()
        if not isinstance(node, SCOPES):
            for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for block in statement_lists(owner):
                    # The else of a try is skipped when its body jumps.
                    skipped_by = set(flags) if isinstance(node, ast.Try) and block is node.orelse else set()
                    block[:], found = self._skippable(block, skipped_by)
                    flags |= found
        return [node], flags

    def _loop(self, node: ast.While | ast.For) -> tuple[list[ast.stmt], set[str]]:
        number = next(self._numbers)
        broke, continued, holds = (f"{role}_{number}_ag__" for role in ("broke", "continued", "holds"))
        self._loops.append((broke, continued))
        node.body, flags = self._block(node.body)
        self._loops.pop()
        if continued in flags:
            node.body.insert(0, _assign(continued, False, node))
        if stops := flags - {continued}:
            self.guards[node] = _none_of(stops, node)
        otherwise, later = self._skippable(node.orelse, stops)
        node.orelse = []
        before = [_assign(broke, False, node)] if broke in flags else []
        if isinstance(node, ast.While) and binds(node.test):  # a traced test can give the body nothing
            before.append(_assign(holds, copy.deepcopy(node.test), node))
            node.body += self._skippable([_assign(holds, node.test, node)], stops)[0]
            node.test = located(ast.Name(holds, ast.Load()), node)
        return [*before, node, *otherwise], stops - {broke} | later
