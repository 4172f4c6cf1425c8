"""Turns control flow, logic and calls into calls of `operators`, which is `ag__` in the new code."""

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from headrace.function.autograph import analysis
from headrace.function.autograph.jumps import Jumps, located

_NO_ARGUMENTS = ast.arguments([], [], None, [], [], None, [])


def _operator(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name("ag__", ast.Load()), name, ast.Load()), list(args), [])


def _later(value: ast.expr | None) -> ast.expr:
    return ast.Constant(None) if value is None else ast.Lambda(_NO_ARGUMENTS, value)


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def is_generator(node: ast.FunctionDef | ast.Lambda) -> bool:
    body = node.body if isinstance(node.body, list) else [node.body]
    return any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in analysis.in_scope(body))


def rewritten(node: Any) -> Any:
    return _Rewriter(node).function()


class _Rewriter(ast.NodeTransformer):
    """Rewrites one function. Each block of a control statement becomes a closure over the function's names."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self._numbers = itertools.count()
        self._self = next((arg.arg for arg in node.args.posonlyargs + node.args.args), None)

    def function(self) -> Any:
        node = self.node
        if is_generator(node):
            return node
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return node
        declared: dict[type, set[str]] = {ast.Global: set(), ast.Nonlocal: set()}
        for inner in analysis.in_scope(node.body):
            if isinstance(inner, ast.Global | ast.Nonlocal):
                declared[type(inner)].update(inner.names)
        self._globals, outer = declared[ast.Global], declared[ast.Global] | declared[ast.Nonlocal]
        self._jumps = Jumps(node.body)
        body = self._jumps.body
        self._liveness = analysis.Liveness(body, self._jumps.guards, outer | analysis.read_by_closures(body))
        # A bare annotation makes a name local, so that the closures can declare it nonlocal.
        header: list[ast.stmt] = [kind(sorted(names)) for kind, names in declared.items() if names]
        header += [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(analysis.writes(body) - outer)
        ]
        node.body = [located(statement, node) for statement in header] + self._statements(body)
        return node

    def _statements(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        results = [self.visit(statement) for statement in body]
        return [statement for result in results for statement in (result if isinstance(result, list) else [result])]

    def _closure(
        self, role: str, body: Sequence[ast.stmt], like: ast.AST, parameters: Sequence[str] = ()
    ) -> ast.FunctionDef:
        written = analysis.writes(body)
        scopes = ((ast.Global, written & self._globals), (ast.Nonlocal, written - self._globals))
        header: list[ast.stmt] = [kind(sorted(names)) for kind, names in scopes if names]
        function: Any = ast.parse(f"def {role}_{next(self._numbers)}_ag__({', '.join(parameters)}): pass").body[0]
        for inner in ast.walk(function):
            if hasattr(inner, "lineno"):
                del inner.lineno
        function.body = header + self._statements(body) or [ast.Pass()]
        return located(function, like)

    def _state(self, node: ast.AST, parts: Sequence[ast.AST]) -> ast.expr:
        """Describes the places that `parts` assign: cells by name, then members as (name, owner, key, is_item)."""
        written, live = analysis.writes(parts), self._liveness.live[node]
        names = sorted(written - self._globals)
        members: list[tuple[str, ast.expr, ast.expr, bool]] = [
            (name, ast.Call(_load("globals"), [], []), ast.Constant(name), True)
            for name in sorted(written & self._globals)
        ]
        for target in analysis.written_members(parts):
            is_item = isinstance(target, ast.Subscript)
            key = target.slice if isinstance(target, ast.Subscript) else ast.Constant(target.attr)
            members.append((ast.unparse(target), target.value, key, is_item))
        return _operator(
            "Places",
            _later(ast.Tuple([_load(name) for name in names], ast.Load())),
            ast.Constant(tuple(name for name in names if name in live)),  # type: ignore[arg-type]
            *[
                ast.Tuple(
                    [ast.Constant(name), _later(ast.Tuple([owner, key], ast.Load())), ast.Constant(is_item)], ast.Load()
                )
                for name, owner, key, is_item in members
            ],
        )

    def _call(self, like: ast.AST, name: str, closures: list[ast.FunctionDef], *args: ast.expr) -> list[ast.stmt]:
        return [
            *closures,
            located(ast.Expr(_operator(name, *args, *[_load(closure.name) for closure in closures])), like),
        ]

    def visit_If(self, node: ast.If) -> Any:
        state = self._state(node, node.body + node.orelse)
        branches = [self._closure("then", node.body, node), self._closure("otherwise", node.orelse, node)]
        return self._call(
            node, "if_statement", branches, self.visit(node.test), state, ast.Constant(node in self._jumps.skips)
        )

    def _options(self, node: ast.While | ast.For) -> ast.expr:
        """Takes a call of set_loop_options out of the body, to be evaluated before the loop."""
        for statement in node.body[:2]:
            call = statement.value if isinstance(statement, ast.Expr) else None
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("set_loop_options"):
                node.body.remove(statement)
                return _later(ast.Call(_operator("loop_options").func, call.args, call.keywords))
        return ast.Constant(None)

    def visit_While(self, node: ast.While) -> Any:
        options, guard = self._options(node), self._jumps.guards.get(node)
        state = self._state(node, [node.test, *node.body])
        test = self._closure("test", [located(ast.Return(node.test), node)], node)
        closures = [test, self._closure("body", node.body, node)]
        return self._call(node, "while_statement", closures, _later(guard and self.visit(guard)), state, options)

    def visit_For(self, node: ast.For) -> Any:
        options, guard = self._options(node), self._jumps.guards.get(node)
        body = [located(ast.Assign([node.target], _load("item_ag__")), node), *node.body]
        state = self._state(node, body)
        closure = self._closure("body", body, node, ["item_ag__"])
        return self._call(
            node, "for_statement", [closure], self.visit(node.iter), _later(guard and self.visit(guard)), state, options
        )

    def visit_Global(self, node: ast.AST) -> Any:
        return located(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(located(ast.Pass() if node.value is None else ast.Assign([node.target], node.value), node))

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not __debug__ or (node.msg and analysis.binds(node.msg)):
            return node
        return located(
            ast.Expr(_operator("assert_statement", self.visit(node.test), _later(node.msg and self.visit(node.msg)))),
            node,
        )

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        skipped = any(ast.unparse(decorator).endswith("do_not_convert") for decorator in node.decorator_list)
        return node if skipped else rewritten(node)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return rewritten(node)

    def visit_ClassDef(self, node: ast.AST) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._self:
            node.args = [_load("__class__"), _load(self._self)]
        else:
            node.func = _operator("callee", node.func)
        return located(node, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        name = "logical_and" if isinstance(node.op, ast.And) else "logical_or"
        return (
            node
            if analysis.binds(node)
            else located(_operator(name, node.values[0], *map(_later, node.values[1:])), node)
        )

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) == 1 or analysis.binds(node):
            return node
        pair = ast.arguments([], [ast.arg("a"), ast.arg("b")], None, [], [], None, [])
        tests = [ast.Lambda(pair, ast.Compare(_load("a"), [op], [_load("b")])) for op in node.ops]
        return located(
            _operator("compare", node.left, *itertools.chain(*zip(tests, map(_later, node.comparators)))), node
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return located(_operator("logical_not", node.operand), node) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        return (
            node
            if analysis.binds(node)
            else located(_operator("if_expression", node.test, _later(node.body), _later(node.orelse)), node)
        )
