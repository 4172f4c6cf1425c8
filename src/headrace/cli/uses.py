"""Finds the TensorFlow names that a program's syntax mentions, through imports and simple assignments."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from headrace.compat.namespace import ROOT

_CATCHING = {"ImportError", "ModuleNotFoundError", "AttributeError"}


class Use(NamedTuple):
    path: str  # such as "tensorflow.nn.relu"
    line: int
    guarded: bool  # the program has a plan for the name's absence


class UseFinder(ast.NodeVisitor):
    """Collects `uses`. One finder reads all the cells of a notebook, since they share their names."""

    def __init__(self, names_in: Callable[[str], Iterable[str]]) -> None:
        self.uses: list[Use] = []
        self._names_in = names_in
        self._bound: ChainMap[str, str | None] = ChainMap({}, {"tf": ROOT})  # `tf` may come from `import *`
        self._catching = False
        self._tested: list[str] = []

    def _note(self, path: str, node: Any) -> None:
        tested = any(f"{path}.".startswith(f"{name}.") for name in self._tested)
        self.uses.append(Use(path, node.lineno, self._catching or tested))

    def _path(self, node: Any) -> str | None:
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        start = self._bound.get(node.id) if isinstance(node, ast.Name) else self._called_path(node)
        return start and ".".join([start, *parts])

    def _called_path(self, node: Any) -> str | None:
        """What a call of getattr or import_module gives."""
        match node:
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name))]):
                return (path := self._path(owner)) and f"{path}.{name}"
            case ast.Call(ast.Name("import_module") | ast.Attribute(_, "import_module"), [ast.Constant(str(name))]):
                return _in_tensorflow(name)
        return None

    def _import(self, name: str, path: str | None, node: Any) -> None:
        self._bound[name] = path
        if path:
            self._note(path, node)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            first = alias.name.partition(".")[0]
            self._import(alias.asname or first, _in_tensorflow(alias.name), node)
            if not alias.asname:
                self._bound[first] = _in_tensorflow(first)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = None if node.level else _in_tensorflow(node.module or "")
        for alias in node.names:
            name = alias.asname or alias.name
            if alias.name == "*" and module:
                self._note(module, node)
                self._bound.update({member: f"{module}.{member}" for member in self._names_in(module)})
            elif module:
                self._import(name, f"{module}.{alias.name}", alias)
            else:  # a project often hands `tf` on from one module of its own
                self._bound[name] = ROOT if alias.name in ("tf", ROOT) else None

    def _visit_expression(self, node: Any) -> None:
        if path := self._path(node):
            self._note(path, node)
        else:
            self.generic_visit(node)

    visit_Call = _visit_expression

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._visit_expression(node if isinstance(node.ctx, ast.Load) else node.value)

    def visit_BinOp(self, node: Any) -> None:
        """A long sum is read without recursion."""
        operands = []
        while isinstance(node, ast.BinOp):
            operands.append(node.right)
            node = node.left
        self._visit_all([node, *reversed(operands)])

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._bound[node.id] = None
        else:
            self._visit_expression(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        path = self._path(node.value)
        self.visit(node.value)
        is_fallback = isinstance(node.value, ast.Constant) and node.value.value is None
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.visit(target)
            elif not is_fallback:
                self._bound[target.id] = path

    def _visit_all(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self.visit(node)

    def _visit_scope(self, nodes: Iterable[ast.AST], own_names: Iterable[str] = ()) -> None:
        self._bound = self._bound.new_child(dict.fromkeys(own_names))
        try:
            self._visit_all(nodes)
        finally:
            self._bound = self._bound.parents

    def _visit_function(self, node: Any) -> None:
        self._visit_all(filter(None, [node.args, *getattr(node, "decorator_list", ()), getattr(node, "returns", None)]))
        names = [argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)]
        self._visit_scope(node.body if isinstance(node.body, list) else [node.body], names)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_function

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._visit_scope(ast.iter_child_nodes(node))

    def _visit_comprehension(self, node: Any) -> None:
        self._visit_scope(sorted(ast.iter_child_nodes(node), key=lambda part: not isinstance(part, ast.comprehension)))

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def visit_Try(self, node: ast.Try) -> None:
        caught = {getattr(name, "id", "") for handler in node.handlers for name in ast.walk(handler.type or ast.Pass())}
        recovers = not all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        before, self._catching = self._catching, self._catching or (recovers and bool(caught & _CATCHING))
        self._visit_all(node.body)
        bound = {name: path for name, path in self._bound.maps[0].items() if path}
        self._visit_all(node.handlers)
        self._catching = before
        self._bound.update(bound)
        self._visit_all([*node.orelse, *node.finalbody])

    def _visit_branch(self, node: Any) -> None:
        count = len(self._tested)
        for part in ast.walk(node.test):
            match part:
                case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]) if path := self._path(owner):
                    self._tested.append(f"{path}.{name}")
        self.generic_visit(node)
        del self._tested[count:]

    visit_If = visit_IfExp = _visit_branch


def _in_tensorflow(module: str) -> str | None:
    return module if module.partition(".")[0] == ROOT else None
