"""Finds what one turn of a loop can hand to the next, as neighbouring windows share cells."""

from typing import Any

from headrace.compiler.indexing import Index, Loop
from headrace.compiler.loops import Expr, Nest


class _Meanings:
    """Numbers expressions by what they compute in this turn or the next, over every turn but the last."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._shorter = loop, Loop(loop.extent - 1)
        self._numbers: dict[Any, int] = {}
        self.found: dict[tuple[Expr, int], int] = {}

    def _index(self, index: Index, turn: int) -> Any:
        stride = index.stride(self._loop)
        if stride is None:
            return object()
        return index + Index({self._loop: -stride, self._shorter: stride}, stride * turn)

    def _bounds(self, bounds: Any, turn: int) -> frozenset[Any]:
        moved = [(self._index(index, turn), limit) for index, limit in bounds]
        return frozenset([(i, str(limit)) for i, limit in moved if type(i) is not Index or not i.within(limit)])

    def add(self, e: Expr, turn: int) -> int:
        args = [self.found[arg, turn] for arg in e.args]
        if e.op == "select" and args[0] == self._numbers.get(("inside", frozenset())):
            return self.found.setdefault((e, turn), args[1])
        if e.op == "load":
            key: Any = (e.op, e.leaf[0], self._index(e.leaf[1], turn), self._bounds(e.leaf[2], turn))
        elif e.op == "inside":
            key = (e.op, self._bounds(e.leaf[0], turn))
        else:
            key = (e.op, e.dtype, *args) if args else (e, turn * (self._loop in e.loops))
        return self.found.setdefault((e, turn), self._numbers.setdefault(key, len(self._numbers)))


def handed_on(nest: Nest, loop: Loop) -> dict[Expr, Expr]:
    """Maps expressions to those whose value in the turn before they have."""
    expressions = nest.expressions()
    arrays = [e.leaf[0] for e in expressions if e.op == "load" and loop in e.loops]
    if len(set(arrays)) == len(arrays):
        return {}
    meanings = _Meanings(loop)
    now = {meanings.add(e, 0): e for e in expressions}
    following = {e: meanings.add(e, 1) for e in expressions}
    needed, carried = {store.value for store in nest.stores}, {}
    pending = [e for e in expressions if e in needed]
    while pending:
        e = pending.pop()
        source = now.get(following[e]) if loop in e.loops and e.op != "inside" else None
        if source is not None and following[e] != meanings.found[e, 0]:
            carried[e] = source
        fresh = [x for x in dict.fromkeys([carried[e]] if e in carried else e.operands()) if x not in needed]
        needed.update(fresh)
        pending += fresh
    return carried
