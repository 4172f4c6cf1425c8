"""Which names a piece of syntax reads and writes, and which are still to be read after it."""

import ast
from collections.abc import Iterable, Iterator, Sequence

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, without the insides of nested functions and classes."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES):
            pending += list(ast.iter_child_nodes(node))[::-1]


def reads(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that the nodes take from the scope that they are in."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
        found |= reads(ast.iter_child_nodes(node)) - _own_names(node)
    return found


def _own_names(node: ast.AST) -> set[str]:
    """The names that a function or a comprehension binds for itself, and does not also read from outside."""
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return writes([loop.target for loop in node.generators]) - reads([node.generators[0].iter])
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return set()
    body = node.body if isinstance(node.body, list) else []
    shared = {name for inner in in_scope(body) if isinstance(inner, ast.Nonlocal) for name in inner.names}
    own = {arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)} | writes(body)
    return own - shared - reads([node.args, *getattr(node, "decorator_list", ())])


def writes(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str | None] = set()
    private: set[ast.AST] = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.split(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.add(node.rest)
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            found.add(getattr(node, "name", None))
    return {name for name in found if name}


def binds(node: ast.AST) -> bool:
    """Whether an expression assigns a name, which it could not do from inside a lambda."""
    return any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node))


def _is_path(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return _is_key(node.slice) and _is_path(node.value)
    return _is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _is_key(node: ast.AST) -> bool:
    """Whether it is made of constants and paths alone, as `-1`, `i + 1` and `(row, self.column)` are."""
    if isinstance(node, ast.Tuple | ast.UnaryOp | ast.BinOp):
        return all(_is_key(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return isinstance(node, ast.Constant) or _is_path(node)


def written_members(nodes: Sequence[ast.AST]) -> list[ast.Attribute | ast.Subscript]:
    """Targets such as `self.total` or `sums["loss"]` that mean the same place all through the nodes."""
    changed, found = writes(nodes), {}
    for node in in_scope(nodes):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            if _is_path(node) and not reads([node]) & changed:
                found[ast.unparse(node)] = node
    return [node for node in found.values() if found.keys().isdisjoint(_parts_of_keys(node))]


def _parts_of_keys(path: ast.AST) -> set[str]:
    keys = [node.slice for node in ast.walk(path) if isinstance(node, ast.Subscript)]
    return {ast.unparse(part) for key in keys for part in ast.walk(key) if isinstance(part, ast.expr)}


def mangle(function: ast.AST, owner: str) -> None:
    """Spells out the private names in a method of `owner`, since converted code also looks them up as text."""

    def spelt(name: str) -> str:
        return f"_{owner}{name}" if name.startswith("__") and not name.endswith("__") else name

    pending = [function] if (owner := owner.lstrip("_")) else []
    while pending:
        match node := pending.pop():
            case ast.Name():
                node.id = spelt(node.id)
            case ast.Attribute():
                node.attr = spelt(node.attr)
            case ast.Global() | ast.Nonlocal():
                node.names = list(map(spelt, node.names))
        pending += () if isinstance(node, ast.ClassDef) else ast.iter_child_nodes(node)


def read_by_closures(body: Sequence[ast.stmt]) -> set[str]:
    """Names that nested functions take from this one, and may read at any time."""
    found = set()
    for node in in_scope(body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found |= reads([node])
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            found |= reads([node.value])
    return found


class Liveness:
    """For each `if`, the names live after it; for each loop, those live at the top of a turn.

    The statements hold no break, continue or early return. `guards` are loops' extra conditions.
    """

    def __init__(self, body: Sequence[ast.stmt], guards: dict[ast.AST, ast.expr], always: set[str]) -> None:
        self.live: dict[ast.AST, set[str]] = {}
        self._guards, self._always = guards, always
        self._before(body, set())

    def _before(self, body: Sequence[ast.stmt], live: set[str]) -> set[str]:
        for node in reversed(body):
            live = self._before_statement(node, live | self._always)
        return live

    def _before_statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        if isinstance(node, ast.If):
            self.live[node] = live
            return reads([node.test]) | self._before(node.body, live) | self._before(node.orelse, live)
        if isinstance(node, ast.While | ast.For):
            tests = [test for test in (getattr(node, "test", None), self._guards.get(node)) if test]
            targets = writes([node.target]) if isinstance(node, ast.For) else set()
            top = live | reads(tests)
            while not (more := self._before(node.body, top) - targets) <= top:
                top = top | more
            self.live[node] = top
            return top | reads([node.iter] if isinstance(node, ast.For) else [])
        if isinstance(node, ast.With):
            return self._before(node.body, live) - writes(node.items) | reads(node.items)
        blocks = [
            part
            for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
            for part in statement_lists(owner)
        ]
        if not blocks or isinstance(node, SCOPES):
            return (set() if isinstance(node, ast.Raise) else live - writes([node])) | reads([node])
        # Control may leave a try or match anywhere, so whatever it reads stays live all through.
        outer, self._always = self._always, self._always | live | self._escaping(node)
        for block in blocks:
            self._before(block, live)
        self._always = outer
        return live | reads([node])

    @staticmethod
    def _escaping(node: ast.stmt) -> set[str]:
        return reads([*getattr(node, "handlers", ()), *getattr(node, "orelse", ()), *getattr(node, "finalbody", ())])


def statement_lists(node: ast.AST) -> list[list[ast.stmt]]:
    return [block for field in ("body", "orelse", "finalbody") if isinstance(block := getattr(node, field, None), list)]
