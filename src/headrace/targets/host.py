"""Writes a straight-line program out as calls of its primitives' NumPy forms, for small eager ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiler import passes
from headrace.compiler import primitives as p
from headrace.compiler.arrays import PASSED
from headrace.compiler.ir import CONSTANT, Kind, Node, Program, Value
from headrace.core.context import state


class _Writer:
    def __init__(self, program: Program) -> None:
        self.scope: dict[str, Any] = {"asarray": np.asarray, "state": state}
        self.names = {param: f"p{number}" for number, param in enumerate(program.top.params)}
        self.lines = [f"[{', '.join(self.names.values())}] = values"]
        self._repeated: set[Value] = set()  # broadcasts, which NumPy's elementwise functions do for themselves

    def bound(self, item: Any) -> str:
        self.scope[f"c{len(self.scope)}"] = item
        return f"c{len(self.scope) - 1}"

    def whole(self, value: Value, spread: Callable[..., Any] = np.broadcast_to) -> str:
        name = self.names[value]
        return f"{self.bound(spread)}({name}, {value.shape})" if value in self._repeated else name

    def add(self, node: Node) -> None:
        names, bound, primitive = self.names, self.bound, node.primitive
        if primitive is CONSTANT:
            names[node.out] = bound(node.out.known)
        elif primitive is p.BROADCAST:
            names[node.out] = names[node.args[0]]
            self._repeated.add(node.out)
        elif primitive is p.CHECK:
            explain, sizes, worst = bound(node.attrs["explain"]), bound(node.attrs["sizes"]), names[node.args[0]]
            self.lines.append(f"if {worst} != {PASSED}: raise {explain}(int({worst}), *{sizes})")
        else:
            args = [names[arg] if primitive.kind is Kind.ELEMENTWISE else self.whole(arg) for arg in node.args]
            names[node.out] = f"v{len(self.lines)}"
            self.lines.append(f"{names[node.out]} = {self._call(node, args)}")

    def _call(self, node: Node, args: list[str]) -> str:
        """The commonest primitives skip the Python around their one call of NumPy."""
        bound, primitive, attrs = self.bound, node.primitive, node.attrs
        if primitive is p.RESHAPE:
            return f"{args[0]}.reshape({attrs['shape']})"
        if primitive is p.SLICE:
            return f"{args[0]}[{bound(p.slices(**attrs))}]"
        if primitive in (p.REDUCE, p.FOLD):
            function, options = p.reducer(node.out.dtype, **attrs)
            total = f"{bound(function)}({args[0]}, *{bound(options)})"
            return total if options[1] == node.out.dtype else f"{total}.astype({bound(node.out.dtype)})"
        if primitive is p.ELEMENTWISE["cast"] and node.out.dtype.kind != "u":
            return f"{args[0]}.astype({bound(node.out.dtype)})"
        return f"{bound(primitive.numpy)}({', '.join(args + [f'{name}={bound(x)}' for name, x in attrs.items()])})"


def _filled(x: Any, shape: tuple[int, ...]) -> Any:
    """For small arrays, this is quicker than `np.broadcast_to`."""
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def numpy_function(program: Program) -> Callable[[Sequence[Any]], list[Any]]:
    """A function from the list of the parameters' arrays to the results'. It does no work on shapes."""
    writer = _Writer(program)
    passes.drop_unused(program)
    for node in program.top.nodes:
        writer.add(node)
    results = [f"asarray({writer.whole(result, _filled)}, None, 'C')" for result in program.top.results]
    source = "\n    ".join(["def run(values):", *writer.lines, f"return [{', '.join(results)}]"])
    if any(node.primitive.kind in (Kind.ELEMENTWISE, Kind.KERNEL) for node in program.top.nodes):  # which may warn
        source += "\ndef quietly(values): return state.quiet.run(run, values)"
    exec(compile(source, "<headrace op>", "exec"), writer.scope)
    return writer.scope.get("quietly") or writer.scope["run"]
