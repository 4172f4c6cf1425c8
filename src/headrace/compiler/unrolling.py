"""Has a reduction work on several neighbouring results at once, so that they share what they load."""

from typing import Any

from headrace.compiler.indexing import Index, Loop
from headrace.compiler.loops import Expr, Nest, Store


def shares_loads(nest: Nest, loop: Loop) -> bool:
    """Whether the nest only reduces, and all turns of `loop` read some of the same elements to do so."""
    if any(store.mode != "reduce" for store in nest.stores) or any(i.stride(loop) is None for i in nest.indices()):
        return False
    return any(e.op == "load" and loop not in e.loops and e.loops & nest.reduced for e in nest.expressions())


def side_by_side(nest: Nest, loop: Loop, count: int) -> Nest:
    """The nest whose one turn of `loop` also does the work of the `count - 1` that follow it."""
    made: dict[Any, Expr] = {}
    stores = []
    for turn in range(count):
        moved: dict[Expr, Expr] = {}
        for e in nest.expressions():
            if loop in e.loops:
                key = (e.op, e.dtype, tuple([moved.get(arg, arg) for arg in e.args]), _later(e.leaf, loop, turn))
                moved[e] = made.setdefault(key, Expr(*key))
        stores += [
            Store(s.array, _later(s.index, loop, turn), moved.get(s.value, s.value), s.mode, s.combiner)
            for s in nest.stores
        ]
    return Nest(nest.loops, stores, nest.reduced)


def _later(item: Any, loop: Loop, turns: int) -> Any:
    """An index, or nested tuples that hold some, after more turns of the loop."""
    if type(item) is tuple:
        return tuple([_later(part, loop, turns) for part in item])
    return item + item.stride(loop) * turns if type(item) is Index else item
