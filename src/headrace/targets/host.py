"""Writes a straight-line program out as calls of its primitives' NumPy forms, for small eager ops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.compiler import primitives as p
from headrace.compiler.arrays import PASSED
from headrace.compiler.ir import CONSTANT, Kind, Program, Value


def numpy_function(program: Program) -> Callable[..., list[Any]]:
    """A function from the parameters' arrays to the results'. It does no work on shapes."""
    scope: dict[str, Any] = {"asarray": np.asarray}
    names = {param: f"p{number}" for number, param in enumerate(program.top.params)}
    lines = [f"def run({', '.join(names.values())}):"]
    repeated: set[Value] = set()  # broadcasts, which NumPy's elementwise functions do for themselves

    def bound(item: Any) -> str:
        scope[f"c{len(scope)}"] = item
        return f"c{len(scope) - 1}"

    def whole(value: Value) -> str:
        return f"{bound(np.broadcast_to)}({names[value]}, {value.shape})" if value in repeated else names[value]

    for node in program.top.nodes:
        primitive = node.primitive
        if primitive is CONSTANT:
            names[node.out] = bound(node.out.known)
        elif primitive is p.BROADCAST:
            names[node.out] = names[node.args[0]]
            repeated.add(node.out)
        elif primitive is p.CHECK:
            explain, sizes, worst = bound(node.attrs["explain"]), bound(node.attrs["sizes"]), names[node.args[0]]
            lines.append(f"if {worst} != {PASSED}: raise {explain}(int({worst}), *{sizes})")
        else:
            args = [names[arg] if primitive.kind is Kind.ELEMENTWISE else whole(arg) for arg in node.args]
            args += [f"{name}={bound(value)}" for name, value in node.attrs.items()]
            names[node.out] = f"v{len(lines)}"
            lines.append(f"{names[node.out]} = {bound(primitive.numpy)}({', '.join(args)})")
    results = [f"asarray({whole(result)}, None, 'C')" for result in program.top.results]
    exec(compile("\n    ".join([*lines, f"return [{', '.join(results)}]"]), "<headrace op>", "exec"), scope)
    return scope["run"]
